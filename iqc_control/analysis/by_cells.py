"""Questions that have a meaning only for linear time-invariant members: the gain in a band, and the phase margin."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..interconnection.loop import Loop
from ..interconnection.units import balanced_scaling, typical_gain
from ..kernel.check import Certificate
from ..kernel.lemmas.pointwise import whole
from ..kernel.theorems.cover import CoverClaim
from ..kernel.theorems.crossover import CrossoverClaim
from ..numerics.freqresp import AT_NYQUIST
from ..numerics.statespace import Array
from ..numerics.validation import number
from ..quantities import DELAY_MARGIN, GAIN, PHASE_MARGIN
from ..result import Rows, WorstCase
from ..search.cell_engine import CellEngine
from ..search.driver import Search
from ..search.options import Options
from ..search.question import Unanswerable
from ..search.strategy import AIM, Span, Strategy, Tightness, closeness
from ..worstcase import Hint, Worst, confirmed_gain
from ..worstcase.at_frequencies import confirmed_crossover, worst_crossover, worst_in_band
from .cell_routing import cover_modes, cover_rows, cover_search
from .iqc_test import WIDE
from .loop_question import LoopQuestion, need_performance

HALF_TURN = 179.99  # the largest phase margin that is claimed, in degrees
MOST_STEPS = 1e3  # the largest delay margin that is claimed; cells must follow each turn of its lag
SUSPECT = 0.1  # a phase margin below this many degrees suggests an unstable member


def without_response(loop: Loop, what: str) -> str:
    """Why a question about frequency responses cannot be asked of a loop, if it cannot."""
    for k, block in enumerate(loop.blocks):
        if not block.facts.lti:
            kind = "varies with time" if block.facts.linear else "is not known to be linear and time-invariant"
            return f"{what} has no meaning here: {loop.label(k)} {kind}, so the loop has no frequency response."
        if whole(block, loop.time) is None:
            return f"{what} needs ranges, delays, polytopes or norm bounds, and {loop.label(k)} is none of these."
    return ""


def require_cells(loop: Loop, options: Options, what: str, advice: str) -> None:
    """Refuse a loop without a frequency response, and keywords that are about rational multipliers."""
    if cause := without_response(loop, what):
        raise ValueError(f"{cause} {advice}")
    if options.basis is not None or options.solver is not None or options.engine not in ("auto", "cells"):
        raise ValueError(f"{what} is proven one frequency at a time, and takes no basis=, solver= or engine=")


def coordinates(loop: Loop, gain: float | None) -> tuple[CellEngine, Array, Array]:
    """The engine, with the channel d -> e if that has a typical `gain`, and a claim's exponents and modes."""
    scaling = balanced_scaling(loop, loop.blocks, loop.time, gain)
    return CellEngine(loop, scaling.units(loop, gain is not None)[1]), scaling.exponents, cover_modes(loop)


class ByCells(LoopQuestion):
    """Proves a `CoverClaim` of some `kind`, with the fields `conditions`, up to the strength `most`."""

    kind: type[CoverClaim] = CoverClaim
    band = (0.0, math.inf)
    most = math.inf

    def channel_gain(self) -> float:
        """A typical gain from d to e."""
        return 1.0

    def first_guess(self) -> float | None:
        """The value to try first while no member limits the bound, unless that is the strength `most`."""
        return None

    def strategies(self, search: Search) -> Iterator[Strategy]:
        self.require_meaning()
        if self.nominal() is False:
            return
        self.look()
        if self.refuted or self.limit == -math.inf:
            return
        loop, tol, top = self.loop, closeness(self.options.tol), min(self.limit, self.most)
        self.span = Span(top - WIDE, top - AIM * tol, top)
        if (self.worst is None or top == math.inf) and (guess := self.first_guess()) is not None:
            first = self.quantity.strength(guess)
            self.span = Span(first - WIDE, first, min(first + WIDE, top))
        engine, exponents, modes = coordinates(loop, self.channel_gain())
        none = np.zeros((0, 3))
        blank = self.kind(loop, self.quantity.name, loop.time, none, exponents, modes, np.zeros(0), band=self.band)
        yield cover_search(self, engine, lambda value: replace(blank, level=value))

    def details(self, certificate: Certificate | None) -> Rows:
        claim, rows = None if certificate is None else certificate.claim, super().details(certificate)
        return rows + cover_rows(claim) if isinstance(claim, CoverClaim) else rows

    def look_near(self, tight: Tightness) -> None:
        """Cells that resist may also hold an unstable member, which no single frequency shows."""
        before = self.limit
        super().look_near(tight)
        if self.limit < before - 1 or not self.band[0] <= tight.nu[0] <= self.band[1]:
            self.seek_unstable(tight)


class BandGain(ByCells):
    """gain(band=): stability, and the worst gain over a range of frequencies."""

    quantity = GAIN

    def __init__(self, loop: Loop, options: Options, band: object):
        need_performance(loop, "gain()")
        require_cells(loop, options, "The gain in a band", "Ask for gain() with a weight on e.")
        super().__init__(loop, options)
        ends = np.array(band, object).ravel()
        if len(ends) != 2:
            raise ValueError(f"band must be two frequencies, the lower one first, not {band!r}")
        low, high = number(ends[0], "band", least=0), number(ends[1], "band", least=0, infinite=True)
        if low > high:
            raise ValueError(f"band must be two frequencies, the lower one first, not {band!r}")
        require_below_nyquist(loop, low, "band")
        self.band = float(loop.time.nu(low)), float(loop.time.nu(high))

    def channel_gain(self) -> float:
        return self.worst or typical_gain(self.loop)

    def first_guess(self) -> float:
        return self.channel_gain()

    def worst_member(self, loop: Loop, hints: list[Hint], thorough: bool, bound: float | None) -> Worst | None:
        return worst_in_band(loop, self.band, hints, thorough)

    def confirmed(self, worst: Worst) -> float | None:
        return confirmed_gain(self.loop, worst)


class Crossover(ByCells):
    """The phase margin of a loop whose d -> e is -T or, in discrete time, its delay margin."""

    kind = CrossoverClaim

    def __init__(self, loop: Loop, options: Options, as_delay: bool = False):
        super().__init__(loop, options)
        self.as_delay, self.quantity = as_delay, DELAY_MARGIN if as_delay else PHASE_MARGIN
        self.most = math.log(MOST_STEPS * loop.time.dt if as_delay else HALF_TURN)

    def require_meaning(self) -> None:
        if cause := without_response(self.loop, "A phase margin"):
            raise Unanswerable(f"{cause} disk_margin() bounds the dynamics that it tolerates.")

    def first_guess(self) -> float | None:
        return self.loop.time.dt if self.as_delay else None

    def look(self) -> None:
        super().look()
        if self.found is not None:
            lag = math.degrees(self.found.value * float(self.time.omega(self.found.nu or 0.0)))
            if (lag if self.as_delay else self.found.value) < SUSPECT:
                self.seek_unstable(None)

    def worst_member(self, loop: Loop, hints: list[Hint], thorough: bool, bound: float | None) -> Worst | None:
        return worst_crossover(loop, self.as_delay, hints, thorough)

    def confirmed(self, worst: Worst) -> float | None:
        return confirmed_crossover(self.loop, worst, self.as_delay)

    def tells_without_proof(self) -> bool:
        return bool(without_response(self.loop, "It"))

    def proven(self, certificate: Certificate, attained: float | None) -> str:
        reaches = self.quantity.strength(certificate.claim.bound or 0.0) > self.most - closeness(self.options.tol)
        return "The bound is as far as the search goes. No gain crossover limits it." * (reaches and attained is None)

    def unproven(self, search: Search, stop: str, witness: WorstCase | None) -> str:
        return stop if search.obstacle else super().unproven(search, stop, witness)


def require_below_nyquist(loop: Loop, omega: float, what: str) -> None:
    """Refuse a frequency that a discrete loop does not have."""
    if omega * loop.time.dt > math.pi * (1 + AT_NYQUIST):
        raise ValueError(f"{what} has {omega:g}, which is above the Nyquist frequency {math.pi / loop.time.dt:g}")
