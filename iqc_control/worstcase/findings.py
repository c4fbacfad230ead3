"""What the searches are told, and what they find."""

from contextlib import AbstractContextManager
from typing import NamedTuple

from ..blocks.base import Member
from ..interconnection.loop import Loop
from ..numerics.budget import OPERATION, Budget, allowing
from ..numerics.statespace import Array

QUICK, THOROUGH = 0.5, 2.0  # nominal seconds for one search on a small loop
SWEEP = 300  # operations for each cube of the states: about what the proof spends on one Riccati equation and its check
CHANNEL_WEIGHT = 1000  # a cube of the blocks' channels counts as this many cubes of the states
CLOSE = 1e-3  # the default tolerance: a member this near to a proven bound ends a search
BEYOND_POLES = 30  # a frequency within this factor of the plant's poles is on the loop's time scales
JUST_PAST = 1e-6  # by which share a norm-bounded member's loop gain exceeds 1, so that it is unstable and not marginal


def allowance(loop: Loop, thorough: bool) -> AbstractContextManager[Budget]:
    """The budget of one search. A large loop gets more, in proportion to what its proof costs."""
    states, channels = len(loop.plant.A), max(loop.nv, loop.nw)
    own = SWEEP * OPERATION * (states**3 + CHANNEL_WEIGHT * channels**3)
    return allowing((THOROUGH if thorough else QUICK) * (1 + own / THOROUGH))


class Hint(NamedTuple):
    """A frequency where a proof is tight, and the dual direction there: complex inputs of `Loop.shifted`.

    A hint may also name a member: for each port its share of the block's range, or NaN. A search that gets such hints
    starts from them alone. For a margin, `factor` is the growth of those ranges.
    """

    nu: float
    inputs: Array
    shares: Array | None = None
    factor: float = 1.0


class Worst(NamedTuple):
    """A value, the members (one per port) that attain it, and the critical frequency if there is one.

    `orbit` holds one period of the signal v, if a nonlinear member sustains an oscillation.
    """

    value: float
    members: tuple[Member, ...]
    nu: float | None
    orbit: Array | None = None
