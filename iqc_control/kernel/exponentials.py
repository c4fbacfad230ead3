"""Sums of damped oscillations, and rigorous bounds on their height and their area."""

import math
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .arrays import Array
from .lmi import block_diag
from .rounding import NOT_ZERO

MOST_INTERVALS = 20_000
"""After so many the test gives up. A response with a damping ratio of 0.001 needs a few thousand."""
AREA_ERROR = 1e-3
"""The share of the terms' areas by which a bound on the area may be too large, on its intervals and at its end."""
MOST_TERMS = 100
"""Far more than a reference needs. The time of the test and the size of the generator grow with them."""
LONGEST_STRIDE = 2**30
"""In steps. With `MOST_INTERVALS`, it keeps each time a whole number that a float holds exactly."""
BITS = 64  # any precision is sound


@dataclass(frozen=True, eq=False)
class Exponentials:
    """The real part of the sum of residue exp(pole t) or, in discrete time, of residue pole^k.

    Attributes
    ----------
    terms : one row for each: the real and the imaginary part of the pole, and then those of the residue.
    """

    tag = "exponentials/1"

    terms: Array

    def __post_init__(self) -> None:
        terms = self.terms
        if not (terms.dtype == float and terms.ndim == 2 and terms.shape[1] == 4 and np.isfinite(terms).all()):
            raise ValueError("each term needs four finite numbers")
        if len(terms) > MOST_TERMS:
            raise ValueError(f"a sum has at most {MOST_TERMS} terms")

    @property
    def generator(self) -> tuple[Array, Array, Array]:
        """(A, start, C) of a system whose free response is the sum. No entry is rounded."""
        blocks, start, C = [np.zeros((0, 0))], list[float](), list[float]()
        for a, b, real, imaginary in self.terms:
            order = 2 if b else 1
            blocks.append(np.array([[a, -b], [b, a]])[:order, :order])
            start, C = start + [real, imaginary][:order], C + [1.0, 0.0][:order]
        return block_diag(blocks), np.array(start, float)[:, None], np.array(C, float)[None]

    def stays_below(self, height: float | Fraction, start: float, discrete: bool) -> bool:
        """Whether the sum provably is below `height` from `start` on, which counts steps if `discrete`.

        On [a, b] a function exceeds the larger of its end values by at most (b - a)² / 8 times a bound on its second
        derivative.
        """
        with self._enclosed(discrete) as (at, exact):
            top = exact(height)
            span = 1.0 if discrete else 1 / abs(self.terms[:, 0]).max(initial=NOT_ZERO)
            while not (last := at(start + span)).size < top:
                if (span := 2 * span) > 1 / NOT_ZERO:
                    return False
            intervals = [(at(start), last)]
            for _ in range(MOST_INTERVALS):
                if not intervals:
                    return True
                a, b = intervals.pop()
                if not (a.value < top and b.value < top):
                    return False
                room = top - a.bend * (exact(b.t) - a.t) ** 2 / 8
                if not (a.size < top or (a.value < room and b.value < room) or (discrete and b.t - a.t == 1)):
                    middle = at((a.t + b.t) // 2 if discrete else (a.t + b.t) / 2)
                    intervals += [(a, middle), (middle, b)]
            return False

    def area(self, discrete: bool) -> float:
        """A bound on the integral from 0 of the sum's absolute value, or on its sum over all steps.

        Between a and b = a + h the sum is within (t - a)(b - t) / 2 times a bound on its second derivative of its
        chord. That adds h³ / 12 times the bound to the trapezoid, or (h³ - h) / 12 over whole steps. What is left at
        the end is at most the sum of the terms' own areas.
        """
        if discrete not in self._areas:
            with self._enclosed(discrete) as (at, exact):
                a, total = at(0.0), exact(0)
                for _ in range(MOST_INTERVALS):
                    if not a.rest > AREA_ERROR * total:
                        break
                    h = math.sqrt(12 * AREA_ERROR * float(a.size / a.bend))
                    b = at(a.t + (float(min(max(int(h), 1), LONGEST_STRIDE)) if discrete else h))
                    h = exact(b.t) - a.t
                    weights = (h + 1, h - 1) if discrete else (h, h)
                    total += (weights[0] * abs(a.value) + weights[1] * abs(b.value)) / 2
                    total, a = total + a.bend * (h**3 - h * int(discrete)) / 12, b
                self._areas[discrete] = math.nextafter(float((total + a.rest).upper()), math.inf)
        return self._areas[discrete]

    @cached_property
    def _areas(self) -> dict[bool, float]:
        return {}

    @contextmanager
    def _enclosed(self, discrete: bool) -> Iterator[tuple[Callable[[float], "TimeSample"], Callable[[Any], Any]]]:
        """In ball arithmetic: the sum at a time, and any number. Raises `ValueError` unless every term decays."""
        from flint import acb, arb

        from .arb import high_precision

        with high_precision(BITS) as exact:
            rates = [acb(a, b).log() if discrete else acb(a, b) for a, b in self.terms[:, :2].tolist()]
            residues = [acb(a, b) for a, b in self.terms[:, 2:].tolist()]
            if not all(rate.real < 0 for rate in rates):
                raise ValueError("a term does not decay")
            bends = [abs(rate * rate) for rate in rates]
            areas = [1 / (1 - rate.real.exp() if discrete else -rate.real) for rate in rates]

            def at(t: float) -> TimeSample:
                terms = [residue * (rate * t).exp() for rate, residue in zip(rates, residues, strict=True)]
                sizes = list(map(abs, terms))
                bend, rest = (sum(map(operator.mul, sizes, factors), arb(0)) for factors in (bends, areas))
                return TimeSample(t, sum(terms, acb(0)).real, sum(sizes, arb(0)), bend, rest)

            yield at, lambda number: exact.of(np.array(Fraction(number), object)).entries.item()


class TimeSample(NamedTuple):
    """A time, the sum then, and from then on bounds on its size, its second derivative and its area."""

    t: float
    value: Any
    size: Any
    bend: Any
    rest: Any
