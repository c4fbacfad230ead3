"""Plain matrices, as the kernel takes them."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]

SUMS_TO_ONE = 1e-9  # by how much rounded probabilities may miss that; a claim is about them divided by their sum


@dataclass(frozen=True, eq=False)
class Matrices:
    """The real matrices of a linear system. `dt` is as in python-control; `None` only without states."""

    A: Array
    B: Array
    C: Array
    D: Array
    dt: float | None


def closure(links: Array, marked: Any) -> Array:
    """The marked entries, and all that a chain of links reaches from them."""
    while (new := links[:, marked].any(axis=1) & ~marked).any():
        marked = marked | new
    return marked


def exact(array: Any) -> Array:
    """Numbers as fractions, on which arithmetic does not round."""
    return np.asarray(np.frompyfunc(Fraction, 1, 1)(np.asarray(array).astype(object)), object)


def distribution(weights: Any, what: str) -> Array:
    """Probabilities as fractions. A sum that misses one by rounding is made exact."""
    if not (np.isfinite(np.asarray(weights, float)).all() and min(weights) >= 0):
        raise ValueError(f"{what} must be finite and not negative")
    weights = exact(weights)
    if abs(weights.sum() - 1) > SUMS_TO_ONE:
        raise ValueError(f"{what} must sum to one, not to {float(weights.sum()):.12g}")
    return weights / weights.sum()
