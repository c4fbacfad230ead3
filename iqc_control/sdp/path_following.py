"""The least cost subject to homogeneous inequalities, from a start that need not satisfy them.

It is the infeasible primal-dual method with Mehrotra's corrector, in the HKM direction. Unlike `interior_point`, it
leaves the unknowns as they are and so keeps their structure, and it can start from an iterate of a similar program.
In return it resolves less, and says when it has not settled.

A short step is a sign that the solution is far larger than the iterate. The next steps are then those of the
homogeneous self-dual model, in which the iterate's scale is one more unknown.

Source: Toh, Todd and Tütüncü, "SDPT3: a MATLAB software package for semidefinite programming" (1999); Ye, Todd and
Mizuno, "An O(sqrt(n) L)-iteration homogeneous and self-dual linear programming algorithm" (1994).
"""

import contextlib
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from ..numerics.budget import affords, spend
from ..numerics.statespace import Array
from .interior_point import LEAST_TARGET, MEHROTRA
from .linear_map import LinearMap

USUAL_STEPS, MOST_STEPS = 30, 80  # more than the first are a sign of a very thin cone
START = 1e3  # the first slack and dual, in fitted units; the method is slow from below its solution
REACH = 1e8  # by how much the slack may outgrow its start; the bound keeps solutions finite where the best is a limit
TO_BOUNDARY, NEARER = 0.9, 0.09  # the share of the way to the boundary that a step goes; more after a long predictor
LEAST_POWER = 2  # Mehrotra's power falls to this after a short predictor
REGULARIZATIONS = (1e-14, 1e-11, 1e-8)  # shares of the Newton matrix's diagonal that are added to it, tried in turn
CORRECTORS, MANY_UNKNOWNS = 3, 400  # with so many unknowns a further corrector costs much less than a step
FULL = 1.05  # a direction that is this near to allowing a full step needs no further corrector
SHORT, RESCALINGS = 0.3, 3  # a step below this length is followed by so many of the homogeneous model
STUCK = 0.05  # one of those that is this short shows that rounding has taken over
DOUBTED = 10  # a lower bound counts after this many times the effect of its residual is taken off
WARM = 0.3  # the relative error at which an iterate is kept for similar programs: it is near, and still well inside


class Iterate(NamedTuple):
    """The unknowns, the slack, the dual, and its bound on the cost; or a change of these.

    `kappa` is the homogeneous model's excess of that bound over the cost, and 0 outside that model.
    """

    x: Array
    S: Array
    Z: Array
    lower: float
    kappa: float = 0.0


class LeastCost(NamedTuple):
    """The least `top @ x` with `bottom @ x` = 1, to a relative accuracy, unless it cannot beat a rival."""

    top: Array
    bottom: Array
    accuracy: float
    rival: float


class Outcome(NamedTuple):
    """The best and the first strict solution, whether nothing is left to gain, and a start for similar programs."""

    values: Array | None = None
    inner: Array | None = None
    settled: bool = False
    warm: Iterate | None = None


def cold_start(goal: LeastCost, units: Array, rows: Array) -> Iterate:
    """Multiples of the identity, in these units of the first unknowns and with these factors on the rows."""
    cost, gain = (np.linalg.norm(weights[: len(units)] * units) for weights in (goal.top, goal.bottom))
    eye, squares = START * np.eye(rows.shape[1]), rows[..., None] ** 2
    return Iterate(goal.bottom / (goal.bottom @ goal.bottom), eye / (squares * gain), eye * (squares * cost), 0.0)


def follow(system: LinearMap, goal: LeastCost, point: Iterate, patient: bool) -> Outcome:
    """With an infinite accuracy, the first strict solution settles it. Only if `patient` may it take long."""
    (top, bottom, accuracy, rival), found, rescalings = goal, Outcome(), 0
    usual, work = abs(point.x) if point.lower else None, system.work  # a warm start knows the unknowns' sizes
    with contextlib.suppress(np.linalg.LinAlgError, FloatingPointError), np.errstate(all="raise", under="ignore"):
        weight = np.linalg.inv(point.S) / REACH
        for step in range(MOST_STEPS):
            x, S, Z, lower, kappa = point
            residual, unpaid = system.at(x) - S, top - system.adjoint(Z) - lower * bottom
            cost, gap = float(top @ x), float(np.vdot(S, Z))
            error = gap + abs(unpaid @ x) + abs(np.vdot(residual, Z)) if step else math.inf
            if (found.values is None or cost < top @ found.values) and _is_definite(S + residual):
                found = found._replace(values=x, inner=x if found.inner is None else found.inner)
            if found.warm is None and error < WARM * cost:
                found = found._replace(warm=point._replace(kappa=0.0))
            near = found.values is not None and top @ found.values - cost + error <= accuracy * cost
            if near or (step and lower - DOUBTED * abs(unpaid) @ (abs(x) if usual is None else usual) > rival):
                return found._replace(settled=True)
            if step >= USUAL_STEPS and not (patient and affords()):
                break
            spend(work)
            point = point._replace(kappa=(kappa or gap / S[..., 0].size) * (rescalings > 0))
            point, length = _step(system, goal, point, residual, weight)
            if rescalings > 0 and length < STUCK:
                break
            rescalings = rescalings - 1 if rescalings else RESCALINGS * (length < SHORT)
    return found


def _step(system: LinearMap, goal: LeastCost, point: Iterate, residual: Array, weight: Array) -> tuple[Iterate, float]:
    """The next iterate, and the shorter of the primal's and the dual's lengths of step.

    `weight` times the barrier's is the cost of the slack.
    """
    (x, S, Z, lower, kappa), (top, bottom, accuracy, _) = point, goal
    white = np.linalg.inv(np.linalg.cholesky(np.concatenate([S, Z])).mT)
    W, gap = white[: len(S)] @ white[: len(S)].mT, np.vdot(S, Z) + kappa
    solve, stiffness = _factored(system, W, Z, bottom)
    along, carried, rest = solve(bottom), W @ residual @ Z - Z, lower * bottom - top
    if kappa:
        across = solve(top - stiffness * bottom)
        scalars = np.linalg.inv([[bottom @ along, -1 - bottom @ across], [1 - top @ along, top @ across + kappa]])

    def toward(mu: float, share: float, last: Iterate | None) -> tuple[Iterate, Array]:
        """The change that aims at mu and removes a share of the residuals, and 1 / the lengths that stay inside."""
        target = 0.0 if last is None else mu * W - W @ last.S @ last.Z
        aim = target - share * carried - Z - (0.0 if kappa else mu) * weight
        dx, relief, growth = solve(system.adjoint(aim + aim.mT) / 2 + share * rest), 0.0, 0.0
        if kappa:
            relief = mu - kappa - (0.0 if last is None else last.kappa * (bottom @ last.x))
            more, growth = scalars @ [-bottom @ dx, top @ dx + relief - share * (lower - top @ x - kappa)]
            dx, relief = dx + more * along - growth * across, relief - kappa * growth
        else:
            more = -(bottom @ dx) / (bottom @ along)
            dx += more * along
        dS = system.at(dx) + share * residual
        dZ = target - W @ dS @ Z
        dZ = (dZ + dZ.mT) / 2 - Z
        limits = -np.linalg.eigvalsh(white.mT @ np.concatenate([dS, dZ]) @ white).reshape(2, -1).min(axis=1)
        if kappa:
            limits[:] = np.max([*limits, -growth, -relief / kappa])
        return Iterate(dx, dS, dZ, more, relief), limits

    change, limits = toward(0.0, 1.0, None)
    a, b = 1 / np.maximum(limits, 1)
    left = 1 - a if kappa else np.minimum(np.vdot(S + a * change.S, Z + b * change.Z) / gap, 1)
    left, way = left ** max(LEAST_POWER, MEHROTRA * min(a, b) ** 2), TO_BOUNDARY + NEARER * min(a, b)
    least = min(float(gap), LEAST_TARGET * min(accuracy, 1) * abs(float(top @ x)))
    mu = max(float(left * gap), least) / (S[..., 0].size + bool(kappa))
    for k in range(CORRECTORS if system.count > MANY_UNKNOWNS else 1):
        corrected, tighter = toward(mu, 1 - left if kappa else 1.0, change)
        if k and tighter.clip(1).prod() > limits.clip(1).prod():
            break
        change, limits = corrected, tighter
        if limits.max() < FULL:
            break
    a, b = way / np.maximum(limits, way)
    scale = bottom @ (x + a * change.x)
    moved = ((now + length * more) / scale for now, more, length in zip(point, change, (a, a, b, b, b), strict=True))
    return Iterate(*moved), min(a, b)


def _factored(system: LinearMap, W: Array, Z: Array, bottom: Array) -> tuple[Callable[[Array], Array], float]:
    """Solves with the Newton matrix plus a stiffness along `bottom`, without which it would be nearly singular."""
    used = bottom.nonzero()[0]
    for regularization in REGULARIZATIONS:
        H = system.newton(W, Z)
        diagonal = np.einsum("ii->i", H)
        stiffness = (diagonal[used] / bottom[used] ** 2).min()
        H[used[:, None], used] += bottom[used, None] * bottom[used] * stiffness
        diagonal += regularization * diagonal + (diagonal == 0)
        factor, failed = dpotrf(H.T, lower=True, clean=False, overwrite_a=True)
        if not failed:
            break
    else:
        raise np.linalg.LinAlgError("the Newton matrix is not positive definite")
    return lambda right: dpotrs(factor, right, lower=True)[0], stiffness


def _is_definite(S: Array) -> bool:
    try:
        np.linalg.cholesky(S)
    except np.linalg.LinAlgError:
        return False
    return True
