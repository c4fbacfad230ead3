"""What the driver asks of a way to find proofs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..kernel.check import Certificate
from ..numerics.statespace import Array
from ..sdp.backends import SolverFailure

BREAKDOWNS = (SolverFailure, np.linalg.LinAlgError)
"""The errors with which rounding ends an attempt."""

AIM = 0.9
"""The share of the tolerance by which a first attempt stays short of the attained value."""
USED = 0.98  # the share of a tolerance that the search may use


class Span(NamedTuple):
    """The strengths to search, and the one to try first. Nothing is true beyond `strongest`."""

    weakest: float = -math.inf
    first: float = -math.inf
    strongest: float = math.inf


class Proposal(NamedTuple):
    """A solution that has not been checked.

    Attributes
    ----------
    strength : of the claim that it seems to prove.
    certify : completes it and runs the check. Raises `Retracted` if the search must start again.
    weaker : gives a solution with more slack, for a claim that is weaker by this much, if there is one.
    mended : after a failed check, gives a solution that heeds where it failed, if the check has shown that.
    """

    strength: float
    certify: Callable[[], Certificate | None]
    weaker: Callable[[float], "Proposal | None"] = lambda step: None
    mended: Callable[[], "Proposal | None"] = lambda: None

    def then(self, restate: Callable[[Certificate], Certificate | None]) -> "Proposal":
        """The same proposal, with its certificate turned into one of another claim."""
        return Proposal(
            self.strength,
            lambda: None if (proof := self.certify()) is None else restate(proof),
            lambda step: None if (weaker := self.weaker(step)) is None else weaker.then(restate),
            lambda: None if (mended := self.mended()) is None else mended.then(restate),
        )


class Retracted(ArithmeticError):
    """A closer look showed that the multipliers cannot prove a claim that was proposed."""


class Tightness(NamedTuple):
    """The dual solution: how much each frequency limits the proof, and the worst inputs there (in the user's units).

    `blocks` weighs the blocks at the first frequency. `shares`, if known, places the worst member at each frequency in
    the blocks' ranges, as they are at the claim's `level`.
    """

    nu: Array
    weights: Array
    inputs: Array
    blocks: Array
    shares: Array | None = None
    level: float = 1.0


class Strategy(ABC):
    """Proposes proofs with one set of multipliers, and names the next richer set.

    Attributes
    ----------
    tightness : where its last proposal was tight, if that is known.
    failure : why its last solve broke down, if it did.
    patience : how many richer sets in a row may gain nothing, once something is proven.
    worthwhile : the least gain that counts, in tolerances.
    looks_harder : whether its failures call for a thorough search for worst cases.
    is_capped : whether it stops at the end of its span, where it might have proven more.
    """

    tightness: Tightness | None = None
    failure: str | None = None
    patience = 2
    worthwhile = 1.0
    looks_harder = True
    is_capped = False

    @abstractmethod
    def propose(self, span: Span) -> Proposal | None:
        """The strongest claim in the span that these multipliers seem to prove."""

    def richer(self, strength: float, stalled: bool, promise: float) -> "Strategy | None":
        """The same strategy with richer multipliers, unless none can reach `strength` or is worth its cost.

        `stalled` says that these gained nothing, and `promise` how many tolerances the next may gain.
        """
        return None

    def least_work(self, span: Span) -> float:
        """The nominal seconds without which a problem of this size gets no answer. They are added to the budget."""
        return 0.0


def closeness(tol: float) -> float:
    """A relative tolerance as a difference of strengths, with a little to spare for rounding the attained value."""
    return USED * math.log1p(tol)
