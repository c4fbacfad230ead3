"""Memoryless nonlinearities."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..kernel.lemmas.zames_falb import popov, zames_falb
from ..kernel.signals import Signal, Signals
from ..numerics.statespace import Array
from .base import Block, Interval, Member, set_count, set_number, stretch
from .members import PiecewiseLinear, Rotated, rotation, shares, switching


def sides(s: Signals, lo: float, hi: float) -> tuple[Signal, Signal]:
    """The two factors of the sector inequality (thesis 2.53 and 2.56)."""
    return s.w - lo * s.v, hi * s.v - s.w if hi < math.inf else s.v


@dataclass(frozen=True, repr=False)
class Sector(Interval):
    """Memoryless maps with (w - lo v)'(hi v - w) >= 0. `hi` may be infinite.

    With `size` above 1 the map may couple its entries; list one block per entry if it does not. `varying=False`
    promises that the map does not change with time, which admits Popov terms for a scalar in continuous time.
    """

    size: int = 1
    varying: bool = True

    uses = ()

    def state_iqcs(self, s: Signals) -> None:
        p, q = sides(s, self.lo, self.hi)
        s.claim(p, s.program.nonnegative(), q)
        if not self.varying and self.size == 1:
            popov(s, self.lo, self.hi)

    def draw(self, rng: np.random.Generator, dt: float) -> Member:
        width, n = self.top - self.lo, self.size
        if rng.random() < 0.4:  # a map that need not be monotone
            x = np.r_[-np.sort(rng.exponential(size=3))[::-1], 0, np.sort(rng.exponential(size=3))]
            return PiecewiseLinear(x, x * (self.lo + width * shares(rng, 7)), self.lo + width * shares(rng, 1).item())
        gains = [self.lo * np.eye(n) + width / 2 * (np.eye(n) + rotation(rng, (n, n))) for _ in range(4)]
        return switching(rng, gains, dt) if self.varying else gains[0]

    @property
    def freedom(self) -> int:
        return self.size

    @property
    def pace(self) -> float:
        return math.inf if self.varying else 0.0


@dataclass(frozen=True, repr=False)
class SlopeRestricted(Interval):
    """Static, time-invariant maps through the origin with slopes in [lo, hi], one for each entry.

    `odd` promises f(-v) = -f(v), and `repeated` that all entries go through the same map. A map that couples its
    entries is a `Gradient` or a `Sector`.
    """

    odd: bool = False
    size: int = 1
    repeated: bool = False

    uses = ("poles", "lags")

    @property
    def diagonal(self) -> bool:  # type: ignore[override]
        return not self.repeated

    def state_iqcs(self, s: Signals) -> None:
        zames_falb(s, *sides(s, self.lo, self.hi), self.odd, "full" if self.repeated else "diagonal")
        popov(s, self.lo, self.hi, "diagonal")

    @property
    def freedom(self) -> int:
        return 1 if self.repeated else self.size

    def draw(self, rng: np.random.Generator, dt: float) -> Member:
        if self.repeated or self.size == 1:
            return self.draw_map(rng)
        return Rotated(tuple(self.draw_map(rng) for _ in range(self.size)), np.eye(self.size))

    def draw_map(self, rng: np.random.Generator) -> PiecewiseLinear:
        """A random map for one entry."""
        x = np.sort(rng.exponential(size=3))
        left, right = shares(rng, (2, 3)) * (self.top - self.lo) + self.lo
        below, above = (np.cumsum(slopes * np.diff(x, prepend=0)) for slopes in (right if self.odd else left, right))
        return PiecewiseLinear(np.r_[-x[::-1], 0, x], np.r_[-below[::-1], 0, above], float(right[0]))


@dataclass(frozen=True, repr=False)
class Gradient(Block):
    """The gradient of an m-strongly convex, L-smooth function of `size` variables, with its minimum at the origin."""

    m: float
    L: float
    size: int = 1

    uses = ("poles", "lags")

    def __post_init__(self) -> None:
        set_number(self, "m")
        set_number(self, "L", infinite=True)
        set_count(self, "size")
        if self.m > self.L:
            raise ValueError(f"Gradient needs m <= L, but m = {self.m} and L = {self.L}")
        super().__post_init__()

    @property
    def slopes(self) -> SlopeRestricted:
        """The gradients of separable functions of the class."""
        return SlopeRestricted(self.m, self.L, size=self.size)

    @property
    def centre(self) -> Array:
        return self.m * np.eye(self.size)

    @property
    def radius(self) -> float:
        return self.slopes.radius

    def state_iqcs(self, s: Signals) -> None:
        zames_falb(s, *sides(s, self.m, self.L))
        popov(s, self.m, self.L)

    def grown(self, factor: float) -> Self:
        return replace(self, L=stretch(self.L, self.m, factor))

    @property
    def freedom(self) -> int:
        return self.size

    def member(self, u: Array, dt: float) -> Member:
        return self.slopes.member(u, dt)

    def draw(self, rng: np.random.Generator, dt: float) -> Member:
        maps = tuple(self.slopes.draw_map(rng) for _ in range(self.size))
        return maps[0] if self.size == 1 else Rotated(maps, rotation(rng, (self.size, self.size)))
