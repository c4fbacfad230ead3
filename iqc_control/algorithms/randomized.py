"""Coordinate descent, loopless SVRG, SDCA and proximal SAGA, at a cost that does not depend on n."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ..kernel.theorems.randomized import Draws, DrawsClaim
from ..numerics.validation import at_rate, count, number, positive
from ..result import Result
from ..search.answer import answer
from .inputs import curvatures, store
from .passes import Passes
from .quadratics import moment_change, moment_rate, worst_table
from .rates import STEPS, BestRate, Convergence, Example, Method, method_options
from .tables import Table, given_classes


@dataclass(frozen=True, repr=False)
class Randomized(Draws, Passes):
    """A method that draws one of n terms or coordinates. `coordinate_descent`, `svrg`, `sdca` and `saga` make one."""

    tag = "problem.randomized/1"

    def __post_init__(self) -> None:
        m, L = curvatures(self.m, self.L)
        store(self, n=count(self.n, "n"), m=m, L=L, step=None if self.step is None else positive(self.step, "step"))
        store(self, probability=positive(self.probability, "probability"))
        if self.probability > 1:
            raise ValueError(f"probability must be at most 1, not {self.probability:g}")
        (terms,) = self._table.classes
        store(self, component_m=terms.m, component_L=terms.L)
        _ = self.moments

    def __repr__(self) -> str:
        if self.kind == "sdca":
            shown = f"m={self.m:g}, step={'exact' if self.step is None else f'{self.step:g}'}"
        else:
            shown = f"m={self.m:g}, L={self.L:g}, step={self.step:g}"
        shown += f", probability={self.probability:g}" * (self.kind == "svrg")
        shown += f", terms in [{self.component_m:g}, {self.component_L:g}]" * (self.kind != "coordinate descent")
        return f"{self.kind}(n={self.n}, {shown})"

    def rate(
        self, *, tol: float | None = None, solver: str | None = None, effort: float = 1.0, progress: bool = False
    ) -> Result:
        """Prove the smallest rho with which the mean-square error decays as rho^(2k), k counting draws.

        Parameters
        ----------
        tol, solver, effort, progress : optional
            As for every question of a `Feedback`. `tol` is relative to 1 - rho, and 1e-4 by default.

        Returns
        -------
        Result
            Its `bound` is rho. It also shows c in rho² = 1 - c/n.

        Examples
        --------
        >>> round(coordinate_descent(10, m=1, L=10, step=0.1).rate().bound ** 2, 4)
        0.981
        """
        return answer(BestRate(self._method(), method_options(STEPS, tol, solver, effort, progress)))

    def analyze(
        self,
        rho: float | None = None,
        *,
        tol: float | None = None,
        solver: str | None = None,
        effort: float = 1.0,
        progress: bool = False,
    ) -> Result:
        """Prove that the method converges in mean square, perhaps at a given rate.

        Parameters
        ----------
        rho : float, optional
            The rate to prove, in (0, 1].
        tol, solver, effort, progress : optional
            As for every question of a `Feedback`.

        Returns
        -------
        Result
            True if the claim is certified.

        Examples
        --------
        >>> bool(svrg(1000, m=1, L=10, step=1 / 60).analyze())
        True
        """
        options = method_options(STEPS, tol, solver, effort, progress)
        return answer(Convergence(self._method(), options, at_rate(1.0, rho)))

    @property
    def _terms(self) -> int:
        return self.n

    @property
    def _table(self) -> Table:
        """SAGA on the same terms, which checks them. Those of SDCA need no strongly convex mean."""
        terms = given_classes(self.n, self.L, self.component_m, self.component_L)
        return Table("saga", self.m * (self.kind != "sdca"), self.L, terms, self.step or 1.0)

    def _method(self) -> Method:
        with np.errstate(over="ignore", invalid="ignore"):
            worst = self._worst()
        return Method(self, STEPS, lambda time, _: DrawsClaim(self, time), worst, "Try a shorter step.", self._per_pass)

    def _worst(self) -> tuple[float, Example]:
        """The exact mean-square rate on the slowest of some quadratics."""
        if self.kind == "proximal saga":
            rate, member = worst_table(self._table)
            return rate, replace(member, description=f"{member}, and no nonsmooth term")
        lo, hi, n = self.component_m, self.component_L, self.n
        if self.kind == "sdca":
            rate, curvature = max((moment_rate(self._sdca_moments(curvature)), curvature) for curvature in (lo, hi))
            return rate, Example(((n, curvature),), f"quadratic terms: {n} of curvature {curvature:.6g}")
        step, (least, most) = self.step or 0.0, (max(self.m, lo), min(self.L, hi))
        if self.kind == "coordinate descent":
            change, curvature = max((step * c * (step * c - 2) / n, c) for c in (least, most))
            return math.sqrt(1 + change), Example((curvature,), f"a quadratic of curvature {curvature:.6g}")
        steep = [math.ceil(n * (least - lo) / (hi - lo or 1)), math.floor(n * (most - lo) / (hi - lo or 1))]
        mixed = [((k, hi), (n - k, lo)) for k in steep if least <= lo + k / n * (hi - lo) <= most]
        rate, terms = max(
            (moment_rate(self._svrg_moments(terms)), terms) for terms in [((n, least),), ((n, most),), *mixed]
        )
        listed = ", ".join(f"{number} of curvature {curvature:.6g}" for number, curvature in terms if number)
        return rate, Example(terms, f"quadratic terms: {listed}")

    def _svrg_moments(self, terms: tuple[tuple[int, float], ...]) -> np.ndarray:
        """What a step adds to the second moments of x and the anchor."""
        (counts, curves), p = np.transpose(terms), self.probability
        moves, shares = curves * (self.step or 0.0), counts / self.n
        mean = shares @ moves
        spread = np.array([[1.0, -1.0], [0.0, 0.0]])
        kept, renewed = (moment_change(np.array([[-mean, 0.0], [new, -new]])) for new in (0.0, 1.0))
        return (1 - p) * kept + p * renewed + shares @ (moves - mean) ** 2 * np.kron(spread, spread)

    def _sdca_moments(self, curvature: float) -> np.ndarray:
        """What a step adds to the squared mean and the variance of the stored vectors, on equal terms."""
        m, n = self.m, self.n
        share = 1 / (1 + curvature / (m * n)) if self.step is None else self.step * m * n
        pull = share * (1 + curvature / m) / n
        variance = share * (share * (1 - 1 / n) - 2) / n if n > 1 else -1.0
        return np.array([[pull * (pull - 2), (share / n) * (share / n) * (n > 1)], [pull * pull * (n - 1), variance]])


def coordinate_descent(n: int, m: float, L: float, step: float) -> Randomized:
    """Randomized coordinate descent: x_i+ = x_i - step ∂_i g(x), for one i that is drawn uniformly.

    Parameters
    ----------
    n : int
        The number of coordinates, or of blocks of them.
    m, L : float
        g is m-strongly convex and L-smooth. The proof does not use that single coordinates may be smoother.
    step : float

    Returns
    -------
    Randomized

    Raises
    ------
    ValueError
        Unless 0 <= m <= L and the step is positive.

    References
    ----------
    Y. Nesterov, "Efficiency of coordinate descent methods on huge-scale optimization problems", 2012.

    Examples
    --------
    >>> method = coordinate_descent(10**6, m=1, L=10, step=0.1)
    >>> round(method.c(method.rate().bound), 3)
    0.19
    """
    m, L = curvatures(m, L)
    return Randomized("coordinate descent", n, m, L, positive(step, "step"), m, L)


def svrg(
    n: int,
    m: float,
    L: float,
    step: float,
    component_m: float = 0,
    *,
    component_L: float | None = None,
    probability: float | None = None,
) -> Randomized:
    """Loopless SVRG: x+ = x - step (∇f_i(x) - ∇f_i(a) + ∇g(a)), and now and then x becomes the anchor a.

    Parameters
    ----------
    n, m, L, step, component_m, component_L
        As in `sag`.
    probability : float, optional
        With which a step renews the anchor, by default 1 / n.

    Returns
    -------
    Randomized

    Raises
    ------
    ValueError
        If the terms cannot have a mean in F(m, L).

    References
    ----------
    D. Kovalev, S. Horvath and P. Richtarik, "Don't jump through hoops and remove those loops: SVRG and Katyusha are
    better without the outer loop", 2020.

    Examples
    --------
    >>> method = svrg(1000, m=1, L=10, step=1 / 60)
    >>> method.c(method.rate().bound) > 0.5  # the bound of that paper
    True
    """
    chance, hi = 1 / count(n, "n") if probability is None else probability, L if component_L is None else component_L
    return Randomized("svrg", n, m, L, positive(step, "step"), component_m, hi, chance)


def sdca(n: int, m: float, L: float, step: float | None = None, component_m: float = 0) -> Randomized:
    """Stochastic dual coordinate ascent, on the mean of n terms f_i plus m ‖x‖² / 2.

    It keeps one dual vector y_i for each term, with x the mean of them over m.

    Parameters
    ----------
    n : int
    m : float
        The weight of the regularizer.
    L : float
        Each f_i has curvatures from `component_m` to L.
    step : float, optional
        Without it, the dual is maximized exactly along the drawn y_i. With it the method is the dual-free one,
        y_i+ = y_i - step m n (y_i + ∇f_i(x)).
    component_m : float, optional

    Returns
    -------
    Randomized

    Raises
    ------
    ValueError
        Unless m is positive and 0 <= component_m <= L.

    References
    ----------
    S. Shalev-Shwartz and T. Zhang, "Stochastic dual coordinate ascent methods for regularized loss minimization", 2013.

    S. Shalev-Shwartz, "SDCA without duality, regularization, and individual convexity", 2016.

    Examples
    --------
    >>> method = sdca(1000, m=0.01, L=10)
    >>> method.c(method.rate().bound) > 0.5  # 1 / (1 + L / (m n)), the bound of the first paper
    True
    """
    m, L = positive(m, "m"), positive(L, "L")
    return Randomized("sdca", n, m, max(m, L), step, number(component_m, "component_m", least=0), L)
