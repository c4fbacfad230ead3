"""The IQCs of a delay."""

import math

from ..signals import Signals


def state_delay(s: Signals, longest: float, rate: float) -> None:
    e = s.w - s.v
    if not longest:
        s.claim(e, -s.program.positive(s.nv))
        return
    if s.time.discrete or (s.smooth and not s.finite):
        growth = -math.log(s.time.rho) if s.time.discrete else s.time.decay
        weight = s.program.positive(s.nv)
        s.claim(s.dv * (longest * math.exp(max(growth, 0) * longest) * (1 + 1e-12)), weight)
        s.claim(e, -weight)
        if not s.time.discrete:
            s.on_jump(weight * (4 * longest))
    else:
        raise ValueError("its input has a direct feedthrough")
