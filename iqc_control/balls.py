"""Matrices with a rigorous bound on their rounding error.

`Ball` is fast: double precision, with a radius that covers every rounding. `Exact` is python-flint's ball
arithmetic. Both behave like two-dimensional NumPy arrays and take arrays, numbers and fractions as exact operands,
so the code that states an inequality for a solver states it for the check too.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, Self

import numpy as np
import scipy.linalg
from scipy.linalg.lapack import dpotrf

from .systems import Array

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

    def __init__(self, mid: Array, rad: Array | None = None):
        self.mid, self.rad = mid, rad

    @classmethod
    def of(cls, value: Any) -> "Ball":
        if isinstance(value, Ball):
            return value
        value = np.asarray(value)
        mid = value.astype(float, copy=False)
        return cls(mid, EPS * abs(mid) if value.dtype == object else None)

    @classmethod
    def join(cls, parts: Sequence[Any], axis: int) -> "Ball":
        balls = [cls.of(part) for part in parts]
        return cls(np.concatenate([b.mid for b in balls], axis), np.concatenate([b.radius for b in balls], axis))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.mid.shape

    @property
    def radius(self) -> Array:
        return np.zeros(self.mid.shape) if self.rad is None else self.rad

    def rearranged(self, move: Callable[[Array], Array]) -> "Ball":
        return Ball(move(self.mid), None if self.rad is None else move(self.rad))

    def __neg__(self) -> "Ball":
        return Ball(-self.mid, self.rad)

    def __add__(self, other: Any) -> "Ball":
        other = Ball.of(other)
        mid = self.mid + other.mid
        rad = EPS * abs(mid)
        for part in (self.rad, other.rad):
            if part is not None:
                rad += UP * part
        return Ball(mid, rad)

    def __mul__(self, other: Any) -> "Ball":
        other = Ball.of(other)
        mid = self.mid * other.mid
        return Ball(mid, _spread(self, other, np.multiply, EPS * abs(mid), UP))

    def __matmul__(self, other: Any) -> "Ball":
        other = Ball.of(other)
        left, right = self.mid, other.mid
        error = (left.shape[1] + 2) * EPS
        if min(left.shape + right.shape) < 48:
            mid, rad = left @ right, error * (abs(left) @ abs(right))
        else:  # the leading bits multiply without error, so only the rest is rounded (Ozaki's splitting)
            bits = (52 - math.ceil(math.log2(left.shape[1]))) // 2
            left_top, right_top = _leading(left, bits, 1), _leading(right, bits, 0)
            rest = np.hstack([left_top, left - left_top]), np.vstack([right - right_top, right])
            mid = left_top @ right_top + rest[0] @ rest[1]
            rad = EPS * abs(mid) + 2 * error * (abs(rest[0]) @ abs(rest[1]))
        return Ball(mid, _spread(self, other, np.matmul, rad, 1 + error))

    def __rmatmul__(self, other: Any) -> "Ball":
        return Ball.of(other) @ self

    def solve(self, right: Any) -> "Ball":
        """`self⁻¹ right`. Raises `LinAlgError` unless `self` is provably invertible."""
        inverse = np.linalg.inv(self.mid)
        guess = inverse @ Ball.of(right).mid
        grow = 1 + (len(inverse) + 2) * EPS
        miss = (np.eye(len(inverse)) - inverse @ self).magnitude().sum(axis=1, keepdims=True) * grow
        if not miss.max() < 0.5:
            raise np.linalg.LinAlgError("not provably invertible")
        step = (inverse @ (right - self @ guess)).magnitude()
        return Ball(guess, (step + 2 * miss * step.max(axis=0, keepdims=True)) * UP)

    def magnitude(self) -> Array:
        """An upper bound on the absolute value of each entry."""
        return (abs(self.mid) + self.radius) * UP

    def nonnegative(self) -> bool:
        """Whether every entry provably is."""
        return bool((self.mid >= self.radius).all() and np.isfinite(self.mid).all())

    def positive_definite(self) -> bool:
        """Whether the symmetric matrix that this ball encloses provably is.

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
        M, rad = self.mid * scale, np.tril(self.radius * scale)
        shift = (n + 3) * EPS * abs(M).trace() + (rad.sum(axis=0) + rad.sum(axis=1)).max() * (1 + n * EPS)
        return math.isfinite(shift) and dpotrf(M + side * shift * np.eye(n), lower=1, clean=0)[1] == 0


def _spread(left: Ball, right: Ball, product: Callable[[Array, Array], Array], rad: Array, grow: float) -> Array:
    """`rad`, widened by what the factors' radii add to their product."""
    if right.rad is not None:
        rad += grow * product(abs(left.mid), right.rad)
    if left.rad is not None:
        rad += grow * product(left.rad, abs(right.mid) if right.rad is None else abs(right.mid) + right.rad)
    return rad


def _leading(M: Array, bits: int, axis: int) -> Array:
    """M rounded to `bits` bits of the largest entry along an axis."""
    unit = np.ldexp(1.0, np.frexp(abs(M).max(axis=axis, keepdims=True))[1] - bits)
    return np.rint(M / unit) * unit


def _unit_scale(diagonal: Array) -> Array:
    """The entrywise factors, powers of two, of the congruence that brings a diagonal near 1."""
    scale = np.ldexp(1.0, -(np.frexp(diagonal)[1] // 2))
    return np.outer(scale, scale)


class Exact(Operand):
    """An array of python-flint balls, at the working precision that the caller has set."""

    def __init__(self, entries: Array):
        self.entries = entries

    @classmethod
    def of(cls, value: Any) -> "Exact":
        from flint import arb

        if isinstance(value, Exact):
            return value
        value = np.asarray(value)
        convert = (lambda x: arb(Fraction(x).numerator) / Fraction(x).denominator) if value.dtype == object else arb
        return cls(np.asarray(np.frompyfunc(convert, 1, 1)(value), object))

    @classmethod
    def join(cls, parts: Sequence[Any], axis: int) -> "Exact":
        return cls(np.concatenate([cls.of(part).entries for part in parts], axis))

    @classmethod
    def _from_flint(cls, matrix: Any) -> "Exact":
        return cls(np.fromiter(matrix.entries(), object).reshape(matrix.nrows(), matrix.ncols()))

    def _flint(self) -> Any:
        from flint import arb_mat

        return arb_mat(*self.shape, self.entries.ravel().tolist())

    @property
    def shape(self) -> tuple[int, ...]:
        return self.entries.shape

    @property
    def mid(self) -> Array:
        return self.entries.astype(float)

    def rearranged(self, move: Callable[[Array], Array]) -> "Exact":
        from flint import arb

        moved = move(self.entries)
        if moved.size > self.entries.size:  # NumPy pads with the integer 0
            moved = moved + arb(0)
        return Exact(moved)

    def __neg__(self) -> "Exact":
        return Exact(-self.entries)

    def __add__(self, other: Any) -> "Exact":
        return Exact(self.entries + Exact.of(other).entries)

    def __mul__(self, other: Any) -> "Exact":
        return Exact(self.entries * Exact.of(other).entries)

    def __matmul__(self, other: Any) -> "Exact":
        return Exact._from_flint(self._flint() * Exact.of(other)._flint())

    def __rmatmul__(self, other: Any) -> "Exact":
        return Exact.of(other) @ self

    def solve(self, right: Any) -> "Exact":
        """`self⁻¹ right`. Raises `LinAlgError` unless `self` is provably invertible."""
        try:
            return Exact._from_flint(self._flint().solve(Exact.of(right)._flint()))
        except ZeroDivisionError as error:
            raise np.linalg.LinAlgError("not provably invertible") from error

    def magnitude(self) -> Array:
        """An upper bound on the absolute value of each entry, zero only where the entry is."""
        bound = np.frompyfunc(lambda x: 0.0 if x.is_zero() else max(float(x.abs_upper()) * UP, 1e-300), 1, 1)
        return bound(self.entries).astype(float)

    def nonnegative(self) -> bool:
        """Whether every entry provably is."""
        return all(x >= 0 for x in self.entries.flat)

    def positive_definite(self) -> bool:
        """Whether the symmetric matrix that this encloses provably is: some congruence is diagonally dominant."""
        M, n = self, self.shape[0]
        for _ in range(4 if n else 0):
            mid = M.mid
            if not (np.isfinite(mid).all() and (mid.diagonal() > 0).all()):
                return False
            factor, failed = dpotrf(mid + np.diag(mid.diagonal()) * 4 * n * EPS, lower=1)
            if failed:
                return False
            change = Exact.of(scipy.linalg.solve_triangular(factor, np.eye(n), lower=True))._flint()
            M = Exact._from_flint(change * M._flint() * change.transpose())
            if all(2 * row[i] > sum(map(abs, row)) for i, row in enumerate(M.entries)):
                return True
        return n == 0
