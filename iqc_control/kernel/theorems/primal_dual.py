"""The sum of a primal-dual method's gaps or values, which bounds that at the mean of its points.

Source: Chambolle and Pock, "On the ergodic convergence rates of a first-order primal-dual algorithm" (2016); Upadhyaya,
Banert, Taylor and Giselsson, "Automated tight Lyapunov analysis for first-order methods" (2025).
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..arrays import Array
from ..check import Inequality
from ..errors import TooLarge
from ..lmi import Matrix, Program, rearranged
from ..rational import echelon, null_space, times
from ..recursions import Run, at_rest, joined
from .methods import (
    Form,
    MethodBoundClaim,
    Ratio,
    Window,
    below_start,
    combined,
    measured,
    normalized,
    require_positive,
    unit_weight,
    weighted,
    window,
)

MOST_UNKNOWNS = 600  # of the exact elimination, which takes seconds there


@dataclass(frozen=True, eq=False)
class PrimalDualClaim(MethodBoundClaim):
    """The sum of all steps' `measure`, "gap" or "value", is at most level |x0 - x*|²,
    summed over the `free` states.

    The storage V is not negative, and each step lowers it by its measure. After the first `history` steps, V and their
    measures together are at most the bound.

    A method may rest at another solution: at another x* if no function is strongly convex, and at other subgradients
    if two are not smooth. No decrease is strict along those directions. So P and the conditions' weights are taken from
    the exact subspace on which the decrease, less the conditions, does not depend on them. It is then positive
    semidefinite if it is positive definite on the other columns.
    """

    tag = "method.primal_dual/1"
    question = "sublinear"

    history: int
    measure: str

    @property
    def window(self) -> Window:
        return window(self.loop, self.history, probed=self.measure == "value")

    @cached_property
    def _resting(self) -> Array:
        """Rows that span the window's runs which rest at other solutions."""
        method, steps = self.loop, self.window
        outputs = at_rest(steps.step, method.rest)[0][len(method.rest) :]
        smooth = [method.oracles[o].lipschitz < math.inf for o in steps.step.callees]
        fixed = np.eye(int(not method.is_flat), len(method.oracles), dtype=object)
        others = null_space(np.vstack([fixed, outputs[smooth]]))
        inputs = [outputs[call] / method.units[steps.step.callees[call]] for _, call, _ in steps.run.columns]
        return times(np.vstack([times(method.coordinates, method.rest), *inputs]), others).T

    @cached_property
    def subspace(self) -> tuple[Array, Array]:
        """Columns that span the entries of P and the conditions' weights, and the place of each entry of P in them."""
        steps, rows = self.window, []
        (i, j), places = np.tril_indices(steps.size), np.zeros((steps.size,) * 2, int)
        places[i, j] = places[j, i] = np.arange(len(i))
        if len(i) + len(steps.conditions.values) > MOST_UNKNOWNS:
            raise TooLarge(f"too many unknowns in a primal-dual sum: the limit is {MOST_UNKNOWNS}")

        def crossed(left: Array, right: Array, direction: Array) -> Array:
            """For each row, twice the symmetric form <left, right> between the direction and the columns."""
            return times(left, direction[:, None]) * right + times(right, direction[:, None]) * left

        (now, _), (then, _), copies = steps.now, steps.then, np.where(i == j, 1, 2)[:, None]
        for direction in self._resting:
            storage = (crossed(now[i], now[j], direction) - crossed(then[i], then[j], direction)) * copies
            used = sum(crossed(*pair, direction) for pair in zip(*steps.conditions[1:], strict=True))
            rows.append(np.vstack([storage, -used]).T)
        count = len(i) + len(steps.conditions.values)
        reduced, pivots = echelon(np.vstack([np.zeros((0, count), object), *rows]))
        one_signed = [row for row, pivot in zip(reduced, pivots, strict=True) if pivot >= len(i) and min(row) >= 0]
        unused = np.eye(count, dtype=object)[np.any([np.zeros(count), *one_signed], axis=0)]  # their weights sum to 0
        return null_space(np.vstack([reduced, unused])), places

    def ratio(self, program: Program) -> Ratio:
        method, steps, last, (basis, places) = self.loop, self.window, self.history, self.subspace
        run, calls, entries = steps.run, steps.probes or steps.step.last_calls, places.max() + 1
        if not (all(oracle.convex for oracle in method.oracles) and len(calls) == len(method.oracles)):
            raise ValueError("the theorem needs convex functions, each of which is called")
        if self.measure not in ("gap", "value"):
            raise ValueError("a sum is that of the gaps or of the values")
        cost, unit = program.storage(1), unit_weight(program)
        unknowns = program.constant(basis) @ program.unknown("full", basis.shape[1], 1, name="subspace")
        P: Matrix = rearranged(unknowns, lambda column: column[..., places, 0])
        storage = Form(P, program.unknown("full", 1, len(steps.valued), name="values"))
        now, then = (steps.at(program, storage, stored) for stored in (steps.now, steps.then))
        program.require_entries(weights := unknowns[entries:, :])
        used = combined(program, steps.conditions, weights)
        gap = weighted(
            program, measured(run, self.measure, last, calls), unit
        )  # no resting run moves its quadratic part
        quadratic, linear = now.plus(then, -1.0).plus(gap, -1.0).plus(used, -1.0)
        others = np.delete(np.arange(run.width), echelon(self._resting)[1])
        program.require(quadratic[others, :][:, others])
        program.require_entries(linear)
        steps.require_stored(program, now, 0)

        begun = method.remembered(("begun", last, self.measure), lambda: Run(method, method.start, [steps.step] * last))
        spent = weighted(program, joined(measured(begun, self.measure, k, calls) for k in range(last)), unit)
        total = steps.at(program, storage, steps.stored(begun, 0)).plus(spent)
        require_positive(program, below_start(begun, cost, total), normalized(begun.conditions(last, last)), "start")
        motion = program.constant(steps.then[0])
        return Ratio(Inequality(motion[:, : steps.size], motion[:, steps.size :], used.quadratic), cost, unit)
