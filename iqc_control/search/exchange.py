"""The frequency exchange: multipliers are found on a few frequencies, which grow until the rest hold too.

By the KYP lemma, with P free a dissipation inequality is one over frequency in the multipliers' few unknowns. Such a
semi-infinite program is solved by exchange (Hettich and Kortanek, *Semi-infinite programming: theory, methods, and
applications*, 1993). P then comes from a Riccati equation.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from ..kernel.check import Certificate
from ..kernel.theorems.stability import LoopClaim
from ..numerics.budget import affords
from ..numerics.freqresp import distinct
from ..numerics.riccati import Crossing
from ..numerics.stacks import whitening
from ..numerics.statespace import Array
from .frequencies import Frequencies
from .kyp import SampledSpectrum
from .recovery import conditioned
from .strategy import Retracted

ROUNDS = 30  # of exchange for one claim; two or three are usual
PER_ROUND = 12  # frequencies that become active at once
CROSSINGS = 6  # how often the Riccati equation may show frequencies that the grid missed


class Solution(NamedTuple):
    """Values for which a claim's inequality holds at the active frequencies.

    `dips` are the frequencies at which its slack is least, and `missed` those at which it fails, the worst first.
    """

    claim: LoopClaim
    values: Array
    dense: SampledSpectrum
    dips: Array
    missed: Array = np.zeros(0)
    slack: float = 1.0


class Exchange(ABC):
    """The exchange and the recovery of P. A subclass says what to solve for on the active frequencies."""

    def __init__(self, claim: LoopClaim, critical: float | None, solver: str | None):
        self.solver, self.frequencies = solver, Frequencies(claim, critical)

    def propose(self, claim: LoopClaim) -> Solution | None:
        """A solution at all frequencies looked at, or `None` if these multipliers have none."""
        for _ in range(ROUNDS):
            solution = self._on_active(claim)
            if solution is None or not len(solution.missed):
                return solution
            if not (self._activate(solution.missed) and affords()):
                break
        return None

    def certify(self, proposal: Solution) -> Certificate | None:
        """Find P and check the claim. Raises `Retracted` if frequencies that the grid missed rule it out."""
        solution: Solution | None = proposal
        for _ in range(CROSSINGS):
            if solution is None:
                raise Retracted
            try:
                return self._recover(solution)
            except Crossing as crossing:
                missed = np.r_[crossing.nu, _between(crossing.nu)]
                self.frequencies.grid = distinct(self.frequencies.grid, missed)
                if not self.frequencies.activate(missed):
                    break
                solution = self.propose(solution.claim)
        return None

    def _recover(self, solution: Solution) -> Certificate | None:
        """Raises `Crossing` if the inequality fails between the frequencies looked at.

        P solves a Riccati equation with a margin added to the supply. The margin is the identity in coordinates in
        which each state and input uses an equal share of the slack. If scaling them is not enough, they are mixed.
        """
        dense, nu = solution.dense, distinct(solution.dips, self.frequencies.resonances())
        samples = dense if len(nu) == len(dense.nu) and (nu == dense.nu).all() else dense.spectrum.at(nu)
        slack, crossing = self._slack(solution, samples), None
        try:
            frames = self._frames(solution, whitening(slack))
        except np.linalg.LinAlgError:
            raise Crossing(samples.nu[np.linalg.eigvalsh(slack)[:, 0] <= 0]) from None
        for claim, margin in conditioned(solution.claim, samples, frames):
            try:
                if (certificate := self._with_storage(solution, claim, margin)) is not None:
                    return certificate
            except Crossing as found:
                crossing, nu = found, _between(found.nu)
                if len(nu) and np.linalg.eigvalsh(self._slack(solution, dense.spectrum.at(nu))).min() <= 0:
                    raise
        if crossing is not None:
            raise crossing
        return None

    @abstractmethod
    def _on_active(self, claim: LoopClaim) -> Solution | None:
        """Solve on the active frequencies, and test the solution on the dense grid."""

    @abstractmethod
    def _slack(self, solution: Solution, samples: SampledSpectrum) -> Array:
        """At each frequency, a matrix that is positive definite where the inequality holds."""

    @abstractmethod
    def _with_storage(self, solution: Solution, claim: LoopClaim, margin: float) -> Certificate | None:
        """Find P in the coordinates of `claim`, and run the check."""

    def _activate(self, missed: Array) -> bool:
        """Prepare the next round. False if it would be the same."""
        return self.frequencies.activate(missed[:PER_ROUND])

    def _frames(self, solution: Solution, white: Array) -> Array:
        """The inputs that use one unit of slack, given those that `_slack` covers."""
        return white


def _between(crossings: Array) -> Array:
    """One frequency inside each band that the crossings bound."""
    return np.r_[crossings[:1] / 2, (crossings[1:] + crossings[:-1]) / 2, crossings[-1:] * 2]
