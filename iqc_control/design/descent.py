"""Local descent on sampled targets: a sequence of convex models of a smoothed maximum, each in a trust region.

The maximum over members and frequencies is replaced by log(sum(exp(p value))) / p, with p rising. A step minimizes this
of the linearized values, plus their weighted curvature, as in sequential quadratic programming. A step that fails gets
second-order corrections (Nocedal and Wright, "Numerical Optimization", 2006).
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..numerics.budget import CALL, OPERATION, affords, allowing, spend
from ..numerics.floats import NEAR_ZERO
from ..numerics.statespace import Array
from .minimax import WORTH_A_STEP, SmoothedMaxima
from .sampling import HIGH, LEAST_SHARE, LOW, Evaluation, SampledTarget
from .scalings import LONGEST
from .stabilizing import stabilized
from .tuner import PENALTY

POWERS = (20.0, 200.0, 1500.0)
"""The values of p. The smoothed maximum exceeds the true one by a few times 1 / p."""

ATTEMPTS, STEPS, ROUNDS = 8, 10, 20
"""The most attempts at a step, the most steps on one grid and level, and the most such rounds at one p."""

DANGER_PRICE = 0.05
"""The share of the objective that a design must gain by taking a mode from `Target.least_decay` to instability."""

SPEED_PRICE = 1e-3
"""The share of the objective that a controller must gain for each factor e by which a pole exceeds `Gains.fastest`."""
CEILING_PRICE = 10.0  # the same beyond `Gains.ceiling`. It exceeds the plant's relative degree, so no pole goes there
SETTLING, FIRST_SETTLING = 3, 12  # steps toward the level: as a rule, and while no cost is known
SLIGHT, SLIGHT_PER_SECOND = 1e-3, 8e-3  # a round's gain is slight if it is below both, so cheap rounds go on for longer
LEAST_GAIN = 0.05  # over p: any lesser gain is slight, since the smoothing changes more
UNMOVED = 1e-4  # the gain of two rounds that is none
LARGE_GAIN = 0.2  # a round that gains this share is followed by another before worse members are sought
SPEED_UNIT = 100  # excess speeds are divided by this and priced by it, which softens their maximum
FIRST_POWER = 100  # the largest p at which the first weights of a round are taken
NO_SIZE = 1e-200  # keeps the unit of a gain without effect finite

# The damping of the steps, by the ratio of a step's decrease to that promised.
GOOD, FAIR = 0.7, 0.25  # ratios
AFTER_GOOD, AFTER_POOR, AFTER_FAILURE = 0.25, 3, 6  # the factors on the damping
LEAST_DAMPING, RESET = 1e-9, 4  # its floor; by how much it is lowered again if no attempt succeeds

# The corrections of a step.
CORRECTIONS = 3  # the most
ENOUGH, CONVERGING = 0.5, 0.5  # they end at this share of the promise, or unless they cut the miss by this factor

DIAGONAL = 1e-5
"""A step's size is its effect on the closed loop, plus this share of its entries' own effects, which may cancel."""


class ConvexModel(NamedTuple):
    """The values' derivatives and the `room` for a step, in `units` that each change the closed loop about equally.

    The quadratic form `metric` is the size of a step.
    """

    slopes: Array
    curvature: Array
    metric: Array
    room: Array
    units: Array
    follow: list[Array]


class Trial(NamedTuple):
    """Gains, each target's evaluation there, all values that the cost depends on, and the smoothed cost."""

    x: Array
    evaluations: list[Evaluation]
    values: Array
    cost: float


class Descent:
    """Gains `x`, and the sampled targets that they are improved on. Only the first may be an objective.

    Attributes
    ----------
    tops : each target's highest value at its level: at most 1 if the level is met, and infinite if not stable.
    power, finished : the last p that was begun, and the last at which nothing is left to do.
    """

    def __init__(
        self, sampled: list[SampledTarget], x: Array, watch: Callable[["Descent"], None] = lambda descent: None
    ):
        self.sampled, self.gains, self.x, self.watch = sampled, sampled[0].gains, x, watch
        self.tops, self.damping, self.power = [math.inf] * len(sampled), 1.0, 0.0
        self.finished, self._reference, self._unit = 0.0, 1.0, np.ones(0)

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
        for p in (p for p in powers if p >= self.power and p > self.finished):
            self.power = p
            if not self.settle(p, SETTLING if math.isfinite(self.cost) else FIRST_SETTLING):
                break
            earlier = math.inf
            for _ in range(ROUNDS):
                if not affords() or (self.sampled[0].target.limit is not None and self.cost == 0):
                    return self
                before = self.cost
                with allowing(math.inf) as budget:
                    gained = self._round(p)
                if not self.settle(p):
                    return self
                enough = max(min(SLIGHT, SLIGHT_PER_SECOND * budget.spent) / budget.effort, LEAST_GAIN / p)
                slight = max(gained, abs(before - self.cost) / 2) < enough
                slight, earlier = slight or abs(earlier - self.cost) < UNMOVED, before  # or two grids take turns
                if gained < LARGE_GAIN and not (seek and self.widen(p)) and slight:
                    self.finished = p if seek else self.finished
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

    def _groups(self, evaluations: Sequence[Evaluation], x: Array) -> list[Array]:
        """The values of each target, those of the poles' `danger`, and those of the controller's speed."""
        groups = [
            1 + (found.values - self._reference) / self._unit
            if each.target.limit is None
            else np.append(found.values, 1)
            for each, found in zip(self.sampled, evaluations, strict=True)
        ]
        danger = np.concatenate(
            [*(each.danger(found) for each, found in zip(self.sampled, evaluations, strict=True)), [0.0]]
        )
        speeds = self.gains.excess_speeds(x)
        beyond = speeds + math.log(max(self.gains.fastest / self.gains.ceiling, NEAR_ZERO)) if len(speeds) else speeds
        return [*groups, DANGER_PRICE * danger, np.append(speeds, 0) / SPEED_UNIT, np.append(beyond, 0)]

    def _round(self, p: float) -> float:
        """Steps on the present grids and level. Returns the share by which they lowered the smoothed cost."""
        objective, evaluations = self.sampled[0], [each.now for each in self.sampled]
        self._reference = max(self.tops[0], NEAR_ZERO)
        self._unit = np.full(len(objective.now.values), self._reference)
        if objective.target.beside_discs and LOW < self.tops[0] < HIGH:
            self._reference, self._unit = 1.0, objective.shares(p).clip(LEAST_SHARE, 1)  # each value measures the gain
        groups = self._groups(evaluations, self.x)
        prices = [1.0 if each.target.limit is None else PENALTY for each in self.sampled]
        cost = SmoothedMaxima([*prices, 1.0, SPEED_PRICE * SPEED_UNIT, CEILING_PRICE], list(map(len, groups)), p)
        first = now = Trial(self.x, evaluations, values := np.concatenate(groups), cost(values))
        weights = cost.weights(values, min(p, FIRST_POWER))
        for _ in range(STEPS):
            model = self._convex_model(np.split(weights, cost.ends[:-1]), p)
            if model is None or (taken := self._step(model, now, cost)) is None:
                break
            now, weights = taken
            self.x = now.x
            for each, evaluation in zip(self.sampled, now.evaluations, strict=True):
                each.accept(evaluation)
            if any(each.outgrown for each in self.sampled) or now.values[: cost.ends[0]].max() < 0.5 or not affords():
                break
        return (first.cost - now.cost) / min(first.cost, 1)

    @cached_property
    def _variables(self) -> list[Array]:
        """For each target, where x and its own constant scalings are among all variables."""
        ends = np.cumsum([len(self.x), *(len(each.target.constant) for each in self.sampled)])
        return [np.r_[: len(self.x), a:b] for a, b in pairwise(ends)]

    def _convex_model(self, weights: list[Array], p: float) -> ConvexModel | None:
        gains, n, count = self.gains, len(self.x), 1 + max(own.max() for own in self._variables)
        slopes = [np.zeros((len(shares), count)) for shares in weights]
        curvature, metric, follow, danger = np.zeros((count, count)), np.zeros((count, count)), [], []
        for each, own, rows, shares in zip(self.sampled, self._variables, slopes, weights, strict=False):
            points, scale = len(each.now.values), self._unit if each.target.limit is None else np.ones(1)
            found, square = each.linearized(shares[:points] / scale, p), np.ix_(own, own)
            rows[:points, own] = found.slopes / scale[:, None]
            curvature[square] += found.curvature
            metric[square] += found.sizes
            follow.append(found.follow)
            danger.append(found.danger)
        *_, by_danger, by_speed, by_ceiling = (rows[:-1, :n] for rows in slopes)
        by_danger[:] = DANGER_PRICE * np.concatenate(danger)
        by_ceiling[:] = gains.speed_slopes(self.x)
        by_speed[:] = by_ceiling / SPEED_UNIT
        if not (metric.any() and np.isfinite(curvature).all()):
            return None
        metric += np.diag(DIAGONAL * metric.diagonal() + np.pad(1 / gains.strides**2, (0, count - n)))
        units = np.where(metric.diagonal() > 0, 1 / np.sqrt(metric.diagonal().clip(NO_SIZE)), 0.0)
        squared = units * units[:, None]
        bends, axes = np.linalg.eigh(curvature * squared)
        spend(40 * CALL + 20 * count**3 * OPERATION)
        metric, room = metric * squared, np.full((2, count), [[-np.inf], [np.inf]])
        np.fill_diagonal(metric, 1)
        room[:, :n] = (np.array([gains.lo, gains.hi]) - self.x) / np.where(units > 0, units, 1)[:n]
        return ConvexModel(np.vstack(slopes) * units, axes * abs(bends) @ axes.T, metric, room, units, follow)

    def _step(self, model: ConvexModel, now: Trial, cost: SmoothedMaxima) -> tuple[Trial, Array] | None:
        """A better point and its weights. The damping rises until one is found, and falls if it is as promised."""
        for _ in range(ATTEMPTS):
            curvature = model.curvature + self.damping * model.metric
            step, least = cost.least(now.values, model.slopes, curvature, model.room, np.zeros(len(curvature)))
            if (promised := now.cost - least) < WORTH_A_STEP / cost.p:
                break
            trial, weights = self._trial(model, now, step, cost), cost.weights(now.values + model.slopes @ step)
            for _ in range(CORRECTIONS):
                if trial is None or trial.cost <= now.cost - ENOUGH * promised:
                    break
                values, missed = trial.values - model.slopes @ step, trial.cost - least
                corrected = cost.least(values, model.slopes, curvature, model.room, step)[0]
                again = self._trial(model, trial, corrected - step, cost)
                if again is None or again.cost >= trial.cost:
                    break
                trial, step, weights = again, corrected, cost.weights(values + model.slopes @ corrected)
                if trial.cost - least > CONVERGING * missed:
                    break
            ratio = (now.cost - trial.cost) / promised if trial else -1.0
            factor = AFTER_GOOD if ratio > GOOD else 1 if ratio > FAIR else AFTER_POOR if ratio > 0 else AFTER_FAILURE
            self.damping = max(self.damping * factor, LEAST_DAMPING)
            if trial and ratio > 0:
                return trial, weights
        self.damping = max(min(self.damping, 1.0) / RESET, LEAST_DAMPING)
        return None

    def _trial(self, model: ConvexModel, start: Trial, step: Array, cost: SmoothedMaxima) -> Trial | None:
        step, n, evaluations = step * model.units, len(self.x), []
        x = (start.x + step[:n]).clip(self.gains.lo, self.gains.hi)
        for each, last, own, follow in zip(self.sampled, start.evaluations, self._variables, model.follow, strict=True):
            z = last.z.copy()
            z[:, each.target.free] += (follow @ step[own]).clip(-LONGEST, LONGEST)
            z[:, each.target.constant] += step[own[n:]].clip(-LONGEST, LONGEST)
            if (evaluation := each.at(x, z, cost.p)) is None:
                return None
            evaluations.append(evaluation)
        return Trial(x, evaluations, values := np.concatenate(self._groups(evaluations, x)), cost(values))
