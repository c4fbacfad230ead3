"""The search for the worst real member of a set, and the check of what it attains."""

from .confirm import confirmed_gain, confirmed_margin, confirmed_rate
from .findings import Hint, Worst
from .search import unstable_member, worst_gain, worst_margin, worst_rate

__all__ = [
    "Hint",
    "Worst",
    "confirmed_gain",
    "confirmed_margin",
    "confirmed_rate",
    "unstable_member",
    "worst_gain",
    "worst_margin",
    "worst_rate",
]
