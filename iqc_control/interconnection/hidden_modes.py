"""The modes of a loop that no block can move: where they are, and the loop's plant without them."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import control as ct
import numpy as np

from ..blocks.base import Block
from ..kernel.timebase import Time
from ..lft.cancellation import Cancelled, cancelled, without_cancelled
from ..lft.expressions import Symbolic
from ..lft.matrices import LFT
from ..lft.minimal import minimal, nearly_hidden
from ..lft.systems import UncertainSystem, names_of, uncertain
from ..numerics.modes import too_slow
from ..numerics.poles import components
from ..numerics.statespace import Array, Realization
from ..numerics.wording import pole_at
from .loop import Loop
from .unfolding import folded, opened

Kind = Literal["unread", "undriven", "rounded", "outside"]


class Mode(NamedTuple):
    """A pole that no block can move, and the states that hold it.

    Nothing reads an "unread" mode and nothing drives an "undriven" one. A "rounded" one is either, but for rounding.
    An "outside" mode acts from d to e, or seems to, but lies in no loop with a block.
    """

    pole: complex
    states: tuple[str, ...]
    kind: Kind


def fixed_modes(loop: Loop, time: Time) -> list[Mode]:
    """Those that are not faster than the rate of `time`. Raises `LinAlgError` if the nominal loop is ill-posed."""
    labels, found = np.array(loop.state_labels), minimal(LFT.of(loop.plant), guarded=False)
    modes = [
        Mode(pole, tuple(labels[part.states[at]].tolist()), "unread" if part.unread else "undriven")
        for part in found.removed
        for at in components(part.A)
        for pole in too_slow(part.A[np.ix_(at, at)], time)
    ]
    rest, labels = (
        Loop(Realization.of_matrix(found.lft.M, len(found.states), loop.plant.dt), loop.delta, loop.sign),
        labels[found.states],
    )
    for state, unread, exact in _cancelled(rest, time):
        kind: Kind = "rounded" if not exact else "unread" if unread else "undriven"
        # minreal() takes out only what is not stable, since that costs repetitions.
        kind = kind if not loop.time.holds(pole := rest.plant.A[state, state]) else "outside"
        modes.append(Mode(complex(pole), (str(labels[state]),), kind))
    named = {state for mode in modes for state in mode.states}
    nearly = nearly_hidden(LFT.of(rest.shifted[0]), time).items()
    modes += [Mode(pole, (str(labels[state]),), "rounded") for state, pole in nearly if labels[state] not in named]
    return list(dict.fromkeys(modes or _outside(rest, labels, time)))


def minimal_loop(loop: Loop) -> tuple[ct.StateSpace | UncertainSystem, Sequence[Block]]:
    """The G and the blocks of `Feedback.minreal`."""
    found, G = minimal(LFT.of(loop.plant)), loop.G
    names = {"inputs": G.input_labels, "outputs": G.output_labels, "states": [G.state_labels[i] for i in found.states]}
    rest = Loop(
        Realization.of_matrix(found.lft.M, len(found.states), loop.plant.dt).system(**names), loop.delta, loop.sign
    )
    if not any(mode.exact for mode in _cancelled(rest, loop.time)):
        _warn_of_rounding(rest)
        return rest.G, rest.delta
    system, others = folded(uncertain(rest.G), loop.delta, [*map(_constant, loop.delta)], loop.sign)
    return minimal_system(system, rest), others


def minimal_system(system: UncertainSystem, written: Loop | None = None) -> UncertainSystem:
    """`UncertainSystem.minreal`. Cancellations are looked for in a loop, since that form has the fewest roundings."""
    constant = [name for name, atom in system.atoms.items() if isinstance(atom, Symbolic) and not atom.rate]
    lft, labels = system.lft, system.state_labels
    while True:
        if written is None:
            found = minimal(lft)
            lft, labels = found.lft, [labels[i] for i in found.states]
            G, blocks = opened(lft, system.atoms, system.dt)
            G.update_names(states=labels)
            written = Loop(G, blocks)
        exact = (mode for mode in _cancelled(written, written.time) if mode.exact)
        tried = ((mode, without_cancelled(lft, mode, system.atoms, constant)) for mode in exact)
        mode, smaller = next((pair for pair in tried if pair[1] is not None), (None, None))
        if mode is None or smaller is None:
            _warn_of_rounding(written)
            return UncertainSystem(lft, system.atoms, system.dt, states=labels, **names_of(system))
        lft, labels, written = smaller, labels[: mode.state] + labels[mode.state + 1 :], None


def _constant(block: Block) -> Symbolic | None:
    """The gain from v to w as an uncertain number, if the block is a named constant parameter."""
    parameter = getattr(block, "parameter", block)
    if not (isinstance(parameter, Symbolic) and block.name and block.facts.lti):
        return None
    return parameter if parameter is block else parameter - block.nominal_member(0)


def _cancelled(loop: Loop, time: Time) -> list[Cancelled]:
    G, ports = loop.ordered, [port for port in loop.ports if _constant(port.block) is not None]
    (outputs, inputs), n = G.D.shape, len(G.A)
    v, w = (np.r_[:0, *(getattr(port, side) for port in ports)].astype(int) for side in "vw")
    rows, columns = (
        np.r_[:n, n + at, n + np.setdiff1d(np.arange(size), at)] for at, size in ((v, outputs), (w, inputs))
    )
    names = [str(port.block.name) for port in ports for _ in range(port.block.nv)]
    return (
        list(cancelled(LFT(G.system_matrix[np.ix_(rows, columns)], (*[None] * n, *names)), names, time))
        if ports
        else []
    )


def _warn_of_rounding(loop: Loop) -> None:
    near = {mode.state: loop.plant.A[mode.state, mode.state] for mode in _cancelled(loop, loop.time)}
    for state, pole in (near or nearly_hidden(LFT.of(loop.plant), loop.time)).items():
        warnings.warn(
            f"minreal() keeps the mode at {pole_at(pole, loop.time.discrete)} of the state {loop.state_labels[state]}: "
            "it is hidden only as far as rounding can tell. If it is meant to cancel, write the model without it",
            stacklevel=4,
        )


def _outside(loop: Loop, labels: Array, time: Time) -> Iterator[Mode]:
    """The modes of groups of states that lie on no cycle through a block, if the loop has other states or blocks."""
    G, n = loop.ordered, len(loop.plant.A)
    links = np.zeros((n + len(loop.ports),) * 2, bool)
    links[:n, :n] = G.A != 0
    for k, port in enumerate(loop.ports, n):
        links[:n, k], links[k, :n] = G.B[:, port.w].any(axis=1), G.C[port.v].any(axis=0)
        links[k, n:] = [G.D[port.v, other.w].any() for other in loop.ports]
    groups = components(links)
    for at in groups if len(groups) > 1 else []:
        if at.max() < n:
            yield from (
                Mode(pole, tuple(labels[at].tolist()), "outside") for pole in too_slow(G.A[np.ix_(at, at)], time)
            )
