"""The hard test and the rates for declared IQCs, against closed forms, the thesis and members that are known."""

from dataclasses import replace

import control as ct
import numpy as np
import pytest

import iqc_control as iqc
from iqc_control.kernel.check import certify
from iqc_control.kernel.interval import Ball
from iqc_control.kernel.lemmas import declared
from iqc_control.kernel.lemmas.declared import Declared
from iqc_control.kernel.lmi import Replay
from iqc_control.kernel.signals import Signals, stack
from iqc_control.kernel.timebase import Time

s, z = ct.tf("s"), ct.tf("z")
SWAP = [[0, 1], [1, 0]]


def multiplier(rows, **claims):
    return iqc.Multiplier(ct.combine_tf(rows), 1, **claims)


def monotone(F, **claims):
    """The IQC 2 w'(F v) >= 0."""
    return iqc.Multiplier.from_factors(ct.combine_tf([[F, 0], [0, 1]]), SWAP, 1, **claims)


def is_hard_proof(result):
    return (
        result.verify(exact=True) and "hard test" in str(result) and min(np.linalg.eigvalsh(result.certificate.P)) > 0
    )


@pytest.mark.parametrize("engine", ["auto", "direct", "frequency"])
@pytest.mark.parametrize(
    ("G", "F"),
    [
        (-z / (z - 0.5), 1 - 0.5 / z),
        (-z / (z - 0.5), 1 - 0.5 * z),
        (-z / (z - 0.5), 1 - 0.5 / z - 0.3 * z),
        (-1 / z, z),  # it has no J-spectral factor
        (-(s + 3) / (s + 1), 1 - 0.5 / (1 + s)),
        (-(s + 3) / (s + 1), 1 - 0.5 / (1 - s)),
        (-1 / (s + 2), 1 + s),
        (-1 / (s + 2), 1 + s - 0.5 / (1 + s)),
    ],
)
def test_the_hard_test_takes_multipliers_of_monotone_maps(G, F, engine):
    assert is_hard_proof(iqc.Feedback(G, monotone(F)).analyze("hard", engine=engine))
    assert not iqc.Feedback(-G, monotone(F)).analyze("hard", engine=engine)


@pytest.mark.parametrize("seed", range(16))
def test_the_hard_test_agrees_with_the_frequency_condition(seed):
    """With a Zames-Falb multiplier F the loop is proven exactly if Re F G < 0 at every frequency."""
    rng, dt = np.random.default_rng(seed), seed % 2
    h = 0.95 * rng.dirichlet([1, 1])
    if dt:
        F, points = 1 - h[0] / z ** int(rng.integers(1, 3)) - h[1] * z, np.exp(1j * np.linspace(0, np.pi, 2001))
        G = ct.tf(rng.normal(size=2), np.poly(0.8 * np.exp([1j, -1j] * rng.uniform(0, 3, 1))).real, True)
    else:
        F, points = 1 - h[0] / (1 + s) - h[1] / (1 - s / 3), 1j * np.logspace(-3, 6, 4001)
        G = ct.tf(rng.normal(size=2), [1, rng.uniform(0.3, 2), 1])
    limit = ((F * G)(points).real / F(points).real).max()
    assert is_hard_proof(iqc.Feedback(G - limit - 0.01, monotone(F)).analyze("hard"))
    assert not iqc.Feedback(G - limit + 0.01, monotone(F)).analyze("hard")


@pytest.mark.parametrize("engine", ["auto", "direct"])
@pytest.mark.parametrize("unit", [1e-3, 1, 1e3])
def test_the_hard_test_takes_popov_terms(unit, engine):
    """For the sector [0, 1] and the Popov term s, k / (s + 1)³ is proven up to the Hurwitz limit k = 8."""
    p = s / unit
    Pi = multiplier([[0, 1 - p], [1 + p, -2]])
    assert is_hard_proof(iqc.Feedback(7.9 / (p + 1) ** 3, Pi, sign=-1).analyze("hard", engine=engine))
    assert not iqc.Feedback(8.1 / (p + 1) ** 3, Pi, sign=-1).analyze("hard", engine=engine)


def test_popov_terms_are_made_hard_where_no_path_exists():
    """Gains in [1, 2] stabilize the unstable plant. A gain of 0 does not, so no soft test applies."""
    Pi = multiplier([[-4, 3 - 0.2 * s], [3 + 0.2 * s, -2]])
    assert is_hard_proof(iqc.Feedback(1 / (s - 0.5), Pi, sign=-1).analyze("hard"))
    assert not iqc.Feedback(1 / (s - 1.1), Pi, sign=-1).analyze("hard")


@pytest.mark.parametrize(("decay", "least"), [(0.0, 3**0.5), (0.5, (3 + (3**0.5 + 0.5) ** 2) / 12**0.5)])
def test_the_terminal_cost_of_a_popov_iqc_is_its_closed_form(decay, least):
    """For w = -√3 v the sum of 3 v² + 2 w dv/dt - w² is -√3 v(T)², so no smaller terminal cost makes it hard."""

    def holds(cost):
        signals = Signals(Replay(np.array([cost]), kind=Ball), Time(0, decay=decay), None, np.zeros((1, 1)), True)
        signals.claim(stack([signals.v, signals.w, signals.dv]), np.array([[3.0, 0, 0], [0, -1, 1], [0, 1, 0]]))
        signals.soft, signals.release = True, 3**0.5
        signals.harden()
        return signals.program.holds()

    assert holds(1.001 * least) and not holds(0.999 * least)


def test_a_peak_takes_a_soft_popov_iqc():
    G = -6 / (s + 1) ** 3
    plant = ct.combine_tf([[G, G], [G, G]])
    bound = iqc.Feedback(plant, multiplier([[0, 1 - s], [1 + s, -2]])).peak().bound
    worst = max(ct.norm(ct.feedback(G, gain, 1), 2) for gain in (0, 0.5, 1))
    assert worst <= bound < 1.05 * iqc.Feedback(plant, iqc.Sector(0, 1, varying=False)).peak().bound


def nesterov(L):
    """The method on F(1, L), shifted to slopes in [0, L - 1], and the sector and off-by-one IQCs (thesis 2.63)."""
    k, b = L - 1, (L**0.5 - 1) / (L**0.5 + 1)
    G = ct.ss([[(1 + b) * k / L, -b * k / L], [1, 0]], [[-1 / L], [0]], [[1 + b, -b]], 0, True)

    def off_by_one(rho, **claims):
        return multiplier([[0, k * (1 - rho**2 * z)], [k * (1 - rho**2 / z), rho**2 * (z + 1 / z) - 2]], **claims)

    return G, iqc.Multiplier([[0, k], [k, -2]], 1, hard=True, rho=0), off_by_one


@pytest.mark.parametrize("method", ["soft", "hard"])
@pytest.mark.parametrize(("L", "thesis"), [(10, 0.752), (100, 0.928)])
def test_a_multiplier_may_depend_on_the_rate(L, thesis, method):
    G, sector, off_by_one = nesterov(L)
    result = iqc.Feedback(G, iqc.Constraint(sector, off_by_one)).rate(method)
    assert result.bound == pytest.approx(thesis, abs=5e-4) and result.verify(exact=True)


@pytest.mark.parametrize("dt", [0, 1])
def test_a_saved_proof_holds_the_multiplier_at_the_proven_rate(dt, tmp_path):
    G, sector, off_by_one = nesterov(10)
    if dt:
        loop, name = iqc.Feedback(G, iqc.Constraint(sector, off_by_one)), "rho"
    else:
        loop = iqc.Feedback(-(s + 3) / (s + 1), iqc.Constraint(lambda decay: monotone(1 - 0.2 / (s + 1 + 2 * decay))))
        name = "decay"
    result = loop.rate()
    result.save(tmp_path / "rate.json")
    loaded = iqc.load(tmp_path / "rate.json")
    assert loaded.verify(exact=True) and loaded.bound == result.bound == getattr(
        loaded.loop.delta[0].multipliers[-1], name
    )


def test_a_function_is_asked_once_for_each_rate():
    G, sector, off_by_one = nesterov(10)
    source = [off_by_one]
    result = iqc.Feedback(G, iqc.Constraint(sector, lambda r: source[0](r))).rate()
    source[0] = None
    assert result.verify(exact=True)


@pytest.mark.parametrize("method", ["soft", "hard"])
def test_a_rate_ends_where_the_declaration_does(method):
    def rate(G, Pi):
        return iqc.Feedback(G, Pi).rate(method).bound

    assert 0.8 <= rate(-z / (z - 0.5), multiplier([[0, 1 - 0.64 * z], [1 - 0.64 / z, 0]], rho=0.8)) < 0.8001
    assert 0.5 <= rate(-z / (z - 0.5), iqc.Constraint(lambda rho: monotone(1 - rho**2 / z))) < 0.5001
    kernel = 0.2 / (1 + s)
    assert 0.399 < rate(-(s + 3) / (s + 1), monotone(1 - kernel, decay=0.4)) <= 0.4
    assert 0.999 < rate(-(s + 3) / (s + 1), iqc.Constraint(lambda decay: iqc.Multiplier(SWAP, 1))) <= 1


def test_declarations_hold_in_the_split():
    """Remark 5: at a rate the weight is S(ρz) + S(ρz)* + R."""
    Pi, point = nesterov(10)[2](0.9, hard=True), np.exp(0.7j)
    tap = 0.81 / (0.95 * point)
    assert np.allclose(Pi.scaled(rho=0.95)(point), [[0, 9 * (1 - tap.conj())], [9 * (1 - tap), 2 * tap.real - 2]])
    with pytest.raises(ValueError, match="its rate is rho"):
        multiplier([[0, z], [1 / z, 0]], decay=1)


@pytest.mark.parametrize("method", ["auto", "soft", "hard"])
@pytest.mark.parametrize("on_v", [1, 1 - 0.9 / z])
def test_a_slow_zero_limits_the_rate_of_a_passive_multiplier(on_v, method):
    """(F v)'(H w) >= 0 holds at each time for members w = H⁻¹ k(t) F v, whose mode at H's zero 0.9 the loop keeps."""
    H = 1 - 0.9 / z
    Pi = iqc.Multiplier.from_factors(ct.combine_tf([[on_v * z / z, 0], [0, H]]), SWAP, 1, rho=0)
    bound = iqc.Feedback(-H if on_v == 1 else -z / (z - 0.1), Pi).rate(method).bound
    assert bound is None or bound >= 0.9


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (lambda: iqc.Constraint(lambda: None), TypeError, "one argument"),
        (lambda: iqc.Constraint(lambda rho: np.eye(2)), TypeError, "must return a Multiplier"),
        (lambda: iqc.Constraint(1 / s), TypeError, "one or more Multiplier"),
        (lambda: iqc.Constraint(monotone(1 + 0 * z), factor="2"), TypeError, "factor"),
        (lambda: iqc.Feedback(1 / (s + 1), iqc.Constraint(lambda rho: monotone(1 - rho / z))), ValueError, "timebase"),
        (lambda: iqc.Feedback(1 / (s + 1), iqc.Constraint(lambda rho: iqc.Multiplier(SWAP, 1))), ValueError, "decay"),
    ],
)
def test_bad_functions_are_named(build, error, words):
    with pytest.raises(error, match=words):
        build()


def test_a_certificate_lists_what_it_did_not_check():
    G, sector, off_by_one = nesterov(4)
    (static,) = iqc.Feedback(G, sector).analyze().certificate.assumptions
    assert "satisfies the IQCs" in static
    dynamic = iqc.Feedback(G, iqc.Constraint(off_by_one(0.9), name="f")).analyze().certificate.assumptions
    assert len(dynamic) == 2 and "multipliers of f are PN" in dynamic[1]


# False variants. Each drops one hypothesis of the lemma, and then proves something that a known member refutes.

NOT_PN = iqc.Multiplier.from_factors([[-1, 1], [2, -1]], SWAP, 1), 1000 / (s + 1) ** 3  # gains in [1, 2] are unstable
SLOW_ZERO = iqc.Multiplier.from_factors(
    ct.ss(0, [[0, 1]], [[0], [-0.9]], np.diag([0.01, 1]), True), np.diag([1, -1]), 1, rho=0
)


def forced(monkeypatch, **fields):
    picks = iqc.Constraint.lemmas
    monkeypatch.setattr(iqc.Constraint, "lemmas", lambda *args: (replace(*picks(*args), **fields),))


def test_a_false_choice_of_pn_is_refused(monkeypatch):
    loop = iqc.Feedback(NOT_PN[1], NOT_PN[0], sign=-1)
    forced(monkeypatch, pn=True)
    assert not loop.analyze("soft")
    with monkeypatch.context() as patch:
        patch.setattr(declared, "is_static_pn", lambda iqc: True)
        false = loop.analyze("soft")
        assert false.certificate is not None
    assert not false.certificate.verify()


def test_a_false_choice_of_bounded_is_refused(monkeypatch):
    loop = iqc.Feedback((z - 0.9) / z**2, SLOW_ZERO)  # the member z / (z - 0.9) / 100 keeps its pole
    forced(monkeypatch, bounded=True)
    assert not loop.analyze("soft", rho=0.5)
    with monkeypatch.context() as patch:
        patch.setattr(declared, "bounds_gain", lambda iqc: True)
        false = loop.analyze("soft", rho=0.5)
        assert false.certificate is not None
    assert not false.certificate.verify()


@pytest.mark.parametrize("scales", [(-1.0,), (np.inf,), (), (1.0, 1.0)])
def test_scales_must_fit(scales):
    proof = iqc.Feedback(0.5 / (s + 1), iqc.Multiplier(np.diag([1, -1]), 1)).analyze().certificate
    ((lemma,),) = proof.choices
    assert isinstance(lemma, Declared)
    assert certify(proof.claim, proof.values, [proof.P, *proof.auxiliary], ((replace(lemma, scales=scales),),)) is None
