"""What the driver asks of a question."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Generic, TypeVar

from ..kernel.check import Certificate
from ..quantities import Quantity
from ..result import Rows, WorstCase
from .options import Options
from .strategy import Span, Strategy, Tightness

if TYPE_CHECKING:
    from .driver import Search

Attained = tuple[float | None, WorstCase | None]
Subject = TypeVar("Subject")


class Unanswerable(ValueError):
    """No proof can be sought. The message is the result's reason."""


class Question(ABC, Generic[Subject]):
    """One question about one subject: its quantity, its ways to a proof, its search for worst cases and its wording.

    A subclass gives `quantity` and `strategies`; the rest has defaults. An object serves one call.

    Attributes
    ----------
    worst : the worst value that a real member has been found to reach so far. It is the proof's goal.
    refuted : whether a real member shows that no claim is true.
    span : the strengths to search. The driver ends them at `worst`.
    unlimited : what a reason says when nothing is attained.
    """

    quantity: Quantity
    worst: float | None = None
    refuted = False
    span = Span()
    unlimited = "No member was found that limits the bound."

    def __init__(self, subject: Subject, options: Options):
        self.subject, self.options = subject, options

    @abstractmethod
    def strategies(self, search: "Search") -> Iterator[Strategy]:
        """The ways to a proof, in order. Each is run before the next is asked for, so it may depend on `search`.

        The driver asks for no more once the bound has met `worst`. Raise `Unanswerable` if there is no way.
        """

    def refinements(self, search: "Search") -> Iterator[Strategy]:
        """Further ways, which build on what `strategies` have found."""
        return iter(())

    @property
    def limit(self) -> float:
        """The strength beyond which real members rule every claim out."""
        return -math.inf if self.refuted else math.inf if self.worst is None else self.quantity.strength(self.worst)

    def look_harder(self, proven: float | None, tight: Tightness | None) -> None:
        """Search thoroughly for worse members, given the best strength proven so far. It may be called repeatedly."""

    def worst_without_proof(self, work: float) -> float | None:
        """The worst value that the search for members finds by itself, if its thorough part may do this much work."""
        return None

    def attained(self, certificate: Certificate | None, tight: Tightness | None) -> Attained:
        """The worst value found, confirmed by independent means, and the member to show."""
        return None, None

    def details(self, certificate: Certificate | None) -> Rows:
        """Further lines of the result."""
        return ()

    def proven(self, certificate: Certificate, attained: float | None) -> str:
        """The reason of a certified result, if the gap to `attained` does not say it best."""
        return ""

    def unproven(self, search: "Search", stop: str, witness: WorstCase | None) -> str:
        """The reason of a result without a certificate, given the driver's sentence on why it stopped."""
        return stop

    def where(self, tight: Tightness | None) -> str:
        """A clause that says where the proof is tight."""
        return ""
