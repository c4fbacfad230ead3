"""A loop with devices, seen from its small-signal behaviour: linear, plus one deadzone for each device."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import cycle

import numpy as np

from ..interconnection import AnyLoop, Item
from ..lmi import Matrix, block
from ..sets.base import OperatorSet
from ..sets.nonlinear import StaticPart
from ..signals import Signals


def clipped(loop: AnyLoop) -> AnyLoop:
    """The same loop with a port for each device's static part. The rate limits' states follow the plant's."""
    loop = loop.of_parts(loop.ordered, [part for operators in loop.blocks for part in _uses(operators)])
    G, dt = loop.ordered, loop.time.dt
    A, B, C, D = G.A, G.B, G.C, np.array(G.D)
    for port in reversed(loop.ports):
        if port.block.facts.rate_limit:
            n, k = len(A), port.w.start
            A = np.block([[A, B[:, [k]]], [np.zeros((1, n)), float(loop.time.discrete)]])
            B, C = np.vstack([B, np.zeros(B.shape[1])]), np.hstack([C, D[:, [k]]])
            B[:, k], D[:, k] = port.block.facts.device.lag(dt)[1] * np.eye(n + 1)[n], 0
            C, D = np.insert(C, port.v.stop, np.eye(n + 1)[n], axis=0), np.insert(D, port.v.stop, 0, axis=0)
    if any(b.facts.device and (b.nv, b.nw) != (1, 1) for b in loop.blocks):
        raise ValueError("a device has one input and one output")
    blocks = [loop.static_part(b) if b.facts.device else b for b in loop.blocks]
    return loop.of_parts(replace(G, A=A, B=B, C=C, D=D), blocks)


def _uses(operators: OperatorSet) -> list[OperatorSet]:
    """A device that is used several times as so many devices, which is the same set. Any other set stays whole."""
    one = operators.one
    return [replace(one, name=None)] * operators.nv if one is not operators and one.facts.device else [operators]


def per_entry(loop: AnyLoop, per_local_port: Sequence[Item]) -> tuple[Item, ...]:
    """One item for each port of the clipped loop, spread to one for each entry of the loop's `delta`."""
    items = iter(per_local_port)
    spread: dict[int, Item] = {}
    for port in loop.ports:
        spread.update(zip(port.entries, cycle([next(items) for _ in _uses(port.block)]), strict=False))
    return tuple(spread[i] for i in range(len(loop.delta)))


def clips(local: AnyLoop) -> list[tuple[int, StaticPart]]:
    """The ports of a clipped loop that are devices."""
    return [(k, part) for k, part in enumerate(local.blocks) if isinstance(part, StaticPart)]


def potentials(s: Signals, part: StaticPart, limit: Fraction) -> Matrix:
    """Claim the derivatives of the integrals of sat and dz (Popov terms), if their input u has a derivative.

    The two integrals add up to u² / 2, and that of sat is at most (k u² + limit² (1 / k - 1)) / 2 for each k in (0, 1].
    So the costs at the start and at any time are forms in u, up to the constant that is returned.
    """
    offset: Matrix = np.zeros((1, 1))
    if not s.derivative_columns:
        return offset
    for saturating, side in zip((part.sign < 0, part.sign > 0), (s.w, s.v - s.w), strict=True):
        weight, slope, constant = (s.program.positive(name=name) for name in ("potential", "slope", "constant"))
        s.claim(side, weight * 2.0, s.dv)
        corner = weight * limit
        s.program.require(block([[slope, corner], [corner, constant + corner * limit]]))
        s.on_jump(slope if saturating else weight)
        if not saturating:
            s.at_any_time(s.v, weight - slope)
        offset = constant + offset
    return offset
