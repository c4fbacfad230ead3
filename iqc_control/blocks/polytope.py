"""Matrices in a convex hull."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..kernel.lmi import Matrix, block_diag, vstack
from ..kernel.signals import Signal, Signals, stack
from ..numerics.limits import within
from ..numerics.statespace import Array
from .base import Block, Member, set_number, shorten_basis, stretch
from .members import switching

MOST_VERTICES = 512


def in_hull(s: Signals, v: Signal, w: Signal, vertices: Sequence[Matrix]) -> None:
    """Claim a form that is concave in w, and not negative at w = 0 and at each vertex: a full-block multiplier."""
    n = len(v)
    Q = s.program.unknown("symmetric", n + len(w))
    s.program.require(-Q[n:, n:], strict=False)
    s.program.require(Q[:n, :n], strict=False)
    for vertex in vertices:
        graph = vstack([np.eye(n), vertex])
        s.program.require(graph.T @ Q @ graph, strict=False)
    s.claim(stack([v, w]), Q)


@dataclass(frozen=True, repr=False)
class Polytope(Block):
    """A matrix in the convex hull of `vertices`, each of shape (entries of w, entries of v).

    `rate` bounds the spectral norm of its change per step or time unit: 0 is constant, `math.inf` arbitrary. Any rate
    above 0 has the multipliers of `math.inf`.
    """

    vertices: Any
    rate: float = math.inf
    scale: float = field(default=1.0, kw_only=True)
    """The factor by which the hull is grown about the mean vertex."""

    def __post_init__(self) -> None:
        try:
            vertices = np.array([np.atleast_2d(vertex) for vertex in self.vertices])
        except (TypeError, ValueError):
            raise ValueError("vertices must be a list of matrices of one shape") from None
        if vertices.ndim != 3 or not vertices.size:
            raise ValueError("vertices must be a list of one or more matrices of one shape")
        if vertices.dtype.kind not in "biuf" or not np.isfinite(vertices).all():
            raise ValueError("the entries of vertices must be real and finite")
        within("vertices", len(vertices), MOST_VERTICES)
        object.__setattr__(self, "vertices", tuple(tuple(map(tuple, V)) for V in vertices.astype(float).tolist()))
        set_number(self, "rate", least=0, infinite=True)
        set_number(self, "scale", least=0)
        super().__post_init__()

    @property
    def nw(self) -> int:
        return len(self.vertices[0])

    @property
    def nv(self) -> int:
        return len(self.vertices[0][0])

    @property
    def uses(self) -> tuple[str, ...]:  # type: ignore[override]
        return () if self.rate else ("poles",)

    @cached_property
    def _corners(self) -> Array:
        return np.array(self.vertices)

    @property
    def centre(self) -> Array:
        return self._corners.mean(axis=0)

    @cached_property
    def _spread(self) -> float:
        return self.scale * float(np.linalg.norm(self._corners - self.centre, 2, axis=(1, 2)).max())

    @property
    def radius(self) -> float:
        return self._spread or 1e-9 * (float(abs(self.centre).max()) or 1.0)

    def state_iqcs(self, s: Signals) -> None:
        # A constant matrix commutes with the filters. Each vertex costs an inequality of the lifted size.
        largest = min(24, 200 // math.isqrt(len(self.vertices) * 16))
        shorten_basis(s, 0 if self.rate else largest // (self.nv + self.nw) - 1)
        centre, unit = self.centre, 1 / self.radius
        v, w = s.lifted(s.v), s.lifted(unit * (s.w - centre @ s.v))
        vertices = [(s.program.constant(np.array(V)) - centre) * self.scale * unit for V in self.vertices]
        in_hull(s, v, w, [block_diag([V] * (len(v) // self.nv)) for V in vertices])

    def grown(self, factor: float) -> Self:
        return replace(self, scale=stretch(self.scale, 0.0, factor)) if self._spread else self

    def draw(self, rng: np.random.Generator, dt: float) -> Member:
        weights = rng.dirichlet(np.full(self.freedom, rng.choice([1e-3, 1e-3, 1])), 4)
        values = [self.member(u, dt) for u in weights]
        return switching(rng, values, dt, self.rate) if self.rate else values[0]

    @property
    def freedom(self) -> int:
        return len(self.vertices)

    def member(self, u: Array, dt: float) -> Member:
        """u holds the vertices' weights. What their sum lacks of 1 goes to the mean."""
        return self.centre + self.scale * np.tensordot(u / max(np.sum(u), 1), self._corners - self.centre, 1)

    @property
    def pace(self) -> float:
        return self.rate / (2 * self.freedom * self.radius)
