"""The automatic basis on loops whose members are far faster than their nominal."""

import control as ct
import numpy as np
import pytest

import iqc_control as iqc

s = ct.tf("s")


@pytest.mark.parametrize("L", [100, 1000, 10000])
@pytest.mark.parametrize("step", [0, 1e-5])
def test_a_stiff_gradient_flow_keeps_its_rate(L, step):
    """x'' + 2 x' + grad f(x) = 0 decays at 2/3 or faster for every L, and at 1 on quadratics."""
    G = ct.ss([[0, 1], [0, -2]], [[0], [-1]], [[1, 0]], 0)
    bound = iqc.Feedback(G.sample(step) if step else G, iqc.Gradient(1, L)).rate().bound
    assert 0.65 <= (-np.log(bound) / step if step else bound) <= 1


def test_a_high_slope_leaves_the_rate_of_the_open_loop():
    G = (s + 0.3) / (s**2 + 0.4 * s + 1) / (s + 2)
    assert 0.199 < iqc.Feedback(G, iqc.SlopeRestricted(0, 3000), sign=-1).rate().bound <= 0.2


def test_a_delay_in_front_of_a_stiff_map():
    """The slope 1000 with the delay 5e-4 takes 0.5 from the damping 2, and so decays at 0.75."""
    G = ct.ss([[0, 1], [-1, -2]], [[0, 0], [-1, 0]], [[0, 0], [1, 0]], [[0, 1], [0, 0]])
    assert 0.65 < iqc.Feedback(G, [iqc.SlopeRestricted(0, 1000), iqc.Delay(5e-4)]).rate().bound < 0.751
