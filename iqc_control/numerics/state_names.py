"""The names of states and signals: how they are joined, and how users refer to them."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

import control as ct
import numpy as np
from numpy.typing import ArrayLike

from .statespace import Array
from .validation import number

Names = str | int | Sequence[str] | None
"""What python-control takes as a system's name, or as the names or the number of its inputs, outputs or states."""
State = ArrayLike | Mapping[str, float]
"""An array with an entry for each state, or values by name."""


def numbered(count: int) -> list[str]:
    """python-control's default names."""
    return [f"x[{i}]" for i in range(count)]


def chosen_by_user(labels: Sequence[str]) -> bool:
    """Whether some name is more than a number, with or without its system's name before it."""
    return not all(re.fullmatch(r"(.*_)?x\[\d+\]", label) for label in labels)


def joined(parts: Sequence[ct.InputOutputSystem]) -> list[str]:
    """Names for the states of these systems, one system after the other.

    A name that only one state has stays. Any other gets its system's name before it, as in `control.interconnect`. The
    default names of a system without a name become the states' new positions.
    """
    parts, delimiter = [part for part in parts if part.nstates], ct.config.defaults["iosys.state_name_delim"]
    if len(parts) == 1:
        return list(parts[0].state_labels)
    uses = Counter(label for part in parts for label in part.state_labels)
    names: dict[str, None] = {}
    for part in parts:
        for label in part.state_labels:
            default, copies = re.fullmatch(r"x\[\d+\]", label), 0
            name = f"{part.name}{delimiter}{label}" if default or uses[label] > 1 else label
            name = f"x[{len(names)}]" if default and part._generic_name_check() else name
            while name in names:
                copies += 1
                name = f"{part.name}_{copies}{delimiter}{label}"
            names[name] = None
    return list(names)


def extended(labels: Sequence[str], count: int) -> list[str]:
    """These names, and numbers for the further states up to `count`."""
    spare = (f"x[{i}]" for i in range(len(labels), count + len(labels)) if f"x[{i}]" not in labels)
    return [*labels, *(next(spare) for _ in range(count - len(labels)))]


def matching(name: str, labels: Sequence[str]) -> list[int]:
    """Where a name stands among some labels, or else where its entries do."""
    exact = [i for i, label in enumerate(labels) if label == name]
    return exact or [i for i, label in enumerate(labels) if label.partition("[")[0] == name]


def position(name: object, labels: Sequence[str], what: str) -> int:
    """The index of the state with this name."""
    if name not in labels:
        raise ValueError(f"{what} names {name!r}, which is no state; the states are {list(labels)}")
    return labels.index(name)


def vector(values: Mapping[str, float], labels: Sequence[str], what: str) -> Array:
    """One entry for each state, from values by name. Those that are left out are 0."""
    entries = np.zeros(len(labels))
    for name, value in values.items():
        entries[position(name, labels, what)] = number(value, f"{what}[{name!r}]")
    return entries
