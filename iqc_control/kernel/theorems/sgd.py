"""Averaged quadratic constraints on a sampled gradient, and the inequality on them (thesis Lemmas 19 to 25).

Theorem. If the mean of the supply is at least -noise times the variance, and the dissipation inequality holds at the
rate rho, then the mean storage obeys V+ <= rho² V + noise variance. Summing that gives the claim.
"""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from ..arrays import exact
from ..check import Inequality
from ..dissipation import dissipation
from ..lemmas.gradients import gain_bound, product
from ..lmi import Matrix, Program
from ..timebase import Time
from .rates import RateClaim, UpdateMatrices, valid

BOUNDED = ("quadratic_growth", "bounded_gradient")
ASSUMPTIONS = (*BOUNDED, "smooth", "convex", "strongly_convex")


@dataclass(frozen=True, eq=False)
class SampledGradient:
    """An update driven by the gradient of a term that is drawn independently of the past, and what is assumed of it."""

    update: UpdateMatrices
    m: float
    L: Any  # a float; `None` is taken for infinite
    assumption: str
    relative_noise: float

    @property
    def unit(self) -> Fraction:
        """The unit of the gradients in a proof."""
        return Fraction((self.m or 1) if self.assumption in BOUNDED else self.L)

    @property
    def least(self) -> float:
        """The least curvature of one term, if its gradient is not bounded."""
        return {"smooth": -self.L, "convex": 0.0, "strongly_convex": self.m}[self.assumption]


class NoiseWeights(NamedTuple):
    """Two scalar unknowns: P >= unit E'E, and each step adds at most `noise` times the variance to the storage."""

    noise: Matrix
    unit: Matrix


@dataclass(frozen=True, eq=False)
class SampledClaim(RateClaim):
    """The mean of |E x_k|² is at most rho^(2k) x_0' P x_0 / unit + (1 - rho^(2k)) floor variance.

    `unit` is the first of the certificate's values. Without a `floor` the claim is that some finite one exists.
    The `lifted` inequality keeps the mean gradient, the noise at the minimizer and the rest of the noise apart.
    """

    tag = "sgd/1"

    sampling: SampledGradient
    lifted: bool
    time: Time
    floor: float | None = None
    question: str = "rate"

    def __post_init__(self) -> None:
        if self.question not in (("rate",) if self.floor is None else ("rate", "floor")):
            raise ValueError(f"question must be 'rate' or, with a floor, 'floor', not {self.question!r}")
        object.__setattr__(self, "lifted", bool(self.lifted))

    @property
    def bound(self) -> float | None:
        return self.floor if self.question == "floor" else super().bound

    def state(self, program: Program) -> Inequality:
        inequality, (noise, unit) = self.state_rate(program)
        if self.floor is not None:
            if not (self.time.rho < 1 and self.floor > 0):
                raise ValueError("a floor is positive and needs rho < 1")
            program.require(unit * (Fraction(self.floor) / self.floor_per_noise) - noise)
        return inequality

    @property
    def floor_per_noise(self) -> Fraction:
        return 1 / (self.sampling.unit**2 * (1 - Fraction(self.time.rho) ** 2))

    def state_rate(self, program: Program) -> tuple[Inequality, NoiseWeights]:
        """Require everything but the value of the floor."""
        sampling, update = self.sampling, self.sampling.update
        time, n, noisy = valid(self.time, 1.0), len(update.A), sampling.relative_noise > 0
        sizes = [n, 1, self.lifted * (1 if sampling.assumption in BOUNDED else 2), int(noisy)]
        x, u, scatter, e = np.split(np.eye(sum(sizes), dtype=object), np.cumsum(sizes)[:-1])
        sample = u + scatter.sum(axis=0)
        motion = program.constant(exact(update.A) @ x + exact(update.B) * sampling.unit @ (sample + e.sum(axis=0)))

        unit, noise, P = program.nonnegative(name="unit"), program.nonnegative(name="noise"), program.storage(n)
        program.require(unit)
        E = program.constant(update.E)
        program.require(P - (E.T @ E) * unit)

        Q = self._gradient(program, noise, *map(program.constant, (exact(update.C) @ x, u, scatter)))
        if self.lifted:  # given the past, the scatter has mean zero
            known = program.constant(np.vstack([x, u]))
            Q = Q + product(known, program.unknown("full", n + 1, len(scatter)), program.constant(scatter))
        if noisy:
            Q = Q + gain_bound(program, sampling.relative_noise, sample, e)
        program.require(-dissipation(time, P, [(1, motion, P)], Q))
        return Inequality(motion[:, :n], motion[:, n:], Q), NoiseWeights(noise, unit)

    def _gradient(self, program: Program, noise: Matrix, v: Matrix, u: Matrix, scatter: Matrix) -> Matrix:
        """A supply whose mean is at least -noise variance. u is the mean gradient if lifted, and else the sample."""
        sampling = self.sampling

        def above(curvature: float | Fraction) -> Matrix:
            return u - program.constant([[Fraction(curvature) / sampling.unit]]) @ v

        growth = Fraction(sampling.m) / (2 if sampling.assumption == "quadratic_growth" else 1)
        Q = product(v, program.nonnegative(), above(growth))  # (6.5), (6.33)
        if sampling.assumption in BOUNDED:
            sample = u + scatter if self.lifted else u
            return Q - sample.T @ noise @ sample  # (6.10)
        if not self.lifted:  # (6.34) to (6.36)
            return Q + (product(v - u, noise, above(sampling.least)) + u.T @ noise @ u) * 0.5
        weight, rest, at_minimizer = program.nonnegative(), scatter[:1, :], scatter[1:, :]
        Q = Q + product(v - u, program.nonnegative(), above(sampling.m))
        Q = Q + product(v - u, weight, above(sampling.least)) - product(rest, weight, rest)
        return Q - at_minimizer.T @ noise @ at_minimizer
