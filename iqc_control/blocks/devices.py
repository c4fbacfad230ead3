"""Named devices, for signals of any size."""

from dataclasses import dataclass, fields

import control as ct
import numpy as np

from ..kernel.lemmas.base import Lemma, Setting
from ..kernel.sets.facts import DeviceForm
from ..kernel.sets.nonlinear import DeadzoneSet, RateLimitSet, SaturationSet, StaticPart
from ..numerics.statespace import Array
from .base import Block, Member, set_positive
from .choices import for_static_part
from .members import PiecewiseLinear


@dataclass(frozen=True, repr=False)
class Device(Block):
    """One nonlinear operator, described by positive numbers. `margin()` does not grow it.

    Its linear members are its two limits, for small and for large signals. The loop comes arbitrarily close to their
    gains and rates. It need not come close to those of any gain in between.
    """

    def __post_init__(self) -> None:
        for field in (f.name for f in fields(self) if not f.kw_only):
            set_positive(self, field)
        super().__post_init__()

    @property
    def is_device(self) -> bool:
        return True

    def draw(self, rng: np.random.Generator, dt: float) -> Member:
        return self.nominal_member(dt)

    @property
    def freedom(self) -> int:
        return 1

    def member(self, u: Array, dt: float) -> Member:
        return float(u[0] >= 0.5)

    def linear(self, dt: float, small: bool) -> Member:
        return self.member(np.array([float(small)]), dt)


@dataclass(frozen=True, repr=False)
class Saturation(SaturationSet, Device):
    """w = v clipped to [-limit, limit]. Global questions hold for any limit; `region()` uses it.

    Parameters
    ----------
    limit : float
        The largest output.
    name, inputs, outputs : str, optional
        Labels, as for every `Block`.

    Raises
    ------
    TypeError, ValueError
        If an argument has the wrong type, or is out of range.

    References
    ----------
    Zames and Falb, "Stability conditions for systems with monotone and slope-restricted nonlinearities", 1968.

    Examples
    --------
    >>> Saturation(2).contains(lambda v: np.clip(v, -2, 2))
    True
    """

    tag = "set.saturation/1"

    uses = ("poles", "lags")

    def nominal_member(self, dt: float) -> Member:
        corners = np.array([-self.limit, 0, self.limit])
        return PiecewiseLinear(corners, corners, 0.0)


@dataclass(frozen=True, repr=False)
class Deadzone(DeadzoneSet, Device):
    """w = v minus v clipped to [-width, width]. Global questions hold for any width; `region()` uses it.

    Parameters
    ----------
    width : float
        The largest input that gives no output.
    name, inputs, outputs : str, optional
        Labels, as for every `Block`.

    Raises
    ------
    TypeError, ValueError
        If an argument has the wrong type, or is out of range.

    References
    ----------
    Zames and Falb, "Stability conditions for systems with monotone and slope-restricted nonlinearities", 1968.

    Examples
    --------
    >>> Deadzone(0.1)
    Deadzone(width=0.1)
    """

    tag = "set.deadzone/1"

    uses = ("poles", "lags")

    def linear(self, dt: float, small: bool) -> Member:
        return super().linear(dt, not small)

    def nominal_member(self, dt: float) -> Member:
        return PiecewiseLinear(np.array([-self.width, 0, self.width]), np.zeros(3), 1.0)


@dataclass(frozen=True, repr=False)
class RateLimit(RateLimitSet, Device):
    """A first-order lag of limited speed, starting at rest: dw/dt = clip(bandwidth (v - w), ±rate).

    In discrete time w moves by clip((1 - exp(-bandwidth dt)) (v - w), ±rate dt) in each step.

    Parameters
    ----------
    rate : float
        The largest speed of w, per time unit.
    bandwidth : float
        That of the lag for small signals, in radians per time unit.
    name, inputs, outputs : str, optional
        Labels, as for every `Block`.

    Raises
    ------
    TypeError, ValueError
        If an argument has the wrong type, or is out of range.

    References
    ----------
    Megretski, "New IQC for quasi-concave nonlinearities", 2001.

    Examples
    --------
    >>> RateLimit(rate=1, bandwidth=20)
    RateLimit(rate=1.0, bandwidth=20.0)
    """

    tag = "set.rate_limit/1"

    uses = ()

    def lag(self, dt: float) -> tuple[float, float]:
        """The pole and the input gain of the device for small signals."""
        return DeviceForm(self.rate, bandwidth=self.bandwidth).lag(dt)

    def member(self, u: Array, dt: float) -> Member:
        pole, gain = self.lag(dt)
        return ct.ss(pole, gain, 1, 0, dt) if u[0] >= 0.5 else 0.0

    def nominal_member(self, dt: float) -> Member:
        gain, most = self.lag(dt)[1], self.rate * (dt or 1)

        def update(t: float, w: Array, v: Array, params: object) -> Array:
            return np.clip(gain * (v - w), -most, most) + (w if dt else 0)

        return ct.nlsys(update, None, inputs=1, outputs=1, states=1, dt=dt)


@dataclass(frozen=True, repr=False)
class Clip(StaticPart, Block):
    """The static part of a device, as a block. Its one linear member is that for small signals."""

    uses = ("poles", "lags")

    def lemmas(self, setting: Setting) -> tuple[Lemma, ...]:
        return for_static_part(setting)

    def draw(self, rng: np.random.Generator, dt: float) -> Member:
        return self.centre
