import copy
import dataclasses
import math
import pickle

import control as ct
import matplotlib.figure
import numpy as np
import pytest

from iqc_control.multipliers import FactorizationError
from iqc_control.multipliers.multiplier import Multiplier

s, z = ct.tf("s"), ct.tf("z")
SWAP, J = np.array([[0, 1], [1, 0]]), np.diag([1, -1])
CIRCLE, AXIS = np.exp(1j * np.linspace(0.01, 3.1, 23)), 1j * np.logspace(-2, 2, 23)
OFF = np.array([0.3 + 0.9j, -1.7, 2.2 - 1j])


def diagonal(top, bottom=-1):
    return ct.combine_tf([[top, 0], [0, bottom]])


def first_order(dt, **declared):
    psi = ct.ss([[0.5 if dt else -2]], [[1, 2]], [[1], [0]], [[3, -1], [0, 1]], dt)
    return Multiplier.from_factors(psi, SWAP, 1, **declared)


def close(a, b, tol=1e-11):
    return abs(a - b).max() <= tol * abs(b).max()


DISCRETE = {
    "noncausal FIR": ct.combine_tf([[0, 1 - 0.3 * z - 0.2 / z**3], [1 - 0.3 / z - 0.2 * z**3, -2 + 0.3 * (z + 1 / z)]]),
    "one-sided": ct.combine_tf([[1, z**2], [1 / z**2, -1]]),
    "improper rational": ct.combine_tf([[2, z**20 / (z - 100)], [1 / (z**19 * (1 - 100 * z)), -1]]),
    "double poles": diagonal(z**2 / ((z - 0.9) * (1 - 0.9 * z)) ** 2),
}
CONTINUOUS = {
    "weight": diagonal((4 - s**2) / (1 - s**2)),
    "Zames-Falb": ct.combine_tf([[0, 1 - 1 / (1 - s)], [1 - 1 / (1 + s), -2 + 2 / (1 - s**2)]]),
    "two-sided": ct.combine_tf([[1, 1 / ((s + 2) * (s - 3))], [1 / ((2 - s) * (-s - 3)), -1]]),
    "Popov": ct.combine_tf([[0, 1 - 0.5 * s], [1 + 0.5 * s, -2]]),
    "rate": ct.combine_tf([[1 - s**2, s**2 / (s + 1)], [s**2 / (1 - s), -2]]),
}


@pytest.mark.parametrize("Pi", [*DISCRETE.values(), *CONTINUOUS.values()], ids=[*DISCRETE, *CONTINUOUS])
def test_transfer_functions_keep_their_values(Pi):
    multiplier = Multiplier(Pi, 1)
    assert close(multiplier(CIRCLE if Pi.dt else AXIS), Pi(CIRCLE if Pi.dt else AXIS))
    assert close(multiplier(OFF), Pi(OFF), 1e-9)
    poles = np.linalg.eigvals(multiplier.psi.A)
    assert (abs(poles) < 1 if Pi.dt else poles.real < 0).all()


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_transfer_function_over_many_decades(unit):
    x = s * unit
    W = math.prod((x + 3 * p) / (x + p) for p in 10.0 ** np.arange(-3, 4))
    mirrored = math.prod((3 * p - x) / (p - x) for p in 10.0 ** np.arange(-3, 4))
    Pi, points = Multiplier(diagonal(W * mirrored), 1), 1j * np.logspace(-5, 5, 41) / unit
    assert np.allclose(Pi(points)[0, 0], abs(W(points)) ** 2, rtol=1e-8, atol=0)
    assert Pi.is_pn(strict=True)


def test_state_space_and_descriptor():
    Pi = CONTINUOUS["Zames-Falb"]
    assert close(Multiplier(ct.ss(Pi), 1)(AXIS), Pi(AXIS))
    # z + 1/z + 3: one state delays, and two that form a nilpotent pair advance.
    E, A = [[1, 0, 0], [0, 0, 1], [0, 0, 0]], np.diag([0, 1, 1])
    Pi = Multiplier.from_descriptor(E, A, [[1, 0], [0, 0], [-1, 0]], [[1, 1, 0], [0, 0, 0]], [[3, 0], [0, -1]], 1, 0.1)
    assert close(Pi(CIRCLE), diagonal(z + 1 / z + 3)(CIRCLE)) and (len(Pi.psi.A), Pi.dt) == (1, 0.1)


@pytest.mark.parametrize("seed", range(5))
def test_continuous_descriptor_with_algebraic_states(seed):
    left, right = np.random.default_rng(seed).normal(size=(2, 4, 4))
    E, A = np.diag([1.0, 1, 0, 0]), np.diag([-1.0, 1, 1, 1])
    B, C = np.array([[1, 0], [1, 0], [0, 1], [0, 0]]), np.array([[1, -1, 0, 1], [0, 0, 1, 0]])
    E[2, 3] = 1  # an impulsive mode that no input reaches
    Pi = Multiplier.from_descriptor(left @ E @ right, left @ A @ right, left @ B, C @ right, 0, 1, 0)
    assert close(Pi(AXIS), diagonal(2 / (1 - s**2))(AXIS), 1e-10)
    B[3, 0] = 1
    with pytest.raises(ValueError, match="improper"):
        Multiplier.from_descriptor(left @ E @ right, left @ A @ right, left @ B, C @ right, 0, 1, 0)


@pytest.mark.parametrize("dt", [0, 0.1])
def test_unstable_factors_are_refactored(dt):
    psi = ct.ss([[2, 1], [0, 0.5 if dt else -2]], [[1, 0], [1, 1e3]], [[1, 0], [0, 1]], [[1, 0], [0, 1e3]], dt)
    points = CIRCLE if dt else AXIS
    r = psi(points).transpose(2, 0, 1)
    Pi = Multiplier.from_factors(psi, J, 1)
    assert close(Pi(points).transpose(2, 0, 1), r.conj().mT @ J @ r)
    assert (abs(Pi.factors()[0].poles()) < 1 if dt else Pi.factors()[0].poles().real < 0).all()
    with pytest.raises(ValueError, match="unstable"):
        Multiplier.from_factors(psi, J, 1, hard=True)


def test_it_is_a_frozen_value():
    Pi = first_order(True, hard=True, rho=0.75)
    copy = pickle.loads(pickle.dumps(Pi))
    assert set(vars(Pi)) == {field.name for field in dataclasses.fields(Pi)}
    assert repr(copy) == "<Multiplier: nv=1, nw=1, 1 state, dt=True, hard to rho=0.75>" and (copy(3) == Pi(3)).all()
    assert Pi.psi.A.tolist() == [[0.5]] and Pi.psi.B.tolist() == [[1, 2]] and not Pi.M.flags.writeable
    with pytest.raises(dataclasses.FrozenInstanceError):
        Pi.hard = False


def test_sums_and_scalings_carry_declarations():
    a, b, soft = first_order(1, hard=True, rho=0.6), first_order(1, hard=True, rho=0.8), first_order(1)
    pointwise = Multiplier.from_factors(np.eye(2), J, 1, hard=True, rho=0)
    total = sum([a, np.float64(2) * b, pointwise / 4])
    assert close(total(OFF), a(OFF) + 2 * b(OFF) + pointwise(OFF) / 4)
    assert (total.hard, total.rho) == (True, 0.8) and total.holds_at(rho=0.8) and not total.holds_at(rho=0.79)
    assert ((a + soft).hard, (a + soft).rho) == (False, None) and soft.holds_at(rho=1) and not soft.holds_at(rho=0.99)
    total = first_order(0, decay=1) + pointwise
    assert (total.hard, total.decay, total.rho, total.dt) == (False, 1, None, 0)
    assert total.holds_at(decay=1) and not total.holds_at(decay=1.1) and pointwise.holds_at(decay=1e9)


def test_scaled_filters():
    for Pi, rate, shift in [
        (first_order(1, hard=True, rho=0.6), {"rho": 0.8}, 0.8 * CIRCLE),
        (first_order(0, hard=True, decay=1.5), {"decay": 1}, AXIS - 1),
    ]:
        r, scaled = Pi.factors()[0](shift).transpose(2, 0, 1), Pi.scaled(**rate)
        assert close(scaled(CIRCLE if Pi.dt else AXIS).transpose(2, 0, 1), r.conj().mT @ SWAP @ r)
        assert scaled.hard and (scaled.rho or scaled.decay) == pytest.approx(0.75 if Pi.dt else 0.5)
    assert not first_order(1, hard=True).scaled(rho=0.8).hard
    popov = Multiplier(CONTINUOUS["Popov"], 1)
    assert np.allclose(popov.scaled(decay=1)(2j), [[0, 1 - 0.5 * (2j + 1)], [1 + 0.5 * (2j - 1), -2]])
    assert close((popov + first_order(0))(OFF), popov(OFF) + first_order(0)(OFF))


def test_frequency_response_is_python_controls():
    Pi = ct.tf(DISCRETE["noncausal FIR"].num, DISCRETE["noncausal FIR"].den, 0.1)
    ours, theirs = Multiplier(Pi, 1).frequency_response([3, 1, 20]), Pi.frequency_response([3, 1, 20])
    magnitude, _, omega = ours
    assert close(ours.frdata, theirs.frdata) and close(magnitude, theirs.magnitude) and list(omega) == [1, 3, 20]
    assert Multiplier(J, 1)(0).shape == (2, 2) and Multiplier(J, 1)([0]).shape == (2, 2, 1)


def test_plot_draws_the_values():
    Pi, figure = first_order(0.1), matplotlib.figure.Figure()
    plot = Pi.plot(ax=figure.subplots(2))
    omega, lowest = plot.lines[1, 0][0].get_data()
    assert plot.figure is figure and omega[-1] == pytest.approx(np.pi / 0.1)
    assert lowest[7] == pytest.approx(np.linalg.eigvalsh(Pi(np.exp(0.1j * omega[7])))[0])
    assert len(Multiplier(J, 1).plot(ax=figure.add_subplot()).lines[0, 0]) == 2


def kind(Pi):
    return "strict" if Pi.is_pn(strict=True) else "pn" if Pi.is_pn() else "not"


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
@pytest.mark.parametrize(("gap", "expected"), [(1e-11, "strict"), (0, "pn"), (-1e-11, "not")])
def test_pn_at_a_touching_point(gap, expected, unit):
    for top in (
        2 - z - 1 / z,
        2 + z + 1 / z,
        2 - z**7 - 1 / z**7,
        (2 - z - 1 / z) ** 2,
        2 / (1 - s**2),
        -(s**2) / (1 - s**2),
    ):
        assert kind(Multiplier(diagonal(unit * (top + gap)), 1)) == expected
        assert kind(Multiplier(diagonal(1, -unit * (top + gap)), 1)) == expected


@pytest.mark.parametrize("dt", [0, 1])
@pytest.mark.parametrize("seed", range(8))
def test_pn_finds_notches_away_from_any_pole(seed, dt):
    """|N|² + gap, where N has a zero on the boundary, alone and in a block that is singular at every frequency."""
    rng = np.random.default_rng(seed)
    w, speed = rng.uniform(0.2, 3), 10 ** rng.uniform(-6, 6)
    N = ct.ss((z**2 - 2 * np.cos(w) * z + 1) / z**2 if dt else (s**2 + w**2) / (s + 1) ** 2)
    A, B = (N.A, N.B) if dt else (speed * N.A, speed * N.B)
    for mix in (np.ones((1, 1)), rng.normal(size=(1, 3)) * 10 ** rng.uniform(-6, 6, 3)):
        nv = mix.size
        v, w = np.pad(mix, ((0, 0), (0, 1))), np.eye(1, nv + 1, nv)
        psi = ct.ss(A, B @ v, np.vstack([N.C, 0 * N.C, 0 * N.C]), np.vstack([N.D @ v, v, w]), dt)
        kinds = [kind(Multiplier.from_factors(psi, np.diag([1, gap, -1]), nv)) for gap in (1e-10, 0, -1e-10)]
        assert kinds == ["strict" if nv == 1 else "pn", "pn", "not"]


@pytest.mark.parametrize("damping", [1e-3, 1e-6, 1e-9])
@pytest.mark.parametrize(("peak", "expected"), [(1 - 1e-4, "strict"), (1 + 1e-4, "not")])
def test_pn_sees_a_sharp_resonance(damping, peak, expected):
    A = 37 * np.array([[-2 * damping, -1], [1, 0]])
    psi = ct.ss(A, [[37, 0], [0, 0]], [[0, 0], [2 * damping * peak, 0], [0, 0]], [[1, 0], [0, 0], [0, 1]])
    assert kind(Multiplier.from_factors(psi, np.diag([1, -1, -1]), 1)) == expected


def test_pn_of_zero_blocks_and_static_multipliers():
    for Pi in (DISCRETE["noncausal FIR"], CONTINUOUS["Zames-Falb"], ct.ss(CONTINUOUS["Zames-Falb"])):
        assert kind(Multiplier(Pi, 1)) == "pn"
    assert kind(Multiplier(np.zeros((2, 2)), 1)) == "pn"
    assert kind(Multiplier([[1e-300, 1], [1, -1]], 1)) == "strict"
    assert kind(Multiplier([[-1e-300, 1], [1, -1]], 1)) == "not"
    assert kind(Multiplier([[0, 1e-30, 0], [1e-30, 1, 0], [0, 0, -1]], 2)) == "not"
    assert kind(Multiplier.from_factors([[0.1 + 0.2, 1], [0.3, 0]], -J, 1)) == "pn"


@pytest.mark.parametrize("seed", range(6))
def test_a_zero_block_stays_zero_in_dense_coordinates(seed):
    rng = np.random.default_rng(seed)
    H, mirrored = 0.5 / (s + 1) + 0.8 / (2 - s), 0.5 / (1 - s) + 0.8 / (2 + s)
    given = ct.combine_tf([[0, 1 - mirrored], [1 - H, H + mirrored - 2]])
    dense = ct.ss(given)
    dense = ct.similarity_transform(dense, np.linalg.qr(rng.normal(size=dense.A.shape))[0])
    Pi = Multiplier(dense, 1)
    assert kind(Pi) == "pn" and close(Pi(AXIS), given(AXIS))
    assert close(Multiplier.from_factors(*Pi.j_spectral(eps=0), 1)(AXIS), given(AXIS))
    assert kind(Multiplier(dense + ct.ss(diagonal(-1e-10 / (1 - s**2), 0)), 1)) == "not"


@pytest.mark.parametrize("seed", range(12))
def test_pn_changes_at_the_norm(seed):
    """gain² I - H~ H is positive exactly above the norm of H, in any units."""
    rng, dt = np.random.default_rng(seed), seed % 2
    A = rng.normal(size=(6, 6))
    poles = np.linalg.eigvals(A)
    A = 0.98 * A / abs(poles).max() if dt else A - (poles.real.max() + 0.02) * np.eye(6)
    H = ct.ss(A, rng.normal(size=(6, 2)), rng.normal(size=(2, 6)), rng.normal(size=(2, 2)), dt)
    states, channels = 10 ** rng.uniform(-6, 6, 6), 10 ** rng.uniform(-6, 6, 3)
    B, D = (np.pad(M, ((0, 0), (0, 1))) for M in (H.B, H.D))
    C, D = np.pad(H.C, ((0, 3), (0, 0))), np.vstack([D, np.eye(3)])
    psi = ct.ss(A / states[:, None] * states, B / states[:, None] * channels, C * states, D * channels, dt)
    for factor, expected in ((1 + 1e-8, "strict"), (1 - 1e-8, "not")):
        bound = (factor * ct.linfnorm(H, tol=1e-12)[0]) ** 2
        assert kind(Multiplier.from_factors(psi, np.diag([-1, -1, bound, bound, -1]), 2)) == expected


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (lambda: Multiplier([[1, 2], [0, -1]], 1), ValueError, "Hermitian"),
        (lambda: Multiplier([[1e12, 1e-3], [0, -1e-12]], 1), ValueError, "Hermitian"),
        (lambda: Multiplier(diagonal(3 + 1 / z), 1), ValueError, "Hermitian"),
        (lambda: Multiplier(diagonal(3 + z), 1), ValueError, "Hermitian"),
        (lambda: Multiplier(ct.ss(diagonal(1 / (s + 1))), 1), ValueError, "Hermitian"),
        (lambda: Multiplier(ct.combine_tf([[0, s], [s, 0]]), 1), ValueError, "Hermitian"),
        (lambda: Multiplier.from_factors(np.eye(2), [[0, 1], [0, 0]], 1), ValueError, "symmetric"),
        (lambda: Multiplier(diagonal(1 / (2 - z - 1 / z)), 1), ValueError, "boundary"),
        (lambda: Multiplier(diagonal(1 / (0.7 - z - 1 / z) ** 4), 1), ValueError, "boundary"),
        (lambda: Multiplier(diagonal(1 / (s**2 + 0.3) ** 2), 1), ValueError, "boundary"),
        (lambda: Multiplier(ct.ss(diagonal(1 / (s**2 + 0.3) ** 2)), 1), ValueError, "boundary"),
        (lambda: Multiplier(ct.ss(diagonal(-1 / s**2)), 1), ValueError, "boundary"),
        (lambda: Multiplier.from_factors(diagonal(1 / (z + 1)), J, 1), ValueError, "boundary"),
        (lambda: Multiplier(diagonal(1, s**2), 1), ValueError, "improper"),
        (lambda: Multiplier(ct.tf(diagonal(z + 1 / z).num, diagonal(z + 1 / z).den, None), 1), ValueError, "timebase"),
        (lambda: Multiplier([[np.nan, 0], [0, 1]], 1), ValueError, "NaN"),
        (lambda: Multiplier(np.ones((2, 3)), 1), ValueError, "square"),
        (lambda: Multiplier(J, 0), ValueError, "nv"),
        (lambda: Multiplier(J, 2), ValueError, "nv"),
        (lambda: Multiplier(J, 1.5), ValueError, "nv"),
        (lambda: Multiplier(J, "1"), TypeError, "nv"),
        (lambda: Multiplier(J, 1, hard="False"), TypeError, "hard"),
        (lambda: Multiplier(J, 1).is_pn("no"), TypeError, "strict"),
        (lambda: Multiplier(J, 1)("1"), TypeError, "z must be"),
        (lambda: Multiplier.from_factors(np.eye(2), np.eye(3), 1), ValueError, "outputs of psi"),
        (lambda: Multiplier.from_descriptor(0, 0, [1, 0], [[1], [0]], J, 1, 1), ValueError, "singular"),
        (lambda: first_order(1, decay=1), ValueError, "discrete"),
        (lambda: first_order(1, rho=math.nan), ValueError, "rho"),
        (lambda: first_order(1, hard="no"), TypeError, "hard"),
        (lambda: first_order(1) + first_order(0), ValueError, "mixed timebases"),
        (lambda: first_order(1) + Multiplier(np.eye(3), 1), ValueError, "sizes"),
        (lambda: -1 * first_order(1), ValueError, "positive"),
        (lambda: first_order(1) / 0, ValueError, "positive"),
        (lambda: first_order(1).scaled(rho=0.5), ValueError, "unstable"),
        (lambda: first_order(1).scaled(), ValueError, "rho"),
        (lambda: first_order(1)(0.5), ValueError, "poles"),
        (lambda: Multiplier(CONTINUOUS["Popov"], 1).j_spectral(), FactorizationError, "Popov"),
    ],
)
def test_bad_input_is_named(build, error, words):
    with pytest.raises(error, match=words):
        build()


@pytest.mark.parametrize(
    ("Pi", "weak", "strict"),
    [
        ([[0, 1 - s], [1 + s, -2]], True, False),
        ([[1, 1 - s], [1 + s, -2]], True, True),
        ([[1 / (1 - s**2), -s], [s, -2]], True, False),
        ([[1 - s**2, 0], [0, -1]], True, True),
        ([[-(s**2), 0], [0, -1]], True, False),
        ([[1 + 1e-6 * s**2, 0], [0, -1]], False, False),
        ([[1, -s], [s, 1]], False, False),
    ],
)
def test_popov_terms_have_a_pn_test_and_factors(Pi, weak, strict):
    Pi = Multiplier(ct.combine_tf(Pi), 1)
    psi, M = Pi.factors()
    for same in (Pi, Multiplier.from_factors(psi, M, 1)):
        assert (same.is_pn(), same.is_pn(strict=True)) == (weak, strict)
        assert close(same(OFF), Pi(OFF))
    assert close(psi(2j).conj().T @ M @ psi(2j), Pi(2j))


def test_dv_dt_may_pass_through_the_filter():
    psi = ct.ss(-2, [[0, 0, 1]], [[1], [0], [0]], [[1, 0, 0], [0, 0, 1], [0, 1, 0]])  # v + s v / (s + 2), s v and w
    for weight, expected in [(0, True), (3, True), (-0.9, True), (-1.1, False)]:
        Pi = Multiplier.from_factors(psi, [[1, weight, 0], [weight, 0, 0], [0, 0, -1]], 1, derivative=True)
        assert Pi.is_pn(strict=True) == (Pi(1j * np.geomspace(1e-3, 1e3, 99))[0, 0].real.min() > 0) == expected


def test_a_noncausal_factor_is_delayed():
    Pi = Multiplier.from_factors(ct.combine_tf([[z**2 - 0.5, 0], [0, 1]]), np.diag([1, -1]), 1)
    assert close(Pi(CIRCLE)[0, 0], abs(CIRCLE**2 - 0.5) ** 2)


def test_a_copy_is_equal():
    Pi = first_order(0)
    assert len({Pi, copy.deepcopy(Pi), 1 * Pi, 2 * Pi, first_order(0, hard=True)}) == 3
