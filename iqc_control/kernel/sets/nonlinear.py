"""Sets of memoryless maps, and devices."""

from dataclasses import KW_ONLY, dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..arrays import Array
from .base import OperatorSet, RangeSet, stretch
from .facts import DeviceForm, Facts


@dataclass(frozen=True, repr=False)
class SectorSet(RangeSet):
    """Memoryless maps with (w - lo v)'(hi v - w) >= 0, which change with time if `varying`."""

    _: KW_ONLY
    size: int = 1
    varying: bool = True

    @cached_property
    def facts(self) -> Facts:
        return Facts(sector=(self.lo, self.hi), time_invariant=not self.varying)


@dataclass(frozen=True, repr=False)
class SlopeSet(RangeSet):
    """Static maps through the origin with slopes in [lo, hi], one for each entry or, if `repeated`, one for all."""

    _: KW_ONLY
    odd: bool = False
    size: int = 1
    repeated: bool = False

    @property
    def diagonal(self) -> bool:  # type: ignore[override]
        return not self.repeated

    @cached_property
    def facts(self) -> Facts:
        return Facts(slopes=(self.lo, self.hi), odd=self.odd, coupling="repeated" if self.repeated else "separate")


@dataclass(frozen=True, repr=False)
class GradientSet(OperatorSet):
    """The gradients of m-strongly convex, L-smooth functions of `size` variables, with the minimum at the origin."""

    m: float
    L: float
    _: KW_ONLY
    size: int = 1

    @property
    def centre(self) -> Array:
        return self.m * np.eye(self.size)

    @cached_property
    def facts(self) -> Facts:
        return Facts(slopes=(self.m, self.L))

    def grown(self, factor: float) -> Self:
        return replace(self, L=stretch(self.L, self.m, factor))


@dataclass(frozen=True, repr=False)
class SaturationSet(OperatorSet):
    """w = v clipped to [-limit, limit]."""

    limit: float

    @cached_property
    def facts(self) -> Facts:
        return Facts(device=DeviceForm(self.limit))


@dataclass(frozen=True, repr=False)
class DeadzoneSet(OperatorSet):
    """w = v minus v clipped to [-width, width]."""

    width: float

    @cached_property
    def facts(self) -> Facts:
        return Facts(device=DeviceForm(self.width, deadzone=True))


@dataclass(frozen=True, repr=False)
class RateLimitSet(OperatorSet):
    """dw/dt = clip(bandwidth (v - w), ±rate), from rest."""

    rate: float
    bandwidth: float

    @cached_property
    def facts(self) -> Facts:
        return Facts(device=DeviceForm(self.rate, bandwidth=self.bandwidth))


@dataclass(frozen=True, repr=False)
class StaticPart(OperatorSet):
    """The static part of a device: w = centre v + sign dz(row v), where the centre is its gain for small signals.

    The v of a rate limit is the device's input and its output, and w is their difference, saturated.
    """

    device: Any

    @property
    def form(self) -> DeviceForm:
        return self.device.facts.device

    def limit(self, dt: float) -> Fraction:
        """The half-width of the deadzone."""
        return self.form.half_width(dt)

    @property
    def row(self) -> Array:
        return np.array([[1.0, -1.0] if self.form.bandwidth else [1.0]])

    @property
    def sign(self) -> float:
        return 1.0 if self.form.deadzone else -1.0

    @property
    def nv(self) -> int:
        return self.row.size

    @property
    def nw(self) -> int:
        return 1

    @property
    def centre(self) -> Array:
        return self.row * (self.sign < 0)
