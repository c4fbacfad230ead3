"""Cells: bands of frequency times parts of the blocks' sets, and the form that their scalings give."""

import math
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from .arrays import Array
from .discs import Discs
from .errors import TooLarge
from .lemmas.pointwise import Band, Hull, Kind, Part, Scalings

FREQUENCY = -1
"""The axis of a cut through a cell's band. The other axes count its parts."""

MOST_ENTRIES = 1e7
"""Of one square matrix over each cell's signals, and over each hull's vertices. The cells then take under 1 GiB."""


class Cell(NamedTuple):
    """A band and a part of each block. The last part may be that of the performance channel."""

    band: Band
    parts: tuple[Part, ...]

    def cut(self, axis: int, at: float) -> "tuple[Cell, Cell]":
        """Two cells that together hold all of this one. Raises `ValueError` if there are none."""
        band, parts = self
        if axis == FREQUENCY:
            if not band.low < at < band.high:
                raise ValueError("a band is cut at a frequency inside it")
            return Cell(band._replace(high=at), parts), Cell(band._replace(low=at), parts)
        if not 0 <= axis < len(parts):
            raise ValueError("a cell is cut along its band or one of its blocks")
        lower, upper = (Cell(band, (*parts[:axis], half, *parts[axis + 1 :])) for half in parts[axis].cut(at))
        return lower, upper


def require_room(count: int, parts: Sequence[Part], sizes: Sequence[tuple[int, int]]) -> None:
    """Refuse so many cells before they are built, unless they fit in memory."""
    vertices = sum(len(part.shares) ** 2 for part in parts if isinstance(part, Hull))
    if (entries := count * (sum(map(sum, sizes)) ** 2 + vertices)) > MOST_ENTRIES:
        raise TooLarge(f"too many entries in all cells: {entries:g}, and the limit is {MOST_ENTRIES:g}")


def leaves(whole: Cell, cuts: Array) -> list[Cell]:
    """The cells after some cuts, each a row (cell, axis, where). The upper half becomes a new, last cell.

    Each cut keeps every frequency and every member in some cell, so the cells leave no gap, whatever the rows hold.
    """
    cells = [whole]
    for index, axis, at in cuts.tolist():
        if not (math.isfinite(axis + at) and 0 <= index < len(cells)):
            raise ValueError("a cut names no cell")
        cells[int(index)], upper = cells[int(index)].cut(int(axis), at)
        cells.append(upper)
    return cells


class Slot(NamedTuple):
    """Where one `Scalings` stands: its block, and its signals among those of a cell."""

    kind: Kind
    port: int
    first: int
    nv: int
    nw: int
    copies: int

    @property
    def signals(self) -> slice:
        return slice(self.first, self.first + self.nv + self.nw)


class Layout:
    """How the real unknowns y of one end of a cell fill its weight Ω, for cells whose scalings are of the same kinds.

    Attributes
    ----------
    rows, columns : the entries of Ω that are in use.
    index, sign : entry e is `sign[0, e] * y[index[0, e]] + 1j * sign[1, e] * y[index[1, e]]`.
    tests : a matrix C such that the weights of all but hulls are admissible if C'(Ω + Ω*)C is positive definite.
    """

    def __init__(self, slots: tuple[Slot, ...]):
        self.slots, self.size, self.count = slots, slots[-1].signals.stop, 0
        self._entries: list[Array] = []
        tests = [np.zeros((self.size, 0))]
        for kind, _, first, nv, nw, copies in slots:
            own, eye = first + np.arange(nv + nw), np.eye(self.size)
            a, b = own[:nv], own[nv:]
            if kind == "hull":
                self._hermitian([(own, own, 1.0)], triangle=True)
            elif kind == "ball":
                a, b = a.reshape(copies, -1).T, b.reshape(copies, -1).T
                self._hermitian([(k, k, 1.0) for k in a] + [(k, k, -1.0) for k in b], triangle=True)
                tests.append(eye[:, a[0]])
            else:
                self._hermitian([(a, b, 1.0)], triangle=False) if kind == "disc" else self._full(a, b)
                tests.append(eye[:, a] + eye[:, b])
        entries = np.hstack(self._entries)
        self.rows, self.columns, self.index, self.sign = *entries[:2].astype(int), entries[2:4].astype(int), entries[4:]
        self.tests = np.hstack(tests)

    def _full(self, rows: Array, columns: Array) -> None:
        i, j = np.indices((len(rows), len(rows))).reshape(2, -1)
        own = self.count + 2 * np.arange(len(i))
        self._entries.append(np.array([rows[i], columns[j], own, own + 1, np.ones(len(i)), np.ones(len(i))]))
        self.count += 2 * len(i)

    def _hermitian(self, places: Sequence[tuple[Array, Array, float]], triangle: bool) -> None:
        """One Hermitian matrix in several places. On the diagonal of Ω half of it, a `triangle`, stands for all."""
        n = len(places[0][0])
        i, j = np.triu_indices(n) if triangle else np.indices((n, n)).reshape(2, -1)
        low, high = np.minimum(i, j), np.maximum(i, j)
        for rows, columns, sign in places:
            real, imaginary = self.count + low * n + high, self.count + high * n + low
            self._entries.append(np.array([rows[i], columns[j], real, imaginary, sign + 0 * i, sign * np.sign(j - i)]))
        self.count += n * n

    def entries(self, values: Array) -> Array:
        """The entries of Ω that are in use, for stacks of unknowns."""
        return values[..., self.index[0]] * self.sign[0] + 1j * (values[..., self.index[1]] * self.sign[1])

    def weight(self, values: Array, kind: type[Discs] = Discs) -> Discs:
        """Ω + Ω*, for stacks of unknowns."""
        half = np.zeros((*values.shape[:-1], self.size, self.size), complex)
        half[..., self.rows, self.columns] = self.entries(values)
        return kind.of(half) + half.conj().mT


_layout = lru_cache(maxsize=32)(Layout)


class Forms:
    """The scalings of one cell, on the outputs v and the inputs u of a loop with blocks of `sizes` (nv, nw)."""

    def __init__(self, cell: Cell, sizes: Sequence[tuple[int, int]]):
        self.cell, self.sizes = cell, sizes[: len(cell.parts)]
        self.scalings: list[Scalings] = []
        slots, at = [], 0
        for port, (part, (nv, nw)) in enumerate(zip(cell.parts, self.sizes, strict=True)):
            for scalings in part.scalings(cell.band):
                if scalings.rows.shape != (2, nv + nw, nv + nw):
                    raise ValueError("a block's facts do not fit its size")
                slots.append(Slot(scalings.kind, port, at, nv, nw, scalings.copies))
                at += nv + nw
                self.scalings.append(scalings)
        self.layout = _layout(tuple(slots))

    @cached_property
    def rows(self) -> Array:
        """L at both ends of the band, indexed (end, signal, entry of (all v, all u))."""
        v, u = np.cumsum([(0, 0), *self.sizes], axis=0).T.tolist()
        L = np.zeros((2, self.layout.size, v[-1] + u[-1]), complex)
        for slot, scalings in zip(self.layout.slots, self.scalings, strict=True):
            k, signals, nv = slot.port, slot.signals, slot.nv
            L[:, signals, v[k] : v[k + 1]] = scalings.rows[..., :nv]
            L[:, signals, v[-1] + u[k] : v[-1] + u[k + 1]] = scalings.rows[..., nv:]
        return L
