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
from ..kernel.theorems.added_block import PERFORMANCE, AddedBlockClaim, closed, value_at
from ..kernel.theorems.partition import about
from ..numerics.floats import NONZERO
from ..numerics.freqresp import frequency_grid
from ..numerics.limits import TooLarge
from ..quantities import DELAY_MARGIN, DISK_MARGIN, GAIN_DOWN, GAIN_UP, PERFORMANCE_MARGIN, Quantity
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

NAMES = {DISK_MARGIN: "disk", GAIN_UP: "gain", GAIN_DOWN: "gain", DELAY_MARGIN: "delay"}


class AddedBlock(Question[Loop]):
    """Asks for the margin of the closed loop of `AddedBlockClaim`, and restates the answer.

    Attributes
    ----------
    growing : which of the loop's own ports grow. At a break point none does.
    """

    def __init__(
        self, loop: Loop, options: Options, quantity: Quantity, setting: float = 1.0, growing: tuple[bool, ...] = ()
    ):
        super().__init__(loop, options)
        self.quantity, self.setting, self.growing = quantity, setting, growing or (False,) * len(loop.ports)
        plant, added = closed(loop, quantity.name, setting)
        places = own_signals(loop)[0]
        names = [f"{NAMES[quantity]} at {place}" for place in places] if quantity in NAMES else ["performance"]
        blocks = [_as_block(one, name, loop) for one, name in zip(added, names, strict=True)]
        self.closed = type(loop)._from_fields(plant, [*loop.delta, *blocks], loop.sign, loop.labels, loop.state_names)
        self._growing = (*self.growing, *[quantity != PERFORMANCE_MARGIN] * len(blocks))
        margin = with_dead_times(self.closed, self._margin)
        self.derived = Derived(margin, self._restate, lambda proof: quantity.strength(self._value(proof.claim.bound)))

    def worst_without_proof(self, work: float) -> float | None:
        level = self._margin(self.closed).worst_without_proof(work)
        return None if level is None else self._value(level)

    def strategies(self, search: Search) -> Iterator[Strategy]:
        yield self.derived

    def attained(self, certificate: Certificate | None, tight: Tightness | None) -> Attained:
        inner, dt = self._inner, self.subject.time.dt
        self._failing = None if inner.certified else self._failing_member()
        witness = self._failing or inner.witness
        if witness is not None and self.quantity.name in PERFORMANCE:
            witness = Witness(self.subject, witness.plain[:-1], witness.frequency)
        if inner.attained is None or self._failing:
            return None, witness
        if self.quantity == GAIN_DOWN and inner.attained > 1 + self.options.tol * LEAST_FACTOR:
            return None, None  # a negative gain
        if self.quantity == DELAY_MARGIN and dt:
            return math.ceil(inner.attained * self.setting * (1 - self.options.tol)) * dt, witness
        return self._value(inner.attained), witness

    def details(self, certificate: Certificate | None) -> Rows:
        growing = self.growing if self.quantity.name in PERFORMANCE else ()
        proof = [(label, text) for label, text in self._inner.details if label not in ("feedback", "grown")]
        return *loop_conditions(self.subject, self.subject.time, growing), *proof

    def proven(self, certificate: Certificate, attained: float | None) -> str:
        if certificate.claim.bound == 0:
            return "Every member is stable at each lower gain, down to the open loop."
        if self.quantity == DELAY_MARGIN and self.subject.time.discrete:
            return "Beside nonlinear or time-varying blocks, the delays are whole steps."
        return "" if attained is None else self._inner.reason

    def unproven(self, search: Search, stop: str, witness: WorstCase | None) -> str:
        if self._failing and self.quantity == PERFORMANCE_MARGIN:
            return f"Without any growth this member is unstable, or has a gain of {self.setting:g} or more: {witness}."
        if self._failing:
            return f"There is no margin, since this member is unstable or ill-posed as it is: {witness}."
        if self.quantity == DELAY_MARGIN and not self.subject.time.discrete and _direct_gain(self.subject) >= 1:
            return "The loop gain does not fall below 1 at high frequencies, so the least delay makes it unstable."
        return "Not even a delay of one step is proven stable." if self._inner.certified else self._inner.reason or stop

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
        margin = (_Downwards if self.quantity == GAIN_DOWN else Margin)(loop, self.options)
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


def performance(loop: Loop, options: Options, quantity: Quantity, gain: float = 1.0, of: Named = None) -> AddedBlock:
    """Robust performance, or the margin at a required gain."""
    need_performance(loop, "margin(gain=)" if quantity == PERFORMANCE_MARGIN else "robust_performance()")
    try:
        growing = Margin(loop, options, of).growing
    except ValueError:  # no block grows, so robust performance is the gain
        if quantity == PERFORMANCE_MARGIN:
            raise
        growing = ()
    return AddedBlock(loop, options, quantity, gain, growing)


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
