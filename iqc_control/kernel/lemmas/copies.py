"""The IQCs of an operator that is used in several places."""

from dataclasses import dataclass

from ..sets.base import OperatorSet
from ..sets.repeated import RepeatedSet
from ..signals import Signals
from .base import Lemma


@dataclass(frozen=True, eq=False)
class EachCopy(Lemma):
    """Each copy is a member of the set, so it satisfies that set's IQCs, with weights of its own."""

    tag = "each_copy/1"
    alone = True

    def state(self, s: Signals, operators: OperatorSet) -> None:
        self.needs(isinstance(operators, RepeatedSet), "a repeated operator")
        one, kinds = operators.one, set()
        nominal = s.nominal[: one.nw, : one.nv]  # a grown set may have another centre than the loop is shifted about
        for copy in range(operators.nv // one.nv):
            part = Signals(s.program, s.time, s.basis, nominal, s.smooth, s.finite, s.start, s.causal)
            part.state(one)
            s.include(part, copy)
            kinds.add((part.soft, bool(part.derivative_columns), bool(part.jump_terms)))
        self.needs(len(kinds) == 1, "IQCs of one kind for all copies")
