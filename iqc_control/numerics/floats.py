"""Guards against the ends of floating point, and against its rounding, for code that no proof trusts."""

NONZERO = 1e-300
"""Keeps a quotient or a logarithm finite, and changes no number of ordinary size."""
NEAR_ZERO, NEAR_INFINITY = 1e-100, 1e100
"""Stand in for 0 and infinity where a square or a product must stay finite."""
ROUNDED_DOWN = 1 - 1e-9
"""A factor that takes the rounding of a long computation off its result."""
JUST_BELOW = 1 - 1e-12
"""The same for a short one. It also keeps a number that is computed from a limit within that limit."""
