"""Each lemma holds for simulated members, a false variant of it is caught, and none rests on a heuristic."""

import ast
import importlib
import math
import pkgutil
import sys
from dataclasses import dataclass, fields, replace
from pathlib import Path
from types import SimpleNamespace

import control as ct
import numpy as np
import pytest
from test_blocks_contract import CORNERS, check

import iqc_control as iqc
from iqc_control import kernel
from iqc_control.blocks import choices
from iqc_control.blocks.delay import DeadTimeRest
from iqc_control.blocks.devices import Clip
from iqc_control.blocks.repeated import Repeated
from iqc_control.kernel.check import CLAIMS, certify
from iqc_control.kernel.filters import Filter, orthogonal
from iqc_control.kernel.lemmas import delay, dg_scaling
from iqc_control.kernel.lemmas.base import LEMMAS, OwnIQCs, OwnPointwiseIQCs
from iqc_control.kernel.lemmas.full_block import FullBlock
from iqc_control.kernel.lemmas.popov import PopovTerms
from iqc_control.kernel.lemmas.rate_limit import LimitedSpeed
from iqc_control.kernel.lemmas.sector import InputEnergy, SectorBound
from iqc_control.kernel.lemmas.small_gain import SmallGain
from iqc_control.kernel.lemmas.zames_falb import DeviceZamesFalb, ZamesFalb
from iqc_control.kernel.lmi import OpenProgram
from iqc_control.kernel.signals import Signals
from iqc_control.kernel.timebase import Time

INF = math.inf
for module in pkgutil.walk_packages(kernel.__path__, "iqc_control.kernel."):
    importlib.import_module(module.name)


def copy_as(kind, thing):
    copy = object.__new__(kind)
    vars(copy).update({field.name: getattr(thing, field.name) for field in fields(thing)})
    return copy


def subclass(block, **members):
    return copy_as(type("Changed", (type(block),), members), block)


def misreads(**wrong):
    """A lemma that gets a fact of its set wrong."""

    def state(true, s, operators):
        true(s, SimpleNamespace(facts=replace(operators.facts, **wrong), centre=operators.centre))

    return state


def forgets_jump(true, s, operators):
    true(s, operators)
    s.jump_terms.clear()


def drops_last_condition(true, s, operators):
    true(s, operators)
    s.program.semidefinite.pop()


def flips_sign(true, s, operators):
    true(s, operators)
    s.terms[-1] = s.terms[-1]._replace(weight=-s.terms[-1].weight)


def overstates_output(true, s, operators):
    s.w = 1.02 * s.w
    true(s, operators)


@dataclass(frozen=True, repr=False)
class OwnSector(iqc.Sector):
    def state_iqcs(self, s):
        s.claim(s.w - self.lo * s.v, s.program.nonnegative(), self.hi * s.v - s.w)


CLIP = subclass(Clip(iqc.Saturation(0.7)), draw=lambda self, rng, dt: self.device.nominal_member(dt))
ENERGY = subclass(iqc.Sector(0, 1), lemmas=lambda self, setting: (InputEnergy(2.0),))
POINTWISE = subclass(
    OwnSector(0, 1), facts=iqc.Facts(interval=(0, 1)), proposed=lambda self, setting: (OwnPointwiseIQCs(iqc.Basis()),)
)
DECLARED = subclass(iqc.Constraint(iqc.Multiplier(np.diag([1, -1]), nv=1)), draw=lambda self, rng, dt: -1.0)

SMALL_LAG = subclass(DeadTimeRest(1.0), draw=lambda self, rng, dt: ct.tf([-0.78, 1], [0.78, 1]))
TWICE = Repeated(iqc.Sector(0, 1, varying=False), 2)


def drops_a_side(true, s, operators):
    true(s, operators)
    s.terms[0] = s.terms[0]._replace(left=s.terms[-1].left)


FALSE_VARIANTS = {
    "sector/1": (iqc.Sector(0, 1), "discrete", misreads(sector=(0, 0.999))),
    "input_energy/1": (ENERGY, "discrete finite", flips_sign),
    "popov/1": (iqc.Sector(0, 1, varying=False), "continuous", forgets_jump),
    "zames_falb/1": (iqc.SlopeRestricted(0, 1), "discrete", overstates_output),
    "zames_falb.device/1": (CLIP, "discrete finite", overstates_output),
    "small_gain/1": (iqc.Dynamics(1), "discrete", misreads(norm=0.99)),
    "full_block/1": (iqc.Polytope(CORNERS), "discrete", drops_last_condition),
    "dg.static/1": (iqc.Parameter(0, 1, rate=INF), "discrete", misreads(interval=(0.01, 1))),
    "dg.dynamic/1": (iqc.Parameter(0, 1), "continuous", misreads(interval=(0, 0.9))),
    "dg.rate_bounded/1": (iqc.Parameter(0, 1, rate=0.3), "discrete", misreads(rate=0.2)),
    "dg.periodic/1": (iqc.Periodic(0, 1, 3), "discrete", misreads(period=2)),
    "rate_limit/1": (iqc.RateLimit(0.4, 1.5), "discrete", drops_last_condition),
    "delay.zero/1": (iqc.Delay(0), "discrete", overstates_output),
    "delay.constant/1": (iqc.Delay(14), "discrete", misreads(delay=13)),
    "delay.small_lag/1": (SMALL_LAG, "continuous", misreads(all_pass=3.0)),
    "delay.arbitrary/1": (iqc.Delay(3, rate=INF), "continuous finite", misreads(delay=2.5)),
    "delay.slow/1": (iqc.Delay(3, rate=0.4), "feedthrough", misreads(rate=0.2)),
    "delay.tapped/1": (iqc.Delay(3, rate=INF), "discrete", misreads(delay=2)),
    "delay.held/1": (iqc.Delay(3, rate=0.4), "discrete", misreads(rate=0.0)),
    "each_copy/1": (TWICE, "continuous", drops_a_side),
    "sample_hold/1": (iqc.SampleHold(3), "continuous", misreads(hold=2.5)),
    "user/1": (OwnSector(0, 1), "discrete", overstates_output),
    "user.pointwise/1": (POINTWISE, "discrete", overstates_output),
    "declared/1": (DECLARED, "discrete", overstates_output),
}


def with_variant(block, tag, fault):
    """The block, with the lemma of this tag replaced by a faulty one."""
    kind = LEMMAS[tag]
    false = type("False", (kind,), {"state": lambda self, *args: fault(super(false, self).state, *args)})

    def proposed(self, setting):
        lemmas = type(block).proposed(self, setting)
        assert tag in [lemma.tag for lemma in lemmas]
        return [copy_as(false, lemma) if lemma.tag == tag else lemma for lemma in lemmas]

    return subclass(block, proposed=proposed)


def test_every_lemma_has_a_false_variant():
    assert {tag for tag, kind in LEMMAS.items() if kind.__module__.startswith("iqc_control.")} == set(FALSE_VARIANTS)


@pytest.mark.parametrize("tag", FALSE_VARIANTS)
def test_a_lemma_passes_and_its_false_variant_is_caught(tag):
    block, setting, fault = FALSE_VARIANTS[tag]
    check(with_variant(block, tag, lambda true, *args: true(*args)), setting, members=4)
    with pytest.raises(AssertionError, match="breaks"):
        check(with_variant(block, tag, fault), setting, members=30)


STEPS, FLOW = Time(1.0), Time(0.0)
LAG, NONE = orthogonal((0.5,), STEPS), orthogonal((), STEPS)
UNSTABLE = Filter(np.array([[0.8, -0.7], [0.7, 0.8]]), np.ones((2, 1)))
MONOTONE = ZamesFalb(((0.0, 2),), True, False, "scalar", 0)


@pytest.mark.parametrize(
    ("lemmas", "block", "time"),
    [
        ([SectorBound()], iqc.Delay(1), STEPS),
        ([MONOTONE], iqc.Sector(0, 1, varying=False), STEPS),
        ([replace(MONOTONE, odd=True)], iqc.SlopeRestricted(0, 1), STEPS),
        ([replace(MONOTONE, coupling="full")], iqc.SlopeRestricted(0, 1, size=2), STEPS),
        ([replace(MONOTONE, coupling="diagonal")], iqc.Gradient(0, 1, size=2), STEPS),
        ([replace(MONOTONE, kernels=((-0.5, 1),))], iqc.Gradient(0, 1), STEPS),
        ([replace(MONOTONE, kernels=((0.7, 1),))], iqc.Gradient(0, 1), Time(1.0, rho=0.8)),
        ([replace(MONOTONE, kernels=((0.5, 2),), terminal_lags=1)], iqc.Gradient(0, 1), STEPS),
        ([replace(MONOTONE, terminal_lags=3)], iqc.Gradient(0, 1), STEPS),
        ([DeviceZamesFalb((), True, True, "scalar", 0, False)], iqc.Sector(0, 2), STEPS),
        ([PopovTerms(False, 1.0)], iqc.Sector(0, 1), FLOW),
        ([PopovTerms(False, 1.0)], iqc.Sector(0, 1, size=2, varying=False), FLOW),
        ([PopovTerms(True, 1.0)], iqc.Gradient(0, 1, size=2), FLOW),
        ([PopovTerms(False, -1.0)], iqc.Gradient(0, 1), FLOW),
        ([PopovTerms(False, 1.0)], iqc.Gradient(0, 1), STEPS),
        ([SmallGain(LAG)], iqc.NormBounded(1), STEPS),
        ([SmallGain(UNSTABLE)], iqc.Dynamics(1), STEPS),
        ([FullBlock(LAG, 1.0)], iqc.Polytope([0, 1]), STEPS),
        ([dg_scaling.DynamicScalings(LAG, 0.0)], iqc.Parameter(0, 1, rate=1e-9), STEPS),
        ([dg_scaling.DynamicScalings(LAG, 0.0)], iqc.Periodic(0, 1, 2), STEPS),
        ([dg_scaling.DynamicScalings(LAG, 0.0)], iqc.Parameter(0, 1), Time(1.0, rho=0.5)),
        ([dg_scaling.DynamicScalings(LAG, 0.0)], iqc.Parameter(0, 1), FLOW),
        ([dg_scaling.RateBoundedScalings(LAG, 0.0, 0.0)], iqc.Parameter(0, 1, rate=0.1), STEPS),
        ([dg_scaling.PeriodicScalings(LAG, 0.0, 1.0)], iqc.Parameter(0, 1, rate=0.1), STEPS),
        ([LimitedSpeed()], iqc.Saturation(1), STEPS),
        ([delay.ZeroDelay()], iqc.Delay(1), STEPS),
        ([delay.ConstantDelay(NONE)], iqc.Delay(1, rate=0.1), STEPS),
        ([delay.ConstantDelay(NONE), delay.HeldDelay()], iqc.Delay(1), STEPS),
        ([delay.SlowDelay(NONE, 2, 10)], iqc.Delay(1, rate=1), FLOW),
        ([delay.SlowDelay(NONE, 0, 10)], iqc.Delay(1, rate=0.5), FLOW),
        ([delay.SlowDelay(NONE, 2, -1)], iqc.Delay(1, rate=0.5), FLOW),
        ([delay.ArbitraryDelay()], DeadTimeRest(1.0), FLOW),
        ([delay.SmallLag(NONE)], DeadTimeRest(1.0), Time(0.0, decay=0.1)),
        ([delay.TappedDelay()], iqc.Delay(1), FLOW),
        ([delay.HeldDelay()], iqc.Delay(1), FLOW),
        ([OwnIQCs(iqc.Basis())], iqc.Sector(0, 1), STEPS),
        ([SectorBound()], OwnSector(0, 1), STEPS),
    ],
)
def test_a_lemma_refuses_what_it_does_not_prove(lemmas, block, time):
    with pytest.raises(ValueError, match=r"lemma|kernel"):
        Signals(OpenProgram(), time, None, block.centre, smooth=True).apply(lemmas, block)


def test_the_stability_of_a_filter_agrees_with_its_poles():
    rng = np.random.default_rng(0)
    for k in range(300):
        A = np.tril(rng.normal(0, 0.6, (3, 3))) - (k % 2) * np.eye(3)
        A[k % 4 // 2, k % 4 // 2 + 1] = rng.normal()
        time = Time(0.0, decay=0.2) if k % 2 else Time(1.0, rho=0.9)
        try:
            accepted = bool(Filter(A, np.ones((3, 1))).checked(time))
        except ValueError:
            accepted = False
        assert accepted == time.holds(np.linalg.eigvals(A)).all()


TWO = ct.ss(-1, [[1, 1]], [[1], [1]], 0)
QUESTIONS = {
    "slow delay": lambda: iqc.Feedback(ct.tf(1, [1, 0]), iqc.Delay(1, rate=0.3), sign=-1).analyze(),
    "peak": lambda: iqc.Feedback(TWO, iqc.Parameter(-0.5, 0.5)).peak(),
    "region": lambda: iqc.Feedback(ct.ss(1, 2, 1, 0), iqc.Saturation(1), sign=-1).region(),
    "jump": lambda: iqc.JumpSystem(
        [ct.ss(a, 0.1, 1, 0, 1) for a in (0.5, 0.7)], iqc.Sector(0, 1), transition=[[0.9, 0.1], [0.5, 0.5]]
    ).analyze(),
}


@pytest.mark.parametrize("name", QUESTIONS)
def test_a_proof_is_checked_without_any_heuristic(name, monkeypatch):
    proof = QUESTIONS[name]().certificate
    monkeypatch.setattr(iqc.Block, "proposed", None)
    for kind in (iqc.Block, iqc.Sector, iqc.Parameter):
        monkeypatch.setattr(kind, "radius", property(lambda self: 1 / 0))
    assert proof.verify() and proof.verify(exact=True) and proof.multipliers and proof.assumptions == ()
    assert CLAIMS[proof.claim.tag] is type(proof.claim)
    covered = [k for weight in proof.weights for k in range(len(proof.values))[weight.slice]]
    assert covered == list(range(len(proof.values)))
    assert all(weight.name for weight in proof.weights if weight.lemma)
    for record in (proof.choices[:-1], (*proof.choices, ()), ((), *proof.choices[1:])):
        assert not replace(proof, choices=record).verify()


def test_a_changed_heuristic_rejects_no_proof(monkeypatch):
    proof = QUESTIONS["slow delay"]().certificate
    monkeypatch.setattr(choices, "PIECES", 3)
    assert proof.verify()
    assert certify(proof.claim, proof.values, (proof.P, *proof.auxiliary)) is None  # it picks anew


def test_the_kernel_imports_only_numpy_scipy_flint_and_itself():
    root = Path(kernel.__file__).parent
    for path in root.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level:
                assert node.level <= len(path.relative_to(root).parts), path
            elif isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
                assert {name.split(".")[0] for name in names} <= {"numpy", "scipy", "flint", *sys.stdlib_module_names}
