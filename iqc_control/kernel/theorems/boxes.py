"""A norm of a loop, proven directly or by duality."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ..boxes import cut
from ..check import Claim, Inequality
from ..extended import Scaling
from ..interconnection import AnyLoop, assume_declared_facts
from ..lmi import Program
from ..timebase import Time
from .h2_peak import Impulses, NormClaim, Peak

ROUTES: dict[tuple[str, str], tuple[type[NormClaim], str]] = {
    ("h2", "direct"): (Impulses, "h2"),
    ("h2", "transposed"): (Impulses, "h2"),
    ("peak", "direct"): (Peak, "peak"),
    ("peak", "transposed"): (Impulses, "impulse"),
    ("peak", "through h2"): (Impulses, "h2"),
}
"""The claim that proves a question by each route. All but "direct" need linear time-invariant members.

Such a system has the H2 norm of its transpose. Its squared peak gain is the largest eigenvalue of C W C' + D D', which
is the transpose's energy after the worst impulse, and at most the squared H2 norm, which is that matrix's trace.
"""


@dataclass(frozen=True, eq=False)
class Routed(Claim):
    """Every member is well-posed and stable, and its norm "h2" or "peak" is at most `level`, by one of `ROUTES`.

    Attributes
    ----------
    basis, scaling : of the claim about the route's loop, whose arrays and multipliers the certificate shows.
    """

    tag = "routed/1"

    loop: AnyLoop
    question: str
    time: Time
    level: float
    route: str
    basis: Any
    scaling: Scaling

    @property
    def bound(self) -> float:
        return self.level

    @cached_property
    def piece(self) -> NormClaim:
        kind, question = _route(self.question, self.route)
        return kind(routed(self.loop, self.route), question, self.time, self.basis, self.scaling, self.level)

    def state(self, program: Program) -> Inequality:
        assume_declared_facts(program, self.loop)
        return self.piece.state(program)


@dataclass(frozen=True, eq=False)
class BoxesClaim(Claim):
    """The statement of `Routed`, proven on boxes. Saved proofs hold it; new ones use a `Partition` of `Routed` claims.

    Each member lies in one of the boxes, since a cut replaces a set by two that cover it. Each box has its own proof.

    Attributes
    ----------
    route : a key of `ROUTES`.
    cuts : each (box, port) halves a constant parameter of that box. The upper half becomes a new, last box.
    bases, scalings : one for each box. The certificate shows the arrays and the multipliers of the first.
    opaque : as in `Peak`.
    """

    tag = "boxes/1"

    loop: AnyLoop
    question: str
    time: Time
    level: float
    route: str
    cuts: tuple[tuple[int, int], ...]
    bases: tuple[Any, ...]
    scalings: tuple[Scaling, ...]
    opaque: tuple[int, ...] = ()

    @property
    def bound(self) -> float:
        return self.level

    @cached_property
    def pieces(self) -> list[NormClaim]:
        """The claim on each box."""
        (kind, question), loop = _route(self.question, self.route), routed(self.loop, self.route)
        boxes = [loop.of_parts(loop.ordered, blocks) for blocks in cut(loop.blocks, self.cuts)]
        parts = zip(boxes, self.bases, self.scalings, strict=True)
        pieces = [kind(box, question, self.time, basis, scaling, self.level) for box, basis, scaling in parts]
        return [replace(piece, opaque=self.opaque) if isinstance(piece, Peak) else piece for piece in pieces]

    def state(self, program: Program) -> Inequality:
        assume_declared_facts(program, self.loop)
        first, *_ = [piece.state(program) for piece in self.pieces]
        return first


def _route(question: str, route: str) -> tuple[type[NormClaim], str]:
    if (question, route) not in ROUTES:
        raise ValueError("the claim's fields contradict each other")
    return ROUTES[question, route]


def time_invariant(loop: AnyLoop) -> bool:
    """Whether all members are linear and time-invariant."""
    return all(block.transposed() is not None for block in loop.blocks)


def routed(loop: AnyLoop, route: str) -> AnyLoop:
    """The loop that a route's claim is about, with one entry for each port."""
    if route != "direct" and not time_invariant(loop):
        raise ValueError("this route needs linear time-invariant members")
    G = loop.ordered
    if route != "transposed":
        return loop.of_parts(G, loop.blocks)
    return loop.of_parts(replace(G, A=G.A.T, B=G.C.T, C=G.B.T, D=G.D.T), [block.transposed() for block in loop.blocks])
