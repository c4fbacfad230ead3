"""The least ratio of two weights, subject to strict homogeneous inequalities of any scale."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...lmi import Linear, Search
from ...solvers.backends import SolverFailure, minimize
from ...solvers.centring import changed, orthonormal, whitener
from ...solvers.direct import Direct
from ...solvers.newton import maximize_last
from ...systems import Array

REACH = 1e3  # by how much the slack may grow in one solve; the bound keeps solutions finite where the best is a limit


class Least(NamedTuple):
    """A strict solution near the best, and one deep inside. Both have a denominator of 1."""

    ratio: float
    values: Array
    inner: Array


class Ratio(Search):
    """A program that is solved with its unknowns and rows scaled alike, so that no answer depends on units."""

    def least(self, cost: Linear, gain: Linear, accuracy: float, solver: str | None) -> Least | None:
        """The least cost / gain, to a relative accuracy, or `None` if no strict solution was found."""
        units, self._stacks = _equilibrated(super().cones())
        top, bottom = (scalar.dense(self.count).ravel() * units for scalar in (cost, gain))
        inner = Direct(solver).solve(self)
        if inner is None:
            return None
        values = inner = inner / (bottom @ inner)
        for _ in range(6):
            try:
                lower, settled = _lowered(self._stacks, top, bottom, values, accuracy, solver)
            except (SolverFailure, np.linalg.LinAlgError):
                break
            if not 0 < top @ lower < top @ values:
                break
            values, before = lower, values
            if settled or top @ values > top @ before * (1 - accuracy):
                break
        return Least(float(top @ values), values * units, inner * units)

    def cones(self) -> list[Array]:
        return self._stacks


def _lowered(
    stacks: Sequence[Array], top: Array, bottom: Array, start: Array, accuracy: float, solver: str | None
) -> tuple[Array, bool]:
    """One solve in the coordinates in which `start` is the identity, and whether another could gain nothing."""
    frames = [whitener(changed(stack, start[:, None])[0]) for stack in stacks]
    stacks = [W.mT @ stack @ W for stack, W in zip(stacks, frames, strict=True)]
    change = orthonormal(stacks)
    stacks = [changed(stack, change) for stack in stacks]
    x = sum(np.einsum("ikjj->i", stack) for stack in stacks)  # both the trace and the coordinates of the identity
    cost, unit = top @ change / (top @ start), bottom @ change
    reach = REACH * (x @ x)
    limits = np.array([np.append(reach * unit + cost - x, 0), np.append(-cost, -1)]).T[:, :, None, None]
    cones = [limits, *(np.concatenate([stack, 0 * stack[:1]]) for stack in stacks)]
    if solver is None:
        z, duals = maximize_last(np.append(unit, 0), cones, np.append(x, -1 - reach / 10), 1.0, accuracy)
        found = z[:-1]
    else:
        z, duals = minimize(-np.eye(len(x) + 1)[-1], np.append(unit, 0), cones, solver)
        found = z[:-1] + (x - z[:-1]) * accuracy * min(cost @ z[:-1], 1)
    if min(np.linalg.eigvalsh(changed(stack, found[:, None])).min() for stack in stacks) <= 0:
        raise SolverFailure("the solver returned no strict solution")
    gap = sum(np.vdot(changed(cone, z[:, None]), Z) for cone, Z in zip(cones, duals, strict=True))
    values = change @ found
    return values / (bottom @ values), max(gap / 2, duals[0][0].item() * reach) < accuracy * (cost @ found)


def _equilibrated(stacks: Sequence[Array]) -> tuple[Array, list[Array]]:
    """Units for the unknowns, and the stacks in them, joined by order and with rows of one size (Sinkhorn's scaling)."""
    orders = sorted({stack.shape[-1] for stack in stacks})
    stacks = [np.concatenate([stack for stack in stacks if stack.shape[-1] == order], axis=1) for order in orders]
    ends = np.cumsum([0, *(stack.shape[1] * stack.shape[2] for stack in stacks)])
    found = []
    for stack, first in zip(stacks, ends, strict=False):
        unknown, copy, i, j = stack.nonzero()
        first = first + copy * stack.shape[2]
        found.append((unknown, first + i, first + j, stack[unknown, copy, i, j] ** 2))
    unknown, i, j, squares = map(np.concatenate, zip(*found, strict=True))
    count, units, rows = len(stacks[0]), np.ones(len(stacks[0])), np.ones(ends[-1])
    shares = np.bincount(unknown, minlength=count) ** 0.0
    for _ in range(60):
        sizes = np.bincount(unknown, squares * rows[i] * rows[j], count)
        units = shares / np.where(sizes > 0, sizes, 1)
        weights = squares * units[unknown] * rows[i] * rows[j]
        sizes = np.bincount(i, weights, len(rows))
        sizes = np.where(sizes > 0, sizes / np.bincount(i, np.ones(len(i)), len(rows)).clip(1) ** 0.5, 1)
        sizes /= sizes.mean()
        rows /= np.sqrt(sizes)
        if sizes.min() > 0.3:
            break
    units, scales = np.sqrt(units), np.split(np.sqrt(rows), ends[1:-1])
    scaled = []
    for stack, scale in zip(stacks, scales, strict=True):
        scale = scale.reshape(stack.shape[1:3])
        scaled.append(stack * units[:, None, None, None] * (scale[:, :, None] * scale[:, None, :]))
    return units, scaled
