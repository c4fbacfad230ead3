"""Stiff loops for the engines that have P among their unknowns.

Double precision cannot form the inequalities of such a loop. So they are solved for a copy of it in states with
separate time scales, and the proof is carried back through its coordinates. The check sees only the user's loop.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np
import scipy.linalg

from ..interconnection.loop import Loop
from ..kernel.arb import high_precision
from ..kernel.extended import Scaling
from ..kernel.lmi import symmetrized
from ..kernel.theorems.stability import LoopClaim
from ..numerics.statespace import Array, Realization

Stated = TypeVar("Stated", bound=LoopClaim)


class TimeScales(NamedTuple):
    """A loop in the states z of x = T z. T is `None`, and the loop is the given one, unless that is stiff."""

    loop: Loop
    T: Array | None

    @classmethod
    def of(cls, loop: Loop) -> "TimeScales":
        try:
            stiff = loop.response.mixing is not None
        except np.linalg.LinAlgError:  # the nominal is ill-posed, which the hard test allows
            stiff = False
        if not stiff:
            return cls(loop, None)
        G, T = loop.ordered, loop.shifted[1][:, None] * loop.response.mixing
        with high_precision() as exact:
            A, B, C = exact.of(T).solve(exact.of(G.A) @ T), exact.of(T).solve(exact.of(G.B)), exact.of(G.C) @ T
            return cls(Loop(Realization(A.mid, B.mid, C.mid, G.D, G.dt), loop.blocks), T)

    def moved(self, claim: Stated) -> Stated:
        """A claim about the given loop, as one about this one."""
        if self.T is None:
            return claim
        exponents = np.frexp(self.loop.shifted[1])[1].astype(int) - 1
        return replace(claim, loop=self.loop, scaling=Scaling(claim.scaling.channels, exponents))

    def restored(self, scaling: Scaling, storages: Sequence[Array]) -> tuple[Scaling, list[Array]]:
        """The coordinates and the storages of a proof about this loop, for the given one."""
        if self.T is None:
            return scaling, list(storages)
        n = len(storages[0])
        exponents = np.pad(scaling.exponents, (0, max(n - len(scaling.exponents), 0)))
        mixing = scipy.linalg.block_diag(self.T, np.eye(n - len(self.T))) * np.ldexp(1.0, exponents[:n])
        exponents[:n] = 0
        if scaling.mixing is not None:  # the product must be rounded, and the storages follow what that changes
            with high_precision() as exact:
                product = exact.of(mixing) @ scaling.mixing
                mixing = product.mid
                change = product.solve(exact.of(mixing))
                storages = [symmetrized((change.T @ P @ change).mid) for P in storages]
        return Scaling(scaling.channels, exponents, mixing), list(storages)
