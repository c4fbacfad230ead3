"""The constraints on gradients hold along real sequences, and a false variant of each is caught."""

import numpy as np
import pytest

from iqc_control.kernel.lemmas.gradients import gain_bound, monotone, monotone_weights
from iqc_control.kernel.lmi import Replay
from iqc_control.kernel.timebase import Time

M, L, RHO = 1.0, 10.0, 0.8
P, Q, PREVIOUS = np.eye(3)[:, None]
GRADIENTS = [lambda v: M * v, lambda v: L * v, lambda v: M * v + (L - M) * np.clip(v, -1, 1)]
GRADIENTS.append(lambda v: L * v - (L - M) * np.clip(v, -1, 1))


def least_sum(weights, m=M, largest=L, rho=RHO):
    """The least partial sum of the supply, weighted by RHO, over real gradients and sequences."""
    program, rng = Replay(np.array(weights, float)), np.random.default_rng(0)
    supply = monotone(program, Time(1, rho=rho), monotone_weights(program, True, True), P, Q, PREVIOUS)
    sequences = [*rng.normal(size=(50, 30)) * 2, *(1.5 * ratio ** np.arange(30) for ratio in (0.9, 0.99, 1))]
    sequences += [np.array([100.0, 1.1]), np.r_[np.full(20, 1.5), 1.2]]
    least = np.inf
    for gradient in GRADIENTS:
        for v in sequences:
            p, q = gradient(v) - m * v, largest * v - gradient(v)
            signals = np.array([p, q, np.r_[0, q[:-1]]])
            terms = np.einsum("ik,ij,jk->k", signals, supply, signals) / RHO ** (2 * np.arange(len(v)))
            least = min(least, (terms.cumsum() / (abs(terms).cumsum() + 1)).min())
    return least


@pytest.mark.parametrize("weights", [(1, 0), (0, 1), (0.3, 2)])
def test_the_monotone_constraints_hold_on_every_horizon(weights):
    assert least_sum(weights) > -1e-9


@pytest.mark.parametrize(
    ("weights", "wrong"),
    [((1, 0), {"m": 1.01}), ((1, 0), {"largest": 9.9}), ((0, 1), {"rho": 1.0}), ((0, -1), {}), ((-1, 0), {})],
)
def test_a_false_monotone_constraint_is_caught(weights, wrong):
    assert least_sum(weights, **wrong) < -1e-4


def test_a_gain_bound_holds_up_to_its_gain_and_no_further():
    supply = gain_bound(Replay(np.ones(1)), 3.0, np.eye(2)[:1], np.eye(2)[1:])
    values = [np.array([1, gain]) @ supply @ [1, gain] for gain in (-3, 0, 3, 3.001)]
    assert min(values[:3]) == 0 > values[3]


def test_negative_weights_fail_the_check():
    for weights, holds in ([1.0, 1.0, 1.0], True), *((row, False) for row in 1 - 2 * np.eye(3)):
        program = Replay(np.array(weights))
        monotone_weights(program, True, True)
        gain_bound(program, 1.0, P, Q)
        assert all((matrix >= 0).all() for matrix in program.entrywise) == holds
