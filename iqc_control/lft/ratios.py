"""Transfer functions whose coefficients are expressions."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from ..limits import within
from .expressions import Expression, constant, merged, variable
from .matrices import LFT
from .ordering import factored

Polynomial = tuple[Expression, ...]
"""Coefficients from the lowest power to the highest, which is not zero."""


class Ratio(NamedTuple):
    """A transfer function with one input and one output, which may be improper. Nothing cancels."""

    num: Polynomial
    den: Polynomial

    @property
    def excess(self) -> int:
        """The relative degree."""
        return len(self.den) - len(self.num)

    def times(self, other: "Ratio") -> "Ratio":
        return Ratio(_product(self.num, other.num), _product(self.den, other.den))

    def plus(self, other: "Ratio") -> "Ratio":
        return Ratio(_sum(_product(self.num, other.den), _product(other.num, self.den)), _product(self.den, other.den))

    def inverse(self) -> "Ratio":
        if not self.num:
            raise ZeroDivisionError("division by a transfer function that is zero")
        return Ratio(self.den, self.num)

    def feedback(self, other: "Ratio", sign: float) -> "Ratio":
        loop = self.times(other)
        den = _sum(loop.den, tuple(coefficient.times(-sign) for coefficient in loop.num))
        return Ratio(den, _product(self.num, other.den)).inverse()


def trimmed(coefficients: Sequence[Expression]) -> Polynomial:
    within("coefficients in an uncertain polynomial", len(coefficients), 100)
    return tuple(coefficients[: max((i + 1 for i, coefficient in enumerate(coefficients) if coefficient), default=0)])


def column(nums: Sequence[Polynomial], den: Polynomial) -> LFT:
    """The system den(s) x = u, y = num(s) x, with one output for each numerator. None has a higher degree than `den`.

    If all coefficients are constant in time, the states may be scaled by powers of a parameter: a natural frequency
    then appears once per state.
    """
    _ = den[-1] ** -1  # refuses a leading coefficient that can vanish
    rows = [den, *nums]
    atoms = merged(coefficient.atoms for row in rows for coefficient in row)
    best = _companion(rows, constant(1))
    if not any(atom.rate for atom in atoms.values()):
        for name, atom in atoms.items():
            for power in (1, -1) if atom.lo * atom.hi > 0 and len(best.where(name)) >= len(den) > 1 else ():
                best = min(best, _companion(rows, variable(atom) ** power), key=lambda lft: len(lft.channels))
    return best


def _companion(rows: list[Polynomial], speed: Expression) -> LFT:
    """The controller form in the variable s / speed."""
    n, p = len(rows[0]) - 1, len(rows)
    lead = next((speed**k for k in range(-2 * n, 2 * n + 1) if not (rows[0][-1] * speed ** (n + k)).atoms), constant(1))
    entries = {(i, n - k): c * lead * speed**k for i, row in enumerate(rows) for k, c in enumerate(row) if c}
    entries |= {(p + k, k): speed for k in range(n)}
    # This maps the highest derivative and the states to u, y and the states' derivatives.
    atoms = merged(entry.atoms for entry in entries.values())
    implicit = factored(np.zeros((p + n, n + 1)), entries, atoms).exchanged()
    static = implicit.between(np.eye(p + n)[np.r_[p : p + n, 1:p]], np.eye(n + 1)[:, np.r_[1 : n + 1, 0]])
    return LFT(static.M, static.channels + (None,) * n).reduced()


def _sum(a: Polynomial, b: Polynomial) -> Polynomial:
    return trimmed([x + y for x, y in zip_longest(a, b, fillvalue=constant(0))])


def _product(a: Polynomial, b: Polynomial) -> Polynomial:
    total: Polynomial = ()
    for shift, x in enumerate(a):
        total = _sum(total, (constant(0),) * shift + tuple(x * y for y in b)) if x else total
    return total
