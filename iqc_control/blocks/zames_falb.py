"""The IQCs of a monotone pair of signals (thesis Lemmas 6, 7 and 13-17, with anticausal and Popov terms)."""

import itertools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from ..lmi import Matrix, hstack, repeated
from ..signals import Signal, Signals, stack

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
    kind, ones = "full" if coupling == "full" else "diagonal", np.ones((n, 1))

    def weight() -> tuple[Matrix, Matrix]:
        """A weight that is to be subtracted, and a bound on its absolute value."""
        plus = s.program.nonnegative(n, n, kind)
        minus = s.program.nonnegative(n, n, kind) if odd else 0
        return plus - minus, plus + minus

    def entrywise(M: Matrix) -> Matrix:
        return repeated(M, len(p)) if coupling == "scalar" else M

    lead = s.program.nonnegative(n, n, "diagonal")
    rows = columns = lead @ ones
    if coupling == "full" and n > 1:
        others, size = (M * (1 - np.eye(n)) for M in weight())
        lead, rows, columns = lead - others, rows - size @ ones, columns - size.T @ ones
    s.claim(p, entrywise(lead), q)
    lags, registers = s.basis.lags, []
    for left, right in [(p, q), (q, p)][: 1 + s.basis.anticausal]:
        taps, gains = _taps(s, right)
        if taps:
            weights, sizes = zip(*(weight() for _ in taps), strict=True)
            registers.append((taps[-lags:], weights[-lags:], sizes[-lags:]))
            s.claim(left, -hstack([entrywise(M) for M in weights]), stack(taps))
            by_row = hstack(sizes) @ np.repeat([[plain] for plain, _ in gains], n, axis=0)
            by_column = hstack([M.T for M in sizes]) @ np.repeat([[scaled] for _, scaled in gains], n, axis=0)
            rows, columns = (rows - by_row, columns - by_column) if left is p else (rows - by_column, columns - by_row)
    s.program.require_entries(rows)
    s.program.require_entries(columns)
    shifts = lags and s.time.discrete and not s.time.weighted and s.basis.step is None
    if s.finite and shifts and s.basis.anticausal and n == 1:
        _terminal(s, registers[0], registers[1], rows, columns, weight)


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


def _taps(s: Signals, signal: Signal) -> tuple[list[Signal], list[tuple[float, float]]]:
    """Each kernel applied to a signal, with upper bounds on its sum and on its sum weighted by the squared rate."""
    time, taps, gains = s.time, [], []
    edges = (1, Fraction(time.rho) ** 2) if time.discrete else (0, -2 * Fraction(time.decay))
    for pole, length in s.basis.kernels(time):
        if not pole < edges[1]:
            continue
        drive = float(edges[1] - Fraction(pole))
        plain, scaled = (float(Fraction(drive) / (edge - Fraction(pole))) for edge in edges)
        A = pole * np.eye(length) + drive * np.eye(length, k=-1)
        states = s.filter(A, drive * np.eye(length, 1), signal)
        taps += [states[k * len(signal) : (k + 1) * len(signal)] for k in range(length)]
        gains += [(plain**k * (1 + 1e-13) + 1e-100, scaled**k * (1 + 1e-13)) for k in range(1, length + 1)]
    return taps, gains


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
