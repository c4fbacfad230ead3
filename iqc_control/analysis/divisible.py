"""Questions that can be asked again on each box of the constant parameters' range."""

import copy
import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from ..blocks.base import Member
from ..interconnection.loop import Loop
from ..interconnection.parts import Restriction, constant_parameters
from ..kernel.boxes import Cuts
from ..kernel.theorems.partition import Partition, about
from ..multipliers.basis import Basis
from ..search.boxes import Boxes
from ..search.driver import Search
from ..search.strategy import Strategy, Tightness
from .loop_question import LoopQuestion

MOST_BOXES = 64  # each is a search of its own


class DivisibleQuestion(LoopQuestion):
    """Cuts the range into boxes if its own strategies leave a gap. `search.boxes.Divisible` describes the methods.

    Attributes
    ----------
    is_part : whether it is asked of one box or one point. Then `worst` is its goal, and it seeks no members.
    may_give_up : whether such a part ends its search once it has missed its goal.
    """

    is_part = may_give_up = False
    near_enough = (0.0, 0.004)
    one_level = False

    @property
    def can_cut(self) -> bool:
        return not self.is_part and bool(constant_parameters(self.loop))

    @property
    def most_boxes(self) -> float:
        return MOST_BOXES

    @abstractmethod
    def inherited_basis(self, search: Search) -> Basis | None:
        """The boxes' basis, given the search on the whole range. `None` if that shows that cutting cannot help."""

    def refinements(self, search: Search) -> Iterator[Strategy]:
        if self.can_cut and self.limit > -math.inf and (basis := self.inherited_basis(search)) is not None:
            self._inherited = basis
            yield Boxes(self, copy.copy(search))

    def part(self, restrict: Restriction, goal: float, boxes: int, tol: float | None) -> Self:
        part = copy.copy(self)
        part.is_part, part.worst = True, self.quantity.value(goal) if goal < math.inf else None
        part.options = replace(self.options, basis=self._inherited, tol=tol or self.options.tol)
        part.may_give_up = tol is None
        part.restrict(restrict)
        return part

    def restrict(self, restrict: Restriction) -> None:
        """Move the question to a part of its set."""
        self.subject = self.loop = restrict(self.loop)

    def look(self) -> None:
        if not self.is_part:
            super().look()

    def seek_worst(self, proven: float | None, tight: Tightness | None) -> None:
        if not self.is_part:
            super().seek_worst(proven, tight)

    def seek_unstable(self, tight: Tightness | None) -> None:
        if not self.is_part:
            super().seek_unstable(tight)

    def worst_shares(self) -> dict[int, float]:
        return {} if self.found is None else shares_of(self.loop, self.found.members)

    def look_in(self, box: Loop) -> None:
        follows = any(block.follows for block in box.blocks)  # it needs the parameters' names, which halves lack
        if self.found is None or follows or (worst := self._search(box)) is None:
            return
        members, ports = list(worst.members), constant_parameters(self.loop)
        for k, share in shares_of(self.loop, members, box).items():
            members[k] = self.loop.blocks[k].member(np.array([share]), self.time.dt)
        if all(self.loop.blocks[k].contains(members[k], self.time.dt) for k in ports):
            self._keep_worst([self.found, worst._replace(members=tuple(members))])

    def partition(self, cuts: Cuts, claims: list[Any], tightest: int) -> Partition | None:
        return self.joined(cuts, claims, tightest)

    def joined(self, cuts: Cuts, claims: list[Any], tightest: int) -> Partition:
        """The boxes' claims with the weakest one's bound, and no further conditions."""
        proofs, weakest = tuple(about(claim, self.loop) for claim in claims), claims[tightest]
        return Partition(self.loop, self.quantity.name, weakest.time, cuts, proofs, tightest, weakest.bound or 1.0)


def shares_of(loop: Loop, members: Sequence[Member], box: Loop | None = None) -> dict[int, float]:
    """Where members of a loop, or of a box in it, lie in the ranges of its constant parameters: from 0 to 1."""
    shares = {}
    for k in constant_parameters(loop):
        span, gain = loop.blocks[k].facts.interval, (box or loop).blocks[k].realize(members[k], loop.time.dt)
        if span and gain is not None:
            shares[k] = float(np.interp(gain.D[0, 0], span, (0, 1)))
    return shares
