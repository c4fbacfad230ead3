"""The worst member that a search found, as users see it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import control as ct
import numpy as np

from ..blocks.base import Member
from ..interconnection.loop import Loop
from ..kernel.timebase import Time
from ..numerics.statespace import Realization, realize
from ..numerics.wording import at_frequency
from . import Worst


@dataclass(frozen=True, eq=False, repr=False)
class Witness:
    """A real member of the set.

    Attributes
    ----------
    loop : the loop that it belongs to.
    plain : `values`, with matrices in place of python-control's systems, which cannot be pickled.
    frequency : where it is worst, in radians per time unit, or `None`.
    """

    loop: Loop
    plain: tuple[Member | Realization, ...]
    frequency: float | None = None

    def __post_init__(self) -> None:
        plain = tuple(realize(value, "the member") if isinstance(value, ct.LTI) else value for value in self.plain)
        object.__setattr__(self, "plain", plain)

    @classmethod
    def of(cls, loop: Loop, worst: Worst, time: Time) -> Self:
        return cls(loop, loop.per_entry(worst.members), None if worst.nu is None else float(time.omega(worst.nu)))

    def __getstate__(self) -> dict[str, Any]:
        return {field: self.__dict__[field] for field in self.__dataclass_fields__}

    @cached_property
    def values(self) -> tuple[Member, ...]:
        """One member for each entry of the loop's `delta`, in the user's units.

        Each is a number or matrix (a gain, or a delay), a `StateSpace`, a `Schedule` or a `PiecewiseLinear` map.
        """
        return tuple(value.system() if isinstance(value, Realization) else value for value in self.plain)

    @property
    def _members(self) -> list[Member]:
        return [self.values[port.entries[0]] for port in self.loop.ports]

    @property
    def named(self) -> dict[str, Member]:
        """The members by their blocks' names. A block without a name of its own goes by its kind and position."""
        labels = [self.loop.label(k) for k in range(len(self.loop.ports))]
        places = (f" #{port.entries[0] + 1}" for port in self.loop.ports)
        keys = [label + place * (labels.count(label) > 1) for label, place in zip(labels, places, strict=True)]
        return dict(zip(keys, self._members, strict=True))

    @cached_property
    def system(self) -> ct.StateSpace | None:
        """The closed loop d -> e, or `None` unless it is linear, time-invariant and well posed.

        Without a performance channel it is the closed loop from a signal added to w, to v. A delay in continuous time
        is replaced by its Padé approximation.
        """
        loop, G, nv, nw = self.loop, self.loop.plant, self.loop.nv, self.loop.nw
        inputs, outputs = slice(nw, None), slice(nv, None)
        if not (loop.nd and loop.ne):
            inputs, outputs, rows, columns = slice(nw), slice(nv), np.tile(np.arange(nv), 2), np.tile(np.arange(nw), 2)
            doubled = Realization(G.A, G.B[:, columns], G.C[rows], G.D[rows][:, columns], G.dt)
            loop = Loop(doubled, loop.delta, loop.sign)
        labels = self.loop.labels
        names = {"inputs": list(labels[0][inputs]), "outputs": list(labels[1][outputs])} if labels else {}
        try:
            closed = loop.closed(self._members)
        except np.linalg.LinAlgError:
            return None
        return None if closed is None else closed.system(**names)

    def simulate(self, *args: Any, **kwargs: Any) -> Any:
        """Simulate the loop with these members. The arguments are those of the loop's `simulate`, after the members."""
        return self.loop.simulate(self.values, *args, **kwargs)  # type: ignore[attr-defined]

    def __str__(self) -> str:
        text = ", ".join(f"{label}{_described(member)}" for label, member in self.named.items()) or "the loop itself"
        return text if self.frequency is None else f"{text}, {at_frequency(self.frequency, self.loop.plant.dt)}"

    def __repr__(self) -> str:
        return f"Witness({self})"


def _described(member: Member) -> str:
    if isinstance(member, ct.StateSpace):
        return f": a linear system of order {member.nstates}"
    if callable(member):
        return f": {member}"
    value = np.asarray(member, float)
    if value.size == 1:
        return f" = {value.item():.6g}"
    if value.size > 9:
        return f": a {' by '.join(map(str, value.shape))} matrix of norm {np.linalg.norm(value, 2):.6g}"
    return " = [" + "; ".join(" ".join(f"{entry:.4g}" for entry in row) for row in np.atleast_2d(value)) + "]"
