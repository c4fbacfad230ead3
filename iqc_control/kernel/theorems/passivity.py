"""Loops with a sector that reaches to infinite gain, around a plant of relative degree one.

Nothing bounds such a block's output u, so no inequality is strict in u. As in the positive real lemma, P is made to
cancel the terms in u exactly, and the inequality is strict in the rest.

Source: Anderson, "A system theory criterion for positive real matrices" (1967).
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..extended import Extended, NoIQC, stated
from ..interconnection import AnyLoop
from ..lemmas.sector import SectorBound
from ..lmi import Matrix, Program, solve
from ..signals import Signals
from .stability import LoopClaim

ROUNDED_ZERO = 1e-14  # only in the data for a solver, and never in the check


def passive_port(loop: AnyLoop) -> int | None:
    """The first scalar block of unbounded gain whose signals have no feedthrough, in continuous time."""
    D = loop.ordered.D
    for k, (block, _, v, w) in enumerate(loop.ports):
        unbounded = block.facts.sector is not None and block.facts.sector[1] == math.inf
        if unbounded and block.nv == 1 and not (loop.time.discrete or D[v].any() or D[:, w].any()):
            return k
    return None


@dataclass(frozen=True, eq=False)
class PassiveClaim(LoopClaim):
    """A `LoopClaim` by the hard test, in which the block of `passive_port` states its sector alone."""

    tag = "passivity/1"

    test: str = "hard"

    @cached_property
    def _port(self) -> int:
        port = passive_port(self.loop)
        if port is None or self.needs_path:
            raise ValueError("the claim's fields contradict each other")
        return port

    def statements(self, program: Program) -> list[Signals]:
        loop, fixed = self.loop, {self._port: [SectorBound()]}
        statements = stated(program, loop, self.blocks, self.time, self.basis, self.performance, True, (), True, fixed)
        if any(s.derivative_columns for s in statements):
            raise NoIQC("An unbounded sector leaves the derivative of another block's input unbounded.")
        return statements

    def cancelled(self, system: Extended) -> list[int]:
        return [system.n + self.loop.ports[self._port].w.start]

    def storage(self, system: Extended, Q: Matrix, free: Matrix) -> Matrix:
        """A P with P B + S = 0. S is Q's column for u, a multiple of C' because u enters only the sector's term."""
        n, u = system.n, self.cancelled(system)
        B, C = system.motion[:, u], system.sources[self._port][:1, :n]
        share = solve(C @ B, C)
        across = np.eye(n) - B @ share
        if isinstance(across, np.ndarray):  # a solver would use what rounding leaves of a zero
            np.fill_diagonal(across, across.diagonal() * (abs(across.diagonal()) > ROUNDED_ZERO))
        P = across.T @ free @ across - Q[:n, u] @ share
        return (P + P.T) * 0.5
