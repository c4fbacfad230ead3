"""The time responses of a loop's members."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import control as ct
import numpy as np
from numpy.typing import ArrayLike

from ..blocks.base import Member
from ..blocks.members import PiecewiseLinear, Schedule
from ..blocks.sample_hold import Intervals
from ..numerics.state_names import State, extended, vector
from ..numerics.statespace import Array
from ..numerics.validation import matrix
from .experiments import Experiment, lasting_experiment, output_size, worst_experiment
from .members import LoopWithMembers

_EVEN = 1e-6  # the relative spread of time steps that still count as equal
_RTOL, _RTOL_IF_RINGING, _ATOL = 1e-7, 1e-5, 1e-12  # of the integrator; the last as a share of the signals' size
_HOLD_ATOL = 1e3  # how many times looser that is for the states of a sample and hold
_VARYING_DELAY_ATOL, _DELAY_ATOL = 3e-4, 1e-6  # added for a delay's states, as shares of the size of its input
_STIR = 0.1  # the share by which a mode's state is disturbed if a schedule acts
_FEWEST_PERIODS, _MOST_PERIODS = 20, 40  # of a schedule, that an experiment shows
_DIFFERENCE = 1e-9  # the step with which a member is linearized


class SimulatedLoop(LoopWithMembers):
    """A loop whose members can be simulated."""

    def simulate(
        self,
        values: Sequence[Member] | Mapping[str, Member] = (),
        timepts: ArrayLike | None = None,
        inputs: ArrayLike | None = None,
        initial_state: State | None = None,
    ) -> ct.TimeResponseData:
        """The response of one member, which may lie outside the set.

        Without `inputs` and `initial_state` it shows the member at its worst. A stable one is driven by the sinusoid
        of its peak gain, of amplitude 1. An unstable one, or one without a performance channel, starts in its dominant
        mode. For a nonlinear or time-varying member these choices come from a linear one near it.

        Parameters
        ----------
        values : sequence or dict, optional
            One member for each entry of `delta`, or members by name. By default the nominal.
        timepts : array_like, optional
            Increasing times. With `dt=True` each is one step. By default they suit the member's dynamics.
        inputs : array_like, optional
            d: a constant, one constant for each entry, or samples indexed (entry, time).
        initial_state : array_like or dict, optional
            The states of G, in its own coordinates, in order or by name. Those that it leaves out start at 0.

        Returns
        -------
        TimeResponseData

        Raises
        ------
        TypeError, ValueError
            If an argument does not fit the loop, or the loop is ill-posed.

        Examples
        --------
        >>> import iqc_control as iqc
        >>> loop = iqc.interconnect(iqc.tf([1], [1, iqc.Parameter(1, 4, name="a")]))
        >>> print(loop.simulate({"a": 2}, [0, 5, 10], inputs=1).outputs.round(2))
        [0.  0.5 0.5]
        """
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise TypeError(f"values must be a list with one member for each block, or a dict by name, not {values!r}")
        members = self._members([values] if isinstance(values, Mapping) else tuple(values), {}, inside=False)
        G, remaining = self._linear_part(members)
        system = (
            self._nonlinear(members)
            if remaining
            else G.system(states=extended(self.state_labels, len(G.A)), **self._names())
        )
        if isinstance(initial_state, Mapping):
            initial_state = vector(initial_state, system.state_labels, "initial_state")
        if timepts is None and inputs is not None and np.shape(inputs)[-1:] not in ((), (system.ninputs,)):
            if not self.time.discrete:
                raise ValueError("inputs that vary need timepts, the times of their samples")
            timepts = self.time.dt * np.arange(np.shape(inputs)[-1])
        free = inputs is None and initial_state is None
        if free or timepts is None:
            experiment = self._experiment(members, forced=free or inputs is not None)
            experiment = (free and self._oscillation(members, system)) or experiment
            timepts = experiment.times(self.time.dt) if timepts is None else timepts
        times = matrix(timepts, "timepts").ravel()
        if len(times) < 2 or (np.diff(times) <= 0).any():
            raise ValueError("timepts must be two or more increasing times")
        if free:
            inputs, initial_state = experiment.inputs(times), experiment.state[: system.nstates]
        drive, start = _drive(inputs, system.ninputs, len(times)), _start(initial_state, system.nstates)
        steps = np.diff(times)
        with np.errstate(over="ignore", invalid="ignore"):
            if isinstance(system, ct.StateSpace) and np.ptp(steps) <= _EVEN * steps.min():
                return ct.forced_response(system, times, drive, start)
            start = self._with_first_samples(members, start)
            options = {} if self.time.discrete else self._integrator(members, times, drive, start)
            return ct.input_output_response(self._nonlinear(members), times, drive, start, solve_ivp_kwargs=options)

    def _integrator(self, members: Sequence[Member], times: Array, drive: Array, start: Array) -> dict[str, Any]:
        """Options for `solve_ivp`. Most states of a delay stay near zero, and matter only beside its input's size.

        Those of a varying delay also ring, which an L-stable method steps over.
        """
        atol = np.full(len(start), _ATOL * (max(abs(drive).max(initial=0), abs(start).max(initial=0)) or 1.0))
        options = {"method": "LSODA", "rtol": _RTOL, "atol": atol, "max_step": np.diff(times).max()}
        remaining = self._linear_part(members)[1]
        for k, part, at in self._parts(members):
            if self.blocks[k].is_hold and part.nstates:  # no step may pass over an interval
                options["max_step"] = min(
                    np.diff(times).max(), *(m.values.min() / 2 for m in members if isinstance(m, Intervals))
                )
                atol[at : at + part.nstates] *= _HOLD_ATOL
            if self.blocks[k].is_delay and part.nstates:
                (G, scale), v, d = self.shifted, self.ports[k].v, self._channel()[1]
                size = output_size(G.between(v, d), times, drive, start[: len(scale)] / scale)
                share = _VARYING_DELAY_ATOL if k in remaining else _DELAY_ATOL / abs(part.C).max()
                atol[at : at + part.nstates] += size * share
                options |= {"method": "Radau", "rtol": _RTOL_IF_RINGING} if k in remaining else {}
        return options

    def _parts(self, members: Sequence[Member]) -> Iterator[tuple[int, ct.NonlinearIOSystem, int]]:
        """Each port, its member as a system, and the place of that system's first state in the loop's."""
        remaining, at = self._linear_part(members)[1], len(self.plant.A)
        for k in sorted(range(len(members)), key=lambda k: k in remaining):
            part = self.blocks[k].system(members[k], self.time.dt)
            yield k, part, at
            at += part.nstates

    def _with_first_samples(self, members: Sequence[Member], start: Array) -> Array:
        """The initial state in which each hold that was left at 0 has just sampled its input."""
        for k, part, at in self._parts(members):
            if self.blocks[k].is_hold and part.nstates and not start[at : at + part.nstates].any():
                start[at : at + part.ninputs] = self.ordered.C[self.ports[k].v] @ start[: len(self.plant.A)]
        return start

    def _experiment(self, members: Sequence[Member], forced: bool) -> Experiment:
        remaining = self._linear_part(members)[1]
        near = [self._linearized(k, member) if k in remaining else member for k, member in enumerate(members)]
        experiment = worst_experiment(self._linear_part(near)[0], forced and bool(self.nd and self.ne))
        if not remaining:
            return experiment
        periods = [member.period * (self.time.dt or 1) for member in members if isinstance(member, Schedule)]
        state = experiment.state[: len(self.plant.A)]
        if state.any():  # a mode of the linear member need not excite the one that a schedule amplifies
            state = state + _STIR * abs(state) * np.cos(1.0 + np.arange(len(state)))
        longest = max(periods, default=0.0)
        duration = float(np.clip(experiment.duration, _FEWEST_PERIODS * longest, _MOST_PERIODS * longest))
        return experiment._replace(duration=duration or experiment.duration, state=state)

    def _oscillation(self, members: Sequence[Member], system: ct.NonlinearIOSystem) -> Experiment | None:
        """A start among the corners of a piecewise linear member from which a discrete loop does not settle."""
        for port, member in zip(self.ports, members, strict=True):
            if self.time.discrete and isinstance(member, PiecewiseLinear) and not port.block.is_device:
                G, scale = self.shifted
                return lasting_experiment(system, scale, G.C[port.v], abs(member.x).max())
        return None

    def _linearized(self, k: int, member: Member) -> Member:
        """A linear time-invariant member near this one: a schedule's mean, or the slope at the origin."""
        block, dt = self.blocks[k], self.time.dt
        if block.is_hold:
            return block.nominal_member(dt)
        if isinstance(member, Schedule):
            mean = np.average(member.values, axis=0, weights=np.diff(member.times, append=member.period))
            return np.round(mean) if dt and block.is_delay else mean
        return block.system(member, dt).linearize(0, 0, eps=_DIFFERENCE)


def _drive(inputs: ArrayLike | None, channels: int, samples: int) -> Array:
    """Inputs as a (channel, time) array, from a constant, one constant per channel, or samples."""
    given = matrix(0 if inputs is None else inputs, "inputs")
    if given.shape == (1, channels) and samples != channels:
        given = given.T
    if given.shape not in ((1, 1), (channels, 1), (channels, samples)):
        raise ValueError(f"inputs must be constant or have the shape {(channels, samples)}, not {given.shape}")
    return given * np.ones((channels, samples))


def _start(state: ArrayLike | None, size: int) -> Array:
    given = matrix([] if state is None else state, "initial_state").ravel()
    if len(given) > size and given.any():
        raise ValueError(f"initial_state has {len(given)} entries, but the loop has {size} states")
    return np.pad(given[:size], (0, size - len(given[:size])))
