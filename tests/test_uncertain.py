"""Uncertain numbers and systems, against the same formulas evaluated in plain floats."""

import pickle

import control as ct
import numpy as np
import pytest

import iqc_control as iqc
from iqc_control.modelling.uncertain import feedback

a, b, c = iqc.Parameter(1, 2, name="a"), iqc.Parameter(3, 5, name="b"), iqc.Parameter(0.5, 0.75, name="c", nominal=0.7)
POINTS = np.array([0.3 + 0.7j, 2j, -0.4 + 5j])


def draws(count=4, parameters=(a, b, c)):
    rng = np.random.default_rng(1)
    return [{p.name: rng.uniform(p.lo, p.hi) for p in parameters} for _ in range(count)]


def member(system, values):
    return system.at(**{name: values[name] for name in system.atoms})


def random_formula(rng, depth):
    """A function of three positive numbers whose divisors are positive."""
    if depth == 0:
        k, number = rng.integers(4), rng.uniform(0.5, 2)
        return lambda *p: p[k] if k < 3 else number
    f, g, kind = random_formula(rng, depth - 1), random_formula(rng, rng.integers(depth)), rng.integers(5)
    return [
        lambda *p: f(*p) + g(*p),
        lambda *p: f(*p) * g(*p),
        lambda *p: f(*p) / g(*p),
        lambda *p: 3 * f(*p) + g(*p) ** -2,
        lambda *p: (f(*p) - g(*p)) + g(*p) * 2,
    ][kind]


@pytest.mark.parametrize("seed", range(14, 24))
def test_random_matrices_keep_their_values_and_their_repetitions_in_any_units(seed):
    rng = np.random.default_rng(seed)
    formulas = [[random_formula(rng, rng.integers(4)) for _ in range(3)] for _ in range(2)]
    plain = iqc.ss([], [], [], [[f(a, b, c) + 0 * a for f in row] for row in formulas])
    rows, columns, units = 10 ** rng.uniform(-9, 9, 2), 10 ** rng.uniform(-9, 9, 3), 10 ** rng.uniform(-9, 9, 3)
    others = [
        iqc.Parameter(p.lo * u, p.hi * u, name=p.name, nominal=p.middle * u)
        for p, u in zip((a, b, c), units, strict=True)
    ]
    entries = np.array([[f(*(others / units)) + 0 * others[0] for f in row] for row in formulas])
    scaled = iqc.ss([], [], [], entries * rows[:, None] * columns)
    assert scaled.repetitions == plain.repetitions
    for values in draws():
        truth = np.array([[f(*values.values()) for f in row] for row in formulas])
        np.testing.assert_allclose(member(plain, values).D, truth, rtol=1e-11)
        moved = {name: value * u for (name, value), u in zip(values.items(), units, strict=True)}
        np.testing.assert_allclose(member(scaled, moved).D, truth * rows[:, None] * columns, rtol=1e-11)


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        (lambda a, b, c: [[1 / a, 2 / a, b / a]], {"a": 1, "b": 1}),
        (lambda a, b, c: [[1 / a * b], [c / a], [3 / a]], {"a": 1, "b": 1, "c": 1}),
        (lambda a, b, c: [[-b / a, b / a], [b / c, -b / c]], {"a": 1, "b": 1, "c": 1}),
        (lambda a, b, c: [[a, a**2, a**3]], {"a": 3}),
        (lambda a, b, c: [[a / (a + 1), 1 / (2 * a + 2)]], {"a": 1}),
        (lambda a, b, c: [[(a**2 - 9) / (a + 3)]], {"a": 1}),
        (lambda a, b, c: [[a * b / (a + b)]], {"a": 1, "b": 1}),
        (lambda a, b, c: [[(b + 0.1) / a, -b / a, 1 / a]], {"a": 1, "b": 1}),
        (lambda a, b, c: a * np.outer([0.1, 0.7, 1e-9 / 3], [1 / 3, 1e12 / 7, 0.9]), {"a": 1}),
        (lambda a, b, c: a * np.array([[1, 1], [1, 1 + 1e-12]]), {"a": 2}),
        (lambda a, b, c: a * np.diag([1, 1e-30]), {"a": 2}),
        (lambda a, b, c: [[b * a / a, 0.25 * c + 0.5 * c - 0.75 * c]], {"b": 1}),
    ],
)
def test_repetitions(entries, expected):
    system = iqc.ss([], [], [], entries(a, b, c))
    assert system.repetitions == expected
    for values in draws():
        truth = np.array(entries(*values.values()))
        np.testing.assert_allclose(
            member(system, values).D, truth, rtol=1e-12, atol=1e-15 * (len(expected) == 1 and "b" in expected)
        )


@pytest.mark.parametrize("momenta", [False, True])
def test_a_chain_of_masses_has_each_parameter_once(momenta):
    n = 6
    m, k, d = ([iqc.Parameter(1 + i, 2 + i, name=f"{letter}{i}") for i in range(n)] for letter in "mkd")
    twist, zero = np.eye(n) - np.eye(n, k=-1), np.zeros((n, n))
    inverse, K, D = np.diag([1 / mass for mass in m]), twist.T @ np.diag(k) @ twist, twist.T @ np.diag(d) @ twist
    A = np.block(
        [[zero, inverse], [-K, -D @ inverse]] if momenta else [[zero, np.eye(n)], [-inverse @ K, -inverse @ D]]
    )
    assert set(iqc.ss(A, np.eye(2 * n)[-1], np.eye(2 * n)[0], 0).repetitions.values()) == {1}


def test_a_change_of_coordinates_adds_no_repetition():
    T = np.random.default_rng(0).normal(size=(3, 3)) * [1e-5, 1, 1e6]
    A = np.array([[0, 1, 0], [-b / a, -c / a, 1 / a], [0, 0, -1]])
    system = iqc.ss(np.linalg.inv(T) @ A @ T, [0, 0, 1], [1, 0, 0], 0)
    assert system.repetitions == {"a": 1, "b": 1, "c": 1}


TRANSFERS = [
    (lambda s, a, b, c: b / (a * s**2 + c * s), 2, {"a": 1, "b": 1, "c": 1}),
    (lambda s, a, b, c: (c * s + b) / (a * s**2 + c * s + b), 2, {"a": 1, "b": 1, "c": 1}),
    (lambda s, a, b, c: b**2 / (s**2 + 2 * c * b * s + b**2), 2, {"b": 2, "c": 1}),
    (lambda s, a, b, c: (s + 2) / (s * (a * s + 1) * (s / b + c)), 3, {"a": 1, "b": 1, "c": 1}),
    (lambda s, a, b, c: 1 + b * s / (a * s + 1), 1, {"a": 1, "b": 1}),
    (lambda s, a, b, c: b / (s + 1) * s - c, 1, {"b": 1, "c": 1}),
    (lambda s, a, b, c: (a * s + 1) ** -3, 3, {"a": 3}),
    (lambda s, a, b, c: 1 / (1 + a / (s + 1)), 1, {"a": 1}),
    (lambda s, a, b, c: (s**2 + a) * (s + b) / ((s + 1) * (s + c) * (s + 3)), 3, {"a": 1, "b": 1, "c": 1}),
    (lambda s, a, b, c: a / (s + 1) + 2 * a / (s + 2), 2, {"a": 1}),
]


@pytest.mark.parametrize(("formula", "states", "expected"), TRANSFERS)
@pytest.mark.parametrize("variable", ["s", "z"])
def test_transfer_functions(formula, states, expected, variable):
    system = formula(iqc.tf(variable), a, b, c)
    assert (system.nstates, system.repetitions, bool(system.dt)) == (states, expected, variable == "z")
    for values in draws():
        np.testing.assert_allclose(member(system, values)(POINTS), formula(POINTS, *values.values()), rtol=1e-11)


def test_the_variable_of_python_control_works_too():
    s = ct.tf("s")
    system = b / (a * s**2 + c * s) * (s + 1) + s * c * (1 / (s + 2))
    values = draws()[0]
    x, (p, q, r) = POINTS, values.values()
    np.testing.assert_allclose(member(system, values)(x), q * (x + 1) / (p * x**2 + r * x) + r * x / (x + 2))


@pytest.mark.parametrize("seed", [0, 1, 3])
def test_random_transfer_expressions(seed):
    rng = np.random.default_rng(seed)

    def polynomial(degree):
        formulas = [random_formula(rng, rng.integers(2)) for _ in range(degree + 1)]
        return lambda s, *p: sum(f(*p) * s**k for k, f in enumerate(formulas))

    tops, bottoms = [polynomial(d) for d in rng.integers(3, size=2)], [polynomial(d) for d in (2, 1, 1)]

    def formula(*x):
        return tops[0](*x) * tops[1](*x) / bottoms[0](*x) / (bottoms[1](*x) * bottoms[2](*x)) + x[1]

    system = formula(iqc.tf("s"), a, b, c)
    assert system.nstates == 4
    for values in draws(2):
        np.testing.assert_allclose(member(system, values)(POINTS), formula(POINTS, *values.values()), rtol=1e-9)


def test_coefficient_lists_and_keywords():
    system = iqc.tf([b, 1], np.array([a, c, 2]), 0.1, name="P", inputs="f", outputs="x")
    truth = ct.tf([4, 1], [1, 0.7, 2], 0.1)
    at = system.at(a=1)
    np.testing.assert_allclose(at(POINTS), truth(POINTS))
    assert (at.dt, at.name, at.input_labels, at.output_labels) == (0.1, "P", ["f"], ["x"])
    assert system.repetitions == {"a": 1, "b": 1, "c": 1}
    renamed = iqc.tf(system, inputs="g")
    assert (renamed.input_labels, renamed.output_labels, system.input_labels) == (["g"], ["x"], ["f"])
    assert iqc.ss(-a, 1, 1, 0, dt=True, states="q").nominal().state_labels == ["q"]


def test_transfer_matrices_share_the_states_of_equal_denominators():
    for nums in ([[[1], [b, 0]]], [[[1]], [[b, 0]]]):
        system = iqc.tf(nums, [a, -1])
        assert (system.nstates, system.repetitions) == (1, {"a": 1, "b": 1})
        np.testing.assert_allclose(system.at(a=2, b=3)(1j).ravel(), np.array([1, 3j]) / (2j - 1))


def test_without_parameters_the_results_are_python_controls():
    assert type(iqc.ss(-1, 1, 1, 0)) is ct.StateSpace
    s = iqc.tf("s")
    assert isinstance(1 / (s + 1), ct.TransferFunction)
    assert ((s + 100000) ** 4).num_array[0, 0][-1] == 1e20
    assert ct.feedback(1 / s, 2).dcgain() == pytest.approx(0.5)


K = ct.ss([[-1, 2], [0, -3]], [[1, 0], [1, 1]], [[1, 0], [2, 1]], [[0.1, 0], [0.2, 0.3]])
LAG = ct.tf([1, 3], [1, 2])
GAIN = np.array([[1.0, 2], [0, 1]])


@pytest.mark.parametrize(
    "combine",
    [
        lambda G: K * G,
        lambda G: G * K,
        lambda G: K + G,
        lambda G: G - K,
        lambda G: K - G,
        lambda G: 2 - G * np.float64(3),
        lambda G: GAIN * G + GAIN,
        lambda G: G * G / 2,
        lambda G: G**2,
        lambda G: ct.ss(LAG) * G,
        lambda G: LAG * G[0, 1] + LAG,
        lambda G: G.feedback(K),
        lambda G: ct.feedback(G, K, sign=1),
        lambda G: iqc.ss(ct.feedback(K, G)),
        lambda G: feedback(LAG, G[1, 1]),
        lambda G: feedback(2, G[1, 1]),
        lambda G: iqc.ss(ct.feedback(iqc.tf([1], [1, 1]), G[1, 1])),
        lambda G: ct.series(K, G, K),
        lambda G: ct.parallel(K, G),
        lambda G: ct.append(G, K),
        lambda G: 1 / G[1, 1],
    ],
)
def test_combinations_commute_with_taking_a_member(combine):
    G = iqc.ss([[-a, 1], [0, -b / a]], [[1, 0], [c, 1 / a]], np.eye(2), [[0, 0], [0.5, c]])
    combined = combine(G)
    for values in draws(2):
        np.testing.assert_allclose(
            member(combined, values)(POINTS), combine(G.at(**values))(POINTS), rtol=1e-9, atol=1e-13
        )


def test_the_inverse_of_a_mass_matrix():
    def mass(a, b, c):
        return np.array([[0, 1e6 * a, c], [b, 2e6, 1], [1e-9 * c, 0, 3e-9]])

    inverse = iqc.ss(mass(a, b, c)) ** -1
    assert inverse.repetitions == {"a": 1, "b": 1, "c": 2}
    for values in draws():
        np.testing.assert_allclose(inverse.at(**values).D, np.linalg.inv(mass(**values)), rtol=1e-10)
    with pytest.raises(ValueError, match="singular"):
        iqc.ss(a * np.outer([0.1, 0.7], [1 / 3, 0.9])) ** -1


def test_a_large_loop_gain_is_not_called_ill_posed():
    closed = (1e12 * a * ct.tf(1, [1, 1])).feedback(1e9)
    assert closed.at(a=1).poles().real == pytest.approx(-1e21)


def test_a_varying_parameter_stays_on_its_side_of_the_dynamics():
    p, lag = iqc.Parameter(1, 2, name="p", rate=np.inf), ct.tf(1, [1, 1])
    assert (p * lag - lag * p).repetitions == {"p": 2}


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: 1 / iqc.Parameter(-1, 2, name="J"), ValueError, r"zero, for J in \[-1, 2\]"),
        (lambda: iqc.Parameter(0, 2, name="J") ** -2, ValueError, "zero, for J"),
        (lambda: b / (a - 1), ValueError, "zero, for a"),
        (lambda: 1 / (b - 2 * a - c), ValueError, "zero, for a .* b .* c"),
        (lambda: 1 / (a * a - 2.6 * a + 1.69), ValueError, "zero, for a"),
        (lambda: iqc.tf([1], [a - 1.2, 1]), ValueError, "zero, for a"),
        (lambda: 1 / ((a - 1.2) * ct.tf("s") + 1), ValueError, "zero, for a"),
        (lambda: a / 0, ZeroDivisionError, "zero"),
        (lambda: a + iqc.Parameter(1, 3, name="a"), ValueError, "two different parameters are named 'a'"),
        (lambda: iqc.ss(a, iqc.Parameter(1, 2, name="a", rate=1), 1, 0), ValueError, "two different .* 'a'"),
        (lambda: 2 * iqc.Parameter(1, 2), ValueError, "needs a name"),
        (lambda: a**0.5, ValueError, "whole powers"),
        (lambda: a**10**9, ValueError, "too many"),
        (lambda: (1e200 * a) ** 3, ValueError, "infinite"),
        (lambda: a * np.nan, ValueError, "NaN"),
        (lambda: a * 1j, TypeError, "unsupported"),
        (lambda: float(a), TypeError, "float"),
        (lambda: ct.ss(-a, 1, 1, 0), TypeError, "float"),
        (lambda: iqc.ss([[a, 1], [2]], [1, 0], [1, 0], 0), ValueError, "rows of matrix A"),
        (lambda: iqc.ss(a, "x", 1, 0), TypeError, "matrix B"),
        (lambda: iqc.ss(a, [[1], [2]], 1, 0), ValueError, "B"),
        (lambda: iqc.ss(a, 1, 1, 0, None), ValueError, "timebase"),
        (lambda: iqc.tf([a], [0]), ValueError, "denominator is zero"),
        (lambda: iqc.tf([a, 0, 1], [1, 1]).nominal(), ValueError, "improper"),
        (lambda: iqc.tf([a], [1, 1]) * ct.tf(1, [1, 1], 0.1), ValueError, "mixed timebases"),
        (lambda: iqc.ss([], [], [], [[a, 1, 1]]) * K, ValueError, "sizes"),
        (lambda: iqc.ss(-1, 1, 1, a).feedback(1 / 1.5, 1), ValueError, "ill-posed"),
        (lambda: iqc.tf([a], [1, 1]).at(a=3), ValueError, r"a = 3 is outside its range \[1, 2\]"),
        (lambda: iqc.tf([a], [1, 1]).at(z=3), ValueError, "no parameter named 'z'"),
        (lambda: ct.input_output_response(iqc.tf([a], [1, 1]), np.arange(3.0)), TypeError, "uncertain"),
    ],
)
def test_errors_name_their_cause(build, error, message):
    with pytest.raises(error, match=message):
        build()


def test_divisors_that_only_look_dangerous():
    assert (1 / (a * a - 3 * a + 2.26)).at(a=1.5) == pytest.approx(100)
    assert (1 / iqc.Parameter(1e-20, 1, name="tiny")).at(tiny=1e-20) == pytest.approx(1e20)
    assert (1 / (-a - b)).nominal() == pytest.approx(-1 / 5.5)


def test_pickling():
    system = pickle.loads(pickle.dumps(b / (a * iqc.tf("s") + c) * pickle.loads(pickle.dumps(a + b))))
    assert system.at(a=1, b=3, c=0.5).dcgain() == pytest.approx(24)
    assert hash(pickle.loads(pickle.dumps(a))) == hash(a)


@pytest.mark.parametrize("root", [0, 1])
@pytest.mark.parametrize("case", ["row", "column", "rank one", "double", "full rank", "cancelled"])
def test_a_transfer_matrix_shares_its_integrators(case, root):
    def coefficients(a, b):
        one, two = [1, -root], np.convolve([1, -root], [1, -root])
        lag, other = np.convolve(one, [1, a]), np.convolve(one, [b, 0.1])
        near = np.polyadd(np.convolve(one, [a]), [b])
        return {
            "row": ([[[b], [a, 1]]], [[lag, other]], 1),
            "column": ([[[b]], [[a, 1]], [[1]]], [[lag], [one], [[1, a]]], 1),
            "rank one": ([[near, [b]], [[2 * b], [2 * b]]], [[lag] * 2] * 2, 1),
            "double": ([[np.polyadd(two, near), near], [near, near]], [[np.convolve(two, [1, a])] * 2] * 2, 2),
            "full rank": ([[[a], [1]], [[1], [b]]], [[lag] * 2] * 2, 2),
            "cancelled": ([[one, [0]], [[0], [b]]], [[lag, [1]], [[1], other]], 2),
        }[case]

    num, den, integrators = coefficients(iqc.Parameter(0.2, 0.5, name="a"), iqc.Parameter(1, 2, name="b"))
    member = iqc.tf(num, den, root).at(a=0.3, b=1.2)
    assert (abs(np.linalg.eigvals(member.A) - root) < 1e-6).sum() == integrators
    np.testing.assert_allclose(member(0.3 + 2j), ct.tf(*coefficients(0.3, 1.2)[:2], root)(0.3 + 2j), atol=1e-12)


def assert_follows(system, update, output, states):
    """The response under a random schedule of `p`, against difference equations."""
    rng = np.random.default_rng(0)
    ps, us = rng.uniform(1, 2, 12), rng.normal(size=(12, system.ninputs))
    x, truth = np.zeros(system.nstates), np.zeros(states)
    for p, u in zip(ps, us, strict=True):
        G = system.at(p=p)
        assert G.C @ x + G.D @ u == pytest.approx(output(truth, u, p))
        x, truth = G.A @ x + G.B @ u, np.array(update(truth, u, p), ndmin=1)


VARYING, Z = iqc.Parameter(1, 2, name="p", rate=np.inf), iqc.tf("z")


def test_a_varying_factor_of_a_denominator_stays_in_it():
    for system in (1 / (VARYING * (Z - 0.5)), 1 / (VARYING * Z - 0.5 * VARYING), (VARYING * (Z - 0.5)) ** -1):
        assert_follows(system, lambda x, u, p: 0.5 * x + u / p, lambda x, u, p: x, 1)


def test_a_varying_transfer_matrix_has_the_equations_of_its_entries():
    row = iqc.tf([[[1], [VARYING]]], [1, -0.5], True)
    assert_follows(row, lambda x, u, p: 0.5 * x + u, lambda x, u, p: x[0] + p * x[1], 2)


def test_an_improper_operand_does_not_move_a_varying_parameter():
    p, lag = VARYING, 1 / (Z - 0.5)
    for build in (lambda: Z * (p * lag), lambda: lag * (p * Z), lambda: Z + 1 / (Z - p)):
        with pytest.raises(ValueError, match="in time"):
            build().nominal()
    assert_follows(Z * (lag * p), lambda x, u, p: 0.5 * x + p * u, lambda x, u, p: 0.5 * x + p * u, 1)
    assert_follows(
        Z * (1 / (Z - p) * lag),
        lambda x, u, p: [0.5 * x[0] + u[0], p * x[1] + x[0]],
        lambda x, u, p: p * x[1] + x[0],
        2,
    )
    assert_follows((Z * lag) * p, lambda x, u, p: 0.5 * x + p * u, lambda x, u, p: 0.5 * x + p * u, 1)
    assert_follows((Z + p) / (Z - p / 4), lambda x, u, p: p / 4 * x + u, lambda x, u, p: 1.25 * p * x + u, 1)
    closed = iqc.feedback(1 / (p * Z**2), Z + 0.1)
    assert_follows(closed, lambda x, u, p: [x[1], (u[0] - x[1] - 0.1 * x[0]) / p], lambda x, u, p: x[0], 2)


def test_fast_sampled_poles_are_not_multiplied_out():
    def formula(z, a):
        lags = [1e-4 / (z - 1 + k * 1e-4) for k in range(1, 6)]
        return lags[1] * a * lags[2] * lags[3] * lags[4] + a * lags[0]

    assert formula(Z, a).at(a=1.2)(1 + 1e-4j) == pytest.approx(formula(1 + 1e-4j, 1.2), rel=1e-8)


@pytest.mark.parametrize(
    ("lo", "hi", "build"),
    [
        (1e-6, 1e9, lambda p: iqc.ss(5e-6 - p, 1, 1, 0)),
        (1e-12, 1e3, lambda p: iqc.feedback(ct.tf(1, [1, -3e-12]), p)),
        (1e-3, 1e3, lambda p: iqc.ss(1e-8 - p**3, 1, 1, 0)),
        (1e-12, 1e9, lambda p: iqc.tf([1], [p, 1]).nominal()),
    ],
)
def test_a_range_whose_end_is_lost_to_rounding_is_refused(lo, hi, build):
    with pytest.raises(ValueError, match=r"too wide .* p in"):
        build(iqc.Parameter(lo, hi, name="p"))


def test_a_nominal_in_the_middle_of_the_decades_resolves_a_wide_range():
    p = iqc.Parameter(1e-6, 1e9, name="p", nominal=30)
    loop = iqc.interconnect(iqc.ss(5e-6 - p, 1, 1, 0))
    assert loop.at(p=1e-6).A.item() == pytest.approx(4e-6, rel=1e-6)
    assert not loop.analyze().certified
