"""The least factor at which a threat to growing blocks comes true."""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from scipy.optimize import brentq

from ..blocks.delay import Delay
from ..interconnection.loop import Loop
from ..numerics.statespace import Array
from .ascent import Summit, ascend, best
from .family import Family
from .findings import Hint, Worst
from .instability import SMALL, Threat

_LEVELS = (1, 4, 16, 64, 512, 2**13, 2**18, 2**24, 2**32, 2**40)
_TINY = 1e-12  # a factor that is not worth lowering
_LONGEST = 1000  # states of the delays in discrete time


class Growth:
    """Keeps the least destabilising factor found so far: `worst`, which stands at the point `u` of its threat."""

    def __init__(self, loop: Loop, growing: Sequence[bool], hints: Sequence[Hint], bound: float | None):
        self.loop, self.growing, self.hints, self.bound = loop, growing, hints, bound or 0.0
        self.worst: Worst | None = None
        self.u = np.zeros(0)
        self._sweeps: dict[bytes, Array] = {}
        # A step past the boundary that outweighs the error of the poles, so that other means confirm the member.
        self._past = 1e-7 if len(loop.plant.A) <= SMALL else 1e-6
        self.family = cache(self._family)

    def reach(self, states: float) -> float:
        """The factor at which the growing delays of a discrete loop have this many states, or 1 if that is more."""
        growing = (block for block, grows in zip(self.loop.blocks, self.growing, strict=True) if grows)
        steps = sum(block.max * block.size for block in growing if isinstance(block, Delay))
        return max(1.0, states / steps) if steps and self.loop.time.discrete else math.inf

    def _family(self, factor: float) -> Family:
        blocks = zip(self.loop.blocks, self.growing, strict=True)
        return Family(self.loop, [block.grown(factor) if grows else block for block, grows in blocks], self._sweeps)

    @property
    def settled(self) -> bool:
        return self.worst is not None and self.worst.value <= self.bound * (1 + 1e-3)

    def lower(
        self,
        kind: Callable[[Family], Threat],
        thorough: bool,
        rounds: int = 8,
        gap: float = 1e-6,
        levels: int = 99,
        most: float = math.inf,
    ) -> None:
        """Alternate between the worst point at one factor and the factor at which that point is on the boundary.

        A factor has to be lower than the best so far by the share `gap`. With none so far, `levels` factors are tried,
        none above `most`.
        """
        threat, gap = cache(lambda factor: kind(self.family(factor))), max(gap, 10 * self._past)
        level, summit = self._first(threat, thorough, gap, levels, min(most, self.reach(_LONGEST)))
        for left in range(rounds - 1, -1, -1):
            if summit is None or summit.value < 0:
                return
            crossing = self._crossing(threat, level, summit)
            if crossing is None:
                return
            level, self.u = crossing
            self.worst = threat(level).worst(self.u, summit.nu)._replace(value=level)
            if level < _TINY or not left or self.settled:
                return
            level *= 1 - gap
            summit = self._search(threat(level), thorough, self.u[None], fresh=left >= rounds - 2)

    def _first(
        self, threat: Callable[[float], Threat], thorough: bool, gap: float, levels: int, most: float
    ) -> tuple[float, Summit | None]:
        if self.worst is not None:
            level = min(self.worst.value * (1 - gap), most)
            return level, self._search(threat(level), thorough) if level >= _TINY else None
        factors = [self.bound * factor for factor in (1.02, 1.3, 2, *_LEVELS[1:])] if self.bound else _LEVELS
        for k, level in enumerate(dict.fromkeys(min(factor, most) for factor in factors[:levels])):
            summit = self._search(threat(level), thorough, climb=thorough and k < 4)
            if summit.value >= 0:
                return level, summit
        return 0.0, None

    def _search(
        self, threat: Threat, thorough: bool, known: Array | None = None, fresh: bool = True, climb: bool = True
    ) -> Summit:
        effort = threat.effort(thorough)
        if fresh and known is not None and threat.family.others:  # the known point would hide all others
            effort = effort._replace(climbs=max(effort.climbs, 3))
        starts = [] if known is None else [known]
        if fresh:
            starts.append(threat.starts(effort, self.hints))
        points = np.concatenate(starts)
        return ascend(threat, points, effort) if climb else best(threat, points)

    def _crossing(self, threat: Callable[[float], Threat], top: float, summit: Summit) -> tuple[float, Array] | None:
        """Shrink the blocks, and with them what no longer fits of a member that is unstable, until it is barely so."""

        def point(factor: float) -> Array:
            return threat(factor).carried(summit.u, [top / max(factor, 1e-300) if g else 1 for g in self.growing])

        @cache
        def excess(log: float) -> float:
            factor = top * math.exp(log)
            value = threat(factor).excess(point(factor), summit.nu)
            if value >= 0:
                unstable.append(log)
            return -1.0 if math.isnan(value) else min(max(value, -1e3), 1e3) or 1e-300

        unstable: list[float] = []
        if excess(0.0) < 0:
            return None
        floor = math.log(self.bound / top) if 0 < self.bound < top else 0.0
        for low in (floor, floor - 0.3, floor - 1.5, -4.0, -9.0, -18.0, -30.0, -60.0, -math.inf):
            if low < min(unstable) and excess(low) < 0:
                if low > -math.inf:
                    brentq(excess, low, min(unstable), xtol=threat(top).precision, disp=False)
                break
        log = min(unstable)
        log += self._past if log < -self._past and excess(log + self._past) > 0 else 0.0
        return top * math.exp(log), point(top * math.exp(log))
