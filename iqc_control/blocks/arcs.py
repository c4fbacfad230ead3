"""Discs that hold the frequency responses of all constant delays up to a bound.

At each frequency these responses fill an arc of the unit circle that starts at 1. The disc has its centre at λ, a
low-pass filter whose phase lag is half that of the arc's end, and reaches just past 1. So it cuts the arc out of the
circle, and leaves out negative delays. Once the arc is the whole circle, λ is small and the disc holds the circle.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from ..basis import Basis
from ..limits import within
from ..signals import Signal, Signals
from ..systems import Array
from ..timebase import Time


class Disc(NamedTuple):
    """λ(y), with λ(0) = 1, and the radius `reach` |λ - 1|. y is s max, or 2 max (z - 1) / (z + 1) in discrete time."""

    poles: tuple[complex, ...]
    numerator: tuple[float, ...]  # rising powers
    reach: float


DISCS = {
    1: Disc((-2,), (1,), 1 + 1e-8),
    2: Disc((-4, -4), (1,), 1 + 1e-8),
    3: Disc((-4.847622 + 0.991701j, -10.306178 + 6.401525j), (1, 0.036101, 0.002997, -0.000030), 1.0003),
    4: Disc((-4.318887 + 1.505828j, -3.880119 + 6.224140j), (1, 0.057212, 0.007440, -0.000076), 1.0003),
    6: Disc((-3.902428 + 1.677549j, -2.542100 + 5.470282j), (1, 0.072363, 0.011234, -0.000118), 1.0003),
    10: Disc((-3.712396 + 1.728218j, -2.133080 + 5.154459j), (1, 0.079941, 0.013359, -0.000143), 1.0003),
    20: Disc((-3.634811 + 1.744000j, -1.990914 + 5.032176j), (1, 0.083297, 0.014302, -0.000154), 1.0003),
    math.inf: Disc((-3.610333 + 1.748766j, -1.947765 + 4.993447j), (1, 0.084359, 0.014616, -0.000158), 1.0003),
}
"""Each serves up to so many steps; the last serves continuous time too. The first two are exact. The others are minimax
fits. At their own number of steps they overstate an arc of up to half a turn by 0.15%, and up to 0.9 turns by 4%. A
twentieth of `reach - 1` is spare, which is more than the rounding of a realization uses."""


def arc_disc(s: Signals, longest: float) -> tuple[Signal, float]:
    """(λ - 1) v and the disc's reach, with λ read on the boundary of the rate."""
    time, plain = s.time, Time(s.time.dt)
    if time.discrete:
        within("steps of delay", longest, 1e9)
    disc = DISCS[min(steps for steps in DISCS if steps >= longest) if time.discrete else math.inf]
    poles = plain.unwarp(np.array(disc.poles, complex) / (2 * longest if time.discrete else longest))
    A, B = Basis(tuple(poles)).realization(plain)
    A, B = time.rho * A - time.decay * np.eye(len(A)), time.rho * B
    return longest * (_coefficients(disc, s.nv) @ change(s, A, B, s.filter(A, B, s.v), s.v)), disc.reach


def change(s: Signals, A: Array, B: Array, states: Signal, drive: Signal) -> Signal:
    """The derivative or increment of a filter's states, as seen after they are weighted by the rate."""
    eye = np.eye(s.nv)
    motion = np.kron(A, eye) @ states + np.kron(B, eye) @ drive
    return motion / s.time.rho - states if s.time.discrete else motion + s.time.decay * states


@cache
def _coefficients(disc: Disc, copies: int) -> Array:
    """(λ(y) - 1) / y in the orthogonal basis of λ's poles."""
    A, B = Basis(disc.poles).realization(Time(0))
    y = 1j * np.arange(1.0, 9)
    states = np.linalg.solve(y[:, None, None] * np.eye(len(A)) - A, B[None])[..., 0]
    denominator = np.poly(A)
    target = (np.polyval(disc.numerator[::-1], y) * denominator[-1] / np.polyval(denominator, y) - 1) / y
    return np.kron(np.linalg.lstsq(states, target)[0].real, np.eye(copies))
