"""The frequencies at which the exchange engine looks."""

import math
from collections.abc import Callable

import numpy as np

from ..kernel.theorems.stability import LoopClaim
from ..numerics.floats import NEAR_INFINITY, NEAR_ZERO
from ..numerics.freqresp import distinct, frequency_grid
from ..numerics.statespace import Array
from .kyp import Spectrum

PER_DECADE = 16  # of the dense grid: a pole with a damping above a half is resolved, and sharper ones get their own
PER_LAG = 6  # points of the dense grid to a ripple of a chain of lags
AROUND = (0.8, 0.97, 1, 1.03, 1.25)  # the worst case's frequency, where the inequality will be tight
APART = 0.3  # the distance from an active frequency, in widths of a new pole's peak, at which that pole needs its own
FEW_INPUTS, DENSE, SPARSE = 5, 4, 2  # active frequencies a decade at first: more while each adds only a small matrix
PEAKS = 6  # of the loop's response that are active at first
IDLE = 0.4  # the share of the active frequencies, those with the least weights, that pruning may drop
SHORT_GRID, FEW_MODES = 400, 60  # up to which all of the grid is cheap enough for the states' responses
CLEARLY = 30  # a failure by this many times the wanted slack needs no locating
ZOOM = 17  # points between the neighbours of a dip, which narrows it eightfold in a round
EVERY_ACTIVE = 5  # one in so many of those is active
BEYOND_MODES = 3  # the first active frequencies reach this factor past the modes
MOST_SPREAD = 10  # how many of them there may be, beside two decades' worth
RESONANCES_PER_DECADE = 4  # of the grid for the states' responses, if the dense one is too long
ZOOMS, NARROWEST = 3, 1e-10  # the most rounds that locate a dip, and the relative width at which they stop


class Frequencies:
    """A dense `grid`, on which solutions are tested, and the few `active` frequencies that the solver sees."""

    def __init__(self, claim: LoopClaim, critical: float | None):
        poles = claim.loop.response.poles
        modes = np.concatenate([claim.time.warp(poles), claim.loop.time.warp(poles)][: 1 + claim.time.weighted])
        self.modes = modes[modes.real < 0]
        self.critical = [critical] if critical is not None and 0 < critical < math.inf else []
        self.active = self.grid = self._filters = np.zeros(0)

    def cover(self, spectrum: Spectrum) -> None:
        """Lay out both sets for a new basis."""
        basis, time = spectrum.claim.basis, spectrum.claim.time
        filters = time.warp(np.concatenate([[], *(group.filter.poles for group in spectrum.groups if group.filter)]))
        filters = np.array([*dict.fromkeys(filters[filters.imag >= 0].astype(np.complex64).tolist())], complex)
        ripple = np.zeros(0)
        if basis.lags > 2:  # a chain of lags makes the multiplier ripple evenly in the angle about its pole
            corner = abs(time.warp(np.array(basis.kernels(time)[-1][0])))
            ripple = corner * np.tan(np.linspace(0, math.pi / 2, PER_LAG * basis.lags + 1)[1:-1])
        near = np.array([nu * factor for nu in self.critical for factor in AROUND])
        self.grid = frequency_grid(
            np.concatenate([self.modes, filters]), PER_DECADE, np.concatenate([near, ripple, self.active])
        )
        if not len(self.active):
            self.active = distinct(near, self._coarse(spectrum, filters))
        new, self._filters = filters[(filters[:, None] != self._filters).all(axis=1)], filters
        if not (len(new) or len(ripple)):
            return
        wanted = np.concatenate([abs(new), new.imag - new.real, abs(new.imag + new.real), ripple[1::EVERY_ACTIVE]])
        widths = np.concatenate([-new.real, -new.real, -new.real, 0 * ripple[1::EVERY_ACTIVE]])
        apart = abs(wanted[:, None] - self.active).min(axis=1) > APART * widths
        self.activate(wanted[apart])

    def _coarse(self, spectrum: Spectrum, filters: Array) -> Array:
        """Both ends, the loop's highest peaks, and a few frequencies a decade: more where each costs little."""
        sizes = abs(np.concatenate([self.modes, filters, self.critical])).tolist()
        if not sizes:
            return np.array([0, np.inf])
        low, high = (min(max(size, NEAR_ZERO), NEAR_INFINITY) for size in (min(sizes), max(sizes)))
        responses = spectrum.plant(spectrum.claim.time.point(self.grid)).reshape(len(self.grid), -1)
        depths = -abs(responses).max(axis=1, initial=0)
        peaks = local_minima(depths)
        span = math.log10(BEYOND_MODES**2 * high / low)
        density = DENSE if 1 < spectrum.size <= FEW_INPUTS else SPARSE
        count = min(2 + int(density * span), MOST_SPREAD + 2 * density)
        spread = low / BEYOND_MODES * 10 ** (np.arange(count) * (span / (count - 1)))
        return np.concatenate([[0, np.inf], spread, self.grid[peaks[depths[peaks].argsort()[:PEAKS]]]])

    def activate(self, nu: Array) -> bool:
        """Add active frequencies. False if none is new."""
        before = len(self.active)
        self.active = distinct(self.active, nu)
        return len(self.active) > before

    def prune(self, weights: Array, allowed: float) -> None:
        """If more frequencies are active than allowed, drop some of those whose dual weights are least."""
        if len(weights) > allowed:
            idle = weights < np.quantile(weights, IDLE)
            idle[::2] = idle[-1] = False
            self.active = self.active[~idle]

    def resonances(self) -> Array:
        """Frequencies at which the states' responses peak."""
        if len(self.grid) < SHORT_GRID and len(self.modes) <= FEW_MODES:
            return self.grid
        return distinct(frequency_grid(self.modes, RESONANCES_PER_DECADE), self.active)


def local_minima(values: Array) -> Array:
    padded = np.concatenate([[np.inf], values, [np.inf]])
    return ((values < padded[:-2]) & (values <= padded[2:])).nonzero()[0]


def dips(grid: Array, values: Array, function: Callable[[Array], Array], enough: float) -> tuple[Array, Array]:
    """Where a function has its local minima, and their values, given its values on a grid.

    Minima that may lie below `enough` are located between the grid's points.
    """
    minima = local_minima(values)
    nu, low = grid[minima], values[minima]
    inner = (minima > 1) & (minima < len(grid) - 2)
    around = minima[inner, None] + np.arange(-1, 2)
    x, y, which = grid[around], values[around], inner.nonzero()[0]
    for _ in range(ZOOMS if len(which) and low.min() > -CLEARLY * enough else 0):
        # A parabola through three points dips by no more than its slopes allow.
        steps = x[:, 1:] - x[:, :-1]
        slopes = (y[:, 1:] - y[:, :-1]) / steps
        curvature = (slopes[:, 1] - slopes[:, 0]) / (x[:, 2] - x[:, 0])
        doubt = curvature * np.maximum(steps[:, 0], steps[:, 1]) ** 2 / 2
        risky = (y[:, 1] - doubt < enough) & (doubt > abs(y[:, 1]) / 2) & (x[:, 2] > x[:, 0] * (1 + NARROWEST))
        if not risky.any():
            break
        which, x = which[risky], x[risky]
        fine = x[:, :1] + (x[:, 2:] - x[:, :1]) * (np.arange(ZOOM) / (ZOOM - 1))
        finer = function(fine.ravel()).reshape(fine.shape)
        rows, around = np.arange(len(fine))[:, None], 1 + finer[:, 1:-1].argmin(axis=1)[:, None] + np.arange(-1, 2)
        x, y = fine[rows, around], finer[rows, around]
        lower = y[:, 1] < low[which]
        nu[which[lower]], low[which[lower]] = x[lower, 1], y[lower, 1]
    return nu, low
