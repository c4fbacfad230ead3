"""A first-order method as an exact linear recursion around its oracles, and a few of its steps unrolled.

The problem is to find an x* at which the oracles' outputs sum to zero. The method rests there, so the errors from that
rest obey the same recursion. One coordinate stands for all: inner products take the place of products.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .arrays import Array
from .errors import TooLarge
from .lemmas.interpolation import Conditions, OracleClass, Samples
from .rational import echelon, left_inverse, null_space, solution, times

MOST_COLUMNS = 260  # of an unrolled run; the solver's data grow as the cube of this
MOST_ENTRIES = 4 * MOST_COLUMNS**2  # of one oracle's conditions, which are fractions


@dataclass(frozen=True, eq=False)
class Iteration:
    """One iteration. Rows are over the states, then the calls' outputs.

    Call c asks the oracle `callees[c]` at `points[c]`. A proximal step is a call whose point holds its own output.
    """

    tag = "method.step/1"

    following: Array
    points: Array
    callees: tuple[int, ...]

    @property
    def last_calls(self) -> tuple[int, ...]:
        """That of each oracle."""
        return tuple({oracle: call for call, oracle in enumerate(self.callees)}.values())

    def is_explicit(self, call: int) -> bool:
        return not self.points[call, len(self.following) + call]


@dataclass(frozen=True, eq=False)
class Recursion:
    """The `steps` of a method, of which a single one repeats. Its first state is the iterate.

    At a solution the states are `rest` times the vector of x* and the outputs of all oracles but the first.
    """

    oracles: tuple[OracleClass, ...]
    steps: tuple[Iteration, ...]
    rest: Array

    def __post_init__(self) -> None:
        count = len(self.oracles)
        if not (count and self.steps and all(oracle.is_valid for oracle in self.oracles)):
            raise ValueError("a method needs a step, and oracles of valid classes")
        if count > 1 and not all(oracle.convex for oracle in self.oracles):
            raise ValueError("a PL function must be the whole objective, so a method can call no other oracle")
        n = len(self.rest)
        for step in self.steps:
            width, arrays = n + len(step.callees), (step.following, step.points, self.rest)
            if (
                [M.shape for M in arrays] != [(n, width), (width - n, width), (n, count)]
                or not all(M.dtype == object and all(isinstance(x, int | Fraction) for x in M.flat) for M in arrays)
                or not set(step.callees) <= set(range(count))
                or np.triu(step.points[:, n:], 1).any()
                or (step.points[:, n:].diagonal() > 0).any()
            ):
                raise ValueError("a step must be exact, and each of its calls may use only earlier ones")
            given, wanted = at_rest(step, self.rest)
            if (times(np.vstack(arrays[:2]), given) != wanted).any():
                raise ValueError("the method does not rest at a solution")

    @property
    def shift(self) -> Array:
        """How the states move with x*, as a column."""
        return self.rest[:, :1]

    @property
    def is_flat(self) -> bool:
        """Whether no oracle is strongly convex or strongly monotone, so that solutions need not be unique."""
        return not any(oracle.modulus for oracle in self.oracles)

    @property
    def step(self) -> Iteration:
        if len(self.steps) > 1:
            raise ValueError("the method's coefficients vary")
        return self.steps[0]

    @cached_property
    def conserved(self) -> Array:
        """Rows of combinations of the states that no step changes and that are zero at every rest."""
        change = self.step.following - np.eye(len(self.rest), self.step.following.shape[1], dtype=object)
        return null_space(np.hstack([change, self.rest]).T).T

    @cached_property
    def span(self) -> Array:
        """Columns that span the errors with the conserved combinations at zero. The first is `shift`."""
        first = np.eye(len(self.rest), dtype=object)[np.flatnonzero(self.shift)[:1]]
        return np.hstack([self.shift, null_space(np.vstack([self.conserved, first]))])

    @cached_property
    def coordinates(self) -> Array:
        """The left inverse of `span`."""
        return left_inverse(self.span)

    @cached_property
    def centre(self) -> Array | None:
        """The row w of the mean of the states that only the oracles move: w A = w, with w shift = 1."""
        n = len(self.rest)
        rows = np.hstack([self.shift, self.step.following[:, :n] - np.eye(n, dtype=object)]).T
        found = solution(rows, np.eye(n + 1, 1, dtype=object))
        return None if found is None else found.T

    @cached_property
    def free(self) -> list[int]:
        """The first states whose values at a solution determine those of all: the iterate, and any dual ones."""
        return echelon(self.rest.T)[1]

    @cached_property
    def start(self) -> Array:
        """The states' errors per error of each `free` state, when they start as they would rest at a guess."""
        if self.shift[0, 0] != 1:
            raise ValueError("the first state does not move with x*, so |x0 - x*| bounds no start")
        return echelon(self.rest.T)[0].T

    @cached_property
    def units(self) -> list[Fraction]:
        """For each oracle, a power of two near the size of output that moves the method by 1."""
        sizes = [0.0] * len(self.oracles)
        for step in self.steps:
            for oracle, column in zip(
                step.callees, np.vstack([step.following, step.points]).T[len(self.rest) :], strict=True
            ):
                sizes[oracle] = max(sizes[oracle], float(abs(column).max()))
        return [Fraction(2) ** -math.frexp(size)[1] for size in sizes]

    def probed(self, step: Iteration) -> tuple[Iteration, tuple[int, ...]]:
        """The step with a call of each oracle at the next iterate, and the numbers of those calls."""
        if self.rest[0, 0] != 1 or self.rest[0, 1:].any():
            raise ValueError(
                "the first state does not rest at x*, so the objective is not measured there: ask for the gap"
            )
        iterate, extra, found = step.following[0], list[int](), []
        for o, oracle in enumerate(self.oracles):
            own = [c for c, callee in enumerate(step.callees) if callee == o and (step.points[c] == iterate).all()]
            if not own and oracle.lipschitz == math.inf:
                raise ValueError(
                    "a nonsmooth term may be infinite at an iterate that its prox does not give: ask for the gap"
                )
            found.append(own[-1] if own else len(step.callees) + len(extra))
            extra += [o] * (not own)
        following, points = (
            np.hstack([M, np.zeros((len(M), len(extra)), object)])
            for M in (step.following, np.vstack([step.points, *[iterate] * len(extra)]))
        )
        return Iteration(following, points, (*step.callees, *extra)), tuple(found)

    def remembered(self, key: Any, make: Callable[[], Any]) -> Any:
        """`make()`, computed once for each key, since a search states one claim at many values."""
        known = vars(self).setdefault("_known", {})
        return known[key] if key in known else known.setdefault(key, make())


def at_rest(step: Iteration, rest: Array) -> tuple[Array, Array]:
    """At a solution: the states and the calls' outputs, and what the next states and the calls' points must be."""
    outputs = np.eye(rest.shape[1], dtype=object)
    outputs[0] -= 1
    points = np.eye(rest.shape[1], dtype=object)[[0] * len(step.callees)]
    return np.vstack([rest, outputs[list(step.callees)]]), np.vstack([rest, points])


class Sample(NamedTuple):
    """A call in a run, which is numbered (step, call). `value` is its column among the values, if it has one."""

    oracle: int
    key: tuple[int, int]
    point: Array
    output: Array
    value: int | None


class Run:
    """Steps from the errors `start` @ z. Signals are rows over z and one new input for each sample.

    A call of a single-valued oracle at a point where it was sampled before is that sample. If `noisy`, the method gets
    each explicit call's output plus a further input. Function values are rows over a second set of columns.

    Attributes
    ----------
    states : before each step, and after the last.
    calls : the sample of each (step, call).
    inputs : for each (step, call, is noise), the row that is a new input unless the call repeats a sample.
    columns : the keys of `inputs` that are new, in the order of their columns.
    """

    def __init__(self, method: Recursion, start: Array, steps: Sequence[Iteration], noisy: bool = False):
        self.method, self.order = method, start.shape[1]
        width = self.order + sum(len(step.callees) for step in steps) * (1 + noisy)
        if width > 2 * MOST_COLUMNS:
            raise TooLarge(f"too many calls in one run: {width}, and the limit is {2 * MOST_COLUMNS}")
        eye, n = np.eye(width, dtype=object), len(start)
        states = [np.hstack([start, np.zeros((n, width - self.order), object)])]
        samples, calls = list[Sample](), dict[tuple[int, int], int]()
        inputs, self.columns = dict[tuple[int, int, bool], Array](), list[tuple[int, int, bool]]()
        seen, self.values = dict[Any, int](), 0

        def new(key: tuple[int, int, bool]) -> Array:
            self.columns.append(key)
            return inputs.setdefault(key, eye[self.order + len(self.columns) - 1])

        for k, step in enumerate(steps):
            known = np.vstack([states[-1], np.zeros((len(step.callees), width), object)])
            for c, o in enumerate(step.callees):
                oracle, unit, explicit = method.oracles[o], method.units[o], step.is_explicit(c)
                if not explicit:
                    known[n + c] = new((k, c, False)) * unit
                point = times(step.points[[c]], known)[0]
                least, place = Fraction(oracle.modulus) * point if explicit else 0, (o, *point)
                if explicit and oracle.lipschitz < math.inf and place in seen:
                    calls[k, c] = seen[place]
                    known[n + c] = samples[seen[place]].output
                    inputs[k, c, False] = (known[n + c] - least) / unit
                else:
                    if explicit:
                        known[n + c] = new((k, c, False)) * unit + least
                    calls[k, c] = seen[place] = len(samples)
                    samples.append(
                        Sample(o, (k, c), point, known[n + c].copy(), self.values if oracle.has_values else None)
                    )
                    self.values += oracle.has_values
                if noisy and explicit:
                    known[n + c] += new((k, c, True)) * unit
            states.append(times(step.following, known))
        self.width = width = self.order + len(self.columns)
        if width > MOST_COLUMNS:
            raise TooLarge(f"too many calls in one run: {width}, and the limit is {MOST_COLUMNS}")
        self.states, self.inputs = [M[:, :width] for M in states], {key: row[:width] for key, row in inputs.items()}
        self.samples = [sample._replace(point=sample.point[:width], output=sample.output[:width]) for sample in samples]
        self.calls = {key: self.samples[index] for key, index in calls.items()}

    def stacked(self, samples: Sequence[Sample | None]) -> Samples:
        """Their rows. `None` is the solution."""
        points, outputs = np.zeros((2, len(samples), self.width), object)
        values = np.zeros((len(samples), self.values), object)
        for i, sample in enumerate(samples):
            if sample is not None:
                points[i], outputs[i] = sample.point, sample.output
                if sample.value is not None:
                    values[i, sample.value] = self.method.units[sample.oracle]
        return Samples(points, outputs, values)

    def conditions(self, steps: int, reach: int) -> Conditions:
        """Those on the first `steps` steps: with the solution, and between samples at most `reach` steps apart."""
        found = []
        for o, oracle in enumerate(self.method.oracles):
            own = [sample for sample in self.samples if sample.oracle == o and sample.key[0] < steps]
            pairs: list[tuple[Sample | None, Sample | None]] = [(sample, None) for sample in own]
            pairs += [(i, j) for a, i in enumerate(own) for j in own[:a] if i.key[0] - j.key[0] <= reach]
            pairs += [(j, i) for i, j in pairs] * oracle.has_values
            if len(pairs) * self.width > MOST_ENTRIES:
                raise TooLarge(f"too many interpolation conditions: {len(pairs)}")
            found += oracle.between(self.stacked([i for i, _ in pairs]), self.stacked([j for _, j in pairs]), Fraction)
            found += oracle.alone(self.stacked(own), Fraction)
        return joined(found)


def joined(parts: Iterable[Conditions]) -> Conditions:
    values, left, right = zip(*parts, strict=True)
    (a, b), (c, d) = ([np.vstack(rows) for rows in zip(*side, strict=True)] for side in (left, right))
    return Conditions(np.vstack(values), (a, b), (c, d))


def selected(
    conditions: Conditions, rows: Any = slice(None), columns: Any = slice(None), values: Any = slice(None)
) -> Conditions:
    """Some of the conditions, over some of the columns."""
    (a, b), (c, d) = ([M[rows][:, columns] for M in side] for side in conditions[1:])
    return Conditions(conditions.values[rows][:, values], (a, b), (c, d))
