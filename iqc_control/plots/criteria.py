"""The circle and Zames-Falb criteria on the Nyquist plane."""

import math
from collections.abc import Callable
from typing import Any

import control as ct
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Polygon, Rectangle
from numpy.typing import ArrayLike

from ..kernel.theorems.gradient_rate import LoopTapsClaim
from ..kernel.theorems.stability import LoopClaim
from ..lft.systems import UncertainSystem
from ..loop import Feedback
from ..multipliers.multiplier import Multiplier
from ..numerics.drawing import GUIDE, NOMINAL, PROVEN, WORST, describe, finished, legend, panels
from ..numerics.floats import NEAR_ZERO
from ..numerics.freqresp import Response
from ..numerics.statespace import Array, balance
from ..result import Result
from .common import AxesLike, as_loop, default_frequencies, given_frequencies, refined, statement
from .layout import CIRCLE_POINTS, FAR_AWAY, SHADE, TALL_PANEL, THIN

_FORBIDDEN: dict[str, Any] = {"facecolor": (WORST["color"], SHADE), "edgecolor": WORST["color"], "zorder": 1}
TO_THE_ENDS = np.geomspace(1e-4, 1, 20)  # factors that take a locus on to its points at 0 and at infinity
STEP, SMALL, TYPICAL = 0.04, 0.15, 0.8
"""A locus moves by at most the first share of its size plus its second quantile. The third is its typical size."""
PLANE, LABELS = 4.5, 1.0  # the widths of a panel and of the labels beside it, in inches
NEAR_END, SHOWN_END = 4, 3
"""The view holds the forbidden set's far end shrunk by the first; an end is marked within the second of the locus."""
WHOLE, PART, BROKEN = 25, 6, 30
"""In units of what matters: a locus within the first is shown whole, else up to the second. It breaks at the third."""
MARGIN = 1.15  # of the view about the locus


def nyquist(
    subject: Feedback | UncertainSystem | Result, *, ax: AxesLike = None, omega: ArrayLike | None = None
) -> ct.ControlPlot:
    """Draw the circle and the Zames-Falb criterion, for a loop with one scalar nonlinearity in [lo, hi].

    The first panel shows L = -sign G, the loop as python-control's negative feedback has it, and the disc through
    -1/lo and -1/hi that it must avoid. The second shows (1 + hi L) / (1 + lo L), which maps that disc to the left half
    plane, and the same curve turned by the phase of the certificate's multiplier. It is left out for a time-varying
    sector. Both criteria also need a stable nominal loop, which the curves do not show, so only the title says what is
    proven.

    Parameters
    ----------
    subject : uncertain system, Feedback or Result
        A loop is analyzed first. A result brings its own certificate: for a margin the sector is the grown one, and
        for a rate L is taken on that rate's boundary.
    ax : Axes or sequence of Axes, optional
        Two axes, or one for the first panel alone. By default a new figure.
    omega : array_like, optional
        Frequencies or, as a list of two, their range. By default a range that resolves the loop.

    Returns
    -------
    control.ControlPlot

    Raises
    ------
    ValueError
        Unless the loop has one scalar `Sector`, `SlopeRestricted`, `Gradient`, `Saturation` or `Deadzone`.

    References
    ----------
    G. Zames and P. L. Falb, "Stability conditions for systems with monotone and slope-restricted nonlinearities", 1968.

    Examples
    --------
    >>> import control as ct
    >>> import iqc_control as iqc
    >>> loop = iqc.Feedback(ct.tf(1, [1, 2, 1]), iqc.Sector(0, 4), sign=-1)
    >>> print(iqc.plots.nyquist(loop).axes[0, 0].get_title())
    Circle criterion: the curve avoids the forbidden set
    Result: stability is proven
    """
    loop = subject.loop if isinstance(subject, Result) else subject
    loop = as_loop(loop, "nyquist") if isinstance(loop, UncertainSystem) else loop
    if not isinstance(loop, Feedback):
        raise TypeError(f"nyquist() takes a Feedback or its Result, not {type(loop).__name__}")
    if not applies(loop):
        raise ValueError(
            "nyquist() needs a loop with one scalar Sector, SlopeRestricted, Gradient, Saturation or Deadzone, "
            f"not {list(loop.delta)}"
        )
    result = subject if isinstance(subject, Result) else loop.analyze()
    certificate = result.certificate if result.certified else None
    claim = None if certificate is None else certificate.claim
    if claim is not None and not isinstance(claim, LoopTapsClaim) and type(claim) is not LoopClaim:
        raise ValueError(f"nyquist() shows stability, a margin, a rate or a global gain, not this {result.question!r}")
    block, time = (loop.blocks[0], loop.time) if claim is None else (claim.blocks[0], claim.time)
    assert block.facts.sector is not None
    (lo, hi), G = block.facts.sector, balance(loop.ordered)[0]
    response = Response(G.A, G.B[:, :1], G.C[:1], G.D[:1, :1])

    def opened(nu: Array) -> Array:
        return -response(time.point(nu))[:, 0, 0]

    def mapped(nu: Array) -> Array:
        L = opened(nu)
        below = 1 + lo * L
        return (1 + hi * L if hi < math.inf else L) / np.where(below == 0, NEAR_ZERO, below)

    def turned(nu: Array) -> Array:
        assert certificate is not None
        if isinstance(claim, LoopTapsClaim):  # as a system, its multiplier may have thousands of states
            return mapped(nu) * np.exp(1j * np.angle(claim.multiplier_at(certificate.values, nu)))
        return mapped(nu) * _phase(certificate.multipliers[0], lo, hi, time.point(nu))

    def curve(function: Callable[[Array], Array]) -> Array:
        if omega is not None:
            return function(given_frequencies(omega, time))
        nu = default_frequencies(time, response.poles)
        nu = np.union1d(nu, np.r_[nu[0] * TO_THE_ENDS, nu[-1] / TO_THE_ENDS])
        return function(refined(nu, function, STEP, float(np.quantile(abs(function(nu)), SMALL))))

    sector_only = block.facts.slopes is None
    dynamic = lo < hi and not (sector_only and (not block.facts.time_invariant or time.discrete))
    roles = ["the circle criterion", "the multiplier"][: 1 + dynamic]
    L = curve(opened)
    axes = panels(
        ax, roles, ncols=len(roles), figsize=(LABELS + PLANE * len(roles), TALL_PANEL[1]), layout="compressed"
    )
    verdict = "nothing is proven" if claim is None else f"{statement(result.question, claim.bound)} is proven"
    name = "L = G" if loop.sign < 0 else "L = −G"
    if time.weighted:
        name += f" on |z| = {time.rho:.5g}" if time.discrete else f" on Re s = {-time.decay:.4g}"
    lines = [_circle_panel(axes[0], L, lo, hi, name, verdict if len(axes) == 1 else "")]
    if len(axes) > 1:
        method = "Popov" if sector_only else "Zames-Falb"
        lines.append(_plane_panel(axes[1], curve(mapped), None if claim is None else curve(turned), lo, hi))
        describe(axes[1], "Real", "Imaginary", f"{method} criterion: {verdict}")
    return finished(axes, lines, axes[0].get_legend(), across=True)


def applies(loop: object) -> bool:
    """Whether the loop has one scalar nonlinearity, and no other block."""
    return isinstance(loop, Feedback) and loop.nv == 1 == loop.nw and loop.blocks[0].facts.sector is not None


def _phase(Pi: Multiplier, lo: float, hi: float, points: Array) -> Array:
    """M / |M|, where Π holds the term Re p* M q in p = w - lo v and q = hi v - w."""
    psi = Response(Pi.psi.A, Pi.psi.B, Pi.psi.C, Pi.psi.D)(points)
    v, w = psi[:, :, 0] + (points[:, None] * psi[:, :, 2] if Pi.derivative else 0), psi[:, :, 1]
    M = np.einsum("ki,ij,kj->k", (v + hi * w if hi < math.inf else w).conj(), Pi.M, v + lo * w)
    return np.exp(1j * np.angle(M))


def _circle_panel(ax: Axes, L: Array, lo: float, hi: float, name: str, verdict: str) -> list[Line2D]:
    ends = np.array([-1 / slope for slope in (lo, hi) if slope])
    typical, sizes = float(np.quantile(abs(L), TYPICAL)) or 1.0, abs(ends[ends != 0])
    reach = _reach(L, max(sizes.min(), sizes.max() / NEAR_END) if len(sizes) else typical)
    near = ends[abs(ends) <= max(SHOWN_END * abs(L).max(), abs(ends).min(initial=math.inf))]
    lines, far = _locus(ax, L, reach, name, NOMINAL), FAR_AWAY * max(reach, typical)
    turn = np.exp(2j * np.pi * np.linspace(0, 1, CIRCLE_POINTS + 1))
    if len(ends) == 2:
        outline = ends.mean() + abs(ends[1] - ends[0]) / 2 * turn
        outline = np.r_[outline, far * turn[::-1]] if lo < 0 < hi else outline
        border = outline[: len(turn)]
    else:
        edge = ends[0] if len(ends) else -far
        border = edge + np.array([-1j, 1j]) * far
        outline = np.r_[border, border[::-1] + (-far if hi > 0 or lo == 0 else far)]
    style = {**_FORBIDDEN, "edgecolor": "none"}
    ax.add_artist(Polygon(np.c_[outline.real, outline.imag], label=f"forbidden by [{lo:.4g}, {hi:.4g}]", **style))
    lines += ax.plot(near, 0 * near, "+", color=WORST["color"])
    _frame(ax, np.r_[L[abs(L) <= reach], near, 0])
    ax.add_artist(Line2D(border.real, border.imag, color=WORST["color"], linewidth=1))
    inside = ((1 + hi * L if hi < math.inf else L) * (1 + lo * L).conj()).real <= 0
    title = f"Circle criterion: the curve {'enters' if inside.any() else 'avoids'} the forbidden set"
    describe(ax, "Real", "Imaginary", title + f"\nResult: {verdict}" * bool(verdict))
    legend(ax, "below")
    return lines


def _plane_panel(ax: Axes, mapped: Array, turned: Array | None, lo: float, hi: float) -> list[Line2D]:
    reach = _reach(mapped, float(abs(mapped[-1]) if hi < math.inf else np.quantile(abs(mapped), TYPICAL)) or 1.0)
    formula = "(1 + hi L)" if hi < math.inf else "L"
    lines = _locus(ax, mapped, reach, f"{formula} / (1 + lo L)" if lo else formula.strip("()"), NOMINAL)
    if turned is not None:
        lines += _locus(ax, turned, reach, "turned by the multiplier", PROVEN)
    points = np.r_[mapped, [] if turned is None else turned]
    _frame(ax, np.r_[points[abs(points) <= reach], 0])
    far = FAR_AWAY * reach
    ax.add_artist(Rectangle((-far, -far), far, 2 * far, label="forbidden", **_FORBIDDEN))
    legend(ax, "below")
    return lines


def _reach(values: Array, unit: float) -> float:
    """How far from 0 a curve is shown: whole, unless that would hide what happens at the size of `unit`."""
    return unit * (WHOLE if abs(values).max() <= WHOLE * unit else PART)


def _locus(ax: Axes, values: Array, reach: float, label: str, style: dict[str, Any]) -> list[Line2D]:
    """Positive frequencies solid and negative ones dashed, broken where the curve passes through infinity."""
    values = np.where(abs(values) <= BROKEN * reach, values, np.nan)
    lines = ax.plot(values.real, values.imag, label=label, **style)
    return lines + ax.plot(values.real, -values.imag, "--", **{**style, "linewidth": THIN})


def _frame(ax: Axes, points: Array) -> None:
    """A square view of these points and their mirror images."""
    middle = (points.real.max() + points.real.min()) / 2
    half = MARGIN * max(np.ptp(points.real) / 2, abs(points.imag).max()) or 1.0
    ax.axhline(0, **GUIDE)
    ax.axvline(0, **GUIDE)
    ax.set(xlim=(middle - half, middle + half), ylim=(-half, half), aspect="equal")
