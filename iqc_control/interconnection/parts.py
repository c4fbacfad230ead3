"""A loop with its constant parameters confined to a box, or fixed at a point."""

from collections.abc import Callable

import numpy as np

from ..kernel.boxes import halved, with_blocks
from ..kernel.interconnection import shift
from ..numerics.statespace import Realization
from .loop import Loop

Path = tuple[tuple[int, int], ...]
"""The cuts that lead to a box: each port, with 0 for its lower half and 1 for its upper one."""

Restriction = Callable[[Loop], Loop]


def constant_parameters(loop: Loop) -> list[int]:
    """The ports whose set can be cut."""
    return [k for k, block in enumerate(loop.blocks) if block.halves() is not None]


def on_path(path: Path, loop: Loop) -> Loop:
    """The box that some cuts lead to."""
    blocks = loop.blocks
    for port, side in path:
        blocks = halved(blocks, port)[side]
    return with_blocks(loop, blocks)


def at_point(loop: Loop, shares: dict[int, float]) -> Loop:
    """The loop closed around some parameters, each at a share of its range. It is rounded, and serves no proof."""
    G, gain = loop.ordered, np.zeros(loop.centre.shape)
    rows, columns = (np.ones(size, bool) for size in G.D.shape)
    for k, share in shares.items():
        block, _, v, w = loop.ports[k]
        gain[w, v] = np.interp(share, (0, 1), block.facts.interval or ()) * np.eye(block.nv)
        rows[v] = columns[w] = False
    closed = Realization(*shift(G.A, G.B, G.C, G.D, gain), G.dt)
    others = [block for k, block in enumerate(loop.blocks) if k not in shares]
    return Loop(closed.between(rows, columns), others)
