"""Rational expressions in named real parameters, kept in the factored form in which they were written.

Coefficients are exact rationals, so no term is lost before the model is built.
"""

import hashlib
import math
import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from flint import fmpq
from scipy.optimize import minimize

from ..numerics.advice import block_for
from ..numerics.exact import nearest, rational, rounded
from ..numerics.limits import within
from ..numerics.statespace import Array
from ..numerics.validation import number

ROUNDING = 2.0**-46
"""A sum this much smaller than its terms may be rounding error. Rank decisions take it for zero, under the guard."""

_DEEPEST = 100  # brackets and powers: Python's stack and the limit on block channels allow no more
_VANISHING = 1e-11  # a divisor that falls to this share of its nominal counts as reaching zero
_STARTS, _STEPS, _SETTLED = 32, 30, 1e-15  # of the search for a divisor's least value
_DRAWN = (-0.5, 1.5)  # the range of its starts, which clipping puts on a face half of the time

Box = Mapping[str, tuple[float, float]]


class Atom(Protocol):
    """What the arithmetic needs to know of a parameter, or of another block as a `NamedBlock`."""

    @property
    def name(self) -> Any: ...
    @property
    def lo(self) -> float: ...
    @property
    def hi(self) -> float: ...
    @property
    def rate(self) -> float: ...
    @property
    def middle(self) -> float: ...


def origin(atom: Atom) -> float:
    """The value about which a model is expanded: 0 if the range holds it, and otherwise the nominal.

    A term that vanishes with the parameter then vanishes exactly, and leaves the rest of its entry however small it is.
    """
    return 0.0 if atom.lo <= 0 <= atom.hi else atom.middle


@dataclass(frozen=True, order=True)
class Factor:
    """A parameter, or a sum that stays in its brackets. Factors sort by `form`, which has no units in it."""

    form: str
    key: str
    names: frozenset[str] = field(compare=False)
    inner: "Expression | None" = field(default=None, compare=False)


Monomial = tuple[tuple[Factor, int], ...]


class Expression:
    """A sum of products of powers of factors, each product with a nonzero coefficient."""

    def __init__(self, terms: Mapping[Monomial, fmpq], atoms: Mapping[str, Atom]):
        self.terms = {monomial: value for monomial, value in terms.items() if value}
        self.floats: dict[Monomial, float] = dict(zip(self.terms, rounded(self.terms.values()).tolist(), strict=True))
        factors = [factor for monomial in self.terms for factor, _ in monomial]
        self.atoms = {name: atoms[name] for name in sorted({name for factor in factors for name in factor.names})}
        self.depth: int = max((factor.inner.depth + 1 for factor in factors if factor.inner), default=0)
        within("nested brackets in an uncertain expression", self.depth, _DEEPEST)

    def __bool__(self) -> bool:
        return bool(self.terms)

    def __add__(self, other: "Expression") -> "Expression":
        terms = dict(self.terms)
        for monomial, value in other.terms.items():
            terms[monomial] = terms.get(monomial, 0) + value
        return Expression(terms, merged([self.atoms, other.atoms]))

    def __neg__(self) -> "Expression":
        return self.times(fmpq(-1))

    def __mul__(self, other: "Expression") -> "Expression":
        atoms = merged([self.atoms, other.atoms])
        if not self.atoms or not other.atoms:
            scalar, rest = (other, self) if self.atoms else (self, other)
            return rest.times(scalar.terms.get((), fmpq(0)))
        (first, a), (second, b) = self._product(), other._product()
        powers = dict(first)
        for factor, power in second:
            powers[factor] = powers.get(factor, 0) + power
        return _from_product(powers, a * b, atoms)

    def __pow__(self, exponent: int) -> "Expression":
        if not self:
            if exponent < 0:
                raise ZeroDivisionError("division by zero")
            return constant(exponent == 0)
        monomial, value = self._product()
        for factor, power in monomial:
            if exponent < 0 < power:
                _require_nonzero(Expression({((factor, 1),): fmpq(1)}, self.atoms))
        within("repetitions of a factor in a power", abs(exponent), _DEEPEST)
        return _from_product({factor: power * exponent for factor, power in monomial}, value**exponent, self.atoms)

    def times(self, scalar: fmpq) -> "Expression":
        return Expression({monomial: value * scalar for monomial, value in self.terms.items()}, self.atoms)

    def _product(self) -> tuple[Monomial, fmpq]:
        """The expression as one term."""
        if len(self.terms) == 1:
            return next(iter(self.terms.items()))
        ordered = sorted(self.terms.items())
        first = self.floats[ordered[0][0]]
        unit = rational(math.copysign(2.0 ** (math.frexp(first)[1] - 1), first))  # floats over it are floats
        spelling = [([(factor.key, power) for factor, power in monomial], value / unit) for monomial, value in ordered]
        form = "sum " + _digest(sorted(sorted((factor.form, power) for factor, power in term) for term in self.terms))
        inner = Expression({monomial: value / unit for monomial, value in ordered}, self.atoms)
        return ((Factor(form, _digest(spelling), frozenset(self.atoms), inner), 1),), unit

    def span(self, box: Box, known: dict[Factor, tuple[float, float]] | None = None) -> tuple[float, float]:
        """An interval that, up to rounding, holds every value over the box."""
        known = {} if known is None else known
        low = high = 0.0
        for monomial, value in self.floats.items():
            ends = [value]
            for factor, power in monomial:
                if factor not in known:
                    known[factor] = factor.inner.span(box, known) if factor.inner else box[min(factor.names)]
                a, b = known[factor]
                if power < 0 and a <= 0 <= b:
                    return -math.inf, math.inf
                with np.errstate(all="ignore"):
                    products = np.outer(ends, np.array([a, b, min(max(a, 0.0), b)]) ** power)
                ends = [float(products.min()), float(products.max())]
            low, high = low + ends[0], high + ends[-1]
        return low, high

    def at(self, values: Mapping[str, float]) -> float:
        return nearest(self.exactly(values, {})[0])

    def exactly(self, values: Mapping[str, float], known: dict[Factor, tuple[fmpq, bool]]) -> tuple[fmpq, float]:
        """The value, and the sum of the magnitudes of the terms. `known` keeps the factors' values at this point.

        A term with a bracket that vanishes but for the rounding of its data has no magnitude.
        """
        total, size = fmpq(0), 0.0
        for monomial, term in self.terms.items():
            vanishes = False
            for factor, power in monomial:
                if factor not in known:
                    if factor.inner:
                        value, inner = factor.inner.exactly(values, known)
                        known[factor] = value, not abs(nearest(value)) > ROUNDING * inner > 0
                    else:
                        known[factor] = rational(values[min(factor.names)]), False
                term, vanishes = term * known[factor][0] ** power, vanishes or known[factor][1]
            total, size = total + term, size + (0.0 if vanishes else abs(nearest(term)))
        return total, size


class Symbolic:
    """An object that stands for an `Expression`."""

    @property
    def expression(self) -> Expression:
        raise NotImplementedError


def constant(value: float) -> Expression:
    return Expression({(): rational(value)}, {})


def require_name(block: Atom) -> None:
    if not block.name:
        raise ValueError(
            f"{block!r} needs a name to take part in arithmetic, so that its uses are known to be one and the same: "
            "add name=..."
        )


def variable(atom: Atom) -> Expression:
    require_name(atom)
    return Expression(
        {((Factor("name " + atom.name, "name " + atom.name, frozenset([atom.name])), 1),): fmpq(1)}, {atom.name: atom}
    )


def expression(value: object, what: str = "an operand") -> Expression:
    """A real number, a parameter or an uncertain number as an expression."""
    if isinstance(value, Symbolic):
        return value.expression
    if not isinstance(value, numbers.Real | np.bool_):
        raise TypeError(
            f"{what} must be a real number or an uncertain number, not {type(value).__name__}{block_for(value)}"
        )
    if not math.isfinite(value):
        raise ValueError(f"{what} is NaN or infinite")
    return constant(float(value))


def merged(groups: Iterable[Mapping[str, Atom]]) -> dict[str, Atom]:
    """All the atoms by name. A name may stand for one parameter or block only."""
    atoms: dict[str, Atom] = {}
    for name, atom in (item for group in groups for item in group.items()):
        first = atoms.setdefault(name, atom)
        if first is not atom and _unlabelled(first) != _unlabelled(atom):
            kind = "parameters" if isinstance(first, Symbolic) and isinstance(atom, Symbolic) else "blocks"
            raise ValueError(f"two different {kind} are named {name!r}: {first!r} and {atom!r}")
    return atoms


def _unlabelled(atom: Atom) -> object:
    """What must agree between two atoms of one name: all but a number's size and the names of its signals."""
    if not isinstance(atom, Symbolic):
        return atom
    return atom.lo, atom.hi, atom.rate, atom.middle, getattr(atom, "limits", None)


def point(atoms: Mapping[str, Atom], values: Mapping[str, object]) -> dict[str, float]:
    """A value for each parameter: the one given, after a check, or else its nominal."""
    chosen = {name: atom.middle for name, atom in atoms.items()}
    for name, value in values.items():
        if name not in atoms:
            raise ValueError(f"there is no parameter named {name!r}; the parameters are {sorted(atoms)}")
        chosen[name] = number(value, f"the value of {name}")
        require_between(name, chosen[name], *getattr(atoms[name], "allowed", (atoms[name].lo, atoms[name].hi)))
    return chosen


def require_between(name: str, value: float, lo: float, hi: float) -> None:
    """Refuse a value that is outside a range by more than rounding."""
    if not (math.isfinite(value) and lo - ROUNDING * abs(lo) <= value <= hi + ROUNDING * abs(hi)):
        raise ValueError(f"{name} = {value:.12g} is outside its range [{lo:.12g}, {hi:.12g}]")


def _from_product(powers: Mapping[Factor, int], value: fmpq, atoms: Mapping[str, Atom]) -> Expression:
    monomial = tuple(sorted((factor, power) for factor, power in powers.items() if power))
    within("repetitions of a factor in a power", max((abs(power) for _, power in monomial), default=0), _DEEPEST)
    if len(monomial) == 1 and monomial[0][1] == 1 and (inner := monomial[0][0].inner):
        return inner.times(value)
    return Expression({monomial: value}, atoms)


def _require_nonzero(divisor: Expression) -> None:
    """Search the ranges for a zero, unless intervals rule one out. One that is missed shows as an ill-posed loop."""
    atoms = divisor.atoms
    low, high = divisor.span({name: (atom.lo, atom.hi) for name, atom in atoms.items()})
    if low > 0 or high < 0:
        return
    nominal = divisor.at(point(atoms, {}))

    def relative(u: Array) -> float:
        values = {name: (1 - x) * atom.lo + x * atom.hi for (name, atom), x in zip(atoms.items(), u, strict=True)}
        return divisor.span({name: (float(x), float(x)) for name, x in values.items()})[0] / nominal

    starts = np.random.default_rng(0).uniform(*_DRAWN, (_STARTS, len(atoms))).clip(0, 1)
    search = {"bounds": [(0, 1)] * len(atoms), "jac": "3-point", "tol": _SETTLED, "options": {"maxiter": _STEPS}}
    if not nominal or minimize(relative, min(starts, key=relative), **search).fun < _VANISHING:
        ranges = ", ".join(f"{name} in [{atom.lo:g}, {atom.hi:g}]" for name, atom in atoms.items())
        raise ValueError(f"division by a quantity that can be zero, for {ranges}")


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()
