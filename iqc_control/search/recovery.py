"""The storage P for multipliers that hold in the frequency domain, and coordinates in which it passes the check."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import TypeVar

import numpy as np
import scipy.linalg

from ..interconnection.nominal import nominal_storage
from ..kernel.arb import high_precision
from ..kernel.dissipation import dissipation
from ..kernel.extended import Extended
from ..kernel.lmi import Replay
from ..kernel.theorems.stability import LoopClaim
from ..kernel.timebase import Time
from ..numerics.budget import CALL, OPERATION, spend
from ..numerics.modal_riccati import ModalForm, cascade_modes
from ..numerics.riccati import Crossing, correction, least_storage
from ..numerics.stacks import largest_squared_norm
from ..numerics.statespace import Array
from .kyp import SampledSpectrum, Spectrum

RICCATI_CALLS, RICCATI_OPERATIONS = 1000, 100  # with the check that follows; the second is per cube of the order
UNREACHED = 1e-9  # the response that a state is given, as a share of the largest, if no input reaches it
FLOORS = (1e-8, 1e-13)  # added to the responses' Gramian before states are mixed: a safe one, then one near rounding
SHARE = 0.3  # of the slack that the margin uses; the rest is for frequencies between those looked at
SMALLEST_USE = 1e-3  # of the slack by the states, so that the margin stays finite
RETREAT = 50  # by how much a margin shrinks if the Riccati equation has no solution with it
VISIBLE = 1e-13  # the share of its diagonal by which a matrix must be definite to pass a test in double precision
MANY_STATES = 36  # from which an iteration in modal coordinates is faster than the Schur form of the Hamiltonian
RETRIES = 3  # tests of P in double precision, with a correction between two

Stated = TypeVar("Stated", bound=LoopClaim)


def conditioned(claim: Stated, samples: SampledSpectrum, frames: Array) -> Iterator[tuple[Stated, float]]:
    """The claim in ever better coordinates, each with a margin that fits in the slack that `frames` whiten."""
    states = samples.states() @ frames
    n = states.shape[1]
    responses = np.concatenate([states, frames], axis=1)
    peaks = np.sqrt(np.vecdot(responses, responses).real.max(axis=0))
    plant = len(claim.loop.plant.A)
    for group in (peaks[:plant], peaks[plant:n]):  # no input may reach some states
        group[:] = np.maximum(group, UNREACHED * group.max(initial=0) or 1)
    exponents = np.frexp(peaks)[1]
    responses /= np.ldexp(1.0, exponents)[:, None]
    stiff, order = claim.loop.response.mixing, np.arange(n)
    if stiff is not None:  # the responses are those of states with separate time scales, and the fastest come last
        order = np.roll(order, -len(stiff))
        outer = (scipy.linalg.block_diag(stiff, np.eye(n - len(stiff))) * np.ldexp(1.0, exponents[:n]))[:, order]
        responses[:, :n], exponents[:n] = responses[:, order], 0
        claim = replace(claim, scaling=replace(claim.scaling, mixing=outer))
    claim = replace(claim, scaling=claim.scaling.times(exponents))
    for floor in (None, *FLOORS) if n else (None,):
        mixed, used = claim, responses
        if floor is not None:
            columns = responses[:, :n].swapaxes(0, 1).reshape(n, -1).copy().view(float)
            triangle = scipy.linalg.qr(np.hstack([columns, np.sqrt(floor) * np.eye(n)]).T, mode="raw")[1].T
            mixed = replace(
                claim, scaling=replace(claim.scaling, mixing=triangle if stiff is None else outer @ triangle)
            )
            used = np.concatenate([np.linalg.inv(triangle) @ responses[:, :n], responses[:, n:]], axis=1)
        yield mixed, SHARE / max(largest_squared_norm(used), SMALLEST_USE)


def modal_form(claim: LoopClaim, A: Array) -> ModalForm | None:
    """That of a large extended system's A in continuous time, if the eigenvectors of the nominal give a good one."""
    modes, n = claim.loop.response.modes, len(claim.loop.plant.A)
    if n < MANY_STATES or modes is None or claim.scaling.mixing is not None:
        return None
    units = np.ldexp(claim.loop.shifted[1], -claim.scaling.exponents[:n])
    with contextlib.suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
        poles, vectors = cascade_modes(A, modes[0], modes[1] * units[:, None])
        return ModalForm(claim.time.warp(poles), vectors)
    return None


def storage_with_margin(
    time: Time, motion: Array, Q: Array, margin: float | Array, modal: ModalForm | None = None
) -> Array | None:
    """The least P for the supply Q plus a diagonal margin, or `None` if rounding uses up that margin."""
    n = len(motion)
    spend(RICCATI_CALLS * CALL + RICCATI_OPERATIONS * n**3 * OPERATION)
    A, B, padded = motion[:, :n], motion[:, n:], Q + margin * np.eye(len(Q))
    if modal is not None and B.size:
        with contextlib.suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            P = modal.riccati(*time.continuous(A, B, padded)[1:])
            if P is not None and (P := _corrected(time, motion, Q, padded, P)) is not None:
                return P
    try:
        P = least_storage(*time.continuous(A, B, padded))
    except Crossing:  # the margin may be too large between the frequencies looked at
        padded = Q + margin / RETREAT * np.eye(len(Q))
        P = least_storage(*time.continuous(A, B, padded))
    return _corrected(time, motion, Q, padded, P)


def _corrected(time: Time, motion: Array, Q: Array, padded: Array, P: Array) -> Array | None:
    """P after the Newton steps on its Riccati equation that it needs to satisfy the inequality with the supply Q."""
    n = len(motion)
    for left in range(RETRIES - 1, -1, -1):
        inequality = dissipation(time, P, [(1, motion, P)], Q)
        if _clearly_negative(inequality):
            return P
        if not (left and np.isfinite(inequality).all()):
            break
        try:
            P = P + correction(*time.continuous(motion[:, :n], motion[:, n:], inequality + padded - Q))
        except Crossing:
            break
    return None


def nominal_beside(time: Time, A: Array, P: Array, modal: ModalForm | None = None) -> Array:
    """A storage that shows the nominal's A to be faster than the rate. Mostly the proof's own P is one."""

    def serves(X: Array) -> bool:
        return _clearly_negative(-X) and _clearly_negative(dissipation(time, X, [(1, A, X)]))

    if len(P) and serves(P):
        return P
    if modal is not None and serves(X := modal.lyapunov(time.continuous(A, A[:, :0], np.eye(len(A)))[2])):
        return X
    return nominal_storage(A, time)


def _clearly_negative(M: Array) -> bool:
    """Whether a user's own test in double precision would find M negative definite."""
    shifted = -M
    shifted.flat[:: len(M) + 1] *= 1 - VISIBLE
    return scipy.linalg.lapack.dpotrf(shifted, lower=1, clean=0)[1] == 0


def extended_at(claim: LoopClaim, values: Array, spectrum: Spectrum) -> tuple[Extended, Array]:
    """The extended system and the supply in floats. For a stiff loop, `motion` and the supply are rounded only once."""
    system, Q = claim.extended(Replay(values[-1:]), spectrum.statements(values))  # a gain's weight is the last
    if claim.loop.response.mixing is not None:
        with high_precision() as exact:
            precise, supply = claim.extended(Replay(values, kind=exact))
            system.motion, Q = precise.motion.mid, exact.of(supply).mid
    return system, Q
