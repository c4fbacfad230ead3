"""The incremental aggregated gradient method: SAG with the terms taken in a fixed cyclic order (thesis 5.3.5)."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from ..kernel.theorems.cyclic import MULTIPLIERS, CyclicClaim, CyclicGradients
from ..kernel.timebase import Time
from ..numerics.validation import at_rate, one_of, positive
from ..result import Result
from ..search.answer import answer
from .constraints import chosen
from .finite_sum import sag
from .inputs import store
from .rates import STEPS, BestRate, Convergence, Example, Method, method_options

SLOTS_BY_DEFAULT = 16  # above this n the default leaves out the multipliers whose inequality grows with n
SLOTS_OF_A_WITNESS = 200  # the witness needs the roots of a polynomial of degree n, which cost n³


@dataclass(frozen=True)
class Cyclic(CyclicGradients):
    """The incremental aggregated gradient method (IAG). `iag` makes one."""

    tag = "problem.cyclic/1"

    def __post_init__(self) -> None:
        arguments = self.n, self.m, self.L, self.step, self.component_m, self.momentum, self.momentum_form
        table = sag(*arguments, component_L=self.component_L).table
        store(self, kind=one_of(self.kind, "direction", ("sag", "saga")), momentum=table.momentum)
        (terms,) = table.classes
        positive(terms.L, "component_L")
        store(self, n=table.n, m=table.m, L=table.L, step=table.step, component_m=terms.m, component_L=terms.L)

    def rate(
        self,
        *,
        multipliers: str | Iterable[str] | None = None,
        tol: float | None = None,
        solver: str | None = None,
        effort: float = 1.0,
        progress: bool = False,
    ) -> Result:
        """Prove the smallest rho with which the error decays as rho^k, k counting single gradients.

        Parameters
        ----------
        multipliers : str or list of str, optional
            The IQCs to use, out of "sector" and "off_by_one" (on the mean g), "component_sector" (on each term),
            "staleness" (the stored gradients are less than n steps old) and "cocoercivity" (between each term's stored
            and current gradients). "thesis" means the first three. Above n = 16 the default leaves out
            "component_sector" and "cocoercivity", and the cost then does not depend on n.
        tol, solver, effort, progress : optional
            As for every question of a `Feedback`. `tol` is relative to 1 - rho, and 1e-4 by default.

        Returns
        -------
        Result
            Its `bound` is rho.

        Examples
        --------
        >>> round(iag(5, m=1, L=10, step=0.02, component_m=1).rate().bound, 3)
        0.979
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
        """Prove that the method converges, perhaps at a given rate.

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
        >>> bool(iag(1000, m=1, L=10, step=1e-4).analyze())
        True
        """
        return answer(
            Convergence(
                self._method(multipliers), method_options(STEPS, tol, solver, effort, progress), at_rate(1.0, rho)
            )
        )

    def _method(self, multipliers: str | Iterable[str] | None) -> Method:
        most = {
            "component_sector": SLOTS_BY_DEFAULT if self.kind == "sag" else math.inf,
            "cocoercivity": SLOTS_BY_DEFAULT,
        }
        known = (*MULTIPLIERS, "cocoercivity")
        default = [name for name in known if self.n <= most.get(name, math.inf)]
        names = chosen(default if multipliers is None else multipliers, known)
        claim = CyclicClaim(self, tuple(set(names) & set(MULTIPLIERS)), Time(1.0), "cocoercivity" in names)
        advice = "Try a shorter step: one below about 2 / (n L) is provable with the multiplier 'staleness'."
        fastest = min(1.0, 4 * self.step * self.curvatures[0] / max(1 - self.momentum, 1e-3))
        return Method(self, STEPS, lambda time, _: replace(claim, time=time), self._worst(), advice, fastest=fastest)

    def _worst(self) -> tuple[float | None, Example | None]:
        """The slower of the equal quadratic terms with the least and the greatest curvature."""
        n, curvatures = self.n, self.curvatures
        if n > SLOTS_OF_A_WITNESS or self.step * self.L == math.inf:
            return None, None
        beta, direction = self.momentum, np.full(n, 1 / n)  # the weights of the gradients, the newest first
        if self.kind == "saga":
            direction = np.r_[1, direction] - np.eye(n + 1)[n]
        ahead = beta * (self.momentum_form == "nesterov")
        pull, free = (
            np.convolve([0, 1 + ahead, -ahead], direction),
            np.pad([1, -1 - beta, beta], (0, len(direction) - 1)),
        )
        rate, h = max((abs(np.roots(free + self.step * h * pull)).max(), h) for h in curvatures)
        return float(rate), Example(((n, h),), f"quadratic terms: {n} of curvature {h:.6g}")


def iag(
    n: int,
    m: float,
    L: float,
    step: float,
    component_m: float = 0,
    momentum: float = 0,
    momentum_form: str = "nesterov",
    *,
    component_L: float | None = None,
    direction: str = "sag",
) -> Cyclic:
    """The incremental aggregated gradient method (IAG): SAG with the terms taken in a fixed cyclic order.

    Parameters
    ----------
    n, m, L, step, component_m, momentum, momentum_form, component_L
        As in `sag`.
    direction : {"sag", "saga"}, optional
        The step is along the mean of the stored gradients, or along the direction of `saga`. The second needs one
        state for each term.

    Returns
    -------
    Cyclic

    Raises
    ------
    ValueError
        If the terms cannot have a mean in F(m, L).

    References
    ----------
    D. Blatt, A. O. Hero and H. Gauchman, "A convergent incremental gradient method with a constant step size", 2007.

    Examples
    --------
    >>> round(iag(5, m=1, L=10, step=0.02, component_m=1).rate().bound, 4)
    0.9791
    """
    return Cyclic(
        n, m, L, step, component_m, L if component_L is None else component_L, direction, momentum, momentum_form
    )
