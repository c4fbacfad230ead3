"""Storages on graphs: sequences of vertices, forms of higher degree, and the norms of jump systems."""

import itertools
from dataclasses import replace

import control as ct
import numpy as np
import pytest
import scipy.linalg

import iqc_control as iqc
from iqc_control.kernel.check import certify
from iqc_control.kernel.theorems.switching import Monomials, Sequences

PLANT = ct.ss([[1.2, -0.7], [1, 0]], [[1, 1], [0, 0]], [[1, 0], [1, 0]], 0, 1)
FAST = iqc.Parameter(-0.19, 0.19, rate=np.inf)


def passes(result, **changes):
    proof = result.certificate
    return (
        certify(replace(proof.claim, **changes), proof.values, (proof.P, *proof.auxiliary), proof.choices) is not None
    )


def closed(G, gain):
    """[A B; C D] from d to e, with w = gain v on the first channel."""
    M = np.block([[G.A, G.B], [G.C, G.D]])
    n, rest = G.nstates, np.delete(np.arange(len(M)), G.nstates)
    return M[np.ix_(rest, rest)] + np.outer(M[rest, n], M[n, rest]) * gain / (1 - gain * M[n, n])


def enumerated(steps, length):
    """The largest rate, and the largest energy after an impulse and peak after unit energy, over all sequences."""
    steps = np.array(steps)
    A, B, C, D = steps[:, :-1, :-1], steps[:, :-1, -1:], steps[:, -1:, :-1], steps[:, -1, -1]
    products, rate = np.eye(A.shape[1])[None], 0
    seen = reached = 0 * products
    for k in range(1, length + 1):
        products = np.concatenate(A[:, None] @ products)
        rate = max(rate, abs(np.linalg.eigvals(products)).max() ** (1 / k))
        seen = np.concatenate(A.mT[:, None] @ seen @ A[:, None] + (C.mT @ C)[:, None])
        reached = np.concatenate(A[:, None] @ reached @ A.mT[:, None] + (B @ B.mT)[:, None])
    h2, peak = ((M.mT[:, None] @ X @ M[:, None])[..., 0, 0] + D[:, None] ** 2 for M, X in ((B, seen), (C.mT, reached)))
    return rate, h2.max() ** 0.5, peak.max() ** 0.5


def test_sequences_of_vertices_close_the_gap():
    loop = iqc.Feedback(PLANT, FAST)
    assert loop.gain(basis=iqc.Basis()).bound > 52 and 12.686 < loop.gain().bound < 12.8
    truths = enumerated([closed(PLANT, gain) for gain in (-0.19, 0.19)], 14)
    for result, truth, gap in zip((loop.rate(), loop.h2(), loop.peak()), truths, (0.001, 0.1, 0.1), strict=True):
        assert truth <= result.bound < truth * (1 + gap)


@pytest.mark.parametrize("seed", range(8))
def test_no_sequence_beats_the_bounds(seed, uncapped):
    rng = np.random.default_rng(seed)
    A, B, C, D = rng.normal(size=(4, 2, 2))
    G = ct.ss(0.7 * A / abs(np.linalg.eigvals(A)).max(), B, C, D * (seed % 2), 1)
    size = 0.8 / ct.linfnorm(G[0, 0])[0]
    loop = iqc.Feedback(G, iqc.Sector(-size / 2, size))
    truths = enumerated([closed(G, gain) for gain in (-size / 2, size)], 11)
    for result, truth in zip((loop.rate(tol=0.01), loop.h2(), loop.peak()), truths, strict=True):
        assert truth <= result.bound < 1.2 * truth


def test_beside_another_block():
    G = ct.ss(PLANT.A, [[1, 1, 1], [0, 0, 0]], [[1, 0], [0, 1], [1, 0]], 0, 1)
    loop = iqc.Feedback(G, [iqc.Parameter(-0.15, 0.15, rate=np.inf), iqc.NormBounded(0.02)])
    members = [ct.ss(G.A + np.outer(G.B[:, 1], G.C[1]) * side, PLANT.B, PLANT.C, 0, 1) for side in (-0.02, 0.02)]
    truths = enumerated([closed(member, gain) for member in members for gain in (-0.15, 0.15)], 8)
    for question, truth in zip(("h2", "peak"), truths[1:], strict=True):
        result = getattr(loop, question)()
        assert truth < result.bound < 0.8 * getattr(loop, question)(basis=iqc.Basis()).bound
        assert not passes(result, graph=replace(result.certificate.claim.graph, past=True))


def test_a_short_varying_delay():
    G = ct.ss([[0.9, 0.2], [-0.1, 0.8]], [[0, 0], [-0.3, 1]], [[1, 0], [1, 0]], 0, 1)
    steps = np.zeros((3, 5, 5))
    steps[:, :2, :2], steps[:, 2, 0], steps[:, 3, 2], steps[:, 1, 4], steps[:, 4, 0] = G.A, 1, 1, 1, 1
    steps[range(3), 1, [0, 2, 3]] -= 0.3
    result = iqc.Feedback(G, iqc.Delay(2, rate=np.inf)).rate(tol=0.01)
    assert enumerated(steps, 7)[0] < result.bound < 0.9582 and "sequence" in str(result)


def test_forms_of_higher_degree():
    loop = iqc.Feedback(ct.tf([-24], [1, 6, 11, 6]), iqc.Sector(0, 1))
    result = loop.margin(tol=0.005)
    assert loop.margin(basis=iqc.Basis()).bound < 1.17 and 1.68 < result.bound < 1.73833
    A, B, C, _ = ct.ssdata(ct.ss(loop.G))
    times = np.linspace(0.3, 1.1, 41)
    off, on = (np.array([scipy.linalg.expm(M * t) for t in times]) for M in (A, A + 1.75 * B @ C))
    assert abs(np.linalg.eigvals(off[:, None] @ on)).max() > 1  # so no proof may reach 1.75
    assert not passes(result, level=1.75) and not passes(result, graph=Monomials(0))
    assert not passes(result, question="gain") and not passes(result, graph=Sequences((0,), 1))


@pytest.mark.parametrize("question", ["gain", "h2", "peak", "rate", "margin"])
def test_proofs_are_saved_and_tampered_ones_fail(question, tmp_path):
    result = getattr(iqc.Feedback(PLANT, FAST), question)(tol=0.01)
    result.save(tmp_path / "proof")
    assert iqc.load(tmp_path / "proof").verify(exact=True)
    claim = result.certificate.claim
    stronger = {"level": claim.level * (1.1 if question == "margin" else 0.9)}
    assert not passes(result, **({"time": replace(claim.time, rho=0.93)} if question == "rate" else stronger))
    assert not passes(result, loop=iqc.Feedback(PLANT, iqc.Parameter(-0.25, 0.25, rate=np.inf)))
    assert not passes(result, loop=iqc.Feedback(PLANT, iqc.NormBounded(0.19)))
    assert not passes(result, graph=replace(claim.graph, past=not claim.graph.past))
    assert not passes(result, graph=replace(claim.graph, ports=(0, 0)))


def test_a_vertex_beyond_an_algebraic_loop_proves_nothing():
    """Both ends are stable, but the loop is ill-posed at 1, between them."""
    loop = iqc.Feedback(ct.ss(0.1, 0.01, 1, 1, 1), iqc.Parameter(-2, 2, rate=np.inf))
    assert not loop.analyze().certified and loop.margin().bound < 0.5


def test_the_norms_of_independent_jumps_have_closed_forms(tmp_path):
    """For x+ = a x + d, the variance is 1 / (1 - mean a²). With equal modes the gain is the H-infinity norm."""
    system = iqc.JumpSystem([ct.ss(a, 1, 1, 0, 1) for a in (1.2, 0.2)], probabilities=[0.3, 0.7])
    truth, result = (1 - 0.3 * 1.44 - 0.7 * 0.04) ** -0.5, system.h2()
    assert truth <= result.bound < 1.001 * truth and result.attained == pytest.approx(truth)
    assert not passes(result, level=0.999 * truth)
    result.save(tmp_path / "proof")
    assert iqc.load(tmp_path / "proof").verify(exact=True)
    same = iqc.JumpSystem([PLANT, PLANT], iqc.Parameter(-0.05, 0.05), transition=[[0.9, 0.1], [0.5, 0.5]]).gain()
    known = iqc.Feedback(PLANT, iqc.Parameter(-0.05, 0.05)).gain()
    assert known.attained <= same.bound < 1.2 * known.bound and same.attained == pytest.approx(known.attained, 1e-3)


def test_the_norms_of_a_markov_chain_against_all_its_paths():
    a, b, T = np.array([0.9, -0.2]), np.array([1.0, 3.0]), np.array([[0.5, 0.5], [0.25, 0.75]])
    system = iqc.JumpSystem([ct.ss(*mode, 1, 0, 1) for mode in zip(a, b, strict=True)], transition=T)
    paths = np.array(list(itertools.product((0, 1), repeat=15)))
    chances = np.array([1 / 3, 2 / 3])[paths[:, 0]] * T[paths[:, :-1], paths[:, 1:]].prod(axis=1)
    energy = chances @ (b[paths[:, 0]] ** 2 * (1 + (a[paths[:, 1:]].cumprod(axis=1) ** 2).sum(axis=1)))
    assert energy**0.5 <= system.h2().bound < 1.001 * energy**0.5
    gain = system.gain()
    assert 3 < gain.attained <= gain.bound < 1.002 * gain.attained and not passes(gain, level=gain.attained)


def test_continuous_jumps():
    """The second moments obey m' = (2 a + T') m + the stationary distribution."""
    a, T = np.array([0.2, -3]), np.array([[-2, 2], [1, -1]])
    system = iqc.JumpSystem([ct.ss(pole, 1, 1, 0) for pole in a], transition=T)
    truth = np.linalg.solve(-2 * np.diag(a) - T.T, [1 / 3, 2 / 3]).sum() ** 0.5
    assert truth <= system.h2().bound < 1.001 * truth
    assert "feedthrough" in iqc.JumpSystem([ct.ss(pole, 1, 1, 1) for pole in a], transition=T).h2().reason
    assert "does not converge" in iqc.JumpSystem([ct.ss(pole, 1, 1, 0) for pole in a + 2], transition=T).gain().reason
