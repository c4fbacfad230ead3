"""Linear fractional transformations and their algebra."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from ..numerics.limits import within
from ..numerics.statespace import Array, Realization
from .elimination import loop_inverse, product, row_basis


@dataclass(frozen=True)
class FixedChannel:
    """A channel of a block that is nonlinear or not scalar. Like a state, it is never merged, removed or reordered."""

    name: str


Channel = str | FixedChannel | None

MOST_USES = 1000
"""The reduction is an elimination on a matrix with a row for each use of a parameter."""


@dataclass(frozen=True, eq=False)
class LFT:
    """The map u -> y of [v; y] = M [w; u], with each entry of w made from the same entry of v.

    A channel that bears a parameter's name multiplies by that parameter's distance from its `origin`. A channel marked
    `None` is a state: it integrates, or delays by one step. `operators.py` describes the channels of other blocks.
    """

    M: Array
    channels: tuple[Channel, ...] = ()

    def __post_init__(self) -> None:
        if not np.isfinite(self.M).all():
            raise ValueError("the uncertain model overflows double precision")

    @classmethod
    def of(cls, G: Realization) -> "LFT":
        """A known system, whose channels are its states."""
        return cls(G.system_matrix, (None,) * len(G.A))

    @property
    def shape(self) -> tuple[int, int]:
        return self.M.shape[0] - len(self.channels), self.M.shape[1] - len(self.channels)

    @cached_property
    def names(self) -> list[str]:
        """The name on each channel of a parameter or a linear scalar block."""
        return [name for name in self.channels if isinstance(name, str)]

    @cached_property
    def kept(self) -> Array:
        """The other channels: states and fixed ones."""
        return np.flatnonzero([not isinstance(name, str) for name in self.channels])

    @property
    def repeats(self) -> bool:
        """Whether some parameter has more than one channel."""
        return len(self.names) > len(set(self.names))

    def where(self, channel: Channel) -> Array:
        return np.flatnonzero([name == channel for name in self.channels])

    def transposed(self) -> "LFT":
        return LFT(self.M.T, self.channels)

    def states_last(self) -> "LFT":
        """The same map with the parameters' channels first, so that the rest of M is [[A, B], [C, D]] at the origin."""
        order = np.argsort(
            [2 if name is None else isinstance(name, FixedChannel) for name in self.channels], kind="stable"
        )
        if (np.diff(order) == 1).all():
            return self
        rows, columns = (np.r_[order, len(order) : size] for size in self.M.shape)
        return LFT(self.M[np.ix_(rows, columns)], tuple(self.channels[i] for i in order))

    def between(self, left: Array, right: Array) -> "LFT":
        """The product left @ self @ right."""
        k = len(self.channels)
        M = np.vstack([self.M[:k], product(left, self.M[k:])])
        return LFT(np.hstack([M[:, :k], product(M[:, k:], right)]), self.channels)

    def fed_back(self, gain: Array) -> "LFT":
        """With `gain` times the output added to the input. Raises `SingularLoop` if that is ill-posed."""
        k = len(self.channels)
        outputs = product(loop_inverse(product(self.M[k:, k:], gain)), self.M[k:])
        return LFT(np.vstack([product(product(self.M[:k, k:], gain), outputs, self.M[:k]), outputs]), self.channels)

    def __matmul__(self, other: "LFT") -> "LFT":
        k, j = len(self.channels), len(other.channels)
        driven = product(self.M[:, k:], other.M[j:])
        top = np.hstack([other.M[:j, :j], np.zeros((j, k)), other.M[:j, j:]])
        M = np.vstack([top, np.hstack([driven[:, :j], self.M[:, :k], driven[:, j:]])])
        return LFT(M, other.channels + self.channels)

    def exchanged(self, output: int = 0, input: int = 0) -> "LFT":
        """With the roles of one output and one input swapped: for a scalar, the reciprocal."""
        i, j = len(self.channels) + output, len(self.channels) + input
        pivot, row, column = self.M[i, j], self.M[i], self.M[:, j]
        M = product(column[:, None] / pivot, -row[None], self.M)
        states = self.where(None)  # no rank is decided on A, and what is left of a cancellation there is a pole
        M[np.ix_(states, states)] = self.M[np.ix_(states, states)] - np.outer(column[states] / pivot, row[states])
        M[i], M[:, j], M[i, j] = -row / pivot, column / pivot, 1 / pivot
        return LFT(M, self.channels)

    def inverse(self, size: int | None = None) -> "LFT":
        """The inverse of a square map, by one exchange for each input. With `size`, only so many are exchanged."""
        k, size = len(self.channels), self.shape[0] if size is None else size
        result, outputs = self, list(range(size))
        unsolved = list(outputs)
        for j in range(size):
            rest = abs(result.M[k:, k:][unsolved, j:size])
            if not (rest[:, 0].any() and rest.any(axis=1).all()):
                raise ValueError(
                    "the system has no proper inverse: its direct feedthrough is singular at the nominal, or where "
                    "parameters whose ranges hold 0 are 0"
                )
            i = unsolved.pop(int((rest[:, 0] / rest.max(axis=1)).argmax()))
            outputs[j], result = i, result.exchanged(i, j)
        return result.between(*(np.eye(count)[[*outputs, *range(size, count)]] for count in self.shape))

    def at(self, deviations: Mapping[str, float]) -> "LFT":
        """With these parameters fixed, at these distances from their origins."""
        fixed = np.flatnonzero([name in deviations for name in self.channels])
        gains = np.diag([deviations[name] for name in self.names if name in deviations])
        rows, columns = (np.delete(np.arange(size), fixed) for size in self.M.shape)
        rest = tuple(name for name in self.channels if name not in deviations)
        closing = product(gains, loop_inverse(product(self.M[np.ix_(fixed, fixed)], gains)))
        left = product(self.M[np.ix_(rows, fixed)], closing)
        return LFT(product(left, self.M[np.ix_(fixed, columns)], self.M[np.ix_(rows, columns)]), rest)

    def reduced(self, keep: Collection[str] = ()) -> "LFT":
        """The same map with the fewest parameter channels that linear changes within each parameter's own allow.

        States are kept as they are, so the result holds for parameters that vary in time. So are the channels of the
        names in `keep`.
        """
        within_uses(len(self.channels) - len(self.where(None)))
        return self._reachable(keep).transposed()._reachable(keep).transposed()

    def _reachable(self, keep: Collection[str]) -> "LFT":
        """Restricted, for each parameter, to the subspace that its v can reach (a multidimensional Kalman form)."""
        k, groups = len(self.channels), {name: self.where(name) for name in self.names if name not in keep}
        others = np.flatnonzero([name not in groups for name in self.channels])
        rows, columns = (np.r_[others, k:size].astype(int) for size in self.M.shape)
        pivots = {name: np.zeros(0, int) for name in groups}
        bases = {name: np.zeros((len(group), 0)) for name, group in groups.items()}
        driven = {name: np.zeros((len(self.M), 0)) for name in groups}  # the columns of M that each basis spans
        growing = True
        while growing:
            growing = False
            for name, group in groups.items():
                if len(pivots[name]) < len(group):
                    sources = [bases[name], self.M[np.ix_(group, columns)], *(part[group] for part in driven.values())]
                    found, V = row_basis(np.hstack(sources))
                    if len(found) > len(pivots[name]):
                        pivots[name], bases[name], driven[name] = found, V, product(self.M[:, group], V)
                        growing = True
        kept = np.concatenate([*(group[pivots[name]] for name, group in groups.items()), rows])
        M = np.hstack([*driven.values(), self.M[:, columns]])[kept]
        return LFT(M, tuple(self.channels[i] for i in kept if i < k))


def within_uses(count: int) -> None:
    within("uses of parameters in one model, before they are reduced", count, MOST_USES)


def appended(parts: Sequence[LFT]) -> LFT:
    """The block-diagonal combination."""
    M = block_diag(np.zeros((0, 0)), *(part.M for part in parts))
    inner_rows, inner_columns = (
        np.concatenate([[], *(np.arange(part.M.shape[axis]) < len(part.channels) for part in parts)]) for axis in (0, 1)
    )
    rows, columns = np.argsort(1 - inner_rows, kind="stable"), np.argsort(1 - inner_columns, kind="stable")
    return LFT(M[np.ix_(rows, columns)], tuple(name for part in parts for name in part.channels))
