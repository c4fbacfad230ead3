"""The scalings of many cells at once: centred on a few frequencies of each band, and tested on the rest."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from ..interconnection.loop import Loop
from ..kernel.cells import Forms, Layout
from ..kernel.timebase import Time
from ..numerics.budget import CALL, OPERATION, spend
from ..numerics.freqresp import frequency_grid
from ..numerics.statespace import Array
from ..sdp.feasible import WarmStart, feasible_batch
from ..sdp.low_rank import LowRankInequalities
from .frequencies import local_minima

LEAST_SLACK = 1e-7  # relative to the terms that cancel; the check of a thinner cell would need very many pieces
WELL_INSIDE = 1e-5  # scalings with less slack are no guide to those of another cell
KEPT = 0.1  # the share of the slack that must remain at all other frequencies of the band
WEIGHTS_SHARE = 1e-2  # of the slack, for the weights' own inequalities: they need only stay clear of rounding
EVEN = np.linspace(0, 1, 21)  # tested in each band, beside the grid that resolves the nominal's poles
AROUND = np.array([0, 0.01, 0.03, 0.08])  # relative distances from a critical frequency
REFINEMENTS = 6  # of those points, where the slack bends
FLOOR, DOUBT = 0.02, 0.01  # in a diagnosis: the least weight, relative to a balanced one, and the slack's accuracy
SWEEPS = 10  # of Osborne's balancing
BATCH = 3e6  # entries of the Newton matrices that are held at once
PER_DECADE = 12  # of the grid that resolves the nominal's poles
REGULAR = 1e-12  # added to a diagonal in the balancing, so that its solve is not singular
WEAK_COUPLING, DAMPED = 10, 0.4  # it ignores couplings below a block's own over the first; the power in a sweep
LAYOUTS = 32  # whose discs are remembered


class CellSolution(NamedTuple):
    """The scalings of one cell. Arrays have one row for each end of its band.

    Attributes
    ----------
    slack : below `LEAST_SLACK` there are none that hold.
    most : a bound on the slack that any scalings have.
    values, units : the unknowns, and the factor that brings each signal to about size 1.
    t : the points of the band, by the weight that they have in the dual solution, heaviest first.
    inputs : the covariance of the worst inputs at the first of these.
    """

    layout: Layout
    slack: float
    most: float
    values: Array
    units: Array
    t: Array
    inputs: Array

    @property
    def holds(self) -> bool:
        return self.slack > LEAST_SLACK


class CellEngine:
    """`channels` holds a typical size of each input of the loop, from which each cell's balancing starts."""

    def __init__(self, loop: Loop, channels: Array):
        self.loop, self.channels = loop, channels
        self._grids: dict[Time, Array] = {}
        self._critical = np.zeros(0)

    def resolve(self, nu: float | None) -> None:
        """Test closely around a frequency at which a member may resonate, though the nominal does not."""
        if nu is not None and 0 < nu < math.inf:
            self._critical, self._grids = np.r_[self._critical, nu * np.exp(AROUND), nu * np.exp(-AROUND)], {}

    def points(self, form: Forms) -> Array:
        """The values of t at which a cell is tested."""
        band = form.cell.band
        if band.time not in self._grids:
            resolving = frequency_grid(band.time.warp(self.loop.response.poles), PER_DECADE)
            self._grids = {band.time: np.union1d(resolving, self._critical)}
        grid = self._grids[band.time]
        nu = grid[np.searchsorted(grid, band.low, "right") : np.searchsorted(grid, band.high)]
        return np.union1d(EVEN, band.share(nu))

    def solve(
        self, forms: Sequence[Forms], nodes: Sequence[Array], near: Sequence[CellSolution | None] = ()
    ) -> list[CellSolution]:
        """Centre each cell's scalings on its nodes. With a single node for all, the scalings are constant.

        A cell starts from the scalings `near` it, if it has some. If that leads to scalings that are too close to
        failing, it starts afresh.
        """
        starts = [
            one if one and one.layout is form.layout and one.slack > WELL_INSIDE else None
            for form, one in zip(forms, near or [None] * len(forms), strict=True)
        ]
        found = self._in_batches(forms, nodes, starts, False)
        if thin := [k for k, start in enumerate(starts) if start and not found[k].holds and found[k].most > 0]:
            for k, one in zip(thin, self.solve([forms[k] for k in thin], [nodes[k] for k in thin]), strict=True):
                found[k] = one
        return found

    def diagnose(self, forms: Sequence[Forms], nodes: Sequence[Array]) -> list[CellSolution]:
        """Solve cells that have no scalings, for their dual solutions.

        Their best slack is near 0, with all the weight on blocks that do not matter. So here each weight keeps a floor,
        and the dual solution is then about the blocks that do.
        """
        return self._in_batches(forms, nodes, [None] * len(forms), True)

    def _in_batches(
        self, forms: Sequence[Forms], nodes: Sequence[Array], starts: Sequence[CellSolution | None], diagnose: bool
    ) -> list[CellSolution]:
        found: dict[int, CellSolution] = {}
        for chosen in _batches(forms, [start is None for start in starts]):
            count = max(len(nodes[k]) for k in chosen)
            t = np.array([np.resize(nodes[k], count) for k in chosen])
            start = None if starts[chosen[0]] is None else [one for k in chosen if (one := starts[k])]
            found.update(zip(chosen, self._solve([forms[k] for k in chosen], t, start, diagnose), strict=True))
        return [found[k] for k in range(len(forms))]

    def slack(self, form: Forms, weights: Array, units: Array, t: Array) -> Array:
        """The least eigenvalue of minus a cell's form, on signals of size 1 in these units."""
        Z, mix = self._signals([form], t[None])[0], _mix(t)
        units = np.sqrt(mix @ units**2)[..., None]
        spend(30 * CALL + OPERATION * len(t) * Z.shape[2] * (60 * Z.shape[1] ** 2 + 1e4))
        basis = np.linalg.qr(Z * units)[0] / units
        return np.linalg.eigvalsh(basis.conj().mT @ np.tensordot(mix, -weights, 1) @ basis)[:, 0]

    def weakest(self, form: Forms, found: CellSolution) -> Array:
        """The values of t at which scalings keep too little of their slack, the worst first."""
        if found.layout is not form.layout:
            return EVEN[:1]
        t, enough = self.points(form), KEPT * found.slack
        lowest = partial(self.slack, form, form.layout.weight(found.values).mid, found.units)
        low = lowest(t)
        for _ in range(REFINEMENTS):  # halve the steps in which the curvature beside them could use up the slack
            steps = np.diff(t)
            bends = abs(np.diff(np.diff(low) / steps)) / (steps[1:] + steps[:-1])
            sag = np.maximum(np.r_[bends[0], bends], np.r_[bends, bends[-1]]) * steps**2 / 2
            risky = np.minimum(low[1:], low[:-1]) - sag < enough
            if low.min() < enough or not risky.any():
                break
            more = (t[:-1] + steps / 2)[risky]
            order = np.argsort(t := np.r_[t, more])
            t, low = t[order], np.r_[low, lowest(more)][order]
        dips = local_minima(low)
        dips = dips[low[dips] < enough]
        return t[dips[np.argsort(low[dips])]]

    def _solve(
        self, forms: list[Forms], t: Array, near: list[CellSolution] | None, diagnose: bool
    ) -> Iterator[CellSolution]:
        layout = forms[0].layout
        Z, parts, count = self._signals(forms, t), block_discs(layout), len(forms)
        mix = _mix(t) if t.shape[1] > 1 else np.ones((count, 1, 1))
        ends = np.array([t.argmin(axis=1), t.argmax(axis=1)][: mix.shape[-1]]).T
        units = self._balanced(forms, parts, np.take_along_axis(Z, ends[..., None, None], axis=1))
        scaled = Z * np.sqrt(mix @ units**2)[..., None]
        frames = np.linalg.inv(np.linalg.qr(scaled, mode="r"))
        main = LowRankInequalities(Z @ frames, mix, -1.0, 1.0)
        start = (units**2)[..., parts.owner] * parts.start
        sizes = np.ones_like(start)
        sizes[..., layout.index] = (units[..., layout.rows] * units[..., layout.columns])[..., None, :]
        admissible = [group._replace(floor=FLOOR * diagnose) for group in _admissible(forms, units, t.shape[1])]
        warm = near and WarmStart(
            np.array([one.values[: mix.shape[-1]] for one in near]), np.array([one.slack for one in near])
        )
        slack, most, values, duals = feasible_batch(
            layout, [main, *admissible], warm or start, sizes, LEAST_SLACK, DOUBT if diagnose else math.inf
        )
        order = np.argsort(-np.einsum("bkii->bk", duals).real, axis=1)
        frames, worst = (M[np.arange(count), order[:, 0]] for M in (frames, duals))
        for k, inputs in enumerate(frames @ worst @ frames.conj().mT):
            both = [0, -1]
            yield CellSolution(
                layout, float(slack[k]), float(most[k]), values[k, both], units[k, both], t[k, order[k]], inputs
            )

    def _signals(self, forms: Sequence[Forms], t: Array) -> Array:
        """The signals' responses to the inputs, indexed (cell, point, signal, input)."""
        p, m = map(int, np.sum(forms[0].sizes, axis=0))
        nu = frequencies(np.array([form.cell.band.ends() for form in forms]), t)
        M = self.loop.response(forms[0].cell.band.time.point(nu.ravel()))[:, :p, :m].reshape(*t.shape, p, m)
        rows, mix = np.array([form.rows for form in forms]), _mix(t)[..., None, None]
        same = np.array_equal(rows[:, 0], rows[:, 1])
        L = rows[:, :1] if same else mix[:, :, 0] * rows[:, :1] + mix[:, :, 1] * rows[:, 1:]
        spend(OPERATION * 10 * M.size * (len(self.loop.plant.A) + 2 * p))
        return L[..., :p] @ M + L[..., p:]

    def signals_at(self, form: Forms, t: float) -> Array:
        return self._signals([form], np.array([[t]]))[0, 0]

    def _balanced(self, forms: Sequence[Forms], parts: "BlockDiscs", Z: Array) -> Array:
        """The signals' units, in which no coupling between the blocks' discs dwarfs its opposite (Osborne, 1960)."""
        size = self.channels[: parts.into.shape[0]] @ parts.into_groups / parts.into_groups.sum(axis=0)
        into, out = parts.into @ Z, parts.out @ Z
        into = into + REGULAR * (abs(into) * np.eye(into.shape[-1]) + np.eye(into.shape[-1]))
        squares = parts.out_groups.T @ abs(np.linalg.solve(into.mT, out.mT).mT) ** 2 @ parts.into_groups
        own = squares.diagonal(0, -2, -1)
        floor = np.maximum(own, 1) / WEAK_COUPLING
        squares, x = squares * (1 - np.eye(len(size))), size**2 * np.ones_like(floor)
        for _ in range(SWEEPS):
            x *= (
                (np.vecdot(squares, x[..., None, :]) / x + floor)
                / (np.vecdot(squares.mT, 1 / x[..., None, :]) * x + floor)
            ) ** DAMPED
        x /= np.exp(np.log(x / size**2).mean(axis=-1, keepdims=True))
        units = 1 / np.sqrt(x)[..., parts.group]
        for first, second in parts.seconds:  # a disc beside an arc gets as little weight as the arc is narrow
            widths = np.array([abs(form.rows[0, first] + form.rows[0, first + second.nv]).max() for form in forms])
            units[..., second.signals] *= np.minimum(widths, 1)[:, None, None] / 2
        return units


class BlockDiscs(NamedTuple):
    """A layout as the search sees it. Each block lies in a disc |into| <= |out|, of signals that are given here.

    Channels that can have units of their own are a `group` each. `start` holds the unknowns of the plain small-gain
    test, each of which scales with the unit of the signal `owner`.
    """

    into: Array
    out: Array
    into_groups: Array
    out_groups: Array
    group: Array
    start: Array
    owner: Array
    seconds: list


@lru_cache(maxsize=LAYOUTS)
def block_discs(layout: Layout) -> BlockDiscs:
    eye, plain = np.eye(layout.size), np.zeros((layout.size, layout.size))
    into, out, group, seconds = [], [], np.zeros(layout.size, int), []
    into_groups: list[int] = []
    out_groups: list[int] = []
    for before, slot in zip((None, *layout.slots), layout.slots, strict=False):
        a, b = np.split(np.arange(layout.size)[slot.signals], [slot.nv])
        paired, free = slot.kind in ("real", "disc"), max(into_groups, default=-1) + 1
        if paired:
            plain[a, b] = 1
        else:
            plain[a, a], plain[b, b] = 0.5, -0.5
        if before is not None and before.port == slot.port:
            group[slot.signals] = group[before.signals]
            seconds.append((before.first, slot))
            continue
        group[a], group[b] = (free + np.arange(slot.nv),) * 2 if paired else (free, free)
        into.append(eye[a] - eye[b] if paired else eye[b])
        out.append(eye[a] + eye[b] if paired else eye[a])
        into_groups, out_groups = [*into_groups, *group[b]], [*out_groups, *group[a]]
    start, owner = np.zeros(layout.count), np.zeros(layout.count, int)
    start[layout.index[0]] = plain[layout.rows, layout.columns] * layout.sign[0]
    owner[layout.index[0]] = layout.rows
    groups = np.eye(max(into_groups) + 1)
    return BlockDiscs(
        np.vstack(into), np.vstack(out), groups[into_groups], groups[out_groups], group, start, owner, seconds
    )


def frequencies(ends: Array, t: Array) -> Array:
    """The values of nu at points of bands with these `ends`."""
    points = _mix(t) @ ends
    return np.divide(points[..., 1], points[..., 0], out=np.full(t.shape, math.inf), where=points[..., 0] > 0)


def _mix(t: Array) -> Array:
    return np.stack([1 - t, t], axis=-1)


def _admissible(forms: Sequence[Forms], units: Array, nodes: int) -> Iterator[LowRankInequalities]:
    """The weights' own inequalities. They outweigh all others together, so the start has a positive trace."""
    layout, (count, ends, _) = forms[0].layout, units.shape
    mix, sizes = np.broadcast_to(np.eye(ends), (count, ends, ends)), math.sqrt(nodes) / units[..., None]
    if layout.tests.size:
        yield LowRankInequalities(layout.tests * sizes, mix, 1.0, WEIGHTS_SHARE)
    for k, slot in enumerate(layout.slots):
        if slot.kind == "hull":
            place = np.eye(layout.size)[:, slot.signals] * sizes
            graphs = np.array([hull.graphs().mid for form in forms if (hull := form.scalings[k].hull)])
            graphs = place[:, :, None] @ (graphs / abs(graphs[:, :1, :1, :1]))[:, None]
            vertices = graphs.shape[2]
            signals = graphs.reshape(count, -1, *graphs.shape[3:]) / math.sqrt(vertices)
            yield LowRankInequalities(signals, mix.repeat(vertices, axis=1), 1.0, WEIGHTS_SHARE / vertices)
            yield LowRankInequalities(place[..., slot.nv :], mix, -1.0, WEIGHTS_SHARE)


def _batches(forms: Sequence[Forms], cold: Sequence[bool]) -> Iterator[list[int]]:
    """Cells that can be solved together: of one layout, and all with or all without a start."""
    groups: dict[tuple[Layout, bool], list[int]] = {}
    for k, form in enumerate(forms):
        groups.setdefault((form.layout, cold[k]), []).append(k)
    for (layout, _), members in groups.items():
        size = max(int(BATCH / (2 * layout.count + 4 * layout.size) ** 2), 1)
        yield from (members[k : k + size] for k in range(0, len(members), size))
