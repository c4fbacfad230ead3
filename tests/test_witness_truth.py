"""What is said about a member is established: stiff loops, poles on the boundary, long delays, and the budget."""

import math
import warnings
from fractions import Fraction

import control as ct
import flint
import numpy as np
import pytest
from scipy.special import lambertw

import iqc_control as iqc
from iqc_control.interconnection.nominal import nominal_stability
from iqc_control.kernel.timebase import Time
from iqc_control.numerics.budget import allowing
from iqc_control.numerics.poles import enclosed
from iqc_control.quantities import H2
from iqc_control.worstcase import (
    Worst,
    confirmed_rate,
    unstable_member,
    worst_gain,
    worst_margin,
)
from iqc_control.worstcase.gramians import worst_member

s = ct.tf("s")


def exact(M):
    return flint.fmpq_mat([[flint.fmpq(*x.as_integer_ratio()) for x in row] for row in np.asarray(M, float).tolist()])


def exact_poles(A):
    return np.array([complex(root) for root, count in exact(A).charpoly().complex_roots() for _ in range(count)])


def autonomous(A, dt=0):
    return iqc.Feedback(ct.ss(A, np.ones((len(A), 1)), np.ones((1, len(A))), 0, dt), [])


def disguised(rng, poles, size):
    """A matrix of whole numbers with exactly these poles, in a badly conditioned basis."""
    n, A = len(poles), np.diag(poles).astype(object)
    for _ in range(2 * n):
        (i, j), factor = rng.choice(n, 2, replace=False), int(rng.integers(-size, size + 1))
        A[i] += factor * A[j]
        A[:, j] -= factor * A[:, i]
    assert abs(A).max() < 2**53
    return A.astype(float)


@pytest.mark.parametrize("seed", range(20))
def test_every_true_pole_is_within_the_error_of_a_computed_one(seed):
    rng = np.random.default_rng(seed)
    poles = rng.integers(-4, 5, 6) * 10 ** rng.integers(0, 4, 6)
    found = enclosed(disguised(rng, poles, 9))
    within = abs(poles[:, None] - found.values) <= found.errors
    assert within.any(axis=0).all() and within.any(axis=1).all()


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("slowest", [-1, 0, 1])
def test_stability_is_decided_rightly_where_rounding_swamps_the_slowest_pole(seed, slowest):
    loop = autonomous(disguised(np.random.default_rng(seed), [slowest, -2, -3, -50, -(10**9)], 6))
    assert nominal_stability(loop, loop.time) is (slowest < 0)
    assert (unstable_member(loop, loop.time) is None) is (slowest < 0)
    assert loop.analyze().certified is (slowest < 0)


@pytest.mark.parametrize(
    "A, time, stable",
    [
        ([[0, 1], [-4, 0]], Time(0), False),
        ([[0, 1], [-4, -1e-30]], Time(0), True),
        ([[-1, 1], [1, -1]], Time(0), False),
        ([[-2, 1], [1, -2]], Time(0, decay=1.0), False),
        ([[0, 1], [-1, 0.3]], Time(1), False),
        ([[0.5, 0.5], [0.25, 0.75]], Time(1), False),
        ([[0, 1], [-0.25, 0.3]], Time(1, rho=0.5), False),
        ([[0, 1], [-1 + 2.0**-40, 0.3]], Time(1), True),
    ],
)
def test_a_pole_on_the_boundary_is_told_from_one_beside_it(A, time, stable):
    assert nominal_stability(autonomous(np.array(A, float), time.dt), time) is stable


def test_a_hidden_integrator_among_many_states_is_established():
    A = np.random.default_rng(0).normal(size=(400, 400)) - 30 * np.eye(400)
    A[:, 7] = 0
    loop = autonomous(A)
    assert nominal_stability(loop, loop.time) is False


def test_a_long_chain_whose_input_fades_along_it_is_proven_stable():
    """A cable in finite elements, like COMPleib's CM4. The inverse mass matrix spreads the input, ever fainter."""
    n = 60
    shift = np.eye(n, k=1) + np.eye(n, k=-1)
    inverse = np.linalg.inv(4 * np.eye(n) + shift)
    stiffness = 2e4 * inverse @ (2 * np.eye(n) - shift)
    A = np.block([[0 * shift, np.eye(n)], [-stiffness, -1e-4 * stiffness - 0.01 * np.eye(n)]])
    loop = iqc.Feedback(ct.ss(A, np.r_[np.zeros(n), inverse[:, -1]][:, None], np.eye(2 * n)[[0, n - 1]], 0), [])
    assert loop.response.poles.real.max() == pytest.approx(np.linalg.eigvals(A).real.max(), rel=1e-6)
    assert loop.analyze()


def with_mixsyn(bandwidth, floor, effort):
    """A mass on a spring under an H-infinity optimal controller, which has a pole near -1e9."""
    weight = ct.ss((s / 1.5 + bandwidth) / (s + floor))
    with warnings.catch_warnings(action="ignore"):
        K = ct.mixsyn(ct.ss(1 / (2.5 * s**2 + 1.1 * s + 3)), weight, ct.ss([], [], [], effort))[0]
    den = [iqc.Parameter(0.9 * x, 1.1 * x, name=name) for name, x in zip("mck", (2.5, 1.1, 3), strict=True)]
    return K, iqc.interconnect(weight * iqc.feedback(1, iqc.tf([1], den) * K))


def exact_abscissa(K, m, c, k):
    m, c, k = (Fraction(x) for x in (m, c, k))
    A, BC = exact(K.A), exact(K.B) * exact(K.C)
    plant = flint.fmpq_poly([flint.fmpq(x.numerator, x.denominator) for x in (k, c, m)])
    numerator = (A - BC).charpoly() - A.charpoly() + A.charpoly() * exact(K.D)[0, 0]
    return max(float(root.real) for root, _ in (plant * A.charpoly() + numerator).complex_roots())


@pytest.mark.parametrize("design", [(3, 3e-4, 0.02), (10, 1e-2, 0.02), (1, 1e-4, 0.02)])
def test_an_optimal_controller_gets_a_tight_margin_and_gain(design):
    K, loop = with_mixsyn(*design)
    margin, gain = loop.margin(), loop.gain()
    assert margin.bound <= margin.attained <= 1.003 * margin.bound
    assert gain.attained <= gain.bound <= 1.003 * gain.attained
    assert exact_abscissa(K, **margin.witness.named) > 0
    assert exact_abscissa(K, **gain.witness.named) < 0
    assert gain.witness.system.poles().real.max() < 0
    assert abs(gain.witness.system(1j * gain.witness.frequency)) == pytest.approx(gain.attained, rel=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_a_loop_from_hinfsyn_is_proven_with_its_true_rate(seed):
    rng, n = np.random.default_rng(seed), 8
    A = rng.normal(size=(n, n)) / n**0.5 - 0.8 * np.eye(n)
    B, C = rng.normal(size=(n, 3)) * [1, 0, 1], (rng.normal(size=(n, 3)) * [1, 0, 1]).T
    P = ct.ss(A, B, C, [[0, 0, 0], [0, 0, 1], [0, 1, 0]])
    G = P.lft(ct.hinfsyn(P, 1, 1)[0], 1, 1)
    loop, truth = iqc.Feedback(G, []), -exact_poles(G.A).real.max()
    rate, gain = loop.rate(), loop.gain()
    assert loop.analyze() and 0.998 * truth <= rate.bound <= truth
    assert rate.attained == pytest.approx(truth, rel=1e-7)
    assert gain.attained <= gain.bound <= 1.003 * gain.attained


@pytest.mark.parametrize("slowest", [1023, 1024, 1025])
def test_stability_is_decided_rightly_in_badly_conditioned_discrete_states(slowest):
    rng = np.random.default_rng(0)
    for _ in range(8):
        loop = autonomous(disguised(rng, [slowest, 1000, -512, 3, 0, 0], 12) / 1024, True)
        assert nominal_stability(loop, loop.time) is (slowest < 1024)


def test_a_loop_that_is_nearly_ill_posed_is_not_called_so():
    loop = iqc.Feedback(ct.ss(-1, 0, 0, 1), iqc.Parameter(0, 1 - 1e-10))
    assert confirmed_rate(loop, Worst(math.nan, (1 - 1e-10,), None)) == pytest.approx(1)


def resonance(frequency, damping, delay, gain):
    g = ct.ss([[0, frequency], [-frequency, -2 * damping * frequency]], [[0], [frequency]], [[1, 0]], 0)
    loop = iqc.Feedback(ct.ss(g.A, np.hstack([gain * g.B, g.B]), np.vstack([g.C, g.C]), 0), iqc.Delay(delay))
    return loop, lambda s: frequency**2 / (s**2 + 2 * damping * frequency * s + frequency**2)


@pytest.mark.parametrize("case", [(22, 0.002, 2.1, 0.002), (100, 0.1, 3, 0.15)])
@pytest.mark.parametrize("question", ["h2", "peak"])
def test_a_norm_with_a_long_delay_is_the_witness_own(case, question):
    loop, g = resonance(*case)
    result, w = getattr(loop, question)(), np.linspace(0, 20 * case[0], 400_001)
    closed = g(1j * w) / (1 - case[3] * g(1j * w) * np.exp(-1j * w * result.witness.values[0]))
    assert result.attained == pytest.approx(np.sqrt(np.trapezoid(abs(closed) ** 2, w) / np.pi), rel=1e-4)
    assert ct.norm(result.witness.system, 2) == pytest.approx(result.attained, rel=2e-3)


@pytest.mark.parametrize("delay", [3, 30])
def test_a_gain_with_a_long_delay_is_the_witness_own(delay):
    loop, g = resonance(100, 0.1, delay, 0.15)
    result, w = loop.gain(), np.linspace(80, 120, 400_001)
    peak = abs(g(1j * w) / (1 - 0.15 * g(1j * w) * np.exp(-1j * w * result.witness.values[0]))).max()
    assert result.attained == pytest.approx(peak, rel=1e-4)
    system = result.witness.system
    assert system is None or ct.linfnorm(system)[0] == pytest.approx(peak, rel=1e-3)


@pytest.mark.parametrize("delay", [3, 30])
def test_a_rate_with_a_long_delay_is_the_witness_own(delay):
    loop, g = resonance(100, 0.1, delay, 0.15)
    result = loop.rate()
    tau, turns = result.witness.values[0], np.arange(1, 40 * delay)
    roots = 2j * np.pi * turns / tau
    for _ in range(60):  # each root of 0.15 g(s) = exp(s tau) is a fixed point of one branch of the logarithm
        roots = (np.log(0.15 * g(roots)) + 2j * np.pi * turns) / tau
    assert -roots.real.max() <= result.attained <= -roots.real.max() + 2e-8  # the error bound at 100 rad/s
    assert result.bound <= result.attained <= 1.02 * result.bound


@pytest.mark.parametrize("a, b, delay", [(1, 0.5, 0.3), (1, -0.5, 200), (50, -45, 4), (0.2, -1, 1)])
def test_the_rate_of_a_scalar_delay_equation_is_lamberts(a, b, delay):
    loop = iqc.Feedback(ct.ss(-a, b, 1, 0), iqc.Delay(delay))
    truth = a - lambertw(b * delay * math.exp(a * delay)).real / delay
    assert confirmed_rate(loop, Worst(math.nan, (delay,), None)) == pytest.approx(truth, rel=1e-6)


def test_a_delay_of_thousands_of_steps_needs_no_states():
    loop = iqc.Feedback(ct.ss(0.5, [[0.2, 1]], [[1], [1]], 0, True), iqc.Delay(2500))
    with allowing(math.inf) as budget:
        h2, rate = loop.h2(), loop.rate()
    assert budget.spent < 10
    assert h2.attained == pytest.approx(1 / math.sqrt(1 - 0.7**2), rel=1e-4)  # without delay the pole is 0.7
    assert rate.attained ** rate.witness.values[0] * (rate.attained - 0.5) == pytest.approx(0.2, rel=1e-6)


@pytest.mark.parametrize("dt", [0, 0.02])
def test_a_delay_does_not_raise_what_a_region_attains(dt):
    G = ct.ss([[0, 1], [1, 0]], [[0], [1]], [[-3, -2]], 0)
    G = ct.c2d(G, dt) if dt else G
    late = ct.ss(G.A, np.hstack([G.B, 0 * G.B]), np.vstack([0 * G.C, G.C]), [[0, 1], [0, 0]], dt)
    attained = [iqc.Feedback(G, iqc.Saturation(1)).region().attained]
    for delay in (1, 2) if dt else (0.05,):
        attained.append(iqc.Feedback(late, [iqc.Saturation(1), iqc.Delay(delay)]).region().attained)
    assert attained[0] == pytest.approx(0.5**0.5, rel=2e-3)  # the unstable mode x1 + x2 escapes beyond 1
    assert (np.diff(attained) < 0).all()


def test_a_schedule_counts_steps_when_the_sample_time_is_unspecified():
    loop = iqc.Feedback(ct.ss(0.5, [[1, 1]], [[1], [1]], 0, True), iqc.Sector(0, 0.4, name="f"))
    schedule, expected = iqc.Schedule(np.array([0, 1]), np.array([0, 0.4]), 2), [0.0]
    for k in range(5):
        expected.append((0.5 + 0.4 * (k % 2)) * expected[-1] + 1)
    for times in (0.1 * np.arange(6), 3.0 * np.arange(6)):
        assert np.allclose(loop.simulate({"f": schedule}, times, 1.0).outputs, expected)
        assert np.allclose(ct.input_output_response(loop.at(f=schedule), times, 1.0).outputs, expected)


def test_members_are_balanced_but_simulations_keep_the_plants_states():
    units = np.array([1e-7, 1e6])
    A, B, C = np.array([[0, 1], [-4, -0.04]]), np.array([[0, 0], [1, 1]]), np.array([[1, 0], [1, 0]])
    loop = iqc.Feedback(ct.ss(A * units / units[:, None], B / units[:, None], C * units, 0), iqc.Parameter(-1, 1))
    for system, k in ((loop.gain().witness.system, 3), (loop.at(1), 3), (loop.nominal(), 4)):
        assert max(abs(M).max() for M in (system.A, system.B, system.C)) < 100
        assert ct.linfnorm(system)[0] == pytest.approx(1 / (0.04 * math.sqrt(k - 0.0004)), rel=1e-6)
    assert loop.simulate([1], [0, 1], initial_state=[5, 0]).outputs[0] == pytest.approx(5e-7)


def varying():
    G = ct.ss(-1, [[0.1, 0.1, 0.05, 1]], [[1], [1], [1], [1]], 0)
    return iqc.Feedback(G, [iqc.Delay(0.5, rate=0.3), iqc.Periodic(0, 1.8, period=3), iqc.Delay(0.1)])


@pytest.mark.parametrize(
    "search",
    [
        lambda loop: worst_margin(loop, [True] * 3, thorough=True),
        lambda loop: worst_gain(loop, thorough=True),
        lambda loop: worst_member(loop, H2, True),
    ],
)
def test_a_search_keeps_to_its_budget_and_returns_the_best_so_far(search):
    with allowing(math.inf) as free:
        search(varying())
    with allowing(free.spent / 4) as short:
        found = search(varying())
    assert free.spent < 2.5
    assert short.binding and short.spent < free.spent * 0.7
    assert found is not None and 0 < found.value < math.inf


@pytest.mark.parametrize(
    "call",
    [
        lambda loop: iqc.Witness("loop", (1,)),
        lambda loop: iqc.Witness(loop, (1, 2)),
        lambda loop: iqc.Witness(loop, (1,), "fast"),
        lambda loop: loop.sample(2.5),
        lambda loop: loop.sample(True),
        lambda loop: loop.sample(1, seed="a"),
        lambda loop: loop.simulate(0.5),
        lambda loop: loop.simulate("k"),
    ],
)
def test_a_bad_argument_is_named(call):
    with pytest.raises((TypeError, ValueError), match=r"must be|give one"):
        call(iqc.Feedback(ct.ss(-1, 1, 1, 0), iqc.Parameter(0, 0.5, name="k")))


@pytest.mark.parametrize("unmodelled", [0, 1e-3])
@pytest.mark.parametrize("damping", [1e-2, 1e-3, 1e-4])
def test_a_lightly_damped_loop_with_a_delay_keeps_the_witness_of_its_margin(damping, unmodelled):
    zeta = iqc.Parameter(damping / 2, 3 * damping / 2, name="zeta")
    sensor = iqc.Delay(0.1, name="T") * (1 + iqc.Dynamics(unmodelled, name="D") if unmodelled else 1)
    result = iqc.interconnect(iqc.feedback(iqc.tf([damping], [1, 2 * zeta, 1]), sensor)).margin()
    # At s = j the damping 2 zeta = damping (2 - k) meets the sensor's damping (sin(0.1 k) + unmodelled k).
    assert (1 + unmodelled) * result.attained + np.sin(0.1 * result.attained) == pytest.approx(2, rel=1e-3)
    assert result.bound <= result.attained
