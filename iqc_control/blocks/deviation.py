"""The block that a parameter becomes when a model divides by it or multiplies it by itself."""

from dataclasses import dataclass, replace

import control as ct
import numpy as np

from ..kernel.lemmas.base import Lemma, Setting
from ..kernel.sets.facts import Range
from ..kernel.sets.linear import DeviationSet
from ..numerics.statespace import Array, Realization
from .base import Block, Member
from .members import Schedule
from .parameter import Parameter


@dataclass(frozen=True, repr=False)
class Deviation(DeviationSet, Block):
    """w = (p - nominal) v for a `Parameter` p. Its members are values of p itself, in the user's units.

    A model that divides by p has no LFT in w = p v, because opening that loop sets p to 0. It always has one in p's
    deviation, which also keeps powers of p accurate.
    """

    tag = "set.deviation/1"

    parameter: Parameter

    takes_functions = False

    def __post_init__(self) -> None:
        if not isinstance(self.parameter, Parameter):
            raise TypeError(f"Deviation takes a Parameter, not {type(self.parameter).__name__}")
        object.__setattr__(self, "name", self.parameter.name)
        super().__post_init__()

    def __repr__(self) -> str:
        return f"Deviation({self.parameter!r})"

    def __str__(self) -> str:
        """A result shows the parameter that the user wrote."""
        return repr(self.parameter)

    @property
    def uses(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.parameter.uses

    @property
    def radius(self) -> float:
        return self.parameter.radius

    def lemmas(self, setting: Setting) -> tuple[Lemma, ...]:
        return self.gain.lemmas(setting)

    def value_range(self, dt: float) -> Range | None:
        return self.parameter.value_range(dt)

    def contains(self, member: Member, dt: float = 0) -> bool:
        return self.parameter.contains(member, dt)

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
