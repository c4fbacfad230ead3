"""The strategy for a curve: a level at each frequency, with all frequencies in lockstep.

Each frequency aims at its worst member. Where one set of scalings cannot prove that, it finds their best level by
bisection. Then, while the budget lasts and the highest levels first, it cuts the blocks' sets to close the gap.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from ..kernel.cells import Cell, Forms
from ..kernel.check import Certificate, certify
from ..kernel.theorems.curve import CurveClaim, sizes
from ..numerics.budget import CALL, affords, allowing, spend
from ..numerics.statespace import Array
from .cell_engine import CellEngine, Found
from .cuts import best_cut, mismatches
from .strategy import AIM, Proposal, Span, Strategy

SPARSE = 4  # of so many frequencies one is done first, and gives the others their first guess
STRIDES = 3.0  # the growth of the steps that seek a bracket
FARTHEST = math.log(1e16)  # from the first guess
DEPTH = math.log(1e4)  # below the curve's peak, where a level without a member is left as it is
SHARE, COARSEST = 0.1, 0.01  # a bisection ends within this share of the gap to the member, and within 1%
AT_THE_PEAK, ELSEWHERE = 1.0, 0.5  # nominal seconds for the cuts that bring the peak down, and for all others
SHARES = (0.0, 0.5)  # of the gap, that are left by one attempt after another
CELLS = (16, 128, 1024)  # the most at one frequency, in each round of cuts
BATCH = 256  # frequencies times their most cells, in lockstep
CHECKS = 4
FIRST_STRIDE = 3  # in multiples of COARSEST, while no neighbour gives a guess
FALL_BACK = 30  # by how many times more each failed check raises a level


@dataclass
class Cells:
    """The cells of one frequency at one level, with the ports that were cut to make each, and their scalings."""

    level: float
    cells: list[Cell]
    ports: list[tuple[int, ...]] = field(default_factory=lambda: [()])
    found: dict[int, Found] = field(default_factory=dict)
    cuts: list[tuple[int, int, float]] = field(default_factory=list)

    def cut(self, k: int, port: int, at: float) -> None:
        self.cells[k], upper = self.cells[k].cut(port, at)
        self.ports[k] += (port,)
        self.cells.append(upper)
        self.ports.append(self.ports[k])
        self.cuts.append((k, port, at))


@dataclass
class CurveSearch(Strategy):
    """Proves a `CurveClaim` at as many of the frequencies of `blank` as it can. Levels are held as logarithms.

    Attributes
    ----------
    cell_at : all members at the frequency of an index, for a level.
    attained : the levels that members reach, which `look` raises in place.
    look : seeks worse members from the indices, the worst inputs and the levels of cells that have no scalings.
    least : no lower level can be stated.
    """

    engine: CellEngine
    blank: CurveClaim
    cell_at: Callable[[int, float], Cell]
    attained: Array
    look: Callable[[Array, Array, Array], None]
    tol: float
    least: float = -math.inf

    looks_harder = False

    @np.errstate(all="ignore")
    def propose(self, span: Span) -> Proposal | None:
        self._proofs: list[list[Cells]] = [[] for _ in self.attained]
        self._resisting: dict[int, tuple[Array, float]] = {}
        self._proven, self._sizes = np.full(len(self.attained), math.inf), sizes(self.blank.loop)
        order = np.argsort(self.blank.nu)
        for chosen in (order[:: SPARSE**2], order[::SPARSE], order):
            self._bisect(chosen[self._proven[chosen] == math.inf])
        self._look()
        for to_peak, work in ((True, AT_THE_PEAK), (False, ELSEWHERE)):
            with allowing(work):
                for most in CELLS:
                    self._cut(to_peak, most)
        known = self._proven[self._proven < math.inf]
        return Proposal(-known.max(), self._certify) if len(known) else None

    @property
    def _open(self) -> Array:
        """The frequencies with a gap."""
        return np.flatnonzero(self._proven > np.maximum(self.attained + self.tol, self._floor))

    @property
    def _floor(self) -> Array:
        return np.where(self.attained > -math.inf, -math.inf, self._peak - DEPTH).clip(self.least)

    @property
    def _peak(self) -> float:
        return float(np.r_[-FARTHEST, self.attained, self._proven[self._proven < math.inf]].max())

    def _bisect(self, chosen: Array) -> None:
        """The best levels without cuts, from a bracket that widens about what the frequencies done so far suggest."""
        place, member = np.argsort(np.argsort(self.blank.nu)), self.attained + AIM * self.tol
        first, stride = member.copy(), np.full(len(member), FIRST_STRIDE * COARSEST)
        done = np.flatnonzero(self._proven < math.inf)
        if len(done := done[np.argsort(place[done])]):
            level, gap = (np.interp(place, place[done], x[done]) for x in (self._proven, self._proven - member))
            first, stride = np.where(gap < self.tol, member, np.maximum(level, member)), stride / FIRST_STRIDE * AIM
        first = np.where(first > -math.inf, first, self._floor if self._peak > -FARTHEST else 0.0).clip(self.least)
        aims, failed = first, self.attained.copy()
        while True:
            width = np.clip(SHARE * (self._proven - self.attained), self.tol, max(COARSEST, self.tol))
            width = np.where(
                self.attained > -math.inf, width, np.maximum(width, (self._peak - self._proven) * COARSEST)
            )
            undecided = (self._proven - failed > width) & (abs(aims - first) < FARTHEST)
            if not len(chosen := np.intersect1d(self._open, chosen[undecided[chosen]])):
                return
            lost = chosen[~self._attempt(chosen, aims[chosen], 1)]
            failed[lost] = aims[lost]
            lower = np.where(failed > self.attained, (failed + self._proven) / 2, np.maximum(aims - stride, member))
            aims, stride = np.where(self._proven == math.inf, aims + stride, lower), stride * STRIDES

    def _cut(self, to_peak: bool, most: int) -> None:
        """Aim at the members or, `to_peak`, only at the worst of all. Where that fails, aim short of it."""
        order = self._open[np.argsort(-self._proven[self._open], kind="stable")]
        for chosen in np.split(order, np.arange(0, len(order), max(BATCH // most, 1))[1:]):
            for share in SHARES:
                top = np.minimum(self._proven, np.maximum(self.attained, self._peak) + DEPTH)
                low = np.maximum(self.attained, self.attained.max() if to_peak else -math.inf)
                low = np.where(low > -math.inf, low, top - 1)
                if not (len(chosen := chosen[top[chosen] > low[chosen] + self.tol]) and affords()):
                    break
                aims = low + np.maximum(share * (top - low), AIM * self.tol)
                chosen = chosen[~self._attempt(chosen, aims[chosen], most)]
                if not share:
                    self._look()

    def _attempt(self, chosen: Array, levels: Array, most: int) -> Array:
        """Whether each frequency has scalings at its level on at most so many cells. Keeps those that it finds."""
        levels = np.maximum(levels, self.least)
        covers = {k: Cells(x, [self.cell_at(k, math.exp(x))]) for k, x in zip(chosen.tolist(), levels, strict=True)}
        while pending := [(k, j) for k, one in covers.items() for j in range(len(one.cells)) if j not in one.found]:
            forms, failing = [Forms(covers[k].cells[j], self._sizes) for k, j in pending], {}
            spend(len(forms) * len(self._sizes) * 10 * CALL)
            for (k, j), form, found in zip(pending, forms, self._solve(forms, False), strict=True):
                if found.holds:
                    covers[k].found[j] = found
                else:
                    failing[k, j] = form
                    self._resisting[k] = found.inputs, covers[k].level
            counts = np.bincount([k for k, _ in failing], minlength=len(self.attained))
            lost = {k for k, _ in failing if len(covers[k].cells) + counts[k] > most}
            lost = lost if len(lost) == np.count_nonzero(counts) or affords() else {k for k, _ in failing}
            failing = {(k, j): form for (k, j), form in failing.items() if k not in lost}
            for ((k, j), form), found in zip(failing.items(), self._solve(list(failing.values()), True), strict=True):
                each = mismatches(form, found, self.engine.signals_at(form, 1.0))
                spend(len(self._sizes) * 25 * CALL)
                if (port := best_cut(each, covers[k].ports[j])) is None:
                    lost.add(k)
                else:
                    covers[k].cut(j, port, each[port].at)
            covers = {k: one for k, one in covers.items() if k not in lost}
        for k, one in covers.items():
            self._proofs[k].append(one)
            self._proven[k] = one.level
        return np.isin(chosen, list(covers))

    def _solve(self, forms: list[Forms], diagnose: bool) -> list[Found]:
        return self.engine.solve(forms, [np.ones(1)] * len(forms), diagnose)

    def _look(self) -> None:
        if len(chosen := np.intersect1d(list(self._resisting), self._open).astype(int)):
            covariances, levels = map(np.array, zip(*(self._resisting[k] for k in chosen), strict=True))
            self.look(chosen, np.linalg.eigh(np.nan_to_num(covariances))[1][..., -1], levels)
        self._resisting = {}

    def _certify(self) -> Certificate | None:
        """Run the check. A frequency at which rounding defeats it falls back on a higher level, or is left out."""
        for tries in range(CHECKS):
            if not (kept := [k for k, proofs in enumerate(self._proofs) if proofs]):
                break
            best = [self._proofs[k][-1] for k in kept]
            cuts = np.array([(i, *cut) for i, one in enumerate(best) for cut in one.cuts], float).reshape(-1, 4)
            levels = np.array([math.exp(one.level) for one in best])
            claim = replace(
                self.blank, nu=self.blank.nu[kept], levels=levels, cuts=cuts, partial=len(kept) < len(self._proofs)
            )
            values = np.concatenate([one.found[j].values[-1] for one in best for j in range(len(one.cells))])
            if (certificate := certify(claim, values, [np.zeros((0, 0))])) is not None or not claim.unproven:
                return certificate
            for k in (kept[i] for i in claim.unproven):
                level, self._proofs[k] = self._proofs[k][-1].level, []
                if tries < CHECKS - 2:
                    self._attempt(np.array([k]), np.array([level + COARSEST * FALL_BACK**tries]), CELLS[1])
        return None
