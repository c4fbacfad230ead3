"""The reference of a proof in time: exponentials near a typical member, and what a tube about it gives."""

import math

import numpy as np

from ..kernel.exponentials import Exponentials
from ..kernel.theorems.transients import edge
from ..kernel.timebase import Time
from ..numerics.statespace import Array
from ..numerics.transients import DEAD, SETTLED, StepResponse, instants, rates_of, segments

MOST_STATES, MOST_CANDIDATES, SAMPLES = 6, 60, 400
"""Of the reference; of the poles from which it is picked, slowest first; and of the response that it fits."""
CLOSE = 0.01
"""An error, as a share of the final value, that is not worth a further state."""
RIDGE = 1e-3
"""The weight on the residues in the fit. It keeps nearly equal poles from cancelling each other."""
APART = 1.4
"""Each pole is also offered this many times faster, which stands in for a repeated one."""
ANGLE, SPARE = 0.02, 2e-4
"""The angle between the samples of a tube's edge, and the share of its terms' sizes by which it may pass them."""
SETTLED_FIT, SPARE_SAMPLES = CLOSE / 10, 10  # the fit spans twice the time to this error, and so many samples more
WIDE, TAIL = 1e3, np.geomspace(1.01, 4, 140)  # a tube of a higher level is followed for these multiples of the time
WHOLE_STEP = 1e-3  # a time this little above a whole number of steps is that number


def fitted(response: StepResponse, unit: float, poles: Array, dt: float) -> Exponentials:
    """Add the pole that most improves the least-squares fit of (y∞ - y) / unit, one after another."""
    left = (response.final - response.values).ravel() / unit
    last = np.flatnonzero(abs(left) > SETTLED_FIT).max(initial=0)
    picks = np.unique(np.linspace(0, min(2 * last + SPARE_SAMPLES, len(response.times) - 1), SAMPLES).astype(int))
    times, target = response.times[picks], left[picks]
    poles = np.where(abs(poles) < DEAD, DEAD, poles) + 0j if dt else poles + 0j
    poles = poles[np.argsort(-rates_of(poles, dt).real)]
    poles = poles[poles.imag >= 0][:MOST_CANDIDATES]
    poles = np.r_[poles, poles * abs(poles) ** (APART - 1) if dt else poles + (APART - 1) * poles.real]
    waves = np.exp(np.outer(times, rates_of(poles, dt)))

    def fit(chosen: list[int]) -> tuple[Array, Array]:
        columns = np.hstack([waves[:, chosen].real, -waves[:, chosen].imag * (poles[chosen].imag != 0)])
        weights = np.linalg.solve(columns.T @ columns + RIDGE * np.eye(columns.shape[1]), columns.T @ target)
        return weights, target - columns @ weights

    chosen: list[int] = []
    while abs(fit(chosen)[1]).max() > CLOSE:
        room = MOST_STATES - len(chosen) - np.count_nonzero(poles[chosen].imag)
        others = [k for k, pole in enumerate(poles) if k not in chosen and 1 + bool(pole.imag) <= room]
        if not others:
            break
        chosen.append(min(others, key=lambda k: float(np.linalg.norm(fit([*chosen, k])[1]))))
    return Exponentials(np.column_stack([poles[chosen].real, poles[chosen].imag, *fit(chosen)[0].reshape(2, -1)]))


def impulse_response(response: StepResponse, poles: Array, dt: float) -> Exponentials:
    """The derivative, or the increments, of the fitted step response."""
    unit = float(abs(response.final - response.values).max()) or 1.0
    terms = fitted(response, unit, poles, dt).terms
    residues = unit * (terms[:, 2:] @ [1, 1j]) * (bool(dt) - terms[:, :2] @ [1, 1j])
    return Exponentials(np.column_stack([terms[:, :2], residues.real, residues.imag]))


def _sampled(reference: Exponentials, level: float, time: Time, side: int) -> tuple[Array, Array]:
    """Times, and values that a tube's edge stays below until the next of them."""
    terms = edge(reference, level, time, side).terms
    rates, residues = rates_of(terms[:, 0] + 1j * terms[:, 1], time.dt), terms[:, 2] + 1j * terms[:, 3]
    times = instants(segments(rates, time.dt, ANGLE))
    times = np.r_[times, times[-1] * TAIL] if level > WIDE else times
    waves = np.exp(np.outer(times, rates)) * residues
    return times, waves.real.sum(axis=1) + SPARE * abs(waves).sum(axis=1)


def overshoot_within(reference: Exponentials, level: float, time: Time) -> float:
    """In percent."""
    return 100 * max(float(_sampled(reference, level, time, 1)[1].max()), SPARE * level)


def settling_within(reference: Exponentials, level: float, time: Time) -> float:
    """In discrete time, a whole number of steps times dt."""
    (times, above), (_, below) = (_sampled(reference, level, time, side) for side in (1, -1))
    last = np.flatnonzero(np.maximum(above, below) >= SETTLED).max(initial=-1)
    settled = float(times[min(last + 1, len(times) - 1)])
    return time.dt * math.ceil(settled / time.dt - WHOLE_STEP) if time.discrete else settled
