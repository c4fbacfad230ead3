"""A method from its equations."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING

from ..design.goals import Design, Goal
from ..design.tuner import Tuner, rank
from ..kernel.theorems.methods import MEASURES
from ..lft.tunable import chosen
from ..numerics.limits import within
from ..numerics.validation import count, one_of, tolerance
from ..result import Result
from ..search.answer import answer
from ..search.options import TOLERANCE, Options
from .loops import loop_of
from .questions import WrittenRate, error_after, steady_error, summed_values
from .rates import STEPS, method_options
from .tracing import Source, Traced

if TYPE_CHECKING:
    from .named import MethodLoop

EVALUATIONS = 400  # of a tuning; a method's questions take milliseconds, and its optimum is mostly a sharp ridge
MOST_STEPS = 250  # of after(); each is a column of the run, of which the kernel takes 260


class WrittenMethod:
    """A first-order method, traced from its step. `method` makes one."""

    def __init__(self, source: Source | Traced, values: Mapping[str, float] | None = None):
        self._source, self._values = source, dict(values or {})
        self._first, self._tunables = source.traced(1, self._values)

    @cached_property
    def loop(self) -> "MethodLoop":
        """The method as a `Feedback`, for `margin()`, `gain()`, plots and simulation.

        Each call is a `Gradient` block, named "gradient", "prox" or "smooth prox". The performance channel goes from
        noise on each gradient to the error of the iterate.

        Raises
        ------
        ValueError
            If the step takes `k`, calls an operator or a `PL` function, or calls one function in two ways.

        Examples
        --------
        >>> from iqc_control.algorithms import Smooth
        >>> f = Smooth(2, 10)
        >>> round(method(lambda x: x - 0.1 * f.grad(x)).loop.gain().bound, 2)  # a constant error moves x* by 1 / m
        0.5
        """
        from .named import MethodLoop

        return MethodLoop.of(*loop_of(self._fixed("a loop"), {}), partial(WrittenMethod, self._first))

    def __repr__(self) -> str:
        return repr(self._first)

    def rate(
        self,
        measure: str = "distance",
        *,
        tol: float | None = None,
        solver: str | None = None,
        effort: float = 1.0,
        progress: bool = False,
    ) -> Result:
        """Prove the smallest linear rate rho, for one call of the step.

        Parameters
        ----------
        measure : {"distance", "value"}, optional
            The states' errors decay as rho^k, or the objective's at the iterate as rho^(2k).
        tol, solver, effort, progress : optional
            As for every question of a `Feedback`. `tol` is relative to 1 - rho, and 1e-4 by default.

        Returns
        -------
        Result
            Its `lyapunov()` is the proof's Lyapunov function.

        Raises
        ------
        ValueError
            If the step takes `k`, or the method has no such measure.

        References
        ----------
        A. Taylor, B. Van Scoy and L. Lessard, "Lyapunov functions for first-order methods: tight automated convergence
        guarantees", 2018.

        Examples
        --------
        >>> from iqc_control.algorithms import Smooth
        >>> f = Smooth(1, 10)
        >>> round(method(lambda x, p: (x + 0.2 * (x - p) - 0.1 * f.grad(x), x)).rate().bound, 3)
        0.87
        """
        traced = self._measurable(self._fixed("rate"), one_of(measure, "measure", MEASURES[:2]))
        if measure == "distance" and not traced.oracles[0].convex:
            raise ValueError("a PL function may have many minimizers, so ask for rate(measure='value')")
        return answer(WrittenRate(traced, method_options(STEPS, tol, solver, effort, progress), measure))

    def sublinear(
        self,
        measure: str = "value",
        *,
        tol: float | None = None,
        solver: str | None = None,
        effort: float = 1.0,
        progress: bool = False,
    ) -> Result:
        """Prove the least C for which the sum of f(x_k) - f* over k >= 1 is at most C ‖x0 - x*‖².

        So the best of the first N iterates, and on a convex function their mean, is within C ‖x0 - x*‖² / N.
        For a primal-dual method, the squared errors of its dual states at the start add to ‖x0 - x*‖².

        Parameters
        ----------
        measure : {"value", "gap"}, optional
            The objective's error at the iterate, or the primal-dual gap of `after`.
        tol, solver, effort, progress : optional
            As for every question of a `Feedback`.

        Returns
        -------
        Result

        Raises
        ------
        ValueError
            If the step takes `k`, or the objective has no value at the iterate.

        References
        ----------
        M. Upadhyaya, S. Banert, A. B. Taylor and P. Giselsson, "Automated tight Lyapunov analysis for first-order
        methods", 2025.

        Examples
        --------
        >>> from iqc_control.algorithms import Convex
        >>> f = Convex()
        >>> round(method(lambda x: f.prox(x, 2)).sublinear().bound, 2)
        0.25
        """
        traced = self._measurable(self._fixed("sublinear"), one_of(measure, "measure", ("value", "gap")))
        return answer(summed_values(traced, measure, _options(tol, solver, effort, progress)))

    def after(
        self,
        N: int,
        measure: str = "distance",
        *,
        tol: float | None = None,
        solver: str | None = None,
        effort: float = 1.0,
        progress: bool = False,
    ) -> Result:
        """Prove the worst error after N steps, per ‖x0 - x*‖². The coefficients may depend on k = 0, ..., N - 1.

        For a primal-dual method, the squared errors of its dual states at the start add to ‖x0 - x*‖².

        Parameters
        ----------
        N : int
        measure : {"distance", "value", "gradient", "residual", "gap"}, optional
            ‖x_N - x*‖², or f(x_N) - f*, or the squared norm of the gradient or the operator at x_N, or
            ‖x_N - x_(N-1)‖². With several oracles, f and the gradient are those of their sum. The gap is the
            sum of f(y) - f(x*) - <f'(x*), y - x*> over the functions, each at its last call y, and is finite under
            constraints too.
        tol, solver, effort, progress : optional
            As for every question of a `Feedback`.

        Returns
        -------
        Result

        Raises
        ------
        ValueError
            If the method has no such measure.

        References
        ----------
        Y. Drori and M. Teboulle, "Performance of first-order methods for smooth convex minimization: a novel
        approach", 2014.

        Examples
        --------
        >>> from iqc_control.algorithms import Smooth
        >>> f = Smooth(0, 1)
        >>> round(1 / method(lambda x: x - f.grad(x)).after(10, "value").bound)
        42
        """
        within("steps", N := count(N, "N"), MOST_STEPS)
        traced = self._source.traced(N, self._values)[0] if self._source.varies else self._first
        traced = self._measurable(traced, one_of(measure, "measure", MEASURES))
        return answer(error_after(traced, N, measure, _options(tol, solver, effort, progress)))

    def noise(
        self, *, tol: float | None = None, solver: str | None = None, effort: float = 1.0, progress: bool = False
    ) -> Result:
        """Prove the steady root-mean-square error of the iterate under white gradient noise, on the whole class.

        Each `grad(x)` or `F(x)` gets a noise w of its own, with mean zero given the past and E‖w‖² = 1. The error is
        averaged over time, and is proportional to the noise.

        Parameters
        ----------
        tol, solver, effort, progress : optional
            As for every question of a `Feedback`.

        Returns
        -------
        Result

        Raises
        ------
        ValueError
            If the step takes `k`, or makes only proximal steps.

        References
        ----------
        B. Van Scoy and L. Lessard, "The speed-robustness trade-off for first-order methods with additive gradient
        noise", 2021.

        Examples
        --------
        >>> from iqc_control.algorithms import Smooth
        >>> f = Smooth(1, 10)
        >>> round(method(lambda x: x - 0.1 * f.grad(x)).noise().bound, 2)  # step / sqrt(1 - rho²)
        0.23
        """
        traced = self._fixed("noise")
        if not any(map(traced.step.is_explicit, range(len(traced.step.callees)))):
            raise ValueError("noise() adds noise to grad(x) and F(x), but the step makes only proximal steps")
        if not traced.oracles[0].convex:
            raise ValueError("a PL function may have many minimizers, so the distance from one has no bound")
        return answer(steady_error(traced, _options(tol, solver, effort, progress)))

    def tuned(self, values: Mapping[str, float] | None = None, /, **named: float) -> "WrittenMethod":
        """The method with its tunables at other values.

        Parameters
        ----------
        values : dict, optional
            Values by name, such as `design.values`. A tunable that is left out is at its start.
        **named : float
            The same as keywords.

        Returns
        -------
        WrittenMethod

        Examples
        --------
        >>> import iqc_control as iqc
        >>> f, step = iqc.algorithms.Smooth(1, 10), iqc.Tunable(0.01, name="step")
        >>> round(method(lambda x: x - step * f.grad(x)).tuned(step=0.1).rate().bound, 3)
        0.9
        """
        return WrittenMethod(self._source, chosen(self._tunables.values(), {**(values or {}), **named}))

    def tune(
        self,
        objective: Goal | str = "rate",
        *constraints: Goal,
        evaluations: int = EVALUATIONS,
        progress: bool | None = None,
    ) -> Design:
        """Choose the step's `Tunable` coefficients for the best proven value of one goal, under any others.

        Parameters
        ----------
        objective : Goal or str, optional
            A question of the method, such as `Goal("rate")` or `Goal("after", N=5, measure="value")`.
        *constraints : Goal
            Goals with limits, such as `Goal("noise", at_most=0.3)`.
        evaluations : int, optional
            The search is local, and stops after about this many tries.
        progress : bool, optional
            As in `Feedback.tune`.

        Returns
        -------
        Design
            Its `values` are by name, its `loop` is the tuned method, and its `result` is certified like any other.

        Raises
        ------
        ValueError
            If the step has no tunables.

        Examples
        --------
        >>> import iqc_control as iqc
        >>> f, step = iqc.algorithms.Smooth(0, 1), iqc.Tunable(1, name="step")
        >>> design = method(lambda x: x - step * f.grad(x)).tune(iqc.Goal("after", N=1, measure="value"))
        >>> round(design.values["step"], 1)
        1.5
        """
        goals = [Goal(goal) if isinstance(goal, str) else goal for goal in (objective, *constraints)]
        for goal in goals if self._source.varies else ():  # each step may have tunables of its own
            self._tunables |= self._source.traced(count(goal.keywords.get("N", 1), "N"), self._values)[1]
        if not self._tunables:
            raise ValueError("the method has nothing to tune: write its coefficients as iqc.Tunable(start, name=...)")

        def tuner(goals: list[Goal]) -> Tuner:
            return Tuner(lambda values: WrittenMethod(self._source, values), goals, list(self._tunables.values()))

        rough = [Goal(g.question, g.at_most, g.at_least, **{"tol": TOLERANCE, **g.keywords}) for g in goals]
        found = tuner(rough).run(evaluations=count(evaluations, "evaluations"), progress=progress)
        final = None if found.interrupted else tuner(goals).judge(found.values)
        return found if final is None else min(final, found, key=rank)

    def _fixed(self, call: str) -> Traced:
        if self._source.varies:
            raise ValueError(f"{call}() needs constant coefficients, but the step takes k: ask for after(N)")
        return self._first

    def _measurable(self, traced: Traced, measure: str) -> Traced:
        if measure in ("value", "gap") and not all(oracle.has_values for oracle in traced.oracles):
            raise ValueError("an operator has no values: ask for the distance, or for after(N, 'gradient')")
        if measure == "gap" and not traced.oracles[0].convex:
            raise ValueError("a PL function has no dual, and so no gap: ask for the value")
        if measure == "gap" and len(traced.steps[-1].last_calls) < len(traced.oracles):
            raise ValueError("the gap takes each function at its last call, but the last step leaves one out")
        if measure in ("value", "gradient"):
            traced.probed(traced.steps[-1])
        return traced


def _options(tol: float | None, solver: str | None, effort: float, progress: bool) -> Options:
    return Options(tolerance(tol, TOLERANCE), solver, effort=effort, progress=progress)


def method(step: Callable[..., object]) -> WrittenMethod:
    """A first-order method from its equations, for every function or operator of some classes, in any dimension.

    Parameters
    ----------
    step : callable
        It maps the states to the next ones, the iterate first. It may add them, scale them by numbers or tunables, and
        call `Smooth`, `Convex`, `PL`, `Monotone` and `Cocoercive` objects. All calls of one object are one function,
        and the problem is the sum of those that are called. A keyword-only `k` is the iteration's number, from 0.

    Returns
    -------
    WrittenMethod
        With the questions `rate`, `sublinear`, `after` and `noise`. All states start at x0, except that one which is
        zero at a solution, such as a velocity, starts at zero. A dual state, which rests at a subgradient, starts
        anywhere.

    Raises
    ------
    TypeError
        If the step is not linear in its states and its oracles' outputs.
    ValueError
        If a solution is no fixed point of the step.

    Examples
    --------
    >>> from iqc_control.algorithms import Smooth
    >>> f = Smooth(1, 100)
    >>> def nesterov(x, previous):
    ...     y = x + 9 / 11 * (x - previous)
    ...     return y - f.grad(y) / 100, x
    >>> round(method(nesterov).rate().bound, 3)
    0.927
    """
    return WrittenMethod(Source.of(step))
