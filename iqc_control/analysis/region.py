"""region(): from which states does a loop with devices return?"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..interconnection.loop import Loop
from ..kernel.boxes import Cuts
from ..kernel.check import Certificate
from ..kernel.lmi import block_diag
from ..kernel.theorems.partition import Partition
from ..numerics.state_names import vector
from ..numerics.statespace import Array
from ..numerics.validation import matrix
from ..quantities import REGION
from ..search.driver import Search
from ..search.options import Options
from ..search.question import Attained, Question
from ..search.strategy import Strategy, Tightness
from ..search.tangents import common_ellipsoid, radius
from ..worstcase.escapes import smallest_escape
from .dead_times import with_conditions
from .local_question import LocalQuestion
from .stability import Stability

SYMMETRIC, DEFINITE = 1e-9, 1e-12  # the most asymmetry and the least eigenvalue of a shape with a unit diagonal
FLAT = 1e8  # a matrix cannot leave states out, so it gives them half-axes that are shorter by the root of this
LEAST_SIZE = 1e-150  # keeps that scaling finite


class Region(LocalQuestion):
    quantity = REGION
    unlimited = "No simulation from outside the region diverged, so the true region may be far larger."

    def __init__(self, loop: Loop, options: Options, shape: Any):
        shape = vector(shape, loop.state_labels, "shape") if isinstance(shape, Mapping) else shape
        self.shape = _checked_shape(shape, len(loop.plant.A))
        super().__init__(loop, options, "region()")

    def strategies(self, search: Search) -> Iterator[Strategy]:
        if self.may_be_global():
            yield self.everywhere(Stability(self.loop, self.options), lambda proof: math.inf)
        if self.local is not None and self.small_signals_are_stable():
            yield self.tangents(shape=self.shape)

    def partition(self, cuts: Cuts, claims: list[Any], tightest: int) -> Partition | None:
        if (E := common_ellipsoid(claims, self.options.tol, self.options.solver)) is None:
            return None
        E.flags.writeable = False
        return replace(self.joined(cuts, claims, tightest), shape=self.shape, ellipsoid=E, level=radius(self.shape, E))

    def attained(self, certificate: Certificate | None, tight: Tightness | None) -> Attained:
        if certificate is None or self.local is None:
            witness = super().attained(certificate, tight)[1]
            return 0.0 if witness is not None and self.local is not None else None, witness
        shape, bound, ellipsoid = self.shape, certificate.claim.bound, getattr(certificate.claim, "ellipsoid", None)
        if ellipsoid is None or bound is None or bound == math.inf:
            return None, None
        axes = np.diag(shape)[:, shape > 0] if shape.ndim == 1 else np.linalg.inv(np.linalg.cholesky(shape)).T
        return smallest_escape(self.loop, self.local, axes, ellipsoid, bound) or (None, None)

    def proven(self, certificate: Certificate, attained: float | None) -> str:
        return "Every member is globally stable." if certificate.claim.bound == math.inf else ""


def region_question(loop: Loop, options: Options, shape: Any) -> Question[Loop]:
    """With any dead times taken exactly. Their states start at rest, so the shape has no extent in them."""
    own = Region(loop, options, shape)

    def ask(asked: Loop) -> Region:
        if asked is loop:
            return own
        added, S = len(asked.plant.A) - len(own.shape), own.shape
        return Region(
            asked, options, np.pad(S, (0, added)) if S.ndim == 1 else block_diag([S, FLAT * S.max() * np.eye(added)])
        )

    return with_conditions(loop, ask)


def _checked_shape(shape: Any, n: int) -> Array:
    """A vector of half-axes or a positive definite matrix."""
    if not n:
        raise ValueError("region() is a set of the plant's states, but G has none")
    given = matrix(np.ones(n) if shape is None else shape, "shape")
    if np.ndim(shape) < 2 and given.size == n:
        if (given < 0).any() or not given.any():
            raise ValueError("the half-axes of shape must not be negative, and not all 0")
        return given[0]
    if given.shape != (n, n):
        raise ValueError(f"shape must be {n} half-axes or a {n} by {n} matrix, not of the shape {np.shape(shape)}")
    sizes = np.sqrt(abs(given.diagonal())) + LEAST_SIZE
    unit = given / sizes / sizes[:, None]
    if abs(unit - unit.T).max() > SYMMETRIC or np.linalg.eigvalsh(unit)[0] < DEFINITE:
        raise ValueError("shape must be symmetric and positive definite: it is the S of the ellipsoid x'Sx <= 1")
    return matrix((given + given.T) / 2, "shape")
