"""Where to cut a cell that has no scalings, and which member its dual solution points to."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..kernel.cells import Cell, Forms
from ..kernel.lemmas.pointwise import Band, Delays, Hull, NormBall, Part, Segment
from ..numerics.floats import NONZERO
from ..numerics.statespace import Array
from .cell_engine import CellSolution, frequencies

POWER = 0.02  # a smaller range helps a little even where one member explains the signals, since it rescales them
AGAIN = 0.8  # the factor on a block's claim for each earlier cut, so that a wrong guess is not repeated without end
EXPLAINED = 0.02  # a mismatch below this share of the signals is within the dual solution's accuracy
NARROWEST = 1e-12  # the least relative distance of a cut from a band's ends
RIDGE = 1e-3  # the share of its trace that is added to a covariance, so that it has a Cholesky factor


class Mismatch(NamedTuple):
    """How far a block's worst signals are from those of any one member, and where its part is best cut.

    `share` is the place in its range of the member that comes closest, if the part is a range, and `power` the size
    of the signals themselves.
    """

    size: float
    at: float
    share: float | None = None
    power: float = 0.0


def mismatches(form: Forms, found: CellSolution, signals: Array) -> dict[int, Mismatch]:
    """For each part that can be cut, given the scalings that failed at one frequency and the signals' responses there.

    The dual solution is a covariance of signals that the scalings cannot rule out. If one member explained them, no
    cut would help.
    """
    weight, found_for = form.layout.weight(found.values[0]).mid, {}
    scaled = np.empty_like(signals)
    for slot in form.layout.slots:  # count each signal by its weight, which is what the proof would gain from a cut
        if slot.kind == "real":
            a, b = np.split(np.arange(form.layout.size)[slot.signals], 2)
            sizes, axes = np.linalg.eigh(weight[np.ix_(a, b)] + weight[np.ix_(b, a)])
            root = np.sqrt(abs(sizes))[:, None] * axes.conj().T
            scaled[a], scaled[b] = root @ signals[a], root @ signals[b]
        else:
            scaled[slot.signals] = signals[slot.signals] * np.sqrt(abs(weight[slot.signals, slot.signals]).max())
    covariance = scaled @ found.inputs @ scaled.conj().T
    for slot in form.layout.slots:
        part, own, n = form.cell.parts[slot.port], covariance[slot.signals, slot.signals], slot.nv
        if slot.port in found_for:
            continue
        if isinstance(part, Hull) and len(part.shares) > 1:
            found_for[slot.port] = _of_hull(part, own)
        elif isinstance(part, Segment | Delays) and _has_width(part):
            aa, ab, bb = (block.trace().real for block in (own[:n, :n], own[:n, n:], own[n:, n:]))
            total = aa + 2 * ab + bb + NONZERO  # a member at the share x of the range has a = x (a + b)
            if isinstance(part, Delays) and not _is_arc(form, slot.first):
                lag = (
                    (part.longest - part.shortest)
                    * form.cell.band.time.omega(form.cell.band.low)
                    * (form.cell.band.time.dt or 1)
                )
                found_for[slot.port] = Mismatch(total * (math.pi < lag < math.inf), 0.5)
            else:
                found_for[slot.port] = Mismatch(
                    aa - (aa + ab) ** 2 / total, 0.5, min(max((aa + ab) / total, 0.0), 1.0), total
                )
    return found_for


def best_cut(each: dict[int, Mismatch], earlier: Sequence[int]) -> int | None:
    """The port to cut, given those that were cut to make this cell."""
    scores = {port: (one.size + POWER * one.power) * AGAIN ** earlier.count(port) for port, one in each.items()}
    return max((port for port in scores if scores[port] > 0), key=scores.__getitem__, default=None)


def explained(each: dict[int, Mismatch]) -> bool:
    """Whether one member accounts for the dual solution."""
    return sum(one.size for one in each.values()) <= EXPLAINED * sum(one.power for one in each.values())


def is_exact_at_a_point(cell: Cell) -> bool:
    """Whether cuts can close the whole gap. Scalings are exact for up to three full blocks (Doyle, 1982)."""
    balls = sum(1 if part.copies == 1 else 2 for part in cell.parts if isinstance(part, NormBall))
    time = cell.band.time
    return balls <= 3 and not (time.discrete and any(isinstance(part, Delays) for part in cell.parts))


def band_cut(band: Band, points: Array) -> float | None:
    """The frequency that halves a band's points, and so the features of the response. `None` if it is too narrow."""
    nu = float(frequencies(band.ends(), np.array([np.median(points[1:-1])]))[0])
    return nu if band.low * (1 + NARROWEST) < nu < band.high * (1 - NARROWEST) else None


def _has_width(part: Part) -> bool:
    return part.hi > part.lo if isinstance(part, Segment) else isinstance(part, Delays) and part.longest > part.shortest


def _is_arc(form: Forms, first: int) -> bool:
    return bool(form.rows[:, first].imag.any())


def _of_hull(hull: Hull, covariance: Array) -> Mismatch:
    """The edge along which the members' outputs differ most."""
    nv, graphs = hull.centre.shape[1], hull.graphs().mid.real
    vv, uv, uu = covariance[:nv, :nv].real, covariance[nv:, :nv].real, covariance[nv:, nv:].real
    size = (uu - uv @ np.linalg.pinv(vv) @ uv.T).trace()
    outputs = (graphs[:, nv:] @ np.linalg.cholesky(vv + RIDGE * vv.trace() * np.eye(nv) + NONZERO)).reshape(
        len(graphs), -1
    )
    squares = (outputs**2).sum(axis=1)
    return Mismatch(size, float((squares[:, None] + squares - 2 * outputs @ outputs.T).argmax()))
