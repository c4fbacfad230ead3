"""The keywords that all questions share."""

from dataclasses import dataclass

import numpy as np

from ..kernel.timebase import Time
from ..multipliers.basis import Basis
from ..numerics.validation import flag, one_of, positive, tolerance
from ..sdp.backends import checked_solver

TOLERANCE = 1e-3
RATE_TOLERANCE = 1e-4
"""Of a discrete rate, relative to 1 - ρ. Optimization methods are compared in the fourth digit."""


@dataclass(frozen=True)
class Options:
    """A user's keywords, checked. `Feedback.gain` describes them."""

    tol: float = TOLERANCE
    solver: str | None = None
    basis: Basis | None = None
    engine: str = "auto"
    effort: float = 1.0
    progress: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.basis, Basis | None):
            raise TypeError(f"basis must be an iqc.Basis, such as Basis(poles=[-1, -10]), not {self.basis!r}")
        vars(self).update(
            tol=tolerance(self.tol, TOLERANCE),
            solver=checked_solver(self.solver),
            engine=one_of(self.engine, "engine", ("auto", "cells", "frequency", "direct")),
            effort=positive(self.effort, "effort"),
            progress=flag(self.progress, "progress"),
        )

    def check(self, time: Time) -> None:
        """Refuse a basis that does not fit a loop's timebase."""
        basis = self.basis
        if basis is not None and not time.holds(np.array(basis.poles)).all():
            raise ValueError(f"the basis poles must be stable in the loop's timebase, not {basis.poles}")
        if basis is not None and basis.lags and basis.step is None and not time.discrete:
            raise ValueError("in continuous time a basis with lags needs their step")


def rate_tolerance(tol: float | None, time: Time) -> float:
    """A user's `tol` for a rate, whose default depends on the timebase."""
    return tolerance(tol, RATE_TOLERANCE if time.discrete else TOLERANCE)
