"""Strict solutions of homogeneous inequalities, whatever their scale.

The unknowns are made orthonormal, the total trace is fixed, and the smallest eigenvalue is maximized. That problem is
always feasible and bounded, and the inequalities have a strict solution exactly when its value is positive.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.linalg.lapack import dgeqp3, dposv, dtrtrs

from ..numerics.statespace import Array
from .backends import SolverFailure
from .interior_point import real_rows
from .solve import maximize_last

ROUNDING = 1e-13
"""Combinations of unknowns with less effect than this cannot be told from rounding errors."""
ROUGHLY = 0.3
"""The accuracy of a slack of which only the sign is used."""
TALL = 1e5
"""The entries above which a matrix is made square before its QR factorization with pivoting, which is slow."""
INSIDE = 0.3
"""How far below the least eigenvalue the first slack is put, so that the start is well inside."""
ACCURACY = 0.05  # relative, of a slack, unless another is asked for
NO_TRACE = 1e-24  # a squared trace of orthonormal terms that is rounding
LEAST_EIGENVALUE = 1e-15  # of a matrix with a unit diagonal; a smaller one is rounding
LAPACK_BLOCK = 64  # columns, for the workspace of the blocked QR factorization


class Centre(NamedTuple):
    slack: float
    values: Array
    duals: list[Array]


def orthonormal(stacks: Sequence[Array], resolution: float = ROUNDING) -> Array:
    """A change of unknowns (columns) after which the stacks' terms are orthonormal.

    Unknowns whose effect others can match to within `resolution` are dropped.
    """
    rows = np.concatenate([real_rows(stack) for stack in stacks], axis=1)
    norms = np.sqrt(np.vecdot(rows, rows))
    if not np.isfinite(norms).all():
        raise SolverFailure("the problem's data are not finite")
    norms[norms == 0] = 1
    columns = (rows / norms[:, None]).T
    if columns.size > TALL:
        columns = scipy.linalg.qr(columns, mode="raw", overwrite_a=True, check_finite=False)[1]
    triangle, order = dgeqp3(columns, lwork=LAPACK_BLOCK * len(rows) + LAPACK_BLOCK, overwrite_a=True)[:2]
    sizes = abs(triangle.diagonal())
    rank = int(np.count_nonzero(sizes > resolution * sizes[0]))
    change = np.zeros((len(rows), rank))
    if rank:
        change[order[:rank] - 1] = dtrtrs(triangle[:rank, :rank], np.eye(rank))[0]
    return change / norms[:, None]


def changed(stack: Array, change: Array) -> Array:
    """A stack in the new unknowns."""
    return (change.T @ real_rows(stack)).view(stack.dtype).reshape(-1, *stack.shape[1:])


def centre(
    stacks: Sequence[Array],
    solver: str | None,
    shares: Sequence[float] | None = None,
    accuracy: float = ACCURACY,
    resolution: float = ROUNDING,
) -> Centre:
    """Maximize the slack t subject to `stack >= share * t * I` for each stack, at a mean eigenvalue of 1."""
    shares = [1.0] * len(stacks) if shares is None else shares
    change = orthonormal(stacks, resolution)
    stacks = [changed(stack, change) for stack in stacks]
    traces, sizes = (
        [stack.real.trace(0, 2, 3).sum(axis=1) for stack in stacks],
        [M.shape[1] * M.shape[2] for M in stacks],
    )
    trace, eyes = sum(traces[1:], traces[0]) / sum(sizes), [np.eye(stack.shape[2]) for stack in stacks]
    if not trace @ trace > NO_TRACE:  # the identity is a dual solution
        return Centre(
            -1.0, np.zeros(len(change)), [np.zeros(M.shape[1:]) + eye for M, eye in zip(stacks, eyes, strict=True)]
        )

    def start() -> Array:
        """The point nearest to identities, where a stack with a small share counts for more."""
        gram, wanted = np.eye(len(trace)), np.array([0 * trace, trace])
        for stack, own, share in zip(stacks, traces, shares, strict=True):
            wanted[0] += own / (2 * share)
            if share != 1:
                gram += (1 / share - 1) * ((flat := real_rows(stack)) @ flat.T)
        x, along = dposv(gram, wanted.T)[1].T
        x = x + along * ((1 - trace @ x) / (trace @ along))
        lows = [np.linalg.eigvalsh(changed(stack, x[:, None])).min() for stack in stacks]
        slack = min([(low - abs(low) / 2) / share for low, share in zip(lows, shares, strict=True)]) - INSIDE
        return np.concatenate([x, [slack]])

    with_slack = [np.empty((len(stack) + 1, *stack.shape[1:]), stack.dtype) for stack in stacks]
    for longer, stack, eye, share in zip(with_slack, stacks, eyes, shares, strict=True):
        longer[:-1], longer[-1] = stack, -share * eye
    dual = 1 / sum([size * share for size, share in zip(sizes, shares, strict=True)])
    z, duals = maximize_last(np.concatenate([trace, [0]]), with_slack, start, dual, accuracy, solver)
    return Centre(float(z[-1]), change @ z[:-1], duals)


def whitener(M: Array, floor: float = 0.0) -> Array:
    """W with W* M W = I, for a stack of positive definite matrices, computed on their unit-diagonal scalings."""
    scale = 1 / np.sqrt(np.maximum(np.einsum("...jj->...j", M).real, np.finfo(float).tiny))
    values, vectors = np.linalg.eigh(M * scale[..., None] * scale[..., None, :])
    return scale[..., None] * vectors / np.sqrt(np.maximum(values, max(floor, LEAST_EIGENVALUE)))[..., None, :]
