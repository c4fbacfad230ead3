"""Transfer functions whose coefficients are expressions."""

import operator
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import accumulate, zip_longest
from typing import NamedTuple

import numpy as np
from flint import fmpq_poly

from ..numerics.limits import within
from ..numerics.scaling import state_scale
from ..numerics.sections import CROWDED, crowding
from .expressions import Expression, constant, merged, variable
from .guard import Point, require_response
from .matrices import LFT
from .ordering import factored

Polynomial = tuple[Expression, ...]
"""Coefficients from the lowest power to the highest, which is not zero."""

MOST_COEFFICIENTS = 100
"""Products of polynomials with more take minutes, and their companion forms hold no accuracy."""

# Multiplying a transfer function out is tried up to these sizes, above which it costs more time than it saves, and
# only if the product of the relative gaps between its poles is above _LEAST_GAP, since a polynomial loses that factor.
_EXPANDED_STATES, _EXPANDED_CHANNELS, _LEAST_GAP = 6, 16, 1e-6


class PolynomialRatio(NamedTuple):
    """A transfer function with one input and one output, as a product of polynomials over another.

    It may be improper, and nothing cancels.
    """

    nums: tuple[Polynomial, ...]
    dens: tuple[Polynomial, ...] = ()

    @property
    def order(self) -> int:
        return sum(len(den) - 1 for den in self.dens)

    @property
    def excess(self) -> int:
        """The relative degree."""
        return self.order - sum(len(num) - 1 for num in self.nums) if all(self.nums) else self.order + 1

    def in_order(self, other: "PolynomialRatio", operation: str) -> bool:
        """Whether "times", "plus" or "feedback" gives the block diagram's equations also if parameters vary in time.

        Each ratio is then the operator num den⁻¹, and the pairs are the compositions that the operation multiplies out.
        """
        (n1, d1), (n2, d2) = self, other
        pairs = {
            "times": [(d1, n2), (n2, d1), (n1, n2), (d2, d1)],
            "plus": [(d1, d2), (d2, d1), (n1, d2), (n2, d1)],
            "feedback": [(n1, d2), (d2, n1), (d1, d2), (n2, n1)],
        }[operation]
        return not any(_dynamic(last) and varies(first) for last, first in pairs)

    def times(self, other: "PolynomialRatio") -> "PolynomialRatio":
        return PolynomialRatio(self.nums + other.nums, self.dens + other.dens)

    def plus(self, other: "PolynomialRatio") -> "PolynomialRatio":
        num = _sum(_product(*self.nums, *other.dens), _product(*other.nums, *self.dens))
        return PolynomialRatio((num,), self.dens + other.dens)

    def inverse(self) -> "PolynomialRatio":
        if not all(self.nums):
            raise ZeroDivisionError("division by a transfer function that is zero")
        if varies(self.nums) and _dynamic(self.nums + self.dens):  # m x' = u is not x' = u, y = x / m
            return PolynomialRatio(self.dens, self.nums)
        gains = tuple((num[0] ** -1,) for num in self.nums if len(num) == 1)
        return PolynomialRatio(self.dens + gains, tuple(num for num in self.nums if len(num) > 1))

    def feedback(self, other: "PolynomialRatio", sign: float) -> "PolynomialRatio":
        den = _sum(_product(*self.dens, *other.dens), _product((constant(-sign),), *self.nums, *other.nums))
        if not den:
            raise ValueError("the feedback loop is ill-posed: 1 - sign * G * H is zero")
        return PolynomialRatio(self.nums + other.dens, (den,))

    def divided(self) -> tuple[Polynomial, Polynomial, Polynomial]:
        """The quotient, the remainder and the denominator."""
        rest, den = list(_product(*self.nums)), _product(*self.dens)
        quotient: list[Expression] = []
        while len(rest) >= len(den):
            quotient.insert(0, rest.pop() * den[-1] ** -1)
            for k, coefficient in enumerate(den[:-1], len(rest) + 1 - len(den)):
                rest[k] = rest[k] + -(quotient[0] * coefficient)
        return tuple(quotient), trimmed(rest), den

    def check(self) -> None:
        """Refuse a denominator whose leading coefficient can vanish."""
        for den in self.dens:
            _ = den[-1] ** -1

    def realized(self, discrete: bool, rival: LFT | None = None) -> LFT:
        """One controller form or, if that repeats constant parameters more often, a chain of them.

        A `rival` realization is returned instead if it has no more channels.
        """
        sections = [] if varies(self.nums + self.dens) or not all(self.nums) else self._sections()
        forms = []
        if len(sections) > 1:
            forms.append(reduce(operator.matmul, (column([num], den, discrete) for num, den in sections)).reduced())
        if not forms or worth_expanding(forms[0], discrete):
            forms.append(column([_product(*self.nums)], _product(*self.dens), discrete))
        best = min(forms, key=lambda lft: len(lft.channels))
        if rival and len(rival.channels) <= len(best.channels):
            return rival
        atoms = merged(c.atoms for polynomial in self.nums + self.dens for c in polynomial)
        require_response(
            best, lambda point: {(0, 0): (fixed(point, *self.nums), fixed(point, *self.dens))}, atoms, discrete
        )
        return best

    def _sections(self) -> list[tuple[Polynomial, Polynomial]]:
        """Proper factors. A numerator goes over a denominator that has its parameters, where it fits."""
        one: Polynomial = (constant(1),)
        sections = [(one, den) for den in (*self.dens, one)]
        for num in sorted(self.nums, key=len, reverse=True):
            sections.sort(key=lambda section: len(_names(num) & _names(section[1])))
            top, bottom = sections.pop()
            while len(top) + len(num) - 1 > len(bottom):
                sections.sort(key=lambda section: len(section[1]) - len(section[0]))
                other = sections.pop()
                if len(other[0]) + len(num) - 1 <= len(other[1]):
                    sections.append((top, bottom))
                    top, bottom = other
                else:
                    top, bottom = _product(top, other[0]), _product(bottom, other[1])
            sections.append((_product(top, num), bottom))
        return [section for section in sections if section != (one, one)]


def fixed(point: Point, *polynomials: Polynomial) -> fmpq_poly:
    """The exact product of the polynomials, with the parameters at these values."""
    factors = (fmpq_poly([c.exactly(point, {})[0] for c in polynomial]) for polynomial in polynomials)
    return reduce(operator.mul, factors, fmpq_poly([1]))


def varies(polynomials: Iterable[Polynomial]) -> bool:
    """Whether a coefficient holds a parameter that varies in time."""
    return any(atom.rate for polynomial in polynomials for c in polynomial for atom in c.atoms.values())


def _dynamic(polynomials: Iterable[Polynomial]) -> bool:
    return any(len(polynomial) > 1 for polynomial in polynomials)


def worth_expanding(lft: LFT, discrete: bool) -> bool:
    """Whether multiplying a transfer function out may save repetitions, at a small cost in time and accuracy."""
    states = lft.where(None)
    if not (lft.repeats and len(states) <= _EXPANDED_STATES and len(lft.channels) <= _EXPANDED_CHANNELS):
        return False
    # A polynomial cannot hold poles that crowd at one point of the stability boundary, as fast sampling makes them.
    poles = np.linalg.eigvals(lft.M[np.ix_(states, states)])
    points = (np.exp(1j * np.angle(poles)) if discrete else 1j * poles.imag)[:, None]
    sizes = abs(points) + abs(poles)
    gaps = np.divide(abs(points - poles), sizes, out=np.ones(sizes.shape), where=sizes > 0)
    return bool((np.sort(gaps)[:, 1:].prod(axis=1) > _LEAST_GAP).all())


def trimmed(coefficients: Sequence[Expression]) -> Polynomial:
    within("coefficients in an uncertain polynomial", len(coefficients), MOST_COEFFICIENTS)
    return tuple(coefficients[: max((i + 1 for i, coefficient in enumerate(coefficients) if coefficient), default=0)])


def column(nums: Sequence[Polynomial], den: Polynomial, discrete: bool) -> LFT:
    """The system den(s) x = u, y = num(s) x, with one output for each numerator. None has a higher degree than `den`.

    If all coefficients are constant in time, the states may be scaled by powers of a parameter: a natural frequency
    then appears once per state. Poles that crowd at z = 1, as fast sampling makes them, are realized in z - 1.
    """
    PolynomialRatio((), (den,)).check()
    rows = [den, *nums]
    atoms = merged(coefficient.atoms for row in rows for coefficient in row)
    if discrete and len(den) > 2:
        nominal = fixed({name: atom.middle for name, atom in atoms.items()}, den)
        if (loss := crowding(nominal, True)[0]) > CROWDED and crowding(nominal, True, 1.0)[0] < loss:
            return _stepped(column([_about_one(num) for num in nums], _about_one(den), False))
    speeds = [constant(1)]
    if not any(atom.rate for atom in atoms.values()):
        for name, atom in atoms.items():
            options = [variable(atom) ** power for power in (1, -1)] if atom.lo * atom.hi > 0 and len(den) > 2 else []
            speeds += [
                speed for speed in options if not any(name in c.atoms for c in _scaled(rows[:1], speed).values())
            ]
    return min((_companion(rows, speed) for speed in speeds), key=lambda lft: len(lft.channels))


def divided(polynomial: Polynomial, discrete: bool) -> tuple[Polynomial, Polynomial]:
    """The quotient and the remainder for the divisor z - 1 or s."""
    sums = tuple(accumulate(polynomial[::-1]))[::-1] if discrete else polynomial
    return sums[1:], trimmed(sums[:1])


def _about_one(polynomial: Polynomial) -> Polynomial:
    """The polynomial in the variable z - 1."""
    coefficients = []
    while polynomial:
        polynomial, remainder = divided(polynomial, True)
        coefficients.append(remainder[0] if remainder else constant(0))
    return tuple(coefficients)


def _stepped(lft: LFT) -> LFT:
    """The realization in z of one in z - 1. It is balanced first, since beside the ones its units no longer show."""
    lft = lft.states_last()
    M, k = lft.M.copy(), len(lft.channels)
    x = slice(k - lft.channels.count(None), k)
    units = state_scale(M[x, x], np.delete(M[x], x, axis=1), np.delete(M[:, x], x, axis=0), False)
    M[x] /= units[:, None]
    M[:, x] *= units
    M[x, x] += np.eye(len(units))
    return LFT(M, lft.channels)


def _scaled(rows: list[Polynomial], speed: Expression) -> dict[tuple[int, int], Expression]:
    """The coefficients in the variable s / speed, highest power first, over the power of `speed` in the leading one."""
    n = len(rows[0]) - 1
    units = (speed**-k for k in range(-n, 2 * n + 1))
    unit = next((unit for unit in units if not (rows[0][-1] * speed**n * unit).atoms.keys() & speed.atoms), constant(1))
    return {(i, n - k): c * (speed**k * unit) for i, row in enumerate(rows) for k, c in enumerate(row) if c}


def _companion(rows: list[Polynomial], speed: Expression) -> LFT:
    """The controller form in the variable s / speed."""
    n, p, entries = len(rows[0]) - 1, len(rows), _scaled(rows, speed)
    entries |= {(p + k, k): speed for k in range(n)}
    # This maps the highest derivative and the states to u, y and the states' derivatives.
    atoms = merged(entry.atoms for entry in entries.values())
    implicit = factored(np.zeros((p + n, n + 1)), entries, atoms).exchanged()
    static = implicit.between(np.eye(p + n)[np.r_[p : p + n, 1:p]], np.eye(n + 1)[:, np.r_[1 : n + 1, 0]])
    return LFT(static.M, static.channels + (None,) * n).reduced()


def _sum(a: Polynomial, b: Polynomial) -> Polynomial:
    return trimmed([x + y for x, y in zip_longest(a, b, fillvalue=constant(0))])


def _product(*factors: Polynomial) -> Polynomial:
    result: Polynomial = (constant(1),)
    for factor in factors:
        total: Polynomial = ()
        for shift, x in enumerate(factor):
            total = _sum(total, (constant(0),) * shift + tuple(x * y for y in result)) if x else total
        result = total
    return result


def _names(polynomial: Polynomial) -> set[str]:
    return {name for coefficient in polynomial for name in coefficient.atoms}
