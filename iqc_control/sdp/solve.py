"""The one semidefinite program that every front end poses, and the rule that picks its back end."""

from collections.abc import Callable, Sequence

import numpy as np

from ..numerics.budget import CALL, OPERATION, spend
from ..numerics.statespace import Array
from . import backends, interior_point

CLARABEL_WORK = 5e4
"""Operations in a step of Clarabel above which our own interior-point method is faster (measured: 2x to 7x)."""
ROUGH = 0.5
"""From this accuracy on, our method needs so few steps that Clarabel is faster only on small linear programs."""
TYPICAL_STEPS = 12
"""Of an interior-point method, for counting work."""
PER_CONE = 2000
"""Clarabel's overhead in a step for each semidefinite cone, in operations (measured)."""


def maximize_last(
    unit: Array, stacks: Sequence[Array], start: Callable[[], Array], dual: float, accuracy: float, solver: str | None
) -> tuple[Array, list[Array]]:
    """Maximize the last unknown subject to the stacks and `unit @ z == 1`. Returns z and each stack's duals.

    `start()` must be strictly feasible, and `dual` times the identity dual feasible. The built-in method stops within
    `accuracy` of the value, strictly inside. Other solvers end on the boundary, or just outside.
    """
    stacks = [stack.real if stack.shape[-1] == 1 else stack for stack in stacks]
    spend(solve_work(len(unit), sum(stack[0].size * stack.itemsize // 8 for stack in stacks)))
    if solver is None and _clarabel_work(stacks) > (CLARABEL_WORK if accuracy < ROUGH else PER_CONE):
        return interior_point.maximize_last(unit, stacks, start(), dual, accuracy)
    return backends.minimize(-np.eye(1, len(unit), len(unit) - 1)[0], unit, stacks, solver)


def solve_work(unknowns: int, entries: float) -> float:
    """The nominal seconds of one solve, where the matrices of one unknown have this many real entries together."""
    step = unknowns * (entries + unknowns) * (unknowns / 2 + 150)  # the Newton matrix, and the passes over the data
    return TYPICAL_STEPS * (100 * CALL + step * OPERATION)


def _clarabel_work(stacks: Sequence[Array]) -> float:
    total = 0.0
    for stack in stacks:
        count, copies, n, _ = stack.shape
        order = n * (2 if np.iscomplexobj(stack) else 1)
        entries = order * (order + 1) / 2
        total += copies * (entries * (entries + count) ** 2 + PER_CONE * (n > 1))
    return total
