"""Parameters that vary with a known period."""

import math
from dataclasses import dataclass

import numpy as np

from ..kernel.sets.linear import PeriodicSet
from ..numerics.limits import within
from .base import Interval, Member, set_number, set_positive
from .members import CORNERS, Schedule

MOST_STORED = 500
"""The limit on period times size in discrete time. Each basis function costs twice as many states."""


@dataclass(frozen=True, repr=False)
class Periodic(PeriodicSet, Interval):
    """A real number in [lo, hi] that repeats itself after `period`, times an identity matrix.

    In continuous time the multipliers are those of an arbitrarily varying parameter, because no rational filter
    commutes with a periodic gain.

    Parameters
    ----------
    lo, hi : float
        The range.
    period : float
        In time units or, in discrete time, a whole number of steps.
    size : int, optional
        The number of entries of v and of w.
    name, inputs, outputs : str, optional
        Labels, as for every `Block`.

    Raises
    ------
    TypeError, ValueError
        If an argument has the wrong type, or is out of range.

    References
    ----------
    Megretski and Rantzer, "System analysis via integral quadratic constraints", 1997.

    Examples
    --------
    >>> Periodic(-1, 1, period=2)
    Periodic(lo=-1.0, hi=1.0, period=2.0)
    """

    tag = "set.periodic/1"

    def __post_init__(self) -> None:
        super().__post_init__()
        set_number(self, "hi")
        set_positive(self, "period")

    @property
    def member_period(self) -> float:
        return self.period

    def check_timebase(self, dt: float) -> None:
        if dt:
            self.steps()

    def steps(self) -> int:
        """The period of a discrete loop."""
        if self.period % 1:
            raise ValueError(f"in discrete time a period counts whole steps, but period = {self.period:g}")
        within("steps in a period, times size", self.period * self.size, MOST_STORED)
        return int(self.period)

    def draw(self, rng: np.random.Generator, dt: float) -> Member:
        times = np.arange(self.steps()) if dt else np.r_[0, np.sort(rng.uniform(0, self.period, CORNERS))]
        values = np.array([super(Periodic, self).draw(rng, dt) for _ in times])
        return Schedule(times, values, self.period)

    @property
    def pace(self) -> float:
        return math.inf
