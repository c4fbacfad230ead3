"""The search for the best local claim: convex solves, and between them steps of the devices' tangents."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..kernel.check import Certificate, certify
from ..kernel.lmi import Replay
from ..kernel.theorems.regional import LocalClaim, on_shape
from ..multipliers.basis import Basis
from ..numerics.statespace import Array
from ..sdp.backends import SolverFailure
from ..sdp.least_ratio import Ratio

STEPS = 24
LONGEST = 4.0  # step of a tangent's logarithm
WIDEST = 1e12  # how far the squared bound may move from its first value, where it can grow without end
FILTER_STATES = 12  # of an automatic basis
MOST_ORDER = 24  # past this many states in all, an automatic basis stays constant


class Point(NamedTuple):
    """A solution, the ratio that it makes small, and the tangents that would touch it."""

    ratio: float
    claim: LocalClaim
    values: Array
    storages: list[Array]
    touching: Array


class LocalSearch:
    """Makes one ratio small: 1 / radius², 1 / energy, or gain², as `aim` says. `points` holds each improvement."""

    def __init__(self, aim: str, tol: float, solver: str | None, enough: float = 0.0):
        self.aim, self.tol, self.solver, self.enough = aim, tol, solver, enough
        self.points: list[Point] = []
        self.failure: str | None = None

    @property
    def ratio(self) -> float:
        return self.points[-1].ratio if self.points else math.inf

    def run(self, claim: LocalClaim, bases: Iterable[Basis]) -> None:
        """Try the bases in turn while they help. A claim without tangents gets them from a first solution."""
        stalls = 0
        for count, basis in enumerate(bases):
            claim, before = replace(self.points[-1].claim if self.points else claim, basis=basis), self.ratio
            filters = sum(len(s.state_columns) for s in claim.statements(Ratio())[0])
            if count and (filters > FILTER_STATES or filters + len(claim.local.plant.A) > MOST_ORDER):
                break
            self._descend(claim)
            stalls = 0 if self.ratio * (1 + 4 * self.tol) < before else stalls + 1
            if self.ratio <= self.enough or stalls >= (2 if self.points else 4):
                break

    def _descend(self, claim: LocalClaim) -> None:
        """Moving each tangent to where it touches never hurts. A secant rule lengthens those steps."""
        best = self._solved(claim)
        if best is not None and not len(claim.tangents):
            best = self._solved(replace(claim, tangents=best.touching))
        if best is None:
            return
        stride, idle, rival = np.ones(len(best.touching)), 0.0, self.ratio
        self.enough = max(self.enough, best.ratio / WIDEST)
        for step in range(STEPS):
            if best.ratio < self.ratio:
                self.points.append(best)
            if best.ratio <= self.enough or idle >= 2 or (step >= 1 and best.ratio * (1 + self.tol) > rival):
                break
            pull = np.log(best.touching / best.claim.tangents)
            if abs(pull).max() < self.tol / 10:
                break
            stride = np.maximum(np.minimum(stride, LONGEST / np.maximum(abs(pull), 1e-9)), 1)
            move = stride * pull
            trial = self._solved(replace(claim, tangents=best.claim.tangents * np.exp(move)), stride.max() == 1)
            if trial is None or trial.ratio > best.ratio:
                idle += 2 if stride.max() == 1 else trial is not None and trial.ratio < best.ratio * (1 + self.tol)
                stride = np.maximum(stride / 4, 1)
                continue
            left = np.log(trial.touching / trial.claim.tangents) / np.where(pull == 0, np.inf, pull)
            stride = np.maximum(stride / np.maximum(1 - left, 0.25), 1)
            creeping = (left > 0.75).any() and abs(move).max() < 1
            idle = 0 if trial.ratio * (1 + self.tol) < best.ratio else idle + (0.4 if creeping else 1)
            best = trial

    def _solved(self, claim: LocalClaim, insist: bool = True) -> Point | None:
        program = Ratio()
        trap, ignored = claim.trap(program), 0
        cost, gain = trap.ceiling, trap.ceiling
        if len(claim.tangents):
            claim.cap(program, trap)
        if self.aim == "radius":
            unit, form = on_shape(claim.shape, trap.start)
            cost, ignored = program.unknown("full", 1), 1
            program.require(unit * cost - form)
        elif self.aim == "energy":
            cost = claim.per_energy(trap)
        else:
            program.require(trap.ceiling - claim.per_energy(trap) * claim.energy)
            cost, gain = trap.weights
        if not len(claim.tangents):  # any solution will do
            cost = gain
        try:
            least = program.least(cost, gain, self.tol / 2, self.solver, insist)
        except SolverFailure as failure:
            self.failure, least = str(failure), None
        if least is None:
            return None
        reaches, spreads = np.array([[M.at(least.values).item() for M in (s.reach, s.spread)] for s in trap.sectors]).T
        if not (np.r_[reaches, spreads] > 0).all():  # rounding has taken over
            return None
        touching = reaches / spreads
        if len(t := claim.tangents):  # a tangent that does not bind stays: its unknowns have only drifted
            needed = (trap.ceiling + trap.offset).at(least.values).item()
            touching = np.where((2 * reaches - t * spreads) * t > 1.1 * needed, t, touching)
        values, storages = program.split(least.values)
        return Point(least.ratio, claim, values[: len(values) - ignored], storages, touching)

    def certificate(self) -> Certificate | None:
        """The best point that passes the check."""
        for point in reversed(self.points):
            certificate = certify(_completed(point), point.values, point.storages)
            if certificate is not None:
                return certificate
            self.failure = "its solution did not pass the check"
        return None


def _completed(point: Point) -> LocalClaim:
    """The claim that a point proves, rounded to the safe side."""
    claim = point.claim
    if claim.performance:
        return replace(claim, level=math.sqrt(point.ratio) * (1 + 1e-9))
    trap = claim.trap(Replay(point.values, point.storages))
    E = trap.start / trap.ceiling
    E = (E + E.T) * (0.5 + 1e-8) + np.diag(E.diagonal()) * 1e-13 * len(E)
    E.flags.writeable = False
    unit, form = on_shape(claim.shape, E)
    root = np.linalg.inv(np.linalg.cholesky(unit))
    return replace(claim, ellipsoid=E, level=float((1 - 1e-8) / np.sqrt(np.linalg.eigvalsh(root @ form @ root.T)[-1])))
