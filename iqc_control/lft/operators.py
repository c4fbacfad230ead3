"""Blocks other than numbers in an LFT: dynamics, delays, matrix gains and nonlinearities.

They never enter an `Expression`, whose factors commute, so a block stays where the diagram puts it. The uses of a
linear scalar block may still be merged, because it commutes with constant matrices: Δ(a v) + Δ(b v) = (a + b) Δ(v).
Every use of any other block keeps channels of its own.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from ..numerics.statespace import Array, Realization, common_dt
from ..numerics.validation import matrix
from .expressions import Atom, require_name
from .matrices import LFT, Channel, FixedChannel


class Composable:
    """A block that can be a factor or a term of an uncertain system."""


@dataclass(frozen=True)
class NamedBlock:
    """A named block among the atoms of an uncertain system. Its channels are w = Δ(v), so their origin is Δ = 0."""

    block: Any

    # Merging uses is an identity of linear algebra, so the guard may put any numbers in the block's place.
    lo, hi, middle = -0.47, 0.83, 0.0

    @classmethod
    def of(cls, block: Any) -> "NamedBlock":
        require_name(block)
        return cls(replace(block, inputs=None, outputs=None, **({"size": 1} if _times_identity(block) else {})))

    def __repr__(self) -> str:
        return repr(self.block)

    @property
    def name(self) -> str:
        return self.block.name

    @property
    def rate(self) -> float:
        """0 if the block commutes with scalar dynamics, as a constant parameter does."""
        return 0.0 if self.block.facts.lti else np.inf

    @property
    def width(self) -> int:
        """The channels of one use. The shorter of v and w is padded with entries that nothing reads or drives."""
        return max(self.block.nv, self.block.nw)

    @property
    def channel(self) -> Channel:
        return self.name if self.block.facts.linear and self.width == 1 else FixedChannel(self.name)

    def alone(self, copies: int) -> LFT:
        """So many uses side by side."""
        into, out = (np.kron(np.eye(copies), np.eye(self.width, size)) for size in (self.block.nv, self.block.nw))
        M = np.block([[np.zeros((len(into),) * 2), into], [out.T, np.zeros((out.shape[1], into.shape[1]))]])
        return LFT(M, (self.channel,) * len(into))

    def ports(self, lft: LFT) -> tuple[Array, Array, list[Any]]:
        """The rows of v and the columns of w in `lft.M`, and the blocks that sit on them."""
        uses = lft.where(self.channel).reshape(-1, self.width)
        count = len(uses)
        blocks = [replace(self.block, size=count)] if count and _times_identity(self.block) else [self.block] * count
        return uses[:, : self.block.nv].ravel(), uses[:, : self.block.nw].ravel(), blocks

    def member(self, value: Any, dt: float | None) -> Realization:
        """One use at a linear time-invariant member, or at the nominal for `None`."""
        block, clock = self.block, common_dt(dt, getattr(value, "dt", None), what=f"the system and {self.name}") or 0
        block.check_timebase(clock)
        if not (value is None or callable(value)):
            gain = matrix(value, f"the value of {self.name}", "a number, a matrix or a system")
            value = gain.item() if gain.size == 1 else gain
        member = block.nominal_member(clock) if value is None else value
        system = None if member is None or block.is_device else block.realize(member, clock)
        if system is None:
            raise ValueError(
                f"this member of {self.name} is not linear and time-invariant, so the system is no StateSpace: "
                "use iqc.interconnect(system).at(...)"
            )
        if system.D.shape != (block.nw, block.nv):
            raise ValueError(f"the value of {self.name} must have the shape {block.nw, block.nv}, not {system.D.shape}")
        if value is not None and not block.contains(member, clock):
            raise ValueError(f"the value of {self.name} is outside the set {block!r}")
        return system


def operators(atoms: Mapping[str, Atom]) -> dict[str, NamedBlock]:
    """The atoms that are not numbers, in the order of their names."""
    return {name: atom for name, atom in sorted(atoms.items()) if isinstance(atom, NamedBlock)}


def in_direct_loops(lft: LFT, atoms: Mapping[str, Atom]) -> set[str]:
    """The operators on a loop that passes no state. Such a loop can be unstable even if no signal shows it."""
    found = operators(atoms)
    if not found:
        return set()
    direct = np.flatnonzero([channel is not None for channel in lft.channels])
    reads = lft.M[np.ix_(direct, direct)] != 0
    fixed = [isinstance(lft.channels[i], FixedChannel) for i in direct]
    reads |= np.outer(fixed, fixed) & ~np.eye(len(direct), dtype=bool)  # a matrix block joins its channels
    labels = connected_components(reads, connection="strong")[1]
    looped = (np.bincount(labels)[labels] > 1) | reads.diagonal()
    return found.keys() & {lft.channels[i] for i in direct[looped]}


def exposed(lft: LFT, atoms: Mapping[str, Atom]) -> tuple[LFT, list[Any]]:
    """The LFT whose first outputs and inputs are the operators' v and w, with the other channels, and the blocks."""
    found = operators(atoms)
    if not found:
        return lft, []
    v, w, blocks = zip(*(atom.ports(lft) for atom in found.values()), strict=True)
    gone, k = {atom.channel for atom in found.values()}, len(lft.channels)
    rest = [i for i, channel in enumerate(lft.channels) if channel not in gone]
    rows, columns = (np.r_[rest, *own, k:size].astype(int) for own, size in zip((v, w), lft.M.shape, strict=True))
    return LFT(lft.M[np.ix_(rows, columns)], tuple(lft.channels[i] for i in rest)), [b for own in blocks for b in own]


def _times_identity(block: Any) -> bool:
    """Whether the block is one linear scalar operator on each of `size` entries."""
    facts = block.facts
    return hasattr(block, "size") and facts.linear and (facts.tied or bool(facts.interval) or facts.delay is not None)
