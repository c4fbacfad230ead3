"""What the questions about small signals share: the loop with its devices as deadzones, and the global proof."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..interconnection.loop import Loop
from ..interconnection.nominal import nominal_stability
from ..interconnection.parts import Restriction
from ..interconnection.units import scaling_of
from ..kernel.check import Certificate, Claim, certify
from ..kernel.theorems.deadzones import clipped, per_entry
from ..kernel.theorems.partition import Partition, tightest
from ..kernel.theorems.regional import Everywhere, LocalClaim
from ..multipliers.basis import Basis
from ..numerics.limits import within
from ..result import Rows, WorstCase
from ..search.basis_selection import richer_bases
from ..search.derived import Derived
from ..search.driver import Search
from ..search.options import Options
from ..search.question import Attained
from ..search.strategy import Tightness
from ..search.tangents import TangentSearch, with_basis
from ..worstcase import Worst, unstable_member
from ..worstcase.witness import Witness
from . import reasons
from .divisible import DivisibleQuestion
from .loop_question import LoopQuestion

MOST_STATES = {3: 60, 6: 50, 10: 40}  # for up to so many devices, each of which has an unknown for each state
INTEGRATOR = 1e-13  # a pole this near the boundary may be a rounded integrator, for which no global proof is tried


class LocalQuestion(DivisibleQuestion):
    """A question whose answer holds while the devices are not driven too far.

    Attributes
    ----------
    local : the loop with a deadzone for each device, or `None` if the question is the global one.
    globally : the search for a global proof, if there was one.
    search : that for a local one.
    """

    near_enough = (0.02, 0.04)  # each box costs a sequence of solves with P as an unknown

    def __init__(self, loop: Loop, options: Options, call: str, is_local: bool = True):
        super().__init__(loop, options)
        devices = is_local * sum(block.facts.device is not None for block in loop.delta)
        if devices:
            within(f"devices for {call}", devices, max(MOST_STATES))
            most = next(states for count, states in MOST_STATES.items() if devices <= count)
            within(f"states for {call}" + f" with {devices} devices" * (devices > 1), len(loop.plant.A), most)
            within("states with P as an unknown", len(loop.plant.A) + sum(b.facts.rate_limit for b in loop.delta))
            if options.engine == "frequency":
                raise ValueError(f"{call} constrains P itself, so its engine must be 'auto' or 'direct'")
        self.local = clipped(loop) if devices else None
        self.globally: Derived | None = None
        self.search: TangentSearch | None = None

    def may_be_global(self) -> bool:
        """Whether the loop with its devices opened is stable by more than rounding, if it has any."""
        if self.local is None:
            return True
        if self.is_part or not _may_be_stable(self.loop):
            return False
        poles = self.loop.response.poles
        return bool(
            (1 - abs(poles) if self.time.discrete else -poles.real / abs(poles).max()).min(initial=1) > INTEGRATOR
        )

    def small_signals_are_stable(self) -> bool:
        return self.local is not None and _may_be_stable(self.local)

    def everywhere(self, question: LoopQuestion, strength: Callable[[Certificate], float]) -> Derived:
        """The answer to a global question, as one to this question."""

        def restate(proof: Certificate) -> Certificate | None:
            return certify(self._as_local(proof.claim), proof.values, (proof.P, *proof.auxiliary), proof.choices)

        self.globally = Derived(question, restate, strength)
        return self.globally

    def _as_local(self, claim: Any) -> Claim:
        if not isinstance(claim, Partition):
            return Everywhere(self.loop, self.quantity.name, self.time, claim)
        proofs: list[Any] = [self._as_local(proof) for proof in claim.proofs]
        joined, ellipsoid = self.joined(claim.cuts, proofs, claim.tightest), proofs[0].ellipsoid
        return replace(joined, ellipsoid=ellipsoid, energy=math.inf if ellipsoid is None else 0.0)

    def inherited_basis(self, search: Search) -> Basis | None:
        return None if self.search is None else self.search.best_basis

    def restrict(self, restrict: Restriction) -> None:
        super().restrict(restrict)
        self.local = clipped(self.loop)

    def tangents(self, **stated: Any) -> TangentSearch:
        """The search for a `LocalClaim` with these further fields."""
        assert self.local is not None
        bases = richer_bases(self.local) if self.options.basis is None else iter([self.options.basis])
        scaling = scaling_of(self.local, "energy" in stated)
        claim = LocalClaim(self.loop, self.quantity.name, self.time, Basis(), scaling, np.zeros(0), **stated)
        first = with_basis(claim, next(bases, Basis()))
        self.search = TangentSearch(first, bases, self.options.tol, self.options.solver)
        return self.search

    def look_harder(self, proven: float | None, tight: Tightness | None) -> None:
        """Experiments are run once, beside the final bound."""

    def attained(self, certificate: Certificate | None, tight: Tightness | None) -> Attained:
        """What the global question found or, without a proof, a member that is unstable even for small signals."""
        if self.local is None:
            result = None if self.globally is None else self.globally.result
            return (None, None) if result is None else (result.attained, result.witness)
        self.unstable = unstable_member(self.local, self.time)
        return None, None if self.unstable is None else self.for_small_signals(self.unstable)

    def for_small_signals(self, worst: Worst) -> Witness:
        """A member of `local` as one of the loop."""
        found = per_entry(self.loop, worst.members)
        members = tuple(
            port.block.linear(self.time.dt, small=True) if port.block.is_device else found[port.entries[0]]
            for port in self.loop.ports
        )
        return Witness.of(self.loop, worst._replace(members=members), self.time)

    def details(self, certificate: Certificate | None) -> Rows:
        claim = None if certificate is None else tightest(certificate.claim)
        if isinstance(claim, Everywhere) and self.globally is not None and self.globally.result is not None:
            return self.globally.result.details
        return super().details(certificate) + (
            (("multipliers", str(claim.basis)),) if isinstance(claim, LocalClaim) else ()
        )

    def unproven(self, search: Search, stop: str, witness: WorstCase | None) -> str:
        if self.local is None:
            return stop if self.globally is None or self.globally.result is None else self.globally.result.reason
        if witness is not None:
            return f"Even for small signals this member is unstable or ill-posed: {witness}. Check the sign."
        return stop if search.obstacle else reasons.unproven(self.local, self.time, stop, bool(search.failure))


def _may_be_stable(loop: Loop) -> bool:
    try:
        return nominal_stability(loop, loop.time) is not False
    except np.linalg.LinAlgError:
        return False
