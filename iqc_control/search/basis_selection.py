"""The choice of the multipliers' basis, from the loop and from where the last proof was tight."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..interconnection.loop import Loop
from ..kernel.timebase import Time
from ..multipliers.basis import Basis
from ..numerics.floats import NEAR_INFINITY
from ..numerics.freqresp import frequency_grid
from ..numerics.statespace import Array
from .frequencies import local_minima

MOST_STATES, MOST_LAGS = 10, 48  # of an automatic basis
SLOW = 0.04  # below this nu, a period has too many samples for plain delays to span it
STIFF = 3.0  # a loop is stiff if its members move this many times faster than its nominal's fastest pole
DERIVATIVE = 10.0  # a lag acts as a derivative if its pole is this many times fastest² / slowest of the frequencies
OCTAVES = 30  # above the fastest pole, in which a stiff loop's crossover is sought
MANY_SCALINGS = 40  # with more entries in the blocks' scalings, the first basis has no pole
BEYOND_MODES = 3  # a frequency is brought to within this factor of the loop's modes, unless the loop is stiff
PER_DECADE = 8  # of the grid on which the responses' energy is weighed
RESONANT = -0.5 + 0.866j  # a pole of size 1 with the damping ratio one half
DENSITY_DIGITS, LEAST_DENSITY = 6, 1e-6  # that energy is rounded, so that rounding errors break no tie, and is not 0

# Chains of lags.
ENOUGH_LAGS = 16  # for one scalar map, once more have not helped
GROWTH_IF_ALONE, FIRST_LAGS_IF_ALONE, FIRST_LAGS = 16, 6, 3  # lags are cheap for one scalar map; others' double
HEAVY = 0.05  # the share of the largest weight from which a tight frequency can set the lags' step
SPANNED = 0.8  # the share of a period that the chain spans
PLAIN_STEP = 1.5  # samples; a shorter step is left to plain delays

# Candidates for a new pole. Each has a merit, which weighs how much it adds to the basis.
MOST_TIGHT = 6  # frequencies that give candidates
REAL_POLES = {1: 1.0, 1 / 6: 0.55, 6: 0.55}  # merits, by the multiple of a tight frequency
DRIFT_POLES = {1: 0.8, 3: 1.0, 9: 0.3}  # the same if a parameter varies at a bounded rate
SPACED_MERIT, MODE_MERIT = 0.8, 0.7  # of pairs as wide as the tight frequencies' spacing, and as the nearest mode
DAMPED_PAIR = (0.4, 0.5)  # the damping ratio and the merit of one more
MOST_DAMPING = 0.7  # a pair that is damped more is left to the real poles
SAME_FREQUENCY = 1e-9  # a distance of logarithms
SCORE_DIGITS, LEAST_SCORE = 9, 0.02  # to which scores are compared, and below which a pole is not worth its states


class BasisSelection:
    """Proposes ever richer bases. Their poles are faster than the rate of `time`."""

    def __init__(self, loop: Loop, time: Time):
        self.loop, self.time, self.blocks = loop, time, loop.blocks
        self.lags = any("lags" in block.uses for block in self.blocks)
        self.poles = any(block.uses == ("poles",) for block in self.blocks)
        self.drifting = any(block.uses == ("poles",) and 0 < block.pace < math.inf for block in self.blocks)
        self.modes = time.warp(loop.response.poles)
        sizes = abs(np.concatenate([self.modes, loop.time.warp(loop.response.poles), [1] * time.discrete]))
        sizes = sizes[(sizes > 0) & (sizes < NEAR_INFINITY)]
        self.range = (sizes.min(), sizes.max()) if len(sizes) else (1.0, 1.0)

    @property
    def pointwise(self) -> bool:
        """Whether one pole already allows, at any one frequency, every multiplier that more poles would."""
        return self.poles and not (self.lags or self.drifting)

    @cached_property
    def crossover(self) -> float:
        """The highest frequency at which some block's loop gain still reaches 1, or 0 if the loop is not stiff.

        Members have poles up to there. A gain that reaches 1 at all frequencies says nothing about them.
        """
        nu = STIFF * self.range[1] * 2.0 ** np.arange(OCTAVES)
        G = abs(self.loop.response(self.time.point(nu)))
        gains = [G[:, port.v, port.w].max(axis=(1, 2)) * port.block.radius for port in self.loop.ports]
        return max((nu[gain >= 1].max(initial=0.0) for gain in gains if gain[-1] < 1), default=0.0)

    def first(self, critical: float | None) -> Basis:
        basis = Basis(lags=int(self.lags and self.time.discrete))
        wanted = self.poles or (self.lags and not self.time.discrete)
        if not wanted or sum(block.nv**2 for block in self.blocks if block.uses and not block.ball) > MANY_SCALINGS:
            return basis
        return self._with(
            basis, [-(math.sqrt(self.range[0] * self.range[1]) if critical is None else self._inside(critical))]
        )

    def after(self, basis: Basis, tight: Array, weights: Array, stalled: bool) -> Basis | None:
        """The next basis, given the tight frequencies, heaviest first; `None` if there is none worth trying."""
        main, richer = self._inside(tight[0]), basis
        if self.lags:
            # Lags can leave a bound unmoved for long, and for one scalar map they cost little.
            alone = sum(block.nv for block in self.blocks if block.uses) == 1
            if alone and stalled and basis.lags >= ENOUGH_LAGS:
                return None
            fastest = tight[(weights > HEAVY * weights[0]) & (tight < math.inf)].max(initial=main)
            lags = max(GROWTH_IF_ALONE * basis.lags, FIRST_LAGS_IF_ALONE) if alone else max(2 * basis.lags, FIRST_LAGS)
            richer = self._with_lags(basis, self._inside(fastest), min(lags, MOST_LAGS))
        if self.poles or (self.lags and (not self.time.discrete or main < SLOW)):
            order = len(self._warped(basis))
            while len(self._warped(richer)) < order + 1 + (order > 1 and not self.drifting):
                pole = self._most_novel(richer, tight, weights)
                if pole is None or len(self._warped(richer)) + 1 + bool(pole.imag) > MOST_STATES // (1 + self.drifting):
                    break
                richer = self._with(richer, [pole])
        if self.lags and not self.time.discrete and (self.crossover or self.time.weighted):
            richer = self._with_derivative(richer)
        return None if richer == basis else richer

    def _with_derivative(self, basis: Basis) -> Basis:
        """With a lag so fast that its Zames-Falb term acts as a Popov term.

        Unlike that term it loses little at a rate, and needs no differentiable input. In discrete time a step does it.
        """
        pole = DERIVATIVE * max(self.crossover, self.range[1]) ** 2 / self.range[1]
        return basis if (abs(self._warped(basis)) > pole / 2).any() else self._with(basis, [-pole])

    def _with_lags(self, basis: Basis, nu: float, lags: int) -> Basis:
        """With a chain of lags that spans most of a period at the frequency nu."""
        step = SPANNED * 2 * math.pi / float(self.time.omega(nu)) / lags
        if self.time.discrete and (nu >= SLOW or step < PLAIN_STEP * self.time.dt):
            return replace(basis, lags=lags, step=None)
        poles = basis.poles + (0.0,) * (self.time.discrete and 0.0 not in basis.poles)
        return Basis(poles, lags, step) if lags > basis.lags else basis

    def _most_novel(self, basis: Basis, tight: Array, weights: Array) -> complex | None:
        """The candidate pole that the basis represents worst, counted by the weight of its frequency."""
        known = self._warped(basis)
        candidates: list[tuple[float, complex]] = []
        for nu, weight in zip(tight[:MOST_TIGHT], np.sqrt(weights / weights[0]), strict=False):
            nu = self._inside(nu)
            ratios = DRIFT_POLES if self.drifting else REAL_POLES
            candidates += [(merit * weight, complex(-nu * ratio)) for ratio, merit in ratios.items()]
            if self.drifting or not self.poles:
                continue
            others = abs(np.log(tight[(tight > 0) & (tight < math.inf)] / nu))
            spacing = others[others > SAME_FREQUENCY].min(initial=0.5)
            nearest = abs(self.modes - 1j * nu).min(initial=nu) / nu
            for damping, merit in ((max(2 * spacing, 0.5 * nearest), SPACED_MERIT), (nearest, MODE_MERIT), DAMPED_PAIR):
                if damping < MOST_DAMPING:
                    candidates.append((merit * weight, nu * complex(-damping, math.sqrt(1 - damping**2))))
        scores = [merit * np.prod(abs((pole - known) / (pole + known.conj()))) ** 0.5 for merit, pole in candidates]
        best = int(np.argmax(np.round(scores, SCORE_DIGITS)))  # rounding errors break no tie
        return candidates[best][1] if scores[best] > LEAST_SCORE else None

    def _inside(self, nu: float) -> float:
        fastest = self.range[1] * BEYOND_MODES
        return float(max(nu, self.range[0] / BEYOND_MODES) if nu <= fastest else min(nu, max(fastest, self.crossover)))

    def _warped(self, basis: Basis) -> Array:
        poles = np.array(basis.poles, complex)
        return self.time.warp(np.r_[poles, poles[poles.imag != 0].conj()])

    def _with(self, basis: Basis, warped: Sequence[complex]) -> Basis:
        poles = self.time.unwarp(np.array(warped, complex))
        return replace(basis, poles=basis.poles + tuple(map(complex, poles)))


def richer_bases(loop: Loop) -> Iterator[Basis]:
    """For questions that no single frequency decides: ever richer bases, the constant one first.

    Their poles lie where the loop's signals have most of their energy.
    """
    yield Basis()
    nu, weights = _energetic(loop)
    selection = BasisSelection(loop, loop.time)
    basis: Basis | None = selection.first(float(nu[0]))
    if basis == Basis():
        basis = selection.after(Basis(), nu, weights, False)
    while basis is not None:
        yield basis
        basis = selection.after(basis, nu, weights, False)


def resonant(loop: Loop, basis: Basis) -> Basis:
    """With one damped pair for poles, at the main frequency. It can follow a resonance that parameters move."""
    return replace(basis, poles=(complex(loop.time.unwarp(_energetic(loop)[0][0] * np.array(RESONANT))),))


def _energetic(loop: Loop) -> tuple[Array, Array]:
    """The frequencies at which the nominal responses' energy per octave peaks, and their weights, heaviest first."""
    nu = frequency_grid(loop.time.warp(loop.response.poles), PER_DECADE)[1:-1]
    G = loop.response(loop.time.point(nu)) - loop.shifted[0].D
    density = abs(G.reshape(len(nu), -1)) ** 2 * (nu / (1 + loop.time.discrete * nu**2))[:, None]
    heights = density.max(axis=0, initial=0)
    density = (density / np.where(heights > 0, heights, 1)).sum(axis=1).round(DENSITY_DIGITS) + LEAST_DENSITY
    peaks = local_minima(-density)
    peaks = peaks[np.argsort(-density[peaks])]
    return nu[peaks], density[peaks]
