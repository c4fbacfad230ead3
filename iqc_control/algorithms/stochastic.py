"""Stochastic gradient methods with a constant step (thesis chapter 6): a linear rate down to an error floor."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..kernel.rounding import LIBRARY_ERROR
from ..kernel.theorems.sgd import SampledClaim
from ..numerics.statespace import Array
from ..numerics.validation import at_rate, matrix, number, one_of, positive, tolerance
from ..result import Result
from ..search.answer import answer
from ..search.options import TOLERANCE
from .averaged import Sampling
from .floors import Floor, RateOfFloor
from .quadratics import worst_sampling
from .rates import STEPS, BestRate, Convergence, Method, method_options
from .updates import given_update, named_update


class ClosedForm(NamedTuple):
    rho: float
    floor: float


@dataclass(frozen=True, eq=False, repr=False)
class Stochastic:
    """A method driven by sampled gradients. `sgd` and `sampled` make one.

    The *variance* is the mean of `|∇f_i(x*)|²` over the terms, or the squared bound on the gradients under the
    assumptions "quadratic_growth" and "bounded_gradient".
    """

    tag = "problem.stochastic/1"

    sampling: Sampling

    def __repr__(self) -> str:
        s = self.sampling
        return f"Stochastic({len(s.update.A)} states, m={s.m:g}, L={s.L:g}, assumption={s.assumption!r})"

    def rate(
        self,
        floor: float | None = None,
        *,
        lmi: str = "lifted",
        tol: float | None = None,
        solver: str | None = None,
        effort: float = 1.0,
        progress: bool = False,
    ) -> Result:
        """Prove a rho with which the mean-square error approaches a floor as rho^(2k).

        Parameters
        ----------
        floor : float, optional
            By default the lowest floor, so that `rate()` and `floor()` hold together. A higher one buys a faster rate,
            and `math.inf` asks for the fastest.
        lmi : {"lifted", "thesis"}, optional
            The inequality to use. The first is never worse: it keeps the mean gradient apart from the noise.
        tol, solver, effort, progress : optional
            As for every question of a `Feedback`. `tol` is relative to 1 - rho, and 1e-4 by default.

        Returns
        -------
        Result
            Its `bound` is rho.

        Examples
        --------
        >>> round(sgd(m=1, L=10, step=0.01).rate(floor=math.inf).bound, 2)
        0.99
        """
        options = method_options(STEPS, tol, solver, effort, progress)
        if floor is not None and positive(floor, "floor", infinite=True) == math.inf:
            return answer(BestRate(self._method(lmi), options))
        return answer(RateOfFloor(self._method(lmi), options, None if floor is None else positive(floor, "floor")))

    def analyze(
        self,
        rho: float | None = None,
        *,
        lmi: str = "lifted",
        tol: float | None = None,
        solver: str | None = None,
        effort: float = 1.0,
        progress: bool = False,
    ) -> Result:
        """Prove that the mean-square error stays bounded, perhaps with a transient at a given rate.

        Parameters
        ----------
        rho : float, optional
            The rate to prove, in (0, 1].
        lmi : {"lifted", "thesis"}, optional
            The inequality to use. The first is never worse: it keeps the mean gradient apart from the noise.
        tol, solver, effort, progress : optional
            As for every question of a `Feedback`.

        Returns
        -------
        Result
            True if the claim is certified.

        Examples
        --------
        >>> bool(sgd(m=1, L=10, step=0.01, momentum=0.5).analyze())
        True
        """
        return answer(
            Convergence(self._method(lmi), method_options(STEPS, tol, solver, effort, progress), at_rate(1.0, rho))
        )

    def floor(
        self,
        rho: float | None = None,
        *,
        lmi: str = "lifted",
        tol: float | None = None,
        solver: str | None = None,
        effort: float = 1.0,
        progress: bool = False,
    ) -> Result:
        """Prove a bound on the steady mean-square error, per unit of variance.

        Parameters
        ----------
        rho : float, optional
            The rate at which it is approached, below 1. By default the one that gives the lowest floor, which `rate()`
            reports.
        lmi : {"lifted", "thesis"}, optional
            The inequality to use. The first is never worse: it keeps the mean gradient apart from the noise.
        tol, solver, effort, progress : optional
            As for every question of a `Feedback`.

        Returns
        -------
        Result
            Its `bound` is the floor.

        Examples
        --------
        >>> round(sgd(m=1, L=10, step=0.01).floor().bound, 3)
        0.008
        """
        if rho is not None and not at_rate(1.0, rho).weighted:
            raise ValueError("a floor needs rho < 1")
        options = method_options(STEPS, tolerance(tol, TOLERANCE), solver, effort, progress)
        return answer(Floor(self._method(lmi), options, at_rate(1.0, rho)))

    def closed_form(self) -> ClosedForm:
        """Give the rate and the floor of plain SGD by the formulas of the thesis (Proposition 1 and Theorem 8).

        They are what `rate(lmi="thesis")` and `floor(lmi="thesis")` prove, up to the tolerance.

        Returns
        -------
        rho, floor : float
            As a named tuple.

        Raises
        ------
        ValueError
            With momentum or relative noise, or if the step is too long for the formula.

        Examples
        --------
        >>> round(sgd(m=1, L=10, step=0.01).closed_form().floor, 6)
        0.011111
        """
        s, update = self.sampling, self.sampling.update
        m, L, step = s.m, s.L, -update.B[0, 0].item()
        if s.relative_noise or update.A.shape != (1, 1) or update.C.item() != 1 or update.E.tolist() != [[1]]:
            raise ValueError("the closed forms are for plain SGD, without momentum or relative noise")
        # 1 - rho², what each step adds to the error, and the condition on the step
        loss, added, short, limit = {
            "quadratic_growth": (step * m, step**2, step * m <= 1, "at most 1/m"),
            "bounded_gradient": (2 * step * m, step**2, 2 * step * m <= 1, "at most 1/(2m)"),
            "smooth": (2 * step * (m - L * L * step), 2 * step**2, True, "below m/L²"),
            "convex": (2 * step * m * (1 - L * step), 2 * step**2, True, "below 1/L"),
            "strongly_convex": (2 * step * m * (1 - m * step), 2 * step**2, step <= 1 / (L + m), "at most 1/(L + m)"),
        }[s.assumption]
        if not (short and loss > 0 and step > 0):
            raise ValueError(f"the closed form for {s.assumption!r} needs m > 0 and a step {limit}, not {step}")
        return ClosedForm(math.sqrt(1 - loss), added / loss)

    def error_bound(
        self, k: ArrayLike, distance: float = 1.0, variance: float = 1.0, rho: float | None = None, **options: Any
    ) -> Array:
        """Prove a bound on the mean-square error after k steps, from rest.

        Parameters
        ----------
        k : int or array_like
        distance : float, optional
            How far from the minimizer the method starts.
        variance : float, optional
        rho : float, optional
            As in `floor`.
        **options
            The other keywords of `floor`.

        Returns
        -------
        float or ndarray
            In the shape of `k`. It is infinite if nothing is proven.

        Examples
        --------
        >>> sgd(m=1, L=10, step=0.01).error_bound([100, 1000], distance=1, variance=2).round(3)
        array([0.219, 0.016])
        """
        steps = matrix(k, "k", "a number of steps or an array of them", stack=True).reshape(np.shape(k))
        if not (steps >= 0).all():
            raise ValueError(f"k must not be negative, not {k!r}")
        distance, variance = number(distance, "distance", least=0), number(variance, "variance", least=0)
        result = self.floor(rho, **options)
        if result.certificate is None or result.bound is None:
            return np.full(steps.shape, math.inf)[()]
        proof, start = result.certificate, self.sampling.update.rest * distance
        left = proof.rho ** (2 * steps)
        spent = -np.expm1(2 * steps * math.log(proof.rho))
        return (left * (start @ proof.P @ start) / proof.values[0] + spent * result.bound * variance) * (
            1 + LIBRARY_ERROR
        )

    def _method(self, lmi: str) -> Method:
        sampling, lifted = self.sampling, one_of(lmi, "lmi", ("lifted", "thesis")) == "lifted"
        advice = "Try a shorter step or less momentum."
        return Method(
            self, STEPS, lambda time, _: SampledClaim(sampling, lifted, time), worst_sampling(sampling), advice
        )


def sgd(
    m: float,
    L: float | None,
    step: float,
    assumption: str = "convex",
    relative_noise: float = 0,
    momentum: float = 0,
    momentum_form: str = "nesterov",
    *,
    error: str = "iterate",
) -> Stochastic:
    """Stochastic gradient descent on the mean g of terms f_i, which are drawn independently and uniformly.

    ==================  ============================================  ===============================
    `assumption`        each f_i                                      g
    ==================  ============================================  ===============================
    "quadratic_growth"  convex, with bounded gradients along the run  g(x) - g(x*) >= m ‖x - x*‖² / 2
    "bounded_gradient"  bounded gradients along the run               m-strongly convex
    "smooth"            L-smooth, perhaps nonconvex                   in F(m, L)
    "convex"            in F(0, L)                                    in F(m, L)
    "strongly_convex"   in F(m, L)                                    in F(m, L)
    ==================  ============================================  ===============================

    Parameters
    ----------
    m, L : float
        The constants of the table. Its first two rows do not use L, which may then be `None`.
    step : float
    assumption : str, optional
        A row of the table.
    relative_noise : float, optional
        A bound on an error of each sampled gradient, as a share of its norm.
    momentum : float, optional
    momentum_form : {"nesterov", "heavy_ball"}, optional
    error : {"iterate", "state"}, optional
        With "state" the bounds are on the sum of the squared errors of the last two iterates.

    Returns
    -------
    Stochastic

    Raises
    ------
    ValueError
        Unless 0 <= m <= L and the step is positive.

    References
    ----------
    H. Robbins and S. Monro, "A stochastic approximation method", 1951.

    B. Hu, "A Robust Control Perspective on Optimization of Strongly-Convex Functions", PhD thesis, 2016,
    chapter 6.

    Examples
    --------
    >>> round(sgd(m=1, L=10, step=0.01, assumption="strongly_convex").floor().bound, 5)
    0.00526
    """
    update = named_update(step, momentum, momentum_form)
    if one_of(error, "error", ("iterate", "state")) == "state":
        if not momentum:
            raise ValueError("error='state' needs momentum: without it the state is the iterate")
        update = replace(update, E=np.array([[1, 0], [1, -update.B[0, 0] / update.B[1, 0]]]))
    return Stochastic(Sampling(update, m, L, assumption, relative_noise))


def sampled(
    A: ArrayLike,
    B: ArrayLike,
    C: ArrayLike,
    m: float,
    L: float | None,
    assumption: str = "convex",
    relative_noise: float = 0,
    *,
    E: ArrayLike | None = None,
) -> Stochastic:
    """Any method x+ = A x + B ∇f_i(C x) that is driven by sampled gradients (thesis Lemma 25).

    Parameters
    ----------
    A, B, C : matrix
        The method's matrices for one coordinate.
    m, L, assumption, relative_noise
        As in `sgd`.
    E : matrix, optional
        The bounds are on E times the state's error. By default E is C.

    Returns
    -------
    Stochastic

    Raises
    ------
    ValueError
        If the matrices' sizes do not match, or the minimizer is not a fixed point of the method.

    Examples
    --------
    >>> round(sampled([[1]], [[-0.01]], [[1]], m=1, L=10).floor().bound, 3)
    0.008
    """
    update = given_update(A, B, C, E).balanced()
    return Stochastic(Sampling(update, m, L, assumption, relative_noise))
