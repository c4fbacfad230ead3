"""The free response c exp(At) x, or c A^k x, of a system whose matrices are Taylor models, enclosed for all times."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .arrays import Array
from .interval import EPS, TINY
from .taylor import SPARE, MonomialBasis, TaylorModel, fixed_point

FIRST_ANGLE, SERIES = 1 / 16, 6
"""The most that the first spacing of the samples times the norm of A may be, and the terms of its exponential."""
MOST_OCTAVES = 50  # of time, after which a response that has not died out counts as unbounded
DIED_OUT = 1e-7  # the norm of a cluster's transition from which on it is no longer sampled
HOPELESS = 1e8  # and that at which its enclosure is given up
RESOLVED, CURVED = 0.5, 0.25
"""Samples serve if their error is below the first share of the modulus. The second share of their terms beyond the
linear ones counts as error, since bounds on a polynomial lose about that. Any values are sound."""
GAP_ERROR = 16 * EPS  # of the reciprocal of a difference of two complex numbers


class Tube(NamedTuple):
    """Between `times[k]` and `times[k + 1]` a response is within `width[k]` of the chord of two polynomials in δ.

    Their coefficients are `ends[:, 0, k]` and `ends[:, 1, k]`. After the last time T it is within `tail` of 0, and
    the area that is left is at most 2 T `tail`.
    """

    basis: MonomialBasis
    times: Array
    ends: Array
    width: Array
    tail: float

    def edge(self, side: int, floor: Array | float) -> Array:
        """Bounds on `side` times the response, at both ends of each interval. Less care is taken below the floor.

        The largest value over δ is convex along a chord, so the chord of the two bounds holds in between.
        """
        terms = (side * self.ends).reshape(len(self.ends), -1)
        tops, width = self.basis.roughly_highest(terms), np.tile(self.width, 2)
        if self.basis.has_grid and len(near := np.flatnonzero((tops + width).reshape(2, -1) > floor)):
            tops[near] = np.minimum(tops[near], self.basis.highest(terms[:, near]))
        return (tops + width * SPARE).reshape(2, -1)

    def area(self, discrete: bool) -> float:
        """A bound on the integral of the response's modulus, or on its sum over the steps: trapezoids on the chords."""
        h = np.diff(self.times)
        terms = (self.ends * np.array([h + discrete, h - discrete]) / 2).reshape(len(self.ends), -1)
        return float(self.basis.largest_sum(terms) + h @ self.width + 2 * self.times[-1] * self.tail) * SPARE


def free_response(
    A: TaylorModel, x: TaylorModel, c: TaylorModel, sizes: Sequence[int], discrete: bool, samples: int
) -> Tube:
    """Its real part, with 2^`samples` intervals at first, and then half as many each time that t doubles.

    It also proves that A is stable for each δ, or else raises `ValueError`. `sizes` parts the states into clusters.
    """
    groups = list(_decoupled(A, x, c, sizes))
    fastest = max((float(A.size.sum(axis=-1).max()) for A, _, _ in groups), default=1.0)
    spacing = 1.0 if discrete else math.ldexp(1.0, math.frexp(FIRST_ANGLE / fastest)[1] - 1)
    runs = [_octaves(A, x, c, None if discrete else spacing, samples) for A, x, c in groups]
    times, ends, widths, count = [np.zeros(1)], [], [], 2**samples
    ended: list[tuple[float, float]] = []
    for _ in range(MOST_OCTAVES):
        ends.append(np.zeros((len(A.basis.powers), 2, count)))
        widths.append(np.full(count, sum(norm * size for norm, size in ended), float))
        times.append(times[-1][-1] + spacing * np.arange(1, count + 1))
        ended = [(norm**2 * SPARE + TINY, size) for norm, size in ended]
        for run in list(runs):
            own, width, norm, size = next(run)
            ends[-1][: len(own)] += own
            widths[-1] += width
            if norm < DIED_OUT:
                runs.remove(run)
                ended.append((norm, size))
        if not runs:
            tail = sum(norm * size for norm, size in ended) * SPARE
            return Tube(A.basis, np.concatenate(times), np.concatenate(ends, -1), np.concatenate(widths), tail)
        spacing, count = 2 * spacing, 2**samples // 2
    raise ValueError("the response is not proven to die out")


def _decoupled(A: TaylorModel, x: TaylorModel, c: TaylorModel, sizes: Sequence[int]) -> Iterator[list[TaylorModel]]:
    """Systems (A, x, c) whose responses add up to that of the given one, stacked where they have the same order.

    Let A = L + E with a constant diagonal L, let X be zero within each cluster, and F = E + E X. Let [F] keep what is
    within the clusters. If X_ij (L_j - L_i) = (F - X [F])_ij between them, then A (I + X) = (I + X) (L + [F]).
    """
    cluster = np.repeat(np.arange(len(sizes)), sizes)
    if len(sizes) > 1:
        poles, inside = A.terms[0].diagonal(), cluster == cluster[:, None]
        inverse = np.where(inside, 0, 1 / (poles - poles[:, None]))
        gaps, L = A.constant(inverse, GAP_ERROR * abs(inverse)), A.constant(np.diag(poles))
        E, start = A - L, x

        def step(X: TaylorModel) -> TaylorModel:
            F = E + E @ X
            return gaps * (F - X @ F.rearranged(lambda M: M * inside))

        X = fixed_point(step, gaps * E)
        A, x, c = A + E @ X, fixed_point(lambda z: start - X @ z, start), c + c @ X
    for size in sorted(set(sizes)):
        states, first = np.flatnonzero(np.array(sizes)[cluster] == size).reshape(-1, size), np.zeros((1, 1, 1), int)
        rows, columns = states[:, :, None], states[:, None]
        own = [A[rows, columns], x[rows, first], c[first, columns]]
        yield own if size > 1 else [own[0], own[2] @ own[1], A.constant(np.ones(rows.shape))]


def _octaves(
    A: TaylorModel, x: TaylorModel, c: TaylorModel, spacing: float | None, samples: int
) -> Iterator[tuple[Array, Array, float, float]]:
    """For one stretch of time after another: the `ends` and the `width` of a tube up to T, a norm and a size.

    Φ(h) is the transition over the spacing h, and on [0, h] `reach` bounds Φ and `bow` its distance from its chord.
    When h doubles, the chord moves by half the second difference I - 2 Φ(h) + Φ(2h) at most, and the second half's own
    bow is the first one's times Φ(h). Where the samples do not resolve a cluster, its modulus replaces them.

    The norm bounds the row sums of |Φ(T)|. If it is below 1, A is stable, and after k T the response is at most its
    k-th power times the size, which holds the largest state before T.
    """
    eye = A.constant(np.eye(A.terms.shape[-1]) + 0 * A.rad)
    first, bow = (A, 0 * A.rad) if spacing is None else _exponential(A, spacing, eye)
    powers = [first.sharpened()]  # Φ(h), Φ(2h), Φ(4h) and so on
    states, largest, reach = x.sharpened(), np.zeros(len(A.rad)), np.full(A.rad.shape, math.inf)
    for _ in range(samples):
        both = powers[-1] @ TaylorModel.side_by_side([states, powers[-1]])
        count = states.rad.shape[-1]
        states = TaylorModel.side_by_side([states, both[:, :count]])
        powers.append(both[:, count:])
    states = fresh = TaylorModel.side_by_side([states, powers[-1] @ states[:, :1]])
    while True:
        reach, starts, y = (
            np.minimum(reach, np.maximum(eye.size, powers[0].size) + bow),
            fresh.size[..., :-1],
            c @ fresh,
        )
        largest = np.maximum(largest, (reach @ starts).max(axis=(1, 2)))
        left = y.rad + (SPARE - 1) * y.by_degree.sum(axis=0)
        width = (np.maximum(left[..., :-1], left[..., 1:]) + c.size @ bow @ starts)[:, 0]
        modulus, curved = (c.size @ reach @ starts)[:, 0], y.by_degree[2:, :, 0, :-1].sum(axis=0)
        sampled, values = width + CURVED * curved < RESOLVED * modulus, y.terms[:, :, 0].real
        ends = np.stack([(values[..., :-1] * sampled).sum(axis=1), (values[..., 1:] * sampled).sum(axis=1)], axis=1)
        norm = float(powers[-1].size.sum(axis=2).max()) * SPARE
        if not norm < HOPELESS:
            raise ValueError("the response is not proven to die out")
        yield ends, np.where(sampled, width, modulus).sum(axis=0), norm, float(c.size.sum(axis=(1, 2)) @ largest)

        bent = (eye - powers[0] - powers[0] + powers[1]).size / 2
        bow = (np.maximum(bow, bow @ powers[0].size) + bent) * SPARE
        reach, kept = np.maximum(reach, reach @ powers[0].size) * SPARE, states[:, ::2]
        both, count = powers[-1] @ TaylorModel.side_by_side([kept, powers[-1]]), kept.rad.shape[-1]
        fresh, powers = both[:, :count], [*powers[1:], both[:, count:]]
        states = TaylorModel.side_by_side([kept, fresh[:, 1:]])


def _exponential(A: TaylorModel, h: float, eye: TaylorModel) -> tuple[TaylorModel, Array]:
    """exp(Ah) by its series, and h² / 8 times a bound on its second derivative A² exp(At) up to h.

    With the norm a = |Ah| <= 1/16, what follows the term of degree k - 1 is below 2 a^k / k!.
    """
    M, total = A * A.constant(np.full(A.rad.shape, h)), eye
    norms = M.size.sum(axis=2, keepdims=True).max(axis=1, keepdims=True)
    for k in range(SERIES - 1, 0, -1):
        share = np.full(A.rad.shape, 1 / k)
        total = eye + M @ total * A.constant(share, EPS * share)
    total = total + A.constant(0 * A.rad, 2 * norms**SERIES / math.factorial(SERIES) + 0 * A.rad)
    return total, (M @ M).size @ (eye.size + 2 * norms) / 8 * SPARE
