"""The arrays that `scipy.io.loadmat` returns: sparse matrices, and `uint8` for whole numbers."""

from typing import Any

import numpy as np
from scipy.sparse import issparse


def plain(value: Any) -> Any:
    """A sparse matrix as an array, and an array of integers, in which arithmetic wraps around, as one of floats."""
    value = value.toarray() if issparse(value) else value
    return value.astype(float) if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "iu" else value
