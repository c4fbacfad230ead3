"""Mean-square rates of Markov jump systems with blocks (thesis Theorem 7).

Theorem. Let each mode, or each law of the next mode, have a storage P > 0. If the expected change of the storage plus
the blocks' hard IQCs is negative definite in each, the expected storage decays at the rate.

Source, without blocks: Costa, Fragoso and Marques, "Discrete-time Markov jump linear systems" (2005).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..arrays import Array, Matrices, distribution
from ..check import Inequality
from ..dissipation import dissipation
from ..errors import NoIQC
from ..extended import Extended, Scaling, stated
from ..interconnection import AnyLoop, Interconnection
from ..lmi import Matrix, Program, placed
from ..sets.base import OperatorSet
from ..signals import Signals
from ..timebase import Time
from .feedthrough import static_claims
from .rates import RateClaim, valid

Supply = Callable[[int], Matrix]


@dataclass(frozen=True, eq=False)
class MarkovModes:
    """One plant per mode, the blocks and the sign that all share, and the `transition` matrix between the modes.

    In discrete time its rows are probabilities. In continuous time its entries off the diagonal are rates.
    """

    plants: tuple[Matrices, ...]
    delta: tuple[OperatorSet, ...]
    sign: int
    transition: Array

    @cached_property
    def loops(self) -> tuple[AnyLoop, ...]:
        return tuple(Interconnection(plant, self.delta, self.sign) for plant in self.plants)

    def within_size(self, states: int) -> None:
        """A subclass may refuse an extended system with so many states."""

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

    @cached_property
    def views(self) -> list[int]:
        """For each mode, the first one with the same C and D. The blocks cannot tell such modes apart."""
        nv, nw, first = self.loops[0].nv, self.loops[0].nw, dict[tuple[float, ...], int]()
        keys = (tuple(np.hstack([loop.plant.C[:nv], loop.plant.D[:nv, :nw]]).flat) for loop in self.loops)
        return [first.setdefault(key, i) for i, key in enumerate(keys)]

    @cached_property
    def _with_jumps(self) -> AnyLoop:
        """The first loop, with a feedthrough to every entry of v that may jump, so that no IQC differentiates it."""
        loop = self.loops[0]
        D = np.any([other.plant.D != 0 for other in self.loops], axis=0)
        D[np.any([other.plant.C != loop.plant.C for other in self.loops], axis=(0, 2))] = True
        return loop.of_parts(replace(loop.plant, D=D.astype(float)), loop.delta)

    def statements(self, program: Program, time: Time, basis: Any) -> list[Signals]:
        """The blocks' IQCs, each of which holds on every finite horizon of every sample path."""
        loop = self._with_jumps
        statements = stated(program, loop, loop.blocks, time, basis, False, True)
        self.within_size(len(loop.plant.A) + sum(len(s.state_columns) for s in statements))
        feedthrough = any(mode.plant.D[: loop.nv, : loop.nw].any() for mode in self.loops)
        if any(s.soft or (feedthrough and not s.connected) for s in statements):
            raise NoIQC("A jump system needs hard IQCs, and with a feedthrough PN ones.")
        return statements


@dataclass(frozen=True, eq=False)
class JumpClaim(RateClaim):
    """For every member of the blocks, the mean square of the state decays at twice the rate of `time`.

    The certificate shows the inequality of the first storage. A and B are the expected motion, and Q includes what the
    switching adds. The inputs are listed once for each distinct [C D] among the modes. Its `multipliers`
    are the parts that all modes share.
    """

    tag = "jump/1"

    modes: MarkovModes
    time: Time
    basis: Any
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


def _weighted(M: Matrix, probability: Any) -> Matrix:
    return M * (float(probability) if isinstance(M, np.ndarray) else probability)
