"""Periodic schedules for the blocks that may vary with time. The others keep one linear time-invariant member."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..blocks.base import Member
from ..blocks.members import Schedule
from ..kernel.timebase import Time
from ..numerics.budget import CALL, affords, spend
from ..numerics.floats import NONZERO
from ..numerics.statespace import Array
from .ascent import FEW_LEVELS, SearchSize
from .family import BlockCoordinates, Family
from .findings import Worst
from .floquet import Lifting, lifted_gains, periodic_growth
from .instability import SMALL, Criterion
from .search_sizes import affordable

_PERIODS = (2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 24, 32)  # in steps: every short one, since fast switching is mostly worst
_INTERVALS = (1, 2, 3)  # in a pattern of sampling
_BATCH = 3e4  # microseconds of work in one stack of systems, which keeps it in the cache
_DEPTH = 4  # periods that a varying delay in continuous time may span: the lifted system keeps all their samples
_MOST_STATES = SMALL + 20  # of a loop in which schedules are sought
_LONGEST = 64  # steps of a period in discrete time
_SLOWEST = 1e-9  # radians a step: keeps the critical frequency's period finite
_REPEATS = (1, 2, 3)  # of a schedule within a period that a block prescribes, in continuous time
_WHOLE = 1e-12  # how near to a whole number the ratio of two periods must be
_MOST_ROUNDS = 6  # of a climb
_ALL_PAIRS = 3  # coordinates up to which all pairs of vertices are ranked; with more, pairs are drawn


class SchedulePlan(NamedTuple):
    """The ports that vary, and their period or number of intervals. 0 stands for a search over all periods."""

    ports: tuple[int, ...]
    period: float


def _varies(part: BlockCoordinates) -> bool:
    if not (part.block.freedom and part.block.pace):
        return False
    if part.block.is_delay:
        return part.longest > 0
    return not part.order if part.terms is None else bool(part.terms[1:].any())


def plans(family: Family, nu: float) -> list[SchedulePlan]:
    """The plans worth trying. There is none if nothing varies, or if the loop is large."""
    own = {k: p.block.member_period for k, p in enumerate(family.parts) if _varies(p)}
    discrete = family.time.discrete
    if family.order - sum(family.parts[k].order for k in own if not discrete) > _MOST_STATES:
        return []
    given, free = set(own.values()) - {0}, 0 in own.values()
    if discrete:
        tried: set[float] = {k for period in given for k in range(2, _LONGEST + 1) if period % k == 0}
        cycle = math.pi / max(2 * math.atan(nu), _SLOWEST)
        tried |= {*_PERIODS, *(round(k * cycle) for k in (1, 2) if 2 <= k * cycle <= _LONGEST)} if free else set()
    else:
        tried = {period / k for period in given for k in _REPEATS} | ({0} if free else set())

    def fits(k: int, period: float) -> bool:
        if not discrete and family.parts[k].block.is_delay and 0 < period < family.parts[k].longest / _DEPTH:
            return False
        return not own[k] or (period > 0 and math.isclose(own[k] / period, round(own[k] / period), rel_tol=_WHOLE))

    direct = family.loop.ordered.D
    holds = tuple(k for k, part in enumerate(family.parts) if part.block.is_hold and not direct[part.v].any())
    sampling = [SchedulePlan(holds, count) for count in _INTERVALS if holds] + [
        SchedulePlan((k,), 1) for k in holds if len(holds) > 1
    ]
    return sampling + [SchedulePlan(tuple(k for k in own if fits(k, period)), period) for period in sorted(tried)]


class Switching(Criterion):
    """The largest Floquet exponent beyond the rate of `time` or, with `performance`, the gain d -> e."""

    precision = 1e-5

    def __init__(
        self, family: Family, members: Sequence[Member], nu: float, plan: SchedulePlan, time: Time, performance: bool
    ):
        self.family, self.members, self.nu, self.performance = family, members, nu, performance
        self.ports, self.period = plan
        self.parts = [family.parts[k] for k in self.ports]
        self.axes = np.r_[(*(part.u for part in self.parts), slice(0))].astype(int)
        self.paces = np.array([part.block.pace for part in self.parts for _ in range(part.block.freedom)])
        self.lifting = Lifting(family.loop, members, self.ports, nu if performance else None)
        self.allowed = math.log(max(time.rho, NONZERO)) if time.discrete else -time.decay
        self.omega = 2 * math.atan(nu) if time.discrete else nu

    @abstractmethod
    def _sampled(self, X: Array) -> tuple[list[Array], Array]:
        """Each port's values, and the lengths of the steps."""

    @abstractmethod
    def _schedules(self, x: Array) -> list[Schedule]: ...

    @abstractmethod
    def _count(self) -> int:
        """How many steps a period has."""

    @property
    def cost(self) -> float:
        G, steps = self.lifting.G, self._count()
        history = self.lifting.delayed * self.lifting.nv * steps
        if self.family.time.discrete:
            history = self.lifting.nv * max((part.order // part.block.nv for part in self.parts), default=0)
        size, lifted = sum(G.B.shape) + len(G.C), len(G.A) + history
        each = (
            0.5
            + size**2 / 60
            + size**3 / 500
            + self.performance * steps * (G.D.shape[1] - self.lifting.nw) ** 2 / 5
            + history / 4
        )
        return 10 + steps * (each + self.family.overhead / 4 * self.family.time.discrete) + lifted**2 / 5

    def size(self, thorough: bool) -> SearchSize:
        coordinates = len(self.axes) * (self._count() if self.family.time.discrete else 2) + 2
        size = affordable(self.cost + self.family.overhead, thorough, coordinates)
        return size._replace(climbs=min(size.climbs, 2), rounds=min(size.rounds, _MOST_ROUNDS), levels=FEW_LEVELS)

    def _whole(self, points: Array) -> Array:
        """Points of the varying coordinates as points of the family's cube."""
        U = np.zeros((*points.shape[:-1], self.family.freedom))
        U[..., self.axes] = points
        return U

    def _values(self, points: Array) -> list[Array]:
        """Each port's members at an array of points."""
        U, values = self._whole(points).reshape(-1, self.family.freedom), []
        for part in self.parts:
            own = U[:, part.u]
            if part.terms is None:
                value = part.block.gain_of(np.array([part.member(u) for u in own], float))
            else:
                value = part.gains(own) + part.centre
            values.append(value.reshape(*points.shape[:-1], *value.shape[1:]))
        return values

    def _members(self, points: Array) -> list[Array]:
        return [np.array([part.member(u[part.u]) for u in self._whole(points)]) for part in self.parts]

    def _corners(self, count: int) -> Array:
        """Pairs of distinct vertices of the varying coordinates, the farthest apart first."""
        F, rng = len(self.axes), np.random.default_rng(0)
        if F <= _ALL_PAIRS:
            pairs = np.array(list(itertools.permutations(itertools.product((0.0, 1.0), repeat=F), 2)))
            return pairs[np.argsort(-abs(pairs[:, 0] - pairs[:, 1]).sum(axis=1), kind="stable")[:count]]
        pairs = self._drawn(rng, (count, 2))
        if not any(part.hull for part in self.parts):
            pairs[0, 0] = 0
            pairs[::2, 1] = 1 - pairs[::2, 0]
        return pairs

    def _drawn(self, rng: np.random.Generator, shape: tuple[int, int]) -> Array:
        """An array of random extreme points."""
        points = []
        for part in self.parts:
            count = part.block.freedom
            picks = rng.integers(count, size=(*shape, 1)) == np.arange(count)
            points.append(picks if part.hull else rng.integers(0, 2, picks.shape))
        return np.concatenate(points, axis=-1).astype(float)

    def __call__(self, X: Array) -> tuple[Array, Array]:
        if len(X) > 1 and len(X) * self.cost > _BATCH:
            first, second = np.array_split(X, 2)
            found = self(first)[0], self(second)[0] if affords() else np.full(len(second), np.nan)
            return np.concatenate(found), np.full(len(X), self.nu)
        spend(100 * CALL)
        values, lengths = self._sampled(X)
        lifted, period = self.lifting.lift(values, lengths), lengths.sum(axis=1)
        pole = self.lifting.multipliers(lifted.A)
        if self.performance:
            lifted.A[~(abs(pole) < 1)] = 0
            gains = np.fmax(*(lifted_gains(lifted, angles) for angles in (np.angle(pole), self.omega * period)))
            return np.where(abs(pole) < 1, gains, np.nan), np.full(len(X), self.nu)
        return self._relative(np.log(abs(pole) + NONZERO) / period), np.full(len(X), self.nu)

    def _relative(self, growth: Array) -> Array:
        return (growth - self.allowed) / (1 if self.family.time.discrete else self.omega)

    def excess(self, x: Array, nu: float) -> float:
        return float(self._relative(np.array(periodic_growth(self.family.loop, self.worst(x, nu).members))))

    def worst(self, x: Array, nu: float) -> Worst:
        members = list(self.members)
        for k, schedule in zip(self.ports, self._schedules(x), strict=True):
            members[k] = schedule
        return Worst(math.nan, tuple(members), nu)

    def _carried(self, points: Array, ratios: Sequence[float]) -> Array:
        return self.family.carried(self._whole(points.reshape(-1, len(self.axes))), ratios)[:, self.axes].ravel()
