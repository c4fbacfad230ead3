"""Lemmas as recorded choices.

A block picks lemmas by any heuristic that it likes. The kernel does not trust that: a lemma checks that it applies to
the set, and is sound for any values of its fields. A certificate records the lemmas, so its check needs no heuristic.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeVar

from ..timebase import Time

if TYPE_CHECKING:
    from ..signals import Signals

T = TypeVar("T")
Start = Literal["rest", "jump", "impulse"]

LEMMAS: dict[str, type["Lemma"]] = {}
"""Every lemma, by its tag."""


@dataclass(frozen=True)
class Setting:
    """What a block knows when it picks its lemmas.

    Attributes
    ----------
    time : the timebase and the rate.
    basis : the dynamics that multipliers may have, as a `Basis`. The kernel passes `None` for constant multipliers.
    smooth : whether the block's input has a derivative.
    finite : whether the IQCs must hold on every finite horizon.
    start : whether the block's input starts from rest, with a jump, or with an impulse.
    causal : whether to leave out anticausal and Popov terms.
    """

    time: Time
    basis: Any
    smooth: bool
    finite: bool
    start: Start = "rest"
    causal: bool = False


@dataclass(frozen=True, eq=False)
class Lemma(ABC):
    """An IQC with every choice made. A subclass is a frozen dataclass of plain data, with a `tag` of its own.

    Saved proofs name the tag. So what a tag states, and the order of its unknowns, never change: an improvement gets
    the next version.
    """

    tag: ClassVar[str]

    instantaneous: ClassVar[bool] = False
    """Whether its claims hold at each instant, also after an impulse has passed through its filters."""

    alone: ClassVar[bool] = False
    """Whether its path from the centre is not the straight line, so that no other lemma may be added to it."""

    def __init_subclass__(cls) -> None:
        if "tag" in vars(cls) and LEMMAS.setdefault(cls.tag, cls) is not cls:
            raise TypeError(f"the tag {cls.tag!r} belongs to {LEMMAS[cls.tag].__name__}")

    @abstractmethod
    def state(self, s: "Signals", operators: Any) -> None:
        """State the IQC, or raise `ValueError` if the lemma does not apply to this set of operators."""

    def needs(self, holds: Any, what: str) -> None:
        """Raise `ValueError` unless a hypothesis of the lemma holds."""
        if not holds:
            raise ValueError(f"the lemma {self.tag} needs {what}")

    def given(self, fact: T | None, what: str) -> T:
        """A fact that the lemma rests on. Raises `ValueError` if the set does not declare it."""
        self.needs(fact is not None, what)
        assert fact is not None
        return fact


@dataclass(frozen=True, eq=False)
class OwnIQCs(Lemma):
    """Whatever a user's block states in `state_iqcs`, with this `Basis`. The certificate lists it as an assumption."""

    tag = "user/1"

    basis: Any

    def state(self, s: "Signals", operators: Any) -> None:
        self.needs(operators.states_own_iqcs, "a block that states its own IQCs")
        s.program.assume(f"the IQCs that {type(operators.author).__name__} states hold for all its members")
        s.basis = self.basis
        operators.author.state_iqcs(s)


@dataclass(frozen=True, eq=False)
class OwnPointwiseIQCs(OwnIQCs):
    """The same, assumed to hold at each instant. Release 0.1.0 took that of any parameter that a model divides by."""

    tag = "user.pointwise/1"

    instantaneous = True

    def state(self, s: "Signals", operators: Any) -> None:
        self.needs(operators.facts.gain, "a pointwise gain")
        s.program.assume(f"the IQCs that {type(operators.author).__name__} states hold at each instant")
        super().state(s, operators)
