"""Blocks against closed forms, brute force and simulation."""

import math
import pickle

import control as ct
import numpy as np
import pytest
from scipy.special import lambertw

import iqc_control as iqc
from iqc_control.kernel.lemmas.delay_disc import arc_disc, disc_of
from iqc_control.kernel.lmi import OpenProgram
from iqc_control.kernel.signals import Signals
from iqc_control.kernel.timebase import Time

INF = math.inf
INTEGRATOR = ct.tf(-1, [1, 0])
CLASSIC = ct.ss([[-2, 0], [0, -0.9]], [[-1, 0], [-1, -1]], np.eye(2), 0)  # its delay margin is acos(-0.9) / sqrt(0.19)
RESONANT = ct.tf([1, 0], [1, -1.2, 0.7], 1)


def descent(step):
    return ct.ss(1, -step, 1, 0, 1)


def simulate(block, member, dt, t, v):
    return ct.input_output_response(block.system(member, dt), t, v, solve_ivp_kwargs={"rtol": 1e-6}).outputs


@pytest.mark.parametrize(
    ("time", "longest"),
    [(Time(0), 1), (Time(0), 3e-7), (Time(0, decay=0.7), 2.5), (Time(0.1, rho=0.8), 5), (Time(1, rho=0.999), 200)]
    + [(Time(1), steps) for steps in (*range(1, 25), 30, 45, 80, 10**4, 10**7, 10**9)],
    ids=str,
)
def test_the_disc_holds_the_arc_with_room_to_spare_and_little_more(time, longest):
    s = Signals(OpenProgram(), time, None, np.eye(1), smooth=False)
    centre, reach = arc_disc(s, longest)
    lag = np.r_[np.geomspace(1e-3, 0.1, 200), np.linspace(0.1, 30, 30000), np.geomspace(30, 1e9, 3000)]
    lag = np.r_[lag[lag < math.pi * longest], math.pi * longest] if time.discrete else lag
    points = time.rho * np.exp(1j * lag / longest) if time.discrete else 1j * lag / longest - time.decay
    motion, row = s.motion(), centre.over(s.width)[0]
    states = np.linalg.solve(points[:, None, None] * np.eye(len(motion)) - motion[:, 2:], motion[None, :, :1])
    c = row[0] + states[..., 0] @ row[2:]
    # The point of the arc farthest from the centre is opposite it, or else one of the two ends.
    opposite = (math.pi - np.angle(1 + c)) % (2 * math.pi) <= lag
    far = np.where(opposite, 1 + abs(1 + c), np.maximum(abs(np.expm1(-1j * lag) - c), abs(c)))
    assert (far <= (1 + 0.95 * (reach - 1)) * abs(c)).all()
    for share, below in ((1.003, 5.7), (1.0001, math.pi)):
        used = (lag < below) & (lag < 0.9 * math.pi * longest if time.discrete else True)
        for sign in (share, -0.04):  # longer delays are outside, and so are negative ones
            assert (abs(np.expm1(-1j * lag * sign) - c) > reach * abs(c))[used].all()


@pytest.mark.parametrize("steps", [*range(1, 31), 100, INF])
def test_each_radius_has_a_stable_inverse(steps):
    """So the disc's IQC is hard."""
    disc = disc_of(steps)
    poles = [p for pole in disc.poles for p in {pole, pole.conjugate()}]
    denominator = np.poly(poles).real
    radius = np.polysub(denominator / denominator[-1], disc.numerator[::-1])
    assert radius[-1] == 0
    assert (np.roots(radius[:-1]).real < 0).all()


@pytest.mark.parametrize(
    ("G", "size", "exact"),
    [
        (INTEGRATOR, 1, math.pi / 2),
        (CLASSIC, 2, math.acos(-0.9) / math.sqrt(0.19)),
        (ct.tf([-0.5, -1], [1, 0]), 1, math.pi / math.sqrt(3)),  # a feedthrough
        (ct.tf(-1e6, [1, 0]), 1, math.pi / 2e6),
    ],
)
def test_constant_delay_margins(G, size, exact):
    assert 0.995 * exact < iqc.Feedback(G, iqc.Delay(1, size=size)).margin().bound <= exact


@pytest.mark.parametrize(("steps", "step"), [(3, 0.42), (5, 0.27), (7, 0.2), (11, 0.13), (25, 0.06)])
def test_gains_near_the_delay_margin_meet_the_tolerance(steps, step):
    z = np.exp(1j * np.linspace(0, 1, 200_001))
    exact = max(abs(1 / (z - 1 + step * z**-k)).max() for k in range(steps + 1))
    assert (
        exact <= iqc.Feedback(ct.ss(1, [[-step, 1]], [[1], [1]], 0, 1), iqc.Delay(steps)).gain().bound < 1.005 * exact
    )


def test_a_feedthrough_above_one_tolerates_no_delay():
    assert not iqc.Feedback(ct.tf([-2, -1], [1, 1]), iqc.Delay(1e-3)).analyze()


@pytest.mark.parametrize("seed", range(4))
def test_delay_margins_of_random_loops_meet_the_crossover_formula(seed):
    rng = np.random.default_rng(seed)
    frequency, damping = rng.uniform(2, 6), rng.uniform(0.05, 0.5)
    L = ct.tf(rng.uniform(0.3, 1), [1, 0]) * ct.tf([1, frequency**2], [1, 2 * damping * frequency, frequency**2])
    L = L * min(1, 0.8 * ct.margin(L)[0])
    _, phases, _, _, crossovers, _ = ct.stability_margins(L, returnall=True)
    exact = (np.radians(phases) % (2 * math.pi) / crossovers).min()
    assert 0.96 * exact < iqc.Feedback(L, iqc.Delay(1), sign=-1).margin().bound <= exact


@pytest.mark.parametrize("step", [0.9, 0.5, 0.3, 0.1, 0.005])
def test_discrete_margins_find_the_last_stable_number_of_steps(step):
    last = math.floor(math.pi / 4 / math.asin(step / 2) - 0.5)
    assert math.floor(iqc.Feedback(descent(step), iqc.Delay(1)).margin().bound) == last


def test_a_long_discrete_delay_needs_no_states_for_its_steps():
    result = iqc.Feedback(descent(1e-5), iqc.Delay(150_000)).analyze()
    assert len(result.certificate.P) < 30


@pytest.mark.parametrize("delay", [0.2, 1, 1.4])
def test_decay_rate_with_a_constant_delay(delay):
    exact = min(1, -lambertw(-delay).real / delay)
    assert 0.98 * exact < iqc.Feedback(INTEGRATOR, iqc.Delay(delay)).rate().bound <= exact


def test_rates_with_a_discrete_delay():
    G = ct.ss(0, 0.25, 1, 0, 1)
    assert 0.25**0.25 <= iqc.Feedback(G, iqc.Delay(3)).rate().bound < 0.7075
    assert 0.25**0.25 <= iqc.Feedback(G, iqc.Delay(3, rate=INF)).rate().bound < 0.780667  # Lemma 8 with weights
    exact = abs(np.roots([1, -1, *[0] * 39, 0.02])).max()
    assert 0.98 < (1 - iqc.Feedback(descent(0.02), iqc.Delay(40)).rate().bound) / (1 - exact) <= 1


def test_varying_delay_margins():
    margins = [iqc.Feedback(INTEGRATOR, iqc.Delay(1, rate=r)).margin(basis=iqc.Basis([-1])) for r in (0.05, 0.5, INF)]
    slow, fast, arbitrary = (margin.bound for margin in margins)
    assert math.pi / 2 > slow > 1.5 > fast > arbitrary * 0.999
    assert 1.37 < arbitrary < 1.5  # the 3/2 theorem
    assert 270 < iqc.Feedback(descent(0.005), iqc.Delay(100, rate=INF)).margin().bound * 100 < 301
    # A triangle wave with the peak 5.45 destabilizes it.
    assert 4.7 < iqc.Feedback(CLASSIC, iqc.Delay(1, size=2, rate=0.1)).margin(basis=iqc.Basis([-0.5])).bound < 5.45


@pytest.mark.parametrize("rate", [0, 0.1, INF])
def test_delays_have_hard_forms(rate):
    assert iqc.Feedback(INTEGRATOR, iqc.Delay(0.9, rate=rate)).analyze("hard").certificate.verify(exact=True)


@pytest.mark.parametrize(
    "block",
    [
        iqc.Delay(2),
        iqc.Delay(2, rate=0.5),
        iqc.Delay(13, rate=0.5),
        iqc.Parameter(0.5, 1, rate=0.1),
        iqc.Periodic(0.5, 1, 2),
        iqc.Polytope([0.5, 1], rate=0),
        iqc.Saturation(1),
    ],
    ids=repr,
)
@pytest.mark.parametrize("dt", [0, 1])
def test_rate_certificates_pass_the_exact_check(block, dt):
    G, rate = (ct.tf(0.1, [1, -0.5], 1), {"rho": 0.99}) if dt else (ct.tf(0.2, [1, 1]), {"decay": 0.01})
    assert iqc.Feedback(G, block).analyze(**rate).certificate.verify(exact=True)


def test_a_fast_delay_behind_a_feedthrough_is_explained():
    result = iqc.Feedback(ct.tf([-0.5, -1], [1, 0]), iqc.Delay(0.1, rate=1)).analyze()
    assert not result
    assert "feedthrough" in result.reason


def test_gain_grows_with_a_parameters_rate_between_the_two_extremes():
    G = ct.ss([[-0.21, -1], [1, 0]], [[0.8, 0.8], [0, 0]], [[0, 1], [0, 0]], [[0, 0], [1, 0]])
    rates = (0, 1e-4, 0.05, 1e6, INF)
    gains = [iqc.Feedback(G, iqc.Parameter(-0.2, 0.2, rate=r)).gain(basis=iqc.Basis([-1])).bound for r in rates]
    assert gains[1] == pytest.approx(gains[0], rel=3e-3)
    assert gains[1] < gains[2] < 0.9 * gains[3]
    assert gains[3] == pytest.approx(gains[4], rel=3e-3)
    assert 11.7 < iqc.Feedback(G, iqc.Parameter(-1, 1, rate=0.1)).gain().bound < 25.9  # IQC-beta's test gives 25.77


def test_a_known_period_proves_more_than_arbitrary_variation():
    arbitrary = iqc.Feedback(RESONANT, iqc.Parameter(-1, 1, rate=INF)).margin(basis=iqc.Basis()).bound
    bound = iqc.Feedback(RESONANT, iqc.Periodic(-1, 1, 3)).margin().bound
    assert bound > 1.5 * arbitrary
    G, gains = ct.ss(RESONANT), np.linspace(-bound, bound, 9)
    steps = G.A + gains[:, None, None] * (G.B @ G.C)
    products = steps[:, None, None] @ steps[None, :, None] @ steps[None, None, :]
    assert abs(np.linalg.eigvals(products)).max() < 1


def test_polytopes_against_brute_force():
    rng = np.random.default_rng(0)
    G = ct.ss([[-1, 2], [-2, -1]], rng.normal(size=(2, 1)), np.eye(2), 0)
    block = iqc.Polytope([[[1, 0]], [[-1, 1]], [[0, -1]]], rate=0)
    bound = iqc.Feedback(G, block).margin().bound

    def growth(factor):
        weights = np.r_[np.eye(3), rng.dirichlet([0.2] * 3, 500)]
        members = np.array([block.grown(factor).member(u, 0) for u in weights])
        return np.linalg.eigvals(G.A + G.B @ members).real.max()

    assert growth(bound) < 0 < growth(1.02 * bound)
    assert iqc.Feedback(G, iqc.Polytope(block.vertices)).margin().bound <= bound * 1.001
    tiny = iqc.Polytope(np.array(block.vertices) * 1e-8, rate=0)
    assert iqc.Feedback(G * 1e8, tiny).margin().bound == pytest.approx(bound, rel=3e-3)


@pytest.mark.parametrize("dt", [0, 0.1])
def test_the_gain_of_a_rate_limit_is_at_most_root_two(dt):
    through = ct.ss([], [], [], [[0, 1], [1, 0]], dt)
    assert 1 <= iqc.Feedback(through, iqc.RateLimit(1, 5)).gain().bound < 1.002 * math.sqrt(2)


def test_devices_offer_only_their_limits_as_linear_members():
    for device in (iqc.Saturation(2), iqc.Deadzone(2)):
        assert {device.member([u], 0) for u in np.linspace(0, 1, 9)} == {0, 1}
        assert device.grown(3) == device
    assert iqc.RateLimit(1, 5).member([1], 0)(5j) == pytest.approx(1 / (1 + 1j))
    assert not iqc.Feedback(INTEGRATOR, iqc.Saturation(1)).rate()  # it returns at constant speed


@pytest.mark.parametrize("dt", [0, 0.01])
def test_devices_as_systems(dt):
    t = np.arange(201) * 0.01
    v = 4 * t - 4
    for device, expected in [(iqc.Saturation(2), v.clip(-2, 2)), (iqc.Deadzone(2), v - v.clip(-2, 2))]:
        assert simulate(device, device.nominal_member(dt), dt, t, v) == pytest.approx(expected)
    limit = iqc.RateLimit(3, 50)
    assert simulate(limit, limit.nominal_member(dt), dt, t, 10 + 0 * t) == pytest.approx(3 * t)
    small = simulate(limit, limit.nominal_member(dt), dt, t, 0.01 + 0 * t)
    assert small == pytest.approx(-0.01 * np.expm1(-50 * t), abs=1e-5)


def test_delays_as_systems():
    block, s = iqc.Delay(2, size=2, rate=INF), 1j * np.linspace(0, 6, 7)
    assert block.system(2.0, 0)(s)[1, 1] == pytest.approx(np.exp(-2 * s), abs=1e-9)
    assert block.response(2.0, np.r_[s, INF], 0)[:, 0, 0] == pytest.approx(np.r_[np.exp(-2 * s), 1])
    assert block.system(2, 0.1)(0.5j)[0, 0] == pytest.approx(block.response(2, np.array([0.5j]), 0.1)[0, 0, 0])
    assert pytest.approx(np.eye(2)) == block.system(block.nominal_member(0), 0).D

    k = np.arange(12)
    w = simulate(block, iqc.Schedule(np.arange(3), np.array([0, 1, 2]), 3), 0.1, 0.1 * k, [k + 1, -k])
    assert w == pytest.approx(np.array([k - k % 3 + 1, k % 3 - k]))
    t, triangle = np.linspace(0, 6, 600), iqc.Schedule(np.array([0, 3]), np.array([0, 2]), 6, ramp=True)
    w = simulate(iqc.Delay(2, rate=1), triangle, 0, t, np.sin(t) ** 3)
    assert w == pytest.approx(np.sin(t - [triangle(now) for now in t]) ** 3, abs=1e-3)


def test_scheduled_gains_count_steps_in_discrete_time():
    member = iqc.Schedule(np.arange(2), np.array([[[1.0, 2]], [[3, 4]]]), 2)
    block = iqc.Polytope(member.values)
    assert simulate(block, member, 0.1, 0.1 * np.arange(4), np.ones((2, 4))).ravel() == pytest.approx([3, 7, 3, 7])


def test_blocks_are_values():
    block = iqc.Polytope(np.arange(8).reshape(2, 2, 2))
    assert {block, pickle.loads(pickle.dumps(block)), iqc.Polytope([[[0, 1], [2, 3]], [[4, 5], [6, 7.0]]])} == {block}
    assert iqc.Delay(np.int64(3)) == iqc.Delay(3.0)
    assert iqc.Delay(0).grown(2) == iqc.Delay(0)
    assert iqc.Parameter(0, 1, rate=0.3).grown(2).rate == 0.3
    assert iqc.Delay(0.3 / 0.1).longest(1) == 3
    assert iqc.Delay(3).grown(1.3).longest(1) == 3


@pytest.mark.parametrize(
    ("make", "error", "cause"),
    [
        (lambda: iqc.Delay(-1), ValueError, "max"),
        (lambda: iqc.Delay(INF), ValueError, "finite"),
        (lambda: iqc.Delay("1"), TypeError, "real number"),
        (lambda: iqc.Delay(1, rate=math.nan), ValueError, "rate"),
        (lambda: iqc.Delay(1, size=0), ValueError, "size"),
        (lambda: iqc.Delay(0.05).longest(0.01), ValueError, "give 5 steps"),
        (lambda: iqc.Delay(0.05).grown(2).longest(0.01), ValueError, "whole steps"),
        (lambda: iqc.Delay(10**6).system(10**6, 1), ValueError, "too many states"),
        (lambda: iqc.Saturation(0), ValueError, "positive"),
        (lambda: iqc.Deadzone(-1), ValueError, "width"),
        (lambda: iqc.RateLimit(1, INF), ValueError, "bandwidth"),
        (lambda: iqc.Periodic(0, 1, 0), ValueError, "period"),
        (lambda: iqc.Periodic(0, INF, 2), ValueError, "hi"),
        (lambda: iqc.Periodic(0, 1, 2.5).steps(), ValueError, "whole steps"),
        (lambda: iqc.Periodic(0, 1, 10**6).steps(), ValueError, "too many"),
        (lambda: iqc.Polytope([]), ValueError, "one or more"),
        (lambda: iqc.Polytope(3), ValueError, "list of matrices"),
        (lambda: iqc.Polytope([np.eye(2), np.eye(3)]), ValueError, "one shape"),
        (lambda: iqc.Polytope([1j, 2]), ValueError, "real"),
        (lambda: iqc.Polytope([math.nan, 2]), ValueError, "finite"),
        (lambda: iqc.Polytope(range(1000)), ValueError, "too many vertices"),
    ],
)
def test_bad_input_names_its_cause(make, error, cause):
    with pytest.raises(error, match=cause):
        make()


def test_fractional_steps_never_certify():
    with pytest.raises(ValueError, match="whole steps"):
        iqc.Feedback(descent(0.1), iqc.Delay(2.5)).margin()
    with pytest.raises(ValueError, match="whole steps"):
        iqc.Feedback(descent(0.1), iqc.Periodic(0.5, 1, 2.5)).analyze()
