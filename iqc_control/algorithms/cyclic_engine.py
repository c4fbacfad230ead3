"""The search for IAG's multipliers over frequency. With P among the unknowns, the work would grow as n⁶."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..interconnection.nominal import nominal_storage
from ..kernel.check import Certificate, certify
from ..kernel.interval import EPS
from ..kernel.lmi import Replay
from ..kernel.theorems.cyclic import CyclicClaim, CyclicGradients
from ..multipliers.popov import adjoint
from ..numerics.budget import CALL, OPERATION, spend
from ..numerics.stacks import resolvent
from ..numerics.statespace import Array
from ..sdp.centring import centre, whitener
from ..sdp.problem import Problem
from ..search.exchange import Exchange
from ..search.frequencies import local_minima
from ..search.recovery import storage_with_margin
from ..search.strategy import BREAKDOWNS
from .spirals import faster

SLOW, PER_TERM = 24, 3  # angles of the grid: up to the first ripple of the table, and then for each term
LOWEST = 0.25  # the first angle after 0, as a share of step m, which is about 1 - rho
FIRST = 6  # angles that the solver sees at first; they mostly suffice
PER_ROUND = 3  # angles that become active at once
KEPT = 0.2  # the share of the slack that must remain at all other angles
MARGIN = 0.3  # the share of the least slack that P may use
SMALLEST_SLACK = 1e-9  # the solver cannot tell a smaller one from zero
BLUR, UNSCALED_BLUR = 1e-8, 1e-6  # a slack less negative than this may be rounding: with frames, and before any
ACCURACY = 0.2  # of a slack; only its sign and its rough size are used
WEIGHTS_SHARE = 1e-3  # of the slack, by which the weights must exceed zero
LEAST_FACTOR = 0.05  # to which an estimate from one slope may shrink 1 - rho


class ShiftedCycle(NamedTuple):
    """A claim's [A B] and its supply's terms, with the inputs measured from those of the nominal terms."""

    claim: CyclicClaim
    motion: Array
    terms: Array

    @classmethod
    def of(cls, claim: CyclicClaim, program: Problem | Replay) -> "ShiftedCycle":
        claim = replace(claim, soft=True)
        motion, Q, nominal = claim.supplied(program)
        shift = np.eye(len(nominal))
        shift[:, : len(motion)] = nominal
        terms = Q[None] if isinstance(Q, np.ndarray) else Q.dense(program.count)
        return cls(claim, motion @ shift, shift.T @ terms @ shift)

    def signals(self, angles: Array) -> Array:
        """The states and the inputs at these angles, for each input."""
        A, B = np.hsplit(self.motion, [len(self.motion)])
        states = resolvent(A, B, self.claim.time.rho * np.exp(1j * angles))
        return np.concatenate([states, np.broadcast_to(np.eye(B.shape[1]), (len(angles), *B.shape[1:] * 2))], axis=1)


class CycleSolution(NamedTuple):
    """The multipliers, the signals on the grid, and the places on it at which the multipliers fail."""

    system: ShiftedCycle
    values: Array
    signals: Array
    missed: Array

    @property
    def claim(self) -> CyclicClaim:
        return self.system.claim


class CyclicEngine(Exchange[CyclicClaim, CycleSolution]):
    """The frequency exchange on a grid of angles.

    At each angle the inputs are scaled so that the last solution's slack is the identity, which resolves a thin cone.
    """

    def __init__(self, loop: CyclicGradients, solver: str | None):
        ripple = math.pi / loop.n
        lowest = LOWEST * np.clip(loop.step * loop.curvatures[0], EPS, ripple)
        self.grid = np.r_[0, np.geomspace(lowest, ripple, SLOW), np.linspace(ripple, math.pi, PER_TERM * loop.n)[1:]]
        self.solver, self.active = solver, np.linspace(0, len(self.grid) - 1, FIRST, dtype=int)
        self.blurred = False
        self._frames: Array | None = None
        self._last: tuple[Array, Array, Array, float] | None = None

    def propose(self, claim: CyclicClaim) -> CycleSolution | None:
        self._last = None
        try:
            with np.errstate(over="raise", invalid="raise"):
                self._system = system = ShiftedCycle.of(claim, Problem())
                stable = claim.time.holds(np.linalg.eigvals(system.motion[:, : len(system.motion)])).all()
                return super().propose(claim) if stable else None
        except (OverflowError, FloatingPointError, *BREAKDOWNS):
            return None

    def _on_active(self, claim: CyclicClaim) -> CycleSolution | None:
        system = self._system
        signals = self._framed(system.signals(self.grid[self.active]), self.active)
        stack = -adjoint(signals) @ (system.terms[:, None] @ signals.view(float)).view(complex)
        sizes = abs(stack).reshape(len(stack), -1).max(axis=1)
        signs = np.diag(np.where(sizes > 0, sizes, 1))[:, :, None, None]
        slack, values, duals = centre([stack, signs], self.solver, [1.0, WEIGHTS_SHARE], ACCURACY)
        self._last = signals[:, len(system.motion) :], values, duals[0], slack
        if not slack > SMALLEST_SLACK:
            self.blurred |= slack > -(UNSCALED_BLUR if self._frames is None else BLUR)
            return None
        dense = self._framed(plain := system.signals(self.grid), slice(None))
        spend(100 * CALL + 100 * dense.size * dense.shape[1] * OPERATION)
        forms = -adjoint(dense) @ np.tensordot(values, system.terms, 1) @ dense
        dips = local_minima(lowest := np.linalg.eigvalsh(forms)[:, 0])
        if holds := lowest.min() > KEPT * slack:
            self._frames = dense[:, len(system.motion) :] @ whitener(forms)
        return CycleSolution(system, values, plain, dips[:0] if holds else dips[np.argsort(lowest[dips])])

    def _activate(self, missed: Array) -> bool:
        before, self.active = len(self.active), np.union1d(self.active, missed[:PER_ROUND])
        return len(self.active) > before

    def _extend(self, nu: Array) -> bool:
        missed, self._frames = 2 * np.arctan(nu), None
        active, self.grid = np.append(self.grid[self.active], missed), np.union1d(self.grid, missed)
        before, self.active = len(self.active), np.flatnonzero(np.isin(self.grid, active))
        return len(self.active) > before

    def _framed(self, signals: Array, places: Array | slice) -> Array:
        return signals @ (whitener(adjoint(signals) @ signals) if self._frames is None else self._frames[places])

    def _recover(self, solution: CycleSolution) -> Certificate | None:
        """Each state and input gets a margin that uses an equal share of the slack."""
        (claim, motion, terms), values, signals, _ = solution
        Q, blurred, self.blurred = np.tensordot(values, terms, 1), self.blurred, True  # unless the check passes
        signals = signals @ whitener(-adjoint(signals) @ Q @ signals)
        peaks = np.linalg.norm(signals, axis=2).max(axis=0)
        peaks = np.maximum(peaks, EPS * peaks.max())
        used = np.linalg.norm(signals / peaks[:, None], 2, axis=(1, 2)).max()
        P = storage_with_margin(claim.time, motion, Q, MARGIN / (used * peaks) ** 2)
        proof = None if P is None else certify(claim, values, [P, nominal_storage(motion[:, : len(P)], claim.time)])
        self.blurred = blurred or proof is None
        return proof

    def room(self, stronger: CyclicClaim, step: float) -> tuple[float | None, bool]:
        """From the slope of the dual solution's slack."""
        if self._last is None or len(self._last[0]) != len(self.active):
            return None, False
        frames, values, duals, slack = self._last
        weaker = replace(stronger, time=replace(stronger.time, rho=faster(stronger.time.rho, -step)))

        def used(claim: CyclicClaim) -> float:
            system = ShiftedCycle.of(claim, Replay(values))
            signals = system.signals(self.grid[self.active]) @ frames
            return float(np.vdot(duals, adjoint(signals) @ system.terms[0] @ signals).real)

        slope = (used(stronger) - used(weaker)) / step
        return math.log(max(1 + slack / slope, LEAST_FACTOR)) if slope > 0 else None, False

    def tightness(self) -> None:
        return None
