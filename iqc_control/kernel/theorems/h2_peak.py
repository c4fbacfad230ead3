"""Bounds on the response to impulses and on the peak of the response to unit energy, with their inequalities."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..check import Inequality
from ..dissipation import dissipation
from ..extended import Extended, NoIQC, stated
from ..lemmas.base import Start
from ..lmi import Matrix, Program, placed
from ..sets.facts import Facts
from ..signals import Signals
from .feedthrough import (
    bounded_by_states,
    is_instantaneous,
    is_static,
    jump_cost,
    memoryless,
    passes_through,
    pointwise,
    reached_by_d,
    reaching_e,
    terminal_cost,
    with_memory,
)
from .stability import LoopClaim

_SUMMED = {"h2": True, "impulse": False}
"""For each question of `Impulses`, whether the energies are summed over the entries of d."""


class Flow(NamedTuple):
    """A dissipation inequality on the states and some inputs, and what the inequalities at one instant need of it.

    `claims` is the blocks' part of the supply, over all inputs, and `weight` the factor of its other part. `end` is
    added to the storage at the instant.
    """

    system: Extended
    motion: Matrix
    supply: Matrix
    claims: Matrix
    weight: Matrix
    end: Matrix
    P: Matrix = None


@dataclass(frozen=True, eq=False)
class NormClaim(LoopClaim):
    """Every member is well-posed and stable, and a norm from d to e is at most `level`.

    The proof is a dissipation inequality (`flow`), and inequalities at one instant (`closing`). They give two weights
    for which `gain` times the square of the norm is at most `cost`.
    """

    @property
    def performance(self) -> bool:
        return True

    @property
    def timed(self) -> bool:
        """Whether `time` suits the loop and the question."""
        return self.time == self.loop.time

    @property
    @abstractmethod
    def applies(self) -> bool:
        """Whether the loop's feedthrough allows this proof."""

    @abstractmethod
    def flow(self, program: Program) -> Flow:
        """State the multipliers and the weight."""

    @abstractmethod
    def closing(self, program: Program, flow: Flow) -> tuple[Matrix, Matrix]:
        """Require the inequalities at one instant, and return (cost, gain)."""

    def stored(self, program: Program) -> Flow:
        """Require the dissipation inequality."""
        flow = self.flow(program)
        P = program.storage(flow.system.n)
        program.require(-dissipation(self.time, P, [(1, flow.motion, P)], flow.supply))
        return flow._replace(P=P)

    def state(self, program: Program) -> Inequality:
        scaled = self.scaling.channels.shape == (self.loop.nw + self.loop.nd * self.performance,)
        if not (self.timed and scaled and 0 < self.level < math.inf and self.applies):
            raise ValueError("the claim's fields contradict each other")
        flow = self.stored(program)
        cost, gain = self.closing(program, flow)
        program.require(gain)
        program.require(gain * self.level * self.level - cost)
        n = flow.system.n
        if self.needs_path:
            self.state_path(program, flow.system)
        return Inequality(flow.motion[:, :n], flow.motion[:, n:], flow.supply)

    def _disturbances(self, system: Extended) -> Array:
        """The columns of d."""
        return system.n + self.loop.nw + np.arange(self.loop.nd)


@dataclass(frozen=True, eq=False)
class Impulses(NormClaim):
    """The energy of e after an impulse in d, from rest.

    With `question` "h2" the energies are summed over the entries of d. With "impulse" the bound holds for each unit
    vector. After the impulse the storage pays for all the energy, so soft IQCs do.

    Theorem. If the storage falls by at least weight |e|² plus the claims, then weight times the energy of e is at most
    the storage just after the impulse, plus what the claims lose by a jump. The state there is linear in the impulse
    and in the blocks' response to it, which their pointwise inequalities bound.

    Source: Boyd, El Ghaoui, Feron and Balakrishnan, "Linear matrix inequalities in system and control theory" (1994);
    Paganini and Feron, "Linear matrix inequality methods for robust H2 analysis: a survey with comparisons" (2000).
    """

    tag = "impulses/1"

    @property
    def needs_path(self) -> bool:
        return True

    @property
    def applies(self) -> bool:
        loop = self.loop
        finite = self.time.discrete or not (passes_through(loop) or with_memory(loop, reached_by_d(loop), memoryless))
        return finite and self.question in _SUMMED

    def statements(self, program: Program) -> list[Signals]:
        hit = reached_by_d(self.loop) & (not self.time.discrete)
        starts: list[Start] = ["impulse" if hit[port.w].any() else "jump" for port in self.loop.ports]
        statements = stated(program, self.loop, self.loop.blocks, self.time, self.basis, True, False, starts)
        for k, s in enumerate(statements):
            if s.start == "impulse" and not (is_static(s) or is_instantaneous(s)):
                raise NoIQC(f"The IQC of {self.loop.label(k)} has filters, and does not hold for an impulse.")
        return statements

    def flow(self, program: Program) -> Flow:
        system = Extended(program, self.loop, self.statements(program), self.scaling, True)
        claims, weight = system.supply(), program.positive(name="performance")
        free = np.delete(np.arange(system.size), self._disturbances(system))
        e = system.e[:, free]
        supply = e.T @ e * weight + part(claims, free)
        return Flow(system, system.motion[:, free], supply, claims, weight, jump_cost(self.loop, system))

    def closing(self, program: Program, flow: Flow) -> tuple[Matrix, Matrix]:
        loop, system, hit = self.loop, flow.system, reached_by_d(self.loop)
        inputs, d = system.n + np.flatnonzero(hit), self._disturbances(system)
        kind = _bounded_at_first_step if self.time.discrete else memoryless
        if self.time.discrete:  # the first step: it has the claims, and on one step a hard IQC holds at that instant
            sizes = [len(s.unknown_columns) for s in system.statements]
            unknown = np.repeat(np.array([hit[port.w].any() for port in loop.ports], bool), sizes)
            inputs = np.r_[inputs, d[-1] + 1 + np.flatnonzero(unknown)]
        columns = np.r_[inputs, d]
        start, e = system.motion[:, columns], system.e[:, columns]
        energy = start.T @ (flow.P + flow.end) @ start
        energy = energy + part(pointwise(program, loop, system, hit, kind, lifted=False), columns)
        if self.time.discrete:
            energy = energy + part(flow.claims, columns) + e.T @ e * flow.weight
        first, cost = len(inputs), 0
        size = system.d[:, columns].T @ system.d[:, columns]
        for group in np.arange(loop.nd)[:, None] if _SUMMED[self.question] else [np.arange(loop.nd)]:
            share, rows = program.positive(name="cost"), np.r_[np.arange(first), first + group]
            program.require(part(size, rows) * share - part(energy, rows))
            cost = share + cost
        return cost, flow.weight


@dataclass(frozen=True, eq=False)
class Peak(NormClaim):
    """The largest |e(t)| for d of unit energy, from rest. The storage with the terminal cost bounds it at each time.

    Theorem. If the storage grows by at most weight |d|² less the hard claims, then the storage plus the terminal cost
    is at most weight times the energy of d so far. An inequality at one instant puts gain |e|² below that.

    Source: Scherer, "Dissipativity and integral quadratic constraints: tailored computational robustness tests for
    complex interconnections" (2022).

    Attributes
    ----------
    opaque : ports whose facts the inequality at one instant does not use in discrete time, as if they had memory.
    """

    tag = "peak/1"

    opaque: tuple[int, ...] = ()

    @property
    def needs_path(self) -> bool:
        return False

    @property
    def applies(self) -> bool:
        loop = self.loop
        finite = self.time.discrete or not (
            passes_through(loop) or with_memory(loop, reaching_e(loop), bounded_by_states)
        )
        return finite and self.question == "peak"

    def statements(self, program: Program) -> list[Signals]:
        return stated(program, self.loop, self.loop.blocks, self.time, self.basis, True, True)

    def flow(self, program: Program) -> Flow:
        system = Extended(program, self.loop, self.statements(program), self.scaling, True)
        claims, weight = system.supply(), program.positive(name="performance")
        supply = claims - system.d.T @ system.d * weight
        return Flow(system, system.motion, supply, claims, weight, terminal_cost(system))

    def closing(self, program: Program, flow: Flow) -> tuple[Matrix, Matrix]:
        loop, system, seen = self.loop, flow.system, reaching_e(self.loop)
        n, square = system.n, (system.size, system.size)
        columns = np.r_[np.arange(n), n + np.flatnonzero(seen)]
        opaque = np.zeros(loop.nw, bool)
        for k, port in enumerate(loop.ports):
            opaque[port.w] = self.time.discrete and k in self.opaque
        if with_memory(loop, seen, bounded_by_states) or (seen & opaque).any():
            # In discrete time: the claims up to and with this step bound w.
            held = placed(flow.P, square) - flow.supply + system.motion.T @ flow.end @ system.motion
            columns, seen = np.arange(system.size), np.ones(loop.nw, bool)
        else:
            held = placed(flow.P + flow.end, square)
            if self.time.discrete:
                held, columns = held + system.d.T @ system.d * flow.weight, np.r_[columns, self._disturbances(system)]
        held = held - pointwise(program, loop, system, seen & ~opaque, bounded_by_states, lifted=True)
        e, gain = system.e[:, columns], program.positive(name="gain")
        program.require(part(held, columns) - e.T @ e * gain)
        program.require(flow.weight)
        return flow.weight, gain


def _bounded_at_first_step(facts: Facts) -> bool:
    return facts.memoryless or facts.norm is not None


def part(M: Matrix, entries: Array) -> Matrix:
    """A form, restricted to some of its variables."""
    return M[entries, :][:, entries]
