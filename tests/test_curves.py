"""The worst gain and μ over frequency, against closed forms and brute force."""

import itertools
from dataclasses import replace

import control as ct
import matplotlib.pyplot as plt
import numpy as np
import pytest

import iqc_control as iqc
from iqc_control.kernel.check import certify

s = ct.tf("s")


def points(omega, dt):
    return np.exp(1j * omega * dt) if dt else 1j * omega


def brackets(curve, truth, within=2e-3):
    assert curve.certified and np.all(curve.bound >= truth * (1 - 1e-9))
    assert np.allclose(curve.bound, truth, rtol=within) and np.allclose(curve.attained, truth, rtol=within)


@pytest.mark.parametrize("dt", [0, 0.1])
def test_gain_with_a_ball_a_dead_time_and_a_parameter(dt):
    G = ct.c2d(1 / (s * (s + 1)), dt) if dt else 1 / (s * (s + 1))
    delay, lengths = (
        (iqc.Delay(3, min=3, name="T"), [0.3])
        if dt
        else (iqc.Delay(0.3, min=0.1, name="T"), np.linspace(0.1, 0.3, 101))
    )
    forward = iqc.Parameter(0.8, 1.2, name="k") * ct.ss(G) * delay * (1 + iqc.Dynamics(0.1, name="D"))
    omega = np.geomspace(0.05, 30, 15)
    L = np.array(
        [k * G(points(omega, dt)) * np.exp(-1j * omega * T) for k in np.linspace(0.8, 1.2, 41) for T in lengths]
    )
    curve = iqc.interconnect(iqc.feedback(1, forward)).gain_curve(omega)
    brackets(curve, (1 / (abs(1 + L) - 0.1 * abs(L))).max(axis=0))
    assert abs(curve.witness_at(7).system(points(omega[7], dt))) == pytest.approx(curve.attained[7], rel=1e-4)


@pytest.mark.parametrize("dt", [0, 0.1])
def test_mu_of_two_complex_blocks(dt):
    """With two full blocks, μ is the least norm under one scaling (Doyle, 1982)."""
    rng = np.random.default_rng(1)
    G = ct.ss(np.diag([0.5, -0.3, 0.8] if dt else [-1, -3, -0.2]), *rng.normal(size=(3, 3, 3)), dt)
    omega = np.r_[0, np.geomspace(0.1, 30, 9), np.pi / 0.1]
    M = np.moveaxis(G(points(omega, dt)), 2, 0) * [0.5, 2, 2]
    scales = np.c_[np.geomspace(0.01, 100, 2001), np.ones((2001, 2))][:, None]
    truth = np.linalg.norm(scales[..., None] * M / scales[..., None, :], 2, axis=(2, 3)).min(axis=0)
    curve = iqc.Feedback(G, [iqc.Dynamics(0.5), iqc.Dynamics(2, shape=(2, 2))]).mu(omega)
    assert np.allclose(curve.bound, truth, rtol=3e-3) and np.all(curve.bound >= truth * (1 - 1e-4))
    assert np.allclose(curve.attained[1:-1], truth[1:-1], rtol=3e-3)


def test_mu_of_two_real_parameters():
    """s² + c s + k has a pole at jω for c = 0 and k = ω² alone."""
    c, k = iqc.Parameter(0.5, 1.5, name="c"), iqc.Parameter(3, 5, name="k")
    omega = np.linspace(0.5, 4, 8)
    curve = iqc.interconnect(iqc.ss([[0, 1], [-k, -c]], [0, 1], [1, 0], 0)).mu(omega)
    brackets(curve, 1 / np.maximum(2, abs(omega**2 - 4)), within=5e-3)


def test_the_frequencies_hold_a_peak_of_no_width():
    """With one real gain, μ is 0 but at the phase crossover, where the gain 8 fails."""
    curve = iqc.Feedback(ct.tf(1, [1, 3, 3, 1]), iqc.Parameter(5, 7), sign=-1).mu()
    assert curve.bound.max() == pytest.approx(0.5, rel=0.01) and curve.attained.max() == pytest.approx(0.5, rel=2e-3)
    assert curve.omega[curve.bound.argmax()] == pytest.approx(3**0.5, rel=1e-3) and np.median(curve.bound) < 1e-2


def test_the_frequencies_hold_a_sharp_resonance():
    w = iqc.Parameter(9, 11, name="w")
    curve = iqc.interconnect(iqc.ss([[0, 1], [-w * w, -0.002 * w]], [0, 1], [1, 0], 0)).gain_curve()
    assert curve.bound.max() == pytest.approx(500 / 81, rel=2e-3) and np.all(curve.bound < 1.01 * curve.attained)


@pytest.mark.parametrize("seed", range(3))
def test_no_member_exceeds_a_curve(seed):
    rng, dt = np.random.default_rng(seed), seed % 2
    A = rng.normal(size=(3, 3))
    A = A / abs(np.linalg.eigvals(A)).max() * 0.8 - (1 - dt) * np.eye(3)
    G = ct.ss(A, rng.normal(size=(3, 6)) / 3, rng.normal(size=(6, 3)) / 3, rng.normal(size=(6, 6)) / 10, dt)
    corners = rng.normal(size=(3, 1, 1)) / 2
    blocks = [iqc.Parameter(-0.5, 0.3, size=2), iqc.Polytope(corners, rate=0), iqc.Dynamics(0.4)]
    loop, omega = iqc.Feedback(G, blocks), np.array([0, 0.4, 1.5, 3])
    curve, mu, M = loop.gain_curve(omega), loop.mu(omega), np.moveaxis(G(points(omega, dt)), 2, 0)
    values = itertools.product(np.linspace(-0.5, 0.3, 9), corners.ravel(), 0.4 * np.exp(1j * np.linspace(0, 6.3, 60)))
    delta = np.array([np.diag([a, a, b, c]) for a, b, c in values])[:, None]
    T = M[:, 4:, 4:] + M[:, 4:, :4] @ np.linalg.solve(np.eye(4) - delta @ M[:, :4, :4], delta @ M[:, :4, 4:])
    truth = np.linalg.norm(T, 2, axis=(2, 3)).max(axis=0)
    assert np.all(truth <= curve.bound) and np.all(curve.attained[1:] >= 0.995 * truth[1:])
    assert mu.certified and np.all(mu.attained <= mu.bound) and mu.attained.max() <= 1 / loop.margin().bound


def test_an_unstable_loop_is_said_to_be():
    loop = iqc.interconnect(iqc.tf([1], [1, iqc.Parameter(-3, 1, name="a")]))
    assert "not proven stable" in str(loop.gain_curve([1, 2])) and "not stable" in str(loop.mu([0, 1]))
    curve = loop.gain_curve([0, 2], effort=0.1)
    assert list(np.isinf(curve.bound)) == [True, False] and not curve


@pytest.mark.parametrize("question", ["mu", "gain_curve"])
def test_a_curve_saves_draws_and_resists_tampering(question, tmp_path):
    forward = iqc.Parameter(0.5, 2, name="k") * ct.ss(1 / (s * (s + 1))) * (1 + iqc.Dynamics(0.1, name="D"))
    curve = getattr(iqc.interconnect(iqc.feedback(1, forward)), question)([2, 0.5, 1])
    curve.save(tmp_path / "curve.json")
    again = iqc.Curve(iqc.load(tmp_path / "curve.json"))
    assert again.verify(exact=True) and str(again) == str(curve)
    assert np.array_equal([again.bound, again.attained], [curve.bound, curve.attained])
    proof = curve.result.certificate
    claim = proof.claim
    for change in ({"levels": claim.levels * [1, 0.98, 1]}, {"nu": claim.nu[::-1]}, {"question": "gain"}):
        assert certify(replace(claim, **change), proof.values, [proof.P]) is None
    x, y = curve.plot(dB=True, Hz=True).lines[0, 0][0].get_data()
    assert np.allclose([x * 2 * np.pi, 10 ** (y / 20)], [[0.5, 1, 2], curve.bound[[1, 2, 0]]])
    plt.close("all")


@pytest.mark.parametrize("omega", [[], [-1], [[1, 2], [3, 4]], [np.inf], [4]])
def test_bad_frequencies(omega):
    with pytest.raises(ValueError, match="omega"):
        iqc.Feedback(ct.ss(0.5, 1, 1, 0, True), iqc.Parameter(0, 0.1)).mu(omega)


def test_a_frequency_without_a_proof_leaves_the_whole_curve_without_a_bound(tmp_path):
    """1 / (s² + k) has a pole at each frequency from 1 to 2, and at 0.5 its gain is at most 1 / 0.75."""
    k, c = iqc.Parameter(1, 4, name="k"), iqc.Parameter(-0.1, 0.3, name="c")
    iqc.interconnect(iqc.tf([1], [1, c, k])).gain_curve([0.5, 1.5, 3]).result.save(tmp_path / "curve.json")
    curve = iqc.Curve(iqc.load(tmp_path / "curve.json"))
    assert curve.bound == pytest.approx([1 / 0.75, np.inf, 1 / 5], rel=2e-3)
    assert curve.result.bound == np.inf and not curve.certified
    assert "at most inf" in str(curve.result)


@pytest.mark.parametrize("dt", [1e-5, 0.1])
def test_a_zero_at_the_nyquist_frequency_gets_a_bound(dt):
    """Tustin's rule puts one there, so the true gain is 0 and the computed one is rounding."""
    lag = ct.c2d(1 / (10 * dt * s + 1) / (3 * dt * s + 1), dt, "tustin")
    curve = iqc.interconnect(iqc.feedback(iqc.Parameter(1, 3, name="k") * ct.ss(lag), 1)).gain_curve()
    assert curve.omega[-1] == pytest.approx(np.pi / dt) and curve.certified and curve.bound[-1] < 1e-8
    assert "gap" not in curve.result.reason and curve.verify(exact=True)


def test_a_frequency_that_fails_the_check_is_mended_alone(monkeypatch):
    from iqc_control.search import curve_search

    def spoiling(claim, values, storages, first=[True]):  # noqa: B006
        return certify(claim, np.r_[-values[:1], values[1:]] if first and first.pop() else values, storages)

    loop, omega = iqc.interconnect(iqc.tf([1], [1, iqc.Parameter(3, 8, name="a")])), np.array([1.0, 4.0, 9.0])
    monkeypatch.setattr(curve_search, "certify", spoiling)
    excess = loop.gain_curve(omega).bound * abs(1j * omega + 3) - 1
    assert 2e-3 < excess[0] < 2e-2 and np.all((excess[1:] > 0) & (excess[1:] < 1e-3))


def test_mu_is_the_same_between_any_signals():
    parts = [
        iqc.tf([1], [1, iqc.Parameter(3, 8, name="a")], inputs="u", outputs="y"),
        ct.summing_junction(["r", "-y"], "u"),
    ]
    curve = iqc.interconnect(parts, inputs="r", outputs="y").mu([0], inputs="r", outputs="u")
    assert curve.bound == pytest.approx(2.5 / 6.5, rel=2e-3)  # the pole -1 - a reaches 0
