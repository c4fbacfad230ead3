"""The picture of a multiplier over frequency."""

from typing import Any

import control as ct
import numpy as np

from .factorization.popov import resolving_grid
from .systems import Array, Realization, balance
from .timebase import Time


def default_frequencies(psi: Realization) -> Array:
    """A range that covers the poles and resolves each resonance. In discrete time it ends at the Nyquist frequency."""
    time = Time(psi.dt or 0)
    omega = time.omega(resolving_grid(time, np.linalg.eigvals(balance(psi)[0].A)))[1:]
    omega = omega[np.isfinite(omega)]
    return np.union1d(omega, np.geomspace(omega[0], omega[-1], 400))


def plot_multiplier(response: ct.FrequencyResponseData, ax: Any) -> ct.ControlPlot:
    """The entries on and above the diagonal on the first of `ax`, and the eigenvalues on the last."""
    import matplotlib.pyplot as plt

    if ax is None:
        ax = plt.subplots(2, 1, sharex=True, layout="constrained")[1]
    axes = np.array(ax, object).ravel()
    if len(axes) not in (1, 2) or not all(isinstance(one, plt.Axes) for one in axes):
        raise ValueError("ax must be one Matplotlib axes, or two: for the entries and for the eigenvalues")
    top, bottom = axes[0], axes[-1]
    omega, values, names = response.omega, response.frdata, response.input_labels
    entries = []
    for i, j in zip(*np.triu_indices(len(names)), strict=True):
        entry, name = values[i, j], f"{names[i]}, {names[j]}"
        if i == j or entry.any():
            is_complex = i != j and abs(entry.imag).max() > 1e-9 * abs(entry).max()
            entries += top.semilogx(omega, entry.real, label=name + ", real" * int(is_complex))
            if is_complex:
                entries += top.semilogx(omega, entry.imag, "--", color=entries[-1].get_color(), label=name + ", imag")
    style = "k:" if top is bottom else "k-"
    eigenvalues = bottom.semilogx(omega, np.linalg.eigvalsh(values.transpose(2, 0, 1)), style)
    eigenvalues[0].set_label("eigenvalues")
    bottom.set_ylabel("Eigenvalues of Π")
    top.set_ylabel("Π" if top is bottom else "Entries of Π")
    bottom.set_xlabel("Frequency [rad/sample]" if response.dt is True else "Frequency [rad/s]")
    for one in axes:
        one.axhline(0, color="0.6", linewidth=0.8, zorder=1)
        one.grid(True, alpha=0.3)
        one.margins(x=0)
    legend = top.legend(fontsize="small", ncols=1 + len(entries) // 6) if len(entries) <= 16 else None
    lines = np.empty((2, 1), object)
    lines[0, 0], lines[1, 0] = entries, eigenvalues
    return ct.ControlPlot(lines, axes.reshape(-1, 1), top.figure, legend=legend)
