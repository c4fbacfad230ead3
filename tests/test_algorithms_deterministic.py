"""Deterministic methods and their tuning, against known rates and runs."""

import math
from functools import partial

import numpy as np
import pytest
from algorithm_problems import problem

import iqc_control as iqc
from iqc_control import algorithms

OFF_BY_ONE = iqc.Basis(lags=1, anticausal=False)


@pytest.mark.parametrize(
    ("method", "rho"),
    [
        (algorithms.gradient_descent(1, 10), 9 / 11),
        (algorithms.gradient_descent(1e-9, 1e-8, 1e8), 0.9),
        (algorithms.gradient_descent(1, 10, 0.1, relative_error=0.2), 1 - 0.8 * 0.1),
        (algorithms.gradient_descent(1, 10, 0.18, relative_error=0.05), 1.05 * 1.8 - 1),
        (algorithms.gradient_descent(1, 10, iqc.Parameter(0.05, 0.15, rate=math.inf)), 0.95),
        (algorithms.nesterov(1, 10), 0.751821231),  # thesis Table 4.1
        (algorithms.nesterov(1, 1e4), 0.993192024),
        (algorithms.heavy_ball(1, 10), 0.860408578),
        (algorithms.triple_momentum(1, 100), 0.9),
        (algorithms.first_order([[1.5, -0.5], [1, 0]], [-0.1, 0], [1.5, -0.5], 1, 1), 0.75),
        (algorithms.proximal_gradient(1, 10, 0.19), 0.9),
        (algorithms.douglas_rachford(1, 100), 10 / 11),
        (algorithms.douglas_rachford(1, 100, relaxation=2), 9 / 11),
        (algorithms.admm(1, 100, relaxation=1.5), 1 - 1.5 / 11),
        (algorithms.admm(1, 100, penalty=50), 50 / 51),
    ],
)
def test_known_rates(method, rho):
    result = method.rate(basis=OFF_BY_ONE)
    assert rho - 1e-9 <= result.bound <= rho + 1e-3 * (1 - rho)


@pytest.mark.parametrize("test", ["soft", "hard"])
@pytest.mark.parametrize("L", [100, 3e4, 1e5, 1e6, 1e8])
def test_the_direct_engine_bears_a_state_that_repeats_another(L, test):
    method = algorithms.nesterov(1, L)  # with step 1 / L the off-by-one state is a multiple of x
    direct = method.rate(test, basis=OFF_BY_ONE, engine="direct")
    assert 1 - direct.bound == pytest.approx(1 - method.rate(basis=OFF_BY_ONE).bound, rel=3e-4)


def test_heavy_ball_that_cycles_is_never_certified():
    x = before = 3.3
    for _ in range(2000):
        gradient = 25 * x if x < 1 else x + 24 if x < 2 else 25 * x - 24
        x, before = x + 4 / 9 * (x - before) - gradient / 9, x
    assert abs(x) > 0.6
    method = algorithms.heavy_ball(1, 25)
    assert not method.rate()
    assert not method.analyze()
    assert not any(method.analyze(test, rho=rho) for test in ("soft", "hard") for rho in (0.25, 0.7, 0.999999))


def test_nesterov_on_a_map_that_is_no_gradient_is_not_certified():
    G = algorithms.nesterov(1, 100).G
    assert not iqc.Feedback(G, iqc.Sector(1, 100)).analyze()


def test_margin_and_noise_gain():
    method = algorithms.gradient_descent(2, 10, 0.1)
    assert method.margin(of="gradient").bound == pytest.approx((20 - 2) / 8, rel=2e-3)
    assert method.gain().bound == pytest.approx(1 / 2, rel=2e-3)  # a constant error e moves the minimizer by e / m
    assert not algorithms.gradient_descent(1, 10, 0.21).rate()


def test_delay_is_no_faster_than_its_quadratics():
    result = algorithms.gradient_descent(1, 10, 0.035, delay=iqc.Delay(3)).rate(basis=iqc.Basis((0.0,), lags=1))
    slowest = max(abs(np.roots([1, -1, *[0] * (age - 1), 0.035 * h])).max() for h in (1, 10) for age in (1, 2, 3))
    assert slowest <= result.bound < 1
    assert not algorithms.gradient_descent(1, 10, 0.05, delay=3).analyze()


def shrink(x, by):
    return np.sign(x) * np.maximum(abs(x) - by, 0)


def observed_rate(advance, state):
    """The geometric mean by which the steps of a run shrink, over its second half."""
    moves = []
    while len(moves) < 400 and (not moves or moves[-1] > 1e-11):
        state, before = advance(state), state
        moves.append(np.linalg.norm(state - before))
    half = len(moves) // 2
    return (moves[-1] / moves[half]) ** (1 / (len(moves) - 1 - half))


@pytest.mark.parametrize("kind", ["least squares", "logistic"])
def test_runs_are_no_slower_than_proven(kind):
    gradients, best, m, L = problem(kind, ridge=0.02)

    def accelerated(state, penalty):
        ahead = state[0] + 0.3 * (state[0] - state[1])
        return np.array([shrink(ahead - gradients(ahead).mean(axis=0) / L, penalty / L), state[0]])

    start = np.array([best + 3] * 2)
    for penalty, method in ((0, algorithms.nesterov), (0.02, algorithms.proximal_gradient)):
        rho = method(m, L, momentum=0.3).rate(basis=OFF_BY_ONE).bound
        assert observed_rate(partial(accelerated, penalty=penalty), start) <= rho


def test_admm_on_a_lasso_is_no_slower_than_proven():
    rng = np.random.default_rng(2)
    curvatures, target = np.linspace(1, 30, 8), rng.normal(size=8)

    def advance(state):
        z, u = state
        s = 1.5 * (curvatures * target + 8 * (z - u)) / (curvatures + 8) - 0.5 * z + u
        return np.array([shrink(s, 0.01), s - shrink(s, 0.01)])

    rho = algorithms.admm(1, 30, penalty=8, relaxation=1.5).rate().bound
    assert rho - 1e-3 <= observed_rate(advance, np.zeros((2, 8))) <= rho


def test_tuning_finds_the_best_step_from_one_that_diverges():
    tuned = algorithms.tune(partial(algorithms.gradient_descent, 1, 10), step=5, tol=5e-4, basis=iqc.Basis())
    assert tuned.step == pytest.approx(2 / 11, rel=2e-3)
    assert tuned.result.bound == pytest.approx(9 / 11, rel=1e-3)
    assert tuned.momentum is None


def test_tuning_repairs_heavy_ball():
    tuned = algorithms.tune(partial(algorithms.heavy_ball, 1, 25), 1 / 9, 4 / 9, evaluations=40, basis=OFF_BY_ONE)
    assert tuned.result.bound < 24 / 26  # the best of gradient descent
    assert algorithms.heavy_ball(1, 25, tuned.step, tuned.momentum).analyze(rho=tuned.result.bound + 1e-4)


def test_tuning_reports_that_nothing_converges():
    assert not algorithms.tune(partial(algorithms.sag, 10, 0, 1), step=0.1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: algorithms.nesterov(10, 1), "m must not exceed L"),
        (lambda: algorithms.heavy_ball(-1, 1), "m must be at least 0"),
        (lambda: algorithms.gradient_descent(1, 10, 0), "step must be positive"),
        (lambda: algorithms.gradient_descent(1, 10, iqc.Parameter(-0.1, 0.1)), "step must be positive"),
        (lambda: algorithms.gradient_descent(1, 10, iqc.Parameter(0.1, 0.2, size=2)), "size 1"),
        (lambda: algorithms.gradient_descent(1, 10, delay=0.5), "whole steps"),
        (lambda: algorithms.first_order(np.eye(2), [1], [1, 0], 1, 10), "shapes"),
        (lambda: algorithms.first_order(0.5, -0.1, 1, 1, 10), "cannot rest"),
        (lambda: algorithms.admm(1, 10, penalty=0), "penalty must be positive"),
        (lambda: algorithms.douglas_rachford(0, 10), "needs m > 0"),
        (lambda: algorithms.tune(algorithms.nesterov, 0.1, momentum=1), "momentum must be below 1"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("step", [0.01, iqc.Parameter(0.01, 0.02, rate=math.inf)])
def test_gain_covers_an_error_that_is_relative_to_the_exact_gradient(step):
    # With the gradient of x²/2 halved, a constant noise d holds the iterate at -2 d.
    assert algorithms.gradient_descent(1, 10, step, relative_error=0.5).gain().bound >= 2
