"""gain(): the worst induced 2-norm from d to e."""

from dataclasses import replace

import numpy as np

from ..interconnection.loop import Loop
from ..numerics.freqresp import frequency_grid
from ..quantities import GAIN
from ..search.options import Options
from ..worstcase import Hint, Worst, confirmed_gain, worst_gain
from .iqc_test import WIDE, IQCTest, Stated
from .loop_question import need_performance

PER_DECADE = 16  # of the grid for the nominal's gain, which only ends a search that has no member


class Gain(IQCTest):
    quantity = GAIN
    stride, retreat = 2.0, 1.0  # long steps back cost nothing: from any success the best gain is one solve away
    reach = 2 * WIDE

    def __init__(self, loop: Loop, options: Options):
        need_performance(loop, "gain()")
        super().__init__(loop, options)

    def at(self, claim: Stated, value: float) -> Stated:
        return replace(claim, level=value)

    def nominal_value(self) -> float:
        loop, time = self.loop, self.time
        points = time.point(frequency_grid(time.warp(loop.response.poles), PER_DECADE))
        G = loop.response(points)[:, loop.nv :, loop.nw :]
        return float(np.linalg.norm(G, 2, axis=(1, 2)).max())

    def worst_member(self, loop: Loop, hints: list[Hint], thorough: bool, bound: float | None) -> Worst | None:
        return worst_gain(loop, hints, thorough, bound)

    def confirmed(self, worst: Worst) -> float | None:
        return confirmed_gain(self.loop, worst)
