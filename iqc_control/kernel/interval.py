"""Matrices with a rigorous bound on their rounding error.

`Ball` is double precision, with a radius that covers every rounding, and `FineBall` carries more digits at a few times
the cost. They behave like two-dimensional NumPy arrays and take arrays, numbers and fractions as exact operands, so the
code that states an inequality for a solver states it for the check too.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, Self

import numpy as np
import scipy.linalg
from scipy.linalg.lapack import dpotrf

from ..numerics.statespace import Array

EPS = 2.0**-52  # twice the unit roundoff: the spare half covers the rounding of the radii themselves
UP = 1 + 4 * EPS


class Operand:
    """The operators that follow from +, * and @. NumPy defers to them."""

    __array_ufunc__ = None

    def __add__(self, other: Any) -> Self:
        raise NotImplementedError

    def __mul__(self, other: Any) -> Self:
        raise NotImplementedError

    def rearranged(self, move: Callable[[Array], Array]) -> Self:
        """The result of an operation on the last two axes that does no rounding."""
        raise NotImplementedError

    def __neg__(self) -> Self:
        return self * -1.0

    def __radd__(self, other: Any) -> Self:
        return self + other

    def __sub__(self, other: Any) -> Self:
        return self + -other

    def __rsub__(self, other: Any) -> Self:
        return -self + other

    def __rmul__(self, other: Any) -> Self:
        return self * other

    def __truediv__(self, number: float | Fraction) -> Self:
        return self * (1 / Fraction(number))

    def __getitem__(self, key: tuple[Any, Any]) -> Self:
        """Rows and columns, each a slice or a list of indices."""
        return self.rearranged(lambda M: M[..., key[0], :][..., key[1]])

    @property
    def T(self) -> Self:
        return self.rearranged(lambda M: M.swapaxes(-1, -2))


class Ball(Operand):
    """Every matrix within `rad` of `mid`, entry by entry. Valid while nothing underflows."""

    def __init__(self, mid: Array, rad: Array | None = None, low: Array | None = None):
        self.mid, self.rad, self.low = mid, rad, low

    @classmethod
    def of(cls, value: Any) -> Self:
        if isinstance(value, cls):
            return value
        value = np.asarray(value)
        return cls._of_fractions(value) if value.dtype == object else cls(value.astype(float, copy=False))

    @classmethod
    def _of_fractions(cls, value: Array) -> Self:
        mid = value.astype(float)
        return cls(mid, EPS * abs(mid))

    @classmethod
    def join(cls, parts: Sequence[Any], axis: int) -> Self:
        balls = [cls.of(part) for part in parts]

        def joined(pieces: list[Array | None]) -> Any:
            if all(piece is None for piece in pieces):
                return None
            filled = [np.zeros(b.shape) if piece is None else piece for b, piece in zip(balls, pieces, strict=True)]
            return np.concatenate(filled, axis)

        return cls(joined([b.mid for b in balls]), joined([b.rad for b in balls]), joined([b.low for b in balls]))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.mid.shape

    @property
    def radius(self) -> Array:
        """A bound on the distance from `mid`."""
        rad = np.zeros(self.shape) if self.rad is None else self.rad
        return rad if self.low is None else (rad + abs(self.low)) * UP

    def rearranged(self, move: Callable[[Array], Array]) -> Self:
        rad, low = self.rad, self.low
        return type(self)(move(self.mid), rad if rad is None else move(rad), low if low is None else move(low))

    def __neg__(self) -> Self:
        return type(self)(-self.mid, self.rad, None if self.low is None else -self.low)

    def __add__(self, other: Any) -> Self:
        other = self.of(other)
        mid, rad, low = self._sum(other)
        for part in (self.rad, other.rad):
            if part is not None:
                rad += UP * part
        return type(self)(mid, rad, low)

    def __mul__(self, other: Any) -> Self:
        other = self.of(other)
        mid, rad, low = self._times(other)
        return type(self)(mid, _spread(self, other, np.multiply, rad, UP), low)

    def __matmul__(self, other: Any) -> Self:
        other = self.of(other)
        error = (self.shape[1] + 3) * EPS
        mid, rad, low = self._product(other, error)
        return type(self)(mid, _spread(self, other, np.matmul, rad, 1 + error), low)

    def __rmatmul__(self, other: Any) -> Self:
        return self.of(other) @ self

    # Each operation on the centres: its result, a bound on its error, and the result's low part.

    def _sum(self, other: Self) -> tuple[Array, Array, Array | None]:
        mid = self.mid + other.mid
        return mid, EPS * abs(mid), None

    def _times(self, other: Self) -> tuple[Array, Array, Array | None]:
        mid = self.mid * other.mid
        return mid, EPS * abs(mid), None

    def _product(self, other: Self, error: float) -> tuple[Array, Array, Array | None]:
        return self.mid @ other.mid, error * (abs(self.mid) @ abs(other.mid)), None

    def solve(self, right: Any) -> Self:
        """`self⁻¹ right`. Raises `LinAlgError` unless `self` is provably invertible."""
        inverse = np.linalg.inv(self.mid)
        guess = inverse @ self.of(right).mid
        grow = 1 + (len(inverse) + 2) * EPS
        miss = (np.eye(len(inverse)) - inverse @ self).magnitude().sum(axis=1, keepdims=True) * grow
        if not miss.max() < 0.5:
            raise np.linalg.LinAlgError("not provably invertible")
        step = inverse @ (right - self @ guess)
        return type(self)(guess, 2 * UP * miss * step.magnitude().max(axis=0, keepdims=True)) + step

    def magnitude(self) -> Array:
        """An upper bound on the absolute value of each entry."""
        return (abs(self.mid) + self.radius) * UP

    def nonnegative(self) -> bool:
        """Whether every entry provably is."""
        return bool((self.mid >= self.radius).all() and np.isfinite(self.mid).all())

    def positive_definite(self) -> bool:
        """Whether the symmetric part of each matrix in this ball provably is.

        A Cholesky factorization that runs to its end on M - cI proves it, for c above the factorization's own
        rounding error (n + 1) u trace(M) and the radius' norm (Rump's test).
        """
        return self._factors(-1)

    def indefinite(self) -> bool:
        """Whether the matrix fails to be positive definite even with every doubt decided in its favour."""
        return not self._factors(+1)

    def _factors(self, side: int) -> bool:
        n = len(self.mid)
        if n == 0 or not np.isfinite(self.mid).all():
            return n == 0
        scale = _unit_scale(self.mid.diagonal())
        M, rad = self.mid * scale, self.radius * scale
        M = M + M.T
        rad = rad + rad.T + EPS * abs(M)
        weights = np.sqrt(rad.sum(axis=0)) + 1e-100  # any positive weights bound the norm (Collatz and Wielandt)
        shift = (n + 3) * EPS * abs(M).trace() + (rad @ weights / weights).max() * (1 + (n + 3) * EPS)
        factor, failed = dpotrf(M + side * shift * np.eye(n), lower=1, clean=0)
        return not failed and math.isfinite(factor.trace())  # LAPACK may run on through an overflow


class FineBall(Ball):
    """A ball about `mid + low`, where `low` keeps what rounding to `mid` lost: at least six more digits."""

    @classmethod
    def _of_fractions(cls, value: Array) -> Self:
        mid = value.astype(float)
        low = np.asarray(np.frompyfunc(lambda x, near: Fraction(x) - Fraction(near), 2, 1)(value, mid)).astype(float)
        return cls(mid, EPS * abs(low), low)

    def _sum(self, other: Self) -> tuple[Array, Array, Array | None]:
        mid, lost = _two_sum(self.mid, other.mid)
        return _renormalized(mid, [lost] + [part.low for part in (self, other) if part.low is not None])

    def _times(self, other: Self) -> tuple[Array, Array, Array | None]:
        (a, a_rest), (b, b_rest) = self._split(26, ()), other._split(26, ())
        return _renormalized(a * b, [a * b_rest, a_rest * other.mid])

    def _product(self, other: Self, error: float) -> tuple[Array, Array, Array | None]:
        """The leading bits multiply without error, so only the rest is rounded (Ozaki's splitting)."""
        bits = (52 - math.ceil(math.log2(self.shape[1] + 1))) // 2
        sizes = np.frexp([abs(self.mid).max(axis=0, initial=0), abs(other.mid).max(axis=1, initial=0)])[1]
        even = np.ldexp(1.0, (sizes[1] - sizes[0]) // 2)  # so that no term of a sum takes all the leading bits
        left, right = self.rearranged(lambda M: M * even), other.rearranged(lambda M: M / even[:, None])
        (a, a_rest), (b, b_rest) = left._split(bits, 1), right._split(bits, 0)
        first, second = np.hstack([a, a_rest]), np.vstack([b_rest, right.mid])
        rest, rad = self._rest(first, second, error)
        mid, low = _two_sum(a @ b, rest)
        return mid, rad, low

    def _rest(self, first: Array, second: Array, error: float) -> tuple[Array, Array]:
        """The product of two arrays that are each right to one rounding, and a bound on its error."""
        return first @ second, 2 * error * (abs(first) @ abs(second))

    def _split(self, bits: int, axis: int | tuple[()]) -> tuple[Array, Array]:
        """The entries rounded to `bits` bits of the largest along an axis, and the rest."""
        unit = np.ldexp(1.0, np.frexp(abs(self.mid).max(axis=axis, keepdims=True, initial=0))[1] - bits)
        top = np.rint(self.mid / unit) * unit
        return top, self.mid - top if self.low is None else self.mid - top + self.low


class FinerBall(FineBall):
    """For what `FineBall` cannot decide on large matrices: products split twice, and a test that preconditions."""

    def _rest(self, first: Array, second: Array, error: float) -> tuple[Array, Array]:
        product = FineBall(first) @ second
        return product.mid, product.radius + 3 * EPS * (abs(first) @ abs(second))

    def positive_definite(self) -> bool:
        if super().positive_definite():
            return True
        change = whitener(self.mid)
        return change is not None and (change @ self @ change.T)._factors(-1)


def whitener(M: Array) -> Array | None:
    """T with T M T' near the identity, if M is positive definite to within rounding."""
    if not (np.isfinite(M).all() and (M.diagonal() > 0).all()):
        return None
    factor, failed = dpotrf(M + np.diag(M.diagonal()) * 4 * len(M) * EPS, lower=1)
    if failed or not np.isfinite(factor).all():
        return None
    return scipy.linalg.solve_triangular(factor, np.eye(len(M)), lower=True)


def _renormalized(top: Array, rest: list[Array]) -> tuple[Array, Array, Array]:
    """An exact number plus small ones that are each right to three roundings."""
    mid, low = _two_sum(top, sum(rest))
    return mid, 3 * EPS * np.asarray(sum(map(abs, rest))), low


def _spread(left: Ball, right: Ball, product: Callable[[Array, Array], Array], rad: Array, grow: float) -> Array:
    """`rad`, widened by what the factors' radii add to their product."""
    if right.rad is not None:
        rad += grow * product(abs(left.mid), right.rad)
    if left.rad is not None:
        rad += grow * product(left.rad, abs(right.mid) if right.rad is None else abs(right.mid) + right.rad)
    return rad


def _two_sum(a: Array, b: Any) -> tuple[Array, Array]:
    """The rounded sum, and exactly what the rounding lost (Knuth)."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _unit_scale(diagonal: Array) -> Array:
    """The entrywise factors, powers of two, of the congruence that brings a diagonal near 1."""
    scale = np.ldexp(1.0, -(np.frexp(diagonal)[1] // 2))
    return np.outer(scale, scale)
