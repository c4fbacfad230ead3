"""A sweep as a curve or a map."""

from typing import Any

import control as ct
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from ..numerics.drawing import LITERAL, PROVEN, WORST, describe, finished, legend, panels
from ..numerics.statespace import Array
from ..quantities import QUANTITIES
from ..result import Result
from ..sweeps import Sweep
from .common import AxesLike, quantity
from .layout import DOT, PANEL

_MARKS: dict[str, dict[str, Any]] = {
    "certified": {"marker": "o", "color": PROVEN["color"]},
    "not proven": {"marker": "o", "color": "0.35", "markerfacecolor": "none"},
    "refuted by a member": {"marker": "x", "color": WORST["color"]},
    "failed with an error": {"marker": "^", "color": "black"},
}
LONGEST_LABEL = 24  # characters of a tick
WIDE_AXIS, WIDE_VALUES = 10, 100  # the ratios from which on an axis, and the bounds, may be logarithmic
MARK, ALL_MARKS = 6, 150  # the size of a mark, and that of a whole row of them, in points


def sweep(swept: Sweep, *, ax: AxesLike = None) -> ct.ControlPlot:
    """Draw the outcome of `iqc.sweep`: over one axis the bound and what is attained, over two a map of the bound.

    Points without a bound are marked by their cause: not proven, refuted by a member, or failed with an error. Only the
    points are proven, not the line between them or the cells around them.

    Parameters
    ----------
    swept : Sweep
        Axes of a single value are ignored.
    ax : Axes, optional
        Where to draw. By default a new figure.

    Returns
    -------
    control.ControlPlot

    Raises
    ------
    ValueError
        If the sweep has more than two axes, mixes questions, or has no result and no number.

    Examples
    --------
    >>> import iqc_control as iqc
    >>> swept = iqc.sweep(lambda step: iqc.algorithms.gradient_descent(1, 10, step).rate(), step=[0.05, 0.1])
    >>> iqc.plots.sweep(swept).axes[0, 0].get_xlabel()
    'step'
    """
    if not isinstance(swept, Sweep):
        raise TypeError(f"sweep() draws what iqc.sweep returns, not {type(swept).__name__}")
    axes = {name: values for name, values in swept.axes.items() if len(values) > 1} or dict([*swept.axes.items()][:1])
    if len(axes) > 2:
        raise ValueError(f"sweep() draws one or two axes, and this sweep has {len(axes)}: {list(axes)}")
    questions = {outcome.question for outcome in swept.outcomes.flat if isinstance(outcome, Result)}
    if len(questions) > 1:
        raise ValueError(f"sweep() draws one question, and this sweep mixes {sorted(questions)}")
    if not (questions or np.isfinite(swept.bound).any()):
        raise ValueError(f"sweep() has nothing to show, because no point gave a Result or a number:\n{swept}")
    shape = tuple(map(len, axes.values()))
    bound, attained, status = (array.reshape(shape) for array in (swept.bound, swept.attained, _status(swept)))
    name = quantity(*questions) if questions else ""

    (ax,) = panels(ax, ["the sweep"], figsize=PANEL)
    places = [_places(axis, ax, which) for axis, which in zip(axes.values(), "xy", strict=False)]
    if len(axes) == 1:
        lines = _curve(ax, places[0], bound, attained, status, name)
        describe(ax, next(iter(axes)), name[:1].upper() + name[1:] or "Value")
    else:
        lines = _map(ax, places[0], places[1], bound, status, name)
        describe(ax, *axes)
        ax.grid(False)
    return finished([ax], [lines], legend(ax, "above") if lines else None)


def _status(swept: Sweep) -> Array:
    """The key of `_MARKS` for each point that has no number to draw, and "" for the others."""

    def status(index: tuple[int, ...]) -> str:
        outcome = swept.outcomes[index]
        if index in swept.errors:
            return "failed with an error"
        if not isinstance(outcome, Result) or outcome.bound is not None:
            return ""
        if outcome.certified:
            return "certified"
        return "refuted by a member" if outcome.witness is not None and _refutes(outcome) else "not proven"

    shape = swept.outcomes.shape
    return np.array([status(index) for index in np.ndindex(shape)]).reshape(shape)


def _refutes(result: Result) -> bool:
    """Whether the witness of a result without a bound shows that there is none."""
    return result.attained is None or QUANTITIES[result.question].strength(result.attained) == -np.inf


def _places(values: Array, ax: Axes, which: str) -> Array:
    """Where the values lie on an axis, which becomes logarithmic if they are spaced so, or lists them as text."""
    numbers = all(
        isinstance(value, int | float | np.number) and not isinstance(value, bool) for value in values.tolist()
    )
    if not (numbers and np.isfinite(values.astype(float)).all() and len(set(values.tolist())) == len(values)):
        labels = [" ".join(str(value).split()) for value in values.tolist()]
        labels = [label if len(label) <= LONGEST_LABEL else label[: LONGEST_LABEL - 1] + "…" for label in labels]
        getattr(ax, f"set_{which}ticks")(range(len(values)), labels, **LITERAL)
        return np.arange(len(values), dtype=float)
    places = values.astype(float)
    ordered = np.sort(places)
    if len(places) > 2 and 0 < WIDE_AXIS * ordered[0] <= ordered[-1]:
        even, geometric = (np.std(steps) / np.mean(steps) for steps in (np.diff(ordered), np.diff(np.log(ordered))))
        if geometric < even:
            ax.set(**{f"{which}scale": "log"})
    return places


def _curve(ax: Axes, x: Array, bound: Array, attained: Array, status: Array, name: str) -> list[Line2D]:
    order = np.argsort(x)
    x, bound, attained, status = (array[order] for array in (x, bound, attained, status))
    lines = []
    if np.isfinite(bound).any():
        lines += ax.plot(x, bound, "o-", markersize=DOT, label="proven" if name else "value", **PROVEN)
    if np.isfinite(attained).any():
        lines += ax.plot(x, attained, ".--", label="attained by a member", **{**WORST, "linewidth": 1})
    heights = np.r_[bound, attained]
    if not lines:
        ax.set_yticks([])
    elif _spans_decades(heights):
        ax.set_yscale("log")
    level = np.full(len(x), 0 if lines else 0.5)  # on the axis itself, so that it is not read as a value
    return lines + _marks(
        ax, x, level, status, transform=ax.get_xaxis_transform(), clip_on=False, zorder=WORST["zorder"]
    )


def _map(ax: Axes, x: Array, y: Array, bound: Array, status: Array, name: str) -> list[Line2D]:
    if np.isfinite(bound).any():
        edges = _edges(np.sort(x), ax.get_xscale()), _edges(np.sort(y), ax.get_yscale())
        cells = np.ma.masked_invalid(bound[np.ix_(np.argsort(x), np.argsort(y))].T)
        mesh = ax.pcolormesh(*edges, cells, norm="log" if _spans_decades(bound) else None)
        ax.figure.colorbar(mesh, ax=ax).set_label(f"Proven {name}" if name else "Value")
    size = min(MARK, ALL_MARKS / max(len(x), len(y)))
    return _marks(ax, *np.meshgrid(x, y, indexing="ij"), status, markersize=size)


def _marks(ax: Axes, x: Array, y: Array, status: Array, **options: Any) -> list[Line2D]:
    return [
        ax.plot(x[status == kind], y[status == kind], linestyle="none", label=kind, **style, **options)[0]
        for kind, style in _MARKS.items()
        if (status == kind).any()
    ]


def _edges(places: Array, scale: str) -> Array:
    if scale == "log":
        return np.exp(_edges(np.log(places), "linear"))
    padded = np.r_[2 * places[0] - places[1], places, 2 * places[-1] - places[-2]]
    return (padded[1:] + padded[:-1]) / 2


def _spans_decades(values: Array) -> bool:
    values = values[np.isfinite(values)]
    return bool(0 < WIDE_VALUES * values.min() < values.max())
