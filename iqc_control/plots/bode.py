"""The worst-case Bode plot, and that of μ."""

import contextlib
from collections.abc import Sequence

import control as ct
import numpy as np
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from ..blocks.base import Member
from ..interconnection.nominal import nominal_stability
from ..interconnection.signals import Signals
from ..loop import Feedback
from ..numerics.drawing import (
    MINOR_GRID,
    PROVEN,
    SAMPLED,
    WORST,
    FrequencyAxes,
    describe,
    finished,
    legend,
    panels,
    setting,
)
from ..numerics.floats import NONZERO
from ..numerics.statespace import Array
from ..numerics.validation import count, flag, matrix
from ..worstcase import worst_gain
from . import members
from .common import (
    AxesLike,
    System,
    as_loop,
    channel_names,
    default_frequencies,
    generator,
    given_frequencies,
    refined,
    sample_count,
    shortened,
    statement,
)
from .layout import DASHED_NOMINAL, LINEAR_MEMBERS, PANEL, TALL_PANEL
from .responses import LOWEST

ENVELOPE_POINTS = 150
"""At how many frequencies the envelope is proven, beside the peaks of the members that are drawn."""
PEAK_POINTS = 30  # of those peaks
LEVEL_LENGTH = 20  # the points are even along the curve, whose width counts as this many factors of e in height
LEADING, STEP = 6, 0.1  # so many members are followed until no step between frequencies is above this share
ENVELOPE = {**PROVEN, "linewidth": 3}  # it shows beside the worst member, which it touches


def bode(
    subject: System,
    omega: ArrayLike | None = None,
    *,
    ax: AxesLike = None,
    inputs: Signals = None,
    outputs: Signals = None,
    dB: bool | None = None,
    Hz: bool | None = None,
    deg: bool | None = None,
    omega_limits: ArrayLike | None = None,
    omega_num: int | None = None,
    plot_phase: bool = True,
    samples: int | None = None,
    seed: int | None = 0,
    title: str | None = None,
) -> ct.ControlPlot:
    """Draw the nominal, random members and the one with the highest peak, under the proven envelope.

    The envelope is `gain_curve`. With a nonlinear or varying block, which has no frequency response, it is the level
    that `gain` proves, and the curves are linear time-invariant members. Delays are exact. With several inputs or
    outputs the magnitude is the largest singular value, and there is no phase.

    Parameters
    ----------
    subject : uncertain system or Feedback
    omega : array_like, optional
        Frequencies in rad/s or, as a list of two, their range.
    ax : Axes or sequence of Axes, optional
        Two axes, or one for the magnitude alone. By default a new figure.
    inputs, outputs : str or list of str, optional
        Any signals of the diagram, as for `Feedback.between`.
    dB, Hz, deg : bool, optional
        As in `control.bode_plot`, whose settings in `control.config.defaults` are the defaults.
    omega_limits : (low, high), optional
        The range, in Hz if `Hz` is set.
    omega_num : int, optional
        How many frequencies. By default as many as resolve the curves.
    plot_phase : bool, optional
        Whether to draw the phase.
    samples : int, optional
        How many random members to draw.
    seed : int or None, optional
        The seed of the random members. `None` draws new ones each time.
    title : str, optional
        In place of the one that names the worst member.

    Returns
    -------
    control.ControlPlot

    Raises
    ------
    ValueError
        If the loop has no input or no output.

    Examples
    --------
    >>> import iqc_control as iqc
    >>> G = iqc.tf([1], [1, iqc.Parameter(0.3, 0.6, name="c"), 1])
    >>> iqc.plots.bode(G, dB=True, Hz=True, samples=5).axes[1, 0].get_xlabel()
    'Frequency [Hz]'
    """
    loop = as_loop(subject, "bode", inputs, outputs)
    if not (loop.nd and loop.ne):
        raise ValueError(
            "bode() needs an input and an output beside the blocks' signals; name them with inputs=, outputs="
        )
    time, units, degrees = loop.time, FrequencyAxes.of(dB, Hz, loop.plant.dt), setting("deg", deg)
    drawn = members.sampled(loop, sample_count(samples, LINEAR_MEMBERS), generator(seed))
    nominal, worst = members.nominal(loop), worst_gain(loop) if nominal_stability(loop, time) else None
    if worst is not None and not (worst.value < np.inf and loop.blocks and members.linear(loop, worst.members)):
        worst = None
    marked = [] if worst is None or worst.nu is None else [worst.nu]
    curves = [*filter(None, [worst and worst.members]), *([] if nominal is None else [nominal]), *drawn]
    nu = _frequencies(loop, omega, omega_limits, omega_num, units.Hz, marked, curves[:LEADING])
    points = time.point(nu)
    G = loop.response(points)
    responses = [members.responses(loop, chosen, points, G) for chosen in curves]
    styles = [] if worst is None else [{"label": f"highest peak found: {_level(worst.value, units)}", **WORST}]
    styles += [] if nominal is None else [DASHED_NOMINAL]
    styles += [{"label": None if k else f"{len(drawn)} random members", **SAMPLED} for k in range(len(drawn))]

    roles = ["the magnitude", "the phase"][: 1 + (flag(plot_phase, "plot_phase") and loop.nd == loop.ne == 1)]
    size = TALL_PANEL if len(roles) > 1 else PANEL
    axes = panels(ax, roles, nrows=len(roles), sharex=True, height_ratios=[2, 1][: len(roles)], figsize=size)
    x, magnitudes = units.x(time.omega(nu)), [members.largest(response) for response in responses]
    lines: list[list[Line2D]] = [[], []]
    if (envelope := _envelope(loop, nu, magnitudes, units)) is not None:
        label, frequencies, bound = envelope
        lines[0] += axes[0].plot(units.x(frequencies), units.y(bound), label=label, **ENVELOPE)
    for magnitude, style in zip(magnitudes, styles, strict=True):
        lines[0] += axes[0].plot(x, units.y(magnitude), **style)
    if title is None:
        title = "" if worst is None else shortened(f"Highest peak: {members.described(loop, worst.members)}")
    units.describe(axes[0], "Gain from {} to {}".format(*channel_names(loop)), title)
    for below in axes[1:]:
        phases = np.unwrap(np.angle([response.ravel() for response in responses]).reshape(-1, len(nu)))
        phases -= 2 * np.pi * np.round((phases[:, :1] - phases[:1, :1]) / (2 * np.pi))
        for phase, style in zip(np.degrees(phases) if degrees else phases, styles, strict=True):
            lines[1] += below.semilogx(x, phase, **{**style, "label": None})
        describe(below, units.label, "Phase [deg]" if degrees else "Phase [rad]")
        below.grid(True, which="minor", alpha=MINOR_GRID)
        axes[0].set_xlabel("")
    for one in axes:
        one.set_xlim(x[x > 0][0], x[-1])
    return finished(axes, lines[: len(axes)], legend(axes[0]))


def mu(
    subject: System,
    omega: ArrayLike | None = None,
    *,
    ax: AxesLike = None,
    dB: bool | None = None,
    Hz: bool | None = None,
    omega_limits: ArrayLike | None = None,
    omega_num: int | None = None,
    title: str | None = None,
) -> ct.ControlPlot:
    """Draw the upper and the lower bound on the structured singular value μ, as `Feedback.mu` gives them.

    Parameters
    ----------
    subject : uncertain system or Feedback
    omega, ax, dB, Hz, omega_limits, omega_num, title
        As for `bode`. By default the frequencies hold the peak that `margin` finds; a grid of your own may miss it.

    Returns
    -------
    control.ControlPlot

    Raises
    ------
    ValueError
        If there is no block, or one is nonlinear or varies with time.

    Examples
    --------
    >>> import iqc_control as iqc
    >>> G = iqc.feedback(iqc.tf([1], [1, 1]) * (1 + iqc.Dynamics(0.5, name="error")), 1)
    >>> iqc.plots.mu(G, Hz=True, omega_limits=[0.01, 10]).axes[0, 0].get_xlabel()
    'Frequency [Hz]'
    """
    loop = as_loop(subject, "mu")
    if not (omega is omega_limits is omega_num is None):
        number = ENVELOPE_POINTS if omega_num is None else omega_num
        omega = loop.time.omega(_frequencies(loop, omega, omega_limits, number, setting("Hz", Hz), [], ()))
    return loop.mu(omega).plot(ax=ax, dB=dB, Hz=Hz, title=title)


def _level(gain: float, units: FrequencyAxes) -> str:
    return f"{float(units.y(gain)):.3g} dB" if units.dB else f"{gain:.4g}"


def _frequencies(
    loop: Feedback,
    omega: ArrayLike | None,
    limits: ArrayLike | None,
    number: int | None,
    Hz: bool,
    marked: list[float],
    leading: Sequence[Sequence[Member]],
) -> Array:
    time = loop.time
    if limits is not None:
        ends = matrix(limits, "omega_limits").ravel()
        if omega is not None or len(ends) != 2:
            raise ValueError("omega_limits must be two frequencies, and takes the place of omega")
        omega = (ends * (2 * np.pi if Hz else 1)).tolist()
    if omega is not None and not (isinstance(omega, list | tuple) and len(omega) == 2):
        return given_frequencies(omega, time)
    poles = np.r_[members.poles(loop), loop.response.poles]
    nu = default_frequencies(time, poles, marked)
    if omega is not None:
        span = given_frequencies(omega, time)
        nu = np.union1d(span, nu[(span[0] < nu) & (nu < span[-1])])
    if number is not None:
        low, high = time.omega(nu[[0, -1]])
        return time.nu(np.geomspace(low, high, count(number, "omega_num", least=2)))

    def outlines(nu: Array) -> Array:
        G = loop.response(points := time.point(nu))
        return np.column_stack([members.gains(loop, chosen, points, G) for chosen in leading])

    if not leading:
        return nu
    heights = outlines(nu).max(axis=1)
    if omega is None and marked:  # a response that has a peak is shown down to a share of it
        first, last = np.flatnonzero(heights >= LOWEST * heights.max())[[0, -1]]
        nu = nu[max(first - 1, 0) : last + 2]
    return refined(nu, outlines, STEP, LOWEST * heights.max())


def _envelope(
    loop: Feedback, nu: Array, magnitudes: list[Array], units: FrequencyAxes
) -> tuple[str, Array, Array] | None:
    """The label, the frequencies and the bounds. Between its points the curve should not cut a member's peak."""
    omega = loop.time.omega(nu)
    if not all(block.facts.lti for block in loop.blocks):
        result = loop.gain()
        return (
            None
            if result.bound is None
            else (f"proven: {statement('gain', result.bound)}", omega, result.bound + 0 * nu)
        )
    highest = np.log(np.max([NONZERO + 0 * omega, *magnitudes], axis=0))
    travelled = np.cumsum(np.hypot(np.diff(highest, prepend=highest[0]), LEVEL_LENGTH / len(nu)))
    picks = np.searchsorted(travelled, np.linspace(0, travelled[-1], ENVELOPE_POINTS)).clip(max=len(nu) - 1)
    peaks = 1 + np.flatnonzero((highest[1:-1] > highest[:-2]) & (highest[1:-1] > highest[2:]))
    picks = np.union1d(picks, peaks[np.argsort(-highest[peaks])[:PEAK_POINTS]])
    with contextlib.suppress(ValueError):
        curve = loop.gain_curve(omega[picks] if len(nu) > ENVELOPE_POINTS else omega)
        if np.isfinite(curve.bound).any():
            label = "proven envelope" + ", but not proven stable" * ("not proven stable" in curve.result.reason)
            return label, curve.omega, np.where(np.isfinite(curve.bound), curve.bound, np.nan)
    return None
