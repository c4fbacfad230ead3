"""Centring of many small programs at once, whose unknowns are the entries of a weight between known signals.

Each inequality is `sign Z*(Ω + Ω*)Z >= (floor + share t) I`, so each unknown's term has rank two. The Newton matrix
then needs only entries of Z S⁻¹ Z* and of the like product with the dual. The method is that of `interior_point`,
with one more axis for the programs, each of which leaves the batch once the sign of its slack t is clear.
"""

import math
from collections.abc import Sequence
from functools import lru_cache, reduce
from itertools import groupby
from operator import add
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.linalg.lapack import dpotrf, dpotrs

from ..kernel.cells import Layout
from ..numerics.budget import CALL, OPERATION, spend
from ..numerics.statespace import Array
from .interior_point import lowest_eigenvalues

STEPS = 30
FARTHEST = 1e5  # typical sizes: an unknown with no effect, such as G at frequency 0, stays about this close
DAMPING = 1e-11  # of the Newton matrix, relative to its diagonal; unknowns without effect would make it singular
CACHE = 4e4  # complex entries of the temporary arrays of the Newton matrix
INSIDE = 0.1  # by how much more the first slack is lowered, so that an infeasible start is strictly inside
LEAST_PROGRESS, MEHROTRA = 0.1, 2.5  # the predictor's progress, taken as at least this, to this power sets the target
TO_BOUNDARY = 0.93  # the share of the way to the cones' boundary that a step may go
PAIRS = np.array([[0, 0, 1], [0, 1, 1]])  # of a band's two ends, which give the blocks of the Newton matrix
CENTRED = 2.0  # the duality gap, in slacks, at which a program usually ends


class LowRankInequalities(NamedTuple):
    """`signals` is indexed (program, inequality, signal, column). `mix` holds each one's shares of the two weights."""

    signals: Array
    mix: Array
    sign: float
    share: float
    floor: float = 0.0


class Centres(NamedTuple):
    """For each program: the slack, a bound on the best one, the unknowns (end, unknown), the first group's duals."""

    slack: Array
    most: Array
    values: Array
    duals: Array


class Stop(NamedTuple):
    """A program ends when its duality gap is `gap` times its slack, or when the slack is below `least` and known to the
    share `doubt`."""

    least: Array | float
    doubt: float = math.inf
    gap: float = CENTRED


def centre_all(
    layout: Layout, groups: Sequence[LowRankInequalities], start: Array, sizes: Array, stop: Stop
) -> Centres:
    """Maximize each program's slack, at the total trace that it has at `start`, which must be positive.

    `sizes` holds a typical size for each unknown, on the scale of `start`.
    """
    count, shape, pattern = len(start), start.shape[1:], _pattern(layout)
    cones = [_Cones(pattern, [*alike]) for _, alike in groupby(groups, lambda group: group.signals.shape[-1])]
    least, first = np.broadcast_to(stop.least, count), slice(groups[0].signals.shape[1])
    order = sum(cone.order for cone in cones)
    trace = reduce(add, (cone.adjoint(cone.eye) for cone in cones))[:, :-1] / order
    y = start.reshape(count, -1)
    z = np.column_stack([y / np.vecdot(trace, y)[:, None], np.zeros(count)])
    stiffness = np.column_stack([(np.vecdot(trace, y)[:, None] / sizes.reshape(count, -1) / FARTHEST) ** 2, z[:, -1]])
    for cone in cones:
        cone.S = cone.at(z) - cone.floor * cone.eye
        cone.Z = cone.eye / sum(other.n * other.share.sum() for other in cones)
    lowest = np.min([(np.linalg.eigvalsh(cone.S)[..., 0] / cone.share).min(axis=1) for cone in cones], axis=0)
    z[:, -1] = np.where(lowest > least, lowest, 2 * lowest - INSIDE)
    for cone in cones:
        cone.S -= _each(z[:, -1]) * cone.on_slack
    found = Centres(np.empty(count), np.empty(count), np.empty(start.shape), cones[0].Z[:, first].copy())
    active, stuck, unit = np.arange(count), lowest > least, np.column_stack([trace, np.zeros(count)])
    for step in range(STEPS + 1):
        gap, slack = reduce(add, (cone.gap() for cone in cones)), z[:, -1]
        hopeless = (slack + gap < least) & (gap < stop.doubt * (least - slack))
        done = stuck | (gap < stop.gap * slack) | hopeless | (step == STEPS)
        if done.any():
            at = active[done]
            found.slack[at], found.most[at] = slack[done], (slack + gap)[done]
            found.values[at] = z[done, :-1].reshape(-1, *shape)
            found.duals[at] = cones[0].Z[done, first]
            for cone in cones:
                cone.keep(~done)
            active, z, unit, gap, least = (x[~done] for x in (active, z, unit, gap, least))
            if not len(active):
                break
        try:
            z, stuck = _step(pattern, cones, z, unit, gap, order, stiffness[active])
        except np.linalg.LinAlgError:  # rounding has reached the boundary of some program
            stuck = gap <= gap.min()
    return found


def matrices_at(layout: Layout, groups: Sequence[LowRankInequalities], values: Array) -> list[Array]:
    """The left side of each group's inequalities."""
    z = np.column_stack([values.reshape(len(values), -1), np.zeros(len(values))])
    return [_Cones(_pattern(layout), [group]).at(z) for group in groups]


def _step(
    pattern: "_Pattern", cones: list["_Cones"], z: Array, unit: Array, gap: Array, order: int, stiffness: Array
) -> tuple[Array, Array]:
    """One predictor-corrector step of each program, and which of them can take no more."""
    count, size = z.shape
    products = reduce(add, (cone.products() for cone in cones))
    hessians = np.empty((count, size, size))
    hessians[:, :-1, :-1] = pattern.hessian(products)
    hessians[:, -1] = hessians[:, :, -1] = sum(cone.slack_column() for cone in cones)
    diagonal = hessians.reshape(count, -1)[:, :: size + 1]
    diagonal += DAMPING * diagonal + stiffness * (gap / order)[:, None]
    factors, failed = zip(*(dpotrf(H.T, lower=1, clean=0, overwrite_a=1) for H in hessians), strict=True)
    stuck = np.array(failed) != 0
    spend(CALL * (70 * len(cones) + 3 * count) + OPERATION * count * size**2 * (size / 6 + 60))

    def solved(right: Array) -> Array:
        solutions = np.array([dpotrs(factor, row, lower=1)[0] for factor, row in zip(factors, right, strict=True)])
        return np.where(stuck[:, None], unit, solutions)

    across, ascent = solved(unit), np.eye(1, size, size - 1) + 0 * z

    def lengths(right: Array, targets: Sequence[Array | None], share: float) -> tuple[Array, Array, Array]:
        dz = solved(right)
        dz -= across * (np.vecdot(unit, dz) / np.vecdot(unit, across))[:, None]
        reach = np.max([cone.propose(dz, target) for cone, target in zip(cones, targets, strict=True)], axis=0)
        primal, dual = share / np.maximum(reach, share) * ~stuck
        return dz, primal, dual

    _, a, b = lengths(ascent, [None] * len(cones), 1.0)
    mu = gap * np.clip(sum(cone.gap(a, b) for cone in cones) / gap, LEAST_PROGRESS, 1) ** MEHROTRA / order
    targets = [cone.target(mu) for cone in cones]
    dz, a, b = lengths(ascent + sum(c.adjoint(to) for c, to in zip(cones, targets, strict=True)), targets, TO_BOUNDARY)
    for cone in cones:
        cone.S, cone.Z = cone.S + _each(a) * cone.dS, cone.Z + _each(b) * cone.dZ
    return z + a[:, None] * dz, stuck


class _Pattern:
    """The map from one end's unknowns to the real and then the imaginary parts of the entries of Ω."""

    def __init__(self, layout: Layout):
        self.layout, i, j, n = layout, layout.rows, layout.columns, layout.size
        self.own = j * n + i
        self.ji, self.jj, self.ii = j[:, None] * n + i, j[:, None] * n + j, i[:, None] + i * n
        places = np.arange(layout.index.size), layout.index.ravel()
        self.gather = scipy.sparse.csr_array((layout.sign.ravel(), places), (layout.index.size, layout.count)).T.tocsr()

    def hessian(self, products: Array) -> Array:
        """The Newton matrix, from the sums that `_Cones.products` gives for the pairs of ends."""
        (count, _, pairs, n, _), size = products.shape, self.layout.count
        first, second = products[:, 0] + products[:, 0].mT, products[:, 1]
        parts = np.empty((2, n, count, pairs, 2, n))
        total, difference = (M.transpose(2, 0, 1, 3) for M in (second + first, second - first))
        parts[0, :, :, :, 0], parts[0, :, :, :, 1] = total.real, difference.imag
        parts[1, :, :, :, 0], parts[1, :, :, :, 1] = -total.imag, difference.real
        half = (self.gather @ parts.reshape(2 * n, -1)).reshape(-1, 2 * n)
        blocks = (self.gather @ half.T).reshape(size, size, count, pairs).transpose(2, 3, 0, 1)
        return blocks[:, 0] if pairs == 1 else np.block([[blocks[:, 0], blocks[:, 1]], [blocks[:, 1], blocks[:, 2]]])


_pattern = lru_cache(maxsize=8)(_Pattern)


class _Cones:
    """Inequalities of one order, with their slacks S and their duals Z, indexed (program, inequality, row, column)."""

    def __init__(self, pattern: _Pattern, groups: Sequence[LowRankInequalities]):
        self.pattern, counts = pattern, [group.signals.shape[1] for group in groups]
        self.signals = np.concatenate([group.signals for group in groups], axis=1, dtype=complex)
        self.mix = np.concatenate([group.sign * group.mix for group in groups], axis=1)
        self.share = np.repeat([group.share for group in groups], counts)
        self.floor = np.repeat([group.floor for group in groups], counts)[:, None, None]
        self.adjoints = np.ascontiguousarray(self.signals.conj().mT)
        count, copies, _, self.n = self.signals.shape
        self.order, self.eye = copies * self.n, np.zeros((count, copies, 1, 1), complex) + np.eye(self.n)
        self.on_slack = self.share[:, None, None] * np.eye(self.n)
        self.S = self.Z = self.eye

    def keep(self, kept: Array) -> None:
        for name in ("signals", "adjoints", "mix", "S", "Z"):
            setattr(self, name, getattr(self, name)[kept])

    def at(self, z: Array) -> Array:
        layout = self.pattern.layout
        weights = np.zeros((*self.mix.shape[:2], layout.size, layout.size), complex)
        values = self.mix @ z[:, :-1].reshape(len(z), -1, layout.count)
        weights[..., layout.rows, layout.columns] = layout.entries(values)
        half = self.adjoints @ (weights @ self.signals)
        return half + half.conj().mT - _each(z[:, -1]) * self.on_slack

    def adjoint(self, M: Array) -> Array:
        """The inner products of a stack with the terms of all unknowns, the slack last."""
        seen = (self.signals @ M @ self.adjoints).reshape(*M.shape[:2], -1)
        layout = self.pattern.layout
        seen = self.mix.mT @ (
            seen[..., self.pattern.own] + seen[..., layout.rows * layout.size + layout.columns].conj()
        )
        parts = np.concatenate([seen.real, -seen.imag], axis=-1)
        inner = (self.pattern.gather @ parts.reshape(-1, parts.shape[-1]).T).T.reshape(len(M), -1)
        return np.column_stack([inner, -np.einsum("bkii->bk", M).real @ self.share])

    def gap(self, a: Array | None = None, b: Array | None = None) -> Array:
        S, Z = (
            (self.S, self.Z) if a is None or b is None else (self.S + _each(a) * self.dS, self.Z + _each(b) * self.dZ)
        )
        return np.vecdot(S.reshape(len(S), -1), Z.reshape(len(Z), -1)).real

    def products(self) -> Array:
        """The two sums of products of entries that make this group's Newton matrix. Keeps what the step needs."""
        pattern, (count, copies, size, n) = self.pattern, self.signals.shape
        self.whiten = np.linalg.inv(np.linalg.cholesky(np.array([self.S, self.Z])))
        self.whiten_adjoint = self.whiten.conj().mT
        self.inverse = self.whiten_adjoint[0] @ self.whiten[0]
        P, Q = ((self.signals @ M @ self.adjoints).reshape(count, copies, -1) for M in (self.inverse, self.Z))
        ends = PAIRS[:, : 2 * self.mix.shape[-1] - 1]
        pairs, entries = (self.mix[..., ends[0]] * self.mix[..., ends[1]]).mT, pattern.ji.size
        sums = np.empty((count, 2, pairs.shape[1], 2 * entries))
        chunk = max(int(CACHE / (copies * entries)), 1)
        for part in (slice(k, k + chunk) for k in range(0, count, chunk)):
            p, q = P[part], Q[part]
            first = p.take(pattern.ji, -1) * q.take(pattern.ji.T, -1)
            second = p.take(pattern.jj, -1) * q.take(pattern.ii, -1) + q.take(pattern.jj, -1) * p.take(pattern.ii, -1)
            for k, product in enumerate((first, second)):
                np.matmul(pairs[part], product.reshape(len(p), copies, -1).view(float), out=sums[part, k])
        spend(OPERATION * count * copies * (100 * entries + 60 * size * size * n + 1e4 * n))
        return sums.view(complex).reshape(*sums.shape[:3], *pattern.ji.shape)

    def slack_column(self) -> Array:
        return -self.adjoint(self.inverse @ self.Z * self.share[:, None, None])

    def target(self, mu: Array) -> Array:
        """What the corrector aims Z at, after the predictor's steps."""
        return self.inverse * _each(mu) - self.ratio @ self.dZ

    def propose(self, dz: Array, target: Array | None) -> Array:
        """Set the steps of S and Z, and return the reciprocals of the step lengths that reach the boundary."""
        self.dS = self.at(dz)
        self.ratio = self.inverse @ self.dS
        dZ = self.ratio @ self.Z if target is None else self.ratio @ self.Z - target
        self.dZ = (dZ + dZ.conj().mT) * -0.5 - self.Z
        steps = self.whiten @ np.array([self.dS, self.dZ]) @ self.whiten_adjoint
        return -lowest_eigenvalues(steps, exactly=target is not None).min(axis=-1)


def _each(numbers: Array) -> Array:
    return numbers[:, None, None, None]
