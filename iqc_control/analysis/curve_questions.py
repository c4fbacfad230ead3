"""gain_curve() and mu(): a proven and an attained value at each of some frequencies."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..conditions import loop_conditions
from ..interconnection.loop import Loop
from ..interconnection.units import typical_gain
from ..kernel.cells import Cell
from ..kernel.check import Certificate
from ..kernel.lemmas.pointwise import Segment
from ..kernel.theorems.curve import CurveClaim, band_at, channel, parts_of
from ..numerics.statespace import Array
from ..numerics.wording import rounded
from ..quantities import GAIN_CURVE, MU_CURVE
from ..result import Rows, WorstCase
from ..search.answer import ROUNDING
from ..search.curve_search import NOISE_FLOOR, CurveSearch
from ..search.driver import Search
from ..search.options import Options
from ..search.question import Attained, Question, Unanswerable
from ..search.strategy import Strategy, Tightness, closeness
from ..worstcase import Worst, confirmed_gain
from ..worstcase.at_frequencies import CONFIRMED, MET, PHASES, STEPS, gain, has_pole, mu
from ..worstcase.frozen import FrozenMembers, Objective, Points
from ..worstcase.witness import Witness
from . import reasons
from .by_cells import coordinates, require_cells
from .loop_question import need_performance

MOST_GROWTH = 1e12  # of the blocks; a smaller mu is rounding, as where a parameter has no effect
NEIGHBOURS = (1, 2, 4, 8)  # by so many places, in turn, a member that has gained is tried at other frequencies
FEW_STEPS = 10  # in the climb from a neighbour's member or from a dual solution, which start near a maximum
WORTH_A_CLIMB = 10  # a neighbour's member must start higher than the best by tol over this


@dataclass(frozen=True, eq=False, repr=False)
class Witnesses(WorstCase):
    """The frequencies of a curve, what is attained at each, and the members that do so. 0 has no member."""

    tag = "witness.curve/1"

    omega: Array
    attained: Array
    members: tuple[Witness | None, ...]

    @property
    def highest(self) -> Witness | None:
        return self.members[int(self.attained.argmax())]

    @property
    def values(self) -> tuple[object, ...]:  # type: ignore[override]
        return () if self.highest is None else self.highest.values

    def __str__(self) -> str:
        return str(self.highest or "none was found")


class CurveQuestion(Question[Loop]):
    """Its bound and its attained value are the highest on the frequencies. The claim and the witness hold them all.

    Attributes
    ----------
    is_level : whether a member counts only where the imaginary part of its objective is 0.
    samples, starts : how many members are tried at each frequency, and how many of the best are improved.
    note : what the reason starts with.
    least : the logarithm of the lowest level that can be stated.
    peak : a member that is known to be the worst of all, at one of the frequencies.
    """

    is_level, samples, starts = False, 32, 2
    least = -math.inf

    def __init__(self, loop: Loop, options: Options, omega: Array, note: str = "", peak: Points | None = None):
        super().__init__(loop, options)
        self.peak = peak
        self.omega, self.nu, self.note = omega, np.asarray(loop.time.nu(omega), float), note
        self.members, self.parts = FrozenMembers(loop), parts_of(loop.time, loop.blocks)
        self.logs, self._best = np.full(len(omega), -math.inf), self.members.samples(self.nu, 1)
        self._spread = self.logs.copy()  # the values that other frequencies have tried the members of

    @abstractmethod
    def objective(self) -> Objective:
        """The logarithm of the value of members."""

    @abstractmethod
    def cell_at(self, k: int, level: float) -> Cell:
        """What must be nonsingular for the level to hold at a frequency."""

    @abstractmethod
    def confirmed(self, worst: Worst) -> float | None:
        """What a member attains, recomputed by other means than the search used."""

    def strategies(self, search: Search) -> Iterator[Strategy]:
        loop, count = self.subject, len(self.nu)
        try:
            engine, exponents, modes = coordinates(loop, None if self.is_level else typical_gain(loop))
        except np.linalg.LinAlgError:
            raise Unanswerable(reasons.ILL_POSED) from None
        with np.errstate(all="ignore"):
            samples = min(self.samples, 2**self.members.count * PHASES ** len(self.members.balls))
            tried = self.objective()(self.members.samples(self.nu, samples))
            promise = np.nan_to_num(tried.value.real - abs(tried.value.imag), nan=-np.inf).reshape(samples, count)
            best = (np.argsort(-promise, axis=0)[: self.starts] * count + np.arange(count)).ravel()
            p, at = tried.only(best), best % count
            if self.peak is not None:
                p, at = Points.joined(p, self.peak), np.r_[at, abs(self.omega - loop.time.omega(self.peak.nu)).argmin()]
            self._climb(p, at, NEIGHBOURS[:1], np.arange(count), STEPS)
        blank = CurveClaim(loop, self.quantity.name, loop.time, self.nu, self.nu, self.nu, exponents, modes)
        yield CurveSearch(engine, blank, self.cell_at, self.logs, self._look, closeness(self.options.tol), self.least)

    def _look(self, at: Array, inputs: Array, levels: Array, gaps: Array) -> None:
        growth = np.exp(-levels) if self.is_level else np.ones(len(at))
        self._climb(self.members.fitted(self.nu[at], inputs, growth), at, NEIGHBOURS, gaps, FEW_STEPS)
        self._spread = self.logs.copy()

    def _climb(self, p: Points, at: Array, reaches: Sequence[int], gaps: Array, steps: int) -> None:
        """Improve members at the frequencies of some indices, in at most so many steps.

        Then try those that have gained at other frequencies, in turn so many places away, if these have `gaps`.
        """
        order = np.argsort(self.nu)
        for turn, reach in enumerate((*reaches, len(order)) if self.subject.has_members else ()):
            p = self.members.climb(self.objective(), p, FEW_STEPS if turn else steps, self.is_level) if len(at) else p
            met = abs(p.value.imag) < MET
            values = np.where(met, np.nan_to_num(p.value.real, nan=-np.inf, neginf=-np.inf), -np.inf)
            np.maximum.at(self.logs, at, values)
            self._best.put(at[(won := (values >= self.logs[at]) & (values > -np.inf))], p.only(won))
            source, at = np.r_[order[reach:], order[:-reach]], np.r_[order[:-reach], order[reach:]]
            new = (self.logs[source] > self._spread[source] + self.options.tol) & np.isin(at, gaps)
            p, at = self.members.moved(self._best.only(source[new]), self.nu[at[new]]), at[new]
            if len(at):  # one that starts as low as the best there is seldom worth its climb
                p = self.objective()(p)
                promising = ~(p.value.real < self.logs[at] + self.options.tol / WORTH_A_CLIMB)
                p, at = p.only(promising), at[promising]

    def attained(self, certificate: Certificate | None, tight: Tightness | None) -> Attained:
        loop, attained = self.subject, np.zeros(len(self.nu))
        members: list[Witness | None] = [None] * len(attained)
        for k in np.flatnonzero(self.logs > -math.inf).tolist():
            worst = Worst(math.exp(self.logs[k]), self.members.members(self._best, k), float(self.nu[k]))
            if value := self.confirmed(worst):
                attained[k], members[k] = value, Witness(loop, loop.per_entry(worst.members), self.omega[k])
        self._bound = levels_at(certificate, self.nu)
        self.refuted = bool((attained > self._bound * (1 + ROUNDING)).any())
        highest = float(attained.max(initial=0))
        self._gaps = self._bound / np.where(attained > highest / math.exp(NOISE_FLOOR), attained, np.nan) - 1
        return highest or None, Witnesses(self.omega, attained, tuple(members))

    def details(self, certificate: Certificate | None) -> Rows:
        return loop_conditions(self.subject, self.subject.time)

    def proven(self, certificate: Certificate, attained: float | None) -> str:
        gaps, missing, count = self._gaps, np.count_nonzero(self._bound == math.inf), len(self.nu)
        met, wide = np.count_nonzero(gaps <= self.options.tol), gaps[(gaps > self.options.tol) & (gaps < math.inf)]
        text = f"A real member attains the bound to within tol at {met} of the {count} frequencies."
        if len(wide):
            most = rounded(100 * wide.max(), True, 2)
            text += f" At {len(wide)} the gap is up to {most}%, and a larger effort= may narrow it."
        return f"{self.note} {text}".strip() + f" Nothing is proven at {missing}." * bool(missing)

    def unproven(self, search: Search, stop: str, witness: WorstCase | None) -> str:
        return f"{self.note} {stop}".strip()


class GainCurve(CurveQuestion):
    quantity = GAIN_CURVE

    @staticmethod
    def check(loop: Loop, options: Options) -> None:
        """Refuse a loop of which it cannot be asked."""
        need_performance(loop, "gain_curve()")
        require_cells(loop, options, "The gain at a frequency", "gain() bounds its induced 2-norm.")

    def objective(self) -> Objective:
        return gain(self.members)

    def cell_at(self, k: int, level: float) -> Cell:
        return Cell(band_at(self.subject.time, float(self.nu[k])), (*self.parts, channel(self.subject, level)))

    def confirmed(self, worst: Worst) -> float | None:
        return confirmed_gain(self.subject, worst)


class Mu(CurveQuestion):
    quantity = MU_CURVE
    is_level, samples, starts = True, 4, 1

    @staticmethod
    def check(loop: Loop, options: Options) -> None:
        """Refuse a loop of which it cannot be asked."""
        if not loop.ports:
            raise ValueError("mu() needs a block, and there is none")
        require_cells(loop, options, "mu at a frequency", "margin() tells how far its blocks may grow.")

    @property
    def least(self) -> float:  # type: ignore[override]
        """A sampled plant's remainder is bounded only up to some growth."""
        return -math.log(min(MOST_GROWTH, *(block.furthest_growth for block in self.subject.blocks)))

    def objective(self) -> Objective:
        return mu(self.members)

    def cell_at(self, k: int, level: float) -> Cell:
        """A range is grown here, and not by its block, which takes longer than to find its scalings."""
        loop, (low, high) = self.subject, self.members.ends(np.array([1 / level]))
        lows, highs = iter(low[0].tolist()), iter(high[0].tolist())
        parts = (
            Segment(next(lows), next(highs), part.size)
            if isinstance(part, Segment)
            else parts_of(loop.time, [block.grown(1 / level)])[0]
            for block, part in zip(loop.blocks, self.parts, strict=True)
        )
        return Cell(band_at(loop.time, float(self.nu[k])), tuple(parts))

    def confirmed(self, worst: Worst) -> float | None:
        return worst.value * (1 - CONFIRMED) if has_pole(self.subject, worst) else None


def levels_at(certificate: Certificate | None, nu: Array) -> Array:
    """What a curve's proof states at some frequencies. It is infinite where it states nothing."""
    claim = None if certificate is None else certificate.claim
    levels = dict(zip(claim.nu.tolist(), claim.levels.tolist(), strict=True)) if isinstance(claim, CurveClaim) else {}
    return np.array([levels.get(at, math.inf) for at in nu.tolist()])
