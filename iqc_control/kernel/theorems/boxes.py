"""A norm of a loop, proven on boxes that together cover its constant parameters, and by duality where that helps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ...blocks.base import Block
from ...blocks.delay import Delay
from ...blocks.deviation import Deviation
from ...blocks.norms import Dynamics
from ...blocks.parameter import Parameter
from ...blocks.polytope import Polytope
from ...interconnection.loop import Loop
from ...multipliers.basis import Basis
from ...numerics.statespace import Array, Realization
from ..check import Claim, Inequality
from ..extended import Scaling
from ..lmi import Program
from ..timebase import Time
from .h2_peak import Impulses, NormClaim, Peak
from .stability import conditions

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

    Attributes
    ----------
    route : a key of `ROUTES`.
    cuts : each (box, port) halves a constant parameter of that box. The upper half becomes a new, last box.
    bases, scalings : one for each box. The certificate shows the arrays and the multipliers of the first.
    """

    loop: Loop
    question: str
    time: Time
    level: float
    route: str
    cuts: tuple[tuple[int, int], ...]
    bases: tuple[Basis, ...]
    scalings: tuple[Scaling, ...]

    @property
    def bound(self) -> float:
        return self.level

    @property
    def conditions(self) -> tuple[tuple[str, str], ...]:
        return conditions(self.loop, self.loop.time)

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
        return [kind(box, question, self.time, basis, scaling, self.level) for box, basis, scaling in parts]

    def state(self, program: Program) -> Inequality:
        first, *_ = [piece.state(program) for piece in self.pieces]
        return first

    def multipliers(self, values: Array) -> tuple[Any, ...]:
        return self.loop.per_entry(self.pieces[0].multipliers(values))


def time_invariant(loop: Loop) -> bool:
    """Whether all members are linear and time-invariant."""
    return all(_transposed(block) is not None for block in loop.blocks)


def routed(loop: Loop, route: str) -> Loop:
    """The loop that a route's claim is about, with one entry for each port."""
    if route != "direct" and not time_invariant(loop):
        raise ValueError("this route needs linear time-invariant members")
    G = loop.ordered
    if route != "transposed":
        return Loop(G, loop.blocks)
    return Loop(Realization(G.A.T, G.C.T, G.B.T, G.D.T, G.dt), [_transposed(block) for block in loop.blocks])


def _transposed(block: Any) -> Block | None:
    if type(block) is Dynamics:
        return replace(block, shape=block.shape[::-1], inputs=None, outputs=None)
    if type(block) is Polytope and not block.rate:
        return replace(block, vertices=np.array(block.vertices).mT, inputs=None, outputs=None)
    constant = type(block) in (Parameter, Deviation, Delay) and not getattr(block, "parameter", block).rate
    return block if constant else None


def constant_parameters(loop: Loop) -> list[int]:
    """The ports whose range can be cut."""
    gains = map(_gain, loop.blocks)
    return [k for k, p in enumerate(gains) if type(p) is Parameter and not p.rate and p.lo < p.hi]


def halves(loop: Loop, port: int) -> Sequence[Loop]:
    """The loop with the lower and with the upper half of a constant parameter."""
    p, blocks = _gain(loop.blocks[port]), loop.blocks
    middle = p.lo / 2 + p.hi / 2
    parts = Parameter(p.lo, middle, p.size), Parameter(middle, p.hi, p.size)
    return [Loop(loop.ordered, [*blocks[:port], half, *blocks[port + 1 :]]) for half in parts]


def _gain(block: Block) -> Any:
    return block.gain if type(block) is Deviation else block
