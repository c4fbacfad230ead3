"""Operators of which only a norm is known."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import control as ct
import numpy as np

from ..kernel.lmi import repeated
from ..kernel.signals import Signals
from .base import Block, Member, count, set_number, stretch
from .members import rotation, switching


@dataclass(frozen=True, repr=False)
class NormBounded(Block):
    """Causal operators whose induced 2-norm is at most `bound`. `shape` is (entries of w, entries of v)."""

    bound: float
    shape: tuple[int, int] = (1, 1)

    uses: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        set_number(self, "bound", least=0)
        if np.shape(self.shape) != (2,):
            raise ValueError(f"shape must be (entries of w, entries of v), not {self.shape!r}")
        object.__setattr__(self, "shape", tuple(count(size, "each entry of shape") for size in self.shape))
        super().__post_init__()

    @property
    def nw(self) -> int:
        return self.shape[0]

    @property
    def nv(self) -> int:
        return self.shape[1]

    @property
    def radius(self) -> float:
        return self.bound or 1e-9

    @property
    def ball(self) -> float:
        return self.bound

    def state_iqcs(self, s: Signals) -> None:
        if s.time.weighted and self.bound:
            raise ValueError("a norm bound allows arbitrarily slow poles, so the loop has no common rate")
        v, w = self.bound * s.v, s.w
        if "poles" in self.uses:
            v, w = s.lifted(v), s.lifted(w)
        weight = s.program.positive(len(v) // self.nv)
        s.claim(v, repeated(weight, self.nv))
        s.claim(w, -repeated(weight, self.nw))

    def grown(self, factor: float) -> Self:
        return replace(self, bound=stretch(self.bound, 0.0, factor))

    def draw(self, rng: np.random.Generator, dt: float) -> Member:
        gain, *others = (rotation(rng, self.shape) * self.bound * min(1 - 1e-15, u) for u in rng.uniform(0, 3, 4))
        if "poles" not in self.uses and rng.random() < 0.5:
            return switching(rng, others, dt)
        pole = rng.uniform(-0.95, 0.95) if dt else -math.exp(rng.normal(0, 2))
        drive, direct = (1 - pole**2, -pole) if dt else (-2 * pole, -1.0)  # a first-order all-pass
        return ct.ss(pole * np.eye(self.nv), drive * np.eye(self.nv), gain, direct * gain, dt)


@dataclass(frozen=True, repr=False)
class Dynamics(NormBounded):
    """Stable linear time-invariant systems of H∞ norm at most `bound`. `shape` is (entries of w, entries of v)."""

    uses = ("poles",)
