"""Uncertain real parameters."""

import math
from dataclasses import dataclass, replace
from typing import Self

from ..lft.arithmetic import Arithmetic
from ..lmi import Matrix
from ..signals import Signals
from .base import Interval, set_number


def commuting_weight(s: Signals, n: int) -> Matrix:
    """A matrix with a positive semidefinite symmetric part: the D and G scalings in one."""
    return s.program.positive(n) + s.program.unknown("skew", n)


@dataclass(frozen=True, repr=False)
class Parameter(Interval, Arithmetic):
    """A real number in [lo, hi], times the identity of order `size`.

    `rate` bounds its change per step or time unit: 0 is constant, `math.inf` arbitrary. `nominal`, by default the
    midpoint, is where `margin()` grows the interval from. Parameters with the same `name` are one parameter.
    """

    size: int = 1
    rate: float = 0.0
    nominal: float | None = None

    diagonal = True

    def __post_init__(self) -> None:
        super().__post_init__()
        set_number(self, "hi")
        set_number(self, "rate", least=0, infinite=True)
        if self.nominal is not None:
            set_number(self, "nominal")
            if not self.lo <= self.nominal <= self.hi:
                raise ValueError(f"nominal = {self.nominal} is outside [{self.lo}, {self.hi}]")

    @property
    def middle(self) -> float:
        return (self.lo + self.hi) / 2 if self.nominal is None else self.nominal

    def state_iqcs(self, s: Signals) -> None:
        # A constant commutes with any filter, so both sides stay nonnegative multiples of one signal.
        p, q = s.w - self.lo * s.v, self.hi * s.v - s.w
        if self.rate == 0:
            p, q = s.lifted(p), s.lifted(q)
        s.claim(p, commuting_weight(s, len(p)), q)

    def grown(self, factor: float) -> Self:
        return replace(super().grown(factor), nominal=self.middle)

    @property
    def pace(self) -> float:
        return self.rate / (self.hi - self.lo) if self.hi > self.lo else math.inf
