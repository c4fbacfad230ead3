"""A linear system in feedback with blocks, as the searches and the simulations see it."""
