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
from ..interconnection.dead_times import as_searched, expanded_loop
from ..interconnection.loop import Loop
from ..interconnection.parts import Restriction
from ..interconnection.units import scaling_of
from ..kernel.boxes import Cuts
from ..kernel.check import Certificate, Claim, certify, shown_multipliers
from ..kernel.exponentials import Exponentials
from ..kernel.lmi import Replay
from ..kernel.theorems.dead_times import DeadTimeClaim, dead_time
from ..kernel.theorems.feedthrough import bounded_by_states, reaching_e, with_memory
from ..kernel.theorems.h2_peak import NormClaim
from ..kernel.theorems.partition import Partition, about, tightest
from ..kernel.theorems.transients import PeakNearReference, PeakToPeak, Release, StepClaim, beside, settles
from ..kernel.timebase import Time
from ..multipliers.basis import Basis
from ..numerics.limits import within
from ..numerics.statespace import Array
from ..numerics.transients import StepResponse, rates_of
from ..numerics.validation import positive
from ..numerics.wording import rounded
from ..quantities import OVERSHOOT, PEAK_AMPLITUDE, SETTLING_TIME
from ..result import Result, Rows
from ..search.basis_selection import richer_bases
from ..search.driver import Search
from ..search.norm_search import affordable
from ..search.options import Options
from ..search.question import Attained, Unanswerable
from ..search.rate_search import RateSearch
from ..search.reduction import ROUNDED_UP
from ..search.reference import fitted, impulse_response, overshoot_within, settling_within
from ..search.strategy import Proposal, Strategy, Tightness
from ..worstcase import Hint, Worst, transients, worst_rate
from ..worstcase.transients import Transients, WitnessWithInput, attained_step, step_measures, step_response, worst_peak
from .dead_times import first_orders
from .divisible import MOST_BOXES, DivisibleQuestion
from .h2_peak import MOST_CHANNELS, MOST_STATES
from .loop_question import need_performance

FASTEST = 0.1
"""In discrete time a loop counts as no faster than this ρ, since the weights grow as its inverse powers."""
STEP_STATES = 30
"""The most for the proof of a step response, whose P is an unknown."""
CHEAP_STATES, NEEDED_STATES, DEAR_STATES = 20, 28, 40
"""The most, with the filters, of a basis for boxes: usually, if nothing is proven without it, and beside a delay.

One solve then takes about 0.1, 0.5 and 2 seconds.
"""
LAST_RESORT = -1.0
"""The odds of a rate at which most multipliers that prove stability still hold."""
ACCURACY = 5e-3
"""The least `tol` of one solve. The bounds are seldom nearer than that to what is attained."""
PER_DELAY = 5  # about the states of the IQCs of each further delayed signal
BOXES_IF_LARGE = 4  # of a plant with more than STEP_STATES
BASES = 4  # the most that are tried, the constant one included, where no boxes can be cut
SPARE_STATES = CHEAP_STATES / 4  # that a basis may add to a plant of any size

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
    odds, most_states = 0.0, MOST_STATES
    amplitude: float | None = None

    def __init__(self, loop: Loop, options: Options, call: str):
        need_performance(loop, call)
        within(f"states for {call}", len(loop.plant.A), MOST_STATES)
        within(f"entries of d or e for {call}", max(loop.nd, loop.ne), MOST_CHANNELS)
        super().__init__(loop, options)
        self.automatic = options.basis is None

    @abstractmethod
    def claim_at(self, loop: Loop, time: Time, basis: Basis) -> NormClaim:
        """The claim whose least level is sought, about the loop with any dead times in its plant."""

    def value_at(self, level: float, time: Time) -> float:
        """The bound that follows from such a level."""
        return level

    def conclusion(self, claim: NormClaim) -> Claim:
        """The claim that states that bound."""
        return claim

    def _restated(self, claim: NormClaim, proposal: Proposal) -> Proposal:
        def restate(proof: Certificate) -> Certificate | None:
            assert isinstance(proof.claim, NormClaim)
            final = self.conclusion(proof.claim)
            if self._orders is not None:
                final = DeadTimeClaim(self.loop, claim.question, claim.time, self._orders, about(final, self.loop))
            storages = (proof.P, *proof.auxiliary)
            return proof if final is proof.claim else certify(final, proof.values, storages, proof.choices)

        def weaker(step: float) -> Proposal | None:
            return None if (other := proposal.weaker(step)) is None else self._restated(claim, other)

        value = self.value_at(math.exp(-proposal.strength), claim.time)
        return Proposal(self.quantity.strength(value), proposal.then(restate).certify, weaker)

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
        if not any(map(dead_time, self.loop.blocks)) and self.nominal() is False:
            return
        self.seek_worst(None, None)  # a gap remains anyway, so a quick search would save nothing
        self.refuse()
        if self.worst == math.inf or not self._slowest > 0:
            return
        yield from self.searches(search)

    def searches(self, search: Search) -> Iterator[Strategy]:
        options = replace(self.options, tol=max(self.options.tol, ACCURACY))
        basis, explores = self.options.basis or Basis(), not self.is_part
        strategy = RateSearch(self._claim_at_share, self._restated, options, basis, self.odds, explores)
        if self.options.basis is None:
            strategy.bases = islice(richer_bases(self.loop), 1, 2 if self.can_cut else BASES)
        if self.can_cut:  # boxes gain more than a basis that makes each of them slow
            strategy.bases = (b for b in strategy.bases if self._is_cheap(b, search.proposed == -math.inf))
        yield strategy

    def _is_cheap(self, basis: Basis, needed: bool) -> bool:
        claim = self._claim_at_share(0.5, basis)
        delayed = any(block.facts.delay is not None for block in self.loop.blocks)  # no box narrows a delay
        most = DEAR_STATES if delayed else NEEDED_STATES if needed else CHEAP_STATES
        return claim.states <= max(most, len(claim.loop.plant.A) + SPARE_STATES)

    @cached_property
    def _slowest(self) -> float:
        """The decay rate of the slowest member that is found, per time unit."""
        time, worst = self.time, worst_rate(self.loop)
        poles = self.loop.response.poles if worst is None else np.array([worst.value * (1 if time.discrete else -1)])
        rate = float(-rates_of(poles, time.dt).real.max(initial=-math.inf))
        return min(rate, -math.log(FASTEST) / time.dt) if time.discrete else rate if rate < math.inf else 1.0

    @cached_property
    def _orders(self) -> tuple[int, ...] | None:
        """Those of the dead times' ladders, or `None` if there are none, or too many states. Delays then start at 0."""
        loop = self.loop
        if not (dead := [block for block in loop.blocks if dead_time(block)]):
            return None
        orders, channels = first_orders(loop, self.time), sum(block.nv for block in loop.blocks if block.is_delay)
        added = sum(n * block.nv for n, block in zip(orders or map(dead_time, dead), dead, strict=True))
        return orders if len(loop.plant.A) + added + PER_DELAY * (channels - 1) <= self.most_states else None

    def _typical(self) -> tuple[StepResponse, Array] | None:
        """The step response and the poles of the member in the middle of the set."""
        members = [block.member(np.full(block.freedom, 0.5), self.time.dt) for block in self.loop.blocks]
        response = step_response(self.loop, members) if self.loop.has_members else None
        return None if response is None else (response, transients.poles(self.loop, members))

    def _expanded(self, time: Time) -> Loop:
        return self.loop if self._orders is None else expanded_loop(self.loop, self._orders, time.decay)[0]

    def _claim_at_share(self, share: float, basis: Basis) -> NormClaim:
        rate, dt = share * self._slowest, self.time.dt
        time = Time(dt, rho=math.exp(-rate * dt)) if dt else Time(dt, decay=rate)
        if self.automatic:  # its poles keep their distance from the rate
            basis = replace(basis, poles=tuple(time.unwarp(self.time.warp(np.array(basis.poles, complex)))))
        return self.claim_at(self._expanded(time), time, basis.at(time))

    @property
    def can_cut(self) -> bool:
        return super().can_cut and self.worst is not None and self.worst < math.inf

    @property
    def most_boxes(self) -> float:
        return MOST_BOXES if len(self.loop.plant.A) <= STEP_STATES else BOXES_IF_LARGE

    def inherited_basis(self, search: Search) -> Basis | None:
        if search.obstacle or not isinstance(whole := search.last, RateSearch):
            return None
        self.odds = whole.odds
        return whole.basis

    def refinements(self, search: Search) -> Iterator[Strategy]:
        """If boxes prove nothing, the basis that was too dear for them is tried on the whole range."""
        last = search.last
        yield from super().refinements(search)
        if search.certificate is None and self.can_cut and self.automatic and isinstance(last, RateSearch):
            dear = [basis for basis in islice(richer_bases(self.loop), 1, 2) if not self._is_cheap(basis, True)]
            if dear and affordable(self._claim_at_share(0.5, dear[0])):
                yield replace(last, basis=dear[0], odds=LAST_RESORT, explores=False, bases=iter(()))

    def restrict(self, restrict: Restriction) -> None:
        super().restrict(restrict)
        for name in ("_slowest", "_orders", "_reference"):
            vars(self).pop(name, None)

    def attained(self, certificate: Certificate | None, tight: Tightness | None) -> Attained:
        value, witness = super().attained(certificate, tight)
        if value is None or self.found is None:
            return value, witness
        members = completed(self.loop, self.found.members)
        return value, WitnessWithInput(self.loop, self.loop.per_entry(members), amplitude=self.amplitude)

    def details(self, certificate: Certificate | None) -> Rows:
        rows = super().details(certificate)
        if certificate is None:
            return rows
        time, claim = certificate.claim.time, as_searched(tightest(certificate.claim))
        rate = f"rho {time.rho:.6g}" if time.discrete else f"the decay rate {time.decay:.4g}"
        return *rows, ("multipliers", f"{claim.basis}, hard at {rate}")


class BoundedInput(Transient):
    """With one input and one output, e is also compared with the output of a reference, which boxes then keep to."""

    quantity, title = PEAK_AMPLITUDE, "peak"
    amplitude: float
    compares = False

    def __init__(self, loop: Loop, options: Options, amplitude: float):
        super().__init__(loop, options, "peak()")
        self.amplitude = positive(amplitude, "amplitude")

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


class StepQuestion(Transient):
    """Attributes
    ----------
    columns : the measures that the search for members climbs, the last of which is the question's own.
    members : those that have been simulated, which the two questions share.
    """

    columns: tuple[int, ...]
    most_states = STEP_STATES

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
        if (typical := self._typical()) is None or typical[0].vanishes:
            return Exponentials(np.zeros((0, 4))), 1.0
        final = typical[0].final.item()
        return fitted(typical[0], final, typical[1], self.time.dt), final

    def claim_at(self, loop: Loop, time: Time, basis: Basis) -> NormClaim:
        (reference, final), scaling = self._reference, scaling_of(loop, True)
        start = reference.generator[1]
        own = np.full(len(start), np.frexp(final * scaling.channels[loop.nw])[1])
        scaling = replace(scaling, exponents=np.r_[scaling.exponents, own])
        return Release(beside(loop, reference), self.quantity.name, time, basis, scaling, start=start)

    def conclusion(self, claim: NormClaim) -> Claim:
        value, reference = self.value_at(claim.level, claim.time), self._reference[0]
        return StepClaim(
            self.loop, claim.question, claim.time, value, reference, claim.level, claim.basis, claim.scaling
        )


class Overshoot(StepQuestion):
    quantity, title, columns, odds = OVERSHOOT, "overshoot", (transients.OVERSHOOT,), 0.5

    def value_at(self, level: float, time: Time) -> float:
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

    def value_at(self, level: float, time: Time) -> float:
        return settling_within(self._reference[0], level, time)


@shown_multipliers.register
def _of_difference(claim: StepClaim | PeakNearReference, program: Replay) -> tuple[Any, ...]:
    return claim.loop.per_entry(shown_multipliers(claim.difference, program))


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

    overshoot: Result[Subject, WitnessWithInput]
    settling_time: Result[Subject, WitnessWithInput]

    def __repr__(self) -> str:
        return f"{self.overshoot}\n\n{self.settling_time}"

    def _repr_html_(self) -> str:
        return self.overshoot._repr_html_() + self.settling_time._repr_html_()
