"""A claim's inequality in the frequency domain, where P has dropped out (the KYP lemma)."""

import copy
import statistics
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..kernel.lmi import Linear, OpenProgram, Program, room_for
from ..kernel.signals import Signals, Term
from ..kernel.theorems.stability import LoopClaim
from ..multipliers.popov import adjoint
from ..numerics.budget import CALL, OPERATION, spend
from ..numerics.floats import NEAR_ZERO
from ..numerics.stacks import whitening
from ..numerics.statespace import Array
from ..sdp.problem import merged
from .filtered import in_groups, unknowns_of

CANCELLED = 1e-12  # a term this small beside those that it was summed from is rounding error
DEFINITE = 1e-13  # the share added to a diagonal so that a Cholesky factorization survives rounding
GOLDEN = 0.618  # its multiples, less their whole parts, are as unlike each other as can be
# Measured, for counting work: how much slower small complex products are than large real ones; the passes over a
# filter's response and over the inequality; and a state's share in the plant's response.
SLOWER, PASSES, PASSES_IN_TEST, PER_STATE = 40, 20, 50, 0.1


class Spectrum:
    """The inequality of a claim as a function of frequency. The unknowns are those of `LoopClaim.extended`.

    Its *signals* are the inputs of all blocks, then e and d. Each is a row on the `size` inputs of the extended system.

    Attributes
    ----------
    owners : the block of each of the blocks' inputs.
    sizes : how large each of these is if its block's output is 1, by the block's radius.
    """

    def __init__(self, claim: LoopClaim, program: Program):
        self.claim, self.program, loop = claim, program, claim.loop
        self.stated = claim.statements(program)
        self.groups = list(in_groups(self.stated))
        if claim.performance:
            program.positive()
        self.outputs, self.inputs = claim.scaling.units(loop, claim.performance)
        self._units = self.inputs / self.outputs[:, None]
        self._lay_out()

    def _lay_out(self) -> None:
        """Find the signals that the plant gives, those that are its outputs' derivatives, and those that are inputs."""
        loop, self.size = self.claim.loop, len(self.inputs)
        owners: list[int] = []
        sizes: list[float] = []
        picks: list[tuple[int, int]] = []
        self.from_plant: list[int] = []
        self._derived: list[tuple[int, int]] = []
        for k, (port, s, block) in enumerate(zip(loop.ports, self.stated, self.claim.blocks, strict=True)):
            at, derivatives, unknowns = len(owners), len(s.derivative_columns), len(s.unknown_columns)
            poles = abs(loop.response.poles[loop.response.poles != 0]) if derivatives else ()
            speed = np.exp(np.log(poles).mean()) / block.radius if len(poles) else 1.0
            sizes += [1 / block.radius] * s.nv + [1.0] * s.nw + [speed] * derivatives + [1.0] * unknowns
            owners += [k] * (len(sizes) - at)
            self.from_plant += range(at, at + s.nv)
            picks += [(at + s.nv + i, port.w.start + i) for i in range(s.nw)]
            self._derived += [(at + s.nv + s.nw + i, port.v.start + i) for i in range(derivatives)]
            picks += [(len(sizes) - unknowns + i, self.size + i) for i in range(unknowns)]
            self.size += unknowns
        ne, nd, at = len(self.outputs) - loop.nv, len(self.inputs) - loop.nw, len(owners)
        self.owners, self.sizes, self.e = np.array(owners, int), np.array(sizes), slice(at, at + ne)
        self.from_plant += range(at, at + ne)
        self._picks = np.zeros((1, at + ne + nd, self.size), complex)
        for row, column in (*picks, *((at + ne + i, loop.nw + i) for i in range(nd))):
            self._picks[0, row, column] = 1
        filters = sum([group.direct.size * (len(group.direct) + PASSES) for group in self.groups])
        plant = self.size**2 * (self.size + len(loop.plant.A) * PER_STATE + PASSES_IN_TEST)
        self._operations = SLOWER * (filters + plant)  # to sample one frequency and to test a solution there

    @cached_property
    def entries(self) -> "_Entries":
        together = self.owners[:, None] == self.owners
        rows, columns = together.nonzero()
        ports = np.array([k for k, port in enumerate(self.claim.loop.ports) for _ in range(port.block.nw)], int)
        starts = rows.searchsorted(np.arange(len(together))), self.owners.searchsorted(np.arange(len(self.stated)))
        return _Entries(together, columns, *starts, self.owners[:, None] == ports)

    @cached_property
    def cones(self) -> list[Array]:
        """The constraints on the unknowns themselves, in one stack for each order."""
        assert isinstance(self.program, OpenProgram)
        return merged(self.program.cones())

    def statements(self, values: Array) -> list[Signals]:
        """The blocks' claims with values for their weights."""
        copies = [copy.copy(s) for s in self.stated]
        for s in copies:
            s.terms = [
                Term(a, weight.at(values) if isinstance(weight, Linear) else weight, b) for a, weight, b in s.terms
            ]
        return copies

    def plant(self, points: Array) -> Array:
        """The shifted loop's scaled response."""
        return self.claim.loop.response(points)[:, : len(self.outputs), : len(self.inputs)] * self._units

    def at(self, nu: Array) -> "SampledSpectrum":
        points, m = self.claim.time.point(nu), len(self.inputs)
        spend(CALL * 60 * (1 + len(self.groups)) + OPERATION * len(nu) * self._operations)
        G, signals = self.plant(points), self._picks.repeat(len(nu), 0)
        signals[:, self.from_plant, :m] = G
        if self._derived:
            rows, outputs = map(list, zip(*self._derived, strict=True))
            system, finite = self.claim.loop.shifted[0], np.isfinite(points)[:, None, None]
            limit = system.C[outputs] @ system.B[:, :m] * self._units[outputs]
            signals[:, rows, :m] = np.where(finite, np.where(finite, points[:, None, None], 0) * G[:, outputs], limit)
        return SampledSpectrum(self, nu, [group(points) for group in self.groups], signals)


class _Entries(NamedTuple):
    """The entries of the blocks' multipliers in one list, row by row.

    Attributes
    ----------
    together : which pairs of the blocks' inputs have an entry.
    columns, rows : the column of each entry, and the first entry of each row.
    blocks : the first input of each block.
    own : for each input, which entries of w are its block's.
    """

    together: Array
    columns: Array
    rows: Array
    blocks: Array
    own: Array


class SampledSpectrum:
    """A spectrum at some frequencies. Arrays are indexed by frequency first."""

    def __init__(self, spectrum: Spectrum, nu: Array, sides: list[Array], signals: Array):
        self.spectrum, self.nu, self.sides, self.signals = spectrum, nu, sides, signals
        self._last: tuple[Array | None, list[Array]] = None, []

    def __getitem__(self, chosen: Array | slice) -> "SampledSpectrum":
        return SampledSpectrum(
            self.spectrum, self.nu[chosen], [part[chosen] for part in self.sides], self.signals[chosen]
        )

    @property
    def error(self) -> Array:
        """The signal e."""
        return self.signals[:, self.spectrum.e]

    def _halves(self, values: Array | None) -> list[Array]:
        return [group.multiplier(sides, values) for group, sides in zip(self.spectrum.groups, self.sides, strict=True)]

    def _performance(self, level: float) -> Array:
        """The weights on the signals e and d in the form |e / level|² - |d|²."""
        e = self.spectrum.e
        return np.array([1 / level**2] * (e.stop - e.start) + [-1.0] * (self.signals.shape[1] - e.stop))

    def stack(self, frames: Array, level: float) -> Array:
        """Minus the form, between the frames, as a stack (unknown, frequency, row, column)."""
        spectrum, count, size = self.spectrum, len(self.nu), self.spectrum.size
        room_for(2 * spectrum.program.count * count * size**2)
        half, signals = np.zeros((spectrum.program.count, count, size, size), complex), self.signals @ frames
        left = adjoint(signals)
        for multiplier, group in zip(self._halves(None), spectrum.groups, strict=True):
            own, inputs = group.place, multiplier.shape[1]
            product = (left[:, :, own] @ multiplier.reshape(count, inputs, -1)).reshape(count, -1, inputs)
            half[group.unknowns] -= (product @ signals[:, own]).reshape(count, size, -1, size).transpose(2, 0, 1, 3)
        if spectrum.claim.performance:
            half[-1] = left[:, :, spectrum.e.start :] * (self._performance(level) / -2) @ signals[:, spectrum.e.start :]
        stack = np.ascontiguousarray(half + adjoint(half))
        sizes = (abs(M).reshape(len(M), -1).max(axis=1, initial=0) for M in (stack, half))
        stack[next(sizes) < CANCELLED * next(sizes)] = 0  # a solver would use what rounding leaves
        return stack

    def multipliers(self, values: Array) -> list[Array]:
        """Each group's multiplier on its inputs."""
        if self._last[0] is not values:
            self._last = values, [half[:, :, 0] + adjoint(half[:, :, 0]) for half in self._halves(values)]
        return self._last[1]

    def slack(self, values: Array, level: float) -> Array:
        """Minus the form: positive definite where the inequality holds."""
        spectrum, signals = self.spectrum, self.signals
        parts = [
            Pi @ signals[:, group.place] for Pi, group in zip(self.multipliers(values), spectrum.groups, strict=True)
        ]
        parts.append(signals[:, spectrum.e.start :] * (values[-1:] * self._performance(level))[:, None])
        return -(adjoint(signals) @ np.concatenate(parts, axis=1))

    def weights_of_blocks(self, values: Array, inputs: Array) -> Array:
        """How large each block's terms in v are, given one column of inputs for each frequency."""
        spectrum, signals = self.spectrum, abs(self.signals @ inputs)
        terms = np.zeros(signals.shape)
        for Pi, group in zip(self.multipliers(values), spectrum.groups, strict=True):
            terms[:, group.place] = signals[:, group.place] * (abs(Pi) @ signals[:, group.place])
        v = spectrum.from_plant[: spectrum.claim.loop.nv]
        return terms[:, v, 0] @ np.eye(len(spectrum.stated))[spectrum.owners[v]]

    def plain_values(self) -> Array:
        """Values at which a block's terms are about equally large, and its multiplier has about size 1.

        They differ a little, so that terms do not cancel.
        """
        spectrum, values = self.spectrum, np.ones(self.spectrum.program.count)
        effects, nominals = np.zeros((2, len(values)))
        for half, group in zip(self._halves(None), spectrum.groups, strict=True):
            half, sizes, nominal = abs(half), self._sizes[:, group.place], spectrum.sizes[group.place]
            terms = (half * (sizes[:, :, None, None] * sizes[:, None, None, :])).max(axis=0)
            effects[group.unknowns] = terms.max(axis=(0, 2))
            nominals[group.unknowns] = (half.max(axis=0) * (nominal[:, None, None] * nominal)).max(axis=(0, 2))
        for s in spectrum.stated:
            if effect := effects[own := unknowns_of([term.weight for term in s.terms])].tolist():
                least = CANCELLED * statistics.median(effect)
                even = np.array([1 / size if size > least else 0.0 for size in effect])
                values[own] = even * (0.5 / ((nominals[own] * even).max() or 1))
        return values * (0.5 + np.arange(len(values)) * GOLDEN % 0.5)

    @cached_property
    def _sizes(self) -> Array:
        """How large each block's inputs are when its output is 1: at least what its radius suggests."""
        own = self.spectrum.entries.own
        reached = abs(self.signals[:, : own.shape[0], : own.shape[1]]) * own
        return np.maximum(self.spectrum.sizes, reached.max(axis=2, initial=0))

    def magnitudes(self, values: Array, weight: float) -> Array:
        """The weight on performance, then the absolute values of the multipliers' entries."""
        together, groups = self.spectrum.entries.together, self.spectrum.groups
        parts = [
            Pi[:, together[group.place, group.place]]
            for Pi, group in zip(self.multipliers(values), groups, strict=True)
        ]
        return abs(np.concatenate([np.full((len(self.nu), 1), weight), *parts], axis=1))

    def frames(self, magnitudes: Array, level: float) -> Array:
        """Coordinates of the inputs in which the terms that cancel in the slack have size 1."""
        entries, sizes, signals = self.spectrum.entries, self._sizes, self.signals
        rows = np.add.reduceat(magnitudes[:, 1:] * sizes[:, entries.columns], entries.rows, axis=1) * sizes
        floors = CANCELLED * np.maximum.reduceat(rows, entries.blocks, axis=1) + NEAR_ZERO
        weights = (rows + floors[:, self.spectrum.owners]) / (sizes * sizes)
        weights = np.concatenate([weights, magnitudes[:, :1] * abs(self._performance(level))], axis=1)
        size = adjoint(signals) @ (signals * weights[:, :, None])
        size.reshape(len(size), -1)[:, :: size.shape[1] + 1] *= 1 + DEFINITE
        return whitening(size)

    def states(self) -> Array:
        """The extended system's states for each input, in the coordinates of `loop.shifted`."""
        spectrum = self.spectrum
        plant = spectrum.claim.loop.response.states(spectrum.claim.time.point(self.nu))
        m = len(spectrum.inputs)
        parts = [np.zeros((*plant.shape[:2], spectrum.size), complex)]
        parts[0][:, :, :m] = plant[:, :, :m] * spectrum.inputs
        for group, sides in zip(spectrum.groups, self.sides, strict=True):
            parts.append(sides[:, sides.shape[1] - group.order :] @ self.signals[:, group.place])
        return np.concatenate(parts, axis=1)
