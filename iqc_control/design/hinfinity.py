"""H-infinity controllers of full order, and their reduction. All is in continuous time, with u = K y."""

import contextlib
import math
from collections.abc import Iterator

import numpy as np
import slycot
from scipy.linalg import block_diag

from ..kernel.interconnection import shift
from ..numerics.budget import CALL, OPERATION, affords, spend
from ..numerics.freqresp import Response, frequency_grid
from ..numerics.lyapunov import lyapunov
from ..numerics.statespace import Array, Realization, balance

BACK_OFF = 0.01
"""The distance from the least level. At that level itself the controller has infinitely fast poles."""

REGULARIZATIONS = (1e-3, 3e-2)
"""The relative sizes of the noise and of the weight on u that make a singular problem regular, tried in turn."""

FIRST_STEP, FASTER, LONGEST_STEP = 1.02, 3, 100  # the factor on the level until it is bracketed, its power, its limit
LOWEST, HIGHEST = 1e-6, 1e9  # the range of the levels that are tried
SINGULAR, ROUNDING = (
    1e-6,
    1.01,
)  # a feedthrough that counts as 0, after scaling; the factor by which a level may be missed
AT_ORIGIN, SIZES, ASIDE = 1e-7, 15, 0.1  # in `sizes`: a relative speed that counts as 0, the points, their damping
AT_LEVEL = 4  # the job of SLICOT's SB10AD that takes the level as given; its own searches may never end
IRRELEVANT = 1e-9  # the share of the largest Hankel singular value below which a state is left out
BEYOND_NYQUIST = 1e-9  # moves a discrete pole at -1, so that it becomes a very fast continuous one


def closed(G: Realization, K: Realization) -> Realization:
    """G with K on its last inputs and outputs, whose states come last. Raises `LinAlgError` if that is ill-posed."""
    (nu, ny), (p, m) = K.D.shape, G.D.shape
    N = np.zeros((m + ny, p + nu))
    N[m - nu : m, p:], N[m:, p - ny : p] = np.eye(nu), np.eye(ny)
    A, B, C, D = shift(block_diag(G.A, K.A), block_diag(G.B, K.B), block_diag(G.C, K.C), block_diag(G.D, K.D), N)
    return Realization(A, B[:, : m - nu], C[: p - ny], D[: p - ny, : m - nu], G.dt)


def sizes(G: Realization) -> Array:
    """The magnitudes of the response beside the frequencies of its poles, indexed (frequency, output, input)."""
    response = Response(G.A, G.B, G.C, G.D)
    speeds = abs(response.poles)
    speeds = speeds[speeds > AT_ORIGIN * speeds.max(initial=0)]
    speeds = speeds if len(speeds) else np.ones(1)
    return abs(response((ASIDE + 1j) * np.geomspace(speeds.min(), speeds.max(), SIZES)))


def central(G: Realization, ny: int, nu: int) -> Realization | None:
    """The central controller just above the least level, by a bisection in which each closed loop is checked.

    The formulas are those of Glover and Doyle, "State-space formulae for all stabilizing controllers that satisfy an
    H-infinity-norm bound and relations to risk sensitivity", 1988.
    """
    gains = sizes(G)
    u_unit, y_unit = (
        np.where(size > 0, size, 1.0)
        for size in (
            np.median(gains[:, :-ny, -nu:].max(axis=1), axis=0),
            np.median(gains[:, -ny:, :-nu].max(axis=2), axis=0),
        )
    )
    rows, columns = np.r_[np.ones(len(G.D) - ny), y_unit][:, None], np.r_[np.ones(G.D.shape[1] - nu), u_unit]
    G = balance(Realization(G.A, G.B / columns, G.C / rows, G.D / rows / columns, 0))[0]
    for plant in _regular(G, ny, nu):
        low, high, level, step, best = 0.0, math.inf, 1.0, FIRST_STEP, None
        while high > low * (1 + BACK_OFF) ** 2 and LOWEST < level < HIGHEST and affords():
            if (K := _at_level(plant, ny, nu, level)) is None:
                low = level
            else:
                high, best = level, K
            level = level * step if best is None else math.sqrt(low * high) if low else level / step
            step = min(step**FASTER, LONGEST_STEP)
        if best is not None:
            K = _at_level(plant, ny, nu, high * (1 + BACK_OFF)) or best
            return Realization(K.A, K.B / y_unit, K.C / u_unit[:, None], K.D / u_unit[:, None] / y_unit, 0)
    return None


def _regular(G: Realization, ny: int, nu: int) -> Iterator[Realization]:
    """G if its feedthroughs have full rank, and then G with noise on y and the states, and weights on u and them."""
    n = len(G.A)
    ranks = np.linalg.matrix_rank(G.D[:-ny, -nu:], SINGULAR), np.linalg.matrix_rank(G.D[-ny:, :-nu], SINGULAR)
    if ranks == (nu, ny):
        yield G
    for size in REGULARIZATIONS:
        drive, read = (size**2 * abs(M).max() * np.eye(n) for M in (G.B, G.C))
        B = np.hstack([drive, np.zeros((n, ny)), G.B])
        C = np.vstack([read, np.zeros((nu, n)), G.C])
        D = np.pad(G.D, ((n + nu, 0), (n + ny, 0)))
        D[n : n + nu, -nu:], D[-ny:, n : n + ny] = size * np.eye(nu), size * np.eye(ny)
        yield Realization(G.A, B, C, D, 0)


def _at_level(G: Realization, ny: int, nu: int, level: float) -> Realization | None:
    (p, m), n = G.D.shape, len(G.A)
    spend(200 * CALL + (3e4 + 1500 * n) * n**2 * OPERATION)
    with contextlib.suppress(slycot.exceptions.SlycotError, np.linalg.LinAlgError):
        _, A, B, C, D, *_ = slycot.sb10ad(n, m, p, nu, ny, level, *map(np.array, (G.A, G.B, G.C, G.D)), job=AT_LEVEL)
        if np.isfinite((K := Realization(A, B, C, D, 0)).system_matrix).all():
            loop = closed(G, K)
            response = Response(loop.A, loop.B, loop.C, loop.D)
            if response.poles.real.max() < 0:
                M = response(1j * frequency_grid(response.poles, 2)[:-1])
                return K if np.linalg.norm(M, 2, axis=(1, 2)).max() < ROUNDING * level else None
    return None


def balanced_in_loop(G: Realization, K: Realization) -> Realization:
    """K in states that are ordered by what they matter to the closed loop: its Gramians' parts for K are balanced.

    This is the closed-loop balancing of Ceton, Wortelboer and Bosgra, "Frequency weighted closed-loop balanced
    reduction", 1993. States that do not matter at all are left out.
    """
    loop, scale = balance(closed(G, K))
    n, roots = len(G.A), []
    for A, B, unit in ((loop.A.T, loop.B, scale[n:]), (loop.A, loop.C.T, 1 / scale[n:])):
        values, vectors = np.linalg.eigh(lyapunov(A, B @ B.T)[n:, n:])
        roots.append(unit[:, None] * vectors * np.sqrt(values.clip(0)))
    U, values, Vt = np.linalg.svd(roots[1].T @ roots[0])
    kept = values > IRRELEVANT * values.max(initial=0)
    left, right = (root @ M[:, kept] / np.sqrt(values[kept]) for root, M in ((roots[1], U), (roots[0], Vt.T)))
    return Realization(left.T @ K.A @ right, left.T @ K.B, K.C @ right, K.D, 0)


def reductions(K: Realization, order: int) -> Iterator[Realization]:
    """K with only its first states: the others at their steady values, and then the others at 0."""
    kept, gone = slice(order), slice(order, None)
    if order < len(K.A):
        with contextlib.suppress(np.linalg.LinAlgError):
            steady = np.linalg.solve(K.A[gone, gone], np.hstack([K.A[gone, kept], K.B[gone]]))
            M = np.block([[K.A[kept, kept], K.B[kept]], [K.C[:, kept], K.D]])
            M = M - np.vstack([K.A[kept, gone], K.C[:, gone]]) @ steady
            yield Realization(M[kept, kept], M[kept, gone], M[gone, kept], M[gone, gone], 0)
    yield Realization(K.A[kept, kept], K.B[kept], K.C[:, kept], K.D, 0)


def bilinear(G: Realization, dt: float) -> Realization:
    """A discrete system as the continuous one in s = (z - 1) / (z + 1) if `dt` is 0, and back if it is not."""
    if bool(G.dt) == bool(dt):
        return G
    sign, eye = -1 if dt else 1, np.eye(len(G.A))
    inverse = np.linalg.inv((1 + BEYOND_NYQUIST * sign) * eye + sign * G.A)
    root = math.sqrt(2)
    return Realization(
        inverse @ (G.A - sign * eye), root * inverse @ G.B, root * G.C @ inverse, G.D - sign * G.C @ inverse @ G.B, dt
    )
