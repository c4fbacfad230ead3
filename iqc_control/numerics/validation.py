"""The checks on users' arguments. Each returns the value in its plain form, and names the argument as `what`.

A wrong type is a `TypeError` and a wrong value a `ValueError`. `True` is not a number. An array with one element is
that element, since `scipy.io.loadmat` gives numbers and strings in this form. It also gives sparse matrices, and
`uint8` for whole numbers and logical values.
"""

import math
import numbers
from collections.abc import Collection
from concurrent.futures import Executor
from typing import Any

import numpy as np
from scipy.sparse import issparse

from ..kernel.arrays import Array
from ..kernel.timebase import Time

FINEST_TOLERANCE = 1e-10
"""The solvers work in double precision, so a search cannot resolve a relative step below this."""


def number(value: object, what: str, least: float = -math.inf, infinite: bool = False) -> float:
    """A real number that is at least `least`, and finite unless `infinite` allows +inf."""
    real = _real(value, what, "a real number")
    if not (math.isfinite(real) or (infinite and real == math.inf)):
        raise ValueError(f"{what} must be {'a number or +inf' if infinite else 'finite'}, not {real}")
    if real < least:
        raise ValueError(f"{what} must be at least {least:g}, not {unwrapped(value)}")
    return real


def positive(value: object, what: str, infinite: bool = False) -> float:
    """A real number above zero."""
    real = number(value, what, infinite=infinite)
    if real <= 0:
        raise ValueError(f"{what} must be positive, not {unwrapped(value)}")
    return real


def lower_end(value: object, what: str) -> float:
    """A real number, or -inf."""
    return -math.inf if _real(value, what, "a real number") == -math.inf else number(value, what)


def count(value: object, what: str, least: int = 1) -> int:
    """A whole number that is at least `least`. 3.0 is whole."""
    real = _real(value, what, "a whole number")
    if not (real.is_integer() and real >= least):
        wanted = "a positive whole number" if least == 1 else f"a whole number of at least {least}"
        raise ValueError(f"{what} must be {wanted}, not {unwrapped(value)}")
    return int(element) if isinstance(element := unwrapped(value), int | np.integer) else int(real)


def flag(value: object, what: str) -> bool:
    """`True` or `False`. Nothing else is read as one of them, since the string "False" would be true."""
    element = unwrapped(value)
    logical = isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.size == 1 and element in (0, 1)
    if not (logical or isinstance(element, bool | np.bool_)):
        raise TypeError(f"{what} must be True or False, not {value!r}")
    return bool(element)


def one_of(value: object, what: str, choices: Collection[str]) -> str:
    """One of these strings."""
    element = unwrapped(value)
    if not (isinstance(element, str) and element in choices):
        error = ValueError if isinstance(element, str) else TypeError
        raise error(f"{what} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return str(element)


def matrix(value: object, what: str, expected: str = "a matrix of numbers", stack: bool = False) -> Array:
    """A real, finite, read-only copy with two dimensions, or more for a `stack`. A number or a flat list is one row."""
    if is_truth_value(value):
        raise TypeError(f"{what} must be {expected}, not {value}")
    try:
        M = np.array(plain(value), ndmin=2)
        if M.dtype.kind == "O":  # Fractions and integers beyond 64 bits; adding 0 rejects None
            M = (M + 0).astype(complex)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{what} must be {expected}, and this {type(value).__name__} is not") from error
    if M.dtype.kind not in "biufc":
        raise TypeError(f"{what} must be {expected}, and this {type(value).__name__} is not")
    if M.ndim != 2 and not stack:
        raise ValueError(f"{what} must have at most two dimensions, not the shape {M.shape}")
    if not np.isfinite(M).all():
        raise ValueError(f"{what} has NaN or infinite entries")
    if M.dtype.kind == "c" and M.imag.any():
        raise ValueError(f"{what} has complex entries; only real ones are supported")
    M = np.ascontiguousarray(M.real, float)
    M.flags.writeable = False
    return M


def flat_list(value: object, what: str) -> Array:
    """One or more real, finite numbers, from a list, a row or a column."""
    M = matrix(value, what, "a list of numbers")
    if 1 not in M.shape or not M.size:
        raise ValueError(f"{what} must be a list of one or more numbers, not of the shape {M.shape}")
    return M.ravel()


def is_truth_value(value: object) -> bool:
    """Whether this is one `True` or `False`, in any brackets. Several of them, as in `t > 1`, are zeros and ones."""
    while isinstance(value, list | tuple) and len(value) == 1:
        (value,) = value
    return isinstance(value, bool | np.bool_)


def plain(value: Any) -> Any:
    """A sparse matrix as an array, and an array of integers, in which arithmetic wraps around, as one of floats."""
    value = value.toarray() if issparse(value) else value
    return value.astype(float) if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "iu" else value


def tolerance(tol: object, default: float) -> float:
    """A relative tolerance in (0, 1), or `default` for `None`."""
    real = default if tol is None else number(tol, "tol")
    if not 0 < real < 1:
        raise ValueError(f"tol is relative and must be a number between 0 and 1, not {real:g}")
    return max(real, FINEST_TOLERANCE)


def sample_time(dt: object) -> float:
    """python-control's `dt`: 0 for continuous time, a sample time, or `True` for an unspecified one."""
    element = unwrapped(dt)
    return bool(element) if isinstance(element, bool | np.bool_) else number(dt, "dt", least=0)


def executor_or_none(executor: object) -> Executor | None:
    if not isinstance(executor, Executor | None):
        raise TypeError(
            f"executor must be a concurrent.futures executor, not {type(executor).__name__}; "
            "a Dask client gives one with client.get_executor(pure=False)"
        )
    return executor


def at_rate(dt: float, rho: object = None, decay: object = None) -> Time:
    """The timebase `dt` at a user's `rho=` (discrete time) or `decay=` (continuous time). `None` is no rate."""
    if (decay if dt else rho) is not None:
        raise ValueError("rho= is the rate in discrete time, and decay= the rate in continuous time")
    radius = 1.0 if rho is None else number(rho, "rho")
    if not 0 < radius <= 1:
        raise ValueError(f"rho must be in (0, 1], not {radius:g}")
    return Time(dt, radius, 0.0 if decay is None else number(decay, "decay", least=0))


def unwrapped(value: object) -> Any:
    """The entry of an array that has only one, and anything else as it is."""
    return value.item() if isinstance(value, np.ndarray) and value.size == 1 else value


def _real(value: object, what: str, expected: str) -> float:
    if type(value) is float:  # searches build thousands of blocks, and the test below is slow
        return value
    element = unwrapped(value)
    if isinstance(element, bool) or not isinstance(element, numbers.Real):
        raise TypeError(f"{what} must be {expected}, not {value!r}")
    try:
        return float(element)
    except OverflowError:
        raise ValueError(f"{what} is too large for a floating-point number") from None
