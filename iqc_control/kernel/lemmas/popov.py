"""The Popov IQC."""

import math
from dataclasses import dataclass

from ..rounding import FEW_ROUNDINGS
from ..sets.base import OperatorSet
from ..signals import Signals
from .base import Lemma
from .sector import sides


@dataclass(frozen=True, eq=False)
class PopovTerms(Lemma):
    """λ (w - lo v)' dv/dt and μ (hi v - w)' dv/dt have nonnegative integrals from rest, for λ, μ >= 0.

    For a fixed scalar map in a sector, or a gradient, each is the derivative of a potential V(v) that lies between 0
    and (hi - lo) |v|² / 2. With the weight exp(2 decay t) the integral loses 2 decay V, and after a jump at the start
    it loses V(v(0)). The upper bound on V pays for both.

    Source: Megretski and Rantzer (1997); Jönsson, "Stability analysis with Popov multipliers and integral quadratic
    constraints" (1997).

    Attributes
    ----------
    entrywise : whether each entry has its own λ and μ.
    time_scale : the unit of λ and μ.
    """

    tag = "popov/1"

    entrywise: bool
    time_scale: float

    def state(self, s: Signals, operators: OperatorSet) -> None:
        facts = operators.facts
        lo, hi = self.given(facts.sector, "a sector")
        separate = s.nv == 1 or (facts.slopes and facts.coupling != "gradient")
        potential = facts.time_invariant and (separate or (facts.slopes and not self.entrywise))
        self.needs(potential, "a fixed map with a potential")
        self.needs(s.smooth and 0 < self.time_scale < math.inf, "a differentiable input and a positive time scale")
        bounded = hi < math.inf
        self.needs(bounded or not (s.time.weighted or s.finite), "a bounded sector at a rate or on a finite horizon")
        for side, name in zip(sides(s, lo, hi)[: 1 + bounded], ("lower", "upper"), strict=False):
            n = s.nv if self.entrywise else 1
            weight = s.program.nonnegative(n, n, "diagonal", name=name) * self.time_scale
            s.claim(side, weight, s.dv)
            if bounded:
                s.on_jump(weight * (0.5 * (1 + FEW_ROUNDINGS) * (hi - lo)))
                if s.time.decay > 0:
                    s.claim(s.v, weight * s.time.decay, hi * s.v - lo * s.v)
