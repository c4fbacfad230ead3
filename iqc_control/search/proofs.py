"""The best bound on a norm that one basis proves."""

import math
from dataclasses import replace

from ..interconnection.nominal import nominal_storage
from ..kernel.check import Certificate, certify
from ..kernel.lmi import Replay
from ..kernel.theorems.h2_peak import NormClaim
from ..numerics.limits import within
from ..numerics.statespace import Array
from ..sdp.least_ratio import Ratio


def directly(claim: NormClaim, tol: float, solver: str | None) -> Certificate | None:
    """Solve with P among the unknowns. If rounding defeats the solution, move it further inside."""
    program = Ratio()
    within("states with P as an unknown", claim.states)
    cost, gain = claim.closing(program, claim.stored(program))
    least = program.least(cost, gain, tol, solver)
    if least is None:
        return None
    spread = cost.at(least.inner).item() / least.ratio
    for share in (0, tol / spread, 30 * tol / spread, 1):
        solution = least.values + min(share, 1) * (least.inner - least.values)
        values, (P,) = program.split(solution)
        certificate = checked(claim, values, P, cost.at(solution).item() / gain.at(solution).item())
        if certificate is not None:
            return certificate
    return None


def checked(claim: NormClaim, values: Array, P: Array, ratio: float) -> Certificate | None:
    """The certificate for the level that a ratio of cost and gain stands for."""
    storages = [P]
    if claim.needs_path:
        system = claim.flow(Replay(values)).system
        storages.append(nominal_storage(system.motion[:, : system.n], claim.time))
    return certify(replace(claim, level=math.sqrt(ratio) * (1 + 1e-9)), values, storages)
