"""The named methods for g + h, with g in F(m, L) and h any closed convex function. Each is its written step."""

import math

from ..numerics.validation import number, positive
from .inputs import curvatures
from .named import MethodLoop
from .oracles import Convex, Smooth
from .vectors import Vector
from .written import method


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
    g, h = Smooth(*curvatures(m, L)), Convex()
    size, momentum = positive(1 / g.L if step is None else step, "step"), number(momentum, "momentum")

    def following(x: Vector, x_prev: Vector) -> tuple[Vector, Vector]:
        y = x + momentum * (x - x_prev)
        return h.prox(y - size * g.grad(y), size), x

    return method(following if momentum else lambda x: h.prox(x - size * g.grad(x), size)).loop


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
    g, h = Smooth(*curvatures(m, L)), Convex()
    size = 1 / _geometric(g, "step") if step is None else positive(step, "step")
    relaxation = positive(relaxation, "relaxation")

    def following(z: Vector) -> Vector:
        x = g.prox(z, size)
        return z + relaxation * (h.prox(2 * x - z, size) - x)

    return method(following).loop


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
    g, h = Smooth(*curvatures(m, L)), Convex()
    size = 1 / (_geometric(g, "penalty") if penalty is None else positive(penalty, "penalty"))
    relaxation = positive(relaxation, "relaxation")

    def following(s: Vector) -> Vector:
        z = h.prox(s, size)
        return s + relaxation * (g.prox(2 * z - s, size) - z)

    return method(following).loop


def _geometric(g: Smooth, what: str) -> float:
    if not g.m:
        raise ValueError(f"the default {what} needs m > 0")
    return math.sqrt(g.m) * math.sqrt(g.L)
