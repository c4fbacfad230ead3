"""A user's subclass of a block as release 0.1.0 saw it, for the proofs that were saved then.

A class that states its own IQCs no longer inherits what is known of its parent's set. A proof that used such a fact
names it, and gets an instance of a subclass that declares it. The check lists that among the proof's assumptions.
"""

from collections.abc import Callable
from dataclasses import fields, replace
from functools import cache, cached_property
from typing import Any

from ..kernel.sets.facts import Facts

FACTS = ("memoryless", "sector", "tied", "linear", "time_invariant")
NAMES = (*FACTS, "diagonal", "no device")
"""What may be inherited. With "no device", the class states its parent's IQCs as its own, and has no other facts."""


def parents(block: Any, name: str) -> Any:
    """The attribute that a block would have if no class withheld it."""
    home = next(cls for cls in type(block).__mro__ if name in vars(cls) and name not in vars(cls).get("withheld", ()))
    value = vars(home)[name]
    getter: Callable[[Any], Any] | None = getattr(value, "func", None) or getattr(value, "fget", None)
    return value if getter is None else getter(block)


def inherited_by(cls: type) -> tuple[str, ...]:
    """The names that `inheriting` made a class with."""
    return vars(cls).get("_inherited", ())


@cache
def inheriting(cls: Any, names: tuple[str, ...]) -> type:
    """A subclass with the same name and fields, whose instances equal those of `cls`."""
    if not names:
        return cls
    if not (set(names) <= set(NAMES) and hasattr(cls, "facts")):
        raise ValueError(f"{cls.__name__} cannot inherit what the file says")

    def plain(block: Any) -> Any:
        copy = object.__new__(cls)
        vars(copy).update({field.name: getattr(block, field.name) for field in fields(cls)})
        return copy

    def facts(self: Any) -> Facts:
        known = parents(plain(self), "facts")
        return replace(plain(self).facts, **{name: getattr(known, name) for name in names if name in FACTS})

    body = {
        "__module__": cls.__module__,
        "__qualname__": cls.__qualname__,
        "__eq__": lambda self, other: plain(self) == (plain(other) if isinstance(other, made) else other),
        "__hash__": cls.__hash__,
        "__reduce__": lambda self: (_restored, (plain(self), names)),
        "_inherited": names,
    }
    if "no device" in names:
        body["state_iqcs"] = lambda self, s: cls.state_iqcs(self, s)
    else:
        body["facts"] = cached_property(facts)
    if "diagonal" in names:
        body["diagonal"] = property(lambda self: parents(plain(self), "diagonal"))
    made: type = type(cls.__name__, (cls,), body)
    return made


def _restored(block: Any, names: tuple[str, ...]) -> Any:
    cls: Any = type(block)
    copy: Any = object.__new__(inheriting(cls, names))
    vars(copy).update(vars(block))
    return copy
