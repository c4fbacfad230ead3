"""The search for the strongest claim: over its strength, and over the multipliers' basis."""

import contextlib
import itertools
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from numpy.linalg import LinAlgError

from ..kernel.check import Certificate
from ..kernel.lmi import Search
from ..kernel.theorems.stability import LoopClaim
from ..kernel.timebase import Time
from ..multipliers.basis import Basis
from ..sdp.backends import SolverFailure
from .basis_selection import Growth
from .engines import Engine, Refuted
from .frequency_engine import Tightness
from .line_search import Trial, climb

BREAKDOWNS = (SolverFailure, LinAlgError)
AIM = 0.9  # the share of the tolerance by which the first attempt stays short of the attained value
CHEAP = 1.5e8  # operations in a step of the solver: about a tenth of a second for a solve

log = logging.getLogger(__name__)


def strength(question: str, value: float) -> float:
    """A value on the logarithmic scale on which more is a stronger claim."""
    merit = {"gain": 1 / value if value else math.inf, "rate": 1 - value, "stability": 1.0}.get(question, value)
    return math.log(merit) if merit > 0 else -math.inf


def closeness(tol: float) -> float:
    """A relative tolerance as a difference of strengths."""
    return 0.98 * math.log1p(tol)


def at_strength(claim: LoopClaim, x: float) -> LoopClaim:
    """The inverse of `strength`, applied to a claim."""
    if claim.question == "rate":
        return replace(claim, time=Time(claim.time.dt, rho=max(-math.expm1(x), 1e-6)))
    if claim.question == "decay rate":
        return replace(claim, time=Time(0.0, decay=math.exp(x)))
    if claim.question == "stability":
        return claim
    return replace(claim, level=math.exp(-x if claim.question == "gain" else x))


@dataclass
class Range:
    """The strengths to search, and the one to try first. Nothing is true beyond `strongest`."""

    weakest: float
    first: float
    strongest: float


class Prover:
    """Runs the search with one engine. Afterwards `tightness` and `failure` say what stopped it."""

    def __init__(self, claim: LoopClaim, engine: Engine, tol: float, grows: bool):
        self.claim, self.engine, self.tol, self.grows = claim, engine, closeness(tol), grows
        self.proposals: list[tuple[float, LoopClaim, Any]] = []
        self.tightness: Tightness | None = None
        self.failure: str | None = None

    @property
    def best(self) -> float:
        return self.proposals[-1][0] if self.proposals else -math.inf

    def run(self, span: Range, rethink: Callable[[], float]) -> Certificate | None:
        """Grow the basis until the best claim meets `span.strongest` or stops improving, and certify that claim.

        `rethink` is asked for a lower `strongest` when progress is slow.
        """
        for _ in range(4):
            if not self._straight_at(span):
                self._grow(span, rethink)
            if not self.proposals:
                break
            try:
                return self._certified(span)
            except Refuted:  # the engine now knows the frequencies that it had missed
                span.first, self.proposals = self.best - self.tol, []
        return None

    def _straight_at(self, span: Range) -> bool:
        """Aim at the attained value with the first few bases. Mostly one reaches it, and no search is needed."""
        if not (self.grows and span.weakest < span.first and span.first > span.strongest - self.tol):
            return False
        goal = Range(span.first, span.first, span.strongest)
        for tries_left in (2, 1, 0) if Growth(self.claim.loop, self.claim.time).pointwise else ():
            self._climb(goal)
            richer = self._richer(span.first, False, CHEAP) if tries_left and not self.proposals else None
            if richer is None:
                # Step well back for a gain: from any success, its best value is one solve away.
                span.first -= 1.0 if self.claim.performance else 0.03
                break
            self.claim = replace(self.claim, basis=richer)
        return bool(self.proposals)

    def _grow(self, span: Range, rethink: Callable[[], float]) -> None:
        stalls = 0
        for rounds in itertools.count(1):
            before = self.best
            self._climb(span if rounds == 1 else self._beyond(span))
            if self._met(span):
                break
            stalls = 0 if self.best > before + self.tol else stalls + 1
            promise = min(self.best - before, span.strongest - self.best) / self.tol if self.proposals else math.inf
            richer = None
            if self.grows and stalls < (2 if self.proposals else 5):
                richer = self._richer(self._beyond(span).first, stalls > 0, CHEAP * min(max(promise, 1), 6))
            probed = self._beyond(span).first
            if stalls or richer is None or rounds >= 3:
                span.strongest = min(span.strongest, rethink())
            if self._met(span) or span.strongest < span.weakest:
                break
            if stalls and self._beyond(span).first < probed - self.tol:
                stalls -= 1  # the gap is narrower than it seemed, so this basis gets another try
            elif richer is None:
                break
            else:
                self.claim = replace(self.claim, basis=richer)

    def _richer(self, x: float, stalled: bool, budget: float) -> Basis | None:
        """The next basis, unless none could prove the strength x or a solve would take more work than the budget."""
        tight, claim = self.tightness, self._at(x)
        if tight is None:
            return None
        growth = Growth(claim.loop, claim.time)
        heaviest = tight.nu[: 1 + bool(self.proposals)]
        with contextlib.suppress(*BREAKDOWNS):
            if growth.pointwise and claim.basis.poles and self.engine.hopeless(claim, heaviest):
                return None
        richer = growth.after(claim.basis, tight.nu, tight.weights, stalled)
        return richer if richer is not None and _work(replace(claim, basis=richer)) <= budget else None

    def _met(self, span: Range) -> bool:
        return bool(self.proposals) and self.best >= span.strongest - self.tol

    def _beyond(self, span: Range) -> Range:
        """Where a richer basis must start to count: past the tolerance, and past a small share of a wide gap."""
        step = max(self.tol, min((span.strongest - self.best) / 100, 3e-3))
        start = min(self.best + step, span.strongest - AIM * self.tol) if self.proposals else span.weakest
        return Range(start, start, span.strongest)

    def _climb(self, span: Range) -> None:
        def attempt(x: float) -> Trial[tuple[LoopClaim, Any]]:
            claim = self._at(x)
            proposal, room = None, None
            try:
                proposal = self.engine.propose(claim)
                log.info("%s %s, %s: %s", claim.question, claim.bound, claim.basis, "feasible" if proposal else "no")
                if proposal is not None and x >= span.strongest - self.tol:
                    return Trial((claim, proposal))
                step = min(self.tol, 1e-3) / 100
                room = self.engine.room(self._at(x + step), step) if proposal or x > span.weakest else None
            except BREAKDOWNS as failure:
                self.failure = str(failure)
            return Trial(None if proposal is None else (claim, proposal), *(room or ()))

        first = max(min(span.first, span.strongest - AIM * self.tol), span.weakest)
        stride = 2.0 if self.claim.performance else 0.05
        found = climb(attempt, first, span.weakest, span.strongest, self.tol, stride)
        self.proposals += [(x, *proposal) for x, proposal in found]
        if not self._met(span):
            self.tightness = self.engine.tightness()

    def _at(self, x: float) -> LoopClaim:
        return at_strength(self.claim, x)

    def _certified(self, span: Range) -> Certificate | None:
        """Check the best proposal. If rounding defeats it, go on to weaker claims, and to those of the poorer bases."""
        best_of_each = {claim.basis: (x, claim, proposal, self.tol) for x, claim, proposal in self.proposals}
        candidates = list(best_of_each.values())
        for _ in range(16):
            candidates.sort(key=lambda candidate: candidate[0])
            if not candidates:
                break
            x, claim, proposal, backoff = candidates.pop()
            log.info("checking %s %s", claim.question, claim.bound)
            with contextlib.suppress(*BREAKDOWNS):
                proposal = proposal or self.engine.propose(claim)
                if proposal and (certificate := self.engine.certify(proposal)):
                    self.failure = None
                    return certificate
            self.failure = "its solution did not pass the check"
            if x > span.weakest:
                x = max(x - backoff, span.weakest)
                candidates.append((x, at_strength(claim, x), None, min(8 * backoff, 2.5)))
        return None


def _work(claim: LoopClaim) -> float:
    """About how many operations one step of the solver takes."""
    program, loop = Search(), claim.loop
    inputs = loop.nw + loop.nd * claim.performance + sum(len(s.unknown_columns) for s in claim.statements(program))
    frequencies = 20 + 3 * claim.basis.lags
    return 2 * program.count**2 * (frequencies * inputs**2 + program.count)
