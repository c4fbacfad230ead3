"""Periodic schedules for the blocks that may vary with time. The others keep one linear time-invariant member."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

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


class Plan(NamedTuple):
    """The ports that vary, and their period. 0 stands for a search over all periods."""

    ports: tuple[int, ...]
    period: float


def _varies(part: Part) -> bool:
    if not (part.block.freedom and part.block.pace):
        return False
    if isinstance(part.block, Delay):
        return part.block.max > 0
    return not part.order if part.terms is None else bool(part.terms[1:].any())


def plans(family: Family, nu: float) -> list[Plan]:
    """The plans worth trying. There is none if nothing varies, or if the loop is large."""
    own = {k: p.block.period if isinstance(p.block, Periodic) else 0 for k, p in enumerate(family.parts) if _varies(p)}
    discrete = family.time.discrete
    if family.order - sum(family.parts[k].order for k in own if not discrete) > SMALL + 20:
        return []
    given, free = set(own.values()) - {0}, 0 in own.values()
    if discrete:
        tried: set[float] = {k for period in given for k in range(2, 65) if period % k == 0}
        cycle = math.pi / max(2 * math.atan(nu), 1e-9)
        tried |= {*_PERIODS, *(round(k * cycle) for k in (1, 2) if 2 <= k * cycle <= 64)} if free else set()
    else:
        tried = {period / k for period in given for k in (1, 2, 3)} | ({0} if free else set())

    def fits(k: int, period: float) -> bool:
        return not own[k] or (period > 0 and math.isclose(own[k] / period, round(own[k] / period), rel_tol=1e-12))

    return [Plan(tuple(k for k in own if fits(k, period)), period) for period in sorted(tried)]


class Switching(Threat):
    """The height is the largest Floquet exponent beyond the rate of `time` or, with `performance`, the gain d -> e."""

    precision = 1e-5

    def __init__(self, family: Family, members: Sequence[Member], nu: float, plan: Plan, time: Time, performance: bool):
        self.family, self.members, self.nu, self.performance = family, members, nu, performance
        self.ports, self.period = plan
        self.parts = [family.parts[k] for k in self.ports]
        self.axes = np.r_[(*(part.u for part in self.parts), slice(0))].astype(int)
        self.paces = np.array([part.block.pace for part in self.parts for _ in range(part.block.freedom)])
        self.stepper = Stepper(family.loop, members, self.ports, nu if performance else None)
        self.allowed = math.log(max(time.rho, 1e-300)) if time.discrete else -time.decay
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
        G, steps = self.stepper.G, self._count()
        history = self.stepper.delayed * self.stepper.nv * steps
        if self.family.time.discrete:
            history = self.stepper.nv * max((part.order // part.block.nv for part in self.parts), default=0)
        size, lifted = sum(G.B.shape) + len(G.C), len(G.A) + history
        each = (
            0.5
            + size**2 / 60
            + size**3 / 500
            + self.performance * steps * (G.D.shape[1] - self.stepper.nw) ** 2 / 5
            + history / 4
        )
        return 10 + steps * (each + self.family.overhead / 4 * self.family.time.discrete) + lifted**2 / 5

    def effort(self, thorough: bool) -> Effort:
        effort = affordable(self.cost, thorough, 2 + 2 * len(self.axes))
        return effort._replace(climbs=min(effort.climbs, 2), rounds=min(effort.rounds, 6), levels=5)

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
            lifted.A[~(abs(pole) < 1)] = 0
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

    The coordinates are a, b, the length of the rests, and the share of it that is spent at b. Where the period would be
    too long, b is drawn towards a. A delay grows no faster than time, since it then holds its input.
    """

    def _count(self) -> int:
        return _STEPS

    @cached_property
    def _range(self) -> tuple[float, float]:
        longest = max((part.block.max for part in self.parts if isinstance(part.block, Delay)), default=0.0)
        low = max(_CYCLES[0] / self.omega, 0.75 * longest)
        return (self.period, self.period) if self.period else (low, max(_CYCLES[1] / self.omega, 4 * low))

    def starts(self, effort: Effort, hints: Sequence[Hint]) -> Array:
        (low, high), rng = self._range, np.random.default_rng(0)
        resonant = np.pi / self.omega * np.array([1, 2, 0.85, 1.15, 3, 4, 0.7])
        lengths = np.unique(np.append(resonant, np.geomspace(low, high, 10)).clip(low, high))
        pairs, count = self._corners(max(2, effort.samples // 48)), max(effort.samples // 2, 12)
        a, b = np.concatenate([np.repeat(pairs, len(lengths), axis=0), rng.choice(pairs, count)]).transpose(1, 0, 2)
        period = np.append(np.tile(lengths, len(pairs)), rng.choice(resonant, count) * rng.uniform(0.9, 1.1, count))
        duty = np.append(np.full(len(a) - count, 0.5), rng.uniform(-0.3, 1.3, count))
        moving = sum(self._moves(a, b))
        filled = np.append(np.ones(len(a) - count), rng.uniform(0.3, 1.2, count).clip(max=1))
        share = np.minimum(1, filled * period / np.maximum(moving, 1e-300))
        rest = np.log1p((period - share * moving).clip(0) * self.omega) / math.log1p(high * self.omega)
        tuned = np.column_stack([a, a + (b - a) * share[:, None], rest, duty]).clip(0, 1)
        return np.vstack([tuned, np.pad(pairs.reshape(len(pairs), -1), [(0, 0), (0, 2)])])

    def _moves(self, a: Array, b: Array) -> tuple[Array, Array]:
        """How long it takes from a to b, and back."""
        blocks = (part.block for part in self.parts for _ in range(part.block.freedom))
        down = (1 + 1e-9) / self.paces
        up = np.maximum(down, [block.max if isinstance(block, Delay) else 0.0 for block in blocks])
        there, back = (abs(np.maximum(move * up, -move * down).max(axis=1)) for move in (b - a, a - b))
        return there, back

    def _shapes(self, X: Array) -> tuple[Array, Array]:
        """The points (a, b), and the times at which the four phases end. The quicker move comes last."""
        F, (low, high) = len(self.axes), self._range
        a, b, duty = X[:, :F], X[:, F : 2 * F], X[:, -1]
        there, back = self._moves(a, b)
        period = (there + back + np.expm1(X[:, -2] * math.log1p(high * self.omega)) / self.omega).clip(low, high)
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
    family: Family, members: Sequence[Member], nu: float, plan: Plan, time: Time, performance: bool = False
) -> Switching:
    return (Words if time.discrete else Trapezoids)(family, members, nu, plan, time, performance)
