"""Loops with constant delays, through their exact frequency response: no state stands for a delay, however long."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from ..blocks.base import Block, Member
from ..interconnection.loop import Loop
from ..numerics.budget import CALL, OPERATION, spend
from ..numerics.floats import NEAR_INFINITY, NEAR_ZERO
from ..numerics.freqresp import frequency_grid
from ..numerics.stacks import closed_response, finite, norms
from ..numerics.statespace import Array, Realization, series

PADE_LAG = 12.0  # radians of lag up to which a block's own Padé approximation is exact to ten digits
SECTION_LAG = 16.0  # the same to six digits
REGISTER = 60  # states of the delays in discrete time up to which eigenvalues cost less than a search for roots
RELEVANT = 0.3  # of its peak: where a path through a delay is weaker, it holds neither the slowest pole nor the peak
FAINT = 0.05  # of its peak: beyond this, a path's phase changes the H2 norm by well under a percent
TURN_STEP = math.pi / 4  # radians of lag between the frequencies that resolve a ripple: eight points to a turn
PER_DECADE = 8  # of the grid on which the paths through a delay are weighed

# The integral over frequency.
NODES, WEIGHTS = np.polynomial.legendre.leggauss(8)
MOST_NODES = 200_000  # of one integral over frequency; a fraction of a second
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


def covariance(loop: Loop, members: Sequence[Member], tolerance: float) -> tuple[Array, float]:
    """The covariance of e under white noise d, for a stable member, and an estimate of its error.

    It is the integral of T T* / π over frequency, by adaptive Gauss-Legendre quadrature in log `nu`.
    """
    time = loop.time

    def integrals(left: Array, right: Array) -> Array:
        half = (right - left)[:, None] / 2
        nu = np.exp(left[:, None] + half * (1 + NODES))
        weights = half * WEIGHTS * (2 * nu / (1 + nu**2) if time.discrete else nu) / math.pi
        points = time.point(nu.ravel())
        T = closed_response(loop.response(points), deviation(loop, members, points))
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
