"""A simulator for loops whose members are nonlinear or vary in time. It shares no code with the toolbox's.

Over one step each part is a linear system: a static map is its secant, and a delay is a tap on a record of the past.
That is exact in discrete time. In continuous time it converges as the steps shrink.
"""

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

import control as ct
import numpy as np
import scipy.linalg
from numpy.polynomial import legendre

WINDOW = 20
"""The Legendre coefficients that record the past in continuous time. They resolve as many radians of lag."""
PADE = ct.ss(ct.tf(*ct.pade(8.0, 8)))
ITERATIONS = 60  # for the secants of maps in an algebraic loop


class Part(NamedTuple):
    at: Callable
    """[[A, B], [C, D]] at a time, an input and a state."""
    states: int
    inputs: int
    outputs: int
    schedule: object = None
    """What has the `period` and the `times` of a part that varies."""
    nonlinear: object = None


def packed(A, B, C, D):
    return np.vstack([np.hstack([A, B]), np.hstack([C, D])])


def gain(member, size=1):
    """A number, a matrix or a linear system; a schedule of matrices; or a static map."""
    if isinstance(member, ct.StateSpace):
        M = packed(member.A, member.B, member.C, member.D)
        return Part(lambda t, v, z: M, member.nstates, member.ninputs, member.noutputs)
    if hasattr(member, "period"):
        return gain(member(0), size)._replace(at=lambda t, v, z: _matrix(member(t), size), schedule=member)
    if not callable(member):
        M = _matrix(member, size)
        return Part(lambda t, v, z: M, 0, *M.shape[::-1])
    R = getattr(member, "rotation", np.eye(size))

    def secant(t, v, z):
        u = np.where(abs(R @ v) < 1e-7, 1e-7, R @ v)
        return R.T * (R @ member(R.T @ u) / u) @ R

    return Part(secant, 0, size, size, nonlinear=member)


def _matrix(value, size):
    return value * np.eye(size) if np.ndim(value) == 0 else np.atleast_2d(value)


def constant_delay(lag, dt):
    """In continuous time it is a Padé approximant, which holds up to about eight radians."""
    if dt and (steps := round(lag)):
        return ct.ss(np.eye(steps, k=-1), np.eye(steps, 1), np.eye(1, steps, steps - 1), 0, dt)
    return ct.ss([], [], [], 1, dt) if dt or not lag else ct.ss(PADE.A * 8 / lag, PADE.B * 8 / lag, PADE.C, PADE.D)


def hold(member, size=1):
    """The times of the schedule are those of the samples. For an instant after each, the output tracks the input."""
    if not callable(member):
        return gain(1.0, size)
    instant = 1e-6 * min(member.values)

    def at(t, v, z):
        since = t % member.period - member.times
        speed = 30 / instant * ((since >= 0) & (since < instant)).any()
        return np.kron([[-speed, speed], [1, 0]], np.eye(size))

    corners = SimpleNamespace(times=np.r_[member.times, member.times + instant], period=member.period, values=[0])
    return Part(at, size, size, size, corners)


def delay(member, dt, size=1):
    """A delay or a schedule of them."""
    if not callable(member):
        return gain(ct.append(*[constant_delay(member, dt)] * size))
    longest = max(member.values) or 1
    i, j = np.indices((round(longest) if dt else WINDOW,) * 2)
    if dt:
        record = np.hstack([i == j + 1, i[:, :1] == 0])
    else:
        record = (2 * i[:, :1] + 1) / longest * np.c_[-np.where(i < j, 1, (-1.0) ** (i - j)), (-1.0) ** i[:, 0]]

    def at(t, v, z):
        lag = member(t)
        if dt:
            tap = np.arange(len(i) + 1) == (round(lag) - 1) % (len(i) + 1)
        else:
            tap = np.r_[legendre.legvander(2 * lag / longest - 1, WINDOW - 1)[0], 0]
        return np.kron(np.vstack([record, tap]), np.eye(size))

    return Part(at, len(i) * size, size, size, member)


def device(block, dt):
    """A saturation, a deadzone or a rate limit, by the numbers that define it."""
    if hasattr(block, "limit"):
        return gain(lambda v: v.clip(-block.limit, block.limit))
    if hasattr(block, "width"):
        return gain(lambda v: v - v.clip(-block.width, block.width))
    small, most = (-math.expm1(-block.bandwidth * dt), block.rate * dt) if dt else (block.bandwidth, block.rate)

    def at(t, v, z):
        speed = min(small, most / max(abs(v[0] - z[0]), 1e-300))
        return np.array([[bool(dt) - speed, speed], [1, 0]])

    return Part(at, 1, 1, 1, nonlinear=at)


class Network:
    """Parts, and the `wiring` from their outputs and d to their inputs and e. Time counts steps if `dt` is not 0."""

    def __init__(self, parts, wiring, dt):
        self.parts, self.wiring, self.dt = parts, wiring, dt
        sizes = np.array([(part.states, part.inputs, part.outputs) for part in parts])
        self.n, self.nu, self.ny = sizes.sum(axis=0)
        self.nd, self.ne = wiring.shape[1] - self.ny, len(wiring) - self.nu
        self.places = [np.split(np.arange(size.sum()), size.cumsum()[:-1]) for size in sizes.T]
        self.schedules = [part.schedule for part in parts if part.schedule]
        self.nonlinear = [k for k, part in enumerate(parts) if part.nonlinear]
        self._cells = [np.ix_(np.r_[z, self.n + y], np.r_[z, self.n + u]) for z, u, y in zip(*self.places, strict=True)]

    @classmethod
    def around(cls, plant, members, dt):
        """The members close the first channels of the plant."""
        nv, nw = sum(part.inputs for part in members), sum(part.outputs for part in members)
        v, e, w, d = np.split(np.eye(plant.outputs + plant.inputs), [nv, plant.outputs, plant.outputs + nw])
        return cls([plant, *members], np.vstack([w, d, v, e]), dt)

    def frozen(self, t=0.0, u=None, x=None):
        """The closed loop's (A, B, C, D) from d to the parts' inputs and e, at these inputs and states."""
        n, nu, ny, W = self.n, self.nu, self.ny, self.wiring
        u, x, K = np.zeros(nu) if u is None else u, np.zeros(n) if x is None else x, np.zeros((n + ny, n + nu))
        for part, cells, states, inputs in zip(self.parts, self._cells, *self.places[:2], strict=False):
            K[cells] = part.at(t, u[inputs], x[states])
        self.algebraic = np.eye(len(W))
        self.algebraic[:, :nu] -= W[:, :ny] @ K[n:, n:]
        CD = np.linalg.solve(self.algebraic, np.hstack([W[:, :ny] @ K[n:, :n], W[:, ny:]]))
        AB = K[:n, n:] @ CD[:nu]
        return AB[:, :n] + K[:n, :n], AB[:, n:], CD[:, :n], CD[:, n:]

    def ill_posed(self):
        """Whether the algebraic loop is nearly singular, now or at a time of a schedule."""
        for t in np.concatenate([[0], *(schedule.times for schedule in self.schedules)]):
            try:
                self.frozen(t)
            except np.linalg.LinAlgError:
                return True
            if abs(np.linalg.eigvals(self.algebraic)).min() < 1e-4:
                return True
        return False

    def step(self, t, h, u=None, x=None):
        """(A, B, C, D) over a step, with d held and the outputs averaged."""
        if self.dt:
            return self.frozen(t, u, x)
        (A, B, C, D), n = self.frozen(t + h / 2, u, x), self.n
        M = np.zeros((2 * n + self.nd,) * 2)
        M[:n, :n], M[:n, 2 * n :], M[n : 2 * n, :n] = A * h, B * h, np.eye(n)
        M, (scale, _) = scipy.linalg.matrix_balance(M, permute=False, separate=True)
        M = scipy.linalg.expm(M) * scale[:, None] / scale
        return M[:n, :n], M[:n, 2 * n :], C @ M[n : 2 * n, :n], C @ M[n : 2 * n, 2 * n :] + D

    def lifted(self, times, driven=True):
        """A linear loop from the first time to the last as one step, in which d and e keep their energies."""
        x, outputs = np.eye(self.n, self.n + self.nd * (len(times) - 1) * driven), []
        for k, (t, h) in enumerate(zip(times, np.diff(times), strict=False)):
            (A, B, C, D), d = self.step(t, h), np.eye(self.nd, x.shape[1], self.n + k * self.nd) / math.sqrt(h)
            outputs.append((C @ x + D @ d)[self.nu :] * math.sqrt(h))
            x = A @ x + B @ d
        return (*np.hsplit(x, [self.n]), *np.hsplit(np.vstack(outputs), [self.n]))

    def one_period(self, steps):
        """The times of a period of all schedules: in continuous time those of their corners, and so many more."""
        periods = [schedule.period for schedule in self.schedules]
        if self.dt:
            return np.arange(math.lcm(*map(round, periods)) + 1.0)
        return self.times(max(periods), steps)

    def times(self, end, steps):
        """So many even steps, cut at the corners of the schedules."""
        cycles = [np.arange(0, end * (1 - 1e-12), s.period)[:, None] + s.times for s in self.schedules * (not self.dt)]
        times = np.unique(np.concatenate([np.linspace(0, end, steps + 1), *map(np.ravel, cycles)]))
        return times[times <= end]

    def run(self, times, d, start=()):
        """The states, and the outputs e. They are NaN from where an algebraic loop was not solved."""
        x, u = np.r_[start, np.zeros(self.n - len(start))], np.zeros(self.nu)
        states, outputs = np.full((len(d), self.n), np.nan), np.full((len(d), self.ne), np.nan)
        for k, (t, h, now) in enumerate(zip(times, np.diff(times), d, strict=False)):
            for _ in range(ITERATIONS):
                _, _, C, D = self.frozen(t if self.dt else t + h / 2, u, x)
                before, u = u, (C @ x + D @ now)[: self.nu]
                if (abs(u - before) <= 1e-9 * abs(u)).all():
                    break
            else:
                break
            A, B, C, D = self.step(t, h, u, x)
            states[k], outputs[k], x = x, (C @ x + D @ now)[self.nu :], A @ x + B @ now
            if not abs(x).max(initial=0) < 1e100:
                break
        return states, outputs
