"""The second front end: the least ratio of two weights, subject to strict homogeneous inequalities of any scale."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..kernel.lmi import MOST_COEFFICIENTS, Linear
from ..numerics.budget import affords
from ..numerics.recursions import RiccatiRecursion
from ..numerics.statespace import Array
from .backends import SolverFailure
from .barrier import RADIUS, PathPoint, central_path
from .centring import ROUGHLY, ROUNDING, centre, changed, orthonormal, whitener
from .feasible import BARELY, CLEARLY, RESOLVED, Feasibility
from .linear_map import LinearMap
from .path_following import Iterate, LeastCost, Outcome, cold_start, follow
from .problem import Problem
from .solve import maximize_last, solve_work
from .units import fitted_units, in_fitted_units

CHEAP = 0.3  # nominal seconds below which a very thin cone is soon written out, whatever the budget
INSISTING = 5  # times the usual work, for all the tries at a first solution
RESTARTS = 6  # solves from the last solution; each can lower the ratio by several decades
FAR_RESTARTS = 3 * RESTARTS  # the same from a known solution
NOTHING = 1e-15  # a ratio that has fallen this far is on its way to 0
REACH = 1e3  # by how much the slack may grow in one solve; the bound keeps solutions finite where the best is a limit
STORAGE = 50.0  # a period's first storage is held near so many times the other unknowns, unless it gains to be larger
START_SHARE = 10  # the first point's slack is the largest allowed over this


class Least(NamedTuple):
    """A strict solution near the best, and one deep inside, with their ratios. Both have a denominator of 1.

    `warm` is a start for a program that differs only in some coefficients.
    """

    ratio: float
    values: Array
    inner_ratio: float
    inner: Array
    warm: Iterate | None = None

    def relaxed(self, share: float) -> "Least":
        """A solution further inside, whose ratio is larger by at most this share."""
        room = self.inner_ratio - self.ratio
        if room <= share * self.ratio:
            return self._replace(ratio=self.inner_ratio, values=self.inner)
        values = self.values + share * self.ratio / room * (self.inner - self.values)
        return self._replace(ratio=self.ratio * (1 + share), values=values)


def least_ratio_recursion(
    recursion: RiccatiRecursion, stacks: Sequence[Array], known: Array, accuracy: float
) -> Iterator[PathPoint]:
    """Strict solutions of a recursion and some stacks with ever lower cost / gain, down to a relative accuracy.

    The last three unknowns are the gain, the cost and the slack, which stays positive. It starts from a `known` one.
    """
    gain, cost, slack = np.eye(3, len(known), len(known) - 3)
    positive = slack[-len(recursion.start) :, None, None, None]
    radius, spring = RADIUS * math.hypot(*known), (STORAGE * math.hypot(*known[-len(positive) :])) ** -2
    for found in central_path(recursion, [*stacks, positive], cost, gain, known, radius, spring):
        yield found
        if found.gap < accuracy * (cost @ found.x):
            break


def least_ratio(
    program: Problem,
    cost: Linear,
    gain: Linear,
    accuracy: float,
    solver: str | None,
    insist: bool = True,
    known: Array | None = None,
    warm: Iterate | None = None,
    rival: float = math.inf,
) -> Least | None:
    """The least cost / gain, to a relative accuracy, or `None` if no strict solution was found.

    It starts from a `known` strict solution, or else seeks one: only once, unless it is to `insist`. It may give up
    once it cannot beat the ratio `rival`.

    A program with storages is first solved with their structure, from `warm` if that is given. Only what this leaves
    unsettled is written out and made orthonormal, which resolves much thinner cones at a much higher cost.
    """
    top, bottom = (scalar.dense(program.size).ravel() for scalar in (cost, gain))
    values, inner, costly = known, known, False
    if solver is None and program.storages and known is None:
        goal, work = LeastCost(top, bottom, math.inf if cost is gain else accuracy, rival), _work_written_out(program)
        costly = work > CHEAP
        values, inner, settled, warm = _with_structure(LinearMap(program, gain), goal, warm, costly)
        if settled or work == math.inf or (costly and not affords(work)):
            if values is None or inner is None:
                return None
            return Least(float(top @ values), values, float(top @ inner), inner, warm)
    stacks = program.stacks()
    if values is None or inner is None:
        values = inner = _inside(stacks, solver, insist and (not costly or affords(INSISTING * work)))
    if values is None or inner is None:
        return None
    values, inner = values / (bottom @ values), inner / (bottom @ inner)
    restarts, nothing = (RESTARTS, NOTHING * (top @ inner)) if known is None else (FAR_RESTARTS, 0.0)  # it may be far
    for _ in range(0 if cost is gain else restarts):
        try:
            with np.errstate(over="raise", divide="raise", invalid="raise"):
                lower, settled = _recentred_descent(stacks, top, bottom, values, accuracy, solver)
        except (ArithmeticError, np.linalg.LinAlgError):  # rounding has reached the boundary
            break
        if not 0 < top @ lower < top @ values:
            break
        values, before = lower, values
        if settled or not nothing < top @ values < top @ before * (1 - accuracy) or (costly and not affords()):
            break
    return Least(float(top @ values), values, float(top @ inner), inner)


def _with_structure(system: LinearMap, goal: LeastCost, warm: Iterate | None, patient: bool) -> Outcome:
    fits = warm is not None and (warm.x.shape, warm.S.shape) == (goal.top.shape, system.shape)
    if warm is not None and fits and (outcome := follow(system, goal, warm, False)).settled:
        return outcome
    units, rows = fitted_units(system.entries(), system.plain + system.n, math.prod(system.shape[:2]), True)
    return follow(system, goal, cold_start(goal, units, rows.reshape(system.shape[:2])), patient)


def _work_written_out(program: Problem) -> float:
    """The nominal seconds for a first solution and a descent, or infinity if the terms would not fit in memory."""
    entries = sum(M.shape[0] ** 2 for M in program.strict)
    return 2 * solve_work(program.size, entries) if program.size * entries < MOST_COEFFICIENTS else math.inf


class RatioDescent(NamedTuple):
    """A solution with a denominator of 1, the stacks' duals, and by which share the least ratio may be lower still."""

    values: Array
    duals: list[Array]
    doubt: float


def descend(
    stacks: Sequence[Array],
    top: Array,
    bottom: Array,
    start: Array,
    accuracy: float,
    solver: str | None,
    reach: float = REACH,
    resolution: float = ROUNDING,
) -> RatioDescent:
    """One solve for the least `top @ x / bottom @ x`, from a strict solution at which the stacks are near identities.

    The total trace may grow to `reach` times its value there, a bound that also makes the identity a dual solution.
    """
    start = start / (bottom @ start)
    change = orthonormal([*stacks, bottom[:, None, None, None]], resolution)
    framed = [changed(stack, change) for stack in stacks]
    trace = np.sum([np.einsum("ikjj->i", stack).real for stack in framed], axis=0)
    cost, unit = top @ change / abs(top @ start), bottom @ change
    pairs = zip(stacks, framed, strict=True)  # the new unknowns are the inner products with the orthonormal terms
    x = unit + sum((new.reshape(len(new), -1) @ changed(old, start[:, None]).ravel().conj()).real for old, new in pairs)
    most = reach * (trace @ x)
    limits = np.array([np.append(most * unit + cost - trace, 0), np.append(-cost, -1)]).T[:, :, None, None]
    cones = [*(np.concatenate([stack, 0 * stack[:1]]) for stack in framed), limits]
    z, duals = maximize_last(
        np.append(unit, 0), cones, lambda: np.append(x, -1 - most / START_SHARE), 1.0, accuracy, solver
    )
    gap = sum(np.vdot(changed(cone, z[:, None]), Z).real for cone, Z in zip(cones, duals, strict=True))
    values = change @ z[:-1]
    doubt = max(gap / 2, duals[-1][0].real.item() * most) / max(abs(cost @ z[:-1]), NOTHING)
    return RatioDescent(values / (bottom @ values), duals[:-1], doubt)


def _inside(stacks: list[Array], solver: str | None, insist: bool) -> Array | None:
    """A strict solution. Fitted units suit most problems whatever their own; weak couplings can mislead the fit."""
    units, fitted = in_fitted_units(stacks)
    slack, values, _ = centre(fitted, solver, accuracy=ROUGHLY)
    if slack > (BARELY if insist else RESOLVED):
        return values * units
    if slack < -CLEARLY or not insist:
        return None
    slack, values, _ = centre(stacks, solver, accuracy=ROUGHLY)
    if slack > BARELY:
        return values
    found = Feasibility(solver).solve(fitted)
    return None if found is None else found * units


def _recentred_descent(
    stacks: Sequence[Array], top: Array, bottom: Array, start: Array, accuracy: float, solver: str | None
) -> tuple[Array, bool]:
    """A descent in the coordinates in which `start` is the identity, and whether another could gain nothing."""
    frames = [whitener(changed(stack, start[:, None])[0]) for stack in stacks]
    stacks = [W.mT @ stack @ W for stack, W in zip(stacks, frames, strict=True)]
    values, _, doubt = descend(stacks, top, bottom, start, accuracy, solver)
    if (lowest := _lowest(stacks, values)) < BARELY:  # the solver has ended on the boundary
        inward = accuracy / 2 * abs(top @ values) / (top @ start) + 2 * max(-lowest, 0)
        values = values + (start - values) * min(inward, 1)
        if _lowest(stacks, values) <= 0:
            raise SolverFailure("the solver returned no strict solution")
    return values, doubt < accuracy


def _lowest(stacks: Sequence[Array], x: Array) -> float:
    return min(np.linalg.eigvalsh(changed(stack, x[:, None])).min() for stack in stacks)
