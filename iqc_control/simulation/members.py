"""Members of a loop as python-control systems."""

from collections.abc import Mapping, Sequence

import control as ct
import numpy as np

from ..blocks.base import Member
from ..blocks.members import PiecewiseLinear, Rotated, Schedule
from ..interconnection.closure import completed, member_system, realized
from ..interconnection.loop import Delta, Loop, Plant
from ..interconnection.membership import as_member, require_member
from ..interconnection.unfolding import unfolded
from ..kernel.interconnection import Port
from ..kernel.sets.base import equal
from ..lft.systems import UncertainSystem, uncertain
from ..numerics import validation
from ..numerics.limits import within
from ..numerics.state_names import extended
from ..numerics.statespace import Realization, realize
from .experiments import NonlinearLoop

_MOST_SAMPLED = 100_000  # members that one call draws
_INTERPOLATION_ERROR = 1e-15  # as a share of a map's largest value


class LoopWithMembers(Loop):
    """A loop that gives back its members, as systems d -> e with the user's signal names.

    A loop without d has inputs that are added to w instead, and one without e puts out v. A continuous delay becomes a
    Padé approximation. A `StateSpace` has balanced states; a `NonlinearIOSystem` has the plant's own, and those first.
    """

    def __init__(self, G: Plant, delta: Delta, sign: int = +1):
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
        e, d = self._channel()
        return self.ordered.between(np.r_[*(port.v for port in ports), e], np.r_[*(port.w for port in ports), d])

    def _channel(self) -> tuple[slice, slice]:
        """The outputs and the inputs of `ordered` that members have."""
        outputs, inputs = self.plant.D.shape
        return slice(self.nv if self.ne else 0, outputs), slice(self.nw if self.nd else 0, inputs)

    def _names(self) -> dict[str, list[str]]:
        def names(labels: Sequence[str], first: int, count: int, prefix: str, otherwise: str) -> list[str]:
            if count and len(labels) == first + count:
                return list(labels[first:])
            return [f"{prefix if count else otherwise}[{i}]" for i in range(count or first)]

        inputs, outputs = self.labels or ((), ())
        return {
            "inputs": names(inputs, self.nw, self.nd, "d", "w"),
            "outputs": names(outputs, self.nv, self.ne, "e", "v"),
        }


def _same_member(a: Member, b: Member) -> bool:
    if isinstance(a, ct.LTI) and isinstance(b, ct.LTI):
        a, b = realize(a, "the member"), realize(b, "the member")
    return equal(a, b)


def _interpolation_error(member: Member) -> float:
    """The rounding error near the origin of a map that is interpolated between its corners."""
    if isinstance(member, Rotated):
        return sum(map(_interpolation_error, member.maps))
    return _INTERPOLATION_ERROR * float(abs(member.y).max()) if isinstance(member, PiecewiseLinear) else 0.0
