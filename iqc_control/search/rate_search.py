"""The strategy for bounds that hold at any rate, which then is one more thing to choose."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from ..kernel.theorems.h2_peak import NormClaim
from ..multipliers.basis import Basis
from ..numerics.budget import affords, cut_short
from .norm_search import NormSearch, affordable
from .options import Options
from .strategy import Proposal, Span, Strategy

STRIDE, MOST_STRIDES = 1.0, 4
"""The search moves in the logarithm of the odds, by this much at a time."""
RETREATS = (0.0, 1.5, 4.0)
"""How far below its first rate it looks for one at which anything is proven."""
QUICK_STATES = 20
"""With more states in all, a richer basis keeps the rate that was best for the last."""
FLAT = 0.01
"""The gain in strength below which a further solve is not worth its time."""
WORTH_A_VERTEX = FLAT / 10  # the gain that a parabola must promise for its vertex to be tried


@dataclass
class RateSearch(Strategy):
    """Climbs over the rate with one `NormSearch` at each. The bound is nearly a parabola in the odds' logarithm.

    Attributes
    ----------
    claim_at : the claim at a share of the fastest rate that may hold.
    restate : turns a proposal for such a claim into the question's.
    odds : the logarithm of share / (1 - share), to start from. Afterwards the best one.
    explores : whether to seek a better rate than the first that serves.
    bases : those still to be tried.
    """

    claim_at: Callable[[float, Basis], NormClaim]
    restate: Callable[[NormClaim, Proposal], Proposal]
    options: Options
    basis: Basis
    odds: float
    explores: bool
    bases: Iterator[Basis] = field(default_factory=lambda: iter(()))

    patience, worthwhile = 1, 20.0

    def propose(self, span: Span) -> Proposal | None:
        tried: dict[float, Proposal | None] = {}

        def strength(odds: float) -> float:
            if odds not in tried:
                tried[odds] = self._solved(odds) if not tried or affords() else None
            return -math.inf if (proposal := tried[odds]) is None else proposal.strength

        here = next((self.odds - back for back in RETREATS if strength(self.odds - back) > -math.inf), None)
        if here is None:
            return None
        for _ in range(MOST_STRIDES if self.explores and strength(here) < span.strongest - FLAT else 0):
            better = next((x for x in (here + STRIDE, here - STRIDE) if strength(x) > strength(here) + FLAT), None)
            if better is None:
                low, middle, high = (strength(here + k * STRIDE) for k in (-1, 0, 1))
                bend = 2 * middle - low - high
                if 0 < bend < math.inf and (high - low) ** 2 / 8 / bend > WORTH_A_VERTEX:
                    strength(here + STRIDE * float(np.clip((high - low) / 2 / bend, -1, 1)))
                break
            here = better
        self.odds = max(tried, key=strength)
        return tried[self.odds]

    def richer(self, strength: float, stalled: bool, promise: float) -> "RateSearch | None":
        if (basis := next(self.bases, None)) is None:
            return None
        if not affordable(claim := self.claim_at(0.5, basis)):
            cut_short()
            return None
        return replace(self, basis=basis, explores=self.explores and claim.states <= QUICK_STATES)

    def least_work(self, span: Span) -> float:
        return self._search(self.odds).least_work(span)

    def _search(self, odds: float) -> NormSearch:
        return NormSearch({"": self.claim_at(1 / (1 + math.exp(-odds)), self.basis)}, self.options)

    def _solved(self, odds: float) -> Proposal | None:
        search = self._search(odds)
        proposal, self.failure = search.propose(Span()), search.failure
        return None if proposal is None else self.restate(search.claim, proposal)
