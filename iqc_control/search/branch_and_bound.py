"""The strategy for linear time-invariant blocks: cover frequency and the blocks' sets with cells that have scalings.

It aims at the worst member's value. A cell without scalings is cut: along its band if each frequency alone has some,
and otherwise along the block whose dual signals are furthest from those of a member. Cells that keep failing lead to
worse members. The claim is weakened only for those, for a gap that no cut can close, or for cost.
"""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..kernel.cells import FREQUENCY
from ..kernel.check import Certificate, certify
from ..kernel.lemmas.pointwise import Band, Delays
from ..kernel.theorems.cover import CoverClaim
from ..numerics.budget import affords, allowing, effort, spend
from ..numerics.floats import NEAR_INFINITY, NEAR_ZERO
from ..numerics.freqresp import frequency_grid
from .cell_engine import LEAST_SLACK, CellEngine, frequencies
from .covers import CellCover, Leaf, Path, Resistance, cell_at, diagnosed, solved
from .cuts import Mismatch, band_cut, explained, is_exact_at_a_point
from .strategy import AIM, Proposal, Span, Strategy, Tightness

FIRST_BANDS = 8  # most covers need more, so starting with fewer only adds failures
FIRST_NODES = np.linspace(0, 1, 4)  # the quantiles of its points on which a cell's scalings are centred at first
MOST_NODES = 6  # before it is cut
SHARES = (3.0, 1.5, 1.0, 1.0, 0.7, 0.7, 0.7, 0.4)  # nominal seconds for the claims at ever wider gaps
USUAL_SIGNALS, USUAL_UNKNOWNS, LARGEST = 50, 400, 4.0  # cells beyond this size get more time, up to this factor
FAR_OFF = 0.05  # as a difference of strengths
WIDER = 4.0  # the factor from one gap to the next
THIN, PROBED = 4, 3  # after so many rounds of band cuts alone, so many cells are probed for a member close to the claim
CLEARLY = 8  # a frequency alone must hold by this factor, or the narrowest band around it might still fail
MOST_OPEN = 300  # times the effort: a cover with more open cells is growing without end
MEMBERS = 2  # of the worst cells, whose closest member is tried alone
POINT = 1e-3  # the share of a range that stands for one member
MOST_CELLS = 5000
PER_PIECE = 1.5e-3  # nominal seconds of the check for each cell and each resonance
PER_DECADE = 4  # of the grid whose quantiles are the first bands' edges
HAIR = 1e-9  # the relative distance of a cut that is to lie next to a frequency
BOLDER = math.log(4)  # the first step of the strength while no member limits it
PROBE = 3  # tolerances beyond the claim, at which thin cells are probed
RETREATS = 4.0 ** np.arange(10)  # tolerances by which the claims that one member is tried at are weaker
RESOLVED, ZOOM = 4, 7  # its best claim is located to tol over the first, with this many points a round
MOST_TIGHT = 6  # cells that give the search for members its starts


class BandCover(CellCover):
    """The cells of one claim over all frequencies."""

    def __init__(self, claim: CoverClaim, engine: CellEngine):
        super().__init__(claim.whole, claim.forms, lambda form: np.quantile(engine.points(form), FIRST_NODES))
        self.claim, self.engine = claim, engine
        grid = frequency_grid(claim.time.warp(claim.loop.response.poles), PER_DECADE)[1:-1]
        edges = [
            *np.quantile(grid, np.arange(1, FIRST_BANDS) / FIRST_BANDS),
            claim.band[0] * (1 - HAIR),
            claim.band[1] * (1 + HAIR),
        ]
        for nu in sorted({float(nu) for nu in edges if 0 < nu < math.inf}):
            self.cut(len(self.leaves) - 1, FREQUENCY, nu)

    def moved_to(self, claim: CoverClaim, chosen: Sequence[int] | None = None) -> "BandCover":
        """The same cuts for another claim, with the scalings that hold for it too. `chosen` keeps only some cells."""
        moved = copy.copy(self)
        moved.claim, moved.whole, moved.forms, moved.cuts, moved.leaves = (
            claim,
            claim.whole,
            claim.forms,
            [*self.cuts],
            [],
        )
        for leaf in self.leaves if chosen is None else [self.leaves[k] for k in chosen]:
            form = moved.form_at(leaf.path)
            holds = leaf.found is not None and not len(self.engine.weakest(form, leaf.found))
            moved.leaves.append(leaf._replace(form=form, found=leaf.found if holds else None, near=leaf.found))
        return moved

    def certify(self) -> Certificate | None:
        """Run the check. If it fails, the cells at fault are opened, and cut at the frequencies that it found."""
        found = [leaf.found for leaf in self.leaves if leaf.found is not None]
        values, units = (
            np.concatenate([getattr(each, name).ravel() for each in found]) for name in ("values", "units")
        )
        claim = replace(self.claim, cuts=np.array(self.cuts, float).reshape(-1, 3), units=units)
        spend(PER_PIECE * (len(found) + len(claim.modes)))
        certificate = certify(claim, values, [np.zeros((0, 0))])
        if certificate is None:
            for k, t in claim.unproven:
                leaf = self.leaves[k] = self.leaves[k]._replace(found=None)
                band = leaf.form.cell.band
                nu = float(frequencies(band.ends(), np.array([t]))[0])
                self.engine.resolve(nu)
                if band.low < nu < band.high:
                    self.cut(k, FREQUENCY, nu)
        return certificate


@dataclass
class BranchAndBound(Strategy):
    """Proves the strongest `CoverClaim` that the budget allows.

    Attributes
    ----------
    claim_at : the claim of a strength, without cuts.
    look : seeks worse members from where cells resist, and returns the strength that is ruled out.
    tol : as a difference of strengths.
    """

    engine: CellEngine
    claim_at: Callable[[float], CoverClaim]
    look: Callable[[Tightness], float]
    tol: float
    _kept: BandCover | None = field(default=None, init=False)
    _setbacks: int = field(default=0, init=False)

    is_capped = True

    def propose(self, span: Span) -> Proposal | None:
        """Without a worst member, the claims grow ever bolder until one shows itself."""
        self._top, self._weakest = span.strongest, span.weakest
        best, aim, stride = None, span.first, BOLDER
        while True:
            proposal = self._at_most(aim)
            best = proposal if proposal is not None and (best is None or proposal.strength > best.strength) else best
            if proposal is None or proposal.strength < aim or aim >= self._top - self.tol or not affords():
                return best
            aim, stride = min(aim + stride, self._top - AIM * self.tol), 2 * stride

    def is_hopeless(self, strength: float, nu: float) -> bool:
        """Whether a delay between two whole steps rules a claim out at this frequency. Every cover holds those."""
        claim = self.claim_at(strength)
        if not (claim.time.discrete and any(isinstance(part, Delays) for part in claim.whole.parts)):
            return False
        path, t = _narrowing(claim.whole.band, float(claim.whole.band.share(np.array([nu]))[0]))
        leaf = Leaf(path, claim.forms(cell_at(claim.whole, path)), np.array([t]))
        return not solved(self.engine, [leaf])[0].holds and explained(diagnosed(self.engine, [leaf])[0].mismatches)

    def least_work(self, span: Span) -> float:
        return (self._size(span.first) - 1) * sum(SHARES)

    def _size(self, strength: float) -> float:
        """The factor on `SHARES` that leaves large cells about as many rounds as others."""
        claim = self.claim_at(strength)
        layout = claim.forms(claim.whole).layout
        return min(max((layout.size / USUAL_SIGNALS) ** 3, (layout.count / USUAL_UNKNOWNS) ** 3, 1.0), LARGEST)

    def _at_most(self, aim: float, start: BandCover | None = None) -> Proposal | None:
        """Cover at this strength, or finish a cover that has it. Each time that takes too long, aim further off."""
        gap, size, self._kept = 0.0, self._size(aim), start
        for work in SHARES if self._weakest < self._top else [math.inf]:
            with allowing(size * work):
                aim, proposal = self._cover(aim, gap, start is not None and not gap)
            if proposal is not None or aim - gap <= self._weakest or not affords():
                return proposal
            gap = WIDER * (gap or self.tol / 2)
        return None

    def _proposal(self, cover: BandCover, strength: float) -> Proposal:
        return Proposal(
            strength,
            cover.certify,
            lambda step: self._at_most(strength - step) if affords() else None,
            lambda: self._at_most(strength, cover) if cover.open else None,
        )

    def _moved(self, strength: float, keep: bool) -> BandCover:
        """The cover so far, for another claim. Cuts that were made for a claim that is far off only cost time."""
        claim = self.claim_at(strength)
        self._kept = self._kept.moved_to(claim) if self._kept is not None and keep else BandCover(claim, self.engine)
        return self._kept

    def _cover(self, aim: float, gap: float, resume: bool) -> tuple[float, Proposal | None]:
        """The strength to aim at, as far as it is then known, and a cover for one that is weaker by the gap."""
        strength, quiet, kept = max(aim - gap, self._weakest), 0, self._kept
        nearly_done = kept is not None and 0 < len(kept.open) <= min(len(kept.leaves) / 2, FIRST_BANDS)
        cover = kept if kept is not None and resume else self._moved(strength, nearly_done)
        while len(cover.leaves) < MOST_CELLS:
            if not cover.open:
                return aim, self._proposal(cover, strength)
            if not affords(0.0 if len(cover.open) < MOST_OPEN * effort() else math.inf):
                return aim, None
            resisting = self._refine(cover)
            quiet = 0 if resisting else quiet + 1
            if quiet == THIN and cover.open and self._weakest < self._top:
                resisting = self._refine(
                    cover.moved_to(self.claim_at(strength + PROBE * self.tol), cover.open[-PROBED:])
                )
            reach = self._reach(resisting, strength, quiet > 0) if resisting else math.inf
            if reach < self._weakest:
                return -math.inf, None
            if reach < strength:
                before, aim, strength = strength, reach, max(reach - gap, self._weakest)
                cover = self._moved(strength, before - strength < FAR_OFF)
        return aim, None

    def _refine(self, cover: BandCover) -> list[Resistance]:
        """Solve the open cells, and cut those that fail. Returns where single frequencies fail, the worst first."""
        engine, leaves, chosen, failed = self.engine, cover.leaves, cover.open, {}
        for k, found in zip(chosen, solved(engine, [leaves[k] for k in chosen]), strict=True):
            missed = engine.weakest(leaves[k].form, found)[:2] if found.holds else None
            if missed is None:
                failed[k] = found.t[:1]
            elif not len(missed):
                leaves[k] = leaves[k]._replace(found=found)
            elif len(nodes := np.union1d(leaves[k].nodes, missed)) <= MOST_NODES and len(nodes) > len(leaves[k].nodes):
                leaves[k] = leaves[k]._replace(nodes=nodes, near=found)
            elif not self._cut_band(cover, k):
                failed[k] = missed[:1]
        pinned = {k: _pinned(cover, leaves[k], t[0]) for k, t in failed.items()}
        for k, found in zip(list(pinned), solved(engine, list(pinned.values())), strict=True):
            if found.slack > CLEARLY * LEAST_SLACK and self._cut_band(cover, k):
                del pinned[k]
        resisting = diagnosed(engine, list(pinned.values()))
        for k, resistance in zip(pinned, resisting, strict=True):
            if (cut := resistance.cut) is not None:
                cover.cut(k, *cut, np.union1d(leaves[k].nodes, failed[k]))
            else:
                self._cut_band(cover, k)
        return sorted(resisting, key=lambda each: each.found.most)

    def _cut_band(self, cover: CellCover, k: int) -> bool:
        form = cover.leaves[k].form
        if (nu := band_cut(form.cell.band, self.engine.points(form))) is not None:
            cover.cut(k, FREQUENCY, nu)
        return nu is not None

    def _reach(self, resisting: Sequence[Resistance], strength: float, thin: bool) -> float:
        """The strength to aim at, after a look at the members and the scalings where cells resist."""
        tight, self._setbacks = self._tightness(resisting, self.claim_at(strength)), self._setbacks + 1
        claim = self.claim_at(strength)
        doubtful = [] if is_exact_at_a_point(resisting[0].leaf.form.cell) else resisting[:MEMBERS]
        members = [member for each in doubtful if (member := _member(each)) is not None]
        hopeless = [
            member
            for member, holds in zip(members, self._hold([(claim, *m) for m in members]), strict=True)
            if not holds
        ]
        if thin or hopeless or explained(resisting[0].mismatches) or self._setbacks.bit_count() == 1:
            self._top = min(self._top, self.look(tight))
        self.tightness = tight._replace(shares=None)
        reach = self._top - AIM * self.tol if self._weakest < self._top else self._top
        return (
            reach
            if reach < strength or not hopeless
            else min(reach, self._best_at(hopeless[0], strength) - self.tol / 2)
        )

    def _hold(self, points: Sequence[tuple[CoverClaim, Path, float]]) -> list[bool]:
        """Whether scalings exist at single points of some cells."""
        forms = [claim.forms(cell_at(claim.whole, path)) for claim, path, _ in points]
        return [found.holds for found in self.engine.solve(forms, [np.array([t]) for *_, t in points])]

    def _best_at(self, member: tuple[Path, float], failed: float) -> float:
        """The strongest claim that scalings prove for one member at one frequency, below one that they do not."""
        weaker = failed - self.tol * RETREATS
        tried, proven = np.unique(np.maximum(weaker, self._weakest))[::-1], -math.inf
        while True:
            holds = self._hold([(self.claim_at(strength), *member) for strength in tried.tolist()])
            first = [*holds, True].index(True)
            failed, proven = float(np.r_[failed, tried][first]), float(np.r_[tried, proven][first])
            if not self.tol / RESOLVED < failed - proven < math.inf:
                return proven
            tried = np.linspace(failed, proven, ZOOM)[1:-1]

    def _tightness(self, resisting: Sequence[Resistance], claim: CoverClaim) -> Tightness:
        worst, loop = resisting[:MOST_TIGHT], self.engine.loop
        nu = np.array([frequencies(each.leaf.form.cell.band.ends(), np.array([each.t]))[0] for each in worst])
        inputs = np.zeros((len(worst), loop.plant.D.shape[1]), complex)
        for row, each in zip(inputs, worst, strict=True):
            row[: len(each.found.inputs)] = np.linalg.eigh(each.found.inputs)[1][:, -1]
        blocks = np.array([worst[0].mismatches.get(port, Mismatch(0.0, 0.0)).size for port in range(len(loop.ports))])
        shares = np.array([[_share(each, port) for port in range(len(loop.ports))] for each in worst])
        return Tightness(nu, np.ones(len(nu)), inputs, blocks if blocks.any() else blocks[:0], shares, claim.level)


def _share(resistance: Resistance, port: int) -> float:
    """Where in a block's whole range the member lies that comes closest to the dual solution, or NaN."""
    share = resistance.mismatches.get(port, Mismatch(0.0, 0.0)).share
    if share is None:
        return math.nan
    for axis, at, side in reversed(resistance.leaf.path):
        if axis == port:
            share = at + (1 - at) * share if side else at * share
    return share


def _member(resistance: Resistance) -> tuple[Path, float] | None:
    """The cell of the one member and the one frequency that come closest to the dual solution, if there is one."""
    path, band = resistance.leaf.path, resistance.leaf.form.cell.band
    for port, mismatch in resistance.mismatches.items():
        if mismatch.share is None and mismatch.size:
            return None
        if mismatch.share is not None:
            path += ((port, min(max(mismatch.share, POINT), 1 - POINT), 1), (port, POINT, 0))
    narrowing, t = _narrowing(band, resistance.t)
    return path + narrowing, t


def _pinned(cover: CellCover, leaf: Leaf, t: float) -> Leaf:
    """A cell at one point of its band. The arc of a delay is wider than it need be unless the band is that point."""
    if any(isinstance(part, Delays) for part in leaf.form.cell.parts):
        narrowing, t = _narrowing(leaf.form.cell.band, t)
        leaf = Leaf(leaf.path + narrowing, cover.form_at(leaf.path + narrowing), leaf.nodes)
    return leaf._replace(nodes=np.array([t]), near=None)


def _narrowing(band: Band, t: float) -> tuple[Path, float]:
    """The cuts that leave one point of a band, and its t in what they leave."""
    nu = float(frequencies(band.ends(), np.array([t]))[0])
    if 0 < nu < math.inf:
        low, high = nu * (1 - HAIR), nu * (1 + HAIR)
    else:
        low, high = (0.0, NEAR_ZERO) if nu == 0 else (NEAR_INFINITY, nu)
    cuts = ((FREQUENCY, low, 1),) * (low > band.low) + ((FREQUENCY, high, 0),) * (high < band.high)
    return cuts, float(nu == math.inf)
