"""What the questions of this package share: their scaling, and the wording of their results."""

from collections.abc import Sequence

import numpy as np

from ..interconnection.loop import Loop
from ..interconnection.units import balanced_scaling
from ..kernel.check import Certificate
from ..kernel.extended import Scaling
from ..numerics.freqresp import frequency_grid
from ..result import Result
from ..worstcase import unstable_member
from ..worstcase.witness import Witness
from . import reasons


def has_stable_nominal(loop: Loop) -> bool:
    try:
        return bool(loop.time.holds(loop.response.poles).all())
    except np.linalg.LinAlgError:
        return False


def scaling_of(loop: Loop, performance: bool) -> Scaling:
    """Units for a loop with a stable nominal."""
    return balanced_scaling(loop, loop.blocks, loop.time, typical_gain(loop) if performance else None)


def typical_gain(loop: Loop) -> float:
    """Roughly the induced 2-norm from d to e."""
    points = loop.time.point(frequency_grid(loop.time.warp(loop.response.poles), 3))
    G, nv, nw = abs(loop.response(points)).max(axis=0), loop.nv, loop.nw
    paths = [G[nv:, port.w].max() * port.block.radius * G[port.v, nw:].max() for port in loop.ports]
    return float(max([G[nv:, nw:].max(), *paths])) or 1.0


def answer(
    question: str,
    loop: Loop,
    certificate: Certificate | None,
    attained: float | None = None,
    witness: Witness | None = None,
    tol: float = 0.0,
    details: Sequence[tuple[str, str]] = (),
    reason: str = "",
) -> Result:
    """A result. Unless a reason is given, it says how far apart the bound and what is attained are."""
    if not reason:
        assert certificate is not None and certificate.claim.bound is not None
        bound = certificate.claim.bound
        if attained is None:
            reason = "The multipliers prove no more, and no member was found that limits the bound."
        elif max(bound, attained) <= min(bound, attained) * (1 + 1.5 * tol):
            reason = "A real member attains the bound to within tol."
        else:
            reason = "The multipliers prove no more. The true value lies between the bound and what is attained."
    return Result(question, loop, certificate, attained, witness, reason, (reasons.sign(loop), *details))


def refusal(question: str, loop: Loop, known: str = "", failure: str | None = None) -> Result:
    """The result when nothing was proven, with an unstable member if there is one."""
    try:
        _ = loop.shifted
    except np.linalg.LinAlgError:
        known = reasons.ILL_POSED
    unstable = unstable_member(loop, loop.time)
    if unstable is None:
        return answer(question, loop, None, reason=known or reasons.unproven(loop, loop.time, None, failure))
    witness = Witness.of(loop, unstable, loop.time)
    return answer(question, loop, None, witness=witness, reason=reasons.unstable(loop, loop.time, witness, known))
