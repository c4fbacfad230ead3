"""rate(): how fast does every member converge?"""

import contextlib
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from scipy.optimize import bisect

from ..interconnection.loop import Loop
from ..kernel.extended import NoIQC, stated
from ..numerics.limits import TooLarge
from ..quantities import at_speed, rate_in
from ..sdp.problem import Problem
from ..search.options import Options
from ..search.strategy import Span
from ..worstcase import Hint, Worst, confirmed_rate, worst_rate
from .iqc_test import IQCTest, Stated
from .stability import Stability

UNWITNESSED = 0.01  # the least ρ that is sought where no member says how fast the loop can be
LOCATED, INSIDE = 100, 50
"""A declared IQC's last rate is found to tol over the first; a search stays tol over the second below."""


class Rate(IQCTest):
    def __init__(self, loop: Loop, options: Options, method: str = "auto"):
        super().__init__(loop, options, method)
        self.quantity, self.method = rate_in(loop.time), method

    def at(self, claim: Stated, value: float) -> Stated:
        return replace(claim, time=at_speed(self.time, value))

    def test_of_decay(self) -> Callable[..., Stability] | None:
        return None if self.time.discrete else partial(Stability, options=self.options, method=self.method)

    def nominal_value(self) -> float:
        poles = self.loop.response.poles
        return float(abs(poles).max(initial=0) if self.time.discrete else -poles.real.max(initial=-math.inf))

    def span_up_to(self, top: float) -> Span:
        fastest = math.log1p(-self.options.tol / 2 if self.found else -UNWITNESSED) if self.time.discrete else math.inf
        span = super().span_up_to(min(top, fastest))
        if self.loop.has_members or self._has_iqcs(span.strongest) or not self._has_iqcs(span.weakest):
            return span
        # A declared IQC may hold only up to some rate, and the search ends there.
        limit = bisect(
            lambda x: 1 if self._has_iqcs(x) else -1, span.weakest, span.strongest, xtol=self.options.tol / LOCATED
        )
        return super().span_up_to(limit - self.options.tol / INSIDE)

    def _has_iqcs(self, strength: float) -> bool:
        time = at_speed(self.time, self.quantity.value(strength))
        try:
            stated(Problem(), self.loop, self.loop.blocks, time, None, performance=False, finite=False)
        except NoIQC:
            return False
        return True

    def worst_member(self, loop: Loop, hints: list[Hint], thorough: bool, bound: float | None) -> Worst | None:
        return worst_rate(loop, hints, thorough, bound)

    def confirmed(self, worst: Worst) -> float | None:
        return confirmed_rate(self.loop, worst)

    def value_of_unstable(self, unstable: Worst) -> float | None:
        with contextlib.suppress(TooLarge):
            return self.confirmed(unstable)
        return None
