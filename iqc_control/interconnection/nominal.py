"""The stability of a loop with its blocks at their centres, where every path to a member starts."""

import numpy as np

from ..kernel.timebase import Time
from ..numerics.lyapunov import cost_to_go
from ..numerics.poles import Poles
from ..numerics.scaling import balancing_scale
from ..numerics.statespace import Array
from ..numerics.stiff import Boundary, bounded_poles
from .loop import Loop


def nominal_stability(loop: Loop, time: Time) -> bool | None:
    """Whether the nominal loop is faster than the rate of `time`, or `None` if rounding leaves that open.

    Raises `LinAlgError` if the nominal loop is ill-posed.
    """
    boundary = Boundary.of(time)
    response = loop.response
    if response.enclosed_poles is not None:  # mostly the eigenvectors that the response has already decide
        verdict = _verdict(response.enclosed_poles, boundary)
        if verdict is not None:
            return verdict
    return _verdict(bounded_poles(response.interconnection, boundary), boundary)


def _verdict(poles: Poles, boundary: Boundary) -> bool | None:
    beyond = boundary.beyond(poles.values)
    return False if (beyond >= poles.errors).any() else True if (-beyond > poles.errors).all() else None


def nominal_storage(A: Array, time: Time) -> Array:
    """A storage matrix that shows A to be faster than the rate."""
    eye = np.eye(len(A))
    scale = balancing_scale(A - time.discrete * time.rho * eye)
    return cost_to_go(A * scale / scale[:, None], eye, time) / scale / scale[:, None]
