"""Goals in the time domain, as numbers that are measured on each member. Their derivatives are difference quotients."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.optimize import BFGS

from ..kernel.timebase import Time
from ..numerics.budget import CALL, OPERATION, spend
from ..numerics.lyapunov import cost_to_go
from ..numerics.statespace import Array, Realization
from ..numerics.transients import StepResponse, rates_of, segments
from ..quantities import CovarianceNorm
from .gains import STRIDES
from .sampling import HUGE, Evaluation, Linearization, SampledTarget
from .targets import Measure, Target

ANGLE = 0.05
"""How far a mode turns between two samples of a step response. A peak is missed by an eighth of its square."""

NUDGE = 1e-6
"""The step of a difference quotient, as a share of the tunable's size."""

ACTIVE = 0.7
"""Members whose values stay below this share of the highest, or of the limit, get no derivatives."""

LEAST_SIZE = 0.1
"""A tunable's size is its present value, but at least this share of its start."""

STEP_WORK = 6e-4  # the nominal seconds for the step response of a small member


def covariance_norm(quantity: CovarianceNorm) -> Measure:
    """The H2 norm or the peak gain."""

    def measure(G: Realization, poles: Array) -> Array:
        gramian = cost_to_go(G.A.T, G.B @ G.B.T, Time(float(G.dt or 0)))
        return np.sqrt([quantity.squared(G.C @ gramian @ G.C.T + bool(G.dt) * G.D @ G.D.T)])

    return measure


def time_constants(G: Realization, poles: Array) -> Array:
    """For each pole the inverse of its decay rate, or in discrete time of its distance from the unit circle."""
    own = np.linalg.eigvals(G.A)
    return np.sort(1 / (1 - abs(own) if G.dt else -own.real))


def of_step(number: Callable[[StepResponse], float]) -> Measure:
    """A number of the step response, on the samples that suit the given poles."""

    def measure(G: Realization, poles: Array) -> Array:
        dt = float(G.dt or 0)
        spend(STEP_WORK)
        return np.array([number(StepResponse.of(G, segments(rates_of(poles, dt), dt, ANGLE)))])

    return measure


class Measured(SampledTarget):
    """A target with a `measure`. Its curvature is the update of Broyden, Fletcher, Goldfarb and Shanno."""

    def __init__(self, target: Target, level: float | None = None, members: list[Array] | None = None):
        super().__init__(target, level, members)
        self._hessian = BFGS("damp_update")
        self._last: tuple[Array, Array] | None = None
        self._hessian.initialize(len(self.gains.lo), "hess")
        self._sizes = np.where(np.isfinite(self.gains.strides), self.gains.strides / STRIDES, 1.0)

    def _measured(self, G: Realization, x: Array, poles: Array | None = None) -> Array | None:
        """The member's values over the level, or `None` if it is not stable."""
        assert self.target.measure is not None
        spend(100 * CALL + 200 * len(G.A) ** 3 * OPERATION)
        try:
            closed, (ne, nd) = self.gains.outer(self.gains.closed(G, x)), self.target.performance
            if not self.time.holds(poles := np.linalg.eigvals(closed.A) if poles is None else poles).all():
                return None
            with np.errstate(all="ignore"):
                values = self.target.measure(closed.between(slice(-ne, None), slice(-nd, None)), poles)
        except np.linalg.LinAlgError:
            return None
        return np.nan_to_num(values, nan=HUGE).clip(1 / HUGE, HUGE) / self.level

    def at(self, x: Array, z: Array, p: float) -> Evaluation | None:
        found = []
        for G in self.plants:
            if (values := self._measured(G, x)) is None:
                return None
            found.append(values)
        return Evaluation(x, [], [], [], np.zeros(0), np.zeros((0, 1)), np.concatenate(found))

    def settle(self, x: Array, p: float, steps: int) -> float:
        if (now := self.at(x, x, p)) is None:
            return math.inf
        factor = now.values.max() if self.target.limit is None else 1.0
        self.level, self.now, self._last = self.level * factor, replace(now, values=now.values / factor), None
        return float(self.now.values.max())

    def move(self, level: float) -> None:
        self.level = level

    def accept(self, evaluation: Evaluation) -> None:
        self.now = evaluation

    @property
    def outgrown(self) -> bool:
        return False

    def danger(self, evaluation: Evaluation) -> Array:
        return np.zeros(0)

    def linearized(self, weights: Array, p: float) -> Linearization:
        x, n, slopes = self.now.x, len(self.now.x), []
        sizes = np.maximum(abs(x), LEAST_SIZE * self._sizes)
        for G in self.plants:
            values = self._measured(G, x, poles := np.linalg.eigvals(self.gains.closed(G, x).A))
            assert values is not None
            slopes.append(rows := np.zeros((len(values), n)))
            if values.max() > ACTIVE * max(self.now.values.max(), self.target.limit is not None):
                for k, step in enumerate(np.diag(NUDGE * sizes)):
                    if (moved := self._measured(G, x + step, poles)) is not None:
                        rows[:, k] = (moved - values) / step[k]
        now, curvature = np.vstack(slopes), np.zeros((n, n))
        if self._last is not None:
            step, change = (x - self._last[0]) / self._sizes, weights @ (now - self._last[1]) * self._sizes
            if step.any() and change.any():
                self._hessian.update(step, change)
        if not self._hessian.first_iteration:
            curvature = self._hessian.get_matrix() / np.outer(self._sizes, self._sizes)
        self._last, none = (x, now), np.zeros((0, n))
        return Linearization(now, curvature, np.zeros((0, 0, n)), np.diag(1 / sizes**2), none, none, none)


def sampled(target: Target, level: float | None = None) -> SampledTarget:
    """The samples that suit a target."""
    return (Measured if target.measure else SampledTarget)(target, level)
