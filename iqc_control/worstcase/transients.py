"""The worst linear time-invariant member for the overshoot, the settling time and the peak under a bounded input."""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import control as ct
import numpy as np
from numpy.typing import ArrayLike

from ..blocks.base import Member
from ..interconnection.closure import closed_and_balanced, realized
from ..interconnection.loop import Loop
from ..kernel.theorems.feedthrough import reached_by_d, reaching_e
from ..numerics.budget import affords, effort
from ..numerics.floats import JUST_BELOW, ROUNDED_DOWN
from ..numerics.stacks import eigenvalues
from ..numerics.state_names import State
from ..numerics.statespace import Array, Realization
from ..numerics.transients import SETTLED, Segments, StepResponse, modal_responses, rates_of, segments
from ..numerics.validation import positive
from .amplitudes import at_both_amplitudes
from .ascent import FEW_LEVELS, MANY_LEVELS, SearchSize, ascend
from .delays import SECTION_LAG, highest_ripple, in_sections, lags
from .family import Family
from .findings import THOROUGH, Worst, allowance
from .gramians import with_all_passes
from .witness import Witness

ROUGH, FINE = 0.08, 0.005
"""The angles between samples, to compare members and to report one. A peak is missed by an eighth of their square."""
MOST_SECTIONS = 8
"""Of the Padé approximation of a long delay."""
LINEAR_SAMPLES, NONLINEAR_SAMPLES = 20_000, 1500
"""The most that a witness simulates by default."""
REFINED = 4  # how many times finer the grid of a member with delays is when it is reported
QUICK_SHARE, SAMPLING_SHARE = 8, 4
"""A quick search plans for the work over the first; the samples get it over the second."""
SAMPLES, MOST_QUICK_SAMPLES, FEWEST_SAMPLES = (17, 81, 125, 256), 64, 3  # the first for 1, 2, 3 or more coordinates
FEW_TO_CLIMB, FEW_FOR_LEVELS = 5, 3  # coordinates beyond which a search climbs once more, and tries fewer levels
AT_ONCE = 16  # members that share a grid, and the most entries of their responses
ROUNDS = 6  # of a thorough climb
SIMULATION_ERROR = 1e-5  # the share that is taken off a simulated peak
STILL_TO_MOVE = 1e-4  # the share of a step response's movement that a witness's simulation leaves out
MORE_IF_DISCRETE = 10  # a discrete witness may simulate this many times as many samples, since it can skip none
MEMBER_WORK, CUBE_WORK = 8e-4, 3e-8  # nominal seconds for one member, and for each cube of its order


def _system(loop: Loop, members: Sequence[Member], sections: int = 1) -> Realization:
    systems = realized(loop, members)
    if sections > 1:
        systems |= {k: in_sections(loop.blocks[k], delay, sections) for k, delay in lags(loop, members).items()}
    return closed_and_balanced(loop, systems)


def _grid(loop: Loop, system: Realization, angle: float) -> Segments | None:
    found = eigenvalues(system.A)
    return segments(rates_of(found, loop.time.dt), loop.time.dt, angle) if loop.time.holds(found).all() else None


def poles(loop: Loop, members: Sequence[Member]) -> Array:
    return eigenvalues(_system(loop, members).A)


def step_response(loop: Loop, members: Sequence[Member]) -> StepResponse | None:
    """That of a linear time-invariant member, or `None` if it seems unstable or ill-posed."""
    try:
        grid = _grid(loop, system := _system(loop, members), ROUGH)
        return None if grid is None else StepResponse.of(system, grid)
    except np.linalg.LinAlgError:
        return None


def fine_responses(loop: Loop, members: Sequence[Member]) -> list[StepResponse]:
    """The response on a fine grid or, with delays in continuous time, those of a coarse and a fine approximation.

    The list is empty if the member seems unstable, or if a delay passes d on to e, which no approximation can follow.
    """
    delays, counts = {} if loop.time.discrete else lags(loop, members), [1]
    if any((reached_by_d(loop) & reaching_e(loop))[loop.ports[k].w].any() for k in delays):
        return []
    if delays:
        count = min(math.ceil(highest_ripple(loop, delays) * max(delays.values()) / SECTION_LAG) or 1, MOST_SECTIONS)
        counts = [count + 1, 2 * count + 3]
    try:
        systems = [_system(loop, members, count) for count in counts]
        grid = _grid(loop, systems[-1], ROUGH if delays else FINE)
        return [] if grid is None else [StepResponse.of(system, _refined(grid, bool(delays))) for system in systems]
    except np.linalg.LinAlgError:
        return []


def _refined(grid: Segments, wanted: bool) -> Segments:
    return [(step / REFINED, count * REFINED) for step, count in grid] if wanted else grid


class Transients:
    """The members of one loop that have been simulated so far, which all searches on it share.

    Attributes
    ----------
    measure : the numbers that are kept of a response.
    by_area : whether these depend on the area of the impulse response, and not only on heights.
    seen : those numbers, by the point of the family's cube. They are infinite for an unstable member.
    """

    def __init__(
        self, loop: Loop, measure: Callable[[StepResponse], tuple[float, ...]], count: int, by_area: bool = False
    ):
        self.loop, self.measure, self.count, self.by_area = loop, measure, count, by_area
        self.family = Family(loop, with_all_passes(loop))
        self.seen: dict[bytes, tuple[float, ...]] = {}

    def at(self, u: Array) -> tuple[float, ...]:
        if (key := u.tobytes()) not in self.seen:
            response = step_response(self.loop, self.family.members(u))
            self.seen[key] = (math.inf,) * self.count if response is None else self.measure(response)
        return self.seen[key]

    def together(self, U: Array) -> None:
        """Simulate members that are all gains a few at a time, which is several times faster. `at` does the others."""
        loop, G = self.loop, self.loop.response.system
        if self.family.others or any(block.follows for block in loop.blocks) or loop.nd * loop.ne > AT_ONCE:
            return
        U, v, w = U[[u.tobytes() not in self.seen for u in U]], slice(loop.nv), slice(loop.nw)
        for first in range(0, len(U) * bool(len(G.A)), AT_ONCE):
            if first and not affords():
                return
            with contextlib.suppress(np.linalg.LinAlgError):
                delta = self.family.deviations(points := U[first : first + AT_ONCE], np.zeros((1, 1)))[:, 0].real
                gains = np.linalg.solve(np.eye(loop.nw) - delta @ G.D[v, w], delta)
                d, e = slice(loop.nw, None), slice(loop.nv, None)
                B, D = G.B[:, w] @ gains, G.D[e, w] @ gains
                stack = G.A + B @ G.C[v], G.B[:, d] + B @ G.D[v, d], G.C[e] + D @ G.C[v], G.D[e, d] + D @ G.D[v, d]
                responses = zip(points, modal_responses(Realization(*stack, G.dt), ROUGH, self.by_area), strict=True)
                self.seen |= {u.tobytes(): self.measure(response) for u, response in responses if response is not None}

    def if_worse(self, column: int, shares: dict[int, float]) -> Worst | None:
        """The worst member so far with some parameters moved to these shares of their ranges, if that is worse."""
        key = list(self.seen)[np.nan_to_num([measures[column] for measures in self.seen.values()]).argmax()]
        u = np.frombuffer(key).copy()
        for port, share in shares.items():
            u[self.family.parts[port].u] = share
        value = self.at(u)[column]
        return Worst(value, self.family.members(u), None) if value > self.seen[key][column] else None

    def vanishing(self) -> str:
        """How the final values of `step_measures` have been seen to reach 0 in a stable set, if they have."""
        finals = [measures[FINAL] for measures in self.seen.values()]
        signs = set(np.sign(finals))
        if math.inf in finals or signs in (set(), {1}, {-1}):
            return ""
        return "is 0" if signs == {0} else "reaches 0 within the set"

    @np.errstate(all="ignore")
    def worst(self, columns: Sequence[int], thorough: bool) -> Worst:
        """Climb each of these measures in turn, and give the member for which the last is largest."""
        family, F, order = self.family, self.family.freedom, self.family.order
        seconds = MEMBER_WORK + CUBE_WORK * order**3
        count = int(effort() * THOROUGH / (1 if thorough else QUICK_SHARE) / seconds)
        most = SAMPLES[min(max(F - 1, 0), len(SAMPLES) - 1)] if thorough else min(3**F, MOST_QUICK_SAMPLES)
        samples = max(min(count // SAMPLING_SHARE, most), FEWEST_SAMPLES)
        climbs, levels = 1 + thorough * (2 + (F > FEW_TO_CLIMB)), FEW_LEVELS if F > FEW_FOR_LEVELS else MANY_LEVELS
        size = SearchSize(samples, climbs, ROUNDS if thorough else 2, levels)
        for column in columns:

            def objective(U: Array, column: int = column) -> tuple[Array, Array]:
                self.together(U)
                values = [
                    self.at(u)[column] if k == 0 or u.tobytes() in self.seen or affords() else math.nan
                    for k, u in enumerate(U)
                ]
                return np.array(values), np.zeros(len(U))

            known = np.array([np.frombuffer(key) for key in self.seen]).reshape(len(self.seen), F)
            with allowance(self.loop, thorough):
                top = ascend(objective, np.vstack([known, family.starts(samples)]), size)
        return Worst(top.value, family.members(top.u), None)


OVERSHOOT, SMOOTHED, SETTLING, FINAL, LARGEST, COLUMNS = range(6)
"""The columns of `step_measures`, and how many there are."""


def step_measures(response: StepResponse) -> tuple[float, ...]:
    final, largest = response.final.item(), float(abs(response.values).max())
    if response.vanishes:
        return math.nan, math.nan, math.nan, 0.0, largest
    return response.overshoot(), response.settling_time(True), response.settling_time(), final, largest


def attained_step(loop: Loop, members: Sequence[Member], column: int) -> float | None:
    """A member's overshoot or settling time. In discrete time that is the first step from which it stays settled."""
    responses, dt = fine_responses(loop, members), loop.time.dt
    if not responses or responses[-1].vanishes:
        return None
    if column == OVERSHOOT:
        return responses[-1].overshoot()
    time, outside = responses[-1].settling_time(), abs(responses[-1].error[0]) >= SETTLED
    return dt * (math.floor(time / dt) + 1) if dt and (time or outside) else time


def worst_peak(loop: Loop, amplitude: float, thorough: bool) -> Worst | None:
    """The largest peak found for |d| <= amplitude. Devices are taken as linear in the search, and then simulated."""
    if not loop.has_members:
        return None
    devices, found = any(block.is_device for block in loop.blocks), []
    for linear in at_both_amplitudes(loop) if devices else [loop]:
        worst = Transients(linear, lambda response: (response.peak(response.worst_input()),), 1, True).worst(
            [0], thorough
        )
        pairs = zip(loop.blocks, worst.members, strict=True)
        members = tuple(block.nominal_member(loop.time.dt) if block.is_device else m for block, m in pairs)
        if worst.value == math.inf and not devices:
            return worst
        if worst.value < math.inf and (responses := fine_responses(linear, worst.members)):
            # An input that is made for one approximation of a delay gains nothing from the ripples of another.
            value = amplitude * responses[-1].peak(responses[0].worst_input())
            if devices:
                outputs = WitnessWithInput(loop, loop.per_entry(members), amplitude=amplitude).simulate().y
                value = float(np.linalg.norm(outputs, axis=0).max()) * (1 - SIMULATION_ERROR)
            found.append(Worst(value * ROUNDED_DOWN, members, None))
            break
    return max(found, key=lambda worst: worst.value, default=None)


@dataclass(frozen=True, eq=False, repr=False)
class WitnessWithInput(Witness):
    """A witness with its input: a unit step or, given an `amplitude`, the worst d that stays within it.

    `simulate()` without arguments shows the response to that input.
    """

    tag = "witness.driven/1"

    amplitude: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.amplitude is not None:
            positive(self.amplitude, "amplitude")

    def simulate(
        self, timepts: ArrayLike | None = None, inputs: ArrayLike | None = None, initial_state: State | None = None
    ) -> ct.TimeResponseData:
        responses = self._responses() if inputs is None and initial_state is None else []
        if not responses:
            return super().simulate(timepts, inputs, initial_state)
        response, dt = responses[0], self.loop.time.dt
        if timepts is None:
            moved = np.cumsum(np.linalg.norm(response.increments, axis=(1, 2)))
            end = response.times[np.searchsorted(moved, moved[-1] * (1 - STILL_TO_MOVE))] or dt or 1.0
            most = NONLINEAR_SAMPLES if any(block.is_device for block in self.loop.blocks) else LINEAR_SAMPLES
            if dt:
                timepts = dt * np.arange(min(round(end / dt), MORE_IF_DISCRETE * most) + 2)
            else:
                timepts = np.linspace(0, end, most + 1)
        if self.amplitude is None:
            return super().simulate(timepts, 1.0)
        times = np.ravel(timepts)
        ages = np.searchsorted(response.times, (times[-1] - times) * JUST_BELOW).clip(max=len(response.times) - 1)
        d = response.worst_input()
        d[0] = d[0] if d[0].any() else d[1]
        return super().simulate(timepts, self.amplitude * d[ages].T)

    def _responses(self) -> list[StepResponse]:
        """Those of the member with its devices as they are for small signals or, if that is unstable, for large."""
        loop = self.loop
        for small in (True, False):
            pairs = zip(loop.blocks, self._members, strict=True)
            members = [block.linear(loop.time.dt, small) if block.is_device else member for block, member in pairs]
            if responses := fine_responses(loop, members):
                return responses
        return []
