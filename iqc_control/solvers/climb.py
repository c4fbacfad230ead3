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

    Strengths are on a logarithmic scale, so `tol` is relative. Returns every success, the best last. `stride` is the first step where nothing else says how far to go. The search
    follows the trials' estimates and bisects where they are missing or poor. A failure is provisional, since the
    engines learn from each success: it is tried again when a success has come much closer to it.
    """
    found: list[tuple[float, Proof]] = []
    failures: list[tuple[float, float]] = []  # each with its distance from the best success when it was tried
    x, doubt = first, 0
    for _ in range(200):
        proof, room, exact = attempt(x)
        if exact and room is not None:
            strongest = min(strongest, x + room)
            failures = [failure for failure in failures if failure[0] < strongest]
        if proof is not None:
            found.append((x, proof))
        else:
            failures += [(x, x - found[-1][0] if found else math.inf)] * (x < strongest)
        if not found:
            if x <= weakest:
                break
            x, stride = (
                max(x - max(stride, -1.2 * max(room or 0, -0.6)), weakest) if stride < 3 else weakest,
                stride * 6,
            )
            continue
        low = found[-1][0]
        high, distance = failures[-1] if failures else (strongest, 0.0)
        if high - low <= tol:
            if not failures or distance <= 16 * tol or x == high:
                break
            x = failures.pop()[0]
            continue
        doubt = doubt + 1 if proof is None else 0
        if exact and not failures:
            x = high - 0.8 * tol
        elif room is not None and doubt < 2 and low < x + room + tol and x + room < high + tol:
            aim = x + room - max(0.45 * tol, 0.05 * abs(room) * (1 if proof is not None else 4))
            x = min(max(aim, low + 0.95 * tol), high - 0.9 * tol)
            x = x if x > low else (low + high) / 2
        elif failures or high - low < 2 * stride:
            x = (low + high) / 2
        else:
            x, stride = low + stride, stride * 4
    return found
