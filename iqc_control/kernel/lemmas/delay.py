"""The IQCs of a delay τ in [0, h], whose history is zero.

A rate weights each signal by exp(decay t) or rho^(-k). Between weighted signals the delay is a plain delay followed by
the gain exp(decay τ) or rho^(-τ). So everything is stated for the plain delay's output u, which is w if there is no
rate, with filters read on the boundary of the rate. Below, y' is the derivative or the increment of a weighted signal.

The lemmas for a varying delay hold for u = v and are concave in u - v and the unknown signals, so scaling those down is
a path. With a rate, the path first takes w to u. In discrete time, where some lemmas are about w, the delay can instead
drop to 0 after any step. That loop is stable as the nominal is, and the lemmas bound it whenever the drop comes.
"""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from ..filters import Filter
from ..lmi import block, hstack, repeated, solve, vstack
from ..rounding import LIBRARY_ERROR, MOST_EXPONENT
from ..sets.base import OperatorSet
from ..signals import Signal, Signals, stack
from ..timebase import Time
from .base import Lemma
from .delay_disc import arc_disc, change
from .dg_scaling import between
from .full_block import in_hull

WEIGHT_GAIN, WEIGHT_POLE = 4, 1.7
"""Of the weight W of `SmallLag`. Its inequalities hold with 1% to spare."""
FASTEST = 1e9
"""A decay rate over that weight's corner. Up to here the spare covers the rounding of their sum."""
MOST_JUMP_WEIGHT = 10**6
"""Of `SlowDelay`. Up to here K + 2 in place of K + 1 covers the rounding of 1 + 1 / K."""
MOST_PIECES, MOST_TAPS = 100, 200  # so that a small file cannot ask for large arrays


class DelayLemma(Lemma):
    """What the lemmas of this file share."""

    def longest(self, s: Signals, operators: OperatorSet) -> float:
        """h, which is positive."""
        self.needs(operators.facts.delay is not None and operators.facts.longest(s.time.dt), "a delay")
        return operators.facts.longest(s.time.dt)


@dataclass(frozen=True, eq=False)
class ZeroDelay(Lemma):
    """-(w - v)' X (w - v) is 0 if the only delay is 0."""

    tag = "delay.zero/1"

    def state(self, s: Signals, operators: OperatorSet) -> None:
        self.needs(operators.facts.delay is not None and not operators.facts.longest(s.time.dt), "a delay of 0")
        s.claim(s.w - s.v, -s.program.positive(s.nv, name="X"))


@dataclass(frozen=True, eq=False)
class ConstantDelay(DelayLemma):
    """The frequency response of a constant delay lies on the unit circle, and in the disc of `delay_disc`.

    The disc says that (Δ - λ) / (reach (λ - 1)) is a causal contraction, and a constant delay commutes with filters. So
    Y(jω) (reach² |(λ - 1) v|² - |u - λ v|²) has a nonnegative sum on each horizon, for Y >= 0. Likewise
    X(jω) (|v|² - |u|²) has for X >= 0. On the infinite horizon its sum is 0 for X of either sign.

    That holds all along the path that grows the delay from 0. The path is continuous in norm once a fast low-pass
    filter is put before the delay. The response then enters the unit disc near the end of the frequency range, so the
    multiplier must be concave in u there. In discrete time the path goes through first-order all-pass filters, with
    the same jump at z = -1.

    Source: Megretski and Rantzer (1997); Pfifer and Seiler, "Integral quadratic constraints for delayed nonlinear and
    parameter-varying systems" (2015).
    """

    tag = "delay.constant/1"
    alone = True

    filter: Filter

    def in_disc(self, s: Signals, operators: OperatorSet) -> tuple[Signal, Signal, Signal, Signal]:
        """v and e = u - v with their filtered copies, and two signals whose product is the disc's inequality."""
        longest = self.longest(s, operators)
        self.needs(operators.facts.lti, "a constant delay")
        u = _plain_output(s, longest, self.filter)
        centre, reach = arc_disc(s, longest)
        v, e, centre = (self.filter.lifted(s, signal) for signal in (s.v, u - s.v, centre))
        return v, e, (reach - 1) * centre + e, reach * centre + centre - e

    def state(self, s: Signals, operators: OperatorSet) -> None:
        (v, e, left, right), program, n = self.in_disc(s, operators), s.program, s.nv
        Y = program.positive(len(v), name="Y")
        s.claim(left, Y, right)
        if s.finite:
            s.claim(e, -program.positive(len(v), name="X"), 2 * v + e)
            return
        s.soft = True
        X = hstack([program.unknown("symmetric", n, name="X0"), program.unknown("full", n, len(v) - n, name="X")])
        s.claim(e[:n], -X, v + e)
        s.claim(s.v, -X, e)
        A, B = self.filter.checked(s.time)
        last = np.zeros(B.shape)
        if s.time.discrete and len(A):
            last = solve(-program.constant(A) - s.time.rho * np.eye(len(A)), program.constant(B))
        end = repeated(vstack([np.ones((1, 1)), last]), n)
        program.require((X @ end + (X @ end).T) * 0.5 + end.T @ Y @ end, strict=False)


@dataclass(frozen=True, eq=False)
class SmallLag(ConstantDelay):
    """The same for an all-pass S with the corner c, and the disc |S - 1| <= |W| for W = 4 s / (s + 1.7 c).

    Up to the corner, |S - 1| is at most the lag, which is below 2 ω / c <= |W|. From there |W| >= 2. The path is
    S(λ s) with λ from 0 to 1, which has the same lags or smaller ones.
    """

    tag = "delay.small_lag/1"

    def in_disc(self, s: Signals, operators: OperatorSet) -> tuple[Signal, Signal, Signal, Signal]:
        corner, decay = self.given(operators.facts.all_pass, "an all-pass"), operators.facts.decay
        self.needs(
            not s.time.discrete and s.time.decay == decay < FASTEST * corner, "continuous time, at the set's rate"
        )
        B = np.full((1, 1), WEIGHT_POLE * corner)
        radius = WEIGHT_GAIN * change(s, -B - decay, B, s.filter(-B - decay, B, s.v), s.v) / B.item()
        v, e, radius = (self.filter.lifted(s, signal) for signal in (s.v, s.w - s.v, radius))
        return v, e, radius + e, radius - e


@dataclass(frozen=True, eq=False)
class ArbitraryDelay(DelayLemma):
    """Jensen's inequality on both sides of t - τ, joined by the reciprocally convex bound.

    Let a = v(t) - v(t - τ) and b = v(t - τ) - v(t - h). By Jensen's inequality, h times the integral of |v'|²_R over
    [t - h, t] is at least a'R a h / τ + b'R b h / (h - τ). That is at least the form [[R, S], [S', R]] in (a, b), if
    this matrix is positive semidefinite (Park, Ko and Jeong, "Reciprocally convex approach to stability of systems with
    time-varying delays", 2011). Summed over t, the integral is at most h times the sum of |v'|²_R.

    The unknown signal is a + b. Its far end v(t - h) is a constant delay, so it lies in the unit disc and in the disc
    of `delay_disc`.

    If v starts with a jump J, then for t < h one of a and b gains J. In the norm of R, that adds at most h |J|² and
    2 |J| times the integral of (h - s) |v'(s)|. Until h the windows reach before the start, which leaves the integral
    of (h - s)² |v'(s)|² / 2 unused. So the jump costs at most 3 h |J|².
    """

    tag = "delay.arbitrary/1"

    def state(self, s: Signals, operators: OperatorSet) -> None:
        longest, program = self.longest(s, operators), s.program
        u = _plain_output(s, longest)
        whole = s.unknown_signal(s.nv)
        R, S = program.unknown("symmetric", s.nv, name="R"), program.unknown("full", s.nv, name="S")
        both = block([[R, S], [S.T, R]])
        program.require(both, strict=False)
        s.claim(longest * _speed(s), R)
        s.claim(stack([s.v - u, whole - s.v + u]), -both)
        s.claim(whole, program.positive(s.nv, name="X"), 2 * s.v - whole)
        centre, reach = arc_disc(s, longest)
        s.claim((reach - 1) * centre - whole, program.positive(s.nv, name="Y"), reach * centre + centre + whole)
        if not s.time.discrete:
            s.on_jump(R * longest * 3)


@dataclass(frozen=True, eq=False)
class SlowDelay(DelayLemma):
    """A delay with |τ'| <= rate < 1, in continuous time. Let y be v with its filtered copies, and y_i = y(t - i τ / N).

    1. By Jensen's inequality on each of the N pieces, N Σ |y_i - y_(i-1)|² has an integral of at most that of
       h² |y'|², in the norm of any R >= 0. If v has no derivative, R acts on the filter's states alone.
    2. By the change of variables t - i τ(t) / N, the integral of (1 - i τ' / N) y_i' M_i y_i equals that of y' M_i y,
       for M_i of any sign. On a finite horizon it is at most that, for M_i >= 0.
    3. The delayed states obey x_N' = (1 - τ') (A x_N + B u). So they are the states of the same filter, driven also by
       the unknown signal τ' y_N / rate (the swapping lemma).

    The claim is h² |y'|²_R plus a form Q in y, y_N - y and the unknown signal. Its integral is not negative if Q, plus
    the left side of 1, plus the differences in 2, is not negative for all y_i and τ'. That is concave in τ', so it is
    required at τ' = ±rate.

    If v starts with a jump J, one piece holds it, for a time of at most h. By |a + J|² <= (1 + 1 / K) |a|² +
    (1 + K) |J|², the jump costs (1 + K) N h |J|² and a factor on R. For N = 1 it costs 3 h |J|²: see `ArbitraryDelay`.

    Source of 1 and 2: Kao and Rantzer, "Stability analysis of systems with uncertain time-varying delays" (2007).

    Attributes
    ----------
    pieces : N. It is 1 on a finite horizon.
    jump_weight : K.
    """

    tag = "delay.slow/1"

    filter: Filter
    pieces: int
    jump_weight: int

    def state(self, s: Signals, operators: OperatorSet) -> None:
        longest, rate, pieces = self.longest(s, operators), operators.facts.rate, self.pieces
        self.needs(0 < rate < 1 and not s.time.discrete, "a delay with a rate below 1, in continuous time")
        most = 1 if s.finite else MOST_PIECES
        self.needs(pieces in range(1, most + 1), f"1 to {MOST_PIECES} pieces, and 1 on a finite horizon")
        self.needs(self.jump_weight in range(1, MOST_JUMP_WEIGHT), f"a whole jump weight below {MOST_JUMP_WEIGHT}")
        u = _plain_output(s, longest)
        (A, B), y, k, program = self.filter.checked(s.time), self.filter.lifted(s, s.v), s.nv, s.program
        n, signals, speeds = len(y), [y, u - s.v], [_speed(s)] if s.smooth else []
        if len(A):
            swapped = s.unknown_signal(n)
            drift = -rate * change(s, A, B, swapped[k:], swapped[:k])
            signals += [s.filter(A, np.hstack([B, np.eye(len(A))]), stack([u, drift])) - y[k:], swapped]
            speeds.append(change(s, A, B, y[k:], s.v))
        ends, first = stack(signals), 0 if s.smooth else k
        Q = program.unknown("symmetric", len(ends), name="Q")
        program.require(-Q[n:, n:], strict=False)
        s.claim(ends, Q)
        s.soft = s.soft or not s.finite

        steps = np.eye((pieces + 1) * n).reshape(pieces + 1, n, -1)  # y(t), then each step back
        nodes, jensen = steps.cumsum(axis=0), 0
        if speeds:
            R = program.positive(n - first, name="R")
            jensen = sum(step[first:].T @ R @ step[first:] for step in steps[1:]) * pieces
            s.claim(longest * stack(speeds), R * (1 if s.finite else 1 + 1 / self.jump_weight))
            if s.smooth:
                s.on_jump(R[:k, :k] * longest * (3 if s.finite else (self.jump_weight + 2) * pieces))
        weights = [
            program.positive(n, name="M") if s.finite else program.unknown("symmetric", n, name="M")
            for _ in range(pieces)
        ]
        for sign in (1, -1):
            seen = np.vstack([nodes[0], nodes[-1] - nodes[0], sign * nodes[-1]])[: len(ends)]
            total = seen.T @ Q @ seen + jensen
            for i, M in enumerate(weights, 1):
                total = total + nodes[i].T @ (M - M * rate * (sign * i) / pieces) @ nodes[i] - nodes[0].T @ M @ nodes[0]
            program.require(total, strict=False)


@dataclass(frozen=True, eq=False)
class TappedDelay(DelayLemma):
    """In discrete time v - w is the sum of the last τ increments of v: one vertex of a full block for each τ.

    This holds at each step, and so at any rate.
    """

    tag = "delay.tapped/1"

    def state(self, s: Signals, operators: OperatorSet) -> None:
        longest = int(self.longest(s, operators))
        self.needs(s.time.discrete and longest * s.nv <= MOST_TAPS, f"discrete time, and at most {MOST_TAPS} taps")
        increments = s.dv
        if longest > 1:
            increments = stack([s.dv, s.filter(np.eye(longest - 1, k=-1), np.eye(longest - 1, 1), s.dv)])
        in_hull(s, increments, s.v - s.w, [repeated(row[None], s.nv) for row in np.tri(longest + 1, longest, -1)])


@dataclass(frozen=True, eq=False)
class HeldDelay(DelayLemma):
    """In discrete time the squared gain is at most the number of times that one sample is put out (thesis Lemma 8).

    A sample is put out again only while τ grows by 1 in each step: at most h + 1 times, and at most 1 / (1 - rate)
    times, rounded up. With a rate, the output after τ steps counts rho^(-2τ) times, so the longest delays are worst.
    """

    tag = "delay.held/1"

    def state(self, s: Signals, operators: OperatorSet) -> None:
        longest, rate = self.longest(s, operators), operators.facts.rate
        self.needs(s.time.discrete, "discrete time")
        times = longest + 1 if rate >= 1 else min(longest + 1, math.ceil(1 / (1 - Fraction(rate))))
        shrink = 2 * math.log(s.time.rho)
        if -shrink * longest < 2 * MOST_EXPONENT:  # beyond this the bound says nothing
            gain = math.exp(-shrink * longest) * math.expm1(shrink * times) / math.expm1(shrink) if shrink else times
            weight = s.program.positive(s.nv, name="X")
            s.claim(s.v, weight * (gain * (1 + LIBRARY_ERROR)))
            s.claim(s.w, -weight)


def largest_excess(time: Time, longest: float) -> float:
    """By what share a delay can enlarge a signal that is weighted by the rate."""
    if (exponent := longest * (time.decay - math.log(time.rho))) > MOST_EXPONENT:
        raise ValueError("the rate is far too fast for a delay this long")
    return math.expm1(exponent) * (1 + LIBRARY_ERROR)


def _plain_output(s: Signals, longest: float, lift: Filter | None = None) -> Signal:
    """u. With a rate, w - u is a share in [0, 1] of the largest excess, and that share of u is an unknown signal.

    The share of a constant delay is constant, and commutes with the filter `lift`. Lemmas for one block share u.
    """
    if not s.time.weighted:
        return s.w
    if "u" not in s.shared:
        share = s.unknown_signal(s.nv)
        u = s.shared["u"] = s.w - largest_excess(s.time, longest) * share
        between(s, *((u, share) if lift is None else (lift.lifted(s, u), lift.lifted(s, share))), 0, 1)
    return s.shared["u"]


def _speed(s: Signals) -> Signal:
    """The derivative or increment of v, as seen after v is weighted by the rate."""
    time = s.time
    return time.rho * s.dv + (1 - Fraction(time.rho) + Fraction(time.decay)) * s.v
