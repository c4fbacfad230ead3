"""Centring by Newton steps, for stacks of many dense matrices in few unknowns.

A general conic solver factors one block of order n² for each matrix of order n. Here the only linear system has one
row per unknown. A strictly feasible point is always known and the value is bounded, so a plain
predictor-corrector method (Mehrotra's, in the HKM direction) is enough.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg.lapack import dgetrf, dgetrs

from ..systems import Array


def _adjoint(M: Array) -> Array:
    return M.swapaxes(-1, -2).conj()


def _flat(M: Array, rows: int = -1) -> Array:
    """Entries as real numbers, so that a dot product is the real inner product of the matrices."""
    M = np.ascontiguousarray(M).view(float)
    return M.ravel() if rows < 0 else M.reshape(rows, -1)


class _Cone:
    """One stack, with its slack S and its dual Z."""

    def __init__(self, stack: Array, z: Array, dual: float):
        self.count, self.copies, self.n, _ = stack.shape
        self.scalar, self.dtype = self.n == 1, stack.dtype
        self.terms = _flat(stack, self.count)
        self.wide = np.ascontiguousarray(stack.transpose(1, 2, 0, 3)).reshape(self.copies, self.n, -1)
        self.S = self.at(z)
        self.Z = np.broadcast_to(np.eye(self.n, dtype=self.dtype) * dual, self.S.shape).copy()

    def at(self, z: Array) -> Array:
        return (z @ self.terms).view(self.dtype).reshape(self.copies, self.n, self.n)

    def hessian(self) -> Array:
        """This stack's share of the Newton matrix. Keeps the factors that the step needs."""
        if self.scalar:
            self.inverse = 1 / self.S
            return (self.terms * (self.Z * self.inverse).ravel()) @ self.terms.T
        roots = np.linalg.cholesky(np.concatenate([self.S, self.Z]))
        self.whiten = np.linalg.inv(roots)
        self.whiten_adjoint = _adjoint(self.whiten)
        self.inverse = self.whiten_adjoint[: self.copies] @ self.whiten[: self.copies]
        scaled = (self.whiten[: self.copies] @ self.wide).reshape(self.copies, -1, self.n) @ roots[self.copies :]
        rows = _flat(scaled.reshape(self.copies, self.n, self.count, self.n).transpose(2, 0, 1, 3), self.count)
        return rows @ rows.T

    def propose(self, dz: Array, target: Array | float) -> tuple[float, float]:
        """Set the steps of S and Z, and return the reciprocals of the step lengths that reach the boundary."""
        self.dS = self.at(dz)
        if self.scalar:
            self.dZ = target - self.Z - self.inverse * self.dS * self.Z
            return -(self.dS * self.inverse).min(), -(self.dZ / self.Z).min()
        dZ = target - self.inverse @ self.dS @ self.Z
        self.dZ = (dZ + _adjoint(dZ)) / 2 - self.Z
        lowest = np.linalg.eigvalsh(self.whiten @ np.concatenate([self.dS, self.dZ]) @ self.whiten_adjoint)[:, 0]
        return -lowest[: self.copies].min(), -lowest[self.copies :].min()


def maximize_last(
    unit: Array, stacks: Sequence[Array], start: Array, dual: float, accuracy: float
) -> tuple[Array, list[Array]]:
    """Maximize the last unknown subject to the stacks, keeping `unit @ z` as it is at `start`.

    `start` must be strictly feasible, and `dual` times the identity dual feasible.
    Stops when the gap is below `accuracy` of the value, or too small to tell the value from zero.
    """
    z, count = start.copy(), len(start)
    cones = [_Cone(stack, z, dual) for stack in stacks]
    order = sum(cone.copies * cone.n for cone in cones)
    system = np.zeros((count + 1, count + 1))
    system[-1, :-1] = system[:-1, -1] = unit
    ascent = np.eye(1, count + 1, count - 1)[0]

    def lengths(right: Array, targets: Sequence[Array | float], share: float) -> tuple[Array, float, float]:
        dz = dgetrs(factors, pivots, right)[0][:-1]
        primal, dual = zip(*(cone.propose(dz, to) for cone, to in zip(cones, targets, strict=True)), strict=True)
        return dz, share / max(*primal, share), share / max(*dual, share)

    for _ in range(60):
        gap = sum(np.vdot(cone.S, cone.Z).real for cone in cones)
        if gap < (accuracy if z[-1] > 0 or accuracy < 0.01 else 0.3) * abs(z[-1]) or gap < 1e-9 - max(z[-1], 0):
            break
        try:
            system[:-1, :-1] = sum(cone.hessian() for cone in cones)
            factors, pivots, singular = dgetrf(system)
            if singular:
                break
            _, a, b = lengths(ascent, [0.0] * len(cones), 1.0)
            predicted = sum(np.vdot(cone.S + a * cone.dS, cone.Z + b * cone.dZ).real for cone in cones)
            mu = max(gap * (predicted / gap) ** 2, 0.3 * accuracy * abs(z[-1]) * (gap < abs(z[-1]))) / order
            targets = [cone.inverse * mu - cone.inverse @ cone.dS @ cone.dZ for cone in cones]
            right = ascent.copy()
            right[:-1] += sum(cone.terms @ _flat(target) for cone, target in zip(cones, targets, strict=True))
            dz, a, b = lengths(right, targets, 0.93)
        except np.linalg.LinAlgError:
            break  # rounding has reached the boundary: this is as accurate as it gets
        z += a * dz
        for cone in cones:
            cone.S, cone.Z = cone.S + a * cone.dS, cone.Z + b * cone.dZ
    return z, [cone.Z for cone in cones]
