"""A state-space controller as free entries of a static gain."""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag, cdf2rdf

from ..interconnection.loop import Loop
from ..numerics.statespace import Array, Realization
from .descent import Descent
from .gains import Gains
from .sampling import Sampled
from .targets import Target

FASTEST = 30.0
"""A controller's pole counts as fast if it exceeds the plant's fastest by this factor."""

WORST_MODES = 1e6
"""The condition of the eigenvectors above which a controller keeps a full matrix A, and not a tridiagonal one."""
STRIDE = 10  # a large change of an entry of A or B, in multiples of its mode's speed or drive


def descent_from(plain: Target, K: Realization, like: Sampled | None = None) -> Descent:
    """The descent on K's entries. `plain` is the target for a static gain, and `like` lends members and a level."""
    (K, pattern), loop, n = modal(K), plain.loop, len(K.A)
    M, (nu, ny), G = np.block([[K.A, K.B], [K.C, K.D]]), K.D.shape, loop.plant
    free = np.ones(M.shape, bool)
    free[:n, :n] = pattern
    rows, columns = np.nonzero(free)
    speeds = abs(np.linalg.eigvals(G.A))
    fastest = FASTEST * speeds.max() if speeds.any() and not G.dt else np.inf
    unlimited = np.full(len(rows), np.inf)
    owners, strides = np.arange(len(rows)), _strides(K)[rows, columns]
    gains = Gains(np.zeros(M.shape), rows, columns, owners, -unlimited, unlimited, strides, n, fastest)
    # The controller's states join the plant: further inputs give their next values, and further outputs read them.
    (p, m), eye = G.D.shape, np.eye(n)
    outputs, inputs = np.r_[: p - ny, p : p + n, p - ny : p], np.r_[: m - nu, m : m + n, m - nu : m]
    A, B, C, D = block_diag(G.A, 0 * eye), block_diag(G.B, eye), block_diag(G.C, eye), block_diag(G.D, 0 * eye)
    plant = Realization(A, B[:, inputs], C[outputs], D[np.ix_(outputs, inputs)], G.dt)
    target = replace(plain, loop=Loop(plant, loop.delta, loop.sign), gains=gains)
    return Descent([Sampled(target, like.level, like.members) if like else Sampled(target)], M[rows, columns])


def _strides(K: Realization) -> Array:
    """For [[A, B], [C, D]]: many times the speed of each mode, and its drive. C and D show their effect at once."""
    n, strides = len(K.A), np.full(np.add(len(K.A), K.D.shape), np.inf)
    speeds, units = np.linalg.norm(K.A - bool(K.dt) * np.eye(n), axis=1), np.linalg.norm(K.B, axis=0)
    drives = np.linalg.norm(K.B / np.where(units > 0, units, 1), axis=1)
    strides[:n] = STRIDE * np.hstack([np.sqrt(np.outer(speeds, speeds)), np.outer(drives, units)])
    return np.where(strides > 0, strides, np.inf)


def controller_of(descent: Descent) -> Realization:
    M, n = descent.gains.matrix(descent.x), descent.gains.states
    return Realization(M[:n, :n], M[:n, n:], M[n:, :n], M[n:, n:], descent.sampled[0].target.loop.plant.dt)


def modal(K: Realization) -> tuple[Realization, Array]:
    """K in modes of rising speed, each as much driven as read, and the entries of A that should be free."""
    distances = abs(np.subtract.outer(np.arange(len(K.A)), np.arange(len(K.A))))
    if not len(K.A):
        return K, distances > 0
    poles, vectors = np.linalg.eig(K.A)
    order = np.argsort(abs(poles - bool(K.dt)), kind="stable")
    if np.linalg.cond(vectors) > WORST_MODES:
        return K, distances >= 0
    order = np.concatenate([[k, k + 1] if poles[k].imag else [k] for k in order if poles[k].imag >= 0])
    poles, vectors = poles[order], vectors[:, order]
    driven, read = np.linalg.norm(np.linalg.solve(vectors, K.B), axis=1), np.linalg.norm(K.C @ vectors, axis=0)
    units: Array = np.sqrt(np.divide(driven, read, out=np.ones(len(poles)), where=driven * read > 0))
    A, T = cdf2rdf(poles, vectors * units)
    return Realization(A, np.linalg.solve(T, K.B), K.C @ T, K.D, K.dt), distances <= 1
