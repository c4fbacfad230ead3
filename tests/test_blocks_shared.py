"""Parameters by their nominal and with limits, and blocks that share a name."""

import json
import math

import control as ct
import numpy as np
import pytest

import iqc_control as iqc
from iqc_control.worstcase.mu_lower import interpolant

INF = math.inf


@pytest.mark.parametrize(
    ("keywords", "ends"),
    [
        ({"nominal": 30, "percent": 20}, (24, 36)),
        ({"nominal": -30, "percent": 10}, (-33, -27)),
        ({"nominal": -10, "percent": (-10, 30)}, (-13, -9)),
        ({"nominal": 0, "plus_minus": 2}, (-2, 2)),
        ({"nominal": np.array([[5]]), "plus_minus": [-1, 3]}, (4, 8)),
    ],
)
def test_a_range_about_a_nominal(keywords, ends):
    p = iqc.Parameter(**keywords)
    assert (p.lo, p.hi, p.middle) == (*ends, keywords["nominal"])


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"percent": 5}, "one way"),
        ({"lo": 1}, "one way"),
        ({"lo": 1, "hi": 2, "nominal": 1, "percent": 5}, "one way"),
        ({"nominal": 0, "percent": 5}, "plus_minus"),
        ({"nominal": 1, "percent": -5}, "percent"),
        ({"nominal": 1, "plus_minus": (1, 2)}, "both sides"),
        ({"lo": -1, "hi": 2, "limits": (0, INF)}, "within its limits"),
        ({"lo": 1, "hi": 2, "limits": 0}, "two numbers"),
    ],
)
def test_a_bad_range_names_its_cause(keywords, message):
    with pytest.raises((TypeError, ValueError), match=message):
        iqc.Parameter(**keywords)


@pytest.mark.parametrize("divides", [False, True])
def test_a_margin_stops_at_a_limit(divides, tmp_path):
    """(s + 1)³ + 1 + k is stable for -2 < k < 7, and (s + 1)³ + 4 / k for k > 1/2."""
    k = iqc.Parameter(1.5, 2.5, name="k", limits=(-INF, 3) if divides else (0, INF))
    loop = iqc.feedback(iqc.tf([4 / k], [1, 3, 3, 1]), 1) if divides else iqc.feedback(iqc.tf([1], [1, 3, 3, 2]), k)
    result, truth = iqc.interconnect(loop).margin(), 3 if divides else 10
    assert 0.995 * truth <= result.bound <= truth <= result.attained <= 1.005 * truth
    result.save(tmp_path / "proof.json")
    assert iqc.load(tmp_path / "proof.json").verify(exact=True)
    assert "limits=" in str(result)


def test_a_range_that_is_stable_up_to_both_limits_has_no_margin_to_lose():
    k = iqc.Parameter(1, 2, name="k", limits=(0.5, 2))
    assert iqc.interconnect(iqc.tf([1], [1, k])).margin().bound > 1e5


KINDS = {
    "delay": lambda name: iqc.Delay(2, name=name),
    "varying delay": lambda name: iqc.Delay(2, rate=INF, name=name),
    "dynamics": lambda name: iqc.Dynamics(1, name=name),
    "periodic": lambda name: iqc.Periodic(-1, 1, 2, name=name),
    "polytope": lambda name: iqc.Polytope([-1, 1], name=name),
    "slopes": lambda name: iqc.SlopeRestricted(-1, 1, name=name),
    "gradient": lambda name: iqc.Gradient(-1, 1, name=name),
    "saturation": lambda name: iqc.Saturation(1, name=name),
}


@pytest.mark.parametrize("dt", [0, 1])
@pytest.mark.parametrize("kind", KINDS)
def test_two_paths_through_one_operator_cancel(kind, dt, tmp_path):
    G, make = ct.ss(0.5 if dt else -1, [[5, -5]], [[1], [1]], 0, dt), KINDS[kind]
    result = iqc.Feedback(G, [make("f"), make("f")]).analyze()
    result.save(tmp_path / "proof.json")
    assert iqc.load(tmp_path / "proof.json").verify(exact=True)
    assert "one operator in 2 places" in str(result)
    if not dt:
        assert not iqc.Feedback(G, [make("f"), make("g")]).analyze()


@pytest.mark.parametrize(
    "block",
    [
        iqc.NormBounded(1, name="f"),
        iqc.Sector(0, 1, varying=False, name="f"),
        iqc.Gradient(0, 1, size=2, name="f"),
        iqc.RateLimit(1, 2, name="f"),
        iqc.Constraint(iqc.Multiplier(np.diag([1, -1]), 1), name="f"),
    ],
    ids=lambda block: type(block).__name__,
)
def test_a_shared_name_never_costs_accuracy(block, tmp_path):
    rng, n = np.random.default_rng(1), 2 * block.nv + 1
    G = ct.ss(-np.diag([1.0, 2, 3]), rng.normal(size=(3, n)) * 0.15, rng.normal(size=(n, 3)), 0)
    tied, free = (iqc.Feedback(G, [block, other]).gain() for other in (block, unnamed(block)))
    assert tied.bound <= 1.005 * free.bound
    tied.save(tmp_path / "proof.json")
    assert iqc.load(tmp_path / "proof.json").verify(exact=True)


def unnamed(block):
    other = object.__new__(type(block))
    vars(other).update(vars(block), name=None)
    return other


@pytest.mark.parametrize("dt", [0, 0.1])
def test_repeated_scalar_dynamics_reach_the_spectral_radius(dt):
    rng = np.random.default_rng(3)
    G = ct.ss([[-0.3, 2, 0], [-2, -0.3, 0], [0, 0, -1]], rng.normal(size=(3, 2)), rng.normal(size=(2, 3)), 0)
    G, omega = G.sample(dt) if dt else G, np.linspace(0, 6, 3001)
    truth = 1 / abs(np.linalg.eigvals(G(np.exp(1j * omega * dt) if dt else 1j * omega).transpose(2, 0, 1))).max()
    result = iqc.Feedback(G, [iqc.Dynamics(1, name="D")] * 2).margin()
    assert 0.99 * truth <= result.bound <= truth and result.attained == pytest.approx(truth, rel=2e-3)
    assert list(result.witness.named) == ["D"]


def test_the_worst_phase_of_repeated_dynamics_is_not_real():
    """|1 - D² / 4| is largest at D = ±j."""
    D = iqc.Dynamics(1, name="D")
    result = iqc.interconnect(ct.tf(2, [1, 1]) * (1 + D / 2) * (1 - D / 2)).gain()
    assert 2.495 <= result.attained <= 2.5 <= result.bound


def test_a_repeated_full_block_has_one_real_member():
    rng = np.random.default_rng(4)
    G = ct.ss([[-0.3, 2], [-2, -0.3]], 0.1 * rng.normal(size=(2, 5)), 0.5 * rng.normal(size=(5, 2)), 0)
    loop = iqc.Feedback(G, [iqc.Dynamics(1, shape=(2, 2), name="D")] * 2)
    result = loop.gain()
    D = result.witness.named["D"]
    assert ct.linfnorm(D)[0] <= 1 + 1e-6 and result.attained >= 0.97 * result.bound
    by_hand = G[[4, 0, 1, 2, 3], [4, 0, 1, 2, 3]].lft(ct.append(D, D), 4, 4)
    assert ct.linfnorm(by_hand)[0] == pytest.approx(result.attained, rel=1e-3)
    assert ct.linfnorm(loop.at(D=D))[0] == pytest.approx(result.attained, rel=1e-3)


@pytest.mark.parametrize("shape", [(2, 2), (3, 2), (2, 4)])
def test_a_system_through_any_complex_matrix_has_its_norm(shape):
    M = np.random.default_rng(0).normal(size=(*shape, 2)) @ [1, 1j]
    G = interpolant(M, 0.7, 0)
    assert np.allclose(G(0.7j), M) and (G.poles().real < 0).all()
    assert ct.linfnorm(G)[0] == pytest.approx(np.linalg.norm(M, 2))


def test_members_are_given_once_for_all_uses():
    G = ct.ss(-1, [[1, 2, 1]], [[1], [0.5], [1]], 0)
    loop = iqc.Feedback(G, [iqc.SlopeRestricted(0, 1, name="f")] * 2, sign=-1)
    assert loop.at(f=np.tanh).dynamics(0, [1.0], [0]) == pytest.approx(-1 - np.tanh(1) - 2 * np.tanh(0.5))
    assert loop.at(f=1).poles() == pytest.approx(-3)
    with pytest.raises(ValueError, match="values differ"):
        loop.at(0.5, 1)


def test_one_saturation_used_twice_has_a_region():
    """x' = x - 2 sat(x) returns from |x| < 2."""
    loop = iqc.Feedback(ct.ss(1, [[-1, -1]], [[1], [1]], 0), [iqc.Saturation(1, name="u")] * 2)
    result = loop.region()
    assert 1.95 <= result.bound <= 2 <= result.attained < 2.05 and len(result.certificate.multipliers) == 2
    assert result.witness.simulate().states.shape[0] == 1
    assert "region()" in loop.analyze().reason


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        (iqc.Delay(1, name="T"), iqc.Delay(2, name="T"), "max"),
        (iqc.Saturation(1, name="T"), iqc.Saturation(2, name="T"), "limit"),
        (iqc.Dynamics(1, name="T"), iqc.NormBounded(1, name="T"), "kind"),
        (iqc.Parameter(0, 1, name="T"), iqc.Sector(0, 1, name="T"), "kind"),
    ],
)
def test_different_sets_cannot_share_a_name(first, second, cause):
    with pytest.raises(ValueError, match=f"'T' are one operator, but their sets differ in {cause}"):
        iqc.Feedback(np.zeros((2, 2)), [first, second])


def test_a_file_from_before_names_tied_keeps_its_meaning(tmp_path):
    G, path = ct.ss(-1, [[0.2, -0.2]], [[1], [1]], 0), tmp_path / "proof.json"
    iqc.Feedback(G, [iqc.Sector(0, 1, name="first"), iqc.Sector(0, 2, name="second")]).analyze().save(path)
    document = json.loads(path.read_text().replace('"first"', '"f"').replace('"second"', '"f"'))
    del document["names"]
    path.write_text(json.dumps(document))
    assert iqc.load(path).certified and [block.name for block in iqc.load(path).loop.delta] == ["f #1", "f #2"]
