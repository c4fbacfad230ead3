"""The classes of functions and operators that a written method calls."""

import math
from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from ..kernel.lemmas.interpolation import (
    CocoerciveOperators,
    ConvexFunctions,
    MonotoneOperators,
    OracleClass,
    PLFunctions,
)
from ..lft.expressions import Symbolic
from ..numerics.statespace import Array
from ..numerics.validation import number, positive
from .inputs import curvatures, store
from .vectors import Vector

STEEP = 1e8  # the slope, in the method's own units, that stands for an infinite one


class Oracle(OracleClass):
    """A class, with its members for the search for worst cases."""

    @abstractmethod
    def slopes(self, place: Array, unit: float) -> Array:
        """The slopes of extreme linear members, for places from 0 to 1. A complex one also rotates the plane."""

    @property
    def interpolates(self) -> bool:
        """Whether any samples that obey the class' conditions come from a member."""
        return self.convex

    def _output(self, x: Vector) -> Vector:
        return _given(x).call(self)[1]

    def _implicit(self, x: Vector, step: float | Symbolic) -> Vector:
        if (size := _given(x).tape.coefficient(step)) <= 0:
            raise ValueError(f"the step of a proximal map or a resolvent must be positive, not {float(size):g}")
        return x.call(self, size)[0]


def _given(x: object) -> Vector:
    if not isinstance(x, Vector):
        raise TypeError(f"an oracle takes a combination of the states, inside a step given to method(), not {x!r}")
    return x


def _between(lo: float, hi: float, place: Array, unit: float) -> Array:
    """From lo to hi, with as many places below the method's unit as above."""
    first, last = math.atan(lo / unit), math.atan(min(hi / unit, STEEP))
    return np.clip(unit * np.tan(first + (last - first) * place), lo, hi)


class Function(Oracle):
    """A class of functions."""

    def grad(self, x: Vector) -> Vector:
        """The gradient at a point, or any subgradient.

        Parameters
        ----------
        x : a linear combination of the step's states and earlier outputs

        Returns
        -------
        A vector for the step to compute with.

        Examples
        --------
        >>> from iqc_control.algorithms import Smooth, method
        >>> f = Smooth(1, 10)
        >>> round(method(lambda x: x - 0.1 * f.grad(x)).rate().bound, 3)
        0.9
        """
        return self._output(x)

    def prox(self, x: Vector, step: float | Symbolic) -> Vector:
        """The proximal map: the y that minimizes step f(y) + ‖y - x‖² / 2.

        Parameters
        ----------
        x : a linear combination of the step's states and earlier outputs
        step : float

        Returns
        -------
        A vector for the step to compute with.

        Examples
        --------
        >>> from iqc_control.algorithms import Convex, method
        >>> f = Convex(1)
        >>> round(method(lambda x: f.prox(x, 1)).rate().bound, 3)
        0.5
        """
        return self._implicit(x, step)


class Operator(Oracle):
    """A class of operators."""

    def __call__(self, x: Vector) -> Vector:
        return self._output(x)

    def resolvent(self, x: Vector, step: float | Symbolic) -> Vector:
        """The y with y + step F(y) = x.

        Parameters
        ----------
        x : a linear combination of the step's states and earlier outputs
        step : float

        Returns
        -------
        A vector for the step to compute with.

        Examples
        --------
        >>> from iqc_control.algorithms import Monotone, method
        >>> F = Monotone(3)
        >>> round(method(lambda x: F.resolvent(x, 1)).rate().bound, 3)
        0.25
        """
        return self._implicit(x, step)


@dataclass(frozen=True, eq=False)
class Smooth(Function, ConvexFunctions):
    """One m-strongly convex function with an L-Lipschitz gradient, which offers `grad(x)` and `prox(x, step)`.

    Parameters
    ----------
    m, L : float
        With m = 0 it is merely convex.

    Raises
    ------
    ValueError
        Unless 0 <= m <= L.

    References
    ----------
    A. B. Taylor, J. M. Hendrickx and F. Glineur, "Smooth strongly convex interpolation and exact worst-case performance
    of first-order methods", 2017.

    Examples
    --------
    >>> from iqc_control.algorithms import method
    >>> f = Smooth(0, 1)
    >>> round(method(lambda x: x - f.grad(x)).after(2, "value").bound, 3)
    0.1
    """

    tag = "class.convex_functions/1"

    def __post_init__(self) -> None:
        m, L = curvatures(self.m, self.L, infinite=True)
        store(self, m=m, L=L)

    def __repr__(self) -> str:
        return f"Smooth({self.m:g}, {self.L:g})" if math.inf > self.L else f"Convex({self.m:g})"

    @property
    def interpolates(self) -> bool:
        return self.m < self.L

    def slopes(self, place: Array, unit: float) -> Array:
        return _between(self.m, self.L, place, unit)


def Convex(m: float = 0) -> Smooth:
    """One closed convex function that need not be smooth or finite, such as an l1 penalty or a constraint.

    Parameters
    ----------
    m : float, optional
        Its modulus of strong convexity.

    Returns
    -------
    Smooth
        The class with an infinite L. A method calls its `prox(x, step)`, since its subgradients have no bound.

    Examples
    --------
    >>> from iqc_control.algorithms import method
    >>> f, h = Smooth(1, 10), Convex()
    >>> round(method(lambda x: h.prox(x - 0.1 * f.grad(x), 0.1)).rate().bound, 3)
    0.9
    """
    return Smooth(m, math.inf)


@dataclass(frozen=True, eq=False)
class PL(Function, PLFunctions):
    """One function, perhaps not convex, with an L-Lipschitz gradient and ‖∇f(x)‖² >= 2 mu (f(x) - min f).

    Parameters
    ----------
    mu, L : float

    Raises
    ------
    ValueError
        Unless 0 < mu <= L.

    References
    ----------
    H. Karimi, J. Nutini and M. Schmidt, "Linear convergence of gradient and proximal-gradient methods under the
    Polyak-Lojasiewicz condition", 2016.

    Examples
    --------
    >>> from iqc_control.algorithms import method
    >>> f = PL(0.5, 1)
    >>> method(lambda x: x - f.grad(x)).rate("value").bound < 0.633
    True
    """

    tag = "class.pl_functions/1"

    def __post_init__(self) -> None:
        mu, L = curvatures(positive(self.mu, "mu"), self.L, name="mu")
        store(self, mu=mu, L=L)

    def __repr__(self) -> str:
        return f"PL({self.mu:g}, {self.L:g})"

    def slopes(self, place: Array, unit: float) -> Array:
        return _between(self.mu, self.L, place, unit)


@dataclass(frozen=True, eq=False)
class Monotone(Operator, MonotoneOperators):
    """One maximal, mu-strongly monotone and L-Lipschitz operator, which offers `F(x)` and `F.resolvent(x, step)`.

    Parameters
    ----------
    mu, L : float, optional
        mu may be 0, and L infinite.

    Raises
    ------
    ValueError
        Unless 0 <= mu <= L.

    References
    ----------
    E. K. Ryu, A. B. Taylor, C. Bergeling and P. Giselsson, "Operator splitting performance estimation: tight
    contraction factors and optimal parameter selection", 2020.

    Examples
    --------
    >>> from iqc_control.algorithms import method
    >>> F = Monotone(1, 2)
    >>> round(method(lambda x: x - F(x) / 4).rate().bound ** 2, 3)
    0.75
    """

    tag = "class.monotone_operators/1"

    mu: float = 0.0
    L: float = math.inf

    def __post_init__(self) -> None:
        mu, L = curvatures(self.mu, self.L, infinite=True, name="mu")
        store(self, mu=mu, L=L)

    def __repr__(self) -> str:
        return f"Monotone({self.mu:g}, {self.L:g})"

    @property
    def interpolates(self) -> bool:
        return math.inf == self.L

    def slopes(self, place: Array, unit: float) -> Array:
        if math.inf == self.L:
            return self.mu + 1j * _between(0, math.inf, abs(2 * place - 1), unit) * np.sign(place - 0.5)
        turn = (4 * place - 2) * math.acos(self.mu / self.L)  # the arc |z| = L, then the chord Re z = mu
        arc = self.L * np.exp(1j * turn)
        chord = self.mu + 4j * np.where(place < 0.5, -place, 1 - place) * math.sqrt(self.L**2 - self.mu**2)
        return np.where(abs(place - 0.5) <= 0.25, arc, chord)


@dataclass(frozen=True, eq=False)
class Cocoercive(Operator, CocoerciveOperators):
    """One operator with <F(x) - F(y), x - y> >= beta ‖F(x) - F(y)‖², which offers `F(x)` and `F.resolvent(x, step)`.

    With beta = 1/2 it is x - T(x) for a nonexpansive map T.

    Parameters
    ----------
    beta : float

    Raises
    ------
    ValueError
        Unless beta is positive.

    Examples
    --------
    >>> from iqc_control.algorithms import method
    >>> F = Cocoercive(1)
    >>> round(method(lambda x: x - F(x)).after(1, "gradient").bound, 3)
    0.25
    """

    tag = "class.cocoercive_operators/1"

    def __post_init__(self) -> None:
        store(self, beta=positive(self.beta, "beta"))
        number(self.lipschitz, "1 / beta")

    def __repr__(self) -> str:
        return f"Cocoercive({self.beta:g})"

    def slopes(self, place: Array, unit: float) -> Array:
        return (1 - np.exp(2j * np.pi * place)) / (2 * self.beta)
