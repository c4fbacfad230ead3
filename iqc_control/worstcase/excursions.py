"""Witnesses of local questions, by simulation: an initial state that does not return, and a disturbance's gain."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..blocks.base import Member
from ..interconnection.loop import Loop
from ..kernel.theorems.deadzones import DEVICES, Clip
from ..numerics.statespace import Array
from ..simulation.piecewise_affine import PiecewiseAffine, Steps
from .family import Family
from .witness import Witness

HORIZON = 20  # of an experiment, in time constants of the slowest mode
ROUGH, FINE = (0.1, 60), (0.02, 160)  # the least step, in time constants of the fastest mode, and tens of steps
BLOWN = 1e6  # the growth that counts as divergence


@dataclass(frozen=True, eq=False, repr=False)
class Excursion(Witness):
    """A member with its devices as they are, and the experiment that shows it at its worst.

    Attributes
    ----------
    timepts : the times of the experiment.
    initial_state : for a region, the plant's state from which the loop diverges or keeps oscillating.
    inputs : for a local gain, the disturbance d, indexed (entry, time).
    """

    timepts: Array | None = None
    initial_state: Array | None = None
    inputs: Array | None = None

    @cached_property
    def values(self) -> tuple[Member, ...]:
        members = Witness(self.loop, self.plain).values
        return tuple(m.nominal_member(self.loop.time.dt) if isinstance(m, DEVICES) else m for m in members)

    def simulate(self, *args: Any, **kwargs: Any) -> Any:
        """Simulate the loop with these members; without arguments, the experiment."""
        return super().simulate(
            *(args if args or kwargs else (self.timepts, self.inputs, self.initial_state)), **kwargs
        )

    def __str__(self) -> str:
        others = [f"{label} = {m:.6g}" for label, m in self.named.items() if isinstance(m, int | float)]
        if self.initial_state is None:
            return ", ".join([*others, f"a burst of d at {self.frequency:.5g} rad per time unit"])
        state = " ".join(f"{entry:.5g}" for entry in self.initial_state[:12]) + " ..." * (len(self.initial_state) > 12)
        return ", ".join([*others, f"from the state [{state}]"])


def _excursion(loop: Loop, local: Loop, members: tuple[Member, ...], **experiment: Any) -> Excursion:
    plain = [block.device if isinstance(block, Clip) else m for block, m in zip(local.blocks, members, strict=True)]
    return Excursion(loop, loop.per_entry(plain), **experiment)


def _motions(local: Loop) -> list[tuple[tuple[Member, ...], PiecewiseAffine]]:
    """A few linear members of the other blocks, extreme ones first."""
    if not local.has_members:
        return []
    family, found = Family(local), []
    balls = [k for k, block in enumerate(local.blocks) if block.ball]
    points = np.unique(family.starts(2 if family.freedom == 1 else 4), axis=0)
    for u, sign in [(u, sign) for u in points for sign in (1, -1)[: 1 + bool(balls)]][:8]:
        members = list(family.members(u))
        for k in balls:
            members[k] = sign * local.blocks[k].ball * np.eye(*local.blocks[k].centre.shape)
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
    rng, size = np.random.default_rng(0), axes.shape[1]
    tightest = np.linalg.eigh(axes.T @ ellipsoid @ axes)[1][:, ::-1].T[:3]
    found = []
    for members, motion in _motions(local):
        modes = motion.unstable_modes()[:, : len(axes)] @ axes
        directions = _units(np.vstack([tightest, modes, rng.normal(size=(10 * (size > 1), size))]))
        radii = radius * np.r_[1.02, 1.1, 1.25, 1.5, 2, 3, 5, 10, 30, 100, 1000]
        first = _first_escape(motion, axes, directions, radii, radius, ROUGH)
        found += [] if first is None else [(*first, members, motion)]
    if not found:
        return None
    r, y, members, motion = min(found, key=lambda escape: escape[0])
    for spread in (0.5, 0.15, 0.04)[: 3 * (size > 1)]:
        directions = _units(np.vstack([y, y + spread * rng.normal(size=(11, size))]))
        radii = np.geomspace(max(radius, r / (1 + 4 * spread)), r, 16)
        r, y = _first_escape(motion, axes, directions, radii, radius, ROUGH) or (r, y)
    for shrink in (1.1 if size > 1 else 3.4, 1.02):  # only what the finer steps confirm counts
        radii = np.geomspace(max(radius, r / shrink), r * shrink**0.2, 64)
        fine = _first_escape(motion, axes, y[None], radii, radius, FINE)
        if fine is None:
            return None
        r = fine[0]
    r *= 1 if motion.dt else 1.0005  # more than the steps' error
    duration = HORIZON / motion.slowest
    step = motion.dt or duration / 2000
    timepts = step * np.arange(min(math.ceil(duration / step), 20_000) + 1)
    return r, _excursion(loop, local, members, timepts=timepts, initial_state=r * axes @ y)


def _units(rows: Array) -> Array:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return (rows / lengths)[lengths[:, 0] > 0]


def _first_escape(
    motion: PiecewiseAffine, axes: Array, directions: Array, radii: Array, proven: float, effort: tuple[float, int]
) -> tuple[float, Array] | None:
    """The least radius, with its direction, from which the loop blows up or grows into a lasting oscillation.

    Each trajectory has its own step. It doubles, and shrinks again wherever a device enters or leaves its linear range.
    """
    sizes, y = np.repeat(radii, len(directions)), np.tile(directions, (len(radii), 1))
    x = np.zeros((motion.order, len(sizes)))
    x[: len(axes)] = axes @ y.T * sizes
    x /= motion.scale[:, None]
    (resolution, laps), dt = effort, motion.dt
    step = resolution / motion.fastest
    steps = Steps(motion, max(step // dt, 1) * dt if dt else step, 24)
    start, alive, best = abs(x).max(axis=0), np.arange(len(sizes)), len(sizes)
    d = np.zeros((motion.G.D.shape[1] - motion.count, len(sizes)))
    signs, (levels, quiet) = np.sign(motion.excess(x, d)), np.zeros((2, len(sizes)), int)
    peaks, switches = np.zeros((3, len(sizes))), np.zeros((3, len(sizes)))  # at first, in the third quarter, the last
    for lap in range(laps):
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
        kept = (alive < best) & (growth * sizes[alive] > 0.05 * proven)
        x, signs, levels, quiet, alive = x[:, kept], signs[:, kept], levels[kept], quiet[kept], alive[kept]
        if not len(alive):
            break
    lasting = (switches >= 4).all(axis=0) & (peaks[2] > 0.995 * peaks[1]) & (peaks[2] > 1.1 * peaks[0])
    best = alive[lasting[alive]].min(initial=best)
    return None if best == len(sizes) else (float(sizes[best]), y[best])


@np.errstate(all="ignore")
def worst_burst(loop: Loop, local: Loop, energy: float) -> tuple[float, Excursion] | None:
    """The largest gain found for a burst of a sinusoid that has this energy."""
    found = []
    for members, motion in _motions(local):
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
    for now in d:
        q = motion.excess(x, now)
        total += (motion.output(x, q, now) ** 2).sum(axis=0)
        x = transitions.advance(x, np.sign(q), now, transitions.codes(q), 0)
    return np.sqrt(total / (wave**2).sum(axis=0)), step, d
