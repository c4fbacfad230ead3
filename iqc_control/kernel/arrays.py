"""Plain matrices, as the kernel takes them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]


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
