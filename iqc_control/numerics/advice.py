"""Which block to use in place of a nonlinear function or system, for the errors that refuse one."""

import math

import control as ct
import numpy as np

_SIGMOID = "iqc.SlopeRestricted(0, 1, odd=True)"
_BY_NAME = {
    "tanh": _SIGMOID,
    "arctan": _SIGMOID,
    "atan": _SIGMOID,
    "sin": "iqc.SlopeRestricted(-1, 1, odd=True) or iqc.Sector(-0.22, 1)",  # sin(v) / v is at least -0.2173
    "clip": "iqc.Saturation(limit)",
    "sign": "iqc.Sector(0, math.inf)",
    "abs": "iqc.Sector(-1, 1)",
    "absolute": "iqc.Sector(-1, 1)",
}
_ANY = (
    "iqc.Saturation, iqc.Deadzone or iqc.RateLimit for those devices, iqc.SlopeRestricted(lo, hi) for a static map "
    "with slopes in a range, iqc.Sector(lo, hi) for one between two lines, or iqc.NormBounded(gain) for any other"
)


def block_named(function: str) -> str:
    """The block that holds the function with this name."""
    return _BY_NAME.get(function, _ANY)


def block_for(value: object) -> str:
    """The end of a message that refuses a function or a nonlinear system. It is empty for any other value."""
    if isinstance(value, ct.friction_backlash_nonlinearity):
        return f". No block holds backlash: use a gain of 1, and add a disturbance of at most {value.b / 2:g}"
    if isinstance(value, ct.relay_hysteresis_nonlinearity):
        if not value.c:
            return f". Use the block {block_named('sign')}"
        return (
            f". No block holds hysteresis: use {block_named('sign')} for the relay, and add a disturbance of at most "
            f"{value.c:g} to its input"
        )
    if isinstance(value, ct.saturation_nonlinearity):
        if value.lb == -value.ub and 0 < value.ub < math.inf:
            return f". Use the block iqc.Saturation({value.ub:g})"
        return ". Use the block iqc.SlopeRestricted(0, 1), about an operating point between the limits"
    if isinstance(value, type):
        return f". Pass an object, as in {value.__name__}(...), and not the class"
    if not callable(value) or isinstance(value, ct.LTI):
        return ""
    known = isinstance(value, np.ufunc) or getattr(value, "__module__", None) in ("numpy", "math", "builtins")
    block = block_named(getattr(value, "__name__", "") if known else "")
    return f". A proof needs the linear part as a system, and the nonlinearity as a block: use {block}"
