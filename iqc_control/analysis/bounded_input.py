"""peak(amplitude=): the largest output under an input that is bounded at all times."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ..interconnection.loop import Loop
from ..interconnection.units import scaling_of
from ..kernel.boxes import Cuts
from ..kernel.check import Claim
from ..kernel.exponentials import Exponentials
from ..kernel.theorems.h2_peak import NormClaim
from ..kernel.theorems.partition import Partition
from ..kernel.theorems.transients import PeakNearReference, PeakToPeak, beside
from ..kernel.timebase import Time
from ..multipliers.basis import Basis
from ..numerics.validation import positive
from ..quantities import PEAK_AMPLITUDE
from ..search.driver import Search
from ..search.expanded_box import ExpandedBox
from ..search.options import Options
from ..search.question import Unanswerable
from ..search.rate_search import RateSearch
from ..search.reduction import ROUNDED_UP
from ..search.reference import impulse_response
from ..search.strategy import Strategy
from ..worstcase import Hint, Worst
from ..worstcase.transients import worst_peak
from .transients import Transient, ringing


class BoundedInput(Transient):
    """With one input and one output, e is also compared with the output of a reference, which boxes then keep to."""

    quantity, title = PEAK_AMPLITUDE, "peak"
    amplitude: float
    compares = False
    too_wide = math.log(5)  # a wide gap comes from lightly damped modes, for which IQCs at a rate are worse still

    def __init__(self, loop: Loop, options: Options, amplitude: float):
        super().__init__(loop, options, "peak()")
        self.amplitude, self.whole = positive(amplitude, "amplitude"), ExpandedBox(loop, (), impulse=True)

    def refuse(self) -> None:
        if ports := ringing(self.loop):
            raise Unanswerable(
                f"{self.loop.label(ports[0])} has only a bound on its norm, which allows members that ring for "
                "arbitrarily long, so the peak has no finite bound if d reaches e through it. Describe it by "
                "parameters or a delay."
            )

    def worst_member(self, loop: Loop, hints: list[Hint], thorough: bool, bound: float | None) -> Worst | None:
        return worst_peak(loop, self.amplitude, thorough)

    def confirmed(self, worst: Worst) -> float | None:
        return worst.value if worst.value < math.inf else None

    def searches(self, search: Search) -> Iterator[Strategy]:
        yield from super().searches(search)
        suits = all(block.facts.lti for block in self.loop.blocks) and self.loop.nd == self.loop.ne == 1
        if suits and not self.is_part and search.certificate is not None and isinstance(search.last, RateSearch):
            self.compares = True
            yield replace(search.last, bases=iter(()))

    @cached_property
    def _reference(self) -> Exponentials:
        typical = self._typical()
        return Exponentials(np.zeros((0, 4))) if typical is None else impulse_response(*typical, self.time.dt)

    def value_at(self, level: float, time: Time) -> float:
        return (level + self.amplitude * self._reference.area(time.discrete)) * ROUNDED_UP if self.compares else level

    def conclusion(self, claim: NormClaim) -> Claim:
        if not self.compares:
            return claim
        value, parts = self.value_at(claim.level, claim.time), (claim.level, claim.basis, claim.scaling)
        return PeakNearReference(self.loop, claim.question, claim.time, value, self._reference, *parts, self.amplitude)

    def claim_at(self, loop: Loop, time: Time, basis: Basis) -> NormClaim:
        loop = beside(loop, self._reference, driven=True) if self.compares else loop
        return PeakToPeak(loop, self.quantity.name, time, basis, scaling_of(loop, True), amplitude=self.amplitude)

    def partition(self, cuts: Cuts, claims: list[Any], tightest: int) -> Partition:
        return replace(self.joined(cuts, claims, tightest), amplitude=self.amplitude)
