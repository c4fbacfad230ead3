from . import algorithms, plots
from .algorithms.jump import JumpSystem
from .blocks.base import Block
from .blocks.constraint import Constraint
from .blocks.delay import Delay
from .blocks.devices import Deadzone, RateLimit, Saturation
from .blocks.members import PiecewiseLinear, Schedule
from .blocks.nonlinear import Gradient, Sector, SlopeRestricted
from .blocks.norms import Dynamics, NormBounded
from .blocks.parameter import Parameter
from .blocks.periodic import Periodic
from .blocks.polytope import Polytope
from .io import load
from .kernel.check import Certificate
from .loop import Feedback
from .modelling.interconnect import interconnect
from .modelling.uncertain import feedback, ss, tf
from .multipliers import FactorizationError
from .multipliers.basis import Basis
from .multipliers.multiplier import Multiplier
from .result import Result
from .sweeps import Sweep, sweep
from .worstcase.witness import Witness

__all__ = [
    "Basis",
    "Block",
    "Certificate",
    "Constraint",
    "Deadzone",
    "Delay",
    "Dynamics",
    "FactorizationError",
    "Feedback",
    "Gradient",
    "JumpSystem",
    "Multiplier",
    "NormBounded",
    "Parameter",
    "Periodic",
    "PiecewiseLinear",
    "Polytope",
    "RateLimit",
    "Result",
    "Saturation",
    "Schedule",
    "Sector",
    "SlopeRestricted",
    "Sweep",
    "Witness",
    "algorithms",
    "feedback",
    "interconnect",
    "load",
    "plots",
    "ss",
    "sweep",
    "tf",
]
