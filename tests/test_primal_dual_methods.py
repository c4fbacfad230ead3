"""Primal-dual methods from their equations, and a slice of the soak of random written methods."""

from dataclasses import replace

import method_soak
import numpy as np
import pytest

import iqc_control as iqc
from iqc_control import algorithms
from iqc_control.algorithms import Convex, Smooth, method
from iqc_control.kernel.check import certify

f, g, h = Convex(), Convex(), Smooth(0, 1)


def chambolle_pock(x, y):
    new = f.prox(x - 0.9 * y, 0.9)
    v = y + 0.9 * (2 * new - x)
    return new, v - 0.9 * g.prox(v / 0.9, 1 / 0.9)


def test_the_gap_after_four_steps():
    result = method(chambolle_pock).after(4, "gap")
    assert 0.1892 <= result.attained <= 0.189386 <= result.bound <= 0.1895  # PEPit gives 0.189386
    assert "per |x0 - x*|^2 + |y0 - y*|^2" in str(result) and result.verify(exact=True)
    with pytest.raises(ValueError, match="ask for the gap"):
        method(chambolle_pock).after(4, "value")


def test_the_sum_of_the_gaps_bounds_runs_on_a_lasso_like_problem(tmp_path):
    result, rng = method(chambolle_pock).sublinear("gap"), np.random.default_rng(0)
    assert 0.9 < result.attained < result.bound < 1.02
    weight, best, dual = 10 ** rng.uniform(-2, 0, 5000), 0.0, rng.uniform(-1, 1, 5000)
    dual, width = dual * weight, 10 ** rng.uniform(-2, 0, 5000)  # f = weight |x|, and g = dual x + width |x|
    x, y = rng.normal(size=(2, 5000))
    size, total, shrink = x**2 + (y - dual) ** 2, 0, lambda v, by: np.sign(v) * np.maximum(abs(v) - by, 0)
    for _ in range(400):
        new = shrink(x - 0.9 * y, 0.9 * weight)
        v = y + 0.9 * (2 * new - x)
        point = shrink((v - dual) / 0.9, width / 0.9)
        x, y, total = new, v - 0.9 * point, total + weight * abs(new) + dual * (new - best) + width * abs(point)
    assert 0.7 * result.bound < (total / size).max() < result.bound
    proof = result.certificate
    assert not certify(replace(proof.claim, level=0.9), proof.values, [proof.P])
    assert not certify(replace(proof.claim, measure="residual"), proof.values, [proof.P])
    result.save(tmp_path / "proof.json")
    assert iqc.load(tmp_path / "proof.json").verify(exact=True) and "last calls" in str(result.lyapunov())


def test_sums_with_closed_forms():
    for result, truth in (
        (
            algorithms.douglas_rachford(0, 1, 2).sublinear("gap"),
            1 / 4,
        ),  # 1 / (2 step), as for the proximal point method
        (method(lambda x: f.prox(x, 2)).sublinear("gap"), 1 / 4),
    ):
        assert truth <= result.bound <= 1.002 * truth and result.verify(exact=True)


def test_two_gradients_of_one_function_in_a_sum():
    result = method(lambda x: x - 0.5 * h.grad(x - 0.5 * h.grad(x))).sublinear()
    assert 0.99 <= result.attained <= result.bound <= 1.01  # a Huber function gives 1 / (2 step)


@pytest.mark.parametrize("seed", range(20))
def test_coefficients_that_cancel_only_up_to_rounding(seed):
    rng = np.random.default_rng(seed)
    t, s, r = rng.uniform(0.1, 1.5, 3) * (10 ** rng.uniform(-6, 6)) ** np.array([-1, 1, 0])

    def relaxed(x, y):
        new = f.prox(x - t * h.grad(x) - t * y, t)
        v = y + s * (2 * new - x)
        return (1 - r) * x + r * new, (1 - r) * y + r * (v - s * g.prox(v * (1 / s), 1 / s))

    def inertial(z, p):
        w = (1 + r) * z - r * p
        x = h.prox(w, t)
        return w + r * (g.prox(2 * x - w, t) - x), z

    assert method(relaxed)._first.rest.tolist() == [[1, 0, 0], [0, 0, 1]]
    assert method(inertial)._first.rest.astype(float) == pytest.approx(np.array([[1, -t]] * 2), rel=1e-12)
    with pytest.raises(ValueError, match="cannot rest"):
        method(lambda x, y: (f.prox(x - t * y, t), y + s * x - s * (1 + 1e-11) * g.prox(y / s + x, 1 / s)))


@pytest.mark.parametrize("seed", [1, 5, 9, 34, 41, 454])
def test_random_methods(seed):
    assert method_soak.judge(seed)[0] == []
