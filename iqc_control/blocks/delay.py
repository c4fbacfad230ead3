"""Uncertain delays."""

import math
import numbers
from dataclasses import dataclass
from typing import Any

import control as ct
import numpy as np
from numpy.polynomial.legendre import legvander

from ..kernel.lmi import repeated
from ..kernel.sets.linear import DeadTimeRestSet, DelaySet
from ..numerics.floats import JUST_BELOW
from ..numerics.limits import within
from ..numerics.statespace import Array, Realization
from .base import Block, Member, set_count, set_flag, set_number
from .members import Schedule, random_parameter

PADE_ORDER = 16
"""Its phase is right to 1e-10 up to a lag of 12 radians."""

WINDOW_ORDER = 32
"""How many Legendre polynomials hold the recent input, when a varying delay is simulated in continuous time."""
WHOLE = 1e-12  # a delay this near to a whole number of steps is that number
SAWTOOTH = 0.3  # the share of the random members that sample and hold, which is often worst, if the set has those
RESET = 1e-9  # of the range of delays: the time in which such a member falls back, since times must rise
MOST_DRAWN = 1e5  # steps of a random schedule; a longer one gives way to a constant delay


@dataclass(frozen=True, repr=False)
class Delay(DelaySet, Block):
    """w(t) = v(t - τ) with min <= τ <= max, and v = 0 before time 0. A member is a delay, or a `Schedule` of delays.

    Parameters
    ----------
    max : float
        The longest delay: in time units or, in discrete time, a whole number of steps.
    min : float, optional
        The shortest delay. With `min=max` it is a known dead time. `margin()` grows the range upwards from here.
    size : int, optional
        The number of entries of v and of w. All have the same τ.
    rate : float, optional
        A bound on the change of τ per step or time unit: 0 (the default) is constant, `math.inf` arbitrary. A discrete
        τ changes by at most `rate` n, rounded up, in any n steps, so 0.1 allows one change in ten steps.
    rounds_down : bool, optional
        Whether a fractional `max` stands for the whole steps below it, as it does while `margin()` grows it.
    name, inputs, outputs : str, optional
        Labels, as for every `Block`.

    Raises
    ------
    TypeError, ValueError
        If an argument has the wrong type, or is out of range.

    References
    ----------
    Megretski and Rantzer, "System analysis via integral quadratic constraints", 1997.
    Kao and Rantzer, "Stability analysis of systems with uncertain time-varying delays", 2007.

    Examples
    --------
    >>> Delay(0.2, rate=0.5)
    Delay(max=0.2, rate=0.5)
    >>> Delay(6, min=6)
    Delay(max=6.0, min=6.0)
    """

    tag = "set.delay/1"

    @staticmethod
    def _advice(*args: Any) -> str:
        if len(args) == 2 and all(isinstance(end, numbers.Real) for end in args):
            return f"for a range of delays write Delay({max(args)}, min={min(args)})."
        return ""

    def __post_init__(self) -> None:
        set_number(self, "max", least=0)
        set_number(self, "min", least=0)
        if self.min > self.max:
            raise ValueError(f"Delay needs min <= max, but min = {self.min:g} and max = {self.max:g}")
        set_number(self, "rate", least=0, infinite=True)
        set_count(self, "size")
        set_flag(self, "rounds_down")
        super().__post_init__()

    def check_timebase(self, dt: float) -> None:
        self.longest(dt)
        if dt and self.min % 1:
            raise ValueError(f"in discrete time a delay counts whole steps, but min = {self.min:g}")

    @property
    def shortest(self) -> float:
        return self.min

    @property
    def is_delay(self) -> bool:
        return True

    def longest(self, dt: float) -> float:
        """The longest delay that a member has in a timebase."""
        if not dt:
            return self.max
        steps = math.floor(self.max * (1 + WHOLE))
        if self.max > steps * (1 + WHOLE) and not self.rounds_down:
            raise ValueError(
                f"in discrete time a delay counts whole steps, but max = {self.max:g}; "
                f"if that is a time, give {math.ceil(self.max / dt * JUST_BELOW)} steps of {dt:g}"
            )
        return steps

    @property
    def uses(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("poles",) if self.rate < 1 else ()

    def draw(self, rng: np.random.Generator, dt: float) -> Member:
        longest = self.longest(dt)
        drawn: float | Schedule
        if (spread := longest - self.min) and self.rate == math.inf and rng.random() < SAWTOOTH:
            period = spread + (1 if dt else RESET * spread)
            drawn = Schedule(np.array([0, spread]), np.array([self.min, longest]), period, True)
        else:
            drawn = random_parameter(rng, self.min, longest, self.rate, dt, span=longest or 1)
        if not dt:
            return drawn
        if not isinstance(drawn, Schedule):
            return round(drawn)
        steps = np.arange(min(drawn.period, MOST_DRAWN))
        delays = np.floor([drawn(k) + 0.5 for k in steps])
        return Schedule(steps, delays, drawn.period) if len(steps) == drawn.period else int(delays[0])

    @property
    def freedom(self) -> int:
        return int(self.max > self.min or not self.min)

    def member(self, u: Array, dt: float) -> Member:
        delay = min(self.min + float(np.sum(u)) * (self.longest(dt) - self.min), self.longest(dt))
        return math.floor(delay + 0.5) if dt else delay

    @property
    def pace(self) -> float:
        return self.rate / (self.max - self.min) if self.max > self.min else math.inf

    def nominal_member(self, dt: float) -> Member:
        return (int(self.min) if dt else self.min) or 0

    def response(self, member: Member, points: Array, dt: float) -> Array:
        """Exact. At infinite s, where a delay has no limit, it is 1."""
        value = np.exp(-member * (np.log(points + 0j) if dt else np.where(np.isfinite(points), points, 0)))
        return value[:, None, None] * np.eye(self.size)

    def realize(self, member: Member, dt: float) -> Realization | None:
        """A shift register in discrete time, and a Padé approximation in continuous time."""
        if isinstance(member, Schedule):
            return None
        if not member:
            return super().realize(1.0, dt)
        matrices = self._register(int(member)) if dt else _pade(float(member))
        A, B, C, D = (repeated(np.array(M, float, ndmin=2), self.size) for M in matrices)
        return Realization(A, B, C, D, dt)

    def system(self, member: Member, dt: float) -> ct.NonlinearIOSystem:
        """Exact in discrete time. In continuous time it is accurate for inputs of up to two periods per delay."""
        if not isinstance(member, Schedule):
            return super().system(member, dt)
        longest = max(math.ceil(member.values.max()), 1) if dt else float(member.values.max()) or 1.0
        A, B = self._register(int(longest))[:2] if dt else _window(longest)

        def update(t: float, x: Array, v: Array, params: object) -> Array:
            return (A @ x.reshape(len(A), -1) + B * v).ravel()

        def output(t: float, x: Array, v: Array, params: object) -> Array:
            past, delay = x.reshape(len(A), -1), member.at(t, dt)
            if dt:
                return past[math.floor(delay + 0.5) - 1] if delay >= 0.5 else v
            return legvander(1 - 2 * delay / longest, len(A) - 1)[0] @ past

        return ct.nlsys(update, output, inputs=self.size, outputs=self.size, states=len(A) * self.size, dt=dt)

    def _register(self, steps: int) -> tuple[Array, ...]:
        within("states", steps * self.size)
        return np.eye(steps, k=-1), np.eye(steps, 1), np.eye(1, steps, steps - 1), np.zeros((1, 1))


@dataclass(frozen=True, repr=False)
class DeadTimeRest(DeadTimeRestSet, Block):
    """What a ladder leaves of a dead time. Its one member is 1, which makes the ladder a Padé approximation."""

    def draw(self, rng: np.random.Generator, dt: float) -> Member:
        return self.centre


def _pade(delay: float) -> tuple[Array, ...]:
    """A balanced all-pass, from the continued fraction of tanh(s delay / 2) in powers of 1 / s."""
    links = np.diag(1 / np.sqrt(4.0 * np.arange(1, PADE_ORDER) ** 2 - 1), 1)
    A = np.linalg.inv(links - links.T - np.diag(np.eye(PADE_ORDER)[0]))
    return A * 2 / delay, A[:, :1] * 2 / math.sqrt(delay), A[:1] * 2 / math.sqrt(delay), 1 + 2 * A[:1, :1]


def _window(length: float) -> tuple[Array, Array]:
    """(A, B) whose states are the Legendre coefficients of the input over the last `length` time units."""
    i, j = np.indices((WINDOW_ORDER, WINDOW_ORDER))
    return -(2 * i + 1) * np.where(j < i, 1, (-1.0) ** (i + j)) / length, (2 * i[:, :1] + 1) / length
