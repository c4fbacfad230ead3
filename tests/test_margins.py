"""Margins at a break point, robust performance and the gain in a band, against python-control and brute force."""

from dataclasses import replace

import control as ct
import numpy as np
import pytest

import iqc_control as iqc
from iqc_control.interconnection.dead_times import expanded_loop
from iqc_control.kernel.check import certify
from iqc_control.kernel.theorems.dead_times import DeadTimeClaim
from iqc_control.review_conditions import disk_holds

s = ct.tf("s")
K = iqc.Parameter(0.8, 1.2, name="k")


def unity(forward, *between):
    """The loop from r to e around a forward path from u to y. Further parts lead from c to u."""
    plant, error = iqc.ss(forward, inputs="u", outputs="y"), ct.summing_junction(["r", "-y"], "e")
    wire = ct.ss([], [], [], 1, inputs="e", outputs="c" if between else "u")
    return iqc.interconnect([plant, error, wire, *between], inputs="r", outputs="e")


def meets(result, truth, lower=True, within=2e-3):
    assert result.certified, result.reason
    bound, attained = (result.bound / truth) ** (1 if lower else -1), (result.attained / truth) ** (1 if lower else -1)
    assert 1 - within < bound <= 1 + 1e-6 and 1 - 1e-5 <= attained < 1 + within


def recheck(result, **changes):
    proof = result.certificate
    return certify(replace(proof.claim, **changes), proof.values, (proof.P, *proof.auxiliary), proof.choices)


@pytest.mark.parametrize(
    "L",
    [
        4 * (s + 1) / (s * (s - 0.5) * (0.1 * s + 1) ** 2),
        3e4 * (s + 1e4) / (s * (s - 5e3) * (s / 1e5 + 1) ** 2),
        ct.c2d(4 * (s + 1) / (s * (s - 0.5) * (0.1 * s + 1)), 0.05),
    ],
)
def test_classical_margins_agree_with_python_control(L):
    gains, phases, _, _, crossovers, _ = ct.stability_margins(L, returnall=True)
    margins = unity(L).stability_margins("u")
    meets(margins.gain_up, gains[gains > 1].min())
    meets(margins.gain_down, gains[gains < 1].max(), lower=False)
    meets(margins.phase, abs(phases).min())
    meets(margins.delay, (np.radians(phases % 360) / crossovers).min())
    assert "dB" in str(margins) and "deg" in margins._repr_html_()


def test_the_phase_margin_is_exact_and_counts_a_lead():
    """The resonance crosses |L| = 1 twice, and a lead is nearer to -1 than a lag. A disk would give less."""
    L = -0.3 * (s + 0.5) / (s**2 + 0.4 * s + 1) * 1.2
    phases = [ct.stability_margins(k * L, returnall=True)[1] for k in (0.9, 1.0)]
    assert min(min(each, key=abs, default=180) for each in phases) < 0
    margins = unity(iqc.Parameter(0.9, 1, name="k") * ct.ss(L)).stability_margins("u")
    meets(margins.phase, abs(phases[1]).min())


@pytest.mark.parametrize("dt", [0, 0.1])
def test_phase_margin_beside_unmodelled_dynamics(dt):
    """L fills the disc of radius 0.2 |L|. Where that meets the unit circle follows from the law of cosines."""
    L = ct.c2d(1 / (s * (s + 1)), dt) if dt else 1 / (s * (s + 1))
    omega = np.linspace(0.3, 2, 200001)
    nominal = L(np.exp(1j * omega * dt) if dt else 1j * omega)
    cosine = (1 + 0.96 * abs(nominal) ** 2) / (2 * abs(nominal))
    truth = np.degrees(np.angle(-nominal) - np.arccos(cosine.clip(max=1)))[cosine < 1].min()
    meets(unity(ct.ss(L) * (1 + iqc.Dynamics(0.2, name="D"))).stability_margins("u").phase, truth)


def test_margins_without_a_limit():
    margins = unity(K * ct.ss(0.5 / (s + 1))).stability_margins("u")
    assert margins.gain_up.bound > 1e5 and margins.gain_down.bound == 0 and margins.phase.bound > 179
    assert margins.gain_down.attained is None and margins.phase.attained is None


def test_an_unstable_member_leaves_no_margin():
    loop = unity(iqc.Parameter(1, 10, name="k") * ct.ss(1 / (s + 1) ** 3))
    margins = loop.stability_margins("u")
    for result in (margins.gain_up, margins.gain_down, margins.phase, margins.delay, loop.disk_margin("u")):
        assert not result.certified and "unstable" in result.reason and result.witness.named["k"] >= 8


@pytest.mark.parametrize("skew", [-1, 0, 0.3, 1])
def test_disk_margin(skew):
    L = (s + 2) * (0.2 * s + 1) / (s * (s + 1) * (s - 0.2)) + 0.1
    truth = min(1 / ct.linfnorm(ct.feedback(1, k * 9 * L) + (skew - 1) / 2, 1e-9)[0] for k in np.linspace(0.8, 1.2, 5))
    result = unity(K * ct.ss(9 * L)).disk_margin("u", skew)
    meets(result, truth)
    least, most, phase = disk_holds(result.bound, skew)
    for factor in [least, most, np.exp(1j * np.radians(phase))]:
        if 0 < abs(factor) < np.inf and factor.real > -1:
            assert abs((factor - 1) / (1 + (1 + skew) / 2 * (factor - 1))) == pytest.approx(result.bound)


def test_margins_beside_a_nonlinearity():
    """The slopes include the gain 1, and Zames-Falb multipliers reach it for this plant."""
    L = 2 / (s + 1) ** 3
    loop = unity(L, iqc.SlopeRestricted(0.5, 1, inputs="c", outputs="u"))
    margins = loop.stability_margins("u")
    meets(margins.gain_up, 4, within=0.01)
    assert not margins.phase.certified and "no meaning" in margins.phase.reason and "no meaning" in str(margins)
    meets(loop.margin(gain=ct.linfnorm(ct.feedback(1, L))[0]), 1, within=0.01)
    assert "Without any growth" in loop.margin(gain=0.9).reason
    for ask in (loop.mu, loop.gain_curve, lambda: loop.gain(band=(0, 1))):
        with pytest.raises(ValueError, match="no frequency response"):
            ask()


def test_a_discrete_delay_beside_a_nonlinearity_is_of_whole_steps():
    L = ct.tf(0.3, [1, -0.9], 0.5)
    first = next(n for n in range(20) if abs(ct.feedback(L * ct.tf(1, [1] + [0] * n, 0.5)).poles()).max() >= 1)
    delay = unity(L, iqc.Sector(0.99, 1, inputs="c", outputs="u")).stability_margins("u").delay
    assert (delay.bound, delay.attained) == ((first - 1) * 0.5, first * 0.5)


@pytest.mark.parametrize("sign", [1, -1])
def test_robust_performance_and_the_margin_at_a_gain(sign):
    """The gain is 1 / a for a = 5 + 3 δ."""
    loop = iqc.Feedback(ct.ss(0, [[-sign, 1]], [[1], [1]], 0), iqc.Parameter(2, 8), sign)
    meets(loop.robust_performance(), 0.8, lower=False)
    meets(loop.margin(gain=1), 4 / 3)
    assert loop.margin(gain=1).witness.system.dcgain() == pytest.approx(1, rel=1e-3)


@pytest.mark.parametrize(
    ("dt", "band"), [(0, (0, 0.5)), (0, (3, np.inf)), (0, (0.9, 0.9)), (0.2, (0.3, 0.8)), (0.2, (4, 99))]
)
def test_gain_in_a_band(dt, band):
    L = ct.c2d(1 / (s * (s + 1)), dt) if dt else 1 / (s * (s + 1))
    omega = np.linspace(max(band[0], 1e-6), min(band[1], np.pi / 0.2), 2001)
    values = L(np.exp(1j * omega * dt) if dt else 1j * omega)
    result = unity(K * ct.ss(L)).gain(band=band)
    meets(result, max(abs(1 / (1 + k * values)).max() for k in np.linspace(0.8, 1.2, 41)), lower=False)
    assert "band" in str(result) and recheck(result, band=(0.0, np.inf)) is None


def test_a_band_without_blocks_and_a_loop_without_roll_off():
    meets(unity(1 / s).gain(band=(0, 1)), 0.5**0.5, lower=False)
    assert "high frequencies" in unity(2 * (s + 2) / (s + 1)).stability_margins("u").delay.reason


def test_a_sampled_plant_has_the_margins_of_its_exact_holds():
    loop = unity(ct.c2d(iqc.tf([2], [1, iqc.Parameter(1, 2, name="a"), 0]), 0.1))
    meets(loop.stability_margins("u").phase, ct.stability_margins(ct.c2d(2 / (s * (s + 1)), 0.1), method="frd")[1])
    mu = loop.mu()
    assert [mu.bound.max(), mu.attained.max()] == pytest.approx([1 / loop.margin().bound] * 2, rel=0.01)


def test_a_gain_in_a_band_claims_stability_too():
    result = unity(iqc.Parameter(1, 10, name="k") * ct.ss(1 / (s + 1) ** 3)).gain(band=(0, 0.1))
    assert not result.certified and "unstable" in result.reason


def test_each_result_saves_and_no_tampered_claim_passes(tmp_path):
    loop = unity(K * ct.ss(4 * (s + 1) / (s * (s - 0.5) * (0.1 * s + 1) ** 2)))
    margins, disk, performance = loop.stability_margins("u"), loop.disk_margin("u"), loop.margin(gain=3)
    others = [loop.robust_performance(), loop.gain(band=(0, 1))]
    for result in (margins.gain_up, margins.gain_down, margins.phase, margins.delay, disk, performance, *others):
        result.save(tmp_path / "proof.json")
        again = iqc.load(tmp_path / "proof.json")
        assert again.verify(exact=True) and str(again) == str(result) and result.certificate.multipliers
        claim = result.certificate.claim
        if hasattr(claim, "proof"):
            assert recheck(result, proof=replace(claim.proof, level=claim.proof.level * 1.01)) is None
            assert recheck(result, proof=replace(claim.proof, growing=(False, False))) is None
    assert recheck(margins.phase, level=margins.phase.bound * 1.01) is None
    assert recheck(margins.phase, question="gain") is None and recheck(margins.phase, level=400.0) is None
    assert recheck(margins.gain_up, question="gain down") is None
    assert recheck(disk, setting=1.0) is None and recheck(performance, setting=2.5) is None


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda loop: loop.stability_margins(["u", "y"]), "one signal"),
        (lambda loop: loop.disk_margin("u", np.nan), "skew"),
        (lambda loop: loop.gain(band=(2, 1)), "lower one first"),
        (lambda loop: loop.gain(band=(40, 50)), "Nyquist"),
        (lambda loop: loop.gain(1, band=(0, 1)), "only one"),
        (lambda loop: loop.margin(gain=0), "positive"),
    ],
)
def test_bad_arguments(ask, message):
    with pytest.raises(ValueError, match=message):
        ask(unity(K * ct.ss(0.5, 1, 0.1, 0, 0.1)))


def test_a_gain_in_a_band_does_not_pass_for_the_whole_gain_of_a_dead_time():
    loop = unity(ct.ss(0.9, 1, 0.1, 0, 1) * iqc.Delay(3, min=2, name="T"))
    expanded = expanded_loop(loop, ())[0]
    proof = iqc.Feedback(expanded.plant, expanded.delta).gain(band=(0, 0.01)).certificate
    claim = DeadTimeClaim(loop, "gain", loop.time, (), replace(proof.claim, loop=loop))
    assert proof.claim.bound < 1 and certify(claim, proof.values, [proof.P]) is None


def test_what_each_block_costs_a_margin_and_a_band():
    loop = unity(K * iqc.tf([1], [1, iqc.Parameter(0.99, 1.01, name="a"), 0]))
    assert (
        list(loop.stability_margins("u").phase.sensitivity()) == list(loop.disk_margin("u").sensitivity()) == ["k", "a"]
    )
    assert loop.gain(band=(0, 0.01)).sensitivity()["k"] > 0.05  # there the gain is ω a / k


@pytest.mark.parametrize("outputs", [None, "y"])
def test_a_loop_of_one_state_without_inputs(outputs):
    parts = [ct.tf(2, [1, 1], inputs="u", outputs="y"), ct.tf(-1, 1, inputs="y", outputs="u")]
    loop = iqc.interconnect(parts, outputs=outputs)
    assert loop.G.nstates == 1 and loop.stability_margins("u").phase.bound == pytest.approx(120, rel=2e-3)
