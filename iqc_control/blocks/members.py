"""Members of blocks that are neither a number, a matrix nor a python-control system."""

import math
from dataclasses import dataclass

import numpy as np

from ..systems import Array


@dataclass(frozen=True, eq=False)
class Schedule:
    """A value (gain, matrix or delay) that varies periodically.

    It is `values[i]` at `times[i]`, with `times[0] = 0`, and is held until the next time or, with `ramp`, moves there
    linearly. Time is in time units, or in steps for a discrete loop. With `whole`, a ramp is rounded to whole numbers.
    """

    times: Array
    values: Array
    period: float
    ramp: bool = False
    whole: bool = False

    def __call__(self, t: float) -> Array:
        t = t % self.period
        i = int(np.searchsorted(self.times, t, side="right")) - 1
        if not self.ramp:
            return self.values[i]
        following = (i + 1) % len(self.times)
        share = (t - self.times[i]) / ((self.times[following] or self.period) - self.times[i])
        value = self.values[i] + share * (self.values[following] - self.values[i])
        return np.floor(value + (0.5 + 1e-9)) if self.whole else value

    def at(self, t: float, dt: float) -> Array:
        """The value at a time in time units, as a simulation with the timebase `dt` counts it."""
        return self(round(t / dt) if dt else t)

    def __str__(self) -> str:
        return f"{'ramps' if self.ramp else 'switches'} with period {self.period:.4g}"


@dataclass(frozen=True, eq=False)
class PiecewiseLinear:
    """The static map through the points (x, y), applied to each entry, and continued with `slope` beyond them."""

    x: Array
    y: Array
    slope: float

    def __call__(self, v: Array) -> Array:
        return np.interp(v, self.x, self.y) + self.slope * (v - np.clip(v, self.x[0], self.x[-1]))

    def __str__(self) -> str:
        return f"piecewise linear through {len(self.x)} points"


def wander(
    rng: np.random.Generator, lo: float, hi: float, rate: float, dt: float, whole: bool = False, span: float = 1.0
) -> float | Schedule:
    """A random value in [lo, hi], or a schedule of them that changes by at most `rate`. Extremes are common.

    `whole` keeps to whole numbers. `span` is a typical time between changes, where `rate` sets none.
    """
    values = lo + (hi - lo) * np.clip(rng.uniform(-0.7, 1.7, rng.integers(2, 6)), 0, 1)
    values = np.round(values) if whole else np.clip(values, lo, hi)
    if not rate or lo == hi or rng.random() < 0.2:
        return float(values[0])
    moves = abs(np.roll(values, -1) - values)
    waits = span * rng.exponential(size=len(values))
    if math.isfinite(rate):
        waits = np.where(moves > 0, moves / rate * rng.choice([1 + 1e-12, 1 + 1e-12, 2], len(values)), waits)
    elif whole or rng.random() < 0.3:
        waits = np.where(rng.random(len(values)) < 0.5, moves + 1e-3 * waits, waits)  # a delay that holds its input
    if dt:
        waits = np.maximum(np.ceil(waits - 1e-9), 1)
    ends = np.cumsum(waits)
    ramp = math.isfinite(rate) or rng.random() < 0.5
    return Schedule(np.r_[0, ends[:-1]], values, float(ends[-1]), ramp, whole)
