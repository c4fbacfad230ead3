"""The coordinates in which a response is expanded: clusters of poles that stay apart over a box, each balanced."""

import math
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.sparse.csgraph import connected_components

from ..numerics.floats import NONZERO
from ..numerics.statespace import Array, Realization
from ..numerics.transients import rates_of

ONE_SCALE, DAMPED = 40, 8
"""Many poles make one cluster if each is within these factors of the slowest decay rate, and of its own."""
CLOSING = 0.6
"""Two poles belong together if the parameters may close this share of the distance between them."""
PARALLEL = 0.999
"""Or if their eigenvectors make an angle with this cosine."""
COINCIDENT, NEAR, FEW_POLES = 1e-3, 16, 8
"""Or if their distance is below the first share of their decay rate. Below the second, few poles are cheaper joined."""
SWEEPS, RIDGE = 3, 1e-4
"""Of scaling the channels; and the share of a Gramian's source that all states get, so that it has an inverse."""


class Clusters(NamedTuple):
    """A basis of the states, and the size of each cluster in it."""

    basis: Array
    sizes: tuple[int, ...]


def clusters(system: Realization, poles: Array, vectors: Array, moves: Array) -> Clusters:
    """For a stable system whose channels are those of the parameters, and what each adds to A in the eigenvectors."""
    A, labels = system.A, _labels(poles, vectors, moves, system.dt or 0)
    groups = [labels == label for label in np.unique(labels)]
    if len(groups) < 2:
        return Clusters(_balancing(system) if groups else A, (len(A),) * len(groups))

    def subspace(own: Array) -> Array:
        if own.sum() == 1:
            return vectors[:, own]
        return scipy.linalg.schur(A, "complex", sort=lambda pole: own[abs(poles - pole).argmin()])[1][:, : own.sum()]

    parts, first = list(map(subspace, groups)), 0
    inverse = np.linalg.inv(np.hstack(parts))
    for k, part in enumerate(parts):
        rows = inverse[first : (first := first + part.shape[1])]
        if len(rows) > 1:  # triangular, since the clusters are decoupled by the diagonal alone
            own = rows @ A @ part
            T = _balancing(Realization(own, rows @ system.B, system.C @ part, system.D, system.dt))
            parts[k] = part @ T @ scipy.linalg.schur(np.linalg.solve(T, own @ T), "complex")[1]
    return Clusters(np.hstack(parts), tuple(part.shape[1] for part in parts))


def _labels(poles: Array, vectors: Array, moves: Array, dt: float) -> Array:
    """A pole's series in the parameters converges until it meets another, by its own moves or by their coupling."""
    sizes, own, rates = abs(moves).sum(axis=0), moves.diagonal(0, 1, 2), rates_of(poles, dt)
    most = np.minimum(ONE_SCALE * -rates.real.max(initial=-math.inf), DAMPED * -rates.real)
    if len(poles) > FEW_POLES and (abs(rates) < most).all():
        return np.zeros(len(poles), int)
    closing = abs(own[:, None] - own[:, :, None]).sum(axis=0) + 2 * np.sqrt(sizes * sizes.T)
    apart = abs(rates - rates[:, None]) / np.minimum(-rates.real, -rates.real[:, None])
    joined = ~(closing < CLOSING * abs(poles - poles[:, None])) | (abs(vectors.conj().T @ vectors) > PARALLEL)
    joined |= apart < COINCIDENT
    wider = connected_components(joined | (apart < NEAR))[1]
    return connected_components(joined | ((wider == wider[:, None]) & (np.bincount(wider)[wider] <= FEW_POLES)))[1]


def _balancing(system: Realization) -> Array:
    """The basis with equal, diagonal Gramians, after each channel has been scaled to be as much driven as seen.

    In it the bounds on absolute values, which a Taylor model's remainder obeys, lose about ten times less.
    """
    A, eye, scale = system.A, np.eye(len(system.A)), np.ones(len(system.C))
    A = np.linalg.solve(A + eye, A - eye) if system.dt else A

    def gramian(A: Array, B: Array) -> Array:
        source = B @ B.conj().T
        return scipy.linalg.solve_continuous_lyapunov(A, -source - (RIDGE * source.trace().real or 1) * eye)

    for _ in range(SWEEPS):
        driven, seen = gramian(A, system.B * scale), gramian(A.conj().T, system.C.conj().T / scale)
        outputs, inputs = (
            abs((M @ W * M.conj()).sum(axis=1)) for M, W in ((system.C, driven), (system.B.conj().T, seen))
        )
        scale = np.where(outputs * inputs > 0, (outputs / (inputs + NONZERO)) ** (1 / 4), scale)
    root = np.linalg.cholesky(driven)
    values, turn = np.linalg.eigh(root.conj().T @ seen @ root)
    return root @ turn / abs(values) ** (1 / 4)
