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
from ..interconnection.signals import Signals
from ..lft.systems import UncertainSystem
from ..loop import Feedback
from ..modelling.interconnect import interconnect
from ..modelling.uncertain import ss
from ..numerics.drawing import GUIDE, PROVEN, SAMPLED, WORST, describe, finished, legend, panels
from ..numerics.statespace import Array
from ..numerics.wording import rounded
from ..quantities import DISK_MARGIN
from ..result import Result
from ..review_conditions import DIGITS, disk_holds, in_decibels
from . import members
from .common import (
    AxesLike,
    System,
    critical,
    default_frequencies,
    generator,
    given_frequencies,
    proven,
    refined,
    sample_count,
    shortened,
)
from .layout import CIRCLE_POINTS, DASHED_NOMINAL, FAR_AWAY, LINEAR_MEMBERS, SHADE

FARTHEST = 4.0
"""How far the picture reaches from the origin at most. A large disk excludes a half plane, or more."""
LEAST_VIEW, MARGIN = (-2.0, 1.2), 1.25  # the real parts that are always shown, and the room about the region
SQUARE = (6.4, 6.0)  # the figure, in inches
STEP, FLOOR = 0.03, 0.3  # a curve moves between frequencies by at most the first share of its size plus the second
BROKEN = 100 * FARTHEST  # a curve that goes farther is on its way through infinity


def disk(
    result: Result | System,
    *,
    at: Signals = None,
    ax: AxesLike = None,
    omega: ArrayLike | None = None,
    samples: int | None = None,
    seed: int | None = 0,
    title: str | None = None,
) -> ct.ControlPlot:
    """Draw the region about -1 that a disk margin keeps every member's Nyquist curve out of, with some of the curves.

    The region holds -1 / f for each factor f of the disk. The curves are those of the loop transfer L at the break
    point, for linear time-invariant members. For several break points they are the eigenvalues of L, which must avoid
    the region too, though they need not touch it.

    Parameters
    ----------
    result : Result, Feedback or uncertain system
        A certified result of `disk_margin()`, or a loop that is asked for one. A system is the loop transfer L under
        negative feedback, as in `control.disk_margins`, and is broken at all its inputs.
    at : str or list of str, optional
        The break points of a loop.
    ax : Axes, optional
        Where to draw. By default a new figure.
    omega : array_like, optional
        Frequencies or, as a list of two, their range. By default a range that resolves the loop.
    samples : int, optional
        How many random members to draw.
    seed : int or None, optional
        The seed of the random members. `None` draws new ones each time.
    title : str, optional
        In place of the one that gives the margins in gain and phase.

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
    result = _disk_margin(result, at)
    loop, claim = proven(result, "disk", [DISK_MARGIN.name])
    time, nominal, worst = loop.time, members.nominal(loop), members.worst(result)
    drawn = members.sampled(loop, sample_count(samples, LINEAR_MEMBERS), generator(seed))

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
        nu = nu if chosen is None else refined(nu, partial(loci, chosen), STEP, FLOOR)

    (ax,) = panels(ax, ["the Nyquist plane"], figsize=SQUARE)
    circle = np.exp(2j * np.pi * np.linspace(0, 1, CIRCLE_POINTS + 1))
    edge, outside = _region(claim.bound, claim.setting)
    spanned = np.r_[MARGIN * edge.real, LEAST_VIEW].clip(-FARTHEST, FARTHEST)
    left, right = spanned.min(), spanned.max()
    if outside:  # a frame far away, traced the other way round, leaves the hole
        frame = FAR_AWAY * circle[::-1] * edge[0] / abs(edge[0])
        edge = np.r_[edge if _area(edge) > 0 else edge[::-1], frame]
    label = f"excluded: disk margin \N{GREATER-THAN OR EQUAL TO} {rounded(claim.bound, False)}"
    colours: dict[str, Any] = {
        "facecolor": (PROVEN["color"], SHADE),
        "edgecolor": "none" if outside else PROVEN["color"],
    }
    ax.add_patch(Polygon(np.c_[edge.real, edge.imag], label=label, zorder=1, **colours))
    ax.plot(circle.real, circle.imag, linestyle=":", **GUIDE)
    ax.plot(-1, 0, "+", color="black", zorder=DASHED_NOMINAL["zorder"] + 1)

    curves = [(worst, "worst found", WORST), (nominal, "nominal", DASHED_NOMINAL)]
    curves += [(chosen, "" if k else f"{len(drawn)} random members", SAMPLED) for k, chosen in enumerate(drawn)]
    lines = []
    for chosen, name, style in curves:
        if chosen is not None:
            L = np.pad(loci(chosen, nu), ((0, 1), (0, 0)), constant_values=np.nan).T.ravel()
            L[abs(L) > BROKEN] = np.nan
            lines += ax.plot(L.real, L.imag, **{**style, "label": name or None})
    least, most, phase = disk_holds(claim.bound, claim.setting)
    places = ", ".join(loop.G.input_labels[loop.nw :])
    gains = f"{in_decibels(least, True)} to {in_decibels(most, False)}"
    margins = f"At {places}: gain {gains}, phase ±{rounded(phase, False, DIGITS)}°"
    what = "L" if loop.nd == 1 else "eigenvalues of L"
    describe(ax, f"Re {what}", f"Im {what}", shortened(margins) if title is None else title)
    ax.set(xlim=(left, right), ylim=((left - right) / 2, (right - left) / 2), aspect="equal")
    return finished([ax], [lines], legend(ax, loc="upper left"))


def _disk_margin(subject: Result | System, at: Signals) -> Result:
    if isinstance(subject, Feedback) != (at is not None):
        raise ValueError(
            "disk() takes a result of disk_margin(), a loop with its break points at=, or a system L alone"
        )
    if isinstance(subject, Feedback):
        return subject.disk_margin(at)
    if not isinstance(subject, UncertainSystem | ct.LTI):
        return subject
    if (count := subject.ninputs) != subject.noutputs:
        raise ValueError(f"a loop transfer L has as many outputs as inputs, not {subject.noutputs} and {count}")
    u, y = ([f"{name}[{k}]" for k in range(count)] if count > 1 else [name] for name in "uy")
    back = ct.ss([], [], [], -np.eye(count), inputs=y, outputs=u)
    return interconnect([ss(subject, inputs=u, outputs=y), back]).disk_margin(u)


def _region(size: float, skew: float) -> tuple[Array, bool]:
    """The circle of -1 / f for |δ| = size, and whether the region is its outside, as it is once f can be 0."""
    c, turn = (1 + skew) / 2, np.exp(2j * math.pi * (np.arange(2 * CIRCLE_POINTS + 1) + 0.5) / (2 * CIRCLE_POINTS))
    return -(1 - c * size * turn) / (1 + (1 - c) * size * turn), abs(1 - c) * size > 1


def _area(curve: Array) -> float:
    return float((curve[:-1].conj() * curve[1:]).imag.sum())


def _followed(values: Array) -> Array:
    """Eigenvalues, indexed by frequency first, in an order that keeps each locus together."""
    for before, row in pairwise(values) if values.shape[1] > 1 else ():
        row[:] = row[linear_sum_assignment(abs(before[:, None] - row))[1]]
    return values
