"""Members of a loop as systems, and their responses."""
