"""The two ways to a certificate, behind one interface."""

from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from ..interconnection.nominal import nominal_storage
from ..kernel.check import Certificate, certify
from ..kernel.dissipation import dissipation
from ..kernel.lmi import Replay, Search
from ..kernel.theorems.stability import LoopClaim
from ..numerics.limits import within
from ..numerics.riccati import Crossing
from ..numerics.statespace import Array
from ..sdp.feasible import Direct
from .frequency_engine import Exchange, Solution, Tightness
from .recovery import between, recover


class Refuted(ArithmeticError):
    """A closer look showed that the multipliers cannot prove a claim that was proposed."""


class Engine(Protocol):
    def propose(self, claim: LoopClaim) -> Any | None:
        """A solution that has not been checked, or `None` if the multipliers seem to allow none."""

    def certify(self, proposal: Any) -> Certificate | None:
        """Complete a proposal and check it. Raises `Refuted` if the search must start again."""

    def room(self, stronger: LoopClaim, step: float) -> tuple[float | None, bool]:
        """How much stronger than the last one a claim could be, if that can be estimated, and whether exactly so."""

    def hopeless(self, claim: LoopClaim, nu: Array) -> bool:
        """Whether one of these frequencies alone is known to rule a claim out."""

    def tightness(self) -> Tightness | None:
        """Where the last proposal was tight, if that is known."""


class FrequencyEngine(Exchange):
    """Finds the multipliers alone, and P afterwards. Its cost grows as the cube of the states."""

    def propose(self, claim: LoopClaim) -> Solution | None:
        return self.solve(claim)

    def certify(self, proposal: Solution) -> Certificate | None:
        solution: Solution | None = proposal
        for _ in range(6):
            if solution is None:
                raise Refuted
            try:
                return recover(solution)
            except Crossing as crossing:
                if not self.watch(np.r_[crossing.nu, between(crossing.nu)]):
                    break
                solution = self.solve(solution.claim)
        return None


class DirectEngine:
    """Hands the whole inequality to the solver. Its cost grows as the sixth power of the states."""

    def __init__(self, solver: str | None):
        self.direct = Direct(solver)

    def propose(self, claim: LoopClaim) -> tuple[LoopClaim, Array, Array] | None:
        within("states with P as an unknown", claim.states)
        program = Search()
        claim.state_main(program)
        solution = self.direct.solve(program)
        if solution is None:
            return None
        values, (P,) = program.split(solution)
        return claim, values, P

    def certify(self, proposal: tuple[LoopClaim, Array, Array]) -> Certificate | None:
        """Check a proposal, in coordinates that give the inequality a unit diagonal."""
        claim, values, free = proposal
        system, Q = claim.extended(Replay(values))
        P = claim.storage(system, Q, free)
        more = -(np.frexp(dissipation(claim.time, P, [(1, system.motion, P)], Q).diagonal())[1] // 2)
        more[claim.cancelled(system)] = 0
        factors = np.ldexp(1.0, more[: len(P)])
        storages = [P * factors * factors[:, None]]
        if claim.needs_path:
            storages.append(nominal_storage(system.motion[:, : len(P)] * factors / factors[:, None], claim.time))
        return certify(replace(claim, scaling=claim.scaling.times(more)), values, storages)

    def room(self, stronger: LoopClaim, step: float) -> tuple[None, bool]:
        return None, False

    def hopeless(self, claim: LoopClaim, nu: Array) -> bool:
        return False

    def tightness(self) -> None:
        return None
