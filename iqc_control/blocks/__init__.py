"""Sets of operators. Each block states its IQCs and draws members of its set."""
