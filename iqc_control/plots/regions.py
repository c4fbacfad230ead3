"""A proven region of attraction, with trajectories."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import control as ct
import numpy as np

from ..numerics.drawing import NOMINAL, PROVEN, SAMPLED, WORST, describe, finished, legend, panels, time_label
from ..numerics.statespace import Array
from ..result import Result
from . import members
from .common import proven, sample_count, simulated_times, statement

_FILL: dict[str, Any] = {"facecolor": (PROVEN["color"], 0.12), "edgecolor": PROVEN["color"], "linewidth": 2}


def region(
    result: Result,
    *,
    states: int | Sequence[int] | None = None,
    ax: Any = None,
    timepts: Any = None,
    samples: int | None = None,
    seed: int | None = 0,
) -> ct.ControlPlot:
    """Draw a slice of the proven ellipsoid, trajectories from its edge, and the witness that does not return.

    `states` are the indices of two states of G, by default the first two; the others start at 0. Trajectories are
    projected on that plane, and each has a random member of the other blocks. With one index, or one state, the picture
    is that state over time. The ellipsoid holds initial states, and a trajectory may leave it before it returns.
    """
    loop, claim = proven(result, "region", ("region",))
    n, rng = len(loop.plant.A), np.random.default_rng(seed)
    chosen = list(range(min(n, 2))) if states is None else [operator.index(k) for k in np.atleast_1d(states)]
    if len(chosen) not in (1, 2) or len(set(chosen)) < len(chosen) or not all(0 <= k < n for k in chosen):
        raise ValueError(f"states must be one or two different indices from 0 to {n - 1}, not {states!r}")
    bounded, flat = claim.bound < math.inf, len(chosen) == 2
    edge = _axes(result.ellipsoid[np.ix_(chosen, chosen)]) if bounded else np.eye(len(chosen))
    count = sample_count(samples, 12 if flat else 6) * loop.has_members
    starts = np.zeros((count, n))
    starts[:, chosen] = (edge @ _circle(count)).T if flat else edge * (-1.0) ** np.arange(count)[:, None]
    half, drawn = np.linalg.norm(edge, axis=1), [members.any_member(loop, rng) for _ in starts]
    for settling in (10, 40, 160):  # a trajectory from the edge may linger there
        times = simulated_times(loop, timepts, settling / members.slowest(loop))
        paths = [loop.simulate(values, times, 0, x).x[chosen] for values, x in zip(drawn, starts, strict=True)]
        if timepts is not None or all((abs(path[:, -1]) < 0.03 * half).all() for path in paths):
            break
    view = np.max([half, *(abs(path).max(axis=1) for path in paths)], axis=0)
    escape = None if result.witness is None else result.witness.simulate()
    if escape is not None and (abs(escape.x[chosen, 0]) <= 8 * view).all():
        view = 1.2 * np.maximum(view, abs(escape.x[chosen, 0]))

    def place(time: Array, path: Array) -> Sequence[Array]:
        return list(path) if flat else [time, path[0]]

    (ax,) = panels(ax, ["the region"], figsize=(7.2, 5.2 if flat else 4.4))
    label = "proven to return" + (", with the other states at 0" if n > len(chosen) else "")
    if not bounded:
        ax.fill([0, 1, 1, 0], [0, 0, 1, 1], transform=ax.transAxes, label="proven to return: every state", **_FILL)
    elif flat:
        ax.fill(*edge @ _circle(400), label=label, **_FILL)
    else:
        ax.axhspan(-half[0], half[0], label=label, **_FILL)
    lines = []
    if bounded and flat and (ball := _ball(claim.shape, chosen)) is not None:
        outline = claim.bound * ball @ _circle(400)
        lines += ax.plot(*outline, "--", label=statement("region", claim.bound), **{**NOMINAL, "linewidth": 1.2})
    dots = {"marker": "o", "markersize": 3, "markevery": [0]}
    for k, path in enumerate(paths):
        style = {**SAMPLED, **dots, "color": "0.45"}
        lines += ax.plot(*place(times, path), label=None if k else "trajectories", **style)
    if escape is not None:
        inside = np.logical_and.accumulate((abs(escape.x[chosen]) < 1e6 * view[:, None]).all(axis=0))
        label = f"does not return, from radius {result.attained:.4g}" + " (projected)" * (n > len(chosen))
        lines += ax.plot(*place(escape.time[inside], escape.x[chosen][:, inside]), label=label, **dots, **WORST)
    limits = [(-1.1 * size, 1.1 * size) for size in view]
    ax.set(xlim=limits[0] if flat else (0, times[-1]), ylim=limits[-1])
    names = [f"x[{k}]" for k in chosen]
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
