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
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..arcs import PADDED, PER_FACTOR, Arcs, Taylor, powers
from ..arrays import Array, exact
from ..check import Claim, Inequality
from ..interconnection import AnyLoop, assume_declared_facts
from ..lmi import Program
from ..rational import times
from ..recursions import Recursion
from ..timebase import Time
from .methods import MEASURES
from .rates import RateClaim, valid
from .stability import LoopStatement

MOST_STATES = 8  # the polynomials' coefficients are exact, and their cost grows as the fourth power
MOST_TAPS, LONGEST_LAG, MOST_NODES = 64, 2**14, 2**13  # so that a file cannot ask for a long check
ALL_SUMS = 1 + 1e-9  # covers the rounding of sums of positive numbers over all arcs
LARGEST = 1e30  # of a node, a weight or a power of 1 / rho, and the reciprocal of the smallest; so nothing overflows


class Characteristic(NamedTuple):
    """χ_m and χ_L as exact coefficients of the powers of z - 1, the lowest first; and m and L."""

    low: list[Fraction]
    high: list[Fraction]
    m: float
    L: float

    @classmethod
    def of(cls, A: Array, B: Array, C: Array, m: float, L: float) -> "Characteristic":
        """From exact matrices."""
        if not (1 <= len(A) <= MOST_STATES and 0 <= m < L < math.inf):
            raise ValueError("the theorem needs a few states, and a finite range of curvatures")
        determinant, adjugates = _resolvent(A)
        numerator = [0, *(times(times(C, adjugate), B)[0, 0] for adjugate in adjugates)]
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


def _resolvent(A: Array) -> tuple[list[Fraction], list[Array]]:
    """The determinant and the adjugate of z - A in powers of z - 1, the highest first (Faddeev and LeVerrier)."""
    eye = np.eye(len(A), dtype=object)
    change, determinant, adjugates = A - eye, [Fraction(1)], [eye]
    for k in range(1, len(A) + 1):
        product = times(change, adjugates[-1])
        determinant.append(Fraction(-product.trace(), k))
        adjugates.append(product + np.diag([determinant[-1]] * len(A)))
    return determinant, adjugates[:-1]


def _substituted(polynomial: list[Fraction], offset: Fraction, slope: Fraction) -> list[Fraction]:
    """The coefficients of p(offset + slope s), by Horner's rule."""
    found = polynomial[-1:]
    for c in polynomial[-2::-1]:
        raised, kept = [c, *(slope * x for x in found)], [offset * x for x in found]
        found = [*(a + b for a, b in zip(raised, kept, strict=False)), raised[-1]]
    return found


def _is_schur(polynomial: list[Fraction]) -> bool:
    """Whether all roots lie inside the unit circle, by the Schur-Cohn test."""
    while len(polynomial) > 1:
        if abs(reflection := polynomial[0] / polynomial[-1]) >= 1:
            return False
        polynomial = [a - reflection * b for a, b in zip(polynomial[1:], polynomial[-2::-1], strict=True)]
    return True


class Factors(NamedTuple):
    """M(w), χ_m(ρ w) and the product of condition 3, on arcs."""

    arcs: Arcs
    multiplier: Taylor
    low: Taylor
    product: Taylor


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
        """The quadratics' least values and errors in a failed check, for the search. No check reads it."""
        return []

    def multiplier_at(self, values: Array, nu: Array) -> Array:
        """M at these frequencies, for pictures."""
        return np.asarray(values[0] - np.exp(2j * np.arctan(nu)[:, None] * self.lags) @ values[1:])

    def require_rate(self, program: Program, polynomials: Characteristic) -> Factors:
        """Require the three conditions. The lower half of the circle follows by symmetry."""
        rho, lags, nodes = self.time.rho, self.lags, self.nodes
        if not (lags.dtype == np.int64 and lags.ndim == 1 and len(lags) <= MOST_TAPS and nodes.dtype == float):
            raise ValueError("the lags must be a few integers, and the nodes real numbers")
        if not ((abs(lags.astype(float)) <= LONGEST_LAG) & (lags != 0)).all():
            raise ValueError(f"a lag must be from 1 to {LONGEST_LAG} steps")
        if not (nodes.ndim == 1 and 2 <= len(nodes) <= MOST_NODES and nodes[0] == 0 and (np.diff(nodes) > 0).all()):
            raise ValueError("the nodes must ascend from 0")
        unknowns, faded = program.nonnegative(1, 1 + len(lags), name="taps"), powers(np.array([rho]), abs(lags))[0]
        weights = program.constant(unknowns).mid[0]
        if not max(nodes[-1], 1 / nodes[1], weights.max(), 1 / faded.min(initial=1)) <= LARGEST:
            raise ValueError("a node, a weight or a lag is too large")
        factors = np.where([lags > 0, lags < 0], faded, 1 / faded) * (1 + abs(lags) * PER_FACTOR)
        program.require_entries(program.constant(weights[None]) @ np.vstack([[1, 1], -factors.T]))

        arcs, exact_rho = Arcs(program, nodes, len(polynomials.low) - 1), Fraction(rho)
        multiplier = arcs.sparse(np.append(weights[0], -weights[1:]), np.append(0, lags))
        low, high = (arcs.dense(_substituted(polynomial, exact_rho - 1, exact_rho)) for polynomial in polynomials[:2])
        product = multiplier.times(high).times(low.conj())
        least, error = product.least, product.error
        if not ((least > error).all() and _is_schur(_substituted(polynomials.low, Fraction(-1), exact_rho))):
            self.unproven[:] = least, error
            program.require(-np.ones((1, 1)))
        return Factors(arcs, multiplier, low, product)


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
        self.require_rate(program, Characteristic.of_method(self.loop))
        return Inequality(*[program.storage(0)] * 3)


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
        self.require_rate(program, Characteristic.of_loop(self.loop))
        return Inequality(*[program.storage(0)] * 3)


@dataclass(frozen=True, eq=False)
class TapsEnvelopeClaim(TapsClaim):
    """Weighted by the rate, the norm of the loop's state never exceeds `level` times its first value.

    With J(z) the adjugate of z - A - m B C, the transform of the state is J (z x_0 + B p) / χ_m, and q gains the term
    r = (L - m) z C J x_0 / χ_m. Let F be the real part in condition 3. By the IQC and the Cauchy-Schwarz inequality,
    the mean of F |p / χ_m|² over the circle is at most that of |M r χ_m|² / F. Each weighted state is at most the mean
    of its transform's norm, to whose second term the same inequality applies.
    """

    tag = "gradient_rate.envelope/1"
    question = "envelope"

    loop: AnyLoop
    time: Time
    lags: Array
    nodes: Array
    level: float

    @property
    def bound(self) -> float:
        return self.level

    def constant(self, program: Program) -> float:
        """Require the rate, and return the constant that follows."""
        polynomials, rho = Characteristic.of_loop(self.loop), valid(self.time, self.loop.time.dt).rho
        assume_declared_facts(program, self.loop)
        arcs, multiplier, low, product = self.require_rate(program, polynomials)
        G, m, L = self.loop.plant, Fraction(polynomials.m), Fraction(polynomials.L)
        B, C = exact(G.B[:, :1] * self.loop.sign), exact(G.C[:1])
        adjugates = _resolvent(exact(G.A) + m * times(B, C))[1][::-1]
        distances = powers(1 - rho + rho * arcs.farthest[:, 1], np.arange(len(adjugates)))  # of z from 1

        def squared_norm(terms: Iterable[Array]) -> Array:
            sizes = np.array([program.constant(term).magnitude().ravel() for term in terms])
            return np.asarray(((distances @ sizes) ** 2).sum(axis=1))

        def root_mean(values: Array, divisor: Taylor) -> float:
            least = divisor.least / PADDED - divisor.error
            return math.sqrt(2 * arcs.radius / math.pi @ (values / least)) if (least > 0).all() else math.inf

        free = root_mean(squared_norm(adjugates), low.times(low.conj()))
        moved = root_mean(squared_norm(times(J, B) for J in adjugates), product)
        driven = root_mean(squared_norm((L - m) * times(C, J) for J in adjugates) * multiplier.largest**2, product)
        return rho * (free + moved * driven) * ALL_SUMS

    def state(self, program: Program) -> Inequality:
        if not self.constant(program) <= self.level < math.inf:
            program.require(-np.ones((1, 1)))
        return Inequality(*[program.storage(0)] * 3)
