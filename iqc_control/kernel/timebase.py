"""The one place that knows how discrete time differs from continuous time."""

import math
from dataclasses import dataclass

import numpy as np

from .arrays import Array
from .interval import TINY
from .rounding import FEW_ROUNDINGS


@dataclass(frozen=True)
class Time:
    """A timebase (`dt` is 0 in continuous time) and the rate at which a claim is made.

    Both timebases share one frequency variable, `nu` in [0, inf]: the frequency itself in continuous time, and
    tan(angle / 2) in discrete time. A *warped* pole is a pole seen from the rate's boundary in that variable, so it
    is fast enough exactly when its real part is negative.
    """

    tag = "time/1"

    dt: float
    rho: float = 1.0
    decay: float = 0.0

    @property
    def discrete(self) -> bool:
        return self.dt != 0

    @property
    def weighted(self) -> bool:
        """Whether the claim is a rate and not plain stability."""
        return self.rho != 1 or self.decay != 0

    def is_rate_in(self, timebase: "Time") -> bool:
        """Whether this is a valid rate, or plain stability, in that timebase."""
        valid = 0 < self.rho <= 1 and self.decay == 0 if self.discrete else self.rho == 1 and self.decay >= 0
        return valid and self.dt == timebase.dt

    def point(self, nu: Array) -> Array:
        """The points z or s of the rate's boundary. The end of the continuous range has an infinite real part."""
        if self.discrete:
            return self.rho * np.exp(2j * np.arctan(nu))
        finite = np.isfinite(nu)
        return np.where(finite, -self.decay, np.inf) + 1j * np.where(finite, nu, 0.0)

    def omega(self, nu: Array | float) -> Array:
        """`nu` in radians per time unit."""
        return 2 * np.arctan(nu) / self.dt if self.discrete else np.asarray(nu)

    def nu(self, omega: Array | float) -> Array:
        """The inverse of `omega`."""
        if not self.discrete:
            return np.asarray(omega)
        angle = np.asarray(omega) * self.dt
        return np.where(angle >= math.pi * (1 - FEW_ROUNDINGS), np.inf, np.tan(angle / 2))

    def warp(self, poles: Array) -> Array:
        if not self.discrete:
            return poles + self.decay
        gap = poles + self.rho
        return (poles - self.rho) / np.where(gap == 0, -TINY, gap)

    def unwarp(self, poles: Array) -> Array:
        return self.rho * (1 + poles) / (1 - poles) if self.discrete else poles - self.decay

    def holds(self, poles: Array) -> Array:
        """For each pole, whether it is strictly faster than the rate."""
        return np.abs(poles) < self.rho if self.discrete else np.real(poles) < -self.decay

    def continuous(self, A: Array, B: Array, Q: Array) -> tuple[Array, Array, Array]:
        """Continuous-time data without a rate whose dissipation inequality has the same solutions P.

        In discrete time this is the bilinear map: rho x = (y - y') / sqrt(2), and the next x is (y + y') / sqrt(2).
        """
        n, m = B.shape
        eye = np.eye(n)
        if not self.discrete:
            return A + self.decay * eye, B, Q
        root = math.sqrt(2)
        solved = np.linalg.solve(A + self.rho * eye, np.hstack([A - self.rho * eye, root * eye, -B]))
        change = np.vstack([solved[:, n:], np.eye(m, n + m, n)])
        return solved[:, :n], -root * self.rho * solved[:, 2 * n :], change.T @ Q @ change
