"""What each block costs: how much better an answer gets when that block is known more closely."""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..interconnection.loop import Loop
from ..numerics.validation import number
from ..quantities import (
    DECAY_RATE,
    GAIN,
    GAIN_CURVE,
    H2,
    LOCAL_GAIN,
    MARGIN,
    MU_CURVE,
    OVERSHOOT,
    PEAK,
    PEAK_AMPLITUDE,
    QUANTITIES,
    RATE,
    REGION,
    SETTLING_TIME,
    Quantity,
)
from ..result import Result
from ..search.answer import answer
from ..search.options import Options
from ..search.question import Question
from .bounded_input import BoundedInput
from .curve_questions import GainCurve, Mu
from .dead_times import with_conditions, with_dead_times
from .gain import Gain
from .h2_peak import H2Norm, PeakGain
from .local_gain import LocalGain
from .loop_question import LoopQuestion
from .margin import Margin
from .rate import Rate
from .region import region_question
from .review import asked_again
from .step_info import Overshoot, SettlingTime

TIGHT = 0.05
"""Within this gap the worst member that was found stands for the whole set, nonlinear and varying members included."""
SEARCHES = 2.0
"""The nominal seconds that the thorough searches for members share."""
DIGITS = 9  # to which costs are ranked, so that rounding breaks no tie


Posing = Callable[[Any, Loop, Options], Question[Loop]]


def _with_dead_times(kind: Callable[[Loop, Options], LoopQuestion]) -> Posing:
    return lambda claim, loop, options: with_dead_times(loop, lambda asked: kind(asked, options))


def _margin(claim: Any, loop: Loop, options: Options) -> Question[Loop]:
    def ask(asked: Loop) -> Margin:
        question = Margin(asked, options)
        question.growing = claim.growing if asked is loop else question.growing  # an expanded loop has other ports
        return question

    return with_dead_times(loop, ask)


POSED: dict[Quantity, Posing] = {
    GAIN: _with_dead_times(Gain),
    H2: _with_dead_times(H2Norm),
    PEAK: _with_dead_times(PeakGain),
    RATE: _with_dead_times(Rate),
    DECAY_RATE: _with_dead_times(Rate),
    MARGIN: _margin,
    REGION: lambda claim, loop, options: region_question(loop, options, getattr(claim, "shape", None)),
    LOCAL_GAIN: lambda claim, loop, options: with_conditions(
        loop, lambda asked: LocalGain(asked, options, getattr(claim, "energy", math.inf))
    ),
    PEAK_AMPLITUDE: lambda claim, loop, options: BoundedInput(loop, options, claim.amplitude),
    OVERSHOOT: lambda claim, loop, options: Overshoot(loop, options),
    SETTLING_TIME: lambda claim, loop, options: SettlingTime(loop, options),
    GAIN_CURVE: lambda claim, loop, options: GainCurve(loop, options, claim.time.omega(claim.nu)),
    MU_CURVE: lambda claim, loop, options: Mu(loop, options, claim.time.omega(claim.nu)),
}
"""For each quantity, the question that a claim answers, asked of another loop. `asked_again` has the others."""

BY_MEMBERS = (OVERSHOOT, SETTLING_TIME)
"""The quantities whose question needs nothing from a claim, and whose worst members are ranked even without a proof."""


@dataclass(frozen=True)
class Answers:
    """An answer for the loop as it is, and with each block in turn shrunk, by the block's label."""

    whole: float
    shrunk: dict[str, float]
    proven: bool


class Shrinking:
    """A result's question, asked again with one block after another shrunk by `factor` about its nominal."""

    def __init__(self, result: Result[Loop, Any], factor: float):
        self.result, self.loop, self.quantity = result, result.loop, QUANTITIES[result.question]
        if not self.quantity.is_number:
            raise ValueError(f"a result for {result.question!r} has no bound that a block could cost; ask for margin()")
        if result.bound is None and (result.attained is None or self.quantity not in BY_MEMBERS):
            raise ValueError(f"No block has a cost, because nothing was proven. {result.reason}")
        self.factor = number(factor, "factor")
        if not 0 < self.factor < 1:
            raise ValueError(f"factor must be a number between 0 and 1, not {factor!r}")

    @cached_property
    def values(self) -> Answers:
        """Those of the worst members where they stand for the set, as a search finds them far sooner than a proof."""
        bound, attained, strength = self.result.bound, self.result.attained, self.quantity.strength
        if attained is None or not math.isfinite(strength(attained)):
            return self.proven
        tight = bound is None or strength(attained) - strength(bound) <= TIGHT
        if not (tight or all(block.facts.lti for block in self.loop.blocks)):
            return self.proven
        whole = self._attained(self.loop)
        found = {} if whole is None else {label: self._attained(loop) for label, loop in self._loops.items()}
        if whole is None or None in found.values():
            return self.proven
        # The searches are quick ones, so each is set against the same search on the whole set.
        gains = {label: max(strength(value or 0) - strength(whole), 0.0) for label, value in found.items()}
        shrunk = {label: self.quantity.value(strength(attained) + gain) for label, gain in gains.items()}
        return Answers(attained, shrunk, False)

    @cached_property
    def proven(self) -> Answers:
        """What holds for a set holds for its parts, so no bound is worse than one that is known."""

        def bound(loop: Loop, known: float) -> float:
            found = answer(self._posed(loop)).bound
            return known if found is None else max(known, found, key=self.quantity.strength)

        if self.result.bound is None:
            raise ValueError(f"No block has a proven cost, because nothing was proven. {self.result.reason}")
        whole = bound(self.loop, self.result.bound)
        return Answers(whole, {label: bound(loop, whole) for label, loop in self._loops.items()}, True)

    def ranked(self) -> dict[str, float]:
        """The share by which each block's shrinking improves the answer, the largest first."""
        values, quantity, costs = self.values, self.quantity, {}
        for label, value in values.shrunk.items():
            gain = 0.0 if value == values.whole else quantity.strength(value) - quantity.strength(values.whole)
            costs[label] = max(math.expm1(gain) if quantity.lower else -math.expm1(-gain), 0.0)
        return dict(sorted(costs.items(), key=lambda entry: -round(entry[1], DIGITS)))

    @cached_property
    def _loops(self) -> dict[str, Loop]:
        loop, found = self.loop, {}
        for label, k in shrinking(loop).items():
            entries = loop.ports[k].entries
            delta = [block.grown(self.factor) if i in entries else copy(block) for i, block in enumerate(loop.delta)]
            found[label] = loop._from_fields(loop.plant, delta, loop.sign, loop.labels, loop.state_names)
        return found

    def _posed(self, loop: Loop) -> Question[Loop]:
        claim = None if self.result.certificate is None else self.result.certificate.claim
        return (claim and asked_again(claim, loop, Options())) or POSED[self.quantity](claim, loop, Options())

    def _attained(self, loop: Loop) -> float | None:
        return self._posed(loop).worst_without_proof(SEARCHES / (1 + len(loop.ports)))


def shrinking(loop: Loop) -> dict[str, int]:
    """The ports that can shrink, each under a label of its own."""
    labels = [loop.label(k) for k in range(len(loop.ports))]
    return {
        label + f" #{port.entries[0] + 1}" * (labels.count(label) > 1): k
        for k, (label, port) in enumerate(zip(labels, loop.ports, strict=True))
        if not port.block.follows and port.block.grown(0.5) != port.block
    }
