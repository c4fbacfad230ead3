"""Jump systems, against closed forms, the recursion of the second moments, and simulation."""

import dataclasses
import math
import pickle

import control as ct
import numpy as np
import pytest
import scipy.linalg

import iqc_control as iqc
from iqc_control.kernel.check import certify
from iqc_control.kernel.timebase import Time

A, B, K = np.array([[1.05, 0.1], [0, 0.95]]), np.array([[0], [0.1]]), np.array([[8.0, 5.0]])
BURSTS, RATES = np.array([[0.6, 0.4], [0.2, 0.8]]), np.array([[-0.7, 0.7], [0.2, -0.2]])


def scalar(a, dt=1):
    return ct.ss(a, 0, 0, 0, dt)


def packet_modes(dt=1, states=(1, 1), v=1, w=1, speed=1):
    """The input is lost or received, and the block is an error of the actuator. The arguments change the units."""
    S, modes = np.array(states), []
    for received in (0, 1):
        closed = A - received * B @ K - (not dt) * np.eye(2)
        modes.append(ct.ss(speed * closed * S / S[:, None], speed * w * B / S[:, None], -received * v * K * S, 0, dt))
    return modes


def moment_rate(matrices, transition, discrete):
    """The rate of a linear Markov jump system, from one second moment per mode."""
    eye = np.eye(len(matrices[0]))
    mixing = np.kron(transition.T, np.eye(eye.size))
    if discrete:
        return math.sqrt(
            abs(np.linalg.eigvals(mixing @ scipy.linalg.block_diag(*map(np.kron, matrices, matrices)))).max()
        )
    flows = scipy.linalg.block_diag(*(np.kron(M, eye) + np.kron(eye, M) for M in matrices))
    return -np.linalg.eigvals(flows + mixing).real.max() / 2


def test_critical_loss_of_a_deadbeat_loop():
    modes = [scalar(2), scalar(0)]  # stable in mean square exactly when 4 p < 1
    assert iqc.JumpSystem(modes, probabilities=[0.2499, 0.7501]).analyze()
    refuted = iqc.JumpSystem(modes, probabilities=[0.25, 0.75]).analyze()
    assert not refuted
    assert refuted.attained == pytest.approx(1)
    system = iqc.JumpSystem(modes, probabilities=[0.16, 0.84])
    assert 0.8 < system.rate().bound < 0.8 + 2e-5
    assert system.analyze(0.80001).certificate.rho == 0.80001
    assert not system.analyze(0.79999)


def test_stable_modes_that_are_unstable_together():
    modes = [ct.ss(M, np.zeros((2, 1)), np.zeros((1, 2)), 0, True) for M in ([[0, 2], [0, 0]], [[0, 0], [2, 0]])]
    assert not iqc.JumpSystem(modes).analyze()
    assert iqc.JumpSystem(modes, transition=[[0.9, 0.1], [0.1, 0.9]]).analyze()


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("dt", [0, 0.1])
def test_random_loops_are_no_slower_than_proven(seed, dt):
    rng = np.random.default_rng(seed)
    transition = rng.dirichlet(np.ones(3), 3) - (not dt) * np.eye(3)
    shapes = (2, 2), (2, 1), (1, 2), (1, 1)
    data = [[0.35 * rng.normal(size=shape) for shape in shapes] for _ in range(3)]
    modes = [ct.ss(a - (not dt) * np.eye(2), b, c, d * (seed % 2), dt) for a, b, c, d in data]
    sign = 1 if dt else -1  # a larger sign * rate is slower

    linear, exact = (
        iqc.JumpSystem(modes, transition=transition).rate(),
        moment_rate([G.A for G in modes], transition, dt),
    )
    assert linear.attained == pytest.approx(exact)
    assert 0 < sign * (linear.bound - exact) < 2e-3

    block = iqc.Sector(-0.3, 0.5) if seed < 3 else iqc.Parameter(-0.3, 0.5)
    result = iqc.JumpSystem(modes, block, transition=transition, sign=-1).rate()
    assert result.verify(exact=True)
    for gain in np.linspace(-0.3, 0.5, 9):
        closed = [ct.feedback(G, gain).A for G in modes]
        assert sign * moment_rate(closed, transition, dt) <= sign * result.bound


def test_a_chain_without_memory_is_independent_switching():
    block = iqc.Sector(-0.2, 0.2)
    independent = iqc.JumpSystem(packet_modes(), block, [0.3, 0.7]).rate()
    assert iqc.JumpSystem(packet_modes(), block, transition=[[0.3, 0.7]] * 2).rate().bound == independent.bound
    nearly = iqc.JumpSystem(packet_modes(), block, transition=[[0.3, 0.7], [0.300001, 0.699999]]).rate()
    assert nearly.bound == pytest.approx(independent.bound, abs=1e-4)
    assert independent.attained < independent.bound < independent.attained + 1e-3


def test_one_mode_is_a_feedback():
    loop = iqc.algorithms.nesterov(1, 10)
    result = iqc.JumpSystem([loop.G], loop.delta).rate(basis=iqc.Basis(lags=1, anticausal=False))
    assert result.bound == pytest.approx(0.751821231, abs=5e-5)


def test_simulation_stays_under_the_bound():
    rho = iqc.JumpSystem(packet_modes(), iqc.SlopeRestricted(-0.2, 0.2), transition=BURSTS).rate().bound
    rng = np.random.default_rng(0)
    x, received, squares = np.tile([1.0, 0.0], (20000, 1)), np.ones(20000, int), []
    for _ in range(40):
        received = (rng.random(20000) < BURSTS[received, 1]).astype(int)
        v = -received[:, None] * (x @ K.T)
        x = x @ A.T + (v - 0.2 * np.tanh(v)) @ B.T
        squares.append((x**2).sum(axis=1).mean())
    weighted = squares / rho ** (2 * np.arange(40))
    assert weighted[20:].max() < weighted[:20].max()


@pytest.mark.parametrize("dt", [0, 1])
def test_units(dt):
    bounds = []
    for states, v, w, speed in (((1, 1), 1, 1, 1), ((1e8, 1e-7), 1e6, 1e-9, 1e6), ((1e-9, 1e-2), 1e-8, 1e-3, 1e-7)):
        speed, block = 1 if dt else speed, iqc.SlopeRestricted(-0.2 / v / w, 0.2 / v / w)
        system = iqc.JumpSystem(
            packet_modes(dt, states, v, w, speed), block, transition=BURSTS if dt else RATES * speed
        )
        bounds.append(system.rate().bound / speed)
    assert np.ptp(bounds) < (3e-5 if dt else 3e-4)


@pytest.mark.parametrize("dt", [0, 1])
def test_certificate_rechecks_and_cannot_be_stretched(dt):
    system = iqc.JumpSystem(packet_modes(dt), iqc.Sector(-0.2, 0.2), transition=BURSTS if dt else RATES)
    proof = pickle.loads(pickle.dumps(system.rate())).certificate
    AB, I0, P = np.hstack([proof.A, proof.B]), np.eye(len(proof.A), len(proof.Q)), proof.P
    flow = AB.T @ P @ I0 + I0.T @ P @ AB + 2 * proof.decay * I0.T @ P @ I0
    assert np.linalg.eigvalsh(proof.Q + (AB.T @ P @ AB - proof.rho**2 * I0.T @ P @ I0 if dt else flow)).max() < 0
    assert proof.verify()
    assert len(proof.multipliers) == 1
    faster = Time(1.0, rho=proof.rho - 0.01) if dt else Time(0.0, decay=proof.decay * 1.05)
    assert certify(dataclasses.replace(proof.claim, time=faster), proof.values, [P, *proof.auxiliary]) is None


def test_a_delay_in_the_loop():
    modes = [ct.ss(A, received * B, -K, 0, 1) for received in (0, 1)]
    result = iqc.JumpSystem(modes, iqc.Delay(1, rate=math.inf), [0.1, 0.9]).rate()
    delayed = [np.block([[A, received * B], [-K, np.zeros((1, 1))]]) for received in (0, 1)]
    assert moment_rate(delayed, np.array([[0.1, 0.9]] * 2), True) <= result.bound < 0.87


def test_a_filter_that_is_too_slow_for_the_best_rate():
    modes = [ct.ss(a, 1, 1, 0, 1) for a in (0.1, 0.4)]
    result = iqc.JumpSystem(modes, iqc.SlopeRestricted(-0.3, 0.3)).rate(basis=iqc.Basis([0.45]))
    assert 0.45 < result.bound < math.sqrt(0.45)  # the filter is faster than rho, but not than its square
    assert result.attained == pytest.approx(math.sqrt((0.4**2 + 0.7**2) / 2))
    assert result.bound == pytest.approx(result.attained, rel=1e-3)


def test_a_norm_bound_gives_stability_but_no_rate():
    system = iqc.JumpSystem(packet_modes(), iqc.Dynamics(0.1), [0.3, 0.7])
    assert system.analyze()
    assert "slow poles" in system.rate().reason


@pytest.mark.parametrize(
    ("mode", "block"),
    [
        (ct.ss(0.5, 0.1, 1, 1, 1), iqc.Sector(0, 2)),  # ill-posed at the gain 1
        (ct.ss(0.5, 0.1, 1, 1, 1), iqc.Sector(1, 2)),
        (ct.ss(0.5, 1, 1, 0, 1), iqc.Sector(1, 2)),  # feasible with a negative P
        (ct.ss(np.diag([0.5, 2]), [[1], [0]], [[1, 0]], 0, 1), iqc.Sector(-0.1, 0.1)),  # a hidden unstable state
        (ct.ss(0, 0.4, 1, 0, 1), iqc.NormBounded(4)),
    ],
)
def test_false_claims_are_not_certified(mode, block):
    result = iqc.JumpSystem([mode, mode], block).analyze()
    assert not result
    assert result.reason


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: iqc.JumpSystem([scalar(1)] * 2, probabilities=[0.5, 0.6]), ValueError, "sum to one, not to 1.1"),
        (lambda: iqc.JumpSystem([scalar(1)] * 2, probabilities=[-1, 2]), ValueError, "not negative"),
        (lambda: iqc.JumpSystem([scalar(1)] * 2, probabilities=[1]), ValueError, "each of the 2 modes"),
        (lambda: iqc.JumpSystem([scalar(1)] * 2, transition=BURSTS.T), ValueError, "row 0"),
        (lambda: iqc.JumpSystem([scalar(1, 0)] * 2, transition=BURSTS), ValueError, "sum to zero"),
        (lambda: iqc.JumpSystem([scalar(1, 0)] * 2), ValueError, "need transition"),
        (lambda: iqc.JumpSystem([scalar(1)], (), [1], transition=[[1]]), ValueError, "not both"),
        (lambda: iqc.JumpSystem([scalar(1), scalar(1, 0)]), ValueError, "mixed timebases"),
        (lambda: iqc.JumpSystem([scalar(1), packet_modes()[0]]), ValueError, "one size"),
        (lambda: iqc.JumpSystem([]), ValueError, "one size"),
        (lambda: iqc.JumpSystem([ct.tf(1, [1, 1], 1)]), TypeError, "StateSpace"),
        (lambda: iqc.JumpSystem([scalar(1)] * 1000), ValueError, "too many modes"),
        (lambda: iqc.JumpSystem([ct.ss(np.eye(99), np.eye(99), np.eye(99), 0, 1)]), ValueError, "too many states"),
        (lambda: iqc.JumpSystem([scalar(0.5)]).analyze(decay=1), ValueError, "rho="),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
