"""The four searches. Each tries linear time-invariant members first and, if thorough, then the others.

Each keeps to an allowance of work, and returns the worst member so far when that is spent.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ..blocks.base import Member
from ..interconnection.loop import Loop
from ..interconnection.nominal import nominal_stability
from ..kernel.timebase import Time
from ..numerics.budget import affords
from ..numerics.floats import NONZERO
from ..numerics.statespace import Array
from .ascent import Maximum, ascend, best, each
from .confirm import confirmed_gain, confirmed_rate, slowest_of
from .delay_roots import characteristic_roots
from .delays import lags
from .family import Family
from .findings import BEYOND_POLES, CLOSE, JUST_PAST, Hint, Worst, allowance
from .instability import SMALL, Criterion, Eigenvalues, MuLowerBound, Nyquist, linear
from .limit_cycles import LimitCycles, slopes
from .margin import ALL_LEVELS, MarginSearch
from .peaks import GainObjective
from .poles import slowest
from .polish import can_polish, highest_gain, least_factor
from .schedules import SchedulePlan, Switching, plans
from .search_sizes import FEWEST_SAMPLES, affordable
from .waveforms import switching

POLISHED = 2  # of the members that a proof points to
_ALL_TURNS = 100_000  # entries of the responses with which the ripples of the worst member's delays are resolved
_ORBIT_PORTS, _ORBIT_ENTRIES = 6, 2000  # in all, of the responses that orbits are sought in; each costs a search
_ROOTS_COST = 4e3  # microseconds for the characteristic roots of one member
MOST_STEPS = 1e5  # to which a margin grows constant delays; they need no states, but their ripples need frequencies
_LOCAL_ROUNDS = 3  # the fewest rounds of a climb from a proof's hints, where no polish is possible
_SIDE_SEARCH = 3  # the search for the least damped member gets the usual work over this
_WORSE = 1e-6  # the share by which a schedule must beat a constant member to replace it
_SMALL_BLOCK = 1000  # a norm-bounded member goes this many times the usual step past the boundary
_WELL_PAST = 0.02  # a loop gain this far above 1 is tried between the largest member and the barely unstable one
_SCHEDULE_ROUNDS, _SCHEDULE_GAP, _SCHEDULE_LEVELS = 4, 2e-3, 5  # of `MarginSearch.lower`, where each point is costly
_PLAN_COORDINATES = 3  # a plan is sampled as a search of this many coordinates would be
_THOROUGH_SAMPLES, _QUICK_SAMPLES = 27, 8  # members among which a large loop's slowest is found by bisection
_BISECTIONS, _WIDER = 12, 4  # its most steps, and the growth of the step while no rate is too slow for all
_FIRST_STEP, _STEP_AT_0 = 8, 1e-9  # the first step: the nominal's exponent over this, or the second if that is 0
_FIRST_RATE = 128  # the first rate is slower than the nominal's by that step over this
_DEADBEAT = 1e-3  # a faster pole in discrete time counts as this one


@np.errstate(all="ignore")
def worst_gain(
    loop: Loop, hints: Sequence[Hint] = (), thorough: bool = False, bound: float | None = None
) -> Worst | None:
    """The largest induced 2-norm d -> e found. It means nothing if the set has unstable members.

    `bound` is a proven value: the search stops within 0.1% of it. `None` if some block has no known member.
    """
    if not loop.has_members or not loop.ne or not loop.nd:
        return None
    with allowance(loop, thorough):
        family, enough = Family(loop), math.inf if bound is None else bound * (1 - CLOSE)
        local = bool(hints) and hints[0].shares is not None
        peaks = GainObjective(family, True, thorough, hints)
        size = affordable(peaks.cost, thorough, family.freedom)
        starts = family.starts(size.samples, hints)
        if local and can_polish(family):
            starts = np.vstack(
                [starts, *(highest_gain(family, u, hint.nu) for u, hint in zip(starts, hints[:POLISHED], strict=False))]
            )
            size = size._replace(rounds=0)
        elif local:
            size = size._replace(rounds=max(2 * size.rounds, _LOCAL_ROUNDS))
        elif 2**family.freedom > size.samples:  # too many vertices to try them all
            starts = np.vstack([starts, peaks.steepest_vertices(size.samples // 2)])
        if thorough and peaks.by_poles:  # the least damped member may resonate too sharply for any sample to notice
            poles = Eigenvalues(family, loop.time)
            rough = affordable(_SIDE_SEARCH * poles.cost, True, family.freedom)
            starts = np.vstack([starts, ascend(poles, poles.starts(rough, ()), rough, 0.0).u])

        def objective(U: Array) -> tuple[Array, Array]:  # the reciprocal stays smooth next to an instability
            gains, nu = peaks(U)
            return -1 / gains, nu

        maximum = None if thorough or hints or not family.is_box(size.samples) else best(objective, starts)
        if maximum is None or not peaks.falls_inward(maximum.u, maximum.nu):
            starts = starts if maximum is None else maximum.u[None]
            maximum = ascend(objective, starts, size, -1 / max(enough, NONZERO))
        nu = maximum.nu
        if family.long_delays:  # the search saw only some of the ripples
            peaks = GainObjective(family, True, True, hints, _ALL_TURNS // loop.plant.D.size)
            nu = max(
                nu,
                float(peaks(maximum.u[None])[1][0]),
                key=lambda nu: peaks.at(maximum.u[None], np.array([[nu]])).item(),
            )
        if family.norm_bounded or family.long_delays:
            worst = peaks.realized(maximum.u, nu)
        else:
            worst = Worst(float(np.divide(-1, maximum.value)), family.members(maximum.u), nu)
        if thorough and worst.value < enough:
            for varied in _schedules(
                family, worst.members, _pumping_frequency(family, hints, worst.nu), loop.time, True
            ):
                value = confirmed_gain(loop, varied)
                worst = varied._replace(value=value) if value and value > worst.value * (1 + _WORSE) else worst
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
    if (ill := _ill_posed_centre(loop)) is not None:
        return ill._replace(value=0.0)
    with allowance(loop, thorough):
        search, time = MarginSearch(loop, growing, hints, bound), loop.time
        family = search.family(1)
        has_range = any(block.freedom for block, grows in zip(loop.blocks, growing, strict=True) if grows)
        levels = ALL_LEVELS if has_range else 1
        u, longest = family.middle, search.reach(MOST_STEPS)
        if hints and hints[0].shares is not None and can_polish(grown := search.family(hints[0].factor)):
            starts = zip(grown.starts(0, hints[:POLISHED]), hints, strict=False)
            u, share = min((least_factor(grown, growing, u, hint.nu) for u, hint in starts), key=lambda found: found[1])
            return search.from_point(partial(linear, time=time, hints=hints), u, share * hints[0].factor)
        for hard in (False, True)[: 1 + thorough]:
            if family.freedom and not search.settled and (not hard or affords()):
                before = search.worst
                search.lower(partial(linear, time=time, hints=hints), hard, levels=levels, most=longest)
                u = u if search.worst is before else search.u
        if family.norm_bounded and not search.settled:
            past = _SMALL_BLOCK * search.past  # a small block moves its pole by a small share of the step
            search.lower(partial(MuLowerBound, thorough=thorough, hints=hints, past=past), thorough)
        if thorough and not search.settled and affords():
            nu = _pumping_frequency(family, hints, search.worst.nu if search.worst else None)
            for port in _maps(loop):
                search.lower(partial(LimitCycles, port=port), True)

            def varied(grown: Family, plan: SchedulePlan) -> Switching:
                return switching(grown, grown.members(u), nu, plan, time)

            top = search.worst.value if search.worst else 2 * (bound or 1)
            reach = search.reach(SMALL / 2)
            level = search.family(min(math.sqrt(top * (bound or top)), reach))
            for plan in [] if search.settled else _promising(partial(varied, level), plans(level, nu)):
                if not search.settled and affords():
                    kind = partial(varied, plan=plan)
                    search.lower(kind, True, _SCHEDULE_ROUNDS, _SCHEDULE_GAP, _SCHEDULE_LEVELS, most=reach)
        return search.worst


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
    with allowance(loop, thorough):
        family = Family(loop)
        enough = math.inf if bound is None else sign * bound - CLOSE * abs(bound - time.discrete)
        worst = _rated(loop, _slowest_linear(family, hints, thorough, enough))
        if worst is None or not thorough or sign * worst.value >= enough:
            return worst
        others = _orbits(family, hints) if worst.value < 1 and bound is None else ()  # a proven rate rules them out
        for other in (*others, *_schedules(family, worst.members, _pumping_frequency(family, hints, worst.nu), time)):
            value = confirmed_rate(loop, other)
            if value is not None and sign * (value - worst.value) > CLOSE * abs(value - time.discrete):
                worst = other._replace(value=value)
        return worst


@np.errstate(all="ignore")
def unstable_member(loop: Loop, time: Time, hints: Sequence[Hint] = ()) -> Worst | None:
    """A member that is ill-posed, or not faster than the rate of `time`. Its value is its own rate, confirmed."""
    if not loop.has_members:
        return None
    if (ill := _ill_posed_centre(loop)) is not None:
        return ill
    with allowance(loop, True):
        for candidate in _candidates(Family(loop), time, hints):
            try:
                pole = slowest_of(loop, candidate, time)
            except np.linalg.LinAlgError:
                continue
            if pole is not None and pole.reaches(time):
                return candidate._replace(value=pole.rate(time.discrete))
        return None


def _candidates(family: Family, time: Time, hints: Sequence[Hint]) -> Iterator[Worst]:
    loop, criterion = family.loop, linear(family, time, hints)
    maximum = best(criterion, family.middle[None])
    if maximum.value < 0:
        maximum = _top(criterion, hints, 0.0)
    nearest = criterion.worst(maximum.u, maximum.nu)
    if maximum.value >= 0:
        if family.long_delays:  # the Nyquist curve tells that a member is unstable, but not which is most so
            yield _rated(loop, _slowest_with_delays(family, hints, False, math.inf)) or nearest
        yield nearest
    if nominal_stability(loop, time) is False:
        yield Worst(math.nan, tuple(part.nominal for part in family.parts), None)
    if family.norm_bounded:
        top = _top(MuLowerBound(family, True, hints), hints, 0.0)
        for past in (math.inf, _WELL_PAST, JUST_PAST) if top.value >= 0 else ():
            yield MuLowerBound(family, True, hints, past).worst(top.u, top.nu)
    yield from _orbits(family, hints)
    if maximum.value < 0:
        yield from _schedules(family, nearest.members, _pumping_frequency(family, hints, nearest.nu), time)


def _ill_posed_centre(loop: Loop) -> Worst | None:
    try:
        _ = loop.shifted
    except np.linalg.LinAlgError:
        members = (part.nominal for part in Family(loop).parts)
        return Worst(math.inf if loop.time.discrete else -math.inf, tuple(members), None)
    return None


def _top(criterion: Criterion, hints: Sequence[Hint], enough: float = math.inf) -> Maximum:
    size = criterion.size(True)
    return ascend(criterion, criterion.starts(size, hints), size, enough)


def _rated(loop: Loop, worst: Worst) -> Worst | None:
    pole = slowest(loop, worst.members)
    return None if pole is None else Worst(pole.rate(loop.time.discrete), worst.members, pole.nu)


def _slowest_linear(family: Family, hints: Sequence[Hint], thorough: bool, enough: float) -> Worst:
    time = family.time
    criterion = Eigenvalues(family, time)
    if family.long_delays:
        return _slowest_with_delays(family, hints, thorough, enough)
    if family.order > SMALL:
        return _slowest_sample(family, family.starts(_THOROUGH_SAMPLES if thorough else _QUICK_SAMPLES, hints))

    def objective(U: Array) -> tuple[Array, Array]:
        poles = family.poles(U) if family.order else np.zeros((len(U), 1))
        sizes = abs(poles) - 1 if time.discrete else poles.real
        return np.where(criterion.singularity(U) >= 1, np.inf, sizes.max(axis=1)), np.zeros(len(U))

    size = criterion.size(thorough)
    return criterion.worst(ascend(objective, criterion.starts(size, hints), size, enough - time.discrete).u, 0.0)


def _slowest_with_delays(family: Family, hints: Sequence[Hint], thorough: bool, enough: float) -> Worst:
    loop, discrete = family.loop, family.time.discrete

    def size(u: Array) -> float:
        members = family.members(u)
        poles = characteristic_roots(loop, members) if lags(loop, members) else family.poles(u[None])[0]
        return float((abs(poles) - 1 if discrete else poles.real).max(initial=-math.inf))

    def objective(U: Array) -> tuple[Array, Array]:
        return each(size, U), np.zeros(len(U))

    search = affordable(_ROOTS_COST, thorough, family.freedom)
    starts = family.starts(max(search.samples, FEWEST_SAMPLES), hints)[::-1]  # the longest delays first
    return Worst(math.nan, family.members(ascend(objective, starts, search, enough - discrete).u), None)


def _slowest_sample(family: Family, U: Array) -> Worst:
    """Bisect on the rate, keeping the samples that are slower than it, until one is left. Needs no eigenvalues."""
    time, poles = family.time, family.loop.response.poles
    sizes = (np.log(abs(poles).clip(_DEADBEAT)) if time.discrete else poles.real) if len(poles) else np.array([-1.0])
    nominal = float(sizes.max())
    low, high, step = -math.inf, math.inf, abs(nominal) / _FIRST_STEP or _STEP_AT_0
    criterion, exponent = None, nominal + step / _FIRST_RATE
    top = -math.log(_DEADBEAT) if time.discrete else math.inf  # members that are ill-posed are beyond every rate
    for _ in range(_BISECTIONS):
        criterion = Nyquist(
            family, replace(time, rho=math.exp(exponent)) if time.discrete else replace(time, decay=-exponent)
        )
        slower = criterion(U)[0] >= 0
        low, high, U = (exponent, high, U[slower]) if slower.any() else (low, exponent, U)
        if len(U) == 1 or not -math.inf < low < top or not affords():
            break
        exponent, step = (low + high) / 2 if high < math.inf else min(low + step, top), _WIDER * step
    assert criterion is not None
    return criterion.worst(U[0] if low > -math.inf else family.middle, 0.0)


def _maps(loop: Loop) -> list[int]:
    """The first few ports in which an orbit may be sustained: fewer, the more channels the loop has."""
    ports = [k for k, block in enumerate(loop.blocks) if slopes(block) is not None]
    return ports[: min(_ORBIT_PORTS, _ORBIT_ENTRIES // max(loop.nv, 1) ** 2)] if loop.time.discrete else []


def _orbits(family: Family, hints: Sequence[Hint]) -> Iterator[Worst]:
    for port in _maps(family.loop):
        if not affords():
            return
        criterion = LimitCycles(family, port)
        maximum = _top(criterion, hints, 0.0)
        if maximum.value >= 0:
            yield criterion.worst(maximum.u, maximum.nu)


def _pumping_frequency(family: Family, hints: Sequence[Hint], nu: float | None) -> float:
    """The frequency to which schedules are tuned: the critical one if it oscillates, else a hint's or the plant's."""
    poles = family.loop.response.poles
    if family.time.discrete:
        return nu or (hints[0].nu if hints else 0.0)
    sizes = abs(poles[poles != 0])
    least, most = (sizes.min() / BEYOND_POLES, sizes.max() * BEYOND_POLES) if len(sizes) else (0, math.inf)
    for candidate in (nu, *(hint.nu for hint in hints)):
        if candidate is not None and least < candidate < most:
            return float(candidate)
    return float(np.exp(np.log(sizes).mean())) if len(sizes) else 1.0


def _promising(make: Callable[[SchedulePlan], Switching], tried: list[SchedulePlan]) -> list[SchedulePlan]:
    """The two plans whose samples reach highest. The shorter period wins a tie."""

    def objective(plan: SchedulePlan) -> float:
        if not affords():
            return -math.inf
        criterion = make(plan)
        size = affordable(criterion.cost * len(tried), True, _PLAN_COORDINATES)
        return float(f"{best(criterion, criterion.starts(size, ())).value:.9g}")

    return tried if len(tried) <= 2 else sorted(tried, key=objective, reverse=True)[:2]


def _schedules(
    family: Family, members: Sequence[Member], nu: float, time: Time, performance: bool = False
) -> Iterator[Worst]:
    make = partial(switching, family, members, nu, time=time, performance=performance)
    for plan in _promising(make, plans(family, nu)):
        if not affords():
            return
        criterion = make(plan)
        maximum = _top(criterion, ())
        yield criterion.worst(maximum.u, maximum.nu)
