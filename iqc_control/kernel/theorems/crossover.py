"""The phase margin of a linear time-invariant loop, and its delay margin in fractions of a step."""

import cmath
import math
from dataclasses import dataclass
from functools import cached_property

from ..cells import Cell
from ..lemmas.pointwise import Delays, Scalings, Segment, _pair
from ..rounding import FEW_ROUNDINGS, LIBRARY_ERROR
from .cover import CoverClaim

WIDEST_PHASE = 179.999  # in degrees: with its allowance, the arc must stay short of a whole turn


@dataclass(frozen=True)
class Lags(Segment):
    """w = exp(-jφ) v for a lag φ in [lo, hi], at every frequency. These are the scalings of the arc of `Delays`."""

    @cached_property
    def _scalings(self) -> tuple[Scalings, ...]:
        a, b = cmath.exp(0.5j * (self.lo - LIBRARY_ERROR)), cmath.exp(0.5j * (self.hi + LIBRARY_ERROR))
        return (_pair("real", [[a - a.conjugate(), a], [b.conjugate() - b, -b]], self.size),)


@dataclass(frozen=True, eq=False)
class CrossoverClaim(CoverClaim):
    """Every member is stable, and no factor f in an arc gives 1 + f L = 0 at any frequency. d -> e is -L / (1 + L).

    For the question "phase margin" the arc holds the phases within `level` degrees of 0. For "delay margin" it holds
    the lags exp(-jωτ) of delays τ up to `level` time units, whole steps or not.

    Proof. Closing d = (f - 1) e puts the factor f into the loop. So the cells of `CoverClaim`, with the arc as one more
    part, show that the loop is nonsingular on the boundary for each member and each f. One of these is f = 1, so every
    member is stable. Each gain crossover has a phase that the arc does not take to -1, which is the classical margin.
    """

    tag = "crossover/1"

    @property
    def as_delay(self) -> bool:
        return self.question != "phase margin"

    @cached_property
    def whole(self) -> Cell:
        band, parts = super().whole
        if not self.as_delay:
            angle = math.radians(self.level)
            return Cell(band, (*parts, Lags(-angle, angle, 1)))
        return Cell(band, (*parts, Delays(0.0, self.level / (self.time.dt or 1) * (1 + FEW_ROUNDINGS), 1)))

    def check_statement(self) -> None:
        most = {"phase margin": WIDEST_PHASE, "delay margin": math.inf}.get(self.question, 0.0)
        if not (0 < self.level < most and self.time == self.loop.time and self.loop.nd == self.loop.ne == 1):
            raise ValueError("the claim's fields contradict each other")
