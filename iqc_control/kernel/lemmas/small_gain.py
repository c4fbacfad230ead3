"""The IQC of a bound on the norm."""

from dataclasses import dataclass

from ..filters import Filter
from ..lmi import repeated
from ..sets.base import OperatorSet
from ..signals import Signals
from .base import Lemma


@dataclass(frozen=True, eq=False)
class SmallGain(Lemma):
    """|D bound v|² - |D w|² has a nonnegative sum on every horizon, for each scalar filter D.

    For a constant D this is the bound on the norm of a causal operator. A linear time-invariant member commutes with
    D, so it maps D v to D w. The weight X >= 0 on the signal and its filtered copies is a sum of such squares.
    A memoryless member obeys the bound at each time, and so at every rate.
    If the block is several copies of one linear operator, that also commutes with any D that mixes the copies.

    Source: Megretski and Rantzer (1997); the D scalings of Doyle, "Analysis of feedback systems with structured
    uncertainties" (1982).
    """

    tag = "small_gain/1"

    filter: Filter

    def state(self, s: Signals, operators: OperatorSet) -> None:
        bound = self.given(operators.facts.norm, "a bound on the norm")
        self.needs(operators.facts.lti or not len(self.filter), "linear time-invariant members for its filter")
        if s.time.weighted and bound and not operators.facts.memoryless:
            raise ValueError("a norm bound allows arbitrarily slow poles, so the loop has no common rate")
        v, w = self.filter.lifted(s, bound * s.v), self.filter.lifted(s, s.w)
        copies = operators.facts.copies if operators.facts.linear else 1
        self.needs(copies >= 1 and s.nv % copies == s.nw % copies == 0, "copies of one size")
        weight = s.program.positive(len(v) // s.nv * copies, name="X")
        s.claim(v, repeated(weight, s.nv // copies))
        s.claim(w, -repeated(weight, s.nw // copies))
