"""Matrix inequalities, written once and run twice.

Code states inequalities to a `Program`. An `OpenProgram` gives it unknowns and collects data for a solver. A `Replay`
gives it the values that were found, as floats or as balls, so the check tests exactly what was stated. All inequalities
are homogeneous: a constant term is a multiple of one more positive unknown.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .arrays import Array
from .errors import TooLarge
from .interval import Operand

if TYPE_CHECKING:
    from .lemmas.base import Lemma, Setting

Matrix = Any  # a two-dimensional array, Linear, Ball or Exact

Oracle = Callable[[], Iterable["Lemma"]]

Choices = tuple[tuple["Lemma", ...], ...]
"""The lemmas that were picked, each time that a proof asked for some."""


class Weight(NamedTuple):
    """An unknown matrix: the tag of its lemma (or "" if it is the theorem's), and its place among the unknowns."""

    lemma: str
    name: str
    kind: str
    shape: tuple[int, int]
    slice: slice


MOST_COEFFICIENTS = 3.2e7
"""Of a matrix that is linear in unknowns, and of a whole program. With the solver's copies, that many fit in 2 GiB."""

IN_FLOATS = "as a test in floating point found"
"""How an assumption ends that is the toolbox's own, and not a user's declaration."""

_HOMOGENEOUS = "inequalities are homogeneous: multiply a constant term by a positive unknown"


def room_for(*sizes: int) -> None:
    """Refuse an array of coefficients with these sizes, before it is made, if it is above the limit."""
    if (count := math.prod(sizes)) > MOST_COEFFICIENTS:
        raise TooLarge(
            f"too many coefficients in one semidefinite program: {count:.3g}, and the limit is {MOST_COEFFICIENTS:g}; "
            "use a smaller basis= or smaller blocks"
        )


class Linear(Operand):
    """The matrix `sum(y[start + i] * terms[i])`, linear in the unknowns y."""

    def __init__(self, terms: Array, start: int):
        self.terms, self.start = terms, start

    @classmethod
    def join(cls, parts: Sequence[Matrix], axis: int) -> "Linear":
        start, stop = _span(parts)
        return cls(np.concatenate([_over(part, start, stop) for part in parts], axis + 1), start)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.terms.shape[1:]

    @property
    def unknowns(self) -> slice:
        return slice(self.start, self.start + len(self.terms))

    def dense(self, count: int) -> Array:
        """The terms of all `count` unknowns."""
        return _over(self, 0, count)

    def at(self, values: Array) -> Array:
        return (values[self.unknowns] @ self.terms.reshape(len(self.terms), -1)).reshape(self.shape)

    def rearranged(self, move: Callable[[Array], Array]) -> "Linear":
        return Linear(move(self.terms), self.start)

    def __add__(self, other: Matrix) -> "Linear":
        if not isinstance(other, Linear):
            if np.count_nonzero(other):
                raise TypeError(_HOMOGENEOUS)
            return self
        if self.start == other.start and len(self.terms) == len(other.terms):
            return Linear(self.terms + other.terms, self.start)
        start, stop = _span([self, other])
        return Linear(_over(self, start, stop) + _over(other, start, stop), start)

    def __neg__(self) -> "Linear":
        return Linear(-self.terms, self.start)

    def __mul__(self, other: Any) -> "Linear":
        return Linear(self.terms * np.asarray(other, float), self.start)

    def __matmul__(self, other: Array) -> "Linear":
        room_for(*self.terms.shape[:2], other.shape[-1])
        return Linear(self.terms @ other, self.start)

    def __rmatmul__(self, other: Array) -> "Linear":
        room_for(len(self.terms), len(other), self.shape[1])
        return Linear(other @ self.terms, self.start)


def _span(parts: Sequence[Matrix]) -> tuple[int, int]:
    linear = [part for part in parts if isinstance(part, Linear)]
    return min([part.start for part in linear]), max([part.start + len(part.terms) for part in linear])


def _over(part: Matrix, start: int, stop: int) -> Array:
    linear = isinstance(part, Linear)
    if linear and len(part.terms) == stop - start:
        return part.terms
    shape = (stop - start, *(part.terms.shape[1:] if linear else np.shape(part)))
    room_for(*shape)
    terms = np.zeros(shape)
    if linear:
        terms[part.start - start : part.start - start + len(part.terms)] = part.terms
    elif np.count_nonzero(part):
        raise TypeError(_HOMOGENEOUS)
    return terms


def _join(parts: Sequence[Matrix], axis: int) -> Matrix:
    if len(parts) == 1:
        return parts[0]
    for part in parts:
        if not isinstance(part, np.ndarray):
            return part.join(parts, axis)
    return np.concatenate(parts, axis)


def hstack(parts: Sequence[Matrix]) -> Matrix:
    return _join(parts, 1)


def vstack(parts: Sequence[Matrix]) -> Matrix:
    return _join(parts, 0)


def block(rows: Sequence[Sequence[Matrix]]) -> Matrix:
    return vstack([hstack(row) for row in rows])


def rearranged(M: Matrix, move: Callable[[Array], Array]) -> Matrix:
    """Apply an operation on the last two axes that only moves, repeats or pads entries."""
    return move(M) if isinstance(M, np.ndarray) else M.rearranged(move)


def scaled(M: Matrix, powers: Array) -> Matrix:
    """The entrywise product with powers of two, which needs no rounding."""
    return M * powers if isinstance(M, np.ndarray) else M.scaled(powers)


def placed(M: Matrix, shape: tuple[int, int], row: int = 0, column: int = 0) -> Matrix:
    """M inside a matrix of zeros of that shape, with its corner at (row, column)."""
    own = M.shape
    if own == shape:
        return M
    rows, columns = slice(row, row + own[0]), slice(column, column + own[1])

    def move(entries: Array) -> Array:
        whole = entries.shape[:-2] + shape
        if entries.ndim > 2:
            room_for(*whole)
        padded = np.zeros(whole, entries.dtype)
        padded[..., rows, columns] = entries
        return padded

    return move(M) if isinstance(M, np.ndarray) else M.rearranged(move)


def block_diag(parts: Sequence[Matrix]) -> Matrix:
    if len(parts) == 1:
        return parts[0]
    columns = [0, *accumulate(part.shape[1] for part in parts)]
    return vstack([placed(part, (part.shape[0], columns[-1]), 0, at) for part, at in zip(parts, columns, strict=False)])


def repeated(M: Matrix, count: int) -> Matrix:
    """The Kronecker product of M with the identity of order `count`."""
    if count == 1:
        return M
    if isinstance(M, Linear):
        room_for(*M.terms.shape, count, count)
    rows, columns = (np.arange(size * count) for size in M.shape)
    spread = rearranged(M, lambda entries: entries[..., rows // count, :][..., columns // count])
    return spread * (rows[:, None] % count == columns % count).astype(float)


def solve(A: Matrix, B: Matrix) -> Matrix:
    """A⁻¹ B, for known matrices."""
    return np.linalg.solve(A, B) if isinstance(A, np.ndarray) else A.solve(B)


def symmetrized(M: Matrix) -> Matrix:
    return (M + M.T) * 0.5


@cache
def _layout(kind: str, rows: int, columns: int) -> tuple[int, Array, Array]:
    """How many unknowns a structured matrix has, which of them each entry holds, and with which sign."""
    i, j = np.indices((rows, columns))
    high, low = np.maximum(i, j), np.minimum(i, j)
    index, sign = {
        "full": (i * columns + j, np.ones(i.shape)),
        "diagonal": (low, i == j),
        "symmetric": (high * (high + 1) // 2 + low, np.ones(i.shape)),
        "skew": (np.where(i == j, 0, high * (high - 1) // 2 + low), np.sign(i - j)),
    }[kind]
    return int(index[sign != 0].max(initial=-1)) + 1, index, sign.astype(float)


class Program:
    """Hands out unknowns and collects the inequalities on them."""

    def __init__(self) -> None:
        self.count = 0
        self.strict: list[Matrix] = []
        self.semidefinite: list[Matrix] = []
        self.entrywise: list[Matrix] = []
        self.choices: list[tuple[Lemma, ...]] = []
        self.assumptions: list[str] = []
        self.weights: list[Weight] = []
        self.lemma = ""  # the tag of the lemma that is being stated

    def choose(self, oracle: Oracle, operators: object = None, setting: "Setting | None" = None) -> tuple["Lemma", ...]:
        """The lemmas that an untrusted heuristic picks. They are recorded in `choices`.

        `operators` and `setting` say what is asked, for a program that answers in the heuristic's place. Without a
        setting, the question is the scale of `InputEnergy`.
        """
        self.choices.append(tuple(oracle()))
        return self.choices[-1]

    def assume(self, text: str) -> None:
        """Record something that the proof rests on and does not check."""
        if text not in self.assumptions:
            self.assumptions.append(text)

    def make_room(self, states: int) -> None:
        """Raise `ValueError` if a block's filters cannot have this many states. It is asked before they are built."""

    def constant(self, value: Any) -> Matrix:
        """Known numbers (floats or fractions). Arithmetic on them is tracked by the check, unlike NumPy's."""
        return np.asarray(value, float)

    def storage(self, n: int) -> Matrix:
        """A symmetric matrix that a certificate keeps whole. The first one is its P."""
        raise NotImplementedError

    def _unknown(self, count: int, index: Array, sign: Array) -> Matrix:
        raise NotImplementedError

    def unknown(self, kind: str, rows: int, columns: int | None = None, *, name: str = "") -> Matrix:
        """A new "full", "diagonal", "symmetric" or "skew" matrix."""
        count, index, sign = _layout(kind, rows, rows if columns is None else columns)
        matrix = self._unknown(count, index, sign) if count else np.zeros(sign.shape)
        self.weights.append(Weight(self.lemma, name, kind, sign.shape, slice(self.count, self.count + count)))
        self.count += count
        return matrix

    def positive(self, n: int = 1, *, name: str = "") -> Matrix:
        """A new positive semidefinite matrix."""
        matrix = self.unknown("symmetric", n, name=name)
        self.require(matrix, strict=False)
        return matrix

    def nonnegative(self, rows: int = 1, columns: int = 1, kind: str = "full", *, name: str = "") -> Matrix:
        """A new matrix with no negative entry."""
        matrix = self.unknown(kind, rows, columns, name=name)
        self.require_entries(matrix)
        return matrix

    def require(self, M: Matrix, strict: bool = True) -> None:
        """M is positive definite. If not `strict`, rows that vanish identically are excused."""
        if M.shape[0]:
            (self.strict if strict else self.semidefinite).append(M)

    def require_entries(self, M: Matrix) -> None:
        """No entry of M is negative."""
        self.entrywise.append(M)


class OpenProgram(Program):
    """A program whose unknowns are still to be found."""

    def __init__(self) -> None:
        super().__init__()
        self.storages: list[Matrix] = []

    def _unknown(self, count: int, index: Array, sign: Array) -> Linear:
        return Linear((index == np.arange(count)[:, None, None]) * sign, self.count)

    def storage(self, n: int) -> Matrix:
        self.storages.append(self.unknown("symmetric", n, name="storage"))
        return self.storages[-1]

    def cones(self) -> list[Array]:
        """The inequalities as stacks (unknown, copy, row, column) of matrices that must be positive definite."""
        stacks = []
        for group, excused in ((self.strict, False), (self.semidefinite, True)):
            for M in group:
                terms = _over(M, 0, self.count)
                used = terms.any(axis=(0, 1)) | (not excused)
                stacks.append(terms[:, None] if used.all() else terms[:, None, used][..., used])
        for M in self.entrywise:
            terms = _over(M, 0, self.count).reshape(self.count, -1)
            stacks.append(terms[:, terms.any(axis=0), None, None])
        return [stack for stack in stacks if stack.size]

    def split(self, solution: Array) -> tuple[Array, list[Array]]:
        """A solution as a `Replay` takes it: the plain unknowns, and the storage matrices."""
        plain = np.ones(self.count, bool)
        for M in self.storages:
            if isinstance(M, Linear):
                plain[M.unknowns] = False
        return solution[plain], [M.at(solution) if isinstance(M, Linear) else M for M in self.storages]


class Replay(Program):
    """A program whose unknowns have values, in floats or in the arithmetic of `kind` (`Ball` or `Exact`).

    With `choices` it takes its lemmas from that record, and asks no heuristic.
    """

    def __init__(self, values: Array, storages: Iterable[Array] = (), kind: Any = None, choices: Choices | None = None):
        super().__init__()
        given = tuple(storages)
        self.values, self.storages, self.kind = values, iter(given), kind
        self.recorded, self._most_states = choices, max(map(len, given), default=np.inf)

    def make_room(self, states: int) -> None:
        if states > self._most_states:  # so that a small file cannot ask for large arrays
            raise ValueError("the filters have more states than the storage matrices")

    def choose(self, oracle: Oracle, operators: object = None, setting: "Setting | None" = None) -> tuple["Lemma", ...]:
        if self.recorded is None:
            return super().choose(oracle)
        if len(self.choices) == len(self.recorded):
            raise ValueError("there are fewer recorded choices than the proof makes")
        self.choices.append(self.recorded[len(self.choices)])
        return self.choices[-1]

    def constant(self, value: Any) -> Matrix:
        return super().constant(value) if self.kind is None else self.kind.of(value)

    def _unknown(self, count: int, index: Array, sign: Array) -> Matrix:
        if self.count + count > len(self.values):
            raise ValueError("there are fewer values than unknowns")
        return self.constant(self.values[self.count + index] * sign)

    def storage(self, n: int) -> Matrix:
        P = next(self.storages, None)
        if P is None or P.shape != (n, n) or not np.array_equal(P, P.T):
            raise ValueError(f"a storage matrix must be symmetric and of order {n}")
        return self.constant(P)

    def holds(self) -> bool:
        """Whether every inequality provably holds."""

        def used(M: Matrix) -> Matrix:
            if M.mid.diagonal().all():
                return M
            nonzero = M.magnitude() != 0
            rows = np.flatnonzero((nonzero | nonzero.T).any(axis=0))
            return M if len(rows) == M.shape[0] else M[rows, rows]

        return (
            self.count == len(self.values)
            and (self.recorded is None or len(self.choices) == len(self.recorded))
            and all(self.constant(M).nonnegative() for M in self.entrywise)
            and all(used(self.constant(M)).positive_definite() for M in self.semidefinite)
            and all(self.constant(M).positive_definite() for M in self.strict)
        )

    def refuted(self) -> bool:
        """Whether a strict inequality fails by more than its radius, so that no precision would help."""
        return any(self.constant(M).indefinite() for M in self.strict)
