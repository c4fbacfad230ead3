"""Delays with a lower end h, by moving that dead time into the plant without an approximation.

A delay in [h, max] is one in [0, max - h] with the same rate, followed by the dead time h. In discrete time the dead
time is a shift register. In continuous time it is a lossless ladder of n states, closed by an all-pass remainder S.

The ladder. With z = s h, tanh(z / 2) is the continued fraction T_0, where T_(k-1) = 1 / ((4k - 2) / z + T_k). For the
dead time's input a and its output w, let p_0 = a + w and p_(k+1) = T_k p_k, so that p_1 = a - w. The states
x_k = p_(k-1) - p_(k+1) then obey dx_k/dt = (4k - 2) p_k / h. For an even n, write p_n = b + u and p_(n+1) = b - u. Then

    b = a - (x_1 + x_2 + ... + x_n) / 2,    u = S b,    w = u + (x_1 - x_2 + ... - x_n) / 2,

with S = (1 - T_n) / (1 + T_n). S = 1 would give the Padé approximation of order n.

The remainder. T_n is a ratio of Bessel functions, and a sum of terms 4z / (z² + c²). So it is positive real and
lossless, and S is a stable all-pass. At z = 2jy, T_n = j tan θ, where S has the lag 2θ and θ' = 1 - (n / y) sin 2θ.

- θ >= 0, since θ' = 1 at θ = 0.
- θ <= π y / 4n for y <= n, since on that line θ' = 1 - (π / 4) sin(2θ) / θ <= 0.

So S has the fact `all_pass`, with the corner 2n / h. Below the corner the ladder hides S, to the order z^(2n + 1), and
above it the dead time is known to lie on the unit circle. So little is lost by letting S be any such all-pass.

A decay rate α. The dead time is exp(α h) exp(-(s + α) h). So the ladder is built in s + α, and a parameter whose range
holds exp(α h) goes before it. That loop serves this one rate.

Source of the fraction and its tail: Wall, "Analytic Theory of Continued Fractions" (1948).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..arrays import Array, Matrices, exact
from ..check import Claim, Inequality
from ..interconnection import AnyLoop, Interconnection
from ..lmi import Program
from ..rounding import FEW_ROUNDINGS
from ..sets.base import OperatorSet, is_ours
from ..sets.linear import DeadTimeRestSet, DelaySet, ParameterSet, rounded_gap
from ..timebase import Time

MOST_ORDER = 200
MOST_STATES = 3000
"""Of one ladder, and of all that the dead times add."""

MOST_GROWTH = 30
"""Of a rate times a dead time."""

GAIN_RANGE = 1e-7
"""The share by which the parameter reaches to each side of exp(α h). It is far above that number's rounding."""

QUESTIONS = (
    "stability",
    "margin",
    "gain",
    "rate",
    "decay rate",
    "h2",
    "peak",
    "peak amplitude",
    "overshoot",
    "settling time",
)
"""Those whose statement does not name the plant's states."""


class Expanded(NamedTuple):
    """A loop with its dead times in the plant.

    `ports` has the port of the first loop that each of `blocks` comes from, or -1 for a new block. These come last.
    """

    plant: Matrices
    blocks: tuple[OperatorSet, ...]
    ports: tuple[int, ...]


def dead_time(block: OperatorSet) -> float:
    """The lower end of one of the toolbox's delays, and otherwise 0."""
    return block.min if isinstance(block, DelaySet) and is_ours(type(block)) else 0.0


def added_states(loop: AnyLoop, orders: Sequence[int]) -> int:
    """How many states the dead times need. Raises `ValueError` unless the orders fit them."""
    dt, dead = loop.time.dt, [block for block in loop.blocks if dead_time(block)]
    sizes = [dead_time(block) for block in dead] if dt else orders
    valid = len(sizes) == len(dead) and all(
        n >= 1 and n % (1 if dt else 2) == 0 and (dt or n <= MOST_ORDER) for n in sizes
    )
    if not valid or (states := sum(n * block.nv for n, block in zip(sizes, dead, strict=True))) > MOST_STATES:
        raise ValueError("each dead time needs whole steps or an even order, and all together few enough states")
    return int(states)


def _spread(block: OperatorSet, dt: float) -> float:
    """What is left of a delay's range beyond its dead time."""
    return rounded_gap(dead_time(block), block.facts.longest(dt))


def expanded(loop: AnyLoop, orders: Sequence[int], decay: float = 0.0) -> Expanded:
    """The loop with a ladder of the next order for each dead time, or its shift register. No entry is rounded."""
    added_states(loop, orders)
    G, dt, ladders = loop.ordered, loop.time.dt, iter(orders)

    # S maps (states, inputs) to (their motion, outputs). New rows and columns are appended, and sorted at the end.
    n = len(G.A)
    S = np.block([[G.A, G.B], [G.C, G.D]]).astype(float if dt else object)
    state_rows, state_columns = list(range(n)), list(range(n))
    kept: list[tuple[OperatorSet, int, Array, Array]] = []
    remainders: list[tuple[OperatorSet, int, Array, Array]] = []
    for k, port in enumerate(loop.ports):
        block, v, w = port.block, n + np.r_[port.v], n + np.r_[port.w]
        if not (h := dead_time(block)):
            kept.append((block, k, v, w))
            continue
        order, m = int(h if dt else next(ladders)), block.nv
        motion, to_w, to_b = (
            np.kron(M, np.eye(m, dtype=int)) for M in (_register(order) if dt else _ladder(order, h, decay))
        )
        S = np.hstack([S, (S[:, w] if dt else exact(S[:, w])) @ to_w])
        x = np.arange(S.shape[1] - order * m, S.shape[1])
        a = S[v]
        if spread := _spread(block, dt):  # what is left of the range comes first
            S = np.hstack([S, np.zeros((len(S), m), S.dtype)])
            a = np.eye(m, S.shape[1], S.shape[1] - m)
            rest = DelaySet(spread, size=m, rate=block.rate, name=block.name)
            kept.append((rest, k, v, np.arange(S.shape[1] - m, S.shape[1])))
        if decay:
            if not (0 < decay * h < MOST_GROWTH and not dt):
                raise ValueError("the rate is far too fast for a dead time this long")
            S, gain = np.block([[S, np.zeros((len(S), m), int)], [a, np.zeros((m, m), int)]]), math.exp(decay * h)
            a, growth = (
                np.eye(m, S.shape[1], S.shape[1] - m),
                ParameterSet(gain * (1 - GAIN_RANGE), gain * (1 + GAIN_RANGE), size=m),
            )
            remainders.append((growth, -1, np.arange(len(S) - m, len(S)), np.arange(S.shape[1] - m, S.shape[1])))
        signals = np.vstack([np.zeros((len(x), S.shape[1])), a, np.zeros((m, S.shape[1]))])
        signals[np.arange(len(x)), x] = signals[np.arange(-m, 0), w] = 1
        rows = np.vstack([motion, to_b]) @ signals if dt else _product(np.vstack([motion, to_b]), signals)
        state_rows += range(len(S), len(S) + len(x))
        state_columns += x.tolist()
        S = np.vstack([S, rows])
        if not dt:
            remainder = DeadTimeRestSet(2 * order / h * (1 - FEW_ROUNDINGS), decay=decay, size=m)
            remainders.append((remainder, -1, np.arange(len(S) - m, len(S)), w))
    parts = kept + remainders
    outputs = np.r_[(*(part[2] for part in parts), n + np.arange(loop.nv, len(G.D)))]
    inputs = np.r_[(*(part[3] for part in parts), n + np.arange(loop.nw, G.D.shape[1]))]
    A, B, C, D = (S[np.ix_(rows, columns)] for rows in (state_rows, outputs) for columns in (state_columns, inputs))
    return Expanded(Matrices(A, B, C, D, G.dt), tuple(part[0] for part in parts), tuple(part[1] for part in parts))


def _register(steps: int) -> tuple[Array, Array, Array]:
    """As `_ladder`, with no b and no u."""
    motion = np.eye(steps, steps + 2, -1)
    motion[0, steps] = 1
    return motion, np.eye(1, steps, steps - 1), np.zeros((0, steps + 2))


def _ladder(order: int, h: float, decay: float) -> tuple[Array, Array, Array]:
    """The states' motion over (x, a, u), w - u over x, and b over (x, a, u)."""
    k = np.arange(1, order + 1)
    signs = (-1.0) ** k
    to_w, earlier = -signs / 2, (k[:, None] > k) & ((k[:, None] + k) % 2 == 1)
    p = np.column_stack([np.outer(signs, to_w) - earlier, np.ones(order), signs])
    speeds = exact(4 * k[:, None] - 2) / Fraction(h)
    return (
        speeds * exact(p) - exact(decay * np.eye(order, order + 2)),
        exact(to_w[None]),
        exact(np.r_[np.full(order, -0.5), 1, 0][None]),
    )


def _product(left: Array, right: Array) -> Array:
    """The exact product, for a right factor with few entries that are not 0."""
    product = np.zeros((len(left), right.shape[1]), object)
    for i, j in zip(*right.nonzero(), strict=True):
        product[:, j] += left[:, i] * Fraction(right[i, j])
    return product


@dataclass(frozen=True, eq=False)
class DeadTimeClaim(Claim):
    """What `proof` states, for a loop with dead times.

    Theorem. If `proof` holds for the expanded loop, it holds for `loop`. Each member of `loop` is one of the expanded
    loop, with the same signals and further states that start at rest. A margin grows each range from its lower end.

    Attributes
    ----------
    orders : that of each ladder, in continuous time.
    proof : the check puts the expanded loop in its field `loop`. For a decay rate it is stability at that rate.
    """

    tag = "dead_times/1"

    loop: AnyLoop
    question: str
    time: Time
    orders: tuple[int, ...]
    proof: Claim

    @property
    def bound(self) -> float | None:
        return self.time.decay if self.question == "decay rate" else self.proof.bound

    @property
    def amplitude(self) -> float:
        """For a peak under a bounded input, that bound."""
        return getattr(self.proof, "amplitude", 0.0)

    @cached_property
    def expanded(self) -> Expanded:
        return expanded(self.loop, self.orders, self.time.decay)

    @property
    def growing(self) -> tuple[bool, ...]:
        """For a margin, which ports of `loop` grow."""
        kept = (k for k, block in enumerate(self.loop.blocks) if not dead_time(block) or _spread(block, self.time.dt))
        grown = [k for k, grows in zip(kept, getattr(self.proof, "growing", ()), strict=False) if grows]
        return tuple(k in grown for k in range(len(self.loop.ports))) if self.question == "margin" else ()

    def state(self, program: Program) -> Inequality:
        if (states := added_states(self.loop, self.orders)) > len(getattr(self.proof, "modes", ())):
            program.make_room(states)  # a proof has a matrix of that order: a storage, or a cover's basis
        proof, (plant, blocks, ports) = self.proof, self.expanded
        question = "stability" if self.question == "decay rate" and not self.time.discrete else self.question
        same = is_ours(type(proof)) and (getattr(proof, "question", None), proof.time) == (question, self.time)
        shrinks = any(grows and k < 0 for k, grows in zip(ports, getattr(proof, "growing", ()), strict=False))
        if not same or shrinks or self.question not in QUESTIONS or hasattr(proof, "proof"):
            raise ValueError("the claim's fields contradict each other")
        if getattr(proof, "band", (0, math.inf)) != (0, math.inf):
            raise ValueError("a gain on a band is no gain for all inputs")
        return replace(proof, loop=Interconnection(plant, blocks, 1)).state(program)  # type: ignore[type-var]
