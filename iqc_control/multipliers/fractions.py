"""Stable factors of a multiplier that is given as a transfer matrix, by partial fractions."""

import control as ct
import numpy as np
import scipy.linalg
from scipy.linalg.lapack import dgesvx

from ..kernel.timebase import Time
from ..numerics.limits import within
from ..numerics.realization import Entries, state_space
from ..numerics.statespace import Array, Realization, polynomials, realization, realize, stacked
from .pencil import boundary_error, boundary_points
from .popov import MAX_STATES, ROUNDING, resolving_grid, symmetric_part
from .split import UNBOUNDED, Split, as_factors, check_hermitian, completed

OUTSIDE = 1.5  # beyond this size of s or z, a polynomial is evaluated in the reciprocal, where it cannot overflow
CANCELLED = 1e-15  # a part this small beside the other is rounding


def transfer_factors(Pi: ct.TransferFunction, nv: int) -> tuple[Realization, Array, bool]:
    """Ψ, M, and whether Ψ takes dv/dt."""
    entries, m = polynomials(Pi, "Pi"), Pi.ninputs
    if Pi.dt is None and any(len(polynomial) > 1 for entry in entries.values() for polynomial in entry):
        raise ValueError("Pi has an unspecified timebase (dt=None): give dt=0 for continuous time, or a sample time")
    entries, weight = (entries, np.zeros(0)) if Pi.dt else _popov_terms(entries, nv, m)
    psi, M = as_factors(*_split(entries, m, Time(Pi.dt or 0)))
    if weight.any():
        return stacked(psi, realize(np.eye(m + nv)), 0), scipy.linalg.block_diag(M, weight), True
    return psi, M, False


def _split(entries: Entries, m: int, time: Time) -> Split:
    """The split by partial fractions, entry by entry. Entries may be improper in discrete time."""
    parts, poles = {}, [np.zeros(0, complex)]
    for (i, j), (num, den) in entries.items():
        within("states in a realization of Pi", max(len(num), len(den)) - 1, 2 * MAX_STATES)
        roots = np.roots(den)
        for point in boundary_points(roots, time):
            if abs(np.polyval(den, point)) <= ROUNDING * np.polyval(abs(den), abs(point)):
                raise boundary_error(f"entry [{i}, {j}] of Pi", point, time)
        poles.append(roots.astype(complex))
        if time.holds(roots).any():
            part = _stable_fraction(num, den, roots, time)
            if part[0].any():
                parts[i, j] = part

    order = max((len(polynomial) for entry in entries.values() for polynomial in entry), default=0)
    nu = resolving_grid(time, np.unique(np.concatenate(poles)), order)
    points, values = time.point(nu), np.zeros((len(nu), m, m), complex)
    large = abs(points) > OUTSIDE
    small, inverse = points[~large], 1 / points[large]
    for (i, j), (num, den) in entries.items():
        values[~large, i, j] = np.polyval(num, small) / np.polyval(den, small)
        ratio = np.polyval(num[::-1], inverse) / np.polyval(den[::-1], inverse)
        values[large, i, j] = ratio * inverse ** (len(den) - len(num))
    return completed(realization(*state_space(parts, (m, m), time.discrete), time.dt), values, nu)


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
    return a * (added > CANCELLED * rest).any(), stable  # poles that the numerator cancels leave nothing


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


def _popov_terms(entries: Entries, nv: int, m: int) -> tuple[Entries, Array]:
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
