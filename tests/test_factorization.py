import math
from collections import namedtuple

import control as ct
import numpy as np
import pytest
import scipy.linalg

from iqc_control.multipliers import FactorizationError, game_value
from iqc_control.multipliers.multiplier import Multiplier

s, z = ct.tf("s"), ct.tf("z")
CIRCLE = np.exp(1j * np.linspace(0, np.pi, 101))

# Multipliers of the thesis' sections 2.11 and 4.2. The splits come from a Lyapunov equation and from the descriptor
# pencil, and X and K from both SLICOT and SciPy; each reproduces Pi to 1e-14.
Case = namedtuple("Case", "psi M nv pn strict radius Cs R X K")
CASES = {
    "static sector": Case(
        psi=[[2, -1], [1, 1]],
        M=[[0, 1], [1, 0]],
        nv=1, pn=True, strict=True, radius=0,
        Cs=[[], []],
        R=[[4, 1], [1, -2]],
        X=[],
        K=[[], []],
    ),
    "fir off by one plus norm bound": Case(
        psi=ct.ss([[0]], [[-9, 1]], [[0.8], [0], [0], [0]],
                     [[9, -1], [0, 1], [1, 0], [0, 1]], True),
        M=[[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, 0.81, 0], [0, 0, 0, -0.01]],
        nv=1, pn=True, strict=True, radius=0.792079207921,
        Cs=[[0], [0.8]],
        R=[[0.81, 9], [9, -2.01]],
        X=[[0.016837674296]],
        K=[[0.085670235006], [-0.02104709287]],
    ),
    "fir off by one": Case(
        psi=ct.ss([[0]], [[-9, 1]], [[0.8], [0]],
                     [[9, -1], [0, 1]], True),
        M=[[0, 1], [1, 0]],
        nv=1, pn=True, strict=False, radius=0.8,
        Cs=[[0], [0.8]],
        R=[[0, 9], [9, -2]],
        X=[[0]],
        K=[[0.088888888889], [0]],
    ),
    "iir real parameter": Case(
        psi=ct.ss([[0.5, 0], [0, 0.5]], [[1, 0], [0, 1]], [[0, 0], [1, 0], [0, 0], [0, 1]],
                     [[1, 0], [0, 0], [0, 1], [0, 0]], True),
        M=[[2, 0.5, 0, 0.5], [0.5, 1, -0.5, 0], [0, -0.5, -2, -0.5], [0.5, 0, -0.5, -1]],
        nv=1, pn=True, strict=True, radius=0.333333333333,
        Cs=[[1.166666666667, 0.5], [-0.5, -1.166666666667]],
        R=[[3.333333333333, 0], [0, -3.333333333333]],
        X=[[1, 0], [0, -1]],
        K=[[0.333333333333, 0.166666666667], [0.166666666667, 0.333333333333]],
    ),
    "mimo singular feedthrough": Case(
        psi=ct.ss([[0, 0], [0, -0.5]], [[1, 0, 0], [0, 1, 1]], [[1, 0], [0, 0], [0, 0], [0, 0.25]],
                     [[0, 0, 0], [0, 2, 0], [0, 0, 1], [0, 0, 0]], True),
        M=[[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, -1, 0], [0, 0, 0, -1]],
        nv=2, pn=True, strict=True, radius=0.471111858642,
        Cs=[[0, 0], [0, 0.041666666667], [0, 0.041666666667]],
        R=[[1, 0, 0], [0, 3.916666666667, -0.083333333333], [0, -0.083333333333, -1.083333333333]],
        X=[[1, 0], [0, -0.081758760905]],
        K=[[0, 0], [0, 0.009629380453], [0, -0.03851752181]],
    ),
    "sector excluding zero": Case(
        psi=[[10, -1], [-1, 1]],
        M=[[0, 1], [1, 0]],
        nv=1, pn=False, strict=False, radius=0,
        Cs=[[], []],
        R=[[-20, 11], [11, -2]],
        X=[],
        K=[[], []],
    ),
}  # fmt: skip


def values(psi, M, points):
    r = np.array([psi.C @ np.linalg.solve(x * np.eye(psi.nstates) - psi.A, psi.B) + psi.D for x in points])
    return r.conj().mT @ M @ r


def inverse_poles(psi):
    return np.linalg.eigvals(psi.A - psi.B @ np.linalg.solve(psi.D, psi.C))


def residual(Pi, factors, points, units=1.0):
    true = values(*Pi.factors(), points) / units
    return abs(values(*factors, points) / units - true).max() / abs(true).max()


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_reference_multipliers(case):
    Pi = Multiplier.from_factors(case.psi, case.M, case.nv)
    (stable, R), (psi, J), game = Pi.split(), Pi.j_spectral(eps=0), Pi.game()
    assert (Pi.is_pn(), Pi.is_pn(strict=True)) == (case.pn, case.strict)
    for ours, expected in ((stable.C, case.Cs), (R, case.R), (game.X, case.X), (game.K, case.K)):
        assert np.allclose(ours.ravel(), np.ravel(expected), rtol=0, atol=1e-11)
    assert J.diagonal().tolist() == [1] * Pi.nv + [-1] * Pi.nw and residual(Pi, (psi, J), CIRCLE) < 1e-13
    assert abs(inverse_poles(psi)).max(initial=0) == pytest.approx(case.radius, abs=1e-11)


def strictly_pn(seed, n, dt):
    """A random strictly PN multiplier in wild units, points on the boundary, and the units of its entries."""
    rng = np.random.default_rng(seed)
    nv, nw = (int(k) for k in rng.integers(1, 4, 2))
    parts = []
    for size in (nv, nw):
        A = rng.normal(size=(n // 2, n // 2)) if seed % 2 else np.eye(n // 2, k=-1)  # or all poles at z = 0
        poles = np.linalg.eigvals(A)
        A = (
            A / (1.05 * abs(poles).max() or 1)
            if dt
            else A - (poles.real.max() + (0.1 if seed % 2 else 1)) * np.eye(n // 2)
        )
        C, D = np.pad(rng.normal(size=(size, n // 2)), ((0, size), (0, 0))), np.eye(2 * size, size, -size)
        parts.append((A, rng.normal(size=(n // 2, size)), C, D))
    A, B, C, D = (scipy.linalg.block_diag(*pair) for pair in zip(*parts, strict=True))
    signs = np.repeat([1, -1], [2 * nv, 2 * nw])
    M = rng.normal(size=(len(signs),) * 2)
    M = (M + M.T) * (signs[:, None] != signs) + np.diag(signs)
    d, t = 10 ** rng.uniform(-6, 6, nv + nw), 10 ** rng.uniform(-6, 6, n)
    speed = 1 if dt else 10 ** rng.uniform(-6, 6)
    psi = ct.ss(speed * A / t[:, None] * t, speed * B * d / t[:, None], C * t, D * d, dt)
    return Multiplier.from_factors(psi, M, nv), CIRCLE if dt else 1j * speed * np.logspace(-3, 3, 61), np.outer(d, d)


@pytest.mark.parametrize("dt", [0, True])
@pytest.mark.parametrize("n", [2, 10, 40])
@pytest.mark.parametrize("seed", range(4))
def test_random_multipliers_split_and_factor(seed, n, dt):
    Pi, points, units = strictly_pn(seed, n, dt)
    psi, J = Pi.j_spectral(eps=0)
    assert Pi.is_pn(strict=True) and residual(Pi, (psi, J), points, units) < 1e-10
    assert (abs(inverse_poles(psi)) < 1 if dt else inverse_poles(psi).real < 0).all()

    # The split, written as a descriptor system in which the mirrored part is improper if A is singular.
    stable, R = Pi.split()
    A, B, C, eye = stable.A, stable.B, stable.C, np.eye(n)
    if dt:
        E = np.block([[eye, 0 * eye, 0 * B], [0 * eye, A.T, C.T], [0 * C, 0 * C, 0 * R]])
        A = scipy.linalg.block_diag(A, eye, -np.eye(len(R)))
        B, C = np.vstack([B, 0 * B, np.eye(len(R))]), np.hstack([C, B.T, 0 * R])
    else:
        E, A, B, C = np.eye(2 * n), scipy.linalg.block_diag(A, -A.T), np.vstack([B, -C.T]), np.hstack([C, B.T])
    again = Multiplier.from_descriptor(E, A, B, C, R, Pi.nv, dt)
    assert len(again.psi.A) == n and residual(Pi, again.j_spectral(eps=0), points, units) < 1e-8


def test_fir_transfer_function_of_order_40():
    taps = np.random.default_rng(0).normal(size=41)
    den = np.eye(41)[0]
    Pi = Multiplier(ct.tf([[np.convolve(taps, taps[::-1]), [0]], [[0], [-1]]], [[den, [1]], [[1], [1]]], True), 1)
    psi, _ = Pi.j_spectral(eps=0)
    assert psi.nstates == 40 and np.allclose(abs(psi(CIRCLE)[0, 0]), abs(np.polyval(taps, CIRCLE)), rtol=1e-8)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize(
    "Pi",
    [
        ct.combine_tf([[2 - z - 1 / z, 0], [0, -1]]),
        ct.combine_tf([[(0.7 - z - 1 / z) ** 2, 0], [0, -1]]),
        ct.combine_tf([[0, 1 - z], [1 - 1 / z, z + 1 / z - 2]]),
        ct.combine_tf([[0, 1 - 1 / z], [1 - z, z + 1 / z - 2]]),
        ct.combine_tf([[1 / (1 - s**2), 0], [0, -1]]),
        ct.combine_tf([[0, s / (s + 1)], [s / (s - 1), 2 * s**2 / (1 - s**2)]]),
        ct.combine_tf([[0, s / (s - 1)], [s / (s + 1), 2 * s**2 / (1 - s**2)]]),
        ct.combine_tf([[0, 0], [0, -1]]),
    ],
)
def test_pn_multipliers_are_perturbed(Pi, unit):
    points = CIRCLE if Pi.dt else 1j * np.logspace(-3, 3, 61)
    Pi = Multiplier(np.diag([unit, 1]) * Pi * np.diag([unit, 1]), 1)
    with pytest.raises(FactorizationError, match="no J-spectral factorization"):
        Pi.j_spectral(eps=0)
    psi, J = Pi.j_spectral()
    assert residual(Pi, (psi, J), points) < 1e-8
    assert (abs(inverse_poles(psi)) < 1 if Pi.dt else inverse_poles(psi).real < 0).all()
    moved = Pi + Multiplier(1e-3 * np.diag([unit**2, -1]), 1)
    assert residual(moved, Pi.j_spectral(eps=1e-3, gain=unit), points) < 1e-10


@pytest.mark.parametrize(
    ("Pi", "words"),
    [
        (np.eye(2), "2 positive and 0 negative"),
        ([[-1, 1], [1, -1]], "singular"),
        (ct.combine_tf([[1 - z - 1 / z, 0], [0, -1]]), "0 positive and 2 negative eigenvalues at frequency"),
        (ct.combine_tf([[(1 + s**2) / (1 - s**2), 0], [0, -1]]), "0 positive and 2 negative"),
        (ct.combine_tf([[-1, 0], [0, 2 - z - 1 / z]]), "singular at frequency 0"),
        (ct.combine_tf([[-1, 0], [0, 1 / (1 - s**2)]]), "singular at infinite frequency"),
        (ct.combine_tf([[-1, z], [1 / z, 0]]), "no stabilizing solution"),
        (ct.combine_tf([[z + 1 / z, z - 1 / z], [1 / z - z, -z - 1 / z]]), "no stabilizing solution"),
    ],
)
def test_a_missing_factorization_says_why(Pi, words):
    with pytest.raises(FactorizationError, match=words):
        Multiplier(Pi, 1).j_spectral()


def finite_game(Pi, state, steps=120):
    """The cost of inputs that stop after `steps`, as a form in (1, all v, all w)."""
    psi, M = Pi.factors()
    x = np.outer(state, np.eye(1 + 2 * steps)[0])
    cost = 0
    for k in range(2 * steps):
        u = np.eye(1 + 2 * steps)[[1 + k, 1 + steps + k]] if k < steps else np.zeros((2, 1 + 2 * steps))
        r, x = psi.C @ x + psi.D @ u, psi.A @ x + psi.B @ u
        cost = cost + r.T @ M @ r
    return cost


def test_game_against_a_long_finite_horizon():
    case = CASES["iir real parameter"]
    Pi, state = Multiplier.from_factors(case.psi, case.M, 1), [1.0, -2.0]
    cost, game = finite_game(Pi, state), Pi.game()
    saddle = -np.linalg.solve(cost[1:, 1:], cost[1:, 0])
    assert game.upper(state) == game.lower(state) == pytest.approx(cost[0, 0] + cost[0, 1:] @ saddle)
    assert np.allclose(np.vstack(game.nash_inputs(state, range(120))).ravel(), saddle)
    assert abs(Multiplier.from_factors(*Pi.j_spectral(), 1).game().X).max() < 1e-12


def test_continuous_game_in_closed_form():
    """x' = -x + v + w with the cost 3x² + v² - 4w²: 3 - 2X - 3X²/4 = 0."""
    psi = ct.ss(-1, [[1, 1]], [[1], [0], [0]], [[0, 0], [1, 0], [0, 1]])
    game, X = Multiplier.from_factors(psi, np.diag([3, 1, -4]), 1).game(), (math.sqrt(13) - 2) / 1.5
    v, w = game.nash_inputs(2, [0, 0.5])
    assert game.upper(2) == pytest.approx(4 * X)
    assert np.allclose(v, -2 * X * np.exp(-(1 + 0.75 * X) * np.array([0, 0.5]))) and np.allclose(w, -v / 4)
    assert game_value(psi.A, psi.B, np.diag([3.0, 1, -4]), 1, False) == pytest.approx(X)
    assert game_value(np.zeros((0, 0)), np.zeros((0, 2)), np.diag([1.0, -1]), 1, False).shape == (0, 0)


@pytest.mark.parametrize("seed", range(12))
def test_game_values_without_pn(seed):
    """Π22 ≺ 0 and Π11 is not positive: the upper value is finite if the cost is convex in v after the best w."""
    rng = np.random.default_rng(seed)
    psi = ct.ss(0.3, [[1, 0]], [[rng.uniform(-3, 3)], [0]], [[rng.uniform(0.5, 2), 0], [5, 1]], True)
    psi = (
        psi
        if seed % 2
        else ct.ss(0.3, [[0, 1]], [[rng.uniform(-0.5, 0.5)], [1]], [[1, 0], [5, rng.uniform(0, 1)]], True)
    )
    Pi = Multiplier.from_factors(psi, np.diag([1, -1]), 1)
    cost, game = finite_game(Pi, [1.0]), Pi.game()
    w = slice(121, None)
    reduced = cost[:121, :121] - cost[:121, w] @ np.linalg.solve(cost[w, w], cost[w, :121])
    assert game.lower(1) == -math.inf
    if np.linalg.eigvalsh(cost[w, w]).max() > 0:
        assert game.upper(1) == math.inf
    elif np.linalg.eigvalsh(reduced[1:, 1:]).min() < 0:
        assert game.upper(1) == -math.inf
    else:
        best = reduced[0, 0] - reduced[0, 1:] @ np.linalg.solve(reduced[1:, 1:], reduced[1:, 0])
        assert game.upper(1) == pytest.approx(best, abs=1e-4)


@pytest.mark.parametrize("n", [6, 10, 20])
@pytest.mark.parametrize("weight", [lambda n: 1 + 0.5 / (s + 1.0) ** n, lambda n: ((s + 1.0) / (s + 3.0)) ** n])
def test_a_product_of_state_space_models_with_rounding_noise(weight, n):
    G = ct.append(ct.ss(weight(n)), ct.ss([], [], [], 1))
    Pi = ct.ss(-G.A.T, -G.C.T, G.B.T, G.D.T) * np.diag([1.0, -1]) * G
    psi, J = Multiplier(Pi, 1).j_spectral()
    for point in 1j * np.geomspace(0.01, 100, 9):
        np.testing.assert_allclose(psi(point).conj().T @ J @ psi(point), Pi(point), rtol=0, atol=2e-8)


def degenerate_pn(seed):
    """2 Re (F v)* (H w), at times with squares on the diagonal. Mostly it winds about 0, and so has no exact factor."""
    rng, dt = np.random.default_rng(seed), seed % 2
    nv, nw = [(1, 1), (2, 2), (1, 2), (2, 1)][seed // 2 % 4]
    k, parts = min(nv, nw), []
    for inputs in (nv, nw):
        A = rng.normal(size=(3, 3))
        poles = np.linalg.eigvals(A)
        A = 0.9 * A / abs(poles).max() if dt else A - (poles.real.max() + 0.3) * np.eye(3)
        D = rng.normal(size=(k + 1, inputs)) * rng.integers(2)
        parts.append(ct.ss(A, rng.normal(size=(3, inputs)), rng.normal(size=(k + 1, 3)), D, dt))
    M = np.kron([[0, 1], [1, 0]], np.diag([1.0] * k + [0]))
    M[k, k], M[-1, -1] = rng.random() < 0.3, -float(rng.random() < 0.3)
    return Multiplier.from_factors(ct.append(*parts), M, nv)


WINDING = [z, 1 / z, z**3, 1 - 2 * z, (s - 1) / (s + 1), (s + 2) / (s - 3), 1 / (s + 1)]


@pytest.mark.parametrize("case", [*range(24), *WINDING])
def test_every_pn_multiplier_has_a_nearby_factor(case):
    if isinstance(case, int):
        Pi = degenerate_pn(case)
    else:
        Pi = Multiplier.from_factors(ct.combine_tf([[case, 0], [0, 1]]), [[0, 1], [1, 0]], 1)
    points = CIRCLE if Pi.dt else 1j * np.logspace(-3, 3, 61)
    psi, J = Pi.j_spectral()
    assert residual(Pi, (psi, J), points) < (1e-6 if isinstance(case, int) else 1e-7)
    assert np.array_equal(J, np.diag([1] * Pi.nv + [-1] * Pi.nw))
    zeros = psi.zeros()
    assert (abs(zeros) < 1 if Pi.dt else zeros.real < 0).all()
