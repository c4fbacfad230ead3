"""Plants that are given step by step, over a period or a finite horizon, as a graph."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Matrices
from ..errors import NoIQC
from ..extended import Extended, stated
from ..interconnection import AnyLoop, Interconnection
from ..lmi import Matrix, Program, block_diag
from ..sets.base import OperatorSet
from ..signals import Signals
from ..timebase import Time
from .feedthrough import is_instantaneous, terminal_cost
from .graph import Edge, Graph, GraphClaim, Step, Steps


@dataclass(frozen=True, eq=False)
class SteppedPlant:
    """One discrete-time system for each step. They repeat for ever if `periodic`, and otherwise fill the horizon."""

    plants: tuple[Matrices, ...]
    periodic: bool


@dataclass(frozen=True, eq=False)
class SteppedLoop:
    """An `Interconnection` whose plant is given step by step."""

    G: SteppedPlant
    delta: tuple[OperatorSet, ...]
    sign: int

    @cached_property
    def loops(self) -> tuple[AnyLoop, ...]:
        first = self.first
        others = [Interconnection(plant, self.delta, self.sign) for plant in self.G.plants[1:]]
        for loop in others:  # these do not depend on the step
            vars(loop).update(ports=first.ports, centre=first.centre)
        return first, *others

    @cached_property
    def first(self) -> AnyLoop:
        return Interconnection(self.G.plants[0], self.delta, self.sign)

    @property
    def time(self) -> Time:
        return self.first.time

    @property
    def blocks(self) -> tuple[Any, ...]:
        return self.first.blocks

    def label(self, k: int) -> str:
        return self.first.label(k)

    def passes(self, outputs: slice, inputs: slice) -> bool:
        """Whether some step has a feedthrough between these signals."""
        return any(plant.D[outputs, inputs].any() for plant in self.G.plants)


class Parts(NamedTuple):
    """The graph without its steps, each step's extended system, and each segment's claims over the blocks' sources."""

    graph: Steps
    systems: list[Extended]
    forms: list[Matrix]


@dataclass(frozen=True, eq=False)
class Stepwise(Graph):
    """One node for each step: a ring for a period, and a path with one more node for a finite horizon.

    Every trajectory runs along it from the first node. On a horizon, and for a peak, the IQCs are hard. Otherwise the
    test is soft. A block whose claims hold at each instant may have other weights at each step.

    Attributes
    ----------
    segments : in so many stretches of equal length, such blocks have further weights of their own, if it is above 1.
    """

    tag = "graph.stepwise/1"

    segments: int = 1

    def segment(self, step: Any, steps: int) -> Any:
        return step * self.segments // steps

    def parts(self, program: Program, claim: GraphClaim) -> Parts:
        loop, peak = claim.loop, claim.question == "peak"
        if not (isinstance(loop, SteppedLoop) and loop.time.discrete and 1 <= self.segments <= len(loop.loops)):
            raise ValueError("this graph is that of a plant in discrete time that is given step by step")
        first, count, periodic = loop.first, len(loop.loops), loop.G.periodic
        if claim.question == "h2" or (not periodic and (claim.time.weighted or claim.question == "margin")):
            raise ValueError("this graph does not answer that question")
        soft = periodic and not peak
        statements = stated(program, first, claim.blocks, claim.time, claim.basis, claim.performance, not soft)
        if (soft or loop.passes(slice(first.nv), slice(first.nw))) and not all(s.connected for s in statements):
            raise NoIQC("A periodic plant, or one with a feedthrough around its blocks, needs PN multipliers.")
        systems = [Extended(program, step, statements, claim.scaling, claim.performance) for step in loop.loops]
        shared = [s.form() for s in statements]
        forms = [self._form(program, claim, statements, shared) for _ in range(self.segments)]
        n, reach = systems[0].n, loop.passes(slice(first.nv, None), slice(first.nw))
        end = np.zeros((n, n)) if soft else terminal_cost(systems[0])
        positive = () if periodic or peak else (count,)  # a peak's own inequalities make each storage positive
        graph = Steps(claim.time, n, count + (not periodic), (), end, positive, soft=soft, blocks_reach_e=reach)
        return Parts(graph, systems, forms)

    def _form(self, program: Program, claim: GraphClaim, statements: list[Signals], shared: list[Matrix]) -> Matrix:
        forms = list(shared)
        for k, (main, block) in enumerate(zip(statements, claim.blocks, strict=True)):
            if self.segments > 1 and is_instantaneous(main):
                again = Signals(program, claim.time, None, claim.loop.blocks[k].centre, smooth=False)
                again.apply(main.lemmas, block)  # the same lemmas have the same filters and unknown signals
                forms[k] = forms[k] + again.form()
        return block_diag(forms) if forms else np.zeros((0, 0))

    def steps(self, program: Program, claim: GraphClaim) -> Steps:
        graph, systems, forms = self.parts(program, claim)
        d = graph.states + claim.loop.first.nw + np.arange(systems[0].d.shape[0])

        def step(k: int, system: Extended) -> Step:
            sources, edge = system.all_sources, Edge(1, system.motion, (k + 1) % graph.nodes)
            return Step(k, (edge,), sources.T @ (forms[self.segment(k, len(systems))] @ sources), system.e, system.d, d)

        return graph._replace(steps=[step(k, system) for k, system in enumerate(systems)])
