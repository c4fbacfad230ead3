"""States keep their names, and a name keeps its meaning."""

import pickle

import control as ct
import numpy as np
import pytest

import iqc_control as iqc

k = iqc.Parameter(1, 3, name="k")


def pendulum(gravity=k, dt=0):
    A = np.array([[0, 1], [gravity, -0.5]], object)
    A, B = (np.eye(2) + dt * A, [0, dt]) if dt else (A, [0, 1])
    return iqc.ss(A, B, [6, 3], 0, dt, inputs="u", outputs="y", states=["angle", "rate"], name="arm")


def balanced(dt=0):
    return iqc.interconnect(
        [pendulum(dt=dt), ct.summing_junction(["-y"], "v"), iqc.Saturation(1, inputs="v", outputs="u")]
    )


def test_arithmetic_keeps_each_name_with_its_state():
    lag = ct.ss(-7, 7, 1, 0, states=["current"])
    for system in (
        pendulum() * lag,
        lag * pendulum(),
        lag + pendulum(),
        iqc.feedback(lag, pendulum()),
        -pendulum() / (1 + k * lag / 2.5),
    ):
        G = system.at(k=2.5)
        angle, rate, current = (G.state_index[name] for name in ("angle", "rate", "current"))
        assert G.A[angle, rate] == 1 and G.A[rate, angle] == 2.5 and round(G.A[current, current], 9) in (-7, -14)
    named = iqc.ss(iqc.tf([k], [1, k]), states=["level"])
    assert (ct.tf(1, [1, 2]) * named * k).state_labels == ["level", "x[1]"]


def test_ambiguous_names_are_qualified():
    left = ct.ss(-1, 1, 1, 0, inputs="u", outputs="v", states=["speed"], name="left")
    right = iqc.ss(-k, 1, 1, 0, inputs="v", outputs="w", states=["speed"], name="right")
    rest = [ct.tf(1, [1, 1], inputs="w", outputs="z", name="sensor"), ct.tf(1, [1, 1], inputs="z", outputs="y")]
    loop = iqc.interconnect([left, right, *rest], inputs="u", outputs="y")
    assert loop.G.state_labels == ["left_speed", "right_speed", "sensor_x[0]", "x[3]"]
    assert len(set((right**3).state_labels)) == 3
    assert (right * np.eye(2)).state_labels == ["right_speed", "right_1_speed"]


@pytest.mark.parametrize("dt", [0, 0.05])
def test_regions_simulations_plots_and_files(dt, tmp_path):
    loop = balanced(dt)
    result = loop.region(shape={"angle": 1})
    assert result.bound == loop.region(shape=[1, 0]).bound and "angle = " in str(result.witness)
    response = loop.simulate({}, np.arange(5) * 0.05, initial_state={"rate": 0.1})
    assert response.state_labels == ["angle", "rate"] and list(response.states[:, 0]) == [0, 0.1]
    ax = iqc.plots.region(result, states=["rate", "angle"], samples=1).axes[0, 0]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("rate", "angle")
    result.save(tmp_path / "region.json")
    for other in (iqc.load(tmp_path / "region.json"), pickle.loads(pickle.dumps(result))):
        assert other.certified and other.loop.G.state_labels == other.witness.simulate().state_labels == [
            "angle",
            "rate",
        ]
    for ask in (lambda: loop.region({"angel": 1}), lambda: iqc.plots.region(result, states="angel")):
        with pytest.raises(ValueError, match=r"'angel', which is no state; the states are \['angle', 'rate'\]"):
            ask()


def test_named_states_of_members_keep_their_units():
    P = iqc.ss([[0, 1e3], [-k / 1e3, -1]], [0, 1], [1, 0], 0, states=["mm", "speed"])
    loop = iqc.Feedback(P * np.ones((2, 1)) * np.ones((1, 2)), iqc.Sector(0, 1e-5)), iqc.interconnect(P)
    assert len(set(loop[0].G.state_labels)) == 4
    for G in (loop[1].at(k=2), loop[1].gain().witness.system):
        assert G.state_labels == ["mm", "speed"] and G.A[0, 1] == 1e3
    assert iqc.Feedback(pendulum(), iqc.Delay(0.1), -1).at(0.1, 2).state_labels[:3] == ["angle", "rate", "x[2]"]
