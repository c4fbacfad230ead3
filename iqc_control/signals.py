"""The language in which a block of your own states its IQCs."""

from .kernel.signals import Signal, Signals, stack

__all__ = ["Signal", "Signals", "stack"]
