"""Questions about loops whose delays have a lower end. The proof is sought with those dead times in the plant."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from ..interconnection.dead_times import expanded_loop
from ..interconnection.loop import Loop
from ..kernel.check import Certificate, certify
from ..kernel.theorems.conditional_dead_times import ConditionalDeadTimeClaim
from ..kernel.theorems.dead_times import MOST_GROWTH, MOST_STATES, DeadTimeClaim, dead_time
from ..kernel.theorems.partition import about
from ..kernel.timebase import Time
from ..numerics.freqresp import frequency_grid
from ..numerics.limits import TooLarge, within
from ..numerics.stacks import norms
from ..result import Rows, WorstCase
from ..search.answer import ON_COST
from ..search.derived import Derived
from ..search.driver import Search
from ..search.question import Attained, Question, Unanswerable
from ..search.strategy import AIM, Strategy, Tightness
from . import reasons
from .loop_question import LoopQuestion

WEAK = 0.25
"""Where the loop gain around a dead time is below this, or a path through it below this share of its peak, its phase
seldom decides the answer."""
REACH = 1.6
"""The radians of lag for each state of a ladder up to which its remainder is hidden."""
MOST_RATES, CLOSE = 10, 0.01
"""How many decay rates are tried, and how near to one that failed is near enough."""
LEAST_ORDER, FIRST_ORDER, MOST_ORDER = 4, 64, 128
"""The range of the first ladder's order, and the most to which it is doubled."""
INSIDE = 0.99  # the share of the largest rate that the theorem allows which is tried
ROUNDING = 1e-9  # of a strength
WIDER = 4  # the growth of the step back after a rate that failed
PER_DECADE = 8  # of the grid on which the paths through a dead time are weighed


def with_conditions(loop: Loop, ask: Callable[[Loop], LoopQuestion]) -> Question[Loop]:
    """As `with_dead_times`, for a band, a crossover, a region or a local gain."""
    return ConditionalDeadTimes(ask(loop), ask) if any(map(dead_time, loop.blocks)) else ask(loop)


def with_dead_times(loop: Loop, ask: Callable[[Loop], LoopQuestion]) -> Question[Loop]:
    """The question that `ask` poses of a loop, with any dead times taken exactly."""
    question = ask(loop)
    if not any(map(dead_time, loop.blocks)):
        return question
    return (DeadTimes if question.test_of_decay() is None else DecayWithDeadTimes)(question, ask)


class DeadTimes(Question[Loop]):
    """Real members come from the question about the user's loop, and proofs from the same about an expanded loop."""

    theorem: type[DeadTimeClaim] = DeadTimeClaim

    def __init__(self, real: LoopQuestion, ask: Callable[[Loop], LoopQuestion]):
        super().__init__(real.loop, real.options)
        self.real, self.ask, self.quantity = real, ask, real.quantity
        self.last: Derived | None = None
        self._details: dict[int, Rows] = {}

    @property
    def worst(self) -> float | None:  # type: ignore[override]
        return self.real.worst

    @property
    def refuted(self) -> bool:  # type: ignore[override]
        return self.real.refuted

    def strategies(self, search: Search) -> Iterator[Strategy]:
        """Longer ladders, for as long as a gap to the real members remains, and they narrow it."""
        loop = self.subject
        if loop.time.discrete:
            within("states for dead times", sum(dead_time(block) * block.nv for block in loop.blocks), MOST_STATES)
        self.real.nominal()  # it need not be stable without its delays, but well-posed
        self.real.look()
        orders = first_orders(loop, time := self.real.time)
        for tries in itertools.count(1):
            before = search.proven
            yield self._derived(orders, self.ask, time.decay)
            self.look_harder(None if search.certificate is None else search.proven, None)
            stalled = tries > 1 and not search.proven > before + search.tol
            if not orders or self.refuted or stalled or search.proven >= self.limit - search.tol:
                return
            if 2 * max(orders) > MOST_ORDER or (self._on_cost and search.certificate is not None):
                return
            orders = tuple(2 * order for order in orders)

    @property
    def _on_cost(self) -> bool:
        """Whether the budget ended the last search, which a longer ladder would make worse."""
        return self.last is not None and self.last.result is not None and ON_COST in self.last.result.reason

    def _derived(self, orders: tuple[int, ...], ask: Callable[[Loop], LoopQuestion], decay: float) -> Derived:
        loop = self.subject
        if decay * max(map(dead_time, loop.blocks)) >= MOST_GROWTH:
            raise Unanswerable("The rate is far too fast for a dead time this long.")
        expanded, ports = expanded_loop(loop, orders, decay)
        if any(grows and k not in ports for k, grows in enumerate(self.real.growing)):  # sensitivity() shrinks one so
            raise Unanswerable("A range of delays that is shorter than one step cannot be grown from its lower end.")
        question = ask(expanded)
        if self.real.growing:
            question.growing = tuple(k >= 0 and self.real.growing[k] for k in ports)

        def restate(proof: Certificate) -> Certificate | None:
            inner = about(proof.claim, loop)
            claim = self.theorem(loop, self.quantity.name, inner.time, orders, inner)
            certificate = certify(claim, proof.values, (proof.P, *proof.auxiliary), proof.choices)
            assert derived.result is not None
            self._details[id(certificate)] = derived.result.details
            return certificate

        def strength(proof: Certificate) -> float:
            bound = decay or proof.claim.bound
            return 0.0 if bound is None else self.quantity.strength(bound)

        derived = self.last = Derived(question, restate, strength)
        return derived

    def look_harder(self, proven: float | None, tight: Tightness | None) -> None:
        if proven is None or (self.limit - proven > self.options.tol and self.quantity.is_number):
            self.real.look_harder(proven, None)

    def worst_without_proof(self, work: float) -> float | None:
        return self.real.worst_without_proof(work)

    def attained(self, certificate: Certificate | None, tight: Tightness | None) -> Attained:
        return self.real.attained(certificate, None)

    def details(self, certificate: Certificate | None) -> Rows:
        """Those of the proof, but for the lines that are about the user's loop."""
        proof = {label: text for label, text in self._details.get(id(certificate), ()) if label != "grown"}
        return tuple((proof | dict(self.real.details(None))).items())

    def proven(self, certificate: Certificate, attained: float | None) -> str:
        return self.real.proven(certificate, attained)

    def unproven(self, search: Search, stop: str, witness: WorstCase | None) -> str:
        if self.real.unstable is not None and search.obstacle != reasons.ILL_POSED:
            nominal = expanded_loop(self.subject, first_orders(self.subject, self.real.time))[0]
            return reasons.unstable(nominal, self.real.time, witness)
        result = None if self.last is None else self.last.result
        if result is None or result.certified:
            return stop
        return stop if result.witness is not None and str(result.witness) in result.reason else result.reason


class ConditionalDeadTimes(DeadTimes):
    """Where no member shows how good the bound is, or the expanded loop is too large, delays from 0 are tried too."""

    theorem = ConditionalDeadTimeClaim

    def strategies(self, search: Search) -> Iterator[Strategy]:
        self.real.require_meaning()
        self.real.nominal()
        self.real.look()
        strength, unlimited = self.quantity.strength, self.worst is None
        plain = Derived(self.ask(self.subject), lambda proof: proof, lambda proof: strength(proof.claim.bound or 0))
        if unlimited:
            yield plain
        try:
            yield from itertools.islice(super().strategies(search), 1 if search.certificate else None)
        except TooLarge:
            yield from [plain] * (not unlimited and search.certificate is None)

    def unproven(self, search: Search, stop: str, witness: WorstCase | None) -> str:
        if self.last is None or search.obstacle or self.real.unstable is not None:
            return self.real.unproven(search, stop, witness)
        return super().unproven(search, stop, witness)


class DecayWithDeadTimes(DeadTimes):
    """An expanded loop serves one decay rate. So stability is asked at rates that close in on the best from above."""

    def strategies(self, search: Search) -> Iterator[Strategy]:
        loop, real, test = self.subject, self.real, self.real.test_of_decay()
        assert test is not None
        real.nominal()
        real.look()
        nominal = expanded_loop(loop, first_orders(loop, real.time))[0].response.poles
        top = min(-nominal.real.max(), INSIDE * MOST_GROWTH / max(map(dead_time, loop.blocks)))
        failed, step = math.inf, AIM * search.tol
        for _ in range(MOST_RATES):
            if top <= 0 or (self.worst is not None and self.worst <= 0):
                return
            ceiling = min(failed, self.limit, self.quantity.strength(top))
            if ceiling - search.proven < max(search.tol, CLOSE * (failed < math.inf)):
                return
            strength = max(ceiling - step, (ceiling + search.proven) / 2)
            time = replace(real.time, decay=self.quantity.value(strength))
            yield self._derived(first_orders(loop, time), partial(test, time=time), time.decay)
            if search.proven < strength - ROUNDING:
                before = self.limit
                real.seek_worst(None, None)
                if self.limit > before - search.tol:  # otherwise a slower member explains the failure
                    failed, step = strength, min(max(WIDER * step, WIDER * CLOSE), 1.0)


def first_orders(loop: Loop, time: Time) -> tuple[int, ...]:
    """For each dead time in continuous time, an order whose ladder reaches the frequencies at which it matters."""
    if loop.time.discrete:
        return ()
    nu = frequency_grid(loop.time.warp(loop.response.poles), PER_DECADE)
    G, orders = np.nan_to_num(loop.response(loop.time.point(nu))), []
    G = G - G[-1]
    for port in loop.ports:
        if h := dead_time(port.block):
            weak = WEAK * math.exp(-min(time.decay * h, MOST_GROWTH))
            through = norms(G[:, loop.nv :, port.w]) * norms(G[:, port.v, loop.nw :])
            strong = (norms(G[:, port.v, port.w]) > weak) | (through > WEAK * through.max())
            order = min(LEAST_ORDER + h * nu[strong].max(initial=0) / REACH, FIRST_ORDER)
            orders.append(2 * math.ceil(order / 2))
    return tuple(orders)
