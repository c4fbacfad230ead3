"""The worst gain, or the structured singular value μ, at each of some frequencies."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..arrays import Array
from ..cells import Cell, Forms, Layout, leaves, require_room
from ..check import Claim, Inequality
from ..discs import above, frobenius
from ..enclosure import BELOW_ONE, DEGREE, Group, Pieces, _inverse_root
from ..errors import NoIQC
from ..interconnection import AnyLoop, assume_declared_facts
from ..interval import UP
from ..lemmas.pointwise import Band, Delays, NormBall, Part, whole
from ..lmi import Program
from ..rounding import NOT_ZERO
from ..timebase import Time
from .cover import modal_form, refute
from .dead_times import dead_time

MOST_CELLS = 200_000
CHUNK = 3e4  # entries of the states' responses that are held at once


def band_at(time: Time, nu: float) -> Band:
    """A band whose last point is this frequency."""
    return Band(time, nu if nu < math.inf else 1.0, nu)


def parts_of(time: Time, blocks: Sequence[Any]) -> tuple[Part, ...]:
    """All members of each set. No path to them is needed, so a delay keeps its lower end."""
    parts = []
    for block in blocks:
        if (part := whole(block, time)) is None:
            raise NoIQC("a curve needs linear time-invariant blocks")
        parts.append(replace(part, shortest=dead_time(block)) if isinstance(part, Delays) else part)
    return tuple(parts)


def channel(loop: AnyLoop, level: float) -> NormBall:
    """The block from e to d that stands for a gain."""
    return NormBall(math.nextafter(1 / level, math.inf), loop.ne, loop.nd)


def sizes(loop: AnyLoop) -> list[tuple[int, int]]:
    """(nv, nw) of each block, and then of the performance channel."""
    return [(block.nv, block.nw) for block in loop.blocks] + [(loop.ne, loop.nd)]


@dataclass(frozen=True, eq=False)
class CurveClaim(Claim):
    """A level at each frequency of `nu`. Nothing is said of other frequencies, or of stability.

    For the question "gain curve", each member's response from d to e exists there and has at most that norm. For "mu
    curve", no member of the blocks grown by 1 / level has a pole there.

    Proof. As for `CoverClaim`, cells cover the sets, and on each the scalings make I - M Δ nonsingular. At one
    frequency the response M is enclosed directly, and one matrix is tested. Sources: Doyle, "Analysis of feedback
    systems with structured uncertainties" (1982); Fan, Tits and Doyle (1991).

    Attributes
    ----------
    cuts : rows (frequency, cell, axis, where). Without the first column they are as `leaves` takes them.
    exponents, modes : as in `CoverClaim`.
    partial : whether further frequencies were asked for, at which nothing is proven.
    """

    tag = "curve/1"

    loop: AnyLoop
    question: str
    time: Time
    nu: Array
    levels: Array
    cuts: Array
    exponents: Array
    modes: Array
    partial: bool = False

    @property
    def bound(self) -> float:
        """The highest level on the frequencies that were asked for."""
        return math.inf if self.partial else float(self.levels.max(initial=0))

    @cached_property
    def cells(self) -> list[tuple[int, Forms]]:
        """Each with the index of its frequency."""
        loop, nu, levels, cuts = self.loop, self.nu, self.levels, self.cuts
        shaped = nu.ndim == 1 and nu.shape == levels.shape and cuts.ndim == 2 and cuts.shape[1] == 4
        if not (shaped and 0 < len(nu) < MOST_CELLS - len(cuts) and self.time == loop.time):
            raise ValueError("the claim's fields contradict each other")
        if not ((nu >= 0) & (levels > 0) & (levels < math.inf)).all():
            raise ValueError("frequencies must not be negative, and levels must be positive")
        cells, fixed, shapes = [], parts_of(self.time, loop.blocks), sizes(loop)
        require_room(len(nu) + len(cuts), fixed, shapes[: len(fixed) + (self.question == "gain curve")])
        cuts = cuts[np.argsort(cuts[:, 0], kind="stable")]
        starts = np.searchsorted(cuts[:, 0], np.arange(len(nu) + 1))
        for k, (at, level) in enumerate(zip(nu.tolist(), levels.tolist(), strict=True)):
            if self.question == "gain curve":
                parts = (*fixed, channel(loop, level))
            elif self.question == "mu curve" and fixed:
                blocks = [block.grown(math.nextafter(1 / level, math.inf)) for block in loop.blocks]
                if not all((a.centre == b.centre).all() for a, b in zip(blocks, loop.blocks, strict=True)):
                    raise ValueError("a set must grow about its centre")
                parts = parts_of(self.time, blocks)
            else:
                raise ValueError("the claim's fields contradict each other")
            own = cuts[starts[k] : starts[k + 1], 1:]
            if (own[:, 1] < 0).any():
                raise ValueError("a single frequency cannot be cut")
            cells += [(k, Forms(cell, shapes)) for cell in leaves(Cell(band_at(self.time, at), parts), own)]
        return cells

    @cached_property
    def unproven(self) -> list[int]:
        """The frequencies at which the last check that failed did so. No check reads it."""
        return []

    def state(self, program: Program) -> Inequality:
        assume_declared_facts(program, self.loop)
        ends = np.cumsum([form.layout.count for _, form in self.cells])
        values = program.unknown("full", 1, int(ends[-1]), name="cells")
        values = np.split((values if isinstance(values, np.ndarray) else values.mid)[0], ends[:-1])
        modal, failed = modal_form(program, self.loop, self.exponents, self.modes, self.time), []
        groups: dict[Layout, list[int]] = {}
        for k, (_, form) in enumerate(self.cells):
            groups.setdefault(form.layout, []).append(k)
        for layout, members in groups.items():
            size = max(int(CHUNK / (layout.size * (len(modal.poles) + 1))), 1)
            for chosen in (members[k : k + size] for k in range(0, len(members), size)):
                own = np.array([values[k] for k in chosen])[:, None]
                holds = _LastPoints(modal, [self.cells[k][1] for k in chosen], own, np.zeros(0)).hold()
                failed += [self.cells[k][0] for k, held in zip(chosen, holds, strict=True) if not held]
        if failed:
            self.unproven[:] = sorted(set(failed))
            refute(program, modal)
        return Inequality(*[program.storage(0)] * 3)


class _LastPoints(Group):
    """Cells that are tested at the last point of their bands alone, by the first fact of `enclosure`."""

    def hold(self) -> Array:
        """For each cell, whether its weight is admissible and its form negative definite."""
        modal, kind, p, m, count = self.modal, self.kind, self.outputs, self.inputs, len(self.forms)
        C, D, W = modal.C[:p], modal.D[:p, :m], self.weights[:, 0]
        on_v, on_u = self.rows[:, -1, :, :p], self.rows[:, -1, :, p:]
        X, U = modal.states(self.ends[:, -1], m), np.eye(m)
        near = on_v @ (C.mid @ X + D.mid) + on_u
        for _ in range(2):  # inputs on which the form is about minus the identity; the second pass mends the first
            form = -(near @ U).conj().mT @ W.mid @ (near @ U)
            scale = 1 / np.sqrt(abs(form.diagonal(0, -2, -1))[..., None] + NOT_ZERO)
            U = U @ (scale * _inverse_root(scale * form * scale.mT)[0])
        X = X @ U
        Z = on_v @ (C @ X + D @ U) + kind.of(on_u) @ U
        H = W @ Z
        constant = (M[:, None] * np.eye(DEGREE + 1, 1)[..., None] for M in (U, X))  # as Chebyshev series
        error = self._state_error(Pieces(np.arange(count), np.ones(count), np.zeros(count)), *constant)
        E = above(abs(on_v) * UP, above(C.magnitude(), error))
        effect = above(E.mT, 2 * H.magnitude() + above(W.magnitude(), E))
        return self._admissible() & (frobenius((Z.H @ H + np.eye(m)).magnitude()) + frobenius(effect) < BELOW_ONE)
