"""The frequencies of a curve, where the user gives none."""

import math

import numpy as np

from ..interconnection.loop import Loop
from ..numerics.statespace import Array
from ..worstcase.family import Family

POINTS = 100  # on the logarithmic grid
BEYOND = 10.0  # the factor by which it reaches past the poles
SLOWEST = 1e-4  # of the critical frequency: poles below this share of it only approximate an integrator
LIGHT = 0.1  # a pole with less damping resonates between two points of the grid
MEMBERS, MOST_STATES, MOST_RESONANCES = 6, 150, 100  # whose poles are found; their order; resonances in all
AROUND = np.array([0.0, 0.003, 0.01, 0.03, -0.003, -0.01, -0.03])  # relative distances from the highest peak


def chosen_frequencies(loop: Loop, critical: float | None) -> Array:
    """A logarithmic grid, the resonances of the nominal and of some extreme members, and a `critical` frequency.

    That last one comes with a proof over all frequencies, so the highest peak is among them however narrow it is.
    """
    time = loop.time
    try:
        poles = loop.response.poles
    except np.linalg.LinAlgError:  # the question reports this
        return np.array([0.0])
    sizes = abs(_continuous(loop, poles))
    apart = critical is None or critical < SLOWEST * sizes.min(initial=math.inf) < math.inf  # it stands for 0
    sizes = sizes if apart or not critical else np.r_[sizes, critical]
    sizes = sizes[(sizes > SLOWEST * (critical or 0) * (critical != math.inf)) & (sizes < math.inf)]
    top = math.pi / time.dt if time.discrete else BEYOND * sizes.max(initial=0) or BEYOND
    low = min(sizes.min(initial=math.inf), top / BEYOND) / BEYOND
    if loop.has_members and (family := Family(loop)).order <= MOST_STATES:
        with np.errstate(all="ignore"):
            starts = family.starts(MEMBERS)[:MEMBERS]
            poles = np.r_[poles, family.poles(starts).ravel()] if family.order else poles
    poles = _continuous(loop, poles)
    resonances = poles.imag[abs(poles.real) < LIGHT * poles.imag][:MOST_RESONANCES]
    omega = np.r_[np.geomspace(low, top, POINTS), resonances[resonances < top]]
    if critical is not None and critical < math.inf:
        omega = np.r_[
            omega, (critical * np.exp(AROUND[: 1 if apart else None])).clip(max=top if time.discrete else math.inf)
        ]
    return np.unique(omega)


def _continuous(loop: Loop, poles: Array) -> Array:
    """The poles in s. Those at z = 0 are left out."""
    poles = poles[np.isfinite(poles)] + 0j
    return np.log(poles[poles != 0]) / loop.time.dt if loop.time.discrete else poles
