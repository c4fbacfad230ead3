"""The search along one number for the strongest claim that can be proven."""

import math
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

Proof = TypeVar("Proof")


class Trial(NamedTuple, Generic[Proof]):
    """The proof found at one strength, if any, and an estimate of how much further proofs reach, if there is one."""

    proof: Proof | None
    room: float | None = None
    exact: bool = False
    """Whether no proof lies beyond that estimate."""


def climb(
    attempt: Callable[[float], Trial[Proof]],
    first: float,
    weakest: float,
    strongest: float,
    tol: float,
    stride: float = 0.05,
) -> list[tuple[float, Proof]]:
    """Find, to within `tol`, the greatest strength in [weakest, strongest] at which `attempt` succeeds.

    Strengths are on a logarithmic scale, so `tol` is relative. Returns every success, the best last. The search follows
    the trials' estimates, and bisects where they are missing or poor; with nothing to go by, it moves by growing
    multiples of `stride`. A failure is provisional, since the engines learn from each success: it is tried again when a
    success has come much closer to it.
    """
    found: list[tuple[float, Proof]] = []
    failures: list[tuple[float, float]] = []  # each with its distance from the best success when it was tried
    x, overshoots, undershoots, expected = first, 0, 0, math.inf
    for _ in range(200):
        proof, room, exact = attempt(x)
        if exact and room is not None:
            strongest = min(strongest, x + room)
            failures = [failure for failure in failures if failure[0] < strongest]
        if proof is not None:
            found.append((x, proof))
        elif x < strongest:
            failures.append((x, x - found[-1][0] if found else math.inf))
        if not found:
            if x <= weakest:
                break
            x = max(x - max(stride, -1.2 * max(room or 0, -0.6)), weakest) if stride < 3 else weakest
            stride *= 6
            continue

        low = found[-1][0]
        high, distance = failures[-1] if failures else (strongest, 0.0)
        if high - low <= tol:
            if distance <= 16 * tol or x == high:
                break
            x = failures.pop()[0]
            continue
        overshoots = overshoots + 1 if proof is None else 0
        undershoots = undershoots + 1 if proof is not None and (room or 0) > expected / 3 else 0
        expected = math.inf if room is None or proof is None else room
        if exact and not failures:
            x = high - 0.8 * tol
        elif room is not None and overshoots < 2 and low - tol < x + room < high + tol:
            aim = x + room * 2**undershoots - max(0.45 * tol, abs(room) * (0.2 if proof is None else 0.05))
            x = min(max(aim, low + 0.95 * tol), high - 0.9 * tol if undershoots < 2 else (low + 3 * high) / 4)
            x = x if x > low else (low + high) / 2
        elif room is not None and not failures:
            x = high - 0.9 * tol
        elif failures or high - low < 2 * stride:
            x = (low + high) / 2
        else:
            x, stride = low + stride, stride * 4
    return found
