"""Methods for g + h, with g in F(m, L) and h any closed convex function, such as a constraint or an l1 penalty.

The proximal map of h is the gradient of a convex, 1-smooth function. That of `step` g is the gradient of one with
curvatures from 1 / (1 + step L) to 1 / (1 + step m). So each method is a loop around two `Gradient` blocks.
"""

import math
from functools import partial

import numpy as np

from ..blocks.nonlinear import Gradient
from ..numerics.statespace import Array
from ..numerics.validation import number, positive
from .equations import admm_method, douglas_rachford_method, proximal_method
from .inputs import curvatures
from .named import Equations, MethodLoop

OUTWARDS = 1e-15  # the share by which a proximal map's slopes are rounded


def proximal_gradient(m: float, L: float, step: float | None = None, momentum: float = 0) -> MethodLoop:
    """The proximal gradient method for g + h, as a loop.

    x+ = prox(y - step ∇g(y)), with y = x + momentum (x - x_prev) and the proximal map of step h.

    Parameters
    ----------
    m, L : float
        g is m-strongly convex and L-smooth. h is any closed convex function.
    step : float, optional
        By default 1 / L.
    momentum : float, optional

    Returns
    -------
    MethodLoop
        Its blocks are named "gradient" and "prox". Its performance channel goes from noise on the gradient to x.

    Raises
    ------
    ValueError
        Unless 0 <= m <= L and the step is positive.

    References
    ----------
    A. Beck and M. Teboulle, "A fast iterative shrinkage-thresholding algorithm for linear inverse problems", 2009.

    Examples
    --------
    >>> round(proximal_gradient(1, 10).rate().bound, 3)
    0.9
    """
    m, L = curvatures(m, L)
    step, momentum = positive(1 / L if step is None else step, "step"), number(momentum, "momentum")
    x, *change, gradient, prox, noise = np.eye(5 if momentum else 4)
    y = x + momentum * sum(change)
    following = np.array([prox, prox - x][: 1 + len(change)])
    blocks = [Gradient(m, L, name="gradient"), Gradient(0, 1, name="prox")]
    outputs = np.array([y, y - step * (gradient + noise), x])
    return MethodLoop.of(following, outputs, blocks, partial(proximal_method, m, L, step, momentum))


def douglas_rachford(m: float, L: float, step: float | None = None, relaxation: float = 1) -> MethodLoop:
    """Douglas-Rachford splitting for g + h, as a loop.

    x = prox of step g at z, then z+ = z + relaxation (prox of step h at 2x - z, minus x).

    Parameters
    ----------
    m, L : float
        g is m-strongly convex and L-smooth. h is any closed convex function.
    step : float, optional
        By default 1 / √(m L).
    relaxation : float, optional
        2 gives Peaceman-Rachford splitting.

    Returns
    -------
    MethodLoop
        Its blocks are named "smooth prox" and "prox". Its performance channel goes from an error of the first proximal
        map to x.

    Raises
    ------
    ValueError
        Unless 0 <= m <= L, and the step and the relaxation are positive. The default step needs m > 0.

    References
    ----------
    P. Giselsson and S. Boyd, "Linear convergence and metric selection for Douglas-Rachford splitting and ADMM", 2017.

    Examples
    --------
    >>> round(douglas_rachford(1, 100).rate().bound, 3)
    0.909
    """
    m, L = curvatures(m, L)
    step = 1 / _geometric(m, L, "step") if step is None else positive(step, "step")
    z, smooth, prox, noise = np.eye(4)
    x = smooth + noise
    equations = partial(douglas_rachford_method, m, L, step, relaxation := positive(relaxation, "relaxation"))
    return _two_maps(m, L, step, z + relaxation * (prox - x), [z, 2 * x - z, x], equations)


def admm(m: float, L: float, penalty: float | None = None, relaxation: float = 1) -> MethodLoop:
    """ADMM in scaled form, for g(x) + h(z) subject to x = z, as a loop.

    With step = 1 / penalty: x = prox of step g at z - u, s = relaxation x + (1 - relaxation) z + u, z+ = prox of
    step h at s, and u+ = s - z+.

    For a constraint A x + B z = c with an invertible A, divide m by the largest squared singular value of A, and L by
    the smallest. The rate is then that of A x, B z and u.

    Parameters
    ----------
    m, L : float
        g is m-strongly convex and L-smooth. h is any closed convex function.
    penalty : float, optional
        By default √(m L).
    relaxation : float, optional
        Above 1 the method is over-relaxed.

    Returns
    -------
    MethodLoop
        Its state is s, and its blocks and its channel are those of `douglas_rachford`.

    Raises
    ------
    ValueError
        Unless 0 <= m <= L, and the penalty and the relaxation are positive. The default penalty needs m > 0.

    References
    ----------
    R. Nishihara, L. Lessard, B. Recht, A. Packard and M. I. Jordan, "A general analysis of the convergence of ADMM",
    2015.

    Examples
    --------
    >>> round(admm(1, 100, relaxation=1.5).rate().bound, 3)
    0.864
    """
    m, L = curvatures(m, L)
    penalty = _geometric(m, L, "penalty") if penalty is None else positive(penalty, "penalty")
    s, smooth, z, noise = np.eye(4)
    x = smooth + noise
    equations = partial(admm_method, m, L, 1 / penalty, relaxation := positive(relaxation, "relaxation"))
    return _two_maps(m, L, 1 / penalty, s + relaxation * (x - z), [2 * z - s, s, x], equations)


def _geometric(m: float, L: float, what: str) -> float:
    if not m:
        raise ValueError(f"the default {what} needs m > 0")
    return math.sqrt(m) * math.sqrt(L)


def _two_maps(
    m: float, L: float, step: float, following: Array, outputs: list[Array], equations: Equations
) -> MethodLoop:
    lo, hi = (1 - OUTWARDS) / (1 + step * L), min((1 + OUTWARDS) / (1 + step * m), 1.0)  # rounded outwards
    blocks = [Gradient(lo, hi, name="smooth prox"), Gradient(0, 1, name="prox")]
    return MethodLoop.of(following[None], np.array(outputs), blocks, equations)
