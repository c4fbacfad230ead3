"""The worst linear members of a loop whose plant is given step by step. Each value comes from a simulation."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import control as ct
import numpy as np
import scipy.sparse as sparse
from scipy.optimize import minimize_scalar
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh, splu

from ..blocks.base import Block, Member
from ..blocks.members import Schedule, all_pass
from ..interconnection.time_varying import MOST_ENTRIES, VaryingLoop
from ..kernel.lmi import block_diag
from ..numerics.budget import CALL, spend
from ..numerics.recursions import monodromy, steady
from ..numerics.statespace import Array
from ..result import WorstCase

SHORTEST_CYCLE = 24  # steps of a schedule on a periodic plant
LONGEST_DELAY = 100  # in stored values
MEMBER_ENTRIES = 3 * MOST_ENTRIES  # a run may last two periods, and a delay adds states
SWEEPS = 12  # of the choice of a vertex at each step
DENSE = 64  # inputs over all steps up to which a dense matrix is faster than Lanczos' method
ROUGHLY, CLOSELY = 1e-2, 2e-4  # residuals of that method; the value's error is much smaller
HOLDS = (1, 2, 3, 5, 8)  # steps for which the random schedules that start it hold a vertex
STRIDES = (0.25, 0.1, 0.03)  # of the search among constant members
RETURNS, RETURNS_AT_0 = 1e-6, 1e-9  # the error to which a periodic run must return: by entry, and of the largest
SLOWEST_MODES = 3  # whose phases are tried for the largest gain
FORGOTTEN = 1e-6  # with no larger Floquet multiplier, the gain hardly depends on the phase
PHASES = 5  # that are tried at even steps
PEAK_WIDTHS, LOCATED = 4, 200  # the reach of the search about the best one, and the parts of it that are resolved
GAINED = 1e-5  # a sweep that gains a smaller share is the last
STATIC = 0.999  # an all-pass with a larger pole is taken as its constant gain
ALL_VERTICES, LEVELS, DRAWN = 3, (1, 5, 3, 2), 8
"""Up to so many coordinates a block's members are a grid with these levels. With more, so many are drawn."""
SAFE_STEPS, WIDEST = 200, 1e200  # a product of more steps may leave the range of floats, and is kept within this size
RESCALED, MOST_SCALE = 150, 1e9  # the decades by which each try moves that product, and the most factor on one step


@dataclass(frozen=True, eq=False)
class VaryingWitness(WorstCase):
    """One member for each entry of `delta`. On a horizon, `input` is the worst d, with one row for each step."""

    tag = "witness.time_varying/1"

    values: tuple[Member, ...]
    description: str
    input: Array | None = None

    def __str__(self) -> str:
        return self.description


class MemberChoice(NamedTuple):
    """A point of the blocks' unit cubes, and for some ports the vertex that each step takes in its place."""

    u: Array
    vertices: dict[int, Array]


class WorstRun(NamedTuple):
    """A value, the start and the input that show it, and the weights on the last state and on e that measure it."""

    value: float
    start: Array
    d: Array
    on_end: Array
    on_e: Array


class ClosedLoop(NamedTuple):
    """The loop closed with some members. Its inputs are d and what is added to w, and its outputs v and e."""

    A: Array
    B: Array
    C: Array
    D: Array
    nv: int
    nw: int

    @property
    def channel(self) -> tuple[Array, Array, Array]:
        """B, C and D from d to e."""
        return self.B[..., self.nw :], self.C[:, self.nv :], self.D[:, self.nv :, self.nw :]

    def simulate(self, x: Array, d: Array) -> tuple[Array, Array]:
        """The outputs, and the last state."""
        return _simulated(self.A, self.B[..., self.nw :], self.C, self.D[..., self.nw :], x, d)

    def adjoint(self, on_end: Array, on_e: Array) -> tuple[Array, Array]:
        """How a weighted sum of the last state and of e depends on each input, and on the first state."""
        A, B, C, D = (M[::-1].mT for M in (self.A, self.B, self.C[:, self.nv :], self.D[:, self.nv :]))
        on_inputs, on_start = _simulated(A, C, B, D, on_end, on_e[::-1])
        return on_inputs[::-1], on_start


def _simulated(A: Array, B: Array, C: Array, D: Array, x: Array, u: Array) -> tuple[Array, Array]:
    spend(len(A) * CALL)
    states = [x]
    for step, drive in zip(A, np.einsum("kij,kj->ki", B, u), strict=True):
        states.append(step @ states[-1] + drive)
    return np.einsum("kij,kj->ki", C, np.array(states[:-1])) + np.einsum("kij,kj->ki", D, u), states[-1]


Measure = Callable[[ClosedLoop, bool], WorstRun]


def growth(closed: ClosedLoop, closely: bool = True) -> WorstRun:
    """The largest Floquet multiplier, as a factor per step."""
    steps, scale = len(closed.A), 1.0
    while steps > SAFE_STEPS and 1 / MOST_SCALE < scale < MOST_SCALE:
        if 1 / WIDEST < (size := abs(monodromy(closed.A / scale)).max()) < WIDEST:
            break
        scale *= 10 ** ((-RESCALED if size <= 1 / WIDEST else RESCALED) / steps)
    values, vectors = np.linalg.eig(M := monodromy(closed.A / scale))
    k, none = np.argmax(abs(values)), np.zeros((steps, 0))
    left = np.linalg.svd(M - values[k] * np.eye(len(M)))[0][:, -1].conj()
    d, e = (np.zeros((steps, size)) for size in closed.channel[2].shape[:0:-1])
    end = _simulated(closed.A / scale, closed.B[..., :0], closed.C, closed.D[..., :0], vectors[:, k], none)[1]
    value = scale * min(abs(values[k]), 2 * np.linalg.norm(end)) ** (1 / steps)
    return WorstRun(float(value), vectors[:, k], d, left * np.conj(values[k] * (left @ vectors[:, k])), e)


def peak(closed: ClosedLoop, closely: bool = True) -> WorstRun:
    """The largest |e| from unit energy: where the covariance under white noise is largest."""
    (B, C, D), rest = closed.channel, np.zeros(closed.A.shape[1])
    covariance = steady(closed.A, B @ B.mT, False)
    values, vectors = np.linalg.eigh(C @ covariance[:-1] @ C.mT + D @ D.mT)
    k, on_e = np.argmax(values[:, -1]), np.zeros(C.shape[:2])
    on_e[k] = vectors[k, :, -1]
    d = closed.adjoint(rest, on_e)[0][:, closed.nw :]
    d = d / (np.linalg.norm(d) or 1)
    return WorstRun(float(np.linalg.norm(closed.simulate(rest, d)[0][k, closed.nv :])), rest, d, rest, on_e)


def gain(closed: ClosedLoop, closely: bool = True, turn: complex = 0) -> WorstRun:
    """The gain over a horizon or, with a `turn`, for signals that return times 1 / turn after each period."""
    (steps, n, _), size = closed.A.shape, closed.channel[0][:, 0].size
    A, B, C, D = (
        sparse.bsr_array((M, np.arange(steps), np.arange(steps + 1))).tocsr() for M in (closed.A, *closed.channel)
    )
    earlier = sparse.eye_array(steps * n, k=-n) + sparse.eye_array(steps * n, k=(steps - 1) * n) * turn
    solver, C = splu((sparse.eye_array(steps * n) - A @ earlier).tocsc(), "NATURAL"), C @ earlier
    Bh, Ch, Dh = B.T.tocsr(), C.conj().T.tocsr(), D.T.tocsr()

    def there_and_back(d: Array) -> Array:
        spend(10 * CALL + d.size / size * steps * n * n * CALL / 400)
        e = C @ solver.solve(B @ d) + D @ d
        return Bh @ solver.solve(Ch @ e, "H") + Dh @ e

    d = np.random.default_rng(0).normal(size=size).astype(C.dtype)
    if size <= DENSE:
        d = np.linalg.eigh(there_and_back(np.eye(size, dtype=C.dtype)))[1][:, -1]
    else:
        with contextlib.suppress(ArpackError):
            operator = LinearOperator((size, size), there_and_back, dtype=C.dtype)
            d = eigsh(operator, 1, v0=d, tol=CLOSELY if closely else ROUGHLY)[1][:, 0]
    start = turn * solver.solve(B @ d)[-n:]
    outputs, end = closed.simulate(start, d := d.reshape(steps, -1))
    e, returns = outputs[:, closed.nv :], np.allclose(turn * end, start, RETURNS, RETURNS_AT_0 * abs(start).max())
    on_end = solver.solve(Ch @ e.ravel(), "H")[-n:].conj()
    return WorstRun(float(np.linalg.norm(e) / np.linalg.norm(d)) * returns, start, d, on_end, e.conj())


def periodic_gain(closed: ClosedLoop, closely: bool = True) -> WorstRun:
    """The largest gain over the phase by which a signal advances in one period. It is infinite unless stable."""
    if (run := growth(closed)).value >= 1:
        return run._replace(value=math.inf)
    multipliers = np.linalg.eigvals(monodromy(closed.A))
    slowest = multipliers[np.argsort(-abs(multipliers))[:SLOWEST_MODES]]
    runs: list[tuple[WorstRun, float]] = []

    def at(phase: float) -> float:
        runs.append((gain(closed, closely, np.exp(-1j * phase)), phase))
        return -runs[-1][0].value

    remembers = abs(slowest[0]) > FORGOTTEN or closed.channel[0][:, 0].size <= DENSE
    for phase in {
        *np.linspace(0, math.pi, PHASES if closely and remembers else 2),
        *abs(np.angle(slowest[: SLOWEST_MODES * remembers])),
    }:
        at(phase)
    if closely and remembers:
        phase = max(runs, key=lambda pair: pair[0].value)[1]
        width = min(math.pi / 4, PEAK_WIDTHS * (1 - abs(slowest[0])))
        minimize_scalar(at, bounds=(phase - width, phase + width), options={"xatol": width / LOCATED})
    return max(runs, key=lambda pair: pair[0].value)[0]


class LinearMembers:
    """The linear members of some blocks, in a loop whose steps are run `cycles` times."""

    def __init__(self, loop: VaryingLoop, blocks: Sequence[Block], cycles: int = 1):
        self.loop, self.blocks, self.dt = loop, blocks, loop.time.dt
        self.plant = [np.tile(M, (cycles, 1, 1)) for M in loop.stacked]
        self.ends = np.cumsum([0, *(block.freedom or bool(block.ball) for block in blocks)])
        self.corners = {k: _corners(block, self.dt) for k, block in enumerate(blocks) if switches(block)}

    def of(self, choice: MemberChoice) -> list[Member]:
        """One member for each port."""
        parts = np.split(choice.u, self.ends[1:])
        members = [_member(block, u, self.dt) for block, u in zip(self.blocks, parts, strict=False)]
        for k, picks in choice.vertices.items():
            members[k] = Schedule(np.arange(len(picks)), np.array(self.corners[k])[picks], len(picks))
        return members

    def closed(self, choice: MemberChoice) -> ClosedLoop:
        (A, B, C, D), first, constant = self.plant, self.loop.first, self.of(choice._replace(vertices={}))
        if any(block.longest(self.dt) * block.nv > LONGEST_DELAY for block in self.blocks):
            raise np.linalg.LinAlgError("a delay has too many states to simulate")
        parts = [block.realize(member, self.dt) for block, member in zip(self.blocks, constant, strict=True)]
        if any(part is None for part in parts):
            raise np.linalg.LinAlgError("a block has no linear member")
        Am, Bm, Cm, Dm = (block_diag([np.zeros((0, 0)), *(getattr(part, name) for part in parts)]) for name in "ABCD")
        nv, nw, n = first.nv, first.nw, A.shape[1] + len(Am)
        if len(A) * n**2 > MEMBER_ENTRIES:
            raise np.linalg.LinAlgError("a member has too many states to simulate over so many steps")
        spend(len(A) * CALL + 100 * CALL)
        C = np.concatenate([C, D[..., :nw] @ Cm, D], axis=2)
        A = np.concatenate([np.concatenate([A, B[..., :nw] @ Cm, B], axis=2), Bm @ C[:, :nv]], axis=1)
        A[:, n - len(Am) :, n - len(Am) : n] += Am
        gains = np.zeros(D.mT.shape)
        gains[:, :nw, :nv] = Dm
        for k, picks in choice.vertices.items():
            gains[:, first.ports[k].w, first.ports[k].v] = self._gains(k)[picks]
        C = np.linalg.solve(np.eye(D.shape[1]) - D @ gains, C)
        A = A + A[..., n:] @ gains @ C
        return ClosedLoop(A[..., :n], A[..., n:], C[..., :n], C[..., n:], nv, nw)

    def _gains(self, k: int) -> Array:
        return np.array([getattr(self.blocks[k].realize(member, self.dt), "D", None) for member in self.corners[k]])

    def run(self, choice: MemberChoice, measure: Measure, closely: bool = False) -> WorstRun | None:
        with contextlib.suppress(np.linalg.LinAlgError, RuntimeError), np.errstate(all="ignore"):
            run = measure(self.closed(choice), closely)
            return run if run.value >= 0 else None
        return None

    def worst(self, measure: Measure, enough: float = math.inf) -> tuple[MemberChoice, WorstRun] | None:
        """Constant members first. Then each step of a block that switches takes the vertex that the adjoint favours."""
        found: list[tuple[MemberChoice, WorstRun]] = []
        if any(member is None for member in self.of(MemberChoice(np.zeros(self.ends[-1]), {}))):
            return None

        def best() -> tuple[MemberChoice, WorstRun]:
            return max(found, key=lambda pair: pair[1].value)

        def tried(choice: MemberChoice) -> bool:
            """Whether the choice is the worst so far."""
            if (found and best()[1].value >= enough) or (run := self.run(choice, measure)) is None:
                return False
            found.append((choice, run))
            return best()[1] is run

        for u in _points(self.ends[-1]):
            tried(MemberChoice(u, {}))
        if not found:
            return None
        for stride, i in itertools.product(STRIDES, range(self.ends[-1])):
            u = best()[0].u
            for moved in (np.clip(u + side * stride * np.eye(len(u))[i], 0, 1) for side in (1, -1)):
                if not any(np.array_equal(moved, choice.u) for choice, _ in found) and tried(MemberChoice(moved, {})):
                    break
        constant, u, rng = len(found), best()[0].u, np.random.default_rng(0)
        steps = np.arange(len(self.plant[0]))
        for hold in HOLDS if self.corners else ():
            tried(
                MemberChoice(
                    u, {k: rng.integers(len(own), size=len(steps))[steps // hold] for k, own in self.corners.items()}
                )
            )
        starts = [sorted(part, key=lambda pair: -pair[1].value)[:2] for part in (found[:constant], found[constant:])]
        for choice, run in starts[0] + starts[1] if self.corners else ():
            for sweep in range(SWEEPS if run.value < enough else 0):
                count = len(found)
                tried(self._favoured(choice, run))
                if len(found) == count or (sweep and found[-1][1].value <= run.value * (1 + GAINED)):
                    break
                choice, run = found[-1]
        choice, run = best()
        closer = self.run(choice, measure, True)
        return choice, closer if closer and closer.value > run.value else run

    def _favoured(self, choice: MemberChoice, run: WorstRun) -> MemberChoice:
        closed, ports = self.closed(choice), self.loop.first.ports
        with np.errstate(all="ignore"):
            outputs, weights = closed.simulate(run.start, run.d)[0], closed.adjoint(run.on_end, run.on_e)[0]
            merits = {
                k: np.einsum("ki,cij,kj->kc", weights[:, ports[k].w], self._gains(k), outputs[:, ports[k].v]).real
                for k in self.corners
            }
        return MemberChoice(choice.u, {k: merit.argmax(axis=1) for k, merit in merits.items()})

    def witness(self, choice: MemberChoice, run: WorstRun) -> VaryingWitness:
        members, first = self.of(choice), self.loop.first
        shown = (f"{first.label(k)}{_described(member)}" for k, member in enumerate(members))
        d = None if self.loop.G.periodic or not run.d.any() else run.d.real / np.linalg.norm(run.d)
        return VaryingWitness(first.per_entry(members), ", ".join(shown) or "the linear system itself", d)


def cycles(loop: VaryingLoop) -> int:
    """How many periods a schedule spans."""
    return -(-SHORTEST_CYCLE // len(loop.loops)) if loop.G.periodic and any(map(switches, loop.blocks)) else 1


def switches(block: Block) -> bool:
    """Whether a gain may take any of its extreme values at each step."""
    return block.facts.memoryless and block.pace >= 1 and not block.member_period and block.freedom > 0


def _corners(block: Block, dt: float) -> list[Member]:
    return [block.member(u, dt) for u in (np.eye(block.freedom) if block.freedom > 1 else np.array([[0.0], [1.0]]))]


def _member(block: Block, u: Array, dt: float) -> Member:
    """A ball's members are all-passes of first order, which take every phase, and its two extreme gains."""
    if block.freedom or not block.ball:
        return block.member(u, dt)
    gain = math.copysign(block.ball, u[0] - 0.5) * np.eye(block.nw, block.nv)
    pole = math.cos(2 * math.pi * (u[0] % 0.5))
    return gain if abs(pole) > STATIC else all_pass(gain, pole, dt)


def _points(freedom: int) -> Iterator[Array]:
    if freedom <= ALL_VERTICES:
        return map(np.array, itertools.product(np.linspace(0, 1, LEVELS[freedom]), repeat=freedom))
    return iter(
        np.vstack([np.zeros(freedom), np.ones(freedom), np.random.default_rng(0).integers(2, size=(DRAWN, freedom))])
    )


def _described(member: Member) -> str:
    if isinstance(member, Schedule):
        return " switches between its extremes"
    return " is an all-pass of first order" if isinstance(member, ct.LTI) else f" = {np.round(member, 12).tolist()}"
