"""gain(energy=...): the gain from d to e of a loop with devices, from rest, for d of limited energy."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..interconnection.loop import Loop
from ..kernel.boxes import Cuts
from ..kernel.check import Certificate
from ..kernel.theorems.partition import Partition, tightest
from ..kernel.theorems.regional import Everywhere
from ..numerics.validation import positive
from ..quantities import LOCAL_GAIN
from ..result import WorstCase
from ..search.driver import Search
from ..search.options import Options
from ..search.question import Attained
from ..search.strategy import Strategy, Tightness
from ..worstcase import confirmed_gain, worst_gain
from ..worstcase.bursts import worst_burst
from .gain import Gain
from .local_question import LocalQuestion
from .loop_question import need_performance


class LocalGain(LocalQuestion):
    """`experiment` is the worst so far: the gain for small signals, which every energy admits, or that of a burst."""

    quantity = LOCAL_GAIN

    def __init__(self, loop: Loop, options: Options, energy: float):
        need_performance(loop, "gain()")
        self.energy = positive(energy, "energy", infinite=True)
        super().__init__(loop, options, "gain(energy=...)", self.energy < math.inf)
        self.experiment: Attained = None, None
        self._tried_bursts = False

    def look(self) -> None:
        worst = None if self.is_part or self.local is None else worst_gain(self.local, thorough=True)
        if self.local is not None and worst is not None and (gain := confirmed_gain(self.local, worst)) is not None:
            self.worst, self.experiment = gain, (gain, self.for_small_signals(worst))

    def strategies(self, search: Search) -> Iterator[Strategy]:
        if self.local is not None:
            if not self.small_signals_are_stable():
                return
            self.look()
            yield self.tangents(energy=self.energy)
        if self.may_be_global():
            yield self.everywhere(Gain(self.loop, self.options), lambda proof: -math.log(proof.claim.bound or math.inf))

    def partition(self, cuts: Cuts, claims: list[Any], tightest: int) -> Partition | None:
        return replace(self.joined(cuts, claims, tightest), energy=self.energy)

    def look_harder(self, proven: float | None, tight: Tightness | None) -> None:
        if proven is not None and self.local is not None and not (self._tried_bursts or self.is_part):
            self._tried_bursts, burst = True, worst_burst(self.loop, self.local, self.energy)
            if burst is not None and burst[0] > (self.worst or 0):
                self.worst, self.experiment = burst[0], burst

    def attained(self, certificate: Certificate | None, tight: Tightness | None) -> Attained:
        if certificate is None or self.local is None:
            return super().attained(certificate, tight)
        if (certificate.claim.bound or 0) > (self.worst or 0) * (1 + self.options.tol):
            self.look_harder(0.0, tight)
        return self.experiment

    def proven(self, certificate: Certificate, attained: float | None) -> str:
        return "The bound holds for every energy." if isinstance(tightest(certificate.claim), Everywhere) else ""

    def unproven(self, search: Search, stop: str, witness: WorstCase | None) -> str:
        if witness is None and self.search is not None and 0 < (most := self.search.bearable) <= self.energy:
            return f"The multipliers keep the loop in a region only for an energy up to about {most:.4g}. Ask for less."
        return super().unproven(search, stop, witness)
