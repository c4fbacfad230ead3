"""The searches for linear time-invariant worst cases, against closed forms and brute force."""

import itertools
import math
from fractions import Fraction

import control as ct
import numpy as np
import pytest

from iqc_control import (
    Constraint,
    Delay,
    Dynamics,
    Gradient,
    Multiplier,
    Parameter,
    Polytope,
    Sector,
)
from iqc_control.interconnection.loop import Loop
from iqc_control.kernel.timebase import Time
from iqc_control.worstcase import (
    Hint,
    Worst,
    confirmed_gain,
    confirmed_margin,
    confirmed_rate,
    unstable_member,
    worst_gain,
    worst_margin,
    worst_rate,
)


def margin(loop, growing=None, thorough=False):
    worst = worst_margin(loop, growing or [True] * len(loop.ports), thorough=thorough)
    assert confirmed_margin(loop, worst) == worst.value
    return worst


def resonant(seed, channels, modes=3, dt=0):
    """A random plant whose damping ratios reach down to 0.005."""
    rng = np.random.default_rng(seed)
    sizes, dampings = np.exp(rng.normal(size=modes)), 10 ** rng.uniform(-2.3, -0.2, modes)
    A = np.kron(np.diag(-sizes * dampings), np.eye(2)) + np.kron(np.diag(sizes), [[0, 1], [-1, 0]])
    G = ct.ss(A, rng.normal(size=(2 * modes, channels)), rng.normal(size=(channels, 2 * modes)), 0)
    return G.sample(dt) if dt else G


def closed(G, gains):
    k = len(gains)
    return ct.ss(G.A + G.B[:, :k] * gains @ G.C[:k], G.B[:, k:], G.C[k:], G.D[k:, k:], G.dt)


def slowness(system):
    poles = np.linalg.eigvals(system.A)
    return abs(poles).max() - 1 if system.dt else poles.real.max()


@pytest.mark.parametrize("seed", range(12))
def test_real_parameters_reach_the_maximum_over_a_grid(seed):
    count = 1 + seed % 4
    G = resonant(seed, count + 1, dt=0.2 * (seed % 3 == 0))
    edge = margin(Loop(G, [Parameter(-1, 1)] * count), thorough=True)
    assert slowness(closed(G, edge.members)) >= 0 > slowness(closed(G, np.array(edge.members) * (1 - 2e-6)))

    size = edge.value * (0.5, 0.99)[seed % 2]
    loop = Loop(G, [Parameter(-size, size)] * count)
    levels = np.linspace(-size, size, (41, 11, 6, 4)[count - 1])
    systems = [closed(G, gains) for gains in itertools.product(levels, repeat=count)]
    gain, rate = worst_gain(loop, thorough=True), worst_rate(loop, thorough=True)
    assert max(map(abs, gain.members + rate.members)) <= size
    attained = confirmed_gain(loop, gain)
    assert max(ct.linfnorm(system)[0] for system in systems) * 0.999 <= attained
    assert attained <= ct.linfnorm(closed(G, gain.members))[0] * (1 + 1e-9)
    assert max(map(slowness, systems)) <= slowness(closed(G, rate.members)) + 1e-12 < 0


def test_a_sharp_resonance_inside_the_range():
    # The damping 1e-4 + (δ - 0.3137)² is least at a point that no sample hits.
    c = 0.3137
    A, B = [[0, 1], [-1, -1e-4 - c**2]], [[0, 0, 0], [2 * c, -1, 1]]
    G = ct.ss(A, B, [[0, 1], [0, 0], [0, 1]], [[0, 0, 0], [1, 0, 0], [0, 0, 0]])
    worst = worst_gain(Loop(G, Parameter(-1, 1, size=2)), thorough=True)
    assert worst.value == pytest.approx(1e4, rel=1e-4)
    assert worst.members[0] == pytest.approx(c, abs=1e-3)


def test_twenty_parameters_at_once():
    signs = np.random.default_rng(0).choice([-1, 1], 20)
    G = ct.ss(-1, np.append(signs, 1)[None], np.ones((21, 1)), 0)  # the pole is -1 + signs @ δ
    loop = Loop(G, [Parameter(-0.04, 0.04)] * 20)
    assert worst_gain(loop).value == pytest.approx(5)
    assert worst_rate(loop).value == pytest.approx(0.2)
    assert margin(loop).value == pytest.approx(1.25, rel=1e-6)


@pytest.mark.parametrize(
    ("G", "block", "truth"),
    [
        (ct.tf([-1, 0], [2, 0, 37]), Parameter(0.4, 1.2), 2),  # unstable at one frequency only
        (ct.tf([-2, -3, -1], [1, 0, 0, 0]), Parameter(0.75, 1.25), 10 / 3),  # by Routh, for gains below 1 / 6
        (ct.tf([-1], [1, 0]), Delay(0.1), 5 * math.pi),
        (ct.tf([-1], [1, 0]), Delay(1e3), math.pi / 2e3),
        (ct.tf([-0.25], [1, -1], 1), Delay(2), 3),  # 0.25 > 2 sin(π / (4 τ + 2)) from τ = 6 on
        (ct.tf([1], [1, 0.2, 1]), Dynamics(0.1), 2 * math.sqrt(0.99)),
        (ct.tf([1], [1, 0.5], 0.1), Dynamics(1), 0.5),
        (ct.tf([2, 1], [1, 1]), Dynamics(1), 0.5),  # ill-posed
        (ct.tf([0.5], [1]), Parameter(-1, 1), 2),  # ill-posed, without states
        (ct.tf([0.5], [1]), Dynamics(1), 2),
        (ct.tf([1], [1, 1]), Polytope([-3, 0.5, 1], rate=0), 1.0),
    ],
)
def test_margins_are_just_past_the_closed_forms(G, block, truth):
    assert truth * (1 - 1e-11) <= margin(Loop(G, block)).value <= truth * (1 + 1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_the_member_of_a_large_loop_is_clearly_past_the_boundary(seed):
    G = resonant(seed, 1, modes=40)
    (gain,) = margin(Loop(G, Parameter(-1, 1))).members
    assert slowness(closed(G, [gain * (1 - 2e-6)])) < 0 < slowness(closed(G, [gain * (1 - 5e-7)]))


def test_margin_of_a_set_that_never_fails_or_fails_already():
    assert worst_margin(Loop(ct.tf([-1], [1, 1]), Sector(0, 1)), [True], thorough=True) is None
    loop = Loop(ct.ss(-1, [[1, 1]], [[1], [1]], 0), [Parameter(-2, 2), Parameter(-1, 1)])
    assert margin(loop, [False, True]).value == 0


def test_the_servo_fails_at_a_delay_inside_its_range():
    # A two-mass servo. Bisection over exact delay margins on a grid of the other blocks gives 1.6112.
    shaft = np.array([37500, 18.75, -37500, -21.25, 0])
    A = [[0, 1, 0, 0, 0], [-150000, -80, 150000, 75, 0], [0, 0, 0, 1, 0], shaft, [0, 0, 0, 0, -500 / 3]]
    B = [[0, 0, 0, 0], [0, -5000, 0, 5000], [0, 0, 0, 0], [-1250, 1250, 0, 0], [0, 0, 500 / 3, 0]]
    C = [shaft, [1, 0, -1, 0, 0], [1, 0, 0, 0, 0], [0, 0, 0, 0, 20 / 3]]
    D = [[-1250, 1250, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0], [0, 0, -23 / 3, 0]]
    blocks = [Parameter(-1.6e-4, 1.6e-4), Parameter(-9, 9), Delay(0.008), Parameter(0.5, 1)]
    worst = margin(Loop(ct.ss(A, B, C, D), blocks), [True, True, True, False])
    assert worst.value == pytest.approx(1.6112, abs=1e-4)
    assert worst.members[2] == pytest.approx(0.006676, rel=1e-2)


@pytest.mark.parametrize("dt", [0, 0.2])
@pytest.mark.parametrize("seed", range(3))
def test_balls_give_stable_real_systems_within_their_bounds(seed, dt):
    G, unit = resonant(seed, 4, dt=dt)[:4, :], [Dynamics(1, shape=(2, 1)), Dynamics(1, shape=(1, 2))]
    edge = margin(Loop(G, unit), thorough=True)
    blocks = [block.grown(edge.value / 2) for block in unit]
    worst = worst_gain(Loop(G, blocks), thorough=True)
    for found, bound in ((edge, edge.value), (worst, edge.value / 2)):
        for member in (ct.ss([], [], [], m, dt) if isinstance(m, np.ndarray) else m for m in found.members):
            assert member.nstates == 0 or (slowness(member) < 0 and ct.linfnorm(member)[0] <= bound * (1 + 1e-9))

    # With at most three full blocks, the best scaled singular value is exact.
    M = G(Time(dt).point(np.array([worst.nu]))[0]) * np.append([edge.value / 2] * 3, 1 / worst.value)
    logs = np.zeros(2)
    for width in 8 * 0.4 ** np.arange(12):
        tried = logs + width * np.array(list(itertools.product(np.linspace(-1, 1, 11), repeat=2)))
        scales = np.exp(np.column_stack([tried, np.zeros(len(tried))]))
        sizes = np.linalg.norm(scales[:, [0, 1, 1, 2], None] * M / scales[:, None, [0, 0, 1, 2]], 2, axis=(1, 2))
        logs = tried[sizes.argmin()]
    assert sizes.min() == pytest.approx(1, abs=1e-3)
    assert confirmed_gain(Loop(G, blocks), worst) == pytest.approx(worst.value, rel=1e-8)


@pytest.mark.parametrize("ratio", [1e2, 1e4, 1e6, 1e8])
def test_rate_at_a_double_pole_is_that_of_the_given_numbers(ratio):
    b = (math.sqrt(ratio) - 1) / (math.sqrt(ratio) + 1)
    loop = Loop(ct.ss([[1 + b, -b], [1, 0]], [[-1 / ratio], [0]], [[1 + b, -b]], 0, 1), Gradient(1, ratio))
    trace, determinant = (Fraction(entry) * (1 - Fraction(1 / ratio)) for entry in (1 + b, b))
    split = trace**2 / 4 - determinant
    truth = float(trace / 2) + math.sqrt(split) if split > 0 else math.sqrt(determinant)
    assert truth - 1e-14 <= confirmed_rate(loop, worst_rate(loop)) <= truth


def test_rate_with_a_delay_is_that_of_the_exact_delay():
    loop = Loop(ct.tf([-1], [1, 0]), Delay(1))  # the roots of s + exp(-s) are -0.3181315 ± 1.3372357j
    worst = worst_rate(loop)
    assert (worst.value, worst.nu) == pytest.approx((0.3181315, 1.3372357), rel=1e-6)
    s = complex(-confirmed_rate(loop, Worst(0, (1.0,), None)), worst.nu)
    assert abs(s + np.exp(-s)) < 1e-8


@pytest.mark.parametrize("dt", [0, 0.1])
def test_large_loops_agree_with_their_eigenvalues(dt):
    G = resonant(1, 3, modes=40, dt=dt)
    edge = margin(Loop(G, [Parameter(-1, 1)] * 2))
    corners = np.array(list(itertools.product(np.linspace(-1, 1, 3), repeat=2))) * edge.value
    assert slowness(closed(G, edge.members)) >= 0 > max(slowness(closed(G, gains * (1 - 2e-6))) for gains in corners)
    loop = Loop(G, [Parameter(-0.9 * edge.value, 0.9 * edge.value)] * 2)
    systems = [closed(G, 0.9 * gains) for gains in corners]
    assert confirmed_gain(loop, worst_gain(loop)) >= 0.999 * max(ct.linfnorm(system)[0] for system in systems)
    assert slowness(closed(G, worst_rate(loop).members)) >= max(map(slowness, systems)) * 1.01
    assert unstable_member(loop, loop.time) is None
    assert unstable_member(Loop(G, [Parameter(-1.01 * edge.value, 1.01 * edge.value)] * 2), loop.time) is not None


@pytest.mark.parametrize("speed", [1e-6, 1e7])
def test_units_do_not_matter(speed):
    def values(speed, states, v, w):
        G = resonant(4, 4)
        A, B, C = G.A * states[:, None] / states * speed, G.B * states[:, None] / w * speed, v[:, None] * G.C / states
        k = 0.002 * w / v
        loop = Loop(ct.ss(A, B, C, 0), [Parameter(-k[0], k[0]), Dynamics(k[1]), Sector(0, k[2])])
        gain = confirmed_gain(loop, worst_gain(loop, thorough=True))
        return gain * w[3] / v[3], margin(loop).value, worst_rate(loop).value / speed

    scales = 10 ** np.random.default_rng(0).uniform(-6, 6, (3, 6))
    plain = values(1, np.ones(6), np.ones(4), np.ones(4))
    assert values(speed, scales[0], scales[1, :4], scales[2, :4]) == pytest.approx(plain, rel=1e-3)


@pytest.mark.parametrize(
    ("G", "block", "time", "rate"),
    [
        (ct.tf([-0.020001], [1, -1], 1), Sector(1, 100), Time(1), 1.0001),
        (ct.tf([1], [1, -1]), Parameter(-0.5, 0.5), Time(0), -1),  # the nominal is unstable
        (ct.tf([1], [1, 0]), Parameter(-1, 0), Time(0), 0),  # on the boundary
        (ct.tf([1], [1, 2]), Parameter(-1, 1), Time(0, decay=1.1), 1),
        (ct.tf([1, 2], [1, 1]), Parameter(0.5, 1.5), Time(0), -math.inf),  # the nominal is ill-posed
        (ct.tf([0.8], [1], 1), Parameter(-2, 2), Time(1), math.inf),
    ],
)
def test_unstable_members(G, block, time, rate):
    worst = unstable_member(Loop(G, block), time)
    assert worst.value == pytest.approx(rate, abs=1e-9)
    assert block.lo <= worst.members[0] <= block.hi


def test_unstable_members_of_balls_and_unbounded_sectors():
    G = ct.tf([1], [1, 0.2, 1])
    assert unstable_member(Loop(G, Dynamics(0.198)), Time(0)) is None
    assert ct.feedback(G, unstable_member(Loop(G, Dynamics(0.2)), Time(0)).members[0], 1).poles().real.max() > 0
    G = ct.tf(-np.poly([-10, -10]), np.poly([-1, -1, -1]))  # unstable only for a range of gains
    assert ct.feedback(G, unstable_member(Loop(G, Sector(0, math.inf)), Time(0)).members[0], 1).poles().real.max() > 0


def test_hints_at_any_frequency_do_no_harm():
    loop = Loop(resonant(2, 3), [Parameter(-0.001, 0.001), Dynamics(0.001)])
    hints = [Hint(nu, np.array([1, 2j, -1])) for nu in (0.0, 0.7, math.inf)]
    assert worst_gain(loop, hints, True).value == pytest.approx(worst_gain(loop, (), True).value, rel=1e-5)


def test_no_witness_without_known_members():
    loop = Loop(ct.ss(-1, [[1, 1]], [[1], [1]], 0), Constraint(Multiplier(np.diag([0.1, -1]), 1)))
    found = worst_gain(loop), worst_rate(loop), worst_margin(loop, [True]), unstable_member(loop, loop.time)
    assert found == (None,) * 4


def test_a_claimed_value_is_not_believed():
    loop = Loop(ct.ss(-1, [[1, 1]], [[1], [1]], 0), Parameter(-0.5, 0.5))
    assert confirmed_gain(loop, Worst(99.0, (0.5,), 0.0)) == pytest.approx(2)
    assert confirmed_rate(loop, Worst(0.0, (0.5,), 0.0)) == pytest.approx(0.5)
    assert confirmed_margin(loop, Worst(1.9999, (0.99995,), 0.0)) is None
