"""The frequency exchange: multipliers are found on a few frequencies, which grow until the rest hold too.

By the KYP lemma, with P free a dissipation inequality is one over frequency in the multipliers' few unknowns. Such a
semi-infinite program is solved by exchange (Hettich and Kortanek, *Semi-infinite programming: theory, methods, and
applications*, 1993). P then comes from a Riccati equation.
"""

from abc import ABC, abstractmethod
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from ..kernel.check import Certificate, Claim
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


class Sampled(Protocol):
    """What the exchange asks of a solution: its claim, and the frequencies at which it fails, the worst first."""

    @property
    def claim(self) -> Any: ...

    @property
    def missed(self) -> Array: ...


Claimed = TypeVar("Claimed", bound=Claim)
Solved = TypeVar("Solved", bound=Sampled)


class Exchange(ABC, Generic[Claimed, Solved]):
    """The exchange. A subclass holds the frequencies, and says what to solve for on the active ones."""

    def propose(self, claim: Claimed) -> Solved | None:
        """A solution at all frequencies looked at, or `None` if these multipliers have none."""
        for _ in range(ROUNDS):
            solution = self._on_active(claim)
            if solution is None or not len(solution.missed):
                return solution
            if not (self._activate(solution.missed) and affords()):
                break
        return None

    def certify(self, proposal: Solved) -> Certificate | None:
        """Find P and check the claim. Raises `Retracted` if frequencies that the grid missed rule it out."""
        solution: Solved | None = proposal
        for _ in range(CROSSINGS):
            if solution is None:
                raise Retracted
            try:
                return self._recover(solution)
            except Crossing as crossing:
                if not self._extend(np.r_[crossing.nu, _between(crossing.nu)]):
                    break
                solution = self.propose(solution.claim)
        return None

    @abstractmethod
    def _on_active(self, claim: Claimed) -> Solved | None:
        """Solve on the active frequencies, and test the solution on the dense grid."""

    @abstractmethod
    def _activate(self, missed: Array) -> bool:
        """Prepare the next round. False if it would be the same."""

    @abstractmethod
    def _extend(self, nu: Array) -> bool:
        """Add frequencies to the grid, and make them active. False if they were so already."""

    @abstractmethod
    def _recover(self, solution: Solved) -> Certificate | None:
        """Find P, and run the check. Raises `Crossing` if the inequality fails between the frequencies looked at."""


class LoopExchange(Exchange[LoopClaim, Solution]):
    """The exchange for a claim about a loop, with the recovery of its P."""

    def __init__(self, claim: LoopClaim, critical: float | None, solver: str | None):
        self.solver, self.frequencies = solver, Frequencies(claim, critical)

    def _extend(self, nu: Array) -> bool:
        self.frequencies.grid = distinct(self.frequencies.grid, nu)
        return self.frequencies.activate(nu)

    def _recover(self, solution: Solution) -> Certificate | None:
        """P solves a Riccati equation with a margin added to the supply.

        The margin is the identity in coordinates in which each state and input uses an equal share of the slack. If
        scaling them is not enough, they are mixed.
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
    def _slack(self, solution: Solution, samples: SampledSpectrum) -> Array:
        """At each frequency, a matrix that is positive definite where the inequality holds."""

    @abstractmethod
    def _with_storage(self, solution: Solution, claim: LoopClaim, margin: float) -> Certificate | None:
        """Find P in the coordinates of `claim`, and run the check."""

    def _activate(self, missed: Array) -> bool:
        return self.frequencies.activate(missed[:PER_ROUND])

    def _frames(self, solution: Solution, white: Array) -> Array:
        """The inputs that use one unit of slack, given those that `_slack` covers."""
        return white


def _between(crossings: Array) -> Array:
    """One frequency inside each band that the crossings bound."""
    return np.r_[crossings[:1] / 2, (crossings[1:] + crossings[:-1]) / 2, crossings[-1:] * 2]
