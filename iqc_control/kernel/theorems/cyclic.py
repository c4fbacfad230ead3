"""The rate of the incremental aggregated gradient method (thesis 5.3.5), by one dissipation inequality with P > 0."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from ..arrays import exact
from ..check import Inequality
from ..dissipation import dissipation
from ..errors import TooLarge
from ..lemmas.gradients import gain_bound, monotone, monotone_weights
from ..lmi import Matrix, Program
from ..rounding import LIBRARY_ERROR
from ..timebase import Time
from .rates import RateClaim, UpdateMatrices, among, momentum_matrices, valid

MULTIPLIERS = ("sector", "off_by_one", "component_sector", "staleness")
MOST_SLOTS = 59  # each is a state, and a storage matrix of order 60 is the most that the solvers take
LONGEST_MEMORY = 50  # of the logarithm of rho^-n; beyond it the bound on staleness says nothing, and is left out


@dataclass(frozen=True)
class CyclicGradients:
    """SAG or SAGA, by `kind`, with the n terms taken in a fixed cyclic order, and perhaps with momentum.

    The terms' mean is in F(m, L), and each has curvatures from `component_m` to `component_L`.
    """

    n: int
    m: float
    L: float
    step: float
    component_m: float
    component_L: float
    kind: str = "sag"
    momentum: float = 0.0
    momentum_form: str = "nesterov"

    @property
    def matrices(self) -> UpdateMatrices:
        return momentum_matrices(self.step, self.momentum, self.momentum if self.momentum_form == "nesterov" else 0.0)

    @property
    def curvatures(self) -> tuple[float, float]:
        """The bounds on the mean, which those on the terms may narrow."""
        return max(self.m, self.component_m), min(self.L, self.component_L)


@dataclass(frozen=True, eq=False)
class CyclicClaim(RateClaim):
    """The errors of the iterate and of the stored gradients decay as rho^k.

    With "component_sector" the terms are relabelled after each step so that the oldest slot is always the one to be
    refreshed. That makes the system time-invariant, with one input per term. Otherwise the only inputs are the
    gradient of the mean and the error of the stored mean.

    If the claim is `cocoercive`, the points of the stored gradients are states too, and each term's stored and current
    samples obey its sector against each other. That holds once the first pass has ended, which only costs a constant.
    """

    tag = "cyclic/1"

    loop: CyclicGradients
    names: tuple[str, ...]
    time: Time
    cocoercive: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", among(self.names, MULTIPLIERS))
        most, slots = MOST_SLOTS // (1 + self.cocoercive), "component_sector" in self.names
        if slots and self.loop.n > most:
            raise TooLarge(f"too many terms for 'component_sector': {self.loop.n:g}, and the limit is {most}")
        if not slots and (self.cocoercive or self.loop.kind != "sag"):
            raise ValueError("'cocoercivity', and SAGA's direction, need the multiplier 'component_sector'")

    def state(self, program: Program) -> Inequality:
        loop, time, names = self.loop, valid(self.time, 1.0), self.names
        n, (m, unit) = loop.n, map(Fraction, loop.curvatures)
        slots = "component_sector" in names
        (A, B, C), saga = (exact(getattr(loop.matrices, name)) for name in "ABC"), loop.kind == "saga"
        kept = (n - 1 + saga) * slots
        sizes = [len(A), int("off_by_one" in names), kept, kept * self.cocoercive, n if slots else 2]
        states, last, stored, behind, w = np.split(np.eye(sum(sizes), dtype=object), np.cumsum(sizes)[:-1])
        x = C @ states
        if slots:
            refreshed = np.vstack([stored, w[:1]])
            mean, direction = (rows.sum(axis=0, keepdims=True) / Fraction(n) for rows in (w, refreshed[:n]))
            direction = direction + (w[:1] - stored[:1]) if saga else direction
        else:
            refreshed, mean, direction = stored, w[:1], w[:1] + w[1:]
        moved = A @ states + B @ (unit * direction)
        following = [moved, (x - mean)[: len(last)], refreshed[1:], C @ moved - np.vstack([x - behind, x])[1:]]
        motion = program.constant(np.vstack(following))
        order = motion.shape[0]
        P = program.storage(order)
        program.require(P)
        weights = monotone_weights(program, "sector" in names, "off_by_one" in names)
        Q: Matrix = np.zeros((sum(sizes),) * 2)
        Q = monotone(program, time, weights, mean - m / unit * x, x - mean, last) + Q
        for gradient in w[:, None] if slots else ():
            p, q = gradient - Fraction(loop.component_m) / unit * x, Fraction(loop.component_L) / unit * x - gradient
            Q = Q + monotone(program, time, monotone_weights(program, True, False), p, q)
        lo, hi = Fraction(loop.component_m) / unit, Fraction(loop.component_L) / unit
        for now, then, move in zip(w[len(w) - kept :, None], stored[:, None], behind[:, None], strict=False):
            for v, u in ((move, now - then), (x - move, then)):
                Q = Q + monotone(program, time, monotone_weights(program, True, False), u - lo * v, hi * v - u)
        if "staleness" in names and not saga and self._memory < LONGEST_MEMORY:
            speed = (C @ moved - x) / (-Fraction(loop.step) * unit)  # without momentum this is the direction
            Q = Q + gain_bound(program, self._staleness(), speed, direction - mean)
        program.require(-dissipation(time, P, [(1, motion, P)], Q))
        return Inequality(motion[:, :order], motion[:, order:], Q)

    @property
    def _memory(self) -> float:
        """The logarithm of rho^-n."""
        return -self.loop.n * math.log(self.time.rho)

    def _staleness(self) -> float:
        """A bound on the rho-weighted gain from the move per unit of step to the error of the stored mean.

        The stored gradients are 0 to n - 1 steps old, so the gain is at most step L/n times the sum of (n - j) rho^-j
        over 0 < j < n, and rho^-j lies below its chord. The first pass only adds a constant.
        """
        loop, n = self.loop, self.loop.n
        ages = (n - 1) / 2 + math.expm1(self._memory) * (n - 1 / n) / 6
        return loop.step * max(-loop.component_m, loop.component_L) * ages * (1 + LIBRARY_ERROR)
