"""Bounds in time for a linear time-invariant loop, from the expansion of its response in the parameters on boxes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..boxes import Cuts, cut, with_blocks
from ..check import Claim, Inequality
from ..echoes import echo, in_disc
from ..interconnection import AnyLoop, assume_declared_facts, shift
from ..interval import Ball
from ..lmi import Matrix, Program, Replay, block, hstack, vstack
from ..pade import approximated, narrowed
from ..responses import Tube, free_response
from ..sets.base import OperatorSet, equal
from ..taylor import SPARE, TaylorModel, fixed_point, monomials, pairs_of
from ..timebase import Time
from .cover import modal_form
from .transients import SETTLED

MOST_DEGREE, MOST_SAMPLES = 20, 10  # a tube starts with at most 2 to the second power of intervals
MOST_ENTRIES = 2e7  # of the largest array of one box, which then takes a third of a GiB


class Enclosure(NamedTuple):
    """A tube for a response, a bound on the feedthrough, and the part of the tube's width that an `echo` adds."""

    tube: Tube
    direct: float
    echo: float = 0.0


@dataclass(frozen=True, eq=False)
class BoxExpansion:
    """How y / y∞ - 1 after a step, or the response to an `impulse`, is enclosed for the members of one box.

    Any values of the fields from `degree` on are sound.

    Attributes
    ----------
    path : the cuts that lead to the box: each port, with 0 for its lower half and 1 for its upper one.
    degree : of the polynomials in the parameters.
    vectors, sizes : a basis of the states, and how many of them belong to each cluster of poles.
    samples : as `free_response` takes it.
    modes, bands : if some blocks are not parameters, a basis for `Modal` and the frequencies for `echo`.
    orders : for each port, that of its delay's approximation. By default all are 0.
    """

    tag = "expansion/1"

    loop: AnyLoop
    path: tuple[tuple[int, int], ...]
    impulse: bool
    degree: int
    vectors: Array
    sizes: tuple[int, ...]
    samples: int
    modes: Array
    bands: Array
    orders: tuple[int, ...] = ()

    @cached_property
    def blocks(self) -> tuple[OperatorSet, ...]:
        blocks = self.loop.blocks
        for port, side in self.path:
            blocks = narrowed(blocks, port, self.loop.time.dt)[bool(side)]
        return blocks

    @cached_property
    def _orders(self) -> tuple[int, ...]:
        return self.orders or (0,) * len(self.blocks)

    @cached_property
    def model(self) -> AnyLoop:
        """The loop that is expanded, with the blocks that are not parameters at their centres."""
        return approximated(self.loop, self.blocks, self._orders)

    @cached_property
    def in_double_precision(self) -> Enclosure:
        return self.enclosed(Replay(np.zeros(0), kind=Ball))

    @np.errstate(all="ignore")
    def enclosed(self, program: Program) -> Enclosure:
        """Prove that each member is well-posed and stable, and that a step's y∞ is not 0, or raise `ValueError`.

        Let the state x rest with e = 1 under a constant d, which cannot be 0 in a stable loop. Then y∞ = 1 / d, and
        y / y∞ - 1 is the free response from -x. The loop at the box's centre is formed in the program's arithmetic.
        """
        loop, n, discs = self.loop, len(self.model.plant.A), inexact(self.blocks, self._orders, self.loop.time)
        if discs and self.impulse:
            raise ValueError("an echo bounds no area")
        (A, B, C, D), delta = self._centred(program)
        m, model = len(delta.rad), self._in_basis
        starts = B[:, m:]
        if not self.impulse:  # at rest with e = 1, the state and d are linear in w and 1
            resting = block([[A - np.eye(n) * float(loop.time.discrete), starts], [C[m:, :], D[m:, m:]]])
            rest = resting.solve(hstack([-vstack([B[:, :m], D[m:, :m]]), np.eye(n + 1)[:, n:]]))
            v = hstack([C[:m, :], D[:m, m:]]) @ rest + hstack([D[:m, :m], np.zeros((m, 1))])
            at_rest, starts = _closed(TaylorModel.of(delta.basis, v), delta), -rest[:n, :]
        states = model(program, delta, B[:, :m], A, starts, of_states=True)
        outputs = model(program, delta, D[:, :m], C, D[:, m:], of_states=False)
        w = _closed(outputs[:m, :], delta)
        A, x = states[:, m : m + n] + states[:, :m] @ w[:, :n], states[:, m + n :]
        c = outputs[m:, m:] + outputs[m:, :m] @ w
        x = x + states[:, :m] @ w[:, n:] if self.impulse else x[:, m:] + x[:, :m] @ at_rest
        tube = free_response(A, x, c[:, :n], self.sizes, loop.time.discrete, self.samples)
        if not discs:
            return Enclosure(tube, c.size[0, n])

        # With |d| <= ρ, the other blocks turn y / y∞ into (y / y∞ + ρ change) / (1 + ρ change of the final value).
        d, box = TaylorModel.of(delta.basis, rest[n:, :]), with_blocks(loop, self.blocks)
        modal = modal_form(program, box, np.zeros(len(loop.plant.A), int), self.modes, loop.time)
        response, final = (
            np.array(echo(box, modal, self.bands, self._orders)) * (d[:, m:] + d[:, :m] @ at_rest).size.item() * SPARE
        )
        if not final < 1 / 2:
            raise ValueError("the final value is not proven to differ from 0")
        largest = 1 + abs(tube.ends).sum(axis=0).max() + tube.width.max() + tube.tail
        added = float((response + final * largest) / (1 - final)) * SPARE
        return Enclosure(tube._replace(width=tube.width + added, tail=tube.tail + added), math.inf, added)

    def _centred(self, program: Program) -> tuple[tuple[Matrix, ...], TaylorModel]:
        """The loop at the box's centre with the channels of the parameters that vary, and their deviations."""
        loop, G, n = self.model, self.model.ordered, len(self.model.plant.A)
        centre, rows, columns, halves = loop.centre.copy(), list[int](), list[int](), list[list[float]]()
        for own, _, v, w in loop.ports:
            if (ends := own.facts.interval) is not None:
                centre[w, v] = (middle := ends[0] / 2 + ends[1] / 2) * np.eye(own.nv)
                if ends[0] != middle or ends[1] != middle:
                    rows, columns = [*rows, *range(v.start, v.stop)], [*columns, *range(w.start, w.stop)]
                    halves.append([max(ends[1] - middle, middle - ends[0]) * SPARE] * own.nv)
        entries = pairs_of(len(halves), min(abs(self.degree), MOST_DEGREE)) * (n + len(rows) + 1)
        if not (
            expands(self.loop)
            and self.vectors.shape == (n, n) == (sum(self.sizes),) * 2
            and self.vectors.dtype in (float, complex)
            and min(self.sizes, default=1) > 0
            and 0 < self.degree <= MOST_DEGREE
            and 0 < self.samples <= MOST_SAMPLES
            and entries * (n + 2**self.samples) <= MOST_ENTRIES
        ):
            raise ValueError("the expansion does not fit the loop, or is too large")
        A, B, C, D = map(program.constant, (G.A, G.B, G.C, G.D))
        A, B, C, D = shift(A, B, C, D, centre)
        v, w = np.array([*rows, loop.nv]), np.array([*columns, loop.nw])
        owners = np.repeat(np.arange(len(halves)), list(map(len, halves))) + 1
        terms = (owners == np.arange(len(halves) + 1)[:, None]) * np.concatenate([[], *halves])
        return (A, B[:, w], C[v, :], D[v, w]), TaylorModel(monomials(len(halves), self.degree), terms[..., None])

    def _in_basis(
        self, program: Program, like: TaylorModel, of_w: Matrix, of_x: Matrix, rest: Matrix, of_states: bool
    ) -> TaylorModel:
        """The rows [of_w, of_x, rest] with x in the basis. Those `of_states` are put into the basis too."""
        n, real = len(self.vectors), program.constant(self.vectors.real)
        rows = hstack([of_w, of_x @ real, rest])
        if not np.iscomplexobj(self.vectors):
            return TaylorModel.of(like.basis, real.solve(rows) if of_states and n else rows)
        imaginary = program.constant(self.vectors.imag)
        both = vstack([rows, hstack([np.zeros(of_w.shape), of_x @ imaginary, np.zeros(rest.shape)])])
        both = block([[real, -imaginary], [imaginary, real]]).solve(both) if of_states and n else both
        return TaylorModel.of(like.basis, both[: rows.shape[0], :], both[rows.shape[0] :, :])


def _closed(v: TaylorModel, delta: TaylorModel) -> TaylorModel:
    """w = δ v, where the first columns of v multiply w itself."""
    m = len(v.rad)
    through, given = v[:, :m], v[:, m:]
    return fixed_point(lambda w: delta * (given + through @ w), delta * given)


@dataclass(frozen=True, eq=False)
class ExpandedClaim(Claim):
    """The statement of `StepClaim`, or that of `PeakToPeak` with the bound `value`, for one input and one output.

    Theorem. Each member lies in one of the boxes that `cuts` makes. There a `BoxExpansion` proves it stable, and keeps
    its response in a tube whose width falls as a power of the box's size. The tube's edges bound the overshoot and the
    settling time. The peak is at most the amplitude times the feedthrough and the area under the impulse response.

    If some blocks are `inexact`, the statement is about the times up to `echoes.HORIZON`.
    """

    tag = "expanded/1"

    loop: AnyLoop
    question: str
    time: Time
    value: float
    cuts: Cuts
    boxes: tuple[BoxExpansion, ...]
    amplitude: float = 0.0

    @property
    def bound(self) -> float:
        return self.value

    def measure(self, enclosure: Enclosure) -> float:
        """The bound that holds for the members of one box."""
        match self.question, self.amplitude > 0:
            case "overshoot", False:
                return _overshoot(enclosure.tube)
            case "settling time", False:
                return _settling_time(enclosure.tube, self.time)
            case "peak amplitude", True:
                return self.amplitude * (enclosure.direct + enclosure.tube.area(self.time.discrete)) * SPARE
        raise ValueError("the claim's fields contradict each other")

    def state(self, program: Program) -> Inequality:
        loop, plain = self.loop, type(program.constant(np.zeros((1, 1)))) is Ball
        if not (self.time == loop.time and self.value < math.inf):
            raise ValueError("the claim's fields contradict each other")
        assume_declared_facts(program, loop)
        for blocks, box in zip(
            cut(loop.blocks, self.cuts, partial(narrowed, dt=loop.time.dt)), self.boxes, strict=True
        ):
            box = box if box.loop is loop else replace(box, loop=loop)
            if not (equal(blocks, box.blocks) and box.impulse == (self.amplitude > 0)):
                raise ValueError("an expansion is not about its box")
            if not self.measure(box.in_double_precision if plain else box.enclosed(program)) <= self.value:
                program.require(-np.ones((1, 1)))
                break
        return Inequality(*[program.storage(0)] * 3)


def inexact(blocks: Sequence[OperatorSet], orders: Sequence[int], time: Time) -> bool:
    """Whether some block is neither a parameter nor a register."""
    return any(
        in_disc(own) and not (time.discrete and (order or own.facts.delay == 0))
        for own, order in zip(blocks, orders, strict=True)
    )


def expands(loop: AnyLoop) -> bool:
    """Whether there is one input and one output, and each block is a constant parameter or lies in a disc."""
    kinds = (
        in_disc(own)
        if own.facts.interval is None
        else own.facts.lti and own.nv == own.nw and own.facts.allow_centre(own.centre) and not in_disc(own)
        for own in loop.blocks
    )
    return loop.nd == loop.ne == 1 and all(kinds)


def _overshoot(tube: Tube) -> float:
    """In percent. Only times at which the response may exceed what it plainly reaches get the closer bound."""
    slopes = abs(tube.ends[1 : 1 + tube.basis.parameters]).sum(axis=0)
    return 100 * float(tube.edge(1, max(tube.tail, (tube.ends[0] + slopes / 2).max())).max(initial=tube.tail)) * SPARE


def _settling_time(tube: Tube, time: Time) -> float:
    """From this time on both edges stay within the band. In discrete time it is a whole number of steps times dt."""
    band = float(SETTLED) / SPARE
    outside = np.flatnonzero(abs(tube.ends[0, 0]) > band).max(initial=0)
    floor = np.where(np.arange(len(tube.width)) < outside, math.inf, band)
    first, last = np.maximum(tube.edge(1, floor), tube.edge(-1, floor))
    k = np.flatnonzero(~(np.maximum(first, last) < band)).max(initial=-1)
    if not tube.tail < band or k < 0:
        return 0.0 if tube.tail < band else math.inf
    share = (first[k] - band) / (first[k] - last[k]) if last[k] < band and first[k] < math.inf else 1.0
    start, end = tube.times[k : k + 2].tolist()
    settled = float(start + share * (end - start)) * SPARE
    return time.dt * (math.floor(settled) + 1) if time.discrete else settled
