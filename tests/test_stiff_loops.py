"""h2(), peak() and the direct engine on loops with an optimal controller's very fast pole."""

import warnings

import control as ct
import flint
import numpy as np
import pytest
from scipy.integrate import quad
from scipy.linalg import block_diag, solve_continuous_are

import iqc_control as iqc
from iqc_control.numerics.poles import enclosed
from iqc_control.numerics.riccati import least_storage

s = ct.tf("s")


def under_mixsyn(bandwidth, floor):
    """The response to a force of a mass on an uncertain spring, under a controller with a pole near -1e9."""
    weight = ct.ss((s / 1.5 + bandwidth) / (s + floor))
    with warnings.catch_warnings(action="ignore"):
        K = ct.mixsyn(ct.ss(1 / (2.5 * s**2 + 1.1 * s + 3)), weight, ct.ss([], [], [], 0.02))[0]
    return K, iqc.interconnect(iqc.feedback(iqc.tf([1], [2.5, 1.1, iqc.Parameter(2.7, 3.3, name="k")]), K))


def h2_by_quadrature(K, k):
    def power(omega):
        return abs(1 / (k - 2.5 * omega**2 + 1.1j * omega + K(1j * omega))) ** 2

    return np.sqrt(sum(quad(power, *band, epsrel=1e-5)[0] for band in ((0, 30), (30, 1e4))) / np.pi)


@pytest.mark.parametrize("engine", ["auto", "frequency"])
@pytest.mark.parametrize("design", [(3, 3e-4), (10, 1e-2)])
def test_norms_are_proven_and_meet_the_truth(design, engine, tmp_path):
    K, loop = under_mixsyn(*design)
    for result in (loop.h2(engine=engine), loop.peak(engine=engine)):  # with one output they are equal
        assert result.attained == pytest.approx(h2_by_quadrature(K, **result.witness.named), rel=1e-4)
        assert max(h2_by_quadrature(K, k) for k in (2.7, 3, 3.3)) <= result.bound <= 1.02 * result.attained
    result.save(tmp_path / "proof.json")
    assert iqc.load(tmp_path / "proof.json").verify(exact=True)


def test_the_direct_engine_agrees_with_the_frequency_engine():
    _, loop = under_mixsyn(3, 3e-4)
    assert loop.gain(engine="direct").bound == pytest.approx(loop.gain(engine="frequency").bound, rel=2e-3)


@pytest.mark.parametrize("states", [5, 49, 130])
def test_the_riccati_solution_is_scipys_at_any_size(states):
    rng = np.random.default_rng(states)
    A, B = rng.normal(size=(states, states)) / states**0.5 - 1.5 * np.eye(states), rng.normal(size=(states, 2)) / states
    P = least_storage(A, B, block_diag(np.eye(states), -9 * np.eye(2)))
    np.testing.assert_allclose(P, solve_continuous_are(A, B, np.eye(states), -9 * np.eye(2)), atol=1e-9)


def test_the_enclosures_of_many_complex_poles_hold_the_true_ones():
    rng, truth = np.random.default_rng(0), np.r_[-1 + 1j * np.arange(1, 41), -3]
    modal = block_diag(*([[p.real, p.imag], [-p.imag, p.real]] for p in truth[:-1]), -3)
    T = np.eye(81) + np.diag(rng.integers(-1, 2, 80), 1)  # its inverse is whole too, so A is exact
    values, errors = enclosed(T @ modal @ np.linalg.inv(T).round())
    assert (abs(values[:, None] - np.r_[truth, truth.conj()]).min(axis=1) <= errors).all() and errors.max() < 1e-9


def test_the_margins_of_a_delay_of_thousands_of_steps():
    assert iqc.Feedback(ct.tf(-0.3, [1, -0.5], True), iqc.Delay(2500)).margin().bound > 1e5  # the loop gain is below 1
    result = iqc.Feedback(ct.tf(-3e-4, [1, -1], True), iqc.Delay(2500)).margin()
    truth = (np.pi / 2 / (2 * np.arcsin(3e-4 / 2)) - 0.5) / 2500  # the phase at the crossover reaches -180 degrees
    assert (
        result.bound <= truth + 1 / 2500 and result.attained == pytest.approx(truth, rel=1e-3) and result.bound > 2.09
    )


@pytest.mark.parametrize("seed", range(16))
def test_many_slow_poles_beside_a_very_fast_one(seed):
    """An optimal controller for a plant of high order: its slow poles are small differences of entries near 1e10."""
    rng = np.random.default_rng(seed)
    G = ct.ss(ct.zpk(-(10 ** rng.uniform(-1, 2, 7)), -(10 ** rng.uniform(-1, 2, 8)), 1))
    with warnings.catch_warnings(action="ignore"):
        _, closed, _ = ct.mixsyn(G, ct.ss((s / 2 + 1) / (s + 0.01)), ct.ss((s + 1) / (s + 100)))
    closed = closed[:, [0]] * ct.ss([], [], [], [[1, 1]])
    omega = np.r_[0, np.geomspace(1e-3, 1e4, 40)]
    with flint.ctx.workprec(300):
        A, B, C = (flint.acb_mat(M.tolist()) for M in (closed.A, closed.B, closed.C))
        points = (flint.acb_mat((1j * w * np.eye(closed.nstates)).tolist()) for w in omega)
        M = np.array([(C * (z - A).solve(B)).tolist() for z in points], complex) + closed.D
    result = iqc.Feedback(closed, iqc.Dynamics(0.2)).margin()
    assert (
        result.bound == pytest.approx(5 / abs(M[:, 0, 0]).max(), rel=1e-2) and result.bound < 5 / abs(M[:, 0, 0]).max()
    )
