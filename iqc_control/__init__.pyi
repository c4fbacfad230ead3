from . import algorithms, plots
from .algorithms.jump import JumpSystem
from .analysis.feedback import Feedback
from .analysis.witness import Witness
from .basis import Basis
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
from .certificate import Certificate
from .factorization import FactorizationError
from .modelling.interconnect import interconnect
from .modelling.uncertain import feedback, ss, tf
from .multiplier import Multiplier
from .result import Result
from .storage import load
from .sweeps import Sweep, sweep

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
