"""Full-block multipliers for matrices in a convex hull."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..filters import Filter
from ..lmi import Matrix, block_diag, vstack
from ..sets.base import OperatorSet
from ..signals import Signal, Signals, stack
from .base import Lemma


def in_hull(s: Signals, v: Signal, w: Signal, vertices: Sequence[Matrix]) -> None:
    """Claim a form in (v, w) that is concave in w, and not negative at w = 0 and at w = V v for each vertex V."""
    n = len(v)
    Q = s.program.unknown("symmetric", n + len(w), name="Q")
    s.program.require(-Q[n:, n:], strict=False)
    s.program.require(Q[:n, :n], strict=False)
    for vertex in vertices:
        graph = vstack([np.eye(n), vertex])
        s.program.require(graph.T @ Q @ graph, strict=False)
    s.claim(stack([v, w]), Q)


@dataclass(frozen=True, eq=False)
class FullBlock(Lemma):
    """A form that is concave in w and not negative on the graph of each vertex is not negative on the hull's graphs.

    A concave function on a polytope is least at a vertex. Here w stands for `scale` (w - centre v). A constant matrix
    commutes with scalar filters, so the form may also act on filtered copies of both signals.

    Source: Megretski and Rantzer (1997); Scherer, "LPV control and full block multipliers" (2001).
    """

    tag = "full_block/1"
    instantaneous = True

    filter: Filter
    scale: float

    def state(self, s: Signals, operators: OperatorSet) -> None:
        facts, centre = operators.facts, operators.centre
        corners = self.given(facts.vertices, "a convex hull of matrices")
        self.needs(facts.lti or not len(self.filter), "a constant matrix for its filter")
        self.needs(math.isfinite(self.scale), "a finite scale")
        v, w = self.filter.lifted(s, s.v), self.filter.lifted(s, self.scale * (s.w - centre @ s.v))
        vertices = [(s.program.constant(V) - centre) * facts.growth * self.scale for V in corners]
        in_hull(s, v, w, [block_diag([V] * (len(v) // s.nv)) for V in vertices])
