"""Nonlinear worst cases of a written method: runs that are sums of spirals z^k, all with |z| = rho.

Each spiral lies in its own plane and obeys the method's recursion, and the function values fall as rho^(2k). If the
samples of all steps obey the interpolation conditions, some member of the class has this run. The conditions are linear
in the spirals' squared amplitudes, and depend only on the lag between two samples.

The idea is that of Goujaud, Taylor and Dieuleveut, "Provable non-accelerations of the heavy-ball method" (2023).
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from ..kernel.lemmas.interpolation import Samples
from ..numerics.budget import CALL, OPERATION, effort, spend
from ..numerics.floats import NONZERO
from ..numerics.statespace import Array
from ..result import WorstCase
from ..search.strategy import AIM, closeness
from .tracing import Traced

ANGLES = 96  # of the first grid; it is refined about the best ones
ROUNDS = 25  # of adding spirals and lags
FADED = 1e-9  # a sample that has shrunk by this much is as good as the solution
MOST_LAGS = 30_000  # which reaches 1 - rho = 7e-4
GAPS = (1e-3, 1e-2, 0.03, 0.1, 0.3, 1.0)  # from a proven rate, relative to 1 - rho, at which runs are sought
SLOW = 0.9  # above this rate the first gap is left out: its many lags cost more than the proof
SPREAD = 6  # of the lags that fail, so that the next run does not fail beside the last
KEPT_LAGS = 40  # in the least squares, times the effort; with more, a run costs several times as much as the proof
THRIFT = 1e-7  # the price of amplitude; the least that gives each condition a margin of 1 has most to spare
SOON = 8  # lags that are always in the first test
MOST_CALLS = 3  # in a step; the work grows as their fifth power
FIRST_LAGS, EARLY = 3, 5  # the first program has these short lags, and some over the first fifth of the others
SMALL_ANGLE, LOWEST = 0.5, 0.25  # angles below the first are spaced by ratios, from the second times 1 - rho on
PIVOTS = 50  # of the least squares for each row; it takes a few
ROUNDING, AT_SOLUTION = 1e-13, 10 * FADED  # the share of its terms to spare: between samples, and with x*
NEW_SPIRALS = 4  # the most helpful angles of a round
NEARBY = np.linspace(-0.75, 0.75, 7)  # the angles tried about each, in steps of the grid
GAINS = 1e-3  # a round of new spirals must lower the misfit by this share, or the search gives up


@dataclass(frozen=True, eq=False)
class Spirals(WorstCase):
    """A run. In plane j, call c of step k has the output `outputs[j, c] * (rho exp(i angles[j]))**k`.

    `levels[c] * rho**(2 k)` is the function's value at that call, less m |y|² / 2.
    """

    tag = "witness.spirals/1"

    rho: float
    angles: Array
    outputs: Array
    levels: Array

    @property
    def values(self) -> tuple[object, ...]:  # type: ignore[override]
        return self.rho, self.angles, self.outputs, self.levels

    def __str__(self) -> str:
        angles = ", ".join(dict.fromkeys(f"{angle:.2g}" for angle in sorted(self.angles)))
        return f"a nonlinear member in {2 * len(self.angles)} dimensions, whose run turns by {angles} radians a step"


def spirals(method: Traced, rho: float) -> Spirals | None:
    """A run with this rate, if one is found. Its conditions are confirmed at every lag until its samples have faded."""
    longest = math.log(FADED) / -abs(math.log(rho)) if 0 < rho != 1 else math.inf
    if (
        longest * len(method.step.callees) ** 2 > MOST_LAGS
        or len(method.step.callees) > MOST_CALLS
        or not all(oracle.interpolates for oracle in method.oracles)
    ):
        return None
    try:
        return _searched(method, rho, math.ceil(longest))
    except (RuntimeError, np.linalg.LinAlgError):  # the least squares did not end, or z is a pole of the method
        return None


def _searched(method: Traced, rho: float, longest: int) -> Spirals | None:
    search, every = _Search(method, rho), np.arange(longest + 1)
    lags = np.union1d(every[:FIRST_LAGS], every[SOON : longest // EARLY : max(longest // KEPT_LAGS, SOON)])
    small = np.geomspace(min(abs(1 - rho) * LOWEST, SMALL_ANGLE * LOWEST**2), SMALL_ANGLE, ANGLES // 2)
    grid = np.r_[0, small, np.linspace(SMALL_ANGLE, np.pi, ANGLES // 2 + 1)[1:]]
    calls = len(search.step.callees)
    angles, outputs = np.repeat(grid, calls), np.tile(np.diag(search.units + 0j), (len(grid), 1))
    before = math.inf
    for _ in range(ROUNDS if calls == 1 else ROUNDS // 2):
        terms, levels = search.conditions(lags, angles, outputs)
        sizes = abs(matrix := np.hstack([terms, levels])).max(axis=0) + NONZERO
        rows = abs(matrix / sizes).max(axis=1, keepdims=True) + NONZERO
        matrix, ones = matrix / sizes / rows, np.ones(len(matrix))
        spend(300 * CALL + 100 * len(matrix) * matrix.size * OPERATION)
        system = np.block([[matrix, -np.diag(ones)], [np.full(len(sizes), THRIFT), 0 * ones]])
        weights, misfit = nnls(system, np.r_[ones, 0], maxiter=PIVOTS * len(ones))
        slack = matrix @ (weights := weights[: len(sizes)])
        weights, values = np.split(weights / sizes, [len(angles)])
        if slack.min() > 0.5:
            used = weights > 0
            found = Spirals(rho, angles[used], outputs[used] * np.sqrt(weights[used, None]), values)
            broken = search.broken(every[: SOON + longest // (2 * EARLY)], found)  # most that fail do so early
            if not (broken.size or (longest > SOON and (broken := search.broken(every, found)).size)):
                return found
            lags, before = np.union1d(lags, broken), math.inf
            if len(lags) > KEPT_LAGS * effort():
                return None
        elif misfit > (1 - GAINS) * before:
            return None
        else:
            grid, *better = search.better(lags, grid, np.maximum(1 - slack, 0) / rows[:, 0])
            angles, outputs, before = np.r_[angles, better[0]], np.vstack([outputs, better[1]]), misfit
    return None


class _Search:
    def __init__(self, method: Traced, rho: float):
        self.method, self.rho, self.step = method, rho, method.rounded[0]
        self.units = np.array(method.units, float)[list(self.step.callees)]

    def conditions(self, lags: Array, angles: Array, outputs: Array) -> tuple[Array, Array]:
        """One row for each condition, with what each spiral and each call's level adds to it."""
        rows = self._conditions(lags, angles, outputs)
        return np.vstack([terms for _, terms, _ in rows]), np.vstack([levels for *_, levels in rows])

    def _conditions(self, lags: Array, angles: Array, outputs: Array) -> list[tuple[Array, Array, Array]]:
        step, n, calls = self.step, len(self.step.following), len(self.step.callees)
        z, (A, B) = self.rho * np.exp(1j * angles), np.hsplit(step.following, [n])
        states = np.linalg.solve(z[:, None, None] * np.eye(n) - A, (outputs @ B.T)[..., None])[..., 0]
        points, rows = np.hstack([states, outputs]) @ step.points.T, []
        for o, oracle in enumerate(self.method.oracles):
            own = np.flatnonzero(np.equal(step.callees, o))
            i, j, lag = (M.ravel() for M in np.meshgrid(own, own, lags))
            i, j, lag = (
                np.r_[M[(lag > 0) | (i > j)], last] for M, last in ((i, own), (j, own), (lag, -np.ones_like(own)))
            )
            turn = np.exp(lag[:, None] * (math.log(self.rho) + 1j * angles)) * (lag[:, None] >= 0)  # the lag -1 is x*
            first = Samples(points.T[i], outputs.T[i], np.eye(calls)[i])
            second = Samples(points.T[j] * turn, outputs.T[j] * turn, np.eye(calls)[j] * abs(turn[:, :1]) ** 2)
            for pair in [(first, second), (second, first)][: 1 + oracle.has_values]:
                for levels, left, right in oracle.between(*pair, float):
                    rows.append((lag, (left[0].conj() * right[0] + left[1].conj() * right[1]).real, levels))
        return rows

    def broken(self, lags: Array, found: Spirals) -> Array:
        """Lags at which a condition has no more than rounding to spare: the worst of each octave, and a few more."""
        worst = []
        spend(len(lags) * len(found.angles) * len(self.units) ** 2 * 2000 * OPERATION)
        for lag, terms, levels in self._conditions(lags, found.angles, found.outputs):
            size = abs(terms).sum(axis=1) + abs(levels) @ found.levels
            slack = (terms.sum(axis=1) + levels @ found.levels) / size - np.where(lag < 0, AT_SOLUTION, ROUNDING)
            failed = np.flatnonzero(~(slack > 0))
            worst.append(abs(lag[failed[:: len(failed) // SPREAD + 1]]))
            failed = failed[slack[failed].argsort()]
            worst.append(abs(lag[failed[np.unique(np.frexp(lag[failed])[1], return_index=True)[1]]]))
        return np.concatenate(worst)

    def better(self, lags: Array, grid: Array, prices: Array) -> tuple[Array, Array, Array]:
        """A finer grid, and the angles and outputs of the spirals that help the conditions with these prices most."""
        calls, basis = len(self.units), np.diag(self.units + 0j)
        trials = (
            basis if calls == 1 else np.vstack([*(basis + row for row in basis), *(basis + 1j * row for row in basis)])
        )
        terms = self.conditions(lags, np.repeat(grid, len(trials)), np.tile(trials, (len(grid), 1)))[0]
        gains, sizes = (
            (prices @ terms).reshape(len(grid), -1),
            abs(terms).max(axis=0).reshape(len(grid), -1).max(axis=1),
        )
        if calls == 1:
            best, outputs = gains[:, 0], np.tile(basis, (len(grid), 1))
        else:  # the Hermitian form of the gain, by polarization
            real, imaginary = gains.reshape(-1, 2, calls, calls).swapaxes(0, 1)
            own = real.diagonal(0, 1, 2) / 2**2  # the trial on the diagonal is twice a unit output
            both = own[:, :, None] + own[:, None, :]
            heights, vectors = np.linalg.eigh((real - both + 1j * (imaginary - both)) / 2)
            best, outputs = heights[:, -1], vectors[..., -1] * self.units
        best = np.r_[-math.inf, best / sizes, -math.inf]
        peaks = np.flatnonzero((best[1:-1] >= best[:-2]) & (best[1:-1] >= best[2:]))
        peaks = peaks[np.argsort(-best[1:-1][peaks])[:NEW_SPIRALS]]
        near = np.interp(peaks[:, None] + NEARBY, np.arange(len(grid)), grid)
        return np.union1d(grid, near), near.ravel(), np.repeat(outputs[peaks], near.shape[1], axis=0)


def faster(rho: float, share: float) -> float:
    """The rate whose 1 - rho is larger by about this share."""
    return 1 - (1 - rho) * math.exp(share)


def spirals_near(method: Traced, proven: float, known: float, tol: float) -> Spirals | None:
    """A run within `tol` of a proven rate. None is sought if one that is known is nearly as slow."""
    return spirals(method, faster(proven, AIM * closeness(tol))) if faster(proven, GAPS[0]) > known else None


def slowest_spirals(method: Traced, proven: float, known: float) -> Spirals | None:
    """The slowest run that is found between a proven rate and one that is known to be attained."""
    for gap in GAPS[proven > SLOW :]:
        if faster(proven, gap) <= known:
            break
        if (found := spirals(method, faster(proven, gap))) is not None:
            return found
    return None
