"""Linear algebra on arrays of fractions, without rounding."""

from fractions import Fraction

import numpy as np

from .arrays import Array


def echelon(M: Array, doubt: Fraction | int = 0) -> tuple[Array, list[int]]:
    """The reduced row echelon form, and its pivots' columns.

    With `doubt`, a difference that is smaller than this share of its terms counts as zero.
    """
    rows, pivots = M.tolist(), list[int]()
    for column in range(M.shape[1]):
        rank = len(pivots)
        if (at := next((i for i in range(rank, len(rows)) if rows[i][column]), None)) is None:
            continue
        pivot = rows.pop(at)
        pivot = pivot if pivot[column] == 1 else [x and x / Fraction(pivot[column]) for x in pivot]
        for row in (row for row in rows if row[column]):
            factor = row[column]
            for j in (j for j, x in enumerate(pivot) if x):
                rest = row[j] - factor * pivot[j]
                row[j] = Fraction(0) if doubt and abs(rest) <= doubt * abs(row[j]) else rest
        rows.insert(rank, pivot)
        pivots.append(column)
    return np.array(rows[: len(pivots)], object).reshape(len(pivots), M.shape[1]), pivots


def solution(A: Array, B: Array, doubt: Fraction | int = 0) -> Array | None:
    """An X with A X = B, if there is one."""
    n = A.shape[1]
    reduced, pivots = echelon(np.hstack([A, B]), doubt)
    if pivots and pivots[-1] >= n:
        return None
    X = np.zeros((n, B.shape[1]), object)
    X[pivots] = reduced[:, n:]
    return X


def null_space(A: Array) -> Array:
    """Columns that span the solutions of A x = 0."""
    reduced, pivots = echelon(A)
    free = [j for j in range(A.shape[1]) if j not in pivots]
    basis = np.eye(A.shape[1], dtype=object)[:, free]
    basis[pivots] = -reduced[:, free]
    return basis


def left_inverse(A: Array) -> Array:
    """An X with X A = I. Raises `ValueError` unless the columns of A are independent."""
    if (found := solution(A.T, np.eye(A.shape[1], dtype=object))) is None:
        raise ValueError("the columns are not independent")
    return found.T


def times(A: Array, B: Array) -> Array:
    """A @ B. Fractions are slow, so it skips the zeros."""
    total = np.zeros((len(A), B.shape[1]), object)
    terms = [[(k, x) for k, x in enumerate(row) if x] for row in B.tolist()]
    for i, j in zip(*A.nonzero(), strict=True):
        factor, row = A[i, j], total[i]
        for k, x in terms[j]:
            term = x if factor == 1 else factor * x
            row[k] = row[k] + term if row[k] else term
    return total
