"""Fixed-step first-order methods, each as a `Feedback` (thesis sections 2.10 and 4.5).

The loop is that of one coordinate, and Lemma 5 carries each result to every dimension. Its performance channel goes
from noise on the gradient to the error of the iterate.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import control as ct
import numpy as np

from ..blocks.base import Block, number
from ..blocks.delay import Delay
from ..blocks.nonlinear import Gradient, Sector
from ..blocks.parameter import Parameter
from ..loop import Feedback
from ..numerics.statespace import Array
from .inputs import curvatures, positive
from .updates import Update, momentum_update

Step = float | Parameter | None


def gradient_descent(m: float, L: float, step: Step = None, *, relative_error: float = 0, delay: Any = 0) -> Feedback:
    """x+ = x - step ∇g(x), for any m-strongly convex, L-smooth g. The default step is 2 / (L + m).

    Parameters
    ----------
    step : a number, or a `Parameter` for a step that is uncertain or, with its `rate`, varies.
    relative_error : the gradient is off by at most this share of its norm, in any direction at each step. The noise
        of `gain()` is added afterwards, and does not count towards that norm.
    delay : the gradient is taken at a point that is up to this many steps old, and the age may change at every step.
        A `Delay` says otherwise.

    The blocks are named "gradient", "error", "step" and "delay", for `margin(of=...)`.

    >>> round(gradient_descent(1, 10).rate().bound, 3)
    0.818
    """
    m, L = curvatures(m, L)
    return _momentum(m, L, 2 / (L + m) if step is None else step, 0.0, 0.0, relative_error, delay)


def heavy_ball(
    m: float, L: float, step: Step = None, momentum: float | None = None, *, relative_error: float = 0, delay: Any = 0
) -> Feedback:
    """x+ = x + momentum (x - x_prev) - step ∇g(x). The options are those of `gradient_descent`.

    The defaults are the best for quadratics: 4 / (√L + √m)² and ((√L - √m) / (√L + √m))².

    >>> heavy_ball(1, 25).analyze().certified  # it cycles on some function of the class
    False
    """
    m, L = curvatures(m, L)
    step = 4 / (math.sqrt(L) + math.sqrt(m)) ** 2 if step is None else step
    return _momentum(m, L, step, _ratio(m, L) ** 2 if momentum is None else momentum, 0.0, relative_error, delay)


def nesterov(
    m: float, L: float, step: Step = None, momentum: float | None = None, *, relative_error: float = 0, delay: Any = 0
) -> Feedback:
    """x+ = y - step ∇g(y), with y = x + momentum (x - x_prev). The options are those of `gradient_descent`.

    The defaults are 1 / L and (√L - √m) / (√L + √m).

    >>> nesterov(1, 10).rate().bound < 0.752
    True
    """
    m, L = curvatures(m, L)
    momentum = _ratio(m, L) if momentum is None else momentum
    return _momentum(m, L, 1 / L if step is None else step, momentum, momentum, relative_error, delay)


def triple_momentum(m: float, L: float, *, relative_error: float = 0, delay: Any = 0) -> Feedback:
    """The momentum method whose rate is 1 - √(m / L). The options are those of `gradient_descent`.

    >>> round(triple_momentum(1, 100).rate().bound, 3)
    0.9
    """
    m, L = curvatures(m, L)
    rho = 1 - math.sqrt(m / L)
    momentum = rho**2 / (2 - rho)
    return _momentum(m, L, (1 + rho) / L, momentum, momentum / (1 + rho), relative_error, delay)


def first_order(
    A: Any, B: Any, C: Any, m: float, L: float, *, E: Any = None, relative_error: float = 0, delay: Any = 0
) -> Feedback:
    """Any method x+ = A x + B ∇g(C x), by its matrices for one coordinate.

    `gain()` is about E times the state's error, and E is C by default. The options are those of `gradient_descent`.

    >>> round(first_order([[1]], [[-0.1]], [[1]], m=1, L=10).rate().bound, 3)
    0.9
    """
    return _loop(Update(A, B, C, C if E is None else E), *curvatures(m, L), None, relative_error, delay)


def _ratio(m: float, L: float) -> float:
    return (math.sqrt(L) - math.sqrt(m)) / (math.sqrt(L) + math.sqrt(m))


def _momentum(
    m: float, L: float, step: Any, momentum: Any, lookahead: Any, relative_error: Any, delay: Any
) -> Feedback:
    uncertain = step if isinstance(step, Parameter) else None
    size = positive(step.lo if uncertain else step, "step")
    update = momentum_update(1.0 if uncertain else size, number(momentum, "momentum"), number(lookahead, "momentum"))
    return _loop(update, m, L, uncertain, relative_error, delay)


def _loop(update: Update, m: float, L: float, step: Parameter | None, relative_error: Any, delay: Any) -> Feedback:
    """The point goes through the delay and the gradient, gains the error and the noise, and is scaled by the step."""
    error = number(relative_error, "relative_error", least=0)
    if not isinstance(delay, Delay):
        delay = Delay(number(delay, "delay", least=0), rate=math.inf)
    chain: dict[str, Block | None] = {
        "delay": delay if delay.longest(1) else None,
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
    return assembled(update.A @ x + update.B @ signal, np.vstack([*seen, update.E @ x]), list(blocks.values()))


def assembled(following: Array, outputs: Array, blocks: Sequence[Block]) -> Feedback:
    """The loop with that next state and those outputs, as rows over the states, the blocks' outputs and the noise."""
    n = len(following)
    matrices = following[:, :n], following[:, n:], outputs[:, :n], outputs[:, n:]
    return Feedback(ct.StateSpace(*matrices, 1, remove_useless_states=False), blocks)
