"""Periodic patterns of sampling for the blocks that sample and hold. The others keep one linear member."""

import itertools
from collections.abc import Sequence

import numpy as np

from ..blocks.members import Schedule
from ..blocks.sample_hold import Intervals
from ..numerics.statespace import Array
from .ascent import SearchSize
from .findings import Hint
from .schedules import Switching

_PIECES = 8  # of an interval, over each of which a disturbance is constant during a search
_SHORTEST = 1e-2  # of the longest interval; a shorter one changes little
_FEWEST_LEVELS = 3  # of each interval's length among the starts


class SamplingPatterns(Switching):
    """The ports sample together. Each of `period` coordinates is one interval, as a share of the longest."""

    def _count(self) -> int:
        return int(self.period) * (_PIECES if self.performance else 1)

    def starts(self, size: SearchSize, hints: Sequence[Hint]) -> Array:
        levels = max(int(size.samples ** (1 / self.period)), _FEWEST_LEVELS)
        return np.array(list(itertools.product(np.linspace(1, 0, levels + 1)[:-1], repeat=int(self.period))))

    def _intervals(self, X: Array) -> Array:
        return X.clip(_SHORTEST, 1) * min(part.longest for part in self.parts)

    def _sampled(self, X: Array) -> tuple[list[Array], Array]:
        pieces = self._count() // int(self.period)
        lengths = self._intervals(X).repeat(pieces, axis=1) / pieces
        return [np.broadcast_to(np.arange(self._count()) % pieces == 0, lengths.shape)] * len(self.parts), lengths

    def _schedules(self, x: Array) -> list[Schedule]:
        return [Intervals.of(self._intervals(x))] * len(self.parts)

    def carried(self, x: Array, ratios: Sequence[float]) -> Array:
        return x
