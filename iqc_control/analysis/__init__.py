"""The questions that can be asked of a loop, one to a file."""
