"""The guard on conversions: a built model is compared with the written one at test points, and refused if they differ.

To guard a conversion, evaluate both models at the same points as `PointValues`, and call `require_same`:

- `closed(M, gains)` evaluates a linear fractional transformation, or a block diagram written as one.
- `response(system, points)` evaluates state-space matrices at values of s or z, which `near_poles` chooses.
- `polynomial_response` evaluates written polynomials there in 256 bits. A written side that is computed in some other
  way becomes `PointValues(value, terms)`, with `terms = 0` if it is exact.

`lft/guard.py` does this for models with parameters. The guard tests points, so it is no proof. It is there to turn a
term or a pole that a conversion has lost into an error.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import flint
import numpy as np

from ..kernel.arb import high_precision
from ..kernel.arrays import Array
from ..kernel.interval import EPS
from .exact import ModelMismatch as ModelMismatch
from .exact import as_balls

PRECISION = 256
"""Bits of the precise evaluations: a polynomial with 16 roots within 1e-4 of a point cancels 212 of them there."""

ENTRY_ERROR = 1e-10
"""The relative error allowed in a matrix entry. An entry 1 - a T of a model sampled at 10 kHz then holds a to 1e-6."""

RESPONSE_ERROR = 1e-6
"""The relative error allowed in a frequency response: rounding, amplified as near a pole as `near_poles` goes."""

RESOLUTION = 1e-5
"""An entry that a built model forms by cancellation must be at least this accurate, relative to its written terms."""

NOISE = EPS / RESOLUTION
"""An accepted entry that is this much smaller than its terms is a zero."""

CANCELLED = 1e-5
"""A sum this much smaller than its terms may miss `ENTRY_ERROR` in double precision."""

_SQUARINGS = 12  # they sum 4096 terms of a geometric series, which is enough for a ratio of 0.99
_SPILL = 1e-3  # times NOISE, the error that a solve in balanced states may carry from the largest state to any other
_CACHED = 16_000  # so many entries at a time stay in the processor's cache, which makes a large comparison faster
_POLES_TESTED = 10  # each costs a linear solve, so a larger system is tested at a spread of its poles
_FASTEST = 0.3  # a faster pole in discrete time is tested as this one
_NEAREST = 1e-7  # the least relative distance of a test point from a pole
_DIRECTION, _ANYWHERE = 0.61 + 0.79j, 0.37 + 1.13j  # from a pole to its test point, and one more point; both generic


class PointValues(NamedTuple):
    """A matrix at each test point, and for each entry the sum of the magnitudes of the terms that formed it."""

    value: Array
    terms: Array


def require_same(
    built: PointValues, written: PointValues, cause: Callable[[int, int, int], str], tolerance: float = ENTRY_ERROR
) -> None:
    """Raise `ModelMismatch` if an entry differs, or if the built model forms it by more cancellation than it can hold.

    `cause(point, row, column)` starts the message. A point at which the written model is NaN (ill-posed) is skipped.
    """
    wrong = np.zeros(written.value.shape, bool)
    step = max(1, _CACHED // max(1, wrong[:, :1].size))
    for rows in (slice(start, start + step) for start in range(0, written.value.shape[1], step)):
        ours, our_terms, value, terms = (part[:, rows] for part in (*built, *written))
        with np.errstate(invalid="ignore"):
            close = abs(ours - value) <= tolerance * abs(value) + NOISE * our_terms + 2 * EPS * terms
            wrong[:, rows] = (~close | ((terms > 0) & (NOISE * our_terms > terms))) & np.isfinite(value)
    if wrong.any():
        at = np.unravel_index(wrong.argmax(), wrong.shape)
        raise ModelMismatch(f"{cause(*map(int, at))} (written {written.value[at]:.9g}, built {built.value[at]:.9g})")


def closed(M: Array, gains: Array, precise: bool = False) -> PointValues:
    """M22 + M21 Δ (I - M11 Δ)⁻¹ M12 for the diagonal Δ in each row of `gains`. `M` is one matrix, or one for each row.

    With `precise`, the entries whose terms cancel are computed again in `PRECISION` bits.
    """
    k = gains.shape[1]
    M, size = np.broadcast_to(M, (len(gains), *M.shape[-2:])), abs(M[..., k:, k:])
    loop, into = M[:, :k, :k] * gains[:, None], M[:, :k, k:]
    out, direct = M[:, k:, :k] * gains[:, None], M[:, k:, k:]
    with np.errstate(all="ignore"):
        inverse, bound = _inverse_of_loop(loop)
        value, terms = out @ inverse @ into, abs(out) @ bound @ abs(into)
        value += direct
        terms += size
    if precise:
        cancelled = abs(value) < CANCELLED * terms
        for i in np.flatnonzero(cancelled.any(axis=(1, 2))):
            rows, columns = cancelled[i].any(axis=1), cancelled[i].any(axis=0)
            part = np.ix_(rows, columns)
            with high_precision(PRECISION):
                solved = as_balls(np.eye(k)) - as_balls(M[i, :k, :k]) * (delta := as_balls(np.diag(gains[i])))
                solved = solved.solve(as_balls(into[i][:, columns]), nonstop=True)
                value[i][part] = _floats(as_balls(direct[i][part]) + as_balls(M[i, k:, :k][rows]) * delta * solved)
    return PointValues(value, terms)


def _inverse_of_loop(L: Array) -> tuple[Array, Array]:
    """(I - L)⁻¹ for a stack of matrices, and the scale of its rounding errors. It is NaN where I - L is singular.

    The series (I + L)(I + L²)(I + L⁴)... keeps exact zeros and does not depend on units. Where it diverges, the inverse
    is computed in `PRECISION` bits.
    """
    eye, power = np.eye(L.shape[1]), np.stack([L, abs(L)])
    total, settled = eye + power, np.zeros(len(L), bool)
    for _ in range(_SQUARINGS):
        power = power @ power
        step = total @ power
        total = total + step
        settled = ((step[1] <= EPS * total[1]) & np.isfinite(total[1])).all(axis=(1, 2))
        if settled.all():
            break
    inverse, bound = total
    for i in np.flatnonzero(~settled):
        with high_precision(PRECISION):
            inverse[i] = _floats((as_balls(eye) - as_balls(L[i])).solve(as_balls(eye), nonstop=True))
        bound[i] = abs(inverse[i]) + abs(inverse[i]) @ abs(L[i]) @ abs(inverse[i])
    return inverse, bound


def _floats(M: flint.arb_mat) -> Array:
    entries = [float(x) if x != 0 else 0.0 if x.is_finite() else np.nan for x in M.entries()]
    return np.reshape(entries, (M.nrows(), M.ncols()))


def near_poles(poles: Array, discrete: bool, damping: float = 0.0) -> Array:
    """Points outside the stability region, each about as far from a pole as that pole is from the boundary.

    A pole with less than this `damping` is taken to have it.
    """
    poles = np.asarray(poles, complex)
    if discrete:
        rates = np.log(np.where(abs(poles) > _FASTEST, poles, _FASTEST))  # of the equivalent continuous poles, per step
        least = np.full(len(poles), _NEAREST)  # nearer than this, rounding 1 + rate exceeds RESPONSE_ERROR
    else:
        rates, least = poles, _NEAREST * abs(poles)
    distance = np.maximum(abs(rates.real), np.maximum(least, damping * abs(rates.imag)))
    chosen = np.unique((distance * _DIRECTION + 1j * abs(rates.imag))[distance > 0])
    chosen = np.append(chosen[:: -(-len(chosen) // _POLES_TESTED) or 1], _ANYWHERE)
    return np.exp(chosen) if discrete else chosen


def response(system: Array, states: int, points: Array, noise: Array | None = None) -> PointValues:
    """The response of the balanced `system` = [[A, B], [C, D]] at values of s or z.

    `noise` holds for each entry of `system` the magnitude of terms that cancelled in it.
    """
    n = states
    A, B, C, D = system[:n, :n], system[:n, n:], system[n:, :n], system[n:, n:]
    pencil = points[:, None, None] * np.eye(n) - A
    x = np.linalg.solve(pencil, B[None])
    x += np.linalg.solve(pencil, B - pencil @ x)  # pivoting mixes unrelated states, and one refinement undoes that
    spill = _SPILL * abs(C).max(axis=1, initial=0)[:, None] * abs(x).max(axis=1, initial=0)[:, None]
    terms = abs(C) @ abs(x) + abs(D) + spill
    if noise is not None and noise.any():  # its effect, to first order
        y = abs(np.linalg.solve(pencil.transpose(0, 2, 1), C.T[None])).transpose(0, 2, 1)
        right = noise[:, :n] @ abs(x) + noise[:, n:]
        terms = terms + y @ right[:, :n] + right[:, n:]
    return PointValues(C @ x + D, terms)


def polynomial_response(
    entries: Mapping[tuple[int, int], tuple[flint.fmpq_poly, flint.fmpq_poly]], shape: tuple[int, ...], points: Array
) -> PointValues:
    """The response of a transfer matrix, given by the numerator and the denominator of each nonzero entry."""
    value = np.zeros((len(points), *shape), complex)
    with high_precision(PRECISION):
        at = [flint.acb(point) for point in points.tolist()]
        for (i, j), pair in entries.items():
            num, den = map(flint.acb_poly, pair)
            value[:, i, j] = [complex(num(x).mid() / den(x).mid()) for x in at]
    return PointValues(value, np.zeros(value.shape))
