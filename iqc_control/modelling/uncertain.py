"""`control.ss`, `control.tf` and `control.feedback`, with uncertain entries allowed."""

from typing import Any

import control as ct
import numpy as np
from numpy.typing import ArrayLike

from ..lft.expressions import expression, merged
from ..lft.matrices import LFT
from ..lft.ratios import Polynomial, PolynomialRatio, trimmed
from ..lft.systems import Operand, UncertainSystem, is_operator, is_uncertain, names_of, not_floats, uncertain
from ..lft.transfer_matrices import realized_matrix
from ..numerics.limits import within
from ..numerics.state_names import Names
from ..numerics.statespace import Array, common_dt, realize
from ..numerics.validation import flag
from . import arguments
from .known import KnownTransferFunction


def ss(*args: Operand | None, **keywords: Any) -> UncertainSystem | ct.StateSpace:
    """A state-space system, as `control.ss` makes it, whose entries may be uncertain numbers.

    `ss(A, B, C, D[, dt])` keeps the states as given. `ss(system)` converts or renames a system.

    Parameters
    ----------
    *args, **keywords
        As `control.ss` takes them, with these meanings.
    A, B, C, D : array_like
        The matrices of x' = A x + B u, y = C x + D u. Entries are numbers, named parameters, expressions in them, or
        named scalar blocks, which act on the state or input of their column.
    system : system, number or matrix
        In place of the four matrices. It may be uncertain.
    dt : float or True, optional
        0 for continuous time, which is the default, or the sample time. True leaves the sample time unspecified.
    name, inputs, outputs, states : str or list of str, optional
        The names of the system and of its signals.
    remove_useless_states : bool, optional
        Remove the states whose rows of A and B, or columns of A and C, are zero for all values of the parameters.

    Returns
    -------
    UncertainSystem or control.StateSpace
        A plain `StateSpace` if no entry is uncertain.

    Raises
    ------
    ValueError
        If the sizes do not match, two different parameters have one name, or double precision cannot hold the model.
    TypeError
        If an entry is neither a real nor an uncertain number.

    Examples
    --------
    >>> import iqc_control as iqc
    >>> m, k = iqc.Parameter(1, 3, name="m"), iqc.Parameter(2, 6, name="k")
    >>> spring = iqc.ss([[0, 1], [-k / m, -0.1 / m]], [0, 1 / m], [1, 0], 0)
    >>> spring.repetitions
    {'k': 1, 'm': 1}
    >>> print(spring.at(k=5).dcgain())
    0.2
    """
    args, keywords = arguments.matrices(args), arguments.options(keywords)
    if len(args) != 1 and not is_uncertain(args[:4]):
        return ct.ss(*args, **keywords)
    remove = flag(keywords.pop("remove_useless_states", False), "remove_useless_states")
    system = _copied(args[0], keywords) if len(args) == 1 else _from_matrices(args, keywords)
    system = _without_useless_states(system) if remove else system
    return system if system.atoms or len(args) > 1 else system.nominal()


def _copied(given: object, keywords: dict[str, Any]) -> UncertainSystem:
    system = uncertain(given, "the system")
    states = {"states": given.state_labels} if isinstance(given, UncertainSystem | ct.StateSpace) else {}
    keywords = names_of(system) | states | keywords
    dt = keywords.pop("dt", None)
    if system.nstates or dt is None:  # dt= would otherwise turn s into z
        dt = common_dt(system.dt, dt, what="the system and dt=")
    diagram = system.diagram if system.proper else vars(system).get("diagram")
    copy = UncertainSystem(diagram, system.atoms, dt, system.ratio, **keywords)
    copy.written = system.written
    return copy


def _without_useless_states(system: UncertainSystem) -> UncertainSystem:
    M, channels, states = system.lft.M, system.lft.channels, system.lft.where(None)
    useless = np.asarray(~(M[states].any(axis=1) & M[:, states].any(axis=0)))
    gone = states[useless]
    lft = LFT(np.delete(np.delete(M, gone, 0), gone, 1), tuple(c for i, c in enumerate(channels) if i not in gone))
    labels = [label for label, removed in zip(system.state_labels, useless, strict=True) if not removed]
    return UncertainSystem(lft, system.atoms, system.dt, states=labels or None, **names_of(system))


def _from_matrices(args: tuple[Any, ...], keywords: dict[str, Any]) -> UncertainSystem:
    if len(args) not in (4, 5):
        raise TypeError(f"ss takes a system, or A, B, C, D and optionally dt, not {len(args)} arguments")
    within("states", len(args[0]) if isinstance(args[0], list | tuple) or getattr(args[0], "ndim", None) else 1)
    entries = [_array(M, f"matrix {name}") for name, M in zip("ABCD", args, strict=False)]
    zero = entries[3].ndim == 0 and not is_uncertain(args[3]) and args[3] == 0
    stand_ins = [np.ones(M.shape) for M in entries]
    # python-control settles the shapes, the timebase and the names.
    frame = ct.ss(*stand_ins[:3], 0 if zero else stand_ins[3], *args[4:], remove_useless_states=False, **keywords)
    realize(frame, "the system")
    A, B, C = (M.reshape(shaped.shape) for M, shaped in zip(entries, (frame.A, frame.B, frame.C), strict=False))
    D = np.broadcast_to(entries[3], frame.D.shape) if zero else entries[3].reshape(frame.D.shape)
    whole = uncertain(np.block([[A, B], [C, D]]), "each of A, B, C and D")
    if whole.nstates:
        raise ValueError("an entry of A, B, C or D has states of its own: join that system with iqc.interconnect")
    lft, atoms, dt = whole.lft, whole.atoms, common_dt(frame.dt, whole.dt)
    states = (None,) * frame.nstates
    names = names_of(frame) | {"states": frame.state_labels}
    return UncertainSystem(LFT(lft.M, lft.channels + states), atoms, dt, **names)


def tf(*args: Operand | None, **keywords: Any) -> UncertainSystem | ct.TransferFunction:
    """A transfer function, as `control.tf` makes it, whose coefficients may be uncertain numbers.

    `tf(num, den[, dt])` stands for the equations den(s) x = u, y = num(s) x, which matters only if a parameter varies
    in time. `tf("s")` and `tf("z")` build one by arithmetic, and `tf(system)` renames the result.

    Parameters
    ----------
    *args, **keywords
        As `control.tf` takes them, with these meanings.
    num, den : list, or rows of lists
        Coefficients, highest power first: numbers, named parameters or expressions in them. Rows of such lists make
        a transfer matrix, whose entries may all have one `den`.
    dt : float or True, optional
        0 for continuous time, which is the default, or the sample time. True leaves the sample time unspecified.
    name, inputs, outputs : str or list of str, optional
        The names of the system and of its signals.

    Returns
    -------
    UncertainSystem or control.TransferFunction
        A `TransferFunction` if no coefficient is uncertain.

    Raises
    ------
    ValueError
        If a denominator's leading coefficient can be zero. Also if an entry of a transfer matrix is improper, or its
        entries share an unstable pole that cannot be realized once.

    Examples
    --------
    >>> import iqc_control as iqc
    >>> s, w = iqc.tf("s"), iqc.Parameter(9, 11, name="w")
    >>> (w**2 / (s**2 + 0.2 * w * s + w**2)).repetitions
    {'w': 2}
    """
    if len(args) > 1 and not isinstance(args[0], str):
        args = (*map(arguments.coefficients, args[:2]), *map(arguments.timebase, args[2:]))
    keywords = arguments.options(keywords)
    if len(args) == 1 and is_uncertain(args[0]):
        return ss(*args, **keywords)
    if not is_uncertain(args[:2]):
        return KnownTransferFunction.of(ct.tf(*args, **keywords))
    if len(args) not in (2, 3):
        raise TypeError(f"tf takes a system, or num, den and optionally dt, not {len(args)} arguments")
    nums, dens = _polynomials(args[0], "numerator"), _polynomials(args[1], "denominator")
    if dens.size == 1:
        dens = np.broadcast_to(dens, nums.shape)
    if nums.shape != dens.shape:
        raise ValueError(f"the numerators form a {nums.shape} matrix, but the denominators a {dens.shape} one")
    if not all(dens.flat):
        raise ValueError("a denominator is zero")
    dynamic = any(len(polynomial) > 1 for polynomial in (*nums.flat, *dens.flat))
    stand_in = np.ones((*nums.shape, 1 + dynamic)).tolist()
    frame = ct.tf(stand_in, stand_in, *args[2:], **keywords)
    atoms = merged(c.atoms for polynomial in (*nums.flat, *dens.flat) for c in polynomial)
    if dynamic and frame.dt is None:
        raise ValueError("the timebase is unspecified (dt=None): give dt=0 for continuous time, or a sample time")
    if nums.size == 1:
        return UncertainSystem(
            None, atoms, frame.dt, PolynomialRatio((nums.item(),), (dens.item(),)), **names_of(frame)
        )
    for i, j in np.ndindex(nums.shape):
        if len(nums[i, j]) > len(dens[i, j]):
            raise ValueError(f"the entry from {frame.input_labels[j]} to {frame.output_labels[i]} is improper")
    lft = realized_matrix(nums, dens, bool(frame.dt), atoms)
    return UncertainSystem(lft, atoms, frame.dt, **names_of(frame))


def feedback(sys1: Operand, sys2: Operand = 1, sign: float = -1, **names: Names) -> UncertainSystem | ct.StateSpace:
    """Close a loop, as `control.feedback` does, with an uncertain system or number allowed in either place.

    Parameters
    ----------
    sys1, sys2 : system, number or matrix
        The forward path and the feedback path, which is 1 by default.
    sign : float, optional
        -1 for negative feedback, which is the default, and +1 for positive.
    **names
        `name`, `inputs`, `outputs` and `states` of the result.

    Returns
    -------
    UncertainSystem or control.StateSpace
        The map from r to y in y = sys1 (r + sign * sys2 y). It is a `StateSpace` if neither path is uncertain.

    Raises
    ------
    ValueError
        If the sizes or timebases do not match, or the loop is ill-posed.

    Examples
    --------
    >>> import control as ct, iqc_control as iqc
    >>> closed = iqc.feedback(ct.tf([1], [1, 0]), iqc.Parameter(1, 3, name="k"))
    >>> print(closed.at(k=3).poles().real)
    [-3.]
    """
    return ss(uncertain(sys1, "sys1").feedback(uncertain(sys2, "sys2"), sign, **names))


def _array(value: object, what: str) -> Array:
    entries = np.array(value, object)
    for entry in entries[not_floats(entries)]:
        if isinstance(entry, list | tuple | np.ndarray):
            raise ValueError(f"the rows of {what} differ in length")
        if not is_operator(entry):
            expression(entry, f"an entry of {what}")
    return entries


def _polynomials(value: Any, what: str) -> Array:
    """A matrix of polynomials, from one list of coefficients or a matrix of such lists."""

    def nested(item: ArrayLike) -> bool:
        return isinstance(item, list | tuple) or np.ndim(item) > 0

    def polynomial(item: Any) -> Polynomial:
        return trimmed(
            [expression(c, f"a coefficient of the {what}") for c in (item if nested(item) else [item])][::-1]
        )

    rows = value if nested(value) and any(map(nested, value)) else [[value]]
    if not all(map(nested, rows)) or len({len(row) for row in rows}) != 1:
        raise ValueError(f"the {what} must be a list of coefficients, or equally long rows of such lists")
    table = np.empty((len(rows), len(rows[0])), object)
    for i, j in np.ndindex(table.shape):
        table[i, j] = polynomial(rows[i][j])
    return table
