"""Checks on the values that users give for a loop's blocks."""

import math
import numbers
from typing import Any

import control as ct
import numpy as np
from scipy.optimize import nnls

from ..blocks.base import Block, Interval, Member
from ..blocks.delay import Delay
from ..blocks.deviation import Deviation
from ..blocks.devices import Device, RateLimit
from ..blocks.members import Schedule
from ..blocks.nonlinear import Gradient, Sector, SlopeRestricted
from ..blocks.norms import Dynamics, NormBounded
from ..blocks.periodic import Periodic
from ..blocks.polytope import Polytope
from ..lft.expressions import require_between
from ..numerics.statespace import Array, common_dt, matrix, realize

_SLACK = 1e-9  # members that a search puts on the boundary of a set are there only up to rounding


def as_member(block: Block, value: Any, label: str, dt: float) -> Member:
    """A value in the form that blocks expect, if it fits the block's signals. It may lie outside the block's set."""
    what = f"the value of {label}"
    if isinstance(value, Schedule) or value is None:
        return value
    if isinstance(block, Delay):
        if not isinstance(value, numbers.Real):
            raise TypeError(f"{what} must be a delay or a Schedule of delays, not {type(value).__name__}")
        if not 0 <= float(value) < math.inf or (dt and value != int(float(value))):
            raise ValueError(f"{what} must be a delay that is not negative{', in whole steps' * bool(dt)}, not {value}")
        return float(value)
    if callable(value) and isinstance(block, Deviation):
        raise TypeError(f"{what} must be a number or a Schedule, not {type(value).__name__}")
    if isinstance(value, ct.InputOutputSystem):
        common_dt(dt, value.dt, what=f"the loop and {what}")
        shape = value.shape
    elif callable(value):
        return value
    else:
        gain = matrix(value, what, "a number, a matrix, a system, a Schedule or a function of v")
        value, shape = (gain.item(), (block.nv, block.nv)) if gain.size == 1 else (gain, gain.shape)
    if shape != (block.nw, block.nv):
        raise ValueError(f"{what} must have the shape {(block.nw, block.nv)}, not {shape}")
    return value


def require_member(block: Block, member: Member, label: str, dt: float) -> None:
    """Refuse a value outside the block's set.

    A function is tried on sample signals. Nonlinear systems, and members of blocks that are known only by their IQCs,
    are taken on trust.
    """
    if isinstance(block, Deviation):
        block = block.parameter
    if isinstance(member, Schedule):
        if not _slow_enough(block, member, dt):
            raise ValueError(f"the schedule of {label} changes in a way that {block!r} does not allow")
        for value in member.values:
            require_member(block, as_member(block, value.tolist(), label, dt), label, dt)
    elif isinstance(block, Delay):
        require_between(label, member, 0, block.longest(dt))
    elif isinstance(block, Interval) and isinstance(member, float):
        require_between(label, member, block.lo, block.hi)
    elif member is not None and not _holds(block, member, dt):
        shown = f" = {member:.12g}" if isinstance(member, float) else ""
        raise ValueError(f"the value of {label}{shown} is outside the set {block!r}")


def _slow_enough(block: Block, schedule: Schedule, dt: float) -> bool:
    values = np.asarray(schedule.values, float)
    moves = np.array([np.linalg.norm(np.atleast_2d(move), 2) for move in np.roll(values, -1, axis=0) - values])
    if not moves.any():
        return True
    if isinstance(block, Periodic):
        return math.isclose(block.period / schedule.period, round(block.period / schedule.period))
    if isinstance(block, SlopeRestricted | Gradient | Dynamics | Device):
        return False
    rate = block.pace if isinstance(block, Sector) else getattr(block, "rate", math.inf)
    spans = np.diff(schedule.times, append=schedule.period) if schedule.ramp else float(bool(dt))
    if rate == math.inf:
        return True
    allowed = math.ceil(rate) if dt and isinstance(block, Delay) else rate
    return bool((moves <= allowed * spans * (1 + _SLACK) + _SLACK * abs(values).max()).all())


def _holds(block: Block, member: Member, dt: float) -> bool:
    if isinstance(member, ct.LTI):
        linear = realize(member, "the member")
        if len(linear.A) and isinstance(block, NormBounded):
            system = linear.system()
            stable = (abs(system.poles()) < 1 if dt else system.poles().real < 0).all()
            return bool(stable and ct.linfnorm(system)[0] <= block.bound * (1 + 1e3 * _SLACK))
        member = member if len(linear.A) else linear.D
    if isinstance(member, ct.InputOutputSystem):
        return not isinstance(block, Interval | Gradient | Polytope | Dynamics | Device) or isinstance(block, RateLimit)
    if callable(member):
        return not isinstance(block, Dynamics | RateLimit) and _map_holds(block, member, dt)
    gain = member * np.eye(block.nv) if isinstance(member, float) else member
    if isinstance(block, NormBounded):
        return bool(np.linalg.norm(gain, 2) <= block.bound * (1 + _SLACK))
    if isinstance(block, Device):
        return any(np.array_equal(gain.item(), block.member(np.array([end]), dt)) for end in (0, 1))
    if isinstance(block, Polytope):
        spread = (np.array(block.vertices) - block.centre).reshape(block.freedom, -1) * block.scale / block.radius
        wanted = np.append((gain - block.centre) / block.radius, 1)
        return bool(nnls(np.vstack([spread.T, np.ones(block.freedom)]), wanted)[1] <= _SLACK)
    if isinstance(block, Gradient | Sector):
        lo, hi = (block.m, block.L) if isinstance(block, Gradient) else (block.lo, block.hi)
        form = (gain - lo * np.eye(block.nv)).T @ (np.eye(block.nv) * hi - gain if hi < math.inf else np.eye(block.nv))
        size = (abs(gain).max() + abs(lo)) * (abs(gain).max() + abs(hi) if hi < math.inf else 1)
        symmetric = isinstance(block, Sector) or abs(gain - gain.T).max() <= _SLACK * abs(gain).max()
        return bool(symmetric and np.linalg.eigvalsh(form + form.T).min() >= -_SLACK * size)
    if isinstance(block, Interval):
        slopes = gain.diagonal()
        alike = (isinstance(block, SlopeRestricted) and not block.repeated) or (slopes == slopes[0]).all()
        return bool(alike and np.array_equal(gain, np.diag(slopes)) and _map_holds(block, gain.dot, dt, True))
    return True


def _map_holds(block: Block, function: Any, dt: float, linear: bool = False) -> bool:
    """Whether a static map meets the block's inequality on signals of many sizes."""
    rng = np.random.default_rng(0)
    v = rng.normal(size=(400, block.nv)) * np.geomspace(1e-6, 1e6, 400)[:, None]
    v = np.vstack([np.zeros(block.nv), v, -v])
    with np.errstate(all="ignore"):
        w = np.array([np.ravel(function(row)) for row in v], float)
    if w.shape != (len(v), block.nw) or not np.isfinite(w).all():
        return False
    if isinstance(block, NormBounded):
        return bool((np.linalg.norm(w, axis=1) <= block.bound * np.linalg.norm(v, axis=1) * (1 + _SLACK)).all())
    if isinstance(block, Device):
        return bool(np.allclose(w, block.nominal_member(dt)(v), rtol=_SLACK, atol=_SLACK * abs(v)))
    if not (linear or isinstance(block, Sector | SlopeRestricted | Gradient)):
        return not isinstance(block, Interval | Polytope)
    if w[0].any() or (
        getattr(block, "odd", False) and not np.allclose(w[1:401], -w[401:], rtol=_SLACK, atol=_SLACK * 1e-3)
    ):
        return False
    bounds: Any = block.slopes if isinstance(block, Gradient) else block
    lo, hi = bounds.lo, bounds.hi
    sizes: Array = abs(w) + abs(lo * v)
    if not isinstance(block, Sector):
        v, w, sizes = np.diff(v, axis=0), np.diff(w, axis=0), sizes[1:] + sizes[:-1]
    above, below = w - lo * v, hi * v - w if hi < math.inf else v
    margin = above * below + _SLACK * sizes * (abs(below) + (abs(above) if hi < math.inf else 0) + _SLACK * sizes)
    return bool(((margin.sum(axis=1) if isinstance(block, Sector | Gradient) else margin) >= 0).all())
