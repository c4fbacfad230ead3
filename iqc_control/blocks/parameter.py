"""Uncertain real parameters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..kernel.sets.linear import NO_LIMITS, ParameterSet
from ..lft.arithmetic import Arithmetic
from ..numerics.validation import lower_end, number
from .base import Interval, Member, set_number
from .members import random_parameter


@dataclass(frozen=True, repr=False, init=False)
class Parameter(ParameterSet, Interval, Arithmetic):
    """A real number in [lo, hi], times an identity matrix.

    Parameters with the same `name` are one parameter, and a named one takes part in arithmetic.

    Parameters
    ----------
    lo, hi : float
        The range, unless `nominal` gives it with `percent` or `plus_minus`.
    size : int, optional
        The number of entries of v and of w.
    rate : float, optional
        A bound on its change per step or time unit: 0 (the default) is constant, `math.inf` arbitrary.
    nominal : float, optional
        Where `margin()` grows the range from. By default the midpoint.
    percent, plus_minus : float or (float, float), optional
        How far the range reaches to each side of `nominal`, in percent of it or in its units. A pair such as
        `(-10, 30)` gives the two sides: 90% to 130% of the nominal.
    limits : (float, float), optional
        Physical limits, which may be infinite. `margin()` grows the range no further.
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
    >>> Parameter(2, 3, rate=0.1, name='mass')
    Parameter(lo=2.0, hi=3.0, rate=0.1, name='mass')
    >>> Parameter(nominal=30, percent=20, limits=(0, math.inf))
    Parameter(lo=24.0, hi=36.0, nominal=30.0, limits=(0.0, inf))
    """

    tag = "set.parameter/1"

    def __init__(
        self,
        lo: float | None = None,
        hi: float | None = None,
        *,
        size: int = 1,
        rate: float = 0.0,
        nominal: float | None = None,
        percent: float | tuple[float, float] | None = None,
        plus_minus: float | tuple[float, float] | None = None,
        limits: tuple[float, float] = NO_LIMITS,
        name: str | None = None,
        inputs: str | Sequence[str] | None = None,
        outputs: str | Sequence[str] | None = None,
    ):
        ways = [lo is not None or hi is not None, percent is not None, plus_minus is not None]
        if sum(ways) != 1 or (lo is None or hi is None if ways[0] else nominal is None):
            raise TypeError("Parameter takes its range in one way: lo and hi, or nominal= with percent= or plus_minus=")
        if not ways[0]:
            lo, hi = _about(number(nominal, "nominal of Parameter"), percent, plus_minus)
        vars(self).update(lo=lo, hi=hi, size=size, rate=rate, nominal=nominal, limits=limits)
        vars(self).update(name=name, inputs=inputs, outputs=outputs)
        self.__post_init__()

    def __post_init__(self) -> None:
        super().__post_init__()
        set_number(self, "hi")
        set_number(self, "rate", least=0, infinite=True)
        if self.nominal is not None:
            set_number(self, "nominal")
            if not self.lo <= self.nominal <= self.hi:
                raise ValueError(f"nominal = {self.nominal} is outside [{self.lo}, {self.hi}]")
        limits = _pair(self.limits, "limits of Parameter", infinite=True)
        if not limits[0] <= self.lo <= self.hi <= limits[1]:
            raise ValueError(f"the range [{self.lo}, {self.hi}] is not within its limits {limits}")
        object.__setattr__(self, "limits", limits)

    @property
    def uses(self) -> tuple[str, ...]:  # type: ignore[override]
        return () if self.rate == math.inf else ("poles",)

    def draw(self, rng: np.random.Generator, dt: float) -> Member:
        return random_parameter(rng, self.lo, self.hi, self.rate, dt)

    @property
    def pace(self) -> float:
        return self.rate / (self.hi - self.lo) if self.hi > self.lo else math.inf


def _pair(value: object, what: str, infinite: bool = False) -> tuple[float, float]:
    entries = np.array(value, object).ravel().tolist()
    if len(entries) != 2:
        raise ValueError(f"{what} must be two numbers, the lower one first, not {value!r}")
    low, high = entries
    return (lower_end if infinite else number)(low, what), number(high, what, infinite=infinite)


def _about(nominal: float, percent: object, plus_minus: object) -> tuple[float, float]:
    """The range that reaches this far from the nominal."""
    given, what = (plus_minus, "plus_minus of Parameter") if percent is None else (percent, "percent of Parameter")
    if percent is not None and not nominal:
        raise ValueError("a percentage of a nominal of 0 is no range: give plus_minus=")
    if np.size(np.array(given, object)) == 1:
        above = number(given, what, least=0)
        below = -above
    else:
        below, above = _pair(given, what)
    if not below <= 0 <= above:
        raise ValueError(f"{what} must reach to both sides of the nominal, as (-10, 30) does, not {given!r}")
    if percent is not None:
        below, above = sorted(nominal * side / 100 for side in (below, above))
    return nominal + below, nominal + above
