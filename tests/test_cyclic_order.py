"""IAG and cyclic SAGA: the search over frequency, and the bounds that cost the same at any n."""

from dataclasses import replace

import numpy as np
import pytest

import iqc_control as iqc
from iqc_control.algorithms import iag
from iqc_control.kernel.check import certify
from iqc_control.kernel.timebase import Time


def rate_on_quadratics(curvatures, step, direction, beta=0.0):
    n = len(curvatures)
    *stored, x, before = np.eye(n + 2)
    for i, h in enumerate(curvatures):
        new, mean = h * (x + beta * (x - before)), np.mean(stored, axis=0)
        move = mean + (new - stored[i]) / (n if direction == "sag" else 1)
        stored[i], x, before = new, x + beta * (x - before) - step * move, x
    return abs(np.linalg.eigvals([*stored, x, before])).max() ** (1 / n)


@pytest.mark.parametrize("direction", ["sag", "saga"])
def test_a_storage_of_any_sign_proves_no_more_than_is_true(direction, uncapped, tmp_path):
    result, rng = iag(9, 1, 10, 0.005, direction=direction).rate(), np.random.default_rng(0)
    terms = (h for h in rng.choice([0, 0, 0, 1, 9, 10], (200, 9)) if h.mean() >= 1)
    assert max(rate_on_quadratics(h, 0.005, direction) for h in terms) <= result.bound < 0.9952
    result.save(tmp_path / "proof.json")
    assert iqc.load(tmp_path / "proof.json").verify(exact=True)
    proof = result.certificate
    assert proof.claim.soft and certify(proof.claim, proof.values, [proof.P, *proof.auxiliary])
    assert not certify(replace(proof.claim, time=Time(1.0, 0.9948)), proof.values, [proof.P, *proof.auxiliary])
    assert not certify(proof.claim, proof.values, [proof.P, -proof.auxiliary[0]])


def test_ill_conditioned_terms_get_the_bound_of_the_direct_search():
    assert 1 - iag(7, 1, 1000, 1e-4).rate().bound > 0.9998e-4


@pytest.mark.parametrize(("direction", "beta"), [("sag", 0), ("saga", 0), ("saga", 0.3)])
def test_many_terms(direction, beta, uncapped):
    n, step = 210, 1e-4
    result = iag(n, 1, 10, step, momentum=beta, direction=direction).rate()
    assert result.attained == pytest.approx(rate_on_quadratics(np.ones(n), step, direction, beta), abs=1e-12)
    for steep in np.arange(n) < n / 10, np.arange(n) % 10 == 0, np.ones(n):
        assert rate_on_quadratics(10 * steep, step, direction, beta) <= result.bound
    assert 1 - result.bound > 0.5 * (1 - result.attained)
    huge = iag(10**8, 1, 10, step * n / 1e8, momentum=beta, direction=direction).rate()
    assert (1 - huge.bound) * 1e8 == pytest.approx((1 - result.bound) * n, rel=0.02) and huge.attained < huge.bound
