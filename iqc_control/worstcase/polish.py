"""Local optimization of a linear member together with its frequency, from a start that a proof's dual solution gives.

Each step needs the loop at one frequency only, so it costs far less than one that finds a member's peak or its poles.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import minimize

from ..numerics.budget import CALL, OPERATION, spend
from ..numerics.floats import NONZERO
from ..numerics.statespace import Array
from .family import Family

STEP = 1e-7  # of the differences
ITERATIONS = 40  # the most; the start is near the optimum
OCTAVES = 1.0  # by which the frequency may move
PAST = 3e-4  # how far beyond the boundary a member is put, so that it is unstable and not marginal
ON_BOUNDARY = 1e-4  # how near to 1 the eigenvalue must have come
SETTLED = 1e-9  # a change of the loss that ends the optimization


def can_polish(family: Family) -> bool:
    """Whether each block's members are a smooth function of its coordinates."""
    smooth = (part.terms is not None or (part.block.is_delay and not part.dt) for part in family.parts)
    return all(smooth) and not family.norm_bounded and not any(part.unbounded for part in family.parts)


def highest_gain(family: Family, u: Array, nu: float) -> Array:
    """A point near u whose gain near the frequency nu is a local maximum."""
    nv, nw = family.loop.nv, family.loop.nw

    def loss(x: Array) -> tuple[float, Array]:
        delta, M = _stencil(family, x, nu)
        T = M[:, nv:, nw:] + M[:, nv:, :nw] @ np.linalg.solve(
            np.eye(nw) - delta @ M[:, :nv, :nw], delta @ M[:, :nv, nw:]
        )
        values = -np.log(np.linalg.norm(T, 2, axis=(1, 2)) + NONZERO)
        return values[0], (values[1:] - values[0]) / _steps(x)

    return _minimized(loss, np.append(u, 0.5), [])[:-1]


def least_factor(family: Family, growing: Sequence[bool], u: Array, nu: float) -> tuple[Array, float]:
    """A point just past the stability boundary, and by which share of their size the growing blocks must hold it.

    A member has a pole at the frequency exactly when Δ M has the eigenvalue 1 there (Doyle, 1982).
    """
    nv, nw, middle = family.loop.nv, family.loop.nw, family.middle
    grows = np.repeat(growing, [part.block.freedom for part in family.parts])
    rows = 2 if 0 < nu < math.inf else 1  # at the ends of the range the eigenvalue is real
    last: dict[bytes, tuple[Array, Array]] = {}

    def eigenvalue(x: Array) -> tuple[Array, Array]:
        if x.tobytes() not in last:
            delta, M = _stencil(family, x[:-1], nu)
            looped = delta @ M[:, :nv, :nw]
            values, vectors = np.linalg.eig(looped[0])
            k = abs(values - 1).argmin()
            left = np.linalg.lstsq(vectors.T, np.eye(nw)[k])[0]
            slopes = np.append(left @ (looped[1:] - looped[0]) @ vectors[:, k] / _steps(x[:-1]), 0)
            last[x.tobytes()] = np.array([values[k].real - 1, values[k].imag]), np.array([slopes.real, slopes.imag])
        return last[x.tobytes()]

    own = np.eye(len(u), len(u) + 2)[grows]
    share = np.eye(1, len(u) + 2, len(u) + 1)
    inside = np.vstack([own + middle[grows, None] * share, (1 - middle[grows, None]) * share - own])
    offsets = np.r_[-middle[grows], middle[grows]]
    constraints = [
        {"type": "eq", "fun": lambda x: eigenvalue(x)[0][:rows], "jac": lambda x: eigenvalue(x)[1][:rows]},
        {"type": "ineq", "fun": lambda x: inside @ x + offsets, "jac": lambda x: inside},
    ]
    x = _minimized(lambda x: (x[-1], share[0]), np.r_[u, 0.5, 1.0], constraints)
    if not (x[-1] > 0 and abs(eigenvalue(x)[0]).max() < ON_BOUNDARY):
        return u, 1.0
    return np.where(grows, middle + (x[:-2] - middle) / x[-1], x[:-2]).clip(0, 1), x[-1] * (1 + PAST)


def _steps(x: Array) -> Array:
    return np.where(x > 0.5, -STEP, STEP)


def _stencil(family: Family, x: Array, nu: float) -> tuple[Array, Array]:
    """The members less their centres, and the loop, at x and a step along each coordinate. The last is frequency."""
    X = np.vstack([x, x + np.diag(_steps(x))])
    points = family.time.point(nu * 2 ** (OCTAVES * (2 * X[-2:, -1] - 1)))
    which = (np.arange(len(X)) == len(x)).astype(int)
    spend(100 * CALL + OPERATION * 30 * len(X) * family.loop.nw**3)
    return family.deviations(X[:, :-1], points[which, None])[:, 0], family.plant(points)[which]


def _minimized(loss: Callable[[Array], tuple[float, Array]], start: Array, constraints: list[dict]) -> Array:
    settings = {"maxiter": ITERATIONS, "ftol": SETTLED}
    try:
        method, bounds = "SLSQP" if constraints else "L-BFGS-B", [(0, 1)] * len(start)
        x = minimize(loss, start, jac=True, method=method, bounds=bounds, constraints=constraints, options=settings).x
    except np.linalg.LinAlgError:  # it has met a pole on the boundary
        return start
    return x.clip(0, 1) if np.isfinite(x).all() else start
