"""Seeded plants that are given step by step, judged by plain recursion."""

import math

import control as ct
import networks
import numpy as np
import simulated
from written_models import ELEMENTS, WITHOUT_RATE, elements, moves

import iqc_control as iqc

QUESTIONS = ("analyze", "gain", "gain", "peak", "margin", "rate")
STEPS = 48
"""Over so many steps a periodic member's response is followed. Its gain is at least what those show."""


def stepped_case(seed):
    """The question, the steps from (w, d) to (v, e), whether they repeat, and the block with its set."""
    rng = np.random.default_rng([seed, 3])
    question, n = str(rng.choice(QUESTIONS)), int(rng.integers(1, 4))
    periodic = question in ("margin", "rate") or bool(rng.random() < 0.5)
    kinds = [kind for kind in ELEMENTS if kind != "cover" and (question != "rate" or kind not in WITHOUT_RATE)]
    unknown, direct = elements(rng, "x", 1, 0.5)[rng.choice(kinds)](), rng.random((2, 2)) < 0.3
    steps = [
        ct.ss(
            *(rng.normal(size=shape) * 0.5 for shape in [(n, n), (n, 2), (2, n)]),
            direct * rng.normal(0, 0.2, (2, 2)),
            1,
        )
        for _ in range(rng.integers(2, 5 if periodic else 12))
    ]
    return question, steps, periodic, unknown


def ask(question, steps, periodic, unknown, effort):
    return getattr(iqc.Feedback(iqc.TimeVarying(steps, periodic), unknown.block), question)(effort=effort)


def fault(question, steps, periodic, unknown, result, rng):
    """What the witness or a drawn member shows to be false in a result, if anything."""
    matrices = [networks.packed(G.A, G.B, G.C, G.D) for G in steps]
    cycle = iqc.Schedule(range(len(steps)), matrices, len(steps))
    plant = networks.Part(lambda t, v, z: cycle(t), steps[0].nstates, 2, 2, cycle)

    def closed(member):
        part = unknown.part(member, 1) if moves(member) else networks.gain(unknown.system(member, 1))
        return networks.Network.around(plant, [part], 1)

    def reached(network):
        """The growth in a step, and the value that the question is about."""
        times = network.one_period(1) if periodic else np.arange(len(steps) + 1.0)
        growth = simulated.multiplier(network, times) ** (1 / times[-1]) * periodic
        if question == "gain" and periodic:
            return growth, simulated.lifted_gain(*network.lifted(times)) if growth < 1 else math.inf
        T = network.lifted(np.arange(STEPS + 1.0) if periodic else times)[3]
        return growth, {"gain": np.linalg.norm(T, 2), "peak": np.linalg.norm(T, axis=1).max()}.get(question, growth)

    if result.witness is not None:
        (member,), factor = result.witness.values, result.attained if question == "margin" and result.attained else 1
        member = member if callable(member) else float(np.ravel(member)[0])
        if not unknown.holds(member, factor, 1):
            return f"the witness {member} is outside its set"
        if not (network := closed(member)).ill_posed():
            growth, value = reached(network)
            if (question == "margin" or "unstable" in result.reason.partition(".")[0]) and growth < 1 - 1e-6:
                return f"the witness {member} is stable, with the rate {growth}"
            unsettled = question == "peak" and periodic and growth**STEPS > 1e-2
            if question != "margin" and result.attained and value < result.attained * (1 - 1e-3) and not unsettled:
                return f"the witness {member} reaches {value}, not {result.attained}"
    factor = min(result.bound, 30) * (1 - 1e-6) if question == "margin" and result else 1.0
    for k in range(6 * result.certified):
        member = (k % 2 and unknown.draw_moving(rng, factor, 1, 0.5)) or unknown.draw(rng, factor, 1, 0.5)
        if (network := closed(member)).nonlinear:
            if periodic and (
                found := simulated.false_bound(network, result.question, result.bound, 3 * rng.random(), rng)
            ):
                return f"{found} with {member}"
            continue
        growth, value = reached(network)
        if growth >= 1 or (question in ("gain", "peak", "rate") and value > result.bound * (1 + 1e-6)):
            return f"the member {member} has the rate {growth} and reaches {value}; the bound is {result.bound}"
    return None
