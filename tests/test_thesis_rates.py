"""Rates and traps from Hu's thesis (2016). The reference rates come from a 50-digit frequency-domain test."""

import math
import runpy
from pathlib import Path

import control as ct
import numpy as np
import pytest

import iqc_control as iqc

THESIS = iqc.Basis(lags=1, anticausal=False)
NESTEROV = {
    5: 0.632832998,
    10: 0.751821231,
    100: 0.927933111,
    500: 0.968708971,
    1e3: 0.978065571,
    1e4: 0.993192024,
    1e5: 0.997867702,
    1e6: 0.999329146,
    1e8: 0.999933204,
}


def momentum_method(step, momentum, lookahead):
    """In the states (x, x_prev), which are badly conditioned for large L/m."""
    return ct.ss([[1 + momentum, -momentum], [1, 0]], [[-step], [0]], [[1 + lookahead, -lookahead]], 0, True)


def nesterov(ratio):
    momentum = (math.sqrt(ratio) - 1) / (math.sqrt(ratio) + 1)
    return momentum_method(1 / ratio, momentum, momentum)


def matches(bound, reference, rounding=1e-9):
    return -rounding <= bound - reference <= 1e-3 * (1 - reference)


@pytest.mark.parametrize("ratio", NESTEROV)
def test_nesterov(ratio):
    loop = iqc.Feedback(nesterov(ratio), iqc.Gradient(1, ratio))
    for method in ("soft", "rho-hard"):
        result = loop.rate(method, basis=THESIS)
        assert matches(result.bound, NESTEROV[ratio])
        assert result.verify(exact=True)
    assert np.linalg.eigvalsh(result.certificate.P)[0] > 0
    assert 1 - ratio**-0.5 < loop.rate().bound <= NESTEROV[ratio] + 1e-4 * (1 - NESTEROV[ratio]) + 1e-9


def test_the_sector_alone():
    assert matches(iqc.Feedback(nesterov(5), iqc.Gradient(1, 5)).rate(basis=iqc.Basis()).bound, 0.781758, 1e-6)
    assert not iqc.Feedback(nesterov(100), iqc.Sector(1, 100)).rate()


@pytest.mark.parametrize(("ratio", "positive"), [(5, 0.665554), (10, 0.809188), (100, None)])
def test_table_4_1(ratio, positive):
    column = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "table_4_1.py"))["column"](ratio)
    assert matches(column["rho-hard IQCs"], NESTEROV[ratio])
    assert matches(column["soft IQCs, P of any sign"], NESTEROV[ratio])
    found = column["soft IQCs, P > 0"]
    assert found is None if positive is None else matches(found, positive, 1e-6)


def scalar(A, B, C=1, D=0):
    return ct.ss(A, B, C, D, True)


def sector(lo, hi, **declared):
    return iqc.Multiplier.from_factors([[hi, -1], [-lo, 1]], [[0, 1], [1, 0]], 1, **declared)


HIDDEN = ct.ss([[0.5, 0], [0, 2]], [[1], [0]], [[1, 0]], 0, True)
ALWAYS = {"hard": True, "rho": 0}
FALSE_CLAIMS = {
    "heavy ball has a 3-cycle": (momentum_method(1 / 9, 4 / 9, 0), iqc.Gradient(1, 25), 0.999999),
    "hidden unstable mode": (HIDDEN, iqc.Sector(-0.1, 0.1), 0.9),
    "hidden unstable mode, by multiplier": (HIDDEN, sector(-0.1, 0.1, **ALWAYS), 0.9),
    "sector without 0": (scalar(0.5, 1), iqc.Sector(1, 2), 1),
    "multiplier that is not PN": (scalar(0.5, 1), sector(1, 2), 1),
    "hard multiplier that is not PN": (scalar(0.5, 1), sector(1, 2, **ALWAYS), 1),
    "unstable plant": (scalar(2, 1), iqc.Sector(0, 0.1), 1),
    "unstable plant, by multiplier": (scalar(2, 1), sector(0, 0.1), 1),
    "unstable scaled plant": (scalar(0.9, 1), iqc.Sector(0, 0.05), 0.5),
    "unstable scaled plant, by multiplier": (scalar(0.9, 1), sector(0, 0.05, **ALWAYS), 0.5),
    "Lemma 8 as printed": (scalar(0, 1.2), iqc.Delay(1, rate=math.inf), 1),
    "delay without its rate weight": (scalar(0, 0.25), iqc.Delay(3, rate=math.inf), 0.6),
    "norm bound without the square": (scalar(0, 0.4), iqc.NormBounded(4), 1),
    "ill-posed": (scalar(0.5, 0.1, 1, 1), iqc.Sector(0, 2), 1),
    "ill-posed, by multiplier": (scalar(0.5, 0.1, 1, 1), sector(0, 2, **ALWAYS), 1),
    "a norm bound has no rate": (scalar(0.5, 1), iqc.Dynamics(0.1), 0.61),
    "a hard IQC is not rho-hard": (scalar(0.5, 1), sector(-0.1, 0.1, hard=True), 0.61),
    "no Zames-Falb without a gradient": (
        ct.append(nesterov(100), nesterov(100)),
        iqc.Sector(1, 100, size=2, varying=False),
        1,
    ),
}


@pytest.mark.parametrize("name", FALSE_CLAIMS)
def test_false_claims_fail_every_test(name):
    G, delta, rho = FALSE_CLAIMS[name]
    loop = iqc.Feedback(G, delta)
    for method in ("auto", "soft", "hard", "rho-hard", "soft-positive"):
        result = loop.analyze(method, rho)
        assert not result.certified
        assert result.bound is None and result.reason
    assert not loop.analyze(rho=rho, engine="direct")
    rate = loop.rate()
    assert not rate or rate.bound > rho


def test_the_hard_test_takes_an_unstable_plant_with_a_sector_that_excludes_zero():
    integrator = scalar(1, -2 / 11)
    assert not iqc.Feedback(integrator, sector(1, 10)).analyze("soft")
    assert iqc.Feedback(integrator, sector(1, 10)).analyze("hard").verify(exact=True)
    assert matches(iqc.Feedback(integrator, sector(1, 10, **ALWAYS)).rate().bound, 9 / 11)


def test_the_hard_test_factorizes_a_frequency_domain_multiplier():
    z = ct.tf([1, 0], [1], True)
    weight = 1 - 0.9 / z
    entries = [
        [0 * z, 0.85 * (1 - 0.9 * z)],
        [0.85 * weight, -weight - (1 - 0.9 * z)],
    ]  # Zames-Falb, slopes in [0, 0.85]
    Pi = iqc.Multiplier(ct.combine_tf(entries), 1)
    loop = iqc.Feedback(ct.tf([-2, -0.92], [1, -0.5, 0], True), iqc.Constraint(Pi, sector(0, 0.85)))
    assert not iqc.Feedback(loop.G, sector(0, 0.85)).analyze()  # the circle criterion ends at 0.651
    result = loop.analyze("hard")
    assert result.verify(exact=True)
    assert np.linalg.eigvalsh(result.certificate.P)[0] > 0


@pytest.mark.parametrize("ratio", [1e5, 1e8, 1e10])
def test_gradient_descent_whose_inequality_is_tight_at_every_frequency(ratio):
    assert matches(
        iqc.Feedback(scalar(1, -2 / (ratio + 1)), iqc.Gradient(1, ratio)).rate().bound, 1 - 2 / (ratio + 1), 1e-15
    )
