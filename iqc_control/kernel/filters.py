"""The filters that lemmas record."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np

from .arrays import Array
from .lmi import Matrix
from .timebase import Time

if TYPE_CHECKING:
    from .signals import Signal, Signals

REMEMBERED = 256  # filters, which a search asks for again at each claim


@dataclass(frozen=True, eq=False)
class Filter:
    """A filter with one input, whose outputs are its states. Without states it stands for constant multipliers.

    A is lower triangular but for 2 by 2 blocks on its diagonal, so that its stability can be decided exactly.
    """

    tag = "filter/1"

    A: Array
    B: Array

    def __len__(self) -> int:
        return len(self.A)

    @cached_property
    def _stable_at(self) -> set[Time]:
        return set()

    def checked(self, time: Time) -> tuple[Array, Array]:
        """(A, B). Raises `ValueError` unless the filter is faster than the rate."""
        if time not in self._stable_at:
            A, B, n = self.A, self.B, len(self)
            real = all(M.dtype == float and np.isfinite(M).all() for M in (A, B))
            if not (real and (A.shape, B.shape) == ((n, n), (n, 1)) and _stable(A, time)):
                raise ValueError(
                    "a lemma's filter must be block triangular, have one input, and be faster than the rate"
                )
            self._stable_at.add(time)
        return self.A, self.B

    def lifted(self, s: "Signals", signal: "Signal") -> "Signal":
        """A signal, followed by the filter's states when each of its entries drives a copy."""
        return signal.followed_by(s.filter(*self.checked(s.time), signal)) if len(self) else signal


def _stable(A: Matrix, time: Time) -> bool:
    """The tests of Jury and of Routh on each diagonal block, in fractions."""
    pairs = A.diagonal(1) != 0
    if np.triu(A, 2).any() or (pairs[1:] & pairs[:-1]).any():
        return False
    k, rho, decay = 0, Fraction(time.rho), Fraction(time.decay)
    while k < len(A):
        if k < len(pairs) and pairs[k]:
            a, b, c, d = map(Fraction, A[k : k + 2, k : k + 2].flat)
            k += 2
        else:
            a, b, c, d = map(Fraction, (A[k, k], 0, 0, A[k, k]))
            k += 1
        trace, determinant = a + d + 2 * decay, (a + decay) * (d + decay) - b * c
        if not (abs(trace) * rho - rho**2 < determinant < rho**2 if time.discrete else trace < 0 < determinant):
            return False
    return True


@lru_cache(maxsize=REMEMBERED)
def orthogonal(poles: tuple[complex, ...], time: Time) -> Filter:
    """The filter with these poles whose states are orthogonal basis functions of about unit gain.

    A complex pole brings its conjugate. It is a cascade of all-pass sections (the Takenaka-Malmquist basis), built in
    the warped variable.
    """
    n = sum(2 if p.imag else 1 for p in poles)
    A, b, gain, at = np.zeros((n, n)), np.zeros(n), np.zeros(n), 0
    for given, pole in zip(poles, time.warp(np.array(poles, complex)), strict=True):
        order = 2 if given.imag else 1
        b[at] = math.sqrt(2 * order * abs(pole.real))
        gain[at : at + order] = math.sqrt(abs(pole.real) * order / 2)
        A[at, at] = order * pole.real
        if order == 2:
            A[at, at + 1], A[at + 1, at] = -abs(pole), abs(pole)
        at += order
    A = (A - np.tril(np.outer(b, b), -1)) * gain[:, None] / gain
    B = (b * gain)[:, None]
    if time.discrete:
        inverse = np.linalg.inv(np.eye(n) - A) * (np.tri(n) + (A != 0) > 0)
        A, B = time.rho * (2 * inverse - np.eye(n)), 2 * time.rho * inverse @ B
    A = A - time.decay * np.eye(n)
    A.flags.writeable = B.flags.writeable = False
    return Filter(A, B)
