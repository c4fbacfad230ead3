"""Splits, Riccati equations and J-spectral factors of para-Hermitian functions."""

from .popov import FactorizationError
from .riccati import game_value

__all__ = ["FactorizationError", "game_value"]
