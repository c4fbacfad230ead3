"""Sinusoidal orbits of discrete loops, and the slope-restricted maps that sustain them.

Let p = w - lo v and q = hi v - w. Samples (v, w) lie on a map with slopes in [lo, hi] exactly when p and q order them
alike. Two sinusoids of period N do so, for a suitable common phase, when their phases differ by at most π / N. An odd
map must also fit the mirrored samples, which doubles an odd N. The construction is that of Seiler and Carrasco,
Construction of periodic counterexamples to the discrete-time Kalman conjecture, 2021.
"""

import math
from collections.abc import Sequence

import numpy as np

from ..blocks.base import Block, Member
from ..blocks.members import PiecewiseLinear
from ..blocks.nonlinear import SlopeRestricted
from ..interconnection.closure import opened
from ..interconnection.loop import Loop
from ..numerics.budget import CALL, spend
from ..numerics.statespace import Array
from .family import Family
from .findings import Worst
from .instability import Criterion

_LONGEST = 48  # steps of a period; longer ones allow under 4 degrees, which is hardly more than a linear gain
_ALONE = 1e-12  # the orbit may reach the port's other entries by this share, which is rounding
_NO_ORBIT, _SPARE = -1e3, 1e-8  # the objective where there is none, and the share of the phase that is kept to spare
_FAR = 1e6  # how far a map is continued beyond an orbit of amplitude 1
_SLOPE_ROUNDING, _ODD_ROUNDING = 1e-14, 1e-12  # of a map's largest value, in the tests of its slopes and its symmetry
_REPEATS = 1e-9  # the relative error to which a simulation must repeat the orbit


def slopes(block: Block) -> SlopeRestricted | None:
    """Scalar maps that are members of a block when applied to each entry, if it declares a range of slopes."""
    if block.slope_range is None:
        return None
    facts = block.facts
    return SlopeRestricted(*block.slope_range, odd=facts.odd or not (facts.slopes or facts.sector))


class LimitCycles(Criterion):
    """An orbit on the first entry of one port, with linear members in the others. The objective is a phase to spare."""

    def __init__(self, family: Family, port: int):
        self.family, self._port, self._part = family, port, family.parts[port]
        limits = slopes(self._part.block)
        assert limits is not None
        self._lo, self._hi, self._odd = limits.lo, limits.top, limits.odd
        self._tail = limits.middle
        turns, periods = np.mgrid[1 : _LONGEST // 2, 3 : _LONGEST + 1].reshape(2, -1)
        kept = (2 * turns < periods) & (np.gcd(turns, periods) == 1)
        self._angles, self._periods = 2 * np.pi * turns[kept] / periods[kept], periods[kept]
        self._gaps = np.pi / np.where(self._odd & (self._periods % 2 == 1), 2 * self._periods, self._periods)

    @property
    def cost(self) -> float:
        return len(self._angles) * (0.5 + self.family.loop.nv**2 / 12)

    def _signals(self, U: Array, angles: Array) -> tuple[Array, Array]:
        """The phasors v and w."""
        part, U = self._part, U.copy()
        U[:, part.u] = self.family.middle[part.u]
        rows, columns = np.arange(part.v.start, part.v.stop), np.array([part.w.start])
        every = self.family.seen(U, np.exp(1j * angles)[None], rows, columns)[..., 0]
        v = np.where(abs(every[..., 1:]).sum(axis=-1) <= _ALONE * abs(every[..., 0]), every[..., 0], np.nan)
        return v, 1 + (part.centre + part.gains(U[:1, part.u])[0])[0, 0] * v

    def _spare(self, U: Array) -> Array:
        spend(40 * CALL)
        v, w = self._signals(U, self._angles)
        return np.nan_to_num(1 - abs(np.angle((self._hi * v - w) / (w - self._lo * v))) / self._gaps, nan=_NO_ORBIT)

    def __call__(self, X: Array) -> tuple[Array, Array]:
        spare = self._spare(X)
        return spare.max(axis=1) - _SPARE, np.tan(self._angles[spare.argmax(axis=1)] / 2)

    def worst(self, x: Array, nu: float) -> Worst:
        k = self._spare(x[None])[0].argmax()
        (v, steady_v), (w, steady_w) = (row[0] for row in self._signals(x[None], np.array([self._angles[k], 0.0])))
        p, q = w - self._lo * v, self._hi * v - w
        phase = self._gaps[k] / 2 - np.angle(p) - np.angle(q / p) / 2
        wave = np.exp(1j * (self._angles[k] * np.arange(self._periods[k]) + phase)) / abs(v)
        orbit, values = (v * wave).real, (w * wave).real
        if self._odd:
            half = len(orbit) if len(orbit) % 2 else len(orbit) // 2
            through = np.r_[orbit[:half], -orbit[:half]], np.r_[values[:half], -values[:half]]
        else:
            origin = _equilibrium(orbit, values, self._tail, steady_v.real, steady_w.real)
            through = orbit, values = orbit - origin[0], values - origin[1]
        points, order = np.unique(np.append(through[0], 0.0), return_index=True)
        members = list(self.family.members(x))
        members[self._port] = PiecewiseLinear(points, np.append(through[1], 0.0)[order], self._tail)
        return Worst(1.0, tuple(members), math.tan(self._angles[k] / 2), orbit)


def _equilibrium(v: Array, w: Array, slope: float, steady_v: float, steady_w: float) -> tuple[float, float]:
    """Where the map through the samples, continued with a slope, meets the loop's steady states."""
    order = np.argsort(v)
    x, y = np.r_[v[order[0]] - _FAR, v[order], v[order[-1]] + _FAR], w[order]
    y = np.r_[y[0] - _FAR * slope, y, y[-1] + _FAR * slope]
    miss = y * steady_v - x * steady_w
    k = int(np.argmax(miss[:-1] * miss[1:] <= 0))
    near, far = (k + 1, k) if k == 0 else (k, k + 1)
    share = miss[near] / (miss[near] - miss[far])
    return x[near] + share * (x[far] - x[near]), y[near] + share * (y[far] - y[near])


def sustains(loop: Loop, members: Sequence[Member], orbit: Array, factor: float = 1.0) -> bool:
    """Whether the one map among the members is in its block, grown by a factor, and a simulation repeats the orbit."""
    (k,) = (k for k, member in enumerate(members) if isinstance(member, PiecewiseLinear))
    f, block = members[k], loop.blocks[k]
    limits = slopes(block.grown(factor))
    if limits is None or not np.isfinite(f.y).all() or f(np.zeros(1))[0]:
        return False
    rises, size = np.append(np.diff(f.y) / np.diff(f.x), f.slope), abs(f.y).max()
    slack = _SLOPE_ROUNDING * size / np.append(np.diff(f.x), np.inf)
    if np.any(rises < limits.lo - slack) or np.any(rises > limits.hi + slack):
        return False
    if limits.odd and abs(f(f.x) + f(-f.x)).max() > _ODD_ROUNDING * size:
        return False
    G, nv = opened(loop, members, [k]), block.nv
    wanted = np.outer(orbit, np.eye(1, nv))
    inputs, x = f(wanted) - wanted @ block.centre.T, np.zeros(len(G.A))
    for drive in inputs:
        x = G.A @ x + G.B[:, :nv] @ drive
    x = start = np.linalg.solve(np.eye(len(x)) - np.linalg.matrix_power(G.A, len(orbit)), x)
    errors, largest = [], abs(start).max(initial=0)
    for drive, v in zip(inputs, wanted, strict=True):
        errors.append(G.C[:nv] @ x + G.D[:nv, :nv] @ drive - v)
        x = G.A @ x + G.B[:, :nv] @ drive
        largest = max(largest, abs(x).max(initial=0))
    repeats = np.abs(errors).max() <= _REPEATS * np.ptp(orbit)
    return bool(repeats and abs(x - start).max(initial=0) <= _REPEATS * largest)
