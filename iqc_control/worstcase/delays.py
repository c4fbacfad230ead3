"""Loops with constant delays, through their exact frequency response: no state stands for a delay, however long."""

import math
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from ..blocks.base import Block, Member
from ..interconnection.loop import Loop
from ..numerics.budget import CALL, OPERATION, spend
from ..numerics.floats import NEAR_INFINITY, NEAR_ZERO
from ..numerics.freqresp import frequency_grid
from ..numerics.stacks import finite, norms, solved
from ..numerics.statespace import Array, Realization, series

PADE_LAG = 12.0  # radians of lag up to which a block's own Padé approximation is exact to ten digits
SECTION_LAG = 16.0  # the same to six digits
REGISTER = 60  # states of the delays in discrete time up to which eigenvalues cost less than a search for roots
RELEVANT = 0.3  # of its peak: where a path through a delay is weaker, it holds neither the slowest pole nor the peak
FAINT = 0.05  # of its peak: beyond this, a path's phase changes the H2 norm by well under a percent
NODES, WEIGHTS = np.polynomial.legendre.leggauss(8)
MOST_NODES = 200_000  # of one integral over frequency; a fraction of a second
TURN_STEP = math.pi / 4  # radians of lag between the frequencies that resolve a ripple: eight points to a turn
PER_DECADE = 8  # of the grid on which the paths through a delay are weighed

# The search for roots.
ROOTS_PER_DECADE = 16  # of the grid on which the loop gain's peaks are sought
SLOWEST_POLES, SLOWEST_CHAINS = 8, 3  # poles from which it starts, and those near whose frequency it seeks chains
MOST_PEAKS = 4  # of the loop gain, and as many of its crossovers, near which it seeks chains
ZOOMS, ZOOM = 6, 17  # rounds that close in on a peak, and points in each, which narrow it eightfold
HALF_TURNS = np.arange(-4.5, 5)  # of the delay, about each such frequency: two starts for each pole of a chain
REAL_START = -0.1  # over the longest delay: the start for a real pole
IS_ROOT = 1e-6  # the largest logarithm of an eigenvalue that counts as 1
SECANT_STEPS, LONGEST_STEP = 25, 4  # the most steps of the secant method, and the longest, in its reach
NUDGE = 1e-6  # relative: the distance of its first two points from the start
CONVERGED, CONVERGED_AT_0 = 1e-12, 1e-15  # its last step, as a share of the root and of the reach
SHORT_CHORD = 1e-4  # relative; a longer chord can give a short step far from any root

# The integral over frequency.
LOW_TAIL, HIGH_TAIL = np.array([12, 7, 3]), np.array([1, 2, 4, 7, 12])  # further edges in log nu, beyond the poles
USUAL_ENTRIES, USUAL_TOLERANCE = 16, 1e-4  # a larger response or a looser tolerance gets fewer than MOST_NODES
WORTH_HALVING = 100  # an interval waits while another's error is this many times its own


def lags(loop: Loop, members: Sequence[Member]) -> dict[int, float]:
    """The constant delays among the members that are not 0, by port."""
    pairs = enumerate(zip(loop.blocks, members, strict=True))
    return {k: float(member) for k, (block, member) in pairs if block.is_delay and not callable(member) and member}


def ripples(loop: Loop, delays: dict[int, float], most: int) -> Array:
    """Values of `nu` that resolve the turns of long delays, where these matter most. Empty if the delays are short."""
    if not delays:
        return np.zeros(0)
    time, longest = loop.time, max(delays.values())
    if time.discrete and sum(steps * loop.blocks[k].nv for k, steps in delays.items()) <= REGISTER:
        return np.zeros(0)
    omega, ends = _strengths(loop, delays)
    # The intervals of the grid with the strongest ends go first.
    order = np.argsort(-ends, kind="stable")[: np.count_nonzero(ends >= RELEVANT)]
    step, points = TURN_STEP / longest, [np.zeros(0)]
    for k in order:
        count = int(min((omega[k + 1] - omega[k]) / step + 1, most))
        points.append((omega[k] + omega[k + 1]) / 2 + step * (np.arange(count) - count // 2))
        if (most := most - count) <= 0:
            break
    found = np.unique(np.concatenate(points).clip(0, omega[-1]))
    return np.tan(found / 2) if time.discrete else found


def _strengths(loop: Loop, delays: dict[int, float]) -> tuple[Array, Array]:
    """Frequencies and, between each two, the strongest path through a long delay, as a share of that path's peak."""
    time = loop.time
    nu = frequency_grid(time.warp(loop.response.poles), PER_DECADE)[: None if time.discrete else -1]
    G, strength = loop.response(time.point(nu)), np.zeros(len(nu))
    omega = 2 * np.arctan(nu) if time.discrete else nu
    for k, delay in delays.items():
        v, w = loop.ports[k].v, loop.ports[k].w
        around = norms(G[:, : loop.nv, w]) * norms(G[:, v, : loop.nw]) if len(loop.ports) > 1 else 0 * nu
        through = norms(G[:, loop.nv :, w]) * norms(G[:, v, loop.nw :])
        for path in (norms(G[:, v, w]).clip(max=1), np.sqrt(around), through):
            if path.any():
                strength = np.fmax(strength, path / path.max() * (time.discrete or omega * delay > PADE_LAG))
    return omega, np.maximum(strength[1:], strength[:-1])


def highest_ripple(loop: Loop, delays: dict[int, float]) -> float:
    """The frequency up to which long delays matter in continuous time, or 0 if they are short."""
    omega, ends = _strengths(loop, delays)
    return float(omega[1:][ends >= FAINT].max(initial=0))


def deviation(loop: Loop, members: Sequence[Member], points: Array) -> Array:
    """Δ less the centres, indexed (point, entry of w, entry of v)."""
    spend(15 * CALL * (1 + len(members)) + len(points) * _work(loop))
    delta = np.zeros((len(points), loop.nw, loop.nv), complex)
    for port, member in zip(loop.ports, members, strict=True):
        delta[:, port.w, port.v] = port.block.response(member, points, loop.time.dt) - port.block.centre
    return delta


def _work(loop: Loop) -> float:
    """The work at one frequency."""
    size = loop.plant.D.size
    return CALL * (0.1 + size / 60) + (200 + 10 * size) * len(loop.plant.A) * OPERATION


def characteristic_roots(loop: Loop, members: Sequence[Member], guesses: Array | None = None) -> Array:
    """Poles of the loop with exact delays, among them the slowest unless the search misses it.

    A pole is a point where the loop gain has the eigenvalue 1. Along the chain of poles that a delay τ makes, the real
    part is about log |loop gain| / τ (Bellman and Cooke, Differential-Difference Equations, 1963). So the secant method
    starts near the peaks of the loop gain, on the eigenvalue's logarithm. It also starts at the nominal's slowest
    poles, on the determinant, which finds those that the delays hardly move. In discrete time its variable is log z.
    """
    time, nv, nw, centre = loop.time, loop.nv, loop.nw, loop.centre[: loop.nw, : loop.nv]
    longest = max(lags(loop, members).values())

    def parts(s: Array) -> tuple[Array, Array]:
        points = np.exp(s) if time.discrete else s
        return finite(deviation(loop, members, points)), finite(loop.response(points)[:, :nv, :nw])

    def gains(s: Array) -> Array:
        delta, G = parts(s)
        looped = finite((delta + centre) @ solved(-G @ centre, G))
        spend(len(s) * CALL * (nw > 1) * nw**2 / 4)
        return looped[:, 0] if nw == 1 else np.linalg.eigvals(looped)

    def logarithm(s: Array, _: Array) -> Array:
        logs = np.log(gains(s) + 1e-300j)
        return logs[np.arange(len(s)), abs(logs).argmin(axis=1)]

    def determinant(s: Array, pole: Array) -> Array:
        delta, G = parts(s)
        return np.linalg.det(np.eye(nw) - finite(delta @ G)) * (s - pole)

    poles = loop.response.poles[loop.response.poles.imag >= 0] + 0j
    poles = np.log(poles[poles != 0]) if time.discrete else poles
    poles = poles[np.argsort(-poles.real)[:SLOWEST_POLES]]
    nu = frequency_grid(time.warp(loop.response.poles), ROOTS_PER_DECADE)[: None if time.discrete else -1]
    omega = 2 * np.arctan(nu) if time.discrete else nu
    sizes = np.pad(abs(gains(1j * omega)).max(axis=1), 1)
    peaks = np.flatnonzero((sizes[1:-1] >= sizes[:-2]) & (sizes[1:-1] >= sizes[2:]))
    crossovers = np.flatnonzero(np.diff(sizes[1:-1] > 1))[:MOST_PEAKS]
    peaks = peaks[np.argsort(-sizes[1:][peaks])[:MOST_PEAKS]]
    low, high = omega[(peaks - 1).clip(0)], omega[(peaks + 1).clip(max=len(omega) - 1)]
    for _ in range(ZOOMS):  # close in on each peak, to within one turn of the delay
        if not ((high - low) * longest > 2 * math.pi).any():
            break
        tried = np.linspace(low, high, ZOOM, axis=1)
        top = abs(gains(1j * tried.ravel())).max(axis=1).reshape(tried.shape).argmax(axis=1).clip(1, ZOOM - 2)
        low, high = (tried[np.arange(len(top)), top + side] for side in (-1, 1))
    centres = np.r_[0, (low + high) / 2, omega[crossovers], poles.imag[:SLOWEST_CHAINS]]
    starts = 1j * (centres[:, None] + HALF_TURNS * math.pi / longest).ravel()
    starts = np.r_[starts[starts.imag > 0], REAL_START / longest, () if guesses is None else guesses]
    with np.errstate(all="ignore"):
        chain = _secant(logarithm, starts, 1 / longest)
        chain = chain[abs(logarithm(chain, chain)) < IS_ROOT] if len(chain) else chain
        roots = np.r_[chain, _secant(determinant, poles, 1 / longest)]
    return np.exp(roots) if time.discrete else roots


def _secant(miss: Callable[[Array, Array], Array], starts: Array, reach: float) -> Array:
    """The zeros of `miss(s, start)` to which the secant method converges, in steps of at most a few times `reach`."""
    roots = [np.zeros(0, complex)]
    nudge = NUDGE * np.minimum(abs(starts) + NUDGE * reach, reach) * (1 + 0.5j)
    old, new = starts + nudge, starts + 2 * nudge
    before = miss(old, starts) if len(starts) else starts
    for _ in range(SECANT_STEPS):
        if not len(starts):
            break
        now = miss(new, starts)
        step = now * (new - old) / (now - before)
        short_chord = abs(new - old) <= SHORT_CHORD * (abs(new) + NUDGE * reach)
        done = (abs(step) <= CONVERGED * abs(new) + CONVERGED_AT_0 * reach) & short_chord
        roots.append((new - step)[done])
        going = np.isfinite(step) & ~done
        step = step / np.maximum(abs(step) / (LONGEST_STEP * reach), 1)
        starts, old, new, before = starts[going], new[going], (new - step)[going], now[going]
    return np.concatenate(roots)


def covariance(loop: Loop, members: Sequence[Member], tolerance: float) -> tuple[Array, float]:
    """The covariance of e under white noise d, for a stable member, and an estimate of its error.

    It is the integral of T T* / π over frequency, by adaptive Gauss-Legendre quadrature in log `nu`.
    """
    time, nv, nw = loop.time, loop.nv, loop.nw

    def integrals(left: Array, right: Array) -> Array:
        half = (right - left)[:, None] / 2
        nu = np.exp(left[:, None] + half * (1 + NODES))
        weights = half * WEIGHTS * (2 * nu / (1 + nu**2) if time.discrete else nu) / math.pi
        points = time.point(nu.ravel())
        G = loop.response(points)
        looped = deviation(loop, members, points) @ G[:, :nv]
        T = G[:, nv:, nw:] + G[:, nv:, :nw] @ solved(looped[..., :nw], looped[..., nw:])
        T = T.reshape(*nu.shape, *T.shape[1:]) * np.sqrt(weights)[..., None, None]
        T = finite(T).swapaxes(1, 2).reshape(len(nu), loop.ne, -1)
        return (T @ T.conj().mT).real

    turns = [1 / delay for delay in lags(loop, members).values()] + [1.0] * time.discrete
    grid = np.log(frequency_grid(time.warp(loop.response.poles), 2, tuple(turns))[1:-1].clip(NEAR_ZERO, NEAR_INFINITY))
    edges = np.unique(np.r_[grid[0] - LOW_TAIL, grid, grid[-1] + HIGH_TAIL])
    left, right = edges[:-1], edges[1:]
    values, errors = integrals(left, right), np.full(len(left), np.inf)
    nodes = MOST_NODES * min(1, USUAL_ENTRIES / loop.plant.D.size) * min(1, USUAL_TOLERANCE / tolerance) ** 0.5
    while errors.sum() > (allowed := tolerance * values.sum(axis=0).trace()) and nodes > 0:
        split = errors >= min(max(allowed / len(errors), errors.max() / WORTH_HALVING), errors.max())
        middle = (left[split] + right[split]) / 2
        lefts, rights = np.r_[left[split], middle], np.r_[middle, right[split]]
        halves = integrals(lefts, rights)
        change = abs(halves[: len(middle)] + halves[len(middle) :] - values[split]).trace(axis1=1, axis2=2)
        left, right = np.r_[left[~split], lefts], np.r_[right[~split], rights]
        values, errors = np.concatenate([values[~split], halves]), np.r_[errors[~split], change / 2, change / 2]
        nodes -= len(lefts) * len(NODES)
    return values.sum(axis=0), float(errors.sum())


def in_sections(block: Block, delay: float, count: int) -> Realization:
    """A delay in continuous time as a chain of Padé approximations of its equal parts."""
    section = block.realize(delay / count, 0)
    assert section is not None
    return reduce(series, [section] * count)
