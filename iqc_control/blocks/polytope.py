"""Matrices in a convex hull."""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..kernel.sets.linear import PolytopeSet
from ..numerics.limits import within
from ..numerics.statespace import Array
from ..numerics.validation import plain
from .base import POINT_RADIUS, Block, Member, set_number
from .members import VALUES, random_schedule

MOST_VERTICES = 512  # each costs an inequality
CONCENTRATIONS = (1e-3, 1e-3, 1)  # of the random weights: two members in three lie at vertices, and one anywhere


@dataclass(frozen=True, repr=False)
class Polytope(PolytopeSet, Block):
    """A matrix in a convex hull.

    Parameters
    ----------
    vertices : list of matrices
        Each has the shape (entries of w, entries of v).
    rate : float, optional
        A bound on the spectral norm of its change per step or time unit: 0 is constant, `math.inf` (the default)
        arbitrary. Any rate above 0 has the multipliers of `math.inf`.
    scale : float, optional
        The factor by which the hull is grown about the mean vertex.
    name, inputs, outputs : str, optional
        Labels, as for every `Block`.

    Raises
    ------
    TypeError, ValueError
        If an argument has the wrong type, or is out of range.

    References
    ----------
    Scherer, "LPV control and full block multipliers", 2001.

    Examples
    --------
    >>> Polytope([[[1, 0]], [[0, 1]]], rate=0).contains([[0.25, 0.75]])
    True
    """

    tag = "set.polytope/1"

    def __post_init__(self) -> None:
        if isinstance(self.vertices, Mapping | Set | str | bytes):
            raise TypeError(f"vertices must be a list of matrices, not a {type(self.vertices).__name__}")
        try:
            vertices = np.array([np.atleast_2d(plain(vertex)) for vertex in self.vertices])
        except (TypeError, ValueError):
            raise ValueError("vertices must be a list of matrices of one shape") from None
        if vertices.ndim != 3 or not vertices.size:
            raise ValueError("vertices must be a list of one or more matrices of one shape")
        if vertices.dtype.kind not in "iuf" or not np.isfinite(vertices).all():
            raise ValueError("the entries of vertices must be real and finite")
        within("vertices", len(vertices), MOST_VERTICES)
        object.__setattr__(self, "vertices", tuple(tuple(map(tuple, V)) for V in vertices.astype(float).tolist()))
        set_number(self, "rate", least=0, infinite=True)
        set_number(self, "scale", least=0)
        super().__post_init__()

    @property
    def uses(self) -> tuple[str, ...]:  # type: ignore[override]
        return () if self.rate else ("poles",)

    @cached_property
    def _spread(self) -> float:
        return self.scale * float(np.linalg.norm(self._corners - self.centre, 2, axis=(1, 2)).max())

    @property
    def radius(self) -> float:
        return self._spread or POINT_RADIUS * (float(abs(self.centre).max()) or 1.0)

    def draw(self, rng: np.random.Generator, dt: float) -> Member:
        weights = rng.dirichlet(np.full(self.freedom, rng.choice(CONCENTRATIONS)), VALUES)
        values = [self.member(u, dt) for u in weights]
        return random_schedule(rng, values, dt, self.rate) if self.rate else values[0]

    @property
    def freedom(self) -> int:
        return len(self.vertices)

    def member(self, u: Array, dt: float) -> Member:
        """u holds the vertices' weights. What their sum lacks of 1 goes to the mean."""
        weights, centre = np.divide(u, max(sum(u), 1)), self.centre
        return centre + self.scale * (weights @ (self._corners - centre).swapaxes(0, 1))

    @property
    def pace(self) -> float:
        return self.rate / (2 * self.freedom * self.radius)
