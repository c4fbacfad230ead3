"""D-K iteration, which gives the descent its starts (Zhou, Doyle and Glover, Robust and Optimal Control, 1996)."""

import math
from collections.abc import Callable

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import least_squares

from ..numerics.budget import affords, spend
from ..numerics.floats import NONZERO
from ..numerics.statespace import Array, Realization, series
from .controllers import descent_from
from .descent import Descent
from .hinfinity import balanced_in_loop, bilinear, central, sizes
from .sampling import SampledTarget
from .scalings import Expansion
from .targets import Target

SECTIONS = 2
"""Each scaling is fitted with so many sections of second order."""

ITERATIONS, SLIGHT = 6, 0.02
"""The iteration ends after so many steps, or one that gains less than this share. The descent is then faster."""


OVERSHOOT = 1.8
"""The scalings move this many times as far as is best for the last controller, because the next one follows them."""
SCALING_POWER, WEIGHT_POWER = 100, 8.0  # the p of the norms for the scalings, and for the weights in their fit
FAINT = 1e-8  # of the strongest path: added to each, so that the first scalings are finite
LEAST_BEND, FOCUS, LEAST_WEIGHT = 1e-4, 4, 0.02  # in a fit: floors, and the power that favours the highest values
TAIL = 0.002  # the share of the weight at either end, beyond which a fit places no section
FIRST_DAMPING, DAMPINGS = 0.3, 3  # logarithms: a section's first damping, and the limit on either side
FIT_TOLERANCE, FIT_STEPS = 1e-2, 20  # a fit need only lead to a start
CONSTANT_STEPS = np.sinh(np.linspace(-2, 2, 21)) / 2  # that are tried for a constant log scaling, finest about 0


def iterated(target: Target, watch: Callable[[Descent], None]) -> Realization | None:
    """The best controller for the target's discs and middle member, in continuous time and `balanced_in_loop`."""
    nu, ny = target.gains.offset.shape
    sampled = SampledTarget(target, None, target.first_members()[:1])
    gains = sizes(bilinear(sampled.plants[0], 0))[:, :-ny, :-nu]
    if not target.growing:
        ne, nd = target.performance
        sampled = SampledTarget(target, float(np.median(gains[:, -ne:, -nd:].max(axis=(1, 2)))), sampled.members)
    balanced = _first_scalings(bilinear(target.plant(sampled.members[0], sampled.level), 0), target)
    starts = [[0 * fit for fit in balanced], balanced][: 1 + bool(target.discs)]  # the user's units may be the better
    best, least = None, math.inf
    for iteration in range(ITERATIONS):
        found = [step for fits in starts if (step := _controller_step(target, sampled, fits, watch))]
        if not found:
            break
        top, K, sampled, fits = min(found, key=lambda step: step[0])
        if not 0 < top < math.inf:
            return best or (K if top == 0 else None)
        cost = math.log(sampled.level * top * max(top, 1))  # a level that is missed is further off than it seems
        stalled, best, least = cost > least - SLIGHT, K if cost < least else best, min(cost, least)
        if stalled or not target.discs or not affords():
            break
        starts = [_fitted(sampled, fits, OVERSHOOT if iteration else 1.0)]
        sampled.level *= top
    return best


def _controller_step(
    target: Target, last: SampledTarget, fits: list[Array], watch: Callable[[Descent], None]
) -> tuple[float, Realization, SampledTarget, list[Array]] | None:
    """The controller for these scalings, after its highest value, and before its samples and the scalings."""
    G, (nu, ny) = (
        _scaled(bilinear(target.plant(last.members[0], last.level), 0), target, fits),
        target.gains.offset.shape,
    )
    if not len(G.A) or (K := central(G, ny, nu)) is None:
        return None
    K = balanced_in_loop(G, K)
    descent = descent_from(target, bilinear(K, target.loop.plant.dt or 0), last)
    if (top := descent.sampled[0].regrid(descent.x, SCALING_POWER)) < math.inf:
        watch(descent)
    return top, K, descent.sampled[0], fits


def _first_scalings(G: Realization, target: Target) -> list[Array]:
    """Constants at which u drives each block as much as the block drives y, compared with d -> e. No unit matters."""
    gains, (rows, columns) = sizes(G) ** 2, target.structure
    driven, seen = gains[:, : len(rows), len(columns) :].sum(axis=2), gains[:, len(rows) :, : len(columns)].sum(axis=1)
    paths = driven @ rows, seen @ columns
    logs = [np.log(part + FAINT * part.max(axis=1, keepdims=True) + NONZERO) for part in paths]
    z = np.median(logs[1] - logs[0], axis=0) / 2 / 2  # the root of a ratio of squares
    return [np.array([each]) for each in z - z[-1]]


def _fitted(sampled: SampledTarget, fits: list[Array], overshoot: float) -> list[Array]:
    """The scalings as filters. Each frequency counts by how much an error there would raise the highest value."""
    now, target = sampled.now, sampled.target
    nu = now.points[0].following(sampled.time.warp(now.responses[0].poles))[0]
    bends = Expansion(target.structure.scaled(now.M, now.z), target.structure, WEIGHT_POWER).mixed
    found, inner = list(fits), (nu > 0) & (nu < np.inf)
    for b in range(len(fits) - 1):
        heights = (now.values / now.values.max()) ** FOCUS + LEAST_WEIGHT
        weights = np.sqrt(bends[:, b, b].clip(LEAST_BEND, 1)) * heights
        z = now.z[:, b] - now.z[:, -1]
        if b in target.constant:
            found[b] = np.array([_constant(sampled, b)])
        else:
            found[b] = _fit(nu[inner], z[inner], weights[inner], fits[b], overshoot)
    return found


def _constant(sampled: SampledTarget, b: int) -> float:
    """The constant log scaling of one block with the least highest value."""
    now, structure = sampled.now, sampled.target.structure
    trials = [now.z + step * np.eye(now.z.shape[1])[b] for step in CONSTANT_STEPS]
    now.z = min(trials, key=lambda z: np.linalg.norm(structure.scaled(now.M, z), 2, axis=(1, 2)).max())
    return float(now.z[0, b] - now.z[0, -1])


def _fit(nu: Array, z: Array, weights: Array, last: Array, overshoot: float) -> Array:
    """The logarithms of a gain, and of the frequency and damping of each pair of zeros and then of poles."""
    signs = np.repeat([1, -1], SECTIONS)

    def parts(x: Array) -> tuple[Array, Array, Array]:
        squares, dampings = np.exp(2 * x[1::2]), np.exp(2 * x[2::2])
        gaps, inner = squares - nu[:, None] ** 2, dampings * squares * (2 * nu[:, None]) ** 2
        return gaps**2 + inner, 2 * gaps * squares + inner, inner

    def errors(x: Array) -> Array:
        return weights * (x[0] + np.log(parts(x)[0]) @ signs / 2 - z)

    def slopes(x: Array) -> Array:
        whole, *by = parts(x)
        columns = np.stack([part / whole * signs for part in by], axis=2).reshape(len(nu), -1)
        return weights[:, None] * np.c_[np.ones(len(nu)), columns]

    if len(last) > 1:
        z = z - (overshoot - 1) * (errors(last) / weights).clip(-1, 1)
    order = np.argsort(nu)
    counted = np.cumsum(weights[order]) / weights.sum()
    ends = np.interp([TAIL, 1 - TAIL], counted, np.log(nu[order]))
    spread = np.interp((np.arange(SECTIONS) + 0.5) / SECTIONS, counted, np.log(nu[order]))
    fresh = np.r_[np.average(z, weights=weights), np.tile(np.c_[spread, np.full(SECTIONS, FIRST_DAMPING)].ravel(), 2)]
    lo, hi = (
        np.r_[gain, [end, damping] * 2 * SECTIONS]
        for gain, end, damping in ((-np.inf, ends[0] - 1, -DAMPINGS), (np.inf, ends[1] + 1, DAMPINGS))
    )
    starts = [fresh, last] if len(last) > 1 else [fresh]
    spend(0.007 * len(starts))
    found = [
        least_squares(errors, x.clip(lo, hi), slopes, (lo, hi), ftol=FIT_TOLERANCE, max_nfev=FIT_STEPS) for x in starts
    ]
    return min(found, key=lambda fit: fit.cost).x


def _filter(fit: Array, inverse: bool) -> Realization:
    """The scaling, or its inverse."""
    pairs = np.exp(fit[1:]).reshape(2, -1, 2)[:: -1 if inverse else 1]
    whole = Realization(
        np.zeros((0, 0)), np.zeros((0, 1)), np.zeros((1, 0)), np.exp([[-fit[0] if inverse else fit[0]]]), 0
    )
    for (zero, zero_damping), (pole, damping) in zip(*(part[np.argsort(part[:, 0])] for part in pairs), strict=True):
        A, B = pole * np.array([[0, 1], [-1, -2 * damping]]), np.array([[0], [pole]])
        C = np.array([[(zero / pole) ** 2 - 1, 2 * (zero_damping * zero / pole - damping)]])
        whole = series(whole, Realization(A, B, C, np.eye(1), 0))
    return whole


def _scaled(G: Realization, target: Target, fits: list[Array]) -> Realization:
    """D G D⁻¹, with u and y as they are."""
    sides = []
    for blocks, size, inverse in zip(target.structure, G.D.shape, (False, True), strict=True):
        filters = [_filter(fits[b], inverse) for b in blocks.argmax(axis=1)]
        filters += [_filter(np.zeros(1), False)] * (size - len(filters))
        A, B, C, D = (block_diag(*(getattr(each, name) for each in filters)) for name in "ABCD")
        sides.append(Realization(A, B, C, D, 0))
    return series(series(sides[1], G), sides[0])
