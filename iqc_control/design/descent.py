"""Local descent on sampled targets: a sequence of convex models of a smoothed maximum, each in a trust region.

The maximum over members and frequencies is replaced by log(sum(exp(p value))) / p, with p rising. A step minimizes this
of the linearized values, plus their weighted curvature, as in sequential quadratic programming. A step that fails gets
one second-order correction (Nocedal and Wright, "Numerical Optimization", 2006).
"""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize

from ..numerics.budget import CALL, OPERATION, affords, spend
from ..numerics.floats import NEAR_ZERO, NONZERO
from ..numerics.statespace import Array
from .sampling import LEAST_SHARE, Evaluation, Sampled
from .scalings import LONGEST
from .tuner import PENALTY

POWERS = (20.0, 100.0, 500.0, 2500.0)
"""The values of p. The smoothed maximum exceeds the true one by a few times 1 / p."""

ATTEMPTS, STEPS, ROUNDS = 8, 12, 12
"""The most attempts at a step, the most steps on one grid and level, and the most such rounds at one p."""

DANGER_PRICE = 0.05
"""The share of the objective that a design must gain by taking a mode from `Target.least_decay` to instability."""

SPEED_PRICE = 2e-3
"""The share of the objective that a controller must gain for each factor e by which a pole exceeds `Gains.fastest`."""
LOW, HIGH = 0.95, 1.05  # a highest value between these is near enough to 1 for the level to be right
SETTLING, FIRST_SETTLING = 3, 12  # steps toward the level: as a rule, and while no cost is known
SLIGHT_PER_POWER, SLIGHT, UNMOVED = 0.2, 5e-4, 2e-4  # gains of a round that are slight, and of two that are none
LARGE_GAIN = 0.2  # a round that gains this share is followed by another before worse members are sought
SPEED_UNIT = 100  # excess speeds are divided by this and priced by it, which softens their maximum
FIRST_POWER = 100  # the largest p at which the first weights of a round are taken
NO_SIZE = 1e-200  # keeps the unit of a gain without effect finite
WORTH_A_STEP = 1e-3  # over p: the least decrease that a step must promise

# The damping of the steps, by the ratio of a step's decrease to that promised.
GOOD, FAIR = 0.7, 0.25  # ratios
AFTER_GOOD, AFTER_POOR, AFTER_FAILURE = 0.25, 3, 6  # the factors on the damping
LEAST_DAMPING, RESET = 1e-9, 4  # its floor; by how much it is lowered again if no attempt succeeds

# Newton's method on the convex model.
NEWTON_STEPS, NO_SHARE = 30, 1e-9  # the most steps, and the weight below which a value adds no curvature
LONGER, SHORTER, SHORTEST = 8, 3, 1e-8  # the factors on a step's length, and the least length

# The search for stabilizing gains.
DEPTHS, DEEP_ENOUGH = (0.3, 0.03, 0.003), 10  # decay rates aimed at, as shares; it stops at one of them over this
EVALUATIONS = 150  # for each depth
SLOWEST_SHARE = 10  # the depths are shares of the fastest growth, or of the slowest pole over this
DEFECTIVE, DEADBEAT = 1e-14, 1e-9  # keep the eigenvectors independent, and the logarithm of a pole at 0 finite
FIXED, AT_ORIGIN = 1e-6, 1e-6  # relative sizes below which a pole's slope, and its speed, count as 0
NO_EXCESS = 1e-12  # keeps the root of the squared excesses differentiable
NO_PULL, LEAST_UNIT, MOST_UNIT = 1e-9, 1e-9, 1e9  # a relative slope that gives a gain no unit, and the units' range

Terms = Sequence[tuple[float, Array]]
"""The function to minimize is the sum of these prices times the smoothed maxima of these values."""


class ConvexModel(NamedTuple):
    """The terms' derivatives and the `room` for a step, in `units` that each change the closed loop about equally."""

    slopes: list[Array]
    curvature: Array
    room: Array
    units: Array
    follow: list[Array]


class Trial(NamedTuple):
    x: Array
    evaluations: list[Evaluation]
    terms: Terms


class Descent:
    """Gains `x`, and the sampled targets that they are improved on. Only the first may be an objective.

    Attributes
    ----------
    tops : each target's highest value at its level: at most 1 if the level is met, and infinite if not stable.
    """

    def __init__(self, sampled: list[Sampled], x: Array, watch: Callable[["Descent"], None] = lambda descent: None):
        self.sampled, self.gains, self.x, self.watch = sampled, sampled[0].gains, x, watch
        self.tops, self.damping, self.power = [math.inf] * len(sampled), 1.0, 0.0
        self._reference = 1.0

    @property
    def level(self) -> float:
        """The estimate of the objective."""
        objective, top = self.sampled[0], self.tops[0]
        if top < LOW and objective.target.growing:  # nothing is known of members that grow further
            return objective.level
        return objective.level * top * min(max(top, 1), 2) ** (1 / objective.slope - 1)

    @property
    def cost(self) -> float:
        """As the tuner's, on the samples."""
        missed = [top for top, each in zip(self.tops, self.sampled, strict=True) if each.target.limit is not None]
        own = math.log(max(self.level, NEAR_ZERO)) if self.sampled[0].target.limit is None else 0.0
        return own + PENALTY * sum(math.log(max(top, 1)) for top in missed)

    def settle(self, p: float, steps: int = SETTLING) -> bool:
        """Choose the grids and the level anew, after stabilizing the members if need be. False if that fails."""
        for _ in range(2):
            self.tops = [each.settle(self.x, p, steps) for each in self.sampled]
            if max(self.tops) < math.inf:
                self.watch(self)
                return True
            self.x = stabilized(self.sampled, self.x)
        return False

    def run(self, powers: Iterable[float], seek: bool = True) -> "Descent":
        """Descend at each p until the progress is slight and, if it is to `seek` them, no worse member is found."""
        for p in (p for p in powers if p >= self.power):
            self.power = p
            if not self.settle(p, SETTLING if math.isfinite(self.cost) else FIRST_SETTLING):
                break
            earlier = math.inf
            for _ in range(ROUNDS):
                if not affords() or (self.sampled[0].target.limit is not None and self.cost == 0):
                    return self
                before = self.cost
                gained = self._round(p)
                if not self.settle(p):
                    return self
                slight = max(gained, abs(before - self.cost) / 2) < max(SLIGHT_PER_POWER / p, SLIGHT)
                slight, earlier = slight or abs(earlier - self.cost) < UNMOVED, before  # or two grids take turns
                if gained < LARGE_GAIN and not (seek and self.widen(p)) and slight:
                    break
        return self

    def widen(self, p: float, thorough: bool = False) -> bool:
        """Add the worst members of the whole set. True if that shows the design to be worse than it seemed."""
        return self.add([each.target.worst(self.x, each.level, thorough) for each in self.sampled], p)

    def add(self, members: Sequence[Sequence[Array]], p: float) -> bool:
        """Add these members to each target. True if that shows the design to be worse than it seemed."""
        before, x = self.cost, self.x
        added = [each.add(u) for each, found in zip(self.sampled, members, strict=True) for u in found]
        return any(added) and self.settle(p) and (self.x is not x or self.cost > before + 1 / p)

    def _terms(self, evaluations: Sequence[Evaluation], x: Array, unit: Array) -> Terms:
        terms = [
            (1.0, 1 + (found.values - self._reference) / unit)
            if each.target.limit is None
            else (PENALTY, np.r_[found.values, 1.0])
            for each, found in zip(self.sampled, evaluations, strict=True)
        ]
        danger = np.concatenate([*map(Sampled.danger, self.sampled, evaluations), [0.0]])
        return [
            *terms,
            (1.0, DANGER_PRICE * danger),
            (SPEED_PRICE * SPEED_UNIT, np.r_[self.gains.excess_speeds(x)[0], 0.0] / SPEED_UNIT),
        ]

    def _round(self, p: float) -> float:
        """Steps on the present grids and level. Returns the share by which they lowered the smoothed cost."""
        objective = self.sampled[0]
        self._reference = max(self.tops[0], NEAR_ZERO)
        unit = np.full(len(objective.now.values), self._reference)
        if not objective.target.growing and objective.target.discs and LOW < self.tops[0] < HIGH:
            self._reference, unit = 1.0, objective.shares(p).clip(LEAST_SHARE, 1)  # each value now measures the gain
        terms = self._terms([each.now for each in self.sampled], self.x, unit)
        first, weights = _smoothed(terms, p), [price * _shares(values, min(p, FIRST_POWER)) for price, values in terms]
        for _ in range(STEPS):
            model = self._convex_model(weights, unit, p)
            if model is None or (taken := self._step(model, terms, unit, p)) is None:
                break
            (self.x, evaluations, terms), weights = taken
            for each, evaluation in zip(self.sampled, evaluations, strict=True):
                each.accept(evaluation)
            if any(each.outgrown for each in self.sampled) or terms[0][1].max() < 0.5 or not affords():
                break
        return (first - _smoothed(terms, p)) / min(first, 1)

    @property
    def _variables(self) -> list[Array]:
        """For each target, where x and its own constant scalings are among all variables."""
        ends = np.cumsum([len(self.x), *(len(each.target.constant) for each in self.sampled)])
        return [np.r_[: len(self.x), a:b] for a, b in pairwise(ends)]

    def _convex_model(self, weights: list[Array], unit: Array, p: float) -> ConvexModel | None:
        gains, n, count = self.gains, len(self.x), 1 + max(own.max() for own in self._variables)
        slopes = [np.zeros((len(shares), count)) for shares in weights]
        curvature, sizes, follow, danger = np.zeros((count, count)), np.zeros(count), [], []
        for each, own, rows, shares in zip(self.sampled, self._variables, slopes, weights, strict=False):
            points, scale = len(each.now.values), unit if each.target.limit is None else np.ones(1)
            found = each.linearized(shares[:points] / scale, p)
            rows[:points, own], sizes[own] = found.slopes / scale[:, None], sizes[own] + found.sizes
            curvature[np.ix_(own, own)] += found.curvature
            follow.append(found.follow)
            danger.append(found.danger)
        slopes[-2][:-1, :n] = DANGER_PRICE * np.concatenate(danger)
        slopes[-1][:-1, :n] = gains.excess_speeds(self.x)[1] / SPEED_UNIT
        if not (sizes.any() and np.isfinite(curvature).all()):
            return None
        sizes[:n] += 1 / gains.strides**2
        units = np.where(sizes > 0, 1 / np.sqrt(sizes.clip(NO_SIZE)), 0.0)
        bends, axes = np.linalg.eigh(curvature * units * units[:, None])
        room = np.full((2, count), [[-np.inf], [np.inf]])
        room[:, :n] = (np.array([gains.lo, gains.hi]) - self.x) / np.where(units > 0, units, 1)[:n]
        return ConvexModel([rows * units for rows in slopes], axes * bends.clip(0) @ axes.T, room, units, follow)

    def _step(self, model: ConvexModel, terms: Terms, unit: Array, p: float) -> tuple[Trial, list[Array]] | None:
        """A better point and its weights. The damping rises until one is found, and falls if it is as promised."""
        value = _smoothed(terms, p)
        for _ in range(ATTEMPTS):
            curvature = model.curvature + self.damping * np.eye(len(model.units))
            step, promised, weights = _least(terms, model.slopes, curvature, model.room, p)
            if (promised := value - promised) < WORTH_A_STEP / p:
                break
            trial = self._trial(model, step, unit, p)
            if trial and _smoothed(trial.terms, p) > value - promised / 2:
                moved = [
                    (price, now - rows @ step) for (price, now), rows in zip(trial.terms, model.slopes, strict=True)
                ]
                again = self._trial(model, _least(moved, model.slopes, curvature, model.room, p, step)[0], unit, p)
                trial = min(trial, again or trial, key=lambda each: _smoothed(each.terms, p))
            ratio = (value - _smoothed(trial.terms, p)) / promised if trial else -1.0
            factor = AFTER_GOOD if ratio > GOOD else 1 if ratio > FAIR else AFTER_POOR if ratio > 0 else AFTER_FAILURE
            self.damping = max(self.damping * factor, LEAST_DAMPING)
            if trial and ratio > 0:
                return trial, weights
        self.damping = max(min(self.damping, 1.0) / RESET, LEAST_DAMPING)
        return None

    def _trial(self, model: ConvexModel, step: Array, unit: Array, p: float) -> Trial | None:
        step, n, evaluations = step * model.units, len(self.x), []
        x = (self.x + step[:n]).clip(self.gains.lo, self.gains.hi)
        for each, own, follow in zip(self.sampled, self._variables, model.follow, strict=True):
            z = each.now.z.copy()
            z[:, each.target.free] += (follow @ step[own]).clip(-LONGEST, LONGEST)
            z[:, each.target.constant] += step[own[n:]].clip(-LONGEST, LONGEST)
            if (evaluation := each.at(x, z, p)) is None:
                return None
            evaluations.append(evaluation)
        return Trial(x, evaluations, self._terms(evaluations, x, unit))


def _shares(values: Array, p: float) -> Array:
    weights = np.exp(p * (values - values.max()))
    return weights / weights.sum()


def _smoothed(terms: Terms, p: float) -> float:
    return float(sum(price * (v.max() + np.log(np.exp(p * (v - v.max())).sum()) / p) for price, v in terms))


def _least(
    terms: Terms, slopes: list[Array], curvature: Array, room: Array, p: float, start: Array | None = None
) -> tuple[Array, float, list[Array]]:
    """The step within `room` that minimizes the convex model, the model's value, and the weight of each point there."""

    def moved(step: Array) -> Terms:
        return [(price, values + rows @ step) for (price, values), rows in zip(terms, slopes, strict=True)]

    def model(step: Array) -> float:
        return _smoothed(moved(step), p) + float(step @ curvature @ step) / 2

    step = np.zeros(len(curvature)) if start is None else start
    value, length = model(step), 1.0
    for _ in range(NEWTON_STEPS):
        gradient, hessian = curvature @ step, curvature.copy()
        for (price, values), rows in zip(moved(step), slopes, strict=True):
            shares = _shares(values, p)
            mean, kept = shares @ rows, shares > NO_SHARE
            spread = (rows[kept] - mean) * np.sqrt(price * p * shares[kept, None])
            gradient, hessian = gradient + price * mean, hessian + spread.T @ spread
        free = ~(((step <= room[0]) & (gradient > 0)) | ((step >= room[1]) & (gradient < 0)))
        spend(50 * CALL + (len(step) + 300) * hessian.size * OPERATION)
        if not free.any():
            break
        direction = np.zeros(len(step))
        _, direction[free], failed = lapack.dposv(hessian[np.ix_(free, free)], -gradient[free])
        if failed or -gradient @ direction < WORTH_A_STEP / p:
            break
        length = min(1.0, LONGER * length)
        while (found := model(trial := (step + length * direction).clip(*room))) >= value and length > SHORTEST:
            length /= SHORTER
        if found >= value:
            break
        step, value = trial, found
    return step, value, [price * _shares(values, p) for price, values in moved(step)]


def stabilized(sampled: Sequence[Sampled], x: Array) -> Array:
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
