"""h2() and peak(): the worst energy after an impulse, and the worst peak after unit energy."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Self

import numpy as np

from ..interconnection.loop import Loop
from ..interconnection.parts import Restriction, constant_parameters, on_path
from ..interconnection.units import scaling_of
from ..kernel.check import Certificate, certify
from ..kernel.theorems.boxes import ROUTES, Routed, routed, time_invariant
from ..kernel.theorems.feedthrough import (
    bounded_by_states,
    memoryless,
    passes_through,
    reached_by_d,
    reaching_e,
    with_memory,
)
from ..kernel.theorems.h2_peak import NormClaim
from ..kernel.theorems.partition import tightest
from ..kernel.theorems.stability import LoopClaim
from ..multipliers.basis import Basis
from ..numerics.limits import within
from ..numerics.statespace import Array
from ..quantities import H2, PEAK, CovarianceNorm
from ..result import Rows
from ..search.basis_selection import resonant, richer_bases
from ..search.boxes import FEW_BOXES
from ..search.driver import Search
from ..search.norm_search import DIRECT_STATES, NormSearch, affordable
from ..search.options import Options
from ..search.question import Attained, Unanswerable
from ..search.strategy import Strategy, Tightness
from ..search.time_scales import TimeScales
from ..worstcase import Hint, Worst
from ..worstcase.gramians import worst_member
from ..worstcase.witness import Witness
from .divisible import DivisibleQuestion
from .loop_question import need_performance
from .switching import richer_storages, storage_rows

MOST_STATES = 1000
MOST_CHANNELS = 50  # entries of d, and of e
RESONANT_GAP = 1.5  # a bound this many times the worst member's is a sign that the parameters move a resonance
LARGE, BOXES_IF_REDUCED, BOXES_IF_LARGE = 200, 8, 4  # states; the most boxes of a reduced loop up to there, and beyond


def require_norm_size(loop: Loop, call: str) -> None:
    """Refuse a loop without a channel from d to e, or one that is too large for a proof that constrains P."""
    need_performance(loop, call)
    within(f"states for {call}", len(loop.plant.A), MOST_STATES)
    within(f"entries of d or e for {call}", max(loop.nd, loop.ne), MOST_CHANNELS)


class Norm(DivisibleQuestion):
    """Chooses the route to a proof, and the member that is set beside the bound."""

    quantity: CovarianceNorm
    title: str
    near_enough = (0.02, 0.04)  # each box costs a solve with P as an unknown
    _route, _resonates = "", False  # for the boxes

    def __init__(self, loop: Loop, options: Options):
        require_norm_size(loop, f"{self.quantity.name}()")
        super().__init__(loop, options)
        self.infinite = False
        self._time_scales: dict[str, TimeScales] = {}

    @abstractmethod
    def route_names(self) -> list[str]:
        """The keys of `ROUTES` to try, the most promising first."""

    @abstractmethod
    def memory_in_the_way(self) -> str:
        """Which block with memory has a feedthrough that this proof cannot take."""

    def worst_member(self, loop: Loop, hints: list[Hint], thorough: bool, bound: float | None) -> Worst | None:
        enough = math.inf if bound is None else bound / (1 + self.options.tol)
        return worst_member(loop, self.quantity, thorough, enough)

    def strategies(self, search: Search) -> Iterator[Strategy]:
        if self.nominal() is False:
            return
        self.look()
        if not (routes := self._routes()):
            raise Unanswerable(self._feedthrough())
        if self.worst == math.inf:
            return
        given = self.options.basis
        first = {name: replace(claim, basis=self._first_basis(claim)) for name, claim in routes.items()}
        whole = NormSearch(first, self.options, finish=self._as_routed)
        if given is None:  # where boxes can follow, they gain more than a rich basis would
            whole.bases = islice(richer_bases(self.loop), 1, 2 + whole.reduces if self.can_cut else None)
        yield whole
        if search.certificate is None and self.options.engine == "auto" and whole.reduces and self._is_small_and_stiff:
            yield NormSearch(first, replace(self.options, engine="direct"), finish=whole.finish)

    def refinements(self, search: Search) -> Iterator[Strategy]:
        def blank(value: float) -> LoopClaim:
            return LoopClaim(self.loop, self.quantity.name, self.time, Basis(), scaling_of(self.loop, True))

        yield from richer_storages(self, search, lambda: blank)
        yield from super().refinements(search)

    @property
    def _is_small_and_stiff(self) -> bool:
        """The reduction's Riccati equations can fail on a stiff loop, where the direct engine does not."""
        return self.loop.response.mixing is not None and len(self.loop.plant.A) <= 2 * DIRECT_STATES

    def _first_basis(self, claim: NormClaim) -> Basis:
        basis = self.options.basis or Basis()
        richer = resonant(claim.loop, basis) if self._resonates else None
        return richer if richer and affordable(replace(claim, basis=richer)) else basis

    @property
    def can_cut(self) -> bool:
        return super().can_cut and self.worst is not None and 0 < self.worst < math.inf

    @property
    def most_boxes(self) -> float:
        """Each box of a large loop has a P of that loop's order."""
        states = len(self.loop.plant.A)
        if states <= DIRECT_STATES:
            return super().most_boxes
        return BOXES_IF_REDUCED if states <= LARGE else BOXES_IF_LARGE

    def inherited_basis(self, search: Search) -> Basis | None:
        if not isinstance(whole := search.last, NormSearch):
            return None
        self._inherited, self._route = whole.claim.basis, whole.route
        self._resonates = self.options.basis is None and search.proven < self.limit - math.log(RESONANT_GAP)
        if self._resonates and not whole.reduces and len(routes := list(self._time_scales)) > 1:
            self._route = max(routes, key=self._on_small_box)  # the whole range says too little to choose
        return self._inherited

    def _on_small_box(self, route: str) -> float:
        self._route, path = route, tuple((port, 0) for port in constant_parameters(self.loop) * 2)
        return Search(self.part(partial(on_path, path), math.inf, 1, None)).run().proven

    def part(self, restrict: Restriction, goal: float, boxes: int, tol: float | None) -> Self:
        part = super().part(restrict, goal, boxes, tol)
        part._time_scales = {}
        part._resonates = self._resonates or (self.options.basis is None and boxes >= FEW_BOXES)
        return part

    def _routes(self) -> dict[str, NormClaim]:
        """The claims that can answer the question."""
        found: dict[str, NormClaim] = {}
        for name in [self._route] if self._route else self.route_names():
            kind, question = ROUTES[self.quantity.name, name]
            scales = TimeScales.of(routed(self.loop, name))
            claim = kind(scales.loop, question, self.time, Basis(), scaling_of(scales.loop, True))
            if claim.applies and not (found and name == "through h2" and self.loop.ne > 1):
                found[name], self._time_scales[name] = claim, scales
        return found

    def _as_routed(self, route: str, own: NormClaim, values: Array, storages: list[Array]) -> Certificate | None:
        scaling, storages = self._time_scales[route].restored(own.scaling, storages)
        claim = Routed(self.loop, self.quantity.name, self.time, own.level, route, own.basis, scaling)
        return certify(claim, values, storages)

    def _feedthrough(self) -> str:
        """The reason in continuous time when a feedthrough stands in the way."""
        loop, advice = self.loop, "Put a strictly proper weight on d or e."
        entries = reached_by_d(loop) & reaching_e(loop)
        labels = ", ".join(loop.label(k) for k, port in enumerate(loop.ports) if entries[port.w].any())
        path = f"direct feedthrough from d to e{' through ' * bool(labels)}{labels}"
        self.infinite = self.found is not None and _feeds_through(loop, self.found)
        if self.infinite:
            return f"A {path} makes the {self.title} infinite in continuous time. {advice}"
        cause = f"G has a {path}" if passes_through(loop) else self.memory_in_the_way()
        return f"{cause}, which can make the {self.title} infinite. {advice}"

    def attained(self, certificate: Certificate | None, tight: Tightness | None) -> Attained:
        if self.infinite and self.found is not None:
            return math.inf, Witness.of(self.loop, self.found, self.time)
        return super().attained(certificate, tight)

    def confirmed(self, worst: Worst) -> float | None:
        return worst.value if worst.value < math.inf else None

    def details(self, certificate: Certificate | None) -> Rows:
        rows = super().details(certificate)
        if certificate is None:
            return rows
        claim = tightest(certificate.claim)
        if storage := storage_rows(claim):
            return rows + storage
        return *rows, ("multipliers", f"{claim.basis}" + ", on the transposed loop" * (claim.route == "transposed"))


class H2Norm(Norm):
    quantity, title = H2, "H2 norm"

    def route_names(self) -> list[str]:
        loop, names = self.loop, ["direct"]
        if time_invariant(loop) and loop.delta:
            names.insert(int(loop.nd <= loop.ne), "transposed")
        return names

    def memory_in_the_way(self) -> str:
        port = with_memory(self.loop, reached_by_d(self.loop), memoryless)[0]
        return f"{self.loop.label(port)} has memory and a direct feedthrough from d"


class PeakGain(Norm):
    quantity, title, looks_back = PEAK, "peak gain", True

    def route_names(self) -> list[str]:
        return ["transposed", "through h2"] if time_invariant(self.loop) else ["direct"]

    def memory_in_the_way(self) -> str:
        port = with_memory(self.loop, reaching_e(self.loop), bounded_by_states)[0]
        return f"{self.loop.label(port)} has memory and a direct feedthrough to e"


def _feeds_through(loop: Loop, worst: Worst) -> bool:
    try:
        closed = loop.closed(worst.members)
    except np.linalg.LinAlgError:
        return False
    return closed is not None and bool(closed.D.any())
