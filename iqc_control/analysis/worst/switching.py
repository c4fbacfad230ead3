"""Periodic schedules for the blocks that may vary with time. The others keep one linear time-invariant member."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from ...blocks.base import Member
from ...blocks.delay import Delay
from ...blocks.members import Schedule
from ...blocks.periodic import Periodic
from ...systems import Array
from ...timebase import Time
from .ascent import Effort
from .family import Family, Part
from .findings import Hint, Worst
from .lifting import Stepper, lifted_gains, periodic_growth
from .threats import SMALL, Threat, affordable

_STEPS = 32  # of one period, during a search in continuous time
_PERIODS = (2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 24, 32)
_CYCLES = (0.05, 40.0)  # the range of a period in continuous time, in radians of the critical frequency


def _pace(part: Part) -> float:
    """How fast a block's coordinates may change. 0 if the search cannot vary it."""
    if isinstance(part.block, Delay):
        return part.block.pace if part.order else 0.0
    return part.block.pace if part.block.freedom and not part.order else 0.0


def _period(part: Part) -> float:
    return part.block.period if isinstance(part.block, Periodic) else 0


def periods(family: Family, nu: float) -> list[float]:
    """The periods worth trying; 0 stands for a search over all of them. None if nothing varies, or the loop is large."""
    parts = [part for part in family.parts if _pace(part)]
    if not parts or family.order > SMALL + 32 * len(family.others):
        return []
    given, free = {_period(part) for part in parts} - {0}, not all(map(_period, parts))
    if not family.time.discrete:
        return [0] * free + sorted(period / k for period in given for k in (1, 2, 3))
    tried = {k for period in given for k in range(2, 65) if period % k == 0}
    if free:
        cycle = math.pi / max(2 * math.atan(nu), 1e-9)
        tried |= {*_PERIODS, *(round(k * cycle) for k in (1, 2) if 2 <= k * cycle <= 64)}
    return sorted(tried)


class Switching(Threat):
    """The height is the largest Floquet exponent beyond the rate of `time` or, with `performance`, the gain d -> e."""

    precision = 1e-5

    def __init__(
        self, family: Family, members: Sequence[Member], nu: float, period: float, time: Time, performance: bool
    ):
        self.family, self.members, self.nu, self.period, self.performance = family, members, nu, period, performance
        self.ports = [k for k, part in enumerate(family.parts) if _pace(part) and self._fits(_period(part))]
        self.parts = [family.parts[k] for k in self.ports]
        self.axes = np.r_[(*(part.u for part in self.parts), slice(0))].astype(int)
        self.paces = np.array([_pace(part) for part in self.parts for _ in range(part.block.freedom)])
        self.stepper = Stepper(family.loop, members, self.ports, nu if performance else None)
        self.allowed = math.log(max(time.rho, 1e-300)) if time.discrete else -time.decay
        self.omega = 2 * math.atan(nu) if time.discrete else nu

    def _fits(self, own: float) -> bool:
        return not own or (self.period > 0 and abs(own / self.period - round(own / self.period)) < 1e-9)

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
        size = sum(self.stepper.G.B.shape) + len(self.stepper.G.C)
        each = 0.5 + size**2 / 60 + self.performance * self._count() / 6 + self.stepper.delayed * 8 * self.stepper.nv
        return 10 + self._count() * each + self.family.overhead * self._count() / 4

    def effort(self, thorough: bool) -> Effort:
        return affordable(self.cost, thorough, 3 + len(self.axes))._replace(rounds=8, levels=5)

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
            value = (
                np.array([part.member(u) for u in own], float) if part.terms is None else part.gains(own) + part.centre
            )
            values.append(value.reshape(*points.shape[:-1], *value.shape[1:]))
        return values

    def _members(self, points: Array) -> list[Array]:
        return [np.array([part.member(u[part.u]) for u in self._whole(points)]) for part in self.parts]

    def _corners(self, count: int) -> Array:
        """Pairs of distinct vertices of the varying coordinates, the farthest apart first."""
        F, rng = len(self.axes), np.random.default_rng(0)
        if F <= 3:
            pairs = np.array(list(itertools.permutations(itertools.product((0.0, 1.0), repeat=F), 2)))
            return pairs[np.argsort(-abs(pairs[:, 0] - pairs[:, 1]).sum(axis=1), kind="stable")[:count]]
        pairs = rng.integers(0, 2, (count, 2, F)).astype(float)
        pairs[0, 0] = 0
        pairs[::2, 1] = 1 - pairs[::2, 0]
        return pairs

    def __call__(self, X: Array) -> tuple[Array, Array]:
        if len(X) > 1 and len(X) * self.cost > 3e4:
            return np.concatenate([self(half)[0] for half in np.array_split(X, 2)]), np.full(len(X), self.nu)
        values, lengths = self._sampled(X)
        lifted, period = self.stepper.lift(values, lengths), lengths.sum(axis=1)
        pole = self.stepper.multipliers(lifted.A)
        if self.performance:
            gains = np.fmax(*(lifted_gains(lifted, angles) for angles in (np.angle(pole), self.omega * period)))
            return np.where(abs(pole) < 1, gains, np.nan), np.full(len(X), self.nu)
        return self._relative(np.log(abs(pole) + 1e-300) / period), np.full(len(X), self.nu)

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


class Words(Switching):
    """In discrete time: a point of the cube for each step of the period, lowered where it changes too fast."""

    def _count(self) -> int:
        return int(self.period)

    def starts(self, effort: Effort, hints: Sequence[Hint]) -> Array:
        N, rng = self._count(), np.random.default_rng(0)
        t = np.arange(N)
        waves = [t < k for k in np.unique(np.linspace(1, N - 1, 7).round())] + [t / (N - 1)]
        pairs = self._corners(max(2, effort.samples // (2 * len(waves))))
        words = (
            pairs[:, None, None, 0] + np.array(waves, float)[:, :, None] * (pairs[:, 1] - pairs[:, 0])[:, None, None]
        )
        drawn = rng.integers(0, 2, (min(effort.samples // 2, 2 ** min(N * len(self.axes), 10)), N * len(self.axes)))
        return np.concatenate([words.reshape(-1, drawn.shape[1]), drawn])

    def _points(self, X: Array) -> Array:
        N = self._count()
        points, apart = X.reshape(len(X), N, -1), abs(np.arange(N) - np.arange(N)[:, None])
        if self.paces.min() >= 1:
            return points
        reach = np.minimum(apart, N - apart)[:, :, None] * np.minimum(self.paces, 1) * (1 - 1e-12)
        return (points[:, None] + reach).min(axis=2)

    def _sampled(self, X: Array) -> tuple[list[Array], Array]:
        return self._values(self._points(X)), np.ones((len(X), self._count()))

    def _schedules(self, x: Array) -> list[Schedule]:
        return [
            Schedule(np.arange(self._count()), own, self._count()) for own in self._members(self._points(x[None])[0])
        ]

    def carried(self, x: Array, ratios: Sequence[float]) -> Array:
        return self._carried(x, ratios)


class Trapezoids(Switching):
    """In continuous time: rest at a, move to b, rest, and move back, as fast as allowed.

    The coordinates are a, b, the period, and the share of the rests that is spent at b. Where the period is too short
    for the moves, b is drawn towards a. A delay grows no faster than time, since it then holds its input.
    """

    def _count(self) -> int:
        return _STEPS

    def _range(self) -> tuple[float, float]:
        longest = max((part.block.max for part in self.parts if isinstance(part.block, Delay)), default=0.0)
        low = max(_CYCLES[0] / self.omega, longest / 2)
        return (self.period, self.period) if self.period else (low, max(_CYCLES[1] / self.omega, 4 * low))

    def starts(self, effort: Effort, hints: Sequence[Hint]) -> Array:
        low, high = self._range()
        resonant = np.pi / self.omega * np.array([1, 2, 3, 4, 0.9, 1.1, 5, 6])
        lengths = np.append(np.log(resonant / low) / math.log(high / low), np.linspace(0, 1, 16)) if high > low else [0]
        pairs, rng = self._corners(max(2, effort.samples // 48)), np.random.default_rng(0)
        plain = [[*a, *b, x, 0.5] for x in lengths for a, b in pairs]
        count = max(effort.samples - len(plain), 8)
        a, b = pairs[rng.integers(len(pairs), size=count)].transpose(1, 0, 2)
        b = a + (b - a) * np.where(self.paces.min() < math.inf, rng.uniform(0, 1.3, (count, 1)) ** 2, 1).clip(max=1)
        drawn = np.column_stack([a, b, rng.uniform(0.3, 1, count), rng.uniform(-0.1, 1.1, count)])
        return np.concatenate([np.array(plain)[: 2 * effort.samples], drawn]).clip(0, 1)

    def _shapes(self, X: Array) -> tuple[Array, Array]:
        """The points (a, b), and the times at which the four phases end. The quicker move comes last."""
        F, (low, high) = len(self.axes), self._range()
        a, b, period, duty = X[:, :F], X[:, F : 2 * F], low * (high / low) ** X[:, -2], X[:, -1]
        rising = [
            1 / p.block.max if isinstance(p.block, Delay) else math.inf
            for p in self.parts
            for _ in range(p.block.freedom)
        ]
        up, down = (1 + 1e-9) / np.minimum(self.paces, rising), (1 + 1e-9) / self.paces
        there, back = (np.maximum(move * up, -move * down).max(axis=1) + 0.0 for move in (b - a, a - b))
        share = np.minimum(1, period * (1 - 1e-6) / np.maximum(there + back, 1e-300))
        b, there, back = a + (b - a) * share[:, None], there * share, back * share
        swap = there < back
        points = np.where(swap[:, None, None], np.stack([b, a], axis=1), np.stack([a, b], axis=1))
        there, back = np.maximum(there, back), np.minimum(there, back)
        back = np.where(there > 0, np.maximum(back, 1e-9 * period), 0)
        there, duty = np.maximum(there, back), np.where(swap, 1 - duty, duty).clip(1e-3, 1 - 1e-3)
        rest = period - there - back
        return points, np.cumsum(np.column_stack([rest * (1 - duty), there, rest * duty, back]), axis=1)

    def _sampled(self, X: Array) -> tuple[list[Array], Array]:
        points, ends = self._shapes(X)
        edges = ends[:, 3:] * np.linspace(0, 1, _STEPS + 1)
        if not self.stepper.delayed:
            jumps = not self.performance and self.paces.min() == math.inf
            edges = np.sort(np.hstack([edges[:, ::_STEPS] if jumps else edges, ends[:, :3]]), axis=1)
        t = (edges[:, 1:] + edges[:, :-1]) / 2
        up, down = ((t - ends[:, [k]]) / (ends[:, [k + 1]] - ends[:, [k]] + 1e-300) for k in (0, 2))
        wave, values = up.clip(0, 1) - down.clip(0, 1), []
        for value in self._values(points):
            shares = wave.reshape(wave.shape + (1,) * (value.ndim - 2))
            values.append(value[:, :1] + shares * (value[:, 1:] - value[:, :1]))
        return values, np.diff(edges, axis=1)

    def _schedules(self, x: Array) -> list[Schedule]:
        (points,), (ends,) = self._shapes(x[None])
        ramp = bool(ends[1] > ends[0])
        times, picks = (np.r_[0, ends[:3]], [0, 0, 1, 1]) if ramp else (np.r_[0, ends[0]], [0, 1])
        return [Schedule(times, own[picks], self.period or float(ends[3]), ramp) for own in self._members(points)]

    def carried(self, x: Array, ratios: Sequence[float]) -> Array:
        return x


def switching(
    family: Family, members: Sequence[Member], nu: float, period: float, time: Time, performance: bool = False
) -> Switching:
    return (Words if time.discrete else Trapezoids)(family, members, nu, period, time, performance)
