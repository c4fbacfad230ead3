"""Bounds in time from IQCs that are hard at a rate: the peak under a bounded input, and the step response.

Both weigh the signals by exp(decay t), or by rho^-k. Below, *the horizon* is the sum of the squared weight over the
past: 1 / (2 decay), or 1 / (1 - rho²) as the storage counts it.
"""

import math
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from ..arrays import Array
from ..check import Claim, Inequality
from ..exponentials import Exponentials
from ..extended import Extended, NoIQC, Scaling
from ..interconnection import AnyLoop, assume_declared_facts
from ..lemmas.delay import ConstantDelay, largest_excess
from ..lemmas.dg_scaling import DynamicScalings, StaticScalings
from ..lemmas.full_block import FullBlock
from ..lmi import Matrix, Program, block_diag, hstack, placed, solve, vstack
from ..sets.base import is_ours
from ..signals import Signal, Signals, Term
from ..timebase import Time
from .feedthrough import bounded_by_states, memoryless, pointwise, reaching_e, terminal_cost, with_memory
from .h2_peak import Flow, Peak, part

SETTLED = Fraction(2, 100)
"""The band about the final value that ends the settling time, as in `control.step_info`."""

LATEST_STEP = 2**50  # of a settling time, so that a float holds each step near it exactly

_NEVER_NEGATIVE = (StaticScalings, DynamicScalings, FullBlock)
"""The lemmas whose claims are not negative at any instant, and whose terminal costs are not positive."""


@dataclass(frozen=True, eq=False)
class _AtRate(Peak):
    """The hard IQCs and the inequality at one instant that both theorems use."""

    @property
    def timed(self) -> bool:
        return self.time.weighted and self.time.is_rate_in(self.loop.time)

    @property
    def applies(self) -> bool:
        return self.time.discrete or not with_memory(self.loop, reaching_e(self.loop), bounded_by_states)

    @property
    def horizon(self) -> Fraction:
        return 1 / (1 - Fraction(self.time.rho) ** 2 if self.time.discrete else 2 * Fraction(self.time.decay))

    def _output_gain(self, program: Program, flow: Flow, direct: Matrix | None) -> Matrix:
        """Require gain |e|² < storage + terminal cost + direct |d|², and return the gain. Without `direct`, d is 0."""
        loop, system, seen = self.loop, flow.system, reaching_e(self.loop)
        square, d = (system.size, system.size), self._disturbances(system)
        columns = np.r_[np.arange(system.n), system.n + np.flatnonzero(seen), d]
        if with_memory(loop, seen, bounded_by_states):  # in discrete time: the claims up to and with this step bound w
            ahead = system.motion.T @ flow.end @ system.motion - flow.claims
            held = placed(flow.P, square) + _times(program, ahead, 1 / Fraction(self.time.rho) ** 2)
            columns, seen = np.arange(system.size), np.ones(loop.nw, bool)
        else:
            held = placed(flow.P + flow.end, square)
        held = held - pointwise(program, loop, system, seen, bounded_by_states, lifted=True)
        if direct is None:
            columns = np.setdiff1d(columns, d)
        else:
            held = held + system.d.T @ system.d * direct
        e, gain = system.e[:, columns], program.positive(name="gain")
        program.require(part(held, columns) - e.T @ e * gain)
        return gain


@dataclass(frozen=True, eq=False)
class PeakToPeak(_AtRate):
    """Every member is well-posed and stable, and from rest |e(t)| <= `level` if |d(t)| <= `amplitude` at all times.

    Theorem. Let the weighted storage grow by at most weight |d|² less the claims, which are hard at the rate. Then the
    storage plus the terminal cost is at most weight amplitude² times the horizon. An inequality at one instant puts
    gain |e|² below that plus direct |d|².

    Source: Abedor, Nagpal and Poolla, "A linear matrix inequality approach to peak-to-peak gain minimization" (1996);
    Schwenkel, Köhler, Müller and Allgöwer, "Robust peak-to-peak gain analysis using integral quadratic constraints"
    (2023).
    """

    tag = "peak_to_peak/1"

    amplitude: float = 1.0

    @property
    def applies(self) -> bool:
        return super().applies and self.question == "peak amplitude" and 0 < self.amplitude < math.inf

    def closing(self, program: Program, flow: Flow) -> tuple[Matrix, Matrix]:
        direct = program.positive(name="direct")
        gain = self._output_gain(program, flow, direct)
        program.require(flow.weight)
        return _times(program, _times(program, flow.weight, self.horizon) + direct, Fraction(self.amplitude) ** 2), gain


@dataclass(frozen=True, eq=False)
class PeakNearReference(Claim):
    """The statement of `PeakToPeak` with the bound `value`, for one input and one output.

    Theorem. Let a linear system have the impulse response `reference`. Its output is at most the amplitude times that
    response's area, and a `PeakToPeak` keeps e within `level` of it. So only the difference pays for the one rate.

    Attributes
    ----------
    basis, scaling : of the `PeakToPeak`, whose arrays and multipliers the certificate shows.
    """

    tag = "peak_to_peak.reference/1"

    loop: AnyLoop
    question: str
    time: Time
    value: float
    reference: Exponentials
    level: float
    basis: Any
    scaling: Scaling
    amplitude: float

    @property
    def bound(self) -> float:
        return self.value

    @cached_property
    def difference(self) -> PeakToPeak:
        loop = beside(self.loop, self.reference, driven=True)
        return PeakToPeak(
            loop, self.question, self.time, self.basis, self.scaling, self.level, amplitude=self.amplitude
        )

    def state(self, program: Program) -> Inequality:
        assume_declared_facts(program, self.loop)
        inequality, area = self.difference.state(program), self.reference.area(self.time.discrete)
        if not (area < math.inf and Fraction(self.level) + Fraction(self.amplitude) * Fraction(area) <= self.value):
            raise ValueError("the reference and the difference do not give this value")
        return inequality


@dataclass(frozen=True, eq=False)
class Release(_AtRate):
    """A loop rests with d = 1 for all negative times, where e is some e0. At time 0, d falls to 0, and the last states
    of the plant are raised by e0 times `start`. From then on |e| <= `level` |e0|, when weighted by the rate.

    Theorem. Let each set be one that `settles`. The weighted signals have finite energy over the past too, so a hard
    IQC holds from there on: it is the limit of those that start ever earlier. The past adds the horizon times the
    claims' value at rest. Claims that are never negative need no past. So if the weighted storage plus the claims does
    not grow, then the storage plus the terminal cost stays below its start plus that amount. The state at rest is
    linear in d, w and the IQCs' unknown signals, and so is e0. There a delay passes its input on, and a gain or a map
    obeys its pointwise IQCs, under which the start is less than cost e0². That also shows that e0 is not 0.

    `StepClaim` is the claim that is saved. The raised states must not reach v.
    """

    start: Array = field(default_factory=lambda: np.zeros((0, 1)))

    @property
    def applies(self) -> bool:
        return super().applies and (self.loop.nd, self.loop.ne) == (1, 1) and all(map(settles, self.loop.blocks))

    def flow(self, program: Program) -> Flow:
        system = Extended(program, self.loop, self.statements(program), self.scaling, True)
        claims, free = system.supply(), np.delete(np.arange(system.size), self._disturbances(system))
        return Flow(system, system.motion[:, free], part(claims, free), claims, None, terminal_cost(system))

    def closing(self, program: Program, flow: Flow) -> tuple[Matrix, Matrix]:
        loop, system, n = self.loop, flow.system, flow.system.n
        gain, cost = self._output_gain(program, flow, None), program.positive(name="cost")
        free = np.repeat(np.array([b.facts.delay is None for b in loop.blocks], bool), [b.nw for b in loop.blocks])
        inputs = np.r_[np.flatnonzero(free), loop.nw : system.size - n]  # a delay's w less its centre times v is 0
        rest = system.motion[:, n + inputs]
        if n:
            rest = solve(np.eye(n) * float(self.time.discrete) - system.motion[:, :n], rest)
        past = vstack([rest, np.eye(system.size - n)[:, inputs]])
        final = system.e @ past
        raised = program.constant(placed(self.start, (n, 1), len(loop.plant.A) - len(self.start)))
        first = rest + system.scaled_states(raised * self.scaling.units(loop, True)[0][-1], program) @ final
        owed = system.form([s.form([] if _never_negative(s) else None) for s in system.statements])
        owed = _times(program, owed, self.horizon) + pointwise(program, loop, system, free, memoryless, lifted=False)
        owed = owed + system.form([self._at_rest(*pair) for pair in zip(system.statements, loop.blocks, strict=True)])
        program.require(final.T @ final * cost - first.T @ flow.P @ first - past.T @ owed @ past)
        return cost, gain

    def _at_rest(self, s: Signals, block: Any) -> Matrix:
        """A form that is not negative at rest, for a block with memory.

        A stable all-pass is at most 1 in the right half-plane. A constant delay's unknown signal is a share of its u.
        """
        if block.facts.all_pass is not None and not s.unknown_columns:
            return s.form([Term(s.v - s.w, s.program.positive(s.nv, name="all-pass"), s.v + s.w)])
        if not s.unknown_columns:
            return s.form([])
        if [type(lemma) for lemma in s.lemmas] != [ConstantDelay]:
            raise NoIQC(f"An IQC of {block.name or type(block).__name__} has signals whose values at rest are unknown.")
        share = Signal(s.program.constant(np.eye(s.width)[s.unknown_columns]))
        u = s.w - largest_excess(self.time, block.facts.longest(self.time.dt)) * share
        return s.form([Term(share, s.program.positive(s.nv, name="share"), u - share)])


@dataclass(frozen=True, eq=False)
class StepClaim(Claim):
    """Every member is well-posed and stable, and its response y to a step settles at some y∞ that is not 0. The
    "overshoot" 100 (y / y∞ - 1) is below `value` at all times, or the "settling time" is at most `value`.

    Theorem. y∞ - y is the response of the `Release`. With the generator of `reference` beside the plant, that claim
    keeps 1 - y / y∞ within `level` exp(-decay t), or `level` rho^k, of the reference. The two edges of this tube are
    sums of exponentials, whose heights are tested. Any reference is sound, and a typical member's response is best.

    With maps of bounded slopes this holds for a step of any size. Between two points such a map acts as one of the
    set's constant gains, and these are stable. So the equations of rest are injective and proper, and have a solution
    (invariance of domain). Seen from there, the loop is another member, which is released.

    Attributes
    ----------
    basis, scaling : of the `Release`, whose arrays and multipliers the certificate shows.
    """

    tag = "step/1"

    loop: AnyLoop
    question: str
    time: Time
    value: float
    reference: Exponentials
    level: float
    basis: Any
    scaling: Scaling

    @property
    def bound(self) -> float:
        return self.value

    @cached_property
    def difference(self) -> Release:
        loop, start = beside(self.loop, self.reference), self.reference.generator[1]
        return Release(loop, self.question, self.time, self.basis, self.scaling, self.level, start=start)

    def state(self, program: Program) -> Inequality:
        assume_declared_facts(program, self.loop)
        inequality = self.difference.state(program)
        if not (0 <= self.value < math.inf and self._tube_fits):
            raise ValueError("the tube about the reference does not give this value")
        return inequality

    @cached_property
    def _tube_fits(self) -> bool:
        time = self.time
        above, below = (edge(self.reference, self.level, time, side) for side in (1, -1))
        if self.question == "overshoot":
            return above.stays_below(Fraction(self.value) / 100, 0.0, time.discrete)
        start = self.value
        if time.discrete:  # the value is a whole number of steps times dt, as rounding gives it
            start = float(round(self.value / time.dt))
            if start * time.dt > self.value or start > LATEST_STEP:
                return False
        settled = (side.stays_below(SETTLED, start, time.discrete) for side in (above, below))
        return self.question == "settling time" and all(settled)


def edge(reference: Exponentials, level: float, time: Time, side: int) -> Exponentials:
    """The bound on `side` (y / y∞ - 1) that a tube about the reference gives."""
    width = [time.rho if time.discrete else -time.decay, 0, level, 0]
    return Exponentials(np.vstack([reference.terms * [1, 1, -side, -side], width]))


def beside(loop: AnyLoop, reference: Exponentials, driven: bool = False) -> AnyLoop:
    """The loop with the states of a reference's generator last, whose output e loses.

    If they are `driven`, the reference is their response to an impulse in d, from the next step on if there are steps.
    """
    G, (A, start, C) = loop.ordered, reference.generator
    if (loop.nd, loop.ne) != (1, 1):
        raise ValueError("a reference needs one input and one output")
    B = vstack([G.B, placed(start * driven, (len(A), loop.nw + 1), 0, loop.nw)])
    C = hstack([G.C, placed(-C, (loop.nv + 1, len(A)), loop.nv)])
    return loop.of_parts(replace(G, A=block_diag([G.A, A]), B=B, C=C), loop.blocks)


def settles(block: Any) -> bool:
    """Whether all members are constant gains, all-passes or constant delays about the gain 1, or the set is one of
    maps with bounded slopes that holds φ(v + v*) - φ(v*) with each φ."""
    facts = block.facts
    if facts.slopes is not None and not facts.lti:
        alike = facts.odd or facts.copies > 1 or (facts.coupling == "repeated" and block.nv > 1)
        return facts.sector == facts.slopes and facts.slopes[1] < math.inf and not alike and is_ours(type(block.author))
    if facts.delay is not None:
        return facts.lti and np.array_equal(block.centre, np.eye(block.nv))
    return facts.lti and (facts.gain or facts.all_pass is not None)


def _never_negative(s: Signals) -> bool:
    return all(type(lemma) in _NEVER_NEGATIVE for lemma in s.lemmas)


def _times(program: Program, M: Matrix, factor: Fraction) -> Matrix:
    return M * program.constant(np.array([[factor]], object))
