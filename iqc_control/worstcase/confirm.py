"""What a member attains, recomputed from the user's own matrices by other means than the search used."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.linalg.lapack import zgebal, zgetrf, zgetrs

from ..blocks.base import Member
from ..blocks.members import Schedule
from ..interconnection.closure import completed
from ..interconnection.loop import Loop
from ..kernel.arb import high_precision
from ..kernel.interconnection import shift
from ..kernel.interval import EPS
from ..kernel.timebase import Time
from ..numerics.floats import JUST_BELOW
from ..numerics.statespace import Array
from .findings import Worst
from .floquet import periodic_gain, periodic_growth
from .limit_cycles import sustains
from .poles import SlowestPole, gain_at, slowest


@np.errstate(all="ignore")
def confirmed_gain(loop: Loop, worst: Worst) -> float | None:
    """The members' gain by a dense solve at their frequency, rounded to the safe side. `None` if they have none."""
    try:
        gain = _gain(loop, worst._replace(members=completed(loop, worst.members)))
    except np.linalg.LinAlgError:
        return None
    return gain if math.isfinite(gain) else None


def confirmed_rate(loop: Loop, worst: Worst) -> float | None:
    """The members' rate by the closed loop's eigenvalues or monodromy matrix, or by simulating an oscillation."""
    pole = _pole(loop, worst, None, 1.0)
    return None if pole is None else pole.rate(loop.time.discrete)


def confirmed_margin(loop: Loop, worst: Worst) -> float | None:
    """The members' factor, if the same means show them to be unstable."""
    pole = _pole(loop, worst, loop.time, max(worst.value, 1.0))
    return worst.value if pole is not None and pole.reaches(loop.time) else None


@np.errstate(all="ignore")
def _pole(loop: Loop, worst: Worst, against: Time | None, factor: float) -> SlowestPole | None:
    try:
        pole = slowest_of(loop, worst, against, factor)
    except np.linalg.LinAlgError:
        return None
    return None if pole is None or math.isnan(pole.size) else pole


def slowest_of(loop: Loop, worst: Worst, against: Time | None, factor: float = 1.0) -> SlowestPole | None:
    """`poles.slowest` for any members. An orbit's map must lie in its block, grown by the factor."""
    worst = worst._replace(members=completed(loop, worst.members))
    if worst.orbit is not None:
        return SlowestPole(1.0, 0.0, worst.nu) if sustains(loop, worst.members, worst.orbit, factor) else None
    if _varies(worst.members):
        growth = periodic_growth(loop, worst.members)
        return SlowestPole(float(np.exp(growth)) if loop.time.discrete else growth, 0.0, worst.nu)
    return slowest(loop, worst.members, against)


def _varies(members: Sequence[Member]) -> bool:
    return any(isinstance(member, Schedule) for member in members)


def _gain(loop: Loop, worst: Worst) -> float:
    if worst.nu is None:
        return math.nan
    if _varies(worst.members):
        return periodic_gain(loop, worst.members, worst.nu)
    point = complex(loop.time.point(np.array([worst.nu]))[0])
    G = loop.ordered
    gain = gain_at(loop, worst.members, point)
    if loop.response.mixing is not None and math.isfinite(point.real):
        return _precise_gain(loop, gain, point)
    A, B, C, D = shift(G.A, G.B, G.C, G.D, gain)
    B, C, T, doubt = B[:, loop.nw :], C[loop.nv :], D[loop.nv :, loop.nw :], 0.0
    if len(A) and math.isfinite(point.real):
        if not np.isfinite(A).all():
            return math.nan
        A, _, _, scale, _ = zgebal(A, scale=1, permute=0)
        pencil, B, C = point * np.eye(len(A)) - A, B / scale[:, None], C * scale
        factors, pivots, singular = zgetrf(pencil)
        if singular:
            return math.nan
        states, costates = zgetrs(factors, pivots, B)[0], zgetrs(factors, pivots, C.T, trans=1)[0]
        T = T + C @ states
        # To first order: the effect of the residual, and of rounding each entry of the pencil.
        slack = abs(B - pencil @ states) + EPS * (abs(A) @ abs(states) + abs(point) * abs(states))
        doubt = float(np.linalg.norm(abs(costates).T @ slack))
    return max(float(np.linalg.svd(T, compute_uv=False)[0]) * JUST_BELOW - doubt, 0.0)


def _precise_gain(loop: Loop, gain: Array, point: complex) -> float:
    """The same solve in high precision, on real and imaginary parts, for a stiff loop."""

    def real(M: Array) -> Array:
        return np.block([[M.real, -M.imag], [M.imag, M.real]])

    G, (outputs, inputs) = loop.ordered, loop.ordered.D.shape
    with high_precision() as exact:
        A, B, C, D = (exact.of(real(M)) for M in (G.A, G.B, G.C, G.D))
        A, B, C, D = shift(A, B, C, D, real(gain))
        T = (D + C @ (real(point * np.eye(len(G.A))) - A).solve(B)).mid
    T = T[loop.nv : outputs, loop.nw : inputs] + 1j * T[outputs + loop.nv :, loop.nw : inputs]
    return float(np.linalg.norm(T, 2)) * JUST_BELOW
