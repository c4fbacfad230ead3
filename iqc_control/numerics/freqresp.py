"""Frequency responses at many points from one decomposition."""

import contextlib
import math

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike

from .floats import NEAR_INFINITY, NEAR_ZERO, NONZERO
from .statespace import Array

# Residues lose as many digits as B grows in the basis of eigenvectors. The first growth leaves nine digits. Up to the
# second a large system is tested against dense solves: the bound is mostly pessimistic, and residues are faster.
SAFE_GROWTH, TESTED_GROWTH, TESTED_ERROR = 1e7, 1e13, 3e-8
LOOP_ORDER = 24  # up to which a loop over the rows of a triangle beats matrix products
MARGIN = 50  # how far a grid reaches beyond the slowest and the fastest pole: the phase is then within about a degree
AT_NYQUIST = 1e-12  # the share by which rounding may put a frequency above the Nyquist frequency
FINE = 8  # points a decade from which a resonance gets several of its own
ABOUT_RESONANCE = np.array([-2.5, -1, -0.4, 0, 0.4, 1, 2.5])  # their distances from it, in its decay rates


class Response:
    """Evaluates C (zI - A)⁻¹ B + D: by residues if they are accurate, else on the Schur form.

    A point whose real part is infinite gives D. Balance the states first.
    """

    def __init__(self, A: Array, B: Array, C: Array, D: Array):
        self.D = D
        self.poles, self._basis, self._B, self._triangle = _decomposed(A, B, C)
        self._C = C @ self._basis
        self._residues = (self._C.T[:, :, None] * self._B[:, None, :]).reshape(len(A), D.size)

    @property
    def modes(self) -> tuple[Array, Array] | None:
        """The eigenvalues and eigenvectors of A, if the response is computed from them."""
        return (self.poles, self._basis) if self._triangle is None else None

    def __call__(self, points: Array) -> Array:
        """The response, indexed (point, output, input)."""
        if self._triangle is None:
            return (self._reciprocals(points, self.poles) @ self._residues).reshape(len(points), *self.D.shape) + self.D
        return self._through(self._C, points) + self.D

    def states(self, points: Array) -> Array:
        """(zI - A)⁻¹ B, indexed (point, state, input)."""
        return self._through(self._basis, points)

    def _through(self, output: Array, points: Array) -> Array:
        (n, m), T = self._B.shape, self._triangle
        if T is None:
            X = self._reciprocals(points, self.poles).T[:, :, None] * self._B[:, None, :]
            X = X.reshape(n, len(points) * m)
        else:
            X = np.tile(self._B, (1, len(points))).astype(complex)
            _substitute(T, X, np.repeat(self._reciprocals(points, T.diagonal()).T, m, axis=1))
        return (output @ X).reshape(len(output), len(points), m).transpose(1, 0, 2)

    @staticmethod
    def _reciprocals(points: Array, poles: Array) -> Array:
        gaps = points[:, None] - poles
        gaps[gaps == 0] = NEAR_ZERO
        return 1 / gaps


def _decomposed(A: Array, B: Array, C: Array) -> tuple[Array, Array, Array, Array | None]:
    """The poles, a basis, B in that basis, and A in it unless that is diagonal."""
    if np.count_nonzero(A) == np.count_nonzero(A.diagonal()):
        return A.diagonal(), np.eye(len(A)), B, None
    if (
        len(set(A.diagonal().tolist())) < len(A) and not np.triu(A, 1).any()
    ):  # a chain of equal lags: reversed, it is triangular
        return A.diagonal(), np.eye(len(A))[::-1], B[::-1], A[::-1, ::-1] + 0j
    poles, basis = np.linalg.eig(A)
    with contextlib.suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
        modal = np.linalg.solve(basis, B)
        growth = (abs(modal).sum(axis=0) / (abs(B).sum(axis=0) + NONZERO)).max(initial=0)
        if growth < SAFE_GROWTH or (
            len(A) > LOOP_ORDER and growth < TESTED_GROWTH and _accurate(A, B, C, poles, C @ basis, modal)
        ):
            return poles, basis, modal, None
    triangle, basis = scipy.linalg.rsf2csf(*scipy.linalg.schur(A))
    return poles, basis, basis.conj().T @ B, triangle


def _accurate(A: Array, B: Array, C: Array, poles: Array, seen: Array, reached: Array) -> bool:
    """Whether the residues give the response next to the largest of them and to the slowest and fastest poles."""
    residues = abs(seen).sum(axis=0) * abs(reached).sum(axis=1)
    near = poles[[residues.argmax(), abs(poles).argmin(), abs(poles).argmax()]]
    points = near + np.minimum(abs(near.real), abs(1 - abs(near)))
    truth = np.array([C @ np.linalg.solve(point * np.eye(len(A)) - A, B) for point in points])
    errors = abs(seen / (points[:, None, None] - poles) @ reached - truth)
    return bool((errors.max(axis=0) <= TESTED_ERROR * abs(truth).max(axis=(0, 1))).all())


def _substitute(T: Array, X: Array, reciprocals: Array) -> None:
    """Back substitution in place, on all points at once."""
    n = len(T)
    if n <= LOOP_ORDER:
        for i in range(n - 1, -1, -1):
            X[i] = (X[i] + T[i, i + 1 :] @ X[i + 1 :]) * reciprocals[i]
        return
    k = n // 2
    _substitute(T[k:, k:], X[k:], reciprocals[k:])
    X[:k] += T[:k, k:] @ X[k:]
    _substitute(T[:k, :k], X[:k], reciprocals[:k])


def frequency_grid(warped: Array, per_decade: int, extra: Array | tuple[float, ...] = ()) -> Array:
    """Values of `nu` that resolve a response with these warped poles: both ends, a log grid, and each resonance."""
    sizes = [size for size in (*abs(warped).tolist(), *extra) if 0 < size < NEAR_INFINITY] or [1.0]
    low, ratio = min(sizes) / MARGIN, MARGIN**2 * max(sizes) / min(sizes)
    count = int(per_decade * math.log10(ratio)) + 1
    sharp = warped[warped.imag > abs(warped.real) * max(1, per_decade / FINE)][:, None]
    peaks = sharp.imag if per_decade < FINE else abs(sharp.imag + sharp.real * ABOUT_RESONANCE)
    spread = low * np.exp(np.arange(count) * (math.log(ratio) / (count - 1)))
    return distinct([0, np.inf], spread, peaks.ravel(), extra)


def distinct(*parts: ArrayLike) -> Array:
    """The frequencies of all parts, in order and each once. On a short grid `union1d` takes three times as long."""
    nu = np.concatenate([*parts, [math.nan]])
    nu.sort()
    return nu[:-1][nu[:-1] != nu[1:]]
