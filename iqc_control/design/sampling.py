"""A target on a finite set of members and frequencies."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from ..numerics.budget import CALL, OPERATION, spend
from ..numerics.freqresp import Response
from ..numerics.statespace import Array, Realization
from .scalings import LONGEST, Changes, Expansion, improved, norms
from .targets import FASTEST_POLE, Target

ROUGH_SPACING, FINE_SPACING, OUTGROWN = 0.4, 0.3, 0.8
"""The grid's spacing in log(frequency), as a share of the distance to the nearest pole in that plane: up to
`ROUGH_POWER`, beyond it, and where a new grid is needed. The response is analytic within that distance, so it has no
finer ripple."""

ROUGH_POWER = 200.0
CLOSEST, WIDEST, RESOLUTION = (
    0.5,
    4.0,
    0.1,
)  # the range of the distances that count, and the step on which they are taken
PASSES, WARM_PASSES, COLD_PASSES = 1, 6, 15  # Newton steps on the scalings: in a trial, on a new grid, and at first
MULTIPLIER_DISTANCE = 0.7  # the most with a multiplier's discs, whose centres have poles that are not computed
WIDEST_SCALING = 40.0  # the largest log scaling that is tried for them
CURVED = 0.1  # lower points than this share of the highest add no curvature
SCALING_SIZE = 0.1  # the squared change of the closed loop that a unit step in a constant log scaling counts as

SHARP = 0.25
"""A pole with less damping gets frequencies of its own, which move with it, so that no peak slips between two."""

OFFSETS = np.array([0.0, -0.5, 0.5, -1.2, 1.2])
"""Those frequencies, in half-widths of the resonance."""

BEYOND = 8.0
"""How far the grid reaches beyond the slowest and the fastest pole, before its ends 0 and infinity."""

LEAST_SHARE = 0.03
"""Where the blocks alone make mu nearly 1, the gain is far more sensitive than mu. The factor ends at 1 / this."""

MOST_MEMBERS = 16
"""Beyond this number a new member replaces the mildest."""

SMOOTHEST = 200.0
"""The highest power in the norm of one matrix's singular values. Above it Newton's method on the scalings crawls."""

SAME_MEMBER, MILD = (
    1e-3,
    0.9,
)  # the distance in the cube that makes no new member; the share of the top that may be dropped
LOW, HIGH = 0.95, 1.05  # a highest value between these is near enough to 1 for the level to be right
BISECTING = 3  # times as many steps toward the level, where members grow with it
STEEPEST_FALL, CAUTIOUS_RISE = 1e-3, 0.2  # the least factor on the level; its logarithmic step where no slope is known
NUDGE = 1e-6  # the relative step of a difference quotient
HUGE = 1e100  # a response beyond this, or a value below its inverse, would overflow when squared
SLOWEST_POLE = 1e-12  # the grid reaches no lower
PEAK, NOTICEABLE, DIGITS = (
    0.9,
    0.3,
    9,
)  # shares of the top from which a maximum is refined and a resonance kept; of log(nu)


class MemberFrequencies(NamedTuple):
    """The frequencies of one member: `nu`, or where there is an `anchor`, so many half-widths from that warped pole."""

    nu: Array
    anchor: Array

    def following(self, poles: Array) -> tuple[Array, Array]:
        """The frequencies for these warped poles, and the index of the pole that each follows."""
        moving = np.flatnonzero(self.anchor)
        nu, nearest = self.nu.copy(), abs(self.anchor[moving, None] - poles).argmin(axis=1) if len(moving) else moving
        nu[moving] = abs(poles[nearest].imag + self.nu[moving] * abs(poles[nearest].real))
        return nu, nearest


@dataclass
class Evaluation:
    """A target at some gains. `M`, the log scalings `z` and the `values` have one row for each point of each member."""

    x: Array
    closed: list[Realization]
    responses: list[Response]
    points: list[MemberFrequencies]
    M: Array
    z: Array
    values: Array

    def by_member(self, rows: Array) -> list[Array]:
        return np.split(rows, np.cumsum([len(points.nu) for points in self.points])[:-1])


class Linearization(NamedTuple):
    """The values' gradients and the weighted sum of their Hessians, in the gains and then the constant scalings.

    `follow` gives the change of the other scalings for a change of those. The quadratic form `sizes` is the
    mean square of the closed loop's change. `danger` has the gradients of `SampledTarget.danger`. A change
    dK at one point changes the weighted sum by the real part of trace(`pulls` dK), and `effects` has the squared change
    of the closed loop for each entry. Both are indexed (point, column of K, row of K).
    """

    slopes: Array
    curvature: Array
    follow: Array
    sizes: Array
    danger: Array
    pulls: Array
    effects: Array


class SampledTarget:
    """A target at a level, with the members so far.

    Attributes
    ----------
    now : the evaluation at the present gains.
    slope : how fast the logarithm of the highest value falls with that of the level.
    """

    now: Evaluation

    def __init__(self, target: Target, level: float | None = None, members: list[Array] | None = None):
        self.target, self.gains, self.time = target, target.gains, target.loop.time
        self.members = list(members or target.first_members())
        self.level, self.slope = target.limit or level or 1.0, 1.0
        self.plants = [target.plant(u, self.level) for u in self.members]
        self._known: list[tuple[Array, Array]] = []  # the scalings by frequency, for the next grid

    def add(self, u: Array) -> bool:
        """Take a further member, unless it is there already."""
        if any(abs(u - other).max(initial=0) < SAME_MEMBER for other in self.members):
            return False
        if MOST_MEMBERS <= len(self.members) == len(self._known):
            heights = [values.max() for values in self.now.by_member(self.now.values)]
            if min(heights) < MILD * max(heights):
                for each in (self.members, self.plants, self._known):
                    del each[int(np.argmin(heights))]
        self.members.append(u)
        self.plants.append(self.target.plant(u, self.level))
        return True

    def regrid(self, x: Array, p: float) -> float:
        """Choose frequencies and scalings for these gains. Returns the highest value, or infinity if not stable."""
        if (found := self._closed(x)) is None:
            return math.inf
        closed, responses = found
        points = [self._grid(self.time.warp(response.poles), p) for response in responses]
        now = self._scaled(x, closed, responses, points, p)
        self.now = self._scaled(x, closed, responses, list(map(_refined, *self._profiles(now))), p)
        return float(self.now.values.max())

    def settle(self, x: Array, p: float, steps: int) -> float:
        """`regrid`, and for an objective move the level toward the one that these gains attain."""
        top = self.regrid(x, p)
        if self.target.limit is not None:
            return top
        low, high, slope = -math.inf, math.inf, 1.0  # a bracket of log(level), and -d log(top) / d log(level)
        for step in range(BISECTING * steps):
            if step >= steps and (not self.target.growing or LOW < top < HIGH):
                break  # members that grow can be unstable at one level and mild at the next, which takes more steps
            if top == math.inf and not self.target.growing:
                break
            if self.target.proportional and top < math.inf:
                self.move(self.level * (factor := max(top, STEEPEST_FALL)))
                self.now.M, self.now.values = self.now.M / factor, self.now.values / factor
                return top / factor
            t, excess = math.log(self.level), math.log(max(top, 1 / HUGE))
            low, high = (t, high) if excess > 0 else (low, t)
            if top < math.inf and not self.target.growing:
                slope = self.shares(p)[self.now.values.argmax()]
            stuck, self.slope = slope < LEAST_SHARE and excess > 0, max(slope, LEAST_SHARE)
            if abs(excess) < self.slope / 2 / p or (stuck and step):  # the blocks alone are too large for any level
                break
            aim = t + min(max(excess / self.slope, -LONGEST), CAUTIOUS_RISE if stuck or top == math.inf else LONGEST)
            bisect = not low < aim < high or ((top == math.inf or step > steps) and high - low < math.inf)
            self.move(math.exp((low + high) / 2 if bisect else aim))
            top = self.regrid(x, p)
            if 0 < top < math.inf and excess < math.inf:
                slope = max((excess - math.log(top)) / (math.log(self.level) - t), LEAST_SHARE)
        if top == math.inf and high < math.inf:
            self.move(math.exp(high))
            top = self.regrid(x, p)
        return top

    def move(self, level: float) -> None:
        """Take another level. The next `regrid` shows its effect."""
        self.level = level
        self.plants = [self.target.plant(u, level) for u in self.members]

    def shares(self, p: float) -> Array:
        """For each point, the share of its value that is due to e: how fast the value falls as the level rises."""
        M = self.target.structure.scaled(self.now.M, self.now.z)
        M[:, M.shape[1] - self.target.performance[0] :] *= 1 + NUDGE
        return (norms(M, self._power(p)) / self.now.values - 1) / NUDGE

    def _power(self, p: float) -> float:
        return min(2 * p, SMOOTHEST) if len(self.target.free) else 2 * p

    def at(self, x: Array, z: Array, p: float) -> Evaluation | None:
        """The evaluation at other gains on the present points, from these scalings. `None` if it is not stable."""
        if (found := self._closed(x)) is None:
            return None
        M, target = self._matrices(found[1], self.now.points), self.target
        if not abs(M).max() < HUGE:
            return None
        return Evaluation(
            x, *found, self.now.points, M, *improved(M, z, target.structure, target.free, self._power(p), PASSES)
        )

    def accept(self, evaluation: Evaluation) -> None:
        """Make this the present evaluation, and let its points follow its poles from here on."""
        self.now, points = evaluation, []
        for response, own in zip(evaluation.responses, evaluation.points, strict=True):
            poles, anchor = self.time.warp(response.poles), own.anchor.copy()
            anchor[np.flatnonzero(anchor)] = poles[own.following(poles)[1]]
            points.append(MemberFrequencies(own.nu, anchor))
        evaluation.points = points
        self._remember(evaluation)

    @property
    def outgrown(self) -> bool:
        """Whether a pole has become sharp, or has left the grid, since the points were chosen."""
        for response, points in zip(self.now.responses, self.now.points, strict=True):
            poles, fixed = self.time.warp(response.poles), points.nu[points.anchor == 0]
            if not np.isin(poles[(poles.imag > 0) & (-poles.real < SHARP / 2 * abs(poles))], points.anchor).all():
                return True
            if (
                len(poles)
                and not fixed[1] < abs(poles).min() / 2 <= 2 * abs(poles).clip(max=FASTEST_POLE).max() < fixed[-2]
            ):
                return True
            t = np.log(fixed[1:-1])
            if (np.diff(t) > OUTGROWN * _distances((t[1:] + t[:-1]) / 2, poles)).any():
                return True
        return False

    def danger(self, evaluation: Evaluation) -> Array:
        """For each point that follows a pole: 1 at the edge of instability, and 0 at the target's `least_decay`."""
        found = []
        for response, points in zip(evaluation.responses, evaluation.points, strict=True):
            poles = self.time.warp(response.poles)
            poles = poles[points.following(poles)[1]]
            found.append(1 + poles.real / self.target.least_decay(poles))
        return np.concatenate(found)

    def linearized(self, weights: Array, p: float) -> Linearization:
        """The derivatives at the present gains, with the scalings of each point kept at their best."""
        now, target, n = self.now, self.target, len(self.gains.lo)
        changes = map(self._changes, now.closed, now.responses, now.points)
        T, along, speeds, danger = (np.concatenate(part) for part in zip(*changes, strict=True))
        gains, (rows, columns), (_, ne, nd) = self.gains, target.structure.factors(now.z), now.M.shape
        left, right = T[:, :ne, nd:] * rows[:, :, None], T[:, ne:, :nd] * columns[:, None, :]
        by_entry = Changes(
            left[:, :, gains.rows], right[:, gains.columns], target.structure.scaled(along, now.z), speeds
        )
        expansion = Expansion(target.structure.scaled(now.M, now.z), target.structure, self._power(p), by_entry)
        follow, entries = expansion.eliminated(target.free)[:, :, :-1], len(gains.rows)
        own = entries + target.free
        slopes = expansion.slopes + (expansion.slopes[:, None, own] @ follow)[:, 0]
        weights, width = weights * now.values * (now.values > CURVED * now.values.max()), slopes.shape[1]
        mixed = (expansion.mixed[:, target.free] * weights[:, None, None]).reshape(-1, width)
        curvature = expansion.curvature(weights) + mixed.T @ follow.reshape(-1, width)
        # M is not linear in K: its change of second order is left dK (the response from u to y) dK right.
        pulls = right @ (expansion.gradient.conj().mT * weights[:, None, None]) @ left
        still = np.count_nonzero(speeds, axis=1) == 0  # at a point that follows a pole, its motion cancels most of that
        inner = gains.crossed(pulls * still[:, None, None], T[:, ne:, nd:])
        curvature[:entries, :entries] += inner + inner.T
        kept = np.zeros((width, n + len(target.constant)))
        kept[:entries, :n], kept[entries + target.constant, n:] = gains.sums, np.eye(len(target.constant))
        sizes = SCALING_SIZE * np.eye(width)
        driven, seen = left.conj().mT @ left, right.conj() @ right.mT
        sizes[:entries, :entries] = gains.paired(driven, seen)
        sizes[:entries, :entries] /= len(T) * now.values.max() ** 2
        slopes, follow = now.values[:, None] * slopes @ kept, follow @ kept
        effects = (np.einsum("fcc->fc", seen)[:, :, None] * np.einsum("frr->fr", driven)[:, None]).real
        curvature, sizes = (kept.T @ form @ kept for form in (curvature, sizes))
        return Linearization(slopes, curvature, follow, sizes, danger @ gains.sums, pulls, effects)

    def _closed(self, x: Array) -> tuple[list[Realization], list[Response]] | None:
        closed, responses = [], []
        for G in self.plants:
            spend(50 * CALL + (3000 + 60 * len(G.A)) * len(G.A) ** 2 * OPERATION)
            try:
                closed.append(self.gains.closed(G, x))
                outer = self.gains.outer(closed[-1])
                responses.append(Response(outer.A, outer.B, outer.C, outer.D))
            except np.linalg.LinAlgError:
                return None
            if not self.time.holds(responses[-1].poles).all():
                return None
        return closed, responses

    def _grid(self, poles: Array, p: float) -> MemberFrequencies:
        every = np.r_[poles, self.time.warp(self.target.proven.poles)] if self.target.proven else poles
        sizes = abs(every).clip(SLOWEST_POLE, FASTEST_POLE) if len(every) else np.ones(1)
        t = np.arange(math.log(sizes.min() / BEYOND), math.log(sizes.max() * BEYOND) + RESOLUTION, RESOLUTION)
        distances = _distances(t, every).clip(max=MULTIPLIER_DISTANCE if self.target.proven else WIDEST)
        counted = np.cumsum(RESOLUTION / distances) / (ROUGH_SPACING if p <= ROUGH_POWER else FINE_SPACING)
        spread = np.exp(np.interp(np.linspace(counted[0], counted[-1], math.ceil(counted[-1]) + 1), counted, t))
        fixed = np.unique(np.r_[0, spread, np.inf, self.target.band])
        sharp = poles[(poles.imag > 0) & (-poles.real < SHARP * abs(poles))]
        slow = np.sort(poles[poles.imag == 0].real)[-2:]  # these may cross the origin
        nu = np.r_[fixed, np.tile(OFFSETS, len(sharp)), np.ones(len(slow))]
        return MemberFrequencies(nu, np.r_[np.zeros(len(fixed), complex), sharp.repeat(len(OFFSETS)), slow])

    @property
    def frequencies(self) -> Array:
        """The value of `nu` at each point."""
        return np.concatenate(self._profiles(self.now)[1])

    def _profiles(self, now: Evaluation) -> tuple[list[MemberFrequencies], list[Array], list[Array]]:
        """For each member its points, their frequencies, and their values over the highest of all."""
        pairs = zip(now.points, now.responses, strict=True)
        nu = [points.following(self.time.warp(response.poles))[0] for points, response in pairs]
        return now.points, nu, now.by_member(now.values / now.values.max())

    def _remember(self, now: Evaluation) -> None:
        self._known = [
            (np.sort(nu), z[np.argsort(nu)]) for nu, z in zip(self._profiles(now)[1], now.by_member(now.z), strict=True)
        ]

    def _scaled(
        self, x: Array, closed: list[Realization], responses: list[Response], points: list[MemberFrequencies], p: float
    ) -> Evaluation:
        M, target = self._matrices(responses, points), self.target
        now = Evaluation(
            x, closed, responses, points, M, np.zeros((len(M), target.structure.rows.shape[1])), np.ones(len(M))
        )
        if self._known:
            for k, (nu, z) in enumerate(zip(self._profiles(now)[1], now.by_member(now.z), strict=True)):
                old, scalings = self._known[k if k < len(self._known) else 0]
                for b in range(z.shape[1] - 1):
                    z[:, b] = np.interp(_logarithm(nu), _logarithm(old), scalings[:, b])
        elif now.z.shape[1] > 1:
            now.z = target.structure.balancing(M)
            now.z[:, target.constant] = np.median(now.z[:, target.constant], axis=0)
            if target.proven:
                now.z = self._as_proven(M, now.z, p)
        now.z, now.values = improved(
            M, now.z, target.structure, target.free, self._power(p), WARM_PASSES if self._known else COLD_PASSES
        )
        self._remember(now)
        return now

    def _as_proven(self, M: Array, z: Array, p: float) -> Array:
        """The scalings with one constant for all multipliers, since a proof has weighted those against each other."""
        target = self.target

        def highest(common: float) -> float:
            z[:, target.constant] = common
            return math.log(improved(M, z, target.structure, target.free, self._power(p), WARM_PASSES)[1].max())

        highest(minimize_scalar(highest, bounds=(-WIDEST_SCALING, WIDEST_SCALING)).x)
        return z

    def _matrices(self, responses: list[Response], points: list[MemberFrequencies]) -> Array:
        parts = []
        for response, own in zip(responses, points, strict=True):
            nu = own.following(self.time.warp(response.poles))[0]
            parts.append(self._response(response, nu))
            spend(20 * CALL + len(nu) * len(response.poles) * (200 + 8 * response.D.size) * OPERATION)
        return np.concatenate(parts)

    def _response(self, response: Response, nu: Array) -> Array:
        return self.target.shaped(response(self.time.point(nu)), nu, self.level)

    def _changes(
        self, closed: Realization, response: Response, points: MemberFrequencies
    ) -> tuple[Array, Array, Array, Array]:
        """The response with u and y, and `Changes.along` and `Changes.speeds` of the points that follow a pole.

        Also the derivatives of those poles' `danger`.
        """
        gains, (p, m), poles = self.gains, response.D.shape, self.time.warp(response.poles)
        nu, nearest = points.following(poles)
        moving = np.flatnonzero(points.anchor)
        whole = Response(closed.A, closed.B, closed.C, closed.D)
        T = self._response(whole, nu)
        spend(
            80 * CALL + (3000 + 100 * len(poles)) * len(poles) ** 2 * OPERATION + 10 * T.size * len(poles) * OPERATION
        )
        along, speeds = np.zeros((len(nu), p, m), complex), np.zeros((len(nu), len(gains.rows)))
        losses = np.zeros((len(moving), len(gains.rows)))
        if len(moving) and (modes := response.modes) is not None:
            step = NUDGE * abs(poles[nearest].real)
            ahead, behind = np.split(self._response(response, np.r_[nu[moving] + step, nu[moving] - step]), 2)
            along[moving] = (ahead - behind) / (2 * step[:, None, None])
            slopes = gains.pole_slopes(closed, modes[1])[nearest] + 0j
            slopes *= 2 / (modes[0][nearest, None] + 1) ** 2 if self.time.discrete else 1
            speeds[moving] = slopes.imag - points.nu[moving, None] * slopes.real
            losses = slopes.real / self.target.least_decay(poles[nearest, None])
        return T, along, speeds, losses


def _distances(t: Array, poles: Array) -> Array:
    """From each log(frequency) to the nearest warped pole, in the plane of log(s)."""
    logs = np.log(poles[(poles.imag >= 0) & (poles != 0)] + 0j)
    return abs(t[:, None] + 0.5j * np.pi - logs).min(axis=1, initial=WIDEST).clip(CLOSEST)


def _logarithm(nu: Array) -> Array:
    return np.log(nu.clip(1 / HUGE, HUGE))


def _refined(points: MemberFrequencies, nu: Array, values: Array) -> MemberFrequencies:
    """With more points about each high local maximum, one at its parabola's top, and fewer on low resonances."""
    order = np.unique(_logarithm(nu).round(DIGITS), return_index=True)[1][1:-1]
    t, y = np.log(nu[order]), values[order]
    k = 1 + np.flatnonzero((y[1:-1] > y[:-2]) & (y[1:-1] >= y[2:]) & (y[1:-1] > PEAK))
    rise, fall = (y[k] - y[k - 1]) / (t[k] - t[k - 1]), (y[k] - y[k + 1]) / (t[k + 1] - t[k])
    tops = np.exp((t[k - 1] + t[k]) / 2 + rise / (rise + fall) * (t[k + 1] - t[k - 1]) / 2)
    tops = np.r_[tops, np.exp((t[k - 1] + t[k]) / 2), np.exp((t[k] + t[k + 1]) / 2)]
    anchors = np.resize(points.anchor[order[k]], len(tops))
    tops = np.where(anchors == 0, tops, (tops - anchors.imag) / np.where(anchors == 0, 1, abs(anchors.real)))
    kept = (points.nu == 0) | (points.anchor.imag == 0) | (values > NOTICEABLE)
    nu, anchor = np.r_[points.nu[kept], tops], np.r_[points.anchor[kept], anchors]
    order = np.lexsort((nu, anchor != 0))
    return MemberFrequencies(nu[order], anchor[order])
