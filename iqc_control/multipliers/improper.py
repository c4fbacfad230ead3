"""Filters that are improper: noncausal ones in discrete time, and in continuous time those that take dv/dt."""

import control as ct
import numpy as np
from scipy.linalg import block_diag

from ..numerics.realization import state_space
from ..numerics.statespace import Array, Realization, polynomials, realization, realize
from .popov import RESIDUAL, ROUNDING, FactorizationError, PopovFunction
from .positivity import block, is_positive

FILTER_ERROR = RESIDUAL / 10  # of Ψ, which stands twice in Π


def proper_filter(psi: ct.TransferFunction, nv: int) -> tuple[Realization, bool]:
    """A filter with the same Ψ~ M Ψ, and whether it takes dv/dt. A noncausal one is delayed until it is causal."""
    entries = polynomials(psi, "psi")
    excess = {key: len(num) - len(den) for key, (num, den) in entries.items()}
    lead = max(excess.values(), default=0)
    if lead <= 0 or psi.dt is None:
        return realize(psi, "psi"), False
    if psi.dt:
        delayed = {key: (num, np.pad(den, (0, lead))) for key, (num, den) in entries.items()}
        return realization(*state_space(delayed, psi.shape, True), psi.dt, "psi"), False
    for (i, j), (num, den) in list(entries.items()):
        if excess[i, j] > (j < nv):
            raise ValueError(f"entry [{i}, {j}] of psi is improper; only the first derivative of v may be taken")
        if excess[i, j] == 1:
            entries[i, j] = (num - num[0] * np.pad(den, (0, 1)))[1:], den
            entries[i, psi.ninputs + j] = num[:1], np.ones(1)
    return realization(*state_space(entries, (psi.noutputs, psi.ninputs + nv), False), 0, "psi"), True


def parted(psi: Realization, nv: int) -> tuple[Realization, Array]:
    """The proper P and the matrix N with Ψ(s) = P(s) + s N, for a filter whose last `nv` inputs take dv/dt."""
    m = psi.D.shape[1] - nv
    B, N = (np.pad(M[:, m:], ((0, 0), (0, m - nv))) for M in (psi.B, psi.D))
    return Realization(psi.A, psi.B[:, :m] + psi.A @ B, psi.C, psi.D[:, :m] + psi.C @ B, 0), N


def as_transfer_function(psi: Realization, nv: int) -> ct.TransferFunction:
    """Ψ as a function of (v, w) alone."""
    P, N = parted(psi, nv)
    popov = PopovFunction(P, np.eye(len(N)))
    nums, dens = np.empty((2, *N.shape), object)
    for i, j in np.ndindex(N.shape):
        entry = block(popov.psi, np.diag(np.arange(len(N)) == i), slice(j, j + 1))[0]
        num, dens[i, j] = _fraction(entry.A, entry.B, entry.C)
        nums[i, j] = np.polyadd(num, np.polymul(np.r_[N[i, j], P.D[i, j]], dens[i, j]))
    whole, points = ct.tf(nums.tolist(), dens.tolist(), 0), 1j * popov.grid[:-1]
    exact = popov.filter(points) + points[:, None, None] * N
    with np.errstate(all="ignore"):
        found = whole(points, squeeze=False, warn_infinite=False).transpose(2, 0, 1)
        close = abs(found - exact) <= FILTER_ERROR * abs(exact).max(axis=(0, 2))[:, None]
    if not close.all():
        raise FactorizationError(
            "Pi has Popov terms, and its filter's order is too high for a TransferFunction. Use Pi.M and "
            "Pi.psi.system(), whose inputs are v, w and dv/dt"
        )
    return whole


def _fraction(A: Array, b: Array, c: Array) -> tuple[Array, Array]:
    """The numerator and the denominator of c (sI - A)⁻¹ b, by the determinant lemma."""
    if not len(A):
        return np.zeros(1), np.ones(1)
    den, size = np.poly(A), abs(b @ c).max() / abs(A).max()
    return (np.poly(A - b @ c / size) - den) * size, den


def is_positive_in_v(psi: Realization, M: Array, nv: int, strict: bool) -> bool:
    """`is_positive` for Π11 of a filter that takes dv/dt. Where Π11 grows, `strict` asks that it does in every way."""
    P, N = parted(psi, nv)
    A, B, C, D, N = P.A, P.B[:, :nv], P.C, P.D[:, :nv], N[:, :nv]
    # Π11 = P~ M P - (H + H~) + s (D'MN - N'MD) - s² N'MN, where H is N'M times the proper part of s P.
    cross, terms = N.T @ M @ D, abs(N).T @ abs(M) @ abs(D)
    eye, zero = np.eye(nv), np.zeros((nv, nv))
    if (abs(cross - cross.T) <= ROUNDING * (terms + terms.T)).all() and not (N.T @ M @ N).any():
        bounded = Realization(A, B, np.vstack([C, N.T @ M @ C @ A, 0 * B.T]), np.vstack([D, N.T @ M @ C @ B, eye]), 0)
        return is_positive(bounded, block_diag(M, np.block([[zero, -eye], [-eye, zero]])), slice(nv), strict)
    # A lag on v makes Π11 proper and keeps its sign.
    a = abs(np.linalg.eigvals(A)).max(initial=0) or 1.0
    lagged = Realization(
        np.block([[A, B], [0 * B.T, -a * eye]]), np.vstack([0 * B, eye]), np.hstack([C, D - a * N]), N, 0
    )
    return is_positive(lagged, M, slice(nv), strict)
