"""Questions that one dissipation inequality settles: stability, and the margin, the gain and the rate."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import TypeVar

import numpy as np

from ..conditions import loop_conditions
from ..interconnection.loop import Loop
from ..interconnection.units import balanced_scaling
from ..kernel.check import Certificate
from ..kernel.extended import NoIQC, Scaling
from ..kernel.theorems.cover import CoverClaim
from ..kernel.theorems.partition import tightest
from ..kernel.theorems.passivity import PassiveClaim, passive_port
from ..kernel.theorems.stability import LoopClaim
from ..kernel.timebase import Time
from ..multipliers.basis import Basis
from ..numerics.limits import LIMITS
from ..numerics.validation import one_of
from ..result import Rows
from ..sdp.problem import Problem
from ..search.basis_selection import BasisSelection
from ..search.branch_and_bound import BranchAndBound
from ..search.cell_engine import CellEngine
from ..search.driver import Search
from ..search.frequency_engine import BLURRED, FrequencyEngine
from ..search.line_search import MOST_COST, Aim, LoopSearch, Refactored
from ..search.lmi_engine import LoopLmiEngine
from ..search.options import Options
from ..search.strategy import AIM, Span, Strategy, closeness
from .cell_routing import (
    cells_go_first,
    cells_go_second,
    cells_suffice,
    cover_modes,
    cover_rows,
    cover_search,
    takes_cells,
)
from .divisible import DivisibleQuestion
from .switching import richer_storages, storage_rows

TESTS = {"auto": "auto", "soft": "soft", "hard": "hard", "rho-hard": "hard", "soft-positive": "positive"}
SMALL = 12  # states, the multipliers' included, up to which the direct engine costs little
GOOD_SHARE = 0.25  # of a gap: if boxes close that much, a costlier basis on the whole range would not
WIDE = math.log(1e6)  # how far a search goes from its first guess where nothing else bounds it

Stated = TypeVar("Stated", LoopClaim, CoverClaim)
Cells = Callable[[], BranchAndBound | None]  # they are set up only when they are needed


class IQCTest(DivisibleQuestion):
    """Proves a `LoopClaim` by the soft test or the hard one. A subclass gives `at` and `nominal_value`.

    Attributes
    ----------
    stride : the first step of a search that has nothing to go by.
    retreat : how far a search starts from the attained value, once that has proven out of reach.
    reach : how far a search goes in both directions if no member bounds it.
    """

    stride, retreat, reach = 0.05, 0.03, WIDE

    def __init__(self, loop: Loop, options: Options, method: str = "auto", time: Time | None = None):
        super().__init__(loop, options, time)
        self.test = TESTS[one_of(method, "method", TESTS)]

    @abstractmethod
    def at(self, claim: Stated, value: float) -> Stated:
        """The claim with this value as its bound."""

    def nominal_value(self) -> float | None:
        """The value of a stable nominal loop, which no bound can beat."""
        return None

    def strategies(self, search: Search) -> Iterator[Strategy]:
        """The cells if they go first, the test that was asked for, and then those that may prove what it leaves."""
        loop, options, test = self.loop, self.options, self.test
        nominal = self.nominal() is not False
        if nominal:
            self.look()
        elif test == "soft" or loop.has_members:
            return
        self.span = self._span(nominal)
        if self.span.strongest < self.span.weakest:
            return
        claim = self._first_claim()

        cells: Cells = cache(lambda: self._cells(claim) if nominal else None)
        if cells_go_first(loop, options) and (cover := cells()) is not None:
            yield cover
            if options.engine == "cells" or cells_suffice(loop, search):
                return
            cells, self.span = lambda: None, self._span(nominal)

        direct = options.engine == "direct" or test == "positive"
        if test == "hard" and nominal:
            yield from self._refactored(replace(claim, test="soft"), direct)
            if search.certificate is not None and not loop.has_members and claim.connected:
                return
        if direct and (nominal or test == "positive"):
            yield self._line_search(claim)
        elif nominal:
            yield from self._in_frequency(search, claim, cells)
        yield from self._last_resorts(search, claim, nominal, direct)

    @property
    def can_cut(self) -> bool:
        """Linear time-invariant blocks alone get a cover by cells instead."""
        return not all(block.facts.lti for block in self.loop.blocks) and super().can_cut

    def refinements(self, search: Search) -> Iterator[Strategy]:
        """Boxes with a cheap basis go before a costly basis on the whole range, which follows if they gain little."""
        last, before = search.last, search.proven
        if self.test == "auto":
            yield from richer_storages(self, search, lambda: partial(self.at, self._first_claim()))
        yield from super().refinements(search)
        if isinstance(last, LoopSearch) and last.deferred is not None:
            self.span = self._span(True)
            if search.certificate is not None:
                if search.proven - before > GOOD_SHARE * (self.span.strongest - before) or before == -math.inf:
                    return
                self.span = self.span._replace(weakest=search.proven + search.tol, first=search.proven + search.tol)
            yield replace(last, basis=last.deferred, most_cost=MOST_COST, deferred=None)

    def inherited_basis(self, search: Search) -> Basis | None:
        if search.certificate is not None:
            return getattr(search.certificate.claim, "basis", None)
        return search.last.basis if isinstance(search.last, LoopSearch) else None

    def _cells(self, claim: LoopClaim) -> BranchAndBound | None:
        """The cover by cells, if the blocks and the user's keywords allow one."""
        loop = self.loop
        if not takes_cells(loop, self.options, claim, is_soft=self.test in ("auto", "soft")):
            return None

        @cache
        def blank() -> CoverClaim:
            cuts, exponents, modes = np.zeros((0, 3)), claim.scaling.exponents, cover_modes(loop)
            return CoverClaim(loop, claim.question, self.time, cuts, exponents, modes, np.zeros(0), 1.0, self.growing)

        engine = CellEngine(loop, claim.scaling.units(loop, claim.performance)[1])
        return cover_search(self, engine, lambda value: self.at(blank(), value))

    def _in_frequency(self, search: Search, claim: LoopClaim, cells: Cells) -> Iterator[Strategy]:
        """Rational multipliers, and the cells as soon as those show a gap."""
        engine = FrequencyEngine(claim, self._critical, self.options.solver)
        strategy, span = self._line_search(claim, engine), self.span
        near = span.weakest < span.first and span.first > span.strongest - strategy.tol
        if strategy.grows and near and BasisSelection(self.loop, claim.time).pointwise:
            yield Aim(**vars(strategy))
            if strategy.found:
                return
            assert isinstance(search.last, Aim)
            strategy.basis = search.last.basis
            if cells_go_second(self.loop) and (cover := cells()) is not None:
                self.span = self._span(True)
                yield cover
                if search.certificate is not None:
                    return
                cells = lambda: None  # noqa: E731
            self.span = span._replace(first=span.first - self.retreat)
        yield strategy
        span = self._span(True)
        if (search.certificate is None or search.proven + search.tol < span.first) and (cover := cells()) is not None:
            self.span = span._replace(weakest=max(span.weakest, search.proven + search.tol))
            tight = None if search.certificate is None else search.tightness
            if tight is None or not cover.is_hopeless(self.span.weakest, float(tight.nu[0])):
                yield cover

    def _last_resorts(self, search: Search, claim: LoopClaim, nominal: bool, direct: bool) -> Iterator[Strategy]:
        """Those with P as an unknown: the same test if it has lacked precision, and then the hard one."""
        loop, test = self.loop, self.test
        if self.options.engine == "frequency" or (self.is_part and test == "auto" and passive_port(loop) is None):
            return
        if isinstance(search.last, BranchAndBound) and cells_suffice(loop, search):
            return
        last = next((one for one in reversed(search.tried) if isinstance(one, LoopSearch)), None)
        self.span = self._span(nominal)
        if last is not None and not direct and self._unresolved(search, last, claim.basis) and claim.states <= SMALL:
            direct = True
            yield self._line_search(claim)
        if test in ("auto", "hard"):
            yield from self._hard(search, claim, (last or claim).basis, direct and nominal)

    def _refactored(self, claim: LoopClaim, direct: bool) -> Iterator[Strategy]:
        """The hard test for soft IQCs by thesis Theorem 3. It also takes PN multipliers that are not strictly so."""
        if any(s.soft for s in claim.statements(Problem())):
            engine = None if direct else FrequencyEngine(claim, self._critical, self.options.solver)
            yield Refactored(**vars(self._line_search(claim, engine)))

    def _hard(self, search: Search, claim: LoopClaim, richest: Basis, done: bool) -> Iterator[Strategy]:
        """The hard test with P as an unknown. After another test it runs only where it may gain, and is affordable."""
        loop, proven = self.loop, search.certificate is not None
        if not proven and passive_port(loop) is not None:
            claim = PassiveClaim(loop, claim.question, self.time, claim.basis, claim.scaling, 1.0, self.growing)
        elif (self.test == "auto" and not loop.has_members) or (self.test == "hard" and not done):
            claim = replace(claim, test="hard", basis=richest)
        else:
            return
        if search.last is not None:
            try:
                if (proven and claim.connected) or claim.states > LIMITS["states with P as an unknown"] / 2:
                    return
            except NoIQC:  # a soft IQC without a hard form
                return
        self.span = self._span(loop.has_members)  # without members, 0 need not be one
        yield self._line_search(claim)

    def _line_search(self, claim: LoopClaim, engine: FrequencyEngine | None = None) -> LoopSearch:
        def claim_at(strength: float, basis: Basis) -> LoopClaim:
            return self.at(
                claim if basis is claim.basis else replace(claim, basis=basis), self.quantity.value(strength)
            )

        options = self.options
        solver = engine or LoopLmiEngine(options.solver)
        tol, grows, most_cost = closeness(options.tol), options.basis is None, 1 if self.can_cut else MOST_COST
        return LoopSearch(solver, claim_at, tol, claim.basis, self.stride, grows=grows, most_cost=most_cost)

    def _first_claim(self) -> LoopClaim:
        loop, test = self.loop, "soft" if self.test == "auto" else self.test
        unscaled = Scaling(np.zeros(0), np.zeros(0, int))
        blank = LoopClaim(loop, self.quantity.name, self.time, Basis(), unscaled, 1.0, self.growing, test)
        goal = self.at(blank, self.quantity.value(self.span.first))
        scaling = balanced_scaling(loop, goal.blocks, goal.time, goal.level if goal.performance else None)
        basis = self.options.basis or BasisSelection(loop, goal.time).first(self._critical)
        return replace(goal, basis=basis, scaling=scaling)

    def _unresolved(self, search: Search, last: LoopSearch, basis: Basis) -> bool:
        """Whether the frequency engine may have lacked the precision that the direct one gains with this basis."""
        if search.certificate is None:
            return self.span.weakest <= min(self.span.strongest, self.limit)
        if not last.found:  # the certificate is another strategy's
            return False
        strength, solution = ([found for found in last.found if found[1].claim.basis == basis] or last.found)[-1]
        doubtful = solution.slack < BLURRED or search.proven < strength - last.tol / 2
        return doubtful and search.proven < self.span.strongest - last.tol

    @property
    def _critical(self) -> float | None:
        return None if self.found is None else self.found.nu

    def _span(self, nominal: bool) -> Span:
        """The strengths to search. They end at the worst member or, if it counts as one, at the `nominal`."""
        value = self.worst if self.worst is not None else self.nominal_value() if nominal else None
        span = self.span_up_to(math.inf if value is None else self.quantity.strength(value))
        return span._replace(weakest=span.first) if self.may_give_up and self.worst else span

    def span_up_to(self, top: float) -> Span:
        """The strengths to search, if none beyond `top` can be true."""
        if top == -math.inf:
            return Span(0.0, 0.0, top)
        if top == math.inf:
            return Span(-self.reach, 0.0, self.reach)
        return Span(top - WIDE, top - AIM * closeness(self.options.tol), top)

    def details(self, certificate: Certificate | None) -> Rows:
        rows = loop_conditions(self.loop, self.time, self.growing)
        claim = None if certificate is None else tightest(certificate.claim)
        if isinstance(claim, CoverClaim):
            return rows + cover_rows(claim)
        if not isinstance(claim, LoopClaim):
            return rows + storage_rows(claim)
        test = claim.test if claim.refactoring is None else "hard"
        return *rows, ("multipliers", f"{claim.basis} ({test} test)")
