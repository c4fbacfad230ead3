"""margin(): by what factor may the blocks grow with every member stable?"""

from collections.abc import Iterable
from dataclasses import replace

from ..blocks.base import Block
from ..interconnection.loop import Loop
from ..quantities import MARGIN
from ..search.options import Options
from ..search.strategy import Tightness
from ..worstcase import Hint, Worst, confirmed, worst_margin
from .iqc_test import IQCTest, Stated

Named = str | Block | Iterable[str | Block] | None


class Margin(IQCTest):
    quantity = MARGIN

    def __init__(self, loop: Loop, options: Options, of: Named = None):
        super().__init__(loop, options)
        chosen = _chosen(loop, of)
        self.growing = tuple(k in chosen and _grows(block) for k, block in enumerate(loop.blocks))
        if not any(self.growing):
            fixed = ", ".join(loop.label(k) for k in sorted(chosen))
            cause = f"{fixed} has no size that could" if fixed else "of= names none" if loop.delta else "there is none"
            raise ValueError(f"margin() needs a block that can grow, and {cause}; analyze() proves stability as it is")

    def at(self, claim: Stated, value: float) -> Stated:
        return replace(claim, level=value)

    def worst_member(self, loop: Loop, hints: list[Hint], thorough: bool, bound: float | None) -> Worst | None:
        return worst_margin(loop, self.growing, hints, thorough, bound)

    def confirmed(self, worst: Worst) -> float | None:
        return confirmed(self.loop, "margin", worst)

    def look_harder(self, proven: float | None, tight: Tightness | None) -> None:
        """An unstable member of the set as it stands refutes no margin below 1."""
        self.seek_worst(proven, tight)

    def tells_without_proof(self) -> bool:
        return bool(self.worst)


def _chosen(loop: Loop, of: Named) -> set[int]:
    """The ports that `of` names."""
    if of is None:
        return set(range(len(loop.ports)))
    chosen: set[int] = set()
    for wanted in of if isinstance(of, Iterable) and not isinstance(of, str) else [of]:
        if not isinstance(wanted, str | Block):
            raise TypeError(f"of must be a block, its name, or a list of those, not {wanted!r}")
        name = wanted.name or wanted if isinstance(wanted, Block) else wanted
        entries = {i for i, block in enumerate(loop.delta) if block is wanted or block.name == name}
        if not entries:
            names = sorted({block.name for block in loop.delta if block.name})
            raise ValueError(f"of= names {wanted!r}, which is no block of the loop; its names are {names}")
        chosen |= {k for k, port in enumerate(loop.ports) if entries & set(port.entries)}
    return chosen


def _grows(block: Block) -> bool:
    twice = block.grown(2.0)
    return twice is not block and repr(twice) != repr(block.grown(4.0))
