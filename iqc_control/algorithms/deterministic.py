"""The named fixed-step methods with one gradient (thesis sections 2.10 and 4.5). Each is its written step."""

import math
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from ..blocks.base import Block
from ..blocks.delay import Delay
from ..blocks.nonlinear import Sector
from ..blocks.parameter import Parameter
from ..kernel.arrays import exact
from ..kernel.recursions import Iteration
from ..numerics.validation import number, positive
from .inputs import curvatures
from .loops import Faults, interconnected, loop_of
from .named import MethodLoop
from .oracles import Smooth
from .tracing import Source
from .updates import Update, given_update
from .vectors import Vector
from .written import WrittenMethod, method

Step = float | Parameter | None


def gradient_descent(
    m: float, L: float, step: Step = None, *, relative_error: float = 0, delay: int | Delay = 0
) -> MethodLoop:
    """Gradient descent, x+ = x - step ∇g(x), as a loop.

    Parameters
    ----------
    m, L : float
        The objective g is m-strongly convex and L-smooth.
    step : float or Parameter, optional
        By default 2 / (L + m). A `Parameter` is a step that is uncertain or, with its `rate`, varies.
    relative_error : float, optional
        The gradient is off by at most this share of its norm, in any direction at each step. The noise of `gain()` is
        added afterwards, and does not count towards that norm.
    delay : int or Delay, optional
        The gradient is taken at a point that is up to this many steps old, and the age may change at every step. A
        `Delay` says otherwise.

    Returns
    -------
    MethodLoop
        Its blocks are named "gradient", "error", "step" and "delay", for `margin(of=...)`. Its performance channel goes
        from noise on the gradient to the error of the iterate.

    Raises
    ------
    ValueError
        Unless 0 <= m <= L and the step is positive.

    References
    ----------
    L. Lessard, B. Recht and A. Packard, "Analysis and design of optimization algorithms via integral quadratic
    constraints", 2016.

    Examples
    --------
    >>> round(gradient_descent(1, 10).rate().bound, 3)
    0.818
    """
    m, L = curvatures(m, L)
    return _momentum(m, L, 2 / (L + m) if step is None else step, 0.0, 0.0, relative_error, delay)


def heavy_ball(
    m: float,
    L: float,
    step: Step = None,
    momentum: float | None = None,
    *,
    relative_error: float = 0,
    delay: int | Delay = 0,
) -> MethodLoop:
    """The heavy ball method, x+ = x + momentum (x - x_prev) - step ∇g(x), as a loop.

    Parameters
    ----------
    m, L : float
        The objective g is m-strongly convex and L-smooth.
    step : float or Parameter, optional
        By default 4 / (√L + √m)², the best for quadratics.
    momentum : float, optional
        By default ((√L - √m) / (√L + √m))², the best for quadratics.
    relative_error : float, optional
        As in `gradient_descent`.
    delay : int or Delay, optional
        As in `gradient_descent`.

    Returns
    -------
    MethodLoop
        With the blocks and the channel of `gradient_descent`.

    Raises
    ------
    ValueError
        Unless 0 <= m <= L and the step is positive.

    References
    ----------
    B. T. Polyak, "Some methods of speeding up the convergence of iteration methods", 1964.

    Examples
    --------
    >>> heavy_ball(1, 25).analyze().certified  # it cycles on some function of the class
    False
    """
    m, L = curvatures(m, L)
    step = 4 / (math.sqrt(L) + math.sqrt(m)) ** 2 if step is None else step
    return _momentum(m, L, step, _ratio(m, L) ** 2 if momentum is None else momentum, 0.0, relative_error, delay)


def nesterov(
    m: float,
    L: float,
    step: Step = None,
    momentum: float | None = None,
    *,
    relative_error: float = 0,
    delay: int | Delay = 0,
) -> MethodLoop:
    """Nesterov's method, x+ = y - step ∇g(y) with y = x + momentum (x - x_prev), as a loop.

    Parameters
    ----------
    m, L : float
        The objective g is m-strongly convex and L-smooth.
    step : float or Parameter, optional
        By default 1 / L.
    momentum : float, optional
        By default (√L - √m) / (√L + √m).
    relative_error : float, optional
        As in `gradient_descent`.
    delay : int or Delay, optional
        As in `gradient_descent`.

    Returns
    -------
    MethodLoop
        With the blocks and the channel of `gradient_descent`.

    Raises
    ------
    ValueError
        Unless 0 <= m <= L and the step is positive.

    References
    ----------
    Y. Nesterov, "Introductory Lectures on Convex Optimization", 2004.

    Examples
    --------
    >>> nesterov(1, 10).rate().bound < 0.752
    True
    """
    m, L = curvatures(m, L)
    momentum = _ratio(m, L) if momentum is None else momentum
    return _momentum(m, L, 1 / L if step is None else step, momentum, momentum, relative_error, delay)


def triple_momentum(m: float, L: float, *, relative_error: float = 0, delay: int | Delay = 0) -> MethodLoop:
    """The triple momentum method, whose rate is 1 - √(m / L), as a loop.

    Parameters
    ----------
    m, L : float
        The objective g is m-strongly convex and L-smooth.
    relative_error : float, optional
        As in `gradient_descent`.
    delay : int or Delay, optional
        As in `gradient_descent`.

    Returns
    -------
    MethodLoop
        With the blocks and the channel of `gradient_descent`.

    Raises
    ------
    ValueError
        Unless 0 <= m <= L.

    References
    ----------
    B. Van Scoy, R. A. Freeman and K. M. Lynch, "The fastest known globally convergent first-order method for minimizing
    strongly convex functions", 2018.

    Examples
    --------
    >>> round(triple_momentum(1, 100).rate().bound, 3)
    0.9
    """
    m, L = curvatures(m, L)
    rho = 1 - math.sqrt(m / L)
    momentum = rho**2 / (2 - rho)
    return _momentum(m, L, (1 + rho) / L, momentum, momentum / (1 + rho), relative_error, delay)


def first_order(
    A: ArrayLike,
    B: ArrayLike,
    C: ArrayLike,
    m: float,
    L: float,
    *,
    E: ArrayLike | None = None,
    relative_error: float = 0,
    delay: int | Delay = 0,
) -> MethodLoop:
    """Any fixed-step method x+ = A x + B ∇g(C x), as a loop.

    Parameters
    ----------
    A, B, C : matrix
        The method's matrices for one coordinate.
    m, L : float
        The objective g is m-strongly convex and L-smooth.
    E : matrix, optional
        `gain()` is about E times the state's error. By default E is C.
    relative_error : float, optional
        As in `gradient_descent`.
    delay : int or Delay, optional
        As in `gradient_descent`.

    Returns
    -------
    MethodLoop
        With the blocks and the channel of `gradient_descent`.

    Raises
    ------
    ValueError
        If the matrices' sizes do not match, or the minimizer is not a fixed point of the method.

    References
    ----------
    L. Lessard, B. Recht and A. Packard, "Analysis and design of optimization algorithms via integral quadratic
    constraints", 2016.

    Examples
    --------
    >>> round(first_order([[1]], [[-0.1]], [[1]], m=1, L=10).rate().bound, 3)
    0.9
    """
    update, f = given_update(A, B, C, E), Smooth(*curvatures(m, L))
    step = Iteration(exact(np.hstack([update.A, update.B])), exact(np.hstack([update.C, [[0]]])), (0,))
    faults = _faults(relative_error, delay)
    parts = interconnected(step, [f], ["f"], exact(update.E), faults)  # the loop keeps the given states
    return MethodLoop.of(*parts, None if faults else partial(_from_matrices, update, f))


def _from_matrices(update: Update, f: Smooth) -> WrittenMethod:
    def following(*x: Vector) -> list[Vector]:
        return list(update.A @ np.array(x) + update.B @ np.array([f.grad((update.C @ np.array(x))[0])]))

    return WrittenMethod(Source(following, tuple(f"x{i + 1}" for i in range(len(update.A))), False))


def _ratio(m: float, L: float) -> float:
    return (math.sqrt(L) - math.sqrt(m)) / (math.sqrt(L) + math.sqrt(m))


def _momentum(
    m: float,
    L: float,
    step: float | Parameter,
    momentum: float,
    lookahead: float,
    relative_error: float,
    delay: int | Delay,
) -> MethodLoop:
    f, faults = Smooth(m, L), _faults(relative_error, delay, step)
    size = 1.0 if "step" in faults else positive(step, "step")
    momentum, lookahead = number(momentum, "momentum"), number(lookahead, "momentum")

    def following(x: Vector, x_prev: Vector) -> tuple[Vector, Vector]:
        return x + momentum * (x - x_prev) - size * f.grad(x + lookahead * (x - x_prev)), x

    written = method(following if momentum or lookahead else lambda x: x - size * f.grad(x))
    return MethodLoop.of(*loop_of(written._first, faults), None) if faults else written.loop


def _faults(relative_error: float, delay: int | Delay, step: Step = None) -> Faults:
    """The point goes through the delay and the gradient, gains the error and the noise, and is scaled by the step."""
    faults: dict[str, Block] = {}
    if isinstance(step, Block) and step.facts.interval:
        positive(step.facts.interval[0], "step")
        faults["step"] = step
    if error := number(relative_error, "relative_error", least=0):
        faults["error"] = Sector(-error, error)
    if isinstance(delay, Block) and delay.is_delay:
        faults |= {"delay": delay} if delay.longest(1) else {}
    elif age := number(delay, "delay", least=0):
        return _faults(relative_error, Delay(age, rate=math.inf), step)
    for role, block in faults.items():
        if block.nv != 1:
            raise ValueError(f"{role} must have size 1, whatever the problem's dimension, not {block.nv}")
    return faults
