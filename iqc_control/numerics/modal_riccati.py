"""Lyapunov and Riccati equations of a large system whose eigenvectors are known, without a Schur form.

In modal coordinates A'P + PA + Q = 0 is solved entry by entry: P[i, j] = -Q[i, j] / (conj(λ[i]) + λ[j]). A Riccati
equation adds K K' to Q, where the gain K has only one column for each input. So it is an equation in K alone, and each
step of an iteration costs the square of the states (Lu, "Solution form and simple iteration of a nonsymmetric algebraic
Riccati equation arising in transport theory", 2005, has this for one input).

The results are only as accurate as the eigenvectors are independent, so callers test them.
"""

import numpy as np

from .floats import NONZERO
from .poles import inverse_of_eigenvectors
from .riccati import whitened_inputs
from .statespace import Array

CONDITION = 1e8  # of the eigenvectors, up to which a solution is near enough for Newton's method to finish it
CYCLE, MOST_CYCLES = 14, 12  # steps between two extrapolations; three to six cycles are usual
SETTLED = 1e-10  # the relative change of the gain at which the iteration ends
STALLED, ROUGH = 0.3, 1e-3  # it also ends if two cycles leave this share of the change, and fails if that is above this


class ModalForm:
    """The eigenvectors of a real matrix, with conjugate pairs side by side as `eig` gives them.

    Raises `LinAlgError` if they are nearly dependent.
    """

    def __init__(self, poles: Array, vectors: Array):
        self.vectors = vectors / np.linalg.norm(vectors, axis=0) + 0j
        self.inverse = inverse_of_eigenvectors(poles, self.vectors)
        if not np.linalg.norm(self.inverse, axis=1).max() < CONDITION:
            raise np.linalg.LinAlgError("the eigenvectors are nearly dependent")
        self.poles, self._lower = poles, poles.imag < 0
        self._kept = np.flatnonzero(~self._lower)  # the rows of the other poles are the conjugates of these
        self._cauchy = -1 / (poles[self._kept, None].conj() + poles + 0j)

    def lyapunov(self, Q: Array) -> Array:
        """The solution P of A'P + PA + Q = 0."""
        return self._from_modes(self._cauchy * self._to_modes(Q))

    def riccati(self, B: Array, Q: Array) -> Array | None:
        """About a solution P of the equation of `least_storage`, or `None` if the iteration does not settle.

        With the inputs whitened, K = P B + S, and P is the entrywise solution for Q + K K*. Row i of K is therefore
        `start[i] + K[i] M[i]`, where M[i] is a small matrix that sums over all rows of K. A step solves for K[i].
        """
        (n, m), kept, cauchy = B.shape, self._kept, self._cauchy
        drive, cross = whitened_inputs(B, Q)
        B, weight = self.inverse @ drive.T, self._to_modes(Q[:n, :n])
        start = (self.vectors[:, kept].conj().T @ cross.T + (cauchy * weight) @ B)[:, :, None]
        source, eye = np.cumsum(~self._lower) - 1, np.eye(m)

        def adjoint_rows(K: Array) -> Array:
            """The conjugates of all rows of K, given those that are kept."""
            return np.conjugate(rows := K[source], out=rows, where=~self._lower[:, None])

        def step(K: Array) -> Array:
            M = cauchy @ (B[:, :, None] * adjoint_rows(K)[:, None, :]).reshape(n, -1)
            return np.linalg.solve(eye - M.reshape(-1, m, m), start)[:, :, 0]

        effect = np.linalg.norm(B[kept], axis=1, keepdims=True) / abs(self.poles[kept, None].real)
        K, misses = start[:, :, 0], [np.inf, np.inf]
        for _ in range(MOST_CYCLES):
            gains = np.array([K := step(K) for _ in range(CYCLE + 1)])
            changes = (np.diff(gains, axis=0) * effect).reshape(CYCLE, -1).view(float)
            misses.append(np.linalg.norm(changes[-1]) / (np.linalg.norm(K * effect) + NONZERO))
            if not SETTLED < misses[-1] < np.inf or ROUGH > misses[-1] > STALLED * misses[-3]:
                break
            # Reduced rank extrapolation (Smith, Ford and Sidi, "Extrapolation methods for vector sequences", 1987).
            shares = np.linalg.lstsq((changes[:-1] - changes[-1]).T, -changes[-1])[0]
            K = K + np.tensordot(shares, gains[1:-1] - K, 1)
        return self._from_modes(cauchy * (weight + K @ adjoint_rows(K).T)) if misses[-1] < ROUGH else None

    def _to_modes(self, Q: Array) -> Array:
        """The kept rows of V* Q V, for a real symmetric Q."""
        return (Q @ self.vectors.take(self._kept, 1).view(float)).view(complex).conj().T @ self.vectors

    def _from_modes(self, rows: Array) -> Array:
        """The inverse of `_to_modes`. A complex pole's row counts twice, once for its conjugate."""
        left = _stacked(self.inverse[self._kept] * (1 + (self.poles[self._kept, None].imag > 0)))
        P = left.T @ _stacked(rows @ self.inverse)
        return (P + P.T) / 2


def _stacked(M: Array) -> Array:
    return np.vstack([M.real, M.imag])


def cascade_modes(A: Array, poles: Array, vectors: Array) -> tuple[Array, Array]:
    """The eigenvalues and eigenvectors of a block lower triangular A, given those of its first diagonal block."""
    n = len(poles)
    own, axes = np.linalg.eig(A[n:, n:])
    driven = axes @ (np.linalg.solve(axes, A[n:, :n] @ vectors) / (poles - own[:, None]))
    return np.concatenate([poles, own]), np.block([[vectors, np.zeros((n, len(own)))], [driven, axes]])
