"""The worst run of N steps, from the inner products of its samples (Drori and Teboulle's performance estimation)."""

import contextlib

import numpy as np

from ..kernel.lemmas.interpolation import Conditions
from ..kernel.lmi import Matrix
from ..kernel.theorems.methods import HorizonClaim, measured
from ..numerics.limits import TooLarge
from ..sdp.least_ratio import least_ratio
from ..sdp.problem import Problem
from ..search.options import Options
from ..search.strategy import BREAKDOWNS
from .rates import Example

MOST_INPUTS = 32  # of a run; the unknowns are their inner products
SPARE = 1e-12  # the share of its terms that each condition must have to spare, against rounding


def worst_run(claim: HorizonClaim, options: Options) -> tuple[float, Example] | None:
    """Samples that obey all conditions between any two steps, so that a member of an interpolating class has them.

    The example's values are, for each call, its point, its output, and its value less m |y|² / 2.
    """
    with contextlib.suppress(TooLarge, *BREAKDOWNS):
        run, probes, conditions = claim.unrolled
        if run.width > MOST_INPUTS or claim.reach < claim.steps:
            return None
        program, measure = Problem(), measured(run, claim.measure, claim.steps - 1, probes)
        products, values = program.storage(run.width), program.nonnegative(run.values)
        program.require(products)
        program.require_entries(_sums(conditions, products, values))
        final = np.ones((1, len(measure.values))) @ _sums(measure, products, values)
        program.require(final)
        if (least := least_ratio(program, products[:1, :1], final, options.tol / 4, options.solver)) is None:
            return None
        levels, (gram,) = program.split(least.relaxed(options.tol / 8).values)
        inputs, levels = np.linalg.cholesky(gram / gram[0, 0]), levels[:, None] / gram[0, 0]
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
