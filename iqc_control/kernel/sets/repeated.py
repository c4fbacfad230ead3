"""One operator that is used in several places."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..arrays import Array
from .base import OperatorSet
from .facts import Facts


@dataclass(frozen=True, repr=False)
class RepeatedSet(OperatorSet):
    """diag(Δ, ..., Δ), with `copies` times one and the same member Δ of a set."""

    operators: Any
    copies: int

    @property
    def one(self) -> Any:
        return self.operators

    @property
    def diagonal(self) -> bool:  # type: ignore[override]
        return self.one.facts.linear and self.one.nv == self.one.nw == 1

    @property
    def nv(self) -> int:
        return self.copies * self.one.nv

    @property
    def nw(self) -> int:
        return self.copies * self.one.nw

    @property
    def centre(self) -> Array:
        return self.spread(self.one.centre)

    def spread(self, gains: Array) -> Array:
        """A matrix, or each of a stack of them, repeated along the diagonal."""
        return np.kron(np.eye(self.copies), gains)

    @cached_property
    def facts(self) -> Facts:
        """Those of one copy hold for all together, but a device is scalar. A repeated scalar map acts on each entry."""
        facts = self.one.facts
        return replace(
            facts,
            coupling="repeated" if self.one.nv == 1 else facts.coupling,
            vertices=None if facts.vertices is None else self.spread(facts.vertices),
            copies=self.copies * facts.copies,
            device=None,
        )

    def grown(self, factor: float) -> Self:
        grown = self.one.grown(factor)
        return self if grown is self.one else replace(self, operators=grown)

    def transposed(self) -> Self | None:
        transposed = self.one.transposed()
        return None if transposed is None else replace(self, operators=transposed)
