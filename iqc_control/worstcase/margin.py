"""The least factor by which blocks must grow to hold an unstable member."""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from scipy.optimize import brentq

from ..interconnection.loop import Loop
from ..kernel.interval import EPS
from ..numerics.budget import affords
from ..numerics.floats import NONZERO
from ..numerics.statespace import Array
from .ascent import Maximum, ascend, best
from .family import Family
from .findings import CLOSE, Hint, Worst
from .instability import SMALL, Criterion
from .poles import ROOT_ERROR

_LEVELS = (1, 4, 16, 64, 512, 2**13, 2**18, 2**24, 2**32, 2**40)  # factors tried in turn, ever more boldly
_FURTHEST_PAST = 1e-4  # a tenth of the default tolerance
_TINY = 1e-12  # a factor that is not worth lowering
_LONGEST = 1000  # states of the delays in discrete time
_PAST, _PAST_IF_LARGE = 1e-7, 1e-6  # the least step past the boundary: if eigenvalues decide, and if turns are counted
_OVER_ROUNDING, _OVER_ROOT_ERROR = 100, 1000  # by which factors that step outweighs these errors
_ROUNDS, _GAP = 8, 1e-6  # the most rounds of `lower`, and the share by which each must lower the factor
_STEPS_BACK = 10  # a search for a lower factor starts at least this many such steps lower
ALL_LEVELS = 99  # more than there are factors to try
_NEAR_BOUND = (1.02, 1.3, 2, *_LEVELS[1:])  # the multiples of a proven bound that are tried in place of those factors
_CLIMBED_LEVELS = 4  # at later factors a thorough search only samples
_CLIMBS_PAST_KNOWN = 3  # the fewest climbs when a known point is among the starts
_BELOW_BOUND, _FAR_BELOW = (0.0, 0.3, 1.5), (-4.0, -9.0, -18.0, -30.0, -60.0, -math.inf)
"""Logarithms of the factors at which a member is tried for being stable: below a proven bound, then ever smaller."""
_LARGEST_EXCESS = 1e3  # keeps the values finite for Brent's method


def _step_past(loop: Loop) -> float:
    """A relative step past the boundary that outweighs the error of the poles, so that other means confirm a member."""
    poles = loop.time.warp(loop.response.poles)
    sizes = abs(poles)
    spread = 1.0 if loop.time.discrete or not sizes.any() else sizes.max() / sizes[sizes > 0].min()
    step = max(_PAST if len(sizes) <= SMALL else _PAST_IF_LARGE, _OVER_ROUNDING * EPS * spread)
    if any(block.is_delay for block in loop.blocks):  # a pole moves by about the step times its damping ratio
        damping = np.cos(np.angle(-poles[np.isfinite(poles)])).min(initial=1.0)
        step = max(step, _OVER_ROOT_ERROR * ROOT_ERROR / max(damping, EPS))
    return min(step, _FURTHEST_PAST)


class MarginSearch:
    """Keeps the least destabilising factor found so far: `worst`, which stands at the point `u` of its criterion."""

    def __init__(self, loop: Loop, growing: Sequence[bool], hints: Sequence[Hint], bound: float | None):
        self.loop, self.growing, self.hints, self.bound = loop, growing, hints, bound or 0.0
        self.worst: Worst | None = None
        self.u = np.zeros(0)
        self._sweeps: dict[bytes, Array] = {}
        self.past = _step_past(loop)
        self.family = cache(self._family)

    def reach(self, states: float) -> float:
        """The factor at which the growing delays of a discrete loop have this many states, or 1 if that is more."""
        growing = (block for block, grows in zip(self.loop.blocks, self.growing, strict=True) if grows)
        steps = sum(block.longest(0) * block.nv for block in growing if block.is_delay)
        return max(1.0, states / steps) if steps and self.loop.time.discrete else math.inf

    def _family(self, factor: float) -> Family:
        blocks = zip(self.loop.blocks, self.growing, strict=True)
        return Family(self.loop, [block.grown(factor) if grows else block for block, grows in blocks], self._sweeps)

    @property
    def settled(self) -> bool:
        return self.worst is not None and self.worst.value <= self.bound * (1 + CLOSE)

    def lower(
        self,
        kind: Callable[[Family], Criterion],
        thorough: bool,
        rounds: int = _ROUNDS,
        gap: float = _GAP,
        levels: int = ALL_LEVELS,
        most: float | None = None,
    ) -> None:
        """Alternate between the worst point at one factor and the factor at which that point is on the boundary.

        A factor has to be lower than the best so far by the share `gap`. With none so far, `levels` factors are tried,
        none above `most`. By default that keeps the delays of a discrete loop to a number of states that can be built.
        """
        criterion, gap = cache(lambda factor: kind(self.family(factor))), max(gap, _STEPS_BACK * self.past)
        level, maximum = self._first(criterion, thorough, gap, levels, most or self.reach(_LONGEST))
        for left in range(rounds - 1, -1, -1):
            if maximum is None or maximum.value < 0:
                return
            crossing = self._crossing(criterion, level, maximum)
            if crossing is None:
                return
            level, self.u = crossing
            self.worst = criterion(level).worst(self.u, maximum.nu)._replace(value=level)
            if level < _TINY or not left or self.settled or not affords():
                return
            level *= 1 - gap
            maximum = self._search(criterion(level), thorough, self.u[None], fresh=left >= rounds - 2)

    def from_point(self, kind: Callable[[Family], Criterion], u: Array, factor: float) -> Worst | None:
        """The boundary next to a point that is thought to be just past it at this factor."""
        criterion = cache(lambda factor: kind(self.family(factor)))
        self.bound = factor * (1 - _STEPS_BACK * _FURTHEST_PAST)
        maximum = best(criterion(factor), u[None])
        if maximum.value < 0:  # the unstable members may form a thin wedge
            maximum = ascend(criterion(factor), u[None], criterion(factor).size(False)._replace(rounds=1), 0.0)
        if maximum.value < 0 or (crossing := self._crossing(criterion, factor, maximum)) is None:
            return None
        return criterion(crossing[0]).worst(crossing[1], maximum.nu)._replace(value=crossing[0])

    def _first(
        self, criterion: Callable[[float], Criterion], thorough: bool, gap: float, levels: int, most: float
    ) -> tuple[float, Maximum | None]:
        if self.worst is not None:
            level = min(self.worst.value * (1 - gap), most)
            return level, self._search(criterion(level), thorough) if level >= _TINY else None
        if self.hints and self.hints[0].shares is not None:
            return (level := min(self.hints[0].factor, most)), self._search(criterion(level), thorough)
        factors = [self.bound * factor for factor in _NEAR_BOUND] if self.bound else _LEVELS
        for k, level in enumerate(dict.fromkeys(min(factor, most, _LEVELS[-1]) for factor in factors[:levels])):
            if k and not affords():
                break
            maximum = self._search(criterion(level), thorough, climb=thorough and k < _CLIMBED_LEVELS)
            if maximum.value >= 0:
                return level, maximum
        return 0.0, None

    def _search(
        self, criterion: Criterion, thorough: bool, known: Array | None = None, fresh: bool = True, climb: bool = True
    ) -> Maximum:
        size = criterion.size(thorough)
        if fresh and known is not None and criterion.family.others:  # the known point would hide all others
            size = size._replace(climbs=max(size.climbs, _CLIMBS_PAST_KNOWN))
        starts = [] if known is None else [known]
        if fresh:
            starts.append(criterion.starts(size, self.hints))
        points = np.concatenate(starts)
        return ascend(criterion, points, size) if climb else best(criterion, points)

    def _crossing(
        self, criterion: Callable[[float], Criterion], top: float, maximum: Maximum
    ) -> tuple[float, Array] | None:
        """Shrink the blocks, and with them what no longer fits of a member that is unstable, until it is barely so."""

        def point(factor: float) -> Array:
            return criterion(factor).carried(maximum.u, [top / max(factor, NONZERO) if g else 1 for g in self.growing])

        def excess(log: float) -> float:
            factor = top * math.exp(log)
            return criterion(factor).excess(point(factor), maximum.nu)

        def within_top(log: float) -> float:
            """The same without a new family, since a smaller box lies in the one at `top`."""
            shares = [math.exp(log) if grows else 1 for grows in self.growing]
            return criterion(top).excess(criterion(top).family.confined(maximum.u, shares), maximum.nu)

        nested = criterion(top).by_members_alone and criterion(top).family.is_multiple(
            self.family(1), top, self.growing
        )
        for tried in (within_top, excess) if nested else (excess,):
            log = self._least_unstable(tried, top, criterion(top).precision)
            if log is not None and (tried is excess or (log > -math.inf and excess(log) >= 0)):
                return top * math.exp(log), point(top * math.exp(log))
        return None

    def _least_unstable(self, excess: Callable[[float], float], top: float, precision: float) -> float | None:
        """The logarithm of the least share of `top` at which an excess is found not to be negative."""

        @cache
        def clipped(log: float) -> float:
            if (value := excess(log)) >= 0:
                unstable.append(log)
            return -1.0 if math.isnan(value) else min(max(value, -_LARGEST_EXCESS), _LARGEST_EXCESS) or NONZERO

        unstable: list[float] = []
        if clipped(0.0) < 0:
            return None
        floor = math.log(self.bound / top) if 0 < self.bound < top else 0.0
        for low in (*(floor - step for step in _BELOW_BOUND), *_FAR_BELOW):
            if low < min(unstable) and clipped(low) < 0:
                if low > -math.inf:
                    brentq(clipped, low, min(unstable), xtol=precision, disp=False)
                break
        log = min(unstable)
        return further if clipped(further := min(log + self.past, 0.0)) > 0 else log
