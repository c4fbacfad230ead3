"""The states and channels of an LFT that no input drives or no output reads, whatever the parameters are.

They are found from the pattern of zeros, and then by a Kalman decomposition in rational arithmetic. No threshold
decides. The subspaces are invariant for each parameter separately, so the result also holds for varying ones (Beck and
Doyle, "A necessary and sufficient minimality condition for uncertain systems", 1999).
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from flint import fmpq_mat

from ..kernel.timebase import Time
from ..numerics.exact import as_entries, as_exact, as_floats
from ..numerics.floats import NONZERO
from ..numerics.guard import RESPONSE_ERROR, near_poles, require_same, response
from ..numerics.modes import paths, too_slow
from ..numerics.scaling import state_scale, system_scale
from ..numerics.statespace import Array
from .matrices import LFT, Channel, FixedChannel

PRIME = 33554393
"""Ranks are first found modulo this. It is below 2^25, so that sums of 3000 products fit in 64 bits."""
MOST_EXACT = 100
"""Up to this many states and channels, rational arithmetic takes about a second."""
NEARLY = 1e-11
"""A mode this near to hidden, relative to the balanced matrices, is said to be hidden up to rounding."""
MOST_TESTED = 20_000_000
"""The cube of the states, times the poles, up to which they are tested for that."""
HOLDS = 1e-3  # the share of a mode's largest entry from which a state holds it
TESTED = np.array([-1.0, -0.1])  # in the largest pole: near these, responses are compared at two time scales


class Removed(NamedTuple):
    """Some states by their first positions, the matrix whose eigenvalues are their poles, and how they are hidden."""

    states: Array
    A: Array
    unread: bool


class Minimal(NamedTuple):
    """What is left, the first positions of its states, and what went."""

    lft: LFT
    states: Array
    removed: list[Removed]


def minimal(lft: LFT, guarded: bool = True) -> Minimal:
    """Without what is hidden. A state that stays keeps its meaning, or is measured from an unread one that went.

    A result that only words a message need not be `guarded`.
    """
    M, channels, states, removed = lft.M, lft.channels, np.arange(len(lft.where(None))), []
    for exact, unread in product((False, True), repeat=2):
        M, k = M.T if unread else M, len(channels)
        kept, V = _reached_exactly(M, channels) if exact else (_reached(M, channels), None)
        if len(kept) < k:
            at = np.flatnonzero([channel is None for channel in channels])
            gone, stays = np.setdiff1d(at, kept), np.isin(at, kept)
            rows, A = np.r_[kept, k : len(M)].astype(int), M[np.ix_(gone, gone)]
            left = M[np.ix_(rows, kept)]
            if V is not None:  # from here on M holds rationals, which are rounded once
                left = as_entries(as_exact(M[rows, :k]) * as_exact(V))
                A = as_entries(as_exact(A) - as_exact(V[gone]) * as_exact(M[np.ix_(kept, gone)]))
            removed += [Removed(states[~stays], as_floats(A), unread)] * bool(len(gone))
            M, channels, states = np.hstack([left, M[rows, k:]]), tuple(channels[i] for i in kept), states[stays]
        M = M.T if unread else M
    smaller = LFT(np.ascontiguousarray(as_floats(M)), channels)
    if guarded and len(channels) < len(lft.channels):
        require_same_response(lft, smaller)
    return Minimal(smaller, states, removed)


def _paths(M: Array, channels: Sequence[Channel]) -> Array:
    """Whether a path leads to each channel from each other. A block that is no number may mix all its channels."""
    links = M[: len(channels), : len(channels)] != 0
    for one in {channel for channel in channels if isinstance(channel, FixedChannel)}:
        own = np.array([channel == one for channel in channels])
        links |= np.outer(own, own)
    return paths(links)


def _reached(M: Array, channels: Sequence[Channel]) -> Array:
    k = len(channels)
    return np.flatnonzero(_paths(M, channels) @ M[:k, k:].any(axis=1))


def _reached_exactly(M: Array, channels: Sequence[Channel]) -> tuple[Array, Array | None]:
    """The channels to keep, and the rationals V that give all channels from them on the reachable subspace."""
    k = len(channels)
    fixed = [i for i, channel in enumerate(channels) if isinstance(channel, FixedChannel)]
    kinds = [channel for channel in dict.fromkeys(channels) if not isinstance(channel, FixedChannel)]
    groups = [np.array([channel == kind for channel in channels]) for kind in kinds] + [
        np.arange(k) == i for i in fixed
    ]
    starts = np.hstack([np.eye(k)[:, fixed], M[:k, k:]])
    words = _independent(_modular(M[:k, :k]), _modular(starts), groups) if 0 < k <= MOST_EXACT else None
    if words is None or len(words) == k:
        return np.arange(k), None
    if not words:
        return (np.arange(k if (starts != 0).any() else 0), None)
    step, vectors = as_exact(M[:k, :k]), [as_exact(column[:, None]) for column in starts.T]
    order = np.argsort(-_paths(M, channels).sum(axis=0), kind="stable")  # a weight's states reach the least, and go
    basis, projections = [], [as_exact(np.diag(group * 1.0)) for group in groups]
    for source, group in words:
        part = projections[group] * vectors[source]
        basis.append(as_entries(part)[order, 0].tolist())
        vectors.append(step * part)
    echelon = as_entries(fmpq_mat(basis).rref()[0])
    pivots = order[(echelon != 0).argmax(axis=1)]
    kept, V = np.sort(pivots), echelon[np.ix_(np.argsort(pivots), np.argsort(order))].T
    projection = as_exact(V) * as_exact(np.eye(k)[kept])
    spanned = all(projection * part == part for part in (step * as_exact(V), as_exact(starts)))
    return (kept, V) if spanned else (np.arange(k), None)  # else a minor was a multiple of the prime, by chance


def _independent(step: Array, starts: Array, groups: Sequence[Array]) -> list[tuple[int, int]]:
    """A basis of the reachable subspace modulo `PRIME`, each vector as one group's part of an earlier vector.

    The earlier vectors are the starts, and then `step` times each basis vector. What is independent here is so exactly.
    """
    vectors, words = list(starts.T), []
    echelon: list[tuple[int, Array]] = []
    for source, vector in enumerate(vectors):
        for group, indices in enumerate(groups):
            rest = part = vector * indices
            for pivot, row in echelon:
                rest = (rest - rest[pivot] * row) % PRIME if rest[pivot] else rest
            if rest.any():
                pivot = int(rest.argmax())
                echelon.append((pivot, rest * pow(int(rest[pivot]), -1, PRIME) % PRIME))
                words.append((source, group))
                vectors.append(step @ part % PRIME)
    return words


def _modular(M: Array) -> Array:
    residues = [int(x.p) * pow(int(x.q), PRIME - 2, PRIME) % PRIME if x else 0 for x in as_exact(M).entries()]
    return np.array(residues, np.int64).reshape(M.shape)


def require_same_response(written: LFT, built: LFT) -> None:
    """Refuse a result that differs by more than its one rounding. Every channel counts as a state."""

    def balanced(lft: LFT) -> tuple[Array, int]:
        rows, columns = system_scale(lft.M, len(lft.channels), False)
        return lft.M / rows * columns, len(lft.channels)

    (M, k), smaller = balanced(written), balanced(built)
    points = near_poles(np.abs(np.linalg.eigvals(M[:k, :k])).max() * TESTED, False)
    ours, theirs = response(*smaller, points), response(M, k, points, abs(M))
    cause = "double precision cannot hold the model without its hidden modes: its response differs"
    require_same(
        ours._replace(terms=ours.terms + theirs.terms),
        theirs._replace(terms=0 * theirs.terms),
        lambda *_: cause,
        RESPONSE_ERROR,
    )


def nearly_hidden(lft: LFT, time: Time) -> dict[int, complex]:
    """The poles that are too slow and hidden up to rounding (the Hautus test), each under the state that holds most.

    This only words a message. It never changes a model.
    """
    M, states, found = lft.M, lft.where(None), {}
    A, B, C = M[np.ix_(states, states)], np.delete(M[states], states, 1), np.delete(M[:, states], states, 0)
    units, n = state_scale(A, B, C, time.discrete), len(A)
    A, B, C = A * units / units[:, None], B / units[:, None], C * units
    for pole in np.unique(too_slow(A, time))[: MOST_TESTED // max(n, 1) ** 3]:
        pencil = (pole * np.eye(n) - A) / (np.linalg.norm(A - time.discrete * np.eye(n)) or 1.0)
        for matrix, channels in ((pencil, C), (pencil.T, B.T)):
            rows = channels / (np.linalg.norm(channels, axis=1, keepdims=True) + NONZERO)
            _, sizes, directions = np.linalg.svd(np.vstack([matrix, rows]), full_matrices=False)
            if sizes[-1] < NEARLY:
                held = abs(directions[-1])  # among the states that hold it, name the one that reaches the least
                reach = paths(matrix).sum(axis=1)
                found[int(np.where(held > HOLDS * held.max(), held - reach, -np.inf).argmax())] = complex(pole)
                break
    return found
