"""Discs that hold the frequency responses of all constant delays up to a bound.

At each frequency these responses fill an arc of the unit circle that starts at 1. The disc has its centre at λ, a
low-pass filter whose phase lag is half that of the arc's end, and reaches just past 1. So it cuts the arc out of the
circle, and leaves out negative delays. Once the arc is the whole circle, λ is small and the disc holds the circle.

The table below is part of the lemmas "delay.constant/1" and "delay.arbitrary/1". Another fit needs new tags.
tests/test_lemmas_delay_disc.py proves it for all frequencies and all numbers of steps.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..filters import orthogonal
from ..lmi import repeated
from ..signals import Signal, Signals
from ..timebase import Time

MOST_STEPS = 1e9
"""Up to here the table's spare reach covers the rounding of poles so close to 1."""
FITTED_REACH, EXACT_REACH = 1.0008, 1 + 1e-8
"""Of the table's discs, and of those for one or two steps, whose excess over 1 covers only rounding."""
REMEMBERED = 64  # discs, which a search asks for again at each claim


class Disc(NamedTuple):
    """λ(y), with λ(0) = 1, and the radius `reach` |λ - 1|. y is s max, or 2 max (z - 1) / (z + 1) in discrete time."""

    poles: tuple[complex, ...]
    numerator: tuple[float, ...]  # rising powers
    reach: float


_FIT = (
    (1.780836, -0.259989, -0.000986, 0.015220),
    (0.278886, -0.144845, 0.001532, 0.013867),
    (0.521339, 0.338052, 0.335944, 0.109145),
    (1.162361, 0.339829, -0.018234, 0.109365),
    (1.569526, 0.253348, 0.001355, -0.043541),
    (0.804682, -0.035356, -0.027673, -0.162491),
    (0.509437, 0.515243, 0.271494, 0.124281),
    (0.870748, -0.234779, -0.139506, 0.437126),
    (0.237852, 0.088257, -0.076200, 0.140234),
    (0.104628, -0.056914, -0.134882, 0.154960),
    (0.002745, -0.048394, 0.064565, -0.024502),
)
"""A minimax fit, as cubics in (3 / steps)²: log(-real part) and imaginary part / 6 of three poles, then the numerator's
coefficients in y / 6. It overstates an arc of up to half a turn by 0.01%, and up to 0.9 turns by 0.3%. Of
`reach - 1`, 3% is proven spare, which is more than the rounding of a realization uses."""


@lru_cache(maxsize=REMEMBERED)
def disc_of(steps: float) -> Disc:
    """The disc for delays of up to so many steps, which are infinitely many in continuous time."""
    if steps <= 2:  # exact: a moving average, once or twice
        return Disc((-2 * steps,) * int(steps), (1,), EXACT_REACH)
    x = np.array(_FIT) @ (3 / steps) ** np.arange(0, 8, 2)
    return Disc(tuple(6j * x[1:6:2] - np.exp(x[:6:2])), (1, *x[6:] / 6 ** np.arange(1, 6)), FITTED_REACH)


def arc_disc(s: Signals, longest: float) -> tuple[Signal, float]:
    """(λ - 1) v and the disc's reach, with λ read on the boundary of the rate."""
    time, plain = s.time, Time(s.time.dt)
    if time.discrete and longest > MOST_STEPS:
        raise ValueError(f"too many steps of delay: {longest:g}, and the limit is {MOST_STEPS:g}")
    disc = disc_of(longest if time.discrete else math.inf)
    poles = plain.unwarp(np.array(disc.poles, complex) / (2 * longest if time.discrete else longest))
    A, B = orthogonal(tuple(poles.tolist()), plain).checked(plain)
    A, B = time.rho * A - time.decay * np.eye(len(A)), time.rho * B
    return longest * (_coefficients(disc, s.nv) @ change(s, A, B, s.filter(A, B, s.v), s.v)), disc.reach


def change(s: Signals, A: Array, B: Array, states: Signal, drive: Signal) -> Signal:
    """The derivative or increment of a filter's states, as seen after they are weighted by the rate."""
    motion = repeated(A, s.nv) @ states + repeated(B, s.nv) @ drive
    return motion / s.time.rho - states if s.time.discrete else motion + s.time.decay * states


@lru_cache(maxsize=REMEMBERED)
def _coefficients(disc: Disc, copies: int) -> Array:
    """(λ(y) - 1) / y in the orthogonal basis of λ's poles."""
    A, B = orthogonal(disc.poles, Time(0)).checked(Time(0))
    y = 1j * np.arange(1.0, 9)  # more points than coefficients, across the poles' frequencies; the fit is exact
    states = np.linalg.solve(y[:, None, None] * np.eye(len(A)) - A, B[None])[..., 0]
    denominator = np.poly(A)
    target = (np.polyval(disc.numerator[::-1], y) * denominator[-1] / np.polyval(denominator, y) - 1) / y
    return np.kron(np.linalg.lstsq(states, target)[0].real, np.eye(copies))
