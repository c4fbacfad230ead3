"""From equations and a block diagram to a `Feedback`."""
