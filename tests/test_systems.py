import pickle
from fractions import Fraction

import control as ct
import numpy as np
import pytest

from iqc_control.numerics.statespace import balance, common_dt, realization, realize

s, z = ct.tf("s"), ct.tf("z")

# python-control issue 935: poles over seven decades
SEVEN_DECADES = ct.tf(
    [2.50171953958e-24, 6.83219606261e-23, 6.63833591418e-22, 4.01918902221e-21, 1.75573924879e-20, 4.48131226346e-20,
     7.08056828385e-20, 7.86650870339e-20, 5.7926353957e-20, 2.8141834823e-20, 9.13827696112e-21, 1.78355572528e-21,
     1.72035880135e-22, 6.44207899121e-24, 8.6889706464e-26, 4.6292723533e-28, 8.31514896e-31],
    [3e-10, 1.39102347e-07, 1.86756353503e-06, 9.74702157124e-06, 3.09638473856e-05, 2.23648099014e-05,
     1.84371420334e-05, 6.58503941238e-06, 1.00518820959e-06, 8.24377920305e-08, 3.56334482676e-09, 1.480609193e-11,
     1.66134173463e-14, 6.65019597297e-18, 8.92801210043e-22, 4.68853269088e-26, 8.31514896e-31],
)  # fmt: skip


def grid(rows):
    return ct.combine_tf(rows)


def error(G, points):
    """The largest error of the realization, relative to each entry's peak on the points."""
    r = realize(G)
    ours = np.stack([r.C @ np.linalg.solve(x * np.eye(len(r.A)) - r.A, r.B) + r.D for x in points], axis=-1)
    true = G(points, squeeze=False)
    peaks = abs(true).max(axis=-1, keepdims=True)
    return (abs(ours - true) / np.where(peaks > 0, peaks, peaks.max())).max()


def count(G, pole, radius=1e-3):
    return int((abs(np.linalg.eigvals(realize(G).A) - pole) < radius).sum())


@pytest.mark.parametrize(
    ("G", "states"),
    [
        (SEVEN_DECADES, 16),
        (1e-16 / (s + 1e-4) ** 4, 4),
        (ct.tf([[[9 * 10**12], [0]], [[0], [108 * 10**12]]],
               [[[1, 3 * 10**6, 9 * 10**12], [1]], [[1], [1, 6 * 10**6, 36 * 10**12]]]), 4),
        (ct.tf([[[1], [2]], [[-1, 1], [0]], [[3], [1, 0]]],
               [[[1, 1], [1, 0.8, 4]], [[1, 3, 2], [1]], [[1, 5], [1, 2]]]), 7),
        (ct.tf(0.9 ** np.arange(41) * np.cos(np.arange(41)), np.eye(41)[0], 0.02), 40),
        (ct.zpk([-1, -2], [-3, -1 + 2j, -1 - 2j], 5), 3),
        (grid([[1 / (s + 1), 2 / (s + 1), s / (s + 1)]]), 1),
        (ct.tf(3, 2), 0),
    ],
)  # fmt: skip
def test_transfer_functions_convert_to_full_accuracy(G, states):
    points = np.exp(1j * np.linspace(0, np.pi, 50)) if G.dt else 1j * np.logspace(-7, 8, 60)
    assert len(realize(G).A) == states
    assert error(G, points) < 1e-13


def test_cancelled_unstable_poles_stay():
    hidden = ct.tf([1, -1], [1, 0, -1])
    assert count(hidden, 1) == 1
    assert count(ct.tf([1, 0], [1, 0]), 0) == 1
    assert count(grid([[hidden, hidden], [1 / s, hidden * (1 / (s + 2))]]), 1) == 1
    assert count(grid([[hidden, 0], [0, 1 / (s - 1)]]), 1) == 2


SHARED = [
    (1 / s, s / s * 0 + 1, 0, 1),
    (0.75 / (s * (0.375 * s + 1)), 0.75 / (0.125 * s + 0.75), 0, 1),
    ((s + 0.125) / (s**2 * (s + 3.25)), (0.25 * s + 1) / (0.125 * s**2 + 0.25 * s + 1), 0, 2),
    (1.25 / ((s - 0.75) * (s + 0.125)), 2.5 / (s + 1.75), 0.75, 1),
    (1.25 / ((s - 0.75) ** 2 * (s + 0.125)), 1 + (s - 0.75) ** 2 / (s + 1.75) ** 2, 0.75, 2),
    (1 / ((s**2 + 0.375) * (s + 0.125)), 1 + (s**2 + 0.375) / (s + 1.75) ** 2, 0.375**0.5 * 1j, 1),
    (0.125 / ((z - 1) * (z - 0.875)), 0.25 / (z - 0.75), 1, 1),
    (0.125 / ((z - 1) ** 2 * (z - 0.984375)), 1 + (z - 1) ** 2 / (z - 0.25) ** 2, 1, 2),
]


@pytest.mark.parametrize("unit", [1, 3 * 2.0**-20, 5 * 2.0**20])
@pytest.mark.parametrize(("G", "K", "pole", "order"), SHARED)
def test_entries_share_unstable_and_boundary_poles(G, K, pole, order, unit):
    P = grid([[-G, unit * G], [-K * G, unit * G]])
    assert count(P, pole, 1e-7) == order
    assert error(P, np.exp(1j * np.linspace(0.1, 3, 9)) if P.dt else 1j * np.logspace(-1, 2, 9)) < 1e-12


def test_a_generalized_plant_in_decimals_has_its_integrator_once():
    G, W = 0.7 / (s * (0.3 * s + 1.1)), (0.6 * s + 3.1) / (s + 0.013)
    assert count(grid([[W, -W * G], [0, 0.1], [1, -G]]), 0) == 1


@pytest.mark.parametrize(
    ("G", "K"),
    [
        (0.7 / (s * (0.3 * s + 1.1)), 0.7 / (0.13 * s + 0.7)),
        ((s + 0.1) / (s**2 * (s + 3.3)), (0.3 * s + 1) / (0.1 * s**2 + 0.3 * s + 1)),
        (1.3 / ((s - 0.7) * (s + 0.1)), 2.6 / (s + 1.9)),
        (1.3 / ((s - 0.7) ** 2 * (s + 0.1)), 1 + (s - 0.7) ** 2 / (s + 1.9) ** 2),
        (1 / ((s**2 + 0.3) * (s + 0.1)), 1 + (s**2 + 0.3) / (s + 1.9) ** 2),
        (0.1 / ((z - 1) * (z - 0.9)), 0.3 / (z - 0.7)),
        (0.1 / ((z - 1) ** 2 * (z - 0.99)), 1 + (z - 1) ** 2 / (z - 0.3) ** 2),
    ],
)
def test_a_pole_that_is_shared_only_up_to_rounding_is_refused(G, K):
    with pytest.raises(ValueError, match=r"the plant is ambiguous.*up to rounding.*StateSpace"):
        realize(grid([[-G, G], [-K * G, G]]), "the plant")


@pytest.mark.parametrize("gap", [1, 1e-4, 1e-9])
def test_a_real_second_mode_is_never_dropped(gap):
    G = 1 / ((s - 0.7) * (s + 0.1))
    assert count(grid([[-G, G], [-(1 + gap) * G, G]]), 0.7) == 2
    assert count(grid([[G, gap**2 * G], [gap**2 * G, 0]]), 0.7) == 2
    assert count(grid([[1 / (s - 0.7), 1 / (s - 0.7 - 1e-4 * gap**0.5)]]), 0.7) == 2
    assert count(grid([[G, 0], [0, G * (2.6 / (s + 1.9))]]), 0.7) == 2


def test_nearly_equal_stable_entries_stay_different():
    P = grid([[1 / (s + 1), 1 / (s + 1 + 2.0**-52)], [1 / (s + 2), 0]])
    assert sorted(realize(P).A.diagonal()) == [-2, -1 - 2.0**-52, -1]


@pytest.mark.parametrize("seed", range(20))
def test_unstable_poles_have_their_mcmillan_degree(seed):
    rng = np.random.default_rng(seed)
    pole, residue = rng.choice([0, 1.25]), rng.integers(1, 9, (3, seed % 2 + 1)) @ rng.integers(1, 9, (seed % 2 + 1, 3))
    rows, columns = 2.0 ** rng.integers(-20, 20, (2, 3))
    P = grid([[rows[i] * columns[j] * (float(residue[i, j]) / (s - pole) + 3.0 / (s + rng.integers(1, 90) / 8))
               for j in range(3)] for i in range(3)])  # fmt: skip
    assert count(P, pole, 1e-12) == np.linalg.matrix_rank(residue)
    assert error(P, 1j * np.logspace(-1, 2, 9)) < 1e-10


@pytest.mark.parametrize("dt", [0, 0.3])
@pytest.mark.parametrize("seed", range(3))
def test_an_integrator_that_a_round_trip_has_rounded_is_refused(seed, dt):
    rng = np.random.default_rng(seed)
    G = ct.ss(np.diag([0, -1, -3]), rng.normal(size=(3, 2)), rng.normal(size=(2, 3)), 0)
    with pytest.raises(ValueError, match="ambiguous"):
        realize(ct.tf(G.sample(dt) if dt else G))


def test_a_slow_pair_of_poles_is_not_taken_for_a_double_integrator():
    satellite = ct.tf([[[1], [0]], [[0], [1]]], [[np.polymul([1, 0, -4e-6], [1, 5e3]), [1]], [[1], [1, 0]]])
    assert np.sort(np.linalg.eigvals(realize(satellite).A).real) == pytest.approx([-5e3, -2e-3, 0, 2e-3])


def test_an_integrator_does_not_swallow_poles_near_one():
    dt, rates = 1e-3, [-2, -1, -0.5, 0, 0.1]
    a, b = ct.tf([dt], [1, -1], dt), ct.tf([dt**4], np.poly(np.exp(np.delete(rates, 3) * dt)), dt)
    poles = np.linalg.eigvals(realize(grid([[a, a], [b, b]])).A)
    assert np.sort(np.log(poles.real) / dt) == pytest.approx(rates, abs=5e-3)  # the coefficients hold no more


def test_state_space_is_copied_untouched():
    G = ct.ss([[0, 0], [0, -1]], [[0], [1]], [[0, 1e9]], 0, True)
    r = realize(G)
    G.A[0, 0] = 5
    assert r.A.tolist() == [[0, 0], [0, -1]] and r.C.tolist() == [[0, 1e9]] and r.dt is True
    assert not any(M.flags.writeable for M in (r.A, r.B, r.C, r.D))
    assert pickle.loads(pickle.dumps(r)).system().nstates == 2


@pytest.mark.parametrize("value", [2, np.float32(2), [[2]], Fraction(2), 2 + 0j, ct.tf(4, 2), ct.ss([], [], [], 2)])
def test_static_gains(value):
    r = realize(value)
    assert r.D.tolist() == [[2.0]] and (r.A.shape, r.B.shape, r.C.shape, r.dt) == ((0, 0), (0, 1), (1, 0), None)


@pytest.mark.parametrize(
    ("system", "kind", "words"),
    [
        (ct.ss(np.nan, 1, 1, 0), ValueError, "NaN"),
        (ct.tf([np.inf], [1, 1]), ValueError, "infinite"),
        ([[1j]], ValueError, "complex"),
        (ct.tf([[[5]], [[2e-9, 3e-4, 1]]], [[[0.002, 1]], [[0.002, 1]]]), ValueError, r"improper: entry \[1, 0\]"),
        (ct.ss(-1, 1, 1, 0, None), ValueError, "timebase"),
        (ct.tf(1, [1, 1], None), ValueError, "timebase"),
        (ct.frd([1, 2], [1, 2]), TypeError, "frequency response data"),
        (ct.nlsys(None, lambda t, x, u, p: u**2, inputs=1, outputs=1), TypeError, "not linear"),
        ("1/s", TypeError, "StateSpace"),
        (None, TypeError, "StateSpace"),
        ([[1, 2], [3]], TypeError, "matrix"),
        ([[1 / s]], TypeError, "StateSpace"),
        ((np.eye(2),) * 4, TypeError, "control.ss"),
        (np.zeros((2, 2, 2)), ValueError, "dimensions"),
    ],
)
def test_bad_systems_are_named(system, kind, words):
    with pytest.raises(kind, match=words) as caught:
        realize(system, "the plant")
    assert "the plant" in str(caught.value)


@pytest.mark.parametrize("pattern", [np.array, np.triu, np.tril, lambda A: np.diag(np.diag(A))])
@pytest.mark.parametrize("seed", range(5))
def test_balance_undoes_units(pattern, seed):
    rng = np.random.default_rng(seed)
    A, B, C = pattern(rng.normal(size=(7, 7))), rng.normal(size=(7, 2)), rng.normal(size=(3, 7))
    units = 10 ** rng.uniform(-9, 9, 7)
    given = realization(A / units[:, None] * units, B / units[:, None], C * units, np.zeros((3, 2)), 0)
    balanced, scale = balance(given)
    assert (np.frexp(scale)[0] == 0.5).all()
    assert (balanced.A * scale[:, None] / scale == given.A).all() and (balanced.C / scale == given.C).all()
    assert max(abs(M).max() for M in (balanced.A, balanced.B, balanced.C)) < 30


@pytest.mark.parametrize("noise", [0, 1e-17])
@pytest.mark.parametrize("seed", range(6))
def test_balance_of_separate_parts_is_not_misled_by_noise(seed, noise):
    rng = np.random.default_rng(seed)
    parts = np.kron(np.eye(3), np.ones((4, 4)))
    A = rng.normal(size=(12, 12)) * np.triu(parts + noise)
    B, C = rng.normal(size=(12, 3)) * np.tril(parts + noise)[:, ::4], rng.normal(size=(3, 12)) * parts[::4]
    units = 10 ** rng.uniform(-9, 9, 12)
    balanced, _ = balance(realization(A / units[:, None] * units, B / units[:, None], C * units, np.zeros((3, 3)), 0))
    assert max(abs(M).max() for M in (balanced.A, balanced.B, balanced.C)) < 50


def test_timebases_combine():
    assert common_dt() is None and common_dt(None, 0) == 0 and common_dt(True, None) is True
    assert common_dt(True, 0.1, None, 0.1, True) == 0.1
    for pair in [(0, 0.1), (True, 0), (0.1, 0.2), (1e-9, 2e-9), (0, 1e-9), (1e-9, 0)]:
        with pytest.raises(ValueError, match="mixed timebases"):
            common_dt(*pair)


@pytest.mark.parametrize("dt", [0.02, 0.2])
def test_balancing_keeps_the_poles_of_a_sampled_chain(dt):
    stiffness = 2 * np.eye(40) - np.eye(40, k=1) - np.eye(40, k=-1)
    A = np.block([[0 * stiffness, np.eye(40)], [-stiffness, -0.05 * stiffness - 0.05 * np.eye(40)]])
    G = ct.c2d(ct.ss(A, np.eye(80)[:, [42]], np.eye(80)[[4]], 0), dt)  # entries of B fall off to below 1e-100
    assert abs(np.linalg.eigvals(balance(realize(G))[0].A)).max() == pytest.approx(abs(G.poles()).max(), abs=1e-10)
