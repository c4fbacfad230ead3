"""What every block has in common."""

import math
import numbers
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import control as ct
import numpy as np

from ..kernel.signals import Signals
from ..multipliers.basis import Basis
from ..numerics.freqresp import Response
from ..numerics.limits import within
from ..numerics.statespace import Array, Realization, realize
from .members import Schedule, shares

Member = Any
"""A number or matrix (a constant gain), a python-control system, a `Schedule` of gains, or a static map of v.

A block may give numbers another meaning, as `Delay` does.
"""


@dataclass(frozen=True, kw_only=True, repr=False)
class Block(ABC):
    """A set of causal operators w = Δ(v). A subclass gives `state_iqcs` and `draw`; the rest has defaults.

    `name`, `inputs` and `outputs` label the block and its signals, as in python-control.
    """

    name: str | None = None
    inputs: str | tuple[str, ...] | None = None
    outputs: str | tuple[str, ...] | None = None

    diagonal: ClassVar[bool] = False
    """Whether the set stays the same when each channel gets its own unit."""

    uses: ClassVar[tuple[str, ...]] = ("poles",)
    """Which parts of the basis, "poles" and "lags", its multipliers can use."""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str | None):
            raise TypeError(f"name must be a string, not {self.name!r}")
        within("block channels", max(self.nv, self.nw))
        for field in ("inputs", "outputs"):
            if not isinstance(getattr(self, field), str | None):
                object.__setattr__(self, field, tuple(getattr(self, field)))

    def __repr__(self) -> str:
        shown = [f for f in self.__dataclass_fields__.values() if f.name in self.__dict__ and f.repr]
        shown.sort(key=lambda f: bool(f.kw_only))
        given = [(f.name, self.__dict__[f.name]) for f in shown if self.__dict__[f.name] != f.default]
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in given)})"

    @property
    def nv(self) -> int:
        return getattr(self, "size", 1)

    @property
    def nw(self) -> int:
        return self.nv

    @property
    def centre(self) -> Array:
        """The constant gain about which the loop is shifted and `margin()` grows the set."""
        return np.zeros((self.nw, self.nv))

    @property
    def radius(self) -> float:
        """Roughly how far members are from the centre. It only sets a scale."""
        return 1.0

    @abstractmethod
    def state_iqcs(self, s: Signals) -> None:
        """State the IQCs that every member satisfies. Raise `ValueError` with the reason if there is none to state."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, dt: float) -> Member:
        """A random member, often an extreme one."""

    def check_timebase(self, dt: float) -> None:  # noqa: B027
        """Raise `ValueError` if the block makes no sense in this timebase."""

    def grown(self, factor: float) -> Self:
        """A block that holds this one, grown by a factor about its centre. The block itself if it does not grow."""
        return self

    # What the search for worst cases may try.

    @property
    def freedom(self) -> int:
        """How many coordinates in [0, 1] `member` takes."""
        return 0

    def member(self, u: Array, dt: float) -> Member:
        """A linear time-invariant member for each point u of the unit cube; `None` if none is known."""
        return self.centre

    @property
    def pace(self) -> float:
        """By how much u may change per step or time unit without leaving the set."""
        return 0.0

    @property
    def ball(self) -> float:
        """If not 0, every stable linear system up to this norm is a member."""
        return 0.0

    # What members do.

    def gain_of(self, member: Member) -> Member:
        """A member, or a schedule of them, as gains from v to w, for a block whose numbers stand for other gains."""
        return member

    def nominal_member(self, dt: float) -> Member:
        """The member that a simulation uses by default."""
        return self.centre

    def system(self, member: Member, dt: float) -> ct.NonlinearIOSystem:
        """A member as a python-control system from v to w: a `StateSpace` if it is linear and time-invariant."""
        if member is None:
            raise ValueError(f"no member of this {type(self).__name__} is known, so it cannot be simulated")
        if isinstance(member, ct.NonlinearIOSystem) and not isinstance(member, ct.LTI):
            return member
        linear = self.realize(member, dt)
        if linear is not None:
            return linear.system()

        def output(t: float, x: Array, v: Array, params: Any) -> Array:
            return np.dot(member.at(t, dt), v) if isinstance(member, Schedule) else member(v)

        return ct.nlsys(None, output, inputs=self.nv, outputs=self.nw, dt=dt)

    def realize(self, member: Member, dt: float) -> Realization | None:
        """A member as a linear time-invariant system, or `None` if it is none."""
        if isinstance(member, ct.LTI):
            return realize(member, "the member")
        if callable(member):
            return None
        gain = np.asarray(member, float)
        gain = gain if gain.ndim == 2 else gain * np.eye(self.nv)
        return Realization(np.zeros((0, 0)), np.zeros((0, self.nv)), np.zeros((self.nw, 0)), gain, dt)

    def response(self, member: Member, points: Array, dt: float) -> Array:
        """A linear time-invariant member at points s or z, indexed (point, entry of w, entry of v) or broadcastable."""
        system = self.realize(member, dt)
        assert system is not None
        return Response(system.A, system.B, system.C, system.D)(points) if len(system.A) else system.D[None]


@dataclass(frozen=True, repr=False)
class Interval(Block):
    """A block whose members have gains or slopes in [lo, hi]."""

    lo: float
    hi: float

    def __post_init__(self) -> None:
        for field in ("lo", "hi"):
            set_number(self, field, infinite=field == "hi")
        if self.lo > self.hi:
            raise ValueError(f"{type(self).__name__} needs lo <= hi, but lo = {self.lo} and hi = {self.hi}")
        set_count(self, "size")
        super().__post_init__()

    @property
    def middle(self) -> float:
        """The centre, as a number: the point of the interval nearest 0."""
        return min(max(0.0, self.lo), self.hi)

    @property
    def top(self) -> float:
        """`hi`, or a large gain in its place if it is infinite."""
        return self.hi if math.isfinite(self.hi) else self.middle + 1e6 * self.radius

    @property
    def centre(self) -> Array:
        return self.middle * np.eye(self.nv)

    @property
    def radius(self) -> float:
        reach = max(self.middle - self.lo, self.hi - self.middle if math.isfinite(self.hi) else 0.0)
        return reach or abs(self.middle) * (1e-9 if self.lo == self.hi else 1) or 1.0

    def grown(self, factor: float) -> Self:
        return replace(self, lo=stretch(self.lo, self.middle, factor), hi=stretch(self.hi, self.middle, factor))

    @property
    def freedom(self) -> int:
        return 1

    def member(self, u: Array, dt: float) -> Member:
        gains = [min(self.lo + x * (self.top - self.lo), self.top) for x in map(float, u)]
        return gains[0] if len(gains) == 1 else np.diag(gains)

    def draw(self, rng: np.random.Generator, dt: float) -> Member:
        return self.member(shares(rng, self.freedom), dt)


def shorten_basis(s: Signals, order: int) -> None:
    """Keep the block to those of the first basis poles that fit in a filter of this order."""
    kept = []
    for pole in s.basis.poles:
        if order >= 1 + bool(pole.imag):
            kept.append(pole)
            order -= 1 + bool(pole.imag)
    s.basis = Basis(tuple(kept))


def stretch(value: float, centre: float, factor: float) -> float:
    """`centre + factor * (value - centre)`, rounded away from the centre."""
    if value == centre or factor == 1 or math.isinf(value):
        return value
    moved = centre + factor * (value - centre)
    return moved + math.copysign(1e-15 * (abs(centre) + abs(moved)), value - centre)


def number(value: Any, what: str, least: float = -math.inf, infinite: bool = False) -> float:
    """A user's real number as a float, after checking it."""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{what} must be a real number, not {value!r}")
    if not (math.isfinite(value) or (infinite and value == math.inf)):
        raise ValueError(f"{what} must be {'a number or +inf' if infinite else 'finite'}, not {value}")
    if float(value) < least:
        raise ValueError(f"{what} must be at least {least:g}, not {value}")
    return float(value)


def set_number(block: Block, field: str, least: float = -math.inf, infinite: bool = False) -> None:
    """Store a field as a float, after checking it."""
    value = number(getattr(block, field), f"{field} of {type(block).__name__}", least, infinite)
    object.__setattr__(block, field, value)


def set_count(block: Block, field: str) -> None:
    """Store a field as a positive integer, after checking it."""
    object.__setattr__(block, field, count(getattr(block, field, 1), f"{field} of {type(block).__name__}"))


def count(value: Any, what: str) -> int:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{what} must be a whole number, not {value!r}")
    if not (math.isfinite(value) and value == int(float(value)) and float(value) >= 1):
        raise ValueError(f"{what} must be a positive whole number, not {value}")
    return int(float(value))
