"""Memoryless nonlinearities."""

import math
from dataclasses import dataclass

import numpy as np

from ..kernel.sets.facts import Range
from ..kernel.sets.nonlinear import GradientSet, SectorSet, SlopeSet
from ..numerics.statespace import Array
from .base import Block, Interval, Member, set_count, set_flag, set_number
from .members import CORNERS, VALUES, PiecewiseLinear, Rotated, random_schedule, rotation, shares

STATIC_MAPS = 0.4  # the share of a sector's random members that are maps, and not gains


@dataclass(frozen=True, repr=False)
class Sector(SectorSet, Interval):
    """Memoryless maps with (w - lo v)'(hi v - w) >= 0.

    Parameters
    ----------
    lo, hi : float
        The sector. `hi` may be infinite.
    size : int, optional
        The number of entries of v and of w. The map may couple them; list one block per entry if it does not.
    varying : bool, optional
        `False` promises that the map does not change with time, which admits Popov terms for a scalar in continuous
        time.
    name, inputs, outputs : str, optional
        Labels, as for every `Block`.

    Raises
    ------
    TypeError, ValueError
        If an argument has the wrong type, or is out of range.

    References
    ----------
    Megretski and Rantzer, "System analysis via integral quadratic constraints", 1997.

    Examples
    --------
    >>> Sector(0, 1, varying=False)
    Sector(lo=0.0, hi=1.0, varying=False)
    """

    tag = "set.sector/1"

    uses = ()

    def __post_init__(self) -> None:
        set_flag(self, "varying")
        super().__post_init__()

    @property
    def slope_range(self) -> Range:
        return self.lo, self.hi

    def draw(self, rng: np.random.Generator, dt: float) -> Member:
        width, n = self.top - self.lo, self.size
        if rng.random() < STATIC_MAPS:  # a map that need not be monotone
            x = np.r_[-np.sort(rng.exponential(size=CORNERS))[::-1], 0, np.sort(rng.exponential(size=CORNERS))]
            return PiecewiseLinear(
                x, x * (self.lo + width * shares(rng, len(x))), self.lo + width * shares(rng, 1).item()
            )
        gains = [self.lo * np.eye(n) + width / 2 * (np.eye(n) + rotation(rng, (n, n))) for _ in range(VALUES)]
        return random_schedule(rng, gains, dt) if self.varying else gains[0]

    @property
    def freedom(self) -> int:
        return self.size

    @property
    def pace(self) -> float:
        return math.inf if self.varying else 0.0


@dataclass(frozen=True, repr=False)
class SlopeRestricted(SlopeSet, Interval):
    """Static, time-invariant maps through the origin with slopes in [lo, hi], one for each entry.

    A map that couples its entries is a `Gradient` or a `Sector`.

    Parameters
    ----------
    lo, hi : float
        The least and the greatest slope. `hi` may be infinite.
    odd : bool, optional
        Promises that f(-v) = -f(v).
    size : int, optional
        The number of entries of v and of w.
    repeated : bool, optional
        Promises that all entries go through the same map.
    name, inputs, outputs : str, optional
        Labels, as for every `Block`.

    Raises
    ------
    TypeError, ValueError
        If an argument has the wrong type, or is out of range.

    References
    ----------
    Zames and Falb, "Stability conditions for systems with monotone and slope-restricted nonlinearities", 1968.

    Examples
    --------
    >>> SlopeRestricted(0, 1, odd=True).contains(np.tanh)
    True
    """

    tag = "set.slope_restricted/1"

    uses = ("poles", "lags")

    def __post_init__(self) -> None:
        set_flag(self, "odd")
        set_flag(self, "repeated")
        super().__post_init__()

    @property
    def slope_range(self) -> Range:
        return self.lo, self.hi

    @property
    def freedom(self) -> int:
        return 1 if self.repeated else self.size

    def draw(self, rng: np.random.Generator, dt: float) -> Member:
        if self.repeated or self.size == 1:
            return self.draw_map(rng)
        return Rotated(tuple(self.draw_map(rng) for _ in range(self.size)), np.eye(self.size))

    def draw_map(self, rng: np.random.Generator) -> PiecewiseLinear:
        """A random map for one entry."""
        x = np.sort(rng.exponential(size=CORNERS))
        left, right = shares(rng, (2, CORNERS)) * (self.top - self.lo) + self.lo
        below, above = (np.cumsum(slopes * np.diff(x, prepend=0)) for slopes in (right if self.odd else left, right))
        return PiecewiseLinear(np.r_[-x[::-1], 0, x], np.r_[-below[::-1], 0, above], float(right[0]))


@dataclass(frozen=True, repr=False)
class Gradient(GradientSet, Block):
    """The gradient of an m-strongly convex, L-smooth function, with its minimum at the origin.

    Parameters
    ----------
    m, L : float
        The least and the greatest curvature. `L` may be infinite.
    size : int, optional
        The number of variables.
    name, inputs, outputs : str, optional
        Labels, as for every `Block`.

    Raises
    ------
    TypeError, ValueError
        If an argument has the wrong type, or is out of range.

    References
    ----------
    Lessard, Recht and Packard, "Analysis and design of optimization algorithms via integral quadratic constraints",
    2016.

    Examples
    --------
    >>> Gradient(1, 10, size=2).contains(np.diag([1, 10]))
    True
    """

    tag = "set.gradient/1"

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
    def slope_range(self) -> Range:
        return self.m, self.L

    @property
    def radius(self) -> float:
        return self.slopes.radius

    @property
    def freedom(self) -> int:
        return self.size

    def member(self, u: Array, dt: float) -> Member:
        return self.slopes.member(u, dt)

    def draw(self, rng: np.random.Generator, dt: float) -> Member:
        maps = tuple(self.slopes.draw_map(rng) for _ in range(self.size))
        return maps[0] if self.size == 1 else Rotated(maps, rotation(rng, (self.size, self.size)))
