"""The largest singular value of D M D⁻¹, smoothed, at many frequencies at once: its derivatives, and the best D.

With a scalar in D for each block, that value bounds the structured singular value (Doyle, "Analysis of feedback systems
with structured uncertainties", 1982). The smooth form is the p-norm of the singular values. Its second derivative is
that of a function of the eigenvalues of M'M (Lewis and Sendov, "Twice differentiable spectral functions", 2001).
"""

from typing import NamedTuple

import numpy as np

from ..numerics.budget import CALL, OPERATION, spend
from ..numerics.floats import NONZERO
from ..numerics.statespace import Array

NEGLIGIBLE = 1e-7
"""A singular value with a smaller share of the p-norm has no derivatives."""

DAMPING = 1e-3
"""Added to the curvature in log D. It stops a scaling that would grow without end for ever less gain."""

LONGEST = 2.0
"""The longest step in log D."""
SWEEPS = 6  # of Osborne's balancing
OWN_FLOOR, WHOLE_FLOOR = 1e-3, 1e-12  # it ignores couplings below these shares of the diagonal and of all entries
LEAST_TOP, NO_TOP, LEAST_SQUARE = 1e-24, 1e-200, 1e-30  # floors on squared singular values, so that quotients exist
SAME = 1e-4  # over p: closer squared singular values are taken as equal in a difference quotient
HIGH = 0.7  # the share of the highest value from which a point's scalings are improved
WORTH_A_STEP, SHORTER = 0.1, 4  # over p, the least decrease that a step must promise; the cut of one that fails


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
            z[:, b] += np.log(np.maximum(into, floor) / np.maximum(out, floor)) / 4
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
    slopes : the gradients, indexed (point, variable or scaling).
    mixed : the rows of the Hessians that belong to the scalings, indexed (point, scaling, variable or scaling).
    """

    def __init__(self, M: Array, structure: Structure, p: float, changes: Changes | None = None):
        squares, V = np.linalg.eigh(M.conj().mT @ M)
        top = np.sqrt(squares[:, -1].clip(LEAST_TOP * squares.max() + NO_TOP))
        squares = (squares / top[:, None] ** 2).clip(LEAST_SQUARE)
        squares[:, -1] = 1  # also where M is 0
        self._gaps = 1 - np.sqrt(squares[:, :-1].max(axis=1, initial=0)) + 4 / p
        shares = squares ** (p / 2)
        shares /= shares.sum(axis=1, keepdims=True)
        # One row for each singular value that counts: its point f, its right vector v, and y = M v.
        f, i = np.nonzero(shares > NEGLIGIBLE)
        M, V, v, own, every = M[f] / top[f, None, None], V[f], V[f, :, i], squares[f, i], squares[f]
        y = (M @ v[:, :, None])[:, :, 0]
        y_parts, v_parts = y[:, :, None] * structure.rows, v[:, :, None] * structure.columns
        driven = M @ v_parts
        moved = y_parts - driven  # dM v
        pulled = M.conj().mT @ y_parts - own[:, None, None] * v_parts  # dM' y
        second = -(y_parts.conj().mT @ driven).real  # the real part of y' d²M v
        sizes = (abs(y_parts) ** 2).sum(axis=1) + own[:, None] * (abs(v_parts) ** 2).sum(axis=1)
        second = second + second.mT + sizes[:, :, None] * np.eye(sizes.shape[1])
        if changes is not None:
            left, right, along = changes.left[f] / top[f, None, None], changes.right[f], changes.along[f]
            along, speeds = along / top[f, None, None], changes.speeds[f, None, :]
            moves = left * (right @ v[:, :, None]).mT + along @ v[:, :, None] * speeds
            pulls = (right.mT * (y.conj()[:, None] @ left)).conj() + along.conj().mT @ y[:, :, None] * speeds
            cross = (y_parts.conj().mT @ moves).real - (v_parts.conj().mT @ pulls).real
            moved, pulled = np.concatenate([moves, moved], axis=2), np.concatenate([pulls, pulled], axis=2)
            second = np.concatenate([cross, second], axis=2)
        turned = V.conj().mT @ (M.conj().mT @ moved + pulled)  # column i of d(M'M), in the eigenvectors
        rates, rate = shares[f] / every, shares[f, i] / own
        gaps = own[:, None] - every
        close = abs(gaps) < SAME / p
        bends = np.where(close, (p / 2 - 1) * (rate / own)[:, None], (rate[:, None] - rates) / np.where(close, 1, gaps))
        bends = bends.clip(0) * np.where(shares[f] > NEGLIGIBLE, 0.5, 1.0)
        terms = np.concatenate([np.sqrt(bends)[:, :, None] * turned, np.sqrt(rate)[:, None, None] * moved], axis=1)
        self._terms, self._points, self._p = np.concatenate([terms.real, terms.imag], axis=1), f, p
        firsts, blocks = np.searchsorted(f, np.arange(len(top))), sizes.shape[1]
        self.slopes = np.add.reduceat(turned[np.arange(len(f)), i].real * (rate / 2)[:, None], firsts)
        self._second = np.add.reduceat(second * rate[:, None, None], firsts)
        self.mixed = np.add.reduceat(self._terms[:, :, -blocks:].mT @ self._terms, firsts) + self._second
        self.mixed -= (p - 1) * self.slopes[:, -blocks:, None] * self.slopes[:, None, :]
        spend(70 * CALL + len(f) * 4 * CALL + 150 * self._terms.size * OPERATION)

    def curvature(self, weights: Array) -> Array:
        """The weighted sum of the Hessians."""
        kept = weights[self._points] > NEGLIGIBLE * weights.max()
        terms = self._terms[kept] * np.sqrt(weights[self._points[kept], None, None])
        terms, second = terms.reshape(-1, terms.shape[2]), np.tensordot(weights, self._second, 1)
        total, blocks = terms.T @ terms - (self._p - 1) * (self.slopes.T * weights) @ self.slopes, len(second)
        total[-blocks:] += second
        total[:-blocks, -blocks:] += second[:, :-blocks].T
        spend(10 * CALL + terms.size * len(total) * OPERATION)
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
    z, values = z.copy(), norms(structure.scaled(M, z), p)
    lengths, open_ = np.ones(len(M)), np.full(len(M), bool(len(free)))
    for _ in range(passes):
        if not len(at := np.flatnonzero(open_ & (values > HIGH * values.max()))):
            break
        expansion, trial = Expansion(structure.scaled(M[at], z[at]), structure, p), z[at]
        step = expansion.eliminated(free)[:, :, -1]
        trial[:, free] += (lengths[at, None] * step).clip(-LONGEST, LONGEST)
        found = norms(structure.scaled(M[at], trial), p)
        better = found < values[at]
        open_[at] = -(step * expansion.slopes[:, free]).sum(axis=1) * lengths[at] > WORTH_A_STEP / p
        z[at[better]], values[at[better]] = trial[better], found[better]
        lengths[at] = np.where(better, np.minimum(2 * lengths[at], 1), lengths[at] / SHORTER)
    return z, values
