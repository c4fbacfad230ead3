"""The largest singular value of D M D⁻¹, smoothed, at many frequencies at once: its derivatives, and the best D.

With a scalar in D for each block, that value bounds the structured singular value (Doyle, "Analysis of feedback systems
with structured uncertainties", 1982). The smooth form is the p-norm of the singular values. Its second derivative is
that of a function of the eigenvalues of M'M (Lewis and Sendov, "Twice differentiable spectral functions", 2001).
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

from ..numerics.budget import CALL, OPERATION, spend
from ..numerics.floats import NONZERO
from ..numerics.statespace import Array

NEGLIGIBLE = 1e-4
"""A singular value with a smaller share of the p-norm has no derivatives."""

DAMPING = 1e-3
"""Added to the curvature in log D. It stops a scaling that would grow without end for ever less gain."""

LONGEST = 2.0
"""The longest step in log D."""
SWEEPS = 6  # of Osborne's balancing
OWN_FLOOR, WHOLE_FLOOR = 1e-3, 1e-12  # it ignores couplings below these shares of the diagonal and of all entries
LEAST_TOP, NO_TOP, LEAST_SQUARE = 1e-24, 1e-200, 1e-30  # floors on squared singular values, so that quotients exist
SAME = 1e-4  # over p: closer squared singular values are taken as equal in a difference quotient
BLUR = 4  # over p: singular values that are this close act as one in the p-norm
HIGH = 0.7  # the share of the highest value from which a point's scalings are improved
WORTH_A_TRIAL, WORTH_A_STEP = 1e-4, 0.1  # over p: the decrease that a step must promise to be tried, and to get a next
SHORTER = 4  # the cut of a step that fails


class Structure(NamedTuple):
    """Which block each row and each column of M belongs to, as matrices of 0 and 1 with a column for each block."""

    rows: Array
    columns: Array

    def factors(self, z: Array) -> tuple[Array, Array]:
        """What the scalings exp(z) multiply the rows and the columns by."""
        return np.exp(z @ self.rows.T), np.exp(-z @ self.columns.T)

    def scaled(self, M: Array, z: Array) -> Array:
        left, right = self.factors(z)
        return M * left[:, :, None] * right[:, None, :]

    def balancing(self, M: Array) -> Array:
        """The log scalings that nearly minimize the Frobenius norm (Osborne, "On pre-conditioning of matrices")."""
        sizes, z = self.rows.T @ abs(M) ** 2 @ self.columns, np.zeros((len(M), self.rows.shape[1]))
        for b in list(range(z.shape[1])) * SWEEPS:
            now = sizes * np.exp(2 * (z[:, :, None] - z[:, None, :]))
            floor = OWN_FLOOR * np.einsum("fii->f", now) + WHOLE_FLOOR * now.sum(axis=(1, 2)) + NONZERO
            into, out = (part.sum(axis=1) - now[:, b, b] + floor for part in (now[:, :, b], now[:, b]))
            z[:, b] += (
                np.log(np.maximum(into, floor) / np.maximum(out, floor)) / 2 / 2
            )  # the root of a ratio of squares
        return z - z[:, -1:]


def norms(M: Array, p: float) -> Array:
    """The p-norm of the singular values of each matrix."""
    spend(8 * CALL + len(M) * (CALL / 4 + 100 * M.shape[2] ** 2 * sum(M.shape[1:]) * OPERATION))
    squares = np.linalg.eigvalsh(M.conj().mT @ M).clip(NONZERO)
    return np.sqrt(squares[:, -1]) * ((squares / squares[:, -1:]) ** (p / 2)).sum(axis=1) ** (1 / p)


class Changes(NamedTuple):
    """The derivative of M by variable k, at point f: left[f, :, k] right[f, k] + along[f] speeds[f, k]."""

    left: Array
    right: Array
    along: Array
    speeds: Array


class Expansion:
    """The norm at each point, over its value there, to second order in some variables and then the log scalings.

    M is taken as linear in the variables, as in the method of Gauss and Newton.

    Attributes
    ----------
    values : the norms.
    slopes : the gradients, indexed (point, variable or scaling).
    mixed : the rows of the Hessians that belong to the scalings, indexed (point, scaling, variable or scaling).
    gradient : with `changes`, the matrices G for which the real part of trace(G' dM) is the change of first order.
    """

    def __init__(self, M: Array, structure: Structure, p: float, changes: Changes | None = None):
        squares, V = np.linalg.eigh(M.conj().mT @ M)
        largest = np.sqrt(squares[:, -1].clip(NONZERO))
        top = np.sqrt(squares[:, -1].clip(LEAST_TOP * squares.max() + NO_TOP))
        squares = (squares / top[:, None] ** 2).clip(LEAST_SQUARE)
        squares[:, -1] = 1  # also where M is 0
        self._gaps = 1 - np.sqrt(squares[:, :-1].max(axis=1, initial=0)) + BLUR / p
        shares = squares ** (p / 2)
        total = shares.sum(axis=1)
        self.values, shares, M = largest * total ** (1 / p), shares / total[:, None], M / top[:, None, None]
        # One row for each singular value that counts: its point f, its right vector v, and y = M v.
        f, i = np.nonzero(shares > NEGLIGIBLE)
        Y, rows, firsts = M @ V, np.arange(len(f)), np.searchsorted(f, np.arange(len(top)))
        v, y, own, every, rates = V[f, :, i], Y[f, :, i], squares[f, i], squares[f], (shares / squares)[f]
        rate, gaps = rates[rows, i], own[:, None] - every
        close = abs(gaps) < SAME / p
        bends = np.where(close, (p / 2 - 1) * (rate / own)[:, None], (rate[:, None] - rates) / np.where(close, 1, gaps))
        bends = bends.clip(0) * np.where(shares[f] > NEGLIGIBLE, 0.5, 1.0)
        # For each variable and scaling, `terms` holds column i of d(M'M) in the eigenvectors, and below it dM v.
        y_parts, v_parts = y[:, :, None] * structure.rows, v[:, :, None] * structure.columns
        (_, m, blocks), count = v_parts.shape, 0 if changes is None else changes.left.shape[2]
        terms = np.empty((len(f), m + y.shape[1], count + blocks), complex)
        driven, Yh, Vh = M[f] @ v_parts, Y.conj().mT, V.conj().mT
        terms[:, m:, count:] = y_parts - driven
        terms[:, :m, count:] = Yh[f] @ (2 * y_parts - driven) - own[:, None, None] * (Vh[f] @ v_parts)
        second = -(y_parts.conj().mT @ driven).real  # the real part of y' d²M v
        sizes = abs(y) ** 2 @ structure.rows + own[:, None] * (abs(v) ** 2 @ structure.columns)
        second = second + second.mT + sizes[:, :, None] * np.eye(blocks)
        if changes is not None:
            left, right = changes.left / top[:, None, None], changes.right.mT.conj()
            seen, read = Yh @ left, Vh @ right
            pulled, pushed = seen[f, i, None].conj(), read[f, i, None].conj()
            terms[:, :m, :count] = seen[f] * pushed + read[f] * pulled
            terms[:, m:, :count] = left[f] * pushed
            cross = (y_parts.conj().mT @ terms[:, m:, :count] - v_parts.conj().mT @ right[f] * pulled).real
            k = np.flatnonzero(changes.speeds[f].any(axis=1))
            along, speeds = changes.along[f[k]] / top[f[k], None, None], changes.speeds[f[k], None]
            moves, pulls = along @ v[k, :, None], along.conj().mT @ y[k, :, None]
            terms[k, :, :count] += np.concatenate([Yh[f[k]] @ moves + Vh[f[k]] @ pulls, moves], axis=1) * speeds
            cross[k] += (y_parts[k].conj().mT @ moves - v_parts[k].conj().mT @ pulls).real * speeds
            second = np.concatenate([cross, second], axis=2)
            self.gradient = (Y * (shares / squares / top[:, None])[:, None]) @ Vh
        self._weights = np.concatenate([bends, rate[:, None].repeat(y.shape[1], axis=1)], axis=1)
        self._terms, self._points, self._p = terms, f, p
        self.slopes = np.add.reduceat(terms[rows, i].real * (rate / 2)[:, None], firsts)
        self._second = np.add.reduceat(second * rate[:, None, None], firsts)
        mixed = ((terms[:, :, count:].conj() * self._weights[:, :, None]).mT @ terms).real
        self.mixed = np.add.reduceat(mixed, firsts) + self._second
        self.mixed -= (p - 1) * self.slopes[:, count:, None] * self.slopes[:, None, :]
        spend(50 * CALL + len(M) * CALL * m / 2 + 150 * terms.size * OPERATION)

    def curvature(self, weights: Array) -> Array:
        """The weighted sum of the Hessians."""
        weights = np.where(weights > NEGLIGIBLE**2 * weights.max(), weights, 0)
        each = (self._weights * weights[self._points, None]).ravel()
        kept = np.flatnonzero(each)
        terms = self._terms.reshape(len(each), -1)[kept]
        terms *= np.sqrt(each[kept, None])
        upper, second = blas.zherk(1, terms.T).real, np.tensordot(weights, self._second, 1)
        total, blocks = (
            upper + np.triu(upper, 1).T - (self._p - 1) * (self.slopes.T * weights) @ self.slopes,
            len(second),
        )
        total[-blocks:] += second
        total[:-blocks, -blocks:] += second[:, :-blocks].T
        spend(10 * CALL + 2 * terms.size * len(total) * OPERATION)
        return total

    def eliminated(self, free: Array) -> Array:
        """Newton's step in the `free` scalings of each point, as a matrix on the other changes and a last entry 1."""
        own = self.mixed[:, free][:, :, self.mixed.shape[2] - self.mixed.shape[1] + free]
        pulls = self.slopes[:, self.mixed.shape[2] - self.mixed.shape[1] + free, None]
        damping = (DAMPING + abs(pulls).sum(axis=1, keepdims=True) / LONGEST) * np.eye(len(free))
        damping += 2 * pulls * pulls.mT / self._gaps[:, None, None]  # halfway there, the next singular value takes over
        return -np.linalg.solve(own + damping, np.concatenate([self.mixed[:, free], pulls], axis=2))


def improved(M: Array, z: Array, structure: Structure, free: Array, p: float, passes: int) -> tuple[Array, Array]:
    """The log scalings after some damped Newton steps in the `free` ones, and the norms. Low points are left alone."""
    if not len(free):
        return z, norms(structure.scaled(M, z), p)
    z, values, at, lengths = z.copy(), np.empty(len(M)), np.arange(len(M)), np.ones(len(M))
    for _ in range(passes):
        expansion = Expansion(structure.scaled(M[at], z[at]), structure, p)
        values[at], step = expansion.values, expansion.eliminated(free)[:, :, -1] * lengths[at, None]
        promised = -(step * expansion.slopes[:, free]).sum(axis=1) * (values[at] > HIGH * values.max())
        at, step, promised = (part[promised > WORTH_A_TRIAL / p] for part in (at, step, promised))
        if not len(at):
            break
        trial = z[at]
        trial[:, free] += step.clip(-LONGEST, LONGEST)
        found = norms(structure.scaled(M[at], trial), p)
        better = found < values[at]
        z[at[better]], values[at[better]] = trial[better], found[better]
        lengths[at] = np.where(better, np.minimum(2 * lengths[at], 1), lengths[at] / SHORTER)
        if not len(at := at[promised > WORTH_A_STEP / p]):
            break
    return z, values
