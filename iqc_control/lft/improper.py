"""Improper parts of a block diagram, such as an ideal PID controller.

Such a part is a proper system beside `Derivative` channels w = s v. Once the diagram is wired, each is removed:

- If v = C x reads states only, then w = C x', and x' is a signal of the diagram.
- If w drives states only, x' = B w + ..., then x - B v is the new state. This is the transpose of the first case.
- If w feeds straight back into v, then v is a state and w its derivative.

B and C may hold constant parameters and time-invariant blocks, which commute with s. No pole is added or cancelled. In
discrete time s stands for z, and x' for the next state.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, combinations, islice

import numpy as np
from flint import fmpq_poly

from ..kernel.arrays import closure
from ..numerics.exact import nearest, rational, rounded
from ..numerics.guard import (
    CANCELLED,
    RESPONSE_ERROR,
    PointValues,
    near_poles,
    polynomial_response,
    require_same,
    response,
)
from ..numerics.realization import exact_state_space
from ..numerics.scaling import balancing_scale
from ..numerics.shared_poles import ExactEntries
from ..numerics.statespace import Array
from .diagrams import closed_around, inverted, weighted
from .elimination import SingularLoop
from .expressions import Atom, constant, origin
from .guard import trial_points
from .matrices import LFT, Channel, FixedChannel
from .operators import operators
from .ordering import factored
from .ratios import PolynomialRatio, column, fixed

_MOST_SETS = 300  # of derivatives that are tried as states: all sets of eight, or all pairs of 24
_DAMPING = 0.1  # the least of a test point's distance from the poles


@dataclass(frozen=True)
class Derivative(FixedChannel):
    """The channel w = s v. Its name says which part of the model it comes from."""


def derivatives(lft: LFT) -> list[int]:
    return [i for i, channel in enumerate(lft.channels) if isinstance(channel, Derivative)]


def require_proper(lft: LFT, what: str) -> None:
    """Refuse a diagram in which a derivative is left, and name the part that it comes from."""
    if left := [channel.name for channel in lft.channels if isinstance(channel, Derivative)]:
        raise ValueError(
            f"{left[0]} is improper, and {what} does not roll it off: its derivative lies on a direct path from an "
            "input to an output, or to or from a block that is nonlinear or varies in time. Give it a filter, as in "
            "s / (Tf * s + 1), or leave out that input or output"
        )


def of_polynomials(entries: ExactEntries, shape: tuple[int, int], discrete: bool, what: str) -> LFT:
    """A known transfer matrix, divided exactly into a polynomial and a proper one."""
    quotients = {key: num // den for key, (num, den) in entries.items()}
    rests = {key: (num % den + quotients[key][0] * den, den) for key, (num, den) in entries.items()}
    A, B, C, D = exact_state_space(rests, shape, discrete, what)
    p, m = shape
    powers = [(j, k) for j in range(m) for k in range(1, 1 + max(_degree(quotients, i, j) for i in range(p)))]
    gains = [rounded(quotients.get((i, j), fmpq_poly())[k] for i in range(p)) for j, k in powers]
    q, n = len(powers), len(A)
    M = np.zeros((q + n + p, q + n + m))
    M[q:, q:], M[q + n :, :q] = np.block([[A, B], [C, D]]), np.transpose(gains)
    for i, (j, k) in enumerate(powers):
        M[i, i - 1 if k > 1 else q + n + j] = 1
    return LFT(M, (Derivative(what),) * q + (None,) * n)


def _degree(quotients: Mapping[tuple[int, int], fmpq_poly], i: int, j: int) -> int:
    return quotients[i, j].degree() if (i, j) in quotients else 0


def of_ratio(ratio: PolynomialRatio, atoms: Mapping[str, Atom], discrete: bool, what: str) -> LFT:
    """An improper transfer function whose parameters are constant in time."""
    if not atoms:
        return of_polynomials({(0, 0): (fixed({}, *ratio.nums), fixed({}, *ratio.dens))}, (1, 1), discrete, what)
    quotient, rest, den = ratio.divided()
    q = len(quotient) - 1
    powers = LFT(np.eye(q + 1)[[q, *range(q - 1), q, *range(q)]], (Derivative(what),) * q)  # u -> u, s u, s² u, ...
    polynomial = factored(np.zeros((1, q + 1)), {(0, k): c for k, c in enumerate(quotient) if c}, atoms) @ powers
    parts = [polynomial, column([rest or (constant(0),)], den, discrete)] if len(den) > 1 else [polynomial]
    built = weighted(parts, np.ones((1, len(parts))), np.ones((len(parts), 1)), atoms)
    point, at = trial_points(atoms)[-1], _test_points(built, discrete)
    written = polynomial_response({(0, 0): (fixed(point, *ratio.nums), fixed(point, *ratio.dens))}, (1, 1), at)
    _require_same(_response(built, atoms, at), written, what)
    return built


def rolled_off(lft: LFT, atoms: Mapping[str, Atom], discrete: bool) -> LFT:
    """The same system without the derivatives that can be removed. Its states keep their order; new ones are last."""
    result = lft
    while derivatives(result) and (step := _without_a_derivative(result, atoms)):
        result = step
    if result is not lft:
        at, part = _test_points(result, discrete), lft.channels[derivatives(lft)[0]]
        assert isinstance(part, Derivative)
        with suppress(np.linalg.LinAlgError):  # an ill-posed member is for the analysis to report
            _require_same(_response(result, atoms, at), _response(lft, atoms, at), part.name)
    return result


def inverse(lft: LFT, atoms: Mapping[str, Atom]) -> LFT:
    """The inverse of a square system. Derivatives become states where it is solved for them, as in 1 / (s + Δ)."""
    for chosen in _sets(derivatives(lft)):
        with suppress(ValueError):
            opened = _opened(lft, chosen)
            opened.inverse()
            return _closed_as_states(inverted(opened, atoms), len(chosen))
    return inverted(lft, atoms)


def _without_a_derivative(lft: LFT, atoms: Mapping[str, Atom]) -> LFT | None:
    for j in derivatives(lft):
        read, driven = _differentiated(lft, j, atoms), _differentiated(lft.transposed(), j, atoms)
        if found := [form for form in (read, driven and driven.transposed()) if form]:
            return min(found, key=lambda form: len(form.channels))
    for chosen in _sets(derivatives(lft)):
        with suppress(ValueError):
            return _closed_as_states(_opened(lft, chosen).inverse(len(chosen)), len(chosen))
    return None


def _differentiated(lft: LFT, j: int, atoms: Mapping[str, Atom]) -> LFT | None:
    """With w = C x' in place of derivative j, if its v is C x."""
    fixed_in_time = {name for name, atom in atoms.items() if not atom.rate}
    commuting: set[Channel] = {*fixed_in_time, *map(FixedChannel, fixed_in_time)}
    inner = [i for i, channel in enumerate(lft.channels) if channel in commuting]
    sources = np.delete(np.arange(lft.M.shape[1]), inner)
    row = LFT(lft.M[np.ix_([*inner, j], [*inner, *sources])], tuple(lft.channels[i] for i in inner))
    row = _reaching_the_output(row.reduced(), atoms)
    k = len(row.channels)
    read = np.flatnonzero(row.M[:, k:].any(axis=0))
    if not np.isin(sources[read], lft.where(None)).all():
        return None
    rates = _accurate_product(row.M[:, k + read], lft.M[sources[read]])  # what x' adds to each row of C
    opened = _opened(LFT(np.insert(lft.M, len(lft.channels), rates, axis=0), lft.channels), (j,))
    opened = LFT(np.delete(opened.M, len(opened.channels), axis=0), opened.channels)  # nothing reads v any more
    try:
        return closed_around(opened, [LFT(np.hstack([row.M[:, :k], np.eye(k + 1)]), row.channels)], atoms)
    except SingularLoop:
        return None


def _accurate_product(A: Array, B: Array) -> Array:
    """A B, exact where its terms cancel: whether C B is zero decides the relative degree."""
    total = A @ B
    for i, j in np.argwhere(abs(total) < CANCELLED * (abs(A) @ abs(B))):
        total[i, j] = nearest(sum(rational(a) * rational(b) for a, b in zip(A[i], B[:, j], strict=True)))
    return total


def _reaching_the_output(row: LFT, atoms: Mapping[str, Atom]) -> LFT:
    """Without the channels from which no path leads to the one output. A block's use goes or stays as a whole."""
    k = len(row.channels)
    reads = row.M[:k, :k] != 0
    for atom in operators(atoms).values():
        for use in row.where(atom.channel).reshape(-1, atom.width):
            reads[np.ix_(use, use)] = True
    kept = np.flatnonzero(closure(reads.T, row.M[k, :k] != 0))
    return LFT(row.M[np.ix_(np.r_[kept, k], np.r_[kept, k : row.M.shape[1]])], tuple(row.channels[i] for i in kept))


def _sets(channels: list[int]) -> Iterator[tuple[int, ...]]:
    sizes = range(1, len(channels) + 1)
    return islice(chain.from_iterable(combinations(channels, size) for size in sizes), _MOST_SETS)


def _opened(lft: LFT, chosen: tuple[int, ...]) -> LFT:
    """With these channels as its first outputs and inputs."""
    k = len(lft.channels)
    rest = np.delete(np.arange(k), chosen)
    rows, columns = (np.r_[rest, chosen, k:size].astype(int) for size in lft.M.shape)
    return LFT(lft.M[np.ix_(rows, columns)], tuple(lft.channels[i] for i in rest))


def _closed_as_states(lft: LFT, count: int) -> LFT:
    """With so many of its first outputs integrated into its first inputs."""
    return LFT(lft.M, lft.channels + (None,) * count)


def _test_points(lft: LFT, discrete: bool) -> Array:
    """Values of s or z near the slowest, a middle and the fastest pole, and one of size 1."""
    states = lft.where(None)
    points = near_poles(np.linalg.eigvals(lft.M[np.ix_(states, states)]), discrete, _DAMPING)
    return points[np.unique([0, len(points) // 2, len(points) - 2, len(points) - 1])]


def _response(lft: LFT, atoms: Mapping[str, Atom], at: Array) -> PointValues:
    """The response at values of s or z, with a number in the place of each parameter and block."""
    point, k, found = trial_points(atoms)[-1], len(lft.channels), []
    numbers: dict[Channel, float] = {
        key: x - origin(atoms[name]) for name, x in point.items() for key in (name, FixedChannel(name))
    }
    for s in at:
        gains = [s if isinstance(c, Derivative) else 1 / s if c is None else numbers[c] for c in lft.channels]
        M = lft.M * np.r_[gains, np.ones(lft.shape[1])]
        scale = np.ones(max(M.shape))
        scale[:k] = balancing_scale(M[:k, :k])
        M = M / scale[: len(M), None] * scale[: M.shape[1]]
        found.append(response(M, k, np.ones(1)))
    return PointValues(*map(np.concatenate, zip(*found, strict=True)))


def _require_same(built: PointValues, written: PointValues, what: str) -> None:
    cause = f"double precision cannot hold the derivative in {what}: give it a filter. The response differs"
    both = PointValues(built.value, built.terms + written.terms)
    require_same(both, PointValues(written.value, np.zeros(written.terms.shape)), lambda *_: cause, RESPONSE_ERROR)
