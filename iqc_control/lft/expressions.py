"""Rational expressions in named real parameters, kept in the factored form in which they were written."""

import hashlib
import math
import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from scipy.optimize import minimize

from ..numerics.limits import within
from ..numerics.statespace import Array

ROUNDING = 2.0**-46
"""A sum this much smaller than its terms is rounding error, and counts as zero."""

Box = Mapping[str, tuple[float, float]]


class Atom(Protocol):
    """What the arithmetic needs to know of a parameter. Equal atoms compare equal."""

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

    def __init__(self, terms: Mapping[Monomial, float], atoms: Mapping[str, Atom]):
        self.terms = {monomial: value for monomial, value in terms.items() if value}
        if not all(map(math.isfinite, self.terms.values())):
            raise ValueError("a coefficient of an uncertain expression is NaN or infinite")
        factors = [factor for monomial in self.terms for factor, _ in monomial]
        self.atoms = {name: atoms[name] for name in sorted({name for factor in factors for name in factor.names})}
        self.depth: int = max((factor.inner.depth + 1 for factor in factors if factor.inner), default=0)
        within("nested brackets in an uncertain expression", self.depth, 100)

    def __bool__(self) -> bool:
        return bool(self.terms)

    def __add__(self, other: "Expression") -> "Expression":
        terms = dict(self.terms)
        for monomial, value in other.terms.items():
            total = terms.get(monomial, 0.0) + value
            terms[monomial] = 0.0 if abs(total) <= ROUNDING * abs(value) else total
        return Expression(terms, merged([self.atoms, other.atoms]))

    def __neg__(self) -> "Expression":
        return self.times(-1.0)

    def __mul__(self, other: "Expression") -> "Expression":
        atoms = merged([self.atoms, other.atoms])
        if not self.atoms or not other.atoms:
            number, rest = (other, self) if self.atoms else (self, other)
            return rest.times(number.terms.get((), 0.0))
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
                _require_nonzero(Expression({((factor, 1),): 1.0}, self.atoms))
        with np.errstate(over="ignore"):
            value = float(np.float64(value) ** exponent)
        return _from_product({factor: power * exponent for factor, power in monomial}, value, self.atoms)

    def times(self, number: float) -> "Expression":
        return Expression({monomial: value * number for monomial, value in self.terms.items()}, self.atoms)

    def _product(self) -> tuple[Monomial, float]:
        """The expression as one term."""
        if len(self.terms) == 1:
            return next(iter(self.terms.items()))
        ordered = sorted(self.terms.items())
        unit = math.copysign(2.0 ** (math.frexp(ordered[0][1])[1] - 1), ordered[0][1])  # dividing by it is exact
        spelling = [([(factor.key, power) for factor, power in monomial], value / unit) for monomial, value in ordered]
        form = "sum " + _digest(sorted(sorted((factor.form, power) for factor, power in term) for term in self.terms))
        inner = Expression({monomial: value / unit for monomial, value in ordered}, self.atoms)
        return ((Factor(form, _digest(spelling), frozenset(self.atoms), inner), 1),), unit

    def span(self, box: Box, known: dict[Factor, tuple[float, float]] | None = None) -> tuple[float, float]:
        """An interval that, up to rounding, holds every value over the box."""
        known = {} if known is None else known
        low = high = 0.0
        for monomial, value in self.terms.items():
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
        return self.span({name: (value, value) for name, value in values.items()})[0]

    def size(self, values: Mapping[str, float]) -> float:
        """The value if no terms cancelled, except in divisors: the scale of the rounding errors of `at`."""

        def base(factor: Factor, power: int) -> float:
            if factor.inner is None:
                return abs(values[min(factor.names)])
            return factor.inner.size(values) if power > 0 else abs(factor.inner.at(values))

        with np.errstate(all="ignore"):
            products = [[np.float64(base(*item)) ** item[1] for item in monomial] for monomial in self.terms]
            return float(np.dot(np.abs(list(self.terms.values())), [np.prod(row) for row in products]))


class Symbolic:
    """An object that stands for an `Expression`."""

    @property
    def expression(self) -> Expression:
        raise NotImplementedError


def constant(value: float) -> Expression:
    return Expression({(): float(value)}, {})


def variable(atom: Atom) -> Expression:
    if not atom.name:
        raise ValueError(
            f"{atom!r} needs a name to take part in arithmetic, so that its uses are known to be one parameter: "
            "add name=..."
        )
    return Expression(
        {((Factor("name " + atom.name, "name " + atom.name, frozenset([atom.name])), 1),): 1.0}, {atom.name: atom}
    )


def expression(value: Any, what: str = "an operand") -> Expression:
    """A real number, a parameter or an uncertain number as an expression."""
    if isinstance(value, Symbolic):
        return value.expression
    if not isinstance(value, numbers.Real | np.bool_):
        raise TypeError(f"{what} must be a real number or an uncertain number, not {type(value).__name__}")
    if not math.isfinite(value):
        raise ValueError(f"{what} is NaN or infinite")
    return constant(float(value))


def merged(groups: Iterable[Mapping[str, Atom]]) -> dict[str, Atom]:
    """All the atoms by name. A name may stand for one parameter only."""
    atoms: dict[str, Atom] = {}
    for name, atom in (item for group in groups for item in group.items()):
        first = atoms.setdefault(name, atom)
        if (first.lo, first.hi, first.rate, first.middle) != (atom.lo, atom.hi, atom.rate, atom.middle):
            raise ValueError(f"two different parameters are named {name!r}: {first!r} and {atom!r}")
    return atoms


def point(atoms: Mapping[str, Atom], values: Mapping[str, Any]) -> dict[str, float]:
    """A value for each parameter: the one given, after a check, or else its nominal."""
    for name, value in values.items():
        if name not in atoms:
            raise ValueError(f"there is no parameter named {name!r}; the parameters are {sorted(atoms)}")
        if not isinstance(value, numbers.Real):
            raise TypeError(f"the value of {name} must be a real number, not {value!r}")
        require_between(name, float(value), atoms[name].lo, atoms[name].hi)
    return {name: float(values.get(name, atom.middle)) for name, atom in atoms.items()}


def require_between(name: str, value: float, lo: float, hi: float) -> None:
    """Refuse a value that is outside a range by more than rounding."""
    if not (math.isfinite(value) and lo - ROUNDING * abs(lo) <= value <= hi + ROUNDING * abs(hi)):
        raise ValueError(f"{name} = {value:.12g} is outside its range [{lo:.12g}, {hi:.12g}]")


def _from_product(powers: Mapping[Factor, int], value: float, atoms: Mapping[str, Atom]) -> Expression:
    monomial = tuple(sorted((factor, power) for factor, power in powers.items() if power))
    within("repetitions of a factor in a power", max((abs(power) for _, power in monomial), default=0), 100)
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
        return divisor.at(values) / nominal

    starts = np.random.default_rng(0).uniform(-0.5, 1.5, (32, len(atoms))).clip(0, 1)
    search = {"bounds": [(0, 1)] * len(atoms), "jac": "3-point", "tol": 1e-15, "options": {"maxiter": 30}}
    if not nominal or minimize(relative, min(starts, key=relative), **search).fun < 1e-11:
        ranges = ", ".join(f"{name} in [{atom.lo:g}, {atom.hi:g}]" for name, atom in atoms.items())
        raise ValueError(f"division by a quantity that can be zero, for {ranges}")


def _digest(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()
