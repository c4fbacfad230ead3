"""The strategy for norms that enter their inequalities linearly: one solve gives the least that a basis proves."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from ..interconnection.loop import Loop
from ..kernel.check import Certificate, certify
from ..kernel.theorems.h2_peak import NormClaim
from ..multipliers.basis import Basis
from ..numerics.budget import cut_short, effort
from ..numerics.statespace import Array
from ..sdp.backends import SolverFailure
from ..sdp.factored import FactoredProblem
from ..sdp.least_ratio import Least, least_ratio
from .lmi_engine import EFFORT_ROOT, ratio_work
from .options import Options
from .reduction import ORDER, Check, ReductionEngine, checked, truncated
from .strategy import Proposal, Retracted, Span, Strategy, closeness

DIRECT_STATES = 20  # a larger plant is reduced to find the multipliers
COSTLY = 12  # above this many states in all, the basis stops growing as soon as it helps little
FILTER_STATES = 24  # of an automatic basis
WORTHWHILE_IF_COSTLY = 3.0  # tolerances that a richer basis must gain if it is that costly
SOLVES = 5  # about how many the first bases take, or the exchange of one reduction
REDUCED_PER_CUBE = 1e-7  # nominal seconds for a reduction and its check, per cube of the number of states
INWARD_PER_STEP = 4  # how far a solution moves inside for each share by which a back-off raises the squared bound


@dataclass
class NormSearch(Strategy):
    """Bounds a norm by the best of some claims, each a route to the same answer.

    Attributes
    ----------
    routes : the claims by name, the most promising first. Only the best one gets more than the first two bases.
    bases : those still to be tried.
    finish : certifies the question's claim, given a route and the arguments of `certify` for its own.
    reached : the best strength of each route so far. Richer copies share it, and the truncations.
    """

    routes: dict[str, NormClaim]
    options: Options
    bases: Iterator[Basis] = field(default_factory=lambda: iter(()))
    finish: Callable[[str, NormClaim, Array, list[Array]], Certificate | None] = lambda route, *proof: certify(*proof)
    reached: dict[str, float] = field(default_factory=dict)
    truncations: dict[Loop, Loop] = field(default_factory=dict)
    rounds: int = 1

    def __post_init__(self) -> None:
        costly = self.rounds > 1 and self.claim.states > COSTLY
        self.patience, self.worthwhile = (1, WORTHWHILE_IF_COSTLY) if costly else (2, 1.0)

    @property
    def route(self) -> str:
        """The best so far."""
        return max(self.routes, key=lambda name: self.reached.get(name, -math.inf))

    @property
    def claim(self) -> NormClaim:
        return self.routes[self.route]

    @property
    def reduces(self) -> bool:
        """Whether P is no unknown."""
        engine = self.options.engine
        return engine == "frequency" or (engine == "auto" and len(self.claim.loop.plant.A) > DIRECT_STATES)

    def propose(self, span: Span) -> Proposal | None:
        proposals: list[Proposal] = []
        for name in sorted(self.routes, key=lambda name: -self.reached.get(name, -math.inf)):
            claim, check = self.routes[name], partial(self.finish, name)
            rival = min((math.exp(-2 * proposal.strength) for proposal in proposals), default=math.inf)
            try:
                with np.errstate(all="ignore"):
                    proposal = self._by_reduction(claim, check) if self.reduces else self._directly(claim, check, rival)
            except SolverFailure as failure:
                self.failure, proposal = str(failure), None
            if proposal is not None:
                self.reached[name] = max(self.reached.get(name, -math.inf), proposal.strength)
                proposals.append(proposal)
                if proposal.strength >= span.strongest - closeness(self.options.tol):
                    break
        return max(proposals, key=lambda proposal: proposal.strength, default=None)

    def richer(self, strength: float, stalled: bool, promise: float) -> "NormSearch | None":
        if (basis := next(self.bases, None)) is None:
            return None
        if not affordable(replace(self.claim, basis=basis)):
            cut_short()
            return None
        names = self.routes if self.rounds == 1 and not self.reduces else [self.route]
        routes = {name: replace(self.routes[name], basis=basis) for name in names}
        return replace(self, routes=routes, rounds=self.rounds + 1)

    def least_work(self, span: Span) -> float:
        states = len(self.claim.loop.plant.A)
        solves = SOLVES * ratio_work(ORDER if self.reduces else self.claim.states, self.options.solver)
        return solves + REDUCED_PER_CUBE * states**3 * self.reduces

    def _directly(self, claim: NormClaim, check: Check, rival: float) -> Proposal | None:
        program = FactoredProblem()
        cost, gain = claim.closing(program, claim.stored(program))

        def proposal(least: Least) -> Proposal:
            values, (P,) = program.split(least.values)
            return Proposal(
                -math.log(least.ratio) / 2,
                lambda: checked(claim, values, P, least.ratio, check),
                lambda step: proposal(least.relaxed(math.expm1(2 * step))),
            )

        least = least_ratio(program, cost, gain, self.options.tol, self.options.solver, rival=rival)
        return None if least is None else proposal(least)

    def _by_reduction(self, claim: NormClaim, check: Check) -> Proposal | None:
        """The truncation only estimates the bound, so a proposal is completed and checked at once."""
        if claim.loop not in self.truncations:
            self.truncations[claim.loop] = truncated(claim)
        engine = ReductionEngine(claim, self.truncations[claim.loop], self.options.tol, self.options.solver, check)

        def proposal(step: float) -> Proposal | None:
            engine.inward, certificate = max(engine.inward, INWARD_PER_STEP * math.expm1(2 * step)), None
            if (solution := engine.propose(claim)) is None:
                return None
            with contextlib.suppress(Retracted):
                certificate = engine.certify(solution)
            level = (solution.claim if certificate is None else certificate.claim).bound
            return Proposal(-math.log(level or math.inf), lambda: certificate, proposal)

        return proposal(0.0)


def affordable(claim: NormClaim) -> bool:
    """Whether a claim's basis is small enough to be chosen automatically."""
    return claim.states - len(claim.loop.plant.A) <= FILTER_STATES * effort() ** EFFORT_ROOT
