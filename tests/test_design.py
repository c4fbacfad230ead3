"""Tuning and synthesis, against closed forms, python-control's own synthesis and searches on a grid."""

import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor

import control as ct
import numpy as np
import pytest
from scipy.optimize import minimize_scalar

import iqc_control as iqc
from iqc_control.design import descent, model, scalings
from iqc_control.design.multipliers import ProvenDiscs
from iqc_control.design.tuner import Tuner

s = ct.tf("s")


def scalar_loop(k, a=None, dt=0):
    """x' = a x + d + u with u = -k x, and e = (x, u / 2). The gain is sqrt(1 + k² / 4) / (k - a) in continuous time."""
    a = iqc.Parameter(0.5, 1, name="a") if a is None else a
    plant = iqc.ss(a, [[1, 1]], [[1], [0]], [[0, 0], [0, 0.5]], dt, inputs=["d", "u"], outputs=["x", "effort"])
    return iqc.interconnect([plant, iqc.ss(-k, inputs="x", outputs="u")], inputs="d", outputs=["x", "effort"])


def process(controller, dt=0):
    lag = ct.tf([1], [1, 2, 1])
    plant = iqc.ss(iqc.Parameter(0.8, 1.2, name="k") * (lag.sample(dt) if dt else lag), inputs="f", outputs="y")
    junctions = [ct.summing_junction(["u", "d"], "f"), ct.summing_junction(["-y"], "e")]
    return iqc.interconnect([plant, controller, *junctions], inputs="d", outputs="y")


def mixed_sensitivity(dt=0):
    G, W = 1 / (s - 1), (0.5 * s + 2) / (s + 0.02)
    G, W = (ct.ss(part).sample(dt) if dt else ct.ss(part) for part in (G, W))
    parts = [
        ct.ss(G, inputs="u", outputs="y"),
        ct.ss(W, inputs="error", outputs="e1"),
        ct.ss([], [], [], 0.2, inputs="u", outputs="e2"),
        ct.summing_junction(["r", "-y"], "error"),
    ]
    return ct.ss(ct.interconnect(parts, inputs=["r", "u"], outputs=["e1", "e2", "error"]))


def test_a_loop_stands_at_the_starts_and_says_so():
    loop = scalar_loop(iqc.Tunable(3, name="k"))
    assert loop.gain().bound == pytest.approx(np.hypot(1, 1.5) / 2, rel=2e-3)
    assert "tunables at their starts: k = 3" in str(loop.analyze())
    assert loop.at(k=1001, a=1).poles() == pytest.approx([-1000])
    assert loop.at({"k": 2}).poles() == pytest.approx([-1.25])
    assert not loop.tuned(k=0.9).analyze() and not loop.tuned().tunables
    for derived in (pickle.loads(pickle.dumps(loop)), loop.between(outputs="x"), loop.minreal()):
        assert derived.tuned(k=5).nominal().poles() == pytest.approx([-4.25])


def test_a_stabilizing_start_is_found_and_a_limit_kept():
    design = scalar_loop(iqc.Tunable(-2, hi=7, name="k")).tune()
    assert design and design.values == {"k": 7}
    assert design.result.bound == pytest.approx(np.hypot(1, 3.5) / 6, rel=2e-3)
    assert design.controller.D.item() == -7 and design.result.verify(exact=True)


def test_an_inner_optimum_and_its_saved_proof(tmp_path):
    design = scalar_loop(iqc.Tunable(0, name="k"), iqc.Parameter(-3, -2, name="a")).tune()
    assert design.values["k"] == pytest.approx(2, rel=0.02)  # k = 4 / |a|
    design.result.save(tmp_path / "design.json")
    assert iqc.load(tmp_path / "design.json").bound == pytest.approx(2**0.5 / 4, rel=2e-3)


def test_discrete_time_beside_a_search():
    def gain(k):
        return max(np.hypot(1, k / 2) / (1 - abs(a - k)) for a in (1.1, 1.5))

    design = scalar_loop(iqc.Tunable(0, name="k"), iqc.Parameter(1.1, 1.5, name="a"), 0.1).tune()
    assert design.result.bound == pytest.approx(minimize_scalar(gain, bounds=(0.6, 2)).fun, rel=3e-3)


def test_a_goal_that_cannot_be_met_names_its_member():
    design = scalar_loop(iqc.Tunable(2, hi=3, name="k")).tune(iqc.Goal("gain", at_most=0.5))
    assert not design and design.result.certified and design.values == {"k": 3}
    assert "is not met" in design.reason and "a = 1" in design.reason and design.reason in str(design)
    hopeless = scalar_loop(iqc.Tunable(0, hi=0.8, name="k")).tune()
    assert not hopeless and "unstable" in hopeless.reason


def test_a_constraint_on_another_channel():
    """The gain to u / 2 is k / 2 / (k + 2), which is 0.3 at k = 3."""
    loop = scalar_loop(iqc.Tunable(20, name="k"), iqc.Parameter(-3, -2, name="a"))
    design = loop.tune(iqc.Goal("gain", outputs="x"), iqc.Goal("gain", outputs="effort", at_most=0.3))
    assert design and design.values["k"] == pytest.approx(3, rel=0.01)


def test_values_at_which_a_question_is_refused_are_passed_over():
    """At k = 0 the loop has no block left, and so no margin."""
    k = iqc.Tunable(1, lo=0, name="k")
    tuner = Tuner(lambda values: second_order(1) if values["k"] else iqc.Feedback(1 / (s + 1), []), ["margin"], [k])
    assert tuner.judge({"k": 1}) and tuner.judge({"k": 0}) is None


def test_the_least_h2_norm():
    """The square of the H2 norm is (1 + k² / 4) / (2 (k - 1)), least at k = 1 + sqrt(5)."""
    design = scalar_loop(iqc.Tunable(0, name="k")).tune("h2")
    assert design.result.bound == pytest.approx(((1 + 5**0.5) / 4) ** 0.5, rel=4e-3)


def test_a_question_without_a_fast_model():
    """The gain of a loop without nonlinear blocks holds for inputs of any energy."""
    design = scalar_loop(iqc.Tunable(1, name="k"), iqc.Parameter(-3, -2, name="a")).tune(iqc.Goal("gain", energy=1))
    assert design.result.bound == pytest.approx(2**0.5 / 4, rel=5e-3)


def test_a_margin_against_real_parameters():
    """The pole a - k of a discrete loop is furthest from the circle at k = 1.3."""
    design = scalar_loop(iqc.Tunable(0.9, name="k"), iqc.Parameter(1.1, 1.5, name="a"), True).tune("margin")
    assert design.result.bound == pytest.approx(5, rel=0.01)


@pytest.mark.parametrize("dt", [0, 0.05])
@pytest.mark.parametrize("margin", ["disk_margin", "gain"])
def test_a_pi_controller_with_a_margin_beside_a_grid(dt, margin):
    w = np.geomspace(1e-3, 60, 700)
    x, lag = np.exp(1j * w * dt) if dt else 1j * w, ct.tf([1], [1, 2, 1])
    plants = np.outer([0.8, 1, 1.2], (lag.sample(dt) if dt else lag)(x))
    centre, limit = (0.5, 1.0) if margin == "disk_margin" else (0, 1.4)

    def cost(kp, ki):
        S = 1 / (1 + plants * (kp + ki * (dt * x / (x - 1) if dt else 1 / x)))
        return abs(plants * S).max() if abs(S - centre).max() <= limit else np.inf

    best = min(itertools.starmap(cost, itertools.product(np.linspace(0.5, 3, 40), np.linspace(0.1, 1.2, 30))))
    loop = process(iqc.tunable_pid(0.1, 0.1, dt=dt, inputs="e", outputs="u"), dt)
    goals = {
        "disk_margin": iqc.Goal("disk_margin", at="u", at_least=1),
        "gain": iqc.Goal("gain", outputs="f", at_most=1.4),
    }
    design = loop.tune("gain", goals[margin], starts=1)
    assert design and cost(**design.values) <= design.result.bound <= 1.005 * best


def test_the_design_does_not_depend_on_the_executor(capsys):
    loop = scalar_loop(iqc.Tunable(0, name="k"), iqc.Parameter(-3, -2, name="a"))
    with ThreadPoolExecutor(2) as pool:
        assert loop.tune(executor=pool, progress=True).values == loop.tune().values
    assert "tuning gain" in capsys.readouterr().err


def test_an_interrupt_keeps_the_best_design(monkeypatch):
    rounds, original = itertools.count(), descent.Descent._round

    def interrupted(self, p):
        if next(rounds) == 1:
            raise KeyboardInterrupt
        return original(self, p)

    monkeypatch.setattr(descent.Descent, "_round", interrupted)
    loop = scalar_loop(iqc.Tunable(1.1, name="k"))
    design = loop.tune()
    assert design.interrupted and "interrupted" in design.reason and design.result.bound < loop.gain().bound / 1.5


def test_ready_made_parts_start_as_given():
    z = ct.tf([1, 0], [1], 0.1)
    for dt, x in ((0, s), (0.1, (z - 1) / (0.1 * z))):
        pid = iqc.tunable_pid(2, 3, 0.5, 0.2, dt=dt, name="C").at(**{"C.kd": 0.7})
        assert pid(0.3 + 1j) == pytest.approx((2 + 3 / x + 0.7 * x / (0.2 * x + 1))(0.3 + 1j))
    start = (s + 3) / (s**2 + s + 4) / (s + 1)
    assert iqc.tunable_ss(start).nominal()(2j) == pytest.approx(start(2j))
    assert iqc.tunable_gain([[1, 2]]).at(**{"K[0,1]": 5}).D.tolist() == [[1, 5]]


def test_a_tunable_state_space_part_reaches_the_optimum():
    P = mixed_sensitivity()
    K = iqc.tunable_ss((3 * s**2 + 6 * s + 2) / (s**2 + 2 * s + 0.1), inputs="error", outputs="u")
    design = iqc.interconnect([P, K], inputs="r", outputs=["e1", "e2"]).tune(starts=1)
    assert design.result.bound == pytest.approx(ct.hinfsyn(P, 1, 1)[2], rel=0.01)


def test_h_infinity_synthesis_has_no_fast_poles():
    P = mixed_sensitivity()
    design = iqc.synthesize(P, [], 1, 1)
    K = design.controller
    assert design.result.bound == pytest.approx(ct.hinfsyn(P, 1, 1)[2], rel=0.01)
    assert ct.linfnorm(P.lft(K))[0] <= design.result.bound and P.lft(K).poles().real.max() < 0
    assert K.nstates <= 2 and abs(K.poles()).max() < 100 and (K.input_labels, K.output_labels) == (["error"], ["u"])


def test_units_and_fast_sampling_do_not_matter():
    best = ct.hinfsyn(mixed_sensitivity(), 1, 1)[2]
    P = np.diag([1e3, 1e3, 1e-5]) * mixed_sensitivity(1e-3) * np.diag([1, 1e4])
    design = iqc.synthesize(P, [], 1, 1, order=1)
    assert design.controller.dt == 1e-3 and design.result.bound == pytest.approx(1e3 * best, rel=0.015)


def test_a_singular_feedforward_problem():
    """The least norm of 1 - (1 - s) / (1 + s) K, weighted by 1 / (s + 1), is the weight at the zero: 1 / 2."""
    parts = [
        ct.ss((1 - s) / (1 + s), inputs="u", outputs="out"),
        ct.ss(1 / (s + 1), inputs="miss", outputs="e"),
        ct.summing_junction(["r", "-out"], "miss"),
        ct.summing_junction(["r"], "y"),
    ]
    design = iqc.synthesize(ct.ss(ct.interconnect(parts, inputs=["r", "u"], outputs=["e", "y"])), [], 1, 1)
    assert design.result.bound == pytest.approx(0.5, rel=0.01)


@pytest.mark.parametrize("block", [iqc.Parameter(0.5, 1), iqc.Parameter(0.5, 1, rate=np.inf), iqc.Sector(0.5, 1)])
def test_a_static_gain_against_each_kind_of_block(block):
    """x' = w - 3 x + d + u with w in the block's range times x. The worst is a = -2, whatever the block."""
    P = ct.ss(-3, [[1, 1, 1]], [[1], [1], [0], [1]], [[0, 0, 0], [0, 0, 0], [0, 0, 0.5], [0, 0, 0]])
    assert iqc.synthesize(P, block, 1, 1, order=0, starts=1).result.bound == pytest.approx(2**0.5 / 4, rel=5e-3)


def test_robust_performance_beside_a_grid():
    """With one input and output, mu is |W1 S| + |W2 T| (Doyle, Francis and Tannenbaum, Feedback Control Theory)."""
    G, W1, W2 = 1 / (s + 1), 0.5 / (s + 0.5), (s + 0.2) / (0.5 * s + 4)
    parts = [
        ct.ss(G, inputs="f", outputs="out"),
        ct.ss(W1, inputs="y", outputs="e"),
        ct.ss(W2, inputs="u", outputs="v"),
        ct.summing_junction(["u", "w"], "f"),
        ct.summing_junction(["d", "-out"], "y"),
    ]
    P = ct.ss(ct.interconnect(parts, inputs=["w", "d", "u"], outputs=["v", "e", "y"]))
    x = 1j * np.geomspace(1e-4, 1e4, 2000)

    def mu(K):
        S = 1 / (1 + G(x) * K)
        return (abs(W1(x) * S) + abs(W2(x) * (1 - S))).max()

    static, dynamic = (iqc.synthesize(P, iqc.Dynamics(1), 1, 1, n, "robust_performance", starts=1) for n in (0, 2))
    assert static.result.bound == pytest.approx(minimize_scalar(mu, bounds=(0, 20)).fun, rel=5e-3)
    assert mu(dynamic.controller(x)) == pytest.approx(dynamic.result.bound, rel=5e-3)
    assert dynamic.controller.nstates == 2 and dynamic.result.bound < 0.95 * static.result.bound


def resonant_plant(dt=0):
    """From the actuator's output w, r and u to its input, the weighted error and effort, and the error."""
    G, W = (ct.ss(part) for part in (1 / (s**2 + 0.3 * s + 1), (0.5 * s + 0.5) / (s + 0.1)))
    parts = [
        ct.ss(G.sample(dt) if dt else G, inputs="w", outputs="out"),
        ct.ss(W.sample(dt) if dt else W, inputs="y", outputs="e1"),
        ct.ss([], [], [], [[1], [0.1]], inputs="u", outputs=["v", "e2"]),
        ct.summing_junction(["r", "-out"], "y"),
    ]
    return ct.ss(ct.interconnect(parts, inputs=["w", "r", "u"], outputs=["v", "e1", "e2", "y"]))


@pytest.mark.parametrize("dt", [0, 0.2])
def test_synthesis_gains_from_dynamic_multipliers(dt, monkeypatch):
    """A controller that is best by the circle criterion wastes what is known of the slopes."""
    P, slopes = resonant_plant(dt), iqc.SlopeRestricted(0.2, 1)
    design = iqc.synthesize(P, slopes, 1, 1, 2, starts=1, effort=0.15)
    monkeypatch.setattr(model, "ALTERNATIONS", 0)
    assert design.result.bound < 0.95 * iqc.synthesize(P, slopes, 1, 1, 2, starts=1, effort=0.15).result.bound


def test_a_controller_rolls_off_before_a_fast_delay():
    P = ct.ss(-1, [[1, 1, 0]], [[0], [1], [0], [1]], [[0, 0, 1], [0, 0, 0], [0, 0, 0.3], [0, 0.1, 0]])
    design = iqc.synthesize(P, iqc.Delay(0.2, rate=np.inf), 1, 1, 1, starts=1, effort=0.1)
    assert design.result.bound < 0.9 and not design.controller.D.any()  # without feedback the gain is 1


def test_a_block_that_is_only_an_iqc():
    """x' = -x + d + u + w with |w| <= |u| / 2. The gain to (x, u / 2) is least for k = 2, and without w for k = 4."""
    P = ct.ss(-1, [[1, 1, 1]], [[0], [1], [0], [1]], [[0, 0, 1], [0, 0, 0], [0, 0, 0.5], [0, 0, 0]])
    block = iqc.Multiplier(np.diag([0.25, -1]), nv=1)
    assert iqc.synthesize(P, block, 1, 1, 0, starts=1).result.bound == pytest.approx(0.5**0.5, rel=0.01)


def test_an_iqc_is_a_disc():
    """The sector from 1 to 3 has the centre 2 and the radius 1, so M becomes M / (1 - 2 M)."""
    sector, M = iqc.Multiplier([[-3, 2], [2, -1]], nv=1), np.full((2, 1, 1), 0.3 + 0.1j)
    places, time = {0: (slice(1), slice(1), np.zeros((1, 1)))}, LOOP.time
    assert ProvenDiscs({0: sector}, 1).applied(M, np.array([1, np.inf]), time, places) == pytest.approx(M / (1 - 2 * M))


def second_order(k, dt=0):
    a = iqc.Parameter(1, 2, name="a")
    plant = iqc.tf([1], [1, a, 0]) if not dt else iqc.tf([0.25 * a], [1, -1, 0], dt)
    return iqc.interconnect(iqc.feedback(k * plant, 1))


def test_a_limit_on_the_overshoot():
    """The damping is 1 / (2 sqrt(k)) at worst, and exp(-pi z / sqrt(1 - z²)) is 10% at z = 0.5912."""
    loop = second_order(iqc.Tunable(0.2, lo=0.01, name="k"))
    design = loop.tune("rate", iqc.Goal("step_info.overshoot", at_most=10))
    assert design and design.values["k"] == pytest.approx(1 / (2 * 0.5912) ** 2, rel=0.02)


def test_the_best_rate_in_discrete_time():
    """The poles of z² - z + k a / 4: the real one at a = 1 is as slow as the complex ones at a = 2."""

    def radius(k):
        return max(abs(np.roots([1, -1, k * a / 4])).max() for a in (1, 2))

    design = second_order(iqc.Tunable(3, name="k"), True).tune("rate")
    assert design.result.bound == pytest.approx(minimize_scalar(radius, bounds=(0, 2)).fun, rel=3e-3)


def test_a_long_cable_under_a_dynamic_controller_is_proven():
    """With finite elements A is dense and fades along the cable, which must not mislead the units of the states."""
    n = 60
    near = np.eye(n, k=1) + np.eye(n, k=-1)
    mass, stiffness = (4 * np.eye(n) + near) / 6 / n, n * (2 * np.eye(n) - near)
    spring, force = np.linalg.solve(mass, stiffness), np.linalg.solve(mass, np.eye(n)[:, -1:])
    A = np.block([[0 * near, np.eye(n)], [-spring, -0.01 * np.eye(n)]])
    cable = ct.ss(A, np.vstack([0 * force, force]), np.eye(2 * n)[-1:], 0)
    closed = ct.feedback(cable, ct.ss(0.1 * (s + 1) / (s + 2)))
    assert iqc.Feedback(closed, []).gain().bound == pytest.approx(ct.linfnorm(closed)[0], rel=2e-3)


def test_poles_have_a_ceiling_where_faster_ones_gain_without_end():
    P = ct.ss(ct.tf([[[1], [-1]], [[1], [-1]]], [[[1, 0.1], [1, 2.1, 1.2, 0.1]], [[1], [1, 2, 1]]]))
    design = iqc.synthesize(P, [], 1, 1, order=2, starts=1)
    assert design.result.bound < 0.01 and abs(design.controller.poles()).max() < 1e6


def test_a_plant_that_cannot_be_stabilized_is_reported():
    design = iqc.synthesize(ct.ss(np.diag([1, -1]), [[1, 0], [0, 1]], np.ones((2, 2)), 0), [], 1, 1)
    assert not design and "unstable" in design.reason


def test_derivatives_of_the_scaled_norm():
    rng = np.random.default_rng(1)
    M, left, right = (
        rng.normal(size=(2, 3, *shape)).transpose(1, 2, 3, 0) @ [1, 1j] for shape in ((4, 3), (4, 2), (2, 3))
    )
    structure = scalings.Structure(np.eye(2)[[0, 0, 1, 1]], np.eye(2)[[0, 1, 1]])
    found = scalings.Expansion(M, structure, 6, scalings.Changes(left, right, 0 * M, np.zeros((3, 2))))

    def total(x):
        moved = structure.scaled(M + left * x[:2] @ right, np.tile(x[2:], (3, 1)))
        return (scalings.norms(moved, 6) / scalings.norms(M, 6)).sum()

    x = 1e-4 * rng.normal(size=4)
    assert (total(x) - total(-x)) / 2 == pytest.approx(found.slopes.sum(axis=0) @ x, rel=1e-5)
    assert total(x) + total(-x) - 6 == pytest.approx(x @ found.curvature(np.ones(3)) @ x, rel=1e-4)


LOOP = scalar_loop(iqc.Tunable(2, lo=0, name="k"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: iqc.Tunable(1), "needs a name"),
        (lambda: iqc.Tunable(1, lo=2, name="k"), "outside its range"),
        (lambda: iqc.Tunable(1, 1, 1, name="k"), "lo < hi"),
        (lambda: iqc.Tunable(1, name="k") + iqc.Tunable(2, name="k"), "two different"),
        (lambda: LOOP.tuned(k=-1), "outside its range"),
        (lambda: LOOP.tuned(q=1), "no Tunable named 'q'"),
        (lambda: LOOP.tuned().tune(), "nothing to tune"),
        (lambda: LOOP.tune("gian"), "did you mean 'gain'"),
        (lambda: LOOP.tune("gain", "h2"), "needs at_most= or at_least="),
        (lambda: LOOP.tune("gain", iqc.Goal("margin", at_most=2)), "takes at_least="),
        (lambda: LOOP.tune(iqc.Goal("gain", at="u")), "does not fit gain"),
        (lambda: LOOP.tune(iqc.Goal("gain", outputs="z")), "no signal 'z'"),
        (lambda: LOOP.tune([iqc.Goal("gain")]), "separate argument"),
        (lambda: LOOP.tune("nominal"), "no single Result"),
        (lambda: LOOP.tune(executor=2), "executor"),
        (lambda: iqc.tunable_pid(kd=1), "both kd and Tf"),
        (lambda: iqc.synthesize(mixed_sensitivity(), [], 1, 2), "no input d"),
        (lambda: iqc.synthesize(mixed_sensitivity(), [], 1, 1, objective="h2"), "objective"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize(("dt", "best", "least"), [(0, 3.0, 6.8**-0.5), (1, 0.4, 0.96**-0.5)])
def test_the_peak_gain_as_a_goal(dt, best, least):
    """With the pole p, the peak gain of a lag is 1 / sqrt(-2 p), or 1 / sqrt(1 - p²) in discrete time."""
    pole = iqc.Parameter(0.2, 0.6, name="a") - iqc.Tunable(0.1, lo=0, hi=3, name="k") - (1 - dt)
    design = iqc.interconnect(iqc.ss([[pole]], [[1]], [[1]], 0, dt=dt)).tune("peak")
    assert design.values["k"] == pytest.approx(best, rel=1e-2)
    assert least <= design.result.bound <= 1.002 * least
