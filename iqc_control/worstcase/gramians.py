"""The worst linear time-invariant member for the H2 norm and the peak gain, by Gramians."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..blocks.base import Block, Member
from ..blocks.members import all_pass
from ..interconnection.closure import closed, closed_and_balanced, realized
from ..interconnection.loop import Loop
from ..kernel.timebase import Time
from ..numerics.budget import CALL, OPERATION, effort, spend
from ..numerics.floats import JUST_BELOW, NEAR_INFINITY, NEAR_ZERO, ROUNDED_DOWN
from ..numerics.lyapunov import cost_to_go
from ..numerics.stacks import eigenvalues, feedback, solved
from ..numerics.statespace import Array, Realization
from ..quantities import CovarianceNorm
from .amplitudes import at_both_amplitudes
from .ascent import FEW_LEVELS, SearchSize, ascend, each
from .delays import covariance, lags
from .family import Family
from .findings import BEYOND_POLES, THOROUGH, Worst, allowance
from .poles import slowest

ROUGH, FINE = 1e-3, 1e-5  # the tolerances of an integral over frequency: to compare members, and to report one
NO_POLES = (0.03, 30.0)  # the range of an all-pass's corner if the loop has no time scale
FASTEST_DISCRETE = 1e6  # the largest warped pole that counts as a time scale; z = -1 gives infinity
QUICK_SHARE = 10  # a quick search plans for this many times less work
SAMPLES, FEWEST_SAMPLES, MOST_SAMPLES = (9, 25, 64), 3, 64  # the first if thorough, for 1, 2 or more coordinates
ROUND_POINTS, POINTS_PER_AXIS = 16, 14  # about how many members one round of a climb evaluates
MOST_ROUNDS = 6  # of a climb
MEMBER_WORK = (3e-9, 1e-6, 0, 6e-4)  # nominal seconds for one member, as a polynomial in its order
INTEGRAL_WORK = 5e-3  # added for an integral over frequency
TOGETHER, SPREAD = 100, 1e7  # the order, and the ratio of poles, up to which Smith's iteration is fast and accurate
DOUBLINGS, DECAYED = 40, 1e-16  # of its horizon at most, and the squared size of a transition matrix that ends it
MOST_ENTRIES = 9  # of an all-pass's isometry that are searched; a larger one repeats them
OFF_CENTRE = 0.499  # so that the middle of the cube is not the zero matrix


def gramian(A: Array, B: Array, time: Time) -> Array:
    """The controllability Gramian of a stable system.

    In discrete time it is summed, since a Schur form mixes states whose sizes may differ vastly along a delay.
    """
    if time.discrete and not time.weighted:
        return _summed(A[None], B[None])[0][0]
    return cost_to_go(A.T, B @ B.T, time)


def _summed(A: Array, B: Array) -> tuple[Array, Array]:
    """Discrete Gramians by Smith's iteration, which doubles their horizon with each product, and which have settled.

    Source: Smith, "Matrix equation XA + BX = C" (1968).
    """
    W = B @ B.mT
    for _ in range(DOUBLINGS):
        spend(6 * CALL + len(A) * (CALL / 4 + 3 * A.shape[-1] ** 3 * OPERATION))
        W, A = W + A @ W @ A.mT, A @ A
        left = np.einsum("kij,kij->k", A, A)
        if not ((left > DECAYED) & (left < NEAR_INFINITY)).any():
            break
    return W, left <= DECAYED


def linear_norm(system: Realization, norm: CovarianceNorm) -> float:
    """A norm of a balanced system; infinite if it seems unstable, or passes an impulse."""
    time, D, n = Time(float(system.dt or 0)), system.D, len(system.A)
    if D.any() and not time.discrete:
        return math.inf
    spread = D @ D.T
    if n:
        spend(100 * CALL + 3 * n**2 * CALL / 30 + 30 * n**3 * OPERATION)
        if not time.holds(eigenvalues(system.A)).all():
            return math.inf
        spread = spread + system.C @ gramian(system.A, system.B, time) @ system.C.T
    return math.sqrt(norm.squared(spread))


def norms_together(family: Family, U: Array, norm: CovarianceNorm, rate: float) -> Array:
    """The norms of many members at once.

    It gives NaN where a member passes an impulse or has not decayed. Continuous time goes through the bilinear map
    about a typical `rate`.
    """
    A, B, C, D = _closed_loops(family, U, 0.0 if family.time.discrete else -rate)
    n = A.shape[-1]
    if not family.time.discrete:
        resolvent = solved(A / rate, np.eye(n))
        A, B = 2 * resolvent - np.eye(n), resolvent @ B * math.sqrt(2 / rate)
    W, settled = _summed(A, B)
    spread = C @ W @ C.mT + D @ D.mT
    known = settled & np.isfinite(spread).all(axis=(1, 2)) & (family.time.discrete | ~D.any(axis=(1, 2)))
    return np.where(known, np.sqrt(norm.squared(np.where(known[:, None, None], spread, 0))), np.nan)


def _closed_loops(family: Family, U: Array, idle: float) -> tuple[Array, Array, Array, Array]:
    """The matrices from d to e of many members. The states that one of them lacks have the pole `idle`."""
    G, nv, nw = family.loop.response.system, family.loop.nv, family.loop.nw
    (A, B, C), D = family.member_states(U, idle), family.direct(U, family.parts)
    spend(30 * CALL + len(U) * len(family.others) * CALL)
    first, n = len(G.A), len(G.A) + A.shape[-1]
    own = np.eye(n - first, n + family.loop.nd, first)  # each matrix below acts on G's states, the members', and d
    motion, outputs = (np.hstack([X, np.zeros((len(X), n - first)), Y[:, nw:]]) for X, Y in ((G.A, G.B), (G.C, G.D)))
    w = feedback(D, G.D[:nv, :nw], D @ outputs[:nv] + C @ own)
    y = outputs + G.D[:, :nw] @ w
    M = np.concatenate([motion + G.B[:, :nw] @ w, A @ own + B @ y[:, :nv], y[:, nv:]], axis=1)
    return M[:, :n, :n], M[:, :n, n:], M[:, n:, :n], M[:, n:, n:]


@np.errstate(all="ignore")
def worst_member(loop: Loop, norm: CovarianceNorm, thorough: bool, enough: float = math.inf) -> Worst | None:
    """The largest norm found, stopping at `enough`. `None` if some block has no known member.

    It is infinite only for a member that passes an impulse, or that is established to be unstable.
    """
    if not loop.has_members:
        return None
    several = sum(block.is_device for block in loop.blocks) > 1
    with allowance(loop, thorough):
        found = [_worst_of(one, norm, thorough, enough) for one in (at_both_amplitudes(loop) if several else [loop])]
    return max(found, key=lambda worst: worst.value)


def _pole_sizes(loop: Loop) -> Array:
    fastest = FASTEST_DISCRETE if loop.time.discrete else NEAR_INFINITY
    return abs(loop.time.warp(loop.response.poles)).clip(NEAR_ZERO, fastest)


def with_all_passes(loop: Loop) -> list[Block]:
    """The loop's blocks, with each norm ball replaced by its all-pass members about the loop's time scales."""
    sizes = _pole_sizes(loop)
    band = (sizes.min() / BEYOND_POLES, sizes.max() * BEYOND_POLES) if len(sizes) else NO_POLES
    return [b.with_each(lambda one: AllPassMembers(one, band)) if b.ball else b for b in loop.blocks]


def _worst_of(loop: Loop, norm: CovarianceNorm, thorough: bool, enough: float) -> Worst:
    discrete = loop.time.discrete
    sizes, family = _pole_sizes(loop), Family(loop, with_all_passes(loop))

    def by_states(members: Sequence[Member]) -> float:
        try:
            system = closed_and_balanced(loop, realized(loop, members))
        except np.linalg.LinAlgError:
            return math.inf
        return linear_norm(system, norm)

    def by_frequency(members: Sequence[Member], tolerance: float) -> float:
        if not discrete and closed(loop, realized(loop, members)).D.any():
            return math.inf
        spread, error = covariance(loop, members, tolerance)
        return math.sqrt(max(float(norm.squared(spread)) - error, 0.0))

    def value(u: Array) -> float:
        members = family.members(u)
        return by_frequency(members, ROUGH) if family.long_delays and lags(loop, members) else by_states(members)

    def objective(U: Array) -> tuple[Array, Array]:
        values = np.full(len(U), np.nan)
        if together:
            values = norms_together(family, U, norm, math.sqrt(sizes.min() * sizes.max()))
        values[np.isnan(values)] = each(value, U[np.isnan(values)])
        return values, np.zeros(len(U))

    F, order = family.freedom, len(loop.plant.A) if family.long_delays else family.order
    plain = not (family.long_delays or any(block.follows for block in loop.blocks))
    together = plain and len(sizes) > 0 and order <= TOGETHER and sizes.max() < SPREAD * sizes.min()
    seconds = np.polyval(MEMBER_WORK, order) + INTEGRAL_WORK * family.long_delays
    count = int(effort() * (THOROUGH if thorough else THOROUGH / QUICK_SHARE) / seconds)
    samples = max(min(count // 2, SAMPLES[min(max(F - 1, 0), 2)] if thorough else 3**F, MOST_SAMPLES), FEWEST_SAMPLES)
    rounds = min(count // (ROUND_POINTS + POINTS_PER_AXIS * F), MOST_ROUNDS) if thorough else 0
    size = SearchSize(samples, 1 + thorough, rounds, FEW_LEVELS)
    starts = family.starts(samples)
    if family.long_delays:  # a delay acts most before the response has decayed, in a small part of its range
        short = np.tile(family.middle, (samples * (1 + thorough), 1))
        for k, delay in family.delays.items():
            least = 1 / delay / (1 if discrete else sizes.max(initial=1 / delay))
            short[:, family.parts[k].u] = np.geomspace(min(least, 0.5), 0.5, len(short))[:, None]
        starts = np.vstack([starts, short])
    maximum = ascend(objective, np.unique(starts, axis=0), size, enough)
    members, attained = family.members(maximum.u), value(maximum.u) if together else maximum.value
    if attained == math.inf and not _unbounded(loop, members):  # rounding, or a Padé approximation, made it seem so
        members = tuple(part.nominal for part in family.parts)
        attained = by_frequency(members, FINE) * (1 - FINE)
    elif attained < math.inf and lags(loop, members) and (family.long_delays or not discrete):
        attained = by_frequency(members, FINE) * (1 - FINE)
    return Worst(attained * ROUNDED_DOWN, members, None)


def _unbounded(loop: Loop, members: Sequence[Member]) -> bool:
    try:
        if not loop.time.discrete and closed(loop, realized(loop, members)).D.any():
            return True
        pole = slowest(loop, members, loop.time)
    except np.linalg.LinAlgError:
        return True
    return pole is not None and pole.reaches(loop.time)


@dataclass(frozen=True, repr=False)
class AllPassMembers(Block):
    """The members of a norm ball that are a first-order all-pass, with its corner in `band`, times an isometry."""

    block: Block
    band: tuple[float, float]

    @property
    def nv(self) -> int:
        return self.block.nv

    @property
    def nw(self) -> int:
        return self.block.nw

    @property
    def freedom(self) -> int:
        return 1 + min(self.nv * self.nw, MOST_ENTRIES)

    def member(self, u: Array, dt: float) -> Member:
        left, _, right = np.linalg.svd(np.resize(u[1:] - OFF_CENTRE, (self.nw, self.nv)), full_matrices=False)
        gain = left @ right * (self.block.ball * JUST_BELOW)
        if u[0] in (0, 1):
            return gain if u[0] else -gain
        pole = float(Time(dt).unwarp(np.array(-self.band[0] * (self.band[1] / self.band[0]) ** u[0])))
        return all_pass(gain, pole, dt)

    def draw(self, rng: np.random.Generator, dt: float) -> Member:
        return self.member(rng.uniform(size=self.freedom), dt)
