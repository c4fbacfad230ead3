"""Inequalities whose unknowns are still to be found, and the limits on their size."""

from collections.abc import Sequence

import numpy as np

from ..kernel.lmi import Linear, OpenProgram, room_for
from ..numerics.limits import within
from ..numerics.statespace import Array


class Problem(OpenProgram):
    """A program for the solver. It refuses to grow past the limits before any array of that size is made."""

    def _unknown(self, count: int, index: Array, sign: Array) -> Linear:
        if not self._storing:
            within("multiplier unknowns", self.count + count - self._stored)
        room_for((self.count + count) * index.size)
        return super()._unknown(count, index, sign)

    _storing, _stored = False, 0
    order = 0
    """Of a storage matrix whose entries are not among the `count` plain unknowns."""

    @property
    def size(self) -> int:
        """Of a solution."""
        return self.count + self.order * (self.order + 1) // 2

    def storage(self, n: int) -> Linear:
        within("states with P as an unknown", n)
        self._storing, self._stored = True, self._stored + n * (n + 1) // 2
        P, self._storing = super().storage(n), False
        return P

    def stacks(self) -> list[Array]:
        """The inequalities, in one stack for each order of matrix, since small problems cost by the stack."""
        entries = sum(M.shape[0] * M.shape[1] for M in (*self.strict, *self.semidefinite, *self.entrywise))
        room_for(self.count * entries)
        return merged(self.cones())

    def joined(self, values: Array, storages: Sequence[Array]) -> Array:
        """The inverse of `split`."""
        solution, plain = np.zeros(self.count), np.ones(self.count, bool)
        for M, P in zip(self.storages, storages, strict=True):
            if isinstance(M, Linear):
                solution[M.unknowns], plain[M.unknowns] = P[np.tril_indices(len(P))], False
        solution[plain] = values
        return solution


def merged(stacks: Sequence[Array]) -> list[Array]:
    """One stack for each order of matrix."""
    orders = sorted({stack.shape[-1] for stack in stacks})
    return [np.concatenate([stack for stack in stacks if stack.shape[-1] == order], axis=1) for order in orders]
