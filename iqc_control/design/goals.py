"""What a design should achieve, and what it does."""

import html
import inspect
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import control as ct

from ..numerics.validation import number
from ..numerics.wording import rounded, suggestion
from ..quantities import QUANTITIES
from ..result import Result

STRONGEST = 50.0
"""Strengths are cut off here, so that a bound of 0 or infinity can be compared. No finite one in use comes near it."""


@dataclass(frozen=True, init=False, repr=False)
class Goal:
    """A question to ask of each design, perhaps with a limit on its proven bound.

    Parameters
    ----------
    question : str
        The name of a method that returns a `Result`, such as "gain", "disk_margin", "h2" or "rate". Where a method
        returns several, name one after a dot, as in "step_info.overshoot". "analyze" asks only for a proof.
    at_most, at_least : float, optional
        The limit: `at_most` for a quantity that is bounded from above, and `at_least` for one such as a margin.
    **keywords
        The question's own, such as `inputs=`, `outputs=`, `band=` or `at=`.

    Raises
    ------
    TypeError, ValueError
        If the question is no name, or there are two limits.

    Examples
    --------
    >>> Goal("disk_margin", at="u", at_least=0.8)
    Goal('disk_margin', at_least=0.8, at='u')
    """

    question: str
    at_most: float | None
    at_least: float | None
    keywords: dict[str, Any]

    def __init__(self, question: str, at_most: float | None = None, at_least: float | None = None, **keywords: Any):
        if not isinstance(question, str):
            raise TypeError(f"a Goal takes the name of a question, such as 'gain', not {question!r}")
        if at_most is not None and at_least is not None:
            raise ValueError("a proof bounds one side only: give at_most= or at_least=, not both")
        for name, limit in (("at_most", at_most), ("at_least", at_least)):
            vars(self)[name] = None if limit is None else number(limit, name, least=0)
        vars(self).update(question=question, keywords=keywords)

    def __repr__(self) -> str:
        limits = {name: x for name in ("at_most", "at_least") if (x := getattr(self, name)) is not None}
        given = "".join(f", {name}={value!r}" for name, value in (limits | self.keywords).items())
        return f"Goal({self.question!r}{given})"

    @property
    def limit(self) -> float | None:
        """`at_most` or `at_least`."""
        return self.at_least if self.at_most is None else self.at_most


def goals_for(subject: object, given: Sequence[Goal | str]) -> list[Goal]:
    """An objective and its constraints, after the checks that need no analysis."""
    goals = [Goal(goal) if isinstance(goal, str) else goal for goal in given]
    for goal in goals:
        if not isinstance(goal, Goal):
            raise TypeError(f"each goal must be an iqc.Goal, as a separate argument, not {goal!r}")
        name = goal.question.partition(".")[0]
        if not inspect.ismethod(method := getattr(subject, name, None)):
            raise ValueError(f"{type(subject).__name__} has no question {name!r}{suggestion(name, dir(subject))}")
        try:
            inspect.signature(method).bind(**goal.keywords)
        except TypeError as error:
            raise TypeError(f"{goal!r} does not fit {name}(): {error}") from None
    return goals


def answers(goals: Sequence[Goal], subject: object) -> tuple[Result, ...]:
    """The ordinary analysis. Goals that name parts of one answer share it."""
    found: dict[Hashable, object] = {}
    results = []
    for k, goal in enumerate(goals):
        name = goal.question.partition(".")[0]
        if (key := (name, tuple((word, id(x)) for word, x in goal.keywords.items()))) not in found:
            found[key] = getattr(subject, name)(**goal.keywords)
        results.append(result := _result(goal, found[key]))
        if k and goal.limit is None and QUANTITIES[result.question].is_number:
            raise ValueError(f"only the first goal is optimized, so {goal!r} needs at_most= or at_least=")
    return tuple(results)


def _result(goal: Goal, found: object) -> Result:
    name, _, part = goal.question.partition(".")
    if not isinstance(result := getattr(found, part, None) if part else found, Result):
        parts = [
            f"{name}.{key}"
            for key in getattr(found, "__annotations__", ())
            if isinstance(getattr(found, key, None), Result)
        ]
        raise ValueError(f"{goal.question!r} gives no single Result" + (f"; name one of {parts}" if parts else ""))
    lower = QUANTITIES[result.question].lower
    if (goal.at_most if lower else goal.at_least) is not None:
        side, word = ("below", "at_least") if lower else ("above", "at_most")
        raise ValueError(f"a proof bounds the {result.question} from {side}, so {goal!r} takes {word}=")
    return result


def strength(result: Result, value: float | None) -> float:
    """A value of the result's quantity, on a logarithmic scale on which more is better. 0 for a plain verdict."""
    return 0.0 if value is None else min(max(QUANTITIES[result.question].strength(value), -STRONGEST), STRONGEST)


def shortfall(goal: Goal, result: Result) -> float:
    """By what share a result misses a goal's limit: 0 if it meets it, and infinite if nothing is proven."""
    if not result.certified:
        return math.inf
    return 0.0 if goal.limit is None else max(strength(result, goal.limit) - strength(result, result.bound), 0.0)


@dataclass(frozen=True, eq=False, repr=False)
class Design:
    """The outcome of `tune()` or `synthesize()`. It is true if every goal is proven.

    Attributes
    ----------
    values : dict of str to float
        The tuned numbers, by name. For `synthesize` they are the entries of the controller's matrices.
    controller : StateSpace or None
        The part that holds the tunables, or several side by side. `None` if it is improper or also uncertain; then
        take `part.at(**values)` of what you need.
    loop : Feedback
        The closed loop, without tunables.
    goals : tuple of Goal
        The objective, and then the constraints.
    results : tuple of Result
        The ordinary analysis of `loop` for each goal.
    interrupted : bool
        Whether Ctrl-C ended the search.

    Examples
    --------
    >>> import iqc_control as iqc
    >>> loop = iqc.interconnect(iqc.tf([1], [1, iqc.Tunable(1, hi=4, name="a")]))
    >>> design = loop.tune(iqc.Goal("gain", at_most=0.1))
    >>> bool(design), round(design.result.bound, 2)
    (False, 0.25)
    """

    values: dict[str, float]
    controller: ct.StateSpace | None
    loop: Any
    goals: tuple[Goal, ...]
    results: tuple[Result, ...]
    interrupted: bool = False

    @property
    def result(self) -> Result:
        """The analysis of the objective."""
        return self.results[0]

    def __bool__(self) -> bool:
        return not any(map(shortfall, self.goals, self.results))

    @property
    def reason(self) -> str:
        """Which goals are not met, and the member that blocks each. Empty if all are, and the search ran to its end."""
        sentences = ["The search was interrupted."] * self.interrupted
        for goal, result in zip(self.goals, self.results, strict=True):
            if not result.certified:
                sentences.append(f"{goal!r} is not proven for the best design found. {result.reason}")
            elif shortfall(goal, result):
                missed = f"{goal!r} is not met: the best design found proves {_verdict(result)}."
                if result.attained is None or strength(result, result.attained) >= strength(result, goal.limit):
                    sentences.append(f"{missed} No member was found that misses the limit.")
                else:
                    blocks = f" The worst case is {result.witness}." if str(result.witness or "") else ""
                    sentences.append(missed + blocks)
        return " ".join(sentences)

    def _rows(self) -> list[tuple[str, str]]:
        rows = [("design", "every goal is proven" if self else "not every goal is proven")]
        if self.controller is not None and len(self.values) > _LISTED:
            rows.append(("controller", f"{self.controller.nstates} states"))
        else:
            rows.append(("values", ", ".join(f"{name} = {x:.6g}" for name, x in self.values.items())))
        for goal, result in zip(self.goals, self.results, strict=True):
            asked = [f"{key}={value!r}" for key, value in goal.keywords.items()]
            asked += [] if goal.limit is None else [f"limit {goal.limit:g}"]
            verdict = f"{_verdict(result)} (certified)" if result.bound is not None else _verdict(result)
            rows.append((goal.question, verdict + f"; {', '.join(asked)}" * bool(asked)))
        return rows + ([("reason", self.reason)] if self.reason else [])

    def __repr__(self) -> str:
        rows = self._rows()
        return "\n".join(f"{label:{max(len(label) for label, _ in rows)}}  {text}" for label, text in rows)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


_DIGITS = 6  # of a printed bound
_LISTED = 12  # values that still read well on one line


def _verdict(result: Result) -> str:
    if result.bound is None:
        return "certified" if result.certified else "not certified"
    lower = QUANTITIES[result.question].lower
    return f"{'at least' if lower else 'at most'} {rounded(result.bound, not lower, _DIGITS)}"
