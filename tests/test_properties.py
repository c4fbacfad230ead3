"""Seeded properties of the analysis: against brute force, between the engines, and under changes of units."""

import itertools
import math

import control as ct
import numpy as np
import pytest

import iqc_control as iqc

pytestmark = pytest.mark.usefixtures("uncapped")


def plant(seed, channels, dt, states=4):
    """A stable plant with one performance channel, whose other channels have norm 1."""
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(states, states))
    poles = np.linalg.eigvals(A)
    A = 0.85 * A / abs(poles).max() if dt else A - (poles.real.max() + 0.3) * np.eye(states)
    B, C = rng.normal(size=(states, channels + 1)), rng.normal(size=(channels + 1, states))
    D = rng.normal(size=(channels + 1,) * 2) * (seed % 2)
    rows = np.r_[[1 / ct.linfnorm(ct.ss(A, B, C, D, dt)[:channels, :channels])[0]] * channels, 1][:, None]
    return ct.ss(A, B, C * rows, D * rows, dt)


def closed(G, gains):
    k = len(gains)
    N = np.diag([*gains, 0])
    CD = np.linalg.solve(np.eye(k + 1) - G.D @ N, np.hstack([G.C, G.D]))
    AB = np.hstack([G.A, G.B]) + G.B @ N @ CD
    return ct.ss(AB[:, : G.nstates], AB[:, -1:], CD[-1:, : G.nstates], CD[-1:, -1:], G.dt)


def slowest(system):
    return abs(system.poles()).max() if system.dt else -system.poles().real.max()


@pytest.mark.parametrize("dt", [0, 0.1])
@pytest.mark.parametrize("seed", range(5))
def test_no_bound_passes_brute_force(seed, dt):
    G = plant(seed, 2, dt)
    loop = iqc.Feedback(G, [iqc.Parameter(-0.8, 0.8), iqc.Parameter(-0.8, 0.8)])
    grid = list(itertools.product(np.linspace(-0.8, 0.8, 9), repeat=2))
    members = [closed(G, gains) for gains in grid]
    worst = max(ct.linfnorm(member)[0] for member in members)
    gain, rate, margin = loop.gain(), loop.rate(), loop.margin()
    assert worst * 0.999 <= gain.attained <= gain.bound <= 1.1 * worst
    assert gain.bound >= worst
    rates = [slowest(member) for member in members]
    assert rate.bound >= max(rates) if dt else rate.bound <= min(rates)
    grown = [slowest(closed(G, margin.bound * np.array(gains))) for gains in grid]
    assert max(grown) < 1 if dt else min(grown) > 0
    assert margin.bound >= 1.25 / 1.001  # what the small-gain test gives


DELTAS = {
    "parameters": [iqc.Parameter(-0.7, 0.7), iqc.Parameter(-0.2, 0.9)],
    "mixed": [iqc.Dynamics(0.6), iqc.Sector(-0.3, 0.8)],
    "slopes": [iqc.SlopeRestricted(0, 0.9), iqc.Parameter(-0.7, 0.7, rate=math.inf)],
}


@pytest.mark.parametrize("dt", [0, 1])
@pytest.mark.parametrize("name", DELTAS)
@pytest.mark.parametrize("seed", range(2))
def test_the_engines_agree(seed, name, dt):
    loop, basis = iqc.Feedback(plant(seed, 2, dt, 3), DELTAS[name]), iqc.Basis([0.3 if dt else -1])
    for question in (loop.gain, loop.margin):
        frequency, direct = (question(basis=basis, engine=engine) for engine in ("frequency", "direct"))
        assert direct.bound == pytest.approx(frequency.bound, rel=1.1e-3)
        assert direct.verify(exact=True)


@pytest.mark.parametrize("dt", [0, 1])
@pytest.mark.parametrize("name", DELTAS)
@pytest.mark.parametrize("seed", range(3))
def test_units_change_no_answer(seed, name, dt):
    G, rng = plant(seed, 2, dt), np.random.default_rng(seed)
    states, channels, (second, d, e) = (10.0 ** rng.uniform(-6, 6, size) for size in (G.nstates, 2, 3))
    second = 1 if dt else second
    inputs, outputs = np.r_[channels, d], np.r_[channels, e][:, None]
    A, B = second * G.A * states / states[:, None], second * G.B * inputs / states[:, None]
    scaled = iqc.Feedback(ct.ss(A, B, G.C * states / outputs, G.D * inputs / outputs, dt), DELTAS[name])
    loop = iqc.Feedback(G, DELTAS[name])
    assert scaled.gain().bound * e / d == pytest.approx(loop.gain().bound, rel=1e-3)
    assert scaled.margin().bound == pytest.approx(loop.margin().bound, rel=1e-3)
    if name != "mixed":
        first, other = loop.rate().bound, scaled.rate().bound
        assert (
            1 - other == pytest.approx(1 - first, rel=1e-4) if dt else other / second == pytest.approx(first, rel=1e-3)
        )


@pytest.mark.parametrize("dt", [0, 1])
def test_a_large_loop(dt):
    G = plant(0, 2, dt, states=120)
    loop = iqc.Feedback(G, [iqc.Parameter(-0.5, 0.5), iqc.Parameter(-0.5, 0.5)])
    result = loop.gain()
    assert result.attained == pytest.approx(ct.linfnorm(closed(G, result.witness.values))[0], rel=1e-4)
    assert result.attained <= result.bound <= 1.02 * result.attained
    hard = loop.analyze("hard")
    assert np.linalg.eigvalsh(hard.certificate.P)[0] > 0
