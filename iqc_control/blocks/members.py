"""Members of blocks that are neither a number, a matrix nor a python-control system."""

from dataclasses import dataclass

import numpy as np

from ..systems import Array


@dataclass(frozen=True, eq=False)
class Schedule:
    """A value (gain, matrix or delay) that varies periodically.

    It is `values[i]` at `times[i]`, with `times[0] = 0`, and is held until the next time or, with `ramp`, moves there
    linearly. Time is in time units, or in steps for a discrete loop.
    """

    times: Array
    values: Array
    period: float
    ramp: bool = False

    def __call__(self, t: float) -> Array:
        t = t % self.period
        i = int(np.searchsorted(self.times, t, side="right")) - 1
        if not self.ramp:
            return self.values[i]
        following = (i + 1) % len(self.times)
        share = (t - self.times[i]) / ((self.times[following] or self.period) - self.times[i])
        return self.values[i] + share * (self.values[following] - self.values[i])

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
