"""The open-loop game of a multiplier's factors (thesis, section 3.1)."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..kernel.timebase import Time
from ..numerics.statespace import Array, Realization, transition
from ..numerics.validation import matrix
from .j_spectral import feedthrough, solve
from .popov import PopovFunction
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

    def upper(self, state: ArrayLike) -> float:
        """The upper value, inf over v of sup over w (thesis 3.2).

        If it is never positive, the factors give a hard IQC (Lemma 9).

        Parameters
        ----------
        state : array_like
            The filter's initial state.

        Returns
        -------
        float
            It may be infinite if the multiplier is not PN.

        Examples
        --------
        >>> import control as ct
        >>> from iqc_control import Multiplier
        >>> psi = ct.ss(0, [[1, 0]], [[1], [0], [0]], [[0, 0], [1, 0], [0, 1]], dt=True)
        >>> game = Multiplier.from_factors(psi, np.diag([3, 1, -1]), nv=1).game()
        >>> game.upper([2])
        12.0
        """
        return self._value(state, self.infinite[0])

    def lower(self, state: ArrayLike) -> float:
        """The lower value, sup over w of inf over v (thesis 3.3).

        If it is never negative, then neither is any storage function (Lemma 10).

        Parameters
        ----------
        state : array_like
            The filter's initial state.

        Returns
        -------
        float
            It may be infinite if the multiplier is not PN.

        Examples
        --------
        >>> import control as ct
        >>> from iqc_control import Multiplier
        >>> psi = ct.ss(0, [[1, 0]], [[1], [0], [0]], [[0, 0], [1, 0], [0, 1]], dt=True)
        >>> game = Multiplier.from_factors(psi, np.diag([3, 1, -1]), nv=1).game()
        >>> game.lower([2])
        12.0
        """
        return self._value(state, self.infinite[1])

    def nash_inputs(self, state: ArrayLike, times: ArrayLike) -> tuple[Array, Array]:
        """The inputs of the Nash equilibrium (thesis 3.14).

        Parameters
        ----------
        state : array_like
            The filter's initial state.
        times : array_like
            In discrete time, step numbers.

        Returns
        -------
        v, w : ndarray
            Each indexed (channel, time).

        Raises
        ------
        ValueError
            If the multiplier is not PN.

        Examples
        --------
        >>> import control as ct
        >>> from iqc_control import Multiplier
        >>> psi = ct.ss(0, [[1, 0]], [[1], [0], [0]], [[0, 0], [1, 0], [0, 1]], dt=True)
        >>> game = Multiplier.from_factors(psi, np.diag([3, 1, -1]), nv=1).game()
        >>> game.nash_inputs([2], range(10))[0].shape
        (1, 10)
        """
        if self.infinite != (None, None):
            raise ValueError("the game has no Nash equilibrium, because the multiplier is not PN")
        x, t = self._state(state), matrix(times, "times").ravel()
        if (t < 0).any() or (self.psi.dt and (t % 1).any()):
            raise ValueError("times must not be negative, and in discrete time they must be whole step numbers")
        closed = self.psi.A - self.psi.B @ self.K
        moves = (transition(closed, k, bool(self.psi.dt)) for k in t)
        inputs = -self.K @ np.array([move @ x for move in moves]).reshape(len(t), len(x)).T
        return inputs[: self.nv], inputs[self.nv :]

    def _state(self, state: ArrayLike) -> Array:
        x = matrix(state, "state").ravel()
        if len(x) != len(self.X):
            raise ValueError(f"state has {len(x)} entries, and the filter has {len(self.X)} states")
        return x

    def _value(self, state: ArrayLike, infinite: float | None) -> float:
        x = self._state(state)
        return float(x @ self.X @ x) if infinite is None else infinite


def game(psi: Realization, M: Array, nv: int) -> Game:
    """Solve the game. Π must have a J-spectral factorization."""
    popov = PopovFunction(psi, M)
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
