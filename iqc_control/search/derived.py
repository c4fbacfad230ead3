"""A search inside a search, for another question whose answer settles this one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..kernel.check import Certificate
from ..result import Result
from .answer import REFUTED, concluded
from .driver import Search
from .question import Question, Unanswerable
from .strategy import Proposal, Span, Strategy


@dataclass
class Derived(Strategy):
    """Answers another question, and restates its certificate. Afterwards `result` is that answer.

    `restate` runs the check on the new claim, and `strength` gives that claim's strength.
    """

    question: Question[Any]
    restate: Callable[[Certificate], Certificate | None]
    strength: Callable[[Certificate], float]
    result: Result | None = None

    looks_harder = False

    def propose(self, span: Span) -> Proposal | None:
        self.result = concluded(Search(self.question).run())
        if self.result.reason == REFUTED:
            raise Unanswerable(REFUTED)
        proof = self.result.certificate
        return None if proof is None else Proposal(self.strength(proof), lambda: self.restate(proof))
