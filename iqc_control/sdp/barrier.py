"""The barrier method for inequalities that a Riccati recursion decides, beside a few small ones.

Source: Boyd and Vandenberghe, "Convex optimization" (2004); Vandenberghe, Balakrishnan, Wallin, Hansson and Roh,
"Interior-point algorithms for semidefinite programming problems derived from the KYP lemma" (2005).
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..numerics.budget import affords
from ..numerics.recursions import RiccatiRecursion, RiccatiSolution
from ..numerics.statespace import Array

FACTOR, STAGES = 8.0, 16  # the growth of the cost's weight from one centre to the next, and how often it may grow
NEWTON_STEPS, HALVINGS = 25, 12  # for one centre, and for one step
CENTRED, LOOSE = 0.5, 300  # a centre has a squared Newton decrement below the first, or 1 for so many pivots
RADIUS = 1e4  # by how much the unknowns may outgrow their start; some have no other bound
RIDGE = 1e-13  # on the unit diagonal of a Hessian, which rounding may leave singular
SHARE = 50  # the small inequalities count once for so many pivots, or else the path would hug their boundary


class PathPoint(NamedTuple):
    """A strict solution, and an estimate of how far its cost is above the least."""

    x: Array
    solution: RiccatiSolution
    gap: float


def central_path(
    recursion: RiccatiRecursion,
    stacks: Sequence[Array],
    cost: Array,
    unit: Array,
    x: Array,
    radius: float,
    spring: float = 0.0,
) -> Iterator[PathPoint]:
    """Strict solutions of ever lower `cost @ x`, from the strict solution x. They keep `unit @ x` as it is.

    Their norm stays below `radius`. The stacks have terms for the last unknowns, as the recursion has. The barrier
    would inflate a period's first storage in states that are hardly reached, until rounding spoils the Newton steps.
    A `spring` holds its entries back, by a quadratic term that the cost outweighs in the end.

    The cost is plus or minus one unknown, and raising it leads away from the boundary. Over many steps the barrier is
    weak, and straight Newton steps would creep along that curved boundary. So each step bends away from it by its
    curvature, and moves away further if the barrier pushes much harder than the cost pulls.
    """
    weight = max(recursion.pivots / SHARE, 1.0)
    own = slice(-len(recursion.start), None)
    springs = spring * (np.arange(len(x)) < len(recursion.free[0]))
    order = recursion.pivots + weight * sum(stack.shape[1] * stack.shape[2] for stack in stacks)

    def barrier(x: Array) -> tuple[float, RiccatiSolution | None]:
        room, small = 1 - x @ x / radius**2, [np.linalg.eigvalsh(np.tensordot(x[own], stack, 1)) for stack in stacks]
        if room <= 0 or any(values.min() <= 0 for values in small) or (found := recursion.solve(x)) is None:
            return math.inf, None
        held = springs @ x**2 / 2 - math.log(room)
        return found.value + held - weight * sum(np.log(values).sum() for values in small), found

    def derivatives(x: Array, solution: RiccatiSolution) -> tuple[Array, Array]:
        gradient, hessian = recursion.derivatives(solution)
        pull = 2 / (radius**2 - x @ x)
        gradient += (pull + springs) * x
        hessian += np.outer(pull**2 * x, x)
        hessian[np.diag_indices(len(x))] += pull + springs
        for stack in stacks:
            root = np.linalg.inv(np.linalg.cholesky(np.tensordot(x[own], stack, 1)))
            terms = root @ stack @ root.mT
            gradient[own] -= weight * np.einsum("ikjj->i", terms)
            hessian[own, own] += weight * (flat := terms.reshape(len(stack), -1)) @ flat.T
        return gradient, hessian

    (value, solution), tau, before = barrier(x), order / abs(float(cost @ x)), math.inf
    if solution is None:
        return
    gradient, hessian = derivatives(x, solution)
    for stage in range(STAGES):
        length, stuck = 1 / FACTOR if stage else 1.0, False  # the path is about linear in 1 / tau
        for _ in range(NEWTON_STEPS):
            step = _newton_step(tau * cost + gradient, hessian, unit)
            if (decrement := -(tau * cost + gradient) @ step) < max(CENTRED, order / LOOSE):
                break
            push, stiffness = -float(cost @ gradient), cost @ hessian @ cost
            bend = (step @ hessian @ step - (cost @ hessian @ step) ** 2 / stiffness) / (2 * max(push, tau / FACTOR))
            away = max(push / tau - 2, 0) * push / stiffness
            for _ in range(HALVINGS):
                move = length * step + (length**2 * bend + away) * cost
                lower, found = barrier(x + move)
                if lower - value + tau * cost @ move < -0.01 * length * decrement:
                    break
                length, away = length / 2, away / 2 if found else away
            else:
                found = None
            if found is None:
                stuck = True
                break
            x, value, solution, length = x + move, lower, found, min(4 * length, 1.0)
            gradient, hessian = derivatives(x, solution)
            if stuck := not affords():
                break
        yield PathPoint(x, solution, min((order + springs @ x**2) / tau, abs(before - float(cost @ x)) / 3))
        if stuck:
            return
        tau, before = tau * FACTOR, float(cost @ x)


def _newton_step(gradient: Array, hessian: Array, unit: Array) -> Array:
    scale = 1 / np.sqrt(hessian.diagonal())
    scaled = hessian * scale * scale[:, None]
    scaled[np.diag_indices(len(scale))] += RIDGE
    free, along = (np.linalg.solve(scaled, np.c_[gradient, unit] * scale[:, None]) * scale[:, None]).T
    return along * (unit @ free) / (unit @ along) - free
