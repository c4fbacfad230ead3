"""What every block has in common."""

import inspect
import math
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, ClassVar, Self

import control as ct
import numpy as np

from ..kernel.lemmas.base import Lemma, OwnIQCs, Setting
from ..kernel.sets.base import OperatorSet, RangeSet
from ..kernel.sets.facts import Range
from ..kernel.timebase import Time
from ..lft.arithmetic import BlockArithmetic
from ..multipliers.basis import Basis
from ..numerics.freqresp import Response
from ..numerics.limits import within
from ..numerics.statespace import Array, Realization, realize
from ..numerics.validation import count, flag, number, positive
from .choices import from_facts
from .members import Schedule, shares
from .membership import agrees_with_facts

LARGE_GAIN = 1e6  # in radii above the middle: stands in for an infinite end of a range
POINT_RADIUS = 1e-9  # the relative radius of a set with one member, since a radius must not be 0

Member = Any
"""A number or matrix (a constant gain), a python-control system, a `Schedule` of gains, or a static map of v.

A block may give numbers another meaning, as `Delay` does.
"""
REMEMBERED = 64  # bases; a search asks for the same few at each claim


@dataclass(frozen=True, kw_only=True, repr=False)
class Block(OperatorSet, BlockArithmetic, ABC):
    """A set of causal operators w = Δ(v), and the base class of your own blocks.

    A subclass gives `draw`, and either `facts` or `state_iqcs`; the rest has defaults.

    Parameters
    ----------
    name : str, optional
        How results and questions call the block.
    inputs, outputs : str or list of str, optional
        The names of v and w in `interconnect`, as in python-control.

    Examples
    --------
    >>> import iqc_control as iqc
    >>> class Tanh(iqc.Block):
    ...     facts = iqc.Facts(slopes=(0, 1), odd=True)
    ...
    ...     def draw(self, rng, dt):
    ...         return np.tanh
    >>> bool(iqc.Feedback(ct.tf(7, [1, 3, 3, 1]), Tanh(), sign=-1).analyze())
    True
    """

    uses: ClassVar[tuple[str, ...]] = ("poles",)
    """Which parts of the basis, "poles" and "lags", its multipliers can use."""

    takes_functions: ClassVar[bool] = True
    """Whether a function or a system can be simulated in its place."""

    def __new__(cls, *args: object, **options: object) -> Self:
        if len(args) > len(cls.__match_args__):
            _refuse_positional_options(cls, args)
        return super().__new__(cls)

    @staticmethod
    def _advice(*args: Any) -> str:
        """What to write in place of too many positional arguments, if their order does not tell."""
        return ""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str | None):
            raise TypeError(f"name must be a string, not {self.name!r}")
        within("block channels", max(self.nv, self.nw))
        for field in ("inputs", "outputs"):
            names = getattr(self, field)
            if isinstance(names, list | tuple | np.ndarray) and all(isinstance(name, str) for name in names):
                object.__setattr__(self, field, tuple(map(str, names)))
            elif not isinstance(names, str | None):
                raise TypeError(f"{field} must be a signal's name or a list of names, not {names!r}")

    def __repr__(self) -> str:
        shown = [f for f in self.__dataclass_fields__.values() if f.name in self.__dict__ and f.repr]
        shown.sort(key=lambda f: (bool(f.kw_only), f.name in Block.__dataclass_fields__))
        given = [(f.name, self.__dict__[f.name]) for f in shown if self.__dict__[f.name] != f.default]
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in given)})"

    def proposed(self, setting: Setting) -> tuple[Lemma, ...]:
        """What the kernel asks for: `lemmas`, with the part of the basis that suits the setting."""
        filters = setting.start != "impulse" or (self.facts.gain and not self.states_own_iqcs)
        basis = _suited(setting.basis if filters else None, setting.time, setting.causal)
        if self.states_own_iqcs:
            return (OwnIQCs(basis),)
        return self.lemmas(setting if basis == setting.basis else replace(setting, basis=basis))

    def lemmas(self, setting: Setting) -> tuple[Lemma, ...]:
        """The lemmas to use, with all their choices made. By default they follow from `facts`."""
        return from_facts(self, setting)

    def with_each(self, change: Callable[["Block"], "Block"]) -> "Block":
        """This block with a change made to the set of a single use."""
        return change(self)

    @property
    def timebase(self) -> float | None:
        """The `dt` that the block needs of its loop, if any."""
        return None

    @abstractmethod
    def draw(self, rng: np.random.Generator, dt: float) -> Member:
        """A random member, often an extreme one."""

    def check_timebase(self, dt: float) -> None:
        """Raise `ValueError` if the block makes no sense in this timebase."""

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

    @property
    def slope_range(self) -> Range | None:
        """If given, every odd static map with slopes in this range, applied to each entry, is a member."""
        return None

    @property
    def member_period(self) -> float:
        """The period that a varying member must have, or 0."""
        return self.facts.period or 0.0

    # What members do.

    def _given(self, values: Mapping[str | None, Member]) -> Member:
        """The member that `follows` from the other blocks' members, by name."""
        raise NotImplementedError

    @property
    def furthest_growth(self) -> float:
        """The factor beyond which nothing is known of the grown set."""
        return math.inf

    @property
    def is_delay(self) -> bool:
        """Whether a number stands for a delay, and not for a gain."""
        return False

    @property
    def is_hold(self) -> bool:
        """Whether members are patterns of sampling, which `read_member` gives."""
        return False

    def read_member(self, value: object, what: str) -> Member:
        """A user's value as a member, for a block whose members are of a kind of their own."""
        return value

    @property
    def shortest(self) -> float:
        """The shortest delay that a member has."""
        return 0.0

    def longest(self, dt: float) -> float:
        """The longest delay or interval that a member has in a timebase."""
        return 0.0

    @property
    def is_device(self) -> bool:
        """Whether the set is one nonlinear operator, which is `linear` in the limits of small and of large signals."""
        return self.facts.device is not None

    def linear(self, dt: float, small: bool) -> Member:
        """What a device is for `small` signals, or for large ones."""
        form = self.facts.device
        assert form is not None
        return ct.ss(*form.lag(dt), 1, 0, dt) if small and form.bandwidth else float(small != form.deadzone)

    def value_range(self, dt: float) -> Range | None:
        """The numbers that are members, if they fill an interval."""
        facts = self.facts
        if self.is_delay:
            return self.shortest, self.longest(dt)
        return None if facts.device else facts.interval or facts.sector

    def contains(self, member: Member, dt: float = 0) -> bool:
        """Whether a value is a member, as far as `facts` can tell.

        Parameters
        ----------
        member : number, matrix, system, Schedule or function
            A function is tried on sample inputs. What no fact rules out is taken on trust.
        dt : float, optional
            The timebase.

        Returns
        -------
        bool

        Examples
        --------
        >>> import iqc_control as iqc
        >>> iqc.Sector(0, 1).contains(np.tanh), iqc.Sector(0, 1).contains(np.sin)
        (True, False)
        """
        return agrees_with_facts(self, member, dt)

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

        def output(t: float, x: Array, v: Array, params: object) -> Array:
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
class Interval(RangeSet, Block):
    """A block whose members have gains or slopes in [lo, hi]."""

    def __post_init__(self) -> None:
        for field in ("lo", "hi"):
            set_number(self, field, infinite=field == "hi")
        if self.lo > self.hi:
            raise ValueError(f"{type(self).__name__} needs lo <= hi, but lo = {self.lo} and hi = {self.hi}")
        set_count(self, "size")
        super().__post_init__()

    @property
    def top(self) -> float:
        """`hi`, or a large gain in its place if it is infinite."""
        return self.hi if math.isfinite(self.hi) else self.middle + LARGE_GAIN * self.radius

    @property
    def radius(self) -> float:
        reach = max(self.middle - self.lo, self.hi - self.middle if math.isfinite(self.hi) else 0.0)
        return reach or abs(self.middle) * (POINT_RADIUS if self.lo == self.hi else 1) or 1.0

    @property
    def freedom(self) -> int:
        return 1

    def member(self, u: Array, dt: float) -> Member:
        gains = [min(self.lo + x * (self.top - self.lo), self.top) for x in map(float, u)]
        return gains[0] if len(gains) == 1 else np.diag(gains)

    def draw(self, rng: np.random.Generator, dt: float) -> Member:
        return self.member(shares(rng, self.freedom), dt)


@lru_cache(maxsize=REMEMBERED)
def _suited(basis: Basis | None, time: Time, causal: bool) -> Basis:
    fast = (basis or Basis()).at(time)
    return replace(fast, anticausal=False) if causal else fast


def _refuse_positional_options(cls: type[Block], args: tuple[object, ...]) -> None:
    """Raise a `TypeError` that shows the call with keywords, unless the class has a constructor that takes these."""
    signature = inspect.signature(cls.__init__)
    try:
        signature.bind_partial(None, *args)
    except TypeError:
        name, required = cls.__name__, cls.__match_args__
        options = [key for key in signature.parameters if key not in ("self", *required, *Block.__dataclass_fields__)]
        given = [reprlib.repr(value) for value in args]
        first, rest = given[: len(required)], zip(options or ["name"], given[len(required) :], strict=False)
        call = ", ".join([*first, *(f"{key}={value}" for key, value in rest)])
        raise TypeError(
            f"{name} takes only {' and '.join(required) or 'nothing'} by position, and its options by keyword: "
            + (cls._advice(*args) or f"write {name}({call}) if that is what you mean.")
        ) from None


def set_number(block: Block, field: str, least: float = -math.inf, infinite: bool = False) -> None:
    """Store a field as a float, after checking it."""
    value = number(getattr(block, field), f"{field} of {type(block).__name__}", least, infinite)
    object.__setattr__(block, field, value)


def set_positive(block: Block, field: str) -> None:
    """Store a field as a float above zero, after checking it."""
    object.__setattr__(block, field, positive(getattr(block, field), f"{field} of {type(block).__name__}"))


def set_count(block: Block, field: str) -> None:
    """Store a field as a positive integer, after checking it."""
    object.__setattr__(block, field, count(getattr(block, field, 1), f"{field} of {type(block).__name__}"))


def set_flag(block: Block, field: str) -> None:
    """Store a field as a bool, after checking it."""
    object.__setattr__(block, field, flag(getattr(block, field), f"{field} of {type(block).__name__}"))
