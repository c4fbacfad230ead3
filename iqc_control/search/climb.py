"""The search along one number for the strongest claim that can be proven.

Beside a growing bracket and SciPy's `brentq` on the same estimates, it finds the same bounds with a fifth fewer solves
(measured on 76 margins, gains and rates).
"""

import math
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from ..kernel.errors import NoIQC
from ..numerics.budget import affords

STRIDE, LONGEST_STRIDE = 0.05, 3  # with nothing to go by: the first, and that after which the weakest claim is tried
FURTHER = 4  # the growth of the stride after each success with nothing to go by
MOST_OVERSHOOTS = 3  # failures in a row, before any success, after which estimates are no longer followed closely
CONVERGING = 3  # an estimate undershot if the next distance has not fallen by this factor
RECENT = 3  # estimates that are still considered

Proof = TypeVar("Proof")
MOST_TRIALS = 200  # far more than bisection needs for any tolerance; it only guards against a cycle
CAUTION, LONGEST_RETREAT = 1.2, 0.6  # an estimate after a failure is stretched by this much, and trusted this far
WIDER = 6  # the growth of the stride after each failure with nothing to go by
STALE = 16  # tolerances between a failure and the best success then, beyond which it is tried again
BELOW_EXACT, BELOW_TOP = 0.8, 0.9  # tolerances below an exact limit or the goal: inside tol, with slack for the check
SHORT, LEAST_STEP = 0.45, 0.95  # tolerances short of an estimate, and beyond the last success, so that one ends it
CURVATURE = 0.05  # the largest share of its distance by which an estimate is doubted


class Attempt(NamedTuple, Generic[Proof]):
    """The proof found at one strength, if any, and an estimate of how much further proofs reach, if there is one."""

    proof: Proof | None
    room: float | None = None
    exact: bool = False
    """Whether no proof lies beyond that estimate."""


def climb(
    attempt: Callable[[float], Attempt[Proof]],
    first: float,
    weakest: float,
    strongest: float,
    tol: float,
    stride: float = STRIDE,
) -> list[tuple[float, Proof]]:
    """Find, to within `tol`, the greatest strength in [weakest, strongest] at which `attempt` succeeds.

    Strengths are on a logarithmic scale, so `tol` is relative. Returns every success, the best last. The search follows
    the trials' estimates, and bisects where they are missing or poor; with nothing to go by, it moves by growing
    multiples of `stride`. A failure is provisional, since the engines learn from each success: it is tried again when a
    success has come much closer to it.
    """
    found: list[tuple[float, Proof]] = []
    failures: list[tuple[float, float]] = []  # each with its distance from the best success when it was tried
    estimates: list[tuple[float, float]] = []  # of the answer, each after its distance from the trial that gave it
    x, overshoots, undershoots = first, 0, 0
    for tries in range(MOST_TRIALS):
        if tries and not affords():
            break
        try:
            proof, room, exact = attempt(x)
        except NoIQC:  # the blocks have outgrown their lemmas, which takes nothing from a weaker claim
            if not found:
                raise
            proof, room, exact = Attempt[Proof](None)
        if exact and room is not None:
            strongest = min(strongest, x + room)
            failures = [failure for failure in failures if failure[0] < strongest]
        if proof is not None:
            found.append((x, proof))
        elif x < strongest:
            failures.append((x, x - found[-1][0] if found else math.inf))
        overshoots = overshoots + 1 if proof is None else 0
        if room is not None:
            undershoots = (
                undershoots + 1 if proof is not None and estimates and room > estimates[-1][0] / CONVERGING else 0
            )
            estimates.append((abs(room), x + room))
        if not found:
            if x <= weakest:
                break
            near = room is not None and overshoots <= MOST_OVERSHOOTS and -room < stride
            x = (
                x + (room or 0) * CAUTION**overshoots - tol / 2
                if near
                else x - max(stride, -CAUTION * max(room or 0, -LONGEST_RETREAT))
            )
            x, stride = (
                (max(x, weakest), stride * (1 if near else WIDER)) if stride < LONGEST_STRIDE else (weakest, stride)
            )
            continue

        low = found[-1][0]
        high, distance = failures[-1] if failures else (strongest, 0.0)
        if high - low <= tol:
            if distance <= STALE * tol or x == high or (room is not None and proof is not None and room < 2 * tol):
                break
            x = failures.pop()[0]
            continue
        plausible = [
            estimate for estimate in estimates[-RECENT:] if low - tol * (room is not None) < estimate[1] < high + tol
        ]
        if exact and not failures:
            x = high - BELOW_EXACT * tol
        elif plausible and overshoots < 2:
            distance, answer = min(plausible)
            aim = answer + distance * (2**undershoots - 1) - max(SHORT * tol, distance * min(CURVATURE, 2 * distance))
            x = min(max(aim, low + LEAST_STEP * tol), high - 0.5 * tol if undershoots < 2 else (low + 3 * high) / 4)
            estimates = estimates if room is not None else []
        elif room is not None and not failures:
            x = high - BELOW_TOP * tol
        elif failures or high - low < 2 * stride:
            x = (low + high) / 2
        else:
            x, stride = low + stride, stride * FURTHER
    return found
