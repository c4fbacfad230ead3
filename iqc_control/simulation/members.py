"""Members of a loop as python-control systems, and their simulation."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import control as ct
import numpy as np
from numpy.typing import ArrayLike

from ..blocks.base import Member
from ..blocks.members import PiecewiseLinear, Rotated, Schedule
from ..blocks.sample_hold import Intervals
from ..interconnection.closure import completed, member_system, realized
from ..interconnection.loop import Loop
from ..interconnection.membership import as_member, require_member
from ..interconnection.unfolding import unfolded
from ..kernel.interconnection import Port
from ..kernel.sets.base import equal
from ..lft.systems import UncertainSystem, uncertain
from ..numerics import validation
from ..numerics.limits import within
from ..numerics.state_names import State, extended, vector
from ..numerics.statespace import Array, Realization, realize
from ..numerics.validation import matrix
from .experiments import Experiment, NonlinearLoop, lasting_experiment, output_size, worst_experiment

_MOST_SAMPLED = 100_000  # members that one call draws
_EVEN = 1e-6  # the relative spread of time steps that still count as equal
_RTOL, _RTOL_IF_RINGING, _ATOL = 1e-7, 1e-5, 1e-12  # of the integrator; the last as a share of the signals' size
_HOLD_ATOL = 1e3  # how many times looser that is for the states of a sample and hold
_VARYING_DELAY_ATOL, _DELAY_ATOL = 3e-4, 1e-6  # added for a delay's states, as shares of the size of its input
_STIR = 0.1  # the share by which a mode's state is disturbed if a schedule acts
_FEWEST_PERIODS, _MOST_PERIODS = 20, 40  # of a schedule, that an experiment shows
_DIFFERENCE = 1e-9  # the step with which a member is linearized
_INTERPOLATION_ERROR = 1e-15  # as a share of a map's largest value


class SimulatedLoop(Loop):
    """A loop that gives back its members, as systems d -> e with the user's signal names.

    A loop without d has inputs that are added to w instead, and one without e puts out v. A continuous delay becomes a
    Padé approximation. A `StateSpace` has balanced states; a `NonlinearIOSystem` has the plant's own, and those first.
    """

    def __init__(self, G: Any, delta: Any, sign: int = +1):
        if isinstance(G, UncertainSystem | ct.InterconnectedSystem) and not isinstance(G, ct.LTI):
            G = uncertain(G, "G")
            known = Loop(ct.ss([], [], [], np.zeros(G.shape), G.dt), delta, sign)
            G, delta = unfolded(G, known.delta, known.sign)
        super().__init__(G, delta, sign)

    def nominal(self) -> ct.NonlinearIOSystem:
        """The loop with each block at its nominal, and each device as it is.

        Returns
        -------
        StateSpace or NonlinearIOSystem
            As `at` gives it.

        Raises
        ------
        ValueError
            If that loop is ill-posed, or a block has no known member.

        Examples
        --------
        >>> import iqc_control as iqc
        >>> print(iqc.interconnect(iqc.tf([1], [1, iqc.Parameter(1, 3, name="a")])).nominal().dcgain())
        0.5
        """
        return self.at()

    def at(self, /, *values: Member, **named: Member) -> ct.NonlinearIOSystem:
        """The loop from d to e with one member of each block.

        Parameters
        ----------
        *values : number, matrix, system, Schedule or function of v
            One member for each entry of `delta`, or one tuple of them, such as `witness.values`.
        **named
            Instead, members by their blocks' names. The other blocks are nominal.

        Returns
        -------
        StateSpace or NonlinearIOSystem
            A `StateSpace` if all members are linear and time-invariant. Its states are balanced, so that
            `control.linfnorm` is accurate on it, unless you have named them; `nonlinear_system` and `simulate` always
            keep the plant's own.

        Raises
        ------
        TypeError, ValueError
            If a value is not in its block's set, a name is unknown, or the loop is ill-posed.

        Examples
        --------
        >>> import iqc_control as iqc
        >>> loop = iqc.interconnect(iqc.tf([1], [1, iqc.Parameter(1, 4, name="a")]))
        >>> print(loop.at(a=4).dcgain())
        0.25
        """
        return self._system(self._members(values, named, inside=True))

    def sample(self, count: int = 1, seed: int | np.random.Generator | None = None) -> list[ct.NonlinearIOSystem]:
        """Random members, extreme ones among them.

        Parameters
        ----------
        count : int, optional
            How many, up to 100,000.
        seed : int or Generator, optional
            As in `numpy.random.default_rng`.

        Returns
        -------
        list of StateSpace or NonlinearIOSystem
            Each as `at` gives it.

        Raises
        ------
        TypeError, ValueError
            If `count` is no whole number in range, or a block has no known member.

        Examples
        --------
        >>> import iqc_control as iqc
        >>> loop = iqc.interconnect(iqc.tf([1], [1, iqc.Parameter(1, 4, name="a")]))
        >>> all(0.2 < G.dcgain() < 1.1 for G in loop.sample(5, seed=0))
        True
        """
        count = validation.count(count, "count", least=0)
        within("samples", count, _MOST_SAMPLED)
        if np.isscalar(seed):
            seed = validation.count(seed, "seed", least=0)
        try:
            rng = np.random.default_rng(seed)
        except (TypeError, ValueError) as error:
            raise type(error)(f"seed must be a whole number from 0 up, or a Generator, not {seed!r}") from None
        return [self._system([block.draw(rng, self.time.dt) for block in self.blocks]) for _ in range(count)]

    def nonlinear_system(self, /, *values: Member, **named: Member) -> ct.NonlinearIOSystem:
        """The member of `at` as a `NonlinearIOSystem`, for `control.input_output_response`.

        Parameters
        ----------
        *values, **named
            As in `at`.

        Returns
        -------
        NonlinearIOSystem
            Its states are those of G, then those of the members. With `dt=True` and a `Schedule`, the last one counts
            the steps.

        Raises
        ------
        TypeError, ValueError
            As `at` does.

        Examples
        --------
        >>> import iqc_control as iqc
        >>> loop = iqc.Feedback(ct.ss(-1, [[1, 1]], [[1], [1]], 0), iqc.Sector(0, 1), sign=-1)
        >>> print(loop.nonlinear_system(np.tanh).dynamics(0, [1.0], [0.0]).round(3))
        [-1.762]
        """
        return self._nonlinear(self._members(values, named, inside=True))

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
                seen = Realization(G.A, G.B[:, d], G.C[v], G.D[v, d], 0)
                size = output_size(seen, times, drive, start[: len(scale)] / scale)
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

    def _members(self, values: Sequence[Member], named: Mapping[str, Member], inside: bool) -> list[Member]:
        """One member per port."""
        only = next(iter(values)) if len(values) == 1 else None
        if isinstance(only, Mapping):
            values, named = (), {**only, **named}
        elif isinstance(only, tuple) and len(only) == len(self.delta):
            values = only
        if values and (named or len(values) != len(self.delta)):
            raise ValueError(
                f"give one value for each of the {len(self.delta)} blocks, or values by name, not {len(values)} values"
            )
        names = [block.name for block in self.blocks]
        for name in named:
            if names.count(name) != 1:
                known = [other for other in names if other]
                raise ValueError(f"{names.count(name)} blocks are named {name!r}; the loop's names are {known}")
        members, dt = [], self.time.dt
        for k, port in enumerate(self.ports):
            block, label = port.block, self.label(k)
            if not values and block.name not in named:
                members.append(block.nominal_member(dt))
                continue
            first, *tied = [values[i] for i in port.entries] if values else [named[str(block.name)]]
            if not all(_same_member(other, first) for other in tied):
                raise ValueError(f"the entries named {label!r} are one parameter or operator, but their values differ")
            members.append(as_member(block.one, first, label, dt))
            if inside:
                require_member(block.one, members[-1], label, dt)
        return members

    def _system(self, members: Sequence[Member]) -> ct.NonlinearIOSystem:
        if self._linear_part(members)[1]:
            return self._nonlinear(members)
        return member_system(self, self._arranged(self.ports), realized(self, members), **self._names())

    def _nonlinear(self, members: Sequence[Member]) -> ct.NonlinearIOSystem:
        G, remaining = self._linear_part(members)
        parts = [self.blocks[k].system(members[k], self.time.dt) for k in remaining]
        closure = NonlinearLoop(
            G, parts, [self.label(k) for k in remaining], [_interpolation_error(members[k]) for k in remaining]
        )
        if G.dt is True and any(isinstance(member, Schedule) for member in members):
            update, output, states = closure.counting_update, closure.counting_output, closure.states + 1
        else:
            update, output, states = closure.update, closure.output, closure.states
        return ct.nlsys(update, output, states=extended(self.state_labels, states), dt=G.dt, **self._names())

    def _linear_part(self, members: Sequence[Member]) -> tuple[Realization, list[int]]:
        """G closed around the linear time-invariant members, and the other ports, whose signals now come first."""
        for k, member in enumerate(members):
            if member is None:
                raise ValueError(f"no member of {self.label(k)} is known; give one as its value")
        remaining = [k for k, member in enumerate(members) if self.blocks[k].realize(member, self.time.dt) is None]
        linear = [k for k in range(len(members)) if k not in remaining]
        arranged = self._arranged([self.ports[k] for k in linear + remaining])
        try:
            members = completed(self, members)
            closed = Loop(arranged, [self.blocks[k] for k in linear]).closed([members[k] for k in linear])
        except np.linalg.LinAlgError:
            raise ValueError(f"the loop is ill-posed at these values of {[self.label(k) for k in linear]}") from None
        assert closed is not None
        return closed, remaining

    def _arranged(self, ports: Sequence[Port]) -> Realization:
        """G with the ports in this order, and then the channel that members have."""
        G, (e, d) = self.ordered, self._channel()
        rows, columns = np.r_[*(port.v for port in ports), e], np.r_[*(port.w for port in ports), d]
        return Realization(G.A, G.B[:, columns], G.C[rows], G.D[np.ix_(rows, columns)], G.dt)

    def _channel(self) -> tuple[slice, slice]:
        """The outputs and the inputs of `ordered` that members have."""
        outputs, inputs = self.plant.D.shape
        return slice(self.nv if self.ne else 0, outputs), slice(self.nw if self.nd else 0, inputs)

    def _names(self) -> dict[str, Any]:
        def names(labels: Sequence[str], first: int, count: int, prefix: str, otherwise: str) -> list[str]:
            if count and len(labels) == first + count:
                return list(labels[first:])
            return [f"{prefix if count else otherwise}[{i}]" for i in range(count or first)]

        inputs, outputs = self.labels or ((), ())
        return {
            "inputs": names(inputs, self.nw, self.nd, "d", "w"),
            "outputs": names(outputs, self.nv, self.ne, "e", "v"),
        }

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


def _same_member(a: Member, b: Member) -> bool:
    if isinstance(a, ct.LTI) and isinstance(b, ct.LTI):
        a, b = realize(a, "the member"), realize(b, "the member")
    return equal(a, b)


def _interpolation_error(member: Member) -> float:
    """The rounding error near the origin of a map that is interpolated between its corners."""
    if isinstance(member, Rotated):
        return sum(map(_interpolation_error, member.maps))
    return _INTERPOLATION_ERROR * float(abs(member.y).max()) if isinstance(member, PiecewiseLinear) else 0.0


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
