"""A proven region of attraction, with trajectories."""

import math
from collections.abc import Sequence
from typing import Any

import control as ct
import numpy as np
from numpy.typing import ArrayLike

from ..numerics import validation
from ..numerics.drawing import NOMINAL, PROVEN, SAMPLED, WORST, describe, finished, legend, panels, time_label
from ..numerics.state_names import position
from ..numerics.statespace import Array
from ..result import Result
from . import members
from .common import AxesLike, generator, proven, sample_count, simulated_times, statement
from .layout import CIRCLE_POINTS, DOT, PANEL, SIMULATED_MEMBERS, TALL_PANEL, THIN

DURATIONS = (10, 40, 160)
"""The lengths of simulation to try, in the slowest time constant. A trajectory from the edge may linger there."""

RETURNED = 0.03
"""The share of the region's width within which a trajectory looks as if it has reached the origin."""

_FILL: dict[str, Any] = {"facecolor": (PROVEN["color"], 0.12), "edgecolor": PROVEN["color"], "linewidth": 2}
NEAR, MARGIN, DIVERGED = 8, 1.1, 1e6
"""In sizes of the view: the farthest start of an escape that is shown, the room about it, and where its curve ends."""


def region(
    result: Result,
    *,
    states: int | str | Sequence[int | str] | None = None,
    ax: AxesLike = None,
    timepts: ArrayLike | None = None,
    samples: int | None = None,
    seed: int | None = 0,
) -> ct.ControlPlot:
    """Draw a slice of the proven ellipsoid, trajectories from its edge, and the witness that does not return.

    Trajectories are projected on the slice's plane, and each has a random member of the other blocks. The ellipsoid
    holds initial states, and a trajectory may leave it before it returns.

    Parameters
    ----------
    result : Result
        A certified result of `region()`.
    states : int, str or a pair of them, optional
        The indices or names of two states of G, by default the first two; the others start at 0. With one of them, or
        one state, the picture is that state over time.
    ax : Axes, optional
        Where to draw. By default a new figure.
    timepts : array_like, optional
        The times to simulate, from 0.
    samples : int, optional
        How many trajectories to draw.
    seed : int or None, optional
        The seed of the random members. `None` draws new ones each time.

    Returns
    -------
    control.ControlPlot

    Raises
    ------
    ValueError
        If the result proves nothing, or answers another question.

    Examples
    --------
    >>> import control as ct
    >>> import iqc_control as iqc
    >>> loop = iqc.Feedback(ct.ss(1, 1, -2, 0), iqc.Saturation(1))
    >>> iqc.plots.region(loop.region(), samples=2).axes[0, 0].get_ylabel()
    'x[0]'
    """
    loop, claim = proven(result, "region", ("region",))
    n, rng = len(loop.plant.A), generator(seed)
    given = range(min(n, 2)) if states is None else np.array(states, object).ravel()
    indices = [position(k, loop.state_labels, "states") if isinstance(k, str) else k for k in given]
    chosen = [validation.count(k, "each index in states", least=0) for k in indices]
    if len(chosen) not in (1, 2) or len(set(chosen)) < len(chosen) or not all(0 <= k < n for k in chosen):
        raise ValueError(f"states must be one or two different indices from 0 to {n - 1}, not {states!r}")
    bounded, flat = claim.bound < math.inf, len(chosen) == 2
    edge = _axes(np.asarray(result.ellipsoid)[np.ix_(chosen, chosen)]) if bounded else np.eye(len(chosen))
    count = sample_count(samples, SIMULATED_MEMBERS // (2 - flat)) * loop.has_members
    starts = np.zeros((count, n))
    starts[:, chosen] = (edge @ _circle(count)).T if flat else edge * (-1.0) ** np.arange(count)[:, None]
    half, drawn = np.linalg.norm(edge, axis=1), [members.any_member(loop, rng) for _ in starts]
    for settling in DURATIONS:
        times = simulated_times(loop, timepts, settling / members.slowest(loop))
        paths = [loop.simulate(values, times, 0, x).x[chosen] for values, x in zip(drawn, starts, strict=True)]
        if timepts is not None or all((abs(path[:, -1]) < RETURNED * half).all() for path in paths):
            break
    view = np.max([half, *(abs(path).max(axis=1) for path in paths)], axis=0)
    escape = None if result.witness is None else result.witness.simulate()
    if escape is not None and (abs(escape.x[chosen, 0]) <= NEAR * view).all():
        view = MARGIN**2 * np.maximum(view, abs(escape.x[chosen, 0]))

    def place(time: Array, path: Array) -> Sequence[Array]:
        return list(path) if flat else [time, path[0]]

    (ax,) = panels(ax, ["the region"], figsize=TALL_PANEL if flat else PANEL)
    label = "proven to return" + (", with the other states at 0" if n > len(chosen) else "")
    if not bounded:
        ax.fill([0, 1, 1, 0], [0, 0, 1, 1], transform=ax.transAxes, label="proven to return: every state", **_FILL)
    elif flat:
        ax.fill(*edge @ _circle(CIRCLE_POINTS), label=label, **_FILL)
    else:
        ax.axhspan(-half[0], half[0], label=label, **_FILL)
    lines = []
    if bounded and flat and (ball := _ball(claim.shape, chosen)) is not None:
        outline = claim.bound * ball @ _circle(CIRCLE_POINTS)
        lines += ax.plot(*outline, "--", label=statement("region", claim.bound), **{**NOMINAL, "linewidth": THIN})
    dots: dict[str, Any] = {"marker": "o", "markersize": DOT, "markevery": [0]}
    for k, path in enumerate(paths):
        style = {**SAMPLED, **dots, "color": "0.45"}
        lines += ax.plot(*place(times, path), label=None if k else "trajectories", **style)
    if escape is not None:
        inside = np.logical_and.accumulate((abs(escape.x[chosen]) < DIVERGED * view[:, None]).all(axis=0))
        label = f"does not return, from radius {result.attained:.4g}" + " (projected)" * (n > len(chosen))
        lines += ax.plot(*place(escape.time[inside], escape.x[chosen][:, inside]), label=label, **dots, **WORST)
    limits = [(-MARGIN * size, MARGIN * size) for size in view]
    ax.set(xlim=limits[0] if flat else (0, times[-1]), ylim=limits[-1])
    names = [loop.state_labels[k] for k in chosen]
    describe(ax, names[0] if flat else time_label(loop.plant.dt), names[-1])
    return finished([ax], [lines], legend(ax, "above", ncols=2))


def _axes(form: Array) -> Array:
    """The matrix that takes the unit ball to the ellipsoid x' form x <= 1."""
    return np.linalg.inv(np.linalg.cholesky(form)).T


def _circle(count: int) -> Array:
    angles = 2 * math.pi * (np.arange(count) + 0.5) / max(count, 1)
    return np.array([np.cos(angles), np.sin(angles)])


def _ball(shape: Array, chosen: list[int]) -> Array | None:
    """The slice of the shape whose multiple the bound is, unless that is a point."""
    if shape.ndim == 2:
        return _axes(shape[np.ix_(chosen, chosen)])
    return np.diag(shape[chosen]) if shape[chosen].any() else None
