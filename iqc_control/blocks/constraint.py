"""Operators known only by the IQCs that the user states."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..multiplier import Multiplier
from ..signals import Signals, stack
from ..systems import Array
from .base import Block, Member


@dataclass(frozen=True, init=False, repr=False)
class Constraint(Block):
    """Bounded causal operators that satisfy the IQC of each multiplier. The solver picks the conic weights."""

    multipliers: tuple[Multiplier, ...]

    uses = ()

    def __init__(self, *multipliers: Multiplier, **labels: Any):
        multipliers = tuple(labels.pop("multipliers", multipliers))
        if not multipliers or not all(isinstance(Pi, Multiplier) for Pi in multipliers):
            raise TypeError("Constraint takes one or more Multiplier objects")
        if len({(Pi.nv, Pi.nw) for Pi in multipliers}) > 1:
            raise ValueError(f"the multipliers' sizes (nv, nw) differ: {[(Pi.nv, Pi.nw) for Pi in multipliers]}")
        object.__setattr__(self, "multipliers", multipliers)
        Block.__init__(self, **labels)

    @property
    def nv(self) -> int:
        return self.multipliers[0].nv

    @property
    def nw(self) -> int:
        return self.multipliers[0].nw

    def state_iqcs(self, s: Signals) -> None:
        raise NotImplementedError

    def draw(self, rng: np.random.Generator, dt: float) -> Member:
        return None

    def member(self, u: Array, dt: float) -> Member:
        return None
