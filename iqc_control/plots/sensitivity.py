"""The picture of what each block costs."""

from typing import Any

import control as ct
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from ..analysis.sensitivity import Shrinking
from ..numerics.drawing import LITERAL, PROVEN, WORST, describe, finished, panels
from ..numerics.wording import rounded
from ..result import Result
from .common import AxesLike, is_upper, loop_of, quantity, statement
from .layout import AROUND_BARS, BAR, TITLE, WIDTH

SHORTEST_AXIS = 1e-3  # as a share of the bound, so that rounding does not look like a cost
BAR_STYLE: dict[str, Any] = {"height": 0.6, "alpha": 0.55}
GAP, ROOM = 0.02, 1.18  # in lengths of the longest bar: between a bar and its number, and the axis with that number


class Costs(ct.ControlPlot):
    """What `costs` returns: its picture, with the proven values, which are found when you first read one.

    Attributes
    ----------
    bound : float
        For the loop as it is.
    shrunk : dict
        The bound with each block in turn shrunk, by the block's label. All use the default settings, so they compare.
    factor : float
        What remains of that block's size.
    """

    factor: float

    def __init__(self, plot: ct.ControlPlot, asked: Shrinking):
        super().__init__(plot.lines, plot.axes, plot.figure)
        self._asked, self.factor = asked, asked.factor

    @property
    def bound(self) -> float:
        return self._asked.proven.whole

    @property
    def shrunk(self) -> dict[str, float]:
        return self._asked.proven.shrunk


def costs(result: Result, factor: float = 0.5, *, ax: AxesLike = None) -> Costs:
    """Draw `result.sensitivity()`: the answer with each block in turn shrunk about its nominal.

    The block at the top is the one most worth knowing better. Blocks that `margin()` cannot grow are left out.

    Parameters
    ----------
    result : Result
        A result with a bound.
    factor : float, optional
        What remains of a block's size, between 0 and 1.
    ax : Axes, optional
        Where to draw. By default a new figure.

    Returns
    -------
    Costs
        A `control.ControlPlot` that also has the proven values `bound` and `shrunk`.

    Raises
    ------
    ValueError
        If the result has no bound.

    Examples
    --------
    >>> import iqc_control as iqc
    >>> a, b = iqc.Parameter(1, 3, name="a"), iqc.Parameter(0.9, 1.1, name="b")
    >>> found = costs(iqc.interconnect(iqc.tf([b], [1, a])).gain())  # the gain is b / a
    >>> round(found.bound, 2), round(found.shrunk["a"], 2), round(found.shrunk["b"], 2)
    (1.1, 0.73, 1.05)
    """
    loop = loop_of(result, "costs")
    asked = Shrinking(result, factor)
    (ax,) = panels(ax, ["the costs"], figsize=(WIDTH, TITLE + AROUND_BARS + BAR * len(loop.ports)))
    return Costs(finished([ax], [draw_costs(ax, asked)]), asked)


def draw_costs(ax: Axes, asked: Shrinking) -> list[Line2D]:
    found, ranked, question = asked.values, asked.ranked(), asked.result.question
    labels, up, style = list(ranked)[::-1], is_upper(question), PROVEN if found.proven else WORST
    values = np.array([found.shrunk[label] for label in labels])
    whole = found.whole if np.isfinite(found.whole) else 0.0
    reach = max(abs(values - whole)[np.isfinite(values)].max(initial=0), SHORTEST_AXIS * whole) or 1.0
    lengths, side = np.minimum(abs(values - whole), reach) * (whole == found.whole), -1 if up else 1
    ax.barh(range(len(labels)), side * lengths, left=whole, color=style["color"], **BAR_STYLE)
    for k, (value, length) in enumerate(zip(values, lengths, strict=True)):
        text = rounded(value, up) if found.proven else f"{value:.4g}"
        ax.text(whole + side * (length + GAP * reach), k, text, ha="right" if up else "left", va="center", size="small")
    ax.set_yticks(range(len(labels)), labels, **LITERAL)
    ax.set_xlim(*sorted([whole - GAP * side * reach, whole + ROOM * side * reach]))
    ax.ticklabel_format(axis="x", useOffset=False)
    now = statement(question, found.whole) if found.proven else f"worst {quantity(question)} {found.whole:.4g}"
    size = "half" if asked.factor == 0.5 else f"{asked.factor:g} times"
    xlabel = f"{'Proven' if found.proven else 'Worst'} {quantity(question)} with that block {size} as large"
    describe(ax, xlabel, title=f"What each block costs: {now} with all as they are")
    ax.grid(False, axis="y")
    return [ax.axvline(whole, **style)]
