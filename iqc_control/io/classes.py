"""The classes that a file may name, and how each is rebuilt with its own checks."""

import importlib
import numbers
import pkgutil
import types
import typing
from collections.abc import Callable, Iterator
from dataclasses import fields
from typing import Any

from ..kernel.check import Claim
from ..numerics.statespace import Realization, realization

_PACKAGE = __name__.partition(".")[0]
_HOMES = ("algorithms", "blocks", "kernel", "loop", "result", "worstcase")  # all that a result can hold


def our_classes() -> set[type]:
    """The toolbox's frozen dataclasses. The modules come from the package's directory, never from a name in a file."""
    homes = [importlib.import_module(f"{_PACKAGE}.{name}") for name in _HOMES]
    inside = (pkgutil.walk_packages(getattr(home, "__path__", []), home.__name__ + ".") for home in homes)
    modules = homes + [importlib.import_module(module.name) for found in inside for module in found]
    return {value for module in modules for value in vars(module).values() if _frozen(value) and is_ours(value)}


def known_classes() -> dict[str, Any]:
    """By bare name: the toolbox's classes, and the subclasses of `Block` and `Claim` that users have defined."""
    ours = {cls.__name__: cls for cls in our_classes()}
    theirs = (cls for base in (ours["Block"], Claim) for cls in _descendants(base) if _frozen(cls))
    return {cls.__name__: cls for cls in theirs} | ours


def is_ours(cls: type) -> bool:
    return cls.__module__.partition(".")[0] == _PACKAGE


def rebuilt(cls: Any, values: dict[str, Any]) -> Any:
    """An object with these fields, made by its constructor. A field that is left out takes its default."""
    declared = {field.name: field for field in fields(cls)}
    for name, value in values.items():
        if name not in declared:
            raise ValueError(f"{cls.__name__} has no field {name!r}")
        if not _conforms(value, declared[name].type):
            raise ValueError(f"the field {name} of {cls.__name__} cannot be this {type(value).__name__}")
    for base in cls.__mro__:
        if is_ours(base) and base.__name__ in _BUILDERS:
            return _BUILDERS[base.__name__](cls, **values)
    return cls(**{name: value for name, value in values.items() if declared[name].init})


def _loop(cls: Any, plant: Realization, delta: Any, sign: int, labels: Any) -> Any:
    loop = cls(plant, delta, sign)
    object.__setattr__(loop, "labels", labels)
    return loop


def _jump_system(cls: Any, modes: Any) -> Any:
    return cls([plant.system() for plant in modes.plants], modes.delta, transition=modes.transition, sign=modes.sign)


_BUILDERS: dict[str, Callable[..., Any]] = {
    "JumpSystem": _jump_system,
    "Loop": _loop,
    "Multiplier": lambda cls, **values: cls.from_factors(**values),
    "Realization": lambda cls, **values: realization(**values),
}
"""The classes whose checks are not in a constructor that takes their fields."""


def _frozen(value: Any) -> bool:
    return isinstance(value, type) and hasattr(value, "__dataclass_params__") and value.__dataclass_params__.frozen


def _descendants(cls: Any) -> Iterator[type]:
    for child in cls.__subclasses__():
        yield child
        yield from _descendants(child)


def _conforms(value: Any, hint: Any) -> bool:
    """Whether a value fits an annotation, as far as that is a class, a union or a tuple."""
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        return any(_conforms(value, option) for option in arguments)
    if origin is tuple and arguments and isinstance(value, tuple):
        hints = arguments[:1] * len(value) if arguments[-1] is Ellipsis else arguments
        return len(hints) == len(value) and all(map(_conforms, value, hints))
    if origin is Any or not isinstance(origin, type):
        return True
    wider = {bool: int, float: numbers.Real, complex: numbers.Complex}
    return isinstance(value, wider.get(origin, origin))
