"""Margins at a break point, and robust performance, as the margin of the loop with one more block from e to d."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..check import Claim, Inequality
from ..interconnection import AnyLoop, Interconnection
from ..lmi import Program
from ..rounding import FEW_ROUNDINGS
from ..sets.base import OperatorSet
from ..sets.linear import DelaySet, DynamicsSet, NormSet, ParameterSet
from ..timebase import Time
from .cover import CoverClaim
from .dead_times import DeadTimeClaim
from .graph import GraphClaim
from .partition import Partition
from .passivity import PassiveClaim
from .stability import LoopClaim

THEOREMS = (LoopClaim, CoverClaim, GraphClaim, PassiveClaim, Partition, DeadTimeClaim)
PERFORMANCE = ("robust performance", "performance margin")


class Closed(NamedTuple):
    """A loop's plant, and the sets that close its channel d -> e."""

    plant: Any
    added: tuple[OperatorSet, ...]


def closed(loop: AnyLoop, question: str, setting: float) -> Closed:
    """The sets of a question, at the size from which they grow. Only a disk's feedthrough is rounded."""
    G, shape, D = loop.plant, (loop.nd, loop.ne), loop.plant.D.copy()
    ball = DynamicsSet if all(block.facts.lti for block in loop.blocks) else NormSet
    added: tuple[OperatorSet, ...]
    match question, shape:
        case "disk margin", (nd, ne) if nd == ne > 0 and math.isfinite(setting):
            D[loop.nv :, loop.nw :] += (1 + setting) / 2 * np.eye(nd)
            added = (DynamicsSet(1.0),) * nd
        case "gain up", (1, 1):
            added = (ParameterSet(1.0, 2.0, nominal=1.0),)
        case "gain down", (1, 1):
            added = (ParameterSet(0.0, 1.0, nominal=1.0),)
        case "delay margin", (1, 1) if 0 < setting < math.inf:
            added = (DelaySet(setting),)
        case "robust performance", _ if min(shape) > 0:
            added = (ball(1.0, shape=shape),)
        case "performance margin", _ if min(shape) > 0 and 0 < setting < math.inf:
            added = (ball(math.nextafter(1 / setting, math.inf), shape=shape),)
        case _:
            raise ValueError("the claim's fields contradict each other")
    signs = np.repeat([1, loop.sign], [loop.nw, loop.nd])  # the loop's sign must not reach the new sets
    return Closed(replace(G, B=G.B * signs, D=D * signs), added)


def value_at(loop: AnyLoop, question: str, setting: float, level: float) -> float:
    """What it proves for a question that the closed loop has this margin."""
    facts = closed(loop, question, setting).added[0].grown(level).facts
    if question == "disk margin":  # the error e of the feedthrough turns δ into δ / (1 + e δ)
        error = FEW_ROUNDINGS * (1 + abs(setting) + float(abs(loop.plant.D[loop.nv :, loop.nw :]).max()))
        return level / (1 + error * level) * (1 - FEW_ROUNDINGS)
    if facts.interval is not None:
        return facts.interval[1] if question == "gain up" else max(facts.interval[0], 0.0)
    if facts.delay is not None:
        return facts.longest(loop.time.dt) * (loop.time.dt or 1)
    return math.nextafter(1 / level, math.inf) if question == "robust performance" else level


@dataclass(frozen=True, eq=False)
class AddedBlockClaim(Claim):
    """What the margin that `proof` states for the closed loop says about `loop`, for each of its members.

    - "gain up", "gain down": d -> e is the loop cut open, and it is stable when closed by any constant factor between 1
      and the bound. "delay margin": likewise for any constant delay up to the bound, in discrete time of whole steps.
    - "disk margin": d adds to the signals e. With c = (1 + skew) / 2, closing d = δ (e + c d) multiplies each by
      f = (1 + (1 - c) δ) / (1 - c δ). The loop is stable for all such stable δ of norm up to the bound (Seiler, Packard
      and Gahinet, "An introduction to disk margins", 2020).
    - "robust performance": with the marked blocks grown by 1 / bound, the gain is at most the bound.
    - "performance margin": with them grown by the bound, the gain is at most `setting`.

    The last two are the main loop theorem for linear time-invariant members (Packard and Doyle, "The complex structured
    singular value", 1993). Beside others the added set holds every operator of norm up to 1 / γ. Its only IQC is a
    multiple of |e / γ|² - |d|², with which the inequality of `LoopClaim` is the one that proves the gain γ.

    Attributes
    ----------
    setting : the skew, the required gain, or the delay that is grown.
    proof : a claim in whose field `loop` the check puts the closed loop.
    """

    tag = "added_block/1"

    loop: AnyLoop
    question: str
    time: Time
    setting: float
    proof: Claim

    @property
    def bound(self) -> float:
        return value_at(self.loop, self.question, self.setting, self.proof.bound or 1.0)

    @cached_property
    def piece(self) -> Any:
        """The proof, about the closed loop."""
        plant, added = closed(self.loop, self.question, self.setting)
        loop = Interconnection(plant, (*self.loop.delta, *added), self.loop.sign)
        return replace(self.proof, loop=loop)  # type: ignore[type-var]

    @property
    def growing(self) -> tuple[bool, ...]:
        """Which ports of `loop` grow."""
        return tuple(self.piece.growing[: len(self.loop.ports)])

    @property
    def grown(self) -> tuple[bool, ...]:
        """The same, but empty for a margin at a break point, where none does."""
        return self.growing if self.question in PERFORMANCE else ()

    def state(self, program: Program) -> Inequality:
        if type(self.proof) not in THEOREMS:
            raise ValueError("the margin's proof is of an unknown kind")
        proof, ports = self.piece, len(self.loop.ports)
        added = [self.question != "performance margin"] * (len(proof.loop.ports) - ports)
        fits = list(proof.growing[ports:]) == added and (self.question in PERFORMANCE or not any(self.growing))
        if not (fits and proof.question == "margin" and proof.time == self.time == self.loop.time):
            raise ValueError("the claim's fields contradict each other")
        return proof.state(program)
