"""State-space data and the linear algebra on it."""
