"""What passes through a loop at a single instant, and what holds of its blocks there."""

from dataclasses import dataclass

import numpy as np

from ...blocks.base import Block, Member
from ...blocks.deviation import Deviation
from ...blocks.devices import Deadzone, RateLimit, Saturation
from ...blocks.nonlinear import Gradient, Sector, SlopeRestricted
from ...blocks.parameter import Parameter
from ...blocks.periodic import Periodic
from ...blocks.polytope import Polytope
from ...interconnection.loop import Loop
from ...multipliers.basis import Basis
from ...multipliers.positivity import closure
from ..arrays import Array
from ..extended import Extended, NoIQC
from ..lmi import Matrix, Program, Search
from ..signals import Signals

GAINS = (Parameter, Deviation, Periodic, Polytope)
"""Blocks whose claims hold at each instant whatever the basis, also after an impulse has passed through the filters."""

MEMORYLESS = (*GAINS, Sector, SlopeRestricted, Gradient, Saturation, Deadzone)
"""Blocks whose claims hold at each instant if the basis is constant."""

READABLE = (*MEMORYLESS, RateLimit)
"""Blocks whose output at an instant is bounded by their input and their filters' states."""


def struck(loop: Loop) -> Array:
    """Which entries of w can depend on d at the same instant."""
    passing = _passing(loop)
    return closure(passing[:, : loop.nw], passing[:, loop.nw :].any(axis=1))


def felt(loop: Loop) -> Array:
    """On which entries of w can e depend at the same instant. A block that is not diagonal counts as a whole."""
    step = _passing(loop, RateLimit)[:, : loop.nw].T
    for port in loop.ports:
        step[port.w, port.w] |= not port.block.diagonal
    return closure(step, loop.ordered.D[loop.nv :, : loop.nw].any(axis=0))


def passes_through(loop: Loop) -> bool:
    """Whether e can depend on d at the same instant."""
    return bool(loop.ordered.D[loop.nv :, loop.nw :].any() or _passing(loop, RateLimit)[felt(loop), loop.nw :].any())


def with_memory(loop: Loop, entries: Array, kinds: tuple) -> list[int]:
    """The ports that hold one of these entries of w and are not of these kinds."""
    return [k for k, port in enumerate(loop.ports) if entries[port.w].any() and type(port.block) not in kinds]


def _passing(loop: Loop, stopping: type | None = None) -> Array:
    """Which inputs of G reach which entries of w through one feedthrough and one block, not a `stopping` one."""
    links = np.zeros((loop.nw, loop.nv), bool)
    for port in loop.ports:
        if type(port.block) is not stopping:
            links[port.w, port.v] = np.eye(port.block.nv, dtype=bool) if port.block.diagonal else True
    return links @ (loop.ordered.D[: loop.nv] != 0)


def pointwise(program: Program, loop: Loop, system: Extended, entries: Array, basis: Basis, kinds: tuple) -> Matrix:
    """A form that is not negative at any instant, from the blocks of these kinds and some entries of their w.

    `entries` holds all or none of a block that is not diagonal. `basis` is constant or that of `system`; gains then
    also tie w to the filters' states.
    """
    total: Matrix = np.zeros((system.size, system.size))
    for port, main, sources in zip(loop.ports, system.statements, system.sources, strict=True):
        block, chosen = port.block, entries[port.w]
        if type(block) not in kinds or not chosen.any():
            continue
        if type(block) is RateLimit:  # its output is the state of its filter
            gap = sources[[main.nv], :] - sources[main.state_columns, :]
            total = total - gap.T @ gap * program.positive()
            continue
        lifts = type(block) in GAINS and not main.unknown_columns
        s = Signals(program, main.time, basis if lifts else Basis(), block.centre, smooth=False)
        block.state_iqcs(s)
        kept = np.ones((s.width, 1))
        if block.diagonal:  # each channel is a pair of its own, and 0 is such a pair
            kept[: 2 * s.nv, 0] = np.tile(chosen, 2)
        rows = sources[: s.width, :] * kept
        total = rows.T @ s.form() @ rows + total
    return total


def jump_cost(loop: Loop, system: Extended) -> Matrix:
    """What the claims that use dv/dt lack if the loop starts from a state of the plant, as a form in the states."""
    for k, s in enumerate(system.statements):
        if not _survives_jump(s):
            raise NoIQC(f"The IQC of {loop.label(k)} uses dv/dt, and so does not hold when v starts with a jump.")
    return system.form([s.form(s.jump_terms) for s in system.statements])[: system.n, : system.n]


def terminal_cost(system: Extended) -> Matrix:
    """A form in the states that at no time exceeds what the claims have summed to."""
    return system.form([s.form(s.instant_terms) for s in system.statements])[: system.n, : system.n]


def _survives_jump(s: Signals) -> bool:
    if not s.derivative_columns:
        return True
    driven = s.program.constant(s.motion())[:, s.derivative_columns]
    return bool(s.jump_terms) and not np.any(getattr(driven, "mid", driven))


@dataclass(frozen=True, repr=False)
class Started(Block):
    """A block whose input starts with a jump or, if `impulsive`, with an impulse. It drops what does not hold then."""

    block: Block
    impulsive: bool

    @property
    def radius(self) -> float:
        return self.block.radius

    def state_iqcs(self, s: Signals) -> None:
        if self.impulsive and type(self.block) not in GAINS:
            s.basis = Basis()
        if s.smooth and type(self.block) in MEMORYLESS:
            trial = Signals(Search(), s.time, Basis(), self.block.centre, smooth=True, finite=s.finite)
            self.block.state_iqcs(trial)
            s.smooth = _survives_jump(trial)
        self.block.state_iqcs(s)

    def draw(self, rng: np.random.Generator, dt: float) -> Member:
        return self.block.draw(rng, dt)
