"""Linear systems that depend on uncertain parameters, and how they combine."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NoReturn, Union

import control as ct
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..numerics.exact import exact
from ..numerics.limits import within
from ..numerics.state_names import Names, chosen_by_user, extended, joined, matching
from ..numerics.statespace import Array, Realization, common_dt, realize, written_entries
from ..numerics.validation import matrix, number, plain
from .diagrams import closed_around, connected, series, weighted
from .expressions import Atom, Expression, Symbolic, constant, expression, merged, origin, point
from .improper import derivatives, inverse, of_polynomials, of_ratio, require_proper, rolled_off
from .matrices import LFT
from .operators import Composable, NamedBlock, exposed, operators
from .ordering import factored
from .products import WrittenForm, product
from .ratios import PolynomialRatio, trimmed, worth_expanding

_RATIO_ORDER = 30
"""Up to this order a transfer function keeps its polynomials, which only products with improper ones need."""

_HIGHEST_POWER = 100
"""A higher power of a parameter is above the limit on block channels."""


_GAIN_OF_CONTROL = "_convert_to_iosystem.<locals>.<lambda>"
"""python-control makes a `NonlinearIOSystem` with this output function of the 1 in `1 - control.feedback(K, G)`."""


Operand = Union["UncertainSystem", ct.InputOutputSystem, Symbolic, Composable, float, Array, Sequence[object]]
"""What an uncertain system combines with: a system, a number, a named block, or a matrix of those."""


Selection = int | str | slice | Sequence[int | str] | Array


def _refuse(*_: object) -> NoReturn:
    raise TypeError("an uncertain system cannot be simulated; take a member with .nominal() or .at(name=value)")


def _binary(
    operation: Callable[["UncertainSystem", "UncertainSystem"], "UncertainSystem"], reflected: bool = False
) -> Callable[["UncertainSystem", Operand], "UncertainSystem"]:
    def method(self: Any, other: Any) -> Any:
        other = plain(other)
        if not (callable(other) or isinstance(other, Symbolic | Composable | numbers.Real | np.ndarray | list)):
            return NotImplemented
        return operation(uncertain(other), self) if reflected else operation(self, uncertain(other))

    return method


class UncertainSystem(ct.NonlinearIOSystem):
    """A system that holds named parameters and blocks. `iqc.ss`, `iqc.tf` and arithmetic on blocks make them.

    It combines with python-control systems, numbers and matrices through `*`, `+`, `-`, `/` and `feedback`, as they
    do with each other. `iqc.interconnect` makes it a `Feedback`, of which questions can be asked.

    Attributes
    ----------
    repetitions : dict of str to int
        How often each parameter or block appears in the linear fractional transformation (LFT).
    proper : bool
        False if it differentiates its input, as an ideal PID controller does.
    linear : bool
        False if it holds a nonlinear block.

    References
    ----------
    K. Zhou, J. C. Doyle and K. Glover, Robust and Optimal Control, 1996 (linear fractional transformations).

    Examples
    --------
    >>> import iqc_control as iqc
    >>> iqc.tf([1], [iqc.Parameter(1, 3, name="m"), 1], name="P")
    <UncertainSystem P: ['u[0]'] -> ['y[0]'], 1 states, m x1>
    """

    __array_ufunc__ = None

    def __init__(
        self,
        lft: LFT | None,
        atoms: Mapping[str, Atom],
        dt: float | None,
        ratio: PolynomialRatio | None = None,
        **names: Names,
    ):
        self.atoms, self.ratio, self.written = dict(atoms), ratio, WrittenForm()
        if lft is not None:
            self.diagram = lft
        elif ratio:
            ratio.check()
        outputs, inputs = (1, 1) if lft is None else lft.shape
        states = ratio.order if lft is None and ratio else len(self.diagram.where(None))
        within("states", states)
        super().__init__(_refuse, _refuse, inputs=inputs, outputs=outputs, states=states, dt=dt)
        self.update_names(**names)

    def update_names(self, **names: Names) -> None:
        """Rename the system, its inputs, outputs or states, in place.

        Parameters
        ----------
        **names : str or list of str
            `name`, `inputs`, `outputs` and `states`, as in `control.ss`.

        Raises
        ------
        ValueError
            If the number of names is wrong, or two are equal.

        Examples
        --------
        >>> import iqc_control as iqc
        >>> lag = iqc.tf([iqc.Parameter(1, 5, name="k")], [1, 1])
        >>> lag.update_names(inputs="force")
        >>> lag.input_labels
        ['force']
        """
        given = {key + "s" * (key in ("input", "output", "state")): value for key, value in names.items()}
        super().update_names(**{key: value for key, value in given.items() if value is not None})
        for kind in ("input", "output", "state"):
            if len(getattr(self, f"{kind}_index")) != getattr(self, f"n{kind}s"):
                raise ValueError(f"the {kind} names {given[kind + 's']} are not all different")

    @cached_property
    def diagram(self) -> LFT:
        """The realization, with the states, the parameters and the blocks as its channels, and any derivatives."""
        assert self.ratio is not None
        if self.ratio.excess >= 0:
            return self.ratio.realized(bool(self.dt))
        if varying := [name for name, atom in self.atoms.items() if atom.rate]:
            raise ValueError(
                f"an improper transfer function cannot be combined with this system, because {varying} vary in time "
                "and do not commute with s; make it proper first, as in (s * G) * p, or use iqc.ss"
            )
        degrees = f"{self.ratio.order - self.ratio.excess} over {self.ratio.order}"
        what = f"the transfer function {names_of(self)['name'] or 'of degree ' + degrees}"
        return of_ratio(self.ratio, self.atoms, bool(self.dt), what)

    @property
    def lft(self) -> LFT:
        """The realization of a proper system."""
        require_proper(self.diagram, "the rest of the system")
        return self.diagram

    @property
    def proper(self) -> bool:
        return self.ratio.excess >= 0 if self.ratio else not derivatives(self.diagram)

    @property
    def linear(self) -> bool:
        return all(atom.block.facts.linear for atom in operators(self.atoms).values())

    @property
    def repetitions(self) -> dict[str, int]:
        """How often each parameter or block appears in the LFT. The cost and conservatism of a proof grow with it."""
        uses = {name: len(self.lft.where(atom.channel)) // atom.width for name, atom in operators(self.atoms).items()}
        return {name: uses.get(name, len(self.lft.where(name))) for name in sorted(self.atoms)}

    def __repr__(self) -> str:
        uses = [f"{name} x{count}" for name, count in self.repetitions.items()] if self.proper else ["improper"]
        clock = f", dt={self.dt}" if self.dt else ""
        signals = f"{self.input_labels} -> {self.output_labels}"
        return f"<UncertainSystem {self.name}: {signals}, {', '.join([f'{self.nstates} states', *uses])}{clock}>"

    __str__ = __repr__

    def __getattr__(self, name: str) -> Any:
        questions = ("analyze", "rate", "margin", "gain", "h2", "peak", "simulate")
        hint = f"iqc.interconnect(system).{name}()" if name in questions else "a member, from .nominal() or .at(...)"
        raise AttributeError(f"an uncertain system has no {name!r}; use {hint}")

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        """python-control tries this last on an operand that it does not know, and shows the error above its own."""
        if dtype is not None and np.dtype(dtype).kind == "O":
            return np.fromiter([self], object).reshape(())
        raise TypeError(
            "an uncertain system is no array, and a control.tf cannot be divided by one or closed around one: "
            'write iqc.feedback(K, G) for control.feedback(K, G), or make K with iqc.tf(K) or s = iqc.tf("s"). '
            "For a matrix of systems write iqc.ss([[G, 0], [0, H]]), and for a sparse matrix M, iqc.ss(M) * G"
        )

    def _repr_html_(self) -> None:
        return None

    _repr_markdown_ = _repr_html_

    def nominal(self) -> ct.StateSpace:
        """The system with every parameter and block at its nominal.

        Returns
        -------
        control.StateSpace

        Examples
        --------
        >>> import iqc_control as iqc
        >>> lag = iqc.tf([iqc.Parameter(1, 5, name="k")], [1, 1])
        >>> print(lag.nominal().dcgain())
        3.0
        """
        return self.at()

    def at(self, /, **values: ArrayLike | ct.LTI) -> ct.StateSpace:
        """The system with the named parameters and blocks at these values, and the others at their nominal.

        Parameters
        ----------
        **values : float, matrix or system
            Values of parameters and linear time-invariant members of blocks, by name.

        Returns
        -------
        control.StateSpace
            It has this system's states and names, and then the states of the members. A delay in continuous time
            becomes a Padé approximation.

        Raises
        ------
        ValueError
            If a name is unknown, a value is outside its set or not linear, or a loop is ill-posed at these values.

        Examples
        --------
        >>> import iqc_control as iqc
        >>> lag = iqc.tf([iqc.Parameter(1, 5, name="k")], [1, 1])
        >>> print(lag.at(k=5).dcgain())
        5.0
        """
        members = {name: atom.member(values.get(name), self.dt) for name, atom in operators(self.atoms).items()}
        chosen = point(self.atoms, {name: value for name, value in values.items() if name not in members})
        lft = self.lft.at({name: chosen[name] - origin(self.atoms[name]) for name in chosen if name not in members})
        for name, atom in operators(self.atoms).items():
            members[name] = atom.member(atom.block._given(chosen), self.dt) if atom.block.follows else members[name]
        lft, blocks = exposed(lft, self.atoms)
        states, dt = self.state_labels, self.dt
        if blocks:
            uses = [(b.name, members[b.name]) for b in blocks for _ in range(b.nv // members[b.name].D.shape[1])]
            lft = closed_around(lft, [LFT.of(member) for _, member in uses], {})
            owners = [name for name, member in uses for _ in member.A]
            states = [*states, *(f"{name}_x[{i - owners.index(name)}]" for i, name in enumerate(owners))]
            dt = common_dt(dt, *(member.dt for _, member in uses if len(member.A)))
        return Realization.of_matrix(lft.M, len(states), dt).system(states=states, **names_of(self))

    def minreal(self) -> "UncertainSystem":
        """The system without the modes that are hidden for every member, as `Feedback.minreal` finds them.

        Returns
        -------
        UncertainSystem
            Its signals, and the states that remain, keep their names.

        Examples
        --------
        >>> import iqc_control as iqc
        >>> drag = iqc.Parameter(1, 2, name="drag")
        >>> iqc.ss([[0, 1], [0, -drag]], [0, 1], [0, 1], 0, states=["angle", "speed"]).minreal().state_labels
        ['speed']
        """
        from ..interconnection.hidden_modes import minimal_system

        return minimal_system(self)

    def sample(
        self,
        Ts: float,
        method: str = "zoh",
        alpha: float | None = None,
        prewarp_frequency: float | None = None,
        name: str | None = None,
        copy_names: bool = True,
        *,
        tol: float | None = None,
        **names: Names,
    ) -> "UncertainSystem":
        """The system in discrete time, in the same constant parameters. `control.c2d` calls this.

        A zero-order hold is not rational in the parameters. It is truncated, and one more block covers the rest. Each
        member of the result, as `at` gives it, is the exact hold. The other methods are rational, and so exact.

        Parameters
        ----------
        Ts : float
            The sample time.
        method : str, optional
            "zoh", "tustin" (or "bilinear"), "euler", "backward_diff" or "gbt".
        alpha, prewarp_frequency, name, copy_names, **names
            As in `control.c2d`.
        tol : float, optional
            About how large that block is, relative to the change that the parameters make in the sampled matrices.
            The default is 1e-5. A larger one needs fewer repetitions. Any value is sound.

        Returns
        -------
        UncertainSystem

        Raises
        ------
        ValueError
            If the system is discrete, holds a varying parameter or a block, or changes too much within one sample.

        Examples
        --------
        >>> import control as ct, iqc_control as iqc
        >>> lag = ct.c2d(iqc.tf([1], [1, iqc.Parameter(1, 5, name="a")]), 0.1)
        >>> print(lag.at(a=5).poles().real.round(6))  # exp(-0.5)
        [0.606531]
        """
        from ..modelling.sampling import sampled

        return sampled(self, Ts, method, alpha, prewarp_frequency, tol, copy_names, {"name": name, **names})

    def feedback(self, other: Operand = 1, sign: float = -1, **names: Names) -> "UncertainSystem":
        """The loop y = self (r + sign * other y), as in `control.feedback`.

        Parameters
        ----------
        other : system, number or matrix, optional
            The feedback path. It may be uncertain.
        sign : float, optional
            -1 for negative feedback, which is the default, and +1 for positive.
        **names
            `name`, `inputs`, `outputs` and `states` of the result.

        Returns
        -------
        UncertainSystem

        Raises
        ------
        ValueError
            If the sizes or timebases do not match, or the loop is ill-posed.

        Examples
        --------
        >>> import iqc_control as iqc
        >>> lag = iqc.tf([iqc.Parameter(1, 5, name="k")], [1, 1])
        >>> print(lag.feedback(1).nominal().poles().real)
        [-4.]
        """
        back, (p, m) = uncertain(other, "other"), self.shape
        if back.shape != (m, p):
            raise ValueError(f"sizes do not match: a {p} by {m} system needs {m} by {p} in feedback, not {back.shape}")
        gain = number(sign, "sign")
        links = np.block([[np.zeros((m, p)), gain * np.eye(m)], [np.eye(p), np.zeros((p, m))]])
        result = _combined(
            self,
            back,
            lambda a, b, atoms: connected([a, b], links, np.eye(m + p, m), np.eye(p, 2 * (m + p)), atoms),
            "feedback",
            gain,
        )
        result.update_names(**names)
        return result

    def append(self, other: Operand) -> "UncertainSystem":
        """The two systems side by side, as in `control.append`.

        Parameters
        ----------
        other : system, number or matrix
            Its inputs and outputs follow those of this system.

        Returns
        -------
        UncertainSystem

        Examples
        --------
        >>> import iqc_control as iqc
        >>> lag = iqc.tf([iqc.Parameter(1, 5, name="k")], [1, 1])
        >>> lag.append(2).shape
        (2, 2)
        """
        second = uncertain(other, "other")
        left, right = np.eye(self.noutputs + second.noutputs), np.eye(self.ninputs + second.ninputs)
        return _combined(self, second, lambda a, b, atoms: weighted([a, b], left, right, atoms), None)

    def __getitem__(self, key: tuple[Selection, Selection]) -> "UncertainSystem":
        """The part [outputs, inputs], each given by index, slice, name or a list of them."""
        if not isinstance(key, tuple) or len(key) != 2:
            raise TypeError("an uncertain system is indexed by [outputs, inputs]")
        rows, columns = _picked(key[0], self.output_labels), _picked(key[1], self.input_labels)
        lft = weighted([self.diagram], np.eye(self.noutputs)[rows], np.eye(self.ninputs)[:, columns], self.atoms)
        inputs, outputs = [self.input_labels[j] for j in columns], [self.output_labels[i] for i in rows]
        return wired(lft, self.atoms, self.dt, self.state_labels, inputs=inputs, outputs=outputs)

    def __neg__(self) -> "UncertainSystem":
        return uncertain(-1) * self

    def __pow__(self, exponent: int) -> "UncertainSystem":
        count = whole(exponent)
        within("repetitions of a factor in a power", abs(count), _HIGHEST_POWER)
        within("states", abs(count) * self.nstates)
        if self.ninputs != self.noutputs:
            raise ValueError(f"only a square system has powers, not one of shape {self.shape}")
        base = self._inverse() if count < 0 else self
        result = base if count < 0 else uncertain(1 if self.issiso() else np.eye(self.ninputs))
        for _ in range(abs(count) - (count < 0)):
            result = base * result
        return result

    def _inverse(self) -> "UncertainSystem":
        if self.ninputs != self.noutputs:
            raise ValueError(f"only a square system can be inverted, not one of shape {self.shape}")
        ratio = self.ratio.inverse() if self.ratio else None
        if ratio and (ratio.excess or not ratio.order):
            result = UncertainSystem(None, self.atoms, self.dt, ratio)
        else:
            if ratio:
                ratio.check()
            result = wired(inverse(self.diagram, self.atoms), self.atoms, self.dt, self.state_labels, ratio)
        result.written = WrittenForm(inverse_of=self)
        return result

    def _after(self, other: "UncertainSystem") -> "UncertainSystem":
        """The two in series, exactly as they stand."""
        if self.ninputs != other.noutputs and not (self.issiso() or other.issiso()):
            raise ValueError(f"sizes do not match: {self.ninputs} inputs cannot be driven by {other.noutputs} outputs")
        size = other.noutputs if self.issiso() else self.ninputs

        def spread(lft: LFT) -> list[LFT]:
            return [lft] * (size if lft.shape == (1, 1) else 1)

        order = [part for part in (other, self) for _ in range(size if part.issiso() else 1)]
        return _combined(self, other, lambda a, b, atoms: series(spread(b), spread(a), atoms), "times", order=order)

    def _over(self, other: "UncertainSystem") -> "UncertainSystem":
        return self * other._inverse()

    def _plus(self, other: "UncertainSystem") -> "UncertainSystem":
        if self.shape != other.shape and not (self.issiso() or other.issiso()):
            raise ValueError(f"sizes do not match: systems of shapes {self.shape} and {other.shape} cannot be added")
        p, m = other.shape if self.issiso() else self.shape
        if m > 1 and any(part.issiso() and not part.linear for part in (self, other)):
            raise ValueError("a scalar nonlinear block cannot be added to a matrix: write out the matrix of its uses")
        for one, square in ((self, other), (other, self)):
            if p == m > 1 and operators(square.atoms) and one.issiso() and one.diagram.M.tolist() == [[1]]:
                raise ValueError(
                    f"1 beside a {p} by {p} system with blocks is ambiguous: write np.eye({p}) for the identity, or "
                    f"np.ones(({p}, {p})) to add 1 to each entry, as python-control does"
                )

        def total(a: LFT, b: LFT, atoms: Mapping[str, Atom]) -> LFT:
            parts = a, b
            left = np.hstack([np.ones((p, 1)) if part.shape == (1, 1) else np.eye(p) for part in parts])
            right = np.vstack([np.ones((1, m)) if part.shape == (1, 1) else np.eye(m) for part in parts])
            return weighted(parts, left, right, atoms)

        result = _combined(self, other, total, "plus")
        result.written = WrittenForm(terms=(self, other) if self.shape == other.shape else ())
        return result

    __mul__, __rmul__ = _binary(product), _binary(product, True)
    __add__, __radd__ = _binary(_plus), _binary(_plus, True)
    __sub__, __rsub__ = _binary(lambda a, b: a + -b), _binary(lambda a, b: a + -b, True)
    __rtruediv__ = _binary(_over, True)

    def __truediv__(self, other: Operand) -> "UncertainSystem":
        if isinstance(other := plain(other), np.ndarray | list) and np.size(np.array(other, object)) > 1:
            raise TypeError(
                "a system divided by a matrix is ambiguous: write G * (1 / M) for the reciprocals of its entries, "
                "which is python-control's G / M, or G * iqc.ss(M) ** -1 for its inverse"
            )
        return _binary(UncertainSystem._over)(self, other)


def uncertain(value: Any, what: str = "an operand") -> UncertainSystem:
    """A system, a number or a matrix, with or without parameters, as an `UncertainSystem`."""
    if isinstance(value, UncertainSystem):
        return value
    if isinstance(value, ct.InterconnectedSystem) and not isinstance(value, ct.LTI):
        parts = [uncertain(part, f"part {part.name} of {what}") for part in value.syslist]
        atoms, dt = merged(part.atoms for part in parts), common_dt(*(part.dt for part in parts))
        lft = connected([part.diagram for part in parts], value.connect_map, value.input_map, value.output_map, atoms)
        return wired(lft, atoms, dt, joined(parts), **names_of(value))
    if getattr(getattr(value, "outfcn", None), "__qualname__", None) == _GAIN_OF_CONTROL:
        return uncertain(np.transpose([value.output(0, [], unit) for unit in np.eye(value.ninputs)]), what)
    if callable(value):
        ratio = None
        if isinstance(value, ct.TransferFunction) and value.issiso():
            num, den = (matrix(p[0, 0], what)[0, ::-1] for p in (value.num_array, value.den_array))
            if max(len(num), len(den)) <= _RATIO_ORDER:
                ratio = PolynomialRatio((trimmed([*map(constant, num)]),), (trimmed([*map(constant, den)]),))
        if ratio and ratio.excess < 0:
            return UncertainSystem(None, {}, value.dt, ratio, **names_of(value))
        written = written_entries(value, what) if isinstance(value, ct.TransferFunction) and not ratio else {}
        if any(len(num) > len(den) for num, den in written.values()):
            exactly = {key: (exact(num), exact(den)) for key, (num, den) in written.items()}
            lft = of_polynomials(exactly, value.shape, bool(value.dt), f"the transfer function {value.name}")
            return UncertainSystem(lft, {}, value.dt, **names_of(value))
        G = realize(value, what)
        states = value.state_labels if isinstance(value, ct.StateSpace) else None
        return UncertainSystem(LFT.of(G), {}, G.dt, ratio, states=states, **names_of(value))
    if is_operator(value):
        atom = NamedBlock.of(value)
        lft = atom.alone(value.nv // atom.block.nv)
        return UncertainSystem(lft, {atom.name: atom}, value.timebase)
    if isinstance(value := plain(value), np.ndarray) and value.dtype != object and value.size > 1:
        return UncertainSystem(LFT(matrix(value, what, "a matrix of real or uncertain numbers")), {}, None)
    entries = np.array(value, object, ndmin=2)
    if entries.ndim == 2 and any(map(is_operator, entries[not_floats(entries)])):
        return _of_entries(entries, what)
    lft, atoms = static(entries, what)
    scalar = PolynomialRatio((trimmed([expression(entries.item())]),)) if entries.size == 1 else None
    return UncertainSystem(lft, atoms, None, scalar)


def not_floats(entries: Array) -> Array:
    """Which entries of an array of objects need a closer look. In a large model they are few."""
    return np.fromiter(map(type, entries.flat), object, entries.size).reshape(entries.shape) != float  # noqa: E721


def is_uncertain(value: object) -> bool:
    """Whether this is a block, an uncertain number or system, or a list or an array that holds one."""
    if isinstance(value, np.ndarray):
        return value.dtype == object and any(map(is_uncertain, value[not_floats(value)]))
    if isinstance(value, list | tuple):
        return any(map(is_uncertain, value))
    return isinstance(value, UncertainSystem | Composable)


def is_operator(value: object) -> bool:
    """Whether this is a system or a block, and not a real or uncertain number."""
    return isinstance(value, ct.InputOutputSystem | Composable) and not isinstance(value, Symbolic)


def wired(
    lft: LFT,
    atoms: Mapping[str, Atom],
    dt: float | None,
    states: list[str],
    ratio: PolynomialRatio | None = None,
    **names: Names,
) -> UncertainSystem:
    """The system of a block diagram, without the derivatives that it rolls off."""
    lft = rolled_off(lft, atoms, bool(dt))
    return UncertainSystem(lft, atoms, dt, ratio, states=extended(states, lft.channels.count(None)), **names)


def _of_entries(entries: Array, what: str) -> UncertainSystem:
    """The matrix whose entry [i, j], a number, a block or a system, acts on input j and adds to output i."""
    (p, m), rest = entries.shape, entries.copy()
    rows, columns = np.transpose([at for at in np.argwhere(not_floats(entries)) if is_operator(entries[tuple(at)])])
    rest[rows, columns] = 0.0
    parts = [uncertain(part, what) for part in (rest, *entries[rows, columns])]
    if not all(part.issiso() for part in parts[1:]):
        raise ValueError(f"each entry of {what} must have one input and one output; join larger ones with append")
    atoms, dt = merged(part.atoms for part in parts), common_dt(*(part.dt for part in parts))
    left, right = np.eye(p)[:, np.r_[:p, rows]], np.eye(m)[np.r_[:m, columns]]
    return UncertainSystem(
        weighted([part.diagram for part in parts], left, right, atoms), atoms, dt, states=joined(parts)
    )


def static(entries: Array, what: str) -> tuple[LFT, dict[str, Atom]]:
    """The LFT and the parameters of a two-dimensional array of numbers and uncertain numbers."""
    places = [(i, j) for i, j in np.argwhere(not_floats(entries)).tolist()]
    found: dict[tuple[int, int], Expression] = {
        at: entries[at].expression for at in places if isinstance(entries[at], Symbolic)
    }
    known = entries.copy()
    for place in found:
        known[place] = 0.0
    atoms = merged(entry.atoms for entry in found.values())
    return factored(matrix(known, what, "a matrix of real or uncertain numbers"), found, atoms), atoms


def names_of(system: ct.InputOutputSystem) -> dict[str, Any]:
    """The keywords that give another system this one's name and signal names."""
    name = None if system._generic_name_check() else system.name
    return {"name": name, "inputs": system.input_labels, "outputs": system.output_labels}


def whole(exponent: object) -> int:
    if not (value := number(exponent, "the exponent")).is_integer():
        raise ValueError(f"only whole powers of an uncertain quantity are rational, not {exponent!r}")
    return int(value)


def _combined(
    a: UncertainSystem,
    b: UncertainSystem,
    on_lfts: Callable[..., LFT],
    operation: str | None,
    *arguments: float,
    order: Sequence[UncertainSystem] = (),
) -> UncertainSystem:
    """The block diagram of two systems, or this `operation` of their polynomials where that repeats parameters less.

    `order` lists the systems as `on_lfts` stacks their states, unless that is a and then b.
    """
    atoms, dt = merged([a.atoms, b.atoms]), common_dt(a.dt, b.dt)
    proper, varying = a.proper and b.proper, any(atom.rate for atom in atoms.values())
    dynamic = [part for part in (a, b) if part.proper and part.nstates]
    ratio = None
    if operation and a.ratio and b.ratio and not (proper and a.nstates + b.nstates > _RATIO_ORDER):
        valid = not (varying and dynamic) or a.ratio.in_order(b.ratio, operation)
        ratio = getattr(a.ratio, operation)(b.ratio, *arguments) if valid else None
    if ratio and not proper and (varying or not any(part.atoms for part in dynamic)):
        return UncertainSystem(None, atoms, dt, ratio)
    try:
        lft = rolled_off(on_lfts(a.diagram, b.diagram, atoms), atoms, bool(dt))
    except ValueError:
        if proper or not ratio:
            raise
        return UncertainSystem(None, atoms, dt, ratio)
    if ratio and ratio.excess >= 0 and derivatives(lft):  # the derivatives cancel
        return UncertainSystem(None, atoms, dt, ratio)
    states = extended(joined(order or (a, b)), lft.channels.count(None))
    if ratio and ratio.excess >= 0 and not varying and not chosen_by_user(states) and worth_expanding(lft, bool(dt)):
        with suppress(ValueError):  # a loop that is ill-posed somewhere in the ranges stays a block diagram
            lft, states = ratio.realized(bool(dt), lft), []
    return UncertainSystem(lft, atoms, dt, ratio, states=states or None)


def _picked(key: Selection, labels: list[str]) -> list[int]:
    if isinstance(key, slice):
        return list(range(len(labels)))[key]
    if isinstance(key, list | tuple | np.ndarray):
        return [index for item in key for index in _picked(item, labels)]
    if isinstance(key, str):
        if not (found := matching(key, labels)):
            raise ValueError(f"there is no signal named {key!r}; the signals are {labels}")
        return found
    if isinstance(key, bool | np.bool_) or not isinstance(key, int | np.integer):
        raise TypeError(f"a signal is chosen by its index or its name, not by {key!r}")
    if not -len(labels) <= key < len(labels):
        raise IndexError(f"there is no signal {key}; the signals are {labels}")
    return [int(key) % len(labels)]
