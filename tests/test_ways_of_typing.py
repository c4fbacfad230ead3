"""Improper parts, quotients and brackets: models that are typed differently and mean the same."""

import copy
import pickle

import control as ct
import numpy as np
import pytest

import iqc_control as iqc

s = iqc.tf("s")
k, b = iqc.Parameter(2, 5, name="k"), iqc.Parameter(1, 2, name="b")
D, T = iqc.Dynamics(1, name="D"), iqc.Delay(0.05, name="T")
PID, AT = ct.tf([0.8, 4, 3], [1, 0]), 0.3 + 1.7j
ERROR = ct.summing_junction(["r", "-y"], "e")


def spring(k=k, b=b, lib=iqc, **names):
    return lib.ss([[0, 1], [-k, -1.4]], [0, b], [1, 0], 0, **names)


def assert_same(system, expected, states):
    assert system.nstates == states
    np.testing.assert_allclose(system(AT), expected, rtol=1e-9)


P, K = spring(3, 2, ct)(AT), PID(AT)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda: iqc.feedback(spring() * PID), P * K / (1 + P * K)),
        (lambda: iqc.feedback(PID * spring()), P * K / (1 + P * K)),
        (lambda: iqc.feedback(spring(), PID), P / (1 + P * K)),
    ],
)
def test_an_ideal_pid_on_a_state_space_plant(build, expected):
    assert build().repetitions == {"b": 1, "k": 1}
    assert_same(build().at(k=3, b=2), expected, 3)


def test_a_pid_with_uncertain_gains_and_a_second_derivative():
    assert_same((spring() * (b + k / s + b * k * s)).at(k=3, b=2), P * (2 + 3 / AT + 6 * AT), 3)
    assert_same((spring() * (s**2 + b)).at(k=3, b=2), P * (AT**2 + 2), 2)


def test_a_derivative_in_a_direct_loop_becomes_a_state():
    lead = iqc.ss(-1, k, 1, b)
    assert_same(iqc.feedback(PID, lead).at(k=3, b=2), K / (1 + K * (2 + 3 / (AT + 1))), 3)


def test_a_delay_equation_as_a_quotient():
    assert_same((1 / (s + 2 * T)).nominal(), 1 / (AT + 2), 1)
    found = (1 / (s**2 + s * T * 0.5 + k)).at(T=0.05, k=3)(AT)
    assert found == pytest.approx(1 / (AT**2 + 0.5 * AT * np.exp(-0.05 * AT) + 3))


def test_a_derivative_passes_a_time_invariant_block_without_repeating_it():
    L = spring() * (1 + 0.2 / (s + 1) * D) * T * PID
    assert L.repetitions == {"D": 1, "T": 1, "b": 1, "k": 1}
    assert L.at(k=3, b=2, D=0.5, T=0.05)(AT) == pytest.approx(P * (1 + 0.1 / (AT + 1)) * np.exp(-0.05 * AT) * K)


def test_a_matrix_of_pids_on_a_plant_with_input_uncertainty():
    gains, value = np.array([[1, 0.3], [-0.2, 2]]), np.array([[0.1, 0.4], [-0.3, 0.2]])
    L = spring() * gains * (np.eye(2) + iqc.Dynamics(1, shape=(2, 2), name="D")) * ct.append(PID, 2 * PID)
    expected = P * gains @ (np.eye(2) + value) @ np.diag([K, 2 * K])
    assert_same(L.at(k=3, b=2, D=value), expected, 6)


@pytest.mark.parametrize("name", [None, "T"])
def test_a_wired_pid_with_dead_time(name):
    delay = iqc.Delay(0.1, name=name, inputs="u", outputs="f")
    parts = [spring(3, 2, ct, inputs="f", outputs="y"), ct.tf(PID, inputs="e", outputs="u"), delay, ERROR]
    w = 1j * np.geomspace(0.01, 100, 4001)
    L = np.array([(spring(3, 2, ct) * ct.ss(PID / (s + 1)))(w) * (w + 1) * np.exp(-w * t) for t in (0, 0.05, 0.1)])
    assert 1 <= iqc.interconnect(parts, inputs="r", outputs="y").gain().bound / abs(L / (1 + L)).max() <= 1.01


def test_a_wired_pid_before_a_saturation():
    parts = [
        spring(inputs="f", outputs="y"),
        ct.tf(-PID, inputs="y", outputs="u"),
        iqc.Sector(0.5, 1, inputs="u", outputs="f"),
    ]
    member = iqc.interconnect(parts, inputs="f", outputs="y").at(2, 3, 0.7)
    assert_same(member, P / (1 + 0.7 * P * K), 3)
    parts[1] = ct.tf(PID, inputs="e", outputs="u")
    with pytest.raises(ValueError, match=r"from \['e'\] to \['u'\] is improper"):  # the sector would get dr/dt
        iqc.interconnect([*parts, ERROR], inputs="r", outputs="y")


def test_an_improper_result_names_its_part():
    with pytest.raises(ValueError, match="transfer function pid is improper"):
        iqc.feedback(ct.tf(PID, name="pid"), spring()).nominal()


def test_a_loop_that_no_signal_shows_is_kept():
    """1 + 2 D has zeros in the right half plane, so its inverse is unstable."""
    assert not iqc.interconnect(iqc.feedback(1, 2 * D) * (1 + 2 * D) / (s + 1)).analyze()
    assert not iqc.interconnect([iqc.ss(2 * D, inputs="a", outputs="a")], inputs=[], outputs=[]).analyze()


UNSTABLE, PI = iqc.ss(b, 1, k, 0), ct.tf([4, 3], [1, 0])
G, C = 3 / (AT - 2), PI(AT)


@pytest.mark.parametrize(
    ("formula", "states"),
    [
        (lambda G, K: G * K / (1 + G * K), 2),
        (lambda G, K: K * G / (G * K + 1), 2),
        (lambda G, K: G / (1 + K * G), 2),
        (lambda G, K: K * (1 + K * G) ** -1, 2),
        (lambda G, K: G * (1 / (1 + G * K)) * K, 2),
        (lambda G, K: -2 * G * K / (3 - -1 * G * K), 2),
        (lambda G, K: G / (1 + G * 4 + K), 2),
        (lambda G, K: G / (K + G), 2),
        (lambda G, K: (T := G * K / (1 + G * K)) * K / (1 + T * K), 3),
    ],
)
def test_a_quotient_is_the_closed_loop(formula, states):
    system = formula(UNSTABLE, PI)
    assert system.repetitions == {"b": 1, "k": 1}
    assert_same(system.at(k=3, b=2), formula(G, C), states)


def test_a_quotient_without_parameters_is_the_closed_loop():
    plant, pi = 3 / (s - 2), 4 + 3 / s
    for formula in (lambda G, K: G * K / (1 + G * K), lambda G, K: 2 * G / (1 - -K * G), lambda G, K: K / (K * G + 1)):
        assert len(formula(plant, pi).poles()) == 2 and formula(plant, pi)(AT) == pytest.approx(formula(G, C))
    assert len((2 / (s - 2) / (1 + plant)).poles()) == 2


def test_quotients_of_matrices_and_with_an_ideal_pid():
    L = iqc.ss([[-1, k], [0, b]], np.eye(2), np.eye(2), 0) * PI
    M = L.at(k=3, b=2)(AT)
    for system in (L * (np.eye(2) + L) ** -1, (np.eye(2) + L) ** -1 * L):
        assert_same(system.at(k=3, b=2), M @ np.linalg.inv(np.eye(2) + M), 4)
    assert_same((PID * spring() / (1 + PID * spring())).at(k=3, b=2), P * K / (1 + P * K), 3)


def test_a_quotient_repeats_no_more_than_its_loop_gain():
    L = spring() * PID * T
    assert (L / (1 + L)).repetitions == {"T": 1, "b": 1, "k": 1}


def test_a_cancellation_between_different_factors_stays():
    for system in (2 / (s - 1) / (1 + k / (s - 1)), (s - 1) / (s + 1) * (k / (s - 1))):
        assert not iqc.interconnect(system).analyze()


def test_factors_that_do_not_commute_are_not_matched_out_of_order():
    p, lag = iqc.Parameter(1, 2, rate=1, name="p"), ct.ss(1, 1, 1, 0)
    assert (p * lag / (1 + p * lag)).nstates == 1
    assert (lag * p / (1 + p * lag)).nstates == 2
    phi = iqc.Sector(1, 2, name="phi")
    assert (lag * phi / (1 + lag * phi)).nstates == 1
    assert ((1 + lag * phi) ** -1 * lag * phi).nstates == 2


@pytest.mark.parametrize(
    "plant", [lambda: sum(b / (s**2 + s + i * k) for i in (1, 2)), lambda: iqc.ss(-k, b, b * k, 0)]
)
def test_brackets_do_not_change_the_repetitions(plant):
    PD, F = 0.1 + 0.5 * s, 30 / (s + 30)
    counts = [sum(L.repetitions.values()) for L in (plant() * PD * F, F * (PD * plant()), plant() * (PD * F))]
    assert max(counts[:2]) <= counts[2]


def test_a_long_sum_can_be_copied():
    total = k / (s + 1)
    for i in range(150):
        total = total + i
    assert pickle.loads(pickle.dumps(copy.deepcopy(total))).nominal().nstates == 1
