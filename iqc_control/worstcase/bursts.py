"""The witness of a local gain, by simulation: the burst of a sinusoid that the loop amplifies most."""

import math

import numpy as np

from ..blocks.base import Member
from ..interconnection.loop import Loop
from ..numerics.budget import CALL, OPERATION, affords, spend
from ..numerics.floats import ROUNDED_DOWN
from ..numerics.statespace import Array
from ..simulation.piecewise_affine import PiecewiseAffine, Transitions
from .excursions import LocalWitness, excursion_of, motions_of
from .findings import allowance

FREQUENCIES, LENGTHS, MOST_ENTRIES = 9, 7, 4  # how many of each are tried; the entries are those of d
SLOWER, FASTER = 3, 20  # the frequencies reach from the slowest mode's rate over the first, to the second times it
LONGEST_BURST, DECAY = 12, 10  # in time constants of the slowest mode: a burst, and the wait after it
SEARCH_STEPS, ROUGH_STEPS, FINE_STEPS = 600, 1500, 3000  # to compare bursts, and twice to find the best one's error
SPARE_STEPS = 20  # added to each simulation
DOUBT = 3  # this many times the difference of those two is taken off the gain
LONGEST_HOLD = 100  # samples of a discrete loop in one step; the witness stores d at each


@np.errstate(all="ignore")
def worst_burst(loop: Loop, local: Loop, energy: float) -> tuple[float, LocalWitness] | None:
    """The largest gain found for a burst of a sinusoid that has this energy."""
    found: list[tuple[float, tuple[Member, ...], PiecewiseAffine, Array, Array, Array]] = []
    with allowance(local, True):
        for members, motion in motions_of(local):
            if found and not affords():
                break
            rates = abs(np.r_[motion.small, motion.large.imag])
            top = min(rates.max(), math.pi / motion.dt if motion.dt else math.inf, FASTER * motion.slowest)
            omegas = np.r_[0, np.geomspace(motion.slowest / SLOWER, top, FREQUENCIES)]
            lengths = np.geomspace(min(1 / top, 1 / motion.slowest), LONGEST_BURST / motion.slowest, LENGTHS)
            entries = np.arange(min(local.nd, MOST_ENTRIES))
            omega, length, entry = (M.ravel() for M in np.meshgrid(omegas, lengths, entries))
            gains = _bursts(motion, omega, length, entry, energy, SEARCH_STEPS)[0]
            k = np.nan_to_num(gains).argmax()
            found.append((gains[k], members, motion, omega[[k]], length[[k]], entry[[k]]))
    if not found:
        return None
    _, members, motion, omega, length, entry = max(found, key=lambda burst: burst[0])
    (rough,), _, _ = _bursts(motion, omega, length, entry, energy, ROUGH_STEPS)
    (fine,), step, d = _bursts(motion, omega, length, entry, energy, FINE_STEPS)
    hold = round(step / motion.dt) if motion.dt else 1
    if not math.isfinite(fine) or hold > LONGEST_HOLD or (step > motion.dt and step * motion.fastest > 1):
        return None
    inputs = np.repeat(d[..., 0].T, hold, axis=1)
    timepts, frequency = step / hold * np.arange(inputs.shape[1]), float(omega[0])
    witness = excursion_of(loop, local, members, frequency=frequency, timepts=timepts, inputs=inputs)
    return float(fine - DOUBT * abs(fine - rough)) * ROUNDED_DOWN, witness


def _bursts(
    motion: PiecewiseAffine, omega: Array, length: Array, entry: Array, energy: float, steps: int
) -> tuple[Array, float, Array]:
    """Each burst's gain, the step, and the disturbances, indexed (time, entry, burst)."""
    duration, dt = length.max() + DECAY / motion.slowest, motion.dt
    step = max(math.floor(duration / steps / dt), 1) * dt if dt else duration / steps
    t = step * np.arange(math.ceil(duration / step) + SPARE_STEPS)[:, None]
    wave = np.cos(omega * t) * (t < length)
    wave *= np.sqrt(energy * ROUNDED_DOWN / (step / (dt or 1)) / (wave**2).sum(axis=0))
    d = wave[:, None] * (np.arange(motion.G.D.shape[1] - motion.count)[:, None] == entry)
    x, total = np.zeros((motion.order, len(omega))), np.zeros(len(omega))
    transitions = Transitions(motion, step, 1)
    spend(len(d) * (12 * CALL + len(omega) * (CALL / 50 + 15 * motion.order**2 * OPERATION)))
    for now in d:
        q = motion.excess(x, now)
        total += (motion.output(x, q, now) ** 2).sum(axis=0)
        x = transitions.advance(x, np.sign(q), now, transitions.codes(q), 0)
    return np.sqrt(total / (wave**2).sum(axis=0)), step, d
