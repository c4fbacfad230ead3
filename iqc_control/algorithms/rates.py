"""The questions that all random methods answer, and the search for the best rate."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..blocks.base import number
from ..kernel.check import Certificate, Claim, certify
from ..kernel.extended import NoIQC
from ..kernel.lmi import Search
from ..kernel.timebase import Time
from ..numerics.statespace import Array
from ..result import Result
from ..sdp.backends import SolverFailure, checked_solver
from ..sdp.feasible import Direct
from ..search.line_search import Trial, climb
from .inputs import positive

Proposal = tuple[Claim, Array, list[Array]]


class RateClaim(Claim):
    """A claim whose value is its rate."""

    @property
    def bound(self) -> float | None:
        if not self.time.weighted:
            return None
        return self.time.rho if self.time.discrete else self.time.decay


@dataclass(frozen=True)
class Example:
    """A real member of a class: the numbers that define it, and what it is."""

    values: tuple[Any, ...]
    description: str

    def __str__(self) -> str:
        return self.description


def propose(claim: Claim, engine: Direct, at: float | None = None) -> Proposal | None:
    """What the solver offers as a proof of a claim."""
    program = Search()
    try:
        with np.errstate(over="raise"):
            claim.state(program)
            solution = engine.solve(program, at)
    except (SolverFailure, OverflowError, FloatingPointError):
        return None
    return None if solution is None else (claim, *program.split(solution))


def tolerance(tol: Any, default: float) -> float:
    tol = default if tol is None else positive(tol, "tol")
    if tol >= 1:
        raise ValueError(f"tol is relative and must be below 1, not {tol}")
    return max(tol, 1e-10)


def checked_time(dt: float, rho: Any, decay: Any = None) -> Time:
    """The timebase at a user's `rho=` or `decay=`."""
    if (decay if dt else rho) is not None:
        raise ValueError("rho= is the rate in discrete time, and decay= the rate in continuous time")
    if rho is not None and positive(rho, "rho") > 1:
        raise ValueError(f"rho must be at most 1, not {rho}")
    return Time(dt, 1.0 if rho is None else number(rho, "rho"), 0.0 if decay is None else number(decay, "decay", 0))


def question_at(time: Time) -> str:
    return "stability" if not time.weighted else "rate" if time.discrete else "decay rate"


def valid(time: Time, dt: float) -> Time:
    """A claim's `time`, after checking that it is a rate in that timebase."""
    if time != (checked_time(dt, time.rho) if dt else checked_time(dt, None, time.decay)):
        raise ValueError("the claim's rate does not fit its timebase")
    return time


class Prover:
    """Proves the claims `claim_at(time)` about one loop.

    `attained` is the rate that the real member `witness` has, and `advice` says what to try if nothing is proven.
    """

    def __init__(
        self,
        loop: Any,
        claim_at: Callable[[Time], Claim],
        solver: str | None,
        attained: float | None,
        witness: Example | None,
        advice: str,
    ):
        self.claim_at, self.failure = claim_at, f"No certificate was found, which does not show divergence. {advice}"
        self.engine = Direct(checked_solver(solver))
        self.open = Result("", loop, attained=attained, witness=witness)

    def holds(self, time: Time, tol: Any) -> Result:
        """Stability at one rate."""
        tol, found = tolerance(tol, 1e-4), None
        if not self._refuted(time):
            found = self._attempt(time)
            if found is None and time.weighted:  # approach it: each success re-centres the solver
                self._ascend(time.dt, 0.0, 1 - time.rho if time.discrete else time.decay, tol)
                found = self._attempt(time)
        return self._result(question_at(time), found and certify(*found), time)

    def best(self, dt: float, tol: Any, fastest: float = 1.0, slowest: float = 0.0) -> Result:
        """The best rate, with 1 - rho or the decay rate between `slowest` and what is attained, or else `fastest`."""
        tol, attained, certificate = tolerance(tol, 1e-4 if dt else 1e-3), self.open.attained, None
        if not self._refuted(Time(dt)):
            reach = fastest if attained is None else 1 - attained if dt else attained
            proofs = (certify(*found) for found in reversed(self._ascend(dt, slowest, reach, tol)))
            certificate = next(filter(None, proofs), None)
        return self._result("rate" if dt else "decay rate", certificate, Time(dt))

    def _refuted(self, time: Time) -> bool:
        attained = self.open.attained
        return attained is not None and (attained >= time.rho if time.discrete else attained <= time.decay)

    def _attempt(self, time: Time) -> Proposal | None:
        try:
            return propose(self.claim_at(time), self.engine, _loss(time))
        except NoIQC as error:
            self.failure = str(error)
            return None

    def _ascend(self, dt: float, slowest: float, fastest: float, tol: float) -> list[Proposal]:
        """Proposals at ever better rates. A strength is the logarithm of 1 - rho, or of the decay rate."""
        if not slowest and self._attempt(Time(dt)) is None:
            return []
        strongest, outcomes = math.log(fastest), []
        first, weakest = [math.log(slowest)] * 2 if slowest else (strongest - 1, strongest - 25)

        def attempt(strength: float) -> Trial[Proposal]:
            gap = math.exp(strength)
            time = Time(dt, rho=max(1 - gap, 1e-9)) if dt else Time(dt, decay=gap)
            found, edge = self._attempt(time) if time.weighted else None, self.engine.edge()
            outcomes.append(found is not None)
            if edge is not None and 0 < edge < (1 if dt else math.inf):
                return Trial(found, math.log(edge / (1 + math.sqrt(1 - edge)) if dt else edge) - strength)
            return Trial(found, (1 - 0.3 ** len(outcomes)) * (strongest - strength) if all(outcomes) else None)

        return [found for _, found in climb(attempt, first, weakest, strongest, tol * 0.9)]

    def _result(self, question: str, certificate: Certificate | None, time: Time) -> Result:
        reason = ""
        if certificate is None and time.discrete and abs((self.open.attained or 0) - 1) < 1e-14:
            reason = "The worst case shown does not converge, or too slowly for double precision to tell."
        elif certificate is None and self._refuted(time):
            reason = f"The worst case shown does not converge{' that fast' * time.weighted}, so no proof exists."
        elif certificate is None:
            reason = self.failure
        return replace(self.open, question=question, certificate=certificate, reason=reason)


def _loss(time: Time) -> float:
    """The number in which the dissipation inequality is affine."""
    return (1 - time.rho) * (1 + time.rho) if time.discrete else time.decay
