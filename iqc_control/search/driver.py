"""The one search for a proof: propose, enrich, back off, certify, and keep the best."""

import contextlib
import itertools
import logging
import math
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from ..kernel.check import Certificate
from ..kernel.extended import NoIQC
from ..kernel.lmi import IN_FLOATS
from ..numerics.budget import Budget, affords, allowing
from ..numerics.limits import TooLarge
from ..numerics.wording import rounded
from .question import Question, Unanswerable
from .strategy import AIM, BREAKDOWNS, Proposal, Retracted, Span, Strategy, Tightness, closeness

WORK = 10.0
"""The nominal seconds of a question at `effort=1`, beyond what its size makes unavoidable."""
PATIENCE = 5
"""How many ever richer multipliers may all prove nothing."""
RESTARTS = 4
"""How often a strategy may start again after it has retracted a proposal."""
CHECKS, MENDED = 16, 4
"""How many proposals of one strategy may fail the check, and how many of the first are mended where it failed."""
BACKOFF, LONGEST_BACKOFF = 8, 2.5
"""Each step back from a failed check is this many times the last, up to this difference of strengths."""
WIDE_GAP, LONGEST_STEP = 100, 3e-3
"""Richer multipliers must close one part in this many of a wide gap to count, or gain this much."""
BEYOND = 0.1
"""By how many tolerances the claim that tests a user's IQCs lies beyond what a real member attains."""
LOOK_HARDER = 3  # rounds of richer multipliers after which the search for members is thorough, if not before
DIGITS = 6  # of the values on the progress bar

log = logging.getLogger(__name__)
_capped: ContextVar[bool] = ContextVar("capped", default=True)


@contextlib.contextmanager
def uncapped() -> Iterator[None]:
    """Doubt every IQC as if a user had stated it, so that a false one cannot hide behind the witness. For tests."""
    token = _capped.set(False)
    try:
        yield
    finally:
        _capped.reset(token)


class Search:
    """The state of the search for one question's answer.

    Attributes
    ----------
    certificate : the strongest that has passed the check.
    proposed : the strength of the strongest proposal, checked or not.
    tightness : where the proof of that proposal is tight.
    tried : the strategies that have run, each with its richest multipliers.
    obstacle : why no proof could be sought.
    failure : why the last solve or check broke down.
    on_cost : whether the budget, or a limit on size, has cut the search short.
    """

    def __init__(self, question: Question[Any]):
        self.question, self.tol = question, closeness(question.options.tol)
        self.certificate: Certificate | None = None
        self.proposed = -math.inf
        self.tightness: Tightness | None = None
        self.obstacle, self.failure, self.on_cost = "", "", False
        self.tried: list[Strategy] = []
        self._unchecked: list[Proposal] = []
        self._winner: Strategy | None = None

    @property
    def last(self) -> Strategy | None:
        return self.tried[-1] if self.tried else None

    @property
    def proven(self) -> float:
        """The strength of the certificate."""
        return -math.inf if self.certificate is None else self._strength(self.certificate)

    def run(self, watcher: Callable[[Budget], None] | None = None) -> "Search":
        """Try the question's strategies in turn, until the bound meets the worst case."""
        with allowing(WORK) as budget:
            budget.watcher = watcher
            try:
                for strategy in itertools.chain(self.question.strategies(self), self.question.refinements(self)):
                    budget.extend(WORK + strategy.least_work(self.question.span))
                    self._pursue(strategy)
                    if self.question.refuted or self._settled or not affords():
                        break
            except (NoIQC, Unanswerable) as error:
                self.obstacle = str(error)
            except TooLarge:
                if self.certificate is None:
                    raise
                self.on_cost = True
        self.on_cost |= budget.binding
        self._test_the_iqcs()
        return self

    def salvage(self) -> None:
        """After an interrupt, check the best proposal that was still waiting."""
        if self._unchecked:
            with contextlib.suppress(Retracted, *BREAKDOWNS):
                self._keep(max(self._unchecked, key=lambda proposal: proposal.strength).certify())

    def _pursue(self, strategy: Strategy) -> None:
        span = self.question.span
        for _ in range(RESTARTS):
            self.tried.append(strategy := self._enrich(strategy, span))
            best = max((proposal.strength for proposal in self._unchecked), default=-math.inf)
            try:
                if self._keep(self._back_off()):
                    self._winner = strategy
                return
            except Retracted:  # the strategy now knows what it had missed
                span, self._unchecked, self.proposed = span._replace(first=best - self.tol), [], self.proven

    def _enrich(self, strategy: Strategy, span: Span) -> Strategy:
        """Collect proposals with ever richer multipliers, until they meet the worst case or stop gaining."""
        best, stalls, poorer = -math.inf, 0, strategy
        for rounds in itertools.count(1):
            before = best
            try:
                proposal = strategy.propose(self._capped(span) if rounds == 1 else self._beyond(span, best))
            except (TooLarge, NoIQC) as error:
                if rounds == 1 or (isinstance(error, NoIQC) and not self._unchecked):
                    raise
                self.on_cost |= isinstance(error, TooLarge)
                return poorer
            except BREAKDOWNS as failure:
                strategy.failure, proposal = str(failure), None
            if proposal is not None and proposal.strength > best:
                best = proposal.strength
                self._unchecked.append(proposal)
            self._note(strategy, best)
            if self._meets(best):
                break
            stalls = 0 if best > before + strategy.worthwhile * self.tol else stalls + 1
            goal, richer = self._beyond(span, best), None
            if stalls < (strategy.patience if self._unchecked else PATIENCE) and affords():
                promise = min(best - before, goal.strongest - best) / self.tol if self._unchecked else math.inf
                with contextlib.suppress(*(NoIQC,) * bool(self._unchecked)):  # the goal may be beyond the lemmas' reach
                    richer = strategy.richer(goal.first, stalls > 0, promise)
            if strategy.looks_harder and (stalls or richer is None or rounds >= LOOK_HARDER):
                self.question.look_harder(self.proposed if self.proposed > -math.inf else None, self.tightness)
            if self._meets(best) or self.question.refuted or self.question.limit < span.weakest:
                break
            if stalls and self._beyond(span, best).first < goal.first - self.tol:
                stalls -= 1  # the gap is narrower than it seemed, so these multipliers get another try
            elif richer is None:
                break
            else:
                strategy, poorer = richer, strategy
        return strategy

    def _back_off(self) -> Certificate | None:
        """Check the best proposal. If that fails, mend it, and then go on to weaker claims and poorer multipliers."""
        candidates = [(proposal.strength, 0.0, proposal) for proposal in self._unchecked]
        certificate, weakest = None, self.question.span.weakest
        for tries in range(CHECKS):
            candidates = sorted((entry for entry in candidates if entry[0] > self.proven), key=lambda entry: entry[0])
            if not candidates or (tries > CHECKS / 2 and not affords()):
                break
            strength, step, original = candidates.pop()
            log.info("checking %s %g", self.question.quantity.name, self.question.quantity.value(strength))
            with contextlib.suppress(*BREAKDOWNS):
                proposal = original.weaker(original.strength - strength) if step else original
                if proposal is not None and (certificate := proposal.certify()):
                    break
                if proposal is not None and tries < MENDED and (mended := proposal.mended()) is not None:
                    candidates.append((mended.strength, 0.0, mended))
                    continue
            self.failure = "its solution did not pass the check"
            step = min(BACKOFF * step, LONGEST_BACKOFF) or self.tol
            if strength > weakest:
                candidates.append((max(strength - step, weakest), step, original))
        self._unchecked = []
        return certificate

    def _keep(self, certificate: Certificate | None) -> bool:
        if certificate is None or (self.certificate is not None and self._strength(certificate) <= self.proven):
            return False
        self.certificate, self.failure = certificate, ""
        return True

    def _test_the_iqcs(self) -> None:
        """IQCs that are taken on trust may be false, and a search that ends at the worst case would hide that.

        So try one claim beyond it. If that is proven too, it becomes the certificate, which the result withholds.
        """
        question = self.question
        if self.certificate is None or self._winner is None:
            return
        if _capped.get() and all(text.endswith(IN_FLOATS) for text in self.certificate.assumptions):
            return
        with allowing(WORK), contextlib.suppress(NoIQC, TooLarge, Retracted, *BREAKDOWNS):
            question.look_harder(self.proven, self.tightness)
            beyond = question.limit + BEYOND * self.tol
            if self.proven < beyond < math.inf and self._winner.is_capped:
                proposal = self._winner.propose(Span(beyond, beyond, beyond))
                self._keep(None if proposal is None else proposal.certify())

    def _note(self, strategy: Strategy, best: float) -> None:
        if strategy.tightness is not None and (best >= self.proposed or self.tightness is None):
            self.tightness = strategy.tightness
        self.proposed, self.failure = max(self.proposed, best), strategy.failure or self.failure
        log.info("%s: %s", type(strategy).__name__, self)

    def _capped(self, span: Span) -> Span:
        return span._replace(strongest=min(span.strongest, self.question.limit))

    @property
    def _settled(self) -> bool:
        """Whether no other strategy could prove more."""
        verdict = not self.question.quantity.is_number
        return self.certificate is not None and (verdict or self.proven >= self.question.limit - self.tol)

    def _meets(self, strength: float) -> bool:
        return strength > -math.inf and strength >= self._capped(self.question.span).strongest - self.tol

    def _beyond(self, span: Span, best: float) -> Span:
        """Where richer multipliers must start to count: past the tolerance, and past a small share of a wide gap."""
        weakest, _, strongest = self._capped(span)
        if best > -math.inf:
            step = max(self.tol, min((strongest - best) / WIDE_GAP, LONGEST_STEP))
            weakest = min(best + step, strongest - AIM * self.tol)
        return Span(weakest, weakest, strongest)

    def _strength(self, certificate: Certificate) -> float:
        bound = certificate.claim.bound
        return 0.0 if bound is None else self.question.quantity.strength(bound)

    def __str__(self) -> str:
        """The bound and the attained value so far."""
        quantity, worst = self.question.quantity, self.question.worst
        if not quantity.is_number:
            return "proposed" if self.proposed > -math.inf else "not proven yet"
        bound = (
            "none" if self.proposed == -math.inf else rounded(quantity.value(self.proposed), not quantity.lower, DIGITS)
        )
        return f"bound {bound}, attained {'none' if worst is None else rounded(worst, quantity.lower, DIGITS)}"
