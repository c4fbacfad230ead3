"""A proven norm over the responses of real members."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import control as ct
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from ..blocks.base import Member
from ..interconnection.loop import Loop
from ..numerics.drawing import (
    PROVEN,
    SAMPLED,
    WORST,
    FrequencyAxes,
    describe,
    finished,
    legend,
    panels,
    time_label,
)
from ..numerics.statespace import Array, Realization, balance, transition
from ..quantities import GAIN, H2, LOCAL_GAIN, PEAK, QUANTITIES, CovarianceNorm
from ..result import Result
from ..worstcase.gramians import gramian
from . import members
from .common import (
    FEWEST_STEPS,
    AxesLike,
    System,
    as_loop,
    channel_names,
    critical,
    default_frequencies,
    generator,
    given_frequencies,
    proven,
    refined,
    sample_count,
    shortened,
    statement,
)
from .layout import DASHED_NOMINAL, HEADROOM, LINEAR_MEMBERS, PANEL, affordable_members

Curve = Callable[[Sequence[Member]], Array]

NORMS = (GAIN.name, LOCAL_GAIN.name, H2.name, PEAK.name)

INSTANTS = 300
"""How many times a curve over time has: enough to look smooth."""

LOWEST = 1e-3
"""The share of the bound below which a gain is cut off, so that the peak keeps most of the axis."""

SETTLED = 2e-3
"""The share of the energy that may still be to come at the end of the time axis. It moves a norm by 0.1%."""
STEP, FLOOR = 0.03, 0.01
"""Between frequencies a curve moves by at most the first share of its size plus the second of the bound."""
FLAT, INTO_FLAT = 0.02, 3  # a curve within this share of its peak from its end is flat, and shown for this factor more
DOUBLINGS = 60  # of the time, until a response has settled


def bound(
    result: Result | System,
    *,
    ax: AxesLike = None,
    omega: ArrayLike | None = None,
    dB: bool | None = None,
    Hz: bool | None = None,
    samples: int | None = None,
    seed: int | None = 0,
) -> ct.ControlPlot:
    """Draw a proven norm over the nominal, some random and the worst member.

    For `gain()` the curves are the largest singular value from d to e over frequency, with delays exact. For `h2()`
    they are the energy of the impulse responses up to each time, and for `peak()` the largest `|e|` that a d of unit
    energy can reach in that time. The random members are linear and time-invariant, with devices as they are for
    small signals. A witness that is not, and so has no curve, shows as a level.

    Parameters
    ----------
    result : Result, uncertain system or Feedback
        A certified result of `gain()`, `h2()` or `peak()`. A system or a loop is asked for its gain.
    ax : Axes, optional
        Where to draw. By default a new figure.
    omega : array_like, optional
        For a gain: frequencies in rad/s or, as a list of two, their range.
    dB, Hz : bool, optional
        For a gain: as in `control.bode_plot`, whose settings in `control.config.defaults` are the defaults.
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

    Examples
    --------
    >>> import iqc_control as iqc
    >>> loop = iqc.interconnect(iqc.tf([1], [1, iqc.Parameter(0.3, 0.6, name="c"), 1]))
    >>> iqc.plots.bound(loop.gain(), omega=[0.1, 10], samples=5).axes[0, 0].get_xscale()
    'log'
    """
    result = as_loop(result, "bound").gain() if isinstance(result, System) else result
    loop, claim = proven(result, "bound", NORMS)
    units = FrequencyAxes.of(dB, Hz, loop.plant.dt)
    norm, worst, nominal = QUANTITIES[result.question], members.worst(result), members.nominal(loop)
    by_frequency = not isinstance(norm, CovarianceNorm)
    if omega is not None and not by_frequency:
        raise ValueError(f"omega applies to a gain, and a result of {result.question}() is drawn over time")
    affordable = LINEAR_MEMBERS if by_frequency else affordable_members(len(loop.plant.A))
    drawn = members.sampled(loop, sample_count(samples, affordable), generator(seed))
    leading = [chosen for chosen in (nominal, worst) if chosen is not None]
    x, curve = (
        _over_time(loop, norm, leading) if isinstance(norm, CovarianceNorm) else _over_frequency(result, omega, leading)
    )
    x, y = (units.x(x), units.y) if by_frequency else (x, np.asarray)

    (ax,) = panels(ax, ["the responses"], figsize=PANEL)
    steps: dict[str, Any] = {"drawstyle": "steps-post"} if loop.time.discrete and not by_frequency else {}
    level, label = float(y(claim.bound)), f"proven: {statement(result.question, claim.bound)}"
    if (band := getattr(claim, "band", (0, np.inf))) == (0, np.inf):
        lines = [ax.axhline(level, label=label, **PROVEN)]
    else:
        ends = units.x(loop.time.omega(np.array(band))).clip(x[0], x[-1])
        lines = ax.plot(ends, [level] * 2, marker="|", label=f"{label} in the band", **PROVEN)
    if result.attained is not None:
        label, height = f"worst found: {result.attained:.4g}", float(y(result.attained))
        if worst is None:
            lines += [ax.axhline(height, linestyle="--", label=f"{label}, nonlinear or varying", **WORST)]
        else:
            lines += ax.plot(x, y(curve(worst)), label=label, **steps, **WORST)
            for frequency in units.x(loop.time.omega(np.array(critical(result) if by_frequency else []))):
                lines += _peak(ax, frequency, height, x, beyond=omega is None)
    if nominal is not None:
        lines += ax.plot(x, y(curve(nominal)), **steps, **DASHED_NOMINAL)
    for k, chosen in enumerate(drawn):
        lines += ax.plot(x, y(curve(chosen)), label=None if k else f"{len(drawn)} random members", **steps, **SAMPLED)

    witness = result.witness
    if witness is not None and worst is not None:
        witness = replace(witness, frequency=None)  # the dot shows it
    title = shortened(f"Worst case: {witness}") if witness is not None and loop.blocks else ""
    if by_frequency:
        units.describe(ax, _ylabel(loop, result.question), title)
        ax.set_xlim(x[x > 0][0], x[-1])
        ax.set_ylim(bottom=max(ax.get_ylim()[0], float(y(LOWEST * claim.bound))))
    else:
        describe(ax, time_label(loop.plant.dt), _ylabel(loop, result.question), title)
        ax.set(xlim=(0, x[-1]), ylim=(0, max(HEADROOM * claim.bound, ax.dataLim.ymax)))
    return finished([ax], [lines], legend(ax))


def _peak(ax: Axes, frequency: float, height: float, x: Array, beyond: bool) -> list[Line2D]:
    """Mark the witness' peak; with `beyond`, by an arrow at the edge if it lies outside the axis."""
    shown = float(np.clip(frequency, x[0], x[-1]))
    marker = "o" if np.isclose(shown, frequency, atol=0) else "<" if frequency < shown else ">"
    return ax.plot(shown, height, marker, clip_on=False, **WORST) if beyond or marker == "o" else []


def _ylabel(loop: Loop, question: str) -> str:
    source, target = channel_names(loop)
    return {
        "gain": f"Gain from {source} to {target}",
        "local gain": f"Gain from {source} to {target}",
        "h2": f"2-norm of {target} so far, after impulses in {source}",
        "peak": f"Largest |{target}| so far, for {source} of unit energy",
    }[question]


def _over_frequency(result: Result, omega: ArrayLike | None, leading: list[list[Member]]) -> tuple[Array, Curve]:
    loop, time = result.loop, result.loop.time

    def outlines(nu: Array) -> Array:
        points = time.point(nu)
        G = loop.response(points)
        return np.column_stack([members.gains(loop, chosen, points, G) for chosen in leading])

    if omega is not None:
        nu = given_frequencies(omega, time)
    else:
        nu = default_frequencies(time, loop.response.poles, critical(result))
        if leading:
            nu = refined(_trimmed(nu, outlines(nu), time.discrete), outlines, STEP, FLOOR * (result.bound or 0))
    points = time.point(nu)
    G = loop.response(points)
    return time.omega(nu), lambda chosen: members.gains(loop, chosen, points, G)


def _trimmed(nu: Array, heights: Array, to_end: bool) -> Array:
    """`nu` without most of the flat stretches at its ends."""
    left, right = (np.flatnonzero(abs(heights - heights[k]).max(axis=1) > FLAT * heights.max()) for k in (0, -1))
    if not (len(left) and len(right)):
        return nu
    low, high = sorted([nu[left[0] - 1], nu[right[-1]]])
    return nu[(nu >= low / INTO_FLAT) & ((nu <= high * INTO_FLAT) | to_end)]


def _over_time(loop: Loop, norm: CovarianceNorm, leading: list[list[Member]]) -> tuple[Array, Curve]:
    time = loop.time

    def norms(system: Realization, W: Array, step: Array) -> Array:
        """The norm over the first 0, 1, 2... steps: all of the Gramian W, less what is still to come."""
        seen, whole = [system.C], system.C @ W @ system.C.T + system.D @ system.D.T
        for _ in range(INSTANTS):
            seen.append(seen[-1] @ step)
        spread = whole - np.array(seen) @ W @ np.array(seen).mT
        return np.sqrt(norm.squared(spread))

    def prepared(chosen: Sequence[Member]) -> tuple[Realization, Array]:
        closed = loop.closed(chosen)
        assert closed is not None
        system = balance(closed)[0]
        return system, gramian(system.A, system.B, time) if len(system.A) else system.A

    def settling(system: Realization, W: Array) -> float:
        span = time.dt or 1 / (np.linalg.norm(system.A) or 1.0)
        step, whole = transition(system.A, span, time.dt), np.trace(system.C @ W @ system.C.T)
        for _ in range(DOUBLINGS):
            if np.trace(system.C @ step @ W @ step.T @ system.C.T) <= SETTLED * whole:
                break
            step, span = step @ step, 2 * span
        return float(span)

    def curve(chosen: Sequence[Member]) -> Array:
        system, W = prepared(chosen)
        return norms(system, W, transition(system.A, span, time.dt))[: len(times)]

    duration = max((settling(*prepared(chosen)) for chosen in leading), default=1.0)
    span = time.dt * np.ceil(duration / time.dt / INSTANTS) if time.discrete else duration / INSTANTS
    times = span * np.arange(min(max(round(duration / span), FEWEST_STEPS), INSTANTS) + 1)
    return times, curve
