"""The language in which a block states its IQCs."""

import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .arrays import Array
from .dissipation import dissipation
from .interval import Operand
from .lemmas.base import Lemma, Setting, Start
from .lmi import Matrix, Program, hstack, placed, repeated, symmetrized, vstack
from .sets.base import OperatorSet, is_ours
from .timebase import Time


class Signal(Operand):
    """A vector signal: a matrix times the block's sources (its input, its output, filter states, unknown signals).

    Signals add, scale by a number, take a constant matrix from the left, and are indexed by a slice or a list.
    """

    def __init__(self, rows: Matrix):
        self.rows = rows

    def __len__(self) -> int:
        return self.rows.shape[0]

    def over(self, width: int) -> Matrix:
        """The matrix, extended to sources that were added later."""
        count, own = self.rows.shape
        return self.rows if own == width else placed(self.rows, (count, width))

    def followed_by(self, other: "Signal") -> "Signal":
        return stack([self, other])

    def __add__(self, other: "Signal") -> "Signal":
        width = max(self.rows.shape[1], other.rows.shape[1])
        return Signal(self.over(width) + other.over(width))

    def __neg__(self) -> "Signal":
        return Signal(-self.rows)

    def __mul__(self, number: Any) -> "Signal":
        return Signal(self.rows * (float(number) if isinstance(self.rows, np.ndarray) else number))

    def __rmatmul__(self, matrix: Array) -> "Signal":
        return Signal(matrix @ self.rows)

    def __getitem__(self, entries: Any) -> "Signal":
        return Signal(self.rows[[entries] if isinstance(entries, int) else entries, :])


def stack(signals: Sequence[Signal]) -> Signal:
    """One signal with the entries of all."""
    width = max(signal.rows.shape[1] for signal in signals)
    return Signal(vstack([signal.over(width) for signal in signals]))


class Term(NamedTuple):
    """The product left' weight right."""

    left: Signal
    weight: Matrix
    right: Signal


class Signals:
    """What a block sees: its input `v`, its output `w`, and the means to state what holds between them.

    The block adds terms with `claim`. It asserts that for each of its members, and all admissible values of the
    unknowns, the terms' sum over time (weighted by rho^(-2k) or exp(2 decay t)) is not negative on every finite
    horizon; or, after `soft = True`, on the infinite horizon. It also asserts that its members join its nominal by a
    continuous path of operators for which the same holds, unless it sets `connected = False`.

    Unknowns come from `program`: `positive(n)`, `nonnegative()`, `unknown(kind, rows, columns)`, under
    `require(M, strict=False)` and `require_entries(M)`. The check tracks the rounding of all arithmetic on signals and
    unknowns. Any other constant must be exact (a `Fraction`), harmless (a filter coefficient), or rounded to the safe
    side.

    Attributes
    ----------
    time : the timebase and the rate.
    nominal : the gain about which the loop is shifted.
    basis : the dynamics that the multiplier may have. Only heuristics and users' blocks read it.
    smooth : whether nothing feeds through to v in continuous time, so that `dv` exists.
    finite : whether the question needs the IQC at finite times, so that `at_any_time` terms are of use.
    start, causal : further hints for the choice of lemmas; see `Setting`.
    release : the rate at which `harden` lets v go, if soft claims use `dv`. It is best near the multiplier's corner.
    lemmas : the lemmas that were picked for the block.
    """

    def __init__(
        self,
        program: Program,
        time: Time,
        basis: Any,
        nominal: Array,
        smooth: bool,
        finite: bool = False,
        start: Start = "rest",
        causal: bool = False,
    ):
        self.program, self.time, self.basis = program, time, basis
        self.smooth, self.finite = smooth and not time.discrete, finite
        self.start, self.causal = start, causal
        self.soft, self.connected, self.release = False, True, 1.0
        self.lemmas: tuple[Lemma, ...] = ()
        self.shared: dict[str, Signal] = {}  # signals that one lemma defines for the next
        self.nominal, (self.nw, self.nv) = nominal, nominal.shape
        self.width = 0
        self.v = self._source(self.nv)
        self.w = Signal(program.constant(np.concatenate([nominal, np.eye(self.nw)], 1)))
        self.width += self.nw  # the source is w minus its nominal part
        self.terms: list[Term] = []
        self.instant_terms: list[Term] = []
        self.jump_terms: list[Term] = []
        self.state_columns: list[int] = []
        self.unknown_columns: list[int] = []
        self.derivative_columns: list[int] = []
        self._motions: list[Signal] = []

    def state(self, operators: OperatorSet) -> None:
        """State the lemmas that a block picks, or that the program has on record for it."""
        setting = Setting(self.time, self.basis, self.smooth, self.finite, self.start, self.causal)
        lemmas = self.program.choose(lambda: operators.proposed(setting), operators, setting)
        self.apply(lemmas, operators)
        self.lemmas = lemmas
        if not operators.states_own_iqcs:  # the lemmas' paths must start where the loop is shown to be stable
            facts = operators.facts
            same = facts.vertices is None or np.array_equal(operators.centre, self.nominal)
            self.connected = self.connected and same and facts.allow_centre(self.nominal)

    def apply(self, lemmas: Sequence[Lemma], operators: OperatorSet) -> None:
        """State these lemmas for a set of operators."""
        if len(lemmas) > 1 and any(lemma.alone for lemma in lemmas):
            raise ValueError("one of these lemmas cannot be combined with others")
        outer, self.shared = self.program.lemma, {}
        for lemma in lemmas:
            if not is_ours(type(lemma)):
                self.program.assume(f"the lemma {type(lemma).__name__} is true")
            self.program.lemma = lemma.tag
            lemma.state(self, operators)
        self.program.lemma = outer

    def include(self, part: "Signals", copy: int) -> None:
        """Add all that was stated for one of several equal parts of v and w, counted from 0."""
        v, w = copy * part.nv + np.arange(part.nv), self.nv + copy * part.nw + np.arange(part.nw)
        columns = np.r_[v, w, np.zeros(part.width - len(v) - len(w), int)]
        if part.derivative_columns and len(self.dv):
            columns[part.derivative_columns] = np.array(self.derivative_columns)[v]
        self.program.make_room(len(self.state_columns) + len(part.state_columns))
        for own, joined in ((part.state_columns, self.state_columns), (part.unknown_columns, self.unknown_columns)):
            columns[own] = self.width + np.arange(len(own))
            self._source(len(own), joined)

        def moved(signal: Signal) -> Signal:
            return Signal(signal.over(part.width) @ np.eye(self.width)[columns])

        self._motions += map(moved, part._motions)
        for name in ("terms", "instant_terms", "jump_terms"):
            getattr(self, name).extend(Term(moved(a), weight, moved(b)) for a, weight, b in getattr(part, name))
        self.soft, self.connected = self.soft or part.soft, self.connected and part.connected
        self.release = part.release

    def _source(self, size: int, columns: list[int] | None = None) -> Signal:
        if columns is not None:
            columns.extend(range(self.width, self.width + size))
        self.width += size
        return Signal(self.program.constant(np.eye(size, self.width, self.width - size)))

    @cached_property
    def dv(self) -> Signal:
        """The derivative of v (if `smooth`), or in discrete time v minus its previous value."""
        if self.time.discrete:
            return self.v - self.filter(np.zeros((1, 1)), np.ones((1, 1)), self.v)
        if not self.smooth:
            raise ValueError("its input has a direct feedthrough, and so no derivative")
        return self._source(self.nv, self.derivative_columns)

    def unknown_signal(self, size: int) -> Signal:
        """A further output of the block that drives nothing, about as large as w minus its nominal part.

        It must be a bounded causal function of v, and the claims must bound it.
        """
        return self._source(size, self.unknown_columns)

    def filter(self, A: Array, B: Array, signal: Signal) -> Signal:
        """The states of the filter (A, B), which starts at rest and must be faster than the rate.

        A signal with k times as many entries as B has columns goes through k copies: the filter is (A ⊗ I, B ⊗ I).
        """
        copies = len(signal) // B.shape[1]
        order = len(A) * copies
        self.program.make_room(len(self.state_columns) + order)
        drive, own = repeated(B, copies) @ signal.over(self.width), placed(repeated(A, copies), (order, order))
        self._motions.append(Signal(hstack([drive, self.program.constant(own)])))
        return self._source(order, self.state_columns)

    def lifted(self, signal: Signal) -> Signal:
        """A signal followed by each basis function applied to it."""
        A, B = self.basis.realization(self.time)
        return stack([signal, self.filter(A, B, signal)]) if len(A) else signal

    def claim(self, left: Signal, weight: Matrix, right: Signal | None = None) -> None:
        """Add the term left' weight right. `right` is `left` by default; a 1x1 weight multiplies the identity."""
        self.terms.append(_term(left, weight, right))

    def at_any_time(self, left: Signal, weight: Matrix, right: Signal | None = None) -> None:
        """Add a term in filter states to a sum that at no time exceeds what the claims have summed to by then."""
        self.instant_terms.append(_term(left, weight, right))

    def on_jump(self, weight: Matrix) -> None:
        """Claims that use `dv` hold only with v(0)' weight v(0) added, if v starts with a jump in continuous time."""
        self.jump_terms.append(_term(self.v, weight, None))

    def require_sign(self, sign: int, inputs: Iterable[int]) -> Matrix:
        """Require the claims' sum to have a sign at every frequency, when only these sources are driven.

        This is the KYP lemma on the filter alone. Returns its storage matrix. A driven v whose derivative is in use
        counts as further states, which that derivative drives.
        """
        order, motion = [*self.state_columns, *sorted(inputs)], self.motion()
        driven = [i for i in range(len(self.derivative_columns)) if i in order]
        if driven:
            order += [self.derivative_columns[i] for i in driven]
            motion = vstack([motion, self.dv[driven].over(self.width)])
        Z = self.program.unknown("symmetric", motion.shape[0], name="sign")
        form = dissipation(self.time, Z, [(1, motion[:, order], Z)], self.form()[order, :][:, order])
        self.program.require(form * float(sign), strict=False)
        return Z

    def harden(self) -> None:
        """Make soft claims hard, by adding the change of a form ξ'Zξ in the filter's states ξ.

        Let v stop at any time. The KYP inequality required here bounds all that the claims then still add by ξ'Zξ,
        whatever w does. Their whole sum is not negative, and a causal member's past does not depend on how v goes on.
        So their sum so far plus ξ'Zξ is not negative (thesis Lemma 9, with v = 0 as the first player's move).

        If the claims use dv/dt, v cannot stop at once. It then counts among the states ξ, and goes on as
        dv/dt = -(release + decay) v. That is continuous and faster than the rate, so the soft IQC holds for it. If v
        starts with a jump, the form starts at v(0)' Z v(0), which is added to the jump's cost.
        """
        if not self.soft:
            return
        self.soft, popov = False, len(self.derivative_columns)
        states = [*self.state_columns, *range(popov)]
        order, ahead = [*states, *range(self.nv, self.nv + self.nw), *self.unknown_columns], self.motion()
        if popov:
            if not 0 < self.release < math.inf:
                raise ValueError("the rate at which v is released must be positive")
            ahead, released = vstack([ahead, self.dv.over(self.width)]), np.eye(self.width)[:, order]
            speed = Fraction(self.release) + Fraction(self.time.decay)
            released = released.astype(object)
            released[self.derivative_columns, np.arange(len(states) - popov, len(states))] = -speed
            sources = self.program.constant(released)
            motion, form = ahead @ sources, sources.T @ self.form() @ sources
        else:
            motion, form = ahead[:, order], self.form()[order, :][:, order]
        Z = self.program.unknown("symmetric", len(states), name="sign")
        self.program.require(-dissipation(self.time, Z, [(1, motion, Z)], form), strict=False)
        if not states:
            return
        now = Signal(self.program.constant(np.eye(self.width)[states]))
        if self.time.discrete:
            self.claim(Signal(ahead), Z)
            self.claim(now * self.time.rho, -Z)
        else:
            self.claim(Signal(ahead) + now * self.time.decay, Z * 2.0, now)
        if popov and self.jump_terms:
            self.on_jump(Z[-popov:, -popov:])

    def motion(self) -> Matrix:
        """The next values, or the derivatives, of all filter states, over the sources."""
        return stack(self._motions).over(self.width) if self._motions else np.zeros((0, self.width))

    def form(self, terms: Sequence[Term] | None = None) -> Matrix:
        """The symmetric matrix, over the sources, of the sum of some terms; by default the claims."""
        return symmetrized(self.products(terms))

    def products(self, terms: Sequence[Term] | None = None) -> Matrix:
        """A matrix whose symmetric part is that `form`."""
        width, terms = self.width, self.terms if terms is None else terms
        products = [left.over(width).T @ weight @ right.over(width) for left, weight, right in terms]
        return sum(products[1:], products[0]) if products else np.zeros((width, width))


def _term(left: Signal, weight: Matrix, right: Signal | None) -> Term:
    right = left if right is None else right
    return Term(left, repeated(weight, len(left)) if weight.shape == (1, 1) else weight, right)
