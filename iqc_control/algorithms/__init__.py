"""Optimization methods as feedback loops, and the jump systems that the random ones are."""

from .cyclic import Cyclic, iag
from .deterministic import first_order, gradient_descent, heavy_ball, nesterov, triple_momentum
from .finite_sum import FiniteSum, sag, saga
from .jump import JumpSystem
from .lyapunov import Lyapunov
from .named import MethodLoop
from .oracles import PL, Cocoercive, Convex, Monotone, Smooth
from .randomized import Randomized, coordinate_descent, sdca, svrg
from .splitting import admm, douglas_rachford, proximal_gradient
from .stochastic import Stochastic, sampled, sgd
from .tables import Terms
from .tuning import Tuning, tune
from .written import WrittenMethod, method

__all__ = [
    "PL",
    "Cocoercive",
    "Convex",
    "Cyclic",
    "FiniteSum",
    "JumpSystem",
    "Lyapunov",
    "MethodLoop",
    "Monotone",
    "Randomized",
    "Smooth",
    "Stochastic",
    "Terms",
    "Tuning",
    "WrittenMethod",
    "admm",
    "coordinate_descent",
    "douglas_rachford",
    "first_order",
    "gradient_descent",
    "heavy_ball",
    "iag",
    "method",
    "nesterov",
    "proximal_gradient",
    "sag",
    "saga",
    "sampled",
    "sdca",
    "sgd",
    "svrg",
    "triple_momentum",
    "tune",
]
