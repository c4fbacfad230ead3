"""Seeded plants that are given step by step, and their members' responses by plain recursion."""

import control as ct
import numpy as np
from written_models import ELEMENTS, elements

import iqc_control as iqc

QUESTIONS = ("analyze", "gain", "gain", "peak", "margin", "rate")
STEPS = 48
"""Over so many steps a periodic member's response is followed. Its gain is at least what those show."""


def stepped_case(seed):
    """The question, the steps from (w, d) to (v, e), whether they repeat, and the block with its set."""
    rng = np.random.default_rng([seed, 3])
    question, n = str(rng.choice(QUESTIONS)), int(rng.integers(1, 4))
    periodic = question in ("margin", "rate") or bool(rng.random() < 0.5)
    kinds = [kind for kind in ELEMENTS if question != "rate" or kind not in ("Dynamics", "NormBounded")]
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
    """What a drawn member shows to be false in a result, if anything."""
    growth = min(result.bound, 30) * (1 - 1e-6) if question == "margin" and result else 1.0
    for _ in range(8 * result.certified):
        values = [unknown.draw(rng, growth, 1, 0.5) for _ in range(len(steps) if unknown.varies else 1)]
        members = [ct.ss([], [], [], 1, 1) * unknown.system(value, 1) for value in values]
        closed = [G[[1, 0], [1, 0]].lft(members[k % len(members)], 1, 1) for k, G in enumerate(steps)]
        state = np.eye(closed[0].nstates)
        for G in closed:
            state = G.A @ state
        value = abs(np.linalg.eigvals(state)).max() ** (1 / len(steps))
        if periodic and value >= 1:
            return f"the member {values} grows by {value} in each step"
        if question in ("gain", "peak"):
            T = responses(closed * (STEPS // len(steps) if periodic else 1))
            value = np.linalg.norm(T, 2) if question == "gain" else np.linalg.norm(T, axis=1).max()
        if question in ("gain", "peak", "rate") and value > result.bound * (1 + 1e-6):
            return f"the member {values} reaches {value}, past the bound {result.bound}"
    return None


def responses(steps):
    """The matrix from d to e at all steps."""
    inputs, x, rows = np.eye(len(steps))[:, None], np.zeros((steps[0].nstates, len(steps))), []
    for G, d in zip(steps, inputs, strict=True):
        rows.append(G.C @ x + G.D @ d)
        x = G.A @ x + G.B @ d
    return np.vstack(rows)
