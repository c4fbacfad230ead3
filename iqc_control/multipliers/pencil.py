"""Descriptor systems E x' = A x + B u: their finite poles, and their separation into two parts."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.linalg
from scipy.linalg.lapack import dtgsyl

from ..kernel.timebase import Time
from ..numerics.scaling import pencil_scale
from ..numerics.stacks import resolvent
from ..numerics.statespace import Array, Realization, balance
from .popov import ROUNDING, FactorizationError

LIGHT_DAMPING = 1e-2
"""Poles with less damping are tested for lying on the boundary: rounding moves an eightfold pole that far."""
TYPICAL = 0.4  # the quantile of a pencil's eigenvalues that sets its time scale
NOISE = 10 * ROUNDING  # the share of its terms that solving with the pencil leaves of an entry that is 0


@dataclass(frozen=True, eq=False)
class Descriptor:
    """C (zE - A)⁻¹ B + D."""

    E: Array
    A: Array
    B: Array
    C: Array
    D: Array

    def __call__(self, points: Array) -> Array:
        return self.C @ resolvent(self.A, self.B, points, self.E) + self.D

    def balanced(self, discrete: bool) -> "Descriptor":
        """The same function, with the units taken out of the equations and the states."""
        E, A, B, C, n = self.E, self.A, self.B, self.C, len(self.A)
        if np.array_equal(E, np.diag(E.diagonal())) and E.diagonal().all():
            plain = Realization(A / E.diagonal()[:, None], B / E.diagonal()[:, None], C, self.D, int(discrete))
            plain = balance(plain)[0]
            return Descriptor(np.eye(n), plain.A, plain.B, plain.C, self.D)
        speed = 1.0
        for _ in range(2):
            if not discrete:
                alpha, beta = abs(scipy.linalg.eigvals(A, E, homogeneous_eigvals=True))
                speeds = alpha[alpha * beta > 0] / beta[alpha * beta > 0]
                speed = np.quantile(speeds, TYPICAL, method="lower") if len(speeds) else 1.0
            sizes = np.block([[np.maximum(abs(A), speed * abs(E)), abs(B)], [abs(C), 0 * self.D]])
            left, right = pencil_scale(sizes, n)
            E, A, B, C = left[:, None] * E * right, left[:, None] * A * right, left[:, None] * B, C * right
        return Descriptor(E, A, B, C, self.D)

    def zero_blocks(self, points: Array) -> Array:
        """The entries of the diagonal blocks in which nothing but rounding noise is left, at any of these points."""
        x = resolvent(self.A, self.B, points, self.E)
        sizes = np.outer(np.linalg.norm(self.C, axis=1), np.linalg.norm(x, axis=1).max(axis=0))
        zero = abs(self.C @ x + self.D).max(axis=0) <= NOISE * sizes
        zero &= abs(self.D) <= (abs(self.C) @ abs(x)).max(axis=0)
        return zero & zero.T & np.outer(zero.diagonal(), zero.diagonal())

    def finite_poles(self) -> Array:
        """The finite eigenvalues, after the infinite ones are deflated by rank decisions."""
        E, A = self.E, self.A
        tiny_E, tiny_A = (ROUNDING * np.linalg.norm(M) for M in (E, A))
        while len(E):
            _, values, right = np.linalg.svd(E)
            rank = int((values > tiny_E).sum())
            if rank == len(E):
                return scipy.linalg.eigvals(A, E)
            left, values, _ = np.linalg.svd(A @ right[rank:].T)
            if values.min() <= tiny_A:
                raise ValueError("the pencil zE - A of Pi is singular for every z, so it defines no function")
            E, A = (left[:, len(values) :].T @ M @ right[:rank].T for M in (E, A))
        return np.zeros(0, complex)

    def separate(self, chosen: Callable[[Array, Array], Array]) -> tuple["Descriptor", "Descriptor"]:
        """Two systems that sum to this one. The first has no D, and the eigenvalues alpha / beta that are chosen."""
        if not len(self.A):
            return Descriptor(self.E, self.A, self.B, self.C, 0 * self.D), self
        try:
            A, E, alpha, beta, left, right = scipy.linalg.ordqz(self.A, self.E, sort=chosen)
        except ValueError as error:
            raise FactorizationError("the stable and unstable poles of Pi are too close to be separated") from error
        k = int(chosen(alpha, beta).sum())
        first, rest = slice(k), slice(k, None)
        B, C = left.T @ self.B, self.C @ right
        if 0 < k < len(A):
            blocks = (M[i, j] for M in (A, E) for i, j in ((first, first), (rest, rest), (first, rest)))
            R, L, scale, _, _ = dtgsyl(*blocks)
            B[first] += L @ B[rest] / scale
            C[:, rest] -= C[:, first] @ R / scale
        return (
            Descriptor(E[first, first], A[first, first], B[first], C[:, first], 0 * self.D),
            Descriptor(E[rest, rest], A[rest, rest], B[rest], C[:, rest], self.D),
        )


def boundary_points(poles: Array, time: Time) -> Array:
    """The points of the circle or axis next to the poles that rounding may have moved off it."""
    warped = time.warp(poles.astype(complex))
    near = abs(warped.real) <= LIGHT_DAMPING * abs(warped)
    ends = [0.0, np.inf] if time.discrete else [0.0]
    return time.point(np.union1d(abs(warped.imag[near]), ends))


def refuse_boundary_poles(E: Array, A: Array, poles: Array, time: Time, what: str) -> None:
    """Raise if rounding the entries of the pencil could put one of its poles on the circle or axis."""
    for point in boundary_points(poles, time) if len(A) else ():
        try:
            growth = abs(np.linalg.inv(point * E - A)) @ (abs(A) + abs(point * E))
            singular = not abs(np.linalg.eigvals(growth)).max() < 1 / ROUNDING
        except np.linalg.LinAlgError:
            singular = True
        if singular:
            raise boundary_error(what, point, time)


def boundary_error(what: str, point: complex, time: Time) -> ValueError:
    boundary, variable = ("unit circle", "z") if time.discrete else ("imaginary axis", "s")
    shown = np.real_if_close(point).item()
    return ValueError(
        f"{what} has a pole on the boundary (the {boundary}), or within rounding of it, at {variable} = {shown:.6g}; "
        "a multiplier must be bounded there"
    )
