"""SAG, SAGA and IAG, against the full inequality (5.21) of the thesis, its tables, and runs of the methods."""

import dataclasses
import math
import pickle

import control as ct
import numpy as np
import pytest
from algorithm_problems import problem

import iqc_control as iqc
from iqc_control.algorithms import Terms, iag, sag, saga
from iqc_control.algorithms.constraints import MULTIPLIERS
from iqc_control.kernel.check import certify
from iqc_control.kernel.timebase import Time

TWO_CLASSES = [Terms(3, 0.125, 0, 5), Terms(2, 0.3125, 0, 17.5)]


# The largest c of the reduced inequality, from an independent bisection that was checked in rational arithmetic.
@pytest.mark.parametrize(
    ("method", "multipliers", "c"),
    [
        (sag(20, 1, 10, 1 / 160), "thesis", 0.235761),
        (sag(200, 1, 10, 1 / 160), "thesis", 0.624542),
        (sag(200, 1, 10, 1 / 160), None, 0.70418),
        (sag(10**6, 1, 10, 1 / 160), "thesis", 0.635761),
        (sag(300, 1, 100, 1 / 1600), "thesis", 0.346154),
        (sag(1e6, 1, 100, 1 / 1600), "thesis", 0.571652),
        (sag(1000, 1, 10, 1 / 160, momentum=0.3), "thesis", 0.582128),
        (saga(100, 1, 10, 1 / 30), "thesis", 0.483674),
        (saga(1e6, 1, 10, 1 / 30), MULTIPLIERS, 0.543646),
        (saga(1000, 1, 10, 1 / 30, component_m=1), "thesis", 0.691483),
        (saga(1000, 1, 10, 1 / 300, component_m=-10), "thesis", 0.463986),
        (saga(1000, 1, 10, 1 / 60, momentum=0.3, momentum_form="heavy_ball"), "thesis", 0.727978),
        (sag(5, 1, 10, 1 / 160, classes=TWO_CLASSES), "thesis", 0.057432),
        (saga(5, 1, 10, 1 / 60, classes=TWO_CLASSES), "thesis", 0.118612),
        (saga(5, 1, 10, 1 / 60, classes=TWO_CLASSES, importance_weights=True), "thesis", 0.122581),
    ],
)
def test_reference_rates(method, multipliers, c):
    result = method.rate(multipliers=multipliers)
    assert c * (1 - 1e-3) < method.c(result.bound) < c * (1 + 2e-5)
    assert result.attained <= result.bound
    assert result.verify(exact=True)
    assert "c" in dict(result.details)


def full_system(kappas, probabilities, bounds, step, momentum=0.0, lookahead=0.0, m=1, L=10):
    """The jump system (5.12), with one stored gradient per term, and the two sides of each sector."""
    n = len(kappas)
    y, x, before, w = np.split(np.eye(2 * n + 2), [n, n + 1, n + 2])
    v = x + lookahead * (x - before)
    modes = []
    for i, kappa in enumerate(kappas):
        stored = np.where(np.arange(n)[:, None] == i, w, y)
        modes.append(np.vstack([stored, x + momentum * (x - before) - step * (y.mean(0) + kappa * (w[i] - y[i])), x]))
    pairs = [(w[i] - lo * v[0], hi * v[0] - w[i]) for i, (lo, hi) in enumerate(bounds)]
    return modes, probabilities, [*pairs, (w.mean(0) - m * v[0], L * v[0] - w.mean(0))]


def full_slack(system, rho, off_by_one_on_terms):
    """The best slack of (5.21), with an unstructured P and one weight for each IQC, through cvxpy."""
    import cvxpy as cp

    modes, probabilities, pairs = system
    filtered = range(len(pairs)) if off_by_one_on_terms else [len(pairs) - 1]
    k, n, inputs = len(filtered), len(modes[0]), len(pairs) - 1

    def widened(rows):
        return np.insert(np.atleast_2d(rows), [n] * k, 0, axis=1)

    memory, eye = widened([pairs[j][1] for j in filtered]), np.eye(n + k + inputs)
    products = [(widened(p), widened(q)) for p, q in pairs]
    products += [(products[j][0], products[j][1] - rho**2 * eye[[n + at]]) for at, j in enumerate(filtered)]
    P, weights, slack = (
        cp.Variable((n + k,) * 2, symmetric=True),
        cp.Variable(len(products), nonneg=True),
        cp.Variable(),
    )
    motions = [np.vstack([widened(mode), memory]) for mode in modes]
    M = sum(p * motion.T @ P @ motion for p, motion in zip(probabilities, motions, strict=True))
    M += sum(weights[j] * (p.T @ q + q.T @ p) for j, (p, q) in enumerate(products))
    M -= rho**2 * eye[: n + k].T @ P @ eye[: n + k]
    constraints = [-M >> slack * eye, P >> slack * np.eye(n + k), cp.trace(P) == 1]
    return cp.Problem(cp.Maximize(slack), constraints).solve(solver="CLARABEL")


UNEQUAL = [0.125] * 3 + [0.3125] * 2, [(0, 0.5)] * 3 + [(0.1, 2)] * 2
UNEQUAL_CLASSES = [(3, 0.125, 0, 0.5), (2, 0.3125, 0.1, 2)]


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("multipliers", ["thesis", MULTIPLIERS])
@pytest.mark.parametrize(
    ("method", "system"),
    [
        (sag(4, 0.2, 1, 0.3), full_system([1 / 4] * 4, [1 / 4] * 4, [(0, 1)] * 4, 0.3, m=0.2, L=1)),
        (saga(3, 0.2, 1, 0.2, 0, 0.3), full_system([1] * 3, [1 / 3] * 3, [(0, 1)] * 3, 0.2, 0.3, 0.3, m=0.2, L=1)),
        (
            saga(5, 0.2, 1, 0.2, classes=UNEQUAL_CLASSES, importance_weights=True),
            full_system([1 / (5 * p) for p in UNEQUAL[0]], *UNEQUAL, 0.2, m=0.2, L=1),
        ),
        (
            sag(3, 0.2, 1, 0.2, classes=[(1, 0.5, 0, 2), (2, 0.25, 0, 0.5)]),
            full_system([1 / 3] * 3, [0.5, 0.25, 0.25], [(0, 2), (0, 0.5), (0, 0.5)], 0.2, m=0.2, L=1),
        ),
    ],
)
def test_reduction_equals_the_full_inequality(method, system, multipliers):
    gap = 1 - method.rate(multipliers=multipliers).bound
    assert full_slack(system, 1 - 0.99 * gap, multipliers is MULTIPLIERS) > 1e-7
    assert full_slack(system, 1 - 1.01 * gap, multipliers is MULTIPLIERS) < 1e-8


def test_witness_has_the_rate_of_its_full_jump_system():
    result = saga(4, 1, 10, 1 / 30, momentum=0.2).rate()
    curvatures = np.repeat([h for _, h in result.witness.values], [count for count, _ in result.witness.values])
    assert 1 - 1e-12 <= curvatures.mean() <= 10
    modes, _, _ = full_system([1] * 4, None, [], 1 / 30, 0.2, 0.2)
    closing = np.vstack([np.eye(6), np.outer(curvatures, [0, 0, 0, 0, 1.2, -0.2])])
    linear = iqc.JumpSystem([ct.ss(mode @ closing, np.zeros((6, 1)), np.zeros((1, 6)), 0, 1) for mode in modes]).rate()
    assert linear.attained == pytest.approx(result.attained, rel=1e-9)


@pytest.mark.parametrize(
    ("method", "c", "certified"),
    [
        (sag(50, 1, 10, 1 / 160), 1 / 2, True),  # Table 5.2
        (sag(20, 1, 10, 1 / 160), 1 / 2, False),
        (sag(200, 1, 10, 1 / 160), 2 / 3, False),  # printed as feasible
        (sag(250, 1, 100, 1 / 1600), 1 / 4, True),  # Table 5.3
        (sag(200, 1, 100, 1 / 1600), 1 / 4, False),  # printed as feasible
        (saga(200, 1, 10, 1 / 30), 1 / 2, True),  # Table 5.4
        (saga(100, 1, 10, 1 / 30), 1 / 2, False),
    ],
)
def test_cells_of_the_tables(method, c, certified):
    assert method.analyze(math.sqrt(1 - c / method.table.n), multipliers="thesis").certified == certified


def test_a_printed_cell_that_a_quadratic_refutes():
    method, rho = sag(300, 1, 100, 1 / 1600), math.sqrt(1 - 0.5 / 300)
    result = method.analyze(rho)
    assert not result
    assert result.attained >= 0.9991677064 > rho  # the rate of the mean iterate when every term is x² / 2
    assert method.rate().bound >= result.attained


def test_sag_needs_the_off_by_one_iqc():
    assert not sag(1000, 1, 10, 1 / 160).rate(multipliers=["sector", "component_sector"])


@pytest.mark.parametrize("n", [1e8, 1e10])
def test_c_settles_as_n_grows(n):
    method = sag(n, 1, 10, 1 / 160)
    assert method.c(method.rate(multipliers="thesis").bound) == pytest.approx(0.63576, rel=1e-3)


@pytest.mark.parametrize("unit", [1e-30, 1e12])
def test_units(unit):
    gaps = [1 - saga(50, s, 10 * s, 0.02 / s, momentum=0.2).rate().bound for s in (1, unit)]
    assert gaps[0] == pytest.approx(gaps[1], rel=3e-4)


def test_certificate_rechecks_and_cannot_be_stretched():
    proof = pickle.loads(pickle.dumps(saga(5, 1, 10, 1 / 60, classes=TWO_CLASSES).rate())).certificate
    AB, I0 = np.hstack([proof.A, proof.B]), np.eye(len(proof.A), len(proof.Q))
    assert np.linalg.eigvalsh(AB.T @ proof.P @ AB - proof.rho**2 * I0.T @ proof.P @ I0 + proof.Q).max() < 0
    assert proof.verify()
    faster = dataclasses.replace(proof.claim, time=Time(1.0, rho=1 - 1.01 * (1 - proof.rho)))
    assert certify(faster, proof.values, [proof.P, *proof.auxiliary]) is None


@pytest.mark.parametrize("kind", ["least squares", "logistic"])
@pytest.mark.parametrize(("build", "kappa"), [(sag, 1 / 12), (saga, 1)])
def test_runs_stay_under_the_bound(kind, build, kappa):
    gradients, best, m, L = problem(kind)
    step, runs, rng = 0.1 / L, np.arange(400), np.random.default_rng(0)
    proof = build(12, m, L, step, component_m=m).rate().certificate
    x, stored = np.tile(best + 2.0, (400, 1)), np.zeros((400, 12, 3))
    # The storage at the start, and the least that it can be for a unit error of x. Gradients are in units of L.
    errors = -gradients(best) / L
    means = np.vstack([errors.mean(axis=0), x[0] - best, np.zeros((len(proof.P) - 2, 3))])
    start = np.trace(means.T @ proof.P @ means) + proof.auxiliary[0][0, 0] * errors.var(axis=0).sum()
    scale = start * np.linalg.inv(proof.P)[1, 1]
    for k in range(1, 400):
        i = rng.integers(12, size=400)
        fresh = gradients(x)[runs, i]
        x = x - step * (stored.mean(axis=1) + kappa * (fresh - stored[runs, i]))
        stored[runs, i] = fresh
        assert ((x - best) ** 2).sum(axis=1).mean() <= scale * proof.rho ** (2 * k)
    assert scale * proof.rho ** (2 * k) < 0.1


@pytest.mark.parametrize(("step", "rho"), [(0.02, 0.979129), (0.05, 0.986548), (0.00625, 0.99367)])
def test_iag_reference_rates(step, rho):
    result = iag(5, 1, 10, step, component_m=1).rate(multipliers="component_sector")
    assert 1 - result.bound == pytest.approx(1 - rho, rel=1e-3)
    assert result.attained <= result.bound


def test_staleness_proves_what_the_thesis_set_cannot():
    method = iag(5, 1, 10, 0.02)
    assert not method.rate(multipliers="thesis")
    result = method.rate()
    assert result.attained == pytest.approx(0.979129, abs=1e-6)
    assert result.attained < result.bound < 0.99
    assert result.verify(exact=True)
    assert iag(10**6, 1, 10, 1.9e-7).rate()


@pytest.mark.parametrize("multipliers", [None, ["sector", "off_by_one", "staleness"]])
def test_iag_on_unequal_quadratics_is_no_slower_than_proven(multipliers):
    n, rng = 6, np.random.default_rng(1)
    for step in (0.005, 0.02, 0.03):
        rho = iag(n, 1, 10, step, component_m=-10).rate(multipliers=multipliers).bound
        for h in rng.choice([-10, -4, 0, 6, 10], (60, n)):
            if 1 <= h.mean() <= 10:
                state = np.eye(n + 1)  # the stored gradients and x, over their values at the start
                for i in range(n):
                    state[i] = h[i] * state[n]
                    state[n] -= step * state[:n].mean(axis=0)
                assert abs(np.linalg.eigvals(state)).max() <= rho**n


@pytest.mark.parametrize("kind", ["least squares", "logistic"])
def test_iag_runs_no_slower_than_proven(kind):
    gradients, best, m, L = problem(kind)
    step, x, stored, errors = 0.04 / L, best + 2.0, np.zeros((12, 3)), []
    rho = iag(12, m, L, step, component_m=m).rate(multipliers=["sector", "staleness"]).bound
    for k in range(480):
        stored[k % 12] = gradients(x)[k % 12]
        x = x - step * stored.mean(axis=0)
        errors.append(np.linalg.norm(x - best))
    assert 1e-13 < errors[-1] <= errors[239] * rho**240


def test_strongly_convex_terms_have_a_strongly_convex_mean():
    assert iag(300, 0, 10, 1e-4, component_m=1).rate().bound == iag(300, 1, 10, 1e-4, component_m=1).rate().bound


@pytest.mark.parametrize(
    ("method", "rho"),
    [
        (sag(1, 1, 10, 0.1), 0.9),  # with one term each method is gradient descent
        (saga(np.int64(1), 1e6, 1e7, 1.9e-7), 0.9),
        (iag(n=1, m=np.float32(2), L=2, step=0.25), 0.5),
    ],
)
def test_one_term(method, rho):
    assert rho <= method.rate().bound <= rho + 1e-4 * (1 - rho)


@pytest.mark.parametrize("build", [sag, saga, iag])
@pytest.mark.parametrize("step", [1.0, 1e200, 1e308])
def test_a_long_step_is_not_certified(build, step):
    result = build(4, 1, 10, step).rate()
    assert not result
    assert result.bound is None
    assert result.reason


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sag(10, 11, 10, 0.1), "m must not exceed L"),
        (lambda: saga(10, 1, 10, 0), "step must be positive"),
        (lambda: iag(10, 1, 10, math.nan), "step must be finite"),
        (lambda: sag(0, 1, 10, 0.1), "n must be a positive whole"),
        (lambda: sag(2.5, 1, 10, 0.1), "n must be a positive whole"),
        (lambda: sag(1e13, 1, 10, 0.1), "too many terms"),
        (lambda: sag(10, 1, 10, 0.1, component_m=11), "component_m"),
        (lambda: sag(10, 1, 10, 0.1, component_L=0.5), "cannot have a mean"),
        (lambda: sag(10, 1, 10, 0.1, momentum=0.1, momentum_form="polyak"), "momentum_form"),
        (lambda: sag(5, 1, 10, 0.1, classes=[(5, 0.3, 0, 10)]), "must sum to one, not to 1.5"),
        (lambda: sag(6, 1, 10, 0.1, classes=TWO_CLASSES), "hold 5 terms"),
        (lambda: sag(5, 1, 10, 0.1, 1, classes=TWO_CLASSES), "leave out component_m"),
        (lambda: sag(5, 1, 10, 0.1).rate(multipliers=["popov"]), "each multiplier"),
        (lambda: sag(5, 1, 10, 0.1).rate(tol=0), "tol"),
        (lambda: sag(5, 1, 10, 0.1).analyze(1.5), "rho"),
        (lambda: iag(500, 1, 10, 1e-4).rate(multipliers="thesis"), "too many terms"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("n", [10, 100, 1000])
def test_printed_c_is_rounded_down(n):
    method, rho = sag(n, 1, 10, 1 / 160), (1 - 0.01234567 / n) ** 0.5
    assert dict(method.analyze(rho).details)["c"].startswith("0.0123456,")
