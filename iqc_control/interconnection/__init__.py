"""A linear system in feedback with blocks, as the searches and the simulations see it."""

from . import dead_times as dead_times
from . import multipliers as multipliers  # both register how certificates show their multipliers
