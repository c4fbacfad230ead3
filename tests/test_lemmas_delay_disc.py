"""A proof that the table of discs holds the arc of delays, at every frequency and for every number of steps.

Write y = jΩ, λ = 1 + y q, and let θ be the largest phase lag at Ω. The disc with the centre λ and the radius R |λ - 1|
holds the point exp(-2jφ) exactly if (R² - 1) |λ - 1|² >= 4 sin φ Im(λ exp(jφ)). If λ has a phase lag ψ in (0, π), the
right side is not positive for φ up to ψ, and then grows until 2φ = π + ψ. So one of two tests suffices:

- circle: 1 + |λ| <= R |λ - 1|.
- arc: Im λ < 0, θ <= π + ψ, and the inequality holds at 2φ = θ.

Both are decided on boxes of (Ω, x), where x = (3 / steps)², by first-order Taylor models with a bound on the remainder.
Both imply q ≠ 0, so no zero of q crosses the axis as x varies: `test_each_radius_has_a_stable_inverse` holds for all x.
One and two steps need no table: there λ is a positive multiple of the arc's midpoint.
"""

import math
from functools import reduce
from itertools import pairwise

import numpy as np
import pytest

from iqc_control.kernel.lemmas.delay_disc import _FIT, disc_of

TOP = 1e5  # above this Ω, a bound on the coefficients shows that λ is tiny
LISTED = 30  # fewer steps are proven one by one, and more as one interval of x
SPARE = 0.03  # the share of R - 1 that is left for the rounding of a realization


class Model:
    """The functions value + a slopes[0] + b slopes[1] ± rest of a, b in [-1, 1], on many boxes at once."""

    __array_ufunc__ = None

    def __init__(self, value, slopes=0.0, rest=0.0):
        self.value, self.slopes = value, slopes + np.zeros((2, 1))
        self.linear = abs(self.slopes).sum(axis=0)
        self.rest = rest * (1 + 1e-13) + 1e-14 * (abs(value) + self.linear)  # covers the rounding of one operation
        self.spread = self.linear + self.rest

    def __add__(self, other):
        other = other if isinstance(other, Model) else Model(other)
        return Model(self.value + other.value, self.slopes + other.slopes, self.rest + other.rest)

    def __mul__(self, other):
        other = other if isinstance(other, Model) else Model(other)
        rest = abs(self.value) * other.rest + abs(other.value) * self.rest + self.spread * other.spread
        return Model(self.value * other.value, self.value * other.slopes + other.value * self.slopes, rest)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other):
        return self + other * -1

    def inverse(self):
        size = abs(self.value)
        curved = np.where(self.spread < size / 2, 2 * self.spread**2 / size**3, np.inf)
        return Model(1 / self.value, -self.slopes / self.value**2, self.rest / size**2 + curved)

    def exp(self):
        value = np.exp(self.value)
        return Model(value, value * self.slopes, abs(value) * (self.rest + self.spread**2 * np.exp(self.spread) / 2))

    def real(self):
        return Model(self.value.real, self.slopes.real, self.rest)

    def squared_size(self):
        return (self * Model(self.value.conj(), self.slopes.conj(), self.rest)).real()

    def positive(self):
        return self.value > self.spread


def polynomial(rising, at):
    return reduce(lambda total, coefficient: total * at + coefficient, reversed(rising))


def fitted(x):
    """The rising coefficients of λ's numerator and denominator, each from the power 1; both start with 1."""
    row = [polynomial(cubic, x) for cubic in _FIT]
    denominator = [1]
    for k in (0, 2, 4):
        decay = row[k].exp()
        last = (decay * decay + 36 * row[k + 1] * row[k + 1]).inverse()
        shifted = zip([*denominator, 0, 0], [0, *denominator, 0], [0, 0, *denominator], strict=True)
        denominator = [a + b * 2 * decay * last + c * last for a, b, c in shifted]
    return [row[5 + k] * 6.0**-k for k in range(1, 6)] + [Model(0.0)], denominator[1:]


def proven(omega, x, reach):
    """On which boxes one of the two tests provably holds."""
    (numerator, denominator), y = fitted(x), 1j * omega
    below = polynomial([1, *denominator], y).inverse()
    q = polynomial([n - d for n, d in zip(numerator, denominator, strict=True)], y) * below
    centre = polynomial([1, *numerator], y) * below
    slack = reach**2 * (centre - 1).squared_size() - 1 - centre.squared_size()
    small = slack.value - slack.spread > 2 * (abs(centre.value) + centre.spread)
    circle = small | (slack.positive() & (slack * slack - 4 * centre.squared_size()).positive())

    # θ = Ω atan(√t) / √t. This convergent of its continued fraction is an upper bound.
    t, tail = omega * omega * x * (1 / 36), Model(33.0)
    for k in range(16, 0, -1):
        tail = 2 * k - 1 + k * k * t * tail.inverse()
    half = 0.5 * tail.inverse()
    phi = omega * half
    turn = (1j * phi).exp()
    sinc = polynomial([(-1) ** k / math.factorial(2 * k + 1) for k in range(15)], phi * phi) + Model(0.0, 0.0, 1e-18)
    end = (reach**2 - 1) * q.squared_size() - 4 * sinc * half * (sinc * half + (q * turn).real())
    before_peak = (-1 * phi + math.pi / 2).positive() | (-1j * centre * turn * turn).real().positive()
    return circle | ((-1 * q.real()).positive() & (-1 * phi + math.pi).positive() & before_peak & end.positive())


def unproven(reach, most=200_000):
    """How many boxes (Ω, its half-width, x, its half-width) remain after bisection."""
    edges = np.r_[np.linspace(0, 16, 33)[:-1], np.geomspace(16, TOP, 30)]
    ranges = [((3 / steps) ** 2, 0) for steps in range(3, LISTED)] + [(4.5 / LISTED**2,) * 2]
    boxes = np.array([[(a + b) / 2, (b - a) / 2, *x] for a, b in pairwise(edges) for x in ranges])
    for depth in range(25):
        omega, x = (Model(boxes[:, 2 * k], np.eye(2)[:, [k]] * boxes[:, 2 * k + 1]) for k in (0, 1))
        with np.errstate(all="ignore"):
            boxes = boxes[~proven(omega, x, reach)]
        if not 0 < len(boxes) < most:
            break
        for k in (0, 2) if depth >= 5 else (0,):
            whole, boxes = boxes[boxes[:, k + 1] == 0], boxes[boxes[:, k + 1] > 0]
            step = np.eye(4)[k] * boxes[:, [k + 1]] / 2
            boxes[:, k + 1] *= 0.5 + 1e-9  # the halves overlap by more than rounding
            boxes = np.vstack([whole, boxes - step, boxes + step])
    return len(boxes)


def test_the_table_holds_every_arc():
    assert not unproven(1 + (disc_of(math.inf).reach - 1) * (1 - SPARE))


def test_the_proof_fails_for_a_smaller_disc():
    assert unproven(1 + (disc_of(math.inf).reach - 1) * 0.8, most=8000)


def test_the_centre_is_tiny_at_high_frequencies():
    middles = np.linspace(0.005, 0.995, 100)
    numerator, denominator = fitted(Model(middles, np.array([[0.0], [0.00501]])))
    largest = [
        sum((abs(c.value) + c.spread) * TOP ** (k - 5) for k, c in enumerate(part[:5])) + TOP**-6
        for part in (numerator, denominator)
    ]
    least = denominator[5].value - denominator[5].spread - largest[1]
    assert (largest[0] < 3e-4 * least).all()  # so 1 + |λ| < 1.0007 |λ - 1|


@pytest.mark.parametrize("steps", [3, 7, 1000, math.inf])
def test_the_proof_is_about_the_discs_that_are_used(steps):
    disc, (numerator, denominator) = disc_of(steps), fitted(Model(np.array([(3 / steps) ** 2])))
    used = np.poly([*disc.poles, *np.conj(disc.poles)]).real[::-1]
    assert np.allclose([c.value.item() for c in numerator[:5]], disc.numerator[1:], rtol=1e-12, atol=0)
    assert np.allclose([c.value.item() for c in denominator], used[1:] / used[0], rtol=1e-12, atol=0)
