"""Averaged quadratic constraints on a sampled gradient, and the inequality on them (thesis Lemmas 19 to 25)."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from ..blocks.base import number
from ..kernel.check import Inequality
from ..kernel.dissipation import dissipation
from ..kernel.lmi import Matrix, Program
from ..kernel.timebase import Time
from .constraints import gain_bound, product
from .inputs import curvatures, exact, one_of, store
from .rates import RateClaim, valid
from .updates import Update

BOUNDED = ("quadratic_growth", "bounded_gradient")
ASSUMPTIONS = (*BOUNDED, "smooth", "convex", "strongly_convex")


@dataclass(frozen=True, eq=False)
class Sampling:
    """An update driven by the gradient of a term that is drawn independently of the past, and what is assumed of it."""

    update: Update
    m: float
    L: Any  # a float; `None` is taken for infinite
    assumption: str
    relative_noise: float

    def __post_init__(self) -> None:
        bounded = one_of(self.assumption, "assumption", ASSUMPTIONS) in BOUNDED
        m, L = curvatures(self.m, math.inf if self.L is None and bounded else self.L, infinite=bounded)
        store(self, m=m, L=L, relative_noise=number(self.relative_noise, "relative_noise", least=0))

    @property
    def unit(self) -> Fraction:
        """The unit of the gradients in a proof."""
        return Fraction((self.m or 1) if self.assumption in BOUNDED else self.L)

    @property
    def least(self) -> float:
        """The least curvature of one term, if its gradient is not bounded."""
        return {"smooth": -self.L, "convex": 0.0, "strongly_convex": self.m}[self.assumption]


class Budget(NamedTuple):
    """Two scalar unknowns: P >= unit E'E, and each step adds at most `noise` times the variance to the storage."""

    noise: Matrix
    unit: Matrix


@dataclass(frozen=True, eq=False)
class SampledClaim(RateClaim):
    """The mean of |E x_k|² is at most rho^(2k) x_0' P x_0 / unit + (1 - rho^(2k)) floor variance.

    `unit` is the first of the certificate's values. Without a `floor` the claim is that some finite one exists.
    The `lifted` inequality keeps the mean gradient, the noise at the minimizer and the rest of the noise apart.
    """

    sampling: Sampling
    lifted: bool
    time: Time
    floor: float | None = None
    question: str = "rate"

    def __post_init__(self) -> None:
        one_of(self.question, "question", ("rate",) if self.floor is None else ("rate", "floor"))
        store(self, lifted=bool(self.lifted))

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

    def state_rate(self, program: Program) -> tuple[Inequality, Budget]:
        """Require everything but the value of the floor."""
        sampling, update = self.sampling, self.sampling.update
        time, n, noisy = valid(self.time, 1.0), len(update.A), sampling.relative_noise > 0
        sizes = [n, 1, self.lifted * (1 if sampling.assumption in BOUNDED else 2), int(noisy)]
        x, u, scatter, e = np.split(np.eye(sum(sizes), dtype=object), np.cumsum(sizes)[:-1])
        sample = u + scatter.sum(axis=0)
        motion = program.constant(exact(update.A) @ x + exact(update.B) * sampling.unit @ (sample + e.sum(axis=0)))

        unit, noise, P = program.nonnegative(), program.nonnegative(), program.storage(n)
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
        return Inequality(motion[:, :n], motion[:, n:], Q), Budget(noise, unit)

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
