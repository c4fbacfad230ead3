"""A linear system in feedback with blocks: the data, and the checks on them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import control as ct
import numpy as np

from ..blocks.base import Block, Member
from ..blocks.constraint import Constraint
from ..blocks.deviation import Deviation
from ..blocks.parameter import Parameter
from ..kernel.lmi import Matrix, block_diag, hstack, solve
from ..kernel.timebase import Time
from ..multipliers.multiplier import Multiplier
from ..numerics.limits import within
from ..numerics.statespace import Array, Realization, balance, common_dt, realize
from ..numerics.stiff import NominalResponse


class Port(NamedTuple):
    """A block, the entries of the user's list that it stands for, and its rows and columns of `Loop.ordered`."""

    block: Block
    entries: tuple[int, ...]
    v: slice
    w: slice


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Loop:
    """v = G w with w = sign Δ(v) on the first inputs and outputs of G. What remains is the channel d -> e."""

    plant: Realization
    delta: tuple[Block, ...]
    sign: int
    labels: tuple[tuple[str, ...], tuple[str, ...]] | None

    def __init__(self, G: Any, delta: Any, sign: int = +1):
        plant = G if isinstance(G, Realization) else realize(G, "G")
        given = [delta] if isinstance(delta, Block | Multiplier) or not isinstance(delta, Iterable) else list(delta)
        blocks = tuple(Constraint(entry) if isinstance(entry, Multiplier) else entry for entry in given)
        for entry in blocks:
            if not isinstance(entry, Block):
                raise TypeError(f"delta must be a block, a Multiplier or a list of them, not {type(entry).__name__}")
        if not (np.isscalar(sign) and sign in (1, -1)):
            raise ValueError(f"sign must be +1 or -1, not {sign!r}")
        within("states", len(plant.A))
        labels = (tuple(G.input_labels), tuple(G.output_labels)) if isinstance(G, ct.InputOutputSystem) else None
        plant = replace(plant, dt=_common_timebase(plant, blocks))
        for field, value in {"plant": plant, "delta": blocks, "sign": int(sign), "labels": labels}.items():
            object.__setattr__(self, field, value)
        within("block channels", max(self.nv, self.nw))
        if self.ne < 0 or self.nd < 0:
            raise ValueError(
                f"sizes do not match: the blocks need {self.nv} outputs and {self.nw} inputs of G, "
                f"which has {plant.D.shape[0]} and {plant.D.shape[1]}"
            )
        for block in self.blocks:
            block.check_timebase(self.time.dt)

    def __getstate__(self) -> dict[str, Any]:
        return {field: self.__dict__[field] for field in self.__dataclass_fields__}

    def __repr__(self) -> str:
        clock = f"dt={self.plant.dt}" if self.time.discrete else "continuous"
        return f"{type(self).__name__}({len(self.plant.A)} states, {clock}, {list(self.delta)}, sign={self.sign:+d})"

    @property
    def G(self) -> ct.StateSpace:
        """The linear part."""
        return self.plant.system(
            **({"inputs": list(self.labels[0]), "outputs": list(self.labels[1])} if self.labels else {})
        )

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
    def ports(self) -> tuple[Port, ...]:
        """The independent blocks: parameters that share a name become one repeated parameter."""
        groups: dict[Any, list[int]] = {}
        for i, block in enumerate(self.delta):
            groups.setdefault(
                (type(block), block.name) if isinstance(block, Parameter | Deviation) and block.name else i, []
            ).append(i)
        ports, row, column = [], 0, 0
        for entries in groups.values():
            block = _tied([self.delta[i] for i in entries])
            ports.append(Port(block, tuple(entries), slice(row, row + block.nv), slice(column, column + block.nw)))
            row, column = row + block.nv, column + block.nw
        return tuple(ports)

    @property
    def blocks(self) -> tuple[Block, ...]:
        return tuple(port.block for port in self.ports)

    @cached_property
    def has_members(self) -> bool:
        """Whether real members are known of every block, as they are unless it is given by its IQCs alone."""
        return all(block.member(np.zeros(block.freedom), self.time.dt) is not None for block in self.blocks)

    def label(self, k: int) -> str:
        """How messages call the block of port k."""
        block = self.ports[k].block
        return block.name or f"{type(block).__name__} #{self.ports[k].entries[0] + 1}"

    def per_entry(self, per_port: Sequence[Any]) -> tuple[Any, ...]:
        """One item per port, spread to one per entry of `delta`."""
        spread = {i: item for port, item in zip(self.ports, per_port, strict=True) for i in port.entries}
        return tuple(spread[i] for i in range(len(self.delta)))

    @cached_property
    def ordered(self) -> Realization:
        """G with its channels in the order of `ports`, and the sign moved into it. No entry is rounded."""
        G, order = self.plant, [i for port in self.ports for i in port.entries]

        def permutation(sizes: list[int], total: int) -> list[int]:
            ends = np.cumsum([0, *sizes])
            return [k for i in order for k in range(ends[i], ends[i + 1])] + list(range(ends[-1], total))

        rows = permutation([block.nv for block in self.delta], G.D.shape[0])
        columns = permutation([block.nw for block in self.delta], G.D.shape[1])
        signs = np.where(np.arange(len(columns)) < self.nw, self.sign, 1)
        return Realization(G.A, G.B[:, columns] * signs, G.C[rows], G.D[rows][:, columns] * signs, G.dt)

    @cached_property
    def centre(self) -> Array:
        """The blocks' centres, as a gain from all outputs of `ordered` to all its inputs."""
        N = np.zeros(self.plant.D.shape[::-1])
        for port in self.ports:
            N[port.w, port.v] = port.block.centre
        return N

    @cached_property
    def shifted(self) -> tuple[Realization, Array]:
        """`ordered` closed around the centres, its inputs now w - centre v and d, balanced; and the state scaling.

        Raises `LinAlgError` if that loop is ill-posed.
        """
        G = self.ordered
        return balance(Realization(*shift(G.A, G.B, G.C, G.D, self.centre), G.dt))

    @cached_property
    def response(self) -> NominalResponse:
        """The frequency response and the poles of `shifted`."""
        return NominalResponse(self.ordered, self.centre, *self.shifted)

    def closed(self, members: Sequence[Member]) -> Realization | None:
        """The system d -> e for one member per port, or `None` unless all are linear and time-invariant.

        The plant's states come first. Raises `LinAlgError` if the loop is ill-posed.
        """
        G, dt = self.ordered, self.time.dt
        parts = [None if m is None else block.realize(m, dt) for block, m in zip(self.blocks, members, strict=True)]
        if any(part is None for part in parts):
            return None
        A, B, C, D = (block_diag([getattr(part, name) for part in (G, *parts)]) for name in "ABCD")
        outputs, inputs = G.D.shape
        wiring = np.zeros(D.shape[::-1])
        wiring[: self.nw, outputs:], wiring[inputs:, : self.nv] = np.eye(self.nw), np.eye(self.nv)
        A, B, C, D = shift(A, B, C, D, wiring)
        d, e = slice(self.nw, inputs), slice(self.nv, outputs)
        return Realization(A, B[:, d], C[e], D[e, d], G.dt)


def shift(A: Matrix, B: Matrix, C: Matrix, D: Matrix, N: Array) -> tuple[Matrix, Matrix, Matrix, Matrix]:
    """The system with N times its output added to its input."""
    if not N.any():
        return A, B, C, D
    n, CD = A.shape[0], hstack([C, D])
    if np.asarray(getattr(D, "mid", D))[:, N.any(axis=1)].any():
        CD = solve(np.eye(N.shape[1]) - D @ N, CD)
    AB = hstack([A, B]) + (B @ N) @ CD
    return AB[:, :n], AB[:, n:], CD[:, :n], CD[:, n:]


def _tied(blocks: list[Any]) -> Any:
    if len(blocks) == 1:
        return blocks[0]
    if isinstance(blocks[0], Deviation):
        return Deviation(_tied([block.parameter for block in blocks]))
    if len({(block.lo, block.hi, block.rate, block.middle) for block in blocks}) > 1:
        raise ValueError(f"parameters named {blocks[0].name!r} are one parameter, but their ranges or rates differ")
    return replace(blocks[0], size=sum(block.size for block in blocks), inputs=None, outputs=None)


def _common_timebase(plant: Realization, blocks: Sequence[Block]) -> float:
    dt = plant.dt
    for Pi in (Pi for block in blocks if isinstance(block, Constraint) for Pi in block.multipliers):
        try:
            dt = common_dt(dt, Pi.dt)
        except ValueError:
            raise ValueError(f"mixed timebases: G has dt={dt} and a multiplier has dt={Pi.dt}") from None
    return 0 if dt is None else dt
