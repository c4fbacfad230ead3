"""Mean-square rates of coordinate descent, loopless SVRG, SDCA and proximal SAGA, at a size that does not depend on n.

A signal that depends on the term i is its mean over the terms plus a deviation, and the mean of a product is the
product of the means plus the mean product of the deviations. So the dissipation inequality splits into two blocks. The
storage is a form in the common states, plus a multiple of the variance of what the terms store.

Source: Hu, Seiler and Rantzer, "A unified analysis of stochastic optimization methods using jump system theory and
quadratic constraints" (2017).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from ..arrays import Array
from ..check import Inequality
from ..dissipation import dissipation
from ..lemmas.gradients import kept_share, product
from ..lmi import Matrix, Program
from ..timebase import Time
from .rates import RateClaim, valid

MEANS = 4  # signals are rows over the means' states and inputs, and then over the deviations'


@dataclass(frozen=True)
class Draws:
    """A method of this `kind`, which draws one of n terms or coordinates uniformly, independently of the past.

    The objective is in F(m, L), and its terms have curvatures from `component_m` to `component_L`. For "sdca",
    m |x|² / 2 is a term apart, and a `step` of `None` maximizes the dual exactly. SVRG renews its anchor with the
    `probability`.
    """

    kind: str
    n: int
    m: float
    L: float
    step: float | None
    component_m: float
    component_L: float
    probability: float = 1.0

    @cached_property
    def moments(self) -> "Moments":
        m, L, lo, hi = self.m, self.L, self.component_m, self.component_L
        if self.kind not in _KINDS or not (self.n >= 1 and 0 <= m <= L > 0 and lo <= hi and 0 < self.probability <= 1):
            raise ValueError("this is no method that the theorem covers")
        if not (self.step is None and self.kind == "sdca") and not (self.step or 0) > 0:
            raise ValueError("the step must be positive")
        return _KINDS[self.kind](self)

    @property
    def scaled(self) -> tuple[Fraction, Fraction, Fraction, Fraction]:
        """The step, m and the terms' bounds, with gradients in units of L."""
        unit = Fraction(self.L)
        m, lo, hi = (Fraction(bound) / unit for bound in (self.m, self.component_m, self.component_L))
        return Fraction(self.step or 0) * unit, m, lo, hi


@dataclass
class Moments:
    """One step of a method, in exact rows.

    Attributes
    ----------
    outcomes : probabilities, each with the next common states.
    variance : weights, each with a row. The next variance of the stored vectors is the weighted sum of their squares.
    products : pairs of rows whose product is not negative on average.
    remembered : triples (a, b, the stored b) of a monotone gradient map, for the off-by-one IQC of `kept_share`.
    chance : that a stored value is renewed in one step.
    """

    outcomes: list[tuple[Fraction, Array]]
    products: list[tuple[Array, Array]]
    variance: list[tuple[Fraction, Array]] = field(default_factory=list)
    remembered: list[tuple[Array, Array, Array]] = field(default_factory=list)
    chance: Fraction = Fraction(1)
    means: int = MEANS


def _signals(count: int) -> Array:
    return np.eye(count, dtype=object)[:, None]


def _sector(lo: Any, hi: Any, point: Array, gradient: Array) -> tuple[Array, Array]:
    """p and q, each of which is the gradient of a convex function of the other."""
    return gradient - lo * point, hi * point - gradient


def _renewed(n: int, stored: Array, change: Array, change_of_mean: Array) -> list[tuple[Fraction, Array]]:
    """The next variance if the term that is drawn adds `change` + `change_of_mean` to the deviation `stored`."""
    each = Fraction(1, n)
    return [(1 - each, stored), (each, stored + change), (-each * each, change), (each - each * each, change_of_mean)]


def _coordinates(draws: Draws) -> Moments:
    """Each coordinate, or block, moves with the probability 1 / n, and a storage sums over them."""
    (step, m, _, _), (x, g), each = draws.scaled, _signals(2), Fraction(1, draws.n)
    return Moments([(each, x - step * g), (1 - each, x)], [_sector(m, 1, x, g)], means=2)


def _svrg(draws: Draws) -> Moments:
    """The states are x, the anchor a, and the gradient y there. Capitals are the terms' deviations."""
    (step, m, lo, hi), (x, a, y, w, Y, W), p = draws.scaled, _signals(6), Fraction(draws.probability)
    following = x - step * (w + W - Y)
    found = Moments(
        [(p, np.vstack([following, x, w])), (1 - p, np.vstack([following, a, y]))], [], [(p, W), (1 - p, Y)], [], p
    )
    for (p_now, q_now), (p_old, q_old) in (
        (_sector(m, 1, x, w), _sector(m, 1, a, y)),
        (_sector(lo, hi, x, w + W), _sector(lo, hi, a, y + Y)),
    ):
        found.products += [(p_now, q_now), (p_old, q_old), (p_now - p_old, q_now - q_old)]
        found.remembered += [(p_now, q_now, q_old), (q_now, p_now, p_old)]
    return found


def _sdca(draws: Draws) -> Moments:
    """The terms store y + Y, the negated dual variables, and x = -y / m. The drawn one moves towards its gradient."""
    (step, m, lo, hi), (y, w, Y, W), n = draws.scaled, _signals(4), draws.n
    if not m:
        raise ValueError("SDCA needs m > 0")
    share = Fraction(1) if draws.step is None else step * m * n
    following = y + share * (w + W - y - Y) / n
    terms = _sector(lo, hi, -(following if draws.step is None else y) / m, w + W)
    products = [terms]
    if draws.step is not None:  # all gradients are at one point, so their mean is in the sector too
        products.append(_sector(lo, hi, -y / m, w))
    variance = _renewed(n, Y, share * (W - Y), share * (w - y))
    remembered = [(terms[1], w + W, y + Y)] if share == 1 and lo == 0 else []
    return Moments([(Fraction(1), following)], products, variance, remembered, Fraction(1, n), 2)


def _proximal_saga(draws: Draws) -> Moments:
    """s + S is the subgradient of the nonsmooth term at the next x. Its deviations are monotone by themselves."""
    (step, m, lo, hi), (x, y, w, s, Y, W, S), n = draws.scaled, _signals(7), draws.n
    moved = -step * (W - Y + S)
    following = x - step * (w + s) + moved
    products = [_sector(m, 1, x, w), _sector(lo, hi, x, w + W), (following, s + S), (moved, S)]
    remembered = [(hi * x - w - W, w + W, y + Y)] if lo >= 0 else []
    outcomes = [(Fraction(1), np.vstack([following, y + (w + W - y - Y) / Fraction(n)]))]
    return Moments(outcomes, products, _renewed(n, Y, W - Y, w - y), remembered, Fraction(1, n))


_KINDS: dict[str, Callable[[Draws], Moments]] = {
    "coordinate descent": _coordinates,
    "svrg": _svrg,
    "sdca": _sdca,
    "proximal saga": _proximal_saga,
}


@dataclass(frozen=True, eq=False)
class DrawsClaim(RateClaim):
    """The mean square of the iterate's and the stored vectors' errors decays as rho^(2k).

    The certificate shows the block of the means.
    """

    tag = "randomized/1"

    loop: Draws
    time: Time

    def state(self, program: Program) -> Inequality:
        time, step = valid(self.time, 1.0), self.loop.moments
        order, means, deviations = len(step.outcomes[0][1]), slice(step.means), slice(step.means, None)
        P = program.storage(order)
        program.require(P)
        D: Matrix = program.storage(1) if step.variance and self.loop.n > 1 else None  # a single term does not deviate
        kept = kept_share(time, step.chance)
        pairs = [*step.products, *((a, b - kept * stored) for a, b, stored in step.remembered)]
        left, right = (program.constant(np.vstack(rows)) for rows in zip(*pairs, strict=True))
        weights = program.nonnegative(len(pairs), kind="diagonal", columns=len(pairs), name="products")
        Q = product(left, weights, right)
        for weight, row in () if D is None else step.variance:
            Q = Q + program.constant(row).T @ (D * weight) @ program.constant(row)

        def steps(columns: slice) -> Sequence[tuple[Fraction, Matrix, Matrix]]:
            return [(chance, program.constant(rows[:, columns]), P) for chance, rows in step.outcomes]

        program.require(-dissipation(time, P, steps(means), Q[means, means]))
        if D is not None:
            program.require(D)
            program.require(-dissipation(time, D, steps(deviations), Q[deviations, deviations]))
        motion = program.constant(sum(chance * rows[:, means] for chance, rows in step.outcomes))
        return Inequality(motion[:, :order], motion[:, order:], Q[means, means])
