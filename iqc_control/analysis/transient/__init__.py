"""Questions that the storage function itself answers: noise, peaks, regions of attraction and local gains."""

from .local_questions import local_gain, region
from .norm_questions import norm

__all__ = ["local_gain", "norm", "region"]
