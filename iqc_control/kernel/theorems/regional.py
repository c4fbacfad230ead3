"""Regions of attraction and local gains of loops with devices, as claims with the inequalities that prove them."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..check import Claim, Inequality
from ..dissipation import dissipation
from ..extended import Extended, Scaling, stated
from ..interconnection import AnyLoop, assume_declared_facts
from ..lmi import Matrix, Program, block, block_diag, placed, symmetrized
from ..sets.nonlinear import StaticPart
from ..signals import Signals
from ..timebase import Time
from .cover import CoverClaim
from .deadzones import clipped, clips, potentials
from .feedthrough import jump_cost, terminal_cost
from .graph import GraphClaim
from .stability import LoopClaim


class Condition(NamedTuple):
    """A device's generalized sector condition. It holds while |Y x| is below `reach`, which is T times `limit`.

    (Y x)² is at most `spread` times the storage.
    """

    u: Matrix
    q: Matrix
    Y: Matrix
    reach: Matrix
    spread: Matrix
    limit: Fraction


class InvariantSet(NamedTuple):
    """The devices' conditions hold while the storage is below `ceiling + offset`.

    It stays there if the form `start` in the user's initial state, or the energy of d times its weight, is below
    `ceiling`. `weights` are those on d and on e.
    """

    system: Extended
    supply: Matrix
    ceiling: Matrix
    offset: Matrix
    weights: tuple[Matrix, ...]
    sectors: list[Condition]
    start: Matrix = None


@dataclass(frozen=True, eq=False)
class LocalClaim(Claim):
    """What holds of a loop with devices while its storage stays below a ceiling.

    Each device is linear plus a deadzone q = dz(u). Wherever |h| is below its limit, q (u - q - h) >= 0: the
    generalized sector condition. Here h = Y x / T, for unknowns Y and T and all states x. The storage plus the terminal
    cost stays below its start plus the weighted energy of d for as long as that condition has held, and below the
    ceiling it keeps |h| strictly inside the limit. So the condition never fails.

    Source: Gomes da Silva and Tarbouriech, "Antiwindup design with guaranteed regions of stability: an LMI-based
    approach" (2005); Hu, Teel and Zaccarian, "Stability and performance for saturated systems via quadratic and
    nonquadratic Lyapunov functions" (2006).

    Attributes
    ----------
    question : "region": with d = 0 and all blocks at rest, every member returns from each x with x' ellipsoid x <= 1.
        That set holds `level` times `shape`, which is a matrix like `ellipsoid` or a vector of half-axes.
        "local gain": from rest, and for d of at most this `energy`, the 2-norm of e is at most `level` times that of d.
    tangents : for each device, where a tangent stands in for the one condition that is not convex. Any value is sound.
    first_step : whether a region in discrete time uses the devices' limits in the first step. Either choice is sound.
        `None`, which proofs without this field mean, uses them unless the basis is constant.
    """

    tag = "regional/1"

    loop: AnyLoop
    question: str
    time: Time
    basis: Any
    scaling: Scaling
    tangents: Array
    level: float = 1.0
    energy: float = 0.0
    shape: Array | None = None
    ellipsoid: Array | None = None
    first_step: bool | None = None

    @property
    def bound(self) -> float:
        return self.level

    @cached_property
    def local(self) -> AnyLoop:
        return clipped(self.loop)

    @property
    def performance(self) -> bool:
        return self.question == "local gain"

    def statements(self, program: Program) -> tuple[list[Signals], Matrix]:
        """The claims that hold globally, and the constant by which their costs at the start and the end fall short."""
        assume_declared_facts(program, self.loop)
        statements = stated(program, self.local, self.local.blocks, self.time, self.basis, self.performance, True)
        return statements, sum(potentials(statements[k], clip, self._limit(k, clip)) for k, clip in clips(self.local))

    def _limit(self, k: int, clip: StaticPart) -> Fraction:
        """The limit of a device, in the unit of its channel."""
        units = self.scaling.units(self.local, self.performance)[0]
        return clip.limit(self.time.dt) / Fraction(units[self.local.ports[k].v.start])

    def invariant_set(self, program: Program) -> InvariantSet:
        """Require everything but the ceiling's own bounds."""
        local, (statements, offset) = self.local, self.statements(program)
        system = Extended(program, local, statements, self.scaling, self.performance)
        Q, P = system.supply(), program.storage(system.n)
        held, sectors = P + terminal_cost(system), []
        for k, clip in clips(local):
            u, q = clip.row @ system.sources[k][: clip.nv, :], system.sources[k][[clip.nv], :] * clip.sign
            T, Y, spread = program.positive(), program.unknown("full", 1, system.n), program.unknown("full", 1)
            Q = symmetrized(q.T @ (T @ (u - q) - placed(Y, (1, system.size)))) + Q
            program.require(block([[held, Y.T], [Y, spread]]))
            sectors.append(Condition(u, q, Y, T * self._limit(k, clip), spread, self._limit(k, clip)))
        weights = tuple(program.positive() for _ in range(2 * self.performance))
        if self.performance:
            Q = Q + system.e.T @ system.e * weights[1] - system.d.T @ system.d * weights[0]
        change = dissipation(self.time, P, [(1, system.motion, P)], Q)
        program.require(-change)
        ceiling = program.unknown("full", 1)
        for weight in (*weights, ceiling):
            program.require(weight)
        invariant = InvariantSet(system, Q, ceiling, offset, weights, sectors)
        if self.performance:
            return invariant
        states = system.scaled_states(program.constant(np.eye(system.n, len(self.loop.plant.A))), program)
        invariant = invariant._replace(start=states.T @ (P + jump_cost(local, system)) @ states)
        used = self.basis != type(self.basis)() if self.first_step is None else self.first_step
        return _after_first_step(program, invariant, states, change) if self.time.discrete and used else invariant

    def cap(self, program: Program, invariant: InvariantSet) -> None:
        """Require ceiling + offset < reach² / spread for each device, by a tangent below that convex function."""
        for sector, t in zip(invariant.sectors, map(float, self.tangents), strict=True):
            program.require((sector.reach * 2.0 - sector.spread * t) * t - invariant.ceiling - invariant.offset)

    def per_energy(self, invariant: InvariantSet) -> Matrix:
        """What one unit of the user's energy adds to the storage."""
        return invariant.weights[0] / Fraction(self.scaling.units(self.local, True)[1][-1]) ** 2

    def state(self, program: Program) -> Inequality:
        shown = not self.performance or (0 < self.energy < math.inf and self.ellipsoid is None)
        scaled = self.scaling.channels.shape == (self.loop.nw + self.loop.nd * self.performance,)
        posed = self.question in _GLOBAL and self.time == self.loop.time and bool(clips(self.local))
        if not (posed and shown and scaled and 0 < self.level < math.inf):
            raise ValueError("the claim's fields contradict each other")
        invariant = self.invariant_set(program)
        self.cap(program, invariant)
        if self.performance:
            program.require(invariant.ceiling - self.per_energy(invariant) * self.energy)
            program.require(invariant.weights[1] * self.level * self.level - invariant.weights[0])
        else:
            E = require_shape_inside(program, self.shape, self.ellipsoid, self.level, len(self.loop.plant.A))
            program.require(E * invariant.ceiling - invariant.start)
        motion, n = invariant.system.motion, invariant.system.n
        return Inequality(motion[:, :n], motion[:, n:], invariant.supply)


def _after_first_step(program: Program, invariant: InvariantSet, states: Matrix, change: Matrix) -> InvariantSet:
    """Lower the form `start` along each device's input, by using in the first step that |sat| is at most its limit.

    That step's conditions then need a bound of their own, and the storage is below the ceiling only after it.
    """
    n, size = invariant.system.n, invariant.system.size
    first = block_diag([states, np.eye(size - n)])
    relief, offset = np.zeros(invariant.start.shape), invariant.offset
    for sector in invariant.sectors:
        u, saturated, weight = sector.u[:, :n] @ states, sector.u - sector.q, program.positive()
        relief = u.T @ u * program.unknown("full", 1) + relief
        change, offset = change - saturated.T @ saturated * weight, weight * sector.limit**2 + offset
    program.require(-(first.T @ change @ first) - placed(relief, (first.shape[1],) * 2))
    start = invariant.start - relief
    for sector in invariant.sectors:
        program.require(block([[start, (sector.Y @ states).T], [sector.Y @ states, sector.spread]]))
    return invariant._replace(start=start, offset=offset)


def require_shape_inside(program: Program, shape: Any, ellipsoid: Any, level: float, states: int) -> Matrix:
    """Require that an ellipsoid holds `level` times a shape, and return its matrix."""
    if not all(M is not None and M.dtype == float for M in (shape, ellipsoid)):
        raise ValueError("a region needs a real shape and a real ellipsoid")
    E = program.constant(_symmetric(ellipsoid, states))
    unit, form = on_shape(shape, E)
    program.require(unit - form * level * level)
    return E


def on_shape(shape: Any, form: Matrix) -> tuple[Array, Matrix]:
    """Two matrices whose difference is positive definite if a form is below 1 on a shape."""
    if shape.ndim == 2:
        return _symmetric(shape, form.shape[0]), form
    if shape.shape != form.shape[:1]:
        raise ValueError("a shape needs one half-axis for each state")
    return np.eye(len(shape)), form * shape * shape[:, None]


def _symmetric(M: Any, n: int) -> Array:
    if M.shape != (n, n) or not np.array_equal(M, M.T):
        raise ValueError(f"an ellipsoid's matrix must be symmetric and of order {n}")
    return M


_GLOBAL = {"region": "stability", "local gain": "gain"}


@dataclass(frozen=True, eq=False)
class Everywhere(Claim):
    """The answer to a local question from a global proof: an unbounded region, or a gain for every energy."""

    tag = "everywhere/1"

    loop: AnyLoop
    question: str
    time: Time
    proof: LoopClaim | CoverClaim | GraphClaim

    @property
    def bound(self) -> float | None:
        return self.proof.bound if self.ellipsoid is None else math.inf

    @property
    def ellipsoid(self) -> Array | None:
        return np.zeros(self.loop.plant.A.shape) if self.question == "region" else None

    def state(self, program: Program) -> Inequality:
        proof = self.proof
        same = (
            type(proof) in (LoopClaim, CoverClaim, GraphClaim)
            and proof.loop is self.loop
            and proof.time == self.time == self.loop.time
        )
        if not (same and proof.question == _GLOBAL.get(self.question)):
            raise ValueError("the claim's fields contradict each other")
        if isinstance(proof, CoverClaim) and proof.band != (0, math.inf):
            raise ValueError("a gain on a band is no gain for all inputs")
        return proof.state(program)
