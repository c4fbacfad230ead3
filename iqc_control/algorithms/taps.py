"""The exact rate of a method with one gradient in each step, with its proof and its worst case from one linear program.

A run that is a sum of spirals (ρ exp(iθ))^k, with squared amplitudes a(θ), obeys the interpolation conditions at every
lag if max(0, R_t a for t > 0) + max(0, R_t a for t < 0) <= S a. With φ(θ) the phase of -χ_L conj χ_m and r = ρ^|t|,

    S = cos φ,    R_t = r (cos(t θ + φ) - r cos φ) / (1 - r²).

The program's dual unknowns are the taps of a Zames-Falb multiplier (`kernel/theorems/gradient_rate.py`). So at each
rate there is either such a run or a proof. Both have few terms, and an exchange method finds their lags and angles.
"""

import contextlib
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyroots
from scipy.optimize import nnls

from ..kernel.arcs import PER_FACTOR
from ..kernel.check import Certificate, certify
from ..kernel.theorems.gradient_rate import LONGEST_LAG, MOST_NODES, Characteristic, TapsClaim
from ..numerics.budget import CALL, OPERATION, cut_short, effort, spend
from ..numerics.statespace import Array
from ..quantities import RATE
from ..sdp.backends import SolverFailure
from ..search.frequencies import local_minima
from ..search.line_search import LineSearch
from ..search.strategy import AIM, Span
from .lag_conditions import level_and_violation, sampled
from .rates import SLOWEST
from .spirals import Spirals, faster

ClaimWith = Callable[[float, Array, Array], TapsClaim]
"""The claim at a rate, with lags and nodes."""

FIRST_LAGS = (
    -1,
    1,
    2,
    3,
    4,
    5,
)  # the off-by-one multiplier, and the taps that the heavy ball needs near where it cycles
COARSE, FINE, NODES = 20, 500, 300  # angles of the program, of the search for those that it misses, and of the check
EVEN, WIDEST = 32, 0.7  # further angles of the program about the run's mean, and their largest spacing per 1 - rho
ALL_AROUND = np.linspace(0, math.pi, 24)  # angles that resolve the first lags everywhere
ROOT_STEPS = np.sinh(np.arange(-12.0, 13.0))  # angles about a root, in units of its distance from the circle
NEAR_ROOT = 0.2  # the share of a root's angle over which they reach; further off the other angles are dense enough
NEW_ANGLES, NEW_LAGS = 4, 5  # the worst that are added in a round, each with two neighbours
BESIDE, TURN = 0.3, 2.0  # the most distance of a lag's neighbours: in time constants, and in radians of the run
KEPT_LAGS = 28  # the tightest; the least squares cost the cube of their number
PULL = 1e-7  # the weight of the taps' squares, which makes the linear program a least squares; far below any tol
STEP = 1e-6  # of the difference quotient in the rate
FIRST_GUESS = 0.72  # of the quadratics' 1 - rho, if that is out of reach; about Nesterov's share
LONGEST_STEP = 9.0  # a step of Newton's method divides 1 - rho by at most one more than this
LEAST_GAP = 1e-10  # of 1 - rho; a double resolves no tolerance of a smaller one
NO_RATE = 1e-5  # of the quadratics' 1 - rho: below it the method is taken to have no rate
SETTLED, MISSED = 0.15, 0.05
"""Lags are exchanged once 1 - rho moves by less than the first share, and missed angles cost less than the second."""
DRIFT = 0.05  # by how much the conditions that are not tight may move, per move of the rate
ROUNDS = 16  # of either search; they take 4 to 8
QUICK_LAGS, WIDENING = 50, 20
"""Once the programs have had so many lags in all, times the effort, each further WIDENING doubles the tolerance. A slow
method's last hundredths of a percent take dozens of spirals, and cost more than all the rest."""
CONFIRMATIONS, SPARE = 3, 1 / 16  # ever faster rates at which a run is tried, and the share of tol that each adds
KEPT_SLACK = 0.25  # of the program's value, which must remain at all other angles for the check
MOST_PARTS, MORE_PARTS = 12, 1.5  # into which an arc is cut at once, and the factor on as many as seem to be needed


class LinearOptimum(NamedTuple):
    """The solution of the linear program at one rate.

    Attributes
    ----------
    taps : the weight of each of the `lags` that are in use. Those of one sign sum to at most 1.
    amplitudes : that of each of the `angles` that are in use. They sum to 1.
    value : the taps' least slack at the angles that were looked at. If it is negative, the run has that much to spare.
    slope : by how much the value falls for each share by which 1 - rho grows.
    """

    rho: float
    lags: Array
    taps: Array
    angles: Array
    amplitudes: Array
    value: float
    slope: float

    @property
    def room(self) -> float:
        """The share by which 1 - rho could grow until the value is 0."""
        return self.value / self.slope if self.slope > 0 else math.copysign(math.inf, self.value)

    @property
    def centre(self) -> float:
        """The run's mean angle."""
        return float(self.angles @ self.amplitudes)

    @property
    def weights(self) -> Array:
        """h_0 and the h_t of the theorem."""
        exponents = self.lags * math.log(self.rho)
        taps = self.taps / (2 * np.sinh(abs(exponents)))
        padded = taps * (1 + 2 * PER_FACTOR * (abs(self.lags) + len(taps)))
        lead = taps @ np.exp(-exponents) + 1 - self.taps[self.lags > 0].sum()
        return np.append(max(lead, padded @ np.exp(exponents), padded @ np.exp(-exponents)), taps)


class TapsEngine:
    """Finds the slowest run, and then serves a line search for the proof. The lags and the angles carry over.

    Attributes
    ----------
    estimate : the best rate that the taps seem to prove, or 1.
    finds_no_rate : whether they seem to prove none.
    """

    def __init__(self, polynomials: Characteristic, claim_with: ClaimWith):
        self.polynomials, self.claim_with = polynomials, claim_with
        self.coefficients = np.array([polynomials.low, polynomials.high], float)
        self.roots = [1 + complex(root) for row in self.coefficients for root in polyroots(row) if root.imag >= 0]
        self.lags, self.angles = np.array(FIRST_LAGS), np.zeros(0)
        self.estimate, self.finds_no_rate = 1.0, False
        self._missed = np.zeros(0)  # angles that the search for a proof keeps
        self._last: LinearOptimum | None = None

    @classmethod
    def of(cls, polynomials: Callable[[], Characteristic], claim_with: ClaimWith) -> "TapsEngine | None":
        """`None` if the theorem does not apply, or the numbers are out of range."""
        try:
            with np.errstate(all="ignore"):
                return cls(polynomials(), claim_with)
        except (ValueError, OverflowError):
            return None

    def slowest(self, known: float, tol: float) -> Spirals | None:
        """The slowest run to within about `tol`, if it is slower than the `known` rate and converges.

        If the lags 1 and -1 reach that rate, there is no `estimate`: a small storage then proves it, and says more.
        """
        known, self.lags = max([known, *map(abs, self.roots)]), np.array([-1, 1])
        with np.errstate(all="ignore"), contextlib.suppress(SolverFailure):
            if known < 1 - LEAST_GAP and not self._solved(faster(known, -tol / 2)).value > 0:
                self.lags = np.array(FIRST_LAGS)
                return self._slowest(known, tol)
        return None

    def line_search(self, strongest: float, tol: float) -> tuple[Span, LineSearch]:
        """The search for the proof, which starts at the `estimate`."""
        search = LineSearch(self, lambda strength, _: RATE.value(strength), tol)
        search.looks_harder = False
        first = min(strongest - AIM * tol, RATE.strength(self.estimate) - tol / 2)
        return Span(first - SLOWEST, first, strongest), search

    def _slowest(self, known: float, tol: float) -> Spirals | None:
        """Newton's method on the rate, with one exchange of lags and angles in each step."""
        nearest, rho, work = faster(known, -tol / 2), 1 - FIRST_GUESS * (1 - known), 0
        failed = nearest
        runs = list[tuple[float, LinearOptimum]]()  # each with the share of 1 - rho that it is estimated to lack
        for _ in range(ROUNDS):
            best, work = self._solved(rho), work + len(self.lags)
            room, wanted = best.room, tol / 2 * 2 ** max((work - QUICK_LAGS * effort()) / WIDENING, 0)
            step = math.log1p(min(room, 1)) if room > 0 else -math.log1p(min(-room, LONGEST_STEP))
            if not best.value > 0:
                failed = rho
            elif faster(rho, SETTLED / 2) < failed:  # that failure may have had fewer lags
                failed = nearest
            rho = max(faster(rho, step), nearest)
            if room > SETTLED and rho <= failed:  # Newton's method overshoots from afar
                rho = 1 - math.sqrt((1 - failed) * (1 - best.rho))
            self.estimate = rho
            if best.value > 0 and best.rho <= nearest:
                break
            if (
                abs(room) < SETTLED and best.value - self._add_angles(best) < MISSED * best.slope
            ):  # else its run is a poor guide
                violation = self._add_lags(best, tol) - best.value
                runs.append((violation / best.slope + DRIFT * abs(room), best))
                lacking, nearly = min(runs, key=lambda run: run[0])
                if lacking < wanted and (found := self._confirmed(nearly, lacking, known, tol)) is not None:
                    if lacking > tol:
                        cut_short()
                    self.lags = np.union1d(best.lags, FIRST_LAGS)
                    return found
                if lacking < wanted:
                    runs = [run for run in runs if run[1] is not nearly]
            if 1 - rho < NO_RATE * (1 - known):
                self.estimate, self.finds_no_rate = 1.0, True
                break
        return None

    @np.errstate(all="ignore")
    def propose(self, rho: float) -> Certificate | None:
        """The check finds the arcs that are too wide, so a proposal has passed it already."""
        self.lags = self.lags[abs(self.lags) <= LONGEST_LAG]
        for _ in range(ROUNDS):
            best = self._solved(rho)
            if not best.value > 0:
                return None
            self._missed = np.union1d(self._missed, best.angles)  # so that the exchange cannot cycle
            if self._add_angles(best) > KEPT_SLACK * best.value and (proof := self._checked(best)) is not None:
                return proof
        return None

    def certify(self, proposal: Certificate) -> Certificate:
        return proposal

    def room(self, stronger: float, step: float) -> tuple[float | None, bool]:
        return None if self._last is None or self._last.slope <= 0 else self._last.room, False

    def tightness(self) -> None:
        return None

    def _values(self, rho: float, angles: Array) -> Array:
        """χ_m and χ_L."""
        chords = np.expm1(math.log(rho) + 1j * angles)
        values = self.coefficients[:, -1:]
        for column in self.coefficients.T[-2::-1]:
            values = values * chords + column[:, None]
        return values

    def _phases(self, rho: float, angles: Array) -> Array:
        low, high = self._values(rho, angles)
        product = -high * low.conj()
        return np.asarray(np.arctan2(product.imag, product.real))

    def _terms(self, rho: float, angles: Array, lags: Array) -> tuple[Array, Array]:
        """R and S."""
        phases, faded = self._phases(rho, angles), (rho ** abs(lags))[:, None]
        S = np.cos(phases)
        return (np.cos(lags[:, None] * angles + phases) - faded * S) * (faded / (1 - faded * faded)), S

    def _grid(self, rho: float, count: int) -> Array:
        """Angles on the scale of 1 - rho and of their own size, more about each root near the circle, and the added."""
        gap = 1 - rho
        parts = [gap * np.sinh(np.arange(count) * (math.asinh(math.pi / gap) / count)), ALL_AROUND, self.angles]
        for root in self.roots:
            angle, distance = abs(math.atan2(root.imag, root.real)), abs(1 - abs(root) / rho)
            if distance < (reach := NEAR_ROOT * (gap + angle)):
                offsets = distance * ROOT_STEPS
                parts.append(angle + offsets[abs(offsets) < reach])
        angles = np.minimum(np.sort(abs(np.concatenate(parts))), math.pi)
        return angles[np.append(True, angles[1:] > angles[:-1])]

    def _solved(self, rho: float) -> LinearOptimum:
        """The taps with the most slack, as the nearest feasible point to a far one.

        That is a nonnegative least squares (Lawson and Hanson, "Solving Least Squares Problems", 1974). Its columns are
        the constraints: the slack at each angle, the sign of each tap, and the two sums.
        """
        lags, angles = self.lags, self._grid(rho, COARSE)
        (R, S), n, m = self._terms(rho, angles, lags), len(lags), len(angles)
        system, sides = np.zeros((n + 2, m + n + 2)), np.array([lags > 0, lags < 0], float)
        system[:n, :m], system[n, :m], system[-1, :m] = R, -1, 1 + PULL * S
        system[:n, m:-2], system[:n, -2:], system[-1, -2:] = np.eye(n), -sides.T, -PULL
        spend(100 * CALL + 100 * n * system.size * OPERATION)
        try:
            dual = nnls(system, np.eye(1, n + 2, n + 1)[0], maxiter=system.size)[0]
        except (RuntimeError, ValueError) as error:
            raise SolverFailure("the linear program was not solved") from error
        residual = system @ dual
        taps = np.where(dual[m:-2] > 0, 0, np.maximum(residual[:n] / ((1 - residual[-1]) * PULL), 0))
        taps /= np.maximum(sides @ taps, 1) @ sides
        slack, used, active = taps @ R - S, taps > 0, dual[:m] > 0
        amplitudes = dual[:m][active] / dual[:m].sum()
        R, S = self._terms(faster(rho, STEP), angles[active], lags[used])
        slope = (slack[active] - taps[used] @ R + S) @ amplitudes / STEP
        self._last = LinearOptimum(
            rho, lags[used], taps[used], angles[active], amplitudes, float(slack.min()), float(slope)
        )
        return self._last

    def _add_angles(self, best: LinearOptimum) -> float:
        """From now on, look at the angles where the taps have least slack. Returns that slack."""
        angles = self._grid(best.rho, FINE)
        R, S = self._terms(best.rho, angles, best.lags)
        slack = best.taps @ R - S
        around = (_dips(slack, math.inf, NEW_ANGLES)[:, None] + [-1, 0, 1]).clip(0, len(angles) - 1)
        near, slopes = angles[around], np.diff(slack[around]) / np.diff(angles[around])
        lowest = (near[:, 0] + near[:, 1] - (near[:, 2] - near[:, 0]) * slopes[:, 0] / np.diff(slopes)[:, 0]) / 2
        lowest = lowest[np.isfinite(lowest)]  # the vertices of the parabolas, where a dip has two sides
        spacing = min(2 * best.centre / EVEN, WIDEST * (1 - best.rho))
        even = best.centre + spacing * (np.arange(EVEN) - EVEN / 2)
        self.angles = np.concatenate([best.angles, near.ravel(), lowest, even, self._missed])
        return float(slack.min())

    def _add_lags(self, best: LinearOptimum, tol: float) -> float:
        """From now on, look at the lags whose conditions the run violates most. Returns by how much it fails in all."""
        logs, weights = self._spirals(best, best.rho)
        lags, sums = sampled(logs, weights, tol)
        known, new = self._terms(best.rho, best.angles, self.lags)[0] @ best.amplitudes, list[int]()
        levels = [known[side].max(initial=0) for side in (self.lags > 0, self.lags < 0)]
        reach = 1 / max((1 - best.rho) / BESIDE, best.centre / TURN)
        for sign, row, level in zip((1, -1), sums, levels, strict=True):
            for lag in lags[_dips(-row, -level, NEW_LAGS)].tolist():
                beside = max(1, round(min(abs(self.lags - sign * lag).min() / 2, reach)))
                new += [sign * max(lag - beside, 1), sign * lag, sign * (lag + beside)]
        kept = self.lags[np.argsort(np.where(self.lags > 0, *levels) - known)[:KEPT_LAGS]]
        self.lags = np.array(sorted({*FIRST_LAGS, *kept.tolist(), *new}))
        return float(np.maximum(levels, sums.max(axis=1)).sum() - weights.real.sum())

    def _spirals(self, best: LinearOptimum, rho: float) -> tuple[Array, Array]:
        """For each spiral, log z and a exp(iφ)."""
        return math.log(rho) + 1j * best.angles, best.amplitudes * np.exp(1j * self._phases(rho, best.angles))

    def _confirmed(self, best: LinearOptimum, lacking: float, known: float, tol: float) -> Spirals | None:
        """The optimum's run at a rate that is a little faster, if it obeys the conditions at every lag there."""
        share = best.room + lacking + SPARE * (tol + lacking)
        for _ in range(CONFIRMATIONS):
            if (rho := faster(best.rho, share)) <= known:
                return None
            level, violation = level_and_violation(*self._spirals(best, rho), tol)
            if violation < 0:
                (low, high), (m, L) = self._values(rho, best.angles), self.polynomials[2:]
                sizes = best.amplitudes / abs(low * high)
                outputs = np.sqrt(sizes) * (L * low - m * high) / (L - m)
                return Spirals(
                    rho, best.angles, outputs[:, None], np.array([level + sizes @ abs(low) ** 2 / 2]) / (L - m)
                )
            if not violation / best.slope < tol + lacking:
                return None
            share += 2 * violation / best.slope + SPARE * tol
        return None

    def _checked(self, best: LinearOptimum) -> Certificate | None:
        """Cut the arcs until the check passes. If the taps fail at some angles, those are looked at from now on."""
        angles, weights = self._grid(best.rho, NODES), best.weights
        while len(angles) <= MOST_NODES:
            claim = self.claim_with(best.rho, best.lags.astype(np.int64), nodes := np.unique(np.tan(angles / 2)))
            spend(200 * CALL + 1000 * len(nodes) * len(weights) * OPERATION)
            if (proof := certify(claim, weights, [np.zeros((0, 0))])) is not None:
                return proof
            if not claim.unproven or np.greater(*claim.unproven).all():
                break
            (model, error), angles = claim.unproven, 2 * np.arctan(nodes)
            if len(missed := _dips(model + error, 0, NEW_ANGLES)):
                self._missed = np.append(self._missed, angles[missed])
                self.angles = np.append(self.angles, angles[missed])
                return None
            parts = np.ceil(MORE_PARTS * np.cbrt(error / np.maximum(model, error / MOST_PARTS**3)))
            parts = np.where(model > error, 1, parts).astype(int)
            parts = np.maximum(parts[1:], parts[:-1])
            angles = np.append(0, np.minimum(np.repeat(np.diff(angles) / parts, parts).cumsum(), math.pi))
        raise SolverFailure("its solution did not pass the check")


def _dips(values: Array, below: float, most: int) -> Array:
    """The places of the lowest local minima."""
    at = local_minima(values)
    at = at[values[at] < below]
    return at[values[at].argsort()[:most]]
