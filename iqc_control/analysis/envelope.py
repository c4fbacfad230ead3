"""The constant in front of a proven rate (thesis Definition 7)."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import replace

from ..interconnection.loop import Loop
from ..interconnection.units import balanced_scaling
from ..kernel.extended import NoIQC
from ..kernel.theorems.envelope import EnvelopeClaim
from ..kernel.timebase import Time
from ..multipliers.basis import Basis
from ..quantities import ENVELOPE
from ..sdp.problem import Problem
from ..search.driver import Search
from ..search.norm_search import NormSearch
from ..search.options import Options
from ..search.question import Question
from ..search.strategy import Strategy

QUICK_STATES, MOST_STATES = 22, 30  # of the plant and the filters together: a solve takes a second, and ten
CONCESSIONS = (0.0, 0.01, 0.1)  # shares of the rate's exponent; at the best rate itself the constant may be infinite


class NoEnvelope(ValueError):
    """No constant was proven."""


class EnvelopeQuestion(Question[Loop]):
    """Takes the first concession and the first test, hard or soft, that give a constant."""

    quantity = ENVELOPE

    def __init__(self, loop: Loop, time: Time, basis: Basis, concede: float | None):
        super().__init__(loop, Options(engine="direct"))
        self.time, self.basis = time, basis
        self.shares = [float(concede)] if concede is not None else CONCESSIONS if time.weighted else [0.0]

    def strategies(self, search: Search) -> Iterator[Strategy]:
        loop = self.subject
        for share, test in itertools.product(self.shares, ("hard", "soft")):
            time = replace(self.time, rho=self.time.rho ** (1 - share), decay=self.time.decay * (1 - share))
            scaling = balanced_scaling(loop, loop.blocks, time, None)
            with contextlib.suppress(NoIQC):
                claim = _affordable(EnvelopeClaim(loop, self.quantity.name, time, self.basis, scaling, test=test))
                claim.closing(program := Problem(), claim.stored(program))  # a block may have no IQC of this form
                yield NormSearch({test: claim}, self.options)
            if search.certificate is not None:
                return


def _affordable(claim: EnvelopeClaim) -> EnvelopeClaim:
    """The claim with as much of its basis as a solver handles quickly."""
    while claim.states > QUICK_STATES and (claim.basis.lags or claim.basis.poles):
        basis = claim.basis
        claim = replace(claim, basis=replace(basis, lags=basis.lags // 2) if basis.lags else Basis(basis.poles[:-1]))
    if claim.states > MOST_STATES:
        raise NoEnvelope(f"too many states for an envelope: {claim.states}, and the limit is {MOST_STATES}")
    return claim
