"""The modes of a jump system: the checks on them, and the units of a proof."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..blocks.base import Block
from ..interconnection.loop import Loop
from ..interconnection.multipliers import multipliers
from ..kernel.arrays import distribution
from ..kernel.check import shown_multipliers
from ..kernel.extended import Extended, Scaling
from ..kernel.interconnection import shift
from ..kernel.lmi import OpenProgram, Replay
from ..kernel.theorems.graph import GraphClaim
from ..kernel.theorems.jump import JumpClaim, MarkovModes
from ..kernel.timebase import Time
from ..multipliers.basis import Basis
from ..multipliers.multiplier import Multiplier
from ..numerics.limits import LIMITS, within
from ..numerics.scaling import power_of_two, state_scale
from ..numerics.statespace import Realization
from ..numerics.validation import matrix
from .inputs import store

ROW_ROUNDING = 1e-9  # the share by which typed rates may miss the sum zero, as probabilities may miss one
MOST_MODES = 200
MOST_INPUTS = 100  # of one inequality: the blocks' outputs times the number of distinct [C D]


@dataclass(frozen=True, eq=False)
class Modes(MarkovModes):
    """`MarkovModes` whose sizes, timebases and probabilities are checked."""

    tag = "modes/1"

    plants: tuple[Realization, ...]
    delta: tuple[Block, ...]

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
            elif not ((np.delete(row, i) >= 0).all() and abs(row.sum()) <= -ROW_ROUNDING * row[i]):
                raise ValueError(f"row {i} of transition must hold rates that are not negative, and sum to zero")
        within("inputs over all distinct [C D]", first.nw * len(set(self.views)) * self.time.discrete, MOST_INPUTS)
        self.within_size(len(first.plant.A))

    @cached_property
    def loops(self) -> tuple[Loop, ...]:
        return tuple(Loop(plant, self.delta, self.sign) for plant in self.plants)

    def within_size(self, states: int, storages: int = 0) -> None:
        """Refuse more unknowns, in all storages together, than the largest single one has."""
        name, storages = "states with P as an unknown", storages or self.storages
        within(f"{name} ({storages} of P)", states, math.floor(LIMITS[name] / math.sqrt(storages)))

    def scaling(self, time: Time, basis: Basis, performance: bool = False) -> Scaling:
        """Powers of two that take the units out of the states and the channels."""
        first, n = self.loops[0], len(self.loops[0].plant.A)
        nv, nw = first.plant.D.shape if performance else (first.nv, first.nw)
        plants = (loop.ordered for loop in self.loops)
        shifted = [shift(G.A, G.B[:, :nw], G.C[:nv], G.D[:nv, :nw], first.centre[:nw, :nv]) for G in plants]
        changes = [(A - time.discrete * np.eye(n), *rest) for A, *rest in shifted]
        A, B, C, D = (abs(np.array(part)).max(axis=0) for part in zip(*changes, strict=True))
        states = state_scale(A, B, C, discrete=False)
        v, channels, radii = C @ states, np.zeros(nw), np.ones(nw)
        channels[first.nw :] = v[first.nv :].max(initial=0) or 1.0
        for _ in first.ports:
            for port in first.ports:
                channels[port.w] = v[port.v] if port.block.diagonal else v[port.v].max()
                radii[port.w] = port.block.radius
            v = C @ states + D @ (channels * radii)
        channels = power_of_two(channels)

        program = OpenProgram()
        statements = self.statements(program, time, basis, performance)
        system = Extended(program, first, statements, Scaling(channels, np.zeros(0, int)), performance)
        unknown = [[b.radius] * len(s.unknown_columns) for b, s in zip(first.blocks, statements, strict=True)]
        sizes = np.concatenate([states, np.zeros(system.n - n), radii, *unknown])
        for k in range(n, system.n):  # each filter state is about as large as what drives it
            sizes[k] = abs(system.motion[k]) @ sizes / (abs(system.motion[k, k] - time.discrete) or 1)
        return Scaling(channels, np.log2(power_of_two(sizes)).astype(int))


@shown_multipliers.register
def _of_all_modes(claim: JumpClaim | GraphClaim, program: Replay) -> tuple[Multiplier, ...]:
    """The parts that all modes of a jump system share. Other graphs show none."""
    modes = claim.modes if isinstance(claim, JumpClaim) else getattr(claim.loop, "modes", None)
    if modes is None:
        return ()
    statements = modes.statements(program, claim.time, claim.basis, getattr(claim, "performance", False))
    return multipliers(modes.loops[0], statements, claim.scaling)
