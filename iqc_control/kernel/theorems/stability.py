"""Stability, margins, gains and rates of a loop, as claims with the inequalities that prove them."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from ..arrays import Array
from ..boxes import grown
from ..check import Claim, Inequality
from ..dissipation import dissipation
from ..extended import Extended, Scaling, stated
from ..interconnection import AnyLoop
from ..lmi import Matrix, OpenProgram, Program, vstack
from ..signals import Signals
from ..timebase import Time

TESTS = ("soft", "hard", "positive")


class LoopStatement(Claim):
    """Every member of the loop is well-posed and stable at the rate of `time`, and meets `level`.

    Attributes
    ----------
    question : "stability", "rate", "decay rate", "gain" (`level` bounds it) or "margin" (the ports marked `growing`
        are grown by the factor `level`).
    """

    loop: AnyLoop
    question: str
    level: float
    growing: tuple[bool, ...]

    norms: ClassVar[tuple[str, ...]] = ("gain",)
    """The questions about d -> e that the theorem can answer."""

    @property
    def bound(self) -> float | None:
        rates = {"rate": self.time.rho, "decay rate": self.time.decay, "stability": None}
        return rates.get(self.question, self.level)

    @property
    def performance(self) -> bool:
        return self.question in self.norms

    @cached_property
    def blocks(self) -> tuple[Any, ...]:
        if self.question != "margin":
            return self.loop.blocks
        if len(self.growing) != len(self.loop.blocks):
            raise ValueError("a margin says of each port whether it grows")
        return grown(self.loop.blocks, self.growing, self.level)

    def check_statement(self) -> None:
        """Raise `ValueError` unless the question, the rate and the level fit each other and the loop."""
        time, rate = self.time, "rate" if self.time.discrete else "decay rate"
        sound = (
            self.question in ("stability", "margin", *self.norms, rate)
            and time.is_rate_in(self.loop.time)
            and not (time.weighted and self.performance)
            and 0 < self.level < math.inf
        )
        if not sound:
            raise ValueError("the claim's fields contradict each other")


@dataclass(frozen=True, eq=False)
class LoopClaim(LoopStatement):
    """A `LoopStatement`, proven by one dissipation inequality.

    Theorem. Let Q be the sum of the blocks' claims on the extended system, plus a positive multiple of
    |e / level|² - |d|² for a gain. Let the dissipation inequality with the supply Q hold strictly for a symmetric P.

    - Soft: if the extended system is stable with the blocks at their centres, and the IQCs hold along a path from there
      to each member, the claim is true. This is the theorem of Megretski and Rantzer, "System analysis via integral
      quadratic constraints" (1997), in the form that the KYP lemma gives it.
    - Hard: if the IQCs hold on every finite horizon and P > 0, the claim is true, by summing the inequality (Seiler,
      "Stability analysis with dissipation inequalities and integral quadratic constraints", 2015).

    A rate is stability of the signals weighted by it (Lessard, Recht and Packard, "Analysis and design of optimization
    algorithms via integral quadratic constraints", 2016; the thesis).

    Attributes
    ----------
    basis : a hint for the blocks' choice of lemmas. A proof does not depend on it.
    test : "soft" lets P have any sign, and asks for a stable nominal and a path to each member (thesis Theorems 3-6).
        "positive" is that with P > 0 too. "hard" asks for hard IQCs and P > 0 (Theorems 1 and 2).
    refactoring : if given, the symmetric X whose change along trajectories is moved from the storage to the supply.
        The game value of Lemma 12 gives the J-spectral factorization in that way. The soft conditions then apply too.
    """

    tag = "stability/1"

    loop: AnyLoop
    question: str
    time: Time
    basis: Any
    scaling: Scaling
    level: float = 1.0
    growing: tuple[bool, ...] = ()
    test: str = "soft"
    refactoring: Array | None = None

    def statements(self, program: Program) -> list[Signals]:
        hard = self.test == "hard"
        return stated(program, self.loop, self.blocks, self.time, self.basis, self.performance, hard)

    @property
    def states(self) -> int:
        """The order of the extended system."""
        return len(self.loop.plant.A) + sum(len(s.state_columns) for s in self.statements(OpenProgram()))

    @property
    def connected(self) -> bool:
        """Whether the IQCs hold all along a path from the nominal to each member."""
        return all(s.connected for s in self.statements(OpenProgram()))

    def extended(self, program: Program, known: list[Signals] | None = None) -> tuple[Extended, Matrix]:
        """The extended system and the supply Q on it. Only a search passes statements that it has already."""
        system = Extended(program, self.loop, known or self.statements(program), self.scaling, self.performance)
        Q = system.supply()
        if self.performance:
            weight = program.positive(name="performance")
            program.require(weight)
            signals = vstack([system.e / self.level, system.d])
            signs = np.repeat([1.0, -1.0], [self.loop.ne, self.loop.nd])[:, None]
            Q = Q + signals.T @ (signals * signs) * weight
        if self.refactoring is not None:
            X = program.constant(self.refactoring + self.refactoring.T) * 0.5
            Q = dissipation(self.time, X, [(1, system.motion, X)], Q)
        return system, Q

    def storage(self, system: Extended, Q: Matrix, free: Matrix) -> Matrix:
        """P, given a symmetric matrix of unknowns."""
        return free

    def cancelled(self, system: Extended) -> list[int]:
        """The rows of the inequality that vanish identically with that P."""
        return []

    def state_main(self, program: Program) -> tuple[Extended, Matrix]:
        """Require the dissipation inequality, and P > 0 where the test asks for it."""
        system, Q = self.extended(program)
        P = self.storage(system, Q, program.storage(system.n))
        program.require(-_without(dissipation(self.time, P, [(1, system.motion, P)], Q), self.cancelled(system)))
        if self.test != "soft":
            program.require(P)
        return system, Q

    @property
    def needs_path(self) -> bool:
        return self.test != "hard" or self.refactoring is not None

    def state(self, program: Program) -> Inequality:
        self.check_statement()
        if self.test not in TESTS:
            raise ValueError("the claim's fields contradict each other")
        system, Q = self.state_main(program)
        if self.needs_path:
            self.state_path(program, system)
        cancelled = self.cancelled(system)
        inputs = [k for k in range(system.n, system.size) if k not in cancelled]
        return Inequality(system.motion[:, : system.n], system.motion[:, inputs], _without(Q, cancelled))

    def state_path(self, program: Program, system: Extended) -> None:
        """Require a stable nominal, and a path from it to each member."""
        if not all(s.connected for s in system.statements):
            raise ValueError("a multiplier is not PN")
        nominal = program.storage(system.n)
        program.require(nominal)
        program.require(-dissipation(self.time, nominal, [(1, system.motion[:, : system.n], nominal)]))


def _without(M: Matrix, rows: list[int]) -> Matrix:
    kept = [k for k in range(M.shape[0]) if k not in rows]
    return M[kept, :][:, kept] if rows else M
