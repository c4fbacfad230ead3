"""margin(): by what factor may the blocks grow with every member stable?"""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from typing import Any

from ..blocks.base import Block
from ..interconnection.loop import Loop
from ..interconnection.parts import Restriction
from ..kernel.boxes import Cuts, grown, with_blocks
from ..kernel.check import Certificate
from ..kernel.theorems.partition import Partition
from ..quantities import MARGIN
from ..search.options import Options
from ..search.strategy import Span, Tightness
from ..worstcase import Hint, Worst, confirmed_margin, worst_margin
from . import remainders
from .divisible import shares_of
from .iqc_test import IQCTest, Stated

Named = str | Block | Iterable[str | Block] | None


class Margin(IQCTest):
    quantity = MARGIN
    one_level = True
    if_unstable = "The blocks that do not grow may be too large as they are."
    _box_at: Callable[[float], Loop] | None = None

    def __init__(self, loop: Loop, options: Options, of: Named = None):
        super().__init__(loop, options)
        self.growing = growing_ports(loop, of)

    def at(self, claim: Stated, value: float) -> Stated:
        return replace(claim, level=value, loop=claim.loop if self._box_at is None else self._box_at(value))

    def restrict(self, restrict: Restriction) -> None:
        """A box is cut from the grown set, so it moves with the level. Nothing in it grows further."""
        whole, growing = self.loop, self.growing
        self._box_at = cache(lambda level: restrict(with_blocks(whole, grown(whole.blocks, growing, level))))
        self.subject = self.loop = self._box_at((self.worst or 1.0) / (1 + self.options.tol))
        self.growing = (False,) * len(self.loop.ports)

    def worst_shares(self) -> dict[int, float]:
        if self.found is None or not 0 < self.found.value < math.inf:
            return {}
        loop = with_blocks(self.loop, grown(self.loop.blocks, self.growing, self.found.value))
        return shares_of(loop, self.found.members)

    def look_in(self, box: Loop) -> None:
        """A box's own margin is about another nominal."""

    def partition(self, cuts: Cuts, claims: list[Any], tightest: int) -> Partition | None:
        return replace(self.joined(cuts, claims, tightest), growing=self.growing)

    def worst_member(self, loop: Loop, hints: list[Hint], thorough: bool, bound: float | None) -> Worst | None:
        return remainders.with_exact_hold(loop, self.growing, worst_margin(loop, self.growing, hints, thorough, bound))

    def confirmed(self, worst: Worst) -> float | None:
        return confirmed_margin(self.loop, worst)

    def span_up_to(self, top: float) -> Span:
        return super().span_up_to(min(top, math.log(remainders.furthest(self.loop, self.growing))))

    def proven(self, certificate: Certificate, attained: float | None) -> str:
        return remainders.advice(self.loop, self.growing, certificate.claim.bound or 0, attained, self.options.tol)

    def look_harder(self, proven: float | None, tight: Tightness | None) -> None:
        """An unstable member of the set as it stands refutes no margin below 1."""
        self.seek_worst(proven, tight)

    def tells_without_proof(self) -> bool:
        return bool(self.worst)


def growing_ports(loop: Loop, of: Named) -> tuple[bool, ...]:
    """For each port, whether a margin grows it."""
    chosen = _chosen(loop, of)
    growing = tuple(k in chosen and _grows(block) for k, block in enumerate(loop.blocks))
    growing = remainders.with_remainders(loop, growing)
    if not any(growing):
        fixed = ", ".join(loop.label(k) for k in sorted(chosen))
        cause = f"{fixed} has no size that could" if fixed else "of= names none" if loop.delta else "there is none"
        raise ValueError(f"margin() needs a block that can grow, and {cause}; analyze() proves stability as it is")
    return growing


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
    if not twice.facts.allow_centre(block.centre) and block.facts.allow_centre(block.centre):
        raise ValueError(f"grown() of {type(block).__name__} must grow the set about its centre, which it leaves out")
    return twice is not block and (twice.radius > block.radius or repr(twice) != repr(block.grown(0.5)))
