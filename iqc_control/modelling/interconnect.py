"""A `Feedback` from a block diagram."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, TypeAlias

import control as ct
import numpy as np

from ..blocks.base import Block
from ..lft.improper import Derivative
from ..lft.matrices import LFT
from ..lft.systems import UncertainSystem, names_of, uncertain
from ..loop import Feedback
from ..multipliers.multiplier import Multiplier
from ..numerics.advice import block_for
from ..numerics.limits import within
from ..numerics.statespace import common_dt
from ..numerics.validation import flag, sample_time
from ..tunable_loop import taking_tunables
from .diagram import Diagram
from .wiring import PartSignals, wire

Names = str | Sequence[str] | None
Part: TypeAlias = Block | UncertainSystem | ct.InputOutputSystem


@taking_tunables
def interconnect(
    parts: Part | Iterable[Part],
    connections: Sequence[object] | Literal[False] | None = None,
    inplist: Sequence[object] | None = None,
    outlist: Sequence[object] | None = None,
    *,
    inputs: Names = None,
    outputs: Names = None,
    states: Names | int = None,
    dt: float | None = None,
    add_unused: bool = False,
    ignore_inputs: Names = None,
    ignore_outputs: Names = None,
    check_unused: bool = True,
    name: str | None = None,
) -> Feedback:
    """Join python-control systems, uncertain systems and blocks by the names of their signals.

    The conventions are those of `control.interconnect`: an input is the sum of all outputs of its name. Loops of direct
    feedthrough are solved. A part may be improper, as an ideal PID controller is, if the diagram rolls it off.

    Parameters
    ----------
    parts : list of systems and blocks
        A single system keeps its own inputs and outputs.
    connections, inplist, outlist : list, optional
        Wiring by hand, as in `control.interconnect`.
    inputs, outputs : str or list of str, optional
        The performance channel d -> e. Leave them out to ask only about stability.
    states : int or list of str, optional
        The number of states of the systems among the parts, or their names. By default each keeps its name, with its
        part's name before it if two have the same.
    dt : float or True, optional
        The timebase, which must fit that of every part. It is needed if all the parts are static.
    add_unused : bool, optional
        Add the inputs that nothing drives to `inputs`, and the unused outputs to `outputs`.
    ignore_inputs, ignore_outputs : str or list of str, optional
        Signals that are meant to stay unconnected.
    check_unused : bool, optional
        False allows any signal to stay unconnected.
    name : str, optional
        Accepted so that a call of `control.interconnect` carries over. A loop keeps no name.

    Returns
    -------
    Feedback
        Its blocks are the parameters of the uncertain systems and then their other blocks, each sorted by name, and
        last the blocks among the parts.

    Raises
    ------
    ValueError
        For an input that nothing drives, a part that drives nothing, an ill-posed feedthrough loop, a derivative
        that nothing rolls off, and mixed timebases. The message names the signal.

    Examples
    --------
    >>> import control as ct, iqc_control as iqc
    >>> plant = iqc.tf([1], [iqc.Parameter(1, 2, name="m"), 1], inputs="f", outputs="y")
    >>> actuator = iqc.Sector(0.5, 1, inputs="u", outputs="f")
    >>> loop = iqc.interconnect([plant, actuator, ct.summing_junction(["r", "-y"], "u")], inputs="r", outputs="y")
    >>> loop.analyze().certified
    True
    """
    add_unused, check_unused = flag(add_unused, "add_unused"), flag(check_unused, "check_unused")
    dt = None if dt is None else sample_time(dt)
    if not isinstance(name, str | None):
        raise TypeError(f"name must be a string, not {name!r}")
    ignored = _names(ignore_inputs, "ignore_inputs"), _names(ignore_outputs, "ignore_outputs")
    given = list(parts) if isinstance(parts, Iterable) else [parts]
    if not given:
        raise ValueError("there are no parts to connect")
    items = [_converted(part, i) for i, part in enumerate(given)]
    within("states", sum(item.nstates for item in items if isinstance(item, UncertainSystem)))
    within("block channels", max((max(item.nv, item.nw) for item in items if isinstance(item, Block)), default=0))
    outlines = [_outline(item, original, i) for i, (item, original) in enumerate(zip(items, given, strict=True))]
    if len(given) == 1 and connections is None:
        if inputs is None and inplist is None:
            inputs = [signal for signal in outlines[0].inputs if signal not in outlines[0].outputs]
        if outputs is None and outlist is None:
            outputs = outlines[0].outputs
    lists = {"inplist": inplist, "outlist": outlist, "inputs": inputs, "outputs": outputs}
    wiring = wire(outlines, connections=connections, **{key: _listed(value, key) for key, value in lists.items()})
    if add_unused:
        wiring = wiring.with_unused(*ignored)
    if check_unused:
        wiring.require_connected(*ignored)
    dt = common_dt(wiring.timebase(), dt, what="the parts and dt=")

    return Diagram(tuple(items), wiring, dt, _listed(states)).loop()


def _names(value: Names, what: str) -> list[str]:
    names = [] if value is None else _listed(value)
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise TypeError(f"{what} must be the name of a signal or a list of names, not {value!r}")
    return names


def _listed(value: Any, key: str = "") -> Any:
    if isinstance(value, str):
        return [value]
    return list(value) if isinstance(value, tuple | np.ndarray) and not key.endswith("list") else value


def _converted(part: object, index: int) -> UncertainSystem | Block:
    if isinstance(part, Block):
        return part
    if not isinstance(part, ct.InputOutputSystem) and callable(part) and not isinstance(part, Multiplier):
        raise TypeError(f"part {index + 1} must be a system or a block, not {part!r}{block_for(part)}")
    if not isinstance(part, ct.InputOutputSystem):
        raise TypeError(
            f"part {index + 1} must be a system or a block, with names for its signals, not {type(part).__name__}; "
            "a gain becomes one with iqc.ss(gain, inputs=, outputs=), and a Multiplier with iqc.Constraint"
        )
    what = f"the part from {part.input_labels} to {part.output_labels}"
    system = uncertain(part, what)
    if system.proper:
        return system
    diagram = system.diagram
    channels = tuple(Derivative(what) if isinstance(channel, Derivative) else channel for channel in diagram.channels)
    return UncertainSystem(
        LFT(diagram.M, channels), system.atoms, system.dt, states=system.state_labels, **names_of(system)
    )


def _outline(item: UncertainSystem | Block, original: Part, index: int) -> PartSignals:
    if isinstance(item, UncertainSystem):
        title = names_of(original)["name"] or f"part {index + 1}"
        return PartSignals(original.name, title, item.input_labels, item.output_labels, item.dt)
    title = item.name or f"part {index + 1} ({type(item).__name__})"

    def labels(given: Names, size: int, default: str) -> list[str]:
        if given is None or (isinstance(given, str) and size > 1):
            return [f"{given or default}[{i}]" for i in range(size)]
        names = _listed(given)
        if len(names) != size:
            raise ValueError(f"{title} has {size} signals where it names {names}")
        return names

    dt = item.timebase
    return PartSignals(item.name, title, labels(item.inputs, item.nv, "u"), labels(item.outputs, item.nw, "y"), dt)
