"""The linear time-invariant members that a picture sets beside a bound."""

from collections.abc import Sequence

import numpy as np

from ..blocks.base import Block, Member
from ..blocks.members import Schedule, shares
from ..interconnection.closure import completed
from ..interconnection.loop import Loop
from ..kernel.timebase import Time
from ..numerics.floats import NEAR_INFINITY, NEAR_ZERO
from ..numerics.stacks import closed_response
from ..numerics.statespace import Array
from ..numerics.transients import DEAD
from ..result import Result
from ..worstcase.delays import deviation
from ..worstcase.gramians import AllPassMembers
from ..worstcase.witness import Witness

AT_NYQUIST = 1e3  # in discrete time, a pole with a larger `nu` counts as one at the Nyquist frequency
BEYOND_POLES = 3  # random dynamics have their poles within this factor of the loop's


def small_signal(block: Block, dt: float) -> Member:
    """The nominal member, and for a device the linear one that it is for small signals."""
    if block.is_device:
        return block.linear(dt, small=True)
    return block.nominal_member(dt)


def nominal(loop: Loop) -> list[Member] | None:
    """One member per port, or `None` if some block is known only by its IQCs."""
    members = [small_signal(block, loop.time.dt) for block in loop.blocks]
    return members if loop.has_members and linear(loop, members) else None


def sampled(loop: Loop, count: int, rng: np.random.Generator) -> list[list[Member]]:
    """Random members, many of them extreme. Devices stay at their small-signal gain."""
    if all(block.is_device for block in loop.blocks) or not loop.has_members:
        return []
    dt = loop.time.dt
    sizes = abs(loop.time.warp(loop.response.poles)).clip(NEAR_ZERO, fastest_shown(loop.time))
    band = (sizes.min() / BEYOND_POLES, sizes.max() * BEYOND_POLES) if len(sizes) else (1 / BEYOND_POLES, BEYOND_POLES)

    def draw(block: Block) -> Member:
        if block.ball:
            return AllPassMembers(block.one, band).draw(rng, dt)
        return small_signal(block, dt) if block.is_device else block.member(shares(rng, block.freedom), dt)

    return [[draw(block) for block in loop.blocks] for _ in range(count)]


def any_member(loop: Loop, rng: np.random.Generator) -> tuple[Member, ...]:
    """A random member for each entry of `delta`. It may be nonlinear or vary in time, as far as that is quick."""
    drawn = [block.draw(rng, loop.time.dt) for block in loop.blocks]
    pairs = zip(loop.blocks, drawn, strict=True)
    return loop.per_entry(
        [member if quick(loop, block, member) else float(member(0)) * block.is_delay for block, member in pairs]
    )


def quick(loop: Loop, block: Block, member: Member) -> bool:
    """Whether a member can be simulated quickly, as all can but a sampler or a varying delay in continuous time."""
    return loop.time.discrete or not ((block.is_delay or block.is_hold) and isinstance(member, Schedule))


def poles(loop: Loop) -> Array:
    """Those of the nominal loop, for small signals."""
    chosen = nominal(loop)
    closed = None if chosen is None else loop.closed(chosen)
    return loop.response.poles if closed is None else np.linalg.eigvals(closed.A)


def fastest_shown(time: Time) -> float:
    """The largest `nu` of a pole that a range of frequencies follows."""
    return AT_NYQUIST if time.discrete else NEAR_INFINITY


def slowest(loop: Loop) -> float:
    """The rate per time unit at which the nominal loop settles."""
    dt, found = loop.time.dt, poles(loop)
    return float(abs(np.log(max(abs(found).max(), DEAD)) / dt if dt else found.real.max())) or 1.0


def worst(result: Result) -> list[Member] | None:
    """The witness' member of each port, if all are linear and time-invariant."""
    members = None if result.witness is None else [result.witness.values[p.entries[0]] for p in result.loop.ports]
    return members if members is not None and linear(result.loop, members) else None


def described(loop: Loop, members: Sequence[Member]) -> str:
    return str(Witness(loop, loop.per_entry(completed(loop, members))))


def responses(loop: Loop, members: Sequence[Member], points: Array, G: Array) -> Array:
    """From d to e, indexed by frequency first, given the response G of `loop.shifted`. Delays are exact."""
    return closed_response(G, deviation(loop, members, points))


def largest(response: Array) -> Array:
    """The largest singular value at each frequency."""
    return np.linalg.norm(response, "fro" if min(response.shape[1:]) == 1 else 2, axis=(1, 2))


def gains(loop: Loop, members: Sequence[Member], points: Array, G: Array) -> Array:
    return largest(responses(loop, members, points, G))


def linear(loop: Loop, members: Sequence[Member]) -> bool:
    pairs = zip(loop.blocks, members, strict=True)
    return all(member is not None and block.realize(member, loop.time.dt) is not None for block, member in pairs)
