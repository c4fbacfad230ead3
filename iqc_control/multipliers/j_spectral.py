"""The indefinite Riccati equation of a multiplier and the J-spectral factor that it gives (Lemmas 11, 12 and 26)."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from ..kernel.timebase import Time
from ..numerics.lyapunov import cost_to_go
from ..numerics.scaling import channel_scale
from ..numerics.statespace import Array, Realization, realization, realize, stacked
from .popov import RESIDUAL, ROUNDING, FactorizationError, PopovFunction, check_residual, symmetric_part

NEWTON_STEPS, EXACT = 4, 1e-16  # that refine a Riccati solution, and the relative residual that needs none


@dataclass(frozen=True, eq=False)
class StabilizingSolution:
    """The stabilizing solution X, its gain K, and H = R + B'XB (discrete) or R (continuous)."""

    X: Array
    K: Array
    H: Array


def game_value(A: Array, B: Array, Q: Array, nv: int, discrete: bool) -> Array:
    """Solve the indefinite Riccati equation of a stable filter with a weight on its state and inputs.

    Parameters
    ----------
    A, B : ndarray
        The filter, with the inputs (v, w).
    Q : ndarray
        The weight on (state, v, w).
    nv : int
        How many entries v has.
    discrete : bool
        Whether time is discrete.

    Returns
    -------
    ndarray
        The stabilizing solution X. For a PN multiplier x'Xx is the value of the game that starts at x.

    Raises
    ------
    FactorizationError
        If the residual is large, A - BK is not stable, or Π does not have nv positive eigenvalues and the others
        negative.

    Examples
    --------
    >>> game_value(np.zeros((1, 1)), np.array([[1.0, 0.0]]), np.diag([3.0, 1.0, -1.0]), 1, True)
    array([[3.]])
    """
    return solve(PopovFunction.of_weight(A, B, Q, discrete), nv).X


def solve(popov: PopovFunction, nv: int) -> StabilizingSolution:
    """The checked solution, in the states and units of the filter that `popov` was given."""
    A, B, Q, states, channels, speed = popov.normalized()
    try:
        with np.errstate(all="ignore"):
            X, K, H, residual = _refined(A, B, Q, popov.time)
            zeros = np.linalg.eigvals(A - B @ K) * speed
    except (ArithmeticError, np.linalg.LinAlgError):
        zeros = None
    if zeros is not None and popov.time.holds(zeros).all() and residual <= RESIDUAL:
        nu = np.concatenate([[0, np.inf], np.unique(abs(popov.time.warp(zeros).imag))])
        _check_inertia(popov, nv, nu)
        if (np.linalg.eigvalsh(H) > 0).sum() == nv:
            X, K = X / states / states[:, None] / speed, channels[:, None] * K / states
            return StabilizingSolution(X, K, H / channels / channels[:, None])
    _check_inertia(popov, nv, popov.deciding_grid())
    raise FactorizationError(
        "Pi has no J-spectral factorization, or is within rounding of one that has none: its eigenvalues have the "
        "right signs at every frequency, but its Riccati equation has no stabilizing solution"
    )


def j_spectral(psi: Realization, M: Array, nv: int) -> tuple[Realization, Array]:
    """The factor (3.26), on the states of `psi`, and J. It is checked against Ψ~ M Ψ over frequency."""
    popov = PopovFunction(psi, M)
    found = solve(popov, nv)
    D = feedthrough(popov, found)
    factor = realization(psi.A, psi.B, D @ found.K, D, psi.dt, "the J-spectral factor")
    J = signature(nv, len(D))
    check_residual("the J-spectral factor", PopovFunction(factor, J)(popov.grid), popov.samples)
    return factor, J


def signature(nv: int, size: int) -> Array:
    """J = diag(I, -I)."""
    return np.diag(np.where(np.arange(size) < nv, 1.0, -1.0))


def feedthrough(popov: PopovFunction, found: StabilizingSolution) -> Array:
    """Of all D with D'JD = H, the one that makes the factor smallest over frequency, so that least cancels in Π."""
    channels = channel_scale(popov.peaks)
    root = row_mixing(popov, found.K * popov.scale, channels)
    D = np.linalg.solve(root, signed_root(root @ (found.H * channels * channels[:, None]) @ root.T).T).T
    return D * np.sign(D[np.arange(len(D)), abs(D).argmax(axis=1)])[:, None] / channels


def row_mixing(popov: PopovFunction, K: Array, channels: Array) -> Array:
    """The R for which R⁻ᵀ (I + K (zI - A)⁻¹ B), in balanced units, has orthonormal rows over frequency."""
    psi = popov.psi
    monic = PopovFunction(Realization(psi.A, psi.B, K, np.eye(len(channels)), psi.dt), np.eye(len(channels)))
    columns = np.vstack((monic.filter(popov.time.point(popov.grid)) * channels / channels[:, None]).mT)
    return np.linalg.qr(np.vstack([columns.real, columns.imag]) / np.sqrt(len(popov.grid))).R


def signed_root(H: Array) -> Array:
    """A matrix D with orthogonal rows and D'JD = H."""
    values, vectors = np.linalg.eigh(H)
    return (vectors * np.sqrt(abs(values))).T[np.argsort(values < 0, kind="stable")]


def perturbed(psi: Realization, M: Array, diagonal: Array) -> tuple[Realization, Array]:
    """Factors of Ψ~ M Ψ + diag(diagonal)."""
    return stacked(psi, realize(np.eye(len(diagonal))), psi.dt), scipy.linalg.block_diag(M, np.diag(diagonal))


def stored(A: Array, B: Array, X: Array, time: Time) -> Array:
    """The change of x'Xx per step or per time unit, as a form in (state, input)."""
    step, state = np.hstack([A, B]), np.eye(len(A), sum(B.shape))
    if time.discrete:
        return symmetric_part(step.T @ X @ step - state.T @ X @ state)
    return 2 * symmetric_part(step.T @ X @ state)


def _refined(A: Array, B: Array, Q: Array, time: Time) -> tuple[Array, Array, Array, float]:
    """X from SLICOT's generalized Schur method and Newton steps, with K, the weight on inputs and the residual."""
    n = len(A)
    X = _slicot(A, B, Q, time.discrete) if n else np.zeros((0, 0))
    tried = []
    for _ in range(NEWTON_STEPS):
        form = Q + stored(A, B, X, time)
        H = form[n:, n:]
        K = np.linalg.solve(H, form[n:, :n])
        left = symmetric_part(form[:n, :n] - form[:n, n:] @ K)
        size = max(abs(M).max(initial=0) for M in (Q, X, form))
        residual = float(abs(left).max(initial=0) / size)
        tried.append((X, K, H, residual))
        if not residual > EXACT or not time.holds(np.linalg.eigvals(A - B @ K)).all():
            break
        X = X + cost_to_go(A - B @ K, left, time)
    return min(tried, key=lambda step: step[3])


def _slicot(A: Array, B: Array, Q: Array, discrete: bool) -> Array:
    """SG02AD, called below slycot's layer that warns of an inaccurate X: the residual judges that."""
    from slycot._wrapper import sg02ad_bn

    n, m = B.shape
    data = (np.array(M, order="F") for M in (A, np.eye(n), B, Q[:n, :n], Q[n:, n:], Q[:n, n:]))
    tol, workspace = -1, max(14 * n + 23, 16 * n, 2 * n + m, 3 * m)
    _, X, *_, info = sg02ad_bn("D" if discrete else "C", *"UNGSR", n, m, *data, tol, workspace)
    if info:
        raise ArithmeticError(f"SG02AD failed with the code {info}")
    return symmetric_part(X)


def _check_inertia(popov: PopovFunction, nv: int, nu: Array) -> None:
    """Raise unless Π has nv positive eigenvalues and the others negative, beyond rounding, at these frequencies."""
    values, _, sizes = popov.with_errors(nu)
    scales = np.array([channel_scale(size) for size in abs(values) + ROUNDING * sizes])
    units, m = scales[:, None] * scales[:, :, None], values.shape[1]
    eigenvalues, noise = np.linalg.eigvalsh(values * units), ROUNDING * (sizes * units).sum(axis=2).max(axis=1)[:, None]
    positive, negative = (eigenvalues > noise).sum(axis=1), (eigenvalues < -noise).sum(axis=1)
    wrong, singular = (positive > nv) | (negative > m - nv), positive + negative < m
    if wrong.any() or singular.any():
        k = (wrong if wrong.any() else singular).argmax()
        fault = (
            f"has {positive[k]} positive and {negative[k]} negative eigenvalues"
            if wrong.any()
            else "is, to rounding, singular"
        )
        raise FactorizationError(
            f"Pi has no J-spectral factorization: it {fault}{' ' + popov.where(nu[k]) if len(popov.poles) else ''}, "
            f"and its inertia must be {nv} positive and {m - nv} negative eigenvalues at every frequency"
        )
