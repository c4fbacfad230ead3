"""The incremental aggregated gradient method: SAG with the terms taken in a fixed cyclic order (thesis 5.3.5)."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from ..kernel.check import Inequality
from ..kernel.dissipation import dissipation
from ..kernel.lmi import Matrix, Program
from ..kernel.timebase import Time
from ..numerics.limits import LIMITS, within
from ..numerics.validation import at_rate
from ..result import Result
from ..search.answer import answer
from .constraints import chosen, gain_bound, monotone, monotone_weights
from .finite_sum import sag
from .inputs import positive, store
from .rates import STEPS, BestRate, Convergence, Example, Method, RateClaim, method_options, valid

MULTIPLIERS = ("sector", "off_by_one", "component_sector", "staleness")
SLOTS_BY_DEFAULT = 16  # above this n the default leaves out "component_sector", whose inequality grows with n
SLOTS_OF_A_WITNESS = 200


@dataclass(frozen=True)
class Cyclic:
    """IAG. `iag` makes one.

    Its questions take `multipliers=`: a list out of "sector" and "off_by_one" (on the mean g), "component_sector" (on
    each term) and "staleness" (the stored gradients are less than n steps old). "thesis" means the first three. The
    default is all four up to n = 16, and above that all but "component_sector", at a cost that does not depend on n.
    """

    n: int
    m: float
    L: float
    step: float
    component_m: float
    component_L: float

    def __post_init__(self) -> None:
        table = sag(self.n, self.m, self.L, self.step, self.component_m, component_L=self.component_L).table
        (terms,) = table.classes
        positive(terms.L, "component_L")
        store(self, n=table.n, m=table.m, L=table.L, step=table.step, component_m=terms.m, component_L=terms.L)

    @property
    def curvatures(self) -> tuple[float, float]:
        """The bounds on the mean, which those on the terms may narrow."""
        return max(self.m, self.component_m), min(self.L, self.component_L)

    def rate(
        self,
        *,
        multipliers: Any = None,
        tol: float | None = None,
        solver: str | None = None,
        effort: float = 1.0,
        progress: bool = False,
    ) -> Result:
        """The smallest proven rho with which the error decays as rho^k, k counting single gradients."""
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
        """Whether the method provably converges, at the rate `rho` if one is given."""
        return answer(
            Convergence(
                self._method(multipliers), method_options(STEPS, tol, solver, effort, progress), at_rate(1.0, rho)
            )
        )

    def _method(self, multipliers: Any) -> Method:
        default = [name for name in MULTIPLIERS if name != "component_sector" or self.n <= SLOTS_BY_DEFAULT]
        claim = CyclicClaim(self, chosen(default if multipliers is None else multipliers, MULTIPLIERS), Time(1.0))
        advice = "Try a shorter step: one below about 2 / (n L) is provable with the multiplier 'staleness'."
        fastest = min(1.0, 4 * self.step * self.curvatures[0])
        return Method(self, STEPS, lambda time, _: replace(claim, time=time), self._worst(), advice, fastest=fastest)

    def _worst(self) -> tuple[float | None, Example | None]:
        """The slower of the equal quadratic terms with the least and the greatest curvature."""
        n, curvatures = self.n, self.curvatures
        if n > SLOTS_OF_A_WITNESS or self.step * self.L == math.inf:
            return None, None
        rate, h = max((abs(np.roots(np.r_[1, self.step * h / n - np.eye(n)[0]])).max(), h) for h in curvatures)
        return float(rate), Example(((n, h),), f"quadratic terms: {n} of curvature {h:.6g}")


@dataclass(frozen=True, eq=False)
class CyclicClaim(RateClaim):
    """The errors of the iterate and of the stored gradients decay as rho^k.

    With "component_sector" the terms are relabelled after each step so that the oldest slot is always the one to be
    refreshed. That makes the system time-invariant, with one input per term. Otherwise the only inputs are the
    gradient of the mean and the error of the stored mean.
    """

    loop: Cyclic
    names: tuple[str, ...]
    time: Time

    def __post_init__(self) -> None:
        store(self, names=chosen(self.names, MULTIPLIERS))
        if "component_sector" in self.names:
            within("terms for 'component_sector'", self.loop.n, LIMITS["states with P as an unknown"] - 1)

    def state(self, program: Program) -> Inequality:
        loop, time, names = self.loop, valid(self.time, 1.0), self.names
        n, (m, unit) = loop.n, map(Fraction, loop.curvatures)
        slots = "component_sector" in names
        sizes = [1, int("off_by_one" in names), (n - 1) * slots, n if slots else 2]
        x, last, stored, w = np.split(np.eye(sum(sizes), dtype=object), np.cumsum(sizes)[:-1])
        if slots:
            refreshed = np.vstack([stored, w[:1]])
            mean, direction = (rows.sum(axis=0, keepdims=True) / Fraction(n) for rows in (w, refreshed))
        else:
            refreshed, mean, direction = stored, w[:1], w[:1] + w[1:]
        following = [x - Fraction(loop.step) * unit * direction, (x - mean)[: len(last)], refreshed[1:]]
        motion = program.constant(np.vstack(following))
        order = motion.shape[0]
        P = program.storage(order)
        program.require(P)
        weights = monotone_weights(program, "sector" in names, "off_by_one" in names)
        Q: Matrix = np.zeros((sum(sizes),) * 2)
        Q = monotone(program, time, weights, mean - m / unit * x, x - mean, last) + Q
        for gradient in w[:, None] if slots else ():
            p, q = gradient - Fraction(loop.component_m) / unit * x, Fraction(loop.component_L) / unit * x - gradient
            Q = Q + monotone(program, time, monotone_weights(program, True, False), p, q)
        if "staleness" in names and self._memory < 50:  # beyond that the bound says nothing
            Q = Q + gain_bound(program, self._staleness(), direction, direction - mean)
        program.require(-dissipation(time, P, [(1, motion, P)], Q))
        return Inequality(motion[:, :order], motion[:, order:], Q)

    @property
    def _memory(self) -> float:
        """The logarithm of rho^-n."""
        return -self.loop.n * math.log(self.time.rho)

    def _staleness(self) -> float:
        """A bound on the rho-weighted gain from the step's direction to the error of the stored mean.

        The stored gradients are 0 to n - 1 steps old, so the gain is at most step L/n times the sum of (n - j) rho^-j
        over 0 < j < n, and rho^-j lies below its chord. The first pass only adds a constant.
        """
        loop, n = self.loop, self.loop.n
        ages = (n - 1) / 2 + math.expm1(self._memory) * (n - 1 / n) / 6
        return loop.step * max(-loop.component_m, loop.component_L) * ages * (1 + 1e-12)


def iag(n: int, m: float, L: float, step: float, component_m: float = 0, *, component_L: float | None = None) -> Cyclic:
    """The incremental aggregated gradient method. The arguments are those of `sag`, but the order is cyclic.

    >>> round(iag(5, m=1, L=10, step=0.02, component_m=1).rate().bound, 4)
    0.9791
    """
    return Cyclic(n, m, L, step, component_m, L if component_L is None else component_L)
