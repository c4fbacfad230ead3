"""The four searches. Each tries linear time-invariant members first and, if thorough, then the others."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ..blocks.base import Member
from ..interconnection.loop import Loop
from ..kernel.timebase import Time
from ..numerics.statespace import Array
from .ascent import Summit, ascend, best
from .confirm import confirmed
from .family import Family
from .findings import Hint, Worst
from .instability import SMALL, Perturbed, Poles, Threat, Winding, affordable, linear
from .limit_cycles import Orbits, slopes
from .margin import Growth
from .peaks import Peaks
from .poles import slowest
from .schedules import Plan, Switching, plans
from .waveforms import switching

_CLOSE = 1e-3


@np.errstate(all="ignore")
def worst_gain(
    loop: Loop, hints: Sequence[Hint] = (), thorough: bool = False, bound: float | None = None
) -> Worst | None:
    """The largest induced 2-norm d -> e found. It means nothing if the set has unstable members.

    `bound` is a proven value: the search stops within 0.1% of it. `None` if some block has no known member.
    """
    if not loop.has_members or not loop.ne or not loop.nd:
        return None
    family, enough = Family(loop), math.inf if bound is None else bound * (1 - _CLOSE)
    peaks = Peaks(family, True, thorough, hints)
    effort = affordable(peaks.cost, thorough, family.freedom)
    starts = family.starts(effort.samples, hints)
    if 2**family.freedom > effort.samples:  # too many vertices to try them all
        starts = np.vstack([starts, peaks.leanings(effort.samples // 2)])
    if thorough and peaks.by_poles:  # the least damped member may resonate too sharply for any sample to notice
        poles = Poles(family, loop.time)
        rough = affordable(3 * poles.cost, True, family.freedom)
        starts = np.vstack([starts, ascend(poles, poles.starts(rough, ()), rough, 0.0).u])

    def height(U: Array) -> tuple[Array, Array]:  # the reciprocal stays smooth next to an instability
        gains, nu = peaks(U)
        return -1 / gains, nu

    summit = ascend(height, starts, effort, -1 / max(enough, 1e-300))
    worst = peaks.realized(summit.u, summit.nu)
    if thorough and worst.value < enough:
        for varied in _schedules(family, worst.members, _pulse(family, hints, worst.nu), loop.time, True):
            value = confirmed(loop, "gain", varied)
            worst = varied._replace(value=value) if value and value > worst.value * (1 + 1e-6) else worst
    return worst


@np.errstate(all="ignore")
def worst_margin(
    loop: Loop, growing: Sequence[bool], hints: Sequence[Hint] = (), thorough: bool = False, bound: float | None = None
) -> Worst | None:
    """The least factor found at which the blocks that grow, with the others as they are, hold an unstable member.

    The value is at or just past the boundary for that member, which may also be ill-posed. `None` if none was found.
    """
    if not loop.has_members:
        return None
    growth, time = Growth(loop, growing, hints, bound), loop.time
    family = growth.family(1)
    levels = 99 if any(block.freedom for block, grows in zip(loop.blocks, growing, strict=True) if grows) else 1
    u = family.middle
    for hard in (False, True)[: 1 + thorough]:
        if family.freedom and not growth.settled:
            before = growth.worst
            growth.lower(partial(linear, time=time, hints=hints), hard, levels=levels)
            u = u if growth.worst is before else growth.u
    if family.balls and not growth.settled:
        growth.lower(partial(Perturbed, thorough=thorough, hints=hints), thorough)
    if thorough:
        nu = _pulse(family, hints, growth.worst.nu if growth.worst else None)
        for port in _maps(loop):
            growth.lower(partial(Orbits, port=port), True)

        def varied(grown: Family, plan: Plan) -> Switching:
            return switching(grown, grown.members(u), nu, plan, time)

        top = growth.worst.value if growth.worst else 2 * (bound or 1)
        reach = growth.reach(SMALL / 2)
        level = growth.family(min(math.sqrt(top * (bound or top)), reach))
        for plan in [] if growth.settled else _promising(partial(varied, level), plans(level, nu)):
            if not growth.settled:
                growth.lower(partial(varied, plan=plan), True, rounds=4, gap=2e-3, levels=5, most=reach)
    return growth.worst


@np.errstate(all="ignore")
def worst_rate(
    loop: Loop, hints: Sequence[Hint] = (), thorough: bool = False, bound: float | None = None
) -> Worst | None:
    """The largest spectral radius found or, in continuous time, the least decay rate. Infinite if ill-posed."""
    if not loop.has_members:
        return None
    time, sign = loop.time, 1 if loop.time.discrete else -1
    if (ill := _ill_posed_centre(loop)) is not None:
        return ill
    family = Family(loop)
    enough = math.inf if bound is None else sign * bound - _CLOSE * abs(bound - time.discrete)
    worst = _rated(loop, _slowest_linear(family, hints, thorough, enough))
    if worst is None or not thorough or sign * worst.value >= enough:
        return worst
    others = _orbits(family, hints) if worst.value < 1 and bound is None else ()  # a proven rate rules them out
    for other in (*others, *_schedules(family, worst.members, _pulse(family, hints, worst.nu), time)):
        value = confirmed(loop, "rate", other)
        if value is not None and sign * (value - worst.value) > _CLOSE * abs(value - time.discrete):
            worst = other._replace(value=value)
    return worst


@np.errstate(all="ignore")
def unstable_member(loop: Loop, time: Time, hints: Sequence[Hint] = ()) -> Worst | None:
    """A member that is ill-posed, or not faster than the rate of `time`. Its value is its own rate, confirmed."""
    if not loop.has_members:
        return None
    if (ill := _ill_posed_centre(loop)) is not None:
        return ill
    for suspect in _suspects(Family(loop), time, hints):
        value = confirmed(loop, "rate", suspect)
        if value is None:
            continue
        # The rate was rounded to the faster side, which must not acquit a pole on the boundary.
        spare = time.rho - value if time.discrete else value - time.decay
        if spare <= 1e-12 * (1 if time.discrete else abs(loop.response.poles).max(initial=0)):
            return suspect._replace(value=value)
    return None


def _suspects(family: Family, time: Time, hints: Sequence[Hint]) -> Iterator[Worst]:
    loop, threat = family.loop, linear(family, time, hints)
    summit = best(threat, family.middle[None])
    if summit.value < 0:
        summit = _top(threat, hints, 0.0)
    nearest = threat.worst(summit.u, summit.nu)
    if summit.value >= 0:
        yield nearest
    if not time.holds(loop.response.poles).all():
        yield Worst(math.nan, tuple(part.nominal for part in family.parts), None)
    if family.balls:
        top = _top(Perturbed(family, True, hints), hints, 0.0)
        for past in (math.inf, 0.02, 1e-6) if top.value >= 0 else ():
            yield Perturbed(family, True, hints, past).worst(top.u, top.nu)
    yield from _orbits(family, hints)
    if summit.value < 0:
        yield from _schedules(family, nearest.members, _pulse(family, hints, nearest.nu), time)


def _ill_posed_centre(loop: Loop) -> Worst | None:
    try:
        _ = loop.shifted
    except np.linalg.LinAlgError:
        members = (part.nominal for part in Family(loop).parts)
        return Worst(math.inf if loop.time.discrete else -math.inf, tuple(members), None)
    return None


def _top(threat: Threat, hints: Sequence[Hint], enough: float = math.inf) -> Summit:
    effort = threat.effort(True)
    return ascend(threat, threat.starts(effort, hints), effort, enough)


def _rated(loop: Loop, worst: Worst) -> Worst | None:
    pole = slowest(loop, worst.members)
    return None if pole is None else Worst(pole.rate(loop.time.discrete), worst.members, pole.nu)


def _slowest_linear(family: Family, hints: Sequence[Hint], thorough: bool, enough: float) -> Worst:
    time = family.time
    threat = Poles(family, time)
    if family.order > SMALL:
        return _slowest_sample(family, family.starts(27 if thorough else 8, hints))

    def height(U: Array) -> tuple[Array, Array]:
        poles = family.poles(U) if family.order else np.zeros((len(U), 1))
        sizes = abs(poles) - 1 if time.discrete else poles.real
        return np.where(threat.singularity(U) >= 1, np.inf, sizes.max(axis=1)), np.zeros(len(U))

    effort = threat.effort(thorough)
    return threat.worst(ascend(height, threat.starts(effort, hints), effort, enough - time.discrete).u, 0.0)


def _slowest_sample(family: Family, U: Array) -> Worst:
    """Bisect on the rate, keeping the samples that are slower than it, until one is left. Needs no eigenvalues."""
    time, poles = family.time, family.loop.response.poles
    sizes = (np.log(abs(poles).clip(1e-3)) if time.discrete else poles.real) if len(poles) else np.array([-1.0])
    nominal = float(sizes.max())
    low, high, step = -math.inf, math.inf, abs(nominal) / 8 or 1e-9
    threat, exponent = None, nominal + step / 128
    for _ in range(12):
        threat = Winding(
            family, replace(time, rho=math.exp(exponent)) if time.discrete else replace(time, decay=-exponent)
        )
        slower = threat(U)[0] >= 0
        low, high, U = (exponent, high, U[slower]) if slower.any() else (low, exponent, U)
        if len(U) == 1 or low == -math.inf:
            break
        exponent, step = (low + high) / 2 if high < math.inf else low + step, 4 * step
    assert threat is not None
    return threat.worst(U[0] if low > -math.inf else family.middle, 0.0)


def _maps(loop: Loop) -> list[int]:
    """The first few ports in which an orbit may be sustained: fewer, the more channels the loop has."""
    ports = [k for k, block in enumerate(loop.blocks) if slopes(block) is not None]
    return ports[: min(6, 2000 // max(loop.nv, 1) ** 2)] if loop.time.discrete else []


def _orbits(family: Family, hints: Sequence[Hint]) -> Iterator[Worst]:
    for port in _maps(family.loop):
        threat = Orbits(family, port)
        summit = _top(threat, hints, 0.0)
        if summit.value >= 0:
            yield threat.worst(summit.u, summit.nu)


def _pulse(family: Family, hints: Sequence[Hint], nu: float | None) -> float:
    """The frequency to which schedules are tuned: the critical one if it oscillates, else a hint's or the plant's."""
    poles = family.loop.response.poles
    if family.time.discrete:
        return nu or (hints[0].nu if hints else 0.0)
    sizes = abs(poles[poles != 0])
    least, most = (sizes.min() / 30, sizes.max() * 30) if len(sizes) else (0, math.inf)
    for candidate in (nu, *(hint.nu for hint in hints)):
        if candidate is not None and least < candidate < most:
            return float(candidate)
    return float(np.exp(np.log(sizes).mean())) if len(sizes) else 1.0


def _promising(make: Callable[[Plan], Switching], tried: list[Plan]) -> list[Plan]:
    """The two plans whose samples reach highest. The shorter period wins a tie."""

    def height(plan: Plan) -> float:
        threat = make(plan)
        effort = affordable(threat.cost * len(tried), True, 3)
        return float(f"{best(threat, threat.starts(effort, ())).value:.9g}")

    return tried if len(tried) <= 2 else sorted(tried, key=height, reverse=True)[:2]


def _schedules(
    family: Family, members: Sequence[Member], nu: float, time: Time, performance: bool = False
) -> Iterator[Worst]:
    make = partial(switching, family, members, nu, time=time, performance=performance)
    for plan in _promising(make, plans(family, nu)):
        threat = make(plan)
        summit = _top(threat, ())
        yield threat.worst(summit.u, summit.nu)
