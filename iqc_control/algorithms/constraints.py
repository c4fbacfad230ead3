"""The names of the constraints on gradients that users may pick."""

from collections.abc import Collection, Iterable

from ..kernel.theorems.finite_sum import MULTIPLIERS as MULTIPLIERS
from ..numerics.validation import one_of

THESIS = ("sector", "off_by_one", "component_sector")  # the IQCs with which its tables were computed


def chosen(names: str | Iterable[str], known: Collection[str]) -> tuple[str, ...]:
    """A user's `multipliers=` as a tuple of names."""
    if isinstance(names, str):
        names = THESIS if names == "thesis" else [names]
    if not isinstance(names, Iterable):
        raise TypeError(f"multipliers must be 'thesis' or a list of names, not {names!r}")
    given = {one_of(name, "each multiplier", known) for name in names}
    return tuple(name for name in known if name in given)
