"""From a method's step to its feedback loop, with one `Gradient` block for each call.

The proximal map of `step` f, for f in F(m, L), is the gradient of a function with curvatures from 1 / (1 + step L) to
1 / (1 + step m). The loop is that of one coordinate, and thesis Lemma 5 carries each result to every dimension.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from ..blocks.base import Block
from ..blocks.nonlinear import Gradient
from ..kernel.lemmas.interpolation import OracleClass
from ..kernel.rational import times
from ..kernel.recursions import Iteration
from ..numerics.statespace import Array, Realization, realization
from .tracing import Traced

OUTWARDS = 1e-15  # the share by which a proximal map's slopes are rounded
LARGEST_EXPONENT = 1024  # of a double

Faults = Mapping[str, Block]
"""The blocks "delay", "error" and "step" about the gradient of a step with one call, as far as there are any."""


def loop_of(method: Traced, faults: Faults) -> tuple[Realization, list[Block]]:
    """The first state stays, and each other that moves with x* becomes its lag behind it.

    All but the first are divided by a power of two near 1 - their own pole.
    So the integrator survives rounding, and all states are about equally large along a run. The error is that of the
    iterate or, if that rests elsewhere than at x*, of the point at which the first smooth function is called.
    """
    step, (n, order) = method.step, method.span.shape
    signs = np.diag([1, *(-1 if share else 1 for share in method.coordinates[1:, 0])]).astype(object)
    change = np.eye(n + len(step.callees), order + len(step.callees), order - n, object)
    change[:n] = 0
    change[:n, :order] = times(method.span, signs)
    following = times(times(signs, method.coordinates), times(step.following, change))
    error = change[:1, :order] if method.rest[0, 0] == 1 and not method.rest[0, 1:].any() else None
    moved = Iteration(following, times(step.points, change), step.callees)
    G, blocks = interconnected(moved, method.oracles, method.callees, error, faults)
    largest = np.frexp(abs(np.hstack([G.A, G.B])).max(axis=1))[1]
    exponents = np.minimum(np.maximum(np.frexp(1 - G.A.diagonal())[1], largest - LARGEST_EXPONENT), 0)
    units = np.ldexp(1.0, exponents * (np.arange(order) > 0))
    return realization(G.A * units / units[:, None], G.B / units[:, None], G.C * units, G.D, 1), blocks


def interconnected(
    step: Iteration, oracles: Sequence[OracleClass], names: Sequence[str], error: Array | None, faults: Faults
) -> tuple[Realization, list[Block]]:
    """The loop in the step's own states, with the smooth functions' blocks first. `error` holds rows over the states.

    Each gradient gets a noise of its own. A step without one has an error on its first proximal map instead.
    """
    n, calls = len(step.following), range(len(step.callees))
    order = sorted(calls, key=lambda call: oracles[step.callees[call]].lipschitz == math.inf)
    noisy = [call for call in order if step.is_explicit(call)] or order[:1]
    own = _blocks(step, oracles, names)
    roles = [role for role in ("delay", "call", "error", "step") if role in faults or role == "call"]
    places = [(call, role) for call in order for role in roles]
    states, outputs, noises = np.split(np.eye(n + len(places) + len(noisy), dtype=object), [n, n + len(places)])
    known = np.vstack([states, np.zeros((len(calls), states.shape[1]), object)])
    seen = np.zeros_like(outputs)
    for call in calls:
        given = signal = times(step.points[[call]], known)[0]
        for role in roles:
            seen[place := places.index((call, role))] = signal
            signal = outputs[place] + signal if role == "error" else outputs[place]
            if call in noisy and role == ("error" if "error" in faults else "call"):
                signal = signal + noises[noisy.index(call)]
        known[n + call] = signal if step.is_explicit(call) else (signal - given) / Fraction(step.points[call, n + call])
    shown = times(step.points[order[:1]], known) if error is None else times(error, states)
    AB, CD = times(step.following, known).astype(float), np.vstack([seen, shown]).astype(float)
    blocks = [
        own[call] if role == "call" else replace(faults[role], name=faults[role].name or role) for call, role in places
    ]
    return Realization(AB[:, :n], AB[:, n:], CD[:, :n], CD[:, n:], 1), blocks


def _blocks(step: Iteration, oracles: Sequence[OracleClass], names: Sequence[str]) -> list[Block]:
    """One for each call. Those of one function share a name, and so are one map."""
    sizes = -step.points[:, len(step.following) :].diagonal()
    if not all(oracle.has_values and oracle.convex for oracle in oracles):
        raise ValueError("a method has no loop if it calls an operator or a PL function, for which no block stands")
    if len(uses := dict(zip(step.callees, sizes, strict=True))) < len(set(zip(step.callees, sizes, strict=True))):
        raise ValueError("a method has no loop if it calls one function in two ways, such as by grad() and by prox()")
    kinds = {
        o: "gradient" if not size else "smooth prox" if oracles[o].lipschitz < math.inf else "prox"
        for o, size in uses.items()
    }
    blocks = {}
    for o, size in uses.items():
        m, L = oracles[o].modulus, oracles[o].lipschitz
        slopes = ((1 - OUTWARDS) / (1 + size * L), min((1 + OUTWARDS) / (1 + size * m), 1.0)) if size else (m, L)
        shared = list(kinds.values()).count(kinds[o]) > 1
        blocks[o] = Gradient(*slopes, name=kinds[o] + f" of {names[o]}" * shared)
    return [blocks[o] for o in step.callees]
