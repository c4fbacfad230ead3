"""A weight's pole that a zero of every member cancels, where the hidden direction moves with constant parameters.

Let z' = λ z + c x + d u follow x' = A x + B u, all of them rational in the parameters, and let L = c (A - λ)⁻¹. If
L B = d for all values, then (z - L x)' = λ (z - L x): nothing drives that mode, and from rest z = L x. So the state z
can give way to a second, static copy of the parameters' channels. The transposed statement serves a weight on an input.
"""

import random
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from flint import fmpq

from ..kernel.timebase import Time
from ..numerics.exact import as_entries, as_exact, as_floats
from ..numerics.modes import paths
from ..numerics.statespace import Array
from .diagrams import weighted
from .expressions import Atom
from .guard import evaluated, trial_points
from .matrices import LFT
from .minimal import MOST_EXACT, NEARLY, require_same_response

BITS = 200  # of a random value; see `cancelled`


class Cancelled(NamedTuple):
    """The position of z among the states, whether it is a weight on an input, and whether L B = d is exact."""

    state: int
    unread: bool
    exact: bool


def cancelled(lft: LFT, constant: Collection[str], time: Time) -> Iterator[Cancelled]:
    """The states that are too slow and cancelled. Other channels than the `constant` ones count as inputs and outputs.

    L B - d is evaluated in rational arithmetic, at values with 200 random bits. A rational function that is not zero
    vanishes there with a probability below 2^-190 (Schwartz, "Fast probabilistic algorithms for verification of
    polynomial identities", 1980).
    """
    rng, states = random.Random(0), lft.where(None)
    values = {name: fmpq(2**BITS + rng.getrandbits(BITS), 2 ** (BITS + 1)) for name in sorted(constant)}
    for state, z in enumerate(states):
        pole = lft.M[z, z]
        for unread in (False, True)[: 2 * (not time.holds(pole))]:
            M = lft.M.T if unread else lft.M
            before, inputs = _before(M, lft, z, constant)
            if not 0 < len(before) <= MOST_EXACT:
                continue
            inverse = [
                fmpq(1) / values[str(c)] if (c := lft.channels[i]) else as_exact(M[[z]][:, [z]])[0, 0] for i in before
            ]
            pencil = as_exact(np.diag(np.array(inverse, object))) - as_exact(M[np.ix_(before, before)])
            if not pencil.det():
                continue
            steady = pencil.solve(as_exact(M[np.ix_(before, inputs)]))
            rest = as_entries(as_exact(M[[z]][:, before]) * steady + as_exact(M[[z]][:, inputs]))
            terms = abs(M[z, before]) @ abs(as_floats(as_entries(steady))) + abs(M[z, inputs])
            if (abs(as_floats(rest)) <= NEARLY * terms).all():
                yield Cancelled(state, unread, not (rest != 0).any())
                break


def _before(M: Array, lft: LFT, z: int, constant: Collection[str]) -> tuple[Array, Array]:
    """The states and constant parameters that act on z, unless z acts on one of them; and the other columns of M."""
    inner = np.flatnonzero([channel is None or channel in constant for channel in lft.channels])
    reach, at = paths(M[np.ix_(inner, inner)]), int(np.searchsorted(inner, z))
    before = inner[reach[at] & (inner != z)] if (reach[at] & reach[:, at]).sum() == 1 else inner[:0]
    return before, np.setdiff1d(np.arange(M.shape[1]), inner)


def without_cancelled(lft: LFT, found: Cancelled, atoms: Mapping[str, Atom], constant: Collection[str]) -> LFT | None:
    """The LFT with z = L x, or `None` if A - λ is singular at the parameters' origin."""
    M, z = lft.M.T if found.unread else lft.M, int(lft.where(None)[found.state])
    before = _before(M, lft, z, constant)[0]
    is_state = np.isin(before, lft.where(None))
    x, p = before[is_state], before[~is_state]
    pencil, ends = as_exact(M[np.ix_(x, x)]) - as_exact(M[z, z] * np.eye(len(x))), np.r_[p, z]
    if not pencil.det():
        return None
    # The copy solves (A - λ) ξ = x. Its rows are the parameters' v and then z, and its columns their w and then x.
    seen = as_exact(M[np.ix_(ends, x)]) * pencil.inv()
    copy = np.zeros((len(ends), len(p) + M.shape[1]))
    copy[:, : len(p)] = as_floats(as_entries(as_exact(M[np.ix_(ends, p)]) - seen * as_exact(M[np.ix_(x, p)])))
    copy[:, len(p) + x] = as_floats(as_entries(seen))
    whole = np.vstack([copy[:-1], np.pad(M, ((0, 0), (len(p), 0))) + np.outer(M[:, z], copy[-1])])
    whole = np.delete(np.delete(whole, len(p) + z, 0), len(p) + z, 1)
    channels = tuple(lft.channels[i] for i in (*p, *range(len(lft.channels))) if i != z)
    built = LFT(np.ascontiguousarray(whole.T if found.unread else whole), channels)
    built = weighted([built], np.eye(lft.shape[0]), np.eye(lft.shape[1]), atoms)
    points = trial_points({name: atoms[name] for name in lft.names})
    members = (evaluated(part, {name: atoms[name] for name in lft.names}, points).value for part in (lft, built))
    for written, ours in zip(*members, strict=True):
        if np.isfinite(written).all() and np.isfinite(ours).all():
            require_same_response(LFT(written, (None,) * len(lft.kept)), LFT(ours, (None,) * len(built.kept)))
    return built
