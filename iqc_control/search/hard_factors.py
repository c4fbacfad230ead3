"""Soft proofs made hard by J-spectral factorization (thesis Lemma 12 and Theorem 3).

The value x'Xx of a PN multiplier's game bounds what its sum can still add after any time. With the change of that form
added the IQC is hard, and the storage P - X is positive definite. Nothing here is trusted: a claim with a
`refactoring` is checked under the conditions of the soft test as well.
"""

from dataclasses import replace

import numpy as np
import scipy.linalg

from ..kernel.check import Certificate, certify
from ..kernel.dissipation import dissipation
from ..kernel.extended import Extended
from ..kernel.lmi import Replay
from ..kernel.signals import Signals
from ..kernel.theorems.stability import LoopClaim
from ..multipliers import FactorizationError, game_value
from ..numerics.statespace import Array

GAINS = (np.inf, 1e3, 1.0)
"""The bounds on an operator's gain to try, in the loop's own scale. Only a multiplier without a factor needs one."""


def refactoring(system: Extended) -> Array:
    """The blocks' game values, as one form in the extended system's states. Subtracted from P, it leaves P >= 0."""
    return _on_states(system, [_game_value(s, np.zeros(s.width)) for s in system.statements])


def hard_form(certificate: Certificate) -> Certificate | None:
    """The same claim with hard IQCs and P > 0, from a proof by the soft test. `None` if the check fails.

    A multiplier that is not strictly PN, as that of a monotone map, is first moved by diag(δ I, -δ I / g²), for an
    operator of gain g. The slack of the dissipation inequality pays for δ. Mostly the game has a value for g = ∞, and
    that one serves every bounded operator.
    """
    claim = certificate.claim
    assert isinstance(claim, LoopClaim)
    system, Q = claim.extended(Replay(certificate.values))
    slack = -dissipation(claim.time, certificate.P, [(1, system.motion, certificate.P)], Q)

    def move(s: Signals, sources: Array, gain: float) -> Array:
        v, w = [*range(s.nv), *s.derivative_columns], [*range(s.nv, s.nv + s.nw)]
        diagonal = np.zeros(s.width)
        diagonal[v], diagonal[w] = _room(slack, sources[v]), -_room(slack, sources[w]) / gain**2
        return diagonal / (2 * len(system.statements))

    for gain in GAINS:
        parts = zip(system.statements, system.sources, strict=True)
        X = _on_states(system, [_game_value(s, move(s, sources, gain)) for s, sources in parts])
        hard = replace(claim, test="positive", refactoring=X)
        if found := certify(hard, certificate.values, [certificate.P - X, *certificate.auxiliary]):
            return found
    return None


def _room(slack: Array, rows: Array) -> float:
    """The largest δ with δ rows' rows ⪯ slack."""
    units = np.sqrt(slack.diagonal())
    solved = scipy.linalg.lu_solve(scipy.linalg.lu_factor(slack / units / units[:, None]), (rows / units).T)
    return 1 / (float(np.linalg.norm(rows / units @ solved, 2)) or 1.0)


def _on_states(system: Extended, forms: list[Array]) -> Array:
    X = system.form(forms)[: system.n, : system.n]
    return (X + X.T) / 2


def _game_value(s: Signals, move: Array) -> Array:
    """The value of a block's game as a form in its sources, with `move` added to the diagonal of its claims.

    With Popov terms v is a state of the game, and the first player picks u = dv/dt + a v; any a > 0 gives one value.
    Where the game has no value this is 0, so that the IQC stays in the form in which it was stated.
    """
    value, time, eye = np.zeros((s.width, s.width)), s.time, np.eye(s.width)
    v, w, dv = [*range(s.nv)], [*range(s.nv, s.nv + s.nw), *s.unknown_columns], s.derivative_columns
    states, first = (s.state_columns + v, dv) if dv else (s.state_columns, v)
    if not states:
        return value
    n, sources = len(states), eye[:, states + first + w]
    if dv:
        sources[dv, n - s.nv : n] = -(s.release + time.decay) * np.eye(s.nv)
    motion = np.vstack([s.motion(), eye[dv]]) @ sources / time.rho
    Q = sources.T @ (s.form() + np.diag(move)) @ sources / time.rho**2
    try:
        X = game_value(motion[:, :n] + time.decay * np.eye(n), motion[:, n:], Q, s.nv, time.discrete)
    except FactorizationError:
        return value
    value[np.ix_(states, states)] = X
    return value
