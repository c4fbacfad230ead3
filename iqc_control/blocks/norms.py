"""Operators of which only a norm is known."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..kernel.sets.linear import DynamicsSet, NormSet
from ..numerics.validation import count
from .base import POINT_RADIUS, Block, Member, set_number
from .members import VALUES, all_pass, random_schedule, rotation

INSIDE = 1 - 1e-15  # keeps a random member within the bound in spite of rounding
OVERDRAWN = 3  # norms are drawn up to this many times the bound and then clipped, so that most lie on it
SLOWEST = 0.95  # the largest pole of a random all-pass in discrete time


@dataclass(frozen=True, repr=False)
class NormBounded(NormSet, Block):
    """Causal operators, which may be nonlinear and vary with time, with a bounded induced 2-norm.

    Parameters
    ----------
    bound : float
        The largest norm.
    shape : (int, int), optional
        The numbers of entries of w and of v.
    name, inputs, outputs : str, optional
        Labels, as for every `Block`.

    Raises
    ------
    TypeError, ValueError
        If an argument has the wrong type, or is out of range.

    References
    ----------
    Megretski and Rantzer, "System analysis via integral quadratic constraints", 1997.

    Examples
    --------
    >>> NormBounded(2, shape=(1, 2)).contains([[1, 1]])
    True
    """

    tag = "set.norm_bounded/1"

    uses: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        set_number(self, "bound", least=0)
        shape = np.array(self.shape, object).squeeze()
        if shape.shape != (2,):
            raise ValueError(f"shape must be (entries of w, entries of v), not {self.shape!r}")
        object.__setattr__(self, "shape", tuple(count(size, "each entry of shape") for size in shape))
        super().__post_init__()

    @property
    def radius(self) -> float:
        return self.bound or POINT_RADIUS

    @property
    def ball(self) -> float:
        return self.bound

    def draw(self, rng: np.random.Generator, dt: float) -> Member:
        gain, *others = (
            rotation(rng, self.shape) * self.bound * min(INSIDE, u) for u in rng.uniform(0, OVERDRAWN, VALUES)
        )
        if "poles" not in self.uses and rng.random() < 0.5:
            return random_schedule(rng, others, dt)
        pole = rng.uniform(-SLOWEST, SLOWEST) if dt else -math.exp(rng.normal(0, 2))
        return all_pass(gain, pole, dt)


@dataclass(frozen=True, repr=False)
class Dynamics(DynamicsSet, NormBounded):
    """Stable linear time-invariant systems with a bounded H∞ norm.

    Parameters
    ----------
    bound : float
        The largest H∞ norm.
    shape : (int, int), optional
        The numbers of entries of w and of v.
    name, inputs, outputs : str, optional
        Labels, as for every `Block`.

    Raises
    ------
    TypeError, ValueError
        If an argument has the wrong type, or is out of range.

    References
    ----------
    Megretski and Rantzer, "System analysis via integral quadratic constraints", 1997.

    Examples
    --------
    >>> import control as ct
    >>> Dynamics(1).contains(ct.tf(1, [1, 2]))
    True
    """

    tag = "set.dynamics/1"

    uses = ("poles",)
