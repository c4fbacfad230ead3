"""The direct engine: a program's inequalities, P among the unknowns, go to the solver as they are."""

from collections.abc import Sequence

import numpy as np

from ..lmi import Linear, Search
from ..systems import Array
from .backends import SolverFailure, minimize
from .centring import centre, changed, orthonormal, whitener


class Direct:
    """Solves a sequence of programs of one shape, each in the coordinates in which the last solution is the identity.

    That re-centring keeps the solver accurate when the solutions form a very thin cone, as near the best rate.
    """

    def __init__(self, solver: str | None):
        self.solver = solver
        self.frames: list[Array] = []

    def solve(self, program: Search) -> Array | None:
        """A strict solution, or `None` if none was found."""
        stacks = program.cones()
        fresh = not self._fits(stacks)
        frames = [_equilibrated(stack) for stack in stacks] if fresh else self.frames
        for _ in range(5 if fresh else 1):
            framed = _framed(stacks, frames)
            slack, values, _ = centre(framed, self.solver, accuracy=0.3)
            blocks = [changed(stack, values[:, None])[0] for stack in framed]
            lowest = min(np.linalg.eigvalsh(M).min() for M in blocks)
            if slack < -1e-3:
                break
            lift = 0 if lowest > 1e-8 else 2 * abs(lowest) + 1e-6
            frames = [W @ whitener(M + lift * np.eye(M.shape[-1])) for W, M in zip(frames, blocks, strict=True)]
            if lowest > 1e-8:
                self.frames = frames
                return values
        return None

    def minimum(self, program: Search, cost: Linear, unit: Linear) -> float:
        """About the least value of the ratio cost / unit of two scalars, in the coordinates of the last solution."""
        stacks = program.cones()
        stacks = _framed(stacks, self.frames if self._fits(stacks) else [_equilibrated(stack) for stack in stacks])
        change = orthonormal(stacks)
        top, bottom = (scalar.dense(program.count).ravel() @ change for scalar in (cost, unit))
        stacks = [changed(stack, change) for stack in stacks]
        x, _ = minimize(top / np.linalg.norm(top), bottom / np.linalg.norm(bottom), stacks, self.solver)
        if not bottom @ x > 0:
            raise SolverFailure("the solver returned no point")
        return float(top @ x / (bottom @ x))

    def _fits(self, stacks: Sequence[Array]) -> bool:
        return [frame.shape for frame in self.frames] == [stack.shape[1:] for stack in stacks]


def _framed(stacks: Sequence[Array], frames: Sequence[Array]) -> list[Array]:
    return [W.swapaxes(-1, -2) @ stack @ W for stack, W in zip(stacks, frames, strict=True)]


def _equilibrated(stack: Array) -> Array:
    """A diagonal frame that gives every row of a stack the same size."""
    size = abs(stack).max(axis=0)
    scale = np.ones(size.shape[:2])
    for _ in range(6):
        rows = (size * scale[:, None, :]).max(axis=2) * scale
        scale /= np.sqrt(np.where(rows > 0, rows, 1))
    return scale[:, None, :] * np.eye(size.shape[1])
