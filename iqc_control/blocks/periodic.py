"""Parameters that vary with a known period."""

import math
from dataclasses import dataclass

import numpy as np

from ..kernel.signals import Signals, stack
from ..kernel.timebase import Time
from ..multipliers.basis import Basis
from ..numerics.limits import within
from .base import Interval, Member, set_number, shorten_basis
from .members import Schedule
from .parameter import between

MOST_STORED = 500
"""The limit on period times size in discrete time. Each basis function costs twice as many states."""


@dataclass(frozen=True, repr=False)
class Periodic(Interval):
    """A real number in [lo, hi] that repeats itself after `period`, times the identity of order `size`.

    The period is a whole number of steps in discrete time. In continuous time it is in time units, and the multipliers
    are those of an arbitrarily varying parameter, because no rational filter commutes with a periodic gain.
    """

    period: float
    size: int = 1

    diagonal = True

    def __post_init__(self) -> None:
        super().__post_init__()
        set_number(self, "hi")
        set_number(self, "period", least=0)
        if not self.period:
            raise ValueError("period of Periodic must be positive")

    @property
    def middle(self) -> float:
        return (self.lo + self.hi) / 2

    def check_timebase(self, dt: float) -> None:
        if dt:
            self.steps()

    def steps(self) -> int:
        """The period of a discrete loop."""
        if self.period % 1:
            raise ValueError(f"in discrete time a period counts whole steps, but period = {self.period:g}")
        within("steps in a period, times size", self.period * self.size, MOST_STORED)
        return int(self.period)

    def state_iqcs(self, s: Signals) -> None:
        v, w = s.v, s.w
        if s.time.discrete:
            # It commutes with any filter in z^period: the basis, with each unit delay replaced by a whole period.
            steps, rho = self.steps(), s.time.rho
            shorten_basis(s, max(100 // (steps * self.size), 1))
            A, B = Basis(tuple((pole / rho) ** steps for pole in s.basis.poles)).realization(Time(s.time.dt))
            if len(A):
                ring = np.eye(steps * len(A), k=-len(A))
                ring[: len(A), -len(A) :] = A
                drive, last = np.pad(B, [(0, len(ring) - len(A)), (0, 0)]), slice(-len(A) * self.size, None)
                deviation = (w - self.middle * v) / self.radius
                x, y = (s.filter(rho * ring, rho * drive, signal)[last] for signal in (v, deviation))
                v, w = stack([v, x]), stack([w, self.middle * x + self.radius * y])
        between(s, v, w, self.lo, self.hi)

    def draw(self, rng: np.random.Generator, dt: float) -> Member:
        times = np.arange(self.steps()) if dt else np.r_[0, np.sort(rng.uniform(0, self.period, 3))]
        values = np.array([super(Periodic, self).draw(rng, dt) for _ in times])
        return Schedule(times, values, self.period)

    @property
    def pace(self) -> float:
        return math.inf
