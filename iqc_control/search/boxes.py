"""The strategy that cuts the constant parameters' range into boxes, each with multipliers of its own.

It is a branch and bound. The boxes bound the answer from the safe side. No cut can beat what the other blocks' IQCs
prove with the parameters fixed at one point, so such points, and real members, bound it from the other.
"""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..interconnection.loop import Loop
from ..interconnection.parts import Path, Restriction, at_point, constant_parameters, on_path
from ..kernel.boxes import Cuts
from ..kernel.check import Certificate, Claim, certify
from ..numerics.budget import affords, allowing, cut_short, effort
from ..numerics.floats import NONZERO
from .driver import Search
from .line_search import LoopSearch
from .options import Options
from .question import Question
from .strategy import AIM, BREAKDOWNS, Proposal, Span, Strategy, closeness

WORK = 4.0
"""The nominal seconds for cutting at `effort=1`, less a third of what the whole range took.

The boxes that are then still open may take as much again.
"""
FEW_BOXES = 8
"""Beyond this many boxes a wider gap is accepted: each further halving of the gap takes ever more of them."""
IDLE_CUTS = 8
"""After this many cuts in a row that gain nothing, the search has stalled.

A cut that leaves both halves open counts twice, as the aim retreats with each, but a quarter while nothing is proven.
"""
PROGRESS = 0.05
"""The share of its box's gap that a cut must close to count."""
AT_AN_END = 0.3
"""A worst signal that is this far from a range's middle, in half-widths, points to the range's end."""
UNSEEN = 0.05
"""The share of a parameter's signals that counts as unexplained anyway, since only their main direction is known."""
WIDE, RETREAT = 0.015, 0.35
"""While the gap to the aim is wider than the first, a cut that leaves both halves open gives up this share of it.

The dual solution for an aim that is far out of reach says little about where to cut.
"""
COARSE = 0.01
"""The tolerance for boxes that are left open, if the gap to the goal is at least twenty times that."""
WHOLE_SHARE = 3  # the work spent on the whole set, over this, is taken off the boxes' allowance
IDLE_IF_UNPROVEN = 0.25  # the share of an idle cut that one counts as while nothing is proven at all
GAP_PARTS = 20  # a box's tolerance may be the gap over this
EFFECT_PER_CUT, GAIN_PER_CUT = 1.5, 4  # by which each cut of a parameter divides its fitted effect, and a cut's gain
SAME_LEVEL = 1e-12  # a difference of strengths that is rounding


class Divisible(Protocol):
    """What the strategy asks of a question.

    Attributes
    ----------
    near_enough : the relative gaps at which cutting stops at `effort=1`, with few boxes and with many.
    one_level : whether the set depends on the bound, so that all boxes must be proven at the same one.
    """

    loop: Loop
    options: Options
    near_enough: tuple[float, float]
    one_level: bool

    @property
    def most_boxes(self) -> float:
        """At `effort=1`."""

    @property
    def limit(self) -> float: ...

    def part(self, restrict: Restriction, goal: float, boxes: int, tol: float | None) -> Question[Loop]:
        """The same question about one of so many parts of the set, which stops at `goal`.

        Without a `tol` it may give up on missing the goal, where a weaker bound would cost further solves.
        """

    def worst_shares(self) -> dict[int, float]:
        """Where the worst member has each constant parameter, from 0 at the lower end to 1 at the upper."""

    def look_in(self, box: Loop) -> None:
        """Search a box for a member that is worse than the worst so far."""

    def partition(self, cuts: Cuts, claims: list[Any], tightest: int) -> Claim | None:
        """The claim that follows from those of the boxes."""


class Box(NamedTuple):
    """A box with its search, and the goal that it had. It is *open* while nothing is proven on it."""

    path: Path
    search: Search
    goal: float

    @property
    def strength(self) -> float:
        return self.search.proven

    def may_reach(self, aim: float, slack: float) -> bool:
        """Whether it has stopped at a lower goal than this one, or has given up at a higher one."""
        if self.search.certificate is None:
            return aim + slack < self.goal < math.inf
        return self.goal - slack <= self.strength < aim - self.search.tol and self.goal < aim


@dataclass
class Boxes(Strategy):
    """Halves the weakest box along the parameter that matters most, until it is as good as a point.

    Attributes
    ----------
    whole : the search on the whole range, as it stood before this strategy.
    ceiling : the strength that no cut can beat.
    vertex : the worst one found, if no member or dual solution points to one.
    gains : what the last cut of each port gained, scaled to a first cut.
    """

    question: Divisible
    whole: Search
    ceiling: float = math.inf
    vertex: dict[int, float] = field(default_factory=dict)
    gains: dict[int, float] = field(default_factory=dict)

    looks_harder = False

    @property
    def goal(self) -> float:
        return min(self.ceiling, self.question.limit)

    def least_work(self, span: Span) -> float:
        return 2 * WORK

    def propose(self, span: Span) -> Proposal | None:
        self.ceiling, aim = span.strongest, math.inf
        boxes, cuts, idle = [Box((), self.whole, math.inf)], list[tuple[int, int]](), 0.0
        best, kept = self.whole.proven + self.whole.tol, list[Box]()
        with allowing(math.inf) as budget, contextlib.suppress(*BREAKDOWNS):
            allowed = WORK * effort() - (0 if budget.whole is None else budget.whole.spent / WHOLE_SHARE)
            while True:
                k = min(range(len(boxes)), key=lambda k: (boxes[k].strength, len(boxes[k].path)))
                if not self._worth_cutting(box := boxes[k], len(boxes), idle > 0):
                    break
                most = max(idle / IDLE_CUTS, len(boxes) / self.question.most_boxes)
                if budget.spent > allowed or most >= effort() or not affords():
                    cut_short()
                    break
                aim = self._aim(aim, box, len(boxes))
                if box.may_reach(aim, self._wanted(len(boxes)) + self.whole.tol):
                    boxes[k] = self._solved(box.path, aim, len(boxes))
                else:
                    port = self._port(box)
                    pair = [self._solved((*box.path, (port, side)), aim, len(boxes)) for side in (0, 1)]
                    share = 1 if pair[0].search.certificate else 2 if best > -math.inf else IDLE_IF_UNPROVEN
                    idle = 0 if self._gained(box, pair, port) else idle + share
                    boxes[k] = pair[0]
                    boxes.append(pair[1])
                    cuts.append((k, port))
                    if not any(half.search.certificate for half in pair) and WIDE < aim - best < math.inf:
                        aim -= RETREAT * (aim - best)
                if _level(boxes) > best:
                    best, kept = _level(boxes), list(boxes)
            hopeful = best == -math.inf or any(box.search.certificate for box in boxes)
            if cuts and hopeful and self._closed(boxes, best):
                kept = boxes
        self.tightness = min(kept or boxes, key=lambda box: box.strength).search.tightness
        return self._proposal(tuple(cuts[: len(kept) - 1]), kept, _level(kept)) if kept else None

    def _aim(self, aim: float, weakest: Box, boxes: int) -> float:
        """The goal for the next boxes. One that all have met moves on, halfway across a wide gap."""
        last = self.goal - max(self._wanted(boxes) - self.whole.tol, 0)
        if weakest.strength >= aim - self.whole.tol:
            return (aim + last) / 2 if WIDE < last - aim < math.inf else last
        return min(aim, last)

    def _closed(self, boxes: list[Box], rival: float) -> bool:
        """Give each open box the best bound up to the weakest so far, and tell whether they all beat a rival."""
        level = min([self.goal, *(box.strength for box in boxes if box.search.certificate)])
        tol = max(self.question.options.tol, min((self.goal - rival) / GAP_PARTS, COARSE))
        for k, box in sorted(enumerate(boxes), key=lambda entry: len(entry[1].path)):
            if level > rival and box.search.certificate is None:
                goal = min(level + AIM * closeness(tol), self.goal)  # so that the first claim tried is `level`
                boxes[k] = self._solved(box.path, goal, len(boxes), tol)
                level = min(level, boxes[k].strength)
        return _level(boxes) > rival

    def _wanted(self, boxes: int) -> float:
        return math.log1p(self.question.near_enough[boxes >= FEW_BOXES] / effort())

    def _short_by(self, strength: float, gap: float) -> bool:
        return strength < self.goal - max(gap, self.whole.tol)

    def _worth_cutting(self, box: Box, boxes: int, idle: bool) -> bool:
        """Whether the weakest box is still far from the goal, after a look at whether that is nearer than it seems."""
        short_by, wanted, doubled = partial(self._short_by, box.strength), self._wanted(boxes), boxes.bit_count() == 1
        if short_by(wanted) and (idle or doubled):
            self._probe(box)
        if short_by(wanted) and doubled and boxes >= FEW_BOXES:
            self.question.look_in(on_path(box.path, self.question.loop))
        if short_by(0) and not short_by(wanted):
            cut_short()
        return short_by(wanted)

    def _probe(self, box: Box) -> None:
        """Lower the ceiling to what is proven at the point of a box that seems worst."""
        loop = self.question.loop
        ports = constant_parameters(loop)
        if len(ports) == len(loop.ports) or not all(loop.blocks[port].facts.interval for port in ports):
            return  # with parameters alone, the worst member says the same
        known, fits = self.question.worst_shares() or self.vertex, _fits(box.search)
        if not (known or fits):
            self._seek_vertex(ports)
            return
        shares = dict.fromkeys(ports, 0.5) | known
        if known and not box.path:
            self._lowers((), shares)
        for port in ports:  # a box at one end of a range is weakest because of that end
            sides = [side for cut, side in box.path if cut == port]
            shares[port] = shares[port] if not sides else sides[0] if len(set(sides)) == 1 else 0.5
        for port, (place, _) in fits.items():
            shares[port] = (1 + (place if abs(place) < AT_AN_END else np.sign(place))) / 2
        if (fits or box.path) and self._short_by(box.strength, 0):
            self._lowers(box.path, shares)

    def _seek_vertex(self, ports: list[int]) -> None:
        """With nothing to go by, move one parameter after another to its worse end."""
        self.vertex = dict.fromkeys(ports, 0.0)
        self._lowers((), self.vertex)
        for port in ports:
            if self._short_by(self.whole.proven, self._wanted(1)) and self._lowers((), self.vertex | {port: 1.0}):
                self.vertex[port] = 1.0

    def _lowers(self, path: Path, shares: dict[int, float]) -> bool:
        goal = self.goal
        point = Search(
            self.question.part(lambda whole: at_point(on_path(path, whole), shares), goal, 1, self.question.options.tol)
        ).run()
        if point.proven < goal - point.tol and not point.failure:
            self.ceiling = point.proven
        return self.goal < goal

    def _port(self, box: Box) -> int:
        """The parameter whose worst signals are furthest from those of one value, by their effect on the loop.

        Without a dual solution, it is the one whose cuts have gained most. Each is tried once.
        """
        fits = _fits(box.search)
        ports = constant_parameters(on_path(box.path, self.question.loop))
        depths = {port: sum(cut == port for cut, _ in box.path) for port in ports}
        if set(fits) == set(ports):
            return max(ports, key=lambda port: fits[port].effect / EFFECT_PER_CUT ** depths[port])
        return max(
            ports, key=lambda port: (self.gains.get(port, math.inf) / GAIN_PER_CUT ** depths[port], -depths[port])
        )

    def _gained(self, parent: Box, pair: Sequence[Box], port: int) -> bool:
        """Whether a cut has helped either half."""
        low, high = sorted(box.strength for box in pair)
        if parent.strength == -math.inf:
            return high > -math.inf
        gain = max((max(low, parent.strength) + min(high, self.goal)) / 2 - parent.strength, self.whole.tol / 2)
        self.gains[port] = gain * GAIN_PER_CUT ** sum(cut == port for cut, _ in parent.path)
        return high - parent.strength > max(self.whole.tol, PROGRESS * min(self.goal - parent.strength, 1))

    def _solved(self, path: Path, goal: float, boxes: int, tol: float | None = None) -> Box:
        """Without a `tol` the box may stay open."""
        part = self.question.part(partial(on_path, path), goal, boxes, tol)
        return Box(path, Search(part).run(), goal)

    def _proposal(self, cuts: Cuts, boxes: list[Box], level: float) -> Proposal:
        def proof_of(box: Box) -> Certificate | None:
            if not self.question.one_level or math.isclose(box.strength, level, abs_tol=SAME_LEVEL):
                return box.search.certificate
            proposal = None if box.search.last is None else box.search.last.propose(Span(level, level, level))
            return None if proposal is None else proposal.certify()

        def joined() -> Certificate | None:
            proofs = [proof for box in boxes if (proof := proof_of(box)) is not None]
            if len(proofs) < len(boxes):
                return None
            tightest = min(range(len(boxes)), key=lambda k: (boxes[k].strength, -len(boxes[k].path)))
            claim = self.question.partition(cuts, [proof.claim for proof in proofs], tightest)
            proofs.insert(0, proofs.pop(tightest))
            storages = [P for proof in proofs for P in (proof.P, *proof.auxiliary)]
            choices = tuple(lemmas for proof in proofs for lemmas in proof.choices or ())
            values = np.concatenate([proof.values for proof in proofs])
            return None if claim is None else certify(claim, values, storages, choices)

        def weaker(step: float) -> Proposal | None:
            return self._proposal(cuts, boxes, level - step) if self.question.one_level and affords() else None

        return Proposal(level, joined, weaker)


def _level(boxes: Sequence[Box]) -> float:
    return min(box.strength for box in boxes)


class Fit(NamedTuple):
    """The value of a parameter that best explains the dual solution's signals, and what it leaves unexplained.

    `place` runs from -1 to 1 over the range. The signals use up the range's IQC, so the share 1 - place² of their
    energy is that of no one value. `effect` is what that share does to the loop's outputs, each against its own size.
    """

    place: float
    effect: float


def _fits(search: Search) -> dict[int, Fit]:
    tight, last, fits = search.tightness, search.last, {}
    if tight is None or not len(tight.blocks) or not isinstance(last, LoopSearch):
        return {}
    claim = last.claim_at(search.question.span.first if search.certificate is None else search.proven, last.basis)
    loop, u = claim.loop, tight.inputs
    G = loop.response(claim.time.point(tight.nu))[:, : None if claim.performance else loop.nv, : u.shape[1]]
    v = np.einsum("kij,kj->ki", G, u)
    energies = tight.weights @ abs(v) ** 2 + NONZERO
    for k in constant_parameters(loop):
        block, _, rows, columns = loop.ports[k]
        if span := claim.blocks[k].facts.interval:
            gains = tight.weights @ (v[:, rows].conj() * u[:, columns]).real / energies[rows]
            place = float(np.interp(gains.mean() + block.centre[0, 0], span, (-1, 1)))
            moved = tight.weights @ abs(np.einsum("kij,kj->ki", G[:, :, columns], v[:, rows]) * np.ptp(span)) ** 2
            fits[k] = Fit(place, (1 + UNSEEN - place**2) * float(np.log1p(moved / energies).sum()))
    return fits
