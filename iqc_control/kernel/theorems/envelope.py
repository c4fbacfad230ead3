"""The constant in front of a proven rate (thesis Definition 7), as a claim with the inequalities that prove it."""

from dataclasses import dataclass

import numpy as np

from ..dissipation import dissipation
from ..extended import stated
from ..lemmas.base import Start
from ..lmi import Matrix, Program
from ..signals import Signals
from .feedthrough import jump_cost, terminal_cost
from .h2_peak import Flow, NormClaim
from .stability import LoopClaim


@dataclass(frozen=True, eq=False)
class EnvelopeClaim(NormClaim):
    """Weighted by the rate, the norm of the plant's state never exceeds `level` times its first value.

    At any time the weighted storage, plus the claims' sum so far, is below its first value. `end` bounds that sum from
    below, but for the cost of the jump at the start. For hard IQCs it is the terminal cost. For soft ones it is minus a
    second storage for the same supply: that storage bounds what the claims have still to add, and their whole sum is
    not negative.
    """

    tag = "overshoot/1"

    @property
    def performance(self) -> bool:
        return False

    @property
    def timed(self) -> bool:
        return self.time.is_rate_in(self.loop.time)

    @property
    def applies(self) -> bool:
        return self.question == "envelope" and self.test in ("hard", "soft") and self.refactoring is None

    def statements(self, program: Program) -> list[Signals]:
        starts: list[Start] = ["jump"] * len(self.loop.ports)
        return stated(program, self.loop, self.loop.blocks, self.time, self.basis, False, self.test == "hard", starts)

    def flow(self, program: Program) -> Flow:
        system, claims = LoopClaim.extended(self, program)
        if self.test == "hard":
            return Flow(system, system.motion, claims, claims, None, terminal_cost(system))
        second = program.unknown("symmetric", system.n)
        program.require(-dissipation(self.time, second, [(1, system.motion, second)], claims))
        return Flow(system, system.motion, claims, claims, None, -second)

    def closing(self, program: Program, flow: Flow) -> tuple[Matrix, Matrix]:
        system, nx, cost, gain = flow.system, len(self.loop.plant.A), program.positive(), program.positive()
        x = system.on_scaled(program.constant(np.eye(nx, system.size)))[:, : system.n]
        start = system.scaled_states(program.constant(np.eye(system.n, nx)), program)
        program.require(flow.P + flow.end - x.T @ x * gain)
        program.require(np.eye(nx) * cost - start.T @ (flow.P + jump_cost(self.loop, system)) @ start)
        return cost, gain
