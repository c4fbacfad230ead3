"""Block diagrams of LFTs. Every product, sum, loop and inverse of uncertain systems is built and guarded here."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..numerics.guard import NOISE, ModelMismatch, PointValues, closed
from ..numerics.limits import within
from ..numerics.statespace import Array
from .elimination import product
from .expressions import Atom
from .guard import evaluated, require_matrices, trial_points
from .matrices import LFT, appended, within_uses
from .operators import in_direct_loops


def connected(parts: Sequence[LFT], links: Array, inputs: Array, outputs: Array, atoms: Mapping[str, Atom]) -> LFT:
    """The map r -> outputs [y; u], where u = links y + inputs r for the parts' stacked inputs u and outputs y.

    The reduction of repetitions takes a sum that cancels to rounding for zero. If the guard finds that this lost a
    term, the diagram is built without it.
    """
    within_parts(parts)
    apart = appended(parts)
    joined = apart.fed_back(links) if links.any() else apart
    p, k, n = apart.shape[0], len(apart.channels), len(apart.kept)
    M = joined.between(product(outputs[:, p:], links, outputs[:, :p]), inputs).M
    M[k:, k:] += outputs[:, p:] @ inputs
    built = LFT(M, apart.channels).reduced(in_direct_loops(joined, atoms)).states_last()

    def solved(systems: Array, inner: int, precise: bool) -> PointValues:
        """The diagram for a stack of matrices whose first `inner` rows and columns take no part in the wiring."""
        m, signals = len(links), sum(links.shape)
        u, y, x = slice(m), slice(m, signals), slice(signals, signals + inner)
        T = np.zeros((len(systems), x.stop + len(outputs), x.stop + inputs.shape[1]))
        T[:, u, y], T[:, u, x.stop :] = links, inputs
        T[:, y, x], T[:, y, u] = systems[:, inner:, :inner], systems[:, inner:, inner:]
        T[:, x, x], T[:, x, u] = systems[:, :inner, :inner], systems[:, :inner, inner:]
        T[:, x.stop :, y], T[:, x.stop :, u] = outputs[:, :p], outputs[:, p:]
        return closed(T, np.ones((len(T), signals)), precise)

    apart, uses = apart.states_last(), len(built.channels) - n
    # The part without parameters needs no rank decisions, so its small entries are kept as they are.
    built.M[uses:, uses:] = solved(apart.M[None, k - n :, k - n :], n, True).value[0]
    if k == n or (not links.any() and built.channels == apart.channels and np.array_equal(built.M, apart.M)):
        return built
    points = trial_points({name: atoms[name] for name in apart.names})
    members = evaluated(apart, atoms := {name: atoms[name] for name in points[0]}, points)
    with np.errstate(invalid="ignore"):
        written = solved(np.where(abs(members.value) > NOISE * members.terms, members.value, 0.0), n, False)

    def guarded(lft: LFT) -> LFT:
        ours = evaluated(lft, atoms, points)
        require_matrices(ours, where_well_posed(written, members, ours), atoms, points)
        return lft

    try:
        return guarded(built)
    except ModelMismatch:
        return guarded(LFT(solved(apart.M[None], k, True).value[0], apart.channels))


def within_parts(parts: Sequence[LFT], times: int = 1) -> None:
    """Refuse a combination of these parts, each taken so many times, that would be above a limit."""
    states = sum(part.channels.count(None) for part in parts)
    within("states", times * states)
    within_uses(times * (sum(len(part.channels) for part in parts) - states))


def weighted(parts: Sequence[LFT], left: Array, right: Array, atoms: Mapping[str, Atom]) -> LFT:
    """The product left @ diag(parts) @ right."""
    links = np.zeros((len(right), left.shape[1]))
    return connected(parts, links, right, np.pad(left, ((0, 0), (0, len(right)))), atoms)


def series(first: Sequence[LFT], second: Sequence[LFT], atoms: Mapping[str, Atom]) -> LFT:
    """diag(second) after diag(first)."""
    middle, m = (sum(part.shape[axis] for part in first) for axis in (0, 1))
    p = sum(part.shape[0] for part in second)
    links = np.zeros((m + middle, middle + p))
    links[m:, :middle] = np.eye(middle)
    return connected([*first, *second], links, np.eye(m + middle, m), np.eye(p, sum(links.shape), middle), atoms)


def closed_around(lft: LFT, members: Sequence[LFT], atoms: Mapping[str, Atom]) -> LFT:
    """The LFT with other systems from its first outputs to its first inputs."""
    (p, m), (nw, nv) = lft.shape, appended(members).shape
    links = np.zeros((m + nv, p + nw))
    links[:nw, p:], links[m:, :nv] = np.eye(nw), np.eye(nv)
    return connected([lft, *members], links, np.eye(m + nv)[:, nw:m], np.eye(sum(links.shape))[nv:p], atoms)


def inverted(lft: LFT, atoms: Mapping[str, Atom]) -> LFT:
    """The inverse of a square system. Put before the system, it must give the same states and return its input."""
    inverse, points, n = lft.inverse(), trial_points(atoms), len(lft.kept)
    given, ours = evaluated(lft, atoms, points), evaluated(inverse, atoms, points)
    eye = np.broadcast_to(np.eye(given.value.shape[1]), given.value.shape)
    value, terms = (np.concatenate([eye[:, :n], part[:, n:]], axis=1) for part in ours)
    expected = PointValues(np.concatenate([ours.value[:, :n], eye[:, n:]], axis=1), np.zeros(eye.shape))
    with np.errstate(invalid="ignore"):
        both = PointValues(given.value @ value, given.terms @ terms)
    require_matrices(both, where_well_posed(expected, given, ours), atoms, points)
    return inverse


def where_well_posed(written: PointValues, *others: PointValues) -> PointValues:
    """Without the points at which a loop is ill-posed. The analysis reports those."""
    posed = np.all([np.isfinite(other.value).all(axis=(1, 2)) for other in others], axis=0)
    return written if posed.all() else PointValues(np.where(posed[:, None, None], written.value, np.nan), written.terms)
