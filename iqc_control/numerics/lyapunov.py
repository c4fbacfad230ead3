"""Lyapunov and Sylvester equations on Schur forms, by recursive halving, so that the work is matrix products."""

import numpy as np
import scipy.linalg
from scipy.linalg.lapack import dtrsyl

from .statespace import Array


def lyapunov(A: Array, Q: Array) -> Array:
    """The solution X of A'X + XA + Q = 0."""
    T, U = scipy.linalg.schur(A, check_finite=False)
    return lyapunov_on_schur(T, U, Q)


def lyapunov_on_schur(T: Array, U: Array, Q: Array) -> Array:
    """The same, for A = U T U' in real Schur form."""
    X = U @ _sylvester(T, T, -U.T @ Q @ U) @ U.T
    return (X + X.T) / 2


def _sylvester(S: Array, T: Array, C: Array) -> Array:
    """The solution X of S'X + XT = C, for quasi-triangular S and T."""
    if C.size == 0:
        return C
    if max(C.shape) <= 48:
        X, scale, _ = dtrsyl(S, T, C, trana="T")
        return X / scale
    if len(S) < len(T):
        return _sylvester(T, S, C.T).T
    k = len(S) // 2
    k += S[k, k - 1] != 0
    top = _sylvester(S[:k, :k], T, C[:k])
    return np.vstack([top, _sylvester(S[k:, k:], T, C[k:] - S[:k, k:].T @ top)])
