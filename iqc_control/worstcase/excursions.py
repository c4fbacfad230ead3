"""The witness of a local question, which is an experiment, and the members on which experiments are run."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import control as ct
import numpy as np
from numpy.typing import ArrayLike

from ..blocks.base import Block, Member
from ..interconnection.loop import Loop
from ..kernel.theorems.deadzones import clips, per_entry
from ..numerics.state_names import State, chosen_by_user
from ..numerics.statespace import Array
from ..simulation.piecewise_affine import PiecewiseAffine
from .family import Family
from .witness import Witness

MOST_MEMBERS = 8  # each costs a tenth of a second
VERTICES = 4  # about how many extreme members are tried, if they have several coordinates
SHOWN_STATES = 12  # entries of an initial state that are printed


@dataclass(frozen=True, eq=False, repr=False)
class LocalWitness(Witness):
    """A member with its devices as they are, and the experiment that shows it at its worst.

    Attributes
    ----------
    timepts : the times of the experiment.
    initial_state : for a region, the plant's state from which the loop diverges or keeps oscillating.
    inputs : for a local gain, the disturbance d, indexed (entry, time).
    """

    tag = "witness.excursion/1"

    timepts: Array | None = None
    initial_state: Array | None = None
    inputs: Array | None = None

    @cached_property
    def values(self) -> tuple[Member, ...]:  # type: ignore[override]
        members = Witness(self.loop, self.plain).values
        return tuple(m.nominal_member(self.loop.time.dt) if isinstance(m, Block) else m for m in members)

    def simulate(
        self, timepts: ArrayLike | None = None, inputs: ArrayLike | None = None, initial_state: State | None = None
    ) -> ct.TimeResponseData:
        """As for any `Witness`; without arguments, the experiment."""
        if timepts is None and inputs is None and initial_state is None:
            return super().simulate(self.timepts, self.inputs, self.initial_state)
        return super().simulate(timepts, inputs, initial_state)

    def __str__(self) -> str:
        others = [f"{label} = {m:.6g}" for label, m in self.named.items() if isinstance(m, int | float)]
        if self.initial_state is None:
            return ", ".join([*others, f"a burst of d at {self.frequency:.5g} rad per time unit"])
        entries = [f"{entry:.5g}" for entry in self.initial_state[:SHOWN_STATES]]
        named = chosen_by_user(self.loop.state_labels)
        state = ", ".join(map("{} = {}".format, self.loop.state_labels, entries)) if named else " ".join(entries)
        state += " ..." * (len(self.initial_state) > SHOWN_STATES)
        return ", ".join([*others, f"from the state [{state}]"])


def excursion_of(loop: Loop, local: Loop, members: tuple[Member, ...], **experiment: Any) -> LocalWitness:
    """The witness of an experiment on some members of the local loop, with the devices put back."""
    devices = {k: part.device for k, part in clips(local)}
    plain = [devices.get(k, member) for k, member in enumerate(members)]
    return LocalWitness(loop, per_entry(loop, plain), **experiment)


def motions_of(local: Loop) -> list[tuple[tuple[Member, ...], PiecewiseAffine]]:
    """A few linear members of the other blocks: the one nearest their centres, then extreme ones."""
    if not local.has_members:
        return []
    family, found = Family(local), []
    bounded = [k for k, block in enumerate(local.blocks) if block.ball]
    points = map(np.array, dict.fromkeys(map(tuple, family.starts(2 if family.freedom == 1 else VERTICES))))
    tried = [(family.middle, 0)] * bool(bounded) + [(u, sign) for u in points for sign in (1, -1)[: 1 + bool(bounded)]]
    for u, sign in tried[:MOST_MEMBERS]:
        members = list(family.members(u))
        for k in bounded:
            members[k] = sign * local.blocks[k].ball * np.eye(*local.blocks[k].one.centre.shape)
        try:
            motion = PiecewiseAffine(local, members)
        except np.linalg.LinAlgError:
            continue
        if 0 < motion.slowest < math.inf:
            found.append((tuple(members), motion))
    return found
