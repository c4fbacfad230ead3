"""The rate of the incremental aggregated gradient method (thesis 5.3.5), by one dissipation inequality."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from ..arrays import Array, exact
from ..check import Inequality
from ..dissipation import dissipation
from ..errors import TooLarge
from ..lemmas.gradients import gain_bound, monotone, monotone_weights
from ..lmi import Matrix, Program
from ..rational import times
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
    gradient of the mean and the error of the direction.

    If the claim is `cocoercive`, the points of the stored gradients are states too, and each term's stored and current
    samples obey its sector against each other. That holds once the first pass has ended, which only costs a constant.

    P is positive definite, unless the claim is `soft`. Then the method must be faster than the rate on equal quadratic
    terms of a nominal curvature. The constraints hold all along the segment from those terms to any others, and the
    first pass is a disturbance of finite length, so the theorem of Megretski and Rantzer (1997) applies. That leaves
    the multipliers as the only unknowns. A stored sample's own sector is then left out: it was claimed when it was new.
    """

    tag = "cyclic/1"

    loop: CyclicGradients
    names: tuple[str, ...]
    time: Time
    cocoercive: bool = False
    soft: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", among(self.names, MULTIPLIERS))
        most, slots = MOST_SLOTS // (1 + self.cocoercive), "component_sector" in self.names
        if slots and self.loop.n > most:
            raise TooLarge(f"too many terms for 'component_sector': {self.loop.n:g}, and the limit is {most}")
        if not slots and (self.cocoercive or self.soft):
            raise ValueError("'cocoercivity' needs the multiplier 'component_sector', and so does the soft test")
        if self.loop.kind not in ("sag", "saga"):
            raise ValueError("the direction must be that of SAG or of SAGA")

    def state(self, program: Program) -> Inequality:
        motion, Q, nominal = self.supplied(program)
        order = motion.shape[0]
        P = program.storage(order)
        program.require(-dissipation(self.time, P, [(1, motion, P)], Q))
        if self.soft:
            P, closed = program.storage(order), motion @ program.constant(nominal)
            program.require(-dissipation(self.time, P, [(1, closed, P)]))
        program.require(P)
        return Inequality(motion[:, :order], motion[:, order:], Q)

    def supplied(self, program: Program) -> tuple[Matrix, Matrix, Array]:
        """[A B], the supply, and the states and inputs of the nominal terms as columns over the states."""
        loop, time, names = self.loop, valid(self.time, 1.0), self.names
        n, (m, unit) = loop.n, map(Fraction, loop.curvatures)
        slots = "component_sector" in names
        (A, B, C), saga = (exact(getattr(loop.matrices, name)) for name in "ABC"), loop.kind == "saga"
        kept = (n - 1 + saga) * slots
        sizes = [len(A), int("off_by_one" in names), kept, kept * self.cocoercive, n if slots else 2]
        states, last, stored, behind, w = np.split(np.eye(sum(sizes), dtype=object), np.cumsum(sizes)[:-1])
        x = times(C, states)
        if slots:
            refreshed = np.vstack([stored, w[:1]])
            mean, direction = (rows.sum(axis=0, keepdims=True) / Fraction(n) for rows in (w, refreshed[:n]))
            direction = direction + (w[:1] - stored[:1]) if saga else direction
        else:
            refreshed, mean, direction = stored, w[:1], w[:1] + w[1:]
        moved = times(A, states) + times(B * unit, direction)
        advance = times(C, moved) - x
        following = [moved, (x - mean)[: len(last)], refreshed[1:], np.vstack([behind, 0 * x])[1:] + advance]
        motion = program.constant(np.vstack(following))
        weights = monotone_weights(program, "sector" in names, "off_by_one" in names)
        Q: Matrix = np.zeros((sum(sizes),) * 2)
        Q = monotone(program, time, weights, mean - m / unit * x, x - mean, last) + Q
        pairs = [(x, gradient) for gradient in w[:, None] if slots]  # each has its point and its gradient in the sector
        for now, then, move in zip(w[len(w) - kept :, None], stored[:, None], behind[:, None], strict=False):
            pairs += [(move, now - then), (x - move, then)][: 2 - self.soft]
        if pairs:
            v, u = (program.constant(np.vstack(rows)) for rows in zip(*pairs, strict=True))
            lo, hi = (program.constant([[Fraction(end) / unit]]) for end in (loop.component_m, loop.component_L))
            half = (u - lo * v).T @ (program.nonnegative(len(pairs), name="sector") * (hi * v - u))
            Q = Q + half + half.T
        if "staleness" in names and (not saga or self.soft or not slots) and self._memory < LONGEST_MEMORY:
            speed = advance / (-Fraction(loop.step) * unit)  # without momentum this is the direction
            Q = Q + gain_bound(program, self._staleness(), speed, direction - mean)
        order = motion.shape[0]
        slope = min(2 * m, (m + unit) / 2) / unit  # near m, where the inequality is tight, so that little cancels there
        return motion, Q, np.vstack([np.eye(order, dtype=object), *[x[:, :order] * slope] * len(w)])

    @property
    def _memory(self) -> float:
        """The logarithm of rho^-n."""
        return -self.loop.n * math.log(self.time.rho)

    def _staleness(self) -> float:
        """A bound on the rho-weighted gain from the move per unit of step to the error of the direction.

        The stored gradients are 0 to n - 1 steps old, so the gain is at most step L/n times the sum of (n - j) rho^-j
        over 0 < j < n, and rho^-j lies below its chord. SAGA's direction adds (n - 1) / n times the change of one
        gradient over n steps, whose gain is at most step L times the sum of rho^-j over 0 < j <= n. The first pass only
        adds a constant.
        """
        loop, n = self.loop, self.loop.n
        ages = (n - 1) / 2 + math.expm1(self._memory) * (n - 1 / n) / 6
        if loop.kind == "saga":
            ages += (1 - 1 / n) * (n + math.expm1(self._memory) * (n + 1) / 2)
        return loop.step * max(-loop.component_m, loop.component_L) * ages * (1 + LIBRARY_ERROR)
