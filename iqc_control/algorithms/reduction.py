"""Theorem 7 of the thesis for SAG and SAGA, reduced by symmetry to a size that does not depend on n.

Permuting the terms of one class maps solutions of the full inequality (5.21) to solutions, and so does averaging over
those permutations. So nothing is lost by a storage that is a form in the classes' means plus, for each class, a form
in the covariance within it. The inequality then splits into one block for the means and one for each class.
"""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from ..certificate import Inequality
from ..dissipation import dissipation
from ..lmi import Matrix, Program
from ..systems import Array
from ..timebase import Time
from .constraints import monotone, monotone_weights
from .inputs import distribution, exact
from .rates import RateClaim, iterating
from .updates import Update


@dataclass(frozen=True)
class Terms:
    """A class of `count` terms f_i with curvatures in [m, L], each drawn with the given `probability`."""

    count: int
    probability: float
    m: float
    L: float


@dataclass(frozen=True, eq=False)
class Table:
    """A method that stores one gradient y_i per term. Drawing i feeds mean(y) + kappa (w_i - y_i) to the update.

    kappa is 1/n for "sag", 1 for "saga" and 1/(n probability) for "weighted saga". The terms' mean is in F(m, L).
    """

    kind: str
    m: float
    L: float
    classes: tuple[Terms, ...]
    update: Update

    def __str__(self) -> str:
        return f"{self.kind.upper()}(n={self.n}, m={self.m:g}, L={self.L:g}, step={-self.update.B[0, 0]:g})"

    @property
    def n(self) -> int:
        return sum(terms.count for terms in self.classes)

    @property
    def chances(self) -> Array:
        """For each class, the probability that one of its terms is drawn."""
        weights = [terms.count * Fraction(terms.probability) for terms in self.classes]
        return distribution(weights, "the probabilities of all terms")

    @property
    def shares(self) -> Array:
        return exact([terms.count for terms in self.classes]) / self.n

    @property
    def kappas(self) -> Array:
        if self.kind == "weighted saga":
            return self.shares / self.chances
        return np.full(len(self.classes), Fraction(1, self.n if self.kind == "sag" else 1))

    @cached_property
    def _means(self) -> dict[tuple[str, ...], "Means"]:
        return {}

    def means(self, multipliers: tuple[str, ...]) -> "Means":
        if multipliers not in self._means:
            self._means[multipliers] = Means(self, multipliers)
        return self._means[multipliers]


class Means:
    """The recursion of the classes' means, in fractions, with gradients in units of L.

    The states are the stored gradients, the update's states and the filters' states; the inputs are the current
    gradients. Each attribute is a stack of rows over both, or a list of them with one entry per class.
    """

    def __init__(self, table: Table, multipliers: tuple[str, ...]):
        k, unit, shares = len(table.classes), Fraction(table.L), table.shares[None]
        lo, hi = (exact([[getattr(terms, side)] for terms in table.classes]) / unit for side in "mL")
        A, B, C = exact(table.update.A), exact(table.update.B) * unit, exact(table.update.C)
        on_each, on_mean = "component_off_by_one" in multipliers, "off_by_one" in multipliers
        # The filter on g would repeat the mean of those on the terms, so it keeps only what they lack: the last v.
        lack = 1 - (shares @ hi).item()
        sizes = [k, len(A), k * on_each, int(on_mean and (lack != 0 or not on_each)), k]
        y, x, z, last, w = np.split(np.eye(sum(sizes), dtype=object), np.cumsum(sizes)[:-1])
        v, mean = C @ x, shares @ w
        previous = shares @ z + lack * last.sum(axis=0) if on_each else last
        self.on_mean = mean - Fraction(table.m) / unit * v, v - mean, previous if on_mean else None
        p, q = w - lo @ v, hi @ v - w
        self.on_each = [(p[[a]], q[[a]], z[[a]] if on_each else None) for a in range(k)]
        filtered = v if on_each else v - mean
        kept = np.vstack([y, A @ x + B @ (shares @ y), q[: len(z)], filtered[: len(last)]])
        self.order = len(kept)
        self.changes = [(w - y)[[a]] for a in range(k)]
        self.columns = [  # what a unit change of one stored gradient adds to the next state
            (y[[a]].T / Fraction(terms.count) + x.T @ B * kappa)[: self.order]
            for a, (terms, kappa) in enumerate(zip(table.classes, table.kappas, strict=True))
        ]
        jumps = [column @ change for column, change in zip(self.columns, self.changes, strict=True)]
        self.chances = table.chances
        drift = sum(chance * jump for chance, jump in zip(self.chances, jumps, strict=True))
        self.motion = kept + drift
        self.spreads = [jump - drift for jump in jumps]


@dataclass(frozen=True, eq=False)
class TableClaim(RateClaim):
    """The mean square of the iterates' and the stored gradients' errors decays as rho^(2k).

    The certificate shows the block of the means: A and B are the expected motion, and Q includes its variance.
    """

    table: Table
    names: tuple[str, ...]
    time: Time

    def state(self, program: Program) -> Inequality:
        iterating(self.time)
        means = self.table.means(self.names)
        P = program.storage(means.order)
        program.require(P)
        weights = monotone_weights(program, "sector" in self.names, "off_by_one" in self.names)
        Q = monotone(program, self.time, weights, *means.on_mean)
        for a in range(len(self.table.classes)):
            Q = self._class(program, means, a, P) + Q
        motion = program.constant(means.motion)
        program.require(-dissipation(self.time, P, [(1, motion, P)], Q))
        return Inequality(motion[:, : means.order], motion[:, means.order :], Q)

    def _class(self, program: Program, means: Means, a: int, P: Matrix) -> Matrix:
        """Require the block of one class's deviations from its means, and return its share of the means' supply."""
        count, chance, time = self.table.classes[a].count, means.chances[a], self.time
        spread = program.constant(means.spreads[a])
        Q = (spread.T @ P @ spread) * chance
        p, q, previous = means.on_each[a]
        Y, *Z, W = np.eye(2 + (previous is not None))[:, None]
        # Each term has the same weights. Over a class, its IQC is that of the means plus that of the deviations.
        weights = monotone_weights(program, "component_sector" in self.names, previous is not None)
        Q = Q + monotone(program, time, weights, p, q, previous)
        within = monotone(program, time, weights, W, -W, *Z)
        if count == 1:
            return Q
        D = program.storage(1 + len(Z))
        program.require(D)
        each, change, column = chance / count, program.constant(means.changes[a]), program.constant(means.columns[a])
        noise = (column.T @ P @ column) * chance - D[:1, :1] * (each / count)
        steps = [(odds, np.vstack([stored, *[-W] * len(Z)]), D) for odds, stored in ((each, W), (1 - each, Y))]
        program.require(-dissipation(time, D, steps, (W - Y).T @ noise @ (W - Y) + within))
        return Q + (change.T @ D[:1, :1] @ change) * (each - each / count)
