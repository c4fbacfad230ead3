"""SAG and SAGA (thesis chapter 5), at a cost that does not depend on the number of terms."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ..blocks.base import count
from ..limits import within
from ..result import Result
from .constraints import MULTIPLIERS, chosen
from .inputs import curvatures, number, positive
from .quadratics import mean_curvature, worst_table
from .rates import Prover, checked_time
from .reduction import Table, TableClaim, Terms
from .updates import Update, named_update

MOST_TERMS = 1e12  # beyond this, double precision cannot tell rho² = 1 - c/n from its neighbours to 1e-4 of c
MOST_CLASSES = 16


@dataclass(frozen=True, eq=False, repr=False)
class FiniteSum:
    """A method that stores one gradient per term. `sag` and `saga` make one.

    Its questions take `multipliers=`: a list out of "sector" and "off_by_one" (on the mean g, thesis 5.16 and 5.17)
    and "component_sector" and "component_off_by_one" (on each term, 5.18 and 5.19). The default is all four, and
    "thesis" means the first three, as in its tables.
    """

    table: Table

    def __repr__(self) -> str:
        return str(self.table)

    def rate(self, *, multipliers: Any = None, tol: float | None = None, solver: str | None = None) -> Result:
        """The smallest proven rho with which the mean-square error decays as rho^(2k), k counting single gradients.

        The result also shows c in rho² = 1 - c/n. `tol` is relative to 1 - rho, and 1e-4 by default.
        """
        return self._with_c(self._prover(multipliers, solver).best(1.0, tol))

    def analyze(
        self, rho: float | None = None, *, multipliers: Any = None, tol: float | None = None, solver: str | None = None
    ) -> Result:
        """Whether the method provably converges in mean square, at the rate `rho` if one is given."""
        return self._with_c(self._prover(multipliers, solver).holds(checked_time(1.0, rho), tol))

    def c(self, rho: float) -> float:
        """The c of rho² = 1 - c/n: one pass over the data shrinks the mean-square error by about exp(-c)."""
        return self.table.n * (1 - rho) * (1 + rho)

    def _prover(self, multipliers: Any, solver: str | None) -> Prover:
        names = MULTIPLIERS if multipliers is None else chosen(multipliers, MULTIPLIERS)
        advice = "Try a shorter step" + (" or all multipliers." if names != MULTIPLIERS else ".")
        return Prover(self, lambda time: TableClaim(self.table, names, time), solver, *worst_table(self.table), advice)

    def _with_c(self, result: Result) -> Result:
        if result.bound is None:
            return result
        return replace(result, details=(("c", f"{self.c(result.bound):.6g}, in rho² = 1 - c/n"),))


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
    classes: Iterable[Any] | None = None,
) -> FiniteSum:
    """The stochastic average gradient method, on the mean g of n terms f_i.

    Each iteration draws an i, independently of the past, stores its gradient, and steps along the mean of the stored
    gradients. g is m-strongly convex and L-smooth. Each f_i has curvatures in [component_m, component_L], by default
    [0, L]; `component_m=-L` allows nonconvex terms. `momentum_form` is "nesterov" or "heavy_ball".

    For unequal terms or probabilities, `classes` lists `Terms(count, probability, m, L)`, or tuples in that order.

    >>> method = sag(1000, m=1, L=10, step=1 / 160)
    >>> round(method.c(method.rate().bound), 3)
    0.712
    """
    update = named_update(step, momentum, momentum_form)
    return FiniteSum(checked_table("sag", n, m, L, update, component_m, component_L, classes))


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
    classes: Iterable[Any] | None = None,
    importance_weights: bool = False,
) -> FiniteSum:
    """SAGA: the step is along the new gradient, minus the stored one that it replaces, plus the stored mean.

    The arguments are those of `sag`. `importance_weights` divides that difference by n times the term's probability,
    which keeps the direction unbiased under non-uniform sampling.

    >>> method = saga(1_000_000, m=1, L=10, step=1 / 30)
    >>> round(method.c(method.rate().bound), 2)
    0.54
    """
    kind, update = "weighted saga" if importance_weights else "saga", named_update(step, momentum, momentum_form)
    return FiniteSum(checked_table(kind, n, m, L, update, component_m, component_L, classes))


def checked_table(
    kind: str, n: Any, m: Any, L: Any, update: Update, component_m: Any, component_L: Any, classes: Any = None
) -> Table:
    n, (m, L) = count(n, "n"), curvatures(m, L)
    within("terms", n, MOST_TERMS)
    if classes is None:
        lo = number(component_m, "component_m")
        hi = L if component_L is None else number(component_L, "component_L")
        if lo > hi:
            raise ValueError(f"component_m = {lo} exceeds the terms' largest curvature, {hi}")
        listed: tuple[Terms, ...] = (Terms(n, 1 / n, lo, hi),)
    elif component_m or component_L is not None:
        raise ValueError("classes hold their own curvatures: leave out component_m and component_L")
    else:
        listed = tuple(map(_checked_terms, classes))
    within("classes", len(listed), MOST_CLASSES)
    table = Table(kind, m, L, listed, update)
    if table.n != n:
        raise ValueError(f"the classes hold {table.n} terms, but n = {n}")
    _ = table.chances
    lo, hi = (float(mean_curvature(listed, side)) for side in "mL")
    if lo > L or hi < m:
        raise ValueError(f"terms whose curvatures average to [{lo:g}, {hi:g}] cannot have a mean in F({m:g}, {L:g})")
    return table


def _checked_terms(given: Any) -> Terms:
    try:
        terms = given if isinstance(given, Terms) else Terms(**given) if isinstance(given, Mapping) else Terms(*given)
    except TypeError:
        raise TypeError(f"each class must be (count, probability, m, L), not {given!r}") from None
    lo, hi = number(terms.m, "m of a class"), number(terms.L, "L of a class")
    if lo > hi:
        raise ValueError(f"m of a class must not exceed its L, but m = {lo} and L = {hi}")
    return Terms(count(terms.count, "count of a class"), positive(terms.probability, "probability of a class"), lo, hi)
