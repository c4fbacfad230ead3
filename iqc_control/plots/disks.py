"""A disk margin on the Nyquist plane."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import control as ct
import numpy as np
from matplotlib.patches import Polygon
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment

from ..blocks.base import Member
from ..numerics.drawing import GUIDE, NOMINAL, PROVEN, SAMPLED, WORST, describe, finished, legend, panels
from ..numerics.statespace import Array
from ..numerics.wording import rounded
from ..quantities import DISK_MARGIN
from ..result import Result
from ..review_conditions import disk_holds, in_decibels
from . import members
from .common import (
    AxesLike,
    critical,
    default_frequencies,
    generator,
    given_frequencies,
    proven,
    refined,
    sample_count,
    shortened,
)

FARTHEST = 4.0
"""How far the picture reaches from the origin at most. A large disk excludes a half plane, or more."""


def disk(
    result: Result,
    *,
    ax: AxesLike = None,
    omega: ArrayLike | None = None,
    samples: int | None = None,
    seed: int | None = 0,
) -> ct.ControlPlot:
    """Draw the region about -1 that a disk margin keeps every member's Nyquist curve out of, with some of the curves.

    The region holds -1 / f for each factor f of the disk. The curves are those of the loop transfer L at the break
    point, for linear time-invariant members. For several break points they are the eigenvalues of L, which must avoid
    the region too, though they need not touch it.

    Parameters
    ----------
    result : Result
        A certified result of `disk_margin()`.
    ax : Axes, optional
        Where to draw. By default a new figure.
    omega : array_like, optional
        Frequencies or, as a list of two, their range. By default a range that resolves the loop.
    samples : int, optional
        How many random members to draw.
    seed : int or None, optional
        The seed of the random members. `None` draws new ones each time.

    Returns
    -------
    control.ControlPlot

    Raises
    ------
    ValueError
        If the result proves nothing, or answers another question.

    References
    ----------
    P. Seiler, A. Packard and P. Gahinet, "An introduction to disk margins", IEEE Control Systems Magazine, 2020.

    Examples
    --------
    >>> import control as ct, iqc_control as iqc
    >>> plant = iqc.tf([iqc.Parameter(1, 2, name="k")], [1, 3, 3, 1], inputs="u", outputs="y")
    >>> loop = iqc.interconnect([plant, ct.tf(-1, 1, inputs="y", outputs="u")])
    >>> iqc.plots.disk(loop.disk_margin("u")).axes[0, 0].get_xlabel()
    'Re L'
    """
    loop, claim = proven(result, "disk", [DISK_MARGIN.name])
    time, nominal, worst = loop.time, members.nominal(loop), members.worst(result)
    drawn = members.sampled(loop, sample_count(samples, 30), generator(seed))

    def loci(chosen: Sequence[Member], nu: Array) -> Array:
        """The eigenvalues of L, from those of -T = -L / (1 + L)."""
        points = time.point(nu)
        T = _followed(np.linalg.eigvals(np.nan_to_num(members.responses(loop, chosen, points, loop.response(points)))))
        return -T / np.where(T == -1, np.nan, 1 + T)

    nu = (
        default_frequencies(time, loop.response.poles, critical(result))
        if omega is None
        else given_frequencies(omega, time)
    )
    for chosen in (nominal, worst) if omega is None else ():
        nu = nu if chosen is None else refined(nu, partial(loci, chosen), 0.03, 0.3)

    (ax,) = panels(ax, ["the Nyquist plane"], figsize=(6.4, 6.0))
    edge, outside = _region(claim.bound, claim.setting)
    left, right = max(min(1.25 * edge.real.min(), -2.0), -FARTHEST), min(max(1.25 * edge.real.max(), 1.2), FARTHEST)
    if outside:  # a frame far away, traced the other way round, leaves the hole
        frame = 1e3 * np.exp(-2j * np.pi * np.linspace(0, 1, 9)) * edge[0] / abs(edge[0])
        edge = np.r_[edge if _area(edge) > 0 else edge[::-1], frame]
    label = f"excluded: disk margin \N{GREATER-THAN OR EQUAL TO} {rounded(claim.bound, False)}"
    colours: dict[str, Any] = {"facecolor": (PROVEN["color"], 0.2), "edgecolor": "none" if outside else PROVEN["color"]}
    ax.add_patch(Polygon(np.c_[edge.real, edge.imag], label=label, zorder=1, **colours))
    circle = np.exp(2j * np.pi * np.linspace(0, 1, 181))
    ax.plot(circle.real, circle.imag, linestyle=":", **GUIDE)
    ax.plot(-1, 0, "+", color="black", zorder=7)

    curves = [(worst, "worst found", WORST), (nominal, "nominal", NOMINAL | {"dashes": (4, 2), "zorder": 6})]
    curves += [(chosen, "" if k else f"{len(drawn)} random members", SAMPLED) for k, chosen in enumerate(drawn)]
    lines = []
    for chosen, name, style in curves:
        if chosen is not None:
            L = np.pad(loci(chosen, nu), ((0, 1), (0, 0)), constant_values=np.nan).T.ravel()
            L[abs(L) > 100 * FARTHEST] = np.nan
            lines += ax.plot(L.real, L.imag, label=name or None, **style)
    least, most, phase = disk_holds(claim.bound, claim.setting)
    at = ", ".join(loop.G.input_labels[loop.nw :])
    gains = f"{in_decibels(least, True)} to {in_decibels(most, False)}"
    title = f"At {at}: gain {gains}, phase ±{rounded(phase, False, 3)}°"
    what = "L" if loop.nd == 1 else "eigenvalues of L"
    describe(ax, f"Re {what}", f"Im {what}", shortened(title))
    ax.set(xlim=(left, right), ylim=((left - right) / 2, (right - left) / 2), aspect="equal")
    return finished([ax], [lines], legend(ax, loc="upper left"))


def _region(size: float, skew: float) -> tuple[Array, bool]:
    """The circle of -1 / f for |δ| = size, and whether the region is its outside, as it is once f can be 0."""
    c, turn = (1 + skew) / 2, np.exp(2j * math.pi * (np.arange(1441) + 0.5) / 1440)
    return -(1 - c * size * turn) / (1 + (1 - c) * size * turn), abs(1 - c) * size > 1


def _area(curve: Array) -> float:
    return float((curve[:-1].conj() * curve[1:]).imag.sum())


def _followed(values: Array) -> Array:
    """Eigenvalues, indexed by frequency first, in an order that keeps each locus together."""
    for before, row in pairwise(values) if values.shape[1] > 1 else ():
        row[:] = row[linear_sum_assignment(abs(before[:, None] - row))[1]]
    return values
