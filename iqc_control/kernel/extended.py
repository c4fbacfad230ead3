"""The extended system: a loop's linear part with its blocks' filters (thesis 2.25 and 2.26)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from itertools import accumulate, count, pairwise
from typing import Any

import numpy as np

from .arrays import Array
from .errors import NoIQC as NoIQC
from .errors import TooLarge
from .interconnection import AnyLoop, assume_declared_facts, shift
from .lemmas.base import Lemma, Start
from .lemmas.sector import InputEnergy
from .lmi import Matrix, Program, block_diag, hstack, scaled, solve, symmetrized, vstack
from .rounding import powers_of_two
from .sets.base import OperatorSet
from .signals import Signals
from .timebase import Time


@dataclass(frozen=True, eq=False)
class Scaling:
    """The coordinates of a proof. Any values give a sound proof; good ones make it pass.

    Attributes
    ----------
    channels : the unit of each entry of w, then of d. A block's v has the unit of its w, and e that of d. Only a
        `diagonal` block has more than one unit.
    exponents : each state (plant, then filters) and input (w - centre v, d, unknown signals) of the extended system is
        2**exponent times its scaled counterpart. Missing ones are 0.
    mixing : if given, the scaled states are this matrix times the final ones.
    """

    tag = "coordinates/1"

    channels: Array
    exponents: Array
    mixing: Array | None = None

    def times(self, exponents: Array) -> "Scaling":
        """With one more exponent added for each state and input."""
        return replace(self, exponents=exponents + np.append(self.exponents, 0 * exponents[len(self.exponents) :]))

    def units(self, loop: AnyLoop, performance: bool) -> tuple[Array, Array]:
        """The unit of each output and each input of `loop.ordered` that is in use."""
        channels = self.channels.tolist()
        if self.channels.ndim != 1 or not all(0 < unit < math.inf for unit in channels):
            raise ValueError("the channels' units must be positive")
        if len(channels) < loop.nw + loop.nd * performance:
            raise ValueError("each channel needs a unit")
        parts = [(block.diagonal, channels[w], v.stop - v.start, w.stop - w.start) for block, _, v, w in loop.ports]
        if performance:
            parts.append((False, channels[loop.nw :], loop.ne, loop.nd))
        outputs: list[float] = []
        inputs: list[float] = []
        for own, units, nv, nw in parts:
            outputs += units if own else units[:1] * nv
            inputs += units if own else units[:1] * nw
        return np.array(outputs, float), np.array(inputs, float)


def stated(
    program: Program,
    loop: AnyLoop,
    blocks: Sequence[OperatorSet],
    time: Time,
    basis: Any,
    performance: bool,
    finite: bool,
    starts: Sequence[Start] = (),
    causal: bool = False,
    fixed: Mapping[int, Sequence[Lemma]] | None = None,
) -> list[Signals]:
    """State each block's IQCs; with `finite`, in a form that holds on every finite horizon.

    `basis`, `starts` and `causal` are hints for the blocks' choice. The ports in `fixed` have no choice.
    """
    direct, statements = loop.ordered.D[:, : None if performance else loop.nw], []
    assume_declared_facts(program, loop)
    for k, (port, block) in enumerate(zip(loop.ports, blocks, strict=True)):
        smooth, start = not direct[port.v].any(), starts[k] if starts else "rest"
        s = Signals(program, time, basis, port.block.centre, smooth, finite, start, causal)
        try:
            if fixed and k in fixed:
                s.apply(fixed[k], block)
            else:
                s.state(block)
            if finite:
                s.harden()
                _make_strict(s, block)
        except TooLarge:
            raise
        except ValueError as error:
            raise NoIQC(f"No IQC applies to {loop.label(k)}: {error}.") from error
        statements.append(s)
    return statements


def _make_strict(s: Signals, block: OperatorSet) -> None:
    lemmas = s.program.choose(lambda: [InputEnergy(block.radius)], block)
    if not all(isinstance(lemma, InputEnergy) for lemma in lemmas):
        raise ValueError("only the input's energy may be added to a hard IQC")
    s.apply(lemmas, block)


class Extended:
    """The extended system, in the arithmetic of a program.

    Every matrix acts on the vector (states, inputs), in the coordinates that `Scaling` describes.

    Attributes
    ----------
    motion : [A B].
    all_sources : the matrix that gives the sources of one block after the other.
    e, d : the performance signals, in the unit of d; they have no rows without `performance`.
    """

    def __init__(
        self, program: Program, loop: AnyLoop, statements: Sequence[Signals], scaling: Scaling, performance: bool
    ):
        self.statements, self.scaling = statements, scaling
        outputs, inputs = scaling.units(loop, performance)
        G, p, m = loop.ordered, len(outputs), len(inputs)
        A, B, C, D = (program.constant(M) for M in (G.A, G.B[:, :m], G.C[:p], G.D[:p, :m]))
        A, B, C, D = shift(A, B, C, D, loop.centre[:m, :p])
        nx, filters = len(G.A), sum(len(s.state_columns) for s in statements)
        self.n = n = nx + filters
        self.size = size = n + m + sum(len(s.unknown_columns) for s in statements)

        self._factors = np.ones(size)
        self._factors[: len(scaling.exponents)] = powers_of_two(scaling.exponents)

        # One table holds every signal: the plant's motion, its outputs, each further state and input, and dv/dt.
        blank = np.zeros((nx + p, size))
        system = hstack([vstack([A, C]), blank[:, nx:n], vstack([B, D]) * inputs, blank[:, n + m :]])
        per_unit = program.constant(np.array([1 / Fraction(unit) for unit in outputs.tolist()], object)[:, None])
        plant, seen = system[:nx, :], system[nx:, :] * per_unit
        derivatives = [seen[:, :nx] @ plant] if any(s.derivative_columns for s in statements) else []
        table = self.on_scaled(vstack([plant, seen, np.eye(size - nx, size, nx), *derivatives]))
        del A, blank, system, plant, seen  # on a large plant each is a share of the memory
        v, state, w, unknown, dv = nx, p + nx, p + n, p + n + m, p + size  # the first row of each kind
        rows: list[int] = []
        for port, s in zip(loop.ports, statements, strict=True):
            row_of = dict(zip(range(s.nv), count(v + port.v.start)))
            row_of.update(zip(range(s.nv, s.nv + s.nw), count(w + port.w.start)))
            row_of.update(zip(s.state_columns, count(state)))
            row_of.update(zip(s.unknown_columns, count(unknown)))
            row_of.update(zip(s.derivative_columns, count(dv + port.v.start)))
            rows += [row_of[column] for column in range(s.width)]
            state, unknown = state + len(s.state_columns), unknown + len(s.unknown_columns)

        e, d = np.arange(v + loop.nv, v + p), np.arange(w + loop.nw, w + m)  # slices would keep the table in memory
        self.all_sources, self.e, self.d = table[rows, :], table[e, :], table[d, :]
        filtered = [block_diag([s.motion() for s in statements]) @ self.all_sources] if filters else []
        self.motion = self.scaled_states(vstack([table[:nx, :], *filtered]), program)

    def on_scaled(self, rows: Matrix) -> Matrix:
        """A matrix on the unscaled (states, inputs), as one on the scaled ones."""
        rows = scaled(rows, self._factors)
        mixing = self.scaling.mixing
        return rows if mixing is None else hstack([rows[:, : self.n] @ mixing, rows[:, self.n :]])

    def scaled_states(self, columns: Matrix, program: Program) -> Matrix:
        """Unscaled states, one per column, in the scaled coordinates."""
        columns = scaled(columns, 1 / self._factors[: self.n, None])
        mixing = self.scaling.mixing
        return columns if mixing is None else solve(program.constant(mixing), columns)

    @cached_property
    def sources(self) -> list[Matrix]:
        """For each block, the matrix that gives its sources."""
        ends = accumulate((s.width for s in self.statements), initial=0)
        return [self.all_sources[start:stop, :] for start, stop in pairwise(ends)]

    def form(self, forms: Sequence[Matrix]) -> Matrix:
        """The sum of forms over the blocks' sources: one for each block, or one for all."""
        if not forms:
            return np.zeros((self.size, self.size))
        return self.all_sources.T @ (block_diag(forms) @ self.all_sources)

    def supply(self) -> Matrix:
        """The sum of all claimed terms."""
        products = [s.products() for s in self.statements]
        return self.form([symmetrized(block_diag(products))] if products else [])
