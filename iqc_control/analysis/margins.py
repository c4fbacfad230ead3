"""The classical margins at one break point, as a table."""

import html
import math
from dataclasses import dataclass

from ..interconnection.loop import Loop
from ..numerics.wording import at_frequency, rounded
from ..result import Result
from ..review_conditions import in_decibels
from ..worstcase.witness import Witness

UNLIMITED = "no member was found that limits it"


@dataclass(frozen=True, repr=False)
class StabilityMargins:
    """What `Feedback.stability_margins` returns. Each margin is a `Result`, and holds for every member.

    Parameters
    ----------
    at : str
        The break point.
    gain_up, gain_down : Result
        The factors, above and below 1, between which the gain there may lie.
    phase : Result
        The lag or lead, in degrees.
    delay : Result
        The added delay, in time units.

    Examples
    --------
    >>> import control as ct, iqc_control as iqc
    >>> parts = [ct.tf(2, [1, 3, 3, 1], inputs="u", outputs="y"), ct.tf(-1, 1, inputs="y", outputs="u")]
    >>> round(iqc.interconnect(parts).stability_margins("u").gain_up.bound, 1)
    4.0
    """

    at: str
    gain_up: Result[Loop, Witness]
    gain_down: Result[Loop, Witness]
    phase: Result[Loop, Witness]
    delay: Result[Loop, Witness]

    def _table(self) -> list[tuple[str, ...]]:
        unit = "steps" if self.delay.loop.plant.dt is True else "time units"
        rows: list[tuple[str, ...]] = [(f"margins at {self.at}", "proven", "attained", "worst case")]
        for label, result, units, lower in (
            ("gain up", self.gain_up, "", True),
            ("gain down", self.gain_down, "", False),
            ("phase", self.phase, "deg", True),
            ("delay", self.delay, unit, True),
        ):
            proven, attained = _shown(result.bound, units, not lower), _shown(result.attained, units, lower)
            frequency = None if result.witness is None else result.witness.frequency
            where = (
                UNLIMITED * (result.witness is None)
                if frequency is None
                else at_frequency(frequency, result.loop.plant.dt)
            )
            rows.append((label, proven, attained, where if result.certified else result.reason))
        return rows

    def __repr__(self) -> str:
        rows = self._table()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    def _repr_html_(self) -> str:
        head, *rows = ([html.escape(text) for text in row] for row in self._table())
        body = "".join(f"<tr><th>{label}</th><td>{'</td><td>'.join(cells)}</td></tr>" for label, *cells in rows)
        return f"<table><tr><th>{'</th><th>'.join(head)}</th></tr>{body}</table>"


def _shown(value: float | None, units: str, up: bool) -> str:
    if value is None or math.isnan(value):
        return "none"
    return f"{rounded(value, up)} {units or f'({in_decibels(value, up)})'}"
