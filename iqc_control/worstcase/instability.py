"""Ways in which a set of blocks can fail to be stable, each as a function that is negative while it is safe."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from ..kernel.timebase import Time
from ..numerics.budget import CALL, spend
from ..numerics.floats import NONZERO
from ..numerics.stacks import finite
from ..numerics.statespace import Array
from .ascent import SearchSize
from .family import Family
from .findings import JUST_PAST, Hint, Worst
from .peaks import GainObjective
from .poles import frequency
from .search_sizes import affordable

FEW, RECOUNTED = 3, 400  # with more coordinates, and up to these states, eigenvalues confirm a count of turns
SMALL = 60
"""Up to this many states, stability is decided by eigenvalues; above, by the argument principle."""

_TURNS = 4000  # frequencies that resolve long delays, and as many again where the Nyquist curve turns fast
_COARSE = 1.3  # radians between neighbours on that curve: well short of π, at which their order is lost
_PER_DECADE, _REFINEMENTS = 8, 14  # of the curve's first grid, and the most rounds that add points where it is coarse
_DISTINCT = 1e-13  # the relative distance below which two frequencies are not told apart
_WIDEST = 1e3  # new points stay within this factor of an interval's start, since its end may be infinite
_BESIDE = np.array([-2, -0.5, 0.5, 2])  # new points about the zero of a chord, in that zero's distances from the chord
_LEAST_DISTANCE = 1e-4  # the least such distance, as a share of the interval
_FIRST_SHARE, _LAST_SHARE = 1e-3, 0.999  # of the interval: new points stay off its ends

_IS_REAL = 1e-7  # the relative imaginary part that rounding can give a double real eigenvalue
_AT_ONE, _PAST_ONE = 1e-14, 1e-13  # an eigenvalue this far below 1 counts as 1, and one this far above is brought back
_ROUNDING, _MOST_ROUNDING = 2e-15, 1e-9  # of a pole: as a share of the fastest, but at most this share of the slowest
_NO_GAIN = -700.0  # the objective with no norm-bounded block: below the logarithm of any gain


class Criterion(ABC):
    """An objective for `ascend` that is at least 0 where a member is unstable."""

    family: Family
    precision = 1e-7
    """To which share of itself a factor is worth finding."""
    by_members_alone = False
    """Whether a point is one of the family's, and its value depends on nothing but its members."""

    @abstractmethod
    def __call__(self, X: Array) -> tuple[Array, Array]: ...

    @property
    @abstractmethod
    def cost(self) -> float:
        """Roughly the microseconds that one point takes."""

    def size(self, thorough: bool) -> SearchSize:
        return affordable(self.cost, thorough, self.family.freedom)

    def starts(self, size: SearchSize, hints: Sequence[Hint]) -> Array:
        return self.family.starts(size.samples, hints)

    def excess(self, x: Array, nu: float) -> float:
        """The objective at one point that was found near the frequency `nu`, as accurately as it can be had."""
        return float(self(x[None])[0][0])

    def carried(self, x: Array, ratios: Sequence[float]) -> Array:
        """See `Family.carried`."""
        return self.family.carried(x, ratios)

    @abstractmethod
    def worst(self, x: Array, nu: float) -> Worst:
        """The members at a point. The value is left to the caller."""


class LinearCriterion(Criterion):
    """A linear time-invariant member that is ill-posed or has a slow pole. Norm-bounded blocks stay at 0."""

    by_members_alone = True

    def __init__(self, family: Family, time: Time):
        self.family, self.time = family, time
        loop = family.loop
        self._direct = loop.shifted[0].D[: loop.nv, : loop.nw]
        self._gains = [part for part in family.parts if not part.order]

    @abstractmethod
    def _slowness(self, U: Array) -> tuple[Array, Array]: ...

    def singularity(self, U: Array) -> Array:
        """The largest real eigenvalue of the instantaneous loop. From 1 on, a member nearer the centre is ill-posed."""
        if not self._direct.any():
            return np.zeros(len(U))
        gains = np.linalg.eigvals(self.family.direct(U, self._gains) @ self._direct)
        return np.where(abs(gains.imag) <= _IS_REAL * abs(gains), gains.real, 0).max(axis=1) * (1 + _AT_ONE)

    def __call__(self, X: Array) -> tuple[Array, Array]:
        spend(30 * CALL)
        values, nu = self._slowness(X)
        singular = self.singularity(X)
        return np.where(singular >= 1, np.log(singular), values), np.where(singular >= 1, np.inf, nu)

    def worst(self, x: Array, nu: float) -> Worst:
        family, singular = self.family, self.singularity(x[None])[0]
        if singular < 1:
            return Worst(math.nan, family.members(x), float(self._slowness(x[None])[1][0]))
        members, dt = list(family.members(x)), family.time.dt
        for k, part in enumerate(family.parts):
            if part.order:
                members[k] = part.nominal
            elif singular > 1 + _PAST_ONE:
                members[k] = part.shaped(part.centre + part.gains(x[None, part.u])[0] / singular, members[k])
        return Worst(math.inf if dt else -math.inf, tuple(members), None)


class Eigenvalues(LinearCriterion):
    """By the closed loops' eigenvalues. The objective is about minus the least damping ratio."""

    def __init__(self, family: Family, time: Time):
        super().__init__(family, time)
        poles = family.loop.response.poles
        sizes = abs(time.warp(poles))
        self._slow = sizes[sizes > 0].min(initial=1.0 if time.discrete or not sizes.any() else math.inf)
        # Added to each pole, so that one on the axis stays there.
        self._rounding = min(_ROUNDING * abs(poles).max(initial=0), _MOST_ROUNDING * self._slow)

    @property
    def cost(self) -> float:
        return 3 + self.family.order**2 / 3 + 2 * self.family.overhead

    def _slowness(self, U: Array) -> tuple[Array, Array]:
        if not self.family.order:
            return np.full(len(U), -1.0), np.zeros(len(U))
        poles = self.family.poles(U)
        warped = self.time.warp(poles * (1 + _ROUNDING) if self.time.discrete else poles + self._rounding)
        sizes = abs(warped)
        scores = warped.real / (sizes + self._slow + self.time.discrete * sizes**2)
        rows, k = np.arange(len(U)), scores.argmax(axis=1)
        return scores[rows, k], frequency(poles[rows, k], self.time)


class Nyquist(LinearCriterion):
    """The generalized Nyquist criterion (Desoer and Wang, 1980), for large loops and long delays.

    It counts the turns of det(I - G Δ). The objective is its distance from 0, negative while stable.
    """

    def __init__(self, family: Family, time: Time, hints: Sequence[Hint] = ()):
        super().__init__(family, time)
        self._grid = family.grid(time, _PER_DECADE, hints, _TURNS)
        self._plant = family.sweep(time.point(self._grid))[:, : family.loop.nv, : family.loop.nw]
        self._outside = np.count_nonzero(~time.holds(family.loop.response.poles))

    @property
    def cost(self) -> float:
        return len(self._grid) * (0.3 + self._plant[0].size / 12) + 500

    def _looped(self, nu: Array) -> Array:
        return self.family.plant(self.time.point(nu))[:, : self.family.loop.nv, : self.family.loop.nw]

    def _determinants(self, U: Array, nu: Array, plant: Array) -> Array:
        spend(40 * CALL + len(nu) * CALL * (0.05 + plant[0].size / 50))
        gain = self.family.deviations(U, self.time.point(nu)[None]) @ plant
        return 1 - gain[..., 0, 0] if gain.shape[-1] == 1 else np.linalg.det(np.eye(gain.shape[-1]) - finite(gain))

    def _slowness(self, U: Array) -> tuple[Array, Array]:
        values, nu = zip(*(self._one(u[None]) for u in U), strict=True)
        return np.array(values), np.array(nu)

    def _one(self, U: Array) -> tuple[float, float]:
        nu, curve = self._grid, self._determinants(U, self._grid, self._plant)[0]
        for _ in range(_REFINEMENTS):
            coarse = np.flatnonzero(
                (abs(np.angle(curve[1:] / curve[:-1])) > _COARSE) & (nu[1:] > nu[:-1] * (1 + _DISTINCT))
            )
            if not len(coarse) or len(nu) > _TURNS + len(self._grid):
                break
            left, right = nu[coarse], np.minimum(nu[coarse + 1], _WIDEST * nu[coarse] + nu[1])
            zero = curve[coarse] / (curve[coarse] - curve[coarse + 1])  # of the chord
            shares = zero.real[:, None] + (abs(zero.imag)[:, None] + _LEAST_DISTANCE) * _BESIDE
            shares = np.column_stack([shares.clip(_FIRST_SHARE, _LAST_SHARE), np.full(len(coarse), 0.5)])
            new = (left[:, None] + (right - left)[:, None] * shares).ravel()
            nu, order = np.unique(np.append(nu, new), return_index=True)
            curve = np.append(curve, self._determinants(U, new, self._looped(new))[0])[order]
        slow = self._outside - np.angle(curve[1:] / curve[:-1]).sum() / np.pi
        family = self.family
        if slow > 0.5 and family.freedom > FEW and family.order <= RECOUNTED and not family.long_delays:
            slow = np.count_nonzero(~self.time.holds(family.poles(U)))  # two moved resonances can hide a whole turn
        steps = np.diff(curve)
        shares = np.nan_to_num(-(curve[:-1] / steps).real).clip(0, 1)
        distances = abs(curve[:-1] + shares * steps)
        k = distances.argmin()
        at = nu[k] + shares[k] * (nu[k + 1] - nu[k]) if np.isfinite(nu[k + 1]) else nu[k + round(shares[k])]
        return distances[k] * (-1 if slow < 0.5 else 1), at


class MuLowerBound(Criterion):
    """Norm-bounded members that put a pole on the boundary. The objective is the log of a lower bound on μ."""

    def __init__(self, family: Family, thorough: bool, hints: Sequence[Hint], past: float = JUST_PAST):
        self.family, self._peaks, self._past = family, GainObjective(family, False, thorough, hints), past

    @property
    def cost(self) -> float:
        return self._peaks.cost

    def __call__(self, X: Array) -> tuple[Array, Array]:
        values, nu = self._peaks(X)
        return np.log(values + NONZERO), nu

    def excess(self, x: Array, nu: float) -> float:
        return math.log(self._peaks.exactly(x, nu) + NONZERO) if self.family.norm_bounded else _NO_GAIN

    def worst(self, x: Array, nu: float) -> Worst:
        return self._peaks.realized(x, nu, self._past)


def linear(family: Family, time: Time, hints: Sequence[Hint] = ()) -> LinearCriterion:
    return (
        Eigenvalues(family, time) if family.order <= SMALL and not family.long_delays else Nyquist(family, time, hints)
    )
