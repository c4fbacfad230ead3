"""The shapes of the schedules that are searched."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ..blocks.base import Member
from ..blocks.members import Schedule
from ..kernel.timebase import Time
from ..numerics.floats import JUST_BELOW, NONZERO
from ..numerics.statespace import Array
from .ascent import SearchSize
from .family import Family
from .findings import Hint
from .sampling import SamplingPatterns
from .schedules import SchedulePlan, Switching

_STEPS = 32  # of one period, during a search in continuous time
_CYCLES = (0.05, 40.0)  # the range of a period in continuous time, in radians of the critical frequency
_SWITCHES = 7  # instants at which the first step sequences switch from one vertex to the other
_MOST_BITS = 10  # no more than 2 to this power random sequences are drawn
_LEAST_PERIOD, _LEAST_RANGE = 0.75, 4  # the shortest period, in the longest varying delay; and the longest, in that
_RESONANT = np.array([1, 2, 0.85, 1.15, 3, 4, 0.7])  # periods at and beside parametric resonances, in half cycles
_DETUNED = np.linspace(0.93, 1.07, 12)  # the same about the first
_OTHER_PERIODS = 10  # spread over the whole range
_SAMPLES_PER_PAIR, _FEWEST_DRAWN = 64, 12  # of the starts: one more pair of vertices for so many, and the random ones
_DRAWN_PERIOD, _DRAWN_DUTY, _DRAWN_FILL = (0.9, 1.1), (-0.3, 1.3), (0.3, 1.2)  # their ranges; clipping gives the ends
_SLOWER = 1 + 1e-9  # keeps a move within its pace in spite of rounding
_LEAST_REST, _LEAST_MOVE, _LEAST_DUTY = 1e-6, 1e-9, 1e-3  # shares that keep the four phases' times strictly rising


class StepSequences(Switching):
    """In discrete time: a point of the cube for each step of the period, lowered where it changes too fast."""

    def _count(self) -> int:
        return int(self.period)

    def starts(self, size: SearchSize, hints: Sequence[Hint]) -> Array:
        N, rng = self._count(), np.random.default_rng(0)
        t = np.arange(N)
        waves = [t < k for k in np.unique(np.linspace(1, N - 1, _SWITCHES).round())] + [t / (N - 1)]
        pairs = self._corners(max(2, size.samples // (2 * len(waves))))
        words = (
            pairs[:, None, None, 0] + np.array(waves, float)[:, :, None] * (pairs[:, 1] - pairs[:, 0])[:, None, None]
        )
        drawn = self._drawn(rng, (min(size.samples // 2, 2 ** min(N * len(self.axes), _MOST_BITS)), N))
        return np.concatenate([words.reshape(-1, *drawn.shape[1:]), drawn]).reshape(-1, drawn[0].size)

    def _points(self, X: Array) -> Array:
        N = self._count()
        points, apart = X.reshape(len(X), N, -1), abs(np.arange(N) - np.arange(N)[:, None])
        if self.paces.min() >= 1:
            return points
        reach = np.minimum(apart, N - apart)[:, :, None] * np.minimum(self.paces, 1) * JUST_BELOW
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
        longest = max((part.longest for part in self.parts if part.block.is_delay), default=0.0)
        low = max(_CYCLES[0] / self.omega, _LEAST_PERIOD * longest)
        return (self.period, self.period) if self.period else (low, max(_CYCLES[1] / self.omega, _LEAST_RANGE * low))

    def starts(self, size: SearchSize, hints: Sequence[Hint]) -> Array:
        (low, high), rng = self._range, np.random.default_rng(0)
        resonant = np.pi / self.omega * _RESONANT
        detuned = resonant[0] * _DETUNED  # a weak parametric resonance is narrow
        lengths = np.unique(np.r_[resonant, detuned, np.geomspace(low, high, _OTHER_PERIODS)].clip(low, high))
        pairs, count = self._corners(max(2, size.samples // _SAMPLES_PER_PAIR)), max(size.samples // 2, _FEWEST_DRAWN)
        a, b = np.concatenate([np.repeat(pairs, len(lengths), axis=0), rng.choice(pairs, count)]).transpose(1, 0, 2)
        drawn = rng.choice(resonant, count) * rng.uniform(*_DRAWN_PERIOD, count)
        period = np.append(np.tile(lengths, len(pairs)), drawn)
        duty = np.append(np.full(len(a) - count, 0.5), rng.uniform(*_DRAWN_DUTY, count))
        moving = sum(self._moves(a, b))
        filled = np.append(np.ones(len(a) - count), rng.uniform(*_DRAWN_FILL, count).clip(max=1))
        share = np.minimum(1, filled * period / np.maximum(moving, NONZERO))
        rest = np.log1p((period - share * moving).clip(0) * self.omega) / math.log1p(high * self.omega)
        tuned = np.column_stack([a, a + (b - a) * share[:, None], rest, duty]).clip(0, 1)
        return np.vstack([tuned, np.pad(pairs.reshape(len(pairs), -1), [(0, 0), (0, 2)])])

    def _moves(self, a: Array, b: Array) -> tuple[Array, Array]:
        """How long it takes from a to b, and back."""
        parts = (part for part in self.parts for _ in range(part.block.freedom))
        down = _SLOWER / self.paces
        up = np.maximum(down, [part.longest - part.block.shortest if part.block.is_delay else 0.0 for part in parts])
        there, back = (abs(np.maximum(move * up, -move * down).max(axis=1)) for move in (b - a, a - b))
        return there, back

    def _shapes(self, X: Array) -> tuple[Array, Array]:
        """The points (a, b), and the times at which the four phases end. The quicker move comes last."""
        F, (low, high) = len(self.axes), self._range
        a, b, duty = X[:, :F], X[:, F : 2 * F], X[:, -1]
        there, back = self._moves(a, b)
        period = (there + back + np.expm1(X[:, -2] * math.log1p(high * self.omega)) / self.omega).clip(low, high)
        share = np.minimum(1, period * (1 - _LEAST_REST) / np.maximum(there + back, NONZERO))
        b, there, back = a + (b - a) * share[:, None], there * share, back * share
        swap = there < back
        points = np.where(swap[:, None, None], np.stack([b, a], axis=1), np.stack([a, b], axis=1))
        there, back = np.maximum(there, back), np.minimum(there, back)
        back = np.where(there > 0, np.maximum(back, _LEAST_MOVE * period), 0)
        there, duty = np.maximum(there, back), np.where(swap, 1 - duty, duty).clip(_LEAST_DUTY, 1 - _LEAST_DUTY)
        rest = period - there - back
        return points, np.cumsum(np.column_stack([rest * (1 - duty), there, rest * duty, back]), axis=1)

    def _sampled(self, X: Array) -> tuple[list[Array], Array]:
        points, ends = self._shapes(X)
        edges = ends[:, 3:] * np.linspace(0, 1, _STEPS + 1)
        if not self.lifting.delayed:
            jumps = not self.performance and self.paces.min() == math.inf
            edges = np.sort(np.hstack([edges[:, ::_STEPS] if jumps else edges, ends[:, :3]]), axis=1)
        t = (edges[:, 1:] + edges[:, :-1]) / 2
        up, down = ((t - ends[:, [k]]) / (ends[:, [k + 1]] - ends[:, [k]] + NONZERO) for k in (0, 2))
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
    family: Family, members: Sequence[Member], nu: float, plan: SchedulePlan, time: Time, performance: bool = False
) -> Switching:
    if any(family.parts[k].block.is_hold for k in plan.ports):
        return SamplingPatterns(family, members, nu, plan, time, performance)
    return (StepSequences if time.discrete else Trapezoids)(family, members, nu, plan, time, performance)
