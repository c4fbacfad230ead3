"""The lemmas that theorems state directly hold for real members, and a false variant of each is caught."""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from iqc_control.kernel.cells import Cell, Forms
from iqc_control.kernel.interval import Ball
from iqc_control.kernel.lemmas.pointwise import AllPass, Band, Delays, Hull, NormBall, Part, Segment
from iqc_control.kernel.lmi import Replay
from iqc_control.kernel.rounding import powers_of_two
from iqc_control.kernel.sets.nonlinear import DeadzoneSet, SaturationSet, StaticPart
from iqc_control.kernel.signals import Signals
from iqc_control.kernel.theorems.crossover import Lags
from iqc_control.kernel.theorems.cyclic import CyclicClaim, CyclicGradients
from iqc_control.kernel.theorems.deadzones import potentials
from iqc_control.kernel.theorems.rates import momentum_matrices
from iqc_control.kernel.theorems.sgd import SampledClaim, SampledGradient
from iqc_control.kernel.timebase import Time

STEPS, FLOW = Time(1.0), Time(0.0)
OMEGA = 0.5


def turned(lag):
    return np.exp(-1j * lag) - 1


# A part, the u / v of some members at OMEGA, and those of others that lie just outside.
PARTS = [
    (Segment(-1, 2, 1), [-1, 0, 2], [2.01, -1.01, 0.5 + 0.01j]),
    (NormBall(2.0, 1, 1), [0, 2j, -2], [2.01j]),
    (Delays(1, 3, 1), turned(OMEGA * np.array([1, 2, 3])), [*turned(OMEGA * np.array([0.99, 3.01])), 0.99 * turned(1)]),
    (Lags(-0.3, 2.5, 1), turned(np.array([-0.3, 0, 2.5])), [*turned(np.array([-0.31, 2.51])), 1.01 * turned(1)]),
    (AllPass(OMEGA, 1), turned(np.array([0, math.pi / 2])), [turned(1.58)]),
    (AllPass(0.99 * OMEGA, 1), turned(np.array([0, 2, math.pi])), [-2.01]),
    (Hull(np.array([[[1.0]], [[4.0]]]), np.array([[2.0]]), 2.0, np.eye(2)), [-2, 0, 4], [-2.1, 4.1, 1 + 1j]),
]


def least_form(part, gains):
    """For each gain from v to u, the least value of the scalings' form among random admissible weights."""
    form = Forms(Cell(Band(FLOW, OMEGA, OMEGA), (part,)), [(1, 1)])
    layout, hull = form.layout, form.scalings[0].hull
    W = layout.weight(np.random.default_rng(0).standard_cauchy((20_000, layout.count))).mid

    def values(Z):
        return np.einsum("ik,nij,jk->nk", Z.conj(), W, Z).real

    admissible = (values(layout.tests) > 0).all(axis=1)
    if hull is not None:
        admissible &= (values(hull.graphs().mid[..., 0].T) > 0).all(axis=1) & (W[:, 1, 1].real < 0)
    return values(form.rows[0] @ np.array([np.ones(len(gains)), gains]))[admissible].min(axis=0)


def test_every_part_has_a_false_variant():
    def descendants(kind):
        return {found for child in kind.__subclasses__() for found in (child, *descendants(child))}

    assert descendants(Part) == {type(part) for part, *_ in PARTS}


@pytest.mark.parametrize(("part", "inside", "outside"), PARTS)
def test_scalings_hold_for_members_and_for_nothing_beside_them(part, inside, outside):
    assert (least_form(part, inside) > -1e-9).all() and (least_form(part, outside) < -1e-4).all()


@pytest.mark.parametrize("device", [SaturationSet(2.0), DeadzoneSet(2.0)])
@pytest.mark.parametrize(("limit", "holds"), [(2, True), (1.9, False)])
def test_the_costs_of_a_devices_potentials(device, limit, holds):
    """The claims' integral, from any start to any end, is at least the terminal cost less the jump's and the offset."""
    part, u, least = StaticPart(device), np.linspace(-20, 20, 4001), math.inf
    clipped = np.clip(u, -2, 2)
    sources = np.array([u, part.sign * (u - clipped), np.ones(len(u))])  # u, w less its linear part, and du/dt
    for k in (0.2, 0.5, 0.9):
        unit = [1, k, limit**2 * (1 / k - 1) + 1e-9]
        for values in (unit + [0] * 3, [0] * 3 + unit):
            program = Replay(np.array(values, float), kind=Ball)
            s = Signals(program, FLOW, None, part.centre, smooth=True)
            assert len(s.dv) == 1
            offset = potentials(s, part, Fraction(limit)).mid.item()
            assert sum(M.positive_definite() for M in program.strict) == 1  # that of the weights in use
            slope = np.einsum("ik,ij,jk->k", sources, s.form().mid, sources)
            integral = np.r_[0, (slope[1:] + slope[:-1]).cumsum() * (u[1] - u[0]) / 2]
            end, jump = (s.form(terms).mid[0, 0] * u**2 for terms in (s.instant_terms, s.jump_terms))
            least = min(least, (integral - end).min() + (jump - integral).min() + offset)
    assert (least > -1e-6) == holds


@pytest.mark.parametrize(("n", "rho"), [(2, 1.0), (5, 0.99), (12, 0.995)])
def test_the_staleness_is_attained_by_equal_terms(n, rho):
    """A method that moves by rho^k has a stored mean that lags by almost the bound, so a smaller one is false."""
    claim = CyclicClaim(CyclicGradients(n, 1, 3, 0.01, 1, 3), ("staleness",), Time(1.0, rho=rho))
    points = np.cumsum(rho ** np.arange(n))
    error, move = 3 * (points[-1] - points.mean()), rho**n / 0.01
    assert 0.99 * claim._staleness() < error / move <= claim._staleness()


@pytest.mark.parametrize("lifted", [False, True])
@pytest.mark.parametrize(
    ("assumption", "curvatures", "wrong"),
    [
        ("smooth", [-4, 4, 4, 0], {"assumption": "convex"}),
        ("convex", [0, 0, 0, 4], {"assumption": "strongly_convex"}),
        ("strongly_convex", [4, 4, 4, 4], {"L": 1.1}),
        ("strongly_convex", [1, 1, 1, 1], {"m": 1.1}),
    ],
)
def test_the_mean_of_a_sampled_gradients_supply(assumption, curvatures, wrong, lifted):
    """The terms are quadratics, whose gradients at the minimizer have the variance 1 in the proof's units."""
    true = SampledGradient(momentum_matrices(0.1, 0, 0), 1.0, 4.0, assumption, 0.0)

    def least_mean(sampling):
        slopes, noise, least = np.array(curvatures) / sampling.L, np.array([1.0, -1, -1, 1]), math.inf
        rows = np.split(np.eye(4 if lifted else 2), [1, 2])
        for weights in np.eye(4):  # that of the noise, then the others
            Q = SampledClaim(sampling, lifted, STEPS)._gradient(Replay(weights[1:]), weights[None, :1], *rows)
            for x in (-100, -1, 0, 1, 100):
                mean = np.full(4, slopes.mean() * x)
                signals = np.array(
                    [np.full(4, x), *([mean, slopes * x - mean, noise] if lifted else [slopes * x + noise])]
                )
                least = min(least, np.einsum("ik,ij,jk->", signals, Q, signals) / 4 + weights[0])
        return least

    assert least_mean(true) > -1e-9 > least_mean(replace(true, **wrong))


@pytest.mark.parametrize("exponents", [np.array([1023]), np.int64([-(2**63)]), np.array([0.5]), np.uint8([1])])
def test_only_exact_powers_of_two_scale_a_proof(exponents):
    with pytest.raises(ValueError, match="exponents"):
        powers_of_two(exponents)
    assert powers_of_two(np.int8([-128, 127])).tolist() == [2.0**-128, 2.0**127]
