"""Claims about a loop, each with the inequalities that prove it."""
