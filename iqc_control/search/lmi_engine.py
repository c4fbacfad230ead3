"""The direct engine: a claim's inequalities, P among the unknowns, go to the solver as they are."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from ..interconnection.loop import Loop
from ..interconnection.nominal import nominal_storage
from ..kernel.check import Certificate, Claim, certify
from ..kernel.dissipation import dissipation
from ..kernel.lmi import Replay
from ..numerics.statespace import Array
from ..sdp.feasible import Feasibility
from ..sdp.linear_map import step_work
from ..sdp.problem import Problem
from ..sdp.solve import solve_work
from .time_scales import TimeScales

SOLVES = 20  # that a search for one bound usually takes
STEPS = 15  # that a solve by structure usually takes
EFFORT_ROOT = 1 / 6  # the power of the effort by which the states may grow, since the work grows as their sixth


class FoundValues(NamedTuple):
    """The arguments of `certify`."""

    claim: Any
    values: Array
    storages: list[Array]


class LmiEngine:
    """Serves any claim. Its cost grows as the sixth power of the states."""

    def __init__(self, solver: str | None):
        self.feasibility = Feasibility(solver)

    def propose(self, claim: Claim) -> FoundValues | None:
        program = Problem()
        self._state(claim, program)
        solution = self.feasibility.solve(program.stacks(), self._position(claim))
        return None if solution is None else FoundValues(claim, *program.split(solution))

    def certify(self, proposal: FoundValues) -> Certificate | None:
        return certify(*proposal)

    def room(self, stronger: Claim, step: float) -> tuple[float | None, bool]:
        return None, False

    def tightness(self) -> None:
        return None

    def _state(self, claim: Any, program: Problem) -> None:
        claim.state(program)

    def _position(self, claim: Claim) -> float | None:
        """A number in which the claims' inequalities are affine, if there is one."""
        return None


class LoopLmiEngine(LmiEngine):
    """For a `LoopClaim`. The nominal's storage needs no solver, and the scaling is fitted to the solution."""

    @cached_property
    def _time_scales(self) -> Callable[[Loop], TimeScales]:
        return cache(TimeScales.of)

    def _state(self, claim: Any, program: Problem) -> None:
        self._time_scales(claim.loop).moved(claim).state_main(program)

    def certify(self, proposal: FoundValues) -> Certificate | None:
        """Check a proposal, in coordinates that give the inequality a unit diagonal."""
        given, values, (free,) = proposal
        scales = self._time_scales(given.loop)
        claim = scales.moved(given)
        system, Q = claim.extended(Replay(values))
        P = claim.storage(system, Q, free)
        more = -(np.frexp(dissipation(claim.time, P, [(1, system.motion, P)], Q).diagonal())[1] // 2)
        more[claim.cancelled(system)] = 0
        factors = np.ldexp(1.0, more[: len(P)])
        storages = [P * factors * factors[:, None]]
        if claim.needs_path:
            storages.append(nominal_storage(system.motion[:, : len(P)] * factors / factors[:, None], claim.time))
        scaling, storages = scales.restored(claim.scaling.times(more), storages)
        return certify(replace(given, scaling=scaling), values, storages)


def direct_work(states: int) -> float:
    """The nominal seconds of a search with a P of this order among the unknowns."""
    return SOLVES * solve_work(states * (states + 1) // 2, 2 * states**2)


def ratio_work(states: int, solver: str | None, more: int = 0) -> float:
    """The nominal seconds of one least ratio, with a P of this order and so many more unknowns."""
    unknowns = states * (states + 1) // 2 + more
    if solver is None:
        return STEPS * step_work(unknowns, states, 2, states)
    return 2 * solve_work(unknowns, 2 * states**2)
