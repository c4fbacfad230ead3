"""Linear time-invariant members as complex matrices at one frequency each, and a local search on many at once.

The search raises the real part of a complex function of the member while it holds the imaginary part at zero, by
projected gradient steps. A gain, a real eigenvalue and a gain crossover all have this form.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

import numpy as np

from ..blocks.base import Member
from ..interconnection.closure import completed
from ..interconnection.loop import Loop
from ..kernel.interconnection import Port
from ..numerics.budget import CALL, OPERATION, spend
from ..numerics.floats import NONZERO
from ..numerics.stacks import finite, forward
from ..numerics.statespace import Array
from .family import AT_VERTICES
from .mu_lower import INSIDE, interpolant

FIRST_STEP, LAST_STEP, LONGEST_STEP = 0.3, 1e-4, 4.0  # as shares of a block's range
LONGER, SHORTER = 2.0, 0.3  # the factors on a step that has gained, and on one that has not
PENALTY = 30.0  # the weight of the constraint beside the objective, while steps are compared
GAINED = 1e-6  # less than this in a step ends a climb
CORRECTIONS = 5  # Newton steps at the end, which take the constraint to rounding
NEARLY = 1e-3  # a constraint that is further off is not met by those
WEAKEST = 0.03  # a coordinate with less than this share of the largest slope takes shorter steps
SPAN = 0.5  # the change of log(frequency) that counts as one range
DIFFERENCE = 1e-7  # the step of a difference quotient
UNBOUNDED = 1e15  # a growth that shows where a range stops growing
LEAST_PULL = 1e-30  # on a norm-bounded member, so that one at 0 still gets a direction
LEAST_LOG, LOG_RANGE = -37.0, 46.0  # of the sizes among which `_root` seeks
ZOOMS, ZOOM = 4, 7  # its nested grids, and the points of each


class Points(NamedTuple):
    """Members, each at a frequency `nu` and from blocks grown by `growth`.

    `x` holds the shares of the ranges and the weights of the vertices, and `balls` the matrices of norm up to 1. Once
    they are evaluated, a change dΔ moves the complex `value` by `left` dΔ `right`.
    """

    x: Array
    balls: Array
    nu: Array
    growth: Array
    value: Array
    left: Array
    right: Array

    def only(self, chosen: Array) -> Self:
        return type(self)(*(field[chosen] for field in self))

    def put(self, chosen: Array, others: Self) -> None:
        for field, new in zip(self, others, strict=True):
            field[chosen] = new

    @classmethod
    def joined(cls, *parts: Self) -> Self:
        return cls._make(map(np.concatenate, zip(*parts, strict=True)))


Objective = Callable[[Points], Points]


class FrozenMembers:
    """The members of a loop whose blocks are ranges, delays, polytopes and balls."""

    def __init__(self, loop: Loop):
        self.loop, self.time, self.count = loop, loop.time, 0
        self.ranges: list[tuple[Port, int]] = []
        self.delays: list[tuple[Port, int]] = []
        self.hulls: list[tuple[Port, slice, Array]] = []
        self.balls: list[Port] = []
        for port in loop.ports:
            facts, at = port.block.facts, self.count
            if facts.interval is not None or facts.delay is not None:
                (self.delays if facts.interval is None else self.ranges).append((port, at))
                self.count += 1
            elif facts.vertices is not None:
                self.count += len(facts.vertices)
                self.hulls.append((port, slice(at, self.count), facts.growth * (facts.vertices - port.block.centre)))
            elif port.block.ball:
                self.balls.append(port)
        blocks = [port.block for port, _ in self.ranges]
        self._ends, self._limits = (
            np.reshape([np.subtract(b.grown(factor).facts.interval, b.centre[0, 0]) for b in blocks], (-1, 2))
            for factor in (1.0, UNBOUNDED)
        )
        self._at = np.array([at for _, at in self.ranges], int)
        self._v, self._w = (np.r_[:0, *(getattr(port, side) for port, _ in self.ranges)].astype(int) for side in "vw")
        self._owners = np.repeat(np.eye(len(blocks)), [block.nv for block in blocks], axis=0)

    def plant(self, nu: Array) -> Array:
        """The response of the loop with its blocks at their centres."""
        unique, places = np.unique(nu, return_inverse=True)
        M = self.loop.response(self.time.point(unique))
        spend(6 * CALL + len(self.loop.plant.A) * 10 * M.size * OPERATION)
        return finite(M)[places]

    def deviations(self, p: Points) -> Array:
        """The members less the centres, indexed (point, w, v)."""
        delta, (low, high) = p.balls * p.growth[:, None, None], self.ends(p.growth)
        for port in self.balls:
            delta[:, port.w, port.v] *= port.block.ball
        delta[:, self._w, self._v] = (low + p.x[:, self._at] * (high - low)) @ self._owners.T
        for port, at in self.delays:
            turn = np.exp(-1j * self._angle(p.nu) * self._length(port, p.x[:, at], p.growth))
            delta[:, port.w, port.v] = (turn - 1)[:, None, None] * np.eye(port.block.nv)
        for port, own, offsets in self.hulls:
            delta[:, port.w, port.v] = np.tensordot(_convex(p.x[:, own]) * p.growth[:, None], offsets, 1)
        spend(CALL * (20 + 8 * len(self.loop.ports)) + 100 * delta.size * OPERATION)
        return delta

    def ends(self, growth: Array) -> tuple[Array, Array]:
        """Those of the grown ranges, less their centres, indexed (point, range)."""
        low, high = (growth[:, None] * ends for ends in self._ends.T)
        return np.maximum(low, self._limits[:, 0]), np.minimum(high, self._limits[:, 1])

    def members(self, p: Points, k: int) -> tuple[Member, ...]:
        """Real members, one for each port, that equal those of a point at its frequency."""
        x, growth, dt = p.x[k], float(p.growth[k]), self.time.dt
        found = {port.entries: port.block.grown(growth).member(x[at : at + 1], dt) for port, at in self.ranges}
        for port, at in self.delays:
            length = self._length(port, x[at], p.growth[k])
            found[port.entries] = int(length) if dt else float(length)
        for port, own, offsets in self.hulls:
            gain = port.block.centre + growth * np.tensordot(_convex(x[own]), offsets, 1)
            found[port.entries] = gain[: port.block.one.nw, : port.block.one.nv]
        for port in self.balls:
            one = p.balls[k, port.w, port.v][: port.block.one.nw, : port.block.one.nv]
            found[port.entries] = interpolant(one * (growth * port.block.ball * INSIDE), float(p.nu[k]), dt)
        return tuple(found.get(port.entries, port.block.one.centre) for port in self.loop.ports)

    # Where to start.

    def samples(self, nu: Array, count: int) -> Points:
        """The same `count` members at each frequency, the frequency changing fastest. Most are vertices."""
        rng, loop = np.random.default_rng(0), self.loop
        x = rng.uniform(size=(count, self.count))
        vertices = int(count * AT_VERTICES)
        x[:vertices] = x[:vertices].round()
        if 2**self.count <= count:
            x[: 2**self.count] = np.arange(2**self.count)[:, None] >> np.arange(self.count) & 1
        w, v = (rng.normal(size=(count, size, 2)) @ [1, 1j] for size in (loop.nw, loop.nv))
        points = self._points(x, w, v, np.zeros(count), np.ones(count)).only(np.arange(count).repeat(len(nu)))
        return self.moved(points, np.tile(nu, count))

    def fitted(self, nu: Array, inputs: Array, growth: Array) -> Points:
        """The members that come closest to mapping the response to some inputs of the loop back to those."""
        M = self.plant(nu)
        w, v = inputs[:, : self.loop.nw], forward(M[:, : self.loop.nv, : inputs.shape[1]], inputs)
        x, (low, high) = np.full((len(nu), self.count), 0.5), self.ends(growth)
        gains = (v[:, self._v].conj() * w[:, self._w]).real @ self._owners / (abs(v[:, self._v]) ** 2 @ self._owners)
        x[:, self._at] = (gains - low) / (high - low)
        for port, at in self.delays:
            first, last = (self._angle(nu) * self._length(port, np.array(end), growth) for end in (0.0, 1.0))
            lag = -np.angle(np.vecdot(v[:, port.v], v[:, port.v] + w[:, port.w]) * np.exp(0.5j * (first + last)))
            x[:, at] = 0.5 + lag / (last - first)
        for port, own, offsets in self.hulls:
            errors = growth[:, None, None] * forward(offsets, v[:, None, port.v]) - w[:, None, port.w]
            x[:, own] = np.eye(len(offsets))[np.linalg.norm(errors, axis=2).argmin(axis=1)]
        return self._real_at_the_ends(self._points(np.nan_to_num(x, nan=0.5).clip(0, 1), w, v, nu, growth))

    def moved(self, p: Points, nu: Array) -> Points:
        """The same members at other frequencies."""
        return self._real_at_the_ends(p._replace(nu=nu))

    def _points(self, x: Array, w: Array, v: Array, nu: Array, growth: Array) -> Points:
        """With each ball's matrix mapping the direction of v to that of w."""
        balls = np.zeros((len(x), self.loop.nw, self.loop.nv), complex)
        for port, product in self._products(w, v.conj()):
            _set(balls, port, _rank_one(product))
        return Points(x, balls, nu.copy(), growth.copy(), np.zeros(len(x), complex), 0j * w, 0j * v)

    # The search.

    def climb(
        self, objective: Objective, p: Points, steps: int, level: bool, band: tuple[float, float] | None = None
    ) -> Points:
        """Local maxima. With `level` the imaginary part is held at 0, and with a `band` the frequency moves in it."""

        def moved(p: Points, size: Array) -> Points:
            slope = np.zeros(len(size), complex)
            if band is not None:
                slope = (objective(p._replace(nu=p.nu * (1 + DIFFERENCE))).value - p.value) / DIFFERENCE
            return objective(self._step(p, size, level, finite(slope) * SPAN, band or (0.0, math.inf)))

        def merit(p: Points) -> Array:
            return np.nan_to_num(p.value.real - PENALTY * level * abs(p.value.imag), nan=-np.inf)

        p, size = objective(p).only(np.arange(len(p.nu))), np.full(len(p.nu), FIRST_STEP)
        for _ in range(steps):
            if not len(active := np.flatnonzero(size > LAST_STEP)):
                break
            old = p.only(active)
            new = moved(old, size[active])
            new = moved(new, np.zeros(len(active))) if level else new
            gained = merit(new) - merit(old)
            p.put(active[gained > 0], new.only(gained > 0))
            size[active] *= np.where(gained > 0, LONGER, SHORTER) * (abs(gained) > GAINED * size[active].clip(max=1))
            size = size.clip(max=LONGEST_STEP)
        for left in range(CORRECTIONS * level, 0, -1):
            if left < CORRECTIONS and any(block.follows for block in self.loop.blocks):
                p = objective(self._with_remainders(p))
            p = moved(p, np.zeros(len(size)))
        return p

    def _with_remainders(self, p: Points) -> Points:
        """With the small errors of a sampled plant at the values that follow from each member's parameters."""
        for k in np.flatnonzero(abs(p.value.imag) < NEARLY).tolist():
            with contextlib.suppress(np.linalg.LinAlgError):
                for port, member in zip(self.loop.ports, completed(self.loop, self.members(p, k)), strict=True):
                    if port.block.follows:
                        p.balls[k, port.w, port.v] = member / p.growth[k]
        return p

    def _step(self, p: Points, size: Array, level: bool, along_nu: Array, band: tuple[float, float]) -> Points:
        """A step along the gradient of Re + η Im, kept in the sets, with the η at which the linearized Im is 0."""
        directions, along_balls, z = [], np.zeros((len(size), 0), complex), np.zeros((len(size), 0))
        residual = p.value.imag.copy()
        for port, G in self._products(p.left * p.growth[:, None], p.right):  # turn it to the gradient, then scale it
            old = p.balls[:, port.w, port.v][:, : G.shape[1], : G.shape[2]]
            effect, norm = (G * old).sum(axis=(1, 2)), np.linalg.norm(old, axis=(1, 2))
            pull = (size + LEAST_PULL) * (np.exp(1j * np.angle(effect)) if level else 1)
            directions.append(_rank_one(old + pull[:, None, None] * _rank_one(G.conj())))
            along_balls = np.c_[along_balls, (G * directions[-1]).sum(axis=(1, 2))]
            z = np.c_[z, norm]
            residual += (along_balls[:, -1] * norm - effect).imag
        room = np.log(np.array(band) / p.nu[:, None]) / SPAN if along_nu.any() else np.zeros((len(size), 2))
        low, high = (np.c_[end - p.x, np.nan_to_num(room[:, end]).clip(-1, 1)][:, None] for end in (0, 1))
        slopes = np.c_[self._slopes(p), along_nu][:, None]
        along_balls, z = along_balls[:, None], z[:, None]
        floor = WEAKEST * abs(np.concatenate([slopes, along_balls], axis=2)).max(axis=2, keepdims=True) + NONZERO
        to_x, to_z = slopes / (abs(slopes) + floor), along_balls / (abs(along_balls) + floor)

        def taken(eta: Array) -> tuple[Array, Array, Array]:
            """The steps for one row of multipliers per point, and the imaginary parts that they leave."""
            weight = (size[:, None] - 1j * eta)[..., None]
            dx, ends = (weight * to_x).real.clip(low, high), z + (weight * to_z).conj()
            ends = ends / np.maximum(abs(ends), 1)
            change = (slopes.imag * dx).sum(axis=2) + (along_balls * (ends - z)).imag.sum(axis=2)
            return dx[:, 0], ends[:, 0], residual[:, None] + change

        eta = _root(lambda eta: taken(eta)[2], len(size)) if level else np.zeros((len(size), 1))
        (dx, ends, _), balls = taken(eta), p.balls.copy()
        for port, direction, scale in zip(self.balls, directions, ends.T, strict=True):
            _set(balls, port, direction * scale[:, None, None])
        spend(CALL * (60 + 150 * level) + (200 + 5000 * level) * dx.size * OPERATION)
        nu = (p.nu * np.exp(SPAN * dx[:, -1])).clip(*band)
        return self._real_at_the_ends(p._replace(x=(p.x + dx[:, :-1]).clip(0, 1), balls=balls, nu=nu))

    def _slopes(self, p: Points) -> Array:
        """The derivatives of the value along `x`. A delay of whole steps has none."""
        slopes, (low, high) = np.zeros(p.x.shape, complex), self.ends(p.growth)
        slopes[:, self._at] = (p.left[:, self._w] * p.right[:, self._v]) @ self._owners * (high - low)
        for port, at in () if self.time.discrete else self.delays:
            turn = np.exp(-1j * p.nu * self._length(port, p.x[:, at], p.growth))
            reach = p.growth * (port.block.longest(0) - port.block.shortest)
            slopes[:, at] = (p.left[:, port.w] * p.right[:, port.v]).sum(axis=1) * turn * -1j * p.nu * reach
        for port, own, offsets in self.hulls:
            each = np.einsum("bi,kij,bj->bk", p.left[:, port.w], offsets, p.right[:, port.v]) * p.growth[:, None]
            total = p.x[:, own].sum(axis=1, keepdims=True)
            slopes[:, own] = (each - (total > 1) * np.vecdot(_convex(p.x[:, own]), each)[:, None]) / total.clip(1)
        return slopes

    def _products(self, w: Array, v: Array) -> Iterator[tuple[Port, Array]]:
        """For each ball, w v' summed over its copies."""
        for port in self.balls:
            shape = len(w), port.block.nv // port.block.one.nv, -1
            yield port, w[:, port.w].reshape(shape).mT @ v[:, port.v].reshape(shape) * port.block.ball

    def _real_at_the_ends(self, p: Points) -> Points:
        """A real system is real at the first and the last frequency."""
        ends = np.flatnonzero((p.nu == 0) | (p.nu == math.inf))
        for port in self.balls if len(ends) else ():
            one = p.balls[ends, port.w, port.v][:, : port.block.one.nw, : port.block.one.nv]
            own = p.balls[ends]
            _set(own, port, _rank_one(one.real) * np.linalg.norm(one, axis=(1, 2), keepdims=True))
            p.balls[ends] = own
        return p

    def _angle(self, nu: Array) -> Array:
        """The lag of one step or time unit."""
        return 2 * np.arctan(nu) if self.time.discrete else nu

    def _length(self, port: Port, share: Array, growth: Array) -> Array:
        reach = growth * (port.block.longest(self.time.dt) - port.block.shortest)
        return port.block.shortest + (np.round(share * np.floor(reach)) if self.time.discrete else share * reach)


def _set(balls: Array, port: Port, one: Array) -> None:
    balls[:, port.w, port.v] = np.kron(np.eye(port.block.nv // one.shape[2]), one)


def _rank_one(M: Array) -> Array:
    """The nearest matrices of rank one and norm one."""
    if min(M.shape[1:]) == 1:
        return M / (np.linalg.norm(M, axis=(1, 2), keepdims=True) + NONZERO)
    left, _, right = np.linalg.svd(finite(M))
    return left[..., :1] @ right[:, :1]


def _convex(weights: Array) -> Array:
    """Weights that add up to at most 1. The centre has the rest."""
    return weights / weights.sum(axis=-1, keepdims=True).clip(1)


def _root(rising: Callable[[Array], Array], count: int) -> Array:
    """The zeros of rising functions, from 1e-16 to 1e4 in size: by nested grids of logarithms, and then a secant."""
    sign, rows = -np.sign(rising(np.zeros((count, 1)))), np.arange(count)[:, None]
    low, width = np.full((count, 1), LEAST_LOG), LOG_RANGE
    for _ in range(ZOOMS):
        logs = low + width * np.linspace(0, 1, ZOOM)
        values = sign * rising(sign * np.exp(logs))
        k = (values[:, 1:-1] < 0).sum(axis=1, keepdims=True)
        low, width = logs[rows, k], width / (ZOOM - 1)
    share = np.nan_to_num(values[rows, k] / (values[rows, k] - values[rows, k + 1])).clip(0, 1)
    return sign * np.exp(low) * (1 + share * math.expm1(width))
