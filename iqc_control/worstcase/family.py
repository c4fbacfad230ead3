"""The linear time-invariant members of a set, many at a time, as points of a unit cube."""

import itertools
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ..blocks.base import Block, Member
from ..interconnection.loop import Loop
from ..kernel.timebase import Time
from ..numerics.budget import CALL, OPERATION, spend
from ..numerics.floats import NEAR_INFINITY, NONZERO
from ..numerics.freqresp import frequency_grid
from ..numerics.stacks import eigenvalues, feedback, solved
from ..numerics.statespace import Array, Realization
from .delays import ripples
from .findings import Hint

_DECADES = 15  # an unbounded range of gains is searched on a logarithmic scale of this length
_UNBOUNDED = 1e5  # a range this many times the block's radius stands for an unbounded one
_PROBE, _PROBE_SPREAD = 0.93, 0.3  # a point with unlike coordinates, at which members are tested for being affine
_AFFINE = 1e-12  # the relative error that rounding may leave there
_MOST_HINTS, _FIT_LEVELS = 6, 21  # hints to which a member is fitted, and the values tried for each coordinate
_MOST_LEVELS, _FEWEST_DELAYS = 65, 4  # along one axis of a grid of starts; the second along a delay's
AT_VERTICES = 0.75  # the share of random starts that are vertices, where the worst member mostly lies
_ROUNDING = 1e-9  # so that a whole root is not rounded down, and a grown range counts as a multiple
_NYQUIST = 1e12  # a warped pole this fast is at z = -1
_FILLER = 1e3  # the poles that fill a row are this many times faster than the plant's fastest


class BlockCoordinates:
    """One block, its channels, and its coordinates in the cube."""

    def __init__(self, block: Block, v: slice, w: slice, first: int, dt: float):
        self.block, self.v, self.w, self.dt = block, v, w, dt
        self.u = slice(first, first + block.freedom)
        self.centre = block.centre
        self._members: dict[bytes, Member] = {}
        self._systems: dict[bytes, Realization] = {}
        self.terms = self._affine_terms()
        self.unbounded = self.terms is not None and abs(self.terms[1:]).max(initial=0) > _UNBOUNDED * block.radius

    def _affine_terms(self) -> Array | None:
        """If members are gains that are affine in u: the gain at 0 less the centre, and the slopes."""
        count = self.block.freedom
        if self.block.is_delay:
            return None
        spend((20 + 8 * count) * CALL)
        probes = np.eye(count + 2, count, -1)
        probes[-1] = _PROBE - _PROBE_SPREAD * np.arange(count) / max(count, 1)
        gains = []
        for u in probes[::-1]:
            member = self.block.member(u, self.dt)
            system = self.block.realize(member, self.dt) if isinstance(member, float | np.ndarray) else None
            if system is None or len(system.A):
                return None
            gains.append(system.D.ravel())
        terms = np.array(gains[:0:-1])
        terms[1:] -= terms[0]
        if abs(terms[0] + probes[-1] @ terms[1:] - gains[0]).max() > _AFFINE * abs(terms).max():
            return None
        terms[0] -= self.centre.ravel()
        return terms

    def spread(self, u: Array) -> Array:
        """The block's own coordinates."""
        return np.expm1(u * (_DECADES * np.log(10))).clip(max=10.0**_DECADES) / 10.0**_DECADES if self.unbounded else u

    def member(self, u: Array) -> Member:
        key = u.tobytes()
        if key not in self._members:
            spend((2 + len(u) / 2) * CALL)
            self._members[key] = self.block.member(self.spread(u), self.dt)
        return self._members[key]

    def system(self, u: Array) -> Realization:
        key = u.tobytes()
        if key not in self._systems:
            system = self.block.realize(self.member(u), self.dt)
            assert system is not None
            spend(20 * CALL + 50 * system.A.size * OPERATION)
            self._systems[key] = system
        return self._systems[key]

    @property
    def hull(self) -> bool:
        """Whether the extreme members lie on the axes of the cube, as a polytope's do, not at its vertices."""
        return self.terms is None and self.block.freedom > 1

    @property
    def last(self) -> Realization:
        """The member at the far end of the cube, which has the most states."""
        return self.system(np.ones(self.block.freedom))

    @property
    def order(self) -> int:
        if self.dt and self.block.is_delay:  # without building a long shift register
            return round(self.longest) * self.block.nv
        return len(self.last.A) if self.terms is None else 0

    @property
    def longest(self) -> float:
        return self.block.longest(self.dt)

    @property
    def nominal(self) -> Member:
        """The centre, as a member."""
        first = self.member(np.zeros(self.block.freedom))
        return first if self.order else self.shaped(self.centre, first)

    def shaped(self, gain: Array, like: Member) -> Member:
        """A gain as the block gives its members: that of one use, and perhaps as a number."""
        if self.block.is_hold:
            return like
        one = self.block.one
        member = gain[: one.nw, : one.nv] if np.ndim(like) else float(gain[0, 0])
        return member - one.gain_of(0 * member)  # a `Deviation`'s members are values of its parameter

    def gains(self, U: Array) -> Array:
        """The members' direct gains less the centre."""
        if self.dt and self.block.is_delay:
            return np.array([self.member(u) == 0 for u in U])[:, None, None] * np.eye(self.block.nv) - self.centre
        if self.terms is None:
            return np.array([self.system(u).D for u in U]) - self.centre
        return (self.terms[0] + self.spread(U) @ self.terms[1:]).reshape(len(U), *self.centre.shape)

    def responses(self, U: Array, points: Array) -> Array:
        """The members' responses less the centre, with one row of points for each member."""
        out = np.empty((*points.shape, *self.centre.shape), complex)
        groups: dict[bytes, list[int]] = {}
        for k, u in enumerate(U):
            groups.setdefault(u.tobytes(), []).append(k)
        spend(8 * CALL * len(groups) + 300 * out.size * OPERATION)
        for rows in groups.values():
            value = self.block.response(self.member(U[rows[0]]), points[rows].ravel(), self.dt)
            out[rows] = value.reshape(len(rows), -1, *self.centre.shape) if len(value) > 1 else value
        return out - self.centre


class Family:
    """The loop with one set of blocks. A row of `U` is a point of the cube, and picks one member of each block."""

    def __init__(self, loop: Loop, blocks: Sequence[Block] | None = None, sweeps: dict[bytes, Array] | None = None):
        """Families of one loop may share `sweeps`, the plant's responses on grids."""
        self.loop, self.time, self._sweeps = loop, loop.time, {} if sweeps is None else sweeps
        self.parts: list[BlockCoordinates] = []
        self.freedom = 0
        for port, block in zip(loop.ports, loop.blocks if blocks is None else blocks, strict=True):
            self.parts.append(BlockCoordinates(block, port.v, port.w, self.freedom, loop.time.dt))
            self.freedom += block.freedom
        self.norm_bounded = [part for part in self.parts if part.block.ball]
        self.others = [part for part in self.parts if part.terms is None]

    def members(self, u: Array) -> tuple[Member, ...]:
        return tuple(part.member(u[part.u]) for part in self.parts)

    def static(self, u: Array) -> bool:
        """Whether neither the plant nor any of these members has a state."""
        return not (len(self.loop.plant.A) or any(len(part.system(u[part.u]).A) for part in self.others))

    @cached_property
    def delays(self) -> dict[int, float]:
        """The longest delay of each port that has one, before any growth.

        A delay that grows first destabilizes with a lag of under one turn, so its own growth never makes it long.
        """
        own = {k: part for k, part in enumerate(self.parts) if part.block.is_delay}
        longest = {k: min(own[k].longest, self.loop.blocks[k].longest(self.time.dt)) for k in own}
        return {k: delay for k, delay in longest.items() if delay}

    @cached_property
    def long_delays(self) -> bool:
        """Whether states would stand for the delays badly, or at a high cost."""
        return bool(len(ripples(self.loop, self.delays, 1)))

    @cached_property
    def middle(self) -> Array:
        """The point of the centres, as far as the blocks tell."""
        u = np.zeros(self.freedom)
        for part in self.parts:
            if part.terms is not None and not part.unbounded:
                slopes = part.terms[1:]
                u[part.u] = -(slopes @ part.terms[0]) / np.maximum((slopes * slopes).sum(axis=1), NONZERO)
        return u.clip(0, 1)

    def carried(self, u: Array, ratios: Sequence[float]) -> Array:
        """The point nearest to the same members, if each block had been this many times larger."""
        u = u.copy()
        for part, ratio in zip(self.parts, ratios, strict=True):
            if (part.terms is not None and not part.unbounded) or part.block.is_delay:
                u[..., part.u] = self.middle[part.u] + (u[..., part.u] - self.middle[part.u]) * ratio
        return np.minimum(np.maximum(u, 0), 1)

    def is_multiple(self, other: "Family", factor: float, growing: Sequence[bool]) -> bool:
        """Whether the growing blocks are boxes of gains, each this many times as large as the other family's."""
        return all(
            ours.terms is not None
            and theirs.terms is not None
            and not ours.unbounded
            and abs(ours.terms - factor * theirs.terms).max() <= _ROUNDING * abs(ours.terms).max()
            for ours, theirs in itertools.compress(zip(self.parts, other.parts, strict=True), growing)
        )

    def confined(self, u: Array, shares: Sequence[float]) -> Array:
        """The nearest point within a share of each block's range about the middle."""
        each = np.array([share for part, share in zip(self.parts, shares, strict=True) for _ in u[part.u]])
        return np.minimum(np.maximum(u, self.middle * (1 - each)), self.middle + (1 - self.middle) * each)

    @cached_property
    def order(self) -> int:
        """How many states a closed loop has at most."""
        return len(self.loop.plant.A) + sum(part.order for part in self.others)

    @property
    def overhead(self) -> float:
        """Roughly the microseconds that the blocks take to give one member each."""
        return sum(60 + 2 * part.block.freedom for part in self.others)

    def is_box(self, count: int) -> bool:
        """Whether the members are gains in a box, whose vertices are all among so many `starts`."""
        return not self.others and self.freedom > 0 and 2**self.freedom <= count

    def starts(self, count: int, hints: Sequence[Hint] = ()) -> Array:
        """About `count` points: the middle, the vertices, and a grid or random points. Hints add theirs."""
        F = self.freedom
        if not F:
            return np.zeros((1, 0))
        if hints and hints[0].shares is not None:
            return self._fitted(hints)
        if hints:
            return np.concatenate([self._fitted(hints[:_MOST_HINTS]), self.starts(count)])
        levels = min(int(count ** (1 / F) + _ROUNDING), _MOST_LEVELS)
        if levels >= 2:
            counts = [levels] * F
            for part in [part for part in self.others if part.block.is_delay and part.block.freedom][:1]:
                counts[part.u.start] = max(levels, _FEWEST_DELAYS)  # a delay is often worst inside its range
            return np.array([self.middle, *itertools.product(*([k / (n - 1) for k in range(n)] for n in counts))])
        hulls = [part for part in self.parts if part.hull]
        U = np.random.default_rng(0).uniform(size=(max([count, *(part.block.freedom + 3 for part in hulls)]), F))
        vertices = int(len(U) * AT_VERTICES)
        U[:vertices] = U[:vertices].round()
        U[0], U[1], U[2] = self.middle, 0, 1
        for part in hulls:
            U[3 : 3 + part.block.freedom, part.u] = np.eye(part.block.freedom)
        return U

    def _fitted(self, hints: Sequence[Hint]) -> Array:
        """For each hint, the point whose members come closest to mapping its v to its w."""
        U = np.tile(self.middle, (len(hints), 1))
        for u, hint in zip(U, hints, strict=True):
            point = self.time.point(np.array([hint.nu]))
            outputs = self.loop.response(point)[0] @ hint.inputs
            for k, part in enumerate(self.parts):
                if hint.shares is not None and hint.shares[k] >= 0:
                    u[part.u] = hint.shares[k]
                    continue
                for j in range(part.u.start, part.u.stop):
                    tried = np.tile(u, (_FIT_LEVELS, 1))
                    tried[:, j] = np.linspace(0, 1, _FIT_LEVELS)
                    own = tried[:, part.u]
                    gains = (
                        part.responses(own, np.tile(point, (_FIT_LEVELS, 1)))[:, 0]
                        if part.terms is None
                        else part.gains(own)
                    )
                    u[j] = tried[np.linalg.norm(gains @ outputs[part.v] - hint.inputs[part.w], axis=1).argmin(), j]
        return U

    def grid(self, time: Time, per_decade: int, hints: Sequence[Hint] = (), turns: int = 0) -> Array:
        """Frequencies that resolve the plant and the members, with up to `turns` more for long delays."""
        poles = [self.loop.response.poles]
        for part in self.others:
            if time.discrete and part.order > 2:
                poles.append(time.unwarp(np.array([-1 / part.order])))
            elif part.order:
                own = eigenvalues(part.last.A)
                poles.append(own if time.discrete else -abs(own).min(keepdims=True) / len(own))
        warped = time.warp(np.concatenate(poles))
        if time.discrete:  # the axis ends at the Nyquist frequency, whatever the poles
            warped = np.append(warped[abs(warped) < _NYQUIST], -1.0)
        grid = frequency_grid(warped, per_decade, tuple(hint.nu for hint in hints))
        return np.union1d(grid, ripples(self.loop, self.delays, turns)) if turns and self.long_delays else grid

    def deviations(self, U: Array, points: Array) -> Array:
        """Δ less the centres, indexed (member, point or 1, w, v). `points` has one row, or one for each member."""
        shape = (len(U), points.shape[1] if self.others else 1, self.loop.nw, self.loop.nv)
        delta = np.zeros(shape, complex)
        for part in self.parts:
            if part.terms is None:
                delta[:, :, part.w, part.v] = part.responses(U[:, part.u], np.broadcast_to(points, shape[:2]))
            else:
                delta[:, :, part.w, part.v] = part.gains(U[:, part.u])[:, None]
        return delta

    def plant(self, points: Array) -> Array:
        """The shifted plant's response at an array of points of any shape."""
        response = self.loop.response(points.ravel())
        spend(6 * CALL + len(self.loop.plant.A) * (150 * points.size + 10 * response.size) * OPERATION)
        return response.reshape(*points.shape, *response.shape[1:])

    def sweep(self, points: Array) -> Array:
        """`plant`, remembered for the last few grids."""
        key = points.tobytes()
        if key not in self._sweeps:
            if len(self._sweeps) > 2:
                del self._sweeps[next(iter(self._sweeps))]
            self._sweeps[key] = self.plant(points.ravel())
        return self._sweeps[key].reshape(*points.shape, *self._sweeps[key].shape[1:])

    def seen(self, U: Array, points: Array, rows: Array, columns: Array, plant: Array | None = None) -> Array:
        """The closed loops' responses from some inputs to some outputs of the plant."""
        plant = self.plant(points) if plant is None else plant
        seen = plant.take(rows, -2)
        if not self.freedom and not self.others and not any(part.gains(U).any() for part in self.parts):
            return seen.take(columns, -1).repeat(len(U) // len(seen), 0)
        nv, nw = self.loop.nv, self.loop.nw
        each = CALL * (0.02 + (nw > 1) * 0.2) + 20 * (nw + len(columns)) * nw * (nv + nw) * OPERATION
        spend((12 + 3 * len(self.parts)) * CALL + len(U) * points.shape[1] * each)
        looped = self.deviations(U, points) @ plant[..., :nv, :]
        inputs = solved(looped[..., :nw], looped.take(columns, -1))
        return seen.take(columns, -1) + seen[..., :nw] @ inputs

    def direct(self, U: Array, parts: Sequence[BlockCoordinates]) -> Array:
        """The direct gains of some parts, less their centres, indexed (member, w, v)."""
        delta = np.zeros((len(U), self.loop.nw, self.loop.nv))
        for part in parts:
            delta[:, part.w, part.v] = part.gains(U[:, part.u])
        return delta

    def member_states(self, U: Array, idle: float) -> tuple[Array, Array, Array]:
        """The members' A, B and C, from v to w. The states that one of them lacks have the pole `idle`."""
        systems = [[part.system(u[part.u]) for u in U] for part in self.others]
        ends = np.cumsum([0, *(max(len(system.A) for system in column) for column in systems)])
        K, n = len(U), ends[-1] + (ends[-1] == len(self.loop.plant.A) == 0)
        A, B, C = np.tile(idle * np.eye(n), (K, 1, 1)), np.zeros((K, n, self.loop.nv)), np.zeros((K, self.loop.nw, n))
        for part, column, first in zip(self.others, systems, ends, strict=False):
            for k, system in enumerate(column):
                x = slice(first, first + len(system.A))
                A[k, x, x], B[k, x, part.v], C[k, part.w, x] = system.A, system.B, system.C
        return A, B, C

    def poles(self, U: Array) -> Array:
        """The closed loops' poles. Rows that have fewer are filled with very fast ones."""
        G, D = self.loop.response.system, self.direct(U, self.parts)
        nv, nw = self.loop.nv, self.loop.nw
        Bw, Cv, Dvw = G.B[:, :nw], G.C[:nv], G.D[:nv, :nw]
        wx = feedback(D, Dvw, D @ Cv)
        if not self.others:
            return eigenvalues(G.A + Bw @ wx)
        fast = _FILLER * abs(self.loop.response.poles).max(initial=0) or NEAR_INFINITY
        A, B, C = self.member_states(U, 0.0 if self.time.discrete else -fast)
        wz = feedback(D, Dvw, C)
        return eigenvalues(np.block([[G.A + Bw @ wx, Bw @ wz], [B @ (Cv + Dvw @ wx), A + B @ Dvw @ wz]]))
