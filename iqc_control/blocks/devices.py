"""Named devices, for signals of any size."""

import math
from dataclasses import dataclass, fields
from typing import Any

import control as ct
import numpy as np

from ..kernel.lmi import block
from ..kernel.signals import Signals
from ..numerics.statespace import Array
from .base import Block, Member, set_number
from .members import PiecewiseLinear
from .nonlinear import SlopeRestricted


@dataclass(frozen=True, repr=False)
class Device(Block):
    """One nonlinear operator, described by positive numbers. `margin()` does not grow it.

    Its linear members are its two limits, for small and for large signals. The loop comes arbitrarily close to their
    gains and rates. It need not come close to those of any gain in between.
    """

    def __post_init__(self) -> None:
        for field in (f.name for f in fields(self) if not f.kw_only):
            set_number(self, field, least=0)
            if not getattr(self, field):
                raise ValueError(f"{field} of {type(self).__name__} must be positive")
        super().__post_init__()

    def state_iqcs(self, s: Signals) -> None:
        SlopeRestricted(0, 1, odd=True).state_iqcs(s)

    def draw(self, rng: np.random.Generator, dt: float) -> Member:
        return self.nominal_member(dt)

    @property
    def freedom(self) -> int:
        return 1

    def member(self, u: Array, dt: float) -> Member:
        return float(u[0] >= 0.5)

    def linear(self, dt: float, small: bool) -> Member:
        """The member that it is for `small` signals, or for large ones."""
        return self.member(np.array([float(small != isinstance(self, Deadzone))]), dt)


@dataclass(frozen=True, repr=False)
class Saturation(Device):
    """w = v clipped to [-limit, limit]."""

    limit: float

    uses = ("poles", "lags")

    def nominal_member(self, dt: float) -> Member:
        corners = np.array([-self.limit, 0, self.limit])
        return PiecewiseLinear(corners, corners, 0.0)


@dataclass(frozen=True, repr=False)
class Deadzone(Device):
    """w = v minus v clipped to [-width, width]."""

    width: float

    uses = ("poles", "lags")

    def nominal_member(self, dt: float) -> Member:
        return PiecewiseLinear(np.array([-self.width, 0, self.width]), np.zeros(3), 1.0)


@dataclass(frozen=True, repr=False)
class RateLimit(Device):
    """A first-order lag of limited speed, starting at rest: dw/dt = clip(bandwidth (v - w), ±rate).

    In discrete time w moves by clip((1 - exp(-bandwidth dt)) (v - w), ±rate dt) in each step.
    """

    rate: float
    bandwidth: float

    uses = ()

    def lag(self, dt: float) -> tuple[float, float]:
        """The pole and the input gain of the device for small signals."""
        if dt:
            return math.exp(-self.bandwidth * dt), -math.expm1(-self.bandwidth * dt)
        return -self.bandwidth, self.bandwidth

    def state_iqcs(self, s: Signals) -> None:
        if s.time.weighted:
            raise ValueError("a rate limit returns from afar at constant speed, so there is no global exponential rate")
        pole, gain = self.lag(s.time.dt)
        drive = s.w + s.unknown_signal(1)  # the input that would make the plain lag put out w
        s.claim(s.w - s.filter(np.array([[pole]]), np.array([[gain]]), drive), -s.program.nonnegative())
        moved = pole * s.w + gain * drive
        speed, w = ((moved - s.w) / gain, moved) if s.time.discrete else (moved / gain, s.w)
        s.claim(speed, s.program.nonnegative(), (1 + 1e-15) * (s.v - s.w) - speed)
        # c v² + 2 b v w - d w² exceeds the growth of a convex storage with the derivative
        # (d + b² / c) w |w| / rate + 2 (c + b) w / bandwidth. A step is a backward Euler step of such a device.
        c, b, d = s.program.nonnegative(), s.program.unknown("full", 1), s.program.nonnegative()
        s.program.require(block([[c + b * 2 - d * 2, b], [b, c]]), strict=False)
        s.claim(s.v, c)
        s.claim(s.v, b * 2, w)
        s.claim(w, -d)

    def member(self, u: Array, dt: float) -> Member:
        pole, gain = self.lag(dt)
        return ct.ss(pole, gain, 1, 0, dt) if u[0] >= 0.5 else 0.0

    def nominal_member(self, dt: float) -> Member:
        gain, most = self.lag(dt)[1], self.rate * (dt or 1)

        def update(t: float, w: Array, v: Array, params: Any) -> Array:
            return np.clip(gain * (v - w), -most, most) + (w if dt else 0)

        return ct.nlsys(update, None, inputs=1, outputs=1, states=1, dt=dt)
