"""Units for a loop's channels in which no coupling between blocks dwarfs the others."""

from collections.abc import Sequence

import numpy as np

from ..blocks.base import Block
from ..kernel.extended import Scaling
from ..kernel.timebase import Time
from ..numerics.floats import NEAR_INFINITY
from ..numerics.freqresp import frequency_grid
from ..numerics.statespace import Array
from .loop import Loop

PER_DECADE = 3  # of a grid for the sizes of responses, where a rough peak will do
LEAK = 1e-9  # makes the first fit of the channels' units unique
SWEEPS, DAMPED, EVEN = 40, 1 / 6, 1.5  # of their balancing; the power in a sweep; the imbalance at which it stops


def balanced_scaling(loop: Loop, blocks: Sequence[Block], time: Time, gain: float | None = None) -> Scaling:
    """A scaling that does not depend on the user's units. With a `gain`, d -> e counts as one more block."""
    rows: list[int] = []
    columns: list[int] = []
    radii: list[float] = []
    groups = 0
    sizes = [(block.nv, block.nw, block.radius, block.diagonal) for block in blocks]
    for nv, nw, radius, diagonal in sizes + ([] if gain is None else [(loop.ne, loop.nd, 1 / gain, False)]):
        rows += range(groups, groups + nv) if diagonal else [groups] * nv
        columns += range(groups, groups + nw) if diagonal else [groups] * nw
        radii += [radius] * nv
        groups += nw if diagonal else 1
    exponents = np.frexp(loop.shifted[1])[1].astype(int) - 1
    if groups < 2:  # there is nothing to balance
        return Scaling(np.ones(len(columns)), exponents)
    warped = time.warp(loop.response.poles)
    peaks = abs(loop.response(time.point(frequency_grid(warped, PER_DECADE)))).max(axis=0)[: len(rows), : len(columns)]
    coupling = np.zeros((groups, groups))
    np.maximum.at(
        coupling,
        (np.array(rows, int)[:, None], np.array(columns, int)),
        np.minimum(peaks * np.array(radii)[:, None], NEAR_INFINITY),
    )
    return Scaling(_balance(coupling)[columns], exponents)


def _balance(Z: Array) -> Array:
    """Units x for which Z[i, j] x[j] / x[i] has rows as large as its columns, or small ones."""
    floor = np.maximum(Z.diagonal(), 1) ** 2
    Z = Z * (1 - np.eye(len(Z)))
    if not Z.any():
        return np.ones(len(Z))
    linked, logs = Z > 0, np.log(np.where(Z > 0, Z, 1))
    links = linked + linked.T.astype(float)
    laplacian = np.diag(links.sum(axis=0) + LEAK) - links
    x = np.exp(np.linalg.solve(laplacian, logs.sum(axis=1) - logs.sum(axis=0)))
    for _ in range(SWEEPS):
        squares = (Z * x / x[:, None]) ** 2
        ratio = (squares.sum(axis=1) + floor) / (squares.sum(axis=0) + floor)
        x *= ratio**DAMPED
        if ratio.max() < EVEN * ratio.min():
            break
    return x


def scaling_of(loop: Loop, performance: bool) -> Scaling:
    """Units for a loop with a stable nominal."""
    return balanced_scaling(loop, loop.blocks, loop.time, typical_gain(loop) if performance else None)


def typical_gain(loop: Loop) -> float:
    """Roughly the induced 2-norm from d to e."""
    points = loop.time.point(frequency_grid(loop.time.warp(loop.response.poles), PER_DECADE))
    G, nv, nw = abs(loop.response(points)).max(axis=0), loop.nv, loop.nw
    paths = [G[nv:, port.w].max() * port.block.radius * G[port.v, nw:].max() for port in loop.ports]
    return float(max([G[nv:, nw:].max(), *paths])) or 1.0
