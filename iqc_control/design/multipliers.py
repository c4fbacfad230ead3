"""A proof's multipliers as discs that depend on frequency.

With N = -Π22 positive, the IQC of Π says that w - N⁻¹ Π21 v, weighted by the root of N, is no larger than v, weighted
by the root of Π11 + Π12 N⁻¹ Π21. That is the J-spectral factorization, one frequency at a time. It turns any IQC into
a bound on a norm, as a D scaling does (Veenman and Scherer, "IQC-synthesis with general dynamic multipliers", 2014).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..blocks.base import Block
from ..interconnection.loop import Loop
from ..kernel.interconnection import Port
from ..kernel.timebase import Time
from ..multipliers.multiplier import Multiplier
from ..numerics.budget import CALL, spend
from ..numerics.floats import NONZERO
from ..numerics.statespace import Array
from ..result import Result

DEFINITE = 1e-9
"""Eigenvalues below this share of a multiplier's largest entry are raised to it."""

POPOV_REACH = 1e4
"""A multiplier with Popov terms has no value at infinity. It is taken at this many times the fastest finite point."""


@dataclass(frozen=True, eq=False)
class ProvenDiscs:
    """The multipliers of some ports of a loop, from a proof at `level`."""

    multipliers: Mapping[int, Multiplier]
    level: float

    @classmethod
    def of(cls, result: Result, loop: Loop, level: float) -> "ProvenDiscs | None":
        """Those of the blocks whose linear members may promise too much. `None` if the proof does not show them all."""
        wanted, ports = (
            [k for k, block in enumerate(loop.blocks) if not block.facts.lti],
            shared_ports(result.loop, loop),
        )
        if not (wanted and ports and result.certificate):
            return None
        shown, found = result.certificate.multipliers, {}
        for k in wanted:
            multiplier, block = (*shown[ports[k].entries[0] :], None)[0], loop.blocks[k]
            if not isinstance(multiplier, Multiplier) or (multiplier.nv, multiplier.nw) != (block.nv, block.nw):
                return None
            found[k] = multiplier
        return cls(found, level)

    @cached_property
    def poles(self) -> Array:
        """Those of the multipliers' filters."""
        return np.concatenate([np.linalg.eigvals(each.psi.A) for each in self.multipliers.values()])

    def applied(self, M: Array, nu: Array, time: Time, places: Mapping[int, tuple[slice, slice, Array]]) -> Array:
        """The response in which each IQC is a unit disc. For each port, M has v and w - centre v at its `places`."""
        for k, multiplier in self.multipliers.items():
            (v, w, centre), n = places[k], multiplier.nv
            far = POPOV_REACH * nu[nu < np.inf].max(initial=1) if multiplier.derivative else np.inf
            shift = np.eye(n + multiplier.nw)
            shift[n:, :n] = centre
            Pi = shift.T @ np.moveaxis(multiplier(time.point(nu.clip(max=far))), 2, 0) @ shift
            floor = DEFINITE * abs(Pi).max(axis=(1, 2)) + NONZERO
            right = _power(-Pi[:, n:, n:], floor, -0.5)
            middle = right @ right @ Pi[:, n:, :n]
            left = _power(Pi[:, :n, :n] + Pi[:, :n, n:] @ middle, floor, 0.5)
            M = M + M[:, :, w] @ middle @ np.linalg.solve(np.eye(n) - M[:, v, w] @ middle, M[:, v])
            M[:, v] = left @ M[:, v]
            M[:, :, w] = M[:, :, w] @ right
            spend((100 + len(nu)) * CALL)
        return M


def _power(H: Array, floor: Array, exponent: float) -> Array:
    values, vectors = np.linalg.eigh(H)
    return vectors * (np.maximum(values, floor[:, None]) ** exponent)[:, None] @ vectors.conj().mT


def shared_ports(subject: object, loop: Loop) -> tuple[Port[Block], ...]:
    """The subject's ports, if it has the loop's blocks in the same order."""
    ports = getattr(subject, "ports", ())
    return ports if [(p.block.name, p.block.nv) for p in ports] == [(b.name, b.nv) for b in loop.blocks] else ()
