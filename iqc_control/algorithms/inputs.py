"""Checks on what users say about a method."""

from ..numerics.validation import number, positive


def curvatures(m: object, L: object, infinite: bool = False, name: str = "m") -> tuple[float, float]:
    """The bounds of the class F(m, L). `name` is what the user calls the lower one."""
    m, L = number(m, name, least=0), positive(L, "L", infinite)
    if m > L:
        raise ValueError(f"{name} must not exceed L, but {name} = {m} and L = {L}")
    return m, L


def store(target: object, **checked: object) -> None:
    """Set fields of a frozen dataclass to their checked values."""
    for name, value in checked.items():
        object.__setattr__(target, name, value)
