"""The labelled facts, beyond the bound, without which a printed result would say something else."""

import numpy as np

from .kernel.arrays import Array
from .kernel.check import Claim
from .kernel.interconnection import AnyLoop
from .kernel.theorems.boxes import BoxesClaim, Routed
from .kernel.theorems.dead_times import DeadTimeClaim
from .kernel.theorems.graph import GraphClaim
from .kernel.theorems.jump import MarkovChain
from .kernel.theorems.partition import Partition
from .kernel.theorems.regional import Everywhere, LocalClaim
from .kernel.theorems.stability import LoopStatement
from .kernel.timebase import Time
from .quantities import QUANTITIES

Rows = tuple[tuple[str, str], ...]

MOST_SHOWN = 16  # entries of a shape's matrix that are printed


def conditions(claim: Claim) -> Rows:
    """The lines that a proven result takes from its claim, and not from its unchecked notes."""
    if (own := getattr(getattr(claim, "loop", None), "_conditions", None)) is not None:  # a written method's
        return own(claim)
    amplitude, quantity = getattr(claim, "amplitude", 0), QUANTITIES.get(getattr(claim, "question", ""))
    rows = _of_theorem(claim) + (("amplitude", f"|d| is at most {amplitude} at all times"),) * bool(amplitude)
    return (*rows, ("unit", quantity.unit)) if quantity and quantity.unit else rows


def _of_theorem(claim: Claim) -> Rows:
    if isinstance(claim, GraphClaim) and isinstance(claim.graph, MarkovChain):
        return ()
    if isinstance(claim, LoopStatement | DeadTimeClaim):
        return _as_asked(claim)
    if isinstance(claim, Partition):
        rows = _as_asked(claim)
        rows += (("energy", f"at most {claim.energy}"),) * (0 < claim.energy < np.inf)
        rows += (("shape", _described(claim.shape)),) if claim.shape is not None else ()
        return *rows, ("boxes", f"{len(claim.proofs)}, of the constant parameters; the multipliers are the tightest's")
    if isinstance(claim, LocalClaim):
        own = ("energy", f"at most {claim.energy}") if claim.performance else ("shape", _described(claim.shape))
        return *loop_conditions(claim.loop, claim.loop.time), own
    return loop_conditions(claim.loop, claim.loop.time) if isinstance(claim, BoxesClaim | Routed | Everywhere) else ()


def _as_asked(claim: LoopStatement | DeadTimeClaim | Partition) -> Rows:
    time = claim.time if QUANTITIES[claim.question].given_rate else claim.loop.time
    return loop_conditions(claim.loop, time, claim.growing)


def loop_conditions(loop: AnyLoop, time: Time, growing: tuple[bool, ...] = ()) -> Rows:
    """The lines of a result that show the sign of the feedback, the rate asked for, and the blocks that grow."""
    rows = [("feedback", f"w = {'+' if loop.sign > 0 else '-'}Delta(v), sign = {loop.sign:+d}")]
    if time.weighted:
        rows.append(("rho", str(time.rho)) if time.discrete else ("decay", str(time.decay)))
    if not all(growing):
        rows.append(("grown", ", ".join(loop.label(k) for k, grows in enumerate(growing) if grows)))
    return tuple(rows)


def _described(shape: Array | None) -> str:
    if shape is None or (shape.ndim == 1 and (shape == 1).all()):
        return "a ball"
    if shape.ndim == 2 and shape.size > MOST_SHOWN:
        least, *_, most = np.linalg.eigvalsh(shape)
        return f"x'Sx <= 1, where S has eigenvalues from {least:.7g} to {most:.7g}"
    entries = "; ".join(" ".join(f"{entry:.7g}" for entry in row) for row in np.atleast_2d(shape))
    return f"half-axes [{entries}]" if shape.ndim == 1 else f"x'Sx <= 1, where S = [{entries}]"
