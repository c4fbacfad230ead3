"""The IQCs of a delay τ in [0, longest].

A rate weights each signal by exp(decay t) or rho^(-k). Between weighted signals the delay is a plain delay followed by
the gain exp(decay τ) or rho^(-τ). So everything is stated for the plain delay's output u, which is w if there is no
rate, with filters read on the boundary of the rate.
"""

import math
from fractions import Fraction

import numpy as np

from ...blocks.base import shorten_basis
from ...blocks.parameter import between
from ...blocks.polytope import in_hull
from ..lmi import block, hstack, repeated, solve, vstack
from ..signals import Signal, Signals, stack
from .delay_disc import arc_disc, change

MOST_TAPS = 12
"""Up to this many stored values, a varying delay in discrete time is described by its shift register."""

PIECES = 6
"""Into how many pieces a slowly varying delay is cut."""


def state_delay(s: Signals, longest: float, rate: float) -> None:
    """Claim what holds for delays up to `longest` that change by at most `rate` per step or time unit."""
    if not longest:
        s.claim(s.w - s.v, -s.program.positive(s.nv))
    elif not rate:
        constant(s, plain_output(s, longest, steady=True), longest)
    elif s.time.discrete:
        tapped = longest * s.nv <= MOST_TAPS
        if tapped:
            register(s, int(longest))
        else:
            arbitrary(s, plain_output(s, longest), longest)
        if rate < 1 or not tapped:
            held(s, longest, rate)
    elif s.smooth or rate < 1:
        u = plain_output(s, longest)
        if rate < 1:
            slow(s, u, longest, rate)
        if s.smooth:
            arbitrary(s, u, longest)
    else:
        raise ValueError(
            "a delay whose rate may reach 1 has no finite gain unless its input is differentiable, "
            "so remove the direct feedthrough to its input, for example by a fast filter"
        )


def plain_output(s: Signals, longest: float, steady: bool = False) -> Signal:
    """u. With a rate, w - u is a share in [0, 1] of the largest excess, and that share of u is an unknown signal."""
    if not s.time.weighted:
        return s.w
    exponent = longest * (s.time.decay - math.log(s.time.rho))
    if exponent > 100:
        raise ValueError("the rate is far too fast for a delay this long")
    share = s.unknown_signal(s.nv)
    u = s.w - math.expm1(exponent) * (1 + 1e-12) * share
    between(s, *((s.lifted(u), s.lifted(share)) if steady else (u, share)), 0, 1)
    return u


def constant(s: Signals, u: Signal, longest: float) -> None:
    """The response lies on the unit circle, and in the disc that cuts the arc of delays out of it."""
    centre, reach = arc_disc(s, longest)
    v, e, centre = s.lifted(s.v), s.lifted(u - s.v), s.lifted(centre)
    Y = s.program.positive(len(v))
    s.claim((reach - 1) * centre + e, Y, reach * centre + centre - e)
    if s.finite:
        s.claim(e, -s.program.positive(len(v)), 2 * v + e)
        return
    # X(jω) (|v|² - |u|²) is 0 for X of either sign, all along the path that grows the delay from 0. That path is
    # continuous in norm once a fast low-pass filter is put before the delay. The response then enters the unit disc
    # near the end of the frequency range, so the multiplier must be concave in u there. In discrete time the path
    # goes through first-order all-pass filters, with the same jump at z = -1.
    s.soft, n = True, s.nv
    X = hstack([s.program.unknown("symmetric", n), s.program.unknown("full", n, len(v) - n)])
    s.claim(e[:n], -X, v + e)
    s.claim(s.v, -X, e)
    A, B = s.basis.realization(s.time)
    last = np.zeros(B.shape)
    if s.time.discrete and len(A):
        last = solve(-s.program.constant(A) - s.time.rho * np.eye(len(A)), s.program.constant(B))
    end = repeated(vstack([np.ones((1, 1)), last]), n)
    s.program.require((X @ end + (X @ end).T) * 0.5 + end.T @ Y @ end, strict=False)


def arbitrary(s: Signals, u: Signal, longest: float) -> None:
    """Jensen's inequality on both sides of t - τ, joined by the reciprocally convex bound.

    The far end, v(t - longest), is a constant delay: it lies in the unit disc and in the disc of the arc.
    """
    whole = s.unknown_signal(s.nv)  # v(t) - v(t - longest)
    R, S = s.program.unknown("symmetric", s.nv), s.program.unknown("full", s.nv)
    both = block([[R, S], [S.T, R]])
    s.program.require(both, strict=False)
    s.claim(longest * _speed(s), R)
    s.claim(stack([s.v - u, whole - s.v + u]), -both)
    s.claim(whole, s.program.positive(s.nv), 2 * s.v - whole)
    centre, reach = arc_disc(s, longest)
    s.claim((reach - 1) * centre - whole, s.program.positive(s.nv), reach * centre + centre + whole)
    if not s.time.discrete:
        s.on_jump(R * longest * 3)


def slow(s: Signals, u: Signal, longest: float, rate: float) -> None:
    """Follow y(t - θτ) from θ = 0 to 1, where y is v with its filtered copies.

    Jensen's inequality bounds its steps, and (1 - θτ') |y(t - θτ)|² has the same integral for each θ. The claimed form
    is at least what these two facts leave over, at both extremes of τ'. The delayed copies are the states of the same
    filter, driven by u and by the unknown signal τ' y(t - τ) / rate (the swapping lemma).
    """
    shorten_basis(s, max(3 - s.nv, not s.smooth))
    (A, B), y, k, program = s.basis.realization(s.time), s.lifted(s.v), s.nv, s.program
    n, pieces = len(y), 1 if s.finite else PIECES
    signals, speeds = [y, u - s.v], [_speed(s)] if s.smooth else []
    if len(A):
        swapped = s.unknown_signal(n)
        drift = -rate * change(s, A, B, swapped[k:], swapped[:k])
        signals += [s.filter(A, np.hstack([B, np.eye(len(A))]), stack([u, drift])) - y[k:], swapped]
        speeds.append(change(s, A, B, y[k:], s.v))
    ends, first = stack(signals), 0 if s.smooth else k
    Q = program.unknown("symmetric", len(ends))
    program.require(-Q[n:, n:], strict=False)  # concave, so that scaling the deviation is a path
    s.claim(ends, Q)
    s.soft = s.soft or not s.finite

    steps = np.eye((pieces + 1) * n).reshape(pieces + 1, n, -1)  # y(t), then each step back
    nodes, jensen = steps.cumsum(axis=0), 0
    if speeds:
        R = program.positive(n - first)
        jensen = sum(step[first:].T @ R @ step[first:] for step in steps[1:]) * pieces
        s.claim(longest * stack(speeds), R * (1 if s.finite else 1.001))
        if s.smooth:
            s.on_jump(R[:k, :k] * longest * (3 if s.finite else 1002 * pieces))
    weights = [program.positive(n) if s.finite else program.unknown("symmetric", n) for _ in range(pieces)]
    for sign in (1, -1):
        seen = np.vstack([nodes[0], nodes[-1] - nodes[0], sign * nodes[-1]])[: len(ends)]
        total = seen.T @ Q @ seen + jensen
        for i, M in enumerate(weights, 1):
            total = total + nodes[i].T @ (M - M * rate * (sign * i) / pieces) @ nodes[i] - nodes[0].T @ M @ nodes[0]
        program.require(total, strict=False)


def register(s: Signals, longest: int) -> None:
    """v - w is the sum of the last τ increments of v. This holds at each step, and so at any rate."""
    increments = s.dv
    if longest > 1:
        increments = stack([s.dv, s.filter(np.eye(longest - 1, k=-1), np.eye(longest - 1, 1), s.dv)])
    in_hull(s, increments, s.v - s.w, [repeated(row[None], s.nv) for row in np.tri(longest + 1, longest, -1)])


def held(s: Signals, longest: float, rate: float) -> None:
    """Each sample is put out only so often, at worst at the longest delays (thesis Lemma 8, weighted)."""
    times = longest + 1 if rate >= 1 else min(longest + 1, math.ceil(1 / (1 - Fraction(rate))))
    shrink = 2 * math.log(s.time.rho)
    if -shrink * longest < 200:
        gain = math.exp(-shrink * longest) * math.expm1(shrink * times) / math.expm1(shrink) if shrink else times
        weight = s.program.positive(s.nv)
        s.claim(s.v, weight * (gain * (1 + 1e-12)))
        s.claim(s.w, -weight)


def _speed(s: Signals) -> Signal:
    """The derivative or increment of v, as seen after v is weighted by the rate."""
    time = s.time
    return time.rho * s.dv + (1 - Fraction(time.rho) + Fraction(time.decay)) * s.v
