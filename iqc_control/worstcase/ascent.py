"""Maximising over a unit cube a function that is cheapest for many points at a time."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..numerics.budget import CALL, affords, spend
from ..numerics.floats import NONZERO
from ..numerics.statespace import Array

APART = 0.3  # how far a start must be from those before it, to be likely to lead to another maximum
STENCIL, FINEST = 0.04, 2e-5  # the first and the last step of differences; the last leaves a smooth top exact to 1e-9
FEW_LEVELS, MANY_LEVELS = 5, 9  # that a climb tries along each axis: quarters, or eighths where points are cheap
FAR = 0.2  # a move after which the other coordinates may have a new best level
STRIDES = np.array([0.3, 0.7, 1, 1.5, 3, 8])  # multiples of a suggested step, tried at once since a batch is cheap
AT_A_FACE = 1e-9  # a coordinate this near to a face of the cube, or to a level, is on it
INWARD = 8  # the step of a difference is this many times shorter from a face
MOST_PAIRED = 6  # free coordinates up to which mixed differences are taken; their number grows as the square
NOISE = 1e-12  # a rise below this share of the value is rounding
UPHILL, LONGEST_NEWTON = 4, 16  # in steps of the differences: the step along all that rose, and the most of Newton's
SHRINK = 8  # the most by which the step of the differences falls in a round

Objective = Callable[[Array], tuple[Array, Array]]
"""For rows of points: their values, and the frequencies at which these occur."""


class SearchSize(NamedTuple):
    """How many points to sample, from how many to climb, for how many rounds, and how many levels to try per axis."""

    samples: int
    climbs: int
    rounds: int
    levels: int


class Maximum(NamedTuple):
    value: float
    u: Array
    nu: float


def best(objective: Objective, U: Array) -> Maximum:
    values, nu = _evaluated(objective, U)
    k = values.argmax()
    return Maximum(float(values[k]), U[k], float(nu[k]))


def each(value: Callable[[Array], float], U: Array) -> Array:
    """The values of points that are costly one by one: NaN once the budget is spent, but never for the first."""
    return np.array([value(u) if k == 0 or affords() else math.nan for k, u in enumerate(U)])


def ascend(objective: Objective, starts: Array, size: SearchSize, enough: float = math.inf) -> Maximum:
    """The highest point found by climbing from the best starts that lie apart. Stops at `enough`, or on cost."""
    values, nu = _evaluated(objective, starts)
    top = None
    for _ in range(size.climbs):
        k = values.argmax()
        if top is not None and (top.value >= enough or values[k] == -math.inf or not affords()):
            break
        maximum = _climb(objective, Maximum(float(values[k]), starts[k], float(nu[k])), size, enough)
        top = maximum if top is None or maximum.value > top.value else top
        if size.climbs > 1:
            for visited in (starts[k], maximum.u):
                values[abs(starts - visited).max(axis=1, initial=0) < APART] = -math.inf
    assert top is not None
    return top


def _evaluated(objective: Objective, U: Array) -> tuple[Array, Array]:
    values, nu = objective(U)
    return np.where(np.isnan(values), -math.inf, values), nu


def _climb(objective: Objective, here: Maximum, size: SearchSize, enough: float) -> Maximum:
    """Each round varies every coordinate, and then searches along the steps that these trials suggest."""
    F, reach, sweep = len(here.u), STENCIL, True
    for _ in range(size.rounds if F else 0):
        if here.value >= enough or not math.isfinite(here.value) or not affords():
            break
        spend(60 * CALL)
        u = here.u
        room = np.minimum(u, 1 - u)
        free = np.flatnonzero(room > AT_A_FACE)
        steps = np.where(room > AT_A_FACE, np.minimum(room, reach), np.where(u < 0.5, reach, -reach) / INWARD)
        moves = np.diag(steps)
        pairs = np.triu_indices(len(free), 1) if 1 < len(free) <= MOST_PAIRED else (free[:0], free[:0])
        stencil = [moves, -moves[free], moves[free[pairs[0]]] + moves[free[pairs[1]]]]
        levels = np.arange(size.levels if sweep else 0) / (size.levels - 1)
        axes, stops = np.nonzero(abs(levels - u[:, None]) > AT_A_FACE)
        jumps = np.tile(u, (len(axes), 1))
        jumps[np.arange(len(axes)), axes] = levels[stops]
        U = np.concatenate([u + np.concatenate(stencil), jumps]).clip(0, 1)
        values, nu = _evaluated(objective, U)
        k, rises, noise = values.argmax(), values - here.value, NOISE * abs(here.value)
        if rises[k] <= noise and not len(free):
            break
        found = Maximum(float(values[k]), U[k], float(nu[k])) if rises[k] > noise else here
        directions = [np.where(rises[:F] > noise, steps, 0) * UPHILL]
        if len(free) and np.isfinite(rises).all():
            directions.append(np.zeros(F))
            up, down, both = rises[free], rises[F : F + len(free)], rises[F + len(free) :][: len(pairs[0])]
            directions[1][free] = _newton(up, down, both, pairs) * steps[free]
        tried = [u + STRIDES[:, None] * step for step in directions if step.any()]
        if sweep:
            tried.append(_merged(u, axes, levels[stops], rises[len(U) - len(axes) :] - noise))
        if sum(map(len, tried)) and found.value < enough:
            farther = best(objective, np.concatenate(tried).clip(0, 1))
            found = farther if farther.value > found.value + noise else found
        moved = float(abs(found.u - u).max())
        sweep, reach = moved > FAR, min(STENCIL, max(moved / 2, reach / SHRINK))
        here = found
        if reach < FINEST:
            break
    return here


def _newton(up: Array, down: Array, both: Array, pairs: tuple[Array, ...]) -> Array:
    """The step to the top of the quadratic through a stencil, in units of the stencil. Uphill where it has no top."""
    slope, bend = (up - down) / 2, np.diag(up + down)
    bend[pairs] = bend[pairs[::-1]] = both - up[pairs[0]] - up[pairs[1]]
    sizes, axes = np.linalg.eigh(-bend)
    along = axes.T @ slope
    return axes @ (along / np.maximum(np.maximum(sizes, abs(along) / LONGEST_NEWTON), NONZERO))


def _merged(u: Array, axes: Array, levels: Array, rises: Array) -> Array:
    """Points that make the best 2, 4, 8, ... of the jumps that each helped alone."""
    chosen: dict[int, float] = {}
    for k in np.argsort(-rises)[: np.count_nonzero(rises > 0)]:
        chosen.setdefault(axes[k], levels[k])
    points, u = [], u.copy()
    for count, (axis, level) in enumerate(chosen.items(), 1):
        u[axis] = level
        if count > 1 and (count == len(chosen) or count.bit_count() == 1):
            points.append(u.copy())
    return np.array(points).reshape(len(points), len(u))
