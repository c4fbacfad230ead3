"""SAG and SAGA (thesis chapter 5), at a cost that does not depend on the number of terms."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ..kernel.check import Certificate
from ..kernel.theorems.finite_sum import TableClaim
from ..numerics.validation import at_rate
from ..numerics.wording import rounded
from ..result import Result, Rows
from ..search.answer import answer
from .constraints import MULTIPLIERS, chosen
from .quadratics import worst_table
from .rates import STEPS, BestRate, Convergence, Method, method_options
from .tables import Table, given_classes


@dataclass(frozen=True, eq=False, repr=False)
class FiniteSum:
    """A method that stores one gradient per term. `sag` and `saga` make one.

    Its questions take `multipliers=`: a list out of "sector" and "off_by_one" (on the mean g, thesis 5.16 and 5.17)
    and "component_sector" and "component_off_by_one" (on each term, 5.18 and 5.19). The default is all four, and
    "thesis" means the first three, as in its tables.
    """

    tag = "problem.finite_sum/1"

    table: Table

    def __repr__(self) -> str:
        return str(self.table)

    def rate(
        self,
        *,
        multipliers: Any = None,
        tol: float | None = None,
        solver: str | None = None,
        effort: float = 1.0,
        progress: bool = False,
    ) -> Result:
        """The smallest proven rho with which the mean-square error decays as rho^(2k), k counting single gradients.

        The result also shows c in rho² = 1 - c/n. `tol` is relative to 1 - rho, and 1e-4 by default.
        """
        return answer(BestRate(self._method(multipliers), method_options(STEPS, tol, solver, effort, progress)))

    def analyze(
        self,
        rho: float | None = None,
        *,
        multipliers: Any = None,
        tol: float | None = None,
        solver: str | None = None,
        effort: float = 1.0,
        progress: bool = False,
    ) -> Result:
        """Whether the method provably converges in mean square, at the rate `rho` if one is given."""
        return answer(
            Convergence(
                self._method(multipliers), method_options(STEPS, tol, solver, effort, progress), at_rate(1.0, rho)
            )
        )

    def c(self, rho: float) -> float:
        """The c of rho² = 1 - c/n: one pass over the data shrinks the mean-square error by about exp(-c)."""
        return self.table.n * (1 - rho) * (1 + rho)

    def _method(self, multipliers: Any) -> Method:
        names = MULTIPLIERS if multipliers is None else chosen(multipliers, MULTIPLIERS)
        advice = "Try a shorter step" + (" or all multipliers." if names != MULTIPLIERS else ".")
        worst = worst_table(self.table)
        return Method(self, STEPS, lambda time, _: TableClaim(self.table, names, time), worst, advice, self._per_pass)

    def _per_pass(self, certificate: Certificate | None) -> Rows:
        if certificate is None or not certificate.claim.time.weighted:
            return ()
        return (("c", f"{rounded(self.c(certificate.rho), False, 6)}, in rho^2 = 1 - c/n"),)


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
    There may be 16 classes; above about 10, `rate(multipliers="thesis")` is much faster than the default.

    >>> method = sag(1000, m=1, L=10, step=1 / 160)
    >>> round(method.c(method.rate().bound), 3)
    0.712
    """
    terms = given_classes(n, L, component_m, component_L, classes)
    return FiniteSum(Table("sag", m, L, terms, step, momentum, momentum_form))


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
    terms = given_classes(n, L, component_m, component_L, classes)
    kind = "weighted saga" if importance_weights else "saga"
    return FiniteSum(Table(kind, m, L, terms, step, momentum, momentum_form))
