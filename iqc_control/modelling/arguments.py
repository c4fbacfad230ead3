"""The arguments of `ss` and `tf` as python-control reads them, from the arrays that `scipy.io.loadmat` returns.

There a number is a 1 by 1 array, a vector is a row, a matrix may be sparse, and whole numbers may be `uint8`.
"""

from typing import Any

import numpy as np

from ..numerics.validation import is_truth_value, plain, sample_time


def matrices(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """A, B, C, D and dt. A row in place of the column B, or a column in place of the row C, has only one meaning."""
    if any(map(is_truth_value, args[:4])):
        raise TypeError("a system or a matrix cannot be True or False; the timebase is dt=True, or the fifth argument")
    found = [*map(entries, args[:4]), *map(timebase, args[4:])]
    if len(found) >= 4:
        states = len(found[0]) if isinstance(found[0], list | tuple) or getattr(found[0], "ndim", None) else 1
        for i, shape in ((1, (1, states)), (2, (states, 1))):
            if isinstance(found[i], np.ndarray) and found[i].shape == shape:
                found[i] = found[i].T
    return tuple(found)


def entries(value: Any) -> Any:
    """A number or a matrix, whose entries in a list may be 1 by 1 arrays themselves."""
    if isinstance(value, list | tuple):
        return [entries(item) for item in value]
    value = plain(value)
    return value.item() if isinstance(value, np.ndarray) and value.shape == (1, 1) and not _cells(value) else value


def coefficients(value: Any) -> Any:
    """A polynomial, which an array with one row is, or a matrix of them, which a cell array is."""
    if is_truth_value(value):
        raise TypeError("a coefficient cannot be True or False; the timebase is dt=True, or the third argument")
    if isinstance(value, list | tuple) or _cells(value):
        return [coefficients(item) for item in value]
    value = entries(value)
    return value[0] if isinstance(value, np.ndarray) and value.ndim == 2 and len(value) == 1 else value


def timebase(dt: Any) -> Any:
    """python-control judges a plain `dt` itself."""
    return sample_time(dt) if isinstance(dt, np.ndarray | np.generic) else dt


def options(keywords: dict[str, Any]) -> dict[str, Any]:
    return {key: timebase(value) if key == "dt" else _text(value) for key, value in keywords.items()}


def _text(value: Any) -> Any:
    """A name, which is an array of one string, or a cell array of names."""
    if _cells(value):
        return [_text(item) for item in value.flat]
    if isinstance(value, np.ndarray) and value.dtype.kind == "U":
        return value.item() if value.size == 1 else value.ravel().tolist()
    return value


def _cells(value: object) -> bool:
    return (
        isinstance(value, np.ndarray) and value.dtype == object and any(isinstance(x, np.ndarray) for x in value.flat)
    )
