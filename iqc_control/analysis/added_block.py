"""Questions that are the margin of the loop with one more block: disk, gain and delay margins, robust performance."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields, replace
from typing import Any

import numpy as np

from ..blocks.base import Block
from ..blocks.delay import Delay
from ..blocks.norms import Dynamics, NormBounded
from ..blocks.parameter import Parameter
from ..conditions import loop_conditions
from ..interconnection.loop import Loop
from ..interconnection.signals import own_signals
from ..interconnection.units import PER_DECADE
from ..kernel.boxes import grown, with_blocks
from ..kernel.check import Certificate, certify
from ..kernel.sets.base import OperatorSet
from ..kernel.theorems.added_block import AddedBlockClaim, closed, value_at
from ..kernel.theorems.partition import about
from ..numerics.floats import NONZERO
from ..numerics.freqresp import frequency_grid
from ..numerics.limits import TooLarge
from ..quantities import DELAY_MARGIN, DISK_MARGIN, GAIN_DOWN, GAIN_UP, PERFORMANCE_MARGIN, ROBUST_PERFORMANCE
from ..result import Result, Rows, WorstCase
from ..search.derived import Derived
from ..search.driver import Search
from ..search.options import Options
from ..search.question import Attained, Question
from ..search.strategy import Span, Strategy, Tightness
from ..worstcase import unstable_member
from ..worstcase.witness import Witness
from .dead_times import with_dead_times
from .loop_question import need_performance
from .margin import Margin, Named

LEAST_FACTOR = 1e-4
"""Down to this gain, its margin is found to the relative tolerance. A loop with an integrator fails only at 0."""


class AddedBlock(Question[Loop]):
    """Asks for the margin of the closed loop of `AddedBlockClaim`, and restates the answer.

    Attributes
    ----------
    setting : as in that claim.
    growing : which of the loop's own ports grow. At a break point none does.
    added : what the added blocks are called.
    added_grows : whether they grow.
    """

    added: str
    added_grows, margin = True, Margin

    def __init__(self, loop: Loop, options: Options, setting: float = 1.0, growing: tuple[bool, ...] = ()):
        super().__init__(loop, options)
        self.setting, self.growing, quantity = setting, growing, self.quantity
        plant, sets = closed(loop, quantity.name, setting)
        names = (self.added.format(place) for place in own_signals(loop)[0])
        blocks = [_as_block(one, name, loop) for one, name in zip(sets, names, strict=False)]
        self.closed = type(loop)._from_fields(plant, [*loop.delta, *blocks], loop.sign, loop.labels, loop.state_names)
        self._growing = (*(growing or (False,) * len(loop.ports)), *[self.added_grows] * len(blocks))
        margin = with_dead_times(self.closed, self._margin)
        self.derived = Derived(margin, self._restate, lambda proof: quantity.strength(self._value(proof.claim.bound)))

    def worst_without_proof(self, work: float) -> float | None:
        level = self._margin(self.closed).worst_without_proof(work)
        return None if level is None else self._value(level)

    def strategies(self, search: Search) -> Iterator[Strategy]:
        yield self.derived

    def attained(self, certificate: Certificate | None, tight: Tightness | None) -> Attained:
        inner = self._inner
        self._failing = None if inner.certified else self._failing_member()
        if inner.attained is None or self._failing:
            return None, self._failing or inner.witness
        return self.attained_at(inner.attained, inner.witness)

    def attained_at(self, level: float, witness: Witness | None) -> Attained:
        """What a member attains that is unstable at this growth."""
        return self._value(level), witness

    def details(self, certificate: Certificate | None) -> Rows:
        proof = [(label, text) for label, text in self._inner.details if label not in ("feedback", "grown")]
        return *loop_conditions(self.subject, self.subject.time, self.growing), *proof

    def proven(self, certificate: Certificate, attained: float | None) -> str:
        return "" if attained is None else self._inner.reason

    def unproven(self, search: Search, stop: str, witness: WorstCase | None) -> str:
        if self._failing:
            return f"There is no margin, since this member is unstable or ill-posed as it is: {witness}."
        return self._inner.reason or stop

    @property
    def _inner(self) -> Result[Loop, Witness]:
        return self.derived.result or Result("margin", self.closed)

    def _failing_member(self) -> Witness | None:
        """One that is unstable before anything grows."""
        loop = with_blocks(self.closed, grown(self.closed.blocks, self._growing, 0.0))
        with suppress(TooLarge):
            if (worst := unstable_member(loop, loop.time)) is not None:
                return Witness.of(self.closed, worst, loop.time)
        return None

    def _margin(self, loop: Loop) -> Margin:
        margin = self.margin(loop, self.options)
        margin.growing = self._growing if loop is self.closed else margin.growing
        return margin

    def _value(self, level: float | None) -> float:
        return value_at(self.subject, self.quantity.name, self.setting, level or NONZERO)

    def _restate(self, proof: Certificate) -> Certificate | None:
        loop = self.subject
        claim = AddedBlockClaim(loop, self.quantity.name, loop.time, self.setting, about(proof.claim, loop))
        return certify(claim, proof.values, (proof.P, *proof.auxiliary), proof.choices)


class _Downwards(Margin):
    """The margin x of a gain in [1 - x, 1]. It ends at 1, and its tolerance is relative to 1 - x."""

    def look(self) -> None:
        super().look()
        if self.worst is not None and 0.5 < self.worst < 1 - LEAST_FACTOR and not self.is_part:
            self.options = replace(self.options, tol=self.options.tol * (1 - self.worst) / self.worst)

    def span_up_to(self, top: float) -> Span:
        return super().span_up_to(min(top, self.options.tol))


class DiskMargin(AddedBlock):
    quantity, added = DISK_MARGIN, "disk at {}"


class GainUp(AddedBlock):
    quantity, added = GAIN_UP, "gain at {}"


class GainDown(AddedBlock):
    quantity, added, margin = GAIN_DOWN, "gain at {}", _Downwards

    def attained_at(self, level: float, witness: Witness | None) -> Attained:
        negative = level > 1 + self.options.tol * LEAST_FACTOR
        return (None, None) if negative else super().attained_at(level, witness)

    def proven(self, certificate: Certificate, attained: float | None) -> str:
        if certificate.claim.bound == 0:
            return "Every member is stable at each lower gain, down to the open loop."
        return super().proven(certificate, attained)


class DelayMargin(AddedBlock):
    quantity, added = DELAY_MARGIN, "delay at {}"

    def attained_at(self, level: float, witness: Witness | None) -> Attained:
        if dt := self.subject.time.dt:
            return math.ceil(level * self.setting * (1 - self.options.tol)) * dt, witness
        return super().attained_at(level, witness)

    def proven(self, certificate: Certificate, attained: float | None) -> str:
        if self.subject.time.discrete:
            return "Beside nonlinear or time-varying blocks, the delays are whole steps."
        return super().proven(certificate, attained)

    def unproven(self, search: Search, stop: str, witness: WorstCase | None) -> str:
        if not (self._failing or self.subject.time.discrete) and _direct_gain(self.subject) >= 1:
            return "The loop gain does not fall below 1 at high frequencies, so the least delay makes it unstable."
        if self._inner.certified:
            return "Not even a delay of one step is proven stable."
        return super().unproven(search, stop, witness)


class RobustPerformance(AddedBlock):
    quantity, added = ROBUST_PERFORMANCE, "performance"

    def attained(self, certificate: Certificate | None, tight: Tightness | None) -> Attained:
        """The witness is a member of the user's loop, without the added block."""
        value, witness = super().attained(certificate, tight)
        return value, Witness(self.subject, witness.plain[:-1], witness.frequency) if isinstance(
            witness, Witness
        ) else None


class PerformanceMargin(RobustPerformance):
    quantity, added_grows = PERFORMANCE_MARGIN, False

    def unproven(self, search: Search, stop: str, witness: WorstCase | None) -> str:
        if self._failing:
            return f"Without any growth this member is unstable, or has a gain of {self.setting:g} or more: {witness}."
        return super().unproven(search, stop, witness)


QUESTIONS = {
    kind.quantity.name: kind
    for kind in (DiskMargin, GainUp, GainDown, DelayMargin, RobustPerformance, PerformanceMargin)
}
"""The question that a claim answers, by its name."""


def robust_performance(loop: Loop, options: Options) -> RobustPerformance:
    need_performance(loop, "robust_performance()")
    growing = (False,) * len(loop.ports)
    with suppress(ValueError):  # where no block grows, it is the gain
        growing = Margin(loop, options).growing
    return RobustPerformance(loop, options, 1.0, growing)


def performance_margin(loop: Loop, options: Options, gain: float, of: Named = None) -> PerformanceMargin:
    """The margin at a required gain."""
    need_performance(loop, "margin(gain=)")
    return PerformanceMargin(loop, options, gain, Margin(loop, options, of).growing)


def typical_delay(broken: Loop) -> float:
    """A delay of about the nominal's margin, for a loop whose d -> e is -T: 1 / max |ω T|, or else one step."""
    if broken.time.discrete:
        return 1.0
    speed = 1.0
    with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):  # the question reports an ill-posed loop
        nu = frequency_grid(broken.response.poles, PER_DECADE)[1:-1]
        speed = np.nan_to_num(nu * abs(broken.response(1j * nu)[:, -1, -1]), posinf=0).max()
    return 2.0 ** -math.frexp(speed)[1]


def _direct_gain(loop: Loop) -> float:
    """That of the nominal from d to e."""
    with suppress(np.linalg.LinAlgError):
        return abs(loop.shifted[0].D[-1, -1])
    return 0.0


def _as_block(added: OperatorSet, name: str, loop: Loop) -> Block:
    """The block of a set, under a name that ties it to no other."""
    kind: Any = next(kind for kind in (Parameter, Delay, NormBounded, Dynamics) if issubclass(kind, type(added)))
    while any(block.name == name for block in loop.delta):
        name += "'"
    return kind(**{field.name: getattr(added, field.name) for field in fields(added)} | {"name": name})
