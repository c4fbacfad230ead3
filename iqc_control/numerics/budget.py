"""How much work a question may do.

Work is counted and never timed, so the same question always gets the same answer. Its unit is the nominal second: each
costly routine estimates, from its sizes alone, how long one core needs for it. Outside a question nothing is counted.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

CALL = 4e-6
"""The work of one NumPy call on small arrays."""
OPERATION = 1e-10
"""The work of one floating-point operation in a large matrix product or factorization."""


@dataclass
class Budget:
    """An allowance of work, the user's factor `effort` that it includes, and the budget of which it is a part.

    `binding` tells whether some search has stopped early because of it, or because of one of its parts. `watcher` is
    called whenever work is counted.
    """

    allowance: float
    effort: float = 1.0
    whole: "Budget | None" = None
    spent: float = 0.0
    binding: bool = False
    watcher: "Callable[[Budget], None] | None" = None

    @property
    def left(self) -> float:
        return min(self.allowance - self.spent, math.inf if self.whole is None else self.whole.left)

    def extend(self, work: float) -> None:
        """Allow at least this much work, times the effort, here and in the budgets that enclose this one."""
        for each in self._with_wholes():
            each.allowance = max(each.allowance, work * self.effort)

    def _with_wholes(self) -> Iterator["Budget"]:
        yield self
        if self.whole is not None:
            yield from self.whole._with_wholes()


_current: ContextVar[Budget | None] = ContextVar("budget", default=None)


@contextmanager
def allowing(work: float, effort: float = 1.0) -> Iterator[Budget]:
    """Limit the work inside a `with` statement to `work` times the effort, and to what an enclosing budget has left."""
    whole = _current.get()
    effort *= 1.0 if whole is None else whole.effort
    token = _current.set(budget := Budget(work * effort, effort, whole))
    try:
        yield budget
    finally:
        _current.reset(token)


def spend(work: float) -> None:
    """Count work that was just done."""
    budget = _current.get()
    while budget is not None:
        budget.spent += work
        if budget.watcher is not None:
            budget.watcher(budget)
        budget = budget.whole


def affords(work: float = 0.0) -> bool:
    """Whether more than this much work is left. Ask only when about to do it: a refusal is reported to the user."""
    budget = _current.get()
    if budget is None or budget.left > work:
        return True
    cut_short()
    return False


def cut_short() -> None:
    """Report that a search has left out a step because of its cost, and would take it with more effort."""
    if (budget := _current.get()) is not None:
        for each in budget._with_wholes():
            each.binding = True


def effort() -> float:
    """The user's factor on the default work, for searches that plan their size in advance."""
    budget = _current.get()
    return 1.0 if budget is None else budget.effort
