"""The check tests each hypothesis of a theorem itself. Here one is broken, and the claim is false by a closed form."""

import json
import math
from dataclasses import dataclass, replace

import control as ct
import numpy as np
import pytest

import iqc_control as iqc
from iqc_control.kernel.lemmas.pointwise import whole
from iqc_control.kernel.timebase import Time

LAG = ct.tf(1, [1, 1])  # closed by a gain, it is stable exactly if that is below 1


@dataclass(frozen=True, repr=False)
class Between(iqc.Block):
    """A constant between two vertices, whose centre is anywhere."""

    lo: float
    hi: float
    middle: float = 0.0

    @property
    def facts(self):
        return iqc.Facts(vertices=[[[self.lo]], [[self.hi]]], rate=0)

    @property
    def centre(self):
        return np.array([[self.middle]])

    def draw(self, rng, dt):
        return self.lo


@pytest.mark.parametrize("engine", ["cells", "frequency"])
@pytest.mark.parametrize(
    ("lo", "hi", "middle"), [(2, 3, 0), (1.1, 1.2, 0.9), (0.2, 0.9, 0), (-3, 0.9, -3), (0, 0.9, 0.45)]
)
def test_a_hull_is_joined_to_its_centre(lo, hi, middle, engine, uncapped):
    result = iqc.Feedback(LAG, Between(lo, hi, middle)).analyze(engine=engine, effort=0.05)
    assert result.certified == (hi < 1)
    assert hi > 1 or result.verify(exact=True)


def test_a_hull_holds_a_centre_that_is_rounded():
    """The mean of these rounds to a point that is off the line between them."""
    block = iqc.Polytope([[[0.1, 0.7]], [[0.2, 0.1]]], rate=0)
    hull = whole(block, Time(0.0))
    offsets = hull.corners()
    assert len(hull.shares) == 2 and offsets.mid.sum(axis=0).any()
    assert (abs(offsets.mid.mean(axis=0)) < hull.spare).all() and (offsets.rad >= hull.spare).all()


@dataclass(frozen=True, repr=False)
class Scaled(iqc.Block):
    """A gain whose `grown` scales the whole range, and so leaves the centre behind."""

    factor: float = 1.0

    @property
    def facts(self):
        return iqc.Facts(interval=(0.4 * self.factor, 0.6 * self.factor), rate=0)

    @property
    def centre(self):
        return np.array([[0.5 * self.factor]])

    def grown(self, factor):
        return replace(self, factor=self.factor * factor)

    def draw(self, rng, dt):
        return 0.5 * self.factor


def test_a_set_must_grow_about_its_centre():
    loop = iqc.Feedback(LAG, Scaled())
    with pytest.raises(ValueError, match="about its centre"):
        loop.margin()
    proof = loop.analyze(engine="frequency").certificate
    assert replace(proof.claim, question="margin", level=1.1, growing=(True,)).connected
    assert not replace(proof.claim, question="margin", level=10.0, growing=(True,)).connected


def test_a_parents_iqcs_need_a_path_from_the_subclass_centre(uncapped):
    class Elsewhere(iqc.Sector):
        centre = np.zeros((1, 1))

        def state_iqcs(self, s):
            super().state_iqcs(s)

    result = iqc.Feedback(LAG, Elsewhere(2, 3)).analyze()
    assert result.certificate is None and "unstable" in result.reason


@dataclass(frozen=True, repr=False)
class UpTo(iqc.Block):
    """A sector from 0, whose centre is its middle and so moves as it grows."""

    hi: float

    @property
    def facts(self):
        return iqc.Facts(sector=(0, self.hi))

    @property
    def centre(self):
        return np.array([[self.hi / 2]])

    def grown(self, factor):
        return replace(self, hi=self.hi * factor)

    def draw(self, rng, dt):
        return rng.uniform(0, self.hi)


def test_each_copy_of_a_block_is_stated_about_the_loops_centre():
    twice = ct.ss(-1, [[1, 1]], [[1], [1]], 0)  # stable while the two gains sum to less than 1
    assert 4.99 < iqc.Feedback(twice, [UpTo(0.1, name="f")] * 2).margin().bound < 5


def test_a_rate_limit_is_stated_about_zero(uncapped):
    class Passing(iqc.RateLimit):
        centre = np.eye(1)

    result = iqc.Feedback(ct.ss(-1, [[0, 1]], [[1], [-1]], [[0, 0], [1, 0]]), Passing(1, 1)).peak()
    assert result.certificate is None and "the centre 0" in result.reason


def test_the_path_of_a_constraint_starts_at_zero():
    class Stabilizing(iqc.Constraint):
        centre = -2 * np.eye(1)

    small = Stabilizing(iqc.Multiplier(np.diag([0.01, -1]), nv=1))  # no gain below 0.1 stabilizes the plant
    assert "the centre 0" in iqc.Feedback(ct.tf(1, [1, -1]), small).analyze().reason


@pytest.mark.parametrize(
    ("gain", "message"), [(0.5, "shape"), ([[0.5]], "shape"), (np.eye(1), "shape"), (np.tri(2) / 2, "diagonal")]
)
def test_a_centre_must_fit_its_block(gain, message):
    class Centred(iqc.SlopeRestricted):
        centre = gain

    with pytest.raises(ValueError, match=f"the centre of Centred #1 must be .*{message}"):
        iqc.Feedback(ct.ss(-np.eye(2), np.eye(2), np.eye(2), 0), Centred(0, 0.9, size=2)).analyze()


def test_facts_are_kept_in_double_precision():
    facts = iqc.Facts(sector=tuple(np.float32([0.1, 0.7])), delay=np.float32(0.3))
    assert [type(number) for number in (*facts.sector, facts.delay)] == [float] * 3
    assert facts.delay == float(np.float32(0.3))


def loaded(result, path, change):
    result.save(path)
    document = json.loads(path.read_text())
    change(document["problem"], document["proof"]["theorem"])
    path.write_text(json.dumps(document))
    return iqc.load(path)


@pytest.mark.parametrize("dtype", ["int8", "int16", "int64"])
def test_an_exponent_that_is_its_own_negative_does_not_hide_an_unstable_plant(dtype, tmp_path):
    def change(problem, theorem):
        problem["plant"]["A"]["values"] = [5.0]
        theorem["exponents"].update(array=dtype, values=[np.iinfo(dtype).min])

    result = iqc.Feedback(ct.ss(0, 1e-9, 1, 0, 1), iqc.Parameter(-0.1, 0.1)).analyze(engine="cells")
    assert result.certified and loaded(result, tmp_path / "proof.json", change).rejected


@pytest.mark.parametrize("band", [(math.nan, math.inf), (6.0, 5.0), (-2.0, -1.0)])
def test_a_gain_is_not_claimed_on_an_empty_band(band):
    proof = (
        iqc.Feedback(ct.ss(-1, [[1, 1]], [[1], [1]], 0), iqc.Parameter(-0.1, 0.1)).analyze(engine="cells").certificate
    )
    claim = replace(proof.claim, question="gain", level=1e-3, band=band)  # the gain is above 1
    assert not replace(proof, claim=claim).verify()


def test_a_remainder_is_assumed_and_grows_with_its_parameter(tmp_path):
    a = iqc.Parameter(1, 2, name="a")
    loop = iqc.interconnect(iqc.feedback(ct.c2d(iqc.tf([1], [1, a]), 0.5), 2))
    result = loop.margin(effort=0.1)
    assert result.certified and "Remainder" in result.certificate.assumptions[0] and "assumed" in repr(result)

    def change(problem, theorem):
        theorem["growing"] = [not block.follows for block in loop.blocks]

    assert loaded(result, tmp_path / "proof.json", change).rejected
    assert iqc.interconnect(ct.c2d(iqc.tf([a], [1, 1]), 0.5)).gain().certificate.assumptions == ()
