"""Riccati and Lyapunov equations in modal coordinates, against SciPy's solvers."""

import control as ct
import numpy as np
import pytest
import scipy.linalg

import iqc_control as iqc
from iqc_control.kernel.discs import Discs
from iqc_control.kernel.interval import Ball
from iqc_control.kernel.lmi import Replay
from iqc_control.kernel.modal import Modal
from iqc_control.kernel.timebase import Time
from iqc_control.numerics.modal_riccati import ModalForm, cascade_modes
from iqc_control.search import recovery


def stable(rng, n):
    A = rng.normal(size=(n, n)) / np.sqrt(n)
    return A - (np.linalg.eigvals(A).real.max() + 0.1) * np.eye(n)


@pytest.mark.parametrize("n", [1, 7, 90])
def test_solutions_are_scipys(n):
    rng = np.random.default_rng(n)
    A, B, C = stable(rng, n), rng.normal(size=(n, 2)), rng.normal(size=(3, n))
    modal, level = ModalForm(*np.linalg.eig(A)), 1.01 * ct.linfnorm(ct.ss(A, B, C, 0))[0]
    assert np.allclose(modal.lyapunov(C.T @ C), scipy.linalg.solve_continuous_lyapunov(A.T, -C.T @ C))
    P = modal.riccati(B, scipy.linalg.block_diag(C.T @ C, -(level**2) * np.eye(2)))
    assert np.allclose(P, scipy.linalg.solve_continuous_are(A, B, C.T @ C, -(level**2) * np.eye(2)), atol=1e-6)
    assert modal.riccati(B, scipy.linalg.block_diag(C.T @ C, -(level**2) / 2 * np.eye(2))) is None


def test_a_cascade_has_the_modes_of_its_parts():
    rng = np.random.default_rng(0)
    A = np.block([[stable(rng, 6), np.zeros((6, 3))], [rng.normal(size=(3, 6)), stable(rng, 3)]])
    poles, vectors = cascade_modes(A, *np.linalg.eig(A[:6, :6]))
    assert np.allclose(A @ vectors, vectors * poles)
    assert np.allclose(ModalForm(poles, vectors).lyapunov(np.eye(9)), ct.lyap(A.T, np.eye(9)))


def test_a_jordan_block_has_no_modal_form():
    with pytest.raises(np.linalg.LinAlgError):
        ModalForm(*np.linalg.eig(np.array([[-1.0, 1], [0, -1]])))


@pytest.mark.parametrize("dt", [0, 0.3])
def test_a_large_loop_needs_no_hamiltonian(dt, monkeypatch):
    rng = np.random.default_rng(1)
    G = ct.ss(stable(rng, 100), rng.normal(size=(100, 2)) / 200, rng.normal(size=(2, 100)), 0)
    G = G.sample(dt) if dt else G
    monkeypatch.delattr(recovery, "least_storage")
    result = iqc.Feedback(G, iqc.Parameter(-1, 1)).gain()
    worst = max(ct.linfnorm(G[::-1, ::-1].lft(ct.ss([], [], [], delta, dt), 1, 1))[0] for delta in (-1, 1))
    assert worst <= result.bound <= 1.002 * worst
    assert result.verify()


@pytest.mark.parametrize("turned", [False, True])
def test_the_kernels_modal_form_keeps_the_response(turned):
    """With conjugate pairs it is found in real arithmetic. Turning the columns by unlike angles spoils the pairs."""
    rng = np.random.default_rng(2)
    system = stable(rng, 7), rng.normal(size=(7, 2)), rng.normal(size=(3, 7)), np.zeros((3, 2))
    poles, basis = np.linalg.eig(system[0])
    basis = basis * np.exp(1j * np.arange(7) * turned)
    program = Replay(np.zeros(0), kind=Ball)
    modal = Modal(program, tuple(map(program.constant, system)), basis, Time(0.0), Discs)
    assert poles.imag.any() and np.allclose(modal.poles, poles) and modal.doubt.max() < 1e-12
    assert np.allclose(basis @ modal.B.mid, system[1])
