"""The interpolation conditions of a sum of spirals at every lag, as `taps.py` states them.

Each spiral z^k is given by log z and by its weight a exp(iφ). The sizes of the weights sum to 1.
"""

import math

import numpy as np

from ..numerics.statespace import Array

FADED = 0.25  # of the tolerance: lags are sampled until r is that small, and a bound covers the others
SIDE, LONGEST_SIDE = 32, 128  # the square root of the number of lags that are sampled at first, at least and at most
SAMPLED_TURN = 0.3  # the radians by which the run may turn between them
MOST_LAGS = 2_000_000  # that are sampled between those, at 20 ms
ROUNDING = 1e-14  # of a condition, before it is divided by 1 - r²
SHARED = 0.25  # of what the sampled lags have to spare, which each sign may use up between them


def _sums(logs: Array, weights: Array, starts: Array, offsets: Array) -> tuple[Array, Array]:
    """The lags t = start + offset, and the rows R_t a and R_-t a."""
    first, second = np.exp(starts[:, None] * logs), np.exp(logs[:, None] * offsets)
    squared = (abs(first[:, :1]) ** 2 * abs(second[0]) ** 2).ravel()
    turned = (np.concatenate([first * weights, first * weights.conj()]) @ second).real.reshape(2, -1)
    return (starts[:, None] + offsets).ravel(), (turned - squared * weights.real.sum()) / (1 - squared)


def sampled(logs: Array, weights: Array, tol: float) -> tuple[Array, Array]:
    """Evenly spaced lags from 1 to where the run has faded, with the rows R_t a and R_-t a."""
    longest = max(math.log(FADED * tol) / logs[0].real, 2)
    side = min(max(math.sqrt(longest * (logs.imag @ abs(weights)) / SAMPLED_TURN), SIDE), LONGEST_SIDE)
    stride = math.ceil(longest / side**2)
    offsets = stride * np.arange(math.ceil(math.sqrt(longest / stride)))
    return _sums(logs, weights, 1 + len(offsets) * offsets, offsets)


def level_and_violation(logs: Array, weights: Array, tol: float) -> tuple[float, float]:
    """A level of the run's function values, and by how much the conditions at all lags fail; they hold if negative.

    Beyond those sampled, |R_t a| <= 2 r / (1 - r). Between two sampled lags, (1 - r²) times a condition sags below its
    chord by no more than its second derivative or its size allows. Where that leaves a doubt, every lag is sampled.
    """
    decay, S, (lags, sums) = -logs[0].real, weights.real.sum(), sampled(logs, weights, tol)
    stride, faded = lags[1] - lags[0], np.exp(-decay * lags)
    tops = np.maximum(sums.max(axis=1), 2 * faded[-1] / (1 - faded[-1]))
    if stride > 1 and tops.sum() < S:
        tops += (S - tops.sum()) * SHARED
        spare = ((tops[:, None] - sums) * (1 - faded**2)).min(axis=0)
        sag = faded[:-1] * (abs(weights) @ np.minimum(abs(logs * stride) ** 2 / 8, 2) + (decay * stride) ** 2)
        doubtful = lags[:-1][np.minimum(spare[1:], spare[:-1]) <= sag]
        if len(doubtful) * stride > MOST_LAGS:
            return 0.0, math.inf
        side = np.arange(math.ceil(math.sqrt(stride)))
        between = _sums(logs, weights, (doubtful[:, None] + len(side) * side).ravel(), side)[1]
        tops = np.maximum(tops, between.max(axis=1, initial=0))
    return float(S - tops[0] + tops[1]) / 2, float(tops.sum() - S + ROUNDING / decay)
