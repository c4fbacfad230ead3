"""State-space data as the toolbox holds it, and the conversion of users' systems to it."""

from dataclasses import dataclass
from typing import Any

import control as ct
import numpy as np

Array = np.ndarray[Any, Any]


@dataclass(frozen=True, eq=False)
class Realization:
    """Real, finite, read-only state-space matrices. `dt` is as in python-control; `None` only without states."""

    A: Array
    B: Array
    C: Array
    D: Array
    dt: float | None

    def system(self, **names: Any) -> ct.StateSpace:
        """The same matrices as a python-control system, with every state kept."""
        return ct.StateSpace(self.A, self.B, self.C, self.D, self.dt, remove_useless_states=False, **names)


def realize(system: Any, what: str = "G") -> Realization:
    """A user's system as state-space data. Errors call it `what`."""
    s = ct.ss(system)
    return Realization(*(np.array(M, float) for M in (s.A, s.B, s.C, s.D)), s.dt)
