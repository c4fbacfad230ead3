"""What blocks declare: a user's block gets the same as ours, and no argument is read as something else."""

import math
from dataclasses import KW_ONLY, dataclass, replace

import control as ct
import numpy as np
import pytest

import iqc_control as iqc
from iqc_control.blocks.contract import check_block


@dataclass(frozen=True, repr=False)
class Valve(iqc.Block):
    opening: float

    uses = ("poles", "lags")

    @property
    def facts(self):
        return iqc.Facts(device=iqc.DeviceForm(self.opening))

    def nominal_member(self, dt):
        return iqc.PiecewiseLinear([-self.opening, self.opening], [-self.opening, self.opening], 0)

    def draw(self, rng, dt):
        return self.nominal_member(dt)


@dataclass(frozen=True, repr=False)
class Stiffness(iqc.Block):
    soft: float
    stiff: float
    _: KW_ONLY
    size: int = 1

    @property
    def facts(self):
        return iqc.Facts(interval=(self.soft, self.stiff), rate=0, tied=True)

    @property
    def centre(self):
        return (self.soft + self.stiff) / 2 * np.eye(self.size)

    def halves(self):
        middle = (self.soft + self.stiff) / 2
        return replace(self, stiff=middle), replace(self, soft=middle)

    freedom = 1

    def member(self, u, dt):
        return self.soft + float(u[0]) * (self.stiff - self.soft)

    def draw(self, rng, dt):
        return rng.uniform(self.soft, self.stiff)


@dataclass(frozen=True, repr=False)
class Drifting(iqc.Parameter):
    def state_iqcs(self, s):
        iqc.Parameter(self.lo, self.hi, size=self.size, rate=math.inf).state_iqcs(s)


@pytest.mark.parametrize("dt", [0, 0.1])
def test_a_users_device_gets_a_region(dt):
    G = ct.ss(1, 2, 1, 0).sample(dt) if dt else ct.ss(1, 2, 1, 0)  # x' = x - 2 sat(x) returns from |x| < 2 limit
    result = iqc.Feedback(G, Valve(1.5), sign=-1).region()
    assert 2.95 < result.bound <= 3
    assert result.certificate.assumptions == ("the facts that Valve declares hold for all its members",)


def test_a_users_parameter_gets_boxes():
    G = ct.ss([[0, 1], [0, -2]], [[0, 0], [-1, 1]], [[1, 0], [1, 0]], 0)  # its squared H2 norm is 1 / (4 k)
    result = iqc.Feedback(G, Stiffness(1, 4)).h2(basis=iqc.Basis())
    assert result.certificate.claim.cuts and result.certificate.assumptions
    assert 0.5 <= result.bound <= 0.55


def test_a_users_parameters_are_tied_by_their_name():
    G = ct.ss(-1, [[1, -1]], [[1], [1]], 0)  # the two uses cancel
    assert iqc.Feedback(G, [Stiffness(-2, 2, name="k")] * 2).analyze()
    assert not iqc.Feedback(G, [Stiffness(-2, 2)] * 2).analyze()
    with pytest.raises(ValueError, match="sets differ"):
        iqc.Feedback(G, [Stiffness(-2, 2, name="k"), Stiffness(-1, 2, name="k")])


def test_a_users_block_gets_membership_tests():
    assert Stiffness(1, 2).contains(1.5) and not Stiffness(1, 2).contains(2.5)
    assert not Stiffness(1, 2).contains(iqc.Schedule([0, 1], [1, 2], 2))
    assert Valve(1).contains(lambda v: np.clip(v, -1, 1)) and not Valve(1).contains(np.tanh)
    with pytest.raises(ValueError, match="outside"):
        iqc.Feedback(ct.ss(-1, [[1, 1]], [[1], [1]], 0), Stiffness(-2, 0, name="k")).at(k=0.5)


def test_check_block_catches_a_false_fact():
    class NotMonotone(iqc.Block):
        facts = iqc.Facts(slopes=(0, 1))

        def draw(self, rng, dt):
            return lambda v: v / (1 + v**2)

    check_block(Valve(1), dt=True, basis=iqc.Basis(lags=2))
    with pytest.raises(AssertionError, match="breaks"):
        check_block(NotMonotone(), dt=1, basis=iqc.Basis(lags=2), members=20)


def test_a_centre_outside_the_declared_set_starts_no_path():
    class OffCentre(iqc.Block):
        facts = iqc.Facts(interval=(2, 3), rate=0)

        def draw(self, rng, dt):
            return 2.5

    assert not iqc.Feedback(ct.tf(1, [1, 1]), OffCentre()).analyze()  # stable at 0, and unstable for every member


def test_a_subclass_with_its_own_iqcs_inherits_no_facts():
    class Plain(iqc.Parameter):
        pass

    block = Drifting(0, 1)
    assert not (block.facts.linear or block.diagonal or block.halves() or block.transposed())
    assert Plain(0, 1).facts.lti and Plain(0, 1).halves() and not Plain.declared_by_user
    result = iqc.Feedback(ct.ss(-2, [[1, 1]], [[1], [1]], 0), block).h2()
    assert result.certificate.claim.route == "direct"  # a proof on boxes has none
    assert result.certificate.assumptions == ("the IQCs that Drifting states hold for all its members",)


def test_such_a_subclass_keeps_its_iqcs_in_a_model_that_divides_by_it():
    result = iqc.interconnect(iqc.tf([1], [Drifting(1, 2, name="m"), 1])).gain()
    assert 1 <= result.bound < 1.5 and "Drifting states" in result.certificate.assumptions[0]


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        (lambda: iqc.Delay(8, 12), r"Delay\(12, min=8\)"),
        (lambda: iqc.SlopeRestricted(0, 1, True, 2), r"SlopeRestricted\(0, 1, odd=True, size=2\)"),
        (lambda: iqc.Parameter(1, 2, 3), r"Parameter\(1, 2, size=3\)"),
        (lambda: iqc.Periodic(1, 2, 3, 4), r"Periodic\(1, 2, 3, size=4\)"),
        (lambda: iqc.Sector(0, 1, 2), "size=2"),
        (lambda: iqc.Gradient(0, 1, 2), "size=2"),
        (lambda: iqc.Dynamics(1, (2, 1)), r"shape=\(2, 1\)"),
        (lambda: iqc.Polytope([1, 2], 0), "rate=0"),
        (lambda: iqc.Saturation(-1, 1), "only limit by position"),
        (lambda: iqc.SlopeRestricted(0, 1, odd="False"), "True or False"),
        (lambda: iqc.SlopeRestricted(0, 1, repeated=1), "True or False"),
        (lambda: iqc.Sector(0, 1, varying=None), "True or False"),
        (lambda: iqc.Parameter(0, 1, rate=True), "real number"),
        (lambda: iqc.Parameter(0, 1, size=True), "whole number"),
        (lambda: iqc.Polytope({0: [[5.0]], 1: [[6.0]]}), "not a dict"),
        (lambda: iqc.Sector(0, 1, inputs=2), "name"),
        (lambda: iqc.Schedule([0, 1], [1, 2], 2, "no"), "True or False"),
        (lambda: iqc.Schedule([0, 1], {0: 1, 1: 2}, 2), "dict"),
        (lambda: iqc.PiecewiseLinear([0, 1], [0, 1], "1"), "real number"),
        (lambda: iqc.Facts(memoryless="no"), "True or False"),
        (lambda: check_block(iqc.Sector), "must be a Block"),
        (lambda: check_block(iqc.Sector(0, 1), basis=[-1]), "must be a Basis"),
        (lambda: check_block(iqc.Sector(0, 1), finite="no"), "True or False"),
    ],
)
def test_an_argument_of_the_wrong_type_is_refused(typed, shown):
    with pytest.raises(TypeError, match=shown):
        typed()


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        (lambda: iqc.Schedule([1, 2], [1, 2], 3), "start at 0"),
        (lambda: iqc.Schedule([0, 4], [1, 2], 3), "within its period"),
        (lambda: iqc.Schedule([0, 2, 1], [1, 2, 3], 3), "rising"),
        (lambda: iqc.Schedule([0, 1], [1, 2, 3], 3), "each of 2 times"),
        (lambda: iqc.PiecewiseLinear([1, 0], [0, 1], 0), "rising"),
        (lambda: iqc.PiecewiseLinear([0, 1], [0], 0), "one length"),
        (lambda: iqc.Facts(sector=(1, 0)), "lo <= hi"),
        (lambda: check_block(iqc.Sector(0, 1), rho=0.9), "discrete time"),
    ],
)
def test_an_argument_out_of_range_is_refused(typed, shown):
    with pytest.raises(ValueError, match=shown):
        typed()


def test_arrays_as_loadmat_gives_them_are_read():
    one = np.ones((1, 1))
    assert iqc.Dynamics(2 * one, shape=np.array([[2.0, 1.0]])) == iqc.Dynamics(2, shape=(2, 1))
    assert iqc.Schedule(np.array([[0, 1]]), np.array([[2], [4]]), 2 * one)(1.5) == 4


@pytest.mark.parametrize(
    "block",
    [
        iqc.SlopeRestricted(0, 1, odd=True, size=2, repeated=True, name="f"),
        iqc.Sector(-1, 2, size=2, varying=False),
        iqc.Parameter(1, 2, size=2, rate=0.1, nominal=1.25),
        iqc.Polytope([[[1, 2]], [[3, 4]]], rate=0).grown(2),
        iqc.Dynamics(2, shape=(1, 3)),
        iqc.Periodic(0, 1, 3),
        iqc.Delay(2.5, size=2, rate=0.5),
    ],
    ids=repr,
)
def test_a_repr_shows_the_whole_set(block):
    assert eval(f"iqc.{block!r}") == block
