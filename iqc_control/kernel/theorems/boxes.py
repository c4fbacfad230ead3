"""A norm of a loop, proven on boxes that together cover its constant parameters, and by duality where that helps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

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
class BoxesClaim(Claim):
    """Every member is well-posed and stable, and its norm "h2" or "peak" is at most `level`.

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
        if (self.question, self.route) not in ROUTES:
            raise ValueError("the claim's fields contradict each other")
        boxes = [routed(self.loop, self.route)]
        for box, port in self.cuts:
            if not (0 <= box < len(boxes) and port in constant_parameters(boxes[box])):
                raise ValueError("only a constant parameter can be cut")
            boxes[box], upper = halves(boxes[box], port)
            boxes.append(upper)
        kind, question = ROUTES[self.question, self.route]
        parts = zip(boxes, self.bases, self.scalings, strict=True)
        pieces = [kind(box, question, self.time, basis, scaling, self.level) for box, basis, scaling in parts]
        return [replace(piece, opaque=self.opaque) if isinstance(piece, Peak) else piece for piece in pieces]

    def state(self, program: Program) -> Inequality:
        assume_declared_facts(program, self.loop)
        first, *_ = [piece.state(program) for piece in self.pieces]
        return first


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


def constant_parameters(loop: AnyLoop) -> list[int]:
    """The ports whose set can be cut."""
    return [k for k, block in enumerate(loop.blocks) if block.halves() is not None]


def halves(loop: AnyLoop, port: int) -> Sequence[AnyLoop]:
    """The loop with the lower and with the upper half of a port's set."""
    before, (block, *after) = loop.blocks[:port], loop.blocks[port:]
    return [loop.of_parts(loop.ordered, [*before, half, *after]) for half in block.halves()]
