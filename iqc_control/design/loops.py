"""Tuning a loop: its goals as targets, with a channel for each use of a tunable."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from .. import quantities
from ..interconnection.loop import Loop
from ..interconnection.signals import Signals, broken_at
from ..loop import Feedback
from ..numerics.statespace import Realization
from ..quantities import QUANTITIES, Quantity
from ..search.options import TOLERANCE
from ..tunable_loop import Template
from .descent import Descent
from .gains import STRIDES, Gains
from .goals import Design, Goal
from .measured import covariance_norm, of_step, sampled, time_constants
from .model import WORK, Effort, SampledModel, scattered
from .targets import Measure, Target
from .tuner import Tuner

ANALYSES = 40
"""The search on the analysis itself ends after so many analyses for each tunable."""

HALO = 0.02
"""Real members have no singular value that shows how near to instability they are. So in a goal without d -> e each
gets a disc about it, of this share of its block's radius."""

SOLVER_OPTIONS = {"tol", "solver", "basis", "engine", "effort", "progress", "method"}
"""Keywords that change how a question is answered, and not what it asks."""


def tune_loop(template: Template, goals: Sequence[Goal | str], effort: Effort, progress: bool | None) -> Design:
    """What `Feedback.tune` does."""
    tuner = Tuner(template.at, goals, list(template.tunables.values()), template.controller)
    first = tuner.judge(tuner.start)  # this also lets each question refuse its keywords
    assert first is not None
    opened, start, found = template.opened(), np.array(list(tuner.start.values())), {}
    for k, (goal, result) in enumerate(zip(tuner.goals, first.results, strict=True)):
        if target := _target(template, opened, goal, QUANTITIES[result.question], bool(k)):
            found[k] = target
    if 0 not in found or any(target.measure for target, _ in found.values()):  # something must keep the set stable
        found[-1] = _stability(template, opened), False
    targets = [target for target, _ in found.values()]

    def starts(model: SampledModel, circles: bool) -> Descent:
        chosen = [target.with_circles() if circles else target for target in targets]
        points = scattered(start, targets[0].gains.lo, targets[0].gains.hi, effort.starts)
        points[1:2] = [model.leader.x] if model.leader else points[1:2]
        return model.shortlisted([Descent(list(map(sampled, chosen)), x) for x in points])

    def named(descent: Descent) -> dict[str, float]:
        return dict(zip(tuner.start, descent.x.tolist(), strict=True))

    exact = [k if is_exact else None for k, (_, is_exact) in found.items()]
    model = SampledModel(starts, named, exact, any(each.with_circles().circles for each in targets), effort)
    return tuner.run(
        model, math.ceil(ANALYSES * len(start) * effort.factor), progress=progress, work=WORK * effort.factor
    )


Modelled = tuple[Target, bool]
"""A target, and whether it describes its goal exactly."""


def _target(template: Template, loop: Feedback, goal: Goal, quantity: Quantity, constraint: bool) -> Modelled | None:
    """The target of a goal, if its quantity has one that takes all of its keywords."""
    asked = {key: value for key, value in goal.keywords.items() if key not in SOLVER_OPTIONS and value is not None}
    loop, make = loop.between(asked.pop("inputs", None), asked.pop("outputs", None)), TARGETS.get(quantity)
    if make is None or not asked.keys() <= inspect.signature(make).parameters.keys():
        return None
    target, exact = make(template, loop, **asked)
    if not constraint or goal.limit is None:
        return target, exact
    level = math.exp(-quantity.strength(goal.limit)) * (1 - TOLERANCE)
    return (replace(target, limit=level), exact) if 0 < level < math.inf else None


def _gain(template: Template, loop: Feedback, band: ArrayLike = (0, math.inf)) -> Modelled:
    with np.errstate(invalid="ignore"):  # the tangent of an infinite frequency is not used
        low, high = loop.time.nu(np.asarray(band, float).ravel())
    return replace(_opened(template, loop), band=(low, high)), True


def _robust_performance(template: Template, loop: Feedback) -> Modelled:
    return replace(target := _opened(template, loop), growing=_growing(target, None)), True


def _disk_margin(template: Template, loop: Feedback, at: Signals, skew: float = 0.0) -> Modelled:
    broken = broken_at(loop, at)  # its d -> e is S - I, and the margin is 1 / mu(S + (skew - 1) / 2)
    D = broken.plant.D.copy()
    D[broken.nv :, broken.nw :] += (1 + skew) / 2 * np.eye(broken.nd)
    return replace(_opened(template, Loop(replace(broken.plant, D=D), broken.delta, broken.sign)), separate=True), True


def _margin(template: Template, loop: Feedback, of: object = None, gain: float | None = None) -> Modelled:
    target = replace(_opened(template, loop), gain=gain) if gain else _stability(template, loop)
    return replace(target, limit=None, growing=_growing(target, of)), bool(gain) or not target.freedom


def _proof(template: Template, loop: Feedback) -> Modelled:
    return _stability(template, loop), True


def _measuring(measure: Measure) -> Callable[[Template, Feedback], Modelled]:
    return lambda template, loop: (replace(_opened(template, loop), gain=1.0, measure=measure), True)


def _rate(template: Template, loop: Feedback) -> Modelled:
    return replace(_stability(template, loop), limit=None, measure=time_constants), True


def _peak_amplitude(template: Template, loop: Feedback, amplitude: float) -> Modelled:
    return _measuring(of_step(lambda step: amplitude * step.peak(step.worst_input())))(template, loop)


TARGETS: dict[Quantity, Callable[..., Modelled]] = {
    quantities.GAIN: _gain,
    quantities.ROBUST_PERFORMANCE: _robust_performance,
    quantities.DISK_MARGIN: _disk_margin,
    quantities.MARGIN: _margin,
    quantities.PERFORMANCE_MARGIN: _margin,
    quantities.STABILITY: _proof,
    quantities.RATE: _rate,
    quantities.DECAY_RATE: _rate,
    quantities.H2: _measuring(covariance_norm(quantities.H2)),
    quantities.PEAK: _measuring(covariance_norm(quantities.PEAK)),
    quantities.PEAK_AMPLITUDE: _peak_amplitude,
    quantities.OVERSHOOT: _measuring(of_step(lambda step: 1 + step.error.max())),
    quantities.SETTLING_TIME: _measuring(of_step(lambda step: step.settling_time(smoothed=True))),
}
"""The quantities that the fast model knows. Each level is exp(-strength). The simplex search serves the others."""


def _growing(target: Target, of: object) -> frozenset[int]:
    given = of if isinstance(of, list | tuple | set) else [of]
    names, blocks = {getattr(each, "name", each) for each in given} - {None}, enumerate(target.loop.blocks)
    return frozenset(k for k, block in blocks if of is None or block.name in names or any(block == b for b in given))


def _opened(template: Template, loop: Loop) -> Target:
    """The target for the loop's gain: with the tunables' channels moved behind d and e."""
    G, names = loop.ordered, list(template.tunables)
    tuned = [port for port in loop.ports if port.block.name in names]
    v = np.array([i for port in tuned for i in range(port.v.start, port.v.stop)], int)
    w = np.array([i for port in tuned for i in range(port.w.start, port.w.stop)], int)
    rows, columns = (np.r_[np.delete(np.arange(size), own), own] for size, own in zip(G.D.shape, (v, w), strict=True))
    plant = G.between(rows, columns)
    offset = np.diag([float(port.block.gain_of(0.0)) for port in tuned for _ in range(port.block.nv)])
    owners = np.array([names.index(str(port.block.name)) for port in tuned for _ in range(port.block.nv)], int)
    lo, hi = np.transpose([(tunable.lo, tunable.hi) for tunable in template.tunables.values()])
    strides = np.array([STRIDES * abs(tunable.start) or np.inf for tunable in template.tunables.values()])
    gains = Gains(offset, np.arange(len(v)), np.arange(len(v)), owners, lo, hi, strides)
    return Target(Loop(plant, [port.block for port in loop.ports if port.block.name not in names]), gains)


def _stability(template: Template, given: Loop) -> Target:
    """The target whose d -> e closes the `HALO` of each block that is replaced by members, after an idle channel."""
    target = _opened(template, given)
    loop, G, (ne, nd) = target.loop, target.loop.ordered, target.performance
    ports = [loop.ports[k] for k in target.sampled if loop.blocks[k].nv == loop.blocks[k].nw]
    v, w = np.eye(len(G.D)), np.eye(G.D.shape[1])
    v = np.vstack([v[: loop.nv], 0 * v[0], *(HALO * p.block.radius * v[p.v] for p in ports), v[loop.nv + ne :]])
    w = np.vstack([w[: loop.nw], 0 * w[0], *(w[p.w] for p in ports), w[loop.nw + nd :]]).T
    plant = Realization(G.A, G.B @ w, v @ G.C, v @ G.D @ w, G.dt)
    return Target(Loop(plant, loop.blocks), target.gains, limit=1.0, gain=1.0, separate=True)
