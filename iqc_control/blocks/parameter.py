"""Uncertain real parameters."""

import math
from dataclasses import dataclass

import numpy as np

from ..kernel.sets.linear import ParameterSet
from ..lft.arithmetic import Arithmetic
from .base import Interval, Member, set_number
from .members import wander


@dataclass(frozen=True, repr=False)
class Parameter(ParameterSet, Interval, Arithmetic):
    """A real number in [lo, hi], times an identity matrix.

    Parameters with the same `name` are one parameter, and a named one takes part in arithmetic.

    Parameters
    ----------
    lo, hi : float
        The range.
    size : int, optional
        The number of entries of v and of w.
    rate : float, optional
        A bound on its change per step or time unit: 0 (the default) is constant, `math.inf` arbitrary.
    nominal : float, optional
        Where `margin()` grows the range from. By default the midpoint.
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
    """

    tag = "set.parameter/1"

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

    def draw(self, rng: np.random.Generator, dt: float) -> Member:
        return wander(rng, self.lo, self.hi, self.rate, dt)

    @property
    def pace(self) -> float:
        return self.rate / (self.hi - self.lo) if self.hi > self.lo else math.inf
