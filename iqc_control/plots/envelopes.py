"""The constant in front of a proven rate (thesis Definition 7)."""

import contextlib
import itertools
import numbers
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..interconnection.units import balanced_scaling
from ..kernel.check import Certificate
from ..kernel.dissipation import dissipation
from ..kernel.extended import NoIQC, stated
from ..kernel.lmi import Matrix, Program
from ..kernel.signals import Signals
from ..kernel.theorems.feedthrough import Started, jump_cost, terminal_cost
from ..kernel.theorems.h2_peak import Flow, NormClaim
from ..kernel.theorems.stability import LoopClaim, conditions
from ..kernel.timebase import Time
from ..multipliers.basis import Basis
from ..numerics.statespace import Array
from ..result import Result
from ..sdp.backends import SolverFailure
from ..search.proofs import directly
from .common import RATES, proven

QUESTIONS = (*RATES, "stability")
QUICK_STATES, MOST_STATES = 22, 30  # of the plant and the filters together
CONCESSIONS = (0.0, 0.01, 0.1)


class NoEnvelope(ValueError):
    """No constant was proven."""


@dataclass(frozen=True, eq=False)
class Envelope:
    """‖x_k‖ ≤ constant rho^k ‖x_0‖, or ‖x(t)‖ ≤ constant exp(-decay t) ‖x(0)‖, for every member.

    x holds the states of G, in the user's coordinates. Blocks with memory start at rest. Called with times, in time
    units, it gives the factor of ‖x_0‖.
    """

    certificate: Certificate

    @property
    def constant(self) -> float:
        assert self.certificate.claim.bound is not None
        return self.certificate.claim.bound

    @property
    def rho(self) -> float:
        return self.certificate.rho

    @property
    def decay(self) -> float:
        return self.certificate.decay

    def __call__(self, t: Any) -> Array:
        return self.constant * np.exp(-exponent(self.certificate.claim.time) * np.asarray(t, float))

    def __repr__(self) -> str:
        rate = f"rho={self.rho}" if self.certificate.claim.time.discrete else f"decay={self.decay}"
        return f"Envelope(constant={self.constant}, {rate})"


def envelope(result: Result, concede: float | None = None) -> Envelope:
    """Prove a constant for the rate of `rate()` or `analyze()`, with a certificate of its own.

    The result's own storage may be negative, and then gives none. This finds the least constant that the result's basis
    allows: with hard IQCs it is the square root of the storage's condition number on the plant's states.

    `concede` is the share of the rate's exponent to give up, which makes the constant smaller. By default it is the
    first of 0, 1% and 10% that gives one, so read the rate from the envelope. Raises `ValueError` if none is proven,
    or if the loop has more than 30 states.

    >>> import iqc_control as iqc
    >>> found = envelope(iqc.algorithms.gradient_descent(1, 10).rate())
    >>> round(found.constant, 2), round(found.rho, 3)
    (1.0, 0.818)
    """
    loop, claim = proven(result, "envelope", QUESTIONS)
    if not (concede is None or (isinstance(concede, numbers.Real) and 0 <= concede <= 1)):
        raise ValueError(f"concede must be a number from 0 to 1, not {concede!r}")
    if not loop.plant.A.size:
        raise ValueError("the loop has no states, and so no envelope")
    shares = [float(concede)] if concede is not None else CONCESSIONS if claim.time.weighted else [0.0]
    for share, test in itertools.product(shares, ("hard", "soft")):
        time = replace(claim.time, rho=claim.time.rho ** (1 - share), decay=claim.time.decay * (1 - share))
        scaling = balanced_scaling(loop, loop.blocks, time, None)
        with contextlib.suppress(NoIQC, SolverFailure):
            goal = _affordable(Overshoot(loop, "envelope", time, claim.basis, scaling, test=test))
            if (certificate := directly(goal, 1e-3, None)) is not None:
                return Envelope(certificate)
    raise NoEnvelope("no constant was proven; try a slower rate, with a larger concede=")


def _affordable(claim: "Overshoot") -> "Overshoot":
    """The claim with as much of its basis as a solver handles quickly."""
    while claim.states > QUICK_STATES and (claim.basis.lags or claim.basis.poles):
        basis = claim.basis
        claim = replace(claim, basis=replace(basis, lags=basis.lags // 2) if basis.lags else Basis(basis.poles[:-1]))
    if claim.states > MOST_STATES:
        raise NoEnvelope(f"too many states for an envelope: {claim.states}, and the limit is {MOST_STATES}")
    return claim


def exponent(time: Time) -> float:
    """The rate, as the α of exp(-α t) in time units."""
    return -float(np.log(time.rho)) / time.dt if time.discrete else time.decay


@dataclass(frozen=True, eq=False)
class Overshoot(NormClaim):
    """Weighted by the rate, the norm of the plant's state never exceeds `level` times its first value.

    At any time the weighted storage, plus the claims' sum so far, is below its first value. `end` bounds that sum from
    below, but for the cost of the jump at the start. For hard IQCs it is the terminal cost. For soft ones it is minus a
    second storage for the same supply: that storage bounds what the claims have still to add, and their whole sum is
    not negative.
    """

    @property
    def performance(self) -> bool:
        return False

    @property
    def conditions(self) -> tuple[tuple[str, str], ...]:
        return conditions(self.loop, self.time)

    @property
    def timed(self) -> bool:
        return self.time.is_rate_in(self.loop.time)

    @property
    def applies(self) -> bool:
        return self.question == "envelope" and self.test in ("hard", "soft") and self.refactoring is None

    def statements(self, program: Program) -> list[Signals]:
        blocks = [Started(block, impulsive=False) for block in self.loop.blocks]
        return stated(program, self.loop, blocks, self.time, self.basis, False, self.test == "hard")

    def flow(self, program: Program) -> Flow:
        system, claims = LoopClaim.extended(self, program)
        if self.test == "hard":
            return Flow(system, system.motion, claims, claims, None, terminal_cost(system))
        second = program.unknown("symmetric", system.n)
        program.require(-dissipation(self.time, second, [(1, system.motion, second)], claims))
        return Flow(system, system.motion, claims, claims, None, -second)

    def closing(self, program: Program, flow: Flow) -> tuple[Matrix, Matrix]:
        system, nx, cost, gain = flow.system, len(self.loop.plant.A), program.positive(), program.positive()
        x = system.on_scaled(program.constant(np.eye(nx, system.size)))[:, : system.n]
        start = system.scaled_states(program.constant(np.eye(system.n, nx)), program)
        program.require(flow.P + flow.end - x.T @ x * gain)
        program.require(np.eye(nx) * cost - start.T @ (flow.P + jump_cost(self.loop, system)) @ start)
        return cost, gain
