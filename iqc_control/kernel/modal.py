"""A nominal loop in nearly diagonal form, with rigorous bounds on its resolvent."""

import numpy as np

from .arrays import Array
from .discs import Discs, above
from .interval import EPS, UP
from .lmi import Matrix, Program, block, hstack, vstack
from .timebase import Time

COUPLED = 1e-8
"""Entries off the diagonal that exceed this share of a pole's distance from the boundary are kept as they are."""
SWEEPS = 12
"""Of Jacobi's iteration, beyond one for each coupled state."""
SLACK = 1.02
"""Each guess at a bound is this much above what the last one needs. None of these three numbers affects soundness."""


class Modal:
    """The system (A, B, C, D) in the coordinates of a complex basis, where A = diag(poles) + N + E.

    N is exact and acts only among the states `coupled`. E is small, and `doubt` bounds it entry by entry. Any basis is
    sound; one of eigenvectors, or of Schur vectors for clusters of poles, makes the bounds tight.

    A point of the boundary is a pair (c, σ), as `Band.ends` gives. There the states obey
    (diag(c `plain` + σ `turned`) - den (N + E)) x = den B u, where den is c, or c - jσ in discrete time.
    """

    def __init__(self, program: Program, system: tuple[Matrix, ...], basis: Array, time: Time, kind: type[Discs]):
        A, B, C, D = system
        n, real, imaginary = len(basis), program.constant(basis.real), program.constant(basis.imag)
        both = kind.of_parts(*_in_basis(A, B, real, imaginary, _conjugates(basis)))
        self.B, self.C, self.D = both[:, n:], kind.of_parts(C @ real, C @ imaginary), kind.of_parts(D, D * 0.0)
        self.time, self.kind, near = time, kind, both[:, :n].mid
        self.poles = poles = near.diagonal().copy()
        if time.discrete:
            self.plain, self.turned = time.rho - kind.of(poles), (kind.of(poles) + time.rho) * 1j
            self.distance = time.rho * (1 - EPS) - abs(poles) * UP
        else:
            self.plain, self.turned = -time.decay - kind.of(poles), kind.of(np.full(n, 1j))
            self.distance = self.plain.least_real_part()
        large = (abs(near) > COUPLED * abs(self.distance)[:, None]) & ~np.eye(n, dtype=bool)
        self.coupled = np.flatnonzero((large | large.T).any(axis=0))
        kept = np.where(large, near, 0)
        self.N = kept[np.ix_(self.coupled, self.coupled)]
        self.doubt = (both[:, :n] - (kept + np.diag(poles))).magnitude()
        self._couplings = (abs(kept) + self.doubt) * UP

    def stable(self) -> bool:
        """Whether every pole provably is faster than the rate: no other point makes the equations singular."""
        n = len(self.poles)
        return bool(np.isfinite(self.solution_bound(self.distance[None], np.ones(1), np.ones((1, n, 1)))).all())

    def solution_bound(self, gaps: Array, den: Array, right: Array) -> Array:
        """A bound on |x| for stacks of equations whose diagonals exceed `gaps`, given bounds on their other parts.

        If gaps y > right + den |N + E| y for some y > 0, the comparison matrix is an M-matrix, the equations are
        nonsingular, and |x| <= y (Ostrowski's theorem on H-matrices). Where no such y is found, the bound is infinite.
        """
        gaps, den = np.where(gaps > 0, gaps, np.nan)[..., None], den[:, None, None]
        bound = right / gaps * SLACK
        for _ in range(SWEEPS + len(self.coupled)):
            needed = (right + den * above(self._couplings, bound)) / gaps * UP**2
            holds = (needed < bound).all(axis=(1, 2))
            if (holds | ~np.isfinite(needed).all(axis=(1, 2))).all():
                break
            bound = np.where(holds[:, None, None], bound, needed * SLACK)
        return np.where(holds[:, None, None], bound, np.inf)

    def den(self, points: Discs | Array) -> Discs | Array:
        """For pairs (c, σ) on the last axis."""
        return points[..., 0] - points[..., 1] * 1j if self.time.discrete else points[..., 0]

    def diagonal(self, points: Discs) -> Discs:
        """For pairs (c, σ) on the last axis, which becomes that of the states."""
        return points[..., :1] * self.plain + points[..., 1:] * self.turned

    def states(self, points: Array, inputs: int) -> Array:
        """The response of the states to the first inputs, in plain floating point."""
        den = np.asarray(self.den(points))[..., None, None]
        diagonal, drive = (
            points[..., :1] * self.plain.mid + points[..., 1:] * self.turned.mid,
            den * self.B.mid[:, :inputs],
        )
        states, J = drive / diagonal[..., None], self.coupled
        if len(J):
            states[..., J, :] = np.linalg.solve(
                diagonal[..., J, None] * np.eye(len(J)) - den * self.N, drive[..., J, :]
            )
        return states


def _conjugates(basis: Array) -> Array | None:
    """The place of each column's exact conjugate, if complex columns come in pairs, as `eig` gives them."""
    places = np.arange(len(basis))
    pairs = np.flatnonzero(basis.imag.any(axis=0))
    if len(pairs) % 2:
        return None
    places[pairs] = pairs.reshape(-1, 2)[:, ::-1].ravel()
    return places if np.array_equal(basis[:, places], basis.conj()) else None


def _in_basis(A: Matrix, B: Matrix, X: Matrix, Y: Matrix, conjugates: Array | None) -> tuple[Matrix, Matrix]:
    """The real and the imaginary part of V⁻¹ [A V, B], for V = X + jY.

    If a swap Π of columns gives the conjugate of V, real matrices of half the order will do. For then V = (X + Y) J
    with J = ((1 + j) I + (1 - j) Π) / 2, whose inverse is its conjugate. With [Z, W] = (X + Y)⁻¹ [A (X + Y), B],
    2 J⁻¹ Z J = Z + ΠZΠ + j (ΠZ - ZΠ), and 2 J⁻¹ W = W + ΠW + j (ΠW - W).
    """
    n = A.shape[0]
    if conjugates is None or not n:
        right = vstack([hstack([A @ X, B]), hstack([A @ Y, B * 0.0])])
        solved = block([[X, -Y], [Y, X]]).solve(right) if n else right
        return solved[:n, :], solved[n:, :]
    T = X + Y
    plain = T.solve(hstack([A @ T, B]))
    swapped = plain[:, [*conjugates, *range(n, plain.shape[1])]]
    return (plain + swapped[conjugates, :]) * 0.5, (plain[conjugates, :] - swapped) * 0.5
