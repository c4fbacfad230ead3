"""The storage matrix P of a dissipation inequality that is known to hold in the frequency domain."""

import numpy as np
from scipy.linalg.lapack import dgebal, dgesv, dpotrf, dtrsen, dtrtrs

from .lyapunov import lyapunov
from .poles import schur, schur_eigenvalues
from .statespace import Array

NEAR_AXIS = 1e-5  # damping below which an eigenvalue may be on the axis: rounding moves a double one by about 1e-8
WINDOW = 96  # eigenvalues that are reordered at once: such a block stays in the cache


class Crossing(ArithmeticError):
    """The frequency-domain inequality fails. `nu` holds the frequencies at which it changes sign, if any were found."""

    def __init__(self, nu: Array):
        super().__init__("the frequency-domain inequality fails")
        self.nu = nu


def whitened_inputs(B: Array, Q: Array) -> tuple[Array, Array]:
    """B' and the supply's cross term, for inputs on which the supply is minus the identity."""
    n = len(B)
    root, failed = dpotrf(-Q[n:, n:], lower=1)
    if failed:
        raise Crossing(np.array([np.inf]))
    solved = np.concatenate([B.T, Q[n:, :n]], axis=1)
    solved = dtrtrs(root, solved, lower=1)[0] if solved.size else solved
    return solved[:, :n], solved[:, n:]


def _eliminated(A: Array, B: Array, Q: Array) -> tuple[Array, Array, Array]:
    """The data (F, G, H) of the Riccati equation F'P + PF + P G P + H = 0, with the inputs at their worst."""
    n, (drive, cross) = len(A), whitened_inputs(B, Q)
    return A + drive.T @ cross, drive.T @ drive, Q[:n, :n] + cross.T @ cross


def least_storage(A: Array, B: Array, Q: Array) -> Array:
    """The least P with [A B]'P[I 0] + [I 0]'P[A B] + Q <= 0, for a stable A in continuous time.

    It is the stabilizing solution of a Riccati equation. One ordered Schur form of the Hamiltonian matrix gives it
    (Laub, A Schur method for solving algebraic Riccati equations, 1979), or else the frequencies at which the
    inequality fails, raised as `Crossing`.
    """
    n = len(A)
    F, G, H = _eliminated(A, B, Q)
    if n == 0:
        return F
    if not B.size:
        return lyapunov(F, H)
    hamiltonian = np.asarray_chkfinite(np.concatenate([np.concatenate([F, G], 1), np.concatenate([-H, -F.T], 1)]))
    hamiltonian, _, _, scale, _ = dgebal(hamiltonian, scale=1, permute=0)
    T, U = schur(hamiltonian)
    stable = T.diagonal() < 0
    crossings = _unpaired(schur_eigenvalues(T))
    if len(crossings) or stable.sum() != n:
        raise Crossing(crossings)
    try:
        U = _to_the_front(stable, T, U)
    except np.linalg.LinAlgError:
        raise Crossing(crossings) from None
    *_, solved, singular = dgesv(U[:n, :n].T, U[n:, :n].T)
    if singular:
        raise Crossing(crossings)
    P = solved.T * (scale[n:, None] / scale[:n])
    return (P + P.T) / 2


def _to_the_front(chosen: Array, T: Array, U: Array) -> Array:
    """Schur vectors whose first columns span the invariant subspace of the chosen eigenvalues. It overwrites its data.

    Eigenvalues move up in groups, through windows on the diagonal, so that most of the work is in matrix products
    (Kressner, Block algorithms for reordering standard and generalized Schur forms, 2006).
    """
    if len(T) <= WINDOW:
        return _reordered(chosen, T, U)[1]
    done = 0
    while len(waiting := done + np.flatnonzero(chosen[done:])):
        stop = len(T) if len(T) - done <= WINDOW else waiting[: WINDOW // 2][-1] + 1
        stop += stop < len(T) and T[stop, stop - 1] != 0  # a complex pair stays together
        start = stop
        while start > done:
            start = max(done, stop - WINDOW)
            start -= start > done and T[start, start - 1] != 0
            own, eye = slice(start, stop), np.eye(stop - start)
            T[own, own], turn, count = _reordered(chosen[own], T[own, own], eye)
            T[own, stop:], T[done:start, own] = turn.T @ T[own, stop:], T[done:start, own] @ turn
            U[:, own], chosen[own], stop = U[:, own] @ turn, np.arange(stop - start) < count, start + count
        done = stop
    return U


def _reordered(chosen: Array, T: Array, U: Array) -> tuple[Array, Array, int]:
    T, U, _, _, count, _, _, failed = dtrsen(chosen, T, U, job="N")
    if failed:
        raise np.linalg.LinAlgError("the eigenvalues are too close to be reordered")
    return T, U, count


def _unpaired(eigenvalues: Array) -> Array:
    """The frequencies of the eigenvalues on the axis: those nearer to their own mirror image than any other is."""
    suspects = eigenvalues[abs(eigenvalues.real) < NEAR_AXIS * abs(eigenvalues)]
    if not len(suspects):
        return np.zeros(0)
    distances = abs(suspects[:, None] + eigenvalues.conj())
    return np.unique(suspects.imag[distances.min(axis=1) >= abs(suspects.real)])


def correction(A: Array, B: Array, residual: Array) -> Array:
    """The Newton step on P that makes the Schur complement of `residual`, the inequality's matrix at P, vanish."""
    F, _, H = _eliminated(A, B, residual)
    return lyapunov(F, H)
