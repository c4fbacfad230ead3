"""Blocks that switch among finitely many vertices, as graphs whose storage is not one quadratic form."""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..extended import Extended, stated
from ..interconnection import AnyLoop, Interconnection
from ..lmi import Matrix, Program, block_diag, solve, vstack
from ..sets.base import OperatorSet
from ..signals import Signal, Signals
from ..timebase import Time
from .feedthrough import terminal_cost
from .graph import Edge, Graph, GraphClaim, Step, Steps

MOST_EDGES, MOST_MONOMIALS = 4096, 200  # so that a small file cannot ask for large arrays


def vertex_count(block: OperatorSet, dt: float) -> int:
    """Among how many vertices a block's output lies at each time, or 0 if its facts name none."""
    facts = block.facts
    if facts.delay is not None:
        return int(facts.longest(dt)) + 1 if dt else 0
    return 2 if _ends(block) else 0 if facts.vertices is None else len(facts.vertices)


def _ends(block: OperatorSet) -> tuple[float, float] | None:
    """The range of a real number by which the block multiplies its input at each time, if there is one."""
    facts = block.facts
    scalar = facts.sector and block.nv == block.nw == 1 and math.isfinite(facts.sector[1])
    return facts.interval or (facts.sector if scalar else None)


def can_switch(loop: AnyLoop, ports: tuple[int, ...]) -> bool:
    """Whether the loop is affine in the outputs of these blocks, and no other block sees them at the same instant.

    A single scalar gain δ may feed through to itself: w is then δ / (1 - D δ) times the rest of v, which is monotone
    in δ as long as 1 - D δ is positive at both ends.
    """
    through = np.any([loop.ordered.D[: loop.nv, loop.ports[k].w].any(axis=1) for k in ports], axis=0)
    port = loop.ports[ports[0]]
    if len(ports) == 1 and port.block.nv == port.block.nw == 1 and port.block.facts.delay is None:
        through[port.v] = False
    return not through.any()


def _outputs(s: Signals, block: OperatorSet) -> list[Signal]:
    """The block's output at each vertex."""
    facts = block.facts
    if facts.delay is not None:
        steps = int(facts.longest(s.time.dt))
        s.program.make_room(steps * s.nv)
        past = s.filter(np.eye(steps, k=-1), np.eye(steps, 1), s.v) if steps else s.v
        return [s.v, *(past[k * s.nv : (k + 1) * s.nv] for k in range(steps))]
    if ends := _ends(block):
        return [s.v * end for end in ends]
    assert facts.vertices is not None
    vertices = ((s.program.constant(V) - block.centre) * facts.growth + block.centre for V in facts.vertices)
    return [Signal(V @ s.v.rows) for V in vertices]


class Vertices(NamedTuple):
    """The extended system, and its step at each choice of one vertex for each switching block."""

    system: Extended
    steps: dict[tuple[int, ...], Step]


def at_vertices(program: Program, claim: GraphClaim, ports: tuple[int, ...]) -> Vertices:
    """Replace the outputs of some blocks by their vertices. The other blocks state hard IQCs."""
    loop, time = claim.loop, claim.time
    known = range(len(loop.ports) if isinstance(loop, Interconnection) else 0)
    if not ports or list(ports) != [k for k in known if k in ports]:
        raise ValueError("this graph needs a loop, and some of its ports in rising order")
    counts = [vertex_count(claim.blocks[k], time.dt) for k in ports]
    if not (0 < math.prod(counts) <= MOST_EDGES and can_switch(loop, ports)):
        raise ValueError("the blocks have no vertices, or a feedthrough stands in the way")
    fixed = dict.fromkeys(ports, ())
    statements = stated(program, loop, claim.blocks, time, claim.basis, claim.performance, True, fixed=fixed)
    others = [s for k, s in enumerate(statements) if k not in ports]
    if loop.ordered.D[: loop.nv, : loop.nw].any() and not all(s.connected for s in others):
        raise ValueError("a feedthrough needs PN multipliers")
    outputs = [_outputs(statements[k], claim.blocks[k]) for k in ports]
    system = Extended(program, loop, statements, claim.scaling, claim.performance)
    claims = system.form([np.zeros((s.width,) * 2) if k in ports else s.form() for k, s in enumerate(statements)])
    gaps = [
        [(statements[k].w - w).over(statements[k].width) @ system.sources[k] for w in own]
        for k, own in zip(ports, outputs, strict=True)
    ]
    closed = system.n + np.concatenate([np.arange(loop.nw)[loop.ports[k].w] for k in ports])
    kept, eye = np.delete(np.arange(system.size), closed), np.eye(system.size)
    d = np.searchsorted(kept, system.n + loop.nw + np.arange(system.d.shape[0]))
    steps = {}
    for vertex in itertools.product(*map(range, counts)):
        gap = vstack([own[i] for own, i in zip(gaps, vertex, strict=True)])  # it is 0 at this vertex
        if len(closed) == 1:
            _require_positive(gap[:, closed])
        rest = eye[:, kept] - eye[:, closed] @ solve(gap[:, closed], gap[:, kept])
        edge = Edge(1, system.motion @ rest, 0)
        steps[vertex] = Step(0, (edge,), rest.T @ claims @ rest, system.e @ rest, system.d @ rest, d)
    return Vertices(system, steps)


def _require_positive(number: Matrix) -> None:
    if not (number.item() > 0 if isinstance(number, np.ndarray) else number.positive_definite()):
        raise np.linalg.LinAlgError("a member is ill-posed")


@dataclass(frozen=True, eq=False)
class Sequences(Graph):
    """In discrete time, one node for each sequence of `length` vertices of the blocks in `ports`.

    If the nodes are the vertices that come next, let V be the largest of all storages. V after a step, plus the claims
    and the supply, is convex in the switching blocks' outputs, since only the plant's states and e depend on them. So
    it is largest at a vertex j, where V is the storage of some sequence h. The edge into h from the sequence that
    starts with j bounds it by V before the step.

    If the nodes are the `past` vertices, all blocks must switch. Along a trajectory each is at each time a mean of its
    vertices, so the trajectory is a mean of trajectories that take a vertex at each step. Each of those follows the
    graph, and all the norms that are claimed are convex.

    A delay takes one of its vertices at each step, whatever the signals are. So it needs only the sequences that obey
    its rate, and V is the largest among the storages whose delays are the true ones.
    """

    tag = "graph.sequences/1"

    ports: tuple[int, ...]
    length: int
    past: bool = False

    def steps(self, program: Program, claim: GraphClaim) -> Steps:
        system, at = at_vertices(program, claim, self.ports)
        loop, others = claim.loop, len(claim.loop.ports) > len(self.ports)
        if not (claim.time.discrete and 1 <= self.length <= math.log2(MOST_EDGES)) or (self.past and others):
            raise ValueError("sequences need discrete time and a length, and those of the past need all blocks")
        facts = [claim.blocks[k].facts for k in self.ports]
        reach = [math.inf if fact.delay is None else math.ceil(min(fact.rate, MOST_EDGES)) for fact in facts]
        words: list[tuple[tuple[int, ...], ...]] = [(vertex,) for vertex in at]
        for _ in range(self.length):
            if len(words) * len(at) > MOST_EDGES:
                raise ValueError("there are too many sequences")
            nodes = {word: k for k, word in enumerate(words)}
            words = [(*word, new) for word in words for new in at if (abs(np.subtract(new, word[-1])) <= reach).all()]
        steps = []
        for word in words:
            step = at[word[-1] if self.past else word[0]]
            edge = step.edges[0]._replace(target=nodes[word[1:]])
            steps.append(step._replace(source=nodes[word[:-1]], edges=(edge,)))
        D, hard = loop.ordered.D, others and claim.question != "h2"
        end = terminal_cost(system) if hard else np.zeros((system.n, system.n))
        return Steps(
            *(claim.time, system.n, len(nodes), steps, end, range(len(nodes))),
            convex=(len(loop.plant.A) if claim.scaling.mixing is None else system.n) * hard,
            d_reaches_blocks=bool(D[: loop.nv, loop.nw :].any()),
            blocks_reach_e=others and bool(D[loop.nv :, : loop.nw].any()),
        )


@dataclass(frozen=True, eq=False)
class Monomials(Graph):
    """In continuous time, one node whose states are the monomials of the plant's states that have this `degree`.

    All blocks switch. If dx/dt = A x, the monomials obey a linear equation whose matrix is linear in A, so the vertices
    cover all that lies between them. The storage is a form of twice the degree in x. Each vertex may add any multiple
    of the identities m_a m_b = m_c m_d between monomials. A decay rate is added to A first.

    Source: Zelentsovsky, "Nonquadratic Lyapunov functions for robust stability analysis of linear uncertain systems"
    (1994); Chesi, Garulli, Tesi and Vicino, "Homogeneous Lyapunov functions for systems with structured uncertainties"
    (2003).
    """

    tag = "graph.monomials/1"

    degree: int

    def steps(self, program: Program, claim: GraphClaim) -> Steps:
        system, at = at_vertices(program, claim, tuple(range(len(claim.blocks))))
        n = system.n
        sized = n and 1 <= self.degree <= MOST_MONOMIALS and monomial_count(n, self.degree) <= MOST_MONOMIALS
        if claim.time.discrete or claim.performance or not sized:
            raise ValueError("monomials prove stability in continuous time, and need states and a moderate degree")
        program.make_room(monomial_count(n, self.degree))
        (left, right, identities), steps = _monomials(n, self.degree), []
        count = len(left)
        for step in at.values():
            A = step.edges[0].motion + np.eye(n) * claim.time.decay
            claims: Matrix = np.zeros((count, count))
            if len(identities):
                weights = program.unknown("full", len(identities), 1, name="identities")
                a, b, c, d = np.eye(count)[identities.T]
                claims = a.T @ (weights * b) - c.T @ (weights * d)
            steps.append(Step(0, (Edge(1, left @ block_diag([A] * (len(right) // n)) @ right, 0),), claims + claims.T))
        return Steps(Time(0.0), count, 1, steps, np.zeros((count, count)), (0,))


def monomial_count(states: int, degree: int) -> int:
    return math.comb(states + degree - 1, degree)


def _monomials(n: int, degree: int) -> tuple[Array, Array, Array]:
    """L and R for which the monomials' matrix is L diag(A, ..., A) R, and the identities as rows (a, b, c, d).

    R lists x times each monomial of one degree less, and L is the product rule.
    """
    whole, lower = (list(itertools.combinations_with_replacement(range(n), k)) for k in (degree, degree - 1))
    right = np.eye(len(whole))[[whole.index(tuple(sorted((*factors, i)))) for factors in lower for i in range(n)]]
    left = right.T * [factors.count(i) + 1 for factors in lower for i in range(n)]
    first, identities = dict[tuple[int, ...], tuple[int, ...]](), []
    for pair in itertools.combinations_with_replacement(range(len(whole)), 2):
        if (same := first.setdefault(tuple(sorted(whole[pair[0]] + whole[pair[1]])), pair)) != pair:
            identities.append((*pair, *same))
    return left, right, np.array(identities, int)
