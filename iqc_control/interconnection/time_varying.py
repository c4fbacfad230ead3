"""Plants that are given step by step, and their loops: the data, and the checks on them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import control as ct
import numpy as np
import scipy.linalg

from ..blocks.base import Block
from ..kernel.theorems.stepwise import SteppedLoop, SteppedPlant
from ..numerics.floats import NEAR_ZERO
from ..numerics.limits import within
from ..numerics.statespace import Array, Realization, common_dt, realization, realize
from ..numerics.validation import flag
from .loop import Delta, Loop

MOST_STEPS, MOST_STATES = 100_000, 100  # a proof holds a storage matrix for each step
MOST_ENTRIES = 1.5e6
"""Of the square matrices of all steps. A question takes up to 800 bytes for each, so that this fits in 2 GiB."""
DIFFERENCE = 1e-5
"""The step of a central difference, relative to the signal's largest value. It balances rounding and truncation."""
EVEN = 1e-6  # the relative difference of two time steps that is rounding
AT_REST = 1e-9  # a signal this far below the largest gives no unit for its step


@dataclass(frozen=True, eq=False, init=False, repr=False)
class TimeVarying(SteppedPlant):
    """A linear plant in discrete time that is given step by step. It serves as the `G` of a `Feedback`.

    Step k is x[k+1] = A_k x[k] + B_k u[k], y[k] = C_k x[k] + D_k u[k].

    Parameters
    ----------
    systems : list of StateSpace
        One for each step, of one size and one sample time.
    periodic : bool, optional
        Whether they repeat for ever. Otherwise the questions are about these steps only, from rest.

    Raises
    ------
    TypeError, ValueError
        If a system is no `StateSpace` in discrete time, or they differ in size or sample time.

    References
    ----------
    P. Seiler, R. M. Moore, C. Meissen, M. Arcak and A. Packard, "Finite horizon robustness analysis of LTV systems
    using integral quadratic constraints", Automatica, 2019.

    J. M. Fry, M. Farhood and P. Seiler, "IQC-based robustness analysis of discrete-time linear time-varying systems",
    International Journal of Robust and Nonlinear Control, 2017.

    Examples
    --------
    >>> import iqc_control as iqc
    >>> G = iqc.TimeVarying([ct.ss(2.0, 1, 1, 0, dt=1), ct.ss(0.0, 1, 1, 0, dt=1)], periodic=True)
    >>> round(iqc.Feedback(G, iqc.Parameter(-0.1, 0.1)).rate().bound, 2)  # the root of 2.1 * 0.1
    0.46
    """

    tag = "plant.time_varying/1"

    plants: tuple[Realization, ...]
    periodic: bool
    times: Array | None = None
    outputs: Array | None = None
    """The instants and the outputs of the trajectory along which it is a linearization, if it is one."""

    def __init__(self, systems: Iterable[ct.StateSpace], periodic: bool = False):
        if isinstance(systems, ct.InputOutputSystem) or not isinstance(systems, Iterable):
            raise TypeError("systems must be a list of StateSpace systems, one for each step")
        given = list(systems)
        within("steps", len(given), MOST_STEPS)
        for k, system in enumerate(given):
            if not isinstance(system, ct.StateSpace | Realization):
                kind = type(system).__name__
                raise TypeError(f"the steps share their state, so each must be a StateSpace, but step {k} is a {kind}")
        within("entries in the matrices of all steps", sum(system.A.size for system in given), MOST_ENTRIES)
        plants = [realize(system, f"step {k}") for k, system in enumerate(given)]
        shapes = {(len(plant.A), *plant.D.shape) for plant in plants}
        if len(shapes) != 1 or not len(plants[0].A):
            raise ValueError(f"steps need one size and some states, but (states, outputs, inputs) are {sorted(shapes)}")
        within("states of a TimeVarying plant", len(plants[0].A), MOST_STATES)
        if not (dt := common_dt(*(plant.dt for plant in plants), what="the steps")):
            raise ValueError("the steps must be in discrete time: sample each with control.c2d(system, Ts)")
        vars(self).update(plants=tuple(replace(plant, dt=dt) for plant in plants), periodic=flag(periodic, "periodic"))

    @classmethod
    def _from_fields(
        cls, plants: Sequence[Realization], periodic: bool, times: Array | None = None, outputs: Array | None = None
    ) -> Self:
        plant = cls(plants, periodic)
        shapes = (len(plants),), (len(plants), len(plants[0].D))
        if (times is not None or outputs is not None) and tuple(
            getattr(M, "shape", None) for M in (times, outputs)
        ) != shapes:
            raise ValueError("a trajectory needs one time and one output for each step")
        vars(plant).update(times=times, outputs=outputs)
        return plant

    @classmethod
    def along(cls, system: ct.NonlinearIOSystem, response: ct.TimeResponseData) -> Self:
        """Linearize a system along a simulation, with one step for each of its instants.

        The signals of the result are deviations from that trajectory, so every answer is about the linearization. A
        continuous system is sampled with its inputs held over each step, those that blocks drive too.

        Parameters
        ----------
        system : NonlinearIOSystem
            The blocks will sit on its first inputs and outputs.
        response : TimeResponseData
            From `control.input_output_response`, at equally spaced times.

        Returns
        -------
        TimeVarying
            Over that horizon.

        Raises
        ------
        TypeError, ValueError
            If the response is not one run of this system with its states, or its times are not equally spaced.

        Examples
        --------
        >>> cube = ct.nlsys(lambda t, x, u, params: u - x**3, inputs=1, outputs=1, states=1)
        >>> TimeVarying.along(cube, ct.input_output_response(cube, np.linspace(0, 2, 21), 0, 1))
        TimeVarying(21 steps, 1 states, dt=0.1, linearized)
        """
        if not (isinstance(system, ct.NonlinearIOSystem) and isinstance(response, ct.TimeResponseData)):
            raise TypeError("along() takes a NonlinearIOSystem, and its response from control.input_output_response")
        times, n, params = np.array(response.t, float), system.nstates, response.params
        if np.shape(response.x) != (n, len(times)) or np.shape(response.u) != (system.ninputs, len(times)):
            raise ValueError(f"the response must be one run with this system's {n} states and {system.ninputs} inputs")
        dt = float(f"{(times[-1] - times[0]) / max(len(times) - 1, 1):.14g}")
        if not (dt > 0 and np.allclose(np.diff(times), dt, rtol=EVEN, atol=0)):
            raise ValueError("the response needs two or more equally spaced times")
        if system.isdtime(strict=True) and system.dt is not True and not np.isclose(dt, system.dt, rtol=EVEN, atol=0):
            raise ValueError(f"the response's times are {dt:g} apart, but the system's sample time is {system.dt:g}")

        within("steps", len(times), MOST_STEPS)
        within("entries in the matrices of all steps", len(times) * (n + system.ninputs) ** 2, MOST_ENTRIES)

        def both(t: float, z: Array) -> Array:
            return np.r_[system.dynamics(t, z[:n], z[n:], params), system.output(t, z[:n], z[n:], params)]

        points = np.vstack([response.x, response.u]).T
        sizes = abs(points).max(axis=0)
        steps = DIFFERENCE * np.where(sizes > AT_REST * max(sizes.max(), NEAR_ZERO), sizes, min(sizes.max(), 1) or 1)
        J = np.array([_jacobian(both, t, z, steps) for t, z in zip(times, points, strict=True)])
        if system.isdtime(strict=True):
            dt = system.dt
        else:  # the mean of a step's two ends makes the error of second order
            flows = np.zeros((len(J), J.shape[2], J.shape[2]))
            flows[:, :n] = (J[:, :n] + np.concatenate([J[1:, :n], J[-1:, :n]])) * dt / 2
            J[:, :n] = scipy.linalg.expm(flows)[:, :n]
        plants = [realization(M[:n, :n], M[:n, n:], M[n:, :n], M[n:, n:], dt, "the linearization") for M in J]
        return cls._from_fields(
            plants, False, times, np.array([both(*at)[n:] for at in zip(times, points, strict=True)])
        )

    def __repr__(self) -> str:
        kind = ", periodic" * self.periodic + ", linearized" * (self.times is not None)
        return f"TimeVarying({len(self.plants)} steps, {len(self.plants[0].A)} states, dt={self.plants[0].dt}{kind})"


def _jacobian(f: Callable[[float, Array], Array], t: float, z: Array, steps: Array) -> Array:
    return np.array([f(t, z + step) - f(t, z - step) for step in np.diag(steps)]).T / (2 * steps)


@dataclass(frozen=True, eq=False, init=False, repr=False)
class VaryingLoop(SteppedLoop):
    """A `SteppedLoop` whose blocks are checked against the plant."""

    G: TimeVarying
    delta: tuple[Block, ...]

    def __init__(self, G: TimeVarying, delta: Delta, sign: int = +1):
        first = Loop(G.plants[0], delta, sign)
        vars(self).update(G=G, delta=first.delta, sign=first.sign)

    def __repr__(self) -> str:
        return f"Feedback({self.G!r}, {list(self.delta)}, sign={self.sign:+d})"

    @cached_property
    def first(self) -> Loop:
        return Loop(self.G.plants[0], self.delta, self.sign)

    @cached_property
    def stacked(self) -> tuple[Array, ...]:
        """A, B, C and D of all steps, with the channels in the order of the ports and the sign moved into them."""
        return tuple(np.array([getattr(loop.ordered, name) for loop in self.loops]) for name in "ABCD")
