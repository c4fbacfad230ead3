"""Stability, margins, gains and rates of a loop, as claims with the inequalities that prove them."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..basis import Basis
from ..blocks.base import Block
from ..certificate import Claim, Inequality
from ..dissipation import dissipation
from ..lmi import Matrix, Program, Replay, Search, vstack
from ..multiplier import Multiplier
from ..signals import Signals
from ..systems import Array, Realization
from ..timebase import Time
from .extended import Extended, Scaling, stated
from .loop import Loop

TESTS = ("soft", "hard", "positive")


@dataclass(frozen=True, eq=False)
class LoopClaim(Claim):
    """Every member of the loop is well-posed and stable at the rate of `time`, and meets `level`.

    Attributes
    ----------
    question : "stability", "rate", "decay rate", "gain" (`level` bounds it) or "margin" (the ports marked `growing`
        are grown by the factor `level`).
    test : "soft" lets P have any sign, and asks for a stable nominal and a path to each member (thesis Theorems 3-6).
        "positive" is that with P > 0 too. "hard" asks for hard IQCs and P > 0 (Theorems 1 and 2).
    refactoring : if given, the symmetric X whose change along trajectories is moved from the storage to the supply.
        The game value of Lemma 12 gives the J-spectral factorization in that way. The soft conditions then apply too.
    """

    loop: Loop
    question: str
    time: Time
    basis: Basis
    scaling: Scaling
    level: float = 1.0
    growing: tuple[bool, ...] = ()
    test: str = "soft"
    refactoring: Array | None = None

    @property
    def bound(self) -> float | None:
        rates = {"rate": self.time.rho, "decay rate": self.time.decay, "stability": None}
        return rates.get(self.question, self.level)

    @property
    def performance(self) -> bool:
        return self.question == "gain"

    @cached_property
    def blocks(self) -> tuple[Block, ...]:
        if self.question != "margin":
            return self.loop.blocks
        pairs = zip(self.loop.blocks, self.growing, strict=True)
        return tuple(block.grown(self.level) if grows else block for block, grows in pairs)

    def statements(self, program: Program) -> list[Signals]:
        hard = self.test == "hard"
        return stated(program, self.loop, self.blocks, self.time, self.basis, self.performance, hard)

    @property
    def states(self) -> int:
        """The order of the extended system."""
        return len(self.loop.plant.A) + sum(len(s.state_columns) for s in self.statements(Search()))

    @property
    def connected(self) -> bool:
        """Whether the IQCs hold all along a path from the nominal to each member."""
        return all(s.connected for s in self.statements(Search()))

    def extended(self, program: Program) -> tuple[Extended, Matrix]:
        """The extended system and the supply Q on it."""
        system = Extended(program, self.loop, self.statements(program), self.scaling, self.performance)
        Q = system.supply()
        if self.performance:
            weight = program.positive()
            program.require(weight)
            signals = vstack([system.e / self.level, system.d])
            signs = np.repeat([1.0, -1.0], [self.loop.ne, self.loop.nd])[:, None]
            Q = Q + signals.T @ (signals * signs) * weight
        if self.refactoring is not None:
            X = program.constant(self.refactoring + self.refactoring.T) * 0.5
            Q = dissipation(self.time, X, [(1, system.motion, X)], Q)
        return system, Q

    def state_main(self, program: Program) -> tuple[Extended, Matrix]:
        """Require the dissipation inequality, and P > 0 where the test asks for it."""
        system, Q = self.extended(program)
        P = program.storage(system.n)
        program.require(-dissipation(self.time, P, [(1, system.motion, P)], Q))
        if self.test != "soft":
            program.require(P)
        return system, Q

    @property
    def needs_path(self) -> bool:
        return self.test != "hard" or self.refactoring is not None

    def state(self, program: Program) -> Inequality:
        self._check_fields()
        system, Q = self.state_main(program)
        if self.needs_path:
            self.state_path(program, system)
        return Inequality(system.motion[:, : system.n], system.motion[:, system.n :], Q)

    def state_path(self, program: Program, system: Extended) -> None:
        """Require a stable nominal, and a path from it to each member."""
        if not all(s.connected for s in system.statements):
            raise ValueError("a multiplier is not PN")
        nominal = program.storage(system.n)
        program.require(nominal)
        program.require(-dissipation(self.time, nominal, [(1, system.motion[:, : system.n], nominal)]))

    def _check_fields(self) -> None:
        time, rate = self.time, "rate" if self.time.discrete else "decay rate"
        sound = (
            self.question in ("stability", "margin", "gain", rate)
            and self.test in TESTS
            and time.dt == self.loop.time.dt
            and (0 < time.rho <= 1 and time.decay == 0 if time.discrete else time.rho == 1 and time.decay >= 0)
            and not (time.weighted and self.performance)
            and 0 < self.level < math.inf
        )
        if not sound:
            raise ValueError("the claim's fields contradict each other")

    def multipliers(self, values: Array) -> tuple[Multiplier, ...]:
        return multipliers(self.loop, self.statements(Replay(values)), self.scaling)


def multipliers(loop: Loop, statements: list[Signals], scaling: Scaling) -> tuple[Multiplier, ...]:
    """Each block's multiplier on (v, w) in the user's units. Unknown signals count as further entries of w."""
    outputs, inputs = scaling.units(loop, False)
    found = []
    for port, s in zip(loop.ports, statements, strict=True):
        w = [*range(s.nv, s.nv + s.nw), *s.unknown_columns]
        order = [*range(s.nv), *w, *s.derivative_columns]
        v_units, w_units = outputs[port.v], inputs[port.w]
        units = np.r_[v_units, w_units, [w_units[0]] * len(s.unknown_columns), v_units[: len(s.derivative_columns)]]
        n = len(s.state_columns)
        sources = np.zeros((s.width, n + len(order)))
        sources[s.state_columns + order] = np.diag(np.r_[np.ones(n), 1 / units])
        sources[s.nv : s.nv + s.nw] -= port.block.centre @ sources[: s.nv]
        motion, time = s.motion() @ sources, s.time
        psi = Realization(motion[:, :n], motion[:, n:], sources[:, :n], sources[:, n:], loop.plant.dt if n else None)
        rate = {"rho": time.rho} if time.discrete else {"decay": time.decay}
        declared: dict[str, Any] = {"hard": not s.soft, **(rate if time.weighted and n and not s.soft else {})}
        found.append(
            Multiplier.from_factors(psi.system(), s.form(), s.nv, derivative=bool(s.derivative_columns), **declared)
        )
    return loop.per_entry(found)
