"""The advice in the reason of a result that proves nothing."""

import math

from ..interconnection.hidden_modes import Mode, fixed_modes
from ..interconnection.loop import Loop
from ..interconnection.nominal import nominal_stability
from ..kernel.timebase import Time
from ..numerics.state_names import chosen_by_user
from ..numerics.wording import pole_at
from ..result import WorstCase

ILL_POSED = "The loop is ill-posed: with the blocks at their nominal, the feedthrough of G leaves v undetermined."
NOMINAL = "Check the sign of the feedback, and that no unstable pole is cancelled by a zero."
UNREFUTED = "No unstable member was found: try margin(), or describe that block more closely."
FROM_ZERO = (
    "This question takes each delay from 0 to its max, and the loop fails without its delays. "
    "analyze(), margin(), gain(), rate(), h2() and peak() use the lower ends."
)
HIDDEN = {
    "unread": "is hidden, since no output and no block reads it",
    "undriven": "is hidden, since no input and no block drives it",
    "rounded": "is hidden as far as rounding can tell",
    "outside": "lies in no loop with a block",
}
SHRINK = "margin() tells how large the set may be."
MOST_NAMED = 3
"""Of modes, and of the states of each."""
GROWING = 1e-6  # a hidden mode beyond the boundary by this share of its size is unstable, not marginal


def unstable(loop: Loop, time: Time, witness: WorstCase | None, advice: str = SHRINK) -> str:
    """A real member refutes the claim."""
    if time.weighted:
        return f"This member is slower than that rate: {witness}. {_fixed_advice(loop, time) or 'Ask for rate().'}"
    nominal = nominal_stability(loop, time)
    advice = _local_advice(loop) or (advice if nominal else NOMINAL)
    return f"This member is unstable or ill-posed: {witness}. {_fixed_advice(loop, time) or advice}"


def unproven(loop: Loop, time: Time, stop: str, broke_down: bool) -> str:
    """Nothing refutes the claim, and nothing proves it. `stop` says why the search ended."""
    nominal = nominal_stability(loop, time)
    if not nominal and any(block.shortest for block in loop.blocks):
        return FROM_ZERO
    advice = "" if nominal else _fixed_advice(loop, time) or _local_advice(loop) or NOMINAL
    if nominal is None:
        return f"A nominal pole is so near the boundary that rounding hides its side. {advice}"
    if not nominal:
        fault = "too slow for this rate" if time.weighted else "unstable"
        return f"The nominal loop is {fault}, hidden modes included. {advice}"
    if broke_down:
        return f"{stop} {_unbounded_advice(loop)}".strip()
    return f"{stop} {_local_advice(loop) or _unbounded_advice(loop) or UNREFUTED}"


def _local_advice(loop: Loop) -> str:
    for k, block in enumerate(loop.blocks):
        if block.one.facts.device:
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


def _fixed_advice(loop: Loop, time: Time) -> str:
    """The modes that rule a proof out whatever the blocks are, and what to do about them."""
    if nominal_stability(loop, time):
        return ""
    modes = [mode for mode in fixed_modes(loop, time) if mode.pole.imag >= 0]
    found = [
        f"The mode at {pole_at(mode.pole, time.discrete)} of {_holder(loop, mode)} {HIDDEN[mode.kind]}."
        for mode in modes[:MOST_NAMED]
    ]
    if not found:
        return ""
    size, kinds = max(abs(m.pole) - 1 if time.discrete else m.pole.real for m in modes), {m.kind for m in modes}
    shifted = "z - 0.99999 in place of z - 1" if time.discrete else "s + 1e-5 in place of s"
    if size > GROWING * max(abs(mode.pole) for mode in modes):
        remedy = "It grows in the real system too, even if a zero cancels it, so change the model or the controller."
        remedy += " If only the model has it, loop.minreal() removes it." * (kinds <= {"unread", "undriven"})
    elif kinds <= {"unread", "undriven"}:
        remedy = "If it does not matter, as a free angle or a weight's integrator does not, ask loop.minreal() instead."
    else:
        remedy = (
            "Leave that state out if it does not matter. If it belongs to a weight, move the weight's pole a little "
            f"to the stable side, as with {shifted}."
        )
    return " ".join([*found, f"No block can move {'it' if len(modes) == 1 else 'them'}.", remedy])


def _holder(loop: Loop, mode: Mode) -> str:
    """The states of a mode. Where the user has not named them, the outputs that read them tell which they are."""
    text = f"the state{'s' * (len(mode.states) > 1)} {', '.join(mode.states[:MOST_NAMED])}"
    text += " and others" * (len(mode.states) > MOST_NAMED)
    columns = [loop.state_labels.index(state) for state in mode.states]
    readers = [name for name, row in zip(loop.G.output_labels, loop.plant.C, strict=True) if row[columns].any()]
    readers = [name for name in readers if name in loop.G.output_labels[loop.nv :]][:MOST_NAMED]
    return text + f" (in the output {', '.join(readers)})" * bool(readers and not chosen_by_user(mode.states))
