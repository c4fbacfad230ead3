"""From a Python function to the exact recursion that it computes, and to the point at which that rests."""

import contextlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from ..kernel.lemmas.interpolation import OracleClass
from ..kernel.rational import echelon, solution, times
from ..kernel.recursions import Iteration, Recursion, at_rest
from ..lft.tunable import Tunable
from ..numerics.limits import within
from ..numerics.statespace import Array
from ..result import Rows
from .oracles import Oracle
from .vectors import ROUNDING, Tape, Vector
from .wording import stated

if TYPE_CHECKING:
    from ..kernel.check import Certificate, Claim
    from .lyapunov import Lyapunov

DOUBT = 2**9 * ROUNDING  # of a difference in the elimination that finds the rest, which amplifies the rounding
MOST_MOVED = 2**4 * ROUNDING  # the share of a sum's terms by which one weight may move, so that the method rests there
MOST_STATES = 30  # exact elimination and the storage's unknowns grow steeply
NO_REST = (
    "the method cannot rest at a solution, where all its calls are at one point x* and their outputs sum to zero. "
    "Check that each state's weights sum to one, and that all terms get the same step"
)


@dataclass(frozen=True, eq=False, repr=False)
class Traced(Recursion):
    """A written method as plain data, with the user's names for its states and its oracles.

    If it is `adjusted`, coefficients that missed a fixed point by their rounding were moved by that much.
    """

    tag = "problem.method/1"

    oracles: tuple[Oracle, ...]
    states: tuple[str, ...]
    callees: tuple[str, ...]
    adjusted: bool = False

    varies: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if (len(self.states), len(self.callees)) != self.rest.shape:
            raise ValueError("each state and each oracle needs a name")

    def __repr__(self) -> str:
        classes = ", ".join(f"{name} in {oracle!r}" for name, oracle in zip(self.callees, self.oracles, strict=True))
        return f"method of ({', '.join(self.states)}), with {classes}"

    @cached_property
    def rounded(self) -> list[Iteration]:
        """The steps in floats."""
        return [Iteration(step.following.astype(float), step.points.astype(float), step.callees) for step in self.steps]

    def traced(self, count: int, values: Mapping[str, float]) -> tuple["Traced", dict[str, Tunable]]:
        """As a `Source` without tunables, which unlike a user's function can be pickled."""
        return self, {}

    def _conditions(self, claim: "Claim") -> Rows:
        """For `conditions`."""
        return stated(self, claim)

    def _lyapunov(self, certificate: "Certificate") -> "Lyapunov":
        """For `Result.lyapunov`."""
        from .lyapunov import lyapunov

        return lyapunov(self, certificate)


@dataclass(frozen=True)
class Source:
    """A user's step, the names of its states, and whether it takes the iteration's number."""

    step: Callable[..., object]
    states: tuple[str, ...]
    varies: bool

    @classmethod
    def of(cls, step: Callable[..., object]) -> "Source":
        if not callable(step):
            raise TypeError(f"step must be a function from the states to the next ones, not {type(step).__name__}")
        parameters = inspect.signature(step).parameters.values()
        required = [p for p in parameters if p.default is p.empty and p.kind is not p.VAR_KEYWORD]
        states = tuple(p.name for p in required if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD))
        if not states or any(p.name not in states and (p.name, p.kind) != ("k", p.KEYWORD_ONLY) for p in required):
            raise TypeError("step must name each state as an argument, and may take one keyword: step(x, y, *, k)")
        if "k" in states or any(p.name == "k" and p.kind is not p.KEYWORD_ONLY for p in parameters):
            raise TypeError("k is the iteration's number, and must be keyword-only: step(x, *, k)")
        within("states of a written method", len(states), MOST_STATES)
        return cls(step, states, any(p.name == "k" for p in parameters))

    def traced(self, count: int, values: Mapping[str, float]) -> tuple[Traced, dict[str, Tunable]]:
        """The first `count` steps, with the tunables at these values, and those tunables."""
        oracles, tunables = list[OracleClass](), dict[str, Tunable]()
        tapes = [Tape(len(self.states), values, tunables=tunables) for _ in range(count + 1)]
        *steps, again = (self._step(k % count, tape, oracles) for k, tape in enumerate(tapes))
        first = steps[0]
        if first.callees != again.callees or (_rows(first) != _rows(again)).any():
            raise ValueError("the step gives other coefficients when it is called again: make them functions of k")
        if not oracles:
            raise ValueError("the step calls no oracle, such as f.grad(x) with f = Smooth(m, L)")
        rest = _rest(steps, len(oracles))
        exact = tuple(_resting(step, rest) for step in steps)
        adjusted = any(new is not old or tape.adjusted for new, old, tape in zip(exact, steps, tapes, strict=False))
        return Traced(tuple(oracles), exact, rest, self.states, self._names(oracles), adjusted), tunables  # type: ignore[arg-type]

    def _step(self, k: int, tape: Tape, oracles: list[OracleClass]) -> Iteration:
        n = len(self.states)
        found = self.step(*(Vector(tape, {i: Fraction(1)}) for i in range(n)), **({"k": k} if self.varies else {}))
        following: list[Vector] = list(found) if isinstance(found, tuple | list | np.ndarray) else [found]  # type: ignore[list-item]
        if len(following) != n or not all(isinstance(x, Vector) and x.tape is tape for x in following):
            shown = ", ".join("a vector" if isinstance(x, Vector) else repr(x) for x in following)
            raise TypeError(
                f"the step must return the next ({', '.join(self.states)}), computed from its arguments, not ({shown})"
            )
        oracles += [oracle for oracle in dict.fromkeys(oracle for oracle, _ in tape.calls) if oracle not in oracles]
        vectors, columns = [*following, *(point for _, point in tape.calls)], range(n + len(tape.calls))
        rows = np.array([[vector.terms.get(j, 0) for j in columns] for vector in vectors], object)
        return Iteration(rows[:n], rows[n:], tuple(oracles.index(oracle) for oracle, _ in tape.calls))

    def _names(self, oracles: Sequence[OracleClass]) -> tuple[str, ...]:
        """The variables by which the step knows its oracles."""
        step, scope = self.step, {}
        if inspect.isfunction(step):
            scope = {name: step.__globals__[name] for name in step.__code__.co_names if name in step.__globals__}
            for name, cell in zip(step.__code__.co_freevars, step.__closure__ or (), strict=True):
                with contextlib.suppress(ValueError):  # a variable that has no value yet
                    scope[name] = cell.cell_contents
        known = {id(value): name for name, value in scope.items()}
        return tuple(known.get(id(oracle), f"{'Ff'[oracle.has_values]}{i + 1}") for i, oracle in enumerate(oracles))


def _rows(step: Iteration) -> Array:
    return np.vstack([step.following, step.points])


def _missed(step: Iteration, rest: Array) -> Array:
    """By how much the next states and the calls' points miss that rest."""
    given, wanted = at_rest(step, rest)
    return wanted - times(_rows(step), given)


def _rest(steps: Sequence[Iteration], oracles: int) -> Array:
    """The states at a solution, up to the rounding of the coefficients."""
    n = len(steps[0].following)
    plain = np.eye(1, oracles, dtype=object)[[0] * n]  # all at x*, which is how they start
    if not any(_missed(step, plain).any() for step in steps):
        return plain
    left, right, terms = [], [], []
    for step in steps:
        given, wanted = at_rest(step, np.zeros((n, oracles), object))
        rows = _rows(step)
        left += [rows[n:, :n], rows[:n, :n] - np.eye(n, dtype=object)]
        driven = wanted - times(rows, given)
        driven[abs(driven) <= ROUNDING * times(abs(rows), abs(given))] = 0
        right += [driven[n:], driven[:n]]
        terms += np.roll((rows != 0).sum(axis=1), -n).tolist()
    A, B = np.vstack(left), np.vstack(right)
    if (abs(times(A, plain) - B) <= ROUNDING * (times(abs(A), plain) + abs(B) + plain[:1])).all():
        return plain
    if (rest := solution(A, B)) is not None:
        return rest
    order = np.argsort(terms, kind="stable")  # equations with few terms hold exactly; the others have weights to move
    chosen = order[echelon(A[order].T, DOUBT)[1]]
    if (rest := solution(A[chosen], B[chosen], DOUBT)) is None:
        raise ValueError(NO_REST)
    return np.frompyfunc(lambda x: round(x) if abs(x - round(x)) <= DOUBT * abs(round(x)) else x, 1, 1)(rest)


def _resting(step: Iteration, rest: Array) -> Iteration:
    """The step itself or, if it misses that rest by rounding, one whose coefficients are moved by no more."""
    if not (missed := _missed(step, rest)).any():
        return step
    rows, given = _rows(step), at_rest(step, rest)[0]
    for row, miss in zip(rows, missed, strict=True):
        used = sorted(np.flatnonzero(row), key=lambda j: -abs(row[j]))
        change = solution(given[used].T, miss[:, None])
        if change is None or (abs(change * given[used]) > MOST_MOVED * times(abs(row[None]), abs(given))).any():
            raise ValueError(NO_REST)
        row[used] += change[:, 0]
    return replace(step, following=rows[: len(rest)], points=rows[len(rest) :])
