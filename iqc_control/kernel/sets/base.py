"""The trusted part of a block."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from ..arrays import Array
from ..lemmas.base import Lemma, Setting
from ..rounding import FEW_ROUNDINGS
from .facts import Facts

if TYPE_CHECKING:
    from ..signals import Signals

TRUSTED = ("facts", "diagonal", "transposed", "halves")
"""What a class does not inherit if it states its own IQCs, since it then describes another set."""

UNLABELLED: dict[str, Any] = {"inputs": None, "outputs": None}


@dataclass(frozen=True, kw_only=True, repr=False)
class OperatorSet:
    """A set of causal operators w = Δ(v). `name`, `inputs` and `outputs` label it and its signals."""

    name: str | None = None
    inputs: str | tuple[str, ...] | None = None
    outputs: str | tuple[str, ...] | None = None

    diagonal: ClassVar[bool] = False
    """Whether the set stays the same when each channel gets its own unit."""

    declared_by_user: ClassVar[bool] = False
    """Whether a class outside the toolbox gives some of `TRUSTED`."""

    found_in_floats: ClassVar[str] = ""
    """What a proof must assume of a set that the toolbox has computed in floating point, to stand for a model."""

    withheld: ClassVar[tuple[str, ...]] = ()
    """Those of `TRUSTED` that this very class has not inherited."""

    def __init_subclass__(cls) -> None:
        def home(name: str) -> int:
            return next(k for k, base in enumerate(cls.__mro__) if name in vars(base))

        cls.withheld = tuple(name for name in TRUSTED if home(name) > home("state_iqcs"))
        for name in cls.withheld:
            setattr(cls, name, vars(OperatorSet)[name])
        changed = (name for name in TRUSTED if getattr(cls, name) is not getattr(OperatorSet, name))
        cls.declared_by_user = not all(is_ours(cls.__mro__[home(name)]) for name in changed)

    @property
    def nv(self) -> int:
        """The number of entries of v."""
        return getattr(self, "size", 1)

    @property
    def nw(self) -> int:
        """The number of entries of w."""
        return self.nv

    @property
    def centre(self) -> Array:
        """The constant gain about which the loop is shifted and `margin()` grows the set."""
        return np.zeros((self.nw, self.nv))

    @cached_property
    def facts(self) -> Facts:
        """What is true of every member."""
        return Facts()

    def grown(self, factor: float) -> Self:
        """A set that holds this one, grown by a factor about its centre. The set itself if it does not grow."""
        return self

    @property
    def follows(self) -> tuple[str, ...]:
        """The names of the parameters whose values fix this block's member. It grows when one of them does."""
        return ()

    def transposed(self) -> "OperatorSet | None":
        """A set that holds the transpose of each member, if all are linear and time-invariant."""
        return self if self.facts.lti and self.nv == self.nw == 1 else None

    def halves(self) -> "tuple[OperatorSet, OperatorSet] | None":
        """Two smaller sets such that each member is in one of them, if the set can be split."""
        return None

    def tied(self, others: Sequence[Self]) -> Self:
        """One operator on the channels of this set and of others with its name, for a class whose facts are `tied`."""
        require_alike(self, others, ("size",))
        joined: dict[str, Any] = {"size": sum(part.nv for part in (self, *others)), **UNLABELLED}
        return replace(self, **joined)

    @property
    def one(self) -> Any:
        """The set of a single use, if this one stands for several uses of an operator."""
        return self

    @property
    def author(self) -> "OperatorSet":
        """The set whose class gives this one's facts and IQCs."""
        return self

    @property
    def states_own_iqcs(self) -> bool:
        """Whether the class defines `state_iqcs`, which a proof then takes on trust."""
        return type(self.author).state_iqcs is not OperatorSet.state_iqcs

    def state_iqcs(self, s: "Signals") -> None:
        """State the IQCs that every member satisfies. Raise `ValueError` with the reason if there is none to state.

        By default these are the toolbox's lemmas for the block's facts. A subclass that overrides this method and
        calls it gets those of its parent class.
        """
        parent = next(base for base in type(self).__mro__ if getattr(base, "state_iqcs", 0) is OperatorSet.state_iqcs)
        plain: OperatorSet = object.__new__(parent)
        vars(plain).update({name: value for name, value in vars(self).items() if name != "facts"})
        s.state(plain)

    # Heuristics, which `Block` gives. The kernel calls them only inside `Program.choose`.

    def proposed(self, setting: Setting) -> Sequence[Lemma]:
        """The lemmas to use."""
        raise NotImplementedError

    @property
    def radius(self) -> float:
        """Roughly how far members are from the centre. It only sets a scale."""
        return 1.0


@dataclass(frozen=True, repr=False)
class RangeSet(OperatorSet):
    """A set whose members have gains or slopes in [lo, hi]."""

    lo: float
    hi: float

    @property
    def middle(self) -> float:
        """The centre, as a number: the point of the interval nearest 0."""
        return min(max(0.0, self.lo), self.hi)

    @property
    def centre(self) -> Array:
        return self.middle * np.eye(self.nv)

    def grown(self, factor: float) -> Self:
        return replace(self, lo=stretch(self.lo, self.middle, factor), hi=stretch(self.hi, self.middle, factor))


def require_alike(first: OperatorSet, others: Sequence[OperatorSet], ignored: Sequence[str] = ()) -> None:
    """Raise `ValueError` unless sets that share a name are equal, but for their signals' names and some fields."""
    for other in others:
        names = (field.name for field in fields(first) if field.name not in (*ignored, *UNLABELLED))
        causes = [name for name in names if not equal(getattr(first, name), getattr(other, name, None))]
        if causes or type(other) is not type(first):
            cause = " and ".join(causes) if type(other) is type(first) else "kind"
            raise ValueError(
                f"blocks named {first.name!r} are one operator, but their sets differ in {cause}: {first!r} and "
                f"{other!r}. Give independent blocks names of their own"
            )


def equal(a: Any, b: Any) -> bool:
    """Whether two pieces of plain data hold the same values."""
    if a is b:
        return True
    if is_dataclass(a):
        return type(a) is type(b) and all(equal(getattr(a, f.name), getattr(b, f.name)) for f in fields(a))
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(equal, a, b))
    return np.array_equal(a, b)


def stretch(value: float, centre: float, factor: float) -> float:
    """`centre + factor * (value - centre)`, rounded away from the centre."""
    if value == centre or factor == 1 or math.isinf(value):
        return value
    moved = centre + factor * (value - centre)
    return moved + math.copysign(FEW_ROUNDINGS * (abs(centre) + abs(moved)), value - centre)


def is_ours(cls: type) -> bool:
    """Whether a class is the toolbox's own."""
    return cls.__module__.partition(".")[0] == __name__.partition(".")[0]
