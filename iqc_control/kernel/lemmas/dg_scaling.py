"""The D and G scalings of a real number δ(t) in [lo, hi].

If b = δ a at some time, then (b - lo a)'(D + G)(hi a - b) = (δ - lo)(hi - δ) a'D a >= 0 there, for D >= 0 and a skew G.
Each lemma finds such pairs (a, b) among filtered copies of v and w. Moving δ straight towards a point of the interval
keeps its range, its rate and its period, which gives the path.

Source: Megretski and Rantzer, "System analysis via integral quadratic constraints" (1997); Fan, Tits and Doyle,
"Robustness in the presence of mixed parametric uncertainty and unmodeled dynamics" (1991).
"""

import math
from dataclasses import dataclass

import numpy as np

from ..filters import Filter
from ..sets.base import OperatorSet
from ..signals import Signal, Signals, stack
from ..timebase import Time
from .base import Lemma


def between(s: Signals, a: Signal, b: Signal, lo: float, hi: float, at_any_time: bool = False) -> None:
    """Claim that b is at each time a real number in [lo, hi] times a.

    With `at_any_time`, a and b are filter states, and the same fact bounds the claims' sum from below.
    """
    weight = s.program.positive(len(a), name="D") + s.program.unknown("skew", len(a), name="G")
    if at_any_time:
        s.at_any_time(b - lo * a, -weight, hi * a - b)
    else:
        s.claim(b - lo * a, weight, hi * a - b)


def _with_images(s: Signals, z: Signal, images: Signal, lo: float, hi: float) -> None:
    """Claim that δ maps v to w, and the filter states z to `images`."""
    between(s, stack([s.v, z]), stack([s.w, images]), lo, hi)
    if s.finite:
        between(s, z, images, lo, hi, at_any_time=True)


@dataclass(frozen=True, eq=False)
class StaticScalings(Lemma):
    """The pair is (v, w), however δ varies."""

    tag = "dg.static/1"
    instantaneous = True

    def state(self, s: Signals, operators: OperatorSet) -> None:
        between(s, s.v, s.w, *self.given(operators.facts.interval, "a real parameter"))


@dataclass(frozen=True, eq=False)
class DynamicScalings(Lemma):
    """A constant δ commutes with the filter: if v drives it to z, then w - offset v drives it to (δ - offset) z."""

    tag = "dg.dynamic/1"
    instantaneous = True

    filter: Filter
    offset: float

    def state(self, s: Signals, operators: OperatorSet) -> None:
        lo, hi = self.given(operators.facts.interval, "a real parameter")
        self.needs(operators.facts.lti and math.isfinite(self.offset), "a constant parameter and a finite offset")
        A, B = self.filter.checked(s.time)
        z = s.filter(A, B, s.v)
        images = s.filter(A, B, s.w - self.offset * s.v) + self.offset * z if self.offset else s.filter(A, B, s.w)
        _with_images(s, z, images, lo, hi)


@dataclass(frozen=True, eq=False)
class RateBoundedScalings(Lemma):
    """The swapping lemma: y = (δ - offset) z obeys dy/dt = A y + B (w - offset v) + (dδ/dt) z.

    In discrete time the last term is the change of δ times the next z. It is rate / scale times an unknown signal,
    which is therefore a number in [-scale, scale] times z: a second pair.

    Source: Jönsson and Rantzer, "Systems with uncertain parameters: time-variations with bounded derivatives" (1996);
    Helmersson, "An IQC-based stability criterion for systems with slowly varying parameters" (1999).
    """

    tag = "dg.rate_bounded/1"
    instantaneous = True

    filter: Filter
    offset: float
    scale: float

    def state(self, s: Signals, operators: OperatorSet) -> None:
        (lo, hi), rate = self.given(operators.facts.interval, "a real parameter"), operators.facts.rate
        self.needs(0 < rate < math.inf, "a bound on the parameter's rate")
        self.needs(math.isfinite(self.offset) and 0 < self.scale < math.inf, "a finite offset and a positive scale")
        (A, B), eye = self.filter.checked(s.time), np.eye(s.nv)
        z = s.filter(A, B, s.v)
        moved = np.kron(A, eye) @ z + np.kron(B, eye) @ s.v if s.time.discrete else z
        swapped = s.unknown_signal(len(z))
        between(s, moved, swapped, -self.scale, self.scale)
        drive = stack([s.w - self.offset * s.v, swapped * rate / self.scale])
        _with_images(s, z, s.filter(A, np.hstack([B, np.eye(len(A))]), drive) + self.offset * z, lo, hi)


@dataclass(frozen=True, eq=False)
class PeriodicScalings(Lemma):
    """A periodic δ commutes with a delay of one period, and so with any filter in z^period.

    That is `filter` with each unit delay replaced by a whole period, read on the boundary of the rate. It is driven by
    v and by (w - offset v) / scale.
    """

    tag = "dg.periodic/1"
    instantaneous = True

    filter: Filter
    offset: float
    scale: float

    def state(self, s: Signals, operators: OperatorSet) -> None:
        (lo, hi), period = self.given(operators.facts.interval, "a real parameter"), operators.facts.period or 0
        self.needs(s.time.discrete and period >= 1 and not period % 1, "a period of whole steps")
        self.needs(math.isfinite(self.offset) and 0 < self.scale < math.inf, "a finite offset and a positive scale")
        (A, B), rho, n = self.filter.checked(Time(s.time.dt)), s.time.rho, len(self.filter)
        self.needs(n, "a filter with states")
        ring = np.eye(int(period) * n, k=-n)
        ring[:n, -n:] = A
        drive, deviation = np.pad(B, [(0, len(ring) - n), (0, 0)]), (s.w - self.offset * s.v) / self.scale
        x, y = (s.filter(rho * ring, rho * drive, signal)[-n * s.nv :] for signal in (s.v, deviation))
        between(s, stack([s.v, x]), stack([s.w, self.offset * x + self.scale * y]), lo, hi)
