"""Simulated decays under their proven envelope."""

import math
from collections.abc import Sequence
from functools import partial

import control as ct
import numpy as np
from numpy.typing import ArrayLike

from ..blocks.base import Member
from ..numerics.drawing import PROVEN, SAMPLED, WORST, describe, finished, legend, panels, time_label
from ..numerics.statespace import Array, transition
from ..numerics.wording import rounded
from ..result import Result
from . import members
from .common import AxesLike, generator, proven, sample_count, simulated_times
from .envelopes import QUESTIONS, NoEnvelope, envelope, exponent
from .layout import PANEL, SIMULATED_MEMBERS, affordable_members

DEPTH = 1e4
"""By how much the rate shrinks a state over the default times: four decades show the slope past the transient."""
LAST_PART, BELOW, LOWEST = 10, 30, 1e-10
"""The axis ends this factor `BELOW` the curves' last tenth, and above the rounding of a simulation."""


def decay(
    result: Result,
    *,
    ax: AxesLike = None,
    timepts: ArrayLike | None = None,
    samples: int | None = None,
    seed: int | None = 0,
    concede: float | None = None,
) -> ct.ControlPlot:
    """Draw ‖x‖ / ‖x_0‖ for the witness and for random members, under the envelope that `envelope` proves.

    x holds the states of G. The random members may be nonlinear and time-varying, and start in random directions. If no
    constant is proven, a dashed line shows only the slope of the rate.

    Parameters
    ----------
    result : Result
        A certified result of `rate()` or `analyze()`.
    ax : Axes, optional
        Where to draw. By default a new figure.
    timepts : array_like, optional
        The times to simulate, from 0.
    samples : int, optional
        How many random members to simulate.
    seed : int or None, optional
        The seed of the random members. `None` draws new ones each time.
    concede : float, optional
        The share of the rate's exponent to give up for a smaller constant, as in `envelope`.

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
    >>> rate = iqc.algorithms.gradient_descent(1, 10).rate()
    >>> iqc.plots.decay(rate, samples=2).axes[0, 0].get_yscale()
    'log'
    """
    loop, claim = proven(result, "decay", QUESTIONS)
    n, rng, witness = len(loop.plant.A), generator(seed), result.witness
    count = sample_count(samples, affordable_members(n, SIMULATED_MEMBERS)) * loop.has_members
    try:
        found = envelope(result, concede)
    except NoEnvelope:
        found = None
    time, constant = (claim.time, 1.0) if found is None else (found.certificate.claim.time, found.constant)
    times = simulated_times(loop, timepts, math.log(DEPTH) / (exponent(time) or members.slowest(loop)))
    if not (found or count or time.weighted):
        raise ValueError("decay() has nothing to show: no constant was proven, and there is no member to simulate")

    def norms(values: Sequence[Member], start: Array) -> Array:
        states = loop.simulate(values, times, 0, start).x[:n]
        return np.linalg.norm(states, axis=0) / np.linalg.norm(start)

    curves = [norms(members.any_member(loop, rng), rng.normal(size=n)) for _ in range(count)]
    worst = []
    if witness is not None and all(map(partial(members.quick, loop), loop.delta, witness.values)):
        worst = [norms(witness.values, _worst_start(result, times, rng))]

    (ax,) = panels(ax, ["the decays"], figsize=PANEL)
    law = f"{rounded(time.rho, True)}ᵏ" if time.discrete else f"exp(−{rounded(time.decay, False)} t)"
    ceiling, lines = constant * np.exp(-exponent(time) * times), []
    if found is not None:
        label = f"proven: {rounded(constant, True)}" + f" · {law}" * time.weighted
        lines += ax.plot(times, ceiling, label=label, **PROVEN)
    elif time.weighted:
        lines += ax.plot(times, ceiling, "--", color="black", label=f"slope of {law}")
    for curve in worst:
        lines += ax.plot(times, curve, label="slowest member found", **WORST)
    for k, curve in enumerate(curves):
        lines += ax.plot(times, curve, label=None if k else f"{count} random members", **SAMPLED)
    last = max((curve[-len(times) // LAST_PART :].max() for curve in curves + worst), default=ceiling[-1])
    bottom = np.clip(min(last, ceiling[-1] / constant) / BELOW, LOWEST, 1)
    ax.set(xlim=(0, times[-1]), ylim=(bottom, 2 * ax.dataLim.ymax), yscale="log")
    describe(ax, time_label(loop.plant.dt), "‖x‖ / ‖x₀‖" + " (no constant is proven)" * (found is None))
    return finished([ax], [lines], legend(ax, "above"))


def _worst_start(result: Result, times: Array, rng: np.random.Generator) -> Array:
    """The initial state of the plant from which a linear witness is largest at the last time."""
    loop, worst = result.loop, members.worst(result)
    n = len(loop.plant.A)
    if worst is None:
        return rng.normal(size=n)
    flow = transition(loop.closed(worst).A, times[-1], loop.time.dt)
    return np.linalg.svd(flow[:n, :n])[2][0]
