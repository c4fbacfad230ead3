"""An uncertain system as a known one in feedback with its parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import control as ct
import numpy as np

from ..blocks.base import Block
from ..blocks.deviation import Deviation
from ..lft.diagrams import where_well_posed
from ..lft.elimination import loop_inverse, product
from ..lft.expressions import Atom, Symbolic, origin
from ..lft.guard import evaluated, require_matrices, trial_points
from ..lft.matrices import LFT
from ..lft.operators import exposed
from ..lft.systems import UncertainSystem
from ..numerics.guard import NOISE, ModelMismatch, PointValues
from ..numerics.statespace import Array, realization


def unfolded(system: UncertainSystem, given: Sequence[Block], sign: int = 1) -> tuple[ct.StateSpace, list[Block]]:
    """G and the blocks of the loop in which `given` sit on the first channels of `system`. Its parameters follow them.

    A given parameter that the system also holds is closed into it first, so that all its uses are one block.
    """
    shared = [block if isinstance(block, Symbolic) and block.name in system.atoms else None for block in given]
    system, kept = folded(system, given, shared, sign)
    inputs, outputs, lft = system.input_labels, system.output_labels, system.lft
    nv, nw = sum(block.nv for block in kept), sum(block.nw for block in kept)
    G, found = opened(lft, system.atoms, system.dt, sign)
    kv, kw = G.noutputs - len(outputs), G.ninputs - len(inputs)
    v_order, w_order = (
        np.r_[k : k + n, :k, k + n : size].astype(int) for k, n, size in ((kv, nv, G.noutputs), (kw, nw, G.ninputs))
    )
    G = G[v_order.tolist(), w_order.tolist()]
    G.update_names(
        inputs=[*inputs[:nw], *channel_names("w", kw, inputs), *inputs[nw:]],
        outputs=[*outputs[:nv], *channel_names("v", kv, outputs), *outputs[nv:]],
        states=system.state_labels,
    )
    return G, kept + found


def folded(
    system: UncertainSystem, given: Sequence[Block], gains: Sequence[Any], sign: int
) -> tuple[UncertainSystem, list[Block]]:
    """The system closed around those blocks on its first channels that have a gain, and the other blocks."""
    gain: Array = np.zeros((system.ninputs, system.noutputs), object)
    rows, columns = np.ones(system.noutputs, bool), np.ones(system.ninputs, bool)
    kept, v, w = [], 0, 0
    for block, number in zip(given, gains, strict=True):
        if number is None:
            kept.append(block)
        else:
            gain[w : w + block.nw, v : v + block.nv] = number * np.eye(block.nv)
            rows[v : v + block.nv] = columns[w : w + block.nw] = False
        v, w = v + block.nv, w + block.nw
    if len(kept) == len(given):
        return system, kept
    closed = system.feedback(gain, sign, inputs=system.input_labels, outputs=system.output_labels)
    return closed[np.flatnonzero(rows), np.flatnonzero(columns)], kept


def opened(lft: LFT, atoms: Mapping[str, Any], dt: float | None, sign: int = 1) -> tuple[ct.StateSpace, list[Block]]:
    """The system whose first channels are those of the parameters and then of the other blocks, each in the order of
    their names, and the blocks.
    """
    lft, others = exposed(lft, atoms)
    groups = {name: lft.where(name) for name in sorted(atoms) if name in lft.channels}
    atoms = {name: atoms[name] for name in groups}
    # Where the model is affine in a parameter, w may be the parameter itself times v.
    deviating = {name for name, at in groups.items() if lft.M[np.ix_(at, at)].any()}
    try:
        lft = _expanded_about(lft, atoms, {name: atom.middle * (name in deviating) for name, atom in atoms.items()})
    except ModelMismatch:  # that would lose a small term, so the LFT stays as it is
        deviating = {name for name, atom in atoms.items() if origin(atom)}
    parameters = [replace(atoms[name], size=len(at), inputs=None, outputs=None) for name, at in groups.items()]
    blocks: list[Block] = [Deviation(p) if p.name in deviating else p for p in parameters]
    states, k = lft.where(None), len(lft.channels)
    rows, columns = (np.concatenate([states, *groups.values(), np.arange(k, size)]).astype(int) for size in lft.M.shape)
    M, n = lft.M[np.ix_(rows, columns)], len(states)
    M[:, n : k + sum(block.nw for block in others)] *= sign
    return realization(M[:n, :n], M[:n, n:], M[n:, :n], M[n:, n:], dt, "the interconnection").system(), blocks + others


def _expanded_about(lft: LFT, atoms: Mapping[str, Atom], about: dict[str, float]) -> LFT:
    """The LFT whose channels multiply by the parameters' distances from these values, and not from their origins."""
    M = lft.M
    for name, value in about.items():
        if offset := value - origin(atoms[name]):
            at = lft.where(name)  # w = w' + offset v closes a loop around these channels
            M = product(product(offset * M[:, at], loop_inverse(offset * M[np.ix_(at, at)])), M[at], M)
    if M is lft.M:
        return lft
    moved, points = LFT(M, lft.channels), trial_points(atoms)
    built, written = evaluated(moved, atoms, points, about), evaluated(lft, atoms, points)
    # The written terms count at the size of the entry, which is what the LFT was found to resolve.
    resolved = np.where(abs(written.value) > NOISE * written.terms, abs(written.value), 0.0)
    built = PointValues(built.value, np.maximum(built.terms, written.terms))
    require_matrices(built, where_well_posed(PointValues(written.value, resolved), built), atoms, points)
    return moved


def channel_names(letter: str, count: int, taken: Sequence[str]) -> list[str]:
    """Names for the blocks' channels of G that differ from the user's."""
    while any(name.partition("[")[0] == letter for name in taken):
        letter += "_"
    return [f"{letter}[{i}]" for i in range(count)]
