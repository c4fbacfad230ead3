"""The search for the lowest error floor of a stochastic method."""

import contextlib
import math
from dataclasses import replace
from functools import cache

import scipy.optimize

from ..kernel.check import Certificate
from ..kernel.lmi import Search
from ..kernel.timebase import Time
from ..numerics.statespace import Array
from ..sdp.backends import SolverFailure
from ..sdp.feasible import Direct
from .averaged import SampledClaim
from .rates import propose


def lowest_floors(
    proof: Certificate, slower: bool, tol: float, solver: str | None
) -> list[tuple[SampledClaim, Array, list[Array]]]:
    """Proposals for a floor, the lowest first, at the rate of a proof or, if `slower`, at the best one up to that."""
    proven, engine = proof.claim, Direct(solver)
    assert isinstance(proven, SampledClaim)
    unit, noise = proof.values[:2]
    known = float(noise / unit * proven.floor_per_noise) * (1 + 1e-9)

    def slowed(by: float) -> SampledClaim:
        return replace(proven, time=Time(1.0, rho=1 - (1 - proof.rho) * math.exp(-by))) if by else proven

    @cache
    def least(by: float) -> float:
        """The logarithm of the least floor when 1 - rho is smaller by the factor exp(by)."""
        program, claim, floor = Search(), slowed(by), 0.0
        if claim.time.weighted:
            with contextlib.suppress(SolverFailure):
                floor = engine.minimum(program, *claim.state_rate(program)[1]) * float(claim.floor_per_noise)
        return math.log(floor) if floor > 0 else math.log(known) + by

    propose(slowed(0.5 * slower), engine)
    by = 0.0
    if slower:
        far = 1
        while least(far) < least(by) + 0.01 and far < 35:  # with bounded gradients the floor starts on a plateau
            by, far = min(by, far, key=least), far + 1
        found = scipy.optimize.minimize_scalar(least, bounds=(max(by - 1, 0), by + 1), options={"xatol": tol / 10})
        by = min(float(found.x), by, key=least)
    proposals = [(replace(proven, floor=known), proof.values, [proof.P])]
    for excess in (0.3, 0.01, tol / 4) if tol < 0.04 else (tol / 4,):  # each success re-centres the solver
        claim = replace(slowed(by), floor=math.exp(least(by)) * (1 + excess))
        if proposal := propose(claim, engine):
            proposals.append((claim, *proposal[1:]))
    return sorted(proposals, key=lambda proposal: proposal[0].floor or 0)
