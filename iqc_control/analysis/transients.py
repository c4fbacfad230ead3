"""peak(amplitude=) and step_info(): bounds in time, from IQCs that are hard at a rate."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any, Generic, TypeVar

import numpy as np

from ..interconnection.closure import completed
from ..interconnection.loop import Loop
from ..interconnection.parts import Restriction
from ..interconnection.units import scaling_of
from ..kernel.boxes import Cuts
from ..kernel.check import Certificate, certify, shown_multipliers
from ..kernel.exponentials import Exponentials
from ..kernel.extended import Scaling
from ..kernel.lmi import Replay
from ..kernel.theorems.feedthrough import bounded_by_states, reaching_e, with_memory
from ..kernel.theorems.h2_peak import NormClaim
from ..kernel.theorems.partition import Partition, tightest
from ..kernel.theorems.transients import PeakToPeak, Release, Step, beside, settles
from ..kernel.timebase import Time
from ..multipliers.basis import Basis
from ..numerics.limits import within
from ..numerics.transients import rates_of
from ..numerics.validation import positive
from ..numerics.wording import rounded
from ..quantities import OVERSHOOT, PEAK_AMPLITUDE, SETTLING_TIME
from ..result import Result, Rows
from ..search.basis_selection import richer_bases
from ..search.driver import Search
from ..search.options import Options
from ..search.question import Attained, Unanswerable
from ..search.rate_search import RateSearch
from ..search.reference import fitted, overshoot_within, settling_within
from ..search.strategy import Proposal, Strategy, Tightness
from ..worstcase import Hint, Worst, transients, worst_rate
from ..worstcase.transients import Driven, Transients, attained_step, step_measures, step_response, worst_peak
from .divisible import DivisibleQuestion
from .h2_peak import MOST_CHANNELS, MOST_STATES
from .loop_question import need_performance

FASTEST = 0.1
"""In discrete time a loop counts as no faster than this ρ, since the weights grow as its inverse powers."""
STEP_STATES = 30
"""The most for the proof of a step response, whose P is an unknown."""
CHEAP_STATES = 24
"""With the filters: one solve then takes a few tenths of a second."""
ACCURACY = 5e-3
"""The least `tol` of one solve. The bounds are seldom nearer than that to what is attained."""

Subject = TypeVar("Subject")


class Transient(DivisibleQuestion):
    """A bound that holds at any rate which all members exceed.

    Attributes
    ----------
    odds : where `RateSearch` starts.
    amplitude : of the witness' input, or `None` for a step.
    """

    near_enough = (0.05, 0.1)
    title: str
    odds = 0.0
    amplitude: float | None = None

    def __init__(self, loop: Loop, options: Options, call: str):
        need_performance(loop, call)
        within(f"states for {call}", len(loop.plant.A), MOST_STATES)
        within(f"entries of d or e for {call}", max(loop.nd, loop.ne), MOST_CHANNELS)
        super().__init__(loop, options)
        self.automatic = options.basis is None

    @abstractmethod
    def claim_at(self, time: Time, basis: Basis) -> NormClaim:
        """The claim whose least level is sought."""

    def restated(self, claim: NormClaim, proposal: Proposal) -> Proposal:
        """A proposal for such a claim, as one for the question."""
        return proposal

    def refuse(self) -> None:
        """Raise `Unanswerable` if the question has no answer, or this proof cannot give it."""
        loop = self.loop
        for k, block in enumerate(loop.blocks):
            if block.facts.norm and block.facts.delay is None and not block.facts.memoryless:
                raise Unanswerable(
                    f"{loop.label(k)} has only a bound on its norm, which allows members that ring for arbitrarily "
                    f"long, so the {self.title} has no finite bound in general. Describe it by parameters or a delay."
                )
        if not loop.time.discrete and (ports := with_memory(loop, reaching_e(loop), bounded_by_states)):
            raise Unanswerable(
                f"{loop.label(ports[0])} has memory and a direct feedthrough to e, which its IQCs do not bound at an "
                "instant. Put it before a part with dynamics, or a fast filter on e."
            )

    def strategies(self, search: Search) -> Iterator[Strategy]:
        if self.nominal() is False:
            return
        self.seek_worst(None, None)  # a gap remains anyway, so a quick search would save nothing
        self.refuse()
        if self.worst == math.inf or not self._slowest > 0:
            return
        options = replace(self.options, tol=max(self.options.tol, ACCURACY))
        basis, explores = self.options.basis or Basis(), not self.is_part
        strategy = RateSearch(self._claim_at_share, self.restated, options, basis, self.odds, explores)
        if self.options.basis is None:
            strategy.bases = islice(richer_bases(self.loop), 1, 2 if self.can_cut else 4)
        if self.can_cut:  # boxes gain more than a basis that makes each of them slow
            strategy.bases = filter(self._is_cheap, strategy.bases)
        yield strategy

    def _is_cheap(self, basis: Basis) -> bool:
        return self._claim_at_share(0.5, basis).states <= max(CHEAP_STATES, len(self.loop.plant.A) + CHEAP_STATES / 2)

    @cached_property
    def _slowest(self) -> float:
        """The decay rate of the slowest member that is found, per time unit."""
        time, worst = self.time, worst_rate(self.loop)
        poles = self.loop.response.poles if worst is None else np.array([worst.value * (1 if time.discrete else -1)])
        rate = float(-rates_of(poles, time.dt).real.max(initial=-math.inf))
        return min(rate, -math.log(FASTEST) / time.dt) if time.discrete else rate if rate < math.inf else 1.0

    @cached_property
    def _scaling(self) -> Scaling:
        return scaling_of(self.loop, True)

    def _claim_at_share(self, share: float, basis: Basis) -> NormClaim:
        rate, dt = share * self._slowest, self.time.dt
        time = Time(dt, rho=math.exp(-rate * dt)) if dt else Time(dt, decay=rate)
        if self.automatic:  # its poles keep their distance from the rate
            basis = replace(basis, poles=tuple(time.unwarp(self.time.warp(np.array(basis.poles, complex)))))
        return self.claim_at(time, basis.at(time))

    @property
    def can_cut(self) -> bool:
        return super().can_cut and self.worst is not None and self.worst < math.inf

    @property
    def most_boxes(self) -> float:
        return 64 if len(self.loop.plant.A) <= STEP_STATES else 4

    def inherited_basis(self, search: Search) -> Basis | None:
        if search.obstacle or not isinstance(whole := search.last, RateSearch):
            return None
        self.odds = whole.odds
        return whole.basis

    def restrict(self, restrict: Restriction) -> None:
        super().restrict(restrict)
        for name in ("_slowest", "_scaling", "_reference"):
            vars(self).pop(name, None)

    def attained(self, certificate: Certificate | None, tight: Tightness | None) -> Attained:
        value, witness = super().attained(certificate, tight)
        if value is None or self.found is None:
            return value, witness
        members = completed(self.loop, self.found.members)
        return value, Driven(self.loop, self.loop.per_entry(members), amplitude=self.amplitude)

    def details(self, certificate: Certificate | None) -> Rows:
        rows = super().details(certificate)
        if certificate is None:
            return rows
        time = certificate.claim.time
        rate = f"rho {time.rho:.6g}" if time.discrete else f"the decay rate {time.decay:.4g}"
        return *rows, ("multipliers", f"{tightest(certificate.claim).basis}, hard at {rate}")


class BoundedInput(Transient):
    quantity, title = PEAK_AMPLITUDE, "peak"
    amplitude: float

    def __init__(self, loop: Loop, options: Options, amplitude: float):
        super().__init__(loop, options, "peak()")
        self.amplitude = positive(amplitude, "amplitude")

    def worst_member(self, loop: Loop, hints: list[Hint], thorough: bool, bound: float | None) -> Worst | None:
        return worst_peak(loop, self.amplitude, thorough)

    def confirmed(self, worst: Worst) -> float | None:
        return worst.value if worst.value < math.inf else None

    def claim_at(self, time: Time, basis: Basis) -> NormClaim:
        return PeakToPeak(self.loop, self.quantity.name, time, basis, self._scaling, amplitude=self.amplitude)

    def partition(self, cuts: Cuts, claims: list[Any], tightest: int) -> Partition:
        return replace(self.joined(cuts, claims, tightest), amplitude=self.amplitude)


class StepQuestion(Transient):
    """Attributes
    ----------
    columns : the measures that the search for members climbs, the last of which is the question's own.
    members : those that have been simulated, which the two questions share.
    """

    columns: tuple[int, ...]

    def __init__(self, loop: Loop, options: Options, shared: "StepQuestion | None" = None):
        super().__init__(loop, replace(options, engine="direct"), "step_info()")
        if (loop.nd, loop.ne) != (1, 1):
            raise ValueError(
                f"step_info() needs one input and one output, but this loop has {loop.nd} and {loop.ne}; "
                "pick them with inputs= and outputs="
            )
        self.members: Transients | None = None if shared is None else shared.members
        if shared is None and loop.has_members and all(block.facts.lti for block in loop.blocks):
            self.members = Transients(loop, step_measures, transients.COLUMNS)

    @abstractmethod
    def within(self, level: float, time: Time) -> float:
        """What a tube of this width about the reference gives."""

    def worst_member(self, loop: Loop, hints: list[Hint], thorough: bool, bound: float | None) -> Worst | None:
        if self.members is None:
            return None
        members = self.members if loop is self.members.loop else Transients(loop, step_measures, self.members.count)
        worst = members.worst(self.columns, thorough)
        value = math.inf if worst.value == math.inf else attained_step(loop, worst.members, self.columns[-1])
        return None if value is None or self.members.vanishing() else worst._replace(value=value)

    def confirmed(self, worst: Worst) -> float | None:
        return worst.value if worst.value < math.inf else None

    def refuse(self) -> None:
        loop = self.loop
        for k, block in enumerate(loop.blocks):
            if not block.facts.lti:
                cause = (
                    "may vary in time, so the response need not settle at one final value"
                    if not block.facts.time_invariant
                    else "is nonlinear, so the response and its final value depend on the size of the step"
                )
                raise Unanswerable(
                    f"{loop.label(k)} {cause}, and the loop has no one {self.title}. peak(amplitude=) bounds the "
                    "response to any step, and simulate() shows it."
                )
        if self.members is not None and (how := self.members.vanishing()):
            raise Unanswerable(
                f"The final value {how}, so the {self.title}, which is relative to it, has no meaning. Choose an "
                "output that follows the step with outputs=, or bound this one with peak(amplitude=)."
            )
        super().refuse()
        for k, block in enumerate(loop.blocks):
            if not settles(block):
                raise Unanswerable(f"{loop.label(k)} is neither a gain nor a delay, so its value at rest is unknown.")
        if len(loop.plant.A) > STEP_STATES:
            raise Unanswerable(f"The proof takes up to {STEP_STATES} states, and this loop has {len(loop.plant.A)}.")

    @cached_property
    def _reference(self) -> tuple[Exponentials, float]:
        """That of the member in the middle of the set, and its final value."""
        loop, dt = self.loop, self.time.dt
        members = [block.member(np.full(block.freedom, 0.5), dt) for block in loop.blocks]
        if not loop.has_members or (response := step_response(loop, members)) is None or response.vanishes:
            return Exponentials(np.zeros((0, 4))), 1.0
        return fitted(response, transients.poles(loop, members), dt), float(response.final[0, 0])

    def claim_at(self, time: Time, basis: Basis) -> NormClaim:
        (reference, final), scaling = self._reference, self._scaling
        start = reference.generator[1]
        own = np.full(len(start), np.frexp(final * scaling.channels[self.loop.nw])[1])
        scaling = replace(scaling, exponents=np.r_[scaling.exponents, own])
        return Release(beside(self.loop, reference), self.quantity.name, time, basis, scaling, start=start)

    def restated(self, claim: NormClaim, proposal: Proposal) -> Proposal:
        def restate(proof: Certificate) -> Certificate | None:
            own: Any = proof.claim
            value, reference = self.within(own.level, own.time), self._reference[0]
            step = Step(self.loop, own.question, own.time, value, reference, own.level, own.basis, own.scaling)
            return certify(step, proof.values, (proof.P, *proof.auxiliary), proof.choices)

        def weaker(step: float) -> Proposal | None:
            return None if (other := proposal.weaker(step)) is None else self.restated(claim, other)

        value = self.within(math.exp(-proposal.strength), claim.time)
        return Proposal(self.quantity.strength(value), proposal.then(restate).certify, weaker)


class Overshoot(StepQuestion):
    quantity, title, columns, odds = OVERSHOOT, "overshoot", (transients.OVERSHOOT,), 0.5

    def within(self, level: float, time: Time) -> float:
        return overshoot_within(self._reference[0], level, time)

    def proven(self, certificate: Certificate, attained: float | None) -> str:
        bound = certificate.claim.bound
        if attained is None or bound is None or bound - attained <= 100 * self.options.tol:
            return ""
        gap = rounded(bound - attained, True, 2)
        advice = " A larger effort= may narrow that." * self.can_cut
        return f"The true value lies between the bound and what is attained, {gap} percentage points apart.{advice}"


class SettlingTime(StepQuestion):
    quantity, title, columns, odds = SETTLING_TIME, "settling time", (transients.SMOOTHED, transients.SETTLING), 1.5

    def within(self, level: float, time: Time) -> float:
        return settling_within(self._reference[0], level, time)


@shown_multipliers.register
def _of_step(claim: Step, program: Replay) -> tuple[Any, ...]:
    return claim.loop.per_entry(shown_multipliers(claim.proof, program))


@dataclass(frozen=True, repr=False)
class StepInfo(Generic[Subject]):
    """The worst step response over a set: what `Feedback.step_info` returns.

    Parameters
    ----------
    overshoot : Result
        In percent of each member's own final value.
    settling_time : Result
        From when each member stays within 2% of its final value.

    Examples
    --------
    >>> import iqc_control as iqc
    >>> info = iqc.interconnect(iqc.tf([1], [1, iqc.Parameter(2, 4, name="a")])).step_info()
    >>> round(info.overshoot.attained), round(info.settling_time.attained, 2)
    (0, 1.96)
    """

    overshoot: Result[Subject, Driven]
    settling_time: Result[Subject, Driven]

    def __repr__(self) -> str:
        return f"{self.overshoot}\n\n{self.settling_time}"

    def _repr_html_(self) -> str:
        return self.overshoot._repr_html_() + self.settling_time._repr_html_()
