"""The search for the step and the momentum with the best proven rate."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy.optimize import minimize

from ..blocks.base import count, number
from ..loop import Feedback
from ..multipliers.basis import Basis
from ..numerics.validation import tolerance
from ..result import Result
from .inputs import positive

UNPROVEN = 50.0  # the cost of a tuning without a rate; -log(1 - rho) is below 37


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
    """Search from a first `step`, and `momentum` if one is given, for the best proven rate. The search is local.

    `method(step)` or `method(step, momentum)`, called with keywords, returns anything with a discrete `rate()`. The
    search stops when 1 - rho has settled to the relative `tol` (2e-3), or after about `evaluations` rates. The other
    `options` go to `rate()`. Unless they name a `basis`, a `Feedback` is searched with four lags, and only the best
    tuning gets the automatic basis. The returned result is certified like any other.

    >>> from functools import partial
    >>> from iqc_control.algorithms import gradient_descent
    >>> round(tune(partial(gradient_descent, 1, 10), step=0.01).step, 2)
    0.18
    """
    tol, evaluations = tolerance(tol, 2e-3), count(evaluations, "evaluations")
    start = [math.log(positive(step, "step"))]
    if momentum is not None:
        if number(momentum, "momentum") >= 1:
            raise ValueError(f"momentum must be below 1, not {momentum}")
        start.append(math.log(1 - momentum))
    tried: list[Tuning] = []

    def rated(step: float, momentum: float | None, quick: bool) -> Tuning:
        loop = method(step=step, **({} if momentum is None else {"momentum": momentum}))
        fixed = {"basis": Basis(lags=4)} if quick and isinstance(loop, Feedback) else {}
        result = loop.rate(**{**fixed, **options}, tol=min(tol / 4, 1e-3) if quick else None)
        if result.question != "rate":
            raise ValueError("only a method in discrete time can be tuned")
        return Tuning(step, momentum, result)

    @cache
    def cost(log_step: float, log_friction: float | None = None) -> float:
        tried.append(rated(math.exp(log_step), None if log_friction is None else -math.expm1(log_friction), True))
        return _cost(tried[-1])

    point, best, size = np.array(start), UNPROVEN + tol, 0.5
    while cost(*point) >= UNPROVEN and len(tried) < min(evaluations, 20):  # a shorter step, and less momentum
        point = np.r_[point[0] - math.log(4), point[1:] / 2]
    while cost(*point) < best - tol and len(tried) < evaluations:  # a simplex can stall on a ridge, so start anew
        simplex = np.vstack([point, point + np.diag([size, -0.6 * size][: len(point)])])
        settings = {"initial_simplex": simplex, "xatol": size / 5, "fatol": tol, "maxfev": evaluations - len(tried)}
        best, size, bounds = cost(*point), 0.1, [(at - 30, at + 30) for at in point]
        point = minimize(lambda x: cost(*x), point, method="Nelder-Mead", bounds=bounds, options=settings).x
    found = min(tried, key=_cost)
    return min(rated(found.step, found.momentum, False), found, key=_cost)


def _cost(tuning: Tuning) -> float:
    result = tuning.result
    return UNPROVEN + math.log1p(min(result.attained or 1, 1e9)) if result.bound is None else -math.log1p(-result.bound)
