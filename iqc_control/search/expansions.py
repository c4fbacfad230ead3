"""The strategy that expands a response in the constant parameters, on ever smaller boxes."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ..interconnection.loop import Loop
from ..interconnection.parts import Path, constant_parameters, on_path
from ..kernel.check import certify
from ..kernel.echoes import in_disc
from ..kernel.interconnection import shift
from ..kernel.taylor import pairs_of
from ..kernel.theorems.expansions import Enclosure, ExpandedClaim, Expansion
from ..numerics.budget import CALL, OPERATION, affords, allowing, cut_short, effort, spend
from ..numerics.modal_basis import modal_basis
from ..numerics.statespace import Array, Realization, balance
from .clusters import clusters
from .question import Question
from .reduction import ROUNDED_UP
from .strategy import Proposal, Span, Strategy, closeness

WORK = 2.0
"""The nominal seconds for cutting at `effort=1`. Twice as many are allowed while some box has no bound."""
DEGREES, PAIRS = range(2, 9), 700
"""The degree is the highest at which a product of two polynomials has at most so many terms."""
GOOD_DEGREE, MOST_PAIRS, MOST_ENTRIES = 4, 3500, 1.2e5
"""Below this degree it rises further, up to so many terms, and so many for all entries of A. That saves many boxes."""
SAMPLES = range(5, 9)
"""The exponents of 2 for a tube's samples: the second at first, or the first for long polynomials. One more is taken
each time that all parameters have been halved."""
FEW_BOXES = 8
"""From this many on a wider gap is accepted, and the search ends if doubling their number gains little."""
PROGRESS = 0.1  # the share of the gap that such a doubling must close
CRUDE = 0.1  # the width of a tube, as a share of its height, from which on its polynomials say little
PER_DECADE, BEYOND_POLES, BELOW_POLES = 100, 30, 1e-12
"""The bands of an echo: so many to a decade within this factor of the poles; then octaves, down to that share."""


@dataclass
class ExpandedBox:
    """A box of the parameters. Its expansion is made when first needed, and several questions may share it."""

    loop: Loop
    path: Path
    impulse: bool
    _halves: "list[ExpandedBox]" = field(default_factory=list)

    @cached_property
    def box(self) -> Loop:
        return on_path(self.path, self.loop)

    @cached_property
    def _centred(self) -> tuple[Realization, Array, list[slice]]:
        """The balanced loop at the centre, whose parameters span -1 to 1; its states' scales; and their channels."""
        box, G, centre = self.box, self.loop.ordered, self.loop.centre.copy()
        rows, columns, roots, channels = list[int](), list[int](), list[float](), []
        for block, _, v, w in box.ports:
            if ends := block.facts.interval:
                centre[w, v] = sum(ends) / 2 * np.eye(block.nv)
            if block.halves() is not None:
                channels.append(slice(len(rows), len(rows) + block.nv))
                rows, columns = [*rows, *np.r_[v]], [*columns, *np.r_[w]]
                roots += [math.sqrt(np.ptp(ends or ()) / 2)] * block.nv
        (A, B, C, D), units = shift(G.A, G.B, G.C, G.D, centre), np.array([*roots, 1])
        rows, columns = [*rows, box.nv], [*columns, box.nw]
        D = D[np.ix_(rows, columns)] * np.outer(units, units)
        return *balance(Realization(A, B[:, columns] * units, C[rows] * units[:, None], D, G.dt)), channels

    @cached_property
    def _modes(self) -> tuple[Array, Array, Array]:
        """The poles, their eigenvectors, and what each parameter adds to A in that basis, to first order."""
        system, _, channels = self._centred
        poles, vectors = np.linalg.eig(system.A)
        inputs, outputs = np.linalg.pinv(vectors, rtol=0) @ system.B, system.C @ vectors
        moves = np.reshape([inputs[:, k] @ outputs[k] for k in channels], (len(channels), *system.A.shape))
        return poles, vectors, moves

    @cached_property
    def expansion(self) -> Expansion:
        (system, scale, channels), time = self._centred, self.loop.time
        if not time.holds(self._modes[0]).all():
            raise ValueError("the box's centre is not stable")
        (basis, sizes), n, count = clusters(system, *self._modes), len(system.A), len(channels)
        most = [min(MOST_PAIRS, MOST_ENTRIES / (n + 1) ** 2) * (p <= GOOD_DEGREE) for p in DEGREES]
        fitting = (p for p, more in zip(DEGREES, most, strict=True) if pairs_of(count, p) <= max(PAIRS, more))
        pairs = pairs_of(count, degree := max(fitting, default=DEGREES[0]))
        samples = SAMPLES[min((pairs <= PAIRS) + len(self.path) // count, len(SAMPLES) - 1) if count else -1]
        modes, bands = np.zeros((0, 0)), np.zeros(0)
        if any(map(in_disc, self.loop.blocks)):
            centred, units = self.box.shifted
            modes, bands = units[:, None] * modal_basis(centred.A), _bands(abs(time.warp(self._modes[0])))
        sampling, decoupling = sum(size * (size + 3) for size in sizes) * 2**samples, n**3 * (len(sizes) > 1)
        spend(3000 * len(set(sizes)) * CALL + pairs * (100 * sampling + 150 * decoupling) * OPERATION)
        return Expansion(
            self.loop, self.path, self.impulse, degree, scale[:, None] * basis, sizes, samples, modes, bands
        )

    @cached_property
    def enclosure(self) -> Enclosure | None:
        with contextlib.suppress(ValueError, FloatingPointError), np.errstate(all="ignore"):
            return self.expansion.in_double_precision
        return None

    def halves(self) -> "tuple[int, list[ExpandedBox]]":
        """The port whose cut seems best, and the two boxes."""
        if not self._halves:
            port = constant_parameters(self.box)[int(self._effects().argmax())]
            self._halves += [ExpandedBox(self.loop, (*self.path, (port, side)), self.impulse) for side in (0, 1)]
        return self._halves[0].path[-1][0], self._halves

    def leaves(self) -> "list[ExpandedBox]":
        """The boxes into which this one has been cut so far."""
        return [leaf for half in self._halves for leaf in half.leaves()] or [self]

    def _effects(self) -> Array:
        """For each parameter, its share of the tube's curvature or else its own loop gain near the poles."""
        if (found := self.enclosure) and found.tube.width.max() - found.echo < CRUDE * abs(found.tube.ends[0]).max():
            basis, sizes = found.tube.basis, abs(found.tube.ends[:, 0]).max(axis=1)
            return (basis.powers * (basis.degrees[:, None] > 1)).T @ sizes
        try:
            (system, _, channels), poles, time = self._centred, self._modes[0], self.loop.time
            points = time.point(np.r_[0, abs(time.warp(poles))])[:, None, None]
            M = system.D + system.C @ np.linalg.solve(points * np.eye(len(poles)) - system.A, system.B[None])
        except np.linalg.LinAlgError:
            return np.ones(1)
        own = np.array([abs(np.linalg.eigvals(M[:, k, k])).max() for k in channels])
        cuts = [sum(port == cut for cut, _ in self.path) for port in constant_parameters(self.box)]
        return own + CRUDE / 2.0 ** np.array(cuts)  # one that is in no loop still moves the final value

    def worst_point(self, terms: Array | None) -> dict[int, float]:
        """Where a polynomial of the tube seems largest, or else the centre, as a share of each parameter's range."""
        shares = dict.fromkeys(constant_parameters(self.box), 1 / 2)
        if self.enclosure is not None and terms is not None:
            basis = self.enclosure.tube.basis
            top = basis.grid[0][(basis.grid[0] @ terms).argmax()] if basis.has_grid else np.sign(terms)
            shares.update(zip(list(shares), (1 + top[1:]) / 2, strict=False))
        for port, side in reversed(self.path):
            shares[port] = (side + shares.get(port, 0)) / 2
        return shares


def _bands(sizes: Array) -> Array:
    low, high = (
        (sizes.min() / BEYOND_POLES, sizes.clip(max=1 / BELOW_POLES).max() * BEYOND_POLES) if len(sizes) else (1, 2)
    )
    octaves = 2.0 ** np.arange(1, -math.log2(BELOW_POLES))
    return np.r_[
        low / octaves[::-1], np.geomspace(low, high, int(PER_DECADE * math.log10(high / low)) + 2), high * octaves
    ]


@dataclass
class Expansions(Strategy):
    """Halves the box with the weakest bound, until that is near what a member attains.

    Attributes
    ----------
    blank : the claim, but for its value and its boxes.
    look_in : tries the member at which a box's tube seems worst.
    near_enough : the relative gaps at which cutting stops at `effort=1`, with few boxes and with many.
    """

    question: Question[Loop]
    whole: ExpandedBox
    blank: ExpandedClaim
    look_in: Callable[[ExpandedBox], None]
    near_enough: tuple[float, float]

    looks_harder = False

    def propose(self, span: Span) -> Proposal | None:
        question, tol = self.question, closeness(self.question.options.tol)
        boxes, values, cuts = [self.whole], [self._value(self.whole)], list[tuple[int, int]]()
        best, before = self.blank, math.inf
        with allowing(math.inf) as budget:
            while True:
                k = max(range(len(boxes)), key=lambda k: (values[k], -len(boxes[k].path)))
                if values[k] < best.value:
                    best = replace(best, value=values[k], cuts=tuple(cuts), boxes=tuple(b.expansion for b in boxes))
                if self._gap(best.value) > tol:
                    self.look_in(boxes[k])
                gap, many = self._gap(best.value), len(boxes) >= FEW_BOXES
                if question.limit == -math.inf or gap <= tol or not constant_parameters(boxes[k].box):
                    break
                stalled = False
                if len(boxes).bit_count() == 1:
                    stalled, before = (
                        many and (1 - PROGRESS / effort()) * self._gap(before) < gap < math.inf,
                        best.value,
                    )
                allowed = WORK * effort() * (1 + (best.value == math.inf))
                if gap <= self.near_enough[many] / effort() or stalled or budget.spent > allowed or not affords():
                    cut_short()
                    break
                port, (boxes[k], upper) = boxes[k].halves()
                boxes.append(upper)
                values[k : k + 1], cuts = [self._value(boxes[k])], [*cuts, (k, port)]
                values.append(self._value(upper))
        if best.value == math.inf:
            return None
        return Proposal(question.quantity.strength(best.value), lambda: certify(best, np.zeros(0), [np.eye(0)], ()))

    def _value(self, box: ExpandedBox) -> float:
        """Of a tube that is a little wider, so that the check passes with another machine's rounding too."""
        if box.enclosure is None:
            return math.inf
        tube, direct, _ = box.enclosure
        tube = tube._replace(width=tube.width * ROUNDED_UP + (ROUNDED_UP - 1) * abs(tube.ends[0, 0]))
        value = self.blank.measure(Enclosure(tube._replace(tail=tube.tail * ROUNDED_UP), direct * ROUNDED_UP))
        return value if value < math.inf else math.inf

    def _gap(self, value: float) -> float:
        limit, strength = self.question.limit, self.question.quantity.strength(value)
        return math.inf if value == math.inf else 0.0 if limit == strength else limit - strength
