"""Sums of smoothed maxima, and the step that minimizes one of linear functions plus a quadratic form."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack

from ..numerics.budget import CALL, OPERATION, spend
from ..numerics.statespace import Array

WORTH_A_STEP = 1e-3
"""Over p: the least decrease that a step must promise."""

# Newton's method.
NEWTON_STEPS, NO_SHARE = 30, 1e-9  # the most steps, and the weight below which a value adds no curvature
LONGER, SHORTER, SHORTEST = 8, 3, 1e-8  # the factors on a step's length, and the least length


class SmoothedMaxima:
    """The sum over some groups of values of a price times log(sum(exp(p value))) / p. All stand in one vector."""

    def __init__(self, prices: Sequence[float], counts: Sequence[int], p: float):
        self.prices, self.p, self.ends = np.array(prices), p, np.cumsum(counts)
        self._firsts, self._groups = self.ends - counts, np.repeat(np.arange(len(counts)), counts)

    def __call__(self, values: Array) -> float:
        tops, _, sums = self._exponentials(values, self.p)
        return float(self.prices @ (tops + np.log(sums) / self.p))

    def weights(self, values: Array, p: float | None = None) -> Array:
        """The gradient, perhaps at another p."""
        _, each, sums = self._exponentials(values, p or self.p)
        return each * (self.prices / sums)[self._groups]

    def _exponentials(self, values: Array, p: float) -> tuple[Array, Array, Array]:
        tops = np.maximum.reduceat(values, self._firsts)
        each = np.exp(p * (values - tops[self._groups]))
        return tops, each, np.add.reduceat(each, self._firsts)

    def least(self, values: Array, slopes: Array, curvature: Array, room: Array, step: Array) -> tuple[Array, float]:
        """The step within `room` that minimizes this of values + slopes step, plus step' curvature step / 2.

        Also that minimum. Newton's method begins at the given step.
        """

        def model(step: Array) -> float:
            return self(values + slopes @ step) + float(step @ curvature @ step) / 2

        value, length, limited = model(step), 1.0, np.isfinite(room).any()
        for _ in range(NEWTON_STEPS):
            weights = self.weights(values + slopes @ step)
            pulls, kept = np.add.reduceat(weights[:, None] * slopes, self._firsts), np.flatnonzero(weights > NO_SHARE)
            spread = slopes[kept] - (pulls / self.prices[:, None])[self._groups[kept]]
            spread *= np.sqrt(self.p * weights[kept, None])
            gradient, hessian = curvature @ step + pulls.sum(axis=0), curvature + spread.T @ spread
            if limited:  # a variable that presses against its limit stays there
                held = np.flatnonzero(((step <= room[0]) & (gradient > 0)) | ((step >= room[1]) & (gradient < 0)))
                gradient[held] = hessian[held] = hessian[:, held] = 0
                hessian[held, held] = 1
            spend(20 * CALL + (len(step) + len(kept)) * hessian.size * OPERATION)
            _, direction, failed = lapack.dposv(hessian.T, -gradient, overwrite_a=True)
            if failed or -gradient @ direction < WORTH_A_STEP / self.p:
                break
            length = min(1.0, LONGER * length)
            while (found := model(trial := (step + length * direction).clip(*room))) >= value and length > SHORTEST:
                length /= SHORTER
            if found >= value:
                break
            step, value = trial, found
        return step, value
