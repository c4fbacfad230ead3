"""A loop with devices, seen from its small-signal behaviour: linear, plus one deadzone for each device."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from ...blocks.base import Block, Member
from ...blocks.devices import Deadzone, RateLimit, Saturation
from ...interconnection.loop import Loop
from ...numerics.statespace import Array, Realization
from ..lemmas.zames_falb import zames_falb
from ..lmi import Matrix, block
from ..signals import Signals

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

    def state_iqcs(self, s: Signals) -> None:
        s.v = self.row @ s.v
        if s.smooth and s.basis.anticausal:
            s.dv = self.row @ s.dv
        zames_falb(s, s.w, s.v - s.w, odd=True)

    def potentials(self, s: Signals, limit: Fraction) -> Matrix:
        """Claim the derivatives of the integrals of sat and dz (Popov terms), if u has a derivative.

        The two integrals add up to u² / 2, and that of sat is at most (k u² + limit² (1 / k - 1)) / 2 for each k in
        (0, 1]. So the costs at the start and at any time are forms in u, up to the constant that is returned.
        """
        offset: Matrix = np.zeros((1, 1))
        for saturating, side in zip((self.sign < 0, self.sign > 0), (s.w, s.v - s.w), strict=True):
            if not s.derivative_columns:
                break
            weight, slope, constant = (s.program.positive() for _ in range(3))
            s.claim(side, weight * 2.0, s.dv)
            corner = weight * limit
            s.program.require(block([[slope, corner], [corner, constant + corner * limit]]))
            s.on_jump(slope if saturating else weight)
            if not saturating:
                s.at_any_time(s.v, weight - slope)
            offset = constant + offset
        return offset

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
    blocks = [Clip(b, name=b.name) if type(b) in DEVICES else b for b in loop.blocks]  # type: ignore[arg-type]
    return Loop(Realization(A, B, C, D, G.dt), blocks)


def clips(local: Loop) -> list[tuple[int, Clip]]:
    """The ports of a clipped loop that are devices."""
    return [(k, clip) for k, clip in enumerate(local.blocks) if isinstance(clip, Clip)]
