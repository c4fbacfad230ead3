"""The worst member that a search found, as users see it."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import control as ct
import numpy as np
from numpy.typing import ArrayLike

from ..blocks.base import Member
from ..interconnection.closure import completed, member_system, realized
from ..interconnection.loop import Loop
from ..kernel.timebase import Time
from ..numerics.state_names import State
from ..numerics.statespace import Realization, realize
from ..numerics.validation import number
from ..numerics.wording import at_frequency
from ..result import WorstCase
from ..simulation.responses import SimulatedLoop
from .delays import SECTION_LAG, highest_ripple, in_sections, lags
from .findings import Worst

MOST_DELAY_STATES = 512  # of a Padé approximation; `control.linfnorm` takes seconds there
BEYOND = 1.25  # times the frequency at which a member is worst: its resonance has a width
MOST_SHOWN = 9  # entries of a matrix that are printed


@dataclass(frozen=True, eq=False, repr=False)
class Witness(WorstCase):
    """A real member of the set that a loop's question is about: `result.witness`.

    Parameters
    ----------
    loop : Feedback
        The loop that it belongs to.
    plain : tuple
        One member for each entry of the loop's `delta`. Read them from `values`.
    frequency : float, optional
        Where it is worst, in radians per time unit.

    Raises
    ------
    TypeError, ValueError
        If `loop` is no loop, or there is not one member for each of its blocks.

    Examples
    --------
    >>> import iqc_control as iqc
    >>> witness = iqc.interconnect(iqc.tf([1], [1, iqc.Parameter(2, 8, name="a")])).gain().witness
    >>> witness.named, witness.frequency, float(witness.system.dcgain())
    ({'a': 2.0}, 0.0, 0.5)
    """

    tag = "witness.members/1"

    loop: Loop
    plain: tuple[Member | Realization, ...]  # matrices stand for python-control's systems, which cannot be pickled
    frequency: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.loop, Loop):
            raise TypeError(f"loop must be a Feedback, not {type(self.loop).__name__}")
        if not isinstance(self.plain, tuple | list):
            raise TypeError(f"the members must be a tuple with one for each block, not {type(self.plain).__name__}")
        if len(self.plain) != len(self.loop.delta):
            raise ValueError(f"give one member for each of the {len(self.loop.delta)} blocks, not {len(self.plain)}")
        plain = tuple(realize(value, "the member") if isinstance(value, ct.LTI) else value for value in self.plain)
        object.__setattr__(self, "plain", plain)
        if self.frequency is not None:
            object.__setattr__(self, "frequency", number(self.frequency, "frequency", least=0, infinite=True))

    @classmethod
    def of(cls, loop: Loop, worst: Worst, time: Time) -> Self:
        """What a search found, as a witness. For the toolbox's own use.

        Parameters
        ----------
        loop : Feedback
        worst : Worst
            One member for each independent block, and the critical frequency as `time` counts it.
        time : Time

        Returns
        -------
        Witness

        Examples
        --------
        >>> import iqc_control as iqc
        >>> loop = iqc.interconnect(iqc.tf([1], [1, iqc.Parameter(2, 8, name="a")]))
        >>> Witness.of(loop, Worst(0.25, (4.0,), None), loop.time)
        Witness(a = 4)
        """
        members = loop.per_entry(completed(loop, worst.members))
        return cls(loop, members, None if worst.nu is None else float(time.omega(worst.nu)))

    def __getstate__(self) -> dict[str, object]:
        return {field: self.__dict__[field] for field in self.__dataclass_fields__}

    @cached_property
    def values(self) -> tuple[Member, ...]:  # type: ignore[override]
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
        return {key: m for key, m, b in zip(keys, self._members, self.loop.blocks, strict=True) if not b.follows}

    @cached_property
    def system(self) -> ct.StateSpace | None:
        """The closed loop d -> e in balanced states, or `None` unless it is linear, time-invariant and well posed.

        States that you have named keep their names and units.
        Without a performance channel it is the closed loop from a signal added to w, to v. A delay in continuous time
        is a Padé approximation that is accurate up to `frequency` or, without one, over the band in which the delay
        matters. If that takes more than 512 states, the system is `None`.
        """
        loop, G, nv, nw = self.loop, self.loop.plant, self.loop.nv, self.loop.nw
        inputs, outputs = slice(nw, None), slice(nv, None)
        if not (loop.nd and loop.ne):
            inputs, outputs, rows, columns = slice(nw), slice(nv), np.tile(np.arange(nv), 2), np.tile(np.arange(nw), 2)
            loop = Loop(G.between(rows, columns), loop.delta, loop.sign)
        labels = self.loop.labels
        names = {"inputs": list(labels[0][inputs]), "outputs": list(labels[1][outputs])} if labels else {}
        try:
            systems = self._systems()
            return None if systems is None else member_system(self.loop, loop.ordered, systems, **names)
        except np.linalg.LinAlgError:
            return None

    def _systems(self) -> dict[int, Realization] | None:
        loop, members = self.loop, self._members
        if any(
            m is None or block.realize(m, loop.time.dt) is None for block, m in zip(loop.blocks, members, strict=True)
        ):
            return None
        systems = realized(loop, members)
        for k, delay in ({} if loop.time.discrete else lags(loop, members)).items():
            band = highest_ripple(loop, {k: delay}) if self.frequency in (None, math.inf) else self.frequency
            count = math.ceil(BEYOND * band * delay / SECTION_LAG)
            if count > 1:
                if count * len(systems[k].A) > MOST_DELAY_STATES:
                    return None
                systems[k] = in_sections(loop.blocks[k], delay, count)
        return systems

    def simulate(
        self, timepts: ArrayLike | None = None, inputs: ArrayLike | None = None, initial_state: State | None = None
    ) -> ct.TimeResponseData:
        """The response of the loop with these members; without arguments, one that shows them at their worst.

        Parameters
        ----------
        timepts, inputs, initial_state : array_like, optional
            As in `Feedback.simulate`.

        Returns
        -------
        TimeResponseData

        Raises
        ------
        TypeError, ValueError
            If an argument does not fit the loop, or the loop is ill-posed with these members.

        Examples
        --------
        >>> import iqc_control as iqc
        >>> witness = iqc.interconnect(iqc.tf([1], [1, iqc.Parameter(2, 8, name="a")])).gain().witness
        >>> print(witness.simulate([0, 5, 10], inputs=1).outputs.round(2))
        [0.  0.5 0.5]
        """
        loop = self.loop
        instances = loop if isinstance(loop, SimulatedLoop) else SimulatedLoop(loop.G, loop.delta, loop.sign)
        return instances.simulate(self.values, timepts, inputs, initial_state)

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
    if value.size > MOST_SHOWN:
        return f": a {' by '.join(map(str, value.shape))} matrix of norm {np.linalg.norm(value, 2):.6g}"
    return " = [" + "; ".join(" ".join(f"{entry:.4g}" for entry in row) for row in np.atleast_2d(value)) + "]"
