"""The natural picture of each thing."""

from collections.abc import Callable
from typing import Any

import control as ct

from ..analysis.curve import Curve
from ..analysis.step_info import StepInfo
from ..interconnection.time_varying import VaryingLoop
from ..loop import Feedback
from ..multipliers.multiplier import Multiplier
from ..quantities import DISK_MARGIN, GAIN_CURVE, MU_CURVE, PEAK_AMPLITUDE, QUANTITIES, REGION
from ..result import Result
from ..sweeps import Sweep
from . import criteria
from .bode import bode
from .common import RATES, System
from .decays import decay
from .disks import disk
from .maps import sweep
from .regions import region
from .responses import NORMS, bound
from .slack import tightness
from .steps import STEP_QUESTIONS, steps, worst_input
from .tubes import tube

PICTURES: dict[str, Callable[..., ct.ControlPlot]] = {
    **{name: picture for names, picture in ((NORMS, bound), (RATES, decay), (STEP_QUESTIONS, steps)) for name in names},
    PEAK_AMPLITUDE.name: worst_input,
    REGION.name: region,
    DISK_MARGIN.name: disk,
    **dict.fromkeys((GAIN_CURVE.name, MU_CURVE.name), lambda result, **options: Curve(result).plot(**options)),
}


def plot(thing: Result | Curve | Sweep | Multiplier | StepInfo | System, **options: Any) -> ct.ControlPlot:
    """Draw the natural picture of a result, a sweep, a multiplier, an uncertain system or a loop.

    A norm gets `bound`, a rate `decay` and a region `region`. Stability and margins get `nyquist` if the loop has one
    scalar nonlinearity, and otherwise `tightness`. An uncertain system gets `bode`, and what `step_info()` returns
    gets `steps`. A peak under a bounded input shows the witness with its input, and a disk margin gets `disk`.

    Parameters
    ----------
    thing : Result, Curve, Sweep, Multiplier, StepInfo, uncertain system or Feedback
        A loop is analyzed first.
    **options
        The keywords of the function chosen, such as `ax`.

    Returns
    -------
    control.ControlPlot

    Raises
    ------
    ValueError
        If the result proves nothing, and so has no picture.

    Examples
    --------
    >>> import iqc_control as iqc
    >>> loop = iqc.interconnect(iqc.tf([1], [1, iqc.Parameter(0.3, 0.6, name="c"), 1]))
    >>> iqc.plots.plot(loop.gain()).axes[0, 0].get_xlabel()
    'Frequency [rad/s]'
    """
    if isinstance(thing, Sweep):
        return sweep(thing, **options)
    if isinstance(thing, Multiplier | Curve):
        return thing.plot(**options)
    if isinstance(thing, StepInfo):
        return steps(thing, **options)
    if isinstance(thing, Feedback):
        thing = thing.analyze()
    elif isinstance(thing, System):
        return bode(thing, **options)
    if not isinstance(thing, Result):
        raise TypeError(f"plot() takes a Result, a Sweep, a Multiplier or a system, not {type(thing).__name__}")
    plain = not QUANTITIES[thing.question].signals  # other margins are not those of the nonlinearity
    if isinstance(thing.loop, VaryingLoop):
        return tube(thing, **options)
    picture = PICTURES.get(thing.question) or (
        criteria.nyquist if plain and criteria.applies(thing.loop) else tightness
    )
    return picture(thing, **options)
