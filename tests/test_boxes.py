"""The constant parameters' range, cut into boxes beside other blocks: every question, against independent truth."""

import math
from dataclasses import replace
from functools import cache

import control as ct
import matplotlib.pyplot as plt
import numpy as np
import pytest

import iqc_control as iqc
from iqc_control.analysis.gain import Gain
from iqc_control.interconnection.parts import on_path
from iqc_control.kernel.theorems.boxes import Routed
from iqc_control.kernel.theorems.partition import Partition
from iqc_control.search.options import Options
from iqc_control.worstcase import Worst

CONSTANT = {"basis": iqc.Basis()}  # constant scalings treat a parameter as if it varied, so only boxes close the gap
SPRINGS, DAMPINGS = np.linspace(1, 4, 13), (0.4, 0.6)


def matrices(k, c, dt):
    A, B = np.array([[0, 1], [-k, -c]]), np.array([[0, 0], [-1, 1.0]])
    return (np.eye(2) + dt * A, dt * B) if dt else (A, B)


def oscillator(dt=0.0, springs=(1, 4)):
    """x'' + 0.4 x' + k x + f(x') = d, where f lies in the sector [0, 0.2]. Euler's rule samples it."""
    A, B = matrices(0, 0.4, dt)
    G = ct.ss(A, B[:, [0, 0, 1]], [[0, 1], [1, 0], [1, 0]], 0, dt)
    return iqc.Feedback(G, [iqc.Sector(0, 0.2), iqc.Parameter(*springs, name="k")])


def members(dt):
    for k in SPRINGS:
        for c in DAMPINGS:
            A, B = matrices(k, c, dt)
            yield ct.ss(A, B[:, 1:], [[1, 0]], 0, dt)


def saturated(dt=0.0):
    """x'' - 0.2 x' + k x + sat(x') = d, which is unstable while it saturates."""
    A, B = matrices(0, -0.2, dt)
    G = ct.ss(A, B[:, [0, 0, 1]], [[0, 1], [1, 0], [1, 0]], 0, dt)
    return iqc.Feedback(G, [iqc.Saturation(1), iqc.Parameter(3, 4, name="k")])


QUESTIONS = {
    "stability": lambda dt: oscillator(dt).analyze(**CONSTANT),
    "at a rate": lambda dt: oscillator(dt).analyze(**CONSTANT, **({"rho": 0.9999} if dt else {"decay": 0.05})),
    "gain": lambda dt: oscillator(dt).gain(**CONSTANT, tol=0.01),
    "margin": lambda dt: oscillator(dt, (2, 3)).margin("k", **CONSTANT, tol=0.2),
    "rate": lambda dt: oscillator(dt).rate(**CONSTANT, tol=0.3),
    "h2": lambda dt: oscillator(dt).h2(**CONSTANT),
    "peak": lambda dt: oscillator(dt).peak(**CONSTANT),
    "region": lambda dt: saturated(dt).region(**CONSTANT, tol=0.05),
    "local gain": lambda dt: saturated(dt).gain(energy=0.01, **CONSTANT, tol=0.03),
    "everywhere": lambda dt: oscillator(dt).region(**CONSTANT),
    "every energy": lambda dt: oscillator(dt).gain(energy=1, **CONSTANT, tol=0.05),
}
STEPS = pytest.mark.parametrize("dt", [0.0, 0.01])


@cache
def answer(name, dt=0.0):
    return QUESTIONS[name](dt)


@pytest.mark.parametrize("name", QUESTIONS)
def test_a_proof_on_boxes_is_a_certificate_like_any_other(name, tmp_path):
    result = answer(name)
    assert isinstance(result.certificate.claim, Partition) and "boxes" in repr(result)
    assert result.verify(exact=True) and len(result.certificate.multipliers) == len(result.loop.delta)
    result.save(tmp_path / "proof.json")
    copy = iqc.load(tmp_path / "proof.json")
    assert copy.certified and repr(copy) == repr(result)


@STEPS
def test_the_gain_meets_the_worst_linear_member(dt):
    truth = max(ct.linfnorm(member)[0] for member in members(dt))
    assert truth <= answer("gain", dt).bound <= 1.03 * truth


@STEPS
def test_the_rate_meets_the_slowest_linear_member(dt):
    poles, bound = np.array([member.poles() for member in members(dt)]), answer("rate", dt).bound
    truth, bound = (1 - abs(poles).max(), 1 - bound) if dt else (-poles.real.max(), bound)
    assert 0.7 * truth <= bound <= truth
    assert answer("at a rate", dt)


@STEPS
def test_the_margin_reaches_the_spring_that_vanishes(dt):
    assert 4 <= answer("margin", dt).bound <= 5  # k = 2.5 - 5 * 0.5


@pytest.mark.parametrize("name", ["h2", "peak"])
def test_the_norms_meet_their_closed_form(name):
    truth = 1 / math.sqrt(2 * 1 * 0.4)  # the square of either is 1 / (2 k c)
    assert truth <= answer(name).bound <= 1.05 * truth
    assert {type(proof) for proof in answer(name).certificate.claim.proofs} == {Routed}


def test_a_norm_converges_with_effort():
    assert oscillator().h2(**CONSTANT, effort=5).bound < min(answer("h2").bound, 1.02 / math.sqrt(0.8))
    assert "effort=" in answer("h2").reason


@STEPS
def test_every_member_returns_from_the_region(dt):
    result, step = answer("region", dt), dt or 0.005
    angles, k = np.meshgrid(np.linspace(0, np.pi, 12), np.linspace(3, 4, 5))
    x, v = np.tensordot(np.linalg.inv(np.linalg.cholesky(result.ellipsoid)).T, [np.cos(angles), np.sin(angles)], 1)
    assert np.hypot(x, v).min() >= result.bound > 1.5  # the limit cycle for k = 4 has the half-axes 3.2 and 6.3
    for _ in range(round(40 / step)):
        x, v = x + step * v, v + step * (0.2 * v - k * x - v.clip(-1, 1))
    assert np.hypot(x, v).max() < 0.01


def test_the_local_gain_meets_that_for_small_signals():
    truth = 1 / (0.8 * math.sqrt(3 - 0.4**2))  # the resonance of k = 3 with the damping 0.8
    assert truth <= answer("local gain").bound <= 1.1 * truth


def test_a_box_with_an_unstable_member_proves_nothing(uncapped):
    assert not oscillator(springs=(-0.01, 4)).analyze(**CONSTANT)
    assert not oscillator().analyze(decay=0.201, **CONSTANT)


def test_nothing_is_cut_where_the_other_block_limits_the_proof(monkeypatch):
    """The circle criterion limits this margin at every value of the parameter."""
    monkeypatch.setattr("iqc_control.search.boxes.Boxes._solved", None)
    G, sector = iqc.tf([iqc.Parameter(0.9, 1.1, name="k")], [1, 3, 3, 1]), iqc.Sector(0, 1)
    assert iqc.Feedback(-G, sector).margin(sector).bound == pytest.approx(4 / 1.1, rel=2e-3)  # Re G >= -k / 4


def test_a_box_hands_its_member_back_in_the_users_units():
    """The model divides by m, so its block is the deviation of m, whose halves are plain gains."""
    m = iqc.Parameter(2, 6, name="m")
    loop = iqc.Feedback(iqc.ss([[-1]], [[-1, 1 / m]], [[1], [1]], 0), iqc.Sector(0, 1))
    question = Gain(loop, Options())
    question.found = Worst(0.0, (0.0, 4.0), 0.0)
    question.look_in(on_path(((1, 1), (1, 1)), loop))  # m in [5, 6], where the worst gain is 1 / 5
    assert question.found.members[1] == pytest.approx(5) and question.worst == pytest.approx(0.2)


def test_boxes_beside_a_dead_time_are_saved(tmp_path):
    A, B = matrices(0, 0.2, 0.05)
    G = ct.ss(A, B[:, [0, 0, 1]], [[0, 0.4], [1, 0], [1, 0]], 0, 0.05)
    result = iqc.Feedback(G, [iqc.Delay(2, min=1, rate=math.inf), iqc.Parameter(1, 4)]).analyze(**CONSTANT)
    result.save(tmp_path / "proof.json")
    assert isinstance(result.certificate.claim.proof, Partition) and result.verify(exact=True)
    assert iqc.load(tmp_path / "proof.json").certified and result.certificate.multipliers


def test_boxes_beside_the_remainder_of_a_sampled_plant():
    G = iqc.ss([[0, 1], [-iqc.Parameter(1, 4, name="k"), -0.4]], [[0, 0], [-1, 1]], [[0, 1], [1, 0]], 0).sample(0.02)
    question = Gain(iqc.Feedback(G, iqc.Sector(0, 0.2)), Options())
    question.look()
    port = question.loop.blocks.index(next(block for block in question.loop.blocks if block.name == "k"))
    question.look_in(on_path(((port, 1),), question.loop))
    assert question.worst == pytest.approx(1 / (0.4 * math.sqrt(0.96)), rel=0.01)


def stronger(claim):
    if claim.question == "decay rate":
        return {"time": replace(claim.time, decay=claim.time.decay * 1.1)}
    return {"level": claim.level * (1.1 if claim.question in ("margin", "region") else 0.9)}


@pytest.mark.parametrize("name", ["gain", "margin", "rate", "h2", "peak", "region", "local gain"])
def test_a_tampered_partition_fails(name):
    certificate = answer(name).certificate
    claim = certificate.claim
    last, port = claim.cuts[-1]
    changes = [
        stronger(claim),
        {"cuts": claim.cuts[:-1]},
        {"cuts": (*claim.cuts, (0, port))},
        {"cuts": (*claim.cuts[:-1], (len(claim.proofs), port))},
        {"cuts": (*claim.cuts[:-1], (last, 0))},
        {"proofs": claim.proofs[:-1]},
        {"proofs": (claim,) * len(claim.proofs)},
        {"question": "stability"},
        {"tightest": -1},
        {"growing": () if claim.growing else (False, True)},
        {"ellipsoid": np.eye(len(claim.loop.plant.A)) if claim.ellipsoid is None else 0.9 * claim.ellipsoid},
        {"loop": oscillator(springs=(-1, 4))},
    ]
    changes += [{"energy": 2 * claim.energy}, {"energy": math.inf}] * (claim.energy > 0)
    for change in changes:
        wrong = replace(claim, **change)
        assert not replace(certificate, claim=wrong, decay=wrong.time.decay).verify(), change


def test_a_stable_box_is_no_proof_of_a_rate_or_of_a_region():
    certificate = answer("stability").certificate
    claim = certificate.claim
    wrong = replace(claim, time=replace(claim.time, decay=0.1))
    assert not replace(certificate, claim=wrong, decay=0.1).verify()
    local = answer("region").certificate
    assert not replace(local, claim=replace(local.claim, level=math.inf, ellipsoid=np.zeros((1, 1)))).verify()


def test_the_plots_name_the_tightest_box():
    assert "tightest box" in iqc.plots.tightness(answer("stability")).axes[0, 0].get_title()
    for name in ("gain", "region"):
        assert iqc.plots.plot(answer(name), samples=2).axes.size
    plt.close("all")
