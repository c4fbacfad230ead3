"""The worst linear time-invariant member for the H2 norm and the peak gain, by Gramians."""

import math
from dataclasses import dataclass

import control as ct
import numpy as np

from ...blocks.base import Block, Member
from ...factorization.lyapunov import lyapunov
from ...signals import Signals
from ...systems import Array, Realization, balance
from ...timebase import Time
from ..loop import Loop
from ..worst import Worst
from ..worst.ascent import Effort, ascend
from ..worst.family import Family


def gramian(A: Array, B: Array, time: Time) -> Array:
    """The controllability Gramian of a stable system."""
    F, _, weight = time.continuous(A.T, A[:, :0], B @ B.T)
    return lyapunov(F, weight)


def linear_norm(system: Realization, question: str) -> float:
    """The norm "h2" or "peak" of a linear system; infinite if it is unstable or passes an impulse."""
    time, D = Time(float(system.dt or 0)), system.D
    if D.any() and not time.discrete:
        return math.inf
    spread = D @ D.T
    if len(system.A):
        G = balance(system)[0]
        if not time.holds(np.linalg.eigvals(G.A)).all():
            return math.inf
        spread = spread + G.C @ gramian(G.A, G.B, time) @ G.C.T
    return math.sqrt(max(spread.trace() if question == "h2" else np.linalg.eigvalsh(spread)[-1], 0))


@np.errstate(all="ignore")
def worst_member(loop: Loop, question: str, thorough: bool, enough: float = math.inf) -> Worst | None:
    """The largest norm found, stopping at `enough`. `None` if some block has no known member."""
    if any(block.member(np.zeros(block.freedom), loop.time.dt) is None for block in loop.blocks):
        return None
    sizes = abs(loop.time.warp(loop.response.poles)).clip(1e-100, 1e6 if loop.time.discrete else 1e100)
    band = (sizes.min() / 30, sizes.max() * 30) if len(sizes) else (0.03, 30.0)
    family = Family(loop, [AllPass(block, band) if block.ball else block for block in loop.blocks])

    def value(u: Array) -> float:
        try:
            closed = loop.closed(family.members(u))
        except np.linalg.LinAlgError:
            return math.inf
        assert closed is not None
        return linear_norm(closed, question)

    def height(U: Array) -> tuple[Array, Array]:
        return np.array([value(u) for u in U]), np.zeros(len(U))

    F, seconds = family.freedom, 6e-4 + 1e-6 * family.order**2 + 3e-9 * family.order**3
    count = int((2.0 if thorough else 0.2) / seconds)
    samples = max(min(count // 2, (9, 25, 64)[min(max(F - 1, 0), 2)] if thorough else 3**F, 64), 3)
    effort = Effort(samples, 1 + thorough, min(count // (16 + 14 * F), 6) if thorough else 0, 5)
    summit = ascend(height, np.unique(family.starts(samples), axis=0), effort, enough)
    return Worst(summit.value * (1 - 1e-9), family.members(summit.u), None)


@dataclass(frozen=True, repr=False)
class AllPass(Block):
    """The members of a norm ball that are a first-order all-pass, with its corner in `band`, times an isometry."""

    block: Block
    band: tuple[float, float]

    @property
    def nv(self) -> int:
        return self.block.nv

    @property
    def nw(self) -> int:
        return self.block.nw

    @property
    def freedom(self) -> int:
        return 1 + min(self.nv * self.nw, 9)

    def member(self, u: Array, dt: float) -> Member:
        left, _, right = np.linalg.svd(np.resize(u[1:] - 0.499, (self.nw, self.nv)), full_matrices=False)
        gain, eye = left @ right * (self.block.ball * (1 - 1e-12)), np.eye(self.nv)
        if u[0] in (0, 1):
            return gain if u[0] else -gain
        pole = float(Time(dt).unwarp(np.array(-self.band[0] * (self.band[1] / self.band[0]) ** u[0])))
        drive, direct = (1 - pole**2, -pole) if dt else (-2 * pole, -1.0)
        return ct.ss(pole * eye, drive * eye, gain, direct * gain, dt)

    def state_iqcs(self, s: Signals) -> None:
        self.block.state_iqcs(s)

    def draw(self, rng: np.random.Generator, dt: float) -> Member:
        return self.member(rng.uniform(size=self.freedom), dt)
