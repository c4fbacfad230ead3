"""Any bound on a loop, from proofs on boxes that together cover its constant parameters."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ..arrays import Array
from ..boxes import Cuts, cut, grown, with_blocks
from ..check import Claim, Inequality
from ..interconnection import AnyLoop, assume_declared_facts
from ..lmi import Program
from ..timebase import Time
from .boxes import Routed
from .dead_times import DeadTimeClaim
from .passivity import PassiveClaim
from .regional import Everywhere, LocalClaim, require_shape_inside
from .stability import LoopClaim
from .transients import PeakNearReference, PeakToPeak, StepClaim

IN_TIME = (PeakToPeak, PeakNearReference, StepClaim)
THEOREMS = (LoopClaim, PassiveClaim, Routed, LocalClaim, Everywhere, *IN_TIME)
"""Those whose statements have no conditions beyond the ones that a `Partition` compares."""


@dataclass(frozen=True, eq=False)
class Partition(Claim):
    """The statement of the boxes' proofs holds for every member of the loop, with the weakest of their bounds.

    Theorem. Let a set be replaced by two that cover it, any number of times. Let each box that results have a proof
    that answers the same question, with a bound at least as strong as this claim's. Then this claim is true.

    Proof. Each statement is about every single member, and stays true for a weaker bound. By induction on the cuts each
    member lies in some box, so there is no gap. A member is fixed for all time, so it never leaves its box. For a
    margin the set that is cut is the grown one, and stability of all its members is the statement. For a region, a
    state in `ellipsoid` lies in that of each box.

    Source: Balakrishnan, Boyd and Balemi, "Branch and bound algorithm for computing the minimum stability degree of
    parameter-dependent linear systems" (1991).

    Attributes
    ----------
    time, level, growing, energy, shape, ellipsoid, amplitude : as in the claims of the boxes.
    proofs : one claim for each box. The check puts the box's loop in place of the one that the claim holds.
    tightest : the box that is stated first. The certificate shows its arrays and multipliers.
    """

    tag = "partition/1"

    loop: AnyLoop
    question: str
    time: Time
    cuts: Cuts
    proofs: tuple[Claim, ...]
    tightest: int = 0
    level: float = 1.0
    growing: tuple[bool, ...] = ()
    energy: float = 0.0
    shape: Array | None = None
    ellipsoid: Array | None = None
    amplitude: float = 0.0

    @property
    def bound(self) -> float | None:
        return {"rate": self.time.rho, "decay rate": self.time.decay, "stability": None}.get(self.question, self.level)

    @cached_property
    def pieces(self) -> list[Any]:
        """The claim about each box, the tightest first."""
        if not (0 <= self.tightest < len(self.proofs) and all(map(_is_comparable, self.proofs))):
            raise ValueError("a box's proof is missing, or of an unknown kind")
        boxes = cut(grown(self.loop.blocks, self.growing, self.level), self.cuts)
        pieces = [about(proof, with_blocks(self.loop, box)) for proof, box in zip(self.proofs, boxes, strict=True)]
        return [pieces.pop(self.tightest), *pieces]

    def state(self, program: Program) -> Inequality:
        if not (self.pieces[0].time == self.time and all(map(self._follows_from, self.pieces))):
            raise ValueError("the claim does not follow from that of each box")
        assume_declared_facts(program, self.loop)
        first, *_ = [piece.state(program) for piece in self.pieces]
        bounded = [piece.ellipsoid for piece in self.pieces if self.ellipsoid is not None and piece.bound < math.inf]
        if bounded:
            E = require_shape_inside(program, self.shape, self.ellipsoid, self.level, len(self.loop.plant.A))
            for own in bounded:
                program.require(E - program.constant(own))
        return first

    def _follows_from(self, piece: Any) -> bool:
        """Whether a box's statement implies this one for the members in that box. `state` compares the regions."""
        same = piece.time == self.time
        if piece.question != self.question or not self.level > 0:
            return False
        match self.question, bool(self.growing), self.ellipsoid is not None:
            case "stability", False, False:
                return same
            case "rate" | "decay rate", False, False:
                return piece.time.rho <= self.time.rho and piece.time.decay >= self.time.decay
            case "margin", True, False:  # whatever the box's own level, nothing in it grows further
                return same and not any(piece.growing) and self.level < math.inf
            case "gain" | "h2" | "peak", False, False:
                return same and piece.bound <= self.level
            case "overshoot" | "settling time", False, False:  # each box has a rate of its own
                return piece.bound <= self.level
            case "peak amplitude", False, False:
                return piece.bound <= self.level and 0 < self.amplitude <= getattr(piece, "amplitude", 0)
            case "local gain", False, False:
                return same and piece.bound <= self.level and 0 < self.energy <= getattr(piece, "energy", math.inf)
            case "region", False, True:
                return same and (piece.bound == math.inf or self.level < math.inf)
        return False


def _is_comparable(proof: Claim) -> bool:
    if type(proof) is DeadTimeClaim:  # each box has a rate of its own, and so an expanded loop of its own
        return type(proof.proof) in IN_TIME
    return type(proof) in THEOREMS


def tightest(claim: Claim) -> Any:
    """The claim whose arrays and multipliers a certificate shows."""
    return claim.pieces[0] if isinstance(claim, Partition) else claim


def about(claim: Any, loop: AnyLoop) -> Any:
    """The same claim about another loop."""
    if isinstance(claim, Partition):
        return replace(claim, loop=loop, proofs=tuple(about(proof, loop) for proof in claim.proofs))
    if isinstance(claim, Everywhere | DeadTimeClaim):
        proof: Any = claim.proof
        return replace(claim, loop=loop, proof=replace(proof, loop=loop))
    return replace(claim, loop=loop)
