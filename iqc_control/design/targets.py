"""A goal as a bound on a structured singular value, for each of some members of the set."""

import contextlib
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..blocks.base import Block, Member
from ..interconnection.closure import interconnection
from ..interconnection.loop import Loop
from ..kernel.interconnection import shift
from ..numerics.limits import TooLarge
from ..numerics.statespace import Array, Realization, balance
from ..worstcase import worst_gain, worst_margin
from .gains import Gains
from .multipliers import ProvenDiscs
from .scalings import Structure

ALL_VERTICES = 3
"""With up to so many coordinates the first members include every vertex. With more, the searches add the worst."""

LEAST_DAMPING, LEAST_DECAY = 0.005, 0.01
"""A design pays for less damping than this or a tenth of the plant's own, and for a decay below this share of the
plant's slowest. A mode that d -> e hardly shows would otherwise end at the very edge of instability."""

NEAR_EDGE = 1.2
"""A member counts as nearly unstable if the set, grown by this factor, holds an unstable one."""

AT_ORIGIN, UNDAMPED, FASTEST_POLE = 1e-10, 1e-9, 1e12  # relative speed and damping that count as 0; a warped pole at -1
DAMPING_SHARE, NO_DECAY = 0.1, 1e-6  # of the plant's least damping; what stands for the decay of a plant of integrators
LEAST_MARGIN = 1e-3  # keeps a set that is shrunk to its margin from becoming a point


Measure = Callable[[Realization, Array], Array]
"""Numbers of a member's d -> e that must stay below the level, given its poles or those of a member next to it."""


class PlantPoles(NamedTuple):
    """The least damping that a design should keep, and the plant's slowest decay, slowest pole and fastest pole."""

    damping: float
    decay: float
    slowest: float
    fastest: float


@dataclass(frozen=True, eq=False)
class Target:
    """A loop whose last inputs and outputs are those of `gains`, and what must stay below a *level* in it.

    A block is either a *disc*, of which only a centre and a radius are used, or is replaced by linear members. The
    channel d -> e closes through further discs, whose radius is 1 / level. The level is met where the structured
    singular value is at most 1. A member is a point of the unit cube, with the coordinates of each block in turn.

    Attributes
    ----------
    limit : the level that a constraint requires, or `None` for the objective.
    growing : the ports that grow by 1 / level.
    gain : if given, the radius on d -> e is 1 / gain at every level.
    separate : whether each entry of d -> e has a disc of its own.
    band : the range of `nu` in which d -> e counts.
    circles : ports whose range of gains is also taken as a disc, and the share of its radius that counts. By the circle
        criterion that is enough to prove a nonlinear or time-varying gain, whose linear members may promise too much.
    measure : if given, it replaces the singular value, and the discs stay at their centres.
    proven : multipliers that make discs of further ports. Those that grow have their radius at its level.
    """

    loop: Loop
    gains: Gains
    limit: float | None = None
    growing: frozenset[int] = frozenset()
    gain: float | None = None
    separate: bool = False
    band: tuple[float, float] = (0.0, math.inf)
    circles: Mapping[int, float] = field(default_factory=dict)
    measure: Measure | None = None
    proven: ProvenDiscs | None = None

    @property
    def _shaped(self) -> Mapping[int, object]:
        return self.proven.multipliers if self.proven else {}

    @cached_property
    def discs(self) -> list[int]:
        return [k for k, block in enumerate(self.loop.blocks) if block.ball or k in self.circles or k in self._shaped]

    @cached_property
    def sampled(self) -> list[int]:
        return [k for k in range(len(self.loop.blocks)) if k not in self.discs]

    @cached_property
    def freedom(self) -> int:
        return sum(self.loop.blocks[k].freedom for k in self.sampled)

    @cached_property
    def performance(self) -> tuple[int, int]:
        """The sizes of e and d."""
        return self.loop.ne - self.gains.offset.shape[1], self.loop.nd - len(self.gains.offset)

    @cached_property
    def structure(self) -> Structure:
        sizes = [(self.loop.blocks[k].nv, self.loop.blocks[k].nw) for k in self.discs]
        sizes += [(1, 1)] * self.performance[0] if self.separate else [self.performance]
        return Structure(*(np.repeat(np.eye(len(sizes)), counts, axis=0) for counts in zip(*sizes, strict=True)))

    @cached_property
    def constant(self) -> Array:
        """The scalings that must be the same at all frequencies, since their blocks do not commute with filters."""
        return np.flatnonzero([not (self.measure or self.loop.blocks[k].facts.lti) for k in self.discs])

    @cached_property
    def free(self) -> Array:
        """The others, but for the last, which stays 1."""
        return np.setdiff1d(np.arange(0 if self.measure else self.structure.rows.shape[1] - 1), self.constant)

    def least_decay(self, poles: Array) -> Array:
        """For warped poles, the distances from the edge of instability that a design should keep."""
        damping, decay, speed, _ = self.scales
        return damping * abs(poles.imag) + LEAST_DECAY * np.maximum(decay, speed - 2 * abs(poles.imag))

    @cached_property
    def scales(self) -> PlantPoles:
        poles = self.loop.time.warp(np.linalg.eigvals(self.plant(self.first_members()[0], 1.0).A))
        poles = poles[abs(poles) > AT_ORIGIN * abs(poles).clip(max=FASTEST_POLE).max(initial=0)]
        decays = np.where(abs(poles.real) > UNDAMPED * abs(poles), abs(poles.real), abs(poles))
        damping = (decays / abs(poles)).min(initial=1) * DAMPING_SHARE
        decay, speed = (decays.min(), abs(poles).min()) if len(poles) else (NO_DECAY, NO_DECAY)
        return PlantPoles(min(LEAST_DAMPING, damping), decay, speed, abs(poles).max() if len(poles) else 1.0)

    @cached_property
    def needs_roll_off(self) -> bool:
        """Whether a feedthrough of the controller would reach a hold or a fast delay, whose input must be smooth."""
        (nu, ny), D = self.gains.offset.shape, self.loop.ordered.D
        facts = [(port.block.facts, port.v) for port in self.loop.ports]
        reached = any(D[v, -nu:].any() for own, v in facts if own.hold or (own.delay and own.rate >= 1))
        return reached and not self.loop.time.discrete and bool(D[-ny:].any())

    @property
    def beside_discs(self) -> bool:
        """Whether the level divides only d -> e, while other discs stay as they are."""
        return bool(self.discs and not (self.growing or self.measure))

    @property
    def proportional(self) -> bool:
        """Whether the level only divides the singular value."""
        return (
            self.gain is None
            and self.growing == set(self.discs)
            and not ((self.circles or self.proven) and self.growing)
        )

    def first_members(self) -> list[Array]:
        n = self.freedom
        others = itertools.product((0.0, 1.0), repeat=n) if n <= ALL_VERTICES else [[0.0] * n, [1.0] * n]
        return [np.full(n, 0.5), *(np.array(u) for u in others if n)]

    def blocks(self, level: float) -> list[Block]:
        return [block.grown(1 / level) if k in self.growing else block for k, block in enumerate(self.loop.blocks)]

    def plant(self, u: Array, level: float) -> Realization:
        """The loop closed around a member and the discs' centres, with the discs' radii in its outputs."""
        loop, dt, blocks = self.loop, self.loop.time.dt, self.blocks(level)
        G, (ne, _), systems = loop.ordered, self.performance, {}
        radii, inputs = np.ones(len(G.D)), np.ones(G.D.shape[1], bool)
        radii[loop.nv : loop.nv + ne], outputs = 1 / (self.gain or level), np.ones(len(G.D), bool)
        for k, (block, port) in enumerate(zip(blocks, loop.ports, strict=True)):
            if k in self._shaped:
                system = Block.realize(block, loop.blocks[k].centre, dt)
            elif k in self.discs:
                lo, hi = (not block.ball and (block.facts.sector or block.facts.interval)) or (-block.ball, block.ball)
                system = Block.realize(block, (lo + hi) / 2 * np.eye(block.nw, block.nv), dt)
                radii[port.v] = (hi - lo) / 2 * self.circles.get(k, 1.0)
            else:
                member, u = block.member(u[: block.freedom], dt), u[block.freedom :]
                system = Block.realize(block, block.centre, dt) if member is None else block.realize(member, dt)
                outputs[port.v] = inputs[port.w] = False
            assert system is not None
            systems[k] = system
        A, B, C, D = shift(*interconnection(G, loop.ports, systems))
        rows, columns = np.flatnonzero(outputs), np.flatnonzero(inputs)
        whole = Realization(A, B[:, columns], C[rows] * radii[rows, None], D[rows][:, columns] * radii[rows, None], dt)
        return balance(whole)[0]

    def shaped(self, M: Array, nu: Array, level: float) -> Array:
        """The response of `plant`, with the `proven` multipliers as discs and with e only in the band."""
        rows = len(self.structure.rows)
        M[(nu < self.band[0]) | (nu > self.band[1]), rows - self.performance[0] : rows] = 0
        if self.proven is None:
            return M
        M = self.proven.applied(M, nu, self.loop.time, self._places)
        for k in self.growing.intersection(self._shaped):
            M[:, self._places[k][0]] *= self.proven.level / level
        return M

    @cached_property
    def _places(self) -> dict[int, tuple[slice, slice, Array]]:
        """For each disc its rows and columns in `plant`, and its block's centre."""
        found, v, w = {}, 0, 0
        for k in self.discs:
            block = self.loop.blocks[k]
            found[k] = slice(v, v := v + block.nv), slice(w, w := w + block.nw), block.centre
        return found

    def worst(self, x: Array, level: float, thorough: bool) -> list[Array]:
        """Members that the searches for worst cases find for these gains."""
        if not self.freedom:
            return []
        blocks = self.blocks(level)
        loop = Loop(self.gains.outer(self.gains.closed(self.loop.ordered, x)), blocks)
        found = []
        with contextlib.suppress(TooLarge, np.linalg.LinAlgError):
            if worst := worst_gain(loop, (), thorough):
                found.append(self.coordinates(worst.members, blocks))
            # A mode that d -> e hardly shows can be at the edge of instability, and no gain would tell.
            growing = [k in self.sampled for k in range(len(blocks))]
            if (edge := worst_margin(loop, growing, (), False, NEAR_EDGE)) and edge.value < NEAR_EDGE:
                grown = [
                    block.grown(max(edge.value, LEAST_MARGIN)) for block in blocks
                ]  # this moves it to the boundary
                found.append(self.coordinates(edge.members, grown))
        return found

    def coordinates(self, members: Sequence[Member], blocks: Sequence[Block]) -> Array:
        """The point of the cube that is nearest to one member for each port. Of a varying one it is the middle."""
        found, dt = [], self.loop.time.dt
        for k in self.sampled:
            n = blocks[k].freedom
            ends = [members[k], *(blocks[k].member(u, dt) for u in np.eye(n + 1, n, -1))]
            if n and all(isinstance(end, float | int | np.ndarray) for end in ends):
                shape = np.eye(blocks[k].nw, blocks[k].nv)
                member, first, *others = (np.ravel(end if np.ndim(end) == 2 else end * shape) for end in ends)
                found += np.linalg.lstsq(np.transpose(others) - first[:, None], member - first)[0].tolist()
            else:
                found += [0.5] * n
        return np.clip(found, 0, 1)

    def with_circles(self, constant: float | None = None) -> "Target":
        """With each nonlinear or time-varying gain as a disc, and with a share of each `constant` one, if given."""
        circles = {}
        for k, block in enumerate(self.loop.blocks):
            ends, share = block.facts.sector or block.facts.interval, constant if block.facts.lti else 1.0
            if share and ends is not None and ends[0] < ends[1] < math.inf:
                circles[k] = share
        return self if self.measure else replace(self, circles=circles)
