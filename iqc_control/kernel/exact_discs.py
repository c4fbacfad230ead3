"""Stacks of python-flint's complex balls, with the interface of `Discs`. Importing this module loads python-flint."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from flint import acb, acb_mat, arb

from .arrays import Array
from .discs import Discs
from .interval import TINY, UP


class ExactDiscs(Discs):
    """An array of python-flint balls, at the working precision that the caller has set."""

    def __init__(self, entries: Array):
        self.entries = entries

    @classmethod
    def of(cls, value: Any) -> Self:
        return value if isinstance(value, cls) else cls(_each(acb, np.asarray(value, complex)))

    @classmethod
    def of_parts(cls, real: Any, imaginary: Any) -> Self:
        return cls(np.frompyfunc(acb, 2, 1)(real.entries, imaginary.entries))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.entries.shape

    @property
    def mid(self) -> Array:  # type: ignore[override]
        return self.entries.astype(complex)

    def rearranged(self, move: Callable[[Array], Array]) -> Self:
        return type(self)(move(self.entries))

    def widened(self, radius: float) -> Self:
        return type(self)(self.entries + acb(arb(0, radius), arb(0, radius)))

    def conj(self) -> Self:
        return type(self)(_each(acb.conjugate, self.entries))

    def magnitude(self) -> Array:
        return _each(acb.abs_upper, self.entries).astype(float) * UP + TINY

    def least_real_part(self) -> Array:
        near = _each(lambda x: x.real.lower(), self.entries).astype(float)
        return near - (abs(near) * (UP - 1) + TINY)

    def __neg__(self) -> Self:
        return type(self)(-self.entries)

    def __add__(self, other: Any) -> Self:
        return type(self)(self.entries + self.of(other).entries)

    def __mul__(self, other: Any) -> Self:
        return type(self)(self.entries * self.of(other).entries)

    def __matmul__(self, other: Any) -> Self:
        factors = self.entries, self.of(other).entries
        stack = np.broadcast_shapes(*(M.shape[:-2] for M in factors))
        left, right = (np.broadcast_to(_matrices(M), stack) for M in factors)
        shape = *stack, factors[0].shape[-2], factors[1].shape[-1]
        entries = (entry for a, b in zip(left.flat, right.flat, strict=True) for entry in (a * b).entries())
        return type(self)(np.fromiter(entries, object).reshape(shape))


def _each(function: Callable[[Any], Any], entries: Array) -> Array:
    return np.asarray(np.frompyfunc(function, 1, 1)(entries), object)


def _matrices(entries: Array) -> Array:
    """An array of python-flint's matrices, one for each matrix of a stack."""
    stack, shape = entries.shape[:-2], entries.shape[-2:]
    return np.fromiter((acb_mat(*shape, entries[k].ravel().tolist()) for k in np.ndindex(stack)), object).reshape(stack)
