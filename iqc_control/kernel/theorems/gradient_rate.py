"""The rate of a linear recursion around one gradient, by a Zames-Falb multiplier with taps at any lags.

The best multiplier of a momentum method has taps hundreds of steps apart, so a storage for it would be too large. The
inequality is checked over frequency instead, where a tap costs the same at any lag.

Theorem. Let x+ = A x + B u and y = C x, where u is the gradient at y of a function in F(m, L) with its minimum at 0.
Let χ_h be the characteristic polynomial of A + h B C, and M(w) = h_0 - Σ h_t w^t with h_t >= 0 at lags t of both signs.
The state decays as ρ^k, in any dimension, if

1. the roots of χ_m lie inside the circle of radius ρ,
2. Σ h_t ρ^t <= h_0 and Σ h_t ρ^-t <= h_0, and
3. M(w) χ_L(ρ w) conj χ_m(ρ w) has a positive real part wherever |w| = 1.

Proof. With p = u - m y and q = L y - u, the interpolation conditions say that some numbers 0 <= v_k <= <p_k, q_k> obey
<p_k, q_k - q_(k+t)> >= v_k - v_(k+t). Weigh that by h_t ρ^(-t-2k), and <p_k, q_k> >= v_k by what the second sum of 2
leaves of h_0, times ρ^(-2k). By the first sum, no v_k has a negative weight in the total. So the signals p and q,
weighted by ρ^-k, obey the IQC Σ <p, M q> >= 0. It holds for every function between the quadratic of curvature m and the
given one. The recursion gives q = -(χ_L / χ_m) p, which is stable by 1 and violates the IQC strictly by 3. The claim
follows by the theorem of Megretski and Rantzer, "System analysis via integral quadratic constraints" (1997).

Source: Zames and Falb, "Stability conditions for systems with monotone and slope-restricted nonlinearities" (1968); for
rates, Boczar, Lessard and Recht, "Exponential convergence bounds using integral quadratic constraints" (2015), and
Freeman, "Noncausal Zames-Falb multipliers for tighter estimates of exponential convergence rates" (2018).
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..arrays import Array, exact
from ..check import Claim, Inequality
from ..discs import Discs
from ..interconnection import AnyLoop, assume_declared_facts
from ..interval import EPS, TINY, Ball
from ..lmi import Program
from ..rational import times
from ..recursions import Recursion
from ..timebase import Time
from .methods import MEASURES
from .rates import RateClaim, valid
from .stability import LoopStatement

MOST_STATES = 8  # the polynomials' coefficients are exact, and their cost grows as the fourth power
MOST_TAPS, LONGEST_LAG, MOST_NODES = 64, 2**14, 2**13  # so that a file cannot ask for a long check
LARGEST = 1e30  # of a node, a weight or a power of 1 / rho, and the reciprocal of the smallest; so nothing overflows
PER_FACTOR = 8 * EPS
"""The relative error of a power, per factor: 5 EPS for a point of the circle, and √5 EPS / 2 for a complex product."""
PADDED = 1 + 1e-12  # covers the rounding of a few dozen sums and products of positive numbers

_SERIES = np.array([1, 1j, -0.5])  # i^k / k!
_DEGREES = np.equal.outer(np.add.outer(range(3), range(3)).ravel(), range(5)).astype(float)  # of a product's terms


class Characteristic(NamedTuple):
    """χ_m and χ_L as exact coefficients of the powers of z - 1, the lowest first; and m and L."""

    low: list[Fraction]
    high: list[Fraction]
    m: float
    L: float

    @classmethod
    def of(cls, A: Array, B: Array, C: Array, m: float, L: float) -> "Characteristic":
        """From exact matrices, by the Faddeev-LeVerrier recursion for the determinant and the adjugate of z - A."""
        if not (1 <= len(A) <= MOST_STATES and 0 <= m < L < math.inf):
            raise ValueError("the theorem needs a few states, and a finite range of curvatures")
        eye = np.eye(len(A), dtype=object)
        change, adjugate, determinant, numerator = A - eye, eye, [Fraction(1)], [Fraction(0)]
        for k in range(1, len(A) + 1):
            numerator.append(times(times(C, adjugate), B)[0, 0])
            product = times(change, adjugate)
            determinant.append(Fraction(-product.trace(), k))
            adjugate = product + np.diag([determinant[-1]] * len(A))
        low, high = ([d - h * n for d, n in zip(determinant, numerator, strict=True)] for h in map(Fraction, (m, L)))
        return cls(low[::-1], high[::-1], m, L)

    @classmethod
    def of_method(cls, method: Recursion) -> "Characteristic":
        """On the errors with the conserved combinations at zero."""
        step, n, oracle = method.step, len(method.rest), method.oracles[0]
        if step.callees != (0,) or not (step.is_explicit(0) and oracle.has_values and oracle.convex):
            raise ValueError("the theorem needs a step with one gradient of a convex function")
        A, B, C = step.following[:, :n], step.following[:, n:], step.points[:, :n]
        if len(method.conserved):
            inward = method.coordinates
            A, B, C = times(times(inward, A), method.span), times(inward, B), times(C, method.span)
        return cls.of(A, B, C, oracle.modulus, oracle.lipschitz)

    @classmethod
    def of_loop(cls, loop: AnyLoop) -> "Characteristic":
        """A scalar map with bounded slopes is a gradient."""
        G, slopes = loop.plant, loop.delta[0].facts.slopes if len(loop.delta) == 1 else None
        if slopes is None or (loop.nv, loop.nw) != (1, 1) or G.D[0, 0] or not loop.time.discrete:
            raise ValueError("the theorem needs a discrete loop without feedthrough around one map with bounded slopes")
        return cls.of(exact(G.A), exact(G.B[:, :1] * loop.sign), exact(G.C[:1]), *slopes)


def _substituted(polynomial: list[Fraction], offset: Fraction, slope: Fraction) -> list[Fraction]:
    """The coefficients of p(offset + slope s), by Horner's rule."""
    found = polynomial[-1:]
    for c in polynomial[-2::-1]:
        found = [
            a + b for a, b in zip([c, *(slope * x for x in found)], [*(offset * x for x in found), 0], strict=True)
        ]
    return found


def _is_schur(polynomial: list[Fraction]) -> bool:
    """Whether all roots lie inside the unit circle, by the Schur-Cohn test."""
    while len(polynomial) > 1:
        if abs(reflection := polynomial[0] / polynomial[-1]) >= 1:
            return False
        polynomial = [a - reflection * b for a, b in zip(polynomial[1:], polynomial[-2::-1], strict=True)]
    return True


def _powers(base: Array, exponents: Array) -> Array:
    """One column for each exponent, by repeated squaring: products alone, whose rounding is known."""
    squares = [np.ones_like(base), base]
    while 2 ** (len(squares) - 1) <= exponents.max():
        squares.append(squares[-1] * squares[-1])
    table, bits = np.array(squares), np.arange(len(squares) - 1)[:, None]
    return np.asarray(table[(exponents >> bits & 1) * (bits + 1)].prod(axis=0).T)


class _Taylor(NamedTuple):
    """On each arc, a function of the angle s from its node is within `rest` |s|³ of a quadratic with these `terms`."""

    terms: Discs
    rest: Array

    def times(self, other: "_Taylor", radius: Array) -> "_Taylor":
        product = (self.terms[:, :, None] * other.terms[:, None, :]).reshape(len(radius), -1) @ _DEGREES
        reach = np.stack([radius**0, radius, radius * radius], axis=1)
        own, others, beyond = (
            (M.magnitude() * reach[:, : M.shape[1]]).sum(axis=1) for M in (self.terms, other.terms, product[:, 3:])
        )
        rest = beyond + self.rest * others + other.rest * (own + self.rest * radius * reach[:, 2])
        return _Taylor(product[:, :3], rest)


def _on_arcs(
    program: Program, polynomials: Characteristic, rho: float, lags: Array, weights: Array, nodes: Array
) -> tuple[Array, Array]:
    """For the arc about each node: a lower bound on a quadratic model of condition 3, and a bound on the model's error.

    Each arc reaches halfway to its neighbours, and the last one to π.
    The lower half of the circle follows by symmetry. `weights` are h_0 and then the h_t.
    """
    halves = np.diff(nodes) / (1 + nodes[1:] * nodes[:-1])  # the tangent of half the angle between two nodes
    radius = np.maximum(np.append(0, halves), np.append(halves, 2 / nodes[-1])) * PADDED
    kind, x, lags = Discs, nodes, np.append(0, lags)
    if not isinstance(program.constant(np.zeros((1, 1))), Ball):
        from ..exact_discs import ExactDiscs

        kind, x = ExactDiscs, ExactDiscs.of(nodes).entries

    def powers(base: Array, exponents: Array) -> Discs:
        found = _powers(base, abs(exponents))
        found = np.where(exponents < 0, found.conj(), found)  # only points of the circle have negative ones
        return Discs(found, abs(found) * (abs(exponents) * PER_FACTOR) + TINY) if kind is Discs else kind(found)

    sine = 2 * x / (1 + x * x)
    signed, turning = weights * np.where(lags, -1, 1), lags[:, None] ** np.arange(3) * _SERIES
    circle = powers(1 - x * sine + 1j * sine, lags)
    product = _Taylor(circle @ (kind.of(signed[:, None]) * turning), weights @ abs(lags) ** 3 / 6 + 0 * radius)

    # In powers of d = w - 1 nothing cancels near w = 1. The derivative of d^j by the angle is i j (d^j + d^(j-1)).
    degrees = np.arange(len(polynomials.low))
    chords, derivative = powers(sine * (1j - x), degrees), np.diag(degrees) + np.diag(degrees[1:], 1)
    farthest = _powers(chords[:, 1].magnitude() + radius, degrees)
    orders = np.array([np.linalg.matrix_power(derivative, k) for k in range(4)], float).transpose(1, 0, 2)
    for polynomial, conjugated in (polynomials.high, False), (polynomials.low, True):
        column = program.constant(np.array(_substituted(polynomial, Fraction(rho) - 1, Fraction(rho)), object)[:, None])
        derivatives = (orders @ kind.of_parts(column, column * 0.0))[..., 0]
        terms = chords @ (derivatives[:, :3] * _SERIES)
        factor = _Taylor(terms.conj() if conjugated else terms, farthest @ derivatives[:, 3].magnitude() / 6)
        product = product.times(factor, radius)

    least = product.terms.least_real_part()
    slope = np.maximum(-least[:, 1], -(-product.terms[:, 1]).least_real_part()) * radius + TINY
    bend = least[:, 2] * radius * radius
    inside = slope < 2 * bend  # whether the parabola's vertex lies on the arc
    dip = np.where(inside, slope * (slope / (4 * np.where(inside, bend, 1))), slope - bend)
    return least[:, 0] - dip * PADDED, (product.rest * radius * radius * radius + TINY) * PADDED


class TapsClaim(Claim):
    """The theorem, for the polynomials that a subclass takes from its problem. Its certificate has no matrices.

    Attributes
    ----------
    lags : those of the taps h_t. The certificate's values are h_0 and then the h_t.
    nodes : tan(angle / 2), ascending from 0. Condition 3 is checked on an arc about each.
    """

    lags: Array
    nodes: Array

    @cached_property
    def unproven(self) -> list[Array]:
        """The models and their errors in a check that failed, for the search to learn from. No check reads it."""
        return []

    def require_rate(self, program: Program, polynomials: Characteristic) -> Inequality:
        """Require the three conditions."""
        rho, lags, nodes = self.time.rho, self.lags, self.nodes
        if not (lags.dtype == np.int64 and lags.ndim == 1 and len(lags) <= MOST_TAPS and nodes.dtype == float):
            raise ValueError("the lags must be a few integers, and the nodes real numbers")
        if not ((abs(lags.astype(float)) <= LONGEST_LAG) & (lags != 0)).all():
            raise ValueError(f"a lag must be from 1 to {LONGEST_LAG} steps")
        if not (nodes.ndim == 1 and 2 <= len(nodes) <= MOST_NODES and nodes[0] == 0 and (np.diff(nodes) > 0).all()):
            raise ValueError("the nodes must ascend from 0")
        unknowns = program.nonnegative(1, 1 + len(lags), name="taps")
        weights, faded = getattr(unknowns, "mid", unknowns)[0], _powers(np.array([rho]), abs(np.append(0, lags)))[0, 1:]
        if not max(nodes[-1], 1 / nodes[1], weights.max(), 1 / faded.min(initial=1)) <= LARGEST:
            raise ValueError("a node, a weight or a lag is too large")
        factors = np.where([lags > 0, lags < 0], faded, 1 / faded) * (1 + abs(lags) * PER_FACTOR)
        program.require_entries(program.constant(weights[None]) @ np.vstack([[1, 1], -factors.T]))
        model, error = _on_arcs(program, polynomials, rho, lags, weights, nodes)
        if not ((model > error).all() and _is_schur(_substituted(polynomials.low, Fraction(-1), Fraction(rho)))):
            self.unproven[:] = model, error
            program.require(-np.ones((1, 1)))
        return Inequality(*[program.storage(0)] * 3)


@dataclass(frozen=True, eq=False)
class MethodTapsClaim(TapsClaim, RateClaim):
    """The states' errors of a written method decay as rho^k, and so the objective's at the iterate as rho^(2k)."""

    tag = "gradient_rate.method/1"

    loop: Recursion
    measure: str
    time: Time
    lags: Array
    nodes: Array

    def state(self, program: Program) -> Inequality:
        if self.measure not in MEASURES[:2]:
            raise ValueError("a rate is that of the distance or of the value")
        if self.measure == "value":
            self.loop.probed(self.loop.step)  # raises unless the iterate rests at x*
        valid(self.time, 1.0)
        return self.require_rate(program, Characteristic.of_method(self.loop))


@dataclass(frozen=True, eq=False)
class LoopTapsClaim(TapsClaim, LoopStatement):
    """The rate of a loop around one scalar map with bounded slopes. `basis` is a hint for searches that build on it."""

    tag = "gradient_rate.loop/1"
    level, growing, norms = 1.0, (), ()

    loop: AnyLoop
    question: str
    time: Time
    lags: Array
    nodes: Array
    basis: object = None

    def state(self, program: Program) -> Inequality:
        self.check_statement()
        if self.question not in ("rate", "stability"):
            raise ValueError("the theorem answers no other question than a rate")
        assume_declared_facts(program, self.loop)
        return self.require_rate(program, Characteristic.of_loop(self.loop))
