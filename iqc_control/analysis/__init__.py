"""The questions that can be asked of a loop, and the searches that answer them."""
