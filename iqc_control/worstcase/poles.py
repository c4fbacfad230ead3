"""The slowest pole of one member, from the user's own matrices and with a bound on its error."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.linalg

from ..blocks.base import Member
from ..blocks.delay import Delay
from ..interconnection.loop import Loop
from ..numerics.stacks import finite
from ..numerics.statespace import Array
from .instability import SMALL, frequency

_EPS = 2.0**-52
_EXACT = 30  # states up to which ill-conditioned poles are found in exact arithmetic


class Slowest(NamedTuple):
    """The spectral radius or, in continuous time, the spectral abscissa, give or take `error`."""

    size: float
    error: float
    nu: float | None

    def rate(self, discrete: bool) -> float:
        """The radius or the decay rate, rounded to the faster side."""
        return max(self.size - self.error, 0.0) if discrete else self.error - self.size


def gain_at(loop: Loop, members: Sequence[Member], point: complex) -> Array:
    """The members' responses at a point, as a gain from all outputs of `loop.ordered` to all its inputs."""
    gain = np.zeros(loop.centre.shape, complex)
    for port, member in zip(loop.ports, members, strict=True):
        gain[port.w, port.v] = port.block.response(member, np.array([point]), loop.time.dt)[0]
    return gain if gain.imag.any() else gain.real


def slowest(loop: Loop, members: Sequence[Member]) -> Slowest | None:
    """The size is infinite if the loop is ill-posed. `None` if a delay's pole cannot be confirmed."""
    discrete, G = loop.time.discrete, loop.ordered
    direct = np.zeros((loop.nw, loop.nv))
    for port, member in zip(loop.ports, members, strict=True):
        system = port.block.realize(member, loop.time.dt)
        assert system is not None
        direct[port.w, port.v] = system.D
    if abs(np.linalg.eigvals(direct @ G.D[: loop.nv, : loop.nw]) - 1).min(initial=1) < 1e-9:
        return Slowest(math.inf, 0.0, None)
    closed = loop.closed(members)
    assert closed is not None
    n = len(closed.A)
    if not n:
        return Slowest(0.0 if discrete else -math.inf, 0.0, None)
    A = scipy.linalg.matrix_balance(closed.A, permute=False, separate=True)[0]
    rounding = 8 * _EPS * np.linalg.norm(A)
    if n > SMALL:
        poles, errors = np.linalg.eigvals(A), np.full(n, 100 * rounding)
    else:
        poles, left, right = scipy.linalg.eig(A, left=True)
        errors = rounding / np.maximum(abs((left.conj() * right).sum(axis=0)), 1e-300)
    sizes = abs(poles) if discrete else poles.real
    k = sizes.argmax()
    pole, error = complex(poles[k]), min(errors[k], np.sqrt(rounding * np.linalg.norm(A)) * 30)
    if not discrete and any(isinstance(b, Delay) and m for b, m in zip(loop.blocks, members, strict=True)):
        root = _delayed(loop, members, pole) if _longest(loop, members) * abs(pole) > 10 else pole
        if root is None:
            return None
        pole, error = root, error + 1e-10 * abs(root)
    elif error > 1e-9 * abs(sizes[k] - discrete) and error > 100 * rounding and n == len(G.A) <= _EXACT:
        pole = max(_exact_poles(loop, direct), key=abs if discrete else np.real)
        error = 4 * _EPS * abs(pole)
    return Slowest(abs(pole) if discrete else pole.real, float(error), float(frequency(np.array(pole), loop.time)))


def _longest(loop: Loop, members: Sequence[Member]) -> float:
    return max(member for block, member in zip(loop.blocks, members, strict=True) if isinstance(block, Delay))


def _exact_poles(loop: Loop, gain: Array) -> list[complex]:
    """The roots of the characteristic polynomial, formed in rational arithmetic."""
    import flint

    def exact(M: Array) -> flint.fmpq_mat:
        return flint.fmpq_mat(*M.shape, [flint.fmpq(*float(entry).as_integer_ratio()) for entry in M.ravel()])

    G, nv, nw = loop.ordered, loop.nv, loop.nw
    v = (exact(np.eye(nv)) - exact(G.D[:nv, :nw]) * exact(gain)).solve(exact(G.C[:nv]))
    A = exact(G.A) + exact(G.B[:, :nw]) * exact(gain) * v
    return [complex(root) for root, _ in A.charpoly().complex_roots()]


def _delayed(loop: Loop, members: Sequence[Member], guess: complex) -> complex | None:
    """A pole of the loop with exact delays: a point where the loop gain has the eigenvalue 1. By the secant method."""
    G, nv, nw = loop.shifted[0], loop.nv, loop.nw
    if np.any(abs(loop.response.poles - guess) <= 1e-11 * abs(guess)):  # the blocks do not move it
        return guess

    def miss(s: complex) -> complex:
        plant = G.C[:nv] @ np.linalg.solve(s * np.eye(len(G.A)) - G.A, G.B[:, :nw]) + G.D[:nv, :nw]
        looped = finite((gain_at(loop, members, s) - loop.centre)[:nw, :nv] @ plant)
        gaps = np.log(np.linalg.eigvals(looped) + 1e-300j)
        return gaps[abs(gaps).argmin()]

    old, new = guess * (1 + 1e-8), guess
    before = miss(old)
    for _ in range(20):
        now = miss(new)
        step = now * (new - old) / (now - before)
        if abs(step) <= 1e-11 * abs(new) and abs(now) < 1e-4:
            return new - step
        if not np.isfinite(step):
            break
        old, new, before = new, new - step, now
    return None
