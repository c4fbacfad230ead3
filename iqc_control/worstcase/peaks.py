"""The largest value over frequency that members reach: a gain, or a structured singular value."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from ..blocks.base import Member
from ..numerics.budget import CALL, spend
from ..numerics.floats import NONZERO
from ..numerics.stacks import backward, finite, forward
from ..numerics.statespace import Array
from .family import Family
from .findings import JUST_PAST, Hint, Worst
from .mu_lower import PowerIteration, is_real

_CHUNK = 200_000  # entries of the responses that are held at once
_TURNS = 200  # frequencies that resolve long delays during a search
_BY_POLES = (12, 40)  # states up to which a member's own poles cost less than a finer grid: if quick, and if thorough
_THOROUGH_STEPS, _QUICK_STEPS = 12, 6  # of the power iteration
_LONGER = 5  # how many times as many steps it takes for the member that is reported
_PER_DECADE_BY_POLES, _PER_DECADE = 4, 7  # of a quick search's grid, with the member's own poles and without
_BEYOND_GRID = 100  # frequencies this factor beyond the grid's finite ends stand for 0 and infinity
_NEAREST, _FARTHEST = 1e-6, 1e6  # a member's own resonances are kept within these multiples of those two
_FREQUENCIES_PER_VERTEX = 8  # looked at for each steepest vertex that is wanted, since neighbours give the same
_RESONANCES, _BESIDE = 6, np.array([-0.5, 1e-3, 0.5])  # of each member, and points about each, in its decay rates
_MOST_PROMISE = 4  # a parabola may promise to lower 1 / value² by this factor
_INWARD = 0.01  # the step from a vertex that tells whether a value falls, as a share of the way to the middle
_PEAKS = 3  # that a quick search refines if it does not know the member's poles
_ABOUT_VERTEX = np.full((3, 1), 0.05) * [-1, 0, 1]  # new points about a vertex, by its distances from the old three
_AROUND_LEAST = np.arange(6).clip(1, 4)[:, None] + np.arange(-1, 2)  # the three of those six about each


class GainObjective:
    """An objective for `ascend`: the gain d -> e with `performance`, else a lower bound on μ."""

    def __init__(self, family: Family, performance: bool, thorough: bool, hints: Sequence[Hint] = (), turns: int = 0):
        loop = family.loop
        channel = (range(loop.nv, loop.nv + loop.ne), range(loop.nw, loop.nw + loop.nd)) if performance else ()
        self.family, self.iteration, self.thorough = family, PowerIteration(family.norm_bounded, *channel), thorough
        self.steps = _THOROUGH_STEPS if thorough else _QUICK_STEPS
        self.by_poles = family.freedom > 0 and family.order <= _BY_POLES[thorough] and not family.long_delays
        per_decade = (_PER_DECADE_BY_POLES if self.by_poles else _PER_DECADE) * (2 if thorough else 1)
        self._grid_of = partial(family.grid, family.time, per_decade, hints, turns or _TURNS)

    @cached_property
    def grid(self) -> Array:
        """The frequencies that a search looks at. Values at a known frequency need none."""
        return self._grid_of()

    @cached_property
    def _points(self) -> Array:
        return self.family.time.point(self.grid)[None]

    @cached_property
    def _plant(self) -> Array:
        return self.family.sweep(self._points)

    @property
    def _ends(self) -> tuple[float, float]:
        return self.grid[1] / _BEYOND_GRID, self.grid[-2] * _BEYOND_GRID

    @property
    def cost(self) -> float:
        """Roughly the microseconds that one member takes."""
        size = self._plant[0, 0].size
        each = (0.5 + size / 12 + size**1.5 / 400) * (1 + self.steps * bool(self.family.norm_bounded))
        poles = self.by_poles * self.family.order**2 / 3
        return (len(self.grid) + 30) * each + poles + len(self.family.loop.plant.A) + self.family.overhead

    def at(self, U: Array, nu: Array) -> Array:
        """The values at one row of frequencies for each member."""
        return self.iteration.values(self._seen(U, self.family.time.point(nu)), self.steps)

    def _seen(self, U: Array, points: Array, plant: Array | None = None) -> Array:
        return self.family.seen(U, points, self.iteration.rows, self.iteration.columns, plant)

    def __call__(self, U: Array) -> tuple[Array, Array]:
        if len(U) > 1 and len(U) * self._plant.size > _CHUNK:
            first, second = map(self, np.array_split(U, 2))
            return np.append(first[0], second[0]), np.append(first[1], second[1])
        values = self.iteration.values(self._seen(U, self._points, self._plant), self.steps)
        nu = self.grid[None].repeat(len(U), 0)
        if self.by_poles:
            own = self._resonances(U)
            nu, values = _ordered(np.concatenate([nu, own], 1), np.concatenate([values, self.at(U, own)], 1))
        return self._refined(U, nu, values)

    def falls_inward(self, u: Array, nu: float) -> bool:
        """Whether u is a vertex from which the value at its peak `nu` falls along every edge: a local maximum."""
        if ((u > 0) & (u < 1)).any():
            return False
        U = u + np.eye(len(u) + 1, len(u), -1) * (0.5 - u) * _INWARD
        values = self.at(U, np.array([[nu]]))[:, 0]
        return bool((values[1:] <= values[0]).all())

    def steepest_vertices(self, count: int) -> Array:
        """The vertices that, to first order, raise the gain most at one frequency or another."""
        family, M, nv, nw = self.family, finite(self._plant[0]), self.family.loop.nv, self.family.loop.nw
        left, sizes, right = np.linalg.svd(M[:, nv:, nw:], full_matrices=False)
        v, w = forward(M[:, :nv, nw:], right[:, 0].conj()), backward(M[:, nv:, :nw], left[:, :, 0]).conj()
        slopes = np.zeros((len(M), family.freedom))
        for part in family.parts:
            if part.terms is not None:
                by_entry = (w[:, part.w, None] * v[:, None, part.v]).real.reshape(len(M), -1)
                slopes[:, part.u] = by_entry @ part.terms[1:].T
        order = np.argsort(-sizes[:, 0] - abs(slopes).sum(axis=1) / 2)
        rising = slopes[order[: _FREQUENCIES_PER_VERTEX * count]] > 0
        return np.array(list(dict.fromkeys(map(tuple, rising)))[:count], float)

    def _resonances(self, U: Array) -> Array:
        """Frequencies at and beside each closed loop's least damped poles."""
        poles = self.family.time.warp(self.family.poles(U))
        order = np.argsort(-poles.imag / (abs(poles) + NONZERO), axis=1)[:, : min(poles.shape[1] // 2, _RESONANCES)]
        poles = poles[np.arange(len(U))[:, None], order]
        near = abs(poles)[:, :, None] + poles.real[:, :, None] * _BESIDE
        return near.reshape(len(U), -1).clip(self._ends[0] * _NEAREST, self._ends[1] * _FARTHEST)

    def _refined(self, U: Array, nu: Array, values: Array) -> tuple[Array, Array]:
        """Sharpen the most promising local maxima, by parabolas through 1 / value², which suit resonances."""
        rows = np.arange(len(U))[:, None]
        spend(150 * CALL)
        x, y = np.minimum(nu, np.maximum(_BEYOND_GRID * nu[:, -2:-1], self._ends[1])), 1 / (values**2 + NONZERO)
        low = _vertex(x[:, :-2], x[:, 1:-1], x[:, 2:], y[:, :-2], y[:, 1:-1], y[:, 2:])[1]
        is_peak = (y[:, 1:-1] <= y[:, :-2]) & (y[:, 1:-1] <= y[:, 2:])
        promise = np.where(is_peak, np.fmax(low, y[:, 1:-1] / _MOST_PROMISE), np.inf)
        count = (2 if self.by_poles else _PEAKS) + 2 * self.thorough
        picks = (promise.argsort(axis=1)[:, :count].reshape(-1, 1) + np.arange(3)).reshape(len(U), -1)
        x, y = x[rows, picks].reshape(-1, 3), y[rows, picks].reshape(-1, 3)
        found, reached, each = [nu], [values], np.arange(len(x))[:, None]
        for left in range((1 if self.by_poles else 2) + 2 * self.thorough, -1, -1):
            top = _vertex(*x.T, *y.T)[0]
            top = np.minimum(np.maximum(np.where(np.isfinite(top), top, x[:, 1]), x[:, 0]), x[:, 2])[:, None]
            new = top + abs(x - top) @ _ABOUT_VERTEX
            new = np.minimum(np.maximum(new, x[:, :1]), x[:, 2:]) if left else top
            found.append(new.reshape(len(U), -1))
            reached.append(self.at(U, found[-1]))
            if left:
                more = 1 / (reached[-1].reshape(-1, 3) ** 2 + NONZERO)
                x, y = _ordered(np.concatenate([x, new], 1), np.concatenate([y, more], 1))
                picks = _AROUND_LEAST[y.argmin(axis=1)]
                x, y = x[each, picks], y[each, picks]
        nu, values = np.concatenate(found, 1), np.fmax(np.concatenate(reached, 1), 0)
        k = values.argmax(axis=1)
        return values[rows[:, 0], k], nu[rows[:, 0], k]

    def exactly(self, u: Array, nu: float) -> float:
        """The value at one point and frequency, with the iteration run for longer."""
        return float(self._aligned(self._seen(u[None], self.family.time.point(np.array([[nu]])))[0, 0])[0])

    def _aligned(self, M: Array) -> tuple[Array, Array]:
        return self.iteration.aligned(M, _LONGER * self.steps, keep=self.steps)

    def realized(self, u: Array, nu: float, past: float = JUST_PAST) -> Worst:
        """The members at a point. Without a performance channel, they give a loop gain of up to 1 + `past`."""
        members: list[Member] = list(self.family.members(u))
        M = self._seen(u[None], self.family.time.point(np.array([[nu]])))[0, 0]
        if not self.family.norm_bounded:
            return Worst(float(self.iteration.values(M, 0)), tuple(members), nu)
        ends = nu in (0, np.inf)
        value, delta = self._aligned(M.real if ends else M)
        if not self.iteration.performance and value > 0:
            gains = np.linalg.eigvals(delta @ (M.real if ends else M))
            static = self.family.static(u)
            if static or (nu == np.inf and not self.family.time.discrete):
                past = 0.0  # only the point itself is ill-posed
            delta = delta * (min(value, 1 + past) / gains[abs(gains).argmax()])
        if ends and not is_real(delta):
            return self.realized(u, float(np.clip(nu, *self._ends)), past)
        for part, member in zip(
            self.family.norm_bounded, self.iteration.members(delta, nu, self.family.time.dt), strict=True
        ):
            members[self.family.parts.index(part)] = member
        return Worst(float(value), tuple(members), nu)


def _ordered(x: Array, y: Array) -> tuple[Array, Array]:
    rows, order = np.arange(len(x))[:, None], x.argsort(axis=1)
    return x[rows, order], y[rows, order]


def _vertex(x0: Array, x1: Array, x2: Array, y0: Array, y1: Array, y2: Array) -> tuple[Array, Array]:
    """The vertex of the parabola through three points."""
    first = (y1 - y0) / (x1 - x0)
    bend = ((y2 - y1) / (x2 - x1) - first) / (x2 - x0)
    slope = first + bend * (x1 - x0)
    step = slope / (-2 * bend)
    return x1 + step, y1 + slope * step / 2
