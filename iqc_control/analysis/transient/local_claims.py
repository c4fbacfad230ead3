"""Regions of attraction and local gains of loops with devices, as claims with the inequalities that prove them."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...basis import Basis
from ...certificate import Claim, Inequality
from ...dissipation import dissipation
from ...lmi import Matrix, Program, Replay, block, placed, symmetrized
from ...signals import Signals
from ...systems import Array
from ...timebase import Time
from ..claim import LoopClaim, multipliers
from ..extended import Extended, Scaling, stated
from ..loop import Loop
from .clips import Clip, clipped, clips
from .instants import jump_cost, terminal_cost


class Trap(NamedTuple):
    """A level set of the storage in which the devices' local constraints hold.

    `weights` are those on d and on e. For each device, `ceiling + offset` is below `reaches[i]² / spreads[i]`.
    """

    system: Extended
    supply: Matrix
    P: Matrix
    ceiling: Matrix
    offset: Matrix
    weights: tuple[Matrix, ...]
    reaches: list[Matrix]
    spreads: list[Matrix]


@dataclass(frozen=True, eq=False)
class LocalClaim(Claim):
    """What holds of a loop with devices while its storage stays below a ceiling.

    Each device is linear plus a deadzone q = dz(u). Wherever |h| is below its limit, q (u - q - h) >= 0: the
    generalized sector condition. Here h = Y x / T, for unknowns Y and T and all states x. The storage plus the terminal
    cost stays below its start plus the weighted energy of d for as long as that condition has held, and below the
    ceiling it keeps |h| strictly inside the limit. So the condition never fails.

    Attributes
    ----------
    question : "region": with d = 0 and all blocks at rest, every member returns from each x with x' ellipsoid x <= 1.
        That set holds `level` times `shape`, which is a matrix like `ellipsoid` or a vector of half-axes.
        "local gain": from rest, and for d of at most this `energy`, the 2-norm of e is at most `level` times that of d.
    tangents : for each device, where a tangent stands in for the one condition that is not convex. Any values are sound.
    """

    loop: Loop
    question: str
    time: Time
    basis: Basis
    scaling: Scaling
    tangents: Array
    level: float = 1.0
    energy: float = 0.0
    shape: Array | None = None
    ellipsoid: Array | None = None

    @property
    def bound(self) -> float:
        return self.level

    @cached_property
    def local(self) -> Loop:
        return clipped(self.loop)

    @property
    def performance(self) -> bool:
        return self.question == "local gain"

    def statements(self, program: Program) -> tuple[list[Signals], Matrix]:
        """The claims that hold globally, and the constant by which their costs at the start and the end fall short."""
        statements = stated(program, self.local, self.local.blocks, self.time, self.basis, self.performance, True)
        return statements, sum(clip.potentials(statements[k], self._limit(k, clip)) for k, clip in clips(self.local))

    def _limit(self, k: int, clip: Clip) -> Fraction:
        """The limit of a device, in the unit of its channel."""
        units = self.scaling.units(self.local, self.performance)[0]
        return clip.limit(self.time.dt) / Fraction(units[self.local.ports[k].v.start])

    def trap(self, program: Program) -> Trap:
        """Require everything but the ceiling's own bounds."""
        local, (statements, offset) = self.local, self.statements(program)
        system = Extended(program, local, statements, self.scaling, self.performance)
        n, Q = system.n, system.supply()
        P = program.storage(n)
        held, reaches, spreads = P + terminal_cost(system), [], []
        for k, clip in clips(local):
            u, q = clip.row @ system.sources[k][: clip.nv, :], system.sources[k][[clip.nv], :] * clip.sign
            T, Y, spread = program.positive(), program.unknown("full", 1, n), program.unknown("full", 1)
            Q = symmetrized(q.T @ (T @ (u - q) - placed(Y, (1, system.size)))) + Q
            program.require(block([[held, Y.T], [Y, spread]]))
            reaches.append(T * self._limit(k, clip))
            spreads.append(spread)
        weights = tuple(program.positive() for _ in range(2 * self.performance))
        if self.performance:
            Q = Q + system.e.T @ system.e * weights[1] - system.d.T @ system.d * weights[0]
        program.require(-dissipation(self.time, P, [(1, system.motion, P)], Q))
        ceiling = program.unknown("full", 1)
        for weight in (*weights, ceiling):
            program.require(weight)
        return Trap(system, Q, P, ceiling, offset, weights, reaches, spreads)

    def cap(self, program: Program, trap: Trap) -> None:
        """Require ceiling + offset < reach² / spread for each device, by a tangent below that convex function."""
        for reach, spread, t in zip(trap.reaches, trap.spreads, map(float, self.tangents), strict=True):
            program.require((reach * 2.0 - spread * t) * t - trap.ceiling - trap.offset)

    def at_start(self, program: Program, trap: Trap) -> Matrix:
        """What an initial state of the plant adds to the storage, as a form in the user's states."""
        system = trap.system
        start = system.scaled_states(program.constant(np.eye(system.n, len(self.loop.plant.A))), program)
        return start.T @ (trap.P + jump_cost(self.local, system)) @ start

    def per_energy(self, trap: Trap) -> Matrix:
        """What one unit of the user's energy adds to the storage."""
        return trap.weights[0] / Fraction(self.scaling.units(self.local, True)[1][-1]) ** 2

    def state(self, program: Program) -> Inequality:
        shown = self.energy > 0 if self.performance else self.shape is not None and self.ellipsoid is not None
        posed = self.question in _GLOBAL and self.time == self.loop.time and bool(clips(self.local))
        if not (posed and shown and 0 < self.level < math.inf):
            raise ValueError("the claim's fields contradict each other")
        trap = self.trap(program)
        self.cap(program, trap)
        if self.performance:
            program.require(trap.ceiling - self.per_energy(trap) * self.energy)
            program.require(trap.weights[1] * self.level * self.level - trap.weights[0])
        else:
            start = self.at_start(program, trap)
            E = program.constant(_symmetric(self.ellipsoid, len(self.loop.plant.A)))
            program.require(E * trap.ceiling - start)
            unit, form = on_shape(self.shape, E)
            program.require(unit - form * self.level * self.level)
        motion, n = trap.system.motion, trap.system.n
        return Inequality(motion[:, :n], motion[:, n:], trap.supply)

    def multipliers(self, values: Array) -> tuple[Any, ...]:
        """A device's multiplier is the part that holds globally; that of a rate limit is on the signals of `Clip`."""
        return self.loop.per_entry(multipliers(self.local, self.statements(Replay(values))[0], self.scaling))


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

    loop: Loop
    question: str
    time: Time
    proof: LoopClaim

    @property
    def bound(self) -> float | None:
        return math.inf if self.question == "region" else self.proof.bound

    @property
    def ellipsoid(self) -> Array | None:
        return np.zeros(self.loop.plant.A.shape) if self.question == "region" else None

    def state(self, program: Program) -> Inequality:
        proof = self.proof
        same = type(proof) is LoopClaim and proof.loop is self.loop and proof.time == self.time == self.loop.time
        if not (same and proof.question == _GLOBAL.get(self.question)):
            raise ValueError("the claim's fields contradict each other")
        return proof.state(program)

    def multipliers(self, values: Array) -> tuple[Any, ...]:
        return self.proof.multipliers(values)
