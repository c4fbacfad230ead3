"""Between floats and python-flint's rationals, which do not round, or its balls of high precision."""

import math
from collections.abc import Iterable

import numpy as np
from flint import arb_mat, fmpq, fmpq_mat, fmpq_poly

from ..kernel.arrays import Array


class ModelMismatch(ValueError):
    """Double precision cannot hold the model that was written."""


def rational(x: float) -> fmpq:
    return fmpq(*float(x).as_integer_ratio())


def rounded(numbers: Iterable[fmpq]) -> Array:
    """The nearest floats."""
    return np.array([_representable(x) if x else 0.0 for x in numbers])


def nearest(x: fmpq) -> float:
    try:
        return int(x.p) / int(x.q)
    except OverflowError:
        return math.inf if x > 0 else -math.inf


def _representable(x: fmpq) -> float:
    if not 0 < abs(value := nearest(x)) < math.inf:
        raise ModelMismatch("a coefficient of the model is infinite or zero in double precision: change its units")
    return value


def exact(coefficients: Array) -> fmpq_poly:
    """The polynomial with these coefficients, highest power first."""
    return fmpq_poly([rational(x) for x in coefficients[::-1].tolist()])


def as_exact(M: Array) -> fmpq_mat:
    return fmpq_mat(*M.shape, [rational(x) if isinstance(x, float) else x for x in M.ravel().tolist()])


def as_entries(M: fmpq_mat) -> Array:
    return np.array(M.entries(), object).reshape(M.nrows(), M.ncols())


def as_floats(M: Array) -> Array:
    return rounded(as_exact(M).entries()).reshape(M.shape) if M.dtype == object else M


def as_balls(M: Array) -> arb_mat:
    return arb_mat(*M.shape, M.ravel().tolist())
