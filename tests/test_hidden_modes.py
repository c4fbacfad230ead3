"""Modes that no block can move: the reasons that name them, and `minreal`."""

import control as ct
import numpy as np
import pytest

import iqc_control as iqc

s, k = ct.tf("s"), iqc.Parameter(1, 3, name="k")


def worst(member, values=(1, 1.5, 2, 2.5, 3)):
    omega = np.geomspace(1e-4, 3000, 6000)
    return max(abs(G(np.exp(1j * omega * G.dt) if G.dt else 1j * omega)).max() for G in map(member, values))


def drive(k, lib=ct, dt=0):
    """A motor under speed control, whose angle nothing reads."""
    A = np.array([[0, 1], [0, -k]], object)
    A, B = (np.eye(2) + dt * A, [0, dt]) if dt else (A, [0, 1])
    P = lib.ss(A.tolist(), B, [0, 1], 0, dt, inputs="u", outputs="y", states=["angle", "speed"])
    K = ct.ss(float(bool(dt)), dt or 1, -4, -2, dt, inputs="y", outputs="v")
    return lib.interconnect([P, K, ct.summing_junction(["v", "d"], "u")], inputs="d", outputs="y")


@pytest.mark.parametrize("dt", [0, 0.1])
def test_a_free_angle(dt):
    loop = drive(k, iqc, dt)
    for question in (loop.gain, loop.analyze, loop.h2, loop.margin, loop.rate):
        reason = question().reason
        assert f"{'z = 1' if dt else 's = 0'} of the state angle" in reason and "minreal()" in reason
    smaller = loop.minreal()
    assert smaller.G.state_labels == ["speed", "x[2]"] and smaller.G.output_labels == loop.G.output_labels
    assert smaller.gain().bound == pytest.approx(worst(lambda k: drive(k, dt=dt)), rel=2e-3)


@pytest.mark.parametrize(
    "K", [(2.3 + 1.7 / s), (2.3 + 1.7 / s) / (0.03 * s + 1), 0.7 * (1 + 1 / (1.3 * s) + 0.2 * s / (0.01 * s + 1))]
)
def test_a_weight_whose_integrator_the_controller_cancels(K):
    W, plant = (0.5 * s + 0.3) / s, lambda k, lib: lib.tf([1.7, 3.1], [1.3, k, 2.9], inputs="u", outputs="y")
    parts = [
        ct.tf(W, inputs="e", outputs="z", name="W"),
        ct.tf(K, inputs="e", outputs="u"),
        ct.summing_junction(["r", "-y"], "e"),
    ]
    loop = iqc.interconnect([plant(k, iqc), *parts], inputs="r", outputs="z")
    assert "s = 0 of the state W_x[0] (in the output z)" in (reason := loop.gain().reason) and "minreal()" in reason
    assert 1 <= loop.minreal().gain().bound / worst(lambda k: W * ct.feedback(1, plant(k, ct) * K)) < 1.005


def test_a_weight_that_the_loop_does_not_cancel():
    weighted = iqc.interconnect(1 / s * iqc.feedback(1, k / (iqc.tf("s") + 1)))
    assert "lies in no loop with a block" in (reason := weighted.gain().reason) and "minreal" not in reason
    assert weighted.minreal().G.nstates == 2


def test_a_free_body_of_which_only_the_stretch_is_read():
    A = [[0, 0, 1, 0], [0, 0, 0, 1], [-k, k, -0.25, 0.25], [k / 2, -k / 2, 0.125, -0.125]]
    body = iqc.ss(A, [0, 0, 1, 0], [1, -1, 0, 0], 0, states=["x1", "x2", "v1", "v2"])
    assert "s = 0" in iqc.interconnect(body).gain().reason
    smaller = iqc.interconnect(body).minreal()
    assert smaller.G.state_labels == ["x1", "v1"]
    assert smaller.gain().bound == pytest.approx(worst(lambda k: 1 / (s**2 + 0.375 * s + 1.5 * k)), rel=2e-3)


def test_rounding_is_reported_and_never_guessed():
    loop = iqc.interconnect(ct.ss([[0.3, 0], [0, 0.1 + 0.2]], [[1], [1]], [[1, -1]], 1, states=["a", "b"]) * k)
    assert "as far as rounding can tell" in loop.gain().reason
    with pytest.warns(UserWarning, match="keeps the mode at s = 0.3"):
        assert loop.minreal().G.nstates == 2


def test_a_cancelled_unstable_pole_is_called_dangerous():
    loop = iqc.Feedback(ct.tf([1, -1], [1, 0, -1]), iqc.Sector(0, 1), -1)
    assert "s = 1" in (reason := loop.analyze().reason) and "grows in the real system" in reason


def test_an_unstable_loop_blames_no_hidden_mode():
    assert "mode at" not in iqc.Feedback(1 / (s - 1), iqc.Sector(0, 0.5), -1).analyze().reason


@pytest.mark.parametrize("seed", range(10))
def test_random_kalman_forms_in_mixed_coordinates(seed):
    rng, sizes = np.random.default_rng(seed), (3, 2, 2)
    A, B, C = rng.integers(-9, 9, (7, 7)), rng.integers(1, 9, (7, 2)), rng.integers(1, 9, (2, 7))
    seen, unread, undriven = np.split(np.arange(7), np.cumsum(sizes)[:2])
    A[np.ix_(np.r_[seen, undriven], unread)], C[:, unread] = 0, 0
    A[np.ix_(undriven, np.r_[seen, unread])], B[undriven] = 0, 0
    T = (np.eye(7) + np.triu(rng.integers(-1, 2, (7, 7)), 1)) @ (np.eye(7) + np.tril(rng.integers(-1, 2, (7, 7)), -1))
    inverse = np.linalg.inv(T).round()
    G = ct.ss(T @ A @ inverse, T @ B, C @ inverse, 0, seed % 2)
    smaller = iqc.Feedback(G, iqc.Sector(0, 1)).minreal().G
    assert smaller.nstates == 3
    assert np.allclose(smaller(1 + 2j), ct.ss(A[:3, :3], B[:3], C[:, :3], 0)(1 + 2j))


@pytest.mark.parametrize("dt", [0, 0.05])
@pytest.mark.parametrize("on_input", [False, True])
def test_a_weight_whose_integrator_the_plant_cancels(dt, on_input):
    """The hidden direction then depends on the parameter."""

    def weighted(k, lib):
        def system(A, B, C, D, **names):
            A, B = np.array(A, object), np.array(B, object)
            A, B = (np.eye(len(A)) + dt * A, dt * B) if dt else (A, B)
            return lib.ss(A.tolist(), B.tolist(), C, D, dt, **names)

        S = lib.feedback(ct.ss([], [], [], 1, dt), system([[0, 1], [0, -k]], [0, 1], [2, 0], 0, states=["x", "v"]))
        W = system([[0]], [0.3], [1], 0.5, states=["weight"])
        return S * W if on_input else W * S

    loop = iqc.interconnect(weighted(k, iqc))
    assert "of the state weight is hidden" in (reason := loop.gain().reason) and "minreal()" in reason
    assert loop.minreal().G.state_labels == ["x", "v"]
    assert 1 <= loop.minreal().gain().bound / worst(lambda k: weighted(k, ct)) < 1.005


def test_an_uncertain_system_loses_copies_of_itself_and_parts_that_nothing_reads():
    G = iqc.ss([[k, 0], [1, -iqc.Parameter(1, 2, name="q")]], [1, 0], [1, 0], 0, states=["x", "unread"], outputs="y")
    smaller = (G + G).minreal()
    assert smaller.nstates == 1 and smaller.repetitions == {"k": 1, "q": 0}
    assert smaller.at(k=2.5)(1j) == pytest.approx(2 / (1j - 2.5))
    assert (G.minreal().state_labels, G.minreal().output_labels) == (["x"], ["y"])
