"""`control.c2d` of uncertain plants, against the holds of their members."""

import itertools

import control as ct
import flint
import numpy as np
import pytest

import iqc_control as iqc


def exact_hold(G, Ts):
    """[Ad, Bd] in 200 bits."""
    X = np.vstack([np.hstack([G.A, G.B]), np.zeros((G.ninputs, G.nstates + G.ninputs))])
    with flint.ctx.workprec(200):
        exponential = (flint.arb_mat(X.tolist()) * Ts).exp()
    return np.array(exponential.tolist(), float)[: G.nstates]


def random_plant(rng):
    a, b = iqc.Parameter(0.6, rng.uniform(1, 2), name="a"), iqc.Parameter(-0.5, 0.4, name="b")
    n, units = rng.integers(1, 4), 10.0 ** rng.integers(-3, 4, 5)
    M = rng.normal(size=(n + 1, n + 2)).astype(object)
    for term in (a, 1 / a, a * b)[rng.integers(2) :]:
        M[rng.integers(n), rng.integers(n + 2)] += term
    M[n, 0] += b
    M = M * units[: n + 2] / units[: n + 1, None]
    return iqc.ss(M[:n, :n], M[:n, n:], M[n:, :n], M[n:, n:]), {"a": a, "b": b}


@pytest.mark.parametrize("seed", range(8))
def test_every_exact_hold_lies_in_the_set_that_proofs_cover(seed):
    """The matrix that the block would need is solved for from the loop's G alone, also for grown ranges."""
    rng = np.random.default_rng(seed)
    (plant, parameters), Ts = random_plant(rng), 10 ** rng.uniform(-2, 0)
    loop = iqc.interconnect(ct.c2d(plant, Ts, tol=10 ** rng.uniform(-5, -2)))
    G, n, remainders = loop.G, plant.nstates, [block for block in loop.delta if block.follows]
    for growth, _ in itertools.product((1, 1.4), range(6)):
        ranges = {name: p.grown(growth) for name, p in parameters.items()}
        values = {name: rng.choice([p.lo, p.hi, rng.uniform(p.lo, p.hi)]) for name, p in ranges.items()}
        continuous = iqc.interconnect(plant)
        truth = exact_hold(continuous._linear_part([values[block.name] for block in continuous.delta])[0].system(), Ts)
        gains = np.concatenate([[b.gain_of(values[b.name])] * b.nv for b in loop.delta if not b.follows])
        M, k = np.block([[G.A, G.B], [G.C, G.D]]), np.arange(n, n + len(gains))
        M = M + M[:, k] * gains @ np.linalg.solve(np.eye(len(k)) - M[np.ix_(k, k)] * gains, M[k])
        columns = np.r_[:n, -2, -1]
        missing = truth - M[:n, columns]
        if remainders:
            left, right = M[:n, n + len(k) : -2], M[n + len(k) : -1, columns]
            rows, scale = abs(left).max(axis=1) > 0, abs(right).max(axis=0)
            needed = np.linalg.solve(left[rows], missing[rows][:, scale > 0]) @ np.linalg.inv(right[:, scale > 0])
            assert np.linalg.norm(needed, 2) <= remainders[0].grown(growth).facts.norm
            missing = missing - left @ needed @ right
        assert (abs(missing) <= 1e-11 * (abs(truth) + abs(M[:n, columns])) + 1e-15).all()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "tustin", "prewarp_frequency": 2},
        {"method": "euler"},
        {"method": "backward_diff"},
        {"method": "gbt", "alpha": 0.3},
    ],
)
def test_members_are_those_of_python_control(options):
    plant = random_plant(np.random.default_rng(11))[0]
    sampled = ct.c2d(plant, 0.2, **options)
    for values in ({"a": 0.6, "b": 0.4}, {"a": 0.9, "b": -0.5}):
        ours, theirs = sampled.at(**values), ct.c2d(plant.at(**values), 0.2, **options)
        assert ours.dt == 0.2 and all(np.allclose(getattr(ours, M), getattr(theirs, M), 1e-10, 0) for M in "ABCD")
        assert np.allclose(iqc.interconnect(sampled).at(**values)(0.3j), theirs(0.3j), 1e-10, 0)
    assert not options or sampled.repetitions == plant.repetitions


def servo(J, drag, lib=ct):
    """A PD controller at 20 Hz on an inertia with viscous friction."""
    P = lib.ss([[0, 1], [0, -drag / J]], [0, 1 / J], [1, 0], 0, states=["angle", "rate"])
    return lib.feedback(ct.c2d(P, 0.05), ct.ss(ct.tf([44, -40], [1, 0], 0.05)))


def radius(G):
    return abs(G.poles()).max()


def test_each_question_is_tight_and_its_witness_is_a_real_member(tmp_path):
    loop = iqc.interconnect(servo(iqc.Parameter(0.4, 0.6, name="J"), iqc.Parameter(0.5, 1.5, name="drag"), iqc))
    members = [servo(*values) for values in itertools.product(np.linspace(0.4, 0.6, 5), np.linspace(0.5, 1.5, 5))]
    for question, of in ((loop.gain, lambda G: ct.linfnorm(G, 1e-12)[0]), (loop.rate, radius), (loop.h2, ct.norm)):
        result, truth = question(), max(map(of, members))
        assert truth <= result.bound <= truth * 1.005
        assert result.attained == pytest.approx(of(servo(**result.witness.named)), rel=1e-7)
        assert result.witness.system.state_labels[:2] == ["angle", "rate"]
    result.save(tmp_path / "h2.json")
    loaded = iqc.load(tmp_path / "h2.json")
    assert loaded.verify(exact=True) and loaded.loop.at(J=0.45)(2j) == pytest.approx(servo(0.45, 1)(2j), rel=1e-11)


@pytest.mark.parametrize("tol", [1e-5, 0.3])
@pytest.mark.parametrize("of", [None, "a"])
def test_a_margin_grows_the_remainder_with_its_parameter(uncapped, of, tol):
    """With x' = a x + u and u = -3 x held for 0.5, the pole exp(a/2) - 3 (exp(a/2) - 1) / a reaches 1 at a = 3."""
    plant = iqc.ss(iqc.Parameter(0.5, 1.5, name="a"), 1, 1, 0).sample(0.5, tol=tol)
    result = iqc.interconnect(iqc.feedback(plant, 3)).margin(of)
    assert (3.97 if tol < 0.1 else 1) <= result.bound <= 4 <= result.attained
    assert result.witness.named["a"] >= 3 and (result.bound > 3.9 or "sampled model" in result.reason)


def test_a_margin_stops_where_the_remainder_has_no_bound(uncapped):
    result = iqc.interconnect(ct.c2d(iqc.tf([1], [iqc.Parameter(1, 3, name="lag"), 1]), 0.1)).margin()
    assert 1.5 < result.bound <= 2 and "sampled model" in result.reason


def test_a_rational_hold_needs_no_block_and_names_survive():
    J = iqc.Parameter(1, 3, name="J")
    plant = iqc.ss([[0, 1], [0, 0]], [0, 1 / J], [1, 0], 0, inputs="torque", outputs="y", states=["x", "v"], name="P")
    sampled = ct.c2d(plant, 0.1)
    assert sampled.repetitions == {"J": 1} and sampled.name == "P$sampled"
    assert (sampled.input_labels, sampled.output_labels, sampled.state_labels) == (["torque"], ["y"], ["x", "v"])
    assert plant.sample(0.1, name="Q", outputs="z").output_labels == ["z"]


def test_a_free_angle_stays_hidden():
    plant = iqc.ss([[0, 1], [0, -iqc.Parameter(1, 2, name="c")]], [0, 1], [0, 1], 0, states=["angle", "speed"])
    sampled = ct.c2d(plant, 0.1)
    assert "angle" in iqc.interconnect(sampled).gain().reason and sampled.minreal().state_labels == ["speed"]
    assert 1 <= iqc.interconnect(sampled.minreal()).gain().bound < 1.002


@pytest.mark.parametrize(
    ("ask", "cause"),
    [
        (lambda G: (G * iqc.Parameter(1, 2, rate=1, name="q")).sample(0.1), "q may vary between the samples"),
        (lambda G: (G * iqc.Delay(1, name="T")).sample(0.1), "T is a Delay"),
        (lambda G: G.sample(0.1).sample(0.1), "only a continuous-time system"),
        (lambda G: G.sample(0.1, "matched"), "must be one of"),
        (lambda G: G.sample(0), "positive"),
        (lambda G: G.sample(1e6), "too stiff"),
    ],
)
def test_refusals_name_the_cause(ask, cause):
    with pytest.raises(ValueError, match=cause):
        ask(iqc.tf([1], [1, iqc.Parameter(1, 2, name="a")]))


def test_a_region_of_a_sampled_plant_with_a_saturation():
    """x' = a x + u with |u| <= 1 returns only from |x| < 1 / a."""
    plant = ct.c2d(iqc.ss(iqc.Parameter(0.8, 1.25, name="a"), 1, 3, 0, states=["angle"]), 0.1)
    result = iqc.Feedback(plant, iqc.Saturation(1), -1).region({"angle": 1})
    assert 0.795 <= result.bound <= 0.8 <= result.attained < 0.805


def test_a_plant_that_is_used_twice_grows_its_remainder_too():
    closed = iqc.feedback(iqc.ss(iqc.Parameter(0.5, 1.5, name="a"), 1, 1, 0).sample(0.5, tol=0.3), 3)
    assert iqc.interconnect(closed * closed).margin("a").certificate.claim.growing == (True, True)
