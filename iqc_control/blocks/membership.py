"""Whether a value agrees with the facts that a block declares."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import control as ct
import numpy as np
from scipy.optimize import nnls

from ..kernel.sets.facts import Facts
from ..numerics.statespace import Array, realize
from .members import Schedule

if TYPE_CHECKING:
    from .base import Block, Member

SLACK = 1e-9
"""Members that a search puts on the boundary of a set are there only up to rounding."""

SAMPLES = 400
"""On how many inputs, with sizes from 1e-6 to 1e6, a function is tried."""
NORM_SLACK, ODD_SLACK = 1e3 * SLACK, SLACK * 1e-3  # for an H∞ norm, which is less accurate; absolute, for oddness
AMPLITUDES = np.geomspace(1e-6, 1e6, SAMPLES)  # at which a map is tested


def agrees_with_facts(block: "Block", member: "Member", dt: float) -> bool:
    """Whether no fact is seen to fail. A function is tried on sample inputs, and a nonlinear system is not run."""
    facts = block.facts
    if isinstance(member, Schedule):
        return slow_enough(block, member, dt) and all(block.contains(value, dt) for value in member.values)
    if block.is_delay:
        delay = np.asarray(member)
        whole = delay.size == 1 and delay.dtype.kind in "iuf" and not (dt and delay % 1)
        return bool(whole and block.shortest * (1 - SLACK) <= delay <= block.longest(dt) * (1 + SLACK))
    if isinstance(member, ct.LTI):
        linear = realize(member, "the member")
        if len(linear.A) and facts.norm is not None:
            system = linear.system()
            stable = (abs(system.poles()) < 1 if dt else system.poles().real < 0).all()
            return bool(stable and ct.linfnorm(system)[0] <= facts.norm * (1 + NORM_SLACK))
        if len(linear.A):
            return not facts.memoryless
        member = linear.D
    if isinstance(member, ct.InputOutputSystem):
        return not (facts.memoryless or facts.linear)
    if callable(member):
        return not (facts.linear or facts.rate_limit) and _map_agrees(block, member)
    gain = np.asarray(member, float)
    gain = gain.item() * np.eye(block.nv) if gain.size == 1 else gain
    return gain.shape == (block.nw, block.nv) and _gain_agrees(block, gain)


def slow_enough(block: "Block", schedule: Schedule, dt: float) -> bool:
    """Whether a schedule changes in a way that the block allows."""
    facts, values = block.facts, np.asarray(schedule.values, float)
    moves = np.array([np.linalg.norm(np.atleast_2d(move), 2) for move in np.roll(values, -1, axis=0) - values])
    if not moves.any():
        return True
    if facts.period:
        return math.isclose(facts.period / schedule.period, round(facts.period / schedule.period))
    if facts.time_invariant or facts.rate == math.inf:
        return not facts.time_invariant
    spans = np.diff(schedule.times, append=schedule.period) if schedule.ramp else float(bool(dt))
    allowed = math.ceil(facts.rate) if dt and block.is_delay else facts.rate
    return bool((moves <= allowed * spans * (1 + SLACK) + SLACK * abs(values).max()).all())


def _gain_agrees(block: "Block", gain: Array) -> bool:
    facts, largest = block.facts, abs(gain).max()
    if facts.device:  # its limits for small and for large signals
        return gain.item() in ((0,) if facts.rate_limit else (0, 1))
    if facts.norm is not None and np.linalg.norm(gain, 2) > facts.norm * (1 + SLACK):
        return False
    if facts.vertices is not None:
        spread = (facts.vertices - block.centre).reshape(len(facts.vertices), -1) * facts.growth / block.radius
        wanted = np.append((gain - block.centre) / block.radius, 1)
        return bool(nnls(np.vstack([spread.T, np.ones(len(spread))]), wanted)[1] <= SLACK)
    if not (bounds := facts.interval or facts.sector):
        return True
    (lo, hi), eye = bounds, np.eye(block.nv)
    form = (gain - lo * eye).T @ (eye * hi - gain if hi < math.inf else eye)
    size = (largest + abs(lo)) * (largest + abs(hi) if hi < math.inf else 1)
    return _has_structure(facts, gain) and bool(np.linalg.eigvalsh(form + form.T).min() >= -SLACK * size)


def _has_structure(facts: Facts, gain: Array) -> bool:
    if facts.interval or (facts.slopes and facts.coupling == "repeated"):
        return np.array_equal(gain, gain[0, 0] * np.eye(len(gain)))
    if facts.slopes and facts.coupling == "separate":
        return np.array_equal(gain, np.diag(gain.diagonal()))
    return not facts.slopes or bool(abs(gain - gain.T).max() <= SLACK * abs(gain).max())


def _map_agrees(block: "Block", function: Callable[[Array], Array]) -> bool:
    facts, rng = block.facts, np.random.default_rng(0)
    v = rng.normal(size=(SAMPLES, block.nv)) * AMPLITUDES[:, None]
    v = np.vstack([np.zeros(block.nv), v, -v])
    with np.errstate(all="ignore"):
        w = np.array([np.ravel(function(row)) for row in v], float)
    if w.shape != (len(v), block.nw) or not np.isfinite(w).all():
        return False
    if (
        facts.norm is not None
        and (np.linalg.norm(w, axis=1) > facts.norm * np.linalg.norm(v, axis=1) * (1 + SLACK)).any()
    ):
        return False
    if facts.device:
        clipped = np.clip(v, -facts.device.limit, facts.device.limit)
        return bool(np.allclose(w, v - clipped if facts.device.deadzone else clipped, rtol=SLACK, atol=SLACK * abs(v)))
    if not (bounds := facts.slopes or facts.sector):
        return True
    if w[0].any() or (facts.odd and not np.allclose(w[1:-SAMPLES], -w[-SAMPLES:], SLACK, ODD_SLACK)):
        return False
    lo, hi = bounds
    sizes = abs(w) + abs(lo * v)
    if facts.slopes:
        v, w, sizes = np.diff(v, axis=0), np.diff(w, axis=0), sizes[1:] + sizes[:-1]
    above, below = w - lo * v, hi * v - w if hi < math.inf else v
    margin = above * below + SLACK * sizes * (abs(below) + (abs(above) if hi < math.inf else 0) + SLACK * sizes)
    return bool(((margin.sum(axis=1) if facts.coupling == "gradient" else margin) >= 0).all())
