"""Sets of gains, of delays, of samplers, and of operators with a bounded norm."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..arrays import Array
from .base import UNLABELLED, OperatorSet, RangeSet, stretch
from .facts import WHOLE_STEPS, Facts

NO_LIMITS = (-math.inf, math.inf)
SHORTEST_HOLD = 1e-100  # a hold shrinks no further, since its interval must be positive; a longer one has more members


@dataclass(frozen=True, repr=False)
class ParameterSet(RangeSet):
    """A real number in [lo, hi] that changes by at most `rate`, times the identity of order `size`."""

    _: KW_ONLY
    size: int = 1
    rate: float = 0.0
    nominal: float | None = None
    limits: tuple[float, float] = NO_LIMITS
    """`grown` keeps the range within these."""

    diagonal = True

    @property
    def middle(self) -> float:
        return (self.lo + self.hi) / 2 if self.nominal is None else self.nominal

    @cached_property
    def facts(self) -> Facts:
        return Facts(interval=(self.lo, self.hi), rate=self.rate, tied=True)

    def grown(self, factor: float) -> Self:
        lo, hi = (stretch(end, self.middle, factor) for end in (self.lo, self.hi))
        return replace(self, lo=max(lo, self.limits[0]), hi=min(hi, self.limits[1]), nominal=self.middle)

    def transposed(self) -> Self | None:
        return None if self.rate else self

    def halves(self) -> tuple[Self, Self] | None:
        if self.rate or self.lo == self.hi:
            return None
        cut = self.lo / 2 + self.hi / 2
        plain: dict[str, Any] = {"name": None, "nominal": None, **UNLABELLED}
        return replace(self, hi=cut, **plain), replace(self, lo=cut, **plain)

    def tied(self, others: Sequence[Self]) -> Self:
        if len({(p.lo, p.hi, p.rate, p.middle, p.limits) for p in (self, *others)}) > 1:
            raise ValueError(
                f"parameters named {self.name!r} are one parameter, but their ranges or rates differ, or their limits"
            )
        return replace(self, size=sum(p.size for p in (self, *others)), **UNLABELLED)


@dataclass(frozen=True, repr=False)
class DeviationSet(OperatorSet):
    """w = (p - nominal) v for a parameter p."""

    parameter: Any

    @property
    def diagonal(self) -> bool:  # type: ignore[override]
        return self.parameter.diagonal

    @property
    def author(self) -> OperatorSet:
        return self.gain

    @property
    def size(self) -> int:
        return self.parameter.size

    @cached_property
    def gain(self) -> Any:
        """The gain from v to w as a parameter, its range rounded outwards."""
        p = self.parameter
        return replace(
            p, lo=-rounded_gap(p.lo, p.middle), hi=rounded_gap(p.middle, p.hi), nominal=0.0, limits=NO_LIMITS
        )

    @cached_property
    def facts(self) -> Facts:
        return self.gain.facts

    def grown(self, factor: float) -> Self:
        return replace(self, parameter=self.parameter.grown(factor))

    def transposed(self) -> Self | None:
        return self if self.facts.lti else None

    def halves(self) -> tuple[OperatorSet, OperatorSet] | None:
        return self.gain.halves()

    def tied(self, others: Sequence[Self]) -> Self:
        return type(self)(self.parameter.tied([other.parameter for other in others]))


def rounded_gap(low: float, high: float) -> float:
    """high - low, rounded up."""
    gap = high - low
    return gap if Fraction(gap) >= Fraction(high) - Fraction(low) else math.nextafter(gap, math.inf)


@dataclass(frozen=True, repr=False)
class PeriodicSet(RangeSet):
    """A real number in [lo, hi] that repeats itself after `period`, times the identity of order `size`."""

    period: float
    _: KW_ONLY
    size: int = 1

    diagonal = True

    @property
    def middle(self) -> float:
        return (self.lo + self.hi) / 2

    @cached_property
    def facts(self) -> Facts:
        return Facts(interval=(self.lo, self.hi), period=self.period, tied=True)


@dataclass(frozen=True, repr=False)
class PolytopeSet(OperatorSet):
    """A matrix in the convex hull of `vertices`, grown by `scale` about their mean, that changes by at most `rate`."""

    vertices: Any
    _: KW_ONLY
    rate: float = math.inf
    scale: float = 1.0

    @property
    def nw(self) -> int:
        return len(self.vertices[0])

    @property
    def nv(self) -> int:
        return len(self.vertices[0][0])

    @cached_property
    def _corners(self) -> Array:
        return np.array(self.vertices)

    @property
    def centre(self) -> Array:
        return self._corners.mean(axis=0)

    @cached_property
    def facts(self) -> Facts:
        return Facts(vertices=self._corners, growth=self.scale, rate=self.rate)

    def grown(self, factor: float) -> Self:
        point = not (self.scale and (self._corners != self.centre).any())
        return self if point else replace(self, scale=stretch(self.scale, 0.0, factor))

    def transposed(self) -> Self | None:
        return None if self.rate else replace(self, vertices=self._corners.mT, **UNLABELLED)


@dataclass(frozen=True, repr=False)
class DelaySet(OperatorSet):
    """w(t) = v(t - τ) with min <= τ <= max, where τ changes by at most `rate`.

    Its facts hold for all delays from 0. The theorem of `dead_times` uses the lower end.
    """

    max: float
    _: KW_ONLY
    min: float = 0.0
    size: int = 1
    rate: float = 0.0
    rounds_down: bool = field(default=False, repr=False)
    """Whether a fractional `max` stands for the whole steps below it, as it does while `margin()` grows it."""

    diagonal = True

    @property
    def centre(self) -> Array:
        return np.eye(self.size)

    @cached_property
    def facts(self) -> Facts:
        return Facts(delay=self.max, rate=self.rate, tied=True)

    def grown(self, factor: float) -> Self:
        whole = self.rounds_down or math.isclose(self.max, round(self.max), rel_tol=WHOLE_STEPS)
        longest = stretch(self.max, self.min, factor)
        return replace(self, max=longest, rounds_down=whole) if self.max > self.min else self

    def transposed(self) -> Self | None:
        return None if self.rate else self


@dataclass(frozen=True, repr=False)
class DeadTimeRestSet(OperatorSet):
    """What a ladder leaves of a dead time: an all-pass with little lag below `corner`, on each of `size` entries."""

    corner: float
    _: KW_ONLY
    decay: float = 0.0
    size: int = 1

    diagonal = True

    @property
    def centre(self) -> Array:
        return np.eye(self.size)

    @cached_property
    def facts(self) -> Facts:
        return Facts(all_pass=self.corner, decay=self.decay)

    def transposed(self) -> Self:
        return self


@dataclass(frozen=True, repr=False)
class SampleHoldSet(OperatorSet):
    """w is the latest sample of v, or 0 before the first. No interval is longer than `max`."""

    max: float
    _: KW_ONLY
    size: int = 1

    diagonal = True

    @property
    def centre(self) -> Array:
        return np.eye(self.size)

    @cached_property
    def facts(self) -> Facts:
        return Facts(hold=self.max, tied=True)

    def grown(self, factor: float) -> Self:
        return replace(self, max=max(stretch(self.max, 0.0, factor), SHORTEST_HOLD))


@dataclass(frozen=True, repr=False)
class NormSet(OperatorSet):
    """Causal operators whose induced 2-norm is at most `bound`. `shape` is (entries of w, entries of v)."""

    bound: float
    _: KW_ONLY
    shape: tuple[int, int] = (1, 1)

    @property
    def nw(self) -> int:
        return self.shape[0]

    @property
    def nv(self) -> int:
        return self.shape[1]

    @cached_property
    def facts(self) -> Facts:
        return Facts(norm=self.bound)

    def grown(self, factor: float) -> Self:
        return replace(self, bound=stretch(self.bound, 0.0, factor))


@dataclass(frozen=True, repr=False)
class DynamicsSet(NormSet):
    """The linear time-invariant ones among them."""

    @cached_property
    def facts(self) -> Facts:
        return Facts(norm=self.bound, linear=True, time_invariant=True)

    def transposed(self) -> Self:
        return replace(self, shape=self.shape[::-1], **UNLABELLED)
