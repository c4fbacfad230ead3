"""Theorem 7 of the thesis for SAG and SAGA, reduced by symmetry to a size that does not depend on n.

Permuting the terms of one class maps solutions of the full inequality (5.21) to solutions, and so does averaging over
those permutations. So nothing is lost by a storage that is a form in the classes' means plus, for each class, a form
in the covariance within it. The inequality then splits into one block for the means and one for each class.
"""

from dataclasses import dataclass

import numpy as np

from ..kernel.check import Inequality
from ..kernel.dissipation import dissipation
from ..kernel.lmi import Matrix, Program, block_diag
from ..kernel.timebase import Time
from .constraints import MULTIPLIERS, chosen, monotone, monotone_weights
from .inputs import store
from .rates import RateClaim, valid
from .tables import Table


@dataclass(frozen=True, eq=False)
class TableClaim(RateClaim):
    """The mean square of the iterates' and the stored gradients' errors decays as rho^(2k).

    The certificate shows the block of the means: A and B are the expected motion, and Q includes its variance.
    """

    table: Table
    names: tuple[str, ...]
    time: Time

    def __post_init__(self) -> None:
        store(self, names=chosen(self.names, MULTIPLIERS))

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
            scatters.append(self._deviations(program, a, weights, jumps[[a], [a]]))
        Q = changes.T @ (jumps * means.covariance + block_diag(scatters)) @ changes + Q
        program.require(-dissipation(time, P, [(1, motion, P)], Q))
        return Inequality(motion[:, : means.order], motion[:, means.order :], Q)

    def _deviations(self, program: Program, a: int, weights: list[Matrix | None], jump: Matrix) -> Matrix:
        """Require the block of one class's deviations from its means.

        `jump` is the storage of a unit change of one stored gradient. Returns what the storage of the deviations gains
        per squared difference of the class's current and stored means.
        """
        count, chance, time = self.table.classes[a].count, self.table.chances[a], self.time
        if count == 1:
            return np.zeros((1, 1))
        Y, *Z, W = np.eye(2 + ("component_off_by_one" in self.names))[:, None]
        D, each = program.storage(1 + len(Z)), chance / count
        program.require(D)
        Q = (W - Y).T @ (jump * chance - D[:1, :1] * (each / count)) @ (W - Y)
        steps = [(odds, np.vstack([stored, *[-W] * len(Z)]), D) for odds, stored in ((each, W), (1 - each, Y))]
        program.require(-dissipation(time, D, steps, Q + monotone(program, time, weights, W, -W, *Z)))
        return D[:1, :1] * (each - each / count)
