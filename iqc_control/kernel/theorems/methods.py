"""Rates and bounds of a written method, with function values in the storage.

Each proof shows that some forms, quadratic in the signals and linear in the function values, are not negative on any
run: a form less a nonnegative combination of interpolation conditions is positive definite in the signals, and has no
negative coefficient of a value. The claims hold for every problem of the classes that has a solution, in any dimension.

Sources: Drori and Teboulle, "Performance of first-order methods for smooth convex minimization: a novel approach"
(2014); Taylor, Van Scoy and Lessard, "Lyapunov functions for first-order methods: tight automated convergence
guarantees" (2018); Van Scoy and Lessard, "The speed-robustness trade-off for first-order methods with additive gradient
noise" (2021).
"""

import math
from abc import abstractmethod
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ..arrays import Array
from ..check import Claim, Inequality
from ..lemmas.interpolation import Conditions
from ..lmi import Matrix, Program, placed, repeated, symmetrized
from ..rational import times
from ..recursions import Recursion, Run, joined, selected
from ..timebase import Time
from .rates import RateClaim, valid

MEASURES = ("distance", "value", "gradient", "residual", "gap")
MOST_HISTORY, MOST_STEPS = 16, 1000  # so that a small file cannot ask for large arrays


class Form(NamedTuple):
    """A quadratic form in a run's signals, plus a row of coefficients of its function values."""

    quadratic: Matrix
    linear: Matrix

    def plus(self, other: "Form", factor: float = 1.0) -> "Form":
        return Form(self.quadratic + other.quadratic * factor, self.linear + other.linear * factor)


def combined(program: Program, conditions: Conditions, weights: Matrix) -> Form:
    """The sum of the conditions with this column of weights."""
    terms = (
        program.constant(left).T @ (weights * program.constant(right))
        for left, right in zip(conditions.left, conditions.right, strict=True)
    )
    return Form(symmetrized(next(terms) + next(terms)), weights.T @ program.constant(conditions.values))


def weighted(program: Program, form: Conditions, weight: Matrix) -> Form:
    """One weight times the sum of all rows."""
    return combined(program, form, np.ones((len(form.values), 1)) @ weight)


def require_positive(program: Program, form: Form, conditions: Conditions, name: str) -> Form:
    """Require that the form is not negative where the conditions hold. Returns the combination that shows it."""
    used = combined(program, conditions, program.nonnegative(len(conditions.values), name=name))
    quadratic, linear = form.plus(used, -1.0)
    program.require(quadratic)
    if linear.shape[1]:
        program.require_entries(linear)
    return used


def normalized(conditions: Conditions) -> Conditions:
    """Each condition times the power of two that brings its largest product near 1."""
    (a, b), (c, d) = ([abs(M.astype(float)).max(axis=1) for M in side] for side in conditions[1:])
    scale = np.diag(np.array([Fraction(2) ** -math.frexp(size)[1] for size in np.maximum(a * c, b * d)], object))
    values, first, second = (times(scale, M) for M in (conditions.values, *conditions.right))
    return Conditions(values, conditions.left, (first, second))


def squares(run: Run, rows: Array) -> Conditions:
    return Conditions(np.zeros((len(rows), run.values), object), (rows, 0 * rows), (rows, 0 * rows))


def measured(run: Run, measure: str, step: int, probes: tuple[int, ...]) -> Conditions:
    """Rows that sum to the measure of the iterate that this step gives. `probes` are its calls at that iterate.

    The oracles' outputs at the solution sum to zero, so they drop out of the sums of the values and of the outputs.
    For the "gap", each function is taken at its own last call: it is the sum of f(y) - f(x*) - <u*, y - x*>.
    """
    iterate, oracles = run.states[step + 1][:1], run.method.oracles
    if measure in ("distance", "residual"):
        return squares(run, iterate - run.states[step][:1] * (measure == "residual"))
    at = run.stacked(samples := [run.calls[step, call] for call in probes])
    if measure == "gradient":
        return squares(run, at.output.sum(axis=0, keepdims=True))
    if measure not in ("value", "gap") or not all(oracle.has_values for oracle in oracles):
        raise ValueError(f"this method has no measure {measure!r}")
    moduli = np.array([[Fraction(oracle.modulus) / 2] for oracle in (oracles[sample.oracle] for sample in samples)])
    return Conditions(at.value, (at.point, 0 * at.point), (at.point * moduli, 0 * at.point))


def below_start(run: Run, cost: Matrix, form: Form) -> Form:
    """The cost times the squared errors of the free states at the run's start, less the form."""
    return Form(placed(repeated(cost, run.order), (run.width,) * 2) - form.quadratic, -form.linear)


class Window:
    """The last `history` steps of a method, and the next one.

    The storage is a form in z and the values of those past steps, where z holds the oldest state and their inputs. If
    the window is `relative`, the storage leaves out the first entry of z, the position along `shift`. No other entry
    depends on that at any step, since the method rests at every x*.
    """

    def __init__(self, method: Recursion, history: int, probed: bool, noisy: bool, relative: bool):
        if not 1 <= history <= MOST_HISTORY or (relative and not method.is_flat):
            raise ValueError("the storage must hold a few steps, and the position if an oracle is strongly convex")
        self.step, self.probes = method.probed(method.step) if probed else (method.step, ())
        self.run = run = Run(method, method.span, [self.step] * (history + 1), noisy)
        self.history, self.first = history, int(relative)
        self.keys = [key for key in run.columns if key[0] < history]
        self.valued = [sample.key for sample in run.samples if sample.key[0] < history and sample.value is not None]
        self.size = run.order + len(self.keys)
        self.now, self.then = self.stored(run, 0), self.stored(run, 1)
        self.conditions, self.past = (normalized(run.conditions(steps, history)) for steps in (history + 1, history))

    def stored(self, run: Run, later: int) -> tuple[Array, Array]:
        """The storage's signals and values, for the steps of a run from this one on."""
        inputs = [run.inputs[k + later, call, noise] for k, call, noise in self.keys]
        rows = np.vstack([times(run.method.coordinates, run.states[later]), *inputs])
        return rows[self.first :], np.eye(run.values)[
            np.array([run.calls[k + later, call].value for k, call in self.valued], int)
        ]

    def storage(self, program: Program) -> Form:
        return Form(
            program.storage(self.size - self.first), program.unknown("full", 1, len(self.valued), name="values")
        )

    def at(self, program: Program, storage: Form, stored: tuple[Array, Array], first: int = 0) -> Form:
        """The storage over a run's columns, from the `first` on."""
        rows = program.constant(stored[0][:, first:])
        return Form(rows.T @ storage.quadratic @ rows, storage.linear @ stored[1])

    def require_decrease(self, program: Program, decrease: Form) -> Inequality:
        """If the window is relative, the form must not depend on the position, and is given without that column."""
        used = require_positive(program, decrease, self._moving, "decrease")
        motion, size = program.constant(self.then[0][:, self.first :]), self.size - self.first
        return Inequality(motion[:, :size], motion[:, size:], used.quadratic)

    def require_stored(self, program: Program, form: Form, first: int) -> None:
        """Require that a form in the past steps is not negative. It is given over the columns from the `first` on."""
        size, values = self.size - first, slice(len(self.valued))
        conditions = selected(
            self._without_position(self.past) if first else self.past, columns=slice(size), values=values
        )
        require_positive(program, Form(form.quadratic[:size, :size], form.linear[:, values]), conditions, "positivity")

    @cached_property
    def _moving(self) -> Conditions:
        return self._without_position(self.conditions) if self.first else self.conditions

    def _without_position(self, conditions: Conditions) -> Conditions:
        free = [
            ~(left != 0).any(axis=1) | ((left[:, 0] == 0) & (right[:, 0] == 0))
            for left, right in zip(conditions.left, conditions.right, strict=True)
        ]
        return selected(conditions, free[0] & free[1], slice(1, None))


def window(
    method: Recursion, history: int, probed: bool = False, noisy: bool = False, relative: bool = False
) -> Window:
    key = history, probed, noisy, relative
    found: Window = method.remembered(key, lambda: Window(method, *key))
    return found


@dataclass(frozen=True, eq=False)
class MethodRateClaim(RateClaim):
    """The states' errors decay as rho^k ("distance"), or the objective's as rho^(2k) ("value").

    The storage V obeys V+ <= rho² V. It is positive definite in the state's error of `history` steps ago, or exceeds a
    multiple of the iterate's value. The conserved combinations of the states must start at zero.
    """

    tag = "method.rate/1"

    loop: Recursion
    measure: str
    history: int
    time: Time

    @property
    def window(self) -> Window:
        by_value = self.measure != "distance"
        return window(self.loop, self.history, probed=by_value, relative=by_value and self.loop.is_flat)

    def state(self, program: Program) -> Inequality:
        if self.measure not in MEASURES[:2]:
            raise ValueError("a rate is that of the distance or of the value")
        rho, steps = valid(self.time, 1.0).rho, self.window
        storage, first = steps.storage(program), steps.first
        now, then = (steps.at(program, storage, stored, first) for stored in (steps.now, steps.then))
        shown = steps.require_decrease(
            program, Form(now.quadratic * rho * rho, now.linear * rho * rho).plus(then, -1.0)
        )
        if self.measure == "value":
            value = selected(measured(steps.run, "value", self.history - 1, steps.probes), columns=slice(first, None))
            now = now.plus(weighted(program, value, unit_weight(program)), -1.0)
        steps.require_stored(program, now, first)
        return shown


def unit_weight(program: Program) -> Matrix:
    """The weight of the measure, which makes the inequalities homogeneous."""
    unit = program.unknown("full", 1, name="unit")
    program.require(unit)
    return unit


class Ratio(NamedTuple):
    """A proof's inequality, and the two weights whose ratio it proves."""

    shown: Inequality
    cost: Matrix
    unit: Matrix


@dataclass(frozen=True, eq=False)
class MethodBoundClaim(Claim):
    """A claim that `level` to some `power` is at least the ratio of two weights."""

    loop: Recursion
    level: float
    time: Time = field(default=Time(1.0), kw_only=True)

    question: ClassVar[str]
    power: ClassVar[int] = 1

    @property
    def bound(self) -> float:
        return self.level

    @abstractmethod
    def ratio(self, program: Program) -> Ratio:
        """Require all that does not involve `level`."""

    def state(self, program: Program) -> Inequality:
        if self.time != Time(1.0) or not 0 <= self.level < math.inf:
            raise ValueError("the bound must be finite, and has no rate")
        shown, cost, unit = self.ratio(program)
        program.require_entries(unit * program.constant([[Fraction(self.level) ** self.power]]) - cost)
        return shown


@dataclass(frozen=True, eq=False)
class HorizonClaim(MethodBoundClaim):
    """After `steps` steps the measure is at most level |x0 - x*|², summed over the `free` states.

    The certificate's P is the weight of that sum.
    """

    tag = "method.horizon/1"
    question = "error"

    measure: str
    steps: int
    reach: int

    def ratio(self, program: Program) -> Ratio:
        run, probes, conditions = self.unrolled
        cost, unit = program.storage(1), unit_weight(program)
        final = weighted(program, measured(run, self.measure, self.steps - 1, probes), unit)
        form = below_start(run, cost, final)
        used, iterate = require_positive(program, form, conditions, "conditions"), program.constant(run.states[-1][:1])
        return Ratio(Inequality(iterate[:, :1], iterate[:, 1:], used.quadratic), cost, unit)

    @cached_property
    def unrolled(self) -> tuple[Run, tuple[int, ...], Conditions]:
        """The run, its last step's calls at the iterate, and the conditions between steps at most `reach` apart."""
        return self.loop.remembered((self.measure, self.steps, self.reach), self._unroll)

    def _unroll(self) -> tuple[Run, tuple[int, ...], Conditions]:
        method = self.loop
        if not 1 <= self.steps <= MOST_STEPS or len(method.steps) not in (1, self.steps):
            raise ValueError("the method does not have that many steps")
        *steps, last = method.steps * (self.steps // len(method.steps))
        last, probes = method.probed(last) if self.measure in ("value", "gradient") else (last, last.last_calls)
        if self.measure == "gap" and len(probes) < len(method.oracles):
            raise ValueError("the last step must call each function")
        run = Run(method, method.start, [*steps, last])
        return run, probes, normalized(run.conditions(self.steps, self.reach))


@dataclass(frozen=True, eq=False)
class SublinearClaim(MethodBoundClaim):
    """The sum of f(x_k) - f* over k >= 1 is at most level |x0 - x*|², summed over the `free` states.

    The storage V is not negative, and each step lowers it by the new iterate's value. After the first `history` steps,
    V and their values together are at most the bound.

    If no function is strongly convex, a method may rest anywhere, so no decrease is strict in the position t. The
    storage then has t only in p (w x)², for the row w of `Recursion.centre`. A step adds b u to w x, so p (w x)² gains
    2 p t b u plus terms without t. The conditions <u, y> - f(y) >= ... of the calls, with the weights -2 p b, cancel
    that exactly, since each y is t plus terms without t. What remains is stated at t = 0.
    """

    tag = "method.sublinear/1"
    question = "sublinear"

    history: int

    @property
    def window(self) -> Window:
        return window(self.loop, self.history, probed=True, relative=self.loop.is_flat)

    def ratio(self, program: Program) -> Ratio:
        method, steps, last = self.loop, self.window, self.history
        run, kept = steps.run, slice(steps.first, None)
        begun = method.remembered(("start", last), lambda: Run(method, method.start, [steps.step] * last))
        storage, unit, cost = steps.storage(program), unit_weight(program), program.unknown("full", 1, name="cost")
        anchored = steps.first and all(oracle.convex for oracle in method.oracles)
        p = program.nonnegative(name="position") if anchored else None

        def stored(run: Run, later: int, first: int) -> Form:
            form = steps.at(program, storage, steps.stored(run, later), first)
            if p is None:
                return form
            position = squares(run, times(self._centre, run.states[last + later]))
            return form.plus(weighted(program, selected(position, columns=slice(first, None)), p))

        value = selected(measured(run, "value", last, steps.probes), columns=kept)
        decrease = stored(run, 0, steps.first).plus(stored(run, 1, steps.first), -1.0)
        decrease = decrease.plus(weighted(program, value, unit), -1.0)
        if p is not None:
            conditions, weights = self._cancelling()
            decrease = decrease.plus(
                combined(program, selected(conditions, columns=kept), program.constant(weights) @ p), -1.0
            )
        shown, first = steps.require_decrease(program, decrease), 0 if anchored else steps.first
        steps.require_stored(program, stored(run, 0, first), first)
        spent = joined(measured(begun, "value", k, steps.probes) for k in range(last))
        total = stored(begun, 0, 0).plus(weighted(program, spent, unit))
        require_positive(program, below_start(begun, cost, total), normalized(begun.conditions(last, last)), "start")
        return Ratio(shown, cost, unit)

    @property
    def _centre(self) -> Array:
        if self.loop.centre is None:
            raise ValueError("the method drifts without a gradient")
        return self.loop.centre

    def _cancelling(self) -> tuple[Conditions, Array]:
        """The conditions between the solution and the next step's calls, and their weights per unit of p."""
        run, step = self.window.run, self.window.step
        weights = -2 * times(self._centre, step.following)[:, len(step.following) :].T
        if (weights < 0).any():
            raise ValueError("a call moves the method uphill")
        samples = (run.calls[self.history, call] for call in range(len(step.callees)))
        parts = (
            self.loop.oracles[s.oracle].between(run.stacked([None]), run.stacked([s]), Fraction)[0] for s in samples
        )
        return joined(parts), weights


@dataclass(frozen=True, eq=False)
class NoiseClaim(MethodBoundClaim):
    """Averaged over time, E|x_k - x*|² is at most level² times the variance of the noise on each explicit call.

    A noise has mean zero given the past, so its products with all earlier signals vanish on average, and any multiple
    of them may be added. The storage is not negative, and on average a step lowers it by |x|² less the bound.
    """

    tag = "method.noise/1"
    question = "noise"
    power = 2

    history: int

    @property
    def window(self) -> Window:
        return window(self.loop, self.history, noisy=True)

    def ratio(self, program: Program) -> Ratio:
        steps = self.window
        run, storage, unit = steps.run, steps.storage(program), unit_weight(program)
        now, then = (steps.at(program, storage, stored) for stored in (steps.now, steps.then))
        decrease = now.plus(then, -1.0).plus(weighted(program, squares(run, run.states[self.history][:1]), unit), -1.0)
        cost: Any = np.zeros((1, 1))
        for column, (_, call, is_noise) in enumerate(run.columns, run.order):
            if is_noise:
                free = program.unknown("full", 1, column + 1, name="noise")
                products = symmetrized(placed(free, (run.width,) * 2, column))
                decrease = Form(decrease.quadratic + products, decrease.linear)
                size = self.loop.units[steps.step.callees[call]]  # the noise is this many times its column
                cost = free[:, column:] * float(size**-2) + cost
        shown = steps.require_decrease(program, decrease)
        steps.require_stored(program, now, 0)
        return Ratio(shown, cost, unit)
