"""Interpolation conditions: what any two samples of a function or an operator of a class obey.

Samples are measured from a solution x*. An oracle whose output there is u* is replaced by y -> u(x* + y) - u*, and its
function by f(x* + y) - f(x*) - <u*, y>, which stay in their classes. So the solution is the sample (0, 0, 0).

Each class is a lemma without choices. A public subclass carries its tag, and what it states never changes.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ..arrays import Array

Number = Callable[[Any], Any]
"""`Fraction` for a proof, and `float` for a search."""

WIDENED = Fraction(1, 2**30)
"""If m = L, the conditions are those of the class whose L is larger by this share, which holds it."""


class Samples(NamedTuple):
    """Points y, outputs u and values f(y) - modulus |y|² / 2, as stacks of rows. No such value is negative."""

    point: Array
    output: Array
    value: Array


class Conditions(NamedTuple):
    """For each row: values + <left[0], right[0]> + <left[1], right[1]> >= 0."""

    values: Array
    left: tuple[Array, Array]
    right: tuple[Array, Array]


@dataclass(frozen=True, eq=False)
class OracleClass(ABC):
    """A class of functions, whose oracle is the subgradient, or of operators."""

    has_values: ClassVar[bool] = False
    convex: ClassVar[bool] = True
    """Whether the class is closed under adding a constant to the oracle, so that it may be one term of a sum."""

    @property
    @abstractmethod
    def modulus(self) -> float:
        """That of strong convexity or strong monotonicity."""

    @property
    @abstractmethod
    def lipschitz(self) -> float:
        """If it is finite, two calls at one point give one output."""

    @abstractmethod
    def between(self, i: Samples, j: Samples, number: Number) -> list[Conditions]:
        """The conditions on the pairs (i, j). For an operator they equal those on (j, i)."""

    def alone(self, i: Samples, number: Number) -> list[Conditions]:
        """Further conditions on single samples."""
        return []

    @property
    def is_valid(self) -> bool:
        return 0 <= self.modulus <= self.lipschitz and self.modulus < math.inf and self.lipschitz > 0


def _product(values: Array, left: Array, right: Array) -> Conditions:
    return Conditions(values, (left, np.zeros_like(left)), (right, np.zeros_like(right)))


@dataclass(frozen=True, eq=False)
class ConvexFunctions(OracleClass):
    """Closed, m-strongly convex functions with an L-Lipschitz gradient. L may be infinite.

    The function less m |y|² / 2 is convex and (L - m)-smooth. With its values v and its gradients p = u - m y,
    v_i >= v_j + <p_j, y_i - y_j> + |p_i - p_j|² / (2 (L - m)). Samples that obey this come from a member.

    Source: Taylor, Hendrickx and Glineur, "Smooth strongly convex interpolation and exact worst-case performance of
    first-order methods" (2017).
    """

    m: float
    L: float

    has_values = True

    @property
    def modulus(self) -> float:
        return self.m

    @property
    def lipschitz(self) -> float:
        return self.L

    def between(self, i: Samples, j: Samples, number: Number) -> list[Conditions]:
        m, move = number(self.m), i.point - j.point
        slope = j.output - m * j.point
        if math.inf == self.L:
            return [_product(i.value - j.value, slope, -move)]
        width = number(self.L) - m or m * number(WIDENED)
        change = i.output - j.output - m * move
        return [Conditions(i.value - j.value, (slope, change), (-move, change * (-1 / (2 * width))))]


@dataclass(frozen=True, eq=False)
class PLFunctions(OracleClass):
    """Functions with an L-Lipschitz gradient, perhaps not convex, for which |u|² >= 2 mu (f - min f).

    f + L |y|² / 2 is convex and 2L-smooth, which gives the condition on pairs. A gradient step from y lowers f by at
    least |u|² / (2 L), so f - min f is no less.

    Source: Abbaszadehpeivasti, de Klerk and Zamani, "Conditions for linear convergence of the gradient method for
    non-convex optimization" (2023).
    """

    mu: float
    L: float

    has_values, convex = True, False

    @property
    def modulus(self) -> float:
        return 0.0

    @property
    def lipschitz(self) -> float:
        return self.L

    @property
    def is_valid(self) -> bool:
        return 0 < self.mu <= self.L < math.inf

    def between(self, i: Samples, j: Samples, number: Number) -> list[Conditions]:
        L, move, change = number(self.L), i.point - j.point, i.output - j.output
        mean = (i.output + j.output) * (1 / number(2))
        return [Conditions(i.value - j.value, (move, change), (move * (L / 4) - mean, change * (-1 / (4 * L))))]

    def alone(self, i: Samples, number: Number) -> list[Conditions]:
        mu, L = number(self.mu), number(self.L)
        return [_product(-2 * mu * i.value, i.output, i.output), _product(2 * L * i.value, i.output, -i.output)]


@dataclass(frozen=True, eq=False)
class MonotoneOperators(OracleClass):
    """Maximal operators with <u_i - u_j, y_i - y_j> >= mu |y_i - y_j|² and |u_i - u_j| <= L |y_i - y_j|."""

    mu: float
    L: float

    @property
    def modulus(self) -> float:
        return self.mu

    @property
    def lipschitz(self) -> float:
        return self.L

    def between(self, i: Samples, j: Samples, number: Number) -> list[Conditions]:
        move, change = i.point - j.point, i.output - j.output
        found = [_product(0 * i.value, move, change - number(self.mu) * move)]
        if math.inf > self.L:
            found.append(_product(0 * i.value, number(self.L) * move - change, number(self.L) * move + change))
        return found


@dataclass(frozen=True, eq=False)
class CocoerciveOperators(OracleClass):
    """Operators with <u_i - u_j, y_i - y_j> >= beta |u_i - u_j|²."""

    beta: float

    @property
    def modulus(self) -> float:
        return 0.0

    @property
    def lipschitz(self) -> float:
        return 1 / self.beta

    def between(self, i: Samples, j: Samples, number: Number) -> list[Conditions]:
        change = i.output - j.output
        return [_product(0 * i.value, change, i.point - j.point - number(self.beta) * change)]
