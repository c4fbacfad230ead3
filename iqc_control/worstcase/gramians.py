"""The worst linear time-invariant member for the H2 norm and the peak gain, by Gramians."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import control as ct
import numpy as np

from ..blocks.base import Block, Member
from ..interconnection.closure import closed, realized
from ..interconnection.loop import Loop
from ..kernel.timebase import Time
from ..numerics.budget import CALL, OPERATION, effort, spend
from ..numerics.lyapunov import lyapunov
from ..numerics.stacks import eigenvalues
from ..numerics.statespace import Array, Realization, balance
from ..quantities import CovarianceNorm
from .amplitudes import at_both_amplitudes
from .ascent import SearchSize, ascend, each
from .delays import covariance, lags
from .family import Family
from .findings import THOROUGH, Worst, allowance
from .poles import slowest

ROUGH, FINE = 1e-3, 1e-5  # the tolerances of an integral over frequency: to compare members, and to report one


def gramian(A: Array, B: Array, time: Time) -> Array:
    """The controllability Gramian of a stable system."""
    F, _, weight = time.continuous(A.T, A[:, :0], B @ B.T)
    return lyapunov(F, weight)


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
    return abs(loop.time.warp(loop.response.poles)).clip(1e-100, 1e6 if loop.time.discrete else 1e100)


def with_all_passes(loop: Loop) -> list[Block]:
    """The loop's blocks, with each norm ball replaced by its all-pass members about the loop's time scales."""
    sizes = _pole_sizes(loop)
    band = (sizes.min() / 30, sizes.max() * 30) if len(sizes) else (0.03, 30.0)
    return [b.with_each(lambda one: AllPass(one, band)) if b.ball else b for b in loop.blocks]


def _worst_of(loop: Loop, norm: CovarianceNorm, thorough: bool, enough: float) -> Worst:
    discrete = loop.time.discrete
    sizes, family = _pole_sizes(loop), Family(loop, with_all_passes(loop))

    def by_states(members: Sequence[Member]) -> float:
        try:
            system = closed(loop, realized(loop, members))
        except np.linalg.LinAlgError:
            return math.inf
        # A member's states are in the units of its channel, and separated time scales are not balanced.
        if len(system.A) > len(loop.plant.A) or loop.response.mixing is not None:
            system = balance(system)[0]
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
        return each(value, U), np.zeros(len(U))

    F, order = family.freedom, len(loop.plant.A) if family.long_delays else family.order
    seconds = 6e-4 + 1e-6 * order**2 + 3e-9 * order**3 + 5e-3 * family.long_delays
    count = int(effort() * (THOROUGH if thorough else THOROUGH / 10) / seconds)
    samples = max(min(count // 2, (9, 25, 64)[min(max(F - 1, 0), 2)] if thorough else 3**F, 64), 3)
    size = SearchSize(samples, 1 + thorough, min(count // (16 + 14 * F), 6) if thorough else 0, 5)
    starts = family.starts(samples)
    if family.long_delays:  # a delay acts most before the response has decayed, in a small part of its range
        short = np.tile(family.middle, (samples * (1 + thorough), 1))
        for k, delay in family.delays.items():
            least = 1 / delay / (1 if discrete else sizes.max(initial=1 / delay))
            short[:, family.parts[k].u.start] = np.geomspace(min(least, 0.5), 0.5, len(short))
        starts = np.vstack([starts, short])
    maximum = ascend(objective, np.unique(starts, axis=0), size, enough)
    members, attained = family.members(maximum.u), maximum.value
    if attained == math.inf and not _unbounded(loop, members):  # rounding, or a Padé approximation, made it seem so
        members = tuple(part.nominal for part in family.parts)
        attained = by_frequency(members, FINE) * (1 - FINE)
    elif attained < math.inf and lags(loop, members) and (family.long_delays or not discrete):
        attained = by_frequency(members, FINE) * (1 - FINE)
    return Worst(attained * (1 - 1e-9), members, None)


def _unbounded(loop: Loop, members: Sequence[Member]) -> bool:
    try:
        if not loop.time.discrete and closed(loop, realized(loop, members)).D.any():
            return True
        pole = slowest(loop, members, loop.time)
    except np.linalg.LinAlgError:
        return True
    return pole is not None and pole.reaches(loop.time)


@dataclass(frozen=True, repr=False)
class AllPass(Block):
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
        return 1 + min(self.nv * self.nw, 9)

    def member(self, u: Array, dt: float) -> Member:
        left, _, right = np.linalg.svd(np.resize(u[1:] - 0.499, (self.nw, self.nv)), full_matrices=False)
        gain, eye = left @ right * (self.block.ball * (1 - 1e-12)), np.eye(self.nv)
        if u[0] in (0, 1):
            return gain if u[0] else -gain
        pole = float(Time(dt).unwarp(np.array(-self.band[0] * (self.band[1] / self.band[0]) ** u[0])))
        drive, direct = (1 - pole**2, -pole) if dt else (-2 * pole, -1.0)
        return ct.ss(pole * eye, drive**0.5 * eye, drive**0.5 * gain, direct * gain, dt)

    def draw(self, rng: np.random.Generator, dt: float) -> Member:
        return self.member(rng.uniform(size=self.freedom), dt)
