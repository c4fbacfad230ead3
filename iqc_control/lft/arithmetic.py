"""The arithmetic that parameters and other blocks take part in."""

import numbers
import operator
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Protocol, overload

import control as ct
from scipy.sparse import issparse

from ..numerics.advice import block_named
from ..numerics.state_names import Names
from ..numerics.statespace import Array
from ..numerics.validation import plain
from .expressions import Atom, Expression, Symbolic, expression, point, variable
from .operators import Composable
from .systems import Operand, UncertainSystem, is_operator, uncertain, whole


class _Operator(Protocol):
    """The type of a bound arithmetic method."""

    @overload
    def __call__(self, other: Symbolic | float, /) -> "UncertainNumber": ...
    @overload
    def __call__(self, other: Array, /) -> Array: ...
    @overload
    def __call__(self, other: ct.InputOutputSystem | Composable, /) -> UncertainSystem: ...


def _pair(on_systems: Callable[[Any, Any], Any], on_numbers: Callable[[Any, Any], Expression]) -> tuple[Any, Any]:
    """An operator's method and its reflection."""

    def method(a: Any, b: Any) -> Any:
        if issparse(a) or issparse(b):
            return on_systems(plain(a), plain(b))
        if is_operator(a) or is_operator(b):
            return on_systems(uncertain(a), uncertain(b))
        if isinstance(a, Symbolic | numbers.Real) and isinstance(b, Symbolic | numbers.Real):
            return UncertainNumber(on_numbers(expression(a), expression(b)))
        return NotImplemented

    return method, lambda a, b: method(b, a)


def _as_system(name: str) -> Any:
    return lambda self, *other: getattr(uncertain(self), name)(*other)


def _refusal(function: str) -> Callable[..., NoReturn]:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise TypeError(
            f"{function} of an uncertain number is not rational. Make the result an iqc.Parameter of its own, or if "
            f"the function acts on a signal, use a block: {block_named(function)}"
        )

    return refuse


_NUMPY_METHODS = re.compile("(arc)?(sin|cos|tan)h?|arctan2|hypot|exp(2|m1)?|log(2|10|1p)?|sqrt|cbrt")
"""NumPy applies these functions to an object by calling its method of the same name."""


class BlockArithmetic(Composable):
    """Lets a named block stand for the uncertain system w = Δ(v). `a * b` is a after b, as in python-control."""

    __array_priority__ = 20.0  # `M * block` is then a product of matrices, and not one product for each entry

    __add__: ClassVar[Any]
    __radd__: ClassVar[Any]
    __sub__: ClassVar[Any]
    __rsub__: ClassVar[Any]
    __mul__: ClassVar[Any]
    __rmul__: ClassVar[Any]
    __truediv__: ClassVar[Any]
    __rtruediv__: ClassVar[Any]
    __neg__: ClassVar[Any]
    __pow__: ClassVar[Any]
    __add__, __radd__, __sub__, __rsub__ = map(_as_system, ["__add__", "__radd__", "__sub__", "__rsub__"])
    __mul__, __rmul__, __neg__, __pow__ = map(_as_system, ["__mul__", "__rmul__", "__neg__", "__pow__"])
    __truediv__, __rtruediv__ = map(_as_system, ["__truediv__", "__rtruediv__"])

    def feedback(self, other: Operand = 1, sign: float = -1, **names: Names) -> UncertainSystem:
        """Close a loop with this block or number as the forward path, as `control.feedback` does.

        Parameters
        ----------
        other : system or number, optional
            The feedback path. It may be uncertain.
        sign : float, optional
            -1 for negative feedback, which is the default, and +1 for positive.
        **names
            `name`, `inputs` and `outputs` of the result.

        Returns
        -------
        UncertainSystem

        Examples
        --------
        >>> import iqc_control as iqc
        >>> print(iqc.Parameter(1, 5, name="k").feedback(1).nominal().dcgain())
        0.75
        """
        return uncertain(self).feedback(other, sign, **names)

    def append(self, other: Operand) -> UncertainSystem:
        """This block or number and another system side by side, as in `control.append`.

        Parameters
        ----------
        other : system, block, number or matrix
            Its inputs and outputs come second.

        Returns
        -------
        UncertainSystem

        Examples
        --------
        >>> import iqc_control as iqc
        >>> iqc.Dynamics(1, name="left").append(iqc.Dynamics(1, name="right")).shape
        (2, 2)
        """
        return uncertain(self).append(other)


class Arithmetic(Symbolic, BlockArithmetic):
    """Gives `+`, `-`, `*`, `/` and whole powers of numbers to a class whose objects are each an `Atom`.

    There is no conversion to `float`, so python-control and NumPy cannot freeze a parameter unnoticed.
    """

    __array_priority__ = -1e6  # that of NumPy's scalars, so that arrays take it entry by entry

    @property
    def expression(self: Any) -> Expression:
        return variable(self)

    __add__: ClassVar[_Operator]
    __radd__: ClassVar[_Operator]
    __sub__: ClassVar[_Operator]
    __rsub__: ClassVar[_Operator]
    __mul__: ClassVar[_Operator]
    __rmul__: ClassVar[_Operator]
    __truediv__: ClassVar[_Operator]
    __rtruediv__: ClassVar[_Operator]
    __add__, __radd__ = _pair(operator.add, operator.add)
    __sub__, __rsub__ = _pair(operator.sub, lambda a, b: a + -b)
    __mul__, __rmul__ = _pair(operator.mul, operator.mul)
    __truediv__, __rtruediv__ = _pair(operator.truediv, lambda a, b: a * b**-1)

    def __neg__(self) -> "UncertainNumber":
        return UncertainNumber(-self.expression)

    def __pos__(self) -> "UncertainNumber":
        return UncertainNumber(self.expression)

    def __pow__(self, exponent: int) -> "UncertainNumber":
        return UncertainNumber(self.expression ** whole(exponent))

    if not TYPE_CHECKING:  # a type checker refuses these by their absence

        def __float__(self) -> NoReturn:
            raise TypeError(
                "an uncertain number is no float. Build systems with iqc.ss and iqc.tf; for a root or a sine, make "
                "that quantity an iqc.Parameter of its own"
            )

        def __lt__(self, other: object) -> NoReturn:
            raise TypeError(
                "an uncertain number cannot be compared or clipped. Give the iqc.Parameter the narrower range, or to "
                f"clip a signal, use the block {block_named('clip')}"
            )

        __le__ = __gt__ = __ge__ = __lt__
        __abs__ = _refusal("abs")

        def __getattr__(self, name: str) -> Any:
            return _refusal(name) if _NUMPY_METHODS.fullmatch(name) else object.__getattribute__(self, name)


class UncertainNumber(Arithmetic):
    """A rational function of named parameters.

    >>> import iqc_control as iqc
    >>> k, m = iqc.Parameter(2, 6, name="k"), iqc.Parameter(1, 3, name="m")
    >>> k / m
    <UncertainNumber of k, m: nominal 2>
    >>> (k / m).at(k=6, m=1)
    6.0
    """

    def __init__(self, value: Expression):
        self._expression = value

    @property
    def expression(self) -> Expression:
        return self._expression

    @property
    def atoms(self) -> dict[str, Atom]:
        return self._expression.atoms

    def nominal(self) -> float:
        """The value with every parameter at its nominal.

        Returns
        -------
        float

        Examples
        --------
        >>> import iqc_control as iqc
        >>> (1 / iqc.Parameter(1, 3, name="m")).nominal()
        0.5
        """
        return self.at()

    def at(self, /, **values: float) -> float:
        """The value with the named parameters as given, and the others at their nominal.

        Parameters
        ----------
        **values : float
            Values of parameters, by name, each within its range.

        Returns
        -------
        float

        Examples
        --------
        >>> import iqc_control as iqc
        >>> (1 / iqc.Parameter(1, 4, name="m")).at(m=4)
        0.25
        """
        return self._expression.at(point(self.atoms, values))

    def __repr__(self) -> str:
        return f"<UncertainNumber of {', '.join(self.atoms) or 'no parameter'}: nominal {self.nominal():.6g}>"
