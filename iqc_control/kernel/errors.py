"""The refusals that callers tell apart."""


class NoIQC(ValueError):
    """A block has no IQC for the question."""


class TooLarge(ValueError):
    """A size is above its limit."""
