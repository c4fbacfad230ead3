"""Fixed-step first-order methods, each as a `Feedback` (thesis sections 2.10 and 4.5).

The loop is that of one coordinate, and Lemma 5 carries each result to every dimension. Its performance channel goes
from noise on the gradient to the error of the iterate.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from ..blocks.base import Block
from ..blocks.delay import Delay
from ..blocks.nonlinear import Gradient, Sector
from ..blocks.parameter import Parameter
from ..numerics.validation import number, positive
from .equations import matrix_method, momentum_method
from .inputs import curvatures
from .named import Equations, MethodLoop
from .updates import Update, given_update, momentum_update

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
    update, (m, L) = given_update(A, B, C, E), curvatures(m, L)
    return _loop(update, m, L, None, relative_error, delay, partial(matrix_method, m, L, update))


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
    uncertain = step if isinstance(step, Block) and step.facts.interval else None
    size = positive(uncertain.facts.interval[0] if uncertain and uncertain.facts.interval else step, "step")
    weights = number(momentum, "momentum"), number(lookahead, "momentum")
    update = momentum_update(1.0 if uncertain else size, *weights)
    return _loop(update, m, L, uncertain, relative_error, delay, partial(momentum_method, m, L, size, *weights))


def _loop(
    update: Update,
    m: float,
    L: float,
    step: Block | None,
    relative_error: float,
    delay: int | Delay,
    equations: Equations,
) -> MethodLoop:
    """The point goes through the delay and the gradient, gains the error and the noise, and is scaled by the step."""
    error = number(relative_error, "relative_error", least=0)
    age = (
        delay if isinstance(delay, Block) and delay.is_delay else Delay(number(delay, "delay", least=0), rate=math.inf)
    )
    chain: dict[str, Block | None] = {
        "delay": age if age.longest(1) else None,
        "gradient": Gradient(m, L),
        "error": Sector(-error, error) if error else None,
        "step": step,
    }
    blocks = {role: replace(block, name=block.name or role) for role, block in chain.items() if block is not None}
    n = len(update.A)
    x, w, noise = np.split(np.eye(n + len(blocks) + 1), [n, -1])
    signal, seen, noisy = update.C @ x, [], "error" if error else "gradient"
    for (role, block), output in zip(blocks.items(), w[:, None], strict=True):
        if block.nv != 1:
            raise ValueError(f"{role} must have size 1, whatever the problem's dimension, not {block.nv}")
        seen.append(signal)
        signal = output + (role == "error") * signal + (role == noisy) * noise
    following, outputs = update.A @ x + update.B @ signal, np.vstack([*seen, update.E @ x])
    return MethodLoop.of(following, outputs, list(blocks.values()), equations if len(blocks) == 1 else None)
