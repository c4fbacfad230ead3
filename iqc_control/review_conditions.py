"""Margins in the units of a design review, and the frequencies to which a bound is confined."""

import math

import numpy as np

from .conditions import Rows, loop_conditions
from .kernel.check import Claim
from .kernel.theorems.added_block import PERFORMANCE, AddedBlockClaim
from .kernel.theorems.cover import CoverClaim
from .kernel.theorems.curve import CurveClaim
from .numerics.wording import rounded
from .quantities import (
    DELAY_MARGIN,
    DISK_MARGIN,
    GAIN_DOWN,
    GAIN_UP,
    PERFORMANCE_MARGIN,
    PHASE_MARGIN,
    QUANTITIES,
    ROBUST_PERFORMANCE,
)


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
    return f"{rounded(20 * math.log10(factor), up, 3) if factor > 0 else '-inf'} dB"


def review_conditions(claim: Claim) -> Rows:
    """The lines that a margin at a break point, or a bound on some frequencies only, takes from its claim."""
    if not isinstance(claim, AddedBlockClaim | CoverClaim | CurveClaim) or not (rows := _own(claim)):
        return ()
    growing = claim.growing if isinstance(claim, AddedBlockClaim) and claim.question in PERFORMANCE else ()
    return *loop_conditions(claim.loop, claim.loop.time, growing), *rows


def _own(claim: AddedBlockClaim | CoverClaim | CurveClaim) -> Rows:
    unit = "step" if claim.loop.plant.dt is True else "time unit"
    if isinstance(claim, CurveClaim):
        omega = claim.time.omega(claim.nu)
        span = f"from {omega.min(initial=math.inf):.4g} to {omega.max(initial=0):.4g} rad/{unit}"
        return (("frequencies", f"{len(omega)}, {span}; the proof is about these, and not those between them"),)
    if isinstance(claim, CoverClaim) and claim.performance and claim.band != (0.0, math.inf):
        return (("band", "{:.7g} to {:.7g}".format(*claim.time.omega(np.array(claim.band))) + f" rad/{unit}"),)
    bound, setting = claim.bound or 0.0, getattr(claim, "setting", 0.0)
    quantity = QUANTITIES[claim.question]
    if quantity is DISK_MARGIN:
        least, most, phase = disk_holds(bound, setting)
        gains = f"{rounded(least, True)} to {rounded(most, False)}"
        gains += f" ({in_decibels(least, True)} to {in_decibels(most, False)})"
        return ("skew", f"{setting:g}"), ("gain", gains), ("phase", f"+/-{rounded(phase, False)} deg")
    if quantity in (GAIN_UP, GAIN_DOWN):
        return (("as a gain", in_decibels(bound, not quantity.lower)),)
    lines = {
        PHASE_MARGIN: ("unit", "degrees"),
        DELAY_MARGIN: ("unit", f"{unit}s"),
        PERFORMANCE_MARGIN: ("gain", f"at most {setting}"),
        ROBUST_PERFORMANCE: ("meaning", "the gain is at most the bound, with the blocks grown by its reciprocal"),
    }
    return (lines[quantity],) if quantity in lines else ()
