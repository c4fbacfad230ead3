"""The linear part of a first-order method: x+ = A x + B u, with the gradient u taken at v = C x."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..limits import within
from ..systems import Array
from .inputs import number, one_of, positive


@dataclass(frozen=True, eq=False)
class Update:
    """The matrices for one coordinate of the problem. E x is the error that is reported."""

    A: Array
    B: Array
    C: Array
    E: Array

    @property
    def rest(self) -> Array:
        """The state of a method that rests at v = 1."""
        n = len(self.A)
        return np.linalg.lstsq(np.vstack([self.A - np.eye(n), self.C]), np.eye(n + 1)[n])[0]


def momentum_update(step: float, momentum: float, lookahead: float) -> Update:
    """x+ = x + momentum (x - x_prev) - step u, with u taken at x + lookahead (x - x_prev).

    The second state is x - x_prev over a power of two near 1 - momentum. So no entry is rounded, and both states are
    about equally large along a run.
    """
    if momentum == lookahead == 0:
        return Update(np.eye(1), np.array([[-step]]), np.eye(1), np.eye(1))
    unit = 2.0 ** math.frexp(1 - momentum)[1]
    A = np.array([[1, momentum * unit], [0, momentum]])
    return Update(A, np.array([[-step], [-step / unit]]), np.array([[1, lookahead * unit]]), np.eye(1, 2))


def named_update(step: Any, momentum: Any, form: Any) -> Update:
    """The update for a user's `step`, `momentum` and `momentum_form`."""
    step, momentum = positive(step, "step"), number(momentum, "momentum")
    if momentum or form is not None:
        one_of(form, "momentum_form", ("nesterov", "heavy_ball"))
    return momentum_update(step, momentum, momentum if form == "nesterov" else 0.0)


def given_update(A: Any, B: Any, C: Any, E: Any = None) -> Update:
    """A user's matrices, after checking that the minimizer can be a fixed point."""
    given = {"A": A, "B": B, "C": C, "E": C if E is None else E}
    for name, M in given.items():
        if np.asarray(M).dtype.kind not in "biuf" or not np.isfinite(M).all():
            raise ValueError(f"{name} must be a matrix of finite real numbers")
    A, B, C, E = (np.array(M, float, ndmin=2) for M in given.values())
    n = len(A)
    if A.shape != (n, n) or B.size != n or C.size != n or E.shape[1:] != (n,) or not n:
        raise ValueError(
            "the matrices are those for one coordinate: A is square, B one column, and C and E rows of that length, "
            f"but their shapes are {A.shape}, {B.shape}, {C.shape} and {E.shape}"
        )
    within("states with P as an unknown", n)
    update = Update(A, B.reshape(n, 1), C.reshape(1, n), E)
    rest = update.rest
    if (abs(A @ rest - rest) > 1e-9 * (abs(A) @ abs(rest) + abs(rest).max())).any() or not rest.any():
        raise ValueError("the method cannot rest at the minimizer: there must be a state x with A x = x and C x = 1")
    return update
