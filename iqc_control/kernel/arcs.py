"""Polynomials on arcs of the unit circle, each enclosed by a quadratic in the angle and a bound on the rest."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from .arrays import Array
from .discs import Discs
from .interval import EPS, TINY, Ball
from .lmi import Program

PER_FACTOR = 8 * EPS
"""The relative error of a power, per factor: 5 EPS for a point of the circle, and √5 EPS / 2 for a complex product
(Brent, Percival and Zimmermann, "Error bounds on complex floating-point multiplication", 2007)."""
PADDED = 1 + 1e-12  # covers the rounding of a few thousand sums and products of positive numbers

_SERIES = np.array([1, 1j, -1 / 2])  # i^k / k!
_ORDER = len(_SERIES)
_DEGREES = np.eye(2 * _ORDER - 1)[np.add.outer(range(_ORDER), range(_ORDER)).ravel()]  # of a product's terms
_FACTORIAL = 1 * 2 * 3  # of the rest's degree


def powers(base: Array, exponents: Array) -> Array:
    """One column for each exponent, by repeated squaring: products alone, whose rounding is known."""
    squares = [np.ones_like(base), base]
    while 2 ** (len(squares) - 1) <= exponents.max(initial=0):
        squares.append(squares[-1] * squares[-1])
    table, bits = np.array(squares), np.arange(len(squares) - 1)[:, None]
    return np.asarray(table[(exponents >> bits & 1) * (bits + 1)].prod(axis=0).T)


class Taylor(NamedTuple):
    """At the angle s from each node, up to `radius`, a function is within `rest` |s|³ of a quadratic with `terms`."""

    terms: Discs
    rest: Array
    radius: Array

    def conj(self) -> "Taylor":
        return self._replace(terms=self.terms.conj())

    def times(self, other: "Taylor") -> "Taylor":
        product = (self.terms[:, :, None] * other.terms[:, None, :]).reshape(len(self.radius), -1) @ _DEGREES
        rest = self._size(product[:, _ORDER:]) + self.rest * self._size(other.terms) + other.rest * self.largest
        return Taylor(product[:, :_ORDER], rest, self.radius)

    @property
    def error(self) -> Array:
        """An upper bound on the distance from the quadratic."""
        return (self.rest * self.radius * self.radius * self.radius + TINY) * PADDED

    @property
    def largest(self) -> Array:
        """An upper bound on the function's modulus, but for the rounding that `PADDED` covers."""
        return self._size(self.terms) + self.error

    @property
    def least(self) -> Array:
        """A lower bound on the quadratic's real part, but for its last rounding."""
        least, radius = self.terms.least_real_part(), self.radius
        slope = np.maximum(-least[:, 1], -(-self.terms[:, 1]).least_real_part()) * radius + TINY
        bend = least[:, 2] * radius * radius
        inside = slope < 2 * bend  # whether the parabola's vertex lies on the arc
        dip = np.where(inside, slope * (slope / (4 * np.where(inside, bend, 1))), slope - bend)
        return least[:, 0] - dip * PADDED

    def _size(self, terms: Discs) -> Array:
        *others, size = terms.magnitude().T
        for column in others[::-1]:
            size = size * self.radius + column
        return size


class Arcs:
    """Arcs that cover the upper half circle, in the arithmetic of a `Replay`.

    The `nodes` are tan(angle / 2), ascending from 0. Each arc reaches halfway to its neighbours, and the last to π.

    Attributes
    ----------
    radius : the angle by which each arc reaches beyond its node.
    farthest : an upper bound on each power of |w - 1|, up to the `degree`.
    """

    def __init__(self, program: Program, nodes: Array, degree: int):
        halves = np.diff(nodes) / (1 + nodes[1:] * nodes[:-1])  # the tangent of half the angle between two nodes
        self.radius = np.maximum(np.append(0, halves), np.append(halves, 2 / nodes[-1])) * PADDED
        self._program, self._kind = program, Discs
        if not isinstance(program.constant(np.zeros((1, 1))), Ball):
            from .exact_discs import ExactDiscs

            self._kind, nodes = ExactDiscs, ExactDiscs.of(nodes).entries  # type: ignore[assignment]
        sine, degrees = 2 * nodes / (1 + nodes * nodes), np.arange(degree + 1)
        self._points, self._chords = 1 - nodes * sine + 1j * sine, self._powers(sine * (1j - nodes), degrees)
        self.farthest = powers(self._chords[:, 1].magnitude() + self.radius, degrees)
        once = np.diag(degrees) + np.diag(degrees[1:], 1)  # by the angle, d^j has the derivative i j (d^j + d^(j-1))
        self._derivatives = np.stack([np.eye(degree + 1), once, once @ once, once @ once @ once], axis=1)

    def sparse(self, coefficients: Array, exponents: Array) -> Taylor:
        """A sum of real multiples of any powers of w."""
        series = self._kind.of(coefficients[:, None]) * (exponents[:, None] ** np.arange(_ORDER) * _SERIES)
        rest = abs(coefficients) @ abs(exponents) ** _ORDER / _FACTORIAL
        return Taylor(self._powers(self._points, exponents) @ series, rest + 0 * self.radius, self.radius)

    def dense(self, coefficients: list[Fraction]) -> Taylor:
        """A polynomial in d = w - 1, in which nothing cancels near w = 1."""
        column = self._program.constant(np.array(coefficients, object)[:, None])
        derivatives = (self._derivatives @ self._kind.of_parts(column, column * 0.0))[..., 0]
        rest = self.farthest @ derivatives[:, _ORDER].magnitude() / _FACTORIAL
        return Taylor(self._chords @ (derivatives[:, :_ORDER] * _SERIES), rest, self.radius)

    def _powers(self, base: Array, exponents: Array) -> Discs:
        found = powers(base, abs(exponents))
        found = np.where(exponents < 0, found.conj(), found)  # only points of the circle have negative ones
        if self._kind is not Discs:
            return self._kind(found)
        return Discs(found, abs(found) * (abs(exponents) * PER_FACTOR) + TINY)
