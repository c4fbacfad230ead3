"""Bounds in time from IQCs that are hard at a rate, which the search chooses."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice

import numpy as np

from ..interconnection.dead_times import as_searched, expanded_loop
from ..interconnection.loop import Loop
from ..interconnection.parts import Restriction
from ..kernel.check import Certificate, Claim, certify
from ..kernel.theorems.dead_times import DeadTimeClaim, dead_time
from ..kernel.theorems.feedthrough import bounded_by_states, reaching_e, with_memory
from ..kernel.theorems.h2_peak import NormClaim
from ..kernel.theorems.partition import about, tightest
from ..kernel.timebase import Time
from ..multipliers.basis import Basis
from ..numerics.statespace import Array
from ..numerics.transients import StepResponse, rates_of
from ..result import Rows
from ..search.basis_selection import richer_bases
from ..search.driver import Search
from ..search.norm_search import affordable
from ..search.options import Options
from ..search.question import Unanswerable
from ..search.rate_search import RateSearch
from ..search.strategy import Proposal, Strategy
from ..worstcase import transients, worst_rate
from ..worstcase.transients import step_response
from .dead_times import first_orders
from .divisible import MOST_BOXES, DivisibleQuestion
from .h2_peak import MOST_STATES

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


class HardAtRate(DivisibleQuestion):
    """A bound that holds at any rate which all members exceed.

    Attributes
    ----------
    odds : where `RateSearch` starts.
    """

    near_enough = (0.05, 0.1)
    odds, most_states = 0.0, MOST_STATES

    def __init__(self, loop: Loop, options: Options):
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

    def refuse_iqcs(self) -> None:
        """Raise `Unanswerable` if IQCs at a rate cannot give the answer."""
        loop = self.loop
        if not loop.time.discrete and (ports := with_memory(loop, reaching_e(loop), bounded_by_states)):
            raise Unanswerable(
                f"{loop.label(ports[0])} has memory and a direct feedthrough to e, which its IQCs do not bound at an "
                "instant. Put it before a part with dynamics, or a fast filter on e."
            )

    @property
    def _has_delays(self) -> bool:
        return any(block.facts.delay is not None for block in self.loop.blocks)

    def searches(self, search: Search) -> Iterator[Strategy]:
        if self.worst == math.inf or not self._slowest > 0:
            return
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
        most = DEAR_STATES if self._has_delays else NEEDED_STATES if needed else CHEAP_STATES  # no box narrows a delay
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

    def _with_dead_times(self, time: Time) -> Loop:
        return self.loop if self._orders is None else expanded_loop(self.loop, self._orders, time.decay)[0]

    def _claim_at_share(self, share: float, basis: Basis) -> NormClaim:
        rate, dt = share * self._slowest, self.time.dt
        time = Time(dt, rho=math.exp(-rate * dt)) if dt else Time(dt, decay=rate)
        if self.automatic:  # its poles keep their distance from the rate
            basis = replace(basis, poles=tuple(time.unwarp(self.time.warp(np.array(basis.poles, complex)))))
        return self.claim_at(self._with_dead_times(time), time, basis.at(time))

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
        """If boxes prove nothing, the basis that was too costly for them is tried on the whole range."""
        last = search.last
        yield from super().refinements(search)
        if search.certificate is None and self.can_cut and self.automatic and isinstance(last, RateSearch):
            costly = [basis for basis in islice(richer_bases(self.loop), 1, 2) if not self._is_cheap(basis, True)]
            if costly and affordable(self._claim_at_share(0.5, costly[0])):
                yield replace(last, basis=costly[0], odds=LAST_RESORT, explores=False, bases=iter(()))

    def restrict(self, restrict: Restriction) -> None:
        super().restrict(restrict)
        for name in ("_slowest", "_orders", "_reference"):
            vars(self).pop(name, None)

    def details(self, certificate: Certificate | None) -> Rows:
        rows = super().details(certificate)
        if certificate is None or not certificate.claim.time.weighted:
            return rows
        time, claim = certificate.claim.time, as_searched(tightest(certificate.claim))
        rate = f"rho {time.rho:.6g}" if time.discrete else f"the decay rate {time.decay:.4g}"
        return *rows, ("multipliers", f"{claim.basis}, hard at {rate}")
