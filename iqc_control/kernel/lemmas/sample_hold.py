"""The IQCs of a sample and hold whose intervals are at most h."""

import math
from dataclasses import dataclass

import numpy as np

from ..lmi import Matrix
from ..rounding import LIBRARY_ERROR
from ..sets.base import OperatorSet
from ..signals import Signals
from .base import Lemma

LEAST_ANGLE, LARGEST_ANGLE, LEAD_RANGE = 1e-3, 3.14, 1e6
"""Within these, cot θ and c² / δ are moderate numbers, whose rounding the allowances cover."""
JUMP_ERROR = 1e-9  # the share by which the cost of a jump is rounded up, which also covers the allowances in c and k
MOST_ANGLES = 100  # so that a small file cannot ask for large arrays


@dataclass(frozen=True, eq=False)
class HeldError(Lemma):
    """Wirtinger's inequality with a term at its free end, for the error e = v - w, which is 0 at each sample.

    Between samples e has the derivative of v. So f = exp(decay t) e has the derivative exp(decay t) (v' + decay e).
    Take an angle θ in (0, π), a small δ > 0 and c = (h + δ) / θ. With t counted from a sample, p = c cot((t + δ) / c)
    falls from at most c² / δ to at least k = c cot θ, and p' = -1 - p² / c². So in the norm of any X >= 0

        c² |f'|² - |f|² - 2 k <f, f'> = |c f' - p f / c|² + ((p - k) |f|²)',

    whose integral from the sample to any time before the next is not negative. Until the first sample w is 0, so if v
    starts with a jump J, f starts at J. That costs (c² / δ - k) |J|².

    θ = π / 2 is the gain 2h / π from v' to e, of Mirkin, "Some remarks on the use of time-varying delay to model
    sample-and-hold circuits" (2007). θ near π is the passivity of Fujioka, "Stability analysis of systems with
    aperiodic sample-and-hold devices" (2009). A small θ is the Cauchy-Schwarz inequality for the last value of e.

    The claims are required to be concave in e. They hold for e = 0, so scaling e down is a path.

    Attributes
    ----------
    angles : each θ has its own X.
    lead : δ / h.
    """

    tag = "sample_hold/1"

    angles: tuple[float, ...]
    lead: float

    def state(self, s: Signals, operators: OperatorSet) -> None:
        longest, decay = self.given(operators.facts.hold, "a sample and hold"), s.time.decay
        self.needs(
            not s.time.discrete and 1 / LEAD_RANGE < self.lead < LEAD_RANGE, "continuous time, and a positive lead"
        )
        inside = all(LEAST_ANGLE < angle < LARGEST_ANGLE for angle in self.angles)
        self.needs(inside and 0 < len(self.angles) < MOST_ANGLES, "angles between 0 and pi")
        if not s.smooth:
            raise ValueError(
                "its input has a direct feedthrough, and sampling such a signal has no finite gain, "
                "so put a strictly proper system, such as an anti-aliasing filter, before it"
            )
        error = s.v - s.w
        speed = longest * (s.dv + decay * error)
        zero: Matrix = np.zeros((s.nv, s.nv))
        on_speed = on_error = on_both = on_jump = zero
        for angle in self.angles:  # c and k are in units of h, and rounded to the safe side
            c = (1 + self.lead) / angle * (1 + LIBRARY_ERROR)
            k = c / math.tan(angle) - LIBRARY_ERROR * c / math.sin(angle)
            X = s.program.positive(s.nv, name="X") * (1 / math.hypot(1, c * c, k))
            on_speed, on_error, on_both = X * c * c + on_speed, X + on_error, X * (-2 * k) + on_both
            on_jump = X * ((c * c / self.lead - k) * (1 + JUMP_ERROR) + JUMP_ERROR * abs(k)) + on_jump
        s.claim(speed, on_speed)
        s.claim(speed, on_both, error)
        s.claim(error, -on_error)
        s.on_jump(on_jump * longest)
        if decay:
            s.program.require(on_error - (on_speed * longest * decay + on_both) * longest * decay, strict=False)
