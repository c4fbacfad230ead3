"""The poles of a loop with constant delays, as roots of its characteristic equation."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ..blocks.base import Member
from ..interconnection.loop import Loop
from ..numerics.budget import CALL, spend
from ..numerics.freqresp import frequency_grid
from ..numerics.stacks import finite, solved
from ..numerics.statespace import Array
from .delays import deviation, lags

PER_DECADE = 16  # of the grid on which the loop gain's peaks are sought
SLOWEST_POLES, SLOWEST_CHAINS = 8, 3  # poles from which roots are sought; those near whose frequency chains are
MOST_PEAKS = 4  # of the loop gain, and as many of its crossovers, near which chains are sought
ZOOMS, ZOOM = 6, 17  # rounds that close in on a peak, and points in each, which narrow it eightfold
HALF_TURNS = np.arange(-4.5, 5)  # of the delay, about each such frequency: two starts for each pole of a chain
REAL_START = -0.1  # over the longest delay: the start for a real pole
IS_ROOT = 1e-6  # the largest logarithm of an eigenvalue that counts as 1
SECANT_STEPS, LONGEST_STEP = 25, 4  # the most steps of the secant method, and the longest, in its reach
NUDGE = 1e-6  # relative: the distance of its first two points from the start
CONVERGED, CONVERGED_AT_0 = 1e-12, 1e-15  # its last step, as a share of the root and of the reach
SHORT_CHORD = 1e-4  # relative; a longer chord can give a short step far from any root


def characteristic_roots(loop: Loop, members: Sequence[Member], guesses: Array | None = None) -> Array:
    """Poles of the loop with exact delays, among them the slowest unless the search misses it.

    A pole is a point where the loop gain has the eigenvalue 1. Along the chain of poles that a delay τ makes, the real
    part is about log |loop gain| / τ (Bellman and Cooke, Differential-Difference Equations, 1963). So the secant method
    starts near the peaks of the loop gain, on the eigenvalue's logarithm. It also starts at the nominal's slowest
    poles, on the determinant, which finds those that the delays hardly move. In discrete time its variable is log z.
    """
    time, nv, nw, centre = loop.time, loop.nv, loop.nw, loop.centre[: loop.nw, : loop.nv]
    longest = max(lags(loop, members).values())

    def parts(s: Array) -> tuple[Array, Array]:
        points = np.exp(s) if time.discrete else s
        return finite(deviation(loop, members, points)), finite(loop.response(points)[:, :nv, :nw])

    def gains(s: Array) -> Array:
        delta, G = parts(s)
        looped = finite((delta + centre) @ solved(-G @ centre, G))
        spend(len(s) * CALL * (nw > 1) * nw**2 / 4)
        return looped[:, 0] if nw == 1 else np.linalg.eigvals(looped)

    def logarithm(s: Array, _: Array) -> Array:
        logs = np.log(gains(s) + 1e-300j)
        return logs[np.arange(len(s)), abs(logs).argmin(axis=1)]

    def determinant(s: Array, pole: Array) -> Array:
        delta, G = parts(s)
        return np.linalg.det(np.eye(nw) - finite(delta @ G)) * (s - pole)

    poles = loop.response.poles[loop.response.poles.imag >= 0] + 0j
    poles = np.log(poles[poles != 0]) if time.discrete else poles
    poles = poles[np.argsort(-poles.real)[:SLOWEST_POLES]]
    nu = frequency_grid(time.warp(loop.response.poles), PER_DECADE)[: None if time.discrete else -1]
    omega = 2 * np.arctan(nu) if time.discrete else nu
    sizes = np.pad(abs(gains(1j * omega)).max(axis=1), 1)
    peaks = np.flatnonzero((sizes[1:-1] >= sizes[:-2]) & (sizes[1:-1] >= sizes[2:]))
    crossovers = np.flatnonzero(np.diff(sizes[1:-1] > 1))[:MOST_PEAKS]
    peaks = peaks[np.argsort(-sizes[1:][peaks])[:MOST_PEAKS]]
    low, high = omega[(peaks - 1).clip(0)], omega[(peaks + 1).clip(max=len(omega) - 1)]
    for _ in range(ZOOMS):  # close in on each peak, to within one turn of the delay
        if not ((high - low) * longest > 2 * math.pi).any():
            break
        tried = np.linspace(low, high, ZOOM, axis=1)
        top = abs(gains(1j * tried.ravel())).max(axis=1).reshape(tried.shape).argmax(axis=1).clip(1, ZOOM - 2)
        low, high = (tried[np.arange(len(top)), top + side] for side in (-1, 1))
    centres = np.r_[0, (low + high) / 2, omega[crossovers], poles.imag[:SLOWEST_CHAINS]]
    starts = 1j * (centres[:, None] + HALF_TURNS * math.pi / longest).ravel()
    starts = np.r_[starts[starts.imag > 0], REAL_START / longest, () if guesses is None else guesses]
    with np.errstate(all="ignore"):
        chain = _secant(logarithm, starts, 1 / longest)
        chain = chain[abs(logarithm(chain, chain)) < IS_ROOT] if len(chain) else chain
        roots = np.r_[chain, _secant(determinant, poles, 1 / longest)]
    return np.exp(roots) if time.discrete else roots


def _secant(miss: Callable[[Array, Array], Array], starts: Array, reach: float) -> Array:
    """The zeros of `miss(s, start)` to which the secant method converges, in steps of at most a few times `reach`."""
    roots = [np.zeros(0, complex)]
    nudge = NUDGE * np.minimum(abs(starts) + NUDGE * reach, reach) * (1 + 0.5j)
    old, new = starts + nudge, starts + 2 * nudge
    before = miss(old, starts) if len(starts) else starts
    for _ in range(SECANT_STEPS):
        if not len(starts):
            break
        now = miss(new, starts)
        step = now * (new - old) / (now - before)
        short_chord = abs(new - old) <= SHORT_CHORD * (abs(new) + NUDGE * reach)
        done = (abs(step) <= CONVERGED * abs(new) + CONVERGED_AT_0 * reach) & short_chord
        roots.append((new - step)[done])
        going = np.isfinite(step) & ~done
        step = step / np.maximum(abs(step) / (LONGEST_STEP * reach), 1)
        starts, old, new, before = starts[going], new[going], (new - step)[going], now[going]
    return np.concatenate(roots)
