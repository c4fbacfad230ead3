"""What a written step computes with: linear combinations of its states and of its calls' outputs."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NoReturn

from ..kernel.lemmas.interpolation import OracleClass
from ..lft.expressions import Symbolic
from ..lft.tunable import Tunable, tunables
from ..numerics.validation import number

NOT_LINEAR = "a step must be linear in its states and its oracles' outputs"
ROUNDING = Fraction(1, 2**49)
"""By how much weights may miss a sum that they are meant to have: a few roundings of a double."""
SIMPLE = 10**4
"""A float that is the nearest to a fraction with such a denominator stands for that fraction: 0.3 + 0.7 is then 1."""


@dataclass
class Tape:
    """The record of one call of a step: its oracles' calls, and the tunables that it met, with their `values`.

    It is `adjusted` if a difference that was only rounding was taken as zero.
    """

    states: int
    values: Mapping[str, float]
    calls: list[tuple[OracleClass, "Vector"]] = field(default_factory=list)
    tunables: dict[str, Tunable] = field(default_factory=dict)
    adjusted: bool = False

    def coefficient(self, value: object) -> Fraction:
        """A factor as an exact number."""
        if isinstance(value, Fraction):
            return value
        if isinstance(value, Vector):
            raise TypeError(f"{NOT_LINEAR}, but it multiplies or divides two of them")
        if isinstance(value, Symbolic):
            found = tunables(atoms := value.expression.atoms)
            if len(found) < len(atoms):
                raise TypeError(f"a coefficient must be a number or a Tunable, but {value!r} is uncertain")
            self.tunables |= found
            value = value.expression.at({name: self.values.get(name, own.start) for name, own in found.items()})
        if isinstance(value, numbers.Rational) and not isinstance(value, bool):
            return Fraction(int(value.numerator), int(value.denominator))
        return _as_meant(number(value, "a coefficient of a step"))


def _as_meant(real: float) -> Fraction:
    """The first convergent of the continued fraction that rounds to the float, if it is simple."""
    (top, bottom), (p, q, p_before, q_before) = real.as_integer_ratio(), (1, 0, 0, 1)
    while bottom:
        (whole, bottom), top = divmod(top, bottom), bottom
        p, q, p_before, q_before = whole * p + p_before, whole * q + q_before, p, q
        if q > SIMPLE:
            break
        if p / q == real:
            return Fraction(p, q)
    return Fraction(real)


class Vector:
    """A point or a direction, of any dimension. `terms` maps the numbers of states and calls to their coefficients."""

    __array_priority__ = 100.0

    def __init__(self, tape: Tape, terms: Mapping[int, Fraction]):
        self.tape, self.terms = tape, terms

    def call(self, oracle: OracleClass, step: Fraction = Fraction(0)) -> tuple["Vector", "Vector"]:
        """The point y = self - step u, and the oracle's output u there."""
        output = Vector(self.tape, {self.tape.states + len(self.tape.calls): Fraction(1)})
        self.tape.calls.append((oracle, point := self - step * output if step else self))
        return point, output

    def __add__(self, other: object) -> "Vector":
        if isinstance(other, numbers.Real) and not other:  # `sum` starts from 0
            return self
        if not isinstance(other, Vector):
            raise TypeError(f"{NOT_LINEAR}, but it adds the constant {other!r}")
        if other.tape is not self.tape:
            raise ValueError("a step keeps a vector from an earlier call: return it as a state instead")
        terms = {**self.terms, **other.terms}
        for i in self.terms.keys() & other.terms.keys():
            terms[i] += self.terms[i]
            if terms[i] and abs(terms[i]) <= ROUNDING * abs(self.terms[i]):  # as in v - s * (v * (1 / s))
                terms[i], self.tape.adjusted = Fraction(0), True
        return Vector(self.tape, terms)

    def __mul__(self, other: object) -> "Vector":
        factor = self.tape.coefficient(other)
        return Vector(self.tape, {i: factor * x for i, x in self.terms.items()})

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: object) -> "Vector":
        if not (divisor := self.tape.coefficient(other)):
            raise ZeroDivisionError("a step divides by zero")
        return self * (1 / divisor)

    def __neg__(self) -> "Vector":
        return Vector(self.tape, {i: -x for i, x in self.terms.items()})

    def __pos__(self) -> "Vector":
        return self

    def __sub__(self, other: "Vector | float") -> "Vector":
        return self + -other

    def __rsub__(self, other: object) -> "Vector":
        return -self + other

    def copy(self) -> "Vector":
        return self

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(
            f"{NOT_LINEAR}: it may add them and scale them by numbers, but not compare them, take entries or norms, "
            "or apply a function. Write a projection or a threshold as the prox of a Convex function"
        )

    __bool__ = __float__ = __abs__ = __pow__ = __rpow__ = __rtruediv__ = __matmul__ = __rmatmul__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    sqrt = exp = log = sin = cos = tanh = dot = conjugate = _refuse  # NumPy looks for these methods
