"""The IQCs: what holds between the input and the output of every member of a set."""
