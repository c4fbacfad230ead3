"""What `scipy.io.loadmat` and python-control hand over: accepted, or refused with the call that works."""

import io
import math

import control as ct
import numpy as np
import pytest
import scipy.io
import scipy.sparse

import iqc_control as iqc

s, p, AT = iqc.tf("s"), iqc.Parameter(1, 3, name="p"), 0.3 + 1.7j
A = np.array([[-0.4, -0.2], [0.3, -0.1]])


@pytest.fixture(scope="module")
def m():
    cell = np.empty((1, 2), object)
    cell[0, :] = np.array([1.0, 2]), np.array([3.0])
    data = {"A": scipy.sparse.csc_matrix(A), "B": np.uint8([1, 0]), "C": np.uint8([1, 2]), "D": np.uint8(0), "Ts": 0.05}
    data |= {"num": np.uint8([3, 1]), "lag": np.uint8([1, 5]), "den": np.uint8([1, 2, 200]), "g": np.uint8(200)}
    scipy.io.savemat(
        file := io.BytesIO(),
        data
        | {"cell": cell, "yes": True, "name": "plant", "states": np.array(["x", "speed"], object), "one": np.uint8(1)},
    )
    file.seek(0)
    return scipy.io.loadmat(file)


@pytest.mark.parametrize("k", [p, 2])
@pytest.mark.parametrize(
    ("typed", "tidy"),
    [
        (lambda m, k: iqc.ss(m["A"], m["B"] * k, m["C"], m["D"], m["Ts"]), ct.ss(A, [2, 0], [1, 2], 0, 0.05)),
        (lambda m, k: iqc.ss(m["A"] * k, m["B"], m["C"].T, m["D"], dt=m["one"]), ct.ss(2 * A, [1, 0], [1, 2], 0, 1)),
        (lambda m, k: iqc.ss(k * m["A"], m["A"], m["A"], m["D"]), ct.ss(2 * A, A, A, 0)),
        (lambda m, k: iqc.ss([[0, 1], [-k * m["Ts"], -1]], [0, m["g"]], [1, 0], 0), ct.tf(200, [1, 1, 0.1])),
        (lambda m, k: iqc.tf(m["num"] * k, m["den"]), ct.tf([6, 2], [1, 2, 200])),
        (lambda m, k: iqc.tf(m["num"] * k, m["lag"], m["Ts"]), ct.tf([6, 2], [1, 5], 0.05)),
        (lambda m, k: iqc.tf(m["g"], [m["g"], k]) ** 2, ct.tf(200, [200, 2]) ** 2),
        (lambda m, k: iqc.tf(m["cell"], [[m["den"], [1, k]]]), ct.tf([[[1, 2], [3]]], [[[1, 2, 200], [1, 2]]])),
        (lambda m, k: m["Ts"] * k / (s - m["g"]), ct.tf(0.1, [1, -200])),
        (lambda m, k: 1 / (s * (m["Ts"] * k) + m["g"]), ct.tf(1, [0.1, 200])),
        (
            lambda m, k: iqc.feedback(iqc.ss(m["A"]) * (k / (s + 1)), m["A"]),
            ct.feedback(ct.ss(-np.eye(2), 2 * A, np.eye(2), 0), A),
        ),
    ],
)
def test_systems_from_a_mat_file(m, k, typed, tidy):
    system = typed(m, k)
    system = system.at(p=2) if k is p else system
    assert system.dt == tidy.dt and system.dt is not True
    np.testing.assert_allclose(system(AT), tidy(AT), rtol=1e-12)


def test_other_arguments_from_a_mat_file(m):
    named = iqc.ss(m["A"], m["B"] * p, m["C"], m["D"], name=m["name"], states=m["states"])
    assert (named.name, named.state_labels) == ("plant", ["x", "speed"])
    assert iqc.Polytope([m["A"], -m["A"]]) == iqc.Polytope([A, -A])
    late = iqc.Feedback(ct.tf(1, [1, 2], True), iqc.Delay(m["one"], name="T"), m["one"])
    assert late.at(T=m["one"]).nstates == 2
    assert iqc.SlopeRestricted(m["D"], m["g"], odd=m["yes"]) == iqc.SlopeRestricted(0, 200, odd=True)
    np.testing.assert_array_equal(iqc.Feedback(m["A"], iqc.Dynamics(1)).G.D, A)
    np.testing.assert_allclose((p / (s + 1) * m["A"] - m["A"]).at(p=m["one"])(AT), A / (AT + 1) - A)


@pytest.mark.parametrize("K", [ct.ss(-1, 1, 1, 0), 1 / (s + 1)])
def test_arithmetic_on_the_feedback_of_python_control(K):
    closed, truth = ct.feedback(K, p / (s + 2)), 1 / (AT + 1 + 3 / (AT + 2))
    for system, expected in ((1 - closed, 1 - truth), (2 * closed + 1, 1 + 2 * truth), (-closed * K, -truth * K(AT))):
        assert iqc.interconnect(system).at(p=3)(AT) == pytest.approx(expected)
        assert iqc.ss(system).at(p=3)(AT) == pytest.approx(expected)


def test_the_feedback_that_python_control_refuses_shows_the_call_that_works():
    with pytest.raises(TypeError) as error:
        ct.feedback(ct.tf(1, [1, 1]), p / (s + 2))
    assert "iqc.feedback(K, G)" in str(error.value.__context__)


NONLINEAR = [
    (np.tanh, r"SlopeRestricted\(0, 1, odd=True\)"),
    (math.sin, r"SlopeRestricted\(-1, 1"),
    (np.clip, r"Saturation\(limit\)"),
    (lambda v: v**3, r"iqc.Sector\(lo, hi\)"),
    (ct.nlsys(None, lambda t, x, u, params: u**3, inputs=1, outputs=1), r"iqc.SlopeRestricted\(lo, hi\)"),
    (ct.saturation_nonlinearity(2.5), r"Saturation\(2.5\)"),
    (ct.relay_hysteresis_nonlinearity(1, 0), r"Sector\(0, math.inf\)"),
    (ct.relay_hysteresis_nonlinearity(1, 0.2), "disturbance of at most 0.2"),
    (ct.friction_backlash_nonlinearity(0.2), "disturbance of at most 0.1"),
]


@pytest.mark.parametrize(("value", "advice"), NONLINEAR)
@pytest.mark.parametrize(
    "use",
    [
        lambda value: iqc.Feedback(value, iqc.Sector(0, 1)),
        lambda value: iqc.Feedback(ct.ss(-1, 1, 1, 0), value),
        lambda value: iqc.interconnect([ct.ss(-1, 1, 1, 0), value]),
        lambda value: iqc.feedback(1 / (s + 1), value),
        lambda value: p / (s + 1) * value,
    ],
)
def test_a_nonlinearity_is_refused_with_the_block_to_use(use, value, advice):
    with pytest.raises(TypeError, match=advice):
        use(value)


@pytest.mark.parametrize(
    ("build", "advice"),
    [
        (lambda: np.tanh(p), "SlopeRestricted"),
        (lambda: np.sin(2 * p), "Parameter of its own"),
        (lambda: np.sqrt(np.array([p, p])), "Parameter of its own"),
        (lambda: math.cos(p), "Parameter of its own"),
        (lambda: np.clip(p, 0, 2), "Saturation"),
        (lambda: max(p, 0), "Saturation"),
        (lambda: abs(p), "Sector"),
        (lambda: ct.ss(-p, 1, 1, 0), "iqc.ss"),
    ],
)
def test_a_function_of_a_parameter_is_refused_with_what_to_do(build, advice):
    with pytest.raises(TypeError, match=advice):
        build()
