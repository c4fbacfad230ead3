"""Allowances for the few constants of a proof that are computed in plain floating point.

All other arithmetic is tracked by intervals. Each of these constants is moved to its safe side by one of the shares
below. They are part of what the lemmas state, so they never change.
"""

import numpy as np

from .arrays import Array

FEW_ROUNDINGS = 1e-15
"""Covers eight operations of arithmetic, each of which is right to the share 2^-53."""

LIBRARY_ERROR = 1e-12
"""Covers a short formula in exp, log, sin or tan, whose exponents are at most twice `MOST_EXPONENT`.

A mathematical library is right to a few units of 2^-53, and exp multiplies its argument's error by that argument.
"""

MOST_EXPONENT = 100
"""Of the gain that a rate gives a delay. Nothing could be proven beyond it."""

NOT_ZERO = 1e-300
"""Is added to a divisor in a guess, which the intervals then test. No proof depends on its value."""

_MOST_BINARY_EXPONENT = 1022  # up to here a power of two and its reciprocal are both normal numbers


def powers_of_two(exponents: Array) -> Array:
    """2**exponents. They and their reciprocals are exact, or else it raises `ValueError`."""
    if exponents.dtype.kind != "i" or abs(exponents.astype(float)).max(initial=0) > _MOST_BINARY_EXPONENT:
        raise ValueError("the exponents of a scaling must be integers within the range of double precision")
    return np.ldexp(1.0, exponents)
