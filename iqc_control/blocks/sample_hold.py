"""Sampling at uncertain times, in continuous time."""

import math
from dataclasses import dataclass

import control as ct
import numpy as np

from ..kernel.sets.facts import Range
from ..kernel.sets.linear import SampleHoldSet
from ..numerics.statespace import Array, Realization
from ..numerics.validation import matrix
from .base import Block, Member, set_count, set_positive
from .members import Schedule, shares
from .membership import SLACK

TRACKING = 300.0
"""A simulation samples through a filter whose poles are this many times faster than the shortest interval."""
SPREAD, MOST_DRAWN = 0.9, 4  # a random pattern's intervals: how far below `max` they reach, and how many there are


@dataclass(frozen=True, eq=False)
class Intervals(Schedule):
    """A periodic pattern of sampling. `times` are the samples, and `values` the intervals that follow them."""

    tag = "member.intervals/1"

    @classmethod
    def of(cls, intervals: Array) -> "Intervals":
        times = np.cumsum(np.r_[0, intervals])
        return cls(times[:-1], intervals, float(times[-1]))

    def __str__(self) -> str:
        return f"samples at intervals of {', '.join(f'{h:.6g}' for h in self.values)}" + " in turn" * (
            len(self.values) > 1
        )


@dataclass(frozen=True, repr=False)
class SampleHold(SampleHoldSet, Block):
    """Samples v and holds that value until the next sample, in continuous time. The intervals are any up to `max`.

    So it covers jitter and dropped samples. The first sample comes by the time `max`, and w is 0 before it.

    A member is one interval, or a list of intervals that repeat. The interval 0 is the limit of fast sampling, w = v.

    Parameters
    ----------
    max : float
        The longest interval, in time units. `margin()` grows it.
    size : int, optional
        The number of entries of v and of w. All are sampled at the same times.
    name, inputs, outputs : str, optional
        Labels, as for every `Block`.

    Raises
    ------
    TypeError, ValueError
        If an argument has the wrong type, or is out of range.

    References
    ----------
    Mirkin, "Some remarks on the use of time-varying delay to model sample-and-hold circuits", 2007.
    Fujioka, "Stability analysis of systems with aperiodic sample-and-hold devices", 2009.

    Examples
    --------
    >>> import iqc_control as iqc
    >>> round(iqc.Feedback(ct.tf(1, [1, 0]), SampleHold(1), sign=-1).margin().bound, 1)
    2.0
    """

    tag = "set.sample_hold/1"

    uses = ()

    def __post_init__(self) -> None:
        set_positive(self, "max")
        set_count(self, "size")
        super().__post_init__()

    def check_timebase(self, dt: float) -> None:
        if dt:
            raise ValueError(
                "SampleHold needs a loop in continuous time. In discrete time, a signal that is refreshed at least "
                "every n steps is covered by Delay(n - 1, rate=math.inf)"
            )

    @property
    def is_hold(self) -> bool:
        return True

    def longest(self, dt: float) -> float:
        return self.max

    def draw(self, rng: np.random.Generator, dt: float) -> Member:
        return Intervals.of(self.max * (1 - SPREAD * shares(rng, int(rng.integers(1, MOST_DRAWN + 1)))))

    def member(self, u: Array, dt: float) -> Member:
        return 0.0

    def nominal_member(self, dt: float) -> Member:
        return 0.0

    def read_member(self, value: object, what: str) -> Member:
        """Intervals as a user gives them, as `Intervals` or 0."""
        if isinstance(value, Intervals):
            return value
        intervals = matrix(value, what, "an interval, or a list of intervals that repeat").ravel()
        if intervals.tolist() == [0]:
            return 0.0
        if not (len(intervals) and (intervals > 0).all()):
            raise ValueError(f"{what} must be one or more positive intervals, not {value}")
        return Intervals.of(intervals)

    def value_range(self, dt: float) -> Range:
        return 0, self.max

    def contains(self, member: Member, dt: float = 0) -> bool:
        try:
            member = self.read_member(member, "the member")
        except (TypeError, ValueError):
            return False
        return not member or bool(member.values.max() <= self.max * (1 + SLACK))

    def realize(self, member: Member, dt: float) -> Realization | None:
        return None if self.read_member(member, "the member") else super().realize(1.0, dt)

    def system(self, member: Member, dt: float) -> ct.NonlinearIOSystem:
        """Two filters take turns: one follows v, while the other stands still and gives w. The first starts at w(0).

        They follow a ramp without error, so a sinusoid with one period per interval is held to within 0.05%.
        """
        if not (pattern := self.read_member(member, "the member")):
            return super().system(member, dt)
        speed, count = TRACKING / pattern.values.min(), len(pattern.times)

        def holding(t: float) -> int:
            periods, rest = divmod(t + SLACK * pattern.period, pattern.period)
            return (math.floor(periods) * count + int(np.searchsorted(pattern.times, rest, side="right")) - 1) % 2

        def update(t: float, x: Array, v: Array, params: object) -> Array:
            k, motion = 1 - holding(t), np.zeros((2, 2, self.size))
            value, slope = x.reshape(motion.shape)[k]
            motion[k] = speed * (slope + 2 * (v - value)), speed * (v - value)
            return motion.ravel()

        def output(t: float, x: Array, v: Array, params: object) -> Array:
            return x.reshape(2, 2, -1)[holding(t), 0]

        return ct.nlsys(update, output, inputs=self.size, outputs=self.size, states=4 * self.size, dt=0)
