"""Feedback as users meet it: inputs, errors, results, solvers and manners."""

import dataclasses
import math
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import control as ct
import numpy as np
import pytest

import iqc_control as iqc
from iqc_control.sdp import centring
from iqc_control.sdp.backends import SolverFailure

LAG = ct.tf([1], [1, 1])
TWO = ct.ss([[-1]], [[1, 1]], [[1], [1]], 0)  # with w = k v, the gain from d to e is 1 / (1 - k)


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: iqc.Feedback(LAG, iqc.Parameter(0, 1, size=2)), ValueError, "sizes do not match"),
        (lambda: iqc.Feedback(LAG, 0.5), TypeError, "delta must be"),
        (lambda: iqc.Feedback("G", iqc.Sector(0, 1)), TypeError, "G"),
        (lambda: iqc.Feedback(LAG, iqc.Sector(0, 1), sign=2), ValueError, "sign"),
        (lambda: iqc.Feedback(ct.ss(-1, 1, 1, 0, None), iqc.Sector(0, 1)), ValueError, "timebase"),
        (lambda: iqc.Feedback(ct.ss(math.nan, 1, 1, 0), iqc.Sector(0, 1)), ValueError, "NaN"),
        (lambda: iqc.Feedback(ct.tf([1, 0], [1]), iqc.Sector(0, 1)), ValueError, "improper"),
        (lambda: iqc.Feedback(LAG, discrete_multiplier()), ValueError, "timebase"),
        (lambda: iqc.Sector(2, 1), ValueError, "lo <= hi"),
        (lambda: iqc.Feedback(LAG, iqc.Sector(0, 1)).gain(), ValueError, "performance channel"),
        (lambda: iqc.Feedback(LAG, iqc.Sector(0, 1)).analyze("strong"), ValueError, "method"),
        (lambda: iqc.Feedback(LAG, iqc.Sector(0, 1)).analyze("rho-hard"), ValueError, "needs a rate"),
        (lambda: iqc.Feedback(LAG, iqc.Sector(0, 1)).analyze(rho=0.9), ValueError, "decay="),
        (lambda: iqc.Feedback(LAG, iqc.Sector(0, 1)).analyze(decay=-1), ValueError, "decay"),
        (lambda: iqc.Feedback(LAG, iqc.Sector(0, 1)).margin(tol=0), ValueError, "tol"),
        (lambda: iqc.Feedback(LAG, iqc.Sector(0, 1, name="a")).margin(of="b"), ValueError, "'b'"),
        (lambda: iqc.Feedback(LAG, iqc.Sector(0, 1)).margin(basis=iqc.Basis([1])), ValueError, "stable"),
        (lambda: iqc.Feedback(LAG, iqc.Sector(0, 1)).margin(basis=[-1]), TypeError, "Basis"),
        (lambda: iqc.Feedback(LAG, iqc.Sector(0, 1)).margin(solver="nonesuch"), ValueError, "not installed"),
        (lambda: iqc.Feedback(LAG, iqc.Sector(0, 1)).margin(solver="SCIPY"), ValueError, "semidefinite"),
        (lambda: iqc.Feedback(TWO, [iqc.Parameter(0, k, name="a") for k in (1, 2)]), ValueError, "'a'"),
        (lambda: iqc.Basis(lags=10**6), ValueError, "limit"),
        (
            lambda: iqc.Feedback(
                ct.ss(-np.eye(70), *[np.ones((70, 1)), np.ones((1, 70)), 0]), iqc.Sector(-1, 0)
            ).analyze(engine="direct"),
            ValueError,
            "limit",
        ),
    ],
)
def test_bad_input_names_its_cause(call, error, cause):
    with pytest.raises(error, match=cause):
        call()


def discrete_multiplier():
    return iqc.Multiplier.from_factors(ct.ss(0.5, [[1, 0]], [[1], [0]], np.eye(2), 1), np.diag([1, -1]), 1)


def test_input_as_users_write_it():
    padded = ct.ss(np.diag([0.5, 0.9, 0.2]), [[1], [0], [1]], [[1, 1, 0]], 0, 1)
    plants = [ct.tf([2], [2, -1], True), ct.ss([[0.5]], [[1]], [[1]], [[0]], 0.01), ct.zpk([], [0.5], 1, dt=1), padded]
    for G in plants:
        for delta in (iqc.Parameter(-1, 1), (iqc.Parameter(np.float32(-1), np.int64(1), size=1.0),)):
            assert iqc.Feedback(G, delta).margin().bound == pytest.approx(0.5, rel=1e-3)


def test_the_sign():
    positive, negative = (iqc.Feedback(LAG, iqc.Sector(0, 5), sign).analyze() for sign in (+1, -1))
    assert negative and not positive
    assert "sign = -1" in str(negative) and "sign = +1" in str(positive)


def test_only_a_shared_name_ties_parameters():
    G = ct.ss(-1, [[1, 1]], [[1], [-1]], 0)  # x' = (-1 + a - b) x
    apart = iqc.Feedback(G, [iqc.Parameter(-1, 1)] * 2).margin()
    tied = iqc.Feedback(G, [iqc.Parameter(-1, 1, name="a")] * 2).margin()
    assert apart.bound == pytest.approx(0.5, rel=1e-3)
    assert tied.bound > 100


def test_a_margin_of_some_blocks():
    G = ct.ss(-1, [[1, 1]], [[1], [1]], 0)  # x' = (-1 + a + b) x
    loop = iqc.Feedback(G, [iqc.Parameter(-0.2, 0.2, name="a"), iqc.Parameter(-0.3, 0.3, name="b")])
    assert loop.margin().bound == pytest.approx(2, rel=1e-3)
    assert loop.margin(of="a").bound == pytest.approx(3.5, rel=1e-3)
    assert loop.margin(of=["b"]).bound == pytest.approx(0.8 / 0.3, rel=1e-3)


def test_loops_without_states_or_without_blocks():
    static = iqc.Feedback(ct.ss([], [], [], [[1, 1], [1, 0]]), iqc.Sector(-0.5, 0.5))
    assert static.gain().bound == pytest.approx(1, rel=1e-3)  # e = k / (1 - k) d
    assert iqc.Feedback(LAG * 3, []).gain().bound == pytest.approx(3, rel=1e-3)
    assert iqc.Feedback(LAG, []).rate().bound == pytest.approx(1, rel=1e-3)


def test_tol_sets_the_accuracy():
    for tol in (1e-2, 1e-6):
        assert 2 <= iqc.Feedback(TWO, iqc.Parameter(-0.5, 0.5)).gain(tol=tol).bound <= 2 * (1 + tol)


def test_a_failure_says_which_of_three_things_happened(monkeypatch):
    unstable = iqc.Feedback(LAG, iqc.Parameter(0, 1.5, name="k")).analyze()
    assert "unstable" in unstable.reason and unstable.witness.values[0] >= 1

    resonant = iqc.Feedback(ct.tf([-1], [1, 0.2, 1]), iqc.Parameter(0, 9, name="k", rate=0.01))
    unproven = resonant.analyze(basis=iqc.Basis())
    assert all(words in unproven.reason for words in ("cannot prove", "frequency", "k weighs most"))

    def broken(*arguments):
        raise SolverFailure("it ran out of steps")

    monkeypatch.setattr(centring, "maximize_last", broken)
    assert "solver failed" in iqc.Feedback(LAG, iqc.Parameter(0, 0.5)).analyze(engine="frequency").reason


def test_an_ill_posed_nominal_is_a_result():
    result = iqc.Feedback(ct.ss(-1, 1, 1, 1), iqc.Parameter(0.5, 1.5)).analyze()
    assert not result and "ill-posed" in result.reason


@pytest.mark.parametrize("engine", ["frequency", "direct"])
@pytest.mark.parametrize("solver", ["clarabel", "SCS"])
def test_other_solvers(solver, engine):
    result = iqc.Feedback(TWO, iqc.Parameter(-0.5, 0.5)).gain(solver=solver, engine=engine)
    assert 2 <= result.bound <= 2.01


def test_mosek_without_a_licence():
    mosek = pytest.importorskip("mosek")
    try:
        mosek.Env().checkoutlicense(mosek.feature.pts)
    except mosek.Error:
        loop = iqc.Feedback(LAG, iqc.Sector(0, 0.5))
        with pytest.raises(ValueError, match="licence"):
            loop.analyze(solver="MOSEK")
        assert loop.analyze() and loop.analyze(solver="SCS")
    else:
        assert iqc.Feedback(LAG, iqc.Sector(0, 0.5)).analyze(solver="MOSEK")


def test_results_print_on_the_safe_side_and_keep_names_as_text():
    result = iqc.Feedback(TWO, iqc.Parameter(-0.5, 0.5, name="<b>k</b>")).gain()
    assert result.bound <= float(str(result).split()[3]) <= result.bound * (1 + 1e-5)
    assert "<b>" not in result._repr_html_() and "&lt;b&gt;k" in result._repr_html_()
    assert pickle.loads(pickle.dumps(result)).verify()


def test_calls_are_repeatable_silent_and_safe_in_threads(capfd):
    G = ct.ss([[-0.3, 0.8], [-0.6, -0.2]], [[1, 0, 1], [0.3, 1, 0]], [[0.2, 0.5], [0, 1], [1, 0]], 0)
    before = pickle.dumps([G.A, G.B, G.C, G.D])
    loop = iqc.Feedback(G, [iqc.Parameter(-0.3, 0.3), iqc.SlopeRestricted(0, 0.1)])

    def ask(question):
        result = getattr(loop, question)()
        return result.bound, result.attained, result.verify(exact=True)

    questions = ["gain", "margin", "rate"] * 2
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, questions)) == list(map(ask, questions))
    assert pickle.dumps([G.A, G.B, G.C, G.D]) == before
    assert capfd.readouterr() == ("", "")


def test_importing_loads_no_heavy_library():
    code = "import sys, iqc_control; iqc_control.Feedback; print({'cvxpy', 'tqdm', 'mosek'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "set()\n"


def test_a_delay_too_long_to_build_still_has_a_gain():
    result = iqc.Feedback(ct.ss(1, [[-1e-5, 1e-5]], [[1], [1]], 0, 1), iqc.Delay(100_000)).gain()
    frequency = np.geomspace(1e-7, 1e-3, 10_000)
    worst = abs(1e-5 / (np.exp(1j * frequency) - 1 + 1e-5 * np.exp(-1e5j * frequency))).max()
    assert worst <= result.bound <= 1.05 * worst


def test_a_hard_multiplier_can_prove_more_than_the_open_loop_has():
    sector = iqc.Multiplier.from_factors([[10, -1], [-1, 1]], [[0, 1], [1, 0]], 1, hard=True, rho=0)
    assert iqc.Feedback(ct.ss(0.99, -0.18, 1, 0, 1), sector).rate().bound == pytest.approx(0.81, rel=1e-4)


def test_a_slowly_varying_parameter_of_a_model_gets_a_varying_witness():
    def gain(rate):
        mass = iqc.Parameter(0.9, 1.1, name="m", rate=rate)
        return iqc.interconnect(iqc.ss([[0, 1 / mass], [-1, -0.3]], [[0], [1]], [[1, 0]], 0)).gain()

    constant, varying = gain(0), gain(math.inf)
    assert constant.bound < varying.attained <= varying.bound


def test_progress_is_logged(caplog):
    with caplog.at_level("INFO", logger="iqc_control"):
        iqc.Feedback(TWO, iqc.Parameter(-0.5, 0.5)).gain()
    assert "checking gain 2.00" in caplog.text


def test_a_delay_that_holds_its_value_is_not_mistaken_for_a_slow_one():
    result = iqc.Feedback(ct.tf(1, [1, 1]), iqc.Delay(0.5, rate=0.3), -1).rate()
    assert result.bound <= result.attained <= 1.91  # the constant delay 0.5 decays at 1.9045


def test_a_witness_has_all_devices_at_one_amplitude():
    def loop(gain):  # the two saturations see one signal, so their outputs cancel
        return iqc.Feedback(ct.ss(-1, [[gain, -gain, 1]], np.ones((3, 1)), 0), [iqc.Saturation(1)] * 2)

    assert loop(0.5).gain().attained == pytest.approx(1)
    assert "unstable or" not in loop(2).analyze().reason


def test_a_result_shows_what_its_claim_says():
    result = iqc.Feedback(ct.ss(0.5, 1, 1, 0, 1), iqc.Sector(0, 0.1)).analyze(rho=0.9)
    assert re.search("rho +0.9", str(dataclasses.replace(result, details=(("rho", "0.1"),))))
    some = iqc.Feedback(TWO, [iqc.Parameter(0, 0.2, name=name) for name in "ab"]).margin(of="a")
    assert re.search("grown +a\n", str(some))


def test_a_static_discrete_loop_with_a_parameter():
    assert iqc.Feedback(ct.ss([], [], [], 0.37, 0.1), iqc.Parameter(-1.1, 1.3)).margin().bound > 2.16


def test_a_method_that_converges_in_one_step():
    assert iqc.algorithms.gradient_descent(1, 1).rate().bound < 2e-4


@pytest.mark.parametrize(
    "block", [iqc.Sector(0, math.inf), iqc.Sector(-0.2, math.inf), iqc.SlopeRestricted(0, math.inf)]
)
@pytest.mark.parametrize("unit", [1, 1e5])
def test_unbounded_sectors_around_strictly_proper_plants(block, unit):
    lag = iqc.Feedback(ct.ss(-1, [[-0.3 * unit, 1]], [[1 / unit], [1]], 0), block)  # x' = -(1 + 0.3 k) x + d
    pole = 1 + 0.3 * block.lo
    for result, truth in ((lag.gain(), 1 / pole), (lag.rate(), pole)):
        assert result.bound == pytest.approx(truth, rel=1.1e-3)
        assert result.verify(exact=True)
    c = iqc.Feedback(ct.tf([1, 2], [1, 3, 1]), block, -1).analyze().certificate
    AB = np.hstack([c.A, c.B])
    half = AB.T @ c.P @ np.eye(*AB.shape)
    assert np.linalg.eigvalsh(half + half.T + c.Q)[-1] < 0


@pytest.mark.parametrize("G", [ct.tf([1], [1, 1, 1]), ct.tf([1, 5], [1, 1, 1]), ct.tf([1, -1], [1, 3, 2]), -LAG])
def test_an_unbounded_sector_needs_a_positive_real_plant(G):
    assert not iqc.Feedback(G, iqc.Sector(0, math.inf), -1).analyze()


def test_an_unbounded_sector_beside_a_parameter():
    G = ct.ss([[-1, 1], [-1, -1]], [[-1, 0], [0, 1]], np.eye(2), 0)  # stable for all gains k >= 0 exactly if p < 1
    loop = iqc.Feedback(G, [iqc.Sector(0, math.inf), iqc.Parameter(-0.5, 0.5)])
    assert 1.99 < loop.margin().bound < 2


@pytest.mark.parametrize("dt", [0, 1])
def test_a_multiplier_with_unknown_signals_fits_the_loop_again(dt):
    G = ct.ss([[-0.3, 0.8], [-0.6, -0.2]], [[1], [0.3]], [[0.2, 0.5]], 0, dt)
    (Pi,) = iqc.Feedback(G, iqc.Parameter(-0.6, 0.6, rate=0.05)).analyze().certificate.multipliers
    assert (Pi.nv, Pi.nw) == (1, 1)
    z = np.exp(0.7j) if dt else 0.7j
    assert all((np.array([1, k]) @ Pi(z) @ np.array([1, k])).real >= 0 for k in (-0.6, 0, 0.6))
    assert iqc.Feedback(G, Pi).analyze()
