"""The extended system: a loop's linear part with its blocks' filters (thesis 2.25 and 2.26)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from .arrays import Array
from .errors import NoIQC as NoIQC
from .errors import TooLarge
from .interconnection import AnyLoop, assume_declared_facts, shift
from .lemmas.base import Lemma, Start
from .lemmas.sector import InputEnergy
from .lmi import Matrix, Program, block_diag, hstack, placed, scaled, solve, vstack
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
        if not (np.isfinite(self.channels).all() and (self.channels > 0).all()):
            raise ValueError("the channels' units must be positive")
        if len(self.channels) < loop.nw + loop.nd * performance:
            raise ValueError("each channel needs a unit")
        parts = [(port.block.diagonal, self.channels[port.w], port.block.nv, port.block.nw) for port in loop.ports]
        if performance:
            parts.append((False, self.channels[loop.nw :], loop.ne, loop.nd))
        outputs = [units if own else units[:1].repeat(nv) for own, units, nv, _ in parts]
        inputs = [units if own else units[:1].repeat(nw) for own, units, _, nw in parts]
        return np.concatenate([[], *outputs]), np.concatenate([[], *inputs])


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
    sources : for each block, the matrix that gives its sources.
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

        def spread(on_states: Matrix, on_inputs: Matrix) -> Matrix:
            rows = on_states.shape[0]
            return hstack([on_states, np.zeros((rows, filters)), on_inputs * inputs, np.zeros((rows, size - n - m))])

        plant = spread(A, B)
        seen = spread(C, D) * program.constant(np.array([1 / Fraction(unit) for unit in outputs], object)[:, None])
        sources, state, unknown = [], nx, n + m
        for port, s in zip(loop.ports, statements, strict=True):
            states, unknowns = len(s.state_columns), len(s.unknown_columns)
            picks = np.zeros((s.width, size))
            picks[np.arange(s.nv, s.nv + s.nw), np.arange(n + port.w.start, n + port.w.stop)] = 1
            picks[s.state_columns, np.arange(state, state + states)] = 1
            picks[s.unknown_columns, np.arange(unknown, unknown + unknowns)] = 1
            v = seen[port.v, :]
            rows = vstack([v, picks[s.nv :]])
            if s.derivative_columns:
                rows = rows + placed(v[:, :nx] @ plant, picks.shape, s.derivative_columns[0])
            sources.append(rows)
            state, unknown = state + states, unknown + unknowns
        filtered = [s.motion() @ rows for s, rows in zip(statements, sources, strict=True) if s.state_columns]

        self._factors = np.ones(size)
        self._factors[: len(scaling.exponents)] = powers_of_two(scaling.exponents)
        self.motion = self.scaled_states(self.on_scaled(vstack([plant, *filtered])), program)
        self.sources = [self.on_scaled(rows) for rows in sources]
        self.e = self.on_scaled(seen[loop.nv :, :])
        self.d = self.on_scaled(program.constant(np.eye(m - loop.nw, size, n + loop.nw)))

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
    def all_sources(self) -> Matrix:
        return vstack([np.zeros((0, self.size)), *self.sources])

    def form(self, forms: Sequence[Matrix]) -> Matrix:
        """The sum of one form per block, each over that block's sources."""
        if not forms:
            return np.zeros((self.size, self.size))
        return self.all_sources.T @ (block_diag(forms) @ self.all_sources)

    def supply(self) -> Matrix:
        """The sum of all claimed terms."""
        return self.form([s.form() for s in self.statements])
