"""The exact rates of methods with one gradient, and the loops that are derived from written steps."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import linprog

import iqc_control as iqc
from iqc_control import algorithms
from iqc_control.algorithms import PL, Convex, Monotone, Smooth, method
from iqc_control.kernel.check import certify
from iqc_control.kernel.timebase import Time


def nesterov(L):
    beta = (math.sqrt(L) - 1) / (math.sqrt(L) + 1)
    return L, 1 / L, beta, beta


def heavy_ball(L):
    return L, 4 / (math.sqrt(L) + 1) ** 2, nesterov(L)[2] ** 2, 0.0


def written(L, step, beta, gamma):
    f = Smooth(1, L)
    return method(lambda x, p: (x + beta * (x - p) - step * f.grad(x + gamma * (x - p)), x))


def response(z, L, step, beta, gamma):
    return -step * ((1 + gamma) * z - gamma) / ((z - 1) * (z - beta))


def sides(rho, angles, *coefficients):
    """What a Zames-Falb multiplier must turn into the right half plane."""
    G = response(rho * np.exp(1j * angles), *coefficients)
    product = (1 - coefficients[0] * G) * np.conj(1 - G)
    return product / abs(product)


CASES = [nesterov(2), nesterov(40), nesterov(700), heavy_ball(4), heavy_ball(12), (30, 0.03, 0.72, 0.55)]


@pytest.mark.parametrize("case", CASES)
def test_the_worst_case_is_a_run_on_a_function_of_the_class_and_meets_the_bound(case, uncapped):
    result, L = written(*case).rate(), case[0]
    assert result.verify(exact=True) and 0 < (result.bound - result.attained) / (1 - result.bound) < 3e-4
    run = result.witness
    z, steps = run.rho * np.exp(1j * run.angles), np.arange(int(14 / (1 - run.rho)))[:, None]
    u, y = run.outputs[:, 0] * z**steps, run.outputs[:, 0] * z**steps * response(z, *case)
    values = run.levels[0] * run.rho ** (2 * steps[:, 0]) + (abs(y) ** 2).sum(axis=1) / 2
    u, y, values = np.vstack([u, 0 * z]), np.vstack([y, 0 * z]), np.append(values, 0)
    dot = lambda a, b: (a.conj() * b).real.sum(axis=-1)  # noqa: E731
    dy, du = y - y[0], u - u[0]  # all later samples, and x*, against the first
    least = (dot(du, du) / L + dot(dy, dy) - 2 / L * dot(du, dy)) / (2 - 2 / L)  # Taylor et al., 2017
    assert (values - values[0] - dot(u[0], dy) >= least).all() and (values[0] - values + dot(u, dy) >= least).all()


@pytest.mark.parametrize("case", [nesterov(10), heavy_ball(10)])
def test_the_rate_is_that_of_a_dense_linear_program(case):
    def slack(rho):
        angles, lags = np.linspace(0, np.pi, 1500), np.r_[-3:0, 1:25]
        H = sides(rho, angles, *case)
        rows = np.c_[(H[:, None] * np.exp(1j * angles[:, None] * lags)).real, np.ones(len(H))]
        sums = np.c_[[rho**lags, rho**-lags], [0, 0]]
        bounds = [(0, None)] * len(lags) + [(None, None)]
        return linprog(-np.eye(len(lags) + 1)[-1], np.vstack([rows, sums]), np.r_[H.real, 1, 1], bounds=bounds).x[-1]

    gap = 1 - written(*case).rate().bound
    assert slack(1 - gap) > 1e-8 > slack(1 - 1.0005 * gap)


@pytest.mark.parametrize("L", [1e4, 3e6, 1e9])
def test_slow_methods_are_tight_too(L):
    result = algorithms.nesterov(1, L).rate()
    assert result.verify(exact=True) and 0 < (result.bound - result.attained) / (1 - result.bound) < 5e-3
    assert 1 - result.bound > 0.9999 * (1 - algorithms.nesterov(1, L).rate(basis=iqc.Basis(lags=1)).bound)


@pytest.mark.parametrize("case", [nesterov(300), heavy_ball(12)])
def test_the_check_passes_no_taps_that_fail_at_some_frequency(case):
    proof, rng = written(*case).rate().certificate, np.random.default_rng(0)
    claim, angles, verdicts = proof.claim, np.r_[np.linspace(0, 0.5, 15000), np.linspace(0.5, np.pi, 15000)], []
    for size in np.geomspace(1e-6, 1e-1, 30):
        values = proof.values * np.r_[1, 1 - size * rng.random(len(claim.lags))]
        nodes = np.append(claim.nodes[:-1][:: rng.choice([1, 1, 7, 40])], claim.nodes[-1])
        M = values[0] - np.exp(1j * angles[:, None] * claim.lags) @ values[1:]
        verdicts.append(certify(replace(claim, nodes=nodes), values, [proof.P]) is not None)
        assert not verdicts[-1] or (M * sides(proof.rho, angles, *case)).real.min() > 0
    assert any(verdicts) and not all(verdicts)


def test_each_condition_of_the_theorem_is_needed():
    proof = written(*nesterov(100)).rate().certificate
    claim, none = proof.claim, [proof.P]
    assert certify(claim, proof.values, none)
    assert not certify(replace(claim, time=Time(1.0, 1 - 1.001 * (1 - proof.rho))), proof.values, none)
    assert not certify(replace(claim, nodes=claim.nodes[:5]), proof.values, none)
    assert not certify(replace(claim, nodes=claim.nodes[1:]), proof.values, none)
    # Gradient descent with the step 1/10 on F(1, 10) has the rate 0.9. Each of these obeys the other two conditions.
    f, nodes = Smooth(1, 10), np.tan(np.linspace(0, np.pi, 2000) / 2)
    descent = replace(claim, loop=method(lambda x: x - f.grad(x) / 10).rate().loop, lags=np.array([-1]), nodes=nodes)
    assert certify(replace(descent, time=Time(1.0, 0.95)), np.array([1.0, 0.0]), none)
    assert not certify(replace(descent, time=Time(1.0, 0.95)), np.array([1.0, -0.1]), none)
    diverging = replace(descent, loop=method(lambda x: x + f.grad(x)).rate().loop, time=Time(1.0, 0.9))
    assert not certify(diverging, np.array([1.0, 0.0]), none)  # both roots are outside
    cycling = written(*heavy_ball(10)).rate().loop  # M = (1 - a / w) / (1 - b / w) would cancel all phase
    roots = np.roots([1, -1 - heavy_ball(10)[2] + heavy_ball(10)[1], heavy_ball(10)[2]])
    assert abs(roots).max() < 0.8
    assert not certify(replace(descent, loop=cycling, time=Time(1.0, 0.8)), np.array([1.0, 0.99]), none)


def test_a_named_method_is_its_written_step(tmp_path):
    named, own = algorithms.nesterov(1, 100), written(*nesterov(100))
    assert all(np.array_equal(getattr(named.G, M), getattr(own.loop.G, M)) for M in "ABCD")
    assert np.allclose(named.G.A, [[1, 9 / 44], [0, 9 / 11]])  # the second state is (x - x_prev) / (1/4)
    result = named.rate()
    assert result.bound == pytest.approx(own.rate().bound, abs=1e-6) and result.witness.named == {"gradient": 1.0}
    assert named.analyze(rho=result.bound).verify(exact=True) and not named.analyze(rho=result.attained)
    assert "It is false" in named.analyze(rho=0.92).reason
    assert result.bound < result.lyapunov().bound < 0.928 and own.rate("value").bound < 0.9274
    (multiplier,) = result.certificate.multipliers
    angles = np.linspace(0, np.pi, 25)
    Pi = multiplier.scaled(result.bound).frequency_response(angles).complex.transpose(2, 0, 1)
    signals = np.c_[response(result.bound * np.exp(1j * angles), *nesterov(100)), np.ones(25)]
    assert np.einsum("ki,kij,kj->k", signals.conj(), Pi, signals).real.max() < 0
    for proof in result, own.rate(), named.analyze(rho=result.bound):
        proof.save(tmp_path / "proof.json")
        assert (loaded := iqc.load(tmp_path / "proof.json")).verify(exact=True) and str(loaded) == str(proof)
    assert iqc.plots.envelope(algorithms.heavy_ball(1, 10).rate()).rho < 0.85


def test_the_loop_of_a_written_method():
    f, g, h, F, pl = Smooth(1, 10), Smooth(0, 2), Convex(), Monotone(1, 2), PL(1, 2)

    def two_steps(x):
        y = x - 0.1383736 * f.grad(x)
        return y - 0.2650279 * f.grad(y)

    def davis_yin(z):
        x = f.prox(z, 0.5)
        return z + h.prox(2 * x - z - 0.5 * g.grad(x), 0.5) - x

    def tracking(x, y, s, t):  # the sum s + t is conserved, and is no state of the loop
        u, v = x - 0.1 * f.grad(x) - s, y - 0.1 * g.grad(y) - t
        return 0.7 * u + 0.3 * v, 0.3 * u + 0.7 * v, s + 0.3 * (u - v), t + 0.3 * (v - u)

    for step in two_steps, davis_yin, tracking:
        own, loop = method(step).rate(), method(step).loop.rate()
        assert own.attained <= loop.bound < own.bound + 0.02 * (1 - own.bound) and loop.attained <= own.bound
    assert [block.name for block in method(davis_yin).loop.delta] == ["smooth prox", "gradient", "prox"]
    assert method(tracking).loop.G.nstates == 3
    assert method(lambda x: x - 0.1 * f.grad(x)).loop.margin().bound == pytest.approx((20 - 1) / 9, rel=2e-3)
    for step in lambda x: x - 0.1 * F(x), lambda x: x - 0.1 * pl.grad(x), lambda x: f.prox(x - f.grad(x), 1):
        with pytest.raises(ValueError, match="has no loop"):
            _ = method(step).loop


def test_the_constant_at_the_exact_rate_bounds_the_runs():
    result = algorithms.nesterov(1, 100).rate()
    found = iqc.plots.envelope(result)
    proof, G = found.certificate, result.loop.G
    assert found.rho == result.bound and proof.verify(exact=True)
    assert not certify(replace(proof.claim, level=0.99 * found.constant), proof.values, [proof.P])
    for curvature in 1, 2, 100:
        A = (G.A + curvature * G.B[:, :1] @ G.C[:1]) / found.rho
        assert 1 < max(np.linalg.norm(np.linalg.matrix_power(A, k), 2) for k in range(60)) < found.constant
    assert iqc.plots.tightness(result).lines[0, 0][0].get_ydata().min() > 1e-9


@pytest.mark.parametrize("loop", [algorithms.nesterov(1, 1e30), algorithms.heavy_ball(1, 10, 1e100, 0.5)])
def test_numbers_out_of_range_prove_nothing(loop):
    assert not loop.rate() and not loop.analyze(rho=0.5)


def test_a_loop_is_called_flat_only_if_all_its_functions_are():
    f, g, steep = Smooth(0, 1), Smooth(0, 2), Smooth(1, 25)
    assert "sublinear()" in method(lambda x: x - 0.1 * (f.grad(x) + g.grad(x))).loop.rate().reason
    cycling = method(lambda x, p: (x + 4 / 9 * (x - p) - (steep.grad(x) + f.grad(x)) / 9, x)).loop.analyze()
    assert not cycling and "sublinear()" not in cycling.reason


def test_the_heavy_ball_is_exact_up_to_where_it_cycles():
    for L in np.linspace(2, 17.5, 32):
        result = algorithms.heavy_ball(1, L).rate()
        assert (result.bound - result.attained) / (1 - result.bound) < 2e-3, L


def test_a_long_multiplier_is_shown_or_refused_with_a_remedy():
    (multiplier,) = algorithms.nesterov(1, 1e5).rate().certificate.multipliers
    assert len(multiplier.psi.A) > 1000
    with pytest.raises(ValueError, match='engine="frequency"'):
        _ = algorithms.nesterov(1, 1e7).rate().certificate.multipliers
