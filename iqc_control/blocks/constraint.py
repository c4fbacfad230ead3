"""Operators known only by the IQCs that the user states."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np

from ..multiplier import Multiplier
from ..response import Response, frequency_grid
from ..signals import Signals, stack
from ..systems import Array
from ..timebase import Time
from .base import Block, Member, set_number, stretch


@dataclass(frozen=True, init=False, repr=False)
class Constraint(Block):
    """Bounded causal operators that satisfy the IQC of each multiplier. The solver picks the conic weights.

    With `factor`, the set is that many times such an operator, which is how `margin()` grows it.
    """

    multipliers: tuple[Multiplier, ...]
    factor: float = 1.0

    uses = ()

    def __init__(self, *multipliers: Multiplier, factor: float = 1.0, **labels: Any):
        multipliers = tuple(labels.pop("multipliers", multipliers))
        if not multipliers or not all(isinstance(Pi, Multiplier) for Pi in multipliers):
            raise TypeError("Constraint takes one or more Multiplier objects")
        if len({(Pi.nv, Pi.nw) for Pi in multipliers}) > 1:
            raise ValueError(f"the multipliers' sizes (nv, nw) differ: {[(Pi.nv, Pi.nw) for Pi in multipliers]}")
        object.__setattr__(self, "multipliers", multipliers)
        object.__setattr__(self, "factor", factor)
        set_number(self, "factor", least=1e-300)
        Block.__init__(self, **labels)

    @property
    def nv(self) -> int:
        return self.multipliers[0].nv

    @property
    def nw(self) -> int:
        return self.multipliers[0].nw

    @cached_property
    def radius(self) -> float:
        sizes = [_sizes(Pi) for Pi in self.multipliers]
        radii = [(cross + math.sqrt(cross**2 + v * w)) / w for v, cross, w in sizes if w > 0]
        return self.factor * (min(radii, default=1.0) or 1.0)

    def state_iqcs(self, s: Signals) -> None:
        time = s.time
        rate = {"rho": time.rho} if time.discrete else {"decay": time.decay}
        usable = [Pi for Pi in self.multipliers if not time.weighted or Pi.holds_at(**rate)]
        if not usable:
            raise ValueError("no multiplier is declared to hold at this rate; see Multiplier.from_factors")
        for Pi in usable:
            psi, inputs = Pi.psi, stack([s.v, s.w / self.factor, *([s.dv] if Pi.derivative else [])])
            output = psi.D @ inputs + psi.C @ s.filter(psi.A, psi.B, inputs) if len(psi.A) else psi.D @ inputs
            v, cross, w = _sizes(Pi)
            radius = self.radius / self.factor
            s.claim(
                output, s.program.nonnegative() * (self.factor**2 / (v / radius**2 + cross / radius + w or 1)) * Pi.M
            )
        s.soft = not all(Pi.hard for Pi in usable)
        if s.soft and not all(time.holds(np.linalg.eigvals(Pi.psi.A)).all() for Pi in usable):
            raise ValueError("the filter of a soft IQC must be stable, and faster than the rate")
        if all(_is_pn(Pi, time) for Pi in usable):
            return
        if s.finite:
            s.connected = False
        else:  # make the weighted sum PN, so that scaling a member down to 0 is a path
            s.claim(self.radius * s.v, s.program.nonnegative())
            s.require_sign(+1, range(s.nv))
            s.require_sign(-1, range(s.nv, s.nv + s.nw))

    def grown(self, factor: float) -> Self:
        return type(self)(*self.multipliers, factor=stretch(self.factor, 0.0, factor), name=self.name)

    def draw(self, rng: np.random.Generator, dt: float) -> Member:
        return None

    def member(self, u: Array, dt: float) -> Member:
        return None


@lru_cache(maxsize=256)
def _is_pn(Pi: Multiplier, time: Time) -> bool:
    if not time.holds(np.linalg.eigvals(Pi.psi.A)).all() or Pi.derivative:
        return False
    if time.weighted and len(Pi.psi.A):
        Pi = Pi.scaled(rho=time.rho) if time.discrete else Pi.scaled(decay=time.decay)
    return Pi.is_pn()


@lru_cache(maxsize=256)
def _sizes(Pi: Multiplier) -> tuple[float, float, float]:
    """The largest entries of the multiplier's blocks vv, vw and ww."""
    psi, time = Pi.psi, Time(float(Pi.dt or 0))
    response = Response(psi.A, psi.B, psi.C, psi.D)
    filtered = response(time.point(frequency_grid(time.warp(response.poles), 4)))
    size = abs(filtered.conj().swapaxes(1, 2) @ Pi.M @ filtered).max(axis=0)
    v, w = slice(Pi.nv), slice(Pi.nv, Pi.nv + Pi.nw)
    return float(size[v, v].max()), float(size[v, w].max()), float(size[w, w].max())
