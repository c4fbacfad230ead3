"""Bands, phase margins, regions and local gains take a delay from its `min`, and their witnesses are members."""

import math
from dataclasses import replace

import control as ct
import numpy as np
import pytest

import iqc_control as iqc

s = ct.tf("s")
STEPS = pytest.mark.parametrize("dt", [0, 0.1])


def oscillator(dt):
    """Unstable without a delay: in continuous time it is stable only for delays from 0.1 to 1.72."""
    P = ct.tf(1, [1, -0.1, 2])
    P = ct.tf(ct.c2d(P, dt) if dt else P, inputs="a", outputs="y")
    delay = iqc.Delay(8 if dt else 0.8, min=6 if dt else 0.6, name="T", inputs="y", outputs="u")
    loop = iqc.interconnect([P, delay, ct.summing_junction(["u", "d"], "a")], inputs="d", outputs="y")
    omega = np.linspace(1e-3, 6, 30001)
    response = P(np.exp(1j * omega * dt) if dt else 1j * omega)
    return loop, omega, response, -response * np.exp(-1j * np.outer(np.linspace(0.6, 0.8, 3 if dt else 21), omega))


def saved_and_tampered(result, tmp_path):
    result.save(tmp_path / "proof.json")
    copy, certificate = iqc.load(tmp_path / "proof.json"), result.certificate
    assert copy.verify(exact=True) and repr(copy) == repr(result)
    claim = certificate.claim
    longer = [replace(block, max=2 * block.max) if block.is_delay else block for block in claim.loop.delta]
    for change in ({"question": "margin"}, {"loop": iqc.Feedback(claim.loop.G, longer, claim.loop.sign)}):
        assert not replace(certificate, claim=replace(claim, **change)).verify()


@STEPS
def test_a_band(dt, uncapped, tmp_path):
    loop, omega, response, L = oscillator(dt)
    truth, result = abs(response / (1 + L))[:, omega <= 1].max(), loop.gain(band=(0, 1))
    assert truth <= result.bound < 1.01 * truth and result.attained == pytest.approx(truth, rel=1e-3)
    assert 0.6 <= result.witness.named["T"] * (dt or 1) <= 0.8 + 1e-9 and "0 to 1 rad" in repr(result)
    saved_and_tampered(result, tmp_path)


@STEPS
def test_phase_and_delay_margins(dt, uncapped, tmp_path):
    loop, omega, _, L = oscillator(dt)
    crossovers = np.flatnonzero(np.diff(abs(L[0]) > 1))
    lags, margins = np.angle(-L[:, crossovers]), loop.stability_margins("u")
    truths = math.degrees(abs(lags).min()), (lags % (2 * math.pi) / omega[crossovers]).min()
    for result, truth in zip((margins.phase, margins.delay), truths, strict=True):
        assert 0.98 * truth < result.bound <= result.attained == pytest.approx(truth, rel=2e-3)
    assert 0.6 <= margins.phase.witness.named["T"] * (dt or 1) <= 0.8 + 1e-9 and "degrees" in repr(margins.phase)
    assert list(margins.phase.sensitivity()) == ["T"]
    saved_and_tampered(margins.phase, tmp_path)


@STEPS
def test_a_region_and_a_local_gain(dt, uncapped, tmp_path):
    """x' = x - 2 sat(x(t - 0.3)) + d. From x it first drifts for 0.3, so only |x| < 2 exp(-0.3) can return."""
    A, B = (math.exp(dt), math.expm1(dt)) if dt else (1, 1)
    G = ct.ss(A, [[0, -2 * B, B]], [[1], [0], [1]], [[0, 0, 0], [1, 0, 0], [0, 0, 0]], dt)
    length = 3 if dt else 0.3
    known, ranged = (iqc.Feedback(G, [iqc.Delay(length, min=low), iqc.Saturation(1)]) for low in (length, 0))
    region = known.region()
    assert 1.05 * (ranged.region().bound or 0) < region.bound <= 2 * math.exp(-0.3)
    assert region.ellipsoid.shape == (1, 1) and region.bound <= region.attained
    assert known.region([[4.0]]).bound == pytest.approx(2 * region.bound, rel=0.05)
    saved_and_tampered(region, tmp_path)
    gain = known.gain(energy=0.01)
    assert gain.attained <= gain.bound < 1.05 * gain.attained and "at most 0.01" in repr(gain)
    saved_and_tampered(gain, tmp_path)


@pytest.mark.parametrize("shortest", [0, 0.5])
def test_an_ill_posed_loop_gets_a_reason(shortest):
    loop = iqc.Feedback(ct.ss(-1, [[1, 1]], [[1], [1]], [[1, 0], [0, 0]]), iqc.Delay(1, min=shortest))
    results = loop.gain(), loop.rate(), loop.gain(band=(0, 1)), loop.region(), loop.peak(amplitude=1)
    for result in (*results, loop.step_info().overshoot):
        assert not result and "ill-posed" in result.reason
