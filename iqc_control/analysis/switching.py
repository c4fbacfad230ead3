"""Storages that are not one quadratic form, for loops whose blocks may change at any time."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from ..blocks.base import Block
from ..interconnection.loop import Loop
from ..kernel.check import Claim
from ..kernel.errors import NoIQC, TooLarge
from ..kernel.extended import stated
from ..kernel.theorems.graph import GraphClaim
from ..kernel.theorems.stability import LoopClaim
from ..kernel.theorems.switching import Monomials, Sequences, can_switch, monomial_count, vertex_count
from ..multipliers.basis import Basis
from ..numerics.budget import affords, cut_short, effort
from ..result import Rows
from ..sdp.problem import Problem
from ..sdp.solve import solve_work
from ..search.driver import Search
from ..search.graph_search import LeastNorm
from ..search.line_search import LineSearch
from ..search.lmi_engine import FoundValues, LmiEngine
from ..search.strategy import Proposal, Span, Strategy
from .loop_question import LoopQuestion

NEAR = 0.004
"""A gap below this is not worth a richer storage, unless `tol` is below its default."""
CLOSED = 1 / 20
"""The share of the gap that a richer storage must close, or else none follows it."""
CHEAP, COSTLY = 0.03, 0.4
"""The nominal seconds of one solve that any loop gets, and of one that follows a gain or may close a wide gap."""
WIDE = math.log(1.25)
"""A gap beyond this is wide."""
WIDEST = math.log(1e5)  # a search that reaches beyond this has no member to start from
SOLVES = 8  # that one graph usually takes
LENGTHS, DEGREES = (2, 4, 6, 8), (2, 3, 4, 6)  # tried in turn; each costs several times the last
NEAR_TOLERANCES = 4  # how many tolerances stand for NEAR if that is less
STEP_PARTS = 4  # a graph's bound is found to the least gain that counts over this
WITHIN_REACH = 10 * COSTLY  # a solve that costs less is left out on cost, which a larger effort would change
SHORT_LENGTHS = (1, 2, 3, 4)  # of the sequences, if there are more than two vertices


ClaimAt = Callable[[float], LoopClaim]


def richer_storages(question: LoopQuestion, search: Search, first: Callable[[], ClaimAt]) -> Iterator[Strategy]:
    """Ever richer storages, for as long as a gap remains and they narrow it.

    `first()` gives what is claimed at each value, with its basis and scaling. It is called only if a graph may help.
    """
    loop, options = question.loop, question.options
    ports = switching_ports(loop)
    if options.basis is not None or options.engine != "auto" or not ports or question.limit == -math.inf:
        return
    if question.nominal() is False or question.span.strongest < question.span.weakest:
        return
    near, gained, claim_at = min(NEAR, NEAR_TOLERANCES * search.tol), False, cache(first)
    question.look_harder(None if search.certificate is None else search.proven, search.tightness)
    for graph in _graphs(question, ports):
        before, top = search.proven, min(question.limit, question.span.strongest)
        gap = top - before if search.certificate else math.inf
        if top == -math.inf or gap <= near:
            return
        step = max(search.tol, min(gap, 1.0) * CLOSED)
        weakest = max(before + step, question.span.weakest)
        weakest = max(weakest, min(top, 0.0) - 2 * WIDEST) if weakest == -math.inf else weakest
        span = Span(weakest, weakest if search.certificate else max(weakest, top - 1 if top < WIDEST else 0.0), top)
        strategy = RicherStorage(question, claim_at(), graph, span, max(search.tol, min(near, step / STEP_PARTS)))
        work = strategy.work()
        if work > (COSTLY if gained or WIDE < gap < math.inf else CHEAP) * effort() or not affords(SOLVES * work):
            return cut_short() if work < WITHIN_REACH or gained else None
        yield strategy
        gained = search.proven >= before + step and search.certificate is not None
        if gained:
            search.tightness = None  # that was where a poorer proof is tight
        elif search.certificate is not None:
            return


def switching_ports(loop: Loop) -> tuple[int, ...]:
    """The blocks for which nothing is lost by letting them jump between their vertices."""
    ports = tuple(k for k, block in enumerate(loop.blocks) if _jumps(block, loop.time.dt))
    return ports if ports and len(loop.plant.A) and can_switch(loop, ports) else ()


def _jumps(block: Block, dt: float) -> bool:
    facts = block.facts
    fast = facts.rate >= 1 if facts.delay is not None else block.pace >= (1 if dt else math.inf)
    free = (fast and not facts.period) or bool(facts.sector and not facts.slopes)
    return free and not block.states_own_iqcs and vertex_count(block, dt) > 1


def _graphs(question: LoopQuestion, ports: tuple[int, ...]) -> Sequence[Sequences | Monomials]:
    loop, quantity = question.loop, question.quantity
    alone = len(ports) == len(loop.ports)
    if not loop.time.discrete:
        return [Monomials(degree) for degree in DEGREES if alone and len(loop.plant.A) > 1 and not quantity.signals]
    two = math.prod(vertex_count(loop.blocks[k], loop.time.dt) for k in ports) == 2
    return [Sequences(ports, length, alone and question.looks_back) for length in (LENGTHS if two else SHORT_LENGTHS)]


@dataclass
class RicherStorage(Strategy):
    """One graph. Its first solve asks for the least gain that counts, so a graph that gains nothing costs little."""

    question: LoopQuestion
    claim_at: ClaimAt
    graph: Sequences | Monomials
    span: Span
    tol: float

    looks_harder = False

    def _claim(self, strength: float, basis: Basis | None = None) -> GraphClaim:
        said = self.claim_at(self.question.quantity.value(strength))
        fields = said.loop, said.question, said.time, said.basis, said.scaling
        return GraphClaim(*fields, self.graph, said.level, said.growing)

    def work(self) -> float:
        """About the nominal seconds of one solve."""
        claim, graph = self._claim(self.span.first), self.graph
        loop, blocks = claim.loop, claim.blocks
        n, ports = len(loop.plant.A), switching_ports(loop)
        counts = [vertex_count(blocks[k], loop.time.dt) for k in ports]
        if isinstance(graph, Monomials):
            order, vertices = monomial_count(n, graph.degree), math.prod(counts)
            identities = math.comb(order + 1, 2) - monomial_count(n, 2 * graph.degree)
            return solve_work(math.comb(order + 1, 2) + vertices * identities, (vertices + 1) * order**2)
        program, fixed = Problem(), dict.fromkeys(ports, ())
        try:
            statements = stated(program, loop, blocks, claim.time, claim.basis, claim.performance, True, fixed=fixed)
        except (NoIQC, TooLarge):
            return math.inf
        nodes, edges = 1.0, 1.0
        for k, count in zip(ports, counts, strict=True):
            is_delay = blocks[k].facts.delay is not None
            choices = min(count, 2 * blocks[k].facts.rate + 1) if is_delay else count
            nodes, edges = nodes * count * choices ** (graph.length - 1), edges * count * choices**graph.length
            n += (count - 1) * blocks[k].nv * is_delay
        n += sum(len(s.state_columns) for s in statements)
        size = n + loop.nd * claim.performance + sum(s.nw for k, s in enumerate(statements) if k not in ports)
        return solve_work(int(nodes) * math.comb(n + 1, 2) + program.count, edges * size**2 + nodes * n**2)

    def propose(self, span: Span) -> Proposal | None:
        (_, first, strongest), options = self.span, self.question.options
        if (claim := self._claim(first)).performance:
            with contextlib.suppress(ValueError):  # an ill-posed vertex
                return LeastNorm(claim, options).propose(span)
            return None
        stride = min((strongest - first) / 2, 1.0) or 1.0
        search = LineSearch(_Engine(options.solver), self._claim, self.tol, stride=stride)
        return search.propose(self.span)


class _Engine(LmiEngine):
    def propose(self, claim: Claim) -> FoundValues | None:
        try:
            return super().propose(claim)
        except ValueError:  # a margin has outgrown the graph, or reached an ill-posed member
            return None


def storage_rows(claim: Claim | None) -> Rows:
    """The line of a result that says which storage proved it, if that is a richer one."""
    graph = getattr(claim, "graph", None)
    if isinstance(graph, Sequences):
        return (("storage", f"one quadratic form for each sequence of vertices, of length {graph.length}"),)
    return (("storage", f"a form of degree {2 * graph.degree}"),) if isinstance(graph, Monomials) else ()
