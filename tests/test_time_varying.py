"""Plants that are given step by step, against dense matrices of the whole response and against enumeration."""

import itertools
import pickle
from dataclasses import replace

import control as ct
import numpy as np
import pytest

import iqc_control as iqc
from iqc_control.kernel.check import certify
from iqc_control.kernel.theorems.stepwise import Stepwise

DELTA = iqc.Parameter(-0.1, 0.1)


def swing(steps, period):
    """[w, d] -> [v, e] of an oscillator whose stiffness swings."""
    stiffness = 0.4 + 0.25 * np.sin(2 * np.pi * np.arange(steps) / period)
    return [ct.ss([[0.8, 0.3], [-k, 0.7]], [[0, 0], [1, 1]], [[1, 0], [1, 0]], 0, 1) for k in stiffness]


def response(systems, gains):
    """The map from all samples of d to all samples of e, from rest, with w = gains[k] v."""
    x, rows = np.zeros((systems[0].nstates, len(systems))), []
    for k, (G, gain) in enumerate(zip(systems, np.broadcast_to(gains, len(systems)), strict=True)):
        d = np.eye(len(systems))[k]
        u = np.array([gain * (G.C[0] @ x + G.D[0, 1] * d) / (1 - gain * G.D[0, 0]), d])
        rows.append(G.C[1] @ x + G.D[1] @ u)
        x = G.A @ x + G.B @ u
    return np.array(rows)


def norms(systems, gains):
    M = response(systems, gains)
    return np.linalg.norm(M, 2), np.linalg.norm(M, axis=1).max()


def floquet(systems, gains):
    steps = [G.A + gain * np.outer(G.B[:, 0], G.C[0]) for G, gain in zip(systems, gains, strict=True)]
    return abs(np.linalg.eigvals(np.linalg.multi_dot([np.eye(2), *steps[::-1]]))).max() ** (1 / len(steps))


def passes(result, **changes):
    proof = result.certificate
    return (
        certify(replace(proof.claim, **changes), proof.values, (proof.P, *proof.auxiliary), proof.choices) is not None
    )


@pytest.mark.parametrize("periodic", [False, True])
def test_norms_meet_those_of_the_whole_response(periodic):
    systems = swing(12, 12)
    loop = iqc.Feedback(iqc.TimeVarying(systems, periodic), DELTA)
    truths = np.max([norms(systems * (1 + 24 * periodic), gain) for gain in (-0.1, 0, 0.1)], axis=0)
    for result, truth in zip((loop.gain(), loop.peak()), truths, strict=True):
        assert truth <= result.bound < 1.01 * truth
        assert result.attained == pytest.approx(truth, rel=2e-3)


@pytest.mark.parametrize("seed", range(6))
def test_no_sequence_of_gains_beats_the_bound(seed):
    rng = np.random.default_rng(seed)
    sizes = ((2, 2),) * 4
    systems = [
        ct.ss(*(rng.normal(size=size) * 0.6 * (k < 3 or seed % 2) for k, size in enumerate(sizes)), 1) for _ in range(7)
    ]
    loop = iqc.Feedback(iqc.TimeVarying(systems), iqc.Sector(-0.2, 0.3))
    truths = np.max([norms(systems, gains) for gains in itertools.product((-0.2, 0.3), repeat=7)], axis=0)
    peak = loop.peak()
    for result, truth in zip((loop.gain(), peak), truths, strict=True):
        assert 0.95 * truth < result.attained <= truth * (1 + 1e-9) <= result.bound < 1.3 * truth
    rows = [np.linalg.norm(response(systems, gains), axis=1) for gains in itertools.product((-0.2, 0.3), repeat=7)]
    assert (np.max(rows, axis=0) <= peak.certificate.claim.tube).all()


def test_the_witness_holds_the_worst_input():
    systems = swing(100, 37.5)
    result = iqc.Feedback(iqc.TimeVarying(systems), DELTA).gain(tol=0.05)
    e = response(systems, result.witness.values[0]) @ result.witness.input[:, 0]
    assert np.linalg.norm(e) == pytest.approx(result.attained)


def test_rate_and_margin_meet_floquet_theory():
    systems = swing(4, 4)
    loop = iqc.Feedback(iqc.TimeVarying(systems, periodic=True), DELTA)
    slowest = max(floquet(systems, [gain] * 4) for gain in np.linspace(-0.1, 0.1, 21))
    assert slowest <= loop.rate(tol=0.01).bound < slowest + 0.005
    assert loop.analyze(rho=slowest + 0.02) and "slower" in loop.analyze(rho=slowest - 0.01).reason
    levels = np.linspace(1, 9, 801)
    limit = next(x for x in levels if max(floquet(systems, [side * x] * 4) for side in (-0.1, 0.1)) >= 1)
    margin = loop.margin(tol=0.01)
    assert 0.97 * limit < margin.bound < limit and margin.attained == pytest.approx(limit, abs=0.02)


def test_steps_that_are_each_stable_can_be_unstable_together():
    steps = [ct.ss(A, [[1], [0]], [[1, 0]], 0, 1) for A in ([[0, 2], [0, 0]], [[0, 0], [2, 0]])]
    loop = iqc.Feedback(iqc.TimeVarying(steps, periodic=True), [])
    for result in (loop.analyze(), loop.gain(), loop.peak(), loop.rate()):
        assert not result.certified and "not stable" in result.reason
    assert iqc.Feedback(iqc.TimeVarying(steps * 3), []).gain().certified


@pytest.mark.parametrize(
    "block",
    [iqc.Dynamics(0.1), iqc.NormBounded(0.1), iqc.Sector(-0.1, 0.1), iqc.Polytope([[[-0.1]], [[0.1]]])],
    ids=repr,
)
def test_one_repeated_step_is_a_time_invariant_plant(block):
    (G,) = swing(1, 1)
    known, result = (
        iqc.Feedback(G, block).gain(),
        iqc.Feedback(iqc.TimeVarying([G], periodic=True), block).gain(tol=0.01),
    )
    assert known.attained <= result.bound and result.attained <= known.bound
    assert result.bound < 1.03 * iqc.Feedback(G, block).gain(basis=result.certificate.claim.basis).bound


def test_units_and_sign_change_nothing():
    systems, T, units = swing(20, 7), np.diag([1e4, 1e-3]), np.array([1e3, 1e-4])
    typed = [
        ct.ss(T @ G.A @ np.linalg.inv(T), T @ G.B / units * [-1, 1], units[:, None] * G.C @ np.linalg.inv(T), 0, True)
        for G in systems
    ]
    block = iqc.Parameter(-0.05, 0.15)
    for question in ("gain", "peak"):
        plain = getattr(iqc.Feedback(iqc.TimeVarying(systems), block), question)().bound
        assert getattr(iqc.Feedback(iqc.TimeVarying(typed), block, sign=-1), question)().bound == pytest.approx(
            plain, 0.01
        )


@pytest.mark.parametrize("question", ["gain", "peak", "margin", "rate"])
def test_proofs_are_saved_and_tampered_ones_fail(question, tmp_path):
    G = iqc.TimeVarying(swing(3, 3), periodic=True)
    result = getattr(iqc.Feedback(G, DELTA), question)(tol=0.01)
    result.save(tmp_path / "proof")
    loaded = iqc.load(tmp_path / "proof")
    assert loaded.verify(exact=True) and str(loaded) == str(result) == str(pickle.loads(pickle.dumps(result)))
    claim = result.certificate.claim
    stronger = {"level": claim.level * (1.05 if question == "margin" else 0.95), "tube": None}
    assert not passes(
        result, **({"time": replace(claim.time, rho=result.attained)} if question == "rate" else stronger)
    )
    assert not passes(result, loop=iqc.Feedback(G, iqc.Parameter(-0.3, 0.3)))
    assert not passes(result, loop=iqc.Feedback(iqc.TimeVarying(swing(3, 3)[::-1], periodic=True), DELTA))
    assert not passes(result, graph=Stepwise(0))
    if question == "peak":
        assert not passes(result, tube=claim.tube * [1, 0.9, 1])


def test_along_a_pendulums_swing():
    """The bound of the linearization holds for small pushes of the real pendulum."""

    def motion(t, x, u, params):
        return [x[1], -9.81 * np.sin(x[0]) - 0.3 * x[1] + u[0]]

    pendulum = ct.nlsys(motion, lambda t, x, u, params: x[:1], inputs=1, outputs=1, states=2)
    times, exact = np.linspace(0, 3, 151), {"solve_ivp_kwargs": {"rtol": 1e-10, "atol": 1e-12}}
    nominal = ct.input_output_response(pendulum, times, 0, [2.5, 0], **exact)
    result = iqc.Feedback(iqc.TimeVarying.along(pendulum, nominal), []).peak()
    pushed = ct.input_output_response(pendulum, times, 1e-3 * result.witness.input[:, 0], [2.5, 0], **exact)
    assert abs(pushed.outputs - nominal.outputs).max() / 1e-3 == pytest.approx(result.bound, rel=0.03)
    assert "linearization" in str(result)
    upper, lower, centre = (line.get_ydata() for line in iqc.plots.plot(result, energy=4).lines[0, 0])
    assert np.allclose(centre, nominal.outputs) and (upper - lower).max() == pytest.approx(4 * result.bound, rel=0.01)


def test_what_cannot_be_asked_says_so():
    loop = iqc.Feedback(iqc.TimeVarying(swing(3, 3)), DELTA)
    for ask in (loop.margin, loop.rate, lambda: loop.analyze(0.9)):
        with pytest.raises(ValueError, match="ends after 3 steps"):
            ask()
    with pytest.raises(AttributeError, match="has no h2"):
        loop.h2()
    with pytest.raises(ValueError, match="c2d"):
        iqc.TimeVarying([ct.ss(-1, 1, 1, 0)])
    with pytest.raises(ValueError, match="one size"):
        iqc.TimeVarying([*swing(1, 1), ct.ss(0, 1, 1, 0, 1)])
    with pytest.raises(TypeError, match="step 0 is a TransferFunction"):
        iqc.TimeVarying([ct.tf(1, [1, 0], 1)])
