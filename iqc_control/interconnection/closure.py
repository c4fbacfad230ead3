"""A loop closed around linear time-invariant members."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import control as ct
import numpy as np

from ..blocks.base import Member
from ..kernel.interconnection import Port, shift
from ..kernel.lmi import block_diag
from ..numerics.state_names import Names, chosen_by_user, extended
from ..numerics.statespace import Realization, balance
from ..numerics.stiff import MOST_STATES, StaticFeedback, resolved

if TYPE_CHECKING:
    from .loop import Loop


def completed(loop: Loop, members: Sequence[Member]) -> tuple[Member, ...]:
    """With the members that follow from the others put in, as the remainder of a sampled plant does."""
    values = {block.name: member for block, member in zip(loop.blocks, members, strict=True)}
    return tuple(b._given(values) if b.follows else m for b, m in zip(loop.blocks, members, strict=True))


def realized(loop: Loop, members: Sequence[Member], ports: Sequence[int] | None = None) -> dict[int, Realization]:
    """The members of these ports, or of all, as systems. A delay in continuous time is a Padé approximation."""
    systems, members = {}, completed(loop, members) if ports is None else members
    for k in range(len(members)) if ports is None else ports:
        system = loop.blocks[k].realize(members[k], loop.time.dt)
        assert system is not None
        systems[k] = system
    return systems


def interconnection(G: Realization, ports: Sequence[Port], systems: dict[int, Realization]) -> StaticFeedback:
    """G beside the systems of some of its ports, with the wiring between them. No entry is rounded."""
    dynamic = [system for system in systems.values() if len(system.A)]
    A, B, C, D = (block_diag([getattr(system, name) for system in (G, *dynamic)]) for name in "ABCD")
    N, (row, column) = np.zeros(D.shape[::-1]), G.D.shape
    for k, system in systems.items():
        (nw, nv), port = system.D.shape, ports[k]
        if len(system.A):
            N[port.w, row : row + nw], N[column : column + nv, port.v] = np.eye(nw), np.eye(nv)
            row, column = row + nw, column + nv
        else:
            N[port.w, port.v] = system.D
    return StaticFeedback(A, B, C, D, N)


def closed_around(G: Realization, ports: Sequence[Port], systems: dict[int, Realization]) -> Realization:
    """G closed around the systems of some ports. Its own states come first. Raises `LinAlgError` if ill-posed."""
    return _left_open(Realization(*shift(*interconnection(G, ports, systems)), G.dt), G, ports, systems)


def closed(loop: Loop, systems: dict[int, Realization]) -> Realization:
    """The loop closed around the systems of some ports, and around the centres of the others, in the nominal's states.

    Its inputs are w - centre v of those others, then d; its outputs their v, then e. Raises `LinAlgError` if ill-posed.
    """
    deviations = {k: replace(system, D=system.D - loop.blocks[k].centre) for k, system in systems.items()}
    return closed_around(loop.response.system, loop.ports, deviations)


def closed_and_balanced(loop: Loop, systems: dict[int, Realization]) -> Realization:
    """`closed`, balanced again if a member brings states in its channel's units, or time scales were separated."""
    system = closed(loop, systems)
    return balance(system)[0] if len(system.A) > len(loop.plant.A) or loop.response.mixing is not None else system


def member_system(loop: Loop, G: Realization, systems: dict[int, Realization], **names: Names) -> ct.StateSpace:
    """`well_conditioned` as a system. States that the user has named stay, since a name stands for its unit."""
    if not chosen_by_user(loop.state_labels):
        return well_conditioned(G, loop.ports, systems).system(**names)
    member = closed_around(G, loop.ports, systems)
    return member.system(states=extended(loop.state_labels, len(member.A)), **names)


def well_conditioned(G: Realization, ports: Sequence[Port], systems: dict[int, Realization]) -> Realization:
    """G closed around the systems of all its ports, in states in which python-control's routines are accurate.

    These are balanced and, if the loop is stiff, have separate time scales. Raises `LinAlgError` if it is ill-posed.
    """
    exact = interconnection(G, ports, systems)
    whole = Realization(*shift(*exact), G.dt)
    balanced, scale = balance(_left_open(whole, G, ports, systems))
    if len(scale) > MOST_STATES:
        return balanced
    rounded = replace(whole, A=balanced.A)
    found = resolved(exact.among(np.arange(len(scale)), scale), rounded, np.linalg.eigvals(balanced.A))
    return balanced if found is None else _left_open(found[0], G, ports, systems)


def _left_open(whole: Realization, G: Realization, ports: Sequence[Port], closed: Container[int]) -> Realization:
    """Only the channels of G that are not among the `closed` ports."""
    outputs, inputs = np.ones(len(G.D), bool), np.ones(G.D.shape[1], bool)
    for k, port in enumerate(ports):
        outputs[port.v] = inputs[port.w] = k not in closed
    return whole.between(np.flatnonzero(outputs), np.flatnonzero(inputs))


def opened(loop: Loop, members: Sequence[Member], ports: Sequence[int]) -> Realization:
    """`closed` with all members but those of some ports, which come in ascending order, and balanced."""
    return balance(closed(loop, realized(loop, members, [k for k in range(len(members)) if k not in ports])))[0]
