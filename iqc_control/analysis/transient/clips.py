"""A loop with devices, seen from its small-signal behaviour: linear, plus one deadzone for each device."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from ...blocks.base import Block, Member
from ...blocks.devices import Deadzone, RateLimit, Saturation
from ...blocks.zames_falb import popov, zames_falb
from ...signals import Signals
from ...systems import Array, Realization
from ..loop import Loop

DEVICES = (Saturation, Deadzone, RateLimit)


@dataclass(frozen=True, repr=False)
class Clip(Block):
    """The static part of a device: w = centre v + sign dz(row v). Its one linear member is that for small signals.

    The v of a rate limit is the device's input and its output, and w is their difference, saturated.
    """

    device: Saturation | Deadzone | RateLimit

    uses = ("poles", "lags")

    @property
    def row(self) -> Array:
        return np.array([[1.0, -1.0] if isinstance(self.device, RateLimit) else [1.0]])

    @property
    def sign(self) -> float:
        return 1.0 if isinstance(self.device, Deadzone) else -1.0

    @property
    def nv(self) -> int:
        return self.row.size

    @property
    def nw(self) -> int:
        return 1

    @property
    def centre(self) -> Array:
        return self.row * (self.sign < 0)

    def limit(self, dt: float) -> Fraction:
        """The half-width of the deadzone."""
        if isinstance(self.device, RateLimit):
            return Fraction(self.device.rate) * Fraction(dt or 1) / Fraction(self.device.lag(dt)[1])
        return Fraction(self.device.width if isinstance(self.device, Deadzone) else self.device.limit)

    def small(self, dt: float) -> Member:
        """The device's own member for small signals."""
        return self.device.member(np.array([self.sign < 0]), dt)

    def state_iqcs(self, s: Signals) -> None:
        s.v = self.row @ s.v
        if s.smooth and s.basis.anticausal:
            s.dv = self.row @ s.dv
        zames_falb(s, s.w, s.v - s.w, odd=True)
        popov(s, 0, 1)

    def draw(self, rng: np.random.Generator, dt: float) -> Member:
        return self.centre


def clipped(loop: Loop) -> Loop:
    """The same loop, port by port, with a `Clip` for each device. The rate limits' states follow the plant's."""
    G, dt = loop.ordered, loop.time.dt
    A, B, C, D = G.A, G.B, G.C, np.array(G.D)
    for port in reversed(loop.ports):
        if type(port.block) is RateLimit:
            n, k = len(A), port.w.start
            A = np.block([[A, B[:, [k]]], [np.zeros((1, n)), float(loop.time.discrete)]])
            B, C = np.pad(B, ((0, 1), (0, 0))), np.hstack([C, D[:, [k]]])
            B[:, k], D[:, k] = port.block.lag(dt)[1] * np.eye(n + 1)[n], 0
            C, D = np.insert(C, port.v.stop, np.eye(n + 1)[n], axis=0), np.insert(D, port.v.stop, 0, axis=0)
    blocks = [Clip(block, name=block.name) if type(block) in DEVICES else block for block in loop.blocks]  # type: ignore[arg-type]
    return Loop(Realization(A, B, C, D, G.dt), blocks)


def clips(local: Loop) -> list[tuple[int, Clip]]:
    """The ports of a clipped loop that are devices."""
    return [(k, block) for k, block in enumerate(local.blocks) if isinstance(block, Clip)]
