"""A quick slice of the soak test in benchmarks/, and the faults that it has found."""

from dataclasses import replace
from types import SimpleNamespace

import control as ct
import networks
import numpy as np
import pytest
import scipy.linalg
import simulated
import soak
import written_questions as written

import iqc_control as iqc
from iqc_control.kernel import exact_discs
from iqc_control.quantities import QUANTITIES
from iqc_control.search.driver import uncapped
from iqc_control.worstcase.mu_lower import interpolant


@pytest.mark.parametrize("first", (0, 10, 80, 90))
def test_random_loops(first):
    outcomes = [soak.run(seed) for seed in range(first, first + 10)]
    assert soak.passed(outcomes), [o for o in outcomes if o.verdict != "proven"]


@pytest.mark.parametrize("question", [*written.KINDS, "step by step"])
def test_written_models(question):
    outcome = soak.run_written(2 + len(question), question, effort=0.05)
    assert soak.passed([outcome]), outcome


@pytest.mark.parametrize("design", written.DESIGNS)
def test_designs(design):
    assert soak.run_written(2, design, effort=0.05).verdict == "proven"


@pytest.mark.parametrize("question", ["gain", "margin", "rate", "disk margin", "robust performance", "gain in a band"])
def test_the_judge_sees_a_bound_that_is_too_good(question):
    answer, rng = written.ask(question, written.written_case(3, question), 0.05), np.random.default_rng(0)
    result = answer.result
    assert result.certified and not written.fault(question, answer, rng)
    claimed = SimpleNamespace(certified=True, witness=None, bound=result.attained, question=result.question)
    claimed.bound *= 3 if QUANTITIES[result.question].lower else 1 / 3
    assert written.fault(question, answer._replace(result=claimed), rng)


def closed(G, member):
    return networks.Network.around(networks.gain(ct.ss(G)), [member], G.dt)


def test_the_simulator_meets_known_limits():
    """A sampled integrator has the pole 1 - h, and x+ = 1.2 x + sat(-0.7 x) returns from up to 5."""
    for interval in (1.9, 2.1):
        hold = closed(ct.tf(-1, [1, 0]), networks.hold(iqc.Schedule([0], [interval], interval)))
        assert simulated.multiplier(hold, hold.one_period(2)) == pytest.approx(interval - 1, rel=1e-4)
    saturated = closed(ct.ss(1.2, 1, -0.7, 0, dt=1), networks.device(iqc.Saturation(1), 1))
    assert [bool(simulated.false_region(saturated, [x], 1)) for x in (4.99, 5.01)] == [False, True]


@pytest.mark.parametrize("block", [iqc.Sector(0, 1), iqc.SlopeRestricted(0, 1)], ids=repr)
def test_the_simulator_sees_a_witness_that_does_less_than_is_said(block):
    """One witness switches, and the other is a map with an orbit."""
    G = ct.tf([-2, -0.92], [1, -0.5, 0], 1)
    result = iqc.Feedback(G, block).margin()
    assert soak.moves(result.witness.values[0]) and not soak.false_witness(result)
    assert soak.false_witness(replace(result, loop=iqc.Feedback(0.9 * G, block)))


@pytest.mark.parametrize("dt", [0, 0.5])
def test_the_simulator_sees_a_gain_that_a_saturation_passes(dt):
    G = ct.ss(-1, [[-4, 1]], [[1], [1]], 0)
    network = closed(ct.c2d(G, dt / 5) if dt else G, networks.device(iqc.Saturation(1e-3), dt))
    found = [simulated.false_bound(network, "gain", x, 0.1, np.random.default_rng(0)) for x in (0.3, 1)]
    assert found[0] and not found[1]  # the gain is 0.2 for small signals, and 1 for large ones


def test_an_ill_posed_witness_gives_the_values_of_parameters_that_the_model_divides_by():
    L, R = iqc.Parameter(1.6, 2.2, name="L"), iqc.Parameter(4, 6, name="R")
    result = iqc.interconnect(iqc.feedback(iqc.tf([-L / R, 1], [L, L / R, 1]), 0.3)).margin(of="R")
    assert result.attained == pytest.approx(5, rel=1e-3)  # R = 0
    assert 1.6 <= result.witness.named["L"] <= 2.2 and abs(result.witness.named["R"]) < 1e-2


def test_the_margin_of_a_sampled_plant_that_repeats_an_affine_parameter():
    a, b = iqc.Parameter(0.9, 1.1, name="a"), iqc.Parameter(2.5, 3.5, name="b")
    result = iqc.interconnect(iqc.feedback(ct.c2d(iqc.ss(a, b, 1, 0), 0.2), 0.7)).margin(of="b")
    assert result.bound == pytest.approx((3 - 1.1 / 0.7) / 0.5, rel=3e-3)  # 0.7 b = a


def test_cells_may_be_asked_for_where_the_only_block_is_a_dead_time():
    loop = iqc.interconnect(iqc.Delay(2, min=2, name="T") * ct.tf(1, [1, -0.5], 1))
    assert loop.gain(engine="cells").bound == pytest.approx(2, rel=2e-3)


def test_the_phase_margin_with_a_polytope_that_is_used_twice():
    gain = iqc.Polytope([[[1]], [[2]]], rate=0, name="P")
    plant = iqc.ss(gain * ct.tf(1, [1, 1]) * gain * ct.tf(1, [1, 0]), inputs="u", outputs="y")
    margins = iqc.interconnect([plant, ct.tf(-1, 1, inputs="y", outputs="u")]).stability_margins("u")
    assert margins.phase.bound == pytest.approx(ct.margin(ct.tf(4, [1, 1, 0]))[1], rel=2e-3)


def test_a_cover_that_fails_beside_repeated_poles_does_not_go_on_in_exact_arithmetic(monkeypatch):
    lag, delay = iqc.tf([1], [iqc.Parameter(0.8, 1.4, name="lag"), 1]), iqc.Delay(0.3, min=0.3, name="T")
    claim = (
        certificate := iqc.interconnect(iqc.feedback(delay * lag * lag, delay)).gain(engine="cells").certificate
    ).claim
    monkeypatch.delattr(exact_discs, "ExactDiscs")
    false = replace(claim, proof=replace(claim.proof, level=claim.bound / 2))
    assert certificate.verify() and not replace(certificate, claim=false).verify()


def test_an_infinite_h2_norm_is_explained_beside_a_dead_time():
    loop = iqc.Feedback(ct.ss([], [], [], [[0.2, 1], [1, 1]]), iqc.Delay(0.4, min=0.2, rate=0.3))
    assert "feedthrough" in loop.h2().reason


def test_the_margin_of_a_periodic_plant_that_no_delay_destabilizes():
    steps = [ct.ss(a, 0.1, 1, 0, dt=1) for a in (0.5, 0.2)]
    result = iqc.Feedback(iqc.TimeVarying(steps, periodic=True), iqc.Delay(4)).margin(effort=0.1)
    assert result.bound > 10 and result.witness is None


def test_a_schedule_whose_decay_underflows_refutes_no_rate():
    assert soak.run(100416).verdict == "proven"  # a loop without states
    with uncapped():
        result = iqc.Feedback(ct.ss(-100, 1, 1, 0), iqc.Parameter(-1, 1, rate=1e-3)).rate()
    assert result.certified and result.attained == pytest.approx(99, rel=1e-3)


def test_a_margin_that_only_cells_prove_is_answered():
    """A sampled converter with a delay, for which the rational multipliers find nothing."""
    L, C = iqc.Parameter(0.293, 0.388, name="L"), iqc.Parameter(758, 881, name="C")
    R, off = iqc.Parameter(0.0587, 0.0682, name="R"), iqc.Parameter(0.463, 0.538, name="off")
    plant = ct.c2d(iqc.ss(iqc.tf([-L / (R * off**2), 1], [L * C, L / R, off**2])), 18.6)
    delay, controller = iqc.Delay(1, name="T"), ct.ss(0.0526, 0.979, 0.0697, -0.140, 18.6, inputs="y", outputs="u")
    loop = iqc.interconnect([iqc.ss(delay * plant * delay, inputs="u", outputs="y"), controller])
    assert loop.stability_margins("u", effort=0.1).phase.certified


@pytest.mark.parametrize("device", [iqc.Saturation(1, name="limit"), iqc.RateLimit(1, 1e3, name="limit")], ids=repr)
def test_local_questions_about_a_device_that_is_used_twice(device):
    result = iqc.interconnect(iqc.feedback(device * ct.tf(1, [1, 1]) * device)).gain(energy=1e-8, effort=0.1)
    assert result.attained == pytest.approx(0.5, rel=1e-2) and result.bound >= 0.5
    result = iqc.interconnect(iqc.feedback(device * ct.tf(1, [1, -2]) * device)).region()
    assert "Even for small signals" in result.reason and list(result.witness.named) == ["limit"]


def test_a_state_that_a_short_horizon_hardly_reaches():
    assert soak.run_written(61168, "step by step").verdict == "proven"


def test_a_plant_in_steps_says_that_it_takes_a_dead_time_from_zero():
    assert "takes each delay from 0" in soak.run_written(61040, "step by step").note


def test_a_failed_check_beside_an_unbounded_sector_names_it():
    assert "try a finite hi" in soak.run(70236, effort=0.1).note


def test_a_schedule_that_its_steps_do_not_resolve_refutes_no_rate():
    assert soak.run(73026, effort=0.1).verdict == "proven"


@pytest.mark.parametrize("seed", [102066, 103137])
def test_repeated_dynamics_where_no_frequency_is_left_to_try(seed):
    assert soak.passed([soak.run(seed, effort=0.1)])


def test_the_rate_of_a_large_loop_with_members_beyond_every_rate():
    assert soak.passed([soak.run(103326)])


def test_a_chain_whose_far_end_a_short_horizon_does_not_reach():
    chain = ct.c2d(ct.ss(np.eye(16, k=-1) - np.eye(16), np.eye(16, 1) * [1, 1], np.eye(1, 16) * [[1], [1]], 0), 0.05)
    result = iqc.Feedback(iqc.TimeVarying([chain] * 6), iqc.Parameter(-0.5, 0.5)).gain(tol=0.02)
    truth = ct.forced_response(ct.feedback(chain[0, 0], -0.5), inputs=np.eye(1, 6)[0]).outputs
    assert result.bound == pytest.approx(np.linalg.norm(scipy.linalg.toeplitz(truth, 0 * truth), 2), rel=0.03)


def test_the_h2_norm_of_a_member_whose_delays_close_a_weak_loop():
    assert soak.run_written(63303, "h2", 0.1).verdict == "proven"


def test_the_h2_norm_of_a_stiff_loop_with_a_dead_time():
    assert soak.passed([soak.run(72169, effort=0.1)])


def test_the_exact_check_of_a_rate_limit_behind_a_dead_time():
    blocks = iqc.RateLimit(1, 10, name="valve"), iqc.Delay(0.1, min=0.1, name="pipe")
    loop = iqc.interconnect(iqc.feedback(ct.tf(1, [1, 1]) * blocks[1] * blocks[0]))
    assert loop.gain(energy=0.01, effort=0.05).verify(exact=True)


def test_mu_at_frequencies_where_no_member_has_a_pole():
    plant = iqc.tf([1], [1, iqc.Parameter(1, 2, name="a"), 2]) * iqc.Delay(0.1, min=0.1, name="T")
    assert 0 < iqc.interconnect(iqc.feedback(plant)).mu([0, 0.7]).bound.max() < 1e-5
    assert soak.run_written(63671, "mu", 0.1).verdict == "proven"


def test_the_multipliers_of_robust_performance_with_a_dead_time():
    plant = iqc.Delay(2, min=1, rate=1, name="T") * ct.tf(0.2, [1, -0.5], 1)
    result = iqc.interconnect(iqc.feedback(plant)).robust_performance(effort=0.1)
    assert len(result.certificate.multipliers) == 2


def test_a_discrete_all_pass_near_the_frequency_zero_is_stable_and_in_its_ball():
    member = interpolant(np.array([[-1 + 1e-8j]]), 1e-8, 0.1)
    assert abs(member.A.item()) < 1 and abs(member.dcgain()) == pytest.approx(1, rel=1e-9)
