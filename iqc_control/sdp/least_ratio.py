"""The least ratio of two weights, subject to strict homogeneous inequalities of any scale."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..kernel.lmi import Linear, Search
from ..numerics.statespace import Array
from .backends import SolverFailure, minimize
from .centring import centre, changed, orthonormal, whitener
from .feasible import Direct, merged
from .interior_point import maximize_last

FITS = 8
NOTHING = 1e-15  # a ratio that has fallen this far is on its way to 0
REACH = 1e3  # by how much the slack may grow in one solve; the bound keeps solutions finite where the best is a limit


class Least(NamedTuple):
    """A strict solution near the best, and one deep inside. Both have a denominator of 1."""

    ratio: float
    values: Array
    inner: Array


class Ratio(Search):
    """A program in which the ratio of two scalars is to be least."""

    def least(
        self, cost: Linear, gain: Linear, accuracy: float, solver: str | None, insist: bool = True
    ) -> Least | None:
        """The least cost / gain, to a relative accuracy, or `None` if no strict solution was found.

        Unless it is to `insist`, it looks for a first solution only once.
        """
        stacks = merged(self.cones())
        inner = _inside(stacks, solver, insist)
        if inner is None:
            return None
        top, bottom = (scalar.dense(self.count).ravel() for scalar in (cost, gain))
        values = inner = inner / (bottom @ inner)
        for _ in range(0 if cost is gain else 6):
            try:
                with np.errstate(over="raise", divide="raise", invalid="raise"):
                    lower, settled = _lowered(stacks, top, bottom, values, accuracy, solver)
            except (ArithmeticError, np.linalg.LinAlgError):  # rounding has reached the boundary
                break
            if not 0 < top @ lower < top @ values:
                break
            values, before = lower, values
            if settled or not NOTHING * (top @ inner) < top @ values < top @ before * (1 - accuracy):
                break
        return Least(float(top @ values), values, inner)


class _Given(Search):
    def __init__(self, stacks: list[Array]):
        self.stacks = stacks

    def cones(self) -> list[Array]:
        return self.stacks


def _inside(stacks: list[Array], solver: str | None, insist: bool) -> Array | None:
    """A strict solution. Fitted units suit most problems whatever their own; weak couplings can mislead the fit."""
    units, fitted = _equilibrated(stacks)
    slack, values, _ = centre(fitted, solver, accuracy=0.3)
    if slack > (1e-6 if insist else 1e-8):
        return values * units
    if slack < -1e-3 or not insist:
        return None
    slack, values, _ = centre(stacks, solver, accuracy=0.3)
    if slack > 1e-6:
        return values
    found = Direct(solver).solve(_Given(fitted))
    return None if found is None else found * units


def _lowered(
    stacks: Sequence[Array], top: Array, bottom: Array, start: Array, accuracy: float, solver: str | None
) -> tuple[Array, bool]:
    """One solve in the coordinates in which `start` is the identity, and whether another could gain nothing."""
    frames = [whitener(changed(stack, start[:, None])[0]) for stack in stacks]
    stacks = [W.mT @ stack @ W for stack, W in zip(stacks, frames, strict=True)]
    change = orthonormal(stacks)
    stacks = [changed(stack, change) for stack in stacks]
    x = np.sum([np.einsum("ikjj->i", stack) for stack in stacks], axis=0)  # the trace, and the identity's coordinates
    cost, unit = top @ change / (top @ start), bottom @ change
    reach = REACH * (x @ x)
    limits = np.array([np.append(reach * unit + cost - x, 0), np.append(-cost, -1)]).T[:, :, None, None]
    cones = [limits, *(np.concatenate([stack, 0 * stack[:1]]) for stack in stacks)]
    if solver is None:
        z, duals = maximize_last(np.append(unit, 0), cones, np.append(x, -1 - reach / 10), 1.0, accuracy)
        found = z[:-1]
    else:
        z, duals = minimize(-np.eye(len(x) + 1)[-1], np.append(unit, 0), cones, solver)
        short = max(-_lowest(stacks, z[:-1]), 0)  # such a solver ends on the boundary, or just outside
        found = z[:-1] + (x - z[:-1]) * min(accuracy * abs(cost @ z[:-1]) + 2 * short, 1)
        z[:-1] = found
    if _lowest(stacks, found) <= 0:
        raise SolverFailure("the solver returned no strict solution")
    gap = sum(np.vdot(changed(cone, z[:, None]), Z) for cone, Z in zip(cones, duals, strict=True))
    values = change @ found
    return values / (bottom @ values), max(gap / 2, duals[0][0].item() * reach) < accuracy * (cost @ found)


def _lowest(stacks: Sequence[Array], x: Array) -> float:
    return min(np.linalg.eigvalsh(changed(stack, x[:, None])).min() for stack in stacks)


def _equilibrated(stacks: Sequence[Array]) -> tuple[Array, list[Array]]:
    """Units for the unknowns, and the stacks in them, with rows of one size."""
    ends = np.cumsum([len(stacks[0]), *(stack.shape[1] * stack.shape[2] for stack in stacks)])
    entries = []
    for stack, first in zip(stacks, ends, strict=False):
        unknown, copy, i, j = stack.nonzero()
        first = first + copy * stack.shape[2]
        entries.append((unknown, first + i, first + j, abs(stack[unknown, copy, i, j])))
    unknown, i, j, sizes = map(np.concatenate, zip(*entries, strict=True))
    units, *scales = np.split(_factors(np.array([unknown, i, j]), sizes, ends[-1]), ends[:-1])
    scales = [scale.reshape(-1, stack.shape[2], 1) for stack, scale in zip(stacks, scales, strict=True)]
    return units, [M * units[:, None, None, None] * (d * d.mT) for M, d in zip(stacks, scales, strict=True)]


def _factors(owners: Array, sizes: Array, count: int) -> Array:
    """One factor for each unknown and each row, where an entry takes those of its unknown, its row and its column.

    A fit in logarithms undoes any change of units exactly. It is repeated with ever more weight on the large entries.
    """
    pairs, misfit = (owners[:, None] * count + owners).ravel(), np.log(sizes)
    logs, weights = np.zeros(count), np.ones(len(sizes))
    for _ in range(FITS):
        normal = np.bincount(pairs, np.tile(weights, 9), count**2).reshape(count, count)
        pull = np.bincount(owners.ravel(), np.tile(weights * misfit, 3), count)
        step = -np.linalg.solve(normal + np.diag(1e-9 * normal.diagonal() + 1e-30), pull)
        logs, misfit = logs + step, misfit + step[owners].sum(axis=0)
        if misfit.max() < 2.5:
            break
        weights = np.where(misfit > 0, 1 + misfit**2, 1 / (1 + misfit**2) ** 1.5)
    return np.exp(logs)
