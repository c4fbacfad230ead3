"""Members of blocks that are neither a number, a matrix nor a python-control system."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import control as ct
import numpy as np

from ..numerics.statespace import Array
from ..numerics.validation import flag, flat_list, matrix, number, positive

# Random members. These numbers only make a sample varied, and rich in extreme members.
CORNERS = 3  # of a map on each side of the origin, and of a periodic gain in continuous time
VALUES = 4  # among which a matrix switches
FEWEST_VALUES, MOST_VALUES = 2, 5  # the same for a number
VARYING = 0.8  # the share of the members that vary, where they may
SLOWER = 1 + 1e-12  # keeps a ramp within its rate in spite of rounding


@dataclass(frozen=True, eq=False)
class Schedule:
    """A value (gain, matrix or delay) that varies periodically.

    Time is in time units, or in steps for a discrete loop.

    Parameters
    ----------
    times : array_like
        When the value changes, in rising order, from 0 to the period.
    values : array_like
        One number or one matrix for each time.
    period : float
        After this the schedule repeats itself.
    ramp : bool, optional
        Whether the value moves linearly to the next one. By default it is held.

    Raises
    ------
    TypeError, ValueError
        If an argument has the wrong type, the times do not rise from 0, or the lengths differ.

    Examples
    --------
    >>> float(Schedule([0, 1], [2, 4], period=2, ramp=True)(2.5))
    3.0
    """

    tag = "member.schedule/1"

    times: Array
    values: Array
    period: float
    ramp: bool = False

    def __post_init__(self) -> None:
        times, period = _rising(self.times, "times of a Schedule"), positive(self.period, "period of a Schedule")
        if times[0] != 0 or times[-1] > period:
            raise ValueError(f"times of a Schedule must start at 0, and end within its period of {period:g}")
        values = matrix(self.values, "values of a Schedule", "numbers or matrices of one shape", stack=True)
        values = values.ravel() if values.ndim == 2 and 1 in values.shape else values
        if values.ndim not in (1, 3) or len(values) != len(times):
            raise ValueError(
                f"a Schedule needs a number or a matrix for each of {len(times)} times, not {values.shape}"
            )
        vars(self).update(times=times, values=values, period=period, ramp=flag(self.ramp, "ramp of a Schedule"))

    def __call__(self, t: float) -> Array:
        t = t % self.period
        i = int(np.searchsorted(self.times, t, side="right")) - 1
        if not self.ramp:
            return self.values[i]
        following = (i + 1) % len(self.times)
        share = (t - self.times[i]) / ((self.times[following] or self.period) - self.times[i])
        return self.values[i] + share * (self.values[following] - self.values[i])

    def at(self, t: float, dt: float) -> Array:
        """The value at a time in time units, as a simulation with the timebase `dt` counts it."""
        return self(round(t / dt) if dt else t)

    def __str__(self) -> str:
        return f"{'ramps' if self.ramp else 'switches'} with period {self.period:.4g}"


@dataclass(frozen=True, eq=False)
class PiecewiseLinear:
    """The static map through some points, applied to each entry.

    Parameters
    ----------
    x, y : array_like
        The points, with x in rising order.
    slope : float
        The slope beyond the first and the last point.

    Raises
    ------
    TypeError, ValueError
        If an argument has the wrong type, x does not rise, or the lengths differ.

    Examples
    --------
    >>> PiecewiseLinear([-1, 1], [-1, 1], slope=0)(np.array([0.5, 3]))
    array([0.5, 1. ])
    """

    tag = "member.piecewise_linear/1"

    x: Array
    y: Array
    slope: float

    def __post_init__(self) -> None:
        x, y = _rising(self.x, "x of a PiecewiseLinear"), flat_list(self.y, "y of a PiecewiseLinear")
        if len(x) != len(y):
            raise ValueError(f"x and y of a PiecewiseLinear must have one length, not {len(x)} and {len(y)}")
        vars(self).update(x=x, y=y, slope=number(self.slope, "slope of a PiecewiseLinear"))

    def __call__(self, v: Array) -> Array:
        return np.interp(v, self.x, self.y) + self.slope * (v - np.clip(v, self.x[0], self.x[-1]))

    def __str__(self) -> str:
        return f"piecewise linear through {len(self.x)} points"


@dataclass(frozen=True, eq=False)
class Rotated:
    """The static map R' f(R v), where R is orthogonal and f applies one of `maps` to each entry."""

    tag = "member.rotated/1"

    maps: tuple[PiecewiseLinear, ...]
    rotation: Array

    def __call__(self, v: Array) -> Array:
        return self.rotation.T @ np.array([f(entry) for f, entry in zip(self.maps, self.rotation @ v, strict=True)])

    def __str__(self) -> str:
        return f"{len(self.maps)} piecewise linear maps along orthogonal directions"


def _rising(value: object, what: str) -> Array:
    vector = flat_list(value, what)
    if (vector[1:] < vector[:-1]).any():
        raise ValueError(f"{what} must be in rising order")
    return vector


def shares(rng: np.random.Generator, size: int | tuple[int, ...]) -> Array:
    """Random numbers in [0, 1], half of them 0 or 1."""
    return np.clip(rng.uniform(-0.5, 1.5, size), 0, 1)


def rotation(rng: np.random.Generator, shape: tuple[int, int]) -> Array:
    """A random matrix with orthonormal rows or columns."""
    left, _, right = np.linalg.svd(rng.normal(size=shape), full_matrices=False)
    return left @ right


def random_schedule(
    rng: np.random.Generator,
    values: Sequence[float] | Sequence[Array],
    dt: float,
    rate: float = math.inf,
    span: float = 1.0,
) -> Schedule:
    """A schedule through some values. It ramps at `rate` if that is finite, and else changes about once per `span`."""
    points = np.array(values, float)
    changes = np.roll(points, -1, axis=0) - points
    moves = abs(changes) if changes.ndim == 1 else np.linalg.norm(changes, 2, axis=(1, 2))
    waits, ramp = span * rng.exponential(size=len(points)), bool(math.isfinite(rate) or rng.random() < 0.5)
    if math.isfinite(rate):
        waits = np.where(moves > 0, moves / rate * SLOWER, waits)
    times = np.cumsum(np.r_[0, np.ceil(waits) if dt else waits])
    return Schedule(times[:-1], points, float(times[-1]), ramp)


def random_parameter(
    rng: np.random.Generator, lo: float, hi: float, rate: float, dt: float, span: float = 1.0
) -> float | Schedule:
    """A random number in [lo, hi], or a schedule of them that changes by at most `rate`."""
    values = [
        min(lo + (hi - lo) * share, hi)
        for share in shares(rng, int(rng.integers(FEWEST_VALUES, MOST_VALUES + 1))).tolist()
    ]
    return random_schedule(rng, values, dt, rate, span) if rate and rng.random() < VARYING else values[0]


def all_pass(gain: Array, pole: float, dt: float) -> ct.StateSpace:
    """A matrix times the all-pass of first order with this real pole, in balanced states."""
    drive, direct = (1 - pole**2, -pole) if dt else (-2 * pole, -1.0)
    eye = np.eye(gain.shape[1])
    return ct.ss(pole * eye, drive**0.5 * eye, drive**0.5 * gain, direct * gain, dt)
