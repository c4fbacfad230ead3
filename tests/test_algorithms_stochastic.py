"""Stochastic gradient methods, against the closed forms of the thesis, exact quadratics, and runs."""

import dataclasses
import math

import numpy as np
import pytest
from algorithm_problems import problem

from iqc_control.algorithms import sampled, sgd
from iqc_control.kernel.check import certify
from iqc_control.kernel.timebase import Time


@pytest.mark.parametrize("step", [1e-10, 1e-4, 0.008])
@pytest.mark.parametrize(
    ("assumption", "formula"),
    [  # 1 - rho² and the floor of Proposition 1 and Theorem 8, for m = 1 and L = 10
        ("quadratic_growth", lambda a: (a, a)),
        ("bounded_gradient", lambda a: (2 * a, a / 2)),
        ("smooth", lambda a: (2 * a - 200 * a * a, a / (1 - 100 * a))),
        ("convex", lambda a: (2 * a - 20 * a * a, a / (1 - 10 * a))),
        ("strongly_convex", lambda a: (2 * a - 2 * a * a, a / (1 - a))),
    ],
)
def test_closed_forms(assumption, formula, step):
    method, (loss, floor) = sgd(1, 10, step, assumption), formula(step)
    assert method.closed_form() == pytest.approx((math.sqrt(1 - loss), floor), rel=1e-12)
    result = method.floor(lmi="thesis")
    assert floor <= result.bound <= floor * 1.001
    assert 1 - result.certificate.rho**2 == pytest.approx(loss, rel=1e-3)
    assert method.floor().bound <= floor * 1.001


# rho² at the lowest floor, that floor, and the floor at another rho², from an independent implementation.
@pytest.mark.parametrize(
    ("options", "lmi", "squared", "floor", "other_squared", "other_floor"),
    [
        ({}, "lifted", 0.984332, 0.0081064, 0.9882, 0.0095339),
        ({"assumption": "strongly_convex"}, "lifted", 0.980105, 0.0052632, 0.9851, 0.0069386),
        ({"relative_noise": 0.1}, "thesis", 0.991984, 0.0591411, 0.994, 0.0666751),
        ({"relative_noise": 0.1}, "lifted", 0.992648, 0.0549086, 0.9945, 0.0596102),
        ({"momentum": 0.5}, "thesis", 0.97853, 0.1070622, 0.9839, 0.1209292),
        ({"momentum": 0.5}, "lifted", 0.976, 0.0530755, 0.982, 0.0582482),
        (
            {"assumption": "strongly_convex", "momentum": 0.5, "momentum_form": "heavy_ball"},
            *("lifted", 0.963938, 0.0255189, 0.973, 0.0284663),
        ),
        (
            {"assumption": "strongly_convex", "momentum": 0.5, "error": "state"},
            *("thesis", 0.965785, 0.1743022, 0.9743, 0.1926208),
        ),
    ],
)
def test_reference_floors(options, lmi, squared, floor, other_squared, other_floor):
    method = sgd(1, 10, 0.01, **options)
    result, rate = method.floor(lmi=lmi), method.rate(lmi=lmi)
    assert result.attained <= floor - 5e-8 <= result.bound <= floor * 1.001  # the reference has seven decimals
    assert rate.attained <= rate.bound == result.certificate.rho
    assert 1 - rate.bound**2 == pytest.approx(1 - squared, rel=1e-3)
    assert other_floor <= method.floor(math.sqrt(other_squared), lmi=lmi).bound <= other_floor * 1.001
    assert result.verify(exact=True)


def test_witness_has_the_exact_floor_of_a_quadratic():
    assert sgd(1, 1, 0.01, "strongly_convex").floor().attained == pytest.approx(0.01 / (2 - 0.01))


def test_a_higher_floor_buys_a_faster_rate():
    method = sgd(1, 10, 0.01)
    lowest, middle, fastest = method.rate(), method.rate(floor=0.01), method.rate(floor=math.inf)
    assert fastest.attained <= fastest.bound < middle.bound < lowest.bound
    assert fastest.bound**2 == pytest.approx(1 - 2 * 0.01 + 10 * 0.01**2, abs=1e-5)
    assert method.floor(middle.bound).bound == pytest.approx(0.01, rel=5e-3)
    assert "lowest is 0.0081" in method.rate(floor=0.005).reason
    assert not method.floor(0.9)
    assert method.analyze()


@pytest.mark.parametrize("unit", [1, 1e12, 1e-12])
def test_matrices_give_the_named_method(unit):
    A, C = [[1.5, -0.5 * unit], [1 / unit, 0]], [1.5, -0.5 * unit]  # thesis (6.62), with x_prev in another unit
    by_matrices = sampled(A, [-0.01, 0], C, 1, 10, E=[1, 0])
    named = sgd(1, 10, 0.01, momentum=0.5)
    assert by_matrices.floor().bound == pytest.approx(named.floor().bound, rel=1e-3)
    assert by_matrices.error_bound(50) == pytest.approx(named.error_bound(50), rel=0.05)


@pytest.mark.parametrize("unit", [1e-20, 1e9])
def test_units(unit):
    floors = [sgd(s, 10 * s, 0.01 / s, relative_noise=0.1, momentum=0.3).floor().bound * s * s for s in (1, unit)]
    assert floors[0] == pytest.approx(floors[1], rel=1e-3)


@pytest.mark.parametrize("kind", ["least squares", "logistic"])
@pytest.mark.parametrize(("momentum", "noise"), [(0, 0), (0.4, 0), (0, 0.05)])
def test_runs_stay_under_the_bound(kind, momentum, noise):
    gradients, best, m, L = problem(kind)
    step, steps, rng = 0.05 / L, np.arange(1, 600), np.random.default_rng(0)
    x = before = np.tile(best + 1.0, (300, 1))
    variance = (gradients(best) ** 2).sum(axis=1).mean()
    bound = sgd(m, L, step, "strongly_convex", noise, momentum).error_bound(steps, math.sqrt(3), variance)
    measured = []
    for _ in steps:
        ahead = x + momentum * (x - before)
        drawn = gradients(ahead)[np.arange(300), rng.integers(12, size=300)]
        drawn -= noise * abs(drawn) * np.sign(ahead - best)  # the error pushes away from the minimizer
        x, before = ahead - step * drawn, x
        measured.append(((x - best) ** 2).sum(axis=1).mean())
    assert (measured <= bound).all()
    assert measured[-1] > bound[-1] / 30


def test_a_floor_cannot_be_lowered_or_claimed_without_a_rate():
    proof = sgd(1, 10, 0.01).floor().certificate
    for change in ({"floor": proof.claim.floor * 0.99}, {"time": Time(1.0)}, {"time": Time(1.0, rho=1.5)}):
        assert certify(dataclasses.replace(proof.claim, **change), proof.values, [proof.P]) is None


@pytest.mark.parametrize(
    "method", [sgd(1, 10, 0.21), sgd(1, 10, 0.01, relative_noise=1), sgd(0, 10, 0.01), sgd(1, 10, 1e308, momentum=0.7)]
)
def test_divergence_is_not_certified(method):
    assert not method.rate()
    assert not method.floor()
    assert method.error_bound(10) == math.inf


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sgd(2, 1, 0.1), "m must not exceed L"),
        (lambda: sgd(1, 10, -0.1), "step must be positive"),
        (lambda: sgd(1, math.inf, 0.1), "L must be finite"),
        (lambda: sgd(1, 10, 0.1, "concave"), "assumption must be one of"),
        (lambda: sgd(1, 10, 0.1, relative_noise=-1), "relative_noise"),
        (lambda: sgd(1, 10, 0.01).floor(1), "rho < 1"),
        (lambda: sgd(1, 10, 0.01).floor(lmi="best"), "lmi"),
        (lambda: sgd(1, 10, 0.01).error_bound(-1), "k must not"),
        (lambda: sgd(1, 10, 0.1).closed_form(), "below 1/L"),
        (lambda: sgd(1, 10, 0.01, momentum=0.5).closed_form(), "plain SGD"),
        (lambda: sampled(0.9, -0.1, 1, 1, 10), "cannot rest"),
        (lambda: sampled(1 - 1e-10, -1e-14, 1, 1, 10), "cannot rest"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("step", [6e-8, 0.01])
def test_printed_details_are_rounded_to_the_safe_side(step):
    method = sgd(1, 10, step)
    floor, rate = method.floor(), method.rate()
    assert floor.certificate.rho <= float(dict(floor.details)["rate"]) < 1
    assert float(dict(rate.details)["floor"]) >= rate.certificate.claim.floor
    assert float(dict(method.rate(floor=0.012345674).details)["floor"]) >= 0.012345674


def test_the_floor_of_a_slow_momentum_method_is_found():
    floor = sgd(1, 1000, 1e-7, momentum=0.5, momentum_form="nesterov").floor()
    assert floor.attained <= floor.bound < 2.31e-7
