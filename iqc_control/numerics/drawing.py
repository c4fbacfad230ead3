"""What all pictures share: their axes, colours, labels and return value."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import control as ct
import numpy as np
from numpy.typing import ArrayLike

from .statespace import Array
from .validation import flag

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.legend import Legend

    AxesLike = Axes | Sequence[Axes] | Array | None
    """What a plot takes as `ax`."""

PROVEN: dict[str, Any] = {"color": "#007a55", "linewidth": 2.0, "zorder": 4}
WORST: dict[str, Any] = {"color": "#d55e00", "linewidth": 1.6, "zorder": 5}
NOMINAL: dict[str, Any] = {"color": "#0060a8", "linewidth": 1.6, "zorder": 3}
SAMPLED: dict[str, Any] = {"color": "0.68", "linewidth": 0.7, "zorder": 2}
GUIDE: dict[str, Any] = {"color": "0.45", "linewidth": 0.8, "zorder": 1}

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
"""The properties of a text that may hold a user's names."""

_PLACES: dict[str, dict[str, Any]] = {
    "inside": {"framealpha": 0.9},
    "above": {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": 3, "frameon": False, "borderaxespad": 0.2},
    "below": {"loc": "upper center", "bbox_to_anchor": (0.5, -0.13), "ncols": 2, "frameon": False},
}
MAJOR_GRID, MINOR_GRID = 0.25, 0.1  # opacities, which keep a grid behind the curves


def panels(ax: "AxesLike", roles: Sequence[str], **layout: Any) -> "list[Axes]":
    """The user's axes, one for each of the first roles, or else a new figure with one for every role."""
    import matplotlib.pyplot as plt

    if ax is None:
        ax = plt.subplots(**{"layout": "constrained", **layout})[1]
    axes = list(np.array(ax, object).ravel())
    if not 0 < len(axes) <= len(roles) or not all(isinstance(one, plt.Axes) for one in axes):
        more = f", or two: for {' and for '.join(roles)}" if len(roles) > 1 else ""
        raise ValueError(f"ax must be one Matplotlib axes{more}")
    return axes


def describe(ax: "Axes", xlabel: str | None = None, ylabel: str | None = None, title: str | None = None) -> None:
    """Write an axes' labels as plain text, and give it a light grid."""
    if xlabel is not None:
        ax.set_xlabel(xlabel, **LITERAL)
    if ylabel is not None:
        ax.set_ylabel(ylabel, **LITERAL)
    if title is not None:
        ax.set_title(title, fontsize="medium", **LITERAL)
    ax.grid(True, alpha=MAJOR_GRID)
    ax.set_axisbelow(True)


def legend(ax: "Axes", place: str = "inside", **options: Any) -> "Legend":
    """A legend in plain text. Matplotlib drops labels that start with "_", so none may start with a user's name."""
    made = ax.legend(**{"fontsize": "small", **_PLACES[place], **options})
    for text in made.get_texts():
        text.set(**LITERAL)
    return made


def finished(
    axes: "Sequence[Axes]", lines: Sequence[Sequence[object]], key: "Legend | None" = None, across: bool = False
) -> ct.ControlPlot:
    """The plot, with its panels and their lists of lines in a column, or `across` in a row."""
    shape = (1, -1) if across else (-1, 1)
    listed = np.fromiter(map(list, lines), object).reshape(shape)
    return ct.ControlPlot(listed, np.fromiter(axes, object).reshape(shape), axes[0].figure, legend=key)


def setting(name: str, given: bool | None) -> bool:
    """A keyword of python-control's frequency plots, such as "dB", or else its default there."""
    return bool(ct.config.defaults[f"freqplot.{name}"]) if given is None else flag(given, name)


class FrequencyAxes(NamedTuple):
    """The units of a magnitude over frequency, as `control.bode_plot` has them. `dt` is the system's own."""

    dB: bool
    Hz: bool
    dt: float | None

    @classmethod
    def of(cls, dB: bool | None, Hz: bool | None, dt: float | None) -> "FrequencyAxes":
        return cls(setting("dB", dB), setting("Hz", Hz), dt)

    def x(self, omega: ArrayLike) -> Array:
        return np.asarray(omega, float) / (2 * np.pi if self.Hz else 1)

    def y(self, magnitude: ArrayLike) -> Array:
        """A magnitude of 0 leaves a gap in a curve."""
        positive = np.where(np.asarray(magnitude) > 0, magnitude, np.nan)
        return 20 * np.log10(positive) if self.dB else positive

    @property
    def label(self) -> str:
        units = ("rad/sample", "cycles/sample") if self.dt is True else ("rad/s", "Hz")
        return str(ct.config.defaults["freqplot.freq_label"]).format(units=units[self.Hz])

    def describe(self, ax: "Axes", ylabel: str, title: str | None = None) -> None:
        """Make both scales logarithmic, and label them."""
        ax.set(xscale="log", yscale="linear" if self.dB else "log")
        ax.margins(x=0)
        describe(ax, self.label, ylabel + " [dB]" * self.dB, title)
        ax.grid(True, which="minor", alpha=MINOR_GRID)


def time_label(dt: float | None) -> str:
    return "Step" if dt == 1 else "Time [s]"
