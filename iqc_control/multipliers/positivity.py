"""Whether a diagonal block of Ψ~ M Ψ is positive semidefinite on the whole circle or axis."""

import numpy as np

from ..kernel.arrays import closure
from ..numerics.statespace import Array, Realization
from .popov import ROUNDING, PopovFunction

NEARLY_SINGULAR = 1e-6
"""Below this share of its terms, a dip may hide a sign change: rounding moves a double zero by about 1e-8."""

LEVELS = (1e-12, 1e-9, NEARLY_SINGULAR)
"""The shifts at which a block that is singular at every frequency has a regular pencil."""

ZOOMS = 12
"""How often the bracket of a dip is narrowed by four. A parabola's height then falls by 1e-14."""
SPARE_DIPS, ZOOM = 4, 9  # dips that are located, beyond one for each pole, and the points in each round
FLAT = ROUNDING / 10  # a dip that varies less has been located
EIGENVALUE_ERROR = 1e-15  # for each row of a matrix with a unit diagonal


def is_positive(psi: Realization, M: Array, inputs: slice, strict: bool = False) -> bool:
    """Whether the block on these inputs is positive semidefinite to rounding or, if `strict`, definite beyond it.

    Its eigenvalues keep their signs between the frequencies at which it is singular, so those and one point between
    any two decide. Where it comes close to singular, rounding may have moved those frequencies, and each dip is then
    followed to its bottom.
    """
    popov = PopovFunction(*block(psi, M, inputs))
    nu = popov.deciding_grid()
    holds, lowest = _test(popov, nu, strict)
    if not holds or len(nu) == 1 or lowest.min() > NEARLY_SINGULAR:
        return holds
    if popov.psi.D.shape[1] > 1:
        nu = np.union1d(nu, popov.deciding_grid(LEVELS))
        holds, lowest = _test(popov, nu, strict)
    nu, lowest = nu[:-1], lowest[:-1]
    padded = np.pad(lowest, 1, constant_values=np.inf)
    dips = np.flatnonzero((lowest <= padded[:-2]) & (lowest <= padded[2:]) & (lowest < NEARLY_SINGULAR))
    dips = dips[np.argsort(lowest[dips])[: SPARE_DIPS + len(popov.poles)]]
    left, right = nu[np.maximum(dips - 1, 0)], nu[np.minimum(dips + 1, len(nu) - 1)]
    for _ in range(ZOOMS):
        if not holds or not len(left):
            break
        points = np.linspace(left, right, ZOOM, axis=1)
        holds, lowest = _test(popov, points.ravel(), strict)
        lowest = lowest.reshape(points.shape)
        curved = np.flatnonzero(np.ptp(lowest, axis=1) > FLAT)
        best = lowest[curved].argmin(axis=1)
        left, right = points[curved, np.maximum(best - 1, 0)], points[curved, np.minimum(best + 1, ZOOM - 1)]
    return holds


def block(psi: Realization, M: Array, inputs: slice) -> tuple[Realization, Array]:
    """The filter on these inputs, without the states and outputs that its pattern of zeros keeps out of the block."""
    B, D, links = psi.B[:, inputs], psi.D[:, inputs], psi.A != 0
    reached = closure(links, B.any(axis=1))
    live = psi.C[:, reached].any(axis=1) | D.any(axis=1)
    live &= M[:, live].any(axis=1)
    states = reached & closure(links.T, psi.C[live].any(axis=0))
    return Realization(psi.A[states][:, states], B[states], psi.C[live][:, states], D[live], psi.dt), M[live][:, live]


def _test(popov: PopovFunction, nu: Array, strict: bool) -> tuple[bool, Array]:
    """Whether the block passes at all these frequencies, and at each its least eigenvalue beside its terms' size."""
    values, errors, sizes = popov.with_errors(nu)
    m = values.shape[1]
    lowest = _least_eigenvalue(values, sizes.diagonal(axis1=1, axis2=2))
    if strict:
        return bool((lowest > 2 * m * ROUNDING).all()), lowest
    values = np.where(abs(values) > errors, values, 0) + m * np.eye(m) * errors
    least = _least_eigenvalue(values, abs(values.diagonal(axis1=1, axis2=2)))
    return bool((least >= -m * EIGENVALUE_ERROR).all()), lowest


def _least_eigenvalue(values: Array, diagonal: Array) -> Array:
    """After scaling by this diagonal. A row that is coupled to others but has no diagonal makes it negative."""
    roots = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    least = np.linalg.eigvalsh(values / roots[:, None] / roots[:, :, None])[:, 0]
    return np.where(((diagonal == 0) & values.any(axis=2)).any(axis=1), -1.0, least)
