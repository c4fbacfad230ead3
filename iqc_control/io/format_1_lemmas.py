"""The lemmas that release 0.1.0 picked, which a file of format 1 does not record.

This is a frozen copy of that release's heuristics, with its constants. It must not follow `blocks.choices`, and needs
no trust: a wrong choice only makes the check fail.
"""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import Any

import numpy as np

from ..kernel.arrays import Array
from ..kernel.check import Claim
from ..kernel.filters import Filter, orthogonal
from ..kernel.lemmas.base import LEMMAS, Lemma, Setting
from ..kernel.lemmas.declared import bounds_gain
from ..kernel.lmi import Choices, Oracle, Replay
from ..kernel.sets.base import is_ours
from ..kernel.timebase import Time
from ..multipliers.basis import Basis
from ..multipliers.multiplier import Multiplier
from ..multipliers.popov import PopovFunction

TERMINAL_LAGS, MOST_TAPS, PIECES, JUMP_WEIGHT = 4, 12, 6, 1000
_GAINS = ("set.parameter/1", "set.deviation/1", "set.periodic/1", "set.polytope/1")


def choices_for(claim: Claim, values: Array, storages: Sequence[Array]) -> Choices:
    """The lemmas of a proof. For a false one they may stop short, and the check then rejects it."""
    program = _Release(values, storages)
    with suppress(ValueError):
        claim.state(program)
    return tuple(program.choices)


class _Release(Replay):
    """A program that answers in the blocks' place."""

    def choose(self, oracle: Oracle, operators: Any = None, setting: Setting | None = None) -> tuple[Lemma, ...]:
        if setting is None:
            return super().choose(lambda: [_lemma("input_energy/1", _radius(operators))])
        return super().choose(lambda: _lemmas(operators, setting))


def _lemma(tag: str, *fields: Any) -> Lemma:
    kind: Any = LEMMAS[tag]
    return kind(*fields)


def _kind(block: Any) -> str:
    """The tag of the block's class, or of the toolbox's class from which it derives."""
    return next((vars(cls)["tag"] for cls in type(block).__mro__ if is_ours(cls) and "tag" in vars(cls)), "")


def _lemmas(block: Any, setting: Setting) -> list[Lemma]:
    time, kind, ours = setting.time, _kind(block), is_ours(type(block))
    if setting.basis is None and not (ours or setting.finite):
        return []  # only the toolbox's own classes stated IQCs at an instant
    constant = setting.basis is None or (setting.start == "impulse" and not (ours and kind in _GAINS))
    given = Basis() if constant else setting.basis
    poles = tuple(pole for pole in given.poles if not time.weighted or time.holds(np.asarray(pole)))
    basis = Basis(poles, given.lags, given.step, given.anticausal and not setting.causal)
    if block.states_own_iqcs:
        return [_lemma("user.pointwise/1" if kind == "set.deviation/1" and block.facts.gain else "user/1", basis)]
    match kind:
        case "set.parameter/1":
            return [_parameter(block, poles, time)]
        case "set.deviation/1":
            return [_parameter(block.gain, poles, time)]
        case "set.periodic/1":
            return [_periodic(block, poles, time)]
        case "set.polytope/1":
            rows = min(24, 200 // math.isqrt(len(block.vertices) * 16))
            lift = _filter(_first(poles, 0 if block.rate else rows // (block.nv + block.nw) - 1), time)
            return [_lemma("full_block/1", lift, 1 / _radius(block))]
        case "set.norm_bounded/1" | "set.dynamics/1":
            return [_lemma("small_gain/1", _filter(poles if kind == "set.dynamics/1" else (), time))]
        case "set.delay/1":
            return _delay(block, poles, setting)
        case "set.sector/1":
            fixed = not block.varying and block.size == 1
            return [_lemma("sector/1"), *(_popov(basis, setting, block.hi, False) if fixed else ())]
        case "set.slope_restricted/1":
            coupling = "full" if block.repeated else "diagonal"
            fields = _zames_falb(basis, setting, block.odd, coupling, block.size == 1)
            return [_lemma("zames_falb/1", *fields), *_popov(basis, setting, block.hi, True)]
        case "set.gradient/1":
            fields = _zames_falb(basis, setting, False, "scalar", True)
            return [_lemma("zames_falb/1", *fields), *_popov(basis, setting, block.L, False)]
        case "set.saturation/1" | "set.deadzone/1":
            fields = _zames_falb(basis, setting, True, "diagonal", True)
            return [_lemma("zames_falb/1", *fields), *_popov(basis, setting, 1.0, True)]
        case "set.rate_limit/1":
            return [_lemma("rate_limit/1")]
        case "set.constraint/1":
            return [_declared(block, time)]
    # What is left is the static part of a device, in a regional theorem.
    fields = _zames_falb(basis, setting, True, "scalar", True)
    return [_lemma("zames_falb.device/1", *fields, setting.smooth and basis.anticausal)]


def _radius(block: Any) -> float:
    if not is_ours(next(cls for cls in type(block).__mro__ if "radius" in vars(cls))):
        return float(block.radius)
    match _kind(block):
        case "set.parameter/1" | "set.periodic/1" | "set.sector/1" | "set.slope_restricted/1":
            return _reach(block.lo, block.middle, block.hi)
        case "set.deviation/1":
            return _radius(block.parameter)
        case "set.gradient/1":
            return _reach(block.m, min(max(0.0, block.m), block.L), block.L)
        case "set.norm_bounded/1" | "set.dynamics/1":
            return float(block.bound or 1e-9)
        case "set.polytope/1":
            spread = block.scale * np.linalg.norm(np.array(block.vertices) - block.centre, 2, axis=(1, 2)).max()
            return float(spread or 1e-9 * (abs(block.centre).max() or 1.0))
        case "set.constraint/1":
            radii = [(vw + math.sqrt(vw**2 + v * w)) / w for v, vw, w in map(_sizes, block.multipliers) if w > 0]
            return float(block.factor or 1.0) * (min(radii, default=1.0) or 1.0)
    return 1.0


def _reach(lo: float, middle: float, hi: float) -> float:
    reach = max(middle - lo, hi - middle if math.isfinite(hi) else 0.0)
    return reach or abs(middle) * (1e-9 if lo == hi else 1) or 1.0


def _parameter(p: Any, poles: tuple[complex, ...], time: Time) -> Lemma:
    if not (poles and p.lo < p.hi) or p.rate / (p.hi - p.lo) >= (1 if time.discrete else math.inf):
        return _lemma("dg.static/1")
    if not p.rate:
        return _lemma("dg.dynamic/1", _filter(poles, time), p.middle)
    fast = np.minimum(10 * abs(time.warp(np.array(poles[0]))), 1 if time.discrete else math.inf)
    extra = [complex(time.unwarp(-fast))] * min(4 // p.size, 2)
    lift = _filter([*_first(poles, max(6 // p.size - len(extra), 2)), *extra], time)
    return _lemma("dg.rate_bounded/1", lift, p.middle, _radius(p))


def _periodic(block: Any, poles: tuple[complex, ...], time: Time) -> Lemma:
    steps = int(block.period)
    kept = _first(poles, max(100 // (steps * block.size), 1)) if time.discrete else ()
    if not kept:
        return _lemma("dg.static/1")
    lift = _filter([(pole / time.rho) ** steps for pole in kept], Time(time.dt))
    return _lemma("dg.periodic/1", lift, block.middle, _radius(block))


def _delay(block: Any, poles: tuple[complex, ...], setting: Setting) -> list[Lemma]:
    time, longest = setting.time, block.facts.longest(setting.time.dt)
    if not longest:
        return [_lemma("delay.zero/1")]
    if not block.rate:
        return [_lemma("delay.constant/1", _filter(poles, time))]
    if time.discrete and longest * block.size > MOST_TAPS:
        return [_lemma("delay.arbitrary/1"), _lemma("delay.held/1")]
    if time.discrete:
        return [_lemma("delay.tapped/1"), *[_lemma("delay.held/1")] * (block.rate < 1)]
    lift = _filter(_first(poles, max(3 - block.size, not setting.smooth)), time)
    slow = _lemma("delay.slow/1", lift, 1 if setting.finite else PIECES, JUMP_WEIGHT)
    return [slow] * (block.rate < 1) + [_lemma("delay.arbitrary/1")] * setting.smooth


def _zames_falb(basis: Basis, setting: Setting, odd: bool, coupling: str, scalar: bool) -> tuple[Any, ...]:
    """The kernels, whether they are anticausal too, `odd`, `coupling`, and the lags of the terminal cost."""
    time, chains = setting.time, [(pole.real, 1) for pole in basis.poles if not pole.imag]
    if basis.lags and time.discrete:
        chains.append((0.0 if basis.step is None else max(1 - time.dt / basis.step, 0.0), basis.lags))
    elif basis.lags and basis.step is not None:
        chains.append((-1 / basis.step, basis.lags))
    least, edge = (0, Fraction(time.rho) ** 2) if time.discrete else (-math.inf, -2 * Fraction(time.decay))
    kernels = tuple((pole, length) for pole, length in chains if least <= pole < edge)
    shifts = time.discrete and not time.weighted and basis.step is None
    lags = min(basis.lags, TERMINAL_LAGS) if setting.finite and shifts and basis.anticausal and scalar else 0
    return kernels, basis.anticausal, odd, coupling, lags


def _popov(basis: Basis, setting: Setting, hi: float, entrywise: bool) -> list[Lemma]:
    needs_bound = setting.time.weighted or setting.finite or setting.start != "rest"
    if not (setting.smooth and basis.anticausal) or (hi == math.inf and needs_bound):
        return []
    return [_lemma("popov/1", entrywise, 1 / max((abs(pole) for pole in basis.poles), default=1.0))]


def _declared(block: Any, time: Time) -> Lemma:
    iqcs, factor, radius = block.iqcs(time), block.factor or 1.0, _radius(block)
    unit = radius / factor
    scales = tuple(factor**2 / (v / unit**2 + vw / unit + w or 1) for v, vw, w in map(_sizes, iqcs))
    pn = all(not Pi.derivative and block.seems_pn(Pi, time) for Pi in iqcs)
    return _lemma("declared/1", scales, radius, pn, any(map(bounds_gain, iqcs)))


def _sizes(Pi: Multiplier) -> tuple[float, float, float]:
    """The largest entries of the multiplier's blocks vv, vw and ww, at four frequencies a decade and the resonances."""
    popov = PopovFunction(Pi.psi, Pi.M)
    poles = popov.time.warp(popov.poles)
    sizes = [size for size in abs(poles) if 0 < size < 1e100] or [1.0]
    low, high = min(sizes), max(sizes)
    count = int(4 * (np.log10(high / low) + 3.4)) + 1
    spread = low / 50 * np.exp(np.arange(count) * (np.log(2500 * high / low) / (count - 1)))
    grid = np.unique(np.concatenate([[0, np.inf], spread, poles.imag[poles.imag > abs(poles.real)]]))
    size, v, w = abs(popov.with_errors(grid)[0]).max(axis=0), slice(Pi.nv), slice(Pi.nv, Pi.nv + Pi.nw)
    return float(size[v, v].max()), float(size[v, w].max()), float(size[w, w].max())


def _first(poles: Iterable[complex], order: int) -> list[complex]:
    """Those of the first poles that fit in a filter of this order."""
    kept = []
    for pole in poles:
        if order >= 1 + bool(pole.imag):
            kept.append(pole)
            order -= 1 + bool(pole.imag)
    return kept


def _filter(poles: Iterable[complex], time: Time) -> Filter:
    return orthogonal(Basis(tuple(poles)).poles, time)
