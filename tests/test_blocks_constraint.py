"""Blocks given by their IQCs alone, against members whose closed loops are known."""

import control as ct
import numpy as np
import pytest

import iqc_control as iqc

s, z = ct.tf("s"), ct.tf("z")
factors = iqc.Multiplier.from_factors
SWAP, NORM = [[0, 1], [1, 0]], np.diag([1, -1])
ONE_TO_TWO = factors([[-1, 1], [2, -1]], SWAP, 1, hard=True, rho=0)


def test_a_margin_covers_every_smaller_factor():
    needs_gain = iqc.Feedback(1 / (s - 0.5), ONE_TO_TWO, sign=-1)
    assert needs_gain.analyze()
    assert not needs_gain.margin()  # factors below 0.5 are unstable
    L = (s + 9) ** 2 / (s + 1) ** 3 / 81
    limit = min(ct.stability_margins(L, returnall=True)[0])
    for factor in (1e-3, 1, 1e3, 1e5):
        assert iqc.Feedback(L * factor, ONE_TO_TWO, sign=-1).margin().bound * 2 * factor < limit


def test_a_filter_of_the_derivative_counts_in_the_path():
    """The set lies about s / (s + 1), and its loops with G are unstable although no frequency shows it."""
    psi = ct.ss(-1, [[0, 0, 1]], [[0], [-1]], [[0.05, 0, 0], [0, 1, 0]])
    G = 10 / (s + 1)
    assert ct.feedback(G, s / (s + 1), 1).poles().real.max() > 0
    for hard in (False, True):
        Pi = factors(psi, NORM, 1, derivative=True, hard=hard)
        assert not iqc.Feedback(G, Pi).analyze()
        assert iqc.Feedback(G / 20, Pi).analyze()


def test_popov_multipliers_can_be_reused():
    G = -6 / (s + 1) ** 3
    (Pi,) = iqc.Feedback(G, iqc.Sector(0, 1, varying=False)).analyze().certificate.multipliers
    assert Pi.derivative
    assert 1 < iqc.Feedback(G, Pi).margin().bound < 8 / 6


@pytest.mark.parametrize("hard", [False, True])
@pytest.mark.parametrize("method", ["auto", "soft", "hard"])
@pytest.mark.parametrize("dt", [0, 1])
def test_a_slow_zero_of_the_filter_limits_the_rate(dt, method, hard):
    """|w / lag| <= |v| / 100 holds at each time, and so at every rate, for the slow member lag / 100."""
    if dt:
        G, lag = 1 / (z - 0.2), z / (z - 0.9)
        psi = ct.ss(0, [[0, 1]], [[0], [-0.9]], np.diag([0.01, 1]), True)
    else:
        G, lag = 1 / (s + 2), (s + 3) / (s + 0.1)
        psi = ct.ss(-3, [[0, 1]], [[0], [-2.9]], np.diag([0.01, 1]))
    poles = ct.feedback(G, lag / 100, 1).poles()
    result = iqc.Feedback(G, factors(psi, NORM, 1, hard=hard, rho=0)).rate(method)
    share = abs(poles).max() / result.bound if dt else result.bound / -poles.real.max()
    assert (0.98 if hard and method != "soft" else 0) < share <= 1


@pytest.mark.parametrize("hard", [False, True])
def test_a_fast_zero_of_the_filter_costs_no_rate(hard):
    psi = ct.ss(0, [[0, 1]], [[0], [-0.1]], np.diag([0.1, 1]), True)
    truth = abs(ct.feedback(1 / (z - 0.5), 0.1 * z / (z - 0.1), 1).poles()).max()
    assert (
        truth <= iqc.Feedback(1 / (z - 0.5), factors(psi, NORM, 1, hard=hard, rho=0)).rate("soft").bound < truth + 1e-3
    )


def test_rounding_cannot_pass_a_multiplier_as_pn():
    nothing = factors([[1e7, 0], [1e7, 0]], NORM, 1)
    assert not iqc.Feedback(1000 / (s + 1) ** 3, ONE_TO_TWO + nothing, sign=-1).analyze()  # every member is unstable
