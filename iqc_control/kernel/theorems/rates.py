"""What the theorems on rates of convergence share."""

import math
import sys
from dataclasses import dataclass

import numpy as np

from ..arrays import Array
from ..check import Claim
from ..timebase import Time


class RateClaim(Claim):
    """A claim whose value is its rate."""

    @property
    def bound(self) -> float | None:
        if not self.time.weighted:
            return None
        return self.time.rho if self.time.discrete else self.time.decay


def valid(time: Time, dt: float) -> Time:
    """A claim's `time`, after checking that it is a rate in that timebase."""
    if not (time.is_rate_in(Time(dt)) and math.isfinite(time.decay)):
        raise ValueError("the claim's rate does not fit its timebase")
    return time


@dataclass(frozen=True, eq=False)
class UpdateMatrices:
    """One coordinate of a method: x+ = A x + B u, with the gradient u taken at v = C x. E x is the reported error."""

    A: Array
    B: Array
    C: Array
    E: Array


def momentum_matrices(step: float, momentum: float, lookahead: float) -> UpdateMatrices:
    """x+ = x + momentum (x - x_prev) - step u, with u taken at x + lookahead (x - x_prev).

    The second state is x - x_prev over a power of two near 1 - momentum. So no entry is rounded or overflows, and both
    states are about equally large along a run.
    """
    if momentum == lookahead == 0:
        return UpdateMatrices(np.eye(1), np.array([[-step]]), np.eye(1), np.eye(1))
    unit = 2.0 ** min(max(math.frexp(1 - momentum)[1], math.frexp(step)[1] - sys.float_info.max_exp), 0)
    A = np.array([[1, momentum * unit], [0, momentum]])
    return UpdateMatrices(A, np.array([[-step], [-step / unit]]), np.array([[1, lookahead * unit]]), np.eye(1, 2))


def among(names: tuple[str, ...], known: tuple[str, ...]) -> tuple[str, ...]:
    """The names of a claim's constraints, in the order of `known`."""
    if not set(names) <= set(known):
        raise ValueError(f"each multiplier must be one of {', '.join(map(repr, known))}, not {names!r}")
    return tuple(name for name in known if name in names)
