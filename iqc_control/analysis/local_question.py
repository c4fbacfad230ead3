"""What the questions about small signals share: the loop with its devices as deadzones, and the global proof."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..interconnection.loop import Loop
from ..interconnection.nominal import nominal_stability
from ..interconnection.units import scaling_of
from ..kernel.check import Certificate, certify
from ..kernel.theorems.cover import CoverClaim
from ..kernel.theorems.deadzones import clipped
from ..kernel.theorems.regional import Everywhere, LocalClaim
from ..kernel.theorems.stability import LoopClaim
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
from .loop_question import LoopQuestion

MOST_STATES = 40
MOST_DEVICES = 10
INTEGRATOR = 1e-13  # a pole this near the boundary may be a rounded integrator, for which no global proof is tried


class LocalQuestion(LoopQuestion):
    """A question whose answer holds while the devices are not driven too far.

    Attributes
    ----------
    local : the loop with a deadzone for each device, or `None` if the question is the global one.
    globally : the search for a global proof, if there was one.
    """

    def __init__(self, loop: Loop, options: Options, call: str, is_local: bool = True):
        super().__init__(loop, options)
        devices = is_local * sum(block.facts.device is not None for block in loop.blocks)
        if devices:
            within(f"states for {call}", len(loop.plant.A), MOST_STATES)
            within(f"devices for {call}", devices, MOST_DEVICES)
            if options.engine == "frequency":
                raise ValueError(f"{call} constrains P itself, so its engine must be 'auto' or 'direct'")
        self.local = clipped(loop) if devices else None
        self.globally: Derived | None = None

    def may_be_global(self) -> bool:
        """Whether the loop with its devices opened is stable by more than rounding, if it has any."""
        if self.local is None:
            return True
        if not _may_be_stable(self.loop):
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
            assert isinstance(proof.claim, LoopClaim | CoverClaim)
            claim = Everywhere(self.loop, self.quantity.name, self.time, proof.claim)
            return certify(claim, proof.values, (proof.P, *proof.auxiliary))

        self.globally = Derived(question, restate, strength)
        return self.globally

    def tangents(self, **stated: Any) -> TangentSearch:
        """The search for a `LocalClaim` with these further fields."""
        assert self.local is not None
        bases = richer_bases(self.local) if self.options.basis is None else iter([self.options.basis])
        scaling = scaling_of(self.local, "energy" in stated)
        claim = LocalClaim(self.loop, self.quantity.name, self.time, Basis(), scaling, np.zeros(0), **stated)
        return TangentSearch(with_basis(claim, next(bases, Basis())), bases, self.options.tol, self.options.solver)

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
        members = tuple(
            block.linear(self.time.dt, small=True) if block.is_device else member
            for block, member in zip(self.loop.blocks, worst.members, strict=True)
        )
        return Witness.of(self.loop, worst._replace(members=members), self.time)

    def details(self, certificate: Certificate | None) -> Rows:
        claim = None if certificate is None else certificate.claim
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
