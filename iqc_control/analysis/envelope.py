"""The constant in front of a proven rate (thesis Definition 7)."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..interconnection.loop import Loop
from ..interconnection.units import balanced_scaling
from ..kernel.check import Certificate, certify
from ..kernel.extended import NoIQC
from ..kernel.interval import Ball
from ..kernel.lmi import Replay
from ..kernel.theorems.envelope import EnvelopeClaim
from ..kernel.theorems.gradient_rate import MOST_NODES, LoopTapsClaim, TapsEnvelopeClaim
from ..kernel.timebase import Time
from ..multipliers.basis import Basis
from ..quantities import ENVELOPE
from ..sdp.problem import Problem
from ..search.driver import Search
from ..search.norm_search import NormSearch
from ..search.options import Options
from ..search.question import Question
from ..search.strategy import Proposal, Span, Strategy

QUICK_STATES, MOST_STATES = 22, 30  # of the plant and the filters together: a solve takes a second, and ten
ARC_PARTS = 4  # into which each arc of a rate's proof is cut, so that the arcs' errors leave most of its slack
SPARE = 1.0001  # on that constant, which other arithmetic must confirm
CONCESSIONS = (0.0, 0.01, 0.1)  # shares of the rate's exponent; at the best rate itself the constant may be infinite


class NoEnvelope(ValueError):
    """No constant was proven."""


class EnvelopeQuestion(Question[Loop]):
    """Takes the first concession and the first test that give a constant: hard, soft, or the taps of the `proof`."""

    quantity = ENVELOPE

    def __init__(self, loop: Loop, time: Time, basis: Basis, concede: float | None, proof: Certificate | None = None):
        super().__init__(loop, Options(engine="direct"))
        self.time, self.basis, self.proof = time, basis, proof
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
            if search.certificate is None and test == "soft" and self.proof is not None:
                yield _FromTaps(self.proof)
            if search.certificate is not None:
                return


@dataclass
class _FromTaps(Strategy):
    """The constant that follows from a proof over frequency, at a rate that no small storage reaches."""

    proof: Certificate

    def propose(self, span: Span) -> Proposal | None:
        if not isinstance(rate := self.proof.claim, LoopTapsClaim):
            return None
        angles, parts = 2 * np.arctan(rate.nodes), max(min(ARC_PARTS, MOST_NODES // len(rate.nodes)), 1)
        finer = np.interp(np.arange((len(angles) - 1) * parts + 1) / parts, np.arange(len(angles)), angles)
        claim = TapsEnvelopeClaim(rate.loop, rate.time, rate.lags, np.unique(np.tan(finer / 2)), math.inf)
        with np.errstate(all="ignore"):
            claim = replace(claim, level=claim.constant(Replay(self.proof.values, kind=Ball)) * SPARE)
        return Proposal(ENVELOPE.strength(claim.level), lambda: certify(claim, self.proof.values, [self.proof.P]))


def _affordable(claim: EnvelopeClaim) -> EnvelopeClaim:
    """The claim with as much of its basis as a solver handles quickly."""
    while claim.states > QUICK_STATES and (claim.basis.lags or claim.basis.poles):
        basis = claim.basis
        claim = replace(claim, basis=replace(basis, lags=basis.lags // 2) if basis.lags else Basis(basis.poles[:-1]))
    if claim.states > MOST_STATES:
        raise NoEnvelope(f"too many states for an envelope: {claim.states}, and the limit is {MOST_STATES}")
    return claim
