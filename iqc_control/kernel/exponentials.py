"""Sums of damped oscillations, and a rigorous test of their height."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .arrays import Array
from .lmi import block_diag

MOST_INTERVALS = 20_000
"""After so many the test gives up. A response with a damping ratio of 0.001 needs a few thousand."""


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

    @property
    def generator(self) -> tuple[Array, Array, Array]:
        """(A, start, C) of a system whose free response is the sum. No entry is rounded."""
        blocks, start, C = [np.zeros((0, 0))], list[float](), list[float]()
        for a, b, real, imaginary in self.terms:
            order = 2 if b else 1
            blocks.append(np.array([[a, -b], [b, a]])[:order, :order])
            start, C = start + [real, imaginary][:order], C + [1.0, 0.0][:order]
        return block_diag(blocks), np.array(start, float)[:, None], np.array(C, float)[None]

    def stays_below(self, height: Any, start: float, discrete: bool) -> bool:
        """Whether the sum provably is below `height`, a float or a fraction, from `start` on, counted in steps if
        `discrete`.

        On [a, b] a function exceeds the larger of its end values by at most (b - a)² / 8 times a bound on its second
        derivative. From a on, the sum is at most that of the terms' sizes at a.
        """
        from flint import acb, arb

        from .arb import high_precision

        with high_precision(64) as exact:
            top = exact.of(np.array(height, object)).entries.item()
            rates = [acb(a, b).log() if discrete else acb(a, b) for a, b in self.terms[:, :2].tolist()]
            residues = [acb(a, b) for a, b in self.terms[:, 2:].tolist()]
            if not all(rate.real < 0 for rate in rates):
                return False

            def at(t: float) -> tuple[float, Any, Any, Any]:
                """The time, the sum, and bounds on it and on its second derivative from then on."""
                terms = [residue * (rate * t).exp() for rate, residue in zip(rates, residues, strict=True)]
                bends = (abs(term * rate * rate) for term, rate in zip(terms, rates, strict=True))
                return t, sum(terms, acb(0)).real, sum(map(abs, terms), arb(0)), sum(bends, arb(0))

            span = 1.0 if discrete else 1 / abs(self.terms[:, 0]).max(initial=1e-300)
            while not (last := at(start + span))[2] < top:
                if (span := 2 * span) > 1e300:
                    return False
            intervals = [(at(start), last)]
            for _ in range(MOST_INTERVALS):
                if not intervals:
                    return True
                (a, first, size, bend), (b, second, *_) = left, right = intervals.pop()
                if not (first < top and second < top):
                    return False
                bulge = bend * (arb(b) - a) ** 2 / 8
                if not (size < top or (first + bulge < top and second + bulge < top) or (discrete and b - a == 1)):
                    middle = at((a + b) // 2 if discrete else (a + b) / 2)
                    intervals += [(left, middle), (middle, right)]
            return False
