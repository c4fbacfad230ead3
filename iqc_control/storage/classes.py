"""The classes that a file may name, and how each is rebuilt with its own checks."""

import importlib
import numbers
import pkgutil
import types
import typing
from collections.abc import Iterator
from dataclasses import fields
from typing import Any



from ..multiplier import Multiplier
from ..systems import Realization, realization

_PACKAGE = __name__.partition(".")[0]


def known_classes() -> dict[str, Any]:
    """By bare name: the toolbox's frozen dataclasses, and the subclasses of `Block` and `Claim` that users have defined.

    The modules come from the package's own directory. No name from a file is ever imported.
    """
    found = pkgutil.walk_packages(importlib.import_module(_PACKAGE).__path__, _PACKAGE + ".")
    modules = [importlib.import_module(module.name) for module in found]
    ours = [value for module in modules for value in vars(module).values() if _frozen(value) and is_ours(value)]
    extensible = [value for module in modules for name in ("Block", "Claim") if (value := vars(module).get(name))]
    theirs = [cls for base in set(extensible) for cls in _descendants(base) if _frozen(cls) and not is_ours(cls)]
    return {cls.__name__: cls for cls in (*theirs, *ours)}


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
    if cls is Realization:
        return realization(**values)
    if cls is Multiplier:
        return Multiplier.from_factors(**values)
    if {"plant", "delta", "sign", "labels"} == declared.keys():  # a loop, whose constructor reads the labels off G
        loop = cls(values["plant"], values["delta"], values["sign"])
        object.__setattr__(loop, "labels", values["labels"])
        return loop
    return cls(**{name: value for name, value in values.items() if declared[name].init})


def _frozen(value: Any) -> bool:
    return isinstance(value, type) and hasattr(value, "__dataclass_params__") and value.__dataclass_params__.frozen


def _descendants(cls: type) -> Iterator[type]:
    for child in type.__subclasses__(cls):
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
