"""What the one driver gives every question: a budget, progress, interrupts, true reasons, and no refuted proof."""

import math
import os
import re
import subprocess
import sys
from dataclasses import dataclass

import control as ct
import numpy as np
import pytest

import iqc_control as iqc
from iqc_control.numerics import budget
from iqc_control.search import driver
from iqc_control.search.answer import REFUTED

LAG = ct.ss(-1, [[1, 1]], [[1], [1]], 0)  # with w = k v it is 1 / (s + 1 - k)
STEP = ct.ss(0.2, [[1, 1]], [[1], [1]], 0, 1)
SATURATED = iqc.Feedback(ct.ss(1.2, [[1, 1]], [[-0.7], [1]], 0, 1), iqc.Saturation(1))
LOSSY = iqc.JumpSystem([ct.ss(1.2, 0, 0, 0, 1), ct.ss(0.2, 0, 0, 0, 1)], probabilities=[0.3, 0.7])
SGD, SAG, IAG = (
    iqc.algorithms.sgd(1, 10, 0.01),
    iqc.algorithms.sag(100, 1, 10, 1 / 160),
    iqc.algorithms.iag(3, 1, 4, 0.05),
)
QUESTIONS = {
    **{
        name: getattr(iqc.Feedback(LAG, iqc.Parameter(-0.5, 0.5)), name)
        for name in ("analyze", "rate", "margin", "gain", "h2", "peak")
    },
    "region": SATURATED.region,
    "local gain": lambda **options: SATURATED.gain(energy=1, **options),
    **{f"{type(m).__name__} {name}": getattr(m, name) for m in (LOSSY, SGD, SAG, IAG) for name in ("analyze", "rate")},
    "floor": SGD.floor,
}


def slowly_varying():
    """Its bound needs several bases, and stays well above what is attained."""
    G = ct.ss([[0, 1], [-1, -0.4]], [[0, 0], [1, 1]], [[1, 0], [1, 0]], 0)
    return iqc.Feedback(G, iqc.Parameter(-0.45, 0.45, rate=0.3))


@pytest.mark.parametrize("name", QUESTIONS)
def test_every_question_takes_effort_and_shows_progress(name, capsys):
    plain = QUESTIONS[name]()
    assert capsys.readouterr().err == ""
    watched = QUESTIONS[name](effort=2, progress=True)
    assert plain and watched and (watched.bound or 1) == pytest.approx(plain.bound or 1, rel=2e-3)
    assert re.search(r"budget.*(bound \d|proposed)", capsys.readouterr().err)
    str(plain).encode("cp1252")
    for wrong, error in (({"effort": 0}, ValueError), ({"effort": "2"}, TypeError), ({"progress": "no"}, TypeError)):
        with pytest.raises(error, match=next(iter(wrong))):
            QUESTIONS[name](**wrong)


def test_a_search_that_stops_on_cost_says_so_and_is_repeatable():
    short, again, full = (slowly_varying().gain(effort=effort) for effort in (2e-3, 2e-3, 1))
    assert (short.bound, short.attained) == (again.bound, again.attained)
    assert "effort=" in short.reason and "no more" not in short.reason
    assert full.bound < (short.bound or math.inf)


def test_budgets_nest():
    with budget.allowing(1, effort=2) as whole, budget.allowing(5) as part:
        budget.spend(1.5)
        assert budget.effort() == 2 and budget.affords(0.4) and not whole.binding
        assert not budget.affords(0.6) and part.binding and whole.binding
    assert budget.affords(math.inf)


@pytest.mark.parametrize("rounds", [1, 2])
def test_an_interrupt_carries_the_best_checked_result(monkeypatch, rounds):
    note, seen = driver.Search._note, []

    def interrupting(self, strategy, best):
        note(self, strategy, best)
        seen.extend([best] * (best > -math.inf))
        if len(seen) == rounds:
            raise KeyboardInterrupt

    monkeypatch.setattr(driver.Search, "_note", interrupting)
    with pytest.raises(KeyboardInterrupt) as caught:
        slowly_varying().gain()
    result = caught.value.result
    assert isinstance(caught.value, iqc.Interrupted) and "interrupted" in result.reason
    assert result.bound == pytest.approx(math.exp(-seen[-1]), rel=1e-9) and result.verify(exact=True)
    assert 1 / (0.4 * math.sqrt(0.55)) <= result.attained <= result.bound  # about the peak of the softest spring


@dataclass(frozen=True, repr=False)
class Understated(iqc.Sector):
    def state_iqcs(self, s):
        iqc.Sector(self.lo / 2, self.hi / 2).state_iqcs(s)


@pytest.mark.parametrize("G", [LAG, STEP], ids=["continuous", "discrete"])
@pytest.mark.parametrize("question", ["gain", "margin", "rate", "h2", "peak", "analyze", "region"])
def test_a_users_false_iqc_withholds_the_certificate(G, question):
    size = 1.2 if question in ("analyze", "region") else 0.5
    result = getattr(iqc.Feedback(G, Understated(-size, size)), question)()
    assert result.certificate is None and result.bound is None and result.reason == REFUTED


@pytest.mark.parametrize("question", ["gain", "margin", "rate"])
def test_without_the_cap_a_false_iqc_of_our_own_is_caught(monkeypatch, question):
    from iqc_control.kernel.lemmas import dg_scaling

    true = dg_scaling.between
    monkeypatch.setattr(dg_scaling, "between", lambda s, v, w, lo, hi, **rest: true(s, v, w, lo / 2, hi / 2, **rest))
    ask = getattr(iqc.Feedback(LAG, iqc.Parameter(-0.5, 0.5)), question)
    assert ask()
    with driver.uncapped():
        assert ask().reason == REFUTED


@pytest.mark.parametrize("tol", [0.01, 0.05, 0.2])
@pytest.mark.parametrize("size", [0.1, 0.2, 0.3, 0.35])
def test_within_tol_means_within_tol(tol, size):
    G = ct.ss([[0, 1], [-1, -0.5]], [[0, 0], [1, 1]], [[1, 0], [1, 0]], 0)
    loop = iqc.Feedback(G, iqc.Sector(-size, size))
    for result in (loop.gain(tol=tol), loop.h2(tol=tol)):
        assert ("within tol" in result.reason) == (result.bound <= result.attained * (1 + tol))


@pytest.mark.parametrize(
    ("delta", "of"),
    [
        ([], None),
        ([iqc.Saturation(2)], None),
        ([iqc.Parameter(0.2, 0.2)], None),
        ([iqc.Sector(0, math.inf)], None),
        ([iqc.Delay(0)], None),
        ([iqc.Parameter(0, 0.1)], []),
        ([iqc.Deadzone(1, name="gap"), iqc.Parameter(0, 0.1)], "gap"),
    ],
)
def test_a_margin_needs_something_to_grow(delta, of):
    with pytest.raises(ValueError, match="a block that can grow"):
        iqc.Feedback(LAG * 0.1, delta).margin(of)


def test_analyze_at_a_rate_has_one_meaning():
    for result in (iqc.Feedback(STEP, iqc.Sector(0, 0.1)).analyze(rho=0.9), LOSSY.analyze(0.9), SGD.analyze(0.999)):
        assert (result.certified, result.question, result.bound) == (True, "stability", None)
        assert re.search(r"^rho +0\.9", str(result), re.MULTILINE)


def test_a_result_shows_its_sets():
    blocks = [iqc.Parameter(-0.1, 0.2, name="k"), iqc.Delay(0.3, rate=0.5)]
    shown = str(iqc.Feedback(LAG * 0.1, blocks).analyze())
    assert all(repr(block) in shown for block in blocks)
    assert repr(SAG) in str(SAG.rate())


def test_tab_completion_shows_only_what_users_call():
    shown = set(dir(SATURATED))
    assert {"gain", "margin", "simulate", "at", "G", "delta"} <= shown
    assert not {"ports", "ordered", "shifted", "response", "closed", "per_entry", "tag"} & shown


def test_a_result_shows_a_divisor_as_the_parameter_that_was_written():
    mass = iqc.Parameter(1, 2, name="mass")
    text = str(iqc.interconnect(iqc.tf([1], [mass, 1])).analyze())
    assert repr(mass) in text and "Deviation" not in text


@pytest.mark.parametrize("n", [3, 5])
def test_a_chain_of_saturations_is_proven_far_beyond_its_linear_range(n):
    """The last state obeys x' = 0.1 x - sat(x), so no ball beyond 10 returns."""
    I = np.eye(n)
    assert (
        9 < iqc.Feedback(ct.ss(0.1 * I, I, 0.1 * np.eye(n, k=1) - I, 0), [iqc.Saturation(1)] * n).region().bound <= 10
    )


@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space")
def test_large_blocks_are_answered_or_refused_within_two_gibibytes():
    code = """
import resource; resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
import control as ct, numpy as np, iqc_control as iqc
for block, basis in [
    (iqc.Parameter(-1, 1, size=50, rate=np.inf), None),
    (iqc.SlopeRestricted(0, 1, size=100, repeated=True), None),
    (iqc.Parameter(-1, 1, size=10), iqc.Basis(poles=-np.arange(1.0, 25))),
    (iqc.Dynamics(1, shape=(90, 90)), iqc.Basis(poles=-np.arange(1.0, 25))),
    (iqc.Delay(1, size=60), None),
]:
    rng, m = np.random.default_rng(0), block.nv + 1
    G = ct.ss(-np.diag(np.arange(1.0, 11)), rng.normal(size=(10, m)) / (40 * m), rng.normal(size=(m, 10)), 0)
    try:
        assert iqc.Feedback(G, block).gain(basis=basis), block
    except ValueError as error:
        assert "limit" in str(error), error
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=os.environ, timeout=100)
    assert done.returncode == 0, done.stderr[-2000:]
