"""Frozen dataclasses of plain data as JSON values, bit for bit."""

import base64
import math
from dataclasses import fields, is_dataclass
from fractions import Fraction
from typing import Any, Self

import control as ct
import numpy as np

from ..blocks.constraint import RateDependent
from ..kernel.timebase import Time
from ..numerics.statespace import Array, realization
from .inherited import inherited_by, inheriting
from .tags import is_users, rebuilt, tag_of, tagged_classes, users_classes

Json = Any  # what json.loads returns

_DTYPES = (
    "bool",
    *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)),
    "float32",
    "float64",
    "complex128",
)
_LISTED = 10_000  # arrays of up to this many entries are written as numbers that people can read
_LONGEST_EMPTY_AXIS = 10_000  # the one size that the file's length does not bound


def field_values(value: Any) -> dict[str, Any]:
    """The fields of a dataclass by name. Anything else has none."""
    return {field.name: getattr(value, field.name) for field in fields(value)} if is_dataclass(value) else {}


class Codec:
    """Writes and reads values. The objects in `shared` are written as references to their names.

    A multiplier that is a function of the rate is written as its value at `time`, or without a rate.
    """

    def __init__(self, shared: dict[str, Any] | None = None, time: Time | None = None):
        self.shared, self.time = shared or {}, time

    @classmethod
    def about(cls, problem: Any) -> Self:
        """The problem and its fields are stored once, and referred to everywhere else."""
        return cls({"problem": problem, **{f"problem.{name}": value for name, value in field_values(problem).items()}})

    @property
    def problem(self) -> Any:
        return self.shared["problem"]

    def encode(self, value: Any) -> Json:
        value = value.item() if isinstance(value, np.generic) else value
        if value is None or isinstance(value, int | str):
            return value
        if isinstance(value, float):
            return value if math.isfinite(value) else {"float": repr(value)}
        if isinstance(value, complex):
            return {"complex": self.encode((value.real, value.imag))}
        if isinstance(value, Fraction):
            return {"fraction": [value.numerator, value.denominator]}
        if type(value) is tuple:
            return [self.encode(item) for item in value]
        for name, shared in self.shared.items():
            if value is shared:
                return {"ref": name}
        if isinstance(value, np.ndarray) and value.dtype.name in (*_DTYPES, "object"):
            return self._encode_array(value)
        if isinstance(value, ct.StateSpace):
            labels = (tuple(value.input_labels), tuple(value.output_labels))
            return {"system": self.encode((value.A, value.B, value.C, value.D, value.dt, *labels))}
        if isinstance(value, RateDependent):
            return self.encode(value.first if self.time is None else value.at(self.time))
        cls = type(value)
        if not (tag_of(cls) or is_users(cls)):
            raise TypeError(
                f"an object of the class {cls.__name__} cannot be saved: a file holds plain data, the toolbox's "
                "classes that have a tag, and subclasses of Block and Claim that are frozen dataclasses"
            )
        values = {name: self.encode(item) for name, item in field_values(value).items()}
        if tag_of(cls):
            return {"tag": tag_of(cls), **values}
        inherits = {"inherits": list(inherited_by(cls))} if inherited_by(cls) else {}
        return {"class": cls.__name__, "fields": values, **inherits}

    def _encode_array(self, array: Array) -> dict[str, Any]:
        head = {"array": array.dtype.name, "shape": list(array.shape)}
        if array.dtype == object or array.size <= _LISTED:
            return {**head, "values": self.encode(tuple(array.ravel().tolist()))}
        return {**head, "base64": base64.b64encode(array.astype(array.dtype.newbyteorder("<")).tobytes()).decode()}

    def decode(self, data: Json) -> Any:
        match data:
            case None | int() | float() | str():
                return data
            case list():
                return tuple(map(self.decode, data))
            case {"tag": str(tag)}:
                if tag not in tagged_classes():
                    raise Unknown(f"the tag {tag[:60]!r}: it is damaged, or from a newer release of iqc_control")
                return self._decode_object(tagged_classes()[tag], {k: v for k, v in data.items() if k != "tag"})
            case {"float": "inf" | "-inf" | "nan" as text}:
                return float(text)
            case {"complex": [real, imaginary]}:
                return complex(self.decode(real), self.decode(imaginary))
            case {"fraction": [int(numerator), int(denominator)]} if denominator:
                return Fraction(numerator, denominator)
            case {"ref": str(name)} if name in self.shared:
                return self.shared[name]
            case {"array": str(dtype), "shape": list(shape)} if dtype in (*_DTYPES, "object"):
                return self._decode_array(np.dtype(dtype), shape, data)
            case {"system": [*parts, inputs, outputs]} if len(parts) == 5:
                names = {"inputs": list(self.decode(inputs)), "outputs": list(self.decode(outputs))}
                return realization(*self.decode(parts)).system(**names)
            case {"class": str(name), "fields": dict(values)}:
                if name not in (classes := users_classes()):
                    raise Unknown(f"the class {name[:60]!r}. If that is a block or claim of yours, define or import it")
                return self._decode_object(inheriting(classes[name], tuple(data.get("inherits", ()))), values)
        raise ValueError(f"an entry with the keys {[key[:20] for key in data][:5]} is malformed")

    def _decode_object(self, cls: type, values: dict[str, Json]) -> Any:
        return rebuilt(cls, {name: self.decode(value) for name, value in values.items()})

    def _decode_array(self, dtype: np.dtype[Any], shape: list[Any], data: dict[str, Any]) -> Array:
        """The array is made from the entries that are there, so a declared size allocates nothing."""
        if "base64" in data:
            flat = np.frombuffer(base64.b64decode(data["base64"], validate=True), dtype.newbyteorder("<")).astype(dtype)
        else:
            entries = self.decode(data.get("values"))
            if not (
                isinstance(entries, tuple) and all(isinstance(x, int | float | complex | Fraction) for x in entries)
            ):
                raise ValueError("an array's values must be a list of numbers")
            flat = np.array(entries, dtype)
        longest = flat.size or _LONGEST_EMPTY_AXIS
        if (
            len(shape) > 8
            or not all(type(n) is int and 0 <= n <= longest for n in shape)
            or math.prod(shape) != flat.size
        ):
            raise ValueError(f"an array has {flat.size} entries, which does not fit its shape")
        flat.flags.writeable = False
        return flat.reshape(shape)


class Unknown(ValueError):
    """A file needs a tag or a user's class that is not defined here."""
