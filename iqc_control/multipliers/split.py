"""Π = stable + stable~ + R (Lemma 3), from factors or a descriptor system."""

import numpy as np

from ..kernel.timebase import Time
from ..numerics.limits import within
from ..numerics.lyapunov import cost_to_go
from ..numerics.statespace import Array, Realization, balance, realization
from .j_spectral import stored
from .pencil import Descriptor, refuse_boundary_poles
from .popov import (
    MAX_STATES,
    RESIDUAL,
    ROUNDING,
    FactorizationError,
    PopovFunction,
    adjoint,
    check_residual,
    relative_error,
    resolving_grid,
    symmetric_part,
)

Split = tuple[Realization, Array]

NOISE = 100 * ROUNDING
"""The share of an entry's peak below which its stable part is what the QZ algorithm left of a zero."""

UNBOUNDED = (
    "Pi is improper: in continuous time that is a pole on the boundary, at infinite frequency. Only Popov terms are "
    "supported, given as a TransferFunction or through Multiplier.from_factors(..., derivative=True)"
)


def as_factors(stable: Realization, R: Array) -> tuple[Realization, Array]:
    """Ψ = [stable; I] and M = [[0, I], [I, R]]."""
    eye = np.eye(len(R))
    if not len(stable.A):
        return realization(stable.A, stable.B, stable.C, eye, None), R
    psi = realization(stable.A, stable.B, np.vstack([stable.C, 0 * stable.C]), np.vstack([0 * eye, eye]), stable.dt)
    return psi, np.block([[0 * eye, eye], [eye, R]])


def split_factors(psi: Realization, M: Array) -> Split:
    """The split on the states of the stable filter `psi`."""
    popov = PopovFunction(psi, M)
    A, B, Q, n = popov.psi.A, popov.psi.B, popov.weight, len(psi.A)
    form = Q + stored(A, B, cost_to_go(A, Q[:n, :n], popov.time), popov.time)
    R = form[n:, n:]
    stable = realization(psi.A, psi.B, form[n:, :n] / popov.scale, np.zeros_like(R), psi.dt)
    if n and popov.peaks.max() > ROUNDING * popov.with_errors(popov.grid[:1])[2].max():  # zero has no relative error
        check_residual("the split", PopovFunction(*as_factors(stable, R))(popov.grid), popov.samples)
    return stable, R


def split_unstable_factors(psi: Realization, M: Array) -> Split:
    """The split for a filter with unstable poles, through a realization of Ψ~ M Ψ in (state, costate, input)."""
    popov = PopovFunction(psi, M)
    A, B, Q, _, channels, speed = popov.normalized()
    n, m = B.shape
    step, costate = np.hstack([A, np.zeros((n, n)), B]), np.hstack([Q[:n, :n], A.T, Q[:n, n:]])
    eye = np.eye(2 * n + m)
    mirrored = (costate, eye[n : 2 * n]) if psi.dt else (eye[n : 2 * n], -costate)
    system = Descriptor(
        np.vstack([eye[:n], mirrored[0], 0 * eye[2 * n :]]) / speed,
        np.vstack([step, mirrored[1], -eye[2 * n :]]),
        eye[:, 2 * n :] / channels,
        np.hstack([Q[n:, :n], B.T, Q[n:, n:]]) / channels[:, None],
        np.zeros((m, m)),
    )
    stable, R = split_descriptor(system, popov.time)
    check_residual("the split", PopovFunction(*as_factors(stable, R))(popov.grid), popov.samples)
    return stable, R


def split_descriptor(system: Descriptor, time: Time) -> Split:
    """The split by the ordered generalized Schur form."""
    within("states in a realization of Pi", len(system.A), 2 * MAX_STATES)
    if not len(system.A):
        check_hermitian(system.D[None], "Pi is not Hermitian")
        return realization(system.A, system.B, system.C, 0 * system.D, None), symmetric_part(system.D)
    balanced = system.balanced(time.discrete)
    poles = balanced.finite_poles()
    refuse_boundary_poles(balanced.E, balanced.A, poles, time, "Pi")
    try:
        return _separated(balanced, poles, time)
    except FactorizationError:  # rounding noise in place of zeros can mislead the balancing
        return _separated(system, poles, time)


def _separated(system: Descriptor, poles: Array, time: Time) -> Split:
    top = 2 * abs(poles).max(initial=0)

    def finite(alpha: Array, beta: Array) -> Array:
        return abs(alpha) <= top * abs(beta)

    def inside(alpha: Array, beta: Array) -> Array:
        return abs(alpha) < abs(beta) if time.discrete else finite(alpha, beta) & (alpha.real * beta < 0)

    if not time.discrete and len(poles) < len(system.A):
        slow, fast = system.separate(finite)
        solved = np.linalg.solve(fast.A, np.hstack([fast.B, fast.E]))
        constant, nilpotent = np.hsplit(solved, [len(system.D)])
        D, terms = fast.D - fast.C @ constant, abs(fast.D) + abs(fast.C) @ abs(constant)
        system = Descriptor(slow.E, slow.A, slow.B, slow.C, np.where(abs(D) > ROUNDING * terms, D, 0.0))
        points = time.point(resolving_grid(time, poles)[:-1])
        if nilpotent.any() and relative_error(system(points), slow(points) + fast(points)) > RESIDUAL:
            raise ValueError(UNBOUNDED)
    part = system.separate(inside)[0]
    A, B = np.hsplit(np.linalg.solve(part.E, np.hstack([part.A, part.B])), [len(part.A)])
    nu = resolving_grid(time, poles, len(system.A))
    values, zero = system(time.point(nu)), system.zero_blocks(time.point(nu))
    stable = _with_zeros(realization(A, B, part.C, part.D, time.dt), zero, abs(values).max(axis=0), nu)
    return completed(balance(stable)[0], np.where(zero, 0, values), nu)


def _with_zeros(stable: Realization, zero: Array, peaks: Array, nu: Array) -> Realization:
    """A realization in which these entries vanish by structure, so that rounding cannot make them look indefinite."""
    popov = PopovFunction(stable, np.eye(len(zero)))
    sizes = abs(popov.filter(popov.time.point(nu))).max(axis=0)
    if not sizes[zero].any():
        return stable
    needed = ~zero & (sizes > NOISE * peaks)
    rows, columns = needed.any(axis=1), needed.any(axis=0)
    patterns = np.unique(zero[rows][:, columns], axis=1).T if needed.any() else zero[:0]
    B, C = [np.zeros((0, len(zero)))], [np.zeros((len(zero), 0))]
    for pattern in patterns:  # one copy of the states for each set of columns that share their zeros
        chosen = columns & (pattern == zero[rows].T).all(axis=1)
        B.append(stable.B * chosen)
        C.append(stable.C * needed[:, chosen].any(axis=1)[:, None])
    return realization(np.kron(np.eye(len(patterns)), stable.A), np.vstack(B), np.hstack(C), stable.D, stable.dt)


def completed(stable: Realization, values: Array, nu: Array) -> Split:
    """Add the constant to a stable part, and check that the values of Π are Hermitian and that the two agree."""
    time = Time(stable.dt or 0)
    part = PopovFunction(stable, np.eye(len(stable.D))).filter(time.point(nu))
    check_hermitian(values, "Pi is not Hermitian on the " + ("unit circle" if time.discrete else "imaginary axis"))
    terms = abs(values) + abs(part) + abs(part).mT
    # Each entry is read where the least cancels, and exactly at infinity in continuous time.
    best = terms.argmin(axis=0)[None] if time.discrete else np.full((1, *stable.D.shape), -1)
    R, terms = (np.take_along_axis(F, best, 0)[0] for F in ((values - part - adjoint(part)).real, terms))
    R = symmetric_part(np.where(abs(R) > ROUNDING * terms, R, 0.0))
    check_residual("the split", part + adjoint(part) + R, values)
    return stable, R


def check_hermitian(values: Array, fault: str) -> None:
    error = 0 if np.array_equal(adjoint(values), values) else relative_error(adjoint(values), values)
    if not error <= RESIDUAL:
        hint = ". If that is rounding in a model of high order, use Multiplier.from_factors" * (len(values) > 1)
        raise ValueError(f"{fault}: it differs from its conjugate transpose by {error:.1e} of its size{hint}")
