"""Poles with bounds on their errors, so that stability is never decided by rounding."""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from ..kernel.arrays import Array
from ..kernel.interval import EPS
from .budget import CALL, OPERATION, spend

IN_PAIRS = 60  # the order above which real products outweigh the cost of taking complex matrices apart
GRADED = 1e8  # the ratio of eigenvalues from which the QR algorithm leaves the smallest under half its digits
INVERSE_ERROR = 1e-3  # the relative error that is allowed for in the inverse of the eigenvectors


class Poles(NamedTuple):
    """Computed poles. Each has a true one within its error, and each true pole is that near to a computed one."""

    values: Array
    errors: Array


def enclosed(A: Array, doubt: Array | float = 0.0, modes: tuple[Array, Array] | None = None) -> Poles:
    """The eigenvalues of any matrix that is within `doubt` of A, entry by entry. `modes` is `eig(A)`, if known.

    With the eigenvectors X, the matrix X⁻¹ A X is the diagonal of eigenvalues plus F = X⁻¹ (A X - X Λ). By Gershgorin's
    theorem the true eigenvalues lie in discs whose radii are the row sums of |F|; k discs that touch hold k of them.
    Scaling one row and column shrinks a disc that is apart from the others to |F[i, i]| plus a term of second order
    (Wilkinson, The Algebraic Eigenvalue Problem, 1965).
    """
    n = len(A)
    spend(40 * CALL + (50 if modes else 200) * n**3 * OPERATION)
    values, X = modes or np.linalg.eig(A)
    with np.errstate(all="ignore"):
        try:
            inverse, residual, F = _transformed(A, values, X)
        except np.linalg.LinAlgError:
            return Poles(values, np.full(n, np.inf))
        X = abs(X)
        # This term and the factor 2 cover the rounding of the inverse.
        residual *= INVERSE_ERROR
        residual += (4 * EPS * abs(A) + doubt) @ X + 2 * EPS * X * abs(values)
        F = 2 * F + inverse @ residual
        del X, inverse, residual  # on a large plant the peak of memory is here
        radii = F.sum(axis=1)
        if not np.isfinite(radii).all():
            return Poles(values, np.full(n, np.inf))
        gaps = abs(values - values[:, None])
        room = gaps - radii - radii[:, None]
        room.flat[:: n + 1] = np.inf
        errors = F.diagonal() + radii * np.fmin((F / room).max(axis=0, initial=0), 1)
    if (touching := room <= 0).any():
        reach = ((gaps + radii) * _mutual(touching)).max(axis=1)
        errors = np.where(touching.any(axis=1), reach, errors)
    return Poles(values, errors)


def _transformed(A: Array, values: Array, X: Array) -> tuple[Array, Array, Array]:
    """The entries' sizes in X⁻¹, in the residual A X - X Λ, and in their product.

    Conjugate pairs let a large one run on a third of the work.
    """
    first = np.flatnonzero(values.imag > 0)
    if len(A) <= IN_PAIRS or not len(first):
        inverse, residual = np.linalg.inv(X), A @ X - X * values
        return abs(inverse), abs(residual), abs(inverse @ residual)
    basis = _split(X, first)
    inverse, residual = np.linalg.inv(basis), _joined(A @ basis, first)
    residual -= X * values
    basis, residual = _split(residual, first), abs(residual)
    product = abs(_joined(_joined(inverse @ basis, first).T, first, -1j, 0.5).T)
    return abs(_joined(inverse.T, first, -1j, 0.5).T), residual, product


def inverse_of_eigenvectors(values: Array, X: Array) -> Array:
    """X⁻¹ in real arithmetic, for the eigenvectors of a real matrix with each conjugate pair side by side."""
    first = np.flatnonzero(values.imag > 0)
    return _joined(np.linalg.inv(_split(X, first)).T, first, -1j, 0.5).T


def _split(M: Array, first: Array) -> Array:
    """Real and imaginary parts in place of each pair of conjugate columns, given the first column of each."""
    parts = M.real.copy()
    parts[:, first + 1] = M[:, first].imag
    return parts


def _joined(parts: Array, first: Array, imaginary: complex = 1j, share: float = 1.0) -> Array:
    M, a, b = parts.astype(complex), share * parts[:, first], share * imaginary * parts[:, first + 1]
    M[:, first], M[:, first + 1] = a + b, a - b
    return M


def components(pattern: Array) -> list[Array]:
    """The groups of states that act on each other both ways. The poles of a matrix are those of its groups."""
    return [np.flatnonzero(row) for k, row in enumerate(_mutual(pattern)) if row.argmax() == k]


def _mutual(pattern: Array) -> Array:
    """For each two nodes of a graph, whether a path leads from either to the other."""
    reach, count = (pattern != 0) | np.eye(len(pattern), dtype=bool), 0
    while count < (count := int(np.count_nonzero(reach))) < reach.size:
        paths = reach.astype(np.float32)
        reach = paths @ paths > 0
    return reach & reach.T


def schur(A: Array) -> tuple[Array, Array]:
    """The real Schur form (T, U), with accurate small eigenvalues if A has its time scales in separate blocks.

    The QR algorithm errs by a share of the largest eigenvalue, which can swamp the smallest. The inverse of A - σI has
    the same Schur vectors. With σ midway in decades, either end loses only half the decades between them.
    """
    T, U = _schur(A)
    sizes = abs(schur_eigenvalues(T))
    if not sizes.min(initial=np.inf) < sizes.max(initial=0) / GRADED:
        return T, U
    shift = midway(sizes) * np.eye(len(A))
    T, U = _schur(np.linalg.inv(A - shift))
    return np.linalg.inv(T) + shift, U


def _schur(A: Array) -> tuple[Array, Array]:
    if not 0 < len(A) <= IN_PAIRS:
        return scipy.linalg.schur(A, check_finite=False)
    T, _, _, _, U, _, failed = scipy.linalg.lapack.dgees(lambda *_: False, A)  # SciPy's wrapper would double the time
    if failed:
        raise np.linalg.LinAlgError("the Schur form did not converge")
    return T, U


def schur_eigenvalues(T: Array) -> Array:
    """The eigenvalues of a real Schur form, with their imaginary parts made positive."""
    products = np.zeros(len(T) + 1)
    products[1:-1] = T.diagonal(-1) * T.diagonal(1)
    return T.diagonal() + 1j * np.sqrt(abs(products[1:] + products[:-1]))


def midway(sizes: Array) -> float:
    """A number near the geometric mean of the least and the largest size, which a model is unlikely to contain."""
    return float(np.sqrt(sizes.max() * max(sizes.min(), EPS * sizes.max()))) * np.pi / 3 or 1.0
