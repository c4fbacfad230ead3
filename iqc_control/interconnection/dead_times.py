"""A loop with its dead times in the plant, as the searches need it: in floating point, and with blocks."""

from collections.abc import Sequence
from typing import Any

from ..blocks.base import Block
from ..blocks.delay import DeadTimeRest, Delay
from ..blocks.parameter import Parameter
from ..kernel.arrays import Matrices
from ..kernel.check import Claim, shown_multipliers
from ..kernel.interconnection import Interconnection
from ..kernel.lmi import Replay
from ..kernel.sets.base import OperatorSet
from ..kernel.theorems.dead_times import DeadTimeClaim, expanded
from ..kernel.theorems.partition import about
from ..numerics.statespace import Realization, realization
from .loop import Loop


def expanded_loop(loop: Loop, orders: Sequence[int], decay: float = 0.0) -> tuple[Loop, tuple[int, ...]]:
    """The loop of `expanded`, and the port that each of its blocks comes from."""
    G, sets, ports = expanded(loop, orders, decay)
    return Loop(_rounded(G), [_block(operators) for operators in sets]), ports


def _rounded(G: Matrices) -> Realization:
    A, B, C, D = (M.astype(float) for M in (G.A, G.B, G.C, G.D))
    return realization(A, B, C, D, G.dt)


def _block(operators: OperatorSet) -> Block:
    if isinstance(operators, Block):
        return operators
    if (facts := operators.facts).all_pass is not None:
        return DeadTimeRest(facts.all_pass, decay=facts.decay, size=operators.nv, name=operators.name)
    if facts.interval is not None:
        return Parameter(*facts.interval, size=operators.nv)
    assert facts.delay is not None
    return Delay(facts.delay, size=operators.nv, rate=facts.rate, name=operators.name)


def as_searched(claim: Claim) -> Any:
    """A claim with dead times as the one about its expanded loop. Any other stays as it is."""
    if not isinstance(claim, DeadTimeClaim):
        return claim
    return about(claim.proof, expanded_loop(claim.loop, claim.orders, claim.time.decay)[0])


@shown_multipliers.register
def _of_expanded_loop(claim: DeadTimeClaim, program: Replay) -> tuple[Any, ...]:
    """One for each block of the expanded loop: those of the loop with their dead times taken out, then the new ones."""
    G, sets, _ = expanded(claim.loop, claim.orders, claim.time.decay)  # an added block is only a set of the kernel
    return shown_multipliers(about(claim.proof, Interconnection(_rounded(G), sets, 1)), program)
