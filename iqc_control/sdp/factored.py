"""Programs in which the storage matrix P stays a matrix: it enters each inequality as a few products L' P R.

Written out, P's n² / 2 unknowns have n² coefficients each. The factors have n² in all.
"""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate

import numpy as np

from ..kernel.lmi import Linear, Matrix, placed, room_for
from ..numerics.limits import within
from ..numerics.statespace import Array
from .problem import Problem

WRITTEN_OUT = 12  # states up to which P's entries are cheaper as plain unknowns (measured)

Products = tuple[tuple[Array, Array], ...]


@cache
def triangle(n: int) -> tuple[Array, Array]:
    """Where the entries of the lower triangle are in a flattened matrix, and where their mirror images are."""
    i, j = np.tril_indices(n)
    return i * n + j, j * n + i


def symmetric(entries: Array, n: int) -> Array:
    """X + X', where the lower triangle of X holds these entries."""
    X = np.zeros((n, n))
    X.ravel()[triangle(n)[0]] = entries
    return X + X.T


class Factored(Linear):
    """A matrix that is linear in the plain unknowns, plus the sum of L' P R over its `products`."""

    def __init__(self, plain: Linear, products: Products = ()):
        self.terms, self.start, self.products = plain.terms, plain.start, products

    @classmethod
    def join(cls, parts: Sequence[Matrix], axis: int) -> "Factored":
        plain, products = Linear.join(parts, axis), []
        for part, at in zip(parts, accumulate((part.shape[axis] for part in parts), initial=0), strict=False):
            for pair in products_of(part):
                wide = placed(pair[axis], (len(pair[axis]), plain.shape[axis]), 0, at)
                products.append((pair[0], wide) if axis else (wide, pair[1]))
        return cls(plain, tuple(products))

    def at(self, values: Array) -> Array:
        total = super().at(values)
        for L, R in self.products:
            total = total + L.T @ symmetric(values[-len(L) * (len(L) + 1) // 2 :], len(L)) @ R
        return total

    def dense(self, count: int) -> Array:
        terms = super().dense(count)
        for L, R in self.products:
            i, j = np.tril_indices(len(L))
            terms[-len(i) :] += L[i, :, None] * R[j, None] + L[j, :, None] * R[i, None]
        return terms

    def rearranged(self, move: Callable[[Array], Array]) -> "Factored":
        """Where the entries' numbers go shows which rows and columns are picked, and whether they change places."""
        plain = super().rearranged(move)
        if not (self.products and plain.terms.size):
            return Factored(plain)
        i, j = (move(numbers + 1) for numbers in np.indices(self.shape))
        products = self.products
        if not np.array_equal(i, i.max(axis=1)[:, None] * (i > 0)) or not np.array_equal(j, j.max(axis=0) * (j > 0)):
            i, j, products = j, i, tuple((R, L) for L, R in products)
        rows, columns = i.max(axis=1), j.max(axis=0)
        picked = ((L[:, rows - 1] * (rows > 0), R[:, columns - 1] * (columns > 0)) for L, R in products)
        return Factored(plain, tuple(picked))

    def __add__(self, other: Matrix) -> "Factored":
        return Factored(super().__add__(other), self.products + products_of(other))

    def __radd__(self, other: Matrix) -> "Factored":
        return self + other

    def __neg__(self) -> "Factored":
        return Factored(super().__neg__(), tuple((L, -R) for L, R in self.products))

    def __mul__(self, other: Matrix) -> "Factored":
        plain = super().__mul__(other)
        if not self.products:
            return Factored(plain)
        factor, (rows, columns) = np.atleast_2d(np.asarray(other, float)), plain.shape
        if 1 in factor.shape:
            outer = [(np.ones(rows), factor * np.ones(columns)) if len(factor) == 1 else (factor.T, np.ones(columns))]
        else:
            outer = list(zip(np.eye(rows), factor, strict=True))
        return Factored(plain, tuple((L * u, R * v) for L, R in self.products for u, v in outer))

    def __matmul__(self, other: Array) -> "Factored":
        return Factored(super().__matmul__(other), tuple((L, R @ other) for L, R in self.products))

    def __rmatmul__(self, other: Array) -> "Factored":
        return Factored(super().__rmatmul__(other), tuple((L @ other.T, R) for L, R in self.products))


def products_of(M: Matrix) -> Products:
    return M.products if isinstance(M, Factored) else ()


class FactoredProblem(Problem):
    """A program with one storage matrix. If that is large, its entries follow the plain unknowns in a solution."""

    def _unknown(self, count: int, index: Array, sign: Array) -> Linear:
        return Factored(super()._unknown(count, index, sign))

    def storage(self, n: int) -> Linear:
        if n <= WRITTEN_OUT or self.order:
            return super().storage(n)
        within("states with P as an unknown", n)
        self.order = n
        self.storages.append(Factored(Linear(np.zeros((1, n, n)), 0), ((np.eye(n), np.eye(n)),)))
        return self.storages[-1]

    def split(self, solution: Array) -> tuple[Array, list[Array]]:
        if not self.order:
            return super().split(solution)
        return solution[: self.count], [self.storages[0].at(solution)]

    def stacks(self) -> list[Array]:
        room_for(self.size * sum(M.shape[0] ** 2 for M in self.strict))
        written = Problem()
        written.count, written.semidefinite, written.entrywise = self.size, self.semidefinite, self.entrywise
        written.strict = [Linear(M.dense(self.size), 0) if products_of(M) else M for M in self.strict]
        return written.stacks()
