"""The engine for plants that are given step by step. Only the multipliers are unknowns: a recursion gives each P.

For a gain or stability it runs backward in time, and gives the least storages. For a peak it runs forward, and gives
the largest. One more unknown, the slack, multiplies the identity in every inequality.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..kernel.check import Certificate, certify
from ..kernel.lmi import Linear, Matrix
from ..kernel.theorems.graph import GraphClaim
from ..kernel.theorems.stepwise import Parts, Stepwise
from ..numerics.budget import CALL, spend
from ..numerics.recursions import RiccatiRecursion, StepForms, steady
from ..numerics.scaling import power_of_two
from ..numerics.statespace import Array
from ..sdp.barrier import PathPoint
from ..sdp.feasible import feasible_recursion
from ..sdp.least_ratio import least_ratio_recursion
from ..sdp.problem import Problem
from .reduction import ROUNDED_UP

NOISE = 3e-3
"""For a peak, each state gets a further disturbance of this size over the root of the steps, or its P is infinite."""
BUILDING = 60 * CALL  # the work of one step's extended system
SHORT_HORIZON = 100  # steps; the noise on each falls with the root of their number from here on
MOST_GROWTH, RAISED, RAISINGS = 1e3, 10, 8
"""A storage covers all states, also those that a short horizon hardly reaches. If noise of size 1 on each state makes
one grow this much more than another, its unit is raised, by the second factor beyond that, and at most so often."""
NARROWEST = 1e-6  # the least share of the bound that a tube claims at any step


class StepwiseSolution(NamedTuple):
    """A solution that has not been checked."""

    problem: "StepwiseProblem"
    centre: PathPoint

    @property
    def level(self) -> float:
        a, b = self.centre.x[-3:-1] * self.problem.units[-3:-1]
        return math.sqrt(b / a) * ROUNDED_UP


class RiccatiEngine:
    """Serves a `LineSearch` on claims without a norm. Each solve starts from the last solution."""

    last: StepwiseSolution | None = None

    def propose(self, claim: GraphClaim) -> StepwiseSolution | None:
        with np.errstate(all="ignore"):
            try:
                found = StepwiseProblem(claim).feasible(self.last)
            except np.linalg.LinAlgError:
                return None
        self.last = found or self.last
        return found

    def certify(self, proposal: StepwiseSolution) -> Certificate | None:
        return proposal.problem.certify(proposal)

    def room(self, stronger: GraphClaim, step: float) -> tuple[float | None, bool]:
        return None, False

    def tightness(self) -> None:
        return None


class StepwiseProblem:
    """A claim as a recursion. Its unknowns, in `units`, are the multipliers', the weights on e and on d, and the
    slack. A period's first storage precedes them. With `peak` it bounds e at each step, and runs forward in time.

    Raises `LinAlgError` if the nominal loop is ill-posed or, where that matters, unstable.
    """

    def __init__(self, claim: GraphClaim, noise: float = NOISE, peak: bool = False):
        assert isinstance(claim.graph, Stepwise)
        program, self.periodic, self.peak = Problem(), claim.loop.G.periodic, peak
        parts, self.noise = claim.graph.parts(program, claim), noise
        systems, self.soft, steps = parts.systems, parts.graph.soft, len(parts.systems)
        spend(steps * BUILDING)
        self.multipliers, n, rho = program.count, parts.graph.states, claim.time.rho
        for _ in range(2):
            program.require(program.unknown("full", 1))
        count = program.count + 1
        motion, sources, e, d = (
            np.array([getattr(system, name) for system in systems]) / rho
            for name in ("motion", "all_sources", "e", "d")
        )
        sizes = _sizes(claim, parts, motion, sources, self.periodic)
        self.claim = replace(claim, scaling=claim.scaling.times(np.log2(sizes).round().astype(int)))
        self.motion, self.e = motion * sizes / sizes[:n, None], e * sizes
        sources, d = sources * sizes, d * sizes
        if not claim.performance:  # an input that drives nothing, so that there is one
            self.motion, sources = (np.pad(M, ((0, 0), (0, 0), (0, 1))) for M in (self.motion, sources))
            self.e, d = (np.tile(row, (steps, 1, 1)) for row in np.eye(len(sizes) + 1)[[[-1], [-1]]] * [[[0]], [[1]]])
        claims = np.array([_terms(form, count) for form in parts.forms])
        end = _terms(parts.graph.end, count) * sizes[:n] * sizes[:n, None]
        segments = claim.graph.segment(np.arange(steps), steps)
        on_e, on_d, slack = np.eye(count)[-3:]
        eye = np.broadcast_to(np.eye(self.motion.shape[2]), (steps, *self.motion.shape[2:] * 2))
        supply = [(sources, claims), (d, -on_d), (eye, slack)]
        self.units = _units(_forms([*supply, (self.e, on_e)], segments), end, claim.level)
        if self.peak:
            reach = parts.graph.blocks_reach_e
            closing = [(self.e, on_e), *supply[not reach :], (self.motion if reach else eye[:, :n], -end)]
            columns = np.flatnonzero(reach | (np.arange(eye.shape[1]) < n) | d[0].any(axis=0))
            self.recursion = self._forward(supply, _forms(closing, segments), columns, slack - on_d, segments)
        else:
            forms = _forms([*supply, (self.e, on_e)], segments)
            backward = StepForms(forms.signals[::-1], forms.terms, segments[::-1])
            self.recursion = RiccatiRecursion(
                self.motion[::-1], backward, slack[:, None, None] * np.eye(n) - end, self.periodic
            )
        if self.periodic:
            self.recursion.unit = self.units[-2] * (abs(self.recursion.start).max() if self.peak else 1)
            self.recursion.start = np.zeros((count, n, n))
        for forms in filter(None, (self.recursion.forms, self.recursion.closing)):
            forms.terms[:] *= self.units[:, None, None]
        self.recursion.start = self.recursion.start * self.units[:, None, None]
        i, j = self.recursion.free
        self.all_units = np.r_[self.recursion.unit / (sizes[i] * sizes[j]), self.units]
        self.stacks = [_balanced(np.concatenate([M, 0 * M[:1]]), self.units) for M in program.stacks()]

    def _forward(
        self, supply: list[tuple[Array, Array]], closing: StepForms, columns: Array, on_noise: Array, segments: Array
    ) -> RiccatiRecursion:
        """With the next state and what leaves it unchanged as variables, -P obeys a recursion like the backward one."""
        steps, n, size = self.motion.shape
        noise = self.noise / math.sqrt(max(steps, SHORT_HORIZON))
        orthogonal, triangle = np.linalg.qr(
            np.concatenate([self.motion, np.tile(noise * np.eye(n), (steps, 1, 1))], axis=2).mT, "complete"
        )
        change = np.concatenate([orthogonal[..., :n] @ np.linalg.inv(triangle[:, :n].mT), orthogonal[..., n:]], axis=2)
        moved = [(signals @ change[:, :size], terms) for signals, terms in supply]
        forms = _forms([*moved, (change[:, size:], on_noise)], segments)
        start = on_noise[:, None, None] * np.eye(n) / noise**2
        return RiccatiRecursion(
            change[:, :n], forms, start, self.periodic, closing._replace(signals=closing.signals[..., columns])
        )

    def feasible(self, near: StepwiseSolution | None = None) -> StepwiseSolution | None:
        """Any solution, sought from that of a similar claim if it has the same unknowns."""
        fits = near is not None and near.problem.all_units.shape == self.all_units.shape
        warm = near.centre.x * near.problem.all_units / self.all_units if near and fits else None
        found = feasible_recursion(self.recursion, self.stacks, warm)
        return None if found is None else StepwiseSolution(self, found)

    def least(self, goal: float, tol: float) -> list[StepwiseSolution]:
        """Solutions for ever smaller norms, until one is within `tol` of the goal or of the least."""
        if (first := self.feasible()) is None:
            return []
        found = [first]
        for each in least_ratio_recursion(self.recursion, self.stacks, first.centre.x, tol):
            found.append(StepwiseSolution(self, each))
            if found[-1].level < goal * math.exp(tol):
                break
        return found

    def certify(self, found: StepwiseSolution) -> Certificate | None:
        claim, (x, solution, _), (steps, n, _) = self.claim, found.centre, self.motion.shape
        storages = list(-solution.X if self.peak else solution.X[::-1])
        if self.periodic:  # the recursion has started from the first of its ends
            storages = storages[:-1] if self.peak else [storages[-1], *storages[1:-1]]
        if self.soft:
            nominal = steady(self.motion[::-1, :, :n].mT, np.tile(np.eye(n), (steps, 1, 1)), True)
            storages += list((nominal + nominal.mT)[:0:-1])
        if claim.performance:
            claim = replace(claim, level=found.level, tube=self._tube(found) if self.peak else None)
        values = x[-len(self.units) :] * self.units
        return certify(claim, np.r_[values[: self.multipliers], values[-3:-1][: 2 * claim.performance]], storages)

    def _tube(self, found: StepwiseSolution) -> Array:
        """The bound on |e| that each step's storage gives, with half the slack kept."""
        assert self.recursion.closing is not None
        x, e = found.centre.x[-len(self.units) :], self.recursion.closing.signals[:, : self.e.shape[1]]
        held = -self.recursion.closing_forms(found.centre.solution.X, x * np.r_[np.ones(len(x) - 3), 0, 1, 0.5])
        squares = np.linalg.eigvalsh(e @ np.linalg.solve(held, e.mT))[:, -1] * x[-2] * self.units[-2]
        return np.clip(np.sqrt(abs(squares)) * ROUNDED_UP, NARROWEST * found.level, found.level)


def _terms(M: Matrix, count: int) -> Array:
    return M.dense(count) if isinstance(M, Linear) else np.zeros((count, *M.shape))


def _forms(parts: list[tuple[Array, Array]], segments: Array) -> StepForms:
    """The sum of forms, each some signals with a matrix of terms, or with one number for each unknown."""
    signals = np.concatenate([rows for rows, _ in parts], axis=1)
    count = len(next(weights for _, weights in parts if weights.ndim == 1))
    terms, at = np.zeros((segments.max() + 1, count, *signals.shape[1:2] * 2)), 0
    for rows, weights in parts:
        own = slice(at, at := at + rows.shape[1])
        terms[..., own, own] = weights[:, None, None] * np.eye(rows.shape[1]) if weights.ndim == 1 else weights
    return StepForms(signals, terms, segments)


def _units(forms: StepForms, end: Array, level: float) -> Array:
    """Units in which each unknown has an effect of about 1. The weight on e gets its unit from the expected norm."""
    rows = abs(forms.signals).max(axis=(0, 2))
    effects = np.maximum((abs(forms.terms) * rows * rows[:, None]).max(axis=(0, 2, 3)), abs(end).max(axis=(1, 2)))
    effects[-3] = effects[-2] * level**2
    return 1 / np.where(effects > 0, effects, np.median(effects[effects > 0]))


def _balanced(stack: Array, units: Array) -> Array:
    stack = stack * units[:, None, None, None]
    sizes = np.sqrt(np.einsum("ikjj->ikj", abs(stack)).max(axis=0))
    sizes = np.where(sizes > 0, sizes, 1)
    return stack / sizes[..., None] / sizes[..., None, :]


def _sizes(claim: GraphClaim, parts: Parts, motion: Array, sources: Array, periodic: bool) -> Array:
    """For each state and input a power of two near its largest deviation under white noise, which takes out units."""
    (_, n, size), first, statements = motion.shape, claim.loop.first, parts.systems[0].statements
    starts = np.cumsum([0, *(s.width for s in statements)])
    unknown = size - np.cumsum([0, *(len(s.unknown_columns) for s in reversed(statements))])[::-1]
    inputs, states = np.ones(size - n), np.ones(n)
    inputs[: first.nw] = inputs[unknown[0] - n :] = not claim.performance
    for last in (False, False, True):
        B = motion[..., n:] * inputs
        covariance = steady(motion[..., :n], B @ B.mT, periodic)
        states = np.sqrt(np.einsum("kjj->kj", abs(covariance)).max(axis=0))
        C, D = sources[..., :n], sources[..., n:] * inputs
        seen = np.sqrt((abs(np.einsum("kij,kij->ki", C @ covariance[:-1], C)) + (D**2).sum(axis=2)).max(axis=0))
        for k, (port, block) in enumerate(() if last else zip(first.ports, claim.blocks, strict=True)):
            v = seen[starts[k] : starts[k] + block.nv]
            if not inputs[port.w].any() or not claim.performance:
                inputs[port.w] = block.radius * np.where(block.diagonal and v.all(), v[: block.nw].min(), v.max() or 1)
                inputs[unknown[k] - n : unknown[k + 1] - n] = inputs[port.w].max()
    reach = abs(motion[:, states > 0, :n] / states[states > 0, None]).max(axis=(0, 1), initial=0)
    states = np.where(states > 0, states, 1 / np.where(reach > 0, reach, 1))
    for _ in range(RAISINGS):
        covariance = steady(motion[..., :n], np.broadcast_to(np.diag(states**2), (len(motion), n, n)), periodic)
        growth = np.sqrt(np.einsum("kjj->kj", abs(covariance)).max(axis=0)) / states
        if not growth.max() > MOST_GROWTH * growth.min():
            break
        states = states * np.maximum(RAISED * growth / (MOST_GROWTH * growth.min()), 1)
    return power_of_two(np.r_[states, inputs])
