"""By how much linear time-invariant blocks that lie in a disc at each frequency can change a step response.

Let such blocks change a stable transfer function by a stable H with |H(jω)| <= b(ω). The step response of H at t is the
integral of its impulse response against 1 on [0, t] and exp(τ / T) for τ < 0. For t <= T that weight's transform is at
most 2 T, and at most (1 + 1 / ωT) / ω. By Parseval's theorem the change is below 1 / π times the integral of b times
the lesser. In discrete time dω / ω becomes dν / (ν sqrt(1 + ν²)), for ν = tan(angle / 2).

T is `HORIZON`. With no horizon the integral is finite only if b(0) is exactly 0, which a model's rounding may spoil.
For a ball of dynamics the bound is nearly attained at late times: a member can delay an echo for as long as it likes.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .arrays import Array
from .discs import Discs, above
from .interconnection import AnyLoop
from .interval import TINY
from .modal import Modal
from .pade import shortfall
from .sets.base import OperatorSet
from .taylor import SPARE
from .theorems.feedthrough import reached_by_d, reaching_e

HORIZON = 1e300
"""The bound holds up to this time, or number of steps."""
LOWEST, MOST_BANDS = 1e-100, 4000  # the lowest end of a band, at which 1 / ωT is nothing beside SPARE; and how many
SLACK = 1e-6  # by which the solution of a comparison system is enlarged, so that it can be verified


class Echo(NamedTuple):
    """Bounds on the change of the step response, and on that of the final value."""

    response: float
    final: float


def in_disc(block: OperatorSet) -> bool:
    """Whether a set holds constant delays or linear time-invariant operators of bounded norm."""
    facts = block.facts
    return facts.lti and (facts.delay is not None or facts.norm is not None) and facts.allow_centre(block.centre)


def echo(loop: AnyLoop, modal: Modal, nu: Array, orders: Sequence[int]) -> Echo:
    """What the blocks that are not parameters add to a stable loop that has them `approximated` to these orders.

    `modal` is the loop about all centres, with the response M, and `nu` parts the frequencies into bands. On each, let
    R bound the deviations of the members and of their approximations, entry by entry. If R |M| has a spectral radius
    below 1, no loop between the two has a pole there (the small-gain theorem), and its response's series converges.
    The two responses differ by the member's from w to e, times the blocks' differences, times the approximation's from
    d to v. b takes each term of these in absolute value.

    On the last band in continuous time |M| is at most |M(∞)| plus a multiple of 1 / ω. No term is constant unless d
    reaches e at an instant through such a block, so ω b(ω) does not rise there.
    """
    discrete, nv, nw = loop.time.discrete, loop.nv, loop.nw
    if not (
        nu.dtype == float and nu.ndim == 1 and 0 < len(nu) <= MOST_BANDS and nu[0] >= LOWEST and (np.diff(nu) > 0).all()
    ):
        raise ValueError("the bands' ends must be positive and rising")
    if passes_discs(loop):
        raise ValueError("a block with memory passes d on to e at an instant")
    M, highs = _magnitudes(modal, nu), np.r_[nu, math.inf]
    R, approximate, difference = np.zeros((3, len(M), nw, nv))
    for (block, _, v, w), order in zip(loop.ports, orders, strict=True):
        facts, eye = block.facts, np.eye(block.nv)
        if facts.interval is not None:
            R[:, w, v] = approximate[:, w, v] = eye * abs(np.array(facts.interval) - block.centre[0, 0]).max() * SPARE
        elif facts.delay:  # the angle of a step is at most 2ν, and a register is exact
            lags = (highs * (1 + discrete) * facts.delay * SPARE)[:, None, None]
            R[:, w, v], approximate[:, w, v] = eye * shortfall(0, lags), eye * shortfall(0, lags) * bool(order)
            difference[:, w, v] = 0 if discrete and order else eye * shortfall(order, lags)
        elif facts.delay is None:
            one = np.ones((block.nw // facts.copies, block.nv // facts.copies))
            R[:, w, v] = difference[:, w, v] = facts.norm * np.kron(np.eye(facts.copies), one)
    inner, given = M[:, :nv, :nw], M[:, :nv, nw:]
    v = given + above(inner, _series(above(approximate, inner), above(approximate, given)))
    b = above(M[:, nv:, :nw], _series(above(R, inner), above(difference, v)))[:, 0, 0]
    weights = np.log(nu[1:] / nu[:-1]) + (SPARE - 1), 1.0
    if discrete:
        weights = weights[0] / np.hypot(1, nu[:-1]), 1 / nu[-1]
    first = 2 + 2 * (math.log(2 * HORIZON) + max(math.log(nu[0]), 0))
    return Echo(float(b @ np.r_[first, *weights]) / math.pi * SPARE**2, float(b[0]))


def passes_discs(loop: AnyLoop) -> bool:
    """Whether, in continuous time, d may reach e at an instant through a block that is not a parameter."""
    direct = reached_by_d(loop) & reaching_e(loop)
    return not loop.time.discrete and any(direct[w].any() for block, _, _, w in loop.ports if in_disc(block))


def _magnitudes(modal: Modal, nu: Array) -> Array:
    """Bounds on |M| on each band, from the chord between the states at its ends, and from that chord's residual.

    The bands run between points (c, σ) = (1, ν), and the last one to (0, ν). At the share τ of a band the equations of
    `Modal` are affine, so the residual is its own chord less τ (1 - τ) times a product of two differences.
    """
    kind, J = modal.kind, modal.coupled
    points = np.column_stack([np.r_[np.ones(len(nu) + 1), 0], np.r_[0, nu, nu[-1]]])
    X = modal.states(points, modal.B.shape[1])
    coupled = np.eye(len(modal.poles))[:, J] @ (kind.of(modal.N) @ X[:, J])
    diagonal, den = modal.diagonal(kind.of(points))[..., None], kind.of(modal.den(points + 0j))[:, None, None]

    def change(values: Discs) -> Discs:
        return values[1:] - values[:-1]

    def larger(sizes: Array) -> Array:
        return np.maximum(sizes[1:], sizes[:-1])

    dens, bent = larger(den.magnitude()), change(diagonal) * change(kind.of(X)) - change(den) * change(coupled)
    residual = larger((diagonal * X - den * (modal.B + coupled)).magnitude()) + bent.magnitude()
    residual += dens * above(modal.doubt, larger(abs(X)))
    turn = (middle := diagonal.mid[1:] + diagonal.mid[:-1]).conj() / (abs(middle) * SPARE)
    gaps = np.minimum(*((end * turn).least_real_part() for end in (diagonal[1:], diagonal[:-1])))
    error = modal.solution_bound(gaps[..., 0], dens.ravel(), residual * SPARE)
    M = modal.C @ X + modal.D
    chords = larger(M.magnitude())
    chords[-1] = M[-1].magnitude() + (M[-2] - M[-1]).magnitude()
    return (chords + above(modal.C.magnitude(), error)) * SPARE


def _series(N: Array, first: Array) -> Array:
    """A bound x on (I + N + N² + ...) first, for stacks without negative entries. x > first + N x > 0 shows it."""
    inverse = np.linalg.inv(np.eye(N.shape[-1]) - N)
    x = inverse @ first
    x = x + inverse @ (SLACK * x + (SPARE - 1) * x.max(axis=1, keepdims=True, initial=0) + math.sqrt(TINY))
    if not ((x > 0) & (x > (first + above(N, x)) * SPARE)).all():
        raise ValueError("the loop through the blocks is not proven to have a gain below 1")
    return x
