"""Pictures of results. Each takes `ax=`, returns a `control.ControlPlot`, and leaves showing it to the caller."""

from .bode import bode, mu
from .choice import plot
from .criteria import nyquist
from .decays import decay
from .disks import disk
from .envelopes import Envelope, envelope
from .maps import sweep
from .regions import region
from .responses import bound
from .sensitivity import Costs, costs
from .slack import tightness
from .steps import steps
from .tubes import tube

__all__ = [
    "Costs",
    "Envelope",
    "bode",
    "bound",
    "costs",
    "decay",
    "disk",
    "envelope",
    "mu",
    "nyquist",
    "plot",
    "region",
    "steps",
    "sweep",
    "tightness",
    "tube",
]
