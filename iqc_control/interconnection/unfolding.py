"""An uncertain system as a known one in feedback with its parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import control as ct
import numpy as np

from ..blocks.base import Block
from ..blocks.deviation import Deviation
from ..blocks.parameter import Parameter
from ..lft.elimination import product
from ..lft.matrices import LFT
from ..lft.systems import UncertainSystem
from ..numerics.statespace import realization


def unfolded(system: UncertainSystem, given: Sequence[Block], sign: int = 1) -> tuple[ct.StateSpace, list[Block]]:
    """G and the blocks of the loop in which `given` sit on the first channels of `system`. Its parameters follow them.

    A given parameter that the system also holds is closed into it first, so that all its uses are one block.
    """
    gain: Any = np.zeros((system.ninputs, system.noutputs), object)
    rows, columns = np.ones(system.noutputs, bool), np.ones(system.ninputs, bool)
    kept, v, w = [], 0, 0
    for block in given:
        if isinstance(block, Parameter) and block.name in system.atoms:
            gain[w : w + block.nw, v : v + block.nv] = block * np.eye(block.size)
            rows[v : v + block.nv] = columns[w : w + block.nw] = False
        else:
            kept.append(block)
        v, w = v + block.nv, w + block.nw
    inputs, outputs = np.array(system.input_labels)[columns].tolist(), np.array(system.output_labels)[rows].tolist()
    lft = system.lft
    if len(kept) < len(given):
        lft = system.feedback(gain, sign).lft.between(np.eye(len(rows))[rows], np.eye(len(columns))[:, columns])
        lft = lft.reduced()
    nv, nw = sum(block.nv for block in kept), sum(block.nw for block in kept)
    G, found = opened(lft, system.atoms, system.dt, sign)
    k = G.ninputs - len(inputs)
    v_order, w_order = (
        np.r_[k : k + n, :k, k + n : size].astype(int) for n, size in ((nv, G.noutputs), (nw, G.ninputs))
    )
    G = G[v_order.tolist(), w_order.tolist()]
    G.update_names(
        inputs=[*inputs[:nw], *channel_names("w", k, inputs), *inputs[nw:]],
        outputs=[*outputs[:nv], *channel_names("v", k, outputs), *outputs[nv:]],
    )
    return G, kept + found


def opened(lft: LFT, atoms: Mapping[str, Any], dt: float | None, sign: int = 1) -> tuple[ct.StateSpace, list[Block]]:
    """The system whose first channels are those of the parameters, in the order of their names, and their blocks."""
    blocks = list[Block]()
    groups = {name: lft.where(name) for name in sorted(atoms) if name in lft.channels}
    for name, at in groups.items():
        parameter = replace(atoms[name], size=len(at), inputs=None, outputs=None)
        if lft.M[np.ix_(at, at)].any():
            blocks.append(Deviation(parameter))
        else:  # the model is affine in it, so w may be the parameter itself times v
            blocks.append(parameter)
            lft = LFT(product(-parameter.middle * lft.M[:, at], lft.M[at], lft.M), lft.channels)
    states, k = lft.where(None), len(lft.channels)
    rows, columns = (np.concatenate([states, *groups.values(), np.arange(k, size)]).astype(int) for size in lft.M.shape)
    M, n = lft.M[np.ix_(rows, columns)], len(states)
    M[:, n:k] *= sign
    return realization(M[:n, :n], M[:n, n:], M[n:, :n], M[n:, n:], dt, "the interconnection").system(), blocks


def channel_names(letter: str, count: int, taken: Sequence[str]) -> list[str]:
    """Names for the blocks' channels of G that differ from the user's."""
    while any(name.partition("[")[0] == letter for name in taken):
        letter += "_"
    return [f"{letter}[{i}]" for i in range(count)]
