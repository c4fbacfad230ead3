"""region() and gain(energy=...): what is claimed, and which experiment is set beside the answer."""

import math
import numbers
from collections.abc import Iterable
from dataclasses import replace
from itertools import dropwhile
from typing import Any

import numpy as np

from ..interconnection.loop import Loop
from ..kernel.check import certify
from ..kernel.extended import NoIQC
from ..kernel.theorems.deadzones import DEVICES, Clip, clipped, clips
from ..kernel.theorems.regional import Everywhere, LocalClaim
from ..kernel.theorems.stability import LoopClaim
from ..multipliers.basis import Basis
from ..numerics.limits import within
from ..numerics.statespace import Array, matrix
from ..result import Result
from ..search.bases import richer_bases
from ..search.local_search import LocalSearch
from ..worstcase import Worst, confirmed, unstable_member, worst_gain
from ..worstcase.excursions import smallest_escape, worst_burst
from ..worstcase.witness import Witness
from . import reasons
from .answers import answer, has_stable_nominal, scaling_of
from .questions import Options, Question

MOST_STATES = 40
MOST_DEVICES = 10
_NO_TANGENTS = np.zeros(0)

Attained = tuple[float | None, Witness | None]


def region(loop: Loop, shape: Any, options: Options) -> Result:
    """Prove the largest multiple of a shape from which every member returns."""
    shape, local = _checked_shape(shape, len(loop.plant.A)), _checked_local(loop, "region()", options)
    everywhere = _globally(loop, "region", options) if _may_be_global(loop) or not clips(local) else None
    if everywhere or (everywhere is not None and not clips(local)):
        return everywhere
    if not has_stable_nominal(local):
        return _refusal("region", loop, local)
    search = LocalSearch("radius", options.tol, options.solver)
    claim = LocalClaim(loop, "region", loop.time, Basis(), scaling_of(local, False), _NO_TANGENTS, shape=shape)
    try:
        search.run(claim, _bases(local, options))
    except NoIQC as error:
        return _refusal("region", loop, local, str(error))
    certificate = search.certificate()
    if certificate is None:
        return _refusal("region", loop, local, failure=search.failure)
    proven = certificate.claim
    assert isinstance(proven, LocalClaim) and proven.ellipsoid is not None
    axes = np.diag(shape)[:, shape > 0] if shape.ndim == 1 else np.linalg.inv(np.linalg.cholesky(shape)).T
    attained, witness = smallest_escape(loop, local, axes, proven.ellipsoid, proven.level) or (None, None)
    reason = "" if witness else "No simulation from outside the region diverged, so the true region may be far larger."
    details = [("multipliers", str(proven.basis))]
    return answer("region", loop, certificate, attained, witness, options.tol, details, reason)


def local_gain(loop: Loop, energy: Any, options: Options) -> Result:
    """Bound the gain from d to e, from rest, for d of at most this energy."""
    if not isinstance(energy, numbers.Real):
        raise TypeError(f"energy must be a real number, not {energy!r}")
    if not float(energy) > 0:
        raise ValueError(f"energy must be positive, not {energy}")
    if energy == math.inf or not any(type(block) in DEVICES for block in loop.blocks):
        return _globally(loop, "local gain", options)
    local = _checked_local(loop, "gain(energy=...)", options)
    if not has_stable_nominal(local):
        return _refusal("local gain", loop, local)
    try:
        result = _locally(loop, local, float(energy), options)
    except NoIQC as error:
        result = _refusal("local gain", loop, local, str(error))
    bound = result.bound or math.inf
    if bound <= (result.attained or 0) * (1 + 1.5 * options.tol) or not _may_be_global(loop):
        return result
    everywhere = _globally(loop, "local gain", options)
    if bound <= (everywhere.bound or math.inf):
        return result
    found = (
        (result.attained, result.witness)
        if result
        else _with_bursts(loop, local, float(energy), _small_gain(loop, local))
    )
    return replace(everywhere, attained=found[0], witness=found[1])


def _locally(loop: Loop, local: Loop, energy: float, options: Options) -> Result:
    """First find tangents at which the loop is proven to bear the energy, then make the gain small."""
    claim = LocalClaim(loop, "local gain", loop.time, Basis(), scaling_of(local, True), _NO_TANGENTS, energy=energy)
    bearing = LocalSearch("energy", options.tol, options.solver, enough=0.9 / energy)
    bearing.run(claim, _bases(local, options))
    if not bearing.points:
        return _refusal("local gain", loop, local, failure=bearing.failure)
    small = _small_gain(loop, local)
    search = LocalSearch("gain", options.tol, options.solver, ((small[0] or 0) * (1 + options.tol)) ** 2)
    if bearing.ratio * energy < 1:
        start = bearing.points[-1].claim
        search.run(start, dropwhile(lambda basis: basis != start.basis, _bases(local, options)))
    certificate = search.certificate()
    if certificate is None:
        reason = f"The multipliers keep the loop in a region only for an energy up to about {1 / bearing.ratio:.4g}."
        failed = reasons.unproven(local, loop.time, None, search.failure)
        return answer("local gain", loop, None, reason=failed if search.failure else f"{reason} Ask for less.")
    attained, witness = small if search.ratio <= search.enough else _with_bursts(loop, local, energy, small)
    assert isinstance(certificate.claim, LocalClaim)
    details = [("multipliers", str(certificate.claim.basis))]
    return answer("local gain", loop, certificate, attained, witness, options.tol, details)


def _small_gain(loop: Loop, local: Loop) -> Attained:
    """The worst gain for small signals, which every energy admits."""
    worst = worst_gain(local, thorough=True)
    gain = None if worst is None else confirmed(local, "gain", worst)
    return (None, None) if worst is None or gain is None else (gain, _small_signal(loop, local, worst))


def _with_bursts(loop: Loop, local: Loop, energy: float, small: Attained) -> Attained:
    return max(small, worst_burst(loop, local, energy) or small, key=lambda found: found[0] or 0)


def _bases(local: Loop, options: Options) -> Iterable[Basis]:
    return richer_bases(local) if options.basis is None else [options.basis]


def _may_be_global(loop: Loop) -> bool:
    """Whether the loop with its devices opened is stable by more than rounding, as a rounded integrator is not."""
    if not has_stable_nominal(loop):
        return False
    poles = loop.response.poles
    spare = 1 - abs(poles) if loop.time.discrete else -poles.real / abs(poles).max(initial=0)
    return bool((spare > 1e-13).all())


def _globally(loop: Loop, question: str, options: Options) -> Result:
    """The answer to the global question, as one to the local question."""
    result = Question(loop, "stability" if question == "region" else "gain", options, loop.time).answer()
    proof = result.certificate
    if proof is None:
        return replace(result, question=question)
    assert isinstance(proof.claim, LoopClaim)
    certificate = certify(Everywhere(loop, question, loop.time, proof.claim), proof.values, (proof.P, *proof.auxiliary))
    reason = "Every member is globally stable." if question == "region" else "The bound holds for every energy."
    return replace(result, question=question, certificate=certificate, reason=reason)


def _refusal(question: str, loop: Loop, local: Loop, known: str = "", failure: str | None = None) -> Result:
    """The result when not even the smallest region was proven."""
    unstable = unstable_member(local, loop.time)
    if unstable is None:
        return answer(question, loop, None, reason=known or reasons.unproven(local, loop.time, None, failure))
    witness = _small_signal(loop, local, unstable)
    reason = f"Even for small signals this member is unstable or ill-posed: {witness}. Check the sign."
    return answer(question, loop, None, 0.0 if question == "region" else None, witness, reason=reason)


def _small_signal(loop: Loop, local: Loop, worst: Worst) -> Witness:
    pairs = zip(local.blocks, worst.members, strict=True)
    members = tuple(
        block.device.linear(loop.time.dt, small=True) if isinstance(block, Clip) else member for block, member in pairs
    )
    return Witness.of(loop, worst._replace(members=members), loop.time)


def _checked_local(loop: Loop, question: str, options: Options) -> Loop:
    options.check(loop.time)
    devices = sum(type(block) in DEVICES for block in loop.blocks)
    if devices:
        within(f"states for {question}", len(loop.plant.A), MOST_STATES)
        within(f"devices for {question}", devices, MOST_DEVICES)
        if options.engine == "frequency":
            raise ValueError(f"{question} constrains P itself, so its engine must be 'auto' or 'direct'")
    return clipped(loop)


def _checked_shape(shape: Any, n: int) -> Array:
    """A vector of half-axes or a positive definite matrix."""
    if not n:
        raise ValueError("region() is a set of the plant's states, but G has none")
    given = matrix(np.ones(n) if shape is None else shape, "shape")
    if np.ndim(shape) < 2 and given.size == n:
        if (given < 0).any() or not given.any():
            raise ValueError("the half-axes of shape must not be negative, and not all 0")
        return given[0]
    if given.shape != (n, n):
        raise ValueError(f"shape must be {n} half-axes or a {n} by {n} matrix, not of the shape {np.shape(shape)}")
    sizes = np.sqrt(abs(given.diagonal())) + 1e-150
    unit = given / sizes / sizes[:, None]
    if abs(unit - unit.T).max() > 1e-9 or np.linalg.eigvalsh(unit)[0] < 1e-12:
        raise ValueError("shape must be symmetric and positive definite: it is the S of the ellipsoid x'Sx <= 1")
    return matrix((given + given.T) / 2, "shape")
