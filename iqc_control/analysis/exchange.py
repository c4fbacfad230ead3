"""The frequency-exchange engine: multipliers are found on a few frequencies, which grow until the rest hold too."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..limits import within
from ..lmi import Replay, Search
from ..response import frequency_grid
from ..solvers.centring import centre
from ..systems import Array
from .claim import LoopClaim
from .sampled import Samples, Spectrum, adjoint

SMALLEST_SLACK = 2e-9  # relative to the terms that cancel; below it the solver cannot tell it from zero
CONE_WEIGHT, CONE_SHARE = 0.3, 1e-3
ROUNDS = 30


class Solution(NamedTuple):
    """Values for which a claim's inequality holds at all frequencies looked at, and those that matter most."""

    claim: LoopClaim
    values: Array
    samples: Samples


class Tightness(NamedTuple):
    """The dual solution: how much each frequency limits the proof, and the worst inputs there (in the user's units)."""

    nu: Array
    weights: Array
    inputs: Array
    blocks: Array


class _Step(NamedTuple):
    claim: LoopClaim
    samples: Samples
    frames: Array
    slack: float
    values: Array
    duals: Array


class Exchange:
    """Solves a sequence of related claims. The frequencies and the scale of the last solution carry over."""

    def __init__(self, claim: LoopClaim, critical: float | None, solver: str | None):
        self.solver = solver
        poles = claim.loop.response.poles
        self.warped = np.concatenate([claim.time.warp(poles), claim.loop.time.warp(poles)][: 1 + claim.time.weighted])
        self.warped = self.warped[self.warped.real < 0]
        self.critical = [critical] if critical is not None and 0 < critical < math.inf else []
        self.active = np.zeros(0)
        self.grid = np.zeros(0)
        self.frames = np.zeros((0, 0, 0))
        self._magnitudes, self._weight = np.zeros((0, 0)), 0.0
        self._dense: Samples | None = None
        self._last: _Step | None = None

    def solve(self, claim: LoopClaim) -> Solution | None:
        """A solution, or `None` if these multipliers have none."""
        dense = self._prepare(claim)
        spectrum = dense.spectrum
        cones = spectrum.program.cones()
        for _ in range(ROUNDS):
            samples, frames = spectrum.at(self.active), self.frames[self._near(self.active)]
            stack = samples.stack(frames, claim.level)
            stacks = [stack, *_balanced(cones, abs(stack).max(axis=(1, 2, 3)))]
            slack, values, duals = centre(stacks, self.solver, [1.0] + [CONE_WEIGHT * CONE_SHARE] * (len(stacks) - 1))
            self._last = _Step(claim, samples, frames, slack, values, duals[0])
            if not slack > SMALLEST_SLACK:
                return None
            multipliers = dense.multipliers(values)
            lowest = _lowest(dense.slack(multipliers, values, claim.level), self.frames)
            nu, low = self._refined(dense, lowest, lambda nu: self._lowest_at(spectrum, nu, values, claim.level), slack)  # noqa: B023
            if low.min(initial=math.inf) > 0.15 * slack:
                self._magnitudes, self._weight = dense.magnitudes(multipliers), values[-1] if claim.performance else 1.0
                return Solution(claim, values, spectrum.at(np.union1d(nu, self._telling(dense))))
            if not self._add(nu[np.argsort(low)][: min(12, int((low < 0.6 * slack).sum()))], spare=self._idle()):
                break
        return None

    def _add(self, nu: Array, spare: Array | None = None) -> bool:
        """Make frequencies active, and drop those marked `spare`. False if none is new."""
        new = np.setdiff1d(nu, self.active)
        self.active = np.union1d(self.active if spare is None else self.active[~spare], new)
        return len(new) > 0

    def watch(self, nu: Array) -> bool:
        """Make frequencies active that the dense grid missed, and put them on it. False if none is new."""
        assert self._dense is not None
        self._regrid(np.union1d(self.grid, nu))
        self._dense = self._dense.spectrum.at(self.grid)
        return self._add(nu)

    def room(self, stronger: LoopClaim, step: float) -> float | None:
        """Newton's estimate of the strength left after the last solve, given the claim that is `step` stronger."""
        assert self._last is not None
        claim, samples, frames, slack, values, duals = self._last
        if abs(slack) < 1e-7:
            return None
        ahead = samples
        if not claim.performance:
            try:
                ahead = Spectrum(stronger, Replay(values)).at(samples.nu)
            except ValueError:
                return None
        if ahead.spectrum.program.count != len(values) or ahead.spectrum.size != samples.spectrum.size:
            return None
        before = samples.slack(samples.multipliers(values), values, claim.level)
        after = ahead.slack(ahead.multipliers(values), values, stronger.level)
        slope = np.vdot(duals, adjoint(frames) @ (before - after) @ frames).real / step
        return math.log(max(1 + slack / slope, 0.05)) if slope > 0 else None

    def tightness(self) -> Tightness:
        """Where the last solve was tight, heaviest first."""
        assert self._last is not None
        _, samples, frames, _, values, duals = self._last
        weights, directions = np.linalg.eigh(duals)
        order = np.argsort(-weights[:, -1])
        order = order[weights[order, -1] >= 0.01 * weights[order[0], -1]]
        inputs = (frames @ directions[:, :, -1:])[order]
        blocks = []
        for Pi, route, block in zip(samples.multipliers(values), samples.routes, samples.spectrum.blocks, strict=True):
            signals = abs(route[order] @ inputs)
            cross = signals[:, : block.s.nv].swapaxes(1, 2) @ abs(Pi[order][:, : block.s.nv]) @ signals
            blocks.append(weights[order, -1] @ cross.ravel())
        units = samples.spectrum.inputs
        return Tightness(samples.nu[order], weights[order, -1], inputs[:, : len(units), 0] * units, np.array(blocks))

    def _prepare(self, claim: LoopClaim) -> Samples:
        """The claim on the dense grid. Gains differ only in one number, so they share it."""
        dense = self._dense
        same_basis = dense is not None and dense.spectrum.claim.basis is claim.basis
        if dense is None or not (same_basis and claim.performance):
            spectrum = Spectrum(claim, Search())
            within("multiplier unknowns", spectrum.program.count)
            if not same_basis:
                self._lay_grid(spectrum)
            self._dense = dense = spectrum.at(self.grid)
        if self._magnitudes.shape[1] != sum(route.shape[1] for route in dense.routes) or not self._weight:
            typical = 0.5 + np.arange(dense.spectrum.program.count) * 0.618 % 0.5
            self._magnitudes, self._weight = dense.magnitudes(dense.multipliers(typical)), 1.0
        self.frames = dense.frames(self._magnitudes, self._weight, claim.level)
        return dense

    def _lay_grid(self, spectrum: Spectrum) -> None:
        claim = spectrum.claim
        filters = np.concatenate([[], *(block.filter.poles for block in spectrum.blocks if block.filter)])
        filters = claim.time.warp(np.unique(filters))
        lags = max((len(block.s.state_columns) // block.s.nv for block in spectrum.blocks), default=0)
        ripple = np.zeros(0)
        if lags > 4:  # chains of lags make the multiplier ripple evenly in the angle about their pole
            centre = (
                1.0 if not claim.basis.step else abs(claim.time.warp(np.array(claim.basis.kernels(claim.time)[-1][0])))
            )
            ripple = centre * np.tan(np.linspace(0, math.pi / 2, 4 * lags + 1)[1:-1])
        near = np.outer(self.critical, [0.75, 0.94, 1, 1.06, 1.33]).ravel()
        grid = frequency_grid(np.r_[self.warped, filters], 16, np.r_[near, ripple, self.active])
        self._regrid(grid)
        sizes = abs(np.r_[self.warped, filters, self.critical])
        coarse = np.r_[0, np.inf, near, ripple[2::6], abs(filters), filters.imag[filters.imag > 0]]
        if not len(self.active) and len(sizes):
            heights = abs(spectrum.plant(grid)).max(axis=(1, 2), initial=0)
            peaks = _local_minima(-heights)
            low, high = max(sizes.min(), 1e-100) / 3, min(sizes.max(), 1e100) * 3
            spread = np.geomspace(low, high, min(2 + int(2 * math.log10(high / low)), 14))
            coarse = np.r_[coarse, spread, grid[peaks[np.argsort(-heights[peaks])[:8]]]]
        self._add(coarse)

    def _regrid(self, grid: Array) -> None:
        if len(self.grid):
            self._magnitudes, self.frames = self._magnitudes[self._near(grid)], self.frames[self._near(grid)]
        self.grid = grid

    def _near(self, nu: Array) -> Array:
        return np.searchsorted(self.grid, nu).clip(0, len(self.grid) - 1)

    def _lowest_at(self, spectrum: Spectrum, nu: Array, values: Array, level: float) -> Array:
        samples = spectrum.at(nu)
        return _lowest(samples.slack(samples.multipliers(values), values, level), self.frames[self._near(nu)])

    def _refined(
        self, dense: Samples, lowest: Array, lowest_at: Callable[[Array], Array], slack: float
    ) -> tuple[Array, Array]:
        """The local minima of the slack that may come near zero, located between the grid's points."""
        minima = _local_minima(lowest)
        last = len(lowest) - 1
        before, after = (minima - 1).clip(0), (minima + 1).clip(max=last)
        rise = np.maximum(lowest[before], lowest[after]) - lowest[minima]
        risky = (lowest[minima] - rise < slack) & (before > 0) & (after < last)
        nu, low = dense.nu[minima], lowest[minima]
        if risky.any() and low.min() > -30 * slack:
            left, right = dense.nu[before[risky], None], dense.nu[after[risky], None]
            for _ in range(3):
                fine = left + (right - left) * np.linspace(0, 1, 15)
                values = lowest_at(fine.ravel()).reshape(fine.shape)
                rows, best = np.arange(len(fine)), values.argmin(axis=1)
                nu[risky], low[risky] = fine[rows, best], values[rows, best]
                sides = np.stack([(best - 1).clip(0), (best + 1).clip(max=14)], axis=1)
                rise = values[rows[:, None], sides].max(axis=1) - low[risky]
                if (rise < 2 * abs(low[risky])).all():
                    break
                left, right = np.hsplit(fine[rows[:, None], sides], 2)
        return nu, low

    def _idle(self) -> Array | None:
        """Once there are many active frequencies, those that carry no weight."""
        assert self._last is not None
        weights = np.einsum("kii->k", self._last.duals).real
        if (
            len(weights)
            < 60 + 2 * math.sqrt(len(self._last.values)) + len(self._last.values) / self._last.frames.shape[1]
        ):
            return None
        spare = weights < np.quantile(weights, 0.25)
        spare[::3] = spare[-1] = False
        return spare

    def _telling(self, dense: Samples) -> Array:
        """Frequencies at which the states' responses peak."""
        return dense.nu if len(dense.nu) < 400 else np.union1d(frequency_grid(self.warped, 4), self.active)


def _lowest(slack: Array, frames: Array) -> Array:
    return np.linalg.eigvalsh(adjoint(frames) @ slack @ frames)[:, 0]


def _local_minima(values: Array) -> Array:
    padded = np.r_[np.inf, values, np.inf]
    return np.flatnonzero((values < padded[:-2]) & (values <= padded[2:]))


def _balanced(cones: list[Array], effects: Array) -> list[Array]:
    """The unknowns' own constraints, each row as large as its unknowns' effect on the inequality, joined by order."""
    by_order: dict[int, list[Array]] = {}
    reach = np.divide(1, effects, out=np.zeros_like(effects), where=effects > 0)
    for cone in cones:
        rows = (abs(np.einsum("ikjj->ikj", cone)) * reach[:, None, None]).max(axis=0)
        scale = np.sqrt(CONE_WEIGHT / np.where(rows > 0, rows, rows.max() or 1))
        by_order.setdefault(cone.shape[-1], []).append(cone * scale[:, :, None] * scale[:, None, :])
    return [np.concatenate(group, axis=1) for group in by_order.values()]
