"""The sizes and styles that the pictures share, chosen by eye for a page of a report."""

from typing import Any

from ..numerics.drawing import NOMINAL

WIDTH = 7.2  # in inches: the text of a page
PANEL, TALL_PANEL = (WIDTH, 4.4), (WIDTH, 5.2)  # for a curve; and for a plane, or a curve with a strip below
BAR, AROUND_BARS = 0.3, 1.0  # the height of one bar, and that of its panel's labels
TITLE, TITLE_WIDTH = 0.6, 80  # the height of a title, and the characters of one of its lines
HEADROOM = 1.08  # an axis ends at this multiple of a bound, whose line then is clear of the frame
SHADE = 0.15  # the opacity of a filled region, through which curves must show
FAR_AWAY = 1e3  # in sizes of the view: where an unbounded region is closed
CIRCLE_POINTS = 720  # of a circle that looks round when zoomed
THIN, DOT = 0.9, 3.5  # the width of a line beside the main ones, and the size of a dot on one

DASHED_NOMINAL: dict[str, Any] = {**NOMINAL, "label": "nominal", "dashes": (4, 2), "zorder": 6}
"""It lies on top, and is dashed so that the worst member shows where they coincide."""

LINEAR_MEMBERS, SIMULATED_MEMBERS, FEWEST_MEMBERS = 40, 10, 2
"""How many random members are drawn: if each is a formula; if it is a simulation; and of a large loop."""
MEMBERS_WORK = 1e8  # the cubed states of all members together, which take about a second


def affordable_members(states: int, most: int = LINEAR_MEMBERS) -> int:
    """How many random members of this order are drawn by default."""
    return max(min(int(MEMBERS_WORK // (states + 1) ** 3), most), FEWEST_MEMBERS)
