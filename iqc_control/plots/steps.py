"""A fan of step responses with the worst ones marked, and the response to the worst bounded input."""

from collections.abc import Sequence
from typing import Any

import control as ct
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from ..analysis.step_info import StepInfo
from ..blocks.base import Member
from ..interconnection.signals import Signals
from ..loop import Feedback
from ..numerics.drawing import PROVEN, SAMPLED, WORST, describe, finished, legend, panels, time_label
from ..numerics.statespace import Array
from ..numerics.transients import SETTLED, StepResponse
from ..quantities import OVERSHOOT, PEAK_AMPLITUDE, SETTLING_TIME
from ..result import Result
from ..worstcase import transients
from ..worstcase.transients import Transients, attained_step, step_measures, step_response
from . import members
from .common import (
    AxesLike,
    System,
    as_loop,
    channel_names,
    generator,
    loop_of,
    proven,
    sample_count,
    shortened,
    simulated_times,
    statement,
)
from .layout import DASHED_NOMINAL, HEADROOM, PANEL, SHADE, SIMULATED_MEMBERS, TALL_PANEL, affordable_members

STEP_QUESTIONS = (OVERSHOOT.name, SETTLING_TIME.name)
SLOWEST = {**WORST, "color": "#8e3f97"}
AFTER = 1.3
"""The time axis is this many times as long as the slowest member takes to settle."""
TYPICAL = 8
"""How many random members, beside the worst, show that time and the spread of the final value."""
TIME_CONSTANTS = 5  # of the nominal loop, for which it runs if no member is known to settle
LEAST_OVERSHOOT = 0.005  # in percent: a smaller one has no peak to mark
SAME_FINAL, DWARFED = 1e-6, 1.5  # final values within this share are one; a line so many times higher is left out
INPUT_STRIP = [3, 1]  # the heights of a response and of its input


def steps(
    subject: System | StepInfo | Result,
    timepts: ArrayLike | None = None,
    *,
    ax: AxesLike = None,
    inputs: Signals = None,
    outputs: Signals = None,
    samples: int | None = None,
    seed: int | None = 0,
    title: str | None = None,
) -> ct.ControlPlot:
    """Draw the step responses of the nominal and of random members, and mark the worst that a search finds.

    These are the members with the largest overshoot and the longest settling time or, if the response returns to 0,
    the one with the largest peak. A loop with nonlinear or varying blocks gets random members only.

    Parameters
    ----------
    subject : uncertain system, Feedback, StepInfo or one of its results
        With what `step_info()` returns, the proven bounds are drawn too.
    timepts : array_like, optional
        Increasing times from 0. By default until the slowest member has settled.
    ax : Axes, optional
        Where to draw. By default a new figure.
    inputs, outputs : str, optional
        The signal that steps and the one that is drawn, as for `Feedback.between`.
    samples : int, optional
        How many random members to draw.
    seed : int or None, optional
        The seed of the random members. `None` draws new ones each time.
    title : str, optional
        In place of the one that names the worst members.

    Returns
    -------
    control.ControlPlot

    Raises
    ------
    ValueError
        Unless there is one input and one output, and members of every block are known.

    Examples
    --------
    >>> import iqc_control as iqc
    >>> G = iqc.tf([1], [1, iqc.Parameter(1, 1.4, name="c"), 1])
    >>> iqc.plots.steps(G, samples=5).axes[0, 0].get_legend().get_texts()[0].get_text()
    'largest overshoot: 16.3%'
    """
    results = [subject] if isinstance(subject, Result) else []
    results += [subject.overshoot, subject.settling_time] if isinstance(subject, StepInfo) else []
    if results and (inputs, outputs) != (None, None):
        raise ValueError("a result has its own inputs and outputs; pass them to step_info()")
    loop = loop_of(results[0], "steps", STEP_QUESTIONS) if results else as_loop(subject, "steps", inputs, outputs)
    if (loop.nd, loop.ne) != (1, 1):
        raise ValueError(f"steps() needs one input and one output, not {loop.nd} and {loop.ne}; pick inputs=, outputs=")
    if not loop.has_members:
        raise ValueError("steps() draws real members, and a block of this loop is known only by its IQCs")
    rng, linear = generator(seed), all(block.facts.lti for block in loop.blocks)
    count = sample_count(samples, affordable_members(len(loop.plant.A)) if linear else SIMULATED_MEMBERS)
    drawn = (
        [loop.per_entry(chosen) for chosen in members.sampled(loop, count, rng)]
        if linear
        else [members.any_member(loop, rng) for _ in range(count)]
    )
    worst = _worst(loop, results) if linear else {}
    bounds = {result.question: result.bound for result in results if result.bound is not None}
    typical = [response for _, response in worst.values()]
    typical += filter(None, (step_response(loop, chosen) for chosen in members.sampled(loop, TYPICAL, rng)))
    times = simulated_times(loop, timepts, _duration(loop, typical, bounds.get(SETTLING_TIME.name, 0.0)))

    (ax,) = panels(ax, ["the responses"], figsize=PANEL)
    style: dict[str, Any] = {"drawstyle": "steps-post"} if loop.time.discrete else {}

    def curve(values: Sequence[Member]) -> Array:
        return loop.simulate(values, times, 1.0).y[0]

    lines, names = list[Line2D](), []
    for column, (chosen, response) in worst.items():
        label, point, colours = _mark(loop, column, chosen, response)
        lines += ax.plot(times, curve(loop.per_entry(chosen)), label=label, **style, **colours)
        lines += ax.plot(*point, "o", **colours)
        names.append(shortened(f"{label.split(':')[0].capitalize()}: {members.described(loop, chosen)}", 1))
        if column == transients.SETTLING:
            band = response.final.item() * (1 + SETTLED * np.array([-1, 1]))
            ax.axhspan(*band, color=colours["color"], alpha=SHADE, linewidth=0)
    lines += ax.plot(times, curve(()), **style, **DASHED_NOMINAL)
    for k, values in enumerate(drawn):
        lines += ax.plot(times, curve(values), label=None if k else f"{len(drawn)} random members", **style, **SAMPLED)
    lines += _bounds(ax, bounds, [response.final.item() for response in typical])

    ax.set_xlim(0, times[-1])
    ax.autoscale(axis="y")  # so that a bound's line is not on the frame
    source, target = channel_names(loop)
    title = "\n".join(names * bool(loop.blocks)) if title is None else title
    describe(ax, time_label(loop.plant.dt), f"{target} after a unit step in {source}", title)
    return finished([ax], [lines], legend(ax))


Found = dict[int, tuple[Sequence[Member], StepResponse]]


def _worst(loop: Feedback, results: list[Result]) -> Found:
    """The worst members and their responses, by the column of `step_measures`. Witnesses spare a search."""
    search, found = Transients(loop, step_measures, transients.COLUMNS), {}
    known = {result.question: members.worst(result) for result in results if result.attained is not None}
    climbs = {OVERSHOOT.name: [transients.OVERSHOOT], SETTLING_TIME.name: [transients.SMOOTHED, transients.SETTLING]}
    for question, columns in climbs.items():
        found[columns[-1]] = known.get(question) or search.worst(columns, thorough=True).members
        if search.vanishing():
            found = {transients.LARGEST: search.worst([transients.LARGEST], thorough=True).members}
            break
    responses = {column: (chosen, step_response(loop, chosen)) for column, chosen in found.items()}
    return {column: (chosen, response) for column, (chosen, response) in responses.items() if response is not None}


def _duration(loop: Feedback, responses: list[StepResponse], proven: float) -> float:
    ends = []
    for response in responses:
        left = abs(response.values - response.final).ravel()
        ends.append(response.times[np.flatnonzero(left >= SETTLED * left.max()).max()])
    end = AFTER * max(ends, default=0.0) or TIME_CONSTANTS / members.slowest(loop)
    return max(end, HEADROOM * proven) if proven < 2 * end else end


def _mark(
    loop: Feedback, column: int, chosen: Sequence[Member], response: StepResponse
) -> tuple[str, tuple[float, float], dict[str, Any]]:
    """A worst member's label, the point that makes it so, and its style."""
    times, y, value = response.times, response.values.ravel(), attained_step(loop, chosen, column) or 0.0
    if column == transients.SETTLING:
        return f"longest settling time: {value:.4g}", (value, float(np.interp(value, times, y))), SLOWEST
    if column == transients.OVERSHOOT:
        k = response.error.argmax()
        return f"largest overshoot: {value:.3g}%", (times[k] if value > LEAST_OVERSHOOT else np.nan, y[k]), WORST
    k = abs(y).argmax()
    return f"largest peak: {y[k]:.4g}", (times[k], y[k]), WORST


def _bounds(ax: Axes, bounds: dict[str, float], finals: list[float]) -> list[Line2D]:
    """The overshoot has a line only if the members share their final value, and the line does not dwarf them."""
    lines = []
    if (bound := bounds.get(OVERSHOOT.name)) is not None:
        shared = finals and np.ptp(finals) <= SAME_FINAL * abs(finals[0])
        height = finals[0] * (1 + bound / 100) if shared else np.inf
        label = f"proven: {statement(OVERSHOOT.name, bound)}%"
        fits = abs(height) < DWARFED * abs(ax.dataLim.intervaly).max()
        lines += [ax.axhline(height, label=label, **PROVEN)] if fits else ax.plot([], [], " ", label=label)
    if (bound := bounds.get(SETTLING_TIME.name)) is not None:
        lines += [ax.axvline(bound, linestyle=":", label=f"proven: {statement(SETTLING_TIME.name, bound)}", **PROVEN)]
    return lines


def worst_input(result: Result, *, ax: AxesLike = None) -> ct.ControlPlot:
    """The proven peak over the witness' response, and below it the input that drives it there."""
    loop, claim = proven(result, "plot", [PEAK_AMPLITUDE.name])
    axes = panels(
        ax, ["the response", "the input"], nrows=2, sharex=True, height_ratios=INPUT_STRIP, figsize=TALL_PANEL
    )
    (source, target), top = channel_names(loop), axes[0]
    lines = [[top.axhline(claim.bound, label=f"proven: {statement(result.question, claim.bound)}", **PROVEN)], []]
    if result.witness is not None:
        response, style = result.witness.simulate(), "steps-post" if loop.time.discrete else "default"
        size = response.y[0] if loop.ne == 1 else np.linalg.norm(response.y, axis=0)
        label = f"worst found: {result.attained:.4g}"
        lines[0] += top.plot(response.t, size, label=label, drawstyle=style, **WORST)
        for below in axes[1:]:
            lines[1] += below.plot(response.t, response.u.T, drawstyle=style, linewidth=1)
            describe(below, ylabel=source)
    lines[0] += [top.axhline(-claim.bound, **PROVEN)] if loop.ne == 1 else []
    top.set_ylim(-HEADROOM * claim.bound * (loop.ne == 1), HEADROOM * claim.bound)
    describe(top, ylabel=target if loop.ne == 1 else f"|{target}|")
    describe(top, title=shortened(f"Worst case: {result.witness}") * bool(result.witness))
    describe(axes[-1], time_label(loop.plant.dt))
    return finished(axes, lines[: len(axes)], legend(top))
