"""Matrices of python-flint's balls, with the interface of `Ball`. Importing this module loads python-flint."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

import numpy as np
from flint import arb, arb_mat, ctx

from .arrays import Array
from .interval import UP, Operand, whitener
from .rounding import NOT_ZERO

BITS = 192  # any precision is sound; this one resolves matrices whose condition is beyond 1e40
CONGRUENCES = 4  # each is found in double precision, and so gains up to 15 digits of condition

_LOCK = threading.RLock()  # python-flint keeps its working precision in one place for all threads


@contextmanager
def high_precision(bits: int = BITS) -> Iterator[type["Exact"]]:
    """Set python-flint's working precision inside a `with` statement, which one thread enters at a time."""
    with _LOCK, ctx.workprec(bits):
        yield Exact


class Exact(Operand):
    """An array of python-flint balls, at the working precision that the caller has set.

    Their exponents are unbounded, so nothing underflows or overflows (Johansson, "Arb: efficient arbitrary-precision
    midpoint-radius interval arithmetic", 2017).
    """

    def __init__(self, entries: Array):
        self.entries = entries

    @classmethod
    def of(cls, value: Any) -> "Exact":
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
        return arb_mat(*self.shape, self.entries.ravel().tolist())

    @property
    def shape(self) -> tuple[int, ...]:
        return self.entries.shape

    @property
    def mid(self) -> Array:
        return self.entries.astype(float)

    def rearranged(self, move: Callable[[Array], Array]) -> "Exact":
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
        bound = np.frompyfunc(lambda x: 0.0 if x.is_zero() else max(float(x.abs_upper()) * UP, NOT_ZERO), 1, 1)
        return bound(self.entries).astype(float)

    def nonnegative(self) -> bool:
        """Whether every entry provably is."""
        return all(x >= 0 for x in self.entries.flat)

    def positive_definite(self) -> bool:
        """Whether the symmetric part provably is: some congruence is diagonally dominant (Gershgorin)."""
        M, n = self + self.T, self.shape[0]
        for _ in range(CONGRUENCES if n else 0):
            if (guess := whitener(M.mid)) is None:
                return False
            change = Exact.of(guess)._flint()
            M = Exact._from_flint(change * M._flint() * change.transpose())
            if all(2 * row[i] > sum(map(abs, row)) for i, row in enumerate(M.entries)):
                return True
        return n == 0
