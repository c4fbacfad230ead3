"""Lyapunov and Sylvester equations on Schur forms, by recursive halving, so that the work is matrix products."""

import numpy as np
from scipy.linalg.lapack import dtrsyl

from .poles import schur
from .statespace import Array


def lyapunov(A: Array, Q: Array) -> Array:
    """The solution X of A'X + XA + Q = 0."""
    T, U = schur(A)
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
