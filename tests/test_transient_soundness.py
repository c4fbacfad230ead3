"""Loops and edited claims on which a transient proof could say too much."""

import math
from dataclasses import replace

import control as ct
import numpy as np
import pytest

import iqc_control as iqc
from iqc_control.conditions import conditions
from iqc_control.plots import envelope
from iqc_control.sdp.problem import Problem

pytestmark = pytest.mark.usefixtures("uncapped")

UNSTABLE = iqc.Feedback(ct.ss(1, [[1, 1]], [[3], [1]], 0), iqc.Saturation(1), sign=-1)


def edited(certificate, **changes):
    return replace(certificate, claim=replace(certificate.claim, **changes))


@pytest.mark.parametrize("dt", [0, 1])
@pytest.mark.parametrize(
    ("block", "row"),
    [
        (iqc.Sector(0, 1, size=2), [0.55, 0.497]),  # of a projection
        (iqc.Gradient(0, 1, size=2), [0.55, 0.497]),
        (iqc.Polytope([[[0, 1], [0, 1]], [[0, -1], [0, -1]]]), [0, 1]),
        (iqc.SlopeRestricted(0, 1, size=2, repeated=True), [1, 0]),
    ],
)
def test_a_peak_that_sees_one_entry_of_a_coupled_block(block, row, dt):
    """v = (0.1 x, x) and e = w[0], where x is a lag of d. `row` is the first row of a member."""
    G = ct.ss(0.5 if dt else -1, [[0, 0, 1]], [[0.1], [1], [0]], [[0, 0, 0], [0, 0, 0], [1, 0, 0]], dt)
    true = np.dot(row, [0.1, 1]) * math.sqrt(4 / 3 if dt else 1 / 2)
    assert true <= iqc.Feedback(G, block).peak().bound < 1.1 * true


@pytest.mark.parametrize("question", ["h2", "peak"])
def test_equal_devices_on_one_signal_cancel_in_the_witness(question):
    loop = iqc.Feedback(ct.ss(-1, [[0.5, -0.5, 1]], [[1], [1], [1]], 0), [iqc.Saturation(1)] * 2)
    result = getattr(loop, question)()
    assert result.attained == pytest.approx(math.sqrt(1 / 2)) and len(set(result.witness.values)) == 1


def test_a_scaling_cannot_leave_out_the_performance_channel():
    loop = iqc.Feedback(ct.ss(-1, [[1, 1]], [[1], [1]], 0), iqc.Sector(-0.5, 0.5))
    peak = loop.peak().certificate
    piece = peak.claim.piece
    short = replace(piece.scaling, channels=piece.scaling.channels[:1])
    assert not edited(peak, scaling=short, level=1e-3 * piece.level).verify()
    assert piece.stored(Problem())
    with pytest.raises(ValueError, match="each channel needs a unit"):
        replace(piece, scaling=short).stored(Problem())

    claim = UNSTABLE.gain(energy=0.1).certificate.claim
    short = replace(claim.scaling, channels=claim.scaling.channels[:1])
    with pytest.raises(ValueError, match="each channel needs a unit"):
        replace(claim, scaling=short).invariant_set(Problem())


def test_a_claim_holds_nothing_that_its_proof_leaves_out():
    gain, region = UNSTABLE.gain(energy=0.1).certificate, UNSTABLE.region().certificate
    assert not edited(gain, ellipsoid=np.zeros((1, 1))).verify()
    assert not edited(gain, energy=math.inf).verify()
    assert not edited(region, shape=np.array([1 + 9j])).verify()
    overshoot = envelope(iqc.algorithms.gradient_descent(1, 10).rate()).certificate
    assert overshoot.verify()
    assert not any(edited(overshoot, question=question).verify() for question in ("gain", "h2", "margin", "region"))


@pytest.mark.parametrize(
    ("make", "shown"),
    [
        (UNSTABLE.region, "a ball"),
        (lambda: UNSTABLE.region([0.25]), "half-axes [0.25]"),
        (lambda: UNSTABLE.region([[4.0]]), "S = [4]"),
        (lambda: UNSTABLE.gain(energy=0.3), "at most 0.3"),
        (iqc.Feedback(ct.ss(-1, 1, 2, 0), iqc.Saturation(1), -1).region, "inf"),
        (iqc.Feedback(ct.ss(-1, [[1, 1]], [[1], [1]], 0), iqc.Parameter(0, 1), -1).h2, "h2"),
    ],
)
def test_conditions_come_from_the_claim(make, shown):
    result = make()
    forged = tuple((label, "forged") for label, _ in conditions(result.certificate.claim))
    text = repr(replace(result, details=forged))
    assert shown in text and "sign = -1" in text and "forged" not in text
