"""Linear algebra on stacks of small matrices."""

import math

import numpy as np

from .budget import CALL, OPERATION, spend
from .floats import JUST_BELOW, NONZERO
from .statespace import Array

NO_GAP, OFF_SINGULAR = 1e-16, 1e-13 * np.pi  # stands in for a zero 1 - L; moves a matrix I - L off its singularity
DEGREE, SPARE_SQUARINGS = 8, 3  # of the exponential's Taylor polynomial, even, which is taken at a norm below 1/8
SMALL, PER_ROW = 8, 12  # up to this order, a pass over one row of all matrices costs as LAPACK does on so many of them
BY_BLAS = 4  # columns from which one call of BLAS for each matrix is faster than NumPy's own loop
MANY_PAIRS = 100  # systems of two equations from which Cramer's rule is faster than LAPACK
DECAYED = 0.1  # an exponential whose entries are all below this is squared as it is
BATCH_ENTRIES = 200_000  # that are solved with at once: enough to hide the cost of a call, in a few megabytes


def solved(L: Array, R: Array) -> Array:
    """(I - L)⁻¹ R. Where I - L is singular the result is huge, not an error."""
    if L.shape[-1] == 1:
        gap = 1 - L
        return R / np.where(gap == 0, NO_GAP, gap)
    eye = np.eye(L.shape[-1])
    if len(eye) == 2 and L.size >= 4 * MANY_PAIRS:
        a, b, c, d = 1 - L[..., 0, :1], L[..., 0, 1:], L[..., 1, :1], 1 - L[..., 1, 1:]
        gap, first, second = a * d - b * c, R[..., 0, :], R[..., 1, :]
        inverse = 1 / np.where(gap == 0, NO_GAP, gap)
        return np.stack([(d * first + b * second) * inverse, (c * first + a * second) * inverse], axis=-2)
    try:
        return np.linalg.solve(eye - L, R)
    except np.linalg.LinAlgError:
        return np.linalg.solve(eye * (1 + OFF_SINGULAR) - L, R)


def resolvent(A: Array, B: Array, points: Array, E: Array | None = None) -> Array:
    """(zE - A)⁻¹ B, indexed (point, state, input), by elimination: zeros of the structure stay exact. 0 at infinity."""
    E = np.eye(len(A)) if E is None else E
    x = np.zeros((len(points), *B.shape), complex)
    finite, batch = np.flatnonzero(~np.isinf(points)), 1 + BATCH_ENTRIES // (A.size + 1)
    for start in range(0, len(finite) if len(A) else 0, batch):
        chosen = finite[start : start + batch]
        x[chosen] = np.linalg.solve(points[chosen, None, None] * E - A, B[None])
    return x


def closed_response(M: Array, delta: Array) -> Array:
    """The response from d to e, for stacks of responses M from (w, d) to (v, e) and of gains w = delta v."""
    nw, nv = delta.shape[-2:]
    looped = delta @ M[..., :nv, :]
    return M[..., nv:, nw:] + M[..., nv:, :nw] @ solved(looped[..., :nw], looped[..., nw:])


def feedback(delta: Array, D: Array, R: Array) -> Array:
    """The solution w of w = delta D w + R."""
    return solved(delta @ D, R) if D.any() else R


def forward(M: Array, x: Array) -> Array:
    """M x, for stacks of vectors."""
    return np.einsum("...ij,...j->...i", M, x) if M.shape[-1] < BY_BLAS else (M @ x[..., None])[..., 0]


def backward(M: Array, y: Array) -> Array:
    """M* y, for stacks of vectors."""
    return forward(M.mT, y.conj()).conj()


def norms(T: Array) -> Array:
    """The largest singular values."""
    if min(T.shape[-2:]) <= 1:
        return np.sqrt((T.real**2 + T.imag**2).sum(axis=(-2, -1)))
    T = finite(T if T.shape[-2] <= T.shape[-1] else T.mT)
    gram = T @ T.conj().mT
    if gram.shape[-1] > 2:
        return np.sqrt(np.linalg.eigvalsh(gram)[..., -1])
    a, b = gram[..., 0, 0].real / 2, gram[..., 1, 1].real / 2
    return np.sqrt(a + b + np.hypot(a - b, abs(gram[..., 0, 1])))


def largest_squared_norm(T: Array) -> float:
    """The square of the largest singular value of all matrices. Only those that may hold it are decomposed."""
    if not T.size:
        return 0.0
    gram = T.conj().mT @ T
    flat = gram.reshape(len(T), -1)
    above = np.sqrt(np.vecdot(flat, flat).real)
    below = above**2 / (gram.real.trace(0, 1, 2) + NONZERO)  # a mean of the eigenvalues, weighted by themselves
    return float(np.linalg.eigvalsh(gram[~(above < below.max() * JUST_BELOW)]).max())


def whitening(M: Array) -> Array:
    """W with W* M W = I. Raises `LinAlgError` unless the matrices are positive definite."""
    if not _many_small(M):
        return np.linalg.inv(np.linalg.cholesky(M)).conj().mT
    inverse = _inverse_root(M)
    if not np.isfinite(inverse[-1, -1]).all():
        raise np.linalg.LinAlgError("a matrix is not positive definite")
    return np.conjugate(inverse.T, order="C")


def lowest(M: Array, enough: float) -> Array:
    """The least eigenvalues of Hermitian matrices. Above `enough` it may give 1 / trace(M⁻¹), which is less."""
    if M.shape[-1] == 1:
        return M[:, 0, 0].real
    if M.shape[-1] == 2:
        a, b = M[:, 0, 0].real / 2, M[:, 1, 1].real / 2
        return a + b - np.hypot(a - b, abs(M[:, 0, 1]))
    if not _many_small(M):
        return np.linalg.eigvalsh(M)[:, 0]
    inverse = _inverse_root(M).reshape(-1, len(M)).T
    low = 1 / np.vecdot(inverse, inverse).real
    if not (clear := low > enough).all():
        low[~clear] = np.linalg.eigvalsh(M[~clear])[:, 0]
    return low


def _many_small(M: Array) -> bool:
    """Whether a loop over the rows of all matrices is faster than one call of LAPACK for each matrix."""
    return 0 < M.shape[-1] <= SMALL and len(M) >= PER_ROW * (M.shape[-1] - 1)


@np.errstate(all="ignore")
def _inverse_root(M: Array) -> Array:
    """The inverses of the Cholesky factors, by elimination on [M I], indexed (row, column, matrix).

    The last entry is not finite where a matrix is not positive definite.
    """
    count, n, _ = M.shape
    both = np.zeros((n, 2 * n, count), M.dtype)
    both[:, :n], both.reshape(-1, count)[n :: 2 * n + 1] = M.transpose(1, 2, 0), 1
    for j in range(n):
        row = both[j, j : n + j + 1]
        row *= row[0].real ** -0.5
        if j < n - 1:
            both[j + 1 :, j + 1 : n + j + 1] -= row[1 : n - j, None].conj() * row[1:]
    return both[:, n:]


def eigenvalues(A: Array) -> Array:
    n = A.shape[-1]
    spend(4 * CALL + A.size / max(n, 1) ** 2 * (CALL * (0.2 + n**2 / 30) + 30 * n**3 * OPERATION))
    return np.linalg.eigvals(A)


def finite(M: Array) -> Array:
    """What LAPACK accepts: zeros in place of overflows."""
    return np.where(np.isfinite(M), M, 0)


def exponential(M: Array, n: int) -> Array:
    """Matrix exponentials, by a Taylor polynomial and squaring. Only the first n states may feed back.

    On the usual stacks, hundreds of matrices of order six, it is three times as fast as `scipy.linalg.expm`.
    """
    squarings = max(0, int(np.frexp(abs(M[..., :n, :n]).sum(axis=-1).max(initial=0))[1]) + SPARE_SQUARINGS)
    spend((8 + 2 * squarings) * (3 * CALL + M.size * (40 + 3 * M.shape[-1]) * OPERATION))
    M, eye = M / 2.0**squarings, np.eye(M.shape[-1])
    square = M @ M
    change = square / math.factorial(DEGREE)
    for k in range(DEGREE - 1, 0, -2):  # Horner's rule in the square, on two terms at a time
        change += M / math.factorial(k)
        if k > 1:
            change = square @ (change + eye / math.factorial(k - 1))
    whole = None
    for _ in range(squarings):
        # Squaring the change keeps slow modes accurate, but beside the identity it would lose what has decayed.
        if whole is None and not (abs(change[..., :1, :1] + 1) < DECAYED).any():
            change = change @ change + 2 * change
            continue
        whole = eye + change if whole is None else whole
        decayed = abs(whole[..., :n, :n]).max(axis=(-2, -1), keepdims=True, initial=0) < DECAYED
        change = change @ change + 2 * change
        whole = np.where(decayed, whole @ whole, eye + change) if decayed.any() else None
    return eye + change if whole is None else whole
