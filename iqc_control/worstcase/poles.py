"""The slowest pole of one member, from the user's own matrices and with a bound on its error."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..blocks.base import Member
from ..interconnection.closure import interconnection, realized
from ..interconnection.loop import Loop
from ..kernel.interval import EPS
from ..kernel.timebase import Time
from ..numerics.poles import Poles
from ..numerics.statespace import Array
from ..numerics.stiff import EXACT_STATES, MOST_STATES, Boundary, bounded_poles
from .delay_roots import SLOWEST_POLES, characteristic_roots
from .delays import PADE_LAG, lags, ripples

SINGULAR = 1e-12  # a few thousand roundings: the searches place an ill-posed member this near to the singular one
ROOT_ERROR = 1e-10  # relative, of a pole that comes from a Padé approximation or from the secant method
SHARP, SHARP_IF_LARGE = 1e-8, 1e-4  # a rate's error, as a share of it, that is worth higher precision
ROOT_ROUNDING = 4 * EPS  # of a pole in discrete time that comes from its logarithm
NEAR_ORIGIN = 1e-4  # over the longest delay: a smaller root has the error of one of this size
UNMOVED = 1e-11  # a pole this near to one of the nominal's is not moved by the delays, and has no error from them


class SlowestPole(NamedTuple):
    """The spectral radius or, in continuous time, the spectral abscissa, give or take `error`."""

    size: float
    error: float
    nu: float | None

    def rate(self, discrete: bool) -> float:
        """The radius or the decay rate, rounded to the faster side."""
        return max(self.size - self.error, 0.0) if discrete else self.error - self.size

    def reaches(self, time: Time) -> bool:
        """Whether the pole is established not to be faster than a rate."""
        return self.size - Boundary.of(time).at >= self.error


def gain_at(loop: Loop, members: Sequence[Member], point: complex) -> Array:
    """The members' responses at a point, as a gain from all outputs of `loop.ordered` to all its inputs."""
    gain = np.zeros(loop.centre.shape, complex)
    for port, member in zip(loop.ports, members, strict=True):
        gain[port.w, port.v] = port.block.response(member, np.array([point]), loop.time.dt)[0]
    return gain if gain.imag.any() else gain.real


def frequency(poles: Array, time: Time) -> Array:
    """The value of `nu` nearest to each pole."""
    return Time(1.0).nu(abs(np.angle(poles))) if time.discrete else abs(np.imag(poles))


def slowest(loop: Loop, members: Sequence[Member], against: Time | None = None) -> SlowestPole | None:
    """The size is infinite if the loop is ill-posed. `None` if no pole of a loop with delays was found.

    The error is small or, with a rate to compare `against`, small enough to tell the pole's side, where possible.
    """
    time, delays = loop.time, lags(loop, members)
    steps = sum(delay * loop.blocks[k].nv for k, delay in delays.items()) * time.discrete
    if steps > MOST_STATES:
        roots = characteristic_roots(loop, members)
        return _slowest_of(Poles(roots, ROOT_ERROR * abs(np.log(roots)) + ROOT_ROUNDING), time)
    systems = realized(loop, members)
    direct = np.zeros((loop.nw, loop.nv))
    for k, system in systems.items():
        direct[loop.ports[k].w, loop.ports[k].v] = system.D
    looped = direct @ loop.ordered.D[: loop.nv, : loop.nw]
    if looped.any() and abs(np.linalg.eigvals(looped) - 1).min() < SINGULAR:
        return SlowestPole(math.inf, 0.0, None)
    whole = interconnection(loop.ordered, loop.ports, systems)
    if not len(whole.A):
        return SlowestPole(0.0 if time.discrete else -math.inf, 0.0, None)
    share = 1.0 if against is not None else SHARP if len(whole.A) <= EXACT_STATES else SHARP_IF_LARGE
    poles = bounded_poles(whole, Boundary.of(against or time), share)
    return _slowest_of(_with_exact_delays(loop, members, poles) if delays and not time.discrete else poles, time)


def _slowest_of(poles: Poles, time: Time) -> SlowestPole | None:
    if not len(poles.values):
        return None
    sizes = abs(poles.values) if time.discrete else poles.values.real
    k = (sizes - poles.errors).argmax()
    return SlowestPole(float(sizes[k]), float(poles.errors[k]), float(frequency(poles.values[k], time)))


def _with_exact_delays(loop: Loop, members: Sequence[Member], approximate: Poles) -> Poles:
    """Those poles of the Padé loop that the true one shares and, if slower ones may be missing, its own roots."""
    delays, (values, errors) = lags(loop, members), approximate
    shared = max(delays.values()) * abs(values) <= PADE_LAG
    unmoved = (abs(values[:, None] - loop.response.poles) <= UNMOVED * abs(values[:, None])).any(axis=1)
    errors = errors + ROOT_ERROR * abs(values) * ~unmoved
    kept = Poles(values[shared | unmoved], errors[shared | unmoved])
    if (shared | unmoved)[values.real.argmax()] and not len(ripples(loop, delays, 1)):
        return kept
    roots = characteristic_roots(loop, members, values[np.argsort(-values.real)[:SLOWEST_POLES]])
    root_errors = ROOT_ERROR * (abs(roots) + NEAR_ORIGIN / max(delays.values()))
    return Poles(np.r_[kept.values, roots], np.r_[kept.errors, root_errors])
