"""The block that stands for all blocks of one name."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import control as ct
import numpy as np

from ..kernel.lemmas.base import Lemma, Setting
from ..kernel.sets.facts import Range
from ..kernel.sets.repeated import RepeatedSet
from ..numerics.statespace import Array, Realization
from .base import Block, Member
from .choices import for_copies
from .members import Schedule


def _of_one(name: str) -> Any:
    return property(lambda self: getattr(self.one, name))


@dataclass(frozen=True, repr=False)
class Repeated(RepeatedSet, Block):
    """`copies` uses of one operator. Its members are those of a single use, so no search can tell the copies apart."""

    uses, takes_functions, timebase, radius = map(_of_one, ("uses", "takes_functions", "timebase", "radius"))
    freedom, pace, ball, member_period = map(_of_one, ("freedom", "pace", "ball", "member_period"))
    draw, member, nominal_member, contains = map(_of_one, ("draw", "member", "nominal_member", "contains"))
    is_device, linear, check_timebase, value_range = map(
        _of_one, ("is_device", "linear", "check_timebase", "value_range")
    )

    follows, _given, furthest_growth = map(_of_one, ("follows", "_given", "furthest_growth"))

    def __repr__(self) -> str:
        return f"{self.copies} times {self.one!r}"

    @property
    def slope_range(self) -> Range | None:
        return self.one.slope_range

    def lemmas(self, setting: Setting) -> tuple[Lemma, ...]:
        return for_copies(self, setting)

    def with_each(self, change: Callable[[Block], Block]) -> Block:
        return replace(self, operators=change(self.one))

    def gain_of(self, member: Member) -> Member:
        gain = self.one.gain_of(member)
        if isinstance(gain, Schedule):
            return replace(gain, values=self.spread(gain.values)) if gain.values.ndim == 3 else gain
        return self.spread(gain) if np.ndim(gain) >= 2 else gain

    def realize(self, member: Member, dt: float) -> Realization | None:
        G = self.one.realize(member, dt)
        return None if G is None else replace(G, **{name: self.spread(getattr(G, name)) for name in "ABCD"})

    def response(self, member: Member, points: Array, dt: float) -> Array:
        return self.spread(self.one.response(member, points, dt))

    def system(self, member: Member, dt: float) -> ct.NonlinearIOSystem:
        if member is not None and (linear := self.realize(member, dt)) is not None:
            return linear.system()
        one = self.one.system(member, dt)

        def each(function: Callable[[float, Array, Array], Array]) -> Callable[..., Array]:
            def joined(t: float, x: Array, v: Array, params: object) -> Array:
                pairs = zip(np.split(np.asarray(x), self.copies), np.split(np.asarray(v), self.copies), strict=True)
                return np.concatenate([np.ravel(function(t, *pair)) for pair in pairs])

            return joined

        states = self.copies * one.nstates
        update = each(one.dynamics) if states else None
        return ct.nlsys(update, each(one.output), inputs=self.nv, outputs=self.nw, states=states or None, dt=dt)
