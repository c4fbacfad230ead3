"""A linear system in feedback with blocks, as the searches and the simulations see it."""

from . import multipliers as multipliers  # registers how certificates show their multipliers
