"""Markov jump systems with blocks, as a graph (thesis Theorem 7)."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..arrays import Array, Matrices, distribution
from ..check import Inequality
from ..errors import NoIQC
from ..extended import Extended, Scaling, stated
from ..interconnection import AnyLoop, Interconnection
from ..lmi import Matrix, Program
from ..sets.base import OperatorSet
from ..signals import Signals
from ..timebase import Time
from .feedthrough import static_claims
from .graph import Edge, Graph, GraphClaim, Step, Steps, weighted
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

    def passes(self, outputs: slice, inputs: slice) -> bool:
        """Whether some mode has a feedthrough between these signals."""
        return any(plant.D[outputs, inputs].any() for plant in self.plants)

    def statements(self, program: Program, time: Time, basis: Any, performance: bool = False) -> list[Signals]:
        """The blocks' IQCs, each of which holds on every finite horizon of every sample path.

        With `performance` no IQC differentiates v, since an impulse makes it jump.
        """
        loop = self._with_jumps
        if performance:
            loop = loop.of_parts(replace(loop.plant, D=np.ones(loop.plant.D.shape)), loop.delta)
        statements = stated(program, loop, loop.blocks, time, basis, False, True)
        self.within_size(len(loop.plant.A) + sum(len(s.state_columns) for s in statements))
        feedthrough = self.passes(slice(loop.nv), slice(loop.nw))
        if any(s.soft or (feedthrough and not s.connected) for s in statements):
            raise NoIQC("A jump system needs hard IQCs, and with a feedthrough PN ones.")
        return statements


@dataclass(frozen=True, eq=False)
class MarkovChain(Graph):
    """The modes of a jump system as nodes, for claims in mean square from any first mode.

    The blocks' IQCs hold on each sample path, so also in the mean. A block sees the modes only through v, while d may
    depend on them up to the present one. The next mode depends on neither. The constant IQCs of memoryless blocks hold
    at each time, so each step has weights of its own for them.

    For stability and rates in discrete time the nodes are the distinct laws of the next mode, so that independent
    switching needs only one storage. A step then lists its inputs once for each distinct [C D] among the modes.

    Source, without blocks: Costa, Fragoso and Marques, "Discrete-time Markov jump linear systems" (2005).
    """

    tag = "graph.markov/1"

    def steps(self, program: Program, claim: GraphClaim) -> Steps:
        modes, performance = getattr(claim.loop, "modes", None), claim.performance
        if not isinstance(modes, MarkovModes) or claim.question in ("margin", "peak"):
            raise ValueError("this graph proves stability, rates, gains and H2 norms of jump systems")
        time, first = valid(claim.time, modes.time.dt), modes.loops[0]
        reached = modes.passes(slice(first.nv), slice(first.nw, None))
        direct = modes.passes(slice(first.nv, None), slice(first.nw, None))
        if claim.question == "h2" and not time.discrete and (reached or direct):
            raise NoIQC("A mode has a direct feedthrough from d, which can make the H2 norm infinite.")
        statements = modes.statements(program, time, claim.basis, performance)
        systems = [Extended(program, loop, statements, claim.scaling, performance) for loop in modes.loops]
        forms, n = [s.form() for s in statements], systems[0].n

        def supply(mode: int) -> Matrix:
            return systems[mode].form(forms) + _pointwise(program, modes, time, systems[mode])

        by_law = time.discrete and not performance
        nodes = modes.storages if by_law else len(systems)
        steps = list((_by_law if by_law else _by_mode)(modes, systems, supply))
        return Steps(time, n, nodes, steps, np.zeros((n, n)), range(nodes), averaged=True, d_reaches_blocks=reached)


def _pointwise(program: Program, modes: MarkovModes, time: Time, system: Extended) -> Matrix:
    """New weights for the constant IQCs of memoryless blocks."""
    Q: Matrix = np.zeros((system.size, system.size))
    switches = modes.storages > 1 or len(set(modes.views)) > 1 or system.d.shape[0]
    for block, sources in zip(modes.loops[0].blocks, system.sources, strict=True):
        if switches and block.facts.memoryless and (s := static_claims(program, time, block, finite=True)):
            Q = Q + sources[: s.width, :].T @ s.form() @ sources[: s.width, :]
    return Q


def _by_law(modes: MarkovModes, systems: list[Extended], supply: Supply) -> Iterator[Step]:
    (laws, after), views, n, size = modes.laws, modes.views, systems[0].n, systems[0].size
    for k, law in enumerate(laws):
        possible = np.flatnonzero(law)
        seen = list(dict.fromkeys(views[i] for i in possible))
        eye = np.eye(n + (size - n) * len(seen))
        picks = {view: np.vstack([eye[:n], own]) for view, own in zip(seen, np.split(eye[n:], len(seen)), strict=True)}
        Q: Matrix = 0 * eye
        for view, pick in picks.items():
            Q = Q + weighted(pick.T @ supply(view) @ pick, law[np.equal(views, view)].sum())
        yield Step(k, tuple(Edge(law[i], systems[i].motion @ picks[views[i]], after[i]) for i in possible), Q)


def _by_mode(modes: MarkovModes, systems: list[Extended], supply: Supply) -> Iterator[Step]:
    for k, (row, system) in enumerate(zip(modes.transition, systems, strict=True)):
        d = system.n + modes.loops[0].nw + np.arange(system.d.shape[0])
        step = Step(k, (Edge(1, system.motion, k),), supply(k), system.e, system.d, d)
        if modes.time.discrete:
            law = distribution(row, "probabilities")
            yield step._replace(edges=tuple(Edge(law[i], system.motion, i) for i in map(int, np.flatnonzero(law))))
        else:
            yield step._replace(jumps=tuple((row[i], i) for i in map(int, np.flatnonzero(row > 0))))


@dataclass(frozen=True, eq=False)
class JumpClaim(RateClaim):
    """The `GraphClaim` of stability at a rate on a `MarkovChain`, in the fields that earlier saved proofs have."""

    tag = "jump/1"

    modes: MarkovModes
    time: Time
    basis: Any
    scaling: Scaling

    def state(self, program: Program) -> Inequality:
        return GraphClaim(self, "stability", self.time, self.basis, self.scaling, MarkovChain()).state(program)
