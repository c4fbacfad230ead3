"""Margins in the units of a design review, and the frequencies or times to which a bound is confined."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import singledispatch

import numpy as np

from .conditions import Rows, conditions, loop_conditions
from .kernel.check import Claim
from .kernel.echoes import HORIZON
from .kernel.theorems.added_block import AddedBlockClaim
from .kernel.theorems.conditional_dead_times import ConditionalDeadTimeClaim
from .kernel.theorems.cover import CoverClaim
from .kernel.theorems.crossover import CrossoverClaim
from .kernel.theorems.curve import CurveClaim
from .kernel.theorems.expansions import ExpandedClaim
from .numerics.wording import rounded
from .quantities import (
    DELAY_MARGIN,
    DISK_MARGIN,
    GAIN_DOWN,
    GAIN_UP,
    PERFORMANCE_MARGIN,
    PHASE_MARGIN,
    ROBUST_PERFORMANCE,
)

DIGITS = 3  # of decibels and degrees, as a review quotes them


def disk_holds(size: float, skew: float) -> tuple[float, float, float]:
    """The least and the largest gain in a disk of factors, and the largest phase in degrees at a gain of 1.

    The factors are f = (1 + (1 - c) δ) / (1 - c δ) with c = (1 + skew) / 2, so δ = (f - 1) / (1 - c + c f).
    """
    c = (1 + skew) / 2
    least = max((1 - (1 - c) * size) / (1 + c * size), 0.0) if 1 + c * size > 0 else 0.0
    most = (1 + (1 - c) * size) / (1 - c * size) if c * size < 1 else math.inf
    room = 4 + 4 * size**2 * c * (1 - c)  # |δ| <= size on the unit circle is sin²(phase / 2) room <= size²
    return least, most, 180.0 if room <= size**2 else math.degrees(2 * math.asin(size / math.sqrt(room)))


def in_decibels(factor: float, up: bool) -> str:
    """A gain, rounded to its safe side."""
    return f"{rounded(20 * math.log10(factor), up, DIGITS) if factor > 0 else '-inf'} dB"


@singledispatch
def review_conditions(claim: Claim) -> Rows:
    """The lines that a margin at a break point, or a bound on some frequencies or times only, takes from its claim."""
    return ()


@review_conditions.register
def _of_added_block(claim: AddedBlockClaim) -> Rows:
    rows = _MEANINGS[claim.question](claim.bound, claim.setting, _unit(claim))
    return *loop_conditions(claim.loop, claim.loop.time, claim.grown), *rows


@review_conditions.register
def _of_crossover(claim: CrossoverClaim) -> Rows:
    return *loop_conditions(claim.loop, claim.loop.time), *_MEANINGS[claim.question](claim.level, 0.0, _unit(claim))


@review_conditions.register
def _of_band(claim: CoverClaim) -> Rows:
    if not claim.performance or claim.band == (0.0, math.inf):
        return ()
    low, high = claim.time.omega(np.array(claim.band))
    return *loop_conditions(claim.loop, claim.loop.time), ("band", f"{low:.7g} to {high:.7g} rad/{_unit(claim)}")


@review_conditions.register
def _of_dead_times(claim: ConditionalDeadTimeClaim) -> Rows:
    proof = claim.proof if claim.shape is None else replace(claim.proof, shape=claim.shape)  # type: ignore[type-var]
    return conditions(proof) + review_conditions(proof)


@review_conditions.register
def _of_curve(claim: CurveClaim) -> Rows:
    omega = claim.time.omega(claim.nu)
    span = f"from {omega.min(initial=math.inf):.4g} to {omega.max(initial=0):.4g} rad/{_unit(claim)}"
    text = f"{len(omega)}, {span}; the proof is about these, and not those between them"
    return *loop_conditions(claim.loop, claim.loop.time), ("frequencies", text)


@review_conditions.register
def _of_expansion(claim: ExpandedClaim) -> Rows:
    count, limited = len(claim.boxes), any(len(box.bands) for box in claim.boxes)
    text = f"an expansion in the parameters, on {count} box{'es' * (count > 1)}"
    return *loop_conditions(claim.loop, claim.loop.time), ("proof", text + f", up to the time {HORIZON:g}" * limited)


def _unit(claim: AddedBlockClaim | CoverClaim | CurveClaim) -> str:
    return "step" if claim.loop.plant.dt is True else "time unit"


def _disk(size: float, skew: float, unit: str) -> Rows:
    least, most, phase = disk_holds(size, skew)
    gains = f"{rounded(least, True)} to {rounded(most, False)}"
    gains += f" ({in_decibels(least, True)} to {in_decibels(most, False)})"
    return ("skew", f"{skew:g}"), ("gain", gains), ("phase", f"+/-{rounded(phase, False)} deg")


_MEANINGS: dict[str, Callable[[float, float, str], Rows]] = {
    DISK_MARGIN.name: _disk,
    GAIN_UP.name: lambda bound, setting, unit: (("as a gain", in_decibels(bound, False)),),
    GAIN_DOWN.name: lambda bound, setting, unit: (("as a gain", in_decibels(bound, True)),),
    PHASE_MARGIN.name: lambda bound, setting, unit: (("unit", "degrees"),),
    DELAY_MARGIN.name: lambda bound, setting, unit: (("unit", f"{unit}s"),),
    PERFORMANCE_MARGIN.name: lambda bound, setting, unit: (("gain", f"at most {setting}"),),
    ROBUST_PERFORMANCE.name: lambda bound, setting, unit: (
        ("meaning", "the gain is at most the bound, with the blocks grown by its reciprocal"),
    ),
}
"""For each margin, the lines that say what its bound means."""
