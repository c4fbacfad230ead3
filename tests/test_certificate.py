"""The check decides: it passes true proofs, and nothing that was tampered with."""

import dataclasses
import lzma
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import control as ct
import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import iqc_control as iqc
from iqc_control.kernel.arb import Exact
from iqc_control.kernel.check import certify
from iqc_control.kernel.interval import Ball, FineBall, FinerBall
from iqc_control.kernel.lmi import Replay
from iqc_control.kernel.timebase import Time
from iqc_control.sdp import centring


def loop(dt, size=1.0):
    G = ct.ss([[-0.3, 0.8], [-0.6, -0.2]], [[size, 1], [0.3, 0]], [[0.2, 0.5], [1, 0]], [[0.1, 0], [0, 0]], dt)
    return iqc.Feedback(G, iqc.SlopeRestricted(0.1, 0.5))


@pytest.mark.parametrize("engine", ["frequency", "direct"])
@pytest.mark.parametrize("question", ["analyze", "gain", "margin", "rate"])
@pytest.mark.parametrize("dt", [0, 1])
def test_a_user_can_recheck_in_numpy(dt, question, engine):
    c = getattr(loop(dt), question)(engine=engine).certificate
    AB = np.hstack([c.A, c.B])
    I0 = np.eye(*AB.shape)
    if dt:
        change = AB.T @ c.P @ AB - c.rho**2 * I0.T @ c.P @ I0
    else:
        change = AB.T @ c.P @ I0 + I0.T @ c.P @ AB + 2 * c.decay * I0.T @ c.P @ I0
    assert np.linalg.eigvalsh(change + c.Q)[-1] < 0
    assert c.verify() and c.verify(exact=True)


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("dt", [0, 1])
def test_tampering_fails_the_check(dt, exact):
    c = loop(dt).gain().certificate
    claim = c.claim
    edits = [
        {"P": -c.P},
        {"P": 0 * c.P},
        {"P": c.P * np.nan},
        {"P": c.P + np.triu(c.P, 1)},
        {"A": 2 * c.A},
        {"Q": c.Q + abs(c.Q).max() * np.eye(len(c.Q))},
        {"rho": 0.5},
        {"values": -c.values},
        {"values": 0 * c.values, "P": 0 * c.P},
        {"values": c.values[:-1]},
        {"auxiliary": ()},
        {"auxiliary": (-c.auxiliary[0],)},
        {"claim": dataclasses.replace(claim, level=0.9 * claim.level)},
        {"claim": dataclasses.replace(claim, loop=loop(dt, 3.0))},
        {"claim": dataclasses.replace(claim, question="margin")},
        {"claim": dataclasses.replace(claim, time=Time(1 - dt))},
    ]
    for edit in edits:
        assert not dataclasses.replace(c, **edit).verify(exact), edit.keys()
    with pytest.raises(ValueError, match="read-only"):
        c.P[0, 0] = 0


@pytest.mark.parametrize("engine", ["frequency", "direct"])
def test_a_solver_that_claims_success_certifies_nothing(monkeypatch, engine):
    def liar(unit, stacks, *rest):
        return np.r_[unit[:-1] / (unit @ unit), 1.0], [np.zeros(s.shape[1:]) + np.eye(s.shape[2]) for s in stacks]

    monkeypatch.setattr(centring, "maximize_last", liar)
    unstable = iqc.Feedback(ct.tf([2], [1, 1]), iqc.Multiplier(np.diag([1, -1]), 1))
    assert not unstable.analyze(engine=engine)


@pytest.mark.parametrize("dt", [0, 1])
def test_the_multipliers_found_are_in_the_users_units_and_can_be_reused(dt):
    G = loop(dt).G * 1.0
    result = iqc.Feedback(G, iqc.Parameter(-0.6, 0.8)).analyze()
    (Pi,) = result.certificate.multipliers
    for omega in (0.0, 0.4, 3.0):
        z = np.exp(1j * omega) if dt else 1j * omega
        graph = np.array([G(z)[0, 0], 1])
        assert (graph.conj() @ Pi(z) @ graph).real < 0
        assert all(
            (np.array([1, k]) @ Pi(z) @ np.array([1, k])).real >= -1e-9 * abs(Pi(z)).max() for k in (-0.6, 0, 0.8)
        )
    assert iqc.Feedback(G, Pi).analyze()
    assert Pi.j_spectral()[0].ninputs == 2


def fractions(M):
    return np.frompyfunc(Fraction, 1, 1)(M)


@pytest.mark.parametrize("kind", [Ball, FineBall, FinerBall])
@pytest.mark.parametrize("seed", range(6))
def test_balls_enclose_the_exact_result(kind, seed):
    rng = np.random.default_rng(seed)
    A, B, C = (rng.normal(size=(7, 7)) * 10.0 ** rng.integers(-seed, seed + 1, (7, 7)) for _ in range(3))

    def formula(A, B, C):
        product = (A @ B - C * A) * Fraction(1, 3)
        return product.T @ (product + C) - product.T @ product

    ball, truth = formula(*map(kind.of, (A, B, C))), formula(*map(fractions, (A, B, C)))
    centre = fractions(ball.mid) + (0 if ball.low is None else fractions(ball.low))
    assert (abs(truth - centre) <= fractions(ball.rad)).all()
    solution = rng.integers(-9, 9, (7, 2)).astype(float)
    M = rng.integers(-9, 9, (7, 7)) + 0.5 * np.eye(7)
    found = kind.of(M).solve(M @ solution)
    assert (abs(found.mid - solution) <= found.radius).all() and found.radius.max() < 1e-9


@pytest.mark.parametrize("kind", [Ball, FineBall, FinerBall, Exact])
def test_singular_matrices_are_not_positive_definite(kind):
    rng = np.random.default_rng(0)
    for _ in range(100):
        factor = rng.integers(-50, 50, (6, 5)).astype(float)
        assert not kind.of(factor @ factor.T).positive_definite()
        assert kind.of(factor @ factor.T + 1e-6 * np.eye(6)).positive_definite()


@pytest.mark.parametrize("kind", [Ball, FineBall, FinerBall, Exact])
def test_definiteness_is_that_of_the_symmetric_part(kind):
    for M, definite in (([[1, 9], [0, 1]], False), ([[1, 0], [9, 1]], False), ([[1, 9], [-9, 1]], True)):
        assert kind.of(np.array(M, float)).positive_definite() == definite
    program = Replay(np.zeros(0), kind=kind)
    program.require(np.array([[0.0, 1], [0, 1]]), strict=False)
    assert not program.holds()


@pytest.mark.parametrize("kind", [Ball, FineBall, FinerBall, Exact])
@pytest.mark.parametrize("huge", [8e307, 1.7e308])
def test_an_overflow_is_no_proof(kind, huge):
    with np.errstate(all="ignore"), suppress(FloatingPointError):
        assert not kind.of(np.array([[0.5, 0, huge], [0, 1, 0], [huge, 0, 1]])).positive_definite()


def test_underflow_in_a_blas_thread_proves_nothing(tmp_path):
    """The file claims that a plant with poles at z = ±2 is stable, in coordinates in which products underflow."""
    path = tmp_path / "proof.json"
    path.write_bytes(lzma.decompress((Path(__file__).parent / "saved" / "false-by-underflow.json.xz").read_bytes()))
    with threadpool_limits(2):
        assert iqc.load(path).rejected


@pytest.mark.parametrize("exponent", [-1100, -1000, -500, 500, 1000, 1100, -(2**63)])
def test_no_scaling_hides_an_unstable_pole(exponent):
    G = ct.ss([[0, 4], [0.1, 0]], [[0], [0]], [[0, 0]], 0, 1)
    proof = iqc.Feedback(G, []).analyze().certificate
    G.A[1, 0] = 1
    scaling = replace(proof.claim.scaling, exponents=np.array([exponent, 0]))
    claim = replace(proof.claim, loop=iqc.Feedback(G, []), scaling=scaling)
    for P in (proof.P, np.diag([1, 1e-300]), np.diag([1e-300, 1])):
        assert certify(claim, proof.values, [P, P]) is None


def test_a_coupling_too_small_for_double_precision_is_still_proven():
    G = ct.ss([[-1, 1e-200], [0, -2]], [[1], [1e-170]], [[1, 1]], 1e-300)
    assert iqc.Feedback(G, iqc.Parameter(0.1, 0.5)).analyze().verify(exact=True)
