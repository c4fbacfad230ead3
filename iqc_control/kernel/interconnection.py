"""A linear system in feedback with sets of operators: the problem that a proof is about."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np

from .arrays import Array, Matrices
from .lmi import IN_FLOATS, Matrix, Program, hstack, solve
from .sets.base import OperatorSet, require_alike
from .sets.nonlinear import StaticPart
from .sets.repeated import RepeatedSet
from .timebase import Time

Operators = TypeVar("Operators", bound=OperatorSet)
Plant = TypeVar("Plant", bound=Matrices)
Item = TypeVar("Item")


class Port(NamedTuple, Generic[Operators]):
    """A block, the entries of the user's list that it stands for, and its rows and columns of `ordered`."""

    block: Operators
    entries: tuple[int, ...]
    v: slice
    w: slice


@dataclass(frozen=True, eq=False, repr=False)
class Interconnection(Generic[Plant, Operators]):
    """v = G w with w = sign Δ(v) on the first inputs and outputs of G. What remains is the channel d -> e."""

    plant: Plant
    delta: tuple[Operators, ...]
    sign: int

    def of_parts(self, plant: Plant, delta: Sequence[OperatorSet]) -> "AnyLoop":
        """Another loop, with the sign +1. `Loop` returns one of its own class, which the search needs."""
        return Interconnection(plant, tuple(delta), 1)

    def static_part(self, device: Operators) -> StaticPart:
        """The static part of a device. `Loop` returns it as a block."""
        return StaticPart(device, name=device.name)

    def repeated(self, block: Operators, copies: int) -> Any:
        """Several uses of one operator. `Loop` returns them as a block."""
        return RepeatedSet(block, copies, name=block.name)

    @cached_property
    def time(self) -> Time:
        return Time(float(self.plant.dt or 0))

    @cached_property
    def nv(self) -> int:
        return sum(block.nv for block in self.delta)

    @cached_property
    def nw(self) -> int:
        return sum(block.nw for block in self.delta)

    @property
    def ne(self) -> int:
        return self.plant.D.shape[0] - self.nv

    @property
    def nd(self) -> int:
        return self.plant.D.shape[1] - self.nw

    @cached_property
    def ports(self) -> tuple[Port[Operators], ...]:
        """The independent blocks: those that share a name are one operator, and become one repeated block."""
        groups: dict[object, list[int]] = {}
        for i, block in enumerate(self.delta):
            groups.setdefault(block.name or i, []).append(i)
        ports, row, column = [], 0, 0
        for entries in groups.values():
            block, *others = (self.delta[i] for i in entries)
            block = self._tied(block, others) if others else block
            ports.append(Port(block, tuple(entries), slice(row, row + block.nv), slice(column, column + block.nw)))
            row, column = row + block.nv, column + block.nw
        return tuple(ports)

    def _tied(self, block: Operators, others: list[Operators]) -> Operators:
        if block.facts.tied and all(type(other) is type(block) for other in others):
            return block.tied(others)
        require_alike(block, others)
        return self.repeated(block, 1 + len(others))

    @cached_property
    def blocks(self) -> tuple[Operators, ...]:
        return tuple(port.block for port in self.ports)

    def label(self, k: int) -> str:
        """How messages call the block of port k."""
        block = self.ports[k].block
        return block.name or f"{type(block).__name__} #{self.ports[k].entries[0] + 1}"

    def per_entry(self, per_port: Sequence[Item]) -> tuple[Item, ...]:
        """One item per port, spread to one per entry of `delta`."""
        spread = {i: item for port, item in zip(self.ports, per_port, strict=True) for i in port.entries}
        return tuple(spread[i] for i in range(len(self.delta)))

    @cached_property
    def ordered(self) -> Plant:
        """G with its channels in the order of `ports`, and the sign moved into it. No entry is rounded."""
        G, order = self.plant, [i for port in self.ports for i in port.entries]

        def permutation(sizes: list[int], total: int) -> list[int]:
            ends = np.cumsum([0, *sizes])
            return [k for i in order for k in range(ends[i], ends[i + 1])] + list(range(ends[-1], total))

        rows = permutation([block.nv for block in self.delta], G.D.shape[0])
        columns = permutation([block.nw for block in self.delta], G.D.shape[1])
        signs = np.where(np.arange(len(columns)) < self.nw, self.sign, 1)
        return replace(G, B=G.B[:, columns] * signs, C=G.C[rows], D=G.D[rows][:, columns] * signs)

    @cached_property
    def centre(self) -> Array:
        """The blocks' centres, as a gain from all outputs of `ordered` to all its inputs."""
        N = np.zeros(self.plant.D.shape[::-1])
        for k, (block, _, v, w) in enumerate(self.ports):
            centre = block.centre
            if getattr(centre, "shape", None) != (block.nw, block.nv):
                raise ValueError(f"the centre of {self.label(k)} must be an array of the shape {block.nw, block.nv}")
            if block.diagonal and np.count_nonzero(centre) > np.count_nonzero(centre.diagonal()):
                raise ValueError(
                    f"the centre of {self.label(k)} must be diagonal, as its channels have their own units"
                )
            N[w, v] = centre
        return N


# A claim holds the caller's own subclass, of which the search uses more than the kernel knows.
if TYPE_CHECKING:
    AnyLoop = Any
else:
    AnyLoop = Interconnection


def assume_declared_facts(program: Program, loop: AnyLoop) -> None:
    """List among the proof's assumptions the facts that users declare, and those that floating point has found."""
    for block in (entry.one.author for entry in loop.delta):
        if block.declared_by_user:
            program.assume(f"the facts that {type(block).__name__} declares hold for all its members")
        if block.found_in_floats:
            program.assume(f"{block.found_in_floats}, {IN_FLOATS}")


def shift(A: Matrix, B: Matrix, C: Matrix, D: Matrix, N: Array) -> tuple[Matrix, Matrix, Matrix, Matrix]:
    """The system with N times its output added to its input."""
    if not N.any():
        return A, B, C, D
    n, CD = A.shape[0], hstack([C, D])
    if np.asarray(getattr(D, "mid", D))[:, N.any(axis=1)].any():
        CD = solve(np.eye(N.shape[1]) - D @ N, CD)
    AB = hstack([A, B]) + (B @ N) @ CD
    return AB[:, :n], AB[:, n:], CD[:, :n], CD[:, n:]
