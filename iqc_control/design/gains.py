"""Every structure of controller is a static gain u = K y with some free entries, once its states are the plant's."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..kernel.interconnection import shift
from ..numerics.statespace import Array, Realization


@dataclass(frozen=True, eq=False)
class Gains:
    """K(x) = offset + the sum of x[owners[k]] at (rows[k], columns[k]), on the last inputs and outputs of a plant.

    Attributes
    ----------
    lo, hi : the limits of x.
    strides : changes of x that are large even if, to first order, they do nothing.
    states : the size of the leading part of K that is a controller's matrix A.
    fastest : the speed beyond which that controller's poles must earn their place.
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
        return Realization(G.A, G.B[:, :m], G.C[:p], G.D[:p, :m], G.dt)

    def pole_slopes(self, closed: Realization, vectors: Array) -> Array:
        """The derivatives of a closed loop's poles, indexed (pole, entry): dA = B dK C between their eigenvectors."""
        nu, ny = self.offset.shape
        driven, seen = np.linalg.solve(vectors, closed.B[:, self.rows - nu]), closed.C[self.columns - ny] @ vectors
        return driven * seen.T

    def excess_speeds(self, x: Array) -> tuple[Array, Array]:
        """log(|pole| / fastest) for the controller's own poles, and the derivatives."""
        n = self.states if np.isfinite(self.fastest) else 0
        poles, vectors = np.linalg.eig(self.matrix(x)[:n, :n])
        order, inside = np.argsort(abs(poles)), (self.rows < n) & (self.columns < n)
        slopes = np.linalg.pinv(vectors)[:, self.rows[inside]] * vectors[self.columns[inside]].T
        speeds = abs(poles).clip(self.fastest / 10)  # slower poles are all alike
        slopes = (slopes * (poles.conj() * (speeds == abs(poles)) / speeds**2)[:, None]).real @ self.sums[inside]
        return np.log(speeds[order] / self.fastest), slopes[order]
