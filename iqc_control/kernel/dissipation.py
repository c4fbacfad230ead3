"""The dissipation inequality. Every proof in the toolbox is this one matrix, on different data."""

from collections.abc import Iterable
from typing import Any

from .lmi import Matrix, placed
from .timebase import Time


def dissipation(time: Time, P: Matrix, steps: Iterable[tuple[Any, Matrix, Matrix]], Q: Any = 0) -> Matrix:
    """The form, in the state and the inputs, that a proof makes negative definite.

    It is the expected change of the storage x'Px, counted at the rate, plus the supply Q. Each step is
    `(probability, [A B], next P)`; a time-invariant system has the single step `(1, [A B], P)`.

    Discrete time: sum(probability [A B]' P_next [A B]) - rho² [I 0]' P [I 0] + Q.
    Continuous time: sum(probability ([A B]' P_next [I 0] + its transpose)) + 2 decay [I 0]' P [I 0] + Q.
    """
    total = Q
    for probability, motion, following in steps:
        square = (motion.shape[1],) * 2
        change = following @ motion
        if time.discrete:
            change = motion.T @ change
        else:
            change = placed(change, square)
            change = change + change.T
        total = total + (change if probability == 1 else change * probability)
    if time.discrete:
        return total - placed(P if time.rho == 1 else P * time.rho * time.rho, square)
    return total + placed(P * (2 * time.decay), square) if time.decay else total
