"""A claim's inequality in the frequency domain, where P has dropped out (the KYP lemma)."""

import copy
from functools import cached_property

import numpy as np

from ..kernel.lmi import Linear, Matrix, OpenProgram, Program, room_for
from ..kernel.signals import Signals
from ..kernel.theorems.stability import LoopClaim
from ..multipliers.popov import adjoint
from ..numerics.budget import CALL, OPERATION, spend
from ..numerics.floats import NEAR_ZERO
from ..numerics.freqresp import Response
from ..numerics.statespace import Array

CANCELLED = 1e-12  # a term this small beside those that it was summed from is rounding error
DEFINITE = 1e-13  # the share added to a diagonal so that a Cholesky factorization survives rounding
GOLDEN = 0.618  # its multiples, less their whole parts, are as unlike each other as can be


class Filtered:
    """One block's terms, as filters on its inputs: v, w - centre v, dv and its unknown signals."""

    def __init__(self, s: Signals, radius: float, poles: Array):
        self.s, states = s, s.state_columns
        inputs = [*range(s.nv + s.nw), *s.derivative_columns, *s.unknown_columns]
        self.sizes = np.ones(len(inputs))
        self.sizes[: s.nv] = 1 / radius
        if s.derivative_columns and poles.any():
            self.sizes[s.nv + s.nw : 2 * s.nv + s.nw] = np.exp(np.log(abs(poles[poles != 0])).mean()) / radius
        motion = s.motion()
        rows = np.vstack([signal.over(s.width) for left, _, right in s.terms for signal in (left, right)])
        rows = np.vstack([rows, np.eye(s.width)[states]])
        self.direct = rows[:, inputs] + 0j
        self.filter = Response(motion[:, states], motion[:, inputs], rows[:, states], self.direct) if states else None

    def __call__(self, points: Array) -> Array:
        """Both sides of each term and then the filter's states, indexed (point, entry, input)."""
        if self.filter is None:
            return np.broadcast_to(self.direct, (len(points), *self.direct.shape))
        return self.filter(points)

    def multiplier(self, sides: Array, values: Array | None, unknowns: slice) -> Array:
        """Half of the multiplier, to be added to its adjoint, indexed (point, row, unknown, column).

        With `values` there is one "unknown": their combination.
        """
        points, _, inputs = sides.shape
        count = 1 if values is not None else unknowns.stop - unknowns.start
        room_for(points * inputs**2 * count)
        total = np.zeros((points, inputs, count, inputs), complex)
        at = 0
        for _, weight, _ in self.s.terms:
            rows, columns = weight.shape
            left, right = sides[:, at : at + rows], sides[:, at + rows : at + rows + columns]
            at += rows + columns
            terms, place = _terms(weight, values, unknowns.start)
            weighted = left.conj().swapaxes(1, 2).reshape(-1, rows) @ terms.swapaxes(0, 1).reshape(rows, -1)
            total[:, :, place] += (weighted.reshape(points, -1, columns) @ right).reshape(points, inputs, -1, inputs)
        return total / 2


def _terms(weight: Matrix, values: Array | None, first: int) -> tuple[Array, slice]:
    if not isinstance(weight, Linear):
        return weight[None], slice(0, 1)
    if values is not None:
        return weight.at(values)[None], slice(0, 1)
    return weight.terms, slice(weight.start - first, weight.unknowns.stop - first)


class Spectrum:
    """The inequality of a claim as a function of frequency. The unknowns are those of `LoopClaim.extended`."""

    def __init__(self, claim: LoopClaim, program: Program):
        self.claim, self.program = claim, program
        statements = claim.statements(program)
        self.blocks = [
            Filtered(s, block.radius, claim.loop.response.poles)
            for s, block in zip(statements, claim.blocks, strict=True)
        ]
        self.spans = [_span(s) for s in statements]
        if claim.performance:
            program.positive()
        self.outputs, self.inputs = claim.scaling.units(claim.loop, claim.performance)
        self.size = len(self.inputs) + sum(len(s.unknown_columns) for s in statements)

    @cached_property
    def _operations(self) -> float:
        """About how many it takes to sample one frequency and to test a solution there. The factors are measured."""
        filters = sum(block.direct.size * (len(block.direct) + 20) for block in self.blocks)
        return 40 * (filters + self.size**2 * (self.size + len(self.claim.loop.plant.A) / 10 + 50))

    @cached_property
    def cones(self) -> list[Array]:
        """The constraints on the unknowns themselves."""
        assert isinstance(self.program, OpenProgram)
        return self.program.cones()

    def statements(self, values: Array) -> list[Signals]:
        """The blocks' claims with values for their weights."""
        copies = [copy.copy(block.s) for block in self.blocks]
        for s in copies:
            s.terms = [term._replace(weight=_terms(term.weight, values, 0)[0][0]) for term in s.terms]
        return copies

    def plant(self, nu: Array) -> Array:
        """The shifted loop's scaled response."""
        G = self.claim.loop.response(self.claim.time.point(nu))
        return G[:, : len(self.outputs), : len(self.inputs)] * (self.inputs / self.outputs[:, None])

    def at(self, nu: Array) -> "SampledSpectrum":
        loop, points = self.claim.loop, self.claim.time.point(nu)
        spend(CALL * 60 * (1 + len(self.blocks)) + OPERATION * len(nu) * self._operations)
        G, m = self.plant(nu), len(self.inputs)
        routes, unknown = [], m
        for port, block in zip(loop.ports, self.blocks, strict=True):
            s, extra = block.s, len(block.s.unknown_columns)
            route = np.zeros((len(nu), len(block.sizes), self.size), complex)
            route[:, : s.nv, :m] = G[:, port.v]
            route[:, s.nv : s.nv + s.nw, port.w] = np.eye(s.nw)
            if s.derivative_columns:
                route[:, s.nv + s.nw : 2 * s.nv + s.nw, :m] = self._derivative(G[:, port.v], port.v, points)
            if extra:
                route[:, -extra:, unknown : unknown + extra] = np.eye(extra)
            routes.append(route)
            unknown += extra
        error = np.zeros((len(nu), G.shape[1] - loop.nv, self.size), complex)
        error[:, :, :m] = G[:, loop.nv :]
        return SampledSpectrum(self, nu, [block(points) for block in self.blocks], routes, error)

    def _derivative(self, response: Array, rows: slice, points: Array) -> Array:
        G, finite = self.claim.loop.shifted[0], np.isfinite(points)[:, None, None]
        limit = G.C[rows] @ G.B[:, : len(self.inputs)] * (self.inputs / self.outputs[rows, None])
        return np.where(finite, np.where(finite, points[:, None, None], 0) * response, limit)


def whitening(M: Array) -> Array:
    """W with W* M W = I, for a stack of matrices. Raises `LinAlgError` unless they are positive definite."""
    if M.shape[-1] == 1 and (M.real > 0).all():  # LAPACK would be called once for each number
        return 1 / np.sqrt(M.real) + 0j
    return adjoint(np.linalg.inv(np.linalg.cholesky(M)))


def _span(s: Signals) -> slice:
    spans = [weight.unknowns for _, weight, _ in s.terms if isinstance(weight, Linear)]
    return slice(min((span.start for span in spans), default=0), max((span.stop for span in spans), default=0))


class SampledSpectrum:
    """A spectrum at some frequencies. Arrays are indexed by frequency first.

    `routes` gives each block's inputs from the extended system's, and `error` gives e.
    """

    def __init__(self, spectrum: Spectrum, nu: Array, sides: list[Array], routes: list[Array], error: Array):
        self.spectrum, self.nu, self.sides, self.routes, self.error = spectrum, nu, sides, routes, error
        self._last: tuple[Array | None, list[Array]] = None, []

    def __getitem__(self, chosen: Array) -> "SampledSpectrum":
        sides, routes = ([part[chosen] for part in parts] for parts in (self.sides, self.routes))
        return SampledSpectrum(self.spectrum, self.nu[chosen], sides, routes, self.error[chosen])

    def _halves(self, values: Array | None) -> list[Array]:
        spectrum = self.spectrum
        parts = zip(spectrum.blocks, self.sides, spectrum.spans, strict=True)
        return [block.multiplier(sides, values, span) for block, sides, span in parts]

    @cached_property
    def _energies(self) -> tuple[Array, Array]:
        """The forms |e|² and |d|²."""
        loop, size = self.spectrum.claim.loop, self.spectrum.size
        disturbance = (np.arange(size) >= loop.nw) & (np.arange(size) < len(self.spectrum.inputs))
        return adjoint(self.error) @ self.error, np.diag(disturbance.astype(float))

    def stack(self, frames: Array, level: float) -> Array:
        """Minus the form, between the frames, as a stack (unknown, frequency, row, column)."""
        spectrum, count, size = self.spectrum, len(self.nu), self.spectrum.size
        room_for(2 * spectrum.program.count * count * size**2)
        half = np.zeros((spectrum.program.count, count, size, size), complex)
        for multiplier, route, span in zip(self._halves(None), self.routes, spectrum.spans, strict=True):
            route = route @ frames
            inputs = route.shape[1]
            product = (adjoint(route) @ multiplier.reshape(count, inputs, -1)).reshape(count, -1, inputs) @ route
            half[span] -= product.reshape(count, size, -1, size).transpose(2, 0, 1, 3)
        if spectrum.claim.performance:
            error, disturbance = self._energies
            half[-1] = adjoint(frames) @ (disturbance - error / level**2) @ frames / 2
        stack = np.ascontiguousarray(half + adjoint(half))
        sizes = (abs(M).max(axis=(1, 2, 3), initial=0) for M in (stack, half))
        stack[next(sizes) < CANCELLED * next(sizes)] = 0  # a solver would use what rounding leaves
        return stack

    def multipliers(self, values: Array) -> list[Array]:
        """Each block's multiplier on its inputs."""
        if self._last[0] is not values:
            self._last = values, [half[:, :, 0] + adjoint(half[:, :, 0]) for half in self._halves(values)]
        return self._last[1]

    def slack(self, multipliers: list[Array], values: Array, level: float) -> Array:
        """Minus the form: positive definite where the inequality holds."""
        error, disturbance = self._energies
        total = values[-1:].sum() * (disturbance - error / level**2)
        for Pi, route in zip(multipliers, self.routes, strict=True):
            total = total - adjoint(route) @ (Pi @ route)
        return total

    def plain_values(self) -> Array:
        """Values at which a block's terms are about equally large, and its multiplier has about size 1.

        They differ a little, so that terms do not cancel.
        """
        spectrum, values = self.spectrum, np.ones(self.spectrum.program.count)
        for half, span, sizes, block in zip(
            self._halves(None), spectrum.spans, self._sizes, spectrum.blocks, strict=True
        ):
            effect = (abs(half) * (sizes[:, :, None, None] * sizes[:, None, None, :])).max(axis=(0, 1, 3), initial=0)
            even = 1 / np.where(effect > CANCELLED * np.median(effect), effect, np.inf)
            nominal = abs(half).max(axis=0) * (block.sizes[:, None, None] * block.sizes) * even[:, None]
            values[span] = even * 0.5 / (nominal.max(initial=0) or 1)
        return values * (0.5 + np.arange(len(values)) * GOLDEN % 0.5)

    @cached_property
    def _sizes(self) -> list[Array]:
        """How large each block's inputs are when its output is 1: at least what its radius suggests."""
        parts = zip(self.spectrum.claim.loop.ports, self.spectrum.blocks, self.routes, strict=True)
        return [np.maximum(block.sizes, abs(route[:, :, port.w]).max(axis=2)) for port, block, route in parts]

    def magnitudes(self, multipliers: list[Array], weight: float) -> Array:
        """The weight on performance, then the absolute values of the multipliers' entries."""
        parts = [abs(Pi).reshape(len(self.nu), -1) for Pi in multipliers]
        return np.hstack([np.full((len(self.nu), 1), abs(weight)), *parts])

    def frames(self, magnitudes: Array, level: float) -> Array:
        """Coordinates of the inputs in which the terms that cancel in the slack have size 1."""
        error, disturbance = self._energies
        size, at = magnitudes[:, :1, None] * (disturbance + error / level**2), 1
        weights = [np.zeros((len(self.nu), 0))]
        for sizes in self._sizes:
            inputs = sizes.shape[1]
            rows = (magnitudes[:, at : at + inputs**2].reshape(-1, inputs, inputs) @ sizes[:, :, None])[:, :, 0] * sizes
            weights.append((rows + CANCELLED * rows.max(axis=1, keepdims=True) + NEAR_ZERO) / sizes**2)
            at += inputs**2
        routes = np.concatenate([self.error[:, :0], *self.routes], axis=1)
        size += adjoint(routes) @ (routes * np.hstack(weights)[:, :, None])
        size += DEFINITE * np.einsum("kii->ki", size)[:, :, None] * np.eye(size.shape[1])
        return whitening(size)

    def states(self) -> Array:
        """The extended system's states for each input, in the coordinates of `loop.shifted`."""
        spectrum = self.spectrum
        plant = spectrum.claim.loop.response.states(spectrum.claim.time.point(self.nu))
        m = len(spectrum.inputs)
        parts = [np.zeros((*plant.shape[:2], spectrum.size), complex)]
        parts[0][:, :, :m] = plant[:, :, :m] * spectrum.inputs
        for block, sides, route in zip(spectrum.blocks, self.sides, self.routes, strict=True):
            parts.append(sides[:, sides.shape[1] - len(block.s.state_columns) :] @ route)
        return np.concatenate(parts, axis=1)
