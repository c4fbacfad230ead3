"""The transfer functions without parameters that `iqc.tf` makes."""

import numbers
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import control as ct

from ..lft.products import WrittenForm
from ..lft.ratios import fixed
from ..lft.systems import Operand, UncertainSystem, is_uncertain, names_of, uncertain
from ..numerics.exact import rounded
from ..numerics.validation import plain


def _method(name: str, written: Callable[..., WrittenForm] = lambda *_, **__: WrittenForm()) -> Callable[..., Any]:
    """python-control's method, unless the other operand is uncertain. `written` says how the result was written."""

    def method(self: "KnownTransferFunction", *args: Any, **keywords: Any) -> Any:
        args = tuple(map(plain, args))
        if args and is_uncertain(args[0]):
            return getattr(uncertain(self), name)(*args, **keywords)
        # Python would hand a reflected operation of the parent class back to this one.
        result = getattr(ct.TransferFunction, name)(
            ct.TransferFunction(self) if "__r" in name else self, *args, **keywords
        )
        if isinstance(result, ct.TransferFunction) and not isinstance(result, KnownTransferFunction):
            result = KnownTransferFunction.of(result)
            if all(
                isinstance(x, numbers.Real) or (isinstance(x, ct.TransferFunction) and x.issiso())
                for x in (self, *args)
            ):
                result.written = written(self, *args, **keywords)
        return result

    return method


def _factors(*operands: Any) -> WrittenForm:
    return WrittenForm(factors=[f for x in operands for f in getattr(x, "written", WrittenForm()).factors or [x]])


class KnownTransferFunction(ct.TransferFunction):
    """A `TransferFunction` that can be divided by an uncertain quantity or closed around one, and whose L / (1 + L) is
    the closed loop.
    """

    written = WrittenForm()

    @classmethod
    def of(cls, system: ct.TransferFunction) -> "KnownTransferFunction":
        """A copy with floats for coefficients, since integers would overflow unnoticed in powers."""
        num, den = ([[p * 1.0 for p in row] for row in part] for part in (system.num_array, system.den_array))
        return cls(num, den, system.dt, **names_of(system))

    __add__ = _method("__add__", lambda a, b: WrittenForm(terms=(a, b)))
    __mul__, __rmul__ = _method("__mul__", _factors), _method("__rmul__", _factors)
    __neg__ = _method("__neg__", lambda a: _factors(-1, a))
    __sub__, __rtruediv__, __pow__, feedback = map(_method, ["__sub__", "__rtruediv__", "__pow__", "feedback"])
    _over = _method("__truediv__")

    def __truediv__(self, other: Operand) -> ct.TransferFunction | UncertainSystem:
        result = self._over(other)
        if isinstance(other, KnownTransferFunction) and other.written.terms and _order(self) and _order(other):
            first, second = map(_from_factors, other.written.terms)
            ratio = (_from_factors(self) / (first + second)).ratio
            if ratio and ratio.order < _order(result):
                num, den = (rounded(fixed({}, *part).coeffs())[::-1] for part in ratio)
                return KnownTransferFunction(num, den, result.dt)
        return result


def _order(system: ct.TransferFunction) -> int:
    return len(system.den_array[0, 0]) - 1 if system.issiso() else 0


def _from_factors(system: ct.TransferFunction) -> UncertainSystem:
    return reduce(operator.mul, map(uncertain, _factors(system).factors))
