"""State-space data as the toolbox holds it, and the conversion of users' systems to it."""

import math
from dataclasses import dataclass
from typing import Any

import control as ct
import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import block_diag, expm

from ..kernel.arrays import Array as Array
from ..kernel.arrays import Matrices
from .advice import block_for
from .limits import within
from .realization import Entries, state_space
from .scaling import state_scale
from .validation import matrix

SAME_DT = 1e-9  # the relative difference of two sample times that is rounding


@dataclass(frozen=True, eq=False)
class Realization(Matrices):
    """Real, finite, read-only state-space matrices. `dt` is as in python-control; `None` only without states."""

    tag = "state_space/1"

    @classmethod
    def _from_fields(cls, **fields: Any) -> "Realization":
        """The checked object for the fields of a saved file."""
        return realization(**fields)

    @classmethod
    def of_matrix(cls, S: Array, states: int, dt: float | None) -> "Realization":
        """From the system matrix S = [[A, B], [C, D]]. Nothing is checked or copied."""
        return cls(S[:states, :states], S[:states, states:], S[states:, :states], S[states:, states:], dt)

    @property
    def system_matrix(self) -> Array:
        return np.block([[self.A, self.B], [self.C, self.D]])

    def between(self, outputs: Array | slice, inputs: Array | slice) -> "Realization":
        """Only these outputs and inputs, with every state."""
        return Realization(self.A, self.B[:, inputs], self.C[outputs], self.D[outputs][:, inputs], self.dt)

    def system(self, **names: object) -> ct.StateSpace:
        """The same matrices as a python-control system, with every state kept."""
        if (1, 0) in (self.B.shape, self.D.shape):  # python-control reads this shape as (0, 0), and then refuses it
            B, D = (np.zeros((len(M), 1)) for M in (self.B, self.D))
            system = Realization(self.A, B, self.C, D, self.dt).system(**{**names, "inputs": 1})
            system.B, system.D = self.B.copy(), self.D.copy()
            system.set_inputs(0)
            return system
        return ct.StateSpace(self.A, self.B, self.C, self.D, self.dt, remove_useless_states=False, **names)


def realize(system: ct.InputOutputSystem | Realization | ArrayLike, what: str = "G") -> Realization:
    """A user's system, number or matrix as state-space data. Errors call it `what`.

    A `StateSpace` keeps its states as they are. A `TransferFunction` keeps every pole of its denominators, also one
    that a numerator cancels. Entries that share an unstable or boundary pole exactly share its states. If they share it
    only up to rounding, that is a `ValueError`.

    >>> realize(ct.tf([1, -1], [1, 0, -1])).A.shape
    (2, 2)
    >>> realize(ct.tf([[[-1], [1]], [[-1], [1]]], [[[1, 0]] * 2] * 2)).A
    array([[0.]])
    """
    if isinstance(system, ct.StateSpace | Realization):
        within("states", len(system.A))
        return realization(system.A, system.B, system.C, system.D, system.dt, what)
    if isinstance(system, ct.TransferFunction):
        entries = written_entries(system, what)
        for (i, j), (num, den) in entries.items():
            if len(num) > len(den):
                raise ValueError(
                    f"{what} is improper: entry [{i}, {j}], from {system.input_labels[j]} to "
                    f"{system.output_labels[i]}, has a numerator of degree {len(num) - 1} "
                    f"over a denominator of degree {len(den) - 1}"
                )
        return realization(*state_space(entries, system.shape, bool(system.dt), what), system.dt, what)
    if isinstance(system, ct.FrequencyResponseData):
        raise TypeError(f"{what} is frequency response data; a proof needs a StateSpace or a TransferFunction")
    if isinstance(system, ct.InputOutputSystem):
        raise TypeError(f"{what} is a {type(system).__name__}, which is not linear{block_for(system)}")
    if callable(system):
        raise TypeError(f"{what} must be a linear system, not {system!r}{block_for(system)}")
    if isinstance(system, tuple) and len(system) == 4 and np.ndim(system[0]) == 2:
        raise TypeError(f"{what} is a tuple of matrices; make it a system with control.ss(A, B, C, D, dt)")
    D = matrix(system, what, "a StateSpace, a TransferFunction (see control.combine_tf), a number or a matrix")
    return realization(np.zeros((0, 0)), np.zeros((0, D.shape[1])), np.zeros((len(D), 0)), D, None, what)


def realization(
    A: ArrayLike, B: ArrayLike, C: ArrayLike, D: ArrayLike, dt: float | None, what: str = "G"
) -> Realization:
    """A `Realization` of checked, read-only copies of these matrices."""
    A, B, C, D = (matrix(M, f"matrix {name} of {what}") for name, M in zip("ABCD", (A, B, C, D), strict=True))
    p, m = D.shape
    if A.size == B.size == C.size == 0:
        A, B, C = A.reshape(0, 0), A.reshape(0, m), A.reshape(p, 0)
    n = len(A)
    if (A.shape, B.shape, C.shape) != ((n, n), (n, m), (p, n)):
        raise ValueError(f"the sizes of {what} do not match: A is {A.shape}, B {B.shape}, C {C.shape} and D {D.shape}")
    if dt is None and n:
        raise ValueError(
            f"{what} has an unspecified timebase (dt=None): give dt=0 for continuous time, or a sample time"
        )
    if dt is not None and not 0 <= dt < math.inf:
        raise ValueError(f"the timebase dt of {what} must be 0, True or a finite positive sample time, not {dt}")
    return Realization(A, B, C, D, dt)


def written_entries(system: ct.TransferFunction, what: str) -> Entries:
    """The nonzero entries as checked floats, without leading zeros."""
    entries = {}
    for i, j in np.ndindex(system.shape):
        where = f"entry [{i}, {j}] of {what}"
        num, den = (np.trim_zeros(matrix(p[i, j], where)[0], "f") for p in (system.num_array, system.den_array))
        if not len(den):
            raise ValueError(f"{where} has a zero denominator")
        within("states", max(len(num), len(den)) - 1)
        if len(num):
            entries[i, j] = num, den
    return entries


def polynomials(system: ct.TransferFunction, what: str) -> Entries:
    """`written_entries` with monic denominators, which rounds them."""
    with np.errstate(over="ignore"):
        return {
            key: (matrix(num / den[0], what)[0], matrix(den / den[0], what)[0])
            for key, (num, den) in written_entries(system, what).items()
        }


def balance(system: Realization) -> tuple[Realization, Array]:
    """The system in states of comparable size, and the powers of two with `old state = scale * new state`.

    The scaling is exact. Up to a small factor, the result does not depend on the units of the given states.
    """
    scale = state_scale(system.A, system.B, system.C, bool(system.dt))
    rows = scale[:, None]
    return realization(system.A / rows * scale, system.B / rows, system.C * scale, system.D, system.dt), scale


def series(first: Realization, second: Realization) -> Realization:
    """`second` after `first`, with the states of `first` first."""
    A = np.block([[first.A, np.zeros((len(first.A), len(second.A)))], [second.B @ first.C, second.A]])
    B, C = np.vstack([first.B, second.B @ first.D]), np.hstack([second.D @ first.C, second.C])
    return Realization(A, B, C, second.D @ first.D, first.dt)


def transition(A: Array, span: float, dt: float) -> Array:
    """The state transition matrix over a span of time. In discrete time that is the nearest whole number of steps."""
    return np.linalg.matrix_power(A, round(span / dt)) if dt else expm(A * span)


def stacked(a: Realization, b: Realization, dt: float | None) -> Realization:
    """The outputs of both systems for the same inputs. The one with fewer inputs ignores the last ones."""
    m = max(a.D.shape[1], b.D.shape[1])
    B, D = (np.vstack([np.pad(M, ((0, 0), (0, m - M.shape[1]))) for M in pair]) for pair in ((a.B, b.B), (a.D, b.D)))
    return realization(block_diag(a.A, b.A), B, block_diag(a.C, b.C), D, dt)


SAMPLED_DATA = (
    "For a digital controller with a fixed sample time, sample the plant with control.c2d(plant, dt). "
    "For jitter or dropped samples, stay in continuous time and put iqc.SampleHold(max) in the loop"
)


def common_dt(*dts: float | None, what: str = "the systems") -> float | None:
    """The timebase that these share, by python-control's rules: `None` fits all, and `True` any sample time."""
    common = None
    for dt in dts:
        if dt is None:
            continue
        # python-control compares with an absolute tolerance, under which a fast sample time equals any other.
        unspecified = common is True or dt is True
        if common is not None and not (common and dt if unspecified else math.isclose(common, dt, rel_tol=SAME_DT)):
            first, second = (f"discrete time (dt={t})" if t else "continuous time" for t in (common, dt))
            advice = "" if common and dt else f". {SAMPLED_DATA}"
            raise ValueError(f"{what} have mixed timebases: {first} and {second}{advice}")
        common = dt if common is None or common is True else common
    return common
