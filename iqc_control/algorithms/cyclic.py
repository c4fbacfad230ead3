"""The incremental aggregated gradient method: SAG with the terms taken in a fixed cyclic order (thesis 5.3.5)."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq

from ..kernel.interval import EPS
from ..kernel.theorems.cyclic import MOST_SLOTS, MULTIPLIERS, CyclicClaim, CyclicGradients
from ..kernel.timebase import Time
from ..numerics.statespace import Array
from ..numerics.validation import at_rate, one_of, positive
from ..result import Result
from ..search.answer import answer
from .constraints import chosen
from .cyclic_engine import CyclicEngine
from .finite_sum import sag
from .inputs import store
from .rates import STEPS, BestRate, Convergence, Example, Method, method_options

SLOTS_BY_DEFAULT = 16  # above this n the default leaves out the multipliers whose inequality grows with n
FEW_TERMS = 0
FASTER = 4  # times the 1 - rho of exact gradients: stale ones act as momentum, but gain less than that
LEAST_DAMPING = 1e-3  # of 1 - momentum in that estimate, which must stay finite
SLOTS_OF_A_WITNESS = 200  # all roots of a polynomial of degree n cost n³; above this only a real one is sought
REAL_ROOTS = np.geomspace(0.1, 1e4, 200)  # where it is sought, in units of step m; momentum moves it up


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
            "cocoercivity" and "component_sector", and the cost then does not depend on n. SAGA's direction keeps the
            second up to n = 59.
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
        options = method_options(STEPS, tol, solver, effort, progress)
        return answer(BestRate(self._method(multipliers, options.solver), options))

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
        options = method_options(STEPS, tol, solver, effort, progress)
        return answer(Convergence(self._method(multipliers, options.solver), options, at_rate(1.0, rho)))

    def _method(self, multipliers: str | Iterable[str] | None, solver: str | None) -> Method:
        most = {
            "component_sector": SLOTS_BY_DEFAULT if self.kind == "sag" else MOST_SLOTS,
            "cocoercivity": SLOTS_BY_DEFAULT,
        }
        known = (*MULTIPLIERS, "cocoercivity")
        default = [name for name in known if self.n <= most.get(name, math.inf)]
        names = chosen(default if multipliers is None else multipliers, known)
        claim = CyclicClaim(self, tuple(set(names) & set(MULTIPLIERS)), Time(1.0), "cocoercivity" in names)
        advice = "Try a shorter step: 'staleness' proves one below about 2 / (n L), or a third of that for SAGA."
        descent = self.step * self.curvatures[0] / max(1 - self.momentum, LEAST_DAMPING)  # 1 - rho with exact gradients
        fastest = min(1.0, FASTER * descent)
        method = Method(self, STEPS, lambda time, _: replace(claim, time=time), self._worst(), advice, fastest=fastest)
        guess = 1 - descent if claim.cocoercive and 0 < descent < 1 else None  # it mostly proves just that
        return method._replace(quick=CyclicEngine(self, solver), guess=guess) if "component_sector" in names else method

    def _worst(self) -> tuple[float | None, Example | None]:
        """The slower of the equal quadratic terms with the least and the greatest curvature."""
        n, curvatures = self.n, self.curvatures
        if self.step * self.L == math.inf:
            return None, None
        if n > SLOTS_OF_A_WITNESS:
            return self._real_mode()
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

    def _real_mode(self) -> tuple[float | None, Example | None]:
        """The slowest real root exp(-s) for the least curvature, with the stored gradients summed in closed form."""
        n, h, beta = self.n, self.curvatures[0], self.momentum
        ahead = beta * (self.momentum_form == "nesterov")

        def characteristic(s: Array) -> Array:
            back, oldest = np.expm1(s), np.expm1(n * s)  # 1 / z - 1, and the same of z^-n
            mean = oldest / (n * back)
            direction = (1 + back) * mean - oldest if self.kind == "saga" else mean
            return self.step * h * (1 + back) * (1 - ahead * back) * direction - back * (1 - beta - beta * back)

        with np.errstate(all="ignore"):
            trials = self.step * h * REAL_ROOTS
            signs = characteristic(trials)
        if not len(at := np.flatnonzero((signs[:-1] > 0) & (signs[1:] < 0))):
            return None, None
        s = brentq(characteristic, *trials[at[0] : at[0] + 2], xtol=EPS * trials[0])
        return math.exp(-s), Example(((n, h),), f"quadratic terms: {n} of curvature {h:.6g}")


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
        The step is along the mean of the stored gradients, or along the direction of `saga`.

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
