"""Random and cyclic methods at any n, against the exact moments of quadratics, published rates and runs."""

import itertools
import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from algorithm_problems import problem

import iqc_control as iqc
from iqc_control.algorithms import coordinate_descent, iag, saga, sdca, svrg
from iqc_control.algorithms.quadratics import worst_table
from iqc_control.kernel.check import certify
from iqc_control.kernel.lemmas.gradients import kept_share
from iqc_control.kernel.timebase import Time

N, STEP = 4, 0.03


def mean_square_rate(outcomes, size):
    """Of a linear recursion, from its (probability, step) pairs."""
    matrices = [(chance, np.array([step(x.copy()) for x in np.eye(size)]).T) for chance, step in outcomes]
    return math.sqrt(abs(np.linalg.eigvals(sum(chance * np.kron(A, A) for chance, A in matrices))).max())


def saga_rate(c, penalty=0.0):
    def draw(i):
        def step(z):
            new = c[i] * z[0]
            z[0], z[1 + i] = (z[0] - STEP * (new - z[1 + i] + z[1:].mean())) / (1 + STEP * penalty), new
            return z

        return 1 / N, step

    return mean_square_rate(map(draw, range(N)), N + 1)


def svrg_rate(c):
    def draw(i, renew):
        return (0.2 if renew else 0.8) / N, lambda z: [
            z[0] - STEP * (c[i] * (z[0] - z[1]) + np.mean(c) * z[1]),
            z[1 - renew],
        ]

    return mean_square_rate(itertools.starmap(draw, itertools.product(range(N), (0, 1))), 2)


def sdca_rate(c, step=None, m=1):
    def draw(i):
        def advance(y):
            y[i] -= (y[i] + c[i] * y.mean() / m) * (1 / (1 + c[i] / (m * N)) if step is None else step * m * N)
            return y

        return 1 / N, advance

    return mean_square_rate(map(draw, range(N)), N)


@pytest.mark.parametrize(
    ("method", "exact", "least_mean"),
    [
        (saga(N, 1, 10, STEP), saga_rate, 1),
        (saga(N, 1, 10, STEP, prox=True), lambda c: max(saga_rate(c, penalty) for penalty in (0, 5, 1e6)), 1),
        (svrg(N, 1, 10, STEP, probability=0.2), svrg_rate, 1),
        (sdca(N, 1, 10), sdca_rate, 0),
        (sdca(N, 1, 10, 0.07), lambda c: sdca_rate(c, 0.07), 0),
    ],
)
def test_no_quadratics_are_slower_than_proven(method, exact, least_mean, uncapped, tmp_path):
    result = method.rate()
    members = [c for c in itertools.combinations_with_replacement((0, 1, 2, 4, 10), N) if np.mean(c) >= least_mean]
    slowest = max(map(exact, members))
    assert slowest <= result.bound < 1 - 0.6 * (1 - slowest)
    curvatures = [curvature for count, curvature in result.witness.values for _ in range(count)]
    assert result.attained == pytest.approx(exact(curvatures), abs=1e-9)
    result.save(tmp_path / "proof.json")
    assert iqc.load(tmp_path / "proof.json").verify(exact=True)
    proof = result.certificate
    assert not certify(replace(proof.claim, time=Time(1.0, slowest)), proof.values, [proof.P, *proof.auxiliary])


@pytest.mark.parametrize(("n", "step", "c"), [(1, 0.1, 0.19), (61, 0.19, 0.19), (10**6, 0.05, 0.0975)])
def test_coordinate_descent_has_its_closed_form(n, step, c):
    method = coordinate_descent(n, 1, 10, step)
    assert c * 0.999 <= method.c(method.rate().bound) <= c
    assert not coordinate_descent(n, 1, 10, 0.201).analyze()


@pytest.mark.parametrize("n", [10, 1000, 10**7])
def test_the_papers_rates_are_met(n):
    for method, published in (
        (svrg(n, 1, 10, 1 / 60), min(n / 60, 1 / 2)),  # Kovalev, Horvath and Richtarik
        (sdca(n, 1e-3, 10), 1 / (1 + 1e4 / n)),  # Shalev-Shwartz and Zhang
        (sdca(n, 1e-3, 10, 1 / (10 + 1e-3 * n)), 1 / (1 + 1e4 / n)),  # Shalev-Shwartz
        (saga(n, 1, 10, 1 / 30, prox=True), min(n / 30, 1 / 4)),  # Defazio, Bach and Lacoste-Julien
    ):
        assert method.c(method.rate().bound) >= published


def test_proximal_saga_runs_no_slower_than_proven():
    gradients, _, m, L = problem("logistic")
    rng, step, runs = np.random.default_rng(0), 0.5 / L, np.arange(300)
    shrink = lambda x: np.sign(x) * np.maximum(abs(x) - 0.04 * step, 0)  # noqa: E731
    best = np.zeros(3)
    for _ in range(500):
        best = shrink(best - step * gradients(best).mean(axis=0))
    x, table, errors = np.full((300, 3), 2.0), np.zeros((300, 12, 3)), []
    for i in rng.integers(12, size=(150, 300)):
        new = gradients(x)[runs, i]
        x, table[runs, i] = shrink(x - step * (new - table[runs, i] + table.mean(axis=1))), new
        errors.append(((x - best) ** 2).sum(axis=1).mean())
    assert (errors[-1] / errors[49]) ** (1 / 200) <= saga(12, m, L, step, m, prox=True).rate().bound < 1


@pytest.mark.parametrize(("factor", "holds"), [(1, True), (1.5, False)])
def test_the_off_by_one_iqc_in_the_mean(factor, holds):
    """Its weighted sum, for a stored value that is renewed with the chance 0.3, on gradients with a kink."""
    theta, least = factor * float(kept_share(Time(1.0, 0.95), Fraction(3, 10))), math.inf
    for b in (np.ones(200), 0.99 ** np.arange(200), *np.random.default_rng(0).normal(size=(20, 200))):
        for a in (b, np.sign(b), np.maximum(b, 0)):
            stored = np.r_[0, np.convolve(b, 0.3 * 0.7 ** np.arange(200))[:199]]
            least = min(least, np.cumsum(a * (b - theta * stored) / 0.95 ** (2 * np.arange(200))).min())
    assert (least >= 0) == holds


def test_conjugate_values_tighten_saga():
    method = saga(1000, 1, 10, 1 / 30)
    assert 0.745 <= method.c(method.rate().bound) <= 0.795


def test_the_witness_does_not_depend_on_how_equal_terms_are_grouped():
    rates = [
        worst_table(saga(960, 1, 10, 1 / 30, classes=[(960 // k, 1 / 960, 0, 10)] * k).table)[0] for k in (1, 5, 16)
    ]
    assert rates == pytest.approx([rates[0]] * 3, abs=1e-12)


@pytest.mark.parametrize("direction", ["sag", "saga"])
@pytest.mark.parametrize(("beta", "form"), [(0, "nesterov"), (0.3, "nesterov"), (0.3, "heavy_ball")])
def test_cyclic_variants_are_no_slower_than_proven(direction, beta, form, uncapped, tmp_path):
    def one_pass(c, z):
        x, before, *table = z
        for i in range(N):
            new = c[i] * (x + beta * (form == "nesterov") * (x - before))
            move = np.mean(table) + (new - table[i]) / (N if direction == "sag" else 1)
            x, before, table[i] = x + beta * (x - before) - 0.015 * move, x, new
        return [x, before, *table]

    def rate(c):
        return abs(np.linalg.eigvals([one_pass(c, z) for z in np.eye(N + 2)])).max() ** (1 / N)

    method = iag(N, 1, 10, 0.015, momentum=beta, momentum_form=form, direction=direction)
    slowest, result = max(rate(c) for c in itertools.product((0, 1, 4, 10), repeat=N) if sum(c) >= N), method.rate()
    assert slowest <= result.bound < 1 - 0.85 * (1 - slowest)
    assert result.attained == pytest.approx(max(rate([1] * N), rate([10] * N)))
    if direction == "sag":
        assert slowest <= method.rate(multipliers=["sector", "off_by_one", "staleness"]).bound
    result.save(tmp_path / "proof.json")
    assert iqc.load(tmp_path / "proof.json").verify(exact=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: svrg(10, 1, 10, 0.01, probability=1.5), "at most 1"),
        (lambda: svrg(10, 1, 10, 0.01, component_L=0.5), "cannot have a mean"),
        (lambda: sdca(10, 0, 10), "m must be positive"),
        (lambda: coordinate_descent(2.5, 1, 10, 0.1), "whole number"),
        (lambda: saga(10, 1, 10, 0.01, momentum=0.3, prox=True), "without momentum"),
        (lambda: iag(5, 1, 10, 0.01, direction="svrg"), "direction must be"),
        (lambda: iag(5, 1, 10, 0.01).rate(multipliers=["cocoercivity"]), "component_sector"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
