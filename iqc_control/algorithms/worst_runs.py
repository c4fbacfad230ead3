"""The worst run of N steps, from the inner products of its samples (Drori and Teboulle's performance estimation)."""

import contextlib
from collections.abc import Callable

import numpy as np

from ..kernel.lemmas.interpolation import Conditions
from ..kernel.lmi import Matrix
from ..kernel.recursions import Recursion, Run, joined
from ..kernel.theorems.methods import HorizonClaim, measured, normalized
from ..numerics.limits import TooLarge
from ..sdp.least_ratio import least_ratio
from ..sdp.problem import Problem
from ..search.options import Options
from ..search.strategy import BREAKDOWNS
from .rates import Example

SOLVE_SHARE, SPARE_SHARE = 4, 8
"""A solve may lose tol over the first, and its move inside for the check over the second."""
MOST_INPUTS = 32  # of a run; the unknowns are their inner products
SUMMED_CALLS = 18  # of a run whose sum is a lower bound on that over all steps; it takes a tenth of a second
SPARE = 1e-12  # the share of its terms that each condition must have to spare, against rounding


def worst_final(claim: HorizonClaim, options: Options) -> tuple[float, Example] | None:
    """The run with the largest measure after its last step."""

    def unrolled() -> tuple[Run, Conditions, Conditions]:
        run, probes, conditions = claim.unrolled
        return run, conditions, measured(run, claim.measure, claim.steps - 1, probes)

    return _worst_run(unrolled, options) if claim.reach >= claim.steps else None


def worst_sum(method: Recursion, measure: str, options: Options) -> tuple[float, Example] | None:
    """The run with the largest sum of the measure over its first steps."""

    def unrolled() -> tuple[Run, Conditions, Conditions]:
        step, probes = method.probed(method.step) if measure == "value" else (method.step, method.step.last_calls)
        run = Run(method, method.start, [step] * (steps := max(SUMMED_CALLS // len(step.callees), 1)))
        return (
            run,
            normalized(run.conditions(steps, steps)),
            joined(measured(run, measure, k, probes) for k in range(steps)),
        )

    return _worst_run(unrolled, options)


def _worst_run(
    unrolled: Callable[[], tuple[Run, Conditions, Conditions]], options: Options
) -> tuple[float, Example] | None:
    """Samples that obey all conditions between any two steps, so that a member of an interpolating class has them.

    The example's values are, for each call, its point, its output, and its value less m |y|² / 2.
    """
    with contextlib.suppress(TooLarge, *BREAKDOWNS):
        program, (run, conditions, measure) = Problem(), unrolled()
        if run.width > MOST_INPUTS:
            return None
        products, values = program.storage(run.width), program.nonnegative(run.values)
        program.require(products)
        program.require_entries(_sums(conditions, products, values))
        final = np.ones((1, len(measure.values))) @ _sums(measure, products, values)
        program.require(final)
        start = sum((products[i : i + 1, i : i + 1] for i in range(1, run.order)), products[:1, :1])
        if (least := least_ratio(program, start, final, options.tol / SOLVE_SHARE, options.solver)) is None:
            return None
        levels, (gram,) = program.split(least.relaxed(options.tol / SPARE_SHARE).values)
        size = gram.diagonal()[: run.order].sum()
        inputs, levels = np.linalg.cholesky(gram / size), levels[:, None] / size
        gram, sizes = (
            inputs @ inputs.T,
            Conditions(abs(conditions.values), *((abs(a), abs(b)) for a, b in conditions[1:])),
        )
        if (_sums(conditions, gram, levels) > SPARE * _sums(sizes, abs(gram), levels)).all():
            points, outputs, own = (rows.astype(float) for rows in run.stacked(list(run.calls.values())))
            samples = points @ inputs, outputs @ inputs, (own @ levels).ravel()
            description = f"a nonlinear member in {run.width} dimensions, through the samples in its values"
            return float(_sums(measure, gram, levels).sum()), Example(samples, description)
    return None


def _sums(conditions: Conditions, products: Matrix, values: Matrix) -> Matrix:
    """The left-hand sides, as a column."""
    (a, b), (c, d) = ([rows.astype(float) for rows in side] for side in conditions[1:])
    return ((a @ products) * c + (b @ products) * d) @ np.ones((a.shape[1], 1)) + conditions.values.astype(
        float
    ) @ values
