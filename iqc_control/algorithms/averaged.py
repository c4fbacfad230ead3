"""A method with a sampled gradient, as a user describes it."""

import math
from dataclasses import dataclass

from ..kernel.theorems.sgd import ASSUMPTIONS, BOUNDED, SampledGradient
from ..numerics.validation import number, one_of
from .inputs import curvatures, store
from .updates import Update


@dataclass(frozen=True, eq=False)
class Sampling(SampledGradient):
    """An update driven by the gradient of a term that is drawn independently of the past, and what is assumed of it."""

    tag = "sampling/1"

    update: Update

    def __post_init__(self) -> None:
        bounded = one_of(self.assumption, "assumption", ASSUMPTIONS) in BOUNDED
        m, L = curvatures(self.m, math.inf if self.L is None and bounded else self.L, infinite=bounded)
        store(self, m=m, L=L, relative_noise=number(self.relative_noise, "relative_noise", least=0))
