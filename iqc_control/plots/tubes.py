"""The proven tube around the output of a plant that is given step by step."""

from __future__ import annotations

from typing import TYPE_CHECKING

import control as ct
import numpy as np

from ..interconnection.time_varying import VaryingLoop
from ..kernel.theorems.graph import GraphClaim
from ..numerics.drawing import NOMINAL, PROVEN, describe, finished, legend, panels, time_label
from ..numerics.validation import positive
from ..result import Result
from .common import statement
from .layout import SHADE

if TYPE_CHECKING:
    from ..numerics.drawing import AxesLike

MOST_PANELS = 8


def tube(result: Result, energy: float = 1.0, *, ax: AxesLike = None) -> ct.ControlPlot:
    """Draw the bound on e at each step that `peak()` has proven for a `TimeVarying` plant.

    For a plant from `TimeVarying.along` it lies around the trajectory, and holds for the linearization.

    Parameters
    ----------
    result : Result
        Of `peak()`. Its bound is on the Euclidean norm of e, so each entry of e gets the same width.
    energy : float, optional
        The sum of `|d|²` over the steps, up to which the tube holds.
    ax : Axes or a list of them, optional
        One for each entry of e.

    Returns
    -------
    control.ControlPlot

    Raises
    ------
    ValueError
        If the result is no proven peak of such a plant.

    Examples
    --------
    >>> import iqc_control as iqc
    >>> G = iqc.TimeVarying([ct.ss(0.9 - k / 20, 1, 1, 0, dt=0.1) for k in range(10)])
    >>> iqc.plots.tube(iqc.Feedback(G, []).peak()).axes[0, 0].get_ylabel()
    'e'
    """
    if not isinstance(result, Result):
        raise TypeError(f"tube() takes the Result of peak(), not {type(result).__name__}")
    loop, claim = result.loop, result.certificate.claim if result.certificate and result.certified else None
    if not (isinstance(loop, VaryingLoop) and isinstance(claim, GraphClaim) and claim.tube is not None):
        raise ValueError("tube() shows a certified result of peak() for a loop with a TimeVarying plant")
    G, first, width = loop.G, loop.first, claim.tube * np.sqrt(positive(energy, "energy"))
    times = np.arange(len(width)) * loop.time.dt if G.times is None else G.times
    centres = np.zeros((first.ne, len(width))) if G.outputs is None else G.outputs.T[first.nv :]
    names = ["e"] if first.ne == 1 else [f"e[{i}]" for i in range(min(first.ne, MOST_PANELS))]
    axes, lines = panels(ax, names, nrows=len(names), sharex=True), []
    for one, name, centre in zip(axes, names, centres, strict=False):
        one.fill_between(times, centre - width, centre + width, color=PROVEN["color"], alpha=SHADE, linewidth=0)
        own = one.plot(times, centre + width, label=f"proven, for an energy of {energy:g}", **PROVEN)
        own += one.plot(times, centre - width, **PROVEN)
        lines.append(own + ([] if G.outputs is None else one.plot(times, centre, label="trajectory", **NOMINAL)))
        describe(one, time_label(G.plants[0].dt) if one is axes[-1] else None, name)
    describe(
        axes[0], title=statement(result.question, result.bound) + ", for the linearization" * (G.times is not None)
    )
    return finished(axes, lines, legend(axes[0]))
