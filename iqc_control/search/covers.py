"""A cover while it is being sought: its cells, the scalings of those that have some, and why the others have none."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..kernel.cells import Cell, Forms, leaves
from ..numerics.statespace import Array
from .cell_engine import CellEngine, CellSolution
from .cuts import Mismatch, best_cut, mismatches

Path = tuple[tuple[int, float, int], ...]
"""The cuts that lead to a cell: each its axis, its place, and the side."""


class Leaf(NamedTuple):
    """A cell, the points of its band on which to centre its scalings, and those scalings once they hold.

    `near` holds the scalings of a similar cell, from which the solver starts.
    """

    path: Path
    form: Forms
    nodes: Array
    found: CellSolution | None = None
    near: CellSolution | None = None


class CellCover:
    """The cells that some cuts have made of a whole one.

    Attributes
    ----------
    forms, nodes : give the form of a cell, and its first nodes.
    cuts : as `kernel.cells.leaves` takes them.
    """

    def __init__(self, whole: Cell, forms: Callable[[Cell], Forms], nodes: Callable[[Forms], Array]):
        self.whole, self.forms, self.nodes = whole, forms, nodes
        self.cuts: list[tuple[int, int, float]] = []
        self.leaves = [self._leaf((), whole)]

    @property
    def open(self) -> list[int]:
        """The leaves without scalings."""
        return [k for k, leaf in enumerate(self.leaves) if leaf.found is None]

    def form_at(self, path: Path) -> Forms:
        """The form of the cell that some cuts lead to."""
        return self.forms(cell_at(self.whole, path))

    def cut(self, k: int, axis: int, at: float, nodes: Array | None = None) -> None:
        """Put the lower half of a leaf in its place, and the upper half last."""
        path, form = self.leaves[k][:2]
        halves = form.cell._replace(parts=form.cell.parts[: len(self.whole.parts)]).cut(axis, at)
        self.leaves[k], upper = (self._leaf((*path, (axis, at, side)), half, nodes) for side, half in enumerate(halves))
        self.leaves.append(upper)
        self.cuts.append((k, axis, at))

    def cut_like(self, other: "CellCover") -> None:
        """Cut this whole cover as another is cut. The leaves take its nodes, and start from its scalings."""
        self.cuts = [*other.cuts]
        cells = leaves(self.whole, np.array(self.cuts)) if self.cuts else []
        forms = [self.forms(cell) for cell in cells] or [self.leaves[0].form]
        self.leaves = [
            old._replace(form=form, found=None, near=old.found) for form, old in zip(forms, other.leaves, strict=True)
        ]

    def _leaf(self, path: Path, cell: Cell, nodes: Array | None = None) -> Leaf:
        form = self.forms(cell)
        return Leaf(path, form, self.nodes(form) if nodes is None else nodes)


def cell_at(whole: Cell, path: Path) -> Cell:
    """The cell that some cuts lead to."""
    for axis, at, side in path:
        whole = whole.cut(axis, at)[side]
    return whole


def solved(engine: CellEngine, some: Sequence[Leaf]) -> list[CellSolution]:
    """The scalings of some leaves on their nodes, whether they hold or not."""
    return engine.solve([leaf.form for leaf in some], [leaf.nodes for leaf in some], [leaf.near for leaf in some])


class Resistance(NamedTuple):
    """A leaf that has no scalings at its one node, with the dual solution there."""

    leaf: Leaf
    found: CellSolution
    mismatches: dict[int, Mismatch]

    @property
    def t(self) -> float:
        return float(self.leaf.nodes[0])

    @property
    def cut(self) -> tuple[int, float] | None:
        """The port and the place of the cut that is most likely to help, if any may."""
        port = best_cut(self.mismatches, [axis for axis, _, _ in self.leaf.path])
        return None if port is None else (port, self.mismatches[port].at)


def diagnosed(engine: CellEngine, some: Sequence[Leaf]) -> list[Resistance]:
    """Why each of some leaves has no scalings at its one node."""
    found = engine.diagnose([leaf.form for leaf in some], [leaf.nodes for leaf in some])
    return [
        Resistance(leaf, one, mismatches(leaf.form, one, engine.signals_at(leaf.form, leaf.nodes[0])))
        for leaf, one in zip(some, found, strict=True)
    ]
