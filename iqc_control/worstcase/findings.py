"""What the searches are told, and what they find."""

from typing import NamedTuple

from ..blocks.base import Member
from ..numerics.statespace import Array


class Hint(NamedTuple):
    """A frequency where a proof is tight, and the dual direction there: complex inputs of `Loop.shifted`."""

    nu: float
    inputs: Array


class Worst(NamedTuple):
    """A value, the members (one per port) that attain it, and the critical frequency if there is one.

    `orbit` holds one period of the signal v, if a nonlinear member sustains an oscillation.
    """

    value: float
    members: tuple[Member, ...]
    nu: float | None
    orbit: Array | None = None
