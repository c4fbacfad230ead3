"""The lowest error floor of a stochastic method, and the rates that go with a floor."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import scipy.optimize

from ..kernel.check import Certificate, certify
from ..kernel.theorems.sgd import SampledClaim
from ..kernel.timebase import Time
from ..numerics.wording import rounded
from ..quantities import FLOOR
from ..result import Rows, WorstCase
from ..sdp.least_ratio import Least, least_ratio
from ..sdp.path_following import Iterate
from ..sdp.problem import Problem
from ..search.derived import Derived
from ..search.driver import Search
from ..search.options import RATE_TOLERANCE, Options
from ..search.question import Attained
from ..search.reduction import ROUNDED_UP
from ..search.strategy import Proposal, Span, Strategy, Tightness
from .quadratics import worst_floor
from .rates import BOUND_DIGITS, BestRate, Convergence, Method, MethodQuestion

FARTHEST = 35  # the floor is sought at rates whose 1 - ρ is up to exp(35) times smaller than the best
ACCURACY = 1e-8  # of each floor; the lowest is flat in the rate, so the rate gets half as many digits
PLATEAU = 0.01  # with bounded gradients the floor's logarithm at first changes by less than this
FINER = 10  # the best rate, and that of the lowest floor, are found to tol over this
COARSER, COARSEST = 10, 0.1  # the tolerance of the lowest floor where it is only a start: in tol, and at most
SPARE = 4  # a solution moves inside by tol over this, for the check


class Floor(MethodQuestion):
    """floor(): the steady mean-square error at the rate of `time` or, if that has none, at the best rate for it."""

    quantity = FLOOR

    def strategies(self, search: Search) -> Iterator[Strategy]:
        if self.time.weighted:
            first: MethodQuestion = Convergence(self.method, replace(self.options, tol=RATE_TOLERANCE), self.time)
        else:
            first = BestRate(self.method, replace(self.options, tol=self.options.tol / FINER))
        rate = Derived(first, _with_its_floor, lambda proof: -math.log(_own_floor(proof)))
        yield rate
        if rate.result is not None and (proof := rate.result.certificate) is not None:
            yield LowestFloor(proof, not self.time.weighted, self.options)

    def attained(self, certificate: Certificate | None, tight: Tightness | None) -> Attained:
        return worst_floor(self.subject.sampling) if certificate else (None, self.method.worst[1])

    def details(self, certificate: Certificate | None) -> Rows:
        return () if certificate is None else (("rate", rounded(certificate.rho, True, BOUND_DIGITS)),)


class RateOfFloor(BestRate):
    """rate(): the best rate with which the error approaches this `floor`, by default the lowest."""

    def __init__(self, method: Method, options: Options, floor: float | None):
        super().__init__(method, options)
        self.floor = floor
        question = Floor(method, replace(options, tol=min(COARSER * options.tol, COARSEST)))
        self.lowest = Derived(question, _as_rate, lambda proof: self.quantity.strength(proof.rho))

    def strategies(self, search: Search) -> Iterator[Strategy]:
        if self.floor is None:
            yield self.lowest
        elif (lowest := self.lowest.propose(Span())) is not None:
            claim_at, self.known = self.method.claim_at, self.quantity.value(lowest.strength)
            self.method = self.method._replace(claim_at=lambda *at: replace(claim_at(*at), floor=self.floor))  # type: ignore[type-var]
            yield from super().strategies(search)

    def details(self, certificate: Certificate | None) -> Rows:
        claim = None if certificate is None else certificate.claim
        return (
            (("floor", rounded(claim.floor or math.inf, True, BOUND_DIGITS)),)
            if isinstance(claim, SampledClaim)
            else ()
        )

    def proven(self, certificate: Certificate, attained: float | None) -> str:
        return "This is the rate of the lowest floor; a higher floor= buys a faster one." * (self.floor is None)

    def unproven(self, search: Search, stop: str, witness: WorstCase | None) -> str:
        lowest = None if self.lowest.result is None else self.lowest.result.bound
        if lowest is None:
            return super().unproven(search, stop, witness)
        return f"No rate was proven for that floor. The lowest is {rounded(lowest, True, BOUND_DIGITS)}."


@dataclass
class LowestFloor(Strategy):
    """The least floor at the rate of a proof or, if `slower`, at the best rate up to that."""

    proof: Certificate
    slower: bool
    options: Options
    _warm: Iterate | None = None

    def propose(self, span: Span) -> Proposal | None:
        solved = cache(self._solved)

        def height(by: float) -> float:
            found = solved(by)
            return math.log(_own_floor(self.proof)) + by if found is None else math.log(found[0])

        by = 0.0
        if self.slower:
            far = 1
            while height(far) < height(by) + PLATEAU and far < FARTHEST:
                by, far = min(by, far, key=height), far + 1
            bounds, settings = (max(by - 1, 0), by + 1), {"xatol": self.options.tol / FINER}
            by = min(float(scipy.optimize.minimize_scalar(height, bounds=bounds, options=settings).x), by, key=height)
        return None if (found := solved(by)) is None else found[1]

    def _solved(self, by: float) -> tuple[float, Proposal] | None:
        """The least floor when 1 - ρ is smaller by the factor exp(by), and a proposal a little above it."""
        program, least, proof = Problem(), None, self.proof
        assert isinstance(proof.claim, SampledClaim)
        claim = replace(proof.claim, time=Time(1.0, 1 - (1 - proof.rho) * math.exp(-by))) if by else proof.claim

        def proposal(least: Least) -> Proposal:
            floor = least.ratio * float(claim.floor_per_noise) * ROUNDED_UP
            return Proposal(
                -math.log(floor),
                lambda: certify(replace(claim, floor=floor, question=FLOOR.name), *program.split(least.values)),
                lambda step: proposal(least.relaxed(math.expm1(step))),
            )

        if claim.time.weighted:
            noise, unit = claim.state_rate(program)[1]
            least = least_ratio(program, noise, unit, ACCURACY, self.options.solver, warm=self._warm)
            if least is None:  # a proof of a rate is one of every slower rate too, but a poor start
                known = program.joined(proof.values, [proof.P])
                least = least_ratio(program, noise, unit, ACCURACY, self.options.solver, known=known)
            self._warm = None if least is None else least.warm
        if least is None:
            return None
        return least.ratio * float(claim.floor_per_noise), proposal(least.relaxed(self.options.tol / SPARE))


def _own_floor(proof: Certificate) -> float:
    """The floor that the weights of a proof of a rate happen to give."""
    assert isinstance(proof.claim, SampledClaim)
    unit, noise = proof.values[:2]
    return float(noise / unit * proof.claim.floor_per_noise) * ROUNDED_UP


def _with_its_floor(proof: Certificate) -> Certificate | None:
    assert isinstance(proof.claim, SampledClaim)
    return certify(replace(proof.claim, floor=_own_floor(proof), question=FLOOR.name), proof.values, [proof.P])


def _as_rate(proof: Certificate) -> Certificate | None:
    assert isinstance(proof.claim, SampledClaim)
    return certify(replace(proof.claim, question="rate"), proof.values, [proof.P])
