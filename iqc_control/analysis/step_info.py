"""step_info(): the worst overshoot and settling time."""

import math
from abc import abstractmethod
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np

from ..interconnection.loop import Loop
from ..interconnection.units import PER_DECADE, scaling_of
from ..kernel.check import Certificate, Claim, shown_multipliers
from ..kernel.exponentials import Exponentials
from ..kernel.lmi import Replay
from ..kernel.responses import Tube
from ..kernel.sets.facts import Facts
from ..kernel.theorems.h2_peak import NormClaim
from ..kernel.theorems.transients import PeakNearReference, Release, StepClaim, beside, settles
from ..kernel.timebase import Time
from ..multipliers.basis import Basis
from ..numerics.freqresp import frequency_grid
from ..numerics.statespace import Array
from ..numerics.transients import SETTLED, VANISHING
from ..numerics.wording import rounded
from ..quantities import OVERSHOOT, SETTLING_TIME
from ..result import Result
from ..search.expanded_box import ExpandedBox
from ..search.options import Options
from ..search.question import Unanswerable
from ..search.reference import fitted, overshoot_within, settling_within
from ..worstcase import Hint, Worst, transients
from ..worstcase.transients import Transients, WitnessWithInput, attained_step, step_measures
from .hard_at_rate import STEP_STATES
from .transients import EXPANDED_STATES, Transient, ringing

Subject = TypeVar("Subject")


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
        self.whole = ExpandedBox(loop, (), impulse=False) if shared is None else shared.whole
        self.members: Transients | None = None if shared is None else shared.members
        if shared is None and loop.has_members and all(block.facts.lti or settles(block) for block in loop.blocks):
            with suppress(np.linalg.LinAlgError):  # the question reports an ill-posed loop
                self.members = Transients(loop, step_measures, transients.COLUMNS)

    def worst_member(self, loop: Loop, hints: list[Hint], thorough: bool, bound: float | None) -> Worst | None:
        if self.members is None:
            return None
        members = self.members if loop is self.members.loop else Transients(loop, step_measures, self.members.count)
        return self._finely(loop, members.worst(self.columns, thorough))

    def _finely(self, loop: Loop, worst: Worst) -> Worst | None:
        value = math.inf if worst.value == math.inf else attained_step(loop, worst.members, self.columns[-1])
        return None if value is None or (self.members and self.members.vanishing()) else worst._replace(value=value)

    @abstractmethod
    def limiting(self, tube: Tube) -> Array:
        """The polynomial of a tube that sets the bound."""

    def look_at_tube(self, box: ExpandedBox) -> None:
        if self.members is None or self.found is None:
            return
        shares = box.worst_point(None if box.enclosure is None else self.limiting(box.enclosure.tube))
        if (worst := self.members.if_worse(self.columns[-1], shares)) is not None:
            self._keep_worst([self.found, self._finely(self.loop, worst)])

    def confirmed(self, worst: Worst) -> float | None:
        return worst.value if worst.value < math.inf else None

    def refuse(self) -> None:
        loop = self.loop
        for k, block in enumerate(loop.blocks):
            if not (block.facts.lti or settles(block)):
                raise Unanswerable(
                    f"{loop.label(k)} {_why_no_final_value(block.facts)}. peak(amplitude=) bounds the response to any "
                    "step, and simulate() shows it."
                )
        if self.members is not None and (how := self.members.vanishing()):
            raise Unanswerable(
                f"The final value {how}, so the {self.title}, which is relative to it, has no meaning. Choose an "
                "output that follows the step with outputs=, or bound this one with peak(amplitude=)."
            )
        for k in ringing(loop) if self.worst != math.inf else ():
            if where := _never_fades(loop, k):
                raise Unanswerable(
                    f"{loop.label(k)} has only a bound on its norm, and acts on e at {where} frequency too. The step "
                    f"responses of such dynamics grow without limit with their order, so the {self.title} has no "
                    f"finite bound. Give it a weight that is 0 at {where} frequency, or describe it by parameters."
                )

    def refuse_iqcs(self) -> None:
        loop = self.loop
        if ports := ringing(loop):
            raise Unanswerable(self._why_no_echo(loop.label(ports[0])))
        super().refuse_iqcs()
        for k, block in enumerate(loop.blocks):
            if not settles(block):
                raise Unanswerable(f"{loop.label(k)} is neither a gain nor a delay, so its value at rest is unknown.")
        if len(loop.plant.A) > STEP_STATES:
            raise Unanswerable(
                f"A proof by IQCs takes up to {STEP_STATES} states, and an expansion in constant parameters and delays "
                f"up to {EXPANDED_STATES}. This loop has {len(loop.plant.A)}."
            )

    def _why_no_echo(self, label: str) -> str:
        if self._expands:
            return f"Nothing was proven about the loop through {label}. A larger effort= may prove it."
        return (
            f"{label} has only a bound on its norm. That takes a loop gain below 1 through it and through each delay, "
            f"only parameters and constant delays beside it, up to {EXPANDED_STATES} states, and no basis= or solver=."
        )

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
    near_expanded = (0.001, 0.003)  # of the peak, which is many times the overshoot

    def limiting(self, tube: Tube) -> Array:
        return tube.ends[:, 0, tube.basis.roughly_highest(tube.ends[:, 0]).argmax()]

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

    def limiting(self, tube: Tube) -> Array:
        terms = tube.ends[:, 0] * np.where(tube.ends[0, 0] < 0, -1, 1)
        return terms[:, np.flatnonzero(tube.basis.roughly_highest(terms) >= SETTLED).max(initial=0)]

    def value_at(self, level: float, time: Time) -> float:
        return settling_within(self._reference[0], level, time)

    def _why_no_echo(self, label: str) -> str:
        echoes = [box.enclosure.echo for box in self.whole.leaves() if self._expands and box.enclosure is not None]
        if max(echoes, default=0) < SETTLED:
            return super()._why_no_echo(label)
        return (
            f"{label} has only a bound on its norm, so a member can delay an echo of the step for arbitrarily long. "
            f"A settling time exists only if that echo is within the band of {SETTLED:.0%}, and its bound is "
            f"{rounded(100 * max(echoes), True, 2)}% of the final value."
        )


def _why_no_final_value(facts: Facts) -> str:
    if not facts.time_invariant:
        return "may vary in time, so the response need not settle at one final value"
    if facts.device:
        return "is nonlinear, so the response and its final value depend on the size of the step"
    return (
        "is nonlinear, and the proof needs a set that looks the same from each point of rest: a SlopeRestricted with "
        "finite slopes that is neither odd nor repeated"
    )


def _never_fades(loop: Loop, k: int) -> str:
    """The end of the frequency axis at which d reaches e through a port, with all blocks at their centres, if any."""
    _, _, v, w = loop.ports[k]
    nu = np.r_[0, frequency_grid(loop.time.warp(loop.response.poles), PER_DECADE)[1:-1], math.inf]
    M = abs(loop.response(loop.time.point(nu)))
    through = M[:, -1, w].sum(axis=1) * M[:, v, -1].sum(axis=1)
    zero, infinite = through[[0, -1]] > VANISHING * through.max()
    return "zero" if zero else "infinite" if infinite and not loop.time.discrete else ""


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
