"""Stability, margins, gains and rates of a linear time-invariant loop, by cells with scalings of their own."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..arrays import Array
from ..cells import Cell, Forms, Layout, leaves, require_room
from ..check import Inequality
from ..discs import Discs
from ..enclosure import Group
from ..errors import NoIQC
from ..interconnection import AnyLoop, assume_declared_facts, shift
from ..interval import HUGE, Ball
from ..lemmas.pointwise import Band, NormBall, whole
from ..lmi import Program, scaled
from ..modal import Modal
from ..rounding import LIBRARY_ERROR, powers_of_two
from ..timebase import Time
from .stability import LoopStatement

MOST_CELLS = 20_000
AT_ONCE = 500_000  # entries of the cells' weights in one group
SURE = 1e-11
"""If the modal form is in doubt by more than this share of a pole's distance from the boundary, more digits help."""
FAR_WEAKER = 1e-30  # the gain that is claimed outside the band; any factor is sound


@dataclass(frozen=True, eq=False)
class CoverClaim(LoopStatement):
    """A `LoopStatement` about linear time-invariant members, proven one frequency at a time.

    Theorem. Let the loop with its blocks at their centres be stable at the rate, with the response M. Let cells cover
    the rate's boundary times the blocks' sets. On each, let admissible scalings make their form negative definite on
    the graph of M. Then the statement is true.

    Proof. A signal with v = M u that a member maps to u would make the form not negative. So I - M Δ is nonsingular on
    the boundary for each member, and along a path to it from the centre. No pole can cross (the zero exclusion
    principle). A gain counts as one more block of norm 1 / level from e to d (Packard and Doyle, "The complex
    structured singular value", 1993). Cutting the sets is the branch and bound of Newlin and Young, "Mixed μ problems
    and branch and bound techniques" (1997); the weights that are affine on a band replace their grid of frequencies.

    Attributes
    ----------
    cuts : as `leaves` takes them.
    exponents, modes : a state of the plant is 2**exponent times a balanced one. Those are `modes` times modal ones.
    units : for each cell in turn, a size for each of its signals at both ends. Any values are sound.
    band : the gain is claimed only on this range of nu. Stability is claimed outright.
    """

    tag = "cover/1"

    loop: AnyLoop
    question: str
    time: Time
    cuts: Array
    exponents: Array
    modes: Array
    units: Array
    level: float = 1.0
    growing: tuple[bool, ...] = ()
    band: tuple[float, float] = (0.0, math.inf)

    @cached_property
    def sizes(self) -> list[tuple[int, int]]:
        """(nv, nw) of each block, and then of the performance channel."""
        return [(block.nv, block.nw) for block in self.loop.blocks] + [(self.loop.ne, self.loop.nd)]

    @cached_property
    def whole(self) -> Cell:
        """All frequencies and all members."""
        parts = [whole(block, self.time) for block in self.blocks]
        same = all(np.array_equal(a.centre, b.centre) for a, b in zip(self.blocks, self.loop.blocks, strict=True))
        if None in parts or not same:
            raise NoIQC("a cover needs linear time-invariant blocks")
        return Cell(Band(self.time, 0.0, math.inf), tuple(filter(None, parts)))

    def forms(self, cell: Cell) -> Forms:
        """The scalings of a cell, with the performance channel's if the gain is claimed anywhere on it."""
        low, high = self.band  # they were rounded on their way from radians per time unit to nu
        near = cell.band.low <= high * (1 + LIBRARY_ERROR) and cell.band.high >= low * (1 - LIBRARY_ERROR)
        if not (near or cell.parts):  # a form needs some signal, and so a far weaker gain is claimed there
            return Forms(cell._replace(parts=(replace(self._gain, bound=self._gain.bound * FAR_WEAKER),)), self.sizes)
        return Forms(cell._replace(parts=(*cell.parts, self._gain)) if self.performance and near else cell, self.sizes)

    @cached_property
    def _gain(self) -> NormBall:
        return NormBall(math.nextafter(1 / self.level, math.inf), self.loop.ne, self.loop.nd)

    @cached_property
    def cells(self) -> list[Forms]:
        if self.cuts.ndim != 2 or self.cuts.shape[1] != 3 or len(self.cuts) >= MOST_CELLS:
            raise ValueError(f"a cover has at most {MOST_CELLS} cells")
        parts = self.whole.parts
        require_room(len(self.cuts) + 1, parts, self.sizes[: len(parts) + self.performance])
        return [self.forms(cell) for cell in leaves(self.whole, self.cuts)]

    @cached_property
    def unproven(self) -> list[tuple[int, float]]:
        """Where the last check that failed did so, for the search to learn from. No check reads it."""
        return []

    def state(self, program: Program) -> Inequality:
        self.check_statement()
        if not 0 <= self.band[0] <= self.band[1]:
            raise ValueError("a band must hold some frequency")
        assume_declared_facts(program, self.loop)
        values, modal = self.unknowns(program), modal_form(program, self.loop, self.exponents, self.modes, self.time)
        if not (stable := modal.stable()) or (failed := self._failures(modal, values)):
            self.unproven[:] = failed if stable else []
            refute(program, modal)
        return Inequality(*[program.storage(0)] * 3)

    def unknowns(self, program: Program) -> Array:
        """The numbers of all scalings, from a `Replay`."""
        values = program.unknown("full", 1, 2 * sum(form.layout.count for form in self.cells), name="cells")
        return (values if isinstance(values, np.ndarray) else values.mid)[0]

    def scalings(self, values: Array) -> Iterator[tuple[Forms, Array, Array]]:
        """Each cell, with its unknowns and the units of its signals at both ends of its band."""
        first_value = first_unit = 0
        for form in self.cells:
            count, size = form.layout.count, form.layout.size
            own = values[first_value : first_value + 2 * count], self.units[first_unit : first_unit + 2 * size]
            yield form, own[0].reshape(2, count), own[1].reshape(2, size)
            first_value, first_unit = first_value + 2 * count, first_unit + 2 * size

    def _failures(self, modal: Modal, values: Array) -> list[tuple[int, float]]:
        """The cells whose inequalities could not be proven, each with a value of its parameter t at fault."""
        groups: dict[Layout, list[tuple[int, Array, Array]]] = {}
        for k, (form, own, units) in enumerate(self.scalings(values)):
            groups.setdefault(form.layout, []).append((k, own, units))
        failed = []
        for layout, members in groups.items():
            most = max(AT_ONCE // layout.size**2, 1)
            for first in range(0, len(members), most):
                cells, weights, sizes = zip(*members[first : first + most], strict=True)
                group = Group(modal, [self.cells[k] for k in cells], np.array(weights), np.array(sizes))
                failed += [(cells[k], t) for k, t in group.failures()]
        return failed


def modal_form(program: Program, loop: AnyLoop, exponents: Array, modes: Array, time: Time) -> Modal:
    """The loop with its blocks at their centres, in the arithmetic of a `Replay`."""
    G, n = loop.ordered, len(loop.plant.A)
    if (exponents.shape, modes.shape) != ((n,), (n, n)):
        raise ValueError("the coordinates do not fit the plant")
    A, B, C, D = (program.constant(M) for M in (G.A, G.B, G.C, G.D))
    A, B, C, D = shift(A, B, C, D, loop.centre)
    up = powers_of_two(exponents)
    down = 1 / up[:, None]
    system = scaled(widened := scaled(A, up), down), scaled(B, down), scaled(C, up), D
    if isinstance(A, Ball):
        return Modal(program, system, modes, time, Discs)
    from ..exact_discs import ExactDiscs

    modal = Modal(program, system, modes, time, ExactDiscs)
    if not all((abs(M) <= HUGE).all() for M in (modes, *(M.mid for M in (widened, *system, modal.B, modal.C)))):
        raise ValueError("the bounds on the cells are doubles, which these coordinates would overflow")
    return modal


def refute(program: Program, modal: Modal) -> None:
    """Fail the check, or ask for a finer modal form if that may be at fault.

    Exact arithmetic is not asked for. It takes a thousand times longer, and cannot mend a basis in double precision.
    """
    if type(program.constant(np.zeros((1, 1)))) is Ball and (modal.doubt.sum(axis=1) > SURE * modal.distance).any():
        raise ValueError("this precision cannot decide")
    program.require(-np.ones((1, 1)))
