"""Every block's IQCs hold for simulations of its members."""

import inspect
import math
from dataclasses import dataclass, fields

import control as ct
import numpy as np
import pytest

import iqc_control as iqc
from iqc_control.blocks.contract import IQCSimulation, check_block
from iqc_control.blocks.delay import DeadTimeRest
from iqc_control.blocks.deviation import Deviation
from iqc_control.blocks.devices import Clip
from iqc_control.blocks.remainder import Remainder
from iqc_control.blocks.repeated import Repeated

INF = math.inf
CORNERS = [[[1, 0, 2], [0, -1, 1]], [[0, 3, 0], [1, 1, 1]], [[-1, 0, 0], [2, 0, -1]]]
BLOCKS = [
    iqc.Sector(-1, 2, size=2),
    iqc.Sector(0.5, 2, varying=False),
    iqc.Sector(1, INF),
    iqc.SlopeRestricted(-0.5, 2),
    iqc.SlopeRestricted(0, 1, odd=True, size=2),
    iqc.SlopeRestricted(0, 1, size=2, repeated=True),
    iqc.SlopeRestricted(0.2, 1, odd=True, size=2, repeated=True),
    iqc.Gradient(1, 5, size=2),
    iqc.Saturation(0.7),
    iqc.Deadzone(0.7),
    iqc.RateLimit(0.4, 1.5),
    iqc.Parameter(-1, 3, size=2),
    iqc.Parameter(-1, 3, rate=0.7, nominal=0),
    iqc.Parameter(0, 1, size=2, rate=INF),
    Deviation(iqc.Parameter(1, 4)),
    iqc.Periodic(-1, 2, 2),
    iqc.Polytope(CORNERS),
    iqc.Polytope([[[1, 2]], [[-1, 0]], [[0, 3]]], rate=0).grown(1.5),
    iqc.Polytope([-1, 2], rate=0.5),
    iqc.Dynamics(2, shape=(1, 2)),
    iqc.NormBounded(0.5, shape=(2, 1)),
    Repeated(iqc.Dynamics(1, shape=(1, 2)), 2),
    Repeated(iqc.NormBounded(1), 2),
    Repeated(iqc.Saturation(0.7), 2),
    Repeated(iqc.Sector(0, 1, varying=False), 2),
    Repeated(iqc.Polytope([[[1, 2]], [[-1, 0]]], rate=0), 2),
    iqc.Delay(0),
    iqc.Delay(1, size=2),
    iqc.Delay(3),
    iqc.Delay(3, rate=0.4),
    iqc.Delay(3, size=2, rate=INF),
    iqc.Delay(14, rate=INF),
    iqc.Delay(5, rate=0.7),
    iqc.SampleHold(2, size=2),
]
SETTINGS = {
    "discrete": {"dt": 0.5, "basis": iqc.Basis([0.3 + 0.4j], lags=2), "horizon": 90},
    "discrete rate": {"dt": 1, "basis": iqc.Basis([0.4], lags=2, step=2), "rho": 0.9, "horizon": 100},
    "discrete finite": {"dt": 1, "basis": iqc.Basis([0.4], lags=3), "finite": True, "horizon": 60},
    "continuous": {"basis": iqc.Basis([-1 + 1j], lags=2, step=0.5), "horizon": 45},
    "continuous rate": {"basis": iqc.Basis([-1.8]), "decay": 0.3, "horizon": 45},
    "continuous finite": {"basis": iqc.Basis([-1]), "finite": True, "decay": 0.05, "horizon": 30},
    "feedthrough": {"basis": iqc.Basis([-1]), "smooth": False, "horizon": 45},
}


def delayed(trial, v, delays):
    """v(t - delays), with v = 0 before time 0."""
    at = (trial.t - delays - trial.t[0]) / trial.step
    k, share = np.floor(at).astype(int), (at % 1)[:, None, None]
    padded = np.concatenate([v, np.zeros_like(v[:1])])
    return (1 - share) * padded[np.maximum(k, -1)] + share * padded[np.maximum(k + 1, -1)]


def trajectory(trial, member):
    """A member's values, and their change per step or time unit."""
    value = member if callable(member) else lambda t: member
    before, after = (0, 1) if trial.time.discrete else (-trial.step / 2, trial.step / 2)
    values = np.array([[value(t + shift) for shift in (0, before, after)] for t in trial.t], float)
    return values[:, 0], (values[:, 2] - values[:, 1]) / trial.step


def lifted(trial, v):
    A, B = trial.s.lemmas[0].filter.checked(trial.time)
    return trial.states(np.kron(A, np.eye(v.shape[1])), np.kron(B, np.eye(v.shape[1])), v)


def respond_delay(trial, member, v):
    block, time = trial.block, trial.time
    delays, slopes = trajectory(trial, member)
    growth = time.decay - math.log(time.rho)
    w, shrink = delayed(trial, v, delays), np.exp(-growth * delays)[:, None, None]
    signals = [w]
    if not trial.s.unknown_columns:
        return w
    if time.weighted:
        signals.append((1 - shrink) * w / math.expm1(growth * block.max))
    if 0 < block.rate < 1 and not time.discrete and len(trial.s.lemmas[0].filter):
        y = np.concatenate([v, lifted(trial, v)], axis=1)
        signals.append(slopes[:, None, None] / block.rate * shrink * delayed(trial, y, delays))
    if block.rate and (time.discrete or trial.s.smooth):
        signals.append(v - math.exp(-growth * block.max) * delayed(trial, v, block.max))
    return np.concatenate(signals, axis=1)


def respond_parameter(trial, member, v):
    w = trial.output(member, v)
    if not trial.s.unknown_columns:
        return w
    z = lifted(trial, np.concatenate([v, v[:1]]))
    swapped = trajectory(trial, member)[1][:, None, None] * (z[1:] if trial.time.discrete else z[:-1])
    return np.concatenate([w, swapped * trial.block.radius / trial.block.rate], axis=1)


def respond_rate_limit(trial, member, v):
    block, dt = trial.block, trial.time.dt
    gain = 1 - math.exp(-block.bandwidth * (dt or trial.step))
    most, w = block.rate * (dt or trial.step), np.zeros((len(v) + 1, *v.shape[1:]))
    for k in range(len(v)):
        w[k + 1] = w[k] + np.clip(gain * (v[k] - w[k]), -most, most)
    speed = np.diff(w, axis=0) / (gain if dt else block.bandwidth * trial.step)
    return np.concatenate([w[:-1] if dt else (w[:-1] + w[1:]) / 2, speed], axis=1)


def respond_hold(trial, member, v):
    times = np.concatenate([member.times + k * member.period for k in range(int(trial.t[-1] / member.period) + 1)])
    return delayed(trial, v, trial.t - times[np.searchsorted(times, trial.t) - 1]) * (trial.t > times[1])[:, None, None]


RESPONSES = {
    iqc.SampleHold: respond_hold,
    iqc.Delay: respond_delay,
    iqc.Parameter: respond_parameter,
    iqc.RateLimit: respond_rate_limit,
}


def check(block, name, **changes):
    settings = {"members": 3, **SETTINGS[name], **changes}
    if isinstance(block, iqc.Delay) and block.max > 5:
        settings["horizon"] *= 2
    respond = next((f for kind, f in RESPONSES.items() if isinstance(block, kind)), IQCSimulation.output)
    check_block(block, respond=respond, **settings)


def has_no_iqc(block, settings):
    if isinstance(block, iqc.SampleHold):
        return "dt" in settings or "smooth" in settings
    if isinstance(block.one, iqc.RateLimit | iqc.NormBounded):
        return "rho" in settings or "decay" in settings
    return isinstance(block, iqc.Delay) and block.rate >= 1 and "smooth" in settings


def test_every_block_is_covered():
    def kinds(parent):
        return {kind for child in parent.__subclasses__() for kind in (child, *kinds(child))}

    named = {kind for kind in kinds(iqc.Block) if kind.__module__.startswith("iqc_control.blocks.")}
    used = {kind for block in BLOCKS for kind in type(block).__mro__}
    undrawn = {iqc.Constraint, Clip, DeadTimeRest, Remainder}  # test_lemmas gives their lemmas real members
    assert {kind for kind in named if not inspect.isabstract(kind)} <= used | undrawn


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize("block", BLOCKS, ids=repr)
def test_members_satisfy_the_claims(block, name):
    if has_no_iqc(block, SETTINGS[name]):
        with pytest.raises(ValueError, match=r"rate|continuous time|feedthrough"):
            check(block, name)
    else:
        check(block, name, seed=BLOCKS.index(block) + len(name))


def lying(block, truth):
    """A block that states its own IQCs and has the members of another."""
    kind = type("Lying", (type(block),), {"draw": lambda self, rng, dt: truth.draw(rng, dt)})
    return kind(**{field.name: getattr(block, field.name) for field in fields(block)})


@pytest.mark.parametrize(
    ("block", "truth", "name"),
    [
        (iqc.Sector(0, 1), iqc.Sector(0, 1.001), "discrete"),
        (iqc.Parameter(0, 1), iqc.Parameter(0, 1, rate=0.1), "discrete"),
        (iqc.Parameter(0, 1, rate=0.2), iqc.Parameter(0, 1, rate=0.3), "continuous"),
        (iqc.Periodic(0, 1, 2), iqc.Periodic(0, 1, 3), "discrete"),
        (iqc.SlopeRestricted(0, 1, odd=True), iqc.SlopeRestricted(0, 1), "discrete"),
        (iqc.SlopeRestricted(0, 1, size=2, repeated=True), iqc.SlopeRestricted(0, 1, size=2), "discrete"),
        (iqc.SlopeRestricted(0, 1), iqc.Sector(0, 1, varying=False), "discrete"),
        (iqc.Gradient(1, 5, size=2), iqc.Sector(1, 5, size=2, varying=False), "discrete rate"),
        (iqc.Dynamics(1), iqc.NormBounded(1), "continuous"),
        (iqc.Delay(13), iqc.Delay(14), "discrete"),
        (iqc.Delay(13, rate=INF), iqc.Delay(15, rate=INF), "discrete"),
        (iqc.Delay(3), iqc.Delay(3.5), "continuous"),
        (iqc.Delay(3, rate=0.2), iqc.Delay(3, rate=0.4), "continuous"),
        (iqc.Delay(3, rate=INF), iqc.Delay(3.5, rate=INF), "continuous finite"),
    ],
    ids=str,
)
def test_members_from_outside_are_caught(block, truth, name):
    with pytest.raises(AssertionError, match="breaks"):
        check(lying(block, truth), name, members=30)


class SoftCalledHard(iqc.Delay):
    def state_iqcs(self, s):
        super().state_iqcs(s)
        s.soft = False


class NoJumpCost(iqc.Sector):
    def state_iqcs(self, s):
        super().state_iqcs(s)
        s.jump_terms.clear()


class GreedyTerminalTerm(iqc.Parameter):
    def state_iqcs(self, s):
        super().state_iqcs(s)
        s.instant_terms = [term._replace(weight=-term.weight) for term in s.instant_terms]


@dataclass(frozen=True)
class UnweightedLag(iqc.Block):
    def state_iqcs(self, s):
        weight = s.program.nonnegative()
        s.claim(s.v, weight)
        s.claim(s.w, -weight)

    def draw(self, rng, dt):
        return ct.tf([1], [1, 0], dt)


@pytest.mark.parametrize(
    ("block", "name"),
    [
        (SoftCalledHard(3), "discrete"),
        (NoJumpCost(0, 1, varying=False), "continuous"),
        (GreedyTerminalTerm(0, 1), "discrete finite"),
        (UnweightedLag(), "discrete rate"),
    ],
    ids=str,
)
def test_false_claims_are_caught(block, name):
    with pytest.raises(AssertionError, match="breaks"):
        check(block, name, members=30)
