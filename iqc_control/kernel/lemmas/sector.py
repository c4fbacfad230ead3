"""The sector inequality, and the trivial IQC that makes a multiplier strict."""

import math
from dataclasses import dataclass

from ..sets.base import OperatorSet
from ..signals import Signal, Signals
from .base import Lemma


def sides(s: Signals, lo: float, hi: float) -> tuple[Signal, Signal]:
    """The two factors w - lo v and hi v - w of the sector inequality. For an infinite `hi` the second is v."""
    return s.w - lo * s.v, hi * s.v - s.w if hi < math.inf else s.v


@dataclass(frozen=True, eq=False)
class SectorBound(Lemma):
    """λ (w - lo v)'(hi v - w) >= 0 at each time, for λ >= 0: the definition of the sector.

    Source: Megretski and Rantzer, "System analysis via integral quadratic constraints" (1997); thesis (2.53), (2.56).
    """

    tag = "sector/1"
    instantaneous = True

    def state(self, s: Signals, operators: OperatorSet) -> None:
        p, q = sides(s, *self.given(operators.facts.sector, "a sector"))
        s.claim(p, s.program.nonnegative(name="weight"), q)


@dataclass(frozen=True, eq=False)
class InputEnergy(Lemma):
    """λ |scale v|² >= 0 for λ >= 0, and the same for dv/dt if it is in use. It makes a PN multiplier strictly so."""

    tag = "input_energy/1"
    instantaneous = True

    scale: float

    def state(self, s: Signals, operators: OperatorSet) -> None:
        self.needs(math.isfinite(self.scale), "a finite scale")
        for signal in [s.v, s.dv] if s.derivative_columns else [s.v]:
            s.claim(self.scale * signal, s.program.nonnegative(name="weight"))
