"""Witnesses that vary with time or are nonlinear, checked by simulations that share no code with the toolbox."""

import math

import control as ct
import numpy as np
import pytest
from scipy.linalg import expm

from iqc_control import Delay, Gradient, Parameter, Periodic, Polytope, Sector, SlopeRestricted
from iqc_control.blocks.members import PiecewiseLinear, Schedule
from iqc_control.interconnection.loop import Loop
from iqc_control.worstcase import (
    Worst,
    confirmed_gain,
    confirmed_margin,
    confirmed_rate,
    unstable_member,
    worst_gain,
    worst_margin,
    worst_rate,
)

# Examples 1, 3, 6 and 7 of Carrasco, Heath, Zhang, Ahmad and Wang (2020), for positive feedback.
PLANTS = {
    1: ct.tf([-0.1, 0], [1, -1.8, 0.81], 1),
    3: ct.tf([1, -1.95, 0.9, 0.05], [1, -2.8, 3.5, -2.412, 0.7209], 1),
    6: ct.tf([-2, -0.92], [1, -0.5, 0], 1),
    7: ct.tf([-1.341, 1.221, -0.6285, 0.5618, -0.1993], [1, -0.935, 0.7697, -1.118, 0.6917, -0.1352], 1),
}


def margin(loop):
    worst = worst_margin(loop, [True] * len(loop.ports), thorough=True)
    assert confirmed_margin(loop, worst) == worst.value
    return worst


def assert_sustained(G, f, orbit, lo, hi):
    slopes = np.diff(f.y) / np.diff(f.x)
    assert f(np.zeros(1)) == 0 and lo <= slopes.min() and slopes.max() <= hi and np.ptp(orbit) > 0
    z = np.exp(2j * np.pi * np.arange(len(orbit)) / len(orbit))
    num, den = (np.polyval(p[0][0], z) for p in (G.num, G.den))
    assert den * np.fft.fft(orbit) == pytest.approx(num * np.fft.fft(f(orbit)), abs=1e-9)


@pytest.mark.parametrize(
    ("plant", "odd", "limit"),
    [(1, False, 13.028374), (1, True, 13.57541), (3, False, 0.312145), (6, False, 0.911459), (7, False, 0.492151)],
)
def test_orbits_meet_the_zames_falb_bounds(plant, odd, limit):
    worst = margin(Loop(PLANTS[plant], SlopeRestricted(0, 1, odd=odd)))
    assert worst.value == pytest.approx(limit, rel=1e-5)
    f = worst.members[0]
    assert_sustained(PLANTS[plant], f, worst.orbit, 0, worst.value)
    assert not odd or f(f.x) == pytest.approx(-f(-f.x))


def test_heavy_ball_has_a_cycle_of_three():
    G = ct.tf([-1 / 9, 0], [1, -13 / 9, 4 / 9], 1)
    loop = Loop(G, Gradient(1, 25))
    worst = unstable_member(loop, loop.time)
    assert len(worst.orbit) == 3
    assert_sustained(G, worst.members[0], worst.orbit, 1, 25)
    assert worst_rate(loop).value == pytest.approx(2 / 3, rel=1e-6)
    assert worst_rate(loop, thorough=True).value == 1


def test_a_forged_orbit_is_refused():
    loop = Loop(PLANTS[6], SlopeRestricted(0, 0.5))
    worst = margin(loop)
    f = worst.members[0]
    assert confirmed_margin(loop, worst._replace(value=worst.value * 0.999)) is None
    assert confirmed_margin(loop, worst._replace(members=(PiecewiseLinear(f.x, 0.999 * f.y, 0),))) is None


def test_switching_at_every_step_meets_the_circle_criterion():
    worst = margin(Loop(PLANTS[6], Sector(0, 1)))
    assert worst.value == pytest.approx(0.651042, rel=2e-5)
    assert worst.members[0].period == 2


def test_a_periodic_parameter_keeps_its_period():
    G = ct.ss(PLANTS[6])
    worst = worst_rate(Loop(G, Periodic(0, 0.7, 3)), thorough=True)
    monodromy = np.linalg.multi_dot([G.A + worst.members[0](t) * G.B @ G.C for t in (2, 1, 0)])
    assert worst.members[0].period == 3
    assert worst.value == pytest.approx(abs(np.linalg.eigvals(monodromy)).max() ** (1 / 3))


def test_polytope_reaches_a_known_joint_spectral_radius():
    shears = [[[1, 1], [0, 1]], [[1, 0], [1, 1]]]
    loop = Loop(ct.ss(np.zeros((2, 2)), np.eye(2) / 2, np.eye(2), 0, 1), Polytope(shears))
    assert confirmed_rate(loop, worst_rate(loop, thorough=True)) == pytest.approx((1 + math.sqrt(5)) / 4)


def test_gain_of_a_discrete_schedule_is_that_of_its_long_toeplitz_matrix():
    G = ct.ss([[0.5, 0], [1, 0]], [[1, 1], [0, 0]], [[-2, -0.92], [-2, -0.92]], 0, 1)
    loop = Loop(G, Parameter(0, 0.6, rate=0.45))
    worst = worst_gain(loop, thorough=True)
    schedule, X, rows = worst.members[0], np.zeros((2, 600)), []
    for t in range(600):
        rows.append(G.C[1] @ X)
        X = (G.A + schedule(t) * G.B[:, :1] @ G.C[:1]) @ X + G.B[:, 1:] * (np.arange(600) == t)
        assert abs(schedule(t + 1) - schedule(t)) <= 0.45
    assert worst_gain(loop).value < worst.value == pytest.approx(np.linalg.norm(rows, 2), rel=2e-3)


@pytest.mark.parametrize(
    ("G", "block", "least"),
    [  # from the tests of the IQC-beta toolbox
        (ct.ss([[-0.2, -1], [1, 0]], [[1, 1], [0, 0]], -np.ones((2, 2)), 0), Sector(0, 1), 8.99),
        (
            ct.ss([[-0.21, -1], [1, 0]], [[0.8, 0.8], [0, 0]], [[0, 1], [0, 0]], [[0, 0], [1, 0]]),
            Parameter(-1, 1, rate=0.1),
            11.5,
        ),
    ],
)
def test_gain_of_a_continuous_schedule_passes_the_hamiltonian_test(G, block, least):
    loop = Loop(G, block)
    worst = worst_gain(loop, thorough=True)
    schedule = worst.members[0]
    edges = np.unique(np.append(np.linspace(0, schedule.period, 400), schedule.times))
    times, lengths = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
    values = np.array([schedule(t) for t in times])

    def reaches(gain):
        monodromy = np.eye(4)
        for value, length in zip(values, lengths, strict=True):
            A, B, C = G.A + value * G.B[:, :1] @ G.C[:1], G.B[:, 1:], G.C[1:] + value * G.D[1, 0] * G.C[:1]
            monodromy = expm(length * np.block([[A, B @ B.T / gain], [-C.T @ C / gain, -A.T]])) @ monodromy
        return abs(abs(np.linalg.eigvals(monodromy)) - 1).min() < 1e-8

    assert least < worst.value == confirmed_gain(loop, worst)
    assert reaches(worst.value) and not reaches(worst.value * 1.002)
    assert block.lo <= values.min() and values.max() <= block.hi
    assert abs(np.diff(values) / np.diff(times)).max() <= getattr(block, "rate", math.inf)


def test_a_varying_delay_meets_the_three_halves_theorem():
    # x' = -x(t - τ(t)) is stable for all delays below 3/2 (Myshkis; Yorke), and for constant ones below π / 2.
    assert 1.5 <= margin(Loop(ct.tf([-1], [1, 0]), Delay(1, rate=math.inf))).value < 1.505


def test_a_varying_delay_in_discrete_time_has_its_rate_in_simulation():
    G = ct.tf([-0.7], [1, -0.5], 1)
    loop = Loop(G, Delay(4, rate=math.inf))
    worst = worst_rate(loop, thorough=True)
    x = list(np.random.default_rng(0).normal(size=5))
    for t in range(3000):
        x.append(0.5 * x[-1] - 0.7 * x[-1 - int(worst.members[0](t))])
    assert worst_rate(loop).value < worst.value == pytest.approx(np.abs(x[-40:]).max() ** (1 / 3000), rel=2e-3)


@pytest.mark.parametrize("period", [1, 12, 24, 100])
def test_a_rate_is_right_however_far_one_step_decays(period):
    # x' = (w - 3) x, with w = 0 and w = -1 for half a period each, decays at 3.5.
    loop = Loop(ct.ss(-3, 1, 1, 0), Sector(-1, 0))
    member = Schedule(np.array([0, period / 2]), np.array([0.0, -1.0]), period)
    assert confirmed_rate(loop, Worst(0, (member,), None)) == pytest.approx(3.5, rel=1e-9)
