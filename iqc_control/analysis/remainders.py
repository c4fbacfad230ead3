"""What a margin owes to a block that follows from parameters, as the remainder of a sampled plant does."""

import math
from collections.abc import Sequence

import numpy as np

from ..interconnection.loop import Loop
from ..worstcase import Worst, confirmed_margin

STEPS = (0, *np.geomspace(1e-6, 0.5, 20))
"""By what shares a member is moved outwards, until it is unstable with its exact hold too."""
SMALL = 1e-4
"""A remainder above this, in balanced states, may be what limits a margin."""
NEAR = 10  # tolerances above the bound: a gap below this needs no explaining


def with_remainders(loop: Loop, growing: Sequence[bool]) -> tuple[bool, ...]:
    """Which ports grow: these, and each remainder exactly if one of its parameters does."""
    names = {block.name for block, grows in zip(loop.blocks, growing, strict=True) if grows}
    return tuple(
        not names.isdisjoint(block.follows) if block.follows else grows
        for block, grows in zip(loop.blocks, growing, strict=True)
    )


def furthest(loop: Loop, growing: Sequence[bool]) -> float:
    """The factor beyond which some remainder has no bound."""
    return min((b.furthest_growth for b, grows in zip(loop.blocks, growing, strict=True) if grows), default=math.inf)


def with_exact_hold(loop: Loop, growing: Sequence[bool], worst: Worst | None) -> Worst | None:
    """A member that is unstable with its exact hold, near the one that a search without the remainder has found."""
    followed = {name for block in loop.blocks for name in block.follows}
    if worst is None or not followed:
        return worst
    for step in STEPS:
        members, factor = list(worst.members), worst.value * (1 + step)
        for k, block in enumerate(loop.blocks):
            if growing[k] and np.ndim(members[k]) == 0 and block.facts.interval and block.facts.lti:
                nominal = np.ravel(block.nominal_member(loop.time.dt))[0]
                lo, hi = block.grown(factor).value_range(0) or (0, 0)
                members[k] = float(np.clip(nominal + (1 + step) * (members[k] - nominal), lo, hi))
            elif growing[k] and block.ball:
                members[k] = members[k] * (1 + step)
        moved = worst._replace(value=factor, members=tuple(members))
        if confirmed_margin(loop, moved) is not None:
            return moved
    return None


def advice(loop: Loop, growing: Sequence[bool], bound: float, attained: float | None, tol: float) -> str:
    """The reason of a margin that a remainder limits, or else nothing."""
    if attained is not None and attained <= bound * (1 + NEAR * tol):
        return ""
    again = "Sample the plant with wider ranges or a smaller tol=, and ask again."
    if bound >= furthest(loop, growing) / (1 + 2 * tol):
        return f"The margin stops where the error of the sampled model is no longer bounded. {again}"
    remainders = [block for block, grows in zip(loop.blocks, growing, strict=True) if grows and block.follows]
    if any(block.grown(bound * (1 + NEAR * tol)).radius > SMALL for block in remainders):
        return f"The error of the sampled model grows with the ranges, and may be what limits the bound. {again}"
    return ""
