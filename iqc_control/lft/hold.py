"""The exponential of an uncertain matrix as an LFT with few repetitions, and a bound on what that leaves out.

With X(δ) = F + G Δ (I - J Δ)⁻¹ H, exp(X) takes z(0) to z(1) along z' = F z + G w, v = H z + J w, w = Δ v. On signals
over [0, 1] write this as v = C z(0) + D w and z(1) = exp(F) z(0) + B w. That is an LFT in which each channel is
repeated without end. Project each channel's signal on a few functions of time, by Π, which commutes with the constant
Δ (Galerkin's method). Then w̃ = Δ Π (C + D w̃), and its dual is ỹ = (B + ỹ D) Π Δ. With the residuals

    r = (I - Π) (C + D w̃),    r* = (B + ỹ D) (I - Π),    M = Δ (I - D Δ)⁻¹,

w - w̃ = M r and B M = r* M + ỹ. Since ỹ r = 0, the error B (w - w̃) is r* M r: a product of two small factors. Each of
the three is an LFT in δ, which the geometric series of its absolute values bounds on a box. The nominal dynamics are
not approximated, so fast known poles cost no repetitions.

Signals are held as Legendre series on equal panels. That is the scaled and squared Padé approximant that `expm` uses,
which is exact to rounding while the norm of X on a panel is at most `THETA` (Higham, "The scaling and squaring method
for the matrix exponential revisited", 2005). Each box is tested for that. The bounds are computed in floating point.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from ..numerics.floats import NEAR_INFINITY
from ..numerics.limits import LIMITS
from ..numerics.modes import paths
from ..numerics.statespace import Array
from .matrices import LFT

DEGREE, THETA = 13, 5.37  # of that approximant, and the norm up to which it is exact, as Higham gives them
HEADROOM = 3
"""The panels allow for a matrix this many times the largest one that was sampled, since a margin grows the ranges."""
MOST_PANELS = 4096  # time and memory grow in proportion; a stiffer plant is refused
MOST_BOXES = 64
"""Into how many boxes the ranges may be cut before a bound is given up."""
REFINEMENTS, LOOSE = 8, 4.0
"""A bound is refined by so many further cuts, or until it is within this factor of its value at some box's centre."""
HIGHEST_DEGREE, MONOMIALS = 16, 500
"""Where a Taylor series gives way to its geometric bound."""
EXACT = 1e-13
"""A singular value of normalized signals that is rounding."""
CONVERGES = 0.9
"""The largest ratio of a geometric series that is summed."""
_KEPT_FIRST = 100  # the weight that puts the few exact directions before all others
_FAR_BELOW = 1000  # with no bound even at an error of the goal over this, no more functions are added
_WIDENED = 1 + 1e-12  # so that a box's radii cover the rounding of its centre
_BEYOND_RATIO, _LEAST_SHIFT = 1.1, 1e-3  # place a resolvent's point just past the series' ratio
_ANY_WEIGHT = 1e-9  # of a channel that has any effect

Box = Mapping[str, tuple[float, float]]
"""For each parameter, the range of its distance from its origin."""

_HALVES = 0.5 / np.sqrt(4 * np.arange(1, DEGREE) ** 2 - 1)
_INTEGRAL = (
    np.diag(np.eye(DEGREE)[0] / 2) + np.diag(_HALVES, -1) - np.diag(_HALVES, 1)
)  # of orthonormal Legendre series


class Panel(NamedTuple):
    """One panel: the next z is a z + b w, and v = c z + d w. Signals are indexed (channel, Legendre coefficient)."""

    a: Array
    b: Array
    c: Array
    d: Array
    panels: int

    @classmethod
    def of(cls, M: Array, channels: int, panels: int) -> "Panel":
        """For the matrix [[J, H], [G, F]]."""
        k, n, eye = channels, len(M) - channels, np.eye(DEGREE)
        J, H, G, F = M[:k, :k], M[:k, k:], M[k:, :k] / panels, M[k:, k:] / panels
        drive = np.hstack([np.kron(np.eye(n), eye[:, :1]), np.kron(G, _INTEGRAL)])
        series = np.linalg.solve(np.eye(n * DEGREE) - np.kron(F, _INTEGRAL), drive)
        reach = paths(F)  # pivoting must not fill in zeros
        series *= np.hstack([reach, np.repeat(reach @ (G != 0), DEGREE, axis=1)]).repeat(DEGREE, axis=0)
        ahead = F @ series[::DEGREE] + np.hstack([np.eye(n), np.kron(G, eye[:1])])
        v = np.tensordot(H, series.reshape(n, DEGREE, -1), 1).reshape(k * DEGREE, -1)
        return cls(ahead[:, :n], ahead[:, n:], v[:, :n], v[:, n:] + np.kron(J, eye), panels)

    def run(self, z: Array, w: Array | None = None, dual: bool = False) -> tuple[Array, Array]:
        """v and the last z, for columns of z(0) and of w, which is indexed (channel, time, column) as v is.

        The dual is the transposed map, which runs backwards in time.
        """
        a, b, c, d = (self.a.T, self.c.T, self.b.T, self.d.T) if dual else self[:4]
        shape = (len(c) // DEGREE, self.panels, DEGREE, z.shape[1])
        w = np.zeros(shape) if w is None else w.reshape(shape)
        w = w.swapaxes(0, 1).reshape(self.panels, len(c), -1)
        order = slice(None, None, -1 if dual else 1)
        states, span = np.concatenate([z[None], (b @ w)[order]]), 1
        while span <= self.panels:  # each pass doubles the number of earlier panels that a state has summed
            states[span:] += a @ states[:-span]
            a, span = a @ a, 2 * span
        states, z = states[:-1][order], states[-1]
        v = (c @ states + d @ w).reshape(self.panels, shape[0], DEGREE, -1).swapaxes(0, 1)
        return v.reshape(shape[0], self.panels * DEGREE, -1), z

    def gains(self) -> Array:
        """Bounds on the norm of D from each channel to each: the sum of the norms of its block diagonals."""
        k = len(self.c) // DEGREE
        total = np.linalg.norm(self.d.reshape(k, DEGREE, k, DEGREE), 2, axis=(1, 3))
        # Triangular factors of each channel's rows of c and columns of b give the same norms, and are smaller.
        c, b = (np.array(np.linalg.qr(part.reshape(k, DEGREE, -1), mode="r")) for part in (self.c, self.b.T))
        size, n = c.shape[1:]
        rows, power = c.reshape(1, -1, n), self.a
        while len(rows) < self.panels - 1:
            rows, power = np.concatenate([rows, rows @ power]), power @ power
        blocks = (rows[: self.panels - 1].reshape(-1, n) @ b.reshape(-1, n).T).reshape(-1, k, size, k, size)
        return total + np.linalg.norm(blocks, axis=(2, 4)).sum(axis=0)


class Exponential:
    """exp(X) for a square LFT X without states, in balanced coordinates. `points` are sample deviations."""

    def __init__(self, X: LFT, points: Sequence[Mapping[str, float]]):
        self.X, self.names, self.k = X, [str(name) for name in X.channels], len(X.channels)
        self.gains = np.array([[point[name] for name in self.names] for point in points])
        largest = max(_norm(_centred(X.M, gains)[self.k :, self.k :]) for gains in self.gains)
        self.panels = math.ceil(HEADROOM * largest / THETA) or 1
        if self.panels > MOST_PANELS:
            raise ValueError(
                f"the plant is too stiff to sample with its parameters: |A| times the sample time is {largest:.3g}. "
                "Replace the states that settle within a small part of a sample by their steady state"
            )
        self.steps, self.middle = Panel.of(X.M, self.k, self.panels), cache(self._middle)

    @cached_property
    def _sampled(self) -> tuple[Array, Array, Array]:
        """The signals v and their duals at the sample points, and how far each entry of the exponential moves."""
        members = [Panel.of(_centred(self.X.M, gains), self.k, self.panels) for gains in self.gains]
        eye = np.eye(len(self.steps.a))
        (primal, ends), (dual, _) = (
            zip(*(m.run(eye, dual=side) for m in members), strict=True) for side in (False, True)
        )
        return np.concatenate(primal, axis=2), np.concatenate(dual, axis=2), np.ptp(ends, axis=0)

    @property
    def variation(self) -> float:
        """About how far the parameters move the exponential."""
        return float(np.linalg.norm(self._sampled[2], 2))

    @cached_property
    def _functions(self) -> list[Array]:
        """For each channel, the singular vectors of its signals and their duals.

        If one or two functions give all signals, or all duals, as a constant gives the held input, they are enough.
        """
        found = []
        for signals in zip(*self._sampled[:2], strict=True):
            parts = [part / (np.linalg.norm(part) or 1) for part in signals]
            sides = [np.linalg.svd(part, full_matrices=False)[:2] for part in parts]
            few = [U[:, : max(sum(sizes > EXACT), 1)] for U, sizes in sides if sum(sizes > EXACT) <= 2]
            first = min(few, key=np.size, default=parts[0][:, :0])
            both = np.hstack([_KEPT_FIRST * first, *(part - first @ (first.T @ part) for part in parts)])
            found.append(np.linalg.svd(both, full_matrices=False)[0])
        return found

    def _middle(self, centre: tuple[float, ...], radius: tuple[float, ...]) -> Array | None:
        """Bounds on the norms of M between channels, on a box. `None` if a series or the Padé approximant may fail.

        With the centre c closed into D, M = Δ (I - D (Δ - c))⁻¹ (I + D c).
        """
        k, c, rho = self.k, abs(np.array(centre)), np.array(radius)
        M = _centred(self.X.M, np.array(centre))
        w = _series(abs(M[:k, :k]), rho, abs(M[:k, k:]))
        if w is None or _norm(abs(M[k:, k:]) + abs(M[k:, :k]) @ (rho[:, None] * w)) > THETA * self.panels:
            return None
        D = Panel.of(M, k, self.panels).gains()
        v = _series(D, rho, np.eye(k) + D * c)
        return None if v is None else (c + rho)[:, None] * v

    def truncated(self, box: Box, tol: float) -> tuple["Truncation", Array]:
        """Add functions to the channels that contribute most, until the `bound` is about `tol` of the variation."""
        counts = np.ones(self.k, int)
        most, goal = np.array([U.shape[1] for U in self._functions]), tol * self.variation
        while counts.sum() <= LIMITS["block channels"]:
            found = Truncation(self, [U[:, :count] for U, count in zip(self._functions, counts, strict=True)])
            # The bound is costly, and cannot be below its values at points.
            error, shares = max(map(found.at, self.gains), key=lambda at: np.linalg.norm(at[0]))
            if np.linalg.norm(error, 2) <= goal:
                bound = found.bound(box)
                if bound is not None and np.linalg.norm(bound, 2) <= LOOSE * goal:
                    return found, bound
                if bound is None and np.linalg.norm(error, 2) <= goal / _FAR_BELOW:
                    break
            if (counts == most).all():
                break
            shares = np.where(counts < most, shares, -1)
            counts += shares >= shares.max() / 2
        raise ValueError(
            f"the hold cannot be bounded: {', '.join(sorted(set(self.names)))} change the plant too much within one "
            "sample. Sample faster, raise tol=, or analyze the ranges in pieces"
        )


class Truncation:
    """The LFT for these orthonormal functions of each channel, and its residuals."""

    def __init__(self, exponential: Exponential, bases: Sequence[Array]):
        self.exponential, steps = exponential, exponential.steps
        self.owners = np.repeat(np.arange(len(bases)), [U.shape[1] for U in bases])
        m, n = len(self.owners), len(steps.a)
        U = scipy.linalg.block_diag(*bases).reshape(len(bases), -1, m)
        start, inputs = np.eye(n, m + n, m), np.pad(U, ((0, 0), (0, 0), (0, n)))
        (primal, end), (dual, _) = steps.run(start, inputs), steps.run(start, inputs, dual=True)
        kept = np.vstack([own.T @ v for own, v in zip(bases, primal, strict=True)])
        self.lft = LFT(np.vstack([kept, end]), tuple(exponential.names[j] for j in self.owners))
        # Only norms of the residuals matter, so a triangular factor stands for each.
        self.residuals: list[Any] = [
            np.linalg.qr([v - own @ (own.T @ v) for own, v in zip(bases, signals, strict=True)], mode="r")
            for signals in (primal, dual)
        ]

    def _residual_norms(self, centre: Array, radius: Array) -> list[Array] | None:
        """Bounds on r and on r*, indexed (channel, entry of z)."""
        m, found = len(self.owners), []
        parameters = np.unique(self.exponential.names, return_inverse=True)[1][self.owners]
        for M, rows in zip((self.lft.M, self.lft.M.T), self.residuals, strict=True):
            closed = _centred(np.vstack([M[:m], *rows]), centre[self.owners])
            closed[:, :m] *= radius[self.owners]
            if (norms := _largest_norms(closed[:m], closed[m:].reshape(rows.shape), parameters)) is None:
                return None
            found.append(norms)
        return found

    def _on(self, centre: Array, radius: Array) -> tuple[Array, Array] | None:
        """A bound on each entry of the error on one box, and each channel's part in it."""
        try:
            middle = self.exponential.middle(tuple(centre), tuple(radius))
            norms = None if middle is None else self._residual_norms(centre, radius)
        except np.linalg.LinAlgError:
            return None
        if norms is None or middle is None:
            return None
        primal, dual = norms
        parts = np.linalg.norm(dual, axis=1)[:, None] * middle * np.linalg.norm(primal, axis=1)
        return dual.T @ middle @ primal, parts.sum(axis=0) + parts.sum(axis=1)

    def at(self, gains: Array) -> tuple[Array, Array]:
        """`_on` for one point."""
        n = self.lft.shape[0]
        return self._on(gains, 0 * gains) or (np.full((n, n), NEAR_INFINITY), 1 / np.bincount(self.owners))

    def bound(self, box: Box) -> Array | None:
        """A bound on each entry of the error that holds on the whole box, or `None` if none is found."""
        names = np.array(self.exponential.names)
        low, high = np.array([box[name] for name in names]).T
        whole = (high - low) / 2 * _WIDENED

        def entry(centre: Array, radius: Array) -> tuple[float, Array, Array, Array]:
            found = self._on(centre, radius)
            return (
                (math.inf, centre, radius, centre)
                if found is None
                else (float(np.linalg.norm(found[0])), centre, radius, found[0])
            )

        def halves(centre: Array, radius: Array, name: str) -> list[tuple[float, Array, Array, Array]]:
            step = radius * (names == name) / 2
            return [entry(centre + side * step, radius - step) for side in (-1, 1)]

        boxes, spare = [entry((low + high) / 2, whole)], REFINEMENTS
        while True:
            boxes.sort(key=lambda item: item[0])
            size, centre, radius, _ = boxes[-1]
            if size < math.inf and (not spare or size <= LOOSE * entry(centre, 0 * radius)[0]):
                return np.max([item[3] for item in boxes], axis=0)
            if size == math.inf and (len(boxes) >= MOST_BOXES or entry(centre, 0 * radius)[0] == math.inf):
                return None
            spare -= size < math.inf
            boxes[-1:] = halves(centre, radius, self._widest(centre, radius))

    def _widest(self, centre: Array, radius: Array) -> str:
        """The parameter whose range weighs most in the series' ratio, by the leading vectors of its matrix."""
        m = len(self.owners)
        ratio = abs(_centred(self.lft.M, centre[self.owners])[:m, :m]) * radius[self.owners]
        point = _BEYOND_RATIO * abs(np.linalg.eigvals(ratio)).max() + _LEAST_SHIFT
        inverse = np.linalg.inv(point * np.eye(m) - ratio)
        weights = (ratio @ inverse).diagonal() + _ANY_WEIGHT * (ratio > 0).any(axis=0)
        return str(max(sorted(set(self.lft.channels), key=str), key=lambda name: weights[self.lft.where(name)].sum()))


def _largest_norms(v: Array, outputs: Array, parameters: Array) -> Array | None:
    """Bounds on the norm of each column of each of a stack of outputs, for parameters in [-1, 1].

    `v` and `outputs` are rows of one LFT, and `parameters` numbers the parameter of each channel. The Taylor series is
    summed in norm, monomial by monomial, which keeps what cancels in a coefficient. A geometric series bounds the rest.
    """
    m, count = len(v), parameters.max() + 1
    tail = _series(abs(v[:, :m]), np.ones(m), np.eye(m))
    if tail is None:
        return None
    tail = np.linalg.norm(outputs[:, :, :m], axis=1) @ tail
    total, terms = np.linalg.norm(outputs[:, :, m:], axis=1), v[:, None, m:]  # indexed (channel, monomial, column)
    for degree in range(HIGHEST_DEGREE + 1):
        rest = tail @ abs(terms).sum(axis=1)
        if degree == HIGHEST_DEGREE or rest.sum() <= total.sum() or math.comb(count + degree, count) > MONOMIALS:
            break
        raised = _raised(count, degree)
        w = np.zeros((m, raised.max() + 1, terms.shape[2]))
        w[np.arange(m)[:, None], raised[parameters]] = terms
        total, terms = (
            total + np.linalg.norm(np.tensordot(outputs[:, :, :m], w, 1), axis=1).sum(axis=1),
            np.tensordot(v[:, :m], w, 1),
        )
    return total + rest


@cache
def _raised(count: int, degree: int) -> Array:
    """For each of `count` variables and each monomial of this degree, the index of their product in the next degree."""
    higher = {monomial: i for i, monomial in enumerate(combinations_with_replacement(range(count), degree + 1))}
    lower = list(combinations_with_replacement(range(count), degree))
    return np.array([[higher[tuple(sorted((*monomial, variable)))] for monomial in lower] for variable in range(count)])


def _centred(M: Array, gains: Array) -> Array:
    """The LFT's matrix with these gains closed around its first channels, which then carry the further deviation."""
    k = len(gains)
    return M + (M[:, :k] * gains) @ np.linalg.solve(np.eye(k) - M[:k, :k] * gains, M[:k])


def _series(loop: Array, radius: Array, drive: Array) -> Array | None:
    """The largest v with v <= loop (radius v) + drive, for entries that are not negative; `None` if it diverges."""
    ratio = loop * radius
    if not (np.isfinite(ratio).all() and abs(np.linalg.eigvals(ratio)).max() < CONVERGES):
        return None
    return abs(np.linalg.solve(np.eye(len(ratio)) - ratio, drive))


def _norm(X: Array) -> float:
    """The 1-norm in balanced coordinates. The Padé approximant commutes with that scaling."""
    return float(min(np.linalg.norm(part, 1) for part in (X, scipy.linalg.matrix_balance(X, permute=False)[0])))
