"""The block that a parameter becomes when a model divides by it or multiplies it by itself."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Self

import control as ct
import numpy as np

from ..kernel.signals import Signals
from ..numerics.statespace import Array, Realization
from .base import Block, Member
from .members import Schedule
from .parameter import Parameter


@dataclass(frozen=True, repr=False)
class Deviation(Block):
    """w = (p - nominal) v for a `Parameter` p. Its members are values of p itself, in the user's units.

    A model that divides by p has no LFT in w = p v, because opening that loop sets p to 0. It always has one in p's
    deviation, which also keeps powers of p accurate.
    """

    parameter: Parameter

    diagonal = True

    def __post_init__(self) -> None:
        if not isinstance(self.parameter, Parameter):
            raise TypeError(f"Deviation takes a Parameter, not {type(self.parameter).__name__}")
        object.__setattr__(self, "name", self.parameter.name)
        super().__post_init__()

    def __repr__(self) -> str:
        return f"Deviation({self.parameter!r})"

    @property
    def size(self) -> int:
        return self.parameter.size

    @property
    def uses(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.parameter.uses

    @property
    def gain(self) -> Parameter:
        """The gain from v to w, its range rounded outwards."""
        p = self.parameter
        return replace(p, lo=-_gap(p.lo, p.middle), hi=_gap(p.middle, p.hi), nominal=0.0)

    @property
    def radius(self) -> float:
        return self.parameter.radius

    def state_iqcs(self, s: Signals) -> None:
        self.gain.state_iqcs(s)

    def grown(self, factor: float) -> Self:
        return replace(self, parameter=self.parameter.grown(factor))

    def draw(self, rng: np.random.Generator, dt: float) -> Member:
        return self.parameter.draw(rng, dt)

    @property
    def freedom(self) -> int:
        return self.parameter.freedom

    def member(self, u: Array, dt: float) -> Member:
        return self.parameter.member(u, dt)

    @property
    def pace(self) -> float:
        return self.parameter.pace

    def nominal_member(self, dt: float) -> Member:
        return self.parameter.middle

    def realize(self, member: Member, dt: float) -> Realization | None:
        return self.parameter.realize(self.gain_of(member), dt)

    def system(self, member: Member, dt: float) -> ct.NonlinearIOSystem:
        return self.parameter.system(self.gain_of(member), dt)

    def gain_of(self, member: Member) -> Member:
        """A value of the parameter, or a schedule of them, as the gain from v to w."""
        middle = self.parameter.middle
        if isinstance(member, Schedule):
            return replace(member, values=self.gain_of(member.values))
        return np.asarray(member, float) - (middle * np.eye(self.size) if np.ndim(member) >= 2 else middle)


def _gap(low: float, high: float) -> float:
    """high - low, rounded up."""
    gap = high - low
    return gap if Fraction(gap) >= Fraction(high) - Fraction(low) else math.nextafter(gap, math.inf)
