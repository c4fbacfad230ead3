"""The Zames-Falb IQCs of a map with bounded slopes."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

import numpy as np

from ..arrays import Array
from ..lmi import Matrix, hstack, repeated
from ..sets.base import OperatorSet
from ..sets.nonlinear import StaticPart
from ..signals import Signal, Signals, stack
from ..timebase import Time
from .base import Lemma
from .sector import sides

LONGEST_CHAIN, POWER_UP = 500, 1 + 1e-13
"""The factor covers the rounding of a power up to that exponent, of a number that was itself rounded once."""
UNDERFLOW = 1e-100  # is added to a power that may have underflowed
REMEMBERED = 16  # sets of kernels, which a search asks for again at each claim

Kernels = tuple[tuple[float, int], ...]
"""Chains of equal first-order lags, each as (pole, length). The impulse response of each tap is a kernel."""

Register = tuple[Sequence[Signal], Sequence[Matrix], Sequence[Matrix]]
"""The taps of a shift register, their weights, and bounds on the weights' absolute values."""


@dataclass(frozen=True, eq=False)
class ZamesFalb(Lemma):
    """p'L q - p'(H q) - q'(K p) has a nonnegative sum, for p = w - lo v and q = hi v - w.

    p is a monotone function of q. H and K are sums of kernels with nonnegative weights, or any weights for an odd map,
    whose absolute sums together stay below L. As a matrix on the samples of p and q the multiplier is then doubly
    hyperdominant (dominant, for an odd map), on each horizon and with the rate's weights included.

    Source: Zames and Falb, "Stability conditions for systems with monotone and slope-restricted nonlinearities" (1968);
    Willems and Brockett, "Some new rearrangement inequalities having application in stability analysis" (1968); for a
    repeated map, D'Amato, Rotea, Megretski and Jönsson, "New results for analysis of systems with repeated
    nonlinearities" (2001); for rates, thesis Lemmas 6, 7 and 13 to 17.

    Attributes
    ----------
    kernels : their impulse responses must not be negative, and must be faster than the square of the rate.
    anticausal : whether K is used.
    odd : whether weights may have either sign.
    coupling : how weights join the entries: "scalar" for a gradient, "diagonal" for separate maps, "full" for one
        repeated map.
    terminal_lags : how many of the latest samples a bound on the sum at a finite time uses. The last chain must then
        be a shift register.
    """

    tag = "zames_falb/1"

    kernels: Kernels
    anticausal: bool
    odd: bool
    coupling: str
    terminal_lags: int

    def state(self, s: Signals, operators: OperatorSet) -> None:
        facts = operators.facts
        lo, hi = self.given(facts.slopes, "a map with bounded slopes")
        allowed = ("scalar", "diagonal", "full")[: 1 + ("gradient", "separate", "repeated").index(facts.coupling)]
        self.needs(self.coupling in allowed and (facts.odd or not self.odd), "weights that suit the map")
        _monotone(self, s, *sides(s, lo, hi))


@dataclass(frozen=True, eq=False)
class DeviceZamesFalb(ZamesFalb):
    """The same for the static part of a device, which is an odd map of u = row v with slopes in [0, 1].

    From here on `s.v` is u and, with `derivative`, `s.dv` is du/dt.
    """

    tag = "zames_falb.device/1"
    alone = True

    derivative: bool

    def state(self, s: Signals, operators: OperatorSet) -> None:
        self.needs(isinstance(operators, StaticPart) and (s.smooth or not self.derivative), "a device's static part")
        assert isinstance(operators, StaticPart)
        s.v = operators.row @ s.v
        if self.derivative:
            s.dv = operators.row @ s.dv
        _monotone(self, s, s.w, s.v - s.w)


def _monotone(lemma: ZamesFalb, s: Signals, p: Signal, q: Signal) -> None:
    """Claim the multiplier, and require that no row or column of it sums to less than 0."""
    odd, coupling = lemma.odd, lemma.coupling
    n = len(p) if coupling != "scalar" else 1
    full, ones = coupling == "full", np.ones((n, 1))

    def weight(count: int = 1) -> tuple[Matrix, Matrix]:
        """`count` square weights side by side that are to be subtracted, and bounds on their absolute values."""
        plus = s.program.nonnegative(n, count * (n if full else 1), name="plus")
        minus = s.program.nonnegative(*plus.shape, name="minus") if odd else None
        both = (plus, plus) if minus is None else (plus - minus, plus + minus)
        if full or n == 1:
            return both
        signed, size = (M[:, np.arange(count * n) // n] * np.tile(np.eye(n), count) for M in both)
        return signed, size

    lead = s.program.nonnegative(n, n, "diagonal", name="L")
    rows = columns = lead @ ones
    if full and n > 1:
        others, size = (M * (1 - np.eye(n)) for M in weight())
        lead, rows, columns = lead - others, rows - size @ ones, columns - size.T @ ones
    s.claim(p, repeated(lead, len(p) // n), q)
    registers, (chains, gains) = [], _chains(lemma.kernels, s.time)
    for left, right in [(p, q), (q, p)][: 1 + bool(lemma.anticausal)]:
        taps = [s.filter(A, B, right) for A, B in chains]
        if taps:
            weights, sizes = weight(len(gains))
            registers.append((taps[-1], weights, sizes))
            s.claim(left, -repeated(weights, len(p) // n), stack(taps))
            plain, scaled = gains[:, :1], gains[:, 1:]
            by_row, by_column = sizes @ plain.repeat(n, axis=0), repeated(scaled.T, n) @ (sizes.T @ ones)
            rows, columns = (rows - by_row, columns - by_column) if left is p else (rows - by_column, columns - by_row)
    s.program.require_entries(hstack([rows, columns]))
    if lemma.terminal_lags:
        pole, lags = lemma.kernels[-1] if lemma.kernels else (math.nan, 0)
        shifts = pole == 0 and s.time.discrete and not s.time.weighted and lemma.anticausal and n == 1
        lemma.needs(
            shifts and lemma.terminal_lags in range(lags + 1), "two plain shift registers for its terminal lags"
        )
        causal, anticausal = (_register(lags, *parts) for parts in registers)
        _terminal(s, range(lemma.terminal_lags), causal, anticausal, rows, columns, weight)


def _register(lags: int, states: Signal, weights: Matrix, sizes: Matrix) -> Register:
    """The last chain of kernels, tap by tap."""
    width, first = len(states) // lags, weights.shape[1] - lags
    taps = [states[k * width : (k + 1) * width] for k in range(lags)]
    return taps, [weights[:, [first + k]] for k in range(lags)], [sizes[:, [first + k]] for k in range(lags)]


def _terminal(
    s: Signals,
    ages: range,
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
    rows = [rows + sum(h_size[: len(ages) - 1 - i]) + sum(k_size) for i in ages]
    columns = [columns + sum(k_size[: len(ages) - 1 - i]) + sum(h_size) for i in ages]
    for i, j in itertools.product(ages, ages):
        if i == j:
            taken = size = s.program.unknown("full", 1, name="terminal")
        else:
            kept, size = weight()
            taken = kept - (h[j - i - 1] if j > i else k[i - j - 1])
        s.at_any_time(p[i], taken, q[j])
        rows[i], columns[j] = rows[i] - size, columns[j] - size
    s.program.require_entries(hstack(rows + columns))


@lru_cache(maxsize=REMEMBERED)
def _chains(kernels: Kernels, time: Time) -> tuple[list[tuple[Array, Array]], Array]:
    """(A, B) of each chain of kernels, and for each kernel upper bounds on its sum, plain and at the squared rate."""
    chains, gains = [], []
    edges = (1, Fraction(time.rho) ** 2) if time.discrete else (0, -2 * Fraction(time.decay))
    for pole, length in kernels:
        if not (usable_kernel(pole, time) and length in range(1, LONGEST_CHAIN + 1)):
            raise ValueError("a Zames-Falb kernel must not be negative, and must be faster than the square of the rate")
        gaps = [edge - Fraction(pole) for edge in edges]
        drive = float(gaps[1])
        plain, scaled = (float(Fraction(drive) / gap) for gap in gaps)
        chains.append((pole * np.eye(length) + drive * np.eye(length, k=-1), drive * np.eye(length, 1)))
        gains += [(plain**k * POWER_UP + UNDERFLOW, scaled**k * POWER_UP) for k in range(1, length + 1)]
    return chains, np.array(gains)


def usable_kernel(pole: float, time: Time) -> bool:
    """Whether a lag with this pole has an impulse response that is not negative, and beats the square of the rate."""
    return 0 <= pole < Fraction(time.rho) ** 2 if time.discrete else -math.inf < pole < -2 * time.decay
