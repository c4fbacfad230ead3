"""Delays with a lower end, against closed forms and exact frequency responses."""

import math
from dataclasses import replace

import control as ct
import numpy as np
import pytest
from scipy.special import jv, lambertw

import iqc_control as iqc
from iqc_control.kernel.check import certify
from iqc_control.kernel.theorems.dead_times import expanded

s, W, INF = ct.tf("s"), np.geomspace(1e-3, 1e2, 20001), math.inf
# Stable only for delays from 0.1002 to 1.7178. Gu, Kharitonov and Chen, "Stability of Time-Delay Systems" (2003).
OSCILLATOR = ct.ss([[0, 1], [-2, 0.1]], [[0, 0], [1, 1]], [[1, 0], [1, 0]], 0)


def remainder(order, y):
    """The all-pass that a ladder leaves, at the frequencies 2 y / h."""
    T = 1j * jv(order + 0.5, y) / jv(order - 0.5, y)
    return (1 - T) / (1 + T)


@pytest.mark.parametrize("order", [2, 4, 10, 64, 200])
def test_a_remainder_has_little_lag_below_its_corner(order):
    y = np.linspace(0.1, 1, 500) * order
    lag = -np.angle(remainder(order, y))
    assert (lag >= 0).all() and (lag <= np.pi / 2 * y / order).all()


@pytest.mark.parametrize("dt", [0, 1])
@pytest.mark.parametrize("seed", range(3))
def test_the_expanded_loop_is_the_same_loop(seed, dt):
    rng = np.random.default_rng(seed)
    G = ct.ss(*(0.3 * rng.normal(size=shape) for shape in [(2, 2), (2, 5), (5, 2), (5, 5)]), dt)
    loop = iqc.Feedback(G, [iqc.Delay(5, min=2, size=2), iqc.Parameter(0, 1), iqc.Delay(3, min=3)], sign=-1)
    plant, blocks, ports = expanded(loop, () if dt else (4, 6))
    for omega in (0.3, 2.5, 9.0):
        point, lag = np.exp(1j * omega) if dt else 1j * omega, lambda tau, omega=omega: np.exp(-1j * omega * tau)
        rests = [] if dt else [*[remainder(4, omega)] * 2, remainder(6, 1.5 * omega)]
        found = []
        for M, delta in [
            (G(point), -np.diag([lag(4), lag(4), 0.7, lag(3)])),
            (
                ct.ss(*(M.astype(float) for M in (plant.A, plant.B, plant.C, plant.D)), dt)(point),
                np.diag([lag(2), lag(2), 0.7, *rests]),
            ),
        ]:
            found.append(
                M[-1, -1] + M[-1, :-1] @ np.linalg.solve(np.eye(len(delta)) - delta @ M[:-1, :-1], delta @ M[:-1, -1])
            )
        assert found[1] == pytest.approx(found[0], rel=1e-9)
    assert ports == (0, 1, -1, -1)[: 2 if dt else 4] and blocks[0].max == 3


def test_a_loop_that_only_its_delay_stabilizes(tmp_path, uncapped):
    result = iqc.Feedback(OSCILLATOR, iqc.Delay(1, min=0.5, name="T")).margin()
    assert 0.5 + 0.5 * result.bound == pytest.approx(1.7178, abs=3e-3) and result.bound <= 2.4358
    assert result.witness.named["T"] == pytest.approx(1.7178, abs=1e-3)
    result.save(tmp_path / "proof.json")
    assert iqc.load(tmp_path / "proof.json").verify(exact=True)
    assert iqc.Feedback(OSCILLATOR, iqc.Delay(1.7, min=0.102)).analyze()
    for block in (iqc.Delay(1.7, min=0.099), iqc.Delay(1.73, min=0.2), iqc.Delay(0.09, min=0.09)):
        assert "This member is unstable" in iqc.Feedback(OSCILLATOR, block).analyze().reason


@pytest.mark.parametrize("question", ["gain", "h2", "peak"])
def test_the_norms_of_a_known_dead_time(question, tmp_path, uncapped):
    T = abs(1 / (2 - W**2 - 0.1j * W - np.exp(-1j * W)))
    truth = T.max() if question == "gain" else math.sqrt((np.trapezoid(T**2, W) + W[0] * T[0] ** 2) / np.pi)
    result = getattr(iqc.Feedback(OSCILLATOR, iqc.Delay(1, min=1)), question)()
    assert truth * (1 - 1e-5) <= result.bound <= 1.02 * truth and result.attained == pytest.approx(truth, rel=1e-3)
    result.save(tmp_path / "proof.json")
    assert iqc.load(tmp_path / "proof.json").verify(exact=True)


@pytest.mark.parametrize(("dead", "engine"), [(2, "auto"), (6, "cells"), (6, "frequency"), (25, "auto")])
def test_a_smith_predictor(dead, engine):
    P, K = 2.5 / (9 * s + 1), (9 * s + 1) / (3.75 * s)
    L, ends = (P * K)(1j * W), (dead - 0.7, dead + 0.7)
    truth = max(
        abs(L / (1 + L + L * (np.exp(-1j * W * t) - np.exp(-1j * W * dead)))).max() for t in np.linspace(*ends, 15)
    )
    parts = [
        ct.tf(K, inputs="e", outputs="u"),
        ct.tf(P, inputs="u", outputs="x"),
        iqc.Delay(ends[1], min=ends[0], inputs="x", outputs="y"),
        iqc.Delay(dead, min=dead, inputs="x", outputs="predicted"),
        ct.summing_junction(["r", "-x", "-y", "predicted"], "e"),
    ]
    assert truth <= iqc.interconnect(parts, inputs="r", outputs="y").gain(engine=engine).bound <= 1.005 * truth


@pytest.mark.parametrize("block", [iqc.Delay(0.3, min=0.3), iqc.Delay(0.3, min=0.2), iqc.Delay(1.2, min=1)], ids=repr)
def test_a_decay_rate_agrees_with_the_lambert_function(block, tmp_path, uncapped):
    """x' = -x(t - τ) has its slowest root at W(-τ) / τ."""
    truth = min(-lambertw(-tau).real / tau for tau in np.linspace(block.min, block.max, 9))
    loop = iqc.Feedback(ct.tf(1, [1, 0]), block, sign=-1)
    result = loop.rate()
    assert 0.995 * truth <= result.bound <= truth and result.attained == pytest.approx(truth, rel=1e-4)
    result.save(tmp_path / "proof.json")
    assert (
        iqc.load(tmp_path / "proof.json").verify(exact=True) and iqc.load(tmp_path / "proof.json").bound == result.bound
    )
    assert loop.analyze(decay=0.8 * truth) and "slower than that rate" in loop.analyze(decay=1.01 * truth).reason


def test_discrete_dead_times_are_states(tmp_path, uncapped):
    G = OSCILLATOR.sample(0.1)
    radii = {k: abs(ct.feedback(G[0, 0], ct.tf(1, [1] + [0] * k, 0.1), 1).poles()).max() for k in range(5, 19)}
    loop = iqc.Feedback(G, iqc.Delay(10, min=5, name="T"))
    assert math.floor(5 + 5 * loop.margin().bound) == max(k for k in radii if radii[k] < 1)
    result, slowest = loop.rate(), max(radii[k] for k in range(5, 11))
    assert slowest <= result.bound <= slowest + 1e-3
    result.save(tmp_path / "proof.json")
    assert iqc.load(tmp_path / "proof.json").verify(exact=True)
    assert abs(loop.nominal().poles()).max() == pytest.approx(radii[5])


@pytest.mark.parametrize(("dt", "rate"), [(0, INF), (0, 0.2), (0.1, INF)])
def test_a_varying_delay_with_a_lower_end(dt, rate, uncapped):
    G, unit = OSCILLATOR.sample(dt) if dt else OSCILLATOR, 10 if dt else 1
    loop = iqc.Feedback(G, iqc.Delay(round(1.1 * unit, 3), min=0.5 * unit, rate=rate))
    result = loop.margin()
    assert 1 < result.bound <= result.attained < 2.04
    block, rng = loop.delta[0], np.random.default_rng(0)
    assert all(block.contains(block.draw(rng, dt), dt) for _ in range(20))


def unstable_roots(G, delay):
    """By the argument principle on 1 - G(s) exp(-s delay), for a stable G whose feedthrough is below 1."""
    omega = np.linspace(0, 60, 60001)
    phase = np.unwrap(np.angle(1 - G(1j * omega) * np.exp(-1j * omega * delay)))
    return abs(round(phase[-1] / np.pi - phase[0] / np.pi)) + int(phase[0] != 0)


@pytest.mark.parametrize("seed", range(12))
def test_windows_of_stability_agree_with_the_nyquist_criterion(seed, uncapped):
    """A resonance that the loop gain lifts above 1 is stable only in windows of the delay."""
    rng = np.random.default_rng(seed)
    G = ct.tf([rng.uniform(-0.5, 0.5), rng.uniform(-0.4, 0.4)], [1, rng.uniform(0.02, 0.2), 1]) + rng.choice([0, 0.3])
    shortest = rng.uniform(0.5, 12)
    result = iqc.Feedback(G, iqc.Delay(shortest + 0.5, min=shortest)).margin()
    assert result.certified == (not unstable_roots(G, shortest))
    if result.certified:
        longest = shortest + 0.5 * min(result.bound, 40)
        assert not any(unstable_roots(G, delay) for delay in np.linspace(shortest, longest, 7))
        assert result.bound > 40 or unstable_roots(G, shortest + 0.5 * 1.02 * result.bound + 1e-3)


def test_a_dead_time_beside_a_nonlinearity(uncapped):
    """The circle criterion for exp(-2s) / (s + 1)."""
    G = ct.ss(-1, [[-1, 0]], [[0], [1]], [[0, 1], [0, 0]])
    result = iqc.Feedback(G, [iqc.Sector(0, 1), iqc.Delay(2, min=2)]).margin()
    truth = -1 / (np.exp(-2j * W) / (1j * W + 1)).real.min()
    assert 0.99 * truth <= result.bound <= truth


@pytest.mark.parametrize("question", ["analyze", "rate"])
def test_a_result_has_its_picture_and_its_multipliers(question):
    result = getattr(iqc.Feedback(OSCILLATOR, iqc.Delay(1, min=0.5)), question)()
    assert len(result.certificate.multipliers) == 2 + (question == "rate")
    assert iqc.plots.plot(result).axes[0, 0].lines


def test_members_keep_to_the_range():
    loop = iqc.Feedback(OSCILLATOR, iqc.Delay(1, min=0.5, name="T"))
    assert (loop.nominal().poles().real < 0).all() and (loop.at(T=0.8).poles().real < 0).all()
    with pytest.raises(ValueError, match="outside"):
        loop.at(T=0.3)


def test_bad_ranges_name_their_cause():
    with pytest.raises(TypeError, match=r"Delay\(12, min=8\)"):
        iqc.Delay(8, 12)
    with pytest.raises(ValueError, match="min <= max"):
        iqc.Delay(1, min=2)
    with pytest.raises(ValueError, match="whole steps"):
        iqc.Feedback(ct.ss(0.5, 1, 1, 0, 1), iqc.Delay(3, min=1.5))
    with pytest.raises(ValueError, match="no size"):
        iqc.Feedback(OSCILLATOR, iqc.Delay(1, min=1)).margin()


def test_tampered_claims_fail():
    proof = iqc.Feedback(OSCILLATOR, iqc.Delay(1, min=0.5)).margin().certificate
    claim, inner = proof.claim, proof.claim.proof
    for false in (
        replace(claim, loop=iqc.Feedback(OSCILLATOR, iqc.Delay(0.55, min=0.05))),
        replace(claim, proof=replace(inner, level=2.5)),
        replace(claim, proof=replace(inner, growing=(True, True))),
        replace(claim, orders=(claim.orders[0] + 1,)),
        replace(claim, orders=()),
        replace(claim, question="gain"),
        replace(claim, time=replace(claim.time, decay=0.1)),
    ):
        assert certify(false, proof.values, (proof.P, *proof.auxiliary), proof.choices) is None


def test_the_sensitivity_of_a_margin_survives_a_range_of_delays_that_shrinks_below_one_step():
    # The loop gain is at most 0.4, so every delay is stable and knowing it better gains nothing.
    margin = iqc.Feedback(ct.ss(0.5, 1, 0.2, 0, True), iqc.Delay(2, min=1, name="T")).margin()
    assert margin.attained is None and margin.sensitivity() == {"T": 0.0}
