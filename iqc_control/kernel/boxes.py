"""Parts of a loop's set that together cover it."""

from collections.abc import Callable, Sequence
from typing import Any

from .interconnection import AnyLoop

Cuts = tuple[tuple[int, int], ...]
"""Each (box, port) halves that port's set in that box. The upper half becomes a new, last box."""
Halving = Callable[[Sequence[Any], int], list[tuple[Any, ...]]]


def cut(blocks: Sequence[Any], cuts: Cuts, halve: Halving | None = None) -> list[tuple[Any, ...]]:
    """The sets of each box. Since each cut replaces a box by two that cover it, they leave no gap."""
    boxes = [tuple(blocks)]
    for box, port in cuts:
        if not 0 <= box < len(boxes):
            raise ValueError("a cut names a box that does not exist")
        boxes[box], upper = (halve or halved)(boxes[box], port)
        boxes.append(upper)
    return boxes


def grown(blocks: Sequence[Any], growing: Sequence[bool], level: float) -> tuple[Any, ...]:
    """The sets with those that are marked grown by a factor. Without marks, none grows."""
    pairs = list(zip(blocks, growing or [False] * len(blocks), strict=True))
    names = {block.name for block, grows in pairs if grows}
    if any(not grows and names.intersection(block.follows) for block, grows in pairs):
        raise ValueError("a remainder must grow with its parameters")
    return tuple(block.grown(level) if grows else block for block, grows in pairs)


def halved(blocks: Sequence[Any], port: int) -> list[tuple[Any, ...]]:
    """The sets with the lower and with the upper half of one of them."""
    halves = blocks[port].halves() if 0 <= port < len(blocks) else None
    if halves is None:
        raise ValueError("only a constant parameter can be cut")
    return [(*blocks[:port], half, *blocks[port + 1 :]) for half in halves]


def with_blocks(loop: AnyLoop, blocks: Sequence[Any]) -> AnyLoop:
    """The loop with another set at each port."""
    box = loop.of_parts(loop.ordered, blocks)
    if [(port.v, port.w) for port in box.ports] != [(port.v, port.w) for port in loop.ports]:
        raise ValueError("a part of a set must have the channels of the whole, and no name that ties it to another")
    return box
