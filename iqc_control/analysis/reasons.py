"""The advice in the reason of a result that proves nothing."""

import math

from ..interconnection.loop import Loop
from ..interconnection.nominal import nominal_stability
from ..kernel.timebase import Time
from ..result import WorstCase

ILL_POSED = "The loop is ill-posed: with the blocks at their nominal, the feedthrough of G leaves v undetermined."
NOMINAL = "Check the sign, and that G has no such mode that the blocks cannot move, as a cancelled pole leaves."
UNREFUTED = "No unstable member was found: try margin(), or describe that block more closely."


def unstable(loop: Loop, time: Time, witness: WorstCase | None) -> str:
    """A real member refutes the claim."""
    if time.weighted:
        return f"This member is slower than that rate: {witness}. Ask for rate()."
    nominal = nominal_stability(loop, time)
    advice = _local_advice(loop) or ("margin() tells how large the set may be." if nominal else NOMINAL)
    return f"This member is unstable or ill-posed: {witness}. {advice}"


def unproven(loop: Loop, time: Time, stop: str, broke_down: bool) -> str:
    """Nothing refutes the claim, and nothing proves it. `stop` says why the search ended."""
    nominal = nominal_stability(loop, time)
    if nominal is None:
        return f"A nominal pole is so near the boundary that rounding hides its side. {_local_advice(loop) or NOMINAL}"
    if not nominal:
        fault = "too slow for this rate" if time.weighted else "unstable"
        return f"The nominal loop is {fault}, hidden modes included. {_local_advice(loop) or NOMINAL}"
    return stop if broke_down else f"{stop} {_local_advice(loop) or _unbounded_advice(loop) or UNREFUTED}"


def _local_advice(loop: Loop) -> str:
    for k, block in enumerate(loop.blocks):
        if block.facts.device:
            opened = nominal_stability(loop, loop.time) is False
            cause = (
                "opens an unstable or integrating loop when it saturates" if opened else "may allow only a local proof"
            )
            return f"{loop.label(k)} {cause}: use region(), or gain(energy=...)."
    return ""


def _unbounded_advice(loop: Loop) -> str:
    for k, port in enumerate(loop.ports):
        if math.inf in (port.block.facts.sector or ()) and not loop.ordered.D[port.v, port.w].any():
            return f"{loop.label(k)} has unbounded gains and no feedthrough: try a finite hi."
    return ""
