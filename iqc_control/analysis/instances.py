"""Members of a loop as python-control systems."""

from .loop import Loop


class Instances(Loop):
    """A loop that gives back its members."""
