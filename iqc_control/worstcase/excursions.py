"""Witnesses of local questions, by simulation: an initial state that does not return, and a disturbance's gain."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import control as ct
import numpy as np
from numpy.typing import ArrayLike

from ..blocks.base import Block, Member
from ..interconnection.loop import Loop
from ..kernel.theorems.deadzones import clips, per_entry
from ..numerics.budget import CALL, OPERATION, affords, spend
from ..numerics.state_names import State, chosen_by_user
from ..numerics.statespace import Array
from ..simulation.piecewise_affine import PiecewiseAffine, Steps
from .family import Family
from .findings import allowance
from .witness import Witness

HORIZON = 20  # of an experiment, in time constants of the slowest mode
ROUGH, FINE = (0.1, 60), (0.02, 160)  # the least step, in time constants of the fastest mode, and tens of steps
BLOWN = 1e6  # the growth that counts as divergence
RADII = np.array([1.02, 1.1, 1.25, 1.5, 2, 3, 5, 10, 30, 100, 1000])  # of the first starts, in proven radii
SPREADS = (
    0.5,
    0.2,
    0.07,
    0.025,
)  # of the cones of directions, in radians; the last leaves an error of about 0.1%
RETURNED = 0.05  # of the proven radius: a state this small has returned
SUSTAINED, GROWN = 0.995, 1.1  # an oscillation lasts if its last peaks are these multiples of the earlier and the first
STEP_ERROR = 5e-4  # added to a radius in continuous time: more than the finer steps miss of a switching instant
MOST_MEMBERS = 8  # each costs a tenth of a second


@dataclass(frozen=True, eq=False, repr=False)
class Excursion(Witness):
    """A member with its devices as they are, and the experiment that shows it at its worst.

    Attributes
    ----------
    timepts : the times of the experiment.
    initial_state : for a region, the plant's state from which the loop diverges or keeps oscillating.
    inputs : for a local gain, the disturbance d, indexed (entry, time).
    """

    tag = "witness.excursion/1"

    timepts: Array | None = None
    initial_state: Array | None = None
    inputs: Array | None = None

    @cached_property
    def values(self) -> tuple[Member, ...]:  # type: ignore[override]
        members = Witness(self.loop, self.plain).values
        return tuple(m.nominal_member(self.loop.time.dt) if isinstance(m, Block) else m for m in members)

    def simulate(
        self, timepts: ArrayLike | None = None, inputs: ArrayLike | None = None, initial_state: State | None = None
    ) -> ct.TimeResponseData:
        """As for any `Witness`; without arguments, the experiment."""
        if timepts is None and inputs is None and initial_state is None:
            return super().simulate(self.timepts, self.inputs, self.initial_state)
        return super().simulate(timepts, inputs, initial_state)

    def __str__(self) -> str:
        others = [f"{label} = {m:.6g}" for label, m in self.named.items() if isinstance(m, int | float)]
        if self.initial_state is None:
            return ", ".join([*others, f"a burst of d at {self.frequency:.5g} rad per time unit"])
        entries, named = [f"{entry:.5g}" for entry in self.initial_state[:12]], chosen_by_user(self.loop.state_labels)
        state = ", ".join(map("{} = {}".format, self.loop.state_labels, entries)) if named else " ".join(entries)
        state += " ..." * (len(self.initial_state) > 12)
        return ", ".join([*others, f"from the state [{state}]"])


def _excursion(loop: Loop, local: Loop, members: tuple[Member, ...], **experiment: Any) -> Excursion:
    devices = {k: part.device for k, part in clips(local)}
    plain = [devices.get(k, member) for k, member in enumerate(members)]
    return Excursion(loop, per_entry(loop, plain), **experiment)


def _motions(local: Loop) -> list[tuple[tuple[Member, ...], PiecewiseAffine]]:
    """A few linear members of the other blocks: the one nearest their centres, then extreme ones."""
    if not local.has_members:
        return []
    family, found = Family(local), []
    bounded = [k for k, block in enumerate(local.blocks) if block.ball]
    points = map(np.array, dict.fromkeys(map(tuple, family.starts(2 if family.freedom == 1 else 4))))
    tried = [(family.middle, 0)] * bool(bounded) + [(u, sign) for u in points for sign in (1, -1)[: 1 + bool(bounded)]]
    for u, sign in tried[:MOST_MEMBERS]:
        members = list(family.members(u))
        for k in bounded:
            members[k] = sign * local.blocks[k].ball * np.eye(*local.blocks[k].one.centre.shape)
        try:
            motion = PiecewiseAffine(local, members)
        except np.linalg.LinAlgError:
            continue
        if 0 < motion.slowest < math.inf:
            found.append((tuple(members), motion))
    return found


@np.errstate(all="ignore")
def smallest_escape(
    loop: Loop, local: Loop, axes: Array, ellipsoid: Array, radius: float
) -> tuple[float, Excursion] | None:
    """The least r found for which `r * axes @ y`, with |y| = 1, does not return. None below `radius` is tried."""
    with allowance(local, True):
        found = _escapes(_motions(local), axes, ellipsoid, radius)
        confirmed = [_confirmed(escape, axes, radius) for escape in found]
    least = min(filter(None, confirmed), key=lambda escape: escape.r, default=None)
    if least is None:
        return None
    r, y, members, motion = least
    duration = HORIZON / motion.slowest
    step = motion.dt or duration / 2000
    timepts = step * np.arange(min(math.ceil(duration / step), 20_000) + 1)
    return r, _excursion(loop, local, members, timepts=timepts, initial_state=r * axes @ y)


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

    The members race, and share their best direction. The first, the nominal, always stays in the race, so that a larger
    set does not end with a worse escape than a smaller one.
    """
    rng, size = np.random.default_rng(0), axes.shape[1]
    tightest = np.linalg.eigh(axes.T @ ellipsoid @ axes)[1][:, ::-1].T[:3]
    drawn = rng.normal(size=(10 * (size > 1), size))
    found: list[Escape] = []
    for members, motion in motions:
        if found and not affords():
            break
        directions = _units(np.vstack([tightest, motion.unstable_modes()[:, : len(axes)] @ axes, drawn]))
        first = _first_escape(motion, axes, directions, radius * RADII, radius, ROUGH)
        found += [] if first is None else [Escape(*first, members, motion)]
    nominal = motions[0][1] if motions else None
    spreads = list(SPREADS if size > 1 else SPREADS[:1] if len(found) > 1 else ())
    for _ in range(3 * len(SPREADS)):
        if not (found and spreads and affords()):
            break
        spread, before = spreads[0], min(found, key=lambda escape: escape.r)
        gain = spread * (3 * spread + 0.25)  # what a turn can gain: near a smooth least radius, it is of second order
        turns = spread * rng.normal(size=(min(10 * size - 4, 40) * (size > 1), size))
        for k, (r, y, members, motion) in enumerate(found):
            directions = _units(np.vstack([y, before.y, y + turns[::2], before.y + turns[1::2]]))
            radii = np.geomspace(max(radius, r / (1 + gain)), r, 20)
            r, y = _first_escape(motion, axes, directions, radii, radius, ROUGH) or (r, y)
            found[k] = Escape(r, y, members, motion)
        found.sort(key=lambda escape: escape.r)
        near = [escape for escape in found[:3] if escape.r <= found[0].r * (1 + spread / 4)]
        found = near + [escape for escape in found[len(near) :] if escape.motion is nominal]
        if size == 1 or found[0].r > before.r / (1 + gain / 3):  # a cone that still pays is tried again
            del spreads[0]
    return sorted(found, key=lambda escape: escape.r)


def _confirmed(escape: Escape, axes: Array, radius: float) -> Escape | None:
    """The escape along the same direction with the finer steps. Only what these confirm counts."""
    r, y, _, motion = escape
    for shrink in (1.1 if len(y) > 1 else 3.4, 1.02):
        radii = np.geomspace(max(radius, r / shrink), r * shrink**0.2, 64)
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
    steps = Steps(motion, max(step // dt, 1) * dt if dt else step, 24)
    start, alive, best = abs(x).max(axis=0), np.arange(len(sizes)), len(sizes)
    d = np.zeros((motion.G.D.shape[1] - motion.count, len(sizes)))
    signs, (levels, quiet) = np.sign(motion.excess(x, d)), np.zeros((2, len(sizes)), int)
    peaks, switches = np.zeros((3, len(sizes))), np.zeros((3, len(sizes)))  # at first, in the third quarter, the last
    for lap in range(laps):
        spend(10 * (30 * CALL + len(alive) * (CALL / 20 + 15 * motion.order**2 * OPERATION)))
        d, quarter = d[:, : len(alive)], 4 * lap // laps
        for _ in range(10):
            codes = steps.codes(signs)
            levels = np.minimum(np.minimum(levels, steps.most[codes]), steps.top[codes] + quiet // 24)
            ahead = steps.advance(x, signs, d, codes, levels)
            after = np.sign(motion.excess(ahead, d))
            switched = (after != signs).any(axis=0)
            taken = ~switched | (levels == 0)
            x, signs = np.where(taken, ahead, x), np.where(taken, after, signs)
            levels, quiet = np.where(switched, np.maximum(levels - 2, 0), levels + 1), (quiet + 1) * ~switched
            if (hit := switched & taken).any():
                which = alive[hit]
                period = np.where(switches[0, which] < 4, 0, quarter - 1)
                noted = (period > 0) | (switches[0, which] < 4)
                at = period[noted], which[noted]
                peaks[at], switches[at] = np.maximum(peaks[at], abs(x[:, hit]).max(axis=0)[noted]), switches[at] + 1
        growth = abs(x).max(axis=0) / start[alive]
        best = alive[~(growth < BLOWN)].min(initial=best)
        kept = (alive < best) & (growth * sizes[alive] > RETURNED * proven)
        x, signs, levels, quiet, alive = x[:, kept], signs[:, kept], levels[kept], quiet[kept], alive[kept]
        if not len(alive):
            break
    lasting = (switches >= 4).all(axis=0) & (peaks[2] > SUSTAINED * peaks[1]) & (peaks[2] > GROWN * peaks[0])
    best = alive[lasting[alive]].min(initial=best)
    return None if best == len(sizes) else (float(sizes[best]), y[best])


@np.errstate(all="ignore")
def worst_burst(loop: Loop, local: Loop, energy: float) -> tuple[float, Excursion] | None:
    """The largest gain found for a burst of a sinusoid that has this energy."""
    found: list[tuple[float, tuple[Member, ...], PiecewiseAffine, Array, Array, Array]] = []
    with allowance(local, True):
        for members, motion in _motions(local):
            if found and not affords():
                break
            rates = abs(np.r_[motion.small, motion.large.imag])
            top = min(rates.max(), math.pi / motion.dt if motion.dt else math.inf, 20 * motion.slowest)
            omegas = np.r_[0, np.geomspace(motion.slowest / 3, top, 9)]
            lengths = np.geomspace(min(1 / top, 1 / motion.slowest), 12 / motion.slowest, 7)
            omega, length, entry = (M.ravel() for M in np.meshgrid(omegas, lengths, np.arange(min(local.nd, 4))))
            gains = _bursts(motion, omega, length, entry, energy, 600)[0]
            k = np.nan_to_num(gains).argmax()
            found.append((gains[k], members, motion, omega[[k]], length[[k]], entry[[k]]))
    if not found:
        return None
    _, members, motion, omega, length, entry = max(found, key=lambda burst: burst[0])
    (rough,), _, _ = _bursts(motion, omega, length, entry, energy, 1500)
    (fine,), step, d = _bursts(motion, omega, length, entry, energy, 3000)
    hold = round(step / motion.dt) if motion.dt else 1
    if not math.isfinite(fine) or hold > 100 or (step > motion.dt and step * motion.fastest > 1):
        return None
    inputs = np.repeat(d[..., 0].T, hold, axis=1)
    timepts, frequency = step / hold * np.arange(inputs.shape[1]), float(omega[0])
    witness = _excursion(loop, local, members, frequency=frequency, timepts=timepts, inputs=inputs)
    return float(fine - 3 * abs(fine - rough)) * (1 - 1e-9), witness


def _bursts(
    motion: PiecewiseAffine, omega: Array, length: Array, entry: Array, energy: float, steps: int
) -> tuple[Array, float, Array]:
    """Each burst's gain, the step, and the disturbances, indexed (time, entry, burst)."""
    duration, dt = length.max() + 10 / motion.slowest, motion.dt
    step = max(math.floor(duration / steps / dt), 1) * dt if dt else duration / steps
    t = step * np.arange(math.ceil(duration / step) + 20)[:, None]
    wave = np.cos(omega * t) * (t < length)
    wave *= np.sqrt(energy * (1 - 1e-9) / (step / (dt or 1)) / (wave**2).sum(axis=0))
    d = wave[:, None] * (np.arange(motion.G.D.shape[1] - motion.count)[:, None] == entry)
    x, total = np.zeros((motion.order, len(omega))), np.zeros(len(omega))
    transitions = Steps(motion, step, 1)
    spend(len(d) * (12 * CALL + len(omega) * (CALL / 50 + 15 * motion.order**2 * OPERATION)))
    for now in d:
        q = motion.excess(x, now)
        total += (motion.output(x, q, now) ** 2).sum(axis=0)
        x = transitions.advance(x, np.sign(q), now, transitions.codes(q), 0)
    return np.sqrt(total / (wave**2).sum(axis=0)), step, d
