"""Splits, Riccati equations and J-spectral factors of para-Hermitian functions."""

from .j_spectral import game_value
from .popov import FactorizationError

__all__ = ["FactorizationError", "game_value"]
