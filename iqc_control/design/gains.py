"""Every structure of controller is a static gain u = K y with some free entries, once its states are the plant's."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..kernel.interconnection import shift
from ..numerics.statespace import Array, Realization

STRIDES = 100.0
"""A tunable's stride is this many times its start."""

SLOW = 0.1
"""Poles below this share of `Gains.fastest` all count as equally slow."""


@dataclass(frozen=True, eq=False)
class Gains:
    """K(x) = offset + the sum of x[owners[k]] at (rows[k], columns[k]), on the last inputs and outputs of a plant.

    Attributes
    ----------
    lo, hi : the limits of x.
    strides : changes of x that are large even if, to first order, they do nothing.
    states : the size of the leading part of K that is a controller's matrix A.
    fastest : the speed beyond which that controller's poles must earn their place.
    ceiling : the speed that they keep below, whatever more would gain.
    """

    offset: Array
    rows: Array
    columns: Array
    owners: Array
    lo: Array
    hi: Array
    strides: Array
    states: int = 0
    fastest: float = np.inf
    ceiling: float = np.inf

    @cached_property
    def sums(self) -> Array:
        """Turns derivatives by entry into derivatives by x."""
        return np.eye(len(self.lo))[self.owners]

    def matrix(self, x: Array) -> Array:
        K = self.offset.copy()
        K[self.rows, self.columns] += x[self.owners]
        return K

    def closed(self, G: Realization, x: Array) -> Realization:
        """G with K(x) y added to u, and all its channels. Raises `LinAlgError` if that is ill-posed."""
        N, (nu, ny) = np.zeros(G.D.shape[::-1]), self.offset.shape
        N[len(N) - nu :, N.shape[1] - ny :] = self.matrix(x)
        return Realization(*shift(G.A, G.B, G.C, G.D, N), G.dt)

    def outer(self, G: Realization) -> Realization:
        """G without u and y."""
        p, m = len(G.D) - self.offset.shape[1], G.D.shape[1] - len(self.offset)
        return G.between(slice(p), slice(m))

    def pole_slopes(self, closed: Realization, vectors: Array) -> Array:
        """The derivatives of a closed loop's poles, indexed (pole, entry): dA = B dK C between their eigenvectors."""
        nu, ny = self.offset.shape
        driven, seen = np.linalg.solve(vectors, closed.B[:, self.rows - nu]), closed.C[self.columns - ny] @ vectors
        return driven * seen.T

    def excess_speeds(self, x: Array) -> Array:
        """log(|pole| / fastest) for the controller's own poles, in rising order."""
        return np.log(np.sort(abs(np.linalg.eigvals(self._dynamics(x))) / self.fastest).clip(SLOW))

    def speed_slopes(self, x: Array) -> Array:
        """The derivatives of `excess_speeds`."""
        poles, vectors = np.linalg.eig(A := self._dynamics(x))
        if not (fast := abs(poles) > SLOW * self.fastest).any():
            return np.zeros((len(A), len(x)))
        inside = (self.rows < len(A)) & (self.columns < len(A))
        slopes = np.linalg.pinv(vectors)[:, self.rows[inside]] * vectors[self.columns[inside]].T
        slopes = (slopes * (fast / np.where(fast, poles, 1))[:, None]).real @ self.sums[inside]
        return slopes[np.argsort(abs(poles))]

    def _dynamics(self, x: Array) -> Array:
        n = self.states if np.isfinite(self.fastest) else 0
        return self.matrix(x)[:n, :n]

    def paired(self, by_rows: Array, by_columns: Array) -> Array:
        """For entries k and l, the real part of the sum over f of by_rows[f, r_k, r_l] by_columns[f, c_k, c_l]."""
        sums = _products(by_rows, by_columns)
        return sums[self.rows[:, None], self.rows, self.columns[:, None], self.columns]

    def crossed(self, first: Array, second: Array) -> Array:
        """The same of first[f, c_l, r_k] second[f, c_k, r_l]."""
        return _products(first, second)[self.columns, self.rows[:, None], self.columns[:, None], self.rows]


def _products(first: Array, second: Array) -> Array:
    a, b = first.reshape(len(first), -1), second.reshape(len(second), -1)
    return (np.vstack([a.real, -a.imag]).T @ np.vstack([b.real, b.imag])).reshape(first.shape[1:] + second.shape[1:])
