"""Operators known only by the IQCs that the user states."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np

from ..kernel.signals import Signals, stack
from ..kernel.timebase import Time
from ..multipliers.multiplier import Multiplier
from ..multipliers.popov import Popov
from ..multipliers.positivity import is_positive
from ..numerics.freqresp import frequency_grid
from ..numerics.statespace import Array, common_dt
from .base import Block, Member, set_number, stretch


@dataclass(frozen=True, init=False, repr=False)
class Constraint(Block):
    """Bounded causal operators that satisfy the IQC of each multiplier. The solver picks the conic weights.

    With `factor`, the set holds every multiple of such an operator from 0 to `factor`. That is how `margin()` grows it.
    """

    multipliers: tuple[Multiplier, ...]
    factor: float | None = None

    uses = ()

    def __init__(self, *multipliers: Multiplier, factor: float | None = None, **labels: Any):
        multipliers = tuple(labels.pop("multipliers", multipliers))
        if not multipliers or not all(isinstance(Pi, Multiplier) for Pi in multipliers):
            raise TypeError("Constraint takes one or more Multiplier objects")
        if len({(Pi.nv, Pi.nw) for Pi in multipliers}) > 1:
            raise ValueError(f"the multipliers' sizes (nv, nw) differ: {[(Pi.nv, Pi.nw) for Pi in multipliers]}")
        object.__setattr__(self, "multipliers", multipliers)
        object.__setattr__(self, "factor", factor)
        if factor is not None:
            set_number(self, "factor", least=1e-300)
        Block.__init__(self, **labels)

    @property
    def nv(self) -> int:
        return self.multipliers[0].nv

    @property
    def nw(self) -> int:
        return self.multipliers[0].nw

    @property
    def timebase(self) -> float | None:
        return common_dt(*(Pi.dt for Pi in self.multipliers), what="the multipliers")

    @cached_property
    def radius(self) -> float:
        sizes = [_sizes(Pi) for Pi in self.multipliers]
        radii = [(cross + math.sqrt(cross**2 + v * w)) / w for v, cross, w in sizes if w > 0]
        return (self.factor or 1.0) * (min(radii, default=1.0) or 1.0)

    def state_iqcs(self, s: Signals) -> None:
        time, factor = s.time, self.factor or 1.0
        rate = {"rho": time.rho} if time.discrete else {"decay": time.decay}
        usable = [Pi for Pi in self.multipliers if not time.weighted or Pi.holds_at(**rate)]
        if not usable:
            raise ValueError("no multiplier is declared to hold at this rate; see Multiplier.from_factors")
        for Pi in usable:
            psi, inputs = Pi.psi, stack([s.v, s.w / factor, *([s.dv] if Pi.derivative else [])])
            output = psi.D @ inputs + psi.C @ s.filter(psi.A, psi.B, inputs) if len(psi.A) else psi.D @ inputs
            v, cross, w = _sizes(Pi)
            radius = self.radius / factor
            s.claim(output, s.program.nonnegative() * (factor**2 / (v / radius**2 + cross / radius + w or 1)) * Pi.M)
        s.soft = not all(Pi.hard for Pi in usable)
        if s.soft and not all(time.holds(np.linalg.eigvals(Pi.psi.A)).all() for Pi in usable):
            raise ValueError("the filter of a soft IQC must be stable, and faster than the rate")
        self._state_signs(s, usable)

    def _state_signs(self, s: Signals, usable: list[Multiplier]) -> None:
        """Require what the test needs of the weighted sum's diagonal blocks.

        If the sum is PN, each smaller multiple of a member satisfies it too: that is a path, and covers a `factor`. On
        finite horizons the two storages that show it need a sign as well. That sign of the one for w also proves that
        members are bounded at a rate, which a filter with a slow zero would leave open.
        """
        pn = all(_is_pn(Pi, s.time) for Pi in usable)
        dynamic, hard = bool(s.state_columns), s.finite and not s.soft
        multiples = self.factor is not None or not s.finite
        unbounded = dynamic and s.time.weighted and not any(map(_bounds_gain, usable))
        if hard and not multiples:
            s.connected = pn and not unbounded
            return
        s.connected = pn or multiples
        both = multiples and (not pn or (hard and dynamic))
        if both:
            for signal in [s.v, s.dv] if s.derivative_columns else [s.v]:
                s.claim(self.radius * signal, s.program.nonnegative())
            storage = s.require_sign(+1, range(s.nv))
            if hard:
                s.program.require(-storage, strict=False)
        if both or unbounded:
            storage = s.require_sign(-1, range(s.nv, s.nv + s.nw))
            if hard or unbounded:
                s.program.require(storage, strict=False)

    def grown(self, factor: float) -> Self:
        return type(self)(*self.multipliers, factor=stretch(self.factor or 1.0, 0.0, factor), name=self.name)

    def draw(self, rng: np.random.Generator, dt: float) -> Member:
        return None

    def member(self, u: Array, dt: float) -> Member:
        return None


@lru_cache(maxsize=256)
def _is_pn(Pi: Multiplier, time: Time) -> bool:
    """Whether it is PN, by a test whose allowance for rounding is negligible beside the multiplier itself."""
    if not time.holds(np.linalg.eigvals(Pi.psi.A)).all() or Pi.derivative:
        return False
    if time.weighted and len(Pi.psi.A):
        Pi = Pi.scaled(rho=time.rho) if time.discrete else Pi.scaled(decay=time.decay)
    (v, cross, w), (v_doubt, _, w_doubt) = _sizes(Pi), _sizes(Pi, errors=True)
    return v_doubt * w + w_doubt * (v + v_doubt) <= 1e-10 * (cross**2 + v * w) and Pi.is_pn()


@lru_cache(maxsize=256)
def _bounds_gain(Pi: Multiplier) -> bool:
    """Whether it is static and strictly concave in w, so that members are bounded at every rate at which it holds."""
    return not len(Pi.psi.A) and is_positive(Pi.psi, -Pi.M, slice(Pi.nv, Pi.nv + Pi.nw), strict=True)


@lru_cache(maxsize=256)
def _sizes(Pi: Multiplier, errors: bool = False) -> tuple[float, float, float]:
    """The largest entries of the multiplier's blocks vv, vw and ww, or of the bounds on their rounding errors."""
    popov = Popov(Pi.psi, Pi.M)
    size = abs(popov.with_errors(frequency_grid(popov.time.warp(popov.poles), 4))[errors]).max(axis=0)
    v, w = slice(Pi.nv), slice(Pi.nv, Pi.nv + Pi.nw)
    return float(size[v, v].max()), float(size[v, w].max()), float(size[w, w].max())
