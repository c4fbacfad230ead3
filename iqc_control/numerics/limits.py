"""Sizes past which a question would exhaust time or memory, and the refusal that names them."""

from ..kernel.errors import TooLarge as TooLarge

LIMITS = {
    "states": 3000,
    "states with P as an unknown": 60,
    "block channels": 100,
    "basis poles": 24,
    "basis lags": 128,
    "multiplier unknowns": 3000,
}


def within(name: str, size: float, limit: float | None = None) -> None:
    """Refuse a size above its limit, by default the one that `LIMITS` lists under `name`."""
    limit = LIMITS[name] if limit is None else limit
    if size > limit:
        raise TooLarge(f"too many {name}: {size:g}, and the limit is {limit:g}")
