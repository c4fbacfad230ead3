"""Any signal of a diagram serves as an input, an output or a break point."""

import pickle

import control as ct
import numpy as np
import pytest

import iqc_control as iqc
from iqc_control.interconnection.signals import broken_at

POINTS = np.array([0.3j, 0.2 + 2j])


def servo(dt=0):
    k = iqc.Parameter(1, 2, name="k")
    plant = iqc.tf([k], [1, -0.5] if dt else [1, 1], dt, inputs="u", outputs="y")
    control = ct.tf([0.2, 0], [1, -1], dt) if dt else ct.tf([1, 2], [1, 0])
    parts = [plant, ct.tf(control, inputs="e", outputs="u"), ct.summing_junction(["r", "-y"], "e")]
    return iqc.interconnect(parts, inputs="r", outputs="e"), plant.at(k=2)(POINTS), control(POINTS)


@pytest.mark.parametrize("dt", [0, 0.1])
def test_the_gang_of_four(dt):
    loop, P, C = servo(dt)
    S = 1 / (1 + P * C)
    truth = [[P * C * S, P * S], [C * S, -P * C * S]]
    assert np.allclose(loop.between(["r", "u"], ["y", "u"]).at(k=2)(POINTS), truth)
    assert np.allclose(loop.between(outputs="y").between(inputs="u").at(k=2)(POINTS), P * S)
    assert np.allclose(loop.between(0, "r").at(k=2)(POINTS), 1)
    for signal in "euy":
        assert np.allclose(broken_at(loop, signal).at(k=2)(POINTS), S - 1)
        assert np.allclose(broken_at(loop, signal, cut=True).at(k=2)(POINTS), -P * C)
    assert np.allclose(pickle.loads(pickle.dumps(loop)).minreal().between("u", "y").at(k=2)(POINTS), P * S)


def test_a_result_says_its_signals_and_saves(tmp_path):
    loop = servo()[0]
    result = loop.gain(inputs="u", outputs="y")
    assert result.bound == pytest.approx(2 / 3, rel=3e-3)  # k s / (s² + (1 + k) s + 2 k) peaks at k / (1 + k)
    result.save(tmp_path / "gain.json")
    again = iqc.load(tmp_path / "gain.json")
    assert again.verify(exact=True) and "from u to y" in str(again)
    with pytest.raises(ValueError, match="just built"):
        again.loop.gain(inputs="r")


def test_wiring_by_hand_and_vectors():
    P, C = ct.rss(3, 2, 2, name="P", strictly_proper=True), ct.ss([], [], [], [[1, 2], [0, 1]], name="C")
    loop = iqc.interconnect([P, C], [["P.u", "C.y"], ["C.u", "-P.y"]])
    T = ct.feedback(C * P, np.eye(2))(POINTS)
    for at in ("P.u", "C.y", ["C.y[0]", "C.y[1]"]):
        assert np.allclose(broken_at(loop, at).G(POINTS), -T)
    assert np.allclose(loop.between("P.u[1]", "P.y").G(POINTS), ct.feedback(P, C)(POINTS)[:, 1:])
    with pytest.raises(ValueError, match=r"choose among \['P.y\[0\]', 'C.y\[0\]'\]"):
        broken_at(loop, "y")


def test_a_loop_without_a_diagram_has_the_signals_of_G():
    G = ct.ss(ct.rss(3, 3, 3, strictly_proper=True), inputs=["w", "a", "b"], outputs=["v", "x", "y"])
    loop, M = iqc.Feedback(G, iqc.Parameter(0, 1, name="k"), sign=-1), G(POINTS)
    assert np.allclose(loop.between("b", [1, 0]).at(k=1)(POINTS), loop.at(k=1)(POINTS)[::-1, 1:])
    assert np.allclose(loop.between("a", "w").at(k=1)(POINTS), -M[0, 1] / (1 + M[0, 0]))
    for signal in "wv":
        assert np.allclose(broken_at(loop, signal).at(k=1)(POINTS), -M[0, 0] / (1 + M[0, 0]))
        assert np.allclose(broken_at(loop, signal, cut=True).at(k=1)(POINTS), -M[0, 0])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda loop: loop.gain(outputs="Y"), ValueError, "did you mean 'y'"),
        (lambda loop: loop.gain(outputs=["y", "y"]), ValueError, "twice"),
        (lambda loop: loop.gain(inputs=3), ValueError, "out of range"),
        (lambda loop: loop.gain(inputs=[]), ValueError, "names no signal"),
        (lambda loop: loop.gain(inputs=1.5), TypeError, "name or index"),
        (lambda loop: broken_at(loop, "r"), ValueError, "no break point"),
    ],
)
def test_bad_signals(call, error, message):
    with pytest.raises(error, match=message):
        call(servo()[0])
