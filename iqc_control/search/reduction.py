"""Norms of large loops, for which P is no unknown.

The multipliers come from a balanced truncation, under the full loop's frequency-domain inequality. For them the best P
of the full loop solves a Riccati equation: the least for impulses, the greatest for a peak.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import scipy.linalg

from ..interconnection.loop import Loop
from ..interconnection.units import typical_gain
from ..kernel.check import Certificate
from ..kernel.lmi import Linear, Matrix, Replay
from ..kernel.theorems.h2_peak import Impulses, NormClaim
from ..kernel.theorems.stability import LoopClaim
from ..kernel.timebase import Time
from ..numerics.floats import NONZERO
from ..numerics.riccati import Crossing
from ..numerics.statespace import Array, Realization
from ..sdp.factored import FactoredProblem
from ..sdp.least_ratio import least_ratio
from ..sdp.problem import Problem
from ..worstcase.gramians import gramian
from .exchange import LoopExchange, Solution
from .frequencies import dips
from .kyp import SampledSpectrum, Spectrum
from .recovery import modal_form, nominal_beside, storage_with_margin

ORDER = 16  # of the truncation: a solve with P as an unknown then takes a few hundredths of a second
MOST_INWARD = 1e6  # a solution this far inside is the centre, and moving on changes nothing
ROUNDED_UP = 1 + 1e-9  # the slack that a level leaves for the check of its own inequality
RESOLVED = 1e-7  # the least Hankel singular value that is kept, as a share of the largest: the root of rounding
INWARD, FAR_INWARD = 1.5, 30  # how `inward` grows in a round with new frequencies, and in one without
DOUBTFUL = 1e-2  # a relative slack below which a dip is located between the grid's points
MARGIN_COST = 0.1  # the share of tol that the margin of the least P may add to the bound
STIRS = (1e-1, 1e-3, 1e-5)  # shares of tol that the disturbance on every state may cost, tried in turn
NOISE = 1e-12  # an energy this small beside the largest is rounding error
ROUNDING = 1e-15  # of one entry of a Gramian or a product
SOLVE_SHARE = 4  # a solve may lose tol over this
TOUCHED = 10 * ROUNDING  # an eigenvalue, as a share of the largest, from which the unknowns touch its direction

Check = Callable[[NormClaim, Array, list[Array]], Certificate | None]
"""`certify`, or a function that certifies what follows from the claim."""


def truncated(claim: NormClaim) -> Loop:
    """The loop with the states that matter most to its nominal, in the claim's units."""
    loop, (G, scale) = claim.loop, claim.loop.shifted
    outputs, inputs = claim.scaling.units(loop, True)
    radii = np.repeat(
        [*(b.radius for b in loop.blocks), 1 / typical_gain(loop)], [*(b.nv for b in loop.blocks), loop.ne]
    )
    roots = []
    for A, B in ((G.A, G.B * inputs), (G.A.T, G.C.T * (radii / outputs))):
        sizes, axes = np.linalg.eigh(gramian(A, B, loop.time))
        roots.append(axes * np.sqrt(sizes.clip(0)))
    left, sizes, right = np.linalg.svd(roots[1].T @ roots[0])
    kept = np.flatnonzero(sizes[:ORDER] > RESOLVED * sizes[:1])
    down = (roots[1] @ left[:, kept] / np.sqrt(sizes[kept])).T / scale
    up = scale[:, None] * roots[0] @ right[kept].T / np.sqrt(sizes[kept])
    G = loop.ordered
    return Loop(Realization(down @ G.A @ up, down @ G.B, G.C @ up, G.D, G.dt), loop.blocks)


class ReductionEngine(LoopExchange):
    """Proves one claim with the multipliers that are best for its truncation `small`.

    The unknowns of the frequency-domain inequality are the first of `NormClaim.flow`. `inward` is the share of the
    squared bound that is given up for slack.
    """

    def __init__(self, claim: NormClaim, small: Loop, tol: float, solver: str | None, check: Check):
        super().__init__(claim, None, solver)
        self.check = check
        self.reduced = replace(claim, loop=small, scaling=replace(claim.scaling, exponents=np.zeros(0, int)))
        self.tol = self.inward = tol
        self.spectrum = Spectrum(claim, Problem())
        self.frequencies.cover(self.spectrum)
        self.dense = self.spectrum.at(self.frequencies.grid)
        self.impulses, d = isinstance(claim, Impulses), claim.loop.nw + np.arange(claim.loop.nd)
        self.level = 1.0 if self.impulses else np.inf  # the weight is on e alone, or on d alone
        self.inputs = np.delete(np.arange(self.spectrum.size), d if self.impulses else [])

    def _on_active(self, claim: LoopClaim) -> Solution | None:
        program = FactoredProblem()
        cost, gain = self.reduced.closing(program, self.reduced.stored(program))
        stack = self.spectrum.at(self.frequencies.active).stack(np.eye(self.spectrum.size), self.level)
        stack = stack[..., self.inputs, :][..., self.inputs]
        real = stack.real if len(self.inputs) == 1 else np.block([[stack.real, -stack.imag], [stack.imag, stack.real]])
        for terms in real.swapaxes(0, 1):
            program.require(Linear(terms, 0))
        least = least_ratio(program, cost, gain, self.tol, self.solver)
        if least is None:
            return None
        values = least.relaxed(self.inward).values[: self.spectrum.program.count]
        solution = Solution(replace(claim, level=math.sqrt(least.ratio)), values, self.dense, np.zeros(0))
        return solution._replace(missed=self._failures(solution))

    def _activate(self, missed: Array) -> bool:
        """Each round also moves the solution inward, and far if it fails at frequencies that are active already."""
        self.inward *= INWARD if super()._activate(missed) else FAR_INWARD
        return self.inward < MOST_INWARD

    def _failures(self, solution: Solution) -> Array:
        """The frequencies at which the inequality fails most, the worst first."""
        if not len(self.inputs):
            return np.zeros(0)
        dense, values = self.dense, solution.values
        sizes = dense.frames(dense.magnitudes(values, values[-1]), self.level)
        sizes = np.linalg.norm(np.linalg.inv(sizes), axis=1)[:, self.inputs]

        def lowest(samples: SampledSpectrum) -> Array:
            near = sizes[np.searchsorted(dense.nu, samples.nu).clip(max=len(dense.nu) - 1)]
            return np.linalg.eigvalsh(self._slack(solution, samples) / near[:, None] / near[:, :, None])[:, 0]

        nu, low = dips(dense.nu, lowest(dense), lambda nu: lowest(self.spectrum.at(nu)), DOUBTFUL)
        return nu[np.argsort(low)][: np.count_nonzero(low <= 0)]

    def _slack(self, solution: Solution, samples: SampledSpectrum) -> Array:
        slack = samples.slack(solution.values, self.level)
        return slack[:, self.inputs][..., self.inputs]

    def _frames(self, solution: Solution, white: Array) -> Array:
        """An impulse is not in the inequality, so it gets the size at which it costs little of the bound."""
        frames = np.tile(np.eye(self.spectrum.size, dtype=complex), (len(white), 1, 1))
        frames /= np.sqrt(solution.values[-1] * self.tol) * typical_gain(solution.claim.loop)
        frames[:, self.inputs[:, None], self.inputs] = white
        return frames

    def _with_storage(self, solution: Solution, claim: LoopClaim, margin: float) -> Certificate | None:
        """Find P for the full loop, then the unknowns of the inequalities at one instant, and check the claim."""
        assert isinstance(claim, NormClaim)
        values, storages = solution.values, _least if self.impulses else _greatest
        found = storages(claim, values, margin, claim.level**2, self.tol)
        proofs = (_closed(scaled, values, P, self.tol, self.check) for scaled, P in found if P is not None)
        return next(filter(None, proofs), None)


Storages = Iterator[tuple[NormClaim, Array | None]]


def _least(claim: NormClaim, values: Array, margin: float, ratio: float, tol: float) -> Storages:
    """The least P, with a margin that costs little of the bound."""
    flow = claim.flow(Replay(values))
    n, motion = flow.system.n, flow.system.motion
    A, B = motion[:, :n], motion @ np.linalg.pinv(flow.system.d)
    modal = modal_form(claim, A)
    if modal is None:
        energy = gramian(A, B, claim.time).trace() + NONZERO
    else:
        energy = np.vdot(B, modal.lyapunov(claim.time.continuous(A, A[:, :0], np.eye(n))[2]) @ B) + NONZERO
    margin = min(margin, MARGIN_COST * tol * ratio * values[-1] / energy)
    yield claim, storage_with_margin(claim.time, flow.motion, flow.supply, margin, modal)


def _greatest(claim: NormClaim, values: Array, margin: float, ratio: float, tol: float) -> Storages:
    """The greatest P when a small disturbance drives every state too, in coordinates in which it is about I."""
    if claim.scaling.mixing is not None:
        return
    flow, time = claim.flow(Replay(values)), claim.time
    n, e = flow.system.n, flow.system.all_sources[:, : flow.system.n]
    A, B, Q = time.continuous(flow.motion[:, :n], flow.motion[:, n:], flow.supply)
    reached, stirred = (gramian(A, M, Time(0.0)) for M in (B / np.sqrt(abs(Q.diagonal()[n:])), np.eye(n)))
    seen = np.vstack([e, flow.system.e[:, :n]])
    plain, extra = (np.einsum("ij,ij->i", seen @ W, seen) for W in (reached, stirred))
    useful = plain > NOISE * plain.max(initial=0)
    slowest = abs(np.linalg.eigvals(A).real).min(initial=np.inf)
    for share in (tol * cost for cost in STIRS):
        stir = share * (plain[useful] / extra[useful]).min(initial=1 / stirred.max(initial=NONZERO))
        try:
            mixing = np.linalg.cholesky(reached + stir * stirred + ROUNDING * n * np.diag(reached.diagonal()))
        except np.linalg.LinAlgError:  # rounding has spoilt the Gramians, and less stirring will not help
            return
        mixed = replace(claim, scaling=replace(claim.scaling, mixing=mixing))
        flow = mixed.flow(Replay(values))
        F, G, H = time.continuous(flow.motion[:, :n], flow.motion[:, n:], flow.supply)
        sizes = np.r_[np.full(n, slowest), abs(H.diagonal()[n:]), np.ones(n)]
        backward = -np.hstack([F, G, np.sqrt(stir) * np.linalg.inv(mixing)])
        try:
            P = storage_with_margin(Time(0.0), backward, scipy.linalg.block_diag(H, -np.eye(n)), share * sizes)
        except Crossing:
            if share == tol * STIRS[-1]:
                raise
            continue
        yield mixed, None if P is None else -P


def _closed(claim: NormClaim, values: Array, P: Array, tol: float, check: Check) -> Certificate | None:
    """Solve the inequalities at one instant, with all else fixed up to one common factor."""
    program, flow = Problem(), claim.flow(Replay(values))._replace(P=P)
    program.require(program.positive())
    fixed: dict[str, Matrix] = {
        name: Linear(getattr(flow, name)[None], 0) for name in ("supply", "claims", "weight", "end", "P")
    }
    cost, gain = claim.closing(program, flow._replace(**fixed))
    try:
        program.strict = [_condensed(M) for M in program.strict]
    except np.linalg.LinAlgError:
        return None
    least = least_ratio(program, cost, gain, tol / SOLVE_SHARE, None)
    if least is None:
        return None
    return checked(claim, np.r_[values, least.values[1:] / least.values[0]], P, least.ratio, check)


def checked(claim: NormClaim, values: Array, P: Array, ratio: float, check: Check) -> Certificate | None:
    """The certificate for the level that a ratio of cost and gain stands for."""
    storages = [P]
    if claim.needs_path:
        system = claim.flow(Replay(values)).system
        A = system.motion[:, : system.n]
        storages.append(nominal_beside(claim.time, A, P, modal_form(claim, A)))
    return check(replace(claim, level=math.sqrt(ratio) * ROUNDED_UP), values, storages)


def _condensed(M: Linear) -> Linear:
    """An equivalent inequality on the few directions that any unknown but the first touches (a Schur complement)."""
    if M.shape[0] <= ORDER:
        return M
    base, others = M.terms[0], [term / abs(term).max() for term in M.terms[1:] if term.any()]
    sizes, axes = np.linalg.eigh(sum((term @ term for term in others), 0 * base))
    touched = sizes > TOUCHED * sizes[-1]
    few, rest = axes[:, touched], axes[:, ~touched]
    few = few - rest @ scipy.linalg.cho_solve(scipy.linalg.cho_factor(rest.T @ base @ rest), rest.T @ base @ few)
    terms = few.T @ M.terms @ few
    return Linear((terms + terms.mT) / 2, M.start) if touched.any() else Linear(np.ones((1, 1, 1)), 0)
