"""When a cover by cells is tried, and how its search is set up.

For linear time-invariant blocks, cells compete with one rational multiplier:

| Loop | Order |
|---|---|
| many blocks or scalings, and not too many states | cells; then the multiplier, unless they suffice |
| several scalings, no delay, and not too many states | one try of the multiplier; cells; then richer multipliers |
| any other that can afford cells | the multiplier; then cells, if it leaves a gap |
"""

from collections.abc import Callable

from ..interconnection.loop import Loop
from ..kernel.lemmas.pointwise import whole
from ..kernel.theorems.cover import CoverClaim
from ..kernel.theorems.stability import LoopClaim
from ..numerics.modal_basis import modal_basis
from ..numerics.statespace import Array
from ..result import Rows
from ..search.branch_and_bound import BranchAndBound
from ..search.cell_engine import CellEngine
from ..search.driver import Search
from ..search.options import Options
from ..search.strategy import Tightness, closeness
from .loop_question import LoopQuestion

FEW_BLOCKS = 3  # up to which one multiplier goes first, if their scalings are few too
FEW_UNKNOWNS, MANY_UNKNOWNS = 6, 1000  # in the scalings: one multiplier does for the first, no cell takes the second
MANY_STATES, MOST_STATES = 200, 400  # beyond the first, cells cost more than one multiplier; the second, too much


def takes_cells(loop: Loop, options: Options, claim: LoopClaim, is_soft: bool) -> bool:
    """Whether the blocks, the loop's size and the keywords allow cells. Raises if they were asked for and cannot be."""
    free = options.basis is None and options.solver is None and is_soft
    applies = all(whole(block, claim.time) for block in claim.blocks)
    if options.engine == "cells" and not (free and applies):
        raise ValueError("engine='cells' needs linear time-invariant blocks, and takes no basis=, solver= or hard test")
    affordable = _unknowns(loop) <= MANY_UNKNOWNS and len(loop.plant.A) <= MOST_STATES
    wanted = options.engine == "cells" or (options.engine == "auto" and affordable)
    return free and applies and wanted and bool(loop.ports)  # without blocks, no cell is needed


def cells_go_first(loop: Loop, options: Options) -> bool:
    """Whether they go before any rational multiplier."""
    crowded = _unknowns(loop) > FEW_UNKNOWNS or len(loop.ports) > FEW_BLOCKS
    return options.engine == "cells" or (crowded and len(loop.plant.A) <= MANY_STATES)


def cells_go_second(loop: Loop) -> bool:
    """Whether they go before richer multipliers, once the first has failed. One scalar block's scalings are exact."""
    return _unknowns(loop) > 1 and not _has_delays(loop)


def cells_suffice(loop: Loop, search: Search) -> bool:
    """Whether a search that has just run them has a proof that a rational multiplier is unlikely to beat."""
    return search.certificate is not None and not _has_delays(loop)


def cover_search(question: LoopQuestion, engine: CellEngine, claim_at: Callable[[float], CoverClaim]) -> BranchAndBound:
    """The strategy for the claim at each value. Cells that resist start the question's search for worse members."""

    def look(tight: Tightness) -> float:
        question.look_near(tight)
        return question.limit

    engine.resolve(None if question.found is None else question.found.nu)
    return BranchAndBound(engine, lambda x: claim_at(question.quantity.value(x)), look, closeness(question.options.tol))


def cover_modes(loop: Loop) -> Array:
    """The `modes` of a `CoverClaim`."""
    response = loop.response
    modes = modal_basis(response.system.A, None if response.modes is None else response.modes[1])
    return modes if response.mixing is None else response.mixing @ modes


def cover_rows(claim: CoverClaim) -> Rows:
    """The line of a result that describes a cover."""
    return (("multipliers", f"scalings on {len(claim.cuts) + 1} cells of frequency and of the blocks' ranges"),)


def _unknowns(loop: Loop) -> int:
    """About half the number of unknowns in the scalings of one frequency."""
    return sum(block.nv**2 if block.facts.norm is None else block.facts.copies**2 for block in loop.blocks)


def _has_delays(loop: Loop) -> bool:
    """A rational multiplier may know more of a delay than the cells' arcs do."""
    return any(block.facts.delay is not None for block in loop.blocks)
