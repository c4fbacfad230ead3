"""Frozen dataclasses of plain data as JSON values, bit for bit."""

import base64
import math
from dataclasses import dataclass, fields, is_dataclass
from fractions import Fraction
from typing import Any

import control as ct
import numpy as np

from ..numerics.statespace import Array, realization
from .classes import is_ours, rebuilt

_DTYPES = (
    "bool",
    *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)),
    "float32",
    "float64",
    "complex128",
)
_LISTED = 10_000  # arrays of up to this many entries are written as numbers that people can read
_LONGEST_EMPTY_AXIS = (
    10_000  # an axis of an array without entries is the one size that the file's length does not bound
)


@dataclass
class Codec:
    """`classes` are those that may appear, by name. The objects in `shared` are written as references."""

    classes: dict[str, Any]
    shared: dict[str, Any]

    def encode(self, value: Any) -> Any:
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
        cls, named = type(value), self.classes.get(type(value).__name__)
        if not is_dataclass(value) or named is None or (named is not cls and is_ours(named)):
            raise TypeError(
                f"an object of the class {cls.__name__} cannot be saved: a file holds plain data, the toolbox's "
                "classes, and subclasses of Block and Claim that are frozen dataclasses with names of their own"
            )
        return {"class": cls.__name__, "fields": {f.name: self.encode(getattr(value, f.name)) for f in fields(value)}}

    def _encode_array(self, array: Array) -> dict[str, Any]:
        head = {"array": array.dtype.name, "shape": list(array.shape)}
        if array.dtype == object or array.size <= _LISTED:
            return {**head, "values": self.encode(tuple(array.ravel().tolist()))}
        return {**head, "base64": base64.b64encode(array.astype(array.dtype.newbyteorder("<")).tobytes()).decode()}

    def decode(self, data: Any) -> Any:
        match data:
            case None | int() | float() | str():
                return data
            case list():
                return tuple(map(self.decode, data))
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
                if name not in self.classes:
                    raise UnknownClass(name)
                return rebuilt(self.classes[name], {field: self.decode(value) for field, value in values.items()})
        raise ValueError(f"an entry with the keys {[key[:20] for key in data][:5]} is malformed")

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


class UnknownClass(ValueError):
    """A file names a class that is neither the toolbox's nor a user's block or claim."""
