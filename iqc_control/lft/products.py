"""Products of systems that do not depend on how they are typed.

A system remembers the factors or the two terms that it was written as. Two rules use that:

- N / (R + M N) is the loop of N / R with M in feedback, so N's poles appear once. N must be the same factors in both
  places, with equal numbers: no poles are compared, and a cancellation between different factors stays.
- An improper factor joins a factor that rolls it off without repeating a parameter, if all the factors commute.

Factors commute if they are scalar, linear and time-invariant. Any others keep their order.
"""

import operator
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from ..numerics.statespace import Array
from .improper import derivatives
from .operators import operators

if TYPE_CHECKING:
    from .systems import UncertainSystem

Factors = Sequence["UncertainSystem"]

_DEEPEST = 8  # how many additions deep a denominator is searched for the loop gain


@dataclass(frozen=True, eq=False)
class WrittenForm:
    """How a system was written: as a product, as a sum, or as the inverse of a system. At most one is given."""

    factors: Factors = ()
    terms: Factors = ()
    inverse_of: "UncertainSystem | None" = None
    depth: int = field(init=False, default=0)
    """How many inverses are nested in it."""

    def __post_init__(self) -> None:
        parts = [*self.factors, *self.terms, self.inverse_of]
        deepest = max(getattr(part, "written", self).depth for part in parts)
        object.__setattr__(self, "depth", deepest + (self.inverse_of is not None))

    def __deepcopy__(self, memo: object) -> "WrittenForm":
        return self

    def __reduce__(self) -> tuple[object, ...]:
        return WrittenForm, ()


def product(a: "UncertainSystem", b: "UncertainSystem") -> "UncertainSystem":
    """a after b."""
    factors = [*_factors(a, b), *_factors(b, a)]
    shorter = _with_loops_closed(factors)
    result = _multiplied(shorter) if len(shorter) < len(factors) else _regrouped(factors, a._after(b))
    # With a parameter that varies in time, the equations of an improper step depend on its brackets.
    if all(f.proper for f in factors) or not any(atom.rate for atom in result.atoms.values()):
        result.written = WrittenForm(factors=factors)
    return result


def _factors(system: "UncertainSystem", other: "UncertainSystem") -> Factors:
    """Its factors, unless it is a scalar product of matrices that stands for a multiple of the identity."""
    factors = system.written.factors or [system]
    return [system] if system.issiso() and not other.issiso() and not all(f.issiso() for f in factors) else factors


def _multiplied(factors: Factors) -> "UncertainSystem":
    return _regrouped(factors, reduce(lambda a, b: a._after(b), factors))


def _commutes(system: "UncertainSystem") -> bool:
    return system.issiso() and not any(atom.rate for atom in system.atoms.values())


def _uses(system: "UncertainSystem") -> int:
    return len(system.diagram.channels) - system.nstates - len(derivatives(system.diagram))


def _regrouped(factors: Factors, result: "UncertainSystem") -> "UncertainSystem":
    """`result`, or the product with each improper factor joined to another one first, if that has fewer uses."""
    proper = [f for f in factors if f.proper]
    if len(proper) == len(factors) or not (result.atoms and result.proper and all(map(_commutes, factors))):
        return result
    if not result.lft.repeats or _uses(result) <= sum(map(_uses, factors)):
        return result
    for part in (f for f in factors if not f.proper):
        joined = [(a._after(b), i) for i, f in enumerate(proper) if f.nstates for a, b in ((f, part), (part, f))]
        if not (joined := [(f, i) for f, i in joined if f.proper]):
            return result
        best, i = min(joined, key=lambda pair: _uses(pair[0]) - _uses(proper[pair[1]]))
        proper[i] = best
    return min(result, _multiplied(proper), key=_uses)


def _with_loops_closed(factors: Factors) -> Factors:
    """The factors, with a loop in place of each quotient N / (R + M N) among them."""
    divisors = {i: f.written.inverse_of for i, f in enumerate(factors) if f.written.inverse_of}
    for i, divisor in sorted(divisors.items(), key=lambda item: -item[1].written.depth):  # outer loops first
        for term, others in _terms(divisor, _DEEPEST):
            with suppress(ValueError, ZeroDivisionError):  # R has no inverse, so the quotient stays as it is written
                if found := _closed(factors[:i], term, others, factors[i + 1 :]):
                    return _with_loops_closed(found)
    return factors


def _terms(total: "UncertainSystem", depth: int) -> Iterator[tuple["UncertainSystem", Factors]]:
    """Each term of a sum, with the others."""
    pair = total.written.terms if depth else ()
    for term, other in zip(pair, pair[::-1], strict=True):
        yield term, [other]
        yield from ((inner, [*others, other]) for inner, others in _terms(term, depth - 1))


def _closed(left: Factors, term: "UncertainSystem", others: Factors, right: Factors) -> Factors:
    """left (others + term)⁻¹ right with the loop closed, or nothing if no dynamics of the term stand beside it."""
    gain, left, right = list(term.written.factors or [term]), list(left), list(right)
    before: list[UncertainSystem] = []
    after: list[UncertainSystem] = []
    if all(map(_commutes, (*left, *gain, *others, *right))):
        for side in (left, right):
            for factor in list(side):
                if (k := next((k for k, f in enumerate(gain) if _same(f, factor)), None)) is not None:
                    before.append(gain.pop(k))
                    side.pop(next(j for j, f in enumerate(side) if f is factor))
    else:  # N (R + M N)⁻¹ holds for any operators, and (R + N M)⁻¹ N for linear ones
        while left and gain and _same(left[-1], gain[-1]):
            before.insert(0, gain.pop())
            left.pop()
        while not before and right and gain and _same(right[0], gain[0]) and all(f.linear for f in (term, *others)):
            after.append(gain.pop(0))
            right.pop(0)
    if not any(f.nstates or operators(f.atoms) for f in before + after):
        return []
    rest = reduce(operator.add, others)._inverse()
    forward = _multiplied(_with_loops_closed([*before, rest, *after]))
    back: UncertainSystem | Array | int = _multiplied(_with_loops_closed(gain)) if gain else 1
    if not forward.issiso() and all(f.issiso() for f in gain):
        back = back * np.eye(forward.ninputs)
    return [*left, forward.feedback(back), *right]


def _same(a: "UncertainSystem", b: "UncertainSystem") -> bool:
    """Whether two factors are one: equal in every number, and not only in their response."""
    if a is b or (a.nstates, a.shape, a.proper, a.atoms.keys()) != (b.nstates, b.shape, b.proper, b.atoms.keys()):
        return a is b
    return a.diagram.channels == b.diagram.channels and np.array_equal(a.diagram.M, b.diagram.M)
