"""Methods written from their equations, against closed forms, published values and runs."""

import math
import pickle
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

import iqc_control as iqc
from iqc_control import algorithms
from iqc_control.algorithms import PL, Cocoercive, Convex, Monotone, Smooth, method
from iqc_control.kernel.check import certify
from iqc_control.kernel.lemmas.interpolation import Samples
from iqc_control.kernel.timebase import Time

f, flat, h, F, pl = Smooth(1, 10), Smooth(0, 1), Convex(), Monotone(1, 10), PL(0.5, 1)
tiny, huge, round_, A, B = Smooth(1e-9, 1e-8), Smooth(1e8, 1e9), Smooth(2, 2), Monotone(), Cocoercive(0.5)


def two_steps(x):
    y = x - 0.1383736 * f.grad(x)
    return y - 0.2650279 * f.grad(y)


def triple_momentum(x, p):
    r = 1 - math.sqrt(0.1)
    b, g = r**2 / (2 - r), r**2 / (1 + r) / (2 - r)
    return (1 + b) * x - b * p - (1 + r) / 10 * f.grad((1 + g) * x - g * p), x  # weights that sum to 1 up to rounding


def douglas_rachford(z):
    x = f.prox(z, 0.3)
    return z + h.prox(2 * x - z, 0.3) - x


def theta(k, last=None):
    t = 1.0
    for i in range(1, k + 1):
        t = (1 + math.sqrt(1 + (8 if i == last else 4) * t * t)) / 2
    return t


def optimized_gradient(x, y, *, k):  # Kim and Fessler, 2016, for N = 6
    new, t, following = x - flat.grad(x), theta(k), theta(k + 1, 6)
    return new + (t - 1) / following * (new - y) + t / following * (new - x), new


def halpern(x, anchor, *, k):  # Lieder, 2021
    return anchor / (k + 2) + (1 - 1 / (k + 2)) * (x - B(x)), anchor


@pytest.mark.parametrize(
    ("step", "measure", "rho"),
    [
        (lambda x: x - 0.19 * f.grad(x), "distance", 0.9),
        (lambda x: x - f.grad(x) / 10, "value", 0.9),
        (lambda x: x - 1e8 * tiny.grad(x), "distance", 0.9),
        (lambda x: x - 1e-9 * huge.grad(x), "value", 0.9),
        (lambda x: x - 0.25 * round_.grad(x), "value", 0.5),
        (two_steps, "distance", 0.63327146),
        (triple_momentum, "distance", 1 - math.sqrt(0.1)),
        (lambda x: h.prox(x - f.grad(x) / 10.7, 1 / 10.7), "value", 1 - 1 / 10.7),
        (douglas_rachford, "distance", 1 / 1.3),
        (lambda x: F.resolvent(x, 2), "distance", 1 / 3),
        (lambda x: x - 0.01 * F(x), "distance", math.sqrt(0.99)),
        (lambda x, c: (x - 0.1 * f.grad(x) + c, c), "distance", None),
    ],
)
def test_rates_with_closed_forms(step, measure, rho, uncapped):
    result = method(step).rate(measure)
    if rho is None:  # the second state is conserved, so it must start at 0
        assert "c = 0" in str(result)
        rho = 0.9
    assert rho - 1e-8 <= result.bound <= rho + 3e-4 * (1 - rho) and result.verify(exact=True)
    assert result.attained == pytest.approx(rho, abs=1e-4)


def test_published_rates():
    assert 0.4 <= method(lambda x: x - pl.grad(x)).rate("value").bound ** 2 <= 0.4001  # Abbaszadehpeivasti et al.
    optimistic = method(lambda x, p: (x - 0.08 * F(x) + 0.04 * F(p), x)).rate()
    assert 0.961597 <= optimistic.attained <= optimistic.bound <= 0.96174


def test_gradient_tracking_keeps_its_conserved_sum():
    first, second = Smooth(1, 3), Smooth(1, 3)

    def step(x, y, s, t):  # NIDS-like, with the sum of the trackers s + t conserved
        u, v = x - 0.3 * first.grad(x) - s, y - 0.3 * second.grad(y) - t
        return 0.7 * u + 0.3 * v, 0.3 * u + 0.7 * v, s + 0.3 * (u - v), t + 0.3 * (v - u)

    result = method(step).rate()
    assert "s + t = 0" in str(result) and 0.7 - 1e-9 <= result.attained <= result.bound < 0.9


@pytest.mark.parametrize(
    ("ask", "truth"),
    [
        (lambda: algorithms.gradient_descent(0, 1, 1).after(10, "value"), 1 / 42),  # Drori and Teboulle
        (lambda: algorithms.gradient_descent(0, 1e6, 1.9e-6).after(3, "value"), 1e6 * 0.9**6 / 2),
        (lambda: algorithms.gradient_descent(0, 1, 1).after(4, "gradient"), 1 / 25),
        (lambda: algorithms.gradient_descent(1, 10, 0.1).after(5), 0.9**10),
        (lambda: method(optimized_gradient).after(6, "value"), 1 / (2 * theta(6, 6) ** 2)),
        (lambda: algorithms.proximal_gradient(0, 1).after(5, "value"), 1 / 20),  # Taylor, Hendrickx and Glineur
        (lambda: method(lambda x: h.prox(x, 3)).after(4, "value"), 1 / 48),
        (lambda: method(halpern).after(7, "gradient"), 4 / 64),
        (lambda: method(lambda x: A.resolvent(x, 1)).after(5, "residual"), 0.8**4 / 5),  # Gu and Yang
        (lambda: method(lambda x, v: (x - flat.grad(x) + 0 * v, 0.5 * v)).after(2, "value"), 0.1),
        (lambda: algorithms.gradient_descent(0, 1, 1).sublinear(), 0.5),
        (lambda: algorithms.gradient_descent(0, 100, 0.005).sublinear(), 100),
        (lambda: algorithms.gradient_descent(1, 10, 0.1).noise(), 0.1 / math.sqrt(0.19)),
        (lambda: algorithms.gradient_descent(1e3, 1e4, 1.9e-4).noise(), 1.9e-4 / math.sqrt(0.19)),
    ],
)
def test_bounds_with_closed_forms(ask, truth):
    result = ask()
    assert truth * (1 - 1e-9) <= result.bound <= truth * 1.002 and result.verify(exact=True)
    assert 0.99 * truth <= result.attained <= truth * (1 + 1e-9)


def kinked(rng, m, L):
    """A random convex function of one variable with its minimum at 0: its gradient and its value."""
    knots = np.r_[-1e9, np.sort(np.r_[0, rng.normal(size=6) * 10.0 ** rng.uniform(-2, 0.5, 6)]), 1e9]
    slopes, zero = rng.choice([m, L], len(knots) - 1), int(np.flatnonzero(knots == 0)[0])
    lo, hi = knots[:-1], knots[1:]
    inner = np.where(np.arange(len(lo)) >= zero, lo, hi)
    part = lambda x: np.clip(x, lo, hi) - inner  # noqa: E731
    return lambda x: slopes @ part(x), lambda x: slopes @ (part(x) * (x - inner - part(x) / 2))


@pytest.mark.parametrize("seed", range(5))
def test_runs_obey_the_bounds_and_the_printed_lyapunov_functions(seed):
    rng = np.random.default_rng(seed)
    step, beta, gamma, m = rng.uniform(0.3, 0.9), *rng.uniform(0, 0.5, 2), 0.1 * (seed % 2)
    g = Smooth(m, 1)
    written = method(lambda x, p: (x + beta * (x - p) - step * g.grad(x + gamma * (x - p)), x))
    summed, last = written.sublinear(), written.after(4, "value")
    proofs = [(summed, 1.0), *([(rate := written.rate(), rate.bound**2)] if m else [])]
    functions = [(result.lyapunov(), result is summed, factor) for result, factor in proofs]
    for _ in range(30):
        (grad, value), x = kinked(rng, m, 1), [rng.normal()] * 2
        y = []
        for _ in range(30):
            y.append(x[-1] + gamma * (x[-1] - x[-2]))
            x.append(x[-1] + beta * (x[-1] - x[-2]) - step * grad(y[-1]))
        assert sum(map(value, x[2:])) <= summed.bound * x[0] ** 2 and value(x[5]) <= last.bound * x[0] ** 2

        def V(function, k, x=x, y=y, grad=grad, value=value):
            def at(name):
                letters, age = name.strip("()").partition("(")[2].partition("[k-")[::2]
                return x[k + 2 - int(age[0])] if letters == "y2" else y[k - int(age[0])]

            old = k + 1 - int(function.variables[0][-2])
            z = np.array([x[old], x[old - 1], *(grad(at(name)) for name in function.variables[2:])])
            return z @ function.P @ z + sum(c * value(at(name)) for name, c in function.values.items())

        for function, sums, factor in functions:
            for k in range(4, 20):
                assert -1e-12 <= V(function, k + 1) <= factor * V(function, k) - sums * value(x[k + 2]) + 1e-12


def test_noise_bounds_a_simulation():
    rng, bound = np.random.default_rng(0), algorithms.heavy_ball(1, 10, 0.1, 0.4).noise().bound
    x = before = np.zeros(4000)
    for _ in range(60):
        gradient = np.where(x > 0, 10, 1) * x * (np.arange(4000) < 1000) + x * (np.arange(4000) >= 1000)
        x, before = x + 0.4 * (x - before) - 0.1 * (gradient + rng.normal(size=4000)), x
    assert x[:1000].std() < bound and 0.9 * bound < x[1000:].std() < 1.04 * bound


def test_a_spiral_is_a_run_on_a_function_of_the_class():
    result = algorithms.heavy_ball(1, 10).rate()
    assert 0.845 <= result.attained <= result.bound
    run, root = result.witness.run, math.sqrt(10)
    step, beta, z = 4 / (root + 1) ** 2, ((root - 1) / (root + 1)) ** 2, run.rho * np.exp(1j * run.angles)
    u = run.outputs[:, 0] * z ** np.arange(60)[:, None]
    x = -step * u / (z - 1 - beta + beta / z)
    assert np.allclose(x[2:], x[1:-1] + beta * (x[1:-1] - x[:-2]) - step * u[1:-1])
    values = run.levels[0] * run.rho ** (2 * np.arange(60)) + (abs(x) ** 2).sum(axis=1) / 2
    dx, du = x[:, None] - x, u[:, None] - u
    dot = lambda a, b: (a.conj() * b).real.sum(axis=-1)  # noqa: E731
    least = (dot(du, du) / 10 + dot(dx, dx) - 0.2 * dot(du, dx)) / (2 * 0.9)  # Taylor et al., 2017
    assert (values[:, None] - values - dot(u[None], dx) >= least).all()


def test_divergence_is_shown_and_flatness_is_not_called_so():
    wide = Smooth(1, 25)
    cycling = method(lambda x, p: (x + 4 / 9 * (x - p) - wide.grad(x) / 9, x)).rate()
    assert not cycling and cycling.attained > 1 and "nonlinear" in str(cycling.witness)
    assert "diverges" in algorithms.gradient_descent(0, 1, 2.1).sublinear().reason
    assert "unstable" in algorithms.gradient_descent(0, 1, 2.1).analyze().reason
    named = algorithms.gradient_descent(0, 1, 1)
    for result in named.rate(), named.analyze(), method(lambda x: x - flat.grad(x)).rate():
        assert not result and "unstable" not in str(result) and "sublinear()" in result.reason
    assert "no bound" in method(lambda x: x - h.grad(x)).after(2).reason


QUESTIONS = {
    "rate": lambda: method(triple_momentum).rate("value"),
    "after": lambda: method(halpern).after(3, "gradient"),
    "sublinear": lambda: algorithms.proximal_gradient(0, 1).sublinear(),
    "noise": lambda: algorithms.nesterov(1, 10).noise(),
    "pl": lambda: method(lambda x: x - pl.grad(x)).rate("value"),
    "spirals": lambda: algorithms.nesterov(1, 10).rate(),
}


@pytest.mark.parametrize("name", QUESTIONS)
def test_proofs_are_saved_and_tampering_fails(name, tmp_path):
    result = QUESTIONS[name]()
    result.save(tmp_path / "proof.json")
    loaded = iqc.load(tmp_path / "proof.json")
    assert loaded.verify(exact=True) and str(loaded) == str(result) == str(pickle.loads(pickle.dumps(result)))
    proof = result.certificate
    claim, numbers = proof.claim, (proof.values, [proof.P, *proof.auxiliary])
    stronger = {"time": Time(1.0, 0.99 * proof.rho)} if proof.rho < 1 else {"level": 0.99 * claim.bound}
    assert certify(claim, *numbers) and not certify(replace(claim, **stronger), *numbers)


def test_what_a_bound_measures_comes_from_its_claim():
    result = replace(method(halpern).after(3, "gradient"), details=(("measure", "at N = 300"),))
    assert "N = 3," in str(result) and "N = 300" not in str(result)


def test_the_kernel_refuses_a_method_that_does_not_rest():
    traced = method(lambda x: x - 0.1 * f.grad(x)).rate().loop
    step = replace(traced.step, following=traced.step.following * Fraction(99, 100))
    with pytest.raises(ValueError, match="does not rest"):
        replace(traced, steps=(step,))


def smallest_condition(oracle, output, value=lambda y: 0 * y.real):
    y = np.random.default_rng(0).normal(size=(2, 3000, 1)) * 2
    i, j = (Samples(p, output(p), value(p) - oracle.modulus * p**2 / 2) for p in y)
    parts = [*oracle.between(i, j, float), *oracle.alone(i, float)]
    return min((v + (a.conj() * c + b.conj() * e).real).min() for v, (a, b), (c, e) in parts)


WAVY = lambda y: 2 * y + 3 * np.sin(2 * y), lambda y: y**2 + 3 * np.sin(y) ** 2
BENT = lambda y: np.where(y > 0, 10, 1) * y, lambda y: np.where(y > 0, 5, 0.5) * y**2


@pytest.mark.parametrize(
    ("member", "true", "false"),
    [
        (BENT, Smooth(1, 10), [Smooth(1.01, 10), Smooth(1, 9.9)]),
        ((lambda y: np.sign(y) + y, lambda y: abs(y) + y**2 / 2), Convex(1), [Convex(1.01), Smooth(1, 50)]),
        (WAVY, PL(1 / 32, 8), [PL(0.3, 8), PL(1 / 32, 7.5), Smooth(0, 8)]),  # Karimi, Nutini and Schmidt
        ((lambda y: (3 + 4j) * y,), Monotone(3, 5), [Monotone(3.01, 5), Monotone(3, 4.99)]),
        ((lambda y: (1 + 1j) * y,), Cocoercive(0.5), [Cocoercive(0.51)]),
    ],
)
def test_the_conditions_hold_for_members_and_fail_for_smaller_classes(member, true, false):
    assert smallest_condition(true, *member) > -1e-9
    assert all(smallest_condition(oracle, *member) < -1e-4 for oracle in false)


def changing():
    steps = iter([0.1, 0.3])
    return lambda x: x - next(steps) * f.grad(x)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: method(lambda x: x - x * f.grad(x)), "linear"),
        (lambda: method(lambda x: x - np.sign(f.grad(x))), "linear"),
        (lambda: method(lambda x: x - f.grad(x) / np.linalg.norm(x)), "linear"),
        (lambda: method(lambda x: max(x - f.grad(x), 0)), "linear"),
        (lambda: method(lambda x: x - f.grad(x) + 1), "constant"),
        (lambda: method(lambda x: 0.999999 * x - 0.1 * f.grad(x)), "cannot rest"),
        (lambda: method(lambda x: h.prox(x - 0.1 * f.grad(x), 0.2)), "same step"),
        (lambda: method(lambda x, p: x - f.grad(x)), "must return"),
        (lambda: method(lambda x, k: x - f.grad(x) / (k + 1)), "keyword-only"),
        (lambda: method(lambda x: x), "no oracle"),
        (lambda: method(changing()), "called again"),
        (lambda: method(lambda x: x - iqc.Parameter(0.1, 0.2, name="a") * f.grad(x)), "uncertain"),
        (lambda: method(lambda x: x - pl.grad(x) - f.grad(x)), "whole objective"),
        (lambda: method(lambda x: x - pl.grad(x)).rate(), "measure='value'"),
        (lambda: method(halpern).rate(), "after"),
        (lambda: method(halpern).after(3, "value"), "no values"),
        (lambda: method(douglas_rachford).sublinear(), "does not rest at x"),
        (lambda: method(lambda x: f.prox(x, 1)).noise(), "only proximal"),
        (lambda: method(lambda x: f.prox(x, -1)), "positive"),
        (lambda: f.grad(1.0), "inside a step"),
        (lambda: algorithms.gradient_descent(1, 10, delay=1).noise(), "equations"),
        (lambda: method(two_steps).after(2).lyapunov(), "no Lyapunov"),
        (lambda: algorithms.gradient_descent(1, 10).gain().lyapunov(), "result of rate"),
        (lambda: method(two_steps).tune(), "nothing to tune"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_tuning_finds_the_best_single_step():
    step = iqc.Tunable(0.01, lo=0, name="step")
    design = method(lambda x: x - step / 2 * f.grad(x)).tune()
    assert design.values["step"] == pytest.approx(4 / 11, rel=5e-3) and design.result.bound < 0.82


def test_the_worst_run_of_a_few_steps_is_one_on_a_function_of_the_class():
    result = algorithms.heavy_ball(0.1, 1, 1, 0.4).after(8, "value")
    assert 0.006245 <= result.attained <= 0.0062543 <= result.bound <= 0.00626  # PEPit gives 0.0062542
    x, u, levels = (np.concatenate([rows, 0 * rows[:1]]) for rows in result.witness.values)  # x* is the last
    assert np.allclose(x[1:9], x[:8] + 0.4 * (x[:8] - x[[0, *range(7)]]) - u[:8]) and x[0] @ x[0] == pytest.approx(1)
    values, dx, du = levels + 0.05 * (x * x).sum(axis=1), x[:, None] - x, u[:, None] - u
    least = (du * du + 0.1 * dx * dx - 0.2 * du * dx).sum(axis=2) / 1.8
    assert (values[:, None] - values - (u * dx).sum(axis=2) >= least).all()
    assert values[8] == pytest.approx(result.attained)
