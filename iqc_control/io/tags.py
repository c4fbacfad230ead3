"""The classes that a file may hold, by their tags, and how each is rebuilt with its own checks.

A frozen dataclass of the toolbox can be saved if its own body sets `tag = "name/1"`. The tag and the names of the
fields are the file format, so the class may be renamed or moved. A class whose constructor does not take its fields has
a class method `_from_fields` that does.
"""

import importlib
import numbers
import pkgutil
import types
import typing
from collections.abc import Iterator, Mapping
from dataclasses import fields
from functools import cache
from typing import Any

import numpy as np

from ..blocks.base import Block
from ..kernel.check import Claim
from ..kernel.lemmas.base import Lemma
from ..kernel.sets.base import is_ours
from .inherited import inherited_by

_PACKAGE = __name__.partition(".")[0]
_COMPLEX = ("modes", "outputs", "vectors")  # the fields that may be complex; the check would drop other imaginary parts
_WIDER = {"float32": "float64"} | dict.fromkeys(["int8", "int16", "uint8", "uint16", "uint32", "uint64"], "int64")


@cache
def tagged_classes() -> Mapping[str, type]:
    """The toolbox's classes by tag. The modules come from the package's directory, never from a name in a file."""
    found: dict[str, type] = {}
    for module in pkgutil.walk_packages(importlib.import_module(_PACKAGE).__path__, f"{_PACKAGE}."):
        for value in vars(importlib.import_module(module.name)).values():
            if (tag := tag_of(value)) and found.setdefault(tag, value) is not value:
                raise TypeError(f"{value.__name__} and {found[tag].__name__} have the same tag {tag!r}")
    return found


def tag_of(cls: Any) -> str | None:
    """The tag of one of the toolbox's classes. A subclass does not inherit it."""
    return vars(cls).get("tag") if _is_frozen(cls) and is_ours(cls) else None


def users_classes() -> dict[str, type]:
    """The blocks, claims and lemmas that users have defined, by bare name. The latest of a name counts."""
    descendants = (cls for base in (Block, Claim, Lemma) for cls in _descendants(base))
    return {cls.__name__: cls for cls in descendants if is_users(cls) and not inherited_by(cls)}


def is_users(cls: type) -> bool:
    """Whether this is a class that `users_classes` finds, or an earlier one of the same name."""
    return _is_frozen(cls) and not is_ours(cls) and issubclass(cls, Block | Claim | Lemma)


def rebuilt(cls: Any, values: dict[str, Any]) -> Any:
    """An object with these fields, made by its constructor. A field that is left out takes its default."""
    declared, what = {field.name: field for field in fields(cls)}, tag_of(cls) or cls.__name__
    for name, value in values.items():
        if name not in declared:
            raise ValueError(f"{what} has no field {name[:60]!r}")
        if not conforms(value, declared[name].type):
            raise ValueError(f"the field {name} of {what} cannot be this {type(value).__name__}")
        if tag_of(cls) and isinstance(value, np.ndarray) and value.dtype == complex and name not in _COMPLEX:
            raise ValueError(f"the field {name} of {what} must be real")
    values = {name: _widened(value) for name, value in values.items()} if tag_of(cls) else values
    return getattr(cls, "_from_fields", cls)(**{name: value for name, value in values.items() if declared[name].init})


def _widened(value: object) -> object:
    """Arithmetic in a narrow type rounds or wraps in ways that the check does not bound."""
    if not (isinstance(value, np.ndarray) and value.dtype.name in _WIDER):
        return value
    wide = value.astype(_WIDER[value.dtype.name])
    wide.flags.writeable = False
    return wide


def conforms(value: Any, hint: Any) -> bool:
    """Whether a value fits an annotation, as far as that is a class, a union, a literal or a tuple."""
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        return any(conforms(value, option) for option in arguments)
    if isinstance(origin, typing.TypeVar):
        return conforms(value, origin.__bound__ or Any)
    if origin is typing.Literal:
        return isinstance(value, str | int) and value in arguments
    if origin is tuple and arguments and isinstance(value, tuple):
        hints = arguments[:1] * len(value) if arguments[-1] is Ellipsis else arguments
        return len(hints) == len(value) and all(map(conforms, value, hints))
    if origin is Any or not isinstance(origin, type) or typing.Protocol in origin.__bases__:
        return True
    wider = {bool: int, float: numbers.Real, complex: numbers.Complex}
    return isinstance(value, wider.get(origin, origin))


def _is_frozen(value: Any) -> bool:
    return isinstance(value, type) and hasattr(value, "__dataclass_params__") and value.__dataclass_params__.frozen


def _descendants(cls: Any) -> Iterator[type]:
    for child in cls.__subclasses__():
        yield child
        yield from _descendants(child)
