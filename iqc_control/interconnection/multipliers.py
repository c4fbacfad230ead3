"""The multipliers of a proof, as objects that users can evaluate, plot, factor and reuse."""

import contextlib
import math
from typing import Any

import numpy as np
import scipy.linalg

from ..kernel.check import shown_multipliers
from ..kernel.extended import Scaling
from ..kernel.interconnection import AnyLoop
from ..kernel.lmi import Replay
from ..kernel.signals import Signals
from ..kernel.theorems.added_block import AddedBlockClaim
from ..kernel.theorems.boxes import BoxesClaim, Routed
from ..kernel.theorems.cover import CoverClaim
from ..kernel.theorems.dead_times import DeadTimeClaim
from ..kernel.theorems.deadzones import per_entry
from ..kernel.theorems.partition import Partition
from ..kernel.theorems.regional import Everywhere, LocalClaim
from ..kernel.theorems.stability import LoopClaim
from ..multipliers.multiplier import Multiplier
from ..multipliers.piecewise import Piece, PiecewiseMultiplier
from ..numerics.statespace import Array, Realization


@shown_multipliers.register
def _of_loop(claim: LoopClaim, program: Replay) -> tuple[Multiplier, ...]:
    return multipliers(claim.loop, claim.statements(program), claim.scaling)


@shown_multipliers.register
def _of_tightest_box(claim: Partition, program: Replay) -> tuple[Multiplier, ...]:
    shown = shown_multipliers(claim.pieces[0], program)
    return shown if isinstance(claim.pieces[0], DeadTimeClaim) else claim.loop.per_entry(shown)


@shown_multipliers.register
def _of_closed_loop(claim: AddedBlockClaim, program: Replay) -> tuple[Multiplier, ...]:
    """Those of the added blocks come last."""
    return shown_multipliers(claim.piece, program)


@shown_multipliers.register
def _of_route(claim: Routed, program: Replay) -> tuple[Multiplier, ...]:
    return claim.loop.per_entry(_of_loop(claim.piece, program))


@shown_multipliers.register
def _of_first_box(claim: BoxesClaim, program: Replay) -> tuple[Multiplier, ...]:
    return claim.loop.per_entry(_of_loop(claim.pieces[0], program))


@shown_multipliers.register
def _of_region(claim: LocalClaim, program: Replay) -> tuple[Multiplier, ...]:
    """A device's multiplier is the part that holds globally; that of a rate limit is on its static part."""
    return per_entry(claim.loop, multipliers(claim.local, claim.statements(program)[0], claim.scaling))


@shown_multipliers.register
def _of_global_proof(claim: Everywhere, program: Replay) -> tuple[Any, ...]:
    return shown_multipliers(claim.proof, program)


@shown_multipliers.register
def _of_cover(claim: CoverClaim, program: Replay) -> tuple[PiecewiseMultiplier, ...]:
    """At each frequency, the scalings of the cell that holds the nominal loop."""
    starting = {
        form.cell.band.low: (form, values)
        for form, values, _ in claim.scalings(claim.unknowns(program))
        if all(part.holds_centre for part in form.cell.parts)
    }
    nominal = [starting[0.0]]
    while (edge := nominal[-1][0].cell.band.high) < math.inf:
        nominal.append(starting[edge])
    found = []
    for port, block in enumerate(claim.blocks):
        pieces, centred = [], np.eye(block.nv + block.nw)
        centred[block.nv :, : block.nv] = -block.centre
        for form, values in nominal:
            own = [k for k, slot in enumerate(form.layout.slots) if slot.port == port]
            signals = slice(form.layout.slots[own[0]].first, form.layout.slots[own[-1]].signals.stop)
            rows = np.hstack([form.scalings[k].rows for k in own]) @ centred
            weights = form.layout.weight(values).mid[:, signals, signals]
            pieces.append(Piece(form.cell.band, form.cell.parts[port], rows, weights))
        found.append(PiecewiseMultiplier(pieces, block.nv))
    return claim.loop.per_entry(found)


def multipliers(loop: AnyLoop, statements: list[Signals], scaling: Scaling) -> tuple[Multiplier, ...]:
    """Each block's multiplier on (v, w), in the user's units.

    A block's unknown signals are set to their worst. At a rate, or where rounding prevents that, they stay as further
    entries of w.
    """
    outputs, inputs = scaling.units(loop, False)
    found = []
    for port, s in zip(loop.ports, statements, strict=True):
        order = [*range(s.nv + s.nw), *s.unknown_columns, *s.derivative_columns]
        v_units, w_units = outputs[port.v], inputs[port.w]
        units = np.r_[v_units, w_units, [w_units[0]] * len(s.unknown_columns), v_units[: len(s.derivative_columns)]]
        n, time = len(s.state_columns), s.time
        sources = np.zeros((s.width, n + len(order)))
        sources[s.state_columns + order] = np.diag(np.r_[np.ones(n), 1 / units])
        sources[s.nv : s.nv + s.nw] -= port.block.centre @ sources[: s.nv]
        motion = s.motion() @ sources
        psi = Realization(motion[:, :n], motion[:, n:], sources[:, :n], sources[:, n:], loop.plant.dt if n else None)
        system, M = psi.system(), s.form()
        declared: dict[str, Any] = {"hard": not s.soft}
        if time.weighted and not s.soft:
            declared |= {"rho": time.rho} if time.discrete else {"decay": time.decay}
        if s.unknown_columns and not time.weighted:
            unknown = n + s.nv + s.nw + np.arange(len(s.unknown_columns))
            with contextlib.suppress(ValueError):
                system, M = _at_worst(motion, sources.T @ M @ sources, unknown, s.nv, loop.plant.dt or 0).factors()
                declared = {}
        found.append(Multiplier.from_factors(system, M, s.nv, derivative=bool(s.derivative_columns), **declared))
    return loop.per_entry(found)


def _at_worst(motion: Array, Q: Array, unknown: Array, nv: int, dt: float) -> Multiplier:
    """The Schur complement of a multiplier that is concave in some inputs, from the equations of its maximizer.

    The descriptor's variables are the state, the costate, the next costate (in continuous time, the costate again), and
    those inputs.
    """
    n, k = len(motion), len(unknown)
    known = np.setdiff1d(np.arange(n, len(Q)), unknown)
    spread = np.zeros((len(Q), 3 * n + k + len(known)))
    spread[np.r_[:n, unknown, known], np.r_[:n, 3 * n : spread.shape[1]]] = 1
    costate, following = (np.eye(n, spread.shape[1], first) for first in (n, 2 * n))
    gradient = motion.T @ following + Q @ spread
    moves = [following, gradient[:n] - costate] if dt else [-gradient[:n], following - costate]
    A, B = np.hsplit(np.vstack([motion @ spread, *moves, gradient[unknown]]), [3 * n + k])
    E = scipy.linalg.block_diag(np.eye(2 * n), np.zeros((n + k, n + k)))
    C, D = np.hsplit(gradient[known], [3 * n + k])
    return Multiplier.from_descriptor(E, A, B, C, D, nv, dt)
