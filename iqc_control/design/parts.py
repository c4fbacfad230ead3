"""Ready-made parts with tunable numbers."""

import math
from typing import Any

import control as ct
import numpy as np
from numpy.typing import ArrayLike

from ..lft.systems import UncertainSystem
from ..lft.tunable import Tunable
from ..modelling.uncertain import ss
from ..numerics.statespace import Array, realize
from ..numerics.validation import matrix, number, positive
from .controllers import modal

Coefficient = float | Tunable | None

SHORTEST_FILTER = 0.1
"""The share of its start down to which Tf is tuned. Most goals would take it to 0, and the pole to infinity."""


def tunable_pid(
    kp: Coefficient = 1.0,
    ki: Coefficient = 1.0,
    kd: Coefficient = None,
    Tf: Coefficient = None,
    *,
    dt: float = 0,
    name: str | None = None,
    **signals: Any,
) -> UncertainSystem:
    """The controller kp + ki / s + kd s / (Tf s + 1), with tunable coefficients.

    Parameters
    ----------
    kp, ki, kd : float, Tunable or None, optional
        The start of each gain, or a `Tunable` of your own, which may have limits. `None` leaves a term out, so the
        default is a PI controller.
    Tf : float or Tunable, optional
        The start of the derivative's filter time, which `kd` needs. A number may fall to a tenth.
    dt : float, optional
        A sample time. Then s stands for (z - 1) / (dt z), the backward difference.
    name : str, optional
        The system's name. The tunables are then called "name.kp" and so on, and otherwise "kp".
    **signals
        `inputs` and `outputs`, as in `ss`.

    Returns
    -------
    UncertainSystem
        Its states are the integral of the input, and the filtered input.

    Raises
    ------
    ValueError
        If only one of `kd` and `Tf` is given, or `Tf` is not positive.

    Examples
    --------
    >>> import iqc_control as iqc
    >>> iqc.tunable_pid(2, 1, 0.1, Tf=0.01, inputs="e", outputs="u").repetitions
    {'Tf': 1, 'kd': 1, 'ki': 1, 'kp': 1}
    """
    if (kd is None) != (Tf is None):
        raise ValueError("the derivative needs both kd and Tf, the time constant of its filter")
    if isinstance(dt, bool) and dt:
        raise ValueError("a PID controller needs the sample time itself, not dt=True")
    step, prefix = number(dt, "dt", least=0), f"{name}." if name else ""

    def tunable(start: float | Tunable, label: str, lo: float = -math.inf) -> Tunable:
        return start if isinstance(start, Tunable) else Tunable(number(start, label), lo, name=prefix + label)

    terms = [] if kp is None else [ss(tunable(kp, "kp"))]
    if ki is not None:
        terms.append(tunable(ki, "ki") * (ct.ss(1, step, 1, step, step) if step else ct.ss(0, 1, 1, 0)))
    if kd is not None and Tf is not None:
        speed = 1 / (tunable(Tf, "Tf", positive(getattr(Tf, "start", Tf), "Tf") * SHORTEST_FILTER) + step)
        rate = ss(1 - step * speed, step * speed, -speed, speed, step) if step else ss(-speed, speed, -speed, speed)
        terms.append(tunable(kd, "kd") * rate)
    if not terms:
        raise ValueError("a PID controller needs at least one of kp, ki and kd")
    return ss(sum(terms[1:], terms[0]), name=name, **signals)


def tunable_gain(start: ArrayLike, *, name: str = "K", **signals: Any) -> UncertainSystem:
    """A static gain whose entries are all tunable.

    Parameters
    ----------
    start : float or matrix
        The first gain to try, which also gives the shape.
    name : str, optional
        The system's name. Its tunables are called "K[0,1]" and so on, or "K" if there is only one.
    **signals
        `inputs` and `outputs`, as in `ss`.

    Returns
    -------
    UncertainSystem

    Examples
    --------
    >>> import iqc_control as iqc
    >>> list(iqc.tunable_gain([[0, 0]], inputs=["angle", "speed"], outputs="u").repetitions)
    ['K[0,0]', 'K[0,1]']
    """
    gain = matrix(start, "start")
    return ss(Tunable(gain.item(), name=name) if gain.size == 1 else _entries(gain, name), name=name, **signals)


def tunable_ss(start: ct.LTI, *, name: str = "K", **signals: Any) -> UncertainSystem:
    """A state-space controller with every degree of freedom that its order allows.

    Parameters
    ----------
    start : StateSpace or TransferFunction
        The first controller to try, which also gives the order, the shape and the timebase. It is put in modal form,
        and A stays tridiagonal.
    name : str, optional
        The system's name. Its tunables are called "K.A[0,1]" and so on.
    **signals
        `inputs` and `outputs`, as in `ss`. By default those of `start`.

    Returns
    -------
    UncertainSystem

    Examples
    --------
    >>> import control as ct, iqc_control as iqc
    >>> list(iqc.tunable_ss(ct.tf([1, 1], [1, 10]), inputs="e", outputs="u").repetitions)
    ['K.A[0,0]', 'K.B[0,0]', 'K.C[0,0]', 'K.D[0,0]']
    """
    if not isinstance(start, ct.LTI):
        raise TypeError(f"start must be a system of the order that you want, such as control.rss(2), not {start!r}")
    K, free = modal(realize(start, "start"))
    A, B, C, D = (_entries(getattr(K, M), f"{name}.{M}") for M in "ABCD")
    signals = {"inputs": start.input_labels, "outputs": start.output_labels} | signals
    return ss(np.where(free, A, 0.0), B, C, D, K.dt, name=name, **signals) if len(A) else ss(D, name=name, **signals)


def _entries(M: Array, name: str) -> Array:
    tunables = (Tunable(float(x), name=f"{name}[{i},{j}]") for (i, j), x in np.ndenumerate(M))
    return np.fromiter(tunables, object).reshape(M.shape)
