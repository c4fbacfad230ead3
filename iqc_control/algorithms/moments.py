"""The exact mean-square rates of a jump system's linear members, which give its worst case."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike

from ..blocks.base import Member
from ..interconnection.loop import Loop
from .modes import Modes
from .quadratics import moment_change, moment_rate
from .rates import Example

MOMENTS_OF_A_WITNESS = 700  # second moments over all modes; their eigenvalues then take half a second
DECIMALS = 12  # of a member as it is shown, which hides the rounding of its corner
ALL_CORNERS, DRAWN = 3, 6  # coordinates up to which all corners are tried, and how many are drawn beyond


def worst_member(modes: Modes) -> tuple[float | None, Example | None]:
    """The slowest linear member among the corners of the blocks, with its exact mean-square rate."""
    loop = modes.loops[0]
    found = [(rate, members) for members in corners(loop) if (rate := _linear_rate(modes, members)) is not None]
    if not found:
        return None, None
    rate, members = min(found, key=lambda pair: -pair[0] if loop.time.discrete else pair[0])
    return rate, example(loop, members)


def example(loop: Loop, members: Sequence[Member]) -> Example:
    """One member for each port, as a witness."""
    shown = (f"{loop.label(k)} = {np.round(member, DECIMALS).tolist()}" for k, member in enumerate(members))
    return Example(loop.per_entry(members), ", ".join(shown) or "the linear system itself")


def _linear_rate(modes: Modes, members: Sequence[Member]) -> float | None:
    """From the recursion of the second moments. `None` if that is too large, or a member is only approximated."""
    discrete = modes.time.discrete
    closed = [system.A for loop in modes.loops if (system := loop.closed(members)) is not None]
    if not closed or not (discrete or len(closed[0]) == len(modes.loops[0].plant.A)):
        return None
    eye, size = np.eye(len(closed[0])), closed[0].size
    if size * modes.storages > MOMENTS_OF_A_WITNESS:
        return None
    if not discrete:
        flows = scipy.linalg.block_diag(*(np.kron(A, eye) + np.kron(eye, A) for A in closed))
        return float(-np.linalg.eigvals(flows + np.kron(modes.transition.T, np.eye(size))).real.max() / 2)
    laws, after = modes.laws
    change = np.zeros((len(laws), size, len(laws), size))
    for i, A in enumerate(closed):
        own = moment_change(A - eye)
        for k, law in enumerate(laws):
            change[after[i], :, k] += float(law[i]) * own
            if after[i] != k:
                change[[after[i], k], :, k] += float(law[i]) * np.array([np.eye(size), -np.eye(size)])
    return moment_rate(change.reshape(len(laws) * size, -1))


def corners(loop: Loop) -> Iterator[list[Member]]:
    """The blocks' linear members at the corners of their cubes: all of them, or a fixed sample."""
    ends = np.cumsum([0, *(block.freedom for block in loop.blocks)])
    points: Iterable[ArrayLike] = itertools.product((0.0, 1.0), repeat=ends[-1])
    if ends[-1] > ALL_CORNERS:
        points = [np.zeros(ends[-1]), np.ones(ends[-1]), *np.random.default_rng(0).integers(2, size=(DRAWN, ends[-1]))]
    for u in points:
        parts = np.split(np.array(u, float), ends[1:])
        yield [block.member(part, loop.time.dt) for block, part in zip(loop.blocks, parts, strict=False)]
