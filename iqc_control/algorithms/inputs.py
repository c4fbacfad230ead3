"""Checks on what users say about a method."""

from ..numerics.validation import number, positive


def curvatures(m: object, L: object, infinite: bool = False) -> tuple[float, float]:
    """The bounds of the class F(m, L)."""
    m, L = number(m, "m", least=0), positive(L, "L", infinite)
    if m > L:
        raise ValueError(f"m must not exceed L, but m = {m} and L = {L}")
    return m, L


def store(target: object, **checked: object) -> None:
    """Set fields of a frozen dataclass to their checked values."""
    for name, value in checked.items():
        object.__setattr__(target, name, value)
