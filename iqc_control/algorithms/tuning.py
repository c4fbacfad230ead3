"""The search for the step and the momentum with the best proven rate."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy.optimize import minimize

from ..loop import Feedback
from ..multipliers.basis import Basis
from ..numerics.validation import count, number, positive, tolerance
from ..quantities import QUANTITIES, Contraction
from ..result import Result

UNPROVEN = 50.0
"""The cost of a tuning without a rate. It exceeds any -log(1 - rho), which is below 37 in double precision."""

SEARCH_LAGS = 4
"""The Zames-Falb taps of the rates that guide the search. More seldom move the optimum, and each costs time."""

MOST_RETREATS = 20
"""How often a first step without a rate is divided by 4, which covers twelve decades."""

REACH = 30.0
"""How far the logarithm of the step may move in one run, so that its exponential stays finite."""


@dataclass(frozen=True)
class Tuning:
    """The best `step` and `momentum` found, and the `result` of `rate()` for them. True if that is certified."""

    step: float
    momentum: float | None
    result: Result

    def __bool__(self) -> bool:
        return self.result.certified


def tune(
    method: Callable[..., Any],
    step: float,
    momentum: float | None = None,
    *,
    tol: float | None = None,
    evaluations: int = 200,
    **options: Any,
) -> Tuning:
    """Search for the step, and the momentum, with the best proven rate. The search is local.

    Parameters
    ----------
    method : callable
        `method(step=...)` or `method(step=..., momentum=...)` returns anything with a discrete `rate()`.
    step : float
        The first step to try.
    momentum : float, optional
        The first momentum to try. Without it only the step is tuned.
    tol : float, optional
        The search stops when 1 - rho has settled to this relative tolerance, by default 2e-3.
    evaluations : int, optional
        It also stops after about this many rates.
    **options
        Keywords for `rate()`. Unless they name a `basis`, a `Feedback` is searched with four lags, and only the best
        tuning gets the automatic basis.

    Returns
    -------
    Tuning
        The best `step` and `momentum`, and their `result`, which is certified like any other.

    Raises
    ------
    ValueError
        If the step is not positive, the momentum is not below 1, or the method is in continuous time.

    Examples
    --------
    >>> from functools import partial
    >>> from iqc_control.algorithms import gradient_descent
    >>> round(tune(partial(gradient_descent, 1, 10), step=0.01).step, 2)
    0.18
    """
    if not callable(method):
        raise TypeError(f"method must be a function of the step, not {type(method).__name__}")
    tol, evaluations = tolerance(tol, 2e-3), count(evaluations, "evaluations")
    start = [math.log(positive(step, "step"))]
    if momentum is not None:
        if (momentum := number(momentum, "momentum")) >= 1:
            raise ValueError(f"momentum must be below 1, not {momentum}")
        start.append(math.log(1 - momentum))
    tried: list[Tuning] = []

    def rated(step: float, momentum: float | None, quick: bool) -> Tuning:
        loop = method(step=step, **({} if momentum is None else {"momentum": momentum}))
        fixed = {"basis": Basis(lags=SEARCH_LAGS)} if quick and isinstance(loop, Feedback) else {}
        result = loop.rate(**{**fixed, **options}, tol=min(tol / 4, 1e-3) if quick else None)
        if not isinstance(QUANTITIES[result.question], Contraction):
            raise ValueError("only a method in discrete time can be tuned")
        return Tuning(step, momentum, result)

    @cache
    def cost(log_step: float, log_friction: float | None = None) -> float:
        tried.append(rated(math.exp(log_step), None if log_friction is None else -math.expm1(log_friction), True))
        return _cost(tried[-1])

    point, best, size = np.array(start), UNPROVEN + tol, 0.5
    while cost(*point) >= UNPROVEN and len(tried) < min(evaluations, MOST_RETREATS):
        point = np.r_[point[0] - math.log(4), point[1:] / 2]  # a shorter step, and less momentum
    while cost(*point) < best - tol and len(tried) < evaluations:  # a simplex can stall on a ridge, so start anew
        simplex = np.vstack([point, point + np.diag([size, -0.6 * size][: len(point)])])
        settings = {"initial_simplex": simplex, "xatol": size / 5, "fatol": tol, "maxfev": evaluations - len(tried)}
        best, size, bounds = cost(*point), 0.1, [(at - REACH, at + REACH) for at in point]
        point = minimize(lambda x: cost(*x), point, method="Nelder-Mead", bounds=bounds, options=settings).x
    found = min(tried, key=_cost)
    return min(rated(found.step, found.momentum, False), found, key=_cost)


def _cost(tuning: Tuning) -> float:
    result = tuning.result
    return UNPROVEN + math.log1p(min(result.attained or 1, 1e9)) if result.bound is None else -math.log1p(-result.bound)
