"""The questions that all random methods answer: whether they converge, and how fast."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..kernel.check import Certificate, Claim
from ..kernel.timebase import Time
from ..multipliers.basis import Basis
from ..quantities import STABILITY, at_speed, rate_in
from ..result import Rows, WorstCase
from ..sdp.backends import SolverFailure
from ..search.driver import Search
from ..search.line_search import Engine, LineSearch
from ..search.lmi_engine import FoundValues, LmiEngine
from ..search.options import Options, rate_tolerance
from ..search.question import Attained, Question
from ..search.strategy import Span, Strategy, Tightness, closeness

STEPS = Time(1.0)  # the timebase of a method
SLOWEST = 25.0  # how far below the attained strength a rate is sought: 1 - ρ has then lost eleven digits
BOUND_DIGITS = 7  # of a bound in a sentence: more than its tolerance resolves
TIMID = 0.3  # the share of the way to the attained rate that a first success leaves out; the next its square
MARGINAL = 1e-14  # a ρ this near 1 cannot be told from it


@dataclass(frozen=True)
class Example(WorstCase):
    """A real member of a class: the numbers that define it, and what it is."""

    tag = "witness.example/1"

    values: tuple[object, ...]
    description: str

    def __str__(self) -> str:
        return self.description


class QuickEngine(Engine, Protocol):
    """An engine without P among the unknowns. It is `blurred` once its precision has limited it."""

    blurred: bool


class Method(NamedTuple):
    """What the questions need of a method.

    Attributes
    ----------
    claim_at : the claim that it converges at a rate, with a basis.
    worst : the slowest rate that a real member was found to have, and that member.
    advice : what to try if nothing is proven.
    details : further lines of a result, given its certificate.
    bases : those to try, in order.
    fastest : the largest 1 - ρ, or decay rate, to seek if no member bounds it.
    guess : a rate to try first.
    quick : an engine to use before the one that has P among the unknowns.
    """

    subject: Any
    time: Time
    claim_at: Callable[[Time, Basis], Claim]
    worst: Attained
    advice: str
    details: Callable[[Certificate | None], Rows] = lambda certificate: ()
    bases: Sequence[Basis] = (Basis(),)
    fastest: float = 1.0
    guess: float | None = None
    quick: QuickEngine | None = None


def method_options(
    time: Time, tol: float | None, solver: str | None, effort: float, progress: bool, basis: Basis | None = None
) -> Options:
    """A user's keywords for a question about a rate."""
    options = Options(rate_tolerance(tol, time), solver, basis, effort=effort, progress=progress)
    options.check(time)
    return options


class MethodQuestion(Question[Any]):
    """A question about the convergence of a method, at the rate of `time` or better."""

    def __init__(self, method: Method, options: Options, time: Time | None = None):
        super().__init__(method.subject, options)
        self.method, self.time, self.rate = method, time or method.time, rate_in(method.time)
        slowest = method.worst[0]
        self.refuted = slowest is not None and self.rate.strength(slowest) <= self._strength(self.time)

    def _strength(self, time: Time) -> float:
        return self.rate.strength(time.rho if time.discrete else time.decay)

    def line_search(self, basis: Basis, strongest: float) -> LineSearch:
        """A search for the best rate, which is known to end at this strength."""

        def claim_at(strength: float, basis: Basis) -> Claim:
            return self.method.claim_at(at_speed(self.time, self.rate.value(strength)), basis)

        engine = self.method.quick or RateEngine(self.options.solver, strongest)
        return LineSearch(engine, claim_at, closeness(self.options.tol), basis)

    def bases(self) -> Iterator[Basis]:
        """Each in turn, and again with P among the unknowns if the quick engine has lacked precision."""
        yield from () if self.refuted else self.method.bases
        if self.method.quick is not None and self.method.quick.blurred:
            self.method = self.method._replace(quick=None)
            yield from self.method.bases

    def converges(self, search: LineSearch) -> bool:
        """Whether the multipliers seem to prove any rate. That solution also centres the solver for the others."""
        return search.engine.propose(self.method.claim_at(self.method.time, search.basis)) is not None

    def attained(self, certificate: Certificate | None, tight: Tightness | None) -> Attained:
        return self.method.worst

    def details(self, certificate: Certificate | None) -> Rows:
        return self.method.details(certificate)

    def unproven(self, search: Search, stop: str, witness: WorstCase | None) -> str:
        if self.time.discrete and abs((self.method.worst[0] or 0) - 1) < MARGINAL:
            return "The worst case shown does not converge, or too slowly for double precision to tell."
        if self.refuted:
            return f"The worst case shown does not converge{' that fast' * self.time.weighted}, so no proof exists."
        if search.obstacle or search.on_cost:
            return stop
        return f"No certificate was found, which does not show divergence. {self.method.advice}"


class Convergence(MethodQuestion):
    """analyze(): does every member converge, perhaps at a given rate?"""

    quantity, span = STABILITY, Span(0.0, 0.0, 0.0)

    def strategies(self, search: Search) -> Iterator[Strategy]:
        goal = self._strength(self.time)
        for basis in self.bases():
            approach = self.line_search(basis, goal)
            fixed = replace(approach, claim_at=lambda strength, basis: self.method.claim_at(self.time, basis))
            yield fixed
            if self.time.weighted and self.converges(approach):  # each success on the way re-centres the solver
                approach.propose(Span(goal - SLOWEST, goal - 1, goal))
                yield fixed

    def details(self, certificate: Certificate | None) -> Rows:
        time = self.time
        rate = ("rho", str(time.rho)) if time.discrete else ("decay", str(time.decay))
        return (rate,) * time.weighted + super().details(certificate)

    def proven(self, certificate: Certificate, attained: float | None) -> str:
        return "Every member converges" + (" at this rate." if self.time.weighted else ".")


class BestRate(MethodQuestion):
    """rate(): how fast does every member converge? `known` is a rate that is already proven."""

    def __init__(self, method: Method, options: Options, known: float | None = None):
        super().__init__(method, options)
        self.quantity, self.worst, self.known = self.rate, method.worst[0], known

    def strategies(self, search: Search) -> Iterator[Strategy]:
        if self.refuted:
            return
        top = math.log(self.method.fastest) if self.worst is None else self.limit
        weakest = top - SLOWEST if self.known is None else self.quantity.strength(self.known)
        first = top - 1 if self.method.guess is None else self.quantity.strength(self.method.guess) - search.tol / 2
        self.span = Span(weakest, first if self.known is None else weakest, top)
        for basis in self.bases():
            if search.certificate is not None and len(self.method.bases) == 1:
                self.span = Span(search.proven + search.tol, search.proven + search.tol, top)
            strategy = self.line_search(basis, top)
            if self.known is not None or self.converges(strategy):
                yield strategy


class RateEngine(LmiEngine):
    """Estimates the best rate from the duals, since the inequality is affine in 1 - ρ², or in the decay rate."""

    def __init__(self, solver: str | None, strongest: float):
        super().__init__(solver)
        self.strongest, self.outcomes = strongest, list[bool]()

    def propose(self, claim: Claim) -> FoundValues | None:
        try:
            with np.errstate(over="raise"):
                found = super().propose(claim)
        except (SolverFailure, OverflowError, FloatingPointError):
            found = None
        self.outcomes += [found is not None] * claim.time.weighted
        return found

    def room(self, stronger: Claim, step: float) -> tuple[float | None, bool]:
        time, edge = stronger.time, self.feasibility.edge()
        strength = rate_in(time).strength(time.rho if time.discrete else time.decay) - step
        if edge is not None and 0 < edge < (1 if time.discrete else math.inf):
            return math.log(edge / (1 + math.sqrt(1 - edge)) if time.discrete else edge) - strength, False
        bolder = 1 - TIMID ** len(self.outcomes)  # with each success, go further towards the attained rate
        return bolder * (self.strongest - strength) if all(self.outcomes) else None, False

    def _position(self, claim: Claim) -> float:
        time = claim.time
        return (1 - time.rho) * (1 + time.rho) if time.discrete else time.decay
