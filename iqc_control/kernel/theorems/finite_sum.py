"""Theorem 7 of the thesis for SAG and SAGA, reduced by symmetry to a size that does not depend on n.

Permuting the terms of one class maps solutions of the full inequality (5.21) to solutions, and so does averaging over
those permutations. So nothing is lost by a storage that is a form in the classes' means plus, for each class, a form
in the covariance within it. The inequality then splits into one block for the means and one for each class.
"""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from ..arrays import Array, distribution, exact
from ..check import Inequality
from ..dissipation import dissipation
from ..lemmas.gradients import kept_share, monotone, monotone_weights, product
from ..lmi import Matrix, Program, block_diag
from ..timebase import Time
from .rates import RateClaim, UpdateMatrices, among, momentum_matrices, valid

MULTIPLIERS = ("sector", "off_by_one", "component_sector", "component_off_by_one")  # thesis (5.16) to (5.19)


@dataclass(frozen=True)
class TermClass:
    """`count` terms f_i with curvatures in [m, L], each drawn with the given `probability`."""

    count: int
    probability: float
    m: float
    L: float


@dataclass(frozen=True, eq=False)
class StoredGradients:
    """A method that stores one gradient y_i per term. Drawing i feeds mean(y) + kappa (w_i - y_i) to the update.

    kappa is 1/n for "sag", 1 for "saga" and 1/(n probability) for "weighted saga". The terms' mean is in F(m, L).
    """

    kind: str
    m: float
    L: float
    classes: tuple[TermClass, ...]
    step: float
    momentum: float = 0.0
    momentum_form: str | None = None

    @property
    def n(self) -> int:
        return sum(terms.count for terms in self.classes)

    @property
    def matrices(self) -> UpdateMatrices:
        return momentum_matrices(self.step, self.momentum, self.momentum if self.momentum_form == "nesterov" else 0.0)

    @cached_property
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
    gradients. Signals are rows over both.

    Attributes
    ----------
    motion : the expected next state.
    changes, columns : a draw from class a adds `columns[:, a]` times `changes[a]` to what the state would be without.
    covariance : that of the indicators of the class that is drawn.
    current, stored : the classes' mean gradients.
    on_mean, on_each : the signals that `monotone` takes, for g and for each class.
    """

    def __init__(self, table: StoredGradients, multipliers: tuple[str, ...]):
        k, unit, shares = len(table.classes), Fraction(table.L), table.shares[None]
        lo, hi = (exact([[getattr(terms, side)] for terms in table.classes]) / unit for side in "mL")
        A, B, C = exact(table.matrices.A), exact(table.matrices.B) * unit, exact(table.matrices.C)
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
        self.order, self.changes, chances = sum(sizes) - k, w - y, table.chances
        self.current, self.stored = w, y
        counts = exact([terms.count for terms in table.classes])
        self.columns = np.vstack([np.diag(1 / counts), B * table.kappas, np.zeros((len(z) + len(last), k), int)])
        self.covariance = np.diag(chances) - np.outer(chances, chances)
        stored = y + (chances / counts)[:, None] * self.changes
        direction = shares @ y + (chances * table.kappas) @ self.changes
        filtered = v if on_each else v - mean
        self.motion = np.vstack([stored, A @ x + B @ direction, q[: len(z)], filtered[: len(last)]])


@dataclass(frozen=True, eq=False)
class TableClaim(RateClaim):
    """The mean square of the iterates' and the stored gradients' errors decays as rho^(2k).

    The certificate shows the block of the means: A and B are the expected motion, and Q includes its variance. With
    `conjugates`, the storage also holds the conjugate of each convex term at its stored gradient; see `kept_share`.
    """

    tag = "finite_sum/1"

    table: StoredGradients
    names: tuple[str, ...]
    time: Time
    conjugates: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", among(self.names, MULTIPLIERS))

    def state(self, program: Program) -> Inequality:
        time, means = valid(self.time, 1.0), self.table.means(self.names)
        P = program.storage(means.order)
        program.require(P)
        motion, columns, changes = map(program.constant, (means.motion, means.columns, means.changes))
        jumps = columns.T @ P @ columns
        weights = monotone_weights(program, "sector" in self.names, "off_by_one" in self.names)
        Q, scatters = monotone(program, time, weights, *means.on_mean), []
        for a, (p, q, previous) in enumerate(means.on_each):
            # Each term has the same weights. Over a class, its IQC is that of the means plus that of the deviations.
            weights = monotone_weights(program, "component_sector" in self.names, previous is not None)
            Q = monotone(program, time, weights, p, q, previous) + Q
            terms, stored = self.table.classes[a], np.zeros((1, 1))
            if self.conjugates and terms.m >= 0:
                stored = program.nonnegative(name="conjugate")
                change = means.current[[a]] - self._kept(a) * means.stored[[a]]
                Q = product(program.constant(q), stored, program.constant(change)) + Q
            scatters.append(self._deviations(program, a, weights, jumps[[a], [a]], stored))
        Q = changes.T @ (jumps * means.covariance + block_diag(scatters)) @ changes + Q
        program.require(-dissipation(time, P, [(1, motion, P)], Q))
        return Inequality(motion[:, : means.order], motion[:, means.order :], Q)

    def _kept(self, a: int) -> Fraction:
        return kept_share(self.time, self.table.chances[a] / self.table.classes[a].count)

    def _deviations(
        self, program: Program, a: int, weights: list[Matrix | None], jump: Matrix, stored: Matrix
    ) -> Matrix:
        """Require the block of one class's deviations from its means.

        `jump` is the storage of a unit change of one stored gradient, and `stored` the weight of the conjugates.
        Returns what the storage of the deviations gains per squared difference of the class's current and stored means.
        """
        count, chance, time = self.table.classes[a].count, self.table.chances[a], self.time
        if count == 1:
            return np.zeros((1, 1))
        Y, *Z, W = np.eye(2 + ("component_off_by_one" in self.names))[:, None]
        D, each = program.storage(1 + len(Z)), chance / count
        program.require(D)
        Q = (W - Y).T @ (jump * chance - D[:1, :1] * (each / count)) @ (W - Y)
        if self.conjugates:
            Q = Q + product(program.constant(-W), stored, program.constant(exact(W) - self._kept(a) * exact(Y)))
        steps = [(odds, np.vstack([kept, *[-W] * len(Z)]), D) for odds, kept in ((each, W), (1 - each, Y))]
        program.require(-dissipation(time, D, steps, Q + monotone(program, time, weights, W, -W, *Z)))
        return D[:1, :1] * (each - each / count)
