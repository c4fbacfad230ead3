"""A program's inequalities as one linear map, with the Newton matrix that its structure allows.

Each inequality keeps only the unknowns that it has, and a large P stays a matrix. Its share of the Newton matrix is a
sum of symmetric Kronecker products, which takes n⁴ operations in place of n⁶.

Source: Gahinet and Nemirovski, "The projective method for solving linear matrix inequalities" (1997); Vandenberghe,
Balakrishnan, Wallin, Hansson and Roh, "Interior-point algorithms for semidefinite programming problems derived from
the KYP lemma" (2005).
"""

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from ..kernel.lmi import Linear, placed, room_for
from ..numerics.budget import CALL, OPERATION
from ..numerics.statespace import Array
from .factored import Products, products_of, symmetric, triangle
from .problem import Problem

STEP_CALLS, PER_PRODUCT, PER_EIGENVALUE = 60, 12, 30  # of a Newton step's work (measured)
PADDING = 1e6  # operations that may be wasted to handle one more matrix together with others, in place of further calls


class DiagonalBlock(NamedTuple):
    """One inequality, or several on a diagonal: the plain unknowns that it has, their terms, and its products with P.

    `first` is its first row in the stack, counted through all matrices.
    """

    unknowns: Array
    terms: Array
    products: Products = ()
    first: int = 0

    @property
    def order(self) -> int:
        return self.terms.shape[1]


class Batch(NamedTuple):
    """Blocks of one order with about equally many unknowns: the places of their entries in the stack, and their data.

    `stored` lists each block that has P: its index, how many plain unknowns it has, and its factors L and R.
    """

    places: Array
    unknowns: Array
    terms: Array
    stored: list[tuple[int, int, Array, Array]]


class LinearMap:
    """Maps unknowns to a stack of matrices of one order, which hold the inequalities as diagonal blocks.

    What is left of a matrix holds `filler`, a scalar that must be positive anyway.
    """

    def __init__(self, program: Problem, filler: Linear):
        self.plain, self.n, self.count = program.count, program.order, program.size
        matrices = _packed(sorted(_blocks(program), key=lambda block: -block.order), next(_entries(filler)))
        order = matrices[0][0].order
        self.shape = len(matrices), order, order
        self.batches = list(_batches([block for held in matrices for block in _joined(held, order)], order))
        self._stored = [(batch.places[k], L, R) for batch in self.batches for k, _, L, R in batch.stored]
        self._pairs = np.concatenate(
            [(unknowns[:, :, None] * self.plain + unknowns[:, None]).ravel() for _, unknowns, _, _ in self.batches]
        )
        self._newton = np.zeros((self.count, self.count))

    def at(self, x: Array) -> Array:
        S = np.zeros(self.shape)
        flat = S.ravel()
        for places, unknowns, terms, _ in self.batches:
            flat[places] = (x[unknowns][:, None] @ _flat(terms)).reshape(places.shape)
        if self.n:
            P = symmetric(x[self.plain :], self.n)
            for places, L, R in self._stored:
                flat[places] += (P @ L).reshape(-1, len(places)).T @ R.reshape(-1, len(places))
        return (S + S.mT) / 2

    def adjoint(self, Z: Array) -> Array:
        """The inner product of each unknown's term with a stack."""
        y = np.zeros(self.count)
        for places, unknowns, terms, _ in self.batches:
            y += np.bincount(unknowns.ravel(), (_flat(terms) @ _flat(Z.take(places))[:, :, None]).ravel(), self.count)
        if self.n:
            M = np.concatenate([L @ Z.take(places) @ R.mT for places, L, R in self._stored]).sum(axis=0)
            y[self.plain :] = (M + M.T).take(triangle(self.n)[0])
        return y

    def newton(self, W: Array, Z: Array) -> Array:
        """The upper triangle of the matrix of trace(F[i] W F[j] Z), for the terms F. The next call overwrites it."""
        H, plain, n, inner = self._newton, self.plain, self.n, []
        (lower, upper), H[:plain, plain:] = triangle(n), 0
        for places, unknowns, terms, stored in self.batches:
            after = terms.reshape(len(terms), -1, terms.shape[-1]) @ Z.take(places)
            weighted = W.take(places)[:, None] @ after.reshape(terms.shape)
            inner.append((_flat(weighted) @ _flat(terms).mT).ravel())
            for k, used, L, R in stored:
                rows = weighted[k, :used].reshape(-1, terms.shape[-1])
                M = _flat(reduce(np.add, (a @ (rows @ b.T).reshape(used, -1, n) for a, b in zip(L, R, strict=True))))
                H[unknowns[k, :used], plain:] += M.take(lower, 1) + M.take(upper, 1)
        H[:plain, :plain] = np.bincount(self._pairs, np.concatenate(inner), plain**2).reshape(plain, plain)
        if n:
            U = [(R[:, None] @ W.take(places) @ L.mT).reshape(-1, n, n) for places, L, R in self._stored]
            V = [(L[:, None] @ Z.take(places) @ R.mT).reshape(-1, n, n) for places, L, R in self._stored]
            _kronecker(np.concatenate(U + V), np.concatenate(V + U), H[plain:, plain:])
        return H

    def entries(self) -> tuple[Array, Array, Array, Array]:
        """The unknown, row, column and size of the entries on and above the diagonals. P's diagonal stands for P."""
        order, found, own = self.shape[1], [], self.plain + np.arange(self.n)[None]
        diagonals = [(at[None], own, (L.transpose(1, 2, 0) @ R.swapaxes(0, 1))[None]) for at, L, R in self._stored]
        for places, unknowns, terms in [batch[:3] for batch in self.batches] + diagonals:
            k, which, i, j = np.nonzero((terms != 0) & np.tri(terms.shape[-1], dtype=bool).T)
            first = places[k, 0, 0] // order
            found.append((unknowns[k, which], first + i, first + j, terms[k, which, i, j]))
        unknown, i, j, values = map(np.concatenate, zip(*found, strict=True))
        return unknown, i, j, abs(values)

    @property
    def work(self) -> float:
        """The nominal seconds of one Newton step."""
        plain = sum(len(terms) * _operations(*terms.shape[1:3]) for _, _, terms, _ in self.batches)
        return step_work(self.count, self.n, *self.shape[:2]) + plain * OPERATION / 2


def step_work(unknowns: int, states: int, matrices: int, order: int) -> float:
    """The nominal seconds of a Newton step without the plain terms: calls, Cholesky, products and eigenvalues."""
    operations = unknowns**3 / 12 + PER_PRODUCT * states**4 + PER_EIGENVALUE * matrices * order**2 * (order + 10)
    return (STEP_CALLS + 2 * states) * CALL + operations * OPERATION


def _operations(unknowns: int, order: int) -> int:
    """Of one block's share of the Newton matrix."""
    return unknowns * order**2 * (4 * order + 2 * unknowns)


def _kronecker(U: Array, V: Array, H: Array) -> None:
    """Fill the upper triangle with the sum of U[i, k] V[j, l] + U[i, l] V[j, k], at the pairs i >= j and k >= l.

    One i at a time needs only the rows with k <= i, and keeps the products in the processor's cache.
    """
    V = V.mT.copy()
    for i in range(1, U.shape[1] + 1):
        products = (U[:, i - 1, :i].T @ V[:, :i, :i].reshape(len(V), -1)).reshape(-1, i)
        lower, upper = triangle(i)
        np.add(products.take(lower, 0), products.take(upper, 0), out=H[: len(lower), len(lower) - i : len(lower)])


def _flat(matrices: Array) -> Array:
    return matrices.reshape(*matrices.shape[:-2], -1)


def _blocks(program: Problem) -> Iterator[DiagonalBlock]:
    for group, excused in ((program.strict, False), (program.semidefinite, True)):
        for M in group:
            if not isinstance(M, Linear):
                M = Linear(np.zeros((1, *M.shape)), 0)
            if excused and not products_of(M) and not (rows := M.terms.any(axis=(0, 1))).all():
                M = M[rows, rows]
            if M.shape[0]:
                used = np.flatnonzero(M.terms.any(axis=(1, 2)))
                yield DiagonalBlock(M.start + used, M.terms[used], products_of(M))
    for M in program.entrywise:
        yield from _entries(M) if isinstance(M, Linear) else ()


def _entries(M: Linear) -> Iterator[DiagonalBlock]:
    for column in _flat(M.terms).T:
        if len(used := column.nonzero()[0]):
            yield DiagonalBlock(M.start + used, column[used, None, None])


def _packed(blocks: list[DiagonalBlock], filler: DiagonalBlock) -> list[list[DiagonalBlock]]:
    """The blocks of each matrix. Each goes to the first that has room, and the largest come first."""
    order = blocks[0].order
    matrices, rooms = list[list[DiagonalBlock]](), list[int]()
    for block in blocks:
        k = next((k for k, room in enumerate(rooms) if room >= block.order), len(rooms))
        if k == len(rooms):
            matrices.append([])
            rooms.append(order)
        matrices[k].append(block._replace(first=(k + 1) * order - rooms[k]))
        rooms[k] -= block.order
    for k, room in enumerate(rooms):
        if room:
            matrices[k].append(DiagonalBlock(filler.unknowns, filler.terms * np.eye(room), (), (k + 1) * order - room))
    return matrices


def _joined(held: list[DiagonalBlock], order: int) -> list[DiagonalBlock]:
    """A matrix's blocks as one, if that wastes little."""
    if len(held) == 1:
        return held
    unknowns = np.unique(np.concatenate([block.unknowns for block in held]))
    if _operations(len(unknowns), order) > PADDING * len(held):
        return held
    terms, products = np.zeros((len(unknowns), order, order)), []
    for block in held:
        rows = slice(at := block.first % order, at + block.order)
        terms[unknowns.searchsorted(block.unknowns), rows, rows] = block.terms
        products += [(placed(L, (len(L), order), 0, at), placed(R, (len(R), order), 0, at)) for L, R in block.products]
    return [DiagonalBlock(unknowns, terms, tuple(products), held[0].first)]


def _batches(blocks: list[DiagonalBlock], order: int) -> Iterator[Batch]:
    groups: list[list[DiagonalBlock]] = []
    for block in sorted(blocks, key=lambda block: (block.order, -len(block.unknowns))):
        leader = groups[-1][0] if groups else None
        own = _operations(len(block.unknowns), block.order)
        if leader and leader.order == block.order and _operations(len(leader.unknowns), block.order) < own + PADDING:
            groups[-1].append(block)
        else:
            groups.append([block])
    for group in groups:
        most, size, stored = max(len(group[0].unknowns), 1), group[0].order, []
        room_for(len(group), most, size, size)
        unknowns, terms = np.zeros((len(group), most), int), np.zeros((len(group), most, size, size))
        for k, block in enumerate(group):
            unknowns[k, : len(block.unknowns)], terms[k, : len(block.unknowns)] = block.unknowns, block.terms
            if block.products:
                L, R = np.array(block.products).swapaxes(0, 1).copy()
                stored.append((k, max(len(block.unknowns), 1), L, R))
        rows = np.array([block.first for block in group])[:, None] + np.arange(size)
        yield Batch(rows[:, :, None] * order + rows[:, None] % order, unknowns, terms, stored)
