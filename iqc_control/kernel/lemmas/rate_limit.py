"""The IQCs of a rate limit."""

from dataclasses import dataclass

import numpy as np

from ..lmi import block
from ..rounding import FEW_ROUNDINGS
from ..sets.base import OperatorSet
from ..signals import Signals
from .base import Lemma


@dataclass(frozen=True, eq=False)
class LimitedSpeed(Lemma):
    """Three facts about dw/dt = σ = clip(a (v - w), ±r), from rest.

    1. w is the state of the plain lag a / (s + a), driven by w + σ / a. The unknown signal is σ / a.
    2. σ / a lies in the sector between 0 and v - w.
    3. q = c v² + 2 b v w - d w² has a nonnegative integral if c, d >= 0 and c (c + 2b - 2d) >= b². With b = 0 this is
       the gain bound √2 of Megretski, "New IQC for quasi-concave nonlinearities" (2001).

    Proof of 3. Let k = d + b² / c, and let V >= 0 have the derivative V'(w) = k w |w| / r + 2 (c + b) w / a. The
    condition gives c + b >= 0, so V is convex. We show q >= V'(w) σ, for w >= 0 by symmetry. If the speed is not
    clipped then v = w + σ / a, and q - V' σ = (c + 2b - d - k σ / r) w² + c σ² / a² >= (c + 2b - 2d - b² / c) w² >= 0.
    If σ = r then v is larger than that, and q grows with v there. If σ = -r then V' σ <= -k w², the least value of q.

    A discrete step with the input gain g is the backward Euler step of such a device, with a dt = g / (1 - g). Since V
    is convex, 3 then holds between v and the next w.
    """

    tag = "rate_limit/1"

    def state(self, s: Signals, operators: OperatorSet) -> None:
        self.needs(operators.facts.rate_limit and s.nv == 1 and not s.nominal.any(), "a rate limit, about the centre 0")
        if s.time.weighted:
            raise ValueError("a rate limit returns from afar at constant speed, so there is no global exponential rate")
        program, (pole, gain) = s.program, self.given(operators.facts.device, "a device").lag(s.time.dt)
        drive = s.w + s.unknown_signal(1)
        s.claim(s.w - s.filter(np.array([[pole]]), np.array([[gain]]), drive), -program.nonnegative(name="lag"))
        moved = pole * s.w + gain * drive
        speed, w = ((moved - s.w) / gain, moved) if s.time.discrete else (moved / gain, s.w)
        s.claim(speed, program.nonnegative(name="sector"), (1 + FEW_ROUNDINGS) * (s.v - s.w) - speed)
        c, b, d = program.nonnegative(name="c"), program.unknown("full", 1, name="b"), program.nonnegative(name="d")
        program.require(block([[c + b * 2 - d * 2, b], [b, c]]), strict=False)
        s.claim(s.v, c)
        s.claim(s.v, b * 2, w)
        s.claim(w, -d)
