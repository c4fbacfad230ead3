"""The search for the step and the momentum with the best proven rate."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import scipy.optimize

from ..blocks.base import count
from ..result import Result
from .inputs import number, positive
from .rates import tolerance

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
    search stops when the step and 1 - momentum have settled to the relative `tol` (1e-3), or after about `evaluations`
    rates. The other `options` go to `rate()`. The returned result is certified like any other.

    >>> from functools import partial
    >>> from iqc_control.algorithms import gradient_descent
    >>> round(tune(partial(gradient_descent, 1, 10), step=0.01).step, 3)
    0.182
    """
    tol, evaluations = tolerance(tol, 1e-3), count(evaluations, "evaluations")
    start = [math.log(positive(step, "step"))]
    if momentum is not None:
        if number(momentum, "momentum") >= 1:
            raise ValueError(f"momentum must be below 1, not {momentum}")
        start.append(math.log(1 - momentum))
    tried: list[tuple[float, Tuning]] = []

    @cache
    def cost(log_step: float, log_friction: float | None = None) -> float:
        size, inertia = math.exp(log_step), None if log_friction is None else -math.expm1(log_friction)
        result = method(step=size, **({} if inertia is None else {"momentum": inertia})).rate(**options)
        if result.question != "rate":
            raise ValueError("only a method in discrete time can be tuned")
        value = -math.log1p(-result.bound) if result else UNPROVEN + math.log1p(min(result.attained or 1, 1e9))
        tried.append((value, Tuning(size, inertia, result)))
        return value

    point = np.array(start)
    while cost(*point) >= UNPROVEN and len(tried) < min(evaluations, 20):  # a shorter step, and less momentum
        point = np.r_[point[0] - math.log(4), point[1:] / 2]
    if cost(*point) < UNPROVEN:
        best = math.inf
        while cost(*point) < best - tol and len(tried) < evaluations:  # a simplex can stall on a ridge, so start anew
            best = cost(*point)
            simplex = np.vstack([point, point + np.diag([0.5, -0.3][: len(point)])])
            settings = {"initial_simplex": simplex, "xatol": tol, "fatol": 1.0, "maxfev": evaluations - len(tried)}
            bounds = [(at - 30, at + 30) for at in point]
            point = scipy.optimize.minimize(
                lambda x: cost(*x), point, method="Nelder-Mead", bounds=bounds, options=settings
            ).x
            if len(point) == 1:
                break
    return min(tried, key=lambda pair: pair[0])[1]
