"""Coordinates in which a matrix is diagonal, but for small triangular blocks where its eigenvectors nearly coincide."""

import numpy as np
import scipy.linalg

from .statespace import Array

CONDITION = 1e4
"""The largest factor by which separating two poles may amplify rounding errors."""
COUPLING = CONDITION / 10  # the largest entry of one transformation that splits clusters, since several add up


def modal_basis(A: Array, vectors: Array | None = None) -> Array:
    """Eigenvectors where they are well conditioned, and Schur vectors within each cluster of the other poles.

    The clusters are those of Bavely and Stewart, "An algorithm for computing reducing subspaces by block
    diagonalization" (1979). Balance the states first. `vectors` are the eigenvectors, if they are known.
    """
    vectors = (np.linalg.eig(A)[1] if vectors is None else vectors) + 0j
    if not len(A) or scipy.linalg.lapack.zgecon(scipy.linalg.lapack.zgetrf(vectors)[0], 1.0)[0] > 1 / (
        CONDITION * len(A)
    ):
        return vectors
    from slycot import mb03rd

    blocks, basis, sizes, _ = mb03rd(len(A), *scipy.linalg.schur(A), sort="S", pmax=COUPLING)
    ends = np.cumsum(sizes)
    within = [
        scipy.linalg.schur(blocks[i:j, i:j], output="complex")[1] for i, j in zip(ends - sizes, ends, strict=True)
    ]
    return basis @ scipy.linalg.block_diag(*within)
