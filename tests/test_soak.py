"""A quick slice of the soak test in benchmarks/, and the faults that it has found."""

import control as ct
import pytest
import soak

import iqc_control as iqc


@pytest.mark.parametrize("first", range(0, 100, 20))
def test_random_loops(first):
    outcomes = [soak.run(seed) for seed in range(first, first + 20)]
    assert soak.passed(outcomes), [o for o in outcomes if o.verdict != "proven"]


def test_an_ill_posed_witness_gives_the_values_of_parameters_that_the_model_divides_by():
    L, R = iqc.Parameter(1.6, 2.2, name="L"), iqc.Parameter(4, 6, name="R")
    result = iqc.interconnect(iqc.feedback(iqc.tf([-L / R, 1], [L, L / R, 1]), 0.3)).margin(of="R")
    assert result.attained == pytest.approx(5, rel=1e-3)  # R = 0
    assert 1.6 <= result.witness.named["L"] <= 2.2 and abs(result.witness.named["R"]) < 1e-2


def test_the_margin_of_a_sampled_plant_that_repeats_an_affine_parameter():
    a, b = iqc.Parameter(0.9, 1.1, name="a"), iqc.Parameter(2.5, 3.5, name="b")
    result = iqc.interconnect(iqc.feedback(ct.c2d(iqc.ss(a, b, 1, 0), 0.2), 0.7)).margin(of="b")
    assert result.bound == pytest.approx((3 - 1.1 / 0.7) / 0.5, rel=3e-3)  # 0.7 b = a
