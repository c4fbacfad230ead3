"""Where in frequency a proof is tight, and what each block costs."""

from collections.abc import Callable
from functools import partial

import control as ct
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from ..analysis.sensitivity import Shrinking, shrinking
from ..interconnection.dead_times import as_searched
from ..interconnection.loop import Loop
from ..kernel.lmi import Replay
from ..kernel.theorems.cover import CoverClaim
from ..kernel.theorems.gradient_rate import LoopTapsClaim
from ..kernel.theorems.partition import tightest
from ..kernel.theorems.stability import LoopClaim
from ..multipliers.popov import adjoint
from ..numerics.drawing import NOMINAL, WORST, FrequencyAxes, describe, finished, legend, panels
from ..numerics.statespace import Array
from ..result import Result
from ..search.cell_engine import CellEngine
from ..search.kyp import Spectrum
from .common import (
    AxesLike,
    critical,
    default_frequencies,
    given_frequencies,
    proven,
    refined,
    statement,
)
from .layout import AROUND_BARS, BAR, TITLE, WIDTH
from .sensitivity import draw_costs

SLACK_HEIGHT = 3.2  # of that panel, in inches
AT_ONCE = 500_000  # entries of the matrices of one batch of frequencies
STEP = 0.15  # the share by which the slack may move between frequencies
BELOW, TOP = 3, 1.5  # the axis runs from this factor below the least slack to a little above its most, which is 1


def tightness(
    result: Result, *, ax: AxesLike = None, omega: ArrayLike | None = None, Hz: bool | None = None
) -> ct.ControlPlot:
    """Draw the slack that the certificate leaves at each frequency, and the answer with each block halved.

    The slack is the least eigenvalue of the frequency-domain inequality, relative to the size of the terms that cancel
    in it. It is positive everywhere, and at most 1. The second panel shows `costs(result)`, which asks the question
    again for each block. Stability has only the first panel, and `h2()` and `peak()`, which no single frequency
    decides, only the second.

    Parameters
    ----------
    result : Result
        A certified result.
    ax : Axes or sequence of Axes, optional
        Two axes, or one for the first panel alone. By default a new figure.
    omega : array_like, optional
        Frequencies or, as a list of two, their range. By default a range that resolves the loop.
    Hz : bool, optional
        As in `control.bode_plot`, whose setting in `control.config.defaults` is the default. `omega` stays in rad/s.

    Returns
    -------
    control.ControlPlot

    Raises
    ------
    ValueError
        If the result proves nothing, or has neither panel.

    Examples
    --------
    >>> import iqc_control as iqc
    >>> loop = iqc.interconnect(iqc.tf([1], [1, iqc.Parameter(0.3, 0.6, name="c"), 1]))
    >>> iqc.plots.tightness(loop.analyze()).axes[0, 0].get_ylabel()
    'Relative slack'
    """
    loop, claim = proven(result, "tightness")
    drawers: dict[str, Callable[[Axes, Result], list[Line2D]]] = {}
    if type(shown := tightest(as_searched(claim))) in _SLACKS and (shown.blocks or shown.performance):
        nu = None if omega is None else given_frequencies(omega, claim.time)
        drawers["the slack"] = partial(_slack, nu=nu, units=FrequencyAxes.of(False, Hz, loop.plant.dt))
    if result.bound is not None and shrinking(loop):
        drawers["the costs"] = lambda ax, result: draw_costs(ax, Shrinking(result, 0.5))
    if not drawers:
        raise ValueError(
            f"tightness() has nothing to show: this proof of {result.question!r} has no inequality over frequency, "
            "and no block with a cost"
        )
    heights = [SLACK_HEIGHT if role == "the slack" else AROUND_BARS + BAR * len(loop.ports) for role in drawers]
    axes = panels(ax, list(drawers), nrows=len(drawers), height_ratios=heights, figsize=(WIDTH, sum(heights) + TITLE))
    lines = [draw(one, result) for one, draw in zip(axes, drawers.values(), strict=False)]
    return finished(axes, lines, axes[0].get_legend())


def _rational_slack(claim: LoopClaim, values: Array, nu: Array) -> Array:
    claim.extended(program := Replay(values))
    values = values[: program.count]  # those of further boxes follow
    spectrum, parts = Spectrum(claim, Replay(values)), []
    for chunk in np.array_split(nu, 1 + len(nu) * spectrum.size**2 // AT_ONCE):
        samples = spectrum.at(chunk)
        frames = samples.frames(samples.magnitudes(values, values[-1]), claim.level)
        parts.append(np.linalg.eigvalsh(adjoint(frames) @ samples.slack(values, claim.level) @ frames))
    return np.concatenate(parts)[:, 0]


def _cover_slack(claim: CoverClaim, values: Array, nu: Array) -> Array:
    """The least over the cells that hold each frequency, relative to the norm of their weights."""
    assert isinstance(claim.loop, Loop)
    engine, least = CellEngine(claim.loop, np.zeros(0)), np.ones(len(nu))
    for form, own, units in claim.scalings(values):
        band, weights = form.cell.band, form.layout.weight(own).mid
        if (inside := (band.low <= nu) & (nu <= band.high)).any():
            t = band.share(nu[inside])
            mix = np.c_[1 - t, t]
            sizes = np.sqrt(mix @ units**2)[..., None]
            norms = abs(np.linalg.eigvalsh(np.tensordot(mix, weights, 1) / sizes / sizes.mT)).max(axis=1)
            least[inside] = np.minimum(least[inside], engine.slack(form, weights, units, t) / norms)
    return least


def _taps_slack(claim: LoopTapsClaim, values: Array, nu: Array) -> Array:
    """The cosine of the phase that the multiplier leaves."""
    z, (m, L) = claim.time.point(nu), claim.loop.delta[0].facts.slopes
    G = claim.loop.sign * claim.loop.G(z, squeeze=False, warn_infinite=False)[0, 0]
    return np.asarray(np.cos(np.angle(claim.multiplier_at(values, nu) * (1 - L * G) / (1 - m * G))))


_SLACKS: dict[type, Callable[..., Array]] = {
    LoopClaim: _rational_slack,
    CoverClaim: _cover_slack,
    LoopTapsClaim: _taps_slack,
}


def _slack(ax: Axes, result: Result, nu: Array | None, units: FrequencyAxes) -> list[Line2D]:
    assert result.certificate is not None
    claim, values = tightest(whole := as_searched(result.certificate.claim)), result.certificate.values
    assert isinstance(claim, LoopClaim | CoverClaim | LoopTapsClaim)
    time, poles = claim.time, claim.loop.response.poles
    if isinstance(claim, LoopClaim):
        poles = np.concatenate([poles, np.array(claim.basis.poles)])

    def slack(nu: Array) -> Array:
        return _SLACKS[type(claim)](claim, values, nu).clip(np.finfo(float).eps)

    marked = critical(result)
    if nu is None:
        nu = refined(default_frequencies(time, poles, marked), slack, STEP)
    omega, least = units.x(time.omega(nu)), slack(nu)
    lines = ax.loglog(omega, least, label="slack of the certificate", **NOMINAL)
    k = least.argmin()
    lines += ax.plot(
        omega[k], least[k], "o", color=NOMINAL["color"], clip_on=False, label=f"tightest, at {omega[k]:.4g}"
    )
    for frequency in units.x(time.omega(np.array(marked))):
        if omega[0] <= frequency <= omega[-1]:
            lines.append(ax.axvline(frequency, linestyle=":", label=f"worst case, at {frequency:.4g}", **WORST))
    ax.margins(x=0)
    ax.set_ylim(least[k] / BELOW, TOP)
    title = f"Where the proof of {statement(result.question, result.bound)} is tight"
    title += "" if claim is whole else ", on its tightest box"
    describe(ax, units.label, "Relative slack", title)
    legend(ax)
    return lines
