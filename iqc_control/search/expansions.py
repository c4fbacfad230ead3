"""The strategy that expands a response in the constant parameters, on ever smaller boxes."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..interconnection.loop import Loop
from ..kernel.check import certify
from ..kernel.theorems.expansions import Enclosure, ExpandedClaim
from ..numerics.budget import affords, allowing, cut_short, effort
from ..numerics.statespace import Array
from .expanded_box import ExpandedBox
from .question import Question
from .reduction import ROUNDED_UP
from .strategy import Proposal, Span, Strategy, closeness

WORK = 2.0
"""The nominal seconds for cutting at `effort=1`, or what a few boxes need. Twice that while some box has no bound."""
FEW_BOXES = 8
"""From this many on a wider gap is accepted, and the search ends if doubling their number gains little."""
PROGRESS = 0.1  # the share of the gap that such a doubling must close


@dataclass
class Expansions(Strategy):
    """Halves the box with the weakest bound, until that is near what a member attains.

    Attributes
    ----------
    blank : the claim, but for its value and its boxes.
    look_in : tries the member at which a box's tube seems worst.
    near_enough : the relative gaps at which cutting stops at `effort=1`, with few boxes and with many.
    """

    question: Question[Loop]
    whole: ExpandedBox
    blank: ExpandedClaim
    look_in: Callable[[ExpandedBox], None]
    near_enough: tuple[float, float]

    looks_harder = False

    def propose(self, span: Span) -> Proposal | None:
        question, tol = self.question, closeness(self.question.options.tol)
        best, before = self.blank, np.full(2, math.inf)
        with allowing(math.inf) as budget:
            boxes, values, cuts = [self.whole], [self._value(self.whole)], list[tuple[int, int]]()
            work = max(WORK * (1 + self.whole.impulse), FEW_BOXES * budget.spent)  # a step's two questions share boxes
            while True:
                k = max(range(len(boxes)), key=lambda k: (values[k], -len(boxes[k].path)))
                if values[k] < best.value:
                    best = replace(best, value=values[k], cuts=tuple(cuts), boxes=tuple(b.expansion for b in boxes))
                if self._gap(best.value) > tol:
                    self.look_in(boxes[k])
                gap, many = self._gap(best.value), len(boxes) >= FEW_BOXES
                if question.limit == -math.inf or gap <= tol or not boxes[k].ports:
                    break
                stalled = False
                if len(boxes).bit_count() == 1:
                    left = self._left(boxes[k], values[k])
                    slow, before = (before < (1 + PROGRESS / effort()) * left) & (left < math.inf), left
                    stalled = many and bool(slow.any()) and not boxes[k].wide_delays
                allowed = work * effort() * (1 + (best.value == math.inf))
                if gap <= self.near_enough[many] / effort() or stalled or budget.spent > allowed or not affords():
                    cut_short()
                    break
                port, (boxes[k], upper) = boxes[k].halves()
                boxes.append(upper)
                values[k : k + 1], cuts = [self._value(boxes[k])], [*cuts, (k, port)]
                values.append(self._value(upper))
        if best.value == math.inf:
            return None
        return Proposal(question.quantity.strength(best.value), lambda: certify(best, np.zeros(0), [np.eye(0)], ()))

    def _value(self, box: ExpandedBox) -> float:
        """Of a tube that is a little wider, so that the check passes with another machine's rounding too."""
        if box.enclosure is None:
            return math.inf
        tube, direct, _ = box.enclosure
        tube = tube._replace(width=tube.width * ROUNDED_UP + (ROUNDED_UP - 1) * abs(tube.ends[0, 0]))
        value = self.blank.measure(Enclosure(tube._replace(tail=tube.tail * ROUNDED_UP), direct * ROUNDED_UP))
        return value if value < math.inf else math.inf

    def _left(self, box: ExpandedBox, value: float) -> Array:
        """What cuts should shrink: a box's gap and, if its tube gives no bound at all, its echo. Else infinity."""
        return np.array([self._gap(value), box.enclosure.echo if box.enclosure and value == math.inf else math.inf])

    def _gap(self, value: float) -> float:
        limit, strength = self.question.limit, self.question.quantity.strength(value)
        return math.inf if value == math.inf else 0.0 if limit == strength else limit - strength
