"""Quadratic constraints on gradients, as terms of a supply. Signals are rows over the states and the inputs.

They have no choices to record: the theorems for optimization methods state them directly.
"""

from fractions import Fraction
from typing import Any

from ..lmi import Matrix, Program
from ..timebase import Time


def product(left: Matrix, weight: Matrix, right: Matrix) -> Matrix:
    """The symmetric matrix of twice left' weight right."""
    half = left.T @ weight @ right
    return half + half.T


def gain_bound(program: Program, gain: float, cause: Any, effect: Any) -> Matrix:
    """A new multiple of gain² cause² - effect², for exact rows."""
    weight, allowed, effect = program.nonnegative(name="gain"), program.constant(cause) * gain, program.constant(effect)
    return allowed.T @ weight @ allowed - effect.T @ weight @ effect


def monotone_weights(program: Program, sector: bool, off_by_one: bool) -> list[Matrix | None]:
    """New weights for `monotone`."""
    return [
        program.nonnegative(name=name) if on else None for name, on in (("sector", sector), ("off_by_one", off_by_one))
    ]


def monotone(
    program: Program, time: Time, weights: list[Matrix | None], p: Any, q: Any, previous: Any = None
) -> Matrix:
    """The sector and off-by-one IQCs (thesis Lemma 7), both rho-hard, of the exact rows p = w - m v and q = L v - w.

    `previous` is the last value of q.

    Source: Lessard, Recht and Packard, "Analysis and design of optimization algorithms via integral quadratic
    constraints" (2016).
    """
    (sector, off_by_one), p, q = weights, program.constant(p), program.constant(q)
    supply = 0 if sector is None else product(p, sector, q)
    if off_by_one is None:
        return supply
    return product(p, off_by_one, q - program.constant(previous) * time.rho * time.rho) + supply


def kept_share(time: Time, chance: Fraction) -> Fraction:
    """The θ of an off-by-one IQC in the mean, <a, b - θ b_stored>, for a value that is renewed with this chance.

    Let a be the gradient at b of a convex Φ with Φ(0) = 0 as its minimum, and let b replace the stored value with the
    chance e. With θ = 1 - (1 - rho²) / e in [0, 1], the storage Φ(b_stored) changes on average, at the rate, by
    e (Φ(b) - θ Φ(b_stored)), and convexity bounds that by e <a, b - θ b_stored>. If that θ is negative it is 0 instead,
    which leaves the sector. For a gradient b = ∇f(x) and a = L x - b, Φ is the conjugate of f up to a quadratic.

    A stored value at which Φ is infinite is one at which it is finite plus an error. That error ends with the renewal,
    so it decays as (1 - e)^k, which is faster than rho^(2k) where θ > 0, and a strict inequality absorbs it.
    """
    return max(1 - (1 - Fraction(time.rho) ** 2) / chance, Fraction(0))
