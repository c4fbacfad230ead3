"""What is true of every member of a set of operators w = Δ(v)."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

import numpy as np

from ..arrays import Array

Range = tuple[float, float]

WHOLE_STEPS = 1e-12
"""A delay within this share of a whole number of steps is that number, as 0.3 / 0.1 is 3. It only adds members."""


def _is_real(value: object) -> bool:
    return isinstance(value, (float, int, np.floating, np.integer, Fraction)) and not isinstance(value, bool)


def _double(value: object) -> object:
    """NumPy's short numbers as Python's, since the lemmas' allowances for rounding are those of double precision."""
    if isinstance(value, tuple | list):
        return tuple(map(_double, value))
    return value.item() if isinstance(value, np.generic) else value


_NUMBERS = ("sector", "slopes", "interval", "growth", "delay", "all_pass", "decay", "hold", "rate", "period", "norm")
_PLAIN = (float, type(None))


@dataclass(frozen=True)
class DeviceForm:
    """A scalar device that is linear but for one deadzone. `region()` and local gains rest on this form.

    Parameters
    ----------
    limit : float
        By default the device is the saturation w = clip(v, ±limit).
    deadzone : bool, optional
        If true, it is w = v - clip(v, ±limit).
    bandwidth : float, optional
        If given, it is the rate limit dw/dt = clip(bandwidth (v - w), ±limit), which starts at rest. In discrete time
        w moves by clip((1 - exp(-bandwidth dt)) (v - w), ±limit dt) in each step.

    Examples
    --------
    >>> float(DeviceForm(2.0, bandwidth=8.0).half_width(dt=0))
    0.25
    """

    limit: float
    deadzone: bool = False
    bandwidth: float | None = None

    def __post_init__(self) -> None:
        if not (_is_real(self.limit) and (self.bandwidth is None or _is_real(self.bandwidth))):
            raise TypeError("the limit and the bandwidth of a device must be real numbers")
        if not (0 < self.limit < math.inf and (self.bandwidth is None or 0 < self.bandwidth < math.inf)):
            raise ValueError("the limit and the bandwidth of a device must be positive and finite")
        if not isinstance(self.deadzone, bool) or (self.deadzone and self.bandwidth):
            raise ValueError("deadzone must be True or False, and a deadzone has no bandwidth")

    def lag(self, dt: float) -> tuple[float, float]:
        """The pole and the input gain of a rate limit for small signals."""
        assert self.bandwidth is not None
        if dt:
            return math.exp(-self.bandwidth * dt), -math.expm1(-self.bandwidth * dt)
        return -self.bandwidth, self.bandwidth

    def half_width(self, dt: float) -> Fraction:
        """The half-width of the deadzone, in v or, for a rate limit, in v - w."""
        if self.bandwidth:
            return Fraction(self.limit) * Fraction(dt or 1) / Fraction(self.lag(dt)[1])
        return Fraction(self.limit)


@dataclass(frozen=True, kw_only=True, eq=False)
class Facts:
    """What is true of every member of a block. Lemmas and theorems rely on it, so a false fact gives a false proof.

    `Facts()` promises nothing. Facts that follow from the given ones are filled in.

    Parameters
    ----------
    memoryless : bool, optional
        w(t) depends on t and v(t) alone, and is 0 for v(t) = 0.
    linear, time_invariant : bool, optional
        With both, each member has a transfer function.
    sector : (lo, hi), optional
        (w - lo v)'(hi v - w) >= 0 at each time. `hi` may be infinite.
    slopes : (lo, hi), optional
        w is the gradient of a fixed function of v with curvatures in this range, and is 0 for v = 0.
    odd : bool, optional
        That gradient is an odd map.
    coupling : {"gradient", "separate", "repeated"}, optional
        Whether that map may couple its entries, acts on each with a map of its own, or on each with the same one.
    interval : (lo, hi), optional
        w(t) = δ(t) v(t), for a real number δ(t) in this range.
    vertices : array, optional
        w(t) = Δ(t) v(t), for Δ(t) in the convex hull of these matrices, grown by `growth` about the block's centre.
    growth : float, optional
        See `vertices`.
    delay : float, optional
        w(t) = v(t - τ(t)) with τ(t) from 0 to this. In discrete time it counts whole steps.
    all_pass : float, optional
        In continuous time, each entry goes through one stable all-pass S. Up to this frequency c its lag at ω lies
        between 0 and (π / 2) ω / c.
    decay : float, optional
        With `all_pass`: the member is S(s + decay), which is S between signals that are weighted at that rate.
    hold : float, optional
        w is the latest sample of v, or 0 before the first, and the intervals between samples are at most this.
    rate : float, optional
        A bound on the change of δ, Δ or τ per step or time unit. By default there is none.
    period : float, optional
        δ repeats itself after so many steps or time units.
    norm : float, optional
        A bound on the induced 2-norm.
    copies : int, optional
        With `norm`: the block is this many copies of one operator, along its diagonal.
    device : DeviceForm, optional
        The set is this one device.
    tied : bool, optional
        A member acts alike on each of `size` entries, so blocks that share a name join by adding their sizes.

    Examples
    --------
    >>> Facts(interval=(1, 2), rate=0).lti
    True
    """

    memoryless: bool = False
    linear: bool = False
    time_invariant: bool = False
    sector: Range | None = None
    slopes: Range | None = None
    odd: bool = False
    coupling: Literal["gradient", "separate", "repeated"] = "gradient"
    interval: Range | None = None
    vertices: Array | None = None
    growth: float = 1.0
    delay: float | None = None
    all_pass: float | None = None
    decay: float = 0.0
    hold: float | None = None
    rate: float = math.inf
    period: float | None = None
    norm: float | None = None
    copies: int = 1
    device: DeviceForm | None = None
    tied: bool = False

    def __post_init__(self) -> None:
        self._check()
        known = vars(self)
        known.update({name: _double(known[name]) for name in _NUMBERS if type(known[name]) not in _PLAIN})
        if self.device and not self.device.bandwidth:
            known.update(slopes=(0.0, 1.0), odd=True, coupling="separate")
        if self.slopes or self.device:
            known.update(sector=self.sector or self.slopes, time_invariant=True)
        if self.vertices is not None:
            known.update(vertices=np.array(self.vertices, float))
        gain = self.interval is not None or self.vertices is not None
        if gain or self.delay is not None:
            known.update(linear=True, time_invariant=self.time_invariant or not self.rate)
        if self.hold or self.all_pass:
            known.update(linear=True, time_invariant=self.time_invariant or bool(self.all_pass))
        known.update(memoryless=self.memoryless or gain or self.sector is not None)

    def _check(self) -> None:
        for name in ("memoryless", "linear", "time_invariant", "odd", "tied"):
            if not isinstance(getattr(self, name), bool):
                raise TypeError(f"the fact {name} must be True or False, not {getattr(self, name)!r}")
        for name in ("growth", "delay", "rate", "period", "norm", "copies"):
            if (value := getattr(self, name)) is not None and not _is_real(value):
                raise TypeError(f"the fact {name} must be a real number, not {value!r}")
        if not isinstance(self.device, DeviceForm | None):
            raise TypeError(f"the fact device must be a DeviceForm, not {self.device!r}")
        if not (self.copies >= 1 and self.copies % 1 == 0 and (self.period is None or self.period > 0)):
            raise ValueError("the fact copies must be a positive whole number, and period must be positive")
        for name in ("sector", "slopes", "interval"):
            if (ends := getattr(self, name)) is None:
                continue
            if not (isinstance(ends, tuple | list) and len(ends) == 2 and _is_real(ends[0]) and _is_real(ends[1])):
                raise TypeError(f"the fact {name} must be a pair of real numbers (lo, hi), not {ends!r}")
            lo, hi = ends
            if not (math.isfinite(lo) and lo <= hi and (name != "interval" or math.isfinite(hi))):
                raise ValueError(f"the fact {name} must be a range (lo, hi) with a finite lo <= hi, not {(lo, hi)}")
        if not (self.rate >= 0 and all(0 <= (x or 0) < math.inf for x in (self.growth, self.delay, self.norm))):
            raise ValueError("the facts rate, growth, delay and norm must not be negative, and only rate is infinite")
        if not all(x is None or 0 < x < math.inf for x in (self.hold, self.all_pass)):
            raise ValueError("the facts hold and all_pass must be positive and finite")
        if self.coupling not in ("gradient", "separate", "repeated"):
            raise ValueError(f"coupling must be 'gradient', 'separate' or 'repeated', not {self.coupling!r}")
        if self.vertices is not None and np.ndim(self.vertices) != 3:
            raise ValueError("the fact vertices must be a list of matrices of one shape")

    @property
    def lti(self) -> bool:
        """Whether members are linear and time-invariant, and so commute with scalar filters."""
        return self.linear and self.time_invariant

    @property
    def gain(self) -> bool:
        """Whether w(t) is at each time a matrix times v(t)."""
        return self.linear and self.memoryless

    @property
    def rate_limit(self) -> bool:
        """Whether the set is a rate limit, whose output is its state."""
        return bool(self.device and self.device.bandwidth)

    def longest(self, dt: float) -> float:
        """The longest delay in a timebase. A number of steps that rounding has put just below a whole one is that."""
        assert self.delay is not None
        return math.floor(self.delay * (1 + WHOLE_STEPS)) if dt else self.delay

    def allow_centre(self, centre: Array) -> bool:
        """Whether the lemmas' paths, which scale a member's distance from this gain, may start there.

        A hull of `vertices` is not tested here. Its lemmas hold for the hull with the centre added.
        """
        gain = float(centre[0, 0])
        ranges = [self.sector, self.slopes, self.interval]
        ranges += [(1, 1)] * any(x is not None for x in (self.delay, self.hold, self.all_pass))
        ranges += [(0, 0)] * (self.norm is not None or self.rate_limit)
        scalar = centre.size == 1 or np.array_equal(centre, gain * np.eye(*centre.shape))
        return all(scalar and lo <= gain <= hi for lo, hi in filter(None, ranges))
