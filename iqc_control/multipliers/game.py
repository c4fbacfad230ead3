"""The open-loop game of a multiplier's factors (thesis, section 3.1)."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg

from ..kernel.timebase import Time
from ..numerics.statespace import Array, Realization, matrix
from .j_spectral import feedthrough, solve
from .popov import Popov
from .positivity import is_positive


@dataclass(frozen=True, eq=False)
class Game:
    """v minimizes and w maximizes the sum or integral of r'Mr, with r = Ψ (v, w) and Ψ started at a given state.

    `X` is the stabilizing solution of the Riccati equation and `K` its gain, both in the states of `psi`. For a PN
    multiplier both values are x'Xx (Lemma 11). Otherwise one or both are infinite, and `infinite` holds the upper and
    the lower value, with `None` for a finite one.
    """

    psi: Realization
    nv: int
    X: Array
    K: Array
    infinite: tuple[float | None, float | None]

    def upper(self, state: Any) -> float:
        """inf over v of sup over w, (3.2). If it is never positive, the factors give a hard IQC (Lemma 9)."""
        return self._value(state, self.infinite[0])

    def lower(self, state: Any) -> float:
        """sup over w of inf over v, (3.3). If it is never negative, so is every storage function (Lemma 10)."""
        return self._value(state, self.infinite[1])

    def nash_inputs(self, state: Any, times: Any) -> tuple[Array, Array]:
        """The equilibrium (v, w) of (3.14), each indexed (channel, time). In discrete time `times` are step numbers."""
        if self.infinite != (None, None):
            raise ValueError("the game has no Nash equilibrium, because the multiplier is not PN")
        x, t = self._state(state), matrix(times, "times").ravel()
        if (t < 0).any() or (self.psi.dt and (t % 1).any()):
            raise ValueError("times must not be negative, and in discrete time they must be whole step numbers")
        closed = self.psi.A - self.psi.B @ self.K
        moves = (np.linalg.matrix_power(closed, int(k)) if self.psi.dt else scipy.linalg.expm(closed * k) for k in t)
        inputs = -self.K @ np.array([move @ x for move in moves]).reshape(len(t), len(x)).T
        return inputs[: self.nv], inputs[self.nv :]

    def _state(self, state: Any) -> Array:
        x = matrix(state, "state").ravel()
        if len(x) != len(self.X):
            raise ValueError(f"state has {len(x)} entries, and the filter has {len(self.X)} states")
        return x

    def _value(self, state: Any, infinite: float | None) -> float:
        x = self._state(state)
        return float(x @ self.X @ x) if infinite is None else infinite


def game(psi: Realization, M: Array, nv: int) -> Game:
    """Solve the game. Π must have a J-spectral factorization."""
    popov = Popov(psi, M)
    found = solve(popov, nv)
    v, w = slice(nv), slice(nv, None)
    convex, concave = is_positive(psi, M, v), is_positive(psi, -M, w)

    def infinite(bounded: bool, second: slice, sign: int) -> float | None:
        """The player who moves second wins without bound if the cost curves that player's way.

        Otherwise the value is finite exactly if that player can cancel its own part of the J-spectral factor's
        output, that is, if its diagonal block of the factor has a stable inverse.
        """
        if convex and concave:
            return None
        if not bounded:
            return sign * math.inf
        D = feedthrough(popov, found)
        gain = np.linalg.solve(D[second, second], D[second] @ found.K)
        zeros = np.linalg.eigvals(psi.A - psi.B[:, second] @ gain)
        return None if Time(psi.dt or 0).holds(zeros).all() else -sign * math.inf

    return Game(psi, nv, found.X, found.K, (infinite(concave, w, 1), infinite(convex, v, -1)))
