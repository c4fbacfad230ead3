"""What a truncated model leaves out."""

import math
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Self

from .base import OperatorSet
from .facts import Facts


@dataclass(frozen=True, repr=False)
class RemainderSet(OperatorSet):
    """Constant matrices of `shape` (entries of w, entries of v), whose norm grows with the ranges of some parameters.

    Each pair (factor, norm) in `bounds` says that the norm holds while those ranges are grown by at most that factor.
    Beyond the last pair nothing is known, so nothing can be proven.
    """

    bounds: tuple[tuple[float, float], ...]
    shape: tuple[int, int]
    _: KW_ONLY
    growth: float = 1.0

    found_in_floats = "each Remainder holds the error of its zero-order hold"

    @property
    def nw(self) -> int:
        return self.shape[0]

    @property
    def nv(self) -> int:
        return self.shape[1]

    @cached_property
    def facts(self) -> Facts:
        norm = min((norm for factor, norm in self.bounds if self.growth <= factor), default=None)
        return Facts(norm=norm, memoryless=True, linear=True, time_invariant=True)

    def grown(self, factor: float) -> Self:
        return self if factor <= 1 else replace(self, growth=math.nextafter(self.growth * factor, math.inf))

    def transposed(self) -> Self:
        return replace(self, shape=self.shape[::-1])
