"""Checks on what users say about a method, and its conversion to exact numbers."""

from collections.abc import Collection
from typing import Any

import numpy as np

from ..numerics.statespace import Array
from ..numerics.validation import number


def positive(value: Any, what: str, infinite: bool = False) -> float:
    checked = number(value, what, infinite=infinite)
    if checked <= 0:
        raise ValueError(f"{what} must be positive, not {value}")
    return checked


def curvatures(m: Any, L: Any, infinite: bool = False) -> tuple[float, float]:
    """The bounds of the class F(m, L)."""
    m, L = number(m, "m", least=0), positive(L, "L", infinite)
    if m > L:
        raise ValueError(f"m must not exceed L, but m = {m} and L = {L}")
    return m, L


def one_of(value: Any, what: str, choices: Collection[str]) -> str:
    if not (isinstance(value, str) and value in choices):
        raise ValueError(f"{what} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def matrix(value: Any, what: str) -> Array:
    """A copy in floats, with at least two axes, that cannot be changed."""
    if np.asarray(value).dtype.kind not in "biuf" or not np.isfinite(value).all():
        raise ValueError(f"{what} must hold finite real numbers")
    array = np.array(value, float, ndmin=2)
    array.flags.writeable = False
    return array


def store(target: Any, **checked: Any) -> None:
    """Set fields of a frozen dataclass to their checked values."""
    for name, value in checked.items():
        object.__setattr__(target, name, value)
