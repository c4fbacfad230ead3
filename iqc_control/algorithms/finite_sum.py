"""SAG and SAGA (thesis chapter 5), at a cost that does not depend on the number of terms."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, overload

from ..kernel.theorems.finite_sum import TableClaim
from ..numerics.validation import at_rate, flag, positive
from ..result import Result
from ..search.answer import answer
from .constraints import MULTIPLIERS, chosen
from .passes import Passes
from .quadratics import worst_table
from .randomized import Randomized
from .rates import STEPS, BestRate, Convergence, Method, method_options
from .tables import Table, Terms, given_classes

Classes = Iterable[Terms | Sequence[float] | Mapping[str, float]] | None


@dataclass(frozen=True, eq=False, repr=False)
class FiniteSum(Passes):
    """A method that stores one gradient per term. `sag` and `saga` make one."""

    tag = "problem.finite_sum/1"

    table: Table

    def __repr__(self) -> str:
        return str(self.table)

    def rate(
        self,
        *,
        multipliers: str | Iterable[str] | None = None,
        tol: float | None = None,
        solver: str | None = None,
        effort: float = 1.0,
        progress: bool = False,
    ) -> Result:
        """Prove the smallest rho with which the mean-square error decays as rho^(2k), k counting single gradients.

        Parameters
        ----------
        multipliers : str or list of str, optional
            The IQCs to use, out of "sector" and "off_by_one" (on the mean g, thesis 5.16 and 5.17) and
            "component_sector" and "component_off_by_one" (on each term, 5.18 and 5.19), and "conjugate" (between
            each convex term's current and stored gradients). The default is all five, and "thesis" means the first
            three, as in its tables.
        tol, solver, effort, progress : optional
            As for every question of a `Feedback`. `tol` is relative to 1 - rho, and 1e-4 by default.

        Returns
        -------
        Result
            Its `bound` is rho. It also shows c in rho² = 1 - c/n.

        Examples
        --------
        >>> round(sag(100, m=1, L=10, step=1 / 160).rate().bound, 3)
        0.997
        """
        return answer(BestRate(self._method(multipliers), method_options(STEPS, tol, solver, effort, progress)))

    def analyze(
        self,
        rho: float | None = None,
        *,
        multipliers: str | Iterable[str] | None = None,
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
        multipliers : str or list of str, optional
            As in `rate`.
        tol, solver, effort, progress : optional
            As for every question of a `Feedback`.

        Returns
        -------
        Result
            True if the claim is certified.

        Examples
        --------
        >>> bool(saga(100, m=1, L=10, step=1 / 30).analyze(rho=0.999))
        True
        """
        return answer(
            Convergence(
                self._method(multipliers), method_options(STEPS, tol, solver, effort, progress), at_rate(1.0, rho)
            )
        )

    @property
    def _terms(self) -> int:
        return self.table.n

    def _method(self, multipliers: str | Iterable[str] | None) -> Method:
        known = (*MULTIPLIERS, "conjugate")
        names = known if multipliers is None else chosen(multipliers, known)
        advice = "Try a shorter step" + (" or all multipliers." if names != known else ".")
        claim = TableClaim(self.table, tuple(set(names) & set(MULTIPLIERS)), STEPS, "conjugate" in names)
        return Method(
            self, STEPS, lambda time, _: replace(claim, time=time), worst_table(self.table), advice, self._per_pass
        )


def sag(
    n: int,
    m: float,
    L: float,
    step: float,
    component_m: float = 0,
    momentum: float = 0,
    momentum_form: str = "nesterov",
    *,
    component_L: float | None = None,
    classes: Classes = None,
) -> FiniteSum:
    """The stochastic average gradient method (SAG), on the mean g of n terms f_i.

    Each iteration draws an i, independently of the past, stores its gradient, and steps along the mean of the stored
    gradients.

    Parameters
    ----------
    n : int
        The number of terms. The cost of a proof does not depend on it.
    m, L : float
        g is m-strongly convex and L-smooth.
    step : float
    component_m, component_L : float, optional
        Each f_i has curvatures in this range, by default [0, L]. `component_m=-L` allows nonconvex terms.
    momentum : float, optional
    momentum_form : {"nesterov", "heavy_ball"}, optional
    classes : list of Terms, optional
        For unequal terms or probabilities: `Terms(count, probability, m, L)`, or tuples in that order. There may be
        16; above about 10, `rate(multipliers="thesis")` is much faster than the default.

    Returns
    -------
    FiniteSum

    Raises
    ------
    ValueError
        If the terms cannot have a mean in F(m, L), or the classes' counts or probabilities do not add up.

    References
    ----------
    N. Le Roux, M. Schmidt and F. Bach, "A stochastic gradient method with an exponential convergence rate for finite
    training sets", 2012.

    B. Hu, "A Robust Control Perspective on Optimization of Strongly-Convex Functions", PhD thesis, 2016,
    chapter 5.

    Examples
    --------
    >>> method = sag(1000, m=1, L=10, step=1 / 160)
    >>> round(method.c(method.rate().bound), 3)
    0.712
    """
    terms = given_classes(n, L, component_m, component_L, classes)
    return FiniteSum(Table("sag", m, L, terms, step, momentum, momentum_form))


@overload
def saga(
    n: int,
    m: float,
    L: float,
    step: float,
    component_m: float = ...,
    momentum: float = ...,
    momentum_form: str = ...,
    *,
    component_L: float | None = ...,
    classes: Classes = ...,
    importance_weights: bool = ...,
    prox: Literal[False] = ...,
) -> FiniteSum: ...
@overload
def saga(
    n: int, m: float, L: float, step: float, component_m: float = ..., *, component_L: float | None = ..., prox: bool
) -> FiniteSum | Randomized: ...
def saga(
    n: int,
    m: float,
    L: float,
    step: float,
    component_m: float = 0,
    momentum: float = 0,
    momentum_form: str = "nesterov",
    *,
    component_L: float | None = None,
    classes: Classes = None,
    importance_weights: bool = False,
    prox: bool = False,
) -> FiniteSum | Randomized:
    """SAGA: the step is along the new gradient, minus the stored one that it replaces, plus the stored mean.

    Parameters
    ----------
    n, m, L, step, component_m, momentum, momentum_form, component_L, classes
        As in `sag`.
    importance_weights : bool, optional
        Whether that difference is divided by n times the term's probability, which keeps the direction unbiased under
        non-uniform sampling.
    prox : bool, optional
        Whether each step ends with the proximal map of any closed convex function, which is added to g.

    Returns
    -------
    FiniteSum, or Randomized with `prox`

    Raises
    ------
    ValueError
        As `sag` does, and for `prox` with momentum or classes.

    References
    ----------
    A. Defazio, F. Bach and S. Lacoste-Julien, "SAGA: a fast incremental gradient method with support for non-strongly
    convex composite objectives", 2014.

    Examples
    --------
    >>> method = saga(1_000_000, m=1, L=10, step=1 / 30)
    >>> round(method.c(method.rate().bound), 2)
    0.75
    """
    terms = given_classes(n, L, component_m, component_L, classes)
    kind = "weighted saga" if flag(importance_weights, "importance_weights") else "saga"
    if flag(prox, "prox"):
        if momentum or classes is not None:
            raise ValueError("proximal SAGA is analysed without momentum and classes")
        return Randomized("proximal saga", n, m, L, positive(step, "step"), terms[0].m, terms[0].L)
    return FiniteSum(Table(kind, m, L, terms, step, momentum, momentum_form))
