"""Benchmarks from papers, and inputs of the kinds that broke other tools.

In cases.json, `target` is a value that a known multiplier proves and `limit` one that a real member attains. Both were
computed for this project, in the way that `how` states.
"""

import json
import math
from pathlib import Path

import control as ct
import numpy as np
import pytest

import iqc_control as iqc

pytestmark = pytest.mark.usefixtures("uncapped")

CASES = json.loads((Path(__file__).parent / "cases.json").read_text(encoding="utf-8"))


def build(case):
    plant = case["plant"]
    G = ct.tf(plant["num"], plant["den"], case["dt"]) if "num" in plant else ct.ss(*map(plant.get, "ABCD"), case["dt"])
    specs = [{key: math.inf if value == "inf" else value for key, value in spec.items()} for spec in case["blocks"]]
    return iqc.Feedback(G, [getattr(iqc, spec.pop("kind"))(**spec) for spec in specs])


def merit(question, value):
    return {"margin": value, "rate": 1 - value, "gain": 1 / value}[question]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_case(case):
    question = case["question"]
    if question == "error":
        with pytest.raises(ValueError, match="improper"):
            build(case)
    elif question == "stable":
        assert build(case).analyze().certified == case["target"]
    else:
        result = getattr(build(case), question)()
        assert result.verify(exact=True)
        claimed = merit(question, result.bound)
        assert claimed >= 0.99 * merit(question, case["target"])
        assert claimed <= merit(question, case["limit"]) * (1 + 1e-5)
        assert claimed <= merit(question, result.attained)


@pytest.mark.parametrize("seed", range(4))
def test_transfer_functions_with_poles_over_many_decades(seed):
    poles = -(10 ** np.random.default_rng(seed).uniform(-6, 3, 10))
    G = ct.tf([np.prod(-poles)], np.poly(poles))  # a chain of lags: its peak is 1, at frequency 0
    assert iqc.Feedback(G, iqc.Dynamics(0.25)).margin().bound == pytest.approx(4, rel=1.1e-3)


@pytest.mark.parametrize("frequency", [1e-3, 0.77, 1234.5])
def test_a_parameter_that_destabilises_at_one_frequency(frequency):
    G = ct.tf([-1, 0], [1, 0, frequency**2])  # s² + c s + ω² is stable exactly for c > 0
    result = iqc.Feedback(G, iqc.Parameter(0.2 * frequency, 0.3 * frequency)).margin()
    assert 5 / 1.001 <= result.bound < 5
    assert result.witness.frequency == pytest.approx(frequency, rel=1e-4)


@pytest.mark.parametrize("taps", [5, 60])
def test_delay_lines(taps):
    G = ct.tf(np.ones(taps), np.eye(1, taps + 1)[0], True)  # its peak is the number of taps
    assert iqc.Feedback(G, iqc.NormBounded(1)).margin().bound == pytest.approx(1 / taps, rel=1.1e-3)


@pytest.mark.parametrize("excess", [1e-3, 1e-7, 1e-12, 0])
def test_barely_unstable_loops_are_never_certified(excess):
    assert not iqc.Feedback(ct.tf([-(2 + excess) / 64], [1, -1], True), iqc.Sector(1, 64)).analyze()
    assert not iqc.Feedback(ct.tf([1], [1, 1]), iqc.Parameter(-3, 1 + excess)).analyze()
