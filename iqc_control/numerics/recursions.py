"""Lyapunov and Riccati recursions over a sequence of steps, in time and memory that grow linearly with their number."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from .budget import CALL, OPERATION, spend
from .statespace import Array

DOUBLINGS = 48  # of a period; a sum that has not settled by then belongs to a marginal system
FORGOTTEN = 1e-14  # the share of its first value below which an unknown's effect on X is dropped
CACHE, LONGEST_RUN = 200_000, 64  # entries and steps that are handled in one batch
PER_ENTRY = 100  # operations that take as long as gathering and copying an entry of a large Hessian
DECAYED = 1e-30  # a power of A with entries below this adds nothing to that sum


def accumulated(A: Array, Q: Array, start: Array | float = 0.0) -> Array:
    """X[k + 1] = A[k] X[k] A[k]' + Q[k]."""
    X = np.zeros((len(A) + 1, *A.shape[1:])) + start
    for k, step in enumerate(A):
        X[k + 1] = step @ X[k] @ step.T + Q[k]
    return X


def steady(A: Array, Q: Array, periodic: bool) -> Array:
    """`accumulated` from 0, or else its periodic solution. Raises `LinAlgError` if that does not exist or overflows."""
    X = accumulated(A, Q)
    X = accumulated(A, Q, _summed(monodromy(A), X[-1])) if periodic else X
    if not np.isfinite(X[-1]).all():
        raise np.linalg.LinAlgError("the response grows beyond the range of numbers")
    return X


def monodromy(A: Array) -> Array:
    """The product of a stack of matrices, the first on the right."""
    while len(A) > 1:
        A = np.concatenate([A[1::2] @ A[: len(A) - 1 : 2], A[len(A) // 2 * 2 :]])
    return A[0]


def _summed(A: Array, Q: Array) -> Array:
    """The sum of A^k Q A'^k, by doubling (Smith's iteration)."""
    for _ in range(DOUBLINGS):
        if abs(A).max() < DECAYED:
            return Q
        Q, A = Q + A @ Q @ A.T, A @ A
    raise np.linalg.LinAlgError("the nominal loop is not stable")


class StepForms(NamedTuple):
    """At step k, the quadratic form signals[k]' (Σ x[i] terms[segments[k], i]) signals[k] in the unknowns x."""

    signals: Array
    terms: Array
    segments: Array

    def at(self, x: Array) -> Array:
        return self.signals.mT @ (np.einsum("i,gijk->gjk", x, self.terms)[self.segments] @ self.signals)


class RiccatiSolution(NamedTuple):
    """The storages X, the barrier's value, and the changes of variables that make each form diag(X, -I), or -I."""

    X: Array
    value: float
    frames: Array
    closing_frames: Array | None
    last_frame: Array | None


@dataclass
class RiccatiRecursion:
    """X[k + 1] is the largest value, over the inputs, of X[k] after `motion[k]` plus the form of step k.

    The maxima exist if each Hessian in the inputs is negative definite. These are the pivots of one large form in all
    inputs, which is linear in the unknowns. So minus the sum of their log-determinants is a convex barrier.

    Attributes
    ----------
    start : the term of each unknown in X[0].
    periodic : whether the last X must be below X[0]. Then X[0] has a `free` part, whose entries are the first unknowns
        and have no terms.
    closing : further forms, on the states and other variables, which must be negative definite with X[k] added.
    unit : of those entries.
    """

    motion: Array
    forms: StepForms
    start: Array
    periodic: bool
    closing: StepForms | None = None
    unit: float = 1.0

    @cached_property
    def free(self) -> tuple[Array, Array]:
        """The rows and columns of the entries of X[0] that are unknowns."""
        return np.triu_indices(self.motion.shape[1] * self.periodic)

    @property
    def pivots(self) -> int:
        """The barrier's parameter."""
        steps, n, size = self.motion.shape
        return steps * (size - n + (0 if self.closing is None else self.closing.signals.shape[2])) + n * self.periodic

    def solve(self, x: Array) -> RiccatiSolution | None:
        """`None` if these unknowns are not strictly feasible."""
        (i, j), entries, x = self.free, x[: -len(self.start)], x[-len(self.start) :]
        (steps, n, size), Q, X = self.motion.shape, self.forms.at(x), np.tensordot(x, self.start, 1)
        X[i, j] = X[j, i] = X[i, j] + self.unit * entries
        spend(steps * (3 * CALL + 10 * size**3 * OPERATION))
        storages, roots = np.empty((steps + 1, n, n)), np.empty((steps, size - n, size - n))
        storages[0], crosses = X, np.empty((steps, size - n, n))
        for k, step in enumerate(self.motion):
            F = step.T @ (X @ step) + Q[k]
            factor, failed = dpotrf(-F[n:, n:], lower=1)
            if failed:
                return None
            roots[k] = root = dtrtri(factor, lower=1)[0]
            crosses[k] = cross = root @ F[n:, :n]
            X = F[:n, :n] + cross.T @ cross
            storages[k + 1] = X = (X + X.T) / 2
        frames = np.zeros((steps, size, size))
        frames[:, :n, :n], frames[:, n:, :n], frames[:, n:, n:] = np.eye(n), roots.mT @ crosses, roots.mT
        try:
            ends = None if self.closing is None else _frame(self.closing_forms(storages, x))
            last = _frame(X - storages[0]) if self.periodic else None
        except np.linalg.LinAlgError:
            return None
        value = sum(2 * np.log(np.einsum("...jj->...j", M)).sum() for M in (roots, ends, last) if M is not None)
        return (
            RiccatiSolution(storages, value, frames, ends, last)
            if np.isfinite(X).all() and math.isfinite(value)
            else None
        )

    def closing_forms(self, X: Array, x: Array) -> Array:
        assert self.closing is not None
        H, n = self.closing.at(x), X.shape[1]
        H[:, :n, :n] += X[:-1]
        return H

    def derivatives(self, solution: RiccatiSolution) -> tuple[Array, Array]:
        """The barrier's gradient and Hessian.

        In the frames, let an unknown change a step's form by U in the inputs and by W between inputs and states. That
        adds tr U to the gradient, tr U U to the Hessian, and 2 W'W to the second derivative of X, on which the barrier
        depends through the covariance of the closed loop's state.
        """
        (_, _, frames, ends, last), (_, n, size), count = solution, self.motion.shape, len(self.start)
        moved = self.motion @ frames
        noise = moved[:, :, n:] @ moved[:, :, n:].mT + (0 if ends is None else ends[:, :n] @ ends[:, :n].mT)
        covariance = accumulated(moved[::-1, :, :n], noise[::-1], 0.0 if last is None else last @ last.T)[-2::-1]
        gradient, hessian, X, alive = np.zeros(count), np.zeros((count, count)), self.start, np.arange(count)
        first = _FirstStorage(moved, count) if self.periodic else None

        def add(U: Array, W: Array | None = None, covariance: Array | None = None) -> None:
            """From stacks over the steps and the unknowns that are `alive`."""
            gradient[alive] += np.einsum("kijj->i", U)
            own = np.tensordot(U, U, ((0, 2, 3),) * 2)
            own += 0 if W is None or covariance is None else 2 * np.tensordot(W @ covariance, W, ((0, 2, 3),) * 2)
            hessian[np.ix_(alive, alive)] += own

        for run in self._runs():
            segment, largest = self.forms.segments[run[0]], abs(X).max(axis=(1, 2))
            every = [forms.terms[segment] for forms in (self.forms, self.closing) if forms is not None]
            acts = np.any([terms.any(axis=(1, 2)) for terms in every], axis=0)
            alive = np.flatnonzero(acts | (largest > FORGOTTEN * abs(self.start).max(axis=(1, 2))))
            spend(len(run) * len(every) * (2 * CALL + len(alive) * (CALL / 8 + 4 * size**3 * OPERATION)))
            F = _terms(self.forms, run, frames, alive)
            before, own = np.empty((len(run), len(alive), n, n)), X[alive]
            for j, step in enumerate(moved[run]):
                before[j] = own
                F[j] += step.T @ (own @ step)
                own = F[j, :, :n, :n]
            X = np.zeros(X.shape)
            X[alive] = own
            add(F[..., n:, n:], F[..., n:, :n], covariance[run, None])
            if first is not None:
                first.add_steps(run, alive, F[..., n:, :], covariance[run])
            if self.closing is not None and ends is not None:
                U = _terms(self.closing, run, ends, alive) + ends[run, None, :n].mT @ before @ ends[run, None, :n]
                add(U)
                if first is not None:
                    first.add(first.transitions[run] @ ends[run, :n], alive, U)
        if first is None or last is None:
            return gradient, hessian
        alive, U = np.arange(count), (last.T @ (X - self.start) @ last)[None]
        add(U)
        first.add_last(last, U)
        slope, square, mixed = first.derivatives(*self.free, self.unit)
        return np.r_[slope, gradient], np.block([[square, mixed.T], [mixed, hessian]])

    def _runs(self) -> list[Array]:
        """The steps, in stretches that lie in one segment and whose arrays fit the processor's cache."""
        steps, _, size = self.motion.shape
        longest = min(max(CACHE // (len(self.start) * size**2), 1), LONGEST_RUN)
        cuts = np.union1d(np.flatnonzero(np.diff(self.forms.segments)) + 1, np.arange(longest, steps, longest))
        return np.split(np.arange(steps), cuts.astype(int))


class _FirstStorage:
    """The barrier's derivatives in the entries of X[0], at a cost of n^4 and not n^5 for each step.

    A change D of X[0] changes X[k] by T' D T, where T is the closed loop's transition matrix. So each U is b' D b and
    each W is b' D a. The gradient is then tr(D `slope`), the derivative in D and in another unknown is tr(D `mixed`),
    and that in D and D is a sum of tr(D L D R') over some `pairs` (L, R).
    """

    def __init__(self, moved: Array, count: int):
        steps, n, _ = moved.shape
        self.moved, self.transitions = moved, np.zeros((steps + 1, n, n))
        self.transitions[0] = np.eye(n)
        for k, step in enumerate(moved):
            self.transitions[k + 1] = self.transitions[k] @ step[:, :n]
        self.transitions[abs(self.transitions) < DECAYED] = 0
        self.slope, self.mixed = np.zeros((n, n)), np.zeros((count, n, n))
        self.pairs: list[tuple[Array, Array]] = []

    def add(self, b: Array, unknowns: Array, U: Array, sign: int = 1) -> Array:
        """The terms of U = sign b' D b, beside the U of other unknowns. All are stacks over steps. Returns b b'."""
        spread = b @ b.mT
        self.slope += sign * spread.sum(axis=0)
        self.mixed[unknowns] += sign * np.tensordot(U @ b.mT[:, None], b, ((0, 2), (0, 2)))
        self.pairs.append((spread, spread))
        return spread

    def add_steps(self, run: Array, unknowns: Array, WU: Array, covariance: Array) -> None:
        n, a = len(self.slope), self.transitions[run + 1]
        b, weighted = self.transitions[run] @ self.moved[run, :, n:], 2 * covariance @ a.mT
        spread = self.add(b, unknowns, WU[..., n:])
        self.mixed[unknowns] += np.tensordot(WU[..., :n] @ weighted[:, None], b, ((0, 2), (0, 2)))
        self.pairs[-1] = spread, spread + a @ weighted

    def add_last(self, frame: Array, U: Array) -> None:
        """The last X minus the first changes by T' D T - D."""
        every, b = np.arange(len(self.mixed)), self.transitions[-1:] @ frame
        self.add(b, every, U)
        self.add(frame[None], every, U, -1)
        both = np.concatenate([b @ frame.T, frame @ b.mT])
        self.pairs.append((both, -both))

    def derivatives(self, i: Array, j: Array, unit: float) -> tuple[Array, Array, Array]:
        """The gradient, the Hessian, and the mixed derivatives, where an unknown is the entries [i, j] and [j, i]."""
        weights = np.where(i == j, unit / 2, unit)

        def entries(M: Array) -> Array:
            return (M[..., i, j] + M[..., j, i]) * weights

        L, R = (np.concatenate(side).transpose(1, 0, 2) for side in zip(*self.pairs, strict=True))
        # the last term is for the solve that follows
        spend(len(i) ** 2 * (PER_ENTRY + 2 * L.shape[1] + len(i) / 6) * OPERATION)
        rows = [entries(L[k].T @ R[k:] + L[k:].mT @ R[k]) for k in range(len(L))]
        return entries(self.slope), np.concatenate(rows) * weights[:, None], entries(self.mixed)


def _frame(M: Array) -> Array:
    """T with T' M T = -I."""
    return np.linalg.inv(np.linalg.cholesky(-M)).mT


def _terms(forms: StepForms, run: Array, frames: Array, unknowns: Array) -> Array:
    """Some unknowns' terms at some steps of one segment, in new variables."""
    signals, terms = (forms.signals[run] @ frames[run])[:, None], forms.terms[forms.segments[run[0]], unknowns]
    used, F = terms.any(axis=(1, 2)), np.zeros((len(run), len(unknowns), *frames.shape[2:] * 2))
    F[:, used] = signals.mT @ (terms[used] @ signals)
    return F
