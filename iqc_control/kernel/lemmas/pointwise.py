"""Scalings for linear time-invariant operators, which hold one frequency at a time and so may change with it.

At a frequency, a member is a complex matrix that maps v to u = w - centre v. A *part* is a subset of a block's members.
On a band of frequencies with the parameter t in [0, 1], it gives `Scalings`: signals z = L(t) (v, u) with L affine in
t, and a kind of weight Ω for which z*(Ω + Ω*)z >= 0 for all its members. The admissible weights of each kind form a
convex cone, so a weight that is affine in t needs testing only at the band's ends.

Source: Doyle, "Analysis of feedback systems with structured uncertainties" (1982); Fan, Tits and Doyle, "Robustness in
the presence of mixed parametric uncertainty and unmodeled dynamics" (1991); Scherer, "LPV control and full block
multipliers" (2001).
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from ..arrays import Array
from ..discs import Discs
from ..interval import EPS, UP
from ..rounding import LIBRARY_ERROR, MOST_EXPONENT
from ..sets.base import OperatorSet
from ..timebase import Time

Kind = Literal["real", "disc", "ball", "hull"]

LONGEST_TURN = 2.0
"""The radians by which an arc may turn across a band. Beyond this, the error of its affine ends outgrows it."""
MOST_HALVINGS = 50
"""Of a hull. Up to this many, the weights of its vertices are exact in floating point."""
WIDEST_ARC, ROOT_TWO = 6.2, 1.415  # 2π rounded down, and √2 rounded up
ACOS_ERROR = 1e-6  # covers that of an arc cosine near 1, which is the square root of its argument's
LEAST_RADIUS = 1e-9  # keeps the signals of a hull of one point apart; any radius is sound
NEAR_MEAN = 1e-9  # the share of a hull's size within which its centre counts as its mean; any share is sound


class Band(NamedTuple):
    """The frequencies from `low` to `high`, in the variable nu of `Time`."""

    time: Time
    low: float
    high: float

    def ends(self) -> Array:
        """Rows (c, σ) for both ends. Between them c and σ are affine in t, and nu = σ / c.

        In continuous time nu is then affine on a finite band. In discrete time the ends are unit vectors.
        """
        if self.time.discrete:
            return np.array([(0, 1) if nu == math.inf else np.array([1, nu]) / math.hypot(1, nu) for nu in self[1:]])
        return np.array([(1, self.low), (1, self.high) if self.high < math.inf else (0, self.low or 1)], float)

    def share(self, nu: Array) -> Array:
        """The values of t at frequencies of the band."""
        (c, sigma), (d, tau) = self.ends()
        finite = np.where(nu < math.inf, nu, self.low)
        return np.where(nu < math.inf, (finite * c - sigma) / (finite * (c - d) + tau - sigma), 1.0)


class Scalings(NamedTuple):
    """The rows L at both ends of a band, indexed (end, signal, entry of (v, u)), and the kind of their weight.

    - "real": the signals are (a, b), where b is a real multiple of a, not negative, or a is 0. So Re(a*W b) >= 0 for
      W + W* >= 0. These are the D and G scalings.
    - "disc": the same with a complex multiple whose real part is not negative, and W Hermitian.
    - "ball": the signals are (a, b) with |b| <= |a| for each of `copies` parts, through one and the same matrix. So
      a*(Y ⊗ I)a - b*(Y ⊗ I)b >= 0 for Y >= 0.
    - "hull": any form that is concave in u and not negative at the vertices of `hull`.
    """

    kind: Kind
    rows: Array
    copies: int = 1
    hull: "Hull | None" = None


class Part(ABC):
    """Some of a block's members."""

    @abstractmethod
    def scalings(self, band: Band) -> tuple[Scalings, ...]:
        """What holds for each of them at each frequency of the band."""

    @property
    def holds_centre(self) -> bool:
        """Whether u = 0 is among them, where that is plain to see. No check asks."""
        return True

    def cut(self, at: float) -> "tuple[Part, Part]":
        """Two parts that together hold all of this one, whatever `at` is. Raises `ValueError` if there are none."""
        raise ValueError("this block cannot be cut")


def whole(operators: OperatorSet, time: Time) -> Part | None:
    """All members of a set as one part, or `None` if its facts give no scalings at this rate.

    Each such part holds a path from the centre to each member along which the closed loop's poles move continuously.
    """
    facts, centre = operators.facts, operators.centre
    if not (facts.lti and facts.allow_centre(centre)):
        return None
    if facts.interval is not None and operators.nv == operators.nw:
        (lo, hi), middle = facts.interval, Fraction(centre[0, 0])
        return Segment(-_rounded_up(middle - Fraction(lo)), _rounded_up(Fraction(hi) - middle), operators.nv)
    if facts.delay is not None and operators.nv == operators.nw:
        return Delays(0.0, facts.longest(time.dt), operators.nv)
    if facts.all_pass is not None and operators.nv == operators.nw and time == Time(0.0, decay=facts.decay):
        return AllPass(facts.all_pass, operators.nv)
    if facts.norm is not None and (facts.memoryless or not time.weighted):
        return NormBall(facts.norm, operators.nv, operators.nw, facts.copies)
    if facts.vertices is not None:
        return _hull_with_centre(facts.vertices, centre, facts.growth)
    return None


@dataclass(frozen=True)
class Segment(Part):
    """u = δ v for a real δ in [lo, hi]. Then u - lo v and hi v - u are both multiples of v, and neither is negative."""

    lo: float
    hi: float
    size: int

    def scalings(self, band: Band) -> tuple[Scalings, ...]:
        return self._scalings

    @cached_property
    def _scalings(self) -> tuple[Scalings, ...]:
        return (_pair("real", [[-self.lo, 1], [self.hi, -1]], self.size),)

    @property
    def holds_centre(self) -> bool:
        return self.lo <= 0 <= self.hi

    def cut(self, at: float) -> tuple[Part, Part]:
        """At this share of the range."""
        middle = _between(self.lo, self.hi, at)
        return replace(self, hi=middle), replace(self, lo=middle)


@dataclass(frozen=True)
class NormBall(Part):
    """`copies` times the same matrix, of norm at most `bound`. The path scales a member towards 0."""

    bound: float
    nv: int
    nw: int
    copies: int = 1

    def scalings(self, band: Band) -> tuple[Scalings, ...]:
        return self._scalings

    @cached_property
    def _scalings(self) -> tuple[Scalings, ...]:
        if self.copies < 1 or self.nv % self.copies or self.nw % self.copies:
            raise ValueError("the copies of a block must be of one size")
        rows = np.diag(np.repeat([self.bound, 1 + 0j], [self.nv, self.nw]))
        return (Scalings("ball", np.array([rows, rows]), self.copies),)


@dataclass(frozen=True)
class Delays(Part):
    """w = g exp(-jφ) v for a delay τ in [shortest, longest], with the lag φ = ωτ and the gain g that a rate adds.

    For p with the angle α / 2 and g = 1, p w - p̄ v = 2j |p| sin((α - φ) / 2) exp(-jφ / 2) v. So if α <= φ <= β and
    β - α < 2π, this signal and minus the like one for β are multiples of one vector with one sign: the arc's scalings.
    p is affine in t. A chord between unit vectors at the angles ±h has an angle within tan(h) - h of the affine one,
    by which α and β are widened.

    With a rate, v is scaled by the middle m of g's range. The product of the two signals then loses at most
    (g - m)² |v|², which a further widening pays for, and only its real part has a sign.

    The path lengthens the delay from 0. In discrete time it passes from one whole step to the next through first-order
    all-pass filters, whose lag lies between. Both paths jump at the last frequency. So there, as on a band too wide for
    an arc, the scalings are those of the whole disc |w| <= g |v|, which keeps poles away from that point.
    """

    shortest: float
    longest: float
    size: int

    def scalings(self, band: Band) -> tuple[Scalings, ...]:
        time = band.time
        speed = time.decay - math.log(time.rho)
        lengths = (
            (math.floor(self.shortest), math.ceil(self.longest)) if time.discrete else (self.shortest, self.longest)
        )
        if speed * lengths[1] > MOST_EXPONENT:
            raise ValueError("the rate is far too fast for a delay this long")
        least, most = (math.exp(speed * length) for length in lengths)
        reach = most * (1 + LIBRARY_ERROR) if speed else 1.0
        disc = _pair("disc", [[reach - 1, -1], [reach + 1, 1]], self.size)
        middle = (least + most) / 2
        widening = math.acos(max(1 - (most - least) ** 2 / (8 * least * middle), -1)) + ACOS_ERROR if speed else 0.0
        if (ends := self._ends(band, widening)) is None:
            return (disc,)
        a, b = np.exp(0.5j * ends)
        rows = np.array([[a - middle * a.conj(), a], [middle * b.conj() - b, -b]]).transpose(2, 0, 1)
        return (_pair("disc" if speed else "real", rows, self.size), *[disc] * bool(speed))

    def _ends(self, band: Band, widening: float) -> Array | None:
        """α and β at both ends of the band, or `None` if no arc holds the lags."""
        if band.high == math.inf:
            return None
        omega = 2 * np.arctan(band[1:]) if band.time.discrete else np.array(band[1:])
        lags = np.outer([self.shortest, self.longest], omega)
        turns = abs(lags[:, 1] - lags[:, 0])
        if turns[1] > LONGEST_TURN:
            return None
        bent = 2 * _bend(abs(omega[1] - omega[0]) / 4) * self.longest * band.time.discrete
        spare = 2 * _bend(turns / 4) + bent + LIBRARY_ERROR * (1 + lags.max())
        ends = lags + (np.array([-1, 1]) * (spare + widening))[:, None]
        return ends if (ends[1] - ends[0]).max() + spare.sum() < WIDEST_ARC else None

    def cut(self, at: float) -> tuple[Part, Part]:
        """At this share of the range."""
        middle = _between(self.shortest, self.longest, at)
        return replace(self, longest=middle), replace(self, shortest=middle)


@dataclass(frozen=True)
class AllPass(Part):
    """Up to `corner` its lag is at most π / 2, so that |u| <= √2 |v|. At all frequencies |w| <= |v|.

    The path is S(λ s) with λ from 0 to 1. As a delay's does, it jumps only at infinite frequency.
    """

    corner: float
    size: int

    def scalings(self, band: Band) -> tuple[Scalings, ...]:
        rows = [[ROOT_TWO, -1], [ROOT_TWO, 1]] if band.high <= self.corner else [[0, -1], [2, 1]]
        return (_pair("disc", rows, self.size),)


@dataclass(frozen=True, eq=False)
class Hull(Part):
    """u = Δ v for Δ in the hull of convex combinations of `growth` (`vertices` - `centre`), the rows of `shares`.

    Each entry of Δ may be off by `spare` more. The signals are (radius v, u - middle v), for any numbers `radius` and
    `middle`.
    """

    vertices: Array
    centre: Array
    growth: float
    shares: Array
    halvings: int = 0
    spare: float = 0.0

    def corners(self, kind: type[Discs] = Discs) -> Discs:
        offsets = (kind.of(self.vertices) - self.centre).reshape(len(self.vertices), -1) * self.growth
        return (self.shares @ offsets).reshape(*self.vertices.shape).widened(self.spare)

    def graphs(self, kind: type[Discs] = Discs) -> Discs:
        """For each vertex, the matrix that gives the signals from v."""
        rows, nv = self._scalings[0].rows[0], self.centre.shape[1]
        return rows[:, nv:] @ self.corners(kind) + rows[:, :nv]

    def scalings(self, band: Band) -> tuple[Scalings, ...]:
        return self._scalings

    @cached_property
    def _scalings(self) -> tuple[Scalings, ...]:
        corners, (nw, nv) = self.corners().mid, self.centre.shape
        middle = corners.mean(axis=0)
        radius = (
            np.linalg.norm(corners - middle, 2, axis=(1, 2)).max() + LEAST_RADIUS * abs(corners).max() or LEAST_RADIUS
        )
        rows = np.block([[radius * np.eye(nv), np.zeros((nv, nw))], [-middle, np.eye(nw)]]) + 0j
        return (Scalings("hull", np.array([rows, rows]), hull=self),)

    def cut(self, at: float) -> tuple[Part, Part]:
        """At the middle of the edge from the vertex i to j, where `at` is i times their number plus j.

        In a convex combination one of those two has the smaller weight. That vertex can give way to the middle.
        """
        edge = divmod(int(at), len(self.shares))
        if not (0 <= edge[0] < len(self.shares) and self.halvings < MOST_HALVINGS):
            raise ValueError("a hull is cut at one of its edges")
        shares = np.array([self.shares, self.shares])
        shares[[0, 1], edge] = self.shares[list(edge)].mean(axis=0)
        first, second = (replace(self, shares=part, halvings=self.halvings + 1) for part in shares)
        return first, second


def _hull_with_centre(vertices: Array, centre: Array, growth: float) -> Hull:
    """A hull that holds u = 0, where the path starts.

    A centre that is the vertices' mean but for rounding is within the spare of it. Any other becomes a vertex.
    """
    offsets = vertices - centre
    size = abs(offsets).max()
    off_mean = abs(offsets.mean(axis=0)).max() + (len(offsets) + 2) * EPS * size
    if not off_mean <= NEAR_MEAN * size:
        vertices, off_mean = np.concatenate([vertices, centre[None]]), 0.0
    return Hull(vertices, centre, growth, np.eye(len(vertices)), spare=off_mean * growth * UP)


def _pair(kind: Kind, rows: object, size: int) -> Scalings:
    """The signals (a, b) from their coefficients of v and u, the same for each entry."""
    spread = np.zeros((2, 2, size, 2, size), complex)
    np.einsum("eikjk->keij", spread)[:] = rows
    return Scalings(kind, spread.reshape(2, 2 * size, 2 * size))


def _bend(half_angle: Array | float) -> Array:
    return np.tan(half_angle) - half_angle


def _between(low: float, high: float, share: float) -> float:
    if not 0 < share < 1:
        raise ValueError("a range is cut at a share between 0 and 1")
    return min(max(low + share * (high - low), low), high)


def _rounded_up(exact: Fraction) -> float:
    near = float(exact)
    return near if near >= exact else math.nextafter(near, math.inf)
