"""The choices of one box's expansion: its degree, its samples, its delays' orders, and where to cut it."""

import contextlib
import math
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ..interconnection.loop import Loop
from ..interconnection.parts import Path, constant_parameters
from ..kernel.boxes import with_blocks
from ..kernel.echoes import in_disc, passes_discs
from ..kernel.interconnection import AnyLoop, shift
from ..kernel.pade import approximated, delays, narrowed, shortfall
from ..kernel.taylor import pairs_of
from ..kernel.theorems.expansions import MOST_SAMPLES, BoxExpansion, Enclosure, expands, inexact
from ..numerics.budget import CALL, OPERATION, spend
from ..numerics.floats import NONZERO
from ..numerics.modal_basis import modal_basis
from ..numerics.stacks import norms
from ..numerics.statespace import Array, Realization, balance
from .clusters import clusters

DEGREES, PAIRS = range(2, 9), 700
"""The degree is the highest at which a product of two polynomials has at most so many terms."""
GOOD_DEGREE, MOST_PAIRS, MOST_ENTRIES = 4, 3500, 1.2e5
"""Below this degree it rises further, up to so many terms, and so many for all entries of A. That saves many boxes."""
MOST_OPERATIONS = 3e8  # of one product of two such matrices, which keeps a box of a large loop to about a second
SAMPLES = range(5, 9)
"""The exponents of 2 for a tube's samples: the second at first, or the first for long polynomials. One more is taken
each time that all parameters have been halved."""
FEWEST_CUTS = 3  # that count as such a round
CRUDE = 0.1  # the width of a tube, as a share of its height, from which on its polynomials say little
PER_DECADE, BEYOND_POLES, BELOW_POLES = 100, 30, 1e-12
"""The bands of an echo: so many to a decade within this factor of the poles; then octaves, down to that share."""
ORDERS, SMALL_ECHO = (0, 2, 4, 8, 16), np.array([1e-4, 1e-4, 3e-4, 4e-3, np.inf])
"""A delay gets the lowest order whose echo seems below its share of the response. Higher ones need smaller boxes."""
NARROW, LOW_ORDER = 1.05, 4
"""Beside parameters, a range whose ends are further apart gets at most this order. More needs too many boxes."""
MOST_STEPS = 30  # of a register; a longer delay is left to the IQCs
COARSE = 8  # of the bands, one in so many serves for estimates


@dataclass
class ExpandedBox:
    """A box of the parameters and delays. Its expansion is made when first needed, and questions may share it."""

    loop: Loop
    path: Path
    impulse: bool
    _halves: "list[ExpandedBox]" = field(default_factory=list)

    @cached_property
    def box(self) -> Loop:
        blocks = self.loop.blocks
        for port, side in self.path:
            blocks = narrowed(blocks, port, self.loop.time.dt)[side]
        return with_blocks(self.loop, blocks)

    @cached_property
    def ports(self) -> list[int]:
        """Those that can be cut."""
        ranges = [delays(block, self.loop.time.dt) or (0, 0) for block in self.box.blocks]
        return sorted(constant_parameters(self.box) + [k for k, (low, high) in enumerate(ranges) if low < high])

    @property
    def is_promising(self) -> bool:
        """Whether small boxes may get a tube: where an echo is needed, its loop gain must be below 1 at the centre."""
        loop, dt = self.loop, self.loop.time.dt
        try:
            if not expands(loop):
                return False
            discs = self._discs
        except np.linalg.LinAlgError:
            return False
        steps = [delays(loop.blocks[k], dt) if dt else None for k in discs]
        if all(ends and ends[1] <= MOST_STEPS for ends in steps):
            return True
        return not (self.impulse or passes_discs(loop)) and all(gain < 1 for gain, _ in discs.values())

    @cached_property
    def _bands(self) -> Array:
        time, blocks = self.loop.time, self.box.blocks
        reaches = [ORDERS[-1] / block.facts.delay for block in blocks if block.facts.delay and not time.discrete]
        sizes = np.r_[abs(time.warp(self.box.response.poles)), reaches].clip(BELOW_POLES, 1 / BELOW_POLES)
        low, high = (
            sizes.min(initial=1 if time.discrete else math.inf) / BEYOND_POLES,
            sizes.max(initial=0) * BEYOND_POLES,
        )
        low, high = (low, high) if low < high else (1, 2)
        octaves, count = 2.0 ** np.arange(1, -math.log2(BELOW_POLES)), int(PER_DECADE * math.log10(high / low)) + 2
        return np.r_[low / octaves[::-1], np.geomspace(low, high, count), high * octaves]

    @cached_property
    @np.errstate(all="ignore")
    def _discs(self) -> dict[int, tuple[float, Array]]:
        """For each port in a disc, estimates at the centre: its own loop gain, and its echo at each of the orders."""
        if not any(map(in_disc, self.loop.blocks)):
            return {}
        box, found, nu = self.box, {}, self._bands[::COARSE]
        M, omega = np.nan_to_num(box.response(box.time.point(nu))), box.time.omega(nu) * (box.time.dt or 1)
        for k, (block, _, v, w) in enumerate(box.ports):
            if in_disc(block):
                facts, through = block.facts, norms(M[:, -1:, w]) * norms(M[:, v, -1:]) / (abs(M[0, -1, -1]) + NONZERO)
                radii = [facts.norm if facts.delay is None else shortfall(n, omega * facts.delay) for n in ORDERS]
                echoes = [np.trapezoid(through * radius, np.log(omega)) / math.pi for radius in radii]
                found[k] = float((norms(M[:, v, w]) * radii[0]).max()), np.array(echoes)
        return found

    @cached_property
    def _orders(self) -> tuple[int, ...]:
        dt, orders = self.loop.time.dt, [0] * len(self.loop.ports)
        for k, (low, high) in enumerate(delays(block, dt) or (0, 0) for block in self.box.blocks):
            if dt:
                orders[k] = int(low) * (low == high <= MOST_STEPS)
            elif high <= 2 * low > 0:  # over a wider range the series in 1 / τ converge too slowly
                wanted = ORDERS[int((self._discs[k][1] < SMALL_ECHO).argmax())]
                alone = not constant_parameters(self.loop)
                orders[k] = wanted if alone or high <= NARROW * low else min(wanted, LOW_ORDER)
        return tuple(orders)

    @cached_property
    def _model(self) -> AnyLoop:
        return approximated(self.loop, self.box.blocks, self._orders)

    @cached_property
    def _owners(self) -> list[int]:
        """The port that each variable of the polynomials belongs to."""
        return constant_parameters(self.box) + [k for k, n in enumerate(self._orders) if n and not self.loop.time.dt]

    @cached_property
    def _centred(self) -> tuple[Realization, Array, list[slice]]:
        """The balanced loop at the centre, whose parameters span -1 to 1; its states' scales; and their channels."""
        box, G, centre = self._model, self._model.ordered, self._model.centre.copy()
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
    def expansion(self) -> BoxExpansion:
        (system, scale, channels), time = self._centred, self.loop.time
        if not time.holds(self._modes[0]).all():
            raise ValueError("the box's centre is not stable")
        (basis, sizes), n, count = clusters(system, *self._modes), len(system.A), len(channels)
        pairs = pairs_of(count, degree := _degree(count, n))
        samples = (
            SAMPLES[min((pairs <= PAIRS) + len(self.path) // max(count, FEWEST_CUTS), len(SAMPLES) - 1)]
            if count
            else MOST_SAMPLES
        )
        modes, bands = np.zeros((0, 0)), np.zeros(0)
        if inexact(self.box.blocks, self._orders, time):
            centred, units = self.box.shifted
            modes, bands = units[:, None] * modal_basis(centred.A), self._bands
        spend(2**samples * pairs * sum(100 * size * (min(size, 20) + 3) for size in sizes) * OPERATION)
        spend(3000 * len(set(sizes)) * CALL + 25 * pairs * n**2 * (n + 60) * (len(sizes) > 1) * OPERATION)
        return BoxExpansion(
            self.loop,
            self.path,
            self.impulse,
            degree,
            scale[:, None] * basis,
            sizes,
            samples,
            modes,
            bands,
            self._orders,
        )

    @cached_property
    def enclosure(self) -> Enclosure | None:
        with contextlib.suppress(ValueError, FloatingPointError), np.errstate(all="ignore"):
            return self.expansion.in_double_precision
        return None

    def halves(self) -> "tuple[int, list[ExpandedBox]]":
        """The port whose cut seems best, and the two boxes."""
        if not self._halves:
            port = self.ports[0]
            with contextlib.suppress(np.linalg.LinAlgError):
                effects = self._effects()
                port = max(self.ports, key=lambda k: effects.get(k, 0.0))
            self._halves += [ExpandedBox(self.loop, (*self.path, (port, side)), self.impulse) for side in (0, 1)]
        return self._halves[0].path[-1][0], self._halves

    def leaves(self) -> "list[ExpandedBox]":
        """The boxes into which this one has been cut so far."""
        return [leaf for half in self._halves for leaf in half.leaves()] or [self]

    @property
    def _width(self) -> float:
        """That of the tube, without its echo."""
        return 0.0 if (found := self.enclosure) is None else found.tube.width.max() - found.echo

    @property
    def wide_delays(self) -> dict[int, float]:
        """The echoes of the ranges of delays that have no approximation yet, unless they are small beside the tube."""
        echoes = {k: self._discs[k][1][0] for k in self.ports if k not in self._owners}
        return echoes if max(echoes.values(), default=0) > self._width / 2 else {}

    def _effects(self) -> dict[int, float]:
        """For each port, its share of the tube's curvature or else its own loop gain near the poles."""
        found, time = self.enclosure, self.loop.time
        if self.wide_delays:
            return self.wide_delays
        if found is not None and self._width < CRUDE * abs(found.tube.ends[0]).max():
            basis, sizes = found.tube.basis, abs(found.tube.ends[:, 0]).max(axis=1)
            return dict(zip(self._owners, (basis.powers * (basis.degrees[:, None] > 1)).T @ sizes, strict=False))
        (system, _, channels), poles = self._centred, self._modes[0]
        points = time.point(np.r_[0, abs(time.warp(poles))])[:, None, None]
        M = system.D + system.C @ np.linalg.solve(points * np.eye(len(poles)) - system.A, system.B[None])
        cuts = Counter(port for port, _ in self.path)  # a parameter that is in no loop still moves the final value
        gains = (abs(np.linalg.eigvals(M[:, own, own])).max() for own in channels)
        return {k: gain + CRUDE / 2 ** cuts[k] for k, gain in zip(self._owners, gains, strict=True)}

    def worst_point(self, terms: Array | None) -> dict[int, float]:
        """Where a polynomial of the tube seems largest, or else the centre, as a share of each parameter's range."""
        shares = dict.fromkeys(constant_parameters(self.box), 1 / 2)
        if self.enclosure is not None and terms is not None:
            basis = self.enclosure.tube.basis
            top = basis.grid[0][(basis.grid[0] @ terms).argmax()] if basis.has_grid else np.sign(terms)
            shares.update(zip(list(shares), (1 + top[1:]) / 2, strict=False))
        for port, side in reversed(self.path):
            shares[port] = (side + shares.get(port, 1 / 2)) / 2
        return shares


def _degree(parameters: int, states: int) -> int:
    def fits(degree: int) -> bool:
        most = max(PAIRS, min(MOST_PAIRS, MOST_ENTRIES / (states + 1) ** 2) * (degree <= GOOD_DEGREE))
        return pairs_of(parameters, degree) <= min(most, MOST_OPERATIONS / (states + 1) ** 3)

    return max(filter(fits, DEGREES), default=DEGREES[0])
