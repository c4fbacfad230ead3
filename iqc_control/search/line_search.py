"""The strategy for claims whose inequalities are convex only at a fixed value: try one value after another."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from ..kernel.check import Certificate
from ..kernel.theorems.stability import LoopClaim
from ..multipliers.basis import Basis
from ..numerics.budget import cut_short, effort
from ..numerics.limits import TooLarge
from ..sdp.problem import Problem
from ..sdp.solve import solve_work
from .basis_selection import BasisSelection
from .climb import Attempt, climb
from .frequency_engine import FrequencyEngine
from .hard_factors import hard_form
from .lmi_engine import SOLVES, direct_work
from .options import TOLERANCE
from .strategy import AIM, BREAKDOWNS, Proposal, Span, Strategy, Tightness

CHEAP = 1.5e8
"""Operations in a step of the solver at which a solve takes about a tenth of a second."""
MOST_COST = 6
"""How many times that a solve may cost if the last basis gained much."""
FEW_SIGNALS = 21
"""Filtered signals up to which solves cost so little that an estimate of their work is not worth its own."""
PER_CUBE = 2e-8
"""Nominal seconds for the witness and the Riccati equation, per cube of the number of states."""
DIFFERENCE_STEPS = 100  # the step of a difference quotient is the tolerance, at most the default one, over this
USUAL_ACTIVE, ACTIVE_PER_LAG = 20, 3  # about how many frequencies a solve sees


class Engine(Protocol):
    """Finds the unknowns of one claim at a time."""

    def propose(self, claim: Any) -> Any | None:
        """A solution that has not been checked, or `None` if the multipliers seem to allow none."""

    def certify(self, proposal: Any) -> Certificate | None:
        """Complete a solution and check it. Raises `Retracted` if the search must start again."""

    def room(self, stronger: Any, step: float) -> tuple[float | None, bool]:
        """How much stronger than the last one a claim could be, if that can be estimated, and whether exactly so."""

    def tightness(self) -> Tightness | None:
        """Where the last solve was tight, if that is known."""


@dataclass
class LineSearch(Strategy):
    """Climbs to the strongest claim that one basis proves.

    Attributes
    ----------
    claim_at : the claim of a strength, with a basis.
    tol : as a difference of strengths.
    stride : the first step of a search that has nothing to go by.
    found : the engine's best solution for each search so far, with its strength. Richer copies share it.
    """

    engine: Engine
    claim_at: Callable[[float, Basis], Any]
    tol: float
    basis: Basis = field(default_factory=Basis)
    stride: float = 0.05
    found: list[tuple[float, Any]] = field(default_factory=list)

    is_capped = True

    def propose(self, span: Span) -> Proposal | None:
        first = max(min(span.first, span.strongest - AIM * self.tol), span.weakest)
        found = climb(lambda x: self._attempt(x, span), first, span.weakest, span.strongest, self.tol, self.stride)
        if not found or found[-1][0] < span.strongest - self.tol:
            self.tightness = self.engine.tightness()
        self.found += found[-1:]
        return self._proposal(*found[-1]) if found else None

    def _attempt(self, x: float, span: Span) -> Attempt[Any]:
        solution, room = None, None
        try:
            solution = self.engine.propose(self.claim_at(x, self.basis))
            if x > span.weakest if solution is None else x < span.strongest - self.tol:
                step = min(self.tol, TOLERANCE) / DIFFERENCE_STEPS  # of a difference quotient
                room = self.engine.room(self.claim_at(x + step, self.basis), step)
        except BREAKDOWNS as failure:
            self.failure = str(failure)
        return Attempt(solution, *(room or ()))

    def _proposal(self, x: float, solution: Any) -> Proposal:
        def weaker(step: float) -> Proposal | None:
            other = self.engine.propose(self.claim_at(x - step, self.basis))
            return None if other is None else self._proposal(x - step, other)

        return Proposal(x, lambda: self.engine.certify(solution), weaker)


@dataclass
class LoopSearch(LineSearch):
    """A line search on a `LoopClaim`. If it `grows`, its basis gains poles and lags where the proof is tight.

    A solve may cost up to `most_cost` cheap ones. `deferred` is a richer basis that was left out for that reason alone.
    """

    grows: bool = True
    most_cost: float = MOST_COST
    deferred: Basis | None = None

    def _attempt(self, x: float, span: Span) -> Attempt[Any]:
        if isinstance(self.engine, FrequencyEngine):
            self.engine.at_goal = x >= span.strongest - self.tol
        return super()._attempt(x, span)

    def richer(self, strength: float, stalled: bool, promise: float) -> "LoopSearch | None":
        basis = self._next_basis(strength, stalled)
        most_cost = self.most_cost if self.basis.poles else MOST_COST  # no number of boxes is as good as a first pole
        if basis is not None and self._costs_at_most(strength, basis, min(max(promise, 1), most_cost) * effort()):
            return replace(self, basis=basis)
        if basis is not None and self._costs_at_most(strength, basis, min(max(promise, 1), MOST_COST) * effort()):
            self.deferred = basis
        if basis is not None:
            cut_short()
        return None

    def _next_basis(self, strength: float, stalled: bool) -> Basis | None:
        claim, tight = self.claim_at(strength, self.basis), self.tightness
        if not self.grows or tight is None or not isinstance(self.engine, FrequencyEngine):
            return None
        selection = BasisSelection(claim.loop, claim.time)
        with contextlib.suppress(*BREAKDOWNS):
            heaviest = tight.nu[: 1 + bool(self.found)]
            if selection.pointwise and claim.basis.poles and self.engine.hopeless(claim, heaviest):
                return None
        return selection.after(self.basis, tight.nu, tight.weights, stalled)

    def _costs_at_most(self, strength: float, basis: Basis, cheap_solves: float) -> bool:
        try:
            unknowns, entries = _size(self.claim_at(strength, basis))
        except TooLarge:
            return False
        return unknowns**2 * (entries + 2 * unknowns) <= CHEAP * cheap_solves

    def least_work(self, span: Span) -> float:
        claim = self.claim_at(span.first, self.basis)
        states = len(claim.loop.plant.A)
        if not isinstance(self.engine, FrequencyEngine):
            return direct_work(claim.states)
        small = claim.loop.nw * (1 + self.basis.lags + 2 * len(self.basis.poles)) <= FEW_SIGNALS
        return PER_CUBE * states**3 + (0 if small else SOLVES * solve_work(*_size(claim)))


@dataclass
class Aim(LoopSearch):
    """Aims at the attained value with the first few bases. Mostly one reaches it, and no search is needed."""

    tries: int = 3
    goal: float = 0.0
    looks_harder = False

    def propose(self, span: Span) -> Proposal | None:
        self.goal = max(span.strongest - AIM * self.tol, span.weakest)
        return super().propose(Span(self.goal, self.goal, span.strongest))

    def richer(self, strength: float, stalled: bool, promise: float) -> "LoopSearch | None":
        basis = self._next_basis(self.goal, False) if self.tries > 1 else None
        cheap = basis is not None and self._costs_at_most(self.goal, basis, 1)
        return replace(self, basis=basis, tries=self.tries - 1) if basis is not None and cheap else None


class Refactored(LoopSearch):
    """Searches by the soft test, and makes the proof hard by J-spectral factorization."""

    def propose(self, span: Span) -> Proposal | None:
        proposal = super().propose(span)
        return None if proposal is None else proposal.then(hard_form)


def _size(claim: LoopClaim) -> tuple[int, int]:
    """The unknowns of a claim's inequality over frequency, and about how many real entries each has there."""
    program, loop = Problem(), claim.loop
    inputs = loop.nw + loop.nd * claim.performance + sum(len(s.unknown_columns) for s in claim.statements(program))
    return program.count, 2 * (USUAL_ACTIVE + ACTIVE_PER_LAG * claim.basis.lags) * inputs**2
