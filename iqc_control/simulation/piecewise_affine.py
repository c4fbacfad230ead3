"""Many trajectories at once of a loop with devices, whose other blocks are linear and time-invariant."""

from collections.abc import Sequence

import numpy as np

from ..blocks.base import Member
from ..interconnection.closure import completed
from ..interconnection.loop import Loop
from ..kernel.theorems.deadzones import clips
from ..numerics.statespace import Array, Realization, balance, transition
from ..numerics.transients import rates_of

GROWS = 1e-4  # a large-signal mode counts as growing from this share of the slowest small-signal rate
DEADBEAT = 0.05  # a faster pole in discrete time counts as this one
SWEEPS, SOLVED = 50, 1e-9  # of the iteration for an algebraic loop through several devices, and the change that ends it
LONGEST_STEP = 0.4  # in radians of an oscillation, or in time constants of a growth


class PiecewiseAffine:
    """The loop as a piecewise affine system.

    States are columns, in balanced coordinates: `scale` times them gives the plant's, then the blocks'. `slowest` and
    `fastest` are rates per time unit. Raises `LinAlgError` if the loop is ill-posed.
    """

    def __init__(self, local: Loop, members: Sequence[Member]):
        G, self.dt, devices = local.ordered, local.time.dt, clips(local)
        self.count = m = len(devices)
        (outputs, inputs), nv, nw = G.D.shape, local.nv, local.nw
        seen, driven = np.zeros((m, outputs)), np.zeros((inputs, m))
        for i, (k, clip) in enumerate(devices):  # each deadzone gets the width 1
            limit, port = float(clip.limit(self.dt)), local.ports[k]
            seen[i, port.v], driven[port.w, i] = clip.row / limit, clip.sign * limit
        rows = np.vstack([np.eye(outputs)[:nv], seen, np.eye(outputs)[nv:]])
        columns = np.hstack([np.eye(inputs)[:, :nw], driven, np.eye(inputs)[:, nw:]])
        opened = Realization(G.A, G.B @ columns, rows @ G.C, rows @ G.D @ columns, G.dt)
        closed = Loop(opened, local.blocks).closed(completed(local, members))
        assert closed is not None
        self.G, self.scale = balance(closed)
        self.order, self._algebraic = len(self.G.A), self.G.D[:m, :m]
        self.small, self.large = (self.rates(self.affine(np.full(m, on))[:, : self.order]) for on in (0, 1))
        growing = self.large.real[self.large.real > GROWS * abs(self.small).min(initial=1)]
        self.slowest = float(np.r_[abs(self.small.real), growing].min(initial=np.inf))
        self.fastest = float(abs(np.r_[self.small, self.large]).max(initial=0))

    def rates(self, A: Array) -> Array:
        """The poles of A, as those of a continuous system."""
        return rates_of(np.linalg.eigvals(A), self.dt, DEADBEAT)

    def affine(self, active: Array) -> Array:
        """The motion on (states, signs of the deadzones, d) while those that are marked are active."""
        G, m = self.G, self.count
        inputs = np.hstack([G.C[:m], -np.eye(m), G.D[:m, m:]]) * active[:, None]
        excess = np.linalg.solve(np.eye(m) - active[:, None] * self._algebraic, inputs)
        return np.hstack([G.A, np.zeros((self.order, m)), G.B[:, m:]]) + G.B[:, :m] @ excess

    def unstable_modes(self) -> Array:
        """Rows that measure the modes that grow while all devices are active."""
        poles, vectors = np.linalg.eig(self.affine(np.ones(self.count))[:, : self.order].T)
        growing = vectors[:, abs(poles) > 1 if self.dt else poles.real > 0]
        return np.hstack([growing.real, growing.imag]).T / self.scale

    def excess(self, x: Array, d: Array) -> Array:
        """The deadzones' outputs. An algebraic loop is solved for one device after the other, until it settles."""
        m, D = self.count, self._algebraic
        u = self.G.C[:m] @ x + self.G.D[:m, m:] @ d
        q = u - u.clip(-1, 1)
        for _ in range((1 if m == 1 else SWEEPS) if D.any() else 0):
            before = q.copy()
            for i in range(m):
                free = u[i] + D[i] @ q - D[i, i] * q[i]
                q[i] = (free - free.clip(-1, 1)) / (1 - D[i, i])
            if m == 1 or not (abs(q - before) > SOLVED * (1 + abs(q))).any():
                break
        return q

    def output(self, x: Array, q: Array, d: Array) -> Array:
        return self.G.C[self.count :] @ x + self.G.D[self.count :] @ np.vstack([q, d])


class Transitions:
    """The transitions of a motion over `step` times 2**level, for each set of active devices, made when first needed.

    A step is exact while that set stays the same. For each set, levels up to `most` resolve its growth, and those up to
    `top` its oscillations too.
    """

    def __init__(self, motion: PiecewiseAffine, step: float, levels: int):
        self.motion, self.step = motion, step
        sets, width = 2**motion.count, motion.order + motion.G.D.shape[1]
        self.table, self.top = np.empty((sets, levels, motion.order, width)), np.full(sets, -1)
        self.most = self.top.copy()
        self._bits = 1 << np.arange(motion.count)

    def codes(self, signs: Array) -> Array:
        """The number of each column's set."""
        codes = self._bits @ (signs != 0)
        for code in set(codes[self.top[codes] < 0].tolist()):
            self._make(code)
        return codes

    def advance(self, x: Array, signs: Array, d: Array, codes: Array, levels: Array | int) -> Array:
        """The states one step later, with d held."""
        return np.einsum("kij,jk->ik", self.table[codes, levels], np.concatenate([x, signs, d]))

    def _make(self, code: int) -> None:
        motion, n = self.motion, self.motion.order
        top = motion.affine((code & self._bits) > 0)
        M = np.vstack([top, np.eye(top.shape[1])[n:] * bool(motion.dt)])
        M = transition(M, self.step, motion.dt)
        for entry in self.table[code]:
            entry[:], M = M[:n], M @ M
        rates = motion.rates(top[:, :n])
        growth = max(rates.real.max(), motion.slowest)
        levels = np.log2(LONGEST_STEP / self.step / np.array([max(abs(rates.imag).max(), growth), growth]))
        self.top[code], self.most[code] = levels.clip(0, self.table.shape[1] - 1)
