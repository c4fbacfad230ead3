"""The frequency engine: a claim's multipliers are centred on a few frequencies, and P is found afterwards."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ..kernel.check import Certificate, certify
from ..kernel.lmi import Replay
from ..kernel.theorems.stability import LoopClaim
from ..multipliers.basis import Basis
from ..multipliers.popov import adjoint
from ..numerics.stacks import lowest
from ..numerics.statespace import Array
from ..sdp.centring import Centre, centre
from ..sdp.least_ratio import descend
from ..sdp.problem import Problem
from .exchange import LoopExchange, Solution
from .frequencies import dips
from .hard_factors import refactoring
from .kyp import SampledSpectrum, Spectrum
from .recovery import extended_at, modal_form, nominal_beside, storage_with_margin
from .strategy import Tightness

SMALLEST_SLACK = 2e-9  # relative to the terms that cancel; below it the solver cannot tell it from zero
BLURRED = 30 * SMALLEST_SLACK  # so near the solver's resolution that stronger claims may have been missed
CONE_WEIGHT, CONE_SHARE = 0.3, 1e-2  # the size of the unknowns' own constraints, and their share of the slack
PRIOR = 0.25  # the weight, in a geometric mean, of the typical scale against the last solution's
RESOLUTION = 1e-7  # combinations of unknowns with less effect than this would have to cancel each other
KEPT = 0.15  # the share of the slack that must remain at all other frequencies, for the Riccati equation's margin
NEAR = 0.6  # frequencies with less than this share of the slack become active, since they would fail next
REACH = 50.0  # by how much the multipliers may grow while a gain is lowered; more would outrun their scale
THIN = 1e-4  # a slack so small that the scale is more likely at fault than the claim, and is fitted anew
UNRELIABLE = 1e-7  # a slack below which its difference quotient is noise
LEAST_FACTOR = 0.05  # to which an estimate from one slope may shrink a claim
CENTRED = 0.6  # the accuracy of a slack from which the room for stronger claims is estimated
FEASIBLE = 30.0  # that of any other. An early iterate is far from the constraints, and so holds between the frequencies
ACTIVE = 30  # frequencies that may stay active beyond those that the unknowns need
TIGHT = 0.01  # the share of the largest dual weight from which a frequency counts as tight
PROBES = 12  # frequencies from which the first scale is taken
FLOOR, CATCH_UP = 1e-12, 1e-3  # a scale stays above this share of the typical one, and that above this share of it
GAIN_ACCURACY = 10  # of the least gain, in steps of the difference quotient
EXACT = 4  # that gain counts as exact if its doubt is below this many times its accuracy


class _Scale(NamedTuple):
    nu: Array
    magnitudes: Array

    def near(self, nu: Array) -> Array:
        return self.magnitudes if nu is self.nu else self.magnitudes.take(self.nu.searchsorted(nu), 0, mode="clip")


class _Step(NamedTuple):
    claim: LoopClaim
    samples: SampledSpectrum
    frames: Array
    slack: float
    values: Array
    duals: Array


class FrequencyEngine(LoopExchange):
    """Solves a sequence of related claims. The frequencies and the scale of the last solution carry over.

    Its cost grows as the cube of the states. While `at_goal`, nobody asks for the `room` after a success.
    """

    at_goal = False

    def __init__(self, claim: LoopClaim, critical: float | None, solver: str | None):
        super().__init__(claim, critical, solver)
        self._spectrum: Spectrum
        self._last: _Step
        self._basis: Basis | None = None
        self._sampled: SampledSpectrum | None = None
        self._solved: tuple[LoopClaim, Array] | None = None
        self._fitted: tuple[SampledSpectrum, Array] | None = None
        self._typical = self._scale = _Scale(np.zeros(0), np.zeros((0, 0)))

    def _on_active(self, claim: LoopClaim) -> Solution | None:
        self._prepare(claim)
        if not self._spectrum.size:  # without inputs there is nothing to find
            return Solution(claim, np.zeros(0), self._dense, self.frequencies.grid, np.zeros(0), 1.0)
        samples, frames, stacks = self._problem(claim.level, self.frequencies.active)
        slack, values, duals = self._centre(stacks, FEASIBLE if self.at_goal else CENTRED)
        self._last = _Step(claim, samples, frames, slack, values, duals[0])
        if not slack > SMALLEST_SLACK:
            return None
        dense, level = self._dense, claim.level
        on = partial(self._lowest, values=values, level=level, enough=NEAR * slack)
        nu, low = dips(dense.nu, on(dense), lambda nu: on(self._spectrum.at(nu)), KEPT * slack)
        holds = low.min() > KEPT * slack
        if holds or slack < THIN:
            self._fitted = dense, values
        if holds:
            self._solved = claim, values
        else:
            self.frequencies.prune(np.einsum("kii->k", duals[0]).real, ACTIVE + 2 * len(values) / frames.shape[1] ** 2)
        missed = nu[:0] if holds else nu[low.argsort()][: np.count_nonzero(low < NEAR * slack)]
        return Solution(claim, values, dense, nu, missed, slack)

    def _slack(self, solution: Solution, samples: SampledSpectrum) -> Array:
        return samples.slack(solution.values, solution.claim.level)

    def _with_storage(self, solution: Solution, claim: LoopClaim, margin: float) -> Certificate | None:
        choices = tuple(solution.dense.spectrum.program.choices)
        system, Q = extended_at(claim, solution.values, solution.dense.spectrum)
        A = system.motion[:, : system.n]
        modal = modal_form(claim, A)
        P = storage_with_margin(claim.time, system.motion, Q, margin, modal)
        if P is None:
            return None
        if claim.test == "hard":
            X = refactoring(system)
            claim, P = replace(claim, refactoring=X), P - X
        del system, Q  # the check needs their memory on a large plant
        storages = [P, nominal_beside(claim.time, A, P, modal)]
        del A, modal
        return certify(claim, solution.values, storages, choices)

    def hopeless(self, claim: LoopClaim, nu: Array) -> bool:
        """Whether one of these frequencies alone rules the claim out."""
        self._prepare(claim)
        slacks = (self._centre(self._problem(claim.level, one)[2], FEASIBLE).slack for one in nu[:, None])
        return not all(slack > SMALLEST_SLACK for slack in slacks)

    def _centre(self, stacks: list[Array], accuracy: float) -> Centre:
        shares = [1.0] + [CONE_WEIGHT * CONE_SHARE] * (len(stacks) - 1)
        return centre(stacks, self.solver, shares, accuracy, RESOLUTION)

    def room(self, stronger: LoopClaim, step: float) -> tuple[float | None, bool]:
        """The strength left after the last solve and whether that is exact, given the claim that is `step` stronger."""
        claim, samples, frames, slack, values, duals = self._last
        if claim.performance:
            return self._least_gain(claim, GAIN_ACCURACY * step)
        if abs(slack) < UNRELIABLE:
            return None, False
        try:
            ahead = Spectrum(stronger, Replay(values)).at(samples.nu)
        except ValueError:
            return None, False
        if ahead.spectrum.program.count != len(values) or ahead.spectrum.size != samples.spectrum.size:
            return None, False
        before = samples.slack(values, claim.level)
        after = ahead.slack(values, stronger.level)
        slope = np.vdot(duals, adjoint(frames) @ (before - after) @ frames).real / step
        return math.log(max(1 + slack / slope, LEAST_FACTOR)) if slope > 0 else None, False

    def _least_gain(self, claim: LoopClaim, accuracy: float) -> tuple[float | None, bool]:
        """A gain enters linearly, so one solve tells how much stronger a claim the active frequencies allow."""
        if self._solved is None or self._solved[0].basis is not claim.basis:
            return None, False
        level, known = self._solved[0].level, self._solved[1]
        self._adapt()
        samples, frames, stacks = self._problem(level, self.frequencies.active)
        pull = samples.error @ frames / level
        if not pull.any():
            return None, False
        # The last unknown weighs |d|² - |e / level|². One more takes the term in e, and is made as large as it can be.
        on_e = adjoint(pull) @ pull
        stacks = [np.concatenate([stack, 0 * stack[:1]]) for stack in stacks]
        stacks[0][-2:] += np.array([on_e, -on_e])
        size = np.mean(np.einsum("i,ikjj->kj", np.append(known, known[-1]), stacks[0]).real) / known[-1]
        start, (unit, weight) = np.append(known, known[-1]), np.eye(len(known) + 1)[-2:]
        values, duals, doubt = descend(
            [stack / size for stack in stacks], -weight, unit, start, accuracy, self.solver, REACH, RESOLUTION
        )
        self._last, factor = _Step(claim, samples, frames, 0.0, values[:-1], duals[0]), values[-1]
        return math.log(claim.level / level) + math.log(max(factor, 1)) / 2, factor > 1 and doubt < EXACT * accuracy

    def tightness(self) -> Tightness | None:
        """Where the last solve was tight, heaviest first."""
        if not hasattr(self, "_last"):
            return None
        _, samples, frames, _, values, duals = self._last
        weights, directions = np.linalg.eigh(duals)
        order = np.argsort(-weights[:, -1])
        order = order[weights[order, -1] >= TIGHT * weights[order[0], -1]]
        inputs = (frames @ directions[:, :, -1:])[order]
        blocks = weights[order, -1] @ samples[order].weights_of_blocks(values, inputs)
        units = samples.spectrum.inputs
        return Tightness(samples.nu[order], weights[order, -1], inputs[:, : len(units), 0] * units, blocks)

    def _prepare(self, claim: LoopClaim) -> None:
        """Take up a claim. Gains differ only in one number, so they share their spectrum."""
        self._adapt()
        if self._basis is claim.basis and claim.performance:
            return
        spectrum = Spectrum(claim, Problem())
        if self._basis is not claim.basis:
            self.frequencies.cover(spectrum)
        self._basis, self._spectrum, self._sampled = claim.basis, spectrum, None
        if self._scale.magnitudes.shape[1] != 1 + len(spectrum.entries.columns):
            plain = self._dense[np.arange(PROBES) * (len(self._dense.nu) - 1) // (PROBES - 1)].plain_values()
            magnitudes = self._dense.magnitudes(plain, 1.0)
            self._typical = self._scale = _Scale(self._dense.nu, magnitudes)

    @property
    def _dense(self) -> SampledSpectrum:
        """The claim on the dense grid, which a solve that fails never needs."""
        if self._sampled is None or self._sampled.nu is not self.frequencies.grid:
            self._sampled = self._spectrum.at(self.frequencies.grid)
        return self._sampled

    def _adapt(self) -> None:
        """Measure the slack against the last solution's terms, drawn a little to the typical ones against drift."""
        if self._fitted is None:
            return
        (dense, values), self._fitted = self._fitted, None
        nu, magnitudes = dense.nu, dense.magnitudes(values, values[-1])
        typical = self._typical.near(nu)
        self._scale = _Scale(
            nu, (magnitudes + FLOOR * typical) ** (1 - PRIOR) * np.maximum(typical, CATCH_UP * magnitudes) ** PRIOR
        )

    def _problem(self, level: float, nu: Array) -> tuple[SampledSpectrum, Array, list[Array]]:
        """Some frequencies' samples and frames, and the stacks for the solver."""
        samples = self._spectrum.at(nu)
        frames = samples.frames(self._scale.near(samples.nu), level)
        stack = samples.stack(frames, level)
        return (
            samples,
            frames,
            [stack, *_balanced(samples.spectrum.cones, abs(stack).reshape(len(stack), -1).max(axis=1))],
        )

    def _lowest(self, samples: SampledSpectrum, values: Array, level: float, enough: float) -> Array:
        frames = samples.frames(self._scale.near(samples.nu), level)
        return lowest(adjoint(frames) @ samples.slack(values, level) @ frames, enough)


def _balanced(cones: list[Array], effects: Array) -> list[Array]:
    """The unknowns' own constraints, each row as large as its unknowns' effect on the inequality."""
    reach, balanced = 1 / np.where(effects > 0, effects, np.inf)[:, None, None], []
    for cone in cones:
        rows = (abs(cone.diagonal(0, 2, 3)) * reach).max(axis=0)
        if not rows.all():
            largest = rows.max(axis=1, keepdims=True)
            rows = np.where(rows > 0, rows, np.where(largest > 0, largest, 1))
        scale = np.sqrt(CONE_WEIGHT / rows)
        balanced.append(cone * (scale[:, :, None] * scale[:, None, :]))
    return balanced
