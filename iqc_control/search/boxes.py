"""The strategy that cuts the constant parameters' range into boxes, each with multipliers of its own."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..interconnection.loop import Loop
from ..interconnection.nominal import nominal_stability
from ..interconnection.units import scaling_of
from ..kernel.check import Certificate
from ..kernel.theorems.boxes import constant_parameters, halves
from ..kernel.theorems.h2_peak import NormClaim
from ..numerics.budget import affords, cut_short, effort
from .basis_selection import resonant
from .norm_search import NormSearch, affordable
from .strategy import Proposal, Span, Strategy

CLOSE, FAR = 0.02, 0.04  # boxes are cut while the gap to a real member is above the first, and for longer the second
FEW_BOXES, MOST_BOXES = 8, 64

Cuts = tuple[tuple[int, int], ...]


@dataclass
class Boxes(Strategy):
    """Halves the box with the largest bound, along each parameter in turn, until that bound is close.

    `whole` is the search on the whole range, `prove` runs the driver on one box, and `join` checks them together.
    """

    whole: NormSearch
    routes: dict[str, NormClaim]
    prove: Callable[[NormSearch], Certificate | None]
    join: Callable[[str, Cuts, list[Certificate]], Certificate | None]

    def propose(self, span: Span) -> Proposal | None:
        whole, tol = self.whole, self.whole.options.tol
        route, reached = whole.route, whole.reached.get(whole.route, -math.inf)
        resonates = whole.options.basis is None and reached < span.strongest - math.log(1.5)
        if resonates and not whole.reduces:  # the whole range says too little, so a small box chooses the route
            route = max(self.routes, key=lambda name: _strength(self._proof(self._probe(self.routes[name]))))
        claims = [replace(self.routes[route], basis=whole.claim.basis)]
        proofs: list[Certificate | None] = [None]
        depths = [dict.fromkeys(constant_parameters(claims[0].loop), 0)]
        cuts: list[tuple[int, int]] = []
        best, idle, all_cut = (reached, 0, proofs[:0]), 0, len(depths[0]) == len(claims[0].loop.ports)
        most = MOST_BOXES if not whole.reduces else FEW_BOXES if len(claims[0].loop.plant.A) <= 200 else 4
        while idle < (max(FEW_BOXES, best[1]) if all_cut else 3) and affords():
            k = min(range(len(claims)), key=lambda k: _strength(proofs[k]))
            wanted = max(tol, (CLOSE if len(claims) < FEW_BOXES else FAR) / effort())
            if (_strength(proofs[k]) if cuts else reached) >= span.strongest - math.log1p(wanted):
                cut_short()
                break
            if len(claims) >= most * effort():
                cut_short()
                break
            port = min(depths[k], key=depths[k].__getitem__)
            boxes = halves(claims[k].loop, port)
            if not all(map(_has_stable_nominal, boxes)):
                break
            pair = [self._on(claims[k], box, resonates or len(claims) >= FEW_BOXES) for box in boxes]
            depths[k] = {**depths[k], port: depths[k][port] + 1}
            claims[k], proofs[k] = pair[0], self._proof(pair[0])
            claims, proofs, depths = [*claims, pair[1]], [*proofs, self._proof(pair[1])], [*depths, depths[k]]
            cuts.append((k, port))
            level, idle = min(map(_strength, proofs)), idle + 1
            if level > best[0] + 2 * tol:
                best, idle = (level, len(cuts), list(proofs)), 0
        level, count, kept = best
        return Proposal(level, lambda: self.join(route, tuple(cuts[:count]), [*filter(None, kept)])) if count else None

    def _proof(self, claim: NormClaim) -> Certificate | None:
        return self.prove(NormSearch({"box": claim}, self.whole.options, truncations=self.whole.truncations))

    def _probe(self, claim: NormClaim) -> NormClaim:
        for port in constant_parameters(claim.loop) * 2:
            half = halves(claim.loop, port)[0]
            claim = self._on(claim, half, True) if _has_stable_nominal(half) else claim
        return claim

    def _on(self, claim: NormClaim, box: Loop, resonates: bool) -> NormClaim:
        """A claim moved to a smaller box."""
        claim = replace(claim, loop=box, scaling=scaling_of(box, True))
        richer = replace(claim, basis=resonant(box, claim.basis))
        return richer if resonates and self.whole.options.basis is None and affordable(richer) else claim


def _has_stable_nominal(loop: Loop) -> bool:
    try:
        return bool(nominal_stability(loop, loop.time))
    except np.linalg.LinAlgError:
        return False


def _strength(proof: Certificate | None) -> float:
    return -math.inf if proof is None or proof.claim.bound is None else -math.log(proof.claim.bound)
