"""Which states act on which, and which poles are too slow."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import shortest_path

from ..kernel.arrays import Array
from ..kernel.timebase import Time
from .poles import enclosed

NEAR = 1e-6
"""A repeated pole has no useful error bound. Rounding moves it by less than this share of the matrix."""


def paths(M: Array) -> Array:
    """Whether a path of nonzero entries, perhaps an empty one, leads to each row from each column."""
    # SciPy's dense method returns a wrong answer for a transposed array, so the method is named.
    return np.isfinite(shortest_path(csr_array(M != 0), "D", unweighted=True)) if len(M) else M != 0


def too_slow(A: Array, time: Time) -> Array:
    """The poles that are not clearly faster than the rate. It is for messages and refusals, and proves nothing."""
    poles = enclosed(A)
    errors = np.minimum(poles.errors, NEAR * abs(A).max(initial=0))
    beyond = abs(poles.values) - time.rho if time.discrete else poles.values.real + time.decay
    rest = float(time.discrete)  # an integrator's pole is given without its rounding
    return np.where(abs(poles.values - rest) <= errors, rest, poles.values)[-beyond <= errors].astype(complex)
