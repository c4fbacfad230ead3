"""Norms of large loops, for which P is no unknown.

The multipliers come from a balanced truncation, under the full loop's frequency-domain inequality. For them the best P
of the full loop solves a Riccati equation: the least for impulses, the greatest for a peak.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import scipy.linalg

from ..analysis.answers import typical_gain
from ..interconnection.loop import Loop
from ..kernel.check import Certificate
from ..kernel.lmi import Linear, Matrix, Replay, Search
from ..kernel.theorems.h2_peak import Impulses, NormClaim
from ..kernel.timebase import Time
from ..multipliers.popov import adjoint
from ..numerics.riccati import Crossing
from ..numerics.statespace import Array, Realization
from ..sdp.least_ratio import Ratio
from ..worstcase.gramians import gramian
from .frequencies import Frequencies, dips
from .kyp import Samples, Spectrum
from .proofs import checked
from .recovery import between, conditioned, storage_with_margin

ORDER = 16
ROUNDS = 12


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
    kept = np.flatnonzero(sizes[:ORDER] > 1e-7 * sizes[:1])
    down = (roots[1] @ left[:, kept] / np.sqrt(sizes[kept])).T / scale
    up = scale[:, None] * roots[0] @ right[kept].T / np.sqrt(sizes[kept])
    G = loop.ordered
    return Loop(Realization(down @ G.A @ up, down @ G.B, G.C @ up, G.D, G.dt), loop.blocks)


def by_reduction(claim: NormClaim, small: Loop, tol: float, solver: str | None) -> Certificate | None:
    """Prove a claim with the multipliers that are best for its truncation `small`."""
    reduced = replace(claim, loop=small, scaling=replace(claim.scaling, exponents=np.zeros(0, int)))
    full, share = _Inequality(claim), tol
    for _ in range(ROUNDS):
        program = Ratio()
        cost, gain = reduced.closing(program, reduced.stored(program))
        full.require(program)
        least = program.least(cost, gain, tol, solver)
        if least is None:
            return None
        inward = min(share * least.ratio / cost.at(least.inner).item(), 1)
        values = (least.values + inward * (least.inner - least.values))[: full.spectrum.program.count]
        missed = full.failures(values)
        if not len(missed):
            try:
                certificate = _completed(full, values, least.ratio, tol)
            except Crossing as crossing:
                certificate, missed = None, np.r_[crossing.nu, between(crossing.nu)]
            if certificate is not None or inward == 1:
                return certificate
        share *= 1.5 if full.frequencies.activate(missed[:12]) else 30
    return None


class _Inequality:
    """A claim's dissipation inequality in the frequency domain. Its unknowns are the first of `NormClaim.flow`."""

    def __init__(self, claim: NormClaim):
        self.claim, self.spectrum, self.frequencies = claim, Spectrum(claim, Search()), Frequencies(claim, None)
        self.frequencies.cover(self.spectrum)
        self.dense = self.spectrum.at(self.frequencies.grid)
        impulses, d = isinstance(claim, Impulses), claim.loop.nw + np.arange(claim.loop.nd)
        self.level = 1.0 if impulses else np.inf  # the weight is on e alone, or on d alone
        self.inputs = np.delete(np.arange(self.spectrum.size), d if impulses else [])

    def require(self, program: Search) -> None:
        stack = self.spectrum.at(self.frequencies.active).stack(np.eye(self.spectrum.size), self.level)
        stack = stack[..., self.inputs, :][..., self.inputs]
        real = stack.real if len(self.inputs) == 1 else np.block([[stack.real, -stack.imag], [stack.imag, stack.real]])
        for terms in real.swapaxes(0, 1):
            program.require(Linear(terms, 0))

    def slack(self, samples: Samples, values: Array) -> Array:
        return samples.slack(samples.multipliers(values), values, self.level)[:, self.inputs][..., self.inputs]

    def failures(self, values: Array) -> Array:
        """The frequencies at which it fails most, the worst first."""
        if not len(self.inputs):
            return np.zeros(0)
        grid, sizes = self.frequencies.grid, self.dense.frames(self._magnitudes(values), self.level)
        sizes = np.linalg.norm(np.linalg.inv(sizes), axis=1)[:, self.inputs]

        def lowest(samples: Samples) -> Array:
            near = sizes[np.searchsorted(grid, samples.nu).clip(max=len(grid) - 1)]
            return np.linalg.eigvalsh(self.slack(samples, values) / near[:, None] / near[:, :, None])[:, 0]

        nu, low = dips(grid, lowest(self.dense), lambda nu: lowest(self.spectrum.at(nu)), 1e-2)
        return nu[np.argsort(low)][: np.count_nonzero(low <= 0)]

    def _magnitudes(self, values: Array) -> Array:
        return self.dense.magnitudes(self.dense.multipliers(values), values[-1])


def _completed(full: _Inequality, values: Array, ratio: float, tol: float) -> Certificate | None:
    """Find P for the full loop, then the unknowns of the inequalities at one instant, and check the claim."""
    samples = full.spectrum.at(full.frequencies.telling())
    slack, size = full.slack(samples, values), full.spectrum.size
    frames = np.tile(np.eye(size, dtype=complex), (len(slack), 1, 1))
    frames /= np.sqrt(values[-1] * tol) * typical_gain(full.claim.loop)
    try:
        frames[:, full.inputs[:, None], full.inputs] = adjoint(np.linalg.inv(np.linalg.cholesky(slack)))
    except np.linalg.LinAlgError:
        raise Crossing(samples.nu[np.linalg.eigvalsh(slack)[:, 0] <= 0]) from None
    crossing = None
    for claim, margin in conditioned(full.claim, samples, frames):
        try:
            for scaled, P in (_least if isinstance(claim, Impulses) else _greatest)(claim, values, margin, ratio, tol):
                certificate = None if P is None else _closed(scaled, values, P, tol)
                if certificate is not None:
                    return certificate
        except Crossing as found:
            crossing, nu = found, between(found.nu)
            if len(nu) and np.linalg.eigvalsh(full.slack(full.spectrum.at(nu), values)).min() <= 0:
                raise
    if crossing is not None:
        raise crossing
    return None


Storages = Iterator[tuple[NormClaim, Array | None]]


def _least(claim: NormClaim, values: Array, margin: float, ratio: float, tol: float) -> Storages:
    """The least P, with a margin that costs little of the bound."""
    flow = claim.flow(Replay(values))
    n, motion = flow.system.n, flow.system.motion
    energy = gramian(motion[:, :n], motion @ np.linalg.pinv(flow.system.d), claim.time).trace() + 1e-300
    margin = min(margin, 0.1 * tol * ratio * values[-1] / energy)
    yield claim, storage_with_margin(claim.time, flow.motion, flow.supply, margin)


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
    useful = plain > 1e-12 * plain.max(initial=0)
    slowest = abs(np.linalg.eigvals(A).real).min(initial=np.inf)
    for share in (tol / 10, tol / 1e3, tol / 1e5):
        stir = share * (plain[useful] / extra[useful]).min(initial=1 / stirred.max(initial=1e-300))
        mixing = np.linalg.cholesky(reached + stir * stirred + 1e-15 * n * np.diag(reached.diagonal()))
        mixed = replace(claim, scaling=replace(claim.scaling, mixing=mixing))
        flow = mixed.flow(Replay(values))
        F, G, H = time.continuous(flow.motion[:, :n], flow.motion[:, n:], flow.supply)
        sizes = np.r_[np.full(n, slowest), abs(H.diagonal()[n:]), np.ones(n)]
        backward = -np.hstack([F, G, np.sqrt(stir) * np.linalg.inv(mixing)])
        try:
            P = storage_with_margin(Time(0.0), backward, scipy.linalg.block_diag(H, -np.eye(n)), share * sizes)
        except Crossing:
            if share == tol / 1e5:
                raise
            continue
        yield mixed, None if P is None else -P


def _closed(claim: NormClaim, values: Array, P: Array, tol: float) -> Certificate | None:
    """Solve the inequalities at one instant, with all else fixed up to one common factor."""
    program, flow = Ratio(), claim.flow(Replay(values))._replace(P=P)
    program.require(program.positive())
    fixed: dict[str, Matrix] = {
        name: Linear(getattr(flow, name)[None], 0) for name in ("supply", "claims", "weight", "end", "P")
    }
    cost, gain = claim.closing(program, flow._replace(**fixed))
    try:
        program.strict = [_condensed(M) for M in program.strict]
    except np.linalg.LinAlgError:
        return None
    least = program.least(cost, gain, tol / 4, None)
    if least is None:
        return None
    return checked(claim, np.r_[values, least.values[1:] / least.values[0]], P, least.ratio)


def _condensed(M: Linear) -> Linear:
    """An equivalent inequality on the few directions that any unknown but the first touches (a Schur complement)."""
    if M.shape[0] <= ORDER:
        return M
    base, others = M.terms[0], [term / abs(term).max() for term in M.terms[1:] if term.any()]
    sizes, axes = np.linalg.eigh(sum((term @ term for term in others), 0 * base))
    touched = sizes > 1e-14 * sizes[-1]
    few, rest = axes[:, touched], axes[:, ~touched]
    few = few - rest @ scipy.linalg.cho_solve(scipy.linalg.cho_factor(rest.T @ base @ rest), rest.T @ base @ few)
    terms = few.T @ M.terms @ few
    return Linear((terms + terms.mT) / 2, M.start) if touched.any() else Linear(np.ones((1, 1, 1)), 0)
