"""The solver that keeps P as a matrix, against written-out terms, Gramians and closed forms."""

import control as ct
import numpy as np
import pytest
import scipy.linalg

import iqc_control as iqc
from iqc_control.kernel.dissipation import dissipation
from iqc_control.kernel.lmi import Replay, block, placed, repeated
from iqc_control.kernel.timebase import Time
from iqc_control.quantities import H2, PEAK
from iqc_control.sdp.factored import FactoredProblem
from iqc_control.sdp.least_ratio import least_ratio
from iqc_control.sdp.linear_map import LinearMap
from iqc_control.worstcase.family import Family
from iqc_control.worstcase.gramians import norms_together


def stable(rng, n, dt, inputs=2, outputs=2):
    A = rng.normal(size=(n, n))
    poles = np.linalg.eigvals(A)
    A = A / abs(poles).max() * 0.9 if dt else A - (poles.real.max() + 0.3) * np.eye(n)
    return ct.ss(A, rng.normal(size=(n, inputs)), rng.normal(size=(outputs, n)), 0, dt)


def expressions(program, n, dt):
    """Every operation that a theorem may apply to a storage."""
    rng = np.random.default_rng(1)
    weight, P, Y = program.positive(), program.storage(n), program.unknown("full", 1, n)
    motion, B, sizes = rng.normal(size=(n, n + 2)), rng.normal(size=(n, 2)), rng.uniform(1, 2, n)
    return [
        dissipation(Time(dt), P, [(1, motion, P)], np.eye(n + 2) * weight),
        block([[weight, Y], [Y.T, P + Y.T @ sizes[None] + sizes[:, None] @ Y]]),
        (P * sizes * sizes[:, None])[[3, 1], :][:, [3, 1]] / 3,
        placed(repeated(B.T @ P @ B, 2), (6, 6), 1, 1) - np.eye(6) * weight,
        B[:, :1].T @ P @ B[:, :1] * (B.T @ B),
        weight,
    ]


@pytest.mark.parametrize("dt", [0, 1])
@pytest.mark.parametrize("n", [5, 14])
def test_factors_give_the_matrices_that_the_check_sees(n, dt):
    program = FactoredProblem()
    matrices = expressions(program, n, dt)
    x = np.random.default_rng(2).normal(size=program.size)
    for M, checked in zip(matrices, expressions(Replay(*program.split(x)), n, dt), strict=True):
        assert np.allclose(M.at(x), checked) and np.allclose(np.tensordot(x, M.dense(program.size), 1), checked)


@pytest.mark.parametrize("dt", [0, 1])
@pytest.mark.parametrize("n", [5, 14, 40])
def test_the_newton_matrix_is_that_of_the_written_out_terms(n, dt):
    program, rng = FactoredProblem(), np.random.default_rng(3)
    for M in (matrices := expressions(program, n, dt)):
        program.require(M)
    system = LinearMap(program, matrices[-1])
    x, y = rng.normal(size=(2, program.size))
    spectrum = np.linalg.eigvalsh(system.at(x)).ravel()
    assert all(np.isclose(spectrum, value).any() for M in matrices for value in np.linalg.eigvalsh(M.at(x)))
    W, Z = (M @ M for M in map(system.at, rng.normal(size=(2, program.size))))
    upper = np.triu(system.newton(W, Z))
    H = upper + np.triu(upper, 1).T
    assert np.isclose(x @ H @ y, np.vdot(system.at(x), W @ system.at(y) @ Z))
    assert np.isclose(system.adjoint(W) @ x, np.vdot(W, system.at(x)))


def energy_program(G, factor=1.0):
    program = FactoredProblem()
    gain, P, cost = program.positive(), program.storage(G.nstates), program.positive()
    program.require(-dissipation(Time(G.dt), P, [(1, G.A, P)], G.C.T @ G.C * gain))
    program.require(P)
    program.require(np.eye(G.ninputs) * cost - G.B.T @ P @ G.B * factor)
    return program, cost, gain


def worst_energy(G):
    solve = scipy.linalg.solve_discrete_lyapunov if G.dt else scipy.linalg.solve_continuous_lyapunov
    return np.linalg.eigvalsh(G.B.T @ solve(G.A.T, G.C.T @ G.C * (1 if G.dt else -1)) @ G.B)[-1]


@pytest.mark.parametrize("dt", [0, 1])
@pytest.mark.parametrize(("n", "decades"), [(4, 0), (16, 0), (16, 4), (30, 1)])
def test_the_least_ratio_is_that_of_the_gramian_in_any_units(n, decades, dt):
    rng = np.random.default_rng(n + decades)
    G, units = stable(rng, n, dt), 10 ** rng.uniform(-decades, decades, n)
    typed = ct.ss(G.A * units / units[:, None], G.B / units[:, None] * 10**decades, G.C * units, 0, dt)
    program, cost, gain = energy_program(typed)
    least = least_ratio(program, cost, gain, 1e-4, None)
    assert 1 <= least.ratio / worst_energy(G) / 100**decades < 1 + 2e-4
    for values in (least.values, least.inner):
        for M in program.strict:
            np.linalg.cholesky(M.at(values))


def test_a_warm_start_and_a_rival_change_no_answer():
    G = stable(np.random.default_rng(0), 15, 0)
    first, truth = least_ratio(*energy_program(G), 1e-4, None), 2 * worst_energy(G)
    for rival in (np.inf, 1.01 * truth):
        least = least_ratio(*energy_program(G, 2.0), 1e-4, None, warm=first.warm, rival=rival)
        assert 1 <= least.ratio / truth < 1 + 2e-4
    beaten = least_ratio(*energy_program(G, 2.0), 1e-4, None, warm=first.warm, rival=truth / 2)
    assert beaten is None or beaten.ratio >= truth


@pytest.mark.parametrize("solver", [None, "CLARABEL"])
def test_an_unstable_system_has_no_solution(solver):
    G = stable(np.random.default_rng(0), 13, 0)
    assert least_ratio(*energy_program(ct.ss(-G.A, G.B, G.C, 0)), 1e-3, solver) is None


@pytest.mark.parametrize("dt", [0, 0.1])
def test_a_large_region_is_exact_if_one_mode_limits_it(dt):
    """dx/dt = x + sat(-2 x) returns from |x| < 1. It drives stable modes, and all states are rotated."""
    rng, n = np.random.default_rng(4), 38
    rest, turn = stable(rng, n - 1, 0, 1), np.linalg.qr(rng.normal(size=(n, n)))[0]
    A, B = scipy.linalg.block_diag(1, rest.A), np.vstack([1, rest.B])
    G = ct.ss(turn.T @ A @ turn, turn.T @ B, -2 * turn[:1], 0)
    result = iqc.Feedback(ct.c2d(G, dt) if dt else G, iqc.Saturation(1)).region()
    assert 0.99 < result.bound < 1 <= result.attained < 1.02


@pytest.mark.parametrize(("states", "devices", "limit"), [(61, 1, 60), (51, 4, 50), (41, 7, 40)])
def test_more_devices_allow_fewer_states(states, devices, limit):
    G = ct.ss(-np.eye(states), np.eye(states, devices), np.eye(devices, states), 0)
    with pytest.raises(ValueError, match=f"states for region.*: {states}, and the limit is {limit}"):
        iqc.Feedback(G, [iqc.Saturation(1)] * devices).region()


@pytest.mark.parametrize("dt", [0, 1])
def test_many_members_have_the_norms_of_python_control(dt):
    rng = np.random.default_rng(5)
    G = stable(rng, 5, dt, 4, 4)
    D = np.zeros((4, 4))
    D[0, 1], D[2:, :2], D[:2, 2:] = 0.1, rng.normal(size=(2, 2)), dt * 0.01
    G = ct.ss(G.A, G.B, G.C * np.array([[0.01], [0.01], [1], [1]]), D, dt)
    loop = iqc.Feedback(G, [iqc.Parameter(0, 1), iqc.Delay(3 if dt else 0.2)]).h2(effort=0.01).loop
    family, U = Family(loop), np.r_[rng.uniform(size=(5, 2)), [[1, 0]]]
    found = zip(U, *(norms_together(family, U, norm, 1.0) for norm in (H2, PEAK)), strict=True)
    for u, h2, peak in found:
        gain, delay = family.members(u)
        lag = ct.tf(1, [1] + [0] * delay, 1) if dt else ct.tf(*ct.pade(delay, 5))
        ordered = ct.ss(G.A, G.B[:, [2, 3, 0, 1]], G.C[[2, 3, 0, 1]], G.D[[2, 3, 0, 1]][:, [2, 3, 0, 1]], dt)
        member = ordered.lft(ct.append(ct.ss([], [], [], gain, dt), ct.ss(lag)), 2, 2)
        solve = scipy.linalg.solve_discrete_lyapunov if dt else scipy.linalg.solve_continuous_lyapunov
        W = solve(member.A, member.B @ member.B.T * (1 if dt else -1))
        spread = member.C @ W @ member.C.T + member.D @ member.D.T
        assert np.allclose([h2**2, peak**2], [spread.trace(), np.linalg.eigvalsh(spread)[-1]], rtol=1e-5)
