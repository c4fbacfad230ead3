"""Uncertain real parameters."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..kernel.signals import Signal, Signals, stack
from ..lft.arithmetic import Arithmetic
from ..multipliers.basis import Basis
from .base import Interval, Member, set_number, shorten_basis
from .members import wander


def between(s: Signals, v: Signal, w: Signal, lo: float, hi: float, at_any_time: bool = False) -> None:
    """Claim that w is at each time a real number in [lo, hi] times v: the D and G scalings, in one matrix.

    With `at_any_time`, v and w are filter states, and the same fact bounds the claims' sum from below.
    """
    weight = s.program.positive(len(v)) + s.program.unknown("skew", len(v))
    if at_any_time:
        s.at_any_time(w - lo * v, -weight, hi * v - w)
    else:
        s.claim(w - lo * v, weight, hi * v - w)


@dataclass(frozen=True, repr=False)
class Parameter(Interval, Arithmetic):
    """A real number in [lo, hi], times the identity of order `size`.

    `rate` bounds its change per step or time unit: 0 is constant, `math.inf` arbitrary. `nominal`, by default the
    midpoint, is where `margin()` grows the interval from. Parameters with the same `name` are one parameter.
    """

    size: int = 1
    rate: float = 0.0
    nominal: float | None = None

    diagonal = True

    def __post_init__(self) -> None:
        super().__post_init__()
        set_number(self, "hi")
        set_number(self, "rate", least=0, infinite=True)
        if self.nominal is not None:
            set_number(self, "nominal")
            if not self.lo <= self.nominal <= self.hi:
                raise ValueError(f"nominal = {self.nominal} is outside [{self.lo}, {self.hi}]")

    @property
    def uses(self) -> tuple[str, ...]:  # type: ignore[override]
        return () if self.rate == math.inf else ("poles",)

    @property
    def middle(self) -> float:
        return (self.lo + self.hi) / 2 if self.nominal is None else self.nominal

    def state_iqcs(self, s: Signals) -> None:
        # The filtered copies z of v have the images δ z. A constant δ commutes with the filter. Otherwise δ z is the
        # state of the same filter, driven also by the change of δ times z (the swapping lemma).
        if not s.basis.poles or self.pace >= (1 if s.time.discrete else math.inf):
            between(s, s.v, s.w, self.lo, self.hi)
            return
        n = self.size
        if self.rate:
            # Fast filters act as derivatives of v. They let the storage depend on δ at little cost in its rate.
            fast = 10 * abs(s.time.warp(np.array(s.basis.poles[0])))
            extra = [complex(s.time.unwarp(-np.minimum(fast, 1 if s.time.discrete else math.inf)))] * min(4 // n, 2)
            shorten_basis(s, max(6 // n - len(extra), 2))
            s.basis = Basis((*s.basis.poles, *extra))
        A, B = s.basis.realization(s.time)
        z, drive = s.filter(A, B, s.v), s.w - self.middle * s.v
        if self.rate:
            moved = np.kron(A, np.eye(n)) @ z + np.kron(B, np.eye(n)) @ s.v if s.time.discrete else z
            swapped = s.unknown_signal(len(z))
            between(s, moved, swapped, -self.radius, self.radius)
            drive, B = stack([drive, swapped * self.rate / self.radius]), np.hstack([B, np.eye(len(A))])
        images = s.filter(A, B, drive) + self.middle * z
        between(s, stack([s.v, z]), stack([s.w, images]), self.lo, self.hi)
        if s.finite:
            between(s, z, images, self.lo, self.hi, at_any_time=True)

    def draw(self, rng: np.random.Generator, dt: float) -> Member:
        return wander(rng, self.lo, self.hi, self.rate, dt)

    def grown(self, factor: float) -> Self:
        return replace(super().grown(factor), nominal=self.middle)

    @property
    def pace(self) -> float:
        return self.rate / (self.hi - self.lo) if self.hi > self.lo else math.inf
