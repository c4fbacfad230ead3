"""An LFT for a matrix of expressions, with few repetitions.

Parameters commute but their channels do not: k/J shares its J with c/J only if both divide last. So every product is
built with its factors in one common order, the result is reduced, and the order is improved while that helps.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
from flint import fmpq

from ..numerics.exact import rounded
from ..numerics.guard import ModelMismatch, PointValues
from ..numerics.limits import within
from ..numerics.statespace import Array
from .elimination import row_basis
from .expressions import Atom, Expression, Factor, Monomial, origin
from .guard import evaluated, require_matrices, trial_points
from .matrices import LFT, MOST_USES, appended, within_uses

Order = tuple[frozenset[str], ...]
"""The factors, each known by the parameters in it, from the input side to the output side."""

_EFFORT = 600
"""The search for a better order ends when this many channels have gone through reductions."""


def factored(known: Array, entries: Mapping[tuple[int, int], Expression], atoms: Mapping[str, Atom]) -> LFT:
    """The matrix `known` plus the uncertain entries."""
    terms = _terms(known.shape, entries)
    divides: dict[frozenset[str], bool] = {}
    for factor, power in _products(entries.values(), set()):
        divides[factor.names] = divides.get(factor.names, False) or power < 0
    order = tuple(sorted(divides, key=lambda names: (divides[names], sorted(names))))
    best, effort = _Builder(atoms, order).matrix(known, terms), 0
    tried, moves = {order}, _moves(order)
    while best.repeats and effort < _EFFORT and (order := next(moves, ())):
        if order not in tried:
            tried.add(order)
            builder = _Builder(atoms, order)
            candidate = builder.matrix(known, terms)
            effort += builder.effort
            if len(candidate.channels) < len(best.channels):
                best, moves = candidate, _moves(order)
    try:
        _require_written(best, known, entries, atoms)
    except ModelMismatch:  # the reduction can be at fault, if it has divided by a very small term
        best = _Builder(atoms, tuple(divides), reduces=False).matrix(known, terms)
        _require_written(best, known, entries, atoms)
    return best


def _require_written(
    lft: LFT, known: Array, entries: Mapping[tuple[int, int], Expression], atoms: Mapping[str, Atom]
) -> None:
    """Compare the LFT with the exact entries, in the rows and columns that hold or should hold a parameter."""
    if not entries:
        return
    k, points = len(lft.channels), trial_points(atoms)
    rows = np.union1d([i for i, _ in entries], np.flatnonzero(lft.M[k:, :k].any(axis=1)))
    columns = np.union1d([j for _, j in entries], np.flatnonzero(lft.M[:k, k:].any(axis=0)))
    value = np.repeat(known[np.ix_(rows, columns)][None], len(points), axis=0)
    terms = abs(value)
    places = tuple(
        np.searchsorted(kept, at) for kept, at in zip((rows, columns), zip(*entries, strict=True), strict=True)
    )
    for values, sizes, point in zip(value, terms, points, strict=True):
        factors: dict[Factor, tuple[fmpq, bool]] = {}
        found = [entry.exactly(point, factors) for entry in entries.values()]
        values[places], sizes[places] = rounded(x for x, _ in found), [size for _, size in found]
    part = LFT(lft.M[np.ix_(np.r_[:k, k + rows], np.r_[:k, k + columns])], lft.channels)
    require_matrices(evaluated(part, atoms, points), PointValues(value, terms), atoms, points)


def _moves(order: Order) -> Iterator[Order]:
    yield order[::-1]
    for i, names in enumerate(order):
        rest = order[:i] + order[i + 1 :]
        yield (*rest, names)
        yield (names, *rest)


def _products(expressions: Iterable[Expression], seen: set[Factor]) -> Iterator[tuple[Factor, int]]:
    """The factors whose order matters, with their powers."""
    for monomial in (monomial for expression in expressions for monomial in expression.terms):
        for factor, power in monomial:
            if len(monomial) > 1:
                yield factor, power
            if factor.inner and factor not in seen:
                seen.add(factor)
                yield from _products([factor.inner], seen)


def _terms(
    shape: tuple[int, ...], entries: Mapping[tuple[int, int], Expression]
) -> list[tuple[Monomial, Array, Array]]:
    """Each monomial with the two full-rank factors of its matrix of coefficients."""
    places: dict[Monomial, dict[tuple[int, int], float]] = {}
    for place, entry in entries.items():
        for monomial, value in entry.floats.items():
            places.setdefault(monomial, {})[place] = value
    within("different products of parameters in one model", len(places), MOST_USES)
    terms = []
    for monomial, values in sorted(places.items()):
        coefficients = np.zeros(shape)
        coefficients[tuple(zip(*values, strict=True))] = list(values.values())
        rows, V = row_basis(coefficients)
        terms.append((monomial, V, coefficients[rows]))
    return terms


@dataclass
class _Builder:
    atoms: Mapping[str, Atom]
    order: Order
    built: dict[Factor, LFT] = field(default_factory=dict)
    effort: int = 0
    reduces: bool = True

    def matrix(self, known: Array, terms: list[tuple[Monomial, Array, Array]]) -> LFT:
        parts = [part for monomial, _, right in terms for part in [self.monomial(monomial)] * len(right)]
        self.effort += (uses := sum(len(part.channels) for part in parts))
        within_uses(uses)
        left = np.hstack([np.eye(len(known)), *(left for _, left, _ in terms)])
        right = np.vstack([np.eye(known.shape[1]), *(right for _, _, right in terms)])
        total = appended([LFT(known), *parts]).between(left, right)
        return total.reduced() if self.reduces else total

    def monomial(self, monomial: Monomial) -> LFT:
        chain = LFT(np.ones((1, 1)))
        ordered = sorted(monomial, key=lambda item: self.order.index(item[0].names)) if len(monomial) > 1 else monomial
        for factor, power in ordered:
            link = self.factor(factor) if power > 0 else self.factor(factor).exchanged()
            within_uses(len(chain.channels) + abs(power) * len(link.channels))
            for _ in range(abs(power)):
                chain = link @ chain
        return chain

    def factor(self, factor: Factor) -> LFT:
        if factor not in self.built:
            if factor.inner:
                self.built[factor] = self.matrix(np.zeros((1, 1)), _terms((1, 1), {(0, 0): factor.inner}))
                within("block channels", len(self.built[factor].channels))
            else:
                (name,) = factor.names
                self.built[factor] = LFT(np.array([[0, 1], [1, origin(self.atoms[name])]]), (name,))
        return self.built[factor]
