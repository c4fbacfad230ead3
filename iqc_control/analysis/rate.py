"""rate(): how fast does every member converge?"""

import contextlib
import math
from dataclasses import replace

from ..interconnection.loop import Loop
from ..kernel.theorems.stability import LoopClaim
from ..numerics.limits import TooLarge
from ..quantities import at_speed, rate_in
from ..search.options import Options
from ..search.strategy import Span
from ..worstcase import Hint, Worst, confirmed, worst_rate
from .iqc_test import IQCTest

UNWITNESSED = 0.01  # the least ρ that is sought where no member says how fast the loop can be


class Rate(IQCTest):
    def __init__(self, loop: Loop, options: Options, method: str = "auto"):
        super().__init__(loop, options, method)
        self.quantity = rate_in(loop.time)

    def at(self, claim: LoopClaim, value: float) -> LoopClaim:
        return replace(claim, time=at_speed(self.time, value))

    def nominal_value(self) -> float:
        poles = self.loop.response.poles
        return float(abs(poles).max(initial=0) if self.time.discrete else -poles.real.max(initial=-math.inf))

    def span_up_to(self, top: float) -> Span:
        fastest = math.log1p(-self.options.tol / 2 if self.found else -UNWITNESSED) if self.time.discrete else math.inf
        return super().span_up_to(min(top, fastest))

    def worst_member(self, loop: Loop, hints: list[Hint], thorough: bool, bound: float | None) -> Worst | None:
        return worst_rate(loop, hints, thorough, bound)

    def confirmed(self, worst: Worst) -> float | None:
        return confirmed(self.loop, "rate", worst)

    def value_of_unstable(self, unstable: Worst) -> float | None:
        with contextlib.suppress(TooLarge):
            return self.confirmed(unstable)
        return None
