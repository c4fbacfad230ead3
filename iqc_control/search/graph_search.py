"""The strategy for a norm on a small graph: one solve, with all storages among the unknowns, gives its least value."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ..kernel.check import certify
from ..kernel.theorems.graph import GraphClaim
from ..sdp.least_ratio import Least, least_ratio
from ..sdp.problem import Problem
from .options import Options
from .reduction import ROUNDED_UP
from .strategy import Proposal, Span, Strategy


@dataclass
class LeastNorm(Strategy):
    claim: GraphClaim
    options: Options

    def propose(self, span: Span) -> Proposal | None:
        program = Problem()
        _, on_e, on_d = self.claim.stored(program)

        def proposal(least: Least) -> Proposal:
            claim = replace(self.claim, level=math.sqrt(least.ratio) * ROUNDED_UP)
            return Proposal(
                -math.log(claim.level),
                lambda: certify(claim, *program.split(least.values)),
                lambda step: proposal(least.relaxed(math.expm1(2 * step))),
            )

        with np.errstate(all="ignore"):
            least = least_ratio(program, on_d, on_e, self.options.tol / 2, self.options.solver)
        return None if least is None else proposal(least)
