"""A state-space controller as free entries of a static gain."""

import math
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag, cdf2rdf

from ..interconnection.loop import Loop
from ..numerics.floats import NONZERO
from ..numerics.statespace import Array, Realization
from .descent import Descent
from .gains import Gains
from .hinfinity import bilinear
from .sampling import HUGE, SampledTarget
from .targets import Target

FASTEST = 3.0
"""A controller's pole counts as fast if it exceeds the plant's fastest by this factor."""

WORST_MODES = 1e6
"""The condition of the eigenvectors above which a controller keeps a full matrix A, and not a tridiagonal one."""
DAMPINGS = np.array([0.7, 0.2, 0.05])  # of the new modes that are considered at each frequency
FOCUS = 20.0  # the power that weights the frequencies for it, before any descent
STRIDE = 10  # a large change of an entry of A or B, in multiples of its mode's speed or drive


def descent_from(plain: Target, K: Realization, like: SampledTarget | None = None) -> Descent:
    """The descent on K's entries. `plain` is the target for a static gain, and `like` lends members and a level."""
    (K, pattern), loop, n = modal(K), plain.loop, len(K.A)
    M, (nu, ny), G = K.system_matrix, K.D.shape, loop.plant
    free = np.ones(M.shape, bool)
    free[:n, :n], free[n:, n:] = pattern, not (n and plain.needs_roll_off)
    rows, columns = np.nonzero(free)
    fastest = FASTEST * plain.scales.fastest if not G.dt else np.inf
    unlimited = np.full(len(rows), np.inf)
    owners, strides = np.arange(len(rows)), _strides(K)[rows, columns]
    gains = Gains(
        np.zeros(M.shape), rows, columns, owners, -unlimited, unlimited, strides, n, fastest, plain.gains.ceiling
    )
    # The controller's states join the plant: further inputs give their next values, and further outputs read them.
    (p, m), eye = G.D.shape, np.eye(n)
    outputs, inputs = np.r_[: p - ny, p : p + n, p - ny : p], np.r_[: m - nu, m : m + n, m - nu : m]
    A, B, C, D = block_diag(G.A, 0 * eye), block_diag(G.B, eye), block_diag(G.C, eye), block_diag(G.D, 0 * eye)
    plant = Realization(A, B[:, inputs], C[outputs], D[np.ix_(outputs, inputs)], G.dt)
    target = replace(plain, loop=Loop(plant, loop.delta, loop.sign), gains=gains)
    vars(target)["scales"] = plain.scales  # those of the plant, without the controller's states
    return Descent(
        [SampledTarget(target, like.level, like.members) if like else SampledTarget(target)], M[rows, columns]
    )


def _strides(K: Realization) -> Array:
    """For [[A, B], [C, D]]: many times the speed of each mode, and its drive. C and D show their effect at once."""
    n, strides = len(K.A), np.full(np.add(len(K.A), K.D.shape), np.inf)
    speeds, units = np.linalg.norm(K.A - bool(K.dt) * np.eye(n), axis=1), np.linalg.norm(K.B, axis=0)
    drives = np.linalg.norm(K.B / np.where(units > 0, units, 1), axis=1)
    strides[:n] = STRIDE * np.hstack([np.sqrt(np.outer(speeds, speeds)), np.outer(drives, units)])
    return np.where(strides > 0, strides, np.inf)


def controller_of(descent: Descent) -> Realization:
    return Realization.of_matrix(
        descent.gains.matrix(descent.x), descent.gains.states, descent.sampled[0].target.loop.plant.dt
    )


def enlarged(plain: Target, descent: Descent, order: int) -> Descent:
    """The same controller with further modes that nothing reads yet, each where it promises the most.

    A mode of pole q changes K by R / (s - q) and its conjugate. The promise is the slope of the cost in R, over the
    size of the closed loop's change, as in matching pursuit.
    """
    K, sampled = bilinear(controller_of(descent), 0), descent.sampled[0]
    if (more := order - len(K.A)) <= 0:
        return descent
    (nu, ny), directions = K.D.shape, 1j * np.exp(1j * np.arcsin(DAMPINGS))
    poles, drives = directions[0] * plain.scales.fastest / 2 ** np.arange(more), np.ones((more, ny))
    if math.isfinite(descent.cost):
        weights = np.exp((descent.power or FOCUS) * (sampled.now.values / sampled.now.values.max() - 1))
        found, omega = sampled.linearized(weights, descent.power or FOCUS), sampled.frequencies.clip(max=HUGE)
        speeds = np.exp(np.unique(np.log(omega[(omega > 0) & (omega < HUGE)]).round(1)))
        poles = np.outer(directions, speeds).ravel()
        ahead, behind = (1 / (1j * omega - q[:, None]) for q in (poles, poles.conj()))
        pulls, effects = found.pulls[:, -ny:, -nu:], found.effects[:, -ny:, -nu:]
        sizes = np.sqrt(np.tensordot(abs(ahead) ** 2 + abs(behind) ** 2, effects, 1) + NONZERO)
        promises = (np.tensordot(ahead, pulls, 1) + np.tensordot(behind, pulls, 1).conj()) / sizes
        merits, chosen = np.linalg.norm(promises, axis=(1, 2)), []
        for _ in range(0, more, 2):
            chosen.append(k := merits.argmax())
            merits = merits * -np.expm1(-(abs(np.log(poles / poles[k])) ** 2))  # the next goes elsewhere
        reads = np.linalg.svd(promises[chosen])[0][:, :, 0].conj() / np.linalg.norm(sizes[chosen], axis=2)
        reads *= np.exp(1j * np.pi / 2 / 2) / abs(reads).max(axis=1, keepdims=True)
        poles, drives = poles[chosen], np.stack([reads.real, reads.imag], axis=1).reshape(-1, ny)[:more]
    modes = ([[q.real, -q.imag], [q.imag, q.real]] for q in poles)
    A, B = block_diag(K.A, *modes)[:order, :order], np.vstack([K.B, drives * (abs(K.B).max(initial=0) or 1)])
    larger = Realization(A, B, np.pad(K.C, ((0, 0), (0, more))), K.D, 0)
    return descent_from(plain, bilinear(larger, plain.loop.plant.dt or 0), sampled)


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
