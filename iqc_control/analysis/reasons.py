"""What a result says about why it is not better."""

import math
from typing import Any

import numpy as np

from ..blocks.devices import Deadzone, RateLimit, Saturation
from ..interconnection.loop import Loop
from ..kernel.check import Claim
from ..kernel.theorems.stability import conditions
from ..kernel.timebase import Time
from ..numerics.wording import at_frequency
from ..search.driver import strength
from ..search.frequency_engine import Tightness

ILL_POSED = "The loop is ill-posed: with the blocks at their nominal, the feedthrough of G leaves v undetermined."
REFUTED = "A real member does worse than the IQCs allow, so a block states a false one. Test it with check_block()."
NOMINAL = "Check the sign, and that G has no such mode that the blocks cannot move, as a cancelled pole leaves."
UNREFUTED = "No unstable member was found: try margin(), or describe that block more closely."


def sign(loop: Loop) -> tuple[str, str]:
    """The line of a result that shows the sign of the feedback."""
    return conditions(loop, loop.time)[0]


def unstable(loop: Loop, time: Time, witness: Any, known: str) -> str:
    """A real member refutes the claim."""
    if known == ILL_POSED:
        return known
    if time.weighted:
        return f"This member is slower than that rate: {witness}. Ask for rate()."
    nominal = time.holds(loop.response.poles).all()
    advice = _local_advice(loop) or ("margin() tells how large the set may be." if nominal else NOMINAL)
    return f"This member is unstable or ill-posed: {witness}. {advice}"


def unproven(loop: Loop, time: Time, tight: Tightness | None, failure: str | None) -> str:
    """Nothing refutes the claim, and nothing proves it."""
    if not time.holds(loop.response.poles).all():
        fault = "too slow for this rate" if time.weighted else "unstable"
        return f"The nominal loop is {fault}, hidden modes included. {_local_advice(loop) or NOMINAL}"
    if failure is not None:
        return f"The solver failed: {failure}. Try a larger tol=, a smaller basis= or another solver=."
    advice = _local_advice(loop) or _unbounded_advice(loop) or UNREFUTED
    return f"These multipliers cannot prove it{_where(loop, tight)}. {advice}"


def limit(loop: Loop, claim: Claim, attained: float | None, tight: Tightness | None, tol: float) -> str:
    """What keeps a proven bound from being better."""
    question = getattr(claim, "question", "")
    if claim.bound is None:
        return "Every member is stable" + (" at this rate." if claim.time.weighted else ".")
    gap = math.inf if attained is None else strength(question, attained) - strength(question, claim.bound)
    if gap <= 1.5 * tol:
        return "A real member attains the bound to within tol."
    if tight is None and attained is None:
        return "No member was found that limits it: the bound is as far as the search goes."
    between = "" if attained is None else " The true value lies between the bound and what is attained."
    return f"The multipliers prove no more{_where(loop, tight)}.{between}"


def _where(loop: Loop, tight: Tightness | None) -> str:
    if tight is None or not len(tight.blocks):
        return ""
    where = at_frequency(float(loop.time.omega(tight.nu[0])), loop.plant.dt)
    return f": the inequality is tight {where}, where {loop.label(int(np.argmax(tight.blocks)))} weighs most"


def _local_advice(loop: Loop) -> str:
    for k, block in enumerate(loop.blocks):
        if isinstance(block, Saturation | Deadzone | RateLimit):
            opened = not loop.time.holds(loop.response.poles).all()
            cause = (
                "opens an unstable or integrating loop when it saturates" if opened else "may allow only a local proof"
            )
            return f"{loop.label(k)} {cause}: use region(), or gain(energy=...)."
    return ""


def _unbounded_advice(loop: Loop) -> str:
    for k, port in enumerate(loop.ports):
        if getattr(port.block, "hi", 0) == math.inf and not loop.ordered.D[port.v, port.w].any():
            return f"{loop.label(k)} has unbounded gains and no feedthrough: try a finite hi."
    return ""
