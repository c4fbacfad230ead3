"""What passes through a loop at a single instant, and what holds of its blocks there."""

from collections.abc import Callable

import numpy as np

from ..arrays import Array, closure
from ..extended import Extended, NoIQC
from ..interconnection import AnyLoop
from ..lemmas.rate_limit import LimitedSpeed
from ..lmi import Matrix, Program
from ..sets.base import OperatorSet
from ..sets.facts import Facts
from ..signals import Signals
from ..timebase import Time

Kind = Callable[[Facts], bool]


def memoryless(facts: Facts) -> bool:
    """Whether a block's output at an instant is bounded by its input there."""
    return facts.memoryless


def bounded_by_states(facts: Facts) -> bool:
    """Whether a block's output at an instant is bounded by its input and its filters' states."""
    return facts.memoryless or facts.rate_limit


def reached_by_d(loop: AnyLoop) -> Array:
    """Which entries of w can depend on d at the same instant."""
    passing = _passing(loop, rate_limits=True)
    return closure(passing[:, : loop.nw], passing[:, loop.nw :].any(axis=1))


def reaching_e(loop: AnyLoop) -> Array:
    """On which entries of w can e depend at the same instant. A block that is not diagonal counts as a whole."""
    step = _passing(loop)[:, : loop.nw].T
    for port in loop.ports:
        step[port.w, port.w] |= not port.block.diagonal
    return closure(step, loop.ordered.D[loop.nv :, : loop.nw].any(axis=0))


def passes_through(loop: AnyLoop) -> bool:
    """Whether e can depend on d at the same instant."""
    return bool(loop.ordered.D[loop.nv :, loop.nw :].any() or _passing(loop)[reaching_e(loop), loop.nw :].any())


def with_memory(loop: AnyLoop, entries: Array, kind: Kind) -> list[int]:
    """The ports that hold one of these entries of w and are not of this kind."""
    return [k for k, port in enumerate(loop.ports) if entries[port.w].any() and not kind(port.block.facts)]


def _passing(loop: AnyLoop, rate_limits: bool = False) -> Array:
    """Which inputs of G reach which entries of w through one feedthrough and one block, with or without rate limits."""
    links = np.zeros((loop.nw, loop.nv), bool)
    for port in loop.ports:
        if rate_limits or not port.block.facts.rate_limit:
            links[port.w, port.v] = np.eye(port.block.nv, dtype=bool) if port.block.diagonal else True
    return links @ (loop.ordered.D[: loop.nv] != 0)


def static_claims(program: Program, time: Time, block: OperatorSet, finite: bool = False) -> Signals | None:
    """New weights for a block's hard IQCs with constant multipliers, or `None` if it states others.

    Such an IQC holds at the first step. For a memoryless block it holds at each instant: put in a single pulse there.
    """
    s = Signals(program, time, None, block.centre, smooth=False, finite=finite)
    s.state(block)
    return s if is_static(s) and not s.soft else None


def is_static(s: Signals) -> bool:
    """Whether the claims are a form in v and w alone."""
    return s.width == s.nv + s.nw


def is_instantaneous(s: Signals) -> bool:
    """Whether the claims hold at each instant, whatever has passed through their filters."""
    return all(lemma.instantaneous for lemma in s.lemmas)


def pointwise(program: Program, loop: AnyLoop, system: Extended, entries: Array, kind: Kind, lifted: bool) -> Matrix:
    """A form that is not negative at an instant, from the blocks of one kind and some entries of their w.

    `entries` holds all or none of a block that is not diagonal. With `lifted`, gains repeat the lemmas that they have
    in `system`, which also ties w to the filters' states.
    """
    total: Matrix = np.zeros((system.size, system.size))
    for port, main, sources in zip(loop.ports, system.statements, system.sources, strict=True):
        block, chosen = port.block, entries[port.w]
        if not (kind(block.facts) and chosen.any()):
            continue
        if block.facts.rate_limit:
            if [type(lemma) for lemma in main.lemmas] == [LimitedSpeed]:  # w is the state of its filter
                gap = sources[[main.nv], :] - sources[main.state_columns, :]
                total = total - gap.T @ gap * program.positive(name="rate limit")
            continue
        s: Signals | None
        if lifted and block.facts.gain and is_instantaneous(main) and not main.unknown_columns:
            s = Signals(program, main.time, None, block.centre, smooth=False)
            s.apply(main.lemmas, block)
        elif (s := static_claims(program, main.time, block)) is None:
            continue
        kept = np.ones((s.width, 1))
        if block.diagonal:  # each channel is a pair of its own, and 0 is such a pair
            kept[: 2 * s.nv, 0] = np.tile(chosen, 2)
        rows = sources[: s.width, :] * kept
        total = rows.T @ s.form() @ rows + total
    return total


def jump_cost(loop: AnyLoop, system: Extended) -> Matrix:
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
