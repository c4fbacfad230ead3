"""The worst linear time-invariant member for the H2 norm and the peak gain, by Gramians."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import control as ct
import numpy as np

from ..analysis.answers import scaling_of
from ..blocks.base import Block, Member
from ..blocks.delay import Delay
from ..blocks.devices import Device
from ..interconnection.loop import Loop
from ..kernel.signals import Signals
from ..kernel.timebase import Time
from ..numerics.freqresp import Response
from ..numerics.lyapunov import lyapunov
from ..numerics.statespace import Array, Realization
from . import Worst
from .amplitudes import at_both_amplitudes
from .ascent import Effort, ascend
from .family import Family


def gramian(A: Array, B: Array, time: Time) -> Array:
    """The controllability Gramian of a stable system."""
    F, _, weight = time.continuous(A.T, A[:, :0], B @ B.T)
    return lyapunov(F, weight)


def linear_norm(system: Realization, question: str, extra: Array | float = 0.0) -> float:
    """The norm "h2" or "peak" of a balanced system; infinite if it is unstable or passes an impulse.

    Both come from the covariance of the output under white noise, to which `extra` is added.
    """
    time, D = Time(float(system.dt or 0)), system.D
    if D.any() and not time.discrete:
        return math.inf
    spread = D @ D.T + extra
    if len(system.A):
        if not time.holds(np.linalg.eigvals(system.A)).all():
            return math.inf
        spread = spread + system.C @ gramian(system.A, system.B, time) @ system.C.T
    return math.sqrt(max(spread.trace() if question == "h2" else np.linalg.eigvalsh(spread)[-1], 0))


@np.errstate(all="ignore")
def worst_member(loop: Loop, question: str, thorough: bool, enough: float = math.inf) -> Worst | None:
    """The largest norm found, stopping at `enough`. `None` if some block has no known member."""
    if not loop.has_members:
        return None
    several = sum(isinstance(block, Device) for block in loop.blocks) > 1
    found = [_summit(each, question, thorough, enough) for each in (at_both_amplitudes(loop) if several else [loop])]
    return max(found, key=lambda worst: worst.value)


def _summit(loop: Loop, question: str, thorough: bool, enough: float) -> Worst:
    given, loop = loop, _in_units(loop)
    sizes = abs(loop.time.warp(given.response.poles)).clip(1e-100, 1e6 if loop.time.discrete else 1e100)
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
    members, attained = family.members(summit.u), summit.value
    delays = [m for block, m in zip(loop.blocks, members, strict=True) if isinstance(block, Delay) and m]
    if delays and not loop.time.discrete and attained < math.inf:
        closed = loop.closed(members)
        assert closed is not None
        attained = linear_norm(closed, question, _beyond_pade(loop, members, closed, delays)) * (1 - 1e-4)
    return Worst(attained * (1 - 1e-9), members, None)


def _in_units(loop: Loop) -> Loop:
    """A balanced loop with the same members and norms."""
    G, states = loop.ordered, loop.shifted[1]
    outputs, inputs = scaling_of(loop, True).units(loop, True)
    B, C, D = G.B * inputs / states[:, None], G.C * states / outputs[:, None], G.D * inputs / outputs[:, None]
    return Loop(Realization(G.A * states / states[:, None], B, C, D, G.dt), loop.blocks)


def _beyond_pade(loop: Loop, members: Sequence[Member], closed: Realization, delays: Sequence[float]) -> Array:
    """What the delays themselves add to the covariance of `closed`, which has their Padé approximations."""
    omega = np.linspace(10 / max(delays), 3000 / math.sqrt(min(delays) * max(delays)), 8000)
    G, nv, nw = loop.response(1j * omega), loop.nv, loop.nw
    delta = np.zeros((len(omega), nw, nv), complex)
    for port, member in zip(loop.ports, members, strict=True):
        delta[:, port.w, port.v] = port.block.response(member, 1j * omega, 0) - port.block.centre
    exact = G[:, nv:, nw:] + G[:, nv:, :nw] @ np.linalg.solve(
        np.eye(nw) - delta @ G[:, :nv, :nw], delta @ G[:, :nv, nw:]
    )
    near = Response(closed.A, closed.B, closed.C, closed.D)(1j * omega)
    return np.trapezoid((exact @ exact.conj().mT - near @ near.conj().mT).real, omega, axis=0) / math.pi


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
        return ct.ss(pole * eye, drive**0.5 * eye, drive**0.5 * gain, direct * gain, dt)

    def state_iqcs(self, s: Signals) -> None:
        self.block.state_iqcs(s)

    def draw(self, rng: np.random.Generator, dt: float) -> Member:
        return self.member(rng.uniform(size=self.freedom), dt)
