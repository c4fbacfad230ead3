"""The linear part of a first-order method: x+ = A x + B u, with the gradient u taken at v = C x."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ..kernel.theorems.rates import UpdateMatrices, momentum_matrices
from ..numerics.limits import within
from ..numerics.scaling import state_scale
from ..numerics.statespace import Array
from ..numerics.validation import matrix, number, one_of, positive
from .inputs import store

ROUNDING, LARGEST_MISS = 1e-13, 1e-6
"""A fixed point may be missed by the first share of its terms, but never by the second, which huge terms would hide."""


@dataclass(frozen=True, eq=False)
class Update(UpdateMatrices):
    """The matrices for one coordinate of a method that can rest at the minimizer. E x is the error that is reported."""

    tag = "update/1"

    def __post_init__(self) -> None:
        A, B, C, E = (matrix(getattr(self, name), name) for name in "ABCE")
        n = len(A)
        if A.shape != (n, n) or B.size != n or C.size != n or E.shape[1:] != (n,) or not n:
            raise ValueError(
                "the matrices are those for one coordinate: A is square, B one column, and C and E rows of that "
                f"length, but their shapes are {A.shape}, {B.shape}, {C.shape} and {E.shape}"
            )
        within("states with P as an unknown", n)
        store(self, A=A, B=B.reshape(n, 1), C=C.reshape(1, n), E=E)
        _ = self.rest

    @cached_property
    def rest(self) -> Array:
        """The state of a method that rests at v = 1. Only rounding may keep it from being a fixed point."""
        A, C, eye = self.A, self.C, np.eye(len(self.A))
        if C[0, 0] == 1 and (A[:, 0] == eye[0]).all():
            return eye[0]
        units, A, _, C, _ = self._balanced()
        conditions, wanted = np.vstack([C, A - eye]), np.eye(len(A) + 1)[0]
        rest = np.linalg.lstsq(conditions, wanted)[0]
        if not abs(conditions @ rest - wanted).max() < min(
            ROUNDING * (1 + abs(A).max()) * abs(rest).sum(), LARGEST_MISS
        ):
            raise ValueError("the method cannot rest at the minimizer: it needs a state x with A x = x and C x = 1")
        return rest * units

    def balanced(self) -> "Update":
        """The same method, with units for its states that are powers of two and do not depend on the given ones."""
        return Update(*self._balanced()[1:])

    def _balanced(self) -> tuple[Array, Array, Array, Array, Array]:
        units = state_scale(self.A, self.B, self.C, discrete=True)
        units = np.ldexp(units, 1 - np.frexp(abs(self.C * units).max())[1])
        return units, self.A / units[:, None] * units, self.B / units[:, None], self.C * units, self.E * units


def given_update(A: ArrayLike, B: ArrayLike, C: ArrayLike, E: ArrayLike | None) -> Update:
    """The method with a user's matrices. E is C by default."""
    return Update(matrix(A, "A"), matrix(B, "B"), matrix(C, "C"), matrix(C if E is None else E, "E"))


def named_update(step: float, momentum: float, form: str | None) -> Update:
    """The update of a random method, for a user's `step`, `momentum` and `momentum_form`."""
    step, momentum = positive(step, "step"), number(momentum, "momentum")
    if momentum or form is not None:
        one_of(form, "momentum_form", ("nesterov", "heavy_ball"))
    return Update(**vars(momentum_matrices(step, momentum, momentum if form == "nesterov" else 0.0)))
