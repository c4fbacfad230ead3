"""What users get of a worst case."""

import math
import pickle

import control as ct
import numpy as np
import pytest

from iqc_control import Dynamics, Feedback, Parameter, Sector, Witness
from iqc_control.worstcase import worst_gain, worst_margin

NAMES = {"inputs": ["w", "force"], "outputs": ["v", "position"]}
SPRING = ct.ss([[0, 1], [-4, -0.4]], [[0, 0], [1, 1]], [[1, 0], [1, 0]], 0, **NAMES)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("dt", [0, 0.1])
@pytest.mark.parametrize("block", [Parameter(-1, 2, name="k"), Dynamics(0.3)])
def test_system_has_the_gain_and_survives_pickling(block, dt, sign):
    G = SPRING.sample(dt, **NAMES) if dt else SPRING
    loop = Feedback(G, block, sign)
    worst = worst_gain(loop, thorough=True)
    witness = Witness.of(loop, worst, loop.time)
    assert ct.linfnorm(witness.system) == pytest.approx((worst.value, witness.frequency), rel=1e-3)
    copy = pickle.loads(pickle.dumps(witness))
    assert (copy.system.dt, copy.system.input_labels, copy.system.output_labels) == (dt, ["force"], ["position"])
    by_hand = G[[1, 0], [1, 0]].lft(sign * ct.ss([], [], [], [[1]], dt) * copy.values[0], 1, 1)
    assert by_hand(0.3 + 0.5j) == pytest.approx(copy.system(0.3 + 0.5j))


def test_names_and_text():
    G = ct.ss(-4, [[1, 1, 1, 1]], np.ones((4, 1)), 0)
    loop = Feedback(G, [Parameter(0, 1, name="k"), Sector(0, 0.5), Parameter(0, 1, name="k")])
    witness = Witness.of(loop, worst_gain(loop), loop.time)
    assert witness.values == (1, 0.5, 1)
    assert witness.named == {"k": 1, "Sector #2": 0.5}
    assert str(witness) == "k = 1, Sector #2 = 0.5, at frequency 0 rad/time unit"
    twins = Feedback(G, [Sector(0, 1, name="f"), Sector(0, 1, name="f")])
    assert Witness(twins, (1, 1)).named == {"f": 1}


def test_poles_without_a_performance_channel():
    loop = Feedback(ct.tf([1], [1, 3, 3, 1]), Sector(0, 1), sign=-1)
    witness = Witness.of(loop, worst_margin(loop, [True]), loop.time)
    assert sorted(witness.system.poles().imag) == pytest.approx([-math.sqrt(3), 0, math.sqrt(3)], abs=1e-6)
    assert witness.frequency == pytest.approx(math.sqrt(3))


def test_a_schedule_has_no_system_but_simulates():
    loop = Feedback(ct.tf([-2, -0.92], [1, -0.5, 0], 1), Sector(0, 1))
    witness = pickle.loads(pickle.dumps(Witness.of(loop, worst_margin(loop, [True], thorough=True), loop.time)))
    assert witness.system is None
    assert "switches with period 2" in str(witness)
    states = witness.simulate(np.arange(200), initial_state=[1, 0]).states
    assert states[:, -1] == pytest.approx(states[:, -5], rel=1e-3)
    assert abs(states[:, -1]).max() > 1e-2
