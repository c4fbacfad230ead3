"""The witness of a region, by simulation: the least initial state found from which the loop does not return."""

import math
from typing import NamedTuple

import numpy as np

from ..blocks.base import Member
from ..interconnection.loop import Loop
from ..numerics.budget import CALL, OPERATION, affords, spend
from ..numerics.statespace import Array
from ..simulation.piecewise_affine import PiecewiseAffine, Transitions
from .excursions import LocalWitness, excursion_of, motions_of
from .findings import allowance

HORIZON = 20  # of an experiment, in time constants of the slowest mode
ROUGH, FINE = (0.1, 60), (0.02, 160)  # the least step, in time constants of the fastest mode, and the laps
BLOWN = 1e6  # the growth that counts as divergence
RADII = np.array([1.02, 1.1, 1.25, 1.5, 2, 3, 5, 10, 30, 100, 1000])  # of the first starts, in proven radii
SPREADS = (0.5, 0.2, 0.07, 0.025)  # of the cones of directions, in radians; the last leaves an error of about 0.1%
RETURNED = 0.05  # of the proven radius: a state this small has returned
SUSTAINED, GROWN = 0.995, 1.1  # an oscillation lasts if its last peaks are these multiples of the earlier and the first
STEP_ERROR = 5e-4  # added to a radius in continuous time: more than the finer steps miss of a switching instant
SHOWN_STEPS, MOST_SHOWN_STEPS = 2000, 20_000  # of a witness's experiment: in continuous time, and at most
TIGHTEST_AXES, DRAWN = 3, 10  # the first directions: the proven ellipsoid's shortest axes, and random ones
TRIES_PER_CONE = 3  # on average, at most
GAIN_PER_SQUARE, GAIN_PER_RADIAN = 3, 0.25  # the share of the radius that a turn is expected to gain
TURNS_PER_STATE, TURNS_LESS, MOST_TURNS = 10, 4, 40  # these give the number of random directions in one cone
ROUGH_RADII, FINE_RADII = 20, 64  # tried at once: along each direction of a cone, and to confirm an escape
KEPT, BEHIND = 3, 4  # so many members are kept, if within the cone's spread over this of the best
PAYS = 3  # a cone pays if it gives the expected gain over this
BELOW, BELOW_ON_A_LINE, BELOW_AT_LAST = 1.1, 3.4, 1.02  # factors below an escape from which the finer steps look
ABOVE = 0.2  # the power of that factor up to which they look above it
LAP = 10  # steps between two looks at which trajectories have blown up or returned
DOUBLINGS = 24  # how many lengths of step a trajectory may use, each twice the last
QUIET = 24  # steps without a switch, after each run of which the step may double once more
SWITCHES = 4  # of the devices, that count as an oscillation in a part of the experiment


@np.errstate(all="ignore")
def smallest_escape(
    loop: Loop, local: Loop, axes: Array, ellipsoid: Array, radius: float
) -> tuple[float, LocalWitness] | None:
    """The least r found for which `r * axes @ y`, with |y| = 1, does not return. None below `radius` is tried."""
    with allowance(local, True):
        found = _escapes(motions_of(local), axes, ellipsoid, radius)
        confirmed = [_confirmed(escape, axes, radius) for escape in found]
    least = min(filter(None, confirmed), key=lambda escape: escape.r, default=None)
    if least is None:
        return None
    r, y, members, motion = least
    duration = HORIZON / motion.slowest
    step = motion.dt or duration / SHOWN_STEPS
    timepts = step * np.arange(min(math.ceil(duration / step), MOST_SHOWN_STEPS) + 1)
    return r, excursion_of(loop, local, members, timepts=timepts, initial_state=r * axes @ y)


class Escape(NamedTuple):
    """The state `r * axes @ y` does not return under these members."""

    r: float
    y: Array
    members: tuple[Member, ...]
    motion: PiecewiseAffine


def _escapes(
    motions: list[tuple[tuple[Member, ...], PiecewiseAffine]], axes: Array, ellipsoid: Array, radius: float
) -> list[Escape]:
    """The least escapes of the most promising members, the least first, by a random search in ever narrower cones.

    The members share their best direction, and the poorer are dropped. The nominal is always kept, so that a larger
    set does not end with a worse escape than a smaller one.
    """
    rng, size = np.random.default_rng(0), axes.shape[1]
    tightest = np.linalg.eigh(axes.T @ ellipsoid @ axes)[1][:, ::-1].T[:TIGHTEST_AXES]
    drawn = rng.normal(size=(DRAWN * (size > 1), size))
    found: list[Escape] = []
    for members, motion in motions:
        if found and not affords():
            break
        directions = _units(np.vstack([tightest, motion.unstable_modes()[:, : len(axes)] @ axes, drawn]))
        first = _first_escape(motion, axes, directions, radius * RADII, radius, ROUGH)
        found += [] if first is None else [Escape(*first, members, motion)]
    nominal = motions[0][1] if motions else None
    spreads = list(SPREADS if size > 1 else SPREADS[:1] if len(found) > 1 else ())
    for _ in range(TRIES_PER_CONE * len(SPREADS)):
        if not (found and spreads and affords()):
            break
        spread, before = spreads[0], min(found, key=lambda escape: escape.r)
        gain = spread * (GAIN_PER_SQUARE * spread + GAIN_PER_RADIAN)  # of second order near a smooth least radius
        turns = spread * rng.normal(size=(min(TURNS_PER_STATE * size - TURNS_LESS, MOST_TURNS) * (size > 1), size))
        for k, (r, y, members, motion) in enumerate(found):
            directions = _units(np.vstack([y, before.y, y + turns[::2], before.y + turns[1::2]]))
            radii = np.geomspace(max(radius, r / (1 + gain)), r, ROUGH_RADII)
            r, y = _first_escape(motion, axes, directions, radii, radius, ROUGH) or (r, y)
            found[k] = Escape(r, y, members, motion)
        found.sort(key=lambda escape: escape.r)
        near = [escape for escape in found[:KEPT] if escape.r <= found[0].r * (1 + spread / BEHIND)]
        found = near + [escape for escape in found[len(near) :] if escape.motion is nominal]
        if size == 1 or found[0].r > before.r / (1 + gain / PAYS):  # a cone that still pays is tried again
            del spreads[0]
    return sorted(found, key=lambda escape: escape.r)


def _confirmed(escape: Escape, axes: Array, radius: float) -> Escape | None:
    """The escape along the same direction with the finer steps. Only what these confirm counts."""
    r, y, _, motion = escape
    for shrink in (BELOW if len(y) > 1 else BELOW_ON_A_LINE, BELOW_AT_LAST):
        radii = np.geomspace(max(radius, r / shrink), r * shrink**ABOVE, FINE_RADII)
        fine = _first_escape(motion, axes, y[None], radii, radius, FINE)
        if fine is None:
            return None
        r = fine[0]
    return escape._replace(r=r if motion.dt else r * (1 + STEP_ERROR))


def _units(rows: Array) -> Array:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return (rows / lengths)[lengths[:, 0] > 0]


def _first_escape(
    motion: PiecewiseAffine, axes: Array, directions: Array, radii: Array, proven: float, accuracy: tuple[float, int]
) -> tuple[float, Array] | None:
    """The least radius, with its direction, from which the loop blows up or grows into a lasting oscillation.

    Each trajectory has its own step. It doubles, and shrinks again wherever a device enters or leaves its linear range.
    """
    sizes, y = np.repeat(radii, len(directions)), np.tile(directions, (len(radii), 1))
    x = np.zeros((motion.order, len(sizes)))
    x[: len(axes)] = axes @ y.T * sizes
    x /= motion.scale[:, None]
    (resolution, laps), dt = accuracy, motion.dt
    step = resolution / motion.fastest
    steps = Transitions(motion, max(step // dt, 1) * dt if dt else step, DOUBLINGS)
    start, alive, best = abs(x).max(axis=0), np.arange(len(sizes)), len(sizes)
    d = np.zeros((motion.G.D.shape[1] - motion.count, len(sizes)))
    signs, (levels, quiet) = np.sign(motion.excess(x, d)), np.zeros((2, len(sizes)), int)
    peaks, switches = np.zeros((3, len(sizes))), np.zeros((3, len(sizes)))  # at first, in the third quarter, the last
    for lap in range(laps):
        spend(LAP * (30 * CALL + len(alive) * (CALL / 20 + 15 * motion.order**2 * OPERATION)))
        d, quarter = d[:, : len(alive)], 4 * lap // laps
        for _ in range(LAP):
            codes = steps.codes(signs)
            levels = np.minimum(np.minimum(levels, steps.most[codes]), steps.top[codes] + quiet // QUIET)
            ahead = steps.advance(x, signs, d, codes, levels)
            after = np.sign(motion.excess(ahead, d))
            switched = (after != signs).any(axis=0)
            taken = ~switched | (levels == 0)
            x, signs = np.where(taken, ahead, x), np.where(taken, after, signs)
            levels, quiet = np.where(switched, np.maximum(levels - 2, 0), levels + 1), (quiet + 1) * ~switched
            if (hit := switched & taken).any():
                which = alive[hit]
                period = np.where(switches[0, which] < SWITCHES, 0, quarter - 1)
                noted = (period > 0) | (switches[0, which] < SWITCHES)
                at = period[noted], which[noted]
                peaks[at], switches[at] = np.maximum(peaks[at], abs(x[:, hit]).max(axis=0)[noted]), switches[at] + 1
        growth = abs(x).max(axis=0) / start[alive]
        best = alive[~(growth < BLOWN)].min(initial=best)
        kept = (alive < best) & (growth * sizes[alive] > RETURNED * proven)
        x, signs, levels, quiet, alive = x[:, kept], signs[:, kept], levels[kept], quiet[kept], alive[kept]
        if not len(alive):
            break
    lasting = (switches >= SWITCHES).all(axis=0) & (peaks[2] > SUSTAINED * peaks[1]) & (peaks[2] > GROWN * peaks[0])
    best = alive[lasting[alive]].min(initial=best)
    return None if best == len(sizes) else (float(sizes[best]), y[best])
