"""Gains at which every member is stable, from any start."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize

from ..numerics.budget import CALL, OPERATION, affords, spend
from ..numerics.floats import NONZERO
from ..numerics.statespace import Array
from .sampling import SampledTarget

DEPTHS, DEEP_ENOUGH = (0.3, 0.03, 0.003), 10  # decay rates aimed at, as shares; it stops at one of them over this
EVALUATIONS = 150  # for each depth
SLOWEST_SHARE = 10  # the depths are shares of the fastest growth, or of the slowest pole over this
DEFECTIVE, DEADBEAT = 1e-14, 1e-9  # keep the eigenvectors independent, and the logarithm of a pole at 0 finite
FIXED, AT_ORIGIN = 1e-6, 1e-6  # relative sizes below which a pole's slope, and its speed, count as 0
NO_EXCESS = 1e-12  # keeps the root of the squared excesses differentiable
NO_PULL, LEAST_UNIT, MOST_UNIT = 1e-9, 1e-9, 1e9  # a relative slope that gives a gain no unit, and the units' range


def stabilized(sampled: Sequence[SampledTarget], x: Array) -> Array:
    """Gains near x at which every member is stable, or else the nearest to that which were found.

    It minimizes the squares of the distances by which poles lie beyond a line just inside the stable region.
    """
    gains, discrete = sampled[0].gains, sampled[0].time.discrete
    plants, best = [G for each in sampled for G in each.plants], (math.inf, x)

    def growths(x: Array) -> tuple[Array, Array, Array]:
        """Of each pole its growth rate, the derivatives of that, and its speed."""
        found = []
        for G in plants:
            spend(60 * CALL + (3000 + 100 * len(G.A)) * len(G.A) ** 2 * OPERATION)
            closed = gains.closed(G, x)
            poles, vectors = np.linalg.eig(closed.A)
            slopes = gains.pole_slopes(closed, vectors + DEFECTIVE * np.eye(len(poles))) @ gains.sums
            if discrete:
                poles = np.where(abs(poles) < DEADBEAT, DEADBEAT, poles + 0j)
                poles, slopes = np.log(poles), slopes / poles[:, None]
            found.append((poles.real, slopes.real, abs(poles)))
        rates, slopes, speeds = map(np.concatenate, zip(*found, strict=True))
        return rates, slopes, speeds

    def excess(u: Array, units: Array, depth: float) -> tuple[float, Array]:
        nonlocal best
        rates, slopes, _ = growths(at := (u * units).clip(gains.lo, gains.hi))
        movable = rates[(rates >= 0) | (abs(slopes * units).max(axis=1) > FIXED * abs(rates))]
        worst = movable.max(initial=-math.inf)
        best = min(best, (worst, at), key=lambda pair: pair[0])
        if worst < -depth / DEEP_ENOUGH or not affords():
            raise StopIteration
        beyond = (rates / depth + 1).clip(0)
        total = float(beyond @ beyond) + NO_EXCESS
        return math.sqrt(total), beyond @ slopes * units / depth / math.sqrt(total)

    for share in DEPTHS:
        try:
            rates, slopes, speeds = growths(best[1])
            slowest = speeds[speeds > AT_ORIGIN * speeds.max()].min(initial=math.inf)
            depth = share * max(rates.max(), slowest / SLOWEST_SHARE if slowest < math.inf else 1.0)
            pull = abs(slopes[rates > -depth]).max(axis=0, initial=NONZERO)
            by_pull = np.where(pull > NO_PULL * pull.max(), depth / share / pull, 1.0).clip(LEAST_UNIT, MOST_UNIT)
            units = np.where(x != 0, abs(x), by_pull)
            bounds = np.transpose([gains.lo / units, gains.hi / units])
            options = {"maxfun": EVALUATIONS}
            minimize(excess, best[1] / units, (units, depth), "L-BFGS-B", True, bounds=bounds, options=options)
        except (StopIteration, np.linalg.LinAlgError):
            break
        if best[0] < 0:
            break
    return best[1]
