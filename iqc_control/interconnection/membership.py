"""Checks on the values that users give for a loop's blocks."""

import math
import numbers

import control as ct

from ..blocks.base import Block, Member
from ..blocks.members import Schedule
from ..blocks.membership import slow_enough
from ..lft.expressions import require_between
from ..numerics.statespace import common_dt, matrix
from ..numerics.validation import unwrapped


def as_member(block: Block, value: Member, label: str, dt: float) -> Member:
    """A value in the form that blocks expect, if it fits the block's signals. It may lie outside the block's set."""
    what = f"the value of {label}"
    value = unwrapped(value)
    if block.is_hold:
        return block.read_member(value, what)
    if isinstance(value, Schedule) or value is None:
        return value
    if block.is_delay:
        if not isinstance(value, numbers.Real):
            raise TypeError(f"{what} must be a delay or a Schedule of delays, not {type(value).__name__}")
        if not 0 <= float(value) < math.inf or (dt and value != int(float(value))):
            raise ValueError(f"{what} must be a delay that is not negative{', in whole steps' * bool(dt)}, not {value}")
        return float(value)
    if callable(value) and not block.takes_functions:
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
    if isinstance(member, Schedule) and not block.is_hold:
        if not slow_enough(block, member, dt):
            raise ValueError(f"the schedule of {label} changes in a way that {block!r} does not allow")
        for value in member.values:
            require_member(block, as_member(block, value.tolist(), label, dt), label, dt)
    elif isinstance(member, float) and (span := block.value_range(dt)):
        require_between(label, member, *span)
    elif member is not None and not block.contains(member, dt):
        shown = f" = {member:.12g}" if isinstance(member, float) else ""
        raise ValueError(f"the value of {label}{shown} is outside the set {block!r}")
