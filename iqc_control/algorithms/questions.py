"""The questions about a written method."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

from ..kernel.check import Certificate, certify
from ..kernel.theorems.gradient_rate import Characteristic, MethodTapsClaim
from ..kernel.theorems.methods import HorizonClaim, MethodBoundClaim, MethodRateClaim, NoiseClaim, SublinearClaim
from ..kernel.theorems.primal_dual import PrimalDualClaim
from ..kernel.timebase import Time
from ..multipliers.basis import Basis
from ..numerics.floats import NONZERO
from ..numerics.statespace import Array
from ..quantities import Quantity
from ..result import Rows, WorstCase
from ..sdp.least_ratio import Least, least_ratio
from ..sdp.problem import Problem
from ..search.driver import Search
from ..search.options import Options
from ..search.question import Attained, Question, Unanswerable
from ..search.reduction import ROUNDED_UP
from ..search.strategy import Proposal, Span, Strategy, Tightness
from . import members
from .rates import MARGINAL, SLOWEST, STEPS, BestRate, Method
from .spirals import Spirals, slowest_spirals, spirals, spirals_near
from .taps import TapsEngine
from .tracing import Traced
from .wording import stated
from .worst_runs import SOLVE_SHARE, SPARE_SHARE, worst_final, worst_sum

ERROR, SUBLINEAR, NOISE = Quantity("error"), Quantity("sublinear"), Quantity("noise")
HISTORIES = (1, 2, 4)  # the past steps in the storage, in the order tried
WORTHWHILE = 10  # tolerances that a longer history must gain on a rate, and a costly witness on a sum
MOST_SAMPLES = 12  # in the storage's window; the conditions grow as the square of their number
OUT_OF_RANGE = 1e16  # a growth of the squared distance at which a failed proof is not tried again
DIVERGENT = (1.02, 1.002)  # the rates at which a nonlinear run that grows is sought
NOT_LINEAR = (
    "With nothing strongly convex there is no linear rate: the worst case shown stays where it starts, which is a "
    "solution too. That is no instability. Ask for sublinear() or after(N)."
)
AT_ONE = 1e-7  # how far rounding can move a double pole at 1
FIRST_GAP = 0.3  # of strengths: how far below the attained rate a search starts


def histories(method: Traced) -> list[int]:
    return [steps for steps in HISTORIES if steps == 1 or (steps + 1) * len(method.step.callees) <= MOST_SAMPLES]


def diverging(method: Traced) -> tuple[float, WorstCase] | None:
    """A member on which the method's errors grow, with their rate."""
    rate, member = members.slowest(method)
    if rate > 1 + AT_ONE:  # beyond the rounding of a double pole at 1
        return rate, member
    return next(((rho, found) for rho in DIVERGENT if (found := spirals(method, rho)) is not None), None)


class WrittenRate(BestRate):
    """rate(): how fast do the distance or the value decay? With `storage`, only proofs with one are sought."""

    def __init__(self, method: Traced, options: Options, measure: str, storage: bool = False):
        def claim_at(time: Time, basis: Basis) -> MethodRateClaim:
            return MethodRateClaim(method, measure, basis.lags, time)

        self.traced, self.measure, self.storage, self._is_slowest = method, measure, storage, storage
        worst = members.slowest(method, of_iterate=measure == "value")
        super().__init__(Method(method, STEPS, claim_at, worst, "Try a shorter step, or less momentum."), options)
        self.refuted |= worst[0] > 1 - MARGINAL

    def strategies(self, search: Search) -> Iterator[Strategy]:
        """With one gradient in a step, taps at any lags reach the true rate. Otherwise a storage of a few steps."""

        def claim_with(rho: float, lags: Array, nodes: Array) -> MethodTapsClaim:
            return MethodTapsClaim(self.traced, self.measure, Time(1.0, rho), lags, nodes)

        if self.refuted:
            return
        if not self.storage and (engine := TapsEngine.of(partial(Characteristic.of_method, self.traced), claim_with)):
            self._keep_run(run := engine.slowest(self.worst or 0, search.tol))
            if engine.finds_no_rate and self._diverges:
                return
            if engine.estimate < 1:
                self.span, strategy = engine.line_search(self.limit, search.tol)
                yield strategy
            self._is_slowest = run is not None
        if search.certificate is None or not self._is_slowest:
            yield from self._storages(search)

    def _storages(self, search: Search) -> Iterator[Strategy]:
        for history in histories(self.traced):
            top, before = self.limit, search.proven
            strategy = self.line_search(Basis(lags=history), top)
            if search.certificate is not None:
                if (first := before + WORTHWHILE * search.tol) < top:
                    self.span = Span(first, first, top)
                    yield strategy
                if search.proven == before:
                    return
            elif self.converges(strategy):
                self.span = Span(top - SLOWEST, top - FIRST_GAP, top)
                yield strategy
            elif self._diverges:
                return

    @cached_property
    def _diverges(self) -> bool:
        """Whether a member is found on which the errors grow."""
        if self.traced.oracles[0].convex and (found := diverging(self.traced)) is not None:
            self._keep(*found)
            self.refuted = True
        return self.refuted

    def look_harder(self, proven: float | None, tight: Tightness | None) -> None:
        if proven is not None and not self._is_slowest:
            self._keep_run(spirals_near(self.traced, self.rate.value(proven), self.worst or 0, self.options.tol))

    def attained(self, certificate: Certificate | None, tight: Tightness | None) -> Attained:
        if certificate is not None and not self._is_slowest:
            self._keep_run(slowest_spirals(self.traced, certificate.rho, self.worst or 0))
        return self.method.worst

    def _keep_run(self, run: Spirals | None) -> None:
        if run is not None:
            self._keep(run.rho, run)

    def _keep(self, rate: float, member: WorstCase) -> None:
        if rate > (self.worst or 0):
            self.method, self.worst = self.method._replace(worst=(rate, member)), rate

    def details(self, certificate: Certificate | None) -> Rows:
        return stated(self.traced, MethodRateClaim(self.traced, self.measure, 1, STEPS))

    def unproven(self, search: Search, stop: str, witness: WorstCase | None) -> str:
        if self.traced.is_flat and abs((self.worst or 0) - 1) < AT_ONE:
            if all(oracle.has_values and oracle.convex for oracle in self.traced.oracles):
                return NOT_LINEAR
            return "With nothing strongly monotone there is no linear rate. Ask for after(N)."
        return super().unproven(search, stop, witness)


@dataclass
class LeastLevel(Strategy):
    """The least level of one claim, from one semidefinite program."""

    claim: MethodBoundClaim
    quantity: Quantity
    options: Options

    def propose(self, span: Span) -> Proposal | None:
        program, claim, tol = Problem(), self.claim, self.options.tol
        try:
            _, cost, unit = claim.ratio(program)
        except ValueError as error:
            if type(error) is not ValueError:
                raise
            return None

        def proposal(least: Least) -> Proposal:
            level = max(least.ratio, NONZERO) ** (1 / claim.power) * ROUNDED_UP
            return Proposal(
                self.quantity.strength(level),
                lambda: certify(replace(claim, level=level), *program.split(least.values)),
                lambda step: proposal(least.relaxed(math.expm1(step))),
            )

        least = least_ratio(program, cost, unit, tol / SOLVE_SHARE, self.options.solver)
        found = None if least is None else proposal(least.relaxed(tol / SPARE_SHARE))
        return found if found is not None and found.strength > span.weakest else None


class Bound(Question[Traced]):
    """The least bound that ever richer claims prove, beside the worst member that `find` or `harder` gives.

    A bound over all steps has none if some member has a rate above `slowest`.
    """

    def __init__(
        self,
        quantity: Quantity,
        claims: list[MethodBoundClaim],
        find: Callable[[], members.Found],
        harder: Callable[[], members.Found | None] | None,
        options: Options,
        slowest: float = math.inf,
    ):
        method = claims[0].loop
        assert isinstance(method, Traced)
        super().__init__(method, options)
        self.quantity, self.claims, self._harder = quantity, claims, harder
        self.endless = slowest < math.inf
        self.witness: WorstCase | None
        self.rate, self.witness = members.slowest(method, of_iterate=True) if self.endless else (0.0, None)
        self.refuted = self.rate > slowest
        if not self.refuted:
            self.worst, self.witness = find()

    def strategies(self, search: Search) -> Iterator[Strategy]:
        for claim in () if self.refuted else self.claims:
            before = search.proven
            if self.endless:  # a longer history makes a Lyapunov function harder to read, so it must gain something
                self.span = Span(before + search.tol)
            yield LeastLevel(claim, self.quantity, self.options)
            if self.endless and search.certificate is not None and search.proven < before + search.tol:
                return
            unproven = claim.steps if isinstance(claim, HorizonClaim) and search.certificate is None else 0
            if unproven and members.furthest(self.subject, unproven, "distance")[0] > OUT_OF_RANGE:
                raise Unanswerable("The worst case shown diverges too fast for a proof in double precision.")

    def look_harder(self, proven: float | None, tight: Tightness | None) -> None:
        if proven is None or (self.endless and self.limit - proven < WORTHWHILE * self.options.tol):
            return
        if self._harder is not None and all(oracle.interpolates for oracle in self.subject.oracles):
            found, self._harder = self._harder(), None
            if found is not None and found[0] > (self.worst or 0):
                self.worst, self.witness = found

    def attained(self, certificate: Certificate | None, tight: Tightness | None) -> Attained:
        return self.worst, self.witness

    def details(self, certificate: Certificate | None) -> Rows:
        return stated(self.subject, self.claims[0])

    def unproven(self, search: Search, stop: str, witness: WorstCase | None) -> str:
        if self.refuted:
            fault = "diverges" if self.rate > 1 + AT_ONE else "does not pull the iterate back, so the noise adds up"
            return f"The worst case shown {fault}, and there is no bound."
        explicit = [
            self.subject.oracles[o] for s in self.subject.steps for c, o in enumerate(s.callees) if s.is_explicit(c)
        ]
        if any(oracle.lipschitz == math.inf for oracle in explicit):
            return "The method takes a subgradient that has no bound. Call prox() or resolvent(), or give a finite L."
        if search.obstacle:
            return stop
        return stop + " That does not show divergence. Try a shorter step, or after(N)." * self.endless


def error_after(method: Traced, steps: int, measure: str, options: Options) -> Bound:
    """after(): first with the conditions between neighbouring steps, which mostly suffice, then with all."""
    claims: list[MethodBoundClaim] = [
        HorizonClaim(method, 0.0, measure, steps, reach) for reach in dict.fromkeys((1, steps))
    ]
    harder = partial(worst_final, HorizonClaim(method, 0.0, measure, steps, steps), options)
    return Bound(ERROR, claims, lambda: members.furthest(method, steps, measure), harder, options)


def summed_values(method: Traced, measure: str, options: Options) -> Bound:
    """sublinear()"""
    simple = len(method.step.callees) == len(method.oracles) and len(method.free) == 1
    primal = measure == "value" and (simple or not method.oracles[0].convex)  # its theorem is the cheaper one
    claims: list[MethodBoundClaim] = [
        SublinearClaim(method, 0.0, history) if primal else PrimalDualClaim(method, 0.0, history, measure)
        for history in histories(method)
    ]
    harder = partial(worst_sum, method, measure, options)
    return Bound(SUBLINEAR, claims, lambda: members.largest_sum(method, measure), harder, options, 1 + AT_ONE)


def steady_error(method: Traced, options: Options) -> Bound:
    """noise()"""
    claims: list[MethodBoundClaim] = [NoiseClaim(method, 0.0, history) for history in histories(method)]
    return Bound(NOISE, claims, lambda: members.noisiest(method), None, options, 1 - MARGINAL)
