"""An LFT for a matrix of expressions, with few repetitions.

Parameters commute but their channels do not: k/J shares its J with c/J only if both divide last. So every product is
built with its factors in one common order, the result is reduced, and the order is improved while that helps.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from ..numerics.limits import within
from ..numerics.statespace import Array
from .elimination import SingularLoop, row_basis
from .expressions import Atom, Expression, Factor, Monomial
from .matrices import LFT, appended, within_uses

Order = tuple[frozenset[str], ...]
"""The factors, each known by the parameters in it, from the input side to the output side."""

_EFFORT = 600
"""The search for a better order ends when this many channels have gone through reductions."""

_WIDEST, _ACCURACY = 1e10, 1e-5
"""The largest ratio of a nominal to a nonzero end of its range, and the largest relative error of an entry there."""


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
    _require_resolved(best, entries, atoms)
    return best


def _require_resolved(lft: LFT, entries: Mapping[tuple[int, int], Expression], atoms: Mapping[str, Atom]) -> None:
    """Refuse ranges over so many decades that the LFT, an expansion about the nominal, loses their ends to rounding."""
    nominal = {name: atom.middle for name, atom in atoms.items()}
    ends = {name: sorted((end for end in (atom.lo, atom.hi) if end), key=abs) for name, atom in atoms.items()}
    ends = {name: pair for name, pair in ends.items() if pair and nominal[name]}
    far = [{name: pair[k] for name, pair in ends.items() if not 0.2 < pair[k] / nominal[name] < 5} for k in (0, -1)]
    lost = [name for name, end in far[0].items() if abs(nominal[name]) > _WIDEST * abs(end)]

    def holds(corner: Mapping[str, float]) -> bool:
        values = nominal | dict(corner)
        try:
            M = lft.at({name: values[name] - nominal[name] for name in atoms}).M
        except SingularLoop:
            return False
        sizes = {place: entry.size(values) for place, entry in entries.items()}
        return not any(0 < _ACCURACY * sizes[at] < abs(M[at] - entry.at(values)) for at, entry in entries.items())

    singles = [{name: end} for corner in far if len(corner) > 1 for name, end in corner.items()]
    if lost := lost or next((list(corner) for corner in (*singles, *far) if corner and not holds(corner)), []):
        ranges = ", ".join(f"{name} in [{atoms[name].lo:g}, {atoms[name].hi:g}]" for name in lost)
        raise ValueError(
            f"the range is too wide for double precision: with {ranges}, the model at an end is lost in the rounding "
            "of the nominal one; give a nominal= near the geometric mean, or analyze the range in pieces"
        )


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
        for monomial, value in entry.terms.items():
            places.setdefault(monomial, {})[place] = value
    within("different products of parameters in one model", len(places), 1000)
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

    def matrix(self, known: Array, terms: list[tuple[Monomial, Array, Array]]) -> LFT:
        parts = [part for monomial, _, right in terms for part in [self.monomial(monomial)] * len(right)]
        self.effort += (uses := sum(len(part.channels) for part in parts))
        within_uses(uses)
        left = np.hstack([np.eye(len(known)), *(left for _, left, _ in terms)])
        right = np.vstack([np.eye(known.shape[1]), *(right for _, _, right in terms)])
        return appended([LFT(known), *parts]).between(left, right).reduced()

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
                self.built[factor] = LFT(np.array([[0, 1], [1, self.atoms[name].middle]]), (name,))
        return self.built[factor]
