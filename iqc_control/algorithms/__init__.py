"""Optimization methods as feedback loops, and the jump systems that the random ones are."""

from .cyclic import Cyclic, iag
from .finite_sum import FiniteSum, sag, saga
from .reduction import Terms
from .stochastic import Stochastic, sampled, sgd

__all__ = ["Cyclic", "FiniteSum", "Stochastic", "Terms", "iag", "sag", "saga", "sampled", "sgd"]
