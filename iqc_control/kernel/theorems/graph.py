"""One theorem for loops that change in time: a storage at each node of a graph, and a step on each edge."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ..arrays import Array
from ..check import Inequality
from ..dissipation import dissipation
from ..extended import Scaling
from ..lmi import Matrix, Program, placed
from ..timebase import Time
from .h2_peak import part
from .stability import LoopStatement


class Edge(NamedTuple):
    """With this probability the state moves by `motion`, which is [A B], and the storage becomes that of `target`."""

    probability: Any
    motion: Matrix
    target: int


class Step(NamedTuple):
    """What may happen at the node `source`. All matrices act on the states and the step's inputs.

    `claims` is the form of the blocks' IQCs, and `disturbances` lists the columns of d. In continuous time there is one
    edge, back to the source, and `jumps` holds the rate and the target of each jump to another node.
    """

    source: int
    edges: tuple[Edge, ...]
    claims: Matrix
    e: Matrix = None
    d: Matrix = None
    disturbances: Any = ()
    jumps: tuple[tuple[Any, int], ...] = ()


class Steps(NamedTuple):
    """A graph with its matrices.

    Attributes
    ----------
    time : the rate at which the storages must fall.
    end : a form in the states that at no time exceeds what the claims have summed to.
    positive : the nodes at which the storage plus `end` must be positive definite.
    convex : on so many of the first states, each storage itself must be.
    soft : whether the proof needs a stable nominal.
    averaged : whether the edges are drawn at random, so that `h2` is a mean over the nodes.
    d_reaches_blocks, blocks_reach_e : whether d can reach the other inputs of a step, and these e, at the same instant.
    """

    time: Time
    states: int
    nodes: int
    steps: Iterable[Step]
    end: Matrix
    positive: Sequence[int]
    convex: int = 0
    soft: bool = False
    averaged: bool = False
    d_reaches_blocks: bool = True
    blocks_reach_e: bool = True


class Graph(ABC):
    """How a problem becomes a graph. A subclass is a frozen dataclass with a `tag`, and is sound for any fields.

    Its docstring says why the inequalities on its steps cover every trajectory of every member.
    """

    tag: ClassVar[str]

    @abstractmethod
    def steps(self, program: Program, claim: "GraphClaim") -> Steps:
        """State the blocks' IQCs. Raises `ValueError` unless this graph suits the claim's problem and question."""


@dataclass(frozen=True, eq=False)
class GraphClaim(LoopStatement):
    """A `LoopStatement`, or a bound on "h2" or "peak", proven with one storage V = x'Px for each node of a graph.

    Theorem. On each step, let the expected storage afterwards, less the storage before, plus the claims, plus a supply,
    be negative definite. Sum this along a trajectory from rest. The claims sum to at least `end`, and the storage plus
    `end` is not negative where the sum stops. So the supply has a sum that is not positive. With weights a, b > 0 and
    b < a level²:

    - stability, margins and rates have no supply. What strictness leaves over bounds the (weighted) energy of x.
    - "gain" has the supply a |e|² - b |d|².
    - "peak" has the supply -b |d|², so the storage plus `end` is at most b times the energy of d so far. One more
      inequality on each step puts a |e|² below that.
    - "h2" has the supply a |e|² and d = 0. One more inequality on each step bounds the storage and the supply that an
      impulse in each entry of d leaves, and these bounds add up to at most b. If the edges are drawn at random, they
      need to do so only in the mean over each stationary distribution. The expected change of any function of the node
      has the mean 0 there, so it may be added.

    If the graph is `soft`, the sum runs over all time, and a stable nominal and a path to each member stand in for the
    sign of the storage, as for a `LoopClaim`.

    Sources: Lee and Dullerud, "Uniform stabilization of discrete-time switched and Markovian jump linear systems"
    (2006); Ahmadi, Jungers, Parrilo and Roozbehani, "Joint spectral radius and path-complete graph Lyapunov functions"
    (2014); Seiler, Moore, Meissen, Arcak and Packard, "Finite horizon robustness analysis of LTV systems using integral
    quadratic constraints" (2019).

    The certificate shows the inequality of the first step. A and B are the expected motion, and Q includes what the
    change of the node adds.

    Attributes
    ----------
    tube : for "peak", perhaps one bound on |e| for each step, none above `level`.
    """

    tag = "graph/1"

    loop: Any
    question: str
    time: Time
    basis: Any
    scaling: Scaling
    graph: Graph
    level: float = 1.0
    growing: tuple[bool, ...] = ()
    tube: Array | None = None

    norms = ("gain", "h2", "peak")

    def state(self, program: Program) -> Inequality:
        self.check_statement()
        shown, a, b = self.stored(program)
        if self.performance:
            program.require(a * self.level * self.level - b)
        return shown

    def stored(self, program: Program) -> tuple[Inequality, Matrix, Matrix]:
        """Require everything but the bound on b / a, and return these weights too."""
        graph = self.graph.steps(program, self)
        a, b = (program.unknown("full", 1, name=name) if self.performance else None for name in ("on e", "on d"))
        for weight in (a, b) * self.performance:
            program.require(weight)
        P = [program.storage(graph.states) for _ in range(graph.nodes)]
        for node in graph.positive:
            program.require(P[node] + graph.end)
        for storage in P if graph.convex else ():
            program.require(storage[: graph.convex, : graph.convex])
        steps, shown = list(graph.steps), None
        for step in steps:
            edges, Q = self._supplied(step, P, a, b)
            ahead = [(chance, motion, P[target]) for chance, motion, target in edges]
            program.require(-dissipation(graph.time, P[step.source], ahead, Q))
            shown = shown or _shown(step.source, edges, P, Q)
        if self.question == "peak":
            self._peaks(program, graph, steps, P, a, b)
        elif self.tube is not None:
            raise ValueError("only a peak has a tube")
        if self.question == "h2":
            _impulses(program, graph, steps, P, a, b)
        if graph.soft:
            _stable_nominal(program, graph, steps)
        assert shown is not None
        return shown, a, b

    def _supplied(self, step: Step, P: list[Matrix], a: Matrix, b: Matrix) -> tuple[Sequence[Edge], Matrix]:
        """A step's edges, and its claims with the supply and the expected change of the storage by jumps."""
        Q = step.claims
        for rate, target in step.jumps:
            Q = Q + placed((P[target] - P[step.source]) * rate, Q.shape)
        if self.question in ("gain", "h2"):
            Q = Q + step.e.T @ step.e * a
        if self.question in ("gain", "peak"):
            Q = Q - step.d.T @ step.d * b
        if self.question != "h2":
            return step.edges, Q
        free = np.delete(np.arange(Q.shape[0]), step.disturbances)
        return [edge._replace(motion=edge.motion[:, free]) for edge in step.edges], part(Q, free)

    def _peaks(self, program: Program, graph: Steps, steps: list[Step], P: list[Matrix], a: Matrix, b: Matrix) -> None:
        tube = self.tube
        fits = tube is None or (tube.dtype == float and tube.shape == (len(steps),))
        if not fits or (tube is not None and not ((tube > 0) & (tube <= self.level)).all()):
            raise ValueError("a tube needs a positive bound for each step, and none above the level")
        for k, step in enumerate(steps):
            held, columns = held_at(graph, step, P[step.source], b)
            e = step.e[:, columns]
            if tube is None:
                program.require(held - e.T @ e * a)
            else:
                program.require(held * float(tube[k]) * float(tube[k]) - e.T @ e * b)


def held_at(graph: Steps, step: Step, P: Matrix, b: Matrix) -> tuple[Matrix, Array]:
    """A form that is at most b times the energy of d up to and with a step, and the columns that e depends on."""
    square, (edge,) = step.claims.shape, step.edges
    held = placed(P, square) + step.d.T @ step.d * b
    if graph.blocks_reach_e:  # the claims up to and with this step bound w
        return held - step.claims + edge.motion.T @ graph.end @ edge.motion, np.arange(square[0])
    columns = np.r_[np.arange(graph.states), step.disturbances]
    return part(held + placed(graph.end, square), columns), columns


def _impulses(program: Program, graph: Steps, steps: list[Step], P: list[Matrix], a: Matrix, b: Matrix) -> None:
    """Require that a times the energy of e, summed over an impulse in each entry of d, is below b."""
    count = graph.nodes if graph.averaged else 1
    shares = [[program.unknown("full", 1, name="cost") for _ in steps[0].disturbances] for _ in range(count)]
    offsets = [np.zeros((1, 1)), *(program.unknown("full", 1, name="offset") for _ in range(count - 1))]
    for step in steps:
        energy = sum(weighted(motion.T @ P[target] @ motion, chance) for chance, motion, target in step.edges)
        if graph.time.discrete:
            energy = energy + step.claims + step.e.T @ step.e * a
        others = np.setdiff1d(np.arange(graph.states, step.claims.shape[0]), step.disturbances)
        own = shares[step.source % count]
        for share, column in zip(own, step.disturbances, strict=True):
            columns = np.r_[others if graph.d_reaches_blocks else others[:0], column]
            program.require(part(step.d.T @ step.d * share - energy, columns))
        moves = [*((edge.probability, edge.target) for edge in step.edges), *step.jumps] * graph.averaged
        drift = sum(weighted(offsets[target] - offsets[step.source], chance) for chance, target in moves)
        program.require(b - sum(own) - drift)


def _stable_nominal(program: Program, graph: Steps, steps: list[Step]) -> None:
    P = [program.storage(graph.states) for _ in range(graph.nodes)]
    for storage in P:
        program.require(storage)
    for step in steps:
        ahead = [(chance, motion[:, : graph.states], P[target]) for chance, motion, target in step.edges]
        program.require(-dissipation(graph.time, P[step.source], ahead))


def _shown(source: int, edges: Sequence[Edge], storages: list[Matrix], Q: Matrix) -> Inequality:
    """A step's inequality as one with a single storage."""
    P, mean = storages[source], sum(weighted(motion, chance) for chance, motion, _ in edges)
    for chance, motion, target in edges:
        if len(edges) > 1:
            Q = Q + weighted((motion - mean).T @ P @ (motion - mean), chance)
        if target != source:
            Q = Q + weighted(motion.T @ (storages[target] - P) @ motion, chance)
    return Inequality(mean[:, : P.shape[0]], mean[:, P.shape[0] :], Q)  # type: ignore[index]


def weighted(M: Matrix, probability: Any) -> Matrix:
    """A matrix times a number that may be a fraction."""
    return M * (float(probability) if isinstance(M, np.ndarray) else probability)
