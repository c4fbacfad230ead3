"""Stacks of complex interval matrices, in midpoint-radius form. They broadcast as NumPy arrays do.

The error bounds of complex sums and dot products are those of Higham, "Accuracy and Stability of Numerical Algorithms",
2002. No floating-point flag is read. Each bound on a size is at least TINY, so that the allowance for rounding in a
product covers any underflow too. An overflow leaves an infinity or a NaN, with which no test passes.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np

from .arrays import Array
from .interval import EPS, TINY, UP


class Discs:
    """Every array within `rad` of `mid`, entry by entry. Plain arrays and numbers are exact operands."""

    __array_ufunc__ = None

    def __init__(self, mid: Array, rad: Array | None = None):
        self.mid, self.rad = mid, rad

    @classmethod
    def of(cls, value: Any) -> Self:
        return value if isinstance(value, cls) else cls(np.asarray(value))

    @classmethod
    def of_parts(cls, real: Any, imaginary: Any) -> Self:
        """From two real interval matrices."""
        return cls(real.mid + 1j * imaginary.mid, (real.radius + imaginary.radius) * UP)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.mid.shape

    def rearranged(self, move: Callable[[Array], Array]) -> Self:
        """The result of an operation that only moves or repeats entries."""
        return type(self)(move(self.mid), None if self.rad is None else move(self.rad))

    def widened(self, radius: float) -> Self:
        """With so much more radius in each entry."""
        return self + type(self)(np.zeros(self.shape), np.full(self.shape, radius))

    def conj(self) -> Self:
        return type(self)(self.mid.conj(), self.rad)

    def magnitude(self) -> Array:
        """An upper bound on the modulus of each entry."""
        return self._size * UP if self.rad is None else (self._size + self.rad) * UP

    def least_real_part(self) -> Array:
        """A lower bound on the real part of each entry."""
        return self.mid.real - (2 * EPS * self._size + (0 if self.rad is None else self.rad)) * UP

    def __neg__(self) -> Self:
        return type(self)(-self.mid, self.rad)

    def __add__(self, other: Any) -> Self:
        other = self.of(other)
        total = type(self)(self.mid + other.mid)
        total.rad = EPS * total._size
        for part in (self.rad, other.rad):
            if part is not None:
                total.rad += UP * part
        return total

    def __mul__(self, other: Any) -> Self:
        return self._product(self.of(other), np.multiply, 1)

    def __matmul__(self, other: Any) -> Self:
        return self._product(self.of(other), np.matmul, self.shape[-1])

    def _product(self, other: Self, product: Callable[[Array, Array], Array], terms: int) -> Self:
        error = 2 * (terms + 3) * EPS  # above the √2 (terms + 2) unit roundoffs of a complex dot product
        spread = error * other._size if other.rad is None else error * other._size + other.rad
        rad = product(self._size, spread)
        if self.rad is not None:
            rad += product(self.rad, other.magnitude())
        rad *= 1 + error
        if np.iscomplexobj(other.mid) and product is np.matmul and not np.iscomplexobj(self.mid):
            return type(self)((self.mid @ np.ascontiguousarray(other.mid).view(float)).view(complex), rad)
        return type(self)(product(self.mid, other.mid), rad)

    @cached_property
    def _size(self) -> Array:
        size = np.abs(self.mid, dtype=float) if self.mid.dtype.kind != "c" else np.abs(self.mid)
        return np.asarray(size + TINY)

    # What follows from those.

    def __getitem__(self, key: Any) -> Self:
        return self.rearranged(lambda M: M[key])

    def __sub__(self, other: Any) -> Self:
        return self + -other

    def __rsub__(self, other: Any) -> Self:
        return -self + other

    def __rmul__(self, other: Any) -> Self:
        return self * other

    def __rmatmul__(self, other: Any) -> Self:
        return self.of(other) @ self

    def reshape(self, *shape: int) -> Self:
        return self.rearranged(lambda M: M.reshape(shape))

    @property
    def H(self) -> Self:
        """The adjoint of each matrix."""
        return self.rearranged(lambda M: M.swapaxes(-1, -2)).conj()


def above(left: Array, right: Array) -> Array:
    """An upper bound on the product of two matrices without negative entries."""
    return (left @ right) * (1 + (left.shape[-1] + 2) * EPS) + TINY


def frobenius(sizes: Array) -> Array:
    """An upper bound on the spectral norm of each matrix whose entries have these moduli."""
    return np.sqrt((sizes * sizes).sum(axis=(-2, -1)) + TINY) * (1 + (sizes.shape[-1] * sizes.shape[-2] + 4) * EPS)
