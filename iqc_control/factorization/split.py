"""Π = stable + stable~ + R (Lemma 3), from factors, a descriptor system or a transfer matrix."""

from collections.abc import Callable

import numpy as np
import scipy.linalg
from scipy.linalg.lapack import dgesvx

from ..limits import within
from ..systems import Array, Realization, balance, realization
from ..timebase import Time
from ..transfer import Entries, state_space
from .pencil import Descriptor, boundary_error, boundary_points, refuse_boundary_poles
from .popov import (
    MAX_STATES,
    RESIDUAL,
    ROUNDING,
    Popov,
    adjoint,
    check_residual,
    relative_error,
    resolving_grid,
    symmetric_part,
)
from .riccati import cost_to_go, stored

Split = tuple[Realization, Array]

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
    popov = Popov(psi, M)
    A, B, Q, n = popov.psi.A, popov.psi.B, popov.weight, len(psi.A)
    form = Q + stored(A, B, cost_to_go(A, Q[:n, :n], popov.time), popov.time)
    R = form[n:, n:]
    stable = realization(psi.A, psi.B, form[n:, :n] / popov.scale, np.zeros_like(R), psi.dt)
    if n and popov.peaks.max() > ROUNDING * popov.with_errors(popov.grid[:1])[2].max():  # zero has no relative error
        check_residual("the split", Popov(*as_factors(stable, R)), popov, popov.grid)
    return stable, R


def split_unstable_factors(psi: Realization, M: Array) -> Split:
    """The split for a filter with unstable poles, through a realization of Ψ~ M Ψ in (state, costate, input)."""
    popov = Popov(psi, M)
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
    check_residual("the split", Popov(*as_factors(stable, R)), popov, popov.grid)
    return stable, R


def split_descriptor(system: Descriptor, time: Time) -> Split:
    """The split by the ordered generalized Schur form."""
    within("states in a realization of Pi", len(system.A), 2 * MAX_STATES)
    system = system.balanced(time.discrete)
    poles = system.finite_poles()
    refuse_boundary_poles(system.E, system.A, poles, time, "Pi")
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
    stable = balance(realization(A, B, part.C, part.D, time.dt))[0]
    return _completed(stable, system, resolving_grid(time, poles, len(system.A)))


def split_transfer(entries: Entries, m: int, time: Time) -> Split:
    """The split by partial fractions, entry by entry. Entries may be improper in discrete time."""
    parts, poles = {}, [np.zeros(0)]
    for (i, j), (num, den) in entries.items():
        within("states in a realization of Pi", max(len(num), len(den)) - 1, 2 * MAX_STATES)
        roots = np.roots(den)
        for point in boundary_points(roots, time):
            if abs(np.polyval(den, point)) <= ROUNDING * np.polyval(abs(den), abs(point)):
                raise boundary_error(f"entry [{i}, {j}] of Pi", point, time)
        poles.append(roots)
        if time.holds(roots).any():
            part = _stable_fraction(num, den, roots, time)
            if part[0].any():
                parts[i, j] = part

    def values(points: Array) -> Array:
        result = np.zeros((len(points), m, m), complex)
        large = abs(points) > 1.5
        small, inverse = points[~large], 1 / points[large]
        for (i, j), (num, den) in entries.items():
            result[~large, i, j] = np.polyval(num, small) / np.polyval(den, small)
            ratio = np.polyval(num[::-1], inverse) / np.polyval(den[::-1], inverse)
            result[large, i, j] = ratio * inverse ** (len(den) - len(num))
        return result

    stable = realization(*state_space(parts, (m, m), time.discrete), time.dt)
    order = max((len(polynomial) for entry in entries.values() for polynomial in entry), default=0)
    return _completed(stable, values, resolving_grid(time, np.unique(np.concatenate(poles)), order))


def _stable_fraction(num: Array, den: Array, roots: Array, time: Time) -> tuple[Array, Array]:
    """The strictly proper fraction that holds the stable poles of num / den."""
    inside = time.holds(roots)
    stable, unstable = (np.atleast_1d(np.poly(roots[chosen]).real) for chosen in (inside, ~inside))
    for _ in range(2):  # Newton steps on stable * unstable = den
        a, b = _bezout(stable, unstable, (den - np.convolve(stable, unstable))[1:])
        stable, unstable = np.polyadd(stable, a), np.polyadd(unstable, b)
    a, b = _bezout(stable, unstable, num)
    added = np.convolve(abs(a), abs(unstable))
    rest = np.convolve(abs(b), abs(stable))[-len(added) :] if len(b) else 0
    return a * (added > 1e-15 * rest).any(), stable  # poles that the numerator cancels leave nothing


def _bezout(p: Array, q: Array, target: Array) -> tuple[Array, Array]:
    """The polynomials with a q + b p = target, where a has a lower degree than p."""
    n, size = len(p) - 1, max(len(target), len(p) + len(q) - 2)
    columns = [
        np.pad(f, (size - len(f) - k, k)) for f, count in ((q, n), (p, size - n)) for k in reversed(range(count))
    ]
    sizes = np.convolve(abs(p), abs(q))
    rows = np.ones(size) if not sizes.all() or size > len(sizes) else sizes[-size:]
    system, target = np.array(columns).T / rows[:, None], np.pad(target, (size - len(target), 0)) / rows
    units = abs(system).max(axis=0)
    solution = dgesvx(system / units, target[:, None], fact="N")[7][:, 0] / units
    return solution[:n], solution[n:]


def _completed(stable: Realization, function: Callable[[Array], Array], nu: Array) -> Split:
    """Add the constant to a stable part, and check that the function is Hermitian and that the two agree."""
    time = Time(stable.dt or 0)
    points = time.point(nu)
    values, part = function(points), Popov(stable, np.eye(len(stable.D))).filter(points)
    check_hermitian(values, "Pi is not Hermitian on the " + ("unit circle" if time.discrete else "imaginary axis"))
    terms = abs(values) + abs(part) + abs(part).mT
    # Each entry is read where the least cancels, and exactly at infinity in continuous time.
    best = terms.argmin(axis=0)[None] if time.discrete else np.full((1, *stable.D.shape), -1)
    R, terms = (np.take_along_axis(F, best, 0)[0] for F in ((values - part - adjoint(part)).real, terms))
    R = symmetric_part(np.where(abs(R) > ROUNDING * terms, R, 0.0))
    check_residual("the split", lambda _: part + adjoint(part) + R, lambda _: values, nu)
    return stable, R


def check_hermitian(values: Array, fault: str) -> None:
    error = relative_error(adjoint(values), values)
    if not error <= RESIDUAL:
        raise ValueError(f"{fault}: it differs from its conjugate transpose by {error:.1e} of its size")


def popov_terms(entries: Entries, nv: int, m: int) -> tuple[Entries, Array]:
    """The proper part of a continuous-time Π, and the rest as a weight on (v, w, dv/dt)."""
    proper, growing = {}, np.zeros((2, m, m))
    for (i, j), (num, den) in entries.items():
        excess = len(num) - len(den)
        if excess > (i < nv) + (j < nv):
            raise ValueError(UNBOUNDED)
        for power in range(excess, 0, -1):
            growing[power - 1, i, j] = num[0]
            num = (num - num[0] * np.pad(den, (0, power)))[1:]
        proper[i, j] = num, den
    check_hermitian(np.array([1j * growing[0]]), "Pi is not Hermitian at high frequency")
    check_hermitian(growing[1:], "Pi is not Hermitian at high frequency")
    cross = growing[0, :, :nv] * np.where(np.arange(m) < nv, 0.5, 1.0)[:, None]
    weight = scipy.linalg.block_diag(np.zeros((m, m)), -symmetric_part(growing[1, :nv, :nv]))
    weight[:m, m:], weight[m:, :m] = cross, cross.T
    return proper, weight
