"""Sampling at any intervals, against exact discretizations."""

import itertools
import math

import control as ct
import numpy as np
import pytest

import iqc_control as iqc

# Zhang, Branicky and Phillips, "Stability of networked control systems" (2001).
ZHANG = ct.ss([[0, 1], [0, -0.1]], [[0], [0.1]], [[-3.75, -11.5]], 0)


def transition(G, intervals):
    """The state after these intervals of w = v held."""
    total = np.eye(G.nstates)
    for h in intervals:
        D = ct.c2d(G, h)
        total = (D.A + D.B @ D.C) @ total
    return total


def radius(G, intervals):
    return abs(np.linalg.eigvals(transition(G, intervals))).max()


def test_the_margin_of_a_textbook_loop(tmp_path, uncapped):
    result = iqc.Feedback(ZHANG, iqc.SampleHold(1)).margin()
    assert 1.68 <= result.bound <= result.attained == pytest.approx(1.7294, abs=1e-3)
    assert radius(ZHANG, result.witness.values[0].values) > 1
    result.save(tmp_path / "proof.json")
    loaded = iqc.load(tmp_path / "proof.json")
    assert loaded.verify(exact=True) and "samples at intervals of 1.729" in str(loaded)


def test_the_margin_of_an_integrator_is_exact(uncapped):
    """x+ = (1 - h) x. The gain bound alone stops at π/2."""
    assert iqc.Feedback(ct.tf(1, [1, 0]), iqc.SampleHold(1), sign=-1).margin().bound == pytest.approx(2, rel=3e-3)


def test_a_rate(uncapped):
    G = ct.ss(0, 1, -1, 0)
    result = iqc.Feedback(G, iqc.SampleHold(1.5)).rate()
    truth = -math.log(0.5) / 1.5
    assert 0.6 * truth < result.bound <= truth and result.attained == pytest.approx(truth, rel=1e-3)


@pytest.mark.parametrize("seed", range(6))
def test_no_pattern_beats_a_proven_margin_or_rate(seed, uncapped):
    rng = np.random.default_rng(seed)
    B, C, S = rng.normal(size=(3, 2)), rng.normal(size=(2, 3)), rng.normal(size=(3, 3))
    G = ct.ss(S - S.T - 0.4 * np.eye(3) - B @ C, B, C, 0)
    margin = iqc.Feedback(G, iqc.SampleHold(1, size=2)).margin()
    decay = iqc.Feedback(G, iqc.SampleHold(margin.bound / 2, size=2)).rate().bound
    for shares in itertools.combinations_with_replacement([0.1, 0.6, 1], 2):
        intervals = margin.bound * np.array(shares)
        assert radius(G, intervals) < 1 and radius(G, intervals / 2) <= math.exp(-decay * intervals.sum() / 2)
    assert margin.attained is None or radius(G, margin.witness.values[0].values) >= 1


def test_a_gain_is_reached_by_a_simulation(uncapped):
    G = ct.ss(0, [[-1, 1]], [[1], [1]], 0)
    loop = iqc.Feedback(G, iqc.SampleHold(1.5, name="S"))
    result, t = loop.gain(), np.linspace(0, 45, 901)
    d = np.sign(np.sin(np.pi * t / 1.5 + 1e-9))
    reached = np.linalg.norm(loop.simulate({"S": 1.5}, t, [d]).outputs) / np.linalg.norm(d)
    assert 1.5 < reached <= 1.02 * result.attained <= 1.02 * result.bound
    assert loop.h2().bound > math.sqrt(1.5 + 0.375 / 0.75)  # an impulse just after a sample


def test_a_simulation_agrees_with_the_exact_discretization():
    loop = iqc.Feedback(ZHANG, iqc.SampleHold(1.5, name="S"))
    response = loop.simulate({"S": [1.5, 0.5, 1]}, [0, 1.5, 2, 3, 4.5], initial_state=[1, 0])
    assert response.states[:2, -1] == pytest.approx(transition(ZHANG, [1.5, 0.5, 1, 1.5])[:, 0], abs=1e-4)
    assert loop.nominal().poles() == pytest.approx(ct.feedback(ZHANG, 1, 1).poles())
    assert isinstance(loop.at(S=1.2), ct.NonlinearIOSystem) and len(loop.sample(2, seed=0)) == 2
    with pytest.raises(ValueError, match="outside"):
        loop.at(S=[1, 2])
    with pytest.raises(ValueError, match="positive intervals"):
        loop.at(S=-1)


def test_an_unstable_pattern_is_named():
    result = iqc.Feedback(ZHANG, iqc.SampleHold(2)).analyze()
    assert "samples at intervals" in result.reason and radius(ZHANG, result.witness.values[0].values) > 1
    states = abs(result.witness.simulate().states[:2])
    assert states[:, -50:].max() > 10 * states[:, :5].max()


def test_refusals_name_their_cause():
    assert "direct feedthrough" in iqc.Feedback(ct.ss(-1, 1, 1, 0.1), iqc.SampleHold(0.1), sign=-1).analyze().reason
    with pytest.raises(ValueError, match="continuous time"):
        iqc.Feedback(ct.ss(0.5, 1, 1, 0, 1), iqc.SampleHold(1))
    with pytest.raises(ValueError, match=r"control\.c2d.*SampleHold"):
        iqc.tf([1], [1, iqc.Parameter(1, 2, name="a")]) * ct.tf(1, [1, 0], 0.1)
