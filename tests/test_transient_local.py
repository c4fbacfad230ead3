"""region() and gain(energy=...) against closed forms and simulation."""

import math
import pickle
import runpy
from dataclasses import replace
from pathlib import Path

import control as ct
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import iqc_control as iqc

pi_loop = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "anti_windup.py"))["pi_loop"]


def boundary(E, count, seed=0):
    """Points on the ellipsoid x'Ex = 1, as columns, with the ends of its axes."""
    sizes, axes = np.linalg.eigh(E)
    y = np.hstack([np.eye(len(E)), np.random.default_rng(seed).normal(size=(len(E), count))])
    return axes / np.sqrt(sizes) @ (y / np.linalg.norm(y, axis=0))


def flow(field, x, duration):
    """The columns of x after this time."""
    solution = solve_ivp(
        lambda t, y: field(t, y.reshape(x.shape)).ravel(), (0, duration), x.ravel(), rtol=1e-7, atol=1e-10
    )
    return solution.y[:, -1].reshape(x.shape)


def returned(end, start):
    return (np.linalg.norm(end, axis=0) < 1e-2 * np.linalg.norm(start, axis=0)).all()


@pytest.mark.parametrize(
    ("G", "block", "radius"),
    [
        (ct.ss(1.2, 1, -0.7, 0, dt=1), iqc.Saturation(1), 5),
        (ct.ss(2, 3, -4, 0), iqc.Saturation(0.5), 0.75),
        (ct.ss(1, 1, -2, 0.5), iqc.Saturation(1), 1),  # an algebraic loop
        (ct.ss(-1, 1, 3, 0), iqc.Deadzone(1), 0.5),
    ],
)
def test_scalar_regions_are_exact(G, block, radius):
    result = iqc.Feedback(G, block).region()
    assert 0.998 * radius <= result.bound < radius < result.attained < 1.003 * radius
    assert result.ellipsoid.item() == pytest.approx(result.bound**-2)


def test_the_sign_and_a_transfer_function():
    result = iqc.Feedback(ct.tf(2, [1, -1]), iqc.Saturation(1), sign=-1).region()
    assert result.bound == pytest.approx(abs(result.loop.G.B.item()), rel=2e-3)


@pytest.mark.parametrize("k", [0, 2])
@pytest.mark.parametrize("shape", [None, [1, 0], [[1, 0.1], [0.1, 0.2]]])
def test_the_pi_loop_returns_from_the_boundary(k, shape):
    loop = pi_loop(k)
    result, G = loop.region(shape), loop.G
    start = boundary(result.ellipsoid, 40)

    def field(t, x):
        return G.A @ x + G.B[:, :1] @ np.clip(G.C[:1] @ x, -1, 1)

    assert returned(flow(field, start, 40), start)
    assert abs(flow(field, result.witness.initial_state[:, None], 20)).max() > 1e3
    S = np.eye(2) if shape is None else np.array(shape)
    inside = result.bound * (boundary(S, 40) if S.ndim == 2 else S[:, None])
    assert (np.einsum("ik,ij,jk->k", inside, result.ellipsoid, inside) <= 1).all() and result.bound < result.attained


def test_anti_windup_enlarges_the_region():
    without, with_it = (pi_loop(k).region([1, 0]) for k in (0, 2))
    assert without.attained < 0.9 < with_it.bound < 1


def regulated(seed, dt):
    """An unstable or integrating plant, two inputs and an output for an uncertainty, and an LQ gain."""
    rng = np.random.default_rng(seed)
    n = rng.integers(1, 4)
    A, B = rng.normal(size=(n, n)), rng.normal(size=(n, 2))
    A -= (np.linalg.eigvals(A).real.max() - 0.3) * np.eye(n)
    G = ct.ss(A, B, np.eye(n), 0)
    G = ct.c2d(G, dt) if dt else G
    K = (ct.dlqr if dt else ct.lqr)(G.A, G.B[:, :1], np.eye(n), 1)[0]
    return G.A, G.B, np.vstack([-K, rng.normal(size=(1, n))])


@pytest.mark.parametrize("seed", range(9))
def test_discrete_loops_return_from_the_boundary(seed):
    dt, rng = 0.2, np.random.default_rng(seed)
    A, B, C = regulated(seed, dt)
    device = [iqc.Saturation(0.7), iqc.RateLimit(2, 30), iqc.Deadzone(0.7)][seed % 3]
    if seed % 3 == 2:
        A, B = A + B[:, :1] @ C[:1], -B
    other = [iqc.Parameter(-0.03, 0.03), iqc.Sector(-0.03, 0.03), iqc.Delay(2)][seed // 3]
    B[:, 1] *= 0.02 if seed // 3 == 2 else 1
    result = iqc.Feedback(ct.ss(A, B, C, 0, dt), [device, other]).region()
    x = start = boundary(result.ellipsoid, 60)
    count = x.shape[1]
    lag, past, choice = np.zeros(count), np.zeros((3, count)), rng.integers(0, 3, count)
    for _ in range(1500):
        v = C @ x
        past = np.vstack([v[1], past[:2]])
        clipped = np.clip(v[0], -0.7, 0.7)
        worst = 0.03 * abs(v[1]) * np.sign(B[:, 1] @ result.ellipsoid @ x)
        w = (
            [clipped, lag, v[0] - clipped][seed % 3],
            [0.03 * (choice - 1) * v[1], worst, past[choice, range(count)]][seed // 3],
        )
        x, lag = A @ x + B @ np.array(w), lag + np.clip((1 - math.exp(-30 * dt)) * (v[0] - lag), -2 * dt, 2 * dt)
    assert returned(x, start) and result.verify()
    assert result.attained is None or result.attained > result.bound


@pytest.mark.parametrize("seed", range(4))
def test_rate_limited_loops_return_from_the_boundary_and_not_from_the_witness(seed):
    A, B, C = regulated(seed, 0)
    result = iqc.Feedback(ct.ss(A, B[:, :1], C[:1], 0), iqc.RateLimit(2, 20)).region()

    def field(t, y):
        return np.vstack([A @ y[:-1] + B[:, :1] @ y[-1:], np.clip(20 * (C[:1] @ y[:-1] - y[-1:]), -2, 2)])

    start = np.pad(boundary(result.ellipsoid, 10), ((0, 1), (0, 0)))
    assert returned(flow(field, start, 40), start)
    assert abs(flow(field, np.r_[result.witness.initial_state, 0][:, None], 80)).max() > 20 * result.attained


def test_dynamic_multipliers_enlarge_the_region():
    A, B, C = regulated(0, 0.2)
    loop = iqc.Feedback(ct.ss(A, B[:, :1], C[:1], 0, 0.2), iqc.RateLimit(2, 30))
    assert loop.region().bound > 1.05 * loop.region(basis=iqc.Basis()).bound


def test_a_lasting_oscillation_is_a_witness():
    """A stable plant that a rate limit drives into a limit cycle."""
    loop = iqc.Feedback(ct.tf([4], [1, 1, 1]), iqc.RateLimit(1, 20), sign=-1)
    result, G = loop.region(), loop.G

    def field(t, y):
        return np.vstack([G.A @ y[:-1] - G.B @ y[-1:], np.clip(20 * (G.C @ y[:-1] - y[-1:]), -1, 1)])

    assert result.bound < result.attained
    assert np.linalg.norm(flow(field, np.r_[result.witness.initial_state, 0][:, None], 150)) > 0.5


def test_a_globally_stable_loop_has_an_unbounded_region():
    for block in (iqc.Saturation(1), iqc.Sector(0, 1)):
        result = iqc.Feedback(ct.ss(-1, 1, -2, 0), block).region()
        assert result.bound == math.inf and not result.ellipsoid.any() and "globally" in result.reason
    integrating = iqc.Feedback(ct.ss(0, 1, -2, 0), iqc.Saturation(1)).region()
    assert 1e4 < integrating.bound < math.inf and integrating.attained is None


def test_a_loop_that_is_unstable_for_small_signals_has_none():
    result = iqc.Feedback(ct.ss(1, 1, 2, 0), iqc.Saturation(1)).region()
    assert not result and result.ellipsoid is None and "small signals" in result.reason
    assert result.witness.values == (1.0,)


@pytest.mark.parametrize("pole", [0, 1])
def test_global_questions_point_to_region(pole):
    loop = iqc.Feedback(ct.ss(pole, [[1, 1]], [[-3], [1]], 0), iqc.Saturation(1))
    for result in (loop.analyze(), loop.gain(), loop.rate(), loop.h2(), loop.peak()):
        assert not result and "region()" in result.reason and "unstable or integrating" in result.reason


def test_the_local_gain_grows_from_the_small_signal_gain():
    """x' = x + sat(-3 x) + d has the gain 1/2 for small d, and the energy 4/3 pushes it out for good."""
    loop = iqc.Feedback(ct.ss(1, [[1, 1]], [[-3], [1]], 0), iqc.Saturation(1))
    small, large, beyond = (loop.gain(energy=energy) for energy in (1e-3, 0.45, 1.34))
    assert 0.5 <= small.bound <= 0.5005 < large.bound and 0.4999 < large.attained <= large.bound
    assert not beyond and "energy up to" in beyond.reason


@pytest.mark.parametrize("seed", range(4))
def test_no_disturbance_passes_the_local_gain(seed):
    """x⁺ = 1.2 x + sat(-0.7 x + f d) + d, with and without a feedthrough f."""
    f, energy = 0.3 * (seed % 2), 1.0 + seed // 2
    result = iqc.Feedback(ct.ss(1.2, [[1, 1]], [[-0.7], [1]], [[0, f], [0, 0]], 1), iqc.Saturation(1)).gain(energy)

    def gains(d):
        x, total = np.zeros(d.shape[1]), 0
        for now in np.pad(d, ((0, 100), (0, 0))):
            x, total = 1.2 * x + np.clip(-0.7 * x + f * now, -1, 1) + now, total + x**2
        return np.sqrt(total / (d**2).sum(axis=0))

    d = np.random.default_rng(seed).uniform(0.2, 1.2, 500) ** np.arange(20)[:, None]
    assert gains(d * np.sqrt(energy / (d**2).sum(axis=0))).max() <= result.bound
    assert result.attained <= result.bound
    if (burst := getattr(result.witness, "inputs", None)) is not None:
        assert (burst**2).sum() <= energy and gains(burst.T).item() == pytest.approx(result.attained, rel=1e-4)


def test_a_global_gain_serves_every_energy():
    G = ct.ss(-1, [[1, 1]], [[-2], [1]], 0)
    assert iqc.Feedback(G, iqc.Sector(0, 1)).gain(energy=1).bound == pytest.approx(1, rel=2e-3)
    loop = iqc.Feedback(G, iqc.Saturation(1))
    assert loop.gain(energy=math.inf).bound == pytest.approx(1, rel=2e-3)
    assert loop.gain(energy=1e-2).bound == pytest.approx(1 / 3, rel=2e-3)
    large = loop.gain(energy=1e6)
    assert 0.8 < large.attained <= large.bound <= 1.002


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_units_do_not_matter(unit):
    loop, states = pi_loop(2), np.array([unit, 1 / unit])
    G, channels = loop.G, np.array([1 / unit, unit])
    scaled = ct.ss(
        unit * G.A * states / states[:, None],
        unit * G.B / channels / states[:, None],
        channels[:, None] * G.C * states,
        0,
    )
    other = iqc.Feedback(scaled, iqc.Saturation(1 / unit))
    assert other.region(1 / states).bound == pytest.approx(loop.region().bound, rel=2e-3)
    assert other.gain(energy=0.25 * unit).bound == pytest.approx(loop.gain(energy=0.25).bound, rel=2e-3)


@pytest.mark.parametrize(
    "make",
    [
        pi_loop(2).region,
        iqc.Feedback(ct.ss(1.05, 0.1, -3, 0, 0.1), iqc.RateLimit(1, 20)).region,
        iqc.Feedback(ct.ss(-1, 1, -2, 0), iqc.Saturation(1)).region,
        lambda: pi_loop(0).gain(energy=0.25),
    ],
)
def test_results_are_rechecked_saved_and_pickled(make, tmp_path):
    result = make()
    assert result.verify(exact=True) and len(result.certificate.multipliers) == 1
    result.save(tmp_path / "proof.json")
    for copy in (iqc.load(tmp_path / "proof.json"), pickle.loads(pickle.dumps(result)), make()):
        assert repr(copy) == repr(result) and np.array_equal(copy.ellipsoid, result.ellipsoid) and copy.verify()


def test_a_stronger_claim_fails_the_check():
    region, gain = pi_loop(2).region().certificate, pi_loop(2).gain(energy=0.25).certificate
    changes = [
        (region, {"level": region.claim.level * 1.01}),
        (region, {"ellipsoid": region.claim.ellipsoid * 0.99}),
        (region, {"shape": np.array([1.0, 2.0])}),
        (region, {"loop": iqc.Feedback(region.claim.loop.G, iqc.Saturation(0.99))}),
        (gain, {"level": gain.claim.level * 0.99}),
        (gain, {"energy": 0.26}),
    ]
    assert not any(replace(proof, claim=replace(proof.claim, **change)).verify() for proof, change in changes)


def test_a_witness_simulates_its_own_experiment():
    witness = iqc.Feedback(ct.ss(1.05, 0.1, -3, 0, 0.1), iqc.RateLimit(1, 20)).region().witness
    states = witness.simulate().states
    assert states[0, 0] == witness.initial_state[0] and abs(states[0, -1]) > 100 * abs(states[0, 0])


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"shape": [1, 2, 3]}, "2 half-axes"),
        ({"shape": [1, -1]}, "negative"),
        ({"shape": [0, 0]}, "not all 0"),
        ({"shape": [[1, 2], [2, 1]]}, "positive definite"),
        ({"shape": [1, np.nan]}, "NaN"),
        ({"engine": "frequency"}, "engine"),
    ],
)
def test_bad_input_is_refused(keywords, message):
    with pytest.raises(ValueError, match=message):
        pi_loop(0).region(**keywords)


def test_bad_energies_and_sizes_are_refused():
    for energy, error in ((0, ValueError), (math.nan, ValueError), ("1", TypeError)):
        with pytest.raises(error, match="energy"):
            pi_loop(0).gain(energy=energy)
    with pytest.raises(ValueError, match=r"states for region\(\): 61, and the limit is 60"):
        iqc.Feedback(ct.ss(np.eye(61), np.ones((61, 1)), np.ones((1, 61)), 0), iqc.Saturation(1)).region()


def test_a_delay_leaves_room_for_a_dynamic_multiplier():
    """A cart under PD control saturates 0.36 m from rest. Constant multipliers prove little more than that."""
    cart = ct.tf(1, [1, 1, 0], inputs="force", outputs="x")
    sensor, drive = iqc.Delay(0.05, inputs="x", outputs="y"), iqc.Saturation(5, inputs="u", outputs="force")
    loop = iqc.interconnect([cart, sensor, ct.tf([-5.35, -13.9], [0.05, 1], inputs="y", outputs="u"), drive])
    assert loop.region().bound > 1.5 * loop.region(basis=iqc.Basis()).bound
