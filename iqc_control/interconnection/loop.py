"""A linear system in feedback with blocks: the data, and the checks on them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias, cast

import control as ct
import numpy as np
from numpy.typing import ArrayLike

from ..blocks.base import Block, Member
from ..blocks.constraint import Constraint
from ..blocks.devices import Clip
from ..blocks.repeated import Repeated
from ..kernel.interconnection import Interconnection, shift
from ..kernel.sets.base import OperatorSet
from ..multipliers.multiplier import Multiplier
from ..numerics.advice import block_for
from ..numerics.limits import within
from ..numerics.state_names import numbered
from ..numerics.statespace import Array, Realization, balance, common_dt, realize
from ..numerics.stiff import NominalResponse
from ..numerics.validation import unwrapped
from .closure import closed_around

Plant: TypeAlias = ct.InputOutputSystem | Realization | ArrayLike
"""A linear system, which may be uncertain, or a constant gain."""
Delta: TypeAlias = Block | Multiplier | Iterable[Block | Multiplier]
"""The blocks of a loop, in the order of their channels."""
Labels = tuple[tuple[str, ...], tuple[str, ...]]
"""The names of the inputs and of the outputs."""


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Loop(Interconnection[Realization, Block]):
    """v = G w with w = sign Δ(v) on the first inputs and outputs of G. What remains is the channel d -> e."""

    plant: Realization
    delta: tuple[Block, ...]
    labels: Labels | None
    state_names: tuple[str, ...] | None = None

    def __init__(self, G: Plant, delta: Delta, sign: int = +1):
        plant = G if isinstance(G, Realization) else realize(G, "G")
        given = [delta] if isinstance(delta, Block | Multiplier) or not isinstance(delta, Iterable) else list(delta)
        blocks = tuple(Constraint(entry) if isinstance(entry, Multiplier) else entry for entry in given)
        for entry in blocks:
            if not isinstance(entry, Block):
                given_as = f"{type(entry).__name__}{block_for(entry)}"
                raise TypeError(f"delta must be a block, a Multiplier or a list of them, not {given_as}")
        sign = unwrapped(sign)
        if not (np.isscalar(sign) and not isinstance(sign, bool | np.bool_) and sign in (1, -1)):
            raise ValueError(f"sign must be +1 or -1, not {sign!r}")
        within("states", len(plant.A))
        labels = (tuple(G.input_labels), tuple(G.output_labels)) if isinstance(G, ct.InputOutputSystem) else None
        plant = replace(plant, dt=_common_timebase(plant, blocks))
        for field, value in {"plant": plant, "delta": blocks, "sign": int(sign), "labels": labels}.items():
            object.__setattr__(self, field, value)
        self._name_states(tuple(G.state_labels) if isinstance(G, ct.StateSpace) else None)
        within("block channels", max(self.nv, self.nw))
        if self.ne < 0 or self.nd < 0:
            raise ValueError(
                f"sizes do not match: the blocks need {self.nv} outputs and {self.nw} inputs of G, "
                f"which has {plant.D.shape[0]} and {plant.D.shape[1]}"
            )
        for block in self.blocks:
            block.check_timebase(self.time.dt)

    @classmethod
    def _from_fields(
        cls,
        plant: Realization,
        delta: Delta,
        sign: int,
        labels: Labels | None,
        state_names: tuple[str, ...] | None = None,
    ) -> "Loop":
        loop = cls(plant, delta, sign)
        loop._name_states(state_names)
        if labels is not None and [(len(x), len(set(x))) for x in labels] != [(n, n) for n in plant.D.shape[::-1]]:
            raise ValueError("each input and each output of G needs one name of its own")
        object.__setattr__(loop, "labels", labels)
        return loop

    def _name_states(self, names: tuple[str, ...] | None) -> None:
        if names is not None and not len(names) == len(set(names)) == len(self.plant.A):
            raise ValueError("each state of G needs one name of its own")
        object.__setattr__(self, "state_names", None if names == tuple(numbered(len(self.plant.A))) else names)

    @property
    def state_labels(self) -> list[str]:
        """The names of the states of G."""
        return list(self.state_names or numbered(len(self.plant.A)))

    def __getstate__(self) -> dict[str, object]:
        return {field: self.__dict__[field] for field in self.__dataclass_fields__}

    def __repr__(self) -> str:
        clock = f"dt={self.plant.dt}" if self.time.discrete else "continuous"
        return f"{type(self).__name__}({len(self.plant.A)} states, {clock}, {list(self.delta)}, sign={self.sign:+d})"

    @property
    def G(self) -> ct.StateSpace:
        """The linear part."""
        return self.plant.system(
            states=self.state_labels,
            **({"inputs": list(self.labels[0]), "outputs": list(self.labels[1])} if self.labels else {}),
        )

    def of_parts(self, plant: Realization, delta: Sequence[OperatorSet]) -> "Loop":
        return Loop(plant, cast(Delta, delta))

    def static_part(self, device: Block) -> Clip:
        return Clip(device, name=device.name)

    def repeated(self, block: Block, copies: int) -> Repeated:
        return Repeated(block, copies, name=block.name)

    @cached_property
    def has_members(self) -> bool:
        """Whether real members are known of every block, as they are unless it is given by its IQCs alone."""
        return all(block.member(np.zeros(block.freedom), self.time.dt) is not None for block in self.blocks)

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
        systems = {}
        for k, (block, member) in enumerate(zip(self.blocks, members, strict=True)):
            if member is None or (system := block.realize(member, self.time.dt)) is None:
                return None
            systems[k] = system
        return closed_around(self.ordered, self.ports, systems)


def _common_timebase(plant: Realization, blocks: Sequence[Block]) -> float:
    dt = plant.dt
    for block in blocks:
        try:
            dt = common_dt(dt, block.timebase)
        except ValueError:
            raise ValueError(
                f"mixed timebases: G has dt={dt} and {block.name or type(block).__name__} has dt={block.timebase}"
            ) from None
    return 0 if dt is None else dt
