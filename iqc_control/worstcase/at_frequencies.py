"""The worst members at single frequencies: for the gain, for μ, and for the phase at a gain crossover."""

import math
from collections.abc import Sequence

import numpy as np
import scipy.linalg

from ..interconnection.closure import completed
from ..interconnection.loop import Loop
from ..kernel.interconnection import shift
from ..numerics.budget import CALL, OPERATION, spend
from ..numerics.floats import NEAR_INFINITY, NONZERO
from ..numerics.stacks import backward, finite, forward
from ..numerics.statespace import Array
from .family import Family
from .findings import Hint, Worst
from .frozen import DIFFERENCE, FrozenMembers, Objective, Points
from .poles import gain_at
from .witness import Witness

SAMPLES, STARTS, STEPS = 32, 8, 25  # members tried on a grid, the best that climb, and their steps, in a quick search
PER_DECADE, TURNS = 10, 400  # of that grid, and how many more frequencies resolve long delays
MET = 1e-9  # a constraint within this of 0 is met
MOST_GROWTH = 1e9  # keeps the growth finite where no member gives a pole
CONFIRMED, SPARE = 1e2 * MET, 1e3 * MET  # how near other means must find it, and the share then added to a margin
OFF_EIGENVALUE = 1e-9  # the relative shift of an inverse iteration, which keeps its matrix nonsingular
BEYOND_GRID = 1e6  # the factor past the grid's ends that stands for 0 and infinity
BELOW_GRID = np.geomspace(1e-4, 0.3, 8)  # further multiples of its first frequency, for a slow crossover
NO_CROSSING = 10  # how many times more a start's distance from a crossover counts if none lies beside it
PHASES = 4  # a norm ball counts as this many extreme members


def gain(members: FrozenMembers) -> Objective:
    """The logarithm of the largest singular value from d to e."""

    def objective(p: Points) -> Points:
        T, left, right = _closed(members, p)
        outputs, sizes, inputs = np.linalg.svd(T, full_matrices=False)
        left = backward(left, outputs[..., 0]).conj() / (sizes[:, :1] + NONZERO)
        return p._replace(value=np.log(sizes[:, 0]) + 0j, left=left, right=forward(right, inputs[:, 0].conj()))

    return objective


def crossover(members: FrozenMembers, as_delay: bool) -> Objective:
    """Minus the logarithm of the phase margin in radians, or of the delay that lags by it. The constraint is |L| = 1.

    The loop's d -> e is T = -L / (1 + L), so -L = T / (1 + T). Its angle is the lag that takes L to -1.
    """

    def objective(p: Points) -> Points:
        T, left, right = _closed(members, p)
        T = T[:, 0, 0]
        logs = np.log(T / (1 + T))
        angle = logs.imag % (2 * math.pi) if as_delay else logs.imag
        value = -np.log(abs(angle) / (members.time.omega(p.nu) if as_delay else 1)) + 1j * logs.real / angle
        return p._replace(
            value=value, left=finite(left[:, 0] * (1j / (angle * T * (1 + T)))[:, None]), right=right[..., 0]
        )

    return objective


def mu(members: FrozenMembers) -> Objective:
    """Minus the logarithm of the growth at which Δ M has the eigenvalue 1, to first order. It sets that growth.

    The eigenvalue is followed from step to step by Rayleigh quotient iteration. The constraint is that it is real.
    """
    nv, nw = members.loop.nv, members.loop.nw

    def objective(p: Points) -> Points:
        M, delta = members.plant(p.nu)[:, :nv, :nw], members.deviations(p)
        A, x, y = finite(delta @ M), forward(delta, p.right), p.left.copy()
        value = _product(y, forward(A, x)) / _product(y, x)
        if len(fresh := np.flatnonzero(~np.isfinite(value))):
            values = np.linalg.eigvals(A[fresh])
            value[fresh] = values[np.arange(len(fresh)), (values.real - abs(values.imag) / 2).argmax(axis=1)]
            x[fresh] = y[fresh] = np.exp(1j * np.arange(nw))
        for _ in range(2):
            inverse = _inverse(A - (value * (1 + OFF_EIGENVALUE))[:, None, None] * np.eye(nw))
            for _ in range(2):
                x, y = _unit(forward(inverse, x)), _unit(forward(inverse.mT, y))
            value = _product(y, forward(A, x)) / _product(y, x)
        spend(60 * CALL + len(A) * (4 * CALL + 60 * nw**3 * OPERATION) + len(fresh) * 400 * nw**3 * OPERATION)
        left, right = y / (_product(y, x) * value)[:, None], forward(M, x)
        change = members.deviations(p._replace(growth=p.growth * (1 + DIFFERENCE))) - delta
        pace = _product(left, forward(change, right)) / DIFFERENCE  # 1 if all blocks grow in proportion
        value = np.log(value) / pace - np.log(p.growth)
        growth = np.exp(-np.nan_to_num(value.real)).clip(1 / MOST_GROWTH, MOST_GROWTH)
        left = finite(left * (p.growth / growth / pace)[:, None])
        return p._replace(value=value, growth=growth, left=left, right=finite(right))

    return objective


@np.errstate(all="ignore")
def worst_in_band(loop: Loop, band: tuple[float, float], hints: Sequence[Hint], thorough: bool) -> Worst | None:
    """The largest gain found on a range of nu."""
    if not loop.has_members:
        return None
    members, grid = FrozenMembers(loop), _grid(loop, thorough, hints)
    grid = np.union1d(grid[(grid > band[0]) & (grid < band[1])], band)
    if not loop.time.discrete:  # a delay has no value at an infinite frequency
        grid = np.unique(grid.clip(max=BEYOND_GRID * grid[grid < math.inf].max(initial=1)))
    objective = gain(members)
    tried = objective(members.samples(grid, _samples(members, thorough)))
    p = _starts(members, tried, tried.value.real, len(grid), hints, thorough)
    p = p._replace(nu=p.nu.clip(grid[0], grid[-1]))
    p = members.climb(objective, p, STEPS * (1 + thorough), False, (grid[0], grid[-1]))
    k = int(np.nan_to_num(p.value.real, nan=-np.inf).argmax())
    return Worst(math.exp(p.value[k].real), members.members(p, k), float(p.nu[k]))


@np.errstate(all="ignore")
def worst_crossover(loop: Loop, as_delay: bool, hints: Sequence[Hint], thorough: bool) -> Worst | None:
    """The least phase margin found, in degrees, or the least delay margin, for a loop whose d -> e is -T."""
    if not loop.has_members:
        return None
    members, grid = FrozenMembers(loop), _grid(loop, thorough, hints)[1:-1]
    objective, grid = crossover(members, as_delay), np.r_[grid[0] * BELOW_GRID, grid]
    tried = objective(members.samples(grid, _samples(members, thorough)))
    height, error = (part.reshape(-1, len(grid)) for part in (tried.value.real, tried.value.imag))
    crosses = np.pad(error[:, 1:] * error[:, :-1] < 0, ((0, 0), (1, 1)))
    promise = height - np.where(crosses[:, 1:] | crosses[:, :-1], 1, NO_CROSSING) * abs(error)
    p = _starts(members, tried, promise.ravel(), len(grid), hints, thorough)
    band = grid[0] / BEYOND_GRID, grid[-1] * BEYOND_GRID
    p = members.climb(objective, p._replace(nu=p.nu.clip(*band)), STEPS * (1 + thorough), True, band)
    k = int((values := np.where(abs(p.value.imag) < MET, p.value.real, -np.inf)).argmax())
    if not np.isfinite(values[k]):
        return None
    margin = math.exp(-values[k])
    return Worst(margin if as_delay else math.degrees(margin), members.members(p, k), float(p.nu[k]))


@np.errstate(all="ignore")
def peak_of_mu(loop: Loop, witness: Witness, growth: float | None) -> Points | None:
    """The member that has a pole right on the boundary, from one that is just past it. With real parameters, μ may be
    far lower at any other frequency.
    """
    if not growth or witness.frequency is None or witness.frequency == math.inf:
        return None
    nu, members = np.atleast_1d(loop.time.nu(witness.frequency)), FrozenMembers(loop)
    own = tuple(witness.values[port.entries[0]] for port in loop.ports)
    values, vectors = np.linalg.eig(_looped(loop, Worst(growth, own, nu[0])))
    k = abs(values - 1).argmin()
    p = members.fitted(nu, vectors.T[k : k + 1], np.array([growth]))
    p = p._replace(
        left=np.linalg.pinv(vectors)[k : k + 1], right=members.plant(nu)[:, : loop.nv, : loop.nw] @ vectors[:, k]
    )
    return members.climb(mu(members), p, STEPS, True, (nu[0] / 2, nu[0] * 2))


@np.errstate(all="ignore")
def confirmed_crossover(loop: Loop, worst: Worst, as_delay: bool) -> float | None:
    """The margin that the members have at their frequency, if |L| = 1 there, from a dense solve."""
    assert worst.nu is not None
    point, G = complex(loop.time.point(np.array([worst.nu]))[0]), loop.ordered
    A, B, C, D = shift(G.A, G.B, G.C, G.D, gain_at(loop, completed(loop, worst.members), point))
    A, (scale, _) = scipy.linalg.matrix_balance(A, permute=False, separate=True) if len(A) else (A, (1, 1))
    T = D[-1, -1] + (C[-1] * scale) @ np.linalg.solve(point * np.eye(len(A)) - A, B[:, -1] / scale)
    logs = np.log(T / (1 + T))
    if not abs(logs.real) < CONFIRMED:
        return None
    margin = logs.imag % (2 * math.pi) / loop.time.omega(worst.nu) if as_delay else math.degrees(abs(logs.imag))
    return float(margin) * (1 + SPARE)


@np.errstate(all="ignore")
def has_pole(loop: Loop, worst: Worst) -> bool:
    """Whether the members give the loop a pole at their frequency: Δ M has the eigenvalue 1, up to rounding."""
    return bool(abs(np.linalg.eigvals(_looped(loop, worst)) - 1).min() < CONFIRMED)


def _looped(loop: Loop, worst: Worst) -> Array:
    """Δ M at the members' frequency."""
    point = loop.time.point(np.array([worst.nu]))
    looped = (gain_at(loop, completed(loop, worst.members), complex(point[0])) - loop.centre) @ loop.response(point)[0]
    return finite(looped[: loop.nw, : loop.nw]) + 0j


def _closed(members: FrozenMembers, p: Points) -> tuple[Array, Array, Array]:
    """The closed loops T from d to e, and the factors with which dT = left dΔ right."""
    nv, nw = members.loop.nv, members.loop.nw
    M, delta = members.plant(p.nu), members.deviations(p)
    inverse = _inverse(np.eye(nw) - delta @ M[:, :nv, :nw])
    inputs = inverse @ (delta @ M[:, :nv, nw:])
    spend(30 * CALL + len(M) * (2 * CALL + 25 * nw**3 * OPERATION))
    T = finite(M[:, nv:, nw:] + M[:, nv:, :nw] @ inputs)
    return T, M[:, nv:, :nw] @ inverse, M[:, :nv, nw:] + M[:, :nv, :nw] @ inputs


def _grid(loop: Loop, thorough: bool, hints: Sequence[Hint]) -> Array:
    return Family(loop).grid(loop.time, PER_DECADE * (1 + thorough) if not hints else 2, hints, TURNS)


def _samples(members: FrozenMembers, thorough: bool) -> int:
    return min(SAMPLES * (1 + thorough), 2 * 2**members.count * PHASES ** len(members.balls) - 1)


def _starts(
    members: FrozenMembers, tried: Points, promise: Array, columns: int, hints: Sequence[Hint], thorough: bool
) -> Points:
    """The best member at the most promising frequencies, some members at their own best, and those of the hints."""
    table, count = np.nan_to_num(promise, nan=-np.inf).reshape(-1, columns), STARTS * (1 + thorough)
    places = np.arange(table.size).reshape(table.shape)
    best = [np.take_along_axis(places, table.argmax(axis, keepdims=True), axis).ravel() for axis in (0, 1)]
    p = tried.only(np.unique(np.concatenate([at[np.argsort(-table.flat[at])[:count]] for at in best])))
    if not hints:
        return p
    nu, inputs = (np.array(part) for part in list(zip(*hints, strict=True))[:2])
    return Points.joined(p, members.fitted(nu.clip(max=NEAR_INFINITY), inputs, np.ones(len(nu))))


def _inverse(M: Array) -> Array:
    """The inverses of a stack. A singular matrix has NaN, so that its member counts for nothing."""
    try:
        return np.linalg.inv(M)
    except np.linalg.LinAlgError:
        singular = (np.linalg.slogdet(M)[0] == 0)[:, None, None]
        return np.where(singular, np.nan, np.linalg.inv(np.where(singular, np.eye(M.shape[1]), M)))


def _product(y: Array, x: Array) -> Array:
    return (y * x).sum(axis=1)


def _unit(x: Array) -> Array:
    return x / abs(x).max(axis=1, keepdims=True)
