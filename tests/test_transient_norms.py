"""h2() and peak() against Gramians, grids of members, closed forms and simulation."""

import itertools
import math
import pickle
from dataclasses import replace

import control as ct
import numpy as np
import pytest
import scipy.linalg

import iqc_control as iqc

QUESTIONS = ("h2", "peak")


def gramian_norms(system):
    A, B, C, D = system.A, system.B, system.C, system.D
    if system.dt:
        W = scipy.linalg.solve_discrete_lyapunov(A, B @ B.T)
    else:
        W = scipy.linalg.solve_continuous_lyapunov(A, -B @ B.T)
    spread = C @ W @ C.T + D @ D.T
    return {"h2": math.sqrt(spread.trace()), "peak": math.sqrt(np.linalg.eigvalsh(spread)[-1])}


def plant(seed, dt, nv, nw, gain=1.0):
    """A random stable system whose channel w -> v has this gain, with feedthrough wherever the norms stay finite."""
    rng = np.random.default_rng(seed)
    n, (nd, ne) = rng.integers(1, 5), rng.integers(1, 4, 2)
    A = rng.normal(size=(n, n))
    poles = np.linalg.eigvals(A)
    A = A / abs(poles).max() * rng.uniform(0.3, 0.9) if dt else A - (poles.real.max() + rng.uniform(0.1, 1)) * np.eye(n)
    B, C = rng.normal(size=(n, nw + nd)), rng.normal(size=(nv + ne, n))
    D = 0.4 * rng.normal(size=(nv + ne, nw + nd)) * (rng.random((nv + ne, nw + nd)) < 0.5)
    if not dt:
        D[nv:, nw:] = 0
        D[(slice(nv), slice(nw, None)) if seed % 2 else (slice(nv, None), slice(nw))] = 0
    factor = gain / ct.linfnorm(ct.ss(A, B[:, :nw], C[:nv], D[:nv, :nw], dt))[0]
    B[:, :nw], D[:, :nw] = B[:, :nw] * factor, D[:, :nw] * factor
    return ct.ss(A, B, C, D, dt)


def closed(G, gains):
    m, delta = len(gains), np.diag(gains)
    K = delta @ np.linalg.inv(np.eye(m) - G.D[:m, :m] @ delta)
    whole = np.block([[G.A, G.B[:, m:]], [G.C[m:], G.D[m:, m:]]])
    whole = whole + np.vstack([G.B[:, :m], G.D[m:, :m]]) @ K @ np.hstack([G.C[:m], G.D[:m, m:]])
    n = G.nstates
    return ct.ss(whole[:n, :n], whole[:n, n:], whole[n:, :n], whole[n:, n:], G.dt)


@pytest.mark.parametrize("engine", ["direct", "frequency"])
@pytest.mark.parametrize("block", [iqc.Parameter(0.3 - 1e-8, 0.3 + 1e-8), iqc.Sector(0.3, 0.3)], ids=repr)
@pytest.mark.parametrize("dt", [0, 0.1])
def test_vanishing_uncertainty_gives_the_gramian_formulas(dt, block, engine):
    for seed in range(3):
        G = plant(seed, dt, 1, 1)
        for question, truth in gramian_norms(closed(G, [0.3])).items():
            result = getattr(iqc.Feedback(G, block), question)(engine=engine)
            assert truth <= result.bound <= truth * 1.001
            assert result.attained == pytest.approx(truth, rel=1e-6)


@pytest.mark.parametrize("seed", range(12))
def test_constant_parameters_are_within_five_percent_of_a_grid(seed):
    count = 1 + seed // 8
    G = plant(seed, seed // 2 % 2, count, count, gain=0.9)
    grid = [gramian_norms(closed(G, p)) for p in itertools.product(np.linspace(-1, 1, 31 // count**2), repeat=count)]
    for question in QUESTIONS:
        result, worst = (
            getattr(iqc.Feedback(G, [iqc.Parameter(-1, 1)] * count), question)(),
            max(g[question] for g in grid),
        )
        assert worst <= result.bound <= 1.05 * worst
        assert 0.99 * worst <= result.attained <= result.bound
        assert gramian_norms(result.witness.system)[question] == pytest.approx(result.attained)


BLOCKS = [
    iqc.Parameter(-1, 1, rate=0.2),
    iqc.Parameter(-1, 1, size=2, rate=math.inf),
    iqc.Periodic(-1, 1, 2),
    iqc.Polytope([[[1, 0]], [[0, 1]], [[-0.5, -0.5]]]),
    iqc.Sector(-0.5, 1),
    iqc.SlopeRestricted(0, 1),
    iqc.Gradient(0.1, 1, size=2),
    iqc.Saturation(0.3),
    iqc.Deadzone(0.3),
    iqc.RateLimit(0.2, 2),
    iqc.Dynamics(1, shape=(2, 1)),
    iqc.NormBounded(1),
    iqc.Delay(2),
    iqc.Delay(2, rate=math.inf),
]


@pytest.mark.parametrize("k", range(len(BLOCKS)), ids=lambda k: repr(BLOCKS[k])[:40])
def test_no_simulated_member_passes_a_discrete_bound(k):
    block = BLOCKS[k]
    G = plant(k, 1, block.nv, block.nw, gain=0.3 if isinstance(block, iqc.Delay) else 0.6)
    G.D[: block.nv, : block.nw] *= 0.3
    loop, times = iqc.Feedback(G, block), np.arange(25)
    basis = iqc.Basis([0.3], lags=2)
    h2, peak = loop.h2(basis=basis), loop.peak(basis=basis)
    assert h2.attained <= h2.bound and peak.attained <= peak.bound
    for member, size in zip(loop.sample(3, seed=k), (0.1, 1, 3), strict=True):
        impulses = [size * np.outer(unit, times == 0) for unit in np.eye(loop.nd)]
        responses = np.array([ct.input_output_response(member, times, d, squeeze=False).outputs for d in impulses])
        assert np.linalg.norm(responses) <= size * h2.bound
        for matched in responses[:, :, ::-1].swapaxes(0, 1):  # the input that makes one output of a linear member peak
            e = ct.input_output_response(member, times, matched, squeeze=False).outputs
            assert np.linalg.norm(e, axis=0).max() <= np.linalg.norm(matched) * peak.bound


def test_a_switching_gain_passes_the_constant_bound_but_not_its_own():
    """x'' + 0.6 x' + (1 + δ) x = d. Pumping δ with the motion adds energy."""
    G = ct.ss([[0, 1], [-1, -0.6]], [[0, 0], [-1, 1]], [[1, 0], [1, 0]], 0)
    x, step, energy = np.array([0.0, 1.0]), 0.01, 0.0
    moves = {on: scipy.linalg.expm(step * np.array([[0, 1], [-1 - (0.4 if on else -0.4), -0.6]])) for on in (0, 1)}
    for _ in range(6000):
        x = moves[int(x[0] * x[1] < 0)] @ x
        energy += step * x[0] ** 2
    assert iqc.Feedback(G, iqc.Parameter(-0.4, 0.4)).h2().bound < math.sqrt(energy)
    for block in (iqc.Parameter(-0.4, 0.4, rate=math.inf), iqc.Sector(-0.4, 0.4)):
        assert math.sqrt(energy) <= iqc.Feedback(G, block).h2().bound <= 1.5 * math.sqrt(energy)


@pytest.mark.parametrize(
    "block", [iqc.SlopeRestricted(0, 4), iqc.SlopeRestricted(0, math.inf), iqc.Saturation(1)], ids=repr
)
def test_popov_terms_pay_for_the_jump(block):
    G = ct.ss([[0, 1], [-2, -1]], [[0, 1], [-1, 0]], [[1, 0.2], [0, 1]], 0)
    result = iqc.Feedback(G, block).h2()
    worst = max(gramian_norms(closed(G, [gain]))["h2"] for gain in np.linspace(0, min(getattr(block, "hi", 1), 1e3), 9))
    assert worst <= result.bound if result else block.hi == math.inf


def test_a_continuous_delay_against_the_closed_form():
    """e(t) = y(t - τ) - y(t) for y = d / (s + 1) has the squared norm 1 - exp(-τ)."""
    loop = iqc.Feedback(ct.ss(-1, [[0, 1]], [[1], [-1]], [[0, 0], [1, 0]]), iqc.Delay(0.5))
    truth = math.sqrt(1 - math.exp(-0.5))
    for question in QUESTIONS:
        result = getattr(loop, question)()
        assert 0.999 * truth <= result.attained <= truth <= result.bound <= 1.1 * truth


@pytest.mark.parametrize("question", QUESTIONS)
@pytest.mark.parametrize("block", [iqc.Parameter(1, 2), iqc.Parameter(1, 2, rate=math.inf), iqc.Sector(1, 2)], ids=repr)
def test_feedthrough_to_or_from_a_gain_leaves_the_norms_finite(block, question):
    into = ct.ss(-1, [[1, 0]], [[0], [1]], [[0, 1], [0, 0]])  # x' = -x + δ d, e = x
    out = ct.ss(-1, [[0, 1]], [[1], [0]], [[0, 0], [1, 0]])  # x' = -x + d, e = δ x
    for G in (into, out):
        assert math.sqrt(2) <= getattr(iqc.Feedback(G, block), question)().bound <= math.sqrt(2) * 1.001


@pytest.mark.parametrize("question", QUESTIONS)
@pytest.mark.parametrize("rate", [0, math.inf])
def test_one_parameter_at_both_ends(rate, question):
    G = ct.ss(-1, [[1, 0, 0]], [[0], [1], [0]], [[0, 0, 1], [0, 0, 0], [0, 1, 0]])  # x' = -x + δ d, e = δ x
    result = getattr(iqc.Feedback(G, iqc.Parameter(1, 2, size=2, rate=rate)), question)()
    assert math.sqrt(8) <= result.bound <= math.sqrt(8) * 1.001


@pytest.mark.parametrize("question", QUESTIONS)
def test_dynamics_at_either_end(question):
    """(1 + Δ) / (s + 1) with |Δ| <= 0.5, in both orders."""
    into = ct.ss(-1, [[1, 1]], [[0], [1]], [[0, 1], [0, 0]])
    out = ct.ss(-1, [[0, 1]], [[1], [1]], [[0, 0], [1, 0]])
    for G in (into, out):
        result = getattr(iqc.Feedback(G, iqc.Dynamics(0.5)), question)()
        assert result.attained == pytest.approx(1.5 / math.sqrt(2))
        assert result.attained <= result.bound <= 1.01 * result.attained


def test_the_peak_of_a_rate_limit_s_output():
    G = ct.ss(-1, [[0, 1]], [[1], [0]], [[0, 0], [1, 0]])
    result = iqc.Feedback(G, iqc.RateLimit(1, 3)).peak()
    assert gramian_norms(ct.ss(ct.tf([3], [1, 4, 3])))["peak"] <= result.bound < 1


@pytest.mark.parametrize("question", QUESTIONS)
def test_a_feedthrough_that_makes_the_norm_infinite_is_named(question):
    direct = getattr(iqc.Feedback(ct.ss(-1, [[1, 1]], [[1], [1]], [[0, 0], [0, 1]]), iqc.Sector(0, 0.5)), question)()
    G = ct.ss(-1, [[1, 1]], [[1], [1]], [[0, 1], [1, 0]])
    through = getattr(iqc.Feedback(G, iqc.Parameter(-0.1, 0.1, name="k")), question)()
    for result in (direct, through):
        assert not result and result.attained == math.inf and "feedthrough from d to e" in result.reason
    assert "through k" in through.reason


@pytest.mark.parametrize("question", QUESTIONS)
def test_an_unstable_member_is_shown(question):
    G = ct.ss(-1, [[1, 1]], [[1], [1]], 0)
    result = getattr(iqc.Feedback(G, iqc.Parameter(-2, 2)), question)()
    assert not result and result.witness.values[0] >= 1
    assert "region()" in getattr(iqc.Feedback(ct.ss(1, [[1, 1]], [[-3], [1]], 0), iqc.Saturation(1)), question)().reason


@pytest.mark.parametrize("question", QUESTIONS)
@pytest.mark.parametrize("block", [iqc.Parameter(-1, 1), iqc.SlopeRestricted(0, 1)], ids=repr)
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_units_do_not_matter(unit, block, question):
    G = plant(5, 0, 1, 1, gain=0.7)
    states = unit ** np.linspace(-1, 1, G.nstates)
    inputs, outputs = np.r_[unit, [1 / unit] * (G.ninputs - 1)], np.r_[1 / unit, [unit**0.5] * (G.noutputs - 1)]
    A, B, C = G.A * states / states[:, None], G.B * inputs / states[:, None], outputs[:, None] * G.C * states
    scaled = ct.ss(unit * A, unit * B, C, outputs[:, None] * G.D * inputs)
    plain, other = (getattr(iqc.Feedback(system, block), question)() for system in (G, scaled))
    assert other.bound == pytest.approx(plain.bound, rel=2e-3)


def chain(masses, dt=0):
    """Lightly damped masses in a row: [w, d] -> [v, e], with w a force on the first and v its velocity."""
    stiffness = 2 * np.eye(masses) - np.eye(masses, k=1) - np.eye(masses, k=-1)
    A = np.block([[0 * stiffness, np.eye(masses)], [-stiffness, -0.05 * stiffness - 0.05 * np.eye(masses)]])
    picks = np.eye(2 * masses)
    G = ct.ss(A, picks[:, [masses, masses + 2]], picks[[masses, 4]], 0)
    return ct.c2d(G, dt) if dt else G


@pytest.mark.parametrize(
    ("question", "block", "dt"),
    [("h2", iqc.Parameter(-1, 0.3), 0), ("peak", iqc.Parameter(-1, 0.3), 0.2), ("peak", iqc.Sector(-1, 0.3), 0)],
)
def test_a_structure_of_96_states(question, block, dt):
    G = chain(48, dt)
    result = getattr(iqc.Feedback(G, block), question)()
    worst = max(gramian_norms(closed(G, [gain]))[question] for gain in (-1, 0, 0.3))
    assert worst <= result.bound <= 1.05 * worst


def test_a_resonance_that_two_parameters_move():
    """1 / (m s² + c s + k) has the squared norm 1 / (2 c k), whatever m."""
    m, k = iqc.Parameter(1, 2, name="m"), iqc.Parameter(1, 3, name="k")
    result = iqc.interconnect(iqc.tf([1], [m, 0.1, k])).h2()
    assert math.sqrt(5) <= result.bound <= 1.05 * math.sqrt(5)


def cut_result():
    G = ct.ss(np.diag([-1.0, -1.0]), [[1, 0, 1, 0], [0, 1, 0, 1]], [[1, 0], [0, -1], [1, 0], [0, 1]], 0)
    return iqc.Feedback(G, iqc.Parameter(-0.5, 0.5, size=2, name="k")).h2()


def test_boxes_close_the_gap_between_impulses():
    """Each impulse is worst at another end of the range: the sum is 1 / (2 (1 - δ)) + 1 / (2 (1 + δ))."""
    result = cut_result()
    assert math.sqrt(4 / 3) <= result.bound <= 1.04 * math.sqrt(4 / 3)
    assert "boxes" in repr(result)


@pytest.mark.parametrize("make", [cut_result, iqc.Feedback(plant(3, 1, 1, 1, 0.8), iqc.Saturation(1)).peak])
def test_results_are_rechecked_saved_and_pickled(make, tmp_path):
    result = make()
    assert result.verify(exact=True) and len(result.certificate.multipliers) == 1
    result.save(tmp_path / "proof.json")
    for copy in (iqc.load(tmp_path / "proof.json"), pickle.loads(pickle.dumps(result)), make()):
        assert (copy.bound, copy.attained, repr(copy)) == (
            result.bound,
            result.attained,
            repr(result),
        ) and copy.verify()
    claim = result.certificate.claim
    wrong = [{"level": 0.99 * claim.level}, {"question": "stability"}]
    assert not any(replace(result.certificate, claim=replace(claim, **change)).verify() for change in wrong)


def test_another_solver_agrees():
    loop = iqc.Feedback(plant(2, 0, 1, 1, 0.7), iqc.Sector(-1, 1))
    assert loop.peak(solver="CLARABEL").bound == pytest.approx(loop.peak().bound, rel=2e-3)


def test_bad_input_and_sizes_are_refused():
    with pytest.raises(ValueError, match="performance channel"):
        iqc.Feedback(ct.tf(1, [1, 1]), iqc.Sector(0, 0.5)).h2()
    with pytest.raises(ValueError, match="stable"):
        iqc.Feedback(plant(0, 0, 1, 1), iqc.Parameter(0, 0.5)).peak(basis=iqc.Basis([1.0]))
    with pytest.raises(ValueError, match=r"states for peak\(\): 1002, and the limit is 1000"):
        iqc.Feedback(chain(501), iqc.Sector(0, 1)).peak()
    with pytest.raises(ValueError, match="limit is 60"):
        iqc.Feedback(chain(40), iqc.Sector(-1, 0)).h2(engine="direct")
