"""The IQCs of a monotone pair of signals (thesis Lemmas 6, 7 and 13-17, with anticausal and Popov terms)."""

import itertools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import lru_cache

import numpy as np

from ...multipliers.basis import Basis
from ..arrays import Array
from ..lmi import Matrix, hstack, repeated
from ..signals import Signal, Signals, stack
from ..timebase import Time

TERMINAL_LAGS = 4
"""How many of the latest samples a bound on the claims' sum at a finite time may use."""

Register = tuple[Sequence[Signal], Sequence[Matrix], Sequence[Matrix]]
"""The taps of a shift register, their weights, and bounds on the weights' absolute values."""


def zames_falb(s: Signals, p: Signal, q: Signal, odd: bool = False, coupling: str = "scalar") -> None:
    """Claim p'L q - p'(H q) - q'(K p), for p = w - lo v and q = hi v - w, with H and K sums of the basis' kernels.

    As a matrix acting on the samples of p and q this is doubly hyperdominant (dominant, for an odd map), rate weights
    included. `coupling` says how weights may join the entries: "scalar" for a gradient, "diagonal" for separate maps,
    "full" for one repeated map.
    """
    n = len(p) if coupling != "scalar" else 1
    full, ones = coupling == "full", np.ones((n, 1))

    def weight(count: int = 1) -> tuple[Matrix, Matrix]:
        """`count` square weights side by side that are to be subtracted, and bounds on their absolute values."""
        plus = s.program.nonnegative(n, count * (n if full else 1))
        minus = s.program.nonnegative(*plus.shape) if odd else None
        both = (plus, plus) if minus is None else (plus - minus, plus + minus)
        if full or n == 1:
            return both
        signed, size = (M[:, np.arange(count * n) // n] * np.tile(np.eye(n), count) for M in both)
        return signed, size

    lead = s.program.nonnegative(n, n, "diagonal")
    rows = columns = lead @ ones
    if full and n > 1:
        others, size = (M * (1 - np.eye(n)) for M in weight())
        lead, rows, columns = lead - others, rows - size @ ones, columns - size.T @ ones
    s.claim(p, repeated(lead, len(p) // n), q)
    registers, (chains, gains) = [], _chains(s.basis, s.time)
    for left, right in [(p, q), (q, p)][: 1 + s.basis.anticausal]:
        taps = [s.filter(A, B, right) for A, B in chains]
        if taps:
            weights, sizes = weight(len(gains))
            registers.append((taps[-1], weights, sizes))
            s.claim(left, -repeated(weights, len(p) // n), stack(taps))
            plain, scaled = gains[:, :1], gains[:, 1:]
            by_row, by_column = sizes @ plain.repeat(n, axis=0), repeated(scaled.T, n) @ (sizes.T @ ones)
            rows, columns = (rows - by_row, columns - by_column) if left is p else (rows - by_column, columns - by_row)
    s.program.require_entries(hstack([rows, columns]))
    shifts = s.basis.lags and s.time.discrete and not s.time.weighted and s.basis.step is None
    if s.finite and shifts and s.basis.anticausal and n == 1:
        causal, anticausal = (_register(s.basis.lags, *parts) for parts in registers)
        _terminal(s, causal, anticausal, rows, columns, weight)


def _register(lags: int, states: Signal, weights: Matrix, sizes: Matrix) -> Register:
    """The last chain of kernels, tap by tap."""
    width, first = len(states) // lags, weights.shape[1] - lags
    taps = [states[k * width : (k + 1) * width] for k in range(lags)]
    return taps, [weights[:, [first + k]] for k in range(lags)], [sizes[:, [first + k]] for k in range(lags)]


def _terminal(
    s: Signals,
    causal: Register,
    anticausal: Register,
    rows: Matrix,
    columns: Matrix,
    weight: Callable[[], tuple[Matrix, Matrix]],
) -> None:
    """The part of the claims' sum that the last few samples hold, which are the states of the shift registers.

    It is the matrix on those samples that can be taken from the multiplier's with the rest still doubly hyperdominant.
    `rows` and `columns` are the slack in each row and column; taps that reach past the present add theirs.
    """
    (q, h, h_size), (p, k, k_size) = causal, anticausal
    ages = range(min(len(p), TERMINAL_LAGS))
    rows = [rows + sum(h_size[: len(ages) - 1 - i]) + sum(k_size) for i in ages]
    columns = [columns + sum(k_size[: len(ages) - 1 - i]) + sum(h_size) for i in ages]
    for i, j in itertools.product(ages, ages):
        if i == j:
            taken = size = s.program.unknown("full", 1)
        else:
            kept, size = weight()
            taken = kept - (h[j - i - 1] if j > i else k[i - j - 1])
        s.at_any_time(p[i], taken, q[j])
        rows[i], columns[j] = rows[i] - size, columns[j] - size
    s.program.require_entries(hstack(rows + columns))


@lru_cache(maxsize=16)
def _chains(basis: Basis, time: Time) -> tuple[list[tuple[Array, Array]], Array]:
    """(A, B) of each chain of kernels, and for each kernel upper bounds on its sum, plain and at the squared rate."""
    chains, gains = [], []
    edges = (1, Fraction(time.rho) ** 2) if time.discrete else (0, -2 * Fraction(time.decay))
    for pole, length in basis.kernels(time):
        gaps = [edge - Fraction(pole) for edge in edges]
        if gaps[1] > 0:
            drive = float(gaps[1])
            plain, scaled = (float(Fraction(drive) / gap) for gap in gaps)
            chains.append((pole * np.eye(length) + drive * np.eye(length, k=-1), drive * np.eye(length, 1)))
            gains += [(plain**k * (1 + 1e-13) + 1e-100, scaled**k * (1 + 1e-13)) for k in range(1, length + 1)]
    return chains, np.array(gains)


def popov(s: Signals, lo: float, hi: float, kind: str = "scalar") -> None:
    """Claim the derivatives of the potentials of w - lo v and hi v - w, for a time-invariant map in a sector.

    Each potential lies between 0 and (hi - lo) v² / 2, which pays for the rate's weight and for a jump at the start.
    """
    if not (s.smooth and s.basis.anticausal) or (hi == math.inf and (s.time.weighted or s.finite)):
        return
    for side in [s.w - lo * s.v, hi * s.v - s.w] if hi < math.inf else [s.w - lo * s.v]:
        weight = s.program.nonnegative() if kind == "scalar" else s.program.nonnegative(s.nv, s.nv, "diagonal")
        weight = weight * _time_scale(s)
        s.claim(side, weight, s.dv)
        if hi < math.inf:
            s.on_jump(weight * (0.5 * (1 + 1e-15) * (hi - lo)))
            if s.time.decay > 0:
                s.claim(s.v, weight * s.time.decay, hi * s.v - lo * s.v)


def _time_scale(s: Signals) -> float:
    return 1 / max((abs(pole) for pole in s.basis.poles), default=1.0)
