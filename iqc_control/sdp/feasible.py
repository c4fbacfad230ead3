"""The first front end: a strict solution of homogeneous inequalities, in each of the forms that `solve` lists."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..kernel.cells import Layout
from ..kernel.interval import EPS
from ..numerics.recursions import RiccatiRecursion
from ..numerics.statespace import Array
from .barrier import RADIUS, PathPoint, central_path
from .centring import ROUGHLY, centre, changed, whitener
from .low_rank import Centres, LowRankInequalities, Stop, centre_all, matrices_at

RESOLVED = 1e-8  # the solvers' accuracy: a smaller eigenvalue has no known sign
BARELY, CLEARLY = 1e-6, 1e-3  # slacks whose sign is believed in good coordinates, and in any
LINEAR_SLACK = 0.1  # a larger slack only says that the frames fit, and nothing of how far the edge is
FIRST_ROUNDS, LATER_ROUNDS = 5, 2  # of recentring: each resolves a thinner cone, and a last solution's frames save most
SWEEPS = 6  # of Ruiz's equilibration; each halves the decades between the rows
LIFT, LEAST_LIFT = 4.0, 1e-6  # a warm start is raised by the first times its shortfall, and by the second in any case
KEPT, THIN = 0.03, 1e-2  # it gives up below the first share of its old slack, or the second slack if that is less
FEASIBLE = 20.0  # the duality gap, in slacks, at which it ends: any solution will do
START_SLACKS = 10.0 ** np.arange(13)  # by which the slack is lowered, in turn, until a recursion has a solution
FADED = 1e-5  # a slack within this share of a warm start's from 0 only tends to 0, as some multipliers vanish
HOPELESS = 3  # a slack this many gaps below 0 will not reach it


class Feasibility:
    """Solves a sequence of programs of one shape, each in the coordinates in which the last solution is the identity.

    That re-centring keeps the solver accurate when the solutions form a very thin cone, as near the best rate.

    Each matrix must exceed `EPS` times its own diagonal. Where a state repeats another, P may grow without end
    in one direction, and the rounding of the data would otherwise pass for a solution.
    """

    def __init__(self, solver: str | None):
        self.solver = solver
        self.frames: list[Array] = []
        self._last: tuple[float | None, list[Array]] = None, []
        self._edge: float | None = None

    def solve(self, stacks: Sequence[Array], at: float | None = None) -> Array | None:
        """A strict solution, or `None` if none was found. `at` is the number that programs differ in, for `edge`."""
        stacks = [stack * (1 - EPS * np.eye(stack.shape[-1])) for stack in stacks]
        (before, earlier), self._last, self._edge = self._last, (at, stacks), None
        fresh, frames = not _fits(self.frames, stacks), self._start(stacks)
        for _ in range(FIRST_ROUNDS if fresh else LATER_ROUNDS):
            slack, values, duals = centre(_framed(stacks, frames), self.solver, accuracy=ROUGHLY)
            blocks = _framed(_at(stacks, values), frames)
            alike = [M.shape for M in earlier] == [M.shape for M in stacks]
            if at is not None and before is not None and alike and abs(slack) < LINEAR_SLACK:
                now, then = (_paired(M, duals) for M in (blocks, _framed(_at(earlier, values), frames)))
                self._edge = at + (before - at) * now / (now - then) if (now - then) * (before - at) > 0 else None
            lowest = min(np.linalg.eigvalsh(M).min() for M in blocks)
            if slack < -(CLEARLY if fresh else BARELY):
                break
            frames = _recentred(frames, blocks, 0 if lowest > RESOLVED else 2 * abs(lowest) + BARELY)
            if lowest > RESOLVED:
                self.frames = frames
                return values
        return None

    def edge(self) -> float | None:
        """An estimate of the largest `at` with a solution, from the last solve's duals and the program before it.

        It is where the slack would vanish if the programs were affine in `at`, and harder as it grows.
        """
        return self._edge

    def _start(self, stacks: Sequence[Array]) -> list[Array]:
        return self.frames if _fits(self.frames, stacks) else [_equilibrated(stack) for stack in stacks]


class WarmStart(NamedTuple):
    """For each program of a batch, the solution of a similar one, and the slack that it had there."""

    values: Array
    slack: Array


def feasible_batch(
    layout: Layout,
    groups: Sequence[LowRankInequalities],
    start: Array | WarmStart,
    sizes: Array,
    least: float,
    doubt: float = math.inf,
) -> Centres:
    """Solve a batch of programs of low rank. A slack below `least` counts as none, and is found to the share `doubt`.

    A warm start is solved in the coordinates in which it is nearly the identity, as `Feasibility` does. The solutions
    are a wide cone there, so a few steps find one or show that none is near. Its `most` is positive if one was found.
    """
    if not isinstance(start, WarmStart):
        return centre_all(layout, groups, start, sizes, Stop(least, doubt))

    def spectra(values: Array) -> tuple[list[Array], Array, Array]:
        """Each group's matrices, their mean eigenvalue, and the slack."""
        blocks = matrices_at(layout, groups, values)
        mean = sum(np.einsum("bkii->b", M).real for M in blocks) / sum(M.shape[1] * M.shape[2] for M in blocks)
        lowest = [np.linalg.eigvalsh(M).min(axis=(1, 2)) / group.share for M, group in zip(blocks, groups, strict=True)]
        return blocks, abs(np.asarray(mean)), np.min(lowest, axis=0)

    blocks, mean, lowest = spectra(start.values)
    lift = LIFT * np.maximum(-lowest, 0) + LEAST_LIFT * mean
    frames = [
        np.linalg.inv(np.linalg.cholesky(M + group.share * lift[:, None, None, None] * np.eye(M.shape[-1]))).conj().mT
        for M, group in zip(blocks, groups, strict=True)
    ]
    framed = [group._replace(signals=group.signals @ W, share=1.0) for group, W in zip(groups, frames, strict=True)]
    enough = np.clip(KEPT * start.slack * mean / lift, least, THIN)
    found = centre_all(layout, framed, start.values, sizes * mean[:, None, None], Stop(enough, gap=FEASIBLE))
    _, mean, lowest = spectra(found.values)
    duals = frames[0] @ found.duals @ frames[0].conj().mT
    return Centres(lowest / mean, found.most - enough, found.values / mean[:, None, None], duals)


def feasible_recursion(
    recursion: RiccatiRecursion, stacks: Sequence[Array], warm: Array | None = None
) -> PathPoint | None:
    """A strict solution of a recursion and some stacks, by raising the slack, its last unknown, from below 0.

    `warm` solves a similar program. It shortens the path, within the same bounds on the unknowns.
    """
    inside, x, _ = centre(stacks, None)
    free = (len(recursion.free[0]), 0)
    if inside <= 0 or (start := _lowered(recursion, np.pad(x / abs(x).max(), free), 1.0)) is None:
        return None
    slack, radius, least = np.pad(np.eye(len(x))[-1], free), RADIUS * float(np.linalg.norm(start)), 0.0
    trace = np.pad(np.sum([np.einsum("ikjj->i", stack) for stack in stacks], axis=0), free)
    if warm is not None and min(np.linalg.eigvalsh(M).min() for M in _at(stacks, warm[-len(x) :])) > 0:
        warm = warm * (trace @ start) / (trace @ warm)
        near, least = _lowered(recursion, warm, max(warm[-1], BARELY)), FADED * warm[-1]
        if near is not None and np.linalg.norm(near) < radius and near[-1] > start[-1]:
            start = near * np.where(slack, LIFT, 1)
    for found in central_path(recursion, stacks, -slack, trace, start, radius):
        if found.x[-1] > 0:
            return found
        if found.x[-1] + HOPELESS * found.gap < 0 or max(-found.x[-1], found.gap) < least:
            break
    return None


def _lowered(recursion: RiccatiRecursion, x: Array, first: float) -> Array | None:
    """x with a slack of -`first`, or as many decades below that as the recursion needs."""
    return next(filter(recursion.solve, (np.r_[x[:-1], -first * t] for t in START_SLACKS)), None)


def _fits(frames: Sequence[Array], stacks: Sequence[Array]) -> bool:
    return [frame.shape for frame in frames] == [stack.shape[1:] for stack in stacks]


def _recentred(frames: Sequence[Array], blocks: Sequence[Array], lift: float) -> list[Array]:
    """The frames in which the blocks, plus `lift` times the identity, are the identity."""
    return [W @ whitener(M + lift * np.eye(M.shape[-1])) for W, M in zip(frames, blocks, strict=True)]


def _framed(stacks: Sequence[Array], frames: Sequence[Array]) -> list[Array]:
    return [W.swapaxes(-1, -2) @ stack @ W for stack, W in zip(stacks, frames, strict=True)]


def _at(stacks: Sequence[Array], values: Array) -> list[Array]:
    return [changed(stack, values[:, None])[0] for stack in stacks]


def _paired(blocks: Sequence[Array], duals: Sequence[Array]) -> float:
    return float(sum(np.vdot(M, Z).real for M, Z in zip(blocks, duals, strict=True)))


def _equilibrated(stack: Array) -> Array:
    """A diagonal frame that gives every row of a stack the same size."""
    size = abs(stack).max(axis=0)
    scale = np.ones(size.shape[:2])
    for _ in range(SWEEPS):
        rows = (size * scale[:, None, :]).max(axis=2) * scale
        scale /= np.sqrt(np.where(rows > 0, rows, 1))
    return scale[:, None, :] * np.eye(size.shape[1])
