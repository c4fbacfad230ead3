"""How hard a search for members tries. The caps are where more samples and rounds stop finding worse members."""

import math

from ..numerics.budget import effort
from .ascent import FEW_LEVELS, MANY_LEVELS, SearchSize

ROUND_POINTS, POINTS_PER_AXIS = 8, 5  # about how many members one round of a climb evaluates
QUICK_SAMPLING, QUICK_CLIMB = 2e4, 2e5  # microseconds
SAMPLING, CLIMB, FURTHER_CLIMBS = 6e4, 1e6, 2e4  # the same if thorough; the last for one round of all but the first
FEW_TO_CLIMB, QUICK_ROUNDS, QUICK_ROUNDS_IF_MORE = 8, 3, 5  # coordinates; the most rounds up to there, and beyond
FEW_TO_SAMPLE, QUICK_SAMPLES, QUICK_SAMPLES_IF_MORE = 3, 9, 16  # the same for samples
FEWEST_QUICK_SAMPLES, FEWEST_SAMPLES = 4, 9  # whatever they cost
MOST_SAMPLES = (33, 33, 144, 625)  # of a thorough search of 0, 1, 2 or more coordinates
MOST_CLIMBS, MOST_ROUNDS = 4, 10  # of a thorough search
CHEAP = 1e3  # microseconds for a point, below which a thorough climb tries more levels


def affordable(cost: float, thorough: bool, freedom: int) -> SearchSize:
    """How hard to search, if a point takes about `cost` microseconds. The times allowed grow with the effort."""
    cost, more = cost / effort(), math.ceil(effort())
    one_round = cost * (ROUND_POINTS + POINTS_PER_AXIS * freedom)
    if not thorough:
        most_rounds = QUICK_ROUNDS if freedom <= FEW_TO_CLIMB else QUICK_ROUNDS_IF_MORE
        most_samples = QUICK_SAMPLES if freedom <= FEW_TO_SAMPLE else QUICK_SAMPLES_IF_MORE
        samples = min(max(int(QUICK_SAMPLING / cost), FEWEST_QUICK_SAMPLES), most_samples)
        return SearchSize(samples, 1, min(int(QUICK_CLIMB / one_round), most_rounds), FEW_LEVELS)
    most_samples = more * MOST_SAMPLES[min(freedom, len(MOST_SAMPLES) - 1)]
    samples = min(max(int(SAMPLING / cost), FEWEST_SAMPLES), most_samples)
    return SearchSize(
        samples,
        min(1 + int(FURTHER_CLIMBS / one_round), MOST_CLIMBS * more),
        min(int(CLIMB / one_round), MOST_ROUNDS),
        MANY_LEVELS if cost < CHEAP else FEW_LEVELS,
    )
