"""The heuristics that pick a block's lemmas from its facts. No proof trusts them, so they may change freely."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from ..kernel.filters import Filter, orthogonal
from ..kernel.lemmas.base import Lemma, Setting
from ..kernel.lemmas.copies import EachCopy
from ..kernel.lemmas.delay import ArbitraryDelay, ConstantDelay, HeldDelay, SlowDelay, SmallLag, TappedDelay, ZeroDelay
from ..kernel.lemmas.dg_scaling import DynamicScalings, PeriodicScalings, RateBoundedScalings, StaticScalings
from ..kernel.lemmas.full_block import FullBlock
from ..kernel.lemmas.popov import PopovTerms
from ..kernel.lemmas.rate_limit import LimitedSpeed
from ..kernel.lemmas.sample_hold import HeldError
from ..kernel.lemmas.sector import SectorBound
from ..kernel.lemmas.small_gain import SmallGain
from ..kernel.lemmas.zames_falb import DeviceZamesFalb, Kernels, ZamesFalb, usable_kernel
from ..kernel.timebase import Time
from ..multipliers.basis import Basis

FAST_STATES = 4  # of the fast filters of a rate-bounded parameter, over all its copies
POLYTOPE_WORK, QUARTERS = 200, 4  # a polytope's lifted rows are at most this work over sqrt(vertices), in quarters
LIFTED_DELAY = 3  # a varying delay's channels and the poles that lift them, together

if TYPE_CHECKING:
    from .base import Block

TERMINAL_LAGS = 4
"""How many of the latest samples a Zames-Falb terminal cost uses. Its unknowns grow as the square of this."""

MOST_TAPS = 12
"""Up to this many stored values, a varying delay in discrete time is described by its shift register."""

PIECES = 6
"""Into how many pieces a slowly varying delay is cut. Each adds one copy of the lifted signal to two inequalities."""

JUMP_WEIGHT = 1000
"""A slowly varying delay gives up one part in this many of Jensen's inequality, so that it survives a jump."""

ANGLES = (0.1, 0.7, 1.2, math.pi / 2, 1.9, 2.2, 2.5, 2.8, 3.1)
"""Those of the inequalities for a held error. More of them gain under 1%."""

LEAD, LEAD_FOR_JUMPS = 1e-4, 0.25
"""By what share these overstate the longest interval. A jump of the input costs in inverse proportion to that."""

FAST = 10
"""How much faster than the basis' first pole are the filters that act as derivatives for a rate-bounded parameter."""

LIFTED_PARAMETER, LIFTED_POLYTOPE, PERIODIC_STATES = 6, 24, 100
"""About the most filter states of a rate-bounded parameter, rows of a full block, and stored values of a period. They
keep the solver's time for one block to about a second."""


def from_facts(block: "Block", setting: Setting) -> tuple[Lemma, ...]:
    """The lemmas for the fact that describes a block most closely."""
    facts = block.facts
    if facts.rate_limit:
        return (LimitedSpeed(),)
    if facts.delay is not None:
        return _delay(block, setting)
    if facts.all_pass is not None:
        return (SmallLag(orthogonal(setting.basis.poles, setting.time)),)
    if facts.hold is not None:
        return (HeldError(ANGLES, LEAD if setting.start == "rest" else LEAD_FOR_JUMPS),)
    if facts.interval:
        return (_parameter(block, setting, facts.interval[1] - facts.interval[0]),)
    if facts.vertices is not None:
        return (_polytope(block, setting, len(facts.vertices)),)
    if facts.slopes:
        coupling = {"gradient": "scalar", "separate": "diagonal", "repeated": "full"}[facts.coupling]
        lags = _terminal_lags(setting) if coupling == "scalar" or block.nv == 1 else 0
        monotone = ZamesFalb(_kernels(setting), setting.basis.anticausal, facts.odd, coupling, lags)
        return (monotone, *_popov(setting, facts.slopes[1], entrywise=coupling != "scalar"))
    if facts.sector:
        fixed = facts.time_invariant and block.nv == 1
        return (SectorBound(), *(_popov(setting, facts.sector[1], entrywise=False) if fixed else ()))
    if facts.norm is not None:
        return (SmallGain(orthogonal(setting.basis.poles if facts.lti else (), setting.time)),)
    raise TypeError(f"{type(block).__name__} must define state_iqcs, or declare facts that bound its members")


def for_copies(block: "Block", setting: Setting) -> tuple[Lemma, ...]:
    """The lemmas for several uses of one operator: those that join the copies, where the facts give any."""
    facts = block.facts
    gain = facts.interval is not None or facts.vertices is not None or facts.delay is not None
    joined = gain or (facts.lti and facts.norm is not None) or (facts.slopes and facts.coupling == "repeated")
    return from_facts(block, setting) if joined and not block.one.states_own_iqcs else (EachCopy(),)


def for_static_part(setting: Setting) -> tuple[Lemma, ...]:
    """The lemma for the static part of a device."""
    anticausal = setting.basis.anticausal
    lags, derivative = _terminal_lags(setting), setting.smooth and anticausal
    return (DeviceZamesFalb(_kernels(setting), anticausal, True, "scalar", lags, derivative),)


def _kernels(setting: Setting) -> Kernels:
    return tuple(chain for chain in setting.basis.kernels(setting.time) if usable_kernel(chain[0], setting.time))


def _terminal_lags(setting: Setting) -> int:
    basis, time = setting.basis, setting.time
    shifts = time.discrete and not time.weighted and basis.step is None
    return min(basis.lags, TERMINAL_LAGS) if setting.finite and shifts and basis.anticausal else 0


def _popov(setting: Setting, hi: float, entrywise: bool) -> tuple[Lemma, ...]:
    needs_bound = setting.time.weighted or setting.finite or setting.start != "rest"
    if not (setting.smooth and setting.basis.anticausal) or (hi == math.inf and needs_bound):
        return ()
    return (PopovTerms(entrywise, 1 / max((abs(pole) for pole in setting.basis.poles), default=1.0)),)


def _parameter(block: "Block", setting: Setting, width: float) -> Lemma:
    facts, poles, time, n = block.facts, setting.basis.poles, setting.time, block.nv
    middle = float(block.centre[0, 0])
    if facts.period and time.discrete:
        steps = int(facts.period)
        kept = _first(poles, max(PERIODIC_STATES // (steps * n), 1))
        slow = _filter([(pole / time.rho) ** steps for pole in kept], Time(time.dt))
        return PeriodicScalings(slow, middle, block.radius) if len(slow) else StaticScalings()
    if not (poles and width) or facts.rate / width >= (1 if time.discrete else math.inf):
        return StaticScalings()
    if not facts.rate:
        return DynamicScalings(orthogonal(poles, time), middle)
    # Fast filters act as derivatives of v. They let the storage depend on δ at little cost in its rate.
    fast = np.minimum(FAST * abs(time.warp(np.array(poles[0]))), 1 if time.discrete else math.inf)
    extra = [complex(time.unwarp(-fast))] * min(FAST_STATES // n, 2)
    kept = _first(poles, max(LIFTED_PARAMETER // n - len(extra), 2))
    return RateBoundedScalings(_filter([*kept, *extra], time), middle, block.radius)


def _polytope(block: "Block", setting: Setting, vertices: int) -> Lemma:
    # Each vertex costs an inequality of the lifted size.
    rows = min(LIFTED_POLYTOPE, POLYTOPE_WORK // math.isqrt(vertices * QUARTERS**2))
    order = rows // (block.nv + block.nw) - 1 if block.facts.lti else 0
    return FullBlock(orthogonal(_first(setting.basis.poles, order), setting.time), 1 / block.radius)


def _delay(block: "Block", setting: Setting) -> tuple[Lemma, ...]:
    time, poles, rate = setting.time, setting.basis.poles, block.facts.rate
    longest = block.facts.longest(time.dt)
    if not longest:
        return (ZeroDelay(),)
    if not rate:
        return (ConstantDelay(orthogonal(poles, time)),)
    if time.discrete and longest * block.nv > MOST_TAPS:
        return ArbitraryDelay(), HeldDelay()
    if time.discrete:
        return (TappedDelay(), HeldDelay()) if rate < 1 else (TappedDelay(),)
    lemmas: list[Lemma] = []
    if rate < 1:
        lift = orthogonal(_first(poles, max(LIFTED_DELAY - block.nv, not setting.smooth)), time)
        lemmas.append(SlowDelay(lift, 1 if setting.finite else PIECES, JUMP_WEIGHT))
    if setting.smooth:
        lemmas.append(ArbitraryDelay())
    if not lemmas:
        raise ValueError(
            "a delay whose rate may reach 1 has no finite gain unless its input is differentiable, "
            "so remove the direct feedthrough to its input, for example by a fast filter"
        )
    return tuple(lemmas)


def _first(poles: Iterable[complex], order: int) -> tuple[complex, ...]:
    """Those of the first poles that fit in a filter of this order."""
    kept = []
    for pole in poles:
        if order >= 1 + bool(pole.imag):
            kept.append(pole)
            order -= 1 + bool(pole.imag)
    return tuple(kept)


def _filter(poles: Iterable[complex], time: Time) -> Filter:
    return orthogonal(Basis(tuple(poles)).poles, time)
