"""Interval matrices in midpoint-radius form (Rump, "Fast and parallel interval arithmetic", 1999).

`Ball` is double precision, with a radius that covers every rounding, and `FineBall` carries more digits at a few times
the cost. They behave like two-dimensional NumPy arrays and take arrays, numbers and fractions as exact operands, so the
code that states an inequality for a solver states it for the check too.

No floating-point flag is read: BLAS threads do not report theirs. Instead nothing can underflow or overflow. Each
constant and each product passes `_in_range`, after which every number in it is 0 or between TINY and HUGE in size, and
so a multiple of 2^-452. Sums stay on that grid, and their radii are 0 or at least 2^-504. A product of two such numbers
is 0 or at least 2^-1008, and so is every partial sum of a dot product, in any order and with or without fused
operations. The least normal number is 2^-1022, so it makes no difference whether subnormal ones are flushed to zero.
An entry that is zero by structure keeps the midpoint 0 and the radius 0.
"""

import math
import sys
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, Self

import numpy as np
import scipy.linalg
from scipy.linalg.lapack import dpotrf

from .arrays import Array

EPS = 2.0**-52  # twice the unit roundoff: the spare half covers the rounding of the radii themselves
UP = 1 + 4 * EPS
TINY, HUGE = 2.0**-400, 2.0**400  # the module's docstring says why

# A float's leading byte holds its sign and the first seven bits of its exponent. Those from 39 to 87 mean a size from
# 2^-399 to 2^385. Reading them is several times faster on small arrays than NumPy's comparisons.
_LEADING_BYTES = slice(7 if sys.byteorder == "little" else 0, None, 8)
_EXTREME_BYTES = bytes(byte for byte in range(256) if not 39 <= byte % 128 <= 87)
_FLOAT = np.dtype(float)
_SUBNORMAL = 5e-324  # equal to 0 if the processor is set to read such numbers as 0


class Operand:
    """The operators that follow from +, * and @. NumPy defers to them."""

    __array_ufunc__ = None

    def __add__(self, other: Any) -> Self:
        raise NotImplementedError

    def __mul__(self, other: Any) -> Self:
        raise NotImplementedError

    def rearranged(self, move: Callable[[Array], Array]) -> Self:
        """The result of an operation on the last two axes that only moves, repeats or pads entries."""
        raise NotImplementedError

    def scaled(self, powers: Array) -> Self:
        """The entrywise product with powers of two, which needs no rounding."""
        return self * powers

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
    """Every matrix within `rad` of `mid`, entry by entry.

    The error bounds of sums and dot products are those of Higham, "Accuracy and Stability of Numerical Algorithms",
    2002. A result beyond HUGE raises `FloatingPointError`.
    """

    def __init__(self, mid: Array, rad: Array | None = None, low: Array | None = None):
        self.mid, self.rad, self.low = mid, rad, low

    @classmethod
    def of(cls, value: Any) -> Self:
        if isinstance(value, cls):
            return value
        value = np.asarray(value)
        if value.dtype == _FLOAT:
            return cls(value) if _moderate(value) else cls._in_range(value)
        if value.dtype.kind in "iu" and abs(value.astype(float)).max(initial=0) >= 2**53:
            value = value.astype(object)
        if value.dtype != object:
            return cls._in_range(value.astype(float, copy=False))
        return cls._in_range(*cls._of_fractions(value))

    @staticmethod
    def _of_fractions(value: Array) -> tuple[Array, Array, Array | None]:
        mid, rad = _rounded(value)
        return mid, rad, None

    @classmethod
    def _in_range(cls, mid: Array, rad: Array | None = None, low: Array | None = None) -> Self:
        """A ball that holds the one with these parts, with no number below TINY other than 0.

        A midpoint that is not 0 stays so, because callers read from it which entries vanish.
        """
        if _moderate(mid) and (rad is None or _moderate(rad)) and (low is None or _moderate(low)):
            return cls(mid, rad, low)
        parts = np.array([part for part in (mid, rad, low) if part is not None])
        if not (abs(parts) <= HUGE).all():
            raise FloatingPointError("a number is too large for double-precision intervals")
        tiny = (abs(parts) < TINY) & (parts.view(np.uint64) << 1 != 0)  # the bits show a subnormal in any mode
        rad = TINY * tiny.sum(axis=0) + (0 if rad is None else UP * np.where(tiny[1], 0, rad))
        low = None if low is None else np.where(tiny[-1], 0, low)
        return cls(np.where(tiny[0], np.copysign(TINY, mid), mid), rad, low)

    @classmethod
    def join(cls, parts: Sequence[Any], axis: int) -> Self:
        balls = [cls.of(part) for part in parts]

        def joined(pieces: list[Array | None]) -> Array:
            filled = [np.zeros(balls[k].mid.shape) if piece is None else piece for k, piece in enumerate(pieces)]
            return np.concatenate(filled, axis)

        rad = joined([b.rad for b in balls]) if [b for b in balls if b.rad is not None] else None
        low = joined([b.low for b in balls]) if [b for b in balls if b.low is not None] else None
        return cls(np.concatenate([b.mid for b in balls], axis), rad, low)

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

    def scaled(self, powers: Array) -> Self:
        if powers.size and not TINY <= powers.min() <= powers.max() <= HUGE:
            raise FloatingPointError("a scale is too far from 1 for double-precision intervals")
        product = self.rearranged(lambda M: M * powers)
        return self._in_range(product.mid, product.rad, product.low)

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
        if type(other) is float and abs(other) == 1:
            return self if other > 0 else -self
        other = self.of(other)
        mid, rad, low = self._times(other)
        return self._in_range(mid, _spread(self, other, np.multiply, rad, UP), low)

    def __matmul__(self, other: Any) -> Self:
        other = self.of(other)
        error = (self.shape[1] + 3) * EPS
        mid, rad, low = self._product(other, error)
        return self._in_range(mid, _spread(self, other, np.matmul, rad, 1 + error), low)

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
        """`self⁻¹ right`. Raises `LinAlgError` unless `self` is provably invertible.

        For any R and x, the error e of x obeys e = R (right - self x) + (I - R self) e. If the rows of |I - R self| sum
        to less than 1/2, no entry of e exceeds twice the largest of the first term (Krawczyk's enclosure; see Rump,
        "Verification methods: rigorous results using floating-point arithmetic", 2010).
        """
        inverse = self.of(np.linalg.inv(self.mid)).mid
        guess = self.of(inverse @ self.of(right).mid).mid
        grow = 1 + (len(inverse) + 2) * EPS
        miss = (np.eye(len(inverse)) - inverse @ self).magnitude().sum(axis=1, keepdims=True) * grow
        if not miss.max() < 0.5:
            raise np.linalg.LinAlgError("not provably invertible")
        step = inverse @ (right - self @ guess)
        return self._in_range(guess, 2 * UP * miss * step.magnitude().max(axis=0, keepdims=True)) + step

    def magnitude(self) -> Array:
        """An upper bound on the absolute value of each entry."""
        return (abs(self.mid) + self.radius) * UP

    def nonnegative(self) -> bool:
        """Whether every entry provably is."""
        return bool((self.mid >= self.radius).all())

    def positive_definite(self) -> bool:
        """Whether the symmetric part of each matrix in this ball provably is.

        A symmetric E with |E| <= rad is at least -diag(rad w / w) for any positive w, because |x[i] x[j]| is at most
        the mean of x[i]² w[j] / w[i] and x[j]² w[i] / w[j]. So a Cholesky factorization that runs to its end on M, less
        that diagonal and cI, proves it, for c above the factorization's own rounding error (n + 1) u trace(M) (Rump,
        "Verification of positive definiteness", 2006).
        Underflow within the factorization adds at most a multiple of n² 2^-1022 once the diagonal is near 1, for which
        c has TINY to spare.
        """
        return self._factors(-1)

    def indefinite(self) -> bool:
        """Whether the matrix fails to be positive definite even with every doubt decided in its favour."""
        return not self._factors(+1)

    def _factors(self, side: int) -> bool:
        n = len(self.mid)
        if n == 0:
            return True
        if n == 1 and self.rad is None and self.low is None:  # one exact number
            return bool(self.mid[0, 0] > 0)
        scale = _unit_scale(self.mid.diagonal())
        M, rad = self.mid * scale, self.radius * scale
        del scale  # on a large plant the peak of memory is here
        M = M + M.T
        rad = rad + rad.T
        rad += EPS * abs(M)
        if rad.max() > HUGE:
            return side > 0
        weights = np.sqrt(rad.sum(axis=0)) + TINY  # any positive ones will do
        shift = (n + 3) * EPS * abs(M).trace() + rad @ weights / weights * (1 + (n + 3) * EPS) + TINY
        M.flat[:: n + 1] += side * shift
        factor, failed = dpotrf(M, lower=1, clean=0)
        return not failed and math.isfinite(factor.trace())  # LAPACK may run on through an overflow


class FineBall(Ball):
    """A ball about the double-word number `mid + low`, which has at least six more digits than `mid`.

    It rests on error-free transformations: Knuth's sum, and for products the splitting of Ozaki, Ogita, Oishi and Rump,
    "Error-free transformations of matrix multiplication by using fast routines of matrix multiplication and its
    applications", 2012.
    """

    @staticmethod
    def _of_fractions(value: Array) -> tuple[Array, Array, Array | None]:
        mid = _rounded(value)[0]
        low, rad = _rounded(np.asarray(np.frompyfunc(lambda x, near: Fraction(x) - Fraction(near), 2, 1)(value, mid)))
        return mid, rad, low

    def _sum(self, other: Self) -> tuple[Array, Array, Array | None]:
        mid, lost = _two_sum(self.mid, other.mid)
        return _renormalized(mid, [lost] + [part.low for part in (self, other) if part.low is not None])

    def _times(self, other: Self) -> tuple[Array, Array, Array | None]:
        (a, a_rest), (b, b_rest) = self._split(26, ()), other._split(26, ())
        return _renormalized(a * b, [a * b_rest, a_rest * other.mid])

    def _product(self, other: Self, error: float) -> tuple[Array, Array, Array | None]:
        """The leading bits multiply without error, so only the rest is rounded.

        The powers of two in `even` lie within 2^±427 and cancel in each term, so the terms stay on their grid.
        """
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
    """For what `FineBall` cannot decide on large matrices: products split twice, and a test that preconditions.

    It spares a stiff plant of several hundred states the far slower check in python-flint.
    """

    def _rest(self, first: Array, second: Array, error: float) -> tuple[Array, Array]:
        product = FineBall.of(first) @ second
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


def _moderate(values: Array) -> bool:
    """A quick sufficient test that each number is 0 or between TINY and HUGE in size."""
    moderate = values.tobytes()[_LEADING_BYTES].translate(None, _EXTREME_BYTES)
    return _SUBNORMAL != 0 and len(moderate) == int(np.count_nonzero(values))


def _rounded(fractions: Array) -> tuple[Array, Array]:
    """Floats near exact numbers, 0 only for 0, and bounds on their errors."""
    try:
        near = fractions.astype(float)
    except OverflowError:
        raise FloatingPointError("a number is too large for double-precision intervals") from None
    tiny = abs(near) < TINY
    if tiny.any() and fractions[tiny].any():
        tiny &= fractions != 0
        return np.where(tiny, np.copysign(TINY, near), near), np.where(tiny, TINY, EPS * abs(near))
    return near, EPS * abs(near)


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
    return scale[:, None] * scale
