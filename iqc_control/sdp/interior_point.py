"""Centring by Newton steps, for stacks of many dense matrices in few unknowns.

A general conic solver factors one block of order n² for each matrix of order n. Here the only linear system has one
row per unknown. A strictly feasible point is always known and the value is bounded, so a plain predictor-corrector
method (Mehrotra's, in the HKM direction) is enough.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg.lapack import dgetrf, dgetrs

from ..numerics.statespace import Array

STEPS = 60  # the most Newton steps
TO_BOUNDARY = 0.95  # the share of the way to the cone's boundary that a step may go
ESTIMATE = 0.775  # the predictor's guess at the lowest eigenvalue, as a share of its largest distance from the mean
MOST_PACKED = 400  # operations that a small stack may add to the first; a larger one is cheaper on its own
ROUGH, INFEASIBLE_ACCURACY = 0.01, 0.3  # if no finer accuracy than the first is asked, a negative value gets the second
SMALLEST_GAP = 1e-9  # a smaller value cannot be told from zero
MEHROTRA = 3  # the power of the predictor's progress that sets the corrector's target
LEAST_TARGET = 0.3  # of the gap at which it stops: aiming lower would only leave the central path


def real_rows(stack: Array) -> Array:
    """Each unknown's entries as real numbers, so that a dot product is the real inner product of the matrices."""
    return np.ascontiguousarray(stack).view(float).reshape(len(stack), -1)


class _Scalars:
    """A stack of 1x1 matrices, with its slack S and its dual Z."""

    def __init__(self, stack: Array, z: Array, dual: float):
        self.terms = real_rows(stack)
        self.S = z @ self.terms
        self.Z = np.full(len(self.S), dual)

    def gap(self, a: float = 0.0, b: float = 0.0) -> float:
        return np.vdot(self.S + a * self.dS, self.Z + b * self.dZ).real if a else np.vdot(self.S, self.Z).real

    def hessian(self) -> Array:
        """This stack's share of the Newton matrix. Keeps what the step needs."""
        self.inverse = 1 / self.S
        return (self.terms * (self.Z * self.inverse)) @ self.terms.T

    def target(self, mu: float) -> Array:
        """What the corrector aims Z at, after the predictor's steps."""
        return self.inverse * (mu - self.dS * self.dZ)

    def propose(self, dz: Array, target: Array | None) -> tuple[float, float]:
        """Set the steps of S and Z, and return the reciprocals of the step lengths that reach the boundary."""
        self.dS = dz @ self.terms
        ratio = self.dS * self.inverse
        self.dZ = -self.Z * (1 + ratio) if target is None else target - self.Z * (1 + ratio)
        return -ratio.min(), -(self.dZ / self.Z).min()

    def dual(self) -> Array:
        return self.Z[:, None, None]


class _Matrices(_Scalars):
    """A stack of matrices."""

    def __init__(self, stack: Array, z: Array, dual: float):
        self.count, self.copies, self.n, _ = stack.shape
        self.dtype, self.terms = stack.dtype, real_rows(stack)
        self.wide = np.ascontiguousarray(stack.transpose(1, 2, 0, 3)).reshape(self.copies, self.n, -1)
        self.S = self._at(z)
        self.Z = np.zeros_like(self.S) + dual * np.eye(self.n)

    def _at(self, z: Array) -> Array:
        return (z @ self.terms).view(self.dtype).reshape(self.copies, self.n, self.n)

    def hessian(self) -> Array:
        copies, n = self.copies, self.n
        roots = np.linalg.cholesky(np.concatenate([self.S, self.Z]))
        self.whiten = np.linalg.inv(roots)
        self.whiten_adjoint = self.whiten.swapaxes(1, 2).conj()
        self.inverse = self.whiten_adjoint[:copies] @ self.whiten[:copies]
        scaled = (self.whiten[:copies] @ self.wide).reshape(copies, -1, n) @ roots[copies:]
        rows = real_rows(scaled.reshape(copies, n, self.count, n).transpose(2, 0, 1, 3))
        return rows @ rows.T

    def target(self, mu: float) -> Array:
        return self.inverse * mu - self.ratio @ self.dZ

    def propose(self, dz: Array, target: Array | None) -> tuple[float, float]:
        copies, n = self.copies, self.n
        self.dS = self._at(dz)
        self.ratio = self.inverse @ self.dS
        dZ = self.ratio @ self.Z if target is None else self.ratio @ self.Z - target
        self.dZ = (dZ + dZ.swapaxes(1, 2).conj()) * -0.5 - self.Z
        steps = self.whiten @ np.concatenate([self.dS, self.dZ]) @ self.whiten_adjoint
        lowest = lowest_eigenvalues(steps.reshape(2, copies, n, n), exactly=target is not None).min(axis=1)
        return -lowest[0], -lowest[1]

    def dual(self) -> Array:
        return self.Z


def lowest_eigenvalues(steps: Array, exactly: bool) -> Array:
    """For stacks of Hermitian matrices: a number for each, the least of which is the stack's lowest eigenvalue.

    The predictor's lengths only steer, so it needs no more than an estimate. Above -1 the value limits no step.
    """
    n = steps.shape[-1]
    flat, diagonal = steps.view(float).reshape(*steps.shape[:-2], -1), steps.diagonal(0, -2, -1).real
    mean = diagonal.sum(axis=-1) / n
    reach = np.sqrt(abs(np.vecdot(flat, flat) / n - mean * mean) * (n - 1))  # no eigenvalue is farther from the mean
    if not exactly:
        return mean - ESTIMATE * reach
    lowest = mean - reach
    doubtful = lowest < diagonal.min(axis=(-2, -1), initial=-TO_BOUNDARY)[..., None]
    lowest[doubtful] = np.linalg.eigvalsh(steps[doubtful])[:, 0]
    return lowest


def _packed(unit: Array, stacks: Sequence[Array]) -> tuple[Array, dict[int, list[tuple[int, slice]]]]:
    """The first stack, with the few smaller matrices of other stacks added as diagonal blocks of further copies.

    Each stack costs dozens of calls a step, whatever its size. What a copy has left over holds the constant `unit @ z`.
    Also returns where each absorbed stack's matrices went.
    """
    count, copies, n, _ = stacks[0].shape
    places: dict[int, list[tuple[int, slice]]] = {0: []}
    at = n
    for k, stack in enumerate(stacks):
        size = stack.shape[2]
        if (
            k
            and size <= n
            and n > 1
            and stack.shape[1] * size * n**2 <= MOST_PACKED
            and np.can_cast(stack.dtype, stacks[0].dtype)
        ):
            places[k] = []
            for _ in range(stack.shape[1]):
                copies, at = (copies + 1, 0) if at + size > n else (copies, at)
                places[k].append((copies - 1, slice(at, at + size)))
                at += size
    packed = np.empty((count, copies, n, n), stacks[0].dtype)
    packed[:, : stacks[0].shape[1]], packed[:, stacks[0].shape[1] :] = stacks[0], unit[:, None, None, None] * np.eye(n)
    for k, spots in places.items():
        for i, (copy, span) in enumerate(spots):
            packed[:, copy, span, span] = stacks[k][:, i]
    return packed, places


def maximize_last(
    unit: Array, stacks: Sequence[Array], start: Array, dual: float, accuracy: float
) -> tuple[Array, list[Array]]:
    """Maximize the last unknown subject to the stacks, keeping `unit @ z` as it is at `start`.

    `start` must be strictly feasible, and `dual` times the identity dual feasible. Stops when the gap is below
    `accuracy` of the value, or too small to tell the value from zero.
    """
    z, count = start.copy(), len(start)
    packed, places = _packed(unit, stacks)
    apart = [packed] + [stack for k, stack in enumerate(stacks) if k not in places]
    cones = [(_Scalars if stack.shape[-1] == 1 else _Matrices)(stack, z, dual) for stack in apart]
    order = sum(stack.shape[1] * stack.shape[2] for stack in apart)
    system = np.zeros((count + 1, count + 1))
    system[-1, :-1] = system[:-1, -1] = unit
    ascent = np.eye(1, count + 1, count - 1)[0]

    def lengths(right: Array, targets: Sequence[Array | None], share: float) -> tuple[Array, float, float]:
        dz = dgetrs(factors, pivots, right)[0][:-1]
        primal, dual = zip(*[cone.propose(dz, to) for cone, to in zip(cones, targets, strict=True)], strict=True)
        return dz, share / max(*primal, share), share / max(*dual, share)

    for _ in range(STEPS):
        gap, value = sum([cone.gap() for cone in cones]), z[-1]
        wanted = accuracy if value > 0 or accuracy < ROUGH else INFEASIBLE_ACCURACY
        if gap < wanted * abs(value) or gap < SMALLEST_GAP - max(value, 0):
            break
        try:
            system[:-1, :-1] = sum([cone.hessian() for cone in cones])
            factors, pivots, singular = dgetrf(system)
            if singular:
                break
            _, a, b = lengths(ascent, [None] * len(cones), 1.0)
            predicted = sum([cone.gap(a, b) for cone in cones])
            least = LEAST_TARGET * min(accuracy, 1) * abs(value) * (gap < abs(value) and wanted >= accuracy)
            mu = max(gap * abs(predicted / gap) ** MEHROTRA, least) / order
            targets = [cone.target(mu) for cone in cones]
            right = ascent.copy()
            for cone, target in zip(cones, targets, strict=True):
                right[:-1] += cone.terms @ target.view(float).ravel()
            dz, a, b = lengths(right, targets, TO_BOUNDARY)
        except np.linalg.LinAlgError:
            break  # rounding has reached the boundary: this is as accurate as it gets
        z += a * dz
        for cone in cones:
            cone.S, cone.Z = cone.S + a * cone.dS, cone.Z + b * cone.dZ
    first, *others = (cone.dual() for cone in cones)
    duals = [first[: stacks[0].shape[1]]]
    for k, stack in list(enumerate(stacks))[1:]:
        Z = np.array([first[copy, span, span] for copy, span in places[k]]) if k in places else others.pop(0)
        duals.append(Z if np.iscomplexobj(stack) else Z.real)
    return z, duals
