"""What a question measures, and which of two values is the stronger claim."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from .kernel.arrays import Array
from .kernel.timebase import Time

QUANTITIES: dict[str, "Quantity"] = {}
"""Every quantity, by the name that a result shows as its `question`."""


@dataclass(frozen=True)
class Quantity:
    """A positive number of which an upper bound is proven, or else a `lower` one.

    Searches compare claims by their *strength*: the value on a logarithmic scale on which more is stronger. So a
    difference of strengths is a relative gap. `signals` says how a result names the loop's d and e, if they matter.
    `unit` is shown where the number's meaning is not plain. With `given_rate`, the user may ask at a rate, which the
    result then shows; other questions have none, or it is their bound.
    """

    name: str
    lower: bool = False
    signals: str = ""
    unit: str = ""
    given_rate: bool = False

    is_number: ClassVar[bool] = True
    gaps_of: ClassVar[str] = ""
    """What a relative gap is a share of, where that is not the value itself."""

    def __post_init__(self) -> None:
        QUANTITIES[self.name] = self

    def strength(self, value: float) -> float:
        size = math.log(value) if value > 0 else -math.inf
        return size if self.lower else -size

    def value(self, strength: float) -> float:
        """The inverse of `strength`."""
        return math.exp(strength if self.lower else -strength)


@dataclass(frozen=True)
class Contraction(Quantity):
    """A factor ρ by which something shrinks in each step. Gaps are relative to 1 - ρ."""

    gaps_of = " of 1 - rho"

    def strength(self, value: float) -> float:
        return math.log(1 - value) if value < 1 else -math.inf

    def value(self, strength: float) -> float:
        return max(-math.expm1(strength), FASTEST)


@dataclass(frozen=True)
class Excess(Quantity):
    """By how many percent something exceeds a reference. Gaps are relative to the whole, so 0 is no special case."""

    def strength(self, value: float) -> float:
        return -math.log1p(value / 100)

    def value(self, strength: float) -> float:
        return 100 * math.expm1(-strength)


@dataclass(frozen=True)
class CovarianceNorm(Quantity):
    """A norm that the output's covariance under white noise gives: by its trace, or else by its largest eigenvalue.

    These are the H2 norm and the peak gain (Rotea, "The generalized H2 control problem", 1993).
    """

    by_trace: bool = True

    def squared(self, covariance: Array) -> Array:
        """The square of the norm, for one covariance matrix or a stack of them."""
        squares = np.einsum("...ii", covariance) if self.by_trace else np.linalg.eigvalsh(covariance)[..., -1]
        return np.maximum(squares, 0.0)


@dataclass(frozen=True)
class Verdict(Quantity):
    """A statement without a number."""

    is_number = False

    def strength(self, value: float) -> float:
        return 0.0


@dataclass(frozen=True)
class OverFrequency(Quantity):
    """A number at each of some frequencies. Its picture has a `title`, an `axis` and a line at a `critical` value."""

    title: str = ""
    axis: str = "Magnitude"
    critical: float | None = None


FASTEST = 1e-6
"""The least ρ that is claimed. The inequality holds ρ², which must stay well above rounding."""

CHANNEL, BREAK_POINT = "from {d} to {e}", "broken at {d}"

STABILITY = Verdict("stability", given_rate=True)
RATE, DECAY_RATE = Contraction("rate"), Quantity("decay rate", lower=True)
GAIN, MARGIN = Quantity("gain", signals=CHANNEL), Quantity("margin", lower=True)
H2, PEAK = CovarianceNorm("h2", signals=CHANNEL), CovarianceNorm("peak", signals=CHANNEL, by_trace=False)
REGION, LOCAL_GAIN = Quantity("region", lower=True), Quantity("local gain", signals=CHANNEL)
PEAK_AMPLITUDE = Quantity("peak amplitude", signals=CHANNEL)
OVERSHOOT = Excess("overshoot", signals=CHANNEL, unit="percent of each member's final value")
SETTLING_TIME = Quantity("settling time", signals=CHANNEL, unit="time units, to within 2% of each member's final value")
DISK_MARGIN = Quantity("disk margin", lower=True, signals=BREAK_POINT)
GAIN_UP, GAIN_DOWN = Quantity("gain up", lower=True, signals=BREAK_POINT), Quantity("gain down", signals=BREAK_POINT)
PHASE_MARGIN = Quantity("phase margin", lower=True, signals=BREAK_POINT)
DELAY_MARGIN = Quantity("delay margin", lower=True, signals=BREAK_POINT)
ROBUST_PERFORMANCE = Quantity("robust performance", signals=CHANNEL)
PERFORMANCE_MARGIN = Quantity("performance margin", lower=True, signals=CHANNEL)
GAIN_CURVE = OverFrequency("gain curve", signals=CHANNEL, title=f"Worst gain {CHANNEL}")
MU_CURVE = OverFrequency("mu curve", title="Structured singular value", axis="\N{GREEK SMALL LETTER MU}", critical=1.0)
ENVELOPE, FLOOR = Quantity("envelope", given_rate=True), Quantity("floor")


def rate_in(timebase: Time) -> Quantity:
    """What a rate is in a timebase."""
    return RATE if timebase.discrete else DECAY_RATE


def at_speed(timebase: Time, rate: float) -> Time:
    """The timebase at a value of `rate_in(timebase)`."""
    return Time(timebase.dt, rho=rate) if timebase.discrete else Time(timebase.dt, decay=rate)
