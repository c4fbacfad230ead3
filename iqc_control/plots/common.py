"""What the pictures of a loop share: the checks on a result, its wording, and the frequency axis."""

import math
import textwrap
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias

import control as ct
import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from ..interconnection.loop import Loop
from ..interconnection.signals import Signals
from ..kernel.timebase import Time
from ..lft.systems import UncertainSystem
from ..loop import Feedback
from ..modelling.interconnect import interconnect
from ..numerics.freqresp import frequency_grid
from ..numerics.limits import within
from ..numerics.statespace import Array
from ..numerics.validation import count, matrix
from ..numerics.wording import rounded
from ..quantities import DECAY_RATE, H2, PEAK, QUANTITIES, RATE, REGION
from ..result import Result
from . import members
from .layout import TITLE_WIDTH

AxesLike = Axes | Sequence[Axes] | Array | None
System: TypeAlias = Feedback | UncertainSystem | ct.LTI

RATES = (RATE.name, DECAY_RATE.name)

MOST_SAMPLES = 1000
"""More curves than this hide each other, and take minutes to simulate."""

MOST_STEPS, MOST_PERIODS = 2000, 60
"""How long a simulation is at most, if the user gave no times: what a figure of ordinary width can resolve."""

MOST_FREQUENCIES = 8000
"""Where the refinement of a curve stops. A long delay would otherwise ripple for ever."""

_NAMES = {H2.name: "H2 norm", PEAK.name: "peak gain", REGION.name: "radius"}
RANGE_POINTS, DEFAULT_POINTS, PER_DECADE = 1000, 500, 8
"""Evenly spread over a user's range and over the default one, which also gets a grid that follows the poles."""
BELOW_POLES, ABOVE_POLES, NEAR_NYQUIST = 20, 10, 100
"""The factors by which the default range passes the poles, and the `nu` that a discrete one reaches at least."""
SLOWEST_POLE = 1e-12  # as a share of the fastest; a slower one is a rounded integrator
REFINEMENTS = 8  # each halves the steps that are too coarse
FEWEST_STEPS, INSTANTS = 10, 601  # of a simulation in discrete and in continuous time
VISIBLE_MODES = 10  # a mode that decays so many times faster than the slowest is gone before its ringing matters


def as_loop(subject: object, picture: str, inputs: Signals = None, outputs: Signals = None) -> Feedback:
    """A loop, or a system as one, between these signals."""
    if not isinstance(subject, System):
        raise TypeError(f"{picture}() takes an uncertain system or a Feedback, not {type(subject).__name__}")
    return (subject if isinstance(subject, Feedback) else interconnect(subject)).between(inputs, outputs)


def loop_of(result: object, picture: str, questions: Collection[str] | None = None) -> Feedback:
    """The loop of a result that answers one of these questions."""
    if not isinstance(result, Result):
        raise TypeError(f"{picture}() takes a Result, such as loop.gain() gives, not {type(result).__name__}")
    if not isinstance(result.loop, Feedback):
        raise ValueError(f"{picture}() shows the result of a Feedback, not of a {type(result.loop).__name__}")
    if questions is not None and result.question not in questions:
        raise ValueError(f"{picture}() shows a result for {' or '.join(map(repr, questions))}, not {result.question!r}")
    return result.loop


def proven(result: Result, picture: str, questions: Collection[str] | None = None) -> tuple[Feedback, Any]:
    """The loop and the claim of a certified result, or an error that says why there is nothing to show."""
    loop = loop_of(result, picture, questions)
    if result.certificate is None or not result.certified:
        hint = "" if result.witness is None else " result.witness.simulate().plot() shows that member."
        raise ValueError(f"{picture}() has nothing to show, because nothing was proven. {result.reason}{hint}")
    return loop, result.certificate.claim


def is_upper(question: str) -> bool:
    """Whether the question's bound is an upper one."""
    return not QUANTITIES[question].lower


def quantity(question: str) -> str:
    return _NAMES.get(question, question)


def statement(question: str, value: float | None) -> str:
    """What a bound says, such as "gain ≤ 2.706"."""
    if value is None:
        return quantity(question)
    return f"{quantity(question)} {'≤' if is_upper(question) else '≥'} {rounded(value, is_upper(question))}"


def channel_names(loop: Loop) -> tuple[str, str]:
    """The user's names for a scalar d and e, or else those letters."""
    d, e = (loop.labels[0][loop.nw :], loop.labels[1][loop.nv :]) if loop.labels else ((), ())
    source = d[0] if len(d) == 1 and not d[0].startswith("u[") else "d"
    return source, e[0] if len(e) == 1 and not e[0].startswith("y[") else "e"


def shortened(title: str, lines: int = 2) -> str:
    return textwrap.fill(title, TITLE_WIDTH, max_lines=lines, placeholder=" …")


def sample_count(samples: int | None, default: int) -> int:
    number = default if samples is None else count(samples, "samples", least=0)
    within("samples in a plot", number, MOST_SAMPLES)
    return number


def generator(seed: int | None) -> np.random.Generator:
    return np.random.default_rng(None if seed is None else count(seed, "seed", least=0))


def given_frequencies(omega: ArrayLike, time: Time) -> Array:
    """A user's frequencies as values of `nu`. As in python-control, a list of two is a range."""
    values = np.sort(matrix(omega, "omega").ravel())
    if len(values) < 2 or values[0] < 0 or values[0] == values[-1]:
        raise ValueError("omega must be two or more different frequencies, none negative")
    if isinstance(omega, list | tuple) and len(values) == 2:
        if values[0] == 0:
            raise ValueError("a range of frequencies must start above 0")
        values = np.geomspace(values[0], values[1], RANGE_POINTS)
    nu = np.unique(time.nu(values))
    if len(nu) < 2:
        raise ValueError(f"omega must start below the Nyquist frequency, {math.pi / time.dt:g}")
    return nu


def default_frequencies(time: Time, poles: Array, marked: Collection[float] = ()) -> Array:
    """Positive values of `nu` that resolve these poles and hold the marked ones. A discrete range ends at infinity."""
    warped = time.warp(poles)
    sizes = np.r_[abs(warped), list(marked)]
    sizes = sizes[(sizes > 0) & (sizes < members.fastest_shown(time))]
    sizes = sizes[sizes > SLOWEST_POLE * sizes.max(initial=0)]
    low, high = (sizes.min(), sizes.max()) if len(sizes) else (1.0, 1.0)
    low, high = (min(low, 1), max(high, NEAR_NYQUIST / ABOVE_POLES)) if time.discrete else (low, high)
    low, high = low / BELOW_POLES, high * ABOVE_POLES
    nu = np.r_[frequency_grid(warped, PER_DECADE, tuple(marked)), np.geomspace(low, high, DEFAULT_POINTS)]
    nu = np.unique(nu[(low <= nu) & (nu <= high)])
    return np.append(nu, np.inf) if time.discrete else nu


def refined(nu: Array, curve: Callable[[Array], Array], step: float, floor: float = 0.0) -> Array:
    """`nu` with more points wherever a curve, indexed by frequency first, moves by `step` of its size plus `floor`."""
    values = curve(nu).reshape(len(nu), -1)
    for _ in range(REFINEMENTS):
        size = np.maximum(abs(values[1:]), abs(values[:-1])) + floor
        coarse = np.flatnonzero((abs(np.diff(values, axis=0)) > step * size).any(axis=1) & np.isfinite(nu[1:]))
        if not len(coarse) or len(nu) + len(coarse) > MOST_FREQUENCIES:
            break
        middles = (nu[coarse] + nu[coarse + 1]) / 2
        values = np.insert(values, coarse + 1, curve(middles).reshape(len(middles), -1), axis=0)
        nu = np.insert(nu, coarse + 1, middles)
    return nu


def simulated_times(loop: Feedback, timepts: ArrayLike | None, duration: float) -> Array:
    """A user's times, checked, or as much of a duration as can be simulated quickly and resolved."""
    if timepts is not None:
        times = matrix(timepts, "timepts").ravel()
        if len(times) < 2 or times[0] != 0 or (np.diff(times) <= 0).any():
            raise ValueError("timepts must be two or more increasing times, from 0")
        return times
    if dt := loop.time.dt:
        return dt * np.arange(math.ceil(np.clip(duration / dt, FEWEST_STEPS, MOST_STEPS)) + 1)
    poles = members.poles(loop)
    ringing = abs(poles.imag[poles.real > VISIBLE_MODES * poles.real.max()]).max(initial=0)
    return np.linspace(0, min(duration, 2 * math.pi * MOST_PERIODS / ringing) if ringing else duration, INSTANTS)


def critical(result: Result) -> list[float]:
    """The value of `nu` at which the witness is worst, if it has one."""
    frequency = getattr(result.witness, "frequency", None)
    return [] if frequency is None else [float(result.loop.time.nu(frequency))]
