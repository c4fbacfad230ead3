"""The modes of a jump system with their law, and the dissipation inequality on them (thesis Theorem 7)."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..blocks.base import Block
from ..interconnection.loop import Loop
from ..interconnection.multipliers import multipliers
from ..kernel.check import Inequality, shown_multipliers
from ..kernel.dissipation import dissipation
from ..kernel.extended import Extended, NoIQC, Scaling, stated
from ..kernel.interconnection import shift
from ..kernel.lmi import Matrix, Program, Replay, Search, placed
from ..kernel.signals import Signals
from ..kernel.theorems.feedthrough import static_claims
from ..kernel.timebase import Time
from ..multipliers.basis import Basis
from ..multipliers.multiplier import Multiplier
from ..numerics.limits import LIMITS, within
from ..numerics.scaling import power_of_two, state_scale
from ..numerics.statespace import Array, Realization
from .inputs import distribution, matrix, store
from .rates import RateClaim, valid

MOST_MODES = 200
MOST_INPUTS = 100  # of one inequality: the blocks' outputs times the number of distinct [C D]

Supply = Callable[[int], Matrix]


@dataclass(frozen=True, eq=False)
class Modes:
    """One plant per mode, the blocks and the sign that all share, and the `transition` matrix between the modes.

    In discrete time its rows are probabilities. In continuous time its entries off the diagonal are rates.
    """

    plants: tuple[Realization, ...]
    delta: tuple[Block, ...]
    sign: int
    transition: Array

    def __post_init__(self) -> None:
        count = len(self.plants)
        within("modes", count, MOST_MODES)
        shapes = {(len(plant.A), *plant.D.shape) for plant in self.plants}
        if len(shapes) != 1 or not len(self.plants[0].A):
            raise ValueError(f"modes need one size and some states, but (states, outputs, inputs) are {sorted(shapes)}")
        if len({loop.time for loop in self.loops}) > 1:
            raise ValueError("the modes have mixed timebases")
        first = self.loops[0]
        store(self, transition=matrix(self.transition, "transition"))
        if (shape := self.transition.shape) != (count, count):
            raise ValueError(f"transition must be {count} by {count}, one row for each mode, not {shape}")
        for i, row in enumerate(self.transition):
            if self.time.discrete:
                distribution(row, f"the probabilities in row {i} of transition")
            elif not ((np.delete(row, i) >= 0).all() and abs(row.sum()) <= -1e-9 * row[i]):
                raise ValueError(f"row {i} of transition must hold rates that are not negative, and sum to zero")
        within("inputs over all distinct [C D]", first.nw * len(set(self.views)) * self.time.discrete, MOST_INPUTS)
        self.within_size(len(first.plant.A))

    @cached_property
    def loops(self) -> tuple[Loop, ...]:
        return tuple(Loop(plant, self.delta, self.sign) for plant in self.plants)

    @property
    def time(self) -> Time:
        return self.loops[0].time

    @cached_property
    def laws(self) -> tuple[list[Array], list[int]]:
        """The distinct laws of the next mode, in fractions, and the one that follows each mode.

        Each law has its own storage, so independent switching has only one.
        """
        rows = [tuple(row) for row in self.transition]
        distinct = {row: k for k, row in enumerate(dict.fromkeys(rows))}
        return [distribution(row, "probabilities") for row in distinct], [distinct[row] for row in rows]

    @property
    def storages(self) -> int:
        return len(self.laws[0]) if self.time.discrete else len(self.loops)

    def within_size(self, states: int) -> None:
        """Refuse more unknowns, in all storages together, than the largest single one has."""
        name = "states with P as an unknown"
        within(f"{name} ({self.storages} of P)", states, math.floor(LIMITS[name] / math.sqrt(self.storages)))

    @cached_property
    def views(self) -> list[int]:
        """For each mode, the first one with the same C and D. The blocks cannot tell such modes apart."""
        nv, nw, first = self.loops[0].nv, self.loops[0].nw, dict[tuple[float, ...], int]()
        keys = (tuple(np.hstack([loop.plant.C[:nv], loop.plant.D[:nv, :nw]]).flat) for loop in self.loops)
        return [first.setdefault(key, i) for i, key in enumerate(keys)]

    @cached_property
    def _envelope(self) -> Loop:
        """The first loop, with a feedthrough to every entry of v that may jump, so that no IQC differentiates it."""
        loop = self.loops[0]
        D = np.any([other.plant.D != 0 for other in self.loops], axis=0)
        D[np.any([other.plant.C != loop.plant.C for other in self.loops], axis=(0, 2))] = True
        return Loop(replace(loop.plant, D=D.astype(float)), loop.delta, loop.sign)

    def statements(self, program: Program, time: Time, basis: Basis) -> list[Signals]:
        """The blocks' IQCs, each of which holds on every finite horizon of every sample path."""
        loop = self._envelope
        statements = stated(program, loop, loop.blocks, time, basis, False, True)
        self.within_size(len(loop.plant.A) + sum(len(s.state_columns) for s in statements))
        feedthrough = any(mode.plant.D[: loop.nv, : loop.nw].any() for mode in self.loops)
        if any(s.soft or (feedthrough and not s.connected) for s in statements):
            raise NoIQC("A jump system needs hard IQCs, and with a feedthrough PN ones.")
        return statements

    def scaling(self, time: Time, basis: Basis) -> Scaling:
        """Powers of two that take the units out of the states and the channels."""
        first, n = self.loops[0], len(self.loops[0].plant.A)
        nv, nw = first.nv, first.nw
        plants = (loop.ordered for loop in self.loops)
        shifted = [shift(G.A, G.B[:, :nw], G.C[:nv], G.D[:nv, :nw], first.centre[:nw, :nv]) for G in plants]
        changes = [(A - time.discrete * np.eye(n), *rest) for A, *rest in shifted]
        A, B, C, D = (abs(np.array(part)).max(axis=0) for part in zip(*changes, strict=True))
        states = state_scale(A, B, C, discrete=False)
        v, channels, radii = C @ states, np.zeros(nw), np.ones(nw)
        for _ in first.ports:
            for port in first.ports:
                channels[port.w] = v[port.v] if port.block.diagonal else v[port.v].max()
                radii[port.w] = port.block.radius
            v = C @ states + D @ (channels * radii)
        channels = power_of_two(channels)

        program = Search()
        statements = self.statements(program, time, basis)
        system = Extended(program, first, statements, Scaling(channels, np.zeros(0, int)), False)
        unknown = [[b.radius] * len(s.unknown_columns) for b, s in zip(first.blocks, statements, strict=True)]
        sizes = np.concatenate([states, np.zeros(system.n - n), radii, *unknown])
        for k in range(n, system.n):  # each filter state is about as large as what drives it
            sizes[k] = abs(system.motion[k]) @ sizes / (abs(system.motion[k, k] - time.discrete) or 1)
        return Scaling(channels, np.log2(power_of_two(sizes)).astype(int))


@dataclass(frozen=True, eq=False)
class JumpClaim(RateClaim):
    """For every member of the blocks, the mean square of the state decays at twice the rate of `time`.

    The certificate shows the inequality of the first storage. A and B are the expected motion, and Q includes what the
    switching adds. The inputs are listed once for each distinct [C D] among the modes. Its `multipliers`
    are the parts that all modes share.
    """

    modes: Modes
    time: Time
    basis: Basis
    scaling: Scaling

    def state(self, program: Program) -> Inequality:
        modes, time = self.modes, valid(self.time, self.modes.time.dt)
        statements = modes.statements(program, time, self.basis)
        systems = [Extended(program, loop, statements, self.scaling, False) for loop in modes.loops]
        storages = [program.storage(systems[0].n) for _ in range(modes.storages)]
        forms = [s.form() for s in statements]

        def supply(mode: int) -> Matrix:
            return systems[mode].form(forms) + self._pointwise(program, systems[mode])

        inequalities = []
        for k, P in enumerate(storages):
            motion, Q = (self._step if time.discrete else self._flow)(k, systems, storages, supply)
            program.require(P)
            program.require(-dissipation(time, P, [(1, motion, P)], Q))
            inequalities.append(Inequality(motion[:, : systems[0].n], motion[:, systems[0].n :], Q))
        return inequalities[0]

    def _pointwise(self, program: Program, system: Extended) -> Matrix:
        """New weights for the constant IQCs of memoryless blocks. They hold at each time, so may depend on the mode."""
        Q: Matrix = np.zeros((system.size, system.size))
        switches = self.modes.storages > 1 or len(set(self.modes.views)) > 1
        for block, sources in zip(self.modes.loops[0].blocks, system.sources, strict=True):
            if switches and block.facts.memoryless and (s := static_claims(program, self.time, block, finite=True)):
                Q = Q + sources[: s.width, :].T @ s.form() @ sources[: s.width, :]
        return Q

    def _step(self, k: int, systems: list[Extended], storages: list[Matrix], supply: Supply) -> tuple[Matrix, Matrix]:
        """The expected motion under law k, and the supply with all that the expected storage has beyond that."""
        (laws, after), views, n, size = self.modes.laws, self.modes.views, systems[0].n, systems[0].size
        law, P, possible = laws[k], storages[k], np.flatnonzero(laws[k])
        seen = list(dict.fromkeys(views[i] for i in possible))
        eye = np.eye(n + (size - n) * len(seen))
        picks = {view: np.vstack([eye[:n], own]) for view, own in zip(seen, np.split(eye[n:], len(seen)), strict=True)}
        motions = {i: systems[i].motion @ picks[views[i]] for i in possible}
        mean: Matrix = sum(_weighted(motions[i], law[i]) for i in possible)
        Q: Matrix = 0 * eye
        for view, pick in picks.items():
            Q = Q + _weighted(pick.T @ supply(view) @ pick, law[np.equal(views, view)].sum())
        for i in possible:
            spread = motions[i] - mean
            Q = Q + spread.T @ P @ spread * law[i]
            if after[i] != k:
                Q = Q + motions[i].T @ (storages[after[i]] - P) @ motions[i] * law[i]
        return mean, Q

    def _flow(self, k: int, systems: list[Extended], storages: list[Matrix], supply: Supply) -> tuple[Matrix, Matrix]:
        """The motion of mode k, and the supply with the expected change of the storage by jumps."""
        rates, Q = self.modes.transition[k], supply(k)
        for i in np.flatnonzero(rates > 0):
            Q = Q + placed((storages[i] - storages[k]) * rates[i], (systems[k].size,) * 2)
        return systems[k].motion, Q


@shown_multipliers.register
def _of_all_modes(claim: JumpClaim, program: Replay) -> tuple[Multiplier, ...]:
    return multipliers(claim.modes.loops[0], claim.modes.statements(program, claim.time, claim.basis), claim.scaling)


def _weighted(M: Matrix, probability: Any) -> Matrix:
    return M * (float(probability) if isinstance(M, np.ndarray) else probability)
