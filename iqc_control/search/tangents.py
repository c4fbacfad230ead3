"""The strategy for local claims: convex solves, and between them steps of the devices' tangents."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ..kernel.check import certify
from ..kernel.lmi import Replay
from ..kernel.theorems.deadzones import clips
from ..kernel.theorems.regional import LocalClaim, on_shape
from ..multipliers.basis import Basis
from ..numerics.budget import affords, cut_short, effort
from ..numerics.floats import NEAR_ZERO, NONZERO
from ..numerics.statespace import Array
from ..sdp.backends import SolverFailure
from ..sdp.factored import FactoredProblem
from ..sdp.least_ratio import Least, least_ratio
from ..sdp.problem import Problem
from .lmi_engine import EFFORT_ROOT, ratio_work
from .reduction import ROUNDED_UP
from .strategy import Proposal, Span, Strategy

STEPS = 24  # of the tangents, for one basis
LONGEST = 4.0  # step of a tangent's logarithm
LEAP = 8.0  # the factor on the tangents while they are on their plateau
SHORT_OF = 4  # the factor by which the first time at least stays below the loop's time constant
WIDEST = 1e12  # how far the squared bound may move from its first value, where it can grow without end
FILTER_STATES = 12  # that an automatic basis may add to those of the constant multipliers
MOST_ORDER = 36  # past this many states in all, each basis takes seconds, and an automatic basis stays constant
SPARE_ENERGY = 0.9  # the share of the bearable energy that may be used, so that the gain's search starts inside
SOLVES, MOST_WORK = 12, 8.0  # about how many the first basis takes, and the most nominal seconds that they are granted
LEAPS = STEPS // 3  # the most that leave the plateau
TOUCHING = 10  # the tangents touch once no logarithm is pulled by more than tol over this
NO_PULL = 1e-9  # keeps a stride finite
SHORTER, LEAST_CLOSED = 4, 0.25  # a stride is divided by the first after a failure, and by no less than the second
CREEPING, IDLE_IF_CREEPING = 0.75, 0.4  # a step that leaves this share of its pull counts as this share of an idle one
SLACK = 1.1  # a tangent does not bind if it allows this many times what is needed
WIDENED, DIAGONAL_SPARE = 1e-8, 1e-13
"""Added to an ellipsoid's matrix for the check: to its factor, and to its diagonal."""
RADIUS_SPARE = 1e-8  # taken off a radius for the check
TOL_SHARE = 4  # the common ellipsoid's solve, and the weight on its trace, may each lose tol over this


class Point(NamedTuple):
    """A solution of a program, and the tangents that would touch it.

    `own` counts the search's own last unknowns, and `limits` holds the devices' limits in their channels' units.
    """

    least: Least
    claim: LocalClaim
    program: Problem
    own: int
    touching: Array
    limits: Array

    @property
    def ratio(self) -> float:
        return self.least.ratio


@dataclass
class TangentSearch(Strategy):
    """Makes 1 / radius² small, or else first 1 / energy until the claim's energy is borne, and then gain².

    `best` holds the best point for each of these aims. Richer copies share it.
    """

    claim: LocalClaim
    bases: Iterator[Basis]
    tol: float
    solver: str | None
    best: dict[str, Point] = field(default_factory=dict)

    worthwhile = 2.0

    def propose(self, span: Span) -> Proposal | None:
        aim = "gain" if self.claim.performance else "radius"
        if self.claim.performance and aim not in self.best:
            self._descend("energy", SPARE_ENERGY / self.claim.energy)
            if self.bearable <= self.claim.energy:
                return None
        self._descend(aim, math.exp(-2 * span.strongest) * (1 + self.tol) ** 2)
        return _proposal(self.best[aim]) if aim in self.best else None

    @property
    def bearable(self) -> float:
        """The largest energy for which the loop is known to stay in a region."""
        return 1 / self.best["energy"].ratio if "energy" in self.best else 0.0

    @property
    def best_basis(self) -> Basis:
        """That of the best point for the furthest aim, or else the first."""
        return [self.claim, *(point.claim for point in self.best.values())][-1].basis

    def richer(self, strength: float, stalled: bool, promise: float) -> "TangentSearch | None":
        basis = next(self.bases, None)
        if basis is None:
            return None
        claim = with_basis(self.claim, basis)
        order, more = _order(claim), effort() ** EFFORT_ROOT
        if order - _order(with_basis(claim, Basis())) > FILTER_STATES * more or order > MOST_ORDER * more:
            cut_short()
            return None
        return replace(self, claim=claim)

    def least_work(self, span: Span) -> float:
        order = _order(self.claim)
        work = SOLVES * ratio_work(order, self.solver, order * len(clips(self.claim.local)))
        return min(work, MOST_WORK) if self.solver is None else work

    def _descend(self, aim: str, enough: float) -> None:
        """Moving each tangent to where it touches never hurts. A secant rule lengthens those steps.

        The first tangents are those of the best point so far, or else of any solution.
        """
        start = self.best.get(aim) or self.best.get("energy") or self._solved(aim, self.claim)
        if start is None:
            return
        claim = replace(self.claim, tangents=start.claim.tangents if len(start.claim.tangents) else start.touching)
        best = self._solved(aim, claim) if self.best else self._off_the_plateau(aim, claim, start.limits, enough)
        if best is None:
            return
        stride, idle, rival = np.ones(len(best.touching)), 0.0, self.best[aim].ratio if aim in self.best else math.inf
        enough = max(enough, min(best.ratio, rival) / WIDEST)
        for step in range(STEPS):
            if best.ratio < rival:
                self.best[aim] = best
            if (
                best.ratio <= enough
                or idle >= 2
                or (step >= 1 and best.ratio * (1 + self.tol) > rival)
                or not affords()
            ):
                break
            pull = np.log(best.touching / best.claim.tangents)
            if abs(pull).max() < self.tol / TOUCHING:
                break
            stride = np.maximum(np.minimum(stride, LONGEST / np.maximum(abs(pull), NO_PULL)), 1)
            move = stride * pull
            trial = self._solved(
                aim, replace(claim, tangents=best.claim.tangents * np.exp(move)), best, stride.max() == 1
            )
            if trial is None or trial.ratio > best.ratio:
                idle += 2 if stride.max() == 1 else trial is not None and trial.ratio < best.ratio * (1 + self.tol)
                stride = np.maximum(stride / SHORTER, 1)
                continue
            left = np.log(trial.touching / trial.claim.tangents) / np.where(pull == 0, np.inf, pull)
            stride = np.maximum(stride / np.maximum(1 - left, LEAST_CLOSED), 1)
            creeping = (left > CREEPING).any() and abs(move).max() < 1
            idle = 0 if trial.ratio * (1 + self.tol) < best.ratio else idle + (IDLE_IF_CREEPING if creeping else 1)
            best = trial

    def _off_the_plateau(self, aim: str, claim: LocalClaim, limits: Array, enough: float) -> Point | None:
        """All small tangents prove the linear range and touch their own solutions, so no descent would leave them.

        A tangent divided by its device's limit is a time, whatever the units. So give all devices the same time, and
        lengthen it for as long as that costs nothing. The best is mostly near the loop's time constant, so the leaps
        that stay well short of that are made at once.
        """
        time = np.exp(np.log(claim.tangents / limits).mean())
        skipped, best = LEAP ** math.floor(math.log(_time_constant(claim) / SHORT_OF / time, LEAP)), None
        if skipped > 1:
            best = self._solved(aim, replace(claim, tangents=time * skipped * limits), insist=False)
        if best is not None:
            time *= skipped
        elif (best := self._solved(aim, claim)) is None:
            return None
        for _ in range(LEAPS if best.ratio > enough else 0):
            time *= LEAP
            trial = self._solved(aim, replace(claim, tangents=time * limits), best) if affords() else None
            if trial is None or trial.ratio > best.ratio * (1 + self.tol):
                break
            best = trial
        return best

    def _solved(self, aim: str, claim: LocalClaim, near: Point | None = None, insist: bool = True) -> Point | None:
        """With a point `near`, which has other tangents, the solve starts there and gives up if it cannot match it."""
        warm, rival = (None, math.inf) if near is None else (near.least.warm, near.ratio * (1 + self.tol))
        program = FactoredProblem()
        invariant, ignored = claim.invariant_set(program), 0
        cost, gain = invariant.ceiling, invariant.ceiling
        if len(claim.tangents):
            claim.cap(program, invariant)
        if aim == "radius":
            unit, form = on_shape(claim.shape, invariant.start)
            cost, ignored = program.unknown("full", 1), 1
            program.require(unit * cost - form)
        elif aim == "energy":
            cost = claim.per_energy(invariant)
        else:
            program.require(invariant.ceiling - claim.per_energy(invariant) * claim.energy)
            cost, gain = invariant.weights
        if not len(claim.tangents):  # any solution will do
            cost = gain
        try:
            least = least_ratio(program, cost, gain, self.tol / 2, self.solver, insist, warm=warm, rival=rival)
        except SolverFailure as failure:
            self.failure, least = str(failure), None
        if least is None:
            return None
        reaches, spreads = np.array(
            [[M.at(least.values).item() for M in (s.reach, s.spread)] for s in invariant.sectors]
        ).T
        if not (np.r_[reaches, spreads] > 0).all():  # rounding has taken over
            return None
        touching = reaches / spreads
        if len(t := claim.tangents):  # a tangent that does not bind stays: its unknowns have only drifted
            needed = (invariant.ceiling + invariant.offset).at(least.values).item()
            touching = np.where((2 * reaches - t * spreads) * t > SLACK * needed, t, touching)
        return Point(least, claim, program, ignored, touching, np.array([float(s.limit) for s in invariant.sectors]))


def with_basis(claim: LocalClaim, basis: Basis) -> LocalClaim:
    """The claim with these multipliers. The cheapest search, with constant ones, skips the first step's conditions."""
    return replace(claim, basis=basis, first_step=basis != Basis())


def _time_constant(claim: LocalClaim) -> float:
    """The longest for small signals or, if that is shorter, that of the growth with all devices at their limits."""
    closed, opened = claim.local.response.poles, np.linalg.eigvals(claim.loop.plant.A)
    rates = [np.log(abs(poles) + NONZERO) if claim.time.discrete else poles.real for poles in (closed, opened)]
    return 1 / max(-rates[0].max(), rates[1].max(), NEAR_ZERO)


def _order(claim: LocalClaim) -> int:
    return len(claim.local.plant.A) + sum(len(s.state_columns) for s in claim.statements(Problem())[0])


def _proposal(point: Point) -> Proposal:
    values, storages = point.program.split(point.least.values)
    values = values[: len(values) - point.own]
    return Proposal(
        -math.log(point.ratio) / 2,
        lambda: certify(_completed(point, values, storages), values, storages),
        lambda step: _proposal(point._replace(least=point.least.relaxed(math.expm1(2 * step)))),
    )


def _completed(point: Point, values: Array, storages: list[Array]) -> LocalClaim:
    """The claim that a point proves, rounded to the safe side."""
    claim = point.claim
    if claim.performance:
        return replace(claim, level=math.sqrt(point.ratio) * ROUNDED_UP)
    invariant = claim.invariant_set(Replay(values, storages))
    E = invariant.start / invariant.ceiling
    E = (E + E.T) * (0.5 + WIDENED) + np.diag(E.diagonal()) * DIAGONAL_SPARE * len(E)
    E.flags.writeable = False
    return replace(claim, ellipsoid=E, level=radius(claim.shape, E))


def radius(shape: Array | None, E: Array) -> float:
    """The largest multiple of a shape in an ellipsoid, rounded down."""
    unit, form = on_shape(shape, E)
    root = np.linalg.inv(np.linalg.cholesky(unit))
    return float((1 - RADIUS_SPARE) / np.sqrt(np.linalg.eigvalsh(root @ form @ root.T)[-1]))


def common_ellipsoid(claims: Sequence[LocalClaim], tol: float, solver: str | None) -> Array | None:
    """An ellipsoid inside those of some claims that holds the largest multiple of their shape.

    A little weight on its trace keeps it wide in the directions that the shape leaves free.
    """
    ellipsoids = np.array([claim.ellipsoid for claim in claims])
    root, n, program = np.linalg.cholesky(ellipsoids.mean(axis=0)), ellipsoids.shape[1], Problem()
    X, weight, cost = program.unknown("symmetric", n), program.positive(), program.positive()
    for E in np.linalg.solve(root, np.linalg.solve(root, ellipsoids).mT):
        program.require(X - (E + E.T) / 2 * weight)
    unit, form = on_shape(claims[0].shape, root @ X @ root.T * min(claim.level for claim in claims) ** 2)
    program.require(unit * cost - form)
    trace = sum(X[[k], :][:, [k]] for k in range(n))
    least = least_ratio(program, trace * (tol / TOL_SHARE / n) + cost, weight, tol / TOL_SHARE, solver)
    if least is None:
        return None
    E = root @ X.at(least.values) @ root.T / weight.at(least.values)
    return (E + E.T) * (0.5 + WIDENED)
