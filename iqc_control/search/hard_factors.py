"""Soft proofs made hard by J-spectral factorization (thesis Lemma 12)."""

import contextlib

import numpy as np

from ..kernel.extended import Extended
from ..kernel.signals import Signals
from ..multipliers import FactorizationError, game_value
from ..numerics.statespace import Array


def refactoring(system: Extended) -> Array:
    """The blocks' game values, as one form in the extended system's states. Subtracted from P, it leaves P >= 0."""
    X = system.form([_game_value(s) for s in system.statements])[: system.n, : system.n]
    return (X + X.T) / 2


def _game_value(s: Signals) -> Array:
    value, states, time = np.zeros((s.width, s.width)), s.state_columns, s.time
    if not states:
        return value
    order = [*states, *range(s.nv), *s.derivative_columns, *range(s.nv, s.nv + s.nw), *s.unknown_columns]
    motion, n = s.motion()[:, order] / time.rho, len(states)
    A, Q = motion[:, :n] + time.decay * np.eye(n), s.form()[np.ix_(order, order)] / time.rho**2
    with contextlib.suppress(FactorizationError):  # then the IQC stays in the hard form in which it was stated
        value[np.ix_(states, states)] = game_value(A, motion[:, n:], Q, s.nv + len(s.derivative_columns), time.discrete)
    return value
