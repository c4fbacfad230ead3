"""The search for the step and the momentum with the best proven rate."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..design.goals import Goal
from ..design.tuner import EVALUATIONS, TOLERANCE, Tuner, rank
from ..lft.tunable import Tunable, chosen
from ..loop import Feedback
from ..multipliers.basis import Basis
from ..numerics.validation import count, number, positive, tolerance
from ..quantities import QUANTITIES
from ..result import Result

SEARCH_LAGS = 4
"""The Zames-Falb taps of the rates that guide the search. More seldom move the optimum, and each costs time."""
QUICK_SHARE, COARSEST = 4, 1e-3  # each rate in the search is found to tol over the first, and at least to the second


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
    evaluations: int = EVALUATIONS,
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
    tol, evaluations = tolerance(tol, TOLERANCE), count(evaluations, "evaluations")
    tunables = [Tunable(positive(step, "step"), lo=0, name="step")]
    if momentum is not None:
        if (momentum := number(momentum, "momentum")) >= 1:
            raise ValueError(f"momentum must be below 1, not {momentum}")
        tunables.append(Tunable(momentum, hi=1, name="momentum"))
    fixed = {"basis": Basis(lags=SEARCH_LAGS)} if isinstance(method(**chosen(tunables, {})), Feedback) else {}

    def tuner(keywords: dict[str, Any]) -> Tuner:
        return Tuner(lambda values: method(**values), [Goal("rate", **keywords)], tunables)

    quick = tuner({**fixed, **options, "tol": min(tol / QUICK_SHARE, COARSEST)})
    first = quick.judge(quick.start)
    if first is not None and QUANTITIES[first.result.question].lower:  # a decay rate
        raise ValueError("only a method in discrete time can be tuned")
    found = quick.run(evaluations=evaluations, tol=tol)
    final = tuner(options).judge(found.values)
    best = found if final is None else min(final, found, key=rank)
    return Tuning(best.values["step"], best.values.get("momentum"), best.result)
