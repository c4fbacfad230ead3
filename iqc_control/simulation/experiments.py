"""A linear system closed around nonlinear ones, and the experiment that shows a member at its worst."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import control as ct
import numpy as np
from scipy.optimize import brentq

from ..kernel.timebase import Time
from ..numerics.floats import NONZERO
from ..numerics.freqresp import Response
from ..numerics.statespace import Array, Realization, balance
from ..numerics.transients import rates_of

_MOST_SAMPLES = 20_000  # of a time axis that the user did not choose
_LASTING = 300  # steps after which a motion counts as sustained
_UNDERFLOW = 1e-280  # counts as 0: the difference quotients of smaller numbers overflow

# Newton's method for an algebraic loop.
_NEWTON_STEPS, _SOLVED = 100, 1e-11  # the most steps, and the relative residual that ends them
_DIFFERENCE, _LEAST_SIZE = 1e-7, 1e-3  # the relative step of a difference; v counts as at least this share of its terms
_OVER_NOISE = 100  # the factor by which that step outweighs the members' rounding

# The experiment that a witness shows.
_FEWEST_STEPS, _FEWEST_SAMPLES = 20, 500  # in discrete and in continuous time
_PER_RADIAN, _LEAST_PER_RADIAN = 20, 10  # samples of an oscillation; a longer experiment is cut short
_DEADBEAT = 1e-9  # stands in for a pole at z = 0
_LEAST_DAMPING = 1e-3  # a mode that grows or decays more slowly is shown as long as one with this damping ratio
_FREE, _SETTLING = 5, 7  # time constants: of a free motion, and before a forced one counts as settled
_SHOWN, _LONGEST = 6 * math.pi, 50  # radians of the settled motion, but no more than this many settling times
_BEYOND_POLES = 30  # times the fastest pole: stands in for a peak at infinite frequency
_AMPLITUDES = np.geomspace(4, 1 / 4, 24)  # of the random starts that seek a lasting motion, in `reach`
_DIED = 1e-2  # the share of `reach` below which a motion has died


class NonlinearLoop:
    """The equations of G with a python-control system between each of its first outputs v and first inputs w.

    `grains` bounds, for each of those systems, the rounding error that its output has however small its input is.
    """

    def __init__(
        self, G: Realization, parts: Sequence[ct.NonlinearIOSystem], labels: Sequence[str], grains: Sequence[float]
    ):
        self.G, self.parts, self.labels = G, parts, labels
        self.xs = _slices([len(G.A), *(part.nstates for part in parts)])[1:]
        self.vs = _slices([part.ninputs for part in parts])
        self.nv, self.nw = sum(part.ninputs for part in parts), sum(part.noutputs for part in parts)
        self.states = len(G.A) + sum(part.nstates for part in parts)
        self.direct = G.D[: self.nv, : self.nw]
        self.noise = abs(self.direct) @ np.repeat(grains, np.array([part.noutputs for part in parts], int)) + _UNDERFLOW

    def update(self, t: float, x: Array, d: Array, params: object) -> Array:
        v, inputs = self._signals(t, x, d)
        own = [
            np.ravel(p.dynamics(t, x[at], v[seen])) for p, at, seen in zip(self.parts, self.xs, self.vs, strict=True)
        ]
        motion = np.concatenate([self.G.A @ x[: len(self.G.A)] + self.G.B @ inputs, *own])
        return np.where(abs(motion) < _UNDERFLOW, 0.0, motion)

    def output(self, t: float, x: Array, d: Array, params: object) -> Array:
        return self.G.C[self.nv :] @ x[: len(self.G.A)] + self.G.D[self.nv :] @ self._signals(t, x, d)[1]

    # With dt=True python-control takes one step for each time point, whatever their spacing, so a state counts them.

    def counting_update(self, t: float, x: Array, d: Array, params: object) -> Array:
        return np.append(self.update(x[-1], x[:-1], d, params), x[-1] + 1)

    def counting_output(self, t: float, x: Array, d: Array, params: object) -> Array:
        return self.output(x[-1], x[:-1], d, params)

    def _signals(self, t: float, x: Array, d: Array) -> tuple[Array, Array]:
        """v, and all the inputs of G."""
        x, d = np.asarray(x, float), np.ravel(d)
        free = self.G.C[: self.nv] @ x[: len(self.G.A)] + self.G.D[: self.nv, self.nw :] @ d

        def respond(v: Array) -> Array:
            pieces = zip(self.parts, self.xs, self.vs, strict=True)
            return np.concatenate([[], *(np.ravel(part.output(t, x[at], v[seen])) for part, at, seen in pieces)])

        v = free
        for _ in range(len(self.parts) + 1):  # enough to settle feedthrough that forms no loop
            w = respond(v)
            v, previous = free + self.direct @ w, v
            if np.array_equal(v, previous) or not np.isfinite(v).all():
                return v, np.concatenate([w, d])
        v = self._solved(respond, free, t)
        return v, np.concatenate([respond(v), d])

    def _solved(self, respond: Callable[[Array], Array], free: Array, t: float) -> Array:
        """The v with v = free + direct respond(v): Newton's method, with a search for the root along each step."""

        def residual(v: Array) -> Array:
            return v - free - self.direct @ respond(v)

        v = np.zeros(len(free))
        for _ in range(_NEWTON_STEPS):
            error = residual(v)
            size = abs(v) + abs(free) + abs(self.direct) @ abs(respond(v))
            if (abs(error) <= _SOLVED * size + self.noise).all():
                return v
            size = np.where(size > _UNDERFLOW, size, size.max())
            steps = _DIFFERENCE * np.maximum(abs(v), _LEAST_SIZE * size) + _OVER_NOISE * self.noise
            slopes = np.column_stack([(residual(v + step) - error) for step in np.diag(steps)]) / steps
            move = -size * np.linalg.lstsq(slopes * size / size[:, None], error / size)[0]

            def along(share: float, v: Array = v, move: Array = move, weight: Array = error / size / size) -> float:
                return float(weight @ residual(v + share * move))

            v = v + move * (brentq(along, 0, 1, xtol=NONZERO, disp=False) if along(1) < 0 else 1)
        raise ValueError(f"the algebraic loop through {list(self.labels)} has no solution that was found at t = {t:g}")


class Experiment(NamedTuple):
    """A duration, the frequency to resolve, and either an initial state or the complex amplitudes of a sinusoid."""

    duration: float
    omega: float
    state: Array
    amplitudes: Array

    def times(self, dt: float) -> Array:
        if dt:
            return dt * np.arange(min(max(math.ceil(self.duration / dt), _FEWEST_STEPS), _MOST_SAMPLES) + 1)
        duration = min(self.duration, _MOST_SAMPLES / _LEAST_PER_RADIAN / self.omega) if self.omega else self.duration
        samples = max(math.ceil(duration * self.omega * _PER_RADIAN), _FEWEST_SAMPLES)
        return np.linspace(0, duration, min(samples, _MOST_SAMPLES) + 1)

    def inputs(self, times: Array) -> Array:
        return np.real(self.amplitudes[:, None] * np.exp(1j * self.omega * times))


def worst_experiment(system: Realization, forced: bool) -> Experiment:
    """The sinusoid of a stable system's peak gain if `forced`, and otherwise its slowest or fastest-growing mode."""
    (G, scale), time = balance(system), Time(float(system.dt or 0))
    poles, modes = np.linalg.eig(G.A)
    rates = rates_of(poles, time.dt, _DEADBEAT)
    state, amplitudes = np.zeros(len(poles)), np.zeros(G.D.shape[1], complex)
    dominant = rates[rates.real.argmax()] if len(poles) else -1 + 0j
    growth = max(abs(dominant.real), _LEAST_DAMPING * abs(dominant)) or abs(rates).max() or 1.0
    if len(poles) and not (forced and dominant.real < 0):
        mode = scale * modes[:, rates.real.argmax()]
        return Experiment(_FREE / growth, abs(dominant.imag), (mode / mode[abs(mode).argmax()]).real, amplitudes)
    omega = float(ct.linfnorm(G.system())[1]) if len(poles) else 0.0
    omega = omega if math.isfinite(omega) else _BEYOND_POLES * abs(rates).max()
    response = Response(G.A, G.B, G.C, G.D)(time.point(np.atleast_1d(time.nu(omega))))[0]
    amplitudes = np.linalg.svd(response)[2][0].conj()
    amplitudes *= np.exp(-1j * np.angle(amplitudes[abs(amplitudes).argmax()]))
    settling = _SETTLING / growth
    return Experiment(settling + min(_SHOWN / omega if omega else 0, _LONGEST * settling), omega, state, amplitudes)


def lasting_experiment(system: ct.NonlinearIOSystem, scale: Array, C: Array, reach: float) -> Experiment | None:
    """A random state from which a discrete system does not come to rest, if one is found.

    The plant's states are `scale` times a vector x, chosen so that C x is about `reach` in size.
    """
    rng, rest, dt = np.random.default_rng(0), np.zeros(system.ninputs), float(system.dt)
    for size in _AMPLITUDES if C.any() else ():
        x = rng.normal(size=len(scale))
        start = state = np.pad(scale * x * size * reach / np.linalg.norm(C), (0, system.nstates - len(x)))
        with np.errstate(all="ignore"):
            for step in range(_LASTING):
                state = system.dynamics(step * dt, state, rest)
                if abs(state[: len(x)] / scale).max() * np.linalg.norm(C) < _DIED * reach:
                    break
            else:
                return Experiment(_LASTING * dt, 0.0, start, rest)
    return None


def output_size(G: Realization, times: Array, inputs: Array, state: Array) -> float:
    """Roughly the largest output of a continuous system, with any exponential growth taken out."""
    growth = np.linalg.eigvals(G.A).real.max(initial=0)
    damped = Realization(G.A - growth * np.eye(len(G.A)), G.B, G.C, G.D, 0).system()
    even = np.linspace(times[0], times[-1], len(times))
    return float(abs(ct.forced_response(damped, even, inputs, state).y).max())


def _slices(sizes: Sequence[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]
