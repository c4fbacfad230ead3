"""The strategy for a curve: a level at each frequency, with all frequencies in lockstep.

Each frequency aims at its worst member. Where one set of scalings cannot prove that, it finds their best level by
bisection. Then, while the budget lasts, it lowers a ceiling over the curve by cutting the blocks' sets. A few
frequencies always go first, and the others start from their levels, their cuts and their scalings.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..kernel.cells import Cell, Forms
from ..kernel.check import certify
from ..kernel.theorems.curve import CurveClaim, sizes
from ..numerics.budget import CALL, affords, allowing, cut_short, effort, spend
from ..numerics.statespace import Array
from .cell_engine import CellEngine
from .covers import CellCover, Leaf, diagnosed, solved
from .strategy import AIM, Proposal, Span, Strategy

SPACINGS = (16, 4, 2, 1)  # of the frequencies that are done in turn
FEW = 6  # fewer frequencies than this are not worth a turn of their own
REACH = 8  # the most places by which a frequency may lie from the one that it starts from
HEADROOM = 0.25  # the share of a bisection's final width by which a first guess lies above its neighbours' line
STRIDES = 3.0  # the growth of the steps that seek a bracket
FARTHEST = math.log(1e16)  # from the first guess
DEPTH = math.log(1e4)  # below the curve's peak, where a level without a member is left as it is
NOISE_FLOOR = math.log(1e10)  # below the peak, where a level is lost in the rounding of the response, as at a zero
SHARE, COARSEST = 0.25, 0.01  # a bisection ends within this share of the gap to the member, and within 1%
FIRST_STRIDE = 3  # in multiples of COARSEST, while no neighbour gives a guess
AT_THE_PEAK, ELSEWHERE = 0.9, 0.3  # nominal seconds for the cuts that bring the peak down, and for all others
OVERRUN = 1.2  # a step of the ceiling that has begun may take this many times what was left
FIRST_DROP, LONGER_DROP = 0.15, 1.5  # of the ceiling, and its growth from step to step
SETBACK = 3  # a step in which cuts were given up counts this many times, since the next is likely to fare no better
LEAST_DROP = 0.03  # a step that costs too much is halved, down to this
ECONOMY = 0.7  # the power of its cells with which a step's work grows, since neighbours help each other
MORE_CELLS, FEW_CELLS = 3, 13  # one attempt may multiply a frequency's cells by the first, and add the second
FALL_BACK = np.array([(0.01, -math.inf), (0.3, -2 * DEPTH), (1.0, -DEPTH)])
"""One failed check after another raises a level by the first, and at least to the second from the peak."""


@dataclass
class CurveSearch(Strategy):
    """Proves a `CurveClaim` at as many of the frequencies of `blank` as it can. Levels are held as logarithms.

    Attributes
    ----------
    cell_at : all members at the frequency of an index, for a level.
    attained : the levels that members reach, which `look` raises in place.
    look : seeks worse members from the indices, the worst inputs and the levels of cells that have no scalings. It is
        also given the indices with a gap.
    least : no lower level can be stated.
    """

    engine: CellEngine
    blank: CurveClaim
    cell_at: Callable[[int, float], Cell]
    attained: Array
    look: Callable[[Array, Array, Array, Array], None]
    tol: float
    least: float = -math.inf

    looks_harder = False

    @np.errstate(all="ignore")
    def propose(self, span: Span) -> Proposal | None:
        self._covers: dict[int, CellCover] = {}
        self._resisting: dict[int, tuple[Array, float]] = {}
        self._proven, self._sizes = np.full(len(self.attained), math.inf), sizes(self.blank.loop)
        self._place = np.argsort(np.argsort(self.blank.nu))
        self._rejections = np.zeros(len(self.attained), int)
        self._failed = np.full(len(self.attained), -math.inf)  # the level at which the last cuts were given up
        for chosen in self._in_turn(np.arange(len(self.attained))):
            self._bisect(chosen)
        self._look()
        self._lower(False, ELSEWHERE, self._lower(True, AT_THE_PEAK, 0.0))
        return self._proposal()

    def _in_turn(self, chosen: Array) -> Iterator[Array]:
        """Some frequencies in a few groups, each of which lies between those before it."""
        order, left = chosen[np.argsort(self._place[chosen])], np.ones(len(chosen), bool)
        for spacing in (spacing for spacing in SPACINGS if spacing == 1 or len(order) >= FEW * spacing):
            now = left & ((np.arange(len(order)) % spacing == 0) | (np.arange(len(order)) == len(order) - 1))
            left &= ~now
            if now.any():
                yield order[now]

    def _nearest(self, chosen: Array, among: Array) -> Array:
        return among[abs(self._place[chosen, None] - self._place[among]).argmin(axis=1)]

    @property
    def _open(self) -> Array:
        """The frequencies with a gap."""
        return np.flatnonzero(self._proven > np.maximum(self.attained + self.tol, self._floor))

    @property
    def _floor(self) -> Array:
        return (self._peak - np.where(self.attained > -math.inf, NOISE_FLOOR, DEPTH)).clip(self.least)

    @property
    def _member(self) -> Array:
        """The levels that would meet the members, or minus infinity where there is none."""
        return np.where(self.attained > -math.inf, np.maximum(self.attained + AIM * self.tol, self._floor), -math.inf)

    @property
    def _peak(self) -> float:
        return float(np.r_[-FARTHEST, self.attained, self._proven[self._proven < math.inf]].max())

    def _width(self, levels: Array) -> Array:
        """How closely the best level without cuts is sought."""
        width = np.clip(SHARE * (levels - self.attained), self.tol, max(COARSEST, self.tol))
        return np.where(self.attained > -math.inf, width, np.maximum(width, (self._peak - levels) * COARSEST))

    def _guess(self, done: Array) -> tuple[Array, Array]:
        """The levels that some frequencies suggest for all, and whether the curve is too straight there for a lower."""
        at, member = self._place[done], self._member
        level, gap = (np.interp(self._place, at, x[done]) for x in (self._proven, self._proven - member))
        bends = abs(np.diff(np.diff(self._proven[done]) / np.diff(at)))
        sags = np.maximum(np.r_[math.inf, bends], np.r_[bends, math.inf])[: len(at) - 1] * np.diff(at) / 8
        sag, width = np.r_[math.inf, sags, math.inf][np.searchsorted(at, self._place)], self._width(level)
        straight = (gap >= self.tol) & (sag < width / 2) & (level > member)
        return np.where(gap < self.tol, member, np.maximum(level + straight * width * HEADROOM, member)), straight

    def _bisect(self, chosen: Array) -> None:
        """The best levels without cuts, from a bracket that widens about what the frequencies done so far suggest."""
        member, done = self._member, np.flatnonzero(self._proven < math.inf)
        first, stride, failed = member.copy(), np.full(len(member), FIRST_STRIDE * COARSEST), self.attained.copy()
        like = np.arange(len(member))
        if len(done := done[np.argsort(self._place[done])]):
            (first, straight), stride = self._guess(done), stride / FIRST_STRIDE * AIM
            near = self._nearest(like, done)
            like = np.where(abs(self._place - self._place[near]) <= REACH, near, like)
            tried = chosen[np.isfinite(first[chosen]) & (like[chosen] != chosen)]
            won = tried[self._attempt(tried, first[tried], like[tried], cut=False)]
            failed[won] = np.where(straight, self._proven, failed)[won]
        first = np.where(first > -math.inf, first, self._floor if self._peak > -FARTHEST else 0.0).clip(self.least)
        aims = first
        while True:
            lower = np.where(failed > self.attained, (failed + self._proven) / 2, np.maximum(aims - stride, member))
            aims = np.where(self._proven < math.inf, lower, aims + stride * (failed > self.attained))
            stride = stride * np.where(aims == first, 1, STRIDES)
            undecided = (self._proven - failed > self._width(self._proven)) & (abs(aims - first) < FARTHEST)
            if not len(chosen := np.intersect1d(self._open, chosen[undecided[chosen]])):
                return
            starts = np.where((self._proven[chosen] < math.inf) | (aims == first)[chosen], chosen, like[chosen])
            lost = chosen[~self._attempt(chosen, aims[chosen], starts, cut=False)]
            failed[lost] = aims[lost]

    def _lower(self, to_peak: bool, work: float, each: float) -> float:
        """Lower a ceiling in steps, to the worst member of all or else to that of each frequency.

        A step begins only if the work suffices, at so much for `each` cell. Returns what the last step took for each.
        """
        drop, left = FIRST_DROP, work * effort()
        while len(chosen := np.flatnonzero(np.isfinite(aims := self._next_aims(to_peak, drop)))):
            cells = sum(len(self._covers[k].leaves) + 1 for k in chosen.tolist()) ** ECONOMY
            if each * cells >= left or not affords():
                if (drop := drop / 2) > LEAST_DROP and left > 0:
                    continue
                cut_short()
                break
            with allowing(OVERRUN * left / effort()) as budget:
                self._step_down(chosen, aims)
                self._look()
            left -= budget.spent * (1 if (self._failed[chosen] == -math.inf).all() else SETBACK)
            each, drop = budget.spent / cells, drop * LONGER_DROP
        return each

    def _next_aims(self, to_peak: bool, drop: float) -> Array:
        """The levels under the next ceiling, or halfway to where cuts were given up. NaN where none is to be tried."""
        hopeful = (self._proven < math.inf) & (self._proven - self._failed > 2 * self._width(self._proven))
        hopeful &= np.isin(np.arange(len(hopeful)), self._open)
        ceiling = max(
            self._proven[hopeful].max(initial=-math.inf) - drop, self.attained.max() if to_peak else -math.inf
        )
        aims = np.maximum(np.maximum(self.attained, ceiling) + AIM * self.tol, self._floor)
        aims = np.where(self._failed > self.attained, np.maximum(aims, (self._failed + self._proven) / 2), aims)
        return np.where(hopeful & (aims < self._proven - (1 - AIM) * self.tol), aims, np.nan)

    def _step_down(self, chosen: Array, aims: Array) -> None:
        """Try some frequencies at their aims. One whose neighbour has just failed counts as failed too."""
        done = chosen[:0]
        for some in self._in_turn(chosen):
            near = self._nearest(some, done) if len(done) else some
            near = np.where(abs(self._place[near] - self._place[some]) <= REACH, near, some)
            hopeful = (near == some) | (self._failed[near] == -math.inf)
            self._failed[some] = aims[some]
            won = self._attempt(some[hopeful], aims[some[hopeful]], near[hopeful], cut=True)
            self._failed[some[hopeful][won]], done = -math.inf, np.r_[done, some]

    def _attempt(self, chosen: Array, aims: Array, like: Array, cut: bool) -> Array:
        """Whether each frequency has scalings at its aim, from the cells of one `like` it. Keeps what it finds."""
        levels = dict(zip(chosen.tolist(), np.maximum(aims, self.least).tolist(), strict=True))
        covers = {k: self._cover(k, levels[k], j) for k, j in zip(levels, like.tolist(), strict=True)}
        most = {k: (MORE_CELLS * len(cover.leaves) + FEW_CELLS) * cut for k, cover in covers.items()}
        while pending := _open_leaves(covers):
            spend(len(pending) * len(self._sizes) * 10 * CALL)
            for ((k, j), leaf), found in zip(pending.items(), solved(self.engine, [*pending.values()]), strict=True):
                if found.holds:
                    covers[k].leaves[j] = leaf._replace(found=found)
                if not found.holds or k not in self._resisting:
                    self._resisting[k] = found.inputs, levels[k]
            covers = {
                k: cover
                for k, cover in covers.items()
                if not cover.open or (len(cover.leaves) + len(cover.open) <= most[k] and affords())
            }
            for k in self._cut(covers):
                self._failed[k] = math.inf
                del covers[k]
        for k, cover in covers.items():
            self._covers[k], self._proven[k] = cover, levels[k]
        return np.isin(chosen, list(covers))

    def _cut(self, covers: dict[int, CellCover]) -> set[int]:
        """Cut the cells without scalings. Returns the frequencies at which no cut can help."""
        failing, hopeless = _open_leaves(covers), set()
        spend(len(failing) * len(self._sizes) * 25 * CALL)
        for (k, j), resistance in zip(failing, diagnosed(self.engine, [*failing.values()]), strict=True):
            if resistance.found.holds:  # its start had misled the solver
                covers[k].leaves[j] = resistance.leaf._replace(found=resistance.found)
            elif (where := resistance.cut) is not None:
                covers[k].cut(j, *where)
            else:
                hopeless.add(k)
        return hopeless

    def _cover(self, k: int, level: float, like: int) -> CellCover:
        """The open cells of a frequency, with the cuts of one `like` it, whose scalings they start from."""
        cover = CellCover(
            self.cell_at(k, math.exp(level)), lambda cell: Forms(cell, self._sizes), lambda form: np.ones(1)
        )
        if (model := self._covers.get(like)) is not None:
            cover.cut_like(model)
        return cover

    def _look(self) -> None:
        if len(chosen := np.intersect1d(list(self._resisting), self._open).astype(int)):
            covariances, levels = map(np.array, zip(*(self._resisting[k] for k in chosen), strict=True))
            self.look(chosen, np.linalg.eigh(np.nan_to_num(covariances))[1][..., -1], levels, self._open)
        self._resisting = {}

    def _proposal(self) -> Proposal | None:
        """The levels so far. A frequency at which the check fails falls back on a higher level, or is left out."""
        if not (kept := sorted(self._covers)):
            return None
        covers, nu = [self._covers[k] for k in kept], self.blank.nu
        cuts = np.array([(i, *cut) for i, cover in enumerate(covers) for cut in cover.cuts], float).reshape(-1, 4)
        levels = np.array([math.exp(x) for x in self._proven[kept]])
        claim = replace(self.blank, nu=nu[kept], levels=levels, cuts=cuts, partial=len(kept) < len(nu))
        values = np.concatenate([leaf.found.values[-1] for cover in covers for leaf in cover.leaves if leaf.found])

        @np.errstate(all="ignore")
        def mended() -> Proposal | None:
            rejected = np.array(kept)[claim.unproven]
            again = rejected[self._rejections[rejected] < len(FALL_BACK)]
            steps, depths = FALL_BACK[self._rejections[again]].T
            higher = np.maximum(self._proven[again] + steps, self._peak + depths)
            self._rejections[rejected] += 1
            for k in rejected.tolist():
                del self._covers[k]
            self._attempt(again, higher, again, cut=True)
            return self._proposal() if len(rejected) else None

        strength = -float(self._proven[kept].max())
        return Proposal(strength, lambda: certify(claim, values, [np.zeros((0, 0))]), mended=mended)


def _open_leaves(covers: dict[int, CellCover]) -> dict[tuple[int, int], Leaf]:
    """By frequency and place."""
    return {(k, j): cover.leaves[j] for k, cover in covers.items() for j in cover.open}
