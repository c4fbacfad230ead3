"""Tuning a loop: its goals as targets, with a channel for each use of a tunable."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..interconnection.loop import Loop
from ..interconnection.signals import broken_at
from ..loop import Feedback
from ..numerics.statespace import Realization
from ..search.options import TOLERANCE
from ..tunable_loop import Template
from .descent import Descent
from .gains import Gains
from .goals import Design, Goal
from .model import Effort, SampledModel, scattered
from .sampling import Sampled
from .targets import Target
from .tuner import Tuner

ANALYSES, WORK = 40, 12.0
"""The search on the analysis itself ends after so many analyses for each tunable, or so many nominal seconds."""

HALO = 0.02
"""Real members have no singular value that shows how near to instability they are. So in a goal without d -> e each
gets a disc about it, of this share of its block's radius."""

SOLVER_OPTIONS = {"tol", "solver", "basis", "engine", "effort", "progress", "method"}
"""Keywords that change how a question is answered, and not what it asks."""


def tune_loop(template: Template, goals: Sequence[Goal | str], effort: Effort, progress: bool | None) -> Design:
    """What `Feedback.tune` does."""
    tuner = Tuner(template.at, goals, list(template.tunables.values()), template.controller)
    tuner.judge(tuner.start)  # this also lets each question refuse its keywords
    opened, start = template.opened(), np.array(list(tuner.start.values()))
    found = {k: target for k, goal in enumerate(tuner.goals) if (target := _target(template, opened, goal, bool(k)))}
    if 0 not in found:  # the model then only finds a start that is stable and meets the constraints
        found[-1] = _stability(template, opened), False
    targets = [target for target, _ in found.values()]

    def starts(model: SampledModel, circles: bool) -> Descent:
        chosen = [target.with_circles() if circles else target for target in targets]
        points = scattered(start, targets[0].gains.lo, targets[0].gains.hi, effort.starts)
        points[1:2] = [model.leader.x] if model.leader else points[1:2]
        return model.shortlisted([Descent(list(map(Sampled, chosen)), x) for x in points])

    def named(descent: Descent) -> dict[str, float]:
        return dict(zip(tuner.start, descent.x.tolist(), strict=True))

    exact = [k if is_exact else None for k, (_, is_exact) in found.items()]
    model = SampledModel(starts, named, exact, bool(targets[0].with_circles().circles), effort)
    return tuner.run(
        model, math.ceil(ANALYSES * len(start) * effort.factor), progress=progress, work=WORK * effort.factor
    )


def _target(template: Template, loop: Feedback, goal: Goal, constraint: bool) -> tuple[Target, bool] | None:
    """The target of a goal in the frequency domain, and whether it describes the goal exactly."""
    asked = {key: value for key, value in goal.keywords.items() if key not in SOLVER_OPTIONS and value is not None}
    loop = loop.between(asked.pop("inputs", None), asked.pop("outputs", None))
    if constraint and goal.limit == 0:
        return None
    limit = (goal.at_most or 1 / (goal.at_least or 1)) * (1 - TOLERANCE) if constraint else None
    match goal.question:
        case "gain" if asked.keys() <= {"band"}:
            band = loop.time.nu(np.minimum(asked["band"], 1e300)) if asked else (0.0, math.inf)
            return replace(
                _opened(template, loop), limit=limit, band=(band[0], math.inf if band[1] > 1e299 else band[1])
            ), True
        case "robust_performance" if not asked:
            return replace(target := _opened(template, loop), limit=limit, growing=_growing(target, None)), True
        case "disk_margin" if asked.keys() <= {"at", "skew"}:
            broken = broken_at(loop, asked["at"])  # its d -> e is S - I, and the margin is 1 / mu(S + (skew - 1) / 2)
            D = broken.plant.D.copy()
            D[broken.nv :, broken.nw :] += (1 + asked.get("skew", 0)) / 2 * np.eye(broken.nd)
            shifted = Loop(replace(broken.plant, D=D), broken.delta, broken.sign)
            return replace(_opened(template, shifted), limit=limit, separate=True), True
        case "margin" if asked.keys() <= {"of", "gain"}:
            gain = asked.get("gain")
            target = replace(_opened(template, loop), gain=gain) if gain else _stability(template, loop)
            exact = bool(gain) or not target.freedom
            return replace(target, limit=limit, growing=_growing(target, asked.get("of"))), exact
        case "analyze" if not asked:
            return _stability(template, loop), True
    return None


def _growing(target: Target, of: Any) -> frozenset[int]:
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
    strides = np.array([100 * abs(tunable.start) or np.inf for tunable in template.tunables.values()])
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
