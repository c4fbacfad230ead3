"""Devices are linear only in the limits of small and of large signals, and a real member takes all to the same one."""

from collections.abc import Sequence
from dataclasses import dataclass

import control as ct
import numpy as np

from ..blocks.base import Block, Member
from ..blocks.members import PiecewiseLinear
from ..interconnection.loop import Loop
from ..numerics.statespace import Array


@dataclass(frozen=True, repr=False)
class LinearizedDevice(Block):
    """A device whose only member is its limit for `small` signals or for large ones."""

    device: Block
    small: bool

    def member(self, u: Array, dt: float) -> Member:
        return self.device.linear(dt, self.small)

    def draw(self, rng: np.random.Generator, dt: float) -> Member:
        return self.device.draw(rng, dt)


def at_one_amplitude(blocks: Sequence[Block], members: Sequence[Member]) -> bool:
    """Whether the devices are all at their limit for small signals, or all at that for large ones.

    A mixture may be out of the loop's reach: two equal saturations of one signal always agree.
    """
    small = {
        isinstance(member, ct.LTI) or bool(member != block.linear(0, small=False))
        for block, member in zip(blocks, members, strict=True)
        if block.is_device and not isinstance(member, PiecewiseLinear)
    }
    return len(small) < 2


def at_both_amplitudes(loop: Loop) -> list[Loop]:
    """The loop with all its devices at their limit for small signals, and at that for large ones."""

    def fixed(block: Block, small: bool) -> Block:
        return block.with_each(lambda device: LinearizedDevice(device, small)) if block.is_device else block

    return [Loop(loop.ordered, [fixed(block, small) for block in loop.blocks]) for small in (True, False)]
