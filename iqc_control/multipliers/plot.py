"""The picture of a multiplier over frequency."""

from typing import TYPE_CHECKING

import control as ct
import numpy as np

from ..kernel.timebase import Time
from ..numerics.drawing import GUIDE, FrequencyAxes, describe, finished, legend, panels
from ..numerics.statespace import Array, Realization, balance
from .popov import resolving_grid

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

    from ..numerics.drawing import AxesLike

POINTS = 400  # beside those at the resonances; enough for a smooth curve
IS_REAL = 1e-9  # a relative imaginary part that is rounding, and is not drawn
LEGEND_ROWS, MOST_LABELS = 6, 16  # a longer legend would hide the curves
TYPICAL, NEGLIGIBLE = 0.4, 1e-6  # the quantile that is a curve's size, and the share of the top below which it is 0
FLATTENED = 50  # on a linear scale, a curve that is this many times smaller than another looks flat


def default_frequencies(psi: Realization) -> Array:
    """A range that covers the poles and resolves each resonance. In discrete time it ends at the Nyquist frequency."""
    time = Time(psi.dt or 0)
    omega = time.omega(resolving_grid(time, np.linalg.eigvals(balance(psi)[0].A)))[1:]
    omega = omega[np.isfinite(omega)]
    return np.union1d(omega, np.geomspace(omega[0], omega[-1], POINTS))


def labelled_response(values: Array, omega: Array, nv: int, dt: float | None) -> ct.FrequencyResponseData:
    """Values of Π, indexed (row, column, frequency), with the names of the signals."""
    labels = [f"v[{i}]" for i in range(nv)] + [f"w[{i}]" for i in range(len(values) - nv)]
    return ct.FrequencyResponseData(
        values, omega, dt=dt, return_magphase=True, inputs=labels, outputs=labels, plot_type="bode"
    )


def plot_multiplier(response: ct.FrequencyResponseData, ax: "AxesLike") -> ct.ControlPlot:
    """The entries on and above the diagonal on the first of `ax`, and the eigenvalues on the last."""
    axes = panels(ax, ["the entries", "the eigenvalues"], nrows=2, sharex=True)
    top, bottom = axes[0], axes[-1]
    units = FrequencyAxes.of(False, None, response.dt)
    omega, values, names = units.x(response.omega), response.frdata, response.input_labels
    entries = []
    for i, j in zip(*np.triu_indices(len(names)), strict=True):
        entry, name = values[i, j], f"{names[i]}, {names[j]}"
        if i == j or entry.any():
            is_complex = i != j and abs(entry.imag).max() > IS_REAL * abs(entry).max()
            entries += top.semilogx(omega, entry.real, label=name + ", real" * int(is_complex))
            if is_complex:
                entries += top.semilogx(omega, entry.imag, "--", color=entries[-1].get_color(), label=name + ", imag")
    style = "k:" if top is bottom else "k-"
    eigenvalues = bottom.semilogx(omega, np.linalg.eigvalsh(values.transpose(2, 0, 1)), style)
    eigenvalues[0].set_label("eigenvalues")
    describe(bottom, units.label, "Eigenvalues of Π")
    describe(top, ylabel="Π" if top is bottom else "Entries of Π")
    for one in axes:
        one.axhline(0, **GUIDE)
        one.margins(x=0)
        _fit_scale(one, entries * (one is top) + eigenvalues * (one is bottom))
    key = legend(top, ncols=1 + len(entries) // LEGEND_ROWS) if len(entries) <= MOST_LABELS else None
    return finished(axes, [entries, eigenvalues], key)


def _fit_scale(ax: "Axes", lines: "list[Line2D]") -> None:
    """Make the scale logarithmic on both sides of 0, if a linear one would flatten most of some curve."""
    sizes = abs(np.array([line.get_ydata() for line in lines]))
    typical = np.quantile(sizes, TYPICAL, axis=1)
    least = typical[typical > NEGLIGIBLE * sizes.max()].min(initial=sizes.max())
    if FLATTENED * least < sizes.max():
        ax.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(least)))
