"""The questions about a loop whose plant is given step by step."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ..conditions import loop_conditions
from ..interconnection.loop import Loop
from ..interconnection.time_varying import MOST_ENTRIES, VaryingLoop
from ..kernel.check import Certificate
from ..kernel.extended import Scaling
from ..kernel.theorems.graph import GraphClaim
from ..kernel.theorems.stepwise import Stepwise
from ..kernel.timebase import Time
from ..multipliers.basis import Basis
from ..numerics.budget import affords, cut_short, effort
from ..numerics.limits import within
from ..quantities import GAIN, MARGIN, PEAK, RATE, STABILITY, at_speed
from ..result import Rows, WorstCase
from ..sdp.problem import Problem
from ..search.basis_selection import richer_bases
from ..search.driver import Search
from ..search.line_search import LineSearch
from ..search.options import Options
from ..search.question import Attained, Question
from ..search.riccati_engine import NOISE, RiccatiEngine, StepwiseProblem, StepwiseSolution
from ..search.strategy import AIM, Proposal, Span, Strategy, Tightness, closeness
from ..worstcase.time_varying import (
    LinearMembers,
    Measure,
    MemberChoice,
    VaryingWitness,
    WorstRun,
    cycles,
    gain,
    growth,
    peak,
    periodic_gain,
)
from .iqc_test import WIDE
from .loop_question import need_performance
from .margin import Named, growing_ports

BASES = 4  # of the automatic ones, after the constant one
SEGMENTS, MOST_UNKNOWNS = (4, 12, 48), 160  # the stretches with weights of their own, and the unknowns of them all
NEAR = 0.005  # a gap below this is not worth richer multipliers
GAP_PER_SECOND, ENOUGH_GAP = 0.007, 0.02  # a costly search needs a wider gap, up to the second number
GROWN_DELAYS = 100  # states up to which a margin's search for members grows delays; its time grows as their cube
NOISIER = 30  # the factor on the noise of a peak whose proof fails the check
LONGEST_RUN = 4000  # steps over which the peak of a periodic member is sought
PER_STEP = 3e-3  # nominal seconds of a search and its check, for each step of a small plant
GAP_PARTS = 50  # richer multipliers must close one part in so many of the gap
GROWTH, FINER = 4, 20  # of the set, until it holds an unstable member; its boundary is found to tol over the second
FORGETS, MARGINAL = 6, 1e-9  # time constants after which a member has forgotten its start; the least decay per step
FIRST_STEP_BACK = 1.5  # in tolerances: a step back up to this is the driver's first, for which more noise may do
FROM_ZERO = (
    "With a TimeVarying plant the proof takes each delay from 0 to its max, so the loop must be stable without it too. "
    "Put a dead time into the plant's states."
)
ENTRIES = "entries in the matrices of all steps, with the multipliers' states and a period's unknown storage"


class VaryingQuestion(Question[VaryingLoop]):
    """Proves a `GraphClaim` on the plant's steps, with ever richer bases and then with weights that vary in time."""

    growing: tuple[bool, ...] = ()

    def __init__(self, loop: VaryingLoop, options: Options, time: Time | None = None):
        options.check(loop.time)
        super().__init__(loop, options)
        self.loop, self.time = loop, time or loop.time
        self.witness: VaryingWitness | None = None
        states, inputs = loop.first.plant.B.shape
        within(ENTRIES, self._entries(0, states + inputs, states), MOST_ENTRIES)

    def look(self) -> None:
        """Search for the worst member. By default that is one which refutes stability."""
        members = LinearMembers(self.loop, self.loop.blocks, cycles(self.loop))
        if self.loop.G.periodic and (found := members.worst(growth, self.time.rho)) and found[1].value >= self.time.rho:
            self.refuted, self.witness = True, members.witness(*found)

    def at(self, claim: GraphClaim, value: float) -> GraphClaim:
        return replace(claim, level=value)

    def strategy(self, claim: GraphClaim) -> Strategy:
        def claim_at(strength: float, basis: Basis) -> GraphClaim:
            return self.at(claim, self.quantity.value(strength))

        search = LineSearch(RiccatiEngine(), claim_at, closeness(self.options.tol), claim.basis)
        search.looks_harder = False
        return search

    def strategies(self, search: Search) -> Iterator[Strategy]:
        self.look()
        if self.limit == -math.inf:
            return
        loop, top = self.loop, min(self.limit, WIDE)
        self.span = Span(top - 2 * WIDE, 0.0 if self.worst is None else top - AIM * search.tol, top)
        scaling = Scaling(np.ones(loop.first.nw + loop.first.nd), np.zeros(0, int))
        best = GraphClaim(loop, self.quantity.name, self.time, Basis(), scaling, Stepwise(), 1.0, self.growing)
        best = self.at(best, self.quantity.value(self.span.first))
        for richer in (self._with_bases, self._with_segments):
            stalls = 0
            for claim in richer(best):
                before, gap = search.proven, self.limit - search.proven
                entries = self._entries(*self._sizes(claim))
                if search.tried and (gap < NEAR or entries > MOST_ENTRIES or not self._is_worth(claim, gap)):
                    break
                within(ENTRIES, entries, MOST_ENTRIES)
                if search.certificate is not None:
                    self.span = Span(*(before + max(search.tol, min(gap, 1) / GAP_PARTS),) * 2, top)
                yield self.strategy(claim)
                if search.certificate is None or search.proven > before:
                    best = claim
                stalls += search.certificate is not None and search.proven < self.span.weakest
                if stalls >= 1 + (self._work(claim) < 0.5):
                    break

    def _is_worth(self, claim: GraphClaim, gap: float) -> bool:
        """Whether a further search is cheap enough for the gap that it may close."""
        work = self._work(claim)
        if gap * effort() < min(work * GAP_PER_SECOND, ENOUGH_GAP):
            cut_short()
            return False
        return affords(work)

    def _with_bases(self, claim: GraphClaim) -> Iterator[GraphClaim]:
        """The bases are those of the plant frozen halfway."""
        loop, bases = self.loop, [self.options.basis or Basis()]
        if self.options.basis is None and any(block.uses for block in loop.blocks):
            with contextlib.suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
                frozen = Loop(loop.G.plants[len(loop.loops) // 2], loop.delta, loop.sign)
                bases = list(itertools.islice(richer_bases(frozen), 1, 1 + BASES)) or bases
        return (replace(claim, basis=basis) for basis in bases)

    def _with_segments(self, claim: GraphClaim) -> Iterator[GraphClaim]:
        shared, steps = self._sizes(claim)[0], len(self.loop.loops)
        each = (self._sizes(replace(claim, graph=Stepwise(2)))[0] - shared) / 2 if steps > 1 else 0
        most = min(steps, int((MOST_UNKNOWNS * effort() - shared) / each)) if each else 1
        counts = {min(count, most) for count in SEGMENTS[steps <= SEGMENTS[1] :]}
        return (replace(claim, graph=Stepwise(count)) for count in sorted(counts) if count > 1)

    def _sizes(self, claim: GraphClaim) -> tuple[int, int, int]:
        """The multipliers' unknowns, the states and inputs of a step, and its states alone."""
        assert isinstance(claim.graph, Stepwise)
        G, program = self.loop.G, Problem()
        short = VaryingLoop(type(G)(G.plants[: claim.graph.segments], G.periodic), self.loop.delta, self.loop.sign)
        system = claim.graph.parts(program, replace(claim, loop=short)).systems[0]
        return program.count, system.size, system.n

    def _entries(self, unknowns: int, size: int, states: int) -> float:
        """An unknown takes about half the memory of a step. A period has those of its first storage too."""
        return (len(self.loop.G.plants) + (unknowns + self.loop.G.periodic * states**2 / 2) / 2) * size**2

    def _work(self, claim: GraphClaim) -> float:
        unknowns, size, _ = self._sizes(claim)
        return PER_STEP * len(self.loop.loops) * (1 + (unknowns + 3) * size**3 / 8e4)

    def attained(self, certificate: Certificate | None, tight: Tightness | None) -> Attained:
        return self.worst, self.witness

    def details(self, certificate: Certificate | None) -> Rows:
        G = self.loop.G
        rows: Rows = (("period" if G.periodic else "horizon", f"{len(G.plants)} steps"),)
        if G.times is not None:
            rows += (("model", "the linearization along a trajectory, and not the nonlinear system"),)
        if certificate is not None and self.loop.blocks:
            claim = certificate.claim
            assert isinstance(claim, GraphClaim) and isinstance(claim.graph, Stepwise)
            stretches = f", with weights for {claim.graph.segments} stretches" * (claim.graph.segments > 1)
            rows += (("multipliers", f"{claim.basis}{stretches}"),)
        return loop_conditions(self.loop, self.time, self.growing) + rows

    def unproven(self, search: Search, stop: str, witness: WorstCase | None) -> str:
        if self.refuted:
            return f"This member is {'slower than that' if self.time.weighted else 'not stable'}: {witness}."
        if any(block.shortest for block in self.loop.blocks):
            return f"{'Nothing was proven.' if search.failure else stop} {FROM_ZERO}"
        return stop


class VaryingStability(VaryingQuestion):
    quantity = STABILITY

    def strategy(self, claim: GraphClaim) -> Strategy:
        self.span = Span(0.0, 0.0, 0.0)
        return super().strategy(claim)

    def at(self, claim: GraphClaim, value: float) -> GraphClaim:
        return claim

    def proven(self, certificate: Certificate, attained: float | None) -> str:
        return "" if self.loop.G.periodic else "Every member is well-posed, and has a finite gain over the horizon."


class VaryingRate(VaryingQuestion):
    quantity = RATE

    def look(self) -> None:
        members = LinearMembers(self.loop, self.loop.blocks, cycles(self.loop))
        if found := members.worst(growth, 1.0):
            self.worst, self.witness = found[1].value, members.witness(*found)
            self.refuted = self.worst >= 1

    @property
    def limit(self) -> float:
        return min(super().limit, math.log1p(-self.options.tol / 2))

    def at(self, claim: GraphClaim, value: float) -> GraphClaim:
        return replace(claim, time=at_speed(self.time, value))


class VaryingMargin(VaryingQuestion):
    quantity = MARGIN

    def __init__(self, loop: VaryingLoop, options: Options, of: Named):
        super().__init__(loop, options)
        self.growing = growing_ports(loop.first, of)

    def _members(self, level: float) -> LinearMembers:
        pairs = zip(self.loop.blocks, self.growing, strict=True)
        return LinearMembers(
            self.loop, [block.grown(level) if grows else block for block, grows in pairs], cycles(self.loop)
        )

    def look(self) -> None:
        """Grow the set until it holds an unstable member, shrink that one to its boundary, and search again there."""
        level, found = 1.0, None
        while level < math.exp(WIDE) and not (found := self._unstable(level)):
            level *= GROWTH
        while found:
            low, (choice, run) = level / math.exp(2 * WIDE), found
            while level > low * (1 + self.options.tol / FINER):
                middle = math.sqrt(low * level) if level < GROWTH * low else level / 2
                if (trial := self._members(middle).run(choice, growth)) and trial.value >= 1:
                    level, run = middle, trial
                else:
                    low = middle
            self.worst, self.witness = level, self._members(level).witness(choice, run)
            if self.worst < math.exp(-WIDE):
                self.worst, self.refuted = 0.0, True
                return
            level /= 1 + self.options.tol
            found = self._unstable(level) if affords() else None

    def _unstable(self, level: float) -> tuple[MemberChoice, WorstRun] | None:
        with contextlib.suppress(ValueError):  # a delay has grown too long to build
            members = self._members(level)
            if level > 1 and sum(b.longest(members.dt) * b.nv for b in members.blocks if b.is_delay) > GROWN_DELAYS:
                return None
            found = members.worst(growth)
            return found if found and found[1].value >= 1 else None
        return None


class VaryingNorm(VaryingQuestion):
    each_step = False
    """Whether e is bounded at each step, and not in its sum."""

    def __init__(self, loop: VaryingLoop, options: Options):
        need_performance(loop.first, f"{self.quantity.name}()")
        super().__init__(loop, options)

    def measured(self) -> tuple[Measure, int]:
        """How to measure a member, and over how many periods."""
        raise NotImplementedError

    def look(self) -> None:
        super().look()
        if not self.refuted:
            measure, count = self.measured()
            members = LinearMembers(self.loop, self.loop.blocks, count)
            if found := members.worst(measure):
                self.refuted, self.witness = (
                    found[1].value == math.inf and self.loop.G.periodic,
                    members.witness(*found),
                )
                self.worst = found[1].value if found[1].value < math.inf else None

    def strategy(self, claim: GraphClaim) -> Strategy:
        return LeastByRiccati(claim, self.worst or 0.0, closeness(self.options.tol), self._work(claim), self.each_step)


class VaryingGain(VaryingNorm):
    quantity = GAIN

    def measured(self) -> tuple[Measure, int]:
        return periodic_gain if self.loop.G.periodic else gain, cycles(self.loop)


class VaryingPeak(VaryingNorm):
    quantity, each_step = PEAK, True

    def measured(self) -> tuple[Measure, int]:
        """A periodic member runs until it has forgotten its start."""
        found = LinearMembers(self.loop, self.loop.blocks).worst(growth) if self.loop.G.periodic else None
        steps = min(FORGETS / max(1 - found[1].value, MARGINAL), LONGEST_RUN) if found else 0
        steps = min(steps, MOST_ENTRIES / sum(self.loop.first.plant.B.shape) ** 2)
        return peak, 1 + math.ceil(steps / len(self.loop.loops))


@dataclass
class LeastByRiccati(Strategy):
    """The least norm that a claim's multipliers prove. Earlier points of the path serve if the check fails.

    A peak is first sought again with more noise, since rounding is then mostly due to very large storages.
    """

    claim: GraphClaim
    goal: float
    tol: float
    work: float
    peak: bool

    looks_harder = False

    def least_work(self, span: Span) -> float:
        assert isinstance(self.claim.graph, Stepwise)
        return 2 * self.work if self.claim.graph.segments == 1 else 0.0

    def propose(self, span: Span) -> Proposal | None:
        return self._with_noise(NOISE)

    def _with_noise(self, noise: float) -> Proposal | None:
        with np.errstate(all="ignore"):
            path = StepwiseProblem(self.claim, noise, self.peak).least(self.goal, self.tol)
        noisier = cache(lambda: self._with_noise(noise * NOISIER))

        def proposal(found: StepwiseSolution) -> Proposal:
            def weaker(step: float) -> Proposal | None:
                if self.peak and noise == NOISE and (other := noisier()):
                    return other if step <= self.tol * FIRST_STEP_BACK else other.weaker(step)
                enough = [point for point in path if point.level >= found.level * math.exp(step)]
                return proposal(enough[-1]) if enough else None

            return Proposal(-math.log(found.level), lambda: found.problem.certify(found), weaker)

        return proposal(path[-1]) if path else None
