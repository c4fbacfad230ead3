"""Loops with periodic gains and delays, as time-invariant systems that take one period a step.

Such a loop is stable exactly when the eigenvalues of its monodromy matrix, the A of the lifted system, are inside the
unit circle (Floquet, 1883). Lifting keeps the induced 2-norm (Bamieh and Pearson, A general framework for linear
periodic systems with applications to H∞ sampled-data control, 1992).
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy.linalg

from ..blocks.base import Member
from ..blocks.members import Schedule
from ..interconnection.closure import opened
from ..interconnection.loop import Loop
from ..kernel.interval import EPS
from ..numerics.budget import CALL, OPERATION, spend
from ..numerics.floats import NONZERO, ROUNDED_DOWN
from ..numerics.freqresp import Response
from ..numerics.stacks import backward, eigenvalues, exponential, feedback, finite, forward, norms, solved
from ..numerics.statespace import Array, Realization
from .ascent import SearchSize, ascend

_SAME_STEP = 1e-13  # steps whose gains and lengths agree to this share use one matrix exponential
_SHORTEST = 1e-30  # of the longest step: an empty one must not divide by 0
_SPARE_VECTORS = 6  # of a subspace iteration, beyond one for each state of the plant
_WORTH_ITERATING = 3  # a monodromy matrix must be this many times wider than that subspace
_ROUNDS, _PRODUCTS = 15, 12  # of that iteration: the most orthogonalizations, and the products between two
_ROUGH, _FINE = 1e-4, 1e-9  # its tolerances: to compare members, and to report one
_THROUGH_PORTS = 10  # in the choice of directions, d -> e weighs this many times the paths through the varying ports
_BY_SVD = 12  # rows or columns up to which a norm is computed in full
_POWER_STEPS, _FINE_POWER_STEPS = 8, 30  # for larger ones: to compare members, and to report one
_GROWTH_STEPS, _GAIN_STEPS = (96, 192), (192, 384)  # of a period; the change from the first estimates the error
_UNRESOLVED = 1.0  # if that changes a multiplier's logarithm by more, the steps are too long for it to be an estimate
_ROUNDING, _ROUNDING_PER_NORM = 1e-11, 10 * EPS  # taken off a multiplier's logarithm; the second per |A| and period
_COARSE_STEPS, _ANGLES = 48, 17  # of a period, and the starts, in the search for the angle of the largest gain
_ANGLE_SEARCH = SearchSize(0, 1, 4, 2)  # one short climb from the best of them


class Lifted(NamedTuple):
    """A stack of systems, whose inputs and outputs have the 2-norms of signals over one period."""

    A: Array
    B: Array
    C: Array
    D: Array


class Lifting:
    """Lifts the loop for stacks of values that the varying ports take, each for one step.

    In continuous time the input is held and the output is averaged over each step, which can only lower a gain. A delay
    interpolates between the averages of its input, and needs steps of equal length. The values of a sample and hold
    say whether a step starts with a sample, and what it holds are further states.
    """

    def __init__(self, loop: Loop, members: Sequence[Member], ports: Sequence[int], nu: float | None):
        """With `nu`, keep the performance channel, in the real directions that matter most at that frequency."""
        self.time, self.blocks = loop.time, [loop.blocks[k] for k in ports]
        ends = np.cumsum([[0, 0], *([block.nv, block.nw] for block in self.blocks)], axis=0)
        self.channels = [(slice(a[0], b[0]), slice(a[1], b[1])) for a, b in pairwise(ends)]
        self.nv, self.nw = nv, nw = ends[-1]
        self.delayed = any(block.is_delay for block in self.blocks)
        G = opened(loop, members, ports)
        e, d = np.eye(loop.ne, 0 if nu is None else loop.ne), np.eye(loop.nd, 0 if nu is None else loop.nd)
        if nu is not None and max(loop.ne, loop.nd) > 2:
            T = Response(G.A, G.B, G.C, G.D)(loop.time.point(np.array([nu])))[0]
            e, d = _plane(T[nv:, nw:], T[nv:, :nw]), _plane(T[nv:, nw:].T, T[:nv, nw:].T)
        left, right = scipy.linalg.block_diag(np.eye(nv), e), scipy.linalg.block_diag(np.eye(nw), d)
        self.G = Realization(G.A, G.B @ right, left.T @ G.C, left.T @ G.D @ right, G.dt)

    def _steps(self, gains: Array, lengths: Array) -> Array:
        """The matrices [A B; C D] of each step, whose first inputs add to w."""
        G, n, (p, m) = self.G, len(self.G.A), self.G.D.shape
        keys = np.concatenate([gains.reshape(lengths.size, -1), lengths.reshape(-1, 1).astype(np.float64)], axis=1)
        fresh = np.append(True, (abs(np.diff(keys, axis=0)) > _SAME_STEP * abs(keys[1:])).any(axis=1))
        gain, h = keys[fresh, :-1].reshape(-1, self.nw, self.nv), keys[fresh, -1, None, None]
        S = G.system_matrix
        S = S + S[:, n : n + self.nw] @ feedback(gain, G.D[: self.nv, : self.nw], gain @ S[n : n + self.nv])
        spend(20 * CALL + len(S) * (CALL / 4 + 20 * (n + m + p) ** 3 * OPERATION))
        if not self.time.discrete:
            M = np.zeros((len(S), n + m + p, n + m + p))
            M[:, :n, : n + m], M[:, n + m :, : n + m] = S[:, :n] * h, S[:, n:]
            S = exponential(finite(M), n)[:, np.r_[:n, n + m : n + m + p], : n + m]
        return S[fresh.cumsum() - 1].reshape(*lengths.shape, n + p, n + m)

    def lift(self, values: Sequence[Array], lengths: Array) -> Lifted:
        """`values` has, for each port, an array (system, step) of numbers or matrices. `lengths` are the steps'."""
        (K, N), n, nv, nw = lengths.shape, len(self.G.A), self.nv, self.nw
        ne, nd = self.G.D.shape[0] - nv, self.G.D.shape[1] - nw
        gains, delays, holds = np.zeros((K, N, nw, nv)), [], []
        for block, (v, w), value in zip(self.blocks, self.channels, values, strict=True):
            if block.is_hold:
                holds.append((v, w, value))
                value = np.zeros((K, N))
            if block.is_delay:
                delays.append((v, w, value / lengths))
                value = np.maximum(1 - value / lengths, 0)
            gains[:, :, w, v] = (value if value.ndim == 4 else value[..., None, None] * np.eye(block.nv)) - block.centre
        steps, roots = self._steps(gains, lengths), np.sqrt(np.maximum(lengths, _SHORTEST * lengths.max()))
        depth = max((math.ceil(lags.max()) for *_, lags in delays), default=0)
        first_held = n + depth * nv
        size = first_held + nw * bool(holds)
        spend(
            CALL * (40 + N * (5 + 8 * len(delays)))
            + 10 * K * (size + N * nd) * (N * len(steps[0, 0]) + size) * OPERATION * (4 + n / 8)
        )
        start = np.eye(size, size + N * nd)
        x, past = np.tile(start[:n], (K, 1, 1)), np.zeros((K, depth + N if depth else 0, nv, start.shape[1]))
        past[:, :depth] = start[n:first_held].reshape(depth, nv, start.shape[1])
        held = np.zeros((K, size - first_held, start.shape[1]))
        for _, w, _ in holds:
            held[:, w] = start[first_held:][w]
        outputs, each = np.empty((K, N, ne, start.shape[1])), np.arange(K)
        for t in range(N):
            y = steps[:, t, :, :n] @ x
            y[:, :, size + t * nd : size + (t + 1) * nd] += steps[:, t, :, n + nw :] / roots[:, t, None, None]
            for v, w, samples in holds:
                held[:, w] = np.where(samples[:, t, None, None], self.G.C[v] @ x, held[:, w])
                y += steps[:, t, :, n + w.start : n + w.stop] @ held[:, w]
            for v, w, lags in delays if depth else ():
                whole = np.ceil(lags[:, t]).astype(int)
                share = (whole - lags[:, t])[:, None, None]
                row = depth + t - whole  # what the present step adds is in `gains`, and still zero in `past`
                older, newer = past[each, row, v], past[each, np.minimum(row + 1, depth + t), v]
                y += steps[:, t, :, n + w.start : n + w.stop] @ (older + share * (newer - older))
            x, outputs[:, t] = y[:, :n], y[:, n + nv :] * roots[:, t, None, None]
            if depth:
                past[:, depth + t] = y[:, n : n + nv]
        AB = finite(np.concatenate([x, past[:, N:].reshape(K, depth * nv, start.shape[1]), held], axis=1))
        CD = finite(outputs.reshape(K, N * ne, start.shape[1]))
        return Lifted(AB[..., :size], AB[..., size:], CD[..., :size], CD[..., size:])

    def multipliers(self, A: Array, tolerance: float = _ROUGH) -> Array:
        """The dominant eigenvalue of each monodromy matrix, by subspace iteration if a delay makes it large."""
        width = len(self.G.A) + _SPARE_VECTORS
        if A.shape[-1] <= _WORTH_ITERATING * width or self.time.discrete:
            return _dominant(A)
        Q, before = np.random.default_rng(0).normal(size=(A.shape[-1], width)), np.zeros(len(A))
        poles, unsettled = np.full(len(A), np.nan, complex), np.arange(len(A))
        for _ in range(_ROUNDS):
            spend(20 * CALL + len(A) * (3 * CALL + 30 * A.shape[-1] ** 2 * width * OPERATION))
            for _ in range(_PRODUCTS):
                Q = A @ Q
            Q = np.linalg.qr(finite(Q))[0]
            now = _dominant(Q.mT @ (A @ Q))
            left = abs(abs(now) - before) > tolerance * abs(now)
            poles[unsettled[~left]] = now[~left]
            A, Q, before, unsettled = A[left], Q[left], abs(now[left]), unsettled[left]
            if not len(A):
                break
        return poles


def _dominant(A: Array) -> Array:
    poles = eigenvalues(finite(A)) if A.shape[-1] else np.zeros((len(A), 1))
    return poles[np.arange(len(A)), abs(poles).argmax(axis=1)]


def _plane(*responses: Array) -> Array:
    """Two real orthonormal directions that hold most of the responses' columns."""
    weighted = zip(responses, (1, _THROUGH_PORTS), strict=True)
    M = np.hstack([T / (np.linalg.norm(T) * weight or 1) for T, weight in weighted])
    return np.linalg.svd(finite(np.hstack([M.real, M.imag])))[0][:, :2]


def lifted_gains(lifted: Lifted, angles: Array, steps: int = _POWER_STEPS) -> Array:
    """Lower bounds on the norms of the responses, at one angle for each system, or at many for one."""
    A, B, C, D = lifted
    spend(
        60 * CALL
        + len(angles) * (CALL + (40 * steps * D[0].size + 20 * A[0].size * (len(A[0]) + len(D[0]))) * OPERATION)
    )
    turns = np.exp(-1j * np.nan_to_num(angles))[:, None, None]
    T = D + C @ solved(turns * A, turns * B)
    if min(T.shape[-2:]) <= _BY_SVD:
        return norms(T)
    rows = (T.real**2 + T.imag**2).sum(axis=-1).argmax(axis=-1)
    d = T[np.arange(len(T)), rows].conj()
    for _ in range(steps):
        d = backward(T, forward(T, d / (abs(d).max(axis=-1, keepdims=True) + NONZERO)))
    return np.linalg.norm(forward(T, d), axis=-1) / (np.linalg.norm(d, axis=-1) + NONZERO)


class _Scheduled:
    """One loop whose varying members are schedules of one period."""

    def __init__(self, loop: Loop, members: Sequence[Member], nu: float | None = None):
        ports = [k for k, member in enumerate(members) if isinstance(member, Schedule)]
        self.schedules: list[Schedule] = [loop.blocks[k].gain_of(members[k]) for k in ports]
        self.lifting, self.period = Lifting(loop, members, ports, nu), self.schedules[0].period
        self.exact = loop.time.discrete or not (self.lifting.delayed or any(s.ramp for s in self.schedules))

    def lift(self, count: int) -> Lifted:
        if self.lifting.time.discrete:
            times = np.arange(round(self.period), dtype=np.float64)
            lengths = np.ones(len(times))
        else:
            knots = [] if self.lifting.delayed else [schedule.times for schedule in self.schedules]
            edges = np.unique(np.concatenate([np.linspace(0, self.period, count + 1), *knots]))
            times, lengths = (edges[:-1] + edges[1:]) / 2, np.diff(edges)
        values = [
            np.diff(np.searchsorted(schedule.times, times), prepend=0)[None] > 0
            if block.is_hold
            else np.array([[schedule(t) for t in times]], float)
            for block, schedule in zip(self.lifting.blocks, self.schedules, strict=True)
        ]
        return self.lifting.lift(values, lengths[None])


def periodic_growth(loop: Loop, members: Sequence[Member]) -> float:
    """The largest Floquet exponent, per step or time unit, less an estimate of its error."""
    system = _Scheduled(loop, members)
    sizes = [
        abs(system.lifting.multipliers(system.lift(count).A, _FINE)[0])
        for count in ((1,) if system.exact else _GROWTH_STEPS)
    ]
    if min(sizes) <= NONZERO:  # it has underflowed, so no slower decay is shown
        return -math.inf
    logs = np.log(sizes)
    if abs(logs[-1] - logs[0]) > _UNRESOLVED:
        return -math.inf
    rounding = _ROUNDING + _ROUNDING_PER_NORM * abs(system.lifting.G.A).max(initial=0) * system.period
    return float(logs[-1] - abs(logs[-1] - logs[0]) - rounding) / system.period


def periodic_gain(loop: Loop, members: Sequence[Member], nu: float) -> float:
    """A lower bound on the induced 2-norm d -> e, less an estimate of its error where that may have either sign."""
    system = _Scheduled(loop, members, nu)
    coarse = system.lift(_COARSE_STEPS)
    pole = system.lifting.multipliers(coarse.A)[0]
    if not abs(pole) < 1:
        return math.nan
    starts = np.append(np.linspace(0, 1, _ANGLES), abs(np.angle(pole)) / np.pi)[:, None]
    top = ascend(lambda X: (lifted_gains(coarse, np.pi * X[:, 0]), X[:, 0]), starts, _ANGLE_SEARCH)
    counts = _GAIN_STEPS[1:] if system.exact else _GAIN_STEPS
    gains = [lifted_gains(system.lift(count), np.pi * top.u, _FINE_POWER_STEPS)[0] for count in counts]
    return float(gains[-1] - max(gains[0] - gains[-1], (gains[-1] - gains[0]) / 2)) * ROUNDED_DOWN
