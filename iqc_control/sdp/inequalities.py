"""A program's inequalities as one linear map, with the Newton matrix that its structure allows.

Each inequality keeps only the unknowns that it has, and a large P stays a matrix. Its share of the Newton matrix is a
sum of symmetric Kronecker products, which takes n⁴ operations in place of n⁶.

Source: Gahinet and Nemirovski, "The projective method for solving linear matrix inequalities" (1997); Vandenberghe,
Balakrishnan, Wallin, Hansson and Roh, "Interior-point algorithms for semidefinite programming problems derived from
the KYP lemma" (2005).
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from ..kernel.lmi import Linear, room_for
from ..numerics.budget import CALL, OPERATION
from ..numerics.statespace import Array
from .factored import Products, products_of, symmetric
from .problem import Problem

PADDING = 1e6  # operations that are wasted to handle one more matrix together with others, in place of further calls


class Block(NamedTuple):
    """One inequality: the plain unknowns that it has, their terms, and its products with P."""

    unknowns: Array
    terms: Array
    products: Products = ()


class Batch(NamedTuple):
    """Some matrices with about equally many unknowns. Both arrays are indexed by matrix and unknown."""

    matrices: slice
    unknowns: Array
    terms: Array


class Stored(NamedTuple):
    """The products with P of one inequality, and where that is."""

    matrix: int
    rows: slice
    L: Array
    R: Array


class Inequalities:
    """Maps unknowns to a stack of matrices of one order, which hold the inequalities as diagonal blocks.

    What is left of a matrix holds `filler`, a scalar that must be positive anyway.
    """

    def __init__(self, program: Problem, filler: Linear):
        self.plain, self.n, self.count = program.count, program.order, program.size
        blocks = sorted(_blocks(program), key=lambda block: -block.terms.shape[1])
        order, (fill,) = blocks[0].terms.shape[1], _entries(filler)
        contents: list[list[tuple[slice, Block]]] = []
        for block in blocks:
            size = block.terms.shape[1]
            home = next((held for held in contents if held[-1][0].stop + size <= order), None)
            if home is None:
                contents.append([(slice(0, size), block)])
            else:
                home.append((slice(home[-1][0].stop, home[-1][0].stop + size), block))
        for held in contents:
            if spare := order - held[-1][0].stop:
                held.append((slice(order - spare, order), Block(fill.unknowns, fill.terms * np.eye(spare))))
        self.shape = len(contents), order, order
        unknowns = [np.unique(np.concatenate([block.unknowns for _, block in held])) for held in contents]
        ranked = sorted(range(len(contents)), key=lambda k: -len(unknowns[k]))
        contents, unknowns = [contents[k] for k in ranked], [unknowns[k] for k in ranked]
        self.batches = list(_batches(contents, unknowns, order))
        self.stored = [
            Stored(k, rows, *map(np.array, zip(*block.products, strict=True)))
            for k, held in enumerate(contents)
            for rows, block in held
            if block.products
        ]
        self._pairs = [(b.unknowns[:, :, None] * self.plain + b.unknowns[:, None]).ravel() for b in self.batches]
        self._newton = np.zeros((self.count, self.count))

    def at(self, x: Array) -> Array:
        S = np.empty(self.shape)
        for matrices, unknowns, terms in self.batches:
            S[matrices] = (x[unknowns][:, None] @ _flat(terms)).reshape(-1, *self.shape[1:])
        if self.n:
            P = symmetric(x[self.plain :], self.n)
            for k, rows, L, R in self.stored:
                S[k, rows, rows] += (L.mT @ P @ R).sum(axis=0)
        return (S + S.mT) / 2

    def adjoint(self, Z: Array) -> Array:
        """The inner product of each unknown's term with a stack."""
        y = np.zeros(self.count)
        for matrices, unknowns, terms in self.batches:
            y += np.bincount(unknowns.ravel(), (_flat(terms) @ _flat(Z[matrices])[:, :, None]).ravel(), self.count)
        if self.n:
            M = np.concatenate([L @ Z[k, rows, rows] @ R.mT for k, rows, L, R in self.stored]).sum(axis=0)
            y[self.plain :] = (M + M.T).take(_triangle(self.n)[0])
        return y

    def newton(self, W: Array, Z: Array) -> Array:
        """The upper triangle of the matrix of trace(F[i] W F[j] Z), for the terms F. The next call overwrites it."""
        H, plain, n = self._newton, self.plain, self.n
        H[:plain] = 0
        for (matrices, unknowns, terms), pairs in zip(self.batches, self._pairs, strict=True):
            weighted = W[matrices, None] @ terms @ Z[matrices, None]
            inner = (_flat(weighted) @ _flat(terms).mT).ravel()
            H[:plain, :plain] += np.bincount(pairs, inner, plain**2).reshape(plain, plain)
            for k, rows, L, R in self.stored:
                if matrices.start <= k < matrices.stop:
                    used = self._used[k]
                    M = _flat((L[:, None] @ weighted[k - matrices.start, :used, rows, rows] @ R.mT[:, None]).sum(0))
                    lower, upper = _triangle(n)
                    H[unknowns[k - matrices.start, :used], plain:] += M.take(lower, 1) + M.take(upper, 1)
        if n:
            U = np.concatenate([(R[:, None] @ W[k, at, at] @ L.mT).reshape(-1, n, n) for k, at, L, R in self.stored])
            V = np.concatenate([(L[:, None] @ Z[k, at, at] @ R.mT).reshape(-1, n, n) for k, at, L, R in self.stored])
            _kronecker(np.concatenate([U, V]), np.concatenate([V, U]), H[plain:, plain:])
        return H

    @property
    def _used(self) -> list[int]:
        return [int(count) for b in self.batches for count in b.unknowns.argmax(axis=1) + 1]

    def entries(self) -> tuple[Array, Array, Array, Array]:
        """The unknown, row, column and size of the entries on and above the diagonals. P's diagonal stands for P."""
        order, found = self.shape[1], []
        above = np.tri(order, dtype=bool).T
        for matrices, unknowns, terms in self.batches:
            k, which, i, j = np.nonzero((terms != 0) & above)
            first = (matrices.start + k) * order
            found.append((unknowns[k, which], first + i, first + j, terms[k, which, i, j]))
        for matrix, rows, L, R in self.stored:
            terms = L.transpose(1, 2, 0) @ R.swapaxes(0, 1)
            which, i, j = np.nonzero((terms != 0) & above[rows, rows])
            at = matrix * order + rows.start
            found.append((self.plain + which, at + i, at + j, terms[which, i, j]))
        unknown, i, j, values = map(np.concatenate, zip(*found, strict=True))
        return unknown, i, j, abs(values)

    @property
    def work(self) -> float:
        """The nominal seconds of one Newton step."""
        copies, order, _ = self.shape
        plain = sum(terms.size * (2 * terms.shape[1] + 4 * order) for _, _, terms in self.batches)
        operations = plain + self.count**3 / 6 + 20 * self.n**4 + 300 * copies * order**2 * (1 + order / 10)
        return (80 + 2 * self.n) * CALL + operations * OPERATION / 2


def _kronecker(U: Array, V: Array, H: Array) -> None:
    """Fill the upper triangle with the sum of U[i, k] V[j, l] + U[i, l] V[j, k], at the pairs i >= j and k >= l.

    One i at a time needs only the rows with k <= i, and keeps the products in the processor's cache.
    """
    V = V.mT.copy()
    for i in range(1, U.shape[1] + 1):
        products = (U[:, i - 1, :i].T @ V[:, :i, :i].reshape(len(V), -1)).reshape(-1, i)
        lower, upper = _triangle(i)
        np.add(products.take(lower, 0), products.take(upper, 0), out=H[: len(lower), len(lower) - i : len(lower)])


@cache
def _triangle(n: int) -> tuple[Array, Array]:
    """Where the entries of the lower triangle are in a flattened matrix, and where their mirror images are."""
    i, j = np.tril_indices(n)
    return i * n + j, j * n + i


def _flat(matrices: Array) -> Array:
    return matrices.reshape(*matrices.shape[:-2], -1)


def _blocks(program: Problem) -> Iterator[Block]:
    for group, excused in ((program.strict, False), (program.semidefinite, True)):
        for M in group:
            if not isinstance(M, Linear):
                M = Linear(np.zeros((1, *M.shape)), 0)
            if excused and not products_of(M) and not (rows := M.terms.any(axis=(0, 1))).all():
                M = M[rows, rows]
            if M.shape[0]:
                used = np.flatnonzero(M.terms.any(axis=(1, 2)))
                yield Block(M.start + used, M.terms[used], products_of(M))
    for M in program.entrywise:
        yield from _entries(M) if isinstance(M, Linear) else ()


def _entries(M: Linear) -> Iterator[Block]:
    for column in _flat(M.terms).T:
        if len(used := column.nonzero()[0]):
            yield Block(M.start + used, column[used, None, None])


def _batches(contents: list[list[tuple[slice, Block]]], unknowns: list[Array], order: int) -> Iterator[Batch]:
    first = 0
    while first < len(contents):
        most, last = max(len(unknowns[first]), 1), first + 1
        while last < len(contents) and (most - len(unknowns[last])) * order**2 * (4 * order + 2 * most) < PADDING:
            last += 1
        room_for(last - first, most, order, order)
        index, terms = np.zeros((last - first, most), int), np.zeros((last - first, most, order, order))
        for k, (held, own) in enumerate(zip(contents[first:last], unknowns[first:last], strict=True)):
            index[k, : len(own)] = own
            for rows, block in held:
                terms[k, own.searchsorted(block.unknowns), rows, rows] = block.terms
        yield Batch(slice(first, last), index, terms)
        first = last
