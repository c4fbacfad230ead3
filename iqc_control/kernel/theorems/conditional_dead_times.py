"""Dead times in the statements that have a condition: a band, an arc of phases, an energy, or a set of states."""

import math
from dataclasses import dataclass
from typing import Any

from ..arrays import Array
from ..check import Inequality
from ..interconnection import Interconnection
from ..lmi import Program
from .cover import CoverClaim
from .crossover import CrossoverClaim
from .dead_times import DeadTimeClaim, added_states
from .partition import Partition, about
from .regional import Everywhere, LocalClaim

THEOREMS: dict[str, tuple[type, ...]] = {
    "gain": (CoverClaim,),
    "phase margin": (CrossoverClaim,),
    "delay margin": (CrossoverClaim,),
    "local gain": (LocalClaim, Everywhere, Partition),
    "region": (LocalClaim, Everywhere, Partition),
}
"""For each question, the claims that may answer it about the expanded loop."""


@dataclass(frozen=True, eq=False)
class ConditionalDeadTimeClaim(DeadTimeClaim):
    """What `proof` states under its conditions, for a loop with dead times.

    Theorem. As for `DeadTimeClaim`, each member is one of the expanded loop with the same signals, and so with the same
    frequency response. The added states come last, and are 0 while the delays are at rest. So a region of the expanded
    loop holds for the loop in its slice through the first states.
    """

    tag = "dead_times.conditional/1"

    @property
    def band(self) -> tuple[float, float]:
        return getattr(self.proof, "band", (0.0, math.inf))

    @property
    def energy(self) -> float:
        return getattr(self.proof, "energy", math.inf)

    @property
    def shape(self) -> Array | None:
        return self._slice(getattr(self.proof, "shape", None))

    @property
    def ellipsoid(self) -> Array | None:
        return self._slice(getattr(self.proof, "ellipsoid", None))

    def _slice(self, M: Array | None) -> Array | None:
        return None if M is None else M[(slice(len(self.loop.plant.A)),) * M.ndim]

    def state(self, program: Program) -> Inequality:
        proof: Any = self.proof
        fits = type(proof) in THEOREMS.get(self.question, ()) and proof.question == self.question
        if not (fits and proof.time == self.time == self.loop.time and not any(getattr(proof, "growing", ()))):
            raise ValueError("the claim's fields contradict each other")
        if (states := added_states(self.loop, self.orders)) > len(getattr(getattr(proof, "proof", proof), "modes", ())):
            program.make_room(states)
        plant, blocks, _ = self.expanded
        return about(proof, Interconnection(plant, blocks, 1)).state(program)
