"""Units for a program's unknowns and rows in which its large entries are about 1."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg.lapack import dposv

from ..numerics.statespace import Array
from .backends import SolverFailure

FITS = 8  # rounds of the fit of units; it has mostly settled after three
FITS_IF_SCALED = 2  # the same for a program that comes in about the right units
FITTED = 2.5  # the logarithm of the largest entry at which the fit of units is good enough
DAMPING = 1e-9  # of that fit, whose normal matrix is singular: a row's factor can be traded against an unknown's
UNUSED = 1e-30  # on the diagonal of the fit's normal matrix, for a row or an unknown that has no entry
FADING = 1.5  # the power by which a small entry's weight falls with its misfit


def in_fitted_units(stacks: Sequence[Array]) -> tuple[Array, list[Array]]:
    """Units for the unknowns, and the stacks in them, with rows of one size."""
    ends = np.cumsum([0, *(stack.shape[1] * stack.shape[2] for stack in stacks)])
    entries = []
    for stack, first in zip(stacks, ends, strict=False):
        unknown, copy, i, j = np.triu(stack).nonzero()
        first = first + copy * stack.shape[2]
        entries.append((unknown, first + i, first + j, abs(stack[unknown, copy, i, j])))
    units, rows = fitted_units(
        [np.concatenate(part) for part in zip(*entries, strict=True)], len(stacks[0]), ends[-1], False
    )
    scales = [d.reshape(-1, stack.shape[2], 1) for stack, d in zip(stacks, np.split(rows, ends[1:-1]), strict=True)]
    return units, [M * units[:, None, None, None] * (d * d.mT) for M, d in zip(stacks, scales, strict=True)]


def fitted_units(entries: Sequence[Array], unknowns: int, rows: int, scaled: bool) -> tuple[Array, Array]:
    """One factor for each unknown and each row, where an entry takes those of its unknown, its row and its column.

    `entries` holds those three and the size. A fit in logarithms undoes any change of units exactly. It is repeated
    with ever more weight on the large entries. If the program is roughly `scaled`, as a claim's coordinates make it,
    small entries count little from the start: many are rounding errors.
    """
    (unknown, i, j, sizes), count = entries, unknowns + rows
    if not np.isfinite(sizes).all():
        raise SolverFailure("the problem's data are not finite")
    i, j = unknowns + i, unknowns + j
    owners, pairs = np.r_[unknown, i, j], np.r_[unknown * count + i, unknown * count + j, i * count + j]
    logs, weights, misfit = np.zeros(count), np.ones(len(sizes)), np.log(sizes)
    if scaled:
        weights = (1 + np.minimum(misfit, 0) ** 2) ** -FADING
    for _ in range(FITS_IF_SCALED if scaled else FITS):
        normal = np.bincount(pairs, thrice := np.tile(weights, 3), count**2).reshape(count, count)  # its upper half
        diagonal = np.einsum("ii->i", normal)
        diagonal[:] = (2 * diagonal + np.bincount(owners, thrice, count)) * (1 + DAMPING) + UNUSED
        pull = np.bincount(owners, np.tile(weights * misfit, 3), count)
        step = -dposv(normal.T, pull, lower=True, overwrite_a=True)[1]
        logs, misfit = logs + step, misfit + step[unknown] + step[i] + step[j]
        if misfit.max() < FITTED:
            break
        weights = 1 + misfit**2
        weights = np.where(misfit > 0, weights, weights**-FADING)
    return np.exp(logs[:unknowns]), np.exp(logs[unknowns:])
